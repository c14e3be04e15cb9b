//! The operator. It knows no vendor.
//!
//! ```text
//! watches ─▶ cluster (caches) ─▶ projection ── asks ──▶ ledger ──▶ instances ─▶ cloud
//!                    │               ▲                    │            │
//!                    │               └───── reports ──────┘◀───────────┘
//!                    └─▶ providers (credentials, inventory) ───────────▲
//! ```
//!
//! Three queues run side by side. `projection` is keyed by Service, writes to Kubernetes and never
//! calls a cloud. `instances` is keyed by instance, and does the reverse. `providers` keeps each
//! account's connection. Only the projection of a Service is ever acted on: a binding is its record.

mod backends;
mod cluster;
mod conditions;
mod config;
mod error;
mod instances;
mod leader;
mod ledger;
mod metrics;
mod one_shot;
mod operator;
mod orphans;
mod projection;
mod providers;
mod queue;
mod steps;
mod survey;
mod watches;

pub use cluster::ServiceView;
pub use config::{Config, Election, Mode, PoolMode};
pub use error::Error;
pub use operator::Operator;
pub use orphans::Orphan;
pub use projection::{Choice, choose, service_facts};
pub use providers::{PolicyFlaw, policy_flaws, settings_flaws};
pub use survey::{ClaimSurvey, ProviderSurvey, Survey};
