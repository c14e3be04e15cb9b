//! Joins the bindings with the cluster's nodes and endpoints.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fairlead_model::{
    Backend, Binding, Desired, Host, Layout, Port, Problem, Quotas, ServerId, Tags, WantedBackends,
};

use super::{
    AdmittedBinding,
    backends::{BackendSelector, NodeHealth, WeightedHost},
    converge::Abort,
    pass::Pass,
};
use crate::{
    cluster::{InstanceKey, Node},
    policy::policy_flaws,
};

impl Pass<'_> {
    pub(super) async fn desired(&mut self) -> Result<Desired, Abort> {
        let (capabilities, nodes) = (self.client.capabilities, self.controller.cluster.nodes.all());
        self.memory.gates.begin();
        let mut bindings = Vec::new();
        for binding in self.bindings.clone() {
            bindings.push(Binding {
                owner: binding.owner.clone(),
                instance_tag: binding.instance_tag,
                spec: binding.spec.clone(),
                goal: binding.life.goal(),
                is_read_only: binding.is_read_only() || !self.is_own(binding),
                access: binding.access,
                named: binding.named.clone(),
                history: binding.history.clone(),
                undo: binding.applied.undo.clone(),
                backends: self.backends(binding, &nodes).await?,
            });
        }
        if capabilities.layout == Layout::OneList && matches!(self.key, InstanceKey::Existing(_)) {
            self.memory.servers.extend(self.servers_of(&nodes).await?);
        }
        let limits = self.provider.spec.quotas();
        Ok(Desired {
            capabilities,
            bindings,
            quotas: Quotas {
                instances_used_up: false,
                listeners: limits.listeners_per_instance.map(usize::from),
                backends: limits.backends_per_instance.map(usize::from),
            },
            policy_flaw: policy_flaws(capabilities, &self.provider.spec).next().map(|flaw| {
                let Problem { reason, message } = flaw.into();
                reason
                    .because(format!("nothing is added until provider {} is mended: {message}", self.name()))
            }),
            tags: if capabilities.tags { self.provider.spec.tags.clone() } else { Tags::new() },
            cluster_servers: self.memory.servers.clone(),
            token_seed: String::new(),
        })
    }

    async fn servers_of(&self, nodes: &[Arc<Node>]) -> Result<BTreeSet<ServerId>, Abort> {
        let hosts: Vec<_> = nodes.iter().map(|node| Host::Node(node.host.clone())).collect();
        Ok(self.client.cloud.locate(&hosts).await?.into_iter().flatten().map(|server| server.id).collect())
    }

    async fn backends(
        &mut self,
        binding: &AdmittedBinding,
        nodes: &[Arc<Node>],
    ) -> Result<BTreeMap<Port, WantedBackends>, Abort> {
        let slices = self.controller.cluster.slices_of(&binding.service());
        let (spec, pool) = (&*binding.spec, binding.owner.pool.as_deref());
        let none = BTreeSet::new();
        let selector = BackendSelector {
            capabilities: self.client.capabilities,
            spec,
            pool,
            nodes,
            slices: &slices,
            gated: &none,
        };
        let gated = self.find_gated(binding, &selector).await?;
        if !binding.life.goal().stays() {
            return Ok(BTreeMap::new());
        }
        let selector = BackendSelector { gated: &gated, ..selector };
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
            let mut wanted = self.locate(selector.backends(listener)).await?;
            wanted.unknown.extend(stranded.iter().cloned());
            if wanted.backends.is_empty() && selector.may_have_lost_nodes() {
                wanted.known_nodes = Some(self.servers_of(nodes).await?);
            }
            ports.insert(listener.key(), wanted);
        }
        Ok(ports)
    }

    async fn locate(&self, backends: Vec<WeightedHost>) -> Result<WantedBackends, Abort> {
        let hosts: Vec<_> = backends.iter().map(|weighted| weighted.host.clone()).collect();
        let mut wanted = WantedBackends::default();
        for (WeightedHost { host, port, weight, health }, located) in
            backends.into_iter().zip(self.client.cloud.locate(&hosts).await?)
        {
            match (located, host) {
                (Ok(server), _) => {
                    let backend = Backend { server, port };
                    match health {
                        NodeHealth::Ready => drop(wanted.backends.insert(backend, weight)),
                        NodeHealth::Tolerated => drop(wanted.tolerated.insert(backend, weight)),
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
