//! The cloud is the record: a Service that has lost its bindings, or is restored, finds what it had.

use std::time::Duration;

use fairlead_emulator::{Cloud, Effect, Fault, snapshot::Access};
use fairlead_sim::{Json, Kind, SECOND_PROVIDER, Service, World, on_clouds};
use serde_json::json;

use super::{Probe, assert_at_rest, with_web};

on_clouds! { all:
    a_lost_instance_is_not_replaced_when_the_binding_is_lost_too,
    nothing_is_made_for_a_service_with_a_past_while_the_cloud_cannot_be_read,
    a_new_service_costs_at_most_six_writes_to_the_api_server,
    an_owner_that_resets_its_service_is_not_fought,
}
on_clouds! { [slb, clb, blb, nlb]:
    a_service_that_has_moved_comes_back_from_git,
    a_service_comes_back_in_the_middle_of_a_move,
    members_get_their_ports_back_and_nothing_changes_before_the_take_over,
    a_member_that_moved_out_and_added_a_port_can_lose_its_draining_binding,
    a_copy_from_before_a_move_does_not_cost_the_working_address,
    two_instances_that_fit_equally_are_reported_and_not_deleted,
    quick_moves_with_restarts_that_lose_bindings_leave_one_instance,
    a_share_group_whose_name_was_lost_is_accepted_when_it_is_named_again,
}
on_clouds! { [slb, clb, nlb]: a_draining_address_stays_restricted_when_its_binding_is_lost }
on_clouds! { [slb, clb]: a_binding_that_is_rolled_back_lifts_the_ranges_that_it_does_not_know }
on_clouds! { [slb, nlb]: a_broken_provider_does_not_hold_up_the_recovery_of_a_service_on_another }
on_clouds! { [slb]: the_provider_annotation_outranks_the_class_of_a_new_service }

fn web(world: &World) -> Service {
    world.service("web").tcp(80)
}

fn game(world: &World, name: &str) -> Service {
    let service =
        world.service(name).tcp(7777).port(json!({"name": "chat", "port": 7778, "targetPort": 8080}));
    service.portable("share-group", "games").portable("ports", "auto")
}

fn declare_games(world: &World) {
    let group = json!({"name": "games", "maxInstances": 3, "autoPorts": "20000-29999"});
    world.edit_provider(json!({"shareGroups": [group], "limits": {"quotas": {"listenersPerInstance": 4}}}));
}

fn lose_bindings(world: &World, chosen: impl Fn(&str) -> bool) {
    for binding in world.cluster.list(Kind::LoadBalancerBinding).iter().filter(|it| chosen(it.name())) {
        world.lose_binding(binding.name());
    }
}

async fn a_service_that_has_moved_comes_back_from_git(cloud: Cloud) {
    let world = with_web(cloud).await;
    for (key, value) in [("share-group", "all"), ("exposure", "private")] {
        let manifest = web(&world).portable("move", "1s").portable(key, value);
        world.apply(manifest.clone());
        world.settle().await;
        let (addresses, before) = (world.addresses("web"), world.bookmark());

        world.erase("web");
        world.apply(manifest.clone());
        world.restart().await;
        world.ready("web").assert("PreviousOwner", &["take-over"]);
        world.assert_no_writes_since(before);

        world.apply(manifest.portable("take-over", "true"));
        world.settle().await;
        world.assert_ready("web");
        assert_eq!(world.addresses("web"), addresses);
    }
    world.delete("web");
    world.settle().await;
    world.assert_cloud_is_empty();
}

async fn a_service_comes_back_in_the_middle_of_a_move(cloud: Cloud) {
    let world = with_web(cloud).await;
    let (old, probe) = (world.endpoint("web"), Probe::start(&world, "web", 80));
    let manifest = web(&world).spec(
        "ports",
        json!([{"name": "tcp-80", "port": 80, "targetPort": 8080, "nodePort": world.node_port("web", 80)}]),
    );
    let manifest = manifest.portable("move", "1h").portable("share-group", "all");
    world.apply(manifest.clone());
    world.wait(Duration::from_mins(5)).await;
    let new = world.endpoint("web");
    assert_ne!(new, old);

    world.erase("web");
    world.apply(manifest.portable("take-over", "true"));
    world.restart_and_wait(Duration::from_mins(55)).await;
    assert_eq!(world.endpoint("web"), new);
    probe.assert_no_gap();

    world.wait(Duration::from_mins(10)).await;
    assert_eq!(world.snapshot().instances, [world.instance("web")]);
}

async fn members_get_their_ports_back_and_nothing_changes_before_the_take_over(cloud: Cloud) {
    const NAMES: [&str; 3] = ["a", "b", "c"];
    let world = World::new(cloud);
    declare_games(&world);
    for name in NAMES {
        world.apply(game(&world, name));
    }
    world.settle().await;
    let shown = || NAMES.map(|name| world.object(Kind::Service, name)["status"]["loadBalancer"].clone());
    let (expected, before) = (shown(), world.bookmark());

    for name in NAMES {
        world.erase(name);
    }
    NAMES.into_iter().rev().for_each(|name| world.apply(game(&world, name)));
    world.restart().await;
    world.assert_no_writes_since(before);

    // A newcomer gets none of the ports that wait for their Services.
    world.apply(game(&world, "newcomer"));
    for name in NAMES {
        world.settle().await;
        world.ready(name).assert("PreviousOwner", &[]);
        world.apply(game(&world, name).portable("take-over", "true"));
    }
    world.settle().await;
    assert_eq!(shown(), expected);
    world.assert_ready("newcomer");
    let chat = expected[0]["ingress"][0]["ports"][1]["port"].port().unwrap();
    assert_eq!(world.listener("a", chat).backends[0].port, world.node_port("a", 7778));
    assert_at_rest(&world).await;
}

async fn a_draining_address_stays_restricted_when_its_binding_is_lost(cloud: Cloud) {
    let world = World::new(cloud);
    world.apply(web(&world).spec("loadBalancerSourceRanges", ["192.0.2.0/24"]));
    world.set_pods("web", ["node-1"]);
    world.settle().await;
    let old = world.instance("web");
    world.apply(web(&world).portable("move", "100h").portable("exposure", "private"));
    world.wait(Duration::from_mins(5)).await;

    world.stop();
    world.lose_binding("web");
    world.add_node("node-4");
    world.restart_and_wait(Duration::from_mins(5)).await;

    let now = world.snapshot().instance(&old.id).unwrap().clone();
    assert_ne!(old.listeners[0].access, Access::Everyone);
    assert_eq!(
        (&now.listeners[0].access, now.public_address),
        (&old.listeners[0].access, old.public_address)
    );
    assert_eq!(now.listeners[0].backends.len(), 4);
}

async fn a_member_that_moved_out_and_added_a_port_can_lose_its_draining_binding(cloud: Cloud) {
    let world = World::new(cloud);
    declare_games(&world);
    world.apply(game(&world, "web"));
    world.set_pods("web", ["node-1"]);
    world.settle().await;
    let old = world.endpoint("web");
    world.apply(world.service("web").tcp(7777).tcp(81).portable("move", "10m"));
    world.wait(Duration::from_mins(2)).await;

    world.lose_binding("web");
    world.wait(Duration::from_mins(2)).await;
    let listeners = world.object(Kind::LoadBalancerBinding, "web")["spec"]["listeners"].clone();
    assert_eq!(listeners.items().iter().map(|it| it["port"].port()).collect::<Vec<_>>(), [Some(old.port())]);
    assert_eq!(world.backends_at(old).len(), 3);

    world.wait(Duration::from_mins(15)).await;
    assert_eq!(world.snapshot().instances, [world.instance("web")]);
}

async fn a_copy_from_before_a_move_does_not_cost_the_working_address(cloud: Cloud) {
    let world = with_web(cloud).await;
    world.annotate("web", "fairlead.dev/move", "1s");
    let copy = world.object(Kind::Service, "web")["metadata"]["annotations"].clone();
    world.annotate("web", "fairlead.dev/share-group", "all");
    world.settle().await;
    let addresses = world.addresses("web");

    world
        .emulator
        .configure(|it| it.quota_overrides.extend([(fairlead_emulator::Quota::Instances, Some(1))]));
    world.unannotate("web", "fairlead.dev/share-group");
    let mut copy = copy;
    // On BLB the copy has the ID of the instance that is gone, which would read as a request for that one.
    copy.as_object_mut().unwrap().retain(|key, _| key.starts_with("fairlead.dev/"));
    world.edit("web", json!({"metadata": {"annotations": copy}}));
    world.settle().await;

    world.ready("web").assert("QuotaExceeded", &["keeps its address"]);
    assert_eq!(world.addresses("web"), addresses);
}

async fn a_lost_instance_is_not_replaced_when_the_binding_is_lost_too(cloud: Cloud) {
    let world = with_web(cloud).await;
    world.console().delete_instance(&world.instance("web").id).unwrap();
    world.resync().await;
    world.ready("web").assert("InstanceLost", &[]);

    lose_bindings(&world, |_| true);
    world.restart().await;
    world.annotate("web", "fairlead.dev/ip-mode", "sideways");
    world.settle().await;
    world.unannotate("web", "fairlead.dev/ip-mode");
    world.settle().await;
    world.ready("web").assert("InstanceLost", &["recreate-if-lost"]);
    assert_eq!(world.snapshot().instances, []);

    world.annotate("web", "fairlead.dev/recreate-if-lost", "true");
    world.settle().await;
    world.assert_ready("web");
}

async fn nothing_is_made_for_a_service_with_a_past_while_the_cloud_cannot_be_read(cloud: Cloud) {
    let world = with_web(cloud).await;
    let (addresses, before) = (world.addresses("web"), world.bookmark());
    world.stop();
    lose_bindings(&world, |_| true);
    world.emulator.inject(Fault::new(Effect::Unavailable).reads());
    world.restart_and_wait(Duration::from_mins(10)).await;

    world.ready("web").assert("ProviderNotReady", &[world.site.provider]);
    assert_eq!(
        (world.addresses("web"), world.cluster.list(Kind::LoadBalancerBinding)),
        (addresses.clone(), vec![])
    );

    world.emulator.clear_faults();
    world.settle().await;
    world.assert_ready("web");
    assert_eq!(world.addresses("web"), addresses);
    world.assert_no_writes_since(before);
}

async fn a_broken_provider_does_not_hold_up_the_recovery_of_a_service_on_another(cloud: Cloud) {
    for is_restored in [false, true] {
        let world = with_web(cloud).await;
        world.add_second_provider();
        world.settle().await;
        let endpoint = world.endpoint("web");
        world.stop();
        let broken = json!({"spec": {"credentials": {"secretRef": {"name": "missing"}}}});
        world.patch(Kind::LoadBalancerProvider, SECOND_PROVIDER, broken);
        if is_restored {
            world.erase("web");
            world.apply(web(&world).portable("take-over", "true"));
        } else {
            world.lose_binding("web");
        }
        world.add_node("node-4");
        world.restart_and_wait(Duration::from_mins(2)).await;
        world.assert_ready("web");
        assert_eq!((world.endpoint("web"), world.backends_at(endpoint).len()), (endpoint, 4));
    }
}

async fn a_binding_that_is_rolled_back_lifts_the_ranges_that_it_does_not_know(cloud: Cloud) {
    let world = with_web(cloud).await;
    let earlier = [Kind::Service, Kind::LoadBalancerBinding].map(|kind| world.object(kind, "web"));
    world.apply(web(&world).spec("loadBalancerSourceRanges", ["192.0.2.0/24"]));
    world.settle().await;
    assert_ne!(world.listener("web", 80).access, Access::Everyone);

    world.stop();
    world.cluster.restore(earlier.iter().map(|object| &**object));
    world.restart().await;
    assert_eq!((world.listener("web", 80).access, world.snapshot().acls), (Access::Everyone, vec![]));
}

async fn a_share_group_whose_name_was_lost_is_accepted_when_it_is_named_again(cloud: Cloud) {
    let world = World::new(cloud);
    world.apply(web(&world).portable("share-group", "old"));
    world.settle().await;
    let before = world.bookmark();
    world.apply(web(&world).portable("share-group", "new"));
    world.settle().await;
    world.lose_binding("web");
    world.settle().await;
    world.accepted("web").assert("ImmutableOption", &["share group"]);

    world.apply(web(&world).portable("share-group", "old"));
    world.settle().await;
    world.assert_ready("web");
    assert!(world.accepted("web").ok);
    world.assert_no_writes_since(before);
}

async fn two_instances_that_fit_equally_are_reported_and_not_deleted(cloud: Cloud) {
    let world = with_web(cloud).await;
    world.apply(web(&world).portable("move", "100h").portable("exposure", "private"));
    world.wait(Duration::from_mins(5)).await;
    let instances = world.snapshot().instances;

    // This manifest asks for neither.
    world.erase("web");
    let manifest = web(&world).portable("take-over", "true");
    world.apply(manifest.clone().portable("share-group", "all"));
    world.restart().await;
    world.ready("web").assert("AmbiguousInstance", &[&instances[0].id, &instances[1].id]);
    assert_eq!(world.snapshot().instances, instances);

    world.apply(manifest.portable("instance-id", &instances[0].id));
    world.wait(Duration::from_mins(5)).await;
    assert_eq!(world.instance("web").id, instances[0].id);
}

async fn quick_moves_with_restarts_that_lose_bindings_leave_one_instance(cloud: Cloud) {
    for seed in 0..6 {
        let (world, mut rng) = (with_web(cloud).await, fastrand::Rng::with_seed(seed));
        for turn in 0..24 {
            let manifest = web(&world)
                .portable("move", "5s")
                .portable("exposure", ["public", "private"][rng.usize(..2)]);
            world.apply(match rng.usize(..3) {
                0 => manifest,
                _ => manifest.portable("share-group", &format!("group-{turn}")),
            });
            world.wait(Duration::from_millis(rng.u64(..8000))).await;
            if turn % 8 == 5 {
                world.stop();
                let parity = rng.usize(..2);
                lose_bindings(&world, |name| name.bytes().map(usize::from).sum::<usize>() % 2 == parity);
                world.start_operator();
            }
        }
        world.settle().await;
        world.assert_ready("web");
        assert_eq!(world.snapshot().instances, [world.instance("web")], "seed {seed}");
    }
}

async fn the_provider_annotation_outranks_the_class_of_a_new_service(cloud: Cloud) {
    let world = World::new(cloud);
    world.add_second_provider();
    world.apply(web(&world).portable("provider", SECOND_PROVIDER));
    world.settle().await;
    assert_eq!(world.instance("web").cloud, Cloud::AlibabaNlb);
}

async fn an_owner_that_resets_its_service_is_not_fought(cloud: Cloud) {
    let world = with_web(cloud).await;
    let (addresses, before, mut resets) = (world.addresses("web"), world.bookmark(), 0);
    let own = serde_json::Value::from(web(&world))["metadata"]["annotations"].clone();
    for _ in 0..600 {
        let mut service = serde_json::Value::clone(&world.object(Kind::Service, "web"));
        let metadata = &mut service["metadata"];
        if metadata["labels"].as_object().is_some_and(|it| !it.is_empty())
            || metadata["annotations"].as_object().is_some_and(|it| Some(it) != own.as_object())
        {
            metadata.put("labels", serde_json::Value::Null);
            metadata["annotations"] = own.clone();
            world.cluster.replace(&Kind::Service.key("web"), service).unwrap();
            resets += 1;
        }
        world.wait(Duration::from_secs(1)).await;
    }
    assert!(resets <= 6, "{resets}");
    world.assert_ready("web");
    assert_eq!(world.addresses("web"), addresses);
    world.assert_no_writes_since(before);
}

async fn a_new_service_costs_at_most_six_writes_to_the_api_server(cloud: Cloud) {
    let world = with_web(cloud).await;
    world.set_pods("api", ["node-1"]);
    world.apply(world.service("api").tcp(80));
    let before = world.cluster.revision();
    while !world.ready("api").ok {
        world.wait(Duration::from_millis(1)).await;
    }
    let writes: Vec<_> =
        world.cluster.changes_since(before).into_iter().map(|it| it.key.to_string()).collect();
    // A pool costs its PoolService and the status of that.
    assert!(writes.len() <= if world.site.is_edge() { 9 } else { 6 }, "{writes:?}");
}
