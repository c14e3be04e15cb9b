//! From a seed to a history. A change here gives every seed another meaning, those in the
//! regression tests too.

use std::time::Duration;

use fairlead_emulator::{Cloud, Effect, Quota, Rates, Settings, Switch};
use fastrand::Rng;

use super::{
    Scenario,
    act::{Act, Edit, Name, NodeState, Placement, Port, Spec, Tampering, WatchFault},
    stage::NODES,
};
use crate::{Harm, Kind, Mishap, Moment, Pod, Trap};

const SERVICES: [Name; 4] = ["web", "api", "dns", "shop/web"];
/// Few, so that Services collide.
const PORTS: [Port; 5] = [Port::tcp(80), Port::tcp(443), Port::tcp(8443), Port::udp(53), Port::udp(443)];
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
    /// Seeds go round the four clouds.
    pub fn from_seed(seed: u64) -> Self {
        let cloud = Cloud::ALL[usize::try_from(seed % 4).expect("it is below 4")];
        let mut rng = Rng::with_seed(seed);
        let mut dice =
            Dice { private: rng.u8(..4) == 0, habit: rng.u64(..), rng, cloud, created: Vec::new() };
        let settings = dice.settings();
        let mut acts = Vec::new();
        for _ in 0..dice.rng.usize(2..=3) {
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
        let users_port = Some(dice.pick(&[6443, 6443, 6443, 8443]));
        Self { seed, cloud, settings, users_port, acts }
    }
}

struct Dice {
    rng: Rng,
    cloud: Cloud,
    /// The Services that should exist by now.
    created: Vec<Name>,
    /// One exposure for all, since it is immutable and sharers must agree on it.
    private: bool,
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

    fn change(&mut self) -> Vec<Act> {
        let absent: Vec<_> = SERVICES.into_iter().filter(|name| !self.created.contains(name)).collect();
        if self.rng.usize(..SERVICES.len().pow(2)) < absent.len().pow(2) {
            let name = self.pick(&absent);
            self.created.push(name);
            return vec![Act::Create(name, self.spec()), Act::SetPods(name, self.pods())];
        }
        let index = if self.rng.bool() { 0 } else { self.rng.usize(..self.created.len()) };
        let name = self.created[index];
        vec![match self.loaded(20) {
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
            _ => Act::Delete(self.created.remove(index)),
        }]
    }

    fn spec(&mut self) -> Spec {
        let is_edge = self.cloud == Cloud::AlibabaElb;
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
            spec.edit(self.edit(), is_edge);
        }
        Spec { cluster_ip: false, ..spec }
    }

    fn edit(&mut self) -> Edit {
        match self.loaded(16) {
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
            14 if matches!(self.cloud, Cloud::AlibabaSlb | Cloud::VolcengineClb) => {
                Edit::SourceRanges(self.pick(&RANGES))
            }
            _ => Edit::Scheduler(self.pick(&match self.cloud {
                Cloud::AlibabaSlb | Cloud::AlibabaElb => [None, Some("rr"), Some("wrr")],
                Cloud::VolcengineClb => [None, Some("wlc"), Some("wrr")],
                Cloud::BaiduBlb => [None, Some("Hash"), Some("RoundRobin")],
            })),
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
