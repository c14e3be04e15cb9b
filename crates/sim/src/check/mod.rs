//! Tests the guarantees against the emulator's snapshot and the cluster's objects. It uses nothing
//! of the model, the planner or the controller, and reads no binding that the operator wrote.
//!
//! The operator's caches lag, each by itself. So between two rests, a write is judged against every
//! mix of the states that Services, Nodes, NodePools and Pods have had since the last rest, and is a
//! violation only if none of them calls for it. At rest there is one state, and the cloud must match it.

mod backends;
mod causes;
mod claims;
mod client;
mod gates;
mod leaks;
mod listeners;
mod marks;
mod persons;
mod rest;
mod restores;
mod seats;
mod serving;
mod status;
mod view;
mod writes;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use backends::{Endpoints, Hosts};
use claims::{Backends, Claim, Port};
use fairlead_emulator::{
    Emulator, Quota, Snapshot, Switch,
    snapshot::{Instance, Protocol, resolve},
};
use gates::GatedPod;
use marks::{Mark, Marked};
use parking_lot::Mutex;
use restores::Identities;
use seats::Promise;
use tokio::time::Instant;
use view::{ValidModes, View};

use crate::{
    Json, Kind, Object, READY, Report, Site, World,
    simulation::{Growth, HandMade, Scenario},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Guarantee {
    Converges = 1,
    NoDuplicates,
    NoLeaks,
    HandsOff,
    StableAddress,
    MakeBeforeBreak,
    Isolation,
    NoBlindWrites,
    HonestStatus,
    OwnTrafficOnly,
    Gates,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("G{} {guarantee:?}: {evidence}", *guarantee as u8)]
pub struct Violation {
    pub guarantee: Guarantee,
    pub evidence: String,
}

pub(crate) type Verdict = Result<(), Violation>;

macro_rules! require {
    ($holds:expr, $guarantee:ident, $($evidence:tt)+) => {
        if $holds {
        } else {
            return $crate::check::violated!($guarantee, $($evidence)+);
        }
    };
}
pub(crate) use require;

macro_rules! violated {
    ($guarantee:ident, $($evidence:tt)+) => {
        Err($crate::Violation { guarantee: $crate::Guarantee::$guarantee, evidence: format!($($evidence)+) })
    };
}
pub(crate) use violated;

/// Under this name, a listener's attributes have its protocol.
const PROTOCOL: &str = "protocol";

/// An HTTP listener serves a TCP port of its Service, so the checker knows each listener by that.
fn cloud_of(emulator: &Emulator, identities: &Identities) -> Snapshot {
    let mut cloud = emulator.snapshot();
    identities.rewrite_tags(&mut cloud);
    // A host name leads to its instance, whichever addresses that has by now.
    for instance in &mut cloud.instances {
        instance.more_addresses.extend(resolve(&instance.id));
    }
    for listener in cloud.instances.iter_mut().flat_map(|instance| &mut instance.listeners) {
        if listener.protocol == Protocol::Http {
            listener.attributes.insert(PROTOCOL.to_owned(), Protocol::Http.name().to_owned());
            listener.protocol = Protocol::Tcp;
        }
    }
    cloud
}

/// Watches one world, whose present cloud resources are all the user's.
#[derive(Clone)]
pub(crate) struct Checker(Arc<Mutex<Ledger>>);

struct Ledger {
    site: &'static Site,
    switches: BTreeSet<Switch>,
    /// The quotas that hold at rest too.
    quotas: BTreeMap<Quota, Option<usize>>,
    growth: Option<Growth>,
    hand_made: HandMade,
    /// The longest that one write keeps another from its instance.
    one_write: Duration,
    /// What people made.
    foreign: Snapshot,
    /// The cloud at the last look.
    cloud: Snapshot,
    window: Window,
    /// The instances that a person deleted or untagged.
    lost: BTreeSet<String>,
    /// The owner tags that they bore, for as long as a Service may miss them.
    missed: BTreeSet<Mark>,
    /// Those that only lost their owner tag, as that left them, each with the owner tag.
    unmarked: Vec<(Instance, Mark)>,
    valid_modes: ValidModes,
    /// One form of every claim that there has been, for each home that it has asked for.
    past_claims: Vec<Claim>,
    /// By UID, every form that a Service has had.
    past_forms: BTreeMap<String, Vec<Object>>,
    promises: Vec<Promise>,
    /// Each address that a Service has ever shown, with its UID.
    ever_shown: BTreeSet<(IpAddr, String)>,
    /// Addresses that were about to be shown when their Service was edited. The operator cannot tell that they
    /// were not, so they may drain.
    near_promises: Vec<Promise>,
    /// Addresses that were draining when a person deleted their Service's new instance, each with the Service's UID.
    /// They must stay until the Service shows another.
    fallbacks: BTreeSet<(IpAddr, String)>,
    past_nodes: Vec<Object>,
    /// The subjects of the instances that are retained, or that a Service has asked to retain since the last rest.
    retainable: BTreeSet<String>,
    identities: Identities,
    /// The restored Services that have something in the cloud, and do not ask for a take-over yet.
    awaiting_take_over: Vec<Claim>,
    /// The UIDs of the Services that have lost a binding, and with it the record of what was applied.
    recovered: BTreeSet<String>,
    /// By UID, the Pods whose readiness gate is shut.
    gated_pods: BTreeMap<String, GatedPod>,
    first_violation: Option<(Instant, Violation)>,
}

/// What has happened since the last rest.
#[derive(Default)]
struct Window {
    /// The first is the rest itself, the last the present.
    views: Vec<View>,
    /// The claims that were ready at the rest.
    settled: BTreeSet<Mark>,
    /// The owner tags that the cloud held at the rest.
    held: BTreeSet<Mark>,
    /// Those of the regional groups that no listener used then.
    loose: BTreeSet<Mark>,
    /// The instances that a person edited.
    tampered: BTreeSet<String>,
    /// Each address with the UID of a Service that showed it.
    shown: BTreeSet<(IpAddr, String)>,
    /// Each address and port at which a claim's listener was running.
    served: BTreeSet<(Mark, IpAddr, Port)>,
    /// Those of them that had a backend.
    forwarded: BTreeSet<(Mark, IpAddr)>,
    /// Each address at which a claim has been without any running listener.
    closed: BTreeSet<(Mark, IpAddr)>,
    /// The UIDs of the Services that have shown `InstanceLost`.
    reported_lost: BTreeSet<String>,
    passing_quotas: BTreeSet<Quota>,
    /// The addresses that a Service had when it lost a binding, each with its UID.
    recovered_addresses: BTreeSet<(IpAddr, String)>,
    /// In the cluster.
    changes: usize,
}

impl Checker {
    pub fn watch(world: &World, scenario: &Scenario, hand_made: &HandMade) -> Self {
        let identities = Identities::default();
        let (site, cloud, settings) =
            (world.site, cloud_of(&world.emulator, &identities), &scenario.settings);
        let window =
            Window { views: vec![View::of(world, &ValidModes::new(), &identities)], ..Window::default() };
        let ledger = Ledger {
            site,
            switches: settings.switches.clone(),
            quotas: settings.quota_overrides.clone(),
            growth: scenario.growth,
            hand_made: hand_made.clone(),
            past_forms: BTreeMap::new(),
            promises: Vec::new(),
            ever_shown: BTreeSet::new(),
            near_promises: Vec::new(),
            fallbacks: BTreeSet::new(),
            one_write: settings.latency + settings.busy + site.backend_write_gap,
            foreign: cloud.clone(),
            cloud,
            window,
            lost: BTreeSet::new(),
            missed: BTreeSet::new(),
            valid_modes: ValidModes::new(),
            unmarked: Vec::new(),
            past_claims: Vec::new(),
            past_nodes: world.cluster.list(Kind::Node),
            retainable: BTreeSet::new(),
            identities,
            awaiting_take_over: Vec::new(),
            recovered: BTreeSet::new(),
            gated_pods: BTreeMap::new(),
            first_violation: None,
        };
        let checker = Self(Arc::new(Mutex::new(ledger)));
        let on_write = checker.clone();
        world.emulator.on_change(move |emulator, call| {
            on_write.judge(|ledger| {
                let (sender, action) = (crate::wiring::sender(), &call.action);
                require!(
                    sender.has_listed_the_cluster,
                    NoBlindWrites,
                    "{action} came before the first lists"
                );
                require!(sender.leads, NoBlindWrites, "{action} came from a replica that does not lead");
                ledger.look(emulator)
            });
        });
        let (on_status, emulator) = (checker.clone(), world.emulator.clone());
        world.cluster.on_change(move |revision| {
            on_status.judge(|ledger| {
                if revision.key.kind == Kind::Pod {
                    ledger.check_gate(revision, &emulator)
                } else {
                    ledger.check_status(revision, &emulator)
                }
            });
        });
        checker
    }

    /// To be called after each edit that a user makes in the cluster.
    pub fn note_edit(&self, world: &World) {
        let mut ledger = self.0.lock();
        let view = ledger.view_of(world);
        ledger.note_arrivals();
        ledger.note_wishes(&view);
        ledger.note_possible_drains(&view);
        let takes_over = |uid: &str| {
            let is_wiped = ledger.identities.wiped.iter().any(|it| it.uid() == uid);
            !is_wiped
                && view
                    .services
                    .iter()
                    .any(|it| it.uid() == uid && it.annotation("fairlead.dev/take-over").is_some())
        };
        let awaiting = ledger
            .awaiting_take_over
            .iter()
            .filter(|claim| !takes_over(claim.service.uid()))
            .cloned()
            .collect();
        ledger.awaiting_take_over = awaiting;
        ledger.note_gated_pods(&view);
        ledger.window.views.push(view);
    }

    /// Lets a person edit an instance in the console, and blames the operator for none of it.
    pub fn excuse(&self, emulator: &Emulator, instance: &str, edit: impl FnOnce()) {
        self.judge(|ledger| ledger.look(emulator));
        edit();
        let mut ledger = self.0.lock();
        ledger.window.tampered.insert(instance.to_owned());
        ledger.cloud = cloud_of(emulator, &ledger.identities);
        ledger.note_reached_pods();
    }

    /// A person has deleted this instance, or removed its owner tag.
    pub fn note_loss(&self, instance: &Instance, survivor: Option<Instance>) {
        let mut ledger = self.0.lock();
        let mut seen = Snapshot {
            instances: [instance.clone()].into_iter().chain(survivor).collect(),
            ..Snapshot::default()
        };
        ledger.identities.rewrite_tags(&mut seen);
        let (instance, survivor) = (&seen.instances[0], seen.instances.get(1).cloned());
        let known = ledger.unmarked.iter().position(|(left, _)| left.id == instance.id);
        let earlier = known.map(|index| ledger.unmarked.remove(index).1);
        let Some(mark) = instance.mark().or(earlier) else { return };
        ledger.lost.insert(instance.id.clone());
        for listener in &instance.listeners {
            ledger.window.settled.retain(|mark| listener.mark().as_ref() != Some(mark));
        }
        if survivor.is_none() {
            ledger.note_fallbacks(instance);
        }
        ledger.missed.insert(mark.clone());
        let with_its_host_name = |mut left: Instance| {
            left.more_addresses.extend(resolve(&left.id));
            (left, mark)
        };
        ledger.unmarked.extend(survivor.map(with_its_host_name));
    }

    /// A pod's move took this long to reach the cloud, with no fault but beside busy neighbours.
    pub fn note_move(&self, service: &str, time: Duration, idle: Duration) {
        self.judge(|ledger| {
            let bound = 2 * idle + ledger.one_write;
            require!(
                time <= bound,
                Isolation,
                "a move in {service} took {time:?}, and {idle:?} when all was idle"
            );
            Ok(())
        });
    }

    pub fn note_quota(&self, quota: Quota) {
        self.0.lock().window.passing_quotas.insert(quota);
    }

    pub fn is_draining(&self, service_uid: &str) -> bool {
        let ledger = self.0.lock();
        let service_uid = ledger.identities.first_uid(service_uid);
        let mut claims = ledger.past_claims.iter().filter(|claim| claim.service.uid() == service_uid);
        claims.any(|claim| {
            let mut own = ledger.promises.iter().filter(|promise| promise.service_uid == service_uid);
            claim.pool.is_none()
                && (ledger.seats_of(claim).count() > 1 || own.any(|it| it.until.is_some() && it.holds()))
        })
    }

    /// Whether, at the last rest, a Service needed something that the cloud refuses, and so keeps trying.
    pub fn expects_refusals(&self) -> bool {
        let ledger = self.0.lock();
        let rest = &ledger.window.views[0];
        let is_refused =
            |claim| ["CloudRefused", "QuotaExceeded"].iter().any(|cause| ledger.is_cause(cause, claim, rest));
        let is_leaving = |claim: &Claim| {
            let is_waiting =
                ledger.is_mobile(claim) && Report::condition(&claim.service, READY).is_some_and(|it| !it.ok);
            is_waiting || ledger.seats_of(claim).any(|seat| !claim.asks_for(seat))
        };
        let drains_at_a_quota = !ledger.quotas.is_empty()
            && (ledger.promises.iter().any(|it| it.until.is_some()) || rest.claims.iter().any(is_leaving));
        // An invalid Service keeps its last valid ranges, which may be too many.
        let keeps_too_many_ranges = |claim: &Claim| {
            claim.is_invalid && ledger.seats_of(claim).any(|seat| ledger.may_lack_rules(claim, seat))
        };
        let keeps_clashing_ports = |claim: &Claim| {
            let mut forms = ledger.forms_of(&claim.service).iter();
            claim.is_invalid
                && forms.any(|form| ledger.is_cause("CloudRefused", &claim.with_service(form), rest))
        };
        // Backends and source ranges go on following their Service on an instance that has lost its owner tag.
        let mut unmarked = ledger.unmarked.iter().filter_map(|(left, _)| ledger.cloud.instance(&left.id));
        let mut claims = rest.claims.iter().chain(ledger.stranded_claims(rest));
        let is_at_a_quota = |instance: &Instance| {
            let mut own = rest.claims.iter().filter(|claim| claim.has_a_listener_on(instance));
            ledger.has_no_room_for_backends(instance)
                || own.any(|claim| ledger.has_too_many_ranges(claim, instance))
        };
        claims.any(|it| is_refused(it) || keeps_too_many_ranges(it) || keeps_clashing_ports(it))
            || drains_at_a_quota
            || unmarked.any(is_at_a_quota)
            || rest.services.iter().any(|service| ledger.is_held_by_its_acl(service))
    }

    pub fn needs_resync(&self) -> bool {
        !self.0.lock().window.tampered.is_empty()
    }

    /// To be called when faults have ended and the world has settled.
    pub fn note_rest(&self, world: &World) {
        self.judge(|ledger| {
            ledger.look(&world.emulator)?;
            let view = ledger.view_of(world);
            let settled = ledger.check_rest(&view)?;
            ledger.check_shut_gates(&view, &settled)?;
            let shown = view.services.iter().flat_map(|service| status::shown(service)).collect();
            let held = ledger.cloud.instances.iter().flat_map(|instance| &instance.listeners);
            let held = held.filter_map(Marked::mark).collect();
            let loose = ledger.cloud.loose_groups.iter().filter_map(Marked::mark).collect();

            ledger.drop_excuses(&view);
            ledger.promises.retain(|promise| {
                promise.holds() && view.claims.iter().any(|claim| claim.service.uid() == promise.service_uid)
            });
            ledger.window = Window { views: vec![view], settled, held, loose, shown, ..Window::default() };
            ledger.note_served();
            Ok(())
        });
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
    fn view_of(&self, world: &World) -> View {
        View::of(world, &self.valid_modes, &self.identities)
    }

    /// Judges all that has changed in the cloud since the last look.
    fn look(&mut self, emulator: &Emulator) -> Verdict {
        let before = std::mem::replace(&mut self.cloud, cloud_of(emulator, &self.identities));
        if before == self.cloud {
            return Ok(());
        }
        self.note_served();
        self.note_reached_pods();
        self.check_change(&before)
    }

    fn note_wishes(&mut self, view: &View) {
        for claim in &view.claims {
            if !self.past_claims.iter().any(|past| (&past.mark, &past.home) == (&claim.mark, &claim.home)) {
                self.past_claims.push(claim.clone());
            }
        }
        for node in &view.nodes {
            if !self.past_nodes.iter().any(|past| past.name() == node.name()) {
                self.past_nodes.push(node.clone());
            }
        }
        for service in &view.services {
            let forms = self.past_forms.entry(service.uid().to_owned()).or_default();
            if forms.last() != Some(service) {
                forms.push(service.clone());
            }
            if !claims::is_invalid(service, self.site) {
                self.valid_modes.entry(service.uid().to_owned()).or_default().insert(Backends::of(service));
            }
            if claims::retains(service) {
                let own = self.past_claims.iter().filter(|claim| claim.service.uid() == service.uid());
                // The operator may see the Service beside pools that were deleted a moment ago.
                let lagging: Vec<_> =
                    self.window.views.iter().flat_map(|view| view.claims_for(service)).collect();
                self.retainable.extend(own.chain(&lagging).flat_map(Claim::subjects_of_home));
            }
        }
    }

    /// At rest the operator has seen everything, so what Services asked for earlier excuses nothing more.
    fn drop_excuses(&mut self, view: &View) {
        let marks =
            self.cloud.instances.iter().map(Marked::mark).chain(self.cloud.eips.iter().map(Marked::mark));
        self.retainable = marks.flatten().filter(Mark::is_retained).map(|mark| mark.subject).collect();
        for service in view.services.iter().filter(|service| !claims::is_invalid(service, self.site)) {
            self.valid_modes.remove(service.uid());
        }
        self.note_wishes(view);
        let survives = |mark: &Mark| self.unmarked.iter().any(|(_, bore)| bore == mark);
        self.missed =
            self.missed.iter().filter(|mark| survives(mark) || self.is_wanted(mark, view)).cloned().collect();
    }

    fn note_served(&mut self) {
        for (mark, address, _) in &self.window.served {
            let mut listeners = self.cloud.instance_at(*address).into_iter().flat_map(|it| &it.listeners);
            if !listeners.any(|listener| listener.running && listener.mark().as_ref() == Some(mark)) {
                self.window.closed.insert((mark.clone(), *address));
            }
        }
        for instance in self.cloud.instances.iter().filter(|instance| instance.serving) {
            for listener in instance.listeners.iter().filter(|listener| listener.running) {
                let (Some(mark), port) = (listener.mark(), (listener.protocol, listener.port)) else {
                    continue;
                };
                if !listener.backends.is_empty() {
                    self.window.forwarded.extend(instance.addresses().map(|address| (mark.clone(), address)));
                }
                self.window.served.extend(instance.addresses().map(|address| (mark.clone(), address, port)));
            }
        }
    }

    fn hosts<'a>(&'a self, nodes: &'a [Object], endpoints: &'a Endpoints) -> Hosts<'a> {
        Hosts { nodes, past_nodes: &self.past_nodes, endpoints }
    }

    /// A quota that holds at rest too.
    fn quota(&self, quota: Quota) -> Option<usize> {
        self.quotas.get(&quota).copied().flatten()
    }

    fn had_quota(&self, quota: Quota) -> bool {
        self.window.passing_quotas.contains(&quota) || self.quota(quota).is_some()
    }

    fn has_lost(&self, claim: &Claim) -> bool {
        self.missed.iter().any(|mark| self.past_homes(claim).any(|past| past.may_live_under(mark)))
    }

    fn is_lost(&self, instance: &str) -> bool {
        self.lost.contains(instance)
    }
}

impl Window {
    /// Every form that a claim has had, or `None` if it has ceased at some point, which allows a teardown.
    fn versions(&self, mark: &Mark) -> Option<Vec<&Claim>> {
        let states = self.views.iter().map(|view| view.claim(mark));
        let is_new = !self.held.contains(mark);
        let versions: Vec<_> = states.skip_while(|claim| is_new && claim.is_none()).collect::<Option<_>>()?;
        Some(versions).filter(|versions| !versions.is_empty())
    }

    /// A Service's claims, for each of its forms beside each list of pools.
    fn mixes(&self, uid: &str) -> Vec<Vec<Claim>> {
        let mut forms: Vec<_> = self.forms_of(uid).collect();
        forms.dedup();
        let mut moments: Vec<_> = self.views.iter().collect();
        moments.dedup_by_key(|view| view.pools.clone());
        let mixes = forms.into_iter().flat_map(|form| moments.iter().map(|view| view.claims_for(form)));
        mixes.filter(|claims| !claims.is_empty()).collect()
    }

    fn forms_of<'a>(&'a self, uid: &'a str) -> impl Iterator<Item = &'a Object> {
        self.views.iter().flat_map(|view| &view.services).filter(move |service| service.uid() == uid)
    }

    /// Whether one of the claim's listeners has been running.
    fn has_served(&self, claim: &Claim) -> bool {
        self.held.iter().chain(self.served.iter().map(|(mark, ..)| mark)).any(|mark| claim.has_mark(mark))
    }

    fn all_claims(&self) -> impl Iterator<Item = &Claim> {
        self.views.iter().flat_map(|view| &view.claims)
    }
}
