//! Every call of a story fails in turn, before and after it takes effect, once by a crash and once
//! by a lost connection. The cloud must end as it does undisturbed.

use fairlead_emulator::{Cloud, Quota, Snapshot, snapshot::Instance};
use fairlead_sim::{
    Harm, Moment, Pod, Site, Trap, on_clouds,
    simulation::{Act, Edit, Feature, Growth, Placement, Port, Scenario, Spec},
};
use serde_json::Value;

on_clouds! { blocking: create, edit, share, delete }

on_clouds! { blocking [slb, clb, blb, nlb]: grow, move_away }

struct Story {
    given: Vec<Act>,
    when: Vec<Act>,
}

/// A public Service, with an ACL where the cloud has them.
fn web(cloud: Cloud) -> Spec {
    let has_acls = Site::of(cloud).has_acls;
    Spec {
        ports: vec![Port::tcp(80)],
        pools: Site::of(cloud).is_edge().then_some("east"),
        source_ranges: if has_acls { vec!["192.0.2.0/24"] } else { vec![] },
        ..Spec::default()
    }
}

fn create(cloud: Cloud) {
    fail_at_every_call(cloud, &Story { given: Vec::new(), when: vec![Act::Create("web", web(cloud))] });
}

fn edit(cloud: Cloud) {
    let given = vec![Act::Create("web", web(cloud)), Act::SetPods("web", vec![Pod::on("node-1")])];
    let edits = [Edit::NodePort(30080), Edit::TogglePort(Port::udp(53)), Edit::ToggleLocal];
    fail_at_every_call(cloud, &Story { given, when: edits.map(|edit| Act::Edit("web", edit)).into() });
}

/// One Service joins an instance while another leaves it.
fn share(cloud: Cloud) {
    let placement = if Site::of(cloud).is_edge() { Placement::Existing } else { Placement::ShareGroup };
    let member = |port| Spec { placement, ports: vec![Port::tcp(port)], source_ranges: vec![], ..web(cloud) };
    fail_at_every_call(
        cloud,
        &Story {
            given: vec![Act::Create("web", member(80)), Act::Create("dns", member(53))],
            when: vec![Act::Create("api", member(443)), Act::Delete("dns")],
        },
    );
}

fn delete(cloud: Cloud) {
    fail_at_every_call(
        cloud,
        &Story { given: vec![Act::Create("web", web(cloud))], when: vec![Act::Delete("web")] },
    );
}

/// A newcomer finds the first instance full, and is placed again on a second.
fn grow(cloud: Cloud) {
    let spec =
        Spec { placement: Placement::GrowingGroup, auto_ports: true, source_ranges: vec![], ..web(cloud) };
    let member = |name| Act::Create(name, spec.clone());
    fail_at_every_call(cloud, &Story { given: vec![member("first")], when: vec![member("second")] });
}

fn move_away(cloud: Cloud) {
    let given = vec![
        Act::Create("web", Spec { source_ranges: vec![], ..web(cloud) }),
        Act::SetPods("web", vec![Pod::on("node-1")]),
    ];
    let edit = Edit::Move { placement: Placement::ShareGroup, private: false, drain_seconds: 5 };
    fail_at_every_call(cloud, &Story { given, when: vec![Act::Edit("web", edit)] });
}

fn fail_at_every_call(cloud: Cloud, story: &Story) {
    let run = |trap: Option<Trap>| {
        let mut acts = story.given.clone();
        acts.push(Act::Rest);
        acts.extend(trap.map(Act::Trap));
        acts.extend(story.when.iter().cloned());
        acts.push(Act::Wait(std::time::Duration::from_mins(1)));
        let mut scenario = Scenario::new(cloud, acts);
        if scenario.has(Feature::GrowingGroup) {
            scenario.growth = Some(Growth { max_instances: 2, auto_ports: 100, states_quotas: false });
            scenario.settings.quota_overrides.insert(Quota::ListenersPerInstance, Some(1));
        }
        scenario.run().unwrap()
    };
    let undisturbed = outline(&run(None).cloud);
    for harm in [Harm::Crash, Harm::Disconnect] {
        for moment in [Moment::BeforeEffect, Moment::AfterEffect] {
            let outcomes = (0..).map(|skip| Trap { skip, moment, harm }).map(|trap| (trap, run(Some(trap))));
            let mut calls = 0;
            for (trap, outcome) in outcomes.take_while(|(_, outcome)| outcome.traps_sprung == 1) {
                assert_eq!(outline(&outcome.cloud), undisturbed, "after {trap:?}");
                calls += 1;
            }
            println!("{calls} calls, with {harm:?} {moment:?}");
            assert!(calls >= 5, "the story made only {calls} calls");
        }
    }
}

/// All of the cloud but what it chooses itself: IDs, addresses, times and the order of lists.
fn outline(cloud: &Snapshot) -> Value {
    let mut text = serde_json::to_string(cloud).unwrap();
    let addresses =
        cloud.instances.iter().flat_map(Instance::addresses).chain(cloud.eips.iter().map(|eip| eip.address));
    for address in addresses {
        text = text.replace(&format!("\"{address}\""), "\"address\"");
    }
    let groups = cloud.instances.iter().flat_map(|instance| &instance.groups).map(|group| &group.id);
    // An ACL's name may have a random end, to make it unique.
    let acls = cloud.acls.iter().flat_map(|acl| [&acl.id, &acl.name]);
    let others = cloud.eips.iter().map(|eip| &eip.id).chain(acls);
    for id in cloud.instances.iter().map(|instance| &instance.id).chain(groups).chain(others) {
        text = text.replace(id, "id");
    }
    tidy(serde_json::from_str(&text).unwrap())
}

fn tidy(value: Value) -> Value {
    match value {
        Value::Array(items) => {
            let mut items: Vec<_> = items.into_iter().map(tidy).collect();
            items.sort_by_cached_key(Value::to_string);
            items.into()
        }
        Value::Object(fields) => {
            let lasting = fields.into_iter().filter(|(name, _)| !name.ends_with("Time"));
            Value::Object(lasting.map(|(name, value)| (name, tidy(value))).collect())
        }
        other => other,
    }
}
