//! How long each command takes on the workload.

use std::{fs, process::Stdio, time::Duration};

use anyhow::{Result, ensure};
use fairlead_e2e::{Testbed, programs};
use fairlead_emulator::{Cloud::AlibabaSlb, Quotas, Settings};
use fairlead_sim::{Site, Workload};
use serde_json::Value;
use tokio::{process::Command, time::Instant};

use crate::objects::{NODES, nodes, send};

pub async fn run() -> Result<()> {
    println!("| Command | Services | Took | Cloud calls each |\n{}|", "| --- ".repeat(4));
    for services in [200, 2000] {
        Box::pin(measure(services)).await?;
    }
    Ok(())
}

async fn measure(services: u16) -> Result<()> {
    let settings = Settings { quotas: Quotas::Off, data_plane: false, ..Settings::default() };
    let bed = &Testbed::empty(settings).await?;
    bed.add_provider(AlibabaSlb).await?;
    let manifests = Workload::new(Site::of(AlibabaSlb), services.into(), NODES).manifests();
    send(bed, &["create"], &nodes(bed, AlibabaSlb, 0..NODES)?).await?;
    send(bed, &["create"], &manifests).await?;
    let mut operator = bed.operator(&["--resync=0", "--pools=off"]).await?;
    while operator.metric("fairlead_bindings", &[r#"reason="Ready""#]).await? < f64::from(services) {
        operator.ensure_running()?;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    operator.terminate().await?;
    bed.cloud.configure(|settings| settings.latency = Duration::from_millis(50));

    let file = tempfile::NamedTempFile::new()?;
    let documents: Vec<_> =
        manifests.iter().chain([&bed.provider(AlibabaSlb)]).map(Value::to_string).collect();
    fs::write(&file, documents.join("\n---\n"))?;
    for name in ["check", "plan", "orphans", "release"] {
        let mut command = Command::new(programs::built("fairlead")?);
        command.arg(name).args((name == "check").then(|| file.path()));
        command.env("KUBECONFIG", bed.plane.kubeconfig()).stdin(Stdio::null());
        bed.cloud.clear_calls();
        let start = Instant::now();
        let output = command.output().await?;
        let (took, calls) = (start.elapsed(), u32::try_from(bed.cloud.take_calls().len())?);
        ensure!(output.status.success(), "{name}: {:.2000}", String::from_utf8_lossy(&output.stderr));
        println!("| `{name}` | {services} | {took:.2?} | {:.2} |", f64::from(calls) / f64::from(services));
    }
    Ok(())
}
