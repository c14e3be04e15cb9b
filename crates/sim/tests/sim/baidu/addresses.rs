//! EIPs.

use fairlead_emulator::Quota;
use fairlead_sim::World;

use super::{assert_at_rest, console, delete, eip, key, personal_tags, with_web, world};

fn address(world: &World) -> String {
    world.addresses("web")[0].to_string()
}

#[tokio::test(start_paused = true)]
async fn a_requested_eip_is_bound_and_never_released() {
    let world = world();
    let ip = eip(&world, "deleteProtect=true");
    let found = world.snapshot();
    world.apply(world.service("web").tcp(80).spec("loadBalancerIP", ip.as_str()));
    world.settle().await;
    world.assert_ready("web");
    assert_eq!(address(&world), ip);
    assert_at_rest(&world).await;

    world.apply(world.service("rival").tcp(80).spec("loadBalancerIP", ip.as_str()));
    world.settle().await;
    world.ready("rival").assert("ReuseRefused", &[&ip]);
    delete(&world, "rival").await;
    assert_eq!(address(&world), ip);
    delete(&world, "web").await;
    assert_eq!(world.snapshot(), found);
}

#[tokio::test(start_paused = true)]
async fn with_a_reuse_list_a_requested_eip_needs_a_grant() {
    let world = world();
    let ip = eip(&world, "deleteProtect=true");
    world.edit_provider(serde_json::json!({"reuse": [{"instanceIds": ["lb-other"]}]}));
    world.apply(world.service("web").tcp(80).spec("loadBalancerIP", ip.as_str()));
    world.settle().await;
    world.ready("web").assert("ReuseRefused", &[&ip, "reuse list"]);

    world.edit_provider(serde_json::json!({"reuse": [{"instanceIds": [ip]}]}));
    world.settle().await;
    assert_eq!(address(&world), ip);
}

#[tokio::test(start_paused = true)]
async fn an_unknown_requested_address_gets_no_substitute() {
    let world = world();
    world.apply(world.service("web").tcp(80).spec("loadBalancerIP", "192.0.2.1"));
    world.settle().await;
    world.ready("web").assert("ReuseRefused", &["192.0.2.1"]);
    assert!(world.addresses("web").is_empty() && world.snapshot().eips.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_prepaid_eip_is_left_to_expire() {
    let world = world();
    let (timing, months) = (key("elastic-ip-payment-timing"), key("elastic-ip-reservation-length"));
    world.apply(world.service("web").tcp(80).annotate(&timing, "Prepaid").annotate(&months, "12"));
    world.settle().await;
    world.assert_ready("web");
    let bought = world.snapshot().eips.remove(0).attributes;
    assert_eq!([&bought["paymentTiming"], &bought["reservationLength"]], ["Prepaid", "12"]);
    assert_at_rest(&world).await;

    world.annotate("web", &timing, "Postpaid");
    world.settle().await;
    world.ready("web").assert("ImmutableOption", &[&timing]);

    delete(&world, "web").await;
    let mut left = world.snapshot();
    let eip = left.eips.remove(0);
    assert!(left.is_empty() && eip.instance_id.is_none());
    assert!(eip.tags["fairlead.dev/owner"].contains("-retained-"));
}

#[tokio::test(start_paused = true)]
async fn a_bandwidth_that_the_cloud_refuses_is_reported() {
    let world = world();
    world.apply(world.service("web").tcp(80).annotate(&key("elastic-ip-bandwidth-in-mbps"), "1000"));
    world.settle().await;
    world.ready("web").assert("CloudRefused", &["bandwidthInMbps"]);
    assert!(world.addresses("web").is_empty());

    world.annotate("web", &key("elastic-ip-bandwidth-in-mbps"), "100");
    world.settle().await;
    world.assert_ready("web");
}

#[tokio::test(start_paused = true)]
async fn a_service_that_got_no_eip_leaves_nothing_behind() {
    let world = world();
    world.emulator.configure(|settings| settings.quota_overrides.extend([(Quota::Eips, Some(0))]));
    world.apply(world.service("web").tcp(80));
    world.settle().await;
    world.ready("web").assert("QuotaExceeded", &["EIP"]);
    delete(&world, "web").await;
    world.assert_cloud_is_empty();
}

#[tokio::test(start_paused = true)]
async fn an_eip_that_was_unbound_in_the_console_is_bound_again() {
    let world = with_web().await;
    let ip = address(&world);
    console(&world, "UnBindEip", &format!("eip={ip}"));
    world.resync().await;
    world.assert_ready("web");
    assert_eq!(world.instance("web").public_address.unwrap().to_string(), ip);
}

#[tokio::test(start_paused = true)]
async fn delete_protection_stops_the_teardown_before_the_address_goes() {
    let world = with_web().await;
    let found = world.instance("web");
    console(&world, "UpdateLoadBalancer", &format!("blbId={} allowDelete=false", found.id));
    let before = world.bookmark();
    world.delete("web");
    world.settle().await;
    world.ready("web").assert("DeleteProtected", &[&found.id, "retain"]);
    world.assert_no_writes_since(before);

    world.annotate("web", "fairlead.dev/deletion-policy", "retain");
    world.settle().await;
    assert!(!world.exists("web"));
    assert_eq!(world.snapshot().instances[0].public_address, found.public_address);
}

#[tokio::test(start_paused = true)]
async fn a_blb_that_vanished_leaves_neither_its_eip_nor_its_tags() {
    let world = with_web().await;
    world.console().delete_instance(&world.instance("web").id).unwrap();
    delete(&world, "web").await;
    world.assert_cloud_is_empty();
    assert_eq!(personal_tags(&world), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_suspended_eip_is_reported_and_kept() {
    let world = with_web().await;
    let (ip, before) = (address(&world), world.bookmark());
    for status in ["paused", "unavailable"] {
        console(&world, "SetEipStatus", &format!("eip={ip} status={status}"));
        world.resync().await;
        world.ready("web").assert("InstanceUnusable", &[&ip, status]);
    }
    console(&world, "SetEipStatus", &format!("eip={ip} status=available"));
    world.resync().await;
    world.assert_ready("web");
    assert_eq!(address(&world), ip);
    world.assert_no_writes_since(before);
}

#[tokio::test(start_paused = true)]
async fn a_service_whose_eip_is_refused_is_not_serving() {
    let world = world();
    let too_fast = world.service("web").tcp(80).annotate(&key("elastic-ip-bandwidth-in-mbps"), "1000");
    world.apply(too_fast.annotate(&key("elastic-ip-billing-method"), "ByTraffic"));
    world.set_pods("web", ["node-1"]);
    world.settle().await;
    assert!(world.addresses("web").is_empty());
    world.ready("web").assert("CloudRefused", &["bandwidthInMbps"]);
    world.serving("web").assert("NoAddress", &[]);
}
