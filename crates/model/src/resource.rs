//! The single things in a cloud that can bear a mark.

use std::fmt;

use crate::{AclId, AddressId, Digest, GroupId, Holder, Instance, InstanceId, Mark, Observed, Port};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Instance(InstanceId),
    Listener(InstanceId, Port),
    Group(InstanceId, GroupId),
    /// One owner's members of a group that it only joined.
    Members(InstanceId, GroupId, Digest),
    Address(AddressId),
    Acl(AclId),
}

impl Resource {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Instance(_) => "instance",
            Self::Listener(..) => "listener",
            Self::Group(..) => "group",
            Self::Members(..) => "backends",
            Self::Address(_) => "EIP",
            Self::Acl(_) => "ACL",
        }
    }

    /// The instance that it is, or is a part of.
    pub fn instance(&self) -> Option<&InstanceId> {
        match self {
            Self::Instance(id) | Self::Listener(id, _) | Self::Group(id, _) | Self::Members(id, ..) => {
                Some(id)
            }
            Self::Address(_) | Self::Acl(_) => None,
        }
    }
}

/// The ID by which users name it.
impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Instance(id) => write!(f, "{id}"),
            Self::Listener(instance, port) => write!(f, "{instance}/{port}"),
            Self::Group(instance, id) => write!(f, "{instance}/{id}"),
            Self::Members(instance, group, owner) => write!(f, "{instance}/{group}/{owner}"),
            Self::Address(id) => write!(f, "{id}"),
            Self::Acl(id) => write!(f, "{id}"),
        }
    }
}

impl Instance {
    /// The listeners, groups and members that bear a mark. Members are listed once for each.
    pub fn marked_parts(&self) -> impl Iterator<Item = (Mark, Resource)> {
        let listeners = self.listeners.iter().filter_map(|listener| {
            Some((listener.holder.mark()?, Resource::Listener(self.id.clone(), listener.key())))
        });
        let groups = self.groups.iter().filter_map(|group| {
            Some((group.holder.mark()?, Resource::Group(self.id.clone(), group.id.clone())))
        });
        let members = self.groups.iter().flat_map(|group| {
            let marks =
                group.members.values().filter_map(|member| member.holder.as_deref().and_then(Holder::mark));
            marks.map(|mark| (mark, Resource::Members(self.id.clone(), group.id.clone(), mark.owner)))
        });
        listeners.chain(groups).chain(members)
    }
}

impl Observed {
    /// The addresses and ACLs, each with its holder.
    pub fn separate_resources(&self) -> impl Iterator<Item = (&Holder, Resource)> {
        let addresses = self.addresses.iter().map(|it| (&it.holder, Resource::Address(it.id.clone())));
        addresses.chain(self.acls.iter().map(|acl| (&acl.holder, Resource::Acl(acl.id.clone()))))
    }
}
