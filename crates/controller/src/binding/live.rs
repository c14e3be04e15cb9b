//! A cache can be behind, so creating an instance and tearing down are first confirmed by a live read of the
//! API server. A mistake in either costs money or an address.

use fairlead_api::{LoadBalancerBinding, PoolService, names};
use k8s_openapi::api::core::v1::Service;

use super::{admitted::AdmittedBinding, life::Life};
use crate::{
    Error,
    cluster::{Cluster, ObjectKey, Pools, ServiceView, pool_service_key, serves, source_hash},
};

/// Fails unless the API server still has what the binding was admitted from.
pub async fn confirm_live(cluster: &Cluster, binding: &AdmittedBinding) -> Result<(), Error> {
    let object = &binding.object;
    let is_confirmed = if object.is_projected() {
        let service = cluster.requests().reread::<Service>(&binding.service()).await?;
        let own = service.as_ref().filter(|service| service.metadata.uid == object.spec.service.uid);
        match (binding.life, own) {
            (Life::Deleting, Some(_)) if binding.spec.paused => false,
            (Life::Deleting, Some(own)) if !is_projected_from(cluster, binding, own).await? => false,
            (Life::Deleting, _) => life_beside(cluster, object, service.as_ref()).await? == Life::Deleting,
            (_, own) => own.is_some_and(ServiceView::is_live),
        }
    } else {
        let live = cluster.requests().reread::<LoadBalancerBinding>(&ObjectKey::of(&object.metadata)).await?;
        let is_unedited = live.is_some_and(|live| {
            (live.metadata.uid, live.metadata.generation)
                == (object.metadata.uid.clone(), object.metadata.generation)
        });
        is_unedited && (binding.life != Life::Deleting || live_life(cluster, object).await? == Life::Deleting)
    };
    if is_confirmed { Ok(()) } else { Err(Error::Outdated) }
}

/// Whether the binding's spec reflects the live Service and PoolService. `retain`, `paused` or `release`
/// may have been set on either a moment ago, and must stop the teardown.
async fn is_projected_from(
    cluster: &Cluster,
    binding: &AdmittedBinding,
    service: &Service,
) -> Result<bool, Error> {
    let mut pool_service = None;
    let has_a_name = |pool: &&String| fairlead_model::placeholder_subject(pool).is_none();
    if let Some(pool) = binding.object.spec.pool.as_ref().filter(has_a_name)
        && cluster.pool_services.is_served()
    {
        pool_service = cluster.requests().reread::<PoolService>(&pool_service_key(service, pool)).await?;
    }
    let hash = source_hash(
        binding.capabilities,
        service,
        pool_service.as_ref().filter(|found| serves(found, service)),
    );
    Ok(binding.object.intact_projection().is_some_and(|projection| projection.source_hash == hash))
}

/// As [`Life::of`], by live reads.
pub async fn live_life(cluster: &Cluster, object: &LoadBalancerBinding) -> Result<Life, Error> {
    if object.is_projected() {
        let service = cluster.requests().reread(&ObjectKey::service_of(object)).await?;
        life_beside(cluster, object, service.as_ref()).await
    } else {
        Ok(Life::of_persons(object, cluster.requests().read_crd(names::BINDING_CRD).await?.is_some()))
    }
}

async fn life_beside(
    cluster: &Cluster,
    object: &LoadBalancerBinding,
    service: Option<&Service>,
) -> Result<Life, Error> {
    let depends_on_pools = object.spec.pool.is_some()
        && service
            .is_some_and(|service| service.is_live() && service.metadata.uid == object.spec.service.uid);
    let pools = if depends_on_pools { Pools::read(cluster).await? } else { None };
    Ok(Life::of_projected(object, service, || pools))
}
