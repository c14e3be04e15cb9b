//! What a user can vary about a Service, and the edits that vary it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "each is a choice of its own")]
#[serde(default)]
pub struct Spec {
    pub placement: Placement,
    pub pools: Option<&'static str>,
    pub ports: Vec<Port>,
    pub private: bool,
    /// Unless it is private, the Service says that it is public, and does not leave that to the default.
    pub says_public: bool,
    /// The time in `fairlead.dev/move`.
    pub drain_seconds: Option<u32>,
    /// Whenever it is in the share group that grows, Fairlead picks its ports.
    pub auto_ports: bool,
    pub local: bool,
    pub pod_backends: bool,
    pub no_node_ports: bool,
    /// It has no selector, and a person writes an EndpointSlice for each port.
    pub selectorless: bool,
    /// Its selector matches none of its Pods.
    pub selects_others: bool,
    pub retain: bool,
    pub invalid: bool,
    pub cluster_ip: bool,
    /// Port 80 gets an HTTP listener.
    pub http: bool,
    /// Until the next rest.
    pub paused: bool,
    pub released: bool,
    pub takes_over: bool,
    pub scheduler: Option<&'static str>,
    pub source_ranges: Vec<&'static str>,
    pub security_group: Option<UsersGroup>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Placement {
    #[default]
    Own,
    /// An instance of its own, from the second provider.
    SecondProvider,
    /// The share group of its namespace, which has one instance.
    ShareGroup,
    /// The share group that the scenario's [`Growth`](super::Growth) declares.
    GrowingGroup,
    /// The instance that a person made before the history began.
    Existing,
    /// That instance too, on which it has backend groups and makes no listeners.
    BackendsOnly,
    /// That instance too, which it takes over by the ID that VKE noted.
    Inherited,
}

impl Placement {
    pub fn is_own(self) -> bool {
        matches!(self, Self::Own | Self::SecondProvider)
    }

    pub fn is_existing(self) -> bool {
        matches!(self, Self::Existing | Self::BackendsOnly | Self::Inherited)
    }

    pub fn shares_with(self, other: Self) -> bool {
        (self == other && !self.is_own()) || (self.is_existing() && other.is_existing())
    }
}

/// The security groups that a person made before the history began.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum UsersGroup {
    /// Accepts [`Self::OFFICE_RANGE`], and drops all else.
    Office,
    /// Accepts everyone, ahead of any rule that drops.
    Everyone,
}

impl UsersGroup {
    pub const OFFICE_RANGE: &str = "198.18.9.0/24";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    pub protocol: &'static str,
    pub number: u16,
    pub target: u16,
    /// `None`: the API server chooses.
    pub node_port: Option<u16>,
    /// The number in its name, if that is not its own.
    #[serde(default)]
    pub named_after: Option<u16>,
}

impl Port {
    pub const fn tcp(number: u16) -> Self {
        Self { protocol: "TCP", number, target: 8080, node_port: None, named_after: None }
    }

    pub const fn udp(number: u16) -> Self {
        Self { protocol: "UDP", ..Self::tcp(number) }
    }

    pub(super) fn name(self) -> String {
        format!("{}-{}", self.protocol.to_lowercase(), self.named_after.unwrap_or(self.number))
    }

    fn has_the_number_of(self, other: Self) -> bool {
        (self.protocol, self.number) == (other.protocol, other.number)
    }
}

/// An edit that names no port is about the first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Edit {
    /// Adds the port, or removes it unless it is the last.
    TogglePort(Port),
    /// Replaces all the ports.
    OnlyPort(Port),
    /// Gives the port the name of one with this number. It keeps its nodePort, as with `kubectl apply`.
    Rename(u16),
    /// The port keeps its name and its nodePort.
    Renumber(u16),
    NodePort(u16),
    TargetPort(u16),
    ToggleLocal,
    TogglePodBackends,
    /// Changes to pod backends and gives up the nodePorts, or gets nodePorts again.
    ToggleNodePorts,
    ToggleSelector,
    ToggleRetain,
    ToggleInvalid,
    ToggleType,
    ToggleHttp,
    TogglePause,
    Scheduler(Option<&'static str>),
    SourceRanges(Vec<&'static str>),
    SecurityGroup(Option<UsersGroup>),
    Pools(&'static str),
    /// For a Service that has an instance of its own.
    Exposure {
        private: bool,
        says_public: bool,
    },
    /// Asks for another instance, and allows the move. A Service keeps its first drain time.
    Move {
        placement: Placement,
        private: bool,
        drain_seconds: u32,
    },
}

impl Spec {
    /// An edit that Kubernetes would refuse, or that the checker has no rule for, changes nothing.
    ///
    /// `one_list`: the cloud has one backend list for each instance, so sharers must agree on it.
    pub(super) fn edit(&mut self, edit: Edit, one_list: bool) {
        let is_tied = one_list && self.placement == Placement::Existing;
        let has_no_listeners = self.placement == Placement::BackendsOnly;
        let first = self.ports[0];
        match edit {
            Edit::TogglePort(port) => match self.ports.iter().position(|old| old.has_the_number_of(port)) {
                Some(_) if self.ports.len() == 1 => {}
                Some(index) => drop(self.ports.remove(index)),
                None if self.ports.iter().any(|old| old.name() == port.name()) => {}
                None => self.ports.push(port),
            },
            Edit::OnlyPort(port) => self.ports = vec![port],
            Edit::Rename(number) => self.replace_first_port(Port { named_after: Some(number), ..first }),
            // On SLB, an HTTP listener may keep a UDP one off its number.
            Edit::Renumber(80) if first.protocol == "UDP" => {}
            Edit::Renumber(number) => {
                let named_after = first.named_after.or(Some(first.number));
                self.replace_first_port(Port { number, named_after, ..first });
            }
            Edit::NodePort(number) => self.ports[0].node_port = Some(number),
            Edit::TargetPort(number) => self.ports[0].target = number,
            Edit::ToggleLocal => self.local ^= !is_tied,
            Edit::TogglePodBackends => self.pod_backends ^= !one_list,
            Edit::ToggleNodePorts => {
                self.no_node_ports ^= true;
                self.pod_backends |= !one_list;
            }
            Edit::ToggleSelector => self.selects_others ^= true,
            Edit::ToggleRetain => self.retain ^= true,
            Edit::ToggleInvalid => self.invalid ^= true,
            Edit::ToggleType => self.cluster_ip ^= true,
            Edit::ToggleHttp => self.http ^= true,
            Edit::TogglePause => self.paused ^= true,
            Edit::Scheduler(scheduler) => self.scheduler = scheduler,
            Edit::SourceRanges(_) | Edit::SecurityGroup(_) | Edit::Move { .. } if has_no_listeners => {}
            Edit::SourceRanges(ranges) => self.source_ranges = ranges,
            Edit::SecurityGroup(group) => self.security_group = group,
            Edit::Pools(_) if self.pools.is_none() || self.placement.is_existing() => {}
            Edit::Pools(pools) => self.pools = Some(pools),
            Edit::Exposure { .. } if !self.placement.is_own() => {}
            Edit::Exposure { private, says_public } => {
                (self.private, self.says_public) = (private, says_public);
            }
            Edit::Move { .. } if self.pools.is_some() => {}
            Edit::Move { placement, private, drain_seconds } => {
                (self.placement, self.private) = (placement, private);
                self.drain_seconds.get_or_insert(drain_seconds);
            }
        }
    }

    fn replace_first_port(&mut self, port: Port) {
        if !self.ports[1..].iter().any(|other| other.has_the_number_of(port) || other.name() == port.name()) {
            self.ports[0] = port;
        }
    }
}
