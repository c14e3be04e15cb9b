//! Instances, listeners, groups and EIPs that were made in the console.

use fairlead_emulator::snapshot::Access;
use fairlead_sim::{Kind, World};
use serde_json::json;

use super::{ZONES, assert_at_rest, serve, web, world};

fn point_listener_at(world: &World, id: &str, group: &str) {
    let params = format!("LoadBalancerId={id} ListenerProtocol=TCP ListenerPort=80 ServerGroupId={group}");
    world.console().call("CreateListener", &params).unwrap();
}

#[tokio::test(start_paused = true)]
async fn without_override_the_listeners_are_the_users() {
    let world = world();
    let id = world.console().create_instance().unwrap();
    serve(&world, &[("id", &id)]).await;
    let cloud = world.snapshot();
    assert!(cloud.instances[0].listeners.is_empty() && cloud.instances[0].tags.is_empty());
    point_listener_at(&world, &id, &cloud.loose_groups[0].id);
    assert_at_rest(&world).await;
    assert_eq!(world.backends("web", 80).len(), 3);

    world.delete("web");
    world.settle().await;
    let left = &world.snapshot().instances[0];
    assert!(!world.exists("web") && left.listeners[0].running);
    assert!(left.groups[0].members.is_empty() && !left.groups[0].tags.contains_key("fairlead.dev/owner"));
}

#[tokio::test(start_paused = true)]
async fn an_override_edits_the_listener_in_place_and_spares_other_ports() {
    let world = world();
    world.grant_reuse();
    let id = world.console().create_instance().unwrap();
    for port in [80, 6443] {
        world.console().create_listener(&id, port).unwrap();
    }
    let (other, before) = (world.snapshot().instances[0].listeners[1].clone(), world.bookmark());
    serve(&world, &[("id", &id), ("force-override-listeners", "true")]).await;
    assert_eq!(world.backends("web", 80), ["node-1", "node-2", "node-3"]);
    assert!(!world.writes_since(before).contains(&"DeleteListener".into()));

    world.delete("web");
    world.settle().await;
    assert_eq!(world.snapshot().instances[0].listeners, [other]);
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_a_person_adds_to_our_instance_is_left_alone() {
    let world = world();
    serve(&world, &[]).await;
    world.console().create_listener(&world.instance("web").id, 6443).unwrap();
    let theirs = world.listener("web", 6443);
    world.apply(web(&world, &[]).tcp(80).spec("loadBalancerSourceRanges", ["192.0.2.0/24"]));
    world.restart().await;
    assert_eq!(world.listener("web", 80).access, Access::Only(vec!["192.0.2.0/24".into()]));
    assert_eq!(world.listener("web", 6443), theirs);
}

#[tokio::test(start_paused = true)]
async fn a_joined_group_divides_the_weight_and_keeps_its_settings_and_other_backends() {
    let world = world();
    world.grant_reuse();
    let (id, group) =
        (world.console().create_instance().unwrap(), world.console().create_regional_group().unwrap());
    let theirs = "Servers.1.ServerType=Ecs Servers.1.ServerId=i-node-1 Servers.1.Port=9 Servers.1.Weight=7";
    world.console().call("AddServersToServerGroup", &format!("ServerGroupId={group} {theirs}")).unwrap();
    point_listener_at(&world, &id, &group);
    let found = world.snapshot();

    serve(
        &world,
        &[("id", &id), ("vgroup-port", &format!("{group}:80")), ("weight", "60"), ("scheduler", "rr")],
    )
    .await;
    let mut weights: Vec<_> =
        world.listener("web", 80).backends.iter().map(|it| (it.port == 9, it.weight)).collect();
    weights.sort_unstable();
    assert_eq!(weights, [(false, 20), (false, 20), (false, 20), (true, 7)]);
    assert_at_rest(&world).await;
    world.delete("web");
    world.settle().await;
    assert_eq!(world.snapshot(), found);
}

#[tokio::test(start_paused = true)]
async fn an_eip_needs_a_grant_where_the_provider_has_a_reuse_list() {
    let world = world();
    world.emulator.edit_inventory(|inventory| inventory.spare_eips.push("eip-mine".into()));
    world.edit_provider(json!({"reuse": [{"instanceIds": ["eip-other"]}]}));
    world.apply(web(&world, &[("zone-maps", &format!("{ZONES}::eip-mine"))]).tcp(80));
    world.settle().await;
    world.ready("web").assert("NotPermitted", &["zone-maps", r#"instanceIds: ["eip-mine"]"#]);
    world.assert_cloud_is_empty();

    world.edit_provider(json!({"reuse": [{"instanceIds": ["eip-mine"]}]}));
    world.settle().await;
    world.assert_ready("web");
}

#[tokio::test(start_paused = true)]
async fn a_restored_service_that_makes_no_listeners_takes_its_groups_along() {
    let world = world();
    let id = world.console().create_instance().unwrap();
    let manifest = web(&world, &[("id", &id)]).tcp(80).tcp(81);
    world.apply(manifest.clone());
    world.settle().await;
    let for_80 = world.object(Kind::LoadBalancerBinding, "web")["status"]["groups"]["80/TCP"].clone();
    point_listener_at(&world, &id, for_80.as_str().unwrap());

    world.erase("web");
    world.apply(manifest);
    world.restart().await;
    world.ready("web").assert("PreviousOwner", &[&id]);
    world.annotate("web", "fairlead.dev/take-over", "true");
    world.settle().await;
    let ports: Vec<_> = world.listener("web", 80).backends.iter().map(|it| it.port).collect();
    assert_eq!(ports, [world.node_port("web", 80); 3]);
    assert_eq!(world.snapshot().loose_groups.len(), 1);

    world.delete("web");
    world.settle().await;
    assert_eq!(world.snapshot().loose_groups, []);
}
