//! The webhook's decisions, with no API server.

use std::{sync::Arc, time::Duration};

use fairlead_api::{LoadBalancerBinding, names};
use fairlead_cloud_client::{Driver, SettingsError};
use fairlead_model::{Capabilities, Predecessor, options::Table};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Service;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{bundle::Bundle, certificates::Certificates, pods, services};
use crate::projection::{Choice, choose_for_new};

const SKIP: &str = "vendor.example/skip";
static CLOUD: Capabilities = Capabilities {
    name: "cloud",
    predecessor: Predecessor {
        finalizers: &["vendor.example/hold"],
        skip_annotation: Some(SKIP),
        ..Predecessor::NONE
    },
    ..Capabilities::PLAIN
};
static EDGE: Capabilities = Capabilities { name: "edge", needs_pool: true, ..Capabilities::PLAIN };
static OTHER: Capabilities = Capabilities {
    name: "other",
    table: Table { prefixes: &["other.example/"], rows: &[] },
    ..Capabilities::PLAIN
};
static DRIVERS: [Driver; 3] = [driver(&CLOUD), driver(&EDGE), driver(&OTHER)];

const fn driver(capabilities: &'static Capabilities) -> Driver {
    Driver { capabilities, hosts: &[], connect: |_| Err(SettingsError::new("type", "is made up")) }
}

fn edited<T: DeserializeOwned>(mut object: Value, edit: &Value) -> T {
    json_patch::merge(&mut object, edit);
    serde_json::from_value(object).unwrap()
}

fn service<T: DeserializeOwned>(edit: &Value) -> T {
    edited(json!({"metadata": {"name": "web"}, "spec": {"type": "LoadBalancer"}}), edit)
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

#[test]
fn a_new_service_gets_the_class_of_the_provider_that_fits() {
    let provider = |kind: &&str| {
        let spec = json!({"type": kind, "region": "r", "credentials": {}, "assignClass": true,
            "namespaceSelector": {"matchLabels": {"team": "a"}}});
        Arc::new(edited(json!({"metadata": {"name": kind}, "spec": spec}), &json!({})))
    };
    let pooled = || annotated(names::yurt::POOL_SELECTOR, "a=b");
    for (kinds, team, edit, expected) in [
        (&["cloud"][..], "a", json!({}), "cloud"),
        (&["cloud"], "b", json!({}), "none"),
        (&["cloud"], "a", annotated(SKIP, "metallb"), "none"),
        (&["other"], "a", annotated(SKIP, "metallb"), "none"),
        (&["cloud"], "a", annotated(SKIP, "fairlead"), "cloud"),
        (&["cloud"], "a", annotated(names::RELEASE, "true"), "none"),
        (&["cloud"], "a", json!({"metadata": {"finalizers": ["vendor.example/hold"]}}), "none"),
        (&["edge"], "a", json!({}), "none"),
        (&["cloud", "edge"], "a", json!({}), "cloud"),
        (&["cloud", "edge"], "a", pooled(), "edge"),
        (&["cloud", "other"], "a", json!({}), "set fairlead.dev/provider to one of: cloud, other"),
        (&["cloud", "other"], "a", annotated("other.example/size", "1"), "other"),
        (&["cloud", "other"], "a", annotated(names::PROVIDER, "cloud"), "cloud"),
        (&["cloud"], "a", annotated(names::PROVIDER, "typo"), "set fairlead.dev/provider to one of: cloud"),
    ] {
        let (providers, labels) =
            (kinds.iter().map(provider).collect(), [("team".into(), team.into())].into());
        let chosen = match choose_for_new(&DRIVERS, &providers, Some(&labels), &service(&edit)) {
            Choice::Provider(name) => name,
            Choice::Unclear(problem) => problem.message,
            Choice::ByPool | Choice::NotOurs(_) => "none".into(),
        };
        assert_eq!(chosen, expected, "{kinds:?} {edit}");
    }
}

#[test]
fn a_replaced_service_keeps_only_what_we_added() {
    let class = |class| json!({"spec": {"loadBalancerClass": class}});
    let taken_over =
        json!({"metadata": {"annotations": {SKIP: "fairlead"}, "finalizers": [names::FINALIZER]}});
    for (old, new, expected) in [
        (class("fairlead.dev/a"), json!({}), class("fairlead.dev/a")),
        (class("example.com/a"), json!({}), json!({})),
        (json!({}), json!({}), json!({})),
        (taken_over.clone(), json!({}), annotated(SKIP, "fairlead")),
        (
            taken_over.clone(),
            annotated("a", "b"),
            json!({"metadata": {"annotations": {"a": "b", SKIP: "fairlead"}}}),
        ),
        (taken_over, annotated(SKIP, "metallb"), annotated(SKIP, "metallb")),
        (annotated(SKIP, "fairlead"), json!({}), json!({})),
    ] {
        let mut stored = service(&new);
        json_patch::patch(&mut stored, &services::put_back(&DRIVERS, &service(&old), &service(&new)))
            .unwrap();
        assert_eq!(stored, service::<Value>(&expected), "{old} replaced by {new}");
    }
}

#[test]
fn a_pod_keeps_its_gates_and_gets_each_of_ours_once() {
    let gates = |names: &[&str]| names.iter().map(|name| json!({"conditionType": name})).collect::<Value>();
    let mut pod = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [], "readinessGates": gates(&["example.com/a", "readiness.fairlead.dev/web"])}});
    let patch = pods::add_gates(&edited(pod.clone(), &json!({})), ["api".into(), "web".into()].into_iter());
    json_patch::patch(&mut pod, &patch).unwrap();
    assert_eq!(
        pod["spec"]["readinessGates"],
        gates(&["example.com/a", "readiness.fairlead.dev/web", "readiness.fairlead.dev/api"])
    );
    assert_eq!(pod["metadata"]["labels"], json!({"app": "web", "fairlead.dev/gated": "true"}));
    assert_eq!(
        pod["metadata"]["annotations"],
        json!({"fairlead.dev/injected-gates": "readiness.fairlead.dev/api"})
    );

    let labels = [("app".into(), "web".into()), ("tier".into(), "front".into())].into();
    for (selector, expected) in
        [(json!({"app": "web"}), true), (json!({"app": "web", "v": "2"}), false), (json!({}), false)]
    {
        assert_eq!(
            crate::ServiceView::selects(
                &service::<Service>(&json!({"spec": {"selector": selector}})),
                &labels
            ),
            expected
        );
    }
}

#[test]
fn only_a_binding_that_will_open_a_gate_adds_one() {
    let status = |reason: &str, addresses: Value| {
        let ready = json!({"type": "Ready", "status": "False", "reason": reason, "message": "", "lastTransitionTime": "2030-01-01T00:00:00Z"});
        json!({"status": {"bindingUid": "b", "phase": "Bound", "addresses": addresses, "conditions": [ready]}})
    };
    for (edit, expected) in [
        (json!({}), true),
        (status("Provisioning", json!([])), true),
        (status("QuotaExceeded", json!([])), false),
        (status("QuotaExceeded", json!(["192.0.2.1"])), true),
        (json!({"spec": {"release": true}}), false),
        (json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}), false),
    ] {
        let spec = json!({"provider": "a", "service": {"name": "web"}, "listeners": []});
        let binding: LoadBalancerBinding = edited(json!({"metadata": {"uid": "b"}, "spec": spec}), &edit);
        assert_eq!(pods::will_open_gates(&binding), expected, "{edit}");
    }
}

#[test]
fn a_service_that_has_lost_its_binding_keeps_its_gate() {
    let served = json!({
        "metadata": {"finalizers": ["fairlead.dev/cleanup"]},
        "spec": {"type": "LoadBalancer"},
        "status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}},
    });
    for (edit, expected) in [
        (json!({}), true),
        (json!({"metadata": {"finalizers": null}}), false),
        (json!({"metadata": {"annotations": {"fairlead.dev/release": "true"}}}), false),
        (json!({"spec": {"type": "ClusterIP"}}), false),
        (json!({"status": null}), false),
    ] {
        assert_eq!(pods::has_a_gate(&edited(served.clone(), &edit), &[]), expected, "{edit}");
    }
}

#[test]
fn replicas_show_only_certificates_that_an_api_server_with_a_stale_bundle_trusts() {
    const LIFE: Duration = Duration::from_mins(1);
    const LAG: usize = 5;
    let mut replicas = ["a", "b"].map(|name| Certificates::new(name.into(), vec!["example".into()], LIFE));
    let (mut history, mut shown) = (vec![Bundle::default()], std::collections::BTreeSet::new());
    for second in 0..300 {
        let now = Timestamp::from_second(2_000_000_000 + second).unwrap();
        let mut bundle = history.last().unwrap().clone();
        // The second replica leaves halfway, and the API server refuses writes for a while.
        for replica in &mut replicas[..if second < 150 { 2 } else { 1 }] {
            let wanted = replica.advance(&bundle, now).unwrap();
            if !(70..95).contains(&second) {
                bundle = Bundle::parse(&wanted.to_string());
            }
            let (in_use, _) = replica.in_use(now).unwrap();
            if history.len() > LAG {
                assert!(
                    in_use.expires > now
                        && history[history.len() - LAG..].iter().all(|it| it.0.contains(in_use)),
                    "at {second}"
                );
            }
            shown.insert(in_use.clone());
        }
        history.push(bundle);
    }
    assert!(shown.len() > 15, "only {} certificates were shown", shown.len());
    assert_eq!(history.last().unwrap().0.iter().map(|it| &it.replica).collect::<Vec<_>>(), ["a", "a"]);
}
