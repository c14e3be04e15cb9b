//! Which gated Pods one binding sends traffic to.

use std::collections::BTreeSet;

use fairlead_model::{BackendMode, CloudResult, Host};

use crate::{
    cluster::{Cluster, GatedPod, PodRef},
    gates::{Route, Way},
};

/// Returns those of `pods` that are registered on every open port. Under `Local`, that goes for the Pod's node.
pub async fn registered<'a>(
    route: &Route,
    pods: impl Iterator<Item = &'a GatedPod>,
    cluster: &Cluster,
) -> CloudResult<BTreeSet<PodRef>> {
    let registration = &route.registration;
    // A Pod on the host network may be registered as its machine, so a Pod is matched by its address.
    let missing_addresses: BTreeSet<_> = registration.missing.iter().filter_map(|server| server.ip).collect();
    let mut registered = BTreeSet::new();
    for pod in pods {
        let is_registered = match route.pods.get(&pod.id) {
            None => false,
            Some(Way::Direct(ip)) => !missing_addresses.contains(ip) && !registration.unknown.contains(ip),
            Some(Way::ThroughItsNode) => has_its_node(route, pod, cluster).await?,
            Some(Way::ThroughAnyNode | Way::None) => true,
        };
        if is_registered {
            registered.insert(pod.id.clone());
        }
    }
    Ok(registered)
}

/// A node that the cloud does not know is no wanted server, and so is not among the missing ones either.
async fn has_its_node(route: &Route, pod: &GatedPod, cluster: &Cluster) -> CloudResult<bool> {
    let Some(node) = pod.node.as_ref().and_then(|name| cluster.nodes.named(name)) else { return Ok(false) };
    let (host, registration) = ([Host::Node(node.host.clone())], &route.registration);
    let located = route.client.cloud.locate(&host).await?;
    let servers: Vec<_> = located.into_iter().chain([host[0].by_address()]).flatten().collect();
    Ok(servers.iter().any(|it| registration.wanted.contains(it))
        && !servers.iter().any(|it| registration.missing.contains(it)))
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
            pods.retain(|pod| matches!(route.pods.get(pod), Some(Way::Direct(ip)) if !failing.contains(ip)));
            is_checked = true;
        }
    }
    Ok(is_checked)
}
