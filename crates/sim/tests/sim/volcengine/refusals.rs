//! A bad value, or a bad combination, is refused by name and changes nothing.

use fairlead_sim::Service;

use super::{annotated, apply, four_protocols, listener_field, rows, serve, web, world};

/// Key | value | a part of what is allowed | other annotations.
const BAD_VALUES: &str = "
    id                             | nlb-1         | clb-                |
    name                           | a/b           | letters             |
    name                           | -a            | punctuation         |
    subnet-id                      | a&b           | an ID               |
    address-type                   | INTRANET      | PUBLIC, PRIVATE     |
    isp-type                       | Telekom       | ChinaUnicom_Value   |
    billing-type                   | 1             | 2, 3                |
    eip-billing-type               | 1             | 2, 3                |
    bandwidth                      | 0             | 1 to 500            |
    bandwidth                      | 501           | 1 to 500            | eip-billing-type=2
    bandwidth                      | 201           | 1 to 200            |
    spec                           | large_3       | large_2             |
    sync-fields                    | name          | spec                |
    master-zone-id                 | a b           | an ID               |
    slave-zone-id                  | a b           | an ID               |
    slave-zone-id                  | cn-beijing-b  | master-zone-id      |
    slave-zone-id                  | cn-beijing-a  | master-zone-id      | master-zone-id=cn-beijing-a
    modification-protection-status | on            | ConsoleProtection   |
    eip-BandwidthPackageId         | bwp 1         | an ID               |
    eni-address-number             | 6             | 1 to 5              |
    eni-address-number             | 2             | PRIVATE             |
    eni-address-number             | 2             | cannot be combined  | address-type=PRIVATE eni-address=10.9.8.7
    eni-address                    | 10.0.0        | IP address          |
    eni-address                    | fd00::1       | IPv4                |
    additional-resource-tags       | novalue       | A=B                 |
    pass-through                   | yes           | true, false         |
    display-internal-ip            | 1             | true, false         |
    protocol-port                  | quic:443      | http, https         |
    scheduler                      | rr            | wrr, wlc, sh        |
    listener-bandwidth             | 0             | -1, or 1            |
    established-timeout            | 9             | 10 to 900           |
    established-timeout            | 301           | 1 to 300            |
    persistence-timeout            | 3601          | 0 to 3600           |
    proxy-protocol                 | v2            | standard, off       |
    connection-drain               | true          | on, off             |
    connection-drain-timeout       | 901           | 0 to 900            | connection-drain=on
    acl-status                     | yes           | on, off             |
    acl-type                       | grey          | white, black        | acl-status=on acl-id=acl-1
    acl-id                         | a,b,c,d,e,f   | up to 5             | acl-status=on acl-type=white
    cert-source                    | vault         | clb, cert_center    |
    cert-id                        | a/b           | an ID               |
    security-policy-id             | tls13         | default_policy      |
    ca-enabled                     | true          | on, off             |
    ca-cert-id                     | a/b           | an ID               | ca-enabled=on
    keepalive-timeout              | 901           | 0 to 900            |
    client-header-timeout          | 29            | 30 to 120           |
    client-body-timeout            | 121           | 30 to 120           |
    send-timeout                   | 0             | 1 to 3600           |
    proxy-read-timeout             | 29            | 30 to 3600          |
    proxy-send-timeout             | 3601          | 30 to 3600          |
    proxy-connect-timeout          | 3             | 4 to 120            |
    health-check-flag              | true          | on, off             |
    health-check-interval          | 301           | 1 to 300            | health-check-flag=on
    health-check-connect-timeout   | 61            | 1 to 60             | health-check-flag=on health-check-interval=99
    health-check-connect-timeout   | 3             | which is 2          | health-check-flag=on
    healthy-threshold              | 1             | 2 to 10             | health-check-flag=on
    unhealthy-threshold            | 11            | 2 to 10             | health-check-flag=on
    health-check-udp-request       | a-b           | letters and digits  | health-check-flag=on
    health-check-udp-request       | ping          | udp-expect          | health-check-flag=on
    health-check-udp-expect        | a b           | letters and digits  | health-check-flag=on
    health-check-udp-expect        | pong          | udp-request         | health-check-flag=on
    health-check-method            | POST          | GET, HEAD           | health-check-flag=on
    health-check-domain            | localhost     | dot                 | health-check-flag=on
    health-check-uri               | healthz       | from /              | health-check-flag=on
    health-check-http-code         | 200           | http_5xx            | health-check-flag=on
    server-group-id                | rsp-1         | A:B                 |
    server-group-id                | rsp-1:80      | existing instance   |
    weight                         | 101           | 0 to 100            |
    ip-mode                        | DSR           | VIP, Proxy          |
";

/// Annotations | words of the message.
const BAD_SETS: &str = "
    cert-id=                                       | cert-id must HTTPS
    ca-enabled=on                                  | ca-cert-id must
    connection-drain=on                            | connection-drain-timeout must
    acl-status=on                                  | acl-type acl-id must
    protocol-port=http:443,https:443               | protocol-port 443 both
    additional-resource-tags=a=b id=clb-1          | additional-resource-tags existing
    additional-resource-tags=fairlead.dev/owner=me | fairlead.dev/owner reserved
    additional-resource-tags=VOLC:vke:x=1          | VOLC:vke:x reserved
    additional-resource-tags=sys:x=1               | sys:x reserved
    additional-resource-tags=a=b&c                 | b&c letters
";

/// Each case edits a Service that is ready.
async fn assert_refused(cases: impl Fn(Service) -> Vec<(Service, Vec<&'static str>)>) {
    let world = world();
    serve(&world, four_protocols(&world, "")).await;
    let before = world.bookmark();
    for (service, words) in cases(four_protocols(&world, "")) {
        apply(&world, service).await;
        world.accepted("web").assert("InvalidAnnotation", &words);
        world.assert_no_writes_since(before);
    }
    serve(&world, four_protocols(&world, "")).await;
    world.assert_no_writes_since(before);
}

#[tokio::test(start_paused = true)]
async fn a_bad_value_is_named_with_what_is_allowed() {
    assert_refused(|valid| {
        let case = |[key, value, allowed, others]: [&'static str; 4]| {
            (annotated(valid.clone(), others).vendor(key, value), vec![key, value, allowed])
        };
        rows(BAD_VALUES).map(case).collect()
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_bad_combination_is_named() {
    assert_refused(|valid| {
        let case = |[annotations, words]: [&'static str; 2]| {
            (annotated(valid.clone(), annotations), words.split(' ').collect())
        };
        let tags: Vec<_> = (0..19).map(|n| format!("k{n}=v")).collect();
        let more =
            [(valid.clone().vendor("additional-resource-tags", &tags.join(",")), vec!["19 tags", "18"])];
        rows(BAD_SETS).map(case).chain(more).collect()
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_timeout_must_fit_only_the_protocols_that_are_there() {
    let world = world();
    serve(&world, web(&world, "established-timeout=900")).await;
    serve(&world, annotated(world.service("web").udp(53), "established-timeout=1")).await;
    assert_eq!(listener_field(&world, 53, "EstablishedTimeout"), "1");
}
