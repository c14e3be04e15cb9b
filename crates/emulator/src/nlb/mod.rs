//! Alibaba Cloud's Network Load Balancer, API 2022-04-30, and the security groups of ECS that go with it.
//!
//! A write takes effect at once in the snapshot. The API shows it as under way, and refuses the next, until its
//! job has ended.

mod certificates;
mod groups;
mod instances;
mod jobs;
mod listeners;
mod members;
mod security_groups;
mod state;
mod tags;
mod zones;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use self::state::{Group, Instance, Listener};
use crate::kit::wire::array;
use crate::kit::{
    Action, Api, ApiError, Attributes, ClientTokens, Context, Params, Product, Refusal, Reply, Result, Rule,
    Tables, Text, View,
};
use crate::{Cloud, Switch, alibaba, snapshot};

const VERSION: &str = "2022-04-30";
const NAME: Rule = Text::of(2, 128, "._-").or_chinese().letter_first().rule();
const DESCRIPTION: Rule = Text::of(2, 256, "._-,;/@").or_chinese().rule();

/// The other actions of ECS, and those of VPC, are served with SLB.
pub(crate) fn serves(api: &str, action: &str) -> bool {
    let ecs = &security_groups::ECS;
    api == VERSION || (api == ecs.name && ecs.actions.iter().any(|known| known.name == action))
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Nlb {
    instances: BTreeMap<String, Instance>,
    listeners: BTreeMap<String, Listener>,
    groups: BTreeMap<String, Group>,
    security_groups: BTreeMap<String, security_groups::SecurityGroup>,
    #[serde(skip)]
    jobs: BTreeMap<String, jobs::Job>,
    #[serde(skip)]
    tokens: ClientTokens,
}

const fn api(actions: &'static [Action<Nlb>]) -> Api<Nlb> {
    Api { name: VERSION, common: "", actions }
}

impl Product for Nlb {
    const CLOUD: Cloud = Cloud::AlibabaNlb;
    const PROJECT: Option<&'static str> = Some("ResourceGroupId");
    const APIS: &'static [Api<Self>] = &[
        api(jobs::ACTIONS),
        Api { common: "RegionId", ..api(instances::ACTIONS) },
        Api { common: "RegionId", ..api(zones::ACTIONS) },
        Api { common: "RegionId", ..api(listeners::ACTIONS) },
        Api { common: "RegionId", ..api(certificates::ACTIONS) },
        Api { common: "RegionId", ..api(groups::ACTIONS) },
        Api { common: "RegionId", ..api(members::ACTIONS) },
        Api { common: "RegionId", ..api(tags::ACTIONS) },
        security_groups::ECS,
    ];

    fn word(refusal: Refusal) -> ApiError {
        match &refusal {
            Refusal::Missing(name) => refused(&format!("MissingParam.{name}"), refusal.to_string()),
            Refusal::Invalid { name, .. } => refused(&format!("IllegalParam.{name}"), refusal.to_string()),
            _ => alibaba::word(&refusal),
        }
    }

    fn settle(&mut self, now: Instant) {
        self.instances.retain(|_, instance| !instance.progress.is_gone(now));
        self.listeners
            .retain(|_, it| !it.progress.is_gone(now) && self.instances.contains_key(&it.instance_id));
    }

    fn instance_ids(&self) -> Vec<String> {
        self.instances.keys().cloned().collect()
    }

    fn instance(&self, id: &str, view: &View) -> Option<snapshot::Instance> {
        self.instances.get(id).filter(|it| !it.progress.is_deleted).map(|it| it.snapshot(self, view))
    }

    fn acls(&self, view: &View) -> Vec<snapshot::Acl> {
        self.security_groups.values().map(|group| group.snapshot(view)).collect()
    }

    fn loose_groups(&self) -> Vec<snapshot::Group> {
        let live = self.listeners.values().filter(|listener| !listener.progress.is_deleted);
        let used: BTreeSet<_> = live.map(Listener::group_id).collect();
        self.groups.values().filter(|group| !used.contains(group.id.as_str())).map(Group::snapshot).collect()
    }
}

fn refused(code: &str, message: impl Into<String>) -> ApiError {
    ApiError::new(400, code, message)
}

fn not_found(kind: &str) -> ApiError {
    ApiError::new(
        404,
        format!("ResourceNotFound.{kind}"),
        format!("The specified resource of {kind} is not found."),
    )
}

fn over_quota(name: &str) -> ApiError {
    refused("QuotaExceeded.QuotaInsufficient", format!("The quota of {name} is exceeded."))
}

/// One of these words, in any letter case.
fn choice(params: &Params, name: &str, words: &'static [&'static str]) -> Result<Option<&'static str>> {
    let find = |value: &str| words.iter().copied().find(|word| word.eq_ignore_ascii_case(value));
    params
        .get(name)
        .map(|value| find(value).ok_or_else(|| params.invalid(name, Rule::OneOf(words))))
        .transpose()
}

/// Whether a filter such as `LoadBalancerIds.N` is absent or has this value.
fn listed(filter: &[&str], value: &str) -> bool {
    filter.is_empty() || filter.contains(&value)
}

/// The page of a list that `MaxResults` and `NextToken` ask for.
fn page<T>(
    params: &Params,
    field: &str,
    most: usize,
    all: impl IntoIterator<Item = T>,
    entry: impl Fn(&T) -> Value,
) -> Reply {
    let page = params.page_from("NextToken", params.number("MaxResults", 1..=most)?.unwrap_or(20), all)?;
    Ok(json!({
        field: array(page.items.iter().map(entry)),
        "MaxResults": page.size, "TotalCount": page.total, "NextToken": page.next.unwrap_or_default(),
    }))
}

/// As JSON, in which the field `A.B` is `B` of the object `A`.
fn nested(attributes: &Attributes, tables: Tables) -> Value {
    let mut object = Value::Object(Map::new());
    for (path, value) in attributes.to_json(tables) {
        match path.split_once('.') {
            Some((outer, inner)) => object[outer][inner] = value,
            None => object[path] = value,
        }
    }
    object
}

/// What an update starts from.
fn kept(attributes: &Attributes, resettable: Tables, cx: &Context) -> Attributes {
    let mut attributes = attributes.clone();
    if cx.is_on(Switch::NlbOmittedAttributesReset) && !cx.is_console() {
        attributes.0.extend(Attributes::defaults(resettable).0);
    }
    attributes
}
