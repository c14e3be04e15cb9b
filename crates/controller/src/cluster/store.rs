//! A cache of one kind, kept current by a watch and by the API server's answers to our own writes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
    sync::{Arc, OnceLock},
};

use futures::channel::mpsc::UnboundedReceiver;
use kube::{Resource, api::ObjectMeta};
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::{Index, ObjectKey};
use crate::signal::Signal;

/// The part of an object that is worth keeping. A change to any other part causes no work.
pub trait Cached: PartialEq + Send + Sync + Sized + 'static {
    type Object: Resource + Clone + DeserializeOwned + Debug + Send + 'static;

    /// `None`: the object is of no interest.
    fn prune(object: Self::Object) -> Option<Self>;

    /// What [`Store::indexed`] finds it by.
    fn indexes(&self) -> Vec<Index> {
        Vec::new()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fill {
    Filling,
    Full,
    /// The API server does not know the kind.
    NoSuchKind,
}

pub struct Store<T> {
    state: RwLock<State<T>>,
    fill: watch::Sender<Fill>,
    changes: Signal<Change<T>>,
    amendment: OnceLock<fn(&mut T)>,
}

struct State<T> {
    /// With the resourceVersion of each.
    objects: BTreeMap<ObjectKey, (u64, Arc<T>)>,
    index: BTreeSet<(Index, ObjectKey)>,
    /// The UIDs of objects that we know to be gone. A watch that lags must not bring them back.
    gone: BTreeSet<String>,
}

pub enum Change<T> {
    Object {
        key: ObjectKey,
        old: Option<Arc<T>>,
        new: Option<Arc<T>>,
    },
    /// The kind itself has come or gone.
    Kind,
}

impl<T> Change<T> {
    pub fn key(&self) -> Option<&ObjectKey> {
        if let Self::Object { key, .. } = self { Some(key) } else { None }
    }

    /// The object as it was and as it is, as far as it existed.
    pub fn objects(&self) -> impl Iterator<Item = &Arc<T>> {
        let forms =
            if let Self::Object { old, new, .. } = self { [old.as_ref(), new.as_ref()] } else { [None; 2] };
        forms.into_iter().flatten()
    }
}

impl<T> Clone for Change<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Object { key, old, new } => {
                Self::Object { key: key.clone(), old: old.clone(), new: new.clone() }
            }
            Self::Kind => Self::Kind,
        }
    }
}

/// The version of a pinned object. It is above any real one, so the watch never replaces the object.
const PINNED: u64 = u64::MAX;

impl<T> Default for Store<T> {
    fn default() -> Self {
        let state = State { objects: BTreeMap::new(), index: BTreeSet::new(), gone: BTreeSet::new() };
        let fill = watch::Sender::new(Fill::Filling);
        Self { state: RwLock::new(state), fill, changes: Signal::default(), amendment: OnceLock::new() }
    }
}

impl<T: Cached> Store<T> {
    pub fn get(&self, key: &ObjectKey) -> Option<Arc<T>> {
        self.state.read().objects.get(key).map(|(_, object)| object.clone())
    }

    pub fn named(&self, name: &str) -> Option<Arc<T>> {
        self.get(&ObjectKey::new("", name))
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.state.read().objects.values().map(|(_, object)| object.clone()).collect()
    }

    /// The objects of a namespace whose names begin with `prefix`.
    pub fn starting_with(&self, namespace: &str, prefix: &str) -> Vec<Arc<T>> {
        let state = self.state.read();
        let run = state.objects.range(ObjectKey::new(namespace, prefix)..);
        let run = run.take_while(|(key, _)| key.namespace == namespace && key.name.starts_with(prefix));
        run.map(|(_, (_, object))| object.clone()).collect()
    }

    pub fn indexed(&self, index: &Index) -> Vec<Arc<T>> {
        let state = self.state.read();
        let run = state.index.range((index.clone(), ObjectKey::new("", ""))..);
        run.take_while(|(other, _)| other == index)
            .filter_map(|(_, key)| state.objects.get(key))
            .map(|(_, object)| object.clone())
            .collect()
    }

    /// Until the first list is complete, an empty cache would read as "there are none".
    pub async fn filled(&self) {
        let _ = self.fill.subscribe().wait_for(|fill| *fill != Fill::Filling).await;
    }

    pub fn is_served(&self) -> bool {
        *self.fill.borrow() == Fill::Full
    }

    /// Every change from now on, including those that a relist finds after a broken watch.
    pub fn changes(&self) -> UnboundedReceiver<Change<T>> {
        self.changes.subscribe()
    }

    /// As `changes`, but `observer` is called before the writer goes on.
    pub fn observe(&self, observer: impl Fn(&Change<T>) + Send + Sync + 'static) {
        self.changes.observe(observer);
    }

    /// For a command: puts an object in the place of whatever the cluster has under its name.
    pub fn pin(&self, object: T::Object) {
        self.set(ObjectKey::of(object.meta()), PINNED, self.prune(object), |_| true);
    }

    /// For a command: applies `edit` to every object as it is cached. The cluster's objects stay as they are.
    pub fn amend(&self, edit: fn(&mut T)) {
        self.amendment.get_or_init(|| edit);
    }

    pub(super) fn prune(&self, object: T::Object) -> Option<T> {
        let mut pruned = T::prune(object)?;
        self.amendment.get().inspect(|edit| edit(&mut pruned));
        Some(pruned)
    }

    /// Takes in an answer of the API server, so that the next pass does not work on the old object.
    pub(super) fn answered(&self, object: T::Object, was_created: bool) {
        let meta = object.meta();
        if meta.deletion_timestamp.is_some() && meta.finalizers.as_ref().is_none_or(Vec::is_empty) {
            return self.forget(meta);
        }
        let (key, version) = identify(meta);
        self.set(key, version, self.prune(object), |cached| {
            cached.map_or(was_created, |cached| cached < version)
        });
    }

    /// Drops an object that is known to be gone, unless a newer one has its name by now.
    pub(super) fn forget(&self, meta: &ObjectMeta) {
        let (key, version) = identify(meta);
        if self.set(key, 0, None, |cached| cached.is_some_and(|cached| cached <= version)) {
            self.state.write().gone.extend(meta.uid.clone());
        }
    }

    /// Takes in an object from the watch. `object` is `None` if it is deleted.
    pub(super) fn watched(&self, meta: &ObjectMeta, object: Option<T::Object>) {
        let ((key, version), uid) = (identify(meta), meta.uid.as_deref().unwrap_or_default());
        if object.is_none() {
            self.state.write().gone.remove(uid);
        }
        if !self.state.read().gone.contains(uid) {
            let new = object.and_then(|object| self.prune(object));
            self.set(key, version, new, |cached| cached.is_none_or(|cached| cached <= version));
        }
    }

    /// Returns the keys that the cache has before a list.
    pub(super) fn begin_list(&self) -> BTreeSet<ObjectKey> {
        let mut state = self.state.write();
        state.gone.clear();
        state.objects.keys().cloned().collect()
    }

    /// A list wins even with an older version, since etcd may have been restored.
    pub(super) fn listed(&self, meta: &ObjectMeta, object: T::Object) {
        let (key, version) = identify(meta);
        self.set(key, version, self.prune(object), |cached| cached != Some(PINNED));
    }

    pub(super) fn end_list(&self, unlisted: BTreeSet<ObjectKey>, fill: Fill) {
        for key in unlisted {
            self.set(key, 0, None, |cached| cached != Some(PINNED));
        }
        if self.fill.send_replace(fill) != fill {
            self.changes.send(&Change::Kind);
        }
    }

    /// Stores or removes the object if `wins`, given the cached version, returns true. Returns that answer.
    fn set(&self, key: ObjectKey, version: u64, new: Option<T>, wins: impl Fn(Option<u64>) -> bool) -> bool {
        let mut state = self.state.write();
        if !wins(state.objects.get(&key).map(|(cached, _)| *cached)) {
            return false;
        }
        let old = state.objects.remove(&key).map(|(_, old)| old);
        let is_same = old.as_deref() == new.as_ref();
        let new = if is_same { old.clone() } else { new.map(Arc::new) };
        state.objects.extend(new.clone().map(|new| (key.clone(), (version, new))));
        if !is_same {
            state.reindex(&key, old.as_deref(), new.as_deref());
            // Under the lock, so that observers hear of the changes in their order.
            self.changes.send(&Change::Object { key, old, new });
        }
        true
    }
}

impl<T: Cached> State<T> {
    fn reindex(&mut self, key: &ObjectKey, old: Option<&T>, new: Option<&T>) {
        for index in old.into_iter().flat_map(T::indexes) {
            self.index.remove(&(index, key.clone()));
        }
        for index in new.into_iter().flat_map(T::indexes) {
            self.index.insert((index, key.clone()));
        }
    }
}

fn identify(meta: &ObjectMeta) -> (ObjectKey, u64) {
    let version = meta.resource_version.as_deref().and_then(|version| version.parse().ok());
    (ObjectKey::of(meta), version.unwrap_or_default())
}
