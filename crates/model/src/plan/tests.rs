use std::sync::Arc;

use super::*;
use crate::{
    Access, Backend, Digest, GroupPer, History, Layout, Owner, Server, ServerKind, ServiceFacts,
    WantedBackends,
    testing::{CLOUD, reading, service},
};

fn binding(capabilities: &Capabilities, name: &str, service: &ServiceFacts, nodes: &[u8]) -> Binding {
    let owner = Owner::new(Digest::of(&["test"]), "default", name, name, None);
    let spec = reading(service).spec;
    let ports = spec.listeners.iter().map(|listener| {
        let port = listener.node_port.filter(|_| capabilities.layout.backends_have_node_port);
        let server = |number| Server { kind: ServerKind::Node, id: format!("n{number}").into(), ip: None };
        let backends = nodes.iter().map(|number| (Backend { server: server(number), port }, 100)).collect();
        (listener.key(), WantedBackends { backends, ..WantedBackends::default() }.into())
    });
    Binding {
        instance_tag: owner.owner_tag,
        owner: Arc::new(owner),
        backends: ports.collect(),
        spec: Arc::new(spec),
        goal: Goal::Serve,
        writes: crate::Writes::All,
        access: Access::Basic,
        named: None,
        history: History::default(),
        was_shown: true,
        must_fit: false,
        mobility: crate::Mobility::Stays,
        endpoints: Some(std::collections::BTreeSet::new()),
        basis: crate::Basis::Recorded,
        is_restored: false,
        refused_successors: BTreeMap::new(),
        service_ports: std::collections::BTreeMap::new(),
        undo: crate::Undo::default(),
    }
}

/// Takes the steps as a pass does, and returns them in words.
fn converge(desired: &Desired, cloud: &mut Observed) -> Vec<String> {
    let mut taken = Vec::new();
    while let Some(step) = plan(desired, cloud, &KnownFailures::default()).steps.first() {
        assert!(taken.len() < 200, "no end to {taken:#?}");
        let effect = match &step.change {
            Change::CreateGroup(new) => Effect::Named(format!("g{}.{}", new.label, step.by.name)),
            Change::CreateAcl { .. } => Effect::Named(format!("acl.{}", step.by.name)),
            _ => Effect::AsPlanned,
        };
        cloud.record(step, effect);
        taken.push(step.to_string());
    }
    taken
}

fn edit(cloud: &mut Observed, service: &ServiceFacts, nodes: &[u8]) -> Vec<String> {
    converge(&Desired::new(&CLOUD, vec![binding(&CLOUD, "web", service, nodes)]), cloud)
}

#[test]
fn things_are_made_before_they_are_used_and_used_before_others_go() {
    let cloud = &mut Observed::default();
    let guarded = ServiceFacts { source_ranges: vec!["10.0.0.0/8".into()], ..service(&[(80, 1)], &[]) };
    assert_eq!(
        edit(cloud, &guarded, &[1, 2, 3]),
        [
            "create a public instance",
            "create an ACL",
            "add to ACL acl.web: 10.0.0.0/8",
            "create group 1 with n1:1, n2:1",
            "add to group g1.web: n3:1",
            "create listener 80/TCP",
            "start listener 80/TCP",
        ]
    );
    assert_eq!(
        edit(cloud, &guarded, &[4]),
        [
            "add to group g1.web: n4:1",
            "remove from group g1.web: n1:1, n2:1",
            "remove from group g1.web: n3:1"
        ]
    );
    assert_eq!(
        edit(cloud, &service(&[(80, 2)], &[]), &[4]),
        [
            "create group 2 with n4:2",
            "update the group or ACL of listener 80/TCP",
            "update the group or ACL of listener 80/TCP",
            "delete group g1.web",
            "delete ACL acl.web",
        ]
    );
}

#[test]
fn a_teardown_waits_while_someone_elses_listener_uses_the_acl() {
    let cloud = &mut Observed::default();
    let guarded = ServiceFacts { source_ranges: vec!["10.0.0.0/8".into()], ..service(&[(80, 1)], &[]) };
    edit(cloud, &guarded, &[1]);
    let instance = cloud.instance.as_mut().unwrap();
    instance.ownership = Ownership::Nobody;
    instance.listeners[0].ownership = Ownership::Nobody;
    instance.groups[0].ownership = Ownership::Nobody;

    let leaving =
        Desired::new(&CLOUD, vec![Binding { goal: Goal::Leave, ..binding(&CLOUD, "web", &guarded, &[1]) }]);
    assert_eq!(converge(&leaving, cloud), [""; 0]);
    let outcome = plan(&leaving, cloud, &KnownFailures::default()).outcomes.into_values().next().unwrap();
    assert!(
        outcome.problem.unwrap().message.starts_with("ACL acl.web cannot be deleted while listener 80/TCP")
    );

    cloud.instance.as_mut().unwrap().listeners.clear();
    assert_eq!(converge(&leaving, cloud), ["delete ACL acl.web"]);
}

#[test]
fn a_removed_option_is_reset_once_unless_it_is_to_be_kept() {
    let cloud = &mut Observed::default();
    let annotated = service(&[(80, 1)], &[("protocols", "http:80"), ("scheduler", "wrr"), ("idle", "30")]);
    let bare = service(&[(80, 1)], &[("protocols", "http:80")]);
    edit(cloud, &annotated, &[1]);
    assert_eq!(edit(cloud, &bare, &[1]), [""; 0], "an option that was never annotated is left alone");

    let mut successor = binding(&CLOUD, "web", &bare, &[1]);
    let applied = crate::Applied { spec: reading(&annotated).spec, ..Default::default() };
    successor.undo = applied.followed_by(&successor.spec, &crate::Tags::new()).undo;
    assert_eq!(
        converge(&Desired::new(&CLOUD, vec![successor]), cloud),
        [r#"update listener 80/HTTP: scheduler="rr""#]
    );
}

#[test]
fn a_whole_plan_leaves_nothing_for_a_second() {
    static PER_LISTENER: Capabilities = Capabilities {
        layout: Layout { group_per: GroupPer::Listener, backends_have_node_port: false, ..Layout::PLAIN },
        ..CLOUD
    };
    let mut rng = fastrand::Rng::with_seed(11);
    for round in 0..60 {
        let (capabilities, cloud) =
            (if round % 2 == 0 { &CLOUD } else { &PER_LISTENER }, &mut Observed::default());
        let instance_tag = OwnerTag::of_share_group(Digest::of(&["test"]), "p", None, "group", None, "uid");
        for _ in 0..8 {
            let backend = |name| {
                let ports: Vec<_> = (80..84)
                    .map(|port| (port, rng.u16(..4)))
                    .filter(|(_, roll)| *roll < 2)
                    .map(|(port, roll)| (port, port * 10 + roll))
                    .collect();
                let annotations = [
                    ("protocols", ["http:80", "tcp:80"][rng.usize(..2)]),
                    ("scheduler", ["rr", "wrr"][rng.usize(..2)]),
                ];
                let source_ranges =
                    (0..5).filter(|_| rng.u8(..4) == 0).take(3).map(|n| format!("10.{n}.0.0/16")).collect();
                let nodes: Vec<_> = (0..6).filter(|_| rng.bool()).collect();
                let binding = binding(
                    capabilities,
                    name,
                    &ServiceFacts { source_ranges, ..service(&ports, &annotations) },
                    &nodes,
                );
                Binding {
                    instance_tag,
                    goal: if rng.u8(..5) == 0 { Goal::Leave } else { Goal::Serve },
                    ..binding
                }
            };
            let desired = Desired::new(capabilities, ["a", "b", "c"].map(backend).into());
            let mut foreseen = cloud.clone();
            for step in plan(&desired, cloud, &KnownFailures::default()).steps {
                foreseen.record(&step, Effect::AsPlanned);
            }
            assert_eq!(plan(&desired, &foreseen, &KnownFailures::default()).steps, [], "round {round}");
            converge(&desired, cloud);
        }
    }
}
