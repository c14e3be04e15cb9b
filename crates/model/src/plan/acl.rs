//! The ACL that enforces a Service's source ranges.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::Planner;
use crate::{Acl, AclId, AclKind, Change, Claim, Holder, Listener, ListenerIntent};

/// What keeps the clients outside a Service's source ranges off one of its ports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Guard {
    /// There are no ranges, or an allow list of the user's own stands in for them.
    NotNeeded,
    Acl(AclId),
    /// The cloud has no ACLs, or has refused ours. The port must not be open.
    Missing,
}

impl Guard {
    pub fn acl(&self) -> Option<AclId> {
        if let Self::Acl(id) = self { Some(id.clone()) } else { None }
    }
}

impl Planner<'_> {
    pub(super) fn guard(&self, claim: &Claim, listener: &ListenerIntent) -> Guard {
        if claim.intent.source_ranges.is_empty() {
            return Guard::NotNeeded;
        }
        match self.dialect.traits(listener).own_acl {
            Some(AclKind::AllowList) => Guard::NotNeeded,
            Some(AclKind::BlockList) => Guard::Missing,
            None => self.acl_in_force(claim).map_or(Guard::Missing, Guard::Acl),
        }
    }

    /// A port that admits clients outside the source ranges, after all that could be tried, is closed.
    pub(super) fn close_unguarded_ports(&mut self, claim: &Claim) {
        self.delete_listeners(claim, |planner, listener| {
            let Some(wanted) = claim.intent.listener(listener.key()) else { return false };
            listener.holder.is(claim.who.mark)
                && match planner.guard(claim, wanted) {
                    Guard::NotNeeded => false,
                    Guard::Acl(acl) => listener.acl != Some(acl),
                    Guard::Missing => true,
                }
        });
    }

    /// Whether the listener has an ACL that we made for source ranges.
    pub(super) fn has_managed_acl(&self, listener: &Listener) -> bool {
        self.cloud.acls.iter().any(|acl| listener.acl.as_ref() == Some(&acl.id))
    }

    fn needs_acl(&self, claim: &Claim) -> bool {
        let takes_ours =
            |it: &ListenerIntent| self.manages(claim, it) && self.dialect.traits(it).own_acl.is_none();
        claim.goal.stays()
            && !claim.intent.source_ranges.is_empty()
            && self.dialect.acl_entries > 0
            && claim.intent.listeners.iter().any(takes_ours)
    }

    fn is_attached(&self, acl: &AclId) -> bool {
        self.instance().listeners.iter().any(|listener| listener.acl.as_ref() == Some(acl))
    }

    fn own_acl(&self, claim: &Claim) -> Option<&Acl> {
        let own = self.cloud.acls.iter().filter(|acl| acl.holder.is(claim.who.mark));
        own.min_by_key(|acl| (!self.is_attached(&acl.id), &acl.id))
    }

    pub(super) fn ensure_acl(&mut self, claim: &Claim) {
        let mut inherited = self.cloud.acls.clone();
        inherited.retain(|acl| self.inherits(claim, &acl.holder));
        for acl in inherited {
            self.take(claim, Change::MarkAcl { acl: acl.id, holder: Holder::Fairlead(claim.who.mark) });
        }
        if !self.needs_acl(claim) {
            return;
        }
        let wanted: BTreeSet<IpNet> = claim.intent.source_ranges.iter().copied().collect();
        if self.own_acl(claim).is_none() {
            self.take(claim, Change::CreateAcl { tags: self.desired.tags.clone() });
        }
        // Some clouds read an empty allow list as "everyone", so it is never left empty.
        while let Some(Acl { id, ranges, .. }) = self.own_acl(claim).cloned() {
            let room = self.dialect.acl_entries.saturating_sub(ranges.len()).min(self.dialect.batch);
            let add: BTreeSet<_> = wanted.difference(&ranges).take(room).copied().collect();
            let most = self.dialect.batch.min(ranges.len().saturating_sub(1));
            let remove: BTreeSet<_> = ranges.difference(&wanted).take(most).copied().collect();
            let added =
                !add.is_empty() && self.take(claim, Change::AddRanges { acl: id.clone(), ranges: add });
            if !added
                && (remove.is_empty()
                    || !self.push(claim, Change::RemoveRanges { acl: id, ranges: remove }, true))
            {
                return;
            }
        }
    }

    /// The claim's ACL, once it admits someone and no more than the Service allows.
    fn acl_in_force(&self, claim: &Claim) -> Option<AclId> {
        let acl = self.own_acl(claim)?;
        let within = acl.ranges.iter().all(|range| claim.intent.source_ranges.contains(range));
        (within && !acl.ranges.is_empty()).then(|| acl.id.clone())
    }

    pub(super) fn drop_acls(&mut self, claim: &Claim) {
        let needed = self.needs_acl(claim);
        let keep = self.own_acl(claim).filter(|_| needed).map(|acl| acl.id.clone());
        let mut spare = self.cloud.acls.clone();
        spare.retain(|acl| {
            acl.holder.is(claim.who.mark) && Some(&acl.id) != keep.as_ref() && !self.is_attached(&acl.id)
        });
        for acl in spare {
            self.take(claim, Change::DeleteAcl(acl.id));
        }
    }
}
