//! Who may use the instance, and on what terms.

use super::{Planner, fate::retains};
use crate::{
    Access, Backend, Basis, Binding, Change, Exposure, Goal, ListenerSpec, Options, Ownership, Problem,
    Reason, Reuse,
    options::{Mutability, Part},
};

/// When bindings disagree, the one that sorts first wins, and age breaks a tie.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Seniority {
    OnTheInstance {
        /// It asks for `Local` on an instance that has a single backend list.
        needs_it_alone: bool,
        /// How many options, tags and shared backends it would change for the others.
        changes: usize,
    },
    Newcomer {
        /// A share group's last member may have left its instance to a newcomer that retains it too. Another
        /// newcomer, which would delete the instance, must not get there first.
        would_delete: bool,
    },
}

impl<'a> Planner<'a> {
    pub(super) fn seniority(&self, binding: &Binding) -> Seniority {
        if !self.owns_anything(binding) {
            return Seniority::Newcomer {
                would_delete: binding.spec.instance.id.is_none() && !retains(binding),
            };
        }
        let (instance, spec) = (self.instance(), &binding.spec);
        let differ = |wanted: &Options, actual: &Options| {
            wanted.iter().filter(|(key, value)| actual.get(*key).is_some_and(|now| now != *value)).count()
        };
        let mut changes = differ(&spec.options, &instance.options) + differ(&spec.tags, &instance.tags);
        let has_one_list = self.capabilities.layout.has_one_list();
        if has_one_list
            && let Some((list, wanted)) = instance.groups.first().zip(binding.backends.values().next())
        {
            let stays = |(backend, weight): &(&Backend, &u8)| {
                list.backends.get(*backend).is_some_and(|now| now.weight == **weight)
            };
            changes += list.backends.len() + wanted.backends.len()
                - 2 * wanted.backends.iter().filter(stays).count();
        }
        Seniority::OnTheInstance { needs_it_alone: has_one_list && spec.backends.local, changes }
    }

    /// Splits the bindings into those to serve and those that only keep what they have.
    pub(super) fn admit(&mut self, staying: &[&'a Binding]) -> (Vec<&'a Binding>, Vec<&'a Binding>) {
        for binding in staying.iter().filter(|binding| binding.goal == Goal::Serve) {
            self.adopt_instance(binding);
        }
        let (mut serving, mut kept) = (Vec::new(), Vec::new());
        for &binding in staying {
            let terms = self
                .may_use_instance(binding)
                .and_then(|()| self.has_no_previous_owner(binding))
                .and_then(|()| self.may_change_its_address(binding))
                .and_then(|()| self.knows_a_member(binding))
                .and_then(|()| self.knows_the_exposure(binding))
                .and_then(|()| self.fits(binding))
                .and_then(|()| self.agrees(binding, &serving))
                .and_then(|()| self.consent(binding, &serving));
            let serves =
                terms.map_err(|problem| self.report(binding, problem)).is_ok() && binding.goal == Goal::Serve;
            if serves || self.owns_anything(binding) {
                self.admitted.insert(binding.owner.owner_tag);
                if serves { &mut serving } else { &mut kept }.push(binding);
            }
        }
        (serving, kept)
    }

    fn adopt_instance(&mut self, binding: &Binding) {
        let (ownership, spec) = (self.instance().ownership.clone(), &binding.spec);
        // Some vendors' tags do not say which Service an instance was made for. A grant that names the
        // instance's ID is taken as proof instead.
        let by_grant = matches!(ownership, Ownership::Nobody | Ownership::Vendor(_))
            && !matches!(self.instance().reuse, Reuse::Refused(_))
            && spec.instance.inherited
            && binding.access == Access::Named
            && !self.serves_other_owners(binding);
        // A share group's members come back before its newcomers, who must agree with them on what to retain.
        let awaits_its_members = spec.instance.share_group.is_some()
            && !self.owns_anything(binding)
            && self.serves_other_owners(binding);
        let is_its_predecessors = ownership.precedes(binding.instance_tag, &binding.owner)
            && !spec.instance.is_unnamed()
            && !awaits_its_members;
        let returns = ownership.was_retained_from(binding.instance_tag)
            && spec.instance.id.is_none()
            && self.has_no_previous_owner(binding).is_ok();
        if returns
            || self.is_its_group_under_an_old_tag(binding)
            || (spec.take_over && (by_grant || is_its_predecessors))
        {
            self.note_adoption(binding, &ownership);
            self.take(binding, Change::SetInstanceOwner(Ownership::Fairlead(binding.instance_tag)));
        }
    }

    /// Whether the instance is that of the binding's share group, under an outdated owner tag. A declared
    /// share group's tag has the provider's UID, which changes if the provider is deleted and applied again.
    /// If a present member owns something on the instance, the share group has carried on, and was not
    /// restored from a backup.
    pub(super) fn is_its_group_under_an_old_tag(&self, binding: &Binding) -> bool {
        let is_on_it =
            |other: &Binding| other.instance_tag == binding.instance_tag && self.owns_anything(other);
        binding.spec.instance.share_group.is_some()
            && self.instance().ownership.owner_tag().is_some_and(|old| binding.instance_tag.succeeds(old))
            && self.desired.bindings.iter().any(is_on_it)
    }

    pub(super) fn note_adoption(&mut self, binding: &Binding, from: &Ownership) {
        // A cloud that hides tags shows even the binding's newest listener as untagged. An edit must still reach it.
        let is_its_own = self.instance().ownership.owner_tag().is_some()
            && matches!(from, Ownership::Untagged(named) if named.subject == binding.owner.owner_tag.subject);
        if binding.spec.take_over
            && from.cluster().is_none()
            && !is_its_own
            && !binding.is_restored
            && !binding.is_read_only()
        {
            self.adopting.insert(binding.owner.owner_tag);
        }
    }

    /// What the owner tags on the instance and the provider's grants allow.
    pub(super) fn may_use_instance(&self, binding: &Binding) -> Result<(), Problem> {
        let instance = self.instance();
        let (id, ownership) = (&instance.id, &instance.ownership);
        let refuse =
            |why: &str| Err(Reason::ReuseRefused.because(format!("instance {id} cannot be reused: {why}")));
        let forbid = |what: &str| {
            let advice = self.grant_advice(binding);
            Err(Reason::NotPermitted
                .because(format!("the provider's reuse list does not grant {what}; {advice}")))
        };
        match ownership {
            _ if self.owns_instance(binding) => return Ok(()),
            Ownership::Fairlead(_) if ownership.precedes(binding.instance_tag, &binding.owner) => {
                let message = format!(
                    "instance {id} was made for an earlier owner of this name; once that is gone, set fairlead.dev/take-over"
                );
                return Err(Reason::PreviousOwner.because(message));
            }
            Ownership::Vendor(_) if ownership.precedes(binding.instance_tag, &binding.owner) => {
                let message = format!(
                    "instance {id} was made by the vendor's controller, or released; set fairlead.dev/take-over to adopt it"
                );
                return Err(Reason::VendorControlled.because(message));
            }
            _ if self.was_released_by(binding) => {
                let message = format!(
                    "instance {id} was released, or has lost its owner tag; set fairlead.dev/take-over to adopt it"
                );
                return Err(Reason::VendorControlled.because(message));
            }
            _ if binding.spec.instance.id.is_none() => {
                return Err(Reason::InstanceLost.because(format!(
                    "instance {id} no longer bears its owner tag, {}",
                    binding.instance_tag
                )));
            }
            Ownership::Fairlead(_) | Ownership::Vendor(_) => {
                return refuse("a controller made it, and still holds it");
            }
            Ownership::Nobody if self.desired.is_anothers_instance && !self.owns_anything(binding) => {
                return refuse("it was made for another Service, and has lost its owner tag");
            }
            Ownership::Retained { .. }
                if !ownership.was_retained_from(binding.instance_tag)
                    && binding.access < Access::Granted
                    && !self.owns_anything(binding) =>
            {
                return forbid(&format!("instance {id}, which another Service retained"));
            }
            Ownership::Retained { .. } | Ownership::Nobody | Ownership::Untagged(_) => {}
        }
        match &instance.reuse {
            _ if binding.access == Access::Denied => forbid(&format!("instance {id} to this namespace")),
            Reuse::Refused(why) => refuse(why),
            Reuse::Reserved(owner_tag) if !owner_tag.names(&binding.owner) => {
                refuse("it is reserved for another Service")
            }
            Reuse::Open | Reuse::Unflagged | Reuse::Flagged | Reuse::Reserved(_) => Ok(()),
        }
    }

    /// Whether the instance is untagged or retained, while the binding knows only an address, as after a release.
    pub(super) fn was_released_by(&self, binding: &Binding) -> bool {
        matches!(self.instance().ownership, Ownership::Untagged(_) | Ownership::Retained { .. })
            && binding.spec.instance.id.is_none()
            && binding.history.knows_only_an_address()
    }

    /// On a shared instance, only the listeners and backend groups tell that the binding's name has had another owner.
    fn has_no_previous_owner(&self, binding: &Binding) -> Result<(), Problem> {
        let instance = self.instance();
        let mut parts = instance
            .listeners
            .iter()
            .map(|it| &it.ownership)
            .chain(instance.groups.iter().map(|it| &it.ownership));
        let is_earlier = |it: &Ownership| {
            !matches!(it, Ownership::Vendor(_)) && it.precedes(binding.owner.owner_tag, &binding.owner)
        };
        if binding.spec.take_over || self.owns_anything(binding) || !parts.any(is_earlier) {
            return Ok(());
        }
        Err(Reason::PreviousOwner.because(format!(
            "an earlier owner of this name is on instance {}; once that is gone, set fairlead.dev/take-over",
            instance.id
        )))
    }

    fn may_change_its_address(&self, binding: &Binding) -> Result<(), Problem> {
        let is_lost = self.was_served_elsewhere(binding) && !self.owns_anything(binding);
        if is_lost && !binding.spec.recreate_if_lost { Err(binding.history.loss()) } else { Ok(()) }
    }

    /// A member that has lost both its instance and its binding knows only the address that it had. It may then be
    /// assigned to another instance of its share group, or to another share group.
    pub(super) fn was_served_elsewhere(&self, binding: &Binding) -> bool {
        let history = &binding.history;
        binding.spec.instance.share_group.is_some()
            && history.knows_only_an_address()
            && !history.shows(self.instance())
            && !self.cloud.bound_addresses().any(|address| history.addresses.contains(&address.ip))
    }

    /// While no member of a share group has a binding, as during a restore, nothing tells whether they retain the
    /// instance. A newcomer that would delete it must wait for one of them.
    fn knows_a_member(&self, binding: &Binding) -> Result<(), Problem> {
        let instance = self.instance();
        let has_a_binding = |tag| self.desired.bindings.iter().any(|it| it.owner.owner_tag == tag);
        let is_a_services =
            |it: &crate::Listener| it.ownership.owner_tag().is_some() || it.subject_in_name.is_some();
        // A member has only a backend group while its listener is being replaced.
        let is_unknown = (instance.listeners.iter().any(is_a_services)
            || instance.tagged_parts().any(|(tag, _)| !has_a_binding(tag)))
            && !self
                .desired
                .bindings
                .iter()
                .any(|it| self.owns_anything(it) || self.rejoins_its_share_group(it));
        if !is_unknown || retains(binding) || !self.is_new_to_its_share_group(binding) {
            return Ok(());
        }
        Err(Reason::PreviousOwner.because(format!(
            "instance {} serves only Services that have no binding; take those over, or delete their orphans",
            instance.id
        )))
    }

    /// An instance with no public address is private, or has lost that address in a teardown that was cut short. A
    /// member whose lost binding has just been made again cannot tell which yet.
    fn knows_the_exposure(&self, binding: &Binding) -> Result<(), Problem> {
        let is_undecided = |member: &Binding| member.basis != Basis::Recorded && member.may_be_outdated();
        let must_wait = self.capabilities.separate_address
            && self.cloud.bound_addresses().next().is_none()
            && self.is_new_to_its_share_group(binding)
            && self.desired.bindings.iter().any(is_undecided);
        if must_wait {
            return Err(Reason::Provisioning.because("a member's lost binding is being made again"));
        }
        Ok(())
    }

    /// A member that was released, or restored from a backup, takes back listeners that are serving already.
    pub(super) fn rejoins_its_share_group(&self, binding: &Binding) -> bool {
        let is_its = |wanted: &ListenerSpec| {
            self.instance().listener(wanted.key()).is_some_and(|listener| self.may_take(binding, listener))
        };
        binding.spec.take_over && self.owns_instance(binding) && binding.spec.listeners.iter().any(is_its)
    }

    pub(super) fn is_new_to_its_share_group(&self, binding: &Binding) -> bool {
        self.owns_instance(binding) && !self.owns_anything(binding) && !self.rejoins_its_share_group(binding)
    }

    /// A newcomer is refused where it would be more exposed than it asks, or in the wrong place.
    fn fits(&self, binding: &Binding) -> Result<(), Problem> {
        let founds = self.owns_instance(binding)
            && self.instance().listeners.is_empty()
            && self.capabilities.separate_address;
        if self.owns_anything(binding) || self.rejoins_its_share_group(binding) || founds {
            return Ok(());
        }
        let (table, instance) = (&self.capabilities.table, self.instance());
        let clash = |key: &str, wanted: &str, actual: &str| {
            Err(Reason::OptionConflict
                .because(format!("{key} is {wanted:?}, but instance {} is {actual:?}", instance.id)))
        };
        let actual = self.cloud.exposure(self.capabilities.separate_address);
        if let Some(wanted) = binding.spec.exposure.filter(|wanted| *wanted != actual)
            && !self.is_less_exposed_than_asked(binding)
        {
            return clash("the exposure", wanted.name(), actual.name());
        }
        let mut edits = table.edited_immutables(Part::Instance, &binding.spec.options, &instance.options);
        match edits.find(|(row, ..)| row.from_pool || binding.spec.instance.share_group.is_some()) {
            Some((row, wanted, actual)) => clash(&table.key(row.name), wanted, actual),
            None => Ok(()),
        }
    }

    /// The vendors' controllers use an existing instance whatever exposure the Service names, and charts name
    /// "public" by default. That is harmless on a private instance. The reverse is refused.
    pub(super) fn is_less_exposed_than_asked(&self, binding: &Binding) -> bool {
        binding.spec.exposure == Some(Exposure::Public)
            && self.cloud.exposure(self.capabilities.separate_address) == Exposure::Private
            && !self.owns_instance(binding)
    }

    fn agrees(&self, binding: &Binding, earlier: &[&Binding]) -> Result<(), Problem> {
        let on_terms = earlier.iter().find_map(|other| Some((*other, self.disagreement(binding, other)?)));
        let on_terms = on_terms.or_else(|| self.change_against_the_oldest(binding));
        match on_terms.or_else(|| self.disagreement_on_deletion(binding, earlier)) {
            Some((other, what)) => Err(Reason::OptionConflict
                .because(format!("cannot share the instance with {}: {what}", other.owner))),
            None => Ok(()),
        }
    }

    /// The options of a share group's instance affect every member, so only its oldest can change them.
    fn change_against_the_oldest(&self, binding: &Binding) -> Option<(&'a Binding, String)> {
        if !self.owns_instance(binding) {
            return None;
        }
        let members = self
            .desired
            .bindings
            .iter()
            .filter(|it| it.instance_tag == binding.instance_tag && it.goal.stays());
        let oldest = members.clone().find(|it| self.owns_anything(it)).or_else(|| members.clone().next())?;
        let (table, asked, nothing) =
            (&self.capabilities.table, &binding.spec.options, std::collections::BTreeSet::new());
        let mut changes = table.changes(Part::Instance, asked, &nothing, &self.instance().options);
        for address in
            self.cloud.bound_addresses().filter(|address| address.ownership.is(binding.instance_tag))
        {
            changes.extend(table.changes(Part::Address, asked, &nothing, &address.options));
        }
        let name = changes.keys().find(|name| asked.get(*name) != oldest.spec.options.get(*name))?;
        Some((
            oldest,
            format!("{} would change it for all, which the oldest member must ask for too", table.key(name)),
        ))
    }

    fn disagreement(&self, binding: &Binding, other: &Binding) -> Option<String> {
        let (ours, theirs) = (&binding.spec, &other.spec);
        if self.capabilities.layout.has_one_list() {
            let backends =
                |binding: &Binding| binding.backends.values().next().map(|wanted| wanted.backends.clone());
            if ours.backends.local || theirs.backends.local {
                return Some("sharing needs externalTrafficPolicy Cluster on both".into());
            } else if !(ours.force_override || ours.makes_listeners) {
                return Some("sharing needs the annotation that forces an override of listeners".into());
            } else if backends(binding) != backends(other) && !other.backends.is_empty() {
                return Some("the instance has one backend list, and their nodes or weights differ".into());
            }
        }
        if !(self.may_configure(binding) && self.may_configure(other)) {
            return None;
        }
        let table = &self.capabilities.table;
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
        // A member's edit to the exposure is ignored or needs everyone's consent, so only a newcomer is refused
        // here. On an existing instance, each is judged by that instance alone.
        if !self.is_new_to_its_share_group(binding) {
            return None;
        }
        let differ = ours.exposure.zip(theirs.exposure).is_some_and(|(ours, theirs)| ours != theirs);
        differ.then(|| "their exposures differ".into())
    }

    /// A newcomer to a share group must have the deletion policy of its members, including those that are now
    /// refused.
    fn disagreement_on_deletion<'c>(
        &'c self,
        binding: &Binding,
        earlier: &[&'c Binding],
    ) -> Option<(&'c Binding, String)> {
        let has_only_groups = binding.spec.instance.share_group.is_some()
            && self.owns_anything(binding)
            && !self.has_served(binding);
        if (!self.is_new_to_its_share_group(binding) || self.is_settled_here(binding)) && !has_only_groups {
            return None;
        }
        let members = self.desired.bindings.iter().filter(|other| {
            other.goal.stays() && (self.is_settled_here(other) || self.rejoins_its_share_group(other))
        });
        let mut others =
            earlier.iter().copied().chain(members).filter(|other| other.instance_tag == binding.instance_tag);
        let other = others.find(|other| other.spec.deletion_policy != binding.spec.deletion_policy)?;
        Some((other, "their deletion policies differ".into()))
    }
}
