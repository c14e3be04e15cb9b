//! Steps in words, for logs, conditions and `fairlead plan`.

use std::fmt;

use crate::{Change, Options, Ownership, Step, problem::some_of};

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.change, if self.interrupts { " (interrupts traffic)" } else { "" })
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CreateInstance(new) => write!(f, "create a {} instance", new.exposure.name()),
            Self::StartInstance => write!(f, "start the instance"),
            Self::SetExposure(exposure) => write!(f, "make the instance {}", exposure.name()),
            Self::UpdateInstance(changes) => write!(f, "update the instance: {}", pairs(changes)),
            Self::TagInstance { set, remove } => {
                let removed = remove.iter().map(|key| format!("no {key:?}"));
                let set = set.iter().map(|(key, value)| format!("{key:?}={value:?}"));
                write!(f, "tag the instance: {}", some_of(set.chain(removed)))
            }
            Self::SetInstanceOwner(ownership) => write!(f, "{} the instance", verb(ownership)),
            Self::FlagReuse(true) => write!(f, "flag the instance as used by this cluster"),
            Self::FlagReuse(false) => write!(f, "remove this cluster's flag from the instance"),
            Self::DeleteInstance { id, .. } => write!(f, "delete instance {id}"),
            Self::CreateAddress(_) => write!(f, "create a public address"),
            Self::UpdateAddress { id, changes } => write!(f, "update address {id}: {}", pairs(changes)),
            Self::SetAddressOwner { id, ownership } => write!(f, "{} address {id}", verb(ownership)),
            Self::BindAddress(id) => write!(f, "bind address {id}"),
            Self::UnbindAddress(id) => write!(f, "unbind address {id}"),
            Self::DeleteAddress { id, .. } => write!(f, "delete address {id}"),
            Self::DeleteOwnerTag(owner_tag) => write!(f, "delete the unused owner tag {owner_tag}"),
            Self::CreateAcl { .. } => write!(f, "create an ACL"),
            Self::AddRanges { acl, ranges } => write!(f, "add to ACL {acl}: {}", some_of(ranges)),
            Self::RemoveRanges { acl, ranges } => write!(f, "remove from ACL {acl}: {}", some_of(ranges)),
            Self::SetAclOwner { acl, ownership } => write!(f, "{} ACL {acl}", verb(ownership)),
            Self::DeleteAcl(acl) => write!(f, "delete ACL {acl}"),
            Self::SecurityGroup(change) => change.fmt(f),
            Self::CreateGroup(new) if new.backends.is_empty() => write!(f, "create group {}", new.label),
            Self::CreateGroup(new) => {
                write!(f, "create group {} with {}", new.label, some_of(new.backends.keys()))
            }
            Self::SetGroupOwner { group, ownership, .. } => write!(f, "{} group {group}", verb(ownership)),
            Self::UpdateGroup { group, changes } => write!(f, "update group {group}: {}", pairs(changes)),
            Self::DeleteGroup(group) => write!(f, "delete group {group}"),
            Self::AddBackends { group, backends } => {
                write!(f, "add to group {group}: {}", some_of(backends.keys()))
            }
            Self::WeighBackends { group, backends } => {
                let weights = backends.iter().map(|(backend, weight)| format!("{backend}={weight}"));
                write!(f, "set weights in group {group}: {}", some_of(weights))
            }
            Self::RemoveBackends { group, backends } => {
                write!(f, "remove from group {group}: {}", some_of(backends))
            }
            Self::CreateListener { listener, .. } => write!(f, "create {listener}"),
            Self::UpdateListener { listener, changes } if changes.is_empty() => {
                write!(f, "update the group or ACL of {listener}")
            }
            Self::UpdateListener { listener, changes } => write!(f, "update {listener}: {}", pairs(changes)),
            Self::SetListenerOwner(listener) => write!(f, "{} {listener}", verb(&listener.ownership)),
            Self::StartListener(listener) => write!(f, "start {listener}"),
            Self::DeleteListener { listener, .. } => write!(f, "delete {listener}"),
        }
    }
}

pub(crate) fn verb(ownership: &Ownership) -> &'static str {
    match ownership {
        Ownership::Fairlead(_) => "adopt",
        Ownership::Retained { .. } => "retain",
        Ownership::Nobody | Ownership::Vendor(_) | Ownership::Untagged(_) => "release",
    }
}

fn pairs(options: &Options) -> String {
    options.iter().map(|(name, value)| format!("{name}={value:?}")).collect::<Vec<_>>().join(", ")
}
