//! The two traits that make a cloud.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::Instant;

use super::{ApiError, Context, Params, Refusal, Result, Tables, View};
use crate::accounts::Accounts;
use crate::rates::Rate;
use crate::{Cloud, Settings, snapshot};

/// The payload of an answer, without the vendor's envelope.
pub(crate) type Reply = Result<Value>;

/// A vendor's wire format. It holds no state, and may front several clouds.
pub(crate) trait Gateway: Sync {
    /// `None` if the request is not meant for this vendor.
    fn decode(&self, request: &Request<Bytes>) -> Option<Decoded>;

    /// Checks the signature and returns the caller's account. Unsigned actions skip this.
    fn authenticate(&self, request: &Request<Bytes>, accounts: &mut Accounts, now: Instant)
    -> Result<String>;

    fn encode(&self, call: &Decoded, request_id: &str, reply: Reply) -> Response<Bytes>;
}

/// A request, as its gateway understood it.
pub(crate) struct Decoded {
    pub cloud: Cloud,
    /// Selects one of the product's [`Api`]s.
    pub api: String,
    pub action: String,
    /// Flattened, without those that belong to the signature or the envelope.
    pub params: BTreeMap<String, String>,
    /// Why the request cannot be run. The caller learns it once it is authenticated.
    pub malformed: Option<ApiError>,
}

/// One account's resources on one cloud. The emulator keeps a value for each account.
pub(crate) trait Product: Default + Serialize + DeserializeOwned + Send + 'static {
    const CLOUD: Cloud;
    /// The parameter that puts something new in a project or resource group.
    const PROJECT: Option<&'static str> = None;
    const APIS: &'static [Api<Self>];

    /// Puts a refusal by the shared parts into this cloud's words.
    fn word(refusal: Refusal) -> ApiError;

    /// As [`Refusal::Throttled`], for a cloud that tells the caller how long to wait.
    fn throttled(_wait: Duration, _settings: &Settings) -> ApiError {
        Self::word(Refusal::Throttled)
    }

    /// Runs before each action, to drop what has finished being deleted.
    fn settle(&mut self, _now: Instant) {}

    fn instance_ids(&self) -> Vec<String>;

    /// The instance as it is at `view.now`. The data plane asks with a `now` far ahead, and so
    /// serves what the instance is about to become.
    fn instance(&self, id: &str, view: &View) -> Option<snapshot::Instance>;

    fn eips(&self, _view: &View) -> Vec<snapshot::Eip> {
        Vec::new()
    }

    fn acls(&self, _view: &View) -> Vec<snapshot::Acl> {
        Vec::new()
    }

    fn loose_groups(&self) -> Vec<snapshot::Group> {
        Vec::new()
    }
}

/// Actions under one API version or service name. Several entries may share a name.
pub(crate) struct Api<P: 'static> {
    pub name: &'static str,
    /// Parameters that each of the actions takes, written as for [`Action::read`].
    pub common: &'static str,
    pub actions: &'static [Action<P>],
}

type Handler<P> = fn(&mut P, &Params, &mut Context) -> Reply;

pub(crate) struct Action<P> {
    pub name: &'static str,
    pub params: &'static str,
    pub tables: Tables,
    pub is_write: bool,
    pub is_signed: bool,
    pub rate: Rate,
    pub run: Handler<P>,
}

impl<P> Action<P> {
    /// `params` names every parameter, between spaces and with `N` for an index: `"Id Tag.N.Key"`.
    /// Any other is refused before `run` is called.
    pub const fn read(name: &'static str, params: &'static str, run: Handler<P>) -> Self {
        Self { name, params, tables: &[], is_write: false, is_signed: true, rate: Rate::per_second(10), run }
    }

    pub const fn write(name: &'static str, params: &'static str, run: Handler<P>) -> Self {
        Self { is_write: true, ..Self::read(name, params, run) }
    }

    /// Also takes these attributes as parameters.
    pub const fn with(self, tables: Tables) -> Self {
        Self { tables, ..self }
    }

    pub const fn unsigned(self) -> Self {
        Self { is_signed: false, ..self }
    }

    /// The documented rate.
    pub const fn rate(self, calls: usize, seconds: u64) -> Self {
        Self { rate: Rate { calls, per: Duration::from_secs(seconds) }, ..self }
    }
}
