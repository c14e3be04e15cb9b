//! Providers, node pools and nodes: what the platform team sets up.

use std::net::{IpAddr, Ipv4Addr};

use fairlead_emulator::{Cloud, Server};
use serde_json::{Value, json};

use super::World;
use crate::{Kind, Site};

/// Where a node's server stands.
#[derive(Clone)]
pub(super) struct Network {
    pub site: &'static Site,
    pub vpc: String,
}

impl World {
    /// A provider named as its [`Site`] says, with its network.
    pub fn add_provider(&self, cloud: Cloud) {
        let site = Site::of(cloud);
        self.emulator.add_vpc(site.network());
        self.create(Kind::LoadBalancerProvider, site.provider, json!({"spec": site.provider_spec()}));
    }

    pub fn add_second_provider(&self) {
        let (spec, network) = self.site.second_provider();
        self.emulator.add_vpc(network);
        self.create(Kind::LoadBalancerProvider, crate::SECOND_PROVIDER, json!({"spec": spec}));
    }

    /// Merges `spec` into that of the world's first provider.
    #[expect(clippy::needless_pass_by_value, reason = "callers write the JSON in place")]
    pub fn edit_provider(&self, spec: Value) {
        self.patch(Kind::LoadBalancerProvider, self.site.provider, json!({"spec": spec}));
    }

    /// Lets every namespace do as it likes with any existing instance.
    pub fn grant_reuse(&self) {
        self.edit_provider(json!({"reuse": [{"namespaceSelector": {}, "instanceIds": ["*"]}]}));
    }

    /// An empty pool, as [`Site::pool`] describes it.
    pub fn add_pool(&self, name: &str, cloud: Cloud) {
        let site = Site::of(cloud);
        let (pool, network) = site.pool(name);
        self.notes.lock().pools.insert(name.to_owned(), Network { site, vpc: network.id.clone() });
        // The world's own network is there already, and a second provider may have added a subnet to it.
        if site.is_edge() || cloud != self.site.cloud {
            self.emulator.add_vpc(network);
        }
        self.create(Kind::NodePool, name, pool);
    }

    /// A ready node like the first ones. The cloud knows it as `i-<name>`.
    pub fn add_node(&self, name: &str) {
        if self.site.is_edge() {
            self.add_pool_node(name, crate::POOL);
        } else {
            self.join(name, Network { site: self.site, vpc: self.site.vpc.to_owned() }, None);
        }
    }

    pub fn add_pool_node(&self, name: &str, pool: &str) {
        let network = self.notes.lock().pools[pool].clone();
        self.join(name, network, Some(pool));
    }

    fn join(&self, name: &str, network: Network, pool: Option<&str>) {
        let (server, ip) = (format!("i-{name}"), self.address_of(name, Ipv4Addr::new(10, 1, 0, 0)));
        self.emulator.add_server(Server::new(&server, ip, &network.vpc));
        let node = network.site.node(name, ip, pool);
        self.notes.lock().nodes.insert(name.to_owned(), network);
        self.create(Kind::Node, name, node);
    }

    pub fn label_node(&self, name: &str, key: &str, value: &str) {
        self.patch(Kind::Node, name, json!({"metadata": {"labels": {key: value}}}));
    }

    pub fn set_node_ready(&self, name: &str, ready: bool) {
        let status = if ready { "True" } else { "False" };
        self.patch(
            Kind::Node,
            name,
            json!({"status": {"conditions": [{"type": "Ready", "status": status}]}}),
        );
    }

    /// The address of a node or a pod, which keeps it for as long as the world lasts.
    pub(super) fn address_of(&self, name: &str, block: Ipv4Addr) -> IpAddr {
        let hosts = &mut self.notes.lock().hosts;
        if let Some((ip, _)) = hosts.iter().find(|(_, host)| *host == name) {
            return *ip;
        }
        let serial = u32::try_from(hosts.len()).expect("a world is small") + 1;
        let ip = Ipv4Addr::from_bits(block.to_bits() + serial).into();
        hosts.insert(ip, name.to_owned());
        ip
    }
}
