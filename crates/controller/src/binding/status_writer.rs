//! Writes a binding's status: before the first write to the cloud, and after each pass.

use std::{collections::BTreeMap, sync::Arc};

use fairlead_api::{
    BindingStatus, LoadBalancerBinding, Phase,
    names::{ACCEPTED, READY, SERVING},
};
use fairlead_cloud_client::Driver;
use fairlead_model::{Digest, Problem, Reason};
use parking_lot::Mutex;
use prometheus::HistogramVec;
use tokio::time::Instant;

use super::{
    admission::{persons_assignment, provider_of},
    admitted::AdmittedBinding,
    life::Life,
    status::{give_up_addresses, readiness, record, set_conditions, set_serving},
};
use crate::{
    Error,
    cluster::{Cluster, ObjectKey},
    conditions::{self, Stamp, State},
    instance::Report,
    metrics::Metrics,
};

pub struct StatusWriter {
    cluster: Arc<Cluster>,
    drivers: &'static [Driver],
    time_to_ready: HistogramVec,
    /// When each binding's spec changed, until the cloud matches it.
    changed_at: Mutex<BTreeMap<ObjectKey, Instant>>,
    /// A hash of the conditions that this process last arrived at, for each binding.
    reported: Mutex<BTreeMap<ObjectKey, Digest>>,
}

impl StatusWriter {
    pub fn new(cluster: Arc<Cluster>, drivers: &'static [Driver], metrics: &Metrics) -> Self {
        let time_to_ready = metrics.time_to_ready.clone();
        Self { cluster, drivers, time_to_ready, changed_at: Mutex::default(), reported: Mutex::default() }
    }

    /// The binding's status does not reflect its spec. The time until it does is measured from the first such call.
    pub fn note_pending(&self, key: &ObjectKey) {
        self.changed_at.lock().entry(key.clone()).or_insert_with(Instant::now);
    }

    pub fn is_pending(&self, key: &ObjectKey) -> bool {
        self.changed_at.lock().contains_key(key)
    }

    pub fn forget(&self, key: &ObjectKey) {
        self.changed_at.lock().remove(key);
        self.reported.lock().remove(key);
    }

    /// Whether the binding shows other conditions than this process gave it. A new leader whose watch was behind
    /// learns only now what the last leader wrote, and must correct that.
    pub fn was_overwritten(&self, binding: &LoadBalancerBinding) -> bool {
        let shown = binding.own_status().map(|status| conditions::digest(&status.conditions));
        let reported = self.reported.lock().get(&ObjectKey::of(&binding.metadata)).copied();
        reported.zip(shown).is_some_and(|(reported, shown)| reported != shown)
    }

    /// Adds our finalizer to a binding that a person wrote, and records the provider's settings in its
    /// status.
    pub async fn assign(&self, object: Arc<LoadBalancerBinding>) -> Result<Arc<LoadBalancerBinding>, Error> {
        let Ok((provider, capabilities)) = provider_of(&object, &self.cluster, self.drivers) else {
            return Ok(object);
        };
        let object = self.cluster.requests().set_finalizer(&*object, true).await?;
        let assignment = persons_assignment(&object, &provider, capabilities);
        self.edit_status(&object, |status| status.assignment = Some(assignment)).await
    }

    /// To be called before a write to the cloud. After a crash, the status then tells that there is something
    /// to clean up, and which options to reset if they have been removed in the meantime.
    pub async fn announce_work(
        &self,
        binding: &AdmittedBinding,
        has_nothing_to_adopt: bool,
    ) -> Result<(), Error> {
        // A Service that changed its type or left a pool may change back. Clear the instance and addresses
        // before the teardown, or the Service would then be reported as having lost its instance.
        let service = self.cluster.services.get(&binding.service());
        let may_return = binding.object.is_projected()
            && service.is_some_and(|service| service.metadata.deletion_timestamp.is_none());
        self.edit_status(&binding.object, |status| {
            if binding.life == Life::Deleting && may_return {
                give_up_addresses(status, binding, Phase::Deleting);
            } else if binding.life.goal().stays() || !binding.object.stage().is_bound() {
                status.phase = Some(Phase::Bound);
                status.applied = Some(binding.applied.clone());
            }
            status.taken_over |= has_nothing_to_adopt;
            if status.conditions.is_empty()
                && binding.life.goal().stays()
                && !binding.object.stage().is_being_recovered()
            {
                let ready = Reason::Provisioning.because("the cloud is being configured");
                set_conditions(
                    status,
                    binding,
                    &binding.problem.clone().unwrap_or(ready).into(),
                    None,
                    self.stamp(&binding.object),
                );
            }
        })
        .await
        .map(drop)
    }

    pub async fn mark_as_bound(&self, binding: &AdmittedBinding, was_shown: bool) -> Result<(), Error> {
        let edit = |status: &mut BindingStatus| {
            status.phase = Some(Phase::Bound);
            status.was_shown |= was_shown;
        };
        self.edit_status(&binding.object, edit).await.map(drop)
    }

    pub async fn report(&self, binding: &AdmittedBinding, report: &Report) -> Result<(), Error> {
        if binding.life == Life::Outdated || (report.result.is_none() && report.serving.is_none()) {
            return Ok(());
        }
        let stamp = self.stamp(&binding.object);
        let ready = report.result.as_ref().map(|result| match (&binding.problem, result) {
            (Some(problem), _) | (None, Err(problem)) => problem.clone().into(),
            (None, Ok(planned)) => readiness(binding, planned),
        });
        self.edit_status(&binding.object, |status| {
            if let Some(ready) = &ready {
                let planned = report.result.as_ref().and_then(|result| result.as_ref().ok());
                set_conditions(status, binding, ready, planned.map(|it| &it.outcome), stamp);
            }
            if let Some(Ok(planned)) = &report.result {
                record(status, binding, planned);
            }
            set_serving(status, report.serving.as_ref(), stamp);
        })
        .await?;
        if ready.is_some_and(|ready| ready.reason == Reason::Ready)
            && let Some(since) = self.changed_at.lock().remove(&ObjectKey::of(&binding.object.metadata))
        {
            self.time_to_ready
                .with_label_values(&[binding.provider()])
                .observe(since.elapsed().as_secs_f64());
        }
        Ok(())
    }

    fn stamp(&self, object: &LoadBalancerBinding) -> Stamp {
        Stamp::now(&object.metadata, self.cluster.config.clock)
    }

    /// For a binding whose provider is missing, or of no known type.
    pub async fn report_unreadable(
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
                conditions::set(&mut status.conditions, kind, &state, self.stamp(object));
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
        let is_new = |state: &State| before.iter().all(|old| State::from(old) != *state);
        let is_ready = conditions::find(&status.conditions, READY).is_some_and(|it| it.status == "True");
        let told = status.conditions.iter().filter(|it| {
            it.type_ != SERVING
                || conditions::serving_needs_an_event(&before, SERVING, &State::from(*it), is_ready)
        });
        let mut events: Vec<_> = told.map(State::from).filter(is_new).collect();
        let written = self
            .cluster
            .requests()
            .replace_status(&LoadBalancerBinding { status: Some(status), ..(*old).clone() })
            .await;
        if written.as_ref().is_err_and(Error::is_race) {
            self.cluster.requests().reread::<LoadBalancerBinding>(&key).await?;
        }
        let written = written?;
        // The Events of a projected binding go on its Service.
        events.dedup();
        if !written.is_projected() {
            for state in &events {
                self.cluster.events.announce(&written, state).await;
            }
        }
        Ok(Arc::new(written))
    }
}
