//! What all the Services of one instance want from it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use crate::{
    Backend, Backends, Capabilities, Instance, InstanceId, Owner, OwnerTag, Port, Problem, Reason, ServerId,
    Spec, Tags, Undo, some_of,
};

#[derive(Clone, Debug)]
pub struct Desired {
    pub capabilities: &'static Capabilities,
    /// Oldest first.
    pub bindings: Vec<Binding>,
    /// As the provider's `limits` state them.
    pub quotas: Quotas,
    /// A mistake in the provider's policy. Until it is mended, no instance, address or port is added.
    pub policy_flaw: Option<Problem>,
    /// The provider's tags, for all that we create.
    pub tags: Tags,
    /// The provider's `enforce`, so that a message can tell who asked for an option.
    pub enforced: crate::Annotations,
    /// This cluster's nodes, where the backend list of an existing instance can hold others too.
    pub cluster_servers: BTreeSet<ServerId>,
    /// The bindings name an instance that was made for another, which still uses it.
    pub is_anothers_instance: bool,
    /// Goes into idempotency tokens. The same across retries and restarts, and different after a
    /// deletion, so that the cloud does not answer with the ID of what was deleted.
    pub token_seed: String,
    /// The same for backend groups and security groups, which come and go while the instance stays. It changes
    /// whenever the outcome of all their creates is known.
    pub part_token_seed: u64,
}

impl Desired {
    /// With no policy and no quota.
    pub fn new(capabilities: &'static Capabilities, bindings: Vec<Binding>) -> Self {
        let (quotas, tags, enforced, cluster_servers, token_seed) = Default::default();
        Self {
            capabilities,
            bindings,
            quotas,
            policy_flaw: None,
            tags,
            enforced,
            cluster_servers,
            is_anothers_instance: false,
            token_seed,
            part_token_seed: 0,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Binding {
    pub owner: Arc<Owner>,
    /// The owner tag of an instance made for this binding: the owner's own, or its share group's.
    pub instance_tag: OwnerTag,
    pub spec: Arc<Spec>,
    pub goal: Goal,
    pub writes: Writes,
    pub access: Access,
    /// The instance that the Service names by its ID, which is therefore never deleted.
    pub named: Option<InstanceId>,
    pub history: History,
    /// Clients have been told the instance's address. Unlike `history`, this outlasts the start of a teardown.
    pub was_shown: bool,
    /// It is new to a share group that has other instances to offer. So it gets all its backends or none, and
    /// takes no part of the others' quota.
    pub must_fit: bool,
    pub mobility: Mobility,
    pub basis: Basis,
    /// What it takes over was Fairlead's work for an earlier Service of its name, whose nodePorts are gone.
    pub is_restored: bool,
    pub undo: Undo,
    /// The ports whose new kind of listener the cloud has refused since the spec was last edited, as the status records.
    pub refused_successors: BTreeMap<Port, Problem>,
    /// For each automatic port, the number that the Service lists.
    pub service_ports: BTreeMap<u16, u16>,
    /// A `BTreeMap` node allocates space for eleven values, and most Services have one port, so the values are behind an `Arc`.
    pub backends: BTreeMap<Port, Arc<WantedBackends>>,
    /// The addresses of all the Service's endpoints, ready or not. Any other may be another Service's by now.
    /// `None` while it is not known which Pods take the place of the old ones, as before a restored Service has its
    /// EndpointSlices.
    pub endpoints: Option<BTreeSet<IpAddr>>,
}

/// How much a binding knows of what was applied for it earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// Its spec and its `undo` tell.
    Recorded,
    /// It replaces a binding that was lost, so the cloud may have listeners that it has no record of.
    Recovered,
    /// As `Recovered`, and its spec must not be applied, because the Service is invalid or asks for another
    /// instance. It keeps what the cloud has, and follows only the backends and the narrowing in its spec.
    Cloud,
}

/// Which steps may be taken for a binding. With none, it still keeps what it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writes {
    All,
    /// Only [urgent ones](crate::Plan::urgent_steps), as while it pauses after a failure.
    BackendsOnly,
    None,
}

impl Binding {
    pub fn is_read_only(&self) -> bool {
        self.writes != Writes::All
    }

    /// Whether its spec may be about to be rewritten, in which case it may turn out to be leaving.
    pub(crate) fn may_be_outdated(&self) -> bool {
        self.goal == Goal::Serve && self.is_read_only() && !self.spec.paused
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    Serve,
    /// Keep its open ports working, and let it narrow them, but add nothing.
    Maintain,
    /// Remove what was made for it.
    Leave,
    /// Remove our owner tags, and leave the rest serving.
    Release,
}

impl Goal {
    pub fn stays(self) -> bool {
        matches!(self, Self::Serve | Self::Maintain)
    }
}

/// What the provider's `reuse` list allows on an existing instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Denied,
    /// There is no list: add own listeners and backend groups, and no more.
    Basic,
    /// A grant covers the instance.
    Granted,
    /// A grant names its very ID.
    Named,
}

/// The instance and addresses that users have already seen in the status. If the cloud lacks one of them, it
/// was lost, and must not be silently created as if for the first time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    pub instance: Option<InstanceId>,
    pub addresses: Vec<IpAddr>,
    pub hostname: Option<String>,
}

impl History {
    pub fn is_empty(&self) -> bool {
        self.instance.is_none() && !self.has_an_address()
    }

    pub fn has_an_address(&self) -> bool {
        !self.addresses.is_empty() || self.hostname.is_some()
    }

    /// Whether the history comes from the Service's status alone, as after a release or the loss of a binding.
    pub fn knows_only_an_address(&self) -> bool {
        self.instance.is_none() && self.has_an_address()
    }

    /// Whether users have seen the host name of the instance, or an address that is part of it.
    pub fn shows(&self, instance: &Instance) -> bool {
        instance.public.iter().chain(&instance.private).any(|address| self.addresses.contains(address))
            || (self.hostname.is_some() && self.hostname == instance.hostname)
    }

    /// What to report when the cloud no longer has the instance.
    pub(crate) fn loss(&self) -> Problem {
        let which = match (&self.instance, &self.hostname) {
            (Some(id), _) => format!("instance {id}"),
            (None, Some(hostname)) => format!("the instance at {hostname}"),
            (None, None) => format!("the instance at {}", some_of(&self.addresses)),
        };
        let advice = "set fairlead.dev/recreate-if-lost to get a new one, with a new address";
        Reason::InstanceLost.because(format!("{which} is gone; {advice}"))
    }
}

/// The backends of one port.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WantedBackends {
    pub backends: Backends,
    /// Backends that the cloud does not know: the address if it is a pod's, and a note for users.
    pub unknown: Vec<(Option<IpAddr>, String)>,
    /// NotReady nodes behind a health check. They stay if they are registered, but do not join.
    pub tolerated: Backends,
    /// Nodes with a pod whose EndpointSlice does not name the port yet. They stay if they are registered, but do
    /// not join.
    pub held: BTreeSet<Backend>,
    /// The same for pods, whose port is then unknown. Their backends stay as they are.
    pub held_pods: BTreeSet<IpAddr>,
    /// Backends on NotReady or tainted nodes, which stay only if the port would otherwise have none.
    pub last_resort: BTreeSet<Backend>,
    /// The servers of all Node objects. If set, a registered node that is not among them has lost its Node
    /// object, and is treated like those in `last_resort`.
    pub known_nodes: Option<BTreeSet<ServerId>>,
}

impl WantedBackends {
    pub fn count(&self) -> usize {
        self.backends.len() + self.unknown.len()
    }

    /// False if there are pods whose EndpointSlice does not name the port yet.
    pub fn is_known_to_be_empty(&self) -> bool {
        self.count() == 0 && self.held.is_empty() && self.held_pods.is_empty()
    }

    /// Whether a registered backend leads to one of the port's pods.
    pub fn is_served_by(&self, backend: &Backend) -> bool {
        self.backends.contains_key(backend)
            || self.held.contains(backend)
            || backend.server.ip.is_some_and(|ip| self.held_pods.contains(&ip))
    }
}

/// The quotas that are known. The others are left to the cloud.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quotas {
    /// Set if the provider's limits allow no further instance.
    pub used_up: Option<InstanceLimit>,
    pub listeners: Option<usize>,
    pub backends: Option<usize>,
}

/// A field of the provider's `limits.quotas` that counts instances.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstanceLimit {
    Cluster,
    Namespace,
}

/// Whether a binding's Service can go to another instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mobility {
    Stays,
    /// It allows a move, or is in one. Another exposure then means another instance, even where it could be edited.
    Moves,
}
