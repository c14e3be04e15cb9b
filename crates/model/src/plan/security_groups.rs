//! The security group that enforces the source ranges of all the Services on an instance, port by port.

use std::collections::BTreeSet;

use super::{Planner, security_rules::Filter};
use crate::{
    Binding, Change, Listener, ListenerSpec, Options, OwnerTag, Ownership, Port, RULES_PER_STEP, Reason,
    SecurityGroup, SecurityGroupChange, SecurityGroupId, SecurityRule,
};

impl Planner<'_> {
    fn has_joined(&self, group: &SecurityGroup) -> bool {
        self.instance().security_groups.contains(&group.id)
    }

    /// The one that the instance has joined, whichever of its Services that was made for, or else the binding's.
    fn security_group(&self, binding: &Binding) -> Option<&SecurityGroup> {
        let is_usable = |group: &&SecurityGroup| {
            group.ownership.is(binding.instance_tag)
                || (self.has_joined(group)
                    && group.ownership.owner_tag().is_some_and(|it| !self.is_from_elsewhere(group, it)))
        };
        let usable = self.cloud.security_groups.iter().filter(is_usable);
        usable.min_by_key(|group| (!self.has_joined(group), &group.id))
    }

    /// Whether the instance has joined a security group that we made for another instance, as someone can have it do
    /// in the console. Its rules are for that instance's listeners.
    fn is_from_elsewhere(&self, group: &SecurityGroup, owner_tag: OwnerTag) -> bool {
        let is_here =
            |binding: &Binding| binding.instance_tag == owner_tag || binding.instance_tag.succeeds(owner_tag);
        let is_named = |binding: &Binding| {
            self.capabilities.named_security_groups(&binding.spec.options).contains(&group.id)
        };
        let bindings = &self.desired.bindings;
        !bindings.iter().any(is_here)
            && bindings.iter().any(|binding| self.owns_instance(binding) || is_named(binding))
    }

    fn change(&mut self, binding: &Binding, change: SecurityGroupChange) -> bool {
        self.take(binding, Change::SecurityGroup(change))
    }

    fn rules(&self, binding: &Binding) -> Option<&BTreeSet<SecurityRule>> {
        self.security_group(binding).map(|group| &group.rules)
    }

    /// Whether the port admits no client outside the binding's source ranges.
    pub(super) fn is_filtered(&self, binding: &Binding, port: Port) -> bool {
        let group = self.security_group(binding).filter(|it| self.has_joined(it));
        group.is_some_and(|group| Filter::is_enforced(&binding.spec.source_ranges, &group.rules, port))
    }

    /// Whether a rule for another's listeners still applies to a port that the binding is to open, which is reported.
    pub(super) fn waits_for_anothers_rules(&mut self, binding: &Binding, port: Port) -> bool {
        let is_anothers = |rule: &SecurityRule| {
            let mut users = self.listeners_under(*rule);
            rule.touches(port) && users.clone().next().is_some() && !users.any(|it| self.is_its(binding, it))
        };
        let waits = !binding.spec.instance.is_own()
            && self.rules(binding).is_some_and(|it| it.iter().any(is_anothers));
        if waits {
            let message = format!("port {port} is held by the security group's rules for another listener");
            self.report(binding, Reason::PortConflict.because(message));
        }
        waits
    }

    fn listeners_under(&self, rule: SecurityRule) -> impl Iterator<Item = &Listener> + Clone {
        self.instance().listeners.iter().filter(move |listener| rule.touches(listener.key()))
    }

    fn is_its(&self, binding: &Binding, listener: &Listener) -> bool {
        let owner_tag = binding.owner.owner_tag;
        listener.ownership.is(owner_tag) || self.port_holders.get(&listener.key()) == Some(&owner_tag)
    }

    /// A rule belongs to the listener that it guards, so `ports` are only those whose listeners are the binding's.
    /// The rules come before the instance joins, and both before a port opens.
    pub(super) fn filter_ports(&mut self, binding: &Binding, ports: &BTreeSet<Port>) {
        self.adopt_security_groups(binding);
        if !self.capabilities.filters_by_security_group() || ports.is_empty() {
            return;
        }
        self.leave_security_groups_from_elsewhere(binding);
        let has_ranges = !binding.spec.source_ranges.is_empty();
        // The old rules must guard the ports until the user's group does, or until the ports are closed.
        if !has_ranges && self.waits_for_a_security_group(binding) {
            return;
        }
        let group = if has_ranges {
            self.ensure_security_group(binding)
        } else {
            self.security_group(binding).cloned()
        };
        let Some(group) = group else { return };
        self.write_rules(binding, &self.filter(binding, ports), &group.id);
        if has_ranges && !self.has_joined(&group) {
            self.change(binding, SecurityGroupChange::Join(group.id));
        }
    }

    fn filter<'b>(&self, binding: &'b Binding, ports: &'b BTreeSet<Port>) -> Filter<'b> {
        let (own, others): (Vec<_>, Vec<_>) =
            self.instance().listeners.iter().partition(|it| self.is_its(binding, it));
        let promised = self.port_holders.iter().filter(|(_, holder)| **holder != binding.owner.owner_tag);
        let mut foreign: Vec<_> = promised.map(|(port, _)| *port).collect();
        // Rules for all ports that were there first, such as the vendor's, apply to a person's listener too, and
        // replacing them would open it.
        let is_covered = self.rules(binding).is_some_and(|rules| rules.iter().any(|it| it.ports.is_none()));
        let may_be_covered = |listener: &&Listener| match &listener.ownership {
            Ownership::Nobody => is_covered,
            other => other.owner_tag().is_none_or(|tag| binding.owner.owner_tag.succeeds(tag)),
        };
        let is_alone =
            binding.spec.instance.is_own() && foreign.is_empty() && others.iter().all(may_be_covered);
        if !is_alone {
            foreign.extend(others.iter().map(|listener| listener.key()));
        }
        Filter {
            ranges: &binding.spec.source_ranges,
            ports,
            open: own.into_iter().map(Listener::key).collect(),
            foreign,
            is_alone,
        }
    }

    /// New rules come before old ones go, so a client that both admit is never dropped. At the quota, the old ones
    /// go first.
    fn write_rules(&mut self, binding: &Binding, filter: &Filter<'_>, id: &SecurityGroupId) {
        let (most, batch) =
            self.known_failures.rule_limits(self.capabilities.security_group_rules, RULES_PER_STEP);
        let own_rules = |planner: &Self| -> BTreeSet<_> {
            let is_listened_on = |rule: &SecurityRule| planner.listeners_under(*rule).next().is_some();
            planner
                .rules(binding)
                .into_iter()
                .flatten()
                .copied()
                .filter(|it| filter.owns(it, is_listened_on))
                .collect()
        };
        let count = |planner: &Self| planner.rules(binding).map_or(0, BTreeSet::len);
        let present = own_rules(self);
        let target = filter.target(&present, most.max(count(self)) - (count(self) - present.len()));
        loop {
            let (present, spare) = (own_rules(self), most.saturating_sub(count(self)));
            let (missing, leaving, kept) = (&target - &present, &present - &target, &present & &target);
            let rules = filter.next_to_add(&missing, &present, spare, batch);
            if !rules.is_empty() {
                let narrows = |rule: &SecurityRule| {
                    let is_new = |port: &Port| {
                        rule.touches(*port)
                            && !present.iter().any(|it| it.filter.is_a_drop() && it.touches(*port))
                    };
                    rule.filter.is_a_drop() && filter.open.iter().any(is_new)
                };
                let interrupts = rules.iter().any(narrows);
                let change = SecurityGroupChange::AddRules { id: id.clone(), rules };
                if self.push(binding, Change::SecurityGroup(change), interrupts) {
                    continue;
                }
            }
            let mut rules = if missing.is_empty() {
                leaving.into_iter().filter(|rule| !filter.admits_to_a_closing_port(rule, &kept)).collect()
            } else {
                filter.removable(&leaving, &kept, &missing, spare == 0)
            };
            rules.retain(|rule| !filter.depends_on(rule, &kept) && !self.guards_a_neighbour(binding, rule));
            let turns_away = |rule: &SecurityRule| {
                !filter.ranges.is_empty()
                    && !rule.filter.is_a_drop()
                    && !kept.iter().any(|it| it.filter == rule.filter)
            };
            let interrupts = !filter.open.is_empty() && rules.iter().any(turns_away);
            if rules.is_empty() || !self.remove_rules(binding, id, rules, interrupts) {
                break;
            }
        }
        let is_stuck = self.known_failures.has_met_the_rule_quota() && !filter.is_met_by(&own_rules(self));
        if is_stuck || !filter.is_met_by(&target) {
            self.report(binding, self.known_failures.full_rule_quota(self.capabilities));
        }
    }

    /// Whether a rule that drops is all that restricts a listener of another Service.
    fn guards_a_neighbour(&self, binding: &Binding, rule: &SecurityRule) -> bool {
        let is_needed = |listener: &Listener| {
            let holder = self.desired.bindings.iter().find(|it| listener.ownership.is(it.owner.owner_tag));
            let mut others = self.rules(binding).into_iter().flatten().filter(|other| *other != rule);
            holder.is_some_and(|it| !it.spec.source_ranges.is_empty())
                && !others.any(|other| other.filter == rule.filter && other.covers(listener.key()))
        };
        rule.filter.is_a_drop()
            && self.listeners_under(*rule).filter(|it| !self.is_its(binding, it)).any(is_needed)
    }

    /// Those that drop go first, so that an admitted client is never left to them alone.
    fn remove_rules(
        &mut self,
        binding: &Binding,
        id: &SecurityGroupId,
        mut rules: Vec<SecurityRule>,
        interrupts: bool,
    ) -> bool {
        rules.sort_by_key(|rule| !rule.filter.is_a_drop());
        rules.chunks(RULES_PER_STEP).all(|batch| {
            let change = SecurityGroupChange::RemoveRules { id: id.clone(), rules: batch.to_vec() };
            self.push(binding, Change::SecurityGroup(change), interrupts)
        })
    }

    /// While the instance is in such a group, the group cannot be deleted, and its rules apply here too.
    fn leave_security_groups_from_elsewhere(&mut self, binding: &Binding) {
        let is_foreign = |group: &&SecurityGroup| {
            self.has_joined(group)
                && group.ownership.owner_tag().is_some_and(|it| self.is_from_elsewhere(group, it))
        };
        let foreign: Vec<_> =
            self.cloud.security_groups.iter().filter(is_foreign).map(|it| it.id.clone()).collect();
        if self.may_configure(binding) {
            for id in foreign {
                self.change(binding, SecurityGroupChange::Leave(id));
            }
        }
    }

    fn adopt_security_groups(&mut self, binding: &Binding) {
        for SecurityGroup { id, ownership, rules, .. } in self.cloud.security_groups.clone() {
            // A group that only guards other Services' listeners would have to be given away again at once.
            let guards_it = |rule: &SecurityRule| {
                binding.spec.listeners.iter().any(|it| self.manages(binding, it) && rule.touches(it.key()))
            };
            let is_needed = !binding.spec.source_ranges.is_empty() || rules.iter().any(guards_it);
            if !(is_needed || rules.is_empty() || self.owns_instance(binding)) {
                continue;
            }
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

    /// The bindings whose source ranges the instance enforces, or is about to.
    fn filtering_bindings(&self) -> impl Iterator<Item = &Binding> {
        // A newcomer never joins an instance that has lost its owner tag. It gets a new instance, which must not share
        // the old one's security group.
        let can_be_on_it = |binding: &Binding| {
            self.cloud.instance.is_none()
                || self.owns_anything(binding)
                || self.may_use_instance(binding).is_ok()
        };
        let filters = move |it: &&Binding| {
            !it.spec.source_ranges.is_empty() && self.has_a_place(it) && can_be_on_it(it)
        };
        self.desired.bindings.iter().filter(filters)
    }

    /// Finds one of those that is to open a port that the rule applies to.
    fn filterer_under(&self, rule: &SecurityRule) -> Option<&Binding> {
        self.filtering_bindings().find(|it| {
            let is_to_open = |port: &&ListenerSpec| {
                self.manages(it, port) && self.instance().listener(port.key()).is_none()
            };
            it.spec.listeners.iter().filter(is_to_open).any(|port| rule.touches(port.key()))
        })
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
        let in_use = if self.cloud.instance.is_some() { self.security_group(binding).cloned() } else { None };
        if let Some(group) = &in_use {
            let is_idle = |rule: &&SecurityRule| {
                self.listeners_under(**rule).next().is_none() && self.filterer_under(rule).is_none()
            };
            self.remove_rules(
                binding,
                &group.id,
                group.rules.iter().filter(is_idle).copied().collect(),
                false,
            );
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
        if self.filtering_bindings().any(|it| it.instance_tag == binding.instance_tag) {
            return;
        }
        // A member of a share group knows the security group by the group's owner tag, not by its own.
        let instance_tag_of = |owner_tag| {
            let holder = self.desired.bindings.iter().find(|it| it.owner.owner_tag == owner_tag);
            holder.map_or(owner_tag, |it| it.instance_tag)
        };
        let holder_of = |listener: &Listener| {
            listener.ownership.owner_tag().map(instance_tag_of).map_or(Ownership::Nobody, Ownership::Fairlead)
        };
        let mut holders = Vec::new();
        for rule in &group.rules {
            holders.extend(self.listeners_under(*rule).map(holder_of));
            holders.extend(self.filterer_under(rule).map(|other| Ownership::Fairlead(other.instance_tag)));
        }
        if holders.is_empty() {
            return self.delete_security_group(binding, group);
        }
        // Other ports still need it. On an instance that we made it stays with the instance. On an existing one it
        // passes to one of their Services, or if they were released, to nobody.
        let next_owner =
            holders.into_iter().max_by_key(|ownership| ownership.owner_tag().is_some()).unwrap_or_default();
        if !instance_stays_ours && next_owner != group.ownership {
            self.change(
                binding,
                SecurityGroupChange::SetOwner { id: group.id.clone(), ownership: next_owner },
            );
        }
    }

    fn delete_security_group(&mut self, binding: &Binding, group: &SecurityGroup) {
        let id = || -> SecurityGroupId { group.id.clone() };
        if !self.has_joined(group) || self.change(binding, SecurityGroupChange::Leave(id())) {
            self.change(binding, SecurityGroupChange::Delete(id()));
        }
    }
}
