//! A move that meets a deletion, a lost binding, a pause or a release.

use std::time::Duration;

use fairlead_emulator::Cloud;
use fairlead_sim::{Harm, Kind, Moment, Pod, SECOND_PROVIDER, Trap, World, on_clouds};
use serde_json::json;

use super::{MINUTE, arrive, phases, served, web};
use crate::contract::has_acls;

on_clouds! { [slb, clb, blb, nlb]:
    a_service_that_is_deleted_on_the_way_leaves_nothing,
    what_a_lost_binding_had_begun_is_not_left_behind,
    lost_bindings_resume_the_move,
    a_drain_does_not_end_if_the_new_instance_has_been_deleted,
}
on_clouds! { [slb]:
    a_mistake_or_a_pause_ends_no_binding,
    a_release_waits_for_the_move_and_a_take_over_finds_the_instance,
    a_service_that_goes_before_its_release_leaves_its_current_instance_serving,
    a_release_that_the_provider_enforces_ends_an_arrival,
    a_drain_ends_although_moves_have_been_forbidden_since,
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

async fn a_drain_does_not_end_if_the_new_instance_has_been_deleted(cloud: Cloud) {
    let (world, old) = served(cloud).await;
    arrive(&world, web(&world).portable("exposure", "private")).await;
    world.console().delete_instance(&world.instance("web").id).unwrap();
    world.wait(20 * MINUTE).await;
    world.ready("web").assert("InstanceLost", &["recreate-if-lost"]);
    assert_eq!(world.backends_at(old), ["node-1"]);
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

async fn a_drain_ends_although_moves_have_been_forbidden_since(cloud: Cloud) {
    let (world, _) = served(cloud).await;
    arrive(&world, web(&world).portable("share-group", "apps")).await;

    world.edit_provider(json!({"enforce": {"fairlead.dev/move": "never"}}));
    world.wait(15 * MINUTE).await;

    assert_eq!(world.snapshot().instances, [world.instance("web")]);
}
