//! Keeps each provider connected, and its status and finalizer current.

mod connect;
mod holdings;
mod inventory;
mod policy;
mod settings;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use connect::Basis;
use fairlead_api::{LoadBalancerProvider, names};
use fairlead_model::{AccountId, CloudError, Dialect, Problem, Provider, Reason, some_of};
pub use holdings::Holdings;
pub use inventory::Inventory;
use kube::ResourceExt;
use parking_lot::Mutex;
pub use policy::{PolicyFlaw, policy_flaws};
use serde_json::json;
pub use settings::settings_flaws;
use tokio::time::Instant;

use crate::{
    Error, Mode, Orphan,
    conditions::{self, State},
    operator::Context,
    orphans::Sweeps,
    queue::{Again, Priority},
};

/// A connection whose credentials have been proven to be for the right account.
pub struct Link {
    pub cloud: Arc<dyn Provider>,
    pub dialect: &'static Dialect,
    pub inventory: Arc<Inventory>,
    pub holdings: Arc<Holdings>,
    pub sweeps: Mutex<Sweeps>,
    pub account: AccountId,
    basis: Basis,
}

#[derive(Default)]
pub struct Links(Mutex<BTreeMap<String, Health>>);

#[derive(Default)]
struct Health {
    uid: Option<String>,
    link: Option<Arc<Link>>,
    problem: Option<Problem>,
    /// When a pass last failed in a way that could be the whole cloud's.
    doubted: Option<Instant>,
}

impl Links {
    /// The error is `None` until the provider has been checked for the first time.
    pub fn ready(&self, provider: &str) -> Result<Arc<Link>, Option<Problem>> {
        let links = self.0.lock();
        let health = links.get(provider).ok_or(None)?;
        health.link.clone().filter(|_| health.problem.is_none()).ok_or_else(|| health.problem.clone())
    }

    fn edit<T>(&self, provider: &LoadBalancerProvider, edit: impl FnOnce(&mut Health) -> T) -> T {
        let mut links = self.0.lock();
        let health = links.entry(provider.name_any()).or_default();
        if health.uid != provider.uid() {
            *health = Health { uid: provider.uid(), ..Health::default() };
        }
        edit(health)
    }
}

/// The least time between two checks that failing passes ask for.
const DOUBT_PAUSE: Duration = Duration::from_secs(5);

pub async fn reconcile(context: Arc<Context>, name: String) -> Result<Again, Error> {
    let Some(mut provider) = context.cluster.providers.named(&name) else {
        context.links.0.lock().remove(&name);
        return Ok(None);
    };
    // First, since the check can take long, but a failure here must not keep the provider down.
    let held = context.hold_or_let_go(&provider).await;
    match &held {
        Ok(Some(updated))
            if updated.metadata.deletion_timestamp.is_some() && updated.finalizers().is_empty() =>
        {
            return Ok(None);
        }
        Ok(Some(updated)) => provider = Arc::new(updated.clone()),
        Ok(None) | Err(_) => {}
    }
    let before = context.links.ready(&name).err();
    let checked = context.check(&provider).await;
    context.links.edit(&provider, |health| health.problem = checked.as_ref().err().cloned());
    if before.is_some() && before != context.links.ready(&name).err() {
        context.wake_instances(&name);
    }
    context.write_provider_status(&name, &checked).await?;
    held?;
    match checked {
        Err(problem) if matches!(problem.reason, Reason::InvalidProvider | Reason::SecretMissing) => Ok(None),
        Err(problem) => Err(problem.into()),
        Ok(link) => {
            // Last, since no traffic waits for it.
            let sweep_again = context.sweep(&name, &link).await;
            context.write_provider_status(&name, &Ok(link.clone())).await?;
            let listed = link.inventory.listed().unwrap_or_else(Instant::now);
            let doubted =
                context.links.edit(&provider, |health| health.doubted.is_some_and(|at| at > listed));
            let pause = if doubted { Some(DOUBT_PAUSE) } else { context.config.resync };
            let next = pause.map(|pause| listed + pause).into_iter().chain(sweep_again).min();
            Ok(next.map(|at| (at, Priority::Change)))
        }
    }
}

impl Context {
    /// Has the provider checked. If that fails too, its passes stop calling until it is back.
    pub fn doubt(&self, provider: &str) {
        self.links
            .0
            .lock()
            .entry(provider.to_owned())
            .and_modify(|health| health.doubted = Some(Instant::now()));
        self.providers.add(provider.to_owned());
    }

    async fn check(&self, provider: &LoadBalancerProvider) -> Result<Arc<Link>, Problem> {
        let basis = self.basis(&provider.spec);
        let (old, failing, doubted) =
            self.links.edit(provider, |h| (h.link.clone(), h.problem.is_some(), h.doubted));
        let link = match old {
            Some(link) if link.basis == basis => link,
            old => {
                let link = Arc::new(self.open(provider, basis, old.as_deref()).await?);
                self.links.edit(provider, |health| {
                    health.link = Some(link.clone()).filter(|link| link.inventory.listed().is_some());
                });
                link
            }
        };
        let due = link.inventory.listed().is_none_or(|listed| {
            let doubted = doubted.is_some_and(|at| at > listed) && listed.elapsed() >= DOUBT_PAUSE;
            failing || doubted || self.config.resync.is_some_and(|period| listed.elapsed() >= period)
        });
        if due {
            let refresh = link.inventory.refresh(&*link.cloud, link.dialect.settle, Instant::now());
            refresh.await.map_err(|error| link.dialect.explain(&error))?;
        }
        self.links.edit(provider, |health| health.link = Some(link.clone()));
        Ok(link)
    }

    async fn open(
        &self,
        provider: &LoadBalancerProvider,
        basis: Basis,
        old: Option<&Link>,
    ) -> Result<Link, Problem> {
        let dialect = self.driver_of(provider)?.dialect;
        self.check_cluster_id(provider)?;
        let cloud = self.connect(provider, &basis)?;
        let account = cloud.account().await.map_err(|error: CloudError| dialect.explain(&error))?;
        let recorded = provider.status.as_ref().and_then(|status| status.account.as_ref());
        let known = old.map(|link| &link.account).or(recorded);
        if let Some(known) =
            known.filter(|known| **known != account && self.ledger.uses(&provider.name_any()))
        {
            let message = format!(
                "the credentials are for account {account}, but this provider's instances are in {known}"
            );
            return Err(Reason::WrongAccount.because(message));
        }
        let same_account = old.filter(|old| old.account == account);
        let (inventory, holdings) =
            same_account.map(|old| (old.inventory.clone(), old.holdings.clone())).unwrap_or_default();
        Ok(Link { cloud, dialect, inventory, holdings, sweeps: Mutex::default(), account, basis })
    }

    /// Under another ID, a teardown or a release would find nothing, and leave all behind.
    fn check_cluster_id(&self, provider: &LoadBalancerProvider) -> Result<(), Problem> {
        let id = &self.identity().id;
        match provider.status.as_ref().and_then(|status| status.cluster_id.as_ref()) {
            Some(recorded) if recorded != id && self.ledger.uses(&provider.name_any()) => {
                let message = format!(
                    "the cluster ID is {id}, but this provider's instances are marked for {recorded}; pass --cluster-id={recorded}"
                );
                Err(Reason::WrongClusterId.because(message))
            }
            _ => Ok(()),
        }
    }

    /// Instances that serve can wait for those that do not.
    fn wake_instances(&self, provider: &str) {
        for key in self.ledger.instances(|ask| ask.seat.provider == provider) {
            let serving = self.ledger.slots_on(&key).iter().all(|slot| !slot.history.addresses.is_empty());
            self.instances.add_with(key, if serving { Priority::Periodic } else { Priority::Change });
        }
    }

    /// Returns the provider if it was changed.
    async fn hold_or_let_go(
        &self,
        provider: &LoadBalancerProvider,
    ) -> Result<Option<LoadBalancerProvider>, Error> {
        let mut finalizers = provider.finalizers().to_vec();
        let held = finalizers.iter().any(|finalizer| finalizer == names::FINALIZER);
        match (held, self.ledger.uses(&provider.name_any())) {
            _ if !self.writes() => return Ok(None),
            (false, true)
                if self.config.mode == Mode::Run && provider.metadata.deletion_timestamp.is_none() =>
            {
                finalizers.push(names::FINALIZER.into());
            }
            (true, false) => finalizers.retain(|finalizer| finalizer != names::FINALIZER),
            _ => return Ok(None),
        }
        self.cluster.patch(provider, json!({"metadata": {"finalizers": finalizers}})).await.map(Some)
    }

    pub(crate) fn provider_state(&self, provider: &LoadBalancerProvider, trouble: Option<Problem>) -> State {
        let flaw = || {
            policy_flaws(self.driver(&provider.spec.kind)?.dialect, &provider.spec).next().map(Problem::from)
        };
        match trouble.or_else(flaw) {
            Some(problem) => problem.into(),
            None if provider.spec.paused => State::yes(Reason::Paused, "no cloud write is made"),
            None => State::yes(Reason::Ready, "the cloud accepts the credentials"),
        }
    }

    async fn write_provider_status(
        &self,
        name: &str,
        checked: &Result<Arc<Link>, Problem>,
    ) -> Result<(), Error> {
        // A release may run with other credentials than the provider's own.
        let runs = self.config.mode == Mode::Run;
        let Some(old) = self.cluster.providers.named(name).filter(|_| runs) else { return Ok(()) };
        let mut new = LoadBalancerProvider::clone(&old);
        let state = self.provider_state(&old, checked.as_ref().err().cloned());
        let status = new.status.get_or_insert_default();
        let changed = conditions::set(&mut status.conditions, names::READY, &state, old.metadata.generation);
        let mut found = None;
        if let Ok(link) = checked {
            status.account = Some(link.account.clone());
            status.cluster_id = Some(self.identity().id.clone());
        }
        if checked.as_ref().is_ok_and(|link| !link.sweeps.lock().is_under_way()) {
            let orphans: Vec<_> = self.orphans(name).into_iter().take(100).collect();
            let unheard = some_of(orphans.iter().filter(|orphan| !status.orphans.contains(&orphan.id())));
            found = (!unheard.is_empty())
                .then(|| format!("these bear this cluster's mark and have no Service: {unheard}"));
            status.orphans = orphans.iter().map(Orphan::id).collect();
            let named =
                orphans.iter().filter_map(|orphan| Some((orphan.id(), orphan.service.as_ref()?.to_string())));
            status.orphan_services = named.collect();
        }
        if new.status != old.status {
            self.cluster.replace_status(&new).await?;
            // Services wait for the first connection.
            if !old.has_connected() {
                self.project(self.cluster.services.all());
            }
        }
        if changed {
            self.cluster.announce(&new, &state).await;
        }
        if let Some(message) = found {
            self.cluster.announce(&new, &Reason::Orphaned.because(message).into()).await;
        }
        Ok(())
    }
}
