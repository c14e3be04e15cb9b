//! The webhook behind its real Service, with two replicas.

use std::time::Duration;

use anyhow::{Result, ensure};
use fairlead_e2e::eventually;
use fairlead_sim::Json;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::installation::{Installation, deployment, pods, service};

/// The lines that name each certificate in the bundle.
async fn certificates(site: &Installation) -> Result<Vec<String>> {
    let configuration: MutatingWebhookConfiguration =
        site.system.get(&["mutatingwebhookconfiguration", "fairlead"]).await?;
    let bundle = configuration.webhooks.into_iter().flatten().find_map(|it| it.client_config.ca_bundle);
    let bundle = String::from_utf8(bundle.unwrap_or_default().0)?;
    Ok(bundle.lines().filter(|line| line.starts_with('#')).map(str::to_owned).collect())
}

/// The API server opens a new connection whenever the bundle changes, so each certificate is really checked.
pub async fn answers_while_its_certificates_are_replaced(site: &Installation) -> Result<()> {
    let (first, start, mut admissions) = (certificates(site).await?, Instant::now(), 0);
    ensure!(first.len() >= 2, "two replicas have {first:?}");
    while certificates(site).await?.iter().any(|it| first.contains(it)) || admissions < 50 {
        ensure!(site.try_new_service().await? == "fairlead.dev/slb");
        ensure!(start.elapsed() < Duration::from_mins(3), "the certificates are not replaced");
        admissions += 1;
        sleep(Duration::from_millis(100)).await;
    }
    println!("rotation: 0 of {admissions} admissions failed");
    Ok(())
}

pub async fn only_new_load_balancers_wait_for_the_operator(site: &Installation) -> Result<()> {
    site.system.run(&["scale", "deployment/fairlead", "--replicas=0"]).await?;
    eventually("the operator's Pods are gone", async || {
        ensure!(pods(&site.system).await?.is_empty());
        Ok(())
    })
    .await?;

    let inner = service("inner").spec("type", "ClusterIP").spec("selector", json!({"app": "inner"}));
    site.apply([inner.into(), deployment("inner", 1)]).await?;
    site.shop.until_rolled_out("deployment/inner").await?;
    site.shop.run(&["annotate", "service", "gated", "example.com/edited=yes"]).await?;
    assert!(pods(&site.shop).await?.iter().any(|pod| pod.name().starts_with("inner")));

    let refusal = site.try_new_service().await.expect_err("it would be the vendor's").to_string();
    assert!(refusal.contains("Try again when the operator is ready"), "{refusal}");
    Ok(())
}
