//! A tenant can keep no more instances than the provider allows its namespace, by any route.

use fairlead_emulator::Cloud;
use fairlead_sim::{Service, World, on_clouds};
use serde_json::json;

use super::with_web;

on_clouds! { all:
    each_namespace_has_its_own_quota,
    retained_instances_count,
    an_enforced_deletion_refuses_a_release,
    an_enforced_deletion_holds_for_a_service_that_names_its_own_instance,
}
on_clouds! { [slb, clb, blb, nlb]:
    instances_that_drain_and_those_of_share_groups_count,
    a_provider_can_forbid_moves,
}

fn allow(world: &World, most: u16) {
    world.edit_provider(json!({"limits": {"quotas": {"instancesPerNamespace": most}}}));
}

async fn each_namespace_has_its_own_quota(cloud: Cloud) {
    let world = World::new(cloud);
    allow(&world, 2);
    let names = ["red/a", "red/b", "red/c", "red/d"];
    for name in names.into_iter().chain(["blue/a"]) {
        world.apply(world.service(name).tcp(80));
    }
    world.settle().await;
    world.assert_ready("blue/a");
    let (served, refused): (Vec<_>, Vec<_>) = names.into_iter().partition(|name| world.ready(name).ok);
    assert_eq!((served.len(), world.snapshot().instances.len()), (2, 3));
    world.ready(refused[0]).assert("QuotaExceeded", &["instancesPerNamespace"]);

    world.delete(served[0]);
    world.delete(refused[1]);
    world.resync().await;
    world.assert_ready(refused[0]);
}

async fn retained_instances_count(cloud: Cloud) {
    let world = World::new(cloud);
    allow(&world, 1);
    world.apply(world.service("red/first").tcp(80).portable("deletion-policy", "retain"));
    world.settle().await;
    world.delete("red/first");
    world.settle().await;
    world.apply(world.service("red/second").tcp(80));
    world.settle().await;
    world.ready("red/second").assert("QuotaExceeded", &["instancesPerNamespace"]);

    world.apply(world.service("blue/first").tcp(80));
    world.restart().await;
    world.assert_ready("blue/first");
    assert_eq!(world.snapshot().instances.len(), 2);
}

fn movable(world: &World) -> Service {
    world.service("web").tcp(80).portable("move", "999h")
}

async fn instances_that_drain_and_those_of_share_groups_count(cloud: Cloud) {
    let world = with_web(cloud).await;
    allow(&world, 2);
    for group in ["a", "b", "c"] {
        world.apply(movable(&world).portable("share-group", group));
        world.settle().await;
    }
    world.ready("web").assert("QuotaExceeded", &["instancesPerNamespace"]);
    assert_eq!(world.snapshot().instances.len(), 2);
    assert!(world.serving("web").ok);
}

async fn a_provider_can_forbid_moves(cloud: Cloud) {
    let world = with_web(cloud).await;
    world.edit_provider(json!({"enforce": {"fairlead.dev/move": "never"}}));
    let before = world.bookmark();
    world.apply(movable(&world).portable("share-group", "a"));
    world.settle().await;
    assert!(world.provider_ready().ok);
    world.accepted("web").assert("NotPermitted", &["fairlead.dev/move", "never"]);
    world.assert_no_writes_since(before);
}

async fn an_enforced_deletion_refuses_a_release(cloud: Cloud) {
    let world = with_web(cloud).await;
    world.edit_provider(json!({"enforce": {"fairlead.dev/deletion-policy": "delete"}}));
    world.annotate("web", "fairlead.dev/release", "true");
    world.settle().await;
    world.accepted("web").assert("NotPermitted", &["fairlead.dev/release"]);
    world.delete("web");
    world.settle().await;
    world.assert_cloud_is_empty();
}

async fn an_enforced_deletion_holds_for_a_service_that_names_its_own_instance(cloud: Cloud) {
    let world = with_web(cloud).await;
    world.edit_provider(json!({"enforce": {"fairlead.dev/deletion-policy": "delete"}}));
    world.annotate("web", "fairlead.dev/instance-id", &world.instance("web").id);
    world.settle().await;
    world.delete("web");
    world.settle().await;
    world.assert_cloud_is_empty();
}
