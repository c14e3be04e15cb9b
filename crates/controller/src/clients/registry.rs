//! Keeps one client for each provider, and tells the controllers when it changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, OnceLock},
    time::Duration,
};

use fairlead_api::LoadBalancerProvider;
use fairlead_cloud_client::{CallMetrics, Driver, Transport};
use fairlead_model::{InstanceId, Observed, OwnerTag, Problem};
use futures::channel::mpsc::UnboundedReceiver;
use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{client::CloudClient, connect::Connector};
use crate::{cluster::Cluster, signal::Signal};

pub struct Clients {
    pub drivers: &'static [Driver],
    pub cluster: Arc<Cluster>,
    connector: Connector,
    entries: Mutex<BTreeMap<String, Entry>>,
    events: Signal<(String, ClientEvent)>,
    /// Set in a dry run, which follows no earlier leader.
    ignores_settle_time: OnceLock<()>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ClientEvent {
    /// The client has become usable, or is unusable for another reason than before.
    HealthChanged,
    /// A call failed in a way that may affect the whole provider, or an orphan may have come or gone.
    CheckWanted,
    /// A sweep has ended, or something was found that no binding accounts for.
    InventoryGrew,
}

#[derive(Default)]
struct Entry {
    /// The provider's UID.
    uid: Option<String>,
    client: Option<Arc<CloudClient>>,
    problem: Option<Problem>,
    /// When a call last failed in a way that may affect the whole provider: bad credentials, or no answer.
    failed_at: Option<Instant>,
}

/// The least time between two checks that failing calls ask for.
const RECHECK_PAUSE: Duration = Duration::from_secs(5);

impl Clients {
    pub fn new(
        cluster: Arc<Cluster>,
        drivers: &'static [Driver],
        transport: Arc<dyn Transport>,
        call_metrics: CallMetrics,
    ) -> Self {
        Self {
            drivers,
            connector: Connector { cluster: cluster.clone(), drivers, transport, call_metrics },
            cluster,
            entries: Mutex::default(),
            events: Signal::default(),
            ignores_settle_time: OnceLock::new(),
        }
    }

    /// The error is `None` until the provider has been checked for the first time.
    pub fn get(&self, provider: &str) -> Result<Arc<CloudClient>, Option<Problem>> {
        let entries = self.entries.lock();
        let entry = entries.get(provider).ok_or(None)?;
        match (&entry.client, &entry.problem) {
            (Some(client), None) => Ok(client.clone()),
            (_, problem) => Err(problem.clone()),
        }
    }

    /// The provider's client even if it is failing, for the sake of its inventory.
    pub fn last_client(&self, provider: &str) -> Option<Arc<CloudClient>> {
        self.entries.lock().get(provider)?.client.clone()
    }

    /// Records what a pass of `provider` has read of an owner's resources that are on no instance. Another provider of
    /// the same account may have listed those while their binding was missing, and its copy would go stale.
    pub fn note_separate(
        &self,
        provider: &str,
        owner: OwnerTag,
        earlier_owners: &BTreeSet<OwnerTag>,
        observed: &Observed,
    ) {
        let nothing = Observed::default();
        for (name, entry) in &*self.entries.lock() {
            if let Some(client) = &entry.client {
                client.tagged_resources.note_separate(
                    owner,
                    earlier_owners,
                    if name == provider { observed } else { &nothing },
                );
            }
        }
    }

    /// Forgets an instance that `client` has found to be gone. Other providers of its account may have read it too.
    pub fn forget_instance(&self, client: &CloudClient, id: &InstanceId) {
        let was_known = client.tagged_resources.instance(id).is_some();
        client.tagged_resources.forget_instance(id);
        if !was_known {
            return;
        }
        for other in self.last_clients() {
            if (other.capabilities.name, &other.account) == (client.capabilities.name, &client.account) {
                other.tagged_resources.forget_instance(id);
            }
        }
    }

    pub fn ignore_settle_time(&self) {
        self.ignores_settle_time.get_or_init(|| ());
    }

    /// How long something that an earlier leader created may stay invisible.
    pub fn settle_time_of(&self, client: &CloudClient) -> Duration {
        self.ignores_settle_time.get().map_or(client.capabilities.settle_time, |()| Duration::ZERO)
    }

    /// Returns every provider's client, even if it is failing.
    pub fn last_clients(&self) -> Vec<Arc<CloudClient>> {
        self.entries.lock().values().filter_map(|entry| entry.client.clone()).collect()
    }

    pub fn announce_inventory(&self, provider: &str) {
        self.events.send(&(provider.to_owned(), ClientEvent::InventoryGrew));
    }

    /// Each with its provider's name.
    pub fn events(&self) -> UnboundedReceiver<(String, ClientEvent)> {
        self.events.subscribe()
    }

    pub fn remove(&self, provider: &str) {
        self.entries.lock().remove(provider);
    }

    pub fn want_check(&self, provider: &str) {
        self.events.send(&(provider.to_owned(), ClientEvent::CheckWanted));
    }

    /// Asks for a check of the provider after a failed call. If the check fails too, `get` returns an error
    /// until the provider recovers.
    pub fn suspect(&self, provider: &str) {
        if let Some(entry) = self.entries.lock().get_mut(provider) {
            entry.failed_at = Some(Instant::now());
        }
        self.want_check(provider);
    }

    /// Connects if the provider's settings have changed, and lists its instances if that is due.
    pub async fn check(&self, provider: &LoadBalancerProvider) -> Result<Arc<CloudClient>, Problem> {
        let name = provider.name_any();
        let before = self.get(&name).err();
        let checked = self.connect_and_list(provider).await;
        self.edit(provider, |entry| entry.problem = checked.as_ref().err().cloned());
        if before != self.get(&name).err() {
            self.events.send(&(name, ClientEvent::HealthChanged));
        }
        checked
    }

    pub fn next_check(&self, provider: &LoadBalancerProvider, client: &CloudClient) -> Option<Instant> {
        let listed = client.inventory.listed().unwrap_or_else(Instant::now);
        let is_failed_at = self.edit(provider, |entry| entry.failed_at.is_some_and(|at| at > listed));
        let pause = if is_failed_at { Some(RECHECK_PAUSE) } else { self.cluster.config.resync };
        pause.map(|pause| listed + pause)
    }

    async fn connect_and_list(&self, provider: &LoadBalancerProvider) -> Result<Arc<CloudClient>, Problem> {
        let basis = self.connector.basis(&provider.spec);
        let (old, was_failing) = self.edit(provider, |entry| (entry.client.clone(), entry.problem.is_some()));
        let client = match old {
            Some(client) if client.basis == basis => client,
            old => {
                let client = Arc::new(self.connector.open(provider, basis, old.as_deref()).await?);
                // Without a listing, every instance would seem to be missing.
                let is_usable = client.inventory.listed().is_some();
                self.edit(provider, |entry| entry.client = is_usable.then(|| client.clone()));
                client
            }
        };
        let now = Instant::now();
        let is_due = self.next_check(provider, &client).is_some_and(|at| at <= now);
        if was_failing || is_due || client.inventory.listed().is_none() {
            let listing = client.inventory.refresh(&*client.cloud, client.capabilities.settle_time, now);
            listing.await.map_err(|error| client.capabilities.explain(&error))?;
        }
        self.edit(provider, |entry| entry.client = Some(client.clone()));
        Ok(client)
    }

    fn edit<T>(&self, provider: &LoadBalancerProvider, edit: impl FnOnce(&mut Entry) -> T) -> T {
        let mut entries = self.entries.lock();
        let entry = entries.entry(provider.name_any()).or_default();
        if entry.uid != provider.uid() {
            *entry = Entry { uid: provider.uid(), ..Entry::default() };
        }
        edit(entry)
    }
}
