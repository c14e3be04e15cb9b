//! `cargo xtask bench`: what a workload costs the operator, and Alibaba's controller beside it.

mod beside;
mod commands;
mod crowd;
mod dead_backend;
mod growing_group;
mod isolation;
mod loads;
mod objects;
mod peer;
mod phases;
mod scale;
mod take_over;
mod upgrade;
mod usage;
mod webhook;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use fairlead_e2e::take_over::{NLB, SLB};
use fairlead_emulator::Cloud;

use crate::{peer::Tuning, phases::Contender};

#[derive(Parser)]
#[command(
    bin_name = "cargo xtask bench",
    about = "Measure calls, time, CPU and memory on a real control plane"
)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
struct Args {
    /// The product for the workload, the time on a dead backend and --take-over
    #[arg(long, value_enum, default_value_t = Product::Slb, conflicts_with_all = ["webhook", "beside", "upgrade_from"])]
    product: Product,
    /// A binary of Alibaba's cloud controller manager, to run as well
    #[arg(long, value_name = "PATH")]
    peer: Option<PathBuf>,
    /// The peer's settings to run it with
    #[arg(long, value_enum, value_delimiter = ',', default_value = "tuned,default")]
    tuning: Vec<Tuning>,
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u16).range(2..=5000))]
    services: u16,
    /// Add 5,000 Nodes that send heartbeats, and 10,000 unrelated Services
    #[arg(long)]
    crowd: bool,
    /// Measure only the time on a dead backend, in these cases or else in all
    #[arg(long, value_enum, value_name = "CASES", value_delimiter = ',', num_args = 0..)]
    dead_backend: Option<Vec<dead_backend::Case>>,
    /// Measure only calls, time, CPU and memory
    #[arg(long, conflicts_with = "dead_backend")]
    workload: bool,
    /// Measure only how long the webhook takes to answer
    #[arg(long, conflicts_with_all = ["dead_backend", "workload"])]
    webhook: bool,
    /// Measure only a share group that grows, with each of these numbers of Services
    #[arg(long, value_name = "SERVICES", value_delimiter = ',', num_args = 0.., default_missing_value = "100,1000")]
    #[arg(conflicts_with_all = ["dead_backend", "workload", "webhook", "product", "peer"])]
    #[arg(value_parser = clap::value_parser!(u16).range(2..=2500))]
    growing_group: Option<Vec<u16>>,
    /// Measure only these loads, or else all, each at two sizes
    #[arg(long, value_enum, value_name = "LOADS", value_delimiter = ',', num_args = 0..)]
    #[arg(conflicts_with_all = ["dead_backend", "workload", "webhook", "growing_group", "product", "peer"])]
    scale: Option<Vec<loads::Load>>,
    /// Measure only how long check, plan, orphans and release take, with 200 and 2,000 Services
    #[arg(long, conflicts_with_all = ["dead_backend", "workload", "webhook", "growing_group", "scale", "product", "peer"])]
    commands: bool,
    /// Instead of measuring, install the chart beside the peer, and check that each keeps to its own Services
    #[arg(long, requires = "peer")]
    beside: bool,
    /// Instead of measuring, take Services over from the peer and hand them back
    #[arg(long, requires = "peer")]
    take_over: bool,
    /// Instead of measuring, upgrade from the release that is checked out and built in this folder
    #[arg(long, value_name = "FOLDER")]
    upgrade_from: Option<PathBuf>,
    /// With --upgrade-from, the version of that release
    #[arg(long, default_value = "0.2.0", requires = "upgrade_from")]
    release: String,
    /// With --take-over or --upgrade-from, write what was provisioned to the test's fixture
    #[arg(long)]
    record: bool,
}

/// The peer serves only the first two, and only the workload is measured on the others.
#[derive(Clone, Copy, ValueEnum)]
enum Product {
    Slb,
    Nlb,
    Elb,
    Clb,
    Blb,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(checkout) = &args.upgrade_from {
        return upgrade::run(checkout, &args.release, args.record).await;
    }
    if args.webhook {
        return webhook::run().await;
    }
    if args.commands {
        return commands::run().await;
    }
    if let Some(sizes) = &args.growing_group {
        return growing_group::run(sizes).await;
    }
    if let Some(loads) = &args.scale {
        return scale::run(if loads.is_empty() { ValueEnum::value_variants() } else { loads }).await;
    }
    let scene = match args.product {
        Product::Slb => &SLB,
        Product::Nlb => &NLB,
        Product::Elb => return workload_alone(Cloud::AlibabaElb, &args).await,
        Product::Clb => return workload_alone(Cloud::VolcengineClb, &args).await,
        Product::Blb => return workload_alone(Cloud::BaiduBlb, &args).await,
    };
    let find =
        |path: &PathBuf| path.canonicalize().with_context(|| format!("cannot find {}", path.display()));
    let peer = args.peer.as_ref().map(find).transpose()?;
    if let Some(peer) = &peer {
        isolation::enter()?;
        if args.beside {
            return beside::run(peer).await;
        }
        if args.take_over {
            return take_over::run(peer, scene, args.record).await;
        }
    }
    let peers = peer.iter().flat_map(|peer| args.tuning.iter().map(|tuning| Contender::Peer(peer, *tuning)));
    let contenders: Vec<_> = [Contender::Fairlead].into_iter().chain(peers).collect();
    for contender in contenders.iter().filter(|_| args.dead_backend.is_none()) {
        phases::run(scene.cloud, *contender, args.services.into(), args.crowd).await?;
    }
    if !args.workload {
        let cases = args.dead_backend.as_deref().filter(|cases| !cases.is_empty());
        dead_backend::run(scene.cloud, &contenders, cases.unwrap_or(ValueEnum::value_variants())).await?;
    }
    if !args.workload && args.dead_backend.is_none() {
        webhook::run().await?;
    }
    Ok(())
}

async fn workload_alone(cloud: Cloud, args: &Args) -> Result<()> {
    ensure!(args.workload && args.peer.is_none(), "this product needs --workload, and has no peer");
    phases::run(cloud, Contender::Fairlead, args.services.into(), args.crowd).await
}
