//! The annotations of Alibaba's controller for SLB.

mod instance;
mod listener;
mod service;

use fairlead_model::options::Table;

use crate::ack;
pub use crate::ack::options::{DELETE_PROTECTION, MODIFICATION_PROTECTION, NAME, RESOURCE_GROUP};

// The options that code refers to.
pub const ACL_ID: &str = "acl-id";
pub const ACL_STATUS: &str = "acl-status";
pub const ACL_TYPE: &str = "acl-type";
pub const BANDWIDTH: &str = "bandwidth";
pub const CERTIFICATE: &str = "cert-id";
pub const CHARGE_TYPE: &str = "charge-type";
pub const CHECK_DOMAIN: &str = "health-check-domain";
pub const CHECK_FLAG: &str = "health-check-flag";
pub const CHECK_PORT: &str = "health-check-connect-port";
pub const CHECK_SWITCH: &str = "health-check-switch";
pub const DOMAINS: &str = "domain-extensions";
pub const DRAIN: &str = "connection-drain";
pub const SKIP_ANNOTATION: &str = "service.beta.kubernetes.io/class";
pub const INSTANCE_CHARGE_TYPE: &str = "instance-charge-type";
pub const IP: &str = "ip";
pub const IP_VERSION: &str = "ip-version";
pub const NETWORK_TYPE: &str = "network-type";
pub const PROXY_PROTOCOL: &str = "proxy-protocol";
pub const SPEC: &str = "spec";
pub const VSWITCH: &str = "vswitch-id";

/// The value of [`CHECK_PORT`] that stands for each backend's own port.
pub const BACKEND_PORT: &str = "-520";
/// The value of [`CHECK_DOMAIN`] that stands for each backend's own address.
pub const BACKEND_ADDRESS: &str = "$_ip";

pub const TABLE: Table = Table {
    prefixes: ack::options::PREFIXES,
    rows: fairlead_model::join_rows![
        ack::options::ROWS,
        instance::ROWS,
        listener::ROWS,
        listener::HEALTH_CHECKS,
        service::ROWS,
        service::IGNORED
    ],
};

#[cfg(test)]
mod tests {
    #[test]
    fn the_table_has_no_flaw() {
        assert_eq!(super::TABLE.flaws(), [""; 0]);
    }
}
