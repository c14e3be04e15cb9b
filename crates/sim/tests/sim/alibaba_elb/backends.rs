//! The one list of backends.

use fairlead_emulator::{Cloud, Switch};
use fairlead_sim::{Kind, POOL_LABEL, Setup, World};
use serde_json::json;

use super::{NODES, annotated, assert_at_rest, serve, with_web};

fn weights(world: &World) -> Vec<u32> {
    let mut backends = world.listener("web", 80).backends;
    backends.sort();
    backends.iter().map(|backend| backend.weight).collect()
}

#[tokio::test(start_paused = true)]
async fn weights_come_from_the_annotation_and_never_from_pods() {
    let world = with_web(&[("scheduler", "wrr"), ("backend-weight", "base=50,node-1=80,node-2=0")]).await;
    assert_eq!(weights(&world), [80, 0, 50]);
    world.set_pods("web", ["node-1", "node-1", "node-3"]);
    world.apply(annotated(&world, "web", &[]).local());
    world.settle().await;
    assert_eq!(world.backends("web", 80), ["node-1", "node-3"]);
    assert_eq!(weights(&world), [100, 100]);
}

#[tokio::test(start_paused = true)]
async fn labels_choose_and_exclude_nodes() {
    let world = World::new(Cloud::AlibabaElb);
    world.label_node("node-1", "key2", "val2");
    world.label_node("node-2", "key2", "val2");
    world.label_node("node-2", "node.kubernetes.io/exclude-from-external-load-balancers", "true");
    serve(&world, &[("backend-label", "key2=val2")]).await;
    assert_eq!(world.backends("web", 80), ["node-1"]);
    world.patch(Kind::Node, "node-3", json!({"spec": {"unschedulable": true}}));
    serve(&world, &[]).await;
    assert_eq!(world.backends("web", 80), ["node-1", "node-3"]);
    serve(&world, &[("remove-unscheduled-backend", "on")]).await;
    assert_eq!(world.backends("web", 80), ["node-1"]);
}

#[tokio::test(start_paused = true)]
async fn ack_edges_pool_label_counts_and_a_node_that_is_cut_off_stays() {
    let world = World::new(Cloud::AlibabaElb);
    let metadata = json!({
        "labels": {POOL_LABEL: null, "alibabacloud.com/nodepool-id": "east"},
        "annotations": {"node.beta.alibabacloud.com/autonomy": "true"},
    });
    world.patch(Kind::Node, "node-1", json!({"metadata": metadata}));
    world.set_node_ready("node-1", false);
    serve(&world, &[]).await;
    assert_eq!(world.backends("web", 80), NODES);
}

#[tokio::test(start_paused = true)]
async fn a_stopped_or_unknown_server_does_not_block_the_others() {
    let world = World::new(Cloud::AlibabaElb);
    world.add_node("node-4");
    world.emulator.remove_server("i-node-1");
    world.emulator.edit_inventory(|inventory| {
        inventory.servers.iter_mut().filter(|server| server.id == "i-node-2").for_each(|s| s.running = false);
    });
    serve(&world, &[]).await;
    world.ready("web").assert("BackendsRefused", &["i-node-1", "i-node-2"]);
    assert_eq!(world.backends("web", 80), ["node-3", "node-4"]);

    let unlabelled = json!({"metadata": {"labels": {"alibabacloud.com/ens-instance-id": null}}});
    world.patch(Kind::Node, "node-1", unlabelled);
    world.remove(Kind::Node, "node-2");
    world.settle().await;
    world.ready("web").assert("BackendsRefused", &["node-1", "ens-instance-id"]);
}

#[tokio::test(start_paused = true)]
async fn a_change_of_nodes_costs_one_call_for_each_twenty() {
    let world = World::new(Cloud::AlibabaElb);
    world.apply(annotated(&world, "web", &[]).tcp(443));
    world.settle().await;
    let before = world.bookmark();
    (4..=33).for_each(|number| world.add_node(&format!("node-{number}")));
    world.settle().await;
    let calls: Vec<_> = world.calls_since(before).into_iter().map(|call| call.action).collect();
    assert_eq!(calls, ["AddBackendServers"; 2]);
    assert_eq!(world.backends("web", 443).len(), 33);
    assert_at_rest(&world).await;
}

#[tokio::test(start_paused = true)]
async fn a_service_that_lost_its_permission_still_follows_its_nodes() {
    let world = with_web(&[]).await;
    world.edit_provider(json!({"namespaceSelector": {"matchLabels": {"team": "other"}}}));
    world.settle().await;
    world.add_node("node-4");
    world.settle().await;
    world.ready("web").assert("NotPermitted", &["namespaceSelector"]);
    assert_eq!(world.backends("web", 80).len(), 4);
}

#[tokio::test(start_paused = true)]
async fn many_nodes_come_and_go_in_batches_that_every_client_uses() {
    let mut setup = Setup { nodes: 40, ..Setup::new(Cloud::AlibabaElb) };
    setup.settings.switches.extend([Switch::ElbSmallBatches, Switch::ElbRemovalNeedsWeight]);
    let world = World::start(setup);
    serve(&world, &[]).await;
    assert_eq!(world.backends("web", 80).len(), 40);
    (2..=40).for_each(|number| world.remove(Kind::Node, &format!("node-{number}")));
    world.settle().await;
    assert_eq!(world.backends("web", 80), ["node-1"]);
    assert!(world.emulator.calls().iter().all(|call| !call.is_write || call.took_effect));
}
