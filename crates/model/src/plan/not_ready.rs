//! Backends that may stay but not join: those on nodes that are NotReady, or whose Node object is gone.
//!
//! When every node turns NotReady at once, the likely cause is the link to the control plane, and the
//! nodes still serve. So a listener is never emptied for that reason alone.

use std::{borrow::Cow, collections::BTreeMap};

use crate::{
    Claim, Desired, Instance, Layout, ListenerIntent, Member, Members, Observed, Server, ServerKind, Wanted,
};

/// Adds to each port's wanted members those doubtful ones that are registered already.
pub(super) fn keep_registered<'a>(desired: &'a Desired, observed: &Observed) -> Cow<'a, Desired> {
    let mut result = Cow::Borrowed(desired);
    let Some(instance) = &observed.instance else { return result };
    for (index, claim) in desired.claims.iter().enumerate() {
        for listener in &claim.intent.listeners {
            let Some(wanted) = claim.backends.get(&listener.key()).filter(|wanted| has_doubtful(wanted))
            else {
                continue;
            };
            let registered = registered_servers(desired, instance, claim, listener);
            let node_port = listener.node_port.filter(|_| desired.dialect.layout == Layout::GroupPerTarget);
            let tolerated =
                if is_health_checked(desired, instance, claim) { &wanted.tolerated } else { &Members::new() };
            let members = members_to_have(wanted, tolerated, &registered, node_port);
            let backends = &mut result.to_mut().claims[index].backends;
            backends.entry(listener.key()).or_default().members = members;
        }
    }
    result
}

fn has_doubtful(wanted: &Wanted) -> bool {
    !wanted.tolerated.is_empty() || !wanted.last_resort.is_empty() || wanted.known_nodes.is_some()
}

/// A check that the Service leaves to its default may be off in the cloud, as on an adopted listener.
fn is_health_checked(desired: &Desired, instance: &Instance, claim: &Claim) -> bool {
    let mut listeners = claim.intent.listeners.iter().filter_map(|wanted| instance.listener(wanted.key()));
    listeners.all(|listener| {
        (desired.dialect.listener_traits)(listener.protocol, &listener.options).health_checked
    })
}

/// The servers that the claim has on the instance, with their weights. They are looked for in all its
/// groups, so that one that stays also follows a new nodePort into a new group.
fn registered_servers<'i>(
    desired: &Desired,
    instance: &'i Instance,
    claim: &Claim,
    listener: &ListenerIntent,
) -> BTreeMap<&'i Server, u8> {
    let mark = claim.who.mark;
    let in_use = instance.listener(listener.key()).and_then(|listener| listener.group.as_ref());
    let mut servers = BTreeMap::new();
    for group in &instance.groups {
        let is_being_adopted = claim.intent.take_over && in_use == Some(&group.id);
        let own = group.members.iter().filter(|(member, registration)| {
            if desired.dialect.layout == Layout::OneList {
                instance.holder.is(claim.home) || desired.cluster_servers.contains(&member.server.id)
            } else {
                group.holder.is(mark) || registration.is_by(mark) || is_being_adopted
            }
        });
        servers.extend(own.map(|(member, registration)| (&member.server, registration.weight)));
    }
    servers
}

fn members_to_have(
    wanted: &Wanted,
    tolerated: &Members,
    registered: &BTreeMap<&Server, u8>,
    node_port: Option<u16>,
) -> Members {
    let mut members = tolerated.clone();
    members.retain(|member, _| registered.contains_key(&member.server));
    members.extend(wanted.members.clone());
    if !members.is_empty() {
        return members;
    }
    let has_lost_its_node = |server: &Server| {
        server.kind == ServerKind::Node
            && wanted.known_nodes.as_ref().is_some_and(|known| !known.contains(&server.id))
    };
    let without_node = registered.keys().filter(|server| has_lost_its_node(server));
    let without_node = without_node.map(|server| Member { server: (*server).clone(), port: node_port });
    let candidates = wanted.last_resort.iter().cloned().chain(without_node);
    candidates.filter_map(|member| registered.get(&member.server).map(|weight| (member, *weight))).collect()
}
