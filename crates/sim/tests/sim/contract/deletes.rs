//! When an instance must outlive a Service.

use std::time::Duration;

use fairlead_emulator::Cloud;
use fairlead_sim::{Kind, POOL, VKE_CREATED_ID, World, on_clouds};
use serde_json::json;

use super::{Probe, ports, with_web};

on_clouds! {
    all:
    a_service_that_names_its_own_instance_by_id_leaves_it_behind,
    a_wish_to_retain_counts_although_the_watch_has_not_brought_it_yet,
}
on_clouds! {
    [slb, clb, blb, nlb]:
    a_newcomer_that_was_refused_has_no_say_in_a_groups_deletion,
    a_groups_instance_stays_under_a_member_that_was_released,
}
on_clouds! { [clb]: an_instance_that_was_taken_over_by_id_stays_under_another_service }

async fn an_instance_that_was_taken_over_by_id_stays_under_another_service(cloud: Cloud) {
    let world = World::new(cloud);
    let id = world.console().create_instance().unwrap();
    world.edit_provider(json!({"reuse": [{"instanceIds": [id]}]}));
    world.apply(world.service("api").tcp(443).reusing(&id));
    world.settle().await;
    let probe = Probe::start(&world, "api", 443);

    world.apply(world.service("web").tcp(80).annotate(VKE_CREATED_ID, &id).portable("take-over", "true"));
    world.settle().await;
    world.delete("web");
    world.settle().await;
    assert!(!world.exists("web"));
    assert_eq!(ports(&world, &id), [443]);
    world.assert_ready("api");
    probe.assert_no_gap();
}

async fn a_newcomer_that_was_refused_has_no_say_in_a_groups_deletion(cloud: Cloud) {
    for founder_goes_alone in [true, false] {
        let world = World::new(cloud);
        let member = |name, port| world.service(name).tcp(port).portable("share-group", "all");
        world.apply(member("founder", 80).portable("deletion-policy", "retain"));
        world.settle().await;
        let instance = world.instance("founder");
        world.apply(member("newcomer", 81));
        world.settle().await;
        world.ready("newcomer").assert("OptionConflict", &["deletion policies"]);

        world.delete("founder");
        if founder_goes_alone {
            world.settle().await;
            assert_ne!(world.instance("newcomer").id, instance.id);
        }
        world.delete("newcomer");
        world.settle().await;
        let left = world.snapshot().instances;
        assert_eq!(left.iter().map(|it| it.public_address).collect::<Vec<_>>(), [instance.public_address]);
    }
}

async fn a_groups_instance_stays_under_a_member_that_was_released(cloud: Cloud) {
    let world = World::new(cloud);
    for (name, port) in [("web", 80), ("api", 443)] {
        world.apply(world.service(name).tcp(port).portable("share-group", "all"));
    }
    world.settle().await;
    let (id, probe) = (world.instance("api").id, Probe::start(&world, "api", 443));
    world.annotate("api", "fairlead.dev/release", "true");
    world.settle().await;
    world.delete("web");
    world.settle().await;
    assert!(!world.exists("web"));
    assert_eq!(ports(&world, &id), [443]);
    probe.assert_no_gap();
}

async fn a_service_that_names_its_own_instance_by_id_leaves_it_behind(cloud: Cloud) {
    let world = with_web(cloud).await;
    let (id, addresses) = (world.instance("web").id, world.addresses("web"));
    world.annotate("web", "fairlead.dev/instance-id", &id);
    world.settle().await;
    world.delete("web");
    world.settle().await;
    assert!(!world.exists("web"));
    assert_eq!(world.snapshot().instance_at(addresses[0]).map(|instance| &instance.id), Some(&id));
    assert_eq!(ports(&world, &id), [0; 0]);
    assert_eq!(world.orphans(), []);
}

async fn a_wish_to_retain_counts_although_the_watch_has_not_brought_it_yet(cloud: Cloud) {
    let world = World::new(cloud);
    if !world.site.is_edge() {
        world.add_pool(POOL, cloud);
    }
    world.add_pool("west", cloud);
    world.apply(world.service("web").tcp(80).pools(&format!("cloud={}", world.site.provider)));
    world.settle().await;
    let addresses = world.addresses("web");
    assert_eq!(addresses.len(), 2);

    world.cluster.lag_watches(Kind::Service, Duration::from_secs(30));
    world.annotate("web", "fairlead.dev/deletion-policy", "retain");
    world.patch(Kind::NodePool, "west", json!({"metadata": {"labels": {"cloud": "none"}}}));
    world.settle().await;
    assert_eq!(world.addresses("web").len(), 1);
    assert!(addresses.iter().all(|address| world.snapshot().instance_at(*address).is_some()));
}
