//! What a user would look at, and wait for.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use fairlead_emulator::Snapshot;
use fairlead_sim::{Json, READY, endpoint};
use serde_json::Value;
use tokio::time::sleep;

use super::Testbed;
use crate::eventually;

impl Testbed {
    pub async fn object(&self, kind: &str, name: &str) -> Result<Value> {
        let (admin, name) = self.admin_in(name);
        Ok(admin.get(&[kind, name]).await?)
    }

    /// Waits until the Ready condition of an object has this reason, and returns its message.
    pub async fn until_reason(&self, kind: &str, name: &str, reason: &str) -> Result<String> {
        let description = format!("{kind} {name} is {reason}");
        let waited = eventually(&description, async || {
            let object = self.object(kind, name).await?;
            let is_ready = |condition: &&Value| condition["type"] == READY || condition["type"] == "Ready";
            let ready = object["status"]["conditions"]
                .items()
                .iter()
                .find(is_ready)
                .context("it has no condition")?;
            ensure!(ready["reason"] == reason, "it is {}: {}", ready["reason"], ready["message"]);
            Ok(ready["message"].text().to_owned())
        });
        waited.await.with_context(|| self.end_of_log())
    }

    /// Waits until a Service is ready, and returns its first address with its first port.
    pub async fn until_ready(&self, service: &str) -> Result<SocketAddr> {
        self.until_reason("service", service, "Ready").await?;
        let service = self.object("service", service).await?;
        endpoint(&service).context("the Service shows no address")
    }

    /// Waits until a binding is ready, and returns its first address with its first port.
    pub async fn until_binding_ready(&self, name: &str) -> Result<SocketAddr> {
        self.until_reason("lbbinding", name, "Ready").await?;
        let binding = self.object("lbbinding", name).await?;
        let (ip, port) = (binding["status"]["addresses"][0].text(), &binding["spec"]["listeners"][0]["port"]);
        Ok(format!("{ip}:{port}").parse()?)
    }

    /// Waits until a Service is ready at another address than `old`, and returns that.
    pub async fn until_moved(&self, service: &str, old: SocketAddr) -> Result<SocketAddr> {
        eventually("the Service shows another address", async || {
            endpoint(&self.object("service", service).await?).filter(|now| *now != old).context("it does not")
        })
        .await
        .with_context(|| self.end_of_log())?;
        self.until_ready(service).await
    }

    /// Waits until this many Services are ready.
    pub async fn until_all_ready(&self, count: usize) -> Result<()> {
        let reasons = format!(
            "get services --all-namespaces -o jsonpath={{..conditions[?(@.type=='{READY}')].reason}}"
        );
        let description = format!("{count} Services are ready");
        let waited = eventually(&description, async || {
            let reasons = self.kubectl(&reasons).await?;
            ensure!(
                reasons.split(' ').filter(|reason| *reason == "Ready").count() == count,
                "they are {reasons}"
            );
            Ok(())
        });
        waited.await.with_context(|| self.end_of_log())
    }

    /// Waits for an Event with this reason, and returns its type and note.
    pub async fn until_event(&self, about: &str, reason: &str) -> Result<String> {
        let (admin, name) = self.admin_in(about);
        let selector = format!("--field-selector=involvedObject.name={name},reason={reason}");
        eventually(&format!("{about} has a {reason} Event"), async || {
            let events: Value = admin.get(&["events", &selector]).await?;
            let event = events["items"].items().last().context("there is none")?;
            Ok(format!("{}: {}", event["type"].text(), event["message"].text()))
        })
        .await
    }

    pub async fn until_cloud(
        &self,
        description: &str,
        holds: impl Fn(&Snapshot) -> bool,
    ) -> Result<Snapshot> {
        let waited = eventually(description, async || {
            let snapshot = self.cloud.snapshot();
            ensure!(holds(&snapshot), "the cloud is {}", serde_json::to_string(&snapshot)?);
            Ok(snapshot)
        });
        waited.await.with_context(|| self.end_of_log())
    }

    /// Waits until no cloud has had a call for two seconds.
    pub async fn until_quiet(&self) -> Result<()> {
        self.until_quiet_for(Duration::from_secs(2)).await
    }

    pub async fn until_quiet_for(&self, silence: Duration) -> Result<()> {
        eventually("the clouds get no more calls", async || {
            let before = self.cloud.call_count();
            sleep(silence).await;
            ensure!(self.cloud.call_count() == before, "they still do");
            Ok(())
        })
        .await
    }

    /// The write actions since the last time that this was asked.
    pub fn take_writes(&self) -> Vec<String> {
        self.cloud.take_calls().into_iter().filter(|call| call.is_write).map(|call| call.action).collect()
    }

    pub fn operator_log(&self) -> String {
        std::fs::read_to_string(self.plane.folder().join("fairlead.log")).unwrap_or_default()
    }

    fn end_of_log(&self) -> String {
        let log = self.operator_log();
        let lines: Vec<_> = log.lines().collect();
        format!("the operator's log ends:\n{}", lines[lines.len().saturating_sub(25)..].join("\n"))
    }
}
