//! Services that OpenTofu manages, on a cluster whose webhook gives classes.

use anyhow::Result;
use fairlead_e2e::{OpenTofu, Testbed};
use fairlead_emulator::Cloud::AlibabaSlb;
use serde_json::{Value, json};

use crate::webhook::installed;

const CLASS: &str = "fairlead.dev/slb";

fn web(class: Option<&str>) -> Value {
    let spec = json!({"type": "LoadBalancer", "load_balancer_class": class, "selector": {"app": "web"}, "port": {"port": 8080}});
    let service = json!({"metadata": {"name": "web"}, "spec": spec, "wait_for_load_balancer": false});
    json!({"kubernetes_service_v1": {"web": service}})
}

#[tokio::test]
async fn a_service_without_a_class_is_refused_with_the_line_to_add() -> Result<()> {
    let (bed, release) = installed().await?;
    let _operator = release.start(&bed).await?;
    let tofu = OpenTofu::new(bed.plane.kubeconfig())?;
    let refusal = format!("{:#}", tofu.apply(&web(None)).await.unwrap_err());
    let refusal = refusal.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(refusal.contains(&format!("add load_balancer_class = \"{CLASS}\"")), "{refusal}");

    tofu.apply(&web(Some(CLASS))).await?;
    let address = bed.until_ready("web").await?;
    let second = tofu.apply(&web(Some(CLASS))).await?;
    assert!(second.contains("0 added") && second.contains("0 destroyed"), "{second}");
    assert_eq!(bed.until_ready("web").await?, address);
    Ok(())
}

#[tokio::test]
async fn a_service_that_was_given_its_class_earlier_gets_a_warning() -> Result<()> {
    let bed = Testbed::on(AlibabaSlb).await?;
    let tofu = OpenTofu::new(bed.plane.kubeconfig())?;
    tofu.apply(&web(Some(CLASS))).await?;
    // A field that a webhook sets has no manager.
    let class = "/metadata/managedFields/0/fieldsV1/f:spec/f:loadBalancerClass";
    let patch = json!([{"op": "remove", "path": class}]).to_string();
    bed.plane.kubectl(&["patch", "service", "web", "--type=json", "--patch", &patch]).await?;

    let _operator = bed.operator(&[]).await?;
    bed.until_ready("web").await?;
    let warning = bed.until_event("web", "ClassNotInTerraform").await?;
    assert!(warning.starts_with("Warning") && warning.contains(CLASS), "{warning}");
    Ok(())
}
