//! Where a port's traffic should go, worked out from the manual's rules alone.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use fairlead_emulator::snapshot::Listener;
use serde_json::Value;

use super::claims::{Backends, Claim};
use crate::{
    Json, Object, POOL_LABEL,
    world::{IS_GATED, NAMED_PORT},
};

pub type Target = (IpAddr, u16);

/// The backends of one port.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Wanted {
    pub required: BTreeSet<Target>,
    /// Also those that the manual leaves open, such as a NotReady node.
    pub allowed: BTreeSet<Target>,
    /// With none required: those on nodes that are NotReady or have vanished, which must not all go.
    pub last_resort: BTreeSet<Target>,
    /// Those through which a request reaches a ready pod, as kube-proxy would pass it on.
    pub working: BTreeSet<Target>,
}

impl Wanted {
    pub fn is_met_by(&self, actual: &BTreeSet<Target>) -> bool {
        self.required.is_subset(actual) && actual.is_subset(&self.allowed)
    }

    /// Whether a listener that has these backends must go on having some.
    pub fn forbids_emptying(&self, actual: &BTreeSet<Target>) -> bool {
        !self.required.is_empty() || !self.last_resort.is_disjoint(actual)
    }
}

/// Where a listener sends traffic now.
pub fn targets(listener: &Listener) -> BTreeSet<Target> {
    let live = listener.backends.iter().filter(|backend| listener.running && backend.weight > 0);
    live.map(|backend| (backend.ip, backend.port)).collect()
}

/// What stands behind one Service. The slices of Kubernetes' controller are left out, since they only lag behind
/// the Pods.
#[derive(Clone, Default, PartialEq)]
pub struct Endpoints {
    pub pods: Arc<[Value]>,
    pub hand_written: Vec<Object>,
}

impl Endpoints {
    pub fn has(&self, ip: IpAddr) -> bool {
        self.pods.iter().any(|pod| pod["addresses"][0].text().parse() == Ok(ip))
    }

    /// Whether a port was renamed, and only one of the Service and its hand-written slices says so yet.
    pub fn are_out_of_step_with(&self, service: &Value, entry: &Value) -> bool {
        let mut names =
            self.hand_written.iter().flat_map(|slice| slice["ports"].items()).map(|port| &port["name"]);
        let is_the_services =
            |name: &Value| service["spec"]["ports"].items().iter().any(|port| port["name"] == *name);
        names.clone().all(|name| *name != entry["name"]) && !names.all(is_the_services)
    }
}

/// What backends are chosen from.
#[derive(Clone, Copy)]
pub struct Hosts<'a> {
    pub nodes: &'a [Object],
    /// One form of each node that there has ever been.
    pub past_nodes: &'a [Object],
    pub endpoints: &'a Endpoints,
}

impl<'a> Hosts<'a> {
    fn node_of(&self, endpoint: &Value) -> Option<&'a Object> {
        self.nodes.iter().find(|node| endpoint["nodeName"] == node.name())
    }

    fn vanished_nodes(&self) -> impl Iterator<Item = &'a Object> {
        self.past_nodes.iter().filter(|past| self.nodes.iter().all(|node| node.name() != past.name()))
    }
}

/// An entry of an EndpointSlice, with its port.
type Endpoint<'a> = (&'a Value, u16);

impl Claim {
    /// `entry` is one of the Service's ports.
    pub fn wanted(&self, entry: &Value, mode: Backends, hosts: Hosts<'_>) -> Wanted {
        let endpoints = self.endpoints(entry, hosts.endpoints);
        let mut wanted = match mode {
            Backends::Pods => self.wanted_pods(&endpoints, hosts),
            // One list has the nodes of all the ports.
            Backends::Nodes if self.site.has_one_backend_list => {
                let all = self.ports().flat_map(|(_, port)| self.endpoints(port, hosts.endpoints));
                self.wanted_nodes(entry, &all.collect::<Vec<_>>(), hosts)
            }
            Backends::Nodes => self.wanted_nodes(entry, &endpoints, hosts),
        };
        if !wanted.required.is_empty() {
            wanted.last_resort.clear();
        }
        wanted.allowed.extend(self.ways_to_gated_pods(entry, mode, hosts));
        wanted.working = self.ways_to_a_ready_pod(entry, mode, &endpoints, hosts);
        wanted.allowed.extend(wanted.required.union(&wanted.last_resort));
        wanted
    }

    /// A Pod that waits only for its readiness gate may be a backend already, or its node may.
    fn ways_to_gated_pods(&self, entry: &Value, mode: Backends, hosts: Hosts<'_>) -> BTreeSet<Target> {
        let gated = hosts.endpoints.pods.iter().filter(|pod| pod[IS_GATED] == true);
        let node_of = |pod| hosts.node_of(pod).filter(|node| self.is_chosen(node));
        gated
            .filter_map(|pod| match mode {
                Backends::Pods => self.way_to(pod, entry, mode, hosts),
                Backends::Nodes => node_target(node_of(pod)?, entry),
            })
            .collect()
    }

    /// The backend without which a request cannot reach the Pod. `None` if the Pod needs none, or is to get no traffic.
    pub fn way_to(&self, pod: &Value, entry: &Value, mode: Backends, hosts: Hosts<'_>) -> Option<Target> {
        let node = hosts.node_of(pod);
        match mode {
            Backends::Pods if self.pool.is_none() || node.is_some_and(|node| self.is_in_pool(node)) => Some(
                (pod["addresses"][0].text().parse().ok()?, entry["targetPort"].port().unwrap_or(NAMED_PORT)),
            ),
            Backends::Nodes if self.is_local() => {
                node_target(node.filter(|node| self.is_chosen(node))?, entry)
            }
            Backends::Pods | Backends::Nodes => None,
        }
    }

    fn ways_to_a_ready_pod(
        &self,
        entry: &Value,
        mode: Backends,
        endpoints: &[Endpoint<'_>],
        hosts: Hosts<'_>,
    ) -> BTreeSet<Target> {
        let mut ready = endpoints.to_vec();
        ready.retain(|(pod, _)| pod["conditions"]["ready"] == true);
        match mode {
            _ if ready.is_empty() => BTreeSet::new(),
            Backends::Pods => self.wanted_pods(&ready, hosts).required,
            Backends::Nodes => {
                let answers =
                    |node: &&Object| self.is_chosen(node) && is_ready(node) && self.runs(node, &ready);
                hosts.nodes.iter().filter(answers).filter_map(|node| node_target(node, entry)).collect()
            }
        }
    }

    /// Whether kube-proxy on the node passes traffic on to one of these pods, if there is any.
    fn runs(&self, node: &Value, pods: &[Endpoint<'_>]) -> bool {
        !self.is_local() || pods.iter().any(|(pod, _)| pod["nodeName"] == node.name())
    }

    fn is_local(&self) -> bool {
        self.service["spec"]["externalTrafficPolicy"] == "Local"
    }

    fn is_chosen(&self, node: &Value) -> bool {
        self.is_in_pool(node)
            && node["metadata"]["labels"]["node.kubernetes.io/exclude-from-external-load-balancers"].is_null()
    }

    fn wanted_pods(&self, endpoints: &[Endpoint<'_>], hosts: Hosts<'_>) -> Wanted {
        let target = |(pod, port): Endpoint<'_>| Some((pod["addresses"][0].text().parse().ok()?, port));
        let is_in_pool =
            |pod: &Value| self.pool.is_none() || hosts.node_of(pod).is_some_and(|node| self.is_in_pool(node));
        let is_cut_off = |(pod, _): &Endpoint<'_>| {
            hosts.node_of(pod).is_none_or(|node| self.is_in_pool(node) && !is_ready(node))
        };
        Wanted {
            required: serving(endpoints, is_in_pool).into_iter().filter_map(target).collect(),
            last_resort: endpoints.iter().copied().filter(is_cut_off).filter_map(target).collect(),
            ..Wanted::default()
        }
    }

    fn wanted_nodes(&self, entry: &Value, endpoints: &[Endpoint<'_>], hosts: Hosts<'_>) -> Wanted {
        let runs = |node: &Value, pods: &[Endpoint<'_>]| self.runs(node, pods);
        let target = |node: &Value| node_target(node, entry);
        // A node that is being scaled down goes only once others can take its place, for every port that it serves.
        let answering = |endpoints: &[Endpoint<'_>]| -> Vec<_> {
            let mut ready = endpoints.to_vec();
            ready.retain(|(pod, _)| pod["conditions"]["ready"] == true);
            let nodes = hosts
                .nodes
                .iter()
                .filter(|node| self.is_chosen(node) && is_ready(node) && runs(node, &ready));
            nodes.map(|node| is_scaled_down(node)).collect()
        };
        let is_needed_by = |(_, port)| {
            let are_leaving = answering(&self.endpoints(port, hosts.endpoints));
            !are_leaving.is_empty() && !are_leaving.contains(&false)
        };
        let has_a_replacement = answering(endpoints).contains(&false)
            && !(self.site.has_one_backend_list && self.ports().any(is_needed_by));
        let is_usable = |node: &Value| self.is_chosen(node) && !(is_scaled_down(node) && has_a_replacement);
        let on_any = serving(endpoints, |pod| hosts.node_of(pod).is_some_and(|node| is_usable(node)));
        // If the NotReady nodes are left out, terminating pods on the others may have to serve.
        let on_ready = serving(endpoints, |pod| {
            hosts.node_of(pod).is_some_and(|node| is_usable(node) && is_ready(node))
        });
        let mut wanted = Wanted::default();
        for node in hosts.nodes.iter().filter(|node| is_usable(node)) {
            if runs(node, &on_any) && is_ready(node) {
                wanted.required.extend(target(node));
            } else if runs(node, &on_any) || runs(node, &on_ready) {
                wanted.allowed.extend(target(node));
            }
            if runs(node, endpoints) && !is_ready(node) {
                wanted.last_resort.extend(target(node));
            }
        }
        // Once its object is gone, nothing tells which node a backend was, and so whether a pod runs there.
        let has_lost_a_node =
            !self.is_local() || endpoints.iter().any(|(pod, _)| hosts.node_of(pod).is_none());
        if wanted.required.is_empty() && has_lost_a_node {
            for node in hosts.vanished_nodes() {
                let set = if runs(node, endpoints) { &mut wanted.last_resort } else { &mut wanted.allowed };
                set.extend(target(node));
            }
        }
        wanted
    }

    fn is_in_pool(&self, node: &Value) -> bool {
        self.pool.as_ref().is_none_or(|pool| node["metadata"]["labels"][POOL_LABEL] == **pool)
    }

    fn endpoints<'a>(&self, entry: &Value, endpoints: &'a Endpoints) -> Vec<Endpoint<'a>> {
        if !self.service["spec"]["selector"].is_null() {
            let port = entry["targetPort"].port().unwrap_or(NAMED_PORT);
            return endpoints.pods.iter().map(|pod| (pod, port)).collect();
        }
        let with_port = |slice: &'a Object| {
            let port = slice["ports"].items().iter().find(|port| port["name"] == entry["name"]);
            let number = port.and_then(|port| port["port"].port());
            slice["endpoints"].items().iter().filter_map(move |endpoint| Some((endpoint, number?)))
        };
        endpoints.hand_written.iter().flat_map(with_port).collect()
    }
}

/// Of the chosen endpoints, the ready ones, else those that serve while they terminate.
fn serving<'a>(endpoints: &[Endpoint<'a>], chosen: impl Fn(&Value) -> bool) -> Vec<Endpoint<'a>> {
    let mut endpoints: Vec<_> = endpoints.iter().copied().filter(|(pod, _)| chosen(pod)).collect();
    let any_ready = endpoints.iter().any(|(pod, _)| pod["conditions"]["ready"] == true);
    endpoints.retain(|(pod, _)| pod["conditions"][if any_ready { "ready" } else { "serving" }] == true);
    endpoints
}

pub fn is_ready(node: &Value) -> bool {
    node["status"]["conditions"][0]["status"] == "True"
}

pub fn is_scaled_down(node: &Value) -> bool {
    node["spec"]["taints"].items().iter().any(|taint| taint["key"] == "ToBeDeletedByClusterAutoscaler")
}

pub fn node_address(node: &Value) -> Option<IpAddr> {
    node["status"]["addresses"][0]["address"].text().parse().ok()
}

fn node_target(node: &Value, entry: &Value) -> Option<Target> {
    node_address(node).zip(entry["nodePort"].port())
}
