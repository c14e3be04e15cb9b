//! Which gated Pods one binding sends traffic to.

use std::collections::BTreeSet;

use fairlead_model::{BackendMode, CloudResult, Host};

use crate::{
    cluster::{Cluster, GatedPod, PodRef},
    gates::Route,
};

/// Returns those of `pods` that are registered on every open port. Under `Local`, that goes for the Pod's node.
pub async fn registered<'a>(
    route: &Route,
    pods: impl Iterator<Item = &'a GatedPod>,
    cluster: &Cluster,
) -> CloudResult<BTreeSet<PodRef>> {
    let (registration, rule) = (&route.registration, &route.spec.backends);
    // A Pod on the host network may be registered as its machine, so a Pod is matched by its address.
    let missing_addresses: BTreeSet<_> = registration.missing.iter().filter_map(|server| server.ip).collect();
    let needs_its_node = rule.mode == BackendMode::Nodes && rule.local && rule.max_nodes.is_none();
    let mut registered = BTreeSet::new();
    for pod in pods {
        let Some(ip) = route.pods.get(&pod.id) else { continue };
        let mut is_missing = missing_addresses.contains(ip) || registration.unknown.contains(ip);
        if needs_its_node && let Some(node) = pod.node.as_ref().and_then(|name| cluster.nodes.named(name)) {
            let host = [Host::Node(node.host.clone())];
            let servers = route.client.cloud.locate(&host).await?.into_iter().chain([host[0].by_address()]);
            is_missing |= servers.flatten().any(|server| registration.missing.contains(&server));
        }
        if !is_missing {
            registered.insert(pod.id.clone());
        }
    }
    Ok(registered)
}

/// A node backend can fail its health check until the Pod is ready, so waiting for it would deadlock. Only pod backends
/// must be healthy first.
pub fn awaits_health(route: &Route) -> bool {
    route.spec.backends.mode == BackendMode::Pods && !route.registration.listeners.is_empty()
}

/// Keeps those of `pods` that the cloud reports healthy on each listener that checks them. Returns whether any listener
/// has a health check.
pub async fn retain_healthy(route: &Route, pods: &mut BTreeSet<PodRef>) -> CloudResult<bool> {
    let mut is_checked = false;
    for (listener, backends) in &route.registration.listeners {
        if pods.is_empty() {
            break;
        }
        if let Some(healthy) = route.client.cloud.healthy(&route.registration.instance, listener).await? {
            let failing: BTreeSet<_> = backends.difference(&healthy).filter_map(|it| it.server.ip).collect();
            pods.retain(|pod| route.pods.get(pod).is_some_and(|ip| !failing.contains(ip)));
            is_checked = true;
        }
    }
    Ok(is_checked)
}
