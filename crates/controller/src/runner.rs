//! Runs kube-runtime's `Controller` on one of our caches.
//!
//! It adds what that lacks: a back-off for each object, and the metrics that our own queue has. Retries are
//! timed here too, since the `Controller` breaks ties in hash order, and a simulation must replay exactly.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use futures::{
    StreamExt,
    channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded},
    stream,
};
use kube::{
    api::ObjectMeta,
    core::{PartialObjectMeta, PartialObjectMetaExt},
    runtime::{
        Controller,
        controller::{self, Action},
        reflector::{self, ObjectRef},
        watcher::Event,
    },
};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep},
};

use crate::{
    Error,
    cluster::{Change, ObjectKey, Store, Writable},
    metrics::QueueMetrics,
    queue::back_off,
};

const PASSES_AT_ONCE: u16 = 16;

/// All that the `Controller` knows of an object. A pass gets the rest from our cache, so that it is held once.
type Name<K> = PartialObjectMeta<K>;

pub struct Runner<K: Writable> {
    objects: reflector::Store<Name<K>>,
    triggers: UnboundedSender<ObjectRef<Name<K>>>,
    receiver: Mutex<Option<UnboundedReceiver<ObjectRef<Name<K>>>>>,
    state: Mutex<State>,
    closed: watch::Sender<bool>,
    metrics: QueueMetrics,
}

#[derive(Default)]
struct State {
    /// Since when each key has waited for its next pass.
    waiting: BTreeMap<ObjectKey, Instant>,
    running: BTreeMap<ObjectKey, Instant>,
    failures: BTreeMap<ObjectKey, u32>,
    /// Each key's pending requeue. Dropping the `JoinSet` cancels it.
    timers: BTreeMap<ObjectKey, JoinSet<()>>,
}

impl<K: Writable> Runner<K> {
    /// `cache` must still be empty.
    pub fn new(cache: &Store<K>, metrics: QueueMetrics) -> Arc<Self> {
        let (objects, mut writer) = reflector::store();
        writer.apply_watcher_event(&Event::InitDone);
        let writer = Mutex::new(writer);
        cache.observe(move |change| match change {
            Change::Object { key, old: None, .. } => {
                writer.lock().apply_watcher_event(&Event::Apply(name(key)));
            }
            Change::Object { key, new: None, .. } => {
                writer.lock().apply_watcher_event(&Event::Delete(name(key)));
            }
            Change::Object { .. } | Change::Kind => {}
        });
        let (triggers, receiver) = unbounded();
        let (receiver, closed) = (Mutex::new(Some(receiver)), watch::Sender::new(false));
        Arc::new(Self { objects, triggers, receiver, state: Mutex::default(), closed, metrics })
    }

    /// Events that come during a pass merge into one more pass.
    pub fn add(&self, key: ObjectKey) {
        let mut state = self.state.lock();
        if self.objects.get(&reference(&key)).is_none() {
            state.failures.remove(&key);
            state.timers.remove(&key);
            return;
        }
        if state.waiting.contains_key(&key) {
            return;
        }
        if !state.running.contains_key(&key) {
            drop(self.triggers.unbounded_send(reference(&key)));
        }
        state.waiting.insert(key, Instant::now());
        self.metrics.depth.inc();
    }

    pub fn is_idle(&self) -> bool {
        let state = self.state.lock();
        state.waiting.is_empty() && state.running.is_empty()
    }

    /// Makes `run` return once the passes under way have ended.
    pub fn close(&self) {
        self.closed.send_replace(true);
    }

    /// A pass returns the delay until its next run. An event that comes sooner starts that run early.
    pub async fn run<F>(self: &Arc<Self>, cache: &Store<K>, pass: impl Fn(Arc<K>) -> F)
    where
        F: Future<Output = Result<Option<Duration>, Error>> + Send + 'static,
    {
        let Some(triggers) = self.receiver.lock().take() else { return };
        let mut closed = self.closed.subscribe();
        let reconcile = |name: Arc<Name<K>>, runner: Arc<Self>| {
            let key = ObjectKey::of(&name.metadata);
            runner.begin(&key);
            let work = cache.get(&key).map(&pass);
            async move {
                let result = if let Some(work) = work { work.await } else { Ok(None) };
                runner.end(key, &result);
                Ok::<_, Infallible>(Action::await_change())
            }
        };
        Controller::for_stream(stream::pending(), self.objects.clone())
            .reconcile_on(triggers)
            .with_config(controller::Config::default().concurrency(PASSES_AT_ONCE))
            .graceful_shutdown_on(async move { drop(closed.wait_for(|is_closed| *is_closed).await) })
            .run(reconcile, |_, _, _| Action::await_change(), self.clone())
            .for_each(async |result| {
                if let Err(controller::Error::ObjectNotFound(gone)) = result {
                    self.forget(ObjectKey::new(gone.namespace.as_deref().unwrap_or_default(), &gone.name));
                }
            })
            .await;
    }

    fn begin(&self, key: &ObjectKey) {
        let mut state = self.state.lock();
        if let Some(since) = state.waiting.remove(key) {
            self.metrics.depth.dec();
            self.metrics.wait.observe(since.elapsed().as_secs_f64());
        }
        state.timers.remove(key);
        state.running.insert(key.clone(), Instant::now());
    }

    fn end(self: &Arc<Self>, key: ObjectKey, result: &Result<Option<Duration>, Error>) {
        let mut state = self.state.lock();
        let started = state.running.remove(&key).unwrap_or_else(Instant::now);
        self.metrics.count_pass(&key, started, result.as_ref().err());
        let pause = if let Ok(pause) = *result {
            state.failures.remove(&key);
            pause
        } else {
            Some(back_off(state.failures.entry(key.clone()).or_default()))
        };
        if state.waiting.contains_key(&key) {
            drop(self.triggers.unbounded_send(reference(&key)));
        } else if let Some(pause) = pause {
            let runner = self.clone();
            state.timers.entry(key.clone()).or_default().spawn(async move {
                sleep(pause).await;
                runner.add(key);
            });
        }
    }

    /// The object was deleted before its pass began. Queue the key again, in case a new object has the name.
    fn forget(&self, key: ObjectKey) {
        if self.state.lock().waiting.remove(&key).is_some() {
            self.metrics.depth.dec();
        }
        self.add(key);
    }
}

fn name<K: Writable>(key: &ObjectKey) -> Name<K> {
    let (namespace, name) = (Some(key.namespace.clone()), Some(key.name.clone()));
    ObjectMeta { namespace, name, ..ObjectMeta::default() }.into_request_partial()
}

fn reference<K: Writable>(key: &ObjectKey) -> ObjectRef<Name<K>> {
    ObjectRef::new(&key.name).within(&key.namespace)
}
