//! Alibaba Cloud's Server Load Balancer, API 2014-05-15, and the ECS and VPC calls that go with it.

mod acls;
mod billing;
mod certificates;
mod groups;
mod instances;
mod listener_tables;
mod listeners;
mod members;
mod network;
mod rules;
mod state;
mod tags;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use self::state::Instances;
use crate::kit::{
    Action, Api, ApiError, ClientTokens, Context, Params, Product, Refusal, Reply, Result, View,
};
use crate::{Cloud, Settings, Switch, alibaba, snapshot};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Slb {
    instances: Instances,
    acls: BTreeMap<String, acls::Acl>,
    eips: BTreeMap<String, network::Eip>,
    #[serde(skip)]
    tokens: ClientTokens,
}

const fn api(actions: &'static [Action<Slb>]) -> Api<Slb> {
    Api { name: "2014-05-15", common: "RegionId", actions }
}

impl Product for Slb {
    const CLOUD: Cloud = Cloud::AlibabaSlb;
    const PROJECT: Option<&'static str> = Some("ResourceGroupId");
    const APIS: &'static [Api<Self>] = &[
        api(instances::ACTIONS),
        api(billing::ACTIONS),
        api(listeners::ACTIONS),
        api(rules::ACTIONS),
        api(groups::ACTIONS),
        api(tags::ACTIONS),
        api(certificates::ACTIONS),
        api(acls::ACTIONS),
        network::ECS,
        network::VPC,
        alibaba::sts::API,
        alibaba::metadata::API,
    ];

    fn word(refusal: Refusal) -> ApiError {
        let code = match &refusal {
            Refusal::TooMany { name, .. } if name.ends_with("BackendServers") => "TooManyBackendServers",
            Refusal::Invalid { name, .. } if name.ends_with("BackendServers") => "BackendServersMalformed",
            Refusal::Invalid { name, .. } if name.ends_with(".Weight") => "InvalidWeight.Malformed",
            _ => return alibaba::word(&refusal),
        };
        refused(code, refusal.to_string())
    }

    fn throttled(wait: Duration, settings: &Settings) -> ApiError {
        let retry_after = settings.is_on(Switch::SlbRetryAfter).then_some(wait);
        ApiError { retry_after, ..Self::word(Refusal::Throttled) }
    }

    fn instance_ids(&self) -> Vec<String> {
        self.instances.iter().map(|instance| instance.id.clone()).collect()
    }

    fn instance(&self, id: &str, view: &View) -> Option<snapshot::Instance> {
        Some(self.instances.get(id)?.snapshot(self, view))
    }

    fn eips(&self, view: &View) -> Vec<snapshot::Eip> {
        self.eips.values().map(|eip| eip.snapshot(view)).collect()
    }

    fn acls(&self, view: &View) -> Vec<snapshot::Acl> {
        self.acls.values().map(|acl| acl.snapshot(view)).collect()
    }
}

/// The region that a call is about.
#[derive(Clone, Copy)]
struct Region<'a>(Option<&'a str>);

impl<'a> Region<'a> {
    /// The shared host cannot infer it. The console may leave it out, and then sees every region.
    fn of(params: &'a Params, cx: &Context) -> Result<Self> {
        Ok(Self(if cx.is_console() { params.get("RegionId") } else { Some(params.required("RegionId")?) }))
    }

    fn holds(self, region: &str) -> bool {
        self.0.is_none_or(|own| own == region)
    }

    /// Where something new goes. For the console, that is where the account's first VPC is.
    fn name(self, cx: &Context) -> String {
        self.0.or_else(|| Some(&cx.vpcs().next()?.region)).unwrap_or("cn-hangzhou").to_owned()
    }
}

fn refused(code: &str, message: impl Into<String>) -> ApiError {
    ApiError::new(400, code, message)
}

#[expect(clippy::unnecessary_wraps, reason = "it is a handler's last line")]
fn done() -> Reply {
    Ok(json!({}))
}
