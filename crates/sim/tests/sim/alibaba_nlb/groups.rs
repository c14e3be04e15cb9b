//! Options of server groups.

use super::{assert_refused, assert_sets, listener_fields, serve, world};

#[tokio::test(start_paused = true)]
async fn scheduling_draining_and_the_clients_address() {
    let annotations = [
        ("scheduler", "tch"),
        ("connection-drain", "on"),
        ("connection-drain-timeout", "30"),
        ("preserve-client-ip", "off"),
    ];
    let fields = [
        ("Scheduler", "tch"),
        ("ConnectionDrainEnabled", "true"),
        ("ConnectionDrainTimeout", "30"),
        ("PreserveClientIpEnabled", "false"),
    ];
    assert_sets(&[], &annotations, listener_fields, &fields).await;
}

#[tokio::test(start_paused = true)]
async fn an_http_health_check() {
    let annotations = [
        ("health-check-flag", "on"),
        ("health-check-type", "http"),
        ("health-check-connect-port", "8081"),
        ("health-check-connect-timeout", "7"),
        ("health-check-interval", "9"),
        ("health-check-uri", "/healthz"),
        ("health-check-domain", "web.example"),
        ("health-check-method", "HEAD"),
        ("health-check-httpcode", "http_2xx,http_3xx"),
        ("healthy-threshold", "3"),
        ("unhealthy-threshold", "4"),
    ];
    let fields = [
        ("HealthCheck.HealthCheckType", "HTTP"),
        ("HealthCheck.HealthCheckConnectPort", "8081"),
        ("HealthCheck.HealthCheckConnectTimeout", "7"),
        ("HealthCheck.HealthCheckInterval", "9"),
        ("HealthCheck.HealthCheckUrl", "/healthz"),
        ("HealthCheck.HealthCheckDomain", "web.example"),
        ("HealthCheck.HttpCheckMethod", "HEAD"),
        ("HealthCheck.HealthCheckHttpCode", "http_2xx,http_3xx"),
        ("HealthCheck.HealthyThreshold", "3"),
        ("HealthCheck.UnhealthyThreshold", "4"),
    ];
    assert_sets(&[], &annotations, listener_fields, &fields).await;
}

#[tokio::test(start_paused = true)]
async fn no_health_check() {
    assert_sets(
        &[],
        &[("health-check-flag", "off")],
        listener_fields,
        &[("HealthCheck.HealthCheckEnabled", "false")],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_new_type_of_group_replaces_the_old_one() {
    let world = world();
    serve(&world, &[]).await;
    serve(&world, &[("server-group-type", "ip")]).await;
    let listener = world.listener("web", 80);
    assert_eq!(listener.attributes["ServerGroupType"], "Ip");
    assert_eq!(listener.backends.len(), 3);
    assert!(listener.backends.iter().all(|backend| backend.server_id == backend.ip.to_string()));
    assert_eq!(world.snapshot().loose_groups, []);
}

#[tokio::test(start_paused = true)]
async fn bad_values_are_refused() {
    assert_refused(&[("scheduler", "qch")], &["qch", "Wrr"]).await;
    assert_refused(&[("health-check-interval", "51")], &["51", "1 to 50"]).await;
    assert_refused(&[("healthy-threshold", "1")], &["10"]).await;
    assert_refused(&[("connection-drain", "on"), ("connection-drain-timeout", "901")], &["901", "900"]).await;
    assert_refused(&[("backend-ip-version", "ipv6")], &["DualStack"]).await;
}
