//! The instance: its zones, addresses and options.

use fairlead_emulator::snapshot::Fields;
use fairlead_sim::{Json, Kind, World};

use super::{assert_at_rest, assert_fields, assert_refused, assert_sets, serve, world};

const ZONES: &str = "cn-hangzhou-a:vsw-nlb,cn-hangzhou-b:vsw-nlb-b";

fn instance_fields(world: &World) -> Fields {
    world.instance("web").attributes
}

#[tokio::test(start_paused = true)]
async fn the_providers_subnets_give_the_zones_and_the_status_shows_the_host_name() {
    let world = world();
    serve(&world, &[]).await;
    let service = world.object(Kind::Service, "web");
    let [ingress] = service["status"]["loadBalancer"]["ingress"].items() else { panic!("{service}") };
    assert!(ingress["hostname"].text().starts_with("nlb-") && ingress["ip"].is_null(), "{ingress}");
    // A public and a private address in each of two zones.
    assert_eq!(world.instance("web").addresses().count(), 4);

    let before = world.bookmark();
    serve(&world, &[("zone-maps", ZONES)]).await;
    world.assert_no_writes_since(before);
}

#[tokio::test(start_paused = true)]
async fn a_zone_gets_the_chosen_eip() {
    let world = world();
    world.emulator.edit_inventory(|inventory| inventory.spare_eips.push("eip-mine".into()));
    serve(&world, &[("zone-maps", &format!("{ZONES}::eip-mine"))]).await;
    let id = world.instance("web").id;
    let shown = world.console().call("GetLoadBalancerAttribute", &format!("LoadBalancerId={id}")).unwrap();
    assert_eq!(shown["ZoneMappings"][1]["LoadBalancerAddresses"][0]["AllocationId"], "eip-mine");
    assert_at_rest(&world).await;
}

#[tokio::test(start_paused = true)]
async fn the_name_the_package_and_forwarding_across_zones() {
    let annotations = [("name", "shop"), ("bandwidth-package-id", "cbwp-1"), ("cross-zone-enabled", "off")];
    let fields =
        [("LoadBalancerName", "shop"), ("BandwidthPackageId", "cbwp-1"), ("CrossZoneEnabled", "false")];
    assert_sets(&[], &annotations, instance_fields, &fields).await;
}

#[tokio::test(start_paused = true)]
async fn ipv6_is_private_until_it_is_asked_for() {
    let dual = [("ip-version", "DualStack")];
    let world = world();
    serve(&world, &dual).await;
    assert_fields(
        &instance_fields(&world),
        &[("AddressIpVersion", "DualStack"), ("Ipv6AddressType", "Intranet")],
    );
    assert_sets(
        &dual,
        &[("ipv6-address-type", "internet")],
        instance_fields,
        &[("Ipv6AddressType", "Internet")],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn bad_values_are_refused() {
    let private = ("address-type", "intranet");
    assert_refused(&[("zone-maps", "cn-hangzhou-a")], &["zone:vSwitch"]).await;
    assert_refused(&[("zone-maps", "cn-hangzhou-a:vsw-1,cn-hangzhou-a:vsw-2")], &["twice"]).await;
    assert_refused(&[private, ("zone-maps", &format!("{ZONES}::eip-1"))], &["eip-1", "intranet"]).await;
    assert_refused(&[private, ("ip-version", "DualStack"), ("ipv6-address-type", "internet")], &["intranet"])
        .await;
    assert_refused(&[("cross-zone-enabled", "perhaps")], &["perhaps", "off"]).await;
}
