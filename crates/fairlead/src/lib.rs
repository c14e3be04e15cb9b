//! The command line, and the wiring of the controller to the providers.

pub mod admission;
mod check;
mod cli;
mod connect;
mod explain;
mod live;
mod manifests;
pub mod reference;
mod run;

pub use cli::Cli;
use fairlead_cloud_client::Driver;

/// Every cloud product that Fairlead serves.
pub const DRIVERS: &[Driver] = &[
    fairlead_provider_alibaba::SLB,
    fairlead_provider_alibaba::NLB,
    fairlead_provider_alibaba::ELB,
    fairlead_provider_volcengine::CLB,
    fairlead_provider_baidu::BLB,
];
