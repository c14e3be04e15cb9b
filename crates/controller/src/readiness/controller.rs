//! Opens each gate of one Service that has nothing left to wait for.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use fairlead_api::LoadBalancerBinding;
use fairlead_model::CloudResult;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use super::{
    need::{Demand, Need, has_clients, is_paused},
    reach,
};
use crate::{
    Error,
    clients::Clients,
    cluster::{Change, Cluster, GatedPod, ObjectKey, PodRef, request},
    gates::{GatedPods, Route, Routes, WaitingPod, Way},
    metrics::Metrics,
    queue::{Queue, Requeue, requeue_after},
};

/// A binding's health is read at most this often, however many events come.
const HEALTH_PAUSE: Duration = Duration::from_secs(1);
/// After a longer gap between two reads, a Pod does not count as having been healthy throughout.
const HEALTH_VALIDITY: Duration = Duration::from_secs(20);

/// The reasons of an open gate's condition.
const REGISTERED: &str = "Registered";
const NOT_NEEDED: &str = "NotNeeded";

pub struct Controller {
    cluster: Arc<Cluster>,
    clients: Arc<Clients>,
    gated_pods: Arc<GatedPods>,
    routes: Arc<Routes>,
    pub queue: Queue<ObjectKey>,
    /// The last read of each binding's health, by Service and then by the binding's key.
    health_reads: Mutex<BTreeMap<ObjectKey, BTreeMap<ObjectKey, HealthRead>>>,
}

/// The waiting Pods for which one binding has nothing left to do.
struct Reached {
    route: Arc<Route>,
    pods: BTreeSet<PodRef>,
}

#[derive(Clone)]
struct HealthRead {
    began: Instant,
    /// The Pods that were healthy, and since when every read has said so.
    healthy_since: BTreeMap<PodRef, Instant>,
    has_failed: bool,
}

impl Controller {
    pub fn new(
        cluster: Arc<Cluster>,
        clients: Arc<Clients>,
        gated_pods: Arc<GatedPods>,
        routes: Arc<Routes>,
        metrics: &Metrics,
    ) -> Arc<Self> {
        let queue = Queue::new(64, metrics.queue("readiness"));
        Arc::new(Self { cluster, clients, gated_pods, routes, queue, health_reads: Mutex::default() })
    }

    /// Call it before the caches fill. The future never ends. Any other change is seen at the next poll.
    pub fn watch(&self) -> impl Future<Output = ()> {
        let cluster = &self.cluster;
        let sources = [
            cluster
                .slices
                .changes()
                .map(|it| it.objects().map(|slice| slice.service.clone()).collect())
                .boxed(),
            cluster
                .bindings
                .changes()
                .map(|it| it.objects().map(|it| ObjectKey::service_of(it)).collect())
                .boxed(),
            cluster.services.changes().map(|it| Vec::from_iter(it.key().cloned())).boxed(),
            cluster.gated_pods.changes().map(|change| services_of(&change)).boxed(),
            self.routes.changes().map(|service| vec![service]).boxed(),
        ];
        stream::select_all(sources).flat_map(stream::iter).for_each(async |service| {
            if self.gated_pods.needs_a_scan(&service) {
                self.queue.add(service);
            } else {
                self.routes.forget(&service);
            }
        })
    }

    pub async fn run(self: &Arc<Self>) {
        self.queue.run(|key, _| self.clone().reconcile(key)).await;
    }

    async fn reconcile(self: Arc<Self>, key: ObjectKey) -> Result<Requeue, Error> {
        let waiting = self.gated_pods.scan(&key).await;
        let demand = Demand::of(&key, &self.cluster, &self.clients);
        let needs: Vec<_> = waiting.iter().map(|it| (it, demand.need(it))).collect();
        // A cache that is behind an edit to the Service could make a wanted Pod look unwanted.
        if needs.iter().any(|(_, need)| matches!(need, Need::Nobody))
            && self.cluster.requests().reread::<Service>(&key).await?.as_ref() != demand.service()
        {
            return Err(Error::Outdated);
        }
        let reached = self.reached_pods(&key, &needs).await;
        let mut errors = Vec::new();
        for (waiting, need) in &needs {
            let reason = match need {
                Need::Nobody => Some(NOT_NEEDED),
                Need::By(bindings) => reason_to_open(&waiting.pod.id, bindings, &reached),
                Need::Unknown => None,
            };
            if let Some(reason) = reason {
                errors.extend(self.open(&key, waiting, reason).await.err());
            }
        }
        if waiting.is_empty() {
            self.routes.forget(&key);
            self.health_reads.lock().remove(&key);
        }
        let requeue = requeue_after(self.gated_pods.next_scan(&key));
        errors
            .into_iter()
            .next()
            .map_or(Ok(requeue), |cause| Err(Error::Partial { cause: cause.into(), requeue }))
    }

    /// Returns the Pods that each binding sends traffic to, by the binding's key.
    async fn reached_pods(
        &self,
        service: &ObjectKey,
        needs: &[(&WaitingPod, Need<'_>)],
    ) -> BTreeMap<ObjectKey, Reached> {
        let mut needed = BTreeMap::new();
        for (waiting, need) in needs {
            let (Need::By(bindings), true) = (need, waiting.pod.has_condition("ContainersReady")) else {
                continue;
            };
            for binding in bindings {
                let entry = needed.entry(ObjectKey::of(&binding.metadata));
                entry.or_insert_with(|| (*binding, Vec::new())).1.push(&*waiting.pod);
            }
        }
        let mut reached = BTreeMap::new();
        for (key, (binding, pods)) in needed {
            let (Some(route), false) = (self.routes.of(binding), is_paused(binding, &self.cluster)) else {
                continue;
            };
            match self.reached_through(service, &key, &route, pods).await {
                Ok(pods) => drop(reached.insert(key, Reached { route, pods })),
                Err(error) => tracing::warn!(%service, %error, "cannot tell which Pods get traffic"),
            }
        }
        reached
    }

    async fn reached_through(
        &self,
        service: &ObjectKey,
        binding: &ObjectKey,
        route: &Route,
        pods: Vec<&GatedPod>,
    ) -> CloudResult<BTreeSet<PodRef>> {
        let mut pods = reach::registered(route, pods.into_iter(), &self.cluster).await?;
        if pods.is_empty() || !reach::awaits_health(route) {
            return Ok(pods);
        }
        let last = self.health_reads.lock().get(service).and_then(|reads| reads.get(binding)).cloned();
        let mut read =
            HealthRead { began: Instant::now(), healthy_since: BTreeMap::new(), has_failed: false };
        match last {
            Some(last) if last.began.elapsed() < HEALTH_PAUSE => read = last,
            last => match reach::retain_healthy(route, &mut pods).await {
                Ok(false) => return Ok(pods),
                Ok(true) => {
                    let last = last.filter(|it| it.began.elapsed() < HEALTH_VALIDITY);
                    let since =
                        |pod| last.as_ref().and_then(|it| it.healthy_since.get(pod)).unwrap_or(&read.began);
                    read.healthy_since = pods.iter().map(|pod| (pod.clone(), *since(pod))).collect();
                }
                Err(error) => {
                    read.has_failed = true;
                    // The load balancer still serves, so the failure is one Event and no condition.
                    if last.is_none_or(|it| !it.has_failed)
                        && let Some(service) = self.cluster.services.get(service)
                    {
                        self.cluster
                            .events
                            .announce(&*service, &route.client.capabilities.explain(&error).into())
                            .await;
                    }
                }
            },
        }
        let lag = route.client.cloud.health_lag();
        pods.retain(|pod| read.healthy_since.get(pod).is_some_and(|since| *since + lag <= read.began));
        self.health_reads.lock().entry(service.clone()).or_default().insert(binding.clone(), read);
        Ok(pods)
    }

    async fn open(&self, service: &ObjectKey, waiting: &WaitingPod, reason: &str) -> Result<(), Error> {
        let (pod, now) =
            (&waiting.pod.id, self.cluster.config.clock.now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string());
        let condition =
            |gate| json!({"type": gate, "status": "True", "reason": reason, "lastTransitionTime": now});
        let conditions: Vec<_> = waiting.shut_gates.iter().map(condition).collect();
        let patch =
            Patch::Strategic(json!({"metadata": {"uid": pod.uid}, "status": {"conditions": conditions}}));
        let api = Api::<Pod>::namespaced(self.cluster.client.clone(), &service.namespace);
        match request("open a readiness gate", api.patch_status(&pod.name, &PatchParams::default(), &patch))
            .await
        {
            Err(error) if error.status() != Some(404) => return Err(error),
            _ => self.gated_pods.note_opened(service, pod),
        }
        Ok(())
    }
}

/// Each binding that has clients must be done with the Pod, and one of those that are done must have an open port.
fn reason_to_open(
    pod: &PodRef,
    bindings: &[&LoadBalancerBinding],
    reached: &BTreeMap<ObjectKey, Reached>,
) -> Option<&'static str> {
    let mut ways = Vec::new();
    for binding in bindings {
        match reached.get(&ObjectKey::of(&binding.metadata)).filter(|it| it.pods.contains(pod)) {
            Some(Reached { route, .. }) if route.registration.has_an_open_port => {
                ways.extend(route.pods.get(pod).copied());
            }
            None if has_clients(binding) => return None,
            Some(_) | None => {}
        }
    }
    let gets_traffic = ways.iter().any(|way| *way != Way::None);
    (!ways.is_empty()).then_some(if gets_traffic { REGISTERED } else { NOT_NEEDED })
}

/// Returns the Services that the Pod's gates may stand for.
fn services_of(change: &Change<GatedPod>) -> Vec<ObjectKey> {
    let Some(key) = change.key() else { return Vec::new() };
    let gates = change.objects().flat_map(|pod| &pod.gates);
    gates
        .filter_map(|gate| gate.rsplit_once('/'))
        .map(|(_, name)| ObjectKey::new(&key.namespace, name))
        .collect()
}
