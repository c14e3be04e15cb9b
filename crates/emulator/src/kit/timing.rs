//! States that change with time. They are worked out when read, so nothing runs in the background.

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// A moment on tokio's clock. The default has always passed, and so has one restored from a dump.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Deadline {
    #[serde(skip)]
    at: Option<Instant>,
}

impl Deadline {
    pub fn at(at: Instant) -> Self {
        Self { at: Some(at) }
    }

    pub fn later_by(self, delay: std::time::Duration) -> Self {
        Self { at: self.at.map(|at| at + delay) }
    }

    pub fn has_passed(self, now: Instant) -> bool {
        self.at.is_none_or(|at| at <= now)
    }
}

/// A value that is one thing for a while, and then another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Staged<T> {
    meanwhile: T,
    until: Deadline,
    finally: T,
}

impl<T: Copy> Staged<T> {
    pub fn settled(value: T) -> Self {
        Self::new(value, Deadline::default(), value)
    }

    pub fn new(meanwhile: T, until: Deadline, finally: T) -> Self {
        Self { meanwhile, until, finally }
    }

    pub fn at(&self, now: Instant) -> T {
        if self.until.has_passed(now) { self.finally } else { self.meanwhile }
    }

    pub fn finally(&self) -> T {
        self.finally
    }
}
