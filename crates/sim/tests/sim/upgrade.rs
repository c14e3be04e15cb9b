//! A cluster and four clouds as release 0.1.0 left them. `cargo xtask bench --upgrade-from` recorded them.

use std::{collections::BTreeMap, net::IpAddr};

use fairlead_emulator::{Cloud, Dump, Emulator, Server, Settings};
use fairlead_sim::{Harm, Json, Kind, Moment, Setup, Site, Trap, World};
use serde_json::Value;

fn as_it_was_left(is_kept: impl Fn(&Value) -> bool) -> World {
    let fixture: Value = serde_json::from_str(include_str!("../../fixtures/release-0.1.0.json")).unwrap();
    let emulator = Emulator::new(Settings::default());
    for dump in fixture["clouds"].items() {
        emulator.restore(&serde_json::from_value::<Dump>(dump.clone()).unwrap()).unwrap();
    }
    for site in Cloud::ALL.map(Site::of) {
        emulator.add_vpc(site.network());
    }
    let objects = fixture["objects"].items().iter().filter(|object| is_kept(object));
    for node in objects.clone().filter(|object| object["kind"] == "Node") {
        let site = Cloud::ALL.map(Site::of).into_iter().find(|site| node.name().starts_with(site.provider));
        let ip = node["status"]["addresses"][0]["address"].text().parse().unwrap();
        emulator.add_server(Server::new(&format!("i-{}", node.name()), ip, site.unwrap().vpc));
    }
    World::restore(Setup { emulator: Some(emulator), ..Setup::new(Cloud::AlibabaSlb) }, objects)
}

/// The Services that are not being deleted, with their addresses.
fn addresses(world: &World) -> BTreeMap<String, Vec<IpAddr>> {
    let services = world.cluster.list(Kind::Service);
    let live = services.iter().filter(|it| !it.is_terminating() && it["spec"]["type"] == "LoadBalancer");
    let names = live.map(|it| format!("{}/{}", it["metadata"]["namespace"].text(), it.name()));
    names.map(|name| (name.clone(), world.addresses(&name))).collect()
}

fn is_half_deleted(object: &Value) -> bool {
    object.name().contains("half-deleted")
}

#[tokio::test(start_paused = true)]
async fn every_service_keeps_its_address_and_the_cloud_gets_no_write() {
    let world = as_it_was_left(|object| !is_half_deleted(object));
    let (before, bookmark) = (addresses(&world), world.bookmark());
    let bindings = world.cluster.list(Kind::LoadBalancerBinding).len();
    assert!(before.len() > 20 && before.values().all(|addresses| !addresses.is_empty()));

    world.settle().await;

    assert_eq!(addresses(&world), before);
    world.assert_no_writes_since(bookmark);
    for name in before.keys() {
        let is_invalid = name.contains("invalid");
        assert_eq!(
            world.ready(name).reason,
            if is_invalid { "InvalidAnnotation" } else { "Ready" },
            "{name}"
        );
    }
    assert_eq!(world.cluster.list(Kind::LoadBalancerBinding).len(), bindings);

    let migrated = world.cluster.revision();
    world.restart().await;
    assert_eq!(world.cluster.revision(), migrated, "it is migrated once");
}

#[tokio::test(start_paused = true)]
async fn a_crash_in_the_middle_changes_nothing() {
    for skip in (0..240).step_by(20) {
        let world = as_it_was_left(|object| !is_half_deleted(object));
        let (before, bookmark) = (addresses(&world), world.bookmark());
        world.set_trap(Some(Trap { skip, moment: Moment::AfterEffect, harm: Harm::Crash }));
        world.settle().await;

        assert_eq!((world.traps_sprung(), addresses(&world)), (1, before));
        world.assert_no_writes_since(bookmark);
    }
}

#[tokio::test(start_paused = true)]
async fn an_invalid_service_keeps_following_with_its_last_valid_options() {
    let world = as_it_was_left(|_| true);
    world.settle().await;
    world.remove(Kind::Node, "slb-2");
    world.settle().await;

    let listener = world.listener("slb-invalid", 8080);
    assert_eq!((listener.backends.len(), listener.attributes["Scheduler"].as_str()), (1, "wrr"));
}

#[tokio::test(start_paused = true)]
async fn deleting_everything_leaves_only_what_is_retained_or_the_users() {
    let world = as_it_was_left(|_| true);
    let mut kept: Vec<_> = addresses(&world)
        .into_keys()
        .filter(|name| ["retained", "reused", "forged-id"].iter().any(|case| name.ends_with(case)))
        .map(|name| world.instance(&name).id)
        .collect();
    world.settle().await;
    assert!(!world.cluster.list(Kind::Service).iter().any(|service| is_half_deleted(service)));

    addresses(&world).keys().for_each(|name| world.delete(name));
    world.settle().await;

    let cloud = world.snapshot();
    let mut left: Vec<_> = cloud.instances.iter().map(|instance| instance.id.clone()).collect();
    kept.sort();
    left.sort();
    assert_eq!(left, kept);
    assert!(cloud.acls.is_empty() && cloud.instances.iter().all(|instance| instance.listeners.is_empty()));
    assert_eq!(world.cluster.list(Kind::LoadBalancerBinding), []);
}
