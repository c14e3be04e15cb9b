//! The Services and the cloud that the real controller left, kept in a file.

use std::fs;

use anyhow::{Context, Result};
use fairlead_emulator::{Cloud, Dump};
use fairlead_sim::Json;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{load_balancers, run_pods};
use crate::{ReservedPort, Testbed, repository};

const FILE: &str = "e2e/fixtures/alibaba-controller.json";

#[derive(Serialize, Deserialize)]
pub struct Fixture {
    services: Vec<Value>,
    cloud: Dump,
}

impl Fixture {
    pub async fn of(bed: &Testbed) -> Result<Self> {
        let mut services = load_balancers(bed).await?;
        for service in &mut services {
            for (part, field) in [
                ("/metadata", "creationTimestamp"),
                ("/metadata", "resourceVersion"),
                ("/metadata/annotations", "kubectl.kubernetes.io/last-applied-configuration"),
                ("/spec", "clusterIP"),
                ("/spec", "clusterIPs"),
            ] {
                service.pointer_mut(part).and_then(|part| part.as_object_mut()?.remove(field));
            }
        }
        Ok(Self { services, cloud: bed.cloud.dump(Cloud::AlibabaSlb)? })
    }

    pub fn save(&self) -> Result<()> {
        Ok(fs::write(repository(FILE), serde_json::to_string(self)? + "\n")?)
    }

    /// Puts it all in place. The instances move to the addresses that `block` holds, so that they meet no
    /// other test's, and their owner tags follow the UIDs that the Services get.
    pub async fn restore(bed: &Testbed, block: &ReservedPort) -> Result<()> {
        let text = fs::read_to_string(repository(FILE))?;
        let recorded: Self = serde_json::from_str(&text)?;
        let address = recorded.services[0]["status"]["loadBalancer"]["ingress"][0]["ip"].text();
        let (old_block, _) = address.rsplit_once('.').context("the first Service has no address")?;
        let [high, low] = block.address().port().to_be_bytes();
        let mut text = text.replace(&format!("\"{old_block}."), &format!("\"127.{high}.{low}."));

        let send = async |command: &str, items: &[Value]| {
            let args: Vec<_> = command.split(' ').chain(["--filename=-"]).collect();
            let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
            bed.plane.admin().run_with_input(&args, &list.to_string()).await
        };
        send("create", &recorded.services).await?;
        for (old, new) in recorded.services.iter().zip(load_balancers(bed).await?) {
            text = text.replace(old.uid(), new.uid()).replace(&default_name(old), &default_name(&new));
        }
        let restored: Self = serde_json::from_str(&text)?;
        send("replace --subresource=status", &restored.services).await?;
        // First, or the health checks would begin by taking every member out.
        run_pods(bed).await?;
        Ok(bed.cloud.restore(&restored.cloud)?)
    }
}

/// What the vendor's controller names and tags a Service's instance with.
fn default_name(service: &Value) -> String {
    format!("a{:.31}", service.uid().replace('-', ""))
}
