//! The settings of an instance that decide who can connect to all its ports: the user's security groups, and the
//! exposure. Every Service on the instance must ask for the same, and leaving one unset is a choice too.

use std::collections::BTreeSet;

use super::Planner;
use crate::{
    Binding, Change, Exposure, Mobility, Options, Ownership, Problem, Reason, SecurityGroup, SecurityGroupId,
    options::{Part, Row},
};

impl Planner<'_> {
    fn access_rows(&self) -> impl Iterator<Item = &'static Row> + use<> {
        self.capabilities.table.of(Part::Instance).filter(|row| row.needs_consent)
    }

    /// The options to reset to their default, unless the binding sets them. The first member of a share group
    /// must not inherit those of members that have all left.
    pub(super) fn options_to_reset(&self, binding: &Binding) -> BTreeSet<String> {
        let mut names = binding.undo.options.clone();
        if self.is_new_to_its_share_group(binding) && self.instance().listeners.is_empty() {
            names.extend(self.access_rows().map(|row| row.name.to_owned()));
        }
        names
    }

    /// Those of these options that the binding would change.
    pub(super) fn access_changes(&self, binding: &Binding) -> Options {
        if self.access_rows().next().is_none() {
            return Options::new();
        }
        let (table, reset) = (&self.capabilities.table, self.options_to_reset(binding));
        let mut changes =
            table.changes(Part::Instance, &binding.spec.options, &reset, &self.instance().options);
        changes.retain(|name, _| self.access_rows().any(|row| row.name == name));
        changes
    }

    /// Those of these options that a share group's instance has, and that a newcomer to it leaves unset.
    fn inherited_access(&self, binding: &Binding) -> Options {
        if !self.is_new_to_its_share_group(binding) {
            return Options::new();
        }
        let names = self.access_rows().map(|row| row.name.to_owned()).collect();
        self.capabilities.table.changes(
            Part::Instance,
            &binding.spec.options,
            &names,
            &self.instance().options,
        )
    }

    /// The exposure that the binding would change the instance to, where it can be edited.
    fn exposure_change(&self, binding: &Binding) -> Option<Exposure> {
        let is_editable = self.capabilities.exposure_is_editable
            && binding.mobility == Mobility::Stays
            && self.owns_instance(binding)
            && self.owns_anything(binding);
        binding.spec.exposure.filter(|wanted| is_editable && *wanted != self.cloud.exposure(false))
    }

    /// Refuses a newcomer that disagrees with a member, and a member that would change a setting against one.
    /// `earlier` are the bindings that have been admitted so far.
    pub(super) fn consent(&self, binding: &Binding, earlier: &[&Binding]) -> Result<(), Problem> {
        let (changes, exposure) = (self.access_changes(binding), self.exposure_change(binding));
        let is_changed = |row: &&Row| changes.contains_key(row.name) && self.may_configure(binding);
        let is_new = !self.owns_anything(binding) && !self.rejoins_its_share_group(binding);
        let rows: Vec<_> = self.access_rows().filter(|row| is_new || is_changed(row)).collect();
        if rows.is_empty() && exposure.is_none() {
            return Ok(());
        }
        let refuse = |who: &dyn std::fmt::Display, what: &str| {
            Err(Reason::OptionConflict.because(format!(
                "cannot share the instance with {who}: {what} decides who can connect to every port, so all its Services must ask for the same"
            )))
        };
        // A restored member has its say before its listeners have been retagged.
        let is_a_member = |other: &&Binding| {
            let mut listeners = self.instance().listeners.iter();
            self.owns_anything(other) || listeners.any(|it| self.may_adopt(other, &it.ownership))
        };
        let members = self.desired.bindings.iter().filter(is_a_member);
        for other in members.chain(earlier.iter().copied()).filter(|other| other.owner != binding.owner) {
            let differs = |row: &&&Row| {
                let [ours, theirs] = [binding, other]
                    .map(|it| it.spec.options.get(row.name).map(String::as_str).or(row.default));
                ours != theirs
            };
            if let Some(row) = rows.iter().find(differs) {
                return refuse(&other.owner, &self.capabilities.table.key(row.name));
            } else if exposure.is_some() && other.spec.exposure != exposure {
                return refuse(&other.owner, super::instance::EXPOSURE);
            }
        }
        // A Service whose binding is missing cannot say what it asks for, so the instance's present values stand for it.
        let inherited = self.inherited_access(binding);
        let mut owners =
            self.instance().listeners.iter().filter_map(|listener| listener.ownership.owner_tag());
        let is_known = |tag| {
            self.desired
                .bindings
                .iter()
                .any(|it| it.owner.owner_tag == tag || it.owner.owner_tag.succeeds(tag))
        };
        let absent = owners.find(|tag| tag.cluster == binding.instance_tag.cluster && !is_known(*tag));
        match (absent, self.access_rows().find(|row| is_changed(row) || inherited.contains_key(row.name))) {
            (Some(tag), Some(row)) => {
                refuse(&Ownership::Fairlead(tag), &self.capabilities.table.key(row.name))
            }
            (Some(tag), None) if exposure.is_some() => {
                refuse(&Ownership::Fairlead(tag), super::instance::EXPOSURE)
            }
            _ => self.inherits_nothing(&inherited),
        }
    }

    /// The instance can have a value that no member asks for, as when a member dropped it while it had no binding. That
    /// value would apply to the newcomer too.
    fn inherits_nothing(&self, inherited: &Options) -> Result<(), Problem> {
        let is_being_reset = |name: &String| {
            self.instance().listeners.is_empty()
                || self.desired.bindings.iter().any(|member| member.undo.options.contains(name))
        };
        let Some(name) = inherited.keys().find(|name| !is_being_reset(name)) else { return Ok(()) };
        let (instance, key) = (self.instance(), self.capabilities.table.key(name));
        let actual = instance.options.get(name).map_or("", String::as_str);
        Err(Reason::OptionConflict.because(format!(
            "{key} is {actual:?} on instance {}, and decides who can connect to every port; ask for the same",
            instance.id
        )))
    }

    /// Applies the settings that keep more clients out. That comes before any port opens, and in any state.
    pub(super) fn narrow_access(&mut self, binding: &Binding) {
        self.set_exposure(binding, Exposure::Private);
        let (table, mut changes) = (&self.capabilities.table, self.access_changes(binding));
        let is_unguarded = !table.restricts(Part::Instance, &self.instance().options);
        changes.retain(|name, value| table.row(Part::Instance, name).is_some_and(|row| row.restricts(value)));
        if is_unguarded
            && !changes.is_empty()
            && self.may_configure(binding)
            && self.consent(binding, &[]).is_ok()
        {
            self.withhold_unusable_security_groups(binding, &mut changes);
            if !changes.is_empty() {
                self.take(binding, Change::UpdateInstance(changes));
            }
        }
    }

    /// Changes the exposure in place, if the binding asks for this one.
    pub(super) fn set_exposure(&mut self, binding: &Binding, exposure: Exposure) {
        if self.exposure_change(binding) == Some(exposure) && self.consent(binding, &[]).is_ok() {
            self.push(binding, Change::SetExposure(exposure), true);
        }
    }

    /// Whether the instance has yet to get a value with which the binding keeps clients out, or to lose one that
    /// the binding did not consent to.
    pub(super) fn lacks_a_guard(&self, binding: &Binding) -> bool {
        let (changes, inherits) = (self.access_changes(binding), self.is_new_to_its_share_group(binding));
        let mut guards = self.capabilities.table.guards(Part::Instance);
        guards.any(|row| {
            let wanted = binding.spec.options.get(row.name);
            (wanted.is_some() && wanted != self.instance().options.get(row.name))
                || (inherits && changes.contains_key(row.name))
        })
    }

    /// Those that the binding names, and the instance has not joined.
    fn missing_security_groups(&self, binding: &Binding) -> BTreeSet<SecurityGroupId> {
        let named = |options| self.capabilities.named_security_groups(options);
        &named(&binding.spec.options) - &named(&self.instance().options)
    }

    /// Whether the instance is in none of the user's security groups, and one that the binding names may restrict.
    pub(super) fn waits_for_a_security_group(&self, binding: &Binding) -> bool {
        let may_restrict =
            |id: &SecurityGroupId| self.cloud.named_security_group(id).is_none_or(SecurityGroup::restricts);
        self.missing_security_groups(binding).iter().any(may_restrict)
            && !self.capabilities.table.restricts(Part::Instance, &self.instance().options)
    }

    /// Takes the security groups out of `changes` unless each new one is the user's. One that a controller made
    /// holds the rules for another Service's listeners.
    pub(super) fn withhold_unusable_security_groups(&mut self, binding: &Binding, changes: &mut Options) {
        let table = &self.capabilities.table;
        let Some(row) = table.guards(Part::Instance).find(|row| changes.contains_key(row.name)) else {
            return;
        };
        for id in self.missing_security_groups(binding) {
            let (reason, why) = match self.cloud.named_security_group(&id) {
                Some(group) if group.ownership == Ownership::Nobody => continue,
                Some(_) => (
                    Reason::NotPermitted,
                    "was made by a controller, for a Service's source ranges; name one of your own",
                ),
                None => (Reason::CloudRefused, "was not found in the provider's VPC"),
            };
            self.report(
                binding,
                reason.because(format!("{}: security group {id} {why}", table.key(row.name))),
            );
            changes.remove(row.name);
        }
    }
}
