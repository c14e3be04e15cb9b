//! A binding that replaces a lost one has no record of what was applied, so it starts from what the cloud has.

use std::{borrow::Cow, sync::Arc};

use super::restrictions::{is_its, keep_restrictions};
use crate::{
    Backend, BackendMode, Basis, Binding, Capabilities, Desired, Instance, Listener, ListenerSpec, Observed,
    Options, PortRange, ServerKind, options::Part,
};

/// Completes each recovered binding with what only the cloud still knows.
pub(super) fn start_from_the_cloud<'a>(desired: &'a Desired, observed: &Observed) -> Cow<'a, Desired> {
    let mut result = Cow::Borrowed(desired);
    let Some(instance) = &observed.instance else { return result };
    for (index, binding) in desired.bindings.iter().enumerate() {
        if binding.basis == Basis::Recorded || !binding.goal.stays() {
            continue;
        }
        let listeners: Vec<_> =
            instance.listeners.iter().filter(|it| is_its(binding, &it.ownership)).collect();
        let completed = &mut result.to_mut().bindings[index];
        completed.undo.renumbered_listeners.extend(renumbered_listeners(binding, instance, &listeners));
        if binding.basis == Basis::Cloud {
            keep_protocols(completed, &listeners);
            keep_restrictions(completed, desired.capabilities, observed);
        } else {
            reset_guards_beside_ranges(completed, desired.capabilities);
        }
        if binding.endpoints.is_none() {
            hold_backends(completed, instance);
        }
    }
    result
}

/// Finds the listeners that serve one of the Service's ports under a number that the Service no longer lists.
fn renumbered_listeners(
    binding: &Binding,
    instance: &Instance,
    listeners: &[&Listener],
) -> Vec<ListenerSpec> {
    let spec = &binding.spec;
    let is_on_record = |listener: &Listener| {
        let mut recorded = spec.listeners.iter().chain(&binding.undo.renumbered_listeners);
        recorded.any(|it| it.key() == listener.key())
    };
    let unlisted: Vec<_> = listeners.iter().filter(|it| !is_on_record(it)).collect();
    let is_served = |port: &&ListenerSpec| listeners.iter().any(|it| it.key() == port.key() && it.running);
    let mut unserved: Vec<_> = spec.listeners.iter().filter(|port| !is_served(port)).collect();
    // A restore from Git changes the nodePorts, so the target tells nothing. Where the new port cannot be opened,
    // as on an address that drains, the only listener that is left over is taken to be the port's.
    let is_the_only_pair =
        binding.is_restored && binding.basis == Basis::Cloud && (unlisted.len(), unserved.len()) == (1, 1);
    let mut old_form = |listener: &Listener| {
        let target = listener.target(listener.group.as_ref().and_then(|id| instance.group(id)));
        let index = unserved.iter().position(|it| {
            it.key().transport == listener.key().transport && (is_the_only_pair || it.is_reached_at(target))
        })?;
        // A port has had only one number before, so a further listener with its target is another port's.
        let new = unserved.remove(index);
        Some(ListenerSpec {
            port: listener.port,
            port_range: listener.last_port.map(|last| PortRange { first: listener.port, last }),
            protocol: listener.protocol,
            redirect_to: listener.redirect_to,
            options: if listener.protocol == new.protocol { new.options.clone() } else { Options::new() },
            ..new.clone()
        })
    };
    unlisted.iter().filter_map(|listener| old_form(listener)).collect()
}

/// The Service may have replaced a security group by source ranges while it had no binding. The cloud does not record who
/// attached the group, but its rules outrank the ranges, and without it the ranges still restrict every port.
fn reset_guards_beside_ranges(binding: &mut Binding, capabilities: &Capabilities) {
    if binding.spec.instance.is_own() && !binding.spec.source_ranges.is_empty() {
        let guards = capabilities.table.guards(Part::Instance);
        binding.undo.options.extend(guards.map(|row| row.name.to_owned()));
    }
}

/// Another protocol would replace the listener, and interrupt its port.
fn keep_protocols(binding: &mut Binding, listeners: &[&Listener]) {
    for wanted in &mut Arc::make_mut(&mut binding.spec).listeners {
        if let Some(actual) = listeners.iter().find(|it| it.key() == wanted.key()) {
            if wanted.protocol != actual.protocol {
                wanted.options.clear();
            }
            (wanted.protocol, wanted.redirect_to) = (actual.protocol, actual.redirect_to);
        }
    }
}

/// Manifests are restored in any order. Until the Service has an EndpointSlice, its registered backends stay.
fn hold_backends(binding: &mut Binding, instance: &Instance) {
    let in_use = |group: &&crate::BackendGroup| {
        is_its(binding, &group.ownership)
            || instance
                .listeners
                .iter()
                .any(|it| it.group.as_ref() == Some(&group.id) && is_its(binding, &it.ownership))
    };
    let registered: Vec<_> =
        instance.groups.iter().filter(in_use).flat_map(|it| it.backends.keys()).collect();
    let rule = &binding.spec.backends;
    for listener in &binding.spec.listeners {
        let Some(wanted) = binding.backends.get_mut(&listener.key()).map(Arc::make_mut) else { continue };
        for backend in &registered {
            if rule.mode == BackendMode::Pods || backend.server.kind == ServerKind::Pod {
                wanted.held_pods.extend(backend.server.ip);
            } else if rule.local {
                wanted.held.insert(Backend {
                    server: backend.server.clone(),
                    port: backend.port.and(listener.node_port),
                });
            }
        }
    }
}
