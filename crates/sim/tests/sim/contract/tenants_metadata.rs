//! Tenants can write, or lose, anything on their own Service. None of it is a record that Fairlead believes.

use fairlead_controller::PoolMode;
use fairlead_emulator::{Cloud, snapshot::Access};
use fairlead_sim::{Json, Kind, Setup, World, on_clouds};
use serde_json::{Value, json};

use super::{assert_at_rest, ports, with_web};

on_clouds! {
    all:
    a_hint_that_claims_the_platforms_instance_grants_nothing,
    a_replaced_service_keeps_its_instance,
    a_service_that_is_replaced_and_deleted_leaks_nothing,
    a_service_that_is_replaced_by_a_cluster_ip_leaks_nothing,
    an_edit_to_a_projected_binding_is_undone,
    an_invalid_service_keeps_following_after_its_binding_is_deleted,
}
on_clouds! { [slb, clb, nlb]: source_ranges_that_a_replace_drops_are_lifted }
on_clouds! {
    [slb, clb, blb, nlb]:
    invented_pools_are_ignored,
    a_hint_cannot_overrule_an_enforced_share_group,
    a_declared_group_goes_on_when_its_provider_is_made_again,
}

/// Earlier releases made a lost binding again from this annotation.
const HINT: &str = "fairlead.dev/bound";

fn write_hint(world: &World, service: &str, assignments: impl Iterator<Item = Value>) {
    let uid = world.object(Kind::Service, service).uid().to_owned();
    world.annotate(service, HINT, &json!({"uid": uid, "seats": assignments.collect::<Value>()}).to_string());
}

fn lose_bindings(world: &World) {
    for binding in world.cluster.list(Kind::LoadBalancerBinding) {
        world.lose_binding(binding.name());
    }
}

async fn a_hint_that_claims_the_platforms_instance_grants_nothing(cloud: Cloud) {
    for binding_is_lost in [false, true] {
        let world = World::new(cloud);
        let id = world.console().create_instance().unwrap();
        world.edit_provider(json!({"reuse": [{"instanceIds": [id]}]}));
        world.apply(world.service("web").tcp(80).reusing(&id));
        world.settle().await;
        world.assert_ready("web");

        world.stop();
        let pool = world.site.is_edge().then_some(fairlead_sim::POOL);
        let forged = json!({"provider": world.site.provider, "pool": pool, "id": id, "inherited": true});
        write_hint(&world, "web", [forged].into_iter());
        world.annotate("web", "fairlead.dev/take-over", "true");
        if binding_is_lost {
            lose_bindings(&world);
        }
        world.restart().await;
        world.delete("web");
        world.settle().await;

        assert!(!world.exists("web"));
        assert_eq!(ports(&world, &id), [0; 0]);
    }
}

async fn invented_pools_are_ignored(cloud: Cloud) {
    for pools in [PoolMode::Off, PoolMode::Own] {
        let mut setup = Setup::new(cloud);
        setup.config.pools = pools;
        let world = World::start(setup);
        let invented = || {
            (0..2000)
                .map(|n| json!({"pool": format!("p{n}"), "poolCrd": "1", "provider": world.site.provider}))
        };
        world.apply(world.service("web").tcp(80));
        world.settle().await;
        let before = world.bookmark();

        write_hint(&world, "web", invented());
        world.apply(world.service("new").tcp(80));
        write_hint(&world, "new", invented());
        world.settle().await;

        world.assert_ready("web");
        assert_eq!(world.object(Kind::Service, "web").annotation(HINT), None);
        let creates = world.writes_since(before).into_iter().filter(|action| action == "CreateLoadBalancer");
        assert!(creates.count() <= 1 && world.cluster.list(Kind::LoadBalancerBinding).len() < 20);
    }
}

async fn a_hint_cannot_overrule_an_enforced_share_group(cloud: Cloud) {
    let world = World::new(cloud);
    world.edit_provider(json!({"enforce": {"fairlead.dev/share-group": "all"}}));
    world.apply(world.service("web").tcp(80));
    world.settle().await;

    world.apply(world.service("api").tcp(81));
    write_hint(&world, "api", [json!({"provider": world.site.provider})].into_iter());
    world.settle().await;

    assert_eq!(world.snapshot().instances.len(), 1);
}

async fn a_replaced_service_keeps_its_instance(cloud: Cloud) {
    let world = with_web(cloud).await;
    let (addresses, before) = (world.addresses("web"), world.bookmark());

    world.replace(world.service("web").tcp(80));
    world.settle().await;

    world.assert_ready("web");
    assert_eq!(world.addresses("web"), addresses);
    assert_eq!(world.object(Kind::Service, "web").finalizers(), ["fairlead.dev/cleanup"]);
    world.assert_no_writes_since(before);
}

async fn a_service_that_is_replaced_and_deleted_leaks_nothing(cloud: Cloud) {
    for operator_is_down in [false, true] {
        let world = with_web(cloud).await;
        if operator_is_down {
            world.stop();
        }

        world.replace(world.service("web").tcp(80));
        world.delete("web");
        assert!(!world.exists("web"));
        world.start_operator();
        world.settle().await;

        world.assert_cloud_is_empty();
        assert_eq!(world.cluster.list(Kind::LoadBalancerBinding), []);
    }
}

async fn a_service_that_is_replaced_by_a_cluster_ip_leaks_nothing(cloud: Cloud) {
    let world = with_web(cloud).await;
    world.stop();

    world.replace(world.service("web").tcp(80).spec("type", "ClusterIP"));
    world.restart().await;

    world.assert_cloud_is_empty();
}

async fn source_ranges_that_a_replace_drops_are_lifted(cloud: Cloud) {
    let world = World::new(cloud);
    world.apply(world.service("web").tcp(80).spec("loadBalancerSourceRanges", ["192.0.2.0/24"]));
    world.settle().await;
    world.stop();

    world.replace(world.service("web").tcp(80));
    world.restart().await;

    assert_eq!(world.listener("web", 80).access, Access::Everyone);
    assert_eq!(world.snapshot().acls, []);
}

async fn a_declared_group_goes_on_when_its_provider_is_made_again(cloud: Cloud) {
    let world = World::new(cloud);
    let groups = json!({"shareGroups": [{"name": "ingress"}]});
    world.edit_provider(groups.clone());
    for (name, port) in [("web", 80), ("shop/web", 81)] {
        world.apply(world.service(name).tcp(port).portable("share-group", "ingress"));
    }
    world.settle().await;
    let addresses = world.addresses("web");

    world.patch(Kind::LoadBalancerProvider, world.site.provider, json!({"metadata": {"finalizers": null}}));
    world.remove(Kind::LoadBalancerProvider, world.site.provider);
    world.settle().await;
    world.add_provider(cloud);
    world.edit_provider(groups);
    world.settle().await;

    for name in ["web", "shop/web"] {
        world.assert_ready(name);
        assert_eq!(world.addresses(name), addresses);
    }
    assert_at_rest(&world).await;
    world.delete("web");
    world.delete("shop/web");
    world.settle().await;
    world.assert_cloud_is_empty();
}

async fn an_edit_to_a_projected_binding_is_undone(cloud: Cloud) {
    let world = with_web(cloud).await;
    let (binding, before) = (world.cluster.list(Kind::LoadBalancerBinding).remove(0), world.bookmark());

    for edit in [json!({"listeners": []}), json!({"release": true}), json!({"projection": null})] {
        world.patch(Kind::LoadBalancerBinding, binding.name(), json!({"spec": edit}));
        world.settle().await;

        let now = world.object(Kind::LoadBalancerBinding, binding.name());
        assert_eq!(now["spec"]["listeners"], binding["spec"]["listeners"]);
        assert!(now["spec"]["release"].is_null());
        world.assert_ready("web");
    }
    world.assert_no_writes_since(before);
}

async fn an_invalid_service_keeps_following_after_its_binding_is_deleted(cloud: Cloud) {
    let world = with_web(cloud).await;
    world.annotate("web", "fairlead.dev/ip-mode", "sideways");
    world.settle().await;
    world.stop();

    world.remove(Kind::LoadBalancerBinding, world.cluster.list(Kind::LoadBalancerBinding)[0].name());
    world.add_node("node-4");
    world.restart().await;

    assert_eq!(world.backends("web", 80).len(), 4);
}
