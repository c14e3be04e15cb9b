//! Ten Services on NLB.

use anyhow::Result;
use fairlead_emulator::{Call, Cloud::AlibabaNlb};
use fairlead_sim::Service;

use super::{CONTROL_PLANE_ADDRESS, CONTROL_PLANE_SERVER, Scene, scene};
use crate::Testbed;

pub const NLB: Scene = Scene {
    cloud: AlibabaNlb,
    services,
    fence: None,
    finalizer: "service.k8s.alibaba/nlb",
    may_write,
    fixture: "e2e/fixtures/alibaba-nlb.json",
};

const BACKEND_TYPE: &str = "service.beta.kubernetes.io/backend-type";

/// Makes the instance that two of them share.
fn services(bed: &Testbed) -> Result<Vec<Service>> {
    let reuse = format!("id={} force-override-listeners=true", bed.console(AlibabaNlb).create_instance()?);
    let on = |port, name, annotations: &str| scene::service(AlibabaNlb, name, port, annotations);
    let service = |name, annotations: &str| on(8000, name, annotations);
    let checks = "health-check-flag=on health-check-type=http health-check-uri=/healthz healthy-threshold=4";
    let tls =
        "protocol-port=TCPSSL:8443 cert-id=cert-1 additional-cert-ids=cert-2 cacert=on cacert-id=cert-3";
    Ok(vec![
        service("borrower", &reuse),
        service(
            "by-address",
            "server-group-type=Ip address-type=intranet name=inner additional-resource-tags=team=shop",
        ),
        service("checked", &format!("{checks} scheduler=rr connection-drain=on connection-drain-timeout=30")),
        service("dns", "").udp(5353),
        service("dual-stack", "ip-version=DualStack cross-zone-enabled=off idle-timeout=60 cps=1000").local(),
        service("office", "").spec("loadBalancerSourceRanges", ["127.0.0.0/8", "192.0.2.0/24"]),
        service("pods", "").annotate(BACKEND_TYPE, "eni"),
        on(8080, "range", "listener-port-range=8080-8090:8080").annotate(BACKEND_TYPE, "eni"),
        on(8001, "tenant", &reuse),
        service("tls", &format!("{tls} alpn=on alpn-policy=HTTP2Preferred")).tcp(8443),
    ])
}

fn may_write(call: &Call) -> bool {
    match call.action.as_str() {
        "RemoveServersFromServerGroup" => {
            let is_the_one = |id| [CONTROL_PLANE_SERVER, CONTROL_PLANE_ADDRESS].contains(&id);
            call.param("Servers.1.ServerId").is_some_and(is_the_one)
                && call.param("Servers.2.ServerId").is_none()
        }
        // The vendor's tags are sent again along with ours. The snapshot shows that they keep their values.
        "TagResources" => call.params.values().any(|value| value == "fairlead.dev/owner"),
        // The vendor's rules drop other IPv4 clients, and no IPv6 ones.
        "AuthorizeSecurityGroup" => {
            call.param("Permissions.1.Ipv6SourceCidrIp") == Some("::/0")
                && call.param("Permissions.2.Policy").is_none()
        }
        _ => false,
    }
}
