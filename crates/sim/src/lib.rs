//! The whole operator in one process, on tokio's paused clock.
//!
//! ```text
//! a test, or a Scenario ─▶ World ─┬▶ Cluster ◀─ kube::Client ─┐
//!                                 │                           ├─ Operator
//!                                 └▶ Emulator ◀── Transport ──┘
//! ```
//!
//! A [`World`] lets a test tell a user's story. A [`simulation::Scenario`] plays a random one with
//! faults, while a checker tests the guarantees.

mod check;
mod cluster;
mod console;
mod games;
mod json;
mod operator;
mod service;
pub mod simulation;
mod site;
mod wiring;
mod workload;
mod world;

pub use check::{Guarantee, Violation};
pub use cluster::{ApiFault, Cluster, Key, Kind, Mishap, Object, Refusal, Revision};
pub use console::Console;
pub use games::Games;
pub use json::Json;
pub use service::Service;
pub use site::Site;
pub use wiring::{Harm, Moment, Trap};
pub use workload::Workload;
pub use world::{Bookmark, Pod, Report, Setup, World, addresses, endpoint};

/// The operator's namespace.
pub const NAMESPACE: &str = "fairlead-system";
/// The Secret there that every provider refers to.
pub const SECRET: &str = "cloud-keys";
/// The provider that Services move to. See [`Site::second_provider`].
pub const SECOND_PROVIDER: &str = "second";
/// The share group that a history's provider declares, and the first of its automatic ports.
pub const GROWING_GROUP: &str = "games";
pub const FIRST_AUTO_PORT: u16 = 20_000;
pub const VENDOR_CLUSTER_ID: &str = "cce-abc12345";
/// The NodePool of an edge world's first nodes.
pub const POOL: &str = "east";
pub const POOL_LABEL: &str = "apps.openyurt.io/nodepool";
pub const POOL_SELECTOR: &str = "service.openyurt.io/nodepool-labelselector";
/// Where VKE's controller notes the instance that it made for a Service.
pub const VKE_CREATED_ID: &str =
    "service.beta.kubernetes.io/system-volcengine-loadbalancer-create-response-id";
/// The types of a Service's conditions.
pub const READY: &str = "fairlead.dev/Ready";
pub const SERVING: &str = "fairlead.dev/Serving";
pub const ACCEPTED: &str = "fairlead.dev/Accepted";
