//! A cluster, the clouds and the operator between them, with the words for a user's story.
//!
//! Tests need `#[tokio::test(start_paused = true)]`. Nothing happens until the test waits. A test
//! that fails prints the end of the world's history.

mod commands;
mod edits;
mod history;
mod nodes;
mod pods;
mod reads;
mod slices;

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use fairlead_cloud_client::Driver;
use fairlead_controller::{Clock, Config, PoolMode};
use fairlead_emulator::{ACCESS_KEY_ID, Cloud, Emulator, SECRET_ACCESS_KEY, Settings};
use futures::FutureExt;
use nodes::Network;
use parking_lot::Mutex;
pub use pods::{Pod, gate_of};
pub use reads::{Bookmark, Report, addresses, endpoint};
use serde_json::{Value, json};
use slices::SliceWriter;
pub(crate) use slices::{IS_GATED, NAMED_PORT, selects_its_pods};
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep, sleep_until},
};

use crate::{Cluster, Console, Key, Kind, Site, Trap, wiring::Tripwire};

/// Longer than the operator's slowest retry, and than a watch can be silent.
const QUIET: Duration = Duration::from_secs(330);
const PATIENCE: Duration = Duration::from_hours(2);

#[derive(Clone)]
pub struct Setup {
    /// That of the first provider.
    pub cloud: Cloud,
    pub settings: Settings,
    /// The clouds of another world, in place of new ones with `settings`.
    pub emulator: Option<Emulator>,
    /// Decides the cluster's UIDs, and so its ID.
    pub seed: u64,
    /// How many nodes there are at first: `node-1` and so on.
    pub nodes: usize,
    /// Two replicas run, and elect a leader.
    pub has_standby: bool,
    pub drivers: &'static [Driver],
    pub config: Config,
}

impl Setup {
    pub fn new(cloud: Cloud) -> Self {
        Self {
            cloud,
            // A story gets the replies that are hardest to read. Random histories try both kinds.
            settings: Settings {
                switches: Cloud::ALL.map(|cloud| Site::of(cloud).sparse_replies).into(),
                ..Settings::default()
            },
            emulator: None,
            seed: 0,
            nodes: 3,
            has_standby: false,
            drivers: fairlead::DRIVERS,
            config: Config {
                namespace: crate::NAMESPACE.to_owned(),
                pools: PoolMode::Own,
                // Long, so that a story meets a periodic check only where it asks for one.
                resync: Some(Duration::from_hours(240)),
                clock: Clock::starting_at(crate::cluster::EPOCH),
                ..Config::default()
            },
        }
    }
}

pub struct World {
    pub cluster: Cluster,
    pub emulator: Emulator,
    /// That of the first provider.
    pub site: &'static Site,
    setup: Setup,
    operator: Mutex<Option<JoinHandle<String>>>,
    tripwire: Arc<Mutex<Tripwire>>,
    last_change: Arc<Mutex<Instant>>,
    notes: Mutex<Notes>,
    slices: SliceWriter,
    started: Instant,
}

/// What the world's own words need to remember.
#[derive(Default)]
struct Notes {
    applied: BTreeMap<Key, Value>,
    pools: BTreeMap<String, Network>,
    nodes: BTreeMap<String, Network>,
    hosts: BTreeMap<IpAddr, String>,
    remarks: Vec<(Instant, String)>,
}

impl World {
    /// A provider for this cloud, the nodes `node-1` to `node-3`, and at the edge their pool.
    pub fn new(cloud: Cloud) -> Self {
        Self::start(Setup::new(cloud))
    }

    pub fn start(setup: Setup) -> Self {
        let world = Self::empty(setup);
        world.add_provider(world.site.cloud);
        if world.site.is_edge() {
            world.add_pool(crate::POOL, world.site.cloud);
        }
        (1..=world.setup.nodes).for_each(|number| world.add_node(&format!("node-{number}")));
        world.start_operator();
        world
    }

    /// A world whose cluster has these objects, and no provider or node besides.
    pub fn restore<'a>(setup: Setup, objects: impl Iterator<Item = &'a serde_json::Value>) -> Self {
        let world = Self::empty(setup);
        world.cluster.restore(objects);
        world.start_operator();
        world
    }

    fn empty(setup: Setup) -> Self {
        let cluster = Cluster::new(setup.seed);
        let world = Self {
            slices: SliceWriter::new(cluster.clone()),
            cluster,
            emulator: setup.emulator.clone().unwrap_or_else(|| Emulator::new(setup.settings.clone())),
            site: Site::of(setup.cloud),
            setup,
            operator: Mutex::default(),
            tripwire: Arc::default(),
            last_change: Arc::new(Mutex::new(Instant::now())),
            notes: Mutex::default(),
            started: Instant::now(),
        };
        let (in_cloud, in_cluster) = (world.last_change.clone(), world.last_change.clone());
        world.emulator.on_change(move |_, call| *in_cloud.lock() = call.at);
        world.cluster.on_change(move |revision| {
            if revision.key.kind != Kind::Lease {
                *in_cluster.lock() = revision.at;
            }
        });
        world.set_keys(ACCESS_KEY_ID, SECRET_ACCESS_KEY);
        world
    }

    /// Writes the providers' Secret.
    pub fn set_keys(&self, id: &str, secret: &str) {
        let data = json!({"accessKeyId": BASE64_STANDARD.encode(id), "secretAccessKey": BASE64_STANDARD.encode(secret)});
        let metadata = json!({"namespace": crate::NAMESPACE, "name": crate::SECRET});
        self.apply(json!({"kind": "Secret", "metadata": metadata, "data": data}));
    }

    /// The console of the first provider's cloud.
    pub fn console(&self) -> Console<'_> {
        Console { emulator: &self.emulator, site: self.site }
    }

    pub async fn wait(&self, time: Duration) {
        sleep(time).await;
    }

    /// Runs until neither the cluster nor the cloud has changed for longer than any retry takes.
    pub async fn settle(&self) {
        if let Err(unrest) = self.try_settle().await {
            panic!("{unrest}");
        }
    }

    pub(crate) async fn try_settle(&self) -> Result<(), String> {
        let start = Instant::now();
        loop {
            let ending = self.operator.lock().as_mut().and_then(FutureExt::now_or_never);
            if let Some(ending) = ending {
                self.operator.lock().take();
                return Err(format!("the operator ended by itself: {ending:?}"));
            }
            let quiet_at = start.max(*self.last_change.lock()) + QUIET;
            if quiet_at <= Instant::now() {
                return Ok(());
            } else if start.elapsed() > PATIENCE {
                return Err(format!("changes still go on after {PATIENCE:?}"));
            }
            sleep_until(quiet_at).await;
        }
    }

    /// Settles, lets every instance have its periodic check, and settles again.
    pub async fn resync(&self) {
        self.settle().await;
        self.skip_to_resync().await;
        self.settle().await;
    }

    /// The first round of checks begins one period after the start, and is spread over the next.
    /// The clock jumps there, since watches that are renewed each minute make waiting costly.
    pub(crate) async fn skip_to_resync(&self) {
        tokio::time::advance(2 * self.setup.config.resync.unwrap_or_default()).await;
    }

    /// Kills the operator.
    pub fn stop(&self) {
        self.operator.lock().take().inspect(JoinHandle::abort);
    }

    /// Starts the operator, unless it runs.
    pub fn start_operator(&self) {
        self.operator.lock().get_or_insert_with(|| {
            let (cluster, emulator) = (self.cluster.clone(), self.emulator.clone());
            tokio::spawn(crate::operator::supervise(
                self.setup.clone(),
                cluster,
                emulator,
                self.tripwire.clone(),
            ))
        });
    }

    /// Kills the operator, starts it again, and settles.
    pub async fn restart(&self) {
        self.stop();
        self.start_operator();
        self.settle().await;
    }

    /// As `restart`, for a world that must not come to rest yet.
    pub async fn restart_and_wait(&self, time: Duration) {
        self.stop();
        self.start_operator();
        sleep(time).await;
    }

    /// Replaces any trap that has not gone off.
    pub fn set_trap(&self, trap: Option<Trap>) {
        self.tripwire.lock().armed = trap;
    }

    /// For this long, the replica that leads reaches the cloud but not the API server.
    pub fn cut_off_leader(&self, time: Duration) {
        let leader = crate::wiring::leader(&self.cluster);
        self.tripwire.lock().cut_off = leader.map(|leader| (leader, Instant::now() + time));
    }

    pub fn traps_sprung(&self) -> usize {
        self.tripwire.lock().sprung.len()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        const LINES: usize = 80;
        self.stop();
        if std::thread::panicking() {
            let history = self.history();
            let lines: Vec<_> = history.lines().collect();
            eprintln!("{}", lines[lines.len().saturating_sub(LINES)..].join("\n"));
        }
    }
}
