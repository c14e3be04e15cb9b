//! What a Service or a binding asks of its load balancer. It is stored in the binding, and the doc comments
//! become the descriptions in that schema.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    ops::Not,
};

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{GroupId, InstanceId, Options, Port, PortRange, Protocol, Tags};

// In a binding's spec, `L` is a listener that may leave its details to the Service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "each is an annotation of its own")]
pub struct Spec<L = ListenerSpec> {
    /// Which instance to use. Empty: one that is made for this Service alone.
    #[serde(default)]
    pub instance: Placement,
    /// Whether the address is on the internet. Unset: public for a new instance.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exposure: Option<Exposure>,
    /// The vendor's options for the instance and its address, by annotation key without the vendor's prefix.
    #[serde(default, skip_serializing_if = "Options::is_empty")]
    pub options: Options,
    /// The Service's own tags for the instance.
    #[serde(default, skip_serializing_if = "Tags::is_empty")]
    pub tags: Tags,
    /// An existing public address to bind, from `loadBalancerIP`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<crate::schema::Address>")]
    pub requested_address: Option<IpAddr>,
    /// The ports to open.
    #[serde(default = "Vec::<L>::new")]
    #[schemars(length(max = crate::MAX_PORTS))]
    pub listeners: Vec<L>,
    /// On an existing instance, make the listeners that have no joinGroup. Always so in a person's binding.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub makes_listeners: bool,
    /// On an existing instance, manage listeners and take those that no controller holds.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub force_override: bool,
    /// Where the traffic goes.
    #[serde(default)]
    pub backends: BackendRule,
    /// The only clients that may connect. Empty: all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<crate::schema::AddressRange>")]
    pub source_ranges: Vec<IpNet>,
    /// What the Service's status shows.
    #[serde(default)]
    pub publish: Publish,
    /// What becomes of an instance that was made for the Service when the Service goes.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
    /// Make no cloud write for this Service.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub paused: bool,
    /// Adopt what the vendor's controller, or an earlier Service of this name, made.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub take_over: bool,
    /// Remove Fairlead's owner tags and finalizer, and leave the instance serving.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub release: bool,
    /// Make a new instance, with a new address, if the old one vanished.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub recreate_if_lost: bool,
}

impl Default for Spec {
    fn default() -> Self {
        Self {
            instance: Placement::default(),
            exposure: None,
            options: Options::new(),
            tags: Tags::new(),
            requested_address: None,
            listeners: Vec::new(),
            makes_listeners: false,
            force_override: false,
            backends: BackendRule::default(),
            source_ranges: Vec::new(),
            publish: Publish::default(),
            deletion_policy: DeletionPolicy::default(),
            paused: false,
            take_over: false,
            release: false,
            recreate_if_lost: false,
        }
    }
}

impl<L> Spec<L> {
    pub fn with_listeners<M>(self, listeners: Vec<M>) -> Spec<M> {
        Spec {
            instance: self.instance,
            exposure: self.exposure,
            options: self.options,
            tags: self.tags,
            requested_address: self.requested_address,
            listeners,
            makes_listeners: self.makes_listeners,
            force_override: self.force_override,
            backends: self.backends,
            source_ranges: self.source_ranges,
            publish: self.publish,
            deletion_policy: self.deletion_policy,
            paused: self.paused,
            take_over: self.take_over,
            release: self.release,
            recreate_if_lost: self.recreate_if_lost,
        }
    }
}

impl Spec {
    pub fn listener(&self, port: Port) -> Option<&ListenerSpec> {
        self.listeners.iter().find(|listener| listener.key() == port)
    }

    /// The listener of a `later` spec that is for the same port of the Service as `own`. It has the same name and
    /// leads to the same place, or has the same number, or has a new number and the same name or nodePort.
    pub fn counterpart<'a>(&self, own: &ListenerSpec, later: &'a Self) -> Option<&'a ListenerSpec> {
        let has_its_number =
            |one: &ListenerSpec, other: &ListenerSpec| one.service_port() == other.service_port();
        let same = later.listeners.iter().find(|new| {
            (&new.name, new.key().transport, new.node_port) == (&own.name, own.key().transport, own.node_port)
                && (own.node_port.is_some() || new.target_port == own.target_port)
        });
        same.or_else(|| later.listeners.iter().find(|new| has_its_number(new, own))).or_else(|| {
            let added = later.listeners.iter().filter(|new| {
                new.key().transport == own.key().transport
                    && !self.listeners.iter().any(|old| has_its_number(old, new))
            });
            let by_name = added.clone().find(|new| new.name == own.name);
            by_name.or_else(|| {
                added.clone().find(|new| own.node_port.is_some() && new.node_port == own.node_port)
            })
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!(has(self.id) && has(self.shareGroup))",
    "message": "id and shareGroup exclude each other"
}]))]
pub struct Placement {
    /// The ID of an existing instance.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub id: Option<InstanceId>,
    /// The share group. Services in the same one share one instance.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub share_group: Option<String>,
    /// Which of the share group's instances, counted from 0. It must be below the group's maxInstances.
    #[serde(default, skip_serializing_if = "Ordinal::is_first")]
    pub ordinal: Ordinal,
    /// The vendor's controller made the instance with this ID for the Service.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub inherited: bool,
}

impl Placement {
    /// What owner tags call the share group's instance. No group's name has a slash, so no two are called alike.
    pub fn shared_instance(&self) -> Option<String> {
        let group = self.share_group.as_ref()?;
        Some(if self.ordinal.is_first() { group.clone() } else { format!("{group}/{}", self.ordinal.0) })
    }

    /// Whether it is a share group's instance that is known only by its owner tag.
    pub fn is_unnamed(&self) -> bool {
        self.share_group.as_deref().and_then(crate::placeholder_subject).is_some()
    }

    /// Whether the instance is one that was made for this Service alone.
    pub fn is_own(&self) -> bool {
        self.share_group.is_none() && (self.id.is_none() || self.inherited)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Ordinal(pub u16);

impl Ordinal {
    pub fn is_first(&self) -> bool {
        self.0 == 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Exposure {
    Public,
    Private,
}

impl Exposure {
    pub fn name(self) -> &'static str {
        if self == Self::Public { "public" } else { "private" }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DeletionPolicy {
    #[default]
    Delete,
    Retain,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ListenerSpec {
    /// The port that clients connect to.
    pub port: u16,
    /// Ports that clients connect to in place of port. Each leads to the same port of a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port_range: Option<PortRange>,
    /// What the listener speaks.
    pub protocol: Protocol,
    /// The name of the Service's port, by which EndpointSlices know it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// The port of node backends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_port: Option<u16>,
    /// The port of pod backends: a number or a name.
    pub target_port: String,
    /// Answer with a redirect to the HTTPS listener on this port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redirect_to: Option<u16>,
    /// An existing backend group to join, in place of one of the Service's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub join_group: Option<GroupId>,
    /// The vendor's options for this listener, in canonical form.
    #[serde(default, skip_serializing_if = "Options::is_empty")]
    pub options: Options,
}

impl ListenerSpec {
    pub fn key(&self) -> Port {
        match self.port_range {
            Some(range) => Port::new(range.first, self.protocol).up_to(range.last),
            None => self.service_port(),
        }
    }

    /// Whether a listener in the cloud that forwards to `target` reaches this port's nodePort or its pods.
    pub fn is_reached_at(&self, target: Option<u16>) -> bool {
        target.is_some() && [self.node_port, self.target_port.parse().ok()].contains(&target)
    }

    /// This listener, leading to where `other` does. It keeps its nodePort if `other` has none, so that its backends
    /// can still be recognised.
    pub fn leading_like(&self, other: &Self) -> Self {
        Self {
            name: other.name.clone(),
            node_port: other.node_port.or(self.node_port),
            target_port: other.target_port.clone(),
            ..self.clone()
        }
    }

    /// The port that the Service lists, which a range only stands in for.
    pub fn service_port(&self) -> Port {
        Port::new(self.port, self.protocol)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackendRule {
    /// Whether traffic goes to nodes or straight to pods.
    #[serde(default)]
    pub mode: BackendMode,
    /// Use only nodes that run one of the Service's pods.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub local: bool,
    /// The IP family of the endpoints to use.
    #[serde(default)]
    pub family: IpFamily,
    /// Use the endpoints of the other IP family too.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub dual_stack: bool,
    /// Use only nodes that have all these labels.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_labels: BTreeMap<String, String>,
    /// Leave out cordoned nodes.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub remove_cordoned: bool,
    /// Use at most this many nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_nodes: Option<u16>,
    /// How traffic is divided.
    #[serde(default)]
    pub weights: Weights,
}

impl BackendRule {
    pub fn takes(&self, endpoint: IpAddr) -> bool {
        self.dual_stack || IpFamily::of(endpoint) == self.family
    }

    pub fn chooses_nodes_by_label_alone(&self) -> bool {
        self.mode == BackendMode::Nodes && !self.local && !self.node_labels.is_empty()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BackendMode {
    #[default]
    Nodes,
    Pods,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum IpFamily {
    #[default]
    IPv4,
    IPv6,
}

impl IpFamily {
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::IPv4 } else { Self::IPv6 }
    }

    /// A range that no client is in. An empty list of ranges would admit everyone.
    pub fn nobody(self) -> IpNet {
        match self {
            Self::IPv4 => IpAddr::from(Ipv4Addr::UNSPECIFIED).into(),
            Self::IPv6 => IpAddr::from(Ipv6Addr::UNSPECIFIED).into(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Weights {
    /// The weight of each backend. Unset: 100.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub each: Option<u8>,
    /// A weight to divide among all the backends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<u8>,
    /// The weights of single nodes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub by_node: BTreeMap<String, u8>,
    /// Leave a backend's weight alone once it is registered.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub frozen: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Publish {
    /// Which addresses: the main ones, all, or the separate public ones that are bound to the instance.
    #[serde(default)]
    pub addresses: PublishedAddresses,
    /// A host name to show in place of any address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hostname: Option<String>,
    /// With Proxy, calls from inside the cluster go through the load balancer too.
    #[serde(default)]
    pub ip_mode: IpMode,
    /// The operator picks the listeners' ports, so the status shows them too.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub auto_ports: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PublishedAddresses {
    #[default]
    Main,
    All,
    Bound,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum IpMode {
    #[default]
    #[serde(rename = "VIP")]
    Vip,
    Proxy,
}
