//! Each annotation arrives in the cloud, follows edits, and refuses bad values.

use fairlead_emulator::{Vpc, snapshot::Fields};
use fairlead_sim::{Kind, World};
use serde_json::json;

use super::{CREATED, ID, assert_at_rest, blb, console, delete, key, own, tagged_blb, with_web, world};

type Place = fn(&World) -> Fields;

const BLB: Place = |world| world.instance("web").attributes;
const TCP: Place = |world| world.listener("web", 80).attributes;
const UDP: Place = |world| world.listener("web", 53).attributes;
const EIP: Place = |world| world.snapshot().eips.remove(0).attributes;

/// Suffix, where it shows, API field, two values, and the default.
const EDITABLE: &[(&str, &[Place], &str, [&str; 3])] = &[
    ("load-balancer-lb-name", &[BLB], "name", ["shop/a_b.c-1", "B", "CCE/SVC/cce-abc12345/default/web"]),
    ("load-balancer-scheduler", &[TCP, UDP], "scheduler", ["LeastConnection", "Hash", "RoundRobin"]),
    (
        "load-balancer-health-check-timeout-in-second",
        &[TCP, UDP],
        "healthCheckTimeoutInSecond",
        ["60", "1", "3"],
    ),
    ("load-balancer-health-check-interval", &[TCP, UDP], "healthCheckIntervalInSecond", ["10", "1", "3"]),
    ("load-balancer-unhealthy-threshold", &[TCP, UDP], "healthCheckDownRetry", ["5", "2", "3"]),
    ("load-balancer-healthy-threshold", &[TCP, UDP], "healthCheckUpRetry", ["2", "5", "3"]),
    ("elastic-ip-bandwidth-in-mbps", &[EIP], "bandwidthInMbps", ["1", "1000", "200"]),
];

#[tokio::test(start_paused = true)]
async fn an_option_is_set_edited_and_reset() {
    for backends in ["nodes", "pods"] {
        for &(suffix, places, field, [first, second, default]) in EDITABLE {
            let world = world();
            let assert_is = |value: &str| {
                world.assert_ready("web");
                for place in places {
                    assert_eq!(place(&world)[field], value, "{suffix} with {backends}");
                }
            };
            let web = world.service("web").tcp(80).udp(53).portable("backends", backends);
            world.apply(web.annotate(&key(suffix), first));
            world.set_pods("web", ["node-1"]);
            world.settle().await;
            assert_is(first);
            world.annotate("web", &key(suffix), second);
            world.settle().await;
            assert_is(second);
            assert_at_rest(&world).await;
            world.unannotate("web", &key(suffix));
            world.settle().await;
            assert_is(default);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_plain_service_gets_the_defaults() {
    let world = world();
    world.apply(world.service("web").tcp(80).udp(53));
    world.settle().await;
    for &(suffix, places, field, [.., default]) in EDITABLE {
        assert!(places.iter().all(|place| place(&world)[field] == default), "{suffix}");
    }
    let eip = EIP(&world);
    assert_eq!([&eip["paymentTiming"], &eip["billingMethod"]], ["Postpaid", "ByTraffic"]);
    assert_eq!(eip["name"], world.instance("web").name);
    assert_eq!([&TCP(&world)["healthCheck"], &UDP(&world)["healthCheck"]], ["TCP", "ICMP"]);
}

#[tokio::test(start_paused = true)]
async fn an_option_that_is_fixed_at_creation_reports_edits() {
    for (suffix, place, field, first, second) in [
        ("load-balancer-subnet-id", BLB, "subnetId", "sbn-other", "sbn-blb"),
        ("elastic-ip-name", EIP, "name", "front/door", "back"),
        ("elastic-ip-billing-method", EIP, "billingMethod", "ByBandwidth", "ByTraffic"),
    ] {
        let world = world();
        world.emulator.add_vpc(Vpc::new("vpc-blb", "bj").with_subnet("sbn-blb").with_subnet("sbn-other"));
        world.apply(world.service("web").tcp(80).annotate(&key(suffix), first));
        world.settle().await;
        world.assert_ready("web");
        assert_eq!(place(&world)[field], first);

        let before = world.bookmark();
        world.annotate("web", &key(suffix), second);
        world.settle().await;
        world.ready("web").assert("ImmutableOption", &[suffix, first, second]);
        world.unannotate("web", &key(suffix));
        world.settle().await;
        world.assert_ready("web");
        world.assert_no_writes_since(before);
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_value_is_refused_and_changes_nothing() {
    let world = world();
    world.apply(world.service("web").tcp(80).udp(53));
    world.settle().await;
    let (before, long) = (world.bookmark(), "n".repeat(66));
    for (suffix, values) in [
        ("load-balancer-id", &["i-VRKxC21a", "lb-1/../eip"][..]),
        ("load-balancer-exist-id", &["lb-1?delete"]),
        ("load-balancer-internal-vpc", &["yes"]),
        ("load-balancer-reserve-lb", &["ture"]),
        ("load-balancer-backend-type", &["pod"]),
        ("load-balancer-backend-label", &["edge", "a=1,a=2"]),
        ("load-balancer-rs-max-num", &["0", "51"]),
        ("load-balancer-subnet-id", &["sbn 1"]),
        ("load-balancer-lb-name", &["1st", "a b", &long]),
        ("load-balancer-scheduler", &["wrr"]),
        ("load-balancer-health-check-timeout-in-second", &["0", "61"]),
        ("load-balancer-health-check-interval", &["0", "11", "3s"]),
        ("load-balancer-unhealthy-threshold", &["1", "6"]),
        ("load-balancer-healthy-threshold", &["1", "6"]),
        ("load-balancer-health-check-string", &["two\nlines"]),
        ("elastic-ip-name", &["-eip"]),
        ("elastic-ip-payment-timing", &["Later"]),
        ("elastic-ip-billing-method", &["ByPeak95"]),
        ("elastic-ip-bandwidth-in-mbps", &["0", "10M"]),
        ("elastic-ip-reservation-length", &["0", "10", "48"]),
    ] {
        for value in values {
            world.annotate("web", &key(suffix), value);
            world.settle().await;
            world
                .accepted("web")
                .assert("InvalidAnnotation", &[&key(suffix), &format!("{value:?}"), "allowed"]);
            world.unannotate("web", &key(suffix));
        }
    }
    world.settle().await;
    world.assert_ready("web");
    world.assert_no_writes_since(before);
}

#[tokio::test(start_paused = true)]
async fn options_that_contradict_each_other_are_refused() {
    let world = world();
    let web = || world.service("web").tcp(80);
    let prepaid = || web().annotate(&key("elastic-ip-payment-timing"), "Prepaid");
    let months = key("elastic-ip-reservation-length");
    for (service, word) in [
        (prepaid(), "reservation-length"),
        (
            prepaid().annotate(&months, "1").annotate(&key("elastic-ip-billing-method"), "ByTraffic"),
            "billing-method",
        ),
        (web().vendor("internal-vpc", "true").spec("loadBalancerIP", "192.0.2.1"), "loadBalancerIP"),
        (web().vendor("internal-vpc", "true").portable("exposure", "public"), "contradicts"),
        (web().vendor("id", "lb-1").vendor("exist-id", "lb-2"), "contradicts"),
    ] {
        world.apply(service);
        world.settle().await;
        world.accepted("web").assert("InvalidAnnotation", &[word]);
    }
    world.apply(web().spec("loadBalancerSourceRanges", json!(["192.0.2.0/24"])));
    world.settle().await;
    world.accepted("web").assert("Unsupported", &["loadBalancerSourceRanges"]);
    world.assert_cloud_is_empty();
}

#[tokio::test(start_paused = true)]
async fn what_has_no_effect_gets_a_warning() {
    let world = world();
    let private = |name| world.service(name).tcp(80).vendor("internal-vpc", "true");
    let cases = [
        ("a", private("a").vendor("allocate-vip", "true"), "classic"),
        ("b", private("b").vendor("schedular", "Hash"), "cce-load-balancer-scheduler"),
        ("c", private("c").annotate(&key("elastic-ip-bandwith"), "5"), "not a known key"),
        ("d", private("d").annotate(&key("elastic-ip-name"), "front"), "no EIP"),
        ("e", private("e").vendor("health-check-string", "ping"), "UDP"),
        ("f", private("f").vendor("backend-label", "a=b").local(), "Local"),
        ("g", private("g").vendor("rs-max-num", "1").vendor("backend-type", "eni"), "pods"),
    ];
    for (name, service, word) in cases {
        world.apply(service);
        world.settle().await;
        world.assert_ready(name);
        let events = world.events(name);
        assert!(events.iter().any(|event| !event.ok && event.message.contains(word)), "{name}: {events:?}");
    }
    world.apply(private("quiet").vendor("cce-add-id", "lb-1").vendor("cce-add-eip", "192.0.2.1"));
    world.set_pods("quiet", ["node-1"]);
    world.settle().await;
    world.assert_ready("quiet");
    assert!(world.events("quiet").iter().all(|event| event.ok));
}

#[tokio::test(start_paused = true)]
async fn a_udp_check_sends_the_users_text_intact() {
    const TEXT: &str = r#"ping "负载" \n & a=b%20"#;
    for backends in ["nodes", "pods"] {
        let world = world();
        world.apply(
            world.service("web").udp(53).portable("backends", backends).vendor("health-check-string", TEXT),
        );
        world.settle().await;
        assert_eq!([&UDP(&world)["healthCheck"], &UDP(&world)["udpHealthCheckString"]], ["UDP", TEXT]);
        assert_at_rest(&world).await;

        world.annotate("web", &key("load-balancer-health-check-string"), "42");
        world.settle().await;
        assert_eq!(UDP(&world)["udpHealthCheckString"], "42");
        world.unannotate("web", &key("load-balancer-health-check-string"));
        world.settle().await;
        assert_eq!(UDP(&world)["healthCheck"], "ICMP");
        assert_at_rest(&world).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_option_can_be_set_for_one_port() {
    let world = world();
    world.apply(
        world.service("web").tcp(80).udp(53).annotate("53.port.fairlead.dev/load-balancer-scheduler", "hash"),
    );
    world.settle().await;
    assert_eq!([&TCP(&world)["scheduler"], &UDP(&world)["scheduler"]], ["RoundRobin", "Hash"]);
}

#[tokio::test(start_paused = true)]
async fn a_console_edit_is_undone_only_where_an_annotation_says_otherwise() {
    let world = world();
    world.apply(world.service("web").tcp(80).vendor("health-check-interval", "5"));
    world.settle().await;
    let id = world.instance("web").id;
    let group =
        console(&world, "DescribeAppServerGroup", &format!("blbId={id}"))["appServerGroupList"][0].clone();
    let port = format!("sgId={} portId={}", group["id"], group["portList"][0]["id"]).replace('"', "");
    let edits = "healthCheckIntervalInSecond=9 healthCheckUpRetry=4";
    console(&world, "UpdateAppServerGroupPort", &format!("blbId={id} {port} {edits}"));
    world.resync().await;
    assert_eq!([&TCP(&world)["healthCheckIntervalInSecond"], &TCP(&world)["healthCheckUpRetry"]], ["5", "4"]);
}

#[tokio::test(start_paused = true)]
async fn internal_vpc_means_no_eip_for_good() {
    let world = world();
    world.apply(world.service("web").tcp(80).vendor("internal-vpc", "true"));
    world.settle().await;
    assert_eq!(world.addresses("web"), [world.instance("web").private_address.unwrap()]);

    world.annotate("web", &key("load-balancer-internal-vpc"), "false");
    world.settle().await;
    world.ready("web").assert("ImmutableOption", &["public", "private"]);
    world.unannotate("web", &key("load-balancer-internal-vpc"));
    world.restart().await;
    assert_eq!(world.snapshot().eips, []);
}

#[tokio::test(start_paused = true)]
async fn reserve_lb_keeps_the_blb_with_its_eip_and_frees_it_for_reuse() {
    let world = with_web().await;
    let found = world.instance("web");
    world.annotate("web", &key("load-balancer-reserve-lb"), "true");
    delete(&world, "web").await;
    let left = blb(&world, &found.id);
    assert_eq!((left.public_address, left.listeners.len()), (found.public_address, 0));
    assert!(left.tags.keys().all(|key| !key.starts_with("cce-")), "{:?}", left.tags);

    world.apply(world.service("web").tcp(80).annotate(ID, &found.id));
    world.settle().await;
    world.assert_ready("web");
    assert_eq!(world.addresses("web"), [found.public_address.unwrap()]);
}

#[tokio::test(start_paused = true)]
async fn exist_id_names_a_blb_that_is_never_deleted() {
    let world = world();
    world.stop();
    world.apply(world.service("web").tcp(80).portable("take-over", "true"));
    let id = tagged_blb(&world, &[(CREATED, &own(&world, "web"))]);
    world.annotate("web", &key("load-balancer-exist-id"), &id);
    world.restart().await;
    assert_eq!(world.instance("web").id, id);
    delete(&world, "web").await;
    assert_eq!(blb(&world, &id).listeners, []);
}

#[tokio::test(start_paused = true)]
async fn backend_label_chooses_nodes_unless_the_policy_is_local() {
    let world = world();
    for (node, label) in [("node-1", "tier"), ("node-2", "tier"), ("node-2", "disk")] {
        world.label_node(node, label, "a");
    }
    world.apply(world.service("web").tcp(80).vendor("backend-label", "tier=a, disk=a"));
    world.set_pods("web", ["node-3"]);
    world.settle().await;
    assert_eq!(world.backends("web", 80), ["node-2"]);

    world.annotate("web", &key("load-balancer-backend-label"), "tier=none");
    world.settle().await;
    assert_eq!(world.backends("web", 80), [""; 0]);
    let warning = world.events("web").into_iter().find(|event| !event.ok).unwrap();
    warning.assert("NoNodesMatch", &["tier=none"]);

    world.edit("web", json!({"spec": {"externalTrafficPolicy": "Local"}}));
    world.settle().await;
    assert_eq!(world.backends("web", 80), ["node-3"]);
}

#[tokio::test(start_paused = true)]
async fn rs_max_num_limits_the_nodes_and_keeps_those_that_are_in() {
    let world = world();
    world.apply(world.service("web").tcp(80).vendor("rs-max-num", "2"));
    world.settle().await;
    world.assert_ready("web");
    let chosen = world.backends("web", 80);
    assert_eq!(chosen.len(), 2);
    world.add_node("node-0");
    world.settle().await;
    assert_eq!(world.backends("web", 80), chosen);

    world.remove(Kind::Node, &chosen[0]);
    world.settle().await;
    assert_eq!(world.backends("web", 80).len(), 2);
    world.unannotate("web", &key("load-balancer-rs-max-num"));
    world.settle().await;
    assert_eq!(world.backends("web", 80).len(), 3);
}
