//! Plays acts in a world that the checker watches.

use std::{collections::BTreeMap, net::Ipv4Addr, time::Duration};

use fairlead_cloud_client::Driver;
use fairlead_emulator::{Fault, Quota, Server};
use serde_json::{Value, json};

use super::{
    Scenario,
    act::{Act, Name, NodeState, Placement, Spec, Tampering, WatchFault},
};
use crate::{
    Json, Kind, POOL, Setup, VKE_CREATED_ID, World,
    check::{Checker, violated},
};

const SECOND_POOL: &str = "west";
/// Each with its pool. The last of each pool joins later, if at all.
pub(super) const NODES: [(Name, &str); 5] =
    [("node-1", POOL), ("node-2", POOL), ("node-3", SECOND_POOL), ("node-4", POOL), ("node-5", SECOND_POOL)];

pub(super) struct Stage {
    pub world: World,
    pub checker: Checker,
    specs: BTreeMap<Name, Spec>,
    existing: String,
    lasting_quotas: BTreeMap<Quota, Option<usize>>,
    /// Nothing has happened since the last rest.
    is_quiet: bool,
}

impl Stage {
    pub async fn set(scenario: &Scenario, drivers: &'static [Driver]) -> Self {
        let (cloud, seed, settings) = (scenario.cloud, scenario.seed, scenario.settings.clone());
        let mut setup = Setup { seed, settings, drivers, nodes: 0, ..Setup::new(cloud) };
        setup.config.resync = Some(Duration::from_mins(10));
        let world = World::start(setup);
        if !world.site.is_edge() {
            world.add_pool(POOL, cloud);
        }
        world.add_pool(SECOND_POOL, cloud);
        NODES[..3].iter().for_each(|(node, pool)| world.add_pool_node(node, pool));

        let console = world.console();
        let existing = console.create_instance().expect("the cloud is empty");
        let stranger = Server::new("i-stranger", Ipv4Addr::new(10, 9, 9, 9).into(), world.site.vpc);
        world.emulator.add_server(stranger.clone());
        if let Some(port) = scenario.users_port {
            console.create_listener(&existing, port).expect("the instance is new");
            console.create_group(&existing, &stranger).expect("the server exists");
        }
        world.wait(Duration::from_secs(20)).await;

        let checker = Checker::watch(&world, &scenario.settings);
        let lasting_quotas = scenario.settings.quota_overrides.clone();
        Self { world, checker, specs: BTreeMap::new(), existing, lasting_quotas, is_quiet: true }
    }

    pub async fn play(&mut self, act: &Act) {
        let World { cluster, emulator, .. } = &self.world;
        self.world.remark(format!("{act:?}"));
        match *act {
            Act::Wait(time) => self.world.wait(time).await,
            Act::Rest => return self.rest().await,
            Act::Recheck => return self.recheck().await,
            Act::Trap(trap) => self.world.set_trap(Some(trap)),
            Act::Stop => self.world.stop(),
            Act::Start => self.world.start_operator(),
            Act::Tamper(index, tampering) => self.tamper(index, tampering),
            Act::Quota(quota, most) => {
                self.checker.note_quota(quota);
                emulator.configure(|settings| settings.quota_overrides.extend([(quota, Some(most))]));
            }
            Act::CloudFault { ref effect, writes, skip, times } => {
                let fault = Fault::new(effect.clone()).skip(skip).times(times);
                emulator.inject(if writes { fault.writes() } else { fault.reads() });
            }
            Act::ApiFault { mishap, kind, writes, times } => {
                let fault = crate::ApiFault::new(mishap).on(kind).times(times);
                cluster.inject(if writes { fault.writes() } else { fault.reads() });
            }
            Act::Watch(kind, WatchFault::Lag(lag)) => cluster.lag_watches(kind, lag),
            Act::Watch(kind, WatchFault::Silence) => cluster.silence_watches(kind),
            Act::Watch(kind, WatchFault::Close) => cluster.close_watches(kind),
            Act::Watch(kind, WatchFault::Expire) => cluster.expire_watches(kind),
            _ => {
                self.edit_cluster(act);
                self.checker.note_edit(&self.world.cluster);
            }
        }
        self.is_quiet &=
            matches!(act, Act::CloudFault { .. } | Act::ApiFault { .. } | Act::Watch(..) | Act::Trap(_));
    }

    fn edit_cluster(&mut self, act: &Act) {
        let world = &self.world;
        match *act {
            Act::Create(name, ref spec) if !world.exists(name) => {
                self.specs.insert(name, spec.clone());
                self.apply(name);
            }
            Act::Edit(name, edit) if world.exists(name) => {
                self.specs.entry(name).or_default().edit(edit, world.site.is_edge());
                self.apply(name);
            }
            Act::Delete(name) if world.exists(name) => world.delete(name),
            Act::DeleteInForeground(name) => {
                drop(world.cluster.delete_in_foreground(&Kind::Service.key(name)));
            }
            Act::SetPods(name, ref pods) => {
                world.set_pods(
                    name,
                    pods.iter().filter(|pod| world.get(Kind::Node, &pod.node).is_some()).cloned(),
                );
            }
            Act::ToggleNode(name) if world.get(Kind::Node, name).is_some() => world.remove(Kind::Node, name),
            Act::ToggleNode(name) => {
                NODES
                    .iter()
                    .filter(|(node, _)| *node == name)
                    .for_each(|(_, pool)| world.add_pool_node(name, pool));
            }
            Act::MarkNode(name, state) => {
                drop(world.cluster.patch(&Kind::Node.key(name), &node_patch(state)));
            }
            Act::TogglePool if world.get(Kind::NodePool, SECOND_POOL).is_some() => {
                world.remove(Kind::NodePool, SECOND_POOL);
            }
            Act::TogglePool => world.add_pool(SECOND_POOL, world.site.cloud),
            Act::Grant { names_existing } => {
                let id = if names_existing { &self.existing } else { "lb-other" };
                world.edit_provider(json!({"reuse": [{"instanceIds": [id]}]}));
            }
            Act::DeleteProjection(kind, index) => {
                if let Some(object) = world.cluster.list(kind).iter().cycle().nth(index) {
                    world.remove(
                        kind,
                        &format!("{}/{}", object["metadata"]["namespace"].text(), object.name()),
                    );
                }
            }
            _ => {}
        }
    }

    fn apply(&self, name: Name) {
        let spec = &self.specs[name];
        let mut service = match spec.placement {
            Placement::Own => self.world.service(name),
            Placement::ShareGroup => self.world.service(name).portable("share-group", "all"),
            Placement::Existing => self.world.service(name).reusing(&self.existing),
            Placement::Inherited => self
                .world
                .service(name)
                .annotate(VKE_CREATED_ID, &self.existing)
                .portable("take-over", "true"),
        };
        for port in &spec.ports {
            service = service.port(json!({
                "name": format!("{}-{}", port.protocol.to_lowercase(), port.number),
                "protocol": port.protocol,
                "port": port.number,
                "targetPort": port.target,
                "nodePort": port.node_port,
            }));
        }
        let annotations = [
            (crate::POOL_SELECTOR, spec.pools.map(|pools| format!("name in ({pools})"))),
            (&self.world.site.key("scheduler"), spec.scheduler.map(Into::into)),
            ("fairlead.dev/exposure", spec.private.then(|| "private".into())),
            ("fairlead.dev/backends", spec.pod_backends.then(|| "pods".into())),
            ("fairlead.dev/deletion-policy", spec.retain.then(|| "retain".into())),
            ("fairlead.dev/ip-mode", spec.invalid.then(|| "sideways".into())),
        ];
        for (key, value) in annotations.into_iter().filter_map(|(key, value)| Some((key, value?))) {
            service = service.annotate(key, &value);
        }
        self.world.apply(
            service
                .spec("type", if spec.cluster_ip { "ClusterIP" } else { "LoadBalancer" })
                .spec("externalTrafficPolicy", if spec.local { "Local" } else { "Cluster" })
                .spec("loadBalancerSourceRanges", spec.source_ranges),
        );
    }

    fn tamper(&self, index: usize, tampering: Tampering) {
        let mut instances = self.world.snapshot().instances;
        instances.retain(|instance| instance.id != self.existing && !instance.listeners.is_empty());
        let Some(instance) = instances.iter().cycle().nth(index) else { return };
        // No cloud can make a delete depend on an owner tag, so one that goes between the read and the delete is missed.
        if tampering == Tampering::RemoveMark && !self.is_quiet {
            return;
        }
        let (console, listener) = (self.world.console(), &instance.listeners[0]);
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

    async fn rest(&mut self) {
        let world = &self.world;
        world.set_trap(None);
        world.cluster.clear_faults();
        world.emulator.clear_faults();
        world.emulator.configure(|settings| settings.quota_overrides.clone_from(&self.lasting_quotas));
        world.start_operator();
        let mut settled = world.try_settle().await;
        if self.checker.needs_resync() {
            world.skip_to_resync().await;
            settled = settled.and(world.try_settle().await);
        }
        if let Err(unrest) = settled {
            self.checker.report(violated!(Converges, "{unrest}"));
        }
        self.checker.note_rest(world);
        self.is_quiet = true;
    }

    /// G1's second half: a fresh operator, which reads everything, finds nothing to write.
    async fn recheck(&self) {
        let before = self.world.bookmark();
        self.world.stop();
        self.world.start_operator();
        self.world.wait(Duration::from_mins(1)).await;
        let calls = self.world.calls_since(before);
        let retries = self.checker.expects_refusals();
        let writes = calls.iter().filter(|call| call.took_effect || (call.is_write && !retries));
        let writes: Vec<_> = writes.map(|call| &call.action).collect();
        if !writes.is_empty() {
            self.checker.report(violated!(Converges, "at rest, a restart led to {writes:?}"));
        }
    }
}

fn node_patch(state: NodeState) -> Value {
    let taint = json!([{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]);
    let excluded = matches!(state, NodeState::Excluded).then_some("true");
    let ready = if matches!(state, NodeState::NotReady) { "False" } else { "True" };
    json!({
        "metadata": {"labels": {"node.kubernetes.io/exclude-from-external-load-balancers": excluded}},
        "spec": {
            "unschedulable": matches!(state, NodeState::Cordoned).then_some(true),
            "taints": matches!(state, NodeState::ScalingDown).then_some(taint),
        },
        "status": {"conditions": [{"type": "Ready", "status": ready}]},
    })
}
