//! Pod readiness gates: a gated pod becomes ready only when the load balancer sends it traffic.
//!
//! Pods are not watched. Only those behind an endpoint that is not ready are read, and only those
//! with a gate are read again.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use fairlead_api::{LoadBalancerBinding, names};
use fairlead_model::{
    Backend, BackendMode, Binding, CloudError, CloudResult, Fault, Goal, Host, Instance, Outcome, OwnerTag,
    Plan, Server, Writes,
};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use super::{AdmittedBinding, failures::Failed, pass::Pass};
use crate::{
    Error,
    backends::BackendSelector,
    cluster::{ObjectKey, PodRef, ServiceView, request},
};

#[derive(Default)]
pub struct Gates {
    /// Pods known to have no readiness gate of ours, by Service name. A pod's gates never change, so these
    /// are not read again.
    ungated: BTreeSet<(String, PodRef)>,
    ungated_before: BTreeSet<(String, PodRef)>,
    closed: Vec<Closed>,
    /// Pods that are starting or could not be read. No EndpointSlice event would tell us when that ends.
    pending: usize,
    /// The unready pods that are registered as backends so that their readiness gate can open.
    registered: BTreeSet<PodRef>,
    registered_before: BTreeSet<PodRef>,
    /// The pods that are being waited for, and since when.
    awaited: BTreeMap<PodRef, Instant>,
    awaited_before: BTreeMap<PodRef, Instant>,
    looked_at: Option<Instant>,
}

/// For each gated pod, the bindings that send it traffic, and when each last confirmed that.
#[derive(Default)]
pub struct Votes(Mutex<BTreeMap<PodRef, BTreeMap<OwnerTag, Instant>>>);

impl Votes {
    /// Returns all bindings that have voted for the pod.
    fn cast(&self, pod: &PodRef, voter: OwnerTag) -> BTreeSet<OwnerTag> {
        let mut all = self.0.lock();
        // A binding that still waits votes again on each pass, so a pod with only old votes can be dropped.
        all.retain(|_, votes| votes.values().any(|at| at.elapsed() < Duration::from_mins(1)));
        let votes = all.entry(pod.clone()).or_default();
        votes.insert(voter, Instant::now());
        votes.keys().copied().collect()
    }
}

/// A pod whose containers are ready, and whose readiness gates we have yet to open.
struct Closed {
    owner: OwnerTag,
    service: ObjectKey,
    pod: PodRef,
    ip: std::net::IpAddr,
    node: Option<String>,
    gates: Vec<String>,
}

impl Gates {
    pub fn begin(&mut self) {
        let Self { ungated, registered, awaited, .. } = std::mem::take(self);
        (self.ungated_before, self.registered_before, self.awaited_before) = (ungated, registered, awaited);
        self.looked_at = Some(Instant::now());
    }

    pub fn is_waiting(&self) -> bool {
        self.pending > 0 || !self.closed.is_empty()
    }

    fn await_pod(&mut self, pod: &PodRef) {
        self.awaited.insert(pod.clone(), self.awaited_before.get(pod).copied().unwrap_or_else(Instant::now));
    }

    /// When the pods are checked again: soon during a rollout, later for pods that seem stuck.
    pub fn next_look(&self) -> Instant {
        let newest = self.awaited.values().map(Instant::elapsed).min().unwrap_or_default();
        self.looked_at.unwrap_or_else(Instant::now)
            + (newest / 10).clamp(Duration::from_secs(1), Duration::from_secs(15))
    }
}

impl Pass<'_> {
    fn pods(&self, service: &ObjectKey) -> Api<Pod> {
        Api::namespaced(self.controller.cluster.client.clone(), &service.namespace)
    }

    /// The pods to register although their endpoint is not ready.
    pub(super) async fn find_gated(
        &mut self,
        binding: &AdmittedBinding,
        selector: &BackendSelector<'_>,
    ) -> Result<BTreeSet<PodRef>, Error> {
        let service = binding.service();
        let prefixes = [Some(names::GATE_PREFIX), self.client.capabilities.predecessor.readiness_gate];
        let ours: Vec<_> =
            prefixes.into_iter().flatten().map(|prefix| format!("{prefix}{}", service.name)).collect();
        let has_a_say = binding.life.goal() != Goal::Leave || self.is_the_last_to_leave(binding);
        let unready = selector.endpoints().filter(|endpoint| endpoint.pod_is_unready && has_a_say);
        let unready: Vec<_> = unready
            .filter_map(|endpoint| Some((endpoint.pod.clone()?, endpoint.ip, endpoint.node.clone())))
            .collect();
        let (api, mut gated) = (self.pods(&service), BTreeSet::new());
        for (pod, ip, node) in unready {
            let gates = &mut self.memory.gates;
            let key = (service.name.clone(), pod.clone());
            if gates.ungated_before.contains(&key) {
                gates.ungated.insert(key);
                continue;
            }
            let found = match self.controller.cluster.read_live("read a Pod", &api, &pod.name).await {
                // A release fails on this error, since nobody would open the pod's gate afterwards. Any other
                // binding keeps the pod as it was in the last pass, and reads it again later.
                Err(error) if binding.life.goal() != Goal::Release => {
                    tracing::warn!(service = %binding.owner, %error, "will retry");
                    gates.pending += 1;
                    gates.await_pod(&pod);
                    gated.extend(gates.registered_before.get(&pod).cloned());
                    continue;
                }
                found => found?,
            };
            let Some(found) = found.filter(|found| found.metadata.uid.as_deref() == Some(&*pod.uid)) else {
                continue;
            };
            let declared = found.spec.and_then(|spec| spec.readiness_gates).into_iter().flatten();
            let mut declared: Vec<_> =
                declared.map(|gate| gate.condition_type).filter(|gate| ours.contains(gate)).collect();
            if declared.is_empty() {
                gates.ungated.insert(key);
                continue;
            }
            let conditions = found.status.and_then(|status| status.conditions).unwrap_or_default();
            let holds = |kind: &str| {
                conditions.iter().any(|condition| condition.type_ == kind && condition.status == "True")
            };
            gates.await_pod(&pod);
            declared.retain(|gate| !holds(gate));
            if !holds("ContainersReady") && binding.life.goal().stays() {
                gates.pending += usize::from(!declared.is_empty());
                continue;
            }
            gated.insert(pod.clone());
            if !declared.is_empty() {
                gates.closed.push(Closed {
                    owner: binding.owner.owner_tag,
                    service: service.clone(),
                    pod,
                    ip,
                    node,
                    gates: declared,
                });
            }
        }
        self.memory.gates.registered.extend(gated.iter().cloned());
        Ok(gated)
    }

    /// Once a Service has no binding, nothing would open its pods' gates, and they would never be ready.
    fn is_the_last_to_leave(&self, binding: &AdmittedBinding) -> bool {
        let bindings = self.controller.cluster.bindings_of(&binding.service());
        bindings.iter().all(|it| it.is_terminating() || it.is_finished())
    }

    /// Opens the gates of the pods that now get traffic, for the bindings that have no step left in `plan`. The
    /// others' gates stay in `closed`.
    pub(super) async fn open_gates(&mut self, plan: &Plan) {
        for index in 0..self.desired.bindings.len() {
            let binding = &self.desired.bindings[index];
            let tag = binding.owner.owner_tag;
            let is_its = |closed: &mut Closed| closed.owner == tag;
            let mut closed: Vec<_> = self.memory.gates.closed.extract_if(.., is_its).collect();
            if binding.writes == Writes::None {
                // A paused or failing binding opens no gate, and has a pass of its own when that ends.
                continue;
            }
            let is_done = plan.steps.iter().all(|step| step.by.owner_tag != tag);
            if let Some(outcome) = plan.outcomes.get(&tag).filter(|_| is_done && !closed.is_empty())
                && let Err(error) = self.open_gates_of(binding, outcome, &mut closed).await
                && self.memory.failures.of(tag).is_none()
            {
                self.fail(tag, Failed::Other, &error);
            }
            // A release must not end with a gate closed, since nothing would open it afterwards.
            if !closed.is_empty() && self.desired.bindings[index].goal == Goal::Release {
                self.fail(
                    tag,
                    Failed::Other,
                    &CloudError::new(
                        Fault::Busy,
                        "release",
                        "GateClosed",
                        "a readiness gate could not be opened",
                    ),
                );
            }
            self.memory.gates.closed.append(&mut closed);
        }
    }

    /// Takes those that it has opened out of `closed`.
    async fn open_gates_of(
        &self,
        binding: &Binding,
        outcome: &Outcome,
        closed: &mut Vec<Closed>,
    ) -> CloudResult<()> {
        let instance = self.memory.observation.as_ref().and_then(|it| it.observed.instance.as_ref());
        let working = self.working_backends(binding, outcome, instance).await?;
        for index in (0..closed.len()).rev() {
            let pod = &closed[index];
            let node = self.node_that_matters(binding, pod).await?;
            let may_open = !binding.goal.stays()
                || (gets_traffic(binding, outcome, &working, pod, &node) && self.all_bindings_agree(pod));
            if may_open
                && self.open(pod).await.inspect_err(|error| tracing::warn!(%error, "will retry")).is_ok()
            {
                closed.remove(index);
            }
        }
        Ok(())
    }

    /// A Service can have several bindings, on several instances. A pod's readiness gate opens only when each
    /// of them sends the pod traffic.
    fn all_bindings_agree(&self, closed: &Closed) -> bool {
        let cluster = &self.controller.cluster;
        let node = closed.node.as_ref().and_then(|name| cluster.nodes.named(name));
        let is_in =
            |pool: &String| node.as_ref().is_some_and(|node| node.is_in_pool(pool, self.client.capabilities));
        let mut bindings = cluster.bindings_of(&closed.service);
        if self.may_have_lost_a_binding(closed, &bindings) {
            return false;
        }
        bindings.retain(|binding| {
            let has_an_address = binding.is_bound() && !binding.known_status().addresses.is_empty();
            let serves = !binding.is_terminating()
                && (has_an_address || (binding.is_being_recovered() && binding.own_status().is_none()));
            serves && binding.spec.pool.as_ref().is_none_or(is_in)
        });
        let voters = self.controller.gate_votes.cast(&closed.pod, closed.owner);
        bindings.iter().all(|binding| voters.contains(&cluster.owner_of(binding).owner_tag))
    }

    /// A Service that moves has an address for each binding. One whose binding is lost still gets requests, and
    /// does not follow the pods until that binding is made again.
    fn may_have_lost_a_binding(&self, closed: &Closed, bindings: &[Arc<LoadBalancerBinding>]) -> bool {
        let (cluster, clients) = (&self.controller.cluster, &self.controller.clients);
        let may_move =
            cluster.services.get(&closed.service).is_some_and(|it| it.annotation(names::MOVE).is_some())
                || bindings.iter().any(|it| !it.spec.service.move_number.is_none());
        if !may_move || bindings.iter().any(|it| it.spec.pool.is_some()) {
            return false;
        }
        let bound = bindings.iter().map(|it| cluster.owner_of(it).owner_tag.subject).collect();
        clients.awaits_a_first_sweep() || clients.has_unbound_listeners(closed.owner.owner, &bound)
    }

    /// Under `Local`, a pod gets traffic only through its own node. Returns what the cloud may know that by.
    async fn node_that_matters(&self, binding: &Binding, closed: &Closed) -> CloudResult<Vec<Server>> {
        let rule = &binding.spec.backends;
        let matters = rule.mode == BackendMode::Nodes && rule.local && rule.max_nodes.is_none();
        let node = closed
            .node
            .as_ref()
            .filter(|_| matters)
            .and_then(|name| self.controller.cluster.nodes.named(name));
        let Some(node) = node else { return Ok(Vec::new()) };
        let host = [Host::Node(node.host.clone())];
        Ok(self
            .client
            .cloud
            .locate(&host)
            .await?
            .into_iter()
            .chain([host[0].by_address()])
            .flatten()
            .collect())
    }

    /// For each port, the backends that are registered and, where the cloud can tell, healthy.
    async fn working_backends(
        &self,
        binding: &Binding,
        outcome: &Outcome,
        instance: Option<&Instance>,
    ) -> CloudResult<Vec<BTreeSet<Backend>>> {
        let mut ports = Vec::new();
        for wanted in binding.spec.listeners.iter().filter(|listener| listener.redirect_to.is_none()) {
            let group =
                instance.zip(outcome.groups.get(&wanted.key())).and_then(|(instance, id)| instance.group(id));
            let mut backends: BTreeSet<_> =
                group.iter().flat_map(|group| group.backends.keys().cloned()).collect();
            // A node backend can fail its health check until the pod is ready, so waiting for it would
            // deadlock. Only pod backends must be healthy first.
            let checked = binding.spec.backends.mode == BackendMode::Pods
                && self.client.capabilities.traits(wanted).health_checked;
            if let Some((instance, listener)) =
                instance.and_then(|i| Some((i, i.listener(wanted.key())?))).filter(|_| checked)
                && let Some(healthy) = self.client.cloud.healthy(instance, listener).await?
            {
                backends.retain(|backend| healthy.contains(backend));
            }
            ports.push(backends);
        }
        Ok(ports)
    }

    async fn open(&self, closed: &Closed) -> Result<(), Error> {
        let now = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        let condition =
            |gate| json!({"type": gate, "status": "True", "reason": "Registered", "lastTransitionTime": now});
        let conditions: Vec<_> = closed.gates.iter().map(condition).collect();
        let patch = Patch::Strategic(
            json!({"metadata": {"uid": closed.pod.uid}, "status": {"conditions": conditions}}),
        );
        let api = self.pods(&closed.service);
        match request(
            "open a readiness gate",
            api.patch_status(&closed.pod.name, &PatchParams::default(), &patch),
        )
        .await
        {
            Err(error) if error.status() != Some(404) => Err(error),
            _ => Ok(()),
        }
    }
}

fn gets_traffic(
    binding: &Binding,
    outcome: &Outcome,
    working: &[BTreeSet<Backend>],
    closed: &Closed,
    node: &[Server],
) -> bool {
    // A pod on the host network may be registered as its machine.
    let is_pod = |backend: &Backend| backend.server.ip == Some(closed.ip);
    let listeners = binding.spec.listeners.iter().filter(|listener| listener.redirect_to.is_none());
    !outcome.addresses.is_empty()
        && listeners.zip(working).filter(|(it, _)| outcome.open_ports.contains(&it.key())).all(
            |(listener, working)| {
                let Some(wanted) = binding.backends.get(&listener.key()) else { return false };
                let unknown = wanted.unknown.iter().any(|(ip, _)| *ip == Some(closed.ip));
                let mut needed = wanted
                    .backends
                    .keys()
                    .filter(|backend| is_pod(backend) || node.contains(&backend.server));
                !unknown && needed.all(|backend| working.contains(backend))
            },
        )
}
