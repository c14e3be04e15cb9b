//! The provider contract with real traffic, for all clouds under one operator in one cluster.

use std::net::SocketAddr;

use anyhow::Result;
use fairlead_e2e::{Testbed, eventually, traffic};
use fairlead_emulator::{
    Cloud::{self, AlibabaSlb, BaiduBlb, VolcengineClb},
    Fault, Settings,
};
use fairlead_sim::{Json, Site};
use futures::future::try_join_all;
use serde_json::json;

/// For each cloud a provider, and a pool of its name with the nodes `<name>-1` and `<name>-2`.
async fn all_clouds() -> Result<Testbed> {
    let bed = Testbed::empty(Settings::default()).await?;
    for cloud in Cloud::ALL {
        let name = Site::of(cloud).provider;
        bed.add_provider(cloud).await?;
        bed.add_pool(name, cloud, &[&format!("{name}-1"), &format!("{name}-2")]).await?;
    }
    Ok(bed)
}

#[tokio::test]
async fn one_operator_carries_traffic_on_every_cloud() -> Result<()> {
    let bed = all_clouds().await?;
    let _operator = bed.operator(&[]).await?;
    let own = |cloud| Testbed::service(cloud, Site::of(cloud).provider).tcp(8080).udp(5353).local();
    bed.apply_all(Cloud::ALL.map(own)).await?;
    bed.play_kube_proxy().await?;
    try_join_all(Cloud::ALL.map(|cloud| follow_pods(&bed, cloud))).await?;
    bed.kubectl("delete services slb elb clb blb nlb").await?;
    assert!(bed.cloud.snapshot().is_empty());
    Ok(())
}

async fn follow_pods(bed: &Testbed, cloud: Cloud) -> Result<()> {
    let name = Site::of(cloud).provider;
    let [first, second, pod] = ["1", "2", "pod"].map(|suffix| format!("{name}-{suffix}"));
    bed.set_pods(name, &[(&pod, &first)]).await?;
    let address = bed.until_ready(name).await?;
    traffic::until_answered_by(address, &[&format!("{first}/{name}")]).await?;
    assert_eq!(traffic::ping(SocketAddr::new(address.ip(), 5353)).await?, format!("{first}/{name}"));

    let load = traffic::Load::start(vec![address]);
    bed.set_pods(name, &[(&pod, &second)]).await?;
    traffic::until_answered_by(address, &[&format!("{second}/{name}")]).await?;
    load.finish_without_failure(50).await?;
    if !Site::of(cloud).is_edge() {
        bed.kubectl(&format!("annotate service {name} fairlead.dev/backends=pods")).await?;
        traffic::until_answered_by(address, &[&pod]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn twenty_services_share_one_instance_and_nineteen_leave_unnoticed() -> Result<()> {
    let bed = all_clouds().await?;
    let _operator = bed.operator(&[]).await?;
    let clouds = [AlibabaSlb, VolcengineClb, BaiduBlb];
    let member = |cloud, number: u16| {
        let name = Site::of(cloud).provider;
        let service = Testbed::service(cloud, &format!("{name}{number}")).tcp(8000 + number);
        service.portable("share-group", "front").pools(&format!("cloud={name}"))
    };
    bed.apply_all(clouds.into_iter().flat_map(|cloud| (1..=20).map(move |number| member(cloud, number))))
        .await?;
    bed.play_kube_proxy().await?;
    bed.until_all_ready(60).await?;
    let instances = bed.cloud.snapshot().instances;
    assert_eq!(instances.iter().map(|instance| instance.listeners.len()).collect::<Vec<_>>(), [20, 20, 20]);

    let mut last = Vec::new();
    for name in ["slb", "clb", "blb"] {
        let address = bed.until_ready(&format!("{name}20")).await?;
        traffic::until_answered_by(address, &[&format!("{name}-1/{name}20"), &format!("{name}-2/{name}20")])
            .await?;
        last.push(address);
    }
    let load = traffic::Load::start(last);
    let leavers: Vec<_> = (1..20).map(|number| format!("slb{number} clb{number} blb{number}")).collect();
    bed.kubectl(&format!("delete services {}", leavers.join(" "))).await?;
    load.finish_without_failure(300).await?;
    assert!(bed.cloud.snapshot().instances.iter().all(|instance| instance.listeners.len() == 1));
    bed.kubectl("delete services slb20 clb20 blb20").await?;
    assert!(bed.cloud.snapshot().is_empty());
    Ok(())
}

#[tokio::test]
async fn one_service_spans_four_clouds_and_outlives_its_pool_objects() -> Result<()> {
    let bed = all_clouds().await?;
    let _operator = bed.operator(&[]).await?;
    bed.kubectl("create namespace shop").await?;
    let service = Testbed::service(AlibabaSlb, "shop/web").tcp(8080).class("fairlead.dev/pools");
    bed.apply(service.pools("cloud in (slb, elb, clb, blb)")).await?;
    bed.until_ready("shop/web").await?;
    assert_eq!(
        bed.object("service", "shop/web").await?["status"]["loadBalancer"]["ingress"].items().len(),
        4
    );
    let mut addresses = Vec::new();
    for cloud in [AlibabaSlb, Cloud::AlibabaElb, VolcengineClb, BaiduBlb] {
        let pool = Site::of(cloud).provider;
        let status = bed.object("ps", &format!("shop/web-{pool}")).await?["status"].take();
        let address = SocketAddr::new(status["loadBalancer"]["ingress"][0]["ip"].text().parse()?, 8080);
        assert_eq!(bed.cloud.snapshot().instance_at(address.ip()).unwrap().cloud, cloud);
        traffic::until_answered_by(address, &[&format!("{pool}-1/web"), &format!("{pool}-2/web")]).await?;
        addresses.push((pool, address));
    }

    let outage = bed.cloud.inject(Fault::outage(BaiduBlb));
    bed.kubectl("delete nodes slb-1 elb-1 clb-1 blb-1").await?;
    for (pool, address) in &addresses {
        if *pool == "blb" {
            bed.until_reason("lbprovider", "blb", "CloudUnavailable").await?;
            bed.cloud.clear_fault(outage);
        }
        traffic::until_answered_by(*address, &[&format!("{pool}-2/web")]).await?;
    }
    bed.until_ready("shop/web").await?;

    bed.take_writes();
    bed.kubectl("delete ps web-elb -n shop").await?;
    bed.until_reason("ps", "shop/web-elb", "Ready").await?;
    assert_eq!(bed.take_writes(), [""; 0]);

    bed.patch("nodepool clb", json!({"metadata": {"labels": {"cloud": "none"}}})).await?;
    bed.kubectl("delete nodepool blb").await?;
    let left = bed.until_cloud("two instances are left", |cloud| cloud.instances.len() == 2).await?;
    assert_eq!(left.eips.len(), 1);
    eventually("two pools are shown", async || {
        anyhow::ensure!(bed.kubectl("get ps -n shop -o name").await?.lines().count() == 2);
        anyhow::ensure!(
            bed.object("service", "shop/web").await?["status"]["loadBalancer"]["ingress"].items().len() == 2
        );
        Ok(())
    })
    .await?;

    bed.kubectl("delete crd nodepools.apps.openyurt.io").await?;
    bed.until_reason("service", "shop/web", "NoPools").await?;
    bed.until_quiet().await?;
    assert_eq!(bed.cloud.snapshot(), left);

    bed.kubectl("delete namespace shop").await?;
    assert!(bed.cloud.snapshot().is_empty());
    Ok(())
}
