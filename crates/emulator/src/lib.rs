//! The clouds at wire level, with a real data plane. It shares no type or signer with the operator.
//!
//! ```text
//! request ─▶ Gateway::decode ─▶ faults ─▶ Gateway::authenticate ─▶ rates ─▶ Action ─▶ Gateway::encode
//!                                                                             │
//!                                   Product::instance ─▶ Snapshot, data plane ┘
//! ```
//!
//! A cloud is a `Gateway` (its vendor's wire format) and a `Product` (its state and actions), both
//! listed in `clouds.rs` and built from the parts in `kit`.

mod accounts;
mod alibaba;
mod baidu;
mod calls;
mod clouds;
mod data_plane;
mod emulator;
mod ens;
mod faults;
mod hosting;
mod inventory;
mod kit;
mod nlb;
mod rates;
mod replies;
mod server;
mod settings;
mod slb;
pub mod snapshot;
mod switches;
mod volcengine;
mod world;

pub use accounts::{ACCESS_KEY_ID, ACCOUNT_ID, Key, Role, SECRET_ACCESS_KEY};
pub use calls::{Call, Outcome};
pub use clouds::Cloud;
pub use data_plane::BindFailure;
pub use emulator::{ConnectionLost, Emulator};
pub use faults::{Effect, Fault, FaultId};
pub use hosting::ActionInfo;
pub use inventory::{BandwidthPackage, Certificate, Inventory, PodEni, Server, Subnet, Vpc};
pub use kit::ApiError;
pub use server::Endpoint;
pub use settings::{JobEnd, Quota, Quotas, Rates, Settings};
pub use snapshot::Snapshot;
pub use switches::Switch;
pub use world::Dump;
