//! On whose behalf a call is made, which decides its place in the line for a budget.
//!
//! A task-local carries this, so that providers need not pass it through every function.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::{sync::OwnedMutexGuard, time::Instant};

/// The most urgent sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// Traffic may be going to a backend that is gone.
    Backends,
    /// Someone has asked for something.
    Change,
    Periodic,
}

/// One pass over one instance.
#[derive(Clone)]
pub struct Caller {
    pub(crate) urgency: Urgency,
    /// Of two passes that are equally urgent, the older goes first, so that they finish one after another.
    pub(crate) since: Instant,
    /// Locked while a write to the instance is under way.
    writing: Arc<tokio::sync::Mutex<()>>,
    worker: Arc<Mutex<Option<Box<dyn Send>>>>,
}

tokio::task_local! {
    static CURRENT: Caller;
}

impl Caller {
    /// `worker` is dropped as soon as a change has to wait for a budget or for a job, so that another pass
    /// can start.
    pub fn new(urgency: Urgency, worker: impl Send + 'static) -> Self {
        let worker: Box<dyn Send> = Box::new(worker);
        Self {
            urgency,
            since: Instant::now(),
            writing: Arc::default(),
            worker: Arc::new(Mutex::new(Some(worker))),
        }
    }

    pub async fn run<T>(self, work: impl Future<Output = T>) -> T {
        CURRENT.scope(self, work).await
    }

    pub(crate) fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_else(|_| Self::new(Urgency::Change, ()))
    }

    /// Other passes keep their worker while they wait. More of them would only wait in the same line.
    pub(crate) fn is_about_to_wait(&self) {
        if self.urgency == Urgency::Change {
            self.worker.lock().take();
        }
    }

    /// Waits until no other write of this pass is under way. Inside [`urgently`], that is so already.
    pub(crate) async fn turn_to_write(&self) -> Option<OwnedMutexGuard<()>> {
        if self.urgency == Urgency::Backends {
            return None;
        }
        Some(self.writing.clone().lock_owned().await)
    }
}

/// Runs a change of backends. It waits for the one write of the pass that may be under way, and the pass's
/// other writes then wait for it.
pub async fn urgently<T>(work: impl Future<Output = T>) -> T {
    let caller = Caller::current();
    let _turn = caller.turn_to_write().await;
    Caller { urgency: Urgency::Backends, ..caller }.run(work).await
}

/// Runs periodic work, whose calls let all others go first.
pub async fn in_background<T>(work: impl Future<Output = T>) -> T {
    Caller { urgency: Urgency::Periodic, ..Caller::current() }.run(work).await
}

/// Runs a call that several passes share. It does not get the place of the oldest of them: while it waits, the
/// next batch grows, and so fewer calls are needed.
pub(crate) async fn behind_those_waiting<T>(work: impl Future<Output = T>) -> T {
    Caller { since: Instant::now(), ..Caller::current() }.run(work).await
}
