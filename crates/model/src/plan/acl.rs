//! The ACL that enforces a Service's source ranges.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::Planner;
use crate::{Acl, AclId, AclKind, Binding, Change, Listener, ListenerSpec, Ownership, Reason, options::Part};

/// What keeps the clients outside a Service's source ranges off one of its ports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum SourceFilter {
    /// The listener needs no ACL of ours. There are no ranges, a security group enforces them, or an allow list
    /// of the user's own stands in for them.
    NotNeeded,
    Acl(AclId),
    /// The cloud cannot filter clients, or has refused to. The port must not be open.
    Missing,
}

impl SourceFilter {
    pub fn acl(&self) -> Option<AclId> {
        if let Self::Acl(id) = self { Some(id.clone()) } else { None }
    }
}

impl Planner<'_> {
    pub(super) fn source_filter(&self, binding: &Binding, listener: &ListenerSpec) -> SourceFilter {
        if binding.spec.source_ranges.is_empty() {
            return SourceFilter::NotNeeded;
        }
        match self.capabilities.traits(listener).own_acl {
            _ if self.is_filtered(binding, listener.key()) => SourceFilter::NotNeeded,
            Some(AclKind::AllowList) => SourceFilter::NotNeeded,
            Some(AclKind::BlockList) => SourceFilter::Missing,
            None => self.acl_in_force(binding).map_or(SourceFilter::Missing, SourceFilter::Acl),
        }
    }

    /// Runs after the steps that attach the ACL. A listener that still admits clients outside the source
    /// ranges is deleted, since a closed port is safer than an unrestricted one.
    pub(super) fn close_unguarded_ports(&mut self, binding: &Binding) {
        self.delete_listeners(binding, |planner, listener| {
            let Some(wanted) = binding.spec.listener(listener.key()) else { return false };
            listener.ownership.is(binding.owner.owner_tag)
                && match planner.source_filter(binding, wanted) {
                    SourceFilter::NotNeeded => planner.lacks_its_own_restriction(binding, wanted, listener),
                    SourceFilter::Acl(acl) => listener.acl != Some(acl),
                    SourceFilter::Missing => true,
                }
        });
    }

    /// Whether the Service names an ACL or a security group of its own, and the listener still admits everyone.
    fn lacks_its_own_restriction(
        &self,
        binding: &Binding,
        wanted: &ListenerSpec,
        listener: &Listener,
    ) -> bool {
        let (table, part) = (&self.capabilities.table, Part::Listener(listener.protocol));
        let is_asked = table.restricts(part, &wanted.options) || self.waits_for_a_security_group(binding);
        is_asked
            && listener.acl.is_none()
            && !table.restricts(part, &listener.options)
            && !self.is_filtered(binding, listener.key())
    }

    /// Whether the listener has an ACL that we made for source ranges.
    pub(super) fn has_managed_acl(&self, listener: &Listener) -> bool {
        self.cloud.acls.iter().any(|acl| listener.acl.as_ref() == Some(&acl.id))
    }

    fn needs_acl(&self, binding: &Binding) -> bool {
        let takes_ours =
            |it: &ListenerSpec| self.manages(binding, it) && self.capabilities.traits(it).own_acl.is_none();
        binding.goal.stays()
            && !binding.spec.source_ranges.is_empty()
            && self.capabilities.acl_entries > 0
            && !self.capabilities.filters_by_security_group()
            && binding.spec.listeners.iter().any(takes_ours)
    }

    fn is_attached(&self, acl: &AclId) -> bool {
        self.instance().listeners.iter().any(|listener| listener.acl.as_ref() == Some(acl))
    }

    fn own_acl(&self, binding: &Binding) -> Option<&Acl> {
        let own = self.cloud.acls.iter().filter(|acl| acl.ownership.is(binding.owner.owner_tag));
        own.min_by_key(|acl| (!self.is_attached(&acl.id), &acl.id))
    }

    pub(super) fn ensure_acl(&mut self, binding: &Binding) {
        self.adopt_acls(binding, |planner, acl| planner.may_adopt(binding, &acl.ownership));
        if !self.needs_acl(binding) {
            return;
        }
        let wanted: BTreeSet<IpNet> = binding.spec.source_ranges.iter().copied().collect();
        if self.own_acl(binding).is_none() {
            self.take(binding, Change::CreateAcl { tags: self.desired.tags.clone() });
        }
        let (capacity, batch) =
            self.known_failures.rule_limits(self.capabilities.acl_entries, self.capabilities.batch);
        // Some clouds read an empty allow list as "everyone", so it is never left empty.
        while let Some(Acl { id, ranges, .. }) = self.own_acl(binding).cloned() {
            let spare = capacity.saturating_sub(ranges.len()).min(batch);
            let add: BTreeSet<_> = wanted.difference(&ranges).take(spare).copied().collect();
            let most = self.capabilities.batch.min(ranges.len().saturating_sub(1));
            let remove: BTreeSet<_> = ranges.difference(&wanted).take(most).copied().collect();
            let added =
                !add.is_empty() && self.take(binding, Change::AddRanges { acl: id.clone(), ranges: add });
            if !added
                && (remove.is_empty()
                    || !self.push(binding, Change::RemoveRanges { acl: id, ranges: remove }, true))
            {
                if spare == 0 && !wanted.is_subset(&ranges) {
                    self.report(binding, self.known_failures.full_rule_quota(self.capabilities));
                }
                return;
            }
        }
    }

    /// The binding's ACL, once it admits someone and no more than the Service allows.
    fn acl_in_force(&self, binding: &Binding) -> Option<AclId> {
        let acl = self.own_acl(binding)?;
        let within = acl.ranges.iter().all(|range| binding.spec.source_ranges.contains(range));
        (within && !acl.ranges.is_empty()).then(|| acl.id.clone())
    }

    /// Someone else's listener may use the ACL of a binding that leaves. Deleting the ACL could open that port to
    /// everyone, and finishing without it would leak the ACL, so the teardown waits.
    pub(super) fn wait_for_acls_in_use(&mut self, binding: &Binding) {
        let owner_tag = binding.owner.owner_tag;
        let is_ours =
            |id: &AclId| self.cloud.acls.iter().any(|acl| acl.id == *id && acl.ownership.is(owner_tag));
        let mut others =
            self.instance().listeners.iter().filter(|listener| !listener.ownership.is(owner_tag));
        let in_use =
            others.find_map(|listener| Some((listener.acl.clone().filter(is_ours)?, listener.key())));
        if let Some((acl, port)) = in_use
            && !self.problems.contains_key(&owner_tag)
        {
            let message = format!(
                "ACL {acl} cannot be deleted while listener {port} of instance {} uses it",
                self.instance().id
            );
            self.report(binding, Reason::CloudRefused.because(message));
        }
    }

    pub(super) fn drop_acls(&mut self, binding: &Binding) {
        let keep =
            if self.needs_acl(binding) { self.own_acl(binding).map(|acl| acl.id.clone()) } else { None };
        let mut spare = self.cloud.acls.clone();
        spare.retain(|acl| {
            acl.ownership.is(binding.owner.owner_tag)
                && Some(&acl.id) != keep.as_ref()
                && !self.is_attached(&acl.id)
        });
        for acl in spare {
            self.take(binding, Change::DeleteAcl(acl.id));
        }
    }

    /// A binding that was never admitted to its instance has not adopted its ACL, and its teardown would leave the ACL behind.
    pub(super) fn adopt_unused_acls(&mut self, binding: &Binding) {
        let named = Ownership::Untagged(binding.owner.owner_tag);
        self.adopt_acls(binding, |planner, acl| {
            binding.spec.take_over && acl.ownership == named && !planner.is_attached(&acl.id)
        });
    }

    fn adopt_acls(&mut self, binding: &Binding, chosen: impl Fn(&Self, &Acl) -> bool) {
        let acls: Vec<_> =
            self.cloud.acls.iter().filter(|acl| chosen(self, acl)).map(|acl| acl.id.clone()).collect();
        for acl in acls {
            let ownership = Ownership::Fairlead(binding.owner.owner_tag);
            self.take(binding, Change::SetAclOwner { acl, ownership });
        }
    }
}
