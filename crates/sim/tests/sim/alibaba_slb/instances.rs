//! Annotations of the instance, and its end.

use std::time::Duration;

use fairlead_emulator::{Subnet, Switch};
use fairlead_sim::{Json, Kind, World};
use serde_json::json;

use super::{
    BY_SPEC, INTRANET, Pairs, annotated, assert_at_rest, assert_fields, console, edit_in_console, serve,
    world, world_with,
};

const BY_BANDWIDTH: (&str, &str) = ("charge-type", "paybybandwidth");

fn default_name(world: &World) -> String {
    format!("a{}", &world.object(Kind::Service, "web").uid().replace('-', "")[..31])
}

fn add_vswitch(world: &World, id: &str, full: bool) {
    let subnet = Subnet { id: id.into(), zone: None, cidr: None, full };
    world.emulator.edit_inventory(|inventory| inventory.vpcs[0].subnets.push(subnet));
}

#[tokio::test(start_paused = true)]
async fn a_bare_service_gets_the_vendors_defaults_and_marks() {
    let world = world();
    serve(&world, &[]).await;
    let (instance, name) = (world.instance("web"), default_name(&world));
    assert_eq!(instance.name, name);
    assert_fields(&instance.tags, &[("kubernetes.do.not.delete", &name), ("ack.aliyun.com", "cce-abc12345")]);
    let defaults = [
        ("AddressType", "internet"),
        ("AddressIPVersion", "ipv4"),
        ("InstanceChargeType", "PayByCLCU"),
        ("DeleteProtection", "on"),
        ("ModificationProtectionStatus", "ConsoleProtection"),
        ("ModificationProtectionReason", "managed.by.ack"),
    ];
    assert_fields(&instance.attributes, &defaults);
    assert_fields(&instance.listeners[0].attributes, &[("Scheduler", "rr"), ("Bandwidth", "-1")]);
    assert_eq!(instance.groups[0].members[0].description, instance.groups[0].name);
}

#[tokio::test(start_paused = true)]
async fn editable_options_arrive_follow_edits_and_are_reset() {
    #[rustfmt::skip]
    let cases: [(Pairs, _, _, [_; 3]); 5] = [
        (&[], "delete-protection", "DeleteProtection", ["on", "off", "on"]),
        (&[], "modification-protection", "ModificationProtectionStatus", ["ConsoleProtection", "NonProtection", "ConsoleProtection"]),
        (&[BY_SPEC], "spec", "LoadBalancerSpec", ["slb.s2.small", "slb.s3.large", "slb.s1.small"]),
        (&[BY_SPEC, BY_BANDWIDTH], "bandwidth", "Bandwidth", ["1", "5000", "5000"]),
        (&[], "instance-charge-type", "InstanceChargeType", ["PayBySpec", "PayBySpec", "PayBySpec"]),
    ];
    for (needs, suffix, field, [first, second, reset]) in cases {
        let world = world();
        for (annotated, expected) in [(first, first), (second, second), ("", reset)] {
            serve(&world, &[needs, &[(suffix, annotated)]].concat()).await;
            assert_fields(&world.instance("web").attributes, &[(field, expected)]);
            assert_at_rest(&world).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn fixed_options_arrive_and_an_edit_is_only_reported() {
    #[rustfmt::skip]
    let cases: [(Pairs, _, _, _, _); 8] = [
        (&[], "address-type", "AddressType", "intranet", "internet"),
        (&[INTRANET], "vswitch-id", "VSwitchId", "vsw-other", "vsw-slb"),
        (&[INTRANET], "network-type", "NetworkType", "classic", "vpc"),
        (&[INTRANET], "ip", "Address", "10.9.9.9", "10.9.9.8"),
        (&[], "ip-version", "AddressIPVersion", "ipv6", "ipv4"),
        (&[], "master-zoneid", "MasterZoneId", "cn-hangzhou-h", "cn-hangzhou-i"),
        (&[], "slave-zoneid", "SlaveZoneId", "cn-hangzhou-h", "cn-hangzhou-i"),
        (&[], "resource-group-id", "ResourceGroupId", "rg-1", "rg-2"),
    ];
    for (needs, suffix, field, first, second) in cases {
        let world = world();
        add_vswitch(&world, "vsw-other", false);
        serve(&world, &[needs, &[(suffix, first)]].concat()).await;
        let instance = world.instance("web");
        if field == "Address" {
            assert_eq!(instance.private_address, first.parse().ok());
        } else {
            assert_fields(&instance.attributes, &[(field, first)]);
        }
        let before = world.bookmark();
        world.annotate("web", &world.site.key(suffix), second);
        world.settle().await;
        world.ready("web").assert("ImmutableOption", &[]);
        serve(&world, needs).await;
        world.assert_no_writes_since(before);
    }
}

#[tokio::test(start_paused = true)]
async fn a_name_can_be_chinese_and_goes_back_to_the_default() {
    let world = world();
    for name in ["网站.v1_a-b", "shop"] {
        serve(&world, &[("name", name)]).await;
        assert_eq!(world.instance("web").name, name);
        assert_at_rest(&world).await;
    }
    serve(&world, &[]).await;
    assert_eq!(world.instance("web").name, default_name(&world));
    assert_at_rest(&world).await;
}

#[tokio::test(start_paused = true)]
async fn a_new_way_of_billing_is_ordered_once_although_it_shows_at_midnight() {
    let world = world_with(|setup| {
        setup.config.resync = Some(Duration::from_hours(1));
        setup.settings.switches = [Switch::SlbChargeTypeChangesAtMidnight].into();
    });
    serve(&world, &[BY_SPEC]).await;
    let steps: [(Pairs, _, Pairs); 2] = [
        (
            &[BY_SPEC, BY_BANDWIDTH, ("bandwidth", "45")],
            "ModifyLoadBalancerInternetSpec",
            &[("InternetChargeType", "paybybandwidth"), ("Bandwidth", "45")],
        ),
        (
            &[("instance-charge-type", "PayByCLCU")],
            "ModifyLoadBalancerInstanceChargeType",
            &[("InternetChargeType", "paybytraffic"), ("InstanceChargeType", "PayByCLCU")],
        ),
    ];
    for (annotations, order, fields) in steps {
        let before = world.bookmark();
        serve(&world, annotations).await;
        for _ in 0..13 {
            world.resync().await;
        }
        assert_eq!(world.writes_since(before), [order]);
        assert_fields(&world.instance("web").attributes, fields);
    }
}

#[tokio::test(start_paused = true)]
async fn the_way_back_to_billing_by_size_is_the_clouds_to_refuse() {
    let world = world();
    serve(&world, &[]).await;
    let by_size = [BY_SPEC, ("spec", "slb.s2.small")];
    world.apply(annotated(&world, "web", &by_size).tcp(80));
    world.settle().await;
    world.ready("web").assert("CloudRefused", &["ModifyLoadBalancerInstanceChargeType"]);

    world.emulator.configure(|settings| settings.switches = [Switch::SlbAllowsReturnToPayBySpec].into());
    serve(&world, &by_size).await;
    let fields = [("InstanceChargeType", "PayBySpec"), ("LoadBalancerSpec", "slb.s2.small")];
    assert_fields(&world.instance("web").attributes, &fields);
}

#[tokio::test(start_paused = true)]
async fn tags_arrive_intact_and_only_the_services_own_are_removed() {
    let world = world();
    world.edit_provider(json!({"tags": {"team": "platform"}}));
    let awkward = r#"a&Action=x +*~%20"团队"\"#;
    serve(&world, &[("additional-resource-tags", &format!("k1={awkward}, k2=,k3"))]).await;
    let instance = world.instance("web");
    assert_fields(&instance.tags, &[("k1", awkward), ("k2", ""), ("k3", "")]);
    for tags in [&instance.tags, &instance.listeners[0].tags, &instance.groups[0].tags] {
        assert_fields(tags, &[("team", "platform")]);
    }
    let by_hand = format!("ResourceType=instance ResourceId.1={} Tag.1.Key=mine Tag.1.Value=1", instance.id);
    edit_in_console(&world, "TagResources", &by_hand);
    assert_at_rest(&world).await;

    serve(&world, &[("additional-resource-tags", "k2=new")]).await;
    assert_fields(&world.instance("web").tags, &[("k2", "new")]);
    serve(&world, &[]).await;
    let keys: Vec<_> = world.instance("web").tags.into_keys().collect();
    let marks = ["ack.aliyun.com", "fairlead.dev/cluster", "fairlead.dev/owner", "kubernetes.do.not.delete"];
    assert_eq!(keys, [&marks[..], &["mine", "team"]].concat());
}

#[tokio::test(start_paused = true)]
async fn a_providers_tag_cannot_forge_a_mark() {
    let world = world();
    world.edit_provider(json!({"tags": {"kubernetes.do.not.delete": "a1"}}));
    world.apply(world.service("web").tcp(80));
    world.settle().await;
    world.ready("web").assert("CloudRefused", &["kubernetes.do.not.delete", "owner tag"]);
    world.assert_cloud_is_empty();
}

#[tokio::test(start_paused = true)]
async fn a_full_vswitch_is_passed_over_and_none_is_reported() {
    let world = world();
    add_vswitch(&world, "vsw-full", true);
    world.edit_provider(json!({"network": {"subnetIds": []}}));
    world.apply(annotated(&world, "web", &[INTRANET]).tcp(80));
    world.settle().await;
    world.ready("web").assert("CloudRefused", &["network.subnetIds", "vswitch-id"]);

    world.edit_provider(json!({"network": {"subnetIds": ["vsw-full", "vsw-slb"]}}));
    serve(&world, &[INTRANET]).await;
    assert_fields(&world.instance("web").attributes, &[("VSwitchId", "vsw-slb")]);
}

#[tokio::test(start_paused = true)]
async fn the_status_can_show_an_eip_or_a_host_name() {
    let world = world();
    let eip_type = ("external-ip-type", "eip");
    serve(&world, &[INTRANET, eip_type]).await;
    let (id, private) = (world.instance("web").id, world.addresses("web"));
    let eip = console(&world, "AllocateEipAddress", "", "AllocationId");
    edit_in_console(
        &world,
        "AssociateEipAddress",
        &format!("AllocationId={eip} InstanceType=SlbInstance InstanceId={id}"),
    );
    let before = world.bookmark();
    world.resync().await;
    world.assert_ready("web");
    assert_eq!(world.addresses("web"), [world.snapshot().eips[0].address]);

    serve(&world, &[INTRANET, eip_type, ("hostname", "web.example")]).await;
    let ingress = &world.object(Kind::Service, "web")["status"]["loadBalancer"]["ingress"];
    assert_eq!(*ingress, json!([{"hostname": "web.example"}]));
    serve(&world, &[INTRANET]).await;
    assert_eq!(world.addresses("web"), private);
    world.assert_no_writes_since(before);

    serve(&world, &[INTRANET, eip_type]).await;
    world.delete("web");
    world.settle().await;
    assert_eq!((world.snapshot().instances.len(), world.snapshot().eips.len()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn preserve_keeps_a_bare_instance_unless_it_says_false() {
    let world = world();
    serve(&world, &[("preserve-lb-on-delete", "false")]).await;
    world.delete("web");
    world.settle().await;
    world.assert_cloud_is_empty();

    serve(&world, &[("preserve-lb-on-delete", "true")]).await;
    world.delete("web");
    world.settle().await;
    let kept = &world.snapshot().instances[0];
    assert!(!world.exists("web") && kept.listeners.is_empty() && kept.groups.is_empty());
    assert_fields(
        &kept.attributes,
        &[("DeleteProtection", "off"), ("ModificationProtectionStatus", "NonProtection")],
    );
    assert_eq!(kept.tags.keys().collect::<Vec<_>>(), ["fairlead.dev/cluster", "fairlead.dev/owner"]);
}

#[tokio::test(start_paused = true)]
async fn someone_elses_delete_protection_stays_on() {
    let world = world();
    serve(&world, &[("delete-protection", "off")]).await;
    let id = world.instance("web").id;
    edit_in_console(
        &world,
        "SetLoadBalancerDeleteProtection",
        &format!("LoadBalancerId={id} DeleteProtection=on"),
    );
    let before = world.bookmark();
    world.delete("web");
    world.settle().await;
    world.ready("web").assert("DeleteProtected", &[&id, "retain"]);
    world.assert_no_writes_since(before);

    world.annotate("web", "fairlead.dev/deletion-policy", "retain");
    world.settle().await;
    assert!(!world.exists("web"));
    assert_fields(&world.snapshot().instances[0].attributes, &[("DeleteProtection", "on")]);
}

#[tokio::test(start_paused = true)]
async fn a_stopped_instance_is_started_and_a_locked_one_is_reported() {
    let world = world();
    serve(&world, &[]).await;
    let status = format!("LoadBalancerId={} LoadBalancerStatus=", world.instance("web").id);
    edit_in_console(&world, "SetLoadBalancerStatus", &format!("{status}inactive"));
    world.resync().await;
    assert!(world.instance("web").serving);

    edit_in_console(&world, "SetLoadBalancerStatus", &format!("{status}locked"));
    world.resync().await;
    world.ready("web").assert("InstanceUnusable", &["locked"]);
}
