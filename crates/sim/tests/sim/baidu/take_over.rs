//! From CCE's controller and back. It owner tags only the BLB, so listeners are known by where they lead.

use fairlead_emulator::snapshot::Backend;
use fairlead_sim::{Json, Kind, VENDOR_CLUSTER_ID, World};
use serde_json::json;

use super::{
    CREATED, ID, RESOURCE_NAME, assert_at_rest, blb, console, delete, eip, own, tagged_blb, with_web, world,
};

fn listen(world: &World, id: &str, port: u16, target: &str) {
    console(world, "CreateAppTCPListener", &format!("blbId={id} listenerPort={port} scheduler=Hash"));
    let rule = "appPolicyVos.1.priority=1 appPolicyVos.1.ruleList.1.key=* appPolicyVos.1.ruleList.1.value=*";
    console(world, "CreatePolicys", &format!("blbId={id} listenerPort={port} type=TCP {rule} {target}"));
}

/// One server group with all the nodes, and a listener for each `(port, nodePort)`.
fn serve_nodes(world: &World, id: &str, ports: &[(u16, u16)]) {
    let server = |n| format!("backendServerList.{n}.instanceId=i-node-{n} backendServerList.{n}.weight=100");
    let group =
        console(world, "CreateAppServerGroup", &format!("blbId={id} {}", [1, 2, 3].map(server).join(" ")));
    let group = group["id"].text();
    for (port, node_port) in ports {
        console(
            world,
            "CreateAppServerGroupPort",
            &format!("blbId={id} sgId={group} port={node_port} type=TCP"),
        );
        let target =
            format!("appPolicyVos.1.appServerGroupId={group} appPolicyVos.1.backendPort={node_port}");
        listen(world, id, *port, &target);
    }
}

/// `web` on these ports as CCE might leave it, with the operator stopped. Returns the BLB's ID.
pub fn made_by_cce(world: &World, ports: &[u16]) -> String {
    world.stop();
    world.apply(ports.iter().fold(world.service("web").classless(), |web, port| web.tcp(*port)));
    let own = own(world, "web");
    let (id, ip) = (tagged_blb(world, &[(CREATED, &own), (RESOURCE_NAME, &own)]), eip(world, ""));
    console(world, "BindEip", &format!("eip={ip} instanceType=BLB instanceId={id}"));
    serve_nodes(
        world,
        &id,
        &ports.iter().map(|port| (*port, world.node_port("web", *port))).collect::<Vec<_>>(),
    );
    world.annotate("web", ID, &id);
    world.edit("web", json!({"status": {"loadBalancer": {"ingress": [{"ip": ip}]}}}));
    id
}

fn routes(world: &World, id: &str) -> Vec<(u16, Option<String>, Vec<Backend>, String)> {
    let listeners = blb(world, id).listeners.into_iter();
    listeners.map(|l| (l.port, l.group_id, l.backends, l.attributes["scheduler"].clone())).collect()
}

#[tokio::test(start_paused = true)]
async fn a_blb_that_was_taken_over_is_made_again_on_request() {
    let world = world();
    let id = made_by_cce(&world, &[80]);
    world.annotate("web", "fairlead.dev/take-over", "true");
    world.restart().await;
    world.console().delete_instance(&id).unwrap();
    world.annotate("web", "fairlead.dev/recreate-if-lost", "true");
    world.resync().await;
    world.assert_ready("web");
    assert_ne!(world.instance("web").id, id);
    assert_at_rest(&world).await;
    delete(&world, "web").await;
    assert_eq!(world.snapshot().instances, []);
}

#[tokio::test(start_paused = true)]
async fn a_service_that_becomes_a_load_balancer_again_as_its_blb_is_deleted_gets_another() {
    let world = world();
    let id = made_by_cce(&world, &[80]);
    world.annotate("web", "fairlead.dev/take-over", "true");
    world.restart().await;
    world.edit("web", json!({"spec": {"type": "NodePort"}}));
    while world.snapshot().instance(&id).is_some() {
        world.wait(std::time::Duration::from_millis(1)).await;
    }
    world.stop();
    world.edit("web", json!({"spec": {"type": "LoadBalancer"}}));
    world.restart().await;
    world.assert_ready("web");
    assert_ne!(world.instance("web").id, id);
    delete(&world, "web").await;
    assert_eq!(world.snapshot().instances, []);
}

/// Nothing happens until the take-over, and that writes only owner tags.
async fn assert_adopted_in_place(world: &World, id: &str) {
    let (found, before) = (routes(world, id), world.bookmark());
    world.restart().await;
    assert!(!world.ready("web").ok);
    world.assert_no_writes_since(before);

    world.annotate("web", "fairlead.dev/take-over", "true");
    world.settle().await;
    world.assert_ready("web");
    assert_eq!(world.instance("web").id, id);
    assert_eq!(routes(world, id), found);
    let marking = ["CreateAndAssign", "UpdateAppTCPListener", "UpdateAppServerGroup", "UpdateAppIpGroup"];
    let writes = world.writes_since(before);
    assert!(writes.iter().all(|action| marking.contains(&action.as_str())), "{writes:?}");
    assert_at_rest(world).await;
}

#[tokio::test(start_paused = true)]
async fn a_blb_is_adopted_with_its_address_and_its_unmarked_eip_is_never_released() {
    let world = world();
    let id = made_by_cce(&world, &[80]);
    let addresses = world.addresses("web");
    assert_adopted_in_place(&world, &id).await;
    assert_eq!(world.addresses("web"), addresses);

    world.add_node("node-4");
    world.settle().await;
    assert_eq!(world.backends("web", 80).len(), 4);
    delete(&world, "web").await;
    assert_eq!((world.snapshot().instances.len(), world.snapshot().eips.len()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn listeners_that_share_a_server_group_keep_it() {
    let world = world();
    let id = made_by_cce(&world, &[80, 443]);
    assert_adopted_in_place(&world, &id).await;

    let mut ports = world.object(Kind::Service, "web")["spec"]["ports"].clone();
    ports[0]["nodePort"] = 31234.into();
    world.edit("web", json!({"spec": {"ports": ports}}));
    world.add_node("node-4");
    world.settle().await;
    for port in [80, 443] {
        let backends = world.listener("web", port).backends;
        assert_eq!(backends.iter().map(|b| b.port).collect::<Vec<_>>(), [world.node_port("web", port); 4]);
    }
    assert_at_rest(&world).await;
}

#[tokio::test(start_paused = true)]
async fn on_a_shared_blb_only_the_services_own_listener_is_adopted() {
    let world = world();
    world.stop();
    let id = tagged_blb(&world, &[(RESOURCE_NAME, VENDOR_CLUSTER_ID)]);
    serve_nodes(&world, &id, &[(443, 32000)]);
    let neighbour = routes(&world, &id);
    world.apply(world.service("web").tcp(80).annotate(ID, &id).vendor("backend-type", "eni"));
    world.set_pods("web", ["node-1"]);
    let pod = world.object(Kind::Pod, "web-node-1-0")["status"]["podIP"].text().to_owned();
    let member = format!("memberList.1.ip={pod} memberList.1.port=8080 memberList.1.weight=100");
    let group = console(&world, "CreateAppIpGroup", &format!("blbId={id} {member}"))["id"].text().to_owned();
    console(&world, "CreateAppIpGroupBackendPolicy", &format!("blbId={id} ipGroupId={group} type=TCP"));
    listen(&world, &id, 80, &format!("appPolicyVos.1.appIpGroupId={group}"));
    // Pods prove nothing, since a tenant can list any in an EndpointSlice.
    world.edit_provider(json!({"reuse": [{"instanceIds": [id]}]}));
    assert_adopted_in_place(&world, &id).await;

    delete(&world, "web").await;
    assert_eq!((routes(&world, &id), blb(&world, &id).groups.len()), (neighbour, 1));
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_leads_elsewhere_blocks_the_take_over() {
    let world = world();
    let id = made_by_cce(&world, &[80]);
    let before = world.bookmark();
    world.edit("web", json!({"spec": {"ports": [{"name": "tcp-80", "port": 80, "nodePort": 31234}]}}));
    world.annotate("web", "fairlead.dev/take-over", "true");
    world.restart().await;
    world.ready("web").assert("TakeOverBlocked", &["80"]);
    world.assert_no_writes_since(before);
    assert_eq!(world.instance("web").id, id);
}

#[tokio::test(start_paused = true)]
async fn a_release_leaves_what_cce_looks_for() {
    let world = with_web().await;
    let (id, own) = (world.instance("web").id, own(&world, "web"));
    let found = routes(&world, &id);
    world.annotate("web", "fairlead.dev/release", "true");
    world.settle().await;
    assert_eq!(json!(blb(&world, &id).tags), json!({CREATED: own, RESOURCE_NAME: own}));
    assert_eq!(super::annotation(&world, "web", ID), id);
    assert_eq!(routes(&world, &id), found);

    world.unannotate("web", "fairlead.dev/release");
    assert_adopted_in_place(&world, &id).await;
}
