//! The instance itself: making it, and keeping its options and tags.

use std::collections::BTreeSet;

use super::Planner;
use crate::{
    Access, BackendGroup, Binding, Change, Digest, Exposure, Goal, InstanceId, InstanceLimit, InstanceState,
    NewInstance, Options, Problem, Quota, Reason, Reuse, Tags,
    options::{Mutability, Part, Role},
    some_of,
};

/// What messages call it, since each vendor has another key for it.
pub(super) const EXPOSURE: &str = "the exposure";

impl Planner<'_> {
    /// Whether there is an instance to work on.
    pub(super) fn ensure_instance(&mut self, staying: &[&Binding]) -> bool {
        let absence = if self.cloud.instance.is_none() { self.create_instance(staying) } else { None };
        let problem = match self.cloud.instance.as_ref().map(|instance| &instance.state) {
            None => {
                absence.unwrap_or_else(|| Reason::Provisioning.because("the instance is yet to be created"))
            }
            Some(_) => match self.unchangeable() {
                Some(problem) => problem,
                None => return true,
            },
        };
        for binding in staying {
            self.report(binding, problem.clone());
        }
        false
    }

    pub(super) fn unchangeable(&self) -> Option<Problem> {
        let id = &self.instance().id;
        match &self.instance().state {
            InstanceState::Pending => {
                Some(Reason::Provisioning.because(format!("instance {id} is not ready yet")))
            }
            InstanceState::Unusable(why) => {
                Some(Reason::InstanceUnusable.because(format!("instance {id} is {why}")))
            }
            InstanceState::Active | InstanceState::Stopped => None,
        }
    }

    fn create_instance(&mut self, staying: &[&Binding]) -> Option<Problem> {
        // An ID that a controller noted is no request for an existing instance, once the Service has been served there.
        let was_made_for_it = |binding: &&Binding| {
            binding.named.is_none() && (binding.was_shown || !binding.history.is_empty())
        };
        if let Some(id) = &staying.first()?.spec.instance.id
            && !staying.iter().all(was_made_for_it)
        {
            return Some(
                Reason::InstanceNotFound
                    .because(format!("there is no instance {id} in this account and region")),
            );
        }
        // A member that knows only an address may have had it from another instance, so it holds up no newcomer.
        let is_new = |binding: &&Binding| binding.goal == Goal::Serve && binding.history.is_empty();
        let mut staying = staying.to_vec();
        if staying.iter().any(is_new) {
            staying.retain(|binding| !self.was_served_elsewhere(binding));
        }
        let lost = staying.iter().find(|binding| !binding.history.is_empty());
        if let Some(lost) = lost
            && !staying.iter().any(|binding| binding.spec.recreate_if_lost)
        {
            // A member whose spec is about to be rewritten may be leaving, and may have deleted the instance itself.
            if lost.may_be_outdated() && staying.iter().any(|binding| !binding.is_read_only()) {
                return None;
            }
            return Some(lost.history.loss());
        }
        if let Some(flaw) = &self.desired.policy_flaw {
            return Some(flaw.clone());
        }
        if let Some(limit) = self.desired.quotas.used_up {
            return Some(match limit {
                InstanceLimit::Cluster => {
                    self.capabilities.over_quota(Quota::Instances, "the provider's limits")
                }
                InstanceLimit::Namespace => self.capabilities.over_quota(
                    Quota::InstancesPerNamespace,
                    "the provider's limits.quotas.instancesPerNamespace",
                ),
            });
        }
        let founder =
            staying.iter().find(|binding| binding.goal == Goal::Serve && !binding.is_read_only())?;
        let exposure = founder.spec.exposure.unwrap_or(Exposure::Public);
        let options = self.capabilities.table.with_defaults(Part::Instance, &founder.spec.options);
        let tags = self.tags(founder);
        let replaced = lost.and_then(|binding| binding.history.instance.as_ref());
        let token =
            self.token(founder, &[exposure.name(), replaced.map_or("", InstanceId::as_str)], &options, &tags);
        let change = Change::CreateInstance(NewInstance {
            owner_tag: founder.instance_tag,
            exposure,
            options,
            tags,
            token,
        });
        if !self.take(founder, change) {
            return self.problems.get(&founder.owner.owner_tag).cloned();
        }
        let instance = self.cloud.instance.as_mut()?;
        if self.capabilities.separate_address {
            instance.public.clear();
        }
        if self.capabilities.layout.has_one_list() {
            instance.groups.push(BackendGroup::default());
        }
        None
    }

    /// The idempotency token for a create call. Clouds refuse a token that is reused with other parameters,
    /// so the parameters are hashed into it.
    pub(super) fn token(&self, binding: &Binding, facts: &[&str], options: &Options, tags: &Tags) -> String {
        let pairs = options.iter().chain(tags).flat_map(|(key, value)| [key.as_str(), value.as_str()]);
        let parameters: Vec<_> = facts.iter().copied().chain(pairs).collect();
        format!(
            "{}{}",
            Digest::of(&[&binding.instance_tag.to_string(), &self.desired.token_seed]),
            Digest::of(&parameters)
        )
    }

    /// The same for a backend group or a security group.
    pub(super) fn part_token(&self, binding: &Binding, facts: &[&str], options: &Options) -> String {
        let (owner, seed) = (binding.owner.owner_tag.to_string(), self.desired.part_token_seed.to_string());
        self.token(binding, &[&[owner.as_str(), &seed], facts].concat(), options, &self.desired.tags)
    }

    pub(super) fn tags(&self, binding: &Binding) -> Tags {
        let mut tags = binding.spec.tags.clone();
        tags.extend(self.desired.tags.clone());
        tags
    }

    pub(super) fn start_instance(&mut self, serving: &[&Binding]) {
        for binding in serving {
            if self.instance().state != InstanceState::Stopped {
                return;
            }
            if self.may_configure(binding) {
                self.take(binding, Change::StartInstance);
            } else {
                self.report(
                    binding,
                    Reason::InstanceUnusable.because(format!("instance {} is stopped", self.instance().id)),
                );
            }
        }
    }

    /// Flags an existing instance as used by this cluster, where the cloud has such a flag. Nothing may be
    /// made on the instance before that, so this returns whether the binding may go on.
    pub(super) fn flag_reuse(&mut self, binding: &Binding) -> bool {
        let due = self.instance().reuse == Reuse::Unflagged && !self.owns_instance(binding);
        !due || self.take(binding, Change::FlagReuse(true))
    }

    pub(super) fn may_configure(&self, binding: &Binding) -> bool {
        self.owns_instance(binding) || binding.access >= Access::Granted
    }

    pub(super) fn update_instance(&mut self, binding: &Binding, serving: &[&Binding]) {
        let mut changes =
            self.option_changes(binding, serving, Part::Instance, &self.instance().options.clone());
        let (set, remove) = self.tag_changes(binding, serving);
        for (key, why) in self.capabilities.table.idle_on(&binding.spec.options, &self.instance().options) {
            self.warn(binding, format!("{key}: {why}"));
        }
        if !self.may_configure(binding) {
            let keys = changes.keys().filter(|name| binding.spec.options.contains_key(*name));
            let wishes = some_of(
                keys.map(|name| self.capabilities.table.key(name))
                    .chain(set.into_keys().map(|key| format!("tag {key:?}"))),
            );
            if !wishes.is_empty() {
                let advice = self.grant_advice(binding);
                let message = format!("changing {wishes} on an existing instance needs a grant: {advice}");
                self.report(binding, Reason::NotPermitted.because(message));
            }
            return;
        }
        self.withhold_unusable_security_groups(binding, &mut changes);
        if !changes.is_empty() {
            self.take(binding, Change::UpdateInstance(changes));
        }
        if !set.is_empty() || !remove.is_empty() {
            self.take(binding, Change::TagInstance { set, remove });
        }
    }

    /// What to send for the instance or its address. Edits that cannot be sent are reported.
    pub(super) fn option_changes(
        &mut self,
        binding: &Binding,
        serving: &[&Binding],
        part: Part,
        actual: &Options,
    ) -> Options {
        let (table, spec) = (&self.capabilities.table, &binding.spec);
        if let Some((row, wanted, actual)) = table.edited_immutables(part, &spec.options, actual).next() {
            self.report_immutable(binding, &table.key(row.name), wanted, actual);
        }
        // A default must not undo what another Service on the instance asks for.
        let set_by_another = |name: &String| {
            !spec.options.contains_key(name)
                && serving.iter().any(|other| other.spec.options.contains_key(name))
        };
        let mut changes = table.changes(part, &spec.options, &self.options_to_reset(binding), actual);
        changes.retain(|name, _| !set_by_another(name));
        changes
    }

    pub(super) fn report_immutable(&mut self, binding: &Binding, key: &str, wanted: &str, actual: &str) {
        let table = &self.capabilities.table;
        let is_the_option = |enforced: &String| {
            let mut rows = table.rows_for(enforced).chain(crate::options::PORTABLE.rows_for(enforced));
            rows.any(|row| {
                table.key(row.name) == key || (key == EXPOSURE && row.role() == Some(Role::Exposure))
            })
        };
        let asker = if self.desired.enforced.keys().any(is_the_option) {
            ", which the provider enforces,"
        } else {
            ""
        };
        let way_out = if key == EXPOSURE
            && binding.owner.pool.is_none()
            && !self.desired.enforced.contains_key("fairlead.dev/move")
        {
            "; with fairlead.dev/move, a Service can move to another instance"
        } else {
            ""
        };
        let effect =
            if key == EXPOSURE && self.is_overexposed(binding) { ", so no further port opens" } else { "" };
        let message = format!(
            "{key}: {wanted:?}{asker} is ignored, since it is fixed at creation and is {actual:?}{effect}{way_out}"
        );
        self.report(binding, Reason::ImmutableOption.because(message));
    }

    fn tag_changes(&mut self, binding: &Binding, serving: &[&Binding]) -> (Tags, BTreeSet<String>) {
        let actual = self.instance().tags.clone();
        let provider_tags = if self.owns_instance(binding) { self.desired.tags.clone() } else { Tags::new() };
        let mut set = binding.spec.tags.clone();
        set.retain(|key, value| !provider_tags.contains_key(key) && actual.get(key) != Some(value));
        let wanted = |key: &String| {
            provider_tags.contains_key(key) || serving.iter().any(|other| other.spec.tags.contains_key(key))
        };
        // A member that is leaving may be the only one that knows of a tag to remove.
        let sharers = self.desired.bindings.iter().filter(|other| other.instance_tag == binding.instance_tag);
        let dropped = sharers
            .flat_map(|other| &other.undo.tags)
            .filter(|key| actual.contains_key(*key) && !wanted(key));
        let mut remove: BTreeSet<_> = dropped.cloned().collect();
        let fixed =
            self.capabilities.table.playing(Role::Tags).filter(|row| row.mutability == Mutability::Immutable);
        if let Some(row) = fixed
            && !binding.spec.tags.is_empty()
            && set.len() + remove.len() > 0
        {
            let key = self.capabilities.table.key(row.name);
            let message = format!(
                "{key}: the edit is ignored, since tags are fixed at creation; an empty value removes them"
            );
            self.report(binding, Reason::ImmutableOption.because(message));
            (set, remove) = Default::default();
        }
        set.extend(provider_tags.into_iter().filter(|(key, value)| actual.get(key) != Some(value)));
        (set, remove)
    }
}
