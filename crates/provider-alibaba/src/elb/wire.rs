//! Replies. ENS may leave out an empty list, so it is a page's count that must be there.

use fairlead_cloud_client::wire::{id, loose, nullable};
use fairlead_model::{AddressId, InstanceId, Protocol, ServerId};
use serde::Deserialize;

use crate::gateway::reply::{Fields, number, optional, protocol};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", bound = "T: Deserialize<'de>")]
pub struct Page<T> {
    #[serde(rename = "LoadBalancers", alias = "Listeners", alias = "EipAddresses")]
    #[serde(default = "Vec::new", deserialize_with = "optional")]
    pub items: Vec<T>,
    #[serde(deserialize_with = "number")]
    pub total_count: usize,
}

/// An item of the list, or the reply to a create.
#[derive(Deserialize)]
pub struct LoadBalancer {
    #[serde(rename = "LoadBalancerId", deserialize_with = "id")]
    pub id: InstanceId,
    #[serde(flatten)]
    pub fields: Fields,
}

/// For a missing ELB, it has nothing but the request's ID.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Description {
    #[serde(default, deserialize_with = "nullable")]
    pub listener_ports_and_protocols: Vec<ListenerSummary>,
    #[serde(default, deserialize_with = "nullable")]
    pub backend_servers: Vec<BackendEntry>,
    #[serde(flatten)]
    pub fields: Fields,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ListenerSummary {
    #[serde(rename = "ListenerPort", deserialize_with = "number")]
    pub port: u16,
    #[serde(rename = "ListenerProtocol", alias = "Protocol", deserialize_with = "protocol")]
    pub protocol: Protocol,
    /// Used only for HTTP and HTTPS listeners, whose attributes are not read. No other client relies on it.
    #[serde(default, deserialize_with = "nullable")]
    pub description: String,
    /// Only in the list of listeners.
    #[serde(default, deserialize_with = "nullable")]
    pub status: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ListenerAttributes {
    pub status: String,
    #[serde(default, deserialize_with = "loose")]
    pub backend_server_port: Option<u16>,
    #[serde(default, deserialize_with = "nullable")]
    pub description: String,
    #[serde(flatten)]
    pub fields: Fields,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct BackendEntry {
    pub server_id: ServerId,
    #[serde(deserialize_with = "number")]
    pub weight: u8,
    #[serde(flatten)]
    pub fields: Fields,
}

/// An item of the list, or the reply to a create.
#[derive(Clone, Deserialize)]
pub struct Eip {
    #[serde(rename = "AllocationId", deserialize_with = "id")]
    pub id: AddressId,
    #[serde(flatten)]
    pub fields: Fields,
}
