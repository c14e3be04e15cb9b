//! No neighbour can slow a backend change. The clouds have their documented rates, and the operator its default limits.

use std::time::Duration;

use fairlead_emulator::{Cloud, Effect, Fault, Quota, Quotas, Rates};
use fairlead_sim::{ApiFault, Kind, Mishap, Report, Service, Setup, Workload, World, on_clouds};
use serde_json::json;
use tokio::time::{Instant, advance};

on_clouds! {
    all:
    during_200_creates,
    beside_a_sharer_that_adds_45_ports,
    beside_a_sharer_over_its_quota,
    beside_a_sharer_with_800_gated_pods_that_are_starting,
    during_a_resync,
    just_after_a_restart,
}
on_clouds! { [slb, clb, blb, nlb]: beside_a_sharer_whose_pods_move_behind_45_ports }
on_clouds! { [slb, clb, blb, nlb]: a_sharer_whose_status_cannot_be_written_delays_nobody }
on_clouds! { [slb]: a_gate_opens_while_a_sharer_adds_ports, a_delete_does_not_wait_behind_creates }

const LATENCY: Duration = Duration::from_millis(50);

/// A Service with one backend, which a node label moves. An ELB that is shared allows no `Local`.
struct Moving {
    world: World,
    instance: String,
    node: usize,
    idle: Duration,
}

impl Moving {
    async fn start(cloud: Cloud, prepare: impl AsyncFnOnce(&World)) -> Self {
        let mut setup = Setup { nodes: 4, ..Setup::new(cloud) };
        setup.settings.latency = LATENCY;
        (setup.settings.quotas, setup.settings.rates) = (Quotas::Off, Rates::Documented);
        let world = World::start(setup);
        let instance = world.console().create_instance().unwrap();
        prepare(&world).await;
        let mut moving = Self { world, instance, node: 1, idle: Duration::ZERO };
        moving.world.apply(moving.sharer("moving", 80..81));
        moving.put_on_its_node();
        moving.world.settle().await;
        moving.idle = moving.worst_of(3).await;
        moving
    }

    fn sharer(&self, name: &str, ports: std::ops::Range<u16>) -> Service {
        let service = ports.fold(self.world.service(name), Service::tcp).reusing(&self.instance);
        if self.world.site.is_edge() {
            service.vendor("backend-label", "chosen=yes")
        } else {
            service.local()
        }
    }

    fn put_on_its_node(&self) {
        let name = |number| format!("node-{number}");
        self.world.set_pods("moving", [name(self.node).as_str()]);
        for number in (1..=4).filter(|_| self.world.site.is_edge()) {
            self.world.label_node(&name(number), "chosen", if number == self.node { "yes" } else { "no" });
        }
    }

    async fn time_of_a_move(&mut self) -> Duration {
        self.node = self.node % 4 + 1;
        let start = Instant::now();
        self.put_on_its_node();
        loop {
            self.world.wait(Duration::from_millis(5)).await;
            if self.world.backends("moving", 80) == [format!("node-{}", self.node)] {
                return start.elapsed();
            }
            assert!(start.elapsed() < Duration::from_mins(1), "{:?}", self.world.ready("moving"));
        }
    }

    async fn worst_of(&mut self, moves: u32) -> Duration {
        let mut worst = Duration::ZERO;
        for number in 0..moves {
            self.world.wait(Duration::from_millis(700) + Duration::from_millis(37) * number).await;
            worst = worst.max(self.time_of_a_move().await);
        }
        worst
    }

    /// Twice the idle time, and one write. A move is two writes.
    fn bound(&self) -> Duration {
        // There a write lasts until its job is seen to end: the call, a pause of 130 ms, and a look.
        let job = LATENCY * 2 + Duration::from_millis(130);
        self.idle * 2 + if self.world.site.cloud == Cloud::AlibabaNlb { job } else { self.idle / 2 }
    }

    async fn assert_is_not_slowed(&mut self) {
        let worst = self.worst_of(20).await;
        println!("{:?}: idle {:?}, worst {worst:?}", self.world.site.cloud, self.idle);
        assert!(worst <= self.bound(), "{worst:?}, where it is {:?} when idle", self.idle);
    }
}

fn create_others(world: &World, count: usize) {
    for manifest in Workload::new(world.site, count, 4).manifests() {
        world.apply(manifest);
    }
}

async fn beside_100_others(cloud: Cloud) -> Moving {
    Moving::start(cloud, async |world| {
        create_others(world, 100);
        world.settle().await;
    })
    .await
}

async fn during_200_creates(cloud: Cloud) {
    let mut moving = Moving::start(cloud, async |_| {}).await;
    create_others(&moving.world, 200);
    moving.assert_is_not_slowed().await;
    assert!(!(0..200).all(|number| moving.world.ready(&format!("web-{number}")).ok));
}

async fn beside_a_sharer_that_adds_45_ports(cloud: Cloud) {
    let mut moving = Moving::start(cloud, async |_| {}).await;
    moving.world.apply(moving.sharer("many", 1000..1045));
    moving.world.set_pods("many", ["node-1"]);
    moving.assert_is_not_slowed().await;
    moving.world.settle().await;
    moving.world.assert_ready("many");
}

async fn beside_a_sharer_over_its_quota(cloud: Cloud) {
    let mut moving = Moving::start(cloud, async |_| {}).await;
    let quota = (Quota::ListenersPerInstance, Some(10));
    moving.world.emulator.configure(|settings| settings.quota_overrides.extend([quota]));
    moving.world.apply(moving.sharer("many", 1000..1060));
    moving.world.set_pods("many", ["node-1"]);
    moving.assert_is_not_slowed().await;
    moving.world.settle().await;
    // No code of ENS tells a used-up quota from another refusal.
    let reason = if moving.world.site.is_edge() { "CloudRefused" } else { "QuotaExceeded" };
    moving.world.ready("many").assert(reason, &["listener"]);
    moving.world.assert_ready("moving");
}

async fn beside_a_sharer_whose_pods_move_behind_45_ports(cloud: Cloud) {
    let mut moving = Moving::start(cloud, async |_| {}).await;
    moving.world.apply(moving.sharer("many", 1000..1045));
    moving.world.set_pods("many", ["node-1"]);
    moving.world.settle().await;
    moving.world.set_pods("many", ["node-2"]);
    moving.world.wait(Duration::from_millis(330)).await;

    // Both need the same two actions, whose rate of 10 a second makes each call wait for its turn.
    let turns = 2 * Duration::from_millis(103);
    assert!(moving.time_of_a_move().await <= moving.bound() + turns);
}

async fn during_a_resync(cloud: Cloud) {
    let mut moving = beside_100_others(cloud).await;
    advance(2 * Setup::new(cloud).config.resync.unwrap()).await;
    let before = moving.world.bookmark();
    moving.assert_is_not_slowed().await;
    assert!(moving.world.calls_since(before).len() > 200);
}

async fn just_after_a_restart(cloud: Cloud) {
    let mut moving = beside_100_others(cloud).await;
    // A touch has just this instance read.
    let (start, before) = (Instant::now(), moving.world.bookmark());
    moving.world.annotate("moving", "example.com/touched", "1");
    moving.world.settle().await;
    let read = moving.world.calls_since(before).last().unwrap().at + LATENCY - start;

    for number in 0..5 {
        moving.world.stop();
        moving.world.wait(Duration::from_secs(2)).await;
        moving.world.start_operator();
        moving.world.wait(Duration::from_secs(1) + Duration::from_millis(37) * number).await;
        let time = moving.time_of_a_move().await;
        assert!(
            time <= moving.bound() + read,
            "{time:?}, where it is {:?} when idle, and a read takes {read:?}",
            moving.idle
        );
    }
}

async fn beside_a_sharer_with_800_gated_pods_that_are_starting(cloud: Cloud) {
    let mut moving = Moving::start(cloud, async |_| {}).await;
    let world = &moving.world;
    world.apply(moving.sharer("web", 81..82));
    world.settle().await;
    world.cluster.inject(ApiFault::new(Mishap::Delay(Duration::from_millis(3))).on(Kind::Pod));
    world.set_pods("web", vec![fairlead_sim::Pod::on("node-1").unready(); 800]);
    for number in 0..800 {
        crate::contract::gates::gate(world, &format!("web-node-1-{number}"), false);
    }
    let time = moving.worst_of(3).await;
    assert!(time <= moving.idle + LATENCY, "{time:?}, where it is {:?} when idle", moving.idle);
}

async fn a_sharer_whose_status_cannot_be_written_delays_nobody(cloud: Cloud) {
    let moving = Moving::start(cloud, async |_| {}).await;
    let world = &moving.world;
    world.cluster.inject(ApiFault::new(Mishap::Fail).on(Kind::LoadBalancerBinding).named("stuck").writes());
    world.apply(moving.sharer("stuck", 79..80));
    world.wait(Duration::from_mins(5)).await;

    // The new port needs a retry too, which must not wait for the other's back-off of a minute.
    world.apply(moving.sharer("moving", 80..82));
    let outage = world.emulator.inject(Fault::new(Effect::Unavailable));
    world.wait(Duration::from_secs(5)).await;
    world.emulator.clear_fault(outage);
    world.wait(Duration::from_secs(25)).await;
    assert_eq!(world.backends("moving", 81), ["node-4"]);
    world.assert_ready("moving");
}

async fn a_gate_opens_while_a_sharer_adds_ports(cloud: Cloud) {
    const GATE: &str = "readiness.fairlead.dev/moving";
    let moving = Moving::start(cloud, async |_| {}).await;
    let world = &moving.world;
    world.apply(moving.sharer("many", 1000..1045));
    world.wait(Duration::from_secs(2)).await;

    world.set_pods("moving", [fairlead_sim::Pod::on("node-2").unready()]);
    let status = json!({"conditions": [{"type": "ContainersReady", "status": "True"}]});
    world.patch(
        Kind::Pod,
        "moving-node-2-0",
        json!({"spec": {"readinessGates": [{"conditionType": GATE}]}, "status": status}),
    );
    world.wait(Duration::from_secs(2)).await;

    assert!(Report::condition(&world.object(Kind::Pod, "moving-node-2-0"), GATE).is_some());
    world.serving("moving").assert("NoEndpoints", &["none is ready"]);
    assert_eq!(world.ready("many").reason, "Provisioning");
}

async fn a_delete_does_not_wait_behind_creates(cloud: Cloud) {
    let world = Moving::start(cloud, async |_| {}).await.world;
    world.emulator.inject(Fault::new(Effect::Throttle).action("CreateVServerGroup"));
    create_others(&world, 200);
    world.wait(Duration::from_secs(5)).await;
    world.delete("moving");
    world.wait(Duration::from_secs(2)).await;
    assert!(!world.exists("moving"));
}
