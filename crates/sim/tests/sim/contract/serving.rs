//! The status says whether traffic can flow.

use std::time::Duration;

use fairlead_emulator::Cloud;
use fairlead_sim::{Json, Kind, Pod, Report, World, on_clouds};
use serde_json::json;

use super::{NODES, with_web};

on_clouds! {
    all:
    it_follows_the_pods_with_no_call,
    a_target_port_that_no_pod_has_is_named,
    excluded_nodes_are_the_cause,
    last_backends_on_not_ready_nodes_stay_and_do_not_count,
    a_touch_finds_a_listener_or_an_instance_that_was_deleted,
    a_burst_of_touches_is_merged,
    one_pools_removal_leaves_the_service_ready,
}
on_clouds! { [slb, clb, blb, nlb]: unhealthy_backends_show_at_a_periodic_check }
on_clouds! { [slb]: an_existing_instance_with_no_listener_does_not_serve }

#[track_caller]
fn assert_warned(world: &World, reason: &str, words: &[&str]) {
    let serving = world.serving("web");
    serving.assert(reason, words);
    assert!(!serving.ok && !world.ready("web").message.contains("serves"));
    assert!(world.events("web").iter().any(|event| !event.ok && event.reason == reason));
    let binding = world.cluster.list(Kind::LoadBalancerBinding).remove(0);
    assert_eq!(Report::condition(&binding, "Serving").unwrap().reason, reason);
    for pool_service in world.cluster.list(Kind::PoolService) {
        assert_eq!(Report::condition(&pool_service, fairlead_sim::SERVING).unwrap().reason, reason);
    }
}

async fn it_follows_the_pods_with_no_call(cloud: Cloud) {
    let world = with_web(cloud).await;
    assert!(world.serving("web").ok);
    let before = world.bookmark();

    for (pods, words) in [(vec![], "scaled to zero"), (vec![Pod::on("node-1").unready()], "none is ready")] {
        world.set_pods("web", pods);
        world.settle().await;
        assert_warned(&world, "NoEndpoints", &["80/TCP", words]);
        world.assert_ready("web");
    }
    world.set_pods("web", ["node-2"]);
    world.settle().await;

    assert!(world.serving("web").ok && world.events("web").last().unwrap().reason == "Serving");
    assert!(world.has_no_calls_since(before));
}

async fn a_target_port_that_no_pod_has_is_named(cloud: Cloud) {
    let world = with_web(cloud).await;
    world.apply(world.service("web").port(json!({"name": "tcp-80", "port": 80, "targetPort": "htpt"})));
    // As Kubernetes writes it for pods that lack the name.
    world.patch(Kind::EndpointSlice, "web-0", json!({"ports": null}));
    world.settle().await;
    assert_warned(&world, "NoTargetPort", &["htpt"]);
}

async fn excluded_nodes_are_the_cause(cloud: Cloud) {
    let world = with_web(cloud).await;
    for node in NODES {
        world.label_node(node, "node.kubernetes.io/exclude-from-external-load-balancers", "");
    }
    world.settle().await;
    assert_warned(&world, "NoEligibleNodes", &[]);
}

async fn last_backends_on_not_ready_nodes_stay_and_do_not_count(cloud: Cloud) {
    let world = with_web(cloud).await;
    for node in NODES {
        world.set_node_ready(node, false);
    }
    world.settle().await;
    assert_warned(&world, "NoEligibleNodes", &["not Ready"]);
    assert_ne!(world.backends("web", 80), [""; 0]);
}

async fn unhealthy_backends_show_at_a_periodic_check(cloud: Cloud) {
    let world = World::new(cloud);
    let service = world.service("web").tcp(80);
    world.apply(if cloud == Cloud::VolcengineClb {
        service.vendor("health-check-flag", "on")
    } else {
        service
    });
    world.set_pods("web", ["node-1"]);
    world.settle().await;
    // With no data plane, a backend passes its check for as long as its server runs.
    let set_health = |is_healthy: bool| {
        world
            .emulator
            .edit_inventory(|all| all.servers.iter_mut().for_each(|server| server.running = is_healthy));
    };

    set_health(false);
    world.settle().await;
    assert!(world.serving("web").ok);
    world.resync().await;
    assert_warned(&world, "BackendsUnhealthy", &[]);
    world.restart().await;
    assert_warned(&world, "BackendsUnhealthy", &[]);

    set_health(true);
    world.settle().await;
    assert!(world.serving("web").ok);
}

async fn an_existing_instance_with_no_listener_does_not_serve(cloud: Cloud) {
    let world = World::new(cloud);
    let id = world.console().create_instance().unwrap();
    world.apply(world.service("web").tcp(80).portable("instance-id", &id));
    world.set_pods("web", ["node-1"]);
    world.settle().await;
    world.assert_ready("web");
    assert_warned(&world, "NoListener", &["yours to make"]);
}

async fn a_touch_finds_a_listener_or_an_instance_that_was_deleted(cloud: Cloud) {
    let world = with_web(cloud).await;
    let instance = world.instance("web");
    world.console().delete_listener(&instance, &instance.listeners[0]).unwrap();
    world.annotate("web", "example.com/touched", "1");
    world.wait(Duration::from_secs(10)).await;
    assert_eq!(world.backends("web", 80), NODES);

    world.console().delete_instance(&instance.id).unwrap();
    world.annotate("web", "example.com/touched", "2");
    world.wait(Duration::from_mins(1)).await;
    world.ready("web").assert("InstanceLost", &[]);
    assert!(!world.serving("web").ok);
}

async fn a_burst_of_touches_is_merged(cloud: Cloud) {
    let world = with_web(cloud).await;
    let calls_for = async |touches: u32| {
        let before = world.bookmark();
        for number in 0..touches {
            world.annotate("web", "example.com/touched", &format!("{touches}-{number}"));
            world.wait(Duration::from_millis(50)).await;
        }
        world.settle().await;
        world.calls_since(before).len()
    };
    let one_look = calls_for(1).await;
    assert!(one_look > 0);
    assert_eq!(calls_for(50).await, 2 * one_look);
}

async fn one_pools_removal_leaves_the_service_ready(cloud: Cloud) {
    let world = World::new(cloud);
    for pool in ["north", "south"] {
        world.add_pool(pool, cloud);
        world.add_pool_node(&format!("{pool}-1"), pool);
    }
    world.apply(world.service("web").tcp(80).pools("name in (north,south)"));
    world.set_pods("web", ["north-1"]);
    world.settle().await;
    world.emulator.configure(|settings| settings.latency = Duration::from_secs(2));
    let revision = world.cluster.revision();

    world.remove(Kind::NodePool, "south");
    world.settle().await;

    assert_eq!(world.snapshot().instances.len(), 1);
    for change in world.cluster.changes_since(revision).iter().filter(|it| it.key.kind == Kind::Service) {
        let conditions = change.after["status"]["conditions"].items();
        assert!(conditions.iter().all(|condition| condition["status"] == "True"), "{conditions:?}");
    }
}
