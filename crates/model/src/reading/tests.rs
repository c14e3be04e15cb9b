use super::*;
use crate::testing::{CLOUD, reading, service};

fn complaints(annotations: &[(&str, &str)]) -> Vec<String> {
    let reading = reading(&service(&[(80, 30080), (81, 30081)], annotations));
    reading.errors.iter().chain(&reading.warnings).map(|c| format!("{}: {c}", c.reason)).collect()
}

#[test]
fn each_mistake_is_named_once() {
    for (annotations, expected) in [
        (
            &[("scheduler", "best")][..],
            r#"InvalidAnnotation: cloud.example/scheduler: "best" is not allowed; allowed: rr, wrr"#,
        ),
        (&[("idle", "0")], r#"InvalidAnnotation: cloud.example/idle: "0" is not allowed; allowed: 1 to 60"#),
        (
            &[("drain", "on")],
            "InvalidAnnotation: cloud.example/drain-time: must be set for TCP listeners when cloud.example/drain is on; allowed: 1 to 9",
        ),
        (
            &[("protocols", "http:80,https:80")],
            "InvalidAnnotation: cloud.example/protocols: makes port 80 both HTTP and HTTPS",
        ),
        (
            &[("80.port.fairlead.dev/zone", "a")],
            "InvalidAnnotation: 80.port.fairlead.dev/zone: only listener options can be set for one port",
        ),
        (
            &[
                ("scheduler", "best"),
                ("80.port.fairlead.dev/scheduler", "rr"),
                ("81.port.fairlead.dev/scheduler", "rr"),
            ],
            r#"InvalidAnnotation: cloud.example/scheduler: "best" is not allowed; allowed: rr, wrr"#,
        ),
        (
            &[("80.port.fairlead.dev/scheduler", "rr"), ("p80.port.fairlead.dev/scheduler", "wrr")],
            r#"InvalidAnnotation: p80.port.fairlead.dev/scheduler: "wrr" contradicts 80.port.fairlead.dev/scheduler, which is for the same port"#,
        ),
        (
            &[("fairlead.dev/backends", "pods")],
            "Unsupported: fairlead.dev/backends: cloud cannot send traffic straight to pods",
        ),
        (
            &[("schedular", "rr")],
            "Ignored: cloud.example/schedular: is not a known key; the nearest is cloud.example/scheduler",
        ),
        (
            &[("fairlead.io/exposure", "private"), ("other.example.org/zone", "a")],
            "Ignored: fairlead.io/exposure: is not a known key; the nearest is fairlead.dev/exposure",
        ),
        (
            &[("clod.example/zone", "a")],
            "Ignored: clod.example/zone: is not a known key; the nearest is cloud.example/zone",
        ),
        (&[("idle", "5")], "Ignored: cloud.example/idle: has no effect: it is for HTTP, HTTPS listeners"),
        (
            &[("drain-time", "5")],
            "Ignored: cloud.example/drain-time: has no effect unless cloud.example/drain is on",
        ),
        (
            &[("82.port.fairlead.dev/scheduler", "rr")],
            "Ignored: 82.port.fairlead.dev/scheduler: has no effect, since the Service has no such port",
        ),
    ] {
        assert_eq!(complaints(annotations), [expected]);
    }
}

#[test]
fn a_portable_key_may_repeat_a_vendors_but_not_contradict_it() {
    assert_eq!(complaints(&[("network", "LAN"), ("fairlead.dev/exposure", "private")]), [""; 0]);
    let contradiction = complaints(&[("network", "lan"), ("fairlead.dev/exposure", "public")]);
    assert!(
        contradiction[0].contains("cloud.example/network")
            && contradiction[0].contains("fairlead.dev/exposure")
    );
}

#[test]
fn the_current_key_wins_even_when_it_is_empty() {
    let service = service(&[(80, 30080)], &[("scheduler", ""), ("old.example/scheduler", "wrr")]);
    assert!(reading(&service).spec.listeners[0].options.is_empty());
}

#[test]
fn an_option_for_one_port_cannot_get_around_enforce() {
    let enforce = service(&[], &[("scheduler", "rr")]).annotations;
    let service = service(&[(80, 30080)], &[("p80.port.fairlead.dev/scheduler", "wrr")]);
    let problem = read(&CLOUD, &service, Policy { enforce: &enforce, ..Policy::default() }).problem();
    assert_eq!(problem.unwrap().reason, Reason::NotPermitted);
}

#[test]
fn an_unreadable_deletion_policy_retains() {
    let service = service(&[], &[("fairlead.dev/deletion-policy", "retian")]);
    assert_eq!(reading(&service).spec.deletion_policy, DeletionPolicy::Retain);
}

#[test]
fn an_unreadable_value_counts_only_where_a_readable_one_would() {
    let both = |value, policy| {
        service(&[], &[("fairlead.dev/paused", value), ("fairlead.dev/deletion-policy", policy)])
    };
    let (plain, garbled) = (both("false", "delete"), both("x", "x"));
    for reading in [
        read(&CLOUD, &garbled, Policy { enforce: &plain.annotations, ..Policy::default() }),
        read(&CLOUD, &plain, Policy { defaults: &garbled.annotations, ..Policy::default() }),
    ] {
        assert_eq!((reading.spec.paused, reading.spec.deletion_policy), (false, DeletionPolicy::Delete));
    }
}

#[test]
fn an_invalid_service_can_only_narrow_what_is_open() {
    let spec = |ports: &[_], scheduler, ranges: &[&str]| {
        let source_ranges = ranges.iter().map(|&range| range.into()).collect();
        reading(&ServiceFacts { source_ranges, ..service(ports, &[("scheduler", scheduler)]) }).spec
    };
    let valid = spec(&[(80, 30080), (81, 30081)], "wrr", &["10.0.0.0/8"]);
    let broken = spec(&[(80, 30090), (82, 30082)], "oops", &["10.1.0.0/16", "192.0.2.0/24"]);
    assert_eq!(valid.following(&broken, &CLOUD), spec(&[(80, 30090)], "wrr", &["10.1.0.0/16"]));
    assert_eq!(
        valid.following(&spec(&[(80, 30080)], "oops", &[]), &CLOUD).source_ranges,
        valid.source_ranges
    );
}

#[test]
fn an_unrelated_key_is_not_suggested() {
    assert_eq!(
        complaints(&[("fairlead.dev/tls-secret", "a")]),
        ["Ignored: fairlead.dev/tls-secret: is not a known key"]
    );
}

#[test]
fn the_work_for_unknown_keys_is_bounded() {
    let keys: Vec<_> = (0..3000).map(|number| format!("schedular{number}")).collect();
    let with = |count| {
        let unknown = keys[..count].iter().map(|key| (key.as_str(), "rr"));
        let annotations: Vec<_> = unknown.chain([("fairlead.dev/deletion-policy", "retain")]).collect();
        reading(&service(&[(80, 30080)], &annotations))
    };
    let many = with(900);
    let suggestions = many.warnings.iter().filter(|it| it.message.contains("the nearest is")).count();
    assert_eq!((many.errors.len(), many.warnings.len(), suggestions), (0, 100, 10));

    let too_many = with(3000);
    assert_eq!(too_many.problem().unwrap().message, "metadata.annotations: there are more than 1000");
    assert_eq!((too_many.warnings.len(), too_many.spec.deletion_policy), (0, crate::DeletionPolicy::Retain));
}
