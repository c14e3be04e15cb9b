//! What all commands that talk to a cluster share.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, anyhow};
use clap::{Args, ValueEnum};
use fairlead_cloud_client::Https;
use fairlead_controller::{Config, Operator, PoolMode};
use prometheus::Registry;

use crate::DRIVERS;

/// The cluster is the one that the Pod runs in, or that `KUBECONFIG` names.
#[derive(Debug, Args)]
pub struct ClusterArgs {
    /// The operator's namespace, which holds the providers' Secrets and the Lease
    #[arg(long, env = "FAIRLEAD_NAMESPACE", default_value = "fairlead-system")]
    namespace: String,
    /// Tells this cluster's owner tags from others'. Never change it [default: derived from the UID of kube-system]
    #[arg(long, env = "FAIRLEAD_CLUSTER_ID", value_parser = cluster_id)]
    cluster_id: Option<String>,
    /// Who makes PoolServices
    #[arg(long, value_enum, default_value_t = Pools::Off)]
    pools: Pools,
    /// Where the ServiceAccount tokens for workload identity are mounted
    #[arg(long, value_name = "DIR", default_value_os_t = Config::default().token_folder)]
    token_folder: PathBuf,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Pools {
    /// Services cannot select node pools
    Off,
    /// Fairlead, from NodePools
    Own,
    /// OpenYurt's yurt-manager
    Openyurt,
}

/// It goes into the vendors' own tags too, so it keeps to what they all accept.
fn cluster_id(text: &str) -> Result<String, &'static str> {
    let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    (plain && (1..=63).contains(&text.len()))
        .then(|| text.to_owned())
        .ok_or("allowed: 1 to 63 letters, digits and -_.")
}

impl ClusterArgs {
    pub fn config(&self) -> Config {
        Config {
            namespace: self.namespace.clone(),
            cluster_id: self.cluster_id.clone(),
            pools: match self.pools {
                Pools::Off => PoolMode::Off,
                Pools::Own => PoolMode::Own,
                Pools::Openyurt => PoolMode::OpenYurt,
            },
            token_folder: self.token_folder.clone(),
            ..Config::default()
        }
    }
}

async fn client() -> anyhow::Result<kube::Client> {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
    let _already_installed = rustls::crypto::ring::default_provider().install_default();
    // Its message has all the causes already.
    let found = kube::Config::infer()
        .await
        .map_err(|error| anyhow!("cannot find a cluster; set KUBECONFIG: {error}"))?;
    kube::Client::try_from(found).map_err(|error| anyhow!("cannot connect to the cluster: {error}"))
}

/// A runtime on a thread of its own, for work that no busy pass may hold up.
pub fn spawn_thread(name: &str) -> std::io::Result<tokio::runtime::Handle> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name(name.into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}

/// Starts a thread for the Lease, with a connection of its own.
pub async fn renewer() -> anyhow::Result<fairlead_controller::Renewer> {
    let runtime = spawn_thread("lease")?;
    Ok(fairlead_controller::Renewer { client: runtime.spawn(client()).await??, runtime })
}

pub async fn operator(config: Config, registry: &Registry) -> anyhow::Result<Operator> {
    let client = client().await?;
    let transport = Https::new().context("cannot set up HTTPS")?;
    Ok(Operator::new(client, Arc::new(transport), DRIVERS, config, registry)?)
}
