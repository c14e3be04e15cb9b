//! The webhook, and the policy that stands in for it while it is down.

use anyhow::{Result, ensure};
use fairlead_e2e::{Release, Testbed, eventually, helm, repository};
use fairlead_emulator::{
    Cloud::{AlibabaElb, AlibabaSlb},
    Settings,
};
use fairlead_sim::{Json, NAMESPACE, Service};
use serde_json::{Value, json};

const SKIP: &str = "service.beta.kubernetes.io/class";

pub async fn installed() -> Result<(Testbed, Release)> {
    let bed = Testbed::empty(Settings::default()).await?;
    let release = Release::install(&bed, AlibabaSlb, &repository("config/values/ack.yaml"), &[]).await?;
    bed.add_nodes(AlibabaSlb, &["n1"]).await?;
    Ok((bed, release))
}

fn service(name: &str) -> Service {
    Testbed::service(AlibabaSlb, name).classless().tcp(8080)
}

/// Sends the object with a command such as `create`, and returns it as it was stored.
pub async fn send(bed: &Testbed, command: &str, object: impl Into<Value>) -> Result<Value> {
    let args: Vec<_> = command.split(' ').chain(["--filename=-", "--output=json"]).collect();
    Ok(serde_json::from_str(&bed.plane.admin().run_with_input(&args, &object.into().to_string()).await?)?)
}

/// The class that a new Service would get, or why it is refused.
async fn class_of(bed: &Testbed, service: &Value) -> String {
    match send(bed, "create --dry-run=server", service.clone()).await {
        Ok(stored) => stored["spec"]["loadBalancerClass"].as_str().unwrap_or("no class").to_owned(),
        Err(error) => format!("{error:#}"),
    }
}

async fn until_class(bed: &Testbed, service: &Value, expected: &str) -> Result<()> {
    eventually(&format!("{service} gets {expected}"), async || {
        let class = class_of(bed, service).await;
        ensure!(class.contains(expected), "it gets {class}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_services_that_wait_for_the_webhook_are_just_those_that_it_gives_a_class() -> Result<()> {
    let (bed, release) = installed().await?;
    for (namespace, labels) in [("free", "tier=free"), ("legacy", "legacy=yes"), ("paid", "tier=paid")] {
        bed.kubectl(&format!("create namespace {namespace}")).await?;
        bed.kubectl(&format!("label namespace {namespace} {labels}")).await?;
    }
    let rules = json!([{"key": "tier", "operator": "NotIn", "values": ["free"]}, {"key": "legacy", "operator": "DoesNotExist"}]);
    bed.patch("lbprovider slb", json!({"spec": {"namespaceSelector": {"matchExpressions": rules}}})).await?;
    let mut edge = bed.provider(AlibabaElb);
    edge["spec"]["assignClass"] = true.into();
    edge["spec"]["classless"] = false.into();
    edge["spec"]["namespaceSelector"] = json!({"matchLabels": {"tier": "free"}});
    bed.apply_all([edge]).await?;
    let mut held = Value::from(service("web"));
    held["metadata"]["finalizers"] = json!(["service.k8s.alibaba/resources"]);
    let cases: [(Value, _); 11] = [
        (service("web").into(), Some("fairlead.dev/slb")),
        (service("paid/web").into(), Some("fairlead.dev/slb")),
        (service("free/web").pools("a=b").into(), Some("fairlead.dev/elb")),
        (service("web").annotate(SKIP, "fairlead").into(), Some("fairlead.dev/slb")),
        (service("free/web").into(), None),
        (service("legacy/web").into(), None),
        (service(&format!("{NAMESPACE}/web")).into(), None),
        (service("web").annotate(SKIP, "metallb").into(), None),
        (service("web").portable("release", "True").into(), None),
        (service("web").spec("type", "ClusterIP").into(), None),
        (held, None),
    ];
    for (service, class) in &cases {
        until_class(&bed, service, class.map_or("no class", |_| "Try again when the operator is ready"))
            .await?;
    }
    let _operator = release.start(&bed).await?;
    for (service, class) in &cases {
        assert_eq!(class_of(&bed, service).await, class.unwrap_or("no class"), "{service}");
    }
    assert_eq!(class_of(&bed, &service("web").class("example.com/other").into()).await, "example.com/other");
    let mistyped = class_of(&bed, &service("web").portable("provider", "sbl").into()).await;
    assert!(mistyped.contains("set fairlead.dev/provider to one of: slb"), "{mistyped}");
    Ok(())
}

#[tokio::test]
async fn a_service_keeps_its_class_for_life_and_the_vendors_get_none() -> Result<()> {
    let bed = Testbed::empty(Settings::default()).await?;
    bed.apply(service("older")).await?;
    let release = Release::install(&bed, AlibabaSlb, &repository("config/values/ack.yaml"), &[]).await?;
    bed.add_nodes(AlibabaSlb, &["n1"]).await?;
    let mut operator = release.start(&bed).await?;
    let class = |stored: Value| stored["spec"]["loadBalancerClass"].clone();
    assert_eq!(class(send(&bed, "replace", service("older").tcp(8081)).await?), Value::Null);

    bed.apply(service("web").spec("type", "ClusterIP")).await?;
    bed.apply(service("web")).await?;
    let address = bed.until_ready("web").await?;
    for command in ["replace", "apply", "apply --server-side --force-conflicts"] {
        assert_eq!(class(send(&bed, command, service("web")).await?), "fairlead.dev/slb", "{command}");
    }
    assert_eq!(bed.until_ready("web").await?, address);
    assert_eq!(bed.cloud.snapshot().instances.len(), 1);

    operator.terminate().await?;
    bed.apply(service("web").tcp(8081)).await?;
    bed.apply(service("older")).await?;
    bed.plane.admin().in_namespace(NAMESPACE).helm(&["uninstall", "fairlead"]).await?;
    until_class(&bed, &service("later").into(), "no class").await
}

#[tokio::test]
async fn the_chart_has_no_bundle_and_a_lost_one_comes_back() -> Result<()> {
    let (bed, release) = installed().await?;
    let _operator = release.start(&bed).await?;
    let bundle = async || {
        let configuration = bed.object("mutatingwebhookconfiguration", "fairlead").await?;
        anyhow::Ok(configuration["webhooks"][1]["clientConfig"]["caBundle"].text().to_owned())
    };
    let before = bundle().await?;
    assert!(!before.is_empty());

    let remove = |index| json!({"op": "remove", "path": format!("/webhooks/{index}/clientConfig/caBundle")});
    let patch = format!("--patch={}", json!([remove(0), remove(1)]));
    bed.plane.kubectl(&["patch", "mutatingwebhookconfiguration", "fairlead", "--type=json", &patch]).await?;
    until_class(&bed, &service("web").into(), "fairlead.dev/slb").await?;
    assert_eq!(bundle().await?, before);

    let rendered = helm(bed.plane.admin(), "template", &[]).await?;
    assert!(rendered.contains("kind: MutatingWebhookConfiguration") && !rendered.contains("caBundle:"));
    Ok(())
}
