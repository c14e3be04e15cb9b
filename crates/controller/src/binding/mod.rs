//! The controller for bindings. It turns each binding into a request to its instance, and the outcome into its status.
//! It calls no cloud itself.
//!
//! ```text
//! a binding ─▶ life ─▶ admission ─▶ request ─▶ instance/ ─▶ status
//! ```

mod admission;
mod admitted;
mod confirm;
mod controller;
mod hosts;
mod inheritance;
mod instance_quota;
mod life;
mod live;
mod members;
mod persons_spec;
mod request;
mod status;
mod status_writer;
mod triggers;
mod upgrade;

pub use admission::{admit, persons_assignment, provider_of};
pub use admitted::AdmittedBinding;
pub use controller::Controller;
pub use life::Life;
pub use persons_spec::read_persons_spec;
