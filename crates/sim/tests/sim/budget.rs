//! What a change costs in cloud calls, and how well the clouds' rates are used. Virtual time makes both exact.

use std::{collections::BTreeMap, time::Duration};

use fairlead_emulator::{Call, Cloud, Outcome, Quotas, Rates};
use fairlead_sim::{Games, Harm, Kind, Moment, Setup, Trap, Workload, World, on_clouds};
use serde_json::{Value, json};
use tokio::time::{Instant, advance};

on_clouds! { all: the_rates_are_used_up_and_a_new_service_goes_before_a_resync }

/// The operator is stopped, and the workload's Services await it.
fn stage(cloud: Cloud, services: usize, nodes: usize, rates: Rates) -> (World, Workload) {
    let mut setup = Setup { nodes, ..Setup::new(cloud) };
    setup.settings.latency = Duration::from_millis(50);
    (setup.settings.quotas, setup.settings.rates) = (Quotas::Off, rates);
    let world = World::start(setup);
    world.stop();
    if rates == Rates::Off {
        world.edit_provider(json!({"limits": {"callsPerSecond": 100_000}}));
    }
    let workload = Workload::new(world.site, services, nodes);
    for manifest in workload.manifests() {
        world.apply(manifest);
    }
    (world, workload)
}

/// Settles, checks the cloud, and returns the calls since the last time.
async fn calls(world: &World, workload: &Workload) -> Vec<Call> {
    world.settle().await;
    let services: Vec<_> = world.cluster.list(Kind::Service).iter().map(|s| Value::clone(s)).collect();
    assert_eq!(workload.check(&world.snapshot(), &services), Ok(()));
    world.emulator.take_calls()
}

async fn reads_and_writes(world: &World, workload: &Workload) -> (usize, usize) {
    let calls = calls(world, workload).await;
    println!("{:?}", by_action(&calls));
    let writes = calls.iter().filter(|call| call.is_write).count();
    (calls.len() - writes, writes)
}

fn by_action<'a>(calls: impl IntoIterator<Item = &'a Call>) -> BTreeMap<&'a str, u32> {
    let mut counts = BTreeMap::new();
    for call in calls {
        *counts.entry(call.action.as_str()).or_default() += 1;
    }
    counts
}

#[tokio::test(start_paused = true)]
async fn each_phase_of_the_benchmark_costs_what_is_documented() {
    let (world, mut workload) = stage(Cloud::AlibabaSlb, 200, 50, Rates::Off);
    let mut costs = Vec::new();

    world.start_operator();
    costs.push(("create", reads_and_writes(&world, &workload).await));

    world.add_node(&workload.add_node());
    costs.push(("a node joins", reads_and_writes(&world, &workload).await));

    world.apply(workload.move_one_local_pod());
    costs.push(("one Local pod moves", reads_and_writes(&world, &workload).await));

    for slice in workload.move_a_pod_of_each_cluster_service() {
        world.apply(slice);
    }
    costs.push(("a pod moves in every Cluster Service", reads_and_writes(&world, &workload).await));

    for node in workload.node_names() {
        let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": "2030-01-01T00:00:00Z"});
        world.patch(Kind::Node, &node, json!({"status": {"conditions": [ready]}}));
    }
    world.apply(world.service("inner").tcp(80).classless().spec("type", "ClusterIP"));
    world.apply(world.service("foreign").tcp(80).class("example.com/other"));
    for name in ["inner", "foreign"] {
        world.set_pods(name, ["node-1"]);
        world.wait(Duration::from_secs(5)).await;
        world.delete(name);
    }
    costs.push(("heartbeats and unrelated Services", reads_and_writes(&world, &workload).await));

    world.restart().await;
    costs.push(("restart", reads_and_writes(&world, &workload).await));

    workload.names().for_each(|name| world.delete(&name));
    workload.delete_all();
    costs.push(("delete", reads_and_writes(&world, &workload).await));

    let documented = [
        ("create", (5, 1800)),
        ("a node joins", (0, 200)),
        ("one Local pod moves", (0, 4)),
        ("a pod moves in every Cluster Service", (0, 0)),
        ("heartbeats and unrelated Services", (0, 0)),
        ("restart", (626, 0)),
        ("delete", (20, 400)),
    ];
    assert_eq!(costs, documented);
}

#[tokio::test(start_paused = true)]
async fn a_thousand_services_for_one_port_end_on_the_fewest_instances() {
    let mut setup = Setup { nodes: 50, has_standby: true, ..Setup::new(Cloud::AlibabaSlb) };
    (setup.settings.latency, setup.settings.rates) = (Duration::from_millis(50), Rates::Documented);
    let world = World::start(setup);
    let games = Games::new(world.site, 1000, 50);
    world.edit_provider(Games::provider_spec());
    world.settle().await;
    world.emulator.clear_calls();

    let start = Instant::now();
    games.manifests().into_iter().for_each(|manifest| world.apply(manifest));
    world.set_trap(Some(Trap { skip: 1500, moment: Moment::AfterEffect, harm: Harm::Crash }));
    world.settle().await;

    let services: Vec<_> = world.cluster.list(Kind::Service).iter().map(|it| Value::clone(it)).collect();
    assert_eq!(games.check(&world.snapshot(), &services), Ok(()));
    assert_eq!((world.snapshot().instances.len(), world.traps_sprung()), (20, 1));
    let calls = world.emulator.take_calls();
    let took = calls.iter().rfind(|call| call.took_effect).expect("there are writes").at - start;
    let allowed = time_allowed(Cloud::AlibabaSlb, &calls);
    println!("{took:.1?}, where the rates allow {allowed:.1?}: {:?}", by_action(&calls));
    assert!(took <= allowed.mul_f64(1.15));
}

/// The least time in which the cloud lets these writes in, if each window is filled the moment that it opens.
fn time_allowed(cloud: Cloud, calls: &[Call]) -> Duration {
    let time = |(action, count): (&str, u32)| {
        let (per_window, seconds) = match (cloud, action) {
            (Cloud::AlibabaSlb, "CreateVServerGroup" | "CreateLoadBalancerTCPListener") => (90, 60),
            // Backend changes need this action too. A minute's calls at once would leave them none, so here
            // the measure is the even rate of 200 a minute.
            (Cloud::AlibabaNlb, "AddServersToServerGroup") => (10, 3),
            (Cloud::AlibabaElb, "CreateLoadBalancer") => (5, 1),
            (Cloud::AlibabaElb, "CreateEipInstance") => (50, 1),
            _ => (10, 1),
        };
        Duration::from_secs(seconds) * ((count - 1) / per_window)
    };
    by_action(calls.iter().filter(|call| call.took_effect))
        .into_iter()
        .map(time)
        .max()
        .expect("there are writes")
}

async fn time_until_ready(world: &World, name: &str) -> Duration {
    let start = Instant::now();
    world.apply(world.service(name).tcp(80));
    while !world.ready(name).ok {
        assert!(start.elapsed() < Duration::from_mins(5), "{:?}", world.ready(name));
        world.wait(Duration::from_millis(10)).await;
    }
    start.elapsed()
}

async fn the_rates_are_used_up_and_a_new_service_goes_before_a_resync(cloud: Cloud) {
    let (world, workload) = stage(cloud, 200, 4, Rates::Documented);
    let start = Instant::now();
    world.start_operator();
    let mut calls = calls(&world, &workload).await;
    let took = calls.iter().rfind(|call| call.took_effect).expect("there are writes").at - start;
    let allowed = time_allowed(cloud, &calls);
    println!("{cloud:?}: {took:.1?}, where the rates allow {allowed:.1?}: {:?}", by_action(&calls));

    let alone = time_until_ready(&world, "first").await;
    // The clock jumps, so that every instance's check is due at once.
    advance(2 * Setup::new(cloud).config.resync.expect("a world resyncs")).await;
    let resync_began = Instant::now();
    world.wait(Duration::from_secs(3)).await;
    let beside_resync = time_until_ready(&world, "second").await;
    world.settle().await;
    calls.extend(world.emulator.take_calls());
    let resync = calls.last().expect("a resync reads").at - resync_began;
    let throttled = calls.iter().filter(|call| matches!(call.outcome, Outcome::Throttled(_))).count();
    println!(
        "{cloud:?}: a new Service takes {alone:.1?}, and {beside_resync:.1?} in a resync of {resync:.1?}"
    );
    println!("{cloud:?}: {throttled} of {} calls are throttled", calls.len());

    assert!(took <= allowed.mul_f64(1.15));
    assert!(throttled * 50 < calls.len());
    assert!(beside_resync < alone + Duration::from_secs(1) && resync > Duration::from_secs(15));
}
