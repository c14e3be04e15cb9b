//! Many Services that ask for one port join a share group at once, under SLB's documented rates and quotas. The
//! leader is killed on the way, and a member that was there before has its pod moved.

use std::time::Duration;

use anyhow::{Result, ensure};
use fairlead_e2e::{Operator, Testbed, eventually};
use fairlead_emulator::{Cloud::AlibabaSlb, Rates, Settings};
use fairlead_sim::{Games, Json, Site};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    dead_backend::{LONGEST, Pod, slice},
    objects::{NODES, nodes, send},
    usage::Usage,
};

const MOVES: usize = 20;
const LISTENER_QUOTA: usize = 50;
/// Of backend groups, and of listeners.
const CREATES_A_MINUTE: usize = 90;

pub async fn run(sizes: &[u16]) -> Result<()> {
    println!(
        "| Services | Instances | The rates allow | Took | Calls each | CPU each | Peak memory | Growth each | A move: median, worst |"
    );
    println!("{}|", "| --- ".repeat(9));
    for size in sizes {
        Box::pin(measure((*size).into())).await?;
    }
    Ok(())
}

/// The member that is there before counts as one of `services`.
async fn measure(services: usize) -> Result<()> {
    let settings = Settings {
        latency: Duration::from_millis(50),
        rates: Rates::Documented,
        data_plane: false,
        ..Settings::default()
    };
    let (bed, site) = (&Testbed::empty(settings).await?, Site::of(AlibabaSlb));
    bed.add_provider(AlibabaSlb).await?;
    bed.patch("lbprovider slb", json!({"spec": {"limits": null}})).await?;
    bed.patch("lbprovider slb", json!({"spec": Games::provider_spec()})).await?;
    send(bed, &["create"], &nodes(bed, AlibabaSlb, 0..NODES)?).await?;
    send(bed, &["create"], &[slice("moving", 80..81, 1), Games::member(site, "moving", 80).into()]).await?;
    let replica = async || bed.operator(&["--leader-elect", "--resync=0", "--pools=off"]).await;
    let mut leader = replica().await?;
    let mut pod = Pod::find(bed).await?;
    let standby = replica().await?;
    bed.until_quiet().await?;
    let idle = usage(&leader, &standby)?;
    bed.cloud.clear_calls();

    let (games, start) = (Games::new(site, services - 1, NODES), Instant::now());
    send(bed, &["create"], &games.manifests()).await?;
    let mut moves = Vec::new();
    for _ in 0..MOVES {
        sleep(Duration::from_millis(400 + fastrand::u64(..200))).await;
        moves.push(pod.move_within(LONGEST).await?);
    }
    moves.sort();
    until_there_are(bed, services * 3 / 5).await?;
    let of_the_leader = Usage::of(leader.pid())?;
    leader.kill().await?;
    until_there_are(bed, services).await?;
    bed.until_quiet_for(Duration::from_secs(15)).await?;

    let used = of_the_leader.then(Usage::of(standby.pid())?);
    eventually("each Service is reached where its status says", async || {
        let all: Value =
            bed.plane.admin().get(&["services", "--field-selector=spec.type=LoadBalancer"]).await?;
        games.check(&bed.cloud.snapshot(), all["items"].items()).map_err(anyhow::Error::msg)
    })
    .await?;
    let (instances, calls) = (bed.cloud.snapshot().instances.len(), bed.cloud.take_calls());
    ensure!(instances == services.div_ceil(LISTENER_QUOTA), "there are {instances} instances");
    let took = calls.iter().rfind(|call| call.took_effect).map(|call| call.at - start).unwrap_or_default();
    let count = u32::try_from(services)?;
    let for_the_services = u32::try_from(calls.len().saturating_sub(2 * MOVES))?;
    println!(
        "| {services} | {instances} | {} s | {took:.0?} | {:.2} | {:.1?} | {:.1} MiB | {} KiB | {:.2?}, {:.2?} |",
        (services - 2) / CREATES_A_MINUTE * 60,
        f64::from(for_the_services) / f64::from(count),
        used.cpu.saturating_sub(idle.cpu) / count,
        f64::from(used.peak_kib) / 1024.0,
        used.peak_kib.saturating_sub(idle.peak_kib) / count,
        moves[MOVES / 2],
        moves[MOVES - 1],
    );
    Ok(())
}

fn usage(leader: &Operator, standby: &Operator) -> Result<Usage> {
    Ok(Usage::of(leader.pid())?.then(Usage::of(standby.pid())?))
}

/// Waits for as long as listeners are still being made.
async fn until_there_are(bed: &Testbed, listeners: usize) -> Result<()> {
    let (mut most, mut since) = (0, Instant::now());
    while most < listeners {
        sleep(Duration::from_secs(1)).await;
        let now = bed.cloud.snapshot().instances.iter().map(|instance| instance.listeners.len()).sum();
        if now > most {
            (most, since) = (now, Instant::now());
        }
        ensure!(since.elapsed() < Duration::from_mins(2), "there are {most} listeners, and no more come");
    }
    Ok(())
}
