//! Replies that are sparse, or that are well formed and yet untrue.

use std::time::Duration;

use fairlead_emulator::{ApiError, Cloud, Effect, Fault, Switch};
use fairlead_sim::{ApiFault, Kind, Mishap, Setup, World, on_clouds};
use serde_json::json;

use super::{NODES, Probe, assert_at_rest, ports, with_web};

on_clouds! {
    all:
    an_error_is_an_error_whatever_its_status,
    lists_that_are_empty_for_a_while_cost_no_leak,
    lists_that_are_empty_for_a_while_cost_no_address,
    an_instance_with_no_listener_yet_can_be_finished_or_deleted,
}
on_clouds! { [slb, clb, nlb]: tags_that_no_read_shows_cost_no_leak_and_no_loop }
on_clouds! { [slb]: a_list_of_the_cluster_that_hangs_is_given_up, a_list_of_the_cluster_that_fails_backs_off }

async fn an_error_is_an_error_whatever_its_status(cloud: Cloud) {
    let world = World::new(cloud);
    let fail_writes = |times| {
        let error = ApiError::new(200, "InternalError", "Try again.");
        world.emulator.inject(Fault::new(Effect::Error(error)).writes().times(times));
    };
    world.apply(world.service("web").tcp(80).local());
    world.set_pods("web", ["node-1"]);
    world.settle().await;

    let probe = Probe::start(&world, "web", 80);
    fail_writes(1);
    world.set_pods("web", ["node-2"]);
    world.settle().await;
    assert_eq!(world.backends("web", 80), ["node-2"]);
    probe.assert_no_gap();

    fail_writes(4);
    world.delete("web");
    world.settle().await;
    world.assert_cloud_is_empty();
}

/// From now on, for 4 s.
async fn empty_the_lists_of_instances(world: &World) {
    let listings =
        ["DescribeLoadBalancers", "DescribeLoadBalancerAttribute", "DescribeEnsEipAddresses", "DescribeEips"];
    for action in listings {
        world.emulator.inject(Fault::new(Effect::EmptyLists).action(action));
    }
    world.wait(Duration::from_secs(4)).await;
    world.emulator.clear_faults();
    world.settle().await;
}

async fn lists_that_are_empty_for_a_while_cost_no_leak(cloud: Cloud) {
    for restarts in [false, true] {
        let world = with_web(cloud).await;
        if restarts {
            world.stop();
            world.start_operator();
        }
        world.delete("web");
        empty_the_lists_of_instances(&world).await;
        assert!(!world.exists("web"));
        world.assert_cloud_is_empty();
    }
}

async fn lists_that_are_empty_for_a_while_cost_no_address(cloud: Cloud) {
    let world = with_web(cloud).await;
    let addresses = world.addresses("web");
    world.apply(world.service("web").tcp(80).tcp(443).portable("recreate-if-lost", "true"));
    empty_the_lists_of_instances(&world).await;
    world.assert_ready("web");
    assert_eq!(world.addresses("web"), addresses);
    assert_eq!(world.snapshot().instances.len(), 1);
}

async fn an_instance_with_no_listener_yet_can_be_finished_or_deleted(cloud: Cloud) {
    for is_deleted in [false, true] {
        let world = World::new(cloud);
        world.emulator.inject(Fault::new(Effect::SlowReply(Duration::from_secs(1))).writes());
        world.apply(world.service("web").tcp(80));
        while world.snapshot().instances.is_empty() {
            world.wait(Duration::from_millis(1)).await;
        }
        world.stop();
        assert_eq!(world.snapshot().instances[0].listeners, []);
        world.emulator.clear_faults();
        if is_deleted {
            world.delete("web");
        }
        world.restart().await;
        if is_deleted {
            world.assert_cloud_is_empty();
        } else {
            assert_eq!(world.backends("web", 80), NODES);
        }
    }
}

async fn tags_that_no_read_shows_cost_no_leak_and_no_loop(cloud: Cloud) {
    let mut setup = Setup::new(cloud);
    setup.settings.switches.extend([Switch::SlbPartTagsHidden, Switch::ClbPartTagsHidden]);
    let world = World::start(setup);
    let id = world.console().create_instance().unwrap();
    let restricted =
        |name| world.service(name).tcp(80).spec("loadBalancerSourceRanges", json!(["192.0.2.0/24"]));
    world.apply(restricted("own"));
    world.apply(restricted("guest").reusing(&id));
    world.settle().await;
    world.assert_ready("own");
    world.assert_ready("guest");
    assert_at_rest(&world).await;

    world.delete("own");
    world.delete("guest");
    world.restart().await;
    let left = world.snapshot();
    assert_eq!((left.instances.len(), left.instances[0].groups.len(), left.acls.len()), (1, 0, 0));
    assert_eq!(ports(&world, &id), [0; 0]);
}

async fn a_list_of_the_cluster_that_hangs_is_given_up(cloud: Cloud) {
    let world = World::new(cloud);
    world
        .cluster
        .inject(ApiFault::new(Mishap::Delay(Duration::from_hours(24))).on(Kind::Node).reads().times(1));
    world.apply(world.service("web").tcp(80));
    world.settle().await;
    world.assert_ready("web");
}

async fn a_list_of_the_cluster_that_fails_backs_off(cloud: Cloud) {
    let world = World::new(cloud);
    world.cluster.inject(ApiFault::new(Mishap::Fail).on(Kind::Node).reads().times(10));
    world.apply(world.service("web").tcp(80));
    world.wait(Duration::from_mins(1)).await;
    assert!(!world.ready("web").ok, "ten lists were tried in a minute");
    world.settle().await;
    world.assert_ready("web");
}
