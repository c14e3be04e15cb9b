//! What a binding records of its Service's move to another instance.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

// The first binding of a Service has 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct MoveNumber(pub u16);

impl MoveNumber {
    pub fn is_none(&self) -> bool {
        self.0 == 0
    }

    /// Every number that a Service's bindings can have. Owner tags hold only a hash of the number, so a restore
    /// tries each of these.
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        (0..=255).map(Self)
    }

    /// The numbers for a move, in order of preference. They begin after this number, and wrap around.
    pub fn successors(self) -> impl Iterator<Item = Self> {
        let moves = Self::all().skip(1);
        moves.clone().filter(move |it| *it > self).chain(moves.filter(move |it| *it < self))
    }

    /// What the binding and its owner tags call the Service. During a move it has two of each.
    pub fn name_of(self, service: &str) -> String {
        if self.is_none() { service.to_owned() } else { format!("{service}.move-{}", self.0) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Move {
    /// Arriving: the Service's status does not show this binding's address yet. Current: it does. Draining: it
    /// no longer does. Leaving: the binding is being torn down.
    pub phase: MovePhase,
    /// When it began to drain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    /// For how long it drains.
    #[schemars(range(max = u32::MAX))]
    pub drain_seconds: u32,
    /// On the current binding: when another binding's time to drain ran out. The cloud is then read again, and the
    /// other binding goes only if this one still serves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain_ended: Option<Time>,
}

impl Move {
    pub fn is_none(&self) -> bool {
        *self == Self::default()
    }
}

// In the order of their claim to be shown in the Service's status.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum MovePhase {
    Leaving,
    Arriving,
    Draining,
    #[default]
    Current,
}
