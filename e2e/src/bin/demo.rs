//! `cargo xtask demo`: the operator on a real control plane, against emulated clouds.

use std::{fs, net::SocketAddr};

use anyhow::{Context, Result, ensure};
use fairlead_e2e::{Testbed, eventually, repository, traffic};
use fairlead_emulator::{Cloud, Settings};
use fairlead_sim::{Site, addresses, endpoint};
use serde_json::json;

/// The Services of the example, each with the node that runs its pod.
const SERVICES: [(&str, &str); 10] = [
    ("web", "slb-1"),
    ("game", "nlb-1"),
    ("shop", "clb-1"),
    ("blog", "clb-2"),
    ("room-1", "clb-1"),
    ("room-2", "clb-2"),
    ("room-3", "clb-2"),
    ("api", "blb-1"),
    ("edge", "elb-1"),
    ("global", "slb-2"),
];

/// Runs a control plane, the emulated clouds and the operator on loopback, until Ctrl-C.
#[derive(clap::Parser)]
struct Options {
    /// Exits once the example Services are served.
    #[arg(long)]
    once: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Options { once } = clap::Parser::parse();
    println!("Starting etcd, kube-apiserver, the emulated clouds and the operator...");
    let bed = Testbed::empty(Settings::default()).await?;
    for cloud in Cloud::ALL {
        let name = Site::of(cloud).provider;
        bed.add_provider(cloud).await?;
        bed.add_pool(name, cloud, &[&format!("{name}-1"), &format!("{name}-2")]).await?;
    }
    // With so low a quota, three Services are enough for the group to grow.
    let group = json!({"name": "rooms", "maxInstances": 2, "autoPorts": "20000-29999"});
    let limits = json!({"quotas": {"listenersPerInstance": 2}});
    bed.patch("lbprovider clb", json!({"spec": {"shareGroups": [group], "limits": limits}})).await?;
    let operator = bed.operator(&["--log-format=text", "--leader-elect"]).await?;

    println!("\n$ kubectl apply -f config/examples/demo.yaml");
    print!("{}", bed.plane.apply(&fs::read_to_string(repository("config/examples/demo.yaml"))?).await?);
    bed.play_kube_proxy().await?;
    for (service, node) in SERVICES {
        bed.set_pods(service, &[(&format!("{service}-pod"), node)]).await?;
    }
    bed.set_pods("admin", &[("admin-pod", "slb-1")]).await?;
    bed.until_all_ready(SERVICES.len()).await?;
    let back_door = bed.until_binding_ready("back-door").await?;
    bed.until_quiet().await?;
    for kind in ["lbproviders", "lbbindings", "ps"] {
        print!("\n$ kubectl get {kind}\n{}", bed.kubectl(&format!("get {kind}")).await?);
    }

    println!("\nEach answer names the node and the Service that the request reached.");
    for (service, _) in SERVICES {
        request_through(&bed, service).await?;
    }
    request(back_door).await?;
    for (service, port) in [("web", 5353), ("game", 7777)] {
        let address = SocketAddr::new(bed.until_ready(service).await?.ip(), port);
        println!(
            "a datagram to {address}: {}",
            eventually("UDP is answered", || traffic::ping(address)).await?
        );
    }

    println!("\nThe pod of web moves to another node.");
    bed.set_pods("web", &[("web-pod", "slb-2")]).await?;
    traffic::until_answered_by(bed.until_ready("web").await?, &["slb-2/web"]).await?;
    request_through(&bed, "web").await?;
    move_web(&bed).await?;

    let reconciles = operator.metric("fairlead_reconcile_total", &[]).await?;
    let calls = operator.metric("fairlead_cloud_calls_total", &[]).await?;
    println!(
        "\nhttp://{}/metrics counts {reconciles} reconciles and {calls} cloud calls.",
        operator.address()
    );

    if once {
        print!(
            "\n$ kubectl delete services,lbbindings -l example=demo\n{}",
            bed.kubectl("delete services,lbbindings -l example=demo").await?
        );
        ensure!(bed.cloud.snapshot().is_empty(), "the clouds still hold {:?}", bed.cloud.snapshot());
        println!("The clouds are empty.");
        return Ok(());
    }
    println!("\nTry it in another terminal:\n");
    let tools = fairlead_e2e::programs::find("kubectl")?.with_file_name("");
    println!("  export KUBECONFIG={} PATH={}:$PATH", bed.plane.kubeconfig().display(), tools.display());
    println!("  kubectl describe service web");
    println!("  {} plan --pools=own", fairlead_e2e::programs::built("fairlead")?.display());
    println!("  tail -f {}", operator.log_file().display());
    println!("  curl {}/_emulator/snapshot", bed.endpoint.url());
    println!("\nCtrl-C stops everything.");
    let answer_new_services = async {
        loop {
            tokio::time::sleep(std::time::Duration::from_secs(2)).await;
            let _retried_next_time = bed.play_kube_proxy().await;
        }
    };
    tokio::select! {
        stopped = tokio::signal::ctrl_c() => Ok(stopped?),
        never = answer_new_services => never,
    }
}

async fn move_web(bed: &Testbed) -> Result<()> {
    const COMMAND: &str = "annotate service web fairlead.dev/move=5m fairlead.dev/exposure=private";
    let old = bed.until_ready("web").await?;
    println!("\nweb moves to a private instance. Both addresses answer for five minutes.");
    print!("$ kubectl {COMMAND}\n{}", bed.kubectl(COMMAND).await?);
    let new = bed.until_moved("web", old).await?;
    bed.until_quiet().await?;
    print!(
        "$ kubectl get lbbindings web web.move-1\n{}",
        bed.kubectl("get lbbindings web web.move-1").await?
    );
    request(new).await?;
    request(old).await
}

async fn request_through(bed: &Testbed, name: &str) -> Result<()> {
    let service = bed.object("service", name).await?;
    let port = endpoint(&service).context("the Service shows no address")?.port();
    for ip in addresses(&service) {
        request(SocketAddr::new(ip, port)).await?;
    }
    Ok(())
}

async fn request(address: SocketAddr) -> Result<()> {
    let answer = eventually("a request is answered", || traffic::get(address, "/")).await?;
    println!("{:<32} {answer}", format!("$ curl {address}"));
    Ok(())
}
