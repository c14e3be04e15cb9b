//! Replies, and the parts that requests share with them.

use std::{collections::BTreeMap, net::IpAddr};

use fairlead_cloud_client::wire::{id, loose, nullable};
use fairlead_model::{
    GroupId, InstanceId, Protocol, ServerId, Tags,
    options::{Kind, Row},
};
use serde::{Deserialize, Deserializer, Serialize, de::IgnoredAny};
use serde_json::Value;

/// An empty list may be null or left out, so it is `isTruncated` that tells a page from any other object.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound = "T: Deserialize<'de>")]
pub struct Page<T> {
    #[serde(rename = "blbList", alias = "eipList", alias = "listenerList", alias = "policyList")]
    #[serde(alias = "appServerGroupList", alias = "appIpGroupList")]
    #[serde(alias = "backendServerList", alias = "memberList")]
    #[serde(default = "Option::default")]
    pub items: Option<Vec<T>>,
    pub is_truncated: Option<bool>,
    pub next_marker: Option<String>,
}

/// The fields that are looked up by the option table.
pub type Fields = BTreeMap<String, Value>;

/// An option's value with the JSON type that the API wants.
pub fn typed(row: &Row, value: &str) -> Value {
    let number = value.parse::<i64>().ok().filter(|_| matches!(row.kind, Kind::Int { .. }));
    number.map_or_else(|| value.into(), Into::into)
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Tag {
    tag_key: String,
    #[serde(default, deserialize_with = "nullable")]
    tag_value: String,
}

pub fn tag_list(tags: &Tags) -> impl Serialize {
    let tag = |(key, value): (&String, &String)| Tag { tag_key: key.clone(), tag_value: value.clone() };
    tags.iter().map(tag).collect::<Vec<_>>()
}

/// The cloud adds tags of its own, which it would refuse if they were sent back with ours.
fn tags<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Tags, D::Error> {
    let mut list: Vec<Tag> = nullable(deserializer)?;
    list.retain(|tag| !tag.tag_key.starts_with("bce:"));
    Ok(list.into_iter().map(|tag| (tag.tag_key, tag.tag_value)).collect())
}

fn port<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u16, D::Error> {
    loose(deserializer)?.ok_or_else(|| serde::de::Error::custom("no port"))
}

/// A word whose letter case varies, kept in upper case.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "String")]
pub struct Word(String);

impl From<String> for Word {
    fn from(text: String) -> Self {
        Self(text.to_ascii_uppercase())
    }
}

impl Word {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// An SSL listener reads as HTTPS: both hold a TCP port, and neither is ever ours.
    pub fn protocol(&self) -> Protocol {
        Protocol::parse(&self.0).unwrap_or(Protocol::Https)
    }
}

#[derive(Deserialize)]
pub struct VpcReply {
    pub vpc: Vpc,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Vpc {
    pub vpc_id: String,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Blb {
    #[serde(rename = "blbId", deserialize_with = "id")]
    pub id: InstanceId,
    pub status: String,
    pub vpc_id: String,
    pub subnet_id: Option<String>,
    pub name: Option<String>,
    #[serde(default, deserialize_with = "loose")]
    pub address: Option<IpAddr>,
    #[serde(default, deserialize_with = "tags")]
    pub tags: Tags,
    pub allow_delete: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BlbId {
    pub blb_id: InstanceId,
}

/// A listener as the list for its protocol has it. Only those lists have descriptions in all the SDKs.
#[derive(Deserialize)]
pub struct ListenerNote {
    #[serde(rename = "listenerPort", deserialize_with = "port")]
    pub port: u16,
    #[serde(default, deserialize_with = "nullable")]
    pub description: String,
}

#[derive(Deserialize)]
pub struct Listener {
    #[serde(rename = "listenerPort", deserialize_with = "port")]
    pub port: u16,
    #[serde(rename = "listenerType")]
    pub kind: Word,
    pub scheduler: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    pub id: String,
    #[serde(default, deserialize_with = "loose")]
    app_server_group_id: Option<String>,
    #[serde(default, deserialize_with = "loose")]
    app_ip_group_id: Option<String>,
    #[serde(default, deserialize_with = "loose")]
    backend_port: Option<u16>,
}

impl Policy {
    /// The backend group, and the port on its backends if they carry none.
    pub fn target(&self) -> (Option<GroupId>, Option<u16>) {
        match &self.app_ip_group_id {
            Some(id) => (Some(id.as_str().into()), None),
            None => (self.app_server_group_id.as_deref().map(Into::into), self.backend_port),
        }
    }
}

/// A server group or an IP group.
#[derive(Deserialize)]
pub struct Group {
    #[serde(deserialize_with = "id")]
    pub id: GroupId,
    #[serde(default, deserialize_with = "nullable")]
    pub name: String,
    #[serde(default, deserialize_with = "nullable")]
    pub desc: String,
    #[serde(default, deserialize_with = "nullable", rename = "portList", alias = "backendPolicyList")]
    pub checks: Vec<Check>,
}

/// A server group's port or an IP group's protocol. Either holds the health check.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Check {
    pub id: String,
    #[serde(rename = "type")]
    pub kind: Word,
    #[serde(default, deserialize_with = "loose")]
    pub port: Option<u16>,
    /// Not in every reply.
    #[serde(default, deserialize_with = "loose", rename = "enableHealthCheck")]
    pub is_enabled: Option<bool>,
    #[serde(default, deserialize_with = "nullable", rename = "healthCheck")]
    pub method: Word,
    #[serde(flatten)]
    pub fields: Fields,
}

#[derive(Deserialize)]
pub struct Created {
    pub id: String,
}

/// A backend in a server group or an IP group.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BackendEntry {
    pub instance_id: Option<ServerId>,
    pub member_id: Option<String>,
    #[serde(default, deserialize_with = "loose")]
    pub ip: Option<IpAddr>,
    #[serde(default, deserialize_with = "loose")]
    pub port: Option<u16>,
    pub weight: u8,
    #[serde(default, deserialize_with = "nullable")]
    pub port_list: Vec<Health>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    /// Only a server has these two.
    #[serde(default, deserialize_with = "loose")]
    pub listener_port: Option<u16>,
    pub port_type: Option<Word>,
    #[serde(default, deserialize_with = "nullable")]
    pub status: Word,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Eip {
    #[serde(rename = "eip")]
    pub ip: IpAddr,
    pub status: String,
    #[serde(default, deserialize_with = "nullable")]
    pub instance_id: InstanceId,
    #[serde(default, deserialize_with = "tags")]
    pub tags: Tags,
    #[serde(default, deserialize_with = "nullable")]
    pub delete_protect: bool,
    pub name: Option<String>,
    pub payment_timing: Option<String>,
    pub billing_method: Option<String>,
    pub bandwidth_in_mbps: Option<u32>,
}

#[derive(Deserialize)]
pub struct CreatedEip {
    pub eip: IpAddr,
}

/// Tags, each with the resources that bear it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TagUses {
    #[serde(default, deserialize_with = "nullable")]
    pub tag_resources: Vec<TagUse>,
}

#[derive(Deserialize)]
pub struct TagUse {
    #[serde(default, deserialize_with = "nullable")]
    pub resources: Vec<IgnoredAny>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_garbled_list_is_unreadable() {
        for reply in [r#"{"blbList":0}"#, r#"{"blbList":[null]}"#, r#"{"blbList":[{"name":"a"}]}"#] {
            assert!(serde_json::from_str::<Page<Blb>>(reply).is_err(), "{reply}");
        }
    }

    #[test]
    fn ports_may_be_quoted_and_words_in_lower_case() {
        for reply in
            [r#"{"listenerPort":"80","listenerType":"tcp"}"#, r#"{"listenerPort":80,"listenerType":"TCP"}"#]
        {
            let listener: Listener = serde_json::from_str(reply).unwrap();
            assert_eq!((listener.port, listener.kind.as_str()), (80, "TCP"));
        }
    }
}
