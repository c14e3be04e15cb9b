//! Everything behind the emulator's one lock, and the path of a call through it.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::Instant;

use crate::accounts::Accounts;
use crate::data_plane::DataPlane;
use crate::faults::{Fate, Faults};
use crate::hosting::{Found, Hosted};
use crate::kit::{Allocator, ApiError, Context, Counters, Decoded, Gateway, Refusal, Reply, Result, View};
use crate::rates::Windows;
use crate::{
    ACCESS_KEY_ID, ACCOUNT_ID, Call, Cloud, Effect, Inventory, Key, Outcome, SECRET_ACCESS_KEY, Settings,
    Snapshot, clouds,
};

/// Longer than any transition takes.
const EVENTUALLY: Duration = Duration::from_hours(24);

/// One cloud's resources in all accounts, fit to be kept as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dump {
    cloud: Cloud,
    counters: Counters,
    accounts: Value,
}

/// How a call ends for its caller.
pub(crate) enum Answer {
    Reply(Reply),
    Throttled(ApiError),
    Lost,
    Hung,
}

impl Answer {
    fn outcome(&self) -> Outcome {
        match self {
            Self::Reply(Ok(_)) => Outcome::Ok,
            Self::Reply(Err(error)) => Outcome::Error(error.code.clone()),
            Self::Throttled(error) => Outcome::Throttled(error.code.clone()),
            Self::Lost => Outcome::Lost,
            Self::Hung => Outcome::Hung,
        }
    }
}

/// A request that a gateway has recognised.
pub(crate) struct Incoming<'a> {
    pub gateway: &'static dyn Gateway,
    pub request: &'a Request<Bytes>,
    pub decoded: &'a Decoded,
}

pub(crate) struct World {
    pub settings: Settings,
    pub inventory: Inventory,
    pub accounts: Accounts,
    pub faults: Faults,
    pub calls: Vec<Call>,
    pub allocator: Allocator,
    pub data_plane: Option<DataPlane>,
    pub products: BTreeMap<Cloud, Box<dyn Hosted>>,
    windows: Windows,
    requests: u64,
    started: Instant,
}

impl World {
    pub fn new(settings: Settings) -> Self {
        let mut accounts = Accounts::default();
        accounts.add_key(Key::new(ACCESS_KEY_ID, SECRET_ACCESS_KEY));
        Self {
            settings,
            inventory: Inventory::default(),
            accounts,
            faults: Faults::default(),
            calls: Vec::new(),
            allocator: Allocator::default(),
            data_plane: None,
            products: clouds::products().into_iter().map(|product| (product.cloud(), product)).collect(),
            windows: Windows::default(),
            requests: 0,
            started: Instant::now(),
        }
    }

    pub fn next_request_id(&mut self) -> String {
        self.requests += 1;
        format!("00000000-0000-0000-0000-{:012X}", self.requests)
    }

    /// Applies the fault rules to a call that has just arrived.
    pub fn fate(&mut self, call: &Decoded) -> Fate {
        let mut fate = self.faults.decide(call, self.is_write(call));
        fate.delay_before += self.settings.latency;
        fate
    }

    /// Runs and logs a call.
    pub fn call(&mut self, incoming: &Incoming, failure: Option<Effect>) -> (Answer, Call) {
        let decoded = incoming.decoded;
        let (answer, took_effect) =
            self.suffer(incoming, failure).unwrap_or_else(|error| (Answer::Reply(Err(error)), false));
        let call = Call {
            cloud: decoded.cloud,
            action: decoded.action.clone(),
            is_write: self.is_write(decoded),
            params: decoded.params.clone(),
            outcome: answer.outcome(),
            took_effect,
            at: Instant::now(),
            elapsed_ms: self.started.elapsed().as_millis(),
        };
        self.calls.push(call.clone());
        (answer, call)
    }

    pub fn console(&mut self, cloud: Cloud, action: &str, params: BTreeMap<String, String>) -> Reply {
        let action = self.products[&cloud].find(None, action)?;
        self.run(cloud, action, ACCOUNT_ID, params, None).0
    }

    fn suffer(&mut self, incoming: &Incoming, failure: Option<Effect>) -> Result<(Answer, bool)> {
        if !self.settings.reaches(incoming.request) {
            return Ok((Answer::Lost, false));
        }
        let product = &self.products[&incoming.decoded.cloud];
        let instead = match failure {
            None | Some(Effect::Latency(_) | Effect::SlowReply(_) | Effect::EmptyLists) => {
                return self.serve(incoming);
            }
            Some(Effect::FailBefore) => return Err(product.word(Refusal::Internal)),
            Some(Effect::Unavailable) => return Err(product.word(Refusal::Unavailable)),
            Some(Effect::Error(error)) => return Err(error),
            Some(Effect::LoseRequest) => return Ok((Answer::Lost, false)),
            Some(Effect::Hang) => return Ok((Answer::Hung, false)),
            Some(Effect::Throttle) => {
                let error = product.throttled(Duration::from_millis(100), &self.settings);
                return Ok((Answer::Throttled(error), false));
            }
            Some(Effect::FailAfter) => Answer::Reply(Err(product.word(Refusal::Internal))),
            Some(Effect::LoseReply) => Answer::Lost,
        };
        Ok((instead, self.serve(incoming).is_ok_and(|(_, took_effect)| took_effect)))
    }

    fn serve(&mut self, &Incoming { gateway, request, decoded }: &Incoming) -> Result<(Answer, bool)> {
        let (cloud, now) = (decoded.cloud, Instant::now());
        let action = self.products[&cloud].find(Some(&decoded.api), &decoded.action)?;
        let account = if action.is_signed {
            gateway.authenticate(request, &mut self.accounts, now)?
        } else {
            String::new()
        };
        if let Some(error) = &decoded.malformed {
            return Err(error.clone());
        }
        if let Some(rate) = action.rate.under(self.settings.rates)
            && let Err(wait) = self.windows.admit((cloud, account.clone(), action.name), rate, now)
        {
            return Ok((Answer::Throttled(self.products[&cloud].throttled(wait, &self.settings)), false));
        }
        let (reply, took_effect) = self.run(cloud, action, &account, decoded.params.clone(), Some(request));
        Ok((Answer::Reply(reply), took_effect))
    }

    fn run(
        &mut self,
        cloud: Cloud,
        action: Found,
        account: &str,
        params: BTreeMap<String, String>,
        request: Option<&Request<Bytes>>,
    ) -> (Reply, bool) {
        let product = self.products.get_mut(&cloud).expect("every cloud has a product");
        let mut cx = Context {
            account,
            inventory: &self.inventory,
            settings: &self.settings,
            now: Instant::now(),
            request,
            accounts: &mut self.accounts,
            allocator: &mut self.allocator,
            data_plane: self.data_plane.as_ref(),
            elapsed: self.started.elapsed(),
            changed: Vec::new(),
        };
        let reply = product.run(action, params, &mut cx);
        let (now, changed) = (cx.now + EVENTUALLY, cx.changed);
        let took_effect = action.is_write && (reply.is_ok() || !changed.is_empty());
        if took_effect && changed.is_empty() {
            self.refresh_data_plane();
        } else if let Some(data_plane) = &mut self.data_plane {
            let view = View { account, inventory: &self.inventory, settings: &self.settings, now };
            for id in changed {
                data_plane.update(&id, product.instance(&id, &view).as_ref(), view.inventory, view.settings);
            }
        }
        (reply, took_effect)
    }

    pub fn refresh_data_plane(&mut self) {
        if let Some(mut data_plane) = self.data_plane.take() {
            let instances = self.snapshot_at(Instant::now() + EVENTUALLY).instances;
            data_plane.update_all(&instances, &self.inventory, &self.settings);
            self.data_plane = Some(data_plane);
        }
    }

    pub fn snapshot_at(&self, now: Instant) -> Snapshot {
        let mut snapshot = Snapshot::default();
        for product in self.products.values() {
            for account in &product.accounts() {
                let view = View { account, inventory: &self.inventory, settings: &self.settings, now };
                product.describe(&view, &mut snapshot);
            }
        }
        snapshot
    }

    pub fn dump(&self, cloud: Cloud) -> serde_json::Result<Dump> {
        let accounts = self.products[&cloud].dump()?;
        Ok(Dump { cloud, counters: self.allocator.counters, accounts })
    }

    pub fn restore(&mut self, dump: &Dump) -> serde_json::Result<()> {
        self.products.get_mut(&dump.cloud).expect("every cloud has a product").restore(&dump.accounts)?;
        self.allocator.advance_past(dump.counters);
        self.refresh_data_plane();
        Ok(())
    }

    fn is_write(&self, call: &Decoded) -> bool {
        let action = self.products[&call.cloud].find(Some(&call.api), &call.action);
        action.is_ok_and(|action| action.is_write)
    }
}
