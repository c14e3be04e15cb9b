//! Divides an instance's backend quota, so that no listener goes without while another has plenty.

use std::collections::BTreeSet;

use super::Planner;
use crate::{Claim, Group, Layout, ListenerIntent, Member, Port};

/// One backend group's part of the quota.
pub(super) struct Share<'a> {
    claim: &'a Claim,
    /// The first of the ports that use the group.
    listener: &'a ListenerIntent,
    /// The most members that the group may have.
    size: usize,
}

impl<'a> Planner<'a> {
    pub(super) fn capacity(&self) -> Option<usize> {
        let learnt = self.setbacks.capacity.as_ref().map(|(most, _)| *most);
        learnt.into_iter().chain(self.desired.quotas.backends).min()
    }

    /// How many more members the instance takes.
    pub(super) fn room(&self) -> usize {
        self.capacity().map_or(usize::MAX, |most| most.saturating_sub(self.instance().member_count()))
    }

    /// `allotted` has the ports of each of `serving`.
    pub(super) fn divide_quota(
        &mut self,
        kept: &[&'a Claim],
        serving: &[&'a Claim],
        allotted: &[Option<BTreeSet<Port>>],
    ) {
        let Some(capacity) = self.capacity().filter(|_| self.dialect.layout != Layout::OneList) else {
            return;
        };
        let mut ports = Vec::new();
        for &claim in kept {
            let open = claim.intent.listeners.iter().filter(|it| self.current_group(claim, it).is_some());
            ports.extend(open.map(|listener| (claim, listener)));
        }
        for (&claim, allotted) in serving.iter().zip(allotted) {
            let is_allotted =
                |it: &&ListenerIntent| allotted.as_ref().is_some_and(|ports| ports.contains(&it.key()));
            ports.extend(claim.intent.listeners.iter().filter(is_allotted).map(|listener| (claim, listener)));
        }
        ports.retain(|(claim, listener)| self.is_open(claim, listener) || self.may_open(claim, listener));
        let mut seen = BTreeSet::new();
        ports.retain(|(claim, listener)| seen.insert((claim.who.mark, self.group_key(claim, listener))));
        let mut shares: Vec<_> = ports
            .into_iter()
            .map(|(claim, listener)| Share { claim, listener, size: self.demand(claim, listener) })
            .collect();
        let available = capacity.saturating_sub(self.members_of_others(&shares));
        if shares.iter().map(|share| share.size).sum::<usize>() <= available {
            return;
        }
        // What does not divide evenly stays with the groups that have it, or it would move at every plan.
        shares.sort_by_cached_key(|share| std::cmp::Reverse(self.present(share.claim, share.listener).len()));
        let mut sizes: Vec<_> = shares.iter_mut().map(|share| &mut share.size).collect();
        cut_evenly(&mut sizes, available);
        self.shares = shares;
    }

    /// Whether the port's backends would get traffic.
    pub(super) fn is_open(&self, claim: &Claim, listener: &ListenerIntent) -> bool {
        !self.manages(claim, listener) || self.own_listener(claim, listener.key()).is_some()
    }

    fn may_open(&self, claim: &Claim, listener: &ListenerIntent) -> bool {
        self.full_listener_quota().is_none()
            && !self.setbacks.refuses_listener(claim.who.mark, listener.key())
    }

    /// How many members the port's group would have with no quota.
    fn demand(&self, claim: &Claim, listener: &ListenerIntent) -> usize {
        let Some(wanted) = claim.backends.get(&listener.key()) else { return 0 };
        let none = Group::default();
        let group = self.current_group(claim, listener).unwrap_or(&none);
        self.present(claim, listener).len() + self.missing(claim, group, wanted).len()
    }

    /// The wanted members that the port's group has.
    fn present(&self, claim: &Claim, listener: &ListenerIntent) -> Vec<Member> {
        let group = self.current_group(claim, listener);
        let wanted = claim.backends.get(&listener.key()).into_iter().flat_map(|wanted| wanted.members.keys());
        wanted
            .filter(|member| group.is_some_and(|group| group.members.contains_key(member)))
            .cloned()
            .collect()
    }

    /// The members that count toward the quota, and that none of these claims can remove.
    fn members_of_others(&self, shares: &[Share<'_>]) -> usize {
        let owners: BTreeSet<_> = shares.iter().map(|share| share.claim.who.mark).collect();
        let groups = self.instance().groups.iter();
        let others = groups.filter(|group| !group.holder.mark().is_some_and(|mark| owners.contains(&mark)));
        let members = others.flat_map(|group| group.members.values());
        members.filter(|member| !owners.iter().any(|owner| member.is_by(*owner))).count()
    }

    /// How many more members the port's group may have before it exceeds its share.
    pub(super) fn rest_of_share(&self, claim: &Claim, listener: &ListenerIntent) -> usize {
        let is_its = |share: &&Share<'_>| {
            share.claim.who == claim.who
                && self.group_key(claim, share.listener) == self.group_key(claim, listener)
        };
        let share = self.shares.iter().find(is_its);
        share.map_or(usize::MAX, |share| share.size.saturating_sub(self.present(claim, listener).len()))
    }

    /// On a full instance, frees up to `needed` places in the groups that have more than their share.
    pub(super) fn take_back_excess(&mut self, needed: usize) -> bool {
        while self.room() == 0 {
            let excess = |share: &Share<'a>| {
                let present = self.present(share.claim, share.listener);
                let group = self.current_group(share.claim, share.listener)?.id.clone();
                Some((share.claim, group, present.get(share.size.max(1)..)?.to_vec()))
            };
            let excesses = self.shares.iter().filter(|share| !share.claim.held).filter_map(excess);
            let Some((claim, group, mut members)) = excesses.max_by_key(|(.., members)| members.len()) else {
                return false;
            };
            members.truncate(needed);
            if members.is_empty() || !self.remove_members(claim, &group, &members) {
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
