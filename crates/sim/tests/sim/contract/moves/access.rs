//! A move lets no client in that the Service kept out.

use std::net::SocketAddr;

use fairlead_emulator::{Cloud, snapshot::Access};
use fairlead_sim::{Kind, SECOND_PROVIDER, World, on_clouds};
use serde_json::json;

use super::{MINUTE, arrive, phases, served, web};
use crate::contract::assert_at_rest;

on_clouds! { [slb, clb, blb, nlb]: a_private_service_stays_private_unless_it_says_otherwise }
on_clouds! { [slb]: a_providers_default_exposes_no_private_service }
on_clouds! { [slb, clb, nlb]: ranges_for_the_new_address_do_not_widen_the_old_one }
on_clouds! { [slb, clb]: ranges_stay_while_a_service_that_turned_private_is_on_a_public_instance }
on_clouds! { [nlb]: an_enforced_privacy_reaches_every_instance_of_a_service_that_may_move }

async fn a_private_service_stays_private_unless_it_says_otherwise(cloud: Cloud) {
    let (world, _) = served(cloud).await;
    arrive(&world, web(&world).portable("exposure", "private")).await;
    world.settle().await;
    let elsewhere = web(&world).portable("provider", SECOND_PROVIDER);
    arrive(&world, elsewhere.clone()).await;
    world.settle().await;
    assert_eq!(world.instance("web").public_address, None);
    arrive(&world, elsewhere.portable("exposure", "public")).await;
    assert!(world.instance("web").public_address.is_some());
}

async fn a_providers_default_exposes_no_private_service(cloud: Cloud) {
    let world = World::new(cloud);
    world.add_second_provider();
    for provider in [world.site.provider, SECOND_PROVIDER] {
        world.patch(
            Kind::LoadBalancerProvider,
            provider,
            json!({"spec": {"defaults": {"fairlead.dev/exposure": "public"}}}),
        );
    }
    world.apply(web(&world).portable("exposure", "private"));
    world.set_pods("web", ["node-1"]);
    world.settle().await;
    let before = world.bookmark();
    world.apply(web(&world));
    world.settle().await;
    world.assert_no_writes_since(before);

    arrive(&world, web(&world).portable("provider", SECOND_PROVIDER)).await;
    world.settle().await;
    assert_eq!(
        (phases(&world), world.instance("web").public_address),
        (vec!["web.move-1 -".to_owned()], None)
    );
}

fn access_at(world: &World, endpoint: SocketAddr) -> Access {
    world.snapshot().instance_at(endpoint.ip()).unwrap().listeners[0].access.clone()
}

async fn ranges_for_the_new_address_do_not_widen_the_old_one(cloud: Cloud) {
    let (world, old) = served(cloud).await;
    world.apply(web(&world).spec("loadBalancerSourceRanges", ["192.0.2.0/24"]));
    world.settle().await;

    let private = web(&world).portable("exposure", "private");
    arrive(&world, private.spec("loadBalancerSourceRanges", ["198.51.100.0/24"])).await;

    assert!(!access_at(&world, old).admits([198, 51, 100, 1].into()));
}

async fn ranges_stay_while_a_service_that_turned_private_is_on_a_public_instance(cloud: Cloud) {
    let world = World::new(cloud);
    world.apply(world.service("web").tcp(80).spec("loadBalancerSourceRanges", ["192.0.2.0/24"]));
    world.settle().await;
    let restricted = world.listener("web", 80).access;

    world.apply(world.service("web").tcp(80).portable("exposure", "private"));
    assert_at_rest(&world).await;

    world.ready("web").assert("ImmutableOption", &[]);
    assert_eq!(world.listener("web", 80).access, restricted);
}

async fn an_enforced_privacy_reaches_every_instance_of_a_service_that_may_move(cloud: Cloud) {
    let (world, _) = served(cloud).await;
    arrive(&world, web(&world).portable("move", "999h").portable("share-group", "apps")).await;

    world.edit_provider(json!({"enforce": {"fairlead.dev/exposure": "private"}}));
    world.wait(MINUTE).await;

    let addresses: Vec<_> = world.snapshot().instances.iter().map(|it| it.public_address).collect();
    assert_eq!(addresses, [None, None]);
}
