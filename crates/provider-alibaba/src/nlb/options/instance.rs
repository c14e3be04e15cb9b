//! Options of the instance, those that the core acts on, and keys that are known but do nothing.

use fairlead_model::options::{Kind, Role, Row};

use super::{CROSS_ZONE, IP_VERSION, IPV6_EXPOSURE, NO_ACLS, PACKAGE, SECURITY_GROUPS, switch};
use crate::{
    ack::options::{DELETE_PROTECTION, MODIFICATION_PROTECTION, NAME},
    nlb::zones,
};

const INSTANCE_NAME: Kind = Kind::text(
    r"[A-Za-z\x{4e00}-\x{9fff}][A-Za-z0-9\x{4e00}-\x{9fff}._-]{1,127}",
    "2 to 128 letters, Chinese characters, digits and ._-, beginning with a letter or a Chinese character",
);
const ZONE: Kind = Kind::text(
    r"[a-z0-9-]{1,64}:[A-Za-z0-9-]{1,64}(:([0-9]{1,3}(\.[0-9]{1,3}){3})?(:[A-Za-z0-9-]{1,64})?)?",
    "zone:vSwitch, perhaps with :private address and then :EIP ID, where the address may be empty",
);
const TAG: Kind = Kind::text(
    r"[A-Za-z0-9_.:/+@-]{1,64}(\s*=\s*[A-Za-z0-9_.:/=+@-]{0,128})?",
    "key=value or key, of letters, digits and _.:/+@-, with a key of up to 64 characters and a value of up to 128",
);
const PROTOCOL_PORTS: Kind = Kind::Pairs {
    key: &Kind::Choice(&["tcp", "udp", "tcpssl", "tls"]),
    separator: ':',
    value: &Kind::PORT,
    unique: false,
};
const PORT_RANGES: Kind =
    Kind::map(&Kind::text("[0-9]{1,5}-[0-9]{1,5}", "first port-last port"), ':', &Kind::PORT);

pub const ROWS: &[Row] = &[
    Row::instance(NAME, INSTANCE_NAME, "The instance's name. Unset: `a` and the first 31 digits of the Service's UID.")
        .default("")
        .field("LoadBalancerName"),
    Row::instance(zones::OPTION, Kind::List { of: &ZONE, max: zones::MOST }, "The instance's zones, two at least. A zone that is left out loses its addresses. Unset: the zones of the provider's subnets.")
        .met_by(zones::is_met_by)
        .claiming(zones::eips),
    Row::instance(IP_VERSION, Kind::Choice(&["ipv4", "DualStack"]), "With DualStack, each zone has an IPv6 address too. Its vSwitch must have IPv6.")
        .default("ipv4")
        .field("AddressIpVersion")
        .immutable(),
    Row::instance(IPV6_EXPOSURE, Kind::Choice(&["internet", "intranet"]), "Whether the IPv6 addresses are on the internet, which needs an IPv6 gateway in the VPC.")
        .only_when(IP_VERSION, &["DualStack"])
        .default("intranet")
        .field("Ipv6AddressType")
        .by_consent(),
    Row::instance(SECURITY_GROUPS, Kind::List { of: &Kind::ID, max: 4 }, "Security groups of your own, all of one type. No port opens until the instance has joined them. Source ranges take one of its four places.")
        .default("")
        .guarding()
        .by_consent(),
    Row::instance(PACKAGE, Kind::ID, "The shared bandwidth package for the instance's EIPs.").default("").field("BandwidthPackageId"),
    switch(Row::instance(CROSS_ZONE, Kind::SWITCH, "Whether a zone forwards to backends in the others."), "on").field("CrossZoneEnabled"),
    switch(Row::instance(DELETE_PROTECTION, Kind::SWITCH, "Guards against deletion in the console and the API, but not against deleting the Service."), "on")
        .field("DeletionProtectionConfig.Enabled"),
    Row::instance(MODIFICATION_PROTECTION, Kind::Choice(&["ConsoleProtection", "NonProtection"]), "Whether the console refuses to edit the instance.")
        .default("ConsoleProtection")
        .field("ModificationProtectionConfig.Status"),
    // An instance holds 20 tags, and our owner tags and the vendor's tags take four.
    Row::core("additional-resource-tags", Role::Tags, Kind::List { of: &TAG, max: 16 }, "Tags for the instance. Those that others added are left alone."),
    Row::core("protocol-port", Role::Protocols, PROTOCOL_PORTS, "Listener protocols, as TCPSSL:443,TCP:80. TLS is another name for TCPSSL. A change replaces the listener."),
    Row::core("listener-port-range", Role::PortRanges, PORT_RANGES, "Ranges to listen on in place of ports of the Service, as 1000-2000:80. Each port leads to the same port of a pod, so it needs pod backends. A change replaces the listener."),
    Row::core("backend-ip-version", Role::BackendFamily, Kind::Choice(&["ipv4", "ipv6", "DualStack"]), "Which addresses of a pod are registered. With both, a client stays in its family. IPv6 needs pod backends and a DualStack instance.")
        .meaning(&[("ipv4", "ipv4"), ("ipv6", "ipv6"), ("DualStack", "dual")])
        .default("ipv4"),
    Row::bookkeeping("type", "Tells Alibaba's controller which product to use. Here the provider decides."),
];

const SLB: &str = "it is for SLB";

pub const IGNORED: &[Row] = &[
    Row::ignored("acl-id", NO_ACLS).aliases(&["acl-type"]),
    Row::ignored("vswitch-id", "NLB takes its vSwitches from zone-maps").aliases(&[
        "master-zoneid",
        "slave-zoneid",
        "ip",
    ]),
    Row::ignored("health-check-switch", "on NLB, it is health-check-flag"),
    Row::ignored("health-check-timeout", "on NLB, it is health-check-connect-timeout"),
    Row::ignored("established-timeout", "on NLB, it is idle-timeout"),
    Row::ignored("hostname", "an NLB has a host name of its own").aliases(&["external-ip-type"]),
    Row::ignored("spec", SLB).aliases(&[
        "instance-charge-type",
        "charge-type",
        "bandwidth",
        "network-type",
        "persistence-timeout",
    ]),
    Row::ignored("forward-port", "NLB has no HTTP listeners").aliases(&[
        "request-timeout",
        "sticky-session",
        "sticky-session-type",
        "cookie",
        "cookie-timeout",
        "http2-enabled",
        "domain-extensions",
        "xforwardedfor-proto",
        "xforwardedfor-slbport",
        "xforwardedfor-clientsrcport",
    ]),
    Row::ignored("region", "the region is the provider's"),
];
