//! Replies. An empty list may be left out, so the count of a list tells whether it is whole.

use std::net::IpAddr;

use fairlead_cloud_client::{
    Action,
    wire::{id, loose, nullable, pages, unreadable},
};
use fairlead_model::{CloudResult, GroupId, InstanceId, IpNet, Protocol, SecurityGroupId, ServerId, Tags};
use serde::Deserialize;

use crate::gateway::reply::{Fields, number, optional, protocol};

/// One page of any of NLB's lists.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", bound = "T: Deserialize<'de>")]
pub struct Page<T> {
    #[serde(default, deserialize_with = "nullable")]
    #[serde(alias = "LoadBalancers", alias = "Listeners", alias = "ServerGroups", alias = "Servers")]
    #[serde(alias = "Certificates", alias = "Jobs", alias = "Zones")]
    pub items: Vec<T>,
    #[serde(default, deserialize_with = "loose")]
    total_count: Option<usize>,
    #[serde(default, deserialize_with = "loose")]
    next_token: Option<String>,
}

/// All the items of a list. `page` gets the token of the page to read.
pub async fn all<T, F>(action: Action, page: impl Fn(Option<String>) -> F) -> CloudResult<Vec<T>>
where
    F: Future<Output = CloudResult<Page<T>>>,
{
    let read = |token: Option<String>| {
        let (is_first, page) = (token.is_none(), page(token));
        async move {
            let Page { items, total_count, next_token } = page.await?;
            if is_first && next_token.is_none() && total_count.is_some_and(|total| items.len() < total) {
                return Err(unreadable(action, "the list is shorter than its count"));
            }
            Ok((items, next_token))
        }
    };
    pages(action, read).await
}

#[derive(Clone, Deserialize)]
pub struct Tag {
    #[serde(rename = "Key", alias = "TagKey")]
    key: String,
    #[serde(rename = "Value", alias = "TagValue", default, deserialize_with = "nullable")]
    value: String,
}

pub fn tags(list: &[Tag]) -> Tags {
    list.iter().map(|tag| (tag.key.clone(), tag.value.clone())).collect()
}

/// The reply to a write.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Started {
    #[serde(default, deserialize_with = "loose")]
    pub job_id: Option<String>,
    #[serde(flatten)]
    pub fields: Fields,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Job {
    pub id: String,
    #[serde(default, deserialize_with = "nullable")]
    pub status: String,
}

#[derive(Deserialize)]
pub struct NewLoadBalancer {
    #[serde(rename = "LoadbalancerId", deserialize_with = "id")]
    pub id: InstanceId,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct LoadBalancer {
    #[serde(rename = "LoadBalancerId", deserialize_with = "id")]
    pub id: InstanceId,
    #[serde(default, deserialize_with = "nullable")]
    pub tags: Vec<Tag>,
    #[serde(default, deserialize_with = "nullable")]
    pub zone_mappings: Vec<Zone>,
    #[serde(default, deserialize_with = "nullable")]
    pub security_group_ids: Vec<SecurityGroupId>,
    #[serde(flatten)]
    pub fields: Fields,
}

/// A zone of an instance, or one where NLB is sold.
#[derive(Deserialize)]
pub struct Zone {
    #[serde(rename = "ZoneId")]
    pub id: String,
    #[serde(rename = "VSwitchId", default, deserialize_with = "nullable")]
    pub vswitch: String,
    #[serde(rename = "LoadBalancerAddresses", default, deserialize_with = "nullable")]
    pub addresses: Vec<Addresses>,
}

#[derive(Deserialize)]
pub struct Addresses {
    #[serde(rename = "PrivateIPv4Address", default, deserialize_with = "loose")]
    pub private: Option<IpAddr>,
    #[serde(rename = "PublicIPv4Address", default, deserialize_with = "loose")]
    pub public: Option<IpAddr>,
    #[serde(rename = "Ipv6Address", default, deserialize_with = "loose")]
    pub ipv6: Option<IpAddr>,
    #[serde(rename = "AllocationId", default, deserialize_with = "nullable")]
    pub eip: String,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Listener {
    #[serde(rename = "ListenerId")]
    pub id: String,
    #[serde(deserialize_with = "id")]
    pub load_balancer_id: InstanceId,
    #[serde(rename = "ListenerProtocol", deserialize_with = "protocol")]
    pub protocol: Protocol,
    /// 0 for a range.
    #[serde(rename = "ListenerPort", deserialize_with = "number")]
    pub port: u16,
    #[serde(default, deserialize_with = "loose")]
    pub start_port: Option<u16>,
    #[serde(default, deserialize_with = "loose")]
    pub end_port: Option<u16>,
    #[serde(rename = "ListenerStatus", default, deserialize_with = "nullable")]
    pub status: String,
    #[serde(rename = "ListenerDescription", default, deserialize_with = "nullable")]
    pub description: String,
    #[serde(default, deserialize_with = "nullable")]
    pub tags: Vec<Tag>,
    #[serde(flatten)]
    pub fields: Fields,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Certificate {
    #[serde(rename = "CertificateId")]
    pub id: String,
    #[serde(default, deserialize_with = "nullable")]
    pub is_default: bool,
    #[serde(default, deserialize_with = "nullable")]
    pub status: String,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Group {
    #[serde(rename = "ServerGroupId", deserialize_with = "id")]
    pub id: GroupId,
    #[serde(rename = "ServerGroupName", default, deserialize_with = "nullable")]
    pub name: String,
    #[serde(default, deserialize_with = "loose")]
    pub server_count: Option<usize>,
    #[serde(rename = "RelatedLoadBalancerIds", default, deserialize_with = "nullable")]
    pub users: Vec<InstanceId>,
    #[serde(default, deserialize_with = "nullable")]
    pub tags: Vec<Tag>,
    #[serde(flatten)]
    pub fields: Fields,
}

/// A backend of a group, or one that is not healthy.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Server {
    #[serde(rename = "ServerId")]
    pub id: ServerId,
    #[serde(rename = "ServerType", default, deserialize_with = "nullable")]
    pub kind: String,
    #[serde(rename = "ServerIp", default, deserialize_with = "loose")]
    pub ip: Option<IpAddr>,
    #[serde(default, deserialize_with = "loose")]
    pub port: Option<u16>,
    #[serde(default, deserialize_with = "loose")]
    pub weight: Option<u8>,
    #[serde(default, deserialize_with = "nullable")]
    pub description: String,
    #[serde(default, deserialize_with = "nullable")]
    pub status: String,
}

#[derive(Deserialize)]
pub struct Health {
    #[serde(rename = "ListenerHealthStatus", default, deserialize_with = "nullable")]
    pub listeners: Vec<ListenerHealth>,
    #[serde(rename = "NextToken", default, deserialize_with = "loose")]
    pub next_token: Option<String>,
}

#[derive(Deserialize)]
pub struct ListenerHealth {
    #[serde(rename = "ServerGroupInfos", default, deserialize_with = "nullable")]
    pub groups: Vec<GroupHealth>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct GroupHealth {
    pub server_group_id: GroupId,
    #[serde(default, deserialize_with = "nullable")]
    pub non_normal_servers: Vec<Server>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct VSwitches {
    #[serde(default, deserialize_with = "optional")]
    pub v_switches: Vec<VSwitch>,
    #[serde(deserialize_with = "number")]
    pub total_count: usize,
}

#[derive(Deserialize)]
pub struct VSwitch {
    #[serde(rename = "VSwitchId")]
    pub id: String,
    #[serde(rename = "ZoneId")]
    pub zone: String,
    #[serde(rename = "AvailableIpAddressCount", default, deserialize_with = "loose")]
    pub free_addresses: Option<usize>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct SecurityGroups {
    #[serde(default, deserialize_with = "optional")]
    pub security_groups: Vec<SecurityGroup>,
    #[serde(default, deserialize_with = "loose")]
    pub next_token: Option<String>,
}

/// An item of the list, or the reply to a create.
#[derive(Clone, Deserialize)]
pub struct SecurityGroup {
    #[serde(rename = "SecurityGroupId", deserialize_with = "id")]
    pub id: SecurityGroupId,
    #[serde(rename = "SecurityGroupName", default, deserialize_with = "nullable")]
    pub name: String,
    #[serde(rename = "SecurityGroupType", default, deserialize_with = "loose")]
    pub kind: Option<String>,
    #[serde(rename = "Tags", default, deserialize_with = "optional")]
    pub tags: Vec<Tag>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Rules {
    #[serde(default, deserialize_with = "optional")]
    pub permissions: Vec<Rule>,
    #[serde(default, deserialize_with = "loose")]
    pub next_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Rule {
    #[serde(rename = "SecurityGroupRuleId")]
    pub id: String,
    pub policy: String,
    pub ip_protocol: String,
    #[serde(default, deserialize_with = "nullable")]
    pub port_range: String,
    #[serde(default, deserialize_with = "nullable")]
    source_cidr_ip: String,
    #[serde(default, deserialize_with = "nullable")]
    ipv6_source_cidr_ip: String,
}

impl Rule {
    /// `None` if the source is no range of addresses, but another group, say.
    pub fn source(&self) -> Option<IpNet> {
        let parse =
            |text: &String| text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from));
        [&self.source_cidr_ip, &self.ipv6_source_cidr_ip].into_iter().find_map(parse)
    }
}
