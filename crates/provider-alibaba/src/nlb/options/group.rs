//! Options of server groups.

use fairlead_model::{
    Protocol,
    options::{Kind, Row},
};

use super::{
    ALL, CHECK_FLAG, CHECK_INTERVAL, CHECK_PORT, CHECK_TIMEOUT, CHECK_TYPE, CLIENT_IP, GROUP_TYPE, ON,
    STREAMS, UDP, switch,
};

const PATH: Kind =
    Kind::text("/[A-Za-z0-9/.%?#&=_;~!()*@$^:',+-]{0,79}", "a path of up to 80 characters, beginning with /");
const DOMAIN: Kind = Kind::text(
    r"\$SERVER_IP|[A-Za-z0-9.-]{1,80}",
    "$SERVER_IP, or a name of up to 80 letters, digits and .-",
);
const HTTP_CODES: Kind =
    Kind::List { of: &Kind::Choice(&["http_2xx", "http_3xx", "http_4xx", "http_5xx"]), max: 4 };

const fn scheduler(behind: &'static [Protocol], choices: &'static [&'static str]) -> Row {
    Row::group(
        "scheduler",
        behind,
        Kind::Choice(choices),
        "How a backend is picked. Weights count under Wrr and Wlc.",
    )
    .default("Wrr")
    .field("Scheduler")
}

const fn check(name: &'static str, kind: Kind, field: &'static str, help: &'static str) -> Row {
    Row::group(name, ALL, kind, help).only_when(CHECK_FLAG, ON).field(field)
}

const fn check_type(behind: &'static [Protocol], choices: &'static [&'static str]) -> Row {
    Row::group(CHECK_TYPE, behind, Kind::Choice(choices), "How backends are checked.")
        .only_when(CHECK_FLAG, ON)
        .default(choices[0])
        .field("HealthCheckConfig.HealthCheckType")
}

const fn http_check(name: &'static str, kind: Kind, field: &'static str, help: &'static str) -> Row {
    check(name, kind, field, help).only_when(CHECK_TYPE, &["HTTP"])
}

pub const ROWS: &[Row] = &[
    Row::group(GROUP_TYPE, ALL, Kind::Choice(&["Instance", "Ip"]), "With Ip, backends are registered by address, so they need not be ECS machines or interfaces. A change moves the listener to a new group.")
        .default("Instance")
        .field("ServerGroupType"),
    scheduler(STREAMS, &["Wrr", "Wlc", "rr", "sch", "tch"]),
    scheduler(UDP, &["Wrr", "Wlc", "rr", "sch", "tch", "qch"]),
    switch(Row::group("connection-drain", ALL, Kind::SWITCH, "Let the connections to a removed backend go on for a while."), "off").field("ConnectionDrainEnabled"),
    Row::group("connection-drain-timeout", ALL, Kind::int(0, 900), "Seconds for which connections drain.").only_when("connection-drain", ON).default("0").field("ConnectionDrainTimeout"),
    switch(Row::group(CLIENT_IP, Protocol::L4, Kind::SWITCH, "Backends see the client's address. A backend then cannot be a client of its own instance."), "on")
        .only_when(GROUP_TYPE, &["Instance"])
        .field("PreserveClientIpEnabled"),
    switch(Row::group(CHECK_FLAG, ALL, Kind::SWITCH, "Check the health of backends. When all of them fail, all get traffic."), "on").field("HealthCheckConfig.HealthCheckEnabled"),
    check_type(STREAMS, &["TCP", "HTTP"]),
    check_type(UDP, &["UDP", "TCP", "HTTP"]),
    check(CHECK_PORT, Kind::int(0, 65535), "HealthCheckConfig.HealthCheckConnectPort", "The port to check; 0 is each backend's own, or for a range the target port.").default("0"),
    check(CHECK_TIMEOUT, Kind::int(1, 300), "HealthCheckConfig.HealthCheckConnectTimeout", "Seconds to wait for an answer.").default("5"),
    check(CHECK_INTERVAL, Kind::int(1, 300), "HealthCheckConfig.HealthCheckInterval", "Seconds between checks: at most 50, or for a UDP check at least its timeout.").default("5"),
    check("healthy-threshold", Kind::int(2, 10), "HealthCheckConfig.HealthyThreshold", "Passed checks in a row that make a backend healthy.").default("2"),
    check("unhealthy-threshold", Kind::int(2, 10), "HealthCheckConfig.UnhealthyThreshold", "Failed checks in a row that make it unhealthy.").default("2"),
    http_check("health-check-uri", PATH, "HealthCheckConfig.HealthCheckUrl", "The path to ask for."),
    http_check("health-check-domain", DOMAIN, "HealthCheckConfig.HealthCheckDomain", "The Host header; $SERVER_IP is each backend's address.").default("$SERVER_IP"),
    http_check("health-check-method", Kind::Choice(&["GET", "HEAD"]), "HealthCheckConfig.HttpCheckMethod", "The method of the request.").default("GET"),
    http_check("health-check-httpcode", HTTP_CODES, "HealthCheckConfig.HealthCheckHttpCode", "The statuses that pass.").default("http_2xx"),
];
