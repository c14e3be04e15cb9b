//! From a seed to a history. A change here gives every seed another meaning, so regressions are kept as stories.

mod changes;
mod faults;

use std::time::Duration;

use fairlead_emulator::{Cloud, Quota, Rates, Settings, Switch};
use fastrand::Rng;

use super::{Act, Feature, Growth, Placement, Port, Scenario, Spec, act::Name, stage::NODES};
use crate::{Pod, Site};

/// Services ask for it, and the user's own listener may have it.
const CONTESTED_PORT: u16 = 8443;

impl Scenario {
    /// Seeds go round the clouds.
    pub fn cloud_of(seed: u64) -> Cloud {
        let index = seed % Cloud::ALL.len() as u64;
        Cloud::ALL[usize::try_from(index).expect("there are few clouds")]
    }

    pub fn from_seed(seed: u64) -> Self {
        let cloud = Self::cloud_of(seed);
        let mut dice = Dice::new(seed, Site::of(cloud));
        let (settings, growth) = (dice.settings(), dice.growth());
        let mut acts = Vec::new();
        // A cloud that throttles below its documented rates slows every call down, whoever makes it.
        let is_unhindered =
            matches!(settings.rates, Rates::Off | Rates::Documented) && settings.quota_overrides.is_empty();
        if dice.one_in(6) && is_unhindered {
            acts.extend(dice.moves_beside_neighbours());
        }
        for _ in 0..dice.rng.usize(2..=3) {
            acts.extend(dice.hand_over());
            for _ in 0..dice.rng.usize(4..=10) {
                while dice.one_in(2) {
                    acts.extend(dice.fault());
                }
                acts.extend(dice.change());
                acts.extend(dice.pause());
            }
            // Faults outlast the changes for a while.
            acts.extend([Act::Wait(dice.millis(40_000)), Act::Rest]);
        }
        acts.push(Act::Recheck);
        acts.extend([dice.fault(), dice.fault()].into_iter().flatten());
        acts.extend(changes::SERVICES.map(Act::Delete));
        acts.push(Act::Wait(dice.millis(40_000)));

        Self {
            seed,
            cloud,
            settings,
            users_port: dice.users_port,
            has_standby: dice.has_standby,
            growth,
            acts,
        }
    }
}

struct Dice {
    rng: Rng,
    site: &'static Site,
    /// The features that are switched on.
    changes: Vec<Feature>,
    faults: Vec<Feature>,
    /// Those of the changes that have not had a turn yet.
    due: Vec<Feature>,
    /// The Services that should exist by now.
    created: Vec<Name>,
    /// One exposure for all share groups, since their members must agree on it.
    private: bool,
    has_standby: bool,
    users_port: Option<u16>,
    /// Decides which choices this history favours.
    habit: u64,
}

impl Dice {
    fn new(seed: u64, site: &'static Site) -> Self {
        let mut rng = Rng::with_seed(seed);
        // With few features, a history goes deep into them. With many, more of them meet.
        let sixths = rng.u8(1..=3);
        let mut subset = |all: &[Feature], sixths: u8| -> Vec<_> {
            all.iter()
                .copied()
                .filter(|feature| rng.u8(..6) < sixths && feature.is_possible_on(site))
                .collect()
        };
        let (changes, faults) = (subset(Feature::CHANGES, sixths), subset(Feature::FAULTS, 4));
        let mut due = changes.clone();
        rng.shuffle(&mut due);
        Self {
            site,
            changes,
            faults,
            due,
            created: Vec::new(),
            private: rng.u8(..4) == 0,
            has_standby: rng.u8(..8) == 0,
            users_port: rng.choice([6443, 6443, 6443, CONTESTED_PORT]),
            habit: rng.u64(..),
            rng,
        }
    }

    fn has(&self, feature: Feature) -> bool {
        self.changes.contains(&feature) || self.faults.contains(&feature)
    }

    fn one_in(&mut self, sides: u32) -> bool {
        self.rng.u32(..sides) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    /// A third of the picks give the same choice, so that one history does one thing again and again.
    fn favour<T: Clone>(&mut self, choices: &[T]) -> Option<T> {
        if self.one_in(3) { Rng::with_seed(self.habit).choice(choices) } else { self.rng.choice(choices) }
            .cloned()
    }

    fn millis(&mut self, most: u64) -> Duration {
        Duration::from_millis(self.rng.u64(..=most))
    }

    fn settings(&mut self) -> Settings {
        // Each switch has a die of its own, so that a new switch changes no old seed.
        let throw = self.rng.u64(..);
        let is_on = |switch: &Switch| {
            let name = format!("{switch:?}")
                .bytes()
                .fold(throw, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
            Rng::with_seed(name).bool()
        };
        let pace = self.pick(&[20, 300, 2000]);
        let quotas = self.lasting_quotas();
        Settings {
            switches: Switch::ALL.iter().copied().filter(is_on).collect(),
            latency: self.millis(200),
            busy: self.millis(pace),
            settle: self.millis(2 * pace),
            visibility_lag: if self.one_in(2) { self.millis(5000) } else { Duration::ZERO },
            rates: self.pick(&[Rates::Off, Rates::Documented, Rates::PerSecond(3)]),
            quota_overrides: quotas.into_iter().map(|(quota, most)| (quota, Some(most))).collect(),
            ..Settings::default()
        }
    }

    /// Quotas that are low enough for a few Services to reach.
    fn lasting_quotas(&mut self) -> Vec<(Quota, usize)> {
        let (is_tight, grows) = (self.has(Feature::Quotas), self.has(Feature::GrowingGroup));
        let mut quotas = Vec::new();
        if grows || (is_tight && self.one_in(4)) {
            quotas.push((Quota::ListenersPerInstance, self.rng.usize(2..=4)));
        }
        if is_tight && self.may_limit_backends() && !self.site.has_one_backend_list && self.one_in(5) {
            quotas.push((Quota::BackendsPerInstance, self.rng.usize(6..=10)));
        }
        if is_tight && self.has(Feature::SourceRanges) && self.rng.bool() {
            let most = if self.site.cloud == Cloud::AlibabaNlb { 6..=14 } else { 3..=6 };
            quotas.push((Quota::EntriesPerAcl, self.rng.usize(most)));
        }
        quotas
    }

    /// A Service that makes no listeners gets a share of the quota for when the user makes them, although NLB does
    /// not count its groups until then.
    fn may_limit_backends(&self) -> bool {
        !self.has(Feature::NoListeners)
    }

    fn growth(&mut self) -> Option<Growth> {
        self.has(Feature::GrowingGroup).then(|| Growth {
            max_instances: self.rng.u16(1..=3),
            auto_ports: self.pick(&[2, 3, 4, 100]),
            states_quotas: self.one_in(3),
        })
    }

    fn pause(&mut self) -> Option<Act> {
        let most = self.pick(&[None, Some(300), Some(3000), Some(3000), Some(30_000)])?;
        Some(Act::Wait(self.millis(most)))
    }

    /// A pod moves while all is idle, and again while its neighbours are being made.
    fn moves_beside_neighbours(&mut self) -> Vec<Act> {
        const NEIGHBOURS: [Name; 3] = ["crowd-1", "crowd-2", "crowd-3"];
        let is_edge = self.site.is_edge();
        let spec = |ports: std::ops::Range<u16>| Spec {
            placement: if is_edge { Placement::Own } else { Placement::ShareGroup },
            pools: is_edge.then_some("east"),
            ports: ports.map(Port::tcp).collect(),
            local: true,
            ..Spec::default()
        };
        let pod = |name| Act::SetPods(name, vec![Pod::on(NODES[0].0)]);
        let mut acts = vec![
            Act::Create("moving", spec(7000..7001)),
            pod("moving"),
            Act::Rest,
            Act::TimePodMove("moving"),
        ];
        for (name, first) in NEIGHBOURS.into_iter().zip([7100, 7200, 7300]) {
            acts.extend([Act::Create(name, spec(first..first + 3)), pod(name)]);
        }
        for _ in 0..3 {
            acts.extend([Act::Wait(self.millis(3000)), Act::TimePodMove("moving")]);
        }
        acts.extend(NEIGHBOURS.into_iter().chain(["moving"]).map(Act::Delete));
        acts.push(Act::Rest);
        acts
    }
}
