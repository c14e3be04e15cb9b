//! The `vpc` service: network interfaces, subnets, and the EIPs of public instances.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::errors::{conflict, forbidden, not_found, refused};
use super::placement::Eip;
use super::{Clb, Status, gateway};
use crate::kit::{Action, Api, Attributes, Context, Params, Reply, Result, Rule, cidr_contains};
use crate::{Switch, Vpc};

const PACKAGE: &str = "BandwidthPackageId";
const FILTER_VALUES: usize = 100;

pub(super) const API: Api<Clb> = Api {
    name: "vpc",
    common: "",
    actions: &[
        Action::read(
            "DescribeNetworkInterfaces",
            "VpcId PrivateIpAddresses.N PrimaryIpAddresses.N Ipv6Addresses.N NetworkInterfaceIds.N InstanceId
             Type MaxResults NextToken",
            |_, params, cx| list_interfaces(params, cx),
        )
        .rate(4, 1),
        Action::write("AddBandwidthPackageIp", "BandwidthPackageId AllocationId", join_package),
        Action::write("RemoveBandwidthPackageIp", "BandwidthPackageId AllocationId", leave_package),
        Action::read("DescribeEipAddressAttributes", "AllocationId", describe_eip),
        Action::read("DescribeVpcAttributes", "VpcId", |_, params, cx| describe_vpc(params, cx)),
        Action::read("DescribeSubnetAttributes", "SubnetId", describe_subnet),
    ],
};

/// A server's primary interface, or a secondary one that holds pod addresses.
struct Interface<'a> {
    vpc: &'a Vpc,
    server_id: Option<&'a str>,
    primary: IpAddr,
    /// IPv4 and IPv6.
    secondary: Vec<IpAddr>,
}

impl Interface<'_> {
    fn kind(&self) -> &'static str {
        if self.server_id.is_some() { "primary" } else { "secondary" }
    }

    fn to_json(&self, id: &str) -> Value {
        let (ipv4, ipv6): (Vec<IpAddr>, Vec<IpAddr>) = self.secondary.iter().partition(|ip| ip.is_ipv4());
        let entry = |ip: &IpAddr| json!({"PrivateIpAddress": ip, "Primary": *ip == self.primary});
        let private: Value = [self.primary].iter().chain(&ipv4).map(entry).collect();
        let subnets = &self.vpc.subnets;
        let subnet =
            subnets.iter().find(|s| cidr_contains(s.cidr_in(self.vpc), self.primary)).or(subnets.first());
        json!({
            "NetworkInterfaceId": id, "Type": self.kind(), "Status": "InUse", "ServiceManaged": false,
            "DeviceId": self.server_id.unwrap_or_default(), "VpcId": self.vpc.id,
            "SubnetId": subnet.map_or("", |subnet| &subnet.id),
            "ZoneId": subnet.map(|subnet| subnet.zone_in(self.vpc)).unwrap_or_default(),
            "PrimaryIpAddress": self.primary, "IPv6Sets": ipv6,
            "PrivateIpSets": {"PrivateIpSet": private},
        })
    }
}

/// The inventory's interfaces that the caller can see, by ID.
fn interfaces<'a>(cx: &Context<'a>) -> BTreeMap<String, Interface<'a>> {
    let in_scope = gateway::in_scope(cx);
    let mut all = BTreeMap::new();
    for vpc in cx.vpcs().filter(|vpc| in_scope(&vpc.region)) {
        for server in cx.inventory.servers.iter().filter(|server| server.vpc == vpc.id) {
            let interface =
                Interface { vpc, server_id: Some(&server.id), primary: server.ip, secondary: Vec::new() };
            all.insert(format!("eni-of-{}", server.id), interface);
        }
        for pod in cx.inventory.pod_enis.iter().filter(|pod| pod.vpc == vpc.id) {
            let new =
                || Interface { vpc, server_id: None, primary: spare_address(&pod.id), secondary: Vec::new() };
            let interface = all.entry(pod.id.clone()).or_insert_with(new);
            if pod.primary {
                interface.primary = pod.ip;
            } else {
                interface.secondary.push(pod.ip);
            }
        }
    }
    all
}

/// The primary address of a shared interface, which no pod has. It is from the benchmarking range.
fn spare_address(interface_id: &str) -> IpAddr {
    let hash = Sha256::digest(interface_id);
    Ipv4Addr::new(198, 18, hash[0], hash[1]).into()
}

fn list_interfaces(params: &Params, cx: &Context) -> Reply {
    let addresses = |name, is_ipv6| -> Result<Vec<IpAddr>> {
        let read = |text: &str| text.parse().ok().filter(|ip: &IpAddr| ip.is_ipv6() == is_ipv6);
        let all = params.list(name, FILTER_VALUES)?.into_iter().map(read).collect::<Option<_>>();
        all.ok_or_else(|| params.invalid(name, "addresses of its IP version"))
    };
    let private = addresses("PrivateIpAddresses", false)?;
    let primary = addresses("PrimaryIpAddresses", false)?;
    let ipv6 = addresses("Ipv6Addresses", true)?;
    let ids = params.list("NetworkInterfaceIds", FILTER_VALUES)?;
    if !private.is_empty() {
        params.required("VpcId")?;
    }
    params.checked("Type", Rule::OneOf(&["primary", "secondary"]))?;
    let any_of =
        |wanted: &[IpAddr], held: &[IpAddr]| wanted.is_empty() || held.iter().any(|ip| wanted.contains(ip));
    let primary_is_private = cx.is_on(Switch::ClbPrivateIpsMatchPrimary);
    let found = interfaces(cx).into_iter().filter(|(id, eni)| {
        (ids.is_empty() || ids.contains(&id.as_str()))
            && params.admits("VpcId", &eni.vpc.id)
            && params.admits("InstanceId", eni.server_id.unwrap_or_default())
            && params.admits("Type", eni.kind())
            && any_of(&primary, &[eni.primary])
            && any_of(&ipv6, &eni.secondary)
            && (any_of(&private, &eni.secondary) || (primary_is_private && private.contains(&eni.primary)))
    });
    let page = params.page_from("NextToken", params.number("MaxResults", 1..=100)?.unwrap_or(10), found)?;
    let sets: Value = page.items.iter().map(|(id, interface)| interface.to_json(id)).collect();
    Ok(json!({"NetworkInterfaceSets": sets, "NextToken": page.next.unwrap_or_default()}))
}

fn describe_vpc(params: &Params, cx: &Context) -> Reply {
    let id = params.required("VpcId")?;
    let vpc =
        cx.vpc(id).filter(|vpc| gateway::in_scope(cx)(&vpc.region)).ok_or_else(|| not_found("Vpc", id))?;
    let subnets: Vec<_> = vpc.subnets.iter().map(|subnet| &subnet.id).collect();
    Ok(
        json!({"VpcId": id, "AccountId": vpc.account, "CidrBlock": vpc.cidr, "Status": "Available", "SubnetIds": subnets}),
    )
}

fn describe_subnet(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    let id = params.required("SubnetId")?;
    let found = cx.subnet(id).filter(|(vpc, _)| gateway::in_scope(cx)(&vpc.region));
    let (vpc, subnet) = found.ok_or_else(|| not_found("Subnet", id))?;
    let block = subnet.cidr_in(vpc);
    let size = block.parse::<IpNet>().map_or(0, |block| block.hosts().size_hint().0);
    let residents = clb.instances.values().filter(|lb| lb.record.text("SubnetId") == id);
    let taken = if subnet.full { size } else { residents.map(|lb| lb.placement.private.len()).sum() };
    Ok(json!({
        "SubnetId": id, "VpcId": vpc.id, "ZoneId": subnet.zone_in(vpc), "CidrBlock": block, "Status": "Available",
        "AvailableIpAddressCount": size.saturating_sub(taken),
    }))
}

/// An EIP, with what it takes from its instance.
struct Attached<'a> {
    eip: &'a mut Eip,
    instance_id: &'a str,
    region: &'a str,
    status: &'static str,
}

impl<'a> Attached<'a> {
    fn named(clb: &'a mut Clb, params: &Params, cx: &Context) -> Result<Self> {
        let id = params.required("AllocationId")?;
        let found = clb.visible_mut(cx).find_map(|lb| {
            let status = match lb.status.at(cx.now) {
                Status::Provisioning => "Attaching",
                Status::Deleting => "Detaching",
                _ => "Attached",
            };
            let eip = lb.placement.eip.as_mut().filter(|eip| eip.id == id)?;
            Some(Self { eip, instance_id: &lb.record.id, region: &lb.placement.region, status })
        });
        found.ok_or_else(|| not_found("Eip", id))
    }

    fn move_to(self, package: &str, cx: &mut Context) -> Reply {
        if self.status != "Attached" && !cx.is_console() {
            return Err(refused("InvalidEip.InvalidStatus", format!("The EIP is {}.", self.status)));
        }
        self.eip.attributes.set(PACKAGE, package);
        cx.changed(self.instance_id);
        Ok(json!({}))
    }
}

pub(super) fn check_may_join(eip: &Attributes, region: &str, id: &str, cx: &Context) -> Result<()> {
    let found =
        cx.inventory.bandwidth_packages.iter().find(|package| package.id == id && package.region == region);
    let package = found.ok_or_else(|| not_found("BandwidthPackage", id))?;
    if !eip.is("ISP", &package.isp) || eip.is("EipBillingType", "1") {
        return Err(forbidden("The EIP must be pay-as-you-go, and of the package's ISP."));
    }
    Ok(())
}

fn join_package(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    let (package, attached) = (params.required(PACKAGE)?, Attached::named(clb, params, cx)?);
    check_may_join(&attached.eip.attributes, attached.region, package, cx)?;
    if !attached.eip.attributes.is(PACKAGE, "") {
        return Err(conflict("Eip", "The EIP is in a bandwidth package already."));
    }
    attached.move_to(package, cx)
}

fn leave_package(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    let (package, attached) = (params.required(PACKAGE)?, Attached::named(clb, params, cx)?);
    if !attached.eip.attributes.is(PACKAGE, package) {
        return Err(refused("InvalidEip.Malformed", "The EIP is not in this bandwidth package."));
    }
    attached.move_to("", cx)
}

fn describe_eip(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    let Attached { eip, instance_id, status, .. } = Attached::named(clb, params, cx)?;
    let settings = &eip.attributes;
    Ok(json!({
        "AllocationId": eip.id, "EipAddress": eip.address, "Status": status, "ISP": settings.text("ISP"),
        "Bandwidth": settings.parsed::<u32>("Bandwidth"), "BillingType": settings.parsed::<u32>("EipBillingType"),
        PACKAGE: settings.text(PACKAGE), "InstanceId": instance_id, "InstanceType": "ClbInstance",
    }))
}
