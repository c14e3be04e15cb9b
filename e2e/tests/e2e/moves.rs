//! The guides to moves and to game servers, as they are printed, under traffic.

use std::{collections::BTreeSet, net::SocketAddr, sync::Arc};

use anyhow::{Context, Result, ensure};
use fairlead_e2e::{Testbed, eventually, traffic};
use fairlead_emulator::{Cloud, Quota};
use fairlead_sim::endpoint;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{commands::fairlead, guides::blocks};

/// Clients learn of the Service's address from its status, a little late.
async fn follow_the_status(bed: &Testbed, shown: &Mutex<SocketAddr>) -> Result<()> {
    loop {
        let now = endpoint(&bed.object("service", "web").await?).context("the Service shows no address")?;
        *shown.lock() = now;
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_service_moves_to_a_share_group_a_private_instance_and_nlb_with_no_failed_request() -> Result<()> {
    let stops = blocks("moves")?;
    let bed = Testbed::on(Cloud::AlibabaSlb).await?;
    bed.add_second_provider(Cloud::AlibabaSlb, "nlb").await?;
    let _operator = bed.operator(&[]).await?;
    // Only root could bind the guide's port.
    let apply = async |stop: &str, time| {
        bed.plane.apply(&stop.replace("port: 80,", "port: 8080,").replace("10m", time)).await
    };
    apply(&stops[0], "").await?;
    bed.play_kube_proxy().await?;
    bed.set_pods("web", &[("web-1", "n1")]).await?;
    let mut address = bed.until_ready("web").await?;
    let shown = Arc::new(Mutex::new(address));
    let latest = shown.clone();
    let load = traffic::Load::send_to(std::iter::repeat_with(move || *latest.lock()));

    let move_along = async {
        let mut visited = Vec::new();
        for stop in &stops[1..] {
            apply(stop, "10m").await?;
            let old = address;
            address = bed.until_moved("web", old).await?;
            eventually("the time left is shown", async || {
                let table = bed.kubectl("get lbbindings").await?;
                ensure!(table.contains("Draining, 10m left") && table.contains("Current"), "{table}");
                Ok(())
            })
            .await?;
            fairlead(&bed, "plan", &[]).await?.succeeds(&["move: Draining, 10m left"]);
            traffic::get(old, "/").await?;

            eventually("the clients have followed", async || {
                (*shown.lock() == address).then_some(()).context("not yet")
            })
            .await?;
            apply(stop, "3s").await?;
            let cloud = bed.until_cloud("one instance is left", |cloud| cloud.instances.len() == 1).await?;
            visited.push((cloud.instances[0].cloud, cloud.instances[0].public_address.is_some()));
            eventually("one binding is left", async || {
                let names = bed.kubectl("get lbbindings --output=name").await?;
                ensure!(names.lines().count() == 1, "{names}");
                Ok(())
            })
            .await?;
        }
        anyhow::Ok(visited)
    };
    let visited = tokio::select! {
        visited = Box::pin(move_along) => visited?,
        ended = follow_the_status(&bed, &shown) => return ended,
    };
    assert_eq!(visited, [(Cloud::AlibabaSlb, true), (Cloud::AlibabaSlb, false), (Cloud::AlibabaNlb, false)]);
    println!("none of {} requests failed", load.finish_without_failure(200).await?);

    bed.kubectl("delete service web").await?;
    assert_eq!(bed.cloud.snapshot(), fairlead_emulator::Snapshot::default());
    Ok(())
}

#[tokio::test]
async fn game_servers_are_reached_at_the_address_and_port_that_their_status_shows() -> Result<()> {
    let [provider, service] = &blocks("game-servers")?[..] else { panic!("it has two") };
    let bed = Testbed::on(Cloud::AlibabaSlb).await?;
    bed.cloud.configure(|settings| settings.quota_overrides.extend([(Quota::ListenersPerInstance, Some(2))]));
    bed.patch("lbprovider slb", json!({"spec": serde_saphyr::from_str::<Value>(provider)?})).await?;
    bed.kubectl("label namespace default team=games").await?;
    let _operator = bed.operator(&[]).await?;

    let names = ["room-1", "room-2", "room-3"];
    for name in names {
        bed.plane.apply(&service.replace("room-1", name)).await?;
        bed.set_pods(name, &[(&format!("{name}-pod"), "n1")]).await?;
    }
    let mut addresses = BTreeSet::new();
    for name in names {
        let address = bed.until_ready(name).await?;
        assert_eq!(eventually("UDP is answered", || traffic::ping(address)).await?, format!("{name}-pod"));
        addresses.insert(address.ip());
    }
    assert_eq!(addresses.len(), 2);

    let edit = json!({"spec": {"instance": {"ordinal": 5}}});
    assert!(
        format!("{:#}", bed.patch("lbbinding room-1", edit).await.unwrap_err())
            .contains("ordinal is immutable")
    );
    bed.kubectl("delete services room-1 room-2 room-3").await?;
    assert!(bed.cloud.snapshot().is_empty());
    Ok(())
}
