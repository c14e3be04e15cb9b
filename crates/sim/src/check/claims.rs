//! What a Service asks of the cloud, worked out from the manual's rules alone.

use std::{collections::BTreeSet, fmt, time::Duration};

use fairlead_emulator::{
    Cloud,
    snapshot::{Instance, Listener, Protocol},
};
use serde_json::Value;

use super::marks::{Mark, Marked};
use crate::{GROWING_GROUP, Json, Object, SECOND_PROVIDER, Site, VKE_CREATED_ID};

pub type Port = (Protocol, u16);

/// More than any history makes.
const MOST_MOVES: u16 = 32;

/// A Service's need for an instance, in one pool or in none.
#[derive(Clone, Debug)]
pub struct Claim {
    pub service: Object,
    pub pool: Option<String>,
    /// The owner tag that it has before its first move.
    pub mark: Mark,
    pub home: Home,
    /// An invalid Service keeps its last valid choice, and a lagging cache may have missed the latest.
    pub modes: BTreeSet<Backends>,
    pub is_invalid: bool,
    pub site: &'static Site,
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

/// The instance that a Service asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Home {
    /// One that is made for it alone. For a Service that may move, the provider and the exposure tell which.
    Own {
        of_second_provider: bool,
        is_private: Option<bool>,
    },
    ShareGroup(Mark),
    /// With the owner tag of each instance that the group may have.
    GrowingGroup(Vec<Mark>),
    Existing(String),
}

/// What owner tags are computed from, besides the Service.
pub struct Scope<'a> {
    pub site: &'static Site,
    pub provider: &'a Value,
    pub namespace_uid: &'a str,
}

pub fn is_balanced(service: &Value) -> bool {
    service["spec"]["type"] == "LoadBalancer" && !service.is_terminating()
}

pub fn retains(service: &Value) -> bool {
    service.annotation("fairlead.dev/deletion-policy") == Some("retain")
}

pub fn is_private(service: &Value) -> bool {
    service.annotation("fairlead.dev/exposure") == Some("private")
}

/// The time in `fairlead.dev/move`, which the simulation writes as minutes and seconds.
pub fn drain_time(service: &Value) -> Option<Duration> {
    let (minutes, seconds) = service.annotation("fairlead.dev/move")?.strip_suffix('s')?.split_once('m')?;
    Some(Duration::from_mins(minutes.parse().ok()?) + Duration::from_secs(seconds.parse().ok()?))
}

pub fn ports_of(service: &Value) -> impl Iterator<Item = (Port, &Value)> + Clone {
    let key = |entry: &Value| Some((Protocol::named(entry["protocol"].text())?, entry["port"].port()?));
    service["spec"]["ports"].items().iter().filter_map(move |entry| Some((key(entry)?, entry)))
}

pub fn source_ranges(service: &Value) -> BTreeSet<&str> {
    service["spec"]["loadBalancerSourceRanges"].items().iter().map(Json::text).collect()
}

/// The ID of the user's security group that the Service names.
pub fn security_group<'a>(service: &'a Value, site: &Site) -> Option<&'a str> {
    service.annotation(&site.key("security-group-ids"))
}

/// The mistakes that the simulation makes.
pub fn is_invalid(service: &Value, site: &Site) -> bool {
    let lacks_a_node_port = Backends::of(service) == Backends::Nodes
        && ports_of(service).any(|(_, entry)| entry["nodePort"].is_null());
    let is_on_nlb = (site.cloud == Cloud::AlibabaNlb) != asks_for_the_second_provider(service);
    let cannot_be_restricted =
        security_group(service, site).is_some() && !is_on_nlb && source_ranges(service).is_empty();
    service.annotation("fairlead.dev/ip-mode").is_some_and(|mode| !["VIP", "Proxy"].contains(&mode))
        || lacks_a_node_port
        || cannot_be_restricted
}

fn asks_for_the_second_provider(service: &Value) -> bool {
    service.annotation("fairlead.dev/provider") == Some(SECOND_PROVIDER)
}

pub fn is_of_second_provider(instance: &Instance) -> bool {
    instance.tags.get("provider").is_some_and(|name| name == SECOND_PROVIDER)
}

impl Claim {
    pub fn new(service: &Object, pool: Option<&str>, scope: &Scope<'_>) -> Self {
        let (namespace, in_pool) = (service["metadata"]["namespace"].text(), pool.unwrap_or_default());
        let id = service.annotation("fairlead.dev/instance-id").or(service.annotation(VKE_CREATED_ID));
        let group_mark = |namespace, name: &str, owner| {
            Mark::new(&["group", scope.site.provider, namespace, name, in_pool], owner)
        };
        let home = match (id, service.annotation("fairlead.dev/share-group")) {
            (Some(id), _) => Home::Existing(id.to_owned()),
            (None, Some(GROWING_GROUP)) => {
                let most = scope.provider["spec"]["shareGroups"][0]["maxInstances"].port().unwrap_or(1);
                let later = (1..most).map(|ordinal| format!("{GROWING_GROUP}/{ordinal}"));
                let names = [GROWING_GROUP.to_owned()].into_iter().chain(later);
                Home::GrowingGroup(names.map(|name| group_mark("", &name, scope.provider.uid())).collect())
            }
            (None, Some(group)) => Home::ShareGroup(group_mark(namespace, group, scope.namespace_uid)),
            (None, None) => Home::Own {
                of_second_provider: asks_for_the_second_provider(service),
                is_private: drain_time(service).map(|_| is_private(service)),
            },
        };
        Self {
            service: service.clone(),
            pool: pool.map(str::to_owned),
            mark: Mark::new(&["service", namespace, service.name(), in_pool], service.uid()),
            home,
            modes: [Backends::of(service)].into(),
            is_invalid: is_invalid(service, scope.site),
            site: scope.site,
        }
    }

    pub fn with_service(&self, service: &Object) -> Self {
        Self { service: service.clone(), ..self.clone() }
    }

    /// Each move gives a Service another subject in its owner tags. A Service in pools has one for each, and
    /// does not move.
    pub fn has_mark(&self, mark: &Mark) -> bool {
        if self.pool.is_some() { self.mark == *mark } else { self.mark.has_the_owner_of(mark) }
    }

    pub fn owns(&self, thing: &impl Marked) -> bool {
        thing.mark().is_some_and(|mark| self.has_mark(&mark))
    }

    /// Whether an instance that Fairlead made for this claim's home could bear the owner tag.
    pub fn may_live_under(&self, mark: &Mark) -> bool {
        match &self.home {
            Home::Own { .. } => self.has_mark(mark),
            Home::ShareGroup(own) => own == mark,
            Home::GrowingGroup(marks) => marks.contains(mark),
            Home::Existing(_) => false,
        }
    }

    /// The subjects of all those owner tags.
    pub fn subjects_of_home(&self) -> Vec<String> {
        match &self.home {
            Home::Own { .. } => self.subjects_of_any_move(),
            Home::ShareGroup(mark) => vec![mark.subject.clone()],
            Home::GrowingGroup(marks) => marks.iter().map(|mark| mark.subject.clone()).collect(),
            Home::Existing(_) => Vec::new(),
        }
    }

    pub fn subjects_of_any_move(&self) -> Vec<String> {
        let (namespace, name) = (self.service["metadata"]["namespace"].text(), self.service.name());
        let moved = |number| Mark::new(&["service", namespace, &format!("{name}.move-{number}"), ""], "");
        let moves = (1..MOST_MOVES).filter(|_| self.pool.is_none()).map(moved);
        moves.chain([self.mark.clone()]).map(|mark| mark.subject).collect()
    }

    pub fn asks_for(&self, instance: &Instance) -> bool {
        match &self.home {
            Home::Existing(id) => instance.id == *id,
            Home::Own { of_second_provider, is_private: Some(is_private) } => {
                self.owns(instance)
                    && *of_second_provider == is_of_second_provider(instance)
                    && *is_private == instance.public_address.is_none()
            }
            _ => instance.mark().is_some_and(|mark| self.may_live_under(&mark)),
        }
    }

    pub fn is_on_an_existing_instance(&self) -> bool {
        matches!(self.home, Home::Existing(_))
    }

    /// On some clouds, the listeners of an existing instance are the user's unless the Service says otherwise.
    pub fn makes_listeners(&self) -> bool {
        let mut overrides = self.site.reuse_annotations.iter();
        !self.is_on_an_existing_instance() || overrides.all(|(key, _)| self.service.annotation(key).is_some())
    }

    pub fn has_auto_ports(&self) -> bool {
        self.service.annotation("fairlead.dev/ports") == Some("auto")
    }

    pub fn wants_http(&self, port: Port) -> bool {
        port == (Protocol::Tcp, 80) && self.service.annotation(&self.site.key("protocol-port")).is_some()
    }

    pub fn ports(&self) -> impl Iterator<Item = (Port, &Value)> + Clone {
        ports_of(&self.service)
    }

    pub fn port(&self, port: Port) -> Option<&Value> {
        self.ports().find(|(key, _)| *key == port).map(|(_, entry)| entry)
    }

    pub fn listeners_on<'a>(&self, instance: &'a Instance) -> impl Iterator<Item = &'a Listener> {
        instance.listeners.iter().filter(|listener| self.owns(*listener))
    }

    /// A listener that was kept under a port's old number does not count.
    pub fn lacks_a_listener_on(&self, instance: &Instance) -> bool {
        let is_closed = |((protocol, port), _)| instance.listener(protocol, port).is_none();
        // A TCP and a UDP port that come to share a number are to share their automatic port too.
        let is_unpaired = || {
            let picked: BTreeSet<_> = self.listeners_on(instance).map(|it| it.port).collect();
            picked.len() > self.ports().map(|((_, number), _)| number).collect::<BTreeSet<_>>().len()
        };
        self.listeners_on(instance).count() < self.ports().count()
            || if self.has_auto_ports() { is_unpaired() } else { self.ports().any(is_closed) }
    }

    pub fn has_a_listener_on(&self, instance: &Instance) -> bool {
        self.listeners_on(instance).next().is_some()
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.service["metadata"]["namespace"].text(), self.service.name())?;
        self.pool.as_ref().map_or(Ok(()), |pool| write!(f, " in pool {pool}"))
    }
}
