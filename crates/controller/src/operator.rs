//! Starts the parts in an order that rules out blind writes, and stops them cleanly.

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use fairlead_api::{ProviderSpec, names};
use fairlead_cloud_client::{CallMetrics, Driver, Transport};
use fairlead_model::Digest;
use futures::future::join;
use parking_lot::Mutex;
use prometheus::Registry;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use crate::{
    Config, Error, Mode,
    cluster::{Cluster, ObjectKey, ServiceView},
    instances::{self, Memory},
    leader::{Candidate, Fence},
    ledger::{InstanceKey, Ledger},
    metrics::Metrics,
    projection,
    providers::{self, Links},
    queue::Queue,
};

/// How long the calls under way get to finish at shutdown.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Operator(pub(crate) Arc<Context>);

/// What all passes share.
pub(crate) struct Context {
    pub config: Config,
    pub drivers: &'static [Driver],
    pub cluster: Cluster,
    pub ledger: Ledger,
    pub links: Links,
    pub services: Queue<ObjectKey>,
    pub instances: Queue<InstanceKey>,
    pub providers: Queue<String>,
    pub memories: Mutex<BTreeMap<InstanceKey, Memory>>,
    /// What was last said of each Service that we may not write to.
    pub notices: Mutex<BTreeMap<ObjectKey, String>>,
    /// Services that have lost a binding or a PoolService, perhaps because they are gone themselves.
    pub bereft: Mutex<BTreeSet<ObjectKey>>,
    /// Bound Services that are not in the ledger yet. No instance is touched while one is missing.
    pub unprojected: watch::Sender<BTreeSet<ObjectKey>>,
    pub transport: Arc<Fence>,
    pub metrics: Metrics,
    pub call_metrics: CallMetrics,
    identity: OnceLock<Identity>,
    leading_since: OnceLock<Instant>,
    stopping: AtomicBool,
}

pub(crate) struct Identity {
    pub id: String,
    pub digest: Digest,
}

impl Identity {
    pub fn new(id: String) -> Self {
        Self { digest: Digest::of(&[&id]), id }
    }

    /// What the vendor's own marks call the cluster.
    pub fn vendor_id(&self, provider: &ProviderSpec) -> String {
        provider.vendor_cluster_id.clone().unwrap_or_else(|| self.id.clone())
    }
}

impl Operator {
    pub fn new(
        client: kube::Client,
        transport: Arc<dyn Transport>,
        drivers: &'static [Driver],
        config: Config,
        registry: &Registry,
    ) -> Result<Self, Error> {
        let metrics = Metrics::register(registry)?;
        Ok(Self(Arc::new(Context {
            drivers,
            cluster: Cluster::new(client),
            ledger: Ledger::default(),
            links: Links::default(),
            services: Queue::new(8, metrics.queue("service")),
            instances: Queue::new(64, metrics.queue("instance")),
            providers: Queue::new(64, metrics.queue("provider")),
            memories: Mutex::default(),
            notices: Mutex::default(),
            bereft: Mutex::default(),
            unprojected: watch::Sender::default(),
            transport: Arc::new(Fence::new(transport, config.election.is_some())),
            call_metrics: CallMetrics::register(registry)?,
            metrics,
            config,
            identity: OnceLock::new(),
            leading_since: OnceLock::new(),
            stopping: AtomicBool::new(false),
        })))
    }

    /// The caches are full, so this replica leads or could at once.
    pub fn is_ready(&self) -> bool {
        self.0.identity.get().is_some()
    }

    /// Brings the gauges up to date. Call it before gathering metrics.
    pub fn take_stock(&self) {
        self.0.metrics.take_stock(&self.0);
    }

    /// Runs until `shutdown`, or until leadership is lost. It can be called once.
    pub async fn run(&self, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        tokio::select! {
            biased;
            () = self.0.watch() => Ok(()),
            result = self.stand_by_and_lead(shutdown) => result,
        }
    }

    async fn stand_by_and_lead(&self, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        let (context, mut shutdown) = (&*self.0, pin!(shutdown));
        let (client, config) = (context.cluster.client.clone(), &context.config);
        let mut candidate = config
            .election
            .as_ref()
            .map(|e| Candidate::new(client, &config.namespace, e, &context.transport));
        let stand_by = async {
            context.caches_filled().await;
            context.identify().await;
            if let Some(candidate) = &mut candidate {
                candidate.win().await;
            }
        };
        tokio::select! {
            biased;
            () = &mut shutdown => return Ok(()),
            () = stand_by => {}
        }
        let Some(candidate) = &mut candidate else {
            self.lead(shutdown).await;
            return Ok(());
        };
        tokio::select! {
            biased;
            error = candidate.hold() => return Err(error),
            () = self.lead(shutdown) => {}
        }
        candidate.resign().await;
        Ok(())
    }

    async fn lead(&self, shutdown: impl Future<Output = ()>) {
        let context = &self.0;
        let bound = context
            .cluster
            .services
            .all()
            .into_iter()
            .filter(|service| service.has_finalizer(names::FINALIZER));
        context.unprojected.send_replace(bound.map(|service| ObjectKey::of(&service.metadata)).collect());
        context.leading_since.get_or_init(Instant::now);
        context.metrics.leader.set(1);
        let in_the_cloud = async {
            let _ = context.unprojected.subscribe().wait_for(BTreeSet::is_empty).await;
            join(
                context.providers.run(|name, _| providers::reconcile(context.clone(), name)),
                context.instances.run(|key, priority| instances::reconcile(context.clone(), key, priority)),
            )
            .await
        };
        let services = context.services.run(|key, _| projection::reconcile(context.clone(), key));
        let mut work = pin!(join(services, in_the_cloud));
        tokio::select! {
            biased;
            () = shutdown => tracing::info!("shutting down"),
            _ = &mut work => return,
        }
        context.stopping.store(true, Ordering::Relaxed);
        context.services.close();
        context.providers.close();
        context.instances.close();
        let _ = timeout(GRACE, work).await;
    }
}

impl Context {
    async fn identify(&self) {
        let derived = || Some(Digest::of(&[&self.cluster.namespaces.named("kube-system")?.uid]).to_string());
        let id = loop {
            if let Some(id) = self.config.cluster_id.clone().or_else(derived) {
                break id;
            }
            tracing::warn!("waiting for the namespace kube-system, from which the cluster ID is derived");
            sleep(Duration::from_secs(1)).await;
        };
        tracing::info!(cluster_id = id, "the caches are full");
        self.identity.get_or_init(|| Identity::new(id));
    }

    pub fn identity(&self) -> &Identity {
        self.identity.get().expect("no pass starts before the cluster is identified")
    }

    pub fn leading_since(&self) -> Option<Instant> {
        self.leading_since.get().copied()
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    pub fn writes(&self) -> bool {
        self.config.mode != Mode::DryRun
    }

    pub fn driver(&self, kind: &str) -> Option<&'static Driver> {
        self.drivers.iter().find(|driver| driver.dialect.name == kind)
    }
}
