//! The zones of an instance, and their addresses.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::state::Instance;
use super::{Nlb, choice, not_found, refused};
use crate::kit::wire::array;
use crate::kit::{Action, Context, Params, Reply, Result};

pub(super) const ADDRESS_TYPES: &[&str] = &["Internet", "Intranet"];

pub(super) const ACTIONS: &[Action<Nlb>] = &[
    Action::read("DescribeZones", "", |_, params, cx| {
        let region = params.get("RegionId").or_else(|| Some(&cx.vpcs().next()?.region)).unwrap_or_default();
        let zone =
            |letter| json!({"ZoneId": format!("{region}-{letter}"), "LocalName": format!("Zone {letter}")});
        let zones = ['a', 'b', 'c'].map(zone);
        Ok(json!({"Zones": zones}))
    }),
    Action::write(
        "UpdateLoadBalancerZones",
        "LoadBalancerId ZoneMappings.N.ZoneId ZoneMappings.N.VSwitchId ZoneMappings.N.PrivateIPv4Address ZoneMappings.N.AllocationId",
        update,
    ),
    Action::write("UpdateLoadBalancerAddressTypeConfig", "LoadBalancerId AddressType", set_address_type),
];

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Zone {
    id: String,
    vswitch: String,
    pub private: IpAddr,
    pub public: Option<IpAddr>,
    eip: Option<String>,
    ipv6: Option<IpAddr>,
}

impl Zone {
    pub fn to_json(&self) -> Value {
        let address = |ip: Option<IpAddr>| ip.map(|ip| ip.to_string()).unwrap_or_default();
        json!({
            "ZoneId": self.id, "VSwitchId": self.vswitch, "Status": "Active",
            "LoadBalancerAddresses": array([json!({
                "PrivateIPv4Address": self.private, "PublicIPv4Address": address(self.public),
                "AllocationId": self.eip.as_deref().unwrap_or_default(), "Ipv6Address": address(self.ipv6),
            })].into_iter()),
        })
    }
}

/// The zones that `ZoneMappings` asks for. One that the instance has keeps the addresses that are not named.
pub(super) fn read(nlb: &Nlb, instance: &Instance, params: &Params, cx: &mut Context) -> Result<Vec<Zone>> {
    let mappings = params.objects("ZoneMappings", 10)?;
    let ids = mappings.iter().map(|mapping| mapping.required("ZoneId")).collect::<Result<BTreeSet<_>>>()?;
    if ids.len() < mappings.len() {
        return Err(refused("OperationFailed.DuplicateZones", "A zone is listed twice."));
    } else if ids.len() < 2 {
        return Err(refused("InvalidZones", "An instance needs at least two zones."));
    }
    let zones =
        mappings.iter().map(|mapping| zone(nlb, instance, mapping, cx)).collect::<Result<Vec<_>>>()?;
    let eips: Vec<_> = zones.iter().filter_map(|zone| zone.eip.as_ref()).collect();
    if eips.iter().collect::<BTreeSet<_>>().len() < eips.len() {
        return Err(refused("DuplicatedParam.AllocationId", "An EIP is listed twice."));
    }
    Ok(zones)
}

fn zone(nlb: &Nlb, instance: &Instance, mapping: &Params, cx: &mut Context) -> Result<Zone> {
    let (id, vswitch) = (mapping.required("ZoneId")?, mapping.required("VSwitchId")?);
    let (vpc, subnet) = cx.subnet(vswitch).ok_or_else(|| not_found("VSwitch"))?;
    let old = instance.zones.iter().find(|old| old.id == id && old.vswitch == vswitch);
    if !instance.attributes.is("VpcId", &vpc.id) {
        return Err(refused("Mismatch.VpcId", format!("{vswitch} is in another VPC.")));
    } else if subnet.zone_in(vpc) != id {
        return Err(refused("Mismatch.ZoneIdAndVswitchId", format!("{vswitch} is not in {id}.")));
    } else if subnet.full && old.is_none() {
        return Err(refused("ResourceNotEnough.VSwitchIp", format!("{vswitch} has too few addresses left.")));
    }
    let private = match mapping.parsed("PrivateIPv4Address", "an IP address")?.or(old.map(|old| old.private))
    {
        Some(ip) => ip,
        None => cx.new_address()?,
    };
    let is_dual_stack = instance.attributes.is("AddressIpVersion", "DualStack");
    let ipv6 = old.and_then(|old| old.ipv6).or_else(|| is_dual_stack.then(|| cx.allocator.ipv6()));
    let (public, eip) = old.map(|old| (old.public, old.eip.clone())).unwrap_or_default();
    let mut zone = Zone { id: id.to_owned(), vswitch: vswitch.to_owned(), private, public, eip, ipv6 };
    match mapping.get("AllocationId") {
        Some(_) if instance.attributes.is("AddressType", "Intranet") => {
            return Err(mapping.invalid("AllocationId", "absent"));
        }
        Some(eip) if zone.eip.as_deref() != Some(eip) => {
            let others = nlb.instances.values().filter(|other| other.id != instance.id);
            if !cx.inventory.spare_eips.iter().any(|spare| spare == eip) {
                return Err(not_found("AllocationId"));
            } else if others.flat_map(|other| &other.zones).any(|it| it.eip.as_deref() == Some(eip)) {
                return Err(refused("ResourceAlreadyAssociated.AllocationId", format!("{eip} is in use.")));
            }
            (zone.public, zone.eip) = (Some(cx.new_address()?), Some(eip.to_owned()));
        }
        _ => expose(&mut zone, instance.attributes.text("AddressType"), cx)?,
    }
    Ok(zone)
}

/// Buys an EIP for a zone of an internet instance that has none, and takes it from any other.
fn expose(zone: &mut Zone, address_type: &str, cx: &mut Context) -> Result<()> {
    if address_type == "Intranet" {
        (zone.public, zone.eip) = (None, None);
    } else if zone.public.is_none() {
        (zone.public, zone.eip) = (Some(cx.new_address()?), Some(cx.new_id("eip-")));
    }
    Ok(())
}

fn update(nlb: &mut Nlb, params: &Params, cx: &mut Context) -> Reply {
    let zones = read(nlb, nlb.find_instance(params)?, params, cx)?;
    nlb.configure("UpdateLoadBalancerZones", params, cx, |instance, _| {
        instance.zones = zones;
        Ok(())
    })
}

fn set_address_type(nlb: &mut Nlb, params: &Params, cx: &mut Context) -> Reply {
    let address_type =
        choice(params, "AddressType", ADDRESS_TYPES)?.ok_or_else(|| params.missing("AddressType"))?;
    nlb.configure("UpdateLoadBalancerAddressTypeConfig", params, cx, |instance, cx| {
        instance.attributes.set("AddressType", address_type);
        instance.zones.iter_mut().try_for_each(|zone| expose(zone, address_type, cx))
    })
}
