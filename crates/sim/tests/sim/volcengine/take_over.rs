//! Adopting what VKE's controller made, and handing it back.

use fairlead_emulator::Switch;
use fairlead_sim::{Json, Kind, World};
use serde_json::{Value, json};

use super::{assert_at_rest, assert_leaves_nothing, console, listener_field, make, serve, web, world};

const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
const CREATED_ID: &str = "service.beta.kubernetes.io/system-volcengine-loadbalancer-create-response-id";
const LAST_APPLIED: &str =
    "service.beta.kubernetes.io/system-volcengine-loadbalancer-last-applied-annotations";
const WRITTEN_BACK: &str = "subnet-id=subnet-clb address-type=PUBLIC isp-type=BGP bandwidth=1 eip-billing-type=3 \
                            spec=small_1 scheduler=wrr pass-through=false health-check-flag=off";
const SOME_OTHER_UID: &str = "k8s-7f328f4600004000a000000000000001";

/// Leaves `web` as VKE's controller would, and returns the ID of its instance.
async fn served_by_vke(world: &World, name: Option<&str>) -> String {
    let mut manifest = Value::from(web(world, WRITTEN_BACK).classless());
    manifest["metadata"]["finalizers"] = json!([FINALIZER]);
    world.apply(manifest);
    let by_uid = format!("k8s-{}", world.object(Kind::Service, "web").uid().replace('-', ""));
    let name = name.unwrap_or(&by_uid);
    let eip = "EipBillingConfig.ISP=BGP EipBillingConfig.EipBillingType=3 EipBillingConfig.Bandwidth=1";
    let place = "RegionId=cn-beijing SubnetId=subnet-clb Type=public LoadBalancerSpec=small_1";
    let id = make(world, "LoadBalancer", &format!("{place} LoadBalancerName={name} {eip}"));
    let group = make(world, "ServerGroup", &format!("LoadBalancerId={id} ServerGroupName=k8s_web"));
    for node in world.cluster.list(Kind::Node) {
        let (ip, port) = (node["status"]["addresses"][0]["address"].text(), world.node_port("web", 80));
        let server =
            format!("Servers.1.InstanceId=i-{} Servers.1.Ip={ip} Servers.1.Port={port}", node.name());
        console(
            world,
            "AddServerGroupBackendServers",
            &format!("ServerGroupId={group} Servers.1.Type=ecs Servers.1.Weight=100 {server}"),
        );
    }
    let listener = "ListenerName=k8s_web Protocol=TCP Port=80 HealthCheck.Enabled=off";
    make(world, "Listener", &format!("LoadBalancerId={id} ServerGroupId={group} {listener}"));
    world.settle().await;
    let address = world.snapshot().instance(&id).expect("it was made").public_address;
    let annotations = json!({CREATED_ID: id, LAST_APPLIED: "{}", world.site.key("name"): name});
    world.edit("web", json!({"metadata": {"annotations": annotations}, "status": {"loadBalancer": {"ingress": [{"ip": address}]}}}));
    world.settle().await;
    id
}

async fn take_over(world: &World) {
    world.annotate("web", "fairlead.dev/take-over", "true");
    world.settle().await;
}

fn vke_holds(world: &World) -> bool {
    world.object(Kind::Service, "web")["metadata"]["finalizers"].items().contains(&FINALIZER.into())
}

/// Takes `web` over, which must write nothing but this many owner tags.
async fn assert_adopted(world: &World, id: &str, marks: usize) {
    let before = world.bookmark();
    take_over(world).await;
    world.assert_ready("web");
    world.accepted("web").assert("Accepted", &[]);
    assert_eq!(world.writes_since(before), vec!["TagResources"; marks]);
    assert_eq!(world.instance("web").id, id);
    assert!(!vke_holds(world));
    assert_at_rest(world).await;
    world.add_node("node-4");
    world.settle().await;
    assert_eq!(world.backends("web", 80).len(), 4);
}

#[tokio::test(start_paused = true)]
async fn an_instance_named_for_the_service_is_adopted_in_place() {
    for has_the_id in [true, false] {
        let world = world();
        let id = served_by_vke(&world, None).await;
        assert!(world.events("web").iter().any(|event| event.reason == "VendorControlled"));
        assert_eq!(world.emulator.calls().iter().filter(|call| call.is_write).count(), 0);
        if !has_the_id {
            world.unannotate("web", CREATED_ID);
        }
        assert_adopted(&world, &id, 3).await;
        assert_leaves_nothing(&world).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_with_the_users_name_counts_as_reused() {
    let world = world();
    let id = served_by_vke(&world, Some("shop")).await;
    assert_adopted(&world, &id, 2).await;
    world.delete("web");
    world.settle().await;
    let instance = world.snapshot().instance(&id).cloned().unwrap();
    assert!(instance.listeners.is_empty() && instance.groups.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_grant_of_the_id_makes_any_instance_the_services_own() {
    for name in ["shop", SOME_OTHER_UID] {
        let world = world();
        let id = served_by_vke(&world, Some(name)).await;
        world.edit_provider(json!({"reuse": [{"instanceIds": [id]}]}));
        assert_adopted(&world, &id, 3).await;
        assert_leaves_nothing(&world).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_was_adopted_by_its_id_is_made_again_on_request() {
    let world = world();
    let id = served_by_vke(&world, None).await;
    take_over(&world).await;
    world.console().delete_instance(&id).unwrap();
    world.annotate("web", "fairlead.dev/recreate-if-lost", "true");
    world.resync().await;
    world.assert_ready("web");
    assert_ne!(world.instance("web").id, id);
    assert_at_rest(&world).await;
    assert_leaves_nothing(&world).await;
}

#[tokio::test(start_paused = true)]
async fn any_tag_of_vkes_keeps_a_guest_off_an_instance() {
    for key in ["volc:vke:cluster-id", "volc:vke:used-by-vke-controller", "sys:vke:createdBy"] {
        let world = world();
        let id = world.console().create_instance().unwrap();
        console(
            &world,
            "TagResources",
            &format!("ResourceType=CLB ResourceIds.1={id} Tags.1.Key={key} Tags.1.Value=c1"),
        );
        super::apply(&world, web(&world, "").reusing(&id)).await;
        world.ready("web").assert("ReuseRefused", &[&id]);
    }
}

#[tokio::test(start_paused = true)]
async fn no_name_of_ours_reads_as_one_of_vkes() {
    let world = world();
    serve(&world, web(&world, "").spec("loadBalancerSourceRanges", json!(["192.0.2.0/24"]))).await;
    let names = [listener_field(&world, 80, "ListenerName"), world.instance("web").groups.remove(0).name];
    assert!(
        names.iter().chain([&world.snapshot().acls[0].name]).all(|name| name.starts_with("flb_")),
        "{names:?}"
    );
}

async fn assert_not_adopted(world: &World, reason: &str, word: &str) {
    let before = world.bookmark();
    take_over(world).await;
    world.ready("web").assert(reason, &[word]);
    world.assert_no_writes_since(before);
    assert!(vke_holds(world));
}

#[tokio::test(start_paused = true)]
async fn the_id_of_another_services_instance_gains_nothing() {
    let world = world();
    world.grant_reuse();
    served_by_vke(&world, Some(SOME_OTHER_UID)).await;
    assert_not_adopted(&world, "ReuseRefused", "controller").await;
}

#[tokio::test(start_paused = true)]
async fn a_managed_instance_is_left_alone_even_under_a_grant() {
    let world = world();
    world.emulator.configure(|settings| settings.switches = [Switch::ClbVkeInstancesManaged].into());
    let id = served_by_vke(&world, None).await;
    console(
        &world,
        "TagResources",
        &format!("ResourceType=CLB ResourceIds.1={id} Tags.1.Key=volc:vke:cluster-id Tags.1.Value=c1"),
    );
    world.edit_provider(json!({"reuse": [{"instanceIds": [id]}]}));
    assert_not_adopted(&world, "ReuseRefused", "manages").await;
    world.unannotate("web", CREATED_ID);
    world.settle().await;
    assert!(vke_holds(&world));
    assert_eq!(world.snapshot().instances.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_adoption_that_would_replace_a_listener_waits() {
    let world = world();
    served_by_vke(&world, None).await;
    world.annotate("web", &world.site.key("protocol-port"), "http:80");
    assert_not_adopted(&world, "TakeOverBlocked", "listener 80").await;
}

#[tokio::test(start_paused = true)]
async fn a_released_instance_can_be_taken_over_again() {
    let world = world();
    serve(&world, web(&world, "")).await;
    let ours = world.snapshot();
    world.annotate("web", "fairlead.dev/release", "true");
    world.settle().await;
    let released = &world.snapshot().instances[0];
    assert!(
        released.tags.is_empty()
            && released.listeners[0].tags.is_empty()
            && released.groups[0].tags.is_empty()
    );

    world.unannotate("web", "fairlead.dev/release");
    take_over(&world).await;
    world.assert_ready("web");
    assert_eq!(world.snapshot(), ours);
}
