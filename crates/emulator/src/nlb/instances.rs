//! Instances.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::state::{Instance, Progress};
use super::zones::{self, ADDRESS_TYPES, Zone};
use super::{NAME, Nlb, choice, listed, nested, not_found, over_quota, page, refused, tags};
use crate::Quota;
use crate::kit::wire::{array, merge};
use crate::kit::{Action, Attribute, Attributes, Context, Deadline, Params, Reply, Result, Rule, Tables};

const PROTECTION: Rule = Rule::OneOf(&["ConsoleProtection", "NonProtection"]);

const AT_CREATION: &[Attribute] = &[
    Attribute::new("VpcId", Rule::Any).required(),
    Attribute::new("AddressType", Rule::Any).required(),
    Attribute::new("AddressIpVersion", Rule::Any).or("ipv4"),
    Attribute::new("LoadBalancerName", NAME),
    Attribute::new("BandwidthPackageId", Rule::Any),
    Attribute::new("ResourceGroupId", Rule::Any).or("rg-default"),
    Attribute::new("DeletionProtectionConfig.Enabled", Rule::Bool).or("false"),
    Attribute::new("DeletionProtectionConfig.Reason", NAME),
    Attribute::new("ModificationProtectionConfig.Status", PROTECTION).or("NonProtection"),
    Attribute::new("ModificationProtectionConfig.Reason", NAME),
];
const EDITABLE: &[Attribute] =
    &[Attribute::new("LoadBalancerName", NAME), Attribute::new("CrossZoneEnabled", Rule::Bool)];
const PROTECTIONS: &[Attribute] = &[
    Attribute::new("DeletionProtectionConfig.Enabled", Rule::Bool).sent_as("DeletionProtectionEnabled"),
    Attribute::new("DeletionProtectionConfig.Reason", NAME).sent_as("DeletionProtectionReason"),
    Attribute::new("ModificationProtectionConfig.Status", PROTECTION).sent_as("ModificationProtectionStatus"),
    Attribute::new("ModificationProtectionConfig.Reason", NAME).sent_as("ModificationProtectionReason"),
];
const SHOWN: Tables = &[
    AT_CREATION,
    EDITABLE,
    &[Attribute::new("RegionId", Rule::Any), Attribute::new("Ipv6AddressType", Rule::Any)],
];

pub(super) const ACTIONS: &[Action<Nlb>] = &[
    Action::write(
        "CreateLoadBalancer",
        "ClientToken Tag.N.Key Tag.N.Value ZoneMappings.N.ZoneId ZoneMappings.N.VSwitchId ZoneMappings.N.PrivateIPv4Address ZoneMappings.N.AllocationId",
        |nlb: &mut Nlb, params, cx| nlb.once(params, cx, |nlb, cx| create(nlb, params, cx)),
    )
    .with(&[AT_CREATION]),
    Action::read("GetLoadBalancerAttribute", "LoadBalancerId", |nlb, params, cx| {
        let instance = nlb.find_instance(params)?;
        let tags = json!({"Tags": tags::to_json(&instance.tags, "TagKey", "TagValue")});
        Ok(merge(instance.to_json(cx), tags))
    }),
    Action::read("ListLoadBalancers", "LoadBalancerIds.N LoadBalancerNames.N VpcIds.N Tag.N.Key Tag.N.Value MaxResults NextToken", list),
    Action::write("UpdateLoadBalancerAttribute", "LoadBalancerId", update).with(&[EDITABLE]),
    Action::write("UpdateLoadBalancerProtection", "LoadBalancerId", protect).with(&[PROTECTIONS]),
    Action::write("EnableLoadBalancerIpv6Internet", "LoadBalancerId", |nlb, params, cx| expose_ipv6(nlb, "Internet", params, cx)),
    Action::write("DisableLoadBalancerIpv6Internet", "LoadBalancerId", |nlb, params, cx| expose_ipv6(nlb, "Intranet", params, cx)),
    Action::write("AttachCommonBandwidthPackageToLoadBalancer", "LoadBalancerId BandwidthPackageId", attach_package),
    Action::write("DetachCommonBandwidthPackageFromLoadBalancer", "LoadBalancerId BandwidthPackageId", detach_package),
    Action::write("LoadBalancerJoinSecurityGroup", "LoadBalancerId SecurityGroupIds.N", super::security_groups::join),
    Action::write("LoadBalancerLeaveSecurityGroup", "LoadBalancerId SecurityGroupIds.N", super::security_groups::leave),
    Action::write("DeleteLoadBalancer", "LoadBalancerId", delete),
];

impl Instance {
    /// Without its tags, which replies spell in two ways. It has no address until it is provisioned.
    fn to_json(&self, cx: &Context) -> Value {
        let status = self.progress.status("Active", cx);
        let zones = self.zones.iter().filter(|_| status != "Provisioning").map(Zone::to_json);
        let more = json!({
            "LoadBalancerId": self.id, "LoadBalancerStatus": status, "LoadBalancerBusinessStatus": "Normal",
            "DNSName": format!("{}.{}.nlb.aliyuncsslb.com", self.id, self.attributes.text("RegionId")),
            "CreateTime": self.created.to_string(), "SecurityGroupIds": self.security_groups, "ZoneMappings": array(zones),
        });
        merge(nested(&self.attributes, SHOWN), more)
    }
}

impl Nlb {
    /// A job that edits the instance that `LoadBalancerId` names.
    pub(super) fn configure(
        &mut self,
        action: &str,
        params: &Params,
        cx: &mut Context,
        edit: impl FnOnce(&mut Instance, &mut Context) -> Result<()>,
    ) -> Reply {
        self.job(action, cx, |nlb, until, cx| {
            let instance = nlb.idle_instance(params.required("LoadBalancerId")?, cx)?;
            edit(instance, cx)?;
            instance.progress = Progress::new("Configuring", until);
            cx.changed(&instance.id);
            Ok(json!({}))
        })
    }
}

fn create(nlb: &mut Nlb, params: &Params, cx: &mut Context) -> Reply {
    let mut attributes = Attributes::create(params, &[AT_CREATION])?;
    let vpc = cx.vpc(attributes.text("VpcId")).ok_or_else(|| not_found("Vpc"))?;
    attributes.set("RegionId", &vpc.region);
    attributes.set("CrossZoneEnabled", "true");
    attributes.set("AddressType", choice(params, "AddressType", ADDRESS_TYPES)?.unwrap_or_default());
    if choice(params, "AddressIpVersion", &["ipv4", "DualStack"])? == Some("DualStack") {
        attributes.set("AddressIpVersion", "DualStack");
        attributes.set("Ipv6AddressType", "Intranet");
    }
    check_package(params, cx)?;
    if cx.exceeds(Quota::Instances, 60, nlb.instances.len() + 1) {
        return Err(over_quota("nlb_quota_loadbalancers_num"));
    }
    let mut instance = Instance {
        id: String::new(),
        created: cx.timestamp(),
        attributes,
        zones: Vec::new(),
        security_groups: Vec::new(),
        tags: tags::read(params)?,
        progress: Progress::new("Provisioning", cx.after(cx.settings.settle)),
        locked_until: Deadline::default(),
        hidden_until: cx.after(cx.settings.visibility_lag),
    };
    instance.zones = zones::read(nlb, &instance, params, cx)?;
    // `snapshot::resolve` reads the address back from the ID.
    instance.id = match instance.zones.first().map(|zone| zone.public.unwrap_or(zone.private)) {
        Some(IpAddr::V4(ip)) if !nlb.instances.contains_key(&format!("nlb-{:08x}", ip.to_bits())) => {
            format!("nlb-{:08x}", ip.to_bits())
        }
        _ => return Err(refused("ResourceInUse.IP", "The address is in use.")),
    };
    cx.changed(&instance.id);
    let reply = json!({"LoadbalancerId": instance.id, "OrderId": nlb.instances.len() + 1});
    nlb.instances.insert(instance.id.clone(), instance);
    Ok(reply)
}

fn list(nlb: &mut Nlb, params: &Params, cx: &mut Context) -> Reply {
    let (ids, names, vpcs) = (
        params.list("LoadBalancerIds", 20)?,
        params.list("LoadBalancerNames", 20)?,
        params.list("VpcIds", 10)?,
    );
    let wanted = tags::read(params)?;
    let matching = nlb.instances.values().filter(|it| {
        !cx.is_before(it.hidden_until)
            && params.admits("RegionId", it.attributes.text("RegionId"))
            && listed(&ids, &it.id)
            && listed(&names, it.attributes.text("LoadBalancerName"))
            && listed(&vpcs, it.attributes.text("VpcId"))
            && tags::fit(&wanted, &it.tags, cx)
    });
    page(params, "LoadBalancers", 100, matching, |it| {
        merge(it.to_json(cx), json!({"Tags": tags::to_json(&it.tags, "Key", "Value")}))
    })
}

fn update(nlb: &mut Nlb, params: &Params, cx: &mut Context) -> Reply {
    nlb.configure("UpdateLoadBalancerAttribute", params, cx, |instance, _| {
        instance.attributes = instance.attributes.updated(params, &[EDITABLE])?;
        Ok(())
    })
}

fn protect(nlb: &mut Nlb, params: &Params, cx: &mut Context) -> Reply {
    let instance = nlb.idle_instance(params.required("LoadBalancerId")?, cx)?;
    instance.attributes = instance.attributes.updated(params, &[PROTECTIONS])?;
    cx.changed(&instance.id);
    Ok(json!({}))
}

fn expose_ipv6(nlb: &mut Nlb, address_type: &str, params: &Params, cx: &Context) -> Reply {
    let instance = nlb.idle_instance(params.required("LoadBalancerId")?, cx)?;
    if !instance.attributes.is("AddressIpVersion", "DualStack") {
        return Err(params.invalid("LoadBalancerId", "a DualStack instance"));
    }
    instance.attributes.set("Ipv6AddressType", address_type);
    Ok(json!({}))
}

fn check_package(params: &Params, cx: &Context) -> Result<()> {
    let is_known = |id| cx.inventory.bandwidth_packages.iter().any(|package| package.id == id);
    if params.get("BandwidthPackageId").is_none_or(is_known) {
        Ok(())
    } else {
        Err(not_found("BandwidthPackage"))
    }
}

fn attach_package(nlb: &mut Nlb, params: &Params, cx: &mut Context) -> Reply {
    check_package(params, cx)?;
    nlb.configure("AttachCommonBandwidthPackageToLoadBalancer", params, cx, |instance, _| {
        if instance.attributes.get("BandwidthPackageId").is_some()
            || instance.attributes.is("AddressType", "Intranet")
        {
            return Err(params.invalid("LoadBalancerId", "an internet instance with no package"));
        }
        instance.attributes.set("BandwidthPackageId", params.required("BandwidthPackageId")?);
        Ok(())
    })
}

fn detach_package(nlb: &mut Nlb, params: &Params, cx: &mut Context) -> Reply {
    nlb.configure("DetachCommonBandwidthPackageFromLoadBalancer", params, cx, |instance, _| {
        if !instance.attributes.is("BandwidthPackageId", params.required("BandwidthPackageId")?) {
            return Err(not_found("BandwidthPackage"));
        }
        instance.attributes.remove("BandwidthPackageId");
        Ok(())
    })
}

/// Its listeners go with it, and its groups stay.
fn delete(nlb: &mut Nlb, params: &Params, cx: &mut Context) -> Reply {
    let id = params.required("LoadBalancerId")?;
    nlb.job("DeleteLoadBalancer", cx, |nlb, until, cx| {
        let instance = nlb.idle_instance(id, cx)?;
        if instance.attributes.is("DeletionProtectionConfig.Enabled", "true") {
            return Err(refused(
                "OperationDenied.DeletionProtectionEnabled",
                "The instance has deletion protection.",
            ));
        }
        instance.progress = Progress::new("Deleting", until);
        for listener in nlb.listeners.values_mut().filter(|listener| listener.instance_id == id) {
            listener.progress = Progress::new("Deleting", until);
        }
        cx.changed(id);
        Ok(json!({}))
    })
}
