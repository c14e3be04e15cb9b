//! Baidu AI Cloud's application BLB, with the EIP, tag and VPC calls that go with it.
//!
//! A listener's policy points at a group. A server group has ports that all its machines share; an
//! IP group has protocols, and each member has a port of its own.

/// A write that a `clientToken` makes idempotent.
macro_rules! idempotent {
    ($name:literal, $params:expr, $run:expr) => {
        $crate::kit::Action::write($name, $params, |blb: &mut $crate::baidu::Blb, params, cx| {
            blb.once($name, params, cx, $run)
        })
    };
}

/// A write to the balancer that `blbId` names, which is then busy for a while.
macro_rules! edit {
    ($name:literal, $params:expr, $run:expr) => {
        idempotent!($name, $params, |blb, params, cx| blb.edit(params, cx, $run))
    };
}

/// A read of the balancer that `blbId` names.
macro_rules! inspect {
    ($name:literal, $params:expr, $run:expr) => {
        $crate::kit::Action::read($name, $params, |blb: &mut $crate::baidu::Blb, params, cx| {
            blb.inspect(params, cx, $run)
        })
    };
}

mod account;
mod balancers;
mod conventions;
mod eips;
mod errors;
mod forwarding;
mod gateway;
mod groups;
mod listeners;
mod members;
mod policies;
mod ports;
mod routes;
mod signature;
mod tags;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::balancers::Balancer;
use self::eips::Eip;
pub(crate) use self::gateway::BaiduGateway;
use crate::kit::{Api, ApiError, ClientTokens, Context, Params, Product, Refusal, Replay, Reply, Text, View};
use crate::{Cloud, Settings, Switch, snapshot};

/// Every service's version, and the first part of its paths.
const VERSION: &str = "v1";
const EDIT_PARAMS: &str = "blbId clientToken";
const PAGED_PARAMS: &str = "blbId marker maxKeys";

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Blb {
    balancers: BTreeMap<String, Balancer>,
    eips: BTreeMap<IpAddr, Eip>,
    /// The keys and values that the account has defined, whether or not anything bears them.
    tag_pairs: BTreeSet<(String, String)>,
    #[serde(skip)]
    tokens: ClientTokens,
}

impl Product for Blb {
    const CLOUD: Cloud = Cloud::BaiduBlb;
    const PROJECT: Option<&'static str> = Some("resourceGroupId");
    const APIS: &'static [Api<Self>] = &[
        balancers::API,
        listeners::WRITES,
        listeners::READS,
        policies::WRITES,
        policies::READS,
        groups::WRITES,
        groups::READS,
        ports::WRITES,
        members::WRITES,
        members::READS,
        eips::API,
        tags::API,
        account::API,
    ];

    fn word(refusal: Refusal) -> ApiError {
        errors::word(&refusal)
    }

    fn throttled(_wait: Duration, settings: &Settings) -> ApiError {
        let error = Self::word(Refusal::Throttled);
        if settings.is_on(Switch::BlbThrottlingIs421) { ApiError { status: 421, ..error } } else { error }
    }

    fn instance_ids(&self) -> Vec<String> {
        self.balancers.keys().cloned().collect()
    }

    fn instance(&self, id: &str, view: &View) -> Option<snapshot::Instance> {
        let balancer = self.balancers.get(id)?;
        Some(balancer.snapshot(self.public_address(balancer, view.now), view))
    }

    fn eips(&self, view: &View) -> Vec<snapshot::Eip> {
        self.eips.values().map(|eip| eip.snapshot(view)).collect()
    }
}

impl Blb {
    /// Runs a write, unless its token shows that it has run before.
    fn once(
        &mut self,
        action: &str,
        params: &Params,
        cx: &mut Context,
        run: fn(&mut Self, &Params, &mut Context) -> Reply,
    ) -> Reply {
        let token = params.checked("clientToken", Text::any(1, 64).rule())?;
        if cx.is_on(Switch::BlbTokenRequired) {
            conventions::require_token(params, cx)?;
        }
        // Two actions can take the same parameters, as unbinding and releasing an EIP do.
        let mut request = params.values().clone();
        request.insert("action".to_owned(), action.to_owned());
        let request = Params::new(request, Self::word);
        match self.tokens.replay(token, &request, cx.now) {
            Replay::Same(reply) => Ok(reply),
            Replay::Mismatch => Err(errors::token_reused()),
            Replay::Fresh => {
                let reply = run(self, params, cx)?;
                let minutes = if cx.is_on(Switch::BlbShortLivedTokens) { 1 } else { 24 * 60 };
                self.tokens.remember(token, &request, &reply, cx.now + Duration::from_mins(minutes));
                Ok(reply)
            }
        }
    }

    fn edit(
        &mut self,
        params: &Params,
        cx: &mut Context,
        run: fn(&mut Balancer, &Params, &mut Context) -> Reply,
    ) -> Reply {
        let balancer = self.writable(params.required("blbId")?, cx)?;
        let reply = run(balancer, params, cx)?;
        balancer.begin_update(cx);
        Ok(reply)
    }

    fn inspect(
        &self,
        params: &Params,
        cx: &Context,
        run: fn(&Balancer, &Params, &Context) -> Reply,
    ) -> Reply {
        run(self.application(params.required("blbId")?, cx)?, params, cx)
    }
}
