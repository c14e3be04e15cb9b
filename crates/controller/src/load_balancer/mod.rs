//! The controller for load balancers. Its input is bindings, and it alone writes to the clouds.
//!
//! ```text
//! the bindings of one instance ─ life, admission ─▶ desired ─┐
//!                                                            ├▶ converge ─▶ the cloud
//!                                      the cloud ─▶ observe ─┘      └─────▶ status, gates
//! ```

mod absence;
mod admission;
mod apply;
mod binding;
mod confirm;
mod converge;
mod desired;
mod failures;
mod gates;
mod inheritance;
mod instance_quota;
mod life;
mod meanwhile;
mod memory;
mod observe;
mod pass;
mod persons_spec;
mod read;
mod serving;
mod status;
mod triggers;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub use admission::{persons_assignment, provider_of};
pub use binding::AdmittedBinding;
use fairlead_api::LoadBalancerBinding;
use fairlead_model::Digest;
use gates::Votes;
use kube::ResourceExt;
pub use life::Life;
use memory::Memory;
use parking_lot::Mutex;
pub use pass::Planned;
pub use persons_spec::read_persons_spec;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use crate::{
    Error,
    clients::Clients,
    cluster::{Cluster, InstanceKey, ObjectKey, ServiceView},
    metrics::Metrics,
    queue::{Queue, Requeue},
};

pub struct Controller {
    cluster: Arc<Cluster>,
    clients: Arc<Clients>,
    metrics: Metrics,
    pub queue: Queue<InstanceKey>,
    memories: Mutex<BTreeMap<InstanceKey, Box<Memory>>>,
    /// The provider, listeners and backends of each instance.
    sizes: Mutex<BTreeMap<InstanceKey, (String, usize, usize)>>,
    /// When each binding's spec changed, until the cloud matches it.
    changed_at: Mutex<BTreeMap<ObjectKey, Instant>>,
    /// When an endpoint or a node of each instance changed, until a pass has taken that up.
    moved_at: Mutex<BTreeMap<InstanceKey, Instant>>,
    /// The conditions that this process last arrived at for each binding.
    reported: Mutex<BTreeMap<ObjectKey, Digest>>,
    gate_votes: Votes,
}

impl Controller {
    pub fn new(cluster: Arc<Cluster>, clients: Arc<Clients>, metrics: &Metrics) -> Arc<Self> {
        Arc::new(Self {
            cluster,
            clients,
            queue: Queue::new(64, metrics.queue("instance")),
            metrics: metrics.clone(),
            memories: Mutex::default(),
            sizes: Mutex::default(),
            changed_at: Mutex::default(),
            moved_at: Mutex::default(),
            reported: Mutex::default(),
            gate_votes: Votes::default(),
        })
    }

    pub async fn run(self: &Arc<Self>) {
        let _ = timeout(Duration::from_mins(1), self.upgrade_done()).await;
        self.wake_all();
        self.queue.run(|key, news| self.clone().reconcile(key, news)).await;
    }

    /// Waits until the bindings of release 0.1.0 are rewritten. Until then they do not say which share
    /// group's instance they are on, so they could not be planned together.
    async fn upgrade_done(&self) {
        let is_due = |binding: &Arc<LoadBalancerBinding>| {
            binding.spec.projection.is_none() && Life::of(binding, &self.cluster) == Life::Outdated
        };
        while self.cluster.bindings.all().iter().any(is_due) && !self.queue.is_closed() {
            sleep(Duration::from_millis(200)).await;
        }
    }

    /// The most listeners, and the most backends, on any instance of a provider.
    pub fn fullest(&self, provider: &str) -> (usize, usize) {
        let sizes = self.sizes.lock();
        let own = sizes.values().filter(|(name, ..)| name == provider);
        own.fold((0, 0), |most, (_, listeners, backends)| (most.0.max(*listeners), most.1.max(*backends)))
    }

    async fn reconcile(self: Arc<Self>, key: InstanceKey, news: Arc<Notify>) -> Result<Requeue, Error> {
        // A failure for one binding must not hold up the others on its instance.
        let (mut bindings, mut errors) = (Vec::new(), Vec::new());
        for object in self.cluster.bindings_on(&key) {
            match self.take_up(object, &key).await {
                Ok(binding) => bindings.extend(binding),
                Err(error) => errors.push(error),
            }
        }
        let (reports, requeue) = Box::pin(self.work(&key, &mut bindings, &news)).await;
        for (binding, report) in bindings.iter().zip(reports) {
            errors.extend(self.report(binding, &report).await.err());
        }
        errors.into_iter().next().map_or(requeue, Err)
    }

    /// Returns the binding if it has a part in the instance's plan.
    async fn take_up(
        &self,
        mut object: Arc<LoadBalancerBinding>,
        key: &InstanceKey,
    ) -> Result<Option<AdmittedBinding>, Error> {
        let mut life = Life::of(&object, &self.cluster);
        match life {
            Life::Finished => return self.retire(&object).await.map(|()| None),
            Life::Abandoned => return self.abandon(&object).await.map(|()| None),
            // Its first status, which says what it had, is about to be written.
            Life::Outdated if object.is_recovered() && object.own_status().is_none() => return Ok(None),
            Life::Serving if !object.is_projected() => object = self.assign(object).await?,
            Life::Serving if !object.is_bound() && self.service_lacks_its_finalizer(&object) => {
                life = Life::Outdated;
            }
            _ => {}
        }
        match AdmittedBinding::admit(object.clone(), life, &self.cluster, self.clients.drivers) {
            // `assign` may have found that the binding's share group spans namespaces. That changes its
            // instance key, and the pass for the new key handles it.
            Ok(binding) => Ok((InstanceKey::of(&object) == *key).then_some(binding)),
            Err(problem) => self.report_unreadable(&object, problem).await.map(|()| None),
        }
    }

    /// Until it has the finalizer, a Service can be deleted and made again under the same name in an instant. An
    /// instance that was made for the first would then look like that of a restored Service, and be left behind.
    fn service_lacks_its_finalizer(&self, object: &LoadBalancerBinding) -> bool {
        let service = self.cluster.services.get(&ObjectKey::service_of(object));
        service.is_some_and(|service| !service.has_finalizer(fairlead_api::names::FINALIZER))
    }

    /// Lets a finished binding go. While a projected binding's Service exists, that is left to the controller
    /// that projects it: the Service's status must drop the address first, or the instance would seem to be lost.
    async fn retire(&self, object: &LoadBalancerBinding) -> Result<(), Error> {
        if !object.is_projected() {
            return self.cluster.set_finalizer(object, false).await.map(drop);
        }
        let service = self.cluster.services.get(&ObjectKey::service_of(object));
        if service.is_some_and(|service| service.uid() == object.spec.service.uid) {
            return Ok(());
        }
        self.remove(object).await
    }

    async fn abandon(&self, object: &LoadBalancerBinding) -> Result<(), Error> {
        if self.live_life(object).await? != Life::Abandoned {
            return Err(Error::Outdated);
        }
        self.remove(object).await
    }

    async fn remove(&self, object: &LoadBalancerBinding) -> Result<(), Error> {
        let freed = self.cluster.set_finalizer(object, false).await?;
        if freed.is_terminating() && object.finalizers() != freed.finalizers() {
            Ok(())
        } else {
            self.cluster.delete(&freed).await
        }
    }

    /// What would be done for each of these bindings, which are on one instance. Nothing is written.
    pub async fn preview(&self, key: &InstanceKey, bindings: &mut [AdmittedBinding]) -> Vec<pass::Report> {
        for binding in bindings.iter_mut() {
            (binding.is_paused, binding.is_resumed) = (true, false);
        }
        self.work(key, bindings, &Notify::new()).await.0
    }
}
