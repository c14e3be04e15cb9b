//! Faults, injected by rule.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{ApiError, Cloud, kit::Decoded};

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Effect {
    /// The call waits, then takes effect.
    Latency(Duration),
    /// The call takes effect, then its reply waits.
    SlowReply(Duration),
    /// The vendor's throttling error.
    Throttle,
    /// The vendor's 500, with no effect.
    FailBefore,
    /// The call takes effect, and is answered with the vendor's 500.
    FailAfter,
    /// The vendor's 503, with no effect.
    Unavailable,
    /// The connection drops, with no effect.
    LoseRequest,
    /// The call takes effect, and the connection drops.
    LoseReply,
    /// No effect and no answer, ever.
    Hang,
    /// A reply that is well formed, with every list empty and every count 0.
    EmptyLists,
    /// This error in the vendor's envelope, with no effect.
    #[serde(skip)]
    Error(ApiError),
}

/// A rule. Unless narrowed, it hits every call to every cloud until it is cleared.
#[derive(Clone, Debug)]
pub struct Fault {
    effect: Effect,
    cloud: Option<Cloud>,
    action: Option<String>,
    is_write: Option<bool>,
    resource: Option<String>,
    skip: usize,
    times: Option<usize>,
}

impl Fault {
    pub fn new(effect: Effect) -> Self {
        Self { effect, cloud: None, action: None, is_write: None, resource: None, skip: 0, times: None }
    }

    /// The whole cloud is unreachable.
    pub fn outage(cloud: Cloud) -> Self {
        Self::new(Effect::LoseRequest).on(cloud)
    }

    pub fn on(self, cloud: Cloud) -> Self {
        Self { cloud: Some(cloud), ..self }
    }

    pub fn action(self, name: &str) -> Self {
        Self { action: Some(name.to_owned()), ..self }
    }

    /// Hits only the calls that have this ID as a parameter.
    pub fn about(self, resource: &str) -> Self {
        Self { resource: Some(resource.to_owned()), ..self }
    }

    pub fn reads(self) -> Self {
        Self { is_write: Some(false), ..self }
    }

    pub fn writes(self) -> Self {
        Self { is_write: Some(true), ..self }
    }

    /// Lets this many matching calls pass first.
    pub fn skip(self, calls: usize) -> Self {
        Self { skip: calls, ..self }
    }

    pub fn times(self, calls: usize) -> Self {
        Self { times: Some(calls), ..self }
    }

    fn strikes(&mut self, call: &Decoded, is_write: bool) -> bool {
        let matches = self.cloud.is_none_or(|wanted| wanted == call.cloud)
            && self.action.as_ref().is_none_or(|wanted| *wanted == call.action)
            && self.resource.as_ref().is_none_or(|wanted| call.params.values().any(|it| it == wanted))
            && self.is_write.is_none_or(|wanted| wanted == is_write);
        if !matches || self.times == Some(0) {
            return false;
        }
        if self.skip > 0 {
            self.skip -= 1;
            return false;
        }
        self.times = self.times.map(|times| times - 1);
        true
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FaultId(u64);

/// What the rules make of one call. Delays add up; of the failures, the oldest rule's wins.
#[derive(Default)]
pub(crate) struct Fate {
    pub delay_before: Duration,
    pub delay_after: Duration,
    pub failure: Option<Effect>,
}

#[derive(Default)]
pub(crate) struct Faults {
    rules: BTreeMap<FaultId, Fault>,
    injected: u64,
}

impl Faults {
    pub fn inject(&mut self, fault: Fault) -> FaultId {
        self.injected += 1;
        let id = FaultId(self.injected);
        self.rules.insert(id, fault);
        id
    }

    pub fn is_pending(&self, id: FaultId) -> bool {
        self.rules.contains_key(&id)
    }

    pub fn remove(&mut self, id: FaultId) {
        self.rules.remove(&id);
    }

    pub fn clear(&mut self) {
        self.rules.clear();
    }

    pub fn decide(&mut self, call: &Decoded, is_write: bool) -> Fate {
        let mut fate = Fate::default();
        self.rules.retain(|_, rule| {
            if rule.strikes(call, is_write) {
                match &rule.effect {
                    Effect::Latency(delay) => fate.delay_before += *delay,
                    Effect::SlowReply(delay) => fate.delay_after += *delay,
                    failure => fate.failure = fate.failure.take().or_else(|| Some(failure.clone())),
                }
            }
            rule.times != Some(0)
        });
        fate
    }
}
