//! The Helm chart on the real API server.

use std::{collections::BTreeSet, fs};

use anyhow::{Result, ensure};
use fairlead_e2e::{
    ControlPlane, Kubectl, Operator, Release, Testbed, eventually, helm, repository, traffic,
};
use fairlead_emulator::{Cloud, Settings};
use fairlead_sim::{Json, NAMESPACE, POOL, Site};
use serde_json::{Value, json};

fn path(name: &str) -> String {
    repository(name).display().to_string()
}

async fn pod_spec(admin: &Kubectl) -> Result<Value> {
    let mut deployment: Value = admin.in_namespace(NAMESPACE).get(&["deployment", "fairlead"]).await?;
    Ok(deployment["spec"]["template"]["spec"].take())
}

/// Installs a platform's values with only their blanks filled in.
async fn install(platform: &str, cloud: Cloud, flags: &[&str]) -> Result<(Testbed, Operator)> {
    let (bed, values) =
        (Testbed::empty(Settings::default()).await?, format!("config/values/{platform}.yaml"));
    let unfilled =
        helm(bed.plane.admin(), "install", &["--values", &path(&values)]).await.expect_err("it has blanks");
    assert!(
        unfilled.to_string().contains(&format!("/providers/{}/region", Site::of(cloud).provider)),
        "{unfilled}"
    );
    let operator = Release::install(&bed, cloud, &repository(&values), flags).await?.start(&bed).await?;

    let spec = &bed.object("lbprovider", Site::of(cloud).provider).await?["spec"];
    assert_eq!(
        [&spec["classless"], &spec["classes"], &spec["reuse"]],
        [&Value::Null, &Value::Null, &json!([])]
    );
    Ok((bed, operator))
}

/// Serves a manifest that knows nothing of Fairlead, follows an edit and cleans up, and is refused nothing.
async fn serves_and_cleans_up(bed: &Testbed, cloud: Cloud, scheduler: &str) -> Result<()> {
    let service = Testbed::service(cloud, "web").tcp(8080).vendor("scheduler", scheduler).classless();
    bed.apply(service.clone()).await?;
    traffic::until_answered_by(bed.until_ready("web").await?, &["n1/web"]).await?;
    bed.until_event("web", "Ready").await?;
    let binding = bed.kubectl("get lbbindings --output=name").await?;
    let refusal = bed
        .patch(&binding, json!({"spec": {"paused": true}}))
        .await
        .expect_err("it is projected")
        .to_string();
    assert!(refusal.contains("edit Service web instead"), "{refusal}");
    bed.apply(service.tcp(8081)).await?;
    bed.until_cloud("the second port is open", |cloud| cloud.instances[0].listeners.len() == 2).await?;
    bed.kubectl("delete service web").await?;
    assert!(bed.cloud.snapshot().is_empty());
    let log = bed.operator_log();
    assert!(!log.contains("is forbidden"), "{log}");
    Ok(())
}

#[tokio::test]
async fn the_values_for_ack_vke_and_cce_serve_the_vendors_manifests() -> Result<()> {
    for (platform, cloud, scheduler) in [
        ("ack", Cloud::AlibabaSlb, "wrr"),
        ("ack-nlb", Cloud::AlibabaNlb, "rr"),
        ("vke", Cloud::VolcengineClb, "wlc"),
        ("cce", Cloud::BaiduBlb, "LeastConnection"),
    ] {
        let (bed, _operator) = install(platform, cloud, &[]).await?;
        bed.add_nodes(cloud, &["n1"]).await?;
        serves_and_cleans_up(&bed, cloud, scheduler).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_values_for_ack_edge_serve_the_vendors_manifests_without_yurt_manager() -> Result<()> {
    let (bed, _operator) = install("ack-edge", Cloud::AlibabaElb, &["--set=pools=own"]).await?;
    bed.add_pool(POOL, Cloud::AlibabaElb, &["n1"]).await?;
    serves_and_cleans_up(&bed, Cloud::AlibabaElb, "wrr").await
}

#[tokio::test]
async fn the_values_for_ack_edge_serve_the_pool_services_of_yurt_manager() -> Result<()> {
    const CLASS: &str = "fairlead.dev/elb";
    let (bed, _operator) = install("ack-edge", Cloud::AlibabaElb, &[]).await?;
    bed.add_pool(POOL, Cloud::AlibabaElb, &["n1"]).await?;
    bed.apply(Testbed::service(Cloud::AlibabaElb, "web").tcp(8080).classless()).await?;
    let service = bed.object("service", "web").await?;
    let name = format!("web-{POOL}");
    let labels = json!({
        "openyurt.io/service-name": "web",
        "openyurt.io/pool-name": POOL,
        "poolservice.openyurt.io/managed-by": "load-balancer-set-controller",
    });
    let owner = json!({"apiVersion": "v1", "kind": "Service", "name": "web", "uid": service.uid(), "controller": true});
    bed.apply_all([json!({
        "apiVersion": "network.openyurt.io/v1alpha1",
        "kind": "PoolService",
        "metadata": {"name": name, "labels": labels, "ownerReferences": [owner]},
        "spec": {"loadBalancerClass": CLASS},
    })])
    .await?;
    bed.until_reason("poolservice", &name, "Ready").await?;
    bed.kubectl("delete service web").await?;
    assert!(bed.cloud.snapshot().is_empty());
    Ok(())
}

#[tokio::test]
async fn the_chart_installs_every_crd_and_leaves_them_and_the_providers_behind() -> Result<()> {
    let plane = ControlPlane::start(&[]).await?;
    let admin = plane.admin();
    let installed = async || {
        let names = admin.run(&["get", "crds", "--output=jsonpath={.items[*].metadata.name}"]).await?;
        anyhow::Ok(names.split(' ').map(str::to_owned).collect::<BTreeSet<_>>())
    };
    let provider = format!("--set-json=providers.slb={}", Site::of(Cloud::AlibabaSlb).provider_spec());
    helm(admin, "install", &["--create-namespace", &provider]).await?;
    assert_eq!(installed().await?, crds_in(&["crds"])?, "link each CRD into config/chart/crds");

    helm(admin, "upgrade", &["--reuse-values", "--set=crds.openyurt=true"]).await?;
    admin.in_namespace(NAMESPACE).helm(&["uninstall", "fairlead"]).await?;
    assert_eq!(installed().await?, crds_in(&["crds", "crds/openyurt"])?);
    assert!(!admin.get::<Value>(&["lbprovider", "slb"]).await?.is_terminating());
    helm(admin, "install", &["--set=crds.openyurt=true", &provider]).await?;

    let second = admin.helm(&["install", "second", &path("config/chart")]).await.unwrap_err();
    assert!(second.to_string().contains("cannot be imported into the current release"), "{second}");
    Ok(())
}

fn crds_in(folders: &[&str]) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for folder in folders {
        for file in fs::read_dir(repository(folder))? {
            names.extend(file?.file_name().to_string_lossy().strip_suffix(".yaml").map(str::to_owned));
        }
    }
    Ok(names)
}

#[tokio::test]
async fn values_are_checked_and_reach_the_pod_which_may_do_little() -> Result<()> {
    let plane = ControlPlane::start(&[]).await?;
    let admin = plane.admin();
    let keyless = |name: &str, kind: &str, identity: Value| {
        let spec = json!({"type": kind, "region": "r", "credentials": {"workloadIdentity": identity}});
        format!("--set-json=providers.{name}={spec}")
    };
    let slb = keyless("slb", "alibaba-slb", json!({"role": "r"}));
    for (flag, complaint) in [
        ("--set=replica=3", "'replica' not allowed"),
        ("--set=admission.action=Block", "/admission/action"),
        ("--set=resync=600", "/resync"),
        ("--set=webhook.enabled=false,providers.slb.assignClass=true", "needs webhook.enabled"),
        ("--set=providers.slb.credentials.secretRef.name=keys", "set exactly one source"),
        (&keyless("blb", "baidu-blb", json!({"role": "r"})), "baidu-blb has no workload identity"),
        (&keyless("v", "volcengine-clb", json!({"role": "r", "token": "slb"})), "for another vendor"),
    ] {
        let refusal = helm(admin, "install", &[&slb, flag]).await.unwrap_err().to_string();
        assert!(refusal.contains(complaint), "{refusal}");
    }

    let elb = keyless("elb", "alibaba-elb", json!({"role": "r", "token": "slb"}));
    let clb = keyless("clb", "volcengine-clb", json!({"role": "r"}));
    let others =
        "--set=dryRun=true,clusterId=east-1,resync=0,log.filter=debug,env[0].name=A,tolerations[0].key=a";
    helm(admin, "install", &["--create-namespace", &slb, &elb, &clb, others]).await?;
    let pod = pod_spec(admin).await?;
    let token = |file, audience| json!({"serviceAccountToken": {"path": file, "audience": audience, "expirationSeconds": 3600}});
    let tokens = json!([token("clb", "sts.volcengine.com"), token("slb", "sts.aliyuncs.com")]);
    assert_eq!(pod["volumes"][0]["projected"]["sources"], tokens);
    assert_eq!(pod["tolerations"], json!([{"key": "a"}]));
    let container = &pod["containers"][0];
    assert_eq!(container["env"], json!([{"name": "RUST_LOG", "value": "debug"}, {"name": "A"}]));
    for arg in ["--dry-run", "--cluster-id=east-1", "--resync=0"] {
        assert!(container["args"].items().contains(&arg.into()), "{container}");
    }

    let operator = plane.service_account(NAMESPACE, "fairlead").await?;
    eventually("it can read its own Secrets", async || {
        Ok(operator.in_namespace(NAMESPACE).run(&["get", "secrets"]).await?)
    })
    .await?;
    for command in [
        "get secrets --namespace=default",
        "delete pod web",
        "run web --image=web",
        "delete service kubernetes",
        "delete lbprovider slb",
        "get crds",
        "get mutatingwebhookconfigurations",
        "create secret generic new --namespace=fairlead-system",
    ] {
        let refusal = operator.run(&command.split(' ').collect::<Vec<_>>()).await.unwrap_err().to_string();
        ensure!(refusal.contains("forbidden"), "{refusal}");
    }
    Ok(())
}

#[tokio::test]
async fn the_prometheus_operator_gets_the_rules_and_finds_the_metrics_service() -> Result<()> {
    let plane = ControlPlane::start(&[]).await?;
    for (kind, plural) in [("ServiceMonitor", "servicemonitors"), ("PrometheusRule", "prometheusrules")] {
        let anything =
            json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let crd = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.monitoring.coreos.com")},
            "spec": {
                "group": "monitoring.coreos.com",
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": anything}],
            },
        });
        plane.apply(&crd.to_string()).await?;
        eventually("the kind is served", async || Ok(plane.kubectl(&["get", plural]).await?)).await?;
    }
    let values = "--set=serviceMonitor.enabled=true,alerts.enabled=true,alerts.labels.release=monitoring";
    helm(plane.admin(), "install", &["--create-namespace", values]).await?;

    let own = plane.admin().in_namespace(NAMESPACE);
    let rule: Value = own.get(&["prometheusrule", "fairlead"]).await?;
    assert_eq!(rule["metadata"]["labels"]["release"], "monitoring");
    let alerts = fs::read_to_string(repository("config/chart/alerts.yaml"))?.matches("- alert:").count();
    assert_eq!(rule["spec"]["groups"][0]["rules"].items().len(), alerts);

    let monitor: Value = own.get(&["servicemonitor", "fairlead"]).await?;
    let service: Value = own.get(&["service", "fairlead-metrics"]).await?;
    assert_eq!(monitor["spec"]["endpoints"][0]["port"], service["spec"]["ports"][0]["name"]);
    for (key, value) in monitor["spec"]["selector"]["matchLabels"].as_object().unwrap() {
        assert_eq!(&service["metadata"]["labels"][key], value);
    }
    Ok(())
}
