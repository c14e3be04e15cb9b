//! Accounts, networks and manifests as they are on a vendor's managed clusters.

use std::time::Duration;

use fairlead_emulator::Cloud;
use fairlead_sim::{Json, Kind, Site, World, on_clouds};
use serde_json::{Value, json};

use super::{NODES, assert_at_rest, has_acls, with_web};

on_clouds! {
    all:
    the_line_that_a_refusal_prints_is_the_grant_that_was_missing,
    a_private_instance_serves_a_manifest_that_says_public,
    single_hosts_can_be_replaced_by_their_names,
    an_injected_gate_opens_when_the_service_goes,
}

const REGIONAL: [Cloud; 4] = [Cloud::AlibabaSlb, Cloud::AlibabaNlb, Cloud::VolcengineClb, Cloud::BaiduBlb];

#[tokio::test(start_paused = true)]
async fn a_mistyped_vpc_gets_no_binding_and_can_be_corrected() {
    for cloud in REGIONAL {
        let world = World::new(cloud);
        world.edit_provider(json!({"network": {"vpcId": "vpc-typo"}}));
        world.apply(world.service("web").tcp(80));
        world.wait(Duration::from_mins(1)).await;
        world.provider_ready().assert("CloudRefused", &["vpc-typo", "spec.network.vpcId"]);
        assert!(world.cluster.list(Kind::LoadBalancerBinding).is_empty());

        world.edit_provider(json!({"network": {"vpcId": world.site.vpc}}));
        world.settle().await;
        world.assert_ready("web");
    }
}

#[tokio::test(start_paused = true)]
async fn keys_for_one_project_create_all_that_a_service_needs() {
    for cloud in REGIONAL {
        let world = World::new(cloud);
        world.emulator.configure(|settings| settings.project = Some("team-a".into()));
        let ranges: &[_] = if has_acls(cloud) { &["192.0.2.0/24"] } else { &[] };
        world.apply(world.service("web").tcp(80).spec("loadBalancerSourceRanges", ranges));
        world.settle().await;
        world.ready("web").assert("CloudRefused", &["no permission"]);

        world.edit_provider(json!({"project": "team-a"}));
        world.resync().await;
        world.assert_ready("web");
        world.delete("web");
        world.settle().await;
        world.assert_cloud_is_empty();
    }
}

#[tokio::test(start_paused = true)]
async fn a_cluster_with_no_way_to_the_internet_uses_the_hosts_inside_its_vpc() {
    let alibaba =
        ["slb", "ecs", "vpc", "sts"].map(|product| format!("{product}-vpc.cn-hangzhou.aliyuncs.com"));
    for (cloud, hosts) in
        [(Cloud::AlibabaSlb, &alibaba[..]), (Cloud::VolcengineClb, &["open.volcengineapi.com".to_owned()])]
    {
        let world = World::new(cloud);
        world.emulator.configure(|settings| settings.reachable_hosts = hosts.iter().cloned().collect());
        world.edit_provider(json!({"privateEndpoints": true}));
        world
            .apply(world.service("web").tcp(80).portable("backends", "pods").portable("exposure", "private"));
        world.set_pods("web", ["node-1"]);
        world.settle().await;
        world.assert_ready("web");
        assert_eq!(world.backends("web", 80).len(), 1);
    }
    for cloud in [Cloud::AlibabaElb, Cloud::BaiduBlb] {
        let world = World::new(cloud);
        world.edit_provider(json!({"privateEndpoints": true}));
        world.settle().await;
        world.provider_ready().assert("InvalidProvider", &["spec.privateEndpoints", "set endpoints"]);
    }
}

async fn single_hosts_can_be_replaced_by_their_names(cloud: Cloud) {
    let world = World::new(cloud);
    let driver =
        fairlead::DRIVERS.iter().find(|it| it.capabilities.name == world.site.provider_type).unwrap();
    let hosts = driver.hosts.iter().map(|name| format!("{name}.example"));
    world.emulator.configure(|settings| settings.reachable_hosts = hosts.collect());
    world.apply(world.service("web").tcp(80));
    world.wait(Duration::from_mins(2)).await;
    world.provider_ready().assert("CloudUnavailable", &[]);

    let endpoints =
        driver.hosts.iter().map(|name| ((*name).to_owned(), json!(format!("https://{name}.example"))));
    world.edit_provider(json!({"endpoints": Value::Object(endpoints.collect())}));
    world.settle().await;
    world.assert_ready("web");

    world.edit_provider(json!({"endpoints": {"mail": "https://mail.example"}}));
    world.settle().await;
    world.provider_ready().assert("InvalidProvider", &["spec.endpoints", "\"mail\"", "metadata"]);
}

#[tokio::test(start_paused = true)]
async fn the_vendors_label_shows_the_instance_for_as_long_as_the_service_has_it() {
    for (cloud, label) in [
        (Cloud::AlibabaSlb, "service.k8s.alibaba/loadbalancer-id"),
        (Cloud::VolcengineClb, "service.beta.kubernetes.io/volcengine-loadbalancer-id"),
    ] {
        let world = with_web(cloud).await;
        let existing = world.console().create_instance().unwrap();
        world.apply(world.service("game").udp(600).reusing(&existing));
        world.settle().await;
        let labelled = |name| world.object(Kind::Service, name)["metadata"]["labels"][label].clone();
        assert_eq!([labelled("web"), labelled("game")], [world.instance("web").id, existing]);

        world.edit("web", json!({"spec": {"type": "ClusterIP", "loadBalancerClass": null}}));
        world.settle().await;
        assert_eq!(labelled("web"), Value::Null);
    }
}

#[tokio::test(start_paused = true)]
async fn the_nodes_of_other_products_are_left_out_in_silence() {
    for cloud in REGIONAL {
        let world = with_web(cloud).await;
        // SLB and NLB take the same ECS nodes.
        let identity = |cloud| Site::of(cloud).node("any", [10, 9, 0, 1].into(), None);
        for (number, other) in (1..).zip(Cloud::ALL).filter(|(_, other)| identity(*other) != identity(cloud))
        {
            let name = format!("other-{number}");
            world.create(Kind::Node, &name, Site::of(other).node(&name, [10, 9, 0, number].into(), None));
        }
        world.settle().await;
        world.ready("web").assert("Ready", &[]);
        assert_eq!(world.backends("web", 80), NODES);
    }
}

async fn the_line_that_a_refusal_prints_is_the_grant_that_was_missing(cloud: Cloud) {
    let world = World::new(cloud);
    let existing = world.console().create_instance().unwrap();
    world.edit_provider(json!({"reuse": []}));
    world.apply(world.service("web").tcp(80).reusing(&existing));
    world.apply(world.service("other/web").tcp(81).reusing(&existing));
    world.patch(
        Kind::Namespace,
        "default",
        json!({"metadata": {"labels": {"kubernetes.io/metadata.name": "default"}}}),
    );
    world.settle().await;
    let refusal = world.ready("web");
    refusal.assert("NotPermitted", &[&existing]);

    let (_, line) = refusal.message.split_once("spec.reuse: ").unwrap();
    world.edit_provider(json!({"reuse": serde_saphyr::from_str::<Value>(line).unwrap()}));
    world.settle().await;
    world.assert_ready("web");
    world.ready("other/web").assert("NotPermitted", &["\"other\""]);
}

async fn a_private_instance_serves_a_manifest_that_says_public(cloud: Cloud) {
    let world = World::new(cloud);
    let private = world.console().create_instance().unwrap();
    for (name, port, exposure) in [("web", 80, "public"), ("admin", 81, "private")] {
        world.apply(world.service(name).tcp(port).reusing(&private).portable("exposure", exposure));
    }
    world.settle().await;
    world.assert_ready("web");
    world.assert_ready("admin");
    world.accepted("web").assert("Ignored", &["\"public\" has no effect", &private]);
    assert_eq!(
        world.addresses("web"),
        Vec::from_iter(world.snapshot().instance(&private).unwrap().private_address)
    );
    assert_at_rest(&world).await;
}

/// The Pod's owner never asked for the gate, so it must not keep the Pod unready for ever.
async fn an_injected_gate_opens_when_the_service_goes(cloud: Cloud) {
    const GATE: &str = "readiness.fairlead.dev/web";
    let world = with_web(cloud).await;
    let pod = json!({
        "spec": {"containers": [], "readinessGates": [{"conditionType": GATE}]},
        "status": {"conditions": [{"type": "ContainersReady", "status": "False"}]},
    });
    let pod = world.create(Kind::Pod, "starting", pod);
    let target = json!({"kind": "Pod", "name": "starting", "uid": pod.uid()});
    let endpoint = json!({"addresses": ["10.2.0.9"], "nodeName": "node-1", "targetRef": target, "conditions": {"ready": false}});
    let metadata = json!({"labels": {"kubernetes.io/service-name": "web"}});
    let ports = json!([{"name": "tcp-80", "port": 8080}]);
    let slice = json!({"metadata": metadata, "addressType": "IPv4", "ports": ports, "endpoints": [endpoint]});
    world.create(Kind::EndpointSlice, "web-starting", slice);
    let is_open = || {
        let pod = world.object(Kind::Pod, "starting");
        pod["status"]["conditions"].items().iter().any(|it| it["type"] == GATE && it["status"] == "True")
    };
    world.wait(Duration::from_secs(30)).await;
    assert!(!is_open());

    world.delete("web");
    world.settle().await;
    world.assert_cloud_is_empty();
    assert!(is_open());
}

#[tokio::test(start_paused = true)]
async fn a_take_over_in_place_is_declined_where_the_vendor_cannot_be_kept_away() {
    for cloud in [Cloud::VolcengineClb, Cloud::BaiduBlb] {
        let world = World::new(cloud);
        world.edit_provider(json!({"classless": null, "assignClass": true}));
        world.apply(world.service("web").classless().tcp(80).portable("take-over", "true"));
        world.edit("web", json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}}));
        world.settle().await;
        world.events("web")[0].assert("VendorControlled", &["cannot be taken over in place"]);
        assert!(world.object(Kind::Service, "web").finalizers().is_empty());
        world.assert_cloud_is_empty();
    }
}

#[tokio::test(start_paused = true)]
async fn an_address_or_an_id_that_we_did_not_write_gives_cce_away() {
    const ID: &str = "service.beta.kubernetes.io/cce-load-balancer-id";
    let world = World::new(Cloud::BaiduBlb);
    world.edit_provider(json!({"assignClass": true}));
    let existing = world.console().create_instance().unwrap();
    world.apply(world.service("addressed").classless().tcp(80));
    world.edit("addressed", json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}}));
    world.apply(world.service("noted").classless().tcp(80).annotate(ID, &existing));
    let before = world.bookmark();
    world.settle().await;
    for name in ["addressed", "noted"] {
        world.ready(name).assert("VendorControlled", &["take-over"]);
        assert!(world.object(Kind::Service, name).finalizers().is_empty());
    }
    world.assert_no_writes_since(before);

    world.apply(world.service("raced").classless().tcp(80));
    world.settle().await;
    world.assert_ready("raced");
    world.annotate("raced", ID, &existing);
    world.settle().await;
    world.ready("raced").assert("VendorControlled", &[&existing, "serves the Service too"]);
}
