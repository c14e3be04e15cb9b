//! The things that can happen in a history. One that does not apply when its turn comes is skipped,
//! so any of them can be left out.

use std::time::Duration;

use fairlead_emulator::{Effect, Quota};

use serde::{Deserialize, Serialize};

use crate::{Kind, Mishap, Pod, Trap};

pub type Name = &'static str;

/// The one name that stands for a binding that a person writes, and for its `NodePort` Service.
pub const PERSONS: Name = "legacy";
/// The Service of a tenant who is after the others' instances. It is deleted at each rest.
pub const FORGER: Name = "hostile/web";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(bound(deserialize = "'de: 'static"))]
pub enum Act {
    Create(Name, Spec),
    Edit(Name, Edit),
    /// Creates or edits a Service, in a history that has a [`Growth`].
    Place(Name, Wish),
    /// `kubectl replace`, which drops the finalizer and the hint.
    Replace(Name),
    /// The Service is released, and takes its instance over again at the next rest.
    Release(Name),
    /// The forger edits its own Service, to get at the instance of this one.
    Forge(Name, Forgery),
    Delete(Name),
    DeleteInForeground(Name),
    SetPods(Name, Vec<Pod>),
    /// The only pod goes from the first node to the second, or back, and the cloud's following is timed. The first
    /// move after a rest sets the measure for the later ones.
    Move(Name),
    /// Adds the node, or removes it.
    ToggleNode(Name),
    MarkNode(Name, NodeState),
    /// Adds the second pool, or removes it.
    TogglePool,
    /// Gives the provider a reuse list, which names the existing instance or another.
    Grant {
        names_existing: bool,
    },
    EditProvider(ProviderEdit),
    /// Deletes the n-th binding or PoolService.
    DeleteProjection(Kind, usize),
    /// An edit in the console, to the n-th instance that Fairlead made.
    Tamper(usize, Tampering),

    Trap(Trap),
    /// The operator is killed, and stays down until `Start` or a rest.
    Stop,
    Start,
    /// For this long, the replica that leads cannot reach the API server.
    CutOffLeader(Duration),
    CloudFault {
        effect: Effect,
        writes: bool,
        skip: usize,
        times: usize,
    },
    ApiFault {
        mishap: Mishap,
        kind: Kind,
        writes: bool,
        times: usize,
    },
    Watch(Kind, WatchFault),
    Quota(Quota, usize),

    Wait(Duration),
    /// Faults end, and the world must converge.
    Rest,
    /// After a rest: the operator is started anew, and must find nothing to write.
    Recheck,
}

/// The share group of a history in which Services are placed and moved. The cloud's quotas are in its settings.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Growth {
    pub max_instances: u16,
    /// How many there are.
    pub auto_ports: u16,
    /// The provider states the quotas. Otherwise the cloud must show them.
    pub states_quotas: bool,
}

/// A Service that may move. All of them ask for the same ports.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a choice of its own")]
pub struct Wish {
    pub home: Home,
    pub auto_ports: bool,
    pub second_port: bool,
    pub local: bool,
    pub source_ranges: bool,
    pub drain_seconds: u16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Home {
    #[default]
    Own,
    Private,
    ShareGroup,
    Existing,
    SecondProvider,
}

/// What a user can vary about a Service.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "each is a choice of its own")]
#[serde(default)]
pub struct Spec {
    pub placement: Placement,
    pub pools: Option<&'static str>,
    pub ports: Vec<Port>,
    pub private: bool,
    pub local: bool,
    pub pod_backends: bool,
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
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Placement {
    #[default]
    Own,
    ShareGroup,
    /// The instance that a person made before the history began.
    Existing,
    /// That instance too, which it takes over by the ID that VKE noted.
    Inherited,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    pub protocol: &'static str,
    pub number: u16,
    pub target: u16,
    /// `None`: the API server chooses.
    pub node_port: Option<u16>,
}

impl Port {
    pub const fn tcp(number: u16) -> Self {
        Self { protocol: "TCP", number, target: 8080, node_port: None }
    }

    pub const fn udp(number: u16) -> Self {
        Self { protocol: "UDP", ..Self::tcp(number) }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Edit {
    /// Adds the port, or removes it unless it is the last.
    TogglePort(Port),
    /// Replaces all the ports.
    OnlyPort(Port),
    NodePort(u16),
    TargetPort(u16),
    ToggleLocal,
    TogglePodBackends,
    ToggleRetain,
    ToggleInvalid,
    ToggleType,
    ToggleHttp,
    TogglePause,
    Scheduler(Option<&'static str>),
    SourceRanges(Vec<&'static str>),
    Pools(&'static str),
}

impl Spec {
    /// `one_list`: the cloud has one backend list for each instance, so sharers must agree on it.
    pub(super) fn edit(&mut self, edit: Edit, one_list: bool) {
        let is_tied = one_list && self.placement == Placement::Existing;
        match edit {
            Edit::TogglePort(port) => {
                match self
                    .ports
                    .iter()
                    .position(|old| (old.protocol, old.number) == (port.protocol, port.number))
                {
                    Some(_) if self.ports.len() == 1 => {}
                    Some(index) => drop(self.ports.remove(index)),
                    None => self.ports.push(port),
                }
            }
            Edit::OnlyPort(port) => self.ports = vec![port],
            Edit::NodePort(number) => self.ports[0].node_port = Some(number),
            Edit::TargetPort(number) => self.ports[0].target = number,
            Edit::ToggleLocal => self.local ^= !is_tied,
            Edit::TogglePodBackends => self.pod_backends ^= !one_list,
            Edit::ToggleRetain => self.retain ^= true,
            Edit::ToggleInvalid => self.invalid ^= true,
            Edit::ToggleType => self.cluster_ip ^= true,
            Edit::ToggleHttp => self.http ^= true,
            Edit::TogglePause => self.paused ^= true,
            Edit::Scheduler(scheduler) => self.scheduler = scheduler,
            Edit::SourceRanges(ranges) => self.source_ranges = ranges,
            Edit::Pools(_) if self.pools.is_none() || self.placement == Placement::Existing => {}
            Edit::Pools(pools) => self.pools = Some(pools),
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(bound(deserialize = "'de: 'static"))]
pub enum ProviderEdit {
    /// Sets the tag `team`, or removes it.
    Tag(Option<Name>),
    /// Calls a second.
    Rate(u16),
    /// Until the next rest.
    Pause(bool),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Forgery {
    CopyHint,
    HintAtInstance,
    HintAtGroup,
    GarbleHint,
    NameInstance,
    /// With the traces that a vendor's controller leaves on a Service of its own.
    PoseAsVendor,
    DropFinalizer,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum NodeState {
    Normal,
    NotReady,
    Cordoned,
    Excluded,
    ScalingDown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tampering {
    RemoveBackend,
    DeleteListener,
    DeleteInstance,
    RemoveMark,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum WatchFault {
    Lag(Duration),
    Silence,
    Close,
    Expire,
}
