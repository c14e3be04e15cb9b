//! Which nodes or pods get a port's traffic, and how much of it.

mod slice_port;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use fairlead_api::names::yurt;
use fairlead_model::{
    BackendMode, BackendRule, Capabilities, Host, ListenerSpec, PodHost, Port, Problem, Reason, Spec, some_of,
};

use self::slice_port::SlicePort;
use crate::cluster::{Endpoint, Node, PodPhase, PodRef, Slice};

const EXCLUDING_LABELS: &[&str] = &[
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "node.kubernetes.io/exclude-from-external-load-balancers",
    "alpha.service-controller.kubernetes.io/exclude-balancer",
];
const VIRTUAL_LABELS: &[(&str, &str)] =
    &[("type", "virtual-kubelet"), ("node.kubernetes.io/instance-type", "virtual-node")];
const FULL_WEIGHT: u8 = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WeightedHost {
    pub host: Host,
    pub port: Option<u16>,
    pub weight: u8,
    pub health: NodeHealth,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeHealth {
    Ready,
    /// A NotReady node that the cloud's health check covers. It may stay registered, but is not added.
    Tolerated,
    /// The node runs a pod whose EndpointSlice does not name the port yet. It stays registered, but is not added.
    Held,
    /// The backend's node is NotReady, tainted or gone. It stays registered only if the port has no other
    /// backend.
    LastResort,
}

/// A backend before it is weighed.
struct Candidate {
    host: Host,
    port: Option<u16>,
    /// A node's number of pods under `Local`, and otherwise 1.
    share: usize,
    health: NodeHealth,
}

impl Candidate {
    fn pod((endpoint, port): (&Endpoint, u16), health: NodeHealth) -> Self {
        let uid = endpoint.pod.as_ref().map_or_else(|| "".into(), |pod| pod.uid.clone());
        Self { host: Host::Pod(PodHost { ip: endpoint.ip, uid }), port: Some(port), share: 1, health }
    }
}

/// The cluster as one binding sees it.
pub struct BackendSelector<'a> {
    pub drivers: &'a [fairlead_cloud_client::Driver],
    pub capabilities: &'a Capabilities,
    pub spec: &'a Spec,
    pub pool: Option<&'a str>,
    /// Sorted by name.
    pub nodes: &'a [Arc<Node>],
    pub slices: &'a [Arc<Slice>],
    /// Pods that are unready only because they wait for our readiness gate.
    pub gated: &'a BTreeSet<PodRef>,
}

impl<'a> BackendSelector<'a> {
    pub fn backends(&self, listener: &ListenerSpec) -> Vec<WeightedHost> {
        let mut candidates = match self.spec.backends.mode {
            BackendMode::Pods => self
                .serving(listener, |_| true)
                .into_iter()
                .map(|pod| Candidate::pod(pod, NodeHealth::Ready))
                .collect(),
            BackendMode::Nodes => self.nodes_for(listener),
        };
        if candidates.iter().all(|candidate| candidate.health != NodeHealth::Ready) {
            candidates.extend(self.last_resort(listener));
        }
        self.weigh(candidates)
    }

    /// Returns the pod backends whose EndpointSlice may have the listener's port under another name, as it does
    /// for a moment after the port is renamed.
    pub fn pods_of_unknown_port(&self, listener: &ListenerSpec) -> BTreeSet<IpAddr> {
        let is_direct =
            |endpoint: &&Endpoint| self.spec.backends.mode == BackendMode::Pods || self.is_direct(endpoint);
        let serving = self.endpoints_of_unknown_port(listener).filter(|it| it.phase != PodPhase::NotReady);
        serving.filter(is_direct).map(|endpoint| endpoint.ip).collect()
    }

    /// Returns what keeps a port from serving, whatever the cloud has.
    pub fn lack_of_pods(&self) -> Option<Problem> {
        let forwarding = self.spec.listeners.iter().filter(|listener| listener.redirect_to.is_none());
        let ports: Vec<_> = forwarding.map(|it| (it.key(), self.lack_of_pods_behind(it))).collect();
        // A game server's Service names ports for Pods that do not exist yet. While another port serves, those ports
        // are merely idle, and must page nobody.
        let has_a_serving_port = ports.iter().any(|(_, problem)| problem.is_none());
        gravest(ports.into_iter().filter_map(|(port, problem)| match problem? {
            Problem { reason: Reason::NoTargetPort, message } if has_a_serving_port => {
                Some((port, Reason::NoEndpoints.because(message)))
            }
            problem => Some((port, problem)),
        }))
    }

    fn lack_of_pods_behind(&self, listener: &ListenerSpec) -> Option<Problem> {
        let rule = &self.spec.backends;
        // Under `Cluster`, a node passes traffic on to pods on any other, in any pool.
        let goes_anywhere = rule.mode == BackendMode::Nodes && !rule.local;
        // A hand-written slice that names another port may well stay so, and kube-proxy ignores it.
        let has_the_port = |slice: &&Arc<Slice>| match self.port_in(slice, listener) {
            SlicePort::Known(_) => true,
            SlicePort::Absent => false,
            SlicePort::Unknown => slice.follows_selector,
        };
        let pods_in =
            |slice: &'a Arc<Slice>| slice.endpoints.iter().filter(|it| goes_anywhere || self.concerns(it));
        let pods: Vec<_> = self.slices.iter().filter(has_the_port).flat_map(pods_in).collect();
        let is_usable = |node: &Node| self.is_usable(node);
        let is_reachable = |pod: &&Endpoint| match self.node_of(pod) {
            _ if rule.mode == BackendMode::Pods => true,
            Some(node) if self.capabilities.mixed_groups && is_virtual(node) => true,
            _ if goes_anywhere => self.nodes.iter().any(|node| is_usable(node)),
            node => node.is_some_and(is_usable),
        };
        let ready: Vec<_> = pods.iter().copied().filter(|pod| pod.phase == PodPhase::Ready).collect();
        if ready.iter().any(is_reachable) {
            None
        } else if !ready.is_empty() {
            Some(no_eligible_nodes())
        } else if !pods.is_empty() {
            Some(Reason::NoEndpoints.because("the Service has pods, but none is ready"))
        } else if self.slices.iter().flat_map(pods_in).next().is_some() {
            Some(Reason::NoTargetPort.because(if self.slices.iter().any(|slice| slice.follows_selector) {
                format!("no pod has the targetPort {}", listener.target_port)
            } else {
                format!("no EndpointSlice has an endpoint for the port named {:?}", listener.name)
            }))
        } else {
            Some(
                Reason::NoEndpoints
                    .because("the Service has no pod: it is scaled to zero, or its selector matches none"),
            )
        }
    }

    fn nodes_for(&self, listener: &ListenerSpec) -> Vec<Candidate> {
        let rule = &self.spec.backends;
        let is_direct = |endpoint: &Endpoint| self.is_direct(endpoint);
        let serving_through = |usable: &dyn Fn(&Node) -> bool| {
            self.serving(listener, |endpoint| {
                is_direct(endpoint) || !rule.local || self.node_of(endpoint).is_some_and(usable)
            })
        };
        let is_usable = |node: &Node| self.is_usable(node);
        let is_preferred = |node: &Node| self.is_eligible(node) && self.is_up(node);
        // An autoscaler taints a node before it evicts the pods there, so the node must serve for as long as no other
        // can take its place.
        let can_be_spared = if rule.local {
            serving_through(&is_preferred).iter().any(|(endpoint, _)| endpoint.phase == PodPhase::Ready)
                && !(self.capabilities.layout.has_one_list() && self.has_a_port_on_tainted_nodes_alone())
        } else {
            self.nodes.iter().any(|node| is_preferred(node))
        };
        let serves = |node: &Node| if can_be_spared { is_preferred(node) } else { is_usable(node) };
        let (direct, on_nodes): (Vec<_>, Vec<_>) =
            serving_through(&serves).into_iter().partition(|(e, _)| is_direct(e));
        let mut candidates = self.hosting_nodes(listener, &on_nodes, serves, NodeHealth::Ready);
        if rule.local {
            let unknown: Vec<_> = self.endpoints_of_unknown_port(listener).map(|it| (it, 0)).collect();
            candidates.extend(self.hosting_nodes(listener, &unknown, is_usable, NodeHealth::Held));
        }
        if rule.local && can_be_spared {
            // The cloud may refuse the nodes that are to replace the tainted ones.
            let is_tainted = |node: &Node| is_usable(node) && !is_preferred(node);
            let pods = self.serving(listener, |it| self.node_of(it).is_some_and(is_tainted));
            let tainted = self.hosting_nodes(listener, &pods, is_tainted, NodeHealth::LastResort);
            candidates.extend(tainted.into_iter().map(|node| Candidate { share: 0, ..node }));
        }
        let is_down = |node: &Node| self.is_eligible(node) && !self.is_up(node);
        if self.nodes.iter().any(|node| !node.ready && is_down(node))
            && self.spec.listeners.iter().all(|listener| self.capabilities.traits(listener).health_checked)
        {
            let endpoints = serving_through(&|node| self.is_eligible(node));
            candidates.extend(self.hosting_nodes(listener, &endpoints, is_down, NodeHealth::Tolerated));
        }
        candidates.extend(direct.into_iter().map(|pod| Candidate::pod(pod, NodeHealth::Ready)));
        candidates
    }

    /// Hand-written slices can give each port other pods, and one backend list must do for them all.
    fn has_a_port_on_tainted_nodes_alone(&self) -> bool {
        self.spec.listeners.iter().any(|listener| {
            let slices =
                self.slices.iter().filter(|it| matches!(self.port_in(it, listener), SlicePort::Known(_)));
            let ready = slices.flat_map(|slice| &slice.endpoints).filter(|it| it.phase == PodPhase::Ready);
            let mut nodes =
                ready.filter_map(|it| self.node_of(it)).filter(|it| self.is_usable(it)).peekable();
            nodes.peek().is_some() && nodes.all(|node| !self.is_eligible(node))
        })
    }

    /// Pods on virtual nodes join a backend group of nodes directly, where the cloud allows that.
    fn is_direct(&self, endpoint: &Endpoint) -> bool {
        self.capabilities.mixed_groups && self.node_of(endpoint).is_some_and(is_virtual)
    }

    /// The chosen nodes. Under `Local`, only those that run one of `endpoints`.
    fn hosting_nodes(
        &self,
        listener: &ListenerSpec,
        endpoints: &[(&Endpoint, u16)],
        chosen: impl Fn(&Node) -> bool,
        health: NodeHealth,
    ) -> Vec<Candidate> {
        let mut pods_on = BTreeMap::<&str, usize>::new();
        for node in endpoints.iter().filter_map(|(endpoint, _)| endpoint.node.as_deref()) {
            *pods_on.entry(node).or_default() += 1;
        }
        let port = self.capabilities.layout.port_of_nodes(listener);
        let candidate = |node: &Arc<Node>| {
            let share = if self.spec.backends.local { *pods_on.get(node.host.name.as_str())? } else { 1 };
            chosen(node).then(|| Candidate { host: Host::Node(node.host.clone()), port, share, health })
        };
        self.nodes.iter().filter_map(candidate).collect()
    }

    /// The backends to keep when none is ready. Kubernetes marks all pods of a NotReady node as not ready,
    /// though they may still serve, so the pods' own readiness is ignored here.
    fn last_resort(&self, listener: &ListenerSpec) -> Vec<Candidate> {
        let mut endpoints = self.endpoints_of(listener);
        if self.spec.backends.mode == BackendMode::Nodes {
            endpoints.extend(self.endpoints_of_unknown_port(listener).map(|endpoint| (endpoint, 0)));
            let is_down = |node: &Node| self.is_chosen(node) && !self.is_up(node);
            return self.hosting_nodes(listener, &endpoints, is_down, NodeHealth::LastResort);
        }
        endpoints.retain(|(endpoint, _)| {
            self.has_lost_its_node(endpoint)
                || self.node_of(endpoint).is_some_and(|node| self.is_in_pool(node) && !self.is_up(node))
        });
        endpoints.into_iter().map(|pod| Candidate::pod(pod, NodeHealth::LastResort)).collect()
    }

    /// Whether a registered node whose Node object has vanished could still lead to a pod.
    pub fn may_have_lost_nodes(&self, listener: &ListenerSpec) -> bool {
        let rule = &self.spec.backends;
        let slices = self.slices.iter().filter(|slice| {
            self.capabilities.layout.has_one_list() || self.port_in(slice, listener) != SlicePort::Absent
        });
        let mut endpoints = slices.flat_map(|slice| &slice.endpoints);
        rule.mode == BackendMode::Nodes
            && (!rule.local || endpoints.any(|endpoint| self.has_lost_its_node(endpoint)))
    }

    /// Whether the pod's node will never be a backend. One that is not Ready, or not known yet, may become one.
    pub fn is_on_an_excluded_node(&self, endpoint: &Endpoint) -> bool {
        self.node_of(endpoint).is_some_and(|node| !self.is_chosen(node))
    }

    fn has_lost_its_node(&self, endpoint: &Endpoint) -> bool {
        endpoint.node.is_some() && self.node_of(endpoint).is_none()
    }

    /// Pods that no backend leads to, since they run on virtual nodes, which have no nodePorts.
    pub fn stranded_pods(&self) -> Vec<&'a Endpoint> {
        let rule = &self.spec.backends;
        let by_nodes = rule.mode == BackendMode::Nodes && !self.capabilities.mixed_groups;
        let stranded =
            |e: &&Endpoint| by_nodes && e.phase == PodPhase::Ready && self.node_of(e).is_some_and(is_virtual);
        self.endpoints().filter(stranded).collect()
    }

    /// The endpoints of the binding's IP family and pool.
    pub fn endpoints(&self) -> impl Iterator<Item = &'a Endpoint> {
        self.slices.iter().flat_map(|slice| &slice.endpoints).filter(|endpoint| self.concerns(endpoint))
    }

    fn concerns(&self, endpoint: &Endpoint) -> bool {
        self.spec.backends.takes(endpoint.ip)
            && (self.pool.is_none() || self.node_of(endpoint).is_some_and(|node| self.is_in_pool(node)))
    }

    /// The endpoints of the binding's IP family, in any pool and any state, each with its port for the
    /// listener.
    fn endpoints_of(&self, listener: &ListenerSpec) -> Vec<(&'a Endpoint, u16)> {
        let mut all = Vec::new();
        for slice in self.slices {
            let port = match (self.port_in(slice, listener), slice.ports.first()) {
                (SlicePort::Known(port), _) => port,
                // With one backend list for all ports, a pod that has any of them keeps its node in the list.
                (_, Some((_, port))) if self.capabilities.layout.has_one_list() => *port,
                _ => continue,
            };
            let of_family = slice.endpoints.iter().filter(|e| self.spec.backends.takes(e.ip));
            // Behind a range of ports, a pod is reached on the one that the client chose.
            let port = if listener.port_range.is_some() { 0 } else { port };
            all.extend(of_family.map(|endpoint| (endpoint, port)));
        }
        all
    }

    fn endpoints_of_unknown_port(&self, listener: &ListenerSpec) -> impl Iterator<Item = &'a Endpoint> {
        let slices = self.slices.iter().filter(|slice| self.port_in(slice, listener) == SlicePort::Unknown);
        slices.flat_map(|slice| &slice.endpoints).filter(|endpoint| self.concerns(endpoint))
    }

    fn port_in(&self, slice: &Slice, listener: &ListenerSpec) -> SlicePort {
        SlicePort::of(listener, slice, &self.spec.listeners, self.slices)
    }

    /// The ready endpoints or, if there are none, the terminating ones that still serve. Pods that wait only
    /// for our readiness gate are included.
    fn serving(
        &self,
        listener: &ListenerSpec,
        usable: impl Fn(&Endpoint) -> bool,
    ) -> Vec<(&'a Endpoint, u16)> {
        let mut all = self.endpoints_of(listener);
        all.retain(|(endpoint, _)| self.concerns(endpoint) && usable(endpoint));
        let any_ready = all.iter().any(|(endpoint, _)| endpoint.phase == PodPhase::Ready);
        all.retain(|(endpoint, _)| match endpoint.phase {
            PodPhase::Ready => true,
            PodPhase::NotReady => endpoint.pod.as_ref().is_some_and(|pod| self.gated.contains(pod)),
            PodPhase::Draining => !any_ready,
        });
        // An endpoint can be in two slices for a moment.
        all.sort_by_key(|(endpoint, port)| (endpoint.ip, *port));
        all.dedup_by_key(|(endpoint, port)| (endpoint.ip, *port));
        all
    }

    fn node_of(&self, endpoint: &Endpoint) -> Option<&'a Node> {
        let name = endpoint.node.as_deref()?;
        self.nodes
            .binary_search_by(|node| node.host.name.as_str().cmp(name))
            .ok()
            .map(|index| &*self.nodes[index])
    }

    fn is_in_pool(&self, node: &Node) -> bool {
        self.pool.is_none_or(|pool| node.is_in_pool(pool, self.capabilities))
    }

    /// A node with autonomy goes on serving when it has lost the control plane.
    fn is_up(&self, node: &Node) -> bool {
        let is_known = |key: &String| {
            yurt::AUTONOMY.iter().chain(self.capabilities.autonomy_annotations).any(|known| known == key)
        };
        node.ready || node.autonomy.iter().any(is_known)
    }

    /// Whether the node is a backend, ready or not, even while others could serve in its place.
    fn is_eligible(&self, node: &Node) -> bool {
        self.is_chosen(node) && !node.in_transit && !(node.cordoned && self.spec.backends.remove_cordoned)
    }

    /// Whether the node can carry traffic now, even if an autoscaler has tainted it.
    fn is_usable(&self, node: &Node) -> bool {
        self.is_chosen(node) && self.is_up(node)
    }

    /// Whether the node's labels make it a backend. Its taints and its readiness do not count here.
    fn is_chosen(&self, node: &Node) -> bool {
        let (rule, labels) = (&self.spec.backends, &node.host.labels);
        let excluded = EXCLUDING_LABELS
            .iter()
            .chain(self.capabilities.exclusion_labels)
            .any(|key| labels.contains_key(*key));
        let provider_id = node.host.provider_id.as_deref().unwrap_or_default();
        let foreign =
            self.capabilities.excluded_provider_ids.iter().any(|start| provider_id.starts_with(start));
        let is_another_products = !(self.capabilities.is_own_node)(&node.host)
            && self.drivers.iter().any(|driver| (driver.capabilities.is_own_node)(&node.host));
        !(excluded || foreign || is_another_products || is_virtual(node))
            && rule.node_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.is_in_pool(node)
    }

    fn weigh(&self, candidates: Vec<Candidate>) -> Vec<WeightedHost> {
        let BackendRule { weights, local, mode, .. } = &self.spec.backends;
        let by_pods = *local && *mode == BackendMode::Nodes && self.capabilities.weighs_local_nodes;
        let all: usize = candidates.iter().map(|candidate| candidate.share).sum();
        let capped =
            |weight: usize| u8::try_from(weight).map_or(FULL_WEIGHT, |weight| weight.clamp(1, FULL_WEIGHT));
        let weighed = candidates.into_iter().map(|Candidate { host, port, share, health }| {
            let own =
                if let Host::Node(node) = &host { weights.by_node.get(&node.name).copied() } else { None };
            let weight = match weights.total {
                Some(0) => 0,
                Some(total) => capped(usize::from(total) * share / all),
                None if by_pods => capped(share),
                None => own.or(weights.each).unwrap_or(FULL_WEIGHT),
            };
            WeightedHost { host, port, weight, health }
        });
        weighed.collect()
    }
}

pub fn no_eligible_nodes() -> Problem {
    Reason::NoEligibleNodes.because("every node that could lead to a ready pod is excluded or not Ready")
}

fn is_virtual(node: &Node) -> bool {
    VIRTUAL_LABELS.iter().any(|(key, value)| node.host.labels.get(*key).is_some_and(|label| label == value))
}

/// Sums up the problems of several ports. A mistake outranks a port that is merely idle, so that alerts see it.
pub fn gravest(problems: impl Iterator<Item = (Port, Problem)>) -> Option<Problem> {
    let problems: Vec<_> = problems.collect();
    let (_, problem) = problems.iter().min_by_key(|(_, problem)| problem.reason.is_idle())?;
    let ports = some_of(problems.iter().filter(|(_, other)| other == problem).map(|(port, _)| port));
    Some(problem.reason.because(format!("port {ports}: {}", problem.message)))
}
