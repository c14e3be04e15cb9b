//! The steps of a plan.

mod display;
mod record;

use std::{collections::BTreeSet, sync::Arc};

pub(crate) use display::verb;
use ipnet::IpNet;

use crate::{
    AclId, Address, AddressId, Backend, BackendGroup, BackendMode, Backends, Exposure, GroupId, GroupKind,
    GroupLabel, Instance, InstanceId, Listener, Options, Owner, OwnerTag, Ownership, SecurityGroupChange,
    Tags,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// The Service that it is taken for. Its owner tag goes on the backend groups, backends, listeners and
    /// ACLs made.
    pub by: Arc<Owner>,
    pub change: Change,
    /// Clients may notice.
    pub interrupts: bool,
}

/// Steps that create something set its owner tag in the very same call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Answered with [`Effect::Instance`].
    CreateInstance(NewInstance),
    StartInstance,
    /// Sets these options.
    UpdateInstance(Options),
    /// Where the exposure can be edited. Answered with [`Effect::Instance`].
    SetExposure(Exposure),
    TagInstance {
        set: Tags,
        remove: BTreeSet<String>,
    },
    /// `Retained` also removes the vendor's tags and our protections, so that the instance can be reused.
    /// `Nobody` leaves the instance as the vendor's controller would have it.
    SetInstanceOwner(Ownership),
    FlagReuse(bool),
    /// The core first reads it afresh, to see `owner_tag` on it. Listeners go with it, and so do backend groups
    /// that are not regional.
    /// `options` are the Service's, defaults included, and tell whether a delete protection is ours to lift.
    DeleteInstance {
        id: InstanceId,
        owner_tag: OwnerTag,
        options: Options,
    },
    /// Finishes a `DeleteInstance` that was cut short, or that someone else began, unless anything
    /// still bears the owner tag.
    DeleteOwnerTag(OwnerTag),

    /// Answered with [`Effect::Address`].
    CreateAddress(NewAddress),
    UpdateAddress {
        id: AddressId,
        changes: Options,
    },
    SetAddressOwner {
        id: AddressId,
        ownership: Ownership,
    },
    BindAddress(AddressId),
    UnbindAddress(AddressId),
    /// The core first reads it afresh, to see `owner_tag` on it.
    DeleteAddress {
        id: AddressId,
        owner_tag: OwnerTag,
    },

    /// An empty ACL. Answered with [`Effect::Named`].
    CreateAcl {
        tags: Tags,
    },
    AddRanges {
        acl: AclId,
        ranges: BTreeSet<IpNet>,
    },
    RemoveRanges {
        acl: AclId,
        ranges: BTreeSet<IpNet>,
    },
    SetAclOwner {
        acl: AclId,
        ownership: Ownership,
    },
    DeleteAcl(AclId),

    SecurityGroup(SecurityGroupChange),

    /// Answered with [`Effect::Named`] or [`Effect::BackendGroup`].
    CreateGroup(NewBackendGroup),
    SetGroupOwner {
        group: GroupId,
        ownership: Ownership,
        label: GroupLabel,
    },
    /// Sets these options.
    UpdateGroup {
        group: GroupId,
        changes: Options,
    },
    DeleteGroup(GroupId),
    /// In a backend group that has no owner, the backends get the Service's owner tag, where the cloud has
    /// room for one.
    AddBackends {
        group: GroupId,
        backends: Backends,
    },
    /// There, the backends pass to the Service that the step is taken for.
    WeighBackends {
        group: GroupId,
        backends: Backends,
    },
    RemoveBackends {
        group: GroupId,
        backends: BTreeSet<Backend>,
    },

    /// The listener as it is to be, with defaults. Answered with [`Effect::Named`] if it gets a handle.
    CreateListener {
        listener: Listener,
        tags: Tags,
    },
    /// The listener as it is to be, and those of its options that change. Its backend group, backend port and
    /// ACL may have changed too.
    UpdateListener {
        listener: Listener,
        changes: Options,
    },
    /// The listener, with its new owner.
    SetListenerOwner(Listener),
    StartListener(Listener),
    /// `successor` is the listener that is to replace it. A provider that can tell that the cloud would
    /// refuse the successor returns that error and deletes nothing, so the port stays open.
    DeleteListener {
        listener: Listener,
        successor: Option<Box<Listener>>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewInstance {
    /// The Service's own owner tag, unless the instance is for a share group.
    pub owner_tag: OwnerTag,
    pub exposure: Exposure,
    /// With defaults.
    pub options: Options,
    pub tags: Tags,
    /// An idempotency token of 32 hex digits.
    pub token: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewAddress {
    pub owner_tag: OwnerTag,
    /// With defaults.
    pub options: Options,
    pub tags: Tags,
    /// An idempotency token of 32 hex digits.
    pub token: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewBackendGroup {
    pub label: GroupLabel,
    pub mode: BackendMode,
    /// At most one batch.
    pub backends: Backends,
    /// With defaults.
    pub options: Options,
    pub tags: Tags,
    /// Set for a regional group.
    pub kind: Option<GroupKind>,
    /// An idempotency token of 32 hex digits.
    pub token: String,
}

/// What only the cloud could know about a step's result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    AsPlanned,
    /// The ID of what was created.
    Named(String),
    /// The whole instance as it now is.
    Instance(Box<Instance>),
    /// The address as it now is.
    Address(Address),
    /// The backend group as it now is.
    Group(BackendGroup),
}

impl Change {
    /// True if the step permanently removes the instance's address.
    pub fn takes_the_address_away(&self) -> bool {
        matches!(self, Self::DeleteInstance { .. } | Self::UnbindAddress(_) | Self::DeleteAddress { .. })
    }

    /// Whether it makes an instance, an address, an ACL or a security group. Each exists on its own and may take
    /// a while to show in lists, so it could be created twice or left behind.
    pub fn creates_apart(&self) -> bool {
        matches!(self, Self::CreateInstance(_) | Self::CreateAddress(_)) || self.creates_a_source_filter()
    }

    /// An ACL or a security group.
    pub fn creates_a_source_filter(&self) -> bool {
        matches!(self, Self::CreateAcl { .. } | Self::SecurityGroup(SecurityGroupChange::Create { .. }))
    }

    /// Such a group could be left behind too. A second one is harmless, and is deleted when it shows.
    pub fn creates_a_regional_group(&self) -> bool {
        matches!(self, Self::CreateGroup(new) if new.kind.is_some())
    }

    pub fn gives_a_security_group_to(&self, owner_tag: OwnerTag) -> bool {
        matches!(self, Self::SecurityGroup(SecurityGroupChange::SetOwner { ownership, .. }) if ownership.is(owner_tag))
    }

    pub fn is_about_backends(&self) -> bool {
        self.backend_group().is_some()
    }

    /// The backend group whose backends it changes.
    pub fn backend_group(&self) -> Option<&GroupId> {
        match self {
            Self::AddBackends { group, .. }
            | Self::WeighBackends { group, .. }
            | Self::RemoveBackends { group, .. } => Some(group),
            _ => None,
        }
    }
}
