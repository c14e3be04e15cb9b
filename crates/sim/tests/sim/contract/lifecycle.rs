//! One Service, from its creation to its end.

use fairlead_emulator::{Cloud, Effect, Fault, snapshot::Protocol};
use fairlead_sim::{Json, Kind, World, on_clouds};
use serde_json::json;

use super::{NODES, assert_at_rest, ports, with_web};

on_clouds! {
    all:
    a_service_gets_an_instance_and_takes_it_along,
    a_private_service_has_no_public_address,
    a_service_that_changes_type_loses_its_instance,
    what_happened_during_downtime_is_caught_up,
    a_service_that_was_never_valid_is_only_told_so,
    a_retained_instance_can_be_reused_by_id,
    console_edits_are_repaired,
    a_vanished_instance_is_made_again_only_on_request,
    a_deleted_binding_costs_no_instance,
    an_outage_is_reported_and_outlasted,
}

async fn a_service_gets_an_instance_and_takes_it_along(cloud: Cloud) {
    let world = World::new(cloud);
    world.apply(world.service("web").tcp(80).udp(53));
    world.settle().await;

    world.assert_ready("web");
    let instance = world.instance("web");
    assert!(instance.serving);
    assert_eq!(world.addresses("web"), [instance.public_address.unwrap()]);
    for (protocol, port) in [(Protocol::Tcp, 80), (Protocol::Udp, 53)] {
        let listener = instance.listener(protocol, port).unwrap();
        assert!(listener.running);
        assert!(listener.backends.iter().all(|backend| backend.port == world.node_port("web", port)));
        assert_eq!(world.backends("web", port), NODES);
    }
    assert_at_rest(&world).await;

    world.delete("web");
    world.settle().await;
    assert!(!world.exists("web"));
    assert!(world.cluster.list(Kind::LoadBalancerBinding).is_empty());
    world.assert_cloud_is_empty();
}

async fn a_private_service_has_no_public_address(cloud: Cloud) {
    let world = World::new(cloud);
    world.apply(world.service("web").tcp(80).portable("exposure", "private"));
    world.settle().await;

    world.assert_ready("web");
    assert_eq!(world.instance("web").public_address, None);
    assert_eq!(world.snapshot().eips, []);
    assert_at_rest(&world).await;
}

async fn a_service_that_changes_type_loses_its_instance(cloud: Cloud) {
    let world = with_web(cloud).await;
    world.edit("web", json!({"spec": {"type": "ClusterIP"}}));
    world.settle().await;
    world.assert_cloud_is_empty();
    assert!(world.object(Kind::Service, "web").finalizers().is_empty());

    world.apply(world.service("web").tcp(80));
    world.settle().await;
    world.assert_ready("web");
    assert_eq!(world.backends("web", 80), NODES);
}

async fn what_happened_during_downtime_is_caught_up(cloud: Cloud) {
    let world = with_web(cloud).await;
    world.stop();
    world.delete("web");
    world.apply(world.service("api").tcp(443));
    world.restart().await;

    assert!(!world.exists("web"));
    assert_eq!(world.snapshot().instances, [world.instance("api")]);
}

async fn a_service_that_was_never_valid_is_only_told_so(cloud: Cloud) {
    let world = World::new(cloud);
    world.apply(world.service("web").tcp(80).portable("exposure", "privat"));
    world.settle().await;

    world.accepted("web").assert("InvalidAnnotation", &["fairlead.dev/exposure", "privat", "public"]);
    assert!(world.events("web").iter().any(|event| !event.ok && event.reason == "InvalidAnnotation"));
    world.assert_cloud_is_empty();
    world.delete("web");
    world.settle().await;
    assert!(!world.exists("web"));
}

async fn a_retained_instance_can_be_reused_by_id(cloud: Cloud) {
    let world = with_web(cloud).await;
    let (id, addresses) = (world.instance("web").id, world.addresses("web"));
    world.annotate("web", "fairlead.dev/deletion-policy", "retain");
    world.delete("web");
    world.settle().await;
    assert!(!world.exists("web"));
    assert_eq!(ports(&world, &id), [0; 0]);
    assert!(
        world
            .events("web")
            .iter()
            .any(|event| event.message.ends_with(&format!("instance {id} is retained")))
    );

    world.apply(world.service("heir").tcp(443).reusing(&id));
    world.settle().await;
    world.ready("heir").assert("NotPermitted", &[&id]);

    world.grant_reuse();
    world.settle().await;
    world.assert_ready("heir");
    assert_eq!(world.addresses("heir"), addresses);
}

async fn console_edits_are_repaired(cloud: Cloud) {
    let world = with_web(cloud).await;
    world.console().remove_backend(&world.instance("web"), &world.listener("web", 80)).unwrap();
    assert_eq!(world.backends("web", 80).len(), 2);
    world.resync().await;
    assert_eq!(world.backends("web", 80), NODES);

    world.console().delete_listener(&world.instance("web"), &world.listener("web", 80)).unwrap();
    world.resync().await;
    assert!(world.listener("web", 80).running);
    assert_eq!(world.backends("web", 80), NODES);
    assert_at_rest(&world).await;
}

async fn a_vanished_instance_is_made_again_only_on_request(cloud: Cloud) {
    let world = with_web(cloud).await;
    let id = world.instance("web").id;
    world.console().delete_instance(&id).unwrap();
    world.resync().await;
    world.ready("web").assert("InstanceLost", &["recreate-if-lost"]);
    world.restart().await;
    assert_eq!(world.snapshot().instances, []);

    world.annotate("web", "fairlead.dev/recreate-if-lost", "true");
    world.settle().await;
    world.assert_ready("web");
    assert_ne!(world.instance("web").id, id);

    world.delete("web");
    world.settle().await;
    world.assert_cloud_is_empty();
}

async fn a_deleted_binding_costs_no_instance(cloud: Cloud) {
    let world = with_web(cloud).await;
    let (before, addresses) = (world.bookmark(), world.addresses("web"));
    let binding = world.cluster.list(Kind::LoadBalancerBinding).remove(0);
    world.remove(Kind::LoadBalancerBinding, binding.name());
    world.settle().await;

    world.assert_ready("web");
    assert_eq!(world.addresses("web"), addresses);
    world.assert_no_writes_since(before);
}

async fn an_outage_is_reported_and_outlasted(cloud: Cloud) {
    let world = with_web(cloud).await;
    let addresses = world.addresses("web");
    world.emulator.inject(Fault::new(Effect::Unavailable));
    world.add_node("node-4");
    world.settle().await;
    assert!(!world.ready("web").ok);
    assert_eq!(world.addresses("web"), addresses);

    world.emulator.clear_faults();
    world.settle().await;
    world.assert_ready("web");
    assert_eq!(world.backends("web", 80).len(), 4);
}
