//! The choice of a place, with no cluster.

use std::{collections::BTreeSet, sync::Arc};

use fairlead_api::{QuotaLimits, Room};
use fairlead_model::{Digest, Ordinal, Port, PortRange, Protocol};

use super::{
    group::{Group, Limit, Need, Place, Ports, Refusal, Rules},
    member::{Member, Progress},
};
use crate::cluster::ShareGroupKey;

fn rules(max_instances: u16, listeners: Option<u16>, backends: Option<u16>) -> Rules {
    Rules {
        group: ShareGroupKey { provider: "main".into(), name: "games".into() },
        max_instances,
        stated: QuotaLimits {
            listeners_per_instance: listeners,
            backends_per_instance: backends,
            ..QuotaLimits::default()
        },
        ports_clash_by_number: false,
    }
}

fn fixed(ports: &[u16], backends: usize) -> Need {
    let listeners = ports.iter().map(|port| Port::new(*port, Protocol::Tcp)).collect();
    Need { listeners, backends, ports: Ports::Fixed, keeps: None }
}

fn auto(ports: &[u16], first: u16, last: u16, name: &str) -> Need {
    Need {
        ports: Ports::Auto { range: PortRange { first, last }, seed: Digest::of(&[name]) },
        ..fixed(ports, ports.len())
    }
}

fn join(group: &mut Group<'_>, need: &Need, progress: Progress) -> Result<u16, Refusal> {
    let place = group.find(need)?;
    group.add(&Member { progress, ..Member::placed(&place, need) });
    Ok(place.ordinal.0)
}

#[test]
fn a_service_goes_whole_to_the_first_instance_with_its_ports_and_room() {
    let rules = rules(3, Some(3), Some(10));
    let mut group = Group::new(&rules, Arc::default());
    let full = [Limit::Listeners(3), Limit::Backends(10)].into();
    for (need, answer) in [
        (fixed(&[80], 1), Ok(0)),
        (fixed(&[80], 1), Ok(1)),
        (fixed(&[81, 82], 2), Ok(0)),
        (fixed(&[83], 20), Ok(2)),
        (fixed(&[84], 9), Ok(1)),
        (fixed(&[85], 1), Err(Refusal::Full(full))),
        (fixed(&[1, 2, 3, 4], 4), Err(Refusal::Beyond(Limit::Listeners(3)))),
    ] {
        assert_eq!(join(&mut group, &need, Progress::Ready), answer);
    }
}

#[test]
fn an_unknown_quota_is_tried_by_a_few_and_a_shown_one_by_all() {
    let rules = rules(9, None, Some(200));
    let mut group = Group::new(&rules, Arc::default());
    let newcomers = |group: &mut Group<'_>| {
        (0..100)
            .map_while(|_| join(group, &auto(&[7777], 1, 999, "game"), Progress::Pending).ok())
            .collect::<Vec<_>>()
    };
    assert_eq!(newcomers(&mut group), [0; 8]);
    group.learn(Ordinal(0), &Room { listener_quota: Some(58), ..Room::default() });
    assert_eq!(newcomers(&mut group), [[0; 50], [1; 50]].concat());
}

#[test]
fn of_two_newcomers_that_keep_each_other_out_exactly_one_leaves() {
    let (rules, place) = (rules(1, None, None), Place::default());
    let leaves = |ours: &[u16], theirs: &[u16]| {
        let mut group = Group::new(&rules, Arc::default());
        group.add(&Member { progress: Progress::OverQuota, ..Member::placed(&place, &fixed(theirs, 1)) });
        group.learn(place.ordinal, &Room { listener_quota: Some(2), ..Room::default() });
        group.should_leave(&fixed(ours, 1), &place)
    };
    for (stays, goes) in [(&[80, 81][..], &[90, 91][..]), (&[90, 91], &[80, 81, 82])] {
        assert!(!leaves(stays, goes));
        assert!(leaves(goes, stays));
    }
}

#[test]
fn every_port_of_a_range_is_given_out_once_and_the_freed_ones_last() {
    let rules = rules(1, Some(50), Some(200));
    for seed in 0..50 {
        let mut group = Group::new(&rules, Arc::new(vec![(Ordinal(0), 65_535), (Ordinal(0), 65_531)]));
        let mut given = Vec::new();
        for number in 0..6 {
            let need = auto(&[7777], 65_530, 65_535, &format!("{seed} {number}"));
            given.push(group.find(&need).unwrap().auto_ports[0].port);
            join(&mut group, &need, Progress::Ready).unwrap();
        }
        assert_eq!(given[4..], [65_535, 65_531]);
        assert_eq!(BTreeSet::from_iter(given), (65_530..=65_535).collect());
        let full = Refusal::Full([Limit::AutoPorts(65_530, 65_535)].into());
        assert_eq!(group.find(&auto(&[7777], 65_530, 65_535, "late")), Err(full));
    }
}
