//! Claims that leave, or are released.

use super::{Planner, fate::Fate};
use crate::{
    Change, Claim, Goal, Holder, InstanceState, Layout, Listener, Options, Reason, Reuse, options::Part,
};

impl Planner<'_> {
    /// A twin from a repeated create goes while it is unused, or with its owner.
    pub(super) fn delete_duplicates(&mut self) {
        for twin in self.cloud.duplicates.clone() {
            let owners = self.desired.claims.iter().filter(|claim| twin.holder.is(claim.home));
            let Some(claim) = owners.clone().find(|claim| !claim.held) else { continue };
            if twin.listeners.is_empty()
                || owners.clone().all(|claim| claim.goal == Goal::Leave && !claim.held)
            {
                self.delete_instance(claim, twin.id);
            }
        }
    }

    pub(super) fn tear_down(&mut self) {
        let parting: Vec<_> = self.claims(Goal::Leave).chain(self.claims(Goal::Release)).collect();
        let fates: Vec<_> = parting.iter().map(|claim| self.fate(claim)).collect();
        for (&claim, fate) in parting.iter().zip(fates) {
            if self.instance().state == InstanceState::Pending {
                self.report(
                    claim,
                    Reason::Deleting.because(format!("instance {} is busy", self.instance().id)),
                );
                continue;
            }
            self.finish_take_over(claim);
            let is_home = self.owns_instance(claim) || self.cloud.instance.is_none();
            if is_home && fate == Fate::Deleted {
                self.demolish(claim);
                continue;
            }
            if claim.goal == Goal::Leave {
                self.withdraw(claim);
            } else {
                self.release(claim);
            }
            // The mark goes last, since it is how the instance is found again after a crash.
            let mut leaving = parting.iter().filter(|other| other.home == claim.home);
            let cleared =
                leaving.all(|other| !self.problems.contains_key(&other.who.mark) && !self.holds_parts(other));
            if let Fate::HandedOver(holder) = fate
                && is_home
                && cleared
                && self.mark_addresses(claim, &holder)
                && self.owns_instance(claim)
                && (holder == Holder::Nobody || self.lift_protections(claim))
            {
                self.take(claim, Change::MarkInstance(holder));
            }
        }
        for claim in parting {
            // One member's failure to delete a shared instance keeps all of them from going.
            let failure =
                self.household(claim).iter().find_map(|other| self.problems.get(&other.who.mark)).cloned();
            if let Some(problem) =
                failure.filter(|_| self.household(claim).iter().all(|other| !other.goal.stays()))
            {
                self.report(claim, problem);
            }
        }
        for claim in self.claims(Goal::Leave) {
            self.drop_acls(claim);
            self.unflag(claim);
        }
    }

    /// A Service that goes in the middle of a take-over has no other controller left to clean up.
    fn finish_take_over(&mut self, claim: &Claim) {
        let holder = &self.instance().holder;
        let theirs = holder.cluster().is_none() && holder.precedes(claim.home, &claim.who);
        let adopts = (theirs && claim.intent.take_over) || self.is_its_group_under_an_old_tag(claim);
        if claim.goal == Goal::Leave && (adopts || self.owns_instance(claim)) {
            self.adopt_inherited_addresses(claim);
        }
        if claim.goal == Goal::Leave && adopts {
            self.take(claim, Change::MarkInstance(Holder::Fairlead(claim.home)));
        }
    }

    fn holds_parts(&self, claim: &Claim) -> bool {
        let (instance, mark) = (self.instance(), claim.who.mark);
        instance.listeners.iter().any(|l| l.holder.is(mark))
            || instance.groups.iter().any(|g| g.holder.is(mark))
    }

    /// A protection that the Service has off, and the cloud has on, is someone else's and stays.
    fn lift_protections(&mut self, claim: &Claim) -> bool {
        let asked = self.dialect.table.with_defaults(Part::Instance, &claim.intent.options);
        let is_on =
            |options: &Options, name: &str, off: &str| options.get(name).is_some_and(|now| now != off);
        let protections = self.dialect.protections.iter();
        let ours = protections
            .filter(|(name, off)| is_on(&asked, name, off) && is_on(&self.instance().options, name, off));
        let lifted: Options = ours.map(|&(name, off)| (name.to_owned(), off.to_owned())).collect();
        lifted.is_empty() || self.take(claim, Change::UpdateInstance(lifted))
    }

    fn demolish(&mut self, claim: &Claim) {
        let id = self.instance().id.clone();
        let is_locked = |address: &&crate::Address| address.delete_locked && address.holder.is(claim.home);
        let locked_address =
            self.cloud.addresses.iter().find(is_locked).map(|address| format!("EIP {}", address.ip));
        if let Some(locked) =
            self.instance().delete_locked.then(|| format!("instance {id}")).or(locked_address)
        {
            let advice = "turn it off, or set fairlead.dev/deletion-policy to retain";
            let message = format!("{locked} has delete protection; {advice}");
            return self.report(claim, Reason::DeleteProtected.because(message));
        }
        if !self.delete_addresses(claim) {
            return;
        }
        if self.cloud.instance.is_some() {
            self.delete_instance(claim, id);
        } else if self.dialect.separate_marks
            && !self.cloud.mark_deleted
            && claim.intent.instance.id.is_none()
        {
            self.take(claim, Change::DeleteMark(claim.home));
        }
    }

    fn delete_instance(&mut self, claim: &Claim, id: crate::InstanceId) {
        let options = self.dialect.table.with_defaults(Part::Instance, &claim.intent.options);
        let serves = id == self.instance().id;
        self.push(claim, Change::DeleteInstance { id, mark: claim.home, options }, serves);
    }

    fn withdraw(&mut self, claim: &Claim) {
        if let Some(problem) = self.unchangeable().filter(|_| self.holds_anything(claim)) {
            return self.report(claim, problem);
        }
        self.close_removed_ports(claim);
        self.drop_groups(claim);
        let idle = self.instance().listeners.is_empty()
            && !self.desired.claims.iter().any(|other| other.goal.stays());
        let list = self.instance().groups.first().map(|group| group.id.clone());
        if let Some(list) =
            list.filter(|_| self.dialect.layout == Layout::OneList && idle && self.standing(claim).is_ok())
        {
            self.empty(claim, &list);
        }
    }

    fn unflag(&mut self, claim: &Claim) {
        let instance = self.instance();
        let in_use = self.desired.claims.iter().any(|other| other.goal != Goal::Leave || other.held)
            || instance.listeners.iter().any(|listener| listener.holder != Holder::Nobody);
        if instance.reuse == Reuse::Flagged && !in_use && self.is_changeable() && self.standing(claim).is_ok()
        {
            self.take(claim, Change::FlagReuse(false));
        }
    }

    fn release(&mut self, claim: &Claim) {
        let (instance, mark) = (self.instance().clone(), claim.who.mark);
        for listener in instance.listeners.into_iter().filter(|listener| listener.holder.is(mark)) {
            self.take(claim, Change::MarkListener(Listener { holder: Holder::Nobody, ..listener }));
        }
        for group in instance.groups.into_iter().filter(|group| group.holder.is(mark)) {
            self.unmark_group(claim, group.id);
        }
        for acl in self.cloud.acls.clone().into_iter().filter(|acl| acl.holder.is(mark)) {
            self.take(claim, Change::MarkAcl { acl: acl.id, holder: Holder::Nobody });
        }
    }
}
