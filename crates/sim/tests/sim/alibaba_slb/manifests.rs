//! Manifests that work with Alibaba's controller, though they are not quite right.

use fairlead_emulator::{Outcome, snapshot::Protocol};
use fairlead_sim::World;

use super::{BACKEND_TYPE, BY_SPEC, CERT, acl, annotated, assert_at_rest, assert_fields, serve, world};

async fn apply(world: &World, annotations: super::Pairs<'_>, port: u16) {
    world.apply(annotated(world, "web", annotations).tcp(port));
    world.settle().await;
}

#[tokio::test(start_paused = true)]
async fn an_allow_list_replaces_the_source_ranges_and_a_block_list_is_refused() {
    let world = world();
    let office = acl(&world, "office", "198.51.100.0/24");
    let web = |annotations| {
        annotated(&world, "web", annotations).tcp(80).spec("loadBalancerSourceRanges", ["192.0.2.0/24"])
    };
    let [allowing, blocking] =
        ["white", "black"].map(|kind| [("acl-status", "on"), ("acl-type", kind), ("acl-id", &*office)]);
    world.apply(web(&[]));
    world.settle().await;

    world.apply(web(&allowing));
    world.settle().await;
    world.assert_ready("web");
    world.accepted("web").assert("Ignored", &["replaces spec.loadBalancerSourceRanges"]);
    assert_fields(
        &world.listener("web", 80).attributes,
        &[("AclStatus", "on"), ("AclType", "white"), ("AclId", &office)],
    );
    assert_eq!(world.snapshot().acls.len(), 1);
    assert_at_rest(&world).await;

    world.apply(web(&blocking));
    world.settle().await;
    world.ready("web").assert("InvalidAnnotation", &["block list"]);
    assert_fields(&world.listener("web", 80).attributes, &[("AclType", "white")]);
}

#[tokio::test(start_paused = true)]
async fn the_cloud_decides_on_a_check_of_the_root_path() {
    let world = world();
    apply(&world, &[("health-check-type", "http"), ("health-check-uri", "/")], 80).await;
    world.accepted("web").assert("Accepted", &[]);
    let call =
        world.emulator.calls().into_iter().find(|call| call.param("HealthCheckURI") == Some("/")).unwrap();
    assert_eq!(world.ready("web").ok, call.outcome == Outcome::Ok);
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_is_paid_by_size_needs_no_annotation_to_say_so() {
    let world = world();
    serve(&world, &[BY_SPEC]).await;
    serve(&world, &[("spec", "slb.s3.large")]).await;
    world.accepted("web").assert("Accepted", &[]);
    assert_fields(&world.instance("web").attributes, &[("LoadBalancerSpec", "slb.s3.large")]);

    let before = world.bookmark();
    serve(&world, &[("charge-type", "paybybandwidth"), ("bandwidth", "5")]).await;
    assert_eq!(world.writes_since(before), ["ModifyLoadBalancerInternetSpec"]);
}

#[tokio::test(start_paused = true)]
async fn a_new_instance_is_paid_by_use_unless_the_service_says_otherwise() {
    let world = world();
    apply(&world, &[("charge-type", "paybybandwidth"), ("bandwidth", "5")], 80).await;
    world.ready("web").assert("CloudRefused", &["paybybandwidth", "instance-charge-type to be PayBySpec"]);
    world.assert_cloud_is_empty();

    serve(&world, &[("spec", "slb.s3.large")]).await;
    world.accepted("web").assert("Ignored", &["-spec: has no effect unless", "PayBySpec"]);
    assert_fields(&world.instance("web").attributes, &[("InstanceChargeType", "PayByCLCU")]);
    assert_at_rest(&world).await;
}

#[tokio::test(start_paused = true)]
async fn the_annotation_makes_a_tcp_port_udp() {
    let world = world();
    apply(&world, &[("protocol-port", "udp:53"), (BACKEND_TYPE, "eni")], 53).await;
    world.set_pods("web", ["node-1"]);
    world.settle().await;
    world.accepted("web").assert("Accepted", &[]);
    assert_eq!(world.instance("web").listener(Protocol::Udp, 53).unwrap().backends.len(), 1);

    apply(&world, &[("protocol-port", "udp:53")], 53).await;
    world.accepted("web").assert("Ignored", &["nodePort of 53/TCP takes no UDP"]);
}

#[tokio::test(start_paused = true)]
async fn a_redirect_for_a_port_that_the_service_lacks_is_a_warning() {
    let world = world();
    apply(&world, &[("protocol-port", "https:443"), CERT, ("forward-port", "80:443")], 443).await;
    world.assert_ready("web");
    world.accepted("web").assert("Ignored", &["80:443", "no port 80"]);
}
