//! Leaks, duplicates and wrong deletes.

use std::time::Duration;

use fairlead_emulator::{Cloud, Effect, Fault, Quota};
use fairlead_sim::{ApiFault, Kind, Mishap, Setup, World, on_clouds};
use serde_json::json;

use crate::contract::{NODES, with_web};

on_clouds! {
    all:
    a_create_whose_reply_is_lost_makes_one_instance,
    a_node_that_joins_during_the_create_is_added,
    a_stale_copy_of_a_deleted_service_makes_no_ghost,
    a_half_finished_create_leaves_nothing,
    a_failing_resync_deletes_nothing,
    two_clusters_with_the_same_service_keep_apart,
    nothing_is_written_before_the_caches_are_full,
    a_copied_name_grants_no_ownership,
}
on_clouds! { [slb, blb, nlb]: someone_elses_delete_protection_stays_on }
on_clouds! { [slb, clb, blb, nlb]: writes_to_a_shared_instance_never_overlap }

const SECOND: Duration = Duration::from_secs(1);

async fn a_create_whose_reply_is_lost_makes_one_instance(cloud: Cloud) {
    let world = World::new(cloud);
    world.emulator.configure(|settings| settings.visibility_lag = 3 * SECOND);
    world.emulator.inject(Fault::new(Effect::LoseReply).action("CreateLoadBalancer").times(1));
    world.apply(world.service("web").tcp(80));
    world.settle().await;
    assert_eq!(world.snapshot().instances, [world.instance("web")]);

    world.delete("web");
    world.settle().await;
    world.assert_cloud_is_empty();
}

async fn a_node_that_joins_during_the_create_is_added(cloud: Cloud) {
    let world = World::new(cloud);
    world.emulator.inject(Fault::new(Effect::SlowReply(10 * SECOND)).action("CreateLoadBalancer"));
    world.apply(world.service("web").tcp(80));
    world.wait(5 * SECOND).await;
    assert_eq!(world.snapshot().instances.len(), 1);
    world.add_node("node-4");
    world.settle().await;
    assert_eq!(world.snapshot().instances.len(), 1);
    assert_eq!(world.backends("web", 80), ["node-1", "node-2", "node-3", "node-4"]);
}

async fn a_stale_copy_of_a_deleted_service_makes_no_ghost(cloud: Cloud) {
    for lifetime in [1, 4, 5, 6, 12] {
        let world = World::new(cloud);
        world.settle().await;
        world.cluster.lag_watches(Kind::Service, 4 * SECOND);
        world.apply(world.service("web").tcp(80));
        world.wait(lifetime * SECOND).await;
        world.apply(world.service("web").tcp(81));
        world.delete("web");
        let deleted = world.bookmark();
        world.settle().await;
        assert!(!world.exists("web"));
        assert!(
            !world.writes_since(deleted).contains(&"CreateLoadBalancer".to_owned()),
            "after {lifetime} s"
        );
        world.assert_cloud_is_empty();
    }
}

async fn a_half_finished_create_leaves_nothing(cloud: Cloud) {
    let world = World::new(cloud);
    world
        .emulator
        .configure(|settings| settings.quota_overrides = [(Quota::ListenersPerInstance, Some(1))].into());
    world.apply(world.service("web").tcp(80).tcp(81));
    world.wait(1200 * SECOND).await;
    let warning = world.events("web").pop().unwrap();
    assert!(!warning.ok && warning.message.contains("cannot create listener 81/TCP"), "{warning:?}");
    // The edge API has no code that tells a quota from any other refusal.
    if !world.site.is_edge() {
        warning.assert("QuotaExceeded", &["quota of listeners"]);
    }
    let snapshot = world.snapshot();
    assert!(snapshot.instances.len() == 1 && snapshot.eips.len() <= 1, "{snapshot:?}");

    world.delete("web");
    world.settle().await;
    world.assert_cloud_is_empty();
}

async fn a_failing_resync_deletes_nothing(cloud: Cloud) {
    let world = with_web(cloud).await;
    let (addresses, before) = (world.addresses("web"), world.bookmark());
    world.restart().await;
    for call in 0..world.calls_since(before).len() {
        world.emulator.inject(Fault::new(Effect::FailBefore).skip(call).times(3));
        world.restart().await;
        world.emulator.clear_faults();
        world.assert_ready("web");
    }
    assert_eq!(world.addresses("web"), addresses);
    world.assert_no_writes_since(before);
}

async fn two_clusters_with_the_same_service_keep_apart(cloud: Cloud) {
    let one = with_web(cloud).await;
    let survivor = one.instance("web");
    let other = World::start(Setup { seed: 1, emulator: Some(one.emulator.clone()), ..Setup::new(cloud) });
    other.apply(other.service("web").tcp(80));
    other.settle().await;
    assert_eq!(one.snapshot().instances.len(), 2);

    other.delete("web");
    other.settle().await;
    one.resync().await;
    assert_eq!(one.snapshot().instances, [survivor]);
}

async fn nothing_is_written_before_the_caches_are_full(cloud: Cloud) {
    let world = with_web(cloud).await;
    world.edit("web", json!({"spec": {"externalTrafficPolicy": "Local"}}));
    world.settle().await;
    let before = world.bookmark();
    for late in [Kind::Node, Kind::EndpointSlice] {
        world.cluster.inject(ApiFault::new(Mishap::Delay(40 * SECOND)).on(late).reads().times(1));
        world.restart().await;
    }
    world.assert_no_writes_since(before);
    assert_eq!(world.backends("web", 80), ["node-1"]);
}

async fn a_copied_name_grants_no_ownership(cloud: Cloud) {
    let world = with_web(cloud).await;
    let victim = world.instance("web");
    let key = if cloud == Cloud::BaiduBlb { "lb-name" } else { "name" };
    world.apply(world.service("rival/web").tcp(80).vendor(key, &victim.name).portable("take-over", "true"));
    world.settle().await;
    world.delete("rival/web");
    world.settle().await;
    assert!(!world.exists("rival/web"));
    assert_eq!(world.snapshot().instances, [victim]);
}

async fn someone_elses_delete_protection_stays_on(cloud: Cloud) {
    let world = World::new(cloud);
    world.apply(world.service("web").tcp(80).vendor("delete-protection", "off"));
    world.settle().await;
    let (id, address) = (world.instance("web").id, world.addresses("web")[0]);
    let (action, params) = match cloud {
        Cloud::BaiduBlb => ("UpdateLoadBalancer", format!("blbId={id} allowDelete=false")),
        Cloud::AlibabaNlb => {
            ("UpdateLoadBalancerProtection", format!("LoadBalancerId={id} DeletionProtectionEnabled=true"))
        }
        _ => ("SetLoadBalancerDeleteProtection", format!("LoadBalancerId={id} DeleteProtection=on")),
    };
    world.console().call(action, &params).unwrap();
    world.delete("web");
    world.wait(600 * SECOND).await;
    world.events("web").pop().unwrap().assert("DeleteProtected", &[]);
    let before = world.bookmark();
    world.wait(3600 * SECOND).await;
    assert!(world.calls_since(before).len() < 200, "{} calls", world.calls_since(before).len());

    world.annotate("web", "fairlead.dev/deletion-policy", "retain");
    world.settle().await;
    assert!(!world.exists("web"));
    assert_eq!(world.snapshot().instance_at(address).unwrap().id, id);
    assert!(
        world
            .emulator
            .console(cloud, "DeleteLoadBalancer", &[(params.split('=').next().unwrap(), &id)])
            .is_err()
    );
}

async fn writes_to_a_shared_instance_never_overlap(cloud: Cloud) {
    let world = World::new(cloud);
    world.emulator.configure(|settings| settings.latency = SECOND);
    for (name, port) in [("a", 80), ("b", 81)] {
        world.apply(world.service(name).tcp(port).portable("share-group", "both"));
    }
    world.settle().await;
    assert_eq!(world.snapshot().instances.len(), 1);
    assert_eq!([world.backends("a", 80), world.backends("b", 81)], [NODES, NODES]);
    let writes: Vec<_> = world.emulator.calls().into_iter().filter(|call| call.is_write).collect();
    assert!(writes.windows(2).all(|pair| pair[1].at - pair[0].at >= SECOND));
}
