//! Results, as far as we read them. An empty list may come as null, or not at all.

use std::net::IpAddr;

use fairlead_cloud_client::wire::{id, loose, nullable, scalar};
use fairlead_model::{AclId, GroupId, InstanceId, Protocol, Tags};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::{Map, Value};

/// One numbered page. The total is required: it is what tells an empty list from an odd reply.
pub trait Page: DeserializeOwned {
    type Item;

    fn split(self) -> (Vec<Self::Item>, usize);
}

macro_rules! pages {
    ($($name:ident: $field:literal of $item:ty;)*) => {$(
        #[derive(Deserialize)]
        pub struct $name {
            #[serde(rename = $field, default, deserialize_with = "nullable")]
            items: Vec<$item>,
            #[serde(rename = "TotalCount")]
            total: usize,
        }

        impl Page for $name {
            type Item = $item;

            fn split(self) -> (Vec<$item>, usize) {
                (self.items, self.total)
            }
        }
    )*};
}

pages! {
    Instances: "LoadBalancers" of Instance;
    Listeners: "Listeners" of Listener;
    Acls: "Acls" of Acl;
    Health: "Results" of Backend;
}

/// The fields that the option table reads by name.
#[derive(Deserialize)]
pub struct Fields(Map<String, Value>);

impl Fields {
    /// `path` has dots between its levels. A list reads as its items, with commas between them.
    pub fn get(&self, path: &str) -> Option<String> {
        let mut levels = path.split('.');
        let top = self.0.get(levels.next()?)?;
        let text = match levels.try_fold(top, |value, level| value.get(level))? {
            Value::Array(items) => items.iter().filter_map(scalar).collect::<Vec<_>>().join(","),
            value => scalar(value)?,
        };
        (!text.is_empty()).then_some(text)
    }

    pub fn is(&self, path: &str, value: &str) -> bool {
        self.get(path).is_some_and(|actual| actual.eq_ignore_ascii_case(value))
    }
}

fn tags<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Tags, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Tag {
        key: String,
        value: Option<String>,
    }
    let tags: Vec<Tag> = nullable(deserializer)?;
    Ok(tags.into_iter().map(|tag| (tag.key, tag.value.unwrap_or_default())).collect())
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Caller {
    #[serde(deserialize_with = "present")]
    pub account_id: String,
}

/// The reply to a token that was used before may name no instance.
#[derive(Deserialize)]
pub struct Ordered {
    #[serde(rename = "LoadBalancerId", default, deserialize_with = "loose")]
    pub id: Option<String>,
}

#[derive(Deserialize)]
pub struct Created {
    #[serde(rename = "ListenerId", alias = "ServerGroupId", alias = "AclId")]
    #[serde(deserialize_with = "present")]
    pub id: String,
}

/// Unset strings come back empty.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    loose(deserializer)?.ok_or_else(|| serde::de::Error::custom("an empty ID"))
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Instance {
    #[serde(deserialize_with = "id")]
    pub load_balancer_id: InstanceId,
    pub status: String,
    #[serde(rename = "Type")]
    pub kind: String,
    #[serde(default, deserialize_with = "loose")]
    pub eip_address: Option<IpAddr>,
    #[serde(default, deserialize_with = "nullable")]
    pub eni_addresses: Vec<EniAddress>,
    #[serde(default, deserialize_with = "tags")]
    pub tags: Tags,
    /// Absent from listings.
    #[serde(default, deserialize_with = "nullable")]
    pub server_groups: Vec<Group>,
    #[serde(flatten)]
    pub fields: Fields,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct EniAddress {
    #[serde(default, deserialize_with = "loose")]
    pub eni_address: Option<IpAddr>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Listener {
    #[serde(rename = "ListenerId")]
    pub id: String,
    pub protocol: Protocol,
    pub port: u16,
    #[serde(default, deserialize_with = "tags")]
    pub tags: Tags,
    #[serde(flatten)]
    pub fields: Fields,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Group {
    #[serde(rename = "ServerGroupId", deserialize_with = "id")]
    pub id: GroupId,
    #[serde(rename = "ServerGroupName", default, deserialize_with = "nullable")]
    pub name: String,
    #[serde(default, deserialize_with = "nullable")]
    pub description: String,
    #[serde(default, deserialize_with = "tags")]
    pub tags: Tags,
    #[serde(default, deserialize_with = "nullable")]
    pub servers: Vec<Backend>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Rules {
    #[serde(default, deserialize_with = "nullable")]
    pub rules: Vec<Rule>,
}

/// A rule that redirects has no group.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Rule {
    #[serde(default, deserialize_with = "nullable")]
    pub server_group_id: String,
}

/// A backend as its backend group lists it, or as a health report does.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Backend {
    pub server_id: String,
    #[serde(rename = "Type")]
    pub kind: String,
    pub instance_id: Option<String>,
    #[serde(default, deserialize_with = "loose")]
    pub ip: Option<IpAddr>,
    pub port: Option<u16>,
    pub weight: Option<u8>,
    pub description: Option<String>,
    pub server_group_id: Option<GroupId>,
    pub status: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Added {
    #[serde(default, deserialize_with = "nullable")]
    pub server_ids: Vec<String>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Acl {
    #[serde(rename = "AclId", deserialize_with = "id")]
    pub id: AclId,
    #[serde(rename = "AclName", default, deserialize_with = "nullable")]
    pub name: String,
    #[serde(default, deserialize_with = "nullable")]
    pub description: String,
    pub status: Option<String>,
    #[serde(default, deserialize_with = "tags")]
    pub tags: Tags,
    /// Absent from listings.
    #[serde(rename = "AclEntries", default, deserialize_with = "nullable")]
    pub entries: Vec<AclEntry>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct AclEntry {
    pub entry: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Interfaces {
    #[serde(default, deserialize_with = "nullable")]
    pub network_interface_sets: Vec<Interface>,
    #[serde(default, deserialize_with = "loose")]
    pub next_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Interface {
    #[serde(rename = "NetworkInterfaceId")]
    pub id: String,
    #[serde(rename = "Type")]
    pub kind: String,
    #[serde(default, deserialize_with = "loose")]
    pub device_id: Option<String>,
    #[serde(default, deserialize_with = "loose")]
    pub primary_ip_address: Option<IpAddr>,
    #[serde(default, deserialize_with = "nullable")]
    pub private_ip_sets: PrivateIps,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct PrivateIps {
    #[serde(default, deserialize_with = "nullable")]
    pub private_ip_set: Vec<PrivateIp>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct PrivateIp {
    pub private_ip_address: IpAddr,
}
