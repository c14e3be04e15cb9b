//! What one Service does, or leaves half done, harms neither another nor its own instance.

use fairlead_emulator::{Cloud, Fault, Quota};
use fairlead_sim::{Json, Kind, World, on_clouds};
use serde_json::json;

use super::{NODES, ports, with_web};

on_clouds! {
    all:
    a_release_outranks_a_deletion,
    a_misspelt_pause_still_pauses,
    a_refused_node_hides_no_graver_problem,
    a_provider_that_never_connected_holds_no_service,
}
on_clouds! { [slb, clb, blb, nlb]: a_members_deletion_policy_is_its_own_affair }
on_clouds! { [slb, clb, nlb]: listing_anothers_pods_wins_no_listener }
on_clouds! { [slb]: the_member_that_edits_a_shared_option_is_the_one_refused }
on_clouds! {
    [elb]:
    a_mistyped_label_empties_no_shared_list,
    a_paused_sharer_freezes_no_list,
    a_pool_services_retain_outlasts_it,
}

async fn a_release_outranks_a_deletion(cloud: Cloud) {
    let world = with_web(cloud).await;
    let id = world.instance("web").id;
    world.annotate("web", "fairlead.dev/release", "true");
    world.delete("web");
    world.settle().await;
    assert!(!world.exists("web"));
    assert_eq!(ports(&world, &id), [80]);
}

async fn a_misspelt_pause_still_pauses(cloud: Cloud) {
    let world = with_web(cloud).await;
    let before = world.bookmark();
    world.annotate("web", "fairlead.dev/paused", "ture");
    world.delete("web");
    world.settle().await;
    world.assert_no_writes_since(before);
}

async fn a_refused_node_hides_no_graver_problem(cloud: Cloud) {
    let world = with_web(cloud).await;
    world
        .emulator
        .configure(|settings| settings.quota_overrides = [(Quota::ListenersPerInstance, Some(1))].into());
    world.add_node("node-4");
    world.emulator.remove_server("i-node-4");
    world.apply(world.service("web").tcp(80).tcp(81));
    world.settle().await;
    let ready = world.ready("web");
    assert!(!ready.ok && ready.message.contains("listener 81"), "{ready:?}");
}

async fn a_provider_that_never_connected_holds_no_service(cloud: Cloud) {
    let world = World::new(cloud);
    world.emulator.inject(Fault::outage(cloud));
    world.set_keys("mistyped", "mistyped");
    world.apply(world.service("web").tcp(80));
    world.wait(std::time::Duration::from_mins(2)).await;
    assert_eq!(world.ready("web").reason, "ProviderNotReady");
    assert!(world.object(Kind::Service, "web").finalizers().is_empty());
}

async fn a_members_deletion_policy_is_its_own_affair(cloud: Cloud) {
    let world = World::new(cloud);
    for (name, port) in [("a", 80), ("b", 81)] {
        world.apply(world.service(name).tcp(port).portable("share-group", "both"));
        world.settle().await;
    }
    world.annotate("a", "fairlead.dev/deletion-policy", "retain");
    world.settle().await;
    world.assert_ready("b");
}

async fn the_member_that_edits_a_shared_option_is_the_one_refused(cloud: Cloud) {
    let world = World::new(cloud);
    for (name, port) in [("a", 80), ("b", 81)] {
        world.apply(world.service(name).tcp(port).portable("share-group", "both").vendor("name", "shop"));
        world.settle().await;
    }
    world.annotate("a", &world.site.key("name"), "mine");
    world.settle().await;
    world.assert_ready("b");
    world.ready("a").assert("OptionConflict", &["default/b"]);
    assert_eq!(world.instance("b").name, "shop");
}

async fn listing_anothers_pods_wins_no_listener(cloud: Cloud) {
    let world = World::new(cloud);
    let id = world.console().create_instance().unwrap();
    let on_it = |name| world.service(name).tcp(80).portable("backends", "pods").reusing(&id);
    world.apply(on_it("web"));
    world.set_pods("web", ["node-1"]);
    world.settle().await;
    // A release leaves a listener with pod members and no owner tag of ours.
    world.annotate("web", "fairlead.dev/release", "true");
    world.settle().await;

    let before = world.bookmark();
    let mut slice = serde_json::Value::clone(&world.cluster.list(Kind::EndpointSlice)[0]);
    slice["metadata"] = json!({"labels": {"kubernetes.io/service-name": "thief"}});
    world.create(Kind::EndpointSlice, "thief-1", slice);
    world.apply(on_it("thief").portable("take-over", "true"));
    world.settle().await;
    world.ready("thief").assert("PortConflict", &["80"]);
    world.assert_no_writes_since(before);
}

async fn two_sharers(cloud: Cloud) -> World {
    let world = World::new(cloud);
    let id = world.console().create_instance().unwrap();
    for (name, port) in [("older", 80), ("younger", 81)] {
        world.apply(world.service(name).tcp(port).reusing(&id));
        world.settle().await;
    }
    world
}

async fn a_mistyped_label_empties_no_shared_list(cloud: Cloud) {
    let world = two_sharers(cloud).await;
    world.annotate("older", &world.site.key("backend-label"), "no=such");
    world.settle().await;
    world.assert_ready("younger");
    assert_eq!(world.backends("younger", 81), NODES);
    world.ready("older").assert("OptionConflict", &["one backend list"]);
}

async fn a_paused_sharer_freezes_no_list(cloud: Cloud) {
    let world = two_sharers(cloud).await;
    world.annotate("older", "fairlead.dev/paused", "true");
    world.add_node("node-4");
    world.settle().await;
    assert_eq!(world.backends("younger", 81).len(), 4);
}

async fn a_pool_services_retain_outlasts_it(cloud: Cloud) {
    let world = with_web(cloud).await;
    let retain = json!({"metadata": {"annotations": {"fairlead.dev/deletion-policy": "retain"}}});
    world.patch(Kind::PoolService, "web-east", retain);
    world.settle().await;
    world.stop();
    world.delete("web");
    world.remove(Kind::PoolService, "web-east");
    world.restart().await;
    assert!(!world.exists("web"));
    assert_eq!((world.snapshot().instances.len(), world.snapshot().eips.len()), (1, 1));
}
