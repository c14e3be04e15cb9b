//! Keeps each instance's memory, and runs a pass for each provider that has a binding on the instance.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{
    context::{Account, Context},
    memory::Memory,
    pass::{Pass, Unfinished},
    report::Report,
    request::{Placement, Request, RequestId},
    requester::Requester,
};
use crate::{
    Error,
    clients::Clients,
    cluster::InstanceKey,
    metrics::Metrics,
    queue::{Priority, Requeue},
};

pub struct Instances {
    clients: Arc<Clients>,
    metrics: Metrics,
    resync: Option<Duration>,
    memories: Mutex<BTreeMap<InstanceKey, Box<Memory>>>,
    sizes: Mutex<BTreeMap<InstanceKey, Size>>,
}

struct Size {
    provider: String,
    listeners: usize,
    backends: usize,
}

/// The passes of all providers over one instance. Each provider writes with its own credentials.
pub struct Round<'a> {
    instances: &'a Instances,
    key: &'a InstanceKey,
    requests: Vec<Request>,
    memory: Box<Memory>,
    unfinished: Unfinished,
}

impl Instances {
    pub fn new(clients: Arc<Clients>, metrics: &Metrics, resync: Option<Duration>) -> Self {
        Self {
            clients,
            metrics: metrics.clone(),
            resync,
            memories: Mutex::default(),
            sizes: Mutex::default(),
        }
    }

    /// Returns the most listeners, and the most backends, on any instance of a provider.
    pub fn fullest(&self, provider: &str) -> (usize, usize) {
        let sizes = self.sizes.lock();
        let own = sizes.values().filter(|size| size.provider == provider);
        own.fold((0, 0), |most, size| (most.0.max(size.listeners), most.1.max(size.backends)))
    }

    /// The caller must not begin another round for the key until it has ended this one.
    pub fn begin_round<'a>(
        &'a self,
        key: &'a InstanceKey,
        mut requests: Vec<Request>,
        endpoints_changed_at: Option<Instant>,
    ) -> Round<'a> {
        let mut memory = self.memories.lock().remove(key).unwrap_or_default();
        memory.endpoints_changed_at = memory.endpoints_changed_at.or(endpoints_changed_at);
        memory.begin(key, &mut requests, self.resync);
        Round { instances: self, key, requests, memory, unfinished: Unfinished::default() }
    }

    /// The instance has no binding. Returns when to call this again, so that its memory can be dropped.
    pub fn note_unused(&self, key: &InstanceKey) -> Requeue {
        self.sizes.lock().remove(key);
        let mut memories = self.memories.lock();
        let until = memories.get_mut(key)?.note_unused();
        if until.is_none() {
            memories.remove(key);
        }
        until.map(|at| (at, Priority::Periodic))
    }
}

impl Round<'_> {
    /// Returns a report for each request that comes through the account.
    pub async fn pass(
        &mut self,
        Account { provider, client }: &Account,
        requester: &dyn Requester,
        backends_changed: &Notify,
    ) -> Vec<(RequestId, Report)> {
        let Instances { clients, metrics, sizes, .. } = self.instances;
        // Instances of two cloud products can have the same ID, so leave out other products' bindings.
        let requests =
            self.requests.iter().filter(|it| it.capabilities.name == client.capabilities.name).collect();
        let cx = Context {
            key: self.key,
            provider,
            client,
            clients,
            metrics,
            requests,
            requester,
            backends_changed,
        };
        let reports = Box::pin(Pass::new(&cx, &mut self.memory).run(&mut self.unfinished)).await;
        // A share group that grows fills each instance to its quota, which is no cause for an alert.
        if let Some(instance) = self.memory.cache.instance()
            && cx.requests.iter().all(|request| request.placement == Placement::Fixed)
        {
            let (listeners, backends) = (instance.listeners.len(), instance.backend_count());
            sizes
                .lock()
                .insert(self.key.clone(), Size { provider: cx.provider_name().into(), listeners, backends });
        }
        reports
    }

    /// Returns when the next round is due. If a call has failed, that time comes inside the error.
    pub fn end(mut self) -> Result<Requeue, Error> {
        let Unfinished { resume_at, is_stuck, failure, abort } = self.unfinished;
        let result = match (abort, failure) {
            (Some(error), _) => Err(error),
            (None, None) => Ok(self.memory.end(is_stuck, resume_at)),
            (None, Some(cause)) => {
                Err(Error::Pausing { cause: cause.into(), requeue: self.memory.end(is_stuck, resume_at) })
            }
        };
        self.instances.memories.lock().insert(self.key.clone(), self.memory);
        result
    }
}
