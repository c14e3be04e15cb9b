//! A readiness gate while its Service has two instances.

use std::time::Duration;

use fairlead_emulator::{Cloud, Effect, Fault};
use fairlead_sim::{Kind, Pod, Report, SECOND_PROVIDER, World, on_clouds};
use serde_json::json;

use super::{MINUTE, arrive, served, web};

on_clouds! { [slb, clb, blb, nlb]: a_readiness_gate_waits_for_a_binding_that_is_lost }
on_clouds! { [slb]: a_readiness_gate_waits_for_both }

const GATE: &str = "readiness.fairlead.dev/web";

/// A second pod starts on `node-2`, and waits for its readiness gate.
fn start_a_gated_pod(world: &World) {
    world.set_pods("web", [Pod::on("node-1"), Pod::on("node-2").unready()]);
    let status = json!({"conditions": [{"type": "ContainersReady", "status": "True"}]});
    let gated = json!({"spec": {"readinessGates": [{"conditionType": GATE}]}, "status": status});
    world.patch(Kind::Pod, "web-node-2-0", gated);
}

fn is_gate_open(world: &World) -> bool {
    Report::condition(&world.object(Kind::Pod, "web-node-2-0"), GATE).is_some()
}

async fn a_readiness_gate_waits_for_a_binding_that_is_lost(cloud: Cloud) {
    for lost in ["web", "web.move-1"] {
        let (world, old) = served(cloud).await;
        let new = arrive(&world, web(&world).portable("exposure", "private")).await;
        world.stop();
        world.lose_binding(lost);
        start_a_gated_pod(&world);
        world.start_operator();
        for _ in 0..1200 {
            world.wait(Duration::from_millis(100)).await;
            if is_gate_open(&world) {
                break;
            }
        }
        assert!(is_gate_open(&world), "{lost}");
        assert_eq!([old, new].map(|address| world.backends_at(address).len()), [2, 2], "{lost}");
    }
}

async fn a_readiness_gate_waits_for_both(cloud: Cloud) {
    let (world, old) = served(cloud).await;
    let new = arrive(&world, web(&world).portable("provider", SECOND_PROVIDER)).await;
    let is_open = || is_gate_open(&world);
    world
        .emulator
        .inject(Fault::new(Effect::Unavailable).action("AddVServerGroupBackendServers").times(1000));
    start_a_gated_pod(&world);
    world.wait(MINUTE).await;
    assert_eq!((world.backends_at(old).len(), world.backends_at(new).len(), is_open()), (1, 2, false));

    world.emulator.clear_faults();
    world.wait(2 * MINUTE).await;
    assert_eq!((world.backends_at(old).len(), is_open()), (2, true));
}
