//! Instances, and the rule that each takes one change at a time.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::acls::Acl;
use super::errors::{check_quota, not_found, refused};
use super::groups::Group;
use super::listeners::Listener;
use super::placement::{EIP, Placement};
use super::tags;
use super::{Clb, DESCRIPTION, NAME, Record, Status, gateway, is_label, listing, listing_filter, modified};
use crate::kit::{Action, Api, ApiError, Attribute, Attributes, Context, Deadline, Params, Replay, Reply};
use crate::kit::{Result, Rule, Staged, Tables, Text, View, wire};
use crate::{Cloud, Quota, Switch, snapshot};

const BILLING: &str = "LoadBalancerBillingType";
const PREPAID: &str = "1";
const BY_USAGE: &str = "3";
const SPEC: &str = "LoadBalancerSpec";
const SPECS: &[&str] = &["small_1", "small_2", "medium_1", "medium_2", "large_1", "large_2"];
/// A stand-in for the vendor's figures: each spec has this much more than the one before.
const MBPS_PER_SPEC: usize = 1000;
const BILLING_LAG: Duration = Duration::from_secs(10);

const REASON: Rule =
    Rule::Check(|text| is_label(text, Text::of(1, 80, "._-")), "a name of at most 80 characters");
const MUTABLE: &[Attribute] = &[
    Attribute::new("LoadBalancerName", NAME),
    Attribute::new("Description", DESCRIPTION).or(""),
    Attribute::new(SPEC, Rule::OneOf(SPECS)).or("small_1"),
    Attribute::new("ModificationProtectionStatus", Rule::OneOf(&["NonProtection", "ConsoleProtection"]))
        .or("NonProtection"),
    Attribute::new("ModificationProtectionReason", REASON).or(""),
    Attribute::new("BypassSecurityGroupEnabled", Rule::ON_OFF).or("off"),
];
const FIXED: &[Attribute] = &[
    Attribute::new("Type", Rule::OneOf(&["public", "private"])).required(),
    Attribute::new("SubnetId", Rule::Any).required(),
    Attribute::new("VpcId", Rule::Any),
    Attribute::new(BILLING, Rule::Int(1, 3)).or("2"),
    Attribute::new("MasterZoneId", Rule::Any),
    Attribute::new("SlaveZoneId", Rule::Any),
    Attribute::new("AddressIpVersion", Rule::OneOf(&["ipv4", "DualStack"])).or("ipv4"),
    Attribute::new("ProjectName", Rule::Any).or("default"),
];
const ALL: Tables = &[MUTABLE, FIXED];

pub(super) const API: Api<Clb> = Api {
    name: "clb",
    common: "",
    actions: &[
        Action::write(
            "CreateLoadBalancer",
            "RegionId EniAddress EniAddressNum ClientToken Tags.N.Key Tags.N.Value",
            create,
        )
        .with(&[MUTABLE, FIXED, EIP]),
        Action::read(
            "DescribeLoadBalancers",
            "LoadBalancerIds.N LoadBalancerName VpcId EniAddress EipAddress Status ProjectName
             TagFilters.N.Key TagFilters.N.Values.N PageNumber PageSize",
            list,
        ),
        Action::read("DescribeLoadBalancerAttributes", "LoadBalancerId", describe),
        Action::write("ModifyLoadBalancerAttributes", "LoadBalancerId", modify).with(&[MUTABLE]),
        Action::write(
            "ConvertLoadBalancerBillingType",
            "LoadBalancerId LoadBalancerBillingType LoadBalancerSpec",
            convert_billing,
        ),
        Action::write("DeleteLoadBalancer", "LoadBalancerId ForceDelete", delete),
    ],
};

#[derive(Serialize, Deserialize)]
pub(super) struct Instance {
    pub record: Record,
    pub placement: Placement,
    pub status: Staged<Status>,
    pub listeners: BTreeMap<String, Listener>,
    pub groups: BTreeMap<String, Group>,
    visible_from: Deadline,
    token: Option<String>,
    /// The billing type and spec that reads still show, and until when.
    former_billing: Option<(Attributes, Deadline)>,
}

impl Clb {
    pub(super) fn visible(&self, cx: &Context) -> impl Iterator<Item = &Instance> {
        let in_scope = gateway::in_scope(cx);
        self.instances
            .values()
            .filter(move |lb| in_scope(&lb.placement.region) && !cx.is_before(lb.visible_from))
    }

    pub(super) fn visible_mut(&mut self, cx: &Context) -> impl Iterator<Item = &mut Instance> {
        let in_scope = gateway::in_scope(cx);
        let all = self.instances.values_mut();
        all.filter(move |lb| in_scope(&lb.placement.region) && !cx.is_before(lb.visible_from))
    }

    /// The instance that `LoadBalancerId` names.
    pub(super) fn named(&mut self, params: &Params, cx: &Context) -> Result<&mut Instance> {
        let id = params.required("LoadBalancerId")?;
        self.visible_mut(cx).find(|lb| lb.record.id == id).ok_or_else(|| not_found("LoadBalancer", id))
    }

    /// The instances whose listeners or groups a listing covers.
    pub(super) fn listed(&self, params: &Params, cx: &Context) -> Vec<&Instance> {
        self.visible(cx).filter(|lb| params.admits("LoadBalancerId", &lb.record.id)).collect()
    }
}

impl Instance {
    /// Refuses a write while the last one is under way.
    pub fn check_writable(&self, cx: &Context) -> Result<()> {
        self.check_status(&[Status::Active], cx)
    }

    fn check_status(&self, allowed: &[Status], cx: &Context) -> Result<()> {
        if self.is_managed(cx) && !cx.is_console() {
            // The misspelling is the vendor's.
            return Err(ApiError::new(403, "InvalidResourceType.ServcieManaged", "A service manages this."));
        }
        let status = if cx.is_console() { self.status.finally() } else { self.status.at(cx.now) };
        if !allowed.contains(&status) {
            return Err(refused("InvalidLoadBalancer.InvalidStatus", format!("The instance is {status:?}.")));
        }
        Ok(())
    }

    /// Ends every write to the instance or its parts.
    pub fn reconfigure(&mut self, cx: &mut Context) {
        self.status = Staged::new(Status::Configuring, cx.after(cx.settings.busy), Status::Active);
        self.listeners.retain(|_, listener| listener.status.at(cx.now) != Status::Gone);
        cx.changed(&self.record.id);
    }

    /// Refuses listeners that together reserve more than the spec in `attributes` has.
    pub fn check_bandwidth(&self, attributes: &Attributes, changed: Option<&Listener>) -> Result<()> {
        let rank = SPECS.iter().position(|spec| attributes.is(SPEC, spec)).map_or(SPECS.len(), |i| i + 1);
        let others = self.live_listeners().filter(|l| changed.is_none_or(|new| new.record.id != l.record.id));
        let reserved = others.chain(changed).filter_map(|l| l.record.attributes.parsed::<usize>("Bandwidth"));
        if reserved.fold(0, usize::saturating_add) > rank * MBPS_PER_SPEC {
            let message = "The listeners reserve more bandwidth than the spec has.";
            return Err(refused("InvalidLoadBalancerSpec.ListenerBandwidthMismatch", message));
        }
        Ok(())
    }

    pub fn live_listeners(&self) -> impl Iterator<Item = &Listener> {
        self.listeners.values().filter(|listener| listener.status.finally() != Status::Gone)
    }

    fn is_managed(&self, cx: &Context) -> bool {
        cx.is_on(Switch::ClbVkeInstancesManaged)
            && self.record.tags.keys().any(|key| key.starts_with("volc:vke:"))
    }

    fn shown_status(&self, cx: &Context) -> Status {
        match self.status.at(cx.now) {
            Status::Configuring if cx.is_on(Switch::ClbBusyReadsActive) => Status::Active,
            Status::Provisioning if cx.is_on(Switch::ClbOtherSpellings) => Status::Creating,
            status => status,
        }
    }

    fn summary(&self, cx: &Context) -> Value {
        let Placement { eni_id, private, ipv6, eip, .. } = &self.placement;
        let text = |address: Option<&std::net::IpAddr>| address.map(ToString::to_string).unwrap_or_default();
        let eip_id = eip.as_ref().map_or("", |eip| &eip.id);
        let eip_address = text(eip.as_ref().map(|eip| &eip.address));
        let pair = |address| json!({"EniAddress": address, "EipId": eip_id, "EipAddress": eip_address});
        let state = json!({
            "AccountId": cx.account, "Status": self.shown_status(cx), "BusinessStatus": "Normal",
            "LockReason": "", "ServiceManaged": self.is_managed(cx), "EniID": eni_id,
            "EniAddress": text(private.first()), "EniAddressNum": private.len(),
            "EniAddresses": private.iter().map(pair).collect::<Value>(), "EniIpv6Address": text(ipv6.as_ref()),
            "EipID": eip_id, "EipAddress": eip_address,
        });
        let mut summary = wire::merge(self.record.to_json("LoadBalancerId", ALL), state);
        if let Some((former, _)) = self.former_billing.as_ref().filter(|(_, until)| cx.is_before(*until)) {
            summary = wire::merge(summary, former.to_json(ALL));
        }
        if cx.is_on(Switch::ClbOtherSpellings) {
            summary["Type"] = if summary["Type"] == "public" { "Public" } else { "Private" }.into();
            if summary[SPEC] == "" {
                summary[SPEC] = "clb_lcu".into();
            }
        }
        summary
    }

    pub fn snapshot(&self, acls: &BTreeMap<String, Acl>, view: &View) -> Option<snapshot::Instance> {
        let status = self.status.at(view.now);
        if status == Status::Gone {
            return None;
        }
        let (record, eip) = (&self.record, self.placement.eip.as_ref());
        let mut attributes = record.attributes.0.clone();
        let eip_fields = eip.into_iter().flat_map(|eip| &eip.attributes.0);
        attributes.extend(eip_fields.map(|(field, value)| (format!("Eip.{field}"), value.clone())));
        Some(snapshot::Instance {
            cloud: Cloud::VolcengineClb,
            account: view.account.to_owned(),
            id: record.id.clone(),
            name: record.text("LoadBalancerName").to_owned(),
            description: record.text("Description").to_owned(),
            tags: record.tags.clone(),
            private_address: self.placement.private.first().copied(),
            more_addresses: Vec::new(),
            public_address: eip.map(|eip| eip.address),
            serving: matches!(status, Status::Active | Status::Configuring),
            attributes,
            listeners: self.live_listeners().map(|listener| listener.snapshot(self, acls, view)).collect(),
            groups: self.groups.values().map(|group| group.snapshot(view)).collect(),
        })
    }
}

fn create(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    let token_rule =
        Rule::Check(|token| token.is_ascii() && token.len() <= 64, "at most 64 ASCII characters");
    let token = params.checked("ClientToken", token_rule)?;
    match clb.tokens.replay(token, params, cx.now) {
        Replay::Fresh => {}
        Replay::Same(reply) => return replay(clb, reply, cx),
        Replay::Mismatch => {
            return Err(refused(
                "IdempotentParameterMismatch",
                "The token came with other parameters before.",
            ));
        }
    }
    let mut attributes = Attributes::create(params, ALL)?;
    settle_spec(&mut attributes, params)?;
    let tags = tags::read(params, cx)?;
    let region = params.required("RegionId")?;
    let neighbours = clb.instances.values().filter(|lb| lb.placement.region == region);
    check_quota(Quota::Instances, neighbours.count() + 1, cx)?;
    let placement = Placement::new(clb, &mut attributes, params, cx)?;

    let outcome = if placement.private.is_empty() { Status::CreateFailed } else { Status::Active };
    let record = Record::new("clb-", attributes, tags, cx).named_by_id("LoadBalancerName");
    let id = record.id.clone();
    let instance = Instance {
        record,
        placement,
        status: Staged::new(Status::Provisioning, cx.after(cx.settings.settle), outcome),
        listeners: BTreeMap::new(),
        groups: BTreeMap::new(),
        visible_from: cx.after(cx.settings.visibility_lag),
        token: token.map(str::to_owned),
        former_billing: None,
    };
    let reply = json!({"LoadBalancerId": id});
    let minutes = if cx.is_on(Switch::ClbShortLivedTokens) { 1 } else { 24 * 60 };
    clb.tokens.remember(token, params, &reply, cx.now + Duration::from_mins(minutes));
    cx.changed(&id);
    clb.instances.insert(id, instance);
    Ok(reply)
}

fn replay(clb: &Clb, reply: Value, cx: &Context) -> Reply {
    let first = reply["LoadBalancerId"].as_str().and_then(|id| clb.instances.get(id));
    if first.is_some_and(|lb| lb.status.at(cx.now) == Status::Provisioning) {
        return Err(ApiError::new(412, "IdempotentProcessing", "The first call is still running."));
    }
    Ok(if cx.is_on(Switch::ClbReplayOmitsId) { json!({"LoadBalancerId": ""}) } else { reply })
}

/// An instance that is billed by usage has no spec.
fn settle_spec(attributes: &mut Attributes, params: &Params) -> Result<()> {
    if attributes.is(BILLING, BY_USAGE) {
        if params.get(SPEC).is_some() {
            return Err(wrong_billing("An instance that is billed by usage has no spec."));
        }
        attributes.set(SPEC, "");
    }
    Ok(())
}

fn wrong_billing(message: &str) -> ApiError {
    ApiError::new(412, "InvalidLoadBalancer.InvalidBillingType", message)
}

fn list(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    let is_listed = listing_filter(params, "LoadBalancer", 20, cx)?;
    let matches = |lb: &&Instance| {
        let Placement { private, eip, .. } = &lb.placement;
        is_listed(&lb.record)
            && ["VpcId", "ProjectName"].iter().all(|field| params.admits(field, lb.record.text(field)))
            && params.get("Status").is_none_or(|wanted| json!(lb.shown_status(cx)) == wanted)
            && params
                .get("EniAddress")
                .is_none_or(|wanted| private.iter().any(|ip| wanted.parse() == Ok(*ip)))
            && params
                .get("EipAddress")
                .is_none_or(|wanted| eip.iter().any(|e| wanted.parse() == Ok(e.address)))
    };
    listing("LoadBalancers", clb.visible(cx).filter(matches), |lb| lb.summary(cx), params)
}

fn describe(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    let lb = clb.named(params, cx)?;
    let listeners = lb.listeners.values().filter(|listener| listener.is_shown(cx));
    let listeners = listeners.map(|Listener { record, .. }| {
        json!({"ListenerId": record.id, "ListenerName": record.text("ListenerName")})
    });
    let groups = lb.groups.values().map(|Group { record, .. }| {
        json!({"ServerGroupId": record.id, "ServerGroupName": record.text("ServerGroupName")})
    });
    let eip = lb.placement.eip.as_ref();
    let detail = json!({
        "Enabled": true, "Listeners": listeners.collect::<Value>(), "ServerGroups": groups.collect::<Value>(),
        "Eip": eip.map(|eip| wire::merge(json!({"EipAddress": eip.address}), eip.attributes.to_json(&[EIP]))),
    });
    Ok(wire::merge(lb.summary(cx), detail))
}

fn modify(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    let lb = clb.named(params, cx)?;
    lb.check_writable(cx)?;
    if params.get(SPEC) == Some(lb.record.text(SPEC)) {
        return Err(refused("UnSupportedOperation.SpecUnchanged", "The instance has this spec already."));
    }
    let mut attributes = modified(&lb.record.attributes, params, &[MUTABLE], cx)?;
    settle_spec(&mut attributes, params)?;
    lb.check_bandwidth(&attributes, None)?;
    lb.record.replace(attributes, cx);
    lb.reconfigure(cx);
    Ok(json!({}))
}

fn convert_billing(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    let lb = clb.named(params, cx)?;
    lb.check_writable(cx)?;
    let (from, to) =
        (lb.record.text(BILLING), params.required_checked(BILLING, Rule::OneOf(&["1", "2", "3"]))?);
    if (from == "2") == (to == "2") {
        return Err(wrong_billing("Billing converts only to or from type 2."));
    }
    if from == BY_USAGE {
        params.required(SPEC)?;
    }
    let mut attributes = lb.record.attributes.updated(params, ALL)?;
    settle_spec(&mut attributes, params)?;
    lb.check_bandwidth(&attributes, None)?;
    if cx.is_on(Switch::ClbBillingShowsLate) {
        let former = [BILLING, SPEC].map(|field| (field.to_owned(), lb.record.text(field).to_owned()));
        lb.former_billing = Some((Attributes(former.into()), cx.after(BILLING_LAG)));
    }
    lb.record.replace(attributes, cx);
    lb.reconfigure(cx);
    Ok(json!({"OrderId": cx.new_id("Order")}))
}

fn delete(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    params.flag("ForceDelete")?;
    let lb = clb.named(params, cx)?;
    lb.check_status(&[Status::Active, Status::CreateFailed], cx)?;
    if !cx.is_console() && lb.record.attributes.is(BILLING, PREPAID) {
        return Err(wrong_billing("A prepaid instance cannot be deleted before it expires."));
    }
    if !cx.is_console() && cx.is_on(Switch::ClbDeleteNeedsEmptyInstance) {
        if lb.live_listeners().next().is_some() {
            return Err(refused("InvalidListener.InUse", "The instance has listeners."));
        }
        if !lb.groups.is_empty() {
            return Err(refused("InvalidServerGroup.InUse", "The instance has server groups."));
        }
    }
    lb.status = Staged::new(Status::Deleting, cx.after(cx.settings.settle), Status::Gone);
    cx.changed(&lb.record.id);
    if let Some(token) = lb.token.take().filter(|_| !cx.is_on(Switch::ClbTokenOutlivesInstance)) {
        clb.tokens.forget(&token);
    }
    Ok(json!({}))
}
