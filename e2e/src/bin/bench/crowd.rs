//! The rest of a large cluster, which is none of the operator's business.

use std::net::Ipv4Addr;

use anyhow::Result;
use fairlead_e2e::Testbed;
use fairlead_emulator::Cloud;
use serde_json::{Value, json};

use crate::objects::{node, send};

const NODES: usize = 5000;
const SERVICES: u32 = 10_000;
const NAMESPACE: &str = "crowd";

pub struct Crowd {
    nodes: Vec<Value>,
}

impl Crowd {
    pub async fn gather(bed: &Testbed, cloud: Cloud) -> Result<Self> {
        let mut nodes = Vec::new();
        for number in 0..NODES {
            let mut node = node(bed, cloud, &format!("crowd-{number}"), NODES + number)?;
            // No cloud takes thousands of backends on one instance.
            node["metadata"]["labels"]["node.kubernetes.io/exclude-from-external-load-balancers"] = "".into();
            nodes.push(node);
        }
        send(bed, &["create"], &nodes).await?;
        bed.plane.admin().create_namespace(NAMESPACE).await?;
        send(bed, &["create"], &(0..SERVICES).flat_map(unrelated).collect::<Vec<_>>()).await?;
        Ok(Self { nodes })
    }

    /// Each Node reports its status once.
    pub async fn send_heartbeats(&mut self, bed: &Testbed) -> Result<()> {
        for node in &mut self.nodes {
            node["status"]["conditions"][0]["lastHeartbeatTime"] = "2030-01-01T00:00:00Z".into();
        }
        send(bed, &["replace", "--subresource=status"], &self.nodes).await
    }
}

/// A ClusterIP Service, and its EndpointSlice with three pods.
fn unrelated(number: u32) -> [Value; 2] {
    let name = format!("inner-{number}");
    let service = Testbed::service(Cloud::AlibabaSlb, &format!("{NAMESPACE}/{name}"));
    let endpoint = |pod: u32| {
        let ip = Ipv4Addr::from_bits(Ipv4Addr::new(10, 192, 0, 1).to_bits() + number * 3 + pod);
        let target =
            json!({"kind": "Pod", "name": format!("{name}-{pod}"), "uid": format!("{:036}", ip.to_bits())});
        json!({"addresses": [ip], "nodeName": format!("crowd-{}", number / 2), "targetRef": target})
    };
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"namespace": NAMESPACE, "name": name, "labels": {"kubernetes.io/service-name": name}},
        "addressType": "IPv4",
        "ports": [{"name": "tcp-80", "port": 8080}],
        "endpoints": (0..3).map(endpoint).collect::<Value>(),
    });
    [service.tcp(80).classless().spec("type", "ClusterIP").into(), slice]
}
