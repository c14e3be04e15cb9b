//! A failure or a refusal belongs to one Service, costs few calls, and is told in words that fit.

use std::time::Duration;

use fairlead_emulator::{ApiError, Cloud, Effect, Fault, Quota};
use fairlead_sim::{Kind, Service, World, on_clouds};
use serde_json::json;

use super::{ports, with_web};

on_clouds! {
    all:
    a_failure_whose_text_varies_is_one_event_and_its_back_off_holds,
    backends_follow_within_15_seconds_of_an_outage,
    a_skewed_clock_is_not_blamed_on_the_credentials,
}
on_clouds! { [slb, elb, clb, blb]: an_enforced_option_that_is_fixed_names_the_provider }
on_clouds! { [slb, clb, nlb]: one_sharers_failing_acl_listing_fails_only_that_one }
on_clouds! {
    [slb, clb, blb, nlb]:
    ports_over_the_quota_cost_one_write_for_each_retry,
    a_quota_shows_while_a_sharer_is_still_being_made,
    one_sharers_failing_write_holds_up_no_other,
    a_group_that_is_declared_too_late_gets_a_warning,
    quota_advice_fits_the_traffic_policy,
    at_the_quota_a_ports_only_node_is_replaced_when_it_goes,
}
on_clouds! {
    [slb]:
    one_sharers_failing_look_up_of_pods_fails_only_that_one,
    a_later_member_cannot_change_the_instance_for_all,
}

fn member(world: &World, name: &str, port: u16) -> Service {
    world.service(name).tcp(port).portable("share-group", "all")
}

fn set_quota(world: &World, quota: Quota, most: usize) {
    world.emulator.configure(|settings| settings.quota_overrides.extend([(quota, Some(most))]));
}

async fn ports_over_the_quota_cost_one_write_for_each_retry(cloud: Cloud) {
    let world = World::new(cloud);
    set_quota(&world, Quota::ListenersPerInstance, 50);
    let before = world.bookmark();
    world.apply((1000..1055).fold(world.service("web"), Service::tcp));
    world.settle().await;
    world.ready("web").assert("QuotaExceeded", &["listeners"]);
    let instance = world.instance("web");
    assert_eq!(
        (instance.listeners.len(), instance.groups.len() + world.snapshot().loose_groups.len()),
        (50, 51)
    );

    let calls = world.calls_since(before);
    let retries: Vec<_> = calls.chunk_by(|a, b| b.at - a.at < Duration::from_secs(12)).skip(1).collect();
    assert!(retries.len() > 2 && retries.iter().all(|retry| retry.len() <= 2), "{retries:#?}");

    set_quota(&world, Quota::ListenersPerInstance, 60);
    set_quota(&world, Quota::AttachmentsPerServer, 60);
    world.settle().await;
    world.assert_ready("web");
}

async fn a_quota_shows_while_a_sharer_is_still_being_made(cloud: Cloud) {
    let world = World::new(cloud);
    world.apply(member(&world, "older", 80));
    world.apply(member(&world, "younger", 81));
    world.settle().await;
    set_quota(&world, Quota::ListenersPerInstance, 2);
    world.emulator.configure(|settings| settings.latency = Duration::from_millis(300));
    world.stop();
    world.apply(member(&world, "older", 80).tcp(79));
    world.apply(member(&world, "younger", 81).portable("backends", "pods"));
    world.set_pods("younger", std::iter::repeat_n("node-1", 190));
    world.start_operator();

    while world.ready("older").reason != "QuotaExceeded" {
        assert_eq!(world.backends("younger", 81).len(), 3, "the other was finished first");
        world.wait(Duration::from_millis(100)).await;
    }
}

async fn a_failure_whose_text_varies_is_one_event_and_its_back_off_holds(cloud: Cloud) {
    let world = World::new(cloud);
    world.apply(world.service("web").tcp(80).local());
    world.set_pods("web", ["node-1"]);
    world.settle().await;
    let before = world.bookmark();

    for number in 0..100 {
        world.emulator.clear_faults();
        let error = ApiError::new(500, "InternalError", format!("trace {number}"));
        world.emulator.inject(Fault::new(Effect::Error(error)).writes());
        world.set_pods("web", [["node-2", "node-3"][number % 2]]);
        world.wait(Duration::from_millis(200)).await;
    }

    assert_eq!(world.events("web").iter().filter(|event| event.reason == "CloudUnavailable").count(), 1);
    assert!(world.writes_since(before).len() <= 6 && world.calls_since(before).len() < 60);
    world.serving("web").assert("NoBackends", &[]);
}

async fn backends_follow_within_15_seconds_of_an_outage(cloud: Cloud) {
    for effect in [Effect::Unavailable, Effect::LoseRequest] {
        for seconds in 120..124 {
            let world = with_web(cloud).await;
            world.emulator.inject(Fault::new(effect.clone()));
            world.add_node("node-4");
            world.wait(Duration::from_secs(seconds + 2 * (seconds - 120))).await;
            world.emulator.clear_faults();
            world.wait(Duration::from_secs(15)).await;
            assert_eq!(world.backends("web", 80).len(), 4, "after {effect:?}");
        }
    }
}

async fn one_sharers_failing_acl_listing_fails_only_that_one(cloud: Cloud) {
    let world = World::new(cloud);
    world.apply(member(&world, "guarded", 80).spec("loadBalancerSourceRanges", ["192.0.2.0/24"]));
    world.apply(member(&world, "open", 81));
    world.settle().await;
    let action = match cloud {
        Cloud::AlibabaSlb => "DescribeAccessControlLists",
        Cloud::AlibabaNlb => "DescribeSecurityGroupAttribute",
        _ => "DescribeAcls",
    };
    world.emulator.inject(Fault::new(Effect::Error(ApiError::new(403, "Forbidden", "no"))).action(action));

    world.add_node("node-4");
    world.apply(member(&world, "open", 81).tcp(82));
    world.restart().await;

    world.assert_ready("open");
    world.ready("guarded").assert("CloudRefused", &[action]);
    assert_eq!([80, 81, 82].map(|port| world.backends("open", port).len()), [4; 3]);
    assert_eq!(world.snapshot().acls.len(), 1);
}

async fn one_sharers_failing_look_up_of_pods_fails_only_that_one(cloud: Cloud) {
    let world = World::new(cloud);
    world.apply(member(&world, "pods", 80).portable("backends", "pods"));
    world.apply(member(&world, "nodes", 81));
    world.set_pods("pods", ["node-1"]);
    world.settle().await;
    world.emulator.inject(Fault::new(Effect::FailBefore).action("DescribeNetworkInterfaces"));

    world.set_pods("pods", ["node-1", "node-2"]);
    world.add_node("node-4");
    world.wait(Duration::from_secs(5)).await;

    world.assert_ready("nodes");
    world.ready("pods").assert("CloudUnavailable", &["DescribeNetworkInterfaces"]);
    assert_eq!([80, 81].map(|port| world.backends("nodes", port).len()), [1, 4]);
}

async fn one_sharers_failing_write_holds_up_no_other(cloud: Cloud) {
    let world = World::new(cloud);
    world.apply(member(&world, "older", 80));
    world.settle().await;
    world.apply(member(&world, "younger", 81).tcp(82));
    world.settle().await;
    let deletes = world
        .emulator
        .actions()
        .into_iter()
        .filter(|it| it.name.starts_with("Delete") && it.name.contains("Listener"));
    for action in deletes {
        world.emulator.inject(Fault::new(Effect::FailBefore).action(action.name));
    }

    world.apply(member(&world, "older", 79));
    world.apply(member(&world, "younger", 81).tcp(82).tcp(83));
    world.wait(Duration::from_secs(10)).await;

    world.ready("older").assert("CloudUnavailable", &[]);
    world.assert_ready("younger");
    assert_eq!(ports(&world, &world.instance("younger").id), [80, 81, 82, 83]);
}

async fn a_later_member_cannot_change_the_instance_for_all(cloud: Cloud) {
    let world = World::new(cloud);
    let apply = |name, port| {
        world.apply(member(&world, name, port).vendor("name", "mine").vendor("delete-protection", "off"));
    };
    for (name, port) in [("oldest", 80), ("later", 81)] {
        world.apply(member(&world, name, port));
        world.settle().await;
    }
    let before = world.bookmark();

    apply("later", 81);
    apply("newcomer", 82);
    world.settle().await;
    for name in ["later", "newcomer"] {
        world.ready(name).assert("OptionConflict", &["default/oldest", "delete-protection"]);
    }
    world.assert_no_writes_since(before);

    apply("oldest", 80);
    world.settle().await;
    world.assert_ready("newcomer");
    assert_eq!(world.instance("later").name, "mine");
}

async fn a_group_that_is_declared_too_late_gets_a_warning(cloud: Cloud) {
    let world = World::new(cloud);
    world.apply(member(&world, "early", 80));
    world.settle().await;
    world.edit_provider(json!({"shareGroups": [{"name": "all"}]}));
    world.apply(member(&world, "late", 81));
    world.settle().await;

    world.accepted("early").assert("Ignored", &["share group all was declared after"]);
    world.accepted("late").assert("Accepted", &[]);
    assert_eq!(world.object(Kind::LoadBalancerBinding, "early")["spec"]["instance"]["shareGroup"], "all");
}

async fn quota_advice_fits_the_traffic_policy(cloud: Cloud) {
    let world = World::new(cloud);
    set_quota(&world, Quota::BackendsPerInstance, 2);
    world.apply(world.service("cluster").tcp(80));
    world.apply(world.service("local").tcp(80).local());
    world.set_pods("local", super::NODES);
    world.settle().await;

    world.ready("cluster").assert("QuotaExceeded", &["Local"]);
    let local = world.ready("local");
    assert!(local.reason == "QuotaExceeded" && !local.message.contains("Local"), "{local:?}");
}

async fn at_the_quota_a_ports_only_node_is_replaced_when_it_goes(cloud: Cloud) {
    let world = World::new(cloud);
    set_quota(&world, Quota::BackendsPerInstance, 3);
    world.apply(world.service("web").tcp(80));
    world.settle().await;
    world.apply(world.service("web").tcp(80).tcp(443));
    world.settle().await;
    assert_eq!(world.backends("web", 443), ["node-1"]);

    world.remove(Kind::Node, "node-1");
    world.settle().await;
    assert_eq!(world.backends("web", 80), ["node-2", "node-3"]);
    assert_eq!(world.backends("web", 443), ["node-2"]);
}

async fn a_skewed_clock_is_not_blamed_on_the_credentials(cloud: Cloud) {
    let world = World::new(cloud);
    let (status, code) = match cloud {
        Cloud::AlibabaSlb | Cloud::AlibabaElb | Cloud::AlibabaNlb => (400, "InvalidTimeStamp.Expired"),
        Cloud::VolcengineClb => (403, "InvalidTimestamp"),
        Cloud::BaiduBlb => (400, "RequestExpired"),
    };
    world.emulator.inject(Fault::new(Effect::Error(ApiError::new(status, code, "expired"))));
    world.wait(Duration::from_secs(30)).await;
    world.provider_ready().assert("ClockSkew", &["clock"]);
}

async fn an_enforced_option_that_is_fixed_names_the_provider(cloud: Cloud) {
    let world = with_web(cloud).await;
    world.edit_provider(json!({"enforce": {"fairlead.dev/exposure": "private"}}));
    world.settle().await;
    world.ready("web").assert("ImmutableOption", &["which the provider enforces"]);
}
