//! Rolling updates behind pod backends, on a cloud that registers a Pod more slowly than an old one drains.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fairlead_e2e::{eventually, traffic, traffic::Load};
use fairlead_emulator::{Effect, Fault, Role};
use fairlead_sim::Json;
use serde_json::{Value, json};

use crate::{
    installation::{Installation, SITE, deployment, pods, service},
    webhook,
};

const DRAIN_SECONDS: u64 = 8;
const REGISTRATION: Duration = Duration::from_secs(DRAIN_SECONDS + 3);
const MEMBER_DELAY: Duration = Duration::from_secs(1);
const REQUESTS: usize = 2000;
const ROLE: &str = "acs:ram::1:role/fairlead";

/// In the order of their names. They differ only in the gate.
const APPS: [(&str, Option<&str>); 3] = [
    ("alibaba", Some("service.readiness.alibabacloud.com/alibaba")),
    ("gated", Some("readiness.fairlead.dev/gated")),
    ("ungated", None),
];

#[tokio::test(flavor = "multi_thread")]
async fn an_operator_with_no_stored_key_rolls_gated_pods_without_losing_a_request() -> Result<()> {
    let mut site = Installation::prepare().await?;
    let identity = json!({"role": ROLE, "identityProvider": "acs:ram::1:oidc-provider/cluster"});
    site.values["providers"][SITE.provider]["credentials"] =
        json!({"secretRef": null, "workloadIdentity": identity});
    site.values["webhook"] = json!({"certificateLife": "24s"});
    site.helm("install").await?;
    trust_the_operators_token(&site).await?;

    site.cloud.configure(|settings| settings.member_delay = MEMBER_DELAY);
    let pod_backends = |name| service(name).portable("backends", "pods").into();
    site.apply(APPS.into_iter().flat_map(|(name, gate)| [app(name, gate), pod_backends(name)])).await?;
    let old = until_rolled_out(&site).await?;

    let slow =
        site.cloud.inject(Fault::new(Effect::Latency(REGISTRATION)).action("AddVServerGroupBackendServers"));
    let loads = site.until_ready(APPS.len()).await?.into_iter().map(|address| Load::start(vec![address]));
    let loads: Vec<_> = loads.collect();
    site.shop.run(&["rollout", "restart", "deployments"]).await?;
    let new = until_rolled_out(&site).await?;
    site.cloud.clear_fault(slow);
    assert!(new.iter().all(|pod| !old.contains(pod)), "{old:?} became {new:?}");

    for ((name, gate), load) in APPS.into_iter().zip(loads) {
        let outcome = load.finish_without_failure(REQUESTS).await;
        if gate.is_some() {
            let sent = outcome.context(name)?;
            assert!(sent >= REQUESTS);
            println!("{name}: 0 of {sent} requests failed");
        } else {
            println!("{name}: {}", outcome.expect_err("without a gate, some requests fail"));
        }
    }
    the_webhook_adds_the_gate_that_a_template_lacks(&site).await?;
    gates_open_on_other_kinds_of_service(&site).await?;
    let log = site.log().await?;
    assert!(!log.contains("is forbidden"), "{log}");
    webhook::only_new_load_balancers_wait_for_the_operator(&site).await
}

/// The Deployment that has just lost requests rolls out again, while the webhook's certificates are replaced.
async fn the_webhook_adds_the_gate_that_a_template_lacks(site: &Installation) -> Result<()> {
    site.shop.run(&["label", "namespace", "shop", "fairlead.dev/readiness-gates=inject"]).await?;
    let slow =
        site.cloud.inject(Fault::new(Effect::Latency(REGISTRATION)).action("AddVServerGroupBackendServers"));
    let load = Load::start(vec![site.until_ready(APPS.len()).await?[2]]);
    site.shop.run(&["rollout", "restart", "deployment/ungated"]).await?;
    tokio::try_join!(until_rolled_out(site), webhook::answers_while_its_certificates_are_replaced(site))?;
    site.cloud.clear_fault(slow);
    println!("injected: 0 of {} requests failed", load.finish_without_failure(REQUESTS).await?);
    for pod in pods(&site.shop).await?.iter().filter(|pod| pod.name().starts_with("ungated")) {
        assert_eq!(
            pod["spec"]["readinessGates"],
            json!([{"conditionType": "readiness.fairlead.dev/ungated"}])
        );
    }
    Ok(())
}

/// One Pod behind three Services: two with node backends, and one whose endpoints always look ready.
async fn gates_open_on_other_kinds_of_service(site: &Installation) -> Result<()> {
    let eager = service("eager").portable("backends", "pods").spec("publishNotReadyAddresses", true);
    let services = [service("cluster"), service("local").local(), eager];
    let services = services.map(|service| Value::from(service.spec("selector", json!({"app": "three"}))));
    let gate =
        |service: &Value| json!({"conditionType": format!("readiness.fairlead.dev/{}", service.name())});
    let mut app = deployment("three", 1);
    app["spec"]["template"]["spec"]["readinessGates"] = services.iter().map(gate).collect();
    site.apply(services.into_iter().chain([app])).await?;
    site.shop.until_rolled_out("deployment/three").await
}

fn app(name: &str, gate: Option<&str>) -> Value {
    let mut app = deployment(name, 2);
    app["spec"]["strategy"] = json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
    let pod = &mut app["spec"]["template"]["spec"];
    pod["readinessGates"] = gate.into_iter().map(|gate| json!({"conditionType": gate})).collect();
    pod["containers"][0]["lifecycle"] = json!({"preStop": {"sleep": {"seconds": DRAIN_SECONDS}}});
    // So that an old Pod's removal does not queue behind the next one's registration.
    pod["containers"][0]["readinessProbe"]["initialDelaySeconds"] = 3.into();
    app
}

/// Waits until each Service leads to just the current Pods of its Deployment, and returns all their names.
async fn until_rolled_out(site: &Installation) -> Result<Vec<String>> {
    for (name, _) in APPS {
        site.shop.until_rolled_out(&format!("deployment/{name}")).await?;
    }
    let pods = eventually("the old Pods are gone", async || {
        let pods = pods(&site.shop).await?;
        ensure!(!pods.iter().any(Json::is_terminating));
        Ok(pods)
    })
    .await?;
    for ((name, _), address) in APPS.into_iter().zip(site.until_ready(APPS.len()).await?) {
        let own: Vec<_> = pods.iter().map(Json::name).filter(|pod| pod.starts_with(name)).collect();
        traffic::until_answered_by(address, &own).await?;
    }
    Ok(pods.iter().map(|pod| pod.name().to_owned()).collect())
}

/// Does what the token service would: the emulator itself cannot check the cluster's signature.
async fn trust_the_operators_token(site: &Installation) -> Result<()> {
    let token = eventually("the operator presents a token", async || {
        let calls = site.cloud.calls();
        calls.iter().find_map(|call| call.param("OIDCToken")).map(str::to_owned).context("no call has one")
    })
    .await?;
    let spec = json!({"token": token, "audiences": ["sts.aliyuncs.com"]});
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": spec});
    let create = ["create", "--filename=-", "--output=jsonpath={.status.user.username}"];
    let user = site.system.run_with_input(&create, &review.to_string()).await?;
    assert_eq!(user, "system:serviceaccount:fairlead-system:fairlead");
    site.cloud.add_role(Role::oidc(ROLE, &token));
    Ok(())
}
