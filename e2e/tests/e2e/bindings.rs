//! Bindings that a person writes, and the guides that show them.

use anyhow::Result;
use fairlead_e2e::{Testbed, repository, traffic};
use fairlead_emulator::Cloud::AlibabaSlb;
use fairlead_sim::Json;
use serde_json::{Value, json};

use crate::commands::fairlead;

fn binding(name: &str, edit: &Value) -> Value {
    let mut spec = json!({
        "provider": "slb",
        "service": {"name": "web"},
        "backends": {"mode": "pods"},
        "listeners": [{"port": 8443, "servicePort": 8080}],
    });
    json_patch::merge(&mut spec, edit);
    json!({"apiVersion": "fairlead.dev/v1alpha1", "kind": "LoadBalancerBinding", "metadata": {"name": name}, "spec": spec})
}

#[tokio::test]
async fn a_binding_for_a_cluster_ip_service_is_planned_carries_traffic_and_is_released() -> Result<()> {
    let bed = Testbed::on(AlibabaSlb).await?;
    bed.apply(Testbed::service(AlibabaSlb, "web").tcp(8080).classless().spec("type", "ClusterIP")).await?;
    bed.set_pods("web", &[("web-1", "n1")]).await?;
    let legacy = binding("legacy", &json!({}));
    let plan = fairlead(&bed, "plan", std::slice::from_ref(&legacy)).await?;
    plan.succeeds(&["LoadBalancerBinding default/legacy", "+ create listener 8443/TCP"]);

    let mut operator = bed.operator(&[]).await?;
    bed.apply_all([legacy]).await?;
    let address = bed.until_binding_ready("legacy").await?;
    traffic::until_answered_by(address, &["web-1"]).await?;
    bed.until_event("legacy", "Ready").await?;
    bed.set_pods("web", &[("web-2", "n2")]).await?;
    traffic::until_answered_by(address, &["web-2"]).await?;

    let load = traffic::Load::start(vec![address]);
    operator.terminate().await?;
    fairlead(&bed, "release", &[]).await?.succeeds(&["released LoadBalancerBinding default/legacy"]);
    bed.kubectl(&format!("delete --filename {}", repository("crds").display())).await?;
    load.finish_without_failure(50).await?;
    Ok(())
}

#[tokio::test]
async fn the_api_server_refuses_what_no_binding_may_be() -> Result<()> {
    let bed = Testbed::on(AlibabaSlb).await?;
    bed.apply_all([binding("legacy", &json!({}))]).await?;
    for (name, edit, message) in [
        ("new", json!({"instance": {"id": "lb-1", "shareGroup": "all"}}), "exclude each other"),
        ("new", json!({"listeners": [{"port": 80}]}), "set servicePort"),
        ("new", json!({"listeners": [{"port": 0, "servicePort": 80}]}), "spec.listeners[0].port"),
        ("new", json!({"service": {"namespace": "other"}}), "for the operator's bindings"),
        ("new", json!({"listeners": [{"servicePort": 4_000_000_000_u32}]}), "servicePort"),
        ("legacy", json!({"sourceRanges": ["192.0.2.7"]}), "spec.sourceRanges[0]"),
        ("legacy", json!({"provider": "other"}), "provider is immutable"),
        ("legacy", json!({"instance": {"id": "lb-1"}}), "instance.id is immutable"),
        ("legacy", json!({"service": {"uid": "1"}}), "service.uid is immutable"),
    ] {
        let refusal = format!("{:#}", bed.apply_all([binding(name, &edit)]).await.unwrap_err());
        assert!(refusal.contains(message), "{refusal}");
    }
    Ok(())
}

/// The manifests of a guide, with the testbed's IDs in place of the examples.
fn manifests(bed: &Testbed, guide: &str) -> Result<Vec<String>> {
    let instance = bed.cloud.snapshot().instances.remove(0);
    let fill_in = |text: &String| {
        text.replace("lb-1", &instance.id).replace("rsp-1", &instance.groups[0].id).replace("hangzhou", "slb")
    };
    Ok(crate::guides::blocks(guide)?.iter().map(fill_in).collect())
}

/// An instance with a listener and an empty backend group, as Terraform would make it. Returns its address.
fn make_load_balancer(bed: &Testbed) -> Result<std::net::SocketAddr> {
    let console = bed.console(AlibabaSlb);
    let id = console.create_instance()?;
    let group = console.call("CreateVServerGroup", &format!("LoadBalancerId={id}"))?;
    let listener = format!("LoadBalancerId={id} ListenerPort=8443");
    let group = format!("Bandwidth=-1 VServerGroupId={}", group["VServerGroupId"].text());
    console.call("CreateLoadBalancerTCPListener", &format!("{listener} {group}"))?;
    console.call("StartLoadBalancerListener", &format!("{listener} ListenerProtocol=tcp"))?;
    let address = bed.cloud.snapshot().instances[0].private_address;
    Ok((address.expect("the instance is private"), 8443).into())
}

#[tokio::test]
async fn the_guides_fill_an_existing_backend_group_and_shift_its_traffic() -> Result<()> {
    let bed = Testbed::on(AlibabaSlb).await?;
    let address = make_load_balancer(&bed)?;
    let _operator = bed.operator(&[]).await?;
    let [grant, workload] = &manifests(&bed, "existing-backend-group")?[..] else { panic!("it has two") };
    bed.plane.admin().run(&["patch", "lbprovider", "slb", "--type=merge", "--patch", grant]).await?;
    bed.plane.apply(workload).await?;
    bed.set_pods("shop/web", &[("blue-1", "n1")]).await?;
    traffic::until_answered_by(address, &["blue-1"]).await?;

    // A second namespace stands in for the second cluster. The simulation has two real operators.
    let [blue, green] = &manifests(&bed, "blue-green")?[..] else { panic!("it has two") };
    let load = traffic::Load::start(vec![address]);
    bed.plane.apply(blue).await?;
    bed.kubectl("create namespace green").await?;
    bed.kubectl("label namespace green team=shop").await?;
    bed.plane.apply(&green.replace("namespace: shop", "namespace: green")).await?;
    bed.set_pods("green/web", &[("green-1", "n2")]).await?;
    bed.until_cloud("green is registered", |cloud| cloud.instances[0].groups[0].members.len() == 2).await?;
    traffic::until_answered_by(address, &["blue-1"]).await?;
    let weigh = |weight: u8| json!({"spec": {"backends": {"weights": {"total": weight}}}});
    bed.patch("lbbinding web-ingress -n green", weigh(100)).await?;
    bed.patch("lbbinding web-ingress -n shop", weigh(0)).await?;
    traffic::until_answered_by(address, &["green-1"]).await?;
    bed.kubectl("delete lbbinding web-ingress -n shop").await?;
    load.finish_without_failure(50).await?;
    assert_eq!(bed.cloud.snapshot().instances[0].groups[0].members.len(), 1);
    Ok(())
}
