//! Credentials, quotas, tags, and the behaviour that no source confirms.

use std::time::Duration;

use fairlead_emulator::{ACCESS_KEY_ID, Cloud, Key, Quota, Role, Switch};
use fairlead_sim::{Json, Kind, Setup, World};
use serde_json::json;

use super::{ID, NODES, assert_at_rest, blb, delete, key, personal_tags, tagged_blb, with_web, world};

/// Makes each call that the provider has, bar those for a take-over.
async fn tour(switches: &[Switch]) {
    println!("with {switches:?}");
    let mut setup = Setup::new(Cloud::BaiduBlb);
    setup.settings.switches.extend(switches);
    setup.settings.visibility_lag = Duration::from_secs(6);
    let world = World::start(setup);
    let id = tagged_blb(&world, &[("team", "shop")]);
    world.wait(Duration::from_secs(10)).await;
    let found = blb(&world, &id);
    world.apply(world.service("web").tcp(80).udp(53).vendor("scheduler", "LeastConnection"));
    world.apply(world.service("api").tcp(443).annotate(ID, &id).portable("backends", "pods"));
    world.apply(world.service("kept").tcp(80).vendor("reserve-lb", "true"));
    world.apply(world.service("freed").tcp(80));
    world.set_pods("api", ["node-1", "node-2"]);
    world.settle().await;

    world.edit("web", json!({"spec": {"ports": [{"name": "tcp-80", "port": 80, "nodePort": 31234}]}}));
    world.annotate("web", &key("elastic-ip-bandwidth-in-mbps"), "50");
    world.annotate("api", &key("load-balancer-healthy-threshold"), "2");
    world.set_pods("api", ["node-2", "node-3"]);
    world.settle().await;
    assert_at_rest(&world).await;
    for service in ["web", "api", "kept", "freed"] {
        world.assert_ready(service);
    }
    assert_eq!(world.backends("web", 80), NODES);
    assert_eq!(world.backends("api", 443), ["api-node-2-0", "api-node-3-0"]);
    assert_eq!(world.listener("api", 443).health_check.map(|check| check.healthy_threshold), Some(2));

    let (kept, freed) = (world.instance("kept").id, world.instance("freed").id);
    world.annotate("freed", "fairlead.dev/release", "true");
    for service in ["web", "api", "kept"] {
        delete(&world, service).await;
    }
    assert_eq!((world.snapshot().instances.len(), world.snapshot().eips.len()), (3, 2));
    assert_eq!(blb(&world, &id), found);
    assert!(blb(&world, &kept).tags["fairlead.dev/owner"].contains("-retained-"));
    assert!(!json!(blb(&world, &freed)).to_string().contains("fl1-"));
    assert_eq!(personal_tags(&world), [blb(&world, &freed).tags["cce-created"].as_str(); 2]);
}

#[tokio::test(start_paused = true)]
async fn it_works_with_each_switch_either_way() {
    let switches: Vec<_> =
        Switch::ALL.iter().copied().filter(|s| format!("{s:?}").starts_with("Blb")).collect();
    assert!(!switches.is_empty());
    for on in [&[][..], &switches].into_iter().chain(switches.chunks(1)) {
        tour(on).await;
    }
}

#[tokio::test(start_paused = true)]
async fn tcp_and_udp_share_a_number_where_the_account_allows() {
    let world = world();
    world.apply(world.service("dns").tcp(53).udp(53));
    world.settle().await;
    world.assert_ready("dns");
    world.apply(world.service("dns").udp(53));
    world.settle().await;
    assert_eq!(world.instance("dns").listeners.len(), 1);
    assert_eq!(world.listener("dns", 53).attributes["listenerType"], "UDP");

    world.emulator.configure(|settings| settings.switches.extend([Switch::BlbOneProtocolPerPort]));
    world.apply(world.service("dns").tcp(53).udp(53));
    world.settle().await;
    world.ready("dns").assert("CloudRefused", &["TCP and UDP"]);
    assert_eq!(world.backends("dns", 53), NODES);
}

#[tokio::test(start_paused = true)]
async fn a_full_quota_is_named() {
    for (quota, most, words) in [
        (Quota::Instances, 0, &["BLBs per account"][..]),
        (Quota::ListenersPerInstance, 1, &["listeners per BLB"]),
        (Quota::BackendsPerInstance, 2, &["backend servers per BLB", "Local"]),
        (Quota::TagPairs, 2, &["tags"]),
    ] {
        let world = world();
        world.emulator.configure(|settings| settings.quota_overrides.extend([(quota, Some(most))]));
        world.apply(world.service("web").tcp(80).tcp(443));
        world.settle().await;
        world.ready("web").assert("QuotaExceeded", words);

        world.emulator.configure(|settings| settings.quota_overrides.clear());
        world.settle().await;
        world.assert_ready("web");
    }
}

#[tokio::test(start_paused = true)]
async fn the_providers_tags_go_on_blbs_and_eips_and_cannot_forge_a_mark() {
    let world = world();
    world.edit_provider(json!({"tags": {"团队": "a/b.c"}}));
    world.apply(world.service("web").tcp(80));
    world.settle().await;
    assert_eq!([&world.instance("web").tags["团队"], &world.snapshot().eips[0].tags["团队"]], ["a/b.c"; 2]);
    world.edit_provider(json!({"tags": {"团队": "d"}}));
    world.settle().await;
    assert_eq!(world.instance("web").tags["团队"], "d");
    assert_at_rest(&world).await;

    let before = world.bookmark();
    world.apply(world.service("api").tcp(80));
    for reserved in ["cce-created", "cce-resource-name", "fairlead.dev/owner"] {
        world.edit_provider(json!({"tags": {reserved: "mine"}}));
        world.settle().await;
        world.ready("api").assert("CloudRefused", &[reserved]);
        world.edit_provider(json!({"tags": {reserved: null}}));
    }
    world.assert_no_writes_since(before);
}

#[tokio::test(start_paused = true)]
async fn the_instance_role_is_renewed_before_it_expires() {
    let world = world();
    world.emulator.add_role(Role::instance("worker"));
    world.emulator.configure(|settings| settings.max_key_lifetime = Duration::from_mins(10));
    world.emulator.revoke_key(ACCESS_KEY_ID);
    world.edit_provider(json!({"credentials": {"secretRef": null, "instanceRole": {}}}));
    world.apply(world.service("web").tcp(80));
    world.settle().await;
    world.assert_ready("web");

    let before = world.bookmark();
    world.wait(Duration::from_mins(30)).await;
    world.add_node("node-4");
    world.settle().await;
    assert_eq!(world.backends("web", 80).len(), 4);
    let calls = world.calls_since(before);
    assert!(calls.iter().any(|call| call.action == "GetStsCredential"));
    assert!(calls.iter().all(|call| call.outcome.code() == "Ok"), "{calls:?}");
}

#[tokio::test(start_paused = true)]
async fn settings_that_baidu_cannot_honour_are_refused() {
    let identity = json!({"secretRef": null, "workloadIdentity": {"role": "lb"}});
    for (spec, field) in [
        (json!({"credentials": identity}), "workloadIdentity"),
        (json!({"credentials": {"secretRef": null, "instanceRole": {"name": "worker"}}}), "instanceRole"),
        (json!({"vendorClusterId": "cce-abcdefghijklm"}), "vendorClusterId"),
        (json!({"network": null}), "vpcId"),
    ] {
        let world = world();
        world.edit_provider(spec);
        world.settle().await;
        world.provider_ready().assert("InvalidProvider", &[field]);
    }
}

#[tokio::test(start_paused = true)]
async fn another_accounts_keys_are_reported_and_never_read_as_absence() {
    for switches in [&[][..], &[Switch::BlbForeignVpcIsForbidden]] {
        let world = with_web().await;
        world.emulator.configure(|settings| settings.switches.extend(switches));
        world.emulator.add_key(Key::new("FAKE-OTHER", "FAKE-secret").in_account("2"));
        world.set_keys("FAKE-OTHER", "FAKE-secret");
        world.settle().await;
        let provider = world.provider_ready();
        assert!(!provider.ok && provider.message.contains("vpc-blb"), "{provider:?}");
        world.delete("web");
        world.settle().await;
        assert!(!world.object(Kind::Service, "web").finalizers().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_secret_is_reported() {
    let world = world();
    world.set_keys(ACCESS_KEY_ID, "FAKE-wrong");
    world.settle().await;
    world.provider_ready().assert("CredentialsRejected", &["SignatureDoesNotMatch"]);
}

#[tokio::test(start_paused = true)]
async fn a_paused_blb_is_reported() {
    let world = with_web().await;
    super::console(&world, "SetBlbStatus", &format!("blbId={} status=paused", world.instance("web").id));
    world.resync().await;
    world.ready("web").assert("InstanceUnusable", &["paused"]);
}

#[tokio::test(start_paused = true)]
async fn a_blb_that_stays_busy_for_seconds_is_waited_for() {
    let world = world();
    world.emulator.configure(|settings| {
        (settings.busy, settings.settle) = (Duration::from_secs(4), Duration::from_secs(20));
    });
    world.apply(world.service("web").tcp(80));
    world.set_pods("web", ["node-1"]);
    world.settle().await;
    world.assert_ready("web");
    assert!(world.events("web").iter().all(|event| event.ok));
    delete(&world, "web").await;
    world.assert_cloud_is_empty();
}

#[tokio::test(start_paused = true)]
async fn a_services_life_takes_few_calls() {
    let world = world();
    world.settle().await;
    let calls = async || {
        let before = world.bookmark();
        world.settle().await;
        world.calls_since(before).len()
    };
    world.apply(world.service("web").tcp(80));
    let create = calls().await;
    world.add_node("node-4");
    let join = calls().await;
    world.delete("web");
    assert_eq!([create, join, calls().await], [13, 1, 17]);
}
