//! A real etcd, API server and controller manager, which need neither root nor containers.

mod users;

use std::{net::Ipv4Addr, path::Path, process::Command};

use anyhow::{Context, Result};
use tokio::{net::TcpStream, sync::Mutex};

pub use self::users::User;
use crate::{CommandError, Kubectl, Process, ReservedPort, Scratch, eventually, programs};

// Files in the control plane's folder, which is also where its programs run.
const TOKENS: &str = "tokens.csv";
const CERTIFICATE: &str = "apiserver.crt";
/// The API server makes this key for its certificate. It also signs the tokens of service accounts.
const KEY: &str = "apiserver.key";

/// What differs between a control plane alone and one with a real node.
pub(crate) struct Profile {
    pub address: Ipv4Addr,
    pub api_server_flags: &'static [&'static str],
    pub controller_manager_flags: &'static [&'static str],
}

/// Nodes, Pods and EndpointSlices are plain objects, which stay as a test writes them.
const WITHOUT_NODES: Profile = Profile {
    address: Ipv4Addr::LOCALHOST,
    api_server_flags: &[
        "--endpoint-reconciler-type=none",
        "--disable-admission-plugins=TaintNodesByCondition,ServiceAccount",
        "--service-node-port-range=10000-32767",
    ],
    controller_manager_flags: &["--controllers=garbagecollector,namespace"],
};

/// A cluster without nodes. It belongs to no async runtime, so tests can share one in a static.
#[derive(Debug)]
pub struct ControlPlane {
    admin: Kubectl,
    // Fields drop in order: the programs end before their folder goes.
    _controller_manager: Process,
    api_server: Mutex<ApiServer>,
    _etcd: Etcd,
    port: ReservedPort,
    folder: Scratch,
}

impl ControlPlane {
    /// Starts a control plane with the CRDs in these files or folders.
    pub async fn start(crds: &[&Path]) -> Result<Self> {
        Self::start_with(&WITHOUT_NODES, crds).await
    }

    pub(crate) async fn start_with(profile: &Profile, crds: &[&Path]) -> Result<Self> {
        let folder = Scratch::new()?;
        let port = ReservedPort::on(profile.address)?;
        users::enroll(&folder, port.address())?;
        let admin = Kubectl::new(users::kubeconfig(&folder, User::Admin.name()));

        let etcd = Etcd::start(&folder).await?;
        let mut api_server = ApiServer::spawn(profile, &folder, &port, &etcd)?;
        api_server.until_ready(&admin).await?;
        // The garbage collector looks for new kinds only every 30 s, so it starts after them.
        install_crds(&admin, crds).await?;
        let flags = ["--leader-elect=false", "--secure-port=0", "--root-ca-file", CERTIFICATE];
        let flags = [&flags, profile.controller_manager_flags].concat();
        let controller_manager = spawn_client(&folder, "kube-controller-manager", &flags)?;

        Ok(Self {
            admin,
            _controller_manager: controller_manager,
            api_server: Mutex::new(api_server),
            _etcd: etcd,
            port,
            folder,
        })
    }

    /// The admin's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        self.admin.kubeconfig()
    }

    /// Holds the logs, and goes when the control plane does. Tests may keep their own files in it.
    pub fn folder(&self) -> &Scratch {
        &self.folder
    }

    pub fn admin(&self) -> &Kubectl {
        &self.admin
    }

    pub fn user(&self, user: User) -> Kubectl {
        Kubectl::new(users::kubeconfig(&self.folder, user.name()))
    }

    /// Signs in as an existing service account.
    pub async fn service_account(&self, namespace: &str, name: &str) -> Result<Kubectl> {
        let token =
            self.admin.in_namespace(namespace).run(&["create", "token", name, "--duration=24h"]).await?;
        let user = format!("{namespace}.{name}");
        Ok(Kubectl::new(users::write_kubeconfig(&self.folder, self.port.address(), &user, token.trim())?))
    }

    /// Runs `kubectl` as the admin.
    pub async fn kubectl(&self, args: &[&str]) -> Result<String, CommandError> {
        self.admin.run(args).await
    }

    /// Applies manifests as the admin.
    pub async fn apply(&self, manifests: &str) -> Result<String, CommandError> {
        self.admin.apply(manifests).await
    }

    /// Runs Kubernetes' own EndpointSlice controller, for as long as the result lives.
    pub fn run_slice_controller(&self) -> Result<Process> {
        let mut command = Command::new("kube-controller-manager");
        command.arg("--kubeconfig").arg(self.kubeconfig());
        command.args(["--leader-elect=false", "--secure-port=0", "--controllers=endpointslice"]);
        Process::spawn(&command, self.folder.join("slice-controller.log"))
    }

    /// Kills the API server, which breaks every watch, and waits for a new one at the same address.
    pub async fn restart_api_server(&self) -> Result<()> {
        let mut server = self.api_server.lock().await;
        server.process.kill().await?;
        server.process = Process::spawn(&server.command, server.process.log_file())?;
        server.until_ready(&self.admin).await
    }
}

#[derive(Debug)]
struct Etcd {
    url: String,
    _process: Process,
    _ports: [ReservedPort; 2],
}

impl Etcd {
    async fn start(folder: &Scratch) -> Result<Self> {
        let ports = [ReservedPort::on_loopback()?, ReservedPort::on_loopback()?];
        let [url, peer_url] = ports.each_ref().map(|port| format!("http://{}", port.address()));
        let mut command = Command::new("etcd");
        command
            .current_dir(folder.path())
            .args(["--data-dir=etcd", "--unsafe-no-fsync"])
            .args(["--listen-client-urls", &url, "--advertise-client-urls", &url])
            .args(["--listen-peer-urls", &peer_url, "--initial-advertise-peer-urls", &peer_url])
            .arg(format!("--initial-cluster=default={peer_url}"));
        let mut process = Process::spawn(&command, folder.join("etcd.log"))?;
        process.until("etcd listens", async || Ok(TcpStream::connect(ports[0].address()).await?)).await?;
        Ok(Self { url, _process: process, _ports: ports })
    }
}

#[derive(Debug)]
struct ApiServer {
    command: Command,
    process: Process,
}

impl ApiServer {
    fn spawn(profile: &Profile, folder: &Scratch, port: &ReservedPort, etcd: &Etcd) -> Result<Self> {
        let (ip, port) = (port.address().ip().to_string(), port.address().port().to_string());
        let mut command = Command::new("kube-apiserver");
        command
            .current_dir(folder.path())
            .args(["--etcd-servers", &etcd.url])
            .args(["--bind-address", &ip, "--advertise-address", &ip, "--secure-port", &port])
            .args(["--cert-dir=.", "--token-auth-file", TOKENS, "--authorization-mode=RBAC"])
            .args(["--service-account-key-file", KEY, "--service-account-signing-key-file", KEY])
            .arg("--service-account-issuer=https://kubernetes.default.svc")
            .arg("--service-cluster-ip-range=10.96.0.0/16")
            // The benchmark deletes 2,000 Services in one request, which can take more than the default minute.
            .arg("--request-timeout=10m")
            .args(profile.api_server_flags);
        let process = Process::spawn(&command, folder.join("kube-apiserver.log"))?;
        Ok(Self { command, process })
    }

    async fn until_ready(&mut self, admin: &Kubectl) -> Result<()> {
        programs::find("kubectl")?;
        let ready = async || {
            admin.run(&["get", "--raw=/readyz"]).await?;
            // The first namespaces are made in the background, and readiness does not wait for them.
            admin.run(&["get", "namespace", "default", "kube-system"]).await?;
            Ok(())
        };
        self.process.until("the API server is ready", ready).await
    }
}

async fn install_crds(admin: &Kubectl, crds: &[&Path]) -> Result<()> {
    for path in crds {
        let path = path.to_str().context("the path of the CRDs is not UTF-8")?;
        admin.run(&["apply", "--filename", path]).await?;
        // `kubectl wait` fails, rather than waits, while a new CRD has no conditions at all.
        let established = ["wait", "--for=condition=Established", "--recursive=false", "--filename", path];
        eventually("the CRDs are served", async || Ok(admin.run(&established).await?)).await?;
    }
    Ok(())
}

/// Starts a Kubernetes component that works as the admin.
pub(crate) fn spawn_client(folder: &Scratch, program: &str, flags: &[&str]) -> Result<Process> {
    let mut command = Command::new(program);
    command.current_dir(folder.path()).arg("--kubeconfig").arg(users::kubeconfig(folder, User::Admin.name()));
    Process::spawn(command.args(flags), folder.join(format!("{program}.log")))
}
