//! Projects a Service into the bindings that it calls for, and their status back onto it.
//!
//! ```text
//! Service + Surroundings ─ project() ─▶ a DesiredBinding per Target ─┬ next_write() ─────▶ the API server
//!                                                                    └ service_status() ─▶ Service, PoolService
//! ```
//!
//! All of that only reads the caches and the inventory. `service/`,
//! `pool_service/` and the dry run share it, and so they always agree.

mod choice;
mod desired;
mod drain;
mod edits;
mod first_status;
mod ingress;
mod moves;
mod overrides;
mod placing;
mod project;
mod recovery;
mod refusals;
mod service_status;
mod spec;
mod status;
mod status_delay;
mod status_in_a_move;
mod surroundings;
mod target;
mod targets;
#[cfg(test)]
mod tests;
mod trace;
mod triggers;
mod upgrade;
mod view;
mod write;

pub use choice::{Choice, choose, choose_for_new, is_true};
pub use desired::DesiredBinding;
pub use drain::move_status;
pub use ingress::is_the_same_ingress;
pub use overrides::missing_from;
pub use placing::PLACEMENT_RETRY;
pub use project::{ServiceProjection, project_and_reserve, project_one, project_settled_pool};
pub use service_status::service_status;
pub use status::target_status;
pub use status_delay::StatusDelay;
pub use surroundings::Surroundings;
pub use target::{Standing, Target};
pub use triggers::{changed_pool_services, changed_services};
pub use write::{Write, as_binding, next_write};
