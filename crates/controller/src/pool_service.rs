//! The controller for PoolServices, whether we or yurt-manager made them. It writes the binding of each, and
//! its status, and calls no cloud.

use std::{sync::Arc, time::Duration};

use fairlead_api::{
    PoolService,
    names::{self, yurt},
};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde_json::json;

use crate::{
    Error,
    clients::{Clients, Wait},
    cluster::{Cluster, ObjectKey, ServiceView, pool_ingress, pool_service_key},
    metrics::Metrics,
    projection::{
        DesiredBinding, ServiceProjection, StatusDelay, Surroundings, Target, Write, changed_pool_services,
        missing_from, next_write, project_one, project_settled_pool, target_status,
    },
    queue::{Queue, Requeue, requeue_after},
};

pub struct Controller {
    cluster: Arc<Cluster>,
    clients: Arc<Clients>,
    pub queue: Queue<ObjectKey>,
    status_delay: StatusDelay,
}

impl Controller {
    pub fn new(cluster: Arc<Cluster>, clients: Arc<Clients>, metrics: &Metrics) -> Arc<Self> {
        let queue = Queue::new(16, metrics.queue("pool_service"));
        Arc::new(Self { cluster, clients, queue, status_delay: StatusDelay::default() })
    }

    /// Call it before the caches fill. The future never ends.
    pub fn watch(&self) -> impl Future<Output = ()> {
        changed_pool_services(&self.cluster, &self.clients).for_each(async |key| self.queue.add(key))
    }

    pub async fn run(self: &Arc<Self>) {
        self.queue.run(|key, _| self.clone().reconcile(key)).await;
    }

    async fn reconcile(self: Arc<Self>, key: ObjectKey) -> Result<Requeue, Error> {
        let Some(pool_service) = self.cluster.pool_services.get(&key) else { return Ok(None) };
        let service =
            pool_service.labels().get(yurt::SERVICE_NAME).map(|name| ObjectKey::new(&key.namespace, name));
        let Some(service) = service.and_then(|key| self.cluster.services.get(&key)) else { return Ok(None) };
        let (around, projection) = self.project(&service, &pool_service)?;
        let recheck = projection.waits().map(Wait::recheck).min();
        let Some(binding) = projection.bindings.first() else { return Ok(requeue_after(recheck)) };
        let lost = binding.target.overrides.as_ref().map(|it| missing_from(&pool_service, it));
        if let Some(annotations) = lost.filter(|it| !it.is_empty()) {
            // The write is a watch event, and so starts the next pass.
            let patch = json!({"metadata": {"annotations": annotations}});
            return self.cluster.requests().patch(&*pool_service, patch).await.map(|_| None);
        }
        let status_delay = self.status_delay.left(&key, binding.is_in_progress());

        let conditions = pool_service.status.as_ref().map_or(&[][..], |status| &status.conditions);
        let status = target_status(binding, status_delay == Some(Duration::ZERO));
        let (patched, _) = status
            .send(&self.cluster, &*pool_service, conditions, pool_ingress(&pool_service), || None)
            .await?;
        if service.has_finalizer(names::FINALIZER) {
            self.take_from_vendor(patched.as_ref().unwrap_or(&pool_service), binding).await?;
        }
        // A finished binding is removed by `service/`, after the Service's finalizer.
        if let Some(write) =
            next_write(binding, &service, &around).filter(|it| !matches!(it, Write::Remove(_)))
        {
            Box::pin(write.send(&self.cluster, &service)).await?;
        }
        Ok(requeue_after(status_delay.filter(|left| !left.is_zero()).or(recheck)))
    }

    fn project(
        &self,
        service: &Service,
        pool_service: &PoolService,
    ) -> Result<(Surroundings, ServiceProjection), Error> {
        let pool = pool_service
            .labels()
            .get(yurt::POOL_NAME)
            .filter(|pool| pool_service_key(service, pool).name == pool_service.name_any());
        if let Some(around) =
            pool.and_then(|pool| Surroundings::of_settled_pool(service, pool, &self.cluster, &self.clients))
        {
            let projection = project_settled_pool(service, &around);
            return Ok((around, projection));
        }
        let around = Surroundings::of(service, &self.cluster, &self.clients)?;
        let is_its =
            |target: &Target| target.pool_service.as_ref().is_some_and(|it| it.uid() == pool_service.uid());
        let projection = project_one(service, &around, is_its);
        Ok((around, projection))
    }

    /// Removes the vendor's finalizer from the PoolService, once the Service has ours.
    async fn take_from_vendor(
        &self,
        pool_service: &PoolService,
        binding: &DesiredBinding,
    ) -> Result<(), Error> {
        let (Some(capabilities), true) = (binding.capabilities, binding.may_take_over()) else {
            return Ok(());
        };
        let mut finalizers = pool_service.finalizers().to_vec();
        finalizers.retain(|name| !capabilities.predecessor.finalizers.contains(&name.as_str()));
        if finalizers != pool_service.finalizers() {
            self.cluster
                .requests()
                .patch(pool_service, json!({"metadata": {"finalizers": finalizers}}))
                .await?;
        }
        Ok(())
    }
}
