//! Plans and applies until there is nothing left to do.

use std::collections::BTreeSet;

use fairlead_model::{
    Change, CloudError, CloudResult, Desired, Fault, GroupId, InstanceId, Observed, OwnerTag, Plan, Problem,
    Step, plan,
};
use tokio::time::Instant;

use super::{observe::Observation, pass::Pass};
use crate::{Error, cluster::InstanceKey, steps};

/// Why a pass ended early.
pub enum Abort {
    Cloud(CloudError),
    Cluster(Error),
    /// A binding or its Service changed during the pass, or the operator is stopping.
    Superseded,
    /// The plan assumes that a resource does not exist, but the cloud may just not show it yet.
    NotYetVisible {
        until: Instant,
        refusal: Option<Problem>,
    },
}

impl From<CloudError> for Abort {
    fn from(error: CloudError) -> Self {
        Self::Cloud(error)
    }
}

impl From<Error> for Abort {
    fn from(error: Error) -> Self {
        Self::Cluster(error)
    }
}

/// What has happened so far in one pass.
#[derive(Default)]
struct Progress {
    /// The bindings whose Service was read live.
    confirmed: BTreeSet<OwnerTag>,
    /// The bindings whose status says that work has begun.
    announced: BTreeSet<OwnerTag>,
    /// Each step that was tried, and how often.
    tried: Vec<(Step, u8)>,
    refusal: Option<Problem>,
    /// The backend groups that a backend was added to.
    filled: BTreeSet<GroupId>,
    /// The instance was retained or released, so it no longer bears the binding's owner tag.
    handed_over: bool,
}

/// A removal that would leave fewer backends than this reads the backend group first: someone may have
/// removed those few in the cloud's console, and the removal would then empty it.
const FEW_BACKENDS: usize = 4;

/// If one pass plans the same step more often than this, the cloud is not keeping the change.
const MOST_TRIES: u8 = 3;

impl Pass<'_> {
    /// Returns the final plan, which has no steps left, and the cloud state that it was made from. That state
    /// is also cached for the next pass.
    pub(super) async fn converge(&mut self, desired: &mut Desired) -> Result<(Plan, Observed), Abort> {
        let mut progress = Progress::default();
        let mut kept = self.recall();
        loop {
            let mut observation = match kept.take() {
                Some(observation) => observation,
                None => self.observe().await?,
            };
            self.update(desired, &observation);
            let plan = plan(desired, &observation.observed, &self.memory.known_failures);
            if let Some(until) = observation.second_look {
                return Err(Abort::NotYetVisible { until, refusal: progress.refusal });
            }
            if self.rests_on_absence(&plan, &observation) && !observation.proves_absence {
                match self.visible_by().filter(|at| *at > Instant::now()) {
                    Some(until) => return Err(Abort::NotYetVisible { until, refusal: progress.refusal }),
                    None => continue,
                }
            }
            if plan.steps.is_empty() {
                self.memory.observation = (!progress.handed_over).then(|| observation.clone());
                return Ok((plan, observation.observed));
            }
            // Backend changes and deletes may run on cached state: the first are frequent and easy to
            // repair, and a delete reads the owner tag again.
            let routine = |step: &Step| step.change.is_about_backends() || self.deletes_own(&step.change);
            if (observation.fresh || plan.steps.iter().all(routine))
                && self.apply_all(&plan, &mut observation, &mut progress).await?
            {
                kept = Some(observation);
            }
        }
    }

    fn deletes_own(&self, change: &Change) -> bool {
        matches!(change, Change::DeleteInstance { owner_tag, .. } if self.bindings.iter().all(|binding| binding.owner.owner_tag == *owner_tag))
    }

    fn update(&self, desired: &mut Desired, observation: &Observation) {
        let founder = self.bindings.iter().find(|binding| binding.life.goal().stays());
        let founder = founder.and_then(|binding| binding.object.metadata.uid.as_deref()).unwrap_or_default();
        let dead = self.memory.dead.as_ref().map_or("", InstanceId::as_str);
        desired.token_seed = format!("{founder} {dead} {}", self.memory.unconfirmed_creates);
        desired.quotas.instances_used_up = observation.observed.instance.is_none()
            && self.client.inventory.reserve(self.instance_quota()).is_none();
    }

    fn instance_quota(&self) -> Option<usize> {
        self.provider.spec.quotas().instances.map(usize::from)
    }

    /// Whether the plan relies on a resource not existing. If the cloud merely does not show it yet, the plan
    /// would create a duplicate, or end a teardown and leave the resource behind.
    fn rests_on_absence(&self, plan: &Plan, observation: &Observation) -> bool {
        let departing = self.bindings.iter().any(|binding| !binding.life.goal().stays());
        let creates = plan.steps.iter().any(|step| step.change.creates_apart());
        (observation.observed.instance.is_none() && !matches!(self.key, InstanceKey::Existing(_)))
            || (observation.has_parts_apart() && (departing || creates))
    }

    /// Applies steps up to the first create, whose result later steps refer to. Returns whether `observation`
    /// is still accurate; if not, the cloud must be read again.
    async fn apply_all(
        &mut self,
        plan: &Plan,
        observation: &mut Observation,
        progress: &mut Progress,
    ) -> Result<bool, Abort> {
        for step in &plan.steps {
            self.confirm(step, &mut progress.confirmed).await?;
            self.announce(step, progress).await?;
            if !observation.fresh && !self.leaves_a_backend(step, &mut observation.observed, progress).await?
            {
                return Ok(false);
            }
            let tries = progress.count(step);
            let result = if tries > MOST_TRIES {
                Err(CloudError::new(
                    Fault::Refused,
                    "reconcile",
                    "NoProgress",
                    "the cloud does not keep the change",
                ))
            } else {
                self.apply(step, observation).await
            };
            if result.is_ok() {
                progress.note(step);
            }
            match result {
                Ok(()) if step.change.creates() => break,
                Ok(()) => {}
                // The cloud may have changed since it was read. Read and plan again before reporting a
                // refusal.
                Err(error) if matches!(error.fault, Fault::NotFound | Fault::Conflict) && tries < 2 => {
                    // This pass will end to wait for the settle time rather than retry the create. Keep the
                    // error, or users would see none.
                    if step.change.creates_apart() && error.fault == Fault::Conflict {
                        progress.refusal =
                            Some(self.client.capabilities.explain_refusal(&step.change, &error));
                    }
                    return Ok(false);
                }
                Err(error) if error.fault.is_definite() => {
                    tracing::warn!(service = %step.by, %step, %error, "the cloud refused a step");
                    progress.refusal = Some(self.client.capabilities.explain_refusal(&step.change, &error));
                    return Ok(self.memory.known_failures.learn(
                        self.client.capabilities,
                        step,
                        &error,
                        &observation.observed,
                    ));
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(true)
    }

    /// Records in the binding's status that cloud writes begin. A backend change for a binding that is bound
    /// and stays skips this, so that it does not wait for the API server.
    async fn announce(&mut self, step: &Step, progress: &mut Progress) -> Result<(), Error> {
        let Some(binding) = self.bindings.iter().find(|binding| binding.owner == step.by) else {
            return Ok(());
        };
        if (step.change.is_about_backends() && binding.life.goal().stays() && binding.object.is_bound())
            || !progress.announced.insert(step.by.owner_tag)
        {
            return Ok(());
        }
        if !binding.is_resumed {
            self.memory.bound_here.extend(binding.object.metadata.uid.clone());
        }
        self.controller.announce_work(binding).await
    }

    /// Before a removal that leaves few backends, reads the backend group again. Returns false if its
    /// backends differ from the cached ones, so that the removal is not applied.
    async fn leaves_a_backend(
        &self,
        step: &Step,
        observed: &mut Observed,
        progress: &Progress,
    ) -> CloudResult<bool> {
        let (Change::RemoveBackends { group: id, backends }, Some(instance)) =
            (&step.change, &mut observed.instance)
        else {
            return Ok(true);
        };
        let Some(group) = instance.group(id).filter(|_| !progress.filled.contains(id)) else {
            return Ok(true);
        };
        let staying = group.backends.keys().filter(|backend| !backends.contains(backend)).count();
        if staying == 0 || staying >= FEW_BACKENDS {
            return Ok(true);
        }
        let actual = self.client.cloud.backends(instance, group).await?;
        let is_unchanged = actual.keys().eq(group.backends.keys());
        if let Some(group) = instance.groups.iter_mut().find(|group| group.id == *id) {
            group.backends = actual;
        }
        Ok(is_unchanged)
    }

    async fn apply(&mut self, step: &Step, observation: &mut Observation) -> Result<(), CloudError> {
        let client = self.client.clone();
        let reservation = matches!(step.change, Change::CreateInstance(_))
            .then(|| client.inventory.reserve(self.instance_quota()));
        if let Some(None) = reservation {
            return Ok(());
        }
        self.memory.known_failures.begin(step);
        let result = steps::take(&*client.cloud, step, &mut observation.observed).await;
        if step.change.creates_apart() {
            self.memory.creates_visible_by = Some(Instant::now() + client.capabilities.settle_time);
            let is_unconfirmed =
                |error: &CloudError| matches!(error.fault, Fault::Busy | Fault::NotFound | Fault::Conflict);
            self.memory.unconfirmed_creates += u32::from(result.as_ref().is_err_and(is_unconfirmed));
        }
        result?;
        self.memory.known_failures.succeed(step);
        self.note_tagged_resources(observation);
        let instance = observation.observed.instance.as_ref();
        tracing::info!(service = %step.by, instance = instance.map(|instance| instance.id.as_str()), %step, "applied");
        if self.is_checking {
            self.controller.metrics.drift_repairs.with_label_values(&[self.name()]).inc();
        }
        match (&step.change, instance) {
            (Change::CreateInstance(_) | Change::SetInstanceOwner(_), Some(instance)) => {
                client.inventory.note(&instance.id, instance.ownership.owner_tag());
                self.memory.known = instance.ownership.owner_tag().map(|_| instance.id.clone());
                if self.memory.known.is_none() {
                    // The next create needs a new idempotency token, or the cloud would return this instance.
                    self.memory.dead = Some(instance.id.clone());
                }
            }
            (Change::DeleteInstance { id, .. }, _) => {
                client.inventory.note(id, None);
                client.tagged_resources.forget_instance(id);
                if instance.is_none() {
                    (self.memory.known, self.memory.dead, observation.proves_absence) =
                        (None, Some(id.clone()), true);
                }
            }
            _ => {}
        }
        Ok(())
    }
}

impl Progress {
    fn note(&mut self, done: &Step) {
        match &done.change {
            Change::AddBackends { group, .. } => drop(self.filled.insert(group.clone())),
            Change::SetInstanceOwner(ownership) => self.handed_over = ownership.owner_tag().is_none(),
            _ => {}
        }
    }

    fn count(&mut self, step: &Step) -> u8 {
        if let Some((_, tries)) = self.tried.iter_mut().find(|(tried, _)| tried == step) {
            *tries = tries.saturating_add(1);
            return *tries;
        }
        self.tried.push((step.clone(), 1));
        1
    }
}
