//! Volcengine's Cloud Load Balancer, with the parts of VPC and STS that its clients need.

mod acls;
mod credentials;
mod errors;
mod gateway;
mod groups;
mod instances;
mod listener_settings;
mod listeners;
mod members;
mod placement;
mod rules;
mod signature;
mod tags;
mod vpc;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;

use self::acls::Acl;
pub(crate) use self::gateway::VolcengineGateway;
use self::instances::Instance;
use crate::kit::{Api, ApiError, Attributes, ClientTokens, Context, Params, Product, Refusal, Reply};
use crate::kit::{Result, Rule, Tables, Text, View, wire};
use crate::snapshot::{self, Fields};
use crate::{Cloud, Switch};

const NAME: Rule = Rule::Check(
    |text| is_label(text, Text::of(1, 128, "._-")),
    "at most 128 letters, digits and \"._-\", starting with a letter or digit",
);
const DESCRIPTION: Rule = Rule::Check(
    |text| is_label(text, Text::of(1, 255, "._-, =，。")),
    "at most 255 letters, digits and \"._-, =\", starting with a letter or digit",
);

fn is_label(text: &str, alphabet: Text) -> bool {
    alphabet.or_chinese().allows(text) && text.starts_with(char::is_alphanumeric)
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Clb {
    instances: BTreeMap<String, Instance>,
    acls: BTreeMap<String, Acl>,
    #[serde(skip)]
    tokens: ClientTokens,
}

impl Product for Clb {
    const CLOUD: Cloud = Cloud::VolcengineClb;
    const PROJECT: Option<&'static str> = Some("ProjectName");
    const APIS: &'static [Api<Self>] = &[
        instances::API,
        groups::API,
        members::API,
        listeners::API,
        rules::API,
        acls::API,
        tags::API,
        vpc::API,
        credentials::STS,
        credentials::METADATA,
    ];

    fn word(refusal: Refusal) -> ApiError {
        errors::word(&refusal)
    }

    fn settle(&mut self, now: Instant) {
        self.instances.retain(|_, instance| instance.status.at(now) != Status::Gone);
    }

    fn instance_ids(&self) -> Vec<String> {
        self.instances.keys().cloned().collect()
    }

    fn instance(&self, id: &str, view: &View) -> Option<snapshot::Instance> {
        self.instances.get(id)?.snapshot(&self.acls, view)
    }

    fn acls(&self, view: &View) -> Vec<snapshot::Acl> {
        self.acls.values().map(|acl| acl.snapshot(view)).collect()
    }
}

/// Of an instance, a listener or an ACL. Replies use these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Status {
    Creating,
    Provisioning,
    CreateFailed,
    Active,
    Disabled,
    Configuring,
    Deleting,
    Gone,
}

/// What every resource has.
#[derive(Clone, Serialize, Deserialize)]
struct Record {
    id: String,
    attributes: Attributes,
    tags: Fields,
    created: Timestamp,
    updated: Timestamp,
}

impl Record {
    fn new(prefix: &str, attributes: Attributes, tags: Fields, cx: &mut Context) -> Self {
        Self { id: cx.new_id(prefix), attributes, tags, created: cx.timestamp(), updated: cx.timestamp() }
    }

    /// Gives a resource that was created with no name its ID for one.
    fn named_by_id(mut self, field: &str) -> Self {
        if self.attributes.get(field).is_none() {
            self.attributes.set(field, &self.id);
        }
        self
    }

    fn text(&self, field: &str) -> &str {
        self.attributes.text(field)
    }

    fn replace(&mut self, attributes: Attributes, cx: &Context) {
        (self.attributes, self.updated) = (attributes, cx.timestamp());
    }

    fn to_json(&self, id_field: &str, tables: Tables) -> Value {
        let common = json!({
            id_field: self.id, "Tags": tags::to_json(&self.tags), "CreateTime": self.created,
            "UpdateTime": self.updated,
        });
        wire::merge(common, self.attributes.to_json(tables))
    }
}

/// The filters that every listing has. `kind` is as in `{kind}Ids.N` and `{kind}Name`.
fn listing_filter<'a>(
    params: &'a Params,
    kind: &str,
    max_ids: usize,
    cx: &Context,
) -> Result<impl Fn(&Record) -> bool + use<'a>> {
    let ids = params.list(&format!("{kind}Ids"), max_ids)?;
    let name_field = format!("{kind}Name");
    let wanted_name = params.get(&name_field);
    let is_loose = cx.is_on(Switch::ClbNameFiltersMatchParts);
    let tags = tags::Filter::read(params)?;
    Ok(move |record: &Record| {
        let name = record.text(&name_field);
        (ids.is_empty() || ids.contains(&record.id.as_str()))
            && wanted_name.is_none_or(|wanted| name == wanted || (is_loose && name.contains(wanted)))
            && tags.admits(&record.tags)
    })
}

/// One page of `all`, under `field`.
fn listing<T>(
    field: &str,
    all: impl IntoIterator<Item = T>,
    describe: impl Fn(&T) -> Value,
    params: &Params,
) -> Reply {
    let page = params.page(all, 10, 1..=100)?;
    let items: Vec<_> = page.items.iter().map(describe).collect();
    Ok(page.around(json!({field: items})))
}

/// What a modify call makes of `attributes`.
fn modified(attributes: &Attributes, params: &Params, tables: Tables, cx: &Context) -> Result<Attributes> {
    let mut attributes = attributes.updated(params, tables)?;
    if cx.is_on(Switch::ClbEmptyValueClears) {
        let defaults = Attributes::defaults(tables);
        for row in tables.iter().copied().flatten().filter(|row| params.raw(row.param) == Some("")) {
            if let Some(default) = defaults.get(row.field) {
                attributes.set(row.field, default);
            }
        }
    }
    Ok(attributes)
}

/// Refuses a name that one of `siblings` has, where names must be unique.
fn check_name_is_free<'a>(
    field: &str,
    params: &Params,
    mut siblings: impl Iterator<Item = &'a Record>,
    cx: &Context,
) -> Result<()> {
    if cx.is_on(Switch::ClbUniqueNames) && siblings.any(|other| params.get(field) == Some(other.text(field)))
    {
        return Err(errors::conflict(field, "The name is taken on this instance."));
    }
    Ok(())
}
