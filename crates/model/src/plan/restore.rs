//! A restored Service has a new UID. With `take-over`, all that bears its name under the old UID gets the new owner
//! tag before anything else is planned, so that serving, draining and teardown treat those resources as its own.

use super::Planner;
use crate::{Binding, Change, Listener, Ownership};

impl Planner<'_> {
    pub(super) fn take_over_restored(&mut self) {
        for binding in self.desired.bindings.iter().filter(|binding| binding.spec.take_over) {
            if self.is_changeable() {
                self.retag_parts(binding);
                self.retag_instance(binding);
            }
        }
    }

    fn retag_parts(&mut self, binding: &Binding) {
        let owner_tag = binding.owner.owner_tag;
        let is_earlier = |ownership: &Ownership| match ownership {
            Ownership::Fairlead(tag) => owner_tag.succeeds(*tag),
            Ownership::Untagged(named) => binding.is_restored && named.subject == owner_tag.subject,
            Ownership::Nobody | Ownership::Retained { .. } | Ownership::Vendor(_) => false,
        };
        let ownership = || Ownership::Fairlead(owner_tag);
        let (instance, mut changes) = (self.instance(), Vec::new());
        // ACLs go first. One that shows no tag and is not in use may be known only by the names of the other parts.
        // It may also be all that the earlier Service had.
        let is_a_namesakes =
            |it: &Ownership| matches!(it, Ownership::Untagged(named) if owner_tag.succeeds(*named));
        for acl in
            self.cloud.acls.iter().filter(|it| is_earlier(&it.ownership) || is_a_namesakes(&it.ownership))
        {
            changes.push(Change::SetAclOwner { acl: acl.id.clone(), ownership: ownership() });
        }
        for listener in instance.listeners.iter().filter(|it| is_earlier(&it.ownership)) {
            changes.push(Change::SetListenerOwner(Listener { ownership: ownership(), ..listener.clone() }));
        }
        for group in
            instance.groups.iter().chain(&self.cloud.loose_groups).filter(|it| is_earlier(&it.ownership))
        {
            changes.push(Change::SetGroupOwner {
                group: group.id.clone(),
                ownership: ownership(),
                label: group.label.clone(),
            });
        }
        for change in changes {
            self.take(binding, change);
        }
    }

    /// A share group's instance passes only to a member that has something on it. If it is lost, its address passes
    /// to a member that was on it.
    fn retag_instance(&mut self, binding: &Binding) {
        let is_earlier =
            |ownership: &Ownership| ownership.owner_tag().is_some_and(|it| binding.instance_tag.succeeds(it));
        let is_on_it = binding.spec.instance.share_group.is_none()
            || self.owns_anything(binding)
            || (self.cloud.instance.is_none() && binding.was_shown);
        if !is_on_it {
            return;
        }
        let ownership = Ownership::Fairlead(binding.instance_tag);
        if is_earlier(&self.instance().ownership) {
            self.take(binding, Change::SetInstanceOwner(ownership.clone()));
        }
        for address in self.cloud.addresses.clone().into_iter().filter(|it| is_earlier(&it.ownership)) {
            self.take(binding, Change::SetAddressOwner { id: address.id, ownership: ownership.clone() });
        }
        for group in self.cloud.security_groups.clone().into_iter().filter(|it| is_earlier(&it.ownership)) {
            let change = crate::SecurityGroupChange::SetOwner { id: group.id, ownership: ownership.clone() };
            self.take(binding, Change::SecurityGroup(change));
        }
    }
}
