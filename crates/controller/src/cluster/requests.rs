//! Requests to the API server. Each answer goes into the cache, ahead of its watch.

use std::{fmt::Debug, time::Duration};

use fairlead_api::{LoadBalancerBinding, LoadBalancerProvider, PoolService, names};
use k8s_openapi::api::core::v1::Service;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Cached, Cluster, Crd, ObjectKey, Salvaged, Store};
use crate::Error;

/// A kind that we write, and cache whole.
pub trait Writable:
    Cached<Object = Self> + Resource<DynamicType = ()> + Clone + Serialize + DeserializeOwned + Debug
{
    fn api(client: Client, namespace: &str) -> Api<Salvaged<Self>>;
    fn store(cluster: &Cluster) -> &Store<Self>;
}

macro_rules! writable {
    ($($kind:ty => $store:ident, $api:expr;)*) => {$(
        impl Writable for $kind {
            fn api(client: Client, namespace: &str) -> Api<Salvaged<Self>> {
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

/// Puts a deadline on the call, since the kube client sets none.
pub async fn request<T>(
    doing: &'static str,
    call: impl Future<Output = kube::Result<T>>,
) -> Result<T, Error> {
    let reply = tokio::time::timeout(Duration::from_secs(30), Box::pin(call)).await;
    reply
        .map_err(|_| Error::Timeout { doing })?
        .map_err(|error| Error::Kubernetes { doing, source: error.into() })
}

/// The same for a call that is answered with one object.
async fn request_object<K: Resource + Clone>(
    doing: &'static str,
    call: impl Future<Output = kube::Result<Salvaged<K>>>,
) -> Result<K, Error> {
    request(doing, async { call.await?.into_result() }).await
}

/// Reads a kind from the API server page by page, keeping what `keep` makes of each object.
pub async fn list<K, T>(api: &Api<Salvaged<K>>, keep: impl Fn(K) -> Option<T>) -> Result<Vec<T>, Error>
where
    K: Resource + Clone + DeserializeOwned + Debug,
{
    let (mut kept, mut params) = (Vec::new(), ListParams::default().limit(250));
    loop {
        let page = request("list objects", api.list(&params)).await?;
        for object in page.items {
            kept.extend(keep(object.into_result().map_err(unreadable)?));
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(kept);
        }
    }
}

fn unreadable(error: kube::Error) -> Error {
    Error::Kubernetes { doing: "read an object", source: error.into() }
}

/// The chart's admission policy lets only this field manager edit the operator's bindings.
fn post_params() -> PostParams {
    PostParams { field_manager: Some(names::MANAGER.into()), ..PostParams::default() }
}

/// The webhook leaves this field manager's edits to a Service as they are.
pub fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(names::MANAGER.into()), ..PatchParams::default() }
}

/// Reads that pass the caches by, and writes. The API server's answers go into the caches.
#[derive(Clone, Copy)]
pub struct Requests<'a>(pub(super) &'a Cluster);

impl Requests<'_> {
    /// Reads from the API server, not the cache. Many passes may do so at once, so concurrency is limited.
    pub async fn read_live<K: Clone + DeserializeOwned + Debug>(
        self,
        doing: &'static str,
        api: &Api<K>,
        name: &str,
    ) -> Result<Option<K>, Error> {
        self.0.live_reads.limit(request(doing, api.get_opt(name))).await
    }

    /// `None` if it is missing, or is being deleted.
    pub async fn read_crd(self, name: &str) -> Result<Option<Crd>, Error> {
        Ok(self.read_live("read a CRD", &Api::all(self.0.client.clone()), name).await?.and_then(Crd::prune))
    }

    /// Reads the object live and updates the cache. If the cache was behind, controllers get a change event.
    pub async fn reread<K: Writable>(self, key: &ObjectKey) -> Result<Option<K>, Error> {
        let (store, api) = (K::store(self.0), K::api(self.0.client.clone(), &key.namespace));
        let cached = store.get(key);
        let live = self.read_live("read an object", &api, &key.name).await?;
        let live = live.map(Salvaged::into_result).transpose().map_err(unreadable)?;
        match (&live, cached) {
            (Some(live), _) => store.answered(live.clone(), false),
            (None, Some(cached)) => store.forget(cached.meta()),
            (None, None) => {}
        }
        Ok(live.and_then(|live| store.prune(live)))
    }

    /// Fails if the cache was behind.
    pub async fn confirm_unchanged<K: Writable>(self, cached: &K) -> Result<(), Error> {
        let live: Option<K> = self.reread(&ObjectKey::of(cached.meta())).await?;
        let is_unchanged = live.is_some_and(|live| live.resource_version() == cached.resource_version());
        if is_unchanged { Ok(()) } else { Err(Error::Outdated) }
    }

    fn api_of<K: Writable>(self, object: &K) -> Api<Salvaged<K>> {
        K::api(self.0.client.clone(), object.meta().namespace.as_deref().unwrap_or_default())
    }

    pub async fn create<K: Writable>(self, object: &K) -> Result<K, Error> {
        let created = request_object(
            "create an object",
            self.api_of(object).create(&post_params(), &Salvaged::of(object)),
        )
        .await?;
        K::store(self.0).answered(created.clone(), true);
        Ok(created)
    }

    /// Like all the writes below, it fails if the object has changed since it was read.
    pub async fn replace<K: Writable>(self, object: &K) -> Result<K, Error> {
        let (api, name) = (self.api_of(object), object.name_any());
        self.keep(
            object,
            request_object("update an object", api.replace(&name, &post_params(), &Salvaged::of(object)))
                .await,
        )
    }

    pub async fn replace_status<K: Writable>(self, object: &K) -> Result<K, Error> {
        let (api, name) = (self.api_of(object), object.name_any());
        self.keep(
            object,
            request_object(
                "update a status",
                api.replace_status(&name, &post_params(), &Salvaged::of(object)),
            )
            .await,
        )
    }

    /// A merge patch, for objects of which we know only a part.
    pub async fn patch<K: Writable>(self, object: &K, mut patch: Value) -> Result<K, Error> {
        patch["metadata"]["resourceVersion"] = object.resource_version().into();
        let (api, name, params) = (self.api_of(object), object.name_any(), patch_params());
        let result = if patch.get("status").is_some() {
            request_object("update a status", api.patch_status(&name, &params, &Patch::Merge(patch))).await
        } else {
            request_object("update an object", api.patch(&name, &params, &Patch::Merge(patch))).await
        };
        self.keep(object, result)
    }

    /// Adds or removes our finalizer, unless that is done. An object that is being deleted takes no new one.
    pub async fn set_finalizer<K: Writable>(self, object: &K, is_wanted: bool) -> Result<K, Error> {
        let mut finalizers = object.finalizers().to_vec();
        if !is_wanted {
            finalizers.retain(|name| name != names::FINALIZER);
        } else if !finalizers.iter().any(|name| name == names::FINALIZER)
            && object.meta().deletion_timestamp.is_none()
        {
            finalizers.push(names::FINALIZER.into());
        }
        if finalizers == object.finalizers() {
            return Ok(object.clone());
        }
        self.patch(object, json!({"metadata": {"finalizers": finalizers}})).await
    }

    fn keep<K: Writable>(self, old: &K, result: Result<K, Error>) -> Result<K, Error> {
        match result {
            Ok(new) => {
                K::store(self.0).answered(new.clone(), false);
                Ok(new)
            }
            Err(error) if error.status() == Some(404) => {
                K::store(self.0).forget(old.meta());
                Err(Error::Outdated)
            }
            Err(error) => Err(error),
        }
    }

    pub async fn delete<K: Writable>(self, object: &K) -> Result<(), Error> {
        let params = DeleteParams::default()
            .preconditions(Preconditions { uid: object.uid(), resource_version: None });
        let answer =
            request("delete an object", self.api_of(object).delete(&object.name_any(), &params)).await;
        let waiting = answer.as_ref().ok().and_then(|either| either.as_ref().left()).cloned();
        let waiting = waiting.and_then(|waiting| waiting.into_result().ok());
        match answer.map(|_| waiting) {
            Ok(Some(waiting)) if !waiting.finalizers().is_empty() => {
                K::store(self.0).answered(waiting, false);
            }
            Err(error) if error.status() != Some(404) => return Err(error),
            Ok(_) | Err(_) => K::store(self.0).forget(object.meta()),
        }
        Ok(())
    }
}
