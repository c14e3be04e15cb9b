//! Bad values, options that contradict each other, and keys that do nothing.

use super::{BACKEND_TYPE, BY_SPEC, CERT, HTTP, HTTPS, INTRANET, Pairs, annotated, key, world};

const TAGS: &str = "additional-resource-tags";

/// The last annotation is to blame.
const INVALID: &[Pairs] = &[
    &[("id", "lb-1,lb-2")],
    &[("force-override-listeners", "ture")],
    &[("name", "k8s/web")],
    &[("name", "1st")],
    &[("address-type", "internal")],
    &[INTRANET, ("vswitch-id", "vsw 1")],
    &[("network-type", "flat")],
    &[INTRANET, ("ip", "10.0.0")],
    &[("ip-version", "dual")],
    &[("master-zoneid", "a&b")],
    &[("slave-zoneid", "a&b")],
    &[("resource-group-id", "rg 1")],
    &[("instance-charge-type", "Free")],
    &[BY_SPEC, ("spec", "slb.s9.huge")],
    &[("charge-type", "monthly")],
    &[BY_SPEC, ("charge-type", "paybybandwidth"), ("bandwidth", "5001")],
    &[("delete-protection", "true")],
    &[("modification-protection", "on")],
    &[("preserve-lb-on-delete", "maybe")],
    &[("external-ip-type", "nat")],
    &[("hostname", "web example")],
    &[("protocol-port", "quic:80")],
    &[("acl-status", "white")],
    &[("acl-status", "on"), ("acl-id", "acl-1"), ("acl-type", "grey")],
    &[("acl-status", "on"), ("acl-type", "white"), ("acl-id", "acl 1")],
    &[("proxy-protocol", "true")],
    &[("health-check-connect-port", "65536")],
    &[HTTP, ("forward-port", "80")],
    &[HTTPS, CERT, ("domain-extensions", "a.example")],
    &[HTTPS, CERT, ("domain-extensions", "a.example:cert-1,a.example:cert-2")],
    &[("backend-label", "zone")],
    &[("remove-unscheduled-backend", "true")],
    &[("backend-ip-version", "6")],
    &[("id", "lb-1"), ("vgroup-port", "rsp-1")],
    &[("id", "lb-1"), ("vgroup-port", "rsp-1:80"), ("weight", "101")],
    &[("default-weight", "-1")],
    &[("ignore-weight-update", "true")],
    &[(BACKEND_TYPE, "pods")],
    &[(TAGS, "=v")],
    &[(TAGS, "k=1,k=2")],
    &[(TAGS, "aliyun-team=a")],
    &[(TAGS, "home=https://example.com")],
    &[(TAGS, "fairlead.dev/owner=me")],
    &[(TAGS, "kubernetes.do.not.delete=a1")],
    &[(TAGS, "ack.aliyun.com")],
    &[(TAGS, "a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q")],
    // Each of these is fine alone, or with other company.
    &[("ip", "10.0.0.9")],
    &[INTRANET, ("network-type", "classic"), ("ip", "10.0.0.9")],
    &[INTRANET, ("ip-version", "ipv6")],
    &[("instance-charge-type", "PayByCLCU"), ("charge-type", "paybybandwidth")],
    &[("id", "lb-1"), ("name", "a5e4dbfc9c2ae4642b0335607860aef6")],
    &[("ip-version", "ipv6"), ("backend-ip-version", "ipv6")],
    &[(BACKEND_TYPE, "eni"), ("backend-ip-version", "ipv6")],
    &[HTTP, ("forward-port", "80:443")],
    &[("vgroup-port", "rsp-1:80")],
    &[HTTPS, ("cert-id", "")],
    &[("connection-drain", "on"), ("connection-drain-timeout", "")],
    &[("acl-status", "on"), ("acl-type", "white"), ("acl-id", "")],
    &[("acl-status", "on"), ("acl-id", "acl-1"), ("acl-type", "")],
    &[HTTP, ("sticky-session", "on"), ("sticky-session-type", "")],
    &[HTTP, ("sticky-session", "on"), ("sticky-session-type", "insert"), ("cookie-timeout", "")],
    &[HTTP, ("sticky-session", "on"), ("sticky-session-type", "server"), ("cookie", "")],
];

/// The last annotation has no effect.
const IDLE: &[Pairs] = &[
    &[("vswitch-id", "vsw-slb")],
    &[("spec", "slb.s2.small")],
    &[BY_SPEC, ("bandwidth", "10")],
    &[INTRANET, BY_SPEC, ("charge-type", "paybybandwidth")],
    &[("weight", "50")],
    &[("idle-timeout", "30")],
    &[("health-check-uri", "/up")],
    &[("zone-maps", "cn-hangzhou-a:vsw-1")],
    &[("cacert-id", "ca-1")],
    &[("slb-network-type", "vpc")],
    &[("region", "cn-beijing")],
    &[("CertID", "cert-1")],
    &[("service.beta.kubernetes.io/alibaba-cloud-private-zone-name", "example")],
];

#[tokio::test(start_paused = true)]
async fn an_invalid_service_is_told_which_key_is_wrong_and_gets_nothing() {
    let world = world();
    for (n, case) in INVALID.iter().enumerate() {
        world.apply(annotated(&world, &format!("bad-{n}"), case).tcp(80));
    }
    world.settle().await;
    for (n, case) in INVALID.iter().enumerate() {
        let report = world.accepted(&format!("bad-{n}"));
        let blamed = key(&world, case.last().unwrap().0);
        assert!(!report.ok && report.message.contains(&format!("{blamed}:")), "{case:?}: {report:?}");
    }
    world.assert_cloud_is_empty();
}

#[tokio::test(start_paused = true)]
async fn a_key_with_no_effect_gets_a_warning() {
    let world = world();
    for (n, case) in IDLE.iter().enumerate() {
        world.apply(annotated(&world, &format!("idle-{n}"), case).tcp(80));
    }
    world.settle().await;
    for (n, case) in IDLE.iter().enumerate() {
        let name = format!("idle-{n}");
        world.assert_ready(&name);
        world.accepted(&name).assert("Ignored", &[&key(&world, case.last().unwrap().0), "no effect"]);
    }
    assert!(world.instance("idle-0").public_address.is_some());
}
