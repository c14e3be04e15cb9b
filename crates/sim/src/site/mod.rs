//! The account that a world has in each cloud, as a user would know it.

mod clouds;

use std::time::Duration;

use fairlead_emulator::{Cloud, Switch, Vpc};
use serde_json::{Value, json};

#[derive(Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Site {
    pub cloud: Cloud,
    /// The name of its LoadBalancerProvider.
    pub provider: &'static str,
    pub provider_type: &'static str,
    pub region: &'static str,
    pub vpc: &'static str,
    pub subnet: &'static str,
    /// In another zone, where an instance needs two.
    pub second_subnet: Option<&'static str>,
    /// What the vendor's annotation keys begin with.
    pub prefix: &'static str,
    /// The class by which the vendor's controller knows its Services, if not by their lack of one.
    pub vendor_class: Option<&'static str>,
    /// What that controller requires of a Service that gets a new instance.
    pub vendor_annotations: &'static [(&'static str, &'static str)],
    /// The part of a Node that tells which of the cloud's servers it is.
    node_identity: fn(&str) -> Value,
    /// What a Service needs besides the ID, to have listeners of its own on an existing instance.
    pub reuse_annotations: &'static [(&'static str, &'static str)],
    /// The name of the scheduler among the options of a binding's listener.
    pub scheduler_option: &'static str,
    /// Two values for it.
    pub schedulers: [&'static str; 2],
    /// Makes the emulator leave out of its replies all that it may.
    pub sparse_replies: Switch,
    /// Or security groups, which do the same.
    pub has_acls: bool,
    /// The annotation `protocol-port` can make an HTTP listener.
    pub has_http: bool,
    pub has_tags: bool,
    /// All listeners of an instance have the same backends.
    pub has_one_backend_list: bool,
    /// Set where a port number belongs to one Service. With the switch on, it takes one protocol too.
    pub one_protocol_per_port: Option<Switch>,
    pub gaps: Gaps,
    /// The time between two writes of a backend change, at the cloud's documented rate.
    pub backend_write_gap: Duration,
}

/// When the cloud forces a listener to be interrupted, as `docs/guarantees.md` lists.
#[derive(Debug)]
pub struct Gaps {
    /// The port of its backends changes.
    pub on_retarget: bool,
    /// One of its options changes, while this switch is on.
    pub on_edit: Option<Switch>,
}

impl Site {
    /// Edge sites serve node pools only, and each pool names its own network.
    pub fn is_edge(&self) -> bool {
        self.cloud == Cloud::AlibabaElb
    }

    /// Whether its first or its second provider is of Alibaba NLB, and the other of SLB.
    pub fn has_nlb(&self) -> bool {
        matches!(self.cloud, Cloud::AlibabaSlb | Cloud::AlibabaNlb)
    }

    /// The vendor's annotation key with this suffix.
    pub fn key(&self, suffix: &str) -> String {
        format!("{}{suffix}", self.prefix)
    }

    pub fn network(&self) -> Vpc {
        let network = Vpc::new(self.vpc, self.region).with_subnet(self.subnet);
        self.second_subnet.into_iter().fold(network, |network, id| network.with_subnet_in(id, 'b'))
    }

    pub fn provider_spec(&self) -> Value {
        let mut spec = json!({
            "type": self.provider_type,
            "region": self.region,
            "credentials": {"secretRef": {"name": crate::SECRET}},
            "vendorClusterId": crate::VENDOR_CLUSTER_ID,
            "classless": true,
        });
        if let Some(class) = self.vendor_class {
            spec["classes"] = json!([class]);
        }
        if self.is_edge() {
            spec["region"] = "cn-hangzhou".into();
        } else {
            let subnets: Vec<_> = [self.subnet].into_iter().chain(self.second_subnet).collect();
            spec["network"] = json!({"vpcId": self.vpc, "subnetIds": subnets});
        }
        spec
    }

    /// The spec of another provider for the same nodes, and the network with the second zone that it may need.
    /// On Alibaba it is of the other product.
    pub fn second_provider(&self) -> (Value, Vpc) {
        const SUBNET: &str = "vsw-second";
        let mut spec = self.provider_spec();
        spec["classless"] = false.into();
        spec["classes"] = json!([]);
        // The cloud shows in no other way which provider made an instance.
        spec["tags"] = json!({"provider": crate::SECOND_PROVIDER});
        match self.cloud {
            Cloud::AlibabaSlb => {
                spec["type"] = Self::of(Cloud::AlibabaNlb).provider_type.into();
                spec["network"]["subnetIds"] = json!([self.subnet, SUBNET]);
                return (spec, self.network().with_subnet_in(SUBNET, 'b'));
            }
            Cloud::AlibabaNlb => spec["type"] = Self::of(Cloud::AlibabaSlb).provider_type.into(),
            _ => {}
        }
        (spec, self.network())
    }

    /// A NodePool with the labels `name=<name>` and `cloud=<provider>`, and its network. At the edge,
    /// each pool but the first has a network of its own.
    pub fn pool(&self, name: &str) -> (Value, Vpc) {
        let mut network = self.network();
        if self.is_edge() && name != crate::POOL {
            network = Vpc::new(&format!("n-{name}"), self.region).with_subnet(&format!("vsw-{name}"));
        }
        let mut annotations = json!({"fairlead.dev/provider": self.provider});
        if self.is_edge() {
            annotations["alibabacloud.com/ens-region-id"] = self.region.into();
            annotations["alibabacloud.com/ens-network-id"] = network.id.as_str().into();
            annotations["alibabacloud.com/ens-vswitch-id"] = network.subnets[0].id.as_str().into();
        }
        let metadata = json!({"labels": {"name": name, "cloud": self.provider}, "annotations": annotations});
        (json!({"metadata": metadata, "spec": {"type": "Edge"}}), network)
    }

    /// A ready Node that the cloud knows as `i-<name>`.
    pub fn node(&self, name: &str, ip: std::net::IpAddr, pool: Option<&str>) -> Value {
        let mut node = (self.node_identity)(&format!("i-{name}"));
        let common = json!({
            "metadata": {"labels": {"kubernetes.io/hostname": name, crate::POOL_LABEL: pool}},
            "status": {
                "addresses": [{"type": "InternalIP", "address": ip}],
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        });
        json_patch::merge(&mut node, &common);
        node
    }
}
