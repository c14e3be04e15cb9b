//! Joins the bindings with the cluster's nodes and endpoints.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fairlead_model::{Claim, Desired, Host, Layout, Member, Port, Problem, Quotas, ServerId, Tags, Wanted};

use super::{
    Binding,
    backends::{Backend, BackendSelector, Standing},
    converge::Abort,
    pass::Pass,
};
use crate::{
    cluster::{InstanceKey, Node},
    policy::policy_flaws,
};

impl Pass<'_> {
    pub(super) async fn desired(&mut self) -> Result<Desired, Abort> {
        let (dialect, nodes) = (self.client.dialect, self.controller.cluster.nodes.all());
        self.memory.gates.begin();
        let mut claims = Vec::new();
        for binding in self.bindings.clone() {
            claims.push(Claim {
                who: binding.who.clone(),
                home: binding.home,
                intent: binding.intent.clone(),
                goal: binding.life.goal(),
                held: binding.is_read_only() || !self.is_own(binding),
                access: binding.access,
                named: binding.named.clone(),
                history: binding.history.clone(),
                undo: binding.applied.undo.clone(),
                backends: self.backends(binding, &nodes).await?,
            });
        }
        if dialect.layout == Layout::OneList && matches!(self.key, InstanceKey::Existing(_)) {
            self.memory.servers.extend(self.servers_of(&nodes).await?);
        }
        let limits = self.provider.spec.quotas();
        Ok(Desired {
            dialect,
            claims,
            quotas: Quotas {
                instances_used_up: false,
                listeners: limits.listeners_per_instance.map(usize::from),
                backends: limits.backends_per_instance.map(usize::from),
            },
            policy_flaw: policy_flaws(dialect, &self.provider.spec).next().map(|flaw| {
                let Problem { reason, message } = flaw.into();
                reason
                    .because(format!("nothing is added until provider {} is mended: {message}", self.name()))
            }),
            tags: if dialect.tags { self.provider.spec.tags.clone() } else { Tags::new() },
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
        binding: &Binding,
        nodes: &[Arc<Node>],
    ) -> Result<BTreeMap<Port, Wanted>, Abort> {
        let slices = self.controller.cluster.slices_of(&binding.service());
        let (intent, pool) = (&*binding.intent, binding.who.pool.as_deref());
        let none = BTreeSet::new();
        let selector = BackendSelector {
            dialect: self.client.dialect,
            intent,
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
        for listener in &intent.listeners {
            if binding.dead_ports.contains(&listener.key()) {
                ports.insert(listener.key(), Wanted::default());
                continue;
            }
            let mut wanted = self.locate(selector.backends(listener)).await?;
            wanted.unknown.extend(stranded.iter().cloned());
            if wanted.members.is_empty() && selector.may_have_lost_nodes() {
                wanted.known_nodes = Some(self.servers_of(nodes).await?);
            }
            ports.insert(listener.key(), wanted);
        }
        Ok(ports)
    }

    async fn locate(&self, backends: Vec<Backend>) -> Result<Wanted, Abort> {
        let hosts: Vec<_> = backends.iter().map(|backend| backend.host.clone()).collect();
        let mut wanted = Wanted::default();
        for (Backend { host, port, weight, standing }, located) in
            backends.into_iter().zip(self.client.cloud.locate(&hosts).await?)
        {
            match (located, host) {
                (Ok(server), _) => {
                    let member = Member { server, port };
                    match standing {
                        Standing::Ready => drop(wanted.members.insert(member, weight)),
                        Standing::Tolerated => drop(wanted.tolerated.insert(member, weight)),
                        Standing::LastResort => drop(wanted.last_resort.insert(member)),
                    }
                }
                (Err(_), _) if standing != Standing::Ready => {}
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
