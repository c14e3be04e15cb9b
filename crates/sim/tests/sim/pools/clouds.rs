//! One Service over four pools on four clouds.

use std::time::Duration;

use fairlead_emulator::{Cloud, Fault};
use fairlead_sim::{Kind, Site, World};
use serde_json::json;

use super::{add_pool, address_in, assert_serves, backends_in, pool_ready};

/// Each pool is named after its provider.
const POOLS: [&str; 4] = ["blb", "clb", "elb", "slb"];
const CLOUDS: [Cloud; 4] = [Cloud::BaiduBlb, Cloud::VolcengineClb, Cloud::AlibabaElb, Cloud::AlibabaSlb];

/// The providers are connected, and the operator has yet to see `web`.
async fn four_clouds() -> World {
    let world = World::new(Cloud::AlibabaSlb);
    CLOUDS[..3].iter().for_each(|cloud| world.add_provider(*cloud));
    for cloud in CLOUDS {
        add_pool(&world, Site::of(cloud).provider, cloud);
    }
    world.wait(Duration::from_secs(5)).await;
    world.apply(world.service("web").tcp(80).class("fairlead.dev/pools").pools("cloud"));
    world
}

#[tokio::test(start_paused = true)]
async fn each_pool_gets_its_own_clouds_instance_and_only_its_own_nodes() {
    let world = four_clouds().await;
    world.settle().await;
    assert_serves(&world, &POOLS);
    for (pool, cloud) in POOLS.into_iter().zip(CLOUDS) {
        assert_eq!(world.snapshot().instance_at(address_in(&world, pool)).unwrap().cloud, cloud);
        assert_eq!(backends_in(&world, pool), [format!("{pool}-1")]);
    }
    world.set_pods("web", ["blb-1", "elb-1", "node-1"]);
    world.edit("web", json!({"spec": {"externalTrafficPolicy": "Local"}}));
    world.settle().await;
    assert_eq!(POOLS.map(|pool| backends_in(&world, pool).len()), [1, 0, 1, 0]);
    world.delete("web");
    world.settle().await;
    world.assert_cloud_is_empty();
}

#[tokio::test(start_paused = true)]
async fn with_one_cloud_down_the_other_three_keep_converging() {
    for (down, cloud) in POOLS.into_iter().zip(CLOUDS) {
        let world = four_clouds().await;
        let soon = || world.wait(Duration::from_mins(1));
        let outage = || world.emulator.inject(Fault::outage(cloud));
        outage();
        soon().await;
        assert_eq!(
            POOLS.map(|pool| pool_ready(&world, &format!("web-{pool}")).ok),
            POOLS.map(|pool| pool != down)
        );
        assert!(!world.ready("web").ok && world.ready("web").message.contains(&format!("pool {down}")));
        assert_eq!(world.addresses("web").len(), 3);
        world.emulator.clear_faults();
        world.settle().await;
        assert_serves(&world, &POOLS);

        outage();
        for pool in POOLS {
            world.add_pool_node(&format!("{pool}-2"), pool);
        }
        soon().await;
        assert_eq!(
            POOLS.map(|pool| backends_in(&world, pool).len()),
            POOLS.map(|pool| 2 - usize::from(pool == down))
        );
        assert_eq!(world.addresses("web").len(), 4);
        world.delete("web");
        soon().await;
        assert_eq!(
            world.snapshot().instances.iter().map(|instance| instance.cloud).collect::<Vec<_>>(),
            [cloud]
        );
        world.emulator.clear_faults();
        world.settle().await;
        world.assert_cloud_is_empty();
        assert!(!world.exists("web"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_must_name_a_provider_and_keeps_the_first() {
    let world = four_clouds().await;
    let name_provider = async |name: Option<&str>| {
        world.patch(
            Kind::NodePool,
            "clb",
            json!({"metadata": {"annotations": {"fairlead.dev/provider": name}}}),
        );
        world.settle().await;
    };
    for name in [None, Some("nowhere")] {
        name_provider(name).await;
        world.ready("web").assert("NoProvider", &["pool clb"]);
        assert_eq!(world.addresses("web").len(), 3);
    }
    name_provider(Some("clb")).await;
    assert_serves(&world, &POOLS);
    let before = world.bookmark();
    name_provider(Some("slb")).await;
    world.ready("web").assert("ImmutableOption", &["provider clb"]);
    world.assert_no_writes_since(before);
}

#[tokio::test(start_paused = true)]
async fn an_injected_gate_opens_in_a_pool_that_names_no_provider() {
    let world = four_clouds().await;
    world.patch(Kind::NodePool, "blb", json!({"metadata": {"annotations": {"fairlead.dev/provider": null}}}));
    world.settle().await;
    let pod = fairlead_sim::Pod { revision: Some(1), ..fairlead_sim::Pod::on("blb-1").unready() };
    world.set_pods("web", [pod]);
    world.settle().await;
    super::pool_ready(&world, "web-blb").assert("NoProvider", &[]);
    assert!(crate::contract::gates::is_open(&world, "web-r1-blb-1-0"));
}
