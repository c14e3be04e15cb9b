//! Instances that are the user's, and instances that several Services share.

use fairlead_emulator::Cloud;
use fairlead_sim::{Kind, World, on_clouds};
use serde_json::json;

use super::{NODES, Probe, assert_at_rest, ports, with_web};

on_clouds! {
    all:
    a_reused_instance_is_left_as_it_was_found,
    a_users_listener_is_taken_only_under_a_grant,
    a_port_goes_to_the_first_and_then_to_the_next,
    an_instance_that_a_service_owns_cannot_be_reused,
    an_unknown_id_is_reported,
}
on_clouds! {
    [slb, clb, blb, nlb]:
    twenty_services_share_one_instance,
    a_group_spans_namespaces_only_if_the_provider_says_so,
}
on_clouds! { [elb]: share_groups_are_refused }

async fn a_reused_instance_is_left_as_it_was_found(cloud: Cloud) {
    let world = World::new(cloud);
    let id = world.console().create_instance().unwrap();
    world.console().create_listener(&id, 6443).unwrap();
    world.settle().await;
    let found = world.snapshot();

    world.apply(world.service("web").tcp(80).reusing(&id));
    world.apply(world.service("dns").udp(53).reusing(&id));
    world.settle().await;
    world.assert_ready("web");
    world.assert_ready("dns");
    assert_eq!(ports(&world, &id), [53, 80, 6443]);
    assert_at_rest(&world).await;

    let probe = Probe::start(&world, "web", 80);
    world.delete("dns");
    world.remove(Kind::Node, "node-3");
    world.settle().await;
    assert_eq!(world.backends("web", 80), NODES[..2]);
    probe.assert_no_gap();

    world.delete("web");
    world.settle().await;
    assert!(!world.exists("web"));
    assert_eq!(ports(&world, &id), [6443]);
    // An ELB has one list of backends, which stays while any listener uses it.
    if cloud != Cloud::AlibabaElb {
        assert_eq!(world.snapshot(), found);
    }
}

async fn a_users_listener_is_taken_only_under_a_grant(cloud: Cloud) {
    let world = World::new(cloud);
    let id = world.console().create_instance().unwrap();
    world.console().create_listener(&id, 80).unwrap();
    let before = world.bookmark();
    world.apply(world.service("web").tcp(80).reusing(&id));
    world.settle().await;
    world.ready("web").assert("PortConflict", &["80"]);
    assert!(world.addresses("web").is_empty());
    world.assert_no_writes_since(before);

    world.grant_reuse();
    world.settle().await;
    if matches!(cloud, Cloud::AlibabaSlb | Cloud::AlibabaElb | Cloud::AlibabaNlb) {
        assert_eq!(world.backends("web", 80), NODES);
    } else {
        // These vendors have no annotation that forces an override.
        world.assert_no_writes_since(before);
    }
}

async fn a_port_goes_to_the_first_and_then_to_the_next(cloud: Cloud) {
    let world = World::new(cloud);
    let id = world.console().create_instance().unwrap();
    for name in ["zebra", "ant"] {
        world.apply(world.service(name).tcp(80).reusing(&id));
        world.settle().await;
    }
    world.ready("ant").assert("PortConflict", &["default/zebra"]);
    assert!(world.addresses("ant").is_empty());
    assert_at_rest(&world).await;
    assert_eq!(world.listener("zebra", 80).backends[0].port, world.node_port("zebra", 80));

    world.delete("zebra");
    world.settle().await;
    world.assert_ready("ant");
    assert_eq!(world.listener("ant", 80).backends[0].port, world.node_port("ant", 80));
}

async fn an_instance_that_a_service_owns_cannot_be_reused(cloud: Cloud) {
    let world = with_web(cloud).await;
    world.grant_reuse();
    let (before, id) = (world.bookmark(), world.instance("web").id);
    world.apply(world.service("other/web").tcp(81).reusing(&id));
    world.settle().await;
    world.ready("other/web").assert("ReuseRefused", &[&id]);

    world.delete("other/web");
    world.settle().await;
    assert!(!world.exists("other/web"));
    world.assert_ready("web");
    world.assert_no_writes_since(before);
}

async fn an_unknown_id_is_reported(cloud: Cloud) {
    let world = World::new(cloud);
    world.apply(world.service("web").tcp(80).reusing("lb-mistyped"));
    world.settle().await;
    world.ready("web").assert("InstanceNotFound", &["lb-mistyped"]);

    world.delete("web");
    world.settle().await;
    assert!(!world.exists("web"));
    world.assert_cloud_is_empty();
}

async fn twenty_services_share_one_instance(cloud: Cloud) {
    let world = World::new(cloud);
    let name = |port| format!("app-{port}");
    for port in 8001..=8020 {
        world.apply(world.service(&name(port)).tcp(port).portable("share-group", "apps"));
    }
    world.settle().await;
    (8001..=8020).for_each(|port| world.assert_ready(&name(port)));
    let instance = world.instance("app-8020");
    assert_eq!(instance.listeners.len(), 20);
    assert_eq!(world.snapshot().instances, std::slice::from_ref(&instance));

    let probe = Probe::start(&world, "app-8020", 8020);
    (8001..8020).for_each(|port| world.delete(&name(port)));
    world.settle().await;
    assert_eq!(ports(&world, &instance.id), [8020]);
    assert_eq!(world.instance("app-8020").groups.len(), 1);
    probe.assert_no_gap();

    world.delete("app-8020");
    world.settle().await;
    world.assert_cloud_is_empty();
}

async fn a_group_spans_namespaces_only_if_the_provider_says_so(cloud: Cloud) {
    let world = World::new(cloud);
    world.edit_provider(json!({"shareGroups": [{"name": "wide", "namespaceSelector": {}}]}));
    for (namespace, port) in [("red", 80), ("blue", 81)] {
        for group in ["wide", "narrow"] {
            world.apply(
                world.service(&format!("{namespace}/{group}")).tcp(port).portable("share-group", group),
            );
        }
    }
    world.settle().await;
    assert_eq!(world.instance("red/wide").id, world.instance("blue/wide").id);
    assert_ne!(world.instance("red/narrow").id, world.instance("blue/narrow").id);
}

async fn share_groups_are_refused(cloud: Cloud) {
    let world = World::new(cloud);
    world.apply(world.service("web").tcp(80).portable("share-group", "apps"));
    world.settle().await;
    world.accepted("web").assert("Unsupported", &["fairlead.dev/share-group"]);
    world.assert_cloud_is_empty();
}
