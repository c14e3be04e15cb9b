//! How the operator is to run.

use std::{path::PathBuf, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

/// How long the restore of a cluster's manifests may take to get from a Service to its EndpointSlices.
pub const RESTORE_TIME: jiff::SignedDuration = jiff::SignedDuration::from_mins(5);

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
    pub clock: Clock,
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
            clock: Clock::starting_at(Timestamp::now()),
        }
    }
}

/// The time of day, for deadlines that outlive the process. It runs on tokio's clock, which a simulation controls.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    time: Timestamp,
    at: Instant,
}

impl Clock {
    pub fn starting_at(time: Timestamp) -> Self {
        Self { time, at: Instant::now() }
    }

    pub fn now(self) -> Timestamp {
        self.time + self.at.elapsed()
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
