//! A port that reaches a ready pod goes on doing so, and never reaches another Service's.

use std::time::Duration;

use fairlead_emulator::{Cloud, Quota, snapshot::Protocol};
use fairlead_sim::{Kind, SECOND_PROVIDER, Service, World, on_clouds};
use serde_json::{Value, json};

use super::{Probe, assert_at_rest, ports};

on_clouds! { all:
    renaming_a_port_changes_no_node,
    tainted_nodes_stay_until_others_have_ready_pods,
    a_renumbered_port_keeps_its_listener_while_the_new_number_is_taken,
}
on_clouds! { [slb, clb, blb, nlb]:
    renaming_a_port_changes_no_pod,
    hand_written_slices_send_each_port_its_own_way,
    a_draining_address_never_leads_to_a_freed_node_port,
    a_blocked_move_keeps_the_listener_of_a_renumbered_port,
    a_port_that_has_waited_opens_to_the_present_pods,
}

fn port(name: &str, number: u16, target: impl Into<Value>) -> Value {
    json!({"name": name, "port": number, "targetPort": target.into(), "nodePort": 30080})
}

async fn serve(world: &World, service: Service, pods: &[&str]) {
    world.apply(service);
    world.set_pods("web", pods.iter().copied());
    world.settle().await;
    world.assert_ready("web");
}

async fn renaming_a_port_changes_no_node(cloud: Cloud) {
    assert_renaming_changes_nothing(cloud, Service::local).await;
}

async fn renaming_a_port_changes_no_pod(cloud: Cloud) {
    assert_renaming_changes_nothing(cloud, |service| service.portable("backends", "pods")).await;
}

async fn assert_renaming_changes_nothing(cloud: Cloud, choose_backends: fn(Service) -> Service) {
    for target in [json!(8080), json!("web")] {
        let world = World::new(cloud);
        let web = |name| choose_backends(world.service("web").port(port(name, 80, target.clone())));
        serve(&world, web("http"), &["node-1", "node-2"]).await;
        world.lag_slices(Duration::from_secs(20));
        let before = world.bookmark();
        world.apply(web("www"));
        world.wait(Duration::from_secs(10)).await;
        assert!(world.serving("web").ok, "{:?}", world.serving("web"));
        world.settle().await;
        world.assert_no_writes_since(before);
    }
}

async fn tainted_nodes_stay_until_others_have_ready_pods(cloud: Cloud) {
    let world = World::new(cloud);
    serve(&world, world.service("web").tcp(80).local(), &["node-1", "node-2"]).await;
    let probe = Probe::start(&world, "web", 80);
    for node in ["node-1", "node-2"] {
        let taint = json!({"key": "karpenter.sh/disrupted", "effect": "NoSchedule"});
        world.patch(Kind::Node, node, json!({"spec": {"taints": [taint]}}));
    }
    world.settle().await;
    assert_eq!(world.backends("web", 80), ["node-1", "node-2"]);
    assert!(world.serving("web").ok);

    world.set_pods("web", ["node-2", "node-3"]);
    world.settle().await;
    assert_eq!(world.backends("web", 80), ["node-3"]);
    probe.assert_no_gap();
}

async fn hand_written_slices_send_each_port_its_own_way(cloud: Cloud) {
    let world = World::new(cloud);
    let web = world.service("web").tcp(80).tcp(81).portable("backends", "pods").spec("selector", ());
    serve(&world, web, &["node-1", "node-2"]).await;
    assert_eq!([80, 81].map(|port| world.backends("web", port)), [["web-node-1-0"], ["web-node-2-0"]]);
    assert_at_rest(&world).await;
}

async fn a_draining_address_never_leads_to_a_freed_node_port(cloud: Cloud) {
    let world = World::new(cloud);
    let web = world.service("web").portable("move", "1h");
    serve(&world, web.clone().port(port("http", 80, 8080)), &["node-1"]).await;
    let old = world.endpoint("web");

    let private = web.portable("exposure", "private").portable("backends", "pods");
    world.apply(private.tcp(80).spec("allocateLoadBalancerNodePorts", false));
    world.apply(world.service("shop/api").port(port("http", 80, 8080)).spec("type", "NodePort"));
    world.wait(Duration::from_mins(5)).await;
    assert_ne!(world.endpoint("web"), old);
    assert_eq!(world.backends_at(old), ["web-node-1-0"]);
}

async fn a_blocked_move_keeps_the_listener_of_a_renumbered_port(cloud: Cloud) {
    let world = World::new(cloud);
    world.add_second_provider();
    let web = world.service("web").portable("move", "10m");
    serve(&world, web.clone().port(port("http", 80, 8080)), &["node-1"]).await;
    let probe = Probe::start(&world, "web", 80);
    world.emulator.configure(|settings| settings.quota_overrides.extend([(Quota::Instances, Some(0))]));
    world.apply(web.port(port("http", 81, 8080)).portable("provider", SECOND_PROVIDER));
    world.settle().await;
    world.ready("web").assert("QuotaExceeded", &["does not move"]);
    probe.assert_no_gap();
}

async fn a_renumbered_port_keeps_its_listener_while_the_new_number_is_taken(cloud: Cloud) {
    let world = World::new(cloud);
    let id = world.console().create_instance().unwrap();
    world.console().create_listener(&id, 81).unwrap();
    let web = |number| world.service("web").reusing(&id).port(port("http", number, 8080));
    serve(&world, web(80), &["node-1"]).await;
    let probe = Probe::start(&world, "web", 80);
    world.apply(web(81));
    world.restart().await;
    world.ready("web").assert("PortConflict", &["81"]);
    probe.assert_no_gap();

    serve(&world, web(82), &["node-1"]).await;
    assert_eq!(ports(&world, &id), [81, 82]);
}

async fn a_port_that_has_waited_opens_to_the_present_pods(cloud: Cloud) {
    let world = World::new(cloud);
    let allow = |most| {
        world.emulator.configure(|it| it.quota_overrides.extend([(Quota::ListenersPerInstance, Some(most))]));
    };
    allow(1);
    let web = world.service("web").tcp(80).portable("backends", "pods");
    serve(&world, web.clone(), &["node-1"]).await;
    world.apply(web.port(port("admin", 81, 9090)));
    world.settle().await;
    let gone = world.listener("web", 80).backends[0].ip;
    world.set_pods("web", ["node-2"]);
    world.settle().await;

    world.emulator.on_change(move |emulator, call| {
        let listener = emulator.snapshot().instances[0].listener(Protocol::Tcp, 81).cloned();
        let mut backends = listener.iter().filter(|it| it.running).flat_map(|it| &it.backends);
        assert!(backends.all(|backend| backend.ip != gone), "after {}", call.action);
    });
    allow(2);
    world.resync().await;
    assert_eq!(world.backends("web", 81), ["web-node-2-0"]);
}
