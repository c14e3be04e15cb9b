//! The controller's only way to Kubernetes: caches to read, and guarded writes.

mod facts;
mod store;

use std::{collections::BTreeSet, fmt::Debug, sync::Arc, time::Duration};

pub use facts::{Crd, Endpoint, Labels, Namespace, Node, Phase, PodRef, Pool, Secret, ServiceView, Slice};
use fairlead_api::{LoadBalancerBinding, LoadBalancerProvider, NodePool, PoolService, names};
use fairlead_cloud_client::Concurrency;
use k8s_openapi::{
    api::{core::v1::Service, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions},
    runtime::events::EventType,
};
use parking_lot::RwLock;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
pub use store::{Cached, ObjectKey, Store, Update};

use crate::{Error, conditions};

pub struct Cluster {
    pub client: Client,
    pub services: Store<Service>,
    pub slices: Store<Slice>,
    pub nodes: Store<Node>,
    pub namespaces: Store<Namespace>,
    pub secrets: Store<Secret>,
    pub providers: Store<LoadBalancerProvider>,
    pub bindings: Store<LoadBalancerBinding>,
    pub pools: Store<Pool>,
    pub pool_crd: Store<Crd>,
    pub pool_services: Store<PoolService>,
    /// Each Service with the name of each of its slices.
    slice_index: RwLock<BTreeSet<(ObjectKey, String)>>,
    live_reads: Concurrency,
}

/// A kind that we write, and cache whole.
pub trait Writable:
    Cached<Object = Self> + Resource<DynamicType = ()> + Clone + Serialize + DeserializeOwned + Debug
{
    fn api(client: Client, namespace: &str) -> Api<Self>;
    fn store(cluster: &Cluster) -> &Store<Self>;
}

macro_rules! writable {
    ($($kind:ty => $store:ident, $api:expr;)*) => {$(
        impl Writable for $kind {
            fn api(client: Client, namespace: &str) -> Api<Self> {
                $api(client, namespace)
            }

            fn store(cluster: &Cluster) -> &Store<Self> {
                &cluster.$store
            }
        }
    )*};
}

writable! {
    Service => services, Api::namespaced;
    LoadBalancerBinding => bindings, Api::namespaced;
    PoolService => pool_services, Api::namespaced;
    LoadBalancerProvider => providers, |client, _| Api::all(client);
}

/// The client sets no deadline of its own.
pub async fn request<T>(
    doing: &'static str,
    call: impl Future<Output = kube::Result<T>>,
) -> Result<T, Error> {
    let reply = tokio::time::timeout(Duration::from_secs(30), Box::pin(call)).await;
    reply
        .map_err(|_| Error::Timeout { doing })?
        .map_err(|error| Error::Kubernetes { doing, source: error.into() })
}

/// Reads a kind from the API server page by page, keeping what `keep` makes of each object.
pub async fn list<K, T>(api: &Api<K>, keep: impl Fn(K) -> Option<T>) -> Result<Vec<T>, Error>
where
    K: Clone + DeserializeOwned + Debug,
{
    let (mut kept, mut params) = (Vec::new(), ListParams::default().limit(250));
    loop {
        let page = request("list objects", api.list(&params)).await?;
        kept.extend(page.items.into_iter().filter_map(&keep));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(kept);
        }
    }
}

/// NodePools in the version that the CRD stores.
pub fn pool_resource(crd: &Crd) -> ApiResource {
    let known = ApiResource::erase::<NodePool>(&());
    let version = crd.stored_version.clone();
    ApiResource { api_version: format!("{}/{version}", known.group), version, ..known }
}

impl Cluster {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            services: Store::default(),
            slices: Store::default(),
            nodes: Store::default(),
            namespaces: Store::default(),
            secrets: Store::default(),
            providers: Store::default(),
            bindings: Store::default(),
            pools: Store::default(),
            pool_crd: Store::default(),
            pool_services: Store::default(),
            slice_index: RwLock::default(),
            live_reads: Concurrency::new(4),
        }
    }

    pub fn index_slice(&self, update: &Update<Slice>) {
        let entry = |slice: &Arc<Slice>| (slice.service.clone(), update.key.name.clone());
        let mut index = self.slice_index.write();
        if let Some(old) = &update.old {
            index.remove(&entry(old));
        }
        index.extend(update.new.iter().map(entry));
    }

    pub fn slices_of(&self, service: &ObjectKey) -> Vec<Arc<Slice>> {
        let index = self.slice_index.read();
        let names = index.range((service.clone(), String::new())..).take_while(|(owner, _)| owner == service);
        names.filter_map(|(_, name)| self.slices.get(&ObjectKey::new(&service.namespace, name))).collect()
    }

    /// Reads past the caches. Many passes do so at once, so they take turns.
    pub async fn read_live<K: Clone + DeserializeOwned + Debug>(
        &self,
        doing: &'static str,
        api: &Api<K>,
        name: &str,
    ) -> Result<Option<K>, Error> {
        self.live_reads.limit(request(doing, api.get_opt(name))).await
    }

    pub fn api_of<K: Writable>(&self, object: &K) -> Api<K> {
        K::api(self.client.clone(), object.meta().namespace.as_deref().unwrap_or_default())
    }

    pub async fn create<K: Writable>(&self, object: &K) -> Result<K, Error> {
        let created =
            request("create an object", self.api_of(object).create(&PostParams::default(), object)).await?;
        K::store(self).written(created.clone(), true);
        Ok(created)
    }

    /// Like all the writes below, it fails if the object has changed since it was read.
    pub async fn replace<K: Writable>(&self, object: &K) -> Result<K, Error> {
        let (api, name) = (self.api_of(object), object.name_any());
        self.keep(
            object,
            request("update an object", api.replace(&name, &PostParams::default(), object)).await,
        )
    }

    pub async fn replace_status<K: Writable>(&self, object: &K) -> Result<K, Error> {
        let (api, name) = (self.api_of(object), object.name_any());
        self.keep(
            object,
            request("update a status", api.replace_status(&name, &PostParams::default(), object)).await,
        )
    }

    /// A merge patch, for objects of which we know only a part.
    pub async fn patch<K: Writable>(&self, object: &K, mut patch: Value) -> Result<K, Error> {
        patch["metadata"]["resourceVersion"] = object.resource_version().into();
        let (api, name, params) = (self.api_of(object), object.name_any(), PatchParams::default());
        let result = if patch.get("status").is_some() {
            request("update a status", api.patch_status(&name, &params, &Patch::Merge(patch))).await
        } else {
            request("update an object", api.patch(&name, &params, &Patch::Merge(patch))).await
        };
        self.keep(object, result)
    }

    /// Brings the cached object up to date, ahead of its watch.
    pub async fn reread<K: Writable>(&self, object: &K) -> Result<K, Error> {
        self.keep(object, request("read an object", self.api_of(object).get(&object.name_any())).await)
    }

    fn keep<K: Writable>(&self, old: &K, result: Result<K, Error>) -> Result<K, Error> {
        match result {
            Ok(new) => {
                K::store(self).written(new.clone(), false);
                Ok(new)
            }
            Err(error) if error.status() == Some(404) => {
                K::store(self).forget_version(old.meta());
                Err(Error::Outdated)
            }
            Err(error) => Err(error),
        }
    }

    pub async fn delete<K: Writable>(&self, object: &K) -> Result<(), Error> {
        let params = DeleteParams::default()
            .preconditions(Preconditions { uid: object.uid(), resource_version: None });
        match request("delete an object", self.api_of(object).delete(&object.name_any(), &params)).await {
            Err(error) if error.status() != Some(404) => Err(error),
            _ => {
                K::store(self).forget_version(object.meta());
                Ok(())
            }
        }
    }

    /// Logs the state, and records an Event if users should hear of it. A lost Event is not retried.
    pub async fn announce<K: Writable>(&self, object: &K, state: &conditions::State) {
        let Some(event_type) = state.event_type() else { return };
        tracing::info!(reason = %state.reason, detail = state.message, "status changed");
        let namespace = object.namespace().unwrap_or_else(|| "default".into());
        let event = Event {
            metadata: ObjectMeta {
                name: Some(format!("{}.{:016x}", object.name_any(), fastrand::u64(..))),
                ..ObjectMeta::default()
            },
            event_time: Some(MicroTime(jiff::Timestamp::now())),
            regarding: Some(object.object_ref(&())),
            type_: Some(if event_type == EventType::Warning { "Warning" } else { "Normal" }.into()),
            reason: Some(state.reason.name().into()),
            note: Some(conditions::shortened(&state.message, 1024).into()),
            action: Some("Reconcile".into()),
            reporting_controller: Some("fairlead.dev/operator".into()),
            reporting_instance: Some(names::MANAGER.into()),
            ..Event::default()
        };
        let api = Api::namespaced(self.client.clone(), &namespace);
        if let Err(error) = request("record an Event", api.create(&PostParams::default(), &event)).await {
            tracing::debug!(%error);
        }
    }
}
