//! One vendor-neutral view of all clouds, for tests and checkers. It shows what exists, even where
//! the cloud's own reads lag behind.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::Cloud;

/// Tags by key, or attributes by the vendor's API field name.
pub type Fields = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub instances: Vec<Instance>,
    pub eips: Vec<Eip>,
    /// Security groups too.
    pub acls: Vec<Acl>,
    /// The regional groups that no listener uses.
    pub loose_groups: Vec<Group>,
}

/// Stands in for DNS. The host name of an NLB begins with its ID, which here spells the address that its first
/// zone was given.
pub fn resolve(hostname: &str) -> Option<IpAddr> {
    let digits = hostname.strip_prefix("nlb-")?.split('.').next()?;
    Some(std::net::Ipv4Addr::from_bits(u32::from_str_radix(digits, 16).ok()?).into())
}

impl Snapshot {
    pub fn is_empty(&self) -> bool {
        self.instances.is_empty()
            && self.eips.is_empty()
            && self.acls.is_empty()
            && self.loose_groups.is_empty()
    }

    pub fn instance(&self, id: &str) -> Option<&Instance> {
        self.instances.iter().find(|instance| instance.id == id)
    }

    /// Those that get the TCP connections to an address and port.
    pub fn backends_at(&self, endpoint: SocketAddr) -> &[Backend] {
        let instance = self.instance_at(endpoint.ip()).filter(|instance| instance.serving);
        let takes_them =
            |it: &&Listener| it.running && it.port == endpoint.port() && it.protocol != Protocol::Udp;
        instance
            .and_then(|instance| instance.listeners.iter().find(takes_them))
            .map_or(&[], |it| &it.backends)
    }

    /// A host name follows its instance, so the address that it [spells](resolve) leads there for life.
    pub fn instance_at(&self, address: IpAddr) -> Option<&Instance> {
        self.instances.iter().find(|it| it.addresses().chain(resolve(&it.id)).any(|own| own == address))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    pub cloud: Cloud,
    pub account: String,
    pub id: String,
    pub name: String,
    pub description: String,
    pub tags: Fields,
    pub private_address: Option<IpAddr>,
    /// Its own, or that of the EIP bound to it.
    pub public_address: Option<IpAddr>,
    /// Where it has several zones, the two above are those of the first, and these are all the rest.
    pub more_addresses: Vec<IpAddr>,
    /// Whether its running listeners carry traffic.
    pub serving: bool,
    pub attributes: Fields,
    pub listeners: Vec<Listener>,
    /// Of regional groups, those that its listeners use. Where backends hang on the instance itself,
    /// they form one group with the instance's ID.
    pub groups: Vec<Group>,
}

impl Instance {
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> + use<> {
        self.public_address.into_iter().chain(self.private_address).chain(self.more_addresses.clone())
    }

    pub fn listener(&self, protocol: Protocol, port: u16) -> Option<&Listener> {
        self.listeners.iter().find(|listener| (listener.protocol, listener.port) == (protocol, port))
    }

    pub fn group(&self, id: &str) -> Option<&Group> {
        self.groups.iter().find(|group| group.id == id)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Tcp,
    Udp,
    Http,
    Https,
}

impl Protocol {
    pub const ALL: [Self; 4] = [Self::Tcp, Self::Udp, Self::Http, Self::Https];

    /// In lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
            Self::Http => "http",
            Self::Https => "https",
        }
    }

    /// In any case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|protocol| protocol.name().eq_ignore_ascii_case(name))
    }

    /// UDP has a port space of its own; the others share TCP's.
    pub fn shares_ports_with(self, other: Self) -> bool {
        (self == Self::Udp) == (other == Self::Udp)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listener {
    pub protocol: Protocol,
    pub port: u16,
    pub running: bool,
    pub description: String,
    pub tags: Fields,
    pub attributes: Fields,
    pub group_id: Option<String>,
    /// Where it forwards to, with groups and policies resolved.
    pub backends: Vec<Backend>,
    pub access: Access,
    pub health_check: Option<HealthCheck>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Backend {
    /// A server's or an interface's ID, or the address again for a bare one.
    pub server_id: String,
    pub ip: IpAddr,
    pub port: u16,
    pub weight: u32,
}

/// Who may connect, with ACLs resolved to their CIDR blocks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Access {
    #[default]
    Everyone,
    Only(Vec<String>),
    AllBut(Vec<String>),
}

impl Access {
    pub fn admits(&self, client: IpAddr) -> bool {
        let listed = |blocks: &[String]| blocks.iter().any(|block| crate::kit::cidr_contains(block, client));
        match self {
            Self::Everyone => true,
            Self::Only(blocks) => listed(blocks),
            Self::AllBut(blocks) => !listed(blocks),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HealthCheck {
    pub interval_seconds: u32,
    pub timeout_seconds: u32,
    pub healthy_threshold: u32,
    pub unhealthy_threshold: u32,
    /// The backend's own port if absent.
    pub port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    pub id: String,
    pub name: String,
    pub description: String,
    pub tags: Fields,
    pub attributes: Fields,
    pub members: Vec<Member>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub server_id: String,
    pub ip: IpAddr,
    /// Absent where the listener or its policy holds the backend port.
    pub port: Option<u16>,
    pub weight: u32,
    pub description: String,
}

/// An elastic address with a life of its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Eip {
    pub cloud: Cloud,
    pub account: String,
    pub id: String,
    pub name: String,
    pub description: String,
    pub tags: Fields,
    pub address: IpAddr,
    /// The instance that it is bound to.
    pub instance_id: Option<String>,
    pub attributes: Fields,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Acl {
    pub cloud: Cloud,
    pub account: String,
    pub id: String,
    pub name: String,
    pub description: String,
    pub tags: Fields,
    /// CIDR blocks.
    pub entries: Vec<String>,
}
