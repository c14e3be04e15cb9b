//! Tests on a real node. Run them as root, with `cargo xtask test --node`.

mod argocd;
mod harness;
mod installation;
mod monitoring;
mod operations;
mod rollouts;
mod webhook;

use anyhow::{Result, ensure};
use tokio::process::Command;

/// Runs a program to success, and returns what it printed.
async fn run(command: &mut Command) -> Result<String> {
    let output = command.kill_on_drop(true).output().await?;
    let [printed, errors] =
        [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
    ensure!(output.status.success(), "{:?} failed: {printed}{errors}", command.as_std());
    Ok(printed)
}
