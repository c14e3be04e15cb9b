//! Replies. An empty list may be left out, so where a reply has a count, that tells whether it is whole.

use std::net::IpAddr;

use fairlead_cloud_client::wire::{id, loose, nullable, scalar};
use fairlead_model::{AclId, AddressId, GroupId, InstanceId, Protocol, ServerId, Tags};
use serde::Deserialize;

use crate::gateway::reply::{Fields, number, optional, protocol};

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Tag {
    tag_key: String,
    #[serde(default, deserialize_with = "nullable")]
    tag_value: String,
}

pub fn tags(list: &[Tag]) -> Tags {
    list.iter().map(|tag| (tag.tag_key.clone(), tag.tag_value.clone())).collect()
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct LoadBalancers {
    #[serde(default, deserialize_with = "optional")]
    pub load_balancers: Vec<LoadBalancer>,
    #[serde(deserialize_with = "number")]
    pub total_count: usize,
}

/// An item of the list, or the reply to a create.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct LoadBalancer {
    #[serde(rename = "LoadBalancerId", deserialize_with = "id")]
    pub id: InstanceId,
    #[serde(default, deserialize_with = "optional")]
    pub tags: Vec<Tag>,
    #[serde(flatten)]
    pub fields: Fields,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Listeners {
    #[serde(default, deserialize_with = "nullable", rename = "Listeners")]
    pub items: Vec<Listener>,
    #[serde(default, deserialize_with = "loose")]
    pub total_count: Option<usize>,
    #[serde(default, deserialize_with = "loose")]
    pub next_token: Option<String>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Listener {
    #[serde(deserialize_with = "id")]
    pub load_balancer_id: InstanceId,
    #[serde(rename = "ListenerPort", deserialize_with = "number")]
    pub port: u16,
    #[serde(rename = "ListenerProtocol", deserialize_with = "protocol")]
    pub protocol: Protocol,
    #[serde(default, deserialize_with = "nullable")]
    pub tags: Vec<Tag>,
    #[serde(default, deserialize_with = "nullable")]
    pub acl_ids: Vec<String>,
    #[serde(flatten)]
    fields: Fields,
}

impl Listener {
    /// A field of the listener, or of its protocol's own block.
    pub fn get(&self, name: &str) -> Option<String> {
        let block = match self.protocol {
            Protocol::Tcp | Protocol::Tls => "TCPListenerConfig",
            Protocol::Udp => "UDPListenerConfig",
            Protocol::Http => "HTTPListenerConfig",
            Protocol::Https => "HTTPSListenerConfig",
        };
        let nested =
            || self.fields.0.get(block)?.get(name).and_then(scalar).filter(|value| !value.is_empty());
        self.fields.get(name).or_else(nested)
    }
}

#[derive(Deserialize)]
pub struct Groups {
    #[serde(rename = "VServerGroups", default, deserialize_with = "optional")]
    pub groups: Vec<Group>,
}

/// An item of the list, or the reply to a create.
#[derive(Deserialize)]
pub struct Group {
    #[serde(rename = "VServerGroupId", deserialize_with = "id")]
    pub id: GroupId,
    #[serde(rename = "VServerGroupName", default, deserialize_with = "nullable")]
    pub name: String,
    #[serde(rename = "Tags", default, deserialize_with = "optional")]
    pub tags: Vec<Tag>,
    /// The rules that forward to the group. They are listed without their listeners.
    #[serde(rename = "AssociatedObjects", default, deserialize_with = "nullable")]
    pub users: Rules,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Rules {
    #[serde(default, deserialize_with = "optional")]
    pub rules: Vec<Rule>,
}

#[derive(Deserialize)]
pub struct Rule {
    #[serde(rename = "VServerGroupId", default, deserialize_with = "nullable")]
    pub group: Option<GroupId>,
}

/// The backends of a backend group, or their health.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct BackendList {
    #[serde(default, deserialize_with = "optional")]
    pub backend_servers: Vec<BackendEntry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct BackendEntry {
    pub server_id: ServerId,
    #[serde(default, deserialize_with = "loose")]
    pub server_ip: Option<IpAddr>,
    #[serde(deserialize_with = "number")]
    pub port: u16,
    #[serde(default, deserialize_with = "loose")]
    pub weight: Option<u8>,
    #[serde(rename = "Type", default, deserialize_with = "nullable")]
    pub kind: String,
    #[serde(default, deserialize_with = "nullable")]
    pub description: String,
    #[serde(default, deserialize_with = "nullable")]
    pub server_health_status: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Domains {
    #[serde(default, deserialize_with = "optional")]
    pub domain_extensions: Vec<Domain>,
}

#[derive(Deserialize)]
pub struct Domain {
    #[serde(rename = "DomainExtensionId")]
    pub id: String,
    #[serde(rename = "Domain")]
    pub name: String,
    #[serde(rename = "ServerCertificateId", default, deserialize_with = "nullable")]
    pub certificate: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Certificates {
    #[serde(default, deserialize_with = "optional")]
    pub server_certificates: Vec<Certificate>,
}

#[derive(Deserialize)]
pub struct Certificate {
    #[serde(rename = "ServerCertificateId")]
    pub id: String,
    #[serde(rename = "ExpireTimeStamp", default, deserialize_with = "loose")]
    pub expires_millis: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Acls {
    #[serde(default, deserialize_with = "optional")]
    pub acls: Vec<Acl>,
    #[serde(deserialize_with = "number")]
    pub total_count: usize,
}

/// An item of the list, or the reply to a create.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Acl {
    #[serde(deserialize_with = "id", rename = "AclId")]
    pub id: AclId,
    #[serde(default, deserialize_with = "nullable", rename = "AclName")]
    pub name: String,
    #[serde(default, deserialize_with = "optional")]
    pub tags: Vec<Tag>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct AclEntries {
    #[serde(default, deserialize_with = "optional")]
    pub acl_entrys: Vec<AclEntry>,
    #[serde(default, deserialize_with = "loose")]
    pub total_acl_entry: Option<usize>,
}

#[derive(Deserialize)]
pub struct AclEntry {
    #[serde(rename = "AclEntryIP")]
    pub range: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Eips {
    #[serde(default, deserialize_with = "optional")]
    pub eip_addresses: Vec<Eip>,
    #[serde(deserialize_with = "number")]
    pub total_count: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Eip {
    pub allocation_id: AddressId,
    pub ip_address: IpAddr,
    #[serde(default, deserialize_with = "nullable")]
    pub status: String,
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn an_empty_list_may_be_left_out_but_not_garbled() {
        for list in [json!({"VServerGroup": []}), json!({}), json!(null)] {
            assert!(from_value::<Groups>(json!({"VServerGroups": list})).unwrap().groups.is_empty());
        }
        for list in [json!(""), json!({"VServerGroup": 0}), json!({"VServerGroup": [{}]})] {
            assert!(from_value::<Groups>(json!({"VServerGroups": list})).is_err());
        }
    }
}
