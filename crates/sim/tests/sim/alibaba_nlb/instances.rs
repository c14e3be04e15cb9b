//! The instance: its zones, addresses and options.

use fairlead_emulator::snapshot::Fields;
use fairlead_sim::{Json, Kind, World};

use super::{ZONES, assert_at_rest, assert_fields, assert_refused, assert_sets, serve, web, world};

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
async fn a_zone_can_be_added_and_dropped() {
    let world = world();
    world.emulator.add_vpc(world.site.network().with_subnet_in("vsw-c", 'c'));
    for (zones, count) in
        [(ZONES.to_owned(), 2), (format!("{ZONES},cn-hangzhou-c:vsw-c"), 3), (ZONES.to_owned(), 2)]
    {
        serve(&world, &[("zone-maps", &zones)]).await;
        assert_eq!(world.instance("web").addresses().count(), 2 * count);
        let binding = world.object(Kind::LoadBalancerBinding, "web");
        assert_eq!(
            binding["status"]["zones"].as_object().map(serde_json::Map::len),
            Some(count),
            "{binding}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn what_is_fixed_at_creation_is_sent_once_and_an_edit_is_reported() {
    let fixed = [("address-type", "intranet"), ("resource-group-id", "rg-1"), ("ip-version", "DualStack")];
    let world = world();
    serve(&world, &fixed).await;
    assert_fields(&instance_fields(&world), &[("AddressType", "Intranet"), ("ResourceGroupId", "rg-1")]);
    assert_fields(&world.instance("web").groups[0].attributes, &[("ResourceGroupId", "rg-1")]);

    let before = world.bookmark();
    for (place, value) in [(1, "rg-2"), (2, "ipv4")] {
        let mut edited = fixed;
        edited[place].1 = value;
        world.apply(web(&world, &edited).tcp(80));
        world.settle().await;
        world.ready("web").assert("ImmutableOption", &[]);
    }
    world.assert_no_writes_since(before);
}

#[tokio::test(start_paused = true)]
async fn tags_follow_the_annotation_and_those_of_others_stay() {
    let world = world();
    serve(&world, &[("additional-resource-tags", "team=shop,stage=test")]).await;
    let params = format!(
        "ResourceType=loadbalancer ResourceId.1={} Tag.1.Key=audit Tag.1.Value=1",
        world.instance("web").id
    );
    world.console().call("TagResources", &params).unwrap();
    serve(&world, &[("additional-resource-tags", "stage=prod")]).await;
    let tags = world.instance("web").tags;
    assert_fields(&tags, &[("stage", "prod"), ("audit", "1")]);
    assert!(!tags.contains_key("team"), "{tags:?}");
}

#[tokio::test(start_paused = true)]
async fn a_preserved_instance_loses_its_protections_its_listeners_and_its_groups() {
    let protections = |deletion, modification| {
        [
            ("DeletionProtectionConfig.Enabled", deletion),
            ("ModificationProtectionConfig.Status", modification),
        ]
    };
    let world = world();
    serve(&world, &[("preserve-lb-on-delete", "true")]).await;
    assert_fields(&instance_fields(&world), &protections("true", "ConsoleProtection"));
    world.delete("web");
    world.settle().await;
    let cloud = world.snapshot();
    assert_fields(&cloud.instances[0].attributes, &protections("false", "NonProtection"));
    assert!(cloud.instances[0].listeners.is_empty() && cloud.loose_groups.is_empty());
}

#[tokio::test(start_paused = true)]
async fn each_key_that_only_slb_has_gets_its_own_warning() {
    let world = world();
    serve(&world, &[("spec", "slb.s1.small"), ("bandwidth", "20"), ("acl-status", "off")]).await;
    world.accepted("web").assert(
        "Ignored",
        &["-spec: has no effect: it is for SLB", "-bandwidth: has no effect: it is for SLB"],
    );
    assert_at_rest(&world).await;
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
