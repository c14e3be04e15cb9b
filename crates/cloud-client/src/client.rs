//! One API call, from its budget to its last retry.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fairlead_model::{CloudError, CloudResult, Fault};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    CallMetrics, Concurrency, KeySource, Keys, Rates, Request, Response, Transport, budget::Budget,
    credentials::KeyRing,
};

#[derive(Clone, Copy, Debug)]
pub struct Action {
    /// The vendor's name for it, as in metrics and in the provider's `limits`.
    pub name: &'static str,
    /// A read may be repeated when its outcome is unknown. A write is left to the next plan.
    pub writes: bool,
    pub calls_per_second: f64,
}

impl Action {
    /// For the many actions whose rate no vendor states.
    const ASSUMED_RATE: f64 = 10.0;

    pub const fn read(name: &'static str) -> Self {
        Self { name, writes: false, calls_per_second: Self::ASSUMED_RATE }
    }

    pub const fn write(name: &'static str) -> Self {
        Self { writes: true, ..Self::read(name) }
    }

    pub const fn per_second(self, calls_per_second: f64) -> Self {
        Self { calls_per_second, ..self }
    }

    pub fn error(self, fault: Fault, code: &str, message: impl Into<String>) -> CloudError {
        CloudError::new(fault, self.name, code, message)
    }
}

#[derive(Clone)]
pub struct Client {
    shared: Arc<Shared>,
    keys: Arc<KeyRing>,
}

struct Shared {
    provider: String,
    transport: Arc<dyn Transport>,
    metrics: CallMetrics,
    rates: Rates,
    budgets: Mutex<BTreeMap<&'static str, Arc<Budget>>>,
    concurrency: Concurrency,
}

/// Enough for 640 calls a second that take 50 ms each, far above any cloud's rates.
const CALLS_AT_ONCE: usize = 32;
const CALL_TIMEOUT: Duration = Duration::from_secs(20);
/// About as long as ten attempts take, with pauses that double.
const BUSY_PATIENCE: Duration = Duration::from_secs(20);

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

impl Client {
    /// A client with blank keys, for calls that are not signed.
    pub fn new(provider: &str, transport: Arc<dyn Transport>, metrics: CallMetrics, rates: Rates) -> Self {
        let shared = Shared {
            provider: provider.to_owned(),
            transport,
            metrics,
            rates,
            budgets: Mutex::default(),
            concurrency: Concurrency::new(CALLS_AT_ONCE),
        };

        Self { shared: Arc::new(shared), keys: Arc::new(KeyRing::Fixed(Arc::new(Keys::blank()))) }
    }

    /// Its errors never show these keys.
    pub fn with_keys(&self, keys: Keys) -> Self {
        Self { shared: self.shared.clone(), keys: Arc::new(KeyRing::Fixed(Arc::new(keys))) }
    }

    pub fn with_key_source(&self, source: impl KeySource + 'static) -> Self {
        Self { shared: self.shared.clone(), keys: Arc::new(KeyRing::renewed_by(source)) }
    }

    /// `sign` is called anew for each attempt. `decode` classifies the cloud's errors.
    pub async fn call<T>(
        &self,
        action: Action,
        sign: impl Fn(&Keys) -> Result<Request, http::Error> + Sync,
        decode: impl Fn(&Response) -> CloudResult<T> + Sync,
    ) -> CloudResult<T> {
        let (budget, caller) = (self.budget(action), crate::Caller::current());
        let labels = [self.shared.provider.as_str(), action.name];
        let (start, mut faults, mut pause) = (Instant::now(), Vec::new(), FIRST_PAUSE);
        let mut is_eager = false;
        loop {
            let queued = Instant::now();
            if !(is_eager && budget.take_early_turn()) {
                budget.wait(&caller).await;
            }
            self.shared.metrics.wait.with_label_values(&labels).observe(queued.elapsed().as_secs_f64());
            let turn = if action.writes { caller.turn_to_write().await } else { None };
            let keys = self.keys.keys().await?;
            let request =
                sign(&keys).map_err(|error| action.error(Fault::Refused, "BadRequest", error.to_string()))?;
            let reply = self.shared.concurrency.limit(self.send(action, request)).await;
            drop(turn);
            let result = reply.and_then(|reply| decode(&reply));
            let fault = result.as_ref().err().map(|error| error.fault);
            let outcome = fault.map_or("ok", Fault::label);
            self.shared.metrics.calls.with_label_values(&[labels[0], labels[1], outcome]).inc();
            tracing::debug!(action = action.name, outcome, "cloud call");
            if fault == Some(Fault::Throttled) {
                budget.throttled();
            } else {
                budget.accepted();
            }
            is_eager = fault == Some(Fault::Busy) && caller.urgency == crate::Urgency::Backends;
            // Each kind of fault has its own allowance, so that a long wait for a busy instance uses up no other.
            faults.push(fault);
            let attempt = faults.iter().filter(|earlier| **earlier == fault).count();
            let again = match fault {
                Some(Fault::Busy) if is_eager => start.elapsed() < BUSY_PATIENCE,
                Some(Fault::Throttled) => attempt < 5,
                Some(Fault::Busy) => attempt < 10,
                Some(Fault::Uncertain) => !action.writes && attempt < 3,
                Some(Fault::Unreachable) => !action.writes && attempt < 2,
                // A request that was held up on its way looks the same.
                Some(Fault::ClockSkew) => attempt < 2,
                Some(Fault::Auth) => attempt < 2 && self.keys.discard(&keys),
                _ => false,
            };
            if !again {
                return result.map_err(|error| presentable(error, &keys));
            }
            if is_eager {
                sleep(eager_pause(start.elapsed())).await;
            } else {
                sleep(pause.mul_f64(0.75 + fastrand::f64() / 2.0)).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }
    }

    async fn send(&self, action: Action, request: Request) -> CloudResult<Response> {
        let start = Instant::now();
        let reply = timeout(CALL_TIMEOUT, self.shared.transport.send(request)).await;
        let labels = [self.shared.provider.as_str(), action.name];
        self.shared.metrics.duration.with_label_values(&labels).observe(start.elapsed().as_secs_f64());
        match reply {
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(error)) => Err(action.error(Fault::Unreachable, "NoReply", error.0)),
            Err(_) => {
                Err(action.error(Fault::Unreachable, "NoReply", format!("no reply in {CALL_TIMEOUT:?}")))
            }
        }
    }

    fn budget(&self, action: Action) -> Arc<Budget> {
        let rates = &self.shared.rates;
        let rate =
            || rates.by_action.get(action.name).copied().or(rates.all).unwrap_or(action.calls_per_second);
        self.shared.budgets.lock().entry(action.name).or_insert_with(|| Arc::new(Budget::new(rate()))).clone()
    }
}

/// For a backend change on a busy instance. Each moment that it waits after the instance is free, traffic goes to a
/// dead backend. So the pauses start short, and grow just enough to fit ten attempts into the first second.
fn eager_pause(waited: Duration) -> Duration {
    const SHORTEST: Duration = Duration::from_millis(25);
    const STEADY: Duration = Duration::from_millis(150);
    (SHORTEST + waited / 2).min(STEADY).max(waited / 8)
}

/// Short, on one line, and free of secrets. A rejected signature's message can quote the whole request.
fn presentable(error: CloudError, keys: &Keys) -> CloudError {
    let tidy = |text: &str| keys.scrub(text).chars().filter(|c| !c.is_control()).take(300).collect();
    let message = match error.fault {
        Fault::Auth => "the credentials were rejected".into(),
        Fault::ClockSkew => {
            "the request's time is too far from the cloud's; check the clock of the operator's node".into()
        }
        _ => tidy(&error.message),
    };
    CloudError { code: tidy(&error.code), message, ..error }
}

/// As [`poll`], for the job of a write. For a change of backends, a look with no pause is worth its call: the
/// next write waits for this one, and traffic goes to a dead backend meanwhile.
pub async fn poll_job<F>(what: &str, mut look: impl FnMut() -> F) -> CloudResult<()>
where
    F: Future<Output = CloudResult<Option<()>>>,
{
    if crate::Caller::current().urgency == crate::Urgency::Backends && look().await?.is_some() {
        return Ok(());
    }
    poll(what, look).await
}

/// Asks until the cloud has finished something, with growing pauses. `what` completes "waiting for".
pub async fn poll<T, F>(what: &str, mut look: impl FnMut() -> F) -> CloudResult<T>
where
    F: Future<Output = CloudResult<Option<T>>>,
{
    const PATIENCE: Duration = Duration::from_mins(2);
    let (start, mut pause) = (Instant::now(), FIRST_PAUSE);
    crate::Caller::current().is_about_to_wait();
    loop {
        sleep(pause).await;
        if let Some(done) = look().await? {
            return Ok(done);
        }
        if start.elapsed() > PATIENCE {
            return Err(CloudError::new(Fault::Busy, "wait", "Timeout", format!("still waiting for {what}")));
        }
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
