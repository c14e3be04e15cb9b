//! How long an address that a Service has left goes on serving.

use std::time::Duration;

use fairlead_api::MovePhase;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::target::{Standing, Target};

/// When draining begins. The API server keeps whole seconds, and the old address must not lose the fraction.
pub(super) fn next_second(now: Timestamp) -> Option<Time> {
    Timestamp::from_second(now.as_second() + 1).ok().map(Time)
}

/// `None` unless it is draining.
pub fn drain_end(target: &Target, drain_seconds: u32) -> Option<Timestamp> {
    let (MovePhase::Draining, Some(Time(since))) = (target.moving.phase, &target.moving.since) else {
        return None;
    };
    since.checked_add(SignedDuration::from_secs(drain_seconds.into())).ok()
}

/// `None` unless it is draining.
pub fn time_left(target: &Target, now: Timestamp) -> Option<Duration> {
    Some(drain_end(target, target.moving.drain_seconds)?.duration_since(now).try_into().unwrap_or_default())
}

/// Its phase and the time left, for users. `None` if there is no move.
pub fn move_status(target: &Target, now: Timestamp) -> Option<String> {
    let phase = target.moving.phase;
    Some(match time_left(target, now) {
        _ if target.standing == Standing::Alone => return None,
        Some(left) => {
            // Draining begins at the next whole second, which should not show as a further minute.
            let left = left.min(Duration::from_secs(target.moving.drain_seconds.into()));
            let (unit, letter) = tick(left);
            format!(
                "{phase:?}, {}{letter} left",
                left.as_nanos().div_ceil(Duration::from_secs(unit).as_nanos())
            )
        }
        None => format!("{phase:?}"),
    })
}

/// The unit in which the time left is shown. Each change of it is a write.
fn tick(left: Duration) -> (u64, char) {
    if left > Duration::from_hours(2) { (3600, 'h') } else { (60, 'm') }
}

pub fn until_the_next_tick(left: Duration) -> Duration {
    let (unit, _) = tick(left);
    let whole = left.saturating_sub(Duration::from_nanos(1)).as_secs() / unit;
    left.saturating_sub(Duration::from_secs(whole * unit))
}
