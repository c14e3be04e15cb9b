//! How complete the inventory of one account is. An absence from it proves nothing until it is complete enough.
//!
//! A routine sweep reads only the instances that no pass reads. A *survey* is a sweep on request, which reads
//! every instance that could hold a part of some Service, unless it has been read since a given time.

use std::{collections::BTreeMap, time::Duration};

use fairlead_model::{OwnerTag, Problem};
use parking_lot::Mutex;
use tokio::time::Instant;

#[derive(Default)]
pub struct Coverage(Mutex<State>);

#[derive(Default)]
struct State {
    has_swept: bool,
    /// The inventory has all that the cloud showed at this time.
    surveyed: Option<Instant>,
    wanted: Option<Instant>,
    /// Why the last sweep failed.
    problem: Option<Problem>,
    /// The writes that the inventory may lack. Each has the time by which the cloud shows its effect, or `None`
    /// while it is under way.
    unconfirmed: BTreeMap<OwnerTag, Option<Instant>>,
}

impl Coverage {
    pub fn has_swept(&self) -> bool {
        self.0.lock().has_swept
    }

    pub fn surveyed(&self) -> Option<Instant> {
        self.0.lock().surveyed
    }

    pub fn problem(&self) -> Option<Problem> {
        self.0.lock().problem.clone()
    }

    /// Asks for a survey that begins at `since` or later. Returns whether that is a new request.
    pub fn want_survey(&self, since: Instant) -> bool {
        let mut state = self.0.lock();
        let is_new = Some(since) > state.wanted.max(state.surveyed);
        state.wanted = state.wanted.max(Some(since));
        is_new
    }

    /// When the next survey is due.
    pub fn wanted(&self) -> Option<Instant> {
        let state = self.0.lock();
        state.wanted.filter(|since| Some(*since) > state.surveyed)
    }

    /// To be called when a sweep ends. `since` is set if it was a survey.
    pub fn note_sweep(&self, since: Option<Instant>, problem: Option<Problem>) {
        let mut state = self.0.lock();
        if problem.is_none() {
            state.has_swept = true;
            state.surveyed = state.surveyed.max(since);
            // After a sweep that is this much later, the inventory has the effect in any case.
            state.unconfirmed.retain(|_, at| at.is_none_or(|at| at.elapsed() < Duration::from_hours(1)));
        }
        state.problem = problem;
    }

    /// Runs a write, and remembers it if its effect is unknown. `is_confirmed` tells that from its result.
    pub async fn track<T>(
        &self,
        owner_tag: OwnerTag,
        settle_time: Duration,
        write: impl Future<Output = T>,
        is_confirmed: impl FnOnce(&T) -> bool,
    ) -> T {
        let earlier = self.0.lock().unconfirmed.insert(owner_tag, None).flatten();
        let mut tracked =
            TrackedWrite { coverage: self, owner_tag, settle_time, earlier, is_confirmed: false };
        let result = write.await;
        tracked.is_confirmed = is_confirmed(&result);
        result
    }

    /// For each unconfirmed write of a chosen owner tag: when it shows, or `None` while it is under way.
    pub fn unconfirmed(&self, chosen: impl Fn(OwnerTag) -> bool) -> Vec<Option<Instant>> {
        self.0.lock().unconfirmed.iter().filter(|(tag, _)| chosen(**tag)).map(|(_, at)| *at).collect()
    }
}

/// Records the end of a write when it is dropped, so that a write that is cancelled counts as one with no answer.
struct TrackedWrite<'a> {
    coverage: &'a Coverage,
    owner_tag: OwnerTag,
    settle_time: Duration,
    /// When an earlier unconfirmed write of the same owner shows.
    earlier: Option<Instant>,
    is_confirmed: bool,
}

impl Drop for TrackedWrite<'_> {
    fn drop(&mut self) {
        let visible_by =
            if self.is_confirmed { self.earlier } else { Some(Instant::now() + self.settle_time) };
        let unconfirmed = &mut self.coverage.0.lock().unconfirmed;
        match visible_by {
            Some(at) => unconfirmed.insert(self.owner_tag, Some(at)),
            None => unconfirmed.remove(&self.owner_tag),
        };
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_cancelled_write_is_no_longer_under_way() {
        let digest = fairlead_model::Digest::MIN;
        let (coverage, owner_tag) =
            (Coverage::default(), OwnerTag { cluster: digest, subject: digest, owner: digest });
        let write =
            coverage.track(owner_tag, Duration::from_secs(10), std::future::pending::<()>(), |()| true);
        assert_eq!(write.now_or_never(), None);
        assert!(matches!(coverage.unconfirmed(|_| true)[..], [Some(_)]));
    }
}
