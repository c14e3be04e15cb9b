//! Options of listeners.

use super::{
    CERT, PODS, TLS, assert_at_rest, assert_fields, assert_refused, assert_sets, listener_fields, serve,
    world,
};

#[tokio::test(start_paused = true)]
async fn limits_and_the_proxy_header() {
    let annotations = [
        ("idle-timeout", "30"),
        ("cps", "500"),
        ("proxy-protocol", "on"),
        ("ppv2-pvl-vpc-id-enabled", "on"),
        ("ppv2-pvl-ep-id-enabled", "on"),
        ("ppv2-pvl-eps-id-enabled", "on"),
    ];
    let fields = [
        ("IdleTimeout", "30"),
        ("Cps", "500"),
        ("ProxyProtocolEnabled", "true"),
        ("ProxyProtocolV2Config.Ppv2VpcIdEnabled", "true"),
        ("ProxyProtocolV2Config.Ppv2PrivateLinkEpIdEnabled", "true"),
        ("ProxyProtocolV2Config.Ppv2PrivateLinkEpsIdEnabled", "true"),
    ];
    assert_sets(&[], &annotations, listener_fields, &fields).await;
}

#[tokio::test(start_paused = true)]
async fn mutual_tls_with_alpn_and_sni() {
    let annotations = [
        ("additional-cert-ids", "cert-2"),
        ("cacert", "on"),
        ("cacert-id", "cert-3"),
        ("tls-cipher-policy", "tls_cipher_policy_1_2_strict"),
        ("alpn", "on"),
        ("alpn-policy", "HTTP2Preferred"),
    ];
    let fields = [
        ("ListenerProtocol", "TCPSSL"),
        ("CertificateIds", "cert-1"),
        ("AdditionalCertificateIds", "cert-2"),
        ("CaEnabled", "true"),
        ("CaCertificateIds", "cert-3"),
        ("SecurityPolicyId", "tls_cipher_policy_1_2_strict"),
        ("AlpnEnabled", "true"),
        ("AlpnPolicy", "HTTP2Preferred"),
    ];
    assert_sets(&[TLS, CERT], &annotations, listener_fields, &fields).await;
}

#[tokio::test(start_paused = true)]
async fn an_empty_list_removes_the_additional_certificates() {
    let world = world();
    serve(&world, &[TLS, CERT, ("additional-cert-ids", "cert-2,cert-3")]).await;
    serve(&world, &[TLS, CERT, ("additional-cert-ids", "")]).await;
    assert_fields(&listener_fields(&world), &[("AdditionalCertificateIds", "")]);
}

#[tokio::test(start_paused = true)]
async fn a_new_protocol_leaves_no_group_behind() {
    let world = world();
    serve(&world, &[]).await;
    serve(&world, &[TLS, CERT]).await;
    assert_fields(&listener_fields(&world), &[("ListenerProtocol", "TCPSSL")]);
    assert_eq!(world.snapshot().loose_groups, []);
}

#[tokio::test(start_paused = true)]
async fn a_range_of_ports_leads_to_the_pods_and_is_checked_at_the_target_port() {
    let world = world();
    serve(&world, &[PODS, ("listener-port-range", "1000-2000:80")]).await;
    world.set_pods("web", ["node-1", "node-2"]);
    world.settle().await;
    let listener = world.listener("web", 1000);
    assert_fields(&listener.attributes, &[("EndPort", "2000"), ("AnyPortEnabled", "true")]);
    assert_eq!(listener.backends.len(), 2);
    assert!(listener.health_check.unwrap().port.is_some());
    assert_at_rest(&world).await;
}

#[tokio::test(start_paused = true)]
async fn bad_values_are_refused() {
    assert_refused(&[("idle-timeout", "901")], &["901", "900"]).await;
    assert_refused(&[("cps", "1000001")], &["1000001", "1000000"]).await;
    assert_refused(&[("protocol-port", "https:80")], &["https", "tcpssl"]).await;
    assert_refused(&[TLS, CERT, ("alpn", "on"), ("alpn-policy", "h2")], &["h2", "HTTP2Only"]).await;
    assert_refused(&[PODS, ("listener-port-range", "2000-1000:80")], &["2000-1000"]).await;
    assert_refused(&[("listener-port-range", "1000-2000:80")], &["pod"]).await;
}
