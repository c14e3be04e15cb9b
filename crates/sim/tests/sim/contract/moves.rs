//! A live Service moves to another instance.

use std::{net::SocketAddr, time::Duration};

use fairlead_emulator::{Cloud, Effect, Fault, Quota, snapshot::Access};
use fairlead_sim::{Harm, Json, Kind, Moment, Pod, Report, SECOND_PROVIDER, Service, Trap, World, on_clouds};
use serde_json::json;

use super::{Probe, assert_at_rest, has_acls};

on_clouds! { [slb, clb, blb, nlb]:
    the_old_address_follows_its_backends_for_the_stated_time,
    undoing_the_edit_goes_back,
    undoing_the_edit_waits_until_the_old_instance_has_the_present_ports,
    a_new_binding_that_never_serves_leaves_the_old_one_untouched,
    a_service_that_is_deleted_on_the_way_leaves_nothing,
    lost_bindings_resume_the_move,
    a_drain_does_not_end_if_the_new_instance_has_been_deleted,
    a_readiness_gate_waits_for_a_binding_that_is_lost,
    what_a_lost_binding_had_begun_is_not_left_behind,
    a_private_service_stays_private_unless_it_says_otherwise,
}
on_clouds! { [slb]:
    without_the_key_the_edit_is_ignored_and_the_key_is_named,
    the_old_instance_goes_by_the_deletion_policy,
    a_readiness_gate_waits_for_both,
    a_mistake_or_a_pause_ends_no_binding,
    the_old_address_stays_while_the_new_one_does_not_serve,
    what_cannot_move_is_refused,
    a_release_waits_for_the_move_and_a_take_over_finds_the_instance,
    an_edit_to_the_providers_moves_nobody,
    a_providers_default_exposes_no_private_service,
    a_service_that_goes_before_its_release_leaves_its_current_instance_serving,
    a_release_that_the_provider_enforces_ends_an_arrival,
}
on_clouds! { [slb, clb, nlb]: ranges_for_the_new_address_do_not_widen_the_old_one }
on_clouds! { [slb, clb]: ranges_stay_while_a_service_that_turned_private_is_on_a_public_instance }
on_clouds! { [nlb]: an_enforced_privacy_reaches_every_instance_of_a_service_that_may_move }
on_clouds! { [slb]: a_drain_ends_although_moves_have_been_forbidden_since }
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

async fn a_service_that_is_deleted_on_the_way_leaves_nothing(cloud: Cloud) {
    let (world, _) = served(cloud).await;
    arrive(&world, web(&world).portable("share-group", "apps")).await;
    world.set_pods("web", [Pod::on("node-1").unready()]);
    world.apply(web(&world).portable("provider", SECOND_PROVIDER));
    world.wait(MINUTE).await;
    world.ready("web").assert("Moving", &["until the new instance serves", "none is ready"]);
    assert_eq!(phases(&world), ["web Draining, 9m left", "web.move-1 Current", "web.move-2 Arriving"]);

    world.delete("web");
    world.wait(MINUTE).await;
    assert!(!world.exists("web"));
    world.assert_cloud_is_empty();
}

/// The operator crashes at each point of a create in turn. While it is down, the binding is lost and the
/// Service asks for another instance.
async fn what_a_lost_binding_had_begun_is_not_left_behind(cloud: Cloud) {
    for is_shared in [false, true] {
        for skip in 0.. {
            let world = World::new(cloud);
            let existing = world.console().create_instance().unwrap();
            world.settle().await;
            let at_first = world.snapshot();
            let ranges = if has_acls(cloud) { json!(["192.0.2.0/24"]) } else { json!([]) };
            let web = web(&world).spec("loadBalancerSourceRanges", ranges);
            world.set_trap(Some(Trap { skip, moment: Moment::AfterEffect, harm: Harm::Crash }));
            world.apply(if is_shared { web.clone().portable("share-group", "apps") } else { web.clone() });
            world.set_pods("web", ["node-1"]);
            while world.traps_sprung() == 0 && world.addresses("web").is_empty() {
                world.wait(Duration::from_millis(100)).await;
            }
            if world.traps_sprung() == 0 {
                assert!(skip > 5, "a create has only {skip} calls");
                break;
            }
            world.stop();
            if world.get(Kind::LoadBalancerBinding, "web").is_some() {
                world.lose_binding("web");
            }
            world.apply(web.reusing(&existing));
            world.restart().await;
            world.delete("web");
            world.settle().await;
            assert_eq!(world.snapshot(), at_first, "shared: {is_shared}, after {skip} calls");
        }
    }
}

async fn lost_bindings_resume_the_move(cloud: Cloud) {
    let (world, old) = served(cloud).await;
    let new = arrive(&world, web(&world).portable("exposure", "private")).await;
    let before = world.bookmark();
    world.stop();
    for name in ["web", "web.move-1"] {
        world.lose_binding(name);
    }
    world.restart_and_wait(MINUTE).await;
    world.assert_no_writes_since(before);
    world.set_pods("web", ["node-2"]);
    world.wait(MINUTE).await;
    assert_eq!([world.backends_at(old), world.backends_at(new)], [["node-2"]; 2]);
    world.settle().await;
    assert_eq!((world.endpoint("web"), world.snapshot().instances.len()), (new, 1));
}

async fn a_private_service_stays_private_unless_it_says_otherwise(cloud: Cloud) {
    let (world, _) = served(cloud).await;
    arrive(&world, web(&world).portable("exposure", "private")).await;
    world.settle().await;
    let elsewhere = web(&world).portable("provider", SECOND_PROVIDER);
    arrive(&world, elsewhere.clone()).await;
    world.settle().await;
    assert_eq!(world.instance("web").public_address, None);
    arrive(&world, elsewhere.portable("exposure", "public")).await;
    assert!(world.instance("web").public_address.is_some());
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

const GATE: &str = "readiness.fairlead.dev/web";

/// A second pod starts on `node-2`, and waits for its readiness gate.
fn start_a_gated_pod(world: &World) {
    world.set_pods("web", [Pod::on("node-1"), Pod::on("node-2").unready()]);
    let status = json!({"conditions": [{"type": "ContainersReady", "status": "True"}]});
    let gated = json!({"spec": {"readinessGates": [{"conditionType": GATE}]}, "status": status});
    world.patch(Kind::Pod, "web-node-2-0", gated);
}

fn is_gate_open(world: &World) -> bool {
    Report::condition(&world.object(Kind::Pod, "web-node-2-0"), GATE).is_some()
}

async fn a_readiness_gate_waits_for_a_binding_that_is_lost(cloud: Cloud) {
    for lost in ["web", "web.move-1"] {
        let (world, old) = served(cloud).await;
        let new = arrive(&world, web(&world).portable("exposure", "private")).await;
        world.stop();
        world.lose_binding(lost);
        start_a_gated_pod(&world);
        world.start_operator();
        for _ in 0..1200 {
            world.wait(Duration::from_millis(100)).await;
            if is_gate_open(&world) {
                break;
            }
        }
        assert!(is_gate_open(&world), "{lost}");
        assert_eq!([old, new].map(|address| world.backends_at(address).len()), [2, 2], "{lost}");
    }
}

async fn a_drain_does_not_end_if_the_new_instance_has_been_deleted(cloud: Cloud) {
    let (world, old) = served(cloud).await;
    arrive(&world, web(&world).portable("exposure", "private")).await;
    world.console().delete_instance(&world.instance("web").id).unwrap();
    world.wait(20 * MINUTE).await;
    world.ready("web").assert("InstanceLost", &["recreate-if-lost"]);
    assert_eq!(world.backends_at(old), ["node-1"]);
}

async fn a_readiness_gate_waits_for_both(cloud: Cloud) {
    let (world, old) = served(cloud).await;
    let new = arrive(&world, web(&world).portable("provider", SECOND_PROVIDER)).await;
    let is_open = || is_gate_open(&world);
    world
        .emulator
        .inject(Fault::new(Effect::Unavailable).action("AddVServerGroupBackendServers").times(1000));
    start_a_gated_pod(&world);
    world.wait(MINUTE).await;
    assert_eq!((world.backends_at(old).len(), world.backends_at(new).len(), is_open()), (1, 2, false));

    world.emulator.clear_faults();
    world.wait(2 * MINUTE).await;
    assert_eq!((world.backends_at(old).len(), is_open()), (2, true));
}

async fn a_mistake_or_a_pause_ends_no_binding(cloud: Cloud) {
    let (world, old) = served(cloud).await;
    let shared = web(&world).portable("share-group", "apps");
    arrive(&world, shared.clone()).await;
    for (key, value) in [("move", "10 minutes"), ("share-group", "A typo"), ("paused", "true")] {
        world.apply(shared.clone().portable(key, value));
        world.wait(15 * MINUTE).await;
        assert_eq!((world.backends_at(old).len(), phases(&world).len()), (1, 2), "{key}");
        if key != "paused" {
            world.accepted("web").assert("InvalidAnnotation", &[key, value]);
        }
    }
    world.apply(shared);
    world.settle().await;
    assert_eq!(world.snapshot().instances.len(), 1);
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

async fn a_release_waits_for_the_move_and_a_take_over_finds_the_instance(cloud: Cloud) {
    let (world, old) = served(cloud).await;
    let elsewhere = web(&world).portable("provider", SECOND_PROVIDER);
    let new = arrive(&world, elsewhere.clone()).await;
    world.apply(elsewhere.clone().portable("release", "true"));
    world.wait(MINUTE).await;
    assert_eq!(world.backends_at(old), ["node-1"]);
    world.settle().await;
    assert_eq!(
        (phases(&world).len(), world.snapshot().instances.len(), world.backends_at(new).len()),
        (0, 1, 1)
    );

    assert_eq!(world.endpoint("web"), new);

    world.apply(elsewhere.portable("move", "").portable("take-over", "true"));
    world.settle().await;
    assert_eq!(world.endpoint("web"), new);
    world.delete("web");
    world.settle().await;
    world.assert_cloud_is_empty();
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

async fn a_providers_default_exposes_no_private_service(cloud: Cloud) {
    let world = World::new(cloud);
    world.add_second_provider();
    for provider in [world.site.provider, SECOND_PROVIDER] {
        world.patch(
            Kind::LoadBalancerProvider,
            provider,
            json!({"spec": {"defaults": {"fairlead.dev/exposure": "public"}}}),
        );
    }
    world.apply(web(&world).portable("exposure", "private"));
    world.set_pods("web", ["node-1"]);
    world.settle().await;
    let before = world.bookmark();
    world.apply(web(&world));
    world.settle().await;
    world.assert_no_writes_since(before);

    arrive(&world, web(&world).portable("provider", SECOND_PROVIDER)).await;
    world.settle().await;
    assert_eq!(
        (phases(&world), world.instance("web").public_address),
        (vec!["web.move-1 -".to_owned()], None)
    );
}

async fn a_service_that_goes_before_its_release_leaves_its_current_instance_serving(cloud: Cloud) {
    let (world, _) = served(cloud).await;
    let private = web(&world).portable("exposure", "private");
    let new = arrive(&world, private.clone()).await;
    world.apply(private.portable("release", "true"));
    world.wait(MINUTE).await;
    world.delete("web");
    world.settle().await;
    assert_eq!(
        (world.exists("web"), world.snapshot().instances.len(), world.backends_at(new).len()),
        (false, 1, 1)
    );
}

async fn a_release_that_the_provider_enforces_ends_an_arrival(cloud: Cloud) {
    let (world, endpoint) = served(cloud).await;
    world.set_pods("web", [Pod::on("node-1").unready()]);
    world.apply(web(&world).portable("exposure", "private"));
    world.settle().await;
    assert_eq!(world.snapshot().instances.len(), 2);
    world.edit_provider(json!({"enforce": {"fairlead.dev/release": "true"}}));
    world.settle().await;
    assert_eq!((phases(&world).len(), world.endpoint("web")), (0, endpoint));
    assert_eq!(world.snapshot().instances, [world.instance("web")]);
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

fn access_at(world: &World, endpoint: SocketAddr) -> Access {
    world.snapshot().instance_at(endpoint.ip()).unwrap().listeners[0].access.clone()
}

async fn ranges_for_the_new_address_do_not_widen_the_old_one(cloud: Cloud) {
    let (world, old) = served(cloud).await;
    world.apply(web(&world).spec("loadBalancerSourceRanges", ["192.0.2.0/24"]));
    world.settle().await;

    let private = web(&world).portable("exposure", "private");
    arrive(&world, private.spec("loadBalancerSourceRanges", ["198.51.100.0/24"])).await;

    assert!(!access_at(&world, old).admits([198, 51, 100, 1].into()));
}

async fn ranges_stay_while_a_service_that_turned_private_is_on_a_public_instance(cloud: Cloud) {
    let world = World::new(cloud);
    world.apply(world.service("web").tcp(80).spec("loadBalancerSourceRanges", ["192.0.2.0/24"]));
    world.settle().await;
    let restricted = world.listener("web", 80).access;

    world.apply(world.service("web").tcp(80).portable("exposure", "private"));
    assert_at_rest(&world).await;

    world.ready("web").assert("ImmutableOption", &[]);
    assert_eq!(world.listener("web", 80).access, restricted);
}

async fn an_enforced_privacy_reaches_every_instance_of_a_service_that_may_move(cloud: Cloud) {
    let (world, _) = served(cloud).await;
    arrive(&world, web(&world).portable("move", "999h").portable("share-group", "apps")).await;

    world.edit_provider(json!({"enforce": {"fairlead.dev/exposure": "private"}}));
    world.wait(MINUTE).await;

    let addresses: Vec<_> = world.snapshot().instances.iter().map(|it| it.public_address).collect();
    assert_eq!(addresses, [None, None]);
}

async fn a_drain_ends_although_moves_have_been_forbidden_since(cloud: Cloud) {
    let (world, _) = served(cloud).await;
    arrive(&world, web(&world).portable("share-group", "apps")).await;

    world.edit_provider(json!({"enforce": {"fairlead.dev/move": "never"}}));
    world.wait(15 * MINUTE).await;

    assert_eq!(world.snapshot().instances, [world.instance("web")]);
}
