//! From a seed to a history. A change here gives every seed another meaning, so regressions are kept as stories.

mod places;

use std::time::Duration;

use fairlead_emulator::{Cloud, Effect, Quota, Rates, Settings, Switch};
use fastrand::Rng;

use super::{
    Scenario,
    act::{
        Act, Edit, Forgery, Name, NodeState, PERSONS, Placement, Port, ProviderEdit, Spec, Tampering,
        WatchFault,
    },
    stage::NODES,
};
use crate::{Harm, Kind, Mishap, Moment, Pod, Site, Trap};

const SERVICES: [Name; 5] = ["web", "api", "dns", "shop/web", PERSONS];
/// Services ask for it, and the user's own listener may have it.
const CONTESTED_PORT: u16 = 8443;
/// Few, so that Services collide.
const PORTS: [Port; 5] =
    [Port::tcp(80), Port::tcp(443), Port::tcp(CONTESTED_PORT), Port::udp(53), Port::udp(443)];
const POOLS: [&str; 4] = ["east", "east", "east,west", "west"];
const RANGES: [&[&str]; 4] =
    [&[], &["192.0.2.0/24"], &["198.51.100.0/24"], &["192.0.2.0/24", "203.0.113.0/24"]];
const WATCHED: [Kind; 7] = [
    Kind::Service,
    Kind::LoadBalancerBinding,
    Kind::EndpointSlice,
    Kind::Node,
    Kind::PoolService,
    Kind::NodePool,
    Kind::LoadBalancerProvider,
];

impl Scenario {
    /// Seeds go round the clouds.
    pub fn cloud_of(seed: u64) -> Cloud {
        let index = seed % Cloud::ALL.len() as u64;
        Cloud::ALL[usize::try_from(index).expect("there are few clouds")]
    }

    pub fn from_seed(seed: u64) -> Self {
        let (cloud, mut rng) = (Self::cloud_of(seed), Rng::with_seed(seed));
        let (private, has_standby, habit) = (rng.u8(..4) == 0, rng.u8(..8) == 0, rng.u64(..));
        let users_port = rng.choice([6443, 6443, 6443, CONTESTED_PORT]);
        let mut dice =
            Dice { rng, users_port, site: Site::of(cloud), created: Vec::new(), private, has_standby, habit };
        let settings = dice.settings();
        if dice.one_in(4) && !dice.site.is_edge() {
            return dice.placements_and_moves(Self {
                seed,
                settings,
                has_standby,
                ..Self::new(cloud, Vec::new())
            });
        }
        let mut acts = Vec::new();
        // A cloud that throttles below its documented rates slows every call down, whoever makes it.
        if dice.one_in(6) && matches!(settings.rates, Rates::Off | Rates::Documented) {
            acts.extend(dice.moves_beside_neighbours());
        }
        for _ in 0..dice.rng.usize(2..=3) {
            if !dice.created.is_empty() && dice.one_in(4) {
                acts.push(Act::Release(dice.pick(&dice.created.clone())));
            }
            for _ in 0..dice.rng.usize(3..=9) {
                while dice.one_in(2) {
                    acts.push(dice.fault());
                }
                acts.extend(dice.change());
                acts.extend(dice.pause());
            }
            // Faults outlast the changes for a while.
            acts.extend([Act::Wait(dice.millis(40_000)), Act::Rest]);
        }
        acts.extend([Act::Recheck, dice.fault(), dice.fault()]);
        acts.extend(SERVICES.map(Act::Delete));
        acts.push(Act::Wait(dice.millis(40_000)));

        Self { seed, cloud, settings, users_port, has_standby, growth: None, acts }
    }
}

struct Dice {
    rng: Rng,
    site: &'static Site,
    /// The Services that should exist by now.
    created: Vec<Name>,
    /// One exposure for all, since it is immutable and sharers must agree on it.
    private: bool,
    has_standby: bool,
    users_port: Option<u16>,
    /// Decides which sides of the dice this history favours.
    habit: u64,
}

impl Dice {
    fn one_in(&mut self, sides: u32) -> bool {
        self.rng.u32(..sides) == 0
    }

    /// A third of the throws give the same side, so that one history does one thing again and again.
    fn loaded(&mut self, sides: u64) -> u64 {
        if self.one_in(3) { Rng::with_seed(self.habit ^ sides).u64(..sides) } else { self.rng.u64(..sides) }
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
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
        Settings {
            switches: Switch::ALL.iter().copied().filter(is_on).collect(),
            latency: self.millis(200),
            busy: self.millis(pace),
            settle: self.millis(2 * pace),
            visibility_lag: if self.one_in(2) { self.millis(5000) } else { Duration::ZERO },
            rates: self.pick(&[Rates::Off, Rates::Documented, Rates::PerSecond(3)]),
            ..Settings::default()
        }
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
        let mut acts =
            vec![Act::Create("moving", spec(7000..7001)), pod("moving"), Act::Rest, Act::Move("moving")];
        for (name, first) in NEIGHBOURS.into_iter().zip([7100, 7200, 7300]) {
            acts.extend([Act::Create(name, spec(first..first + 3)), pod(name)]);
        }
        for _ in 0..3 {
            acts.extend([Act::Wait(self.millis(3000)), Act::Move("moving")]);
        }
        acts.extend(NEIGHBOURS.into_iter().chain(["moving"]).map(Act::Delete));
        acts.push(Act::Rest);
        acts
    }

    fn change(&mut self) -> Vec<Act> {
        let absent: Vec<_> = SERVICES.into_iter().filter(|name| !self.created.contains(name)).collect();
        if self.rng.usize(..SERVICES.len().pow(2)) < absent.len().pow(2) {
            let name = self.pick(&absent);
            self.created.push(name);
            return vec![Act::Create(name, self.spec(name)), Act::SetPods(name, self.pods())];
        }
        let index = if self.rng.bool() { 0 } else { self.rng.usize(..self.created.len()) };
        let name = self.created[index];
        vec![match self.loaded(25) {
            0..9 => Act::Edit(name, self.edit()),
            9..12 => Act::SetPods(name, self.pods()),
            12..14 => Act::ToggleNode(self.pick(&NODES).0),
            14..16 => {
                use NodeState::{Cordoned, Excluded, Normal, NotReady, ScalingDown};
                Act::MarkNode(
                    self.pick(&NODES).0,
                    self.pick(&[Normal, NotReady, Cordoned, Excluded, ScalingDown]),
                )
            }
            16 => Act::TogglePool,
            17 => Act::DeleteInForeground(self.created.remove(index)),
            18 | 19 => Act::Delete(self.created.remove(index)),
            20 => Act::Replace(name),
            // With a grant, a Service may override the user's listener, and the checker expects that to stay.
            21 => Act::Grant { names_existing: self.rng.bool() && self.users_port != Some(CONTESTED_PORT) },
            22 => Act::EditProvider(self.provider_edit()),
            _ => {
                use Forgery::{
                    CopyHint, DropFinalizer, GarbleHint, HintAtGroup, HintAtInstance, NameInstance,
                    PoseAsVendor,
                };
                Act::Forge(
                    name,
                    self.pick(&[
                        CopyHint,
                        HintAtInstance,
                        HintAtGroup,
                        GarbleHint,
                        NameInstance,
                        PoseAsVendor,
                        DropFinalizer,
                    ]),
                )
            }
        }]
    }

    fn provider_edit(&mut self) -> ProviderEdit {
        match self.rng.u32(..4) {
            0 => ProviderEdit::Rate(self.pick(&[2, 20])),
            1 => ProviderEdit::Pause(!self.one_in(3)),
            _ => ProviderEdit::Tag(self.pick(&[None, Some("red"), Some("blue")])),
        }
    }

    fn spec(&mut self, name: Name) -> Spec {
        let is_edge = self.site.is_edge();
        let group = if is_edge { Placement::Own } else { Placement::ShareGroup };
        let placement = match self.loaded(5) {
            0 | 1 => Placement::Own,
            2 | 3 => group,
            _ => Placement::Existing,
        };
        let is_existing = placement == Placement::Existing;
        let mut spec = Spec {
            placement,
            pools: (is_edge || self.one_in(4)).then(|| if is_existing { "east" } else { self.pick(&POOLS) }),
            ports: vec![self.pick(&PORTS)],
            private: self.private && !is_existing,
            ..Spec::default()
        };
        while !self.one_in(3) {
            spec.edit(self.edit(), self.site.has_one_backend_list);
        }
        Spec { cluster_ip: false, invalid: spec.invalid && name != PERSONS, ..spec }
    }

    fn edit(&mut self) -> Edit {
        match self.loaded(18) {
            0..3 => Edit::TogglePort(self.pick(&PORTS)),
            3 => Edit::OnlyPort(self.pick(&PORTS)),
            4 => Edit::NodePort(self.rng.u16(30_000..31_000)),
            5 => Edit::TargetPort(self.rng.u16(8080..8083)),
            6 | 7 => Edit::ToggleLocal,
            8 => Edit::TogglePodBackends,
            9 => Edit::ToggleRetain,
            10 => Edit::ToggleInvalid,
            11 | 12 => Edit::ToggleType,
            13 => Edit::Pools(self.pick(&POOLS)),
            14 if self.site.has_acls => Edit::SourceRanges(self.pick(&RANGES).to_vec()),
            15 if self.site.has_http => Edit::ToggleHttp,
            16 => Edit::TogglePause,
            _ => Edit::Scheduler(self.pick(&[
                None,
                Some(self.site.schedulers[0]),
                Some(self.site.schedulers[1]),
            ])),
        }
    }

    fn pods(&mut self) -> Vec<Pod> {
        let count = self.pick(&[0, 1, 1, 2, 2, 3]);
        let pod = |_| match (Pod::on(self.pick(&NODES).0), self.rng.u32(..6)) {
            (pod, 0) => pod.unready(),
            (pod, 1) => pod.terminating(),
            (pod, _) => pod,
        };
        (0..count).map(pod).collect()
    }

    fn fault(&mut self) -> Act {
        match self.loaded(24) {
            0..6 => Act::Trap(Trap {
                skip: self.rng.usize(..30),
                moment: self.pick(&[Moment::BeforeEffect, Moment::AfterEffect, Moment::AfterEffect]),
                harm: Harm::Crash,
            }),
            6 | 7 if self.has_standby && self.rng.bool() => Act::CutOffLeader(self.millis(60_000)),
            6 => Act::Stop,
            7 => Act::Start,
            8..14 => {
                use Effect::{
                    FailAfter, FailBefore, Hang, Latency, LoseReply, LoseRequest, SlowReply, Throttle,
                    Unavailable,
                };
                let (early, late) = (Latency(self.millis(2000)), SlowReply(self.millis(30_000)));
                let effects = [
                    Throttle,
                    FailBefore,
                    FailAfter,
                    Unavailable,
                    LoseRequest,
                    LoseReply,
                    LoseReply,
                    Hang,
                    early,
                    late,
                ];
                let (effect, writes) = (self.pick(&effects), !self.one_in(3));
                Act::CloudFault {
                    effect,
                    writes,
                    skip: self.rng.usize(..5),
                    times: self.pick(&[1, 1, 2, 5, 20]),
                }
            }
            14..16 => {
                let delay = Mishap::Delay(self.millis(10_000));
                let (mishap, kind) =
                    (self.pick(&[Mishap::Fail, Mishap::LoseReply, delay]), self.pick(&WATCHED[..5]));
                Act::ApiFault { mishap, kind, writes: self.rng.bool(), times: self.pick(&[1, 2, 5]) }
            }
            16..20 => {
                use WatchFault::{Close, Expire, Lag, Silence};
                let lag = Lag(self.millis(20_000));
                Act::Watch(self.pick(&WATCHED), self.pick(&[lag, lag, Silence, Close, Expire]))
            }
            20 => Act::DeleteProjection(
                self.pick(&[Kind::LoadBalancerBinding, Kind::PoolService]),
                self.rng.usize(..8),
            ),
            21 => match self.rng.u32(..3) {
                0 => Act::Quota(Quota::Instances, self.rng.usize(1..=3)),
                1 => Act::Quota(Quota::ListenersPerInstance, self.rng.usize(2..=3)),
                _ => Act::Quota(Quota::BackendsPerInstance, self.rng.usize(3..=8)),
            },
            _ => {
                use Tampering::{DeleteInstance, DeleteListener, RemoveBackend, RemoveMark};
                let tamperings = [
                    RemoveBackend,
                    RemoveBackend,
                    DeleteListener,
                    DeleteListener,
                    DeleteInstance,
                    RemoveMark,
                ];
                Act::Tamper(self.rng.usize(..8), self.pick(&tamperings))
            }
        }
    }
}
