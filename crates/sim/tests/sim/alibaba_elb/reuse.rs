//! The user's own ELBs, and sharing them.

use fairlead_emulator::{Cloud, Server};
use fairlead_sim::{Json, Kind, Service, World};
use serde_json::json;

use super::{NODES, annotated, assert_at_rest, bind_eip, console};

const MANAGED: (&str, &str) = ("managed-by-user", "true");
const OVERRIDE: &str = "service.openyurt.io/elb-force-override-listeners";

fn with_instance() -> (World, String) {
    let world = World::new(Cloud::AlibabaElb);
    let id = world.console().create_instance().expect("the console makes it");
    (world, id)
}

/// `kubectl annotate ps`.
async fn name_instance(world: &World, pool_service: &str, id: &str) {
    world.patch(
        Kind::PoolService,
        pool_service,
        json!({"metadata": {"annotations": {world.site.key("id"): id}}}),
    );
    world.settle().await;
}

fn sharer(world: &World, name: &str, port: u16, id: &str) -> Service {
    world.service(name).tcp(port).reusing(id)
}

#[tokio::test(start_paused = true)]
async fn the_id_is_annotated_on_the_pool_service_and_outlasts_it() {
    let (world, id) = with_instance();
    bind_eip(&world, &id, "mine");
    let (before, untouched) = (world.bookmark(), world.snapshot());
    world.apply(annotated(&world, "web", &[MANAGED]));
    world.settle().await;
    world
        .ready("web")
        .assert("AwaitingInstanceId", &["pool east", "loadbalancer-id on PoolService web-east"]);
    name_instance(&world, "web-east", "lb-mistyped").await;
    world.ready("web").assert("InstanceNotFound", &["lb-mistyped"]);
    world.assert_no_writes_since(before);

    name_instance(&world, "web-east", &id).await;
    world.assert_ready("web");
    assert_eq!(world.addresses("web"), [untouched.eips[0].address]);
    assert_eq!(world.backends("web", 80), NODES);

    let before = world.bookmark();
    world.remove(Kind::PoolService, "web-east");
    world.restart().await;
    world.assert_ready("web");
    name_instance(&world, "web-east", "lb-another").await;
    world.ready("web").assert("ImmutableOption", &[&id]);
    world.assert_no_writes_since(before);
    world.delete("web");
    world.settle().await;
    assert_eq!(world.snapshot(), untouched);
}

#[tokio::test(start_paused = true)]
async fn ids_are_mapped_per_pool_and_must_be_in_its_network() {
    let (world, east) = with_instance();
    world.add_pool("west", Cloud::AlibabaElb);
    world.add_pool_node("west-1", "west");
    let place = format!("EnsRegionId={} NetworkId=n-west VSwitchId=vsw-west", world.site.region);
    let made = console(
        &world,
        "CreateLoadBalancer",
        &format!("{place} PayType=PostPaid LoadBalancerSpec=elb.s1.small"),
    );
    let west = made["LoadBalancerId"].text();
    console(&world, "SetLoadBalancerStatus", &format!("LoadBalancerId={west} LoadBalancerStatus=Active"));
    let stray = world.console().create_instance().unwrap();
    let map = async |ids: String| {
        world.apply(annotated(&world, "web", &[MANAGED]).portable("instance-id", &ids));
        world.settle().await;
    };
    map(format!("east={east}")).await;
    world.ready("web").assert("AwaitingInstanceId", &["pool west"]);
    assert_eq!(world.instance("web").id, east);
    map(format!("east={east}, west={stray}")).await;
    world.ready("web").assert("OptionConflict", &["pool west", "ens-network-id"]);
    map(format!("east={east}, west={west}")).await;
    world.assert_ready("web");
    let snapshot = world.snapshot();
    let ids: Vec<_> =
        world.addresses("web").iter().map(|ip| &*snapshot.instance_at(*ip).unwrap().id).collect();
    assert_eq!(ids, [&*east, west]);
    assert!(snapshot.eips.is_empty() && snapshot.instance(&stray).unwrap().listeners.is_empty());
}

#[tokio::test(start_paused = true)]
async fn sharers_keep_the_backends_until_the_last_leaves_and_spare_the_users() {
    let (world, id) = with_instance();
    world.emulator.add_server(Server::new("i-outsider", [10, 1, 9, 9].into(), world.site.vpc));
    console(
        &world,
        "AddBackendServers",
        &format!(r#"LoadBalancerId={id} BackendServers=[{{"ServerId":"i-outsider"}}]"#),
    );
    let untouched = world.snapshot();
    world.apply(sharer(&world, "web", 80, &id));
    world.apply(sharer(&world, "other/api", 443, &id));
    world.settle().await;
    world.assert_ready("other/api");
    assert_eq!(world.addresses("web"), world.addresses("other/api"));
    assert_at_rest(&world).await;
    world.remove(Kind::Node, "node-3");
    world.delete("web");
    world.settle().await;
    assert_eq!(world.backends("other/api", 443), ["10.1.9.9", "node-1", "node-2"]);
    world.delete("other/api");
    world.settle().await;
    assert_eq!(world.snapshot(), untouched);
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_that_breaks_a_condition_of_sharing_is_refused() {
    let (world, id) = with_instance();
    world.apply(sharer(&world, "web", 80, &id));
    world.apply(world.service("owner").tcp(80));
    world.settle().await;
    let (before, ours) = (world.bookmark(), world.instance("owner").id);
    let api = || sharer(&world, "api", 443, &id);
    for (service, reason, word) in [
        (api().local(), "OptionConflict", "Cluster"),
        (api().annotate(OVERRIDE, "false"), "OptionConflict", "override"),
        (api().vendor("backend-weight", "base=1"), "OptionConflict", "weights"),
        (sharer(&world, "api", 80, &id), "PortConflict", "default/web"),
        (sharer(&world, "api", 443, &ours), "ReuseRefused", "a controller made it"),
    ] {
        world.apply(service);
        world.settle().await;
        world.ready("api").assert(reason, &[word]);
        assert!(world.addresses("api").is_empty());
        world.delete("api");
        world.settle().await;
    }
    world.assert_no_writes_since(before);
}

#[tokio::test(start_paused = true)]
async fn a_sharer_that_turns_local_takes_no_backend_from_the_other() {
    let (world, id) = with_instance();
    for (name, port) in [("web", 80), ("api", 443)] {
        world.apply(sharer(&world, name, port, &id));
        world.settle().await;
    }
    world.set_pods("web", ["node-1"]);
    world.apply(sharer(&world, "web", 80, &id).local());
    world.settle().await;
    world.ready("web").assert("OptionConflict", &["Cluster"]);
    world.assert_ready("api");
    assert_eq!(world.backends("api", 443), NODES);
}

#[tokio::test(start_paused = true)]
async fn a_users_listener_is_taken_only_by_force_and_with_a_grant() {
    let (world, id) = with_instance();
    for port in [80, 22] {
        world.console().create_listener(&id, port).unwrap();
    }
    console(
        &world,
        "CreateLoadBalancerHTTPListener",
        &format!("LoadBalancerId={id} ListenerPort=81 BackendServerPort=81 HealthCheck=off"),
    );
    let (before, web) = (world.bookmark(), sharer(&world, "web", 80, &id).tcp(81));
    world.apply(web.clone());
    world.settle().await;
    world.ready("web").assert("PortConflict", &["grant"]);
    world.grant_reuse();
    world.apply(web.clone().annotate(OVERRIDE, "false"));
    world.settle().await;
    world.ready("web").assert("PortConflict", &["no controller"]);
    world.assert_no_writes_since(before);
    world.apply(web);
    world.settle().await;
    world.assert_ready("web");
    let targets = [80, 81, 22].map(|port| world.listener("web", port).backends[0].port);
    assert_eq!(targets, [world.node_port("web", 80), world.node_port("web", 81), 9999]);
}
