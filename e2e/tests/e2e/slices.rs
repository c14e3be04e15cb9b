//! EndpointSlices that Kubernetes' own controller writes, a moment after each edit to their Service.

use anyhow::{Result, ensure};
use fairlead_e2e::{Testbed, eventually};
use fairlead_emulator::Cloud::AlibabaSlb;
use serde_json::json;

async fn add_ready_pod(bed: &Testbed, name: &str, node: &str, ip: &str) -> Result<()> {
    let container = json!({"name": "web", "image": "web", "ports": [{"name": "web", "containerPort": 8080}]});
    let metadata = json!({"name": name, "labels": {"app": "web"}});
    let spec = json!({"nodeName": node, "containers": [container]});
    bed.apply_all([json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})]).await?;
    let status =
        json!({"phase": "Running", "podIP": ip, "conditions": [{"type": "Ready", "status": "True"}]});
    bed.patch(&format!("pod {name} --subresource=status"), json!({"status": status})).await
}

#[tokio::test]
async fn renaming_a_port_changes_no_backend() -> Result<()> {
    let bed = Testbed::on(AlibabaSlb).await?;
    let _slice_controller = bed.plane.run_slice_controller()?;
    let _operator = bed.operator(&[]).await?;
    add_ready_pod(&bed, "web-1", "n1", "10.128.0.1").await?;
    let by_name = json!({"name": "by-name", "port": 8081, "targetPort": "web"});
    bed.apply(Testbed::service(AlibabaSlb, "web").tcp(8080).port(by_name).local()).await?;
    bed.until_ready("web").await?;
    bed.until_cloud("each port has its node", |cloud| {
        cloud.instances[0].listeners.iter().all(|listener| listener.backends.len() == 1)
    })
    .await?;
    bed.until_quiet().await?;
    bed.take_writes();

    for round in 0..12 {
        let name = format!("name-{round}");
        let path = format!("/spec/ports/{}/name", round % 2);
        let patch = json!([{"op": "replace", "path": path, "value": name}]).to_string();
        bed.plane.kubectl(&["patch", "service", "web", "--type=json", "--patch", &patch]).await?;
        eventually("the slice follows", async || {
            let slices = bed.kubectl("get endpointslices --output=json").await?;
            ensure!(slices.contains(&name), "it is {slices}");
            Ok(())
        })
        .await?;
    }
    bed.until_quiet().await?;
    assert_eq!(bed.take_writes(), [""; 0]);
    Ok(())
}
