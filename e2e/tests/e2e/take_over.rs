//! What Alibaba's own controller left is adopted, and released again, under traffic.

use anyhow::Result;
use fairlead_e2e::{
    ReservedPort,
    take_over::{self, Estate, Fixture},
};

#[tokio::test(flavor = "multi_thread")]
async fn twenty_services_are_adopted_and_released_with_no_failed_request() -> Result<()> {
    let (bed, block) = (take_over::testbed().await?, ReservedPort::on_loopback()?);
    Fixture::restore(&bed, &block).await?;
    let estate = Estate::survey(&bed).await?;
    assert_eq!(estate.names().len(), 20);

    let plan = crate::commands::fairlead(&bed, "plan", &[]).await?;
    plan.succeeds(&["0 steps would interrupt traffic", "the ipMode changes from VIP to Proxy"]);

    let load = estate.load();
    let _operator = bed.operator(&[]).await?;
    let adoption = estate.adopt(&estate.names()).await?;
    let release = estate.release().await?;
    load.finish_without_failure(200).await?;

    let adoption: Vec<_> = adoption.iter().map(|(action, count)| (action.as_str(), *count)).collect();
    assert_eq!(adoption, [("RemoveVServerGroupBackendServers", 21), ("TagResources", 66)]);
    assert_eq!(Vec::from_iter(release), [("UntagResources".to_owned(), 66)]);
    Ok(())
}
