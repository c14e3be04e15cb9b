//! Who may use the instance, and on what terms.

use super::Planner;
use crate::{
    Access, Change, Claim, Goal, Holder, Layout, Member, Options, Problem, Reason, Reuse,
    options::{Mutability, Part},
};

impl<'a> Planner<'a> {
    /// Who sets the terms, least first; age breaks a tie. Of those that are on the instance, one whose
    /// edit would change it for the others comes after them.
    pub(super) fn seniority(&self, claim: &Claim) -> (bool, bool, usize) {
        if !self.holds_anything(claim) {
            return (true, false, 0);
        }
        let (instance, intent) = (self.instance(), &claim.intent);
        let differ = |wanted: &Options, actual: &Options| {
            wanted.iter().filter(|(key, value)| actual.get(*key).is_some_and(|now| now != *value)).count()
        };
        let one_list = self.dialect.layout == Layout::OneList;
        let list = instance.groups.first().zip(claim.backends.values().next()).filter(|_| one_list);
        let moves = list.map_or(0, |(list, wanted)| {
            let stays = |(member, weight): &(&Member, &u8)| {
                list.members.get(*member).is_some_and(|now| now.weight == **weight)
            };
            list.members.len() + wanted.members.len() - 2 * wanted.members.iter().filter(stays).count()
        });
        let edits = differ(&intent.options, &instance.options) + differ(&intent.tags, &instance.tags);
        (false, one_list && intent.backends.local, edits + moves)
    }

    /// Splits the claims into those to serve and those that only keep what they have.
    pub(super) fn admit(&mut self, staying: &[&'a Claim]) -> (Vec<&'a Claim>, Vec<&'a Claim>) {
        for claim in staying.iter().filter(|claim| claim.goal == Goal::Serve) {
            self.adopt_instance(claim);
        }
        let (mut serving, mut kept) = (Vec::new(), Vec::new());
        for &claim in staying {
            let terms = self
                .standing(claim)
                .and_then(|()| self.fits(claim))
                .and_then(|()| self.agrees(claim, &serving));
            let serves =
                terms.map_err(|problem| self.report(claim, problem)).is_ok() && claim.goal == Goal::Serve;
            if serves || self.holds_anything(claim) {
                self.admitted.insert(claim.who.mark);
                if serves { &mut serving } else { &mut kept }.push(claim);
            }
        }
        (serving, kept)
    }

    fn adopt_instance(&mut self, claim: &Claim) {
        let (holder, intent) = (self.instance().holder.clone(), &claim.intent);
        // Not every vendor's mark tells whose the instance is, so a grant of the very ID outranks it.
        let by_grant = matches!(holder, Holder::Nobody | Holder::Vendor(_))
            && !matches!(self.instance().reuse, Reuse::Refused(_))
            && intent.instance.inherited
            && claim.access == Access::Named
            && !self.serves_other_owners(claim);
        let returns = holder == claim.home.retained() && intent.instance.id.is_none();
        if returns
            || self.is_its_group_under_an_old_tag(claim)
            || (intent.take_over && (by_grant || holder.precedes(claim.home, &claim.who)))
        {
            self.mark_adoption(claim, &holder);
            self.take(claim, Change::MarkInstance(Holder::Fairlead(claim.home)));
        }
    }

    /// The owner of a declared share group is its provider, which gets a new UID if it is deleted and applied
    /// again. A listener of a present member shows that the group has gone on, and was not restored from a backup.
    pub(super) fn is_its_group_under_an_old_tag(&self, claim: &Claim) -> bool {
        let is_on_it = |other: &Claim| other.home == claim.home && self.holds_anything(other);
        claim.intent.instance.share_group.is_some()
            && self.instance().holder.mark().is_some_and(|old| claim.home.succeeds(old))
            && self.desired.claims.iter().any(is_on_it)
    }

    pub(super) fn mark_adoption(&mut self, claim: &Claim, from: &Holder) {
        if claim.intent.take_over && from.cluster().is_none() && !claim.held {
            self.adopting.insert(claim.who.mark);
        }
    }

    /// What the marks on the instance and the provider's grants allow.
    pub(super) fn standing(&self, claim: &Claim) -> Result<(), Problem> {
        let instance = self.instance();
        let (id, holder) = (&instance.id, &instance.holder);
        let refuse =
            |why: &str| Err(Reason::ReuseRefused.because(format!("instance {id} cannot be reused: {why}")));
        let forbid = |what: &str| {
            Err(Reason::NotPermitted.because(format!("the provider's reuse list does not grant {what}")))
        };
        match holder {
            _ if self.owns_instance(claim) => return Ok(()),
            Holder::Fairlead(_) if holder.precedes(claim.home, &claim.who) => {
                let message = format!(
                    "instance {id} was made for an earlier owner of this name; once that is gone, set fairlead.dev/take-over"
                );
                return Err(Reason::PreviousOwner.because(message));
            }
            Holder::Vendor(_) if holder.precedes(claim.home, &claim.who) => {
                let message = format!(
                    "the vendor's controller made instance {id}; set fairlead.dev/take-over to adopt it"
                );
                return Err(Reason::VendorControlled.because(message));
            }
            _ if claim.intent.instance.id.is_none() => {
                return Err(Reason::InstanceLost
                    .because(format!("instance {id} no longer bears its mark, {}", claim.home)));
            }
            Holder::Fairlead(_) | Holder::Vendor(_) => {
                return refuse("a controller made it, and still holds it");
            }
            Holder::Retained { .. }
                if *holder != claim.home.retained()
                    && claim.access < Access::Granted
                    && !self.holds_anything(claim) =>
            {
                return forbid(&format!("instance {id}, which another Service retained"));
            }
            Holder::Retained { .. } | Holder::Nobody | Holder::Untagged(_) => {}
        }
        match &instance.reuse {
            _ if claim.access == Access::Denied => forbid(&format!("instance {id} to this namespace")),
            Reuse::Refused(why) => refuse(why),
            Reuse::Reserved(mark) if !mark.names(&claim.who) => refuse("it is reserved for another Service"),
            Reuse::Open | Reuse::Flagged | Reuse::Reserved(_) => Ok(()),
        }
    }

    /// A newcomer is refused where it would be more exposed than it asks, or in the wrong place.
    fn fits(&self, claim: &Claim) -> Result<(), Problem> {
        let founds = self.owns_instance(claim)
            && self.instance().listeners.is_empty()
            && self.dialect.separate_address;
        if self.holds_anything(claim) || founds {
            return Ok(());
        }
        let (table, instance) = (&self.dialect.table, self.instance());
        let clash = |key: &str, wanted: &str, actual: &str| {
            Err(Reason::OptionConflict
                .because(format!("{key} is {wanted:?}, but instance {} is {actual:?}", instance.id)))
        };
        let actual = self.cloud.exposure(self.dialect.separate_address);
        if let Some(wanted) = claim.intent.exposure.filter(|wanted| *wanted != actual) {
            return clash("the exposure", wanted.name(), actual.name());
        }
        let mut edits = table.edited_immutables(Part::Instance, &claim.intent.options, &instance.options);
        match edits.find(|(row, ..)| row.from_pool || claim.intent.instance.share_group.is_some()) {
            Some((row, wanted, actual)) => clash(&table.key(row.name), wanted, actual),
            None => Ok(()),
        }
    }

    fn agrees(&self, claim: &Claim, earlier: &[&Claim]) -> Result<(), Problem> {
        let on_terms = earlier.iter().find_map(|other| Some((*other, self.disagreement(claim, other)?)));
        match on_terms.or_else(|| self.disagreement_on_deletion(claim, earlier)) {
            Some((other, what)) => Err(Reason::OptionConflict
                .because(format!("cannot share the instance with {}: {what}", other.who))),
            None => Ok(()),
        }
    }

    fn disagreement(&self, claim: &Claim, other: &Claim) -> Option<String> {
        let (ours, theirs) = (&claim.intent, &other.intent);
        if self.dialect.layout == Layout::OneList {
            let members = |claim: &Claim| claim.backends.values().next().map(|wanted| wanted.members.clone());
            if ours.backends.local || theirs.backends.local {
                return Some("sharing needs externalTrafficPolicy Cluster on both".into());
            } else if !(ours.force_override || ours.makes_listeners) {
                return Some("sharing needs the annotation that forces an override of listeners".into());
            } else if members(claim) != members(other) && !other.backends.is_empty() {
                return Some("the instance has one backend list, and their nodes or weights differ".into());
            }
        }
        if !(self.may_configure(claim) && self.may_configure(other)) {
            return None;
        }
        let table = &self.dialect.table;
        let editable = |name: &str| {
            table.rows.iter().any(|row| row.name == name && row.mutability != Mutability::Immutable)
        };
        let differs =
            |name: &&String| theirs.options.get(*name).is_some_and(|value| *value != ours.options[*name]);
        if let Some(name) = ours.options.keys().filter(differs).find(|name| editable(name)) {
            return Some(format!("{} is {:?} there", table.key(name), theirs.options[name]));
        }
        if let Some((key, _)) =
            ours.tags.iter().find(|(key, value)| theirs.tags.get(*key).is_some_and(|v| v != *value))
        {
            return Some(format!("tag {key:?} has another value there"));
        }
        // An edit to what follows changes nothing for the others, so only a newcomer is refused for it.
        if self.holds_anything(claim) {
            return None;
        }
        let differ = ours.exposure.zip(theirs.exposure).is_some_and(|(ours, theirs)| ours != theirs);
        differ.then(|| "their exposures differ".into())
    }

    /// A newcomer to a share group must have the deletion policy of its members, of refused ones too.
    fn disagreement_on_deletion<'c>(
        &'c self,
        claim: &Claim,
        earlier: &[&'c Claim],
    ) -> Option<(&'c Claim, String)> {
        if self.holds_anything(claim) || !self.owns_instance(claim) {
            return None;
        }
        let members =
            self.desired.claims.iter().filter(|other| other.goal.stays() && self.holds_anything(other));
        let mut others = earlier.iter().copied().chain(members).filter(|other| other.home == claim.home);
        let other = others.find(|other| other.intent.deletion_policy != claim.intent.deletion_policy)?;
        Some((other, "their deletion policies differ".into()))
    }
}
