//! Listener annotations, redirects and certificates.

use fairlead_emulator::snapshot::Protocol::{self, Http, Https, Tcp, Udp};
use fairlead_sim::World;
use serde_json::json;

use super::{
    CERT, HTTP, HTTPS, Pairs, annotated, assert_at_rest, assert_fields, edit_in_console, serve, world,
};

/// Where it applies, what it needs, its suffix and its API field; then two values, the cloud's value
/// after its removal, and a bad value.
type Case = (&'static [Protocol], Pairs<'static>, &'static str, &'static str, [&'static str; 4]);

const L4: &[Protocol] = &[Tcp, Udp];
const L7: &[Protocol] = &[Http, Https];
const CHECKED: Pairs = &[("health-check-flag", "on"), ("health-check-uri", "/up")];
const BY_HTTP: Pairs = &[("health-check-type", "http"), ("health-check-uri", "/up")];
const STICKY: (&str, &str) = ("sticky-session", "on");
const SWITCH: [&str; 4] = ["off", "on", "off", "yes"];
/// Removing the annotation is an error, or has no value to go back to.
const STAYS: &str = "";

#[rustfmt::skip]
const CASES: &[Case] = &[
    (&Protocol::ALL, &[], "scheduler", "Scheduler", ["wrr", "wlc", "rr", "fastest"]),
    (&[Tcp], &[], "persistence-timeout", "PersistenceTimeout", ["1", "3600", "0", "3601"]),
    (&[Tcp], &[], "established-timeout", "EstablishedTimeout", ["10", "899", "900", "9"]),
    (L4, &[("connection-drain-timeout", "30")], "connection-drain", "ConnectionDrain", SWITCH),
    (L4, &[("connection-drain", "on")], "connection-drain-timeout", "ConnectionDrainTimeout", ["10", "900", STAYS, "901"]),
    (L7, &[], "idle-timeout", "IdleTimeout", ["1", "60", "15", "61"]),
    (L7, &[], "request-timeout", "RequestTimeout", ["1", "180", "60", "181"]),
    (L7, &[("sticky-session-type", "insert"), ("cookie-timeout", "9")], "sticky-session", "StickySession", SWITCH),
    (L7, &[STICKY, ("cookie", "id"), ("cookie-timeout", "9")], "sticky-session-type", "StickySessionType", ["insert", "server", STAYS, "ip"]),
    (L7, &[STICKY, ("sticky-session-type", "insert")], "cookie-timeout", "CookieTimeout", ["1", "86400", STAYS, "86401"]),
    (L7, &[STICKY, ("sticky-session-type", "server")], "cookie", "Cookie", ["B490B52", "session", STAYS, "a;b"]),
    (L7, &[], "xforwardedfor-proto", "XForwardedFor_proto", SWITCH),
    (L7, &[], "xforwardedfor-slbport", "XForwardedFor_SLBPORT", SWITCH),
    (L7, &[], "xforwardedfor-clientsrcport", "XForwardedFor_ClientSrcPort", SWITCH),
    (&[Https], &[], "cert-id", "ServerCertificateId", ["cert-2", "cert-3", STAYS, "a b"]),
    (&[Https], &[], "tls-cipher-policy", "TLSCipherPolicy", ["tls_cipher_policy_1_2", "tls_cipher_policy_1_2_strict_with_1_3", "tls_cipher_policy_1_0", "1_2"]),
    (&[Https], &[], "http2-enabled", "EnableHttp2", ["on", "off", "on", "true"]),
    (L4, &[], "health-check-switch", "HealthCheckSwitch", ["on", "off", "on", "no"]),
    (L7, &[("health-check-uri", "/up")], "health-check-flag", "HealthCheck", SWITCH),
    (&[Tcp], &[("health-check-uri", "/up")], "health-check-type", "HealthCheckType", ["tcp", "http", "tcp", "udp"]),
    (&[Tcp], BY_HTTP, "health-check-uri", "HealthCheckURI", ["/a", "/b%20?c&d#e", STAYS, "up"]),
    (L7, CHECKED, "health-check-uri", "HealthCheckURI", ["/a", "/b%20?c&d#e", STAYS, "/a b"]),
    (&[Tcp], BY_HTTP, "health-check-domain", "HealthCheckDomain", ["a.example", "b.example", "$_ip", "a_b"]),
    (L7, CHECKED, "health-check-domain", "HealthCheckDomain", ["$_ip", "b.example", "$_ip", "a b"]),
    (&[Tcp], BY_HTTP, "health-check-httpcode", "HealthCheckHttpCode", ["http_3xx", "http_2xx,http_5xx", "http_2xx", "200"]),
    (L7, CHECKED, "health-check-httpcode", "HealthCheckHttpCode", ["http_4xx", "http_2xx,http_3xx", "http_2xx", "http_1xx"]),
    (L7, CHECKED, "health-check-method", "HealthCheckMethod", ["head", "get", "head", "post"]),
    (&[Tcp], &[], "health-check-interval", "HealthCheckInterval", ["1", "50", "2", "51"]),
    (&[Udp], &[], "health-check-interval", "HealthCheckInterval", ["1", "50", STAYS, "51"]),
    (L7, CHECKED, "health-check-interval", "HealthCheckInterval", ["1", "50", "2", "0"]),
    (&[Tcp], &[], "health-check-connect-timeout", "HealthCheckConnectTimeout", ["1", "300", "5", "301"]),
    (&[Udp], &[], "health-check-connect-timeout", "HealthCheckConnectTimeout", ["1", "300", STAYS, "301"]),
    (L7, CHECKED, "health-check-timeout", "HealthCheckTimeout", ["1", "300", "5", "301"]),
    (L4, &[], "healthy-threshold", "HealthyThreshold", ["2", "10", "3", "1"]),
    (L7, CHECKED, "healthy-threshold", "HealthyThreshold", ["2", "10", "3", "11"]),
    (L4, &[], "unhealthy-threshold", "UnhealthyThreshold", ["2", "10", "3", "11"]),
    (L7, CHECKED, "unhealthy-threshold", "UnhealthyThreshold", ["2", "10", "3", "1"]),
];

fn apply(world: &World, name: &str, protocol: Protocol, annotations: Pairs) {
    let speaks: Pairs = match protocol {
        Tcp | Udp => &[],
        Http => &[HTTP],
        Https => &[HTTPS, CERT],
    };
    let service = annotated(world, name, &[speaks, annotations].concat());
    world.apply(if protocol == Udp { service.udp(80) } else { service.tcp(80) });
}

#[tokio::test(start_paused = true)]
async fn each_option_arrives_follows_edits_refuses_nonsense_and_is_reset() {
    for protocol in Protocol::ALL {
        let world = world();
        let cases = CASES.iter().filter(|case| case.0.contains(&protocol));
        let cases: Vec<_> = cases.map(|case| (case.2, case)).collect();
        let set_all = async |step: Option<usize>| {
            for (name, (_, needs, suffix, _, values)) in &cases {
                let own = Vec::from_iter(step.map(|step| (*suffix, values[step])));
                if step.is_some() || values[2] != STAYS {
                    apply(&world, name, protocol, &[needs, &own[..]].concat());
                }
            }
            world.settle().await;
        };
        let expect = |step: usize| {
            for (name, (.., field, values)) in cases.iter().filter(|(_, case)| case.4[step] != STAYS) {
                world.assert_ready(name);
                let listener = world.listener(name, 80);
                assert_eq!((listener.protocol, listener.running), (protocol, true), "{name}");
                assert_fields(&listener.attributes, &[(field, values[step])]);
            }
        };
        for step in [0, 1] {
            set_all(Some(step)).await;
            expect(step);
            assert_at_rest(&world).await;
        }

        let before = world.bookmark();
        set_all(Some(3)).await;
        for (name, (_, _, suffix, _, values)) in &cases {
            world
                .accepted(name)
                .assert("InvalidAnnotation", &[&world.site.key(suffix), values[3], "allowed"]);
        }
        world.assert_no_writes_since(before);

        set_all(None).await;
        expect(2);
        assert_at_rest(&world).await;
    }
}

#[tokio::test(start_paused = true)]
async fn defaults_that_the_sources_disagree_on_are_not_sent() {
    let world = world();
    apply(&world, "dns", Udp, &[]);
    apply(&world, "web", Http, CHECKED);
    world.settle().await;
    let sent =
        |action: &str| world.emulator.calls().into_iter().find(|call| call.action == action).unwrap().params;
    let udp = sent("CreateLoadBalancerUDPListener");
    assert!(
        !udp.keys().any(|name| name.ends_with("Interval") || name.ends_with("ConnectTimeout")),
        "{udp:?}"
    );
    assert!(!sent("CreateLoadBalancerHTTPListener").contains_key("HealthCheckDomain"));
}

#[tokio::test(start_paused = true)]
async fn a_custom_tls_policy_and_a_cookie_name_with_a_dash_arrive() {
    let world = world();
    let cookie = [STICKY, ("sticky-session-type", "server"), ("cookie", "session-id")];
    apply(&world, "web", Https, &[&cookie[..], &[("tls-cipher-policy", "tls-bp1abc")]].concat());
    world.settle().await;
    let expected = [("TLSCipherPolicy", "tls-bp1abc"), ("Cookie", "session-id")];
    assert_fields(&world.listener("web", 80).attributes, &expected);
}

#[tokio::test(start_paused = true)]
async fn the_check_port_can_go_back_to_the_backends_own() {
    let world = world();
    for protocol in Protocol::ALL {
        let (name, needs) = (protocol.name(), if L7.contains(&protocol) { CHECKED } else { &[] });
        for (annotated, port) in [("8080", Some(8080)), ("65535", Some(65535)), ("", None)] {
            apply(&world, name, protocol, &[needs, &[("health-check-connect-port", annotated)]].concat());
            world.settle().await;
            world.assert_ready(name);
            assert_eq!(world.listener(name, 80).health_check.unwrap().port, port);
        }
    }
    assert_at_rest(&world).await;
}

#[tokio::test(start_paused = true)]
async fn proxy_protocol_is_a_boolean_in_the_api() {
    let world = world();
    for (annotated, sent) in [("on", "true"), ("off", "false"), ("on", "true"), ("", "false")] {
        for protocol in L4 {
            apply(&world, protocol.name(), *protocol, &[("proxy-protocol", annotated)]);
        }
        world.settle().await;
        for protocol in L4 {
            assert_fields(
                &world.listener(protocol.name(), 80).attributes,
                &[("ProxyProtocolV2Enabled", sent)],
            );
        }
        assert_at_rest(&world).await;
    }
}

#[tokio::test(start_paused = true)]
async fn hashes_are_for_the_protocols_that_have_them() {
    let world = world();
    let cases = [
        (Tcp, "sch", true),
        (Tcp, "tch", true),
        (Udp, "qch", true),
        (Tcp, "qch", false),
        (Http, "sch", false),
    ];
    for (protocol, hash, allowed) in cases {
        let name = format!("{}-{hash}", protocol.name());
        apply(&world, &name, protocol, &[("scheduler", hash)]);
        world.settle().await;
        if allowed {
            assert_fields(&world.listener(&name, 80).attributes, &[("Scheduler", hash)]);
        } else {
            world.accepted(&name).assert("InvalidAnnotation", &["scheduler", hash]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_legacy_prefix_works_and_the_current_one_wins_even_if_empty() {
    let world = world();
    let legacy = ("service.beta.kubernetes.io/alicloud-loadbalancer-scheduler", "wrr");
    let cases: [(Pairs, _); 3] =
        [(&[legacy], "wrr"), (&[legacy, ("scheduler", "wlc")], "wlc"), (&[legacy, ("scheduler", "")], "rr")];
    for (annotations, scheduler) in cases {
        serve(&world, annotations).await;
        assert_fields(&world.listener("web", 80).attributes, &[("Scheduler", scheduler)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_redirect_comes_after_its_target_and_goes_before_it() {
    let world = world();
    let both = [("protocol-port", "http:80,https:443"), CERT, ("forward-port", "80:443")];
    for (annotations, forward) in [(&both[..], "on"), (&both[..2], "off"), (&both[..], "on")] {
        world.apply(annotated(&world, "web", annotations).tcp(80).tcp(443));
        world.settle().await;
        world.assert_ready("web");
        assert_fields(&world.listener("web", 80).attributes, &[("ListenerForward", forward)]);
        assert_at_rest(&world).await;
    }
    assert_fields(&world.listener("web", 80).attributes, &[("ForwardPort", "443")]);

    world.apply(world.service("web").tcp(80).tcp(443));
    world.settle().await;
    assert_eq!([80, 443].map(|port| world.listener("web", port).protocol), [Tcp, Tcp]);
    assert!(world.emulator.calls().iter().all(|call| call.took_effect || !call.is_write));
}

#[tokio::test(start_paused = true)]
async fn domains_are_added_changed_in_place_and_removed() {
    let world = world();
    let domains = || {
        let attributes = world.listener("web", 80).attributes;
        let domain =
            |(field, cert): (&String, _)| Some(format!("{}:{cert}", field.strip_prefix("DomainExtension.")?));
        attributes.iter().filter_map(domain).collect::<Vec<_>>()
    };
    serve(&world, &[HTTPS, CERT, ("domain-extensions", "b.example:cert-2, *.a.example:cert-1")]).await;
    assert_eq!(domains(), ["*.a.example:cert-1", "b.example:cert-2"]);
    assert_at_rest(&world).await;

    let before = world.bookmark();
    serve(&world, &[HTTPS, CERT, ("domain-extensions", "b.example:cert-3,c.example:cert-1")]).await;
    assert_eq!(domains(), ["b.example:cert-3", "c.example:cert-1"]);
    let mut writes = world.writes_since(before);
    writes.sort();
    assert_eq!(writes, ["CreateDomainExtension", "DeleteDomainExtension", "SetDomainExtensionAttribute"]);

    serve(&world, &[HTTPS, CERT]).await;
    assert_eq!(domains(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_working_listener_is_not_given_up_for_a_bad_certificate() {
    for working in [&[HTTPS, CERT][..], &[]] {
        let world = world();
        serve(&world, working).await;
        let before = world.bookmark();
        for certificate in ["cert-old", "cert-typo"] {
            world.apply(annotated(&world, "web", &[HTTPS, ("cert-id", certificate)]).tcp(80));
            world.settle().await;
            world.ready("web").assert("CloudRefused", &[certificate]);
        }
        world.assert_no_writes_since(before);
    }
}

#[tokio::test(start_paused = true)]
async fn console_edits_are_undone_only_where_annotated() {
    let world = world();
    serve(&world, &[("scheduler", "wrr"), ("health-check-type", "http"), ("health-check-uri", "/up")]).await;
    let listener = format!("LoadBalancerId={} ListenerPort=80", world.instance("web").id);
    let edits = format!("{listener} Scheduler=rr PersistenceTimeout=7 HealthCheckSwitch=off");
    edit_in_console(&world, "SetLoadBalancerTCPListenerAttribute", &edits);
    edit_in_console(&world, "StopLoadBalancerListener", &listener);
    world.resync().await;
    world.assert_ready("web");
    let repaired = world.listener("web", 80);
    assert!(repaired.running);
    let expected = [("Scheduler", "wrr"), ("PersistenceTimeout", "7"), ("HealthCheckSwitch", "off")];
    assert_fields(&repaired.attributes, &expected);
    assert_at_rest(&world).await;
}

#[tokio::test(start_paused = true)]
async fn tcp_and_udp_share_a_number_and_a_group() {
    let world = world();
    let udp = json!({"name": "udp", "port": 53, "nodePort": 30053, "protocol": "UDP"});
    world.apply(world.service("dns").port(udp).port(json!({"name": "tcp", "port": 53, "nodePort": 30053})));
    world.settle().await;
    world.assert_ready("dns");
    let instance = world.instance("dns");
    assert_eq!((instance.listeners.len(), instance.groups.len()), (2, 1));
    assert_eq!(instance.groups[0].name, "k8s/30053/dns/default/cce-abc12345");
    assert_eq!(instance.listeners[0].description, "k8s/53/dns/default/cce-abc12345");
}
