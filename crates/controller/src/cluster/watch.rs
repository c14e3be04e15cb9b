//! Keeps the caches filled.

use std::{collections::BTreeSet, pin::pin, time::Duration};

use fairlead_api::names::{self, yurt};
use futures::{
    FutureExt, StreamExt,
    future::{join, join_all, select},
};
use kube::{
    Api, Resource,
    runtime::watcher::{self, Event},
};
use tokio::time::{Instant, sleep, timeout};

use super::{Cached, Cluster, Salvaged, Store, pool_resource, store::Fill};
use crate::PoolMode;

/// A watch that has died silently is opened again a little after this many seconds.
const WATCH_SECONDS: u32 = 60;
/// Small pages keep the peak of memory low, since a Node can be large before it is pruned.
const PAGE_SIZE: u32 = 100;
/// The client sets no deadline of its own.
const PAGE_DEADLINE: Duration = Duration::from_mins(1);
const FIRST_PAUSE: Duration = Duration::from_millis(800);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// The watches that fill a cluster's caches.
#[derive(Clone, Copy)]
pub struct Watches<'a>(pub(super) &'a Cluster);

impl Watches<'_> {
    /// Never returns.
    pub async fn run(self) {
        let Self(cluster) = self;
        let client = || cluster.client.clone();
        let mut watches = vec![
            follow(&cluster.services, Api::all(client()), all()).boxed(),
            follow(&cluster.slices, Api::all(client()), all()).boxed(),
            follow(&cluster.nodes, Api::all(client()), all()).boxed(),
            follow(&cluster.namespaces, Api::all(client()), all()).boxed(),
            follow(&cluster.secrets, Api::namespaced(client(), &cluster.config.namespace), all()).boxed(),
            follow(&cluster.providers, Api::all(client()), all()).boxed(),
            follow(&cluster.bindings, Api::all(client()), all()).boxed(),
            follow(&cluster.binding_crd, Api::all(client()), named(names::BINDING_CRD)).boxed(),
        ];
        if cluster.config.pools != PoolMode::Off {
            watches.push(self.watch_pools().boxed());
            watches.push(follow(&cluster.pool_services, Api::all(client()), all()).boxed());
        }
        join_all(watches).await;
    }

    /// Never returns. Commands that open no readiness gate leave this watch out.
    pub async fn run_for_gated_pods(self) {
        let Self(cluster) = self;
        follow(&cluster.gated_pods, Api::all(cluster.client.clone()), all().labels(names::GATED)).await;
    }

    pub(super) async fn caches_filled(self) {
        let Self(cluster) = self;
        cluster.services.filled().await;
        cluster.slices.filled().await;
        cluster.nodes.filled().await;
        cluster.namespaces.filled().await;
        cluster.secrets.filled().await;
        cluster.providers.filled().await;
        cluster.bindings.filled().await;
        cluster.binding_crd.filled().await;
        if cluster.config.pools != PoolMode::Off {
            cluster.pool_services.filled().await;
            cluster.pool_crd.filled().await;
            if cluster.pool_crd.named(yurt::NODE_POOL_CRD).is_some() {
                cluster.node_pools.filled().await;
            }
        }
    }

    /// The pools are watched anew whenever their CRD changes, since it decides on the version.
    async fn watch_pools(self) {
        let Self(cluster) = self;
        let mut crd_changes = cluster.pool_crd.changes();
        let crd = follow(&cluster.pool_crd, Api::all(cluster.client.clone()), named(yurt::NODE_POOL_CRD));
        let pools = async {
            loop {
                let Some(crd) = cluster.pool_crd.named(yurt::NODE_POOL_CRD) else {
                    crd_changes.next().await;
                    continue;
                };
                let api = Api::all_with(cluster.client.clone(), &pool_resource(&crd));
                select(crd_changes.next(), pin!(follow(&cluster.node_pools, api, all()))).await;
            }
        };
        join(crd, pools).await;
    }
}

fn all() -> watcher::Config {
    watcher::Config::default().timeout(WATCH_SECONDS).page_size(PAGE_SIZE)
}

fn named(name: &str) -> watcher::Config {
    all().fields(&format!("metadata.name={name}"))
}

/// Never returns.
async fn follow<T: Cached>(store: &Store<T>, api: Api<Salvaged<T::Object>>, config: watcher::Config) {
    let kind = api.resource_url().to_owned();
    // An object that cannot be read at all still exists, so the cache keeps the last form that could be.
    let readable = |object: Salvaged<T::Object>| {
        let meta = object.meta().clone();
        let (namespace, name) = (meta.namespace.as_deref(), meta.name.as_deref());
        let object = object
            .into_result()
            .inspect_err(|error| tracing::error!(%kind, namespace, name, %error, "cannot read an object"));
        (meta, object.ok())
    };
    let start = || watcher::watcher(api.clone(), config.clone());
    let mut events = pin!(start());
    // During a list: the cached objects that it has not shown yet.
    let mut unlisted: Option<BTreeSet<_>> = None;
    // The watcher's own back-off starts afresh with each attempt at a list, so it would never grow.
    let (mut pause, mut failed_at) = (FIRST_PAUSE, Instant::now());
    loop {
        let next = events.next();
        let event = if unlisted.is_some() { timeout(PAGE_DEADLINE, next).await } else { Ok(next.await) };
        let Ok(Some(event)) = event else {
            tracing::warn!(%kind, "the list did not end, and will be retried");
            events.set(start());
            continue;
        };
        let has_failed = event.is_err();
        match event {
            Ok(Event::Apply(object)) => {
                if let (meta, Some(object)) = readable(object) {
                    store.watched(&meta, Some(object));
                }
            }
            Ok(Event::Delete(object)) => store.watched(object.meta(), None),
            Ok(Event::Init) => unlisted = Some(store.begin_list()),
            Ok(Event::InitApply(object)) => {
                let (meta, object) = readable(object);
                unlisted.get_or_insert_default().remove(&super::ObjectKey::of(&meta));
                if let Some(object) = object {
                    store.listed(&meta, object);
                }
            }
            Ok(Event::InitDone) => store.end_list(unlisted.take().unwrap_or_default(), Fill::Full),
            Err(watcher::Error::InitialListFailed(kube::Error::Api(status))) if status.code == 404 => {
                if pause == FIRST_PAUSE {
                    tracing::warn!(%kind, "its CRD is not installed");
                }
                store.end_list(unlisted.clone().unwrap_or_default(), Fill::NoSuchKind);
            }
            Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
            Err(error) => tracing::warn!(%kind, %error, "the watch failed, and will be retried"),
        }
        if has_failed {
            // Reset the back-off only if the watch ran for a while before this failure.
            if unlisted.is_none() && failed_at.elapsed() > LONGEST_PAUSE {
                pause = FIRST_PAUSE;
            }
            sleep(pause.mul_f64(1.0 + fastrand::f64() / 4.0)).await;
            pause = LONGEST_PAUSE.min(pause * 2);
            failed_at = Instant::now();
        }
    }
}
