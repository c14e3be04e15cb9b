//! Each kind of edit to a Service that is ready, and to its nodes and pods.

use fairlead_emulator::{Cloud, snapshot::Access};
use fairlead_sim::{Kind, Pod, World, on_clouds};
use serde_json::json;

use super::{NODES, Probe, assert_at_rest, ports, with_web};

on_clouds! {
    all:
    ports_come_and_go,
    a_new_node_port_is_followed,
    nodes_are_followed,
    local_follows_the_pods,
    events_that_change_nothing_cost_no_call,
    an_invalid_service_keeps_following_its_backends,
    a_paused_service_is_not_written_to,
    a_pause_ends_with_a_service_that_lost_its_finalizer,
}
on_clouds! { [slb, clb, blb, nlb]: pods_can_be_the_backends }
on_clouds! { [slb, elb, clb, blb]: the_exposure_cannot_change }
on_clouds! { [slb, clb, nlb]: source_ranges_are_enforced }
on_clouds! { [elb, blb]: source_ranges_are_refused }

async fn ports_come_and_go(cloud: Cloud) {
    let world = with_web(cloud).await;
    let (id, probe) = (world.instance("web").id, Probe::start(&world, "web", 80));
    world.apply(world.service("web").tcp(80).tcp(443).udp(53));
    world.settle().await;
    assert_eq!(ports(&world, &id), [53, 80, 443]);

    world.apply(world.service("web").tcp(80));
    world.settle().await;
    assert_eq!(ports(&world, &id), [80]);
    assert_eq!(world.instance("web").groups.len(), 1);
    probe.assert_no_gap();
}

async fn a_new_node_port_is_followed(cloud: Cloud) {
    let world = with_web(cloud).await;
    let probe = Probe::start(&world, "web", 80);
    world.apply(world.service("web").port(json!({"name": "tcp-80", "port": 80, "nodePort": 30080})));
    world.settle().await;

    world.assert_ready("web");
    let targets: Vec<_> = world.listener("web", 80).backends.iter().map(|backend| backend.port).collect();
    assert_eq!(targets, [30080; 3]);
    assert_eq!(world.instance("web").groups.len(), 1);
    // The other two cannot edit a listener's target in place.
    if world.site.has_acls {
        probe.assert_no_gap();
    }
    assert_at_rest(&world).await;
}

async fn nodes_are_followed(cloud: Cloud) {
    let world = with_web(cloud).await;
    let probe = Probe::start(&world, "web", 80);
    for node in ["node-4", "node-5"] {
        world.add_node(node);
    }
    world.remove(Kind::Node, "node-1");
    world.label_node("node-2", "node.kubernetes.io/exclude-from-external-load-balancers", "true");
    world.label_node("node-3", "node-role.kubernetes.io/control-plane", "");
    world.patch(Kind::Node, "node-4", json!({"spec": {"unschedulable": true}}));
    world.settle().await;

    assert_eq!(world.backends("web", 80), ["node-4", "node-5"]);
    probe.assert_no_gap();
}

async fn local_follows_the_pods(cloud: Cloud) {
    let world = with_web(cloud).await;
    let probe = Probe::start(&world, "web", 80);
    world.apply(world.service("web").tcp(80).local());
    world.settle().await;
    assert_eq!(world.backends("web", 80), ["node-1"]);

    world.set_pods("web", [Pod::on("node-1").terminating(), Pod::on("node-2").unready()]);
    world.settle().await;
    assert_eq!(world.backends("web", 80), ["node-1"]);

    world.set_pods("web", [Pod::on("node-1").terminating(), Pod::on("node-2")]);
    world.settle().await;
    assert_eq!(world.backends("web", 80), ["node-2"]);
    probe.assert_no_gap();
}

async fn pods_can_be_the_backends(cloud: Cloud) {
    let world = with_web(cloud).await;
    world.annotate("web", "fairlead.dev/backends", "pods");
    world.settle().await;
    assert_eq!(world.backends("web", 80), ["web-node-1-0"]);

    let probe = Probe::start(&world, "web", 80);
    world.set_pods("web", ["node-2", "node-3"]);
    world.edit("web", json!({"spec": {"ports": [{"name": "tcp-80", "port": 80, "targetPort": 9090}]}}));
    world.settle().await;
    world.assert_ready("web");
    assert_eq!(world.backends("web", 80), ["web-node-2-0", "web-node-3-0"]);
    assert!(world.listener("web", 80).backends.iter().all(|backend| backend.port == 9090));
    probe.assert_no_gap();
    assert_at_rest(&world).await;
}

async fn events_that_change_nothing_cost_no_call(cloud: Cloud) {
    let world = with_web(cloud).await;
    let before = world.bookmark();
    world.label_node("node-1", "example.com/rack", "7");
    world.edit("web", serde_json::json!({"metadata": {"labels": {"example.com/owner": "shop"}}}));
    world.set_pods("web", ["node-2", "node-3"]);
    world.settle().await;
    assert_eq!(world.calls_since(before).iter().map(|call| &call.action).collect::<Vec<_>>(), [""; 0]);
}

async fn the_exposure_cannot_change(cloud: Cloud) {
    let world = with_web(cloud).await;
    let (before, addresses) = (world.bookmark(), world.addresses("web"));
    world.annotate("web", "fairlead.dev/exposure", "private");
    world.settle().await;

    world.ready("web").assert("ImmutableOption", &["exposure"]);
    assert_eq!(world.addresses("web"), addresses);
    world.assert_no_writes_since(before);
}

async fn an_invalid_service_keeps_following_its_backends(cloud: Cloud) {
    let world = with_web(cloud).await;
    world.apply(world.service("web").tcp(80).tcp(443).portable("ip-mode", "sideways"));
    world.remove(Kind::Node, "node-3");
    world.settle().await;

    world.accepted("web").assert("InvalidAnnotation", &["fairlead.dev/ip-mode", "sideways"]);
    assert_eq!(world.backends("web", 80), ["node-1", "node-2"]);
    assert_eq!(ports(&world, &world.instance("web").id), [80]);
}

async fn a_paused_service_is_not_written_to(cloud: Cloud) {
    let world = with_web(cloud).await;
    world.annotate("web", "fairlead.dev/paused", "true");
    world.settle().await;
    let before = world.bookmark();
    world.add_node("node-4");
    world.settle().await;
    world.ready("web").assert("Paused", &[]);
    world.delete("web");
    world.settle().await;
    assert_eq!(world.snapshot().instances[0].listeners[0].backends.len(), NODES.len());
    world.assert_no_writes_since(before);

    world.unannotate("web", "fairlead.dev/paused");
    world.settle().await;
    world.assert_cloud_is_empty();
}

async fn a_pause_ends_with_a_service_that_lost_its_finalizer(cloud: Cloud) {
    let world = with_web(cloud).await;
    world.annotate("web", "fairlead.dev/paused", "true");
    world.delete("web");
    world.settle().await;
    assert_eq!(world.snapshot().instances.len(), 1);

    world.edit("web", json!({"metadata": {"finalizers": null}}));
    world.settle().await;
    world.assert_cloud_is_empty();
}

async fn source_ranges_are_enforced(cloud: Cloud) {
    let world = World::new(cloud);
    for range in ["192.0.2.0/24", "198.51.100.0/24"] {
        world.apply(world.service("web").tcp(80).spec("loadBalancerSourceRanges", [range]));
        world.settle().await;
        world.assert_ready("web");
        assert_eq!(world.listener("web", 80).access, Access::Only(vec![range.to_owned()]));
    }
    assert_at_rest(&world).await;

    world.apply(world.service("web").tcp(80));
    world.settle().await;
    assert_eq!(world.listener("web", 80).access, Access::Everyone);
    assert_eq!(world.snapshot().acls, []);
}

async fn source_ranges_are_refused(cloud: Cloud) {
    let world = World::new(cloud);
    world.apply(world.service("web").tcp(80).spec("loadBalancerSourceRanges", ["192.0.2.0/24"]));
    world.settle().await;
    world.accepted("web").assert("Unsupported", &["loadBalancerSourceRanges"]);
    world.assert_cloud_is_empty();
}
