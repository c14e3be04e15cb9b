//! Which changes alter the projection of which Services.

use std::sync::Arc;

use fairlead_api::{LoadBalancerProvider, names};
use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::core::v1::Service;

use crate::{
    clients::{ClientEvent, Clients},
    cluster::{Change, Cluster, ObjectKey, ServiceView},
};

/// The Services that need a pass, as the caches change. Call it before they fill.
pub fn changed_services<'a>(
    cluster: &'a Cluster,
    clients: &Clients,
) -> impl Stream<Item = ObjectKey> + Send + use<'a> {
    let all = move || ours(cluster.services.all());
    let services = cluster.services.changes().map(|change| Vec::from_iter(change.key().cloned()));
    let bindings = cluster.bindings.changes().map(move |change| {
        let Some(key) = change.key() else { return all() };
        // A Service may be waiting for the name of a binding that is not its own.
        let namesake = ObjectKey::new(&key.namespace, key.name.split('.').next().unwrap_or_default());
        change.objects().map(|binding| ObjectKey::service_of(binding)).chain([namesake]).collect()
    });
    let pool_services = cluster.pool_services.changes().map(move |change| {
        // The name `a-b-c` is that of Service `a` in pool `b-c`, and of Service `a-b` in pool `c`.
        let Some(ObjectKey { namespace, name }) = change.key() else { return all() };
        name.match_indices('-').map(|(at, _)| ObjectKey::new(namespace, &name[..at])).collect()
    });
    let namespaces = cluster.namespaces.changes().map(move |change| {
        change.key().map_or_else(Vec::new, |key| keys(cluster.services.starting_with(&key.name, "")))
    });
    let providers = cluster.providers.changes().filter(|change| std::future::ready(alters_terms(change)));
    let inventories =
        clients.events().filter(|(_, event)| std::future::ready(*event == ClientEvent::InventoryGrew));
    let sources = [
        inventories.map(move |_| all()).boxed(),
        services.boxed(),
        bindings.boxed(),
        pool_services.boxed(),
        namespaces.boxed(),
        providers.map(move |_| all()).boxed(),
        cluster.binding_crd.changes().map(move |_| all()).boxed(),
        cluster.pool_crd.changes().map(move |_| all()).boxed(),
        cluster.node_pools.changes().map(move |_| all()).boxed(),
    ];
    stream::select_all(sources).flat_map(stream::iter)
}

/// Whether the change can alter a projection. A provider's status matters only until it has connected.
fn alters_terms(change: &Change<LoadBalancerProvider>) -> bool {
    let Change::Object { old: Some(old), new: Some(new), .. } = change else { return true };
    (old.metadata.generation, &old.metadata.uid) != (new.metadata.generation, &new.metadata.uid)
        || !old.has_connected()
}

fn ours(mut services: Vec<Arc<Service>>) -> Vec<ObjectKey> {
    services.retain(|service| service.is_load_balancer() || service.has_finalizer(names::FINALIZER));
    keys(services)
}

fn keys(services: Vec<Arc<Service>>) -> Vec<ObjectKey> {
    services.into_iter().map(|service| ObjectKey::of(&service.metadata)).collect()
}
