//! The cloud as it was read, half-made things included.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::IpAddr,
    sync::Arc,
};

use ipnet::IpNet;

use crate::{
    AclId, AddressId, Digest, Exposure, GroupId, GroupLabel, InstanceId, Options, OwnerTag, Ownership, Port,
    Protocol, RegionalGroup, SecurityGroup, SecurityGroupId, ServerId, ServiceName, Tags, VendorTag,
};

/// One instance, and the things that are made for it but can outlive it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Observed {
    pub instance: Option<Instance>,
    /// Further instances with the same owner tag.
    pub duplicates: Vec<Instance>,
    pub addresses: Vec<Address>,
    pub acls: Vec<Acl>,
    /// Those that a controller of this cluster made, for the instance or for one of its Services.
    pub security_groups: Vec<SecurityGroup>,
    /// Those that the Services name, and the instance has not joined as the user's.
    pub named_security_groups: Vec<SecurityGroup>,
    /// The Services' regional backend groups while there is no instance. Otherwise they count among its groups.
    pub loose_groups: Vec<BackendGroup>,
    /// A step has deleted the instance's owner tag since the cloud was read. Where the tag is an object of
    /// its own, no read shows whether it still exists, so this keeps the planner from deleting it again.
    pub owner_tag_deleted: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Instance {
    pub id: InstanceId,
    pub ownership: Ownership,
    pub state: InstanceState,
    pub reuse: Reuse,
    /// The vendor's ID for the cluster that the vendor's tags name, whichever cluster that is.
    pub vendor_cluster: Option<String>,
    /// Addresses on the internet that are part of the instance. A separate one is an [`Address`].
    pub public: Vec<IpAddr>,
    pub private: Vec<IpAddr>,
    /// Set where the cloud states it. Otherwise the addresses tell.
    pub exposure: Option<Exposure>,
    /// The name by which clients reach it, where that is not one fixed address.
    pub hostname: Option<String>,
    /// The same addresses by zone, where it has some in each of several.
    pub zones: Zones,
    /// All that it has joined, whoever made them.
    pub security_groups: BTreeSet<SecurityGroupId>,
    /// By option name, in canonical form. An option that the cloud does not report is absent.
    pub options: Options,
    pub tags: Tags,
    /// Has a delete protection that we never set.
    pub delete_locked: bool,
    pub listeners: Vec<Listener>,
    pub groups: Vec<BackendGroup>,
    /// The Services that its name, or that of a listener or a backend group, mentions. An owner tag is only a
    /// hash, so this is how an orphan gets its Service's name back.
    pub mentions: BTreeSet<ServiceName>,
    /// The subject of an owner tag, if the instance's name contains one. The name outlasts a release.
    pub subject_in_name: Option<Digest>,
}

pub type Zones = BTreeMap<String, Vec<IpAddr>>;

impl Instance {
    /// The options of a listener and of its backend group.
    pub fn options_of(&self, listener: &Listener) -> Options {
        let group = listener.group.as_ref().and_then(|id| self.group(id));
        let mut options = Options::clone(&listener.options);
        options.extend(group.into_iter().flat_map(|group| group.options.clone()));
        options
    }

    pub fn listener(&self, port: Port) -> Option<&Listener> {
        self.listeners.iter().find(|listener| listener.key() == port)
    }

    pub fn group(&self, id: &GroupId) -> Option<&BackendGroup> {
        self.groups.iter().find(|group| group.id == *id)
    }

    /// Saves memory while the instance is cached between passes. Its backend groups mostly have the same servers,
    /// and its listeners the same options, so they share one copy of each.
    pub fn shrink_to_fit(&mut self) {
        let (mut ids, mut options) = (BTreeSet::new(), BTreeSet::new());
        for group in &mut self.groups {
            // A map that grew entry by entry is half empty, and one that is collected is full.
            let backends =
                std::mem::take(&mut group.backends).into_iter().map(|(mut backend, registration)| {
                    share(&mut backend.server.id, &mut ids);
                    (backend, registration)
                });
            group.backends = backends.collect();
        }
        for listener in &mut self.listeners {
            share(&mut listener.options, &mut options);
        }
        self.groups.shrink_to_fit();
        self.listeners.shrink_to_fit();
    }

    pub fn backend_count(&self) -> usize {
        self.groups.iter().map(|group| group.backends.len()).sum()
    }

    pub fn uses(&self, group: &GroupId) -> bool {
        self.listeners.iter().flat_map(Listener::groups).any(|id| id == group)
    }
}

/// Replaces a reference-counted value by an equal one that was seen before.
fn share<T: Ord + Clone>(value: &mut T, seen: &mut BTreeSet<T>) {
    match seen.get(value) {
        Some(earlier) => value.clone_from(earlier),
        None => drop(seen.insert(value.clone())),
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum InstanceState {
    /// Serving, even if busy with a change.
    #[default]
    Active,
    /// Being created or deleted.
    Pending,
    /// Can be started.
    Stopped,
    /// Needs a person; the text says why.
    Unusable(String),
}

/// Whether the vendor's rules let a Service use an instance that was not made for it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Reuse {
    #[default]
    Open,
    /// Open, once it has been flagged as used by this cluster.
    Unflagged,
    /// Open, and flagged as used by this cluster.
    Flagged,
    /// Open to one Service only.
    Reserved(VendorTag),
    /// The text ends the sentence "the instance cannot be reused: ...".
    Refused(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    pub port: u16,
    /// Set if it listens on a range of ports, of which `port` is the first.
    pub last_port: Option<u16>,
    pub protocol: Protocol,
    pub ownership: Ownership,
    /// The cloud's ID, where listeners have one.
    pub handle: Option<String>,
    pub running: bool,
    pub group: Option<GroupId>,
    /// The further groups that the user's forwarding rules send some of its requests to.
    pub rule_groups: Vec<GroupId>,
    /// The nodePort, on clouds where the listener has it rather than each backend.
    pub backend_port: Option<u16>,
    pub redirect_to: Option<u16>,
    /// The ACL, if exactly one is in force as an allow list.
    pub acl: Option<AclId>,
    /// By option name, in canonical form.
    pub options: Arc<Options>,
    /// For a listener on an automatic port: the number that its Service lists. It is kept in the listener's name.
    pub service_port: Option<u16>,
    /// The subject of the Service that its name mentions, without any pool. It matters where no owner tag shows.
    pub subject_in_name: Option<Digest>,
}

impl Listener {
    /// A running listener with nothing behind it.
    pub fn new(port: u16, protocol: Protocol, ownership: Ownership) -> Self {
        Self {
            port,
            last_port: None,
            protocol,
            ownership,
            handle: None,
            running: true,
            group: None,
            rule_groups: Vec::new(),
            backend_port: None,
            redirect_to: None,
            acl: None,
            options: Arc::default(),
            service_port: None,
            subject_in_name: None,
        }
    }

    /// The ports as a listener's name has them, such as `80`, or `20001-for-7777` for an automatic port.
    pub fn ports_in_name(&self) -> String {
        let numbers = self.key().numbers().replace('-', "_");
        self.service_port.map_or(numbers.clone(), |listed| format!("{numbers}-for-{listed}"))
    }

    /// Reads the Service's number from what [`Self::ports_in_name`] wrote.
    pub fn service_port_in(ports: &str) -> Option<u16> {
        ports.split_once("-for-")?.1.parse().ok()
    }

    /// The nodePort or the pods' port that a listener forwards to, if the cloud shows one.
    pub fn target(&self, group: Option<&BackendGroup>) -> Option<u16> {
        let of_backends = || group?.backends.keys().find_map(|backend| backend.port);
        let in_label = || group?.label.as_str().split('-').next()?.parse().ok();
        self.backend_port.or_else(of_backends).or_else(in_label)
    }

    /// Every backend group that it forwards to.
    pub fn groups(&self) -> impl Iterator<Item = &GroupId> {
        self.group.iter().chain(&self.rule_groups)
    }

    pub fn options_mut(&mut self) -> &mut Options {
        Arc::make_mut(&mut self.options)
    }

    pub fn key(&self) -> Port {
        Port::new(self.port, self.protocol).up_to(self.last_port.unwrap_or(self.port))
    }
}

impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "listener {}/{}", self.key().numbers(), self.protocol)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BackendGroup {
    pub id: GroupId,
    pub ownership: Ownership,
    /// Empty for a group that no controller made.
    pub label: GroupLabel,
    pub backends: BTreeMap<Backend, Registration>,
    /// By option name, in canonical form.
    pub options: Options,
    /// The subject of the Service that the group's name mentions, without any pool. It matters where no owner tag shows.
    pub subject_in_name: Option<Digest>,
    /// Set if it belongs to the region rather than to the instance.
    pub regional: Option<RegionalGroup>,
}

impl BackendGroup {
    /// What the group's backends are. The label of an empty group may still tell.
    pub fn server_kind(&self) -> Option<ServerKind> {
        let of_backends = self.backends.keys().next().map(|backend| backend.server.kind);
        let kinds = [("pods", ServerKind::Pod), ("nodes", ServerKind::Node)];
        let in_label =
            kinds.into_iter().find(|(word, _)| self.label.as_str().split('-').any(|it| it == *word));
        of_backends.or(in_label.map(|(_, kind)| kind))
    }

    pub fn is_used_elsewhere(&self) -> bool {
        self.regional.is_some_and(|regional| regional.is_used_elsewhere)
    }

    /// Whether this owner has added backends to a backend group that it only joined.
    pub(crate) fn has_backends_of(&self, owner: OwnerTag) -> bool {
        self.backends.values().any(|backend| backend.is_by(owner))
    }
}

/// Backends with their weights.
pub type Backends = BTreeMap<Backend, u8>;

/// A backend's identity within a backend group. Wanted and observed backends are compared for equality, so a
/// provider must report the same [`Server`] when it reads one as it gave in `locate`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Backend {
    pub server: Server,
    /// `None` for a node, where the listener has the nodePort.
    pub port: Option<u16>,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.server.ip {
            Some(ip) if self.server.kind == ServerKind::Pod => write!(f, "{ip}")?,
            _ => write!(f, "{}", self.server.id)?,
        }
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

/// What the cloud knows a node or a pod by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Server {
    pub kind: ServerKind,
    /// The machine or the network interface. Where the address alone is enough, it is empty or the address again.
    pub id: ServerId,
    /// Always set for a pod. For a node, only where the cloud needs it.
    pub ip: Option<IpAddr>,
}

impl Server {
    pub fn at(ip: IpAddr) -> Self {
        Self { kind: ServerKind::Address, id: ip.to_string().into(), ip: Some(ip) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ServerKind {
    Node,
    Pod,
    /// A node or a pod that is known by its address alone.
    Address,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Registration {
    pub weight: u8,
    /// Who added the backend. It matters only in a backend group that has no owner, and is `None` elsewhere.
    /// It is boxed since a cache holds very many backends.
    pub ownership: Option<Box<Ownership>>,
    /// The cloud's ID for the backend, where it has one. `None` for one that was just added.
    pub handle: Option<Box<str>>,
}

impl Registration {
    pub(crate) fn is_by(&self, owner: OwnerTag) -> bool {
        self.ownership.as_ref().is_some_and(|ownership| ownership.is(owner))
    }
}

/// A public address that is a resource of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub id: AddressId,
    pub ownership: Ownership,
    pub ip: IpAddr,
    pub bound_to: Option<InstanceId>,
    /// It carries no traffic until a person acts; the text says why.
    pub unusable: Option<String>,
    /// Has a delete protection, which we never set.
    pub delete_locked: bool,
    /// By option name, in canonical form.
    pub options: Options,
}

/// An allow list that enforces one Service's source ranges.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Acl {
    pub id: AclId,
    pub ownership: Ownership,
    pub ranges: BTreeSet<IpNet>,
}

impl Observed {
    /// The instance or one of its duplicates.
    pub fn instance_by_id(&self, id: &InstanceId) -> Option<&Instance> {
        self.instance.iter().chain(&self.duplicates).find(|instance| instance.id == *id)
    }

    /// A backend group of the instance, of a duplicate, or of neither.
    pub fn group(&self, id: &GroupId) -> Option<&BackendGroup> {
        let on_instances = self.instance.iter().chain(&self.duplicates).flat_map(|instance| &instance.groups);
        on_instances.chain(&self.loose_groups).find(|group| group.id == *id)
    }

    pub fn add_regional_groups(&mut self, groups: impl IntoIterator<Item = BackendGroup>) {
        self.loose_groups.extend(groups);
        if let Some(instance) = &mut self.instance {
            instance.groups.append(&mut self.loose_groups);
        }
    }

    pub fn security_group(&self, id: &SecurityGroupId) -> Option<&SecurityGroup> {
        self.security_groups.iter().find(|group| group.id == *id)
    }

    pub(crate) fn named_security_group(&self, id: &SecurityGroupId) -> Option<&SecurityGroup> {
        self.named_security_groups.iter().find(|group| group.id == *id)
    }

    pub fn address(&self, id: &AddressId) -> Option<&Address> {
        self.addresses.iter().find(|address| address.id == *id)
    }

    /// Takes the listeners, backend groups and ACLs that have our name for `owner` as its own, though they
    /// show no tag. On an instance of the vendor's controller, such a name is that controller's work, and beside
    /// the tags of an earlier owner of the name it is that owner's.
    pub fn trust_names(&mut self, owner: OwnerTag) {
        let is_an_earlier_owners =
            |ownership: &Ownership| ownership.owner_tag().is_some_and(|it| owner.succeeds(it));
        let is_anothers_work = |instance: &Instance| {
            matches!(instance.ownership, Ownership::Vendor(_))
                || is_an_earlier_owners(&instance.ownership)
                || instance.groups.iter().any(|group| {
                    is_an_earlier_owners(&group.ownership)
                        && (group.regional.is_none() || instance.uses(&group.id))
                })
        };
        if self.instance.as_ref().is_some_and(is_anothers_work) {
            return;
        }
        self.trust_names_of_acls(owner);
        let Some(instance) = &mut self.instance else { return };
        let listeners = instance.listeners.iter_mut().map(|listener| &mut listener.ownership);
        trust(listeners.chain(instance.groups.iter_mut().map(|group| &mut group.ownership)), owner);
    }

    /// The same for ACLs alone, whoever holds the instance.
    pub fn trust_names_of_acls(&mut self, owner: OwnerTag) {
        trust(self.acls.iter_mut().map(|acl| &mut acl.ownership), owner);
    }

    /// The separate addresses that are bound to the instance.
    pub fn bound_addresses(&self) -> impl Iterator<Item = &Address> {
        let id = self.instance.as_ref().map(|instance| &instance.id);
        self.addresses.iter().filter(move |address| id.is_some() && address.bound_to.as_ref() == id)
    }

    pub fn exposure(&self, separate_address: bool) -> Exposure {
        if let Some(stated) = self.instance.as_ref().and_then(|instance| instance.exposure) {
            return stated;
        }
        let built_in = self.instance.iter().any(|instance| !instance.public.is_empty());
        let bound = separate_address && self.bound_addresses().next().is_some();
        if built_in || bound { Exposure::Public } else { Exposure::Private }
    }
}

fn trust<'a>(ownerships: impl Iterator<Item = &'a mut Ownership>, owner: OwnerTag) {
    for ownership in ownerships.filter(|ownership| **ownership == Ownership::Untagged(owner)) {
        *ownership = Ownership::Fairlead(owner);
    }
}
