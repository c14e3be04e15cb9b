//! Tests on a real control plane.

mod chart;
mod command;
mod control_plane;
mod eventually;
mod kubectl;
mod node;
mod opentofu;
mod operator;
mod port;
mod process;
pub mod programs;
mod scratch;
pub mod take_over;
mod testbed;
pub mod traffic;

pub use chart::{Release, helm};
pub use command::CommandError;
pub use control_plane::{ControlPlane, User};
pub use eventually::eventually;
pub use kubectl::Kubectl;
pub use node::NodeCluster;
pub use opentofu::OpenTofu;
pub use operator::Operator;
pub use port::ReservedPort;
pub use process::Process;
pub use scratch::Scratch;
pub use testbed::{Testbed, repository};
