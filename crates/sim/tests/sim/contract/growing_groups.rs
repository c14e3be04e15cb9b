//! Share groups that add instances, and pick their members' ports.

use std::{collections::BTreeSet, net::SocketAddr};

use fairlead_emulator::{Cloud, Quota};
use fairlead_sim::{Json, Kind, Service, World, on_clouds};
use serde_json::{Value, json};

use super::{NODES, Probe, assert_at_rest};

on_clouds! { [slb, clb, blb, nlb]:
    a_group_grows_by_the_quota_that_the_cloud_shows_and_shrinks_again,
    a_newcomer_takes_no_backends_from_a_member,
    a_full_group_names_its_limit_and_lets_the_next_in_when_one_leaves,
    a_place_outlives_the_operator_and_the_binding,
    a_released_member_is_taken_over_where_it_was,
    a_newcomer_with_another_deletion_policy_gets_another_instance,
    a_service_too_large_for_any_instance_holds_nothing,
    the_documented_quota_needs_no_refusal,
    a_port_that_waits_for_its_listener_is_reserved_and_not_shown,
    an_open_port_keeps_its_position_behind_a_closed_one,
}
on_clouds! { [slb]:
    stated_quotas_need_no_refusal,
    a_member_keeps_its_ports_as_it_adds_and_removes_others,
    a_freed_port_is_given_out_last,
    a_member_can_replace_its_port_when_no_other_is_free,
    a_bad_range_stops_only_those_that_need_a_port,
    auto_is_refused_where_it_cannot_work,
    a_listener_that_a_person_made_is_avoided,
    a_refusal_below_the_assumed_quota_names_the_field_to_set,
    a_forged_hint_gets_no_further_instance,
}

on_clouds! { [nlb]: a_port_range_cannot_take_the_automatic_ports }

#[expect(clippy::needless_pass_by_value, reason = "callers write the JSON in place")]
fn declare(world: &World, fields: Value) {
    let mut group = json!({"name": "games", "maxInstances": 3, "autoPorts": "20000-29999"});
    json_patch::merge(&mut group, &fields);
    world.edit_provider(json!({"shareGroups": [group]}));
}

fn with_quota(cloud: Cloud, quota: Quota, most: usize) -> World {
    let world = World::new(cloud);
    world.emulator.configure(|settings| settings.quota_overrides.extend([(quota, Some(most))]));
    declare(&world, json!({}));
    world
}

fn fixed(world: &World, name: &str) -> Service {
    world.service(name).tcp(7777).portable("share-group", "games")
}

fn game(world: &World, name: &str) -> Service {
    fixed(world, name).portable("ports", "auto")
}

async fn join(world: &World, names: &[&str]) -> Vec<SocketAddr> {
    for name in names {
        world.apply(game(world, name));
    }
    world.settle().await;
    names.iter().map(|name| reachable(world, name)).collect()
}

#[track_caller]
fn reachable(world: &World, name: &str) -> SocketAddr {
    world.assert_ready(name);
    let (endpoint, cloud) = (world.endpoint(name), world.snapshot());
    let ports: Vec<_> = cloud.backends_at(endpoint).iter().map(|backend| backend.port).collect();
    assert_eq!(ports, [world.node_port(name, 7777); 3], "{name} at {endpoint}");
    endpoint
}

fn sizes(world: &World) -> Vec<usize> {
    let mut sizes: Vec<_> =
        world.snapshot().instances.iter().map(|instance| instance.listeners.len()).collect();
    sizes.sort_unstable();
    sizes
}

async fn a_group_grows_by_the_quota_that_the_cloud_shows_and_shrinks_again(cloud: Cloud) {
    const NAMES: [&str; 7] = ["a", "b", "c", "d", "red/a", "red/b", "red/c"];
    let world = with_quota(cloud, Quota::ListenersPerInstance, 3);
    let endpoints = join(&world, &NAMES).await;
    assert_eq!(sizes(&world), [1, 3, 3]);
    assert!(endpoints.iter().all(|at| (20_000..30_000).contains(&at.port())), "{endpoints:?}");
    let shown = &world.object(Kind::Service, "a")["status"]["loadBalancer"]["ingress"][0];
    assert_eq!(shown["ports"], json!([{"port": endpoints[0].port(), "protocol": "TCP"}]));
    assert!(shown["ipMode"] == "Proxy" || shown["hostname"].is_string(), "{shown}");
    assert_at_rest(&world).await;

    let alone = NAMES.into_iter().find(|name| world.instance(name).listeners.len() == 1).unwrap();
    world.delete(alone);
    world.settle().await;
    assert_eq!(sizes(&world), [3, 3]);
    NAMES.into_iter().filter(|name| *name != alone).for_each(|name| world.delete(name));
    world.settle().await;
    world.assert_cloud_is_empty();
}

async fn a_newcomer_takes_no_backends_from_a_member(cloud: Cloud) {
    let world = with_quota(cloud, Quota::BackendsPerInstance, 7);
    let members = join(&world, &["a", "b"]).await;
    let watched = members.clone();
    world.emulator.on_change(move |emulator, call| {
        let cloud = emulator.snapshot();
        assert!(watched.iter().all(|at| cloud.backends_at(*at).len() == 3), "after {}", call.action);
    });
    let newcomer = join(&world, &["c"]).await[0];
    assert_ne!(newcomer.ip(), members[0].ip());
    assert_eq!(sizes(&world), [1, 2]);
    assert_eq!(world.instance("a").groups.len(), 2);
    assert_eq!(world.snapshot().loose_groups, []);
}

async fn stated_quotas_need_no_refusal(cloud: Cloud) {
    let world = with_quota(cloud, Quota::ListenersPerInstance, 2);
    world.edit_provider(
        json!({"limits": {"quotas": {"listenersPerInstance": 2, "backendsPerInstance": 200}}}),
    );
    join(&world, &["a", "b", "c", "d", "e"]).await;
    assert_eq!(sizes(&world), [1, 2, 2]);
    assert!(world.emulator.calls().iter().all(|call| call.took_effect || !call.is_write));
}

async fn a_full_group_names_its_limit_and_lets_the_next_in_when_one_leaves(cloud: Cloud) {
    let world = World::new(cloud);
    declare(&world, json!({"maxInstances": 2, "autoPorts": null}));
    for name in ["a", "b"] {
        world.apply(fixed(&world, name));
    }
    world.settle().await;
    assert_ne!(reachable(&world, "a").ip(), reachable(&world, "b").ip());

    let (before, probe) = (world.bookmark(), Probe::start(&world, "b", 7777));
    for name in ["c", "d"] {
        world.apply(fixed(&world, name));
        world.settle().await;
        world.ready(name).assert("ShareGroupFull", &["maxInstances of 2", "port 7777/TCP"]);
    }
    world.assert_no_writes_since(before);

    world.delete("a");
    world.settle().await;
    reachable(&world, "c");
    assert!(!world.ready("d").ok);
    declare(&world, json!({"autoPorts": null}));
    world.settle().await;
    reachable(&world, "d");
    probe.assert_no_gap();
}

async fn a_place_outlives_the_operator_and_the_binding(cloud: Cloud) {
    let world = with_quota(cloud, Quota::ListenersPerInstance, 1);
    join(&world, &["a"]).await;
    let endpoint = join(&world, &["b"]).await[0];
    // A new choice would now be another.
    world.delete("a");
    declare(&world, json!({"maxInstances": 1, "autoPorts": "1000-1999"}));
    world.settle().await;
    let before = world.bookmark();

    world.remove(Kind::LoadBalancerBinding, "b");
    world.settle().await;
    world.stop();
    world.lose_binding("b");
    world.restart().await;
    world.replace(game(&world, "b"));
    world.settle().await;
    let edit = json!({"autoPorts": [{"servicePort": 7777, "port": 1000}], "move": {"phase": "Leaving"}});
    world.patch(Kind::LoadBalancerBinding, "b", json!({"spec": {"projection": edit}}));
    world.settle().await;

    assert_eq!(reachable(&world, "b"), endpoint);
    world.assert_no_writes_since(before);
}

async fn a_released_member_is_taken_over_where_it_was(cloud: Cloud) {
    let world = with_quota(cloud, Quota::ListenersPerInstance, 1);
    join(&world, &["a"]).await;
    let endpoint = join(&world, &["b"]).await[0];
    world.delete("a");
    world.apply(game(&world, "b").portable("release", "true"));
    world.settle().await;
    assert_eq!(world.get(Kind::LoadBalancerBinding, "b"), None);

    world.apply(game(&world, "b").portable("take-over", "true"));
    world.settle().await;
    assert_eq!(reachable(&world, "b"), endpoint);
    world.delete("b");
    world.settle().await;
    world.assert_cloud_is_empty();
}

async fn a_member_keeps_its_ports_as_it_adds_and_removes_others(cloud: Cloud) {
    let world = World::new(cloud);
    declare(&world, json!({"autoPorts": "20000-20001"}));
    let endpoint = join(&world, &["a"]).await[0];
    let shown = || {
        let ports = world.object(Kind::Service, "a")["status"]["loadBalancer"]["ingress"][0]["ports"].clone();
        ports.items().iter().map(|it| format!("{}/{}", it["port"], it["protocol"].text())).collect::<Vec<_>>()
    };
    let (first, other) = (endpoint.port(), endpoint.port() ^ 1);

    world.apply(game(&world, "a").udp(7777).tcp(80));
    world.settle().await;
    let all = [format!("{first}/TCP"), format!("{first}/UDP"), format!("{other}/TCP")];
    assert_eq!(shown(), all);

    world.apply(game(&world, "a").udp(7777).tcp(80).tcp(81));
    world.settle().await;
    world.ready("a").assert("ShareGroupFull", &["autoPorts 20000-20001"]);
    assert_eq!(shown(), all);

    world.apply(fixed(&world, "a"));
    world.settle().await;
    world.ready("a").assert("ImmutableOption", &["fairlead.dev/ports"]);
    assert_eq!(shown(), all[..1]);
    assert_eq!((world.backends_at(endpoint), sizes(&world)), (NODES.map(String::from).into(), vec![1]));
}

async fn a_freed_port_is_given_out_last(cloud: Cloud) {
    let world = World::new(cloud);
    declare(&world, json!({"maxInstances": null, "autoPorts": "20000-20003"}));
    let freed = join(&world, &["a", "b"]).await[0];
    world.delete("a");
    world.settle().await;
    let given = [join(&world, &["c"]).await, join(&world, &["d"]).await, join(&world, &["e"]).await].concat();
    assert_eq!((BTreeSet::from_iter(&given).len(), given[2]), (3, freed));

    world.apply(game(&world, "f"));
    world.settle().await;
    world.ready("f").assert("ShareGroupFull", &["maxInstances of 1", "autoPorts 20000-20003"]);
}

async fn a_bad_range_stops_only_those_that_need_a_port(cloud: Cloud) {
    let world = World::new(cloud);
    declare(&world, json!({}));
    let endpoint = join(&world, &["member"]).await[0];
    world.apply(game(&world, "newcomer"));
    for range in ["30000-20000", "", "0-10", "1-65536", "20000"] {
        declare(&world, json!({"autoPorts": range}));
        world.settle().await;
        world
            .ready("newcomer")
            .assert("InvalidProvider", &["autoPorts", &format!("{range:?}"), "1 to 65535"]);
        assert_eq!(reachable(&world, "member"), endpoint);
    }
    world.apply(fixed(&world, "newcomer"));
    world.settle().await;
    assert_eq!(reachable(&world, "newcomer"), SocketAddr::new(endpoint.ip(), 7777));
}

async fn auto_is_refused_where_it_cannot_work(cloud: Cloud) {
    let world = World::new(cloud);
    declare(&world, json!({}));
    world.add_pool("east", cloud);
    let auto = |name| world.service(name).tcp(7777).portable("ports", "auto");
    for (name, service, reason, words) in [
        ("alone", auto("alone"), "InvalidAnnotation", "needs a share group"),
        ("local", auto("local").portable("share-group", "other"), "NotPermitted", "no autoPorts"),
        ("vip", game(&world, "vip").portable("ip-mode", "VIP"), "InvalidAnnotation", "Proxy"),
        ("pooled", game(&world, "pooled").pools("name=east"), "Unsupported", "node pools"),
    ] {
        world.apply(service);
        world.settle().await;
        world.accepted(name).assert(reason, &["fairlead.dev/ports", words]);
    }
    world.assert_cloud_is_empty();

    // A provider that enforces it does not lock out the Services that are in no group.
    world.edit_provider(json!({"enforce": {"fairlead.dev/ports": "auto"}}));
    world.apply(fixed(&world, "member"));
    world.apply(world.service("web").tcp(7777));
    world.settle().await;
    assert!(reachable(&world, "member").port() >= 20_000);
    assert_eq!(reachable(&world, "web").port(), 7777);
}

async fn a_listener_that_a_person_made_is_avoided(cloud: Cloud) {
    let world = World::new(cloud);
    declare(&world, json!({}));
    let first = join(&world, &["a"]).await[0];
    world.console().create_listener(&world.instance("a").id, 7777).unwrap();
    world.apply(fixed(&world, "b"));
    world.settle().await;
    assert_ne!(reachable(&world, "b").ip(), first.ip());
}

async fn a_service_too_large_for_any_instance_holds_nothing(cloud: Cloud) {
    let world = with_quota(cloud, Quota::ListenersPerInstance, 2);
    declare(&world, json!({"maxInstances": 1}));
    world.apply(game(&world, "large").tcp(1).tcp(2));
    world.settle().await;
    world.ready("large").assert("ShareGroupFull", &["refused", "listeners"]);
    world.assert_cloud_is_empty();
    assert_at_rest(&world).await;

    join(&world, &["a", "b"]).await;

    // An edit gives it another try.
    world.delete("a");
    world.apply(game(&world, "large"));
    world.settle().await;
    reachable(&world, "large");
}

async fn a_newcomer_with_another_deletion_policy_gets_another_instance(cloud: Cloud) {
    let world = World::new(cloud);
    declare(&world, json!({}));
    world.apply(game(&world, "a").portable("deletion-policy", "retain"));
    world.settle().await;

    assert_ne!(join(&world, &["b"]).await[0].ip(), reachable(&world, "a").ip());
    // A refused placement is no move.
    assert!(world.object(Kind::LoadBalancerBinding, "b")["spec"]["service"]["move"].is_null());
    assert!(world.events("b").iter().all(|event| event.reason != "Moving"));
}

async fn the_documented_quota_needs_no_refusal(cloud: Cloud) {
    let world = World::new(cloud);
    declare(&world, json!({}));
    let mut capabilities = fairlead::DRIVERS.iter().map(|driver| driver.capabilities);
    let quota =
        capabilities.find(|it| it.name == world.site.provider_type).unwrap().listeners_per_instance.unwrap();
    let with_many_ports =
        |name| (1..=quota / 2).fold(game(&world, name), Service::tcp).portable("backends", "pods");
    world.apply(with_many_ports("a"));
    world.apply(with_many_ports("b"));
    world.settle().await;

    assert_eq!(sizes(&world), [usize::from(quota / 2 + 1); 2]);
    assert!(world.events("a").iter().chain(&world.events("b")).all(|event| event.reason != "QuotaExceeded"));
}

async fn a_refusal_below_the_assumed_quota_names_the_field_to_set(cloud: Cloud) {
    let world = with_quota(cloud, Quota::ListenersPerInstance, 1);
    join(&world, &["a"]).await;
    join(&world, &["b"]).await;
    let warning = world.events("b").into_iter().find(|event| event.reason == "QuotaExceeded").unwrap();
    warning.assert("QuotaExceeded", &["set limits.quotas.listenersPerInstance to 1"]);
}

async fn a_port_range_cannot_take_the_automatic_ports(cloud: Cloud) {
    let world = World::new(cloud);
    declare(&world, json!({"maxInstances": 1}));
    let wide = || fixed(&world, "wide").portable("backends", "pods");
    for is_a_member in [false, true] {
        world.apply(wide().vendor("listener-port-range", "1000-40000:7777"));
        world.settle().await;
        world.accepted("wide").assert("NotPermitted", &["1000-40000", "autoPorts"]);
        assert_eq!(sizes(&world).len(), usize::from(is_a_member));
        world.apply(wide());
        world.settle().await;
    }
    join(&world, &["a"]).await;
}

async fn a_forged_hint_gets_no_further_instance(cloud: Cloud) {
    let world = World::new(cloud);
    declare(&world, json!({}));
    world.settle().await;
    world.stop();
    let seat = json!({"provider": world.site.provider, "shareGroup": "games", "spansNamespaces": true});
    for (name, forged) in
        [("far", json!({"ordinal": 3})), ("low", json!({"autoPorts": [{"servicePort": 7777, "port": 443}]}))]
    {
        world.apply(game(&world, name));
        let mut seat = seat.clone();
        json_patch::merge(&mut seat, &forged);
        let hint = json!({"uid": world.object(Kind::Service, name).uid(), "seats": [seat]});
        world.annotate(name, "fairlead.dev/bound", &hint.to_string());
    }
    world.restart().await;
    assert!(
        world
            .snapshot()
            .instances
            .iter()
            .flat_map(|instance| &instance.listeners)
            .all(|it| it.port >= 20_000)
    );
    assert!(world.cluster.list(Kind::LoadBalancerBinding).iter().all(|binding| {
        binding["spec"]["instance"]["ordinal"].is_null() || binding["status"]["instanceId"].is_null()
    }));
    assert!(world.snapshot().instances.len() <= 1);
}

fn ports_shown(world: &World, name: &str) -> Vec<u16> {
    let service = world.object(Kind::Service, name);
    let ports = service["status"]["loadBalancer"]["ingress"][0]["ports"].items();
    ports.iter().filter_map(|it| it["port"].port()).collect()
}

async fn a_port_that_waits_for_its_listener_is_reserved_and_not_shown(cloud: Cloud) {
    let world = with_quota(cloud, Quota::ListenersPerInstance, 2);
    world.apply(fixed(&world, "neighbour"));
    let open = join(&world, &["member"]).await[0].port();
    world.apply(game(&world, "member").tcp(7778));
    world.settle().await;
    world.ready("member").assert("QuotaExceeded", &[]);
    assert_eq!(ports_shown(&world, "member"), [open]);

    let binding = world.object(Kind::LoadBalancerBinding, "member");
    let picked = binding["spec"]["listeners"][1]["port"].port().unwrap();
    world.apply(fixed(&world, "neighbour").tcp(picked));
    world.emulator.configure(|it| it.quota_overrides.extend([(Quota::ListenersPerInstance, Some(3))]));
    world.restart().await;
    world.ready("neighbour").assert("PortConflict", &["member"]);
    assert_eq!(ports_shown(&world, "member"), [open, picked]);
    assert_eq!(world.listener("member", picked).backends[0].port, world.node_port("member", 7778));
}

async fn an_open_port_keeps_its_position_behind_a_closed_one(cloud: Cloud) {
    for (listeners, auto_ports, reason) in
        [(1, "20000-20009", "QuotaExceeded"), (9, "20000-20000", "ShareGroupFull")]
    {
        let world = with_quota(cloud, Quota::ListenersPerInstance, listeners);
        declare(&world, json!({"autoPorts": auto_ports}));
        let open = join(&world, &["member"]).await[0].port();
        let edited = world.service("member").tcp(7776).tcp(7777).tcp(7778);
        world.apply(edited.portable("share-group", "games").portable("ports", "auto"));
        world.settle().await;
        world.ready("member").assert(reason, &[]);
        let placeholder = json!({"port": 0, "protocol": "TCP", "error": "fairlead.dev/NoListener"});
        assert_eq!(
            world.object(Kind::Service, "member")["status"]["loadBalancer"]["ingress"][0]["ports"],
            json!([placeholder, {"port": open, "protocol": "TCP"}])
        );
    }
}

async fn a_member_can_replace_its_port_when_no_other_is_free(cloud: Cloud) {
    let world = World::new(cloud);
    declare(&world, json!({"autoPorts": "20000-20001"}));
    join(&world, &["first", "second"]).await;
    world.apply(world.service("first").udp(53).portable("share-group", "games").portable("ports", "auto"));
    world.settle().await;
    world.assert_ready("first");
    assert_eq!(ports_shown(&world, "first").len(), 1);
}
