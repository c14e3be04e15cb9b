//! One pass over one instance, for one provider. It plans and applies until there is nothing left to do, one write at
//! a time, and backend changes always go first.

use std::{collections::BTreeSet, time::Duration};

use fairlead_model::{Change, CloudResult, Effect, Goal, Listener, OwnerTag, Plan, Problem, Reason, Step};
use tokio::time::Instant;

use super::{
    backend_sync::BackendSync,
    cache::Trust,
    context::Context,
    created::Created,
    memory::Memory,
    planning::Planning,
    refresh::{read_health, read_instance},
    report::{Planned, Report},
    request::{Placement, Request, RequestId},
    requester::Abort,
    schedule::Due,
    scope::needed_scope,
    serving::{publish_registrations, serving},
    writer::Writer,
};
use crate::{Error, cluster::InstanceKey, policy::assumed_quotas};

/// The delay before checking again on work that is in progress.
const SOON: Duration = Duration::from_secs(2);

/// Each poll costs a read of the instance. A member whose binding comes back starts a pass at once.
const MEMBER_POLL: Duration = Duration::from_secs(5);

/// What a pass leaves for a later one.
#[derive(Default)]
pub struct Unfinished {
    /// When to check again on work that is in progress.
    pub resume_at: Option<Instant>,
    /// A problem remains that a person has to mend.
    pub is_stuck: bool,
    /// A call failed, and the bindings that needed it are pausing.
    pub failure: Option<Error>,
    /// The pass ended early, because the caches were behind the API server.
    pub abort: Option<Error>,
}

impl Unfinished {
    fn resume_by(&mut self, at: Instant) {
        self.resume_at = Some(self.resume_at.map_or(at, |earlier| earlier.min(at)));
    }
}

pub struct Pass<'a> {
    cx: &'a Context<'a>,
    writer: Writer<'a>,
    backend_sync: BackendSync,
    has_read_health: bool,
    /// The bindings whose used-up quota is in their status already.
    reported_quotas: BTreeSet<OwnerTag>,
}

impl<'a> Pass<'a> {
    pub fn new(cx: &'a Context<'a>, memory: &'a mut Memory) -> Self {
        let (writer, backend_sync) = (Writer::new(Planning::new(cx, memory)), BackendSync::default());
        Self { cx, writer, backend_sync, has_read_health: false, reported_quotas: BTreeSet::new() }
    }

    fn memory(&self) -> &Memory {
        self.writer.planning.memory
    }

    /// Returns a report for each of the provider's own requests.
    pub async fn run(mut self, unfinished: &mut Unfinished) -> Vec<(RequestId, Report)> {
        let (cx, converged) = (self.cx, self.converge().await);
        let mut forecast = None;
        if let Ok(plan) = &converged {
            publish_registrations(&mut self.writer.planning, plan);
            forecast = self.writer.planning.forecast();
        }
        let mut reports = Vec::new();
        for request in cx.own_requests() {
            let result = match (self.memory().failures.of(request.tag()), &converged) {
                (Some(failure), _) => failure.problem.clone().map(Err),
                (None, Ok(plan)) => Some(Ok(self.finish(request, plan, forecast.as_ref(), unfinished))),
                (None, Err(Abort::NotYetVisible(_))) => self.why_it_waits(request).map(Err),
                (None, Err(_)) => None,
            };
            let serving = serving(&self.writer.planning, request);
            unfinished.is_stuck |= serving.as_ref().is_some_and(|it| it.reason == Reason::BackendsUnhealthy);
            reports.push((request.id, Report { result, serving }));
        }
        if self.writer.has_handed_over() {
            self.writer.planning.memory.cache.clear();
        }
        unfinished.failure = unfinished.failure.take().or(self.writer.planning.take_failure());
        match converged {
            Ok(_) | Err(Abort::Failing) => {}
            Err(Abort::Superseded) => unfinished.resume_by(Instant::now() + SOON),
            Err(Abort::AwaitsAMember) => unfinished.resume_by(Instant::now() + MEMBER_POLL),
            Err(Abort::NotYetVisible(until)) => {
                unfinished.resume_by(until);
                unfinished.is_stuck |= self.writer.refusal().is_some();
            }
            Err(Abort::Cluster(error)) => unfinished.abort = Some(error),
        }
        reports
    }

    /// Returns the final plan, which has no steps left.
    async fn converge(&mut self) -> Result<Plan, Abort> {
        self.writer.update_desired().await;
        let scope = needed_scope(self.cx, self.memory());
        self.writer.planning.memory.cache.reuse_for(scope);
        loop {
            self.backend_sync.retry_what_is_due(&mut self.writer);
            let plan = self.writer.planning.plan(Trust::BackendsOnly);
            match &plan {
                Some(plan) if !plan.urgent_steps.is_empty() => {
                    self.backend_sync.take_steps(&mut self.writer, plan).await?;
                    continue;
                }
                Some(_) => self.backend_sync.note_in_sync(&mut self.writer),
                None => {}
            }
            if self.cx.own_requests().all(|request| self.memory().failures.of(request.tag()).is_some()) {
                // Backends follow their Pods even while the instance cannot be read, and so must the readiness gates.
                if let Some(plan) = &plan {
                    publish_registrations(&mut self.writer.planning, plan);
                }
                return Err(Abort::Failing);
            }
            let Some(plan) = plan.filter(|plan| self.memory().cache.trust() >= self.trust_needed_for(plan))
            else {
                read_instance(&mut self.writer, &mut self.backend_sync).await?;
                continue;
            };
            if self.rests_on_an_unproven_absence(&plan) {
                match self.writer.planning.visible_by().filter(|at| *at > Instant::now()) {
                    Some(until) => return Err(Abort::NotYetVisible(until)),
                    None => read_instance(&mut self.writer, &mut self.backend_sync).await?,
                }
            } else if !plan.steps.is_empty() {
                self.report_used_up_quotas(&plan).await?;
                self.take_steps(&plan).await?;
            } else if self.must_read_health() {
                self.has_read_health = true;
                read_health(&mut self.writer, &mut self.backend_sync).await;
            } else {
                // An instance that still serves a Service with no binding is not a newcomer's to inherit.
                let is_accounted_for = |listener: &Listener| {
                    listener.subject_in_name.is_none()
                        || self.cx.requests.iter().any(|it| listener.ownership.is(it.tag()))
                };
                let instance =
                    self.memory().cache.instance().filter(|it| it.listeners.iter().all(is_accounted_for));
                self.cx.requester.note_converged(instance.map(|it| &it.ownership)).await?;
                return Ok(plan);
            }
        }
    }

    fn must_read_health(&self) -> bool {
        let has_an_arrival = self.cx.own_requests().any(|request| request.is_arriving);
        self.memory().health.is_read_due() || (has_an_arrival && !self.has_read_health)
    }

    /// Backend changes and deletes may run on cached state: the first are frequent and easy to repair, and a delete
    /// reads the owner tag again. So may one retry of a listener that a quota refused.
    fn trust_needed_for(&self, plan: &Plan) -> Trust {
        let is_routine = |step: &Step| match &step.change {
            Change::DeleteInstance { owner_tag, .. } => {
                self.cx.requests.iter().all(|it| it.tag() == *owner_tag)
            }
            // Regional groups go with their instance, as other groups do with no step of their own.
            Change::DeleteGroup(_) => matches!(plan.steps[0].change, Change::DeleteInstance { .. }),
            change => change.is_about_backends(),
        };
        let opens_a_port = |step: &Step| {
            step.change.is_about_backends() || matches!(step.change, Change::CreateListener { .. })
        };
        let is_a_retry =
            self.memory().due == Due::ListenerRetry && plan.steps.first().is_some_and(opens_a_port);
        if is_a_retry || plan.steps.iter().all(is_routine) { Trust::Cached } else { Trust::Fresh }
    }

    /// If the cloud merely does not show a resource yet, such a plan would create a duplicate, or leave the resource
    /// behind at the end of a teardown.
    fn rests_on_an_unproven_absence(&self, plan: &Plan) -> bool {
        let Some(observation) = self.memory().cache.observation().filter(|it| !it.proves_absence) else {
            return false;
        };
        let tears_down = self.cx.requests.iter().any(|request| !request.goal.stays());
        // A port is open to everyone until its ACL exists, so creating an ACL or a security group waits only
        // while reads may omit an ACL or a security group that was created earlier.
        let planning = &self.writer.planning;
        let filters_visible_by =
            planning.earlier_leaders_work_visible_by().max(planning.memory.cache.source_filters_visible_by());
        let may_hide_a_filter = filters_visible_by.is_some_and(|at| at > observation.began);
        let creates =
            plan.steps.iter().map(|step| &step.change).any(|change| {
                change.creates_apart() && (may_hide_a_filter || !change.creates_a_source_filter())
            });
        let has_separate_resources = observation.scope.owners_of_separate_resources().next().is_some();
        (observation.observed.instance.is_none() && !matches!(self.cx.key, InstanceKey::Existing(_)))
            || (has_separate_resources && (tears_down || creates))
            || (self.cx.capabilities().layout.regional_groups && tears_down)
    }

    /// Reports `QuotaExceeded` now, because other Services' steps may take minutes.
    async fn report_used_up_quotas(&mut self, plan: &Plan) -> Result<(), Error> {
        let cx = self.cx;
        for request in cx.own_requests() {
            let tag = request.tag();
            if let Some(problem) = plan.outcomes.get(&tag).and_then(|outcome| outcome.problem.as_ref())
                && problem.reason == Reason::QuotaExceeded
                && plan.steps.iter().all(|step| step.by.owner_tag != tag)
                && self.writer.has_announced(request)
                && self.reported_quotas.insert(tag)
            {
                let result = Some(Err(self.with_quota_advice(request, problem.clone())));
                // The report at the end of the pass retries a write that fails here.
                if let Err(error) = cx.requester.report(request.id, Report { result, serving: None }).await
                    && error.is_race()
                {
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// Takes steps until the plan must be made again: after a failure, when backends have changed, and when a step
    /// depends on a create in a way that `Created` cannot resolve.
    async fn take_steps(&mut self, plan: &Plan) -> Result<(), Abort> {
        let (version, mut created) = (self.writer.planning.version(), Created::default());
        for (index, planned) in plan.steps.iter().enumerate() {
            let Some(step) = created.resolve(planned, self.memory().cache.instance()) else { break };
            // The earlier steps may have made this one urgent. As a slow step it would run beside newer changes to
            // the same backend group, and could undo them.
            let follows_other_work = index > 0 && !plan.steps[index - 1].change.is_about_backends();
            if step.change.is_about_backends() && follows_other_work && created.is_empty() {
                break;
            }
            if !(self.writer.prepare(&step).await? && self.take_step(&step).await) {
                // The retry of a create must have the same token, so the seed stays.
                return Ok(());
            }
            let memory = self.memory();
            let went_as_planned = created.note(&step, memory.cache.instance());
            // Only a new plan retries a failed backend change, or asks for the read that a further create needs.
            let is_plan_due =
                memory.failures.next_attempt(true).is_some() || memory.cache.trust() != Trust::Fresh;
            if !went_as_planned
                || self.writer.planning.version() != version
                || (is_plan_due && !created.is_empty())
            {
                break;
            }
        }
        if created.has_a_group() {
            self.writer.planning.memory.lineage.renew_part_seed();
        }
        Ok(())
    }

    /// Returns whether the step was taken. Backends go on following their endpoints while it runs.
    async fn take_step(&mut self, step: &Step) -> bool {
        let Context { client, requester, .. } = self.cx;
        let reservation = matches!(step.change, Change::CreateInstance(_))
            .then(|| client.inventory.reserve(&requester.instance_quota()));
        if let Some(Err(_)) = reservation {
            return false;
        }
        let Some(mut attempt) = self.writer.begin(step) else { return false };
        let send = attempt.send(&*client.cloud);
        let is_confirmed =
            |result: &CloudResult<Effect>| result.as_ref().err().is_none_or(|it| it.fault.is_definite());
        let send =
            client.coverage.track(step.by.owner_tag, client.capabilities.settle_time, send, is_confirmed);
        let (result, concurrent_steps) = self.backend_sync.run_beside(&mut self.writer, Box::pin(send)).await;
        let was_taken = self.writer.conclude(attempt, result, &concurrent_steps);
        // Nothing tells in which order the cloud has applied two concurrent changes to one backend group.
        let group = step.change.backend_group();
        if group.is_some() && concurrent_steps.iter().any(|it| it.change.backend_group() == group) {
            self.writer.planning.memory.cache.lower_trust(Trust::StatusOnly);
        }
        was_taken
    }

    /// Sums up a request that has no step left.
    fn finish(
        &mut self,
        request: &Request,
        done: &Plan,
        forecast: Option<&Plan>,
        unfinished: &mut Unfinished,
    ) -> Planned {
        let (tag, memory) = (request.tag(), &mut *self.writer.planning.memory);
        memory.failures.forget(tag);
        let plan = if request.is_read_only() { forecast.unwrap_or(done) } else { done };
        let outcome = done.outcomes.get(&tag).cloned().unwrap_or_default();
        let problem = plan.outcomes.get(&tag).and_then(|outcome| outcome.problem.clone());
        match problem.as_ref().map(|problem| problem.reason) {
            None | Some(Reason::ImmutableOption | Reason::OptionConflict | Reason::NotPermitted) => {}
            Some(Reason::QuotaExceeded) if outcome.is_out_of_listeners => {}
            Some(Reason::Provisioning | Reason::Deleting)
                if request.is_read_only() || request.goal == Goal::Maintain => {}
            Some(Reason::Provisioning | Reason::Deleting) => {
                unfinished.resume_by(Instant::now() + SOON);
                memory.cache.lower_trust(Trust::BackendsOnly);
            }
            Some(_) => unfinished.is_stuck = true,
        }
        let withheld = plan.steps.iter().filter(|step| step.by.owner_tag == tag).cloned().collect();
        Planned { outcome, withheld, problem: problem.map(|it| self.with_quota_advice(request, it)) }
    }

    /// A share group places its members by the quotas that it assumes. It will go on overfilling its instances until
    /// the provider states the lower quota that the cloud has shown.
    fn with_quota_advice(&self, request: &Request, mut problem: Problem) -> Problem {
        if request.placement == Placement::Fixed || problem.reason != Reason::QuotaExceeded {
            return problem;
        }
        let assumed = assumed_quotas(self.cx.capabilities(), &self.cx.provider.spec);
        let shown = self.memory().known_failures.quotas_behind(&problem);
        for (field, assumed, shown) in [
            ("listenersPerInstance", assumed.listeners, shown.listeners),
            ("backendsPerInstance", assumed.backends, shown.backends),
        ] {
            if let Some(shown) = shown.filter(|shown| assumed.is_none_or(|assumed| *shown < assumed)) {
                let advice = format!("set limits.quotas.{field} to {shown} on provider {}", request.provider);
                problem.message =
                    format!("{}; the share group assumes a higher quota, so {advice}", problem.message);
            }
        }
        problem
    }

    /// Explains a pass that ended to wait for the settle time.
    fn why_it_waits(&self, request: &Request) -> Option<Problem> {
        match self.writer.refusal() {
            Some((owner, refusal)) if *owner == request.tag() || !request.past.is_bound => {
                Some(refusal.clone())
            }
            // An earlier failure must not stay in the status, or `fairlead release` would give up.
            _ if request.goal == Goal::Release => {
                Some(Reason::Deleting.because("waiting until all that was made shows in the cloud"))
            }
            _ => None,
        }
    }
}
