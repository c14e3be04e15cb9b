//! What Alibaba's controller made is adopted in place, and can be handed back.

use fairlead_emulator::{Effect, Fault, Snapshot};
use fairlead_sim::{Json, Kind, World};
use serde_json::{Value, json};

use super::{CERT, Pairs, acl, annotated, assert_at_rest, console, edit_in_console, world};

const FINALIZER: &str = "service.k8s.alibaba/resources";
const FENCE: &str = "service.beta.kubernetes.io/class";
const CLUSTER: &str = "cce-abc12345";

/// Leaves `web` as that controller would: HTTPS on 443, a redirect on 80 and TCP on 22, behind an ACL.
fn provision(world: &World, tagged: bool, cluster: &str) {
    let office = acl(world, "office", "192.0.2.0/24");
    let annotations: Pairs = &[
        ("protocol-port", "https:443,http:80"),
        ("forward-port", "80:443"),
        CERT,
        ("acl-status", "on"),
        ("acl-type", "white"),
        ("acl-id", &office),
    ];
    let mut service = Value::from(annotated(world, "web", annotations).classless().tcp(443).tcp(80).tcp(22));
    service["metadata"]["finalizers"] = json!([FINALIZER]);
    world.apply(service);
    let name = format!("a{}", &world.object(Kind::Service, "web").uid().replace('-', "")[..31]);
    let tags = format!(
        "Tag.1.Key=kubernetes.do.not.delete Tag.1.Value={name} Tag.2.Key=ack.aliyun.com Tag.2.Value={cluster}"
    );
    let order = format!(
        "LoadBalancerName={name} DeleteProtection=on InstanceChargeType=PayBySpec LoadBalancerSpec=slb.s1.small"
    );
    let id = console(
        world,
        "CreateLoadBalancer",
        &format!("{order} {}", if tagged { &tags } else { "" }),
        "LoadBalancerId",
    );
    for (port, protocol, settings) in [
        (443, "HTTPS", "HealthCheck=off ServerCertificateId=cert-1"),
        (80, "HTTP", "HealthCheck=off ListenerForward=on ForwardPort=443"),
        (22, "TCP", "PersistenceTimeout=60"),
    ] {
        let node_port = world.node_port("web", port);
        let group = format!("k8s/{node_port}/web/default/{cluster}");
        let member = |n| json!({"ServerId": format!("i-node-{n}"), "Port": node_port, "Description": group});
        let members: Value = (1..=3).map(member).collect();
        let params = format!("LoadBalancerId={id} VServerGroupName={group} BackendServers={members}");
        let group = console(world, "CreateVServerGroup", &params, "VServerGroupId");
        let listener = format!("LoadBalancerId={id} ListenerPort={port}");
        let common =
            format!("Bandwidth=-1 Description=k8s/{port}/web/default/{cluster} VServerGroupId={group}");
        let params = format!("{listener} {common} {settings} AclStatus=on AclType=white AclId={office}");
        edit_in_console(world, &format!("CreateLoadBalancer{protocol}Listener"), &params);
        edit_in_console(world, "StartLoadBalancerListener", &listener);
    }
    let ip = world.snapshot().instances[0].public_address;
    world.edit("web", json!({"status": {"loadBalancer": {"ingress": [{"ip": ip}]}}}));
}

fn without_our_tags(mut cloud: Snapshot) -> Snapshot {
    let instance = &mut cloud.instances[0];
    let parts = instance
        .listeners
        .iter_mut()
        .map(|l| &mut l.tags)
        .chain(instance.groups.iter_mut().map(|g| &mut g.tags));
    parts
        .chain([&mut instance.tags])
        .for_each(|tags| tags.retain(|key, _| !key.starts_with("fairlead.dev/")));
    cloud
}

#[tokio::test(start_paused = true)]
async fn adoption_writes_only_tags_and_release_takes_them_away() {
    for tagged in [true, false] {
        let world = world();
        provision(&world, tagged, CLUSTER);
        let (found, addresses, before) = (world.snapshot(), world.addresses("web"), world.bookmark());
        world.settle().await;
        world.ready("web").assert("VendorControlled", &["take-over"]);
        world.assert_no_writes_since(before);

        world.annotate("web", "fairlead.dev/take-over", "true");
        world.settle().await;
        world.assert_ready("web");
        let service = world.object(Kind::Service, "web");
        assert!(service.annotation(FENCE).is_some() && !service.finalizers().contains(&FINALIZER.into()));
        assert_eq!(world.writes_since(before), ["TagResources"; 7]);
        assert_eq!((without_our_tags(world.snapshot()), world.addresses("web")), (found.clone(), addresses));
        assert_at_rest(&world).await;

        world.annotate("web", "fairlead.dev/release", "true");
        world.settle().await;
        assert_eq!(world.snapshot(), found);
        assert_eq!(world.object(Kind::Service, "web").annotation(FENCE), None);
    }
}

#[tokio::test(start_paused = true)]
async fn an_adopted_instance_follows_the_cluster_and_goes_with_its_service() {
    let world = world();
    provision(&world, true, CLUSTER);
    world.edit_provider(json!({"defaults": {"fairlead.dev/take-over": "true"}}));
    world.settle().await;
    world.add_node("node-4");
    world.settle().await;
    assert_eq!(world.backends("web", 22).len(), 4);
    world.delete("web");
    world.settle().await;
    assert!(!world.exists("web") && world.snapshot().instances.is_empty());
}

#[tokio::test(start_paused = true)]
async fn adoption_waits_if_it_would_interrupt_traffic_or_meets_another_cluster_id() {
    for (cluster, protocols) in [(CLUSTER, "https:443,http:80,http:22"), ("c0ffee", "https:443,http:80")] {
        let world = world();
        provision(&world, true, cluster);
        let before = world.bookmark();
        world.annotate("web", &world.site.key("protocol-port"), protocols);
        world.annotate("web", "fairlead.dev/take-over", "true");
        world.settle().await;
        world.ready("web").assert("TakeOverBlocked", &[]);
        world.assert_no_writes_since(before);
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_that_is_deleted_in_the_middle_of_its_take_over_leaks_nothing() {
    let world = world();
    provision(&world, true, CLUSTER);
    world.emulator.inject(Fault::new(Effect::Unavailable).writes());
    world.annotate("web", "fairlead.dev/take-over", "true");
    world.wait(std::time::Duration::from_mins(1)).await;
    assert!(!world.object(Kind::Service, "web").finalizers().contains(&FINALIZER.into()));

    world.delete("web");
    world.wait(std::time::Duration::from_mins(1)).await;
    world.emulator.clear_faults();
    world.settle().await;
    assert_eq!(world.snapshot().instances, []);
}

#[tokio::test(start_paused = true)]
async fn a_take_over_that_would_turn_proxy_protocol_on_is_blocked() {
    let world = world();
    provision(&world, true, CLUSTER);
    let before = world.bookmark();
    // The vendor's controller reads this as off.
    world.annotate("web", &world.site.key("proxy-protocol"), "On");
    world.annotate("web", "fairlead.dev/take-over", "true");
    world.settle().await;
    world.ready("web").assert("TakeOverBlocked", &["proxy-protocol"]);
    world.assert_no_writes_since(before);
}

#[tokio::test(start_paused = true)]
async fn beside_the_vendor_its_services_are_untouched_until_they_ask() {
    let world = world();
    world.edit_provider(json!({"classless": null, "assignClass": true}));
    provision(&world, true, CLUSTER);
    let (found, addresses, before) =
        (world.object(Kind::Service, "web"), world.addresses("web"), world.bookmark());
    world.settle().await;
    assert_eq!(world.object(Kind::Service, "web"), found);
    world.assert_no_writes_since(before);

    world.annotate("web", "fairlead.dev/take-over", "true");
    world.settle().await;
    world.unannotate("web", "fairlead.dev/take-over");
    world.settle().await;
    world.assert_ready("web");
    assert_eq!(world.addresses("web"), addresses);
    assert_eq!(world.object(Kind::Service, "web").annotation(FENCE), Some("fairlead"));
}
