//! Twenty Services on SLB.

use anyhow::Result;
use fairlead_emulator::{Call, Cloud::AlibabaSlb};
use fairlead_sim::{Json, Service};
use serde_json::Value;

use super::{CONTROL_PLANE_SERVER, Scene, scene};
use crate::Testbed;

pub const SLB: Scene = Scene {
    cloud: AlibabaSlb,
    services,
    fence: Some("service.beta.kubernetes.io/class"),
    finalizer: "service.k8s.alibaba/resources",
    may_write,
    fixture: "e2e/fixtures/alibaba-slb.json",
};

/// Makes the ACL and the instance that some of them name. The two that share it are in different halves by name.
fn services(bed: &Testbed) -> Result<Vec<Service>> {
    let console = |action, params: &[_]| bed.cloud.console(AlibabaSlb, action, params);
    let shared = console("CreateLoadBalancer", &[("LoadBalancerName", "made-by-hand")])?;
    let reuse = format!("id={} force-override-listeners=true", shared["LoadBalancerId"].text());
    let acl = console("CreateAccessControlList", &[("AclName", "office")])?;
    let acl = acl["AclId"].text();
    console("AddAccessControlListEntry", &[("AclId", acl), ("AclEntrys", r#"[{"entry":"127.0.0.0/8"}]"#)])?;
    let on = |port, name, annotations: &str| scene::service(AlibabaSlb, name, port, annotations);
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

fn may_write(call: &Call) -> bool {
    let backends: Value = call.param("BackendServers").and_then(|text| text.parse().ok()).unwrap_or_default();
    call.action == "RemoveVServerGroupBackendServers"
        && matches!(backends.items(), [backend] if backend["ServerId"] == CONTROL_PLANE_SERVER)
}
