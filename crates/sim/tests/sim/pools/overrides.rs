//! A PoolService's annotations, when the PoolService is deleted and made again.

use std::sync::Arc;

use fairlead_controller::PoolMode;
use fairlead_emulator::{Cloud, snapshot::Access};
use fairlead_sim::{Json, Kind, Setup, World};
use parking_lot::Mutex;
use serde_json::json;

use super::{MODES, add_pool, yurt_manager};

const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
const SELECTOR: &str = "service.openyurt.io/nodepool-labelselector";

/// In the pool `west`, `web` admits one range and retains its instance.
async fn restricted(mode: PoolMode) -> World {
    let mut setup = Setup::new(Cloud::AlibabaSlb);
    setup.config.pools = mode;
    let world = World::start(setup);
    add_pool(&world, "west", Cloud::AlibabaSlb);
    if mode == PoolMode::OpenYurt {
        yurt_manager::start(&world);
    }
    world.apply(world.service("web").tcp(80).pools("cloud=slb"));
    world.settle().await;
    let annotations = json!({SOURCE_RANGES: "192.0.2.0/24", "fairlead.dev/deletion-policy": "retain"});
    world.patch(Kind::PoolService, "web-west", json!({"metadata": {"annotations": annotations}}));
    world.settle().await;
    assert!(!is_open_to_all(&world.emulator));
    world
}

fn is_open_to_all(emulator: &fairlead_emulator::Emulator) -> bool {
    emulator.snapshot().instances.iter().flat_map(|it| &it.listeners).any(|it| it.access == Access::Everyone)
}

#[tokio::test(start_paused = true)]
async fn they_outlive_a_typo_in_the_selector_and_a_deletion() {
    for mode in MODES {
        let world = restricted(mode).await;
        let opened = Arc::new(Mutex::new(false));
        let seen = opened.clone();
        world.emulator.on_change(move |emulator, _| *seen.lock() |= is_open_to_all(emulator));
        for selector in ["cloud=sbl", "cloud=slb"] {
            world.annotate("web", SELECTOR, selector);
            world.settle().await;
        }
        world.remove(Kind::PoolService, "web-west");
        world.settle().await;
        world.assert_ready("web");
        assert!(!*opened.lock(), "with {mode:?}");
        assert_eq!(
            world.object(Kind::PoolService, "web-west").annotation(SOURCE_RANGES),
            Some("192.0.2.0/24")
        );

        world.delete("web");
        world.settle().await;
        assert_eq!(world.snapshot().instances.len(), 1, "with {mode:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_that_a_user_removes_stays_removed() {
    let world = restricted(PoolMode::Own).await;
    world.remove(Kind::PoolService, "web-west");
    world.settle().await;
    world.patch(Kind::PoolService, "web-west", json!({"metadata": {"annotations": {SOURCE_RANGES: null}}}));
    world.settle().await;
    assert_eq!(world.object(Kind::PoolService, "web-west").annotation(SOURCE_RANGES), None);
    assert!(is_open_to_all(&world.emulator));
}
