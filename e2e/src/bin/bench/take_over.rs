//! A take-over from the real controller, and the way back.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use fairlead_e2e::{
    eventually,
    take_over::{self, Estate, Fixture},
};
use fairlead_emulator::Outcome;

use crate::peer::{Peer, Tuning};

pub async fn run(program: &Path, record: bool) -> Result<()> {
    let bed = take_over::testbed().await?;
    // Slow enough for the two controllers' passes to overlap.
    bed.cloud.configure(|settings| settings.latency = Duration::from_millis(50));
    bed.apply_all(take_over::services(&bed)?).await?;
    take_over::run_pods(&bed).await?;
    let start_peer = async || {
        let mut peer = Peer::start(program, Tuning::Default, &bed)?;
        peer.process.until("the peer holds every Service", || take_over::vendor_holds_all(&bed)).await?;
        bed.until_quiet().await?;
        anyhow::Ok(peer)
    };
    let mut peer = start_peer().await?;
    let calls = bed.cloud.take_calls();
    let refused: Vec<_> = calls.iter().filter(|call| call.outcome != Outcome::Ok).collect();
    ensure!(refused.is_empty(), "the emulator refused the peer's {refused:#?}");
    if record {
        Fixture::of(&bed).await?.save()?;
    }
    let estate = Estate::survey(&bed).await?;
    let names = estate.names();
    println!("The peer provisioned {} Services in {} calls.", names.len(), calls.len());

    let load = estate.load();
    let _operator = bed.operator(&["--pools=off"]).await?;
    let (first, rest) = names.split_at(names.len() / 2);
    println!("While it runs, Fairlead adopts {}: {:?}", first.len(), estate.adopt(first).await?);
    // A controller that starts looks at every Service, fenced or not.
    peer.process.terminate().await?;
    peer = Peer::start(program, Tuning::Default, &bed)?;
    eventually("the peer calls again", async || bed.cloud.calls().pop().context("it has not")).await?;
    bed.until_quiet().await?;
    ensure!(bed.take_writes().is_empty(), "the restarted peer wrote to the cloud");
    peer.process.terminate().await?;
    println!("It restarts and stops, and Fairlead adopts {}: {:?}", rest.len(), estate.adopt(rest).await?);

    println!("Fairlead releases them all: {:?}", estate.release().await?);
    let _peer = start_peer().await?;
    estate.ensure_as_found().await?;
    println!(
        "The peer holds them again. {} writes later, the cloud is as it first left it.",
        bed.take_writes().len()
    );
    println!("None of {} requests failed.", load.finish_without_failure(1000).await?);
    Ok(())
}
