//! A Service's life on Alibaba SLB, from `kubectl apply` to `kubectl delete`.

use std::net::SocketAddr;

use anyhow::Result;
use fairlead_e2e::{Testbed, eventually, traffic};
use fairlead_emulator::Cloud::AlibabaSlb;
use fairlead_sim::Json;
use serde_json::{Value, json};

const ORDINARY: &str = "
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  type: LoadBalancer
  selector: {app: web}
  ports:
    - {name: http, port: 8080}
    - {name: dns, port: 5353, protocol: UDP}
";

#[tokio::test]
async fn an_ordinary_service_gets_an_instance_that_follows_it_and_goes_with_it() -> Result<()> {
    let bed = Testbed::on(AlibabaSlb).await?;
    let mut operator = bed.operator(&[]).await?;
    bed.plane.apply(ORDINARY).await?;
    bed.play_kube_proxy().await?;
    let address = bed.until_ready("web").await?;

    let instance = bed.cloud.snapshot().instances.remove(0).id;
    let table = bed.kubectl("get lbbindings").await?;
    let [header, row] =
        [0, 1].map(|line| table.lines().nth(line).unwrap().split_whitespace().collect::<Vec<_>>());
    assert_eq!(
        header,
        [
            "NAME", "SERVICE", "PROVIDER", "INSTANCE", "ADDRESS", "PORTS", "READY", "REASON", "SERVING",
            "GROUP", "MOVE", "AGE"
        ]
    );
    assert_eq!(
        row[..8],
        ["web", "web", "slb", &instance, &address.ip().to_string(), "8080/TCP,5353/UDP", "True", "Ready"]
    );
    assert!(bed.until_event("web", "Ready").await?.starts_with("Normal: instance lb-"));

    traffic::until_answered_by(address, &["n1/web", "n2/web"]).await?;
    assert!(traffic::ping(SocketAddr::new(address.ip(), 5353)).await?.ends_with("/web"));

    bed.add_nodes(AlibabaSlb, &["n3", "master"]).await?;
    bed.play_kube_proxy().await?;
    bed.kubectl("label node master node-role.kubernetes.io/control-plane=").await?;
    bed.kubectl("delete node n1").await?;
    bed.kubectl("cordon n2").await?;
    traffic::until_answered_by(address, &["n2/web", "n3/web"]).await?;

    bed.set_pods("web", &[("a", "n2")]).await?;
    bed.patch("service web", json!({"spec": {"externalTrafficPolicy": "Local"}})).await?;
    traffic::until_answered_by(address, &["n2/web"]).await?;
    let load = traffic::Load::start(vec![address]);
    bed.set_pods("web", &[("b", "n3")]).await?;
    traffic::until_answered_by(address, &["n3/web"]).await?;
    bed.kubectl("annotate service web service.beta.kubernetes.io/backend-type=eni").await?;
    traffic::until_answered_by(address, &["b"]).await?;
    load.finish_without_failure(50).await?;

    for controller in ["service", "instance", "provider"] {
        let labels = [&format!("controller=\"{controller}\""), "result=\"success\""];
        assert!(operator.metric("fairlead_reconcile_total", &labels).await? >= 1.0, "{controller}");
    }
    let creates = operator.metric("fairlead_cloud_calls_total", &["action=\"CreateLoadBalancer\""]).await?;
    assert_eq!(creates.to_string(), "1");
    assert_eq!(traffic::get(operator.address(), "/healthz").await?, "ok");

    bed.kubectl("delete service web").await?;
    assert!(bed.cloud.snapshot().is_empty());
    until_no_bindings(&bed).await?;
    assert!(operator.terminate().await?.success());
    for line in bed.operator_log().lines() {
        assert_ne!(serde_json::from_str::<Value>(line)?["level"], "ERROR", "{line}");
    }
    Ok(())
}

pub async fn until_no_bindings(bed: &Testbed) -> Result<()> {
    eventually("the bindings are gone", async || {
        anyhow::ensure!(bed.kubectl("get lbbindings --all-namespaces -o name").await?.is_empty());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn what_happened_while_the_operator_was_down_is_caught_up() -> Result<()> {
    let bed = Testbed::on(AlibabaSlb).await?;
    let mut operator = bed.operator(&[]).await?;
    bed.apply_all(["deleted", "retyped", "kept"].map(|name| Testbed::service(AlibabaSlb, name).tcp(8080)))
        .await?;
    bed.play_kube_proxy().await?;
    bed.until_all_ready(3).await?;
    let address = bed.until_ready("kept").await?;
    operator.terminate().await?;

    bed.kubectl("delete service deleted --wait=false").await?;
    bed.patch("service retyped", json!({"spec": {"type": "ClusterIP"}})).await?;
    let instance = bed.cloud.snapshot().instance_at(address.ip()).unwrap().clone();
    bed.console(AlibabaSlb).delete_listener(&instance, &instance.listeners[0])?;

    let _operator = bed.operator(&[]).await?;
    bed.until_cloud("one instance is left", |cloud| cloud.instances.len() == 1).await?;
    traffic::until_answered_by(address, &["n1/kept", "n2/kept"]).await?;
    eventually("the retyped Service bears no trace of us", async || {
        let service = bed.object("service", "retyped").await?;
        anyhow::ensure!(
            service["metadata"]["finalizers"].is_null() && service["status"]["conditions"].items().is_empty()
        );
        assert!(service["metadata"]["annotations"]["fairlead.dev/bound"].is_null());
        assert_eq!(service["status"]["loadBalancer"], json!({}));
        Ok(())
    })
    .await?;
    assert_eq!(
        bed.kubectl("get lbbindings -o name").await?.lines().filter(|line| line.ends_with("retyped")).count(),
        0
    );
    Ok(())
}
