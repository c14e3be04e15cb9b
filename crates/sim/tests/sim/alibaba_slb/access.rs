//! Source ranges, and the user's own ACLs.

use std::time::Duration;

use fairlead_emulator::{ApiError, Effect, Fault, snapshot::Access};
use fairlead_sim::World;
use serde_json::json;

use super::{CERT, Pairs, acl, annotated, assert_at_rest, assert_fields, serve, world};

const OFFICE: &str = "192.0.2.0/24";
const PARTNER: &str = "198.51.100.0/24";

fn only(range: &str) -> Access {
    Access::Only(vec![range.into()])
}

async fn restrict(world: &World, annotations: Pairs<'_>, ranges: &[&str]) {
    world.apply(annotated(world, "web", annotations).tcp(80).spec("loadBalancerSourceRanges", json!(ranges)));
    world.settle().await;
}

#[tokio::test(start_paused = true)]
async fn ranges_that_follow_the_create_do_not_wait_for_the_settle_time() {
    let world = world();
    world.wait(Duration::from_mins(1)).await;
    let web = world.service("web").tcp(80);
    world.apply(web.clone());
    world.wait(Duration::from_secs(2)).await;
    assert_eq!(world.listener("web", 80).access, Access::Everyone);
    world.apply(web.spec("loadBalancerSourceRanges", json!([OFFICE])));
    world.wait(Duration::from_secs(2)).await;
    assert_eq!(world.listener("web", 80).access, only(OFFICE));
}

#[tokio::test(start_paused = true)]
async fn the_users_acls_are_attached_changed_and_lifted() {
    let world = world();
    let (office, partner) = (acl(&world, "office", OFFICE), acl(&world, "partner", PARTNER));
    serve(&world, &[("acl-status", "on"), ("acl-type", "white"), ("acl-id", &office)]).await;
    assert_eq!(world.listener("web", 80).access, only(OFFICE));
    assert_at_rest(&world).await;

    serve(
        &world,
        &[("acl-status", "on"), ("acl-type", "black"), ("acl-id", &format!("{partner}, {office}"))],
    )
    .await;
    assert_eq!(world.listener("web", 80).access, Access::AllBut(vec![OFFICE.into(), PARTNER.into()]));
    assert_at_rest(&world).await;

    serve(&world, &[]).await;
    assert_eq!(world.listener("web", 80).access, Access::Everyone);
    world.delete("web");
    world.settle().await;
    assert_eq!(world.snapshot().acls.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_move_between_the_two_kinds_never_opens_the_port() {
    let world = world();
    let office = acl(&world, "office", OFFICE);
    let own: Pairs = &[("acl-status", "on"), ("acl-type", "white"), ("acl-id", &office)];
    serve(&world, own).await;
    world.emulator.on_change(|emulator, call| {
        assert_ne!(emulator.snapshot().instances[0].listeners[0].access, Access::Everyone, "{}", call.action);
    });

    restrict(&world, own, &[PARTNER]).await;
    world.accepted("web").assert("Ignored", &["acl-status", "replaces spec.loadBalancerSourceRanges"]);
    assert_eq!(world.listener("web", 80).access, only(OFFICE));
    assert_at_rest(&world).await;

    for off in [&[][..], &[("acl-status", "off")]] {
        restrict(&world, off, &[PARTNER]).await;
        world.assert_ready("web");
        assert_eq!(world.listener("web", 80).access, only(PARTNER));
        restrict(&world, own, &[]).await;
        world.assert_ready("web");
        assert_eq!((world.listener("web", 80).access, world.snapshot().acls.len()), (only(OFFICE), 1));
    }
    assert_at_rest(&world).await;
}

#[tokio::test(start_paused = true)]
async fn ranges_must_be_of_the_instances_ip_version() {
    const V6: &str = "2001:db8::/32";
    for (version, kept, other) in [("ipv4", OFFICE, V6), ("ipv6", V6, OFFICE)] {
        let world = world();
        restrict(&world, &[("ip-version", version)], &[other]).await;
        world.accepted("web").assert("InvalidAnnotation", &["loadBalancerSourceRanges"]);
        world.assert_cloud_is_empty();
        restrict(&world, &[("ip-version", version)], &[other, kept]).await;
        assert_eq!(world.listener("web", 80).access, only(kept));
    }
}

#[tokio::test(start_paused = true)]
async fn an_acl_holds_300_ranges_over_several_pages() {
    let world = world();
    let ranges: Vec<_> = (0..301).map(|n| format!("10.{}.{}.0/24", n / 256, n % 256)).collect();
    let ranges: Vec<_> = ranges.iter().map(String::as_str).collect();
    restrict(&world, &[], &ranges).await;
    world.accepted("web").assert("Unsupported", &["300"]);
    restrict(&world, &[], &ranges[..300]).await;
    world.assert_ready("web");
    assert_eq!(world.snapshot().acls[0].entries.len(), 300);
    assert_at_rest(&world).await;
}

#[tokio::test(start_paused = true)]
async fn a_redirect_keeps_to_the_ranges_too() {
    let world = world();
    let redirect = [("protocol-port", "http:80,https:443"), CERT, ("forward-port", "80:443")];
    for (ranges, access) in [(&[][..], Access::Everyone), (&[OFFICE], only(OFFICE)), (&[], Access::Everyone)]
    {
        let service = annotated(&world, "web", &redirect).tcp(80).tcp(443);
        world.apply(service.spec("loadBalancerSourceRanges", json!(ranges)));
        world.settle().await;
        world.assert_ready("web");
        assert_eq!([80, 443].map(|port| world.listener("web", port).access), [access.clone(), access]);
        assert_fields(&world.listener("web", 80).attributes, &[("ForwardPort", "443")]);
        assert_at_rest(&world).await;
    }
    assert!(world.snapshot().acls.is_empty());
}

#[tokio::test(start_paused = true)]
async fn removing_a_range_that_is_gone_already_counts_as_done() {
    let world = world();
    let with_ranges = |ranges: &[&str]| world.service("web").tcp(80).spec("loadBalancerSourceRanges", ranges);
    world.apply(with_ranges(&["192.0.2.0/24", "198.51.100.0/24"]));
    world.set_pods("web", ["node-1"]);
    world.settle().await;
    let gone = ApiError::new(400, "AclEntryEmpty", "The entry does not exist.");
    world.emulator.inject(Fault::new(Effect::Error(gone)).action("RemoveAccessControlListEntry").times(1));
    world.apply(with_ranges(&["192.0.2.0/24"]));
    world.settle().await;
    assert!(world.events("web").iter().all(|event| event.ok), "{:?}", world.events("web"));
    assert!(!world.emulator.calls().iter().any(|call| call.action == "DeleteLoadBalancerListener"));
}
