//! What Alibaba's own controller left is adopted, and released again, under traffic.

use anyhow::Result;
use fairlead_e2e::{
    ReservedPort,
    take_over::{Estate, Fixture, NLB, SLB, Scene, Writes},
};

/// Returns the writes of the adoption, and those of the release. `fairlead plan` must say `planned` first.
async fn adopt_and_release(scene: &Scene, services: usize, planned: &[&str]) -> Result<[Writes; 2]> {
    let (bed, block) = (scene.testbed().await?, ReservedPort::on_loopback()?);
    Fixture::restore(&bed, scene, &block).await?;
    let estate = Estate::survey(&bed, scene).await?;
    assert_eq!(estate.names().len(), services);
    crate::commands::fairlead(&bed, "plan", &[]).await?.succeeds(planned);

    let load = estate.load();
    let _operator = bed.operator(&[]).await?;
    let writes = [estate.adopt(&estate.names()).await?, estate.release().await?];
    load.finish_without_failure(200).await?;
    Ok(writes)
}

fn writes(counts: &[(&str, usize)]) -> Writes {
    counts.iter().map(|(action, count)| ((*action).to_owned(), *count)).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn twenty_services_on_slb_are_adopted_and_released_with_no_failed_request() -> Result<()> {
    let planned = ["0 steps would interrupt traffic", "the ipMode changes from VIP to Proxy"];
    let [adoption, release] = adopt_and_release(&SLB, 20, &planned).await?;
    assert_eq!(adoption, writes(&[("RemoveVServerGroupBackendServers", 21), ("TagResources", 66)]));
    assert_eq!(release, writes(&[("UntagResources", 66)]));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn ten_services_on_nlb_are_adopted_and_released_with_no_failed_request() -> Result<()> {
    let [adoption, release] = adopt_and_release(&NLB, 10, &["0 steps would interrupt traffic"]).await?;
    let expected = [("AuthorizeSecurityGroup", 1), ("RemoveServersFromServerGroup", 9), ("TagResources", 33)];
    assert_eq!(adoption, writes(&expected));
    assert_eq!(release, writes(&[("UntagResources", 33)]));
    Ok(())
}
