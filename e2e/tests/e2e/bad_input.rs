//! Mistakes are named, change nothing, and harm no other Service.

use anyhow::Result;
use fairlead_e2e::{Testbed, eventually, traffic};
use fairlead_emulator::Cloud::{AlibabaNlb, AlibabaSlb};
use serde_json::json;

const SCHEDULER: &str = "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-scheduler";

#[tokio::test]
async fn a_bad_value_is_named_and_the_last_valid_options_stay() -> Result<()> {
    let bed = Testbed::on(AlibabaSlb).await?;
    let _operator = bed.operator(&[]).await?;
    let service = |name| Testbed::service(AlibabaSlb, name).tcp(8080);
    let foreign = service("foreign").class("example.com/other");
    let edge = service("edge").class("alibabacloud.com/elb");
    let sctp = Testbed::service(AlibabaSlb, "sctp").port(json!({"port": 9, "protocol": "SCTP"}));
    bed.apply_all([foreign, edge, sctp, service("typo").vendor("address-type", "intranett")]).await?;
    let foreign_before = bed.object("service", "foreign").await?;
    bed.apply(service("web").vendor("scheduler", " WRR ").vendor("helth-check-type", "tcp")).await?;

    let message = bed.until_reason("service", "typo", "InvalidAnnotation").await?;
    assert!(
        message.ends_with("address-type: \"intranett\" is not allowed; allowed: internet, intranet"),
        "{message}"
    );
    assert_eq!(bed.until_event("typo", "InvalidAnnotation").await?, format!("Warning: {message}"));
    assert!(bed.object("service", "typo").await?["metadata"]["finalizers"].is_null());
    assert!(bed.until_reason("service", "sctp", "Unsupported").await?.contains("SCTP"));
    assert!(bed.until_event("edge", "NoProvider").await?.contains("spec.classes"));

    let address = bed.until_ready("web").await?;
    assert!(bed.until_event("web", "Ignored").await?.ends_with("loadbalancer-health-check-type"));
    assert_eq!(bed.cloud.snapshot().instances.len(), 1);
    assert_eq!(bed.object("service", "foreign").await?, foreign_before);

    bed.take_writes();
    bed.patch("service web", json!({"metadata": {"annotations": {SCHEDULER: "wrr&Action=Delete\n\"<b>"}}}))
        .await?;
    let message = bed.until_reason("lbbinding", "web", "InvalidAnnotation").await?;
    assert!(message.contains(r#""wrr&Action=Delete\n\"<b>" is not allowed"#), "{message}");
    bed.kubectl("delete node n1").await?;
    traffic::until_answered_by(address, &["n2/web"]).await?;
    assert_eq!(bed.take_writes(), ["RemoveVServerGroupBackendServers"]);
    assert_eq!(bed.cloud.snapshot().instances[0].listeners[0].attributes["Scheduler"], "wrr");

    bed.kubectl(&format!("annotate service web {SCHEDULER}-")).await?;
    bed.until_cloud("the default is back", |cloud| {
        cloud.instances[0].listeners[0].attributes["Scheduler"] == "rr"
    })
    .await?;
    assert_eq!(bed.until_ready("web").await?, address);
    Ok(())
}

#[tokio::test]
async fn the_bindings_schema_takes_as_many_ports_as_a_service_may_have() -> Result<()> {
    let bed = Testbed::on(AlibabaNlb).await?;
    let service = Testbed::service(AlibabaNlb, "games")
        .annotate("service.beta.kubernetes.io/backend-type", "eni")
        .spec("allocateLoadBalancerNodePorts", false);
    bed.apply_all([(1000..2000).fold(service, fairlead_sim::Service::tcp)]).await?;
    let _operator = bed.operator(&[]).await?;
    let binding = eventually("the binding is made", async || bed.object("lbbinding", "games").await).await?;
    assert_eq!(binding["spec"]["listeners"].as_array().map(Vec::len), Some(1000));
    Ok(())
}
