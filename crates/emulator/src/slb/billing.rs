//! How an instance and its traffic are charged.

use std::time::Duration;

use serde_json::json;

use super::state::Instance;
use super::{Slb, done, refused};
use crate::Switch;
use crate::kit::{Action, Attribute, Attributes, Context, Params, Reply, Result, Rule};

pub(super) const ACTIONS: &[Action<Slb>] = &[
    Action::write("ModifyLoadBalancerInstanceSpec", "LoadBalancerId LoadBalancerSpec AutoPay", modify_spec),
    Action::write(
        "ModifyLoadBalancerInternetSpec",
        "LoadBalancerId InternetChargeType Bandwidth AutoPay",
        modify_internet_spec,
    ),
    Action::write(
        "ModifyLoadBalancerInstanceChargeType",
        "LoadBalancerId InstanceChargeType InternetChargeType LoadBalancerSpec",
        modify_charge_type,
    ),
];

const SPEC: Rule = Rule::OneOf(&[
    "slb.s1.small",
    "slb.s2.small",
    "slb.s2.medium",
    "slb.s3.small",
    "slb.s3.medium",
    "slb.s3.large",
    "slb.s4.large",
    "slb.lcu.elastic",
]);
const INSTANCE_CHARGE: Rule = Rule::OneOf(&["PayBySpec", "PayByCLCU"]);
const INTERNET_CHARGE: Rule = Rule::OneOf(&["paybytraffic", "paybybandwidth"]);

pub(super) const AT_CREATION: &[Attribute] = &[
    Attribute::new("PayType", Rule::OneOf(&["PayOnDemand", "PrePay"])).or("PayOnDemand"),
    Attribute::new("InstanceChargeType", INSTANCE_CHARGE).or("PayBySpec"),
    Attribute::new("LoadBalancerSpec", SPEC),
    Attribute::new("InternetChargeType", INTERNET_CHARGE).or("paybytraffic"),
    Attribute::new("Bandwidth", Rule::Int(1, 5120)).or("1"),
];

/// Hides the settings that have no effect under the instance's kind of billing.
pub(super) fn as_billed(mut attributes: Attributes) -> Attributes {
    if attributes.is("InstanceChargeType", "PayByCLCU") {
        attributes.set("LoadBalancerSpec", "slb.lcu.elastic");
        attributes.set("InternetChargeType", "paybytraffic");
    }
    if attributes.is("InternetChargeType", "paybytraffic") {
        attributes.set("Bandwidth", "5120");
    }
    attributes
}

pub(super) fn check_order(attributes: &mut Attributes, params: &Params, cx: &Context) -> Result<()> {
    if cx.is_console() && params.get("InstanceChargeType").or(params.get("LoadBalancerSpec")).is_none() {
        attributes.set("InstanceChargeType", "PayByCLCU");
    }
    if attributes.is("InstanceChargeType", "PayBySpec") {
        if cx.is_on(Switch::SlbPayBySpecOffSale) && !cx.is_console() {
            return Err(refused("InvalidChargeType", "PayBySpec instances are no longer sold."));
        }
        if attributes.get("LoadBalancerSpec").is_none() {
            return Err(refused(
                "ShareSlbHaltSales",
                "Instances without a specification are no longer sold.",
            ));
        }
    } else if attributes.is("InternetChargeType", "paybybandwidth") {
        return Err(refused("InvalidChargeType", "A PayByCLCU instance is charged by traffic."));
    }
    Ok(())
}

fn modify_spec(slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    let spec = params.required_checked("LoadBalancerSpec", SPEC)?;
    let instance = paid_by_spec(slb, params, cx)?;
    instance.attributes.set("LoadBalancerSpec", spec);
    cx.changed(&instance.id);
    Ok(json!({"OrderId": 1}))
}

fn modify_internet_spec(slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    let instance = paid_by_spec(slb, params, cx)?;
    if !instance.attributes.is("AddressType", "internet") {
        return Err(refused("Operation.NotAllowed", "The instance does not face the Internet."));
    }
    let current = instance.attributes_at(cx.now);
    let charge = params.checked("InternetChargeType", INTERNET_CHARGE)?;
    let charge = charge.unwrap_or(current.text("InternetChargeType"));
    // Under paybytraffic the bandwidth is ignored, and clients send back the 5120 that they read.
    if charge == "paybybandwidth"
        && let Some(bandwidth) = params.checked("Bandwidth", Rule::Int(1, 5000))?
    {
        instance.attributes.set("Bandwidth", bandwidth);
    }
    if !current.is("InternetChargeType", charge) {
        change_at_midnight(instance, "InternetChargeType", charge, cx);
    }
    cx.changed(&instance.id);
    Ok(json!({"OrderId": 1}))
}

fn modify_charge_type(slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    let charge = params.required_checked("InstanceChargeType", INSTANCE_CHARGE)?;
    params.checked("InternetChargeType", Rule::OneOf(&["paybytraffic"]))?;
    let instance = slb.instances.for_write(params, cx)?;
    if charge == "PayBySpec" {
        if !cx.is_on(Switch::SlbAllowsReturnToPayBySpec) {
            return Err(params.invalid("InstanceChargeType", "PayByCLCU"));
        }
        instance.attributes.set("LoadBalancerSpec", params.required_checked("LoadBalancerSpec", SPEC)?);
    }
    if cx.is_on(Switch::SlbChargeTypeChangesAtMidnight) {
        change_at_midnight(instance, "InstanceChargeType", charge, cx);
    } else {
        instance.deferred.remove("InstanceChargeType");
        instance.attributes.set("InstanceChargeType", charge);
    }
    cx.changed(&instance.id);
    done()
}

fn paid_by_spec<'a>(slb: &'a mut Slb, params: &Params, cx: &Context) -> Result<&'a mut Instance> {
    let instance = slb.instances.for_write(params, cx)?;
    if instance.attributes_at(cx.now).is("InstanceChargeType", "PayByCLCU") {
        return Err(refused("OperationDenied.PayByCLCU", "The action is not for PayByCLCU instances."));
    }
    Ok(instance)
}

fn change_at_midnight(instance: &mut Instance, field: &str, value: &str, cx: &Context) {
    const DAY: u64 = 24 * 60 * 60;
    let midnight = cx.after(Duration::from_secs(DAY - cx.elapsed.as_secs() % DAY));
    if let Some((due, earlier)) = instance.deferred.insert(field.to_owned(), (midnight, value.to_owned()))
        && due.has_passed(cx.now)
    {
        instance.attributes.set(field, earlier);
    }
}
