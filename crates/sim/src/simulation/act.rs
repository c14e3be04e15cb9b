//! The things that can happen in a history. One that does not apply when its turn comes is skipped,
//! so any of them can be left out.

use std::time::Duration;

use fairlead_emulator::{Effect, Quota};

use crate::{Kind, Mishap, Pod, Trap};

pub type Name = &'static str;

#[derive(Clone, Debug)]
pub enum Act {
    Create(Name, Spec),
    Edit(Name, Edit),
    Delete(Name),
    DeleteInForeground(Name),
    SetPods(Name, Vec<Pod>),
    /// Adds the node, or removes it.
    ToggleNode(Name),
    MarkNode(Name, NodeState),
    /// Adds the second pool, or removes it.
    TogglePool,
    /// Gives the provider a reuse list, which names the existing instance or another.
    Grant {
        names_existing: bool,
    },
    /// Deletes the n-th binding or PoolService.
    DeleteProjection(Kind, usize),
    /// An edit in the console, to the n-th instance that Fairlead made.
    Tamper(usize, Tampering),

    Trap(Trap),
    /// The operator is killed, and stays down until `Start` or a rest.
    Stop,
    Start,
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

/// What a user can vary about a Service.
#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a choice of its own")]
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
    pub scheduler: Option<&'static str>,
    pub source_ranges: &'static [&'static str],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    #[default]
    Own,
    ShareGroup,
    /// The instance that a person made before the history began.
    Existing,
    /// That instance too, which it takes over by the ID that VKE noted.
    Inherited,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

#[derive(Clone, Copy, Debug)]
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
    Scheduler(Option<&'static str>),
    SourceRanges(&'static [&'static str]),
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
            Edit::Scheduler(scheduler) => self.scheduler = scheduler,
            Edit::SourceRanges(ranges) => self.source_ranges = ranges,
            Edit::Pools(_) if self.pools.is_none() || self.placement == Placement::Existing => {}
            Edit::Pools(pools) => self.pools = Some(pools),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum NodeState {
    Normal,
    NotReady,
    Cordoned,
    Excluded,
    ScalingDown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tampering {
    RemoveBackend,
    DeleteListener,
    DeleteInstance,
    RemoveMark,
}

#[derive(Clone, Copy, Debug)]
pub enum WatchFault {
    Lag(Duration),
    Silence,
    Close,
    Expire,
}
