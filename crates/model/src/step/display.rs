//! Steps in words, for logs, conditions and `fairlead plan`.

use std::fmt;

use crate::{Change, Holder, Options, Step, problem::some_of};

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
            Self::UpdateInstance(changes) => write!(f, "update the instance: {}", pairs(changes)),
            Self::TagInstance { set, remove } => {
                let removed = remove.iter().map(|key| format!("no {key:?}"));
                let set = set.iter().map(|(key, value)| format!("{key:?}={value:?}"));
                write!(f, "tag the instance: {}", some_of(set.chain(removed)))
            }
            Self::MarkInstance(holder) => write!(f, "{} the instance", verb(holder)),
            Self::FlagReuse(true) => write!(f, "flag the instance as used by this cluster"),
            Self::FlagReuse(false) => write!(f, "remove this cluster's flag from the instance"),
            Self::DeleteInstance { id, .. } => write!(f, "delete instance {id}"),
            Self::CreateAddress(_) => write!(f, "create a public address"),
            Self::UpdateAddress { id, changes } => write!(f, "update address {id}: {}", pairs(changes)),
            Self::MarkAddress { id, holder } => write!(f, "{} address {id}", verb(holder)),
            Self::BindAddress(id) => write!(f, "bind address {id}"),
            Self::UnbindAddress(id) => write!(f, "unbind address {id}"),
            Self::DeleteAddress { id, .. } => write!(f, "delete address {id}"),
            Self::DeleteMark(mark) => write!(f, "delete the unused mark {mark}"),
            Self::CreateAcl { .. } => write!(f, "create an ACL"),
            Self::AddRanges { acl, ranges } => write!(f, "add to ACL {acl}: {}", some_of(ranges)),
            Self::RemoveRanges { acl, ranges } => write!(f, "remove from ACL {acl}: {}", some_of(ranges)),
            Self::MarkAcl { acl, holder } => write!(f, "{} ACL {acl}", verb(holder)),
            Self::DeleteAcl(acl) => write!(f, "delete ACL {acl}"),
            Self::CreateGroup(new) if new.members.is_empty() => write!(f, "create group {}", new.label),
            Self::CreateGroup(new) => {
                write!(f, "create group {} with {}", new.label, some_of(new.members.keys()))
            }
            Self::MarkGroup { group, holder, .. } => write!(f, "{} group {group}", verb(holder)),
            Self::DeleteGroup(group) => write!(f, "delete group {group}"),
            Self::AddMembers { group, members } => {
                write!(f, "add to group {group}: {}", some_of(members.keys()))
            }
            Self::WeighMembers { group, members } => {
                let weights = members.iter().map(|(member, weight)| format!("{member}={weight}"));
                write!(f, "set weights in group {group}: {}", some_of(weights))
            }
            Self::RemoveMembers { group, members } => {
                write!(f, "remove from group {group}: {}", some_of(members))
            }
            Self::CreateListener { listener, .. } => write!(f, "create {listener}"),
            Self::UpdateListener { listener, changes } if changes.is_empty() => {
                write!(f, "update the group or ACL of {listener}")
            }
            Self::UpdateListener { listener, changes } => write!(f, "update {listener}: {}", pairs(changes)),
            Self::MarkListener(listener) => write!(f, "{} {listener}", verb(&listener.holder)),
            Self::StartListener(listener) => write!(f, "start {listener}"),
            Self::DeleteListener { listener, .. } => write!(f, "delete {listener}"),
        }
    }
}

fn verb(holder: &Holder) -> &'static str {
    match holder {
        Holder::Fairlead(_) => "adopt",
        Holder::Retained { .. } => "retain",
        Holder::Nobody | Holder::Vendor(_) | Holder::Untagged(_) => "release",
    }
}

fn pairs(options: &Options) -> String {
    options.iter().map(|(name, value)| format!("{name}={value:?}")).collect::<Vec<_>>().join(", ")
}
