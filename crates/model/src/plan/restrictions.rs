//! A Service's source ranges and ACLs may be meant for another address than the one that it has. They can then
//! narrow what the cloud admits, and must not widen it.

use std::{borrow::Cow, sync::Arc};

use ipnet::IpNet;

use crate::{
    Binding, Capabilities, ClientFilter, Desired, Exposure, Instance, Listener, Observed, Options, Ownership,
    SecurityRule, options::Part,
};

/// A Service that turns private often drops its source ranges in the same edit. While its instance is still
/// public, those must stay in force.
pub(super) fn keep_on_public_instances<'a>(desired: &'a Desired, observed: &Observed) -> Cow<'a, Desired> {
    let mut result = Cow::Borrowed(desired);
    if observed.exposure(desired.capabilities.separate_address) == Exposure::Public {
        for (index, binding) in desired.bindings.iter().enumerate() {
            if binding.goal.stays() && binding.spec.exposure == Some(Exposure::Private) {
                keep_restrictions(&mut result.to_mut().bindings[index], desired.capabilities, observed);
            }
        }
    }
    result
}

/// Leaves the binding only those clients that both the cloud and the Service admit.
pub(super) fn keep_restrictions(binding: &mut Binding, capabilities: &Capabilities, observed: &Observed) {
    let Some(instance) = &observed.instance else { return };
    let listeners: Vec<_> = instance.listeners.iter().filter(|it| is_its(binding, &it.ownership)).collect();
    if listeners.is_empty() {
        return;
    }
    let admitted = admitted_ranges(observed, &listeners);
    Arc::make_mut(&mut binding.spec).admit_no_more_than(&admitted, &instance.options, capabilities);
    keep_guards(binding, capabilities, instance, &listeners, &admitted);
}

/// What an earlier Service of its name had counts too, if the binding is to take that over.
pub(super) fn is_its(binding: &Binding, ownership: &Ownership) -> bool {
    let owner_tag = binding.owner.owner_tag;
    ownership.is(owner_tag) || (binding.spec.take_over && ownership.precedes(owner_tag, &binding.owner))
}

/// As [`is_its`], but not for what the vendor's controller made, which a take-over must leave as it is.
pub(super) fn is_its_own_work(binding: &Binding, ownership: &Ownership) -> bool {
    ownership.is(binding.owner.owner_tag) || (binding.is_restored && is_its(binding, ownership))
}

/// Empty if no ACL or security group of ours restricts these listeners.
fn admitted_ranges(observed: &Observed, listeners: &[&Listener]) -> Vec<IpNet> {
    let acls = observed.acls.iter().filter(|acl| listeners.iter().any(|it| it.acl.as_ref() == Some(&acl.id)));
    let mut admitted: Vec<_> = acls.flat_map(|acl| acl.ranges.iter().copied()).collect();
    let applies = |rule: &&SecurityRule| listeners.iter().any(|it| rule.touches(it.key()));
    for rule in observed.security_groups.iter().flat_map(|group| &group.rules).filter(applies) {
        if let ClientFilter::Accept(range) = rule.filter {
            admitted.push(range);
        }
    }
    admitted
}

/// Where the user's own ACL or security group restricts clients already, the Service's options for it are
/// neither applied nor reset. A security group adds to the clients that source ranges admit, so the instance joins none
/// while it has `admitted` ranges.
fn keep_guards(
    binding: &mut Binding,
    capabilities: &Capabilities,
    instance: &Instance,
    listeners: &[&Listener],
    admitted: &[IpNet],
) {
    let (spec, undo, table) = (Arc::make_mut(&mut binding.spec), &mut binding.undo, &capabilities.table);
    let guards = |part: Part, actual: &Options| {
        let is_restricted = table.restricts(part, actual) || (part == Part::Instance && !admitted.is_empty());
        table.guards(part).filter(move |_| is_restricted).map(|row| row.name)
    };
    for name in guards(Part::Instance, &instance.options) {
        undo.options.remove(name);
        spec.options.remove(name);
        spec.options.extend(instance.options.get(name).map(|value| (name.to_owned(), value.clone())));
    }
    let has_ranges = !spec.source_ranges.is_empty();
    for wanted in &mut spec.listeners {
        let Some(actual) = listeners.iter().find(|it| it.key() == wanted.key()) else { continue };
        for name in guards(Part::Listener(actual.protocol), &actual.options) {
            wanted.options.remove(name);
            // With source ranges, the listener's ACL is ours, and no option stands for it.
            if !has_ranges {
                wanted.options.extend(actual.options.get(name).map(|value| (name.to_owned(), value.clone())));
            }
        }
    }
}
