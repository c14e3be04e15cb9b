//! A control plane, the emulator and some nodes: all that the operator needs around it.

mod reads;

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use fairlead_emulator::{
    ACCESS_KEY_ID, Cloud, Emulator, Endpoint, PodEni, SECRET_ACCESS_KEY, Server, Settings,
};
use fairlead_sim::{Console, Json, NAMESPACE, SECRET, Service, Site};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{ControlPlane, Kubectl, Operator, ReservedPort, traffic::Backend};

/// A path in this repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Services are named `name` or `namespace/name`.
pub struct Testbed {
    pub plane: ControlPlane,
    pub cloud: Emulator,
    pub endpoint: Endpoint,
    /// Holding a port P gives the nodes and pods 127.P.0/24, as emulators do for their instances.
    block: ReservedPort,
    /// The number of each node and pod within that block.
    hosts: Mutex<BTreeMap<String, u8>>,
    /// The network of each node.
    nodes: Mutex<BTreeMap<String, String>>,
    backends: Mutex<BTreeMap<SocketAddr, Backend>>,
}

/// The port that pods listen on.
const POD_PORT: u16 = 8080;

impl Testbed {
    /// With all CRDs and the Secret, and nothing else yet.
    pub async fn empty(settings: Settings) -> Result<Self> {
        let plane = new_control_plane().await?;
        let cloud = Emulator::new(Settings { health_check_second: Duration::from_millis(200), ..settings });
        let endpoint = cloud.serve("127.0.0.1:0").await?;
        let block = ReservedPort::on_loopback()?;
        let (hosts, nodes, backends) = Default::default();
        let bed = Self { plane, cloud, endpoint, block, hosts, nodes, backends };
        bed.set_keys(ACCESS_KEY_ID, SECRET_ACCESS_KEY).await?;
        Ok(bed)
    }

    /// Replaces the control plane with one whose etcd is empty. The cloud, the nodes and the pods run on.
    pub async fn lose_etcd(&mut self) -> Result<()> {
        self.plane = new_control_plane().await?;
        self.set_keys(ACCESS_KEY_ID, SECRET_ACCESS_KEY).await
    }

    /// With a provider for `cloud`, and the nodes `n1` and `n2`.
    pub async fn on(cloud: Cloud) -> Result<Self> {
        let bed = Self::empty(Settings::default()).await?;
        bed.add_provider(cloud).await?;
        if Site::of(cloud).is_edge() {
            bed.add_pool(fairlead_sim::POOL, cloud, &["n1", "n2"]).await?;
        } else {
            bed.add_nodes(cloud, &["n1", "n2"]).await?;
        }
        Ok(bed)
    }

    /// Starts the operator with pools on. All its runs share one log.
    pub async fn operator(&self, flags: &[&str]) -> Result<Operator> {
        let pools = (!flags.iter().any(|flag| flag.starts_with("--pools"))).then_some("--pools=own");
        let flags: Vec<_> = flags.iter().copied().chain(pools).collect();
        Operator::start(self.plane.admin(), &flags, &self.plane.folder().join("fairlead.log")).await
    }

    /// Runs `kubectl` as the admin. Arguments are apart by spaces.
    pub async fn kubectl(&self, command: &str) -> Result<String> {
        Ok(self.plane.kubectl(&command.split_whitespace().collect::<Vec<_>>()).await?)
    }

    /// `kubectl patch <object> --type=merge`.
    pub async fn patch(&self, object: &str, patch: Value) -> Result<()> {
        let patch = format!("--patch={patch}");
        let args: Vec<_> =
            ["patch", "--type=merge", &patch].into_iter().chain(object.split_whitespace()).collect();
        self.plane.kubectl(&args).await?;
        Ok(())
    }

    /// Makes a Service and its bindings vanish with no teardown. The operator must be stopped.
    pub async fn erase(&self, service: &str) -> Result<()> {
        let bindings = format!(
            "get lbbindings -o jsonpath={{.items[?(@.spec.service.name=='{service}')].metadata.name}}"
        );
        let bindings = self.kubectl(&bindings).await?;
        let bindings = bindings.split_whitespace().map(|name| format!("lbbinding {name}"));
        for object in bindings.chain([format!("service {service}")]) {
            self.patch(&object, json!({"metadata": {"finalizers": null}})).await?;
            self.kubectl(&format!("delete {object}")).await?;
        }
        Ok(())
    }

    pub async fn apply_all(&self, objects: impl IntoIterator<Item = impl Into<Value>>) -> Result<()> {
        let items: Vec<Value> = objects.into_iter().map(Into::into).collect();
        self.plane.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()).await?;
        Ok(())
    }

    pub async fn set_keys(&self, id: &str, secret: &str) -> Result<()> {
        let metadata = json!({"name": SECRET, "namespace": NAMESPACE});
        let keys = json!({"accessKeyId": id, "secretAccessKey": secret});
        self.apply_all([
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": keys}),
        ])
        .await
    }

    /// The manifest of the provider that [`Site`] describes. The emulator has no rates, so neither has it.
    pub fn provider(&self, cloud: Cloud) -> Value {
        let site = Site::of(cloud);
        let mut spec = site.provider_spec();
        spec["endpoint"] = self.endpoint.url().into();
        spec["limits"] = json!({"callsPerSecond": 100_000});
        object("fairlead.dev/v1alpha1", "LoadBalancerProvider", site.provider, json!({"spec": spec}))
    }

    pub async fn add_provider(&self, cloud: Cloud) -> Result<()> {
        self.cloud.add_vpc(Site::of(cloud).network());
        self.apply_all([self.provider(cloud)]).await
    }

    /// See [`Site::second_provider`].
    pub async fn add_second_provider(&self, cloud: Cloud, name: &str) -> Result<()> {
        let ((spec, network), mut manifest) = (Site::of(cloud).second_provider(), self.provider(cloud));
        json_patch::merge(&mut manifest, &json!({"metadata": {"name": name}, "spec": spec}));
        self.cloud.add_vpc(network);
        self.apply_all([manifest]).await
    }

    pub async fn add_nodes(&self, cloud: Cloud, names: &[&str]) -> Result<()> {
        let site = Site::of(cloud);
        self.apply_all(names.iter().map(|name| self.node(site, name, site.vpc, None))).await
    }

    pub async fn add_pool(&self, name: &str, cloud: Cloud, nodes: &[&str]) -> Result<()> {
        let site = Site::of(cloud);
        let (pool, network) = site.pool(name);
        let nodes: Vec<_> = nodes.iter().map(|node| self.node(site, node, &network.id, Some(name))).collect();
        self.cloud.add_vpc(network);
        self.apply_all(nodes.into_iter().chain([object("apps.openyurt.io/v1beta2", "NodePool", name, pool)]))
            .await
    }

    /// Makes the server in the cloud, and returns the manifest of its Node.
    pub fn node(&self, site: &Site, name: &str, vpc: &str, pool: Option<&str>) -> Value {
        let (ip, loopback) = self.host(name);
        self.cloud.add_server(Server::new(&format!("i-{name}"), ip, vpc).dialled_at(loopback));
        self.nodes.lock().insert(name.to_owned(), vpc.to_owned());
        object("v1", "Node", name, site.node(name, ip, pool))
    }

    /// The address that the cluster knows a node or a pod by, and the one that it really has.
    fn host(&self, name: &str) -> (IpAddr, IpAddr) {
        let mut hosts = self.hosts.lock();
        let next = u8::try_from(hosts.len() + 1).expect("a testbed has under 255 hosts");
        let number = *hosts.entry(name.to_owned()).or_insert(next);
        let [high, low] = self.block.address().port().to_be_bytes();
        (Ipv4Addr::new(10, 1, 0, number).into(), Ipv4Addr::new(127, high, low, number).into())
    }

    /// A Service of that cloud's provider, with no ports yet.
    pub fn service(cloud: Cloud, name: &str) -> Service {
        Service::new(Site::of(cloud), name)
    }

    pub fn console(&self, cloud: Cloud) -> Console<'_> {
        Console { emulator: &self.cloud, site: Site::of(cloud) }
    }

    pub async fn apply(&self, service: Service) -> Result<()> {
        self.apply_all([service]).await?;
        self.play_kube_proxy().await
    }

    /// Has every node answer `<node>/<Service>` on every nodePort. Call it after adding either.
    pub async fn play_kube_proxy(&self) -> Result<()> {
        let services: Value = self.plane.admin().get(&["services", "--all-namespaces"]).await?;
        let nodes: Vec<_> = self.nodes.lock().keys().cloned().collect();
        for service in services["items"].items() {
            let ports = service["spec"]["ports"].items().iter().filter_map(|port| port["nodePort"].as_u64());
            for port in ports {
                for node in &nodes {
                    let address = SocketAddr::new(self.host(node).1, port.try_into()?);
                    self.answer(address, &format!("{node}/{}", service["metadata"]["name"].text())).await?;
                }
            }
        }
        Ok(())
    }

    async fn answer(&self, address: SocketAddr, name: &str) -> Result<()> {
        if !self.backends.lock().contains_key(&address) {
            let backend = Backend::start(address, name).await?;
            self.backends.lock().insert(address, backend);
        }
        Ok(())
    }

    /// Gives a Service these ready `(pod, node)` endpoints. Each pod answers with its name.
    pub async fn set_pods(&self, service: &str, pods: &[(&str, &str)]) -> Result<()> {
        let slice = self.run_pods(&self.object("service", service).await?, pods).await?;
        self.apply_all([slice]).await
    }

    /// Starts the pods, and returns the manifest of the Service's EndpointSlice.
    pub async fn run_pods(&self, service: &Value, pods: &[(&str, &str)]) -> Result<Value> {
        let mut endpoints = Vec::new();
        for (pod, node) in pods {
            let (ip, loopback) = self.host(pod);
            let vpc = self.nodes.lock().get(*node).cloned().context("no such node")?;
            self.cloud.add_pod_eni(PodEni::new(&format!("eni-{pod}"), ip, &vpc).dialled_at(loopback));
            self.answer(SocketAddr::new(loopback, POD_PORT), pod).await?;
            let target = json!({"kind": "Pod", "name": pod, "uid": format!("uid-{pod}")});
            endpoints.push(json!({"addresses": [ip], "nodeName": node, "targetRef": target, "conditions": {"ready": true}}));
        }
        let port = |port: &Value| json!({"name": port["name"].text(), "protocol": port["protocol"], "port": POD_PORT});
        let ports: Vec<_> = service["spec"]["ports"].items().iter().map(port).collect();
        let (name, namespace) = (service["metadata"]["name"].text(), &service["metadata"]["namespace"]);
        let metadata = json!({"namespace": namespace, "labels": {"kubernetes.io/service-name": name}});
        let slice =
            json!({"metadata": metadata, "addressType": "IPv4", "ports": ports, "endpoints": endpoints});
        Ok(object("discovery.k8s.io/v1", "EndpointSlice", name, slice))
    }

    fn admin_in<'n>(&self, name: &'n str) -> (Kubectl, &'n str) {
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        (self.plane.admin().in_namespace(namespace), name)
    }
}

async fn new_control_plane() -> Result<ControlPlane> {
    let plane = ControlPlane::start(&[&repository("crds"), &repository("crds/openyurt")]).await?;
    plane.admin().create_namespace(NAMESPACE).await?;
    Ok(plane)
}

fn object(api_version: &str, kind: &str, name: &str, mut body: Value) -> Value {
    (body["apiVersion"], body["kind"], body["metadata"]["name"]) =
        (api_version.into(), kind.into(), name.into());
    body
}
