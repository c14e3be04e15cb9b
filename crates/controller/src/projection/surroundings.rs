//! What the projection of a Service reads from the caches.

use std::sync::Arc;

use fairlead_api::{LoadBalancerBinding, LoadBalancerProvider, PoolService};
use fairlead_cloud_client::Driver;
use fairlead_model::{Capabilities, Digest, Placement, Problem};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use crate::{
    Error, PoolMode,
    clients::Clients,
    cluster::{Cluster, Namespace, ObjectKey, Pools},
    placement::Placer,
};

/// All that a Service's bindings depend on, besides the Service.
pub struct Surroundings {
    pub drivers: &'static [Driver],
    pub providers: Vec<Arc<LoadBalancerProvider>>,
    pub namespace: Arc<Namespace>,
    pub operator_namespace: String,
    /// As in owner tags.
    pub cluster: Digest,
    /// They have the inventories. With none, the cloud is taken to be empty.
    pub clients: Option<Arc<Clients>>,
    pub pool_mode: PoolMode,
    pub pools: Result<Pools, Problem>,
    /// The PoolServices whose names the Service could need, whichever Service they belong to, sorted by name.
    pub pool_services: Vec<Arc<PoolService>>,
    /// The PoolService CRD exists. A pool's binding then waits for its PoolService, whose annotations may
    /// override the Service's.
    pub awaits_pool_services: bool,
    /// The Service's own bindings, and any other binding whose name it could need.
    pub bindings: Vec<Arc<LoadBalancerBinding>>,
    /// The LoadBalancerBinding CRD exists, and is not being deleted.
    pub takes_bindings: bool,
    /// This process is `fairlead release`, which no policy restricts.
    pub releases_everything: bool,
    pub now: Timestamp,
    /// With none, a Service that joins a share group gets its first instance.
    pub placer: Option<Arc<Placer>>,
}

impl Surroundings {
    pub fn pool_service_named(&self, name: &str) -> Option<&Arc<PoolService>> {
        let index =
            self.pool_services.binary_search_by_key(&Some(name), |found| found.metadata.name.as_deref());
        self.pool_services.get(index.ok()?)
    }

    pub fn of(service: &Service, cluster: &Cluster, clients: &Arc<Clients>) -> Result<Self, Error> {
        let key = ObjectKey::of(&service.metadata);
        let mut bindings = cluster.bindings_of(&key);
        bindings.extend(cluster.bindings.get(&key));
        bindings.extend(cluster.bindings.starting_with(&key.namespace, &format!("{}.", key.name)));
        Ok(Self {
            drivers: clients.drivers,
            providers: cluster.providers.all(),
            namespace: cluster.namespaces.named(&key.namespace).ok_or(Error::Outdated)?,
            operator_namespace: cluster.config.namespace.clone(),
            cluster: cluster.identity().digest,
            clients: Some(clients.clone()),
            pool_mode: cluster.config.pools,
            pools: cluster.pools(),
            pool_services: cluster.pool_services.starting_with(&key.namespace, &format!("{}-", key.name)),
            awaits_pool_services: cluster.pool_services.is_served(),
            bindings,
            takes_bindings: cluster.takes_bindings(),
            releases_everything: cluster.releases_everything(),
            now: cluster.config.clock.now(),
            placer: None,
        })
    }

    pub fn with_placer(self, placer: &Arc<Placer>) -> Self {
        Self { placer: Some(placer.clone()), ..self }
    }

    pub fn provider(&self, name: &str) -> Option<&LoadBalancerProvider> {
        self.providers.iter().map(AsRef::as_ref).find(|provider| provider.name_any() == name)
    }

    pub fn capabilities_of(&self, provider: &str) -> Option<&'static Capabilities> {
        let kind = &self.provider(provider)?.spec.kind;
        self.drivers.iter().map(|driver| driver.capabilities).find(|capabilities| capabilities.name == kind)
    }

    /// Whether the instance was made for this Service alone, by Fairlead or by the controller that it took over from.
    pub fn was_made_for(&self, service: &Service, instance: &str) -> bool {
        self.bindings.iter().any(|binding| {
            let (spec, projection) = (&binding.spec.load_balancer, binding.spec.projection.as_ref());
            let was_taken_over = spec.take_over
                && spec.instance.id.is_some()
                && projection.is_some_and(|it| it.named_instance.is_none());
            binding.spec.service.uid == service.metadata.uid
                && (spec.instance == Placement::default() || was_taken_over)
                && binding.known_status().instance_id.as_ref().is_some_and(|id| id.as_str() == instance)
        })
    }
}
