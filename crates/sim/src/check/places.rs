//! The guarantees in a history of placements and moves. They are judged as clients would: by what becomes of a
//! request to the address and port that a Service's status shows, or showed a moment ago.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use fairlead_emulator::Snapshot;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use super::{Verdict, Violation, require};
use crate::{
    Json, Key, Kind, Object, READY, Report, Revision, SECOND_PROVIDER, SERVING, World, endpoint,
    simulation::{Growth, Home, Wish},
};

pub const GROUP: &str = "games";
pub const FIRST_AUTO_PORT: u16 = 20_000;

#[derive(Clone, Copy)]
pub struct Limits {
    pub growth: Growth,
    pub listeners: Option<usize>,
    pub backends: Option<usize>,
}

#[derive(Clone)]
pub struct Checker(Arc<Mutex<Ledger>>);

struct Ledger {
    limits: Limits,
    /// The ID of the instance that a person made.
    existing: String,
    wishes: BTreeMap<Key, Wish>,
    /// The Services that may change their address before the next rest.
    moving: BTreeSet<Key>,
    promises: Vec<Promise>,
    expects_refusals: bool,
    first_violation: Option<(Instant, Violation)>,
}

/// Requests to `endpoint` must reach the Service.
struct Promise {
    service: Key,
    endpoint: SocketAddr,
    node_port: u16,
    /// A new Service's first address may be shown before the operator has seen its pod.
    awaits_its_pod: bool,
    /// `None` while the status shows it.
    until: Option<Instant>,
}

impl Checker {
    pub fn watch(world: &World, limits: Limits, existing: &str) -> Self {
        let checker = Self(Arc::new(Mutex::new(Ledger {
            limits,
            existing: existing.to_owned(),
            wishes: BTreeMap::new(),
            moving: BTreeSet::new(),
            promises: Vec::new(),
            expects_refusals: false,
            first_violation: None,
        })));
        let on_write = checker.clone();
        world.emulator.on_change(move |emulator, _| {
            on_write.judge(|ledger| ledger.check_promises(&emulator.snapshot()));
        });
        let (on_status, emulator) = (checker.clone(), world.emulator.clone());
        world.cluster.on_change(move |revision| {
            if revision.key.kind == Kind::Service {
                on_status.judge(|ledger| ledger.note_status(revision, || emulator.snapshot()));
            }
        });
        checker
    }

    pub fn note_wish(&self, name: &str, wish: Wish) {
        let (mut ledger, key) = (self.0.lock(), Kind::Service.key(name));
        if ledger.wishes.insert(key.clone(), wish).is_some_and(|before| before.home != wish.home) {
            ledger.moving.insert(key);
        }
    }

    pub fn note_rest(&self, world: &World) {
        self.judge(|ledger| ledger.check_rest(world));
    }

    pub fn expects_refusals(&self) -> bool {
        self.0.lock().expects_refusals
    }

    pub fn report(&self, verdict: Verdict) {
        self.judge(|_| verdict);
    }

    pub fn first_violation(&self) -> Option<(Instant, Violation)> {
        self.0.lock().first_violation.clone()
    }

    fn judge(&self, check: impl FnOnce(&mut Ledger) -> Verdict) {
        let mut ledger = self.0.lock();
        if ledger.first_violation.is_none() {
            ledger.first_violation = check(&mut ledger).err().map(|violation| (Instant::now(), violation));
        }
    }
}

impl Ledger {
    fn note_status(&mut self, revision: &Revision, cloud: impl FnOnce() -> Snapshot) -> Verdict {
        let Revision { key, after: service, .. } = revision;
        if revision.gone || service.is_terminating() {
            self.promises.retain(|promise| promise.service != *key);
            return Ok(());
        }
        let shown =
            self.promises.iter_mut().find(|promise| promise.service == *key && promise.until.is_none());
        let now = endpoint(service);
        if shown.as_ref().map(|promise| promise.endpoint) == now {
            return Ok(());
        }
        let awaits_its_pod = shown.is_none() && self.wishes[key].local;
        if let Some(old) = shown {
            require!(
                now.is_some() && self.moving.contains(key),
                StableAddress,
                "{key} went from {} to {now:?}",
                old.endpoint
            );
            old.until = Some(Instant::now() + Duration::from_secs(self.wishes[key].drain_seconds.into()));
        }
        let node_port = service["spec"]["ports"][0]["nodePort"].port().unwrap_or_default();
        self.promises.extend(now.map(|endpoint| Promise {
            service: key.clone(),
            endpoint,
            node_port,
            awaits_its_pod,
            until: None,
        }));
        self.check_promises(&cloud())
    }

    fn check_promises(&mut self, cloud: &Snapshot) -> Verdict {
        self.promises.retain(|promise| promise.until.is_none_or(|until| until > Instant::now()));
        for Promise { service, endpoint, node_port, awaits_its_pod, until } in &mut self.promises {
            let backends = cloud.backends_at(*endpoint);
            *awaits_its_pod &= backends.is_empty();
            let is_its = (*awaits_its_pod || !backends.is_empty())
                && backends.iter().all(|backend| backend.port == *node_port);
            let which = if until.is_some() { "is draining" } else { "is in its status" };
            require!(is_its, MakeBeforeBreak, "{endpoint} does not lead to {service}, and {which}");
        }
        Ok(())
    }

    fn check_rest(&mut self, world: &World) -> Verdict {
        let (cloud, bindings) = (world.snapshot(), world.cluster.list(Kind::LoadBalancerBinding));
        self.moving.clear();
        self.expects_refusals =
            bindings.iter().any(|binding| !Report::condition(binding, "Ready").is_some_and(|it| it.ok));
        let services = world.cluster.list(Kind::Service);
        for binding in &bindings {
            let has_a_service =
                services.iter().any(|service| binding["spec"]["service"]["uid"] == service.uid());
            // One that someone deleted is replaced only once its Service is accepted again.
            let may_wait = !binding["spec"]["projection"]["error"].is_null();
            require!(
                has_a_service && (may_wait || !binding.is_terminating()),
                NoLeaks,
                "binding {} is left",
                binding.name()
            );
        }
        for service in &services {
            let key = Kind::Service.key_in(service["metadata"]["namespace"].text(), service.name());
            require!(!service.is_terminating(), Converges, "{key} is still being deleted");
            let own: Vec<_> =
                bindings.iter().filter(|it| it["spec"]["service"]["uid"] == service.uid()).collect();
            let ready = Report::condition(service, READY).unwrap_or_default();
            if ready.ok {
                require!(own.len() == 1, NoLeaks, "{key} is ready, and has {} bindings", own.len());
                self.check_home(&key, service, own[0], world, &cloud)?;
            } else {
                require!(
                    self.has_cause(&ready, self.wishes[&key], &own, &bindings),
                    Converges,
                    "{key} rests in {ready:?}"
                );
                let serves = Report::condition(service, SERVING).is_some_and(|it| it.ok);
                require!(own.len() <= 2 || !serves, NoLeaks, "{key} serves, and has {} bindings", own.len());
                self.moving.insert(key);
            }
        }
        self.check_leaks(&cloud, &bindings)
    }

    fn check_home(
        &self,
        key: &Key,
        service: &Value,
        binding: &Value,
        world: &World,
        cloud: &Snapshot,
    ) -> Verdict {
        let (wish, spec) = (self.wishes[key], &binding["spec"]);
        let shown = endpoint(service).and_then(|at| Some((at, cloud.instance_at(at.ip())?)));
        let Some((at, instance)) = shown else {
            return super::violated!(HonestStatus, "{key} is ready with no address");
        };
        let home = if instance.id == self.existing {
            Home::Existing
        } else if spec["instance"]["shareGroup"] == GROUP {
            Home::ShareGroup
        } else if spec["provider"] == SECOND_PROVIDER {
            Home::SecondProvider
        } else if instance.public_address.is_none() {
            Home::Private
        } else {
            Home::Own
        };
        require!(
            home == wish.home && binding["status"]["instanceId"] == instance.id,
            HonestStatus,
            "{key} is ready on {home:?}"
        );
        let is_auto = (FIRST_AUTO_PORT..FIRST_AUTO_PORT + self.limits.growth.auto_ports).contains(&at.port());
        require!(
            is_auto == (wish.auto_ports && home == Home::ShareGroup),
            HonestStatus,
            "{key} shows the port {}",
            at.port()
        );
        let open =
            ports(binding).filter(|port| !cloud.backends_at(SocketAddr::new(at.ip(), *port)).is_empty());
        require!(open.count() == service["spec"]["ports"].items().len(), Converges, "{key} lacks a port");
        let slices = world.cluster.list(Kind::EndpointSlice);
        let slice = slices.iter().find(|it| it["metadata"]["ownerReferences"][0]["uid"] == service.uid());
        let nodes = match slice.filter(|_| wish.local) {
            Some(slice) => vec![slice["endpoints"][0]["nodeName"].text()],
            None => vec!["node-1", "node-2", "node-3"],
        };
        require!(world.backends_at(at) == nodes, Converges, "{key} leads to {:?}", world.backends_at(at));
        Ok(())
    }

    /// Whether a Service may rest in this condition. `own` are its bindings among `all`.
    fn has_cause(&self, ready: &Report, wish: Wish, own: &[&Object], all: &[Object]) -> bool {
        let has_an_address = |binding: &&Object| !binding["status"]["addresses"].items().is_empty();
        let is_a_member =
            own.iter().any(|it| it["spec"]["instance"]["shareGroup"] == GROUP && has_an_address(it));
        match (ready.reason.as_str(), wish.home) {
            // A member stays where it is, even if it, or another, adds a port that does not fit.
            ("QuotaExceeded" | "PortConflict" | "ShareGroupFull", Home::ShareGroup) if is_a_member => {
                wish.second_port || self.limits.backends.is_some()
            }
            ("QuotaExceeded" | "PortConflict", Home::Existing) => {
                all.iter().filter(|binding| binding["spec"]["instance"]["id"] == self.existing).count() > 1
            }
            ("ShareGroupFull", Home::ShareGroup) => {
                (0..self.limits.growth.max_instances).all(|it| !self.has_room(it, wish, all))
            }
            ("MoveBlocked", _) => own.len() == 4,
            _ => false,
        }
    }

    fn has_room(&self, ordinal: u16, wish: Wish, bindings: &[Object]) -> bool {
        let is_on_it = |binding: &&Object| {
            let instance = &binding["spec"]["instance"];
            instance["shareGroup"] == GROUP && instance["ordinal"].port().unwrap_or_default() == ordinal
        };
        let taken: Vec<_> = bindings.iter().filter(is_on_it).flat_map(|binding| ports(binding)).collect();
        let needed = if wish.second_port { &[7777, 7778][..] } else { &[7777] };
        let listeners = taken.len() + needed.len();
        let has_ports = if wish.auto_ports {
            taken.iter().filter(|port| **port >= FIRST_AUTO_PORT).count() + needed.len()
                <= self.limits.growth.auto_ports.into()
        } else {
            needed.iter().all(|port| !taken.contains(port))
        };
        // Where there is a quota of backends, every listener has all three nodes.
        has_ports
            && self.limits.listeners.is_none_or(|most| listeners <= most)
            && self.limits.backends.is_none_or(|most| 3 * listeners <= most)
    }

    fn check_leaks(&self, cloud: &Snapshot, bindings: &[Object]) -> Verdict {
        let mut in_the_group = 0;
        for instance in &cloud.instances {
            let users: Vec<_> =
                bindings.iter().filter(|it| it["status"]["instanceId"] == instance.id).collect();
            require!(
                !users.is_empty() || instance.id == self.existing,
                NoLeaks,
                "no binding is on {}",
                instance.id
            );
            let wanted: Vec<_> = users.iter().flat_map(|binding| ports(binding)).collect();
            let has_more = instance.listeners.iter().any(|it| !wanted.contains(&it.port))
                || instance.groups.len() > wanted.len();
            require!(!has_more, NoLeaks, "{} has more than the ports {wanted:?}", instance.id);
            in_the_group += u16::from(users.iter().any(|it| it["spec"]["instance"]["shareGroup"] == GROUP));
        }
        require!(
            in_the_group <= self.limits.growth.max_instances,
            NoDuplicates,
            "the share group has {in_the_group} instances"
        );
        require!(cloud.eips.iter().all(|eip| eip.instance_id.is_some()), NoLeaks, "an EIP is left");
        require!(cloud.loose_groups.is_empty() || self.expects_refusals, NoLeaks, "a backend group is left");
        let filtering = bindings.iter().filter(|binding| !binding["spec"]["sourceRanges"].is_null());
        require!(cloud.acls.len() <= filtering.count(), NoLeaks, "an ACL is left");
        Ok(())
    }
}

fn ports(binding: &Value) -> impl Iterator<Item = u16> {
    binding["spec"]["listeners"].items().iter().filter_map(|listener| listener["port"].port())
}
