//! A port that was only renumbered keeps its old listener until the new one serves. Its new number may be taken,
//! or the cloud may refuse it.

use std::{borrow::Cow, sync::Arc};

use super::{Planner, acl::SourceFilter, restrictions::is_its_own_work};
use crate::{
    Binding, Capabilities, Desired, Instance, Listener, ListenerSpec, Observed, Problem, options::Part,
    some_of,
};

/// A running listener whose successor does not serve yet.
struct Kept<'a> {
    /// The index of its binding.
    binding: usize,
    old: &'a ListenerSpec,
    new: &'a ListenerSpec,
}

/// Adds each such listener to its binding's spec, with the backends of its successor.
pub(super) fn keep_old_listeners<'a>(desired: &'a Desired, observed: &Observed) -> Cow<'a, Desired> {
    let mut result = Cow::Borrowed(desired);
    let Some(instance) = &observed.instance else { return result };
    let mut all = Vec::new();
    for (index, binding) in desired.bindings.iter().enumerate().filter(|(_, it)| it.goal.stays()) {
        for old in &binding.undo.renumbered_listeners {
            let Some(new) = binding.spec.listeners.iter().find(|new| is_successor(new, old)) else {
                continue;
            };
            let is_in_the_way = binding.spec.listeners.iter().any(|it| it.key().overlaps(old.key()));
            let is_replaced = running(instance, binding, new).is_some_and(|new| {
                has_backends(instance, new)
                    || binding.backends.get(&new.key()).is_none_or(|it| it.backends.is_empty())
            });
            if running(instance, binding, old).is_some() && !is_replaced && !is_in_the_way {
                all.push(Kept { binding: index, old, new });
            }
        }
    }
    for kept in all.iter().filter(|kept| !kept.waits_for_itself(&all, desired.capabilities)) {
        let backends = desired.bindings[kept.binding].backends.get(&kept.new.key());
        let binding = &mut result.to_mut().bindings[kept.binding];
        Arc::make_mut(&mut binding.spec).listeners.push(kept.listener(desired.capabilities));
        binding.backends.extend(backends.map(|it| (kept.old.key(), it.clone())));
    }
    result
}

impl Kept<'_> {
    /// Services that swap their numbers would each wait for the other for ever.
    fn waits_for_itself(&self, all: &[Self], capabilities: &Capabilities) -> bool {
        let in_the_way_of = |waiter: &&Self| {
            let wanted = waiter.new.key();
            all.iter().find(|it| (capabilities.ports_clash)(it.old.key(), wanted))
        };
        let chain = std::iter::successors(in_the_way_of(&self), in_the_way_of);
        chain.take(all.len()).any(|it| it.old.key() == self.old.key())
    }

    /// The old listener, admitting the clients that the new one is to admit.
    fn listener(&self, capabilities: &Capabilities) -> ListenerSpec {
        let mut listener = self.old.clone();
        for row in capabilities.table.guards(Part::Listener(listener.protocol)) {
            if let Some(value) = self.new.options.get(row.name) {
                listener.options.insert(row.name.to_owned(), value.clone());
            }
        }
        listener
    }
}

fn is_successor(new: &ListenerSpec, old: &ListenerSpec) -> bool {
    new.name == old.name && new.key().transport == old.key().transport && new.key() != old.key()
}

fn running<'i>(instance: &'i Instance, binding: &Binding, wanted: &ListenerSpec) -> Option<&'i Listener> {
    instance.listener(wanted.key()).filter(|it| it.running && is_its_own_work(binding, &it.ownership))
}

fn has_backends(instance: &Instance, listener: &Listener) -> bool {
    let group = listener.group.as_ref().and_then(|id| instance.group(id));
    listener.redirect_to.is_some() || group.is_some_and(|group| !group.backends.is_empty())
}

/// Adds the ports that go on serving under their old number to a problem's message.
pub(super) fn with_kept_listeners(problem: &Problem, binding: &Binding) -> Problem {
    let old_ports = binding.undo.renumbered_listeners.iter().map(ListenerSpec::key);
    match some_of(old_ports.filter(|port| binding.spec.listener(*port).is_some())) {
        kept if kept.is_empty() => problem.clone(),
        kept => problem.reason.because(format!("{}; meanwhile, port {kept} stays open", problem.message)),
    }
}

impl Planner<'_> {
    /// At the quota of listeners, the new one can only have the place of the old one. It gets that only if nothing
    /// else could keep it from opening, so it must not differ in anything that the cloud could refuse.
    pub(super) fn make_way_for(&mut self, binding: &Binding, wanted: &ListenerSpec) {
        let is_alike =
            |old: &&ListenerSpec| (old.protocol, &old.options) == (wanted.protocol, &wanted.options);
        let mut old = binding.undo.renumbered_listeners.iter().filter(is_alike);
        let Some(old) = old.find(|old| is_successor(wanted, old)) else { return };
        let clashes =
            |it: &Listener| it.key() != old.key() && (self.capabilities.ports_clash)(it.key(), wanted.key());
        let would_open = self.desired.policy_flaw.is_none()
            && !self.known_failures.refuses_listener(binding.owner.owner_tag, wanted.key())
            && !self.instance().listeners.iter().any(clashes)
            && !self.is_overexposed(binding)
            && self.source_filter(binding, wanted) != SourceFilter::Missing
            && self.desired.quotas.listeners.is_none_or(|most| self.instance().listeners.len() <= most);
        if would_open && self.listener_quota_problem(binding, wanted).is_some() {
            self.delete_listeners(binding, |_, it| {
                it.key() == old.key() && it.ownership.is(binding.owner.owner_tag)
            });
        }
    }
}
