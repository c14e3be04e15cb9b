//! An API server in memory, over plain JSON. The same requests in the same order get the same answers.
//!
//! It knows no schemas, so it neither validates nor prunes custom resources: `e2e/` covers that.

mod collector;
mod faults;
mod kinds;
mod rest;
mod services;
mod store;
mod watch;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub use faults::{ApiFault, Mishap};
pub use kinds::{Key, Kind};
use parking_lot::Mutex;
pub(crate) use rest::{Listed, Reply};
use serde_json::{Value, json};
pub(crate) use store::EPOCH;
pub use store::{Answer, Object, Refusal, Revision};
use store::{Part, Store};

/// Clones share the server. Its methods act as an administrator whom no fault touches.
#[derive(Clone)]
pub struct Cluster(Arc<Mutex<State>>);

type Hook = Arc<dyn Fn(&Revision) + Send + Sync>;

struct State {
    store: Store,
    faults: Vec<ApiFault>,
    /// What is left of each paged list, by its continue token.
    pages: BTreeMap<String, (usize, Vec<Object>)>,
    pages_cut: usize,
    hooks: Vec<Hook>,
}

impl Cluster {
    /// A cluster with all the definitions installed. `seed` decides its UIDs.
    pub fn new(seed: u64) -> Self {
        let state = State {
            store: Store::new(seed),
            faults: Vec::new(),
            pages: BTreeMap::new(),
            pages_cut: 0,
            hooks: Vec::new(),
        };
        let cluster = Self(Arc::new(Mutex::new(state)));
        for namespace in ["default", "kube-system"] {
            cluster.create(&Kind::Namespace.key(namespace), json!({})).expect("the cluster is empty");
        }
        for kind in Kind::CUSTOM {
            cluster.install(kind).expect("the cluster is empty");
        }
        cluster
    }

    /// Creates the definition of a custom kind.
    pub fn install(&self, kind: Kind) -> Answer {
        let key = kind.definition().ok_or_else(|| Refusal::invalid("the kind is built in"))?;
        let version = kind.api_version().rsplit('/').next();
        let spec = json!({
            "group": kind.group(),
            "names": {"kind": kind.name(), "plural": kind.plural()},
            "scope": if kind.is_namespaced() { "Namespaced" } else { "Cluster" },
            "versions": [{"name": version, "served": true, "storage": true}],
        });
        self.create(&key, json!({"spec": spec}))
    }

    pub fn get(&self, key: &Key) -> Option<Object> {
        self.0.lock().store.objects.get(key).cloned()
    }

    pub fn list(&self, kind: Kind) -> Vec<Object> {
        self.0.lock().store.all(kind).map(|(_, object)| object.clone()).collect()
    }

    /// Unlike a client's, this and [`Self::patch`] can set the status too.
    pub fn create(&self, key: &Key, object: Value) -> Answer {
        self.write(|state| state.store.create(key.clone(), object, Part::All))
    }

    pub fn replace(&self, key: &Key, object: Value) -> Answer {
        self.write(|state| state.store.replace(key, object, Part::AllButStatus))
    }

    /// Puts objects in place exactly as they are, UIDs included, as restoring etcd does.
    pub fn restore<'a>(&self, objects: impl Iterator<Item = &'a Value>) {
        self.write(|state| {
            for (key, object) in objects.filter_map(|object| Some((Key::of(object)?, object))) {
                state.store.commit(key, object.clone(), false);
            }
        });
    }

    /// A JSON merge patch.
    pub fn patch(&self, key: &Key, patch: &Value) -> Answer {
        self.write(|state| state.store.merge(key, patch, Part::All))
    }

    pub fn delete(&self, key: &Key) -> Answer {
        self.write(|state| state.store.delete(key, &Value::Null))
    }

    pub fn delete_in_foreground(&self, key: &Key) -> Answer {
        self.write(|state| state.store.delete(key, &json!({"propagationPolicy": "Foreground"})))
    }

    /// The number of changes so far.
    pub fn revision(&self) -> usize {
        self.0.lock().store.log.len()
    }

    pub fn changes_since(&self, revision: usize) -> Vec<Revision> {
        self.0.lock().store.log[revision..].to_vec()
    }

    /// Calls `hook` after each change, before its reply.
    pub fn on_change(&self, hook: impl Fn(&Revision) + Send + Sync + 'static) {
        self.0.lock().hooks.push(Arc::new(hook));
    }

    pub fn inject(&self, fault: ApiFault) {
        self.0.lock().faults.push(fault);
    }

    /// From now on, watch events of this kind arrive late.
    pub fn lag_watches(&self, kind: Kind, lag: Duration) {
        self.0.lock().store.watches.lags.insert(kind, lag);
    }

    /// The open watches of this kind get no more events, and are not told so.
    pub fn silence_watches(&self, kind: Kind) {
        self.0.lock().store.watches.silence(kind);
    }

    pub fn close_watches(&self, kind: Kind) {
        self.0.lock().store.watches.close(kind);
    }

    /// Closes the watches and forgets the past, so that a client that missed something must list again.
    pub fn expire_watches(&self, kind: Kind) {
        let store = &mut self.0.lock().store;
        store.watches.horizons.insert(kind, store.log.len());
        store.watches.close(kind);
    }

    /// Ends all rules and lags. A silenced watch stays silent until it times out.
    pub fn clear_faults(&self) {
        let mut state = self.0.lock();
        state.faults.clear();
        state.store.watches.lags.clear();
    }

    fn write<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.0.lock();
        let before = state.store.log.len();
        let result = change(&mut state);
        state.store.collect(before);
        let (revisions, hooks) = (state.store.log[before..].to_vec(), state.hooks.clone());
        drop(state);
        for hook in hooks {
            revisions.iter().for_each(&*hook);
        }
        result
    }
}
