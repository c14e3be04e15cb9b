//! Plays acts in a world that the checker watches.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    time::Duration,
};

use fairlead_cloud_client::Driver;
use fairlead_emulator::{Quota, Server};
use serde_json::json;
use tokio::time::Instant;

use super::{
    Feature, Growth, HandMade, Scenario, Spec, UsersGroup,
    act::{Act, Name, Tampering},
    faults,
};
use crate::{
    ACCEPTED, Console, FIRST_AUTO_PORT, GROWING_GROUP, Json, Kind, Object, POOL, Pod, Report, Setup, Site,
    World,
    check::{Checker, violated},
    world::addresses,
};

pub(super) const SECOND_POOL: &str = "west";
/// Each with its pool. The last of each pool joins later, if at all.
pub(super) const NODES: [(Name, &str); 5] =
    [("node-1", POOL), ("node-2", POOL), ("node-3", SECOND_POOL), ("node-4", POOL), ("node-5", SECOND_POOL)];

pub(super) struct Stage {
    pub world: World,
    pub checker: Checker,
    pub specs: BTreeMap<Name, Spec>,
    pub pods: BTreeMap<Name, Vec<Pod>>,
    /// The number of the last rollout.
    pub revision: u32,
    pub hand_made: HandMade,
    /// Those of the acts that have applied.
    pub features: BTreeSet<Feature>,
    /// Every nodePort that a Service has had, the latest last.
    pub node_ports: Vec<u16>,
    /// The Services that have lost a binding since the last rest, as `<namespace>/<name>`.
    pub unbound: BTreeSet<String>,
    /// The Services that have been restored since the last rest.
    pub restored: BTreeSet<Name>,
    /// The Services that have lost their finalizer since the last rest.
    pub unguarded: BTreeSet<Name>,
    /// How long a pod's move took to reach the cloud, with nothing else going on.
    idle_move: Option<Duration>,
    lasting_quotas: BTreeMap<Quota, Option<usize>>,
    /// How long the cloud's reads omit what was just created.
    pub visibility_lag: Duration,
    /// Nothing has happened since the last rest.
    pub is_quiet: bool,
}

impl Stage {
    pub async fn set(scenario: &Scenario, drivers: &'static [Driver]) -> Self {
        let (cloud, world) = (scenario.cloud, World::start(Setup { nodes: 0, ..scenario.setup(drivers) }));
        if !world.site.is_edge() {
            world.add_pool(POOL, cloud);
        }
        world.add_pool(SECOND_POOL, cloud);
        NODES[..3].iter().for_each(|(node, pool)| world.add_pool_node(node, pool));

        if scenario.has(Feature::Moves) {
            world.add_second_provider();
        }
        if let Some(growth) = scenario.growth {
            declare_group(&world, scenario, growth);
        }
        let hand_made = make_by_hand(&world, scenario);
        world.wait(Duration::from_secs(20)).await;

        let checker = Checker::watch(&world, scenario, &hand_made);
        let lasting_quotas = scenario.settings.quota_overrides.clone();
        Self {
            world,
            checker,
            specs: BTreeMap::new(),
            pods: BTreeMap::new(),
            revision: 0,
            hand_made,
            features: BTreeSet::new(),
            node_ports: Vec::new(),
            unbound: BTreeSet::new(),
            restored: BTreeSet::new(),
            unguarded: BTreeSet::new(),
            idle_move: None,
            lasting_quotas,
            visibility_lag: scenario.settings.visibility_lag,
            is_quiet: true,
        }
    }

    pub async fn play(&mut self, act: &Act) {
        self.is_quiet &= !self.advance_rollouts();
        self.note_bindings_lost_in_a_crash();
        if let Act::Quota(quota, _) = *act {
            self.checker.note_quota(quota);
        }
        match *act {
            _ if faults::play(&self.world, act).await => self.features.extend(act.features()),
            Act::Rest => return self.rest().await,
            Act::Recheck => {
                return self
                    .checker
                    .report(faults::recheck(&self.world, self.checker.expects_refusals()).await);
            }
            Act::Restore(restore) => self.restore(restore).await,
            Act::Recreate(name) => return self.recreate(name).await,
            Act::ResetMetadata(name) => self.reset_metadata(name).await,
            Act::TimePodMove(name) => self.time_move(name).await,
            Act::Tamper(index, tampering) => self.tamper(index, tampering),
            _ => {
                let revision = self.world.cluster.revision();
                self.edit_cluster(act);
                if self.world.cluster.revision() > revision {
                    self.features.extend(act.features());
                }
                self.note_node_ports();
                self.checker.note_edit(&self.world);
            }
        }
        self.is_quiet &=
            matches!(act, Act::CloudFault { .. } | Act::ApiFault { .. } | Act::Watch(..) | Act::Trap(_));
    }

    /// The operator replaces a binding by removing it and making another. A crash between the two loses a pool's
    /// binding just as a person can.
    fn note_bindings_lost_in_a_crash(&self) {
        if self.world.traps_sprung() == 0 {
            return;
        }
        let cluster = &self.world.cluster;
        let has_had_one = |it: &&Object| {
            !addresses(it).is_empty() || Report::condition(it, ACCEPTED).is_some_and(|accepted| accepted.ok)
        };
        let bindings = cluster.list(Kind::LoadBalancerBinding);
        for pool_service in cluster.list(Kind::PoolService).iter().filter(has_had_one) {
            let labels = &pool_service["metadata"]["labels"];
            let namespace = pool_service["metadata"]["namespace"].text();
            let key = Kind::Service.key_in(namespace, labels["openyurt.io/service-name"].text());
            let Some(service) = cluster.get(&key).filter(|it| !it.finalizers().is_empty()) else { continue };
            let is_its = |binding: &Object| {
                binding["spec"]["service"]["uid"] == service.uid()
                    && binding["spec"]["pool"] == labels["openyurt.io/pool-name"]
            };
            if !bindings.iter().any(is_its) {
                self.checker.note_lost_binding(service.uid());
            }
        }
    }

    /// G7 in time.
    async fn time_move(&mut self, name: Name) {
        let world = &self.world;
        if !world.exists(name) || !world.ready(name).ok {
            return;
        }
        let endpoint = world.endpoint(name);
        // A move adds one backend and removes another. With none to remove, it would seem faster than it is.
        if world.backends_at(endpoint).is_empty() {
            return;
        }
        let node = if world.backends_at(endpoint) == [NODES[0].0] { NODES[1].0 } else { NODES[0].0 };
        world.set_pods(name, [node]);
        self.checker.note_edit(world);
        let start = Instant::now();
        while world.backends_at(endpoint) != [node] && start.elapsed() < Duration::from_mins(1) {
            world.wait(Duration::from_millis(20)).await;
        }
        if self.is_quiet {
            self.idle_move = Some(start.elapsed());
            // A move that followed at once would wait for this one's turn under the rate limit, and not for a neighbour.
            world.wait(world.site.backend_write_gap).await;
        } else if let Some(idle) = self.idle_move {
            self.checker.note_move(name, start.elapsed(), idle);
        }
    }

    fn tamper(&mut self, index: usize, tampering: Tampering) {
        let mut instances = self.world.snapshot().instances;
        instances.retain(|instance| instance.id != self.hand_made.instance && !instance.listeners.is_empty());
        // What is released has no owner tag, so the checker could not tell whose loss it is.
        // What a restored Service loses before its take-over, it has never had.
        if self.has_released() || self.restored.iter().any(|name| self.is_being_restored(name)) {
            return;
        }
        let Some(instance) = instances.iter().cycle().nth(index) else { return };
        // No cloud can make a delete depend on an owner tag, so one that goes between the read and the delete is missed.
        // A Service that still asks for a take-over rightly puts its owner tag back.
        if tampering == Tampering::RemoveMark
            && (!self.is_quiet || self.specs.values().any(|spec| spec.takes_over))
        {
            return;
        }
        self.features.insert(Feature::Console);
        let console = Console { emulator: &self.world.emulator, site: Site::of(instance.cloud) };
        let listener = &instance.listeners[0];
        self.checker.excuse(&self.world.emulator, &instance.id, || {
            let outcome = match tampering {
                Tampering::RemoveBackend => console.remove_backend(instance, listener),
                Tampering::DeleteListener => console.delete_listener(instance, listener),
                Tampering::DeleteInstance => console.delete_instance(&instance.id),
                Tampering::RemoveMark => console.remove_marks(instance),
            };
            self.world.remark(format!("in the console, on {}: {outcome:?}", instance.id));
            if outcome.is_ok() && matches!(tampering, Tampering::DeleteInstance | Tampering::RemoveMark) {
                let survivor = self
                    .world
                    .snapshot()
                    .instance(&instance.id)
                    .filter(|_| tampering == Tampering::RemoveMark)
                    .cloned();
                self.checker.note_loss(instance, survivor);
            }
        });
    }

    pub(super) async fn rest(&mut self) {
        self.end_what_is_temporary();
        faults::end_all(&self.world, &self.lasting_quotas);
        let mut settled = self.world.try_settle().await;
        if self.take_back_what_was_released() {
            settled = settled.and(self.world.try_settle().await);
        }
        if self.checker.needs_resync() {
            self.world.skip_to_resync().await;
            settled = settled.and(self.world.try_settle().await);
        }
        while self.advance_rollouts() {
            settled = settled.and(self.world.try_settle().await);
        }
        if let Err(unrest) = settled {
            self.checker.report(violated!(Converges, "{unrest}"));
        }
        self.checker.note_rest(&self.world);
        self.unguarded.clear();
        self.unbound.clear();
        self.restored.clear();
        (self.is_quiet, self.idle_move) = (true, None);
    }
}

fn declare_group(world: &World, scenario: &Scenario, growth: Growth) {
    let ports = format!("{FIRST_AUTO_PORT}-{}", FIRST_AUTO_PORT + growth.auto_ports - 1);
    let group = json!({"name": GROWING_GROUP, "maxInstances": growth.max_instances, "autoPorts": ports});
    world.edit_provider(json!({"shareGroups": [group]}));
    if growth.states_quotas {
        let [listeners, backends] = [Quota::ListenersPerInstance, Quota::BackendsPerInstance]
            .map(|quota| scenario.settings.quota_overrides.get(&quota).copied().flatten());
        let quotas = json!({"listenersPerInstance": listeners, "backendsPerInstance": backends});
        world.edit_provider(json!({"limits": {"quotas": quotas}}));
    }
}

fn make_by_hand(world: &World, scenario: &Scenario) -> HandMade {
    let console = world.console();
    let instance = console.create_instance().expect("the cloud is empty");
    let stranger = Server::new("i-stranger", Ipv4Addr::new(10, 9, 9, 9).into(), world.site.vpc);
    world.emulator.add_server(stranger.clone());
    if let Some(port) = scenario.users_port {
        console.create_listener(&instance, port).expect("the instance is new");
        console.create_group(&instance, &stranger).expect("the server exists");
    }
    let mut security_groups = BTreeMap::new();
    if scenario.has(Feature::SecurityGroups) {
        for (group, range) in
            [(UsersGroup::Office, UsersGroup::OFFICE_RANGE), (UsersGroup::Everyone, "0.0.0.0/0")]
        {
            security_groups.insert(group, console.create_security_group(range).expect("the network exists"));
        }
    }
    HandMade { instance, security_groups }
}
