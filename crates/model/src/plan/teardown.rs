//! Bindings that leave, or are released.

use super::{Planner, fate::Fate};
use crate::{
    Binding, Change, Goal, InstanceState, Listener, Options, Ownership, Reason, Reuse, options::Part,
};

impl Planner<'_> {
    /// A create call that was repeated can leave a duplicate instance. It is deleted if it has no listeners,
    /// or if all its bindings are leaving.
    pub(super) fn delete_duplicates(&mut self) {
        for duplicate in self.cloud.duplicates.clone() {
            let owners =
                self.desired.bindings.iter().filter(|binding| duplicate.ownership.is(binding.instance_tag));
            let Some(binding) = owners.clone().find(|binding| !binding.is_read_only()) else { continue };
            if duplicate.listeners.is_empty()
                || owners.clone().all(|binding| binding.goal == Goal::Leave && !binding.is_read_only())
            {
                self.delete_instance(binding, duplicate.id);
            }
        }
    }

    pub(super) fn tear_down(&mut self) {
        let departing: Vec<_> = self.bindings(Goal::Leave).chain(self.bindings(Goal::Release)).collect();
        let fates: Vec<_> = departing.iter().map(|binding| self.fate(binding)).collect();
        for (&binding, fate) in departing.iter().zip(fates) {
            if self.instance().state == InstanceState::Pending {
                self.report(
                    binding,
                    Reason::Deleting.because(format!("instance {} is busy", self.instance().id)),
                );
                continue;
            }
            self.finish_take_over(binding);
            let is_our_instance = self.owns_instance(binding) || self.cloud.instance.is_none();
            if is_our_instance && fate == Fate::Deleted {
                self.delete_instance_and_addresses(binding);
                continue;
            }
            if binding.goal == Goal::Leave {
                self.remove_own_parts(binding);
            } else {
                self.release(binding);
            }
            if is_our_instance && fate != Fate::Stays {
                self.drop_spare_address(binding, &[binding]);
                self.restore_unbound_address(binding);
            }
            // Someone has taken the instance by removing its owner tag. Its address goes with it.
            if !is_our_instance && fate != Fate::Stays && self.instance().ownership.cluster().is_none() {
                let ownership = if binding.goal == Goal::Leave {
                    binding.instance_tag.retained(&binding.owner)
                } else {
                    Ownership::Nobody
                };
                self.set_address_owners(binding, &ownership);
            }
            if fate != Fate::Stays {
                self.wait_for_groups_of_newcomers(binding);
            }
            // The owner tag goes last, since it is how the instance is found again after a crash.
            let mut leaving = departing.iter().filter(|other| other.instance_tag == binding.instance_tag);
            let cleared = leaving
                .all(|other| !self.problems.contains_key(&other.owner.owner_tag) && !self.owns_parts(other));
            if let Fate::HandedOver(ownership) = fate
                && is_our_instance
                && cleared
                && self.set_address_owners(binding, &ownership)
                && self.owns_instance(binding)
                && self.hand_over_security_groups(binding)
                && (ownership == Ownership::Nobody
                    || (self.lift_protections(binding) && self.lift_guards(binding)))
            {
                self.take(binding, Change::SetInstanceOwner(ownership));
            }
        }
        for binding in departing {
            // When all members of a share group leave and one has a problem, such as a refused delete, report
            // it on all. None of them may finish while the instance could be left behind.
            let failure = self
                .co_owners(binding)
                .iter()
                .find_map(|other| self.problems.get(&other.owner.owner_tag))
                .cloned();
            if let Some(problem) = failure
                && self.co_owners(binding).iter().all(|other| !other.goal.stays())
            {
                self.report(binding, problem);
            }
        }
        for binding in self.bindings(Goal::Leave) {
            self.drop_loose_groups(binding);
            self.drop_security_groups(binding);
            self.adopt_unused_acls(binding);
            self.drop_acls(binding);
            self.wait_for_acls_in_use(binding);
            self.unflag(binding);
        }
        for binding in self.bindings(Goal::Release) {
            self.drop_loose_groups(binding);
            self.drop_security_groups(binding);
        }
    }

    /// If a Service is deleted in the middle of a take-over, the vendor's controller no longer cleans up
    /// after it. Adopt the instance and its addresses first, so that our teardown covers them.
    fn finish_take_over(&mut self, binding: &Binding) {
        let ownership = &self.instance().ownership;
        let theirs =
            ownership.cluster().is_none() && ownership.precedes(binding.instance_tag, &binding.owner);
        let adopts = (theirs && binding.spec.take_over) || self.is_its_group_under_an_old_tag(binding);
        if binding.goal == Goal::Leave && (adopts || self.owns_instance(binding)) {
            self.adopt_predecessors_addresses(binding);
        }
        if binding.goal == Goal::Leave && adopts {
            self.take(binding, Change::SetInstanceOwner(Ownership::Fairlead(binding.instance_tag)));
        }
    }

    fn owns_parts(&self, binding: &Binding) -> bool {
        let (instance, owner_tag) = (self.instance(), binding.owner.owner_tag);
        instance.listeners.iter().any(|l| l.ownership.is(owner_tag))
            || instance.groups.iter().any(|g| g.ownership.is(owner_tag))
    }

    /// Turns off the protections that the Service's options turned on. One that is on in the cloud but off in
    /// those options was set by someone else, and stays.
    fn lift_protections(&mut self, binding: &Binding) -> bool {
        let asked = self.capabilities.table.with_defaults(Part::Instance, &binding.spec.options);
        let is_on =
            |options: &Options, name: &str, off: &str| options.get(name).is_some_and(|now| now != off);
        let protections = self.capabilities.protections.iter();
        let ours = protections
            .filter(|(name, off)| is_on(&asked, name, off) && is_on(&self.instance().options, name, off));
        let lifted: Options = ours.map(|&(name, off)| (name.to_owned(), off.to_owned())).collect();
        lifted.is_empty() || self.take(binding, Change::UpdateInstance(lifted))
    }

    /// Resets the Service's options that decide who can connect, such as its security groups. The next Service on a
    /// retained instance would not know of them. They stay while any listener is left.
    fn lift_guards(&mut self, binding: &Binding) -> bool {
        let (table, instance) = (&self.capabilities.table, self.instance());
        let guards = table.guards(Part::Instance).map(|row| row.name.to_owned());
        let set = guards
            .filter(|name| binding.spec.options.contains_key(name) || binding.undo.options.contains(name))
            .collect::<std::collections::BTreeSet<_>>();
        let mut lifted = table.changes(Part::Instance, &Options::new(), &set, &instance.options);
        lifted.retain(|name, _| set.contains(name));
        lifted.is_empty()
            || !instance.listeners.is_empty()
            || self.take(binding, Change::UpdateInstance(lifted))
    }

    fn delete_instance_and_addresses(&mut self, binding: &Binding) {
        let id = self.instance().id.clone();
        let is_locked =
            |address: &&crate::Address| address.delete_locked && address.ownership.is(binding.instance_tag);
        let locked_address =
            self.cloud.addresses.iter().find(is_locked).map(|address| format!("EIP {}", address.ip));
        if let Some(locked) =
            self.instance().delete_locked.then(|| format!("instance {id}")).or(locked_address)
        {
            let advice = "turn it off, or set fairlead.dev/deletion-policy to retain";
            let message = format!("{locked} has delete protection; {advice}");
            return self.report(binding, Reason::DeleteProtected.because(message));
        }
        if !self.delete_addresses(binding) {
            return;
        }
        if self.cloud.instance.is_some() {
            self.delete_instance(binding, id);
        } else if self.capabilities.separate_owner_tags
            && !self.cloud.owner_tag_deleted
            && binding.spec.instance.id.is_none()
        {
            self.take(binding, Change::DeleteOwnerTag(binding.instance_tag));
        }
    }

    fn delete_instance(&mut self, binding: &Binding, id: crate::InstanceId) {
        let options = self.capabilities.table.with_defaults(Part::Instance, &binding.spec.options);
        let serves = id == self.instance().id;
        self.push(binding, Change::DeleteInstance { id, owner_tag: binding.instance_tag, options }, serves);
    }

    fn remove_own_parts(&mut self, binding: &Binding) {
        if let Some(problem) = self.unchangeable()
            && self.owns_anything(binding)
        {
            return self.report(binding, problem);
        }
        self.close_removed_ports(binding);
        self.drop_groups(binding);
        let idle = self.instance().listeners.is_empty()
            && !self.desired.bindings.iter().any(|other| other.goal.stays());
        let list = self.instance().groups.first().map(|group| group.id.clone());
        if let Some(list) = list
            && self.capabilities.layout.has_one_list()
            && idle
            && self.may_use_instance(binding).is_ok()
        {
            self.empty(binding, &list);
        }
    }

    fn unflag(&mut self, binding: &Binding) {
        let instance = self.instance();
        let in_use =
            self.desired.bindings.iter().any(|other| other.goal != Goal::Leave || other.is_read_only())
                || instance.listeners.iter().any(|listener| listener.ownership != Ownership::Nobody);
        if instance.reuse == Reuse::Flagged
            && !in_use
            && self.is_changeable()
            && self.may_use_instance(binding).is_ok()
        {
            self.take(binding, Change::FlagReuse(false));
        }
    }

    fn release(&mut self, binding: &Binding) {
        let (instance, owner_tag) = (self.instance().clone(), binding.owner.owner_tag);
        for listener in instance.listeners.into_iter().filter(|listener| listener.ownership.is(owner_tag)) {
            self.take(
                binding,
                Change::SetListenerOwner(Listener { ownership: Ownership::Nobody, ..listener }),
            );
        }
        for group in instance.groups.into_iter().filter(|group| group.ownership.is(owner_tag)) {
            // Without its owner tag, a regional group that no listener uses could never be found again.
            if group.regional.is_some() && !group.is_used_elsewhere() && !self.instance().uses(&group.id) {
                self.take(binding, Change::DeleteGroup(group.id));
            } else {
                self.release_group(binding, group.id);
            }
        }
        for acl in self.cloud.acls.clone().into_iter().filter(|acl| acl.ownership.is(owner_tag)) {
            self.take(binding, Change::SetAclOwner { acl: acl.id, ownership: Ownership::Nobody });
        }
    }
}
