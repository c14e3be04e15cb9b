//! Backends that may stay but not join: those on nodes that are NotReady, whose Node object is gone, or whose
//! EndpointSlice lags behind a renamed port.
//!
//! When every node turns NotReady at once, the likely cause is the link to the control plane, and the
//! nodes still serve. So a listener is never emptied for that reason alone.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use crate::{
    Backend, BackendMode, Backends, Binding, Desired, Instance, ListenerSpec, Observed, Server, ServerKind,
    WantedBackends,
};

/// Adds to each port's wanted backends those that may stay but not join, if they are registered already.
pub(super) fn keep_registered<'a>(desired: &'a Desired, observed: &Observed) -> Cow<'a, Desired> {
    let mut result = Cow::Borrowed(desired);
    let Some(instance) = &observed.instance else { return result };
    for (index, binding) in desired.bindings.iter().enumerate() {
        for listener in &binding.spec.listeners {
            let Some(wanted) =
                binding.backends.get(&listener.key()).filter(|wanted| has_optional_backends(wanted))
            else {
                continue;
            };
            let registered = registered_servers(desired, instance, binding, listener);
            let node_port = desired.capabilities.layout.port_of_nodes(listener);
            let tolerated = if is_health_checked(desired, instance, binding) {
                &wanted.tolerated
            } else {
                &Backends::new()
            };
            let backends = backends_to_have(wanted, tolerated, &registered, node_port);
            let ports = &mut result.to_mut().bindings[index].backends;
            Arc::make_mut(ports.entry(listener.key()).or_default()).backends = backends;
        }
    }
    result
}

fn has_optional_backends(wanted: &WantedBackends) -> bool {
    !(wanted.tolerated.is_empty() && wanted.held.is_empty() && wanted.last_resort.is_empty())
        || wanted.known_nodes.is_some()
}

/// Goes by the listeners in the cloud, not by the spec. Where the Service does not set the health check, it
/// may be off although the default is on, as on an adopted listener.
fn is_health_checked(desired: &Desired, instance: &Instance, binding: &Binding) -> bool {
    let mut listeners = binding.spec.listeners.iter().filter_map(|wanted| instance.listener(wanted.key()));
    listeners.all(|listener| {
        (desired.capabilities.listener_traits)(listener.protocol, &instance.options_of(listener))
            .health_checked
    })
}

/// The servers that the binding has on the instance, with their weights. They are looked for in all its
/// backend groups, so that one that stays also follows a new nodePort into a new one.
fn registered_servers<'i>(
    desired: &Desired,
    instance: &'i Instance,
    binding: &Binding,
    listener: &ListenerSpec,
) -> BTreeMap<&'i Server, u8> {
    let owner_tag = binding.owner.owner_tag;
    let in_use = instance.listener(listener.key()).and_then(|listener| listener.group.as_ref());
    let mut servers = BTreeMap::new();
    for group in &instance.groups {
        let is_being_adopted = binding.spec.take_over && in_use == Some(&group.id);
        let own = group.backends.iter().filter(|(backend, registration)| {
            if desired.capabilities.layout.has_one_list() {
                instance.ownership.is(binding.instance_tag)
                    || (binding.spec.take_over
                        && instance.ownership.precedes(binding.instance_tag, &binding.owner))
                    || desired.cluster_servers.contains(&backend.server.id)
            } else {
                group.ownership.is(owner_tag) || registration.is_by(owner_tag) || is_being_adopted
            }
        });
        // Only its port tells whether an address is a node's or a pod's.
        let is_of_the_other_mode = |backend: &Backend| {
            let is_node = backend.port == listener.node_port;
            backend.server.kind == ServerKind::Address
                && is_node != (binding.spec.backends.mode == BackendMode::Nodes)
        };
        let own = own.filter(|(backend, _)| !is_of_the_other_mode(backend));
        servers.extend(own.map(|(backend, registration)| (&backend.server, registration.weight)));
    }
    servers
}

fn backends_to_have(
    wanted: &WantedBackends,
    tolerated: &Backends,
    registered: &BTreeMap<&Server, u8>,
    node_port: Option<u16>,
) -> Backends {
    let as_registered = |backend: Backend| registered.get(&backend.server).map(|weight| (backend, *weight));
    let mut backends = tolerated.clone();
    backends.retain(|backend, _| registered.contains_key(&backend.server));
    backends.extend(wanted.held.iter().cloned().filter_map(as_registered));
    backends.extend(wanted.backends.clone());
    if !backends.is_empty() {
        return backends;
    }
    let has_lost_its_node = |server: &Server| {
        server.kind != ServerKind::Pod
            && wanted.known_nodes.as_ref().is_some_and(|known| !known.contains(&server.id))
    };
    let without_node = registered.keys().filter(|server| has_lost_its_node(server));
    let without_node = without_node.map(|server| Backend { server: (*server).clone(), port: node_port });
    wanted.last_resort.iter().cloned().chain(without_node).filter_map(as_registered).collect()
}
