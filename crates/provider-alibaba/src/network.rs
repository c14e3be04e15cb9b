//! The VPC, and its machines and network interfaces. SLB and NLB know backends by the IDs of those.

use std::{collections::BTreeMap, net::IpAddr};

use fairlead_cloud_client::{
    Action, Connection, LookupCache, SettingsError,
    wire::{Params, loose, no_such_vpc, pages},
};
use fairlead_model::{
    Backends, CloudError, CloudResult, Fault, Host, Located, NodeHost, PodHost, Server, ServerId, ServerKind,
};
use serde::Deserialize;

use crate::gateway::{Api, Classify, Gateway, regional_host, reply::optional};

pub const ECS_DESCRIBE_INTERFACES: Action = Action::read("DescribeNetworkInterfaces");
pub const VPC_DESCRIBE_VPC: Action = Action::read("DescribeVpcAttribute");

const ADDRESSES_PER_READ: usize = 100;

pub struct Network {
    pub ecs: Api,
    pub vpc: Api,
    pub vpc_id: String,
    region: String,
    interfaces: LookupCache<PodHost, ServerId>,
}

/// The public hosts of ECS and VPC. The oldest region, and those for finance and government, share theirs.
fn hosts(region: &str) -> [String; 2] {
    match region {
        "cn-hangzhou" | "cn-shanghai-finance-1" | "cn-shenzhen-finance-1" => {
            ["ecs-cn-hangzhou", "vpc"].map(|name| format!("{name}.aliyuncs.com"))
        }
        "cn-north-2-gov-1" | "cn-beijing-gov-1" | "cn-hangzhou-finance" => {
            ["ecs", "vpc"].map(|name| format!("{name}.aliyuncs.com"))
        }
        _ => ["ecs", "vpc"].map(|name| format!("{name}.{region}.aliyuncs.com")),
    }
}

impl Network {
    /// `classify` knows the codes of the ECS actions that the product adds.
    pub fn connect(
        gateway: &Gateway,
        connection: &Connection,
        classify: Classify,
    ) -> Result<Self, SettingsError> {
        let [ecs, vpc] = hosts(&connection.region);
        Ok(Self {
            ecs: gateway.api("ecs", &regional_host(connection, "ecs", ecs), "2014-05-26", classify)?,
            vpc: gateway.api("vpc", &regional_host(connection, "vpc", vpc), "2016-04-28", |_| None)?,
            vpc_id: connection.required_vpc()?,
            region: connection.region.clone(),
            interfaces: LookupCache::default(),
        })
    }

    /// The start of every request.
    pub fn params(&self) -> Params {
        Params::new().set("RegionId", &self.region)
    }

    /// A refused pod may have moved to another interface since it was looked up.
    pub fn doubt(&self, backends: &Backends, error: &CloudError) {
        if error.fault == Fault::Refused {
            self.interfaces.forget(|id| backends.keys().any(|backend| backend.server.id == *id));
        }
    }

    /// Nothing else would notice a mistyped VPC: an internet SLB is in none.
    pub async fn read_vpc(&self) -> CloudResult<()> {
        let read = self.vpc.call::<Vpc>(VPC_DESCRIBE_VPC, &self.params().set("VpcId", &self.vpc_id)).await;
        match read {
            Ok(vpc) if vpc.vpc_id.as_ref() == Some(&self.vpc_id) => Ok(()),
            Err(error) if error.code != "InvalidVpcId.NotFound" => Err(error),
            // A reply that names no VPC proves none either.
            Ok(_) | Err(_) => Err(no_such_vpc(VPC_DESCRIBE_VPC, &self.vpc_id, &self.region)),
        }
    }

    pub async fn servers(&self, hosts: &[Host]) -> CloudResult<Vec<Located>> {
        let pods =
            hosts.iter().filter_map(|host| if let Host::Pod(pod) = host { Some(pod.clone()) } else { None });
        let interfaces = self.interfaces.get(pods.collect(), |pods| self.interfaces_of(pods)).await?;
        let locate = |host: &Host| match host {
            Host::Node(node) => ecs_instance(node.provider_id.as_deref()),
            Host::Pod(pod) => match interfaces.get(pod) {
                Some(id) => Ok(Server { kind: ServerKind::Pod, id: id.clone(), ip: Some(pod.ip) }),
                None => Err(format!("no network interface in {} has its address", self.vpc_id)),
            },
        };
        Ok(hosts.iter().map(locate).collect())
    }

    async fn interfaces_of(&self, pods: Vec<PodHost>) -> CloudResult<BTreeMap<PodHost, ServerId>> {
        let (v4, v6): (Vec<_>, Vec<_>) = pods.iter().map(|pod| pod.ip).partition(IpAddr::is_ipv4);
        let mut by_address = BTreeMap::new();
        for (filter, addresses) in [("PrivateIpAddress", v4), ("Ipv6Address", v6)] {
            for batch in addresses.chunks(ADDRESSES_PER_READ) {
                for interface in self.interfaces_with(filter, batch).await? {
                    let addresses = interface.private_ip_sets.iter().chain(&interface.ipv6_sets);
                    by_address.extend(addresses.map(|address| (address.ip, interface.id.clone())));
                }
            }
        }
        Ok(pods.into_iter().filter_map(|pod| by_address.get(&pod.ip).map(|id| (pod, id.clone()))).collect())
    }

    async fn interfaces_with(&self, filter: &str, addresses: &[IpAddr]) -> CloudResult<Vec<Interface>> {
        let page = |token: Option<String>| async move {
            let params =
                self.params().set("VpcId", &self.vpc_id).set("Status", "InUse").list(filter, addresses);
            let params = params.set("MaxResults", ADDRESSES_PER_READ).maybe("NextToken", token);
            let page: Interfaces = self.ecs.call(ECS_DESCRIBE_INTERFACES, &params).await?;
            Ok((page.network_interface_sets, page.next_token))
        };
        pages(ECS_DESCRIBE_INTERFACES, page).await
    }
}

pub fn is_ecs_node(node: &NodeHost) -> bool {
    let server = ecs_instance(node.provider_id.as_deref());
    server.is_ok_and(|server| server.id.as_str().starts_with("i-")) && !crate::elb::is_edge_node(node)
}

/// A providerID is `<region>.<instance>`, perhaps after `alicloud://`.
fn ecs_instance(provider_id: Option<&str>) -> Located {
    let text = provider_id.filter(|text| !text.is_empty()).ok_or("it has no providerID")?;
    match text.strip_prefix("alicloud://").unwrap_or(text).split('.').collect::<Vec<_>>()[..] {
        [region, id, ..] if !region.contains(':') && !id.is_empty() => {
            Ok(Server { kind: ServerKind::Node, id: id.into(), ip: None })
        }
        _ => Err(format!("its providerID {text:?} is not that of an ECS instance")),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Interfaces {
    #[serde(default, deserialize_with = "optional")]
    network_interface_sets: Vec<Interface>,
    #[serde(default, deserialize_with = "loose")]
    next_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Interface {
    #[serde(rename = "NetworkInterfaceId")]
    id: ServerId,
    #[serde(default, deserialize_with = "optional")]
    private_ip_sets: Vec<InterfaceAddress>,
    #[serde(default, deserialize_with = "optional")]
    ipv6_sets: Vec<InterfaceAddress>,
}

#[derive(Deserialize)]
struct InterfaceAddress {
    #[serde(rename = "PrivateIpAddress", alias = "Ipv6Address")]
    ip: IpAddr,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Vpc {
    vpc_id: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ecs_nodes_are_located() {
        for text in ["cn-hangzhou.i-abc123", "alicloud://cn-hangzhou.i-abc123"] {
            assert_eq!(ecs_instance(Some(text)).unwrap().id.as_str(), "i-abc123");
        }
        for text in [None, Some(""), Some("i-abc123"), Some("cn-hangzhou."), Some("ack-hybrid://site.host")] {
            assert!(ecs_instance(text).is_err(), "{text:?}");
        }
    }
}
