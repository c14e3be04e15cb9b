//! Runs each kind of load at two sizes, to show whether its cost grows faster than the load does.

use std::{net::Ipv4Addr, time::Duration};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use fairlead_e2e::{Operator, Testbed};
use fairlead_emulator::{Cloud, Quotas, Server, Settings};
use fairlead_sim::{Json, Service, Site, Workload};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    objects::{node, send},
    usage::Usage,
};

/// Gated Pods that are starting cost something for as long as they wait, so they are watched for a fixed time.
const GATE_WAIT: Duration = Duration::from_secs(20);
const PATIENCE: Duration = Duration::from_mins(10);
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
}

impl Load {
    fn smaller_size(self) -> u16 {
        match self {
            Self::Services => 200,
            Self::Nodes => 500,
            Self::Pools => 30,
            Self::Ports => 50,
            Self::Endpoints => 110,
            Self::GatedPods => 80,
        }
    }

    fn cloud(self) -> Cloud {
        match self {
            Self::Services | Self::Nodes => Cloud::AlibabaSlb,
            Self::Pools => Cloud::AlibabaElb,
            Self::Ports | Self::Endpoints | Self::GatedPods => Cloud::AlibabaNlb,
        }
    }
}

pub async fn run(loads: &[Load]) -> Result<()> {
    println!("| Load | Size | Ready after | CPU each | Peak memory | Cloud calls each | API writes each |");
    println!("{}|", "| --- ".repeat(7));
    for load in loads {
        for size in [load.smaller_size(), load.smaller_size() * 10] {
            Box::pin(measure(*load, size)).await?;
        }
    }
    Ok(())
}

/// The objects exist before the operator starts, so the figures include its start.
async fn measure(load: Load, size: u16) -> Result<()> {
    let latency = Duration::from_millis(50);
    let bed =
        &Testbed::empty(Settings { latency, quotas: Quotas::Off, data_plane: false, ..Settings::default() })
            .await?;
    bed.add_provider(load.cloud()).await?;
    send(bed, &["create"], &objects(bed, load, size).await?).await?;

    let (revision, start) = (etcd_revision(bed).await?, Instant::now());
    let mut operator = bed.operator(&["--resync=0"]).await?;
    let bindings = if matches!(load, Load::Services | Load::Pools) { size.into() } else { 1 };
    until_ready(bed, &mut operator, bindings).await?;
    let took = start.elapsed();
    if load == Load::GatedPods {
        sleep(GATE_WAIT).await;
    }
    let (usage, calls) = (Usage::of(operator.pid())?, u32::try_from(bed.cloud.take_calls().len())?);
    let writes = etcd_revision(bed).await? - revision;
    println!(
        "| {load:?} | {size} | {took:.0?} | {:.2?} | {:.1} MiB | {:.2} | {:.2} |",
        usage.cpu / u32::from(size),
        f64::from(usage.peak_kib) / 1024.0,
        f64::from(calls) / f64::from(size),
        f64::from(writes) / f64::from(size),
    );
    Ok(())
}

async fn objects(bed: &Testbed, load: Load, size: u16) -> Result<Vec<Value>> {
    let (cloud, count) = (load.cloud(), usize::from(size));
    let nodes = |count| (0..count).map(|number| node(bed, cloud, &format!("node-{}", number + 1), number));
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
    let (node_count, objects) = match load {
        Load::Services => (50, Workload::new(Site::of(cloud), count, 50).manifests()),
        Load::Nodes => (count, vec![web.tcp(80).into()]),
        Load::Pools => (0, pools(bed, web, size)),
        Load::Ports => (1, [vec![with_pod_backends(size)], slices(size, &ready_pods(1))].concat()),
        Load::Endpoints => (1, [vec![with_pod_backends(120)], slices(120, &ready_pods(size))].concat()),
        Load::GatedPods => {
            (1, [vec![with_pod_backends(1)], slices(1, &start_gated_pods(bed, size).await?)].concat())
        }
    };
    nodes(node_count).chain(objects.into_iter().map(Ok)).collect()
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

async fn until_ready(bed: &Testbed, operator: &mut Operator, bindings: usize) -> Result<()> {
    let start = Instant::now();
    loop {
        sleep(Duration::from_secs(2)).await;
        operator.ensure_running()?;
        let reasons = bed
            .kubectl("get lbbindings -o jsonpath={.items[*].status.conditions[?(@.type=='Ready')].reason}")
            .await?;
        if reasons.split_whitespace().filter(|reason| *reason == "Ready").count() == bindings {
            return Ok(());
        }
        ensure!(start.elapsed() < PATIENCE, "the bindings are not ready: {reasons:.200}");
    }
}

/// Every write to the API server raises it by one, whoever writes.
async fn etcd_revision(bed: &Testbed) -> Result<u32> {
    let list: Value = serde_json::from_str(&bed.kubectl("get --raw /api/v1/namespaces?limit=1").await?)?;
    Ok(list["metadata"]["resourceVersion"].text().parse()?)
}
