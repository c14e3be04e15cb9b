//! The single things in a cloud that can bear an owner tag.

use std::fmt;

use crate::{
    AclId, AddressId, Digest, GroupId, Instance, InstanceId, Observed, OwnerTag, Ownership, Port,
    SecurityGroupId,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Instance(InstanceId),
    Listener(InstanceId, Port),
    Group(InstanceId, GroupId),
    /// One owner's backends in a backend group that it only joined.
    Backends(InstanceId, GroupId, Digest),
    Address(AddressId),
    Acl(AclId),
    SecurityGroup(SecurityGroupId),
    /// A regional backend group that no instance uses.
    LooseGroup(GroupId),
}

impl Resource {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Instance(_) => "instance",
            Self::Listener(..) => "listener",
            Self::Group(..) | Self::LooseGroup(_) => "group",
            Self::Backends(..) => "backends",
            Self::Address(_) => "EIP",
            Self::Acl(_) => "ACL",
            Self::SecurityGroup(_) => "security group",
        }
    }

    /// The instance that it is, or is a part of.
    pub fn instance(&self) -> Option<&InstanceId> {
        match self {
            Self::Instance(id) | Self::Listener(id, _) | Self::Group(id, _) | Self::Backends(id, ..) => {
                Some(id)
            }
            Self::Address(_) | Self::Acl(_) | Self::SecurityGroup(_) | Self::LooseGroup(_) => None,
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
            Self::Backends(instance, group, owner) => write!(f, "{instance}/{group}/{owner}"),
            Self::Address(id) => write!(f, "{id}"),
            Self::Acl(id) => write!(f, "{id}"),
            Self::SecurityGroup(id) => write!(f, "{id}"),
            Self::LooseGroup(id) => write!(f, "{id}"),
        }
    }
}

impl Instance {
    /// The listeners, backend groups and backends that bear an owner tag. Each such backend yields one
    /// `Resource::Backends`, so those can repeat.
    pub fn tagged_parts(&self) -> impl Iterator<Item = (OwnerTag, Resource)> {
        let listeners = self.listeners.iter().filter_map(|listener| {
            Some((listener.ownership.owner_tag()?, Resource::Listener(self.id.clone(), listener.key())))
        });
        let groups = self.groups.iter().filter_map(|group| {
            Some((group.ownership.owner_tag()?, Resource::Group(self.id.clone(), group.id.clone())))
        });
        let backends = self.groups.iter().flat_map(|group| {
            let owner_tags = group
                .backends
                .values()
                .filter_map(|backend| backend.ownership.as_deref().and_then(Ownership::owner_tag));
            owner_tags.map(|owner_tag| {
                (owner_tag, Resource::Backends(self.id.clone(), group.id.clone(), owner_tag.owner))
            })
        });
        listeners.chain(groups).chain(backends)
    }
}

impl Observed {
    /// The addresses, ACLs and security groups, each with its owner.
    pub fn separate_resources(&self) -> impl Iterator<Item = (&Ownership, Resource)> {
        let addresses = self.addresses.iter().map(|it| (&it.ownership, Resource::Address(it.id.clone())));
        let acls = self.acls.iter().map(|it| (&it.ownership, Resource::Acl(it.id.clone())));
        let groups =
            self.security_groups.iter().map(|it| (&it.ownership, Resource::SecurityGroup(it.id.clone())));
        addresses.chain(acls).chain(groups)
    }

    /// Those, and the backend groups that no instance uses.
    pub fn resources_off_instances(&self) -> impl Iterator<Item = (&Ownership, Resource)> {
        // A regional group that no listener uses is read only for its owner, so a later read of the instance may lack it.
        let unused = self.instance.iter().flat_map(|instance| {
            instance.groups.iter().filter(|group| group.regional.is_some() && !instance.uses(&group.id))
        });
        let groups = self
            .loose_groups
            .iter()
            .chain(unused)
            .map(|it| (&it.ownership, Resource::LooseGroup(it.id.clone())));
        self.separate_resources().chain(groups)
    }
}
