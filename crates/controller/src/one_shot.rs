//! Sets up a run that ends by itself, and tells when it may.

use std::time::Duration;

use fairlead_api::{LoadBalancerBinding, LoadBalancerProvider, PoolService, names};
use futures::future::try_join_all;
use k8s_openapi::{
    api::{
        core::v1::{Namespace, Node, Secret, Service},
        discovery::v1::EndpointSlice,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams},
};
use tokio::time::{sleep, timeout};

use crate::{
    Error, Operator, PoolMode,
    cluster::{ObjectKey, ServiceView, request},
};

const PROBE_TIME: Duration = Duration::from_secs(8);

impl Operator {
    pub fn client(&self) -> Client {
        self.0.cluster.client.clone()
    }

    /// Fails where [`Operator::run`] would keep trying: if the cluster does not answer, or forbids a list.
    pub async fn probe(&self) -> Result<(), Error> {
        const DOING: &str = "read the cluster";
        fn kind<K: Resource<DynamicType = ()>>() -> ApiResource {
            ApiResource::erase::<K>(&())
        }
        let config = &self.0.config;
        let mut kinds = vec![kind::<Service>(), kind::<EndpointSlice>(), kind::<Node>(), kind::<Namespace>()];
        kinds.extend([kind::<LoadBalancerProvider>(), kind::<LoadBalancerBinding>()]);
        let pooled = config.pools != PoolMode::Off;
        kinds.extend(pooled.then(kind::<PoolService>));
        let secrets = Api::namespaced_with(self.client(), &config.namespace, &kind::<Secret>());
        let apis = kinds.iter().map(|kind| Api::all_with(self.client(), kind)).chain([secrets]);
        let first = ListParams::default().limit(1);
        // The operator may see no other CRD.
        let pool_crd = pooled.then(|| {
            let by_name = first.clone().fields(&format!("metadata.name={}", names::yurt::NODE_POOL_CRD));
            (Api::all_with(self.client(), &kind::<CustomResourceDefinition>()), by_name)
        });
        let reads = apis.map(|api| (api, first.clone())).chain(pool_crd);
        let lists = reads.map(async |(api, params): (Api<DynamicObject>, _)| {
            match request(DOING, api.list_metadata(&params)).await {
                Err(error) if error.status() != Some(404) => Err(error),
                _ => Ok(()),
            }
        });
        timeout(PROBE_TIME, try_join_all(lists)).await.map_err(|_| Error::Timeout { doing: DOING })?.map(drop)
    }

    /// Has a dry run or a release see this provider in place of the cluster's. Neither writes to it.
    pub fn assume_provider(&self, mut provider: LoadBalancerProvider) {
        provider.metadata.finalizers = None;
        provider.metadata.namespace = None;
        self.0.providers.add(provider.name_any());
        self.0.cluster.providers.pin(provider);
    }

    pub fn assume_secret(&self, secret: Secret) {
        self.0.cluster.secrets.pin(secret);
    }

    pub fn assume_namespace(&self, namespace: Namespace) {
        self.0.cluster.namespaces.pin(namespace);
    }

    /// Has a dry run see this Service in place of the cluster's.
    pub fn assume_service(&self, service: Service) {
        self.0.services.add(ObjectKey::of(&service.metadata));
        self.0.cluster.services.pin(service);
    }

    /// Resolves when every queue is empty, retries aside. Give it to [`Operator::run`] as the shutdown.
    pub async fn quiet(&self) {
        let context = &self.0;
        let idle =
            || context.services.is_idle() && context.providers.is_idle() && context.instances.is_idle();
        let mut quiet_looks = 0;
        while quiet_looks < 2 {
            sleep(Duration::from_millis(50)).await;
            quiet_looks = if context.leading_since().is_some() && idle() { quiet_looks + 1 } else { 0 };
        }
    }

    /// The Services and providers that still bear our finalizer, or `None` before the caches are full.
    pub fn held_objects(&self) -> Option<Vec<String>> {
        let cluster = &self.0.cluster;
        let services =
            cluster.services.all().into_iter().filter(|service| service.has_finalizer(names::FINALIZER));
        let providers = cluster
            .providers
            .all()
            .into_iter()
            .filter(|p| p.finalizers().iter().any(|f| f == names::FINALIZER));
        let services = services.map(|service| format!("Service {}", ObjectKey::of(&service.metadata)));
        self.is_ready().then(|| {
            services.chain(providers.map(|provider| format!("provider {}", provider.name_any()))).collect()
        })
    }
}
