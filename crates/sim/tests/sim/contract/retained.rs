//! What becomes of a retained instance when a Service of its name comes back.

use std::time::Duration;

use fairlead_emulator::Cloud;
use fairlead_sim::{Service, World, on_clouds};

on_clouds! { all:
    a_namesake_that_retains_gets_the_address_back,
    any_other_namesake_gets_a_new_instance_and_a_warning,
}
on_clouds! { [slb, clb, blb, nlb]:
    what_was_retained_after_a_move_comes_back,
    a_share_group_gets_its_retained_instance_back,
    two_retained_instances_are_not_guessed_between,
    an_instance_that_nobody_saw_is_not_retained,
}

fn retaining(world: &World) -> Service {
    world.service("web").tcp(80).portable("deletion-policy", "retain")
}

/// Returns the ID of the instance that `web` had.
async fn serve_and_delete(world: &World, manifest: Service) -> String {
    world.apply(manifest);
    world.set_pods("web", ["node-1"]);
    world.settle().await;
    let id = world.instance("web").id;
    world.delete("web");
    world.settle().await;
    id
}

async fn a_namesake_that_retains_gets_the_address_back(cloud: Cloud) {
    let world = World::new(cloud);
    let id = serve_and_delete(&world, retaining(&world)).await;
    let retained = world.snapshot().instances.remove(0);
    for is_restarted in [false, true] {
        if is_restarted {
            world.restart_and_wait(Duration::ZERO).await;
        }
        assert_eq!(serve_and_delete(&world, retaining(&world)).await, id);
    }
    world.apply(retaining(&world));
    world.settle().await;
    assert!(world.instance("web").addresses().eq(retained.addresses()));

    world.apply(world.service("web").tcp(80));
    world.settle().await;
    world.delete("web");
    world.settle().await;
    world.assert_cloud_is_empty();
}

async fn any_other_namesake_gets_a_new_instance_and_a_warning(cloud: Cloud) {
    for asks_to_be_private in [false, true] {
        let world = World::new(cloud);
        let id = serve_and_delete(&world, retaining(&world)).await;
        let retained = world.snapshot().instances.remove(0);

        world.apply(if asks_to_be_private {
            retaining(&world).portable("exposure", "private")
        } else {
            world.service("web").tcp(80)
        });
        world.settle().await;

        assert_ne!(world.instance("web").id, id);
        assert_eq!(world.snapshot().instance(&id), Some(&retained));
        let warning = world.events("web").into_iter().find(|it| it.reason == "Retained").unwrap();
        assert!(!warning.ok && warning.message.contains(&id), "{warning:?}");
    }
}

async fn what_was_retained_after_a_move_comes_back(cloud: Cloud) {
    let world = World::new(cloud);
    world.apply(world.service("web").tcp(80).portable("share-group", "all"));
    world.set_pods("web", ["node-1"]);
    world.settle().await;
    world.apply(world.service("web").tcp(80).portable("move", "1s"));
    world.settle().await;
    let id = serve_and_delete(&world, retaining(&world)).await;
    assert_eq!(serve_and_delete(&world, retaining(&world)).await, id);
}

async fn a_share_group_gets_its_retained_instance_back(cloud: Cloud) {
    let world = World::new(cloud);
    let member = || retaining(&world).portable("share-group", "all");
    let id = serve_and_delete(&world, member()).await;
    assert_eq!(serve_and_delete(&world, member()).await, id);
}

async fn two_retained_instances_are_not_guessed_between(cloud: Cloud) {
    let world = World::new(cloud);
    let first = serve_and_delete(&world, retaining(&world)).await;
    world.apply(world.service("web").tcp(80));
    world.settle().await;
    let second = serve_and_delete(&world, retaining(&world)).await;

    world.apply(retaining(&world));
    world.settle().await;
    world.ready("web").assert("AmbiguousInstance", &[&first, &second]);
    assert_eq!(world.snapshot().instances.len(), 2);

    world.apply(retaining(&world).portable("instance-id", &first));
    world.settle().await;
    assert_eq!(world.instance("web").id, first);
}

async fn an_instance_that_nobody_saw_is_not_retained(cloud: Cloud) {
    let world = World::new(cloud);
    let manifest = retaining(&world).portable("move", "1m").portable("exposure", "public");
    world.apply(manifest.clone());
    world.settle().await;
    let instances = world.snapshot().instances;

    // With no pod, the move waits.
    for (key, value) in [("exposure", "private"), ("share-group", "all")] {
        world.apply(manifest.clone().portable(key, value));
        world.settle().await;
        assert_eq!(world.snapshot().instances.len(), 2);
        world.apply(manifest.clone());
        world.settle().await;
        assert_eq!(world.snapshot().instances, instances);
    }
}
