//! A cache of one kind, kept current by a watch and by our own writes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{self, Debug},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use kube::{
    Api, Resource,
    api::ObjectMeta,
    core::DeserializeGuard,
    runtime::watcher::{self, Event},
};
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectKey {
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    pub name: String,
}

impl ObjectKey {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub fn of(meta: &ObjectMeta) -> Self {
        Self::new(meta.namespace.as_deref().unwrap_or_default(), meta.name.as_deref().unwrap_or_default())
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl crate::queue::Key for ObjectKey {}

/// The part of an object that is worth keeping. Equal parts cause no work.
pub trait Cached: PartialEq + Send + Sync + Sized + 'static {
    type Object: Resource + Clone + DeserializeOwned + Debug + Send + 'static;

    /// `None`: the object is of no interest.
    fn prune(object: Self::Object) -> Option<Self>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fill {
    Filling,
    Full,
    /// The API server does not know the kind.
    NoSuchKind,
}

pub struct Store<T> {
    /// With the resourceVersion of each.
    objects: RwLock<BTreeMap<ObjectKey, (u64, Arc<T>)>>,
    fill: watch::Sender<Fill>,
}

/// What an object was, and what it is now.
pub struct Update<T> {
    pub key: ObjectKey,
    pub old: Option<Arc<T>>,
    pub new: Option<Arc<T>>,
}

/// The version of an object that stands in for the cluster's.
const PINNED: u64 = u64::MAX;
/// A watch that has died silently is opened again a little after this many seconds.
const WATCH_SECONDS: u32 = 60;
/// Small pages keep the peak of memory low, since a Node can be large before it is pruned.
const PAGE_SIZE: u32 = 100;

/// The client sets no deadline of its own.
const PAGE_DEADLINE: Duration = Duration::from_mins(1);
const FIRST_PAUSE: Duration = Duration::from_millis(800);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self { objects: RwLock::default(), fill: watch::Sender::new(Fill::Filling) }
    }
}

impl<T: Cached> Store<T> {
    pub fn get(&self, key: &ObjectKey) -> Option<Arc<T>> {
        self.objects.read().get(key).map(|(_, object)| object.clone())
    }

    pub fn named(&self, name: &str) -> Option<Arc<T>> {
        self.get(&ObjectKey::new("", name))
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.objects.read().values().map(|(_, object)| object.clone()).collect()
    }

    /// The objects of a namespace whose names begin with `prefix`.
    pub fn starting_with(&self, namespace: &str, prefix: &str) -> Vec<Arc<T>> {
        let objects = self.objects.read();
        let run = objects.range(ObjectKey::new(namespace, prefix)..);
        let run = run.take_while(|(key, _)| key.namespace == namespace && key.name.starts_with(prefix));
        run.map(|(_, (_, object))| object.clone()).collect()
    }

    /// Until the first list is complete, an empty cache would read as "there are none".
    pub async fn filled(&self) {
        let _ = self.fill.subscribe().wait_for(|fill| *fill != Fill::Filling).await;
    }

    pub fn is_served(&self) -> bool {
        *self.fill.borrow() == Fill::Full
    }

    /// Puts an object in the place of whatever the cluster has under its name.
    pub fn pin(&self, object: T::Object) {
        let key = ObjectKey::of(object.meta());
        self.set(key, PINNED, T::prune(object), |_| true);
    }

    /// Takes in the answer to one of our writes, so that the next pass does not work on the old object.
    pub fn written(&self, object: T::Object, created: bool) {
        let (key, version) = identify(object.meta());
        self.set(key, version, T::prune(object), |held| held.map_or(created, |held| held < version));
    }

    /// Drops an object that is known to be gone, unless a newer one has its name by now.
    pub fn forget_version(&self, meta: &ObjectMeta) {
        let (key, version) = identify(meta);
        self.set(key, 0, None, |held| held.is_some_and(|held| held <= version));
    }

    fn set(
        &self,
        key: ObjectKey,
        version: u64,
        new: Option<T>,
        wins: impl Fn(Option<u64>) -> bool,
    ) -> Option<Update<T>> {
        let mut objects = self.objects.write();
        if !wins(objects.get(&key).map(|(held, _)| *held)) {
            return None;
        }
        let old = objects.remove(&key).map(|(_, old)| old);
        let same = old.as_deref() == new.as_ref();
        let new = if same { old.clone() } else { new.map(Arc::new) };
        objects.extend(new.clone().map(|new| (key.clone(), (version, new))));
        (!same).then_some(Update { key, old, new })
    }

    /// Never returns. `changed` hears of every difference, those that a broken watch missed too,
    /// and gets `None` when the kind itself comes or goes.
    pub async fn follow(
        &self,
        api: Api<DeserializeGuard<T::Object>>,
        name: Option<&str>,
        changed: impl Fn(Option<Update<T>>),
    ) {
        let mut config = watcher::Config::default().timeout(WATCH_SECONDS).page_size(PAGE_SIZE);
        config.field_selector = name.map(|name| format!("metadata.name={name}"));
        let kind = api.resource_url().to_owned();
        let start = || watcher::watcher(api.clone(), config.clone());
        let mut events = pin!(start());
        let mut unlisted = BTreeSet::new();
        let apply = |object: DeserializeGuard<T::Object>, present: bool, listed: bool| {
            let (key, version) = identify(object.meta());
            let object =
                object.0.inspect_err(|_| tracing::warn!(%kind, %key, "ignoring an unreadable object")).ok();
            let wins =
                |held: Option<u64>| held.is_none_or(|held| held <= version || (listed && held != PINNED));
            let update = self.set(key.clone(), version, object.filter(|_| present).and_then(T::prune), wins);
            if update.is_some() {
                changed(update);
            }
            key
        };
        let reach = |fill| {
            if self.fill.send_replace(fill) != fill {
                changed(None);
            }
        };
        // The watcher's own back-off starts afresh with each attempt at a list, so it would never grow.
        let (mut pause, mut is_listing, mut failed_at) = (FIRST_PAUSE, false, Instant::now());
        loop {
            let event = if is_listing {
                timeout(PAGE_DEADLINE, events.next()).await
            } else {
                Ok(events.next().await)
            };
            let Ok(Some(event)) = event else {
                tracing::warn!(%kind, "the list did not end, and will be retried");
                events.set(start());
                continue;
            };
            let has_failed = event.is_err();
            match event {
                Ok(Event::Apply(object)) => drop(apply(object, true, false)),
                Ok(Event::Delete(object)) => drop(apply(object, false, false)),
                Ok(Event::Init) => {
                    unlisted = self.objects.read().keys().cloned().collect();
                    is_listing = true;
                }
                Ok(Event::InitApply(object)) => drop(unlisted.remove(&apply(object, true, true))),
                Ok(Event::InitDone) => {
                    let gone = std::mem::take(&mut unlisted).into_iter();
                    gone.filter_map(|key| self.set(key, 0, None, |held| held != Some(PINNED)))
                        .for_each(|u| changed(Some(u)));
                    reach(Fill::Full);
                    is_listing = false;
                }
                Err(watcher::Error::InitialListFailed(kube::Error::Api(status))) if status.code == 404 => {
                    if *self.fill.borrow() != Fill::NoSuchKind {
                        tracing::warn!(%kind, "its CRD is not installed");
                    }
                    reach(Fill::NoSuchKind);
                }
                Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
                Err(error) => tracing::warn!(%kind, %error, "the watch failed, and will be retried"),
            }
            if has_failed {
                // Only a watch that has run for a while shows that the trouble had ended.
                if !is_listing && failed_at.elapsed() > LONGEST_PAUSE {
                    pause = FIRST_PAUSE;
                }
                sleep(pause.mul_f64(1.0 + fastrand::f64() / 4.0)).await;
                (pause, failed_at) = (LONGEST_PAUSE.min(pause * 2), Instant::now());
            }
        }
    }
}

fn identify(meta: &ObjectMeta) -> (ObjectKey, u64) {
    let version = meta.resource_version.as_deref().and_then(|version| version.parse().ok());
    (ObjectKey::of(meta), version.unwrap_or_default())
}
