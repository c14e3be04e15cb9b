//! Many small Services that ask for the same port in one share group, for call budgets and the benchmark.

use std::net::Ipv4Addr;

use fairlead_emulator::Snapshot;
use serde_json::{Value, json};

use crate::{Json, Service, Site, endpoint};

/// `Local` Services with TCP port 7777 and one ready pod each, spread over `node-1` and so on.
pub struct Games {
    site: &'static Site,
    services: usize,
    nodes: usize,
}

impl Games {
    pub fn new(site: &'static Site, services: usize, nodes: usize) -> Self {
        Self { site, services, nodes }
    }

    /// What the provider needs. It states no quota.
    pub fn provider_spec() -> Value {
        json!({"shareGroups": [{"name": "games", "maxInstances": 250, "autoPorts": "20000-29999"}]})
    }

    pub fn member(site: &'static Site, name: &str, port: u16) -> Service {
        Service::new(site, name).tcp(port).local().portable("share-group", "games").portable("ports", "auto")
    }

    /// Each EndpointSlice and its Service.
    pub fn manifests(&self) -> Vec<Value> {
        let both = |number| [self.slice(number), Self::member(self.site, &name(number), 7777).into()];
        (0..self.services).flat_map(both).collect()
    }

    /// Whether the address and port that each Service shows lead to its pod's node, and to no other.
    pub fn check(&self, cloud: &Snapshot, services: &[Value]) -> Result<(), String> {
        for number in 0..self.services {
            let name = name(number);
            let service = services
                .iter()
                .find(|service| service.name() == name)
                .ok_or_else(|| format!("{name} is missing"))?;
            let endpoint = endpoint(service).ok_or_else(|| format!("{name} shows no address"))?;
            let routes: Vec<_> =
                cloud.backends_at(endpoint).iter().map(|it| (it.server_id.clone(), Some(it.port))).collect();
            if routes
                != [(format!("i-{}", self.node_of(number)), service["spec"]["ports"][0]["nodePort"].port())]
            {
                return Err(format!("{name} at {endpoint} leads to {routes:?}"));
            }
        }
        let listeners: usize = cloud.instances.iter().map(|instance| instance.listeners.len()).sum();
        let groups = cloud.loose_groups.len()
            + cloud.instances.iter().map(|instance| instance.groups.len()).sum::<usize>();
        if (listeners, groups) != (services.len(), services.len()) {
            return Err(format!(
                "{} Services have {listeners} listeners and {groups} groups",
                services.len()
            ));
        }
        Ok(())
    }

    fn node_of(&self, number: usize) -> String {
        format!("node-{}", number % self.nodes + 1)
    }

    fn slice(&self, number: usize) -> Value {
        let (name, serial) = (name(number), u32::try_from(number).expect("a workload is small"));
        json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"namespace": "default", "name": name, "labels": {"kubernetes.io/service-name": name}},
            "addressType": "IPv4",
            "ports": [{"name": "tcp-7777", "protocol": "TCP", "port": 8080}],
            "endpoints": [{
                "addresses": [Ipv4Addr::from_bits(Ipv4Addr::new(10, 128, 0, 1).to_bits() + serial)],
                "nodeName": self.node_of(number),
                "conditions": {"ready": true},
            }],
        })
    }
}

fn name(number: usize) -> String {
    format!("game-{number}")
}
