//! The annotations of Alibaba's controller for NLB.

mod group;
mod instance;
mod listener;

use fairlead_cloud_client::wire::Params;
use fairlead_model::{
    Options, Protocol,
    options::{Kind, Part, Row, Table, items},
};
use serde_json::{Map, Value};

use crate::ack;

// The options that code refers to.
pub const ACL_SWITCH: &str = "acl-status";
pub const CHECK_FLAG: &str = "health-check-flag";
pub const CHECK_INTERVAL: &str = "health-check-interval";
pub const CHECK_PORT: &str = "health-check-connect-port";
pub const CHECK_TIMEOUT: &str = "health-check-connect-timeout";
pub const CHECK_TYPE: &str = "health-check-type";
pub const CLIENT_IP: &str = "preserve-client-ip";
pub const CROSS_ZONE: &str = "cross-zone-enabled";
pub const GROUP_TYPE: &str = "server-group-type";
pub const IP_VERSION: &str = "ip-version";
pub const IPV6_EXPOSURE: &str = "ipv6-address-type";
pub const MORE_CERTIFICATES: &str = "additional-cert-ids";
pub const PACKAGE: &str = "bandwidth-package-id";
pub const PROXY_PROTOCOL: &str = "proxy-protocol";
pub const SECURITY_GROUPS: &str = "security-group-ids";

pub const NO_ACLS: &str = "NLB has no ACLs; use loadBalancerSourceRanges, or security-group-ids";

const ALL: &[Protocol] = &[Protocol::Tcp, Protocol::Udp, Protocol::Tls];
const STREAMS: &[Protocol] = &[Protocol::Tcp, Protocol::Tls];
const UDP: &[Protocol] = &[Protocol::Udp];
const ON: &[&str] = &["on"];

pub const TABLE: Table = Table {
    prefixes: ack::options::PREFIXES,
    rows: fairlead_model::join_rows![
        ack::options::ROWS,
        instance::ROWS,
        listener::ROWS,
        group::ROWS,
        instance::IGNORED
    ],
};

/// The annotations say `on` and `off` where the API says `true` and `false`.
const fn switch(row: Row, default: &'static str) -> Row {
    row.synonyms(&[("true", "on"), ("false", "off")]).default(default)
}

/// Adds each option that has an API field, in the form that the field takes.
pub fn with_options(mut params: Params, part: Part, options: &Options) -> Params {
    const JSON_FIELD: &str = "ProxyProtocolV2Config";
    let mut json = Map::new();
    for row in TABLE.of(part).filter(|row| !row.field.is_empty()) {
        let Some(value) = options.get(row.name).filter(|value| !value.is_empty()) else { continue };
        if let Some((JSON_FIELD, field)) = row.field.split_once('.') {
            json.insert(field.to_owned(), (value == "on").into());
        } else if row.kind == Kind::SWITCH {
            params = params.set(row.field, value == "on");
        } else if matches!(row.kind, Kind::List { .. }) {
            params = params.list(row.field, items(value));
        } else {
            params = params.set(row.field, value);
        }
    }
    params.maybe(JSON_FIELD, (!json.is_empty()).then_some(Value::Object(json)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_table_has_no_flaw() {
        assert_eq!(super::TABLE.flaws(), [""; 0]);
    }
}
