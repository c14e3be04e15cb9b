//! A take-over from the real controller, and the way back.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use fairlead_e2e::{
    eventually,
    take_over::{self, Estate, Fixture, Scene},
};
use fairlead_emulator::{Call, Outcome};

use crate::peer::{Peer, Tuning};

pub async fn run(program: &Path, scene: &'static Scene, record: bool) -> Result<()> {
    let bed = scene.testbed().await?;
    // Slow enough for the two controllers' passes to overlap.
    bed.cloud.configure(|settings| settings.latency = Duration::from_millis(50));
    bed.apply_all((scene.services)(&bed)?).await?;
    take_over::run_pods(&bed).await?;
    let start_peer = async || {
        let mut peer = Peer::start(program, Tuning::Tuned, &bed, scene.cloud)?;
        peer.process.until("the peer holds every Service", || scene.vendor_holds_all(&bed)).await?;
        bed.until_quiet_for(LONGEST_POLL).await?;
        anyhow::Ok(peer)
    };
    let mut peer = start_peer().await?;
    let calls = bed.cloud.take_calls();
    ensure_accepted(&calls)?;
    if record {
        Fixture::of(&bed, scene).await?.save(scene)?;
    }
    let estate = Estate::survey(&bed, scene).await?;
    let names = estate.names();
    println!("The peer provisioned {} Services in {} calls.", names.len(), calls.len());

    let load = estate.load();
    let _operator = bed.operator(&["--pools=off"]).await?;
    let (first, rest) = names.split_at(if scene.fence.is_some() { names.len() / 2 } else { 0 });
    if !first.is_empty() {
        println!("While it runs, Fairlead adopts {}: {:?}", first.len(), estate.adopt(first).await?);
        // A controller that starts looks at every Service, fenced or not.
        peer.process.terminate().await?;
        peer = Peer::start(program, Tuning::Tuned, &bed, scene.cloud)?;
        eventually("the peer calls again", async || bed.cloud.calls().pop().context("it has not")).await?;
        bed.until_quiet().await?;
        ensure!(bed.take_writes().is_empty(), "the restarted peer wrote to the cloud");
    }
    peer.process.terminate().await?;
    println!("It stops, and Fairlead adopts {}: {:?}", rest.len(), estate.adopt(rest).await?);

    println!("Fairlead releases them all: {:?}", estate.release().await?);
    let _peer = start_peer().await?;
    ensure_accepted(&bed.cloud.calls())?;
    estate.ensure_as_found().await?;
    println!("The peer holds them again, and the cloud is as it first left it: {:?}", bed.take_writes());
    println!("None of {} requests failed.", load.finish_without_failure(1000).await?);
    Ok(())
}

fn ensure_accepted(calls_of_the_peer: &[Call]) -> Result<()> {
    // The peer starts several jobs on one NLB at once, and tries again when it finds the lock held.
    let is_refused = |outcome: &Outcome| *outcome != Outcome::Ok && outcome.code() != "Conflict.Lock";
    let refused: Vec<_> = calls_of_the_peer.iter().filter(|call| is_refused(&call.outcome)).collect();
    ensure!(refused.is_empty(), "the emulator refused the peer's {refused:#?}");
    Ok(())
}

/// The peer looks at a listener's job every 2.2 s, so a shorter silence does not mean that it has finished.
const LONGEST_POLL: Duration = Duration::from_secs(5);
