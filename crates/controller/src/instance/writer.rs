//! Prepares each step of a pass, and remembers what came of it.

use std::collections::BTreeSet;

use fairlead_model::{
    Change, CloudError, CloudResult, Effect, Fault, Goal, GroupId, Observed, OwnerTag, Ownership, Problem,
    Refusal, Step,
};
use tokio::time::Instant;

use super::{
    absence::note_tagged_resources, attempt::Attempt, cache::Trust, failures::Failed, planning::Planning,
    request::Request, requester::Abort, schedule::Due,
};

pub struct Writer<'a> {
    pub planning: Planning<'a>,
    /// The bindings whose status says that work has begun.
    announced: BTreeSet<OwnerTag>,
    /// Each step that was tried for the present backends, and how often.
    tried: Vec<(Step, u8)>,
    /// The backend groups that a backend was added to.
    filled: BTreeSet<GroupId>,
    /// The last step that the cloud refused, with its binding.
    refusal: Option<(OwnerTag, Problem)>,
    /// The instance was retained or released, so it no longer bears the binding's owner tag.
    has_handed_over: bool,
}

impl<'a> Writer<'a> {
    pub fn new(planning: Planning<'a>) -> Self {
        let (announced, filled) = Default::default();
        Self { planning, announced, tried: Vec::new(), filled, refusal: None, has_handed_over: false }
    }

    pub fn has_announced(&self, request: &Request) -> bool {
        self.announced.contains(&request.tag())
    }

    pub fn refusal(&self) -> Option<&(OwnerTag, Problem)> {
        self.refusal.as_ref()
    }

    pub fn has_handed_over(&self) -> bool {
        self.has_handed_over
    }

    pub async fn update_desired(&mut self) {
        self.forget_backend_attempts();
        self.filled.clear();
        self.planning.update_desired().await;
    }

    /// A backend that comes and goes needs the same step again, and that is no fault of the cloud's.
    pub fn forget_backend_attempts(&mut self) {
        self.tried.retain(|(step, _)| !step.change.is_about_backends());
    }

    /// Returns whether the step may be sent. If the API server fails for the step's binding, only that binding pauses.
    pub async fn prepare(&mut self, step: &Step) -> Result<bool, Abort> {
        match self.confirm_and_announce(step).await {
            Err(Abort::Cluster(error)) if !error.is_race() => {
                let is_pausing = self.planning.memory.failures.of(step.by.owner_tag).is_some();
                let failed = if is_pausing { Failed::BackendChange } else { Failed::of(&step.change) };
                self.planning.fail_in_kubernetes(step.by.owner_tag, failed, error);
                Ok(false)
            }
            result => result.map(|()| true),
        }
    }

    async fn confirm_and_announce(&mut self, step: &Step) -> Result<(), Abort> {
        let (cx, memory) = (self.planning.cx, &mut *self.planning.memory);
        cx.requester.confirm(step, memory.cache.instance().map(|instance| &instance.id)).await?;
        for request in cx.own_requests().filter(|request| needs_an_announcement(request, step)) {
            if self.announced.contains(&request.tag()) {
                continue;
            }
            if !request.past.is_resumed {
                memory.bound_here.insert(request.uid.clone());
            }
            let has_nothing_to_adopt =
                memory.cache.observed().is_some_and(|it| has_nothing_to_adopt(request, it));
            cx.requester.announce(request.id, has_nothing_to_adopt).await?;
            self.announced.insert(request.tag());
        }
        Ok(())
    }

    pub fn begin<'s>(&mut self, step: &'s Step) -> Option<Attempt<'s>> {
        let memory = &mut *self.planning.memory;
        let observation = memory.cache.observation()?;
        let tried = &mut self.tried;
        let index = tried.iter().position(|(earlier, _)| earlier == step).unwrap_or_else(|| {
            tried.push((step.clone(), 0));
            tried.len() - 1
        });
        tried[index].1 = tried[index].1.saturating_add(1);
        memory.known_failures.begin(step);
        let has_a_new_backend = step.change.backend_group().is_some_and(|id| self.filled.contains(id));
        Some(Attempt {
            step,
            tries: tried[index].1,
            may_be_stale: observation.trust != Trust::Fresh && !has_a_new_backend,
            observed: observation.observed.clone(),
        })
    }

    /// Returns whether the step was taken. The attempt's snapshot lacks the `concurrent_steps`, which ran beside it.
    pub fn conclude(
        &mut self,
        attempt: Attempt<'_>,
        result: CloudResult<Effect>,
        concurrent_steps: &[Step],
    ) -> bool {
        let Attempt { step, tries, observed, .. } = attempt;
        let (cx, memory) = (self.planning.cx, &mut *self.planning.memory);
        memory.cache.restore(observed);
        let result = result.map(|effect| memory.cache.record(step, effect));
        for step in concurrent_steps {
            memory.cache.record(step, Effect::AsPlanned);
        }
        let visible_by = Instant::now() + cx.capabilities().settle_time;
        if step.change.creates_a_source_filter() {
            memory.cache.note_source_filter_create(visible_by);
        } else if step.change.creates_apart() || step.change.creates_a_regional_group() {
            memory.cache.note_create(visible_by);
        }
        let is_unconfirmed = result
            .as_ref()
            .is_err_and(|error| matches!(error.fault, Fault::Busy | Fault::NotFound | Fault::Conflict));
        if is_unconfirmed && step.change.creates_apart() {
            memory.lineage.note_unconfirmed_create();
        }
        if is_unconfirmed && step.change.creates_a_regional_group() {
            // If the create's job never ends, the same token would only lead to that job again.
            memory.lineage.renew_part_seed();
        }
        match &result {
            Ok(()) => self.note_success(step),
            Err(error) => self.note_error(step, error, tries),
        }
        result.is_ok()
    }

    fn note_error(&mut self, step: &Step, error: &CloudError, tries: u8) {
        let (capabilities, tag) = (self.planning.cx.capabilities(), step.by.owner_tag);
        let refusal = (tag, capabilities.explain_refusal(&step.change, error));
        if matches!(error.fault, Fault::NotFound | Fault::Conflict) && tries < 2 {
            // The cloud may have changed since it was read, so read and plan again before reporting a refusal.
            // After a create, the pass will end to wait for the settle time, and users must still see the error.
            if step.change.creates_apart() && error.fault == Fault::Conflict {
                self.refusal = Some(refusal);
            }
        } else if error.fault.is_definite() {
            tracing::warn!(service = %step.by, %step, %error, "the cloud refused a step");
            self.refusal = Some(refusal);
            let memory = &mut *self.planning.memory;
            if let Some(observed) = memory.cache.observed()
                && memory.known_failures.learn(capabilities, step, error, observed) == Refusal::ChangedNothing
            {
                return;
            }
        } else {
            self.planning.fail(tag, Failed::of(&step.change), error);
            // The step may have taken effect, and the read that follows the pause may be too early to show that.
            if matches!(error.fault, Fault::Uncertain | Fault::Unreachable)
                && !step.change.is_about_backends()
            {
                self.planning.memory.schedule.reread_at(Instant::now() + capabilities.settle_time);
            }
        }
        let cache = &mut self.planning.memory.cache;
        let group = step.change.backend_group().and_then(|id| cache.instance()?.group(id));
        if !step.change.is_about_backends() {
            cache.lower_trust(Trust::BackendsOnly);
        } else if !error.fault.is_definite() && group.is_some_and(|it| it.ownership.is(tag)) {
            cache.doubt_backends_of(tag);
        } else {
            cache.lower_trust(Trust::StatusOnly);
        }
    }

    fn note_success(&mut self, step: &Step) {
        let (cx, memory) = (self.planning.cx, &mut *self.planning.memory);
        let Some(observation) = memory.cache.observation() else { return };
        note_tagged_resources(cx, observation);
        memory.known_failures.succeed(step);
        if matches!(step.change, Change::DeleteGroup(_) | Change::SecurityGroup(_)) {
            memory.lineage.renew_part_seed();
        }
        let instance = memory.cache.instance().map(|it| (it.id.clone(), it.ownership.clone()));
        tracing::info!(service = %step.by, instance = instance.as_ref().map(|(id, _)| id.as_str()), %step, "applied");
        // A backend change that an event called for is no drift, even if it comes during a periodic check.
        let follows_an_event = step.change.is_about_backends() && memory.endpoints_changed_at.is_some();
        if memory.due == Due::PeriodicCheck && !follows_an_event {
            cx.metrics.drift_repairs.with_label_values(&[cx.provider_name()]).inc();
        }
        match (&step.change, instance) {
            (Change::CreateInstance(_) | Change::SetInstanceOwner(_), Some((id, ownership))) => {
                cx.client.inventory.note(&id, &ownership);
                self.has_handed_over = ownership.owner_tag().is_none();
                if self.has_handed_over {
                    memory.lineage.note_end(id);
                } else {
                    memory.lineage.note_instance(id);
                }
            }
            (Change::DeleteInstance { id, .. }, remaining) => {
                cx.client.inventory.note(id, &Ownership::Nobody);
                cx.clients.forget_instance(cx.client, id);
                if remaining.is_none() {
                    memory.cache.note_deletion();
                    memory.lineage.note_end(id.clone());
                }
            }
            (Change::AddBackends { group, .. }, _) => drop(self.filled.insert(group.clone())),
            (Change::CreateGroup(_), _) => {
                // The same create by an earlier leader may still be on its way, and would leave a spare group.
                if let Some(at) =
                    self.planning.earlier_leaders_work_visible_by().filter(|at| *at > Instant::now())
                {
                    self.planning.memory.schedule.reread_at(at);
                }
            }
            (Change::CreateListener { .. }, _) if memory.due == Due::ListenerRetry => {
                memory.due = Due::Nothing;
            }
            _ => {}
        }
    }
}

fn needs_an_announcement(request: &Request, step: &Step) -> bool {
    // A step can affect other bindings than its own: they lose their address too, or inherit a security group.
    let is_affected = request.owner == step.by
        || step.change.gives_a_security_group_to(request.instance_tag)
        || (step.change.takes_the_address_away() && request.goal == Goal::Leave);
    // A backend change for a binding that is bound and stays must not wait for the API server.
    let is_routine = step.change.is_about_backends() && request.goal.stays() && request.past.is_bound;
    is_affected && !is_routine
}

/// Where the cloud hides tags, a binding's new listeners look like those of a vendor's controller for as long as the
/// binding is taking over. So a take-over that finds nothing to adopt ends before its first write.
fn has_nothing_to_adopt(request: &Request, observed: &Observed) -> bool {
    let instance = observed.instance.as_ref();
    let of_listeners = instance.into_iter().flat_map(|it| &it.listeners).map(|it| &it.ownership);
    let of_groups = instance.into_iter().flat_map(|it| &it.groups).map(|it| &it.ownership);
    let mut parts = of_listeners.chain(of_groups).chain(observed.separate_resources().map(|(it, _)| it));
    request.adoption.is_pending
        && request.adoption.predecessor.is_none()
        && instance.is_none_or(|it| {
            (it.ownership == Ownership::Nobody || it.ownership.is(request.instance_tag))
                && request
                    .spec
                    .listeners
                    .iter()
                    .all(|port| it.listener(port.key()).is_none_or(|it| it.ownership.is(request.tag())))
        })
        && !parts.any(|it| it.precedes(request.tag(), &request.owner))
}
