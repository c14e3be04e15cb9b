//! Divides an instance's backend quota, so that no listener goes without while another has plenty.

use std::collections::BTreeSet;

use super::{Planner, acl::SourceFilter};
use crate::{Backend, BackendGroup, Binding, Goal, ListenerSpec, Port, Problem, Quota};

/// One backend group's part of the quota.
pub(super) struct Share<'a> {
    binding: &'a Binding,
    /// The first of the ports that use the backend group.
    listener: &'a ListenerSpec,
    /// The most backends that the backend group may have.
    size: usize,
}

impl<'a> Planner<'a> {
    pub(super) fn capacity(&self) -> Option<usize> {
        let learnt = self.known_failures.capacity.as_ref().map(|(most, _)| *most);
        learnt.into_iter().chain(self.desired.quotas.backends).min()
    }

    /// How many more backends the instance takes.
    pub(super) fn spare_capacity(&self) -> usize {
        self.capacity().map_or(usize::MAX, |most| most.saturating_sub(self.instance().backend_count()))
    }

    pub(super) fn full_backend_quota(&self) -> Problem {
        let stated = || self.capabilities.over_quota(Quota::BackendsPerInstance, "the provider's limits");
        self.known_failures.capacity.as_ref().map_or_else(stated, |(_, problem)| problem.clone())
    }

    /// Takes their ports from the newcomers that [must fit](Binding::must_fit) and do not. One that would be
    /// alone is let in, since no other instance would have more room for it.
    pub(super) fn turn_away_what_does_not_fit(
        &mut self,
        serving: &[&Binding],
        allotted: &mut [Option<BTreeSet<Port>>],
    ) {
        let Some(capacity) = self.capacity() else { return };
        let staying = || self.desired.bindings.iter().filter(|binding| binding.goal.stays());
        // A member whose teardown has stalled still takes up room.
        let mut needed = self.backends_of_others(staying());
        needed += staying().filter(|it| !it.must_fit).map(|it| self.whole_demand(it)).sum::<usize>();
        for (binding, ports) in serving.iter().zip(allotted) {
            if !binding.must_fit || ports.is_none() {
                continue;
            }
            let demand = self.whole_demand(binding);
            if needed == 0 || needed + demand <= capacity {
                needed += demand;
            } else {
                *ports = None;
                self.report(binding, self.full_backend_quota());
                self.empty_spare_groups(binding, capacity.saturating_sub(needed));
            }
        }
    }

    /// A newcomer may have filled a backend group before its listener was refused. Those backends get no traffic, so
    /// they go if they take more than the `left_over` places that the members do not need.
    fn empty_spare_groups(&mut self, binding: &Binding, left_over: usize) {
        let instance = self.instance();
        let is_spare =
            |it: &&BackendGroup| it.ownership.is(binding.owner.owner_tag) && !instance.uses(&it.id);
        let (spare, sizes): (Vec<_>, Vec<_>) =
            instance.groups.iter().filter(is_spare).map(|it| (it.id.clone(), it.backends.len())).unzip();
        if sizes.into_iter().sum::<usize>() > left_over {
            for id in &spare {
                self.empty(binding, id);
            }
        }
    }

    fn whole_demand(&self, binding: &Binding) -> usize {
        let mut seen = BTreeSet::new();
        let ports = binding
            .spec
            .listeners
            .iter()
            .filter(|it| binding.goal == Goal::Serve || self.is_open(binding, it));
        let groups = ports.filter(|listener| seen.insert(self.group_key(binding, listener)));
        groups.map(|listener| self.demand(binding, listener)).sum()
    }

    /// `allotted` has the ports of each of `serving`.
    pub(super) fn divide_quota(
        &mut self,
        kept: &[&'a Binding],
        serving: &[&'a Binding],
        allotted: &[Option<BTreeSet<Port>>],
    ) {
        if self.capabilities.layout.has_one_list() {
            return;
        }
        let Some(capacity) = self.capacity() else { return };
        let mut ports = Vec::new();
        for &binding in kept {
            let open = binding.spec.listeners.iter().filter(|it| self.current_group(binding, it).is_some());
            ports.extend(open.map(|listener| (binding, listener)));
        }
        for (&binding, allotted) in serving.iter().zip(allotted) {
            let is_allotted =
                |it: &&ListenerSpec| allotted.as_ref().is_some_and(|ports| ports.contains(&it.key()));
            ports.extend(
                binding.spec.listeners.iter().filter(is_allotted).map(|listener| (binding, listener)),
            );
        }
        let mut closed: Vec<_> = ports
            .extract_if(.., |(binding, port)| !self.is_open(binding, port) && !self.may_open(binding, port))
            .collect();
        closed.retain(|(binding, listener)| self.spare_group(binding, listener).is_some());
        let mut seen = BTreeSet::new();
        ports.retain(|(binding, listener)| {
            seen.insert((binding.owner.owner_tag, self.group_key(binding, listener)))
        });
        let mut shares: Vec<_> = ports
            .into_iter()
            .map(|(binding, listener)| Share { binding, listener, size: self.demand(binding, listener) })
            .collect();
        let in_transit = shares.iter().map(|share| self.places_in_transit(share)).sum::<usize>();
        let available = capacity
            .saturating_sub(self.backends_of_others(shares.iter().map(|share| share.binding)) + in_transit);
        if shares.iter().map(|share| share.size).sum::<usize>() <= available && closed.is_empty() {
            return;
        }
        // When the quota does not divide evenly, the remainder goes to the backend groups that are largest
        // now. Otherwise the spare places could move between them at every plan.
        shares
            .sort_by_cached_key(|share| std::cmp::Reverse(self.present(share.binding, share.listener).len()));
        let mut sizes: Vec<_> = shares.iter_mut().map(|share| &mut share.size).collect();
        cut_evenly(&mut sizes, available);
        // A port that cannot open may have been given backends before that was known. Open ports take those back.
        shares.extend(closed.into_iter().map(|(binding, listener)| Share { binding, listener, size: 0 }));
        self.shares = shares;
    }

    /// While ports are to switch to a backend group that is still empty, the last backend of each old group must stay.
    fn places_in_transit(&self, Share { binding, listener, size }: &Share<'_>) -> usize {
        if *size == 0 || self.current_group(binding, listener).is_some_and(|new| !new.backends.is_empty()) {
            return 0;
        }
        let old_groups = self.groups_in_use_by_sharers(binding, listener).into_iter();
        let with_one_backend = old_groups.filter(|(_, old)| old.backends.len() == 1);
        with_one_backend.map(|(_, old)| &old.id).collect::<BTreeSet<_>>().len()
    }

    /// Whether the port's backends would get traffic.
    pub(super) fn is_open(&self, binding: &Binding, listener: &ListenerSpec) -> bool {
        !self.manages(binding, listener) || self.own_listener(binding, listener.key()).is_some()
    }

    fn may_open(&self, binding: &Binding, listener: &ListenerSpec) -> bool {
        let lacks_rules = self.known_failures.has_met_the_rule_quota()
            && self.source_filter(binding, listener) == SourceFilter::Missing;
        self.full_listener_quota().is_none()
            && !lacks_rules
            && !self.is_overexposed(binding)
            && !self.known_failures.refuses_listener(binding.owner.owner_tag, listener.key())
    }

    /// How many backends the port's backend group would have with no quota.
    fn demand(&self, binding: &Binding, listener: &ListenerSpec) -> usize {
        let Some(wanted) = binding.backends.get(&listener.key()) else { return 0 };
        let none = BackendGroup::default();
        let group = self.current_group(binding, listener).unwrap_or(&none);
        self.present(binding, listener).len() + self.missing(binding, group, wanted).len()
    }

    /// The wanted backends that the port's backend group has.
    fn present(&self, binding: &Binding, listener: &ListenerSpec) -> Vec<Backend> {
        let group = self.current_group(binding, listener);
        let wanted =
            binding.backends.get(&listener.key()).into_iter().flat_map(|wanted| wanted.backends.keys());
        wanted
            .filter(|backend| group.is_some_and(|group| group.backends.contains_key(backend)))
            .cloned()
            .collect()
    }

    /// The backends that count toward the quota, and that none of these bindings can remove.
    fn backends_of_others<'b>(&self, bindings: impl Iterator<Item = &'b Binding>) -> usize {
        let owners: BTreeSet<_> = bindings.map(|binding| binding.owner.owner_tag).collect();
        let groups = self.instance().groups.iter();
        let others = groups.filter(|group| {
            !group.ownership.owner_tag().is_some_and(|owner_tag| owners.contains(&owner_tag))
        });
        let backends = others.flat_map(|group| group.backends.values());
        backends.filter(|backend| !owners.iter().any(|owner| backend.is_by(*owner))).count()
    }

    /// How many more backends the port's backend group may have before it exceeds its share.
    pub(super) fn rest_of_share(&self, binding: &Binding, listener: &ListenerSpec) -> usize {
        let is_its = |share: &&Share<'_>| {
            share.binding.owner == binding.owner
                && self.group_key(binding, share.listener) == self.group_key(binding, listener)
        };
        let share = self.shares.iter().find(is_its);
        share.map_or(usize::MAX, |share| share.size.saturating_sub(self.present(binding, listener).len()))
    }

    /// On a full instance, frees up to `needed` places in the backend groups that have more than their share.
    pub(super) fn take_back_excess(&mut self, needed: usize) -> bool {
        self.free_places(needed, |share| share.size)
    }

    /// A port whose only backend is on its way out needs a second place for a moment, since the successor must
    /// come first. The largest backend group lends one, and has it back once the old backend is removed.
    pub(super) fn borrow_a_place(&mut self, binding: &Binding, listener: &ListenerSpec) -> bool {
        let is_stranded = self.present(binding, listener).is_empty()
            && self.current_group(binding, listener).is_some_and(|group| !group.backends.is_empty());
        is_stranded && self.free_places(1, |_| 0)
    }

    /// `kept` says how many of its wanted backends a backend group keeps. That of an open port keeps one in any case.
    fn free_places(&mut self, needed: usize, kept: impl Fn(&Share<'_>) -> usize) -> bool {
        while self.spare_capacity() == 0 {
            let excess = |share: &Share<'a>| {
                let present = self.present(share.binding, share.listener);
                let group = self.current_group(share.binding, share.listener)?.id.clone();
                let kept = kept(share).max(self.spare_group(share.binding, share.listener).is_none().into());
                Some((share.binding, group, present.get(kept..)?.to_vec()))
            };
            let excesses =
                self.shares.iter().filter(|share| !share.binding.is_read_only()).filter_map(excess);
            let Some((binding, group, mut backends)) = excesses.max_by_key(|(.., backends)| backends.len())
            else {
                return false;
            };
            backends.truncate(needed);
            if backends.is_empty() || !self.remove_backends(binding, &group, &backends) {
                return false;
            }
        }
        true
    }
}

/// Lowers the largest of `sizes` until they add up to `total`. The first ones get what is left over.
fn cut_evenly(sizes: &mut [&mut usize], total: usize) {
    let sum_at = |level: usize| sizes.iter().map(|size| level.min(**size)).sum::<usize>();
    let level = (0..=total).take_while(|level| sum_at(*level) <= total).last().unwrap_or_default();
    let mut left_over = total - sum_at(level);
    for size in sizes.iter_mut().filter(|size| ***size > level) {
        let extra = left_over.min(1);
        **size = level + extra;
        left_over -= extra;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_groups_stay_whole_and_large_ones_get_equal_parts() {
        for (mut sizes, total, expected) in [
            ([300, 300, 0], 200, [100, 100, 0]),
            ([300, 3, 300], 200, [99, 3, 98]),
            ([5, 5, 5], 2, [1, 1, 0]),
            ([5, 5, 5], 0, [0, 0, 0]),
        ] {
            cut_evenly(&mut sizes.each_mut(), total);
            assert_eq!(sizes, expected);
        }
    }
}
