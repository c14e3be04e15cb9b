//! Calls that failed with no clear answer. Each failure belongs to the bindings that needed the call,
//! and pauses only those. A clear refusal goes into `KnownFailures` instead.

use std::{collections::BTreeMap, time::Duration};

use fairlead_model::{Change, OwnerTag, Problem};
use tokio::time::Instant;

use crate::queue::back_off;

#[derive(Default)]
pub struct Failures(BTreeMap<OwnerTag, Failure>);

pub struct Failure {
    /// It is `None` if the API server failed, and not the cloud.
    pub problem: Option<Problem>,
    pub failed: Failed,
    /// How many attempts in a row have failed.
    count: u32,
    at: Instant,
    /// `None` once it is over, and the next attempt may be made.
    pause: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Failed {
    /// Finding out what the cloud calls the binding's pods.
    Lookup,
    BackendChange,
    /// A read, or another write. Its backends can still follow.
    Other,
}

impl Failed {
    pub fn of(change: &Change) -> Self {
        if change.is_about_backends() { Self::BackendChange } else { Self::Other }
    }
}

/// The longest pause while traffic may be going to a backend that is gone.
const LONGEST_URGENT_PAUSE: Duration = Duration::from_secs(10);

impl Failures {
    /// The `owners` all needed the one call, and their pauses end together. Otherwise each would repeat the call, and the
    /// first to resume would be planned for as if it had the instance to itself.
    pub fn note(&mut self, owners: &[OwnerTag], failed: Failed, problem: Option<&Problem>) {
        let counts = owners.iter().map(|owner| self.0.get(owner).map_or(0, |earlier| earlier.count));
        let mut count = counts.min().unwrap_or_default();
        let (pause, at) = (Some(back_off(&mut count)), Instant::now());
        for owner in owners {
            self.0.insert(*owner, Failure { problem: problem.cloned(), failed, count, at, pause });
        }
    }

    /// The failure for which the binding is pausing.
    pub fn of(&self, owner: OwnerTag) -> Option<&Failure> {
        self.0.get(&owner).filter(|failure| failure.pause.is_some())
    }

    pub fn forget(&mut self, owner: OwnerTag) {
        self.0.remove(&owner);
    }

    pub fn retain(&mut self, is_present: impl Fn(OwnerTag) -> bool) {
        self.0.retain(|owner, _| is_present(*owner));
    }

    /// To be called before a pass. Events do not shorten a pause, however many come.
    pub fn end_pauses_that_are_over(&mut self, backends_wait: bool) {
        for failure in self.0.values_mut() {
            if failure.until(backends_wait).is_some_and(|until| until <= Instant::now()) {
                failure.pause = None;
            }
        }
    }

    /// As above, for changes of backends only. Returns whether any pause has ended.
    pub fn end_backend_pauses_that_are_over(&mut self) -> bool {
        let is_due = |failure: &&mut Failure| {
            failure.failed == Failed::BackendChange
                && failure.until(true).is_some_and(|at| at <= Instant::now())
        };
        self.0.values_mut().filter(is_due).filter_map(|failure| failure.pause.take()).count() > 0
    }

    pub fn next_attempt(&self, backends_wait: bool) -> Option<Instant> {
        self.0.values().filter_map(|failure| failure.until(backends_wait)).min()
    }
}

impl Failure {
    fn until(&self, backends_wait: bool) -> Option<Instant> {
        let is_urgent = backends_wait || self.failed != Failed::Other;
        let longest = if is_urgent { LONGEST_URGENT_PAUSE } else { Duration::MAX };
        Some(self.at + self.pause?.min(longest))
    }
}
