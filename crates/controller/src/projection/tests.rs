//! The pure functions, with no API server.

use std::sync::Arc;

use fairlead_api::{BindingStatus, LoadBalancerBinding, Phase, names};
use fairlead_cloud_client::{Driver, SettingsError};
use fairlead_model::{Applied, Capabilities, Reason};
use k8s_openapi::api::core::v1::Service;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Surroundings, Write, as_binding, next_write, project::project, service_status};
use crate::{
    PoolMode,
    cluster::{Pool, Pools},
    conditions::{self, State},
};

static CLOUD: Capabilities = Capabilities { name: "cloud", ..Capabilities::PLAIN };
static DRIVERS: [Driver; 1] =
    [Driver { capabilities: &CLOUD, hosts: &[], connect: |_| Err(SettingsError::new("type", "is made up")) }];

fn edited<T: DeserializeOwned>(mut object: Value, edit: &Value) -> T {
    json_patch::merge(&mut object, edit);
    serde_json::from_value(object).unwrap()
}

fn service(edit: &Value) -> Service {
    let ports = json!([{"port": 80, "nodePort": 30080}]);
    let spec = json!({"type": "LoadBalancer", "loadBalancerClass": "fairlead.dev/main", "ports": ports});
    edited(json!({"metadata": {"namespace": "shop", "name": "web", "uid": "u1"}, "spec": spec}), edit)
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

fn surroundings(bindings: Vec<LoadBalancerBinding>) -> Surroundings {
    let spec = json!({"type": "cloud", "region": "r", "credentials": {}});
    let provider = json!({"metadata": {"name": "main"}, "spec": spec, "status": {"account": "1"}});
    let pool = |name: &str| {
        let labels = [("name".to_owned(), name.to_owned())].into();
        Arc::new(Pool { name: name.into(), labels, annotations: [].into() })
    };
    Surroundings {
        drivers: &DRIVERS,
        providers: vec![Arc::new(edited(provider, &json!({})))],
        namespace: Arc::default(),
        operator_namespace: "fairlead-system".into(),
        cluster: fairlead_model::Digest::of(&["here"]),
        clients: None,
        pool_mode: PoolMode::Own,
        pools: Ok(Pools { all: vec![pool("east"), pool("west")], crd_uid: "crd".into(), crd_created: None }),
        pool_services: Vec::new(),
        awaits_pool_services: false,
        bindings: bindings.into_iter().map(Arc::new).collect(),
        takes_bindings: true,
        releases_everything: false,
        now: jiff::Timestamp::UNIX_EPOCH,
        placer: None,
    }
}

fn writes(service: &Service, around: &Surroundings) -> Vec<Write> {
    project(service, around).bindings.iter().filter_map(|it| next_write(it, service, around)).collect()
}

/// The Service's bindings once the cloud has been worked on, each with one of these conditions.
fn served(service: &Service, states: &[State]) -> Vec<LoadBalancerBinding> {
    let serve = |((write, state), number): ((Write, &State), u8)| {
        let Write::Create(mut binding) = write else { panic!("{write:?}") };
        binding.metadata.uid = Some(format!("b{number}"));
        let mut status = BindingStatus {
            binding_uid: binding.metadata.uid.clone(),
            phase: Some(Phase::Bound),
            instance_id: Some(format!("lb-{number}").into()),
            addresses: vec![[192, 0, 2, number].into()],
            applied: Some(Applied { spec: binding.spec.resolved(), ..Applied::default() }),
            ..BindingStatus::default()
        };
        binding.metadata.generation = Some(1);
        let stamp =
            conditions::Stamp::now(&binding.metadata, crate::Clock::starting_at(jiff::Timestamp::UNIX_EPOCH));
        conditions::set(&mut status.conditions, names::READY, state, stamp);
        LoadBalancerBinding { status: Some(status), ..binding }
    };
    writes(service, &surroundings(Vec::new())).into_iter().zip(states).zip(1..).map(serve).collect()
}

fn ready() -> State {
    State::yes(Reason::Ready, "fine")
}

#[test]
fn a_new_service_gets_a_binding_for_each_target_unless_something_is_wrong() {
    let selecting = |selector| annotated(names::yurt::POOL_SELECTOR, selector);
    for (edit, names, reason) in [
        (json!({}), &["web"][..], None),
        (selecting("name"), &["web.east", "web.west"], None),
        (selecting("name=north"), &[], Some(Reason::NoPools)),
        (json!({"spec": {"type": "ClusterIP"}}), &[], None),
        (json!({"spec": {"loadBalancerClass": "example.com/other"}}), &[], None),
        (json!({"spec": {"loadBalancerClass": "fairlead.dev/typo"}}), &[], Some(Reason::NoProvider)),
        (annotated("fairlead.dev/exposure", "secret"), &[], Some(Reason::InvalidAnnotation)),
        (annotated(names::RELEASE, "true"), &[], None),
    ] {
        let (service, around) = (service(&edit), surroundings(Vec::new()));
        let projection = project(&service, &around);
        let bindings = projection.bindings.iter().filter_map(|it| as_binding(it, &service, &around));
        assert_eq!(bindings.filter_map(|it| it.metadata.name).collect::<Vec<_>>(), names, "{edit}");
        assert_eq!(
            service_status(&projection, &service, false).ready.map(|state| state.reason),
            reason,
            "{edit}"
        );
    }
}

#[test]
fn an_edit_to_a_served_service_never_moves_its_binding() {
    let bindings = served(&service(&json!({})), &[ready()]);
    let more_ports = json!({"ports": [{"port": 80, "nodePort": 30080}, {"port": 81, "nodePort": 30081}]});
    let invalid = json!({"annotations": {"fairlead.dev/ip-mode": "sideways"}});
    for (edit, ports, error) in [
        (json!({"spec": more_ports}), 2, None),
        (json!({"spec": more_ports, "metadata": invalid}), 1, Some("InvalidAnnotation")),
        (annotated("fairlead.dev/share-group", "all"), 1, Some("ImmutableOption")),
        (annotated("fairlead.dev/instance-id", "lb-9"), 1, Some("ImmutableOption")),
    ] {
        let writes = writes(&service(&edit), &surroundings(bindings.clone()));
        let [Write::Update(LoadBalancerBinding { spec, .. })] = &writes[..] else { panic!("{writes:?}") };
        assert_eq!(spec.load_balancer.instance, bindings[0].spec.load_balancer.instance);
        assert_eq!(spec.load_balancer.listeners.len(), ports, "{edit}");
        let reported = spec.projection.as_ref().and_then(|it| it.error.as_ref());
        assert_eq!(reported.map(|it| it.reason.as_str()), error, "{edit}");
    }
}

#[test]
fn a_binding_that_matches_needs_no_write_whatever_the_old_hint_says() {
    let bindings = served(&service(&json!({})), &[ready()]);
    for hint in ["", "{", r#"{"uid":"u1","seats":[{"provider":"main","id":"lb-9","inherited":true}]}"#] {
        assert_eq!(writes(&service(&annotated(names::OLD_HINT, hint)), &surroundings(bindings.clone())), []);
    }
}

#[test]
fn a_service_shows_every_address_and_the_pool_that_is_worst_off() {
    let service = service(&annotated(names::yurt::POOL_SELECTOR, "name"));
    let failed = || State::from(Reason::QuotaExceeded.because("full"));
    let working = || State::from(Reason::Provisioning.because("wait"));
    for (states, reason, message) in [
        ([ready(), ready()], Reason::Ready, "east, west"),
        ([ready(), working()], Reason::Provisioning, "pool west: wait"),
        ([failed(), working()], Reason::QuotaExceeded, "pool east: full"),
    ] {
        let status =
            service_status(&project(&service, &surroundings(served(&service, &states))), &service, true);
        let ready = status.ready.unwrap();
        assert!(ready.reason == reason && ready.message.ends_with(message), "{ready:?}");
        assert_eq!(status.ingress.unwrap().len(), 2);
    }
}
