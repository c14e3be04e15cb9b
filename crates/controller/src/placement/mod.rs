//! Chooses the instance and the ports for a Service that joins a share group.
//!
//! The bindings and the inventory record who is where. What is kept here may be lost with the process: the worst
//! that follows is a newcomer on an instance that refuses it, and that one is placed again.

mod freed;
mod group;
mod member;
mod need;
mod placer;
mod roster;
#[cfg(test)]
mod tests;

pub use group::Rules;
pub use need::{Need, Place, Ports};
pub use placer::{Answer, Placer, Request};
