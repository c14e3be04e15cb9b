//! The chart's values for ACK, with the real controller running the whole time.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, ensure};
use fairlead_e2e::{Operator, Release, Testbed, eventually, repository, take_over};
use fairlead_emulator::{Cloud::AlibabaSlb, Settings};
use fairlead_sim::Json;
use serde_json::Value;

use crate::peer::{Peer, Tuning};

const OLDER: usize = 5;
const NEW: usize = 20;

pub async fn run(program: &Path) -> Result<()> {
    let bed = &Testbed::empty(Settings { data_plane: false, ..Settings::default() }).await?;
    bed.cloud.add_vpc(fairlead_sim::Site::of(AlibabaSlb).network());
    bed.add_nodes(AlibabaSlb, &["n1", "n2"]).await?;
    let services = |stem: &'static str, count| {
        (0..count).map(move |n| Testbed::service(AlibabaSlb, &format!("{stem}-{n}")).classless().tcp(80))
    };
    bed.apply_all(services("older", OLDER)).await?;
    let mut peer = Peer::start(program, Tuning::Tuned, bed, AlibabaSlb)?;
    peer.process.until("the peer holds its Services", || take_over::SLB.vendor_holds_all(bed)).await?;
    bed.until_quiet().await?;
    let (older, its_instances) = (named(bed, "older").await?, bed.cloud.snapshot().instances);
    bed.take_writes();

    let release = Release::install(bed, AlibabaSlb, &repository("config/values/ack.yaml"), &[]).await?;
    let operator = release.start(bed).await?;
    bed.apply_all(services("new", NEW)).await?;
    bed.until_all_ready(NEW).await?;
    // A controller that starts looks at every Service.
    peer.process.terminate().await?;
    let calls = bed.cloud.call_count();
    peer = Peer::start(program, Tuning::Tuned, bed, AlibabaSlb)?;
    eventually("the peer calls again", async || {
        (bed.cloud.call_count() > calls).then_some(()).context("it has not")
    })
    .await?;
    let writes = only_our_writes(bed, &operator).await?;

    let (unchanged, ours): (Vec<_>, Vec<_>) =
        bed.cloud.snapshot().instances.into_iter().partition(|it| its_instances.contains(it));
    ensure!(
        unchanged.len() == OLDER && named(bed, "older").await? == older,
        "something of the peer's has changed"
    );
    ensure!(
        ours.len() == NEW && ours.iter().all(|it| it.tags.contains_key("fairlead.dev/owner")),
        "the new instances are {ours:?}"
    );
    for service in named(bed, "new").await? {
        ensure!(service.finalizers() == ["fairlead.dev/cleanup"], "the peer has touched {service}");
    }
    println!(
        "{NEW} new Services have one instance each. All {writes} writes were Fairlead's, and none was for the peer's {OLDER}."
    );

    let address = &older[0]["status"]["loadBalancer"]["ingress"][0]["ip"];
    bed.kubectl("annotate service older-0 fairlead.dev/take-over=true").await?;
    ensure!(bed.until_ready("older-0").await?.ip().to_string() == *address, "the address has changed");
    // The manifest knows nothing of the take-over, and a replaced Service must still be hidden from the peer.
    let manifest = Value::from(services("older", 1).next().context("there is one")?).to_string();
    bed.plane.admin().run_with_input(&["replace", "--filename=-"], &manifest).await?;
    bed.until_quiet().await?;
    let taken = bed.object("service", "older-0").await?;
    ensure!(taken.finalizers() == ["fairlead.dev/cleanup"], "the peer has come back to {taken}");
    println!("One of those is taken over and replaced, with these writes: {:?}", bed.take_writes());
    peer.process.ensure_running()
}

async fn named(bed: &Testbed, stem: &str) -> Result<Vec<Value>> {
    let list: Value = bed.plane.admin().get(&["services"]).await?;
    Ok(list["items"].items().iter().filter(|service| service.name().starts_with(stem)).cloned().collect())
}

/// Compares the writes that the cloud got with those that the operator has counted, and returns their number.
async fn only_our_writes(bed: &Testbed, operator: &Operator) -> Result<u32> {
    bed.until_quiet().await?;
    let mut writes = BTreeMap::<_, u32>::new();
    for action in bed.take_writes() {
        *writes.entry(action).or_default() += 1;
    }
    for (action, count) in &writes {
        let ours = operator.metric("fairlead_cloud_calls_total", &[&format!("action={action:?}")]).await?;
        ensure!(
            ours.to_string() == count.to_string(),
            "of {count} calls of {action}, {ours} were Fairlead's"
        );
    }
    Ok(writes.values().sum())
}
