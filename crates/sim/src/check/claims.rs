//! What the cluster's objects ask of the cloud, worked out from the manual's rules alone.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use fairlead_emulator::{
    Snapshot,
    snapshot::{Instance, Listener, Protocol},
};
use serde_json::Value;

use super::{
    marks::{Mark, Marked},
    persons::stand_in,
};
use crate::{Cluster, Json, Kind, Object, POOL_SELECTOR, Site, VKE_CREATED_ID};

pub type Port = (Protocol, u16);

/// The forger's. Nothing is promised to its Service, so it has no claim. It must harm no other, and leak nothing.
pub const HOSTILE_NAMESPACE: &str = "hostile";

/// A Service's need for an instance, in one pool or in none.
#[derive(Clone, Debug)]
pub struct Claim {
    pub service: Object,
    pub pool: Option<String>,
    pub mark: Mark,
    pub home: Home,
    /// An invalid Service keeps its last valid choice, and a lagging cache may have missed the latest.
    pub modes: BTreeSet<Backends>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Backends {
    Nodes,
    Pods,
}

impl Backends {
    pub fn of(service: &Value) -> Self {
        if service.annotation("fairlead.dev/backends") == Some("pods") { Self::Pods } else { Self::Nodes }
    }
}

/// By Service UID, what it has chosen in valid forms since it was last valid at a rest.
pub type ValidModes = BTreeMap<String, BTreeSet<Backends>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Home {
    Made(Mark),
    Existing(String),
}

impl Home {
    pub fn mark(&self) -> Option<&Mark> {
        if let Self::Made(mark) = self { Some(mark) } else { None }
    }

    pub fn is(&self, instance: &Instance) -> bool {
        match self {
            Self::Made(mark) => instance.bears(mark),
            Self::Existing(id) => instance.id == *id,
        }
    }

    pub fn find<'a>(&self, cloud: &'a Snapshot) -> Option<&'a Instance> {
        cloud
            .instances
            .iter()
            .filter(|instance| self.is(instance))
            .max_by_key(|instance| instance.listeners.len())
    }
}

/// The cluster at one moment.
#[derive(Clone)]
pub struct View {
    pub services: Vec<Object>,
    pub claims: Vec<Claim>,
    pub nodes: Vec<Object>,
    pub slices: Vec<Object>,
    pub pools: Vec<Object>,
    providers: Vec<Object>,
    namespaces: Vec<Object>,
    site: &'static Site,
}

impl View {
    pub fn of(cluster: &Cluster, site: &'static Site, valid_modes: &ValidModes) -> Self {
        let mut services = cluster.list(Kind::Service);
        services.retain(|service| service["metadata"]["namespace"] != HOSTILE_NAMESPACE);
        let bindings = cluster.list(Kind::LoadBalancerBinding);
        let stand_ins: Vec<_> = bindings.iter().filter_map(|it| stand_in(it, &services, site)).collect();
        services.extend(stand_ins);
        let mut view = Self {
            services,
            claims: Vec::new(),
            nodes: cluster.list(Kind::Node),
            slices: cluster.list(Kind::EndpointSlice),
            pools: cluster.list(Kind::NodePool),
            providers: cluster.list(Kind::LoadBalancerProvider),
            namespaces: cluster.list(Kind::Namespace),
            site,
        };
        view.claims = view.services.iter().flat_map(|service| view.claims_for(service)).collect();
        for claim in view.claims.iter_mut().filter(|claim| is_invalid(&claim.service)) {
            if let Some(modes) = valid_modes.get(claim.service.uid()) {
                claim.modes.clone_from(modes);
            }
        }
        view
    }

    /// What a Service, perhaps of another moment, claims among the pools of this one.
    pub fn claims_for(&self, service: &Object) -> Vec<Claim> {
        let namespace = self.namespaces.iter().find(|it| service["metadata"]["namespace"] == it.name());
        let claim = |pool| Claim::new(service, pool, namespace.map_or("", |it| it.uid()), self.site);
        match service.annotation(POOL_SELECTOR) {
            _ if !is_balanced(service) => Vec::new(),
            None => vec![claim(None)],
            // The simulation writes every selector as `name in (a,b)`.
            Some(selector) => {
                let is_named = |pool: &&str| selector.split(['(', ',', ')']).any(|name| name == *pool);
                self.pools.iter().map(|pool| pool.name()).filter(is_named).map(Some).map(claim).collect()
            }
        }
    }

    pub fn claim(&self, mark: &Mark) -> Option<&Claim> {
        self.claims.iter().find(|claim| claim.mark == *mark)
    }

    /// Whether the provider has a reuse list that does not name the claim's instance.
    pub fn forbids(&self, claim: &Claim) -> bool {
        let Home::Existing(id) = &claim.home else { return false };
        let mut lists = self.providers.iter().filter_map(|provider| provider["spec"]["reuse"].as_array());
        lists.any(|grants| !grants.iter().flat_map(|grant| grant["instanceIds"].items()).any(|it| it == id))
    }

    /// The value of the tag `team` that the provider asks for.
    pub fn team(&self) -> Option<&str> {
        self.providers.first()?["spec"]["tags"]["team"].as_str()
    }

    pub fn claims_of<'a>(&'a self, service: &'a Value) -> impl Iterator<Item = &'a Claim> {
        self.claims.iter().filter(|claim| claim.service.uid() == service.uid())
    }
}

pub fn is_balanced(service: &Value) -> bool {
    service["spec"]["type"] == "LoadBalancer" && !service.is_terminating()
}

pub fn retains(service: &Value) -> bool {
    service.annotation("fairlead.dev/deletion-policy") == Some("retain")
}

/// The one mistake that the simulation makes.
pub fn is_invalid(service: &Value) -> bool {
    service.annotation("fairlead.dev/ip-mode").is_some_and(|mode| !["VIP", "Proxy"].contains(&mode))
}

impl Claim {
    fn new(service: &Object, pool: Option<&str>, namespace_uid: &str, site: &Site) -> Self {
        let (namespace, in_pool) = (service["metadata"]["namespace"].text(), pool.unwrap_or_default());
        let mark = Mark::new(&["service", namespace, service.name(), in_pool], service.uid());
        let id = service.annotation("fairlead.dev/instance-id").or(service.annotation(VKE_CREATED_ID));
        let home = if let Some(id) = id {
            Home::Existing(id.to_owned())
        } else if let Some(group) = service.annotation("fairlead.dev/share-group") {
            Home::Made(Mark::new(&["group", site.provider, namespace, group, in_pool], namespace_uid))
        } else {
            Home::Made(mark.clone())
        };
        Self {
            service: service.clone(),
            pool: pool.map(str::to_owned),
            mark,
            home,
            modes: [Backends::of(service)].into(),
        }
    }

    pub fn wants_http(&self, site: &Site, port: Port) -> bool {
        port == (Protocol::Tcp, 80) && self.service.annotation(&site.key("protocol-port")).is_some()
    }

    pub fn source_ranges(&self) -> BTreeSet<&str> {
        self.service["spec"]["loadBalancerSourceRanges"].items().iter().map(Json::text).collect()
    }

    pub fn ports(&self) -> impl Iterator<Item = (Port, &Value)> {
        let key = |entry: &Value| Some((Protocol::named(entry["protocol"].text())?, entry["port"].port()?));
        self.service["spec"]["ports"].items().iter().filter_map(move |entry| Some((key(entry)?, entry)))
    }

    pub fn port(&self, port: Port) -> Option<&Value> {
        self.ports().find(|(key, _)| *key == port).map(|(_, entry)| entry)
    }

    pub fn listener<'a>(&self, instance: &'a Instance, (protocol, port): Port) -> Option<&'a Listener> {
        instance.listener(protocol, port).filter(|listener| listener.bears(&self.mark))
    }

    pub fn has_a_listener_on(&self, instance: &Instance) -> bool {
        instance.listeners.iter().any(|listener| listener.bears(&self.mark))
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.service["metadata"]["namespace"].text(), self.service.name())?;
        self.pool.as_ref().map_or(Ok(()), |pool| write!(f, " in pool {pool}"))
    }
}
