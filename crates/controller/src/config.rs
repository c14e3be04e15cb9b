//! How the operator is to run.

use std::{path::PathBuf, time::Duration};

#[derive(Clone, Debug)]
pub struct Config {
    /// Where the providers' Secrets and the Lease are.
    pub namespace: String,
    /// Default: derived from the UID of `kube-system`.
    pub cluster_id: Option<String>,
    /// How often each instance is read in full. `None`: only at start.
    pub resync: Option<Duration>,
    pub pools: PoolMode,
    pub election: Option<Election>,
    /// Where projected ServiceAccount tokens are mounted.
    pub token_folder: PathBuf,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            namespace: "fairlead-system".into(),
            cluster_id: None,
            resync: Some(Duration::from_mins(10)),
            pools: PoolMode::Off,
            election: None,
            token_folder: "/var/run/secrets/fairlead".into(),
        }
    }
}

/// Who makes PoolServices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolMode {
    Off,
    Own,
    OpenYurt,
}

#[derive(Clone, Debug)]
pub struct Election {
    /// Unique to this process.
    pub identity: String,
}
