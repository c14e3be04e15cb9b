//! Server groups, IP groups and the policies that lead to them.

use std::time::Duration;

use fairlead_emulator::{PodEni, Server};
use fairlead_sim::{Json, Kind, Pod, Report, World};
use serde_json::json;

use super::{NODES, assert_at_rest, console, key, with_web, world};

async fn with_pods() -> World {
    let world = world();
    world.apply(world.service("web").tcp(80).vendor("backend-type", "eni"));
    world.set_pods("web", ["node-1", "node-2"]);
    world.settle().await;
    world.assert_ready("web");
    world
}

fn actions(calls: Vec<fairlead_emulator::Call>) -> Vec<String> {
    calls.into_iter().map(|call| call.action).collect()
}

#[tokio::test(start_paused = true)]
async fn pods_go_in_an_ip_group_and_follow_their_target_port() {
    let world = with_pods().await;
    assert_eq!(world.backends("web", 80), ["web-node-1-0", "web-node-2-0"]);
    let group = world.listener("web", 80).group_id;
    assert!(group.as_ref().unwrap().starts_with("ip_group-"));

    world.edit("web", json!({"spec": {"ports": [{"name": "tcp-80", "port": 80, "targetPort": 9090}]}}));
    world.settle().await;
    let listener = world.listener("web", 80);
    assert_eq!(listener.backends.iter().map(|backend| backend.port).collect::<Vec<_>>(), [9090, 9090]);
    assert_eq!(listener.group_id, group);
    assert_at_rest(&world).await;
}

#[tokio::test(start_paused = true)]
async fn a_group_of_pods_says_that_they_are_in_the_vpc() {
    let world = with_pods().await;
    let calls = world.emulator.calls();
    let create = calls.iter().find(|call| call.action == "CreateAppIpGroup").unwrap();
    assert_eq!(create.params["groupTargetType"], "sameVpc");
}

#[tokio::test(start_paused = true)]
async fn a_provider_id_may_be_a_bare_instance_id() {
    let world = super::with_web().await;
    world.stop();
    world.add_node("node-4");
    world.patch(Kind::Node, "node-4", json!({"spec": {"providerID": "i-node-4"}}));
    world.restart().await;
    assert_eq!(world.backends("web", 80).len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_not_ready_node_stays_only_behind_a_check_of_its_port() {
    let world = super::world();
    for name in ["checked", "unchecked"] {
        world.apply(world.service(name).tcp(80));
    }
    world.apply(world.service("pinged").udp(80));
    world.settle().await;
    let (id, group) = (world.instance("unchecked").id, world.listener("unchecked", 80).group_id.unwrap());
    let groups = super::console(&world, "DescribeAppServerGroup", &format!("blbId={id}"));
    let port = groups["appServerGroupList"][0]["portList"][0]["id"].as_str().unwrap();
    let turn_off = format!("blbId={id} sgId={group} portId={port} enableHealthCheck=false");
    super::console(&world, "UpdateAppServerGroupPort", &turn_off);
    world.resync().await;

    world.set_node_ready("node-3", false);
    world.settle().await;
    assert_eq!(["checked", "unchecked", "pinged"].map(|name| world.backends(name, 80).len()), [3, 2, 2]);
}

#[tokio::test(start_paused = true)]
async fn one_listing_serves_the_removal_of_every_pod_that_it_showed() {
    let world = with_pods().await;
    let before = world.bookmark();
    for pods in [&["node-1"][..], &[]] {
        world.set_pods("web", pods.iter().copied());
        world.settle().await;
    }
    assert_eq!(world.backends("web", 80), [""; 0]);
    let mut calls = actions(world.calls_since(before));
    calls.retain(|action| action.contains("App"));
    assert_eq!(calls, ["DescribeAppIpGroupMember", "DeleteAppIpGroupMember", "DeleteAppIpGroupMember"]);
}

#[tokio::test(start_paused = true)]
async fn more_pods_than_a_page_holds_are_all_registered_and_read_back() {
    let world = with_pods().await;
    world.set_pods("web", vec!["node-1"; 1001]);
    world.settle().await;
    assert_eq!(world.listener("web", 80).backends.len(), 1001);
    assert_at_rest(&world).await;
}

#[tokio::test(start_paused = true)]
async fn a_new_target_is_complete_before_the_policy_is_replaced() {
    let world = world();
    world.apply(world.service("web").tcp(80).vendor("health-check-interval", "7"));
    world.set_pods("web", ["node-1"]);
    world.settle().await;

    let before = world.bookmark();
    world.edit("web", json!({"spec": {"ports": [{"name": "tcp-80", "port": 80, "nodePort": 31234}]}}));
    world.settle().await;
    let steps = [
        "CreateAppServerGroup",
        "CreateAppServerGroupPort",
        "DeletePolicys",
        "CreatePolicys",
        "DeleteAppServerGroup",
    ];
    assert_eq!(world.writes_since(before), steps);
    assert!(world.listener("web", 80).backends.iter().all(|backend| backend.port == 31234));

    world.annotate("web", &key("load-balancer-backend-type"), "eni");
    world.settle().await;
    assert_eq!(world.backends("web", 80), ["web-node-1-0"]);
    assert_eq!(world.listener("web", 80).attributes["healthCheckIntervalInSecond"], "7");
    world.unannotate("web", &key("load-balancer-backend-type"));
    world.settle().await;
    assert_eq!(world.backends("web", 80), NODES);
    assert_eq!(world.instance("web").groups.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_policy_and_a_port_that_were_deleted_in_the_console_come_back() {
    let world = with_web().await;
    let found = world.listener("web", 80);
    let on = format!("blbId={}", world.instance("web").id);
    let policy = console(&world, "DescribePolicys", &format!("{on} port=80"))["policyList"][0].clone();
    console(&world, "DeletePolicys", &format!("{on} port=80 policyIdList.1={}", policy["id"].text()));
    let group = console(&world, "DescribeAppServerGroup", &on)["appServerGroupList"][0].clone();
    let port = format!("sgId={} portIdList.1={}", group["id"].text(), group["portList"][0]["id"].text());
    console(&world, "DeleteAppServerGroupPort", &format!("{on} {port}"));
    world.resync().await;
    assert_eq!(world.listener("web", 80), found);
}

#[tokio::test(start_paused = true)]
async fn a_weight_that_was_edited_in_the_console_is_restored() {
    let world = with_pods().await;
    let found = world.listener("web", 80);
    let on = format!("blbId={} ipGroupId={}", world.instance("web").id, found.group_id.as_ref().unwrap());
    let member = console(&world, "DescribeAppIpGroupMember", &on)["memberList"][0]["memberId"].clone();
    console(
        &world,
        "UpdateAppIpGroupMember",
        &format!("{on} memberList.1.memberId={} memberList.1.weight=1", member.text()),
    );
    world.resync().await;
    assert_eq!(world.listener("web", 80), found);

    let world = with_web().await;
    let found = world.listener("web", 80);
    let on = format!("blbId={} sgId={}", world.instance("web").id, found.group_id.as_ref().unwrap());
    let server = "backendServerList.1.instanceId=i-node-1 backendServerList.1.weight=1";
    console(&world, "UpdateBlbRs", &format!("{on} {server}"));
    world.resync().await;
    assert_eq!(world.listener("web", 80), found);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_cannot_be_registered_holds_up_no_other() {
    let world = world();
    world.emulator.add_server(Server::new("i-far", "10.9.0.1".parse().unwrap(), "vpc-far"));
    for (node, provider_id) in [("far", "cce://i-far"), ("gone", "cce://i-gone"), ("odd", "kind://odd")] {
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        world.create(Kind::Node, node, json!({"spec": {"providerID": provider_id}, "status": status}));
    }
    world.apply(world.service("web").tcp(80));
    world.settle().await;
    world.ready("web").assert("BackendsRefused", &["i-far", "i-gone"]);
    assert_eq!(world.backends("web", 80), NODES);

    world.remove(Kind::Node, "far");
    world.remove(Kind::Node, "gone");
    world.settle().await;
    world.ready("web").assert("BackendsRefused", &["odd", "providerID"]);
}

#[tokio::test(start_paused = true)]
async fn a_readiness_gate_opens_only_when_the_cloud_finds_the_pod_alive() {
    const GATE: &str = "readiness.fairlead.dev/web";
    let (world, name) = (with_pods().await, "web-node-3-0");
    world.stop();
    world.set_pods("web", [Pod::on("node-1"), Pod::on("node-3").unready()]);
    let status = json!({"conditions": [{"type": "ContainersReady", "status": "True"}]});
    world.patch(
        Kind::Pod,
        name,
        json!({"spec": {"readinessGates": [{"conditionType": GATE}]}, "status": status}),
    );
    let ip = world.object(Kind::Pod, name)["status"]["podIP"].text().parse().unwrap();
    let is_open = || Report::condition(&world.object(Kind::Pod, name), GATE).is_some_and(|gate| gate.ok);
    world.emulator.edit_inventory(|inventory| inventory.pod_enis.retain(|eni| eni.ip != ip));
    world.start_operator();
    world.wait(Duration::from_mins(2)).await;
    assert_eq!(world.backends("web", 80), ["web-node-1-0", name]);
    assert!(!is_open());

    world.emulator.add_pod_eni(PodEni::new("eni-new", ip, world.site.vpc));
    world.wait(Duration::from_mins(1)).await;
    assert!(is_open());
}
