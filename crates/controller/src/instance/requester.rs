//! What a pass needs from the Kubernetes side while it runs.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use async_trait::async_trait;
use fairlead_model::{Host, InstanceId, Ownership, Port, Problem, Step};
use tokio::time::Instant;

use super::{
    report::{Registration, Report},
    request::RequestId,
};
use crate::{Error, backends::WeightedHost, clients::InstanceQuota};

/// Why a pass ended early.
pub enum Abort {
    /// Every binding is pausing after a failure.
    Failing,
    Cluster(Error),
    /// A binding or its Service changed during the pass, or the operator is stopping.
    Superseded,
    /// The step would decide the instance's fate, and a Service that has lost its binding may be on that instance.
    AwaitsAMember,
    /// The plan assumes that a resource does not exist, but the cloud may just not show it until this time.
    NotYetVisible(Instant),
}

impl From<Error> for Abort {
    fn from(error: Error) -> Self {
        Self::Cluster(error)
    }
}

/// Where a binding's traffic is to go.
pub struct Hosts {
    /// The address of every endpoint, in any state. It is `None` while they are not known.
    pub endpoints: Option<BTreeSet<IpAddr>>,
    /// It is empty for a binding that is leaving.
    pub ports: BTreeMap<Port, PortHosts>,
}

#[derive(Default)]
pub struct PortHosts {
    pub hosts: Vec<WeightedHost>,
    /// The pods whose port is not known yet. Their backends stay as they are.
    pub held_pods: BTreeSet<IpAddr>,
    /// The pods that no backend can lead to, each with a note for users.
    pub unreachable: Vec<(Option<IpAddr>, String)>,
    /// A registered node whose Node object has vanished could still lead to a pod.
    pub may_have_lost_nodes: bool,
}

/// A pass can last for minutes, so each answer is for the moment of the question.
#[async_trait]
pub trait Requester: Sync {
    fn hosts(&self, request: RequestId) -> Hosts;

    fn nodes(&self) -> Vec<Host>;

    /// Returns what keeps a port from serving, whatever the cloud has.
    fn lack_of_pods(&self, request: RequestId) -> Option<Problem>;

    /// Returns when an endpoint or a node first changed since the last call.
    fn take_endpoint_change(&self) -> Option<Instant>;

    /// Returns the limits that apply if the pass creates its instance.
    fn instance_quota(&self) -> InstanceQuota;

    /// Whether the instance is named by ID, and was made for a binding that is not in this pass.
    fn is_anothers_instance(&self) -> bool;

    /// Whether any binding is lost. It may have been a member of this instance.
    fn has_lost_a_binding(&self) -> bool;

    /// Checks that the step may still be taken. `instance` is the one that the step was planned for.
    async fn confirm(&self, step: &Step, instance: Option<&InstanceId>) -> Result<(), Abort>;

    /// Records that cloud writes for the binding begin, so that a crash leaks nothing.
    async fn announce(&self, request: RequestId, has_nothing_to_adopt: bool) -> Result<(), Error>;

    /// The pass has no step left. `ownership` is that of the instance, if there still is one.
    async fn note_converged(&self, ownership: Option<&Ownership>) -> Result<(), Error>;

    /// Publishes a finding before the pass has ended.
    async fn report(&self, request: RequestId, report: Report) -> Result<(), Error>;

    /// Whether anything waits for the binding's [`Registration`], which is costly to work out.
    fn awaits_registration(&self, request: RequestId) -> bool;

    /// The cloud has as many of the last [`Self::hosts`] as it will take.
    fn note_registration(&self, request: RequestId, registration: Registration);
}
