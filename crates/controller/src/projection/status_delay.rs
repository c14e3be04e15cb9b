//! Saves the status write that would report quick work as being in progress.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::cluster::ObjectKey;

/// Holds back an in-progress status for two seconds, so that quick work costs no extra status write.
#[derive(Default)]
pub struct StatusDelay(Mutex<BTreeMap<ObjectKey, Instant>>);

impl StatusDelay {
    /// How much longer to hold back the object's in-progress status. `None`: no work is in progress.
    pub fn left(&self, key: &ObjectKey, is_in_progress: bool) -> Option<Duration> {
        let mut deadlines = self.0.lock();
        if !is_in_progress {
            deadlines.remove(key);
            return None;
        }
        // An object that is deleted during its work may never clear its entry, so drop old entries here.
        if !deadlines.contains_key(key) {
            deadlines.retain(|_, deadline| deadline.elapsed() < Duration::from_hours(1));
        }
        let deadline =
            deadlines.entry(key.clone()).or_insert_with(|| Instant::now() + Duration::from_secs(2));
        Some(deadline.saturating_duration_since(Instant::now()))
    }
}
