//! Lost requests.

use std::time::Duration;

use fairlead_emulator::{Cloud, Effect, Fault};
use fairlead_sim::{Kind, World, on_clouds};
use serde_json::json;

use crate::contract::{NODES, Probe, with_web};

on_clouds! {
    all:
    new_backends_are_in_before_the_old_go,
    a_backend_that_cannot_be_added_neither_empties_nor_blocks,
    cordoning_removes_no_backend,
    the_autoscalers_taint_removes_a_node_until_it_is_lifted,
    a_watch_that_dies_silently_is_reopened,
    no_endpoints_do_not_empty_a_cluster_service,
}
on_clouds! { [slb]: cordoning_removes_backends_on_request }
on_clouds! { [slb, clb, blb, nlb]: pod_backends_follow_the_target_port }

async fn local_web(cloud: Cloud) -> World {
    let world = World::new(cloud);
    world.apply(world.service("web").tcp(80).local());
    world.set_pods("web", ["node-1"]);
    world.settle().await;
    world
}

async fn new_backends_are_in_before_the_old_go(cloud: Cloud) {
    let world = local_web(cloud).await;
    let probe = Probe::start(&world, "web", 80);
    world.emulator.inject(Fault::new(Effect::Latency(Duration::from_secs(5))).writes());
    world.emulator.inject(Fault::new(Effect::FailBefore).writes().times(2));
    world.set_pods("web", ["node-2", "node-3"]);
    world.settle().await;
    assert_eq!(world.backends("web", 80), ["node-2", "node-3"]);
    probe.assert_no_gap();
}

async fn a_backend_that_cannot_be_added_neither_empties_nor_blocks(cloud: Cloud) {
    let world = local_web(cloud).await;
    let probe = Probe::start(&world, "web", 80);
    world.emulator.remove_server("i-node-2");
    world.set_pods("web", ["node-2"]);
    world.settle().await;
    assert_eq!(world.backends("web", 80), ["node-1"]);

    world.add_node("node-4");
    world.emulator.remove_server("i-node-4");
    world.set_pods("web", ["node-2", "node-3", "node-4"]);
    world.settle().await;
    assert_eq!(world.backends("web", 80), ["node-3"]);
    world.ready("web").assert("BackendsRefused", &["node-2", "node-4"]);
    probe.assert_no_gap();
}

async fn cordoning_removes_no_backend(cloud: Cloud) {
    let world = local_web(cloud).await;
    let before = world.bookmark();
    world.patch(Kind::Node, "node-1", json!({"spec": {"unschedulable": true}}));
    world.settle().await;
    world.assert_no_writes_since(before);
}

async fn cordoning_removes_backends_on_request(cloud: Cloud) {
    let world = with_web(cloud).await;
    world.annotate("web", &world.site.key("remove-unscheduled-backend"), "on");
    world.patch(Kind::Node, "node-1", json!({"spec": {"unschedulable": true}}));
    world.settle().await;
    assert_eq!(world.backends("web", 80), ["node-2", "node-3"]);
}

async fn the_autoscalers_taint_removes_a_node_until_it_is_lifted(cloud: Cloud) {
    let world = with_web(cloud).await;
    let taint = json!({"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"});
    world.patch(Kind::Node, "node-2", json!({"spec": {"taints": [taint]}}));
    world.settle().await;
    assert_eq!(world.backends("web", 80), ["node-1", "node-3"]);

    world.patch(Kind::Node, "node-2", json!({"spec": {"taints": null}}));
    world.settle().await;
    assert_eq!(world.backends("web", 80), NODES);
}

async fn a_watch_that_dies_silently_is_reopened(cloud: Cloud) {
    let world = local_web(cloud).await;
    world.cluster.silence_watches(Kind::EndpointSlice);
    world.set_pods("web", ["node-2"]);
    world.wait(Duration::from_secs(75)).await;
    assert_eq!(world.backends("web", 80), ["node-2"]);
}

async fn no_endpoints_do_not_empty_a_cluster_service(cloud: Cloud) {
    let world = with_web(cloud).await;
    world.set_pods("web", [""; 0]);
    world.settle().await;
    assert_eq!(world.backends("web", 80), NODES);
}

async fn pod_backends_follow_the_target_port(cloud: Cloud) {
    let world = World::new(cloud);
    let web = |target: u16| {
        world
            .service("web")
            .port(json!({"name": "http", "port": 80, "targetPort": target}))
            .portable("backends", "pods")
    };
    for target in [8080, 9090] {
        world.apply(web(target));
        world.set_pods("web", ["node-1"]);
        world.settle().await;
        assert_eq!(
            world.listener("web", 80).backends.iter().map(|backend| backend.port).collect::<Vec<_>>(),
            [target]
        );
        assert_eq!(world.instance("web").groups.len(), 1);
    }
}
