//! `cargo xtask bench`: what a workload costs the operator, and Alibaba's controller beside it.

mod crowd;
mod isolation;
mod objects;
mod peer;
mod phases;
mod take_over;
mod upgrade;
mod usage;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Parser;

use crate::{peer::Tuning, phases::Contender};

#[derive(Parser)]
#[command(
    bin_name = "cargo xtask bench",
    about = "Measure calls, time, CPU and memory on a real control plane"
)]
struct Args {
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
    /// Instead of measuring, take Services over from the peer and hand them back
    #[arg(long, requires = "peer")]
    take_over: bool,
    /// Instead of measuring, upgrade from the release that is checked out and built in this folder
    #[arg(long, value_name = "FOLDER")]
    upgrade_from: Option<PathBuf>,
    /// With --take-over or --upgrade-from, write what was provisioned to the test's fixture
    #[arg(long)]
    record: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(checkout) = &args.upgrade_from {
        return upgrade::run(checkout, args.record).await;
    }
    let find =
        |path: &PathBuf| path.canonicalize().with_context(|| format!("cannot find {}", path.display()));
    let peer = args.peer.as_ref().map(find).transpose()?;
    if let Some(peer) = &peer {
        isolation::enter()?;
        if args.take_over {
            return take_over::run(peer, args.record).await;
        }
    }
    let peers = peer.iter().flat_map(|peer| args.tuning.iter().map(|tuning| Contender::Peer(peer, *tuning)));
    for contender in [Contender::Fairlead].into_iter().chain(peers) {
        phases::run(contender, args.services.into(), args.crowd).await?;
    }
    Ok(())
}
