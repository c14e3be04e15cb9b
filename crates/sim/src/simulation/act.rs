//! The things that can happen in a history. One that does not apply when its turn comes is skipped,
//! so any of them can be left out.

use std::time::Duration;

use fairlead_emulator::{Effect, Quota};

use serde::{Deserialize, Serialize};

use super::spec::{Edit, Spec};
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
    /// The Service's first port takes the nodePort that another Service gave up last.
    TakeFreedNodePort(Name),
    /// The two Services renumber their first ports, each to the number of the other.
    SwapNumbers(Name, Name),
    /// `kubectl replace`, which drops the finalizer.
    Replace(Name),
    /// For half a minute, an operator that owns the Service takes out every label and annotation that it did not write.
    ResetMetadata(Name),
    /// The Service is deleted, and its manifest is applied again.
    Recreate(Name),
    Restore(Restore),
    /// The Service is released, and takes its instance over again at the next rest.
    Release(Name),
    /// The forger edits its own Service, to get at the instance of this one.
    Forge(Name, Forgery),
    Delete(Name),
    DeleteInForeground(Name),
    SetPods(Name, Vec<Pod>),
    /// Starts a Pod with a readiness gate on each of these nodes. The older Pods go when all the new ones are ready.
    RollOut(Name, Vec<Name>),
    /// The only pod goes from the first node to the second, or back, and the cloud's following is timed. The first
    /// move after a rest sets the measure for the later ones.
    TimePodMove(Name),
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
    /// The n-th binding vanishes, although it has a finalizer.
    LoseBinding(usize),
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
    /// Until the next rest, the EndpointSlice controller follows each change this much later.
    LagSlices(Duration),
    Quota(Quota, usize),

    Wait(Duration),
    /// Faults end, and the world must converge.
    Rest,
    /// After a rest: the operator is started anew, and must find nothing to write.
    Recheck,
}

/// Services vanish with all that they own, and are made again.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(bound(deserialize = "'de: 'static"))]
pub struct Restore {
    /// `None`: every Service is restored into a new cluster, whose namespaces and providers have other UIDs.
    pub only: Option<Name>,
    /// A backup has the bindings, the nodePorts and what Fairlead wrote on the Services. Git has the manifests alone.
    pub from_backup: bool,
    /// Otherwise `take-over` is set once all are there.
    pub takes_over_at_once: bool,
    /// Decides the order, the pauses, and when the operator starts.
    pub order: u64,
}

/// The share group that the provider declares, and that may grow. The cloud's quotas are in its settings.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Growth {
    pub max_instances: u16,
    /// How many there are.
    pub auto_ports: u16,
    /// The provider states the quotas. Otherwise the cloud must show them.
    pub states_quotas: bool,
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
    /// Asks for its own instance to join the security group that enforces the victim's source ranges.
    ListSecurityGroup,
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
