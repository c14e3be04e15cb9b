//! A work queue: one pass at a time for a key, and the most urgent keys first.
//!
//! Events that come during a pass merge into one more pass, so churn cannot starve a key. Each priority has its
//! own workers in each lane, so neither a burst of creates nor a cloud that hangs holds up a backend change.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    sync::Arc,
    time::Duration,
};

use fairlead_cloud_client::Caller;
pub use fairlead_cloud_client::Urgency as Priority;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tracing::Instrument;

pub use crate::error::Requeue;
use crate::{
    Error,
    cluster::{InstanceKey, ObjectKey},
    metrics::QueueMetrics,
};

pub trait Key: Ord + Clone + Display + Send + 'static {
    fn lane(&self) -> Option<&str> {
        None
    }
}

impl Key for String {}

impl Key for ObjectKey {}

impl Key for InstanceKey {
    fn lane(&self) -> Option<&str> {
        match self {
            Self::Own { provider, .. } | Self::Shared { provider, .. } => Some(provider),
            Self::Existing(_) => None,
        }
    }
}

pub fn requeue_after(delay: Option<Duration>) -> Requeue {
    delay.map(|delay| (Instant::now() + delay, Priority::Change))
}

pub fn earliest(a: Requeue, b: Requeue) -> Requeue {
    a.into_iter().chain(b).min()
}

pub struct Queue<K> {
    /// Workers for each priority in each lane.
    width: usize,
    state: Mutex<State<K>>,
    wake: Arc<Notify>,
    metrics: QueueMetrics,
}

struct State<K> {
    tickets: BTreeMap<K, Ticket>,
    lanes: BTreeMap<String, Lane<K>>,
    timers: BTreeMap<K, (Instant, Priority)>,
    alarms: BTreeSet<(Instant, K)>,
    failures: BTreeMap<K, u32>,
    running: bool,
    closed: bool,
}

type Ticket = (Priority, Instant);

struct Lane<K> {
    lines: BTreeMap<Priority, Line<K>>,
    /// Each with what tells its pass that backends have changed.
    running: BTreeMap<K, Arc<Notify>>,
}

struct Line<K> {
    waiting: BTreeSet<(Instant, K)>,
    /// Each busy worker holds a clone.
    busy: Arc<()>,
}

/// A pass has one until it ends, or has to wait for a rate budget or a job.
struct Worker {
    _busy: Arc<()>,
    wake: Arc<Notify>,
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.wake.notify_one();
    }
}

const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_mins(1);

/// Counts a failure, and returns the pause before the next attempt.
pub fn back_off(failures: &mut u32) -> Duration {
    let pause = LONGEST_RETRY.min(FIRST_RETRY * (1 << (*failures).min(10)));
    *failures += 1;
    pause.mul_f64(1.0 + fastrand::f64() / 4.0)
}

impl<K: Key> Queue<K> {
    pub fn new(width: usize, metrics: QueueMetrics) -> Self {
        let state = State {
            tickets: BTreeMap::new(),
            lanes: BTreeMap::new(),
            timers: BTreeMap::new(),
            alarms: BTreeSet::new(),
            failures: BTreeMap::new(),
            running: false,
            closed: false,
        };
        Self { width, state: Mutex::new(state), wake: Arc::default(), metrics }
    }

    pub fn add(&self, key: K) {
        self.add_with(key, Priority::Change);
    }

    pub fn add_with(&self, key: K, priority: Priority) {
        self.state.lock().enqueue(key, priority);
        self.wake.notify_one();
    }

    /// Adds the key once `delay` has passed, unless it gets a pass before. Changes that come meanwhile share that pass.
    pub fn add_within(&self, key: K, delay: Duration) {
        self.state.lock().set_timer(key, requeue_after(Some(delay)));
        self.wake.notify_one();
    }

    pub fn is_idle(&self) -> bool {
        let state = self.state.lock();
        state.tickets.is_empty() && state.lanes.values().all(|lane| lane.running.is_empty())
    }

    pub fn is_running(&self) -> bool {
        self.state.lock().running
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().closed
    }

    /// Makes `run` return once the passes under way have ended.
    pub fn close(&self) {
        self.state.lock().closed = true;
        self.wake.notify_one();
    }

    /// A failed pass is retried with growing pauses. Dropping the future aborts all passes.
    /// A pass gets its key, and is notified if that is added with [`Priority::Backends`] meanwhile.
    pub async fn run<F>(&self, pass: impl Fn(K, Arc<Notify>) -> F)
    where
        F: Future<Output = Result<Requeue, Error>> + Send + 'static,
    {
        self.state.lock().running = true;
        let mut passes = JoinSet::new();
        loop {
            for (key, caller, backends_changed) in self.start_due() {
                let span = tracing::info_span!("reconcile", controller = self.metrics.controller, %key);
                // A pass is a large future, and each wrapper around it would hold room for a copy.
                let work = caller.run(Box::pin(pass(key.clone(), backends_changed))).instrument(span);
                passes.spawn(async move { (key, Instant::now(), work.await) });
            }
            let (closed, alarm) = {
                let state = self.state.lock();
                (state.closed, state.alarms.first().map(|(at, _)| *at))
            };
            if closed && passes.is_empty() {
                return;
            }
            tokio::select! {
                biased;
                Some(ended) = passes.join_next() => match ended {
                    Ok((key, started, result)) => self.finish(key, started, &result),
                    Err(error) => std::panic::resume_unwind(error.into_panic()),
                },
                () = self.wake.notified() => {}
                () = sleep_until(alarm.unwrap_or_else(Instant::now)), if alarm.is_some() => {}
            }
        }
    }

    fn start_due(&self) -> Vec<(K, Caller, Arc<Notify>)> {
        let mut state = self.state.lock();
        while let Some((_, key)) = state.alarms.first().filter(|(at, _)| *at <= Instant::now()).cloned() {
            if let Some(priority) = state.cancel_timer(&key) {
                state.enqueue(key, priority);
            }
        }
        let State { tickets, lanes, closed, .. } = &mut *state;
        let mut started = Vec::new();
        if *closed {
            return started;
        }
        for lane in lanes.values_mut() {
            for (priority, line) in &mut lane.lines {
                while Arc::strong_count(&line.busy) <= self.width
                    && let Some((since, key)) = line.waiting.pop_first()
                {
                    self.metrics.wait.observe(since.elapsed().as_secs_f64());
                    tickets.remove(&key);
                    let worker = Worker { _busy: line.busy.clone(), wake: self.wake.clone() };
                    // The pass itself knows which of its calls change backends.
                    let caller = Caller::new(Priority::Change.max(*priority), worker);
                    started.push((key.clone(), caller, lane.running.entry(key).or_default().clone()));
                }
            }
        }
        self.metrics.depth.set(tickets.len().try_into().unwrap_or(i64::MAX));
        for (key, ..) in &started {
            state.cancel_timer(key);
        }
        started
    }

    fn finish(&self, key: K, started: Instant, result: &Result<Requeue, Error>) {
        self.metrics.count_pass(&key, started, result.as_ref().err());
        let mut state = self.state.lock();
        let again = match result {
            Ok(again) => {
                state.failures.remove(&key);
                *again
            }
            Err(Error::Pausing { requeue, .. }) => *requeue,
            Err(error) => {
                let pause = back_off(state.failures.entry(key.clone()).or_default());
                earliest(requeue_after(Some(pause)), error.requeue())
            }
        };
        state.set_timer(key.clone(), again);
        let ticket = state.tickets.get(&key).copied();
        let lane = state.lane(&key);
        lane.running.remove(&key);
        if let Some((priority, since)) = ticket {
            lane.line(priority).insert((since, key));
        }
    }
}

impl<K> Lane<K> {
    fn line(&mut self, priority: Priority) -> &mut BTreeSet<(Instant, K)> {
        let new = || Line { waiting: BTreeSet::new(), busy: Arc::default() };
        &mut self.lines.entry(priority).or_insert_with(new).waiting
    }
}

impl<K: Key> State<K> {
    fn lane(&mut self, key: &K) -> &mut Lane<K> {
        let new = || Lane { lines: BTreeMap::new(), running: BTreeMap::new() };
        self.lanes.entry(key.lane().unwrap_or_default().to_owned()).or_insert_with(new)
    }

    fn enqueue(&mut self, key: K, priority: Priority) {
        if priority == Priority::Backends
            && let Some(backends_changed) = self.lane(&key).running.get(&key)
        {
            backends_changed.notify_one();
        }
        let (old, new) = (self.tickets.get(&key).copied(), (priority, Instant::now()));
        if old.is_some_and(|old| old <= new) {
            return;
        }
        self.tickets.insert(key.clone(), new);
        let lane = self.lane(&key);
        if let Some((priority, since)) = old {
            lane.line(priority).remove(&(since, key.clone()));
        }
        if !lane.running.contains_key(&key) {
            lane.line(priority).insert((new.1, key));
        }
    }

    /// A timer that is set already stays, if it is the earlier one.
    fn set_timer(&mut self, key: K, requeue: Requeue) {
        if let Some((at, priority)) = earliest(self.timers.get(&key).copied(), requeue) {
            self.cancel_timer(&key);
            self.alarms.insert((at, key.clone()));
            self.timers.insert(key, (at, priority));
        }
    }

    fn cancel_timer(&mut self, key: &K) -> Option<Priority> {
        let (at, priority) = self.timers.remove(key)?;
        self.alarms.remove(&(at, key.clone()));
        Some(priority)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{sleep, timeout};

    use super::*;
    use crate::metrics::Metrics;

    /// Each pass takes a second. Gives the keys with the second in which each pass began.
    async fn passes(story: impl AsyncFnOnce(&Queue<String>)) -> Vec<(String, u64)> {
        let queue = Queue::new(4, Metrics::register(&prometheus::Registry::new()).unwrap().queue("test"));
        let (log, start) = (Arc::new(Mutex::new(Vec::new())), Instant::now());
        let run = queue.run(|key: String, _| {
            log.lock().push((key.clone(), start.elapsed().as_secs()));
            async move {
                sleep(Duration::from_secs(1)).await;
                if key == "failing" { Err(Error::Outdated) } else { Ok(None) }
            }
        });
        timeout(Duration::from_secs(30), futures::future::join(run, story(&queue))).await.unwrap_err();
        log.lock().clone()
    }

    #[tokio::test(start_paused = true)]
    async fn events_during_a_pass_merge_into_one_more() {
        let log = passes(async |queue| {
            for _ in 0..9 {
                queue.add("a".into());
                sleep(Duration::from_millis(100)).await;
            }
        });
        assert_eq!(log.await, [("a".into(), 0), ("a".into(), 1)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_change_overtakes_a_periodic_backlog() {
        let log = passes(async |queue| {
            (10..40).for_each(|n| queue.add_with(n.to_string(), Priority::Periodic));
            sleep(Duration::from_millis(1500)).await;
            queue.add("39".into());
        });
        let log = log.await;
        assert!(log.contains(&("39".into(), 1)));
        assert_eq!(log.len(), 30);
    }

    #[tokio::test(start_paused = true)]
    async fn retries_grow_further_apart() {
        let log = passes(async |queue| queue.add("failing".into())).await;
        let gaps: Vec<_> = log.windows(2).map(|pair| pair[1].1 - pair[0].1).collect();
        assert!(gaps.len() == 5 && gaps.is_sorted() && gaps[4] >= 8, "{gaps:?}");
    }
}
