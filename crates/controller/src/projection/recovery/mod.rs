//! Finds in the inventory what a Service has in the cloud and no binding records.
//!
//! An owner tag has a hash of the Service's UID and a hash of its binding's name, the *subject*. The first finds the
//! Service's own load balancers. The second finds those of its namesakes, and tells the move or the pool.

pub mod assignment;
pub mod by_name;
pub mod completion;
pub mod empty_instances;
pub mod inventories;
pub mod namesakes;
pub mod phases;
pub mod search;
pub mod waiting;
