//! Actions on instances.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use serde_json::{Value, json};

use super::state::{Instance, Listener};
use super::tags::{self, TagFilter};
use super::{Region, Slb, billing, done, refused};
use crate::kit::wire::{array, merge};
use crate::kit::{
    Action, Attribute, Attributes, Context, Deadline, Params, Replay, Reply, Result, Rule, Tables, Text,
    cidr_contains,
};
use crate::{Quota, Switch};

pub(super) const ACTIONS: &[Action<Slb>] = &[
    Action::write("CreateLoadBalancer", "ClientToken Address Tag.N.Key Tag.N.Value", create)
        .with(AT_CREATION),
    Action::read(
        "DescribeLoadBalancers",
        "LoadBalancerId LoadBalancerName LoadBalancerStatus Address AddressType AddressIPVersion NetworkType \
         VpcId VSwitchId ResourceGroupId Tags Tag.N.Key Tag.N.Value PageNumber PageSize",
        list,
    ),
    Action::read("DescribeLoadBalancerAttribute", "LoadBalancerId", describe),
    Action::write("DeleteLoadBalancer", "LoadBalancerId", delete),
    Action::write("SetLoadBalancerStatus", "LoadBalancerId LoadBalancerStatus", set_status),
    Action::write("SetLoadBalancerName", "LoadBalancerId", |slb, params, cx| set(&[NAME], slb, params, cx))
        .with(&[NAME]),
    Action::write("SetLoadBalancerDeleteProtection", "LoadBalancerId", |slb, params, cx| {
        set(&[DELETE_PROTECTION], slb, params, cx)
    })
    .with(&[DELETE_PROTECTION]),
    Action::write("SetLoadBalancerModificationProtection", "LoadBalancerId", |slb, params, cx| {
        set(&[MODIFICATION_PROTECTION], slb, params, cx)
    })
    .with(&[MODIFICATION_PROTECTION]),
];

const LABEL: Rule = Text::of(1, 80, "._-").or_chinese().letter_first().rule();
const NAME: &[Attribute] = &[Attribute::new("LoadBalancerName", LABEL)];
const DELETE_PROTECTION: &[Attribute] = &[Attribute::new("DeleteProtection", Rule::ON_OFF).or("off")];
const MODIFICATION_PROTECTION: &[Attribute] = &[
    Attribute::new("ModificationProtectionStatus", Rule::OneOf(&["ConsoleProtection", "NonProtection"]))
        .or("NonProtection"),
    Attribute::new("ModificationProtectionReason", LABEL),
];
const PLACE: &[Attribute] = &[
    Attribute::new("AddressType", Rule::OneOf(&["internet", "intranet"])).or("internet"),
    Attribute::new("AddressIPVersion", Rule::OneOf(&["ipv4", "ipv6"])).or("ipv4"),
    Attribute::new("VpcId", Rule::Any).or(""),
    Attribute::new("VSwitchId", Rule::Any).or(""),
    Attribute::new("MasterZoneId", Rule::Any),
    Attribute::new("SlaveZoneId", Rule::Any),
    Attribute::new("ResourceGroupId", Rule::Any).or("rg-default"),
];
const AT_CREATION: Tables = &[NAME, DELETE_PROTECTION, MODIFICATION_PROTECTION, PLACE, billing::AT_CREATION];

fn create(slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    let ascii = Rule::Check(|token| token.is_ascii() && token.len() <= 64, "at most 64 ASCII characters");
    let token = params.checked("ClientToken", ascii)?;
    match slb.tokens.replay(token, params, cx.now) {
        Replay::Fresh => {}
        Replay::Same(reply) => return Ok(reply),
        Replay::Mismatch => {
            return Err(refused("LX_REQUEST_TOKEN_CONFLICT", "The token was used with other parameters."));
        }
    }
    let mut attributes = Attributes::create(params, AT_CREATION)?;
    billing::check_order(&mut attributes, params, cx)?;
    let wanted_address = place(&mut attributes, slb, params, cx)?;
    let tags = tags::of_new_resource(params, cx)?;
    if cx.exceeds(Quota::Instances, 60, slb.instances.iter().len() + 1) {
        return Err(refused("OverQuota", "The total number of instances is over the quota."));
    }

    let address = match wanted_address {
        Some(address) => address,
        None if attributes.is("AddressIPVersion", "ipv6") => cx.allocator.ipv6(),
        None => cx.new_address()?,
    };
    let id = cx.new_id("lb-");
    attributes.0.entry("LoadBalancerName".into()).or_insert_with(|| format!("auto_named_{id}"));
    attributes.set("LoadBalancerStatus", "active");
    let mut reply = json!({"LoadBalancerId": id, "Address": address, "OrderId": 1});
    for field in
        ["LoadBalancerName", "NetworkType", "VpcId", "VSwitchId", "AddressIPVersion", "ResourceGroupId"]
    {
        reply[field] = attributes.text(field).into();
    }
    let memory = Duration::from_mins(if cx.is_on(Switch::SlbShortLivedTokens) { 1 } else { 24 * 60 });
    slb.tokens.remember(token, params, &reply, cx.now + memory);
    cx.changed(&id);
    slb.instances.insert(Instance {
        id,
        address,
        created: cx.timestamp(),
        attributes,
        deferred: BTreeMap::new(),
        tags,
        listeners: Vec::new(),
        groups: BTreeMap::new(),
        client_token: token.map(str::to_owned),
        hidden_until: cx.after(cx.settings.visibility_lag),
        busy_until: Deadline::default(),
    });
    Ok(reply)
}

/// Fills in the region, network and zones, and returns the private address that was asked for.
fn place(attributes: &mut Attributes, slb: &Slb, params: &Params, cx: &Context) -> Result<Option<IpAddr>> {
    let region = Region::of(params, cx)?;
    let address = params.parsed::<IpAddr>("Address", "an IP address")?;
    if params.get("VpcId").is_some_and(|id| cx.vpc(id).is_none_or(|vpc| !region.holds(&vpc.region))) {
        return Err(refused("InvalidVpcId.NotExist", "The specified VPC does not exist."));
    }
    let (region, zone, network_type) = if let Some(id) = params.get("VSwitchId") {
        let (vpc, subnet) = cx
            .subnet(id)
            .filter(|(vpc, _)| region.holds(&vpc.region) && params.admits("VpcId", &vpc.id))
            .ok_or_else(|| refused("InvalidVSwitchId.NotFound", "The specified vSwitch does not exist."))?;
        if subnet.full {
            return Err(refused("VSwitchAvailableIpNotExist", "The vSwitch has no free address."));
        }
        let is_taken = |ip| {
            slb.instances.iter().any(|other| other.address == ip && other.attributes.is("VpcId", &vpc.id))
        };
        if address.is_some_and(|ip| !cidr_contains(subnet.cidr_in(vpc), ip) || is_taken(ip)) {
            return Err(params.invalid("Address", "a free address of the vSwitch"));
        }
        attributes.set("AddressType", "intranet");
        attributes.set("VpcId", &vpc.id);
        (vpc.region.clone(), subnet.zone_in(vpc), "vpc")
    } else if address.is_some() {
        return Err(params.invalid("Address", "a private address, given with VSwitchId"));
    } else {
        attributes.set("VpcId", "");
        (region.name(cx), format!("{}-a", region.name(cx)), "classic")
    };
    if attributes.is("AddressIPVersion", "ipv6") && attributes.is("AddressType", "intranet") {
        return Err(params.invalid("AddressIPVersion", "ipv4 for an intranet instance"));
    }
    for field in ["MasterZoneId", "SlaveZoneId"] {
        let letter = params.get(field).map(|zone| zone.strip_prefix(&region).unwrap_or_default());
        if letter.is_some_and(|letter| !matches!(letter.trim_start_matches('-').as_bytes(), [b'a'..=b'z'])) {
            return Err(params.invalid(field, format!("a zone of {region}")));
        }
    }
    attributes.0.entry("MasterZoneId".into()).or_insert(zone);
    attributes.0.entry("SlaveZoneId".into()).or_insert_with(|| format!("{region}-b"));
    attributes.set("NetworkType", network_type);
    attributes.set("RegionId", region);
    Ok(address)
}

fn list(slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    if params.get("PageSize").is_some() {
        params.required("PageNumber")?;
    }
    let (ids, names) = (params.comma_list("LoadBalancerId", 10)?, params.comma_list("LoadBalancerName", 10)?);
    let tag_filters = [TagFilter::from_json(params)?, TagFilter::flattened(params, cx)?];
    let exact = [
        "LoadBalancerStatus",
        "AddressType",
        "AddressIPVersion",
        "NetworkType",
        "VpcId",
        "VSwitchId",
        "ResourceGroupId",
    ];
    let exact: Vec<_> = exact.into_iter().filter_map(|field| Some((field, params.get(field)?))).collect();
    let address = params.parsed::<IpAddr>("Address", "an IP address")?;
    let matches = |instance: &&Instance| {
        (ids.is_empty() || ids.contains(&instance.id.as_str()))
            && (names.is_empty() || names.contains(&instance.attributes.text("LoadBalancerName")))
            && address.is_none_or(|address| address == instance.address)
            && exact.iter().all(|(field, value)| instance.attributes.is(field, value))
            && tag_filters.iter().all(|filter| filter.admits(&instance.tags))
    };
    let page = params.page(slb.instances.visible(params, cx)?.into_iter().filter(matches), 10, 1..=100)?;
    let entry = |instance: &&Instance| {
        let fields = fields(instance, cx);
        let word = fields["InternetChargeType"].clone();
        let digit = if word == "paybybandwidth" { "3" } else { "4" };
        merge(fields, json!({"InternetChargeType": digit, "InternetChargeTypeAlias": word}))
    };
    Ok(page.around(json!({"LoadBalancers": {"LoadBalancer": array(page.items.iter().map(entry))}})))
}

fn describe(slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    let instance = slb.instances.for_read(params, cx)?;
    let entry = |listener: &Listener| {
        let entry = json!({
            "ListenerPort": listener.port, "ListenerProtocol": listener.protocol,
            "Description": listener.attributes.text("Description"),
        });
        merge(
            entry,
            listener.redirects_to().map(|port| json!({"ListenerForward": "on", "ForwardPort": port})),
        )
    };
    let listeners = || instance.listeners.iter();
    let details = json!({
        "ListenerPorts": {"ListenerPort": array(listeners().map(|listener| listener.port))},
        "ListenerPortsAndProtocol": {"ListenerPortAndProtocol": array(listeners().map(entry))},
        "BackendServers": {"BackendServer": []},
    });
    Ok(merge(fields(instance, cx), details))
}

/// What both describe actions report.
fn fields(instance: &Instance, cx: &Context) -> Value {
    let attributes = instance.attributes_at(cx.now);
    let fields = json!({
        "LoadBalancerId": instance.id, "Address": instance.address, "RegionId": instance.region(),
        "RegionIdAlias": instance.region(), "NetworkType": attributes.text("NetworkType"),
        "LoadBalancerStatus": attributes.text("LoadBalancerStatus"), "CreateTime": instance.created,
        "CreateTimeStamp": instance.created.as_millisecond(), "Tags": {"Tag": tags::to_json(&instance.tags)},
    });
    merge(fields, attributes.to_json(AT_CREATION))
}

fn delete(slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    let instance = slb.instances.for_write(params, cx)?;
    if instance.attributes.is("DeleteProtection", "on") {
        return Err(refused("OperationDenied.DeleteProtectionIsOn", "Delete protection is on."));
    }
    if instance.attributes.is("PayType", "PrePay") {
        return Err(refused("Operation.NotAllowed", "A subscription instance cannot be deleted."));
    }
    if let Some(token) =
        instance.client_token.as_ref().filter(|_| !cx.is_on(Switch::SlbTokenOutlivesInstance))
    {
        slb.tokens.forget(token);
    }
    let id = instance.id.clone();
    for eip in slb.eips.values_mut().filter(|eip| eip.is_bound_to(&id)) {
        eip.instance_id = None;
    }
    slb.instances.remove(&id);
    cx.changed(&id);
    done()
}

/// Only the vendor can lock an instance, so the console stands in for it.
fn set_status(slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    let allowed: &[_] =
        if cx.is_console() { &["active", "inactive", "locked"] } else { &["active", "inactive"] };
    let status = params.required_checked("LoadBalancerStatus", Rule::OneOf(allowed))?;
    let instance = slb.instances.for_write(params, cx)?;
    if !cx.is_console() {
        check_unlocked(instance)?;
    }
    instance.attributes.set("LoadBalancerStatus", status);
    cx.changed(&instance.id);
    done()
}

pub(super) fn check_unlocked(instance: &Instance) -> Result<()> {
    if instance.attributes.is("LoadBalancerStatus", "locked") {
        return Err(refused("ActionNotAllowed", "The instance is locked."));
    }
    Ok(())
}

/// An action that sets the attributes of one table, the first of which it requires.
fn set(tables: Tables, slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    params.required(tables[0][0].param)?;
    let instance = slb.instances.for_write(params, cx)?;
    instance.attributes = instance.attributes.updated(params, tables)?;
    cx.changed(&instance.id);
    done()
}
