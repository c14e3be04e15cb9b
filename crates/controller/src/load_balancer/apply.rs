//! Takes one step of a plan, and remembers what came of it.

use fairlead_model::{Change, CloudError, CloudResult, Fault, Observed, Ownership, Step};
use tokio::time::Instant;

use super::{
    AdmittedBinding, Life, converge::Abort, failures::Failed, meanwhile::catch_up, observe::Trust, pass::Pass,
};
use crate::{Error, steps};

/// A removal that would leave fewer backends than this reads the backend group first: someone may have
/// removed those few in the cloud's console, and the removal would then empty it.
const FEW_BACKENDS: usize = 4;

/// If one pass plans the same step more often than this, the cloud is not keeping the change.
const MOST_TRIES: u8 = 3;

/// A step that is about to be sent, with all that it needs, so that the pass is free meanwhile.
struct Attempt<'a> {
    step: &'a Step,
    /// Counting this one.
    tries: u8,
    checks_the_rest_of_the_group: bool,
    observed: Observed,
}

impl Pass<'_> {
    /// What must be so in Kubernetes before the step is sent.
    pub(super) async fn prepare(&mut self, step: &Step) -> Result<(), Abort> {
        self.confirm(step).await?;
        // A step can affect other bindings than its own: they lose their address too, or inherit a security group.
        let is_affected = |binding: &&AdmittedBinding| {
            binding.owner == step.by
                || step.change.gives_a_security_group_to(binding.instance_tag)
                || (step.change.takes_the_address_away() && binding.life == Life::Deleting)
        };
        for binding in self.own_bindings().filter(is_affected).collect::<Vec<_>>() {
            self.announce(binding, step).await?;
        }
        Ok(())
    }

    /// Records in the binding's status that cloud writes begin. A backend change for a binding that is bound
    /// and stays skips this, so that it does not wait for the API server.
    async fn announce(&mut self, binding: &AdmittedBinding, step: &Step) -> Result<(), Error> {
        let is_routine =
            step.change.is_about_backends() && binding.life.goal().stays() && binding.object.is_bound();
        if is_routine || self.progress.announced.contains(&binding.owner.owner_tag) {
            return Ok(());
        }
        if !binding.is_resumed {
            self.memory.bound_here.extend(binding.object.metadata.uid.clone());
        }
        self.controller.announce_work(binding, self.has_nothing_to_adopt(binding)).await?;
        self.progress.announced.insert(binding.owner.owner_tag);
        Ok(())
    }

    /// Where the cloud hides tags, a binding's new listeners look like those of a vendor's controller for as long as it
    /// is taking over. So a take-over that finds nothing on an existing instance ends before its first write.
    fn has_nothing_to_adopt(&self, binding: &AdmittedBinding) -> bool {
        let Some(observed) = self.memory.observation.as_ref().map(|it| &it.observed) else { return false };
        let Some(instance) = observed.instance.as_ref().filter(|it| it.ownership == Ownership::Nobody) else {
            return false;
        };
        let of_listeners = instance.listeners.iter().map(|it| &it.ownership);
        let of_groups = instance.groups.iter().map(|it| &it.ownership);
        let mut parts = of_listeners.chain(of_groups).chain(observed.separate_resources().map(|(it, _)| it));
        binding.is_taking_over()
            && binding.predecessor().is_none()
            && binding.spec.listeners.iter().all(|port| instance.listener(port.key()).is_none())
            && !parts.any(|it| it.precedes(binding.owner.owner_tag, &binding.owner))
    }

    /// For an urgent step. Says whether it was taken.
    pub(super) async fn apply_now(&mut self, step: &Step) -> bool {
        let Some(mut attempt) = self.attempt(step) else { return false };
        let result = attempt.send(&*self.client.cloud).await;
        let was_taken = self.conclude(attempt, &result);
        if was_taken {
            self.progress.taken_meanwhile.push(step.clone());
            self.progress.backends_changed_at = Some(Instant::now());
        }
        was_taken
    }

    /// For any other step, during which backends go on following. Says whether it was taken.
    pub(super) async fn apply_slowly(&mut self, step: &Step) -> bool {
        let client = self.client.clone();
        let reservation = matches!(step.change, Change::CreateInstance(_))
            .then(|| client.inventory.reserve(&self.instance_quota()));
        if let Some(Err(_)) = reservation {
            return false;
        }
        let Some(mut attempt) = self.attempt(step) else { return false };
        self.progress.taken_meanwhile.clear();
        let send = attempt.send(&*client.cloud);
        let is_confirmed =
            |result: &CloudResult<()>| result.as_ref().err().is_none_or(|it| it.fault.is_definite());
        let send =
            client.coverage.track(step.by.owner_tag, client.capabilities.settle_time, send, is_confirmed);
        let result = self.meanwhile(Box::pin(send)).await;
        catch_up(&mut attempt.observed, &self.progress.taken_meanwhile);
        let was_taken = self.conclude(attempt, &result);
        // Nothing tells in which order the cloud has applied two concurrent changes to one backend group.
        let group = step.change.backend_group();
        if group.is_some()
            && self.progress.taken_meanwhile.iter().any(|it| it.change.backend_group() == group)
        {
            self.doubt(Trust::Doubtful);
        }
        was_taken
    }

    fn attempt<'s>(&mut self, step: &'s Step) -> Option<Attempt<'s>> {
        let observation = self.memory.observation.as_ref()?;
        let tried = &mut self.progress.tried;
        let index = tried.iter().position(|(earlier, _)| earlier == step).unwrap_or_else(|| {
            tried.push((step.clone(), 0));
            tried.len() - 1
        });
        tried[index].1 = tried[index].1.saturating_add(1);
        self.memory.known_failures.begin(step);
        let has_a_new_backend =
            step.change.backend_group().is_some_and(|id| self.progress.filled.contains(id));
        Some(Attempt {
            step,
            tries: tried[index].1,
            checks_the_rest_of_the_group: observation.trust != Trust::Fresh && !has_a_new_backend,
            observed: observation.observed.clone(),
        })
    }

    /// Says whether the step was taken.
    fn conclude(&mut self, attempt: Attempt<'_>, result: &CloudResult<()>) -> bool {
        let Attempt { step, tries, observed, .. } = attempt;
        if let Some(observation) = &mut self.memory.observation {
            observation.observed = observed;
        }
        if step.change.creates_apart() || step.change.creates_a_regional_group() {
            self.memory.creates_visible_by = Some(Instant::now() + self.client.capabilities.settle_time);
        }
        let is_unconfirmed = result
            .as_ref()
            .is_err_and(|error| matches!(error.fault, Fault::Busy | Fault::NotFound | Fault::Conflict));
        if is_unconfirmed && step.change.creates_apart() {
            self.memory.unconfirmed_creates += 1;
        }
        if is_unconfirmed && step.change.creates_a_regional_group() {
            // If its job never ends, the same token would only lead to that job again.
            self.memory.part_token_seed = None;
        }
        match result {
            Ok(()) => self.note_success(step),
            Err(error) => self.note_error(step, error, tries),
        }
        result.is_ok()
    }

    fn note_error(&mut self, step: &Step, error: &CloudError, tries: u8) {
        let (capabilities, tag) = (self.client.capabilities, step.by.owner_tag);
        let refusal = (tag, capabilities.explain_refusal(&step.change, error));
        if matches!(error.fault, Fault::NotFound | Fault::Conflict) && tries < 2 {
            // The cloud may have changed since it was read, so read and plan again before reporting a refusal.
            // After a create, the pass will end to wait for the settle time, and users must still see the error.
            if step.change.creates_apart() && error.fault == Fault::Conflict {
                self.progress.refusal = Some(refusal);
            }
        } else if error.fault.is_definite() {
            tracing::warn!(service = %step.by, %step, %error, "the cloud refused a step");
            self.progress.refusal = Some(refusal);
            if let Some(observation) = &self.memory.observation
                && self.memory.known_failures.learn(capabilities, step, error, &observation.observed)
                    == fairlead_model::Refusal::ChangedNothing
            {
                return;
            }
        } else {
            let failed = if step.change.is_about_backends() { Failed::BackendChange } else { Failed::Other };
            self.fail(tag, failed, error);
        }
        self.doubt(if step.change.is_about_backends() { Trust::Doubtful } else { Trust::Outdated });
    }

    fn note_success(&mut self, step: &Step) {
        let name = self.provider.metadata.name.as_deref().unwrap_or_default();
        let Some(observation) = &self.memory.observation else { return };
        self.note_tagged_resources(observation);
        self.memory.known_failures.succeed(step);
        if matches!(step.change, Change::CreateGroup(_) | Change::DeleteGroup(_) | Change::SecurityGroup(_)) {
            self.memory.part_token_seed = None;
        }
        let instance = observation.observed.instance.as_ref().map(|it| (it.id.clone(), it.ownership.clone()));
        tracing::info!(service = %step.by, instance = instance.as_ref().map(|(id, _)| id.as_str()), %step, "applied");
        // A backend change that an event called for is no drift, even if it comes during a periodic check.
        if self.is_checking && !(step.change.is_about_backends() && self.memory.moved_at.is_some()) {
            self.controller.metrics.drift_repairs.with_label_values(&[name]).inc();
        }
        match (&step.change, instance) {
            (Change::CreateInstance(_) | Change::SetInstanceOwner(_), Some((id, ownership))) => {
                self.client.inventory.note(&id, &ownership);
                self.progress.handed_over = ownership.owner_tag().is_none();
                if self.progress.handed_over {
                    // The next create needs a new idempotency token, or the cloud would return this instance.
                    self.memory.known = None;
                    self.memory.dead = Some(id);
                } else {
                    self.memory.known = Some(id);
                }
            }
            (Change::DeleteInstance { id, .. }, remaining) => {
                self.client.inventory.note(id, &Ownership::Nobody);
                self.controller.clients.forget_instance(&self.client, id);
                if let (None, Some(observation)) = (remaining, &mut self.memory.observation) {
                    observation.proves_absence = true;
                    self.memory.known = None;
                    self.memory.dead = Some(id.clone());
                }
            }
            (Change::AddBackends { group, .. }, _) => drop(self.progress.filled.insert(group.clone())),
            (Change::CreateGroup(_), _) => {
                // The same create by an earlier leader may still be on its way, and would leave a spare group.
                if let Some(at) = self.earlier_leaders_work_visible_by().filter(|at| *at > Instant::now()) {
                    self.memory.look_again(at);
                }
            }
            (Change::CreateListener { .. }, _) => self.memory.is_probing_listener_quota = false,
            _ => {}
        }
    }
}

impl Attempt<'_> {
    async fn send(&mut self, cloud: &dyn fairlead_model::Provider) -> CloudResult<()> {
        if self.tries > MOST_TRIES {
            let message = "the cloud does not keep the change";
            return Err(CloudError::new(Fault::Refused, "reconcile", "NoProgress", message));
        }
        if self.checks_the_rest_of_the_group {
            self.check_that_a_backend_stays(cloud).await?;
        }
        steps::take(cloud, self.step, &mut self.observed).await
    }

    /// Before a removal that leaves few backends, makes sure that the backend group is as it was cached.
    async fn check_that_a_backend_stays(&mut self, cloud: &dyn fairlead_model::Provider) -> CloudResult<()> {
        let (Change::RemoveBackends { group: id, backends }, Some(instance)) =
            (&self.step.change, &mut self.observed.instance)
        else {
            return Ok(());
        };
        let Some(group) = instance.group(id) else { return Ok(()) };
        let staying = group.backends.keys().filter(|backend| !backends.contains(backend)).count();
        if staying == 0 || staying >= FEW_BACKENDS {
            return Ok(());
        }
        let actual = cloud.backends(instance, group).await?;
        if !actual.keys().eq(group.backends.keys()) {
            return Err(CloudError::new(
                Fault::Conflict,
                "reconcile",
                "ChangedMeanwhile",
                format!("{id} was edited"),
            ));
        }
        if let Some(group) = instance.groups.iter_mut().find(|group| group.id == *id) {
            group.backends = actual;
        }
        Ok(())
    }
}
