//! What bears this cluster's owner tag and has no Service. An orphan is deleted only when a person asks.

mod delete;
mod finder;
mod orphan;
mod owners;
mod sweep;

pub use finder::Orphans;
pub use orphan::Orphan;
pub use sweep::Sweeper;
