//! Options of listeners.

use fairlead_model::{
    Protocol,
    options::{Kind, Row, Scope},
};

use super::{
    ACL_ID, ACL_STATUS, ACL_TYPE, BACKEND_ADDRESS, BACKEND_PORT, CERTIFICATE, CHECK_DOMAIN, CHECK_FLAG,
    CHECK_PORT, CHECK_SWITCH, DOMAINS, DRAIN, PROXY_PROTOCOL,
};
use crate::ack::options::{PRESET_TLS_POLICIES, TLS_POLICIES};

const ALL: &[Protocol] = Protocol::L4_AND_L7;
const L4: &[Protocol] = Protocol::L4;
const L7: &[Protocol] = Protocol::L7;
const TCP: &[Protocol] = &[Protocol::Tcp];
const UDP: &[Protocol] = &[Protocol::Udp];
const HTTPS: &[Protocol] = &[Protocol::Https];
const ON: &[&str] = &["on"];

const COOKIE: Kind = Kind::text("[A-Za-z0-9_.-]{1,200}", "1 to 200 letters, digits and _.-");
const DOMAIN: Kind = Kind::text(r"(\*\.)?[A-Za-z0-9][A-Za-z0-9.-]{0,252}", "a domain name, perhaps after *.");
const fn scheduler(on: &'static [Protocol], choices: &'static [&'static str]) -> Row {
    Row::listener("scheduler", on, Kind::Choice(choices), "How a backend is picked. Weights count under wrr and wlc. By its API reference, the cloud refuses a later change to or from a hash (sch, tch, qch), which shows as CloudRefused.")
        .default("rr")
        .field("Scheduler")
}

const fn switch(name: &'static str, on: &'static [Protocol], field: &'static str, help: &'static str) -> Row {
    Row::listener(name, on, Kind::SWITCH, help).default("off").field(field)
}

pub const ROWS: &[Row] = &[
    scheduler(TCP, &["rr", "wrr", "wlc", "sch", "tch"]),
    scheduler(UDP, &["rr", "wrr", "wlc", "sch", "tch", "qch"]),
    scheduler(L7, &["rr", "wrr", "wlc"]),
    switch(
        ACL_STATUS,
        ALL,
        "AclStatus",
        "Filter clients with ACLs of your own. It cannot be on together with loadBalancerSourceRanges.",
    )
    .guarding(),
    Row::listener(ACL_ID, ALL, Kind::List { of: &Kind::ID, max: 50 }, "The ACLs to filter with.")
        .only_when(ACL_STATUS, ON)
        .required()
        .field("AclId")
        .guarding(),
    Row::listener(
        ACL_TYPE,
        ALL,
        Kind::Choice(&["white", "black"]),
        "Whether the ACLs admit or block. An empty whitelist admits everyone.",
    )
    .only_when(ACL_STATUS, ON)
    .required()
    .field("AclType")
    .guarding(),
    Row::listener(
        "persistence-timeout",
        TCP,
        Kind::int(0, 3600),
        "Seconds for which a client stays with its backend; 0 is off.",
    )
    .default("0")
    .field("PersistenceTimeout"),
    Row::listener(
        "established-timeout",
        TCP,
        Kind::int(10, 900),
        "Seconds after which a silent connection is closed.",
    )
    .default("900")
    .field("EstablishedTimeout"),
    switch(DRAIN, L4, "ConnectionDrain", "Let the connections to a removed backend go on for a while."),
    Row::listener("connection-drain-timeout", L4, Kind::int(10, 900), "Seconds for which connections drain.")
        .only_when(DRAIN, ON)
        .required()
        .field("ConnectionDrainTimeout"),
    switch(
        PROXY_PROTOCOL,
        L4,
        "ProxyProtocolV2Enabled",
        "Tell backends the client's address with PROXY protocol v2.",
    ),
    Row::listener(
        "idle-timeout",
        L7,
        Kind::int(1, 60),
        "Seconds after which a connection with no request is closed.",
    )
    .default("15")
    .field("IdleTimeout"),
    Row::listener(
        "request-timeout",
        L7,
        Kind::int(1, 180),
        "Seconds to wait for a backend before answering 504.",
    )
    .default("60")
    .field("RequestTimeout"),
    switch("sticky-session", L7, "StickySession", "Keep a client with its backend by a cookie."),
    Row::listener(
        "sticky-session-type",
        L7,
        Kind::Choice(&["insert", "server"]),
        "Whether the load balancer adds a cookie or rewrites the backend's.",
    )
    .only_when("sticky-session", ON)
    .required()
    .field("StickySessionType"),
    Row::listener("cookie-timeout", L7, Kind::int(1, 86400), "Seconds for which the added cookie lasts.")
        .only_when("sticky-session-type", &["insert"])
        .required()
        .field("CookieTimeout"),
    Row::listener("cookie", L7, COOKIE, "The name of the backend's cookie.")
        .only_when("sticky-session-type", &["server"])
        .required()
        .field("Cookie"),
    switch(
        "xforwardedfor-proto",
        L7,
        "XForwardedFor_proto",
        "Pass the listener's protocol in X-Forwarded-Proto.",
    ),
    switch("xforwardedfor-slbport", L7, "XForwardedFor_SLBPORT", "Pass the listener's port in a header."),
    switch(
        "xforwardedfor-clientsrcport",
        L7,
        "XForwardedFor_ClientSrcPort",
        "Pass the client's port in a header.",
    ),
    Row::listener(
        CERTIFICATE,
        HTTPS,
        Kind::ID,
        "The server certificate. A change to a missing or expired one is refused.",
    )
    .required()
    .field("ServerCertificateId"),
    Row::listener(
        DOMAINS,
        HTTPS,
        Kind::map(&DOMAIN, ':', &Kind::ID),
        "Further certificates, picked by SNI, as domain:certificate.",
    )
    .default(""),
    Row::listener(
        "tls-cipher-policy",
        HTTPS,
        TLS_POLICIES,
        "The TLS versions and ciphers that clients may use.",
    )
    .synonyms(PRESET_TLS_POLICIES)
    .default("tls_cipher_policy_1_0")
    .field("TLSCipherPolicy"),
    switch("http2-enabled", HTTPS, "EnableHttp2", "Offer HTTP/2 to clients.").default("on"),
];

const CHECK_TYPE: &str = "health-check-type";

// These hang on one switch for TCP and UDP, and on another for HTTP and HTTPS.
const PORT: Row = Row::listener(
    CHECK_PORT,
    &[],
    Kind::Int { min: 1, max: 65535, or: Some(-520) },
    "The port to check; -520 is each backend's own.",
)
.default(BACKEND_PORT)
.field("HealthCheckConnectPort");
const INTERVAL: Row =
    Row::listener("health-check-interval", &[], Kind::int(1, 50), "Seconds between checks.")
        .default("2")
        .field("HealthCheckInterval");
const TIMEOUT: Row = Row::listener(
    "health-check-connect-timeout",
    &[],
    Kind::int(1, 300),
    "Seconds that a backend has to answer a check.",
)
.default("5")
.field("HealthCheckConnectTimeout");
const RISE: Row =
    Row::listener("healthy-threshold", &[], Kind::int(2, 10), "Passes in a row that make a backend healthy.")
        .default("3")
        .field("HealthyThreshold");
const FALL: Row = Row::listener(
    "unhealthy-threshold",
    &[],
    Kind::int(2, 10),
    "Failures in a row that make a backend unhealthy.",
)
.default("3")
.field("UnhealthyThreshold");
const PATH: Kind = Kind::text("/[!-~]{0,79}", "a path of up to 80 characters that begins with /");
const URI: Row = Row::listener("health-check-uri", &[], PATH, "The path that an HTTP check asks for.")
    .field("HealthCheckURI");
const HOST_NAME: Kind = Kind::text(r"\$_ip|[A-Za-z0-9.-]{1,80}", "$_ip, or 1 to 80 letters, digits and .-");
const HOST: Row = Row::listener(
    CHECK_DOMAIN,
    &[],
    HOST_NAME,
    "The Host header of an HTTP check; $_ip is the backend's address.",
)
.default(BACKEND_ADDRESS)
.field("HealthCheckDomain");
const CLASSES: Kind =
    Kind::List { of: &Kind::Choice(&["http_2xx", "http_3xx", "http_4xx", "http_5xx"]), max: 4 };
const CODES: Row =
    Row::listener("health-check-httpcode", &[], CLASSES, "The answers that pass an HTTP check.")
        .default("http_2xx")
        .field("HealthCheckHttpCode");

const fn on_l4(row: Row) -> Row {
    Row { scope: Scope::Listener(L4), ..row }.only_when(CHECK_SWITCH, ON)
}

const fn on_tcp(row: Row) -> Row {
    Row { scope: Scope::Listener(TCP), ..on_l4(row) }
}

/// A UDP check waits for an error that may never come, and the cloud has timings of its own for that.
const fn on_udp_with_no_default(row: Row) -> Row {
    Row { scope: Scope::Listener(UDP), default: None, ..on_l4(row) }.keep_on_removal()
}

const fn on_tcp_with_http_check(row: Row) -> Row {
    Row { scope: Scope::Listener(TCP), ..row }.only_when(CHECK_TYPE, &["http"])
}

const fn on_l7(row: Row) -> Row {
    Row { scope: Scope::Listener(L7), ..row }.only_when(CHECK_FLAG, ON)
}

pub const HEALTH_CHECKS: &[Row] = &[
    switch(CHECK_SWITCH, L4, "HealthCheckSwitch", "Check the backends of TCP and UDP listeners.")
        .default("on"),
    switch(CHECK_FLAG, L7, "HealthCheck", "Check the backends of HTTP and HTTPS listeners."),
    Row::listener(
        CHECK_TYPE,
        TCP,
        Kind::Choice(&["tcp", "http"]),
        "Whether a check only connects, or makes an HTTP request.",
    )
    .default("tcp")
    .only_when(CHECK_SWITCH, ON)
    .field("HealthCheckType"),
    on_l4(PORT),
    on_l7(PORT),
    on_tcp(INTERVAL),
    on_udp_with_no_default(INTERVAL),
    on_l7(INTERVAL),
    on_l4(RISE),
    on_l7(RISE),
    on_l4(FALL),
    on_l7(FALL),
    on_tcp_with_http_check(URI),
    on_l7(URI),
    on_tcp_with_http_check(HOST),
    on_l7(HOST),
    on_tcp_with_http_check(CODES),
    on_l7(CODES),
    Row::listener("health-check-method", L7, Kind::Choice(&["head", "get"]), "The method of a check.")
        .default("head")
        .only_when(CHECK_FLAG, ON)
        .field("HealthCheckMethod"),
    on_tcp(TIMEOUT),
    on_udp_with_no_default(TIMEOUT),
    Row::listener(
        "health-check-timeout",
        L7,
        Kind::int(1, 300),
        "Seconds that a backend has to answer a check.",
    )
    .default("5")
    .only_when(CHECK_FLAG, ON)
    .field("HealthCheckTimeout"),
];
