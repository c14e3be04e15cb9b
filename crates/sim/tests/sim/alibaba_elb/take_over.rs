//! From Alibaba's edge-controller-manager (ECM), and back.

use fairlead_controller::PoolMode;
use fairlead_emulator::Cloud;
use fairlead_sim::{Json, Kind, Setup, VENDOR_CLUSTER_ID, World};
use serde_json::json;

use super::{NODES, assert_at_rest, bind_eip, console};
use crate::pools::yurt_manager;

const FINALIZER: &str = "service.alibabacloud.com/elb";

fn ecm_name(service: &str) -> String {
    format!("k8s/{service}/default/east/{VENDOR_CLUSTER_ID}").chars().take(80).collect()
}

fn named_instance(world: &World, name: &str) -> String {
    let id = world.console().create_instance().expect("the console makes it");
    console(world, "ModifyLoadBalancerAttribute", &format!("LoadBalancerId={id} LoadBalancerName={name}"));
    id
}

/// A Service on port 80 and nodePort 30080 as ECM leaves it, with a listener on `port`.
async fn served_by_ecm(service: &str, port: u16) -> World {
    let mut setup = Setup::new(Cloud::AlibabaElb);
    setup.config.pools = PoolMode::OpenYurt;
    let world = World::start(setup);
    world.stop();
    yurt_manager::start(&world);
    world.apply(
        world.service(service).class("alibabacloud.com/elb").port(json!({"port": 80, "nodePort": 30080})),
    );
    let id = named_instance(&world, &ecm_name(service));
    let servers = json!(NODES.map(|node| json!({"ServerId": format!("i-{node}")})));
    console(&world, "AddBackendServers", &format!("LoadBalancerId={id} BackendServers={servers}"));
    let listener = format!("LoadBalancerId={id} ListenerPort={port}");
    let mark: String =
        format!("k8s/{port}/tcp/{service}/default/{VENDOR_CLUSTER_ID}").chars().take(80).collect();
    console(
        &world,
        "CreateLoadBalancerTCPListener",
        &format!("{listener} BackendServerPort=30080 Description={mark}"),
    );
    console(&world, "StartLoadBalancerListener", &format!("{listener} ListenerProtocol=tcp"));
    bind_eip(&world, &id, &ecm_name(service));
    world.settle().await;
    let status = json!({"loadBalancer": {"ingress": [{"ip": world.snapshot().eips[0].address}]}});
    let held = json!({"metadata": {"finalizers": [FINALIZER]}, "status": status});
    world.patch(Kind::PoolService, &format!("{service}-east"), held);
    world.restart().await;
    world
}

async fn take_over(world: &World, service: &str) {
    world.annotate(service, "fairlead.dev/take-over", "true");
    world.settle().await;
}

#[tokio::test(start_paused = true)]
async fn a_take_over_changes_only_marks_and_a_release_puts_them_back() {
    // The second is long enough for ECM to cut its owner tags short.
    for name in ["web", &"w".repeat(55)] {
        let world = served_by_ecm(name, 80).await;
        world.ready(name).assert("VendorControlled", &["take-over"]);
        let (before, ecms, addresses) = (world.bookmark(), world.snapshot(), world.addresses(name));
        take_over(&world, name).await;
        world.assert_ready(name);
        let marking = [
            "ModifyLoadBalancerAttribute",
            "SetLoadBalancerTCPListenerAttribute",
            "ModifyEnsEipAddressAttribute",
        ];
        assert_eq!(world.writes_since(before), marking);
        assert_eq!(world.addresses(name), addresses);
        assert!(world.object(Kind::PoolService, &format!("{name}-east")).finalizers().is_empty());
        assert_at_rest(&world).await;

        world.annotate(name, "fairlead.dev/release", "true");
        world.settle().await;
        assert_eq!((world.snapshot(), world.addresses(name)), (ecms, addresses));
        assert_eq!(world.object(Kind::Service, name).finalizers(), [yurt_manager::FINALIZER]);
    }
}

#[tokio::test(start_paused = true)]
async fn what_was_adopted_goes_with_the_service_and_ecms_return_stops_all_writes() {
    let world = served_by_ecm("web", 80).await;
    take_over(&world, "web").await;
    let before = world.bookmark();
    world.patch(Kind::PoolService, "web-east", json!({"metadata": {"finalizers": [FINALIZER]}}));
    world.settle().await;
    world.add_node("node-4");
    world.settle().await;
    world.ready("web").assert("VendorControlled", &["back"]);
    world.assert_no_writes_since(before);
    world.patch(Kind::PoolService, "web-east", json!({"metadata": {"finalizers": []}}));
    world.delete("web");
    world.settle().await;
    world.assert_cloud_is_empty();
    assert!(!world.exists("web"));
}

#[tokio::test(start_paused = true)]
async fn a_listener_on_the_node_port_or_a_second_match_blocks_the_take_over() {
    for (port, reason, word) in [(30080, "TakeOverBlocked", "30080"), (80, "CloudRefused", "both named")] {
        let world = served_by_ecm("web", port).await;
        if port == 80 {
            named_instance(&world, &ecm_name("web"));
        }
        let (before, addresses) = (world.bookmark(), world.addresses("web"));
        take_over(&world, "web").await;
        world.ready("web").assert(reason, &[word]);
        world.assert_no_writes_since(before);
        assert_eq!(world.addresses("web"), addresses);
        assert_eq!(world.object(Kind::PoolService, "web-east").finalizers(), [FINALIZER]);
    }
}
