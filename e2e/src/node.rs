//! A cluster with one real node: containerd, the kubelet, kube-proxy, the scheduler and all controllers.
//!
//! The test shares the node's network. It can reach Pods, Services and nodePorts, and Pods can reach what it
//! serves on [`NodeCluster::ADDRESS`]. There is no DNS and no registry, and resource limits are not enforced.

mod network;
mod runtime;

use std::{
    env, fs,
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tokio::{
    net::TcpStream,
    process::Command,
    sync::{Mutex, MutexGuard},
    time::timeout,
};

use self::runtime::Runtime;
use crate::{
    ControlPlane, Kubectl, Process, command,
    control_plane::{Profile, spawn_client},
};

const WITH_NODE: Profile = Profile {
    address: NodeCluster::ADDRESS,
    api_server_flags: &["--kubelet-preferred-address-types=InternalIP"],
    // By default it creates this folder under /usr.
    controller_manager_flags: &["--flex-volume-plugin-dir=volume-plugins"],
};

/// A fresh cluster, which ends with all its Pods on drop. Tests that want one take turns.
#[derive(Debug)]
pub struct NodeCluster {
    _programs: [Process; 3],
    _runtime: Runtime,
    control_plane: ControlPlane,
    _turn: MutexGuard<'static, ()>,
}

impl NodeCluster {
    pub const NODE_NAME: &str = "node";
    /// The node's only address. A nodePort answers here, and not on loopback.
    pub const ADDRESS: Ipv4Addr = network::NODE_ADDRESS;

    pub const OPERATOR_IMAGE: &str = concat!("fairlead:", env!("CARGO_PKG_VERSION"));
    /// Answers HTTP on port 8080 with the Pod's name, and stops at once on SIGTERM. It has all of busybox.
    pub const WEB_IMAGE: &str = "web:test";

    /// Starts a cluster with the CRDs in these files or folders, and waits until it can run Pods.
    pub async fn start(crds: &[&Path]) -> Result<Self> {
        static TURN: Mutex<()> = Mutex::const_new(());
        let images =
            env::var_os("FAIRLEAD_IMAGES").context("run these tests with `cargo xtask test --node`")?;
        let turn = TURN.lock().await;
        network::prepare().await?;

        let control_plane = ControlPlane::start_with(&WITH_NODE, crds).await?;
        let runtime = Runtime::start(&control_plane).await?;
        let mut kubelet = runtime.spawn_kubelet(&control_plane)?;
        let scheduler = spawn_client(
            control_plane.folder(),
            "kube-scheduler",
            &["--leader-elect=false", "--secure-port=0"],
        )?;
        for archive in fs::read_dir(images)? {
            runtime.import(&archive?.path()).await?;
        }
        kubelet.until("the node takes Pods", async || takes_pods(control_plane.admin()).await).await?;
        let proxy = start_proxy(&control_plane).await?;

        Ok(Self { _programs: [proxy, scheduler, kubelet], _runtime: runtime, control_plane, _turn: turn })
    }

    pub fn control_plane(&self) -> &ControlPlane {
        &self.control_plane
    }

    pub fn admin(&self) -> &Kubectl {
        self.control_plane.admin()
    }
}

async fn takes_pods(admin: &Kubectl) -> Result<()> {
    let state = r#"--output=jsonpath={.status.conditions[?(@.type=="Ready")].status}{.spec.taints}"#;
    let state = admin.run(&["get", "node", NodeCluster::NODE_NAME, state]).await?;
    ensure!(state == "True", "its readiness and taints are {state}");
    Ok(())
}

async fn start_proxy(control_plane: &ControlPlane) -> Result<Process> {
    let flags = [
        &["--proxy-mode=nftables", "--hostname-override", NodeCluster::NODE_NAME],
        &["--cluster-cidr", network::POD_RANGE][..],
        // Other values would change settings of the whole machine.
        &["--conntrack-max-per-core=0", "--oom-score-adj=0"],
    ];
    let mut proxy = spawn_client(control_plane.folder(), "kube-proxy", &flags.concat())?;
    let service = ["get", "service", "kubernetes", "--output=jsonpath={.spec.clusterIP}"];
    let service = SocketAddr::new(control_plane.kubectl(&service).await?.parse()?, 443);
    let connect = async || Ok(timeout(Duration::from_secs(1), TcpStream::connect(service)).await??);
    proxy.until("the kubernetes Service answers", connect).await?;
    Ok(proxy)
}

async fn run(program: &str, args: &[&str]) -> Result<String> {
    Ok(command::output(Command::new(program).args(args), "").await?)
}
