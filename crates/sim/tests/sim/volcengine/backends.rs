//! Nodes and pods as members, and the quotas that bound them.

use fairlead_emulator::{Effect, Fault, Quota};
use fairlead_sim::{Kind, Pod, World};
use serde_json::json;

use super::{apply, assert_at_rest, serve, web, world};

/// The server, port and weight of each of `web`'s backends.
fn members(world: &World) -> Vec<(String, u16, u32)> {
    let mut backends = world.listener("web", 80).backends;
    backends.sort();
    backends.into_iter().map(|backend| (backend.server_id, backend.port, backend.weight)).collect()
}

#[tokio::test(start_paused = true)]
async fn pass_through_registers_pods_by_their_enis() {
    let world = world();
    world.set_pods("web", ["node-1", "node-1", "node-2"]);
    // Two pods share an interface, and the third has one to itself.
    world.emulator.edit_inventory(|inventory| {
        inventory.pod_enis[0].id = "eni-shared".into();
        inventory.pod_enis[1].id = "eni-shared".into();
        inventory.pod_enis[2].primary = true;
    });
    let pods = ["eni-shared", "eni-shared", "eni-web-node-2-0"].map(|eni| (eni.to_owned(), 8080, 100));
    serve(&world, web(&world, "pass-through=true")).await;
    assert_eq!(members(&world), pods);
    assert_at_rest(&world).await;

    let nodes = [1, 2, 3].map(|n| (format!("i-node-{n}"), world.node_port("web", 80), 100));
    for (annotation, expected) in [("pass-through=false", &nodes), ("pass-through=true", &pods), ("", &nodes)]
    {
        serve(&world, web(&world, annotation)).await;
        assert_eq!(members(&world), expected);
        assert_eq!(world.instance("web").groups.len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_without_an_eni_is_told_the_prerequisite_and_blocks_no_other() {
    let world = world();
    world.set_pods("web", ["node-1", "node-2"]);
    let mut missing = None;
    world.emulator.edit_inventory(|inventory| missing = inventory.pod_enis.pop());
    apply(&world, web(&world, "pass-through=true")).await;
    world.ready("web").assert("BackendsRefused", &["no ENI", "vpc-clb", "VPC-CNI"]);
    assert_eq!(world.backends("web", 80), ["web-node-1-0"]);

    world.emulator.add_pod_eni(missing.unwrap());
    world.settle().await;
    world.assert_ready("web");
    assert_eq!(world.backends("web", 80).len(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_address_that_moved_to_another_eni_is_looked_up_again() {
    let world = world();
    world.set_pods("web", ["node-1"]);
    serve(&world, web(&world, "pass-through=true")).await;
    world.set_pods("web", [Pod::on("node-1").unready()]);
    world.settle().await;
    world.emulator.edit_inventory(|inventory| inventory.pod_enis[0].id = "eni-new".into());
    world.set_pods("web", ["node-1"]);
    world.settle().await;
    assert_eq!(members(&world), [("eni-new".to_owned(), 8080, 100)]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_on_the_host_network_is_registered_as_its_machine() {
    let world = world();
    let node = world.object(Kind::Node, "node-1");
    let slice = json!({
        "metadata": {"labels": {"kubernetes.io/service-name": "web"}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": [node["status"]["addresses"][0]["address"]], "nodeName": "node-1"}],
        "ports": [{"name": "tcp-80", "port": 8080}],
    });
    world.create(Kind::EndpointSlice, "web-0", slice);
    serve(&world, web(&world, "pass-through=true")).await;
    assert_eq!(members(&world), [("i-node-1".to_owned(), 8080, 100)]);
    assert_at_rest(&world).await;
}

#[tokio::test(start_paused = true)]
async fn pods_on_vci_need_pass_through() {
    let world = world();
    world.label_node("node-3", "type", "virtual-kubelet");
    world.set_pods("web", ["node-1", "node-3"]);
    apply(&world, web(&world, "")).await;
    world.ready("web").assert("BackendsRefused", &["virtual node", "pod backends"]);
    assert_eq!(world.backends("web", 80), ["node-1", "node-2"]);

    serve(&world, web(&world, "pass-through=true")).await;
    assert_eq!(world.backends("web", 80), ["web-node-1-0", "web-node-3-0"]);
}

#[tokio::test(start_paused = true)]
async fn a_node_without_a_provider_id_is_found_by_its_address() {
    let world = world();
    world.patch(Kind::Node, "node-1", json!({"spec": {"providerID": null}}));
    world.patch(Kind::Node, "node-2", json!({"spec": {"providerID": "aws:///i-node-2"}}));
    apply(&world, web(&world, "")).await;
    world.ready("web").assert("BackendsRefused", &["node-2", "aws:///i-node-2", "volcengine://"]);
    assert_eq!(world.backends("web", 80), ["node-1", "node-3"]);
}

#[tokio::test(start_paused = true)]
async fn a_gate_opens_once_the_cloud_finds_the_pod_healthy() {
    const GATE: &str = "readiness.fairlead.dev/web";
    let world = world();
    serve(&world, web(&world, "pass-through=true health-check-flag=on")).await;
    let is_open = || world.object(Kind::Pod, "web-node-1-0")["status"].to_string().contains(GATE);
    let failing = Fault::new(Effect::Unavailable).action("DescribeListenerHealth");
    let failing = world.emulator.inject(failing);
    world.set_pods("web", [Pod::on("node-1").unready()]);
    let gated = json!({
        "spec": {"readinessGates": [{"conditionType": GATE}]},
        "status": {"conditions": [{"type": "ContainersReady", "status": "True"}]},
    });
    world.patch(Kind::Pod, "web-node-1-0", gated);
    world.settle().await;
    assert_eq!(world.backends("web", 80), ["web-node-1-0"]);
    assert!(!is_open());
    world.events("web").last().unwrap().assert("CloudUnavailable", &["DescribeListenerHealth"]);
    world.assert_ready("web");

    // The emulator reports a member as down while its address is not in the inventory.
    let mut interface = None;
    world.emulator.edit_inventory(|inventory| interface = inventory.pod_enis.pop());
    world.emulator.clear_fault(failing);
    world.settle().await;
    assert!(!is_open());

    world.emulator.add_pod_eni(interface.unwrap());
    world.settle().await;
    assert!(is_open());
}

#[tokio::test(start_paused = true)]
async fn many_pods_are_looked_up_and_registered_in_batches() {
    let world = world();
    world.set_pods("web", ["node-1"; 150]);
    serve(&world, web(&world, "pass-through=true")).await;
    assert_eq!(world.backends("web", 80).len(), 150);
    assert_eq!(
        world.emulator.calls().iter().filter(|call| call.action == "DescribeNetworkInterfaces").count(),
        2
    );
    world.set_pods("web", ["node-1"; 5]);
    world.settle().await;
    assert_eq!(world.backends("web", 80).len(), 5);
    assert_at_rest(&world).await;
}

#[tokio::test(start_paused = true)]
async fn a_member_change_costs_only_its_writes() {
    let world = world();
    // A removal that leaves fewer than four members reads the group first.
    world.add_node("node-5");
    serve(&world, web(&world, "")).await;
    let mut calls = Vec::new();
    for change in [World::add_node, |world: &World, name: &str| world.remove(Kind::Node, name)] {
        let before = world.bookmark();
        change(&world, "node-4");
        world.settle().await;
        calls.extend(world.calls_since(before).into_iter().map(|call| call.action));
    }
    assert_eq!(calls, ["AddServerGroupBackendServers", "RemoveServerGroupBackendServers"]);
}

#[tokio::test(start_paused = true)]
async fn a_quota_is_reported_by_its_name() {
    for (quota, most, words) in [
        (Quota::Instances, 0, ["InstanceNumber", "share an instance"]),
        (Quota::ListenersPerInstance, 1, ["ListenerNumberEachInstance", "fewer ports"]),
        (Quota::GroupsPerInstance, 1, ["ServerGroupNumberEachInstance", "raise it"]),
        (Quota::BackendsPerInstance, 5, ["ServerNumberEachInstance", "Local"]),
    ] {
        let world = world();
        world.emulator.configure(|settings| settings.quota_overrides = [(quota, Some(most))].into());
        apply(&world, web(&world, "").tcp(81)).await;
        world.ready("web").assert("QuotaExceeded", &words);
        world.emulator.configure(|settings| settings.quota_overrides.clear());
        world.settle().await;
        world.assert_ready("web");
    }
}
