//! Cost grows only with the work: at ten times the size, each unit costs at most half as much again.
//!
//! The cost is the number of allocations, which does not depend on the machine or its load. It includes those of the
//! in-memory API server and the emulator. The counter replaces the allocator, so these tests have their own binary.

use fairlead_emulator::{Cloud, Quotas};
use fairlead_sim::{Setup, World};
use serde_json::json;

/// `prepare` creates the Service `web` with so many units. The operator starts afterwards.
#[track_caller]
fn assert_is_linear(cloud: Cloud, size: u16, prepare: impl Fn(&World, u16)) {
    let [small, large] = [size, size * 10].map(|size| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        let runtime = runtime.expect("a runtime can be built");
        let _entered = runtime.enter();
        let mut setup = Setup::new(cloud);
        setup.settings.quotas = Quotas::Off;
        let world = World::start(setup);
        world.stop();
        prepare(&world, size);
        let allocations = allocation_counter::measure(|| {
            world.start_operator();
            runtime.block_on(world.settle());
        });
        world.assert_ready("web");
        allocations.count_total / u64::from(size)
    });
    println!("each unit took {small} allocations at {size}, and {large} at ten times that");
    assert!(large * 2 <= small * 3);
}

#[test]
fn pools_of_one_service() {
    assert_is_linear(Cloud::AlibabaElb, 20, |world, pools| {
        for name in (1..pools).map(|number| format!("pool-{number}")) {
            world.add_pool(&name, Cloud::AlibabaElb);
            world.add_pool_node(&format!("{name}-1"), &name);
        }
        world.apply(world.service("web").tcp(80));
    });
}

#[test]
fn ports_of_one_service() {
    assert_is_linear(Cloud::AlibabaNlb, 12, |world, ports| serve_pods(world, ports, 50));
}

#[test]
fn pods_behind_many_ports() {
    assert_is_linear(Cloud::AlibabaNlb, 30, |world, pods| serve_pods(world, 20, pods));
}

/// Each port has its own target port, and so its own backend group.
fn serve_pods(world: &World, ports: u16, pods: u16) {
    let service = (1000..1000 + ports).fold(world.service("web"), |service, port| {
        service.port(json!({"name": format!("tcp-{port}"), "port": port, "targetPort": port}))
    });
    world.apply(service.portable("backends", "pods"));
    world.set_pods("web", (0..pods).map(|_| "node-1"));
}
