//! A cluster and its cloud as each release left them. `cargo xtask bench --upgrade-from` recorded them.

use std::{collections::BTreeMap, net::IpAddr};

use fairlead_emulator::{Cloud, Dump, Emulator, Server, Settings, Snapshot};
use fairlead_sim::{Harm, Json, Kind, Moment, Setup, Site, Trap, World, on_clouds};
use serde_json::Value;

on_clouds! { all:
    every_service_keeps_its_address_and_only_ports_are_recorded,
    an_invalid_service_keeps_following,
    deleting_everything_leaves_only_what_is_retained_or_the_users,
}
on_clouds! { [slb, elb, clb, blb]: a_crash_while_bindings_are_rewritten_changes_nothing }

/// Those that had the cloud.
fn releases(cloud: Cloud) -> &'static [&'static str] {
    if cloud == Cloud::AlibabaNlb { &["0.2.0"] } else { &["0.1.0", "0.2.0"] }
}

fn as_it_was_left(release: &str, cloud: Cloud, is_kept: impl Fn(&Value) -> bool) -> World {
    let site = Site::of(cloud);
    let file = format!("{}/fixtures/{release}/{}.json", env!("CARGO_MANIFEST_DIR"), site.provider);
    let fixture: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let emulator = Emulator::new(Settings::default());
    emulator.restore(&serde_json::from_value::<Dump>(fixture["cloud"].clone()).unwrap()).unwrap();
    emulator.add_vpc(site.network());
    let objects = fixture["objects"].items().iter().filter(|object| is_kept(object));
    for node in objects.clone().filter(|object| object["kind"] == "Node") {
        let ip = node["status"]["addresses"][0]["address"].text().parse().unwrap();
        emulator.add_server(Server::new(&format!("i-{}", node.name()), ip, site.vpc));
    }
    World::restore(Setup { emulator: Some(emulator), ..Setup::new(cloud) }, objects)
}

/// The Services that are not being deleted, with their addresses.
fn addresses(world: &World) -> BTreeMap<String, Vec<IpAddr>> {
    let services = world.cluster.list(Kind::Service);
    let live = services.iter().filter(|it| !it.is_terminating() && it["spec"]["type"] == "LoadBalancer");
    let names = live.map(|it| format!("{}/{}", it["metadata"]["namespace"].text(), it.name()));
    names.map(|name| (name.clone(), world.addresses(&name))).collect()
}

fn statuses(world: &World) -> Vec<Value> {
    world.cluster.list(Kind::Service).iter().map(|it| it["status"]["loadBalancer"].clone()).collect()
}

/// Each listener, with all that a client could notice.
fn listeners(cloud: &Snapshot) -> Vec<String> {
    let all = cloud
        .instances
        .iter()
        .flat_map(|instance| instance.listeners.iter().map(move |it| (&instance.id, it)));
    all.map(|(id, it)| format!("{id} {} {} {:?} {:?}", it.port, it.running, it.access, it.backends)).collect()
}

fn is_half_deleted(object: &Value) -> bool {
    object.name().contains("half-deleted")
}

async fn every_service_keeps_its_address_and_only_ports_are_recorded(cloud: Cloud) {
    for release in releases(cloud) {
        let world = as_it_was_left(release, cloud, |object| !is_half_deleted(object));
        let (before, bookmark) = (addresses(&world), world.bookmark());
        let (shown, listeners_before) = (statuses(&world), listeners(&world.snapshot()));
        let unbound = before.keys().filter(|name| name.contains("unbound")).count();
        let bindings = world.cluster.list(Kind::LoadBalancerBinding).len() + unbound;
        world.emulator.on_change(move |emulator, call| {
            assert_eq!(listeners(&emulator.snapshot()), listeners_before, "after {}", call.action);
        });
        assert!(before.len() > 5 && before.values().all(|addresses| !addresses.is_empty()));

        world.settle().await;

        assert_eq!(statuses(&world), shown);
        let picked_ports: usize = shown.iter().map(|it| it["ingress"][0]["ports"].items().len()).sum();
        let tried = world.writes_since(bookmark);
        let applied = world.calls_since(bookmark).iter().filter(|call| call.took_effect).count();
        assert!(applied == picked_ports && tried.iter().all(|it| it.contains("Listener")), "{tried:?}");
        for name in before.keys() {
            assert_eq!(world.object(Kind::Service, name).annotation("fairlead.dev/bound"), None);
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
}

async fn a_crash_while_bindings_are_rewritten_changes_nothing(cloud: Cloud) {
    for skip in (0..24).step_by(3) {
        let world = as_it_was_left("0.1.0", cloud, |object| !is_half_deleted(object));
        let (before, bookmark) = (addresses(&world), world.bookmark());
        world.set_trap(Some(Trap { skip, moment: Moment::AfterEffect, harm: Harm::Crash }));
        world.settle().await;

        assert_eq!((world.traps_sprung(), addresses(&world)), (1, before));
        world.assert_no_writes_since(bookmark);
    }
}

async fn an_invalid_service_keeps_following(cloud: Cloud) {
    for release in releases(cloud) {
        let world = as_it_was_left(release, cloud, |_| true);
        world.settle().await;
        world.remove(Kind::Node, "n2");
        world.settle().await;

        assert_eq!(world.listener("invalid", 8080).backends.len(), 1);
    }
}

async fn deleting_everything_leaves_only_what_is_retained_or_the_users(cloud: Cloud) {
    for release in releases(cloud) {
        let world = as_it_was_left(release, cloud, |_| true);
        let mut kept: Vec<_> = addresses(&world)
            .into_keys()
            .filter(|name| ["retained", "reused", "forged-id"].iter().any(|case| name.ends_with(case)))
            .map(|name| world.instance(&name).id)
            .collect();
        world.settle().await;
        assert!(!world.cluster.list(Kind::Service).iter().any(|service| is_half_deleted(service)));

        for name in addresses(&world).keys() {
            world.delete(name);
        }
        world.settle().await;

        let cloud = world.snapshot();
        let mut left: Vec<_> = cloud.instances.iter().map(|instance| instance.id.clone()).collect();
        kept.sort();
        left.sort();
        assert_eq!(left, kept);
        assert!(
            cloud.acls.is_empty()
                && cloud.instances.iter().flat_map(|it| &it.listeners).all(|it| it.port == 6443)
        );
        assert_eq!(world.cluster.list(Kind::LoadBalancerBinding), []);
    }
}
