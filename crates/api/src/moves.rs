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

    pub fn next(self) -> Option<Self> {
        self.0.checked_add(1).map(Self)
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
    /// That of the Service's latest move. No number is used twice, since an instance may be retained under it.
    pub last_number: MoveNumber,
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
