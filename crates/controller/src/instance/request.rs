//! What one binding asks of its instance.

use std::{collections::BTreeMap, sync::Arc};

use fairlead_model::{
    Access, Basis, Capabilities, Digest, Goal, History, InstanceId, Mobility, Owner, OwnerTag, Port, Problem,
    PublishedAddresses, Spec, Undo,
};

/// The position of a request among those of its instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestId(pub usize);

pub struct Request {
    pub id: RequestId,
    /// The binding's UID. It is empty in a dry run, for a binding that does not exist yet.
    pub uid: String,
    pub provider: String,
    pub capabilities: &'static Capabilities,
    pub owner: Arc<Owner>,
    /// The owner tag for an instance that is created for this binding: the binding's own, or its share group's.
    pub instance_tag: OwnerTag,
    pub spec: Arc<Spec>,
    pub goal: Goal,
    pub mode: Mode,
    pub access: Access,
    /// The instance that the binding names by ID. Such an instance is never deleted.
    pub named: Option<InstanceId>,
    /// The instance on which the binding was last seen.
    pub last_instance: Option<InstanceId>,
    /// The instance that an earlier Service retained, if the binding is to use it in place of a new one.
    pub retained_instance: Option<InstanceId>,
    pub history: History,
    pub undo: Undo,
    pub basis: Basis,
    pub mobility: Mobility,
    pub placement: Placement,
    /// The Service's port for each automatic port.
    pub service_ports: BTreeMap<u16, u16>,
    /// Clients have been given the binding's address.
    pub was_shown: bool,
    /// The Service moves to this binding once it serves.
    pub is_arriving: bool,
    pub past: Past,
    pub last_pass: LastPass,
    pub adoption: Adoption,
    pub name_trust: NameTrust,
    /// When this hash changes, the cloud is read again.
    pub reread_trigger: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Writing,
    /// The binding would write if it were not paused.
    Paused,
    /// The binding only takes part in the plan, as in the preview of a take-over.
    Observing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// No share group chooses the binding's instance.
    Fixed,
    /// The binding could still go to another instance of its share group, and no client would notice.
    Tentative,
    Final,
}

/// Whether the binding may have resources in the cloud.
#[derive(Clone, Copy)]
pub struct Past {
    /// The binding's status says that cloud writes have begun.
    pub is_bound: bool,
    /// The binding replaces a lost one, and has not been matched with the cloud yet.
    pub is_being_recovered: bool,
    /// An earlier leader, or the lost binding, may have created resources that the cloud's reads do not show yet.
    pub is_resumed: bool,
}

/// What the binding's status tells of the last pass, which another process may have run.
#[derive(Clone)]
pub struct LastPass {
    pub was_unfinished: bool,
    pub found_backends_unhealthy: bool,
    pub reached_a_quota: bool,
    pub refused_successors: BTreeMap<Port, Problem>,
}

#[derive(Clone, Copy)]
pub struct Adoption {
    /// The binding asks for a take-over that is not complete.
    pub is_pending: bool,
    /// The binding takes over Fairlead's own resources, and not those of a vendor's controller.
    pub is_a_restore: bool,
    /// The hash of the UID of the earlier Service, until the take-over from it is complete.
    pub predecessor: Option<Digest>,
}

/// Whether resources that have the binding's name and show no tag count as its own. Some clouds hide tags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameTrust {
    Never,
    AfterFirstWrite,
    Always,
}

impl Request {
    pub fn tag(&self) -> OwnerTag {
        self.owner.owner_tag
    }

    pub fn is_read_only(&self) -> bool {
        self.mode != Mode::Writing
    }

    pub fn publishes_bound_addresses(&self) -> bool {
        self.spec.publish.addresses == PublishedAddresses::Bound
    }
}
