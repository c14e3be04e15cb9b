//! A cluster with twenty Services that were written for Alibaba's controller.

use anyhow::Result;
use fairlead_emulator::{Certificate, Cloud, Quotas, Settings};
use fairlead_sim::{Json, Service, Site};
use serde_json::json;

use super::load_balancers;
use crate::Testbed;

const SLB: Cloud = Cloud::AlibabaSlb;
/// The vendor's controller registers it, and we do not.
pub const CONTROL_PLANE_SERVER: &str = "i-control";

/// With a provider and nodes, and no Service yet.
pub async fn testbed() -> Result<Testbed> {
    let bed = Testbed::empty(Settings { quotas: Quotas::Off, ..Settings::default() }).await?;
    bed.add_provider(SLB).await?;
    bed.cloud.add_certificate(Certificate::new("cert-1"));
    let site = Site::of(SLB);
    let mut nodes =
        ["n1", "n2", "cordoned", "control", "unready"].map(|name| bed.node(site, name, site.vpc, None));
    let [n1, _, cordoned, control, unready] = &mut nodes;
    n1["metadata"]["labels"]["tier"] = "front".into();
    cordoned["spec"]["unschedulable"] = true.into();
    control["metadata"]["labels"]["node-role.kubernetes.io/control-plane"] = "".into();
    unready["status"]["conditions"] = json!([{"type": "Ready", "status": "False"}]);
    bed.apply_all(nodes).await?;
    Ok(bed)
}

/// Makes the ACL and the instance that some of them name. The two that share it are in different halves by name.
pub fn services(bed: &Testbed) -> Result<Vec<Service>> {
    let console = |action, params: &[_]| bed.cloud.console(SLB, action, params);
    let shared = console("CreateLoadBalancer", &[("LoadBalancerName", "made-by-hand")])?;
    let reuse = format!("id={} force-override-listeners=true", shared["LoadBalancerId"].text());
    let acl = console("CreateAccessControlList", &[("AclName", "office")])?;
    let acl = acl["AclId"].text();
    console("AddAccessControlListEntry", &[("AclId", acl), ("AclEntrys", r#"[{"entry":"127.0.0.0/8"}]"#)])?;
    let on = |port, name, annotations: &str| {
        let pairs = annotations.split(' ').filter_map(|pair| pair.split_once('='));
        pairs.fold(Testbed::service(SLB, name).classless().tcp(port), |s, (key, value)| s.vendor(key, value))
    };
    let service = |name, annotations: &str| on(8000, name, annotations);
    let http = "protocol-port=http:8000";
    let https = "protocol-port=https:8000,http:8001 cert-id=cert-1";
    Ok(vec![
        service("acl", &format!("acl-status=on acl-type=white acl-id={acl}")),
        service("borrower", &reuse),
        service(
            "by-spec",
            "instance-charge-type=PayBySpec spec=slb.s2.small charge-type=paybybandwidth bandwidth=20",
        ),
        service(
            "checked",
            "health-check-type=http health-check-uri=/healthz health-check-interval=5 healthy-threshold=4",
        ),
        service(
            "cookies",
            &format!("{http} sticky-session=on sticky-session-type=insert cookie-timeout=1800"),
        ),
        service("dns", "").udp(5353),
        service("draining", "connection-drain=on connection-drain-timeout=30 persistence-timeout=60"),
        service("eni", "").annotate("service.beta.kubernetes.io/backend-type", "eni"),
        service("extra-tags", "name=shop-front additional-resource-tags=team=shop,stage=prod"),
        service("few-nodes", "backend-label=tier=front").local(),
        service(
            "http",
            &format!(
                "{http} health-check-flag=on health-check-uri=/up xforwardedfor-proto=on idle-timeout=30"
            ),
        ),
        service("https", &format!("{https} forward-port=8001:8000 tls-cipher-policy=tls_cipher_policy_1_2"))
            .tcp(8001),
        service("intranet", "address-type=intranet delete-protection=off"),
        service("legacy", "").annotate("service.beta.kubernetes.io/alicloud-loadbalancer-scheduler", "sch"),
        service("local", "scheduler=wrr").local(),
        service("plain", ""),
        service("ports", "default-weight=50").tcp(8001).tcp(8002),
        service("schedulable", "remove-unscheduled-backend=on"),
        on(8001, "tenant", &reuse),
        service("unchecked", "health-check-switch=off"),
    ])
}

/// Gives each Service three pods, and has them and the nodes answer.
pub async fn run_pods(bed: &Testbed) -> Result<()> {
    for service in load_balancers(bed).await? {
        let [a, b, c] = ["a", "b", "c"].map(|pod| format!("{}-{pod}", service.name()));
        bed.set_pods(service.name(), &[(&a, "n1"), (&b, "n1"), (&c, "n2")]).await?;
    }
    bed.play_kube_proxy().await
}
