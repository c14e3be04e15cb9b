//! The Services and the cloud that the real controller left, kept in a file.

use std::{fs, net::IpAddr};

use anyhow::{Result, bail};
use fairlead_emulator::Dump;
use fairlead_sim::{Json, addresses};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Scene, load_balancers, run_pods};
use crate::{ReservedPort, Testbed, repository};

#[derive(Serialize, Deserialize)]
pub struct Fixture {
    services: Vec<Value>,
    cloud: Dump,
}

impl Fixture {
    pub async fn of(bed: &Testbed, scene: &Scene) -> Result<Self> {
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
        Ok(Self { services, cloud: bed.cloud.dump(scene.cloud)? })
    }

    pub fn save(&self, scene: &Scene) -> Result<()> {
        Ok(fs::write(repository(scene.fixture), serde_json::to_string(self)? + "\n")?)
    }

    /// Puts it all in place. The instances move to the addresses that `block` holds, so that they meet no
    /// other test's, and their owner tags follow the UIDs that the Services get.
    pub async fn restore(bed: &Testbed, scene: &Scene, block: &ReservedPort) -> Result<()> {
        let mut text = fs::read_to_string(repository(scene.fixture))?;
        let recorded: Self = serde_json::from_str(&text)?;
        let Some(&IpAddr::V4(address)) = addresses(&recorded.services[0]).first() else {
            bail!("the first Service has no address");
        };
        let [_, old @ .., _] = address.octets();
        let new = block.address().port().to_be_bytes();

        for (old, new) in spellings(old).iter().zip(spellings(new)) {
            text = text.replace(old, &new);
        }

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

/// The ways in which a block of loopback addresses is written. The IDs of an NLB and its listeners spell its address.
fn spellings([high, low]: [u8; 2]) -> [String; 3] {
    [
        format!("\"127.{high}.{low}."),
        format!("nlb-7f{high:02x}{low:02x}"),
        format!("lsn-7f{high:02x}{low:02x}"),
    ]
}

/// What the vendor's controller names and tags a Service's instance with.
fn default_name(service: &Value) -> String {
    format!("a{:.31}", service.uid().replace('-', ""))
}
