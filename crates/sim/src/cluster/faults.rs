//! Requests that go wrong, by rule.

use std::time::Duration;

use super::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Mishap {
    /// The request waits, and is then served.
    Delay(Duration),
    /// A 500, with no effect.
    Fail,
    /// The request takes effect, and the connection drops.
    LoseReply,
}

/// A rule. Unless narrowed, it hits every request until it is cleared.
#[derive(Clone, Debug)]
pub struct ApiFault {
    mishap: Mishap,
    kind: Option<Kind>,
    name: Option<&'static str>,
    is_write: Option<bool>,
    times: usize,
}

impl ApiFault {
    pub fn new(mishap: Mishap) -> Self {
        Self { mishap, kind: None, name: None, is_write: None, times: usize::MAX }
    }

    pub fn on(self, kind: Kind) -> Self {
        Self { kind: Some(kind), ..self }
    }

    pub fn named(self, name: &'static str) -> Self {
        Self { name: Some(name), ..self }
    }

    pub fn reads(self) -> Self {
        Self { is_write: Some(false), ..self }
    }

    pub fn writes(self) -> Self {
        Self { is_write: Some(true), ..self }
    }

    pub fn times(self, times: usize) -> Self {
        Self { times, ..self }
    }

    pub(super) fn strike(&mut self, kind: Kind, name: Option<&str>, is_write: bool) -> Option<Mishap> {
        let matches = self.kind.is_none_or(|wanted| wanted == kind)
            && self.name.is_none_or(|wanted| Some(wanted) == name)
            && self.is_write.is_none_or(|w| w == is_write);
        self.times = self.times.checked_sub(1).filter(|_| matches)?;
        Some(self.mishap)
    }
}
