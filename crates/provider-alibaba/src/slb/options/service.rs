//! Options that the core acts on, and keys that are known but do nothing.

use fairlead_model::options::{Kind, Role, Row};

use super::SKIP_ANNOTATION;

pub const ROWS: &[Row] = &[
    Row::core(
        "protocol-port",
        Role::Protocols,
        Kind::PROTOCOL_PORTS,
        "Listener protocols, as https:443,http:80. A change replaces the listener.",
    ),
    Row::core(
        "forward-port",
        Role::Redirects,
        Kind::map(&Kind::PORT, ':', &Kind::PORT),
        "Redirects from HTTP to HTTPS ports, as 80:443. No listener option applies to a redirect.",
    ),
    Row::core(
        "external-ip-type",
        Role::PublishedAddresses,
        Kind::Choice(&["eip"]),
        "Publish the EIPs that are bound to the instance, if it has any.",
    )
    .meaning(&[("eip", "bound")]),
    Row::core("hostname", Role::Hostname, Kind::NAME, "A host name to publish in place of any address."),
    Row::core(
        "backend-ip-version",
        Role::BackendFamily,
        Kind::Choice(&["ipv4", "ipv6"]),
        "Which address of a pod is registered. IPv6 needs pod backends and an IPv6 instance.",
    )
    .default("ipv4"),
    Row::bookkeeping(
        SKIP_ANNOTATION,
        "Keeps Alibaba's controller away from the Service. A take-over sets it.",
    ),
];

const NLB: &str = "it is for NLB";
const OTHER_PRODUCT: &str =
    "it picks another of Alibaba's products, and this provider makes SLB instances only";
const DNS: &str = "DNS records are not managed";

pub const IGNORED: &[Row] = &[
    Row::ignored("additional-cert-ids", NLB),
    Row::ignored("alpn", NLB),
    Row::ignored("alpn-policy", NLB),
    Row::ignored("bandwidth-package-id", NLB),
    Row::ignored("cacert", NLB),
    Row::ignored("cacert-id", NLB),
    Row::ignored("cps", NLB),
    Row::ignored("cross-zone-enabled", NLB),
    Row::ignored("ipv6-address-type", NLB),
    Row::ignored("listener-port-range", NLB),
    Row::ignored("ppv2-pvl-ep-id-enabled", NLB),
    Row::ignored("ppv2-pvl-eps-id-enabled", NLB),
    Row::ignored("ppv2-pvl-vpc-id-enabled", NLB),
    Row::ignored("preserve-client-ip", NLB),
    Row::ignored("security-group-ids", NLB),
    Row::ignored("server-group-type", NLB),
    Row::ignored("zone-maps", NLB),
    Row::ignored("tunnel-type", OTHER_PRODUCT),
    Row::ignored("type", OTHER_PRODUCT),
    Row::ignored("region", "the region is the provider's"),
    Row::ignored("slb-network-type", "it is now network-type"),
    Row::ignored("AddressType", "keys are now in lower case with dashes, as in address-type").aliases(&[
        "Bandwidth",
        "CertID",
        "ChargeType",
        "HealthCheckConnectPort",
        "HealthCheckConnectTimeout",
        "HealthCheckFlag",
        "HealthCheckInterval",
        "HealthCheckTimeout",
        "HealthCheckType",
        "HealthCheckURI",
        "HealthyThreshold",
        "ProtocolPort",
        "Region",
        "SLBNetworkType",
        "UnhealthyThreshold",
    ]),
    Row::ignored("service.beta.kubernetes.io/alibaba-cloud-private-zone-id", DNS),
    Row::ignored("service.beta.kubernetes.io/alibaba-cloud-private-zone-name", DNS),
    Row::ignored("service.beta.kubernetes.io/alibaba-cloud-private-zone-record-name", DNS),
    Row::ignored("service.beta.kubernetes.io/alibaba-cloud-private-zone-record-ttl", DNS),
];
