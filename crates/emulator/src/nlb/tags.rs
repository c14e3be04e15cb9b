//! Tags, on NLB's resources and on security groups.

use serde_json::{Value, json};

use super::{Nlb, choice, not_found, over_quota, page};
use crate::kit::wire::array;
use crate::kit::{Action, Context, Params, Reply, Result, Text};
use crate::snapshot::Fields;
use crate::{Quota, Switch};

pub(super) const SET: &str = "ResourceType ResourceId.N Tag.N.Key Tag.N.Value";
pub(super) const UNSET: &str = "ResourceType ResourceId.N TagKey.N";

pub(super) const ACTIONS: &[Action<Nlb>] = &[
    Action::write("TagResources", SET, set),
    Action::write("UntagResources", UNSET, unset),
    Action::read("ListTagResources", "ResourceType ResourceId.N MaxResults NextToken", list),
];

pub(super) fn read(params: &Params) -> Result<Fields> {
    let entry = |tag: &Params| {
        let key = tag.required_checked("Key", Text::of(1, 64, "_.:/=+-@").rule())?;
        let value = tag.checked("Value", Text::of(0, 128, "_.:/=+-@").rule())?.unwrap_or_default();
        let is_reserved = |text: &str| {
            text.starts_with("aliyun")
                || text.starts_with("acs:")
                || text.contains("http://")
                || text.contains("https://")
        };
        if is_reserved(key) || is_reserved(value) {
            return Err(tag.invalid("Key", "no reserved text"));
        }
        Ok((key.to_owned(), value.to_owned()))
    };
    params.objects("Tag", 20)?.iter().map(entry).collect()
}

/// Whether a resource's tags pass a filter.
pub(super) fn fit(wanted: &Fields, tags: &Fields, cx: &Context) -> bool {
    let has =
        |(key, value): (&String, &String)| tags.get(key).is_some_and(|it| value.is_empty() || it == value);
    if cx.is_on(Switch::NlbTagFiltersMatchAny) && !wanted.is_empty() {
        wanted.iter().any(has)
    } else {
        wanted.iter().all(has)
    }
}

pub(super) fn to_json(tags: &Fields, key: &str, value: &str) -> Value {
    array(tags.iter().map(|tag| json!({key: tag.0, value: tag.1})))
}

fn tags_of<'a>(nlb: &'a mut Nlb, id: &str, params: &Params) -> Result<&'a mut Fields> {
    match choice(params, "ResourceType", &["loadbalancer", "servergroup", "listener", "securitygroup"])? {
        Some("loadbalancer") => {
            nlb.instances.get_mut(id).map(|it| &mut it.tags).ok_or_else(|| not_found("loadBalancer"))
        }
        Some("servergroup") => {
            nlb.groups.get_mut(id).map(|it| &mut it.tags).ok_or_else(|| not_found("serverGroup"))
        }
        Some("listener") => {
            nlb.listeners.get_mut(id).map(|it| &mut it.tags).ok_or_else(|| not_found("listener"))
        }
        Some(_) => {
            nlb.security_groups.get_mut(id).map(|it| &mut it.tags).ok_or_else(super::security_groups::missing)
        }
        None => Err(params.missing("ResourceType")),
    }
}

fn ids(params: &Params) -> Result<Vec<&str>> {
    params.non_empty("ResourceId", params.list("ResourceId", 50)?)
}

pub(super) fn set(nlb: &mut Nlb, params: &Params, cx: &mut Context) -> Reply {
    let new = read(params)?;
    for id in ids(params)? {
        let tags = tags_of(nlb, id, params)?;
        if cx.exceeds(
            Quota::TagsPerResource,
            20,
            tags.len() + new.keys().filter(|key| !tags.contains_key(*key)).count(),
        ) {
            return Err(over_quota("tags"));
        }
        tags.extend(new.clone());
    }
    Ok(json!({}))
}

pub(super) fn unset(nlb: &mut Nlb, params: &Params, _: &mut Context) -> Reply {
    let keys = params.list("TagKey", 20)?;
    for id in ids(params)? {
        tags_of(nlb, id, params)?.retain(|key, _| !keys.contains(&key.as_str()));
    }
    Ok(json!({}))
}

fn list(nlb: &mut Nlb, params: &Params, _: &mut Context) -> Reply {
    let mut entries = Vec::new();
    for id in ids(params)? {
        let entry = |(key, value)| json!({"ResourceId": id, "ResourceType": params.get("ResourceType"), "TagKey": key, "TagValue": value});
        entries.extend(tags_of(nlb, id, params)?.clone().into_iter().map(entry));
    }
    page(params, "TagResources", 50, entries, Value::clone)
}
