//! The real binary, running.

use std::{
    ops::{Deref, DerefMut},
    path::Path,
    process::Command,
};

use anyhow::Result;

use crate::{Kubectl, Process, ReservedPort, programs, traffic};

pub struct Operator {
    process: Process,
    port: ReservedPort,
}

impl Operator {
    /// Runs `fairlead run` as that user, and waits until it is ready. It elects no leader unless a flag says so.
    pub async fn start(user: &Kubectl, flags: &[&str], log: &Path) -> Result<Self> {
        let port = ReservedPort::on_loopback()?;
        let mut command = Command::new(programs::built("fairlead")?);
        command.env("KUBECONFIG", user.kubeconfig()).arg("run").arg(format!("--listen={}", port.address()));
        let elects = flags.iter().any(|flag| flag.starts_with("--leader-elect"));
        command.args(flags).args((!elects).then_some("--leader-elect=false"));
        let mut process = Process::spawn(&command, log)?;
        process.until("the operator is ready", || traffic::get(port.address(), "/readyz")).await?;
        Ok(Self { process, port })
    }

    pub fn address(&self) -> std::net::SocketAddr {
        self.port.address()
    }

    /// The sum of a metric's series that have all these labels, each written `name="value"`.
    pub async fn metric(&self, name: &str, labels: &[&str]) -> Result<f64> {
        let page = traffic::get(self.address(), "/metrics").await?;
        let series = page.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
        let series = series.filter(|line| labels.iter().all(|label| line.contains(label)));
        Ok(series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum())
    }

    /// For a gauge that follows the cluster with a delay.
    pub async fn until_metric(&self, name: &str, expected: &str) -> Result<()> {
        crate::eventually(&format!("{name} is {expected}"), async || {
            let value = self.metric(name, &[]).await?.to_string();
            anyhow::ensure!(value == expected, "it is {value}");
            Ok(())
        })
        .await
    }
}

impl Deref for Operator {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Operator {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
