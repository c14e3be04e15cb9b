//! The annotations of Alibaba's edge controller.

use fairlead_model::{
    Protocol::{self, Tcp, Udp},
    options::{Kind, Role, Row, Table},
};

// The options that code refers to.
pub const CHECK_INTERVAL: &str = "check-interval";
pub const CHECK_TIMEOUT: &str = "health-check-connect-timeout";
pub const NETWORK: &str = "alibabacloud.com/ens-network-id";
pub const PERSISTENCE: &str = "persistence-timeout";
pub const SCHEDULER: &str = "scheduler";
pub const SITE: &str = "alibabacloud.com/ens-region-id";
pub const VSWITCH: &str = "alibabacloud.com/ens-vswitch-id";

pub const TABLE: Table = Table {
    prefixes: &["service.beta.kubernetes.io/alibaba-cloud-loadbalancer-"],
    rows: fairlead_model::join_rows![POOL, INSTANCE, EIP, LISTENER, SERVICE],
};

const VSWITCHES: Kind =
    Kind::text(r"[A-Za-z0-9][\w.-]{0,127}(\s*,\s*[\w.-]{0,128})*", "vSwitch IDs, separated by commas");
const SPEC: Kind = Kind::text(r"elb(\.[a-z0-9]{1,20}){1,4}", "an ELB type such as elb.s1.small");
const POST_PAID: Kind = Kind::Choice(&["PostPaid"]);
const BOTH: &[Protocol] = &[Tcp, Udp];

const POOL: &[Row] = &[
    Row::instance(SITE, Kind::ID, "On the NodePool: its edge site, such as cn-chengdu-telecom-3.")
        .field("EnsRegionId")
        .on_pool()
        .required()
        .immutable(),
    Row::instance(NETWORK, Kind::ID, "On the NodePool: the network of its nodes.")
        .field("NetworkId")
        .on_pool()
        .required()
        .immutable(),
    Row::instance(VSWITCH, VSWITCHES, "On the NodePool: its vSwitches. New instances go in the first.")
        .field("VSwitchId")
        .on_pool()
        .required()
        .immutable(),
];

const INSTANCE: &[Row] = &[
    Row::instance("spec", SPEC, "The size of the instance.")
        .field("LoadBalancerSpec")
        .default("elb.s2.small")
        .immutable(),
    Row::instance("pay-type", POST_PAID, "How the instance is billed.")
        .field("PayType")
        .default("PostPaid")
        .immutable(),
    Row::core(
        "address-type",
        Role::Exposure,
        Kind::Choice(&["internet", "intranet"]),
        "With internet, the instance gets an EIP.",
    )
    .meaning(&[("internet", "public"), ("intranet", "private")])
    .default("internet")
    .immutable(),
    Row::core(
        "managed-by-user",
        Role::UserManaged,
        Kind::BOOL,
        "Create no instance and no EIP, and wait for the ID of an existing instance in each pool.",
    )
    .default("false")
    .immutable(),
    Row::core(
        "id",
        Role::InstanceId,
        Kind::ID,
        "On the PoolService: the existing instance for that pool. It is never deleted.",
    )
    .immutable(),
];

const EIP: &[Row] = &[
    Row::address("eip-bandwidth", Kind::int(5, 10_000), "The EIP's peak bandwidth, in Mbit/s.")
        .field("Bandwidth")
        .default("10"),
    Row::address(
        "eip-isp",
        Kind::Choice(&["cmcc", "unicom", "telecom"]),
        "The EIP's carrier, which the site must offer. Unset: the cloud picks one.",
    )
    .field("Isp")
    .synonyms(&[("elecom", "telecom")])
    .immutable(),
    Row::address("eip-instance-charge-type", POST_PAID, "How the EIP is billed.")
        .field("InstanceChargeType")
        .default("PostPaid")
        .immutable(),
    Row::address(
        "eip-internet-charge-type",
        Kind::Choice(&["95BandwidthByMonth"]),
        "How the EIP's traffic is billed.",
    )
    .field("InternetChargeType")
    .default("95BandwidthByMonth")
    .immutable(),
];

const fn check_interval(on: &'static [Protocol]) -> Row {
    Row::listener(CHECK_INTERVAL, on, Kind::int(1, 50), "Seconds between health checks.")
        .aliases(&["health-check-interval"])
        .field("HealthCheckInterval")
}

const fn check_timeout(on: &'static [Protocol]) -> Row {
    let help = "Seconds that a health check may take. The interval counts if it is longer.";
    Row::listener(CHECK_TIMEOUT, on, Kind::int(1, 300), help).field("HealthCheckConnectTimeout")
}

const LISTENER: &[Row] = &[
    Row::listener(SCHEDULER, BOTH, Kind::Choice(&["rr", "wrr", "wlc", "sch", "qch", "iqch"]), "How a node is picked: in turn, by weight, by fewest connections, or by a hash of the client's address, QUIC ID or iQUIC CID.")
        .field("Scheduler")
        .default("rr"),
    Row::listener(PERSISTENCE, &[Tcp], Kind::int(0, 3600), "Seconds for which a client stays with one node. 0 is off.")
        .field("PersistenceTimeout")
        .default("0"),
    Row::listener("established-timeout", &[Tcp], Kind::int(10, 900), "Seconds after which an idle connection is closed.")
        .field("EstablishedTimeout")
        .default("500"),
    Row::listener("healthy-threshold", BOTH, Kind::int(2, 10), "Passed checks in a row that make a node healthy.")
        .field("HealthyThreshold")
        .default("3"),
    Row::listener("unhealthy-threshold", BOTH, Kind::int(2, 10), "Failed checks in a row that make a node unhealthy.")
        .field("UnhealthyThreshold")
        .default("3"),
    check_interval(&[Tcp]).default("2"),
    check_interval(&[Udp]).default("5"),
    check_timeout(&[Tcp]).default("5"),
    check_timeout(&[Udp]).default("10"),
];

const SERVICE: &[Row] = &[
    Row::core("backend-label", Role::NodeLabels, Kind::LABELS, "Use only those of the pool's nodes that have all these labels."),
    Row::core("backend-weight", Role::NodeWeights, Kind::map(&Kind::NAME, '=', &Kind::WEIGHT), "Weights by node name, as base=50,node1=80. Other nodes get that of base.")
        .default("base=100"),
    Row::core("remove-unscheduled-backend", Role::RemoveCordoned, Kind::SWITCH, "Leave out cordoned nodes.")
        .meaning(&[("on", "true"), ("off", "false")])
        .default("off"),
    Row::core("service.openyurt.io/elb-force-override-listeners", Role::ForceOverride, Kind::BOOL, "On an existing instance, take the Service's ports from listeners that no controller made. Sharing needs it.")
        .aliases(&["force-override-listeners"])
        .default("false"),
    Row::ignored("vswitch-id", "the vSwitch is the NodePool's"),
    Row::ignored("eip-id", "to use your own EIP, bind it to your own instance and set managed-by-user"),
    Row::ignored("ip-version", "ELBs are IPv4 only"),
    Row::ignored("health-check-connect-port", "health checks go to the nodePort"),
    Row::ignored("protocol-port", "listeners are TCP or UDP, as the Service's ports say"),
];

#[cfg(test)]
mod tests {
    #[test]
    fn the_table_has_no_flaw() {
        assert_eq!(super::TABLE.flaws(), [""; 0]);
    }
}
