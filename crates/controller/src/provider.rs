//! The controller for providers. It keeps each connected, and its status and finalizer current.

use std::sync::Arc;

use fairlead_api::{LoadBalancerBinding, LoadBalancerProvider, ProviderStatus, names};
use fairlead_model::{Problem, Reason, some_of};
use futures::{StreamExt, stream};
use kube::ResourceExt;

use crate::{
    Error,
    clients::{ClientEvent, Clients},
    cluster::{Change, Cluster},
    conditions::{self, Stamp, State},
    metrics::Metrics,
    orphans::{Orphan, Orphans, Sweeper},
    policy::policy_problem,
    queue::{Priority, Queue, Requeue},
};

/// No backend follows while a provider is down, so it is checked often.
const RECHECK: std::time::Duration = std::time::Duration::from_secs(5);
const MOST_ORPHANS_SHOWN: usize = 100;

pub struct Controller {
    cluster: Arc<Cluster>,
    clients: Arc<Clients>,
    orphans: Arc<Orphans>,
    pub sweeper: Sweeper,
    pub queue: Queue<String>,
    /// From each provider's last pass, since finding orphans is too much work for every scrape.
    pub orphan_counts: parking_lot::Mutex<std::collections::BTreeMap<String, usize>>,
}

impl Controller {
    pub fn new(
        cluster: Arc<Cluster>,
        clients: Arc<Clients>,
        orphans: Arc<Orphans>,
        metrics: &Metrics,
    ) -> Arc<Self> {
        Arc::new(Self {
            sweeper: Sweeper::new(cluster.clone(), clients.clone()),
            cluster,
            clients,
            orphans,
            queue: Queue::new(64, metrics.queue("provider")),
            orphan_counts: parking_lot::Mutex::default(),
        })
    }

    /// Call it before the caches fill. The future never ends.
    pub fn watch(&self) -> impl Future<Output = ()> {
        let cluster = &self.cluster;
        let all = || cluster.providers.all().iter().map(|provider| provider.name_any()).collect::<Vec<_>>();
        let wants_check = |(name, event)| Vec::from_iter((event == ClientEvent::CheckWanted).then_some(name));
        let sources = [
            cluster
                .providers
                .changes()
                .map(|change| Vec::from_iter(change.key().map(|key| key.name.clone())))
                .boxed(),
            cluster.secrets.changes().map(move |_| all()).boxed(),
            cluster.bindings.changes().map(|change| Vec::from_iter(self.concerned_by(&change))).boxed(),
            self.clients.events().map(wants_check).boxed(),
        ];
        stream::select_all(sources).flat_map(stream::iter).for_each(async |name| self.queue.add(name))
    }

    /// The provider to reconcile for this change, if any. A provider's pass looks at all its instances, so
    /// only changes that can affect its finalizer or its orphans trigger one.
    fn concerned_by(&self, change: &Change<LoadBalancerBinding>) -> Option<String> {
        let Change::Object { old, new, .. } = change else { return None };
        let name = &new.as_ref().or(old.as_ref())?.spec.provider;
        let has_finalizer =
            self.cluster.providers.named(name)?.finalizers().iter().any(|it| it == names::FINALIZER);
        let matters = match (old, new) {
            // What was taken over may have been an orphan.
            (Some(old), Some(new)) if new.known_status().taken_over && !old.known_status().taken_over => true,
            (_, Some(new)) if !new.stage().is_finished() => !has_finalizer,
            // A binding that is removed with no teardown may leave orphans.
            (Some(old), None) if !old.stage().is_finished() => true,
            _ => !self
                .cluster
                .bindings
                .all()
                .iter()
                .any(|it| it.spec.provider == *name && !it.stage().is_finished()),
        };
        matters.then(|| name.clone())
    }

    pub async fn run(self: &Arc<Self>) {
        self.queue.run(|name, _| self.clone().reconcile(name)).await;
    }

    /// For a command, whose credentials may not be the provider's own: connects, and writes nothing.
    pub async fn run_unreported(self: &Arc<Self>) {
        let pass = async |this: Arc<Self>, name: String| {
            let Some(provider) = this.cluster.providers.named(&name) else { return Ok(None) };
            let checked = this.clients.check(&provider).await.map(drop);
            this.look_for_orphans(&provider, checked).await
        };
        self.queue.run(|name, _| pass(self.clone(), name)).await;
    }

    async fn reconcile(self: Arc<Self>, name: String) -> Result<Requeue, Error> {
        let Some(provider) = self.cluster.providers.named(&name) else {
            self.clients.remove(&name);
            self.orphan_counts.lock().remove(&name);
            return Ok(None);
        };
        // Set the finalizer first, since the check can take long. Its error is returned only after the check,
        // so that it cannot keep the provider from connecting.
        let finalized =
            self.cluster.requests().set_finalizer(&*provider, self.cluster.uses_provider(&name)).await;
        let Some(provider) = self.cluster.providers.named(&name) else { return Ok(None) };
        let checked = self.clients.check(&provider).await.map(drop);
        self.write_status(&name).await?;
        finalized?;
        // Look for orphans last, since no traffic depends on that.
        let requeue = self.look_for_orphans(&provider, checked).await?;
        self.write_status(&name).await?;
        Ok(requeue)
    }

    async fn look_for_orphans(
        &self,
        provider: &LoadBalancerProvider,
        checked: Result<(), Problem>,
    ) -> Result<Requeue, Error> {
        let name = provider.name_any();
        match (checked, self.clients.get(&name)) {
            (Ok(()), Ok(client)) => {
                let next_sweep = self.sweeper.sweep(&name, &client).await;
                let next = self.clients.next_check(provider, &client).into_iter().chain(next_sweep).min();
                Ok(next.map(|at| (at, Priority::Change)))
            }
            // An invalid provider or a missing Secret needs an edit, which triggers a pass. Retry the rest.
            (Err(problem), _)
                if !matches!(problem.reason, Reason::InvalidProvider | Reason::SecretMissing) =>
            {
                let requeue = Some((tokio::time::Instant::now() + RECHECK, Priority::Change));
                Err(Error::Pausing { cause: Error::from(problem).into(), requeue })
            }
            _ => Ok(None),
        }
    }

    /// The provider's `Ready` condition.
    pub fn state(&self, provider: &LoadBalancerProvider) -> State {
        let problem = match self.clients.get(&provider.name_any()) {
            Ok(client) => policy_problem(client.capabilities, provider),
            Err(problem) => problem,
        };
        match problem {
            Some(problem) => problem.into(),
            None if provider.spec.paused => State::yes(Reason::Paused, "no cloud write is made"),
            None => State::yes(Reason::Ready, "the cloud accepts the credentials"),
        }
    }

    async fn write_status(&self, name: &str) -> Result<(), Error> {
        let Some(old) = self.cluster.providers.named(name) else { return Ok(()) };
        let mut new = LoadBalancerProvider::clone(&old);
        let (status, state) = (new.status.get_or_insert_default(), self.state(&old));
        status.tag_keys.extend(old.spec.tags.keys().cloned());
        let mut events = Vec::new();
        let stamp = Stamp::now(&old.metadata, self.cluster.config.clock);
        if conditions::set(&mut status.conditions, names::READY, &state, stamp) {
            events.push(state);
        }
        if let Ok(client) = self.clients.get(name) {
            status.account = Some(client.account.clone());
            status.cluster_id = Some(self.cluster.identity().id.clone());
            if !self.sweeper.is_sweeping(name) {
                let orphans = self.orphans.of(name);
                self.orphan_counts.lock().insert(name.to_owned(), orphans.len());
                events.extend(list_orphans(status, orphans));
            }
        }
        if new.status != old.status {
            self.cluster.requests().replace_status(&new).await?;
        }
        for state in &events {
            self.cluster.events.announce(&new, state).await;
        }
        Ok(())
    }
}

/// Lists the orphans in the status, and returns an Event for those that are new.
fn list_orphans(status: &mut ProviderStatus, mut orphans: Vec<Orphan>) -> Option<State> {
    orphans.truncate(MOST_ORPHANS_SHOWN);
    let new = some_of(orphans.iter().filter(|orphan| !status.orphans.contains(&orphan.id())));
    status.orphans = orphans.iter().map(Orphan::id).collect();
    let named = orphans.iter().filter_map(|orphan| Some((orphan.id(), orphan.service.as_ref()?.to_string())));
    status.orphan_services = named.collect();
    (!new.is_empty()).then(|| {
        Reason::Orphaned
            .because(format!("these bear this cluster's owner tag and have no Service: {new}"))
            .into()
    })
}
