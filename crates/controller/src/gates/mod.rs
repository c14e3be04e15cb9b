//! What `readiness` and `binding` tell each other of readiness gates: which Pods to register although they are not
//! ready, and which of those the cloud has.

mod pods;
mod routes;

pub use pods::{GatedPods, WaitingPod};
pub use routes::{Route, Routes, Way};
