//! A first look at the cluster, for a command that must not wait for it for ever.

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
    Api, Client, Resource,
    api::{ApiResource, DynamicObject, ListParams},
};
use tokio::time::timeout;

use super::request;
use crate::{Config, Error, PoolMode};

const PROBE_TIME: Duration = Duration::from_secs(8);

/// Fails where the watches would keep trying: if the cluster does not answer, or forbids a list.
pub async fn probe(client: &Client, config: &Config) -> Result<(), Error> {
    const DOING: &str = "read the cluster";
    fn kind<K: Resource<DynamicType = ()>>() -> ApiResource {
        ApiResource::erase::<K>(&())
    }
    let mut kinds = vec![kind::<Service>(), kind::<EndpointSlice>(), kind::<Node>(), kind::<Namespace>()];
    kinds.extend([kind::<LoadBalancerProvider>(), kind::<LoadBalancerBinding>()]);
    let pooled = config.pools != PoolMode::Off;
    kinds.extend(pooled.then(kind::<PoolService>));
    let secrets = Api::namespaced_with(client.clone(), &config.namespace, &kind::<Secret>());
    let apis = kinds.iter().map(|kind| Api::all_with(client.clone(), kind)).chain([secrets]);
    let first = ListParams::default().limit(1);
    // RBAC lets the operator read only these CRDs, so list them by name.
    let crds = [Some(names::BINDING_CRD), pooled.then_some(names::yurt::NODE_POOL_CRD)]
        .into_iter()
        .flatten()
        .map(|name| {
            let by_name = first.clone().fields(&format!("metadata.name={name}"));
            (Api::all_with(client.clone(), &kind::<CustomResourceDefinition>()), by_name)
        });
    let reads = apis.map(|api| (api, first.clone())).chain(crds);
    let lists = reads.map(async |(api, params): (Api<DynamicObject>, _)| {
        match request(DOING, api.list_metadata(&params)).await {
            Err(error) if error.status() != Some(404) => Err(error),
            _ => Ok(()),
        }
    });
    timeout(PROBE_TIME, try_join_all(lists)).await.map_err(|_| Error::Timeout { doing: DOING })?.map(drop)
}
