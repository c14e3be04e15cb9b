//! The kinds of load that `--scale` measures, and the objects of each.

use std::net::Ipv4Addr;

use anyhow::Result;
use clap::ValueEnum;
use fairlead_e2e::Testbed;
use fairlead_emulator::{Cloud, Server};
use fairlead_sim::{Games, Json, Service, Site, Workload};
use serde_json::{Value, json};

use crate::objects::{NODES, nodes, send};

const FIRST_PORT: u16 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Load {
    /// Services on SLB, with 50 nodes
    Services,
    /// Nodes behind one Service on SLB
    Nodes,
    /// Node pools of one Service on ELB
    Pools,
    /// Ports of one Service on NLB, with one Pod
    Ports,
    /// Pods behind 120 ports on NLB
    Endpoints,
    /// Pods with a hand-written readiness gate, whose containers are starting
    GatedPods,
    /// Members of a share group that grows, on SLB
    Members,
}

impl Load {
    pub fn smaller_size(self) -> u16 {
        match self {
            Self::Services => 200,
            Self::Nodes => 500,
            Self::Pools => 30,
            Self::Ports => 50,
            Self::Endpoints => 110,
            Self::GatedPods => 80,
            Self::Members => 1000,
        }
    }

    pub fn cloud(self) -> Cloud {
        match self {
            Self::Services | Self::Nodes | Self::Members => Cloud::AlibabaSlb,
            Self::Pools => Cloud::AlibabaElb,
            Self::Ports | Self::Endpoints | Self::GatedPods => Cloud::AlibabaNlb,
        }
    }

    pub fn bindings(self, size: u16) -> u16 {
        match self {
            Self::Services | Self::Pools | Self::Members => size,
            Self::Nodes | Self::Ports | Self::Endpoints | Self::GatedPods => 1,
        }
    }
}

/// The cluster has the first [`NODES`] nodes already.
pub async fn objects(bed: &Testbed, load: Load, size: u16) -> Result<Vec<Value>> {
    let (cloud, count) = (load.cloud(), usize::from(size));
    let web = Testbed::service(cloud, "web");
    let with_pod_backends = |ports: u16| {
        let service = web
            .clone()
            .annotate("service.beta.kubernetes.io/backend-type", "eni")
            .vendor("server-group-type", "Ip");
        let service = (FIRST_PORT..FIRST_PORT + ports).fold(service, |service, port| {
            service.port(json!({"name": format!("tcp-{port}"), "port": port, "targetPort": port}))
        });
        Value::from(service.spec("allocateLoadBalancerNodePorts", false))
    };
    let ready_pods =
        |count| (0..count).map(|number| endpoint(number, &format!("uid-{number}"), true)).collect::<Vec<_>>();
    Ok(match load {
        Load::Services => Workload::new(Site::of(cloud), count, NODES).manifests(),
        Load::Nodes => [nodes(bed, cloud, NODES..count)?, vec![web.tcp(80).into()]].concat(),
        Load::Pools => pools(bed, web, size),
        Load::Ports => [vec![with_pod_backends(size)], slices(size, &ready_pods(1))].concat(),
        Load::Endpoints => [vec![with_pod_backends(120)], slices(120, &ready_pods(size))].concat(),
        Load::GatedPods => {
            [vec![with_pod_backends(1)], slices(1, &start_gated_pods(bed, size).await?)].concat()
        }
        Load::Members => {
            bed.patch("lbprovider slb", json!({"spec": Games::provider_spec()})).await?;
            Games::new(Site::of(cloud), count, NODES).manifests()
        }
    })
}

/// Each pool has a network and one node.
fn pools(bed: &Testbed, service: Service, count: u16) -> Vec<Value> {
    let (site, mut objects) = (Site::of(Cloud::AlibabaElb), vec![service.tcp(80).into()]);
    for number in 0..count {
        let name = format!("pool-{number}");
        let ((pool, network), ip) = (site.pool(&name), address(Ipv4Addr::new(10, 1, 0, 1), number).into());
        bed.cloud.add_server(Server::new(&format!("i-{name}"), ip, &network.id));
        bed.cloud.add_vpc(network);
        for (version, kind, mut object) in [
            ("apps.openyurt.io/v1beta2", "NodePool", pool),
            ("v1", "Node", site.node(&name, ip, Some(&name))),
        ] {
            json_patch::merge(
                &mut object,
                &json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}}),
            );
            objects.push(object);
        }
    }
    objects
}

/// Returns the Pods' endpoints.
async fn start_gated_pods(bed: &Testbed, count: u16) -> Result<Vec<Value>> {
    let spec = json!({
        "containers": [{"name": "web", "image": "web"}],
        "readinessGates": [{"conditionType": "readiness.fairlead.dev/web"}],
    });
    let pod = |number| json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": pod_name(number)}, "spec": spec});
    send(bed, &["create"], &(0..count).map(pod).collect::<Vec<_>>()).await?;
    let pods: Value = bed.plane.admin().get(&["pods"]).await?;
    let numbered = (0..count).zip(pods["items"].items());
    Ok(numbered.map(|(number, pod)| endpoint(number, pod["metadata"]["uid"].text(), false)).collect())
}

/// The names sort by their numbers.
fn pod_name(number: u16) -> String {
    format!("web-{number:05}")
}

fn address(first: Ipv4Addr, number: u16) -> Ipv4Addr {
    Ipv4Addr::from_bits(first.to_bits() + u32::from(number))
}

fn endpoint(number: u16, uid: &str, is_ready: bool) -> Value {
    json!({
        "addresses": [address(Ipv4Addr::new(10, 200, 0, 1), number)],
        "nodeName": "node-1",
        "conditions": {"ready": is_ready},
        "targetRef": {"kind": "Pod", "name": pod_name(number), "uid": uid},
    })
}

/// An EndpointSlice holds 100 endpoints and 100 ports, as those of Kubernetes' own controller do.
fn slices(ports: u16, endpoints: &[Value]) -> Vec<Value> {
    let ports: Vec<_> =
        (FIRST_PORT..FIRST_PORT + ports).map(|it| json!({"name": format!("tcp-{it}"), "port": it})).collect();
    let parts =
        ports.chunks(100).flat_map(|ports| endpoints.chunks(100).map(move |endpoints| (ports, endpoints)));
    let slice = |(number, (ports, endpoints))| {
        json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": format!("web-{number}"), "labels": {"kubernetes.io/service-name": "web"}},
            "addressType": "IPv4",
            "ports": ports,
            "endpoints": endpoints,
        })
    };
    parts.enumerate().map(slice).collect()
}
