//! When an instance needs a pass although no event has come.

use std::time::Duration;

use tokio::time::Instant;

use crate::queue::{Priority, Requeue};

/// Requests for a new read that come quicker than this share one read.
const REREAD_PAUSE: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_secs(15);
const LONGEST_RETRY: Duration = Duration::from_mins(5);

/// What a pass must do besides following its bindings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Due {
    #[default]
    Nothing,
    /// Retry a listener that a quota refused, from the cache: a read would cost a call and show nothing new.
    ListenerRetry,
    /// Read the cloud, and retry all that it has refused.
    Reread,
    /// The same, and every step that the pass takes counts as a repair of drift.
    PeriodicCheck,
}

/// What a pass could not resolve.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Obstacle {
    #[default]
    None,
    ListenerQuota,
    /// Only a person or the cloud can mend it, and only a read can show that they have.
    External,
}

#[derive(Default)]
pub struct Schedule {
    obstacle: Obstacle,
    /// When to retry what the obstacle prevents, and the pause that ends then.
    retry: Option<(Instant, Duration)>,
    reread: Option<Instant>,
    last_reread: Option<Instant>,
    periodic_check: Option<Instant>,
}

impl Schedule {
    pub fn reread_soon(&mut self) {
        let now = Instant::now();
        self.reread = Some(self.last_reread.map_or(now, |last| now.max(last + REREAD_PAUSE)));
    }

    pub fn reread_at(&mut self, at: Instant) {
        self.reread = self.reread.max(Some(at));
    }

    /// `is_edited` says that a binding asks for something else than in the last pass. `offset`, from 0 to 1, spreads
    /// the instances' periodic checks over the period.
    pub fn begin_pass(&mut self, is_edited: bool, period: Option<Duration>, offset: f64) -> Due {
        let now = Instant::now();
        let is_checking = self.periodic_check.is_some_and(|at| at <= now);
        self.periodic_check = period.map(|period| match self.periodic_check {
            Some(at) if !is_checking => at,
            Some(_) => now + period,
            None => now + period + period.mul_f64(offset),
        });
        let is_rereading = self.reread.take_if(|at| *at <= now).is_some();
        if is_rereading {
            self.last_reread = Some(now);
        }
        let is_retrying = self.retry.is_some_and(|(at, _)| is_edited || at <= now);
        if is_edited {
            self.retry = None;
        }
        if is_checking {
            Due::PeriodicCheck
        } else if is_rereading || (is_retrying && (is_edited || self.obstacle == Obstacle::External)) {
            Due::Reread
        } else if is_retrying {
            Due::ListenerRetry
        } else {
            Due::Nothing
        }
    }

    /// Returns when the next pass is due. `resume_at` is when work that is in progress can go on.
    pub fn end_pass(&mut self, obstacle: Obstacle, resume_at: Option<Instant>) -> Requeue {
        let now = Instant::now();
        self.obstacle = obstacle;
        self.retry = match self.retry {
            _ if obstacle == Obstacle::None => None,
            Some((at, pause)) if at > now => Some((at, pause)),
            last => {
                let pause = last.map_or(FIRST_RETRY, |(_, pause)| LONGEST_RETRY.min(pause * 2));
                Some((now + pause, pause))
            }
        };
        let timers = [
            (self.retry.map(|(at, _)| at), Priority::Periodic),
            (self.periodic_check, Priority::Periodic),
            (self.reread, Priority::Change),
            (resume_at, Priority::Change),
        ];
        timers.into_iter().filter_map(|(at, priority)| Some((at?, priority))).min()
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{sleep, sleep_until};

    use super::*;

    /// Ends a pass, waits for the next, and returns the pause in seconds with what is due then.
    async fn next_pass(schedule: &mut Schedule, obstacle: Obstacle, period: Option<Duration>) -> (u64, Due) {
        let start = Instant::now();
        sleep_until(schedule.end_pass(obstacle, None).unwrap().0).await;
        (start.elapsed().as_secs(), schedule.begin_pass(false, period, 0.5))
    }

    #[tokio::test(start_paused = true)]
    async fn retries_grow_further_apart_until_an_edit() {
        let mut schedule = Schedule::default();
        for pause in [15, 30, 60, 120, 240, 300, 300] {
            assert_eq!(next_pass(&mut schedule, Obstacle::External, None).await, (pause, Due::Reread));
        }
        assert_eq!(schedule.begin_pass(true, None, 0.0), Due::Reread);
        assert_eq!(next_pass(&mut schedule, Obstacle::ListenerQuota, None).await, (15, Due::ListenerRetry));
        assert_eq!(schedule.end_pass(Obstacle::None, None), None);
    }

    #[tokio::test(start_paused = true)]
    async fn events_neither_hasten_nor_delay_the_periodic_check() {
        let (mut schedule, period) = (Schedule::default(), Some(Duration::from_secs(100)));
        schedule.begin_pass(true, period, 0.5);
        sleep(Duration::from_secs(40)).await;
        assert_eq!(schedule.begin_pass(true, period, 0.5), Due::Nothing);
        assert_eq!(next_pass(&mut schedule, Obstacle::None, period).await, (110, Due::PeriodicCheck));
        assert_eq!(next_pass(&mut schedule, Obstacle::None, period).await, (100, Due::PeriodicCheck));
    }

    #[tokio::test(start_paused = true)]
    async fn quick_requests_for_a_read_share_one() {
        let mut schedule = Schedule::default();
        for due in [Due::Reread, Due::Nothing, Due::Nothing] {
            schedule.reread_soon();
            assert_eq!(schedule.begin_pass(false, None, 0.0), due);
        }
        assert_eq!(next_pass(&mut schedule, Obstacle::None, None).await, (5, Due::Reread));
    }
}
