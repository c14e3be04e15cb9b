//! Chooses a binding's nodes and pods from the caches.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fairlead_cloud_client::Driver;
use fairlead_model::{BackendMode, Host, ListenerSpec, Problem};

use super::admitted::AdmittedBinding;
use crate::{
    backends::{BackendSelector, NodeHealth},
    cluster::{Cluster, Endpoint, Node, PodRef, Slice},
    gates::Way,
    instance::{Hosts, PortHosts},
};

/// A binding, with the nodes and EndpointSlices of one moment.
pub struct Endpoints<'a> {
    binding: &'a AdmittedBinding,
    drivers: &'static [Driver],
    nodes: Vec<Arc<Node>>,
    slices: Vec<Arc<Slice>>,
}

impl<'a> Endpoints<'a> {
    pub fn of(binding: &'a AdmittedBinding, cluster: &Cluster, drivers: &'static [Driver]) -> Self {
        Self { binding, drivers, nodes: cluster.nodes.all(), slices: cluster.slices_of(&binding.service()) }
    }

    fn selector<'s>(&'s self, gated: &'s BTreeSet<PodRef>) -> BackendSelector<'s> {
        BackendSelector {
            drivers: self.drivers,
            capabilities: self.binding.capabilities,
            spec: &self.binding.spec,
            pool: self.binding.owner.pool.as_deref(),
            nodes: &self.nodes,
            slices: &self.slices,
            gated,
        }
    }

    pub fn lack_of_pods(&self) -> Option<Problem> {
        self.selector(&BTreeSet::new()).lack_of_pods()
    }

    /// Returns those of the `gated` Pods that `hosts` lead to, or that need no backend of their own.
    pub fn routed_pods(&self, gated: &BTreeSet<PodRef>, hosts: &Hosts) -> BTreeMap<PodRef, Way> {
        let (mut pods, mut nodes) = (BTreeSet::new(), BTreeSet::new());
        for wanted in
            hosts.ports.values().flat_map(|port| &port.hosts).filter(|it| it.health == NodeHealth::Ready)
        {
            match &wanted.host {
                Host::Pod(pod) => pods.insert(pod.ip),
                Host::Node(node) => nodes.insert(&node.name),
            };
        }
        let selector = self.selector(gated);
        let rule = &self.binding.spec.backends;
        let way_to = |endpoint: &Endpoint| match rule.mode {
            _ if pods.contains(&endpoint.ip) => Some(Way::Direct(endpoint.ip)),
            BackendMode::Pods => None,
            BackendMode::Nodes if !rule.local || rule.max_nodes.is_some() => Some(Way::ThroughAnyNode),
            BackendMode::Nodes if selector.is_on_an_excluded_node(endpoint) => Some(Way::None),
            BackendMode::Nodes => nodes.contains(endpoint.node.as_ref()?).then_some(Way::ThroughItsNode),
        };
        selector
            .endpoints()
            .filter_map(|it| Some((gated.get(it.pod.as_ref()?)?.clone(), way_to(it)?)))
            .collect()
    }

    /// `gated` are the Pods to register although they are not ready. The `unscanned` ones may turn out to be gated too, so
    /// a port that has no other backend keeps its old ones until that is known.
    pub fn hosts(&self, gated: &BTreeSet<PodRef>, unscanned: &BTreeSet<PodRef>) -> Hosts {
        let (binding, selector) = (self.binding, self.selector(gated));
        let is_unscanned = |it: &&Endpoint| it.pod.as_ref().is_some_and(|pod| unscanned.contains(pod));
        // Hand-written EndpointSlices can give each port different Pods, so an unscanned Pod may not serve this port.
        let is_selected = self.slices.iter().all(|slice| slice.follows_selector);
        let successors: Vec<_> =
            selector.endpoints().filter(|it| is_selected && is_unscanned(it)).map(|it| it.ip).collect();
        let note =
            |ip| (Some(ip), format!("pod {ip} runs on a virtual node, which only pod backends can reach"));
        let unreachable: Vec<_> = selector.stranded_pods().into_iter().map(|pod| note(pod.ip)).collect();
        let of_port = |listener: &ListenerSpec| {
            if binding.dead_ports.contains(&listener.key()) {
                return PortHosts::default();
            }
            PortHosts {
                hosts: selector.backends(listener),
                held_pods: selector.pods_of_unknown_port(listener),
                unreachable: unreachable.clone(),
                may_have_lost_nodes: selector.may_have_lost_nodes(listener),
            }
        };
        let listeners = if binding.life.goal().stays() { &binding.spec.listeners[..] } else { &[] };
        let mut ports: BTreeMap<_, _> = listeners.iter().map(|it| (it.key(), of_port(it))).collect();
        let mut are_known = binding.awaits_slices_until.is_none() || !self.slices.is_empty();
        for (key, port) in &mut ports {
            let is_empty = port.hosts.iter().all(|it| it.health != NodeHealth::Ready);
            if is_empty && !successors.is_empty() && !binding.dead_ports.contains(key) {
                port.held_pods.extend(&successors);
                are_known = false;
            }
        }
        Hosts {
            endpoints: are_known
                .then(|| self.slices.iter().flat_map(|it| &it.endpoints).map(|it| it.ip).collect()),
            ports,
        }
    }
}
