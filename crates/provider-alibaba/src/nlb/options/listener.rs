//! Options of listeners.

use fairlead_model::{
    Protocol,
    options::{Kind, Row},
};

use super::{ACL_SWITCH, ALL, MORE_CERTIFICATES, ON, PROXY_PROTOCOL, STREAMS, UDP, switch};
use crate::ack::options::{PRESET_TLS_POLICIES, TLS_POLICIES};

const TLS: &[Protocol] = &[Protocol::Tls];
const ONE_ID: Kind = Kind::List { of: &Kind::ID, max: 1 };
const IDLE: &str = "Seconds after which a silent connection is closed.";

const fn in_proxy_header(name: &'static str, field: &'static str, help: &'static str) -> Row {
    switch(Row::listener(name, ALL, Kind::SWITCH, help), "off").only_when(PROXY_PROTOCOL, ON).field(field)
}

pub const ROWS: &[Row] = &[
    Row::listener("idle-timeout", STREAMS, Kind::int(10, 900), IDLE).default("900").field("IdleTimeout"),
    // The sources disagree on the default and on the highest value, so none is sent unasked.
    Row::listener("idle-timeout", UDP, Kind::int(10, 90), IDLE).field("IdleTimeout"),
    Row::listener(
        "cps",
        ALL,
        Kind::int(0, 1_000_000),
        "The most new connections a second in each zone; 0 is no limit.",
    )
    .default("0")
    .field("Cps"),
    switch(
        Row::listener(
            PROXY_PROTOCOL,
            ALL,
            Kind::SWITCH,
            "Tell backends the client's address with PROXY protocol v2.",
        ),
        "off",
    )
    .field("ProxyProtocolEnabled"),
    in_proxy_header(
        "ppv2-pvl-vpc-id-enabled",
        "ProxyProtocolV2Config.Ppv2VpcIdEnabled",
        "Add the client's VPC to the PROXY header.",
    ),
    in_proxy_header(
        "ppv2-pvl-ep-id-enabled",
        "ProxyProtocolV2Config.Ppv2PrivateLinkEpIdEnabled",
        "Add the client's PrivateLink endpoint to the PROXY header.",
    ),
    in_proxy_header(
        "ppv2-pvl-eps-id-enabled",
        "ProxyProtocolV2Config.Ppv2PrivateLinkEpsIdEnabled",
        "Add the PrivateLink endpoint service to the PROXY header.",
    ),
    Row::listener(
        ACL_SWITCH,
        ALL,
        Kind::SWITCH,
        "Only off is allowed: NLB has no ACLs, and the port would be open to everyone.",
    ),
    Row::listener("cert-id", TLS, ONE_ID, "The server certificate.").required().field("CertificateIds"),
    Row::listener(
        MORE_CERTIFICATES,
        TLS,
        Kind::List { of: &Kind::ID, max: 25 },
        "Further server certificates, of which the client's server name (SNI) picks one.",
    )
    .default(""),
    switch(Row::listener("cacert", TLS, Kind::SWITCH, "Ask clients for a certificate (mutual TLS)."), "off")
        .field("CaEnabled"),
    Row::listener(
        "cacert-id",
        TLS,
        ONE_ID,
        "The CA certificate that clients' certificates are checked against.",
    )
    .only_when("cacert", ON)
    .required()
    .field("CaCertificateIds"),
    Row::listener("tls-cipher-policy", TLS, TLS_POLICIES, "The TLS versions and ciphers.")
        .synonyms(PRESET_TLS_POLICIES)
        .default("tls_cipher_policy_1_0")
        .field("SecurityPolicyId"),
    switch(Row::listener("alpn", TLS, Kind::SWITCH, "Agree on an application protocol with clients."), "off")
        .field("AlpnEnabled"),
    Row::listener(
        "alpn-policy",
        TLS,
        Kind::Choice(&["HTTP1Only", "HTTP2Only", "HTTP2Optional", "HTTP2Preferred"]),
        "Which protocols are offered.",
    )
    .only_when("alpn", ON)
    .required()
    .field("AlpnPolicy"),
];
