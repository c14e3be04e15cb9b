//! Crashes, deleted objects, restores and hostile tenants, on the real API server.

use std::time::Duration;

use anyhow::Result;
use fairlead_e2e::{Testbed, User, repository, traffic};
use fairlead_emulator::{Cloud::AlibabaSlb, Effect, Fault};
use fairlead_sim::Service;
use serde_json::{Value, json};

use crate::lifecycle::until_no_bindings;

fn service(name: &str) -> Service {
    Testbed::service(AlibabaSlb, name).tcp(8080)
}

#[tokio::test]
async fn kills_and_an_api_server_restart_in_a_burst_neither_duplicate_nor_leak() -> Result<()> {
    let bed = Testbed::on(AlibabaSlb).await?;
    bed.cloud.configure(|settings| settings.visibility_lag = Duration::from_secs(2));
    let slow = bed.cloud.inject(Fault::new(Effect::SlowReply(Duration::from_secs(1))).writes());
    bed.apply_all((0..20).map(|number| service(&format!("s{number}")))).await?;
    let mut operator = bed.operator(&[]).await?;
    bed.until_cloud("the burst is under way", |cloud| cloud.instances.len() >= 5).await?;
    operator.kill().await?;
    assert!(bed.cloud.snapshot().instances.iter().any(|instance| instance.listeners.is_empty()));

    let mut operator = bed.operator(&[]).await?;
    bed.plane.restart_api_server().await?;
    bed.until_all_ready(20).await?;
    let instances = bed.cloud.snapshot().instances;
    let shapes: Vec<_> =
        instances.iter().map(|instance| (instance.listeners.len(), instance.groups.len())).collect();
    assert_eq!(shapes, [(1, 1); 20]);

    bed.kubectl("delete services --field-selector=metadata.name!=kubernetes --wait=false").await?;
    bed.until_cloud("the teardown is under way", |cloud| cloud.instances.len() < 20).await?;
    operator.kill().await?;
    bed.cloud.clear_fault(slow);
    let _operator = bed.operator(&[]).await?;
    until_no_bindings(&bed).await?;
    assert!(bed.cloud.snapshot().is_empty());
    Ok(())
}

#[tokio::test]
async fn deleting_bindings_or_the_crds_releases_nothing_and_teardown_still_works() -> Result<()> {
    let bed = Testbed::on(AlibabaSlb).await?;
    let mut operator = bed.operator(&[]).await?;
    bed.kubectl("create namespace team").await?;
    bed.apply_all(["web", "foreground", "team/api"].map(service)).await?;
    bed.play_kube_proxy().await?;
    bed.until_all_ready(3).await?;
    let address = bed.until_ready("web").await?;
    bed.take_writes();

    bed.kubectl("delete lbbindings --all --all-namespaces --wait=false").await?;
    bed.until_reason("lbbinding", "web", "Ready").await?;
    bed.until_quiet().await?;
    assert_eq!(bed.take_writes(), [""; 0]);
    bed.kubectl("delete service foreground --cascade=foreground").await?;
    bed.kubectl("delete namespace team").await?;
    assert_eq!(bed.cloud.snapshot().instances.len(), 1);

    bed.take_writes();
    bed.kubectl("delete crd loadbalancerbindings.fairlead.dev").await?;
    bed.kubectl("delete crd loadbalancerproviders.fairlead.dev --wait=false").await?;
    operator.kill().await?;
    let _operator = bed.operator(&[]).await?;
    bed.until_reason("service", "web", "NotInstalled").await?;
    traffic::until_answered_by(address, &["n1/web", "n2/web"]).await?;
    assert_eq!(bed.take_writes(), [""; 0]);

    let crd = repository("crds/loadbalancerbindings.fairlead.dev.yaml");
    bed.kubectl(&format!("apply --filename {}", crd.display())).await?;
    assert_eq!(bed.until_ready("web").await?, address);
    bed.kubectl("delete node n1").await?;
    traffic::until_answered_by(address, &["n2/web"]).await?;
    assert_eq!(bed.take_writes(), ["RemoveVServerGroupBackendServers"]);
    bed.kubectl("delete service web").await?;
    assert!(bed.cloud.snapshot().is_empty());
    Ok(())
}

/// The object as a backup would bring it back: with all its annotations and finalizers, and a new UID.
fn restored(mut object: Value, name: &str, namespace: &str) -> Value {
    let old = object["metadata"].take();
    object["metadata"] = json!({"name": name, "namespace": namespace, "annotations": old["annotations"], "finalizers": old["finalizers"]});
    object["spec"] = Value::from(service(name))["spec"].take();
    object["status"] = json!({});
    object
}

#[tokio::test]
async fn a_restored_service_gets_its_address_back_only_when_it_asks() -> Result<()> {
    let bed = Testbed::on(AlibabaSlb).await?;
    let mut operator = bed.operator(&[]).await?;
    bed.apply(service("web")).await?;
    let address = bed.until_ready("web").await?;
    let backup = bed.object("service", "web").await?;
    operator.kill().await?;
    bed.erase("web").await?;
    bed.take_writes();

    let operator = bed.operator(&[]).await?;
    assert!(bed.until_event("slb", "Orphaned").await?.contains(&bed.cloud.snapshot().instances[0].id));
    assert_eq!(operator.metric("fairlead_orphans", &[]).await?.to_string(), "1");
    bed.apply_all([restored(backup, "web", "default")]).await?;
    bed.play_kube_proxy().await?;
    bed.until_reason("service", "web", "PreviousOwner").await?;
    assert_eq!(bed.take_writes(), [""; 0]);

    bed.kubectl("annotate service web fairlead.dev/take-over=true").await?;
    assert_eq!(bed.until_ready("web").await?, address);
    traffic::until_answered_by(address, &["n1/web", "n2/web"]).await?;
    operator.until_metric("fairlead_orphans", "0").await?;
    bed.kubectl("delete service web").await?;
    assert!(bed.cloud.snapshot().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_tenant_cannot_reach_anothers_instance() -> Result<()> {
    let bed = Testbed::on(AlibabaSlb).await?;
    let _operator = bed.operator(&[]).await?;
    bed.apply(service("web")).await?;
    bed.until_ready("web").await?;
    let victim = bed.cloud.snapshot().instances.remove(0);
    // More rights than a tenant should have: it may write bindings.
    bed.kubectl("create namespace rival").await?;
    bed.kubectl(&format!(
        "create rolebinding all -n rival --clusterrole=cluster-admin --user={}",
        User::TenantA.name()
    ))
    .await?;
    let tenant = bed.plane.user(User::TenantA);

    let mut copy = restored(bed.object("service", "web").await?, "web", "rival");
    copy["metadata"]["annotations"]["fairlead.dev/take-over"] = "true".into();
    let by_id =
        service("rival/by-id").reusing(&victim.id).portable("take-over", "true").vendor("name", "mine");
    let mut forged = bed.object("lbbinding", "web").await?;
    forged["metadata"] = json!({"name": "forged", "namespace": "rival"});
    forged["spec"]["instance"] = json!({"id": victim.id});
    forged["spec"]["listeners"][0]["port"] = 9090.into();
    for object in [copy, by_id.into(), forged] {
        tenant.apply(&object.to_string()).await?;
    }
    assert!(bed.until_reason("service", "rival/by-id", "ReuseRefused").await?.contains("still holds it"));
    assert_ne!(Some(bed.until_ready("rival/web").await?.ip()), victim.public_address);

    bed.kubectl("delete namespace rival").await?;
    assert_eq!(bed.cloud.snapshot().instances, [victim]);
    Ok(())
}
