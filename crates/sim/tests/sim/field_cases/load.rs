//! Storms of calls, throttling and slow queues.

use std::{collections::BTreeMap, time::Duration};

use fairlead_emulator::{Cloud, Effect, Fault, Outcome, Quotas};
use fairlead_sim::{Kind, World, on_clouds};
use serde_json::json;

use crate::contract::{assert_at_rest, with_web};

on_clouds! {
    all:
    a_flapping_node_causes_no_call,
    throttling_slows_the_calls_and_is_outlasted,
    a_hung_call_holds_up_no_other_instance,
    a_new_service_overtakes_a_resync,
}
on_clouds! { [slb, clb, blb, nlb]: many_pods_keep_to_batch_and_page_limits }

const SECOND: Duration = Duration::from_secs(1);

async fn with_services(cloud: Cloud, count: usize) -> World {
    let world = World::new(cloud);
    world.emulator.configure(|settings| settings.quotas = Quotas::Off);
    (0..count).for_each(|number| world.apply(world.service(&format!("s{number}")).tcp(80)));
    world.settle().await;
    world
}

async fn a_flapping_node_causes_no_call(cloud: Cloud) {
    let world = with_web(cloud).await;
    // Of the four, only this cloud's listeners come without a health check.
    if cloud == Cloud::VolcengineClb {
        world.annotate("web", &world.site.key("health-check-flag"), "on");
        world.settle().await;
    }
    let before = world.bookmark();
    for beat in 0..6 {
        world.set_node_ready("node-2", beat % 2 == 1);
        world.patch(Kind::Node, "node-3", json!({"status": {"images": [{"sizeBytes": beat}]}}));
        world.wait(10 * SECOND).await;
    }
    assert_eq!(world.calls_since(before).len(), 0);
}

async fn throttling_slows_the_calls_and_is_outlasted(cloud: Cloud) {
    let world = with_services(cloud, 12).await;
    world.edit_provider(json!({"limits": {"callsPerSecond": 4}}));
    world.settle().await;
    let before = world.bookmark();
    world.emulator.inject(Fault::new(Effect::Throttle));
    world.add_node("node-4");
    world.wait(10 * SECOND).await;
    let (early, later) = (world.calls_since(before).len(), world.bookmark());
    world.wait(110 * SECOND).await;
    let late = world.calls_since(later).len();
    assert!(late < early * 5, "{early} calls in the first 10 s, and {late} in the next 110 s");

    world.emulator.clear_faults();
    world.settle().await;
    (0..12).for_each(|number| assert_eq!(world.backends(&format!("s{number}"), 80).len(), 4));
    let mut per_second = BTreeMap::<_, usize>::new();
    for call in world.calls_since(before) {
        *per_second.entry((call.action, call.elapsed_ms / 1000)).or_default() += 1;
    }
    assert!(per_second.values().all(|calls| *calls <= 4), "{per_second:?}");
}

async fn a_hung_call_holds_up_no_other_instance(cloud: Cloud) {
    let world = with_web(cloud).await;
    world.emulator.inject(Fault::new(Effect::Hang).writes().times(1));
    world.add_node("node-4");
    world.wait(SECOND).await;
    assert!(world.emulator.calls().iter().any(|call| call.outcome == Outcome::Hung));
    world.apply(world.service("new").tcp(80));
    world.wait(10 * SECOND).await;
    world.assert_ready("new");
    assert_eq!(world.backends("web", 80).len(), 3);
}

async fn a_new_service_overtakes_a_resync(cloud: Cloud) {
    let world = with_services(cloud, 30).await;
    world.edit_provider(json!({"limits": {"callsPerSecond": 0.5}}));
    world.stop();
    world.start_operator();
    world.wait(11 * SECOND).await;
    world.apply(world.service("new").tcp(80));
    for _ in 0..300 {
        world.wait(SECOND).await;
        if world.ready("new").ok {
            break;
        }
    }
    let ready = world.bookmark();
    world.settle().await;
    assert!(world.calls_since(ready).len() > 5, "the backlog was read first");
    world.assert_ready("new");
}

async fn many_pods_keep_to_batch_and_page_limits(cloud: Cloud) {
    let world = World::new(cloud);
    world.apply(world.service("web").tcp(80).portable("backends", "pods"));
    for count in [100, 150] {
        world.set_pods("web", vec!["node-1"; count]);
        world.settle().await;
        assert_eq!(world.backends("web", 80).len(), count);
    }
    // The emulator refuses an oversized batch, and the operator would then add members one by one.
    assert!(world.writes_since(fairlead_sim::Bookmark::default()).len() < 30);
    assert_at_rest(&world).await;
}
