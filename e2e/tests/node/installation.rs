//! The chart on a real node, in front of an emulated Alibaba SLB.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result, ensure};
use fairlead_e2e::{Kubectl, NodeCluster, Testbed, eventually, repository};
use fairlead_emulator::{ACCESS_KEY_ID, Cloud, Emulator, Endpoint, PodEni, SECRET_ACCESS_KEY, Server};
use fairlead_sim::{Json, NAMESPACE, READY, SECRET, Service, Site};
use serde_json::{Value, json};
use tokio::process::Command;

pub const SITE: &Site = Site::of(Cloud::AlibabaSlb);
const PORT: u16 = 80;

pub struct Installation {
    pub cloud: Emulator,
    /// The admin, in the operator's namespace.
    pub system: Kubectl,
    /// The admin, in the application's namespace.
    pub shop: Kubectl,
    /// The chart's values, on top of those for ACK.
    pub values: Value,
    _endpoint: Endpoint,
    pub cluster: NodeCluster,
}

impl Installation {
    /// All but the chart itself.
    pub async fn prepare() -> Result<Self> {
        let cluster = NodeCluster::start(&[]).await?;
        let cloud = Emulator::default();
        let endpoint = cloud.serve((NodeCluster::ADDRESS, 0)).await?;
        cloud.add_vpc(SITE.network());
        cloud.add_server(Server::new("i-node", NodeCluster::ADDRESS.into(), SITE.vpc));
        for host in 2..=u8::MAX {
            cloud.add_pod_eni(PodEni::new(
                &format!("eni-{host}"),
                Ipv4Addr::new(10, 244, 0, host).into(),
                SITE.vpc,
            ));
        }
        let identity = json!({"spec": {"providerID": format!("{}.i-node", SITE.region)}});
        cluster
            .admin()
            .run(&["patch", "node", NodeCluster::NODE_NAME, &format!("--patch={identity}")])
            .await?;

        let system = cluster.admin().create_namespace(NAMESPACE).await?;
        system
            .run(&["label", "namespace", NAMESPACE, "pod-security.kubernetes.io/enforce=restricted"])
            .await?;
        let id = format!("--from-literal=accessKeyId={ACCESS_KEY_ID}");
        let key = format!("--from-literal=secretAccessKey={SECRET_ACCESS_KEY}");
        system.run(&["create", "secret", "generic", SECRET, &id, &key]).await?;
        let shop = cluster.admin().create_namespace("shop").await?;

        let mut provider = SITE.provider_spec();
        provider.put("classless", Value::Null);
        provider["endpoint"] = endpoint.url().into();
        // Under `VIP`, kube-proxy would take the test's requests straight to a Pod, past the emulator.
        provider["defaults"] = json!({"fairlead.dev/ip-mode": "Proxy"});
        let values = json!({"providers": {SITE.provider: provider}});
        Ok(Self { cloud, system, shop, values, _endpoint: endpoint, cluster })
    }

    /// `helm install` or `helm upgrade`, until the new Pods are ready and one of them leads.
    pub async fn helm(&self, command: &str) -> Result<()> {
        let own = self.cluster.control_plane().folder().write("values.json", self.values.to_string())?;
        let [ack, own] = [repository("config/values/ack.yaml"), own].map(|path| path.display().to_string());
        let chart = self.package_the_chart().await?;
        self.system.helm(&[command, "fairlead", &chart, "--values", &ack, "--values", &own]).await?;
        self.system.until_rolled_out("deployment/fairlead").await?;
        eventually("a Pod leads", || self.leader()).await?;
        eventually("the webhook answers", || self.try_new_service()).await.map(drop)
    }

    /// Returns the archive's path. The chart's CRDs are symbolic links, so installing the archive shows that it has them.
    async fn package_the_chart(&self) -> Result<String> {
        let source = repository("config/chart").display().to_string();
        let folder = self.cluster.control_plane().folder().join("chart").display().to_string();
        self.system.helm(&["package", &source, "--destination", &folder]).await?;
        Ok(format!("{folder}/fairlead-{}.tgz", env!("CARGO_PKG_VERSION")))
    }

    /// The class that a new LoadBalancer Service would be stored with.
    pub async fn try_new_service(&self) -> Result<String> {
        let create = "create service loadbalancer probe --tcp=80 --dry-run=server -o jsonpath={.spec.loadBalancerClass}";
        Ok(self.shop.run(&create.split(' ').collect::<Vec<_>>()).await?)
    }

    /// `helm uninstall`, until the Pods are gone.
    pub async fn uninstall(&self) -> Result<()> {
        self.system.helm(&["uninstall", "fairlead"]).await?;
        eventually("the operator's Pods are gone", async || {
            ensure!(pods(&self.system).await?.is_empty());
            ensure!(self.try_new_service().await?.is_empty());
            Ok(())
        })
        .await
    }

    /// The Pod that holds the Lease.
    pub async fn leader(&self) -> Result<Value> {
        let lease: Value = self.system.get(&["lease", "fairlead"]).await?;
        let (pod, _) = lease["spec"]["holderIdentity"].text().split_once('_').context("the Lease is free")?;
        let pod: Value = self.system.get(&["pod", pod]).await?;
        ensure!(!pod.is_terminating(), "the leader is leaving");
        Ok(pod)
    }

    /// SIGKILL, which Kubernetes itself never sends without warning.
    pub async fn kill(&self, pod: &Value) -> Result<()> {
        let container = pod["status"]["containerStatuses"][0]["containerID"].text();
        let mut ctr = Command::new("ctr");
        ctr.arg("--address").arg(self.cluster.control_plane().folder().join("containerd.sock"));
        ctr.args(["--namespace=k8s.io", "tasks", "kill", "--signal=KILL"]);
        crate::run(ctr.arg(container.trim_start_matches("containerd://"))).await.map(drop)
    }

    pub async fn apply(&self, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects)});
        self.shop.apply(&list.to_string()).await?;
        Ok(())
    }

    /// Waits until the shop has this many Services, all ready, and returns their addresses in the order of their names.
    pub async fn until_ready(&self, count: usize) -> Result<Vec<SocketAddr>> {
        let waited = eventually("the Services are ready", async || {
            let services = self.services().await?;
            ensure!(services.len() == count, "there are {}", services.len());
            let address = |service: &Value| {
                let status = &service["status"];
                let is_ready =
                    |condition: &Value| condition["type"] == READY && condition["status"] == "True";
                ensure!(status["conditions"].items().iter().any(is_ready), "{} has {status}", service.name());
                Ok(SocketAddr::new(status["loadBalancer"]["ingress"][0]["ip"].text().parse()?, PORT))
            };
            services.iter().map(address).collect()
        });
        match waited.await {
            Ok(addresses) => Ok(addresses),
            Err(error) => Err(error.context(self.log().await?)),
        }
    }

    pub async fn services(&self) -> Result<Vec<Value>> {
        Ok(self.shop.get::<Value>(&["services"]).await?["items"].items().to_vec())
    }

    /// The log of every operator Pod.
    pub async fn log(&self) -> Result<String> {
        Ok(self.system.run(&["logs", "--selector=app.kubernetes.io/name=fairlead", "--tail=-1"]).await?)
    }
}

pub async fn pods(namespace: &Kubectl) -> Result<Vec<Value>> {
    Ok(namespace.get::<Value>(&["pods"]).await?["items"].items().to_vec())
}

/// A Service as ACK's users write it, with no class.
pub fn service(name: &str) -> Service {
    Testbed::service(SITE.cloud, &format!("shop/{name}")).classless().tcp(PORT)
}

/// Web servers that answer with their Pod's name.
pub fn deployment(name: &str, replicas: u8) -> Value {
    let probe = json!({"httpGet": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 10});
    let container = json!({"name": "web", "image": NodeCluster::WEB_IMAGE, "readinessProbe": probe});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}},
        },
    })
}
