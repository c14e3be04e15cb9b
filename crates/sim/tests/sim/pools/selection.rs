//! Which pools a Service is in.

use std::sync::atomic::{AtomicBool, Ordering};

use fairlead_controller::PoolMode;
use fairlead_emulator::Cloud;
use fairlead_sim::{ApiFault, Json, Kind, Mishap, POOL_LABEL, POOL_SELECTOR};
use serde_json::json;

use super::{
    MODES, add_pool, address_in, assert_serves, backends_in, pool_ready, pool_services, relabel, two_pools,
    with_web,
};

#[tokio::test(start_paused = true)]
async fn pools_that_come_go_or_are_relabelled_are_followed() {
    for mode in MODES {
        let world = with_web(mode).await;
        let east = address_in(&world, "east");
        assert_eq!(backends_in(&world, "east"), ["node-1", "node-2", "node-3"]);
        add_pool(&world, "north", Cloud::AlibabaElb);
        world.settle().await;
        assert_serves(&world, &["east", "north", "west"]);
        assert_eq!(backends_in(&world, "north"), ["north-1"]);
        relabel(&world, "west", "none").await;
        assert_serves(&world, &["east", "north"]);
        relabel(&world, "west", "elb").await;
        world.remove(Kind::NodePool, "north");
        world.patch(Kind::Node, "node-3", json!({"metadata": {"labels": {POOL_LABEL: null}}}));
        world.settle().await;
        assert_serves(&world, &["east", "west"]);
        assert_eq!((address_in(&world, "east"), backends_in(&world, "east").len()), (east, 2));

        relabel(&world, "east", "none").await;
        relabel(&world, "west", "none").await;
        world.ready("web").assert("NoPools", &["matches no NodePool"]);
        assert_serves(&world, &[]);
        relabel(&world, "east", "elb").await;
        assert_serves(&world, &["east"]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_pools_address_goes_even_if_a_write_fails() {
    let world = with_web(PoolMode::Own).await;
    relabel(&world, "west", "none").await;
    let (cluster, armed) = (world.cluster.clone(), AtomicBool::new(true));
    world.cluster.on_change(move |revision| {
        if revision.key.kind == Kind::Service
            && revision.after.finalizers().is_empty()
            && armed.swap(false, Ordering::Relaxed)
        {
            cluster.inject(ApiFault::new(Mishap::Fail).on(Kind::Service).writes().times(1));
        }
    });
    relabel(&world, "east", "none").await;
    assert_serves(&world, &[]);
}

#[tokio::test(start_paused = true)]
async fn the_whole_selector_syntax_works() {
    let world = two_pools(PoolMode::Own);
    world.patch(Kind::NodePool, "west", json!({"metadata": {"labels": {"size": "5"}}}));
    for (selector, pools) in [
        ("name in (east,west)", &["east", "west"][..]),
        ("cloud=elb,name==west", &["west"]),
        ("name notin (west)", &["east"]),
        ("size>4", &["west"]),
        ("!size", &["east"]),
        ("cloud, name!=north", &["east", "west"]),
    ] {
        world.apply(world.service("web").tcp(80).pools(selector));
        world.settle().await;
        assert_serves(&world, pools);
    }
}

#[tokio::test(start_paused = true)]
async fn a_selector_that_is_broken_gone_or_matches_nothing_releases_nothing() {
    for mode in MODES {
        let world = with_web(mode).await;
        let (before, addresses) = (world.bookmark(), world.addresses("web"));
        for (selector, reason) in
            [("name in (east", "InvalidAnnotation"), ("cloud=ebl", "NoPools"), ("", "InvalidAnnotation")]
        {
            world.annotate("web", POOL_SELECTOR, selector);
            world.apply(world.service("new").tcp(80).pools(selector));
            world.settle().await;
            world.restart().await;
            world.ready("web").assert(reason, &[POOL_SELECTOR]);
            world.ready("new").assert(reason, &[POOL_SELECTOR]);
            assert!(mode == PoolMode::OpenYurt || world.addresses("web") == addresses);
        }
        world.assert_no_writes_since(before);
        world.add_pool_node("west-2", "west");
        world.settle().await;
        assert_eq!(world.writes_since(before), ["AddBackendServers"]);
        world.annotate("web", POOL_SELECTOR, "cloud=elb");
        world.settle().await;
        assert_serves(&world, &["east", "west"]);
        assert_eq!(world.addresses("web"), addresses);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_list_is_not_an_empty_one() {
    let world = with_web(PoolMode::Own).await;
    let before = world.bookmark();
    world.cluster.inject(ApiFault::new(Mishap::Fail).on(Kind::NodePool).reads());
    world.cluster.expire_watches(Kind::NodePool);
    world.settle().await;
    world.restart().await;
    world.cluster.clear_faults();
    world.settle().await;
    assert_serves(&world, &["east", "west"]);
    world.assert_no_writes_since(before);
}

#[tokio::test(start_paused = true)]
async fn the_second_service_to_want_a_name_waits_for_it() {
    for mode in MODES {
        let world = two_pools(mode);
        add_pool(&world, "far-west", Cloud::AlibabaElb);
        for (service, selector) in [("web-far", "name=west"), ("web", "cloud=elb")] {
            world.apply(world.service(service).tcp(80).pools(selector));
            world.settle().await;
        }
        world.assert_ready("web-far");
        world.ready("web").assert("PoolNameConflict", &["web-far-west", "Service web-far"]);
        assert!(pool_ready(&world, "web-far-west").ok);
        assert_eq!((world.addresses("web").len(), pool_services(&world).len()), (2, 3));
        world.delete("web-far");
        world.settle().await;
        assert_serves(&world, &["east", "far-west", "west"]);
        assert_eq!(backends_in(&world, "far-west"), ["far-west-1"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_services_annotations_win_and_its_mistakes_stay_in_its_pool() {
    let world = with_web(PoolMode::Own).await;
    let scheduler = world.site.key("scheduler");
    let in_west = async |value: &str| {
        world.patch(Kind::PoolService, "web-west", json!({"metadata": {"annotations": {&scheduler: value}}}));
        world.settle().await;
        ["east", "west"].map(|pool| {
            let snapshot = world.snapshot();
            snapshot.instance_at(address_in(&world, pool)).unwrap().listeners[0].attributes["Scheduler"]
                .clone()
        })
    };
    world.annotate("web", &scheduler, "wrr");
    assert_eq!(in_west("sch").await, ["wrr", "sch"]);
    world.annotate("web", &scheduler, "wlc");
    assert_eq!(in_west("nonsense").await, ["wlc", "sch"]);
    world.ready("web").assert("InvalidAnnotation", &["pool west", "nonsense"]);
    assert!(pool_ready(&world, "web-east").ok);
    assert_eq!(world.addresses("web").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_gate_opens_for_a_pod_in_a_pool_that_the_service_does_not_select() {
    use crate::contract::gates::{gate, is_open};

    let world = super::two_pools(fairlead_controller::PoolMode::Own);
    super::add_pool(&world, "elsewhere", fairlead_emulator::Cloud::AlibabaElb);
    world.apply(world.service("web").tcp(80).pools("name=west"));
    world.settle().await;
    world.set_pods("web", ["west-1", "elsewhere-1"].map(|node| fairlead_sim::Pod::on(node).unready()));
    gate(&world, "web-west-1-0", false);
    gate(&world, "web-elsewhere-1-0", false);
    world.settle().await;
    assert!(is_open(&world, "web-elsewhere-1-0"));
    assert!(!is_open(&world, "web-west-1-0"));
}
