//! All of Kubernetes is lost, and the manifests are applied again with `take-over`.

use std::{collections::BTreeMap, net::SocketAddr};

use anyhow::{Result, ensure};
use fairlead_e2e::{Testbed, eventually, traffic};
use fairlead_emulator::{Cloud::AlibabaSlb, Settings};
use fairlead_sim::{Json, POOL, SECOND_PROVIDER, Service, endpoint};
use serde_json::{Value, json};

const OPERATOR_FLAGS: [&str; 1] = ["--cluster-id=shop-prod"];
const COUNT: usize = 100;

fn plain(name: &str, port: u16) -> Service {
    Testbed::service(AlibabaSlb, name).tcp(port).portable("backends", "pods")
}

/// Each Service as it is first applied, and as it is after its move, if it makes one.
fn services(existing: &str) -> Vec<(Service, Service)> {
    let game = |service: Service| service.portable("share-group", "games").portable("ports", "auto");
    let kind = |number: u16| {
        let service = plain(&format!("s{number}"), 8000 + number);
        let mover = service.clone().portable("move", "1h");
        let stays = |service: Service| (service.clone(), service);
        match number {
            0..40 => stays(game(service)),
            40..46 => stays(game(service.udp(8000 + number))),
            46..50 => (service, game(mover)),
            50..53 => (game(service), mover),
            53..56 => (service, mover.portable("provider", SECOND_PROVIDER)),
            56..59 => (service.portable("share-group", "old"), mover.portable("exposure", "private")),
            59..66 => stays(service.portable("share-group", "local")),
            66..72 => stays(service.reusing(existing)),
            72..78 => stays(service.pools(&format!("name={POOL}"))),
            78..83 => stays(service.portable("deletion-policy", "retain")),
            83..88 => stays(service.spec("loadBalancerSourceRanges", ["127.0.0.0/8"])),
            88..94 => stays(service.portable("provider", SECOND_PROVIDER)),
            _ => stays(service.portable("backends", "nodes")),
        }
    };
    (0..).take(COUNT).map(kind).collect()
}

async fn install(bed: &Testbed) -> Result<()> {
    bed.add_provider(AlibabaSlb).await?;
    bed.add_pool(POOL, AlibabaSlb, &["n1", "n2"]).await?;
    bed.add_second_provider(AlibabaSlb, SECOND_PROVIDER).await?;
    let games = json!({"name": "games", "maxInstances": 9, "autoPorts": "20000-29999"});
    let limits = json!({"quotas": {"listenersPerInstance": 20}});
    bed.patch("lbprovider slb", json!({"spec": {"shareGroups": [games], "limits": limits}})).await
}

/// The manifests of the Services and of their EndpointSlices. Each Service has one pod, of its own name.
async fn with_slices(bed: &Testbed, services: impl Iterator<Item = Service>) -> Result<Vec<Value>> {
    let mut manifests = Vec::new();
    for service in services.map(Value::from) {
        manifests.push(bed.run_pods(&service, &[(service.name(), "n1")]).await?);
        manifests.push(service);
    }
    Ok(manifests)
}

async fn list(bed: &Testbed) -> Result<Vec<Value>> {
    let list: Value =
        bed.plane.admin().get(&["services", "--field-selector=metadata.name!=kubernetes"]).await?;
    Ok(list["items"].items().to_vec())
}

async fn addresses_and_ports(bed: &Testbed) -> Result<BTreeMap<String, Value>> {
    Ok(list(bed)
        .await?
        .iter()
        .map(|it| (it.name().to_owned(), it["status"]["loadBalancer"].clone()))
        .collect())
}

async fn where_pod_backends_are_reached(bed: &Testbed) -> Result<Vec<SocketAddr>> {
    let services = list(bed).await?;
    let to_pods = services.iter().filter(|it| it.annotation("fairlead.dev/backends") == Some("pods"));
    Ok(to_pods.filter_map(endpoint).collect())
}

async fn until_draining(bed: &Testbed, count: usize) -> Result<()> {
    eventually("the old addresses drain", async || {
        let phases = bed.kubectl("get lbbindings -o jsonpath={..projection.move.phase}").await?;
        ensure!(phases.matches("Draining").count() == count, "the phases are {phases}");
        Ok(())
    })
    .await?;
    bed.until_all_ready(COUNT).await
}

#[tokio::test]
async fn every_address_and_port_comes_back_with_no_failed_request() -> Result<()> {
    let mut bed = Testbed::empty(Settings::default()).await?;
    install(&bed).await?;
    let existing = bed.console(AlibabaSlb).create_instance()?;
    let (first, last): (Vec<_>, Vec<_>) = services(&existing).into_iter().unzip();
    let mut operator = bed.operator(&OPERATOR_FLAGS).await?;
    bed.apply_all(with_slices(&bed, first.into_iter()).await?).await?;
    bed.until_all_ready(COUNT).await?;
    let mut targets = where_pod_backends_are_reached(&bed).await?;
    bed.apply_all(last.clone()).await?;
    until_draining(&bed, 13).await?;
    targets.extend(where_pod_backends_are_reached(&bed).await?);
    let before = addresses_and_ports(&bed).await?;
    let instances =
        |bed: &Testbed| bed.cloud.snapshot().instances.into_iter().map(|it| it.id).collect::<Vec<_>>();
    let instances_before = instances(&bed);

    let load = traffic::Load::start(targets.clone());
    operator.kill().await?;
    bed.lose_etcd().await?;
    install(&bed).await?;
    let _operator = bed.operator(&OPERATOR_FLAGS).await?;
    let mut manifests =
        with_slices(&bed, last.into_iter().map(|it| it.portable("take-over", "true"))).await?;
    fastrand::Rng::with_seed(1).shuffle(&mut manifests);
    bed.apply_all(manifests).await?;
    until_draining(&bed, 13).await?;
    load.finish_without_failure(2 * targets.len()).await?;

    assert_eq!(addresses_and_ports(&bed).await?, before);
    assert_eq!(instances(&bed), instances_before);
    bed.play_kube_proxy().await?;
    for service in list(&bed).await? {
        // The nodes have only now begun to answer, and must pass the health check.
        let address = endpoint(&service).expect("it is ready");
        let answer = eventually("the Service answers", async || traffic::get(address, "/").await).await?;
        assert_eq!(answer.trim().rsplit('/').next(), Some(service.name()));
    }

    bed.kubectl("delete services --field-selector=metadata.name!=kubernetes --wait=false").await?;
    crate::lifecycle::until_no_bindings(&bed).await?;
    let cloud = bed.cloud.snapshot();
    let is_retained = |tag: &String| tag.contains("-retained");
    let (retained, others): (Vec<_>, Vec<_>) =
        cloud.instances.iter().partition(|it| it.tags.values().any(is_retained));
    assert_eq!((retained.len(), others.len(), &others[0].id), (5, 1, &existing));
    assert!(cloud.instances.iter().all(|it| it.listeners.is_empty() && it.groups.is_empty()));
    assert!(cloud.acls.is_empty() && cloud.loose_groups.is_empty());
    Ok(())
}
