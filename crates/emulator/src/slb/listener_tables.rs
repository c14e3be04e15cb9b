//! The settings of each kind of listener.

use crate::kit::{Attribute, Rule, Tables, Text};
use crate::snapshot::Protocol;

pub(super) const fn at_creation(protocol: Protocol) -> Tables {
    match protocol {
        Protocol::Tcp => &[ALL, BACKEND_PORT, BANDWIDTH, INTERVAL_IN_LOWER_CASE, L4, HTTP_CHECK, TCP],
        Protocol::Udp => &[ALL, BACKEND_PORT, BANDWIDTH, INTERVAL_IN_LOWER_CASE, L4, UDP],
        Protocol::Http => &[ALL, BACKEND_PORT, OPTIONAL_BANDWIDTH, INTERVAL, L7, HTTP_CHECK, REDIRECT],
        Protocol::Https => &[ALL, BACKEND_PORT, BANDWIDTH, INTERVAL, L7, HTTP_CHECK, HTTPS],
    }
}

pub(super) const fn changeable(protocol: Protocol) -> Tables {
    match protocol {
        Protocol::Tcp => &[ALL, BANDWIDTH, INTERVAL, L4, HTTP_CHECK, TCP],
        Protocol::Udp => &[ALL, BANDWIDTH, INTERVAL, L4, UDP],
        Protocol::Http => &[ALL, BANDWIDTH, INTERVAL, L7, HTTP_CHECK],
        Protocol::Https => &[ALL, BANDWIDTH, INTERVAL, L7, HTTP_CHECK, HTTPS],
    }
}

const MBPS: Rule = Rule::IntCheck(|n| matches!(n, -1 | 1..=5120), "-1, or from 1 to 5120");
const CHECK_PORT: Rule = Rule::IntCheck(|n| matches!(n, -520 | 1..=65535), "-520, or from 1 to 65535");
const CHECK_INTERVAL: Attribute = Attribute::new("HealthCheckInterval", Rule::Int(1, 50)).or("2");
const CHECK_URI: Rule = Rule::Check(
    |uri| uri.starts_with('/') && Text::of(2, 80, "-/.%?#&").allows(uri),
    "a path of 2 to 80 letters, digits and \"-/.%?#&\"",
);
const CHECK_DOMAIN: Rule =
    Rule::Check(|name| name == "$_ip" || Text::of(1, 80, ".-").allows(name), "$_ip or a domain name");

const TLS_POLICY: Rule = Rule::Check(
    |id| {
        let preset = id.strip_prefix("tls_cipher_policy_");
        id.starts_with("tls-")
            || matches!(preset, Some("1_0" | "1_1" | "1_2" | "1_2_strict" | "1_2_strict_with_1_3"))
    },
    "a preset policy, or the ID of a custom one",
);

const ALL: &[Attribute] = &[
    Attribute::new("Description", Text::of(1, 256, "-/._").rule()),
    Attribute::new("VServerGroupId", Rule::Any),
    Attribute::new("AclStatus", Rule::ON_OFF).or("off"),
    Attribute::new("AclType", Rule::OneOf(&["white", "black"])),
    Attribute::new("AclId", Rule::Check(|ids| ids.split(',').count() <= 3, "at most 3 IDs")),
    Attribute::new("HealthCheckConnectPort", CHECK_PORT),
    Attribute::new("HealthyThreshold", Rule::Int(2, 10)).or("3"),
    Attribute::new("UnhealthyThreshold", Rule::Int(2, 10)).or("3"),
];
const BACKEND_PORT: &[Attribute] = &[Attribute::new("BackendServerPort", Rule::PORT)];
const BANDWIDTH: &[Attribute] = &[Attribute::new("Bandwidth", MBPS).required()];
const OPTIONAL_BANDWIDTH: &[Attribute] = &[Attribute::new("Bandwidth", MBPS).or("-1")];
const INTERVAL: &[Attribute] = &[CHECK_INTERVAL];
const INTERVAL_IN_LOWER_CASE: &[Attribute] = &[CHECK_INTERVAL.sent_as("healthCheckInterval")];

const HTTP_CHECK: &[Attribute] = &[
    Attribute::new("HealthCheckURI", CHECK_URI),
    Attribute::new("HealthCheckDomain", CHECK_DOMAIN).or("$_ip"),
    Attribute::new("HealthCheckHttpCode", Rule::SomeOf(&["http_2xx", "http_3xx", "http_4xx", "http_5xx"]))
        .or("http_2xx"),
];

// The vendor's controller sends `wlc`, and draining for UDP, although its documents list neither.
const L4: &[Attribute] = &[
    Attribute::new("HealthCheckSwitch", Rule::ON_OFF).or("on"),
    Attribute::new("HealthCheckConnectTimeout", Rule::Int(1, 300)).or("5"),
    Attribute::new("ConnectionDrain", Rule::ON_OFF).or("off"),
    Attribute::new("ConnectionDrainTimeout", Rule::Int(10, 900)),
    Attribute::new("ProxyProtocolV2Enabled", Rule::Bool).or("false"),
];
const TCP: &[Attribute] = &[
    Attribute::new("Scheduler", Rule::OneOf(&["wrr", "rr", "wlc", "sch", "tch"])).or("wrr"),
    Attribute::new("PersistenceTimeout", Rule::Int(0, 3600)).or("0"),
    Attribute::new("EstablishedTimeout", Rule::Int(10, 900)).or("900"),
    Attribute::new("HealthCheckType", Rule::OneOf(&["tcp", "http"])).or("tcp"),
];
const UDP: &[Attribute] = &[
    Attribute::new("Scheduler", Rule::OneOf(&["wrr", "rr", "wlc", "sch", "tch", "qch"])).or("wrr"),
    Attribute::new("HealthCheckReq", Text::of(1, 64, "").rule()).sent_as("healthCheckReq"),
    Attribute::new("HealthCheckExp", Text::of(1, 64, "").rule()).sent_as("healthCheckExp"),
];

const L7: &[Attribute] = &[
    Attribute::new("Scheduler", Rule::OneOf(&["wrr", "rr", "wlc"])).or("wrr"),
    Attribute::new("HealthCheck", Rule::ON_OFF).required(),
    Attribute::new("HealthCheckMethod", Rule::OneOf(&["head", "get"])).or("head"),
    Attribute::new("HealthCheckTimeout", Rule::Int(1, 300)).or("5"),
    Attribute::new("IdleTimeout", Rule::Int(1, 60)).or("15"),
    Attribute::new("RequestTimeout", Rule::Int(1, 180)).or("60"),
    Attribute::new("StickySession", Rule::ON_OFF).or("off"),
    Attribute::new("StickySessionType", Rule::OneOf(&["insert", "server"])),
    Attribute::new("CookieTimeout", Rule::Int(1, 86_400)),
    Attribute::new("Cookie", Text::of(1, 200, "-").rule()),
    Attribute::new("Gzip", Rule::ON_OFF).or("on"),
    Attribute::new("XForwardedFor", Rule::ON_OFF).or("on"),
    Attribute::new("XForwardedFor_proto", Rule::ON_OFF).or("off"),
    Attribute::new("XForwardedFor_SLBID", Rule::ON_OFF).or("off"),
    Attribute::new("XForwardedFor_SLBIP", Rule::ON_OFF).or("off"),
    Attribute::new("XForwardedFor_SLBPORT", Rule::ON_OFF).or("off"),
    Attribute::new("XForwardedFor_ClientSrcPort", Rule::ON_OFF).or("off"),
];
const REDIRECT: &[Attribute] =
    &[Attribute::new("ListenerForward", Rule::ON_OFF).or("off"), Attribute::new("ForwardPort", Rule::PORT)];
const HTTPS: &[Attribute] = &[
    Attribute::new("ServerCertificateId", Rule::Any).required(),
    Attribute::new("EnableHttp2", Rule::ON_OFF).or("on"),
    Attribute::new("TLSCipherPolicy", TLS_POLICY).or("tls_cipher_policy_1_0"),
];

/// While the first field has this value, the last must be set.
pub(super) const DEPENDENCIES: [(&str, &str, &str); 7] = [
    ("AclStatus", "on", "AclId"),
    ("AclStatus", "on", "AclType"),
    ("ConnectionDrain", "on", "ConnectionDrainTimeout"),
    ("StickySession", "on", "StickySessionType"),
    ("StickySessionType", "insert", "CookieTimeout"),
    ("StickySessionType", "server", "Cookie"),
    ("ListenerForward", "on", "ForwardPort"),
];
