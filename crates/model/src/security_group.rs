//! Security groups, which enforce source ranges on clouds that have no ACLs.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use ipnet::IpNet;

use crate::{Observed, OwnerTag, Ownership, Port, SecurityGroupId, Tags, some_of, step::verb};

/// An instance can join only a few, so all the Services on it share one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SecurityGroup {
    pub id: SecurityGroupId,
    pub ownership: Ownership,
    /// A port that has none admits everyone.
    pub filters: BTreeMap<Port, PortFilter>,
    /// It has rules for all ports at once, as the vendor's controller writes them.
    pub has_blanket_rules: bool,
}

/// The rules for one port.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PortFilter {
    pub admitted: BTreeSet<IpNet>,
    /// False while the rules are only half written.
    pub drops_others: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SecurityGroupChange {
    /// With no rule. Answered with [`Effect::Named`](crate::Effect::Named).
    Create {
        owner_tag: OwnerTag,
        tags: Tags,
        token: String,
    },
    /// Admits only these clients to the port, or everyone if there are none. At no moment may it admit a client
    /// that neither the old rules nor the new ones do.
    Filter {
        id: SecurityGroupId,
        port: Port,
        ranges: BTreeSet<IpNet>,
    },
    RemoveBlanketRules(SecurityGroupId),
    Join(SecurityGroupId),
    Leave(SecurityGroupId),
    SetOwner {
        id: SecurityGroupId,
        ownership: Ownership,
    },
    Delete(SecurityGroupId),
}

impl SecurityGroupChange {
    /// `name` is the ID of what was created, or a placeholder.
    pub(crate) fn record(&self, observed: &mut Observed, name: &str) {
        let (groups, instance) = (&mut observed.security_groups, observed.instance.as_mut());
        let mut edit = |id: &SecurityGroupId, edit: &dyn Fn(&mut SecurityGroup)| {
            groups.iter_mut().filter(|group| group.id == *id).for_each(edit);
        };
        match self {
            Self::Create { owner_tag, .. } => {
                let ownership = Ownership::Fairlead(*owner_tag);
                groups.push(SecurityGroup { id: name.into(), ownership, ..SecurityGroup::default() });
            }
            Self::Filter { id, port, ranges } if ranges.is_empty() => {
                edit(id, &|group| drop(group.filters.remove(port)));
            }
            Self::Filter { id, port, ranges } => edit(id, &|group| {
                group.filters.insert(*port, PortFilter { admitted: ranges.clone(), drops_others: true });
            }),
            Self::RemoveBlanketRules(id) => edit(id, &|group| group.has_blanket_rules = false),
            Self::SetOwner { id, ownership } => edit(id, &|group| group.ownership = ownership.clone()),
            Self::Delete(id) => groups.retain(|group| group.id != *id),
            Self::Join(id) => drop(instance.map(|it| it.security_groups.insert(id.clone()))),
            Self::Leave(id) => drop(instance.map(|it| it.security_groups.remove(id))),
        }
    }
}

impl fmt::Display for SecurityGroupChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Create { .. } => write!(f, "create a security group"),
            Self::Filter { id, port, ranges } if ranges.is_empty() => {
                write!(f, "remove the rules for port {port} from security group {id}")
            }
            Self::Filter { id, port, ranges } => {
                write!(f, "admit to port {port} in security group {id} only: {}", some_of(ranges))
            }
            Self::RemoveBlanketRules(id) => {
                write!(f, "remove the rules for all ports from security group {id}")
            }
            Self::Join(id) => write!(f, "join security group {id}"),
            Self::Leave(id) => write!(f, "leave security group {id}"),
            Self::SetOwner { id, ownership } => write!(f, "{} security group {id}", verb(ownership)),
            Self::Delete(id) => write!(f, "delete security group {id}"),
        }
    }
}
