//! The security group that enforces the source ranges of all the Services on an instance, port by port.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::Planner;
use crate::{
    Binding, Change, Options, Ownership, Port, Reason, SecurityGroup, SecurityGroupChange, SecurityGroupId,
};

impl Planner<'_> {
    fn has_joined(&self, group: &SecurityGroup) -> bool {
        self.instance().security_groups.contains(&group.id)
    }

    /// The one that the instance has joined, whichever of its Services that was made for, or else the binding's.
    fn security_group(&self, binding: &Binding) -> Option<&SecurityGroup> {
        let is_usable = |group: &&SecurityGroup| {
            group.ownership.is(binding.instance_tag)
                || (self.has_joined(group) && group.ownership.owner_tag().is_some())
        };
        let usable = self.cloud.security_groups.iter().filter(is_usable);
        usable.min_by_key(|group| (!self.has_joined(group), &group.id))
    }

    fn change(&mut self, binding: &Binding, change: SecurityGroupChange) -> bool {
        self.take(binding, Change::SecurityGroup(change))
    }

    /// Whether the port admits no client outside the binding's source ranges.
    pub(super) fn is_filtered(&self, binding: &Binding, port: Port) -> bool {
        let group = self.security_group(binding).filter(|it| self.has_joined(it) && !it.has_blanket_rules);
        group.and_then(|group| group.filters.get(&port)).is_some_and(|filter| {
            filter.drops_others && filter.admitted.iter().all(|it| binding.spec.source_ranges.contains(it))
        })
    }

    /// The rules come before the instance joins, and both before a port opens.
    pub(super) fn filter_ports(&mut self, binding: &Binding, ports: &BTreeSet<Port>) {
        self.adopt_security_groups(binding);
        let ranges: BTreeSet<IpNet> = binding.spec.source_ranges.iter().copied().collect();
        if !self.capabilities.filters_by_security_group || ranges.is_empty() || ports.is_empty() {
            return;
        }
        let Some(group) = self.ensure_security_group(binding) else { return };
        let id = || group.id.clone();
        for &port in ports {
            let old = group.filters.get(&port).filter(|old| old.drops_others);
            if old.is_none_or(|old| old.admitted != ranges) {
                let narrows = old.map_or(!group.has_blanket_rules, |old| !old.admitted.is_subset(&ranges));
                let change = SecurityGroupChange::Filter { id: id(), port, ranges: ranges.clone() };
                let interrupts = narrows && self.instance().listener(port).is_some();
                self.push(binding, Change::SecurityGroup(change), interrupts);
            }
        }
        if !self.has_joined(&group) {
            self.change(binding, SecurityGroupChange::Join(id()));
        }
        let has_all = |group: &SecurityGroup| {
            ports.iter().all(|port| group.filters.get(port).is_some_and(|filter| filter.drops_others))
        };
        if group.has_blanket_rules && self.security_group(binding).is_some_and(has_all) {
            self.change(binding, SecurityGroupChange::RemoveBlanketRules(id()));
        }
    }

    /// Lifts the rules that the binding, or an earlier holder of these ports, once had.
    pub(super) fn open_to_everyone(&mut self, binding: &Binding, ports: &BTreeSet<Port>) {
        if binding.spec.source_ranges.is_empty()
            && let Some(group) = self.security_group(binding).cloned()
        {
            self.remove_filters(binding, &group, |_, port| ports.contains(&port));
        }
    }

    fn remove_filters(
        &mut self,
        binding: &Binding,
        group: &SecurityGroup,
        chosen: impl Fn(&Self, Port) -> bool,
    ) {
        for &port in group.filters.keys() {
            if chosen(self, port) {
                let id = group.id.clone();
                self.change(binding, SecurityGroupChange::Filter { id, port, ranges: BTreeSet::new() });
            }
        }
    }

    fn adopt_security_groups(&mut self, binding: &Binding) {
        for SecurityGroup { id, ownership, .. } in self.cloud.security_groups.clone() {
            let may_adopt = binding.spec.take_over || self.owns_instance(binding);
            let was_released = matches!(ownership, Ownership::Untagged(_)) && binding.spec.take_over;
            if was_released || (may_adopt && ownership.precedes(binding.instance_tag, &binding.owner)) {
                let ownership = Ownership::Fairlead(binding.instance_tag);
                self.change(binding, SecurityGroupChange::SetOwner { id, ownership });
            }
        }
    }

    fn ensure_security_group(&mut self, binding: &Binding) -> Option<SecurityGroup> {
        // A rule that admits a client outranks the rules of the instance's other groups that would drop it.
        let mut joined = self.instance().security_groups.iter();
        let others = joined.any(|id| self.cloud.security_group(id).is_none());
        let is_on_it = self.security_group(binding).is_some_and(|group| self.has_joined(group));
        if others && !self.may_configure(binding) && !(is_on_it && self.owns_anything(binding)) {
            let advice = self.grant_advice(binding);
            let message = format!("source ranges on an instance with security groups need a grant: {advice}");
            self.report(binding, Reason::NotPermitted.because(message));
            return None;
        }
        if self.security_group(binding).is_none() {
            let tags = self.desired.tags.clone();
            let token = self.part_token(binding, &["security group"], &Options::new());
            self.change(
                binding,
                SecurityGroupChange::Create { owner_tag: binding.instance_tag, tags, token },
            );
        }
        self.security_group(binding).cloned()
    }

    /// The binding that stays and has source ranges for this port.
    fn filterer_of(&self, port: Port) -> Option<&Binding> {
        let mut staying = self.desired.bindings.iter().filter(|it| it.goal.stays());
        staying.find(|it| !it.spec.source_ranges.is_empty() && it.spec.listener(port).is_some())
    }

    /// Removes the rules of ports that are gone, and parts with the security groups that the binding does not need.
    pub(super) fn drop_security_groups(&mut self, binding: &Binding) {
        self.tidy_security_groups(binding, self.owns_instance(binding));
    }

    /// The same, just before the instance is retained or released. After that it could not be found again, and a
    /// security group that it has joined can be deleted only once it has left.
    pub(super) fn hand_over_security_groups(&mut self, binding: &Binding) -> bool {
        self.tidy_security_groups(binding, false);
        !self.problems.contains_key(&binding.owner.owner_tag)
    }

    fn tidy_security_groups(&mut self, binding: &Binding, instance_stays_ours: bool) {
        let is_gone = |planner: &Self, port| {
            planner.instance().listener(port).is_none() && planner.filterer_of(port).is_none()
        };
        let in_use = self.security_group(binding).filter(|_| self.cloud.instance.is_some()).cloned();
        if let Some(group) = &in_use {
            self.remove_filters(binding, group, is_gone);
        }
        let is_needed = binding.goal.stays() && !binding.spec.source_ranges.is_empty();
        for group in self.cloud.security_groups.clone() {
            if !group.ownership.is(binding.instance_tag) {
                continue;
            }
            if in_use.as_ref().is_none_or(|it| it.id != group.id) {
                self.delete_security_group(binding, &group);
            } else if !is_needed {
                self.part_with(binding, &group, instance_stays_ours);
            }
        }
    }

    fn part_with(&mut self, binding: &Binding, group: &SecurityGroup, instance_stays_ours: bool) {
        let mut sharers = self.desired.bindings.iter().filter(|it| it.instance_tag == binding.instance_tag);
        if sharers.any(|it| it.goal.stays() && !it.spec.source_ranges.is_empty()) {
            return;
        }
        // A member of a share group knows the security group by the group's owner tag, not by its own.
        let instance_tag_of = |owner_tag| {
            let holder = self.desired.bindings.iter().find(|it| it.owner.owner_tag == owner_tag);
            holder.map_or(owner_tag, |it| it.instance_tag)
        };
        let holder_of = |port: &Port| match (self.filterer_of(*port), self.instance().listener(*port)) {
            (Some(other), _) => Some(Ownership::Fairlead(other.instance_tag)),
            (None, listener) => {
                let owner_tag = listener?.ownership.owner_tag().map(instance_tag_of);
                Some(owner_tag.map_or(Ownership::Nobody, Ownership::Fairlead))
            }
        };
        let holders: Vec<_> = group.filters.keys().filter_map(holder_of).collect();
        // The vendor's rules guard a released instance as long as it has a port.
        let guards_all =
            group.has_blanket_rules && !binding.goal.stays() && !self.instance().listeners.is_empty();
        if holders.is_empty() && !guards_all {
            return self.delete_security_group(binding, group);
        }
        // Other ports still need it. On an instance that we made it stays with the instance. On an existing one it
        // passes to one of their Services, or if they were released, to nobody.
        let heir =
            holders.into_iter().max_by_key(|ownership| ownership.owner_tag().is_some()).unwrap_or_default();
        if !instance_stays_ours && heir != group.ownership {
            self.change(binding, SecurityGroupChange::SetOwner { id: group.id.clone(), ownership: heir });
        }
    }

    fn delete_security_group(&mut self, binding: &Binding, group: &SecurityGroup) {
        let id = || -> SecurityGroupId { group.id.clone() };
        if !self.has_joined(group) || self.change(binding, SecurityGroupChange::Leave(id())) {
            self.change(binding, SecurityGroupChange::Delete(id()));
        }
    }
}
