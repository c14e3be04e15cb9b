//! Objects that are deleted under live Services, or come back from a backup in any order.

use anyhow::Result;
use fairlead_e2e::Testbed;
use fairlead_emulator::Cloud::AlibabaSlb;
use fairlead_sim::Json;
use serde_json::{Value, json};

async fn with_two_services() -> Result<Testbed> {
    let bed = Testbed::on(AlibabaSlb).await?;
    bed.add_pool("east", AlibabaSlb, &["n3"]).await?;
    bed.apply(Testbed::service(AlibabaSlb, "web").tcp(8080)).await?;
    bed.apply(Testbed::service(AlibabaSlb, "edge").tcp(8080).pools("name=east")).await?;
    Ok(bed)
}

#[tokio::test]
async fn deleting_pool_services_or_their_crds_deletes_nothing() -> Result<()> {
    let bed = with_two_services().await?;
    let _operator = bed.operator(&[]).await?;
    bed.until_all_ready(2).await?;
    let address = bed.until_ready("edge").await?;
    bed.take_writes();

    for objects in
        ["poolservices --all", "crd poolservices.network.openyurt.io", "crd nodepools.apps.openyurt.io"]
    {
        bed.kubectl(&format!("delete {objects}")).await?;
        bed.until_quiet().await?;
        let service = bed.object("service", "edge").await?;
        assert_eq!(service["status"]["loadBalancer"]["ingress"][0]["ip"], address.ip().to_string());
    }
    bed.until_reason("service", "edge", "NoPools").await?;
    assert_eq!(bed.take_writes(), [""; 0]);
    Ok(())
}

/// As a backup tool brings it back: with a new UID, and then with its old status.
async fn restore(bed: &Testbed, mut object: Value) -> Result<()> {
    for field in ["uid", "resourceVersion", "creationTimestamp", "ownerReferences"] {
        object["metadata"].put(field, Value::Null);
    }
    // Backup tools skip an object that exists, as a binding may by now.
    let created = bed.plane.admin().run_with_input(&["create", "--filename=-"], &object.to_string()).await;
    if created.is_ok() {
        let name = format!("{} {} --subresource=status", object["kind"].text(), object.name());
        // The operator may have dropped a copy already.
        let _gone = bed.patch(&name, json!({"status": object["status"]})).await;
    }
    Ok(())
}

#[tokio::test]
async fn a_restore_in_any_order_deletes_nothing() -> Result<()> {
    let bed = with_two_services().await?;
    let mut operator = bed.operator(&[]).await?;
    bed.until_all_ready(2).await?;
    let mut backup = Vec::new();
    for kind in ["services", "poolservices", "lbbindings"] {
        let list: Value = bed.plane.admin().get(&[kind]).await?;
        backup.push(
            list["items"].items().iter().filter(|it| it.name() != "kubernetes").cloned().collect::<Vec<_>>(),
        );
    }
    bed.take_writes();

    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        operator.kill().await?;
        bed.erase("web").await?;
        bed.erase("edge").await?;
        bed.kubectl("delete poolservices --all").await?;
        operator = bed.operator(&[]).await?;
        for objects in order.map(|kind| &backup[kind]) {
            for object in objects {
                restore(&bed, object.clone()).await?;
            }
        }
        for name in ["web", "edge"] {
            bed.until_reason("service", name, "PreviousOwner").await?;
        }
        bed.until_quiet().await?;
        assert_eq!(bed.take_writes(), [""; 0], "in the order {order:?}");
    }
    Ok(())
}
