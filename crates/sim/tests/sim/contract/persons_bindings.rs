//! Bindings that a person writes.

use fairlead_emulator::{
    Cloud, Server,
    snapshot::{Group, Instance},
};
use fairlead_sim::{Json, Kind, Pod, Report, Setup, World, on_clouds};
use serde_json::{Value, json};

use super::{NODES, assert_at_rest, ports, with_web};

on_clouds! {
    all:
    one_gets_an_instance_follows_its_service_and_goes_when_deleted,
    one_whose_service_is_missing_keeps_its_address,
    a_bad_one_names_its_field_and_changes_nothing,
    one_that_cannot_be_read_is_reported_kept_up_and_can_be_deleted,
    deleting_the_crd_leaves_the_instance,
    the_providers_policy_holds,
    one_can_add_a_port_to_an_existing_instance,
}
on_clouds! {
    [slb, clb, blb, nlb]:
    one_can_join_a_share_group,
    a_name_that_a_service_needs_is_reported,
    a_gate_waits_for_every_binding_of_the_service,
}
on_clouds! { [slb, clb, nlb]:
    two_clusters_fill_one_backend_group,
    backends_that_two_want_stay_when_the_first_goes,
    source_ranges_that_cannot_be_read_admit_nobody,
    a_mistyped_group_leaves_the_old_one_in_step,
}

const BINDING: Kind = Kind::LoadBalancerBinding;

/// A binding for the Service `web`, with a listener on 8443 unless `spec` says otherwise.
fn apply(world: &World, name: &str, spec: &Value) {
    let mut whole = json!({
        "provider": world.site.provider,
        "service": {"name": "web"},
        "pool": world.site.is_edge().then_some(fairlead_sim::POOL),
        "listeners": [{"port": 8443, "servicePort": 80}],
    });
    json_patch::merge(&mut whole, spec);
    world.apply(json!({"kind": BINDING.name(), "metadata": {"name": name}, "spec": whole}));
}

fn node_port_service(world: &World) -> fairlead_sim::Service {
    world.service("web").tcp(80).spec("type", "NodePort")
}

fn ready(world: &World, name: &str) -> Report {
    Report::condition(&world.object(BINDING, name), "Ready").unwrap_or_default()
}

fn instance(world: &World, name: &str) -> Instance {
    let id = world.object(BINDING, name)["status"]["instanceId"].clone();
    world.snapshot().instance(id.text()).unwrap_or_else(|| panic!("{:?}", ready(world, name))).clone()
}

fn backends(world: &World, name: &str) -> Vec<String> {
    let listener = instance(world, name).listeners.into_iter().find(|it| it.port == 8443).unwrap();
    listener.backends.iter().map(|backend| world.host_at(backend.ip)).collect()
}

async fn with_legacy(cloud: Cloud) -> World {
    let world = World::new(cloud);
    world.apply(node_port_service(&world));
    world.set_pods("web", ["node-1"]);
    apply(&world, "legacy", &json!({}));
    world.settle().await;
    ready(&world, "legacy").assert("Ready", &[]);
    world
}

async fn one_gets_an_instance_follows_its_service_and_goes_when_deleted(cloud: Cloud) {
    let world = with_legacy(cloud).await;
    assert_eq!(backends(&world, "legacy"), NODES);
    assert!(world.events_about(BINDING, "legacy").iter().any(|event| event.reason == "Ready"));
    let service = world.object(Kind::Service, "web");
    assert!(service.finalizers().is_empty() && service["status"]["conditions"].is_null());

    world.apply(node_port_service(&world).local());
    world.settle().await;
    assert_eq!(backends(&world, "legacy"), ["node-1"]);
    assert_at_rest(&world).await;

    world.remove(BINDING, "legacy");
    world.settle().await;
    assert_eq!(world.get(BINDING, "legacy"), None);
    world.assert_cloud_is_empty();
}

async fn one_whose_service_is_missing_keeps_its_address(cloud: Cloud) {
    let world = with_legacy(cloud).await;
    let addresses = || world.object(BINDING, "legacy")["status"]["addresses"].clone();
    let before = addresses();

    world.delete("web");
    world.restart().await;
    ready(&world, "legacy").assert("ServiceNotFound", &["spec.service.name"]);
    assert_eq!((addresses(), backends(&world, "legacy")), (before.clone(), vec![]));

    world.apply(node_port_service(&world));
    world.settle().await;
    ready(&world, "legacy").assert("Ready", &[]);
    assert_eq!(addresses(), before);
    assert_eq!(instance(&world, "legacy").listeners[0].backends[0].port, world.node_port("web", 80));
}

async fn a_bad_one_names_its_field_and_changes_nothing(cloud: Cloud) {
    let world = with_legacy(cloud).await;
    let before = world.bookmark();
    let listener = |more: Value| {
        let mut listener = json!({"port": 8443, "servicePort": 80});
        json_patch::merge(&mut listener, &more);
        listener
    };
    for (spec, field) in [
        (json!({"listeners": []}), "spec.listeners"),
        (json!({"listeners": [listener(json!({"servicePort": "nope"}))]}), "spec.listeners[0].servicePort"),
        (json!({"listeners": [listener(json!({"nodePort": 30001}))]}), "spec.listeners[0].servicePort"),
        (json!({"listeners": [listener(json!({"protocol": "UDP"}))]}), "spec.listeners[0].protocol"),
        (json!({"listeners": [listener(json!({})), listener(json!({}))]}), "spec.listeners[1].port"),
        (
            json!({"listeners": [listener(json!({"options": {"scheduler": "best"}}))]}),
            "spec.listeners[0].options.scheduler",
        ),
        (json!({"options": {"colour": "red"}}), "spec.options.colour"),
    ] {
        for name in ["legacy", "new"] {
            apply(&world, name, &spec);
            world.settle().await;
            ready(&world, name).assert("InvalidBinding", &[field]);
        }
    }
    world.assert_no_writes_since(before);
}

async fn deleting_the_crd_leaves_the_instance(cloud: Cloud) {
    let world = with_legacy(cloud).await;
    let before = world.bookmark();

    world.cluster.delete(&BINDING.definition().unwrap()).unwrap();
    world.settle().await;

    assert_eq!(world.cluster.get(&BINDING.definition().unwrap()), None);
    world.assert_no_writes_since(before);
}

async fn the_providers_policy_holds(cloud: Cloud) {
    for (policy, spec) in [
        (json!({"namespaceSelector": {"matchLabels": {"tier": "paid"}}}), json!({})),
        (json!({"enforce": {"fairlead.dev/exposure": "private"}}), json!({"exposure": "public"})),
        (json!({"reuse": [{"instanceIds": ["lb-other"]}]}), json!({"instance": {"id": "existing"}})),
    ] {
        let world = World::new(cloud);
        let id = world.console().create_instance().unwrap();
        let before = world.bookmark();
        world.edit_provider(policy);
        world.apply(node_port_service(&world));
        apply(&world, "legacy", &serde_json::from_str(&spec.to_string().replace("existing", &id)).unwrap());
        world.settle().await;

        ready(&world, "legacy").assert("NotPermitted", &[]);
        world.assert_no_writes_since(before);
    }
}

async fn one_can_add_a_port_to_an_existing_instance(cloud: Cloud) {
    let world = World::new(cloud);
    let id = world.console().create_instance().unwrap();
    world.console().create_listener(&id, 6443).unwrap();
    world.apply(node_port_service(&world));
    apply(&world, "legacy", &json!({"instance": {"id": id}}));
    world.settle().await;
    assert_eq!(ports(&world, &id), [6443, 8443]);

    world.remove(BINDING, "legacy");
    world.settle().await;
    assert_eq!(ports(&world, &id), [6443]);
}

async fn one_can_join_a_share_group(cloud: Cloud) {
    let world = World::new(cloud);
    world.apply(world.service("web").tcp(80).portable("share-group", "all"));
    apply(&world, "legacy", &json!({"instance": {"shareGroup": "all"}}));
    world.settle().await;
    let id = world.instance("web").id;
    assert_eq!(ports(&world, &id), [80, 8443]);

    world.delete("web");
    world.settle().await;
    assert_eq!(ports(&world, &id), [8443]);
    world.remove(BINDING, "legacy");
    world.settle().await;
    world.assert_cloud_is_empty();
}

async fn a_name_that_a_service_needs_is_reported(cloud: Cloud) {
    let world = with_web(cloud).await;
    apply(&world, "api", &json!({}));
    let spec = world.object(BINDING, "api")["spec"].clone();
    world.apply(world.service("api").tcp(80));
    world.settle().await;
    world.ready("api").assert("BindingNameConflict", &["api"]);
    assert_eq!(world.object(BINDING, "api")["spec"], spec);

    world.remove(BINDING, "api");
    world.settle().await;
    world.assert_ready("api");
}

async fn a_gate_waits_for_every_binding_of_the_service(cloud: Cloud) {
    const GATE: &str = "readiness.fairlead.dev/web";
    let world = World::new(cloud);
    world.apply(world.service("web").tcp(80).spec("type", "ClusterIP"));
    for name in ["blue", "green"] {
        apply(&world, name, &json!({"backends": {"mode": "pods"}}));
    }
    world.settle().await;
    let is_open = || Report::condition(&world.object(Kind::Pod, "web-node-1-0"), GATE).is_some();

    apply(&world, "green", &json!({"backends": {"mode": "pods"}, "paused": true}));
    world.set_pods("web", [Pod::on("node-1").unready()]);
    let status = json!({"conditions": [{"type": "ContainersReady", "status": "True"}]});
    let gated = json!({"spec": {"readinessGates": [{"conditionType": GATE}]}, "status": status});
    world.patch(Kind::Pod, "web-node-1-0", gated);
    world.settle().await;
    assert_eq!(backends(&world, "blue"), ["web-node-1-0"]);
    assert!(!is_open());

    apply(&world, "green", &json!({"backends": {"mode": "pods"}}));
    world.settle().await;
    assert!(is_open());
}

/// Both are the user's, and the group has one server.
fn instance_with_a_group(world: &World) -> String {
    let id = world.console().create_instance().unwrap();
    let server = Server::new("i-legacy", [10, 9, 9, 9].into(), world.site.vpc);
    world.emulator.add_server(server.clone());
    world.console().create_group(&id, &server).unwrap();
    id
}

fn group_of(world: &World, instance: &str) -> Group {
    let snapshot = world.snapshot();
    snapshot.instance(instance).unwrap().groups.iter().chain(&snapshot.loose_groups).next().unwrap().clone()
}

async fn two_clusters_fill_one_backend_group(cloud: Cloud) {
    let blue = World::new(cloud);
    let green = World::start(Setup { emulator: Some(blue.emulator.clone()), seed: 1, ..Setup::new(cloud) });
    let id = instance_with_a_group(&blue);
    let group = || group_of(&blue, &id);
    let weights =
        |port| group().members.iter().filter(|it| it.port == Some(port)).map(|it| it.weight).sum::<u32>();
    let join = |world: &World, weight: u8| {
        let listeners = json!([{"servicePort": "tcp-80", "joinGroup": group().id}]);
        let backends = json!({"weights": {"each": weight}});
        apply(world, "shop", &json!({"instance": {"id": id}, "backends": backends, "listeners": listeners}));
    };
    for (world, node_port, weight) in [(&blue, 30001, 100), (&green, 30002, 0)] {
        world.grant_reuse();
        let port = json!({"name": "tcp-80", "port": 80, "nodePort": node_port});
        world.apply(world.service("web").port(port).spec("type", "NodePort"));
        join(world, weight);
        world.settle().await;
        ready(world, "shop").assert("Ready", &[]);
    }
    assert_eq!((weights(30001), weights(30002), ports(&blue, &id)), (300, 0, vec![]));

    join(&green, 100);
    blue.remove(BINDING, "shop");
    blue.settle().await;
    assert_eq!((weights(30001), weights(30002), group().members.len()), (0, 300, 4));
}

/// The stand-in for the API server has no schemas, like a cluster whose CRDs are of an earlier release.
async fn one_that_cannot_be_read_is_reported_kept_up_and_can_be_deleted(cloud: Cloud) {
    let world = with_legacy(cloud).await;
    world.patch(BINDING, "legacy", json!({"spec": {"deletionPolicy": 7}}));
    world.remove(Kind::Node, "node-3");
    world.restart().await;
    world.resync().await;
    ready(&world, "legacy").assert("InvalidBinding", &["spec.deletionPolicy"]);
    assert_eq!(backends(&world, "legacy"), NODES[..2]);
    assert_eq!(world.orphans(), []);

    world.remove(BINDING, "legacy");
    world.settle().await;
    assert!(world.get(BINDING, "legacy").is_none());
}

async fn source_ranges_that_cannot_be_read_admit_nobody(cloud: Cloud) {
    let world = with_legacy(cloud).await;
    world.patch(BINDING, "legacy", json!({"spec": {"sourceRanges": ["192.0.2.7"]}}));
    world.settle().await;
    ready(&world, "legacy").assert("InvalidBinding", &["spec.sourceRanges"]);
    assert!(!instance(&world, "legacy").listeners[0].access.admits([203, 0, 113, 1].into()));

    world.remove(BINDING, "legacy");
    world.settle().await;
    world.assert_cloud_is_empty();
}

async fn backends_that_two_want_stay_when_the_first_goes(cloud: Cloud) {
    let world = World::new(cloud);
    world.grant_reuse();
    let id = instance_with_a_group(&world);
    let group = || group_of(&world, &id);
    world.apply(node_port_service(&world));
    for name in ["first", "second"] {
        let listeners = json!([{"servicePort": 80, "joinGroup": group().id}]);
        apply(&world, name, &json!({"instance": {"id": id}, "listeners": listeners}));
        world.settle().await;
        ready(&world, name).assert("Ready", &[]);
    }

    let before = world.bookmark();
    world.remove(BINDING, "first");
    world.settle().await;
    assert!(world.get(BINDING, "first").is_none());
    let writes = world.writes_since(before);
    assert!(writes.iter().all(|action| !action.starts_with("Remove")), "{writes:?}");
    assert_eq!(group().members.len(), 1 + NODES.len());

    world.remove(BINDING, "second");
    world.settle().await;
    assert_eq!(group().members.len(), 1);
}

async fn a_mistyped_group_leaves_the_old_one_in_step(cloud: Cloud) {
    let world = World::new(cloud);
    world.grant_reuse();
    let id = instance_with_a_group(&world);
    let join = |group: &str| {
        apply(
            &world,
            "shop",
            &json!({"instance": {"id": id}, "listeners": [{"servicePort": 80, "joinGroup": group}]}),
        );
    };
    let group = group_of(&world, &id).id;
    if cloud == Cloud::AlibabaNlb {
        let params =
            format!("LoadBalancerId={id} ListenerProtocol=TCP ListenerPort=80 ServerGroupId={group}");
        world.console().call("CreateListener", &params).unwrap();
    }
    world.apply(node_port_service(&world).local());
    world.set_pods("web", ["node-1"]);
    join(&group);
    world.settle().await;
    join(&format!("{group}0"));
    world.set_pods("web", ["node-2"]);
    world.settle().await;
    ready(&world, "shop").assert("ReuseRefused", &[]);
    let servers: Vec<_> = group_of(&world, &id).members.into_iter().map(|it| world.host_at(it.ip)).collect();
    assert!(servers.len() == 2 && servers.contains(&"node-2".to_owned()), "{servers:?}");
}
