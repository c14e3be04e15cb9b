//! Histories written by hand, for situations that random ones seldom reach. The checker is their only judge.

use fairlead_emulator::{Cloud, Quota};
use fairlead_sim::{
    Pod, Site,
    simulation::{Act, Edit, NodeState, Placement, Port, Scenario, Spec},
};

const WITH_SHARE_GROUPS: [Cloud; 4] =
    [Cloud::AlibabaSlb, Cloud::AlibabaNlb, Cloud::VolcengineClb, Cloud::BaiduBlb];

fn spec(cloud: Cloud, placement: Placement, ports: &[u16]) -> Spec {
    let ports = ports.iter().copied().map(Port::tcp).collect();
    Spec { placement, ports, pools: Site::of(cloud).is_edge().then_some("east"), ..Spec::default() }
}

#[test]
fn an_instance_is_taken_over_and_left_while_another_service_is_on_it() {
    let cloud = Cloud::VolcengineClb;
    let acts = vec![
        Act::Grant { names_existing: true },
        Act::Create("api", spec(cloud, Placement::Existing, &[443])),
        Act::Rest,
        Act::Stop,
        Act::Create("web", spec(cloud, Placement::Inherited, &[80])),
        Act::Start,
        Act::Wait(std::time::Duration::from_mins(1)),
        Act::Delete("web"),
    ];
    Scenario { users_port: None, ..Scenario::new(cloud, acts) }.run().unwrap();
}

#[test]
fn a_retaining_founder_leaves_before_a_newcomer_that_was_refused() {
    for cloud in WITH_SHARE_GROUPS {
        let acts = vec![
            Act::Create("web", Spec { retain: true, ..spec(cloud, Placement::ShareGroup, &[80]) }),
            Act::Rest,
            Act::Create("api", spec(cloud, Placement::ShareGroup, &[443])),
            Act::Rest,
            Act::Delete("web"),
            Act::Rest,
            Act::Delete("api"),
        ];
        Scenario::new(cloud, acts).run().unwrap();
    }
}

#[test]
fn a_service_that_lost_its_grant_is_narrowed() {
    for cloud in Cloud::ALL {
        let has_acls = Site::of(cloud).has_acls;
        let acts = vec![
            Act::Create("web", spec(cloud, Placement::Existing, &[80, 443])),
            Act::Rest,
            Act::Grant { names_existing: false },
            Act::Rest,
            Act::Edit("web", Edit::SourceRanges(if has_acls { vec!["192.0.2.0/24"] } else { vec![] })),
            Act::Edit("web", Edit::TogglePort(Port::tcp(443))),
        ];
        Scenario::new(cloud, acts).run().unwrap();
    }
}

#[test]
fn all_nodes_turn_not_ready_and_then_vanish() {
    let nodes = ["node-1", "node-2", "node-3"];
    for cloud in Cloud::ALL {
        for (local, pod_backends) in [(false, false), (true, false), (false, !Site::of(cloud).is_edge())] {
            let mut acts = vec![
                Act::Create("web", Spec { local, pod_backends, ..spec(cloud, Placement::Own, &[80]) }),
                Act::SetPods("web", vec![Pod::on("node-1")]),
                Act::Rest,
            ];
            acts.extend(nodes.map(|node| Act::MarkNode(node, NodeState::NotReady)));
            acts.extend([Act::Rest, Act::SetPods("web", vec![Pod::on("node-1").unready()]), Act::Rest]);
            acts.extend(nodes.map(Act::ToggleNode));
            Scenario::new(cloud, acts).run().unwrap();
        }
    }
}

#[test]
fn two_ports_want_more_backends_than_the_quota_allows() {
    for cloud in WITH_SHARE_GROUPS {
        let acts = vec![
            Act::ToggleNode("node-4"),
            Act::ToggleNode("node-5"),
            Act::Create("web", spec(cloud, Placement::Own, &[80, 443])),
            Act::Rest,
            Act::Edit("web", Edit::TogglePort(Port::tcp(8443))),
        ];
        let mut scenario = Scenario::new(cloud, acts);
        scenario.settings.quota_overrides.insert(Quota::BackendsPerInstance, Some(4));
        scenario.run().unwrap();
    }
}
