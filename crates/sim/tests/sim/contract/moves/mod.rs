//! A live Service moves to another instance.

mod access;
mod gates;
mod interruptions;

use std::{net::SocketAddr, time::Duration};

use fairlead_emulator::{Cloud, Quota};
use fairlead_sim::{Json, Kind, SECOND_PROVIDER, Service, World, on_clouds};
use serde_json::json;

use super::{Probe, assert_at_rest};

on_clouds! { [slb, clb, blb, nlb]:
    the_old_address_follows_its_backends_for_the_stated_time,
    undoing_the_edit_goes_back,
    a_new_binding_that_never_serves_leaves_the_old_one_untouched,
    undoing_the_edit_waits_until_the_old_instance_has_the_present_ports,
}
on_clouds! { [slb]:
    without_the_key_the_edit_is_ignored_and_the_key_is_named,
    the_old_instance_goes_by_the_deletion_policy,
    the_old_address_stays_while_the_new_one_does_not_serve,
    what_cannot_move_is_refused,
    an_edit_to_the_providers_moves_nobody,
}
on_clouds! { [blb]: a_service_that_may_be_recreated_moves_to_an_existing_instance }

const MINUTE: Duration = Duration::from_mins(1);

fn web(world: &World) -> Service {
    world.service("web").tcp(80).local().portable("move", "10m")
}

/// `web` serves from an instance of its own, at the address that is returned.
async fn served(cloud: Cloud) -> (World, SocketAddr) {
    let world = World::new(cloud);
    world.add_second_provider();
    world.apply(web(&world));
    world.set_pods("web", ["node-1"]);
    world.settle().await;
    let endpoint = world.endpoint("web");
    (world, endpoint)
}

/// Applies the edit, and returns the new address once the status shows it.
async fn arrive(world: &World, edited: Service) -> SocketAddr {
    let old = world.endpoint("web");
    world.apply(edited);
    world.wait(MINUTE).await;
    world.assert_ready("web");
    assert_ne!(world.endpoint("web"), old);
    world.endpoint("web")
}

/// Each binding with its Move column.
fn phases(world: &World) -> Vec<String> {
    let bindings = world.cluster.list(Kind::LoadBalancerBinding);
    bindings
        .iter()
        .map(|it| format!("{} {}", it.name(), it.annotation("fairlead.dev/move-status").unwrap_or("-")))
        .collect()
}

async fn the_old_address_follows_its_backends_for_the_stated_time(cloud: Cloud) {
    let (world, mut old) = served(cloud).await;
    let private = web(&world).portable("exposure", "private");
    let stops = [
        web(&world).portable("share-group", "apps"),
        private.clone(),
        private.clone().portable("provider", SECOND_PROVIDER),
    ];
    for (stop, node) in stops.into_iter().zip(["node-2", "node-3", "node-1"]) {
        let new = arrive(&world, stop).await;
        world.set_pods("web", [node]);
        world.restart_and_wait(8 * MINUTE).await;
        assert_eq!([world.backends_at(old), world.backends_at(new)], [[node]; 2]);
        assert!(
            phases(&world)[0].ends_with(" Draining, 2m left") && phases(&world)[1].ends_with(" Current"),
            "{:?}",
            phases(&world)
        );

        world.wait(3 * MINUTE).await;
        assert_eq!(world.snapshot().instances, [world.instance("web")]);
        old = new;
    }
    assert_eq!(
        (phases(&world), world.instance("web").public_address),
        (vec!["web.move-3 -".to_owned()], None)
    );

    world.unannotate("web", "fairlead.dev/move");
    assert_at_rest(&world).await;
    world.assert_ready("web");
    assert_eq!((world.endpoint("web"), world.orphans()), (old, vec![]));
    world.delete("web");
    world.settle().await;
    world.assert_cloud_is_empty();
}

async fn undoing_the_edit_goes_back(cloud: Cloud) {
    let (world, first) = served(cloud).await;
    let (found, probe) = (world.snapshot(), Probe::start(&world, "web", 80));
    let second = arrive(&world, web(&world).portable("exposure", "private")).await;
    assert_eq!(arrive(&world, web(&world)).await, first);
    assert_eq!(world.backends_at(second), ["node-1"]);
    world.settle().await;
    assert_eq!((world.snapshot(), phases(&world)), (found, vec!["web -".to_owned()]));
    probe.assert_no_gap();
}

async fn a_new_binding_that_never_serves_leaves_the_old_one_untouched(cloud: Cloud) {
    let (world, endpoint) = served(cloud).await;
    let found = world.instance("web");
    let assert_untouched = async |reason: &str, words: &str| {
        world.wait(15 * MINUTE).await;
        world.ready("web").assert(reason, &[words]);
        assert_eq!((world.endpoint("web"), &world.instance("web")), (endpoint, &found));
    };
    let scheduler = format!("80.port.fairlead.dev/{}", world.site.scheduler_option);
    world.apply(
        web(&world).portable("instance-id", "lb-mistyped").annotate(&scheduler, world.site.schedulers[0]),
    );
    assert_untouched("InstanceNotFound", "keeps its address").await;
    assert!(world.serving("web").ok);
    world.apply(web(&world).portable("provider", "mistyped"));
    assert_untouched("NoProvider", "mistyped").await;

    world
        .emulator
        .configure(|settings| settings.quota_overrides.extend([(Quota::ListenersPerInstance, Some(0))]));
    world.apply(web(&world).portable("share-group", "apps"));
    assert_untouched("QuotaExceeded", "does not move").await;

    world.apply(web(&world));
    world.settle().await;
    world.assert_ready("web");
    assert_eq!((world.snapshot().instances, world.snapshot().loose_groups), (vec![found], vec![]));
}

async fn without_the_key_the_edit_is_ignored_and_the_key_is_named(cloud: Cloud) {
    let (world, endpoint) = served(cloud).await;
    for (key, value) in [("share-group", "apps"), ("exposure", "private")] {
        world.apply(web(&world).portable("move", "").portable(key, value));
        world.settle().await;
        world.ready("web").assert("ImmutableOption", &["fairlead.dev/move"]);
        assert_eq!((world.endpoint("web"), world.snapshot().instances.len()), (endpoint, 1));
    }
    arrive(&world, web(&world).portable("exposure", "private")).await;
}

async fn the_old_instance_goes_by_the_deletion_policy(cloud: Cloud) {
    let (world, old) = served(cloud).await;
    let retained = web(&world).portable("deletion-policy", "retain").portable("exposure", "private");
    let new = arrive(&world, retained.clone()).await;
    world.settle().await;
    assert_eq!(world.snapshot().instance_at(old.ip()).unwrap().listeners, []);
    assert_eq!(world.orphans(), []);

    // As any Service that has retained its instance, it needs no grant to have that one again.
    let id = world.instance("web").id;
    world.apply(retained.clone().classless().spec("type", "NodePort"));
    world.settle().await;
    world.apply(retained.reusing(&id));
    world.settle().await;
    assert_eq!(world.endpoint("web"), new);
}

async fn the_old_address_stays_while_the_new_one_does_not_serve(cloud: Cloud) {
    let (world, old) = served(cloud).await;
    arrive(&world, web(&world).portable("exposure", "private")).await;
    world.console().delete_instance(&world.instance("web").id).unwrap();
    world.annotate("web", "example.com/touched", "1");
    world.settle().await;
    world.ready("web").assert("InstanceLost", &[]);
    assert_eq!(world.backends_at(old), ["node-1"]);

    world.apply(web(&world));
    world.settle().await;
    assert_eq!((world.endpoint("web"), phases(&world).len()), (old, 1));
}

async fn what_cannot_move_is_refused(cloud: Cloud) {
    let (world, _) = served(cloud).await;
    world.add_provider(Cloud::AlibabaElb);
    world.add_pool("east", cloud);
    world.apply(world.service("pooled").tcp(80).pools("name=east"));
    world.settle().await;
    let before = world.bookmark();

    world.apply(
        world
            .service("pooled")
            .tcp(80)
            .pools("name=east")
            .portable("move", "1m")
            .portable("share-group", "apps"),
    );
    world.apply(web(&world).portable("provider", "elb"));
    world.settle().await;
    world.ready("pooled").assert("MoveBlocked", &["node pools"]);
    world.ready("web").assert("MoveBlocked", &["node pools"]);
    world.apply(
        web(&world).portable("provider", SECOND_PROVIDER).portable("instance-id", &world.instance("web").id),
    );
    world.settle().await;
    world.ready("web").assert("MoveBlocked", &["already"]);
    world.assert_no_writes_since(before);

    for group in ["a", "b", "c"] {
        arrive(&world, web(&world).portable("share-group", group)).await;
    }
    world.apply(web(&world).portable("share-group", "d"));
    world.wait(MINUTE).await;
    world.ready("web").assert("MoveBlocked", &["4 bindings"]);
    world.settle().await;
    world.assert_ready("web");
}

async fn an_edit_to_the_providers_moves_nobody(cloud: Cloud) {
    let world = World::new(cloud);
    world.add_second_provider();
    world.apply(web(&world).classless());
    world.set_pods("web", ["node-1"]);
    world.settle().await;
    let before = world.bookmark();
    world.edit_provider(json!({"classless": false, "defaults": {"fairlead.dev/exposure": "private"}}));
    world.patch(Kind::LoadBalancerProvider, SECOND_PROVIDER, json!({"spec": {"classless": true}}));
    world.settle().await;
    world.assert_no_writes_since(before);
}

async fn a_service_that_may_be_recreated_moves_to_an_existing_instance(cloud: Cloud) {
    let (world, _) = served(cloud).await;
    let id = world.console().create_instance().unwrap();
    world.apply(web(&world).portable("recreate-if-lost", "true"));
    world.settle().await;
    arrive(&world, web(&world).portable("recreate-if-lost", "true").reusing(&id)).await;
    assert_eq!(world.instance("web").id, id);
}

async fn undoing_the_edit_waits_until_the_old_instance_has_the_present_ports(cloud: Cloud) {
    let world = World::new(cloud);
    let member = |name, port, group| {
        world.service(name).tcp(port).portable("move", "10m").portable("share-group", group)
    };
    world.apply(member("web", 80, "old"));
    world.apply(member("neighbour", 81, "old"));
    world.set_pods("web", ["node-1"]);
    world.settle().await;
    let renumbered = |group| {
        let port = json!({"name": "tcp-80", "port": 81, "nodePort": world.node_port("neighbour", 81) + 10});
        world.service("web").port(port).portable("move", "10m").portable("share-group", group)
    };
    let new = arrive(&world, renumbered("new")).await;

    world.apply(renumbered("old"));
    world.settle().await;

    world.ready("web").assert("PortConflict", &["keeps its address"]);
    assert_eq!(world.endpoint("web"), new);
}
