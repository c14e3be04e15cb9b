//! Instances that were made in the console.

use fairlead_emulator::Vpc;
use fairlead_sim::World;
use serde_json::json;

use super::{annotated, assert_at_rest, assert_fields, console, edit_in_console, serve, world};

/// A running listener of the user's on port 80.
fn point_listener_at(world: &World, id: &str, group: &str) {
    let listener = format!("LoadBalancerId={id} ListenerPort=80");
    edit_in_console(
        world,
        "CreateLoadBalancerTCPListener",
        &format!("{listener} Bandwidth=-1 VServerGroupId={group}"),
    );
    edit_in_console(world, "StartLoadBalancerListener", &listener);
}

#[tokio::test(start_paused = true)]
async fn without_override_the_listeners_are_the_users() {
    let world = world();
    let id = world.console().create_instance().unwrap();
    serve(&world, &[("id", &id), ("force-override-listeners", "false")]).await;
    let instance = world.instance("web");
    assert!(instance.listeners.is_empty() && instance.tags.is_empty());
    point_listener_at(&world, &id, &instance.groups[0].id);
    assert_at_rest(&world).await;

    world.edit("web", json!({"spec": {"ports": [{"name": "tcp-80", "port": 80, "nodePort": 30999}]}}));
    world.settle().await;
    let ports: Vec<_> = world.listener("web", 80).backends.iter().map(|backend| backend.port).collect();
    assert_eq!(ports, [30999; 3]);

    world.delete("web");
    world.settle().await;
    let left = &world.snapshot().instances[0];
    assert!(!world.exists("web") && left.listeners[0].running);
    assert!(left.groups[0].members.is_empty() && left.groups[0].tags.is_empty() && left.tags.is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_override_edits_the_listener_in_place_and_spares_other_ports() {
    let world = world();
    world.grant_reuse();
    let id = world.console().create_instance().unwrap();
    for port in [80, 6443] {
        world.console().create_listener(&id, port).unwrap();
    }
    let other = world.snapshot().instances[0].listeners[1].clone();
    let before = world.bookmark();
    serve(&world, &[("id", &id), ("force-override-listeners", "true"), ("scheduler", "wlc")]).await;
    assert_eq!(world.backends("web", 80), ["node-1", "node-2", "node-3"]);
    assert_fields(&world.listener("web", 80).attributes, &[("Scheduler", "wlc")]);
    assert!(!world.writes_since(before).contains(&"DeleteLoadBalancerListener".into()));

    world.delete("web");
    world.settle().await;
    assert_eq!(world.snapshot().instances[0].listeners, [other]);
}

#[tokio::test(start_paused = true)]
async fn only_an_intranet_instance_must_be_in_the_clusters_vpc() {
    let world = world();
    world.emulator.add_vpc(Vpc::new("vpc-far", world.site.region).with_subnet("vsw-far"));
    let create = |params| console(&world, "CreateLoadBalancer", params, "LoadBalancerId");
    let (far, public) =
        (create("AddressType=intranet VpcId=vpc-far VSwitchId=vsw-far"), create("AddressType=internet"));
    let before = world.bookmark();
    world.apply(world.service("far").tcp(80).reusing(&far));
    world.settle().await;
    world.ready("far").assert("ReuseRefused", &["vpc-far", "vpc-slb"]);
    world.assert_no_writes_since(before);
    serve(&world, &[("id", &public)]).await;
}

#[tokio::test(start_paused = true)]
async fn an_instance_with_a_tag_of_the_vendors_controller_is_refused() {
    let world = world();
    world.grant_reuse();
    for tag in ["kubernetes.do.not.delete", "ack.aliyun.com"] {
        let id = console(
            &world,
            "CreateLoadBalancer",
            &format!("Tag.1.Key={tag} Tag.1.Value=a1"),
            "LoadBalancerId",
        );
        let before = world.bookmark();
        world.apply(world.service("web").tcp(80).reusing(&id).portable("take-over", "true"));
        world.settle().await;
        world.ready("web").assert("ReuseRefused", &[&id]);
        world.delete("web");
        world.settle().await;
        world.assert_no_writes_since(before);
    }
}

#[tokio::test(start_paused = true)]
async fn instance_options_need_a_grant_and_outlast_the_service() {
    let world = world();
    let id = world.console().create_instance().unwrap();
    let named = [("id", id.as_str()), ("name", "shop")];
    world.apply(annotated(&world, "web", &named).tcp(80));
    world.settle().await;
    world.ready("web").assert("NotPermitted", &["loadbalancer-name"]);
    world.grant_reuse();
    serve(&world, &named).await;
    serve(&world, &named[..1]).await;
    world.delete("web");
    world.settle().await;
    assert_eq!(world.snapshot().instances[0].name, "shop");
}

#[tokio::test(start_paused = true)]
async fn a_joined_group_divides_the_weight_and_keeps_its_other_members() {
    let world = world();
    world.grant_reuse();
    let id = world.console().create_instance().unwrap();
    let theirs = r#"BackendServers=[{"ServerId":"i-node-1","Port":"9","Weight":"7"}]"#;
    let group =
        console(&world, "CreateVServerGroup", &format!("LoadBalancerId={id} {theirs}"), "VServerGroupId");
    point_listener_at(&world, &id, &group);
    let found = world.snapshot();
    for (total, each) in [("60", 20), ("2", 1), ("0", 0)] {
        serve(&world, &[("id", &id), ("vgroup-port", &format!("{group}:80")), ("weight", total)]).await;
        let mut weights: Vec<_> =
            world.listener("web", 80).backends.iter().map(|b| (b.port == 9, b.weight)).collect();
        weights.sort_unstable();
        assert_eq!(weights, [(false, each), (false, each), (false, each), (true, 7)]);
        assert_at_rest(&world).await;
    }
    world.delete("web");
    world.settle().await;
    assert_eq!(world.snapshot(), found);
}

#[tokio::test(start_paused = true)]
async fn a_gate_asks_a_listener_that_the_user_has_just_made() {
    use crate::contract::gates::{gate, is_open};

    let world = world();
    let id = world.console().create_instance().unwrap();
    serve(&world, &[("id", &id), (super::BACKEND_TYPE, "eni")]).await;
    let (listener, group) =
        (format!("LoadBalancerId={id} ListenerPort=80"), &world.instance("web").groups[0].id);
    edit_in_console(
        &world,
        "CreateLoadBalancerTCPListener",
        &format!("{listener} Bandwidth=-1 VServerGroupId={group}"),
    );
    edit_in_console(&world, "StartLoadBalancerListener", &listener);

    let failing = fairlead_emulator::Fault::new(fairlead_emulator::Effect::Unavailable);
    let failing = world.emulator.inject(failing.action("DescribeHealthStatus"));
    world.set_pods("web", [fairlead_sim::Pod::on("node-1").unready()]);
    gate(&world, "web-node-1-0", true);
    world.settle().await;
    assert!(!is_open(&world, "web-node-1-0"), "the Pod's health is not known");
    world.emulator.clear_fault(failing);
    world.settle().await;
    assert!(is_open(&world, "web-node-1-0"));
}

#[tokio::test(start_paused = true)]
async fn a_gate_asks_the_listener_that_uses_the_joined_group() {
    use crate::contract::gates::{gate, is_open};

    let world = world();
    world.grant_reuse();
    let id = world.console().create_instance().unwrap();
    let [joined, other] = ["joined", "other"].map(|name| {
        console(
            &world,
            "CreateVServerGroup",
            &format!("LoadBalancerId={id} VServerGroupName={name}"),
            "VServerGroupId",
        )
    });
    for (port, group) in [(443, &joined), (80, &other)] {
        let listener = format!("LoadBalancerId={id} ListenerPort={port}");
        edit_in_console(
            &world,
            "CreateLoadBalancerTCPListener",
            &format!("{listener} Bandwidth=-1 VServerGroupId={group}"),
        );
        edit_in_console(&world, "StartLoadBalancerListener", &listener);
    }
    serve(&world, &[("id", &id), ("vgroup-port", &format!("{joined}:80")), (super::BACKEND_TYPE, "eni")])
        .await;

    world.set_pods("web", [fairlead_sim::Pod::on("node-1").unready()]);
    gate(&world, "web-node-1-0", true);
    let failing = fairlead_emulator::Fault::new(fairlead_emulator::Effect::Unavailable);
    let failing = world.emulator.inject(failing.action("DescribeHealthStatus"));
    world.settle().await;
    assert!(!is_open(&world, "web-node-1-0"), "the Pod's health is not known");
    world.emulator.clear_fault(failing);
    world.settle().await;
    assert!(is_open(&world, "web-node-1-0"));
}
