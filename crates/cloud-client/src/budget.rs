//! Paces each action, lets the most urgent call go first, and slows down when the cloud throttles.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

use crate::caller::{Caller, Urgency};

/// Calls a second, in place of the vendor's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rates {
    pub all: Option<f64>,
    pub by_action: BTreeMap<String, f64>,
}

pub(crate) struct Budget {
    /// The gap between calls at the full rate.
    gap: Duration,
    state: Mutex<State>,
}

struct State {
    gap: Duration,
    /// When the next call may go.
    next: Instant,
    window: Window,
    slowed: Option<Instant>,
    line: BTreeMap<Place, Arc<Notify>>,
    arrivals: u64,
    /// How many backend changes have gone in a row.
    urgent_in_a_row: usize,
}

/// The latest calls, as a cloud counts them: so many within about a second.
struct Window {
    most: usize,
    span: Duration,
    calls: VecDeque<Instant>,
}

/// The first in the line sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    urgency: Urgency,
    since: Instant,
    arrival: u64,
}

/// Leaves the line when it is dropped, as it is when its call is cancelled.
struct Waiter<'a> {
    budget: &'a Budget,
    place: Place,
}

/// After this many backend changes in a row, one other call may go, so that creates do not starve.
const MOST_URGENT_IN_A_ROW: usize = 4;
/// Timers are no finer than this, so a call may go this much early, and being this late costs no rate.
const TIMER_SLACK: Duration = Duration::from_millis(1);

impl Budget {
    const SLOWEST: Duration = Duration::from_secs(10);
    /// Where slowing down starts from, however high the configured rate.
    const FIRST_BRAKE: Duration = Duration::from_millis(20);

    pub fn new(calls_per_second: f64) -> Self {
        // A little under the limit, since calls do not arrive as evenly as they leave.
        let gap = Duration::try_from_secs_f64(1.03 / calls_per_second).unwrap_or(Self::SLOWEST);
        let state = State {
            gap,
            next: Instant::now(),
            window: Window::new(gap),
            slowed: None,
            line: BTreeMap::new(),
            arrivals: 0,
            urgent_in_a_row: 0,
        };
        Self { gap, state: Mutex::new(state) }
    }

    pub async fn wait(&self, caller: &Caller) {
        let wake = Arc::new(Notify::new());
        let waiter = Waiter { budget: self, place: self.state.lock().join(caller, wake.clone()) };
        loop {
            let turn = self.state.lock().take_turn(waiter.place);
            match turn {
                Turn::Now => return,
                Turn::At(time) => {
                    caller.is_about_to_wait();
                    sleep_until(time).await;
                }
                Turn::AfterOthers => {
                    caller.is_about_to_wait();
                    wake.notified().await;
                }
            }
        }
    }

    /// Lets a call go before its turn, if no other is waiting. To keep within the rate, the calls after it must
    /// then be further apart. It is refused if they would be over twice as far apart as usual, since one of them
    /// may be the next backend change.
    pub fn take_early_turn(&self) -> bool {
        let (mut state, now) = (self.state.lock(), Instant::now());
        let is_slowed = state.gap > self.gap;
        state.window.forget_old_calls(now);
        let has_room = state.window.gap_after_a_call(now).is_some_and(|gap| gap <= self.gap * 2);
        let may_go = !is_slowed && state.line.is_empty() && has_room;
        if may_go {
            state.count_call(now);
        }
        may_go
    }

    /// Halves the rate, but once only for the calls that were under way together.
    pub fn throttled(&self) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        if state.slowed.is_none_or(|at| now >= at + Duration::from_secs(1)) {
            state.gap = (state.gap * 2).clamp(Self::FIRST_BRAKE, Self::SLOWEST).max(self.gap);
            state.slowed = Some(now);
        }
    }

    pub fn accepted(&self) {
        let mut state = self.state.lock();
        let recovery = if state.gap > self.gap * 4 { 0.8 } else { 0.98 };
        state.gap = state.gap.mul_f64(recovery).max(self.gap);
    }
}

enum Turn {
    Now,
    /// Unless a more urgent call comes before then.
    At(Instant),
    AfterOthers,
}

impl State {
    fn join(&mut self, caller: &Caller, wake: Arc<Notify>) -> Place {
        self.arrivals += 1;
        // Backend changes go in the order of their calls, so that a Service with many holds up no other.
        let since = if caller.urgency == Urgency::Backends { Instant::now() } else { caller.since };
        let place = Place { urgency: caller.urgency, since, arrival: self.arrivals };
        self.line.insert(place, wake);
        place
    }

    fn first(&self) -> Option<(&Place, &Arc<Notify>)> {
        if self.urgent_in_a_row >= MOST_URGENT_IN_A_ROW
            && let Some(other) = self.line.iter().find(|(place, _)| place.urgency != Urgency::Backends)
        {
            return Some(other);
        }
        self.line.first_key_value()
    }

    fn take_turn(&mut self, place: Place) -> Turn {
        let now = Instant::now();
        if self.first().is_none_or(|(first, _)| *first != place) {
            return Turn::AfterOthers;
        }
        if self.next > now + TIMER_SLACK {
            return Turn::At(self.next);
        }

        let was_on_time = now <= self.next + TIMER_SLACK;
        self.count_call(if was_on_time { self.next } else { now });
        let has_overtaken = place.urgency == Urgency::Backends
            && self.line.last_key_value().is_some_and(|(last, _)| last.urgency != Urgency::Backends);
        self.urgent_in_a_row = if has_overtaken { self.urgent_in_a_row + 1 } else { 0 };
        Turn::Now
    }

    fn count_call(&mut self, at: Instant) {
        self.window.forget_old_calls(at);
        self.next = at + self.window.gap_after_a_call(at).unwrap_or_default().max(self.gap);
        self.window.calls.push_back(at);
    }
}

impl Window {
    fn new(gap: Duration) -> Self {
        // Just over a second, since the gap is 3% longer than the rate calls for: at 10 a second, ten calls span 1,030 ms.
        const LONGEST: Duration = Duration::from_millis(1040);
        let most = LONGEST.as_nanos().checked_div(gap.as_nanos()).and_then(|most| u16::try_from(most).ok());
        let most = most.unwrap_or(u16::MAX).max(1);
        Self { most: most.into(), span: gap * most.into(), calls: VecDeque::new() }
    }

    fn forget_old_calls(&mut self, now: Instant) {
        while self.calls.pop_front_if(|call| *call + self.span <= now).is_some() {}
    }

    /// How far apart the next calls must be if one goes at this time. Those that the window still allows are
    /// spread evenly until its oldest call drops out. `None`: the window is full.
    fn gap_after_a_call(&self, at: Instant) -> Option<Duration> {
        let left = u32::try_from(self.most.saturating_sub(self.calls.len())).ok()?;
        (*self.calls.front().unwrap_or(&at) + self.span).duration_since(at).checked_div(left)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut state = self.budget.state.lock();
        state.line.remove(&self.place);
        if let Some((_, wake)) = state.first() {
            wake.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::{join, join_all};
    use tokio::time::sleep;

    use super::*;

    async fn millis_for(budget: &Budget, urgency: Urgency, calls: usize) -> u128 {
        let (start, caller) = (Instant::now(), Caller::new(urgency, ()));
        join_all((0..calls).map(|_| budget.wait(&caller))).await;
        start.elapsed().as_millis()
    }

    #[tokio::test(start_paused = true)]
    async fn throttling_halves_the_rate_until_calls_succeed_again() {
        let budget = Budget::new(10.0);
        assert_eq!(millis_for(&budget, Urgency::Change, 11).await, 1030);
        budget.throttled();
        budget.throttled();
        assert_eq!(millis_for(&budget, Urgency::Change, 11).await, 103 + 2060);
        (0..50).for_each(|_| budget.accepted());
        assert_eq!(millis_for(&budget, Urgency::Change, 11).await, 206 + 1030);
    }

    #[tokio::test(start_paused = true)]
    async fn a_more_urgent_call_gets_the_next_turn() {
        for (crowd, urgency) in [(Urgency::Periodic, Urgency::Change), (Urgency::Change, Urgency::Backends)] {
            let budget = Budget::new(10.0);
            let (_, urgent) = join(millis_for(&budget, crowd, 100), millis_for(&budget, urgency, 1)).await;
            assert_eq!(urgent, 103);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn backend_changes_leave_every_fifth_turn_to_others() {
        let budget = Budget::new(10.0);
        let (_, others) =
            join(millis_for(&budget, Urgency::Backends, 100), millis_for(&budget, Urgency::Change, 2)).await;
        assert_eq!(others, 10 * 103);
    }

    #[tokio::test(start_paused = true)]
    async fn early_turns_keep_within_the_rate_and_delay_no_call_by_over_two_gaps() {
        let budget = Budget::new(10.0);
        assert!((0..6).all(|_| budget.take_early_turn()));
        assert!(!budget.take_early_turn());
        // The other four calls of this second, and the first of the next.
        for _ in 0..5 {
            assert_eq!(millis_for(&budget, Urgency::Change, 1).await, 206);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn no_turn_is_early_while_the_cloud_throttles() {
        let budget = Budget::new(10.0);
        budget.throttled();
        assert!(!budget.take_early_turn());
    }

    #[tokio::test(start_paused = true)]
    async fn a_change_that_waits_gives_its_worker_back() {
        let (budget, worker) = (Budget::new(1.0), Arc::new(()));
        let caller = Caller::new(Urgency::Change, worker.clone());
        budget.wait(&caller).await;
        assert_eq!(Arc::strong_count(&worker), 2);
        let look = async {
            sleep(Duration::from_millis(1)).await;
            Arc::strong_count(&worker)
        };
        assert_eq!(join(budget.wait(&caller), look).await.1, 1);
    }
}
