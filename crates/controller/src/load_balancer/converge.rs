//! Plans and applies until there is nothing left to do. Changes of backends always go first.

use std::collections::BTreeSet;

use fairlead_model::{Change, GroupId, InstanceId, OwnerTag, Plan, Problem, Reason, Step, plan};
use tokio::time::Instant;

use super::{
    AdmittedBinding,
    observe::Trust,
    pass::{Pass, Report},
};
use crate::{Error, cluster::InstanceKey};

/// Why a pass ended early.
pub enum Abort {
    /// Every binding is pausing after a failure.
    Failing,
    Cluster(Error),
    /// A binding or its Service changed during the pass, or the operator is stopping.
    Superseded,
    /// The plan assumes that a resource does not exist, but the cloud may just not show it until then.
    NotYetVisible(Instant),
}

impl From<Error> for Abort {
    fn from(error: Error) -> Self {
        Self::Cluster(error)
    }
}

/// What has happened so far in one pass.
#[derive(Default)]
pub struct Progress {
    /// The bindings whose Service was read live.
    pub confirmed: BTreeSet<OwnerTag>,
    /// The bindings whose status says that work has begun.
    pub announced: BTreeSet<OwnerTag>,
    /// Each step that was tried for the present backends, and how often.
    pub tried: Vec<(Step, u8)>,
    /// The last step that the cloud refused, with its binding.
    pub refusal: Option<(OwnerTag, Problem)>,
    /// The last call that failed with no clear answer.
    pub failure: Option<Problem>,
    /// The backend groups that a backend was added to.
    pub filled: BTreeSet<GroupId>,
    /// The changes of backends since the slow work that is under way began.
    pub taken_meanwhile: Vec<Step>,
    pub backends_changed_at: Option<Instant>,
    /// How often the desired backends have been worked out.
    pub updates: usize,
    /// How often newer changes have cut into the urgent steps that are being taken.
    pub interruptions: usize,
    /// How often failed changes of backends have been tried again.
    resumptions: usize,
    /// How often a failed change of backends has left the cloud's state unknown.
    pub doubts: usize,
    /// The instance was retained or released, so it no longer bears the binding's owner tag.
    pub handed_over: bool,
    has_read_health: bool,
    /// The bindings whose used-up quota is in their status already.
    reported: BTreeSet<OwnerTag>,
}

impl Pass<'_> {
    /// Returns the final plan, which has no steps left.
    pub(super) async fn converge(&mut self) -> Result<Plan, Abort> {
        self.update_desired().await?;
        self.recall();
        loop {
            self.resume_backend_changes();
            let plan = self.plan(Trust::Outdated);
            match &plan {
                Some(plan) if !plan.urgent_steps.is_empty() => {
                    self.apply_urgent(plan).await?;
                    continue;
                }
                Some(_) => self.backends_have_followed(),
                None => {}
            }
            if self.own_bindings().all(|binding| self.memory.failures.of(binding.owner.owner_tag).is_some()) {
                return Err(Abort::Failing);
            }
            let Some(plan) = plan.filter(|plan| self.trust() >= self.trust_needed_for(plan)) else {
                self.observe().await?;
                continue;
            };
            if self.rests_on_an_unproven_absence(&plan) {
                match self.visible_by().filter(|at| *at > Instant::now()) {
                    Some(until) => return Err(Abort::NotYetVisible(until)),
                    None => self.observe().await?,
                }
            } else if plan.steps.is_empty() && self.must_read_health() {
                self.progress.has_read_health = true;
                self.read_health().await;
            } else if plan.steps.is_empty() {
                self.bind_those_who_inherit().await?;
                return Ok(plan);
            } else {
                self.report_used_up_quotas(&plan).await?;
                self.apply_all(&plan).await?;
            }
        }
    }

    fn must_read_health(&self) -> bool {
        let has_an_arrival = self.own_bindings().any(AdmittedBinding::is_arriving);
        self.memory.wants_health || (has_an_arrival && !self.progress.has_read_health)
    }

    /// A neighbour's many steps can make a pass last for minutes, and a change of backends that failed must not
    /// wait for its end. There is a limit, so that a pass ends even if every attempt fails.
    fn resume_backend_changes(&mut self) {
        const MOST_RESUMPTIONS: usize = 8;
        if self.progress.resumptions < MOST_RESUMPTIONS
            && self.memory.failures.end_backend_pauses_that_are_over()
        {
            self.progress.resumptions += 1;
            self.progress.tried.retain(|(step, _)| !step.change.is_about_backends());
            self.doubt_what_was_not_read();
        }
    }

    /// `None` if what is known of the cloud is trusted less than `least`.
    pub(super) fn plan(&mut self, least: Trust) -> Option<Plan> {
        self.update_writes();
        let observed = &self.memory.observation.as_ref().filter(|it| it.trust >= least)?.observed;
        let founder = self.bindings.iter().find(|binding| binding.life.goal().stays());
        let founder = founder.and_then(|binding| binding.object.metadata.uid.as_deref()).unwrap_or_default();
        let dead = self.memory.dead.as_ref().map_or("", InstanceId::as_str);
        self.desired.token_seed = format!("{founder} {dead} {}", self.memory.unconfirmed_creates);
        let capabilities = self.client.capabilities;
        if capabilities.layout.regional_groups || capabilities.filters_by_security_group() {
            self.desired.part_token_seed =
                *self.memory.part_token_seed.get_or_insert_with(|| fastrand::u64(..));
        }
        self.desired.quotas.used_up = if observed.instance.is_none() {
            self.client.inventory.reserve(&self.instance_quota()).err()
        } else {
            None
        };
        Some(plan(&self.desired, observed, &self.memory.known_failures))
    }

    /// Backend changes and deletes may run on cached state: the first are frequent and easy to repair, and a
    /// delete reads the owner tag again. So may one attempt to open a port on an instance that had no room for it.
    fn trust_needed_for(&self, plan: &Plan) -> Trust {
        let is_routine = |step: &Step| match &step.change {
            Change::DeleteInstance { owner_tag, .. } => {
                self.bindings.iter().all(|binding| binding.owner.owner_tag == *owner_tag)
            }
            // Regional groups go with their instance, as other groups do with no step of their own.
            Change::DeleteGroup(_) => matches!(plan.steps[0].change, Change::DeleteInstance { .. }),
            change => change.is_about_backends(),
        };
        let opens_a_port = |step: &Step| {
            step.change.is_about_backends() || matches!(step.change, Change::CreateListener { .. })
        };
        let is_a_probe =
            self.memory.is_probing_listener_quota && plan.steps.first().is_some_and(opens_a_port);
        if is_a_probe || plan.steps.iter().all(is_routine) { Trust::Cached } else { Trust::Fresh }
    }

    /// If the cloud merely does not show a resource yet, such a plan would create a duplicate, or leave the
    /// resource behind at the end of a teardown.
    fn rests_on_an_unproven_absence(&self, plan: &Plan) -> bool {
        let Some(observation) = self.memory.observation.as_ref().filter(|it| !it.proves_absence) else {
            return false;
        };
        let departing = self.bindings.iter().any(|binding| !binding.life.goal().stays());
        let creates = plan.steps.iter().any(|step| step.change.creates_apart());
        (observation.observed.instance.is_none() && !matches!(self.key, InstanceKey::Existing(_)))
            || (observation.has_parts_apart() && (departing || creates))
            || (self.client.capabilities.layout.regional_groups && departing)
    }

    /// A binding whose turn a quota has ended need not wait for the others' steps to learn of it.
    async fn report_used_up_quotas(&mut self, plan: &Plan) -> Result<(), Error> {
        for binding in self.own_bindings().collect::<Vec<_>>() {
            let tag = binding.owner.owner_tag;
            let problem = plan.outcomes.get(&tag).and_then(|outcome| outcome.problem.clone());
            if let Some(problem) = problem
                .filter(|problem| problem.reason == Reason::QuotaExceeded)
                .map(|it| self.with_quota_advice(binding, it))
                && plan.steps.iter().all(|step| step.by.owner_tag != tag)
                && self.progress.announced.contains(&tag)
                && self.progress.reported.insert(tag)
            {
                let report = Report { result: Some(Err(problem)), serving: None };
                self.controller.report(binding, &report).await?;
            }
        }
        Ok(())
    }

    /// Applies steps until the plan must be made again: after a create, whose result later steps refer to, after
    /// a failure, and when backends have changed.
    async fn apply_all(&mut self, plan: &Plan) -> Result<(), Abort> {
        let updates = self.progress.updates;
        for (index, step) in plan.steps.iter().enumerate() {
            // The earlier steps may have made this one urgent. As a slow step it would run beside newer changes to
            // the same backend group, and could undo them.
            if step.change.is_about_backends()
                && index > 0
                && !plan.steps[index - 1].change.is_about_backends()
            {
                break;
            }
            self.prepare(step).await?;
            let has_succeeded = self.apply_slowly(step).await;
            if !has_succeeded || step.change.creates() || self.progress.updates != updates {
                break;
            }
        }
        Ok(())
    }
}
