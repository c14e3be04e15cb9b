//! The controller for Services. It writes their bindings, PoolServices, finalizer and status, and calls no
//! cloud.
//!
//! A binding whose pool has a PoolService is left to `pool_service/`.

mod metadata;
mod pool_services;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fairlead_api::names;
use fairlead_cloud_client::Driver;
use fairlead_model::Problem;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Service;
use parking_lot::Mutex;
use serde_json::json;

use crate::{
    Error,
    cluster::{Cluster, ObjectKey, ServiceView},
    conditions::{self, State},
    metrics::Metrics,
    placement::Placer,
    projection::{
        DesiredBinding, LOOK_FOR_ROOM, Projection, StatusDelay, Surroundings, changed_services,
        is_the_same_ingress, project,
    },
    runner::Runner,
};

pub struct Controller {
    cluster: Arc<Cluster>,
    drivers: &'static [Driver],
    pub runner: Arc<Runner<Service>>,
    placer: Arc<Placer>,
    status_delay: StatusDelay,
    /// The last advice Event for each Service. Advice has no condition to
    /// compare with, so this keeps the Event from repeating.
    advice_given: Mutex<BTreeMap<ObjectKey, Problem>>,
}

impl Controller {
    pub fn new(cluster: Arc<Cluster>, drivers: &'static [Driver], metrics: &Metrics) -> Arc<Self> {
        let runner = Runner::new(&cluster.services, metrics.queue("service"));
        let placer = Placer::new(cluster.clone());
        placer.note_freed_ports();
        Arc::new(Self {
            cluster,
            drivers,
            runner,
            placer,
            status_delay: StatusDelay::default(),
            advice_given: Mutex::default(),
        })
    }

    /// Call it before the caches fill. The future never ends.
    pub fn watch(&self) -> impl Future<Output = ()> {
        let woken =
            self.cluster.bindings.changes().flat_map(|change| stream::iter(self.placer.woken_by(&change)));
        stream::select(changed_services(&self.cluster), woken).for_each(async |key| {
            if self.cluster.services.get(&key).is_none() {
                self.placer.forget(&key);
                self.status_delay.left(&key, false);
                self.advice_given.lock().remove(&key);
            }
            self.runner.add(key);
        })
    }

    pub async fn run(self: &Arc<Self>) {
        self.runner.run(&self.cluster.services, |service| Box::pin(self.clone().reconcile(service))).await;
    }

    async fn reconcile(self: Arc<Self>, service: Arc<Service>) -> Result<Option<Duration>, Error> {
        let key = ObjectKey::of(&service.metadata);
        self.placer.forget(&key);
        let around = Surroundings::of(&service, &self.cluster, self.drivers)?.with_placer(&self.placer);
        let projection = project(&service, &around);
        let status_delay =
            self.status_delay.left(&key, projection.bindings.iter().any(DesiredBinding::is_in_progress));

        // A write that fails in one pool must not hold up the others.
        let mut results = vec![pool_services::sync(&self.cluster, &service, &around, &projection).await];
        for binding in projection.bindings.iter().filter(|binding| binding.target.pool_service.is_none()) {
            if let Some(write) = binding.next_write(&service, &around) {
                results.push(Box::pin(write.send(&self.cluster, &service)).await);
            }
        }
        // Write the status before the hint. Once the hint has dropped a binding, nothing shows that its
        // address was ours to remove.
        let patched =
            self.write_status(&service, &around, &projection, status_delay == Some(Duration::ZERO)).await?;
        let service = patched.as_ref().unwrap_or(&service);
        if let Some(patch) = metadata::patch(service, &around, &projection) {
            self.cluster.patch(service, patch).await?;
            self.announce_deletions(service, &projection).await;
        }
        let rechecks = projection.bindings.iter().filter_map(|binding| binding.target.recheck);
        let waits = [
            status_delay.filter(|left| !left.is_zero()),
            self.placer.is_waiting(&key).then_some(LOOK_FOR_ROOM),
        ];
        let next_pass = rechecks.chain(waits.into_iter().flatten()).min();
        self.advise(key, service, projection.advice).await;
        results.into_iter().collect::<Result<(), _>>()?;
        Ok(next_pass)
    }

    /// Returns the Service if it was changed.
    async fn write_status(
        &self,
        service: &Service,
        around: &Surroundings,
        projection: &Projection,
        is_overdue: bool,
    ) -> Result<Option<Service>, Error> {
        let mut status = projection.status(service, is_overdue);
        let is_pooled = projection.bindings.iter().any(|binding| binding.target.pool.is_some());
        if !service.is_live() || (is_pooled && !pool_services::are_ours(service, around)) {
            status.ingress = None;
        }
        // A new leader's cache may still have a move's earlier phases, and an address that is about to go.
        if let [shown, _, ..] = &projection.bindings[..]
            && let Some(binding) = shown.target.binding.as_deref().filter(|_| !is_pooled)
            && status.ingress.as_ref().is_some_and(|new| !is_the_same_ingress(new, service.ingress()))
        {
            self.cluster.confirm_unchanged(binding).await?;
        }
        let (patched, news) =
            status.send(&self.cluster, service, service.conditions(), service.ingress()).await?;
        for state in news {
            self.cluster.announce(service, state).await;
        }
        let service = patched.as_ref().unwrap_or(service);
        let (ours, others): (Vec<_>, Vec<_>) =
            service.conditions().iter().partition(|it| conditions::is_ours(it));
        if projection.has_conditions() || ours.is_empty() || service.metadata.deletion_timestamp.is_some() {
            return Ok(patched);
        }
        self.cluster.patch(service, json!({"status": {"conditions": others}})).await.map(Some)
    }

    async fn announce_deletions(&self, service: &Service, projection: &Projection) {
        let finished = projection.bindings.iter().filter(|it| it.is_finished() && it.target.is_hinted);
        for status in finished.filter_map(|it| it.target.binding.as_ref()?.own_status()) {
            if let Some(last_word) = conditions::find(&status.conditions, names::READY) {
                self.cluster.announce(service, &State::from(last_word)).await;
            }
        }
    }

    async fn advise(&self, key: ObjectKey, service: &Service, advice: Option<Problem>) {
        let Some(advice) = advice else { return };
        if self.advice_given.lock().insert(key, advice.clone()).as_ref() != Some(&advice) {
            self.cluster.announce(service, &advice.into()).await;
        }
    }
}
