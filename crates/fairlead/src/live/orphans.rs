//! `fairlead orphans`.

use std::{net::IpAddr, process::ExitCode};

use anyhow::Context;
use clap::Args;
use fairlead_controller::{Orphan, Report};
use tokio::time::timeout;

use super::{Assume, LiveArgs};
use crate::cli::{exit_code, print};

#[derive(Debug, Args)]
pub struct OrphansArgs {
    #[command(flatten)]
    live: LiveArgs,
    /// Delete this orphan, with all else that bears its owner tag
    #[arg(long, value_name = "ID")]
    delete: Option<String>,
}

impl OrphansArgs {
    pub async fn execute(self) -> anyhow::Result<ExitCode> {
        let (operator, report) = self.live.look(Assume::Access).await?;
        let mut complete = true;
        for provider in &report.providers {
            if let Some(problem) = &provider.problem {
                eprintln!("provider {}: {problem}", provider.name);
                complete = false;
            }
        }
        let Some(id) = self.delete.as_deref() else {
            if complete && orphans(&report).next().is_none() {
                eprintln!("There are no orphans.");
            }
            for (provider, orphan) in orphans(&report) {
                print(&line(provider, orphan, &operator.orphans().addresses_of(provider, orphan).await?))?;
            }
            return Ok(exit_code(complete));
        };
        let (provider, _) = orphans(&report)
            .find(|(_, orphan)| orphan.id() == id)
            .with_context(|| format!("{id} is not among the orphans; nothing was deleted"))?;
        // A closed pipe is no reason to stop halfway.
        let deletion =
            operator.orphans().delete(provider, id, |step| drop(print(&format!("done: {step}\n"))));
        timeout(self.live.patience(), deletion)
            .await
            .context("the delete has not ended; see --timeout")??;
        Ok(ExitCode::SUCCESS)
    }
}

fn orphans(report: &Report) -> impl Iterator<Item = (&str, &Orphan)> {
    report
        .providers
        .iter()
        .flat_map(|provider| provider.orphans.iter().map(|orphan| (&*provider.name, orphan)))
}

fn line(provider: &str, orphan: &Orphan, addresses: &[IpAddr]) -> String {
    let namesake = orphan
        .namesake
        .as_ref()
        .map(|namesake| format!("\tmade for an earlier Service {namesake}; take-over adopts it"));
    let addresses = addresses.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(",");
    let service = orphan.service.as_ref().map_or_else(|| "-".to_owned(), ToString::to_string);
    let (id, owner_tag, kind) = (orphan.id(), orphan.owner_tag, orphan.resource.kind());
    format!("{id}\t{provider}\t{addresses}\t{owner_tag}\t{kind}\t{service}{}\n", namesake.unwrap_or_default())
}
