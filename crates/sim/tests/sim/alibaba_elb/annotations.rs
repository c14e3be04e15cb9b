//! The options of the instance, the EIP and the listeners.

use fairlead_emulator::{Cloud, snapshot::Protocol};
use fairlead_sim::{Kind, World};
use serde_json::json;

use super::{NODES, annotated, assert_at_rest, assert_fields, serve, with_web};

/// The annotation, its API field, the default, and two other values.
const LISTENER_OPTIONS: [[&str; 5]; 7] = [
    ["scheduler", "Scheduler", "rr", "wrr", "wlc"],
    ["persistence-timeout", "PersistenceTimeout", "0", "3600", "60"],
    ["established-timeout", "EstablishedTimeout", "500", "900", "10"],
    ["healthy-threshold", "HealthyThreshold", "3", "5", "10"],
    ["unhealthy-threshold", "UnhealthyThreshold", "3", "6", "2"],
    ["check-interval", "HealthCheckInterval", "2", "4", "10"],
    ["health-check-connect-timeout", "HealthCheckConnectTimeout", "5", "300", "20"],
];

fn column(names: usize, values: usize) -> [(&'static str, &'static str); 7] {
    LISTENER_OPTIONS.map(|row| (row[names], row[values]))
}

#[tokio::test(start_paused = true)]
async fn the_vendors_baseline_gets_the_vendors_defaults() {
    let world = World::new(Cloud::AlibabaElb);
    world.patch(Kind::NodePool, "east", json!({"metadata": {"labels": {"key1": "val1"}}}));
    world.apply_yaml(
        "
apiVersion: v1
kind: Service
metadata:
  name: nginx
  namespace: default
  annotations:
    openyurt.io/topologyKeys: openyurt.io/nodepool
    service.openyurt.io/nodepool-labelselector: key1=val1
spec:
  ports: [{name: nginx-80, port: 80, protocol: TCP, nodePort: 30080, targetPort: 80}]
  selector: {app: nginx}
  type: LoadBalancer
  loadBalancerClass: alibabacloud.com/elb
",
    );
    world.settle().await;
    world.assert_ready("nginx");
    let (instance, listener) = (world.instance("nginx"), world.listener("nginx", 80));
    let place = [("EnsRegionId", "cn-chengdu-telecom-3"), ("NetworkId", "n-elb"), ("VSwitchId", "vsw-elb")];
    assert_fields(&instance.attributes, &place);
    assert_fields(&instance.attributes, &[("LoadBalancerSpec", "elb.s2.small"), ("PayType", "PostPaid")]);
    assert_fields(&listener.attributes, &column(1, 2));
    assert!(listener.backends.iter().all(|backend| (backend.port, backend.weight) == (30080, 100)));
    assert_eq!(world.backends("nginx", 80), NODES);
    let eip = &world.snapshot().eips[0];
    assert_fields(&eip.attributes, &[("Bandwidth", "10"), ("InternetChargeType", "95BandwidthByMonth")]);
    assert_eq!(world.addresses("nginx"), [eip.address]);
    assert!(instance.name.starts_with("fl1-"));
    assert_eq!([&eip.name, &listener.description], [&instance.name; 2]);
}

#[tokio::test(start_paused = true)]
async fn listener_options_are_set_edited_and_reset() {
    let world = World::new(Cloud::AlibabaElb);
    for (annotations, expected) in [(&column(0, 3)[..], 3), (&column(0, 4), 4), (&[], 2)] {
        world.apply(annotated(&world, "web", annotations).udp(80));
        world.settle().await;
        world.assert_ready("web");
        let (instance, fields) = (world.instance("web"), column(1, expected));
        assert_fields(&instance.listener(Protocol::Tcp, 80).unwrap().attributes, &fields);
        let udp = &instance.listener(Protocol::Udp, 80).unwrap().attributes;
        let udp_timings = [("HealthCheckInterval", "5"), ("HealthCheckConnectTimeout", "10")];
        let timings = if annotations.is_empty() { &udp_timings } else { &fields[5..] };
        assert_fields(udp, &[&fields[..1], &fields[3..5], timings].concat());
        assert_at_rest(&world).await;
    }
}

#[tokio::test(start_paused = true)]
async fn all_six_schedulers_and_the_older_interval_key_arrive() {
    let world = World::new(Cloud::AlibabaElb);
    for scheduler in ["wrr", "wlc", "sch", "qch", "iqch", "rr"] {
        serve(&world, &[("scheduler", scheduler), ("health-check-interval", "3")]).await;
        let expected = [("Scheduler", scheduler), ("HealthCheckInterval", "3")];
        assert_fields(&world.listener("web", 80).attributes, &expected);
    }
}

#[tokio::test(start_paused = true)]
async fn of_the_instance_and_its_eip_only_the_bandwidth_can_change() {
    let chosen = [
        ("spec", "elb.s1.small"),
        ("pay-type", "postpaid"),
        ("address-type", "internet"),
        ("eip-isp", "elecom"),
        ("eip-instance-charge-type", "PostPaid"),
        ("eip-internet-charge-type", "95BandwidthByMonth"),
    ];
    let with = |more| [&chosen[..], &[more]].concat();
    let world = with_web(&with(("eip-bandwidth", "200"))).await;
    assert_fields(&world.instance("web").attributes, &[("LoadBalancerSpec", "elb.s1.small")]);
    assert_fields(&world.snapshot().eips[0].attributes, &[("Isp", "telecom"), ("Bandwidth", "200")]);
    for (annotations, bandwidth) in [(with(("eip-bandwidth", "5")), "5"), (chosen.to_vec(), "10")] {
        serve(&world, &annotations).await;
        assert_fields(&world.snapshot().eips[0].attributes, &[("Bandwidth", bandwidth)]);
    }
    let (before, addresses) = (world.bookmark(), world.addresses("web"));
    for edit in [
        ("spec", "elb.s2.medium"),
        ("eip-isp", "cmcc"),
        ("address-type", "intranet"),
        ("managed-by-user", "true"),
    ] {
        world.apply(annotated(&world, "web", &with(edit)));
        world.settle().await;
        world.ready("web").assert("ImmutableOption", &[]);
        assert_eq!(world.addresses("web"), addresses);
        serve(&world, &chosen).await;
    }
    world.assert_no_writes_since(before);
}

#[tokio::test(start_paused = true)]
async fn an_intranet_service_has_no_eip_and_never_gets_one() {
    let world = with_web(&[("address-type", "intranet"), ("eip-bandwidth", "20")]).await;
    world.accepted("web").assert("Ignored", &["eip-bandwidth", "intranet"]);
    let private = Vec::from_iter(world.instance("web").private_address);
    world.apply(annotated(&world, "web", &[("address-type", "internet")]));
    world.settle().await;
    world.ready("web").assert("ImmutableOption", &["exposure"]);
    serve(&world, &[]).await;
    assert_at_rest(&world).await;
    assert_eq!((world.addresses("web"), world.snapshot().eips), (private, Vec::new()));
}

#[tokio::test(start_paused = true)]
async fn a_bad_value_is_refused_and_changes_nothing() {
    let world = with_web(&[]).await;
    let before = world.bookmark();
    for (suffix, value) in [
        ("spec", "slb.s1.small"),
        ("pay-type", "PrePaid"),
        ("address-type", "public"),
        ("eip-bandwidth", "4"),
        ("eip-isp", "bgp"),
        ("eip-instance-charge-type", "PrePaid"),
        ("eip-internet-charge-type", "PayByTraffic"),
        ("backend-label", "key2"),
        ("backend-weight", "base=101"),
        ("scheduler", "tch"),
        ("persistence-timeout", "3601"),
        ("established-timeout", "9"),
        ("healthy-threshold", "1"),
        ("unhealthy-threshold", "11"),
        ("check-interval", "0"),
        ("health-check-connect-timeout", "301"),
        ("managed-by-user", "yes"),
        ("id", "lb-1&x=y"),
    ] {
        world.apply(annotated(&world, "web", &[(suffix, value)]));
        world.settle().await;
        world.accepted("web").assert("InvalidAnnotation", &[&world.site.key(suffix), value]);
    }
    world.assert_no_writes_since(before);
}

#[tokio::test(start_paused = true)]
async fn what_an_elb_cannot_do_is_refused() {
    let world = World::new(Cloud::AlibabaElb);
    let web = || annotated(&world, "web", &[]);
    for (service, word) in [
        (web().udp(4789), "4789"),
        (web().spec("loadBalancerSourceRanges", json!(["192.0.2.0/24"])), "ACL"),
        (web().portable("backends", "pods"), "pods"),
        (web().portable("share-group", "edge"), "share groups"),
    ] {
        world.apply(service);
        world.settle().await;
        world.accepted("web").assert("Unsupported", &[word]);
    }
    world.assert_cloud_is_empty();
}

#[tokio::test(start_paused = true)]
async fn options_that_do_less_than_they_seem_to_get_a_warning() {
    let world = World::new(Cloud::AlibabaElb);
    for (annotations, word) in [
        (&[("backend-weight", "base=50")][..], "is rr"),
        (&[("persistence-timeout", "60")], "not on one pod"),
        (&[("check-interval", "8"), ("health-check-connect-timeout", "3")], "8 is used"),
    ] {
        serve(&world, annotations).await;
        world.accepted("web").assert("Ignored", &[word]);
        assert_at_rest(&world).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_pool_says_where_the_instance_goes() {
    let world = World::new(Cloud::AlibabaElb);
    let annotate_pool = async |suffix: &str, value: Option<&str>| {
        let key = format!("alibabacloud.com/ens-{suffix}-id");
        world.patch(Kind::NodePool, "east", json!({"metadata": {"annotations": {key: value}}}));
        world.settle().await;
    };
    world.apply(annotated(&world, "web", &[]));
    annotate_pool("vswitch", None).await;
    world.ready("web").assert("InvalidAnnotation", &["ens-vswitch-id", "on the NodePool"]);
    world.assert_cloud_is_empty();
    annotate_pool("vswitch", Some("vsw-elb, vsw-another")).await;
    world.assert_ready("web");

    let before = world.bookmark();
    annotate_pool("network", Some("n-other")).await;
    world.ready("web").assert("ImmutableOption", &["ens-network-id", "n-other"]);
    annotate_pool("network", None).await;
    world.assert_no_writes_since(before);
    world.delete("web");
    world.settle().await;
    world.assert_cloud_is_empty();
}
