//! An instance changes hands, and keeps serving.

use fairlead_emulator::Cloud;
use fairlead_sim::{Json, Kind, Service, World, on_clouds};
use serde_json::json;

use super::{NODES, Probe, assert_at_rest, has_acls, with_web};

on_clouds! {
    all:
    a_restored_service_takes_over_on_request,
    a_released_instance_serves_on_without_marks,
    what_was_released_is_taken_over_whole_and_deleted_whole,
}

on_clouds! {
    [slb, nlb, clb, blb]:
    a_released_share_group_is_not_taken_for_lost,
    a_released_member_finds_the_instance_that_the_last_member_left,
}

fn member(world: &World, name: &str, port: u16) -> Service {
    world.service(name).tcp(port).portable("share-group", "edge")
}

/// The Service has no binding, and its status still shows the address.
async fn release(world: &World, service: Service) {
    world.apply(service.portable("release", "true"));
    world.settle().await;
}

/// Removing `release` buys nothing, even for a Service that may be recreated, and a take-over then finds everything.
async fn assert_comes_back(world: &World, web: Service) {
    let addresses = world.addresses("web");
    world.apply(web.clone().portable("recreate-if-lost", "true"));
    world.settle().await;
    let ready = world.ready("web");
    assert!(ready.ok || ready.message.contains("set fairlead.dev/take-over"), "{ready:?}");
    assert_eq!((world.addresses("web"), world.snapshot().instances.len()), (addresses.clone(), 1));

    world.apply(web.portable("take-over", "true"));
    world.settle().await;
    world.assert_ready("web");
    assert_eq!(world.addresses("web"), addresses);
    world.delete("web");
    world.settle().await;
    world.assert_cloud_is_empty();
}

async fn a_released_share_group_is_not_taken_for_lost(cloud: Cloud) {
    let world = World::new(cloud);
    let web = member(&world, "web", 80);
    world.apply(web.clone());
    world.settle().await;
    release(&world, web.clone()).await;
    assert_comes_back(&world, web).await;
}

async fn a_released_member_finds_the_instance_that_the_last_member_left(cloud: Cloud) {
    let world = World::new(cloud);
    let web = member(&world, "web", 80);
    world.apply(web.clone());
    world.apply(member(&world, "api", 81));
    world.settle().await;
    release(&world, web.clone()).await;
    world.delete("api");
    world.settle().await;
    assert_comes_back(&world, web).await;
}

async fn a_restored_service_takes_over_on_request(cloud: Cloud) {
    let world = with_web(cloud).await;
    let (addresses, probe) = (world.addresses("web"), Probe::start(&world, "web", 80));
    let port = json!({"name": "tcp-80", "port": 80, "nodePort": world.node_port("web", 80)});
    world.erase("web");
    world.apply(world.service("web").port(port));
    let before = world.bookmark();
    world.restart().await;
    world.ready("web").assert("PreviousOwner", &["take-over"]);
    world.assert_no_writes_since(before);

    world.annotate("web", "fairlead.dev/take-over", "true");
    world.settle().await;
    world.assert_ready("web");
    assert_eq!(world.addresses("web"), addresses);
    assert_eq!(world.backends("web", 80), NODES);
    assert_at_rest(&world).await;
    probe.assert_no_gap();

    world.delete("web");
    world.settle().await;
    world.assert_cloud_is_empty();
}

async fn what_was_released_is_taken_over_whole_and_deleted_whole(cloud: Cloud) {
    let world = World::new(cloud);
    let ranges: &[_] = if has_acls(cloud) { &["192.0.2.0/24"] } else { &[] };
    let web = world.service("web").tcp(80).spec("loadBalancerSourceRanges", ranges);
    world.apply(web.clone());
    world.settle().await;
    let (addresses, probe) = (world.addresses("web"), Probe::start(&world, "web", 80));
    world.apply(web.clone().portable("release", "true"));
    world.settle().await;

    world.apply(web.portable("take-over", "true"));
    world.restart().await;
    world.assert_ready("web");
    assert_eq!(world.addresses("web"), addresses);
    assert_eq!(world.snapshot().acls.len(), ranges.len());
    probe.assert_no_gap();

    world.delete("web");
    world.settle().await;
    world.assert_cloud_is_empty();
}

async fn a_released_instance_serves_on_without_marks(cloud: Cloud) {
    let world = with_web(cloud).await;
    let probe = Probe::start(&world, "web", 80);
    world.annotate("web", "fairlead.dev/release", "true");
    world.settle().await;
    assert!(world.object(Kind::Service, "web").finalizers().is_empty());
    let cloud = serde_json::to_string(&world.snapshot()).unwrap();
    assert!(!cloud.contains("fl1-"), "an owner tag is left: {cloud}");

    let before = world.bookmark();
    world.add_node("node-4");
    world.delete("web");
    world.resync().await;
    world.assert_no_writes_since(before);
    probe.assert_no_gap();
}
