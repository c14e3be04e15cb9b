//! Leader election on a Lease.
//!
//! Expiry is judged on this process's own monotonic clock, so hosts need not agree on the time. A
//! leader stops calling the cloud well before any other replica may take the lease.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use fairlead_api::names;
use fairlead_cloud_client::{Request, Response, Transport, TransportError};
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{Api, Client, api::PostParams};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::{Election, Error, cluster::request};

/// How long a standby must see the lease unchanged before it takes it.
const LEASE_SECONDS: u8 = 15;
/// How long a renewal lets the leader go on.
const TERM: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);
const ATTEMPT: Duration = Duration::from_secs(4);

/// A transport that sends nothing after the term, even if the process was frozen past its timers.
pub struct LeaderOnly {
    inner: Arc<dyn Transport>,
    /// `None`: there is no election.
    term_ends: Mutex<Option<Instant>>,
}

impl LeaderOnly {
    pub fn new(inner: Arc<dyn Transport>, elected: bool) -> Self {
        Self { inner, term_ends: Mutex::new(elected.then(Instant::now)) }
    }

    fn term_ends(&self) -> Instant {
        self.term_ends.lock().unwrap_or_else(|| Instant::now() + TERM)
    }
}

#[async_trait]
impl Transport for LeaderOnly {
    async fn send(&self, request: Request) -> Result<Response, TransportError> {
        if Instant::now() >= self.term_ends() {
            return Err(TransportError("this replica is not the leader".into()));
        }
        self.inner.send(request).await
    }
}

/// Where the Lease is renewed: a runtime that runs nothing else, and a client that was made on it. A pass that
/// keeps the operator's own thread busy then cannot cost it the Lease.
#[derive(Clone)]
pub struct Renewer {
    pub runtime: tokio::runtime::Handle,
    pub client: Client,
}

#[derive(Clone)]
pub struct Candidate {
    api: Api<Lease>,
    identity: String,
    transport: Arc<LeaderOnly>,
    /// The version of the lease that was last seen, and since when.
    seen: Option<(Option<String>, Instant)>,
}

impl Candidate {
    pub fn new(client: Client, namespace: &str, election: &Election, transport: Arc<LeaderOnly>) -> Self {
        Self {
            api: Api::namespaced(client, namespace),
            identity: election.identity.clone(),
            transport,
            seen: None,
        }
    }

    pub async fn win(&mut self) {
        while !self.campaign().await {
            sleep(RETRY).await;
        }
        tracing::info!(identity = self.identity, "leading");
    }

    /// Renews until a term ends without a renewal.
    pub async fn hold(&self, runtime: &tokio::runtime::Handle) -> Error {
        // Dropping the set ends the renewals.
        let mut renewals = tokio::task::JoinSet::new();
        renewals.spawn_on(self.clone().renew(), runtime);
        renewals.join_next().await;
        Error::LostLeadership
    }

    async fn renew(mut self) {
        loop {
            let end = self.transport.term_ends();
            tokio::select! {
                biased;
                () = sleep_until(end) => return,
                _ = async { sleep(RETRY).await; self.campaign().await } => {}
            }
        }
    }

    /// Lets a standby start at once.
    pub async fn resign(&self) {
        *self.transport.term_ends.lock() = Some(Instant::now());
        let resignation = async {
            let mut lease = self.api.get(names::MANAGER).await?;
            let holder = &mut lease.spec.get_or_insert_default().holder_identity;
            if holder.take_if(|holder| *holder == self.identity).is_some() {
                self.api.replace(names::MANAGER, &PostParams::default(), &lease).await?;
            }
            Ok(())
        };
        if !matches!(timeout(ATTEMPT, request("release the lease", resignation)).await, Ok(Ok(()))) {
            tracing::warn!("cannot release the lease; it will expire");
        }
    }

    async fn campaign(&mut self) -> bool {
        let start = Instant::now();
        let outcome = timeout(ATTEMPT, request("take or renew the lease", self.write_lease())).await;
        match outcome.unwrap_or(Err(Error::Timeout { doing: "take or renew the lease" })) {
            Ok(won) => {
                // If another replica holds the lease, our term ends at once.
                *self.transport.term_ends.lock() = Some(if won { start + TERM } else { start });
                won
            }
            Err(error) => {
                if !error.is_race() {
                    tracing::warn!(%error);
                }
                false
            }
        }
    }

    async fn write_lease(&mut self) -> kube::Result<bool> {
        let mut lease = self.api.get_opt(names::MANAGER).await?.unwrap_or_default();
        let version = lease.metadata.resource_version.clone();
        let spec = lease.spec.get_or_insert_default();
        let holder = spec.holder_identity.as_deref().filter(|holder| !holder.is_empty());
        let ours = holder == Some(&self.identity);
        // A lease that vanished may have had a holder who has not noticed yet.
        let vanished = version.is_none() && self.seen.is_some();
        if !ours && (holder.is_some() || vanished) {
            self.seen.take_if(|(seen, _)| *seen != version);
            let (_, since) = self.seen.get_or_insert_with(|| (version.clone(), Instant::now()));
            if since.elapsed() < Duration::from_secs(LEASE_SECONDS.into()) {
                return Ok(false);
            }
        }
        let now = MicroTime(jiff::Timestamp::now());
        if !ours {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = Some(LEASE_SECONDS.into());
        lease.metadata.name = Some(names::MANAGER.into());
        match version {
            Some(_) => self.api.replace(names::MANAGER, &PostParams::default(), &lease).await?,
            None => self.api.create(&PostParams::default(), &lease).await?,
        };
        self.seen = None;
        Ok(true)
    }
}
