//! The life of an installation, from `helm install` to `fairlead release`. Its steps share one cluster.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use fairlead_e2e::{NodeCluster, eventually, programs, traffic, traffic::Load};
use fairlead_emulator::{Effect, Fault};
use fairlead_sim::{Console, Json};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    argocd,
    installation::{Installation, SITE, deployment, pods, service},
    monitoring::Prometheus,
};

const BURST: usize = 10;

#[tokio::test(flavor = "multi_thread")]
async fn an_installation_is_watched_killed_upgraded_and_removed_while_traffic_goes_on() -> Result<()> {
    let mut site = Installation::prepare().await?;
    site.values["resync"] = "5s".into();
    site.values["providers"][SITE.provider]["limits"] = json!({"quotas": {"instances": 60}});
    site.helm("install").await?;

    let prometheus = Prometheus::watch(&site).await?;
    a_request_passes_the_cloud_and_the_node_port(&site).await?;
    drift_and_throttling_reach_prometheus(&site, &prometheus).await?;
    prometheus.check_dashboard().await?;
    prometheus.check_alerts().await?;
    prometheus.check_manual().await?;
    drop(prometheus);

    let web = lead_straight_to_the_pod(&site).await?;
    under_load("failover", web, killing_the_leader_in_a_burst_duplicates_nothing(&site)).await?;
    let log = site.log().await?;
    assert!(!log.contains("is forbidden"), "{log}");
    under_load("upgrade", web, upgrade_and_reinstall_write_nothing(&mut site)).await?;
    under_load("release", web, release_frees_every_service(&site)).await
}

/// The load is to judge the operator. On a busy machine, the node itself refuses a rare connection to a nodePort
/// during the burst, even one that passes no load balancer.
async fn lead_straight_to_the_pod(site: &Installation) -> Result<SocketAddr> {
    site.apply([service("web").portable("backends", "pods").into()]).await?;
    eventually("the Pod is the only backend", async || {
        let cloud = site.cloud.snapshot();
        let instance = &cloud.instances[0];
        let ports =
            instance.listeners.iter().flat_map(|listener| &listener.backends).map(|backend| backend.port);
        ensure!(ports.eq([8080]) && instance.groups.len() == 1, "{instance:?}");
        Ok(())
    })
    .await?;
    Ok(site.until_ready(1).await?[0])
}

async fn under_load(
    name: &'static str,
    address: SocketAddr,
    step: impl Future<Output = Result<()>>,
) -> Result<()> {
    let load = Load::start(vec![address]);
    step.await?;
    println!("{name}: 0 of {} requests failed", load.finish_without_failure(1).await.context(name)?);
    Ok(())
}

async fn a_request_passes_the_cloud_and_the_node_port(site: &Installation) -> Result<()> {
    site.apply([deployment("web", 1), service("web").into()]).await?;
    site.shop.until_rolled_out("deployment/web").await?;
    let address = site.until_ready(1).await?[0];
    traffic::until_answered_by(address, &[pods(&site.shop).await?[0].name()]).await?;

    let (web, cloud) = (&site.services().await?[0], site.cloud.snapshot());
    assert_eq!(web["status"]["loadBalancer"]["ingress"][0]["ipMode"], "Proxy");
    let backends =
        cloud.instances[0].listeners[0].backends.iter().map(|backend| (backend.ip, Some(backend.port)));
    assert_eq!(
        backends.collect::<Vec<_>>(),
        [(NodeCluster::ADDRESS.into(), web["spec"]["ports"][0]["nodePort"].port())]
    );

    for object in [web, &site.system.get(&["lbprovider", SITE.provider]).await?] {
        assert_eq!(argocd::health(object).await?, "Healthy", "{object}");
    }
    Ok(())
}

async fn drift_and_throttling_reach_prometheus(site: &Installation, prometheus: &Prometheus) -> Result<()> {
    prometheus.until("fairlead_drift_repairs_total == 0").await?;
    site.cloud.inject(Fault::new(Effect::Throttle).times(1));
    let instance = &site.cloud.snapshot().instances[0];
    let console = Console { emulator: &site.cloud, site: SITE };
    console.delete_listener(instance, &instance.listeners[0])?;
    for fact in [
        "fairlead_drift_repairs_total > 0",
        r#"fairlead_cloud_calls_total{result="throttled"} == 1"#,
        "sum(fairlead_leader) == 1 and count(fairlead_leader) == 2",
        r#"sum(fairlead_services) == 1 and sum(fairlead_services{ready="True", reason="Ready"}) == 1"#,
        r#"sum(fairlead_bindings{provider="slb", reason="Ready"}) == 1"#,
        r#"sum(fairlead_quota_used{quota="instances"}) == 1"#,
        "sum(fairlead_orphans) == 0",
        "fairlead_time_to_ready_seconds_count == 1",
    ] {
        prometheus.until(fact).await?;
    }
    traffic::until_answered_by(site.until_ready(1).await?[0], &[pods(&site.shop).await?[0].name()]).await
}

async fn killing_the_leader_in_a_burst_duplicates_nothing(site: &Installation) -> Result<()> {
    let leader = site.leader().await?;
    site.cloud.configure(|settings| settings.visibility_lag = Duration::from_secs(3));
    // Some instances are finished, and the leader never hears of the others.
    let unheard = Effect::SlowReply(Duration::from_mins(1));
    let unheard = site.cloud.inject(Fault::new(unheard).action("CreateLoadBalancer").skip(BURST / 2));
    let burst =
        (0..BURST).map(|number| service(&format!("s{number}")).spec("selector", json!({"app": "burst"})));
    site.apply(burst.map(Value::from).chain([deployment("burst", 1)])).await?;
    eventually("the burst is under way", async || {
        ensure!(site.cloud.snapshot().instances.len() > BURST / 2 + 2);
        Ok(())
    })
    .await?;
    site.kill(&leader).await?;
    site.cloud.clear_fault(unheard);
    assert!(site.cloud.snapshot().instances.iter().any(|instance| instance.groups.is_empty()));

    let addresses = site.until_ready(BURST + 1).await?;
    let lease: Value = site.system.get(&["lease", "fairlead"]).await?;
    assert_eq!(lease["spec"]["leaseTransitions"], 1);
    let instances = site.cloud.snapshot().instances;
    let shapes = instances.iter().map(|instance| (instance.listeners.len(), instance.groups.len()));
    assert_eq!(shapes.collect::<Vec<_>>(), [(1, 1); BURST + 1]);
    site.shop.until_rolled_out("deployment/burst").await?;
    let pods = pods(&site.shop).await?;
    for &address in &addresses[..BURST] {
        traffic::until_answered_by(address, &[pods[0].name()]).await?;
    }
    Ok(())
}

async fn upgrade_and_reinstall_write_nothing(site: &mut Installation) -> Result<()> {
    let before = site.cloud.snapshot();
    site.cloud.clear_calls();
    site.values["resync"] = "1h".into();
    site.helm("upgrade").await?;
    until_the_leader_has_checked_all(site).await?;

    site.uninstall().await?;
    site.helm("install").await?;
    until_the_leader_has_checked_all(site).await?;

    site.uninstall().await?;
    let writes = site.cloud.calls().into_iter().filter(|call| call.is_write).map(|call| call.action);
    assert_eq!(writes.collect::<Vec<_>>(), [""; 0]);
    assert_eq!(site.cloud.snapshot(), before);
    Ok(())
}

/// A leader that has not looked yet would write nothing either.
async fn until_the_leader_has_checked_all(site: &Installation) -> Result<()> {
    eventually("the new leader has checked every instance", async || {
        let leader = site.leader().await?;
        ensure!(
            leader["spec"]["containers"][0]["args"].items().contains(&"--resync=1h".into()),
            "it is an old Pod"
        );
        let address = format!("{}:8080", leader["status"]["podIP"].text()).parse()?;
        let page = traffic::get(address, "/metrics").await?;
        for line in [
            format!(r#"fairlead_quota_used{{provider="slb",quota="instances"}} {}"#, BURST + 1),
            r#"fairlead_queue_depth{controller="instance"} 0"#.to_owned(),
        ] {
            ensure!(page.lines().any(|shown| shown == line), "it lacks {line}");
        }
        let calls = site.cloud.call_count();
        tokio::time::sleep(Duration::from_secs(3)).await;
        ensure!(site.cloud.call_count() == calls, "it still calls the cloud");
        Ok(())
    })
    .await
}

async fn release_frees_every_service(site: &Installation) -> Result<()> {
    assert!(site.services().await?.iter().all(|service| !service.finalizers().is_empty()));
    let addresses = site.until_ready(BURST + 1).await?;
    let mut release = Command::new(programs::built("fairlead")?);
    crate::run(release.arg("release").env("KUBECONFIG", site.system.kubeconfig())).await?;

    for service in site.services().await? {
        assert!(service.finalizers().is_empty(), "{service}");
    }
    site.system.run(&["delete", "lbprovider", SITE.provider]).await?;
    let cloud = serde_json::to_string(&site.cloud.snapshot())?;
    assert!(!cloud.contains("fairlead.dev/"), "{cloud}");
    let pods = pods(&site.shop).await?;
    for (address, pod) in addresses.into_iter().zip([&pods[0]; BURST].into_iter().chain([&pods[1]])) {
        traffic::until_answered_by(address, &[pod.name()]).await?;
    }
    Ok(())
}
