//! Joins the bindings with the cluster's nodes and endpoints.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fairlead_cloud_client::urgently;
use fairlead_model::{
    Backend, Binding, CloudResult, Desired, Host, Located, Port, Problem, Quotas, ServerId, Tags,
    WantedBackends, Writes,
};

use super::{AdmittedBinding, converge::Abort, failures::Failed, pass::Pass};
use crate::{
    Error,
    backends::{BackendSelector, NodeHealth, WeightedHost},
    cluster::{InstanceKey, Node},
    policy::policy_problem,
};

impl Pass<'_> {
    /// Works out what is wanted from the caches as they are now.
    pub(super) async fn update_desired(&mut self) -> Result<(), Abort> {
        self.controller.take_moves(self.key, self.memory);
        self.progress.updates += 1;
        // A backend that comes and goes needs the same step again, and that is no fault of the cloud's.
        self.progress.tried.retain(|(step, _)| !step.change.is_about_backends());
        self.progress.filled.clear();
        let is_urgent = self.memory.moved_at.is_some();
        let bindings = Box::pin(self.bindings_with_backends());
        let bindings = if is_urgent { urgently(bindings).await? } else { bindings.await? };
        let (capabilities, provider) = (self.client.capabilities, &self.provider.spec);
        let limits = provider.quotas();
        self.desired = Desired {
            capabilities,
            bindings,
            quotas: Quotas {
                used_up: None,
                listeners: limits.listeners_per_instance.map(usize::from),
                backends: limits.backends_per_instance.map(usize::from),
            },
            policy_flaw: policy_problem(capabilities, &self.provider).map(|Problem { reason, message }| {
                reason
                    .because(format!("nothing is added until provider {} is mended: {message}", self.name()))
            }),
            tags: if capabilities.tags { provider.tags.clone() } else { Tags::new() },
            enforced: provider.enforce.clone(),
            cluster_servers: self.memory.servers.clone(),
            is_anothers_instance: self.is_anothers_instance(),
            token_seed: String::new(),
            part_token_seed: 0,
        };
        Ok(())
    }

    /// If someone removes an instance's owner tag, only the status of its binding still tells whose it is.
    fn is_anothers_instance(&self) -> bool {
        let InstanceKey::Existing(id) = self.key else { return false };
        self.controller.cluster.bindings.all().iter().any(|other| {
            other.spec.load_balancer.instance.id.is_none()
                && other.is_bound()
                && other.known_status().instance_id.as_ref() == Some(id)
        })
    }

    /// A failure during the pass takes writes from its binding.
    pub(super) fn update_writes(&mut self) {
        for (index, binding) in self.bindings.iter().enumerate() {
            self.desired.bindings[index].writes = match self.memory.failures.of(binding.owner.owner_tag) {
                _ if binding.is_read_only() || !self.is_own(binding) => Writes::None,
                None => Writes::All,
                Some(failure) if failure.failed == Failed::Other => Writes::BackendsOnly,
                Some(_) => Writes::None,
            };
        }
    }

    async fn bindings_with_backends(&mut self) -> Result<Vec<Binding>, Error> {
        let nodes = self.controller.cluster.nodes.all();
        self.memory.gates.begin();
        let mut bindings = Vec::new();
        for binding in self.bindings.clone() {
            let slices = self.controller.cluster.slices_of(&binding.service());
            let selector = BackendSelector {
                drivers: self.controller.clients.drivers,
                capabilities: self.client.capabilities,
                spec: &binding.spec,
                pool: binding.owner.pool.as_deref(),
                nodes: &nodes,
                slices: &slices,
                gated: &BTreeSet::new(),
            };
            let gated = self.find_gated(binding, &selector).await?;
            let auto_ports = binding.object.spec.projection.iter().flat_map(|it| &it.auto_ports);
            let are_known = binding.awaits_slices_until.is_none() || !slices.is_empty();
            bindings.push(Binding {
                owner: binding.owner.clone(),
                instance_tag: binding.instance_tag,
                spec: binding.spec.clone(),
                goal: binding.life.goal(),
                writes: Writes::None,
                access: binding.access,
                named: binding.named.clone(),
                history: binding.history.clone(),
                was_shown: binding.was_shown(),
                must_fit: binding.is_being_placed(),
                mobility: binding.mobility,
                basis: binding.basis(),
                is_restored: binding.is_restored(),
                undo: binding.applied.undo.clone(),
                service_ports: auto_ports.map(|it| (it.port, it.service_port)).collect(),
                endpoints: are_known
                    .then(|| slices.iter().flat_map(|slice| &slice.endpoints).map(|it| it.ip).collect()),
                backends: self
                    .backends_unless_failing(binding, &BackendSelector { gated: &gated, ..selector })
                    .await,
            });
        }
        Ok(bindings)
    }

    /// With none, the binding is read-only, or is leaving.
    async fn backends_unless_failing(
        &mut self,
        binding: &AdmittedBinding,
        selector: &BackendSelector<'_>,
    ) -> BTreeMap<Port, WantedBackends> {
        let tag = binding.owner.owner_tag;
        if self.memory.failures.of(tag).is_some_and(|failure| failure.failed == Failed::Lookup) {
            return BTreeMap::new();
        }
        self.backends(binding, selector).await.unwrap_or_else(|error| {
            self.fail(tag, Failed::Lookup, &error);
            BTreeMap::new()
        })
    }

    async fn servers_of(&self, nodes: &[Arc<Node>], by_address: bool) -> CloudResult<BTreeSet<ServerId>> {
        let hosts: Vec<_> = nodes.iter().map(|node| Host::Node(node.host.clone())).collect();
        Ok(self.servers(&hosts, by_address).await?.into_iter().flatten().map(|server| server.id).collect())
    }

    async fn servers(&self, hosts: &[Host], by_address: bool) -> CloudResult<Vec<Located>> {
        if by_address {
            Ok(hosts.iter().map(Host::by_address).collect())
        } else {
            self.client.cloud.locate(hosts).await
        }
    }

    async fn backends(
        &mut self,
        binding: &AdmittedBinding,
        selector: &BackendSelector<'_>,
    ) -> CloudResult<BTreeMap<Port, WantedBackends>> {
        let (spec, nodes) = (&binding.spec, selector.nodes);
        if self.client.capabilities.layout.has_one_list() && matches!(self.key, InstanceKey::Existing(_)) {
            let servers = self.servers_of(nodes, false).await?;
            self.memory.servers.extend(servers);
        }
        if !binding.life.goal().stays() {
            return Ok(BTreeMap::new());
        }
        let stranded = selector.stranded_pods().into_iter().map(|pod| {
            (
                Some(pod.ip),
                format!("pod {} runs on a virtual node, which only pod backends can reach", pod.ip),
            )
        });
        let stranded: Vec<_> = stranded.collect();
        let mut ports = BTreeMap::new();
        for listener in &spec.listeners {
            if binding.dead_ports.contains(&listener.key()) {
                ports.insert(listener.key(), WantedBackends::default());
                continue;
            }
            let by_address = self.client.capabilities.traits(listener).by_address;
            let mut wanted = self.locate(selector.backends(listener), by_address).await?;
            wanted.held_pods = selector.pods_of_unknown_port(listener);
            wanted.unknown.extend(stranded.iter().cloned());
            if wanted.backends.is_empty() && selector.may_have_lost_nodes(listener) {
                wanted.known_nodes = Some(self.servers_of(nodes, by_address).await?);
            }
            ports.insert(listener.key(), wanted);
        }
        Ok(ports)
    }

    async fn locate(&self, backends: Vec<WeightedHost>, by_address: bool) -> CloudResult<WantedBackends> {
        let hosts: Vec<_> = backends.iter().map(|weighted| weighted.host.clone()).collect();
        let mut wanted = WantedBackends::default();
        for (WeightedHost { host, port, weight, health }, located) in
            backends.into_iter().zip(self.servers(&hosts, by_address).await?)
        {
            match (located, host) {
                (Ok(server), _) => {
                    let backend = Backend { server, port };
                    match health {
                        NodeHealth::Ready => drop(wanted.backends.insert(backend, weight)),
                        NodeHealth::Tolerated => drop(wanted.tolerated.insert(backend, weight)),
                        NodeHealth::Held => drop(wanted.held.insert(backend)),
                        NodeHealth::LastResort => drop(wanted.last_resort.insert(backend)),
                    }
                }
                (Err(_), _) if health != NodeHealth::Ready => {}
                (Err(why), Host::Node(node)) => {
                    wanted.unknown.push((None, format!("node {} cannot be a backend: {why}", node.name)));
                }
                (Err(why), Host::Pod(pod)) => {
                    wanted.unknown.push((Some(pod.ip), format!("pod {} cannot be a backend: {why}", pod.ip)));
                }
            }
        }
        Ok(wanted)
    }
}
