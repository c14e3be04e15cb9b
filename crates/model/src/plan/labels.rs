//! The label of each port's backend group. Ports with the same label share a group.

use std::collections::{BTreeMap, BTreeSet};

use super::Planner;
use crate::{
    BackendMode, Binding, Desired, GroupLabel, GroupPer, Instance, ListenerSpec, OwnerTag, Port, Transport,
    WantedBackends, options::Part,
};

/// The port that a listener's backends are on, as the Service states it.
fn target(binding: &Binding, listener: &ListenerSpec) -> String {
    match binding.spec.backends.mode {
        BackendMode::Nodes => listener.node_port.unwrap_or_default().to_string(),
        BackendMode::Pods if listener.port_range.is_some() => listener.key().numbers(),
        BackendMode::Pods => listener.target_port.clone(),
    }
}

fn label_apart(binding: &Binding, listener: &ListenerSpec) -> String {
    let transport = if listener.key().transport == Transport::Udp { 'u' } else { 't' };
    format!("{}-{transport}{}", target(binding, listener), listener.port)
}

/// The ports that get a backend group of their own, although another port has the same target. Where a person
/// writes the EndpointSlices, such ports can lead to different addresses. One of them keeps the shared group, and
/// one that has left it stays apart, so that slices which are edited one by one do not make it go back and forth.
pub(super) fn ports_apart(desired: &Desired, instance: Option<&Instance>) -> BTreeSet<(OwnerTag, Port)> {
    let mut apart = BTreeSet::new();
    if desired.capabilities.layout.group_per != GroupPer::Target {
        return apart;
    }
    for binding in &desired.bindings {
        let mut by_target = BTreeMap::<String, Vec<(&ListenerSpec, &WantedBackends)>>::new();
        for listener in binding.spec.listeners.iter().filter(|listener| listener.join_group.is_none()) {
            let wanted = binding.backends.get(&listener.key()).map(|wanted| (listener, wanted.as_ref()));
            by_target.entry(target(binding, listener)).or_default().extend(wanted);
        }
        let group_of =
            |listener: &ListenerSpec| instance?.group(instance?.listener(listener.key())?.group.as_ref()?);
        for (target, mut ports) in by_target.into_iter().filter(|(_, ports)| ports.len() > 1) {
            let has_left = |(listener, _): &mut (&ListenerSpec, _)| {
                group_of(listener).is_some_and(|group| group.label.as_str() == label_apart(binding, listener))
            };
            let mut leaving: Vec<_> = ports.extract_if(.., has_left).collect();
            // A port that no slice names keeps the group that it has. If it has none, it must not get another's pods.
            let is_unknown = |(_, wanted): &mut (_, &WantedBackends)| !wanted.held_pods.is_empty();
            let unknown: Vec<_> = ports.extract_if(.., is_unknown).collect();
            let has_a_known_sharer = !ports.is_empty();
            // A port that has no listener yet must not add its pods to the backend group of a port whose pods are unknown.
            if unknown.iter().any(|(it, _)| group_of(it).is_some_and(|group| group.label.as_str() == target))
            {
                leaving.extend(ports.extract_if(.., |(it, _)| group_of(it).is_none()));
            }
            leaving
                .extend(unknown.into_iter().filter(|(it, _)| has_a_known_sharer && group_of(it).is_none()));
            let keeper = ports.iter().min_by_key(|(listener, wanted)| {
                let shared = group_of(listener).filter(|group| group.label.as_str() == target);
                (
                    shared.is_none(),
                    shared.is_none_or(|group| !group.backends.keys().eq(wanted.backends.keys())),
                )
            });
            if let Some((_, kept)) = keeper {
                leaving.extend(
                    ports.iter().filter(|(_, wanted)| !wanted.backends.keys().eq(kept.backends.keys())),
                );
            }
            apart.extend(leaving.into_iter().map(|(listener, _)| (binding.owner.owner_tag, listener.key())));
        }
    }
    apart
}

impl Planner<'_> {
    pub(super) fn label(&self, binding: &Binding, listener: &ListenerSpec) -> GroupLabel {
        if self.capabilities.layout.group_per == GroupPer::Target {
            if self.ports_apart.contains(&(binding.owner.owner_tag, listener.key())) {
                return label_apart(binding, listener).into();
            }
            let label = target(binding, listener);
            let is_apart = self.differs_from_its_first_sharer(binding, listener);
            return if is_apart { format!("{label}-{}", listener.port) } else { label }.into();
        }
        let port = listener.key();
        let transport = if port.transport == Transport::Udp { "udp" } else { "tcp" };
        match binding.spec.backends.mode {
            BackendMode::Nodes => {
                format!("{transport}-{}-nodes-{}", port.number, target(binding, listener)).into()
            }
            // Pod backends carry their own port, so the label omits it and the backend group survives a
            // change of `targetPort`.
            BackendMode::Pods => format!("{transport}-{}-pods", port.number).into(),
        }
    }

    /// Whether annotations for single ports give the port's backend group other options than those of the first
    /// port with the same target.
    fn differs_from_its_first_sharer(&self, binding: &Binding, listener: &ListenerSpec) -> bool {
        let shares = |other: &&ListenerSpec| {
            other.protocol == listener.protocol && target(binding, other) == target(binding, listener)
        };
        let mut rows = self.capabilities.table.of(Part::Group(listener.protocol)).peekable();
        rows.peek().is_some()
            && binding.spec.listeners.iter().find(shares).is_some_and(|first| {
                rows.any(|row| first.options.get(row.name) != listener.options.get(row.name))
            })
    }
}
