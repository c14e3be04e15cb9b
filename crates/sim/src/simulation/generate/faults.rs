//! What goes wrong in a random history.

use fairlead_emulator::{Effect, Quota};

use super::Dice;
use crate::{
    Harm, Kind, Mishap, Moment, Trap,
    simulation::{Act, Feature, Tampering, WatchFault},
};

const WATCHED: [Kind; 7] = [
    Kind::Service,
    Kind::LoadBalancerBinding,
    Kind::EndpointSlice,
    Kind::Node,
    Kind::PoolService,
    Kind::NodePool,
    Kind::LoadBalancerProvider,
];

impl Dice {
    /// `None` in a history that has no faults.
    pub(super) fn fault(&mut self) -> Option<Act> {
        // Crashes and failed calls have the most ways to fall, so they get the most turns.
        let turns = |feature: &Feature| match feature {
            Feature::Crashes | Feature::CloudFaults | Feature::ApiFaults => vec![*feature; 3],
            _ => vec![*feature],
        };
        let features: Vec<_> = self.faults.iter().flat_map(turns).collect();
        Some(match self.favour(&features)? {
            Feature::Crashes => self.crash(),
            Feature::CloudFaults => self.cloud_fault(),
            Feature::ApiFaults => self.api_fault(),
            Feature::LaggingSlices => Act::LagSlices(self.millis(20_000)),
            Feature::LostBindings if self.rng.bool() => Act::LoseBinding(self.rng.usize(..8)),
            Feature::LostBindings => {
                let kinds = [Kind::LoadBalancerBinding, Kind::LoadBalancerBinding, Kind::PoolService];
                Act::DeleteProjection(self.pick(&kinds), self.rng.usize(..8))
            }
            Feature::Quotas => self.passing_quota(),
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
        })
    }

    fn crash(&mut self) -> Act {
        match self.rng.u8(..8) {
            0..6 => Act::Trap(Trap {
                skip: self.rng.usize(..30),
                moment: self.pick(&[Moment::BeforeEffect, Moment::AfterEffect, Moment::AfterEffect]),
                harm: Harm::Crash,
            }),
            _ if self.has_standby && self.rng.bool() => Act::CutOffLeader(self.millis(60_000)),
            6 => Act::Stop,
            _ => Act::Start,
        }
    }

    fn cloud_fault(&mut self) -> Act {
        use Effect::{
            FailAfter, FailBefore, Hang, Latency, LoseReply, LoseRequest, SlowReply, Throttle, Unavailable,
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
        Act::CloudFault { effect, writes, skip: self.rng.usize(..5), times: self.pick(&[1, 1, 2, 5, 20]) }
    }

    fn api_fault(&mut self) -> Act {
        use WatchFault::{Close, Expire, Lag, Silence};
        if self.one_in(3) {
            let delay = Mishap::Delay(self.millis(10_000));
            let (mishap, kind) =
                (self.pick(&[Mishap::Fail, Mishap::LoseReply, delay]), self.pick(&WATCHED[..5]));
            return Act::ApiFault { mishap, kind, writes: self.rng.bool(), times: self.pick(&[1, 2, 5]) };
        }
        let lag = Lag(self.millis(20_000));
        Act::Watch(self.pick(&WATCHED), self.pick(&[lag, lag, Silence, Close, Expire]))
    }

    /// A newcomer to a share group that grows remembers a refusal, so those of an instance do
    /// not change beside one.
    fn passing_quota(&mut self) -> Act {
        let kinds = if self.has(Feature::GrowingGroup) { 2 } else { 3 + u8::from(self.may_limit_backends()) };
        match self.rng.u8(..kinds) {
            0 => Act::Quota(Quota::Instances, self.rng.usize(1..=3)),
            1 => Act::Quota(Quota::Eips, self.rng.usize(0..=2)),
            2 => Act::Quota(Quota::ListenersPerInstance, self.rng.usize(2..=3)),
            _ => Act::Quota(Quota::BackendsPerInstance, self.rng.usize(3..=8)),
        }
    }
}
