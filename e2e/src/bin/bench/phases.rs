//! One controller's run through the workload, printed as a table.

use std::{collections::BTreeSet, path::Path, time::Duration};

use anyhow::{Result, ensure};
use fairlead_e2e::{Operator, Process, Testbed};
use fairlead_emulator::{Cloud, Outcome, Quotas, Settings};
use fairlead_sim::{Json, POOL, Site, Workload};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::{
    crowd::Crowd,
    objects::{NODES, node, nodes, send},
    peer::{Peer, Tuning},
    usage::{Usage, load_average},
};

/// A phase ends when the cloud is correct and has had no call for this long.
const QUIET: Duration = Duration::from_secs(6);
/// A controller that has made no call for this long will not mend the cloud.
const PATIENCE: Duration = Duration::from_mins(2);

#[derive(Clone, Copy)]
pub enum Contender<'a> {
    Fairlead,
    Peer(&'a Path, Tuning),
}

pub enum Running {
    Fairlead(Operator),
    Peer(Peer),
}

impl Contender<'_> {
    pub fn name(self) -> &'static str {
        match self {
            Self::Fairlead => "Fairlead",
            Self::Peer(_, Tuning::Default) => "The default peer",
            Self::Peer(_, Tuning::Tuned) => "The tuned peer",
        }
    }

    /// The default peer would take minutes.
    pub fn for_setting_up(self) -> Self {
        if let Self::Peer(program, _) = self { Self::Peer(program, Tuning::Tuned) } else { self }
    }

    /// `resync` is for Fairlead.
    pub async fn start(self, bed: &Testbed, cloud: Cloud, resync: &str) -> Result<Running> {
        Ok(match self {
            Self::Fairlead => {
                let pools = if Site::of(cloud).is_edge() { "--pools=own" } else { "--pools=off" };
                Running::Fairlead(bed.operator(&[&format!("--resync={resync}"), pools]).await?)
            }
            Self::Peer(program, tuning) => Running::Peer(Peer::start(program, tuning, bed, cloud)?),
        })
    }
}

impl Running {
    pub fn process(&mut self) -> &mut Process {
        match self {
            Self::Fairlead(operator) => operator,
            Self::Peer(peer) => &mut peer.process,
        }
    }
}

struct Run<'a> {
    bed: &'a Testbed,
    workload: Workload,
    controller: Running,
    phase_began: Instant,
    /// By the controller's earlier processes.
    used: Usage,
    cpu_reported: Duration,
    calls: usize,
}

pub async fn run(cloud: Cloud, contender: Contender<'_>, services: usize, crowded: bool) -> Result<()> {
    let latency = Duration::from_millis(50);
    let settings = Settings { latency, quotas: Quotas::Off, data_plane: false, ..Settings::default() };
    let bed = &Testbed::empty(settings).await?;
    bed.add_provider(cloud).await?;
    let workload = Workload::new(Site::of(cloud), services, NODES);
    if Site::of(cloud).is_edge() {
        bed.add_pool(POOL, cloud, &[]).await?;
    }
    send(bed, &["create"], &nodes(bed, cloud, 0..NODES)?).await?;
    send(bed, &["create"], &workload.manifests()).await?;
    let crowd = if crowded { Some(Crowd::gather(bed, cloud).await?) } else { None };

    println!("\n{}, with {services} Services\n", contender.name());
    println!("| Phase | Reads | Writes | Correct after | CPU | Load average |\n{}|", "| --- ".repeat(6));
    let phase_began = Instant::now();
    let controller = contender.start(bed, cloud, "0").await?;
    let (used, cpu_reported, calls) = Default::default();
    let mut run = Run { bed, workload, controller, phase_began, used, cpu_reported, calls };
    run.end_phase("Create", QUIET).await?;

    send(bed, &["create"], &[node(bed, cloud, &run.workload.add_node(), NODES)?]).await?;
    run.end_phase("A node joins", QUIET).await?;

    send(bed, &["replace"], &[run.workload.move_one_local_pod()]).await?;
    run.end_phase("One Local pod moves", QUIET).await?;

    send(bed, &["replace"], &run.workload.move_a_pod_of_each_cluster_service()).await?;
    run.end_phase("A pod moves in every Cluster Service", QUIET).await?;

    if let Some(mut crowd) = crowd {
        crowd.send_heartbeats(bed).await?;
        run.end_phase("Heartbeats", QUIET).await?;
    }

    run.used = run.usage()?;
    run.controller.process().terminate().await?;
    run.controller = contender.start(bed, cloud, "0").await?;
    run.end_phase("Restart", QUIET * 2).await?;

    run.workload.delete_all();
    bed.kubectl("delete --raw /api/v1/namespaces/default/services?fieldSelector=spec.type=LoadBalancer")
        .await?;
    run.end_phase("Delete", QUIET).await?;

    let Usage { cpu, peak_kib } = run.usage()?;
    println!("\n{} calls, {cpu:.2?} of CPU, {:.1} MiB at the peak", run.calls, f64::from(peak_kib) / 1024.0);
    Ok(())
}

impl Run<'_> {
    fn usage(&mut self) -> Result<Usage> {
        Ok(self.used.then(Usage::of(self.controller.process().pid())?))
    }

    /// The cloud is checked only at rest, to leave the CPU to the controller. It has been correct since its last change.
    async fn end_phase(&mut self, name: &str, quiet: Duration) -> Result<()> {
        let (mut calls, mut last_call) = (Vec::new(), Instant::now());
        loop {
            sleep(Duration::from_millis(500)).await;
            self.controller.process().ensure_running()?;
            calls.extend(self.bed.cloud.take_calls());
            last_call = calls.last().map_or(last_call, |call| last_call.max(call.at));
            if last_call.elapsed() >= quiet {
                let Err(flaw) = self.check().await? else { break };
                let refused = calls.iter().filter(|call| call.outcome != Outcome::Ok);
                let refused: BTreeSet<_> = refused.map(|call| (&call.action, call.outcome.code())).collect();
                ensure!(last_call.elapsed() < PATIENCE, "{name}: {flaw}. The cloud refused {refused:?}");
                sleep(quiet).await;
            }
        }
        let writes = calls.iter().filter(|call| call.is_write).count();
        let last_change = calls.iter().rfind(|call| call.took_effect);
        let time = last_change.map(|call| format!("{:.2?}", call.at - self.phase_began)).unwrap_or_default();
        let cpu = self.usage()?.cpu.saturating_sub(self.cpu_reported);
        println!(
            "| {name} | {} | {writes} | {time} | {cpu:.2?} | {} |",
            calls.len() - writes,
            load_average()?
        );
        self.cpu_reported += cpu;
        self.calls += calls.len();
        self.phase_began = Instant::now();
        Ok(())
    }

    async fn check(&self) -> Result<Result<(), String>> {
        let selector = "--field-selector=spec.type=LoadBalancer";
        let services: Value = self.bed.plane.admin().get(&["services", selector]).await?;
        Ok(self.workload.check(&self.bed.cloud.snapshot(), services["items"].items()))
    }
}
