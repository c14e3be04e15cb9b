//! Histories of changes and faults, played against the real operator while the checker watches.

mod act;
mod faults;
mod feature;
mod generate;
mod manifests;
mod restores;
mod rollouts;
mod spec;
mod stage;
mod users;

use std::{collections::BTreeSet, fmt, time::Duration};

pub use act::{Act, Forgery, Growth, NodeState, PERSONS, ProviderEdit, Restore, Tampering, WatchFault};
use fairlead_cloud_client::Driver;
use fairlead_emulator::{Cloud, Settings, Snapshot};
pub use feature::Feature;
pub(crate) use manifests::HandMade;
pub use spec::{Edit, Placement, Port, Spec, UsersGroup};
use stage::Stage;
use tokio::time::Instant;

use crate::{Setup, Violation, World};

/// As JSON it is a story, which keeps its meaning when the generator changes.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
#[serde(bound(deserialize = "'de: 'static"))]
pub struct Scenario {
    /// Decides the cluster's UIDs and the operator's jitter.
    pub seed: u64,
    pub cloud: Cloud,
    /// Its quotas hold at rest too, unlike those of an [`Act::Quota`].
    #[serde(serialize_with = "what_varies")]
    pub settings: Settings,
    /// Where the listener is on the instance that a person made, if it has one.
    pub users_port: Option<u16>,
    /// Two replicas run, and elect a leader.
    #[serde(default)]
    pub has_standby: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub growth: Option<Growth>,
    /// A rest and a recheck follow the last.
    pub acts: Vec<Act>,
}

fn what_varies<S: serde::Serializer>(settings: &Settings, serializer: S) -> Result<S::Ok, S::Error> {
    let json = serde_json::json!({
        "latency": settings.latency.as_millis(),
        "busy": settings.busy.as_millis(),
        "settle": settings.settle.as_millis(),
        "visibilityLag": settings.visibility_lag.as_millis(),
        "rates": settings.rates,
        "switches": settings.switches,
        "quotaOverrides": settings.quota_overrides,
    });
    serde::Serialize::serialize(&json, serializer)
}

/// A run that broke no guarantee.
#[derive(Debug)]
pub struct Outcome {
    pub cloud: Snapshot,
    pub cloud_calls: usize,
    pub cloud_writes: usize,
    /// How often a trap went off.
    pub traps_sprung: usize,
    /// Those of the acts that applied when their turn came.
    pub features: BTreeSet<Feature>,
    /// Only from [`Scenario::narrate`].
    pub history: Option<String>,
}

pub struct Failure {
    pub seed: u64,
    pub cloud: Cloud,
    pub violation: Violation,
    pub history: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "seed {} on {:?}: {}", self.seed, self.cloud, self.violation)
    }
}

/// What a failed test prints.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{}\n{self}", self.history)
    }
}

impl Scenario {
    /// A history written by hand.
    pub fn new(cloud: Cloud, acts: Vec<Act>) -> Self {
        Self {
            seed: 0,
            cloud,
            settings: Settings::default(),
            users_port: Some(6443),
            has_standby: false,
            growth: None,
            acts,
        }
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.acts.iter().any(|act| act.features().contains(&feature))
    }

    pub fn run(&self) -> Result<Outcome, Failure> {
        self.run_with(fairlead::DRIVERS)
    }

    pub fn run_with(&self, drivers: &'static [Driver]) -> Result<Outcome, Failure> {
        self.perform(drivers, false)
    }

    /// Runs it, and returns the history.
    pub fn narrate(&self) -> Result<String, Failure> {
        Ok(self.perform(fairlead::DRIVERS, true)?.history.unwrap_or_default())
    }

    /// Leaves out every act without which the same guarantee is still broken.
    pub fn shrink(mut self) -> Self {
        let broken = |scenario: &Self| scenario.run().err().map(|failure| failure.violation.guarantee);
        let Some(guarantee) = broken(&self) else { return self };
        // Most acts are not needed, so long runs of them are tried first.
        for length in [16, 4, 1] {
            let mut end = self.acts.len();
            while end > 0 {
                let start = end.saturating_sub(length);
                let mut shorter = self.clone();
                shorter.acts.drain(start..end);
                // A recheck makes sense only after its rest.
                let loses_a_rest = matches!(self.acts.get(end), Some(Act::Recheck));
                if !loses_a_rest && broken(&shorter) == Some(guarantee) {
                    self = shorter;
                }
                end = start;
            }
        }
        self
    }

    fn perform(&self, drivers: &'static [Driver], narrates: bool) -> Result<Outcome, Failure> {
        fastrand::seed(self.seed);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.expect("a runtime without I/O needs nothing of the system").block_on(async {
            let acts = self.acts.iter().chain(&[Act::Rest, Act::Recheck]);
            let mut stage = Stage::set(self, drivers).await;
            for act in acts {
                stage.world.remark(format!("{act:?}"));
                stage.play(act).await;
                self.judge(&stage.world, stage.checker.first_violation())?;
            }
            Ok(self.outcome(&stage, narrates))
        })
    }

    fn setup(&self, drivers: &'static [Driver]) -> Setup {
        let (seed, settings) = (self.seed, self.settings.clone());
        let mut setup =
            Setup { seed, settings, has_standby: self.has_standby, drivers, ..Setup::new(self.cloud) };
        setup.config.resync = Some(Duration::from_mins(10));
        setup
    }

    fn judge(&self, world: &World, violation: Option<(Instant, Violation)>) -> Result<(), Failure> {
        let Some((at, violation)) = violation else { return Ok(()) };
        let history = format!("{}\n{}", self.conditions(), world.history_until(at));
        Err(Failure { seed: self.seed, cloud: self.cloud, violation, history })
    }

    fn outcome(&self, stage: &Stage, narrates: bool) -> Outcome {
        let world = &stage.world;
        let calls = world.emulator.calls();
        Outcome {
            cloud: world.snapshot(),
            cloud_calls: calls.len(),
            cloud_writes: calls.iter().filter(|call| call.took_effect).count(),
            traps_sprung: world.traps_sprung(),
            features: stage.features.clone(),
            history: narrates.then(|| format!("{}\n{}", self.conditions(), world.history())),
        }
    }

    fn conditions(&self) -> String {
        let Settings { latency, busy, settle, visibility_lag, rates, switches, .. } = &self.settings;
        let prefix = crate::Site::of(self.cloud).provider;
        let switches: Vec<_> =
            switches.iter().filter(|s| format!("{s:?}").to_lowercase().starts_with(prefix)).collect();
        format!(
            "latency {latency:?}, busy {busy:?}, settle {settle:?}, reads lag {visibility_lag:?}, rates {rates:?}, {switches:?}, {:?}, {:?}",
            self.settings.quota_overrides, self.growth
        )
    }
}
