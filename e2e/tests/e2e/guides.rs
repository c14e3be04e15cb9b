//! The manifests of the guides for managed clusters, as they are printed.

use std::fs;

use anyhow::{Result, ensure};
use fairlead_e2e::{Operator, Release, Testbed, eventually, repository, traffic};
use fairlead_emulator::{Cloud::AlibabaSlb, Settings};
use serde_json::{Value, json};

use crate::webhook::send;

/// The YAML blocks of a guide.
pub fn blocks(guide: &str) -> Result<Vec<String>> {
    let text = fs::read_to_string(repository(&format!("docs/guides/{guide}.md")))?;
    Ok(text
        .split("```yaml\n")
        .skip(1)
        .filter_map(|rest| Some(rest.split_once("```")?.0.to_owned()))
        .collect())
}

/// Installs the chart with the values for ACK, and then these.
async fn install(bed: &Testbed, values: &str) -> Result<Operator> {
    let values = format!("--values={}", bed.plane.folder().write("guide.yaml", values)?.display());
    let release =
        Release::install(bed, AlibabaSlb, &repository("config/values/ack.yaml"), &[&values]).await?;
    bed.add_nodes(AlibabaSlb, &["n1"]).await?;
    release.start(bed).await
}

/// For guides whose ports only root could bind.
async fn without_traffic() -> Result<Testbed> {
    Testbed::empty(Settings { data_plane: false, ..Settings::default() }).await
}

#[tokio::test]
async fn beside_the_vendor_a_manifest_is_served_unchanged_unless_it_opts_out() -> Result<()> {
    let [values, ours, vendors] = &blocks("beside-the-vendor")?[..] else { panic!("it has three") };
    let bed = Testbed::empty(Settings::default()).await?;
    let _operator = install(&bed, &values.replace("vpc-1", "vpc-slb").replace("vsw-1", "vsw-slb")).await?;
    bed.plane.apply(ours).await?;
    bed.plane.apply(vendors).await?;
    bed.play_kube_proxy().await?;
    traffic::until_answered_by(bed.until_ready("shop/web").await?, &["n1/web"]).await?;
    assert_eq!(bed.object("service", "shop/legacy").await?["spec"]["loadBalancerClass"], Value::Null);
    assert_eq!(bed.cloud.snapshot().instances.len(), 1);
    Ok(())
}

#[tokio::test]
async fn ingress_nginx_gets_its_listeners_and_its_pods_their_gate() -> Result<()> {
    const NAME: &str = "ingress-nginx/ingress-nginx-controller";
    let [namespace, _values_of_its_chart, service] = &blocks("ingress-nginx")?[..] else {
        panic!("it has three")
    };
    let bed = without_traffic().await?;
    let _operator = install(&bed, "{}").await?;
    bed.plane.apply(namespace).await?;
    bed.plane.apply(service).await?;
    bed.set_pods(NAME, &[("nginx-1", "n1")]).await?;
    bed.until_ready(NAME).await?;
    bed.until_cloud("both ports lead to the node", |cloud| {
        cloud.instances[0].listeners.iter().map(|listener| listener.backends.len()).eq([1, 1])
    })
    .await?;

    let selector = bed.object("service", NAME).await?["spec"]["selector"].take();
    let gate = json!([{"conditionType": "readiness.fairlead.dev/ingress-nginx-controller"}]);
    for (namespace, labels, gates) in [
        ("ingress-nginx", &selector, &gate),
        ("ingress-nginx", &json!({"app": "other"}), &Value::Null),
        ("default", &selector, &Value::Null),
    ] {
        let metadata = json!({"generateName": "nginx-", "namespace": namespace, "labels": labels});
        let spec = json!({"containers": [{"name": "controller", "image": "controller"}]});
        let pod = send(
            &bed,
            "create",
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}),
        )
        .await?;
        assert_eq!(&pod["spec"]["readinessGates"], gates, "{metadata}");
    }
    Ok(())
}

#[tokio::test]
async fn a_tenant_gets_what_the_policy_and_its_quota_allow() -> Result<()> {
    let [values, tenant, allowed] = &blocks("tenants")?[..] else { panic!("it has three") };
    let bed = without_traffic().await?;
    let _operator = install(&bed, values).await?;
    bed.plane.apply(tenant).await?;
    // This control plane has no controller that would start the count.
    let hard = bed.object("resourcequota", "team-a/load-balancers").await?["spec"]["hard"].take();
    let status =
        json!({"status": {"hard": hard, "used": {"services.loadbalancers": "0", "services.nodeports": "0"}}});
    bed.patch("resourcequota load-balancers --namespace=team-a --subresource=status", status).await?;
    eventually("the namespace's label has reached the webhook", async || {
        Ok(bed.plane.apply(allowed).await?)
    })
    .await?;
    bed.until_ready("team-a/api").await?;
    assert_eq!(bed.cloud.snapshot().instances[0].public_address, None);

    let service = |name: &str| Testbed::service(AlibabaSlb, &format!("team-a/{name}")).classless().tcp(80);
    let refusal = async |service| format!("{:#}", bed.apply_all([service]).await.unwrap_err());
    assert!(
        refusal((81..90).fold(service("wide"), fairlead_sim::Service::tcp))
            .await
            .contains("services.nodeports")
    );
    bed.apply_all([service("public").portable("exposure", "public")]).await?;
    bed.until_reason("service", "team-a/public", "NotPermitted").await?;
    assert!(refusal(service("third")).await.contains("services.loadbalancers"));
    Ok(())
}

#[tokio::test]
async fn a_restored_service_gets_its_address_back_under_the_same_cluster_id() -> Result<()> {
    let [values, service] = &blocks("backup-and-restore")?[..] else { panic!("it has two") };
    let bed = without_traffic().await?;
    let mut operator = install(&bed, values).await?;
    bed.plane.apply(service).await?;
    let address = bed.until_ready("web").await?;
    let shown = bed.kubectl("get lbproviders -o jsonpath={.items[0].status.clusterId}").await?;
    assert_eq!(shown, "shop-prod");
    operator.terminate().await?;
    bed.plane.admin().in_namespace(fairlead_sim::NAMESPACE).helm(&["uninstall", "fairlead"]).await?;

    // As far as the operator can tell, a cluster with none of the old objects and another ID is a new one.
    let restore = async |cluster_id: &str| {
        bed.patch("lbprovider slb", json!({"metadata": {"finalizers": null}})).await?;
        bed.kubectl("delete lbprovider slb").await?;
        bed.add_provider(AlibabaSlb).await?;
        eventually("the Service is restored", async || Ok(bed.plane.apply(service).await?)).await?;
        bed.operator(&[&format!("--cluster-id={cluster_id}")]).await
    };
    bed.erase("web").await?;
    operator = restore("another").await?;
    ensure!(bed.until_ready("web").await? != address);
    bed.kubectl("delete service web").await?;
    operator.terminate().await?;

    let _operator = restore("shop-prod").await?;
    bed.until_reason("service", "web", "PreviousOwner").await?;
    bed.kubectl("annotate service web fairlead.dev/take-over=true").await?;
    assert_eq!(bed.until_ready("web").await?, address);
    assert_eq!(bed.cloud.snapshot().instances.len(), 1);
    Ok(())
}
