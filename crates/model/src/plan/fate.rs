//! What becomes of an instance that we made when its Services go.

use super::Planner;
use crate::{Claim, DeletionPolicy, Goal, Holder, Listener, Reason};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    /// Others still use it, so it keeps its mark.
    Stays,
    /// It is retained or released, and gets this mark.
    HandedOver(Holder),
    Deleted,
}

impl<'a> Planner<'a> {
    /// For a claim that leaves or is released. Ask before the first step: those remove the listeners and
    /// groups by which a member is told from a Service that was never admitted.
    pub(super) fn fate(&self, claim: &Claim) -> Fate {
        let deciders = self.deciders(claim);
        let is_last = self.household(claim).iter().all(|other| !other.goal.stays() && !other.held);
        let is_named = |other: &Claim| {
            other.named.is_some() && other.named == self.cloud.instance.as_ref().map(|it| it.id.clone())
        };
        let retained = Fate::HandedOver(claim.home.retained());
        if !is_last {
            Fate::Stays
        } else if deciders.iter().any(|other| other.goal == Goal::Release) {
            Fate::HandedOver(Holder::Nobody)
        } else if deciders.iter().copied().any(retains)
            || self.sharers(claim).any(is_named)
            || self.instance().listeners.iter().any(|listener| is_unmanaged_traffic(claim, listener))
        {
            retained
        } else if !self.serves_other_owners(claim) {
            Fate::Deleted
        } else if claim.intent.instance.share_group.is_some() {
            // The other owner is a member that vanished. With its mark, the instance is reported as an orphan.
            Fate::Stays
        } else {
            retained
        }
    }

    /// The claims for which the same instance is, or would be, made.
    fn sharers(&self, claim: &Claim) -> impl Iterator<Item = &'a Claim> + use<'a> {
        let home = claim.home;
        self.desired.claims.iter().filter(move |other| other.home == home)
    }

    /// The leaving claims whose deletion policy counts: those that serve on the instance. If none does any
    /// more, a crash may have cut their teardown short, and they cannot be told from the rest.
    fn deciders(&self, claim: &Claim) -> Vec<&'a Claim> {
        let leaving = self.sharers(claim).filter(|other| !other.goal.stays());
        let (members, others): (Vec<_>, Vec<_>) = leaving.partition(|other| self.holds_anything(other));
        if members.is_empty() { others } else { members }
    }

    /// The claims that keep the instance for as long as they stay. One that may not join does not.
    pub(super) fn household(&self, claim: &Claim) -> Vec<&'a Claim> {
        let may_join = |other: &Claim| other.goal == Goal::Serve && self.retaining_leaver(other).is_none();
        let belongs = |other: &&Claim| !other.goal.stays() || self.holds_anything(other) || may_join(other);
        self.sharers(claim).filter(belongs).collect()
    }

    fn is_member(&self, claim: &Claim) -> bool {
        self.holds_anything(claim)
            || claim.history.instance.as_ref().is_some_and(|id| *id == self.instance().id)
    }

    /// A leaving claim that retains the instance, where `newcomer` would inherit it and later delete it.
    fn retaining_leaver(&self, newcomer: &Claim) -> Option<&'a Claim> {
        if newcomer.intent.instance.share_group.is_none() || retains(newcomer) {
            return None;
        }
        let leaver = self.deciders(newcomer).into_iter().find(|other| retains(other))?;
        let has_members = self.sharers(newcomer).any(|other| other.goal.stays() && self.is_member(other));
        (!has_members).then_some(leaver)
    }

    /// Such a newcomer gets an instance of its own once the retained one has been let go.
    pub(super) fn waits_for_a_retaining_member(&mut self, claim: &Claim) -> bool {
        let Some(leaver) = self.retaining_leaver(claim) else { return false };
        let message =
            format!("cannot share the instance with {}: their deletion policies differ", leaver.who);
        self.report(claim, Reason::OptionConflict.because(message));
        true
    }

    /// Whether the instance has a listener or a group of an owner that is not leaving with this claim.
    pub(super) fn serves_other_owners(&self, claim: &Claim) -> bool {
        let goes_too = |other: &Claim| other.who == claim.who || (!other.goal.stays() && !other.held);
        self.instance().marked_parts().any(|(mark, _)| {
            let is_its = |other: &&Claim| other.who.mark == mark || other.who.mark.succeeds(mark);
            !self.desired.claims.iter().filter(is_its).any(goes_too)
        })
    }
}

fn retains(claim: &Claim) -> bool {
    claim.intent.deletion_policy == DeletionPolicy::Retain
}

/// Whether a listener without our mark may carry another Service's traffic: that of a released member of a
/// share group, or of one that the vendor's controller serves on an instance that we took over by its ID.
fn is_unmanaged_traffic(claim: &Claim, listener: &Listener) -> bool {
    let placement = &claim.intent.instance;
    let is_own_port = claim.intent.listener(listener.key()).is_some();
    listener.holder.mark().is_none()
        && (placement.share_group.is_some() || (placement.inherited && !is_own_port))
}
