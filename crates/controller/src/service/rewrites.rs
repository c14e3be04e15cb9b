//! Some operators own their Services, and take out any label or annotation that they did not write. Putting ours back
//! at once would make the two write in turn without end.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::cluster::ObjectKey;

/// `kubectl replace` and the like remove them once in a while, and are no cause to wait.
const PROMPT_WRITES: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_mins(1);
const LONGEST_PAUSE: Duration = Duration::from_hours(6);

#[derive(Default)]
pub(super) struct Rewrites(Mutex<BTreeMap<ObjectKey, Written>>);

struct Written {
    notes: String,
    times: u32,
    at: Instant,
}

impl Written {
    fn pause(&self) -> Duration {
        let doublings = self.times.checked_sub(PROMPT_WRITES);
        doublings.map_or(Duration::ZERO, |it| {
            FIRST_PAUSE.saturating_mul(4_u32.saturating_pow(it)).min(LONGEST_PAUSE)
        })
    }

    /// If the notes have stayed for this long, nobody is removing them.
    fn is_forgotten(&self) -> bool {
        self.at.elapsed() > self.pause() + FIRST_PAUSE
    }
}

impl Rewrites {
    /// How long the Service's `notes` must wait, if they were written just now, and were removed again.
    pub fn pause(&self, service: &ObjectKey, notes: &str) -> Option<Duration> {
        let all = self.0.lock();
        let last = all.get(service).filter(|last| last.notes == notes)?;
        last.pause().checked_sub(last.at.elapsed()).filter(|left| !left.is_zero())
    }

    pub fn note_write(&self, service: &ObjectKey, notes: String) {
        let mut all = self.0.lock();
        let earlier = all
            .get(service)
            .filter(|last| last.notes == notes && !last.is_forgotten())
            .map_or(0, |last| last.times);
        all.insert(service.clone(), Written { notes, times: earlier + 1, at: Instant::now() });
    }

    pub fn forget(&self, service: &ObjectKey) {
        self.0.lock().remove(service);
    }
}
