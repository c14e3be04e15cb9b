//! The cluster that call budgets and the benchmark are measured on.

use std::{collections::BTreeSet, net::Ipv4Addr};

use fairlead_emulator::Snapshot;
use serde_json::{Value, json};

use crate::{Json, Service, Site, world::addresses};

const PORTS: [u16; 2] = [80, 443];
const PODS: usize = 3;

/// Services with two TCP ports, three ready pods and an instance each. Every second one is `Local`.
pub struct Workload {
    site: &'static Site,
    nodes: usize,
    /// The node of each pod, by Service.
    pods: Vec<[usize; PODS]>,
}

impl Workload {
    /// The nodes are `node-1` and so on. A pod needs a fourth to move to.
    pub fn new(site: &'static Site, services: usize, nodes: usize) -> Self {
        let pods = (0..services).map(|service| std::array::from_fn(|pod| (service + pod) % nodes)).collect();
        Self { site, nodes, pods }
    }

    pub fn names(&self) -> impl Iterator<Item = String> + use<> {
        (0..self.pods.len()).map(service_name)
    }

    pub fn node_names(&self) -> impl Iterator<Item = String> + use<> {
        (0..self.nodes).map(node_name)
    }

    /// Each Service and its EndpointSlice. Fairlead and the vendor's controller can both serve them.
    pub fn manifests(&self) -> Vec<Value> {
        (0..self.pods.len()).flat_map(|service| [self.service(service), self.slice(service)]).collect()
    }

    /// Expects one more node from now on, and returns its name.
    pub fn add_node(&mut self) -> String {
        self.nodes += 1;
        node_name(self.nodes - 1)
    }

    /// Returns the changed EndpointSlice.
    pub fn move_one_local_pod(&mut self) -> Value {
        self.move_pod(1)
    }

    /// Returns the changed EndpointSlices.
    pub fn move_a_pod_of_each_cluster_service(&mut self) -> Vec<Value> {
        (0..self.pods.len())
            .filter(|service| !is_local(*service))
            .map(|service| self.move_pod(service))
            .collect()
    }

    /// Expects nothing to be left from now on.
    pub fn delete_all(&mut self) {
        self.pods.clear();
    }

    /// Whether the cloud holds just what the workload calls for, at the addresses that `services` show.
    pub fn check(&self, cloud: &Snapshot, services: &[Value]) -> Result<(), String> {
        let found = (services.len(), cloud.instances.len());
        if found != (self.pods.len(), self.pods.len()) {
            return Err(format!("there are {} Services and {} instances", found.0, found.1));
        }
        if let Some(group) = cloud.loose_groups.first() {
            return Err(format!("no listener uses group {}", group.name));
        }
        for (number, name) in self.names().enumerate() {
            let service = services.iter().find(|service| service.name() == name);
            let service = service.ok_or_else(|| format!("{name} is missing"))?;
            let instance = addresses(service).first().and_then(|address| cloud.instance_at(*address));
            let instance = instance.ok_or_else(|| format!("{name} shows no instance's address"))?;
            let running = instance.listeners.iter().filter(|listener| instance.serving && listener.running);
            let routes = running.flat_map(|listener| {
                let backends = listener.backends.iter().filter(|backend| backend.weight > 0);
                backends.map(|backend| (listener.port, backend.server_id.clone(), backend.port))
            });
            let (routes, wanted) = (routes.collect::<BTreeSet<_>>(), self.routes(number, service));
            if let Some(route) = routes.symmetric_difference(&wanted).next() {
                return Err(format!("{name} is wrong about {route:?}"));
            }
        }
        Ok(())
    }

    /// Each port, with a server and the nodePort there.
    fn routes(&self, number: usize, service: &Value) -> BTreeSet<(u16, String, u16)> {
        let nodes = (0..self.nodes).filter(|node| !is_local(number) || self.pods[number].contains(node));
        let ports = service["spec"]["ports"].items();
        let route = |node, port: &Value| {
            Some((port["port"].port()?, format!("i-{}", node_name(node)), port["nodePort"].port()?))
        };
        nodes.flat_map(|node| ports.iter().filter_map(move |port| route(node, port))).collect()
    }

    fn move_pod(&mut self, service: usize) -> Value {
        let pods = &mut self.pods[service];
        pods[0] = (0..self.nodes).find(|node| !pods.contains(node)).expect("there is a fourth node");
        self.slice(service)
    }

    fn service(&self, number: usize) -> Value {
        let service = PORTS.into_iter().fold(Service::new(self.site, &service_name(number)), Service::tcp);
        let service = service.for_the_vendor();
        if is_local(number) { service.local().into() } else { service.into() }
    }

    fn slice(&self, service: usize) -> Value {
        let name = service_name(service);
        let endpoint = |node: usize| {
            let serial = u32::try_from(service << 8 | node & 0xff).expect("a workload is small");
            let pod = format!("{name}-{node}");
            json!({
                "addresses": [Ipv4Addr::from_bits(Ipv4Addr::new(10, 128, 0, 0).to_bits() + serial)],
                "nodeName": node_name(node),
                "conditions": {"ready": true, "serving": true, "terminating": false},
                "targetRef": {"kind": "Pod", "namespace": "default", "name": pod, "uid": pod},
            })
        };
        json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"namespace": "default", "name": name, "labels": {"kubernetes.io/service-name": name}},
            "addressType": "IPv4",
            "ports": PORTS.map(|port| json!({"name": format!("tcp-{port}"), "protocol": "TCP", "port": 8080})),
            "endpoints": self.pods[service].map(endpoint),
        })
    }
}

fn is_local(service: usize) -> bool {
    service % 2 == 1
}

fn service_name(number: usize) -> String {
    format!("web-{number}")
}

fn node_name(number: usize) -> String {
    format!("node-{}", number + 1)
}
