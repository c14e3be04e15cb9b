//! What the platform team decides on the provider, and the portable annotations that it can govern.

use fairlead_emulator::{Cloud, Quota};
use fairlead_sim::{ApiFault, Kind, Mishap, Pod, World, on_clouds};
use serde_json::json;

use super::{NODES, Probe, ports, with_web};

on_clouds! {
    all:
    the_namespace_selector_decides_who_may_use_a_provider,
    defaults_yield_and_enforced_values_do_not,
    a_paused_provider_writes_nothing,
    a_reuse_list_allows_only_what_it_grants,
    anothers_retained_instance_needs_a_grant,
    a_mistyped_id_can_be_corrected_and_a_bound_one_cannot,
    the_stated_quota_of_instances_is_kept,
    members_are_swapped_at_a_full_quota,
    a_full_quota_costs_the_only_backend_just_when_it_leads_nowhere,
    a_listener_option_can_be_set_for_one_port,
}
on_clouds! {
    [slb, clb, blb, nlb]:
    the_providers_tags_go_on_its_instances,
    stated_quotas_count_all_the_sharers,
    the_later_of_two_disagreeing_sharers_is_refused,
    a_pod_that_cannot_be_read_holds_up_no_sharer,
}
on_clouds! { [slb]: a_service_without_a_class_is_never_guessed_at }

async fn the_namespace_selector_decides_who_may_use_a_provider(cloud: Cloud) {
    let world = with_web(cloud).await;
    world.edit_provider(json!({"namespaceSelector": {"matchLabels": {"tier": "paid"}}}));
    world.apply(world.service("team/api").tcp(80));
    world.add_node("node-4");
    world.settle().await;
    world.ready("team/api").assert("NotPermitted", &["namespaceSelector"]);
    assert_eq!(world.snapshot().instances.len(), 1);
    world.ready("web").assert("NotPermitted", &[]);
    assert_eq!(world.backends("web", 80).len(), 4, "what already serves keeps its backends current");

    world.patch(Kind::Namespace, "team", json!({"metadata": {"labels": {"tier": "paid"}}}));
    world.delete("web");
    world.settle().await;
    assert_eq!(world.snapshot().instances, [world.instance("team/api")]);
}

async fn defaults_yield_and_enforced_values_do_not(cloud: Cloud) {
    let world = World::new(cloud);
    let (key, public) = match cloud {
        Cloud::BaiduBlb => ("internal-vpc", "false"),
        Cloud::VolcengineClb => ("address-type", "PUBLIC"),
        _ => ("address-type", "internet"),
    };
    world.edit_provider(
        json!({"enforce": {"fairlead.dev/exposure": "private"}, "defaults": {"fairlead.dev/paused": "true"}}),
    );
    world.apply(world.service("idle").tcp(80));
    world.apply(world.service("web").tcp(80).portable("paused", "false"));
    world.apply(world.service("open").tcp(80).portable("paused", "false").vendor(key, public));
    world.settle().await;
    world.ready("idle").assert("Paused", &["create a private instance"]);
    world.ready("open").assert("NotPermitted", &[key, "enforces \"private\""]);
    assert_eq!(world.snapshot().instances, [world.instance("web")]);
    assert_eq!(world.instance("web").public_address, None);

    world.edit_provider(json!({"defaults": {"fairlead.dev/pasued": "true"}}));
    world.settle().await;
    world
        .provider_ready()
        .assert("InvalidProvider", &["spec.defaults", "the nearest is fairlead.dev/paused"]);
}

async fn a_paused_provider_writes_nothing(cloud: Cloud) {
    let world = with_web(cloud).await;
    world.edit_provider(json!({"paused": true}));
    world.settle().await;
    let before = world.bookmark();
    world.apply(world.service("new").tcp(80));
    world.delete("web");
    world.resync().await;
    world.assert_no_writes_since(before);
    world.ready("web").assert("Paused", &["delete instance"]);

    world.edit_provider(json!({"paused": false}));
    world.settle().await;
    assert_eq!(world.snapshot().instances, [world.instance("new")]);
}

async fn a_reuse_list_allows_only_what_it_grants(cloud: Cloud) {
    let world = World::new(cloud);
    let [granted, other] = [(); 2].map(|()| world.console().create_instance().unwrap());
    let team = json!({"matchLabels": {"team": "blue"}});
    world.edit_provider(json!({"reuse": [{"namespaceSelector": team, "instanceIds": [granted]}]}));
    for (name, port, id) in [("blue/yes", 80, &granted), ("blue/no", 81, &other), ("red/no", 82, &granted)] {
        world.apply(world.service(name).tcp(port).reusing(id));
    }
    world.patch(Kind::Namespace, "blue", json!({"metadata": {"labels": {"team": "blue"}}}));
    world.settle().await;
    world.assert_ready("blue/yes");
    world.ready("blue/no").assert("NotPermitted", &[&other]);
    world.ready("red/no").assert("NotPermitted", &[&granted]);
    assert_eq!((ports(&world, &granted), ports(&world, &other)), (vec![80], vec![]));
}

async fn anothers_retained_instance_needs_a_grant(cloud: Cloud) {
    let world = with_web(cloud).await;
    let id = world.instance("web").id;
    world.annotate("web", "fairlead.dev/deletion-policy", "retain");
    world.delete("web");
    world.apply(world.service("rival/web").tcp(80).reusing(&id));
    world.settle().await;
    world.wait(std::time::Duration::from_mins(6)).await;
    world.ready("rival/web").assert("NotPermitted", &["retained"]);

    world.grant_reuse();
    world.settle().await;
    assert_eq!(world.instance("rival/web").id, id);
}

async fn a_mistyped_id_can_be_corrected_and_a_bound_one_cannot(cloud: Cloud) {
    let world = World::new(cloud);
    let [first, second] = [(); 2].map(|()| world.console().create_instance().unwrap());
    for id in ["lb-mistyped", &first, &second] {
        world.apply(world.service("web").tcp(80).reusing(id));
        world.settle().await;
    }
    world.ready("web").assert("ImmutableOption", &[&first]);
    assert_eq!((ports(&world, &first), ports(&world, &second)), (vec![80], vec![]));
}

async fn the_stated_quota_of_instances_is_kept(cloud: Cloud) {
    let world = World::new(cloud);
    world.edit_provider(json!({"limits": {"quotas": {"instances": 2}}}));
    let names = ["a", "b", "c"];
    for name in names {
        world.apply(world.service(name).tcp(80));
    }
    world.settle().await;
    assert_eq!(world.snapshot().instances.len(), 2);
    let (ready, waiting): (Vec<_>, Vec<_>) = names.into_iter().partition(|name| world.ready(name).ok);
    world.ready(waiting[0]).assert("QuotaExceeded", &["quota of instances"]);

    world.delete(ready[0]);
    world.settle().await;
    world.assert_ready(waiting[0]);
}

async fn members_are_swapped_at_a_full_quota(cloud: Cloud) {
    let world = World::new(cloud);
    world
        .emulator
        .configure(|settings| settings.quota_overrides = [(Quota::BackendsPerInstance, Some(2))].into());
    world.edit_provider(json!({"limits": {"quotas": {"backendsPerInstance": 2}}}));
    world.add_node("node-4");
    world.apply(world.service("web").tcp(80).local());
    world.set_pods("web", ["node-1", "node-2"]);
    world.settle().await;
    let probe = Probe::start(&world, "web", 80);
    world.set_pods("web", ["node-3", "node-4"]);
    world.settle().await;
    assert_eq!(world.backends("web", 80), ["node-3", "node-4"]);

    world.set_pods("web", ["node-1", "node-3", "node-4"]);
    world.settle().await;
    assert_eq!(world.backends("web", 80), ["node-3", "node-4"], "no wanted member is evicted");
    world.ready("web").assert("QuotaExceeded", &["backends per instance", "backend label"]);
    probe.assert_no_gap();
}

async fn a_full_quota_costs_the_only_backend_just_when_it_leads_nowhere(cloud: Cloud) {
    let world = World::new(cloud);
    let exclude = |node, excluded: Option<&str>| {
        let labels = json!({"node.kubernetes.io/exclude-from-external-load-balancers": excluded});
        world.patch(Kind::Node, node, json!({"metadata": {"labels": labels}}));
    };
    world.edit_provider(json!({"limits": {"quotas": {"backendsPerInstance": 1}}}));
    world.apply(world.service("web").tcp(80));
    world.set_pods("web", ["node-2"]);
    world.settle().await;
    exclude("node-1", Some("true"));
    world.settle().await;
    assert_eq!(world.backends("web", 80), ["node-1"]);
    world.ready("web").assert("QuotaExceeded", &[]);

    exclude("node-1", None);
    world.apply(world.service("web").tcp(80).local());
    world.settle().await;
    assert_eq!(world.backends("web", 80), ["node-2"]);
}

async fn a_listener_option_can_be_set_for_one_port(cloud: Cloud) {
    let world = World::new(cloud);
    let (field, general, special) = match cloud {
        Cloud::BaiduBlb => ("scheduler", "RoundRobin", "Hash"),
        Cloud::VolcengineClb => ("Scheduler", "wlc", "sh"),
        Cloud::AlibabaNlb => ("Scheduler", "Wlc", "sch"),
        _ => ("Scheduler", "wrr", "sch"),
    };
    let suffix = if cloud == Cloud::BaiduBlb { "load-balancer-scheduler" } else { "scheduler" };
    let web = world.service("web").tcp(80).tcp(81).tcp(82).vendor("scheduler", general);
    let for_port = |port: &str| format!("{port}.port.fairlead.dev/{suffix}");
    world.apply(web.annotate(&for_port("81"), special).annotate(&for_port("tcp-82"), special));
    world.settle().await;
    assert_eq!(
        [80, 81, 82].map(|port| world.listener("web", port).attributes[field].clone()),
        [general, special, special]
    );
}

async fn the_providers_tags_go_on_its_instances(cloud: Cloud) {
    let world = World::new(cloud);
    world.apply(world.service("web").tcp(80));
    for team in ["platform", "network"] {
        world.edit_provider(json!({"tags": {"team": team}}));
        world.settle().await;
        assert_eq!(world.instance("web").tags["team"], team);
    }
}

async fn stated_quotas_count_all_the_sharers(cloud: Cloud) {
    let world = World::new(cloud);
    world.edit_provider(json!({"limits": {"quotas": {"listenersPerInstance": 2, "backendsPerInstance": 7}}}));
    for (name, port) in [("a", 80), ("b", 81), ("c", 82)] {
        world.apply(world.service(name).tcp(port).portable("share-group", "all"));
        world.settle().await;
    }
    assert_eq!([world.backends("a", 80), world.backends("b", 81)], [NODES, NODES]);
    world.ready("c").assert("QuotaExceeded", &["the provider's limits"]);
    let instance = world.instance("a");
    assert_eq!(instance.listeners.len(), 2);
    assert!(instance.groups.iter().map(|group| group.members.len()).sum::<usize>() <= 7);
}

async fn the_later_of_two_disagreeing_sharers_is_refused(cloud: Cloud) {
    let world = World::new(cloud);
    let member = |name, port| world.service(name).tcp(port).portable("share-group", "all");
    world.apply(member("zebra", 80));
    world.settle().await;
    let before = world.bookmark();
    world.apply(member("private", 81).portable("exposure", "private"));
    world.apply(member("keeper", 82).portable("deletion-policy", "retain"));
    world.restart().await;
    world.ready("private").assert("OptionConflict", &["exposure"]);
    world.ready("keeper").assert("OptionConflict", &["default/zebra", "deletion policies"]);
    world.assert_ready("zebra");
    world.assert_no_writes_since(before);
}

async fn a_pod_that_cannot_be_read_holds_up_no_sharer(cloud: Cloud) {
    let world = World::new(cloud);
    for (name, port) in [("web", 80), ("api", 81)] {
        world.apply(world.service(name).tcp(port).portable("share-group", "all"));
    }
    world.settle().await;
    world.cluster.inject(ApiFault::new(Mishap::Fail).on(Kind::Pod).reads());
    world.set_pods("api", [Pod::on("node-1").unready()]);
    world.add_node("node-4");
    world.settle().await;
    assert_eq!([world.backends("web", 80).len(), world.backends("api", 81).len()], [4, 4]);
}

async fn a_service_without_a_class_is_never_guessed_at(cloud: Cloud) {
    let world = World::new(cloud);
    world.add_provider(Cloud::VolcengineClb);
    let classless = |name| world.service(name).tcp(80).classless();
    world.apply(classless("bare"));
    world.apply(classless("named").portable("provider", "slb"));
    world.apply(classless("annotated").vendor("scheduler", "wrr"));
    world.settle().await;
    world.ready("bare").assert("AmbiguousProvider", &["clb, slb"]);
    assert_eq!(
        world.snapshot().instances.iter().map(|instance| instance.cloud).collect::<Vec<_>>(),
        [cloud; 2]
    );
}
