//! A port that reaches a ready pod goes on doing so, and never reaches another Service's.

use std::time::Duration;

use fairlead_emulator::{Cloud, Quota, snapshot::Protocol};
use fairlead_sim::{Json, Kind, SECOND_PROVIDER, Service, World, on_clouds};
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
    a_port_that_no_slice_names_disturbs_no_other,
    members_can_swap_their_numbers,
    at_the_quota_a_listener_stays_unless_its_successor_can_open,
    an_invalid_service_keeps_ports_whose_numbers_shift,
}
on_clouds! { [slb]: a_kept_listener_gets_the_acl_of_its_successor }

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

async fn a_port_that_no_slice_names_disturbs_no_other(cloud: Cloud) {
    let world = World::new(cloud);
    let web = world.service("web").tcp(81).portable("backends", "pods").spec("selector", ());
    serve(&world, web.clone(), &["node-1"]).await;
    let only_names_the_old_port = || {
        let ports = json!([{"name": "tcp-81", "port": 8080}, {"name": "metrics", "port": 9090}]);
        world.patch(Kind::EndpointSlice, "web-0", json!({"ports": ports}));
        world.remove(Kind::EndpointSlice, "web-1");
    };
    world.apply(web.tcp(80));
    only_names_the_old_port();
    world.settle().await;
    world.set_pods("web", ["node-2"]);
    only_names_the_old_port();
    world.settle().await;
    assert_eq!([80, 81].map(|port| world.backends("web", port)), [vec![], vec!["web-node-2-0"]]);
    world.serving("web").assert("NoEndpoints", &["no EndpointSlice", "tcp-80"]);
}

fn member(world: &World, name: &str, number: u16) -> Service {
    world.service(name).portable("share-group", "all").port(json!({"name": "main", "port": number}))
}

async fn members_can_swap_their_numbers(cloud: Cloud) {
    let world = World::new(cloud);
    for [red, blue] in [[80, 81], [81, 80]] {
        world.apply(member(&world, "red", red));
        world.apply(member(&world, "blue", blue));
        world.settle().await;
        world.assert_ready("red");
        world.assert_ready("blue");
    }
}

async fn a_kept_listener_gets_the_acl_of_its_successor(cloud: Cloud) {
    let world = World::new(cloud);
    world.apply(member(&world, "neighbour", 81));
    serve(&world, member(&world, "web", 80), &["node-1"]).await;
    let acl = world.console().call("CreateAccessControlList", "AclName=office").unwrap();
    let guarded = member(&world, "web", 81).vendor("acl-status", "on").vendor("acl-type", "white");
    world.apply(guarded.vendor("acl-id", acl["AclId"].text()));
    world.settle().await;
    world.ready("web").assert("PortConflict", &[]);
    assert_eq!(world.listener("web", 80).attributes["AclId"], acl["AclId"].text());
}

async fn at_the_quota_a_listener_stays_unless_its_successor_can_open(cloud: Cloud) {
    let world = World::new(cloud);
    let allow = |most| world.edit_provider(json!({"limits": {"quotas": {"listenersPerInstance": most}}}));
    let web = |number| world.service("web").port(port("http", number, 8080)).tcp(443);
    serve(&world, web(80), &["node-1"]).await;
    let id = world.instance("web").id;
    allow(1);
    world.apply(web(81));
    world.settle().await;
    assert_eq!(ports(&world, &id), [80, 443]);
    allow(2);
    world.resync().await;
    assert_eq!(ports(&world, &id), [81, 443]);
}

async fn an_invalid_service_keeps_ports_whose_numbers_shift(cloud: Cloud) {
    let world = World::new(cloud);
    let web = |first: u16| {
        let second = json!({"name": "admin", "port": first + 1, "nodePort": 30081});
        world.service("web").port(port("http", first, 8080)).port(second)
    };
    serve(&world, web(80), &["node-1"]).await;
    let before = world.bookmark();
    world.apply(web(81).portable("ip-mode", "sideways"));
    world.settle().await;
    world.assert_no_writes_since(before);
}
