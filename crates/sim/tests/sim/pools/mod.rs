//! One Service in many node pools.

mod clouds;
mod deletions;
mod modes;
mod overrides;
mod selection;
pub mod yurt_manager;

use std::net::IpAddr;

use fairlead_controller::PoolMode;
use fairlead_emulator::Cloud;
use fairlead_sim::{Json, Kind, READY, Report, Setup, World};
use serde_json::json;

const MODES: [PoolMode; 2] = [PoolMode::Own, PoolMode::OpenYurt];

/// The pools `east`, with three nodes, and `west`, with `west-1`.
fn two_pools(mode: PoolMode) -> World {
    println!("with {mode:?}");
    let mut setup = Setup::new(Cloud::AlibabaElb);
    setup.config.pools = mode;
    let world = World::start(setup);
    add_pool(&world, "west", Cloud::AlibabaElb);
    if mode == PoolMode::OpenYurt {
        yurt_manager::start(&world);
    }
    world
}

/// With the one node `<name>-1`.
fn add_pool(world: &World, name: &str, cloud: Cloud) {
    world.add_pool(name, cloud);
    world.add_pool_node(&format!("{name}-1"), name);
}

/// `web` is ready in both pools.
async fn with_web(mode: PoolMode) -> World {
    let world = two_pools(mode);
    world.apply(world.service("web").tcp(80));
    world.settle().await;
    assert_serves(&world, &["east", "west"]);
    world
}

async fn relabel(world: &World, pool: &str, cloud: &str) {
    world.patch(Kind::NodePool, pool, json!({"metadata": {"labels": {"cloud": cloud}}}));
    world.settle().await;
}

fn pool_services(world: &World) -> Vec<String> {
    world.cluster.list(Kind::PoolService).iter().map(|object| object.name().to_owned()).collect()
}

#[track_caller]
fn pool_ready(world: &World, pool_service: &str) -> Report {
    Report::condition(&world.object(Kind::PoolService, pool_service), READY).unwrap_or_default()
}

#[track_caller]
fn address_in(world: &World, pool: &str) -> IpAddr {
    let object = world.object(Kind::PoolService, &format!("web-{pool}"));
    object["status"]["loadBalancer"]["ingress"][0]["ip"].text().parse().expect("the pool has an address")
}

/// The nodes that `web`'s address in a pool leads to.
#[track_caller]
fn backends_in(world: &World, pool: &str) -> Vec<String> {
    let snapshot = world.snapshot();
    let instance = snapshot.instance_at(address_in(world, pool)).expect("an instance has the address");
    let mut nodes: Vec<_> = instance.listeners[0].backends.iter().map(|b| world.host_at(b.ip)).collect();
    nodes.sort();
    nodes
}

/// `web` has a PoolService, a binding, an instance and an address in these pools, and in no other.
#[track_caller]
fn assert_serves(world: &World, pools: &[&str]) {
    if !pools.is_empty() {
        world.assert_ready("web");
    }
    assert_eq!(pool_services(world), pools.iter().map(|pool| format!("web-{pool}")).collect::<Vec<_>>());
    let (mut shown, mut expected) =
        (world.addresses("web"), pools.iter().map(|pool| address_in(world, pool)).collect::<Vec<_>>());
    shown.sort();
    expected.sort();
    assert_eq!(shown, expected);
    let snapshot = world.snapshot();
    assert_eq!(
        [snapshot.instances.len(), world.cluster.list(Kind::LoadBalancerBinding).len()],
        [pools.len(); 2]
    );
    assert!(snapshot.eips.iter().all(|eip| eip.instance_id.is_some()));
}
