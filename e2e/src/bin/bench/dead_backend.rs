//! How long traffic goes to a dead backend: a `Local` Service's only pod moves, while other work is under way.

use std::{fmt::Write, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use clap::ValueEnum;
use fairlead_e2e::{Testbed, eventually};
use fairlead_emulator::{Call, Cloud, Quotas, Rates, Settings};
use fairlead_sim::{Service, Site, Workload, endpoint};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{
    Api, Client, Config,
    api::{Patch, PatchParams},
    config::{KubeConfigOptions, Kubeconfig},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};

use crate::{
    objects::{NODES, nodes, send},
    phases::{Contender, Running},
};

const MOVES: usize = 20;
const OTHERS: usize = 200;
/// A move that takes longer is given up, and counts as this long.
pub const LONGEST: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Case {
    Idle,
    /// 200 Services are being created
    Creates,
    /// A Service on the same instance adds 45 ports
    Sharer,
    /// It adds 60, where the quota is 50
    SharerOverQuota,
    /// 200 other instances are being read again
    Resync,
    /// The same, since the controller has just started
    Restart,
}

/// Prints the median and the worst of each contender in each case.
pub async fn run(cloud: Cloud, contenders: &[Contender<'_>], cases: &[Case]) -> Result<()> {
    let names: Vec<_> = contenders.iter().map(|contender| contender.name()).collect();
    println!("\nTime on a dead backend: the median and the worst of {MOVES} moves\n");
    println!("| Case | {} |\n{}|", names.join(" | "), "| --- ".repeat(names.len() + 1));
    for case in cases {
        let mut row = format!("| {case:?} |");
        for contender in contenders {
            let mut times = Box::pin(measure(cloud, *contender, *case)).await?;
            times.sort();
            let shown = |time: Duration| {
                if time >= LONGEST {
                    format!("over {LONGEST:?}")
                } else {
                    format!("{:.3} s", time.as_secs_f64())
                }
            };
            write!(row, " {}, {} |", shown(times[MOVES / 2]), shown(times[MOVES - 1]))?;
        }
        println!("{row}");
    }
    Ok(())
}

async fn measure(cloud: Cloud, contender: Contender<'_>, case: Case) -> Result<Vec<Duration>> {
    let settings = Settings { latency: Duration::from_millis(50), data_plane: false, ..Settings::default() };
    let bed = &Testbed::empty(settings).await?;
    if case != Case::SharerOverQuota {
        bed.cloud.configure(|settings| settings.quotas = Quotas::Off);
    }
    bed.add_provider(cloud).await?;
    let others = Workload::new(Site::of(cloud), OTHERS, NODES);
    send(bed, &["create"], &nodes(bed, cloud, 0..NODES)?).await?;
    let is_shared = matches!(case, Case::Sharer | Case::SharerOverQuota);
    let instance = is_shared.then(|| bed.console(cloud).create_instance()).transpose()?;
    let service = |name: &str, ports: std::ops::Range<u16>| {
        let service =
            ports.clone().fold(Testbed::service(cloud, name).for_the_vendor().local(), Service::tcp);
        let service = instance
            .iter()
            .fold(service, |it, id| it.vendor("id", id).vendor("force-override-listeners", "true"));
        [service.into(), slice(name, ports, 1)]
    };
    send(bed, &["create"], &service("moving", 80..81)).await?;
    if matches!(case, Case::Resync | Case::Restart) {
        send(bed, &["create"], &others.manifests()).await?;
    }

    // What is there at first is made with no limit on rates.
    let mut controller = contender.for_setting_up().start(bed, cloud, "0").await?;
    let mut pod = Pod::find(bed).await?;
    bed.until_quiet().await?;
    controller.process().terminate().await?;
    bed.patch(&format!("lbprovider {}", Site::of(cloud).provider), json!({"spec": {"limits": null}})).await?;
    bed.cloud.configure(|settings| settings.rates = Rates::Documented);
    if case == Case::Restart {
        return pod.move_after_restarts(bed, cloud, contender).await;
    }

    let mut controller = contender.start(bed, cloud, if case == Case::Resync { "5s" } else { "0" }).await?;
    // A first move makes sure that the controller has read the instance.
    pod.move_within(Duration::from_mins(3)).await?;
    match case {
        Case::Creates => send(bed, &["create"], &others.manifests()).await?,
        Case::Sharer => send(bed, &["create"], &service("sharer", 1000..1045)).await?,
        Case::SharerOverQuota => send(bed, &["create"], &service("sharer", 1000..1060)).await?,
        // The peer has no periodic check, so an edit to each Service stands in for one.
        Case::Resync if matches!(controller, Running::Peer(_)) => {
            bed.kubectl("annotate services --field-selector=spec.type=LoadBalancer example.com/touched=1")
                .await?;
        }
        Case::Resync => sleep(Duration::from_secs(10)).await,
        Case::Idle | Case::Restart => {}
    }
    // The moves go on past the moment at which the quota refuses a port.
    let pause = Duration::from_millis(if case == Case::SharerOverQuota { 1900 } else { 400 });
    let mut times = Vec::new();
    for _ in 0..MOVES {
        sleep(pause + Duration::from_millis(fastrand::u64(..200))).await;
        times.push(pod.move_within(LONGEST).await?);
    }
    controller.process().ensure_running()?;
    Ok(times)
}

pub fn slice(service: &str, ports: std::ops::Range<u16>, node: usize) -> Value {
    json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": service, "labels": {"kubernetes.io/service-name": service}},
        "addressType": "IPv4",
        "ports": ports.map(|port| json!({"name": format!("tcp-{port}"), "port": 8080})).collect::<Value>(),
        "endpoints": [{
            "addresses": [format!("10.200.0.{node}")],
            "nodeName": format!("node-{node}"),
            "conditions": {"ready": true},
            "targetRef": {"kind": "Pod", "namespace": "default", "name": format!("{service}-{node}"), "uid": format!("{service}-{node}")},
        }],
    })
}

/// The pod of the Service `moving`.
pub struct Pod {
    /// Starting `kubectl` would take longer than a move.
    slices: Api<EndpointSlice>,
    node: usize,
    awaited: Arc<Mutex<Option<Awaited>>>,
}

struct Awaited {
    server: String,
    done: oneshot::Sender<Instant>,
}

impl Pod {
    /// Waits until the Service has its backend group.
    pub async fn find(bed: &Testbed) -> Result<Self> {
        let group = eventually("the Service is served", async || {
            let service = bed.object("service", "moving").await?;
            let endpoint = endpoint(&service).context("no address")?;
            let cloud = bed.cloud.snapshot();
            let listener = cloud
                .instance_at(endpoint.ip())
                .and_then(|instance| instance.listeners.iter().find(|it| it.port == endpoint.port()));
            listener.and_then(|listener| listener.group_id.clone()).context("no listener")
        })
        .await?;
        let awaited = Arc::<Mutex<Option<Awaited>>>::default();
        let in_hook = awaited.clone();
        bed.cloud.on_change(move |emulator, call| {
            if !call.params.values().any(|value| *value == group) {
                return;
            }
            let (now, cloud) = (Instant::now(), emulator.snapshot());
            let members = cloud
                .instances
                .iter()
                .filter_map(|instance| instance.group(&group))
                .flat_map(|it| &it.members);
            let servers: Vec<_> = members.map(|member| &member.server_id).collect();
            if let Some(awaited) = in_hook.lock().take_if(|awaited| servers == [&awaited.server]) {
                let _given_up = awaited.done.send(now);
            }
        });
        #[expect(deprecated, reason = "as in the operator")]
        let _already_installed = rustls::crypto::ring::default_provider().install_default();
        let kubeconfig = Kubeconfig::read_from(bed.plane.kubeconfig())?;
        let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        Ok(Self { slices: Api::namespaced(Client::try_from(config)?, "default"), node: 1, awaited })
    }

    /// From the request to the API server until the listener has just the new node.
    pub async fn move_within(&mut self, longest: Duration) -> Result<Duration> {
        self.node = self.node % NODES + 1;
        let (done, arrival) = oneshot::channel();
        *self.awaited.lock() = Some(Awaited { server: format!("i-node-{}", self.node), done });
        let (patch, start) = (Patch::Merge(slice("moving", 80..81, self.node)), Instant::now());
        self.slices.patch("moving", &PatchParams::default(), &patch).await?;
        Ok(match timeout(longest, arrival).await {
            Ok(at) => at? - start,
            Err(_) => longest,
        })
    }

    /// Each move comes when a new process has begun to read instances.
    async fn move_after_restarts(
        &mut self,
        bed: &Testbed,
        cloud: Cloud,
        contender: Contender<'_>,
    ) -> Result<Vec<Duration>> {
        let mut times = Vec::new();
        for _ in 0..MOVES {
            bed.cloud.clear_calls();
            let mut controller = contender.start(bed, cloud, "0").await?;
            let reads_groups =
                |call: &Call| ["DescribeVServerGroups", "ListServerGroups"].contains(&call.action.as_str());
            while !bed.cloud.take_calls().iter().any(reads_groups) {
                controller.process().ensure_running()?;
                sleep(Duration::from_millis(10)).await;
            }
            times.push(self.move_within(LONGEST).await?);
            controller.process().kill().await?;
            // Until the cloud's rate windows are empty again.
            sleep(Duration::from_secs(1)).await;
        }
        Ok(times)
    }
}
