//! Runs each kind of load at two sizes, to show whether its cost grows faster than the load does, and whether it
//! delays the backends of another Service.

use std::time::Duration;

use anyhow::{Result, ensure};
use fairlead_e2e::{Operator, Testbed};
use fairlead_emulator::{Cloud, Quotas, Settings};
use fairlead_sim::Json;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::{
    dead_backend::{LONGEST, Pod, slice},
    loads::{Load, objects},
    objects::{NODES, nodes, send},
    usage::Usage,
};

/// Gated Pods that are starting cost something for as long as they wait, so they are watched for a fixed time.
const GATE_WAIT: Duration = Duration::from_secs(20);
const PATIENCE: Duration = Duration::from_mins(20);
/// A move adds one backend and removes one.
const WRITES_OF_A_MOVE: usize = 2;

pub async fn run(loads: &[Load]) -> Result<()> {
    println!(
        "| Load | Size | Ready after | CPU each | Peak memory | Cloud writes each | Cloud reads each | API writes each | A move: median, worst |"
    );
    println!("{}|", "| --- ".repeat(9));
    for load in loads {
        for size in [load.smaller_size(), load.smaller_size() * 10] {
            Box::pin(measure(*load, size)).await?;
        }
    }
    Ok(())
}

/// The objects exist before the operator starts, so the figures include its start.
async fn measure(load: Load, size: u16) -> Result<()> {
    let latency = Duration::from_millis(50);
    let bed =
        &Testbed::empty(Settings { latency, quotas: Quotas::Off, data_plane: false, ..Settings::default() })
            .await?;
    let mut pod = serve_the_moving_pod(bed, load.cloud()).await?;
    send(bed, &["create"], &objects(bed, load, size).await?).await?;

    bed.cloud.clear_calls();
    let (revision, start) = (etcd_revision(bed).await?, Instant::now());
    let mut operator = bed.operator(&["--resync=0"]).await?;
    let least = if load == Load::GatedPods { GATE_WAIT } else { Duration::ZERO };
    let (mut moves, mut took) = (Vec::new(), None);
    // The first move also waits for the operator to read the instance.
    pod.move_within(PATIENCE).await?;
    while took.is_none() || start.elapsed() < least {
        sleep(Duration::from_millis(400 + fastrand::u64(..200))).await;
        moves.push(pod.move_within(LONGEST).await?);
        if took.is_none() && are_ready(&mut operator, load.bindings(size) + 1).await? {
            took = Some(start.elapsed());
        }
        ensure!(start.elapsed() < PATIENCE, "the bindings are not ready");
    }
    moves.sort();

    let (usage, calls) = (Usage::of(operator.pid())?, bed.cloud.take_calls());
    let writes = calls.iter().filter(|call| call.is_write).count();
    let api_writes = usize::try_from(etcd_revision(bed).await? - revision)?;
    let each = |count: usize| Ok::<_, anyhow::Error>(f64::from(u32::try_from(count)?) / f64::from(size));
    println!(
        "| {load:?} | {size} | {:.0?} | {:.2?} | {:.1} MiB | {:.2} | {:.2} | {:.2} | {:.2?}, {:.2?} |",
        took.unwrap_or_default(),
        usage.cpu / u32::from(size),
        f64::from(usage.peak_kib) / 1024.0,
        each(writes.saturating_sub((moves.len() + 1) * WRITES_OF_A_MOVE))?,
        each(calls.len() - writes)?,
        each(api_writes.saturating_sub(moves.len() + 1))?,
        moves[moves.len() / 2],
        moves[moves.len() - 1],
    );
    Ok(())
}

/// Adds the provider and the nodes, and a `Local` Service that shares them with the load. An ELB needs a pool, which
/// the load would select too, so there the Service is on SLB.
async fn serve_the_moving_pod(bed: &Testbed, of_the_load: Cloud) -> Result<Pod> {
    let cloud = if of_the_load == Cloud::AlibabaElb { Cloud::AlibabaSlb } else { of_the_load };
    bed.add_provider(cloud).await?;
    if cloud != of_the_load {
        bed.add_provider(of_the_load).await?;
    }
    let service = vec![Testbed::service(cloud, "moving").tcp(80).local().into(), slice("moving", 80..81, 1)];
    send(bed, &["create"], &[nodes(bed, cloud, 0..NODES)?, service].concat()).await?;
    let mut operator = bed.operator(&["--resync=0"]).await?;
    let pod = Pod::find(bed).await?;
    operator.terminate().await?;
    Ok(pod)
}

/// Listing thousands of bindings would take the CPU from the operator, so its metric is read instead.
async fn are_ready(operator: &mut Operator, bindings: u16) -> Result<bool> {
    operator.ensure_running()?;
    Ok(operator.metric("fairlead_bindings", &[r#"reason="Ready""#]).await? >= f64::from(bindings))
}

/// Every write to the API server raises it by one, whoever writes.
async fn etcd_revision(bed: &Testbed) -> Result<u32> {
    let list: Value = serde_json::from_str(&bed.kubectl("get --raw /api/v1/namespaces?limit=1").await?)?;
    Ok(list["metadata"]["resourceVersion"].text().parse()?)
}
