//! How long the webhook takes to answer, in a namespace with many Services.

use std::time::Duration;

use anyhow::{Result, ensure};
use fairlead_e2e::{Release, Testbed, repository};
use fairlead_emulator::{Cloud::AlibabaSlb, Quotas, Settings};
use fairlead_sim::Json;
use kube::{Client, Config};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::objects::{node, send};

const SERVICES: usize = 2000;
const REQUESTS: usize = 2000;

pub async fn run() -> Result<()> {
    let latency = Duration::from_millis(50);
    let bed =
        &Testbed::empty(Settings { latency, quotas: Quotas::Off, data_plane: false, ..Settings::default() })
            .await?;
    let service = |number| {
        Testbed::service(AlibabaSlb, &format!("s{number}"))
            .tcp(80)
            .spec("selector", json!({"app": format!("s{number}")}))
    };
    send(bed, &["create"], &(0..SERVICES).map(|number| service(number).into()).collect::<Vec<_>>()).await?;
    let release = Release::install(bed, AlibabaSlb, &repository("config/values/ack.yaml"), &[]).await?;
    send(bed, &["create"], &[node(bed, AlibabaSlb, "node", 0)?]).await?;
    let _operator = release.start(bed).await?;

    #[expect(deprecated, reason = "as in the operator")]
    let _already_installed = rustls::crypto::ring::default_provider().install_default();
    let mut config = Config::new(format!("https://{}", release.webhook.address()).parse()?);
    config.accept_invalid_certs = true;
    let client = Client::try_from(config)?;
    let containers = json!([{"name": "web", "image": "web"}]);
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"labels": {"app": "s0"}}, "spec": {"containers": containers}});
    let objects = [("services", Value::from(service(SERVICES).classless())), ("pods", pod)];

    println!("\nThe webhook, with {SERVICES} Services in the namespace: {REQUESTS} requests of each kind\n");
    println!("| While | Request | Median | 99th percentile | Worst |\n{}|", "| --- ".repeat(5));
    while answer(&client, &objects[1]).await?["response"]["patch"].is_null() {
        sleep(latency).await;
    }
    measure(&client, &objects, "Instances are being created").await?;
    bed.until_all_ready(SERVICES).await?;
    bed.until_quiet().await?;
    measure(&client, &objects, "Nothing else happens").await
}

async fn measure(client: &Client, objects: &[(&str, Value); 2], situation: &str) -> Result<()> {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..REQUESTS {
        for (object, times) in objects.iter().zip(&mut times) {
            sleep(Duration::from_millis(1)).await;
            let start = Instant::now();
            let answer = answer(client, object).await?;
            times.push(start.elapsed());
            ensure!(!answer["response"]["patch"].is_null(), "it changed nothing: {answer}");
        }
    }
    for ((resource, _), mut times) in objects.iter().zip(times) {
        times.sort();
        let [median, high, worst] = [REQUESTS / 2, REQUESTS * 99 / 100, REQUESTS - 1].map(|rank| times[rank]);
        println!("| {situation} | {resource} | {median:.2?} | {high:.2?} | {worst:.2?} |");
    }
    Ok(())
}

/// Asks as the API server would, over a connection that stays open.
async fn answer(client: &Client, (resource, object): &(&str, Value)) -> Result<Value> {
    let request = json!({
        "uid": "1", "name": "new", "namespace": "default", "operation": "CREATE", "userInfo": {}, "dryRun": false,
        "kind": {"group": "", "version": "v1", "kind": object["kind"].text()},
        "resource": {"group": "", "version": "v1", "resource": resource},
        "object": object,
    });
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
    Ok(client
        .request(http::Request::post(format!("/{resource}")).body(review.to_string().into_bytes())?)
        .await?)
}
