//! The planner: one pure function from desired and observed state to ordered steps.
//!
//! It works on a copy of the observed state and records each step in it, so every decision sees
//! the cloud as the earlier steps will leave it. A step that may not be taken, since its claim is
//! held or the cloud has refused it, leaves the copy as it was; what depends on it is then left
//! out without further ado.

mod acl;
mod address;
mod admission;
mod fate;
mod groups;
mod instance;
mod listeners;
mod members;
mod not_ready;
mod ports;
mod quota;
mod setbacks;
mod teardown;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};

pub use setbacks::Setbacks;
pub use verdict::Verdict;

use crate::{
    Change, Claim, Desired, Dialect, Effect, Goal, GroupId, Holder, Instance, InstanceState, Mark, Observed,
    Port, Problem, Reason, Step, some_of,
};

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// How each claim stands once the steps are taken.
    pub verdicts: BTreeMap<Mark, Verdict>,
}

pub fn plan(desired: &Desired, observed: &Observed, setbacks: &Setbacks) -> Plan {
    let desired = &*not_ready::keep_registered(desired, observed);
    let mut barred = BTreeMap::new();
    loop {
        let mut planner = Planner::new(desired, observed, setbacks, &barred);
        planner.run();
        match planner.harmful_adoption() {
            Some((mark, problem)) => barred.insert(mark, problem),
            None => return planner.finish(),
        };
    }
}

struct Planner<'a> {
    desired: &'a Desired,
    dialect: &'static Dialect,
    setbacks: &'a Setbacks,
    /// Claims that get no step at all, and why.
    barred: &'a BTreeMap<Mark, Problem>,
    cloud: Observed,
    steps: Vec<Step>,
    /// The first of the gravest problems of each claim.
    problems: BTreeMap<Mark, Problem>,
    /// The claims that may use the instance.
    admitted: BTreeSet<Mark>,
    /// The claims that take something from the vendor's controller.
    adopting: BTreeSet<Mark>,
    /// The group behind each port of each claim.
    groups: BTreeMap<(Mark, Port), GroupId>,
    /// Each backend group's part of the instance's quota, if that is known and too small for all.
    shares: Vec<quota::Share<'a>>,
}

impl<'a> Planner<'a> {
    fn new(
        desired: &'a Desired,
        observed: &Observed,
        setbacks: &'a Setbacks,
        barred: &'a BTreeMap<Mark, Problem>,
    ) -> Self {
        Self {
            desired,
            dialect: desired.dialect,
            setbacks,
            barred,
            cloud: observed.clone(),
            steps: Vec::new(),
            problems: barred.clone(),
            admitted: BTreeSet::new(),
            adopting: BTreeSet::new(),
            groups: BTreeMap::new(),
            shares: Vec::new(),
        }
    }

    fn run(&mut self) {
        self.delete_duplicates();
        self.tear_down();
        let mut staying: Vec<_> = self.desired.claims.iter().filter(|claim| claim.goal.stays()).collect();
        staying.retain(|claim| !self.barred.contains_key(&claim.who.mark));
        staying.retain(|claim| !self.waits_for_a_retaining_member(claim));
        if !self.ensure_instance(&staying) {
            return;
        }
        staying.sort_by_cached_key(|claim| self.seniority(claim));
        let (serving, kept) = self.admit(&staying);
        self.start_instance(&serving);
        for claim in &serving {
            self.drop_inherited_listeners(claim);
        }
        for claim in serving.iter().chain(&kept) {
            self.close_removed_ports(claim);
        }
        let allotted = self.allot_ports(&serving);
        self.divide_quota(&kept, &serving, &allotted);
        for claim in kept {
            self.maintain(claim, &serving);
        }
        for (claim, ports) in serving.iter().zip(allotted) {
            if let Some(ports) = ports {
                self.serve(claim, &ports, &serving);
            } else {
                self.admitted.remove(&claim.who.mark);
            }
        }
    }

    /// Backends first and the address last, so that nothing is reachable before it works.
    fn serve(&mut self, claim: &Claim, ports: &BTreeSet<Port>, serving: &[&Claim]) {
        if !self.flag_reuse(claim) {
            return;
        }
        self.ensure_acl(claim);
        let mut listeners: Vec<_> =
            claim.intent.listeners.iter().filter(|l| ports.contains(&l.key())).collect();
        listeners.sort_by_key(|listener| (listener.protocol, listener.port));
        for listener in listeners {
            self.adopt_listener(claim, listener);
            if let Some(group) = self.ensure_group(claim, listener) {
                self.ensure_listener(claim, listener, &group);
            }
        }
        self.narrow_and_tidy(claim);
        self.update_instance(claim, serving);
        self.ensure_address(claim, serving);
    }

    /// A claim that is refused keeps the ports that it has open. They follow its backends and its source
    /// ranges, and no other edit applies.
    fn maintain(&mut self, claim: &Claim, serving: &[&Claim]) {
        if self.own_listeners(claim).next().is_some() {
            self.ensure_acl(claim);
        }
        for listener in &claim.intent.listeners {
            if let Some(group) = self.maintain_group(claim, listener, serving) {
                self.follow(claim, listener, &group);
            }
        }
        self.narrow_and_tidy(claim);
    }

    fn narrow_and_tidy(&mut self, claim: &Claim) {
        self.close_unguarded_ports(claim);
        self.close_redirect_targets(claim);
        self.drop_groups(claim);
        self.drop_acls(claim);
    }

    /// Adds a step, unless it may not be taken.
    fn take(&mut self, claim: &Claim, change: Change) -> bool {
        self.push(claim, change, false)
    }

    fn push(&mut self, claim: &Claim, change: Change, interrupts: bool) -> bool {
        if claim.held || self.barred.contains_key(&claim.who.mark) {
            return false;
        }
        let step = Step { by: claim.who.clone(), change, interrupts };
        if let Some(problem) = self.setbacks.refusal(&step) {
            self.report(claim, problem.clone());
            return false;
        }
        self.cloud.record(&step, Effect::AsPlanned);
        self.steps.push(step);
        true
    }

    fn report(&mut self, claim: &Claim, problem: Problem) {
        let gravity = |problem: &Problem| match problem.reason {
            Reason::BackendsRefused => 0,
            Reason::ImmutableOption => 1,
            _ => 2,
        };
        if self.problems.get(&claim.who.mark).is_none_or(|known| gravity(known) < gravity(&problem)) {
            self.problems.insert(claim.who.mark, problem);
        }
    }

    /// The instance; an empty one before it exists and after it is gone.
    fn instance(&self) -> &Instance {
        static NONE: std::sync::LazyLock<Instance> = std::sync::LazyLock::new(Instance::default);
        self.cloud.instance.as_ref().unwrap_or(&NONE)
    }

    fn owns_instance(&self, claim: &Claim) -> bool {
        self.instance().holder.is(claim.home)
    }

    fn holds_anything(&self, claim: &Claim) -> bool {
        let (instance, mark) = (self.instance(), claim.who.mark);
        instance.holder.is(mark)
            || instance.listeners.iter().any(|listener| listener.holder.is(mark))
            || instance.groups.iter().any(|group| group.holder.is(mark) || group.has_members_of(mark))
    }

    /// Whether the provider's policy lets the claim have something new.
    fn may_grow(&mut self, claim: &Claim) -> bool {
        let Some(flaw) = &self.desired.policy_flaw else { return true };
        self.report(claim, flaw.clone());
        false
    }

    /// Whether the claim may re-mark a thing that was made for the same Service by someone else.
    fn inherits(&self, claim: &Claim, holder: &Holder) -> bool {
        (claim.intent.take_over || self.owns_instance(claim)) && holder.precedes(claim.who.mark, &claim.who)
    }

    fn is_changeable(&self) -> bool {
        matches!(self.instance().state, InstanceState::Active | InstanceState::Stopped)
    }

    /// A take-over happens whole and unnoticed, or not at all.
    fn harmful_adoption(&self) -> Option<(Mark, Problem)> {
        self.adopting.iter().find_map(|mark| {
            let harmful =
                some_of(self.steps.iter().filter(|s| s.by.mark == *mark && s.interrupts).map(|s| &s.change));
            let conflict = self.problems.get(mark).filter(|problem| problem.reason == Reason::PortConflict);
            let problem = match conflict {
                _ if !harmful.is_empty() => format!("adoption would interrupt traffic: {harmful}"),
                Some(conflict) => format!("not every listener can be adopted: {}", conflict.message),
                None => return None,
            };
            Some((*mark, Reason::TakeOverBlocked.because(problem)))
        })
    }

    fn finish(self) -> Plan {
        let verdicts =
            self.desired.claims.iter().map(|claim| (claim.who.mark, self.verdict(claim))).collect();
        Plan { steps: self.steps, verdicts }
    }

    fn claims(&self, goal: Goal) -> impl Iterator<Item = &'a Claim> + use<'a> {
        self.desired.claims.iter().filter(move |claim| claim.goal == goal)
    }
}
