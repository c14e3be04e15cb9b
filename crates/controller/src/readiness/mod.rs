//! The controller for readiness gates, keyed by Service. A gate is shut only while a binding needs the Pod and cannot
//! yet send it traffic.

mod controller;
mod need;
mod reach;

pub use controller::Controller;
