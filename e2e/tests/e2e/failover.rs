//! Leader election, with real processes and real signals.

use std::time::Duration;

use anyhow::Result;
use fairlead_e2e::Testbed;
use fairlead_emulator::{Cloud::AlibabaSlb, Effect, Fault};
use fairlead_sim::NAMESPACE;
use serde_json::Value;

const ELECT: &[&str] = &["--leader-elect"];

#[tokio::test]
async fn a_leader_that_was_frozen_past_its_lease_calls_the_cloud_no_more() -> Result<()> {
    let bed = Testbed::on(AlibabaSlb).await?;
    let mut first = bed.operator(ELECT).await?;
    bed.until_reason("lbprovider", "slb", "Ready").await?;
    let mut second = bed.operator(ELECT).await?;
    assert!(first.metric("fairlead_leader", &[]).await? > second.metric("fairlead_leader", &[]).await?);
    assert!(second.metric("fairlead_cloud_calls_total", &[]).await? < 1.0, "the standby called the cloud");

    // The reply arrives during the freeze, so the leader wakes up with a listener still to make.
    let late = Effect::SlowReply(Duration::from_secs(12));
    bed.cloud.inject(Fault::new(late).action("CreateVServerGroup").times(1));
    bed.apply(Testbed::service(AlibabaSlb, "web").tcp(8080)).await?;
    let has_group =
        |cloud: &fairlead_emulator::Snapshot| cloud.instances.iter().any(|one| !one.groups.is_empty());
    bed.until_cloud("the group is made", has_group).await?;
    first.signal("STOP")?;
    assert!(bed.cloud.snapshot().instances[0].listeners.is_empty());

    bed.until_ready("web").await?;
    let instances = bed.cloud.snapshot().instances;
    assert_eq!((instances.len(), instances[0].listeners.len(), instances[0].groups.len()), (1, 1, 1));

    // With the successor gone, the Lease is free and any call is the old leader's.
    assert!(second.terminate().await?.success());
    let lease = async || bed.object("lease", &format!("{NAMESPACE}/fairlead")).await;
    let released = lease().await?;
    assert_eq!(released["spec"]["holderIdentity"], Value::Null);
    bed.apply(Testbed::service(AlibabaSlb, "late").tcp(8080)).await?;
    bed.cloud.clear_calls();

    first.signal("CONT")?;
    assert_eq!(first.wait().await?.code(), Some(1));
    let calls: Vec<_> = bed.cloud.calls().into_iter().map(|call| call.action).collect();
    assert_eq!(calls, [""; 0]);
    assert_eq!(lease().await?, released);
    Ok(())
}
