//! Server groups, which belong to the region.

use serde_json::{Value, json};

use super::state::{Group, Progress};
use super::{NAME, Nlb, choice, kept, listed, nested, not_found, over_quota, page, refused, tags};
use crate::kit::wire::{array, merge};
use crate::kit::{Action, Attribute, Attributes, Context, Params, Reply, Result, Rule, Text};
use crate::{Quota, Switch};

const HTTP_CODES: &str = "HealthCheck.HealthCheckHttpCode";

const FIXED: &[Attribute] = &[
    Attribute::new("VpcId", Rule::Any).required(),
    Attribute::new("ServerGroupType", Rule::Any).or("Instance"),
    Attribute::new("Protocol", Rule::Any).or("TCP"),
    Attribute::new("AddressIPVersion", Rule::Any).or("ipv4"),
    Attribute::new("AnyPortEnabled", Rule::Bool).or("false"),
    Attribute::new("ResourceGroupId", Rule::Any).or("rg-default"),
];

macro_rules! check {
    ($name:literal, $rule:expr) => {
        Attribute::new(concat!("HealthCheck.", $name), $rule).sent_as(concat!("HealthCheckConfig.", $name))
    };
}

const EDITABLE: &[Attribute] = &[
    Attribute::new("ServerGroupName", NAME).required(),
    Attribute::new("Scheduler", Rule::Any).or("Wrr"),
    Attribute::new("PreserveClientIpEnabled", Rule::Bool),
    Attribute::new("ConnectionDrainEnabled", Rule::Bool).or("false"),
    Attribute::new("ConnectionDrainTimeout", Rule::Int(0, 900)).or("0"),
    Attribute::new("IpVersionAffinityMode", Rule::OneOf(&["NonAffinity", "Affinity"])).or("NonAffinity"),
    check!("HealthCheckEnabled", Rule::Bool).or("true"),
    check!("HealthCheckType", Rule::Any).or("TCP"),
    check!("HealthCheckConnectPort", Rule::Int(0, 65535)).or("0"),
    check!("HealthCheckConnectTimeout", Rule::Int(1, 300)).or("5"),
    check!("HealthCheckInterval", Rule::Int(1, 300)).or("5"),
    check!("HealthyThreshold", Rule::Int(2, 10)).or("2"),
    check!("UnhealthyThreshold", Rule::Int(2, 10)).or("2"),
    check!("HealthCheckUrl", Rule::Check(|url| url.starts_with('/') && url.len() <= 80, "a path")),
    check!("HealthCheckDomain", Text::any(1, 80).rule()).or("$SERVER_IP"),
    check!("HttpCheckMethod", Rule::Any).or("GET"),
];

/// The attributes whose letter case is free.
const CHOICES: &[(&str, &[&str])] = &[
    ("ServerGroupType", &["Instance", "Ip"]),
    // The vendor's controller sends TCPSSL, which the reference does not list.
    ("Protocol", &["TCP", "UDP", "TCP_UDP", "TCPSSL"]),
    ("AddressIPVersion", &["ipv4", "DualStack"]),
    ("Scheduler", &["Wrr", "Wlc", "rr", "sch", "tch", "qch"]),
    ("HealthCheckConfig.HealthCheckType", &["TCP", "HTTP", "UDP"]),
    ("HealthCheckConfig.HttpCheckMethod", &["GET", "HEAD"]),
];

pub(super) const ACTIONS: &[Action<Nlb>] = &[
    Action::write(
        "CreateServerGroup",
        "ClientToken Tag.N.Key Tag.N.Value HealthCheckConfig.HealthCheckHttpCode.N",
        |nlb: &mut Nlb, params, cx| nlb.once(params, cx, |nlb, cx| create(nlb, params, cx)),
    )
    .with(&[FIXED, EDITABLE]),
    Action::write(
        "UpdateServerGroupAttribute",
        "ServerGroupId HealthCheckConfig.HealthCheckHttpCode.N",
        update,
    )
    .with(&[EDITABLE]),
    Action::write("DeleteServerGroup", "ServerGroupId", delete),
    Action::read(
        "ListServerGroups",
        "ServerGroupIds.N ServerGroupNames.N VpcId Tag.N.Key Tag.N.Value MaxResults NextToken",
        list,
    ),
];

fn create(nlb: &mut Nlb, params: &Params, cx: &mut Context) -> Reply {
    let mut attributes = Attributes::create(params, &[FIXED, EDITABLE])?;
    cx.vpc(attributes.text("VpcId")).ok_or_else(|| not_found("Vpc"))?;
    attributes.set(HTTP_CODES, "http_2xx");
    configure(&mut attributes, params)?;
    if attributes.get("PreserveClientIpEnabled").is_none() {
        let can = attributes.is("ServerGroupType", "Instance") && !attributes.is("Protocol", "TCPSSL");
        attributes
            .set("PreserveClientIpEnabled", (can && !cx.is_on(Switch::NlbClientIpStartsOff)).to_string());
    }
    if cx.exceeds(Quota::GroupsPerRegion, 3000, nlb.groups.len() + 1) {
        return Err(over_quota("nlb_quota_servergroups_num"));
    }
    let tags = tags::read(params)?;
    nlb.job("CreateServerGroup", cx, |nlb, until, cx| {
        let (id, hidden_until) = (cx.new_id("sgp-"), cx.after(cx.settings.visibility_lag));
        let progress = Progress::new("Creating", until);
        nlb.groups.insert(
            id.clone(),
            Group { id: id.clone(), attributes, members: Vec::new(), tags, progress, hidden_until },
        );
        cx.changed(&id);
        Ok(json!({"ServerGroupId": id}))
    })
}

fn configure(attributes: &mut Attributes, params: &Params) -> Result<()> {
    for (name, words) in CHOICES {
        if let Some(word) = choice(params, name, words)? {
            attributes.set(&name.replace("HealthCheckConfig", "HealthCheck"), word);
        }
    }
    let codes = params.list("HealthCheckConfig.HealthCheckHttpCode", 4)?.join(",");
    if !codes.is_empty() {
        let rule = Rule::SomeOf(&["http_2xx", "http_3xx", "http_4xx", "http_5xx"]);
        rule.allows(&codes)
            .then(|| attributes.set(HTTP_CODES, &codes))
            .ok_or_else(|| params.invalid("HealthCheckHttpCode", rule))?;
    }
    let is = |field, value| attributes.is(field, value);
    let seconds = |field: &str| attributes.parsed::<u32>(&format!("HealthCheck.{field}")).unwrap_or_default();
    let intervals = if is("HealthCheck.HealthCheckType", "UDP") {
        seconds("HealthCheckConnectTimeout")..=300
    } else {
        1..=50
    };
    let code = if !intervals.contains(&seconds("HealthCheckInterval")) {
        "IllegalParam.HealthCheckInterval"
    } else if is("Scheduler", "qch") && !is("Protocol", "UDP") {
        "IllegalParam.Scheduler"
    } else if is("ServerGroupType", "Ip") && is("PreserveClientIpEnabled", "true") {
        "IllegalParam.PreserveClientIpSwitch"
    } else if is("AnyPortEnabled", "true")
        && is("HealthCheck.HealthCheckEnabled", "true")
        && seconds("HealthCheckConnectPort") == 0
    {
        "IllegalParam.AnyPortServerGroupConflictWithHealthCheckConfig"
    } else {
        return Ok(());
    };
    Err(refused(code, "The settings of the server group do not fit together."))
}

fn update(nlb: &mut Nlb, params: &Params, cx: &mut Context) -> Reply {
    nlb.job("UpdateServerGroupAttribute", cx, |nlb, until, cx| {
        let mut group = nlb.idle_group(params, cx)?;
        group.attributes = kept(&group.attributes, &[EDITABLE], cx).updated(params, &[EDITABLE])?;
        configure(&mut group.attributes, params)?;
        let reply = json!({"ServerGroupId": group.id});
        nlb.store_group(group, until, cx);
        Ok(reply)
    })
}

fn delete(nlb: &mut Nlb, params: &Params, cx: &mut Context) -> Reply {
    nlb.job("DeleteServerGroup", cx, |nlb, _, cx| {
        let id = nlb.idle_group(params, cx)?.id;
        if !nlb.users_of(&id).is_empty() {
            return Err(refused("ResourceInUse.ServerGroup", format!("{id} is in use.")));
        }
        nlb.groups.remove(&id);
        cx.changed(&id);
        Ok(json!({}))
    })
}

fn list(nlb: &mut Nlb, params: &Params, cx: &mut Context) -> Reply {
    let (ids, names, wanted) =
        (params.list("ServerGroupIds", 20)?, params.list("ServerGroupNames", 20)?, tags::read(params)?);
    let matching = nlb.groups.values().filter(|it| {
        (ids.contains(&it.id.as_str()) || (ids.is_empty() && !cx.is_before(it.hidden_until)))
            && listed(&names, it.attributes.text("ServerGroupName"))
            && params.admits("VpcId", it.attributes.text("VpcId"))
            && tags::fit(&wanted, &it.tags, cx)
    });
    page(params, "ServerGroups", 100, matching, |group| to_json(nlb, group, cx))
}

/// A reply shows at most ten tags of a group.
fn to_json(nlb: &Nlb, group: &Group, cx: &Context) -> Value {
    let mut settings = nested(&group.attributes, &[FIXED, EDITABLE]);
    settings["HealthCheck"]["HealthCheckHttpCode"] = array(group.attributes.text(HTTP_CODES).split(','));
    let shown = group.tags.clone().into_iter().take(10).collect();
    merge(
        settings,
        json!({
            "ServerGroupId": group.id, "ServerGroupStatus": group.progress.status("Available", cx),
            "ServerCount": group.members.len(), "RelatedLoadBalancerIds": nlb.users_of(&group.id),
            "Tags": tags::to_json(&shown, "Key", "Value"),
        }),
    )
}
