//! Writes a binding's status: before the first write to the cloud, and after each pass.

use std::sync::Arc;

use fairlead_api::{
    BackendCounts, BindingStatus, LoadBalancerBinding, Phase,
    names::{ACCEPTED, READY, SERVING},
};
use fairlead_model::{Basis, DeletionPolicy, Exposure, Outcome, Problem, Reason, Undo, some_of};

use super::{
    AdmittedBinding, Controller, Life, Planned,
    admission::{persons_assignment, provider_of},
};
use crate::{
    Error,
    cluster::ObjectKey,
    conditions::{self, State},
};

impl Controller {
    /// Adds our finalizer to a binding that a person wrote, and records the provider's settings in its
    /// status.
    pub(super) async fn assign(
        &self,
        object: Arc<LoadBalancerBinding>,
    ) -> Result<Arc<LoadBalancerBinding>, Error> {
        let Ok((provider, capabilities)) = provider_of(&object, &self.cluster, self.clients.drivers) else {
            return Ok(object);
        };
        let object = self.cluster.set_finalizer(&*object, true).await?;
        let assignment = persons_assignment(&object, &provider, capabilities);
        self.edit_status(&object, |status| status.assignment = Some(assignment)).await
    }

    /// To be called before a write to the cloud. After a crash, the status then tells that there is something
    /// to clean up, and which options to reset if they have been removed meanwhile.
    pub(super) async fn announce_work(
        &self,
        binding: &AdmittedBinding,
        has_nothing_to_adopt: bool,
    ) -> Result<(), Error> {
        let generation = binding.object.metadata.generation;
        // A Service that changed its type or left a pool may change back. Clear the instance and addresses
        // before the teardown, or the Service would then be reported as having lost its instance.
        let service = self.cluster.services.get(&binding.service()).filter(|_| binding.object.is_projected());
        let may_return = service.is_some_and(|service| service.metadata.deletion_timestamp.is_none());
        self.edit_status(&binding.object, |status| {
            if binding.life == Life::Deleting && may_return {
                give_up_addresses(status, binding, Phase::Deleting);
            } else if binding.life.goal().stays() || !binding.object.is_bound() {
                status.phase = Some(Phase::Bound);
                status.applied = Some(binding.applied.clone());
            }
            status.taken_over |= has_nothing_to_adopt;
            if status.conditions.is_empty()
                && binding.life.goal().stays()
                && !binding.object.is_being_recovered()
            {
                let ready = Reason::Provisioning.because("the cloud is being configured");
                set_conditions(
                    status,
                    binding,
                    &binding.problem.clone().unwrap_or(ready).into(),
                    None,
                    generation,
                );
            }
        })
        .await
        .map(drop)
    }

    pub(super) async fn mark_as_bound(
        &self,
        binding: &AdmittedBinding,
        was_shown: bool,
    ) -> Result<(), Error> {
        let edit = |status: &mut BindingStatus| {
            status.phase = Some(Phase::Bound);
            status.was_shown |= was_shown;
        };
        self.edit_status(&binding.object, edit).await.map(drop)
    }

    pub(super) async fn report(
        &self,
        binding: &AdmittedBinding,
        report: &super::pass::Report,
    ) -> Result<(), Error> {
        if binding.life == Life::Outdated || (report.result.is_none() && report.serving.is_none()) {
            return Ok(());
        }
        let generation = binding.object.metadata.generation;
        let ready = report.result.as_ref().map(|result| match (&binding.problem, result) {
            (Some(problem), _) | (None, Err(problem)) => problem.clone().into(),
            (None, Ok(planned)) => readiness(binding, planned),
        });
        self.edit_status(&binding.object, |status| {
            if let Some(ready) = &ready {
                let planned = report.result.as_ref().and_then(|result| result.as_ref().ok());
                set_conditions(status, binding, ready, planned.map(|it| &it.outcome), generation);
            }
            if let Some(serving) = report.serving.as_ref().filter(|_| !status.conditions.is_empty()) {
                conditions::set(&mut status.conditions, SERVING, serving, generation);
            }
            if let Some(Ok(planned)) = &report.result {
                record(status, binding, planned);
            }
            let serves = conditions::find(&status.conditions, SERVING).is_some_and(|it| it.status == "True");
            if serves && !status.has_an_open_address() {
                let problem = Reason::NoAddress.because("the Service has no address that clients could use");
                conditions::set(&mut status.conditions, SERVING, &problem.into(), generation);
            }
        })
        .await?;
        if ready.is_some_and(|ready| ready.reason == Reason::Ready)
            && let Some(since) = self.changed_at.lock().remove(&ObjectKey::of(&binding.object.metadata))
        {
            self.metrics
                .time_to_ready
                .with_label_values(&[binding.provider()])
                .observe(since.elapsed().as_secs_f64());
        }
        Ok(())
    }

    /// For a binding whose provider is missing, or of no known type.
    pub(super) async fn report_unreadable(
        &self,
        object: &LoadBalancerBinding,
        problem: Problem,
    ) -> Result<(), Error> {
        if object.is_projected() && object.spec.projection.is_none() {
            return Ok(());
        }
        let state = problem.into();
        let edit = |status: &mut BindingStatus| {
            for kind in [ACCEPTED, READY] {
                conditions::set(&mut status.conditions, kind, &state, object.metadata.generation);
            }
        };
        self.edit_status(object, edit).await.map(drop)
    }

    /// Edits the newest cached version of the binding, since its spec may have changed during the pass.
    async fn edit_status(
        &self,
        object: &LoadBalancerBinding,
        edit: impl FnOnce(&mut BindingStatus),
    ) -> Result<Arc<LoadBalancerBinding>, Error> {
        let key = ObjectKey::of(&object.metadata);
        let old = self.cluster.bindings.get(&key).filter(|old| old.metadata.uid == object.metadata.uid);
        let old = old.ok_or(Error::Outdated)?;
        let mut status = old.known_status().into_owned();
        let before = status.conditions.clone();
        status.binding_uid.clone_from(&old.metadata.uid);
        edit(&mut status);
        self.reported.lock().insert(key.clone(), conditions::digest(&status.conditions));
        if old.status.as_ref() == Some(&status) {
            return Ok(old);
        }
        let is_news = |state: &State| before.iter().all(|old| State::from(old) != *state);
        let is_ready = conditions::find(&status.conditions, READY).is_some_and(|it| it.status == "True");
        let told = status.conditions.iter().filter(|it| {
            it.type_ != SERVING || conditions::is_serving_news(&before, SERVING, &State::from(*it), is_ready)
        });
        let mut news: Vec<_> = told.map(State::from).filter(is_news).collect();
        let written = self
            .cluster
            .replace_status(&LoadBalancerBinding { status: Some(status), ..(*old).clone() })
            .await;
        if written.as_ref().is_err_and(Error::is_race) {
            self.cluster.reread::<LoadBalancerBinding>(&key).await?;
        }
        let written = written?;
        // The Events of a projected binding go on its Service.
        news.dedup();
        for state in news.iter().filter(|_| !written.is_projected()) {
            self.cluster.announce(&written, state).await;
        }
        Ok(Arc::new(written))
    }
}

fn set_conditions(
    status: &mut BindingStatus,
    binding: &AdmittedBinding,
    ready: &State,
    outcome: Option<&Outcome>,
    generation: Option<i64>,
) {
    if binding.life.goal().stays() {
        let warning =
            conditions::joined(binding.warning.iter().chain(outcome.iter().flat_map(|it| &it.warnings)));
        let accepted = State::accepted(binding.problem.as_ref(), warning.as_deref());
        // Only a finished plan has all the warnings. Dropping them meanwhile would make the condition flap.
        let shown = conditions::find(&status.conditions, ACCEPTED);
        let has_warned = shown
            .is_some_and(|it| it.observed_generation == generation && it.reason == Reason::Ignored.name());
        if outcome.is_some() || binding.problem.is_some() || !has_warned {
            conditions::set(&mut status.conditions, ACCEPTED, &accepted, generation);
        }
        let ports = binding
            .spec
            .listeners
            .iter()
            .map(|listener| format!("{}/{}", listener.key().numbers(), listener.protocol));
        status.ports = ports.collect::<Vec<_>>().join(",");
    }
    conditions::set(&mut status.conditions, READY, ready, generation);
}

fn give_up_addresses(status: &mut BindingStatus, binding: &AdmittedBinding, phase: Phase) {
    status.phase = Some(phase);
    status.was_shown |= status.has_had_an_address() && !binding.was_never_shown();
    status.conditions.retain(|condition| condition.type_ != SERVING);
    status.instance_id = None;
    status.exposure = None;
    status.addresses.clear();
    status.former_addresses.clear();
    status.hostname = None;
    status.open_ports = None;
    status.zones.clear();
}

/// Copies what the pass found in the cloud into the status.
fn record(status: &mut BindingStatus, binding: &AdmittedBinding, planned: &Planned) {
    let outcome = &planned.outcome;
    let is_done = !binding.is_read_only() && outcome.problem.is_none();
    match binding.life {
        Life::Deleting if is_done => {
            let was_taken_over_by_id =
                binding.spec.take_over && binding.spec.instance.id.is_some() && binding.object.is_bound();
            status.instance_deleted = was_taken_over_by_id && outcome.found.is_none();
            give_up_addresses(status, binding, Phase::Deleted);
        }
        Life::Releasing if is_done => status.phase = Some(Phase::Released),
        Life::Preview => {
            let is_harmless = planned.problem.as_ref().is_none_or(|problem| problem.reason.lets_take_over());
            status.phase =
                Some(if is_harmless && !binding.is_paused { Phase::Adoptable } else { Phase::Unbound });
        }
        Life::Serving | Life::Restricted => {
            record_addresses(status, binding, outcome);
            let is_bound =
                matches!(status.phase, Some(Phase::Bound | Phase::Deleting)) || !status.history().is_empty();
            status.phase = Some(if is_bound { Phase::Bound } else { Phase::Unbound });
            // Owner tags are written before anything is added, so only a refusal can leave any unwritten. Where the
            // cloud hides them, they would otherwise be written again after each read.
            let reason = outcome.problem.as_ref().map(|problem| problem.reason);
            let is_on_it = outcome.instance.is_some()
                || (outcome.found.is_some() && reason.is_some_and(Reason::is_lack_of_room));
            let is_refused = !binding.is_restored()
                && matches!(
                    reason,
                    Some(Reason::TakeOverBlocked | Reason::CloudRefused | Reason::InstanceUnusable)
                );
            status.taken_over = binding.spec.take_over
                && (status.taken_over || (is_on_it && !is_refused && !binding.is_read_only()));
            let mut applied = binding.applied.clone();
            if is_done && binding.life == Life::Serving {
                applied.undo = Undo::default();
            }
            // What a paused binding asks for has not been applied.
            if is_bound && (!binding.is_paused || status.applied.is_none()) {
                status.applied = Some(applied);
            }
            let count = |count: usize| count.try_into().unwrap_or(i32::MAX);
            status.backends =
                Some(BackendCounts { wanted: count(outcome.wanted), registered: count(outcome.registered) });
            if !binding.is_paused || status.groups.is_empty() {
                status.groups =
                    outcome.groups.iter().map(|(port, id)| (port.to_string(), id.clone())).collect();
            }
        }
        Life::Deleting
        | Life::Releasing
        | Life::Frozen
        | Life::Outdated
        | Life::Finished
        | Life::Abandoned => {}
    }
}

fn record_addresses(status: &mut BindingStatus, binding: &AdmittedBinding, outcome: &Outcome) {
    if outcome.instance.is_some() && outcome.instance != status.instance_id {
        status.instance_id.clone_from(&outcome.instance);
        status.exposure = None;
    }
    // A binding that replaces a lost one inherits our address, and must withdraw it if it gets none of its ports.
    let is_shut_out = outcome.problem.as_ref().is_some_and(|it| it.reason == Reason::PortConflict);
    if is_shut_out && !binding.spec.take_over && status.has_had_an_address() && status.instance_id.is_none() {
        status.instance_id.clone_from(&outcome.found);
    }
    // An instance has its exposure even if no port ever opens on it, unless its public address may be yet to come.
    if !binding.capabilities.separate_address || outcome.exposure == Some(Exposure::Public) {
        status.exposure = status.exposure.or(outcome.exposure);
    }
    if !outcome.addresses.is_empty() {
        // An EIP that someone binds or unbinds later must not look like a reason to move the Service.
        let earlier = status.exposure.filter(|_| !binding.capabilities.exposure_is_editable);
        status.exposure = earlier.or(outcome.exposure);
        status.open_ports = Some(outcome.open_ports.iter().map(ToString::to_string).collect());
        status.addresses.clone_from(&outcome.addresses);
        status.hostname.clone_from(&outcome.hostname);
        status.zones.clone_from(&outcome.zones);
        status.former_addresses.clear();
    } else if status.instance_id.is_some() && !binding.is_paused {
        // Withdraw addresses only if we know an instance. Otherwise another controller published them, and
        // they are not ours to take away.
        if !status.addresses.is_empty() {
            status.former_addresses = std::mem::take(&mut status.addresses);
        }
        status.hostname = None;
        status.zones.clear();
    }
    // A binding that keeps the cloud's options asks for nothing new, so its share group has not refused it.
    if outcome.is_outside_its_share_group && !binding.is_paused && binding.basis() != Basis::Cloud {
        status.former_addresses.clear();
    }
}

fn readiness(binding: &AdmittedBinding, planned: &Planned) -> State {
    let Planned { outcome, withheld, problem } = planned;
    let paused = |message: &str| Reason::Paused.because(message).into();
    let rule = &binding.spec.backends;
    match (problem, binding.life) {
        (_, life) if life != Life::Preview && !withheld.is_empty() => {
            paused(&format!("paused; waiting to {}", some_of(withheld)))
        }
        (Some(problem), Life::Preview) if !problem.reason.lets_take_over() => problem.clone().into(),
        (_, Life::Preview) if binding.is_paused => {
            paused("the take-over is possible, and waits for the pause to end")
        }
        (_, Life::Preview) => {
            Reason::Provisioning.because("the take-over is possible, and is about to begin").into()
        }
        (Some(Problem { reason: Reason::BackendsRefused, message }), _)
            if outcome.registered > 0 && !outcome.addresses.is_empty() =>
        {
            State::yes(Reason::BackendsRefused, message)
        }
        (Some(problem), _) => problem.clone().into(),
        (None, Life::Deleting | Life::Releasing) if binding.is_paused => paused("paused; the teardown waits"),
        (None, Life::Deleting | Life::Releasing) => {
            Reason::Deleted.because(last_word(binding, outcome)).into()
        }
        (None, _) if binding.is_paused => State::yes(Reason::Paused, "paused; the cloud matches the Service"),
        (None, _) if outcome.wanted == 0 && rule.chooses_nodes_by_label_alone() => {
            let labels = rule.node_labels.iter().map(|(key, value)| format!("{key}={value}"));
            State::yes(Reason::NoNodesMatch, format!("no eligible node has the labels {}", some_of(labels)))
        }
        (None, _) => State::yes(
            Reason::Ready,
            format!(
                "instance {} has the address {}",
                some_of(&outcome.instance),
                outcome.hostname.clone().unwrap_or_else(|| some_of(&outcome.addresses))
            ),
        ),
    }
}

fn last_word(binding: &AdmittedBinding, outcome: &Outcome) -> String {
    let owner = &binding.owner;
    match &outcome.found {
        _ if binding.life == Life::Releasing => {
            format!("{owner} is released; its load balancer goes on serving")
        }
        Some(id) if binding.object.has_left_its_instance() => {
            format!("the Service has left instance {id}")
        }
        Some(id) if binding.spec.deletion_policy == DeletionPolicy::Retain => {
            format!("{owner} is done with its load balancer; instance {id} is retained")
        }
        _ => format!("{owner} is done with its load balancer"),
    }
}
