//! Wires the controllers, starts them only once the caches are full and this replica leads, and stops them
//! cleanly.

use std::{pin::pin, sync::Arc, time::Duration};

use fairlead_cloud_client::{CallMetrics, Driver, Transport};
use futures::future::{BoxFuture, join3, join5};
use prometheus::Registry;
use tokio::time::timeout;

use crate::{
    Config, DryRun, Error, Webhook, binding,
    clients::Clients,
    cluster::Cluster,
    gates::{GatedPods, Routes},
    gauges,
    leader::{Candidate, LeaderOnly},
    metrics::Metrics,
    orphans::Orphans,
    pool_service, provider, readiness, release, service,
};

/// How long the calls under way get to finish at shutdown.
const GRACE: Duration = Duration::from_secs(10);

/// Call one of `run`, `release` and `dry_run`, once.
#[derive(Clone)]
pub struct Operator {
    cluster: Arc<Cluster>,
    clients: Arc<Clients>,
    orphans: Arc<Orphans>,
    transport: Arc<LeaderOnly>,
    renewer: Option<crate::Renewer>,
    metrics: Metrics,
    services: Arc<service::Controller>,
    pool_services: Arc<pool_service::Controller>,
    bindings: Arc<binding::Controller>,
    readiness: Arc<readiness::Controller>,
    providers: Arc<provider::Controller>,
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
        let transport = Arc::new(LeaderOnly::new(transport, config.election.is_some()));
        let cluster = Arc::new(Cluster::new(client, config));
        let clients = Arc::new(Clients::new(
            cluster.clone(),
            drivers,
            transport.clone(),
            CallMetrics::register(registry)?,
        ));
        let orphans = Arc::new(Orphans::new(cluster.clone(), clients.clone()));
        let (gated_pods, routes) =
            (Arc::new(GatedPods::new(cluster.clone(), drivers)), Arc::<Routes>::default());
        Ok(Self {
            services: service::Controller::new(cluster.clone(), clients.clone(), &metrics),
            pool_services: pool_service::Controller::new(cluster.clone(), clients.clone(), &metrics),
            bindings: binding::Controller::new(
                cluster.clone(),
                clients.clone(),
                gated_pods.clone(),
                routes.clone(),
                &metrics,
            ),
            readiness: readiness::Controller::new(
                cluster.clone(),
                clients.clone(),
                gated_pods,
                routes,
                &metrics,
            ),
            providers: provider::Controller::new(cluster.clone(), clients.clone(), orphans.clone(), &metrics),
            cluster,
            clients,
            orphans,
            transport,
            renewer: None,
            metrics,
        })
    }

    pub fn renew_lease_with(self, renewer: crate::Renewer) -> Self {
        Self { renewer: Some(renewer), ..self }
    }

    /// The caches. A command may put objects of its own into them.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn orphans(&self) -> &Orphans {
        &self.orphans
    }

    /// Brings the gauges up to date. Call it before gathering metrics.
    pub fn take_stock(&self) {
        gauges::set(&self.metrics, &self.cluster, &self.clients, &self.providers, self.bindings.instances());
    }

    /// Runs until `shutdown`, or until leadership is lost.
    // An `async fn` is compiled in each crate that awaits it. Boxed, the controllers are compiled once, here.
    pub fn run<'a>(&'a self, shutdown: BoxFuture<'a, ()>) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(self.run_with(self.providers.run(), shutdown))
    }

    /// As `run`, but every live Service and every person's binding is taken to ask for its release.
    pub fn release<'a>(&'a self, shutdown: BoxFuture<'a, ()>) -> BoxFuture<'a, Result<(), Error>> {
        release::ask_for_it(&self.cluster);
        Box::pin(self.run_with(self.providers.run_unreported(), shutdown))
    }

    /// It answers from the caches, which `run` fills.
    pub fn webhook(&self) -> Arc<Webhook> {
        Webhook::new(self.cluster.clone(), self.clients.drivers, &self.metrics)
    }

    pub fn dry_run(&self) -> DryRun {
        let Self { cluster, clients, orphans, bindings, providers, .. } = self.clone();
        DryRun::new(cluster, clients, orphans, bindings, providers)
    }

    /// Whether the controllers run, and have nothing to do but retries.
    pub fn is_idle(&self) -> bool {
        self.bindings.queue().is_running()
            && self.services.queue.is_idle()
            && self.pool_services.queue.is_idle()
            && self.bindings.queue().is_idle()
            && self.readiness.queue.is_idle()
            && self.providers.queue.is_idle()
    }

    async fn run_with(
        &self,
        providers: impl Future<Output = ()>,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let triggers = join5(
            self.services.watch(),
            self.pool_services.watch(),
            self.bindings.watch(),
            self.readiness.watch(),
            self.providers.watch(),
        );
        let controllers = async {
            self.metrics.leader.set(1);
            join5(
                self.services.run(),
                self.pool_services.run(),
                self.bindings.run(),
                self.readiness.run(),
                providers,
            )
            .await;
        };
        tokio::select! {
            biased;
            _ = join3(self.cluster.watches().run(), self.cluster.watches().run_for_gated_pods(), triggers) => Ok(()),
            result = Box::pin(self.stand_by_and_lead(controllers, shutdown)) => result,
        }
    }

    async fn stand_by_and_lead(
        &self,
        controllers: impl Future<Output = ()>,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let (config, mut shutdown) = (&self.cluster.config, pin!(shutdown));
        let here = || crate::Renewer {
            runtime: tokio::runtime::Handle::current(),
            client: self.cluster.client.clone(),
        };
        let crate::Renewer { runtime, client } = self.renewer.clone().unwrap_or_else(here);
        let mut candidate = config
            .election
            .as_ref()
            .map(|election| Candidate::new(client, &config.namespace, election, self.transport.clone()));
        let stand_by = async {
            self.cluster.ready().await;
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
            self.lead(controllers, shutdown).await;
            return Ok(());
        };
        tokio::select! {
            biased;
            error = candidate.hold(&runtime) => return Err(error),
            () = self.lead(controllers, shutdown) => {}
        }
        candidate.resign().await;
        Ok(())
    }

    async fn lead(&self, controllers: impl Future<Output = ()>, shutdown: impl Future<Output = ()>) {
        let mut controllers = pin!(controllers);
        tokio::select! {
            biased;
            () = shutdown => tracing::info!("shutting down"),
            () = &mut controllers => return,
        }
        self.services.queue.close();
        self.pool_services.queue.close();
        self.bindings.queue().close();
        self.readiness.queue.close();
        self.providers.queue.close();
        let _ = timeout(GRACE, controllers).await;
    }
}
