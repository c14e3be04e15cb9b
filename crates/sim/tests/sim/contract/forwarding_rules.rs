//! A backend group that only a forwarding rule of the user's listener leads to.

use fairlead_emulator::{ApiError, Cloud, Effect, Fault};
use fairlead_sim::{World, on_clouds};

use super::{NODES, assert_at_rest};

on_clouds! {
    [slb, clb]:
    a_joined_group_serves_once_a_rule_leads_to_it,
    backends_follow_if_the_rules_may_not_be_read,
}
on_clouds! { [slb]: a_services_own_group_is_left_empty_while_a_rule_leads_to_it }

/// Returns the IDs of the user's instance and of its group, which `web` has joined.
async fn join_a_group(world: &World) -> (String, String) {
    world.grant_reuse();
    let instance = world.console().create_instance().unwrap();
    let group = world.console().create_empty_group(&instance).unwrap();
    let key = if world.site.cloud == Cloud::AlibabaSlb { "vgroup-port" } else { "server-group-id" };
    let service = world.service("web").tcp(80).portable("instance-id", &instance);
    world.apply(service.vendor(key, &format!("{group}:80")));
    world.set_pods("web", ["node-1"]);
    world.settle().await;
    world.assert_ready("web");
    (instance, group)
}

fn backend_count(world: &World, group: &str) -> usize {
    world.snapshot().instances[0].groups.iter().find(|it| it.id == group).unwrap().members.len()
}

async fn a_joined_group_serves_once_a_rule_leads_to_it(cloud: Cloud) {
    let world = World::new(cloud);
    let (instance, group) = join_a_group(&world).await;
    world.serving("web").assert("NoListener", &["yours to make"]);

    world.console().create_listener_with_a_rule(&instance, 8080, &group).unwrap();
    world.resync().await;
    assert!(world.serving("web").ok, "{:?}", world.serving("web"));
    assert_at_rest(&world).await;
}

async fn backends_follow_if_the_rules_may_not_be_read(cloud: Cloud) {
    let world = World::new(cloud);
    let (instance, group) = join_a_group(&world).await;
    world.console().create_listener_with_a_rule(&instance, 8080, &group).unwrap();
    let code = if cloud == Cloud::AlibabaSlb { "Forbidden.RAM" } else { "AccessDenied" };
    let denial = Effect::Error(ApiError::new(403, code, "The policy does not allow this action."));
    world.emulator.inject(Fault::new(denial).action("DescribeRules"));

    world.restart().await;
    world.add_node("node-4");
    world.settle().await;
    world.assert_ready("web");
    assert_eq!(backend_count(&world, &group), NODES.len() + 1);
}

async fn a_services_own_group_is_left_empty_while_a_rule_leads_to_it(cloud: Cloud) {
    let world = World::new(cloud);
    let instance = world.console().create_instance().unwrap();
    world.apply(world.service("web").tcp(80).portable("instance-id", &instance));
    world.set_pods("web", ["node-1"]);
    world.settle().await;
    let group = world.snapshot().instances[0].groups[0].id.clone();
    world.console().create_listener_with_a_rule(&instance, 8080, &group).unwrap();
    world.resync().await;
    assert!(world.serving("web").ok);

    world.delete("web");
    world.settle().await;
    assert!(!world.exists("web"));
    assert_eq!(backend_count(&world, &group), 0);
}
