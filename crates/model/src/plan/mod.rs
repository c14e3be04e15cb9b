//! The planner: one pure function from desired and observed state to ordered steps.
//!
//! It works on a copy of the observed state and records each step in it, so every decision sees the cloud as
//! the earlier steps will leave it. A step that may not be taken, since its binding is read-only or the cloud
//! has refused it, leaves the copy as it was. Steps that depend on it then find their precondition missing,
//! and are left out too.

mod access;
mod acl;
mod address;
mod admission;
mod backends;
mod fate;
mod groups;
mod instance;
mod known_failures;
mod labels;
mod listeners;
mod not_ready;
mod outcome;
mod ports;
mod quota;
mod recovered;
mod regional_groups;
mod renumbered;
mod restore;
mod restrictions;
mod security_groups;
mod security_rules;
mod strays;
mod teardown;
#[cfg(test)]
mod tests;
mod urgent;

use std::collections::{BTreeMap, BTreeSet};

pub use known_failures::{KnownFailures, Refusal};
pub use outcome::Outcome;

use crate::{
    BackendMode, Basis, Binding, Capabilities, Change, Desired, Effect, Goal, GroupId, Instance,
    InstanceState, Observed, OwnerTag, Ownership, Port, Problem, Reason, Step, some_of,
};

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// Changes to the backends of open ports that can be made at once. After them, plan again.
    pub urgent_steps: Vec<Step>,
    /// How each binding stands once the steps are taken.
    pub outcomes: BTreeMap<OwnerTag, Outcome>,
}

pub fn plan(desired: &Desired, observed: &Observed, known_failures: &KnownFailures) -> Plan {
    let desired = &*recovered::start_from_the_cloud(desired, observed);
    let desired = &*restrictions::keep_on_public_instances(desired, observed);
    let desired = &*renumbered::keep_old_listeners(desired, observed);
    let desired = &*not_ready::keep_registered(desired, observed);
    let mut barred = BTreeMap::new();
    loop {
        let mut planner = Planner::new(desired, observed, known_failures, &barred);
        planner.run();
        match planner.harmful_adoption() {
            Some((owner_tag, problem)) => barred.insert(owner_tag, problem),
            None => return planner.finish(observed),
        };
    }
}

struct Planner<'a> {
    desired: &'a Desired,
    capabilities: &'static Capabilities,
    known_failures: &'a KnownFailures,
    /// Bindings that get no step at all, and why.
    barred: &'a BTreeMap<OwnerTag, Problem>,
    /// Set while looking for the urgent steps, of these bindings. No other step is added then.
    only_backends_of: Option<BTreeSet<OwnerTag>>,
    cloud: Observed,
    steps: Vec<Step>,
    /// The most serious problem of each binding. Of equally serious ones, the first is kept.
    problems: BTreeMap<OwnerTag, Problem>,
    /// What each binding asks for in vain, given the instance as it is.
    warnings: BTreeMap<OwnerTag, Vec<String>>,
    /// The ports of each binding that keep their old listener, because the cloud has refused its successor.
    refused_successors: BTreeMap<OwnerTag, BTreeMap<Port, Problem>>,
    /// The bindings that may use the instance.
    admitted: BTreeSet<OwnerTag>,
    /// The bindings that take something from the vendor's controller.
    adopting: BTreeSet<OwnerTag>,
    /// Who has each port that is allotted for a listener.
    port_holders: BTreeMap<Port, OwnerTag>,
    /// The ports that do not share the backend group of their target.
    ports_apart: BTreeSet<(OwnerTag, Port)>,
    /// The backend group behind each port of each binding.
    groups: BTreeMap<(OwnerTag, Port), GroupId>,
    /// Each backend group's part of the instance's quota, if that is known and too small for all.
    shares: Vec<quota::Share<'a>>,
}

impl<'a> Planner<'a> {
    fn new(
        desired: &'a Desired,
        observed: &Observed,
        known_failures: &'a KnownFailures,
        barred: &'a BTreeMap<OwnerTag, Problem>,
    ) -> Self {
        Self {
            desired,
            capabilities: desired.capabilities,
            known_failures,
            barred,
            only_backends_of: None,
            cloud: observed.clone(),
            steps: Vec::new(),
            problems: barred.clone(),
            warnings: BTreeMap::new(),
            refused_successors: BTreeMap::new(),
            admitted: BTreeSet::new(),
            adopting: BTreeSet::new(),
            port_holders: BTreeMap::new(),
            ports_apart: labels::ports_apart(desired, observed.instance.as_ref()),
            groups: BTreeMap::new(),
            shares: Vec::new(),
        }
    }

    fn run(&mut self) {
        self.delete_duplicates();
        self.take_over_restored();
        self.drop_groups_of_those_who_wait();
        self.tear_down();
        self.serve_staying();
    }

    fn serve_staying(&mut self) {
        let mut staying: Vec<_> =
            self.desired.bindings.iter().filter(|binding| binding.goal.stays()).collect();
        staying.retain(|binding| !self.barred.contains_key(&binding.owner.owner_tag));
        staying.retain(|binding| !self.waits_for_a_retaining_member(binding));
        if !self.ensure_instance(&staying) {
            return;
        }
        staying.sort_by_cached_key(|binding| self.seniority(binding));
        let (serving, kept) = self.admit(&staying);
        self.start_instance(&serving);
        for binding in &serving {
            self.drop_predecessors_listeners(binding);
        }
        // Nothing tells a recovered binding that a port was only renumbered, if its pods' port has changed too. So its
        // removed ports close at the end of its turn, after the new ones have opened.
        let may_be_renumbered =
            |it: &&&Binding| it.basis == Basis::Recovered && it.spec.backends.mode == BackendMode::Pods;
        for binding in serving.iter().filter(|it| !may_be_renumbered(it)).chain(&kept) {
            self.close_removed_ports(binding);
        }
        let mut allotted = self.allot_ports(&serving);
        self.turn_away_what_does_not_fit(&serving, &mut allotted);
        self.divide_quota(&kept, &serving, &allotted);
        let with_ports: Vec<_> = serving
            .iter()
            .zip(&allotted)
            .filter_map(|(binding, ports)| ports.as_ref().map(|_| *binding))
            .collect();
        for binding in kept {
            self.maintain(binding, &with_ports);
        }
        for (binding, ports) in serving.iter().zip(allotted) {
            if let Some(ports) = ports {
                self.serve(binding, &ports, &serving);
            } else {
                self.close_removed_ports(binding);
                self.admitted.remove(&binding.owner.owner_tag);
            }
        }
        for binding in staying {
            self.drop_groups_of_a_refused_newcomer(binding);
        }
    }

    /// Backends first and the address last, so that nothing is reachable before it works.
    fn serve(&mut self, binding: &Binding, ports: &BTreeSet<Port>, serving: &[&Binding]) {
        if !self.flag_reuse(binding) {
            return;
        }
        self.narrow_access(binding);
        if self.lacks_a_guard(binding) {
            self.update_instance(binding, serving);
        }
        self.ensure_acl(binding);
        let is_held = |port: &Port| self.port_holders.get(port) == Some(&binding.owner.owner_tag);
        self.filter_ports(binding, &ports.iter().copied().filter(is_held).collect());
        let mut listeners: Vec<_> =
            binding.spec.listeners.iter().filter(|l| ports.contains(&l.key())).collect();
        listeners.sort_by_key(|listener| (listener.protocol, listener.port));
        let (mut kept_groups, mut has_one_to_retry) = (Vec::new(), false);
        for listener in listeners {
            self.adopt_listener(binding, listener);
            if self.stays_closed(binding, listener) {
                continue;
            }
            self.make_way_for(binding, listener);
            let spare_group = self.spare_group(binding, listener);
            if let Some(problem) = self.listener_quota_problem(binding, listener) {
                self.report(binding, problem);
                // Backend groups with no listener only use up quota. One that was made before the cloud refused
                // its listener stays, so that trying that listener again takes no other write.
                // A port that is refused for another reason is tried first, so its group is no use for that.
                let key = (binding.owner.owner_tag, listener.key());
                let is_refused = self.known_failures.refuses_listener(key.0, key.1)
                    || self.source_filter(binding, listener) == acl::SourceFilter::Missing;
                if let Some(id) = spare_group
                    && (is_refused || !has_one_to_retry)
                {
                    if self.spare_capacity() == 0 {
                        self.empty(binding, &id);
                    } else {
                        self.prune_spare_group(binding, listener, &id);
                    }
                    kept_groups.push((key, id));
                    has_one_to_retry |= !is_refused;
                }
            } else if let Some(id) = spare_group
                && self.known_failures.was_out_of_listeners
                && !binding.must_fit
            {
                // The group is worth filling only if there is room for the listener now.
                self.prune_spare_group(binding, listener, &id);
                self.ensure_listener(binding, listener, &id);
                if self.known_failures.refuses_listener(binding.owner.owner_tag, listener.key()) {
                    kept_groups.push(((binding.owner.owner_tag, listener.key()), id));
                } else {
                    self.ensure_group(binding, listener);
                }
            } else if let Some(group) = self.ensure_group(binding, listener) {
                self.update_group(binding, listener, &group);
                self.ensure_listener(binding, listener, &group);
            }
        }
        // Noted any earlier, such a group would count as filled for an open port that shares it.
        self.groups.extend(kept_groups);
        self.narrow_and_tidy(binding);
        self.update_instance(binding, serving);
        self.ensure_address(binding, serving);
    }

    /// For a binding that is refused but already has something on the instance. Its open ports must keep
    /// working, so they still follow its backends and whatever keeps more clients out. No other edit applies.
    fn maintain(&mut self, binding: &Binding, serving: &[&Binding]) {
        if self.own_listeners(binding).next().is_some() {
            self.narrow_access(binding);
            self.ensure_acl(binding);
            let open = self.own_listeners(binding).map(crate::Listener::key);
            let is_filtered = |port: &Port| {
                !binding.spec.source_ranges.is_empty() && binding.spec.listener(*port).is_some()
            };
            self.filter_ports(binding, &open.filter(is_filtered).collect());
        }
        for listener in &binding.spec.listeners {
            if let Some(group) = self.maintain_group(binding, listener, serving) {
                self.follow(binding, listener, &group);
            }
            self.apply_own_acl(binding, listener);
        }
        self.narrow_and_tidy(binding);
    }

    fn narrow_and_tidy(&mut self, binding: &Binding) {
        // A step that is under way may be pointing a listener at a backend group that looks unused.
        if self.only_backends_of.is_some() {
            return;
        }
        self.close_unguarded_ports(binding);
        self.close_redirect_targets(binding);
        self.drop_groups(binding);
        self.drop_all_strays(binding);
        self.drop_acls(binding);
        self.drop_security_groups(binding);
    }

    /// Adds a step, unless it may not be taken.
    fn take(&mut self, binding: &Binding, change: Change) -> bool {
        self.push(binding, change, false)
    }

    fn push(&mut self, binding: &Binding, change: Change, interrupts: bool) -> bool {
        if !self.may_write(binding, &change) || self.barred.contains_key(&binding.owner.owner_tag) {
            return false;
        }
        let step = Step { by: binding.owner.clone(), change, interrupts };
        if let Some(problem) = self.known_failures.refusal(&step) {
            self.report(binding, problem.clone());
            return false;
        }
        self.cloud.record(&step, Effect::AsPlanned);
        self.steps.push(step);
        true
    }

    fn report(&mut self, binding: &Binding, problem: Problem) {
        let gravity = |problem: &Problem| match problem.reason {
            Reason::BackendsRefused => 0,
            Reason::ImmutableOption => 1,
            _ => 2,
        };
        if self.problems.get(&binding.owner.owner_tag).is_none_or(|known| gravity(known) < gravity(&problem))
        {
            self.problems.insert(binding.owner.owner_tag, problem);
        }
    }

    fn warn(&mut self, binding: &Binding, warning: String) {
        self.warnings.entry(binding.owner.owner_tag).or_default().push(warning);
    }

    fn grant_advice(&self, binding: &Binding) -> String {
        crate::grant_advice(&binding.owner.namespace, &self.instance().id)
    }

    /// The instance; an empty one before it exists and after it is gone.
    fn instance(&self) -> &Instance {
        static NONE: std::sync::LazyLock<Instance> = std::sync::LazyLock::new(Instance::default);
        self.cloud.instance.as_ref().unwrap_or(&NONE)
    }

    fn owns_instance(&self, binding: &Binding) -> bool {
        self.instance().ownership.is(binding.instance_tag)
    }

    fn owns_anything(&self, binding: &Binding) -> bool {
        let (instance, owner_tag) = (self.instance(), binding.owner.owner_tag);
        // A regional group that no listener uses yet is not on the instance, and gives no place in its share group.
        let is_a_newcomer = binding.spec.instance.share_group.is_some()
            && (!binding.history.has_an_address() || self.was_served_elsewhere(binding));
        let mut groups = instance
            .groups
            .iter()
            .filter(|group| !is_a_newcomer || group.regional.is_none() || instance.uses(&group.id));
        instance.ownership.is(owner_tag)
            || instance.listeners.iter().any(|listener| listener.ownership.is(owner_tag))
            || groups.any(|group| group.ownership.is(owner_tag) || group.has_backends_of(owner_tag))
    }

    /// Whether the provider's policy lets the binding have something new.
    fn may_grow(&mut self, binding: &Binding) -> bool {
        let Some(flaw) = &self.desired.policy_flaw else { return true };
        self.report(binding, flaw.clone());
        false
    }

    /// Whether the binding may re-tag a thing that was made for the same Service by someone else.
    fn may_adopt(&self, binding: &Binding, ownership: &Ownership) -> bool {
        (binding.spec.take_over || self.owns_instance(binding))
            && ownership.precedes(binding.owner.owner_tag, &binding.owner)
    }

    fn is_changeable(&self) -> bool {
        matches!(self.instance().state, InstanceState::Active | InstanceState::Stopped)
    }

    /// Finds a binding whose take-over would interrupt traffic or leave a port unadopted. A take-over must be
    /// complete and invisible to clients, so `plan` then starts again with no steps for that binding.
    fn harmful_adoption(&self) -> Option<(OwnerTag, Problem)> {
        self.adopting.iter().find_map(|owner_tag| {
            let harmful = some_of(
                self.steps.iter().filter(|s| s.by.owner_tag == *owner_tag && s.interrupts).map(|s| &s.change),
            );
            let conflict =
                self.problems.get(owner_tag).filter(|problem| problem.reason == Reason::PortConflict);
            let problem = match conflict {
                _ if !harmful.is_empty() => format!("adoption would interrupt traffic: {harmful}"),
                Some(conflict) => format!("not every listener can be adopted: {}", conflict.message),
                None => return None,
            };
            Some((*owner_tag, Reason::TakeOverBlocked.because(problem)))
        })
    }

    fn finish(self, observed: &Observed) -> Plan {
        let outcomes = self
            .desired
            .bindings
            .iter()
            .map(|binding| (binding.owner.owner_tag, self.outcome(binding)))
            .collect();
        Plan { urgent_steps: self.urgent_steps(observed), steps: self.steps, outcomes }
    }

    fn bindings(&self, goal: Goal) -> impl Iterator<Item = &'a Binding> + use<'a> {
        self.desired.bindings.iter().filter(move |binding| binding.goal == goal)
    }
}
