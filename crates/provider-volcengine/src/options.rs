//! VKE's annotations.

use fairlead_model::{
    Protocol,
    options::{Kind, Role, Row, Table},
};

// The options that are handled by name somewhere.
pub const NAME: &str = "name";
pub const SUBNET: &str = "subnet-id";
pub const BILLING: &str = "billing-type";
pub const SPEC: &str = "spec";
pub const SYNC_FIELDS: &str = "sync-fields";
pub const PROTECTION: &str = "modification-protection-status";
pub const MASTER_ZONE: &str = "master-zone-id";
pub const SLAVE_ZONE: &str = "slave-zone-id";
pub const ENI_ADDRESS: &str = "eni-address";
pub const ENI_COUNT: &str = "eni-address-number";
pub const EIP_BILLING: &str = "eip-billing-type";
pub const EIP_BANDWIDTH: &str = "bandwidth";
pub const PACKAGE: &str = "eip-BandwidthPackageId";
pub const PERSISTENCE: &str = "persistence-timeout";
pub const PROXY_PROTOCOL: &str = "proxy-protocol";
pub const DRAIN: &str = "connection-drain";
pub const ACL_STATUS: &str = "acl-status";
pub const ACL_TYPE: &str = "acl-type";
pub const ACL_IDS: &str = "acl-id";
pub const CERT_SOURCE: &str = "cert-source";
pub const CERT: &str = "cert-id";
pub const MUTUAL_TLS: &str = "ca-enabled";
pub const CHECK: &str = "health-check-flag";
pub const CHECK_INTERVAL: &str = "health-check-interval";
pub const CHECK_TIMEOUT: &str = "health-check-connect-timeout";
pub const CHECK_DOMAIN: &str = "health-check-domain";
pub const UDP_REQUEST: &str = "health-check-udp-request";
pub const UDP_EXPECT: &str = "health-check-udp-expect";

pub const BY_SPEC: &str = "2";
pub const BY_USAGE: &str = "3";
/// The EIP's fields, as `CreateLoadBalancer` takes them.
pub const EIP_FIELDS: &str = "EipBillingConfig.";

pub const INSTANCE_ID: Kind = Kind::text("clb-[A-Za-z0-9_-]{1,124}", "the ID of a CLB instance, clb-...");

const INSTANCE_NAME: Kind = Kind::text(
    r"[A-Za-z0-9\x{4e00}-\x{9fa5}][A-Za-z0-9\x{4e00}-\x{9fa5}._-]{0,127}",
    "up to 128 letters, digits, Chinese characters and ._-, with no punctuation first",
);
const LINES: Kind = Kind::Choice(&[
    "BGP",
    "SingleLine_BGP",
    "Static_BGP",
    "Fusion_BGP",
    "ChinaMobile",
    "ChinaTelecom",
    "ChinaUnicom",
    "ChinaMobile_Value",
    "ChinaUnicom_Value",
    "ChinaTelecom_Value",
]);
const SPECS: Kind = Kind::Choice(&["small_1", "small_2", "medium_1", "medium_2", "large_1", "large_2"]);
/// The pattern has no class for the letters of all languages, so a rule checks the alphabet.
const TAGS: Kind = Kind::map(
    &Kind::text("[^=,]{1,128}", "a key of up to 128 letters, digits, spaces and _.:/+-@"),
    '=',
    &Kind::text("[^,]{0,256}", "a value of up to 256 of those and ="),
);
const TLS_POLICIES: Kind = Kind::Choice(&[
    "default_policy",
    "tls_cipher_policy_1_0",
    "tls_cipher_policy_1_1",
    "tls_cipher_policy_1_2",
    "tls_cipher_policy_1_2_strict",
    "tls_cipher_policy_1_2_strict_with_1_3",
    "tls_cipher_policy_1_3",
]);
const DATAGRAM: Kind = Kind::text("[A-Za-z0-9]{1,64}", "up to 64 letters and digits");
const DOMAIN: Kind = Kind::text(
    "[A-Za-z0-9][A-Za-z0-9.-]{1,126}[A-Za-z0-9]",
    "a host name of up to 128 characters, with a dot",
);
const PATH: Kind =
    Kind::text("/[A-Za-z0-9_/.%?#&=-]{0,127}", "a path from /, of up to 128 letters, digits and -_/.%?#&=");
const STATUS_CLASSES: Kind =
    Kind::List { of: &Kind::Choice(&["http_2xx", "http_3xx", "http_4xx", "http_5xx"]), max: 4 };

const ALL: &[Protocol] = Protocol::L4_AND_L7;
const L4: &[Protocol] = Protocol::L4;
const L7: &[Protocol] = Protocol::L7;
const TCP: &[Protocol] = &[Protocol::Tcp];
const UDP: &[Protocol] = &[Protocol::Udp];
const HTTPS: &[Protocol] = &[Protocol::Https];
const ON: &[&str] = &["on"];

const fn fixed(name: &'static str, kind: Kind, help: &'static str) -> Row {
    Row::instance(name, kind, help).immutable()
}

const fn l7_timeout(name: &'static str, min: i64, max: i64, help: &'static str) -> Row {
    Row::listener(name, L7, Kind::int(min, max), help).keep_on_removal()
}

const fn check(name: &'static str, on: &'static [Protocol], kind: Kind, help: &'static str) -> Row {
    Row::listener(name, on, kind, help).only_when(CHECK, ON)
}

#[rustfmt::skip]
pub const TABLE: Table = Table {
    prefixes: &["service.beta.kubernetes.io/volcengine-loadbalancer-"],
    rows: &[
        // The instance.
        Row::core("id", Role::InstanceId, INSTANCE_ID, "An existing instance in the provider's VPC. It is never deleted.")
            .immutable(),
        fixed(NAME, INSTANCE_NAME, "The name of a new instance. Unset: k8s- and the digits of the Service's UID.")
            .field("LoadBalancerName"),
        fixed(SUBNET, Kind::ID, "The subnet of a new instance. Unset: the provider's first subnet.")
            .field("SubnetId"),
        Row::core("address-type", Role::Exposure, Kind::Choice(&["PUBLIC", "PRIVATE"]), "Whether the instance comes with an EIP.")
            .meaning(&[("PUBLIC", "public"), ("PRIVATE", "private")]).default("PUBLIC").immutable(),
        Row::instance(BILLING, Kind::Choice(&[BY_SPEC, BY_USAGE]), "Pay by spec (2) or by usage (3). An edit converts the instance.")
            .default(BY_SPEC).field("LoadBalancerBillingType"),
        Row::instance(SPEC, SPECS, "The size of the instance. An edit takes effect only with sync-fields.")
            .default("small_1").field("LoadBalancerSpec").only_when(BILLING, &[BY_SPEC]).editable_with(SYNC_FIELDS),
        Row::instance(SYNC_FIELDS, Kind::Choice(&[SPEC]), "Lets the spec annotation resize the instance. It can be added at any time."),
        fixed(MASTER_ZONE, Kind::ID, "The primary zone. Unset: that of the subnet.")
            .field("MasterZoneId"),
        fixed(SLAVE_ZONE, Kind::ID, "The standby zone. It needs master-zone-id, and must differ from it.")
            .field("SlaveZoneId"),
        Row::instance(PROTECTION, Kind::Choice(&["NonProtection", "ConsoleProtection"]), "Whether the console refuses to edit or delete the instance.")
            .default("ConsoleProtection").field("ModificationProtectionStatus"),
        fixed(ENI_ADDRESS, Kind::Ip, "The private IPv4 address, a free one of the subnet. It excludes eni-address-number.")
            .field("EniAddress"),
        fixed(ENI_COUNT, Kind::int(1, 5), "How many addresses a private instance gets. It excludes eni-address.")
            .field("EniAddressNum"),
        Row::core("additional-resource-tags", Role::Tags, TAGS, "Up to 18 tags for a new instance. They cannot be edited, but an empty value removes them.")
            .immutable(),

        // Its EIP.
        fixed("isp-type", LINES, "The EIP's line. All but BGP must be enabled for the account.")
            .default("BGP").field("EipBillingConfig.ISP"),
        fixed(EIP_BILLING, Kind::Choice(&["2", "3"]), "Pay for the EIP by bandwidth (2) or by traffic (3).")
            .default("3").field("EipBillingConfig.EipBillingType"),
        fixed(EIP_BANDWIDTH, Kind::int(1, 500), "The EIP's cap in Mbps; at most 200 when it is paid by traffic.")
            .default("1").field("EipBillingConfig.Bandwidth"),
        Row::instance(PACKAGE, Kind::ID, "A shared bandwidth package for the EIP, which replaces its own cap and billing.")
            .default("").field("EipBillingConfig.BandwidthPackageId"),

        // Backends and status.
        Row::core("pass-through", Role::Backends, Kind::BOOL, "Send traffic straight to pods. It needs VPC-CNI, and pods on VCI need it.")
            .meaning(&[("true", "pods"), ("false", "nodes")]).default("false"),
        Row::core("server-group-id", Role::JoinGroups, Kind::GROUP_PORTS, "With id: existing server groups to join, as <group>:<Service port>. Their listeners and other backends are left alone."),
        Row::core("weight", Role::Weight, Kind::WEIGHT, "With server-group-id: the weight of each of the Service's backends.")
            .aliases(&["weights"]).default("100"),
        Row::core("display-internal-ip", Role::PublishedAddresses, Kind::BOOL, "List a public instance's private address in the status, after its EIP.")
            .meaning(&[("true", "all"), ("false", "main")]).default("false"),
        Row::core("ip-mode", Role::IpMode, Kind::Choice(&["VIP", "Proxy"]), "The same as fairlead.dev/ip-mode."),

        // Listeners.
        Row::core("protocol-port", Role::Protocols, Kind::PROTOCOL_PORTS, "Makes TCP ports HTTP or HTTPS, as in https:443,http:80. An edit replaces the listener."),
        Row::listener("scheduler", ALL, Kind::Choice(&["wrr", "wlc", "sh"]), "Weighted round robin, weighted least connections, or a hash of the source address.")
            .default("wrr").field("Scheduler"),
        Row::listener("listener-bandwidth", ALL, Kind::Int { min: 1, max: 100_000, or: Some(-1) }, "Mbps that each listener reserves of what the spec allows; -1 shares the rest.")
            .default("-1").field("Bandwidth"),
        Row::listener("established-timeout", TCP, Kind::int(10, 900), "Seconds until an idle TCP connection is dropped.")
            .default("900").field("EstablishedTimeout"),
        Row::listener("established-timeout", UDP, Kind::int(1, 300), "Seconds until an idle UDP flow is forgotten.")
            .default("90").field("EstablishedTimeout"),
        Row::listener(PERSISTENCE, L4, Kind::int(0, 3600), "Seconds for which a client address keeps its backend; 0 is off.")
            .default("0").field("PersistenceTimeout"),
        Row::listener(PROXY_PROTOCOL, L4, Kind::Choice(&["standard", "off"]), "Tell backends the client's address with PROXY protocol.")
            .default("off").field("ProxyProtocolType"),
        Row::listener(DRAIN, L4, Kind::SWITCH, "Let connections to a removed or unhealthy backend finish.")
            .default("off").field("ConnectionDrainEnabled"),
        Row::listener("connection-drain-timeout", L4, Kind::int(0, 900), "Seconds that such connections get; 0 resets them at once.")
            .field("ConnectionDrainTimeout").only_when(DRAIN, ON).required(),

        // Access control.
        Row::listener(ACL_STATUS, ALL, Kind::SWITCH, "Apply your own ACLs. It excludes loadBalancerSourceRanges.")
            .default("off").field("AclStatus").guarding(),
        Row::listener(ACL_TYPE, ALL, Kind::Choice(&["white", "black"]), "Whether the ACLs list the clients to admit or to refuse.")
            .field("AclType").only_when(ACL_STATUS, ON).required().guarding(),
        Row::listener(ACL_IDS, ALL, Kind::List { of: &Kind::ID, max: 5 }, "The ACLs to apply.")
            .field("AclIds").only_when(ACL_STATUS, ON).required().guarding(),

        // TLS.
        Row::listener(CERT_SOURCE, HTTPS, Kind::Choice(&["clb", "cert_center"]), "Where the server certificate is kept: in CLB or in the Certificate Center.")
            .default("clb").field("CertificateSource"),
        Row::listener(CERT, HTTPS, Kind::ID, "The server certificate.")
            .field("CertificateId").required(),
        Row::listener("security-policy-id", HTTPS, TLS_POLICIES, "The TLS versions and ciphers to offer.")
            .default("default_policy").field("SecurityPolicyId"),
        Row::listener(MUTUAL_TLS, HTTPS, Kind::SWITCH, "Demand a certificate from each client.")
            .default("off").field("CAEnabled"),
        Row::listener("ca-cert-id", HTTPS, Kind::ID, "The CA that clients' certificates must come from.")
            .field("CACertificateId").only_when(MUTUAL_TLS, ON).required(),

        // HTTP timeouts.
        l7_timeout("keepalive-timeout", 0, 900, "Seconds that an idle client connection stays open; 0 turns keep-alive off.")
            .default("75").field("KeepaliveTimeout"),
        l7_timeout("client-header-timeout", 30, 120, "Seconds that a client has to send its headers.")
            .default("60").field("ClientHeaderTimeout"),
        l7_timeout("client-body-timeout", 30, 120, "Seconds that a client may pause while it sends a body.")
            .default("60").field("ClientBodyTimeout"),
        l7_timeout("send-timeout", 1, 3600, "Seconds that a client may pause while it reads a response.")
            .default("60").field("SendTimeout"),
        l7_timeout("proxy-read-timeout", 30, 3600, "Seconds that a backend may pause while it responds.")
            .default("60").field("ProxyReadTimeout"),
        l7_timeout("proxy-send-timeout", 30, 3600, "Seconds that a backend may pause while it reads a request.")
            .default("60").field("ProxySendTimeout"),
        l7_timeout("proxy-connect-timeout", 4, 120, "Seconds to connect to a backend; best above the health check's timeout.")
            .default("4").field("ProxyConnectTimeout"),

        // Health checks.
        Row::listener(CHECK, ALL, Kind::SWITCH, "Probe backends in the listener's protocol, and avoid those that fail.")
            .default("off").field("HealthCheck.Enabled"),
        check(CHECK_INTERVAL, ALL, Kind::int(1, 300), "Seconds between probes.")
            .default("2").field("HealthCheck.Interval"),
        check(CHECK_TIMEOUT, ALL, Kind::int(1, 60), "Seconds that a probe may take; at most the interval.")
            .default("2").field("HealthCheck.Timeout"),
        check("healthy-threshold", ALL, Kind::int(2, 10), "Passes in a row that make a backend healthy.")
            .default("3").field("HealthCheck.HealthyThreshold"),
        check("unhealthy-threshold", ALL, Kind::int(2, 10), "Failures in a row that make a backend unhealthy.")
            .default("3").field("HealthCheck.UnhealthyThreshold"),
        check(UDP_REQUEST, UDP, DATAGRAM, "The datagram that a probe sends. It needs health-check-udp-expect.")
            .default("").field("HealthCheck.UdpRequest"),
        check(UDP_EXPECT, UDP, DATAGRAM, "The reply of a healthy backend. It needs health-check-udp-request.")
            .default("").field("HealthCheck.UdpExpect"),
        check("health-check-method", L7, Kind::Choice(&["GET", "HEAD"]), "The probe's method.")
            .default("GET").field("HealthCheck.Method"),
        check(CHECK_DOMAIN, L7, DOMAIN, "The probe's Host header. Unset: the backend's address.")
            .default("").field("HealthCheck.Domain"),
        check("health-check-uri", L7, PATH, "The probe's path.")
            .default("/").field("HealthCheck.URI"),
        check("health-check-http-code", L7, STATUS_CLASSES, "The statuses that count as healthy.")
            .default("http_2xx").field("HealthCheck.HttpCode"),

        // What VKE's controller writes for itself.
        Row::core("service.beta.kubernetes.io/system-volcengine-loadbalancer-create-response-id", Role::InheritedId, INSTANCE_ID, "Written by VKE: the instance that it made. Read only under fairlead.dev/take-over."),
        Row::bookkeeping("service.beta.kubernetes.io/system-volcengine-loadbalancer-last-applied-annotations", "Written by VKE for itself."),
    ],
};

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_table_has_no_flaws() {
        assert_eq!(TABLE.flaws(), [""; 0]);
    }

    #[test]
    fn it_has_the_53_keys_of_the_annotation_page_and_3_more() {
        let names: BTreeSet<_> = TABLE.rows.iter().map(|row| row.name).collect();
        assert_eq!(names.iter().filter(|name| !name.contains('/')).count(), 53 + 3);
    }
}
