//! Security groups, which enforce source ranges on clouds that have no ACLs.

use std::{collections::BTreeSet, fmt};

use ipnet::IpNet;

use crate::{
    IpFamily, ListenerSpec, Observed, OwnerTag, Ownership, Port, SecurityGroupId, Spec, Tags, some_of,
    step::verb,
};

/// The most rules that one step adds or removes.
pub const RULES_PER_STEP: usize = 100;

/// An instance can join only a few, so all the Services on it share one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SecurityGroup {
    pub id: SecurityGroupId,
    pub ownership: Ownership,
    /// A port that no rule drops admits everyone. A rule that accepts outranks one that drops.
    pub rules: BTreeSet<SecurityRule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SecurityRule {
    pub filter: ClientFilter,
    /// `None`: all ports.
    pub ports: Option<Port>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ClientFilter {
    Accept(IpNet),
    Drop(IpNet),
}

impl ClientFilter {
    /// Together, these drop every client that no rule accepts.
    pub fn drops() -> impl Iterator<Item = Self> + Clone {
        let everyone = |family: IpFamily| IpNet::new(family.nobody().addr(), 0).ok();
        [IpFamily::IPv4, IpFamily::IPv6].into_iter().filter_map(everyone).map(Self::Drop)
    }

    pub fn is_a_drop(self) -> bool {
        matches!(self, Self::Drop(_))
    }
}

impl SecurityRule {
    /// Whether it applies to any number of the port, which may be a range.
    pub fn touches(&self, port: Port) -> bool {
        self.ports.is_none_or(|own| own.overlaps(port))
    }

    /// Whether it applies to all of them.
    pub fn covers(&self, port: Port) -> bool {
        self.ports.is_none_or(|own| own.overlaps(port) && own.number <= port.number && port.last <= own.last)
    }
}

impl fmt::Display for SecurityRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.filter {
            ClientFilter::Accept(range) => write!(f, "accept {range}")?,
            ClientFilter::Drop(range) => write!(f, "drop {range}")?,
        }
        self.ports.map_or(Ok(()), |ports| write!(f, " at {ports}"))
    }
}

impl SecurityGroup {
    /// For one of the user's: whether it turns any client away.
    pub(crate) fn restricts(&self) -> bool {
        let is_overruled =
            |range| self.rules.contains(&SecurityRule { filter: ClientFilter::Accept(range), ports: None });
        self.rules.iter().any(|rule| matches!(rule.filter, ClientFilter::Drop(range) if !is_overruled(range)))
    }
}

/// Joins adjacent ports, since one rule can be for a range of them.
pub(crate) fn runs(ports: impl IntoIterator<Item = Port>) -> Vec<Port> {
    let mut ports: Vec<_> = ports.into_iter().collect();
    ports.sort_by_key(|port| (port.transport, port.number));
    ports.dedup_by(|next, run| {
        let is_adjacent = next.transport == run.transport && next.number <= run.last.saturating_add(1);
        run.last = if is_adjacent { run.last.max(next.last) } else { run.last };
        is_adjacent
    });
    ports
}

/// How many rules the source ranges take. On an instance of the Service's own, one set serves all ports.
pub(crate) fn rules_needed(spec: &Spec) -> usize {
    let sets =
        if spec.instance.is_own() { 1 } else { runs(spec.listeners.iter().map(ListenerSpec::key)).len() };
    sets * (spec.source_ranges.len() + ClientFilter::drops().count())
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SecurityGroupChange {
    /// With no rule. Answered with [`Effect::Named`](crate::Effect::Named).
    Create {
        owner_tag: OwnerTag,
        tags: Tags,
        token: String,
    },
    AddRules {
        id: SecurityGroupId,
        rules: Vec<SecurityRule>,
    },
    RemoveRules {
        id: SecurityGroupId,
        rules: Vec<SecurityRule>,
    },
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
            Self::AddRules { id, rules } => edit(id, &|group| group.rules.extend(rules)),
            Self::RemoveRules { id, rules } => {
                edit(id, &|group| group.rules.retain(|it| !rules.contains(it)));
            }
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
            Self::AddRules { id, rules } => write!(f, "add to security group {id}: {}", some_of(rules)),
            Self::RemoveRules { id, rules } => {
                write!(f, "remove from security group {id}: {}", some_of(rules))
            }
            Self::Join(id) => write!(f, "join security group {id}"),
            Self::Leave(id) => write!(f, "leave security group {id}"),
            Self::SetOwner { id, ownership } => write!(f, "{} security group {id}", verb(ownership)),
            Self::Delete(id) => write!(f, "delete security group {id}"),
        }
    }
}
