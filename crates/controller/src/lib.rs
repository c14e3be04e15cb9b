//! The operator. It knows no vendor.
//!
//! ```text
//! Service ──────── service ────────────────────────▶ LoadBalancerBinding ─┐
//! Service ─ service ─▶ PoolService ─ pool_service ─▶ LoadBalancerBinding ─┼─ binding ─▶ instance ─▶ the cloud
//!                              written by a person:  LoadBalancerBinding ─┘
//! ```
//!
//! The controllers are `service`, `pool_service`, `binding`, `readiness` and `provider`. They share the caches in
//! `cluster` and `gates`, and the cloud clients in `clients`. `webhook` amends Services and Pods before they are
//! stored. `operator` wires them all. `docs/architecture.md` follows a Service through them.

mod backends;
mod binding;
mod clients;
mod cluster;
mod conditions;
mod config;
mod dry_run;
mod error;
mod gates;
mod gauges;
mod instance;
mod leader;
mod metrics;
mod operator;
mod orphans;
mod placement;
mod policy;
mod pool_service;
mod projection;
mod provider;
mod queue;
mod readiness;
mod release;
mod service;
mod signal;
mod steps;
mod terraform;
mod webhook;

pub use binding::read_persons_spec;
pub use clients::settings_flaws;
pub use cluster::{Cluster, ServiceView, probe, service_facts};
pub use config::{Clock, Config, Election, PoolMode};
pub use dry_run::{BindingReport, DryRun, ProviderReport, Report};
pub use error::Error;
pub use leader::Renewer;
pub use operator::Operator;
pub use orphans::{Orphan, Orphans};
pub use policy::{PolicyFlaw, policy_flaws};
pub use projection::{Choice, choose, choose_for_new};
pub use release::{Unreleased, unreleased_objects};
pub use webhook::Webhook;
