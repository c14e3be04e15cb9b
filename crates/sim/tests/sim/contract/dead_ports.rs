//! A port that a Service lists stays open, and keeps a backend.

use fairlead_emulator::{Certificate, Cloud, Quota, Quotas, snapshot::Protocol};
use fairlead_sim::{Kind, Pod, Setup, World, on_clouds};
use serde_json::json;

use super::{NODES, Probe, assert_at_rest, ports, with_web};

on_clouds! {
    all:
    the_last_backends_stay_when_all_nodes_turn_not_ready_or_vanish,
    exclusion_by_label_removes_even_the_last_backend,
    a_node_that_karpenter_disrupts_leaves,
    a_node_joins_only_once_it_is_ready,
    the_only_backend_that_is_left_is_not_taken_on_trust,
    a_new_default_for_a_fixed_option_leaves_old_services_alone,
}
on_clouds! {
    [slb, clb, blb, nlb]:
    each_port_gets_its_share_of_the_backend_quota,
    ports_with_one_target_port_each_get_their_own_endpoints,
}
on_clouds! { [slb, clb, nlb]: a_listener_comes_back_if_its_successor_is_refused }
on_clouds! { [slb]: a_redirect_that_loses_its_target_stays_open }

async fn the_last_backends_stay_when_all_nodes_turn_not_ready_or_vanish(cloud: Cloud) {
    let world = World::new(cloud);
    world.apply(world.service("web").tcp(80));
    world.apply(world.service("local").tcp(80).local());
    world.set_pods("local", ["node-1"]);
    world.settle().await;
    let probes = ["web", "local"].map(|name| Probe::start(&world, name, 80));

    for node in NODES {
        world.set_node_ready(node, false);
    }
    world.set_pods("local", [Pod::on("node-1").unready()]);
    world.settle().await;
    assert_at_rest(&world).await;
    for node in NODES {
        world.remove(Kind::Node, node);
    }
    world.settle().await;
    assert_at_rest(&world).await;

    world.add_node("node-4");
    world.set_pods("local", ["node-4"]);
    world.settle().await;
    assert_eq!([world.backends("web", 80), world.backends("local", 80)], [["node-4"]; 2]);
    probes.iter().for_each(Probe::assert_no_gap);
}

async fn exclusion_by_label_removes_even_the_last_backend(cloud: Cloud) {
    let world = with_web(cloud).await;
    for node in NODES {
        world.set_node_ready(node, false);
        world.label_node(node, "node.kubernetes.io/exclude-from-external-load-balancers", "true");
    }
    world.settle().await;
    assert_eq!(world.backends("web", 80), [""; 0]);
}

async fn a_node_that_karpenter_disrupts_leaves(cloud: Cloud) {
    let world = with_web(cloud).await;
    let taint = json!({"key": "karpenter.sh/disrupted", "effect": "NoSchedule"});
    world.patch(Kind::Node, "node-3", json!({"spec": {"taints": [taint]}}));
    world.settle().await;
    assert_eq!(world.backends("web", 80), NODES[..2]);
}

async fn a_node_joins_only_once_it_is_ready(cloud: Cloud) {
    let world = with_web(cloud).await;
    world.stop();
    world.add_node("node-4");
    for (ready, no_network) in [("False", "True"), ("True", "True"), ("True", "False")] {
        assert_eq!(world.backends("web", 80), NODES);
        let conditions =
            json!([{"type": "Ready", "status": ready}, {"type": "NetworkUnavailable", "status": no_network}]);
        world.patch(Kind::Node, "node-4", json!({"status": {"conditions": conditions}}));
        world.start_operator();
        world.settle().await;
    }
    assert_eq!(world.backends("web", 80).len(), 4);
}

async fn the_only_backend_that_is_left_is_not_taken_on_trust(cloud: Cloud) {
    let world = World::new(cloud);
    world.apply(world.service("web").tcp(80).local());
    world.set_pods("web", ["node-1", "node-2"]);
    world.settle().await;
    let listener = world.listener("web", 80);
    let removed = world.host_at(listener.backends[0].ip);
    world.console().remove_backend(&world.instance("web"), &listener).unwrap();

    let probe = Probe::start(&world, "web", 80);
    world.set_pods("web", [removed.as_str()]);
    world.settle().await;
    assert_eq!(world.backends("web", 80), [removed]);
    probe.assert_no_gap();
}

async fn a_new_default_for_a_fixed_option_leaves_old_services_alone(cloud: Cloud) {
    let world = with_web(cloud).await;
    let addresses = world.addresses("web");
    world.edit_provider(json!({"defaults": {"fairlead.dev/exposure": "private"}}));
    world.apply(world.service("new").tcp(80));
    world.restart().await;
    world.apply(world.service("web").tcp(8080));
    world.settle().await;
    world.assert_ready("web");
    assert_eq!(
        (world.backends("web", 8080), world.addresses("web")),
        (NODES.map(String::from).into(), addresses)
    );
    assert_eq!(world.instance("new").public_address, None);
}

async fn each_port_gets_its_share_of_the_backend_quota(cloud: Cloud) {
    for is_stated in [false, true] {
        let mut setup = Setup { nodes: 30, ..Setup::new(cloud) };
        setup.settings.quotas = Quotas::Off;
        setup.settings.quota_overrides.insert(Quota::BackendsPerInstance, Some(20));
        let world = World::start(setup);
        if is_stated {
            world.edit_provider(json!({"limits": {"quotas": {"backendsPerInstance": 20}}}));
        }
        world.apply(world.service("web").tcp(80).tcp(443));
        world.settle().await;
        assert_eq!([80, 443].map(|port| world.backends("web", port).len()), [10, 10]);
        world.ready("web").assert("QuotaExceeded", &["backends per instance"]);

        let probe = Probe::start(&world, "web", 80);
        world.apply(world.service("web").tcp(80).tcp(443).tcp(8080).tcp(8443));
        world.settle().await;
        assert_eq!([80, 443, 8080, 8443].map(|port| world.backends("web", port).len()), [5; 4]);
        probe.assert_no_gap();
    }
}

async fn ports_with_one_target_port_each_get_their_own_endpoints(cloud: Cloud) {
    let world = World::new(cloud);
    world.apply(world.service("web").tcp(80).tcp(443).portable("backends", "pods").spec("selector", ()));
    world.set_pods("web", ["node-1", "node-2"]);
    let port = json!({"name": "tcp-443", "protocol": "TCP", "port": 8443});
    world.patch(Kind::EndpointSlice, "web-1", json!({"ports": [port]}));
    world.settle().await;
    let backend_ports =
        |port| world.listener("web", port).backends.iter().map(|backend| backend.port).collect::<Vec<_>>();
    assert_eq!([80, 443].map(backend_ports), [[8080], [8443]]);
    assert_at_rest(&world).await;
}

async fn a_listener_comes_back_if_its_successor_is_refused(cloud: Cloud) {
    let world = World::new(cloud);
    world.emulator.add_certificate(Certificate::new("cert-1"));
    let web = world.service("web").tcp(443);
    world.apply(web.clone());
    world.settle().await;

    // NLB ends TLS in a TCP listener.
    let (name, protocol) =
        if world.site.has_http { ("https", Protocol::Https) } else { ("tcpssl", Protocol::Tcp) };
    let https = web.vendor("protocol-port", &format!("{name}:443"));
    world.apply(https.clone().vendor("cert-id", "cert-mistyped"));
    world.settle().await;
    assert!(!world.ready("web").ok);
    assert_eq!(world.listener("web", 443).protocol, Protocol::Tcp);
    let probe = Probe::start(&world, "web", 443);
    world.add_node("node-4");
    world.resync().await;
    assert_eq!(world.backends("web", 443).len(), 4);
    probe.assert_no_gap();

    world.apply(https.vendor("cert-id", "cert-1"));
    world.settle().await;
    world.assert_ready("web");
    let listener = world.listener("web", 443);
    assert_eq!(listener.protocol, protocol);
    assert!(listener.attributes.values().any(|value| value == "cert-1"), "{listener:?}");
}

async fn a_redirect_that_loses_its_target_stays_open(cloud: Cloud) {
    let world = World::new(cloud);
    world.emulator.add_certificate(Certificate::new("cert-1"));
    let with_https_on = |port: u16| {
        let web = world.service("web").tcp(80).tcp(port).vendor("cert-id", "cert-1");
        web.vendor("protocol-port", &format!("https:{port},http:80")).vendor("forward-port", "80:443")
    };
    world.apply(with_https_on(443));
    world.settle().await;
    let id = world.instance("web").id;
    world.apply(with_https_on(8443));
    world.settle().await;
    world.accepted("web").assert("InvalidAnnotation", &["forward-port"]);
    assert_eq!(ports(&world, &id), [80]);
    assert!(world.listener("web", 80).running);
    assert_eq!(world.backends("web", 80), NODES);
}
