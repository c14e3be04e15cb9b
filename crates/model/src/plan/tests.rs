use std::sync::Arc;

use super::*;
use crate::{
    Access, Claimant, Digest, History, Layout, Member, Server, ServerKind, ServiceFacts, Wanted,
    testing::{CLOUD, reading, service},
};

fn claim(dialect: &Dialect, name: &str, service: &ServiceFacts, nodes: &[u8]) -> Claim {
    let who = Claimant::new(Digest::of(&["test"]), "default", name, name, None);
    let intent = reading(service).intent;
    let backends = intent.listeners.iter().map(|listener| {
        let port = listener.node_port.filter(|_| dialect.layout == Layout::GroupPerTarget);
        let server = |number| Server { kind: ServerKind::Node, id: format!("n{number}").into(), ip: None };
        let members = nodes.iter().map(|number| (Member { server: server(number), port }, 100)).collect();
        (listener.key(), Wanted { members, ..Wanted::default() })
    });
    Claim {
        home: who.mark,
        who: Arc::new(who),
        backends: backends.collect(),
        intent: Arc::new(intent),
        goal: Goal::Serve,
        held: false,
        access: Access::Basic,
        named: None,
        history: History::default(),
        undo: crate::Undo::default(),
    }
}

/// Takes the steps as a pass does, and returns them in words.
fn converge(desired: &Desired, cloud: &mut Observed) -> Vec<String> {
    let mut taken = Vec::new();
    while let Some(step) = plan(desired, cloud, &Setbacks::default()).steps.first() {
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
    converge(&Desired::new(&CLOUD, vec![claim(&CLOUD, "web", service, nodes)]), cloud)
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
fn a_removed_option_is_reset_once_unless_it_is_to_be_kept() {
    let cloud = &mut Observed::default();
    let annotated = service(&[(80, 1)], &[("protocols", "http:80"), ("scheduler", "wrr"), ("idle", "30")]);
    let bare = service(&[(80, 1)], &[("protocols", "http:80")]);
    edit(cloud, &annotated, &[1]);
    assert_eq!(edit(cloud, &bare, &[1]), [""; 0], "an option that was never annotated is left alone");

    let mut successor = claim(&CLOUD, "web", &bare, &[1]);
    let applied = crate::Applied { spec: reading(&annotated).intent, ..Default::default() };
    successor.undo = applied.followed_by(&successor.intent, &crate::Tags::new()).undo;
    assert_eq!(
        converge(&Desired::new(&CLOUD, vec![successor]), cloud),
        [r#"update listener 80/HTTP: scheduler="rr""#]
    );
}

#[test]
fn a_whole_plan_leaves_nothing_for_a_second() {
    static PER_LISTENER: Dialect = Dialect { layout: Layout::GroupPerListener, ..CLOUD };
    let mut rng = fastrand::Rng::with_seed(11);
    for round in 0..60 {
        let (dialect, cloud) =
            (if round % 2 == 0 { &CLOUD } else { &PER_LISTENER }, &mut Observed::default());
        let home = Mark::of_group(Digest::of(&["test"]), "p", None, "group", None, "uid");
        for _ in 0..8 {
            let member = |name| {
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
                let claim = claim(
                    dialect,
                    name,
                    &ServiceFacts { source_ranges, ..service(&ports, &annotations) },
                    &nodes,
                );
                Claim { home, goal: if rng.u8(..5) == 0 { Goal::Leave } else { Goal::Serve }, ..claim }
            };
            let desired = Desired::new(dialect, ["a", "b", "c"].map(member).into());
            let mut foreseen = cloud.clone();
            for step in plan(&desired, cloud, &Setbacks::default()).steps {
                foreseen.record(&step, Effect::AsPlanned);
            }
            assert_eq!(plan(&desired, &foreseen, &Setbacks::default()).steps, [], "round {round}");
            converge(&desired, cloud);
        }
    }
}
