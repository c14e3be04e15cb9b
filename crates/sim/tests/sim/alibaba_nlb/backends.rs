//! Which nodes and pods are registered, and with what weight.

use fairlead_emulator::PodEni;
use fairlead_sim::{Kind, World};
use serde_json::json;

use super::{PODS, assert_at_rest, assert_fields, listener_fields, serve, web, world};

fn weights(world: &World) -> Vec<u32> {
    let mut backends = world.listener("web", 80).backends;
    backends.sort();
    backends.iter().map(|backend| backend.weight).collect()
}

#[tokio::test(start_paused = true)]
async fn labels_and_cordons_narrow_the_nodes_on_request() {
    let world = world();
    world.patch(Kind::Node, "node-1", json!({"spec": {"unschedulable": true}}));
    world.label_node("node-2", "tier", "front");
    for (annotation, nodes) in [
        (("backend-label", "tier=front"), &["node-2"][..]),
        (("remove-unscheduled-backend", "on"), &["node-2", "node-3"]),
        (("remove-unscheduled-backend", "off"), &["node-1", "node-2", "node-3"]),
    ] {
        serve(&world, &[annotation]).await;
        assert_eq!(world.backends("web", 80), nodes, "{annotation:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn weights_follow_the_annotation_unless_they_are_frozen() {
    let world = world();
    for (annotations, weight) in [
        (&[("default-weight", "30")][..], 30),
        (&[("default-weight", "60"), ("ignore-weight-update", "on")], 30),
        (&[], 100),
    ] {
        serve(&world, annotations).await;
        assert_eq!(weights(&world), [weight; 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn pods_in_a_group_of_addresses_need_no_look_up() {
    let world = world();
    world.set_pods("web", ["node-1", "node-2"]);
    serve(&world, &[PODS, ("server-group-type", "Ip")]).await;
    assert_eq!(world.backends("web", 80), ["web-node-1-0", "web-node-2-0"]);
    assert!(world.emulator.calls().iter().all(|call| call.action != "DescribeNetworkInterfaces"));
    // The cloud cannot keep the client's address for such a group.
    assert_fields(&listener_fields(&world), &[("PreserveClientIpEnabled", "false")]);
    assert_at_rest(&world).await;
}

#[tokio::test(start_paused = true)]
async fn a_dual_stack_pod_is_registered_with_the_addresses_that_are_asked_for() {
    let world = world();
    let ipv6 = "fd00::9".parse().unwrap();
    world.emulator.add_pod_eni(PodEni::new("eni-web-node-1-0", ipv6, world.site.vpc));
    world.set_pods("web", ["node-1"]);
    let slice = json!({
        "metadata": {"labels": {"kubernetes.io/service-name": "web"}},
        "addressType": "IPv6",
        "endpoints": [{"addresses": [ipv6], "nodeName": "node-1", "conditions": {"ready": true}}],
        "ports": [{"name": "tcp-80", "protocol": "TCP", "port": 8080}],
    });
    world.create(Kind::EndpointSlice, "web-6", slice);

    for (family, backends, fields) in [
        ("ipv4", &["web-node-1-0"][..], &[("AddressIPVersion", "ipv4")][..]),
        (
            "ipv6",
            &["fd00::9"],
            &[("AddressIPVersion", "DualStack"), ("IpVersionAffinityMode", "NonAffinity")],
        ),
        (
            "DualStack",
            &["fd00::9", "web-node-1-0"],
            &[("AddressIPVersion", "DualStack"), ("IpVersionAffinityMode", "Affinity")],
        ),
    ] {
        let service =
            web(&world, &[PODS, ("ip-version", "DualStack"), ("backend-ip-version", family)]).tcp(80);
        world.apply(service.spec("ipFamilies", ["IPv4", "IPv6"]).spec("ipFamilyPolicy", "RequireDualStack"));
        world.settle().await;
        world.assert_ready("web");
        assert_eq!(world.backends("web", 80), backends, "{family}");
        assert_fields(&listener_fields(&world), fields);
        assert_eq!(world.snapshot().loose_groups, []);
        assert_at_rest(&world).await;
    }
}

/// The cloud lists the backends that are not healthy, 20 to a page, and leaves a new one out at first.
#[tokio::test(start_paused = true)]
async fn a_gate_stays_shut_for_a_pod_that_a_health_reply_merely_omits() {
    use crate::contract::gates::{gate, is_open};

    let world = world();
    serve(&world, &[("server-group-type", "Ip"), PODS]).await;
    world.set_pods("web", vec![fairlead_sim::Pod::on("node-1").unready(); 25]);
    let pods: Vec<_> = (0..25).map(|number| format!("web-node-1-{number}")).collect();
    // The emulator reports a member as unhealthy while its address is not in the inventory.
    let mut interfaces = Vec::new();
    world.emulator.edit_inventory(|inventory| interfaces = std::mem::take(&mut inventory.pod_enis));
    for pod in &pods {
        gate(&world, pod, true);
    }
    world.wait(std::time::Duration::from_mins(1)).await;
    assert_eq!(world.listener("web", 80).backends.len(), 25);
    assert!(!pods.iter().any(|pod| is_open(&world, pod)));

    world.emulator.edit_inventory(|inventory| inventory.pod_enis = interfaces);
    world.wait(std::time::Duration::from_mins(1)).await;
    assert!(pods.iter().all(|pod| is_open(&world, pod)));
}
