//! A made-up cloud for the model's own tests.

use crate::{
    Capabilities, Policy, Protocol, Reading, ServiceFacts, ServicePort, Transport,
    options::{Kind, Role, Row, Table},
    read,
};

const ROWS: &[Row] = &[
    Row::core("network", Role::Exposure, Kind::Choice(&["wan", "lan"]), "Exposure.")
        .meaning(&[("wan", "public"), ("lan", "private")]),
    Row::core("protocols", Role::Protocols, Kind::PROTOCOL_PORTS, "Protocols."),
    Row::instance("zone", Kind::ID, "Zone.").immutable(),
    Row::listener("scheduler", Protocol::L4_AND_L7, Kind::Choice(&["rr", "wrr"]), "Scheduler.").default("rr"),
    Row::listener("idle", Protocol::L7, Kind::int(1, 60), "Idle time.").default("15").keep_on_removal(),
    Row::listener("drain", Protocol::L4, Kind::SWITCH, "Draining.").default("off"),
    Row::listener("drain-time", Protocol::L4, Kind::int(1, 9), "Its time.")
        .only_when("drain", &["on"])
        .required(),
];

pub const CLOUD: Capabilities = Capabilities {
    name: "cloud",
    table: Table { prefixes: &["cloud.example/", "old.example/"], rows: ROWS },
    batch: 2,
    acl_entries: 3,
    listeners_start_stopped: true,
    ..Capabilities::PLAIN
};

/// A Service with TCP `(port, nodePort)` pairs. Annotations without a slash get the cloud's prefix.
pub fn service(ports: &[(u16, u16)], annotations: &[(&str, &str)]) -> ServiceFacts {
    let port = |&(number, node_port): &(u16, u16)| ServicePort {
        name: format!("p{number}"),
        number,
        transport: Some(Transport::Tcp),
        node_port: Some(node_port),
        target_port: "8080".into(),
    };
    ServiceFacts {
        annotations: annotations.iter().map(|(key, value)| (CLOUD.table.key(key), (*value).into())).collect(),
        ports: ports.iter().map(port).collect(),
        ..ServiceFacts::default()
    }
}

pub fn reading(service: &ServiceFacts) -> Reading {
    read(&CLOUD, service, Policy::default())
}
