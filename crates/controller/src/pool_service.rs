//! The controller for PoolServices, whether we or yurt-manager made them. It writes the binding of each, and
//! its status, and calls no cloud.

use std::{sync::Arc, time::Duration};

use fairlead_api::{PoolService, names::yurt};
use fairlead_cloud_client::Driver;
use futures::StreamExt;
use kube::ResourceExt;
use serde_json::json;

use crate::{
    Error,
    cluster::{Cluster, ObjectKey, pool_ingress},
    metrics::Metrics,
    projection::{DesiredBinding, StatusDelay, Surroundings, Target, changed_services, project_one},
    runner::Runner,
};

pub struct Controller {
    cluster: Arc<Cluster>,
    drivers: &'static [Driver],
    pub runner: Arc<Runner<PoolService>>,
    status_delay: StatusDelay,
}

impl Controller {
    pub fn new(cluster: Arc<Cluster>, drivers: &'static [Driver], metrics: &Metrics) -> Arc<Self> {
        let runner = Runner::new(&cluster.pool_services, metrics.queue("pool_service"));
        Arc::new(Self { cluster, drivers, runner, status_delay: StatusDelay::default() })
    }

    /// Call it before the caches fill. The future never ends.
    pub fn watch(&self) -> impl Future<Output = ()> {
        changed_services(&self.cluster).for_each(async |service| {
            for found in
                self.cluster.pool_services.starting_with(&service.namespace, &format!("{}-", service.name))
            {
                self.runner.add(ObjectKey::of(&found.metadata));
            }
        })
    }

    pub async fn run(self: &Arc<Self>) {
        self.runner
            .run(&self.cluster.pool_services, |pool_service| Box::pin(self.clone().reconcile(pool_service)))
            .await;
    }

    async fn reconcile(self: Arc<Self>, pool_service: Arc<PoolService>) -> Result<Option<Duration>, Error> {
        let key = ObjectKey::of(&pool_service.metadata);
        let service =
            pool_service.labels().get(yurt::SERVICE_NAME).map(|name| ObjectKey::new(&key.namespace, name));
        let Some(service) = service.and_then(|key| self.cluster.services.get(&key)) else { return Ok(None) };
        let around = Surroundings::of(&service, &self.cluster, self.drivers)?;
        let is_its =
            |target: &Target| target.pool_service.as_ref().is_some_and(|it| it.uid() == pool_service.uid());
        let Some(binding) = project_one(&service, &around, is_its) else { return Ok(None) };
        let status_delay = self.status_delay.left(&key, binding.is_in_progress());

        // Write the status before the binding. If an address were still shown after its binding is removed,
        // the next binding would take it for the address of a lost instance.
        let conditions = pool_service.status.as_ref().map_or(&[][..], |status| &status.conditions);
        let status = binding.status(status_delay == Some(Duration::ZERO));
        let (patched, _) =
            status.send(&self.cluster, &*pool_service, conditions, pool_ingress(&pool_service)).await?;
        self.take_from_vendor(patched.as_ref().unwrap_or(&pool_service), &binding).await?;
        if let Some(write) = binding.next_write(&service, &around) {
            Box::pin(write.send(&self.cluster, &service)).await?;
        }
        Ok(status_delay.filter(|left| !left.is_zero()))
    }

    /// Removes the vendor's finalizer from the PoolService, once the Service has our finalizer and hint.
    async fn take_from_vendor(
        &self,
        pool_service: &PoolService,
        binding: &DesiredBinding,
    ) -> Result<(), Error> {
        let Some(capabilities) =
            binding.capabilities.filter(|_| binding.may_take_over() && binding.target.is_hinted)
        else {
            return Ok(());
        };
        let mut finalizers = pool_service.finalizers().to_vec();
        finalizers.retain(|name| !capabilities.predecessor.finalizers.contains(&name.as_str()));
        if finalizers != pool_service.finalizers() {
            self.cluster.patch(pool_service, json!({"metadata": {"finalizers": finalizers}})).await?;
        }
        Ok(())
    }
}
