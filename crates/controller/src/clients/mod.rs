//! The registry of cloud clients, one for each provider. It knows no controller.

mod client;
mod connect;
mod coverage;
mod instance_record;
mod inventory;
mod registry;
mod settings;
mod tagged_resources;
mod waits;

pub use client::CloudClient;
pub use instance_record::{InstanceRecord, ListenerRecord};
pub use inventory::{InstanceQuota, NamespaceQuota};
pub use registry::{ClientEvent, Clients};
pub use settings::{driver, settings_flaws};
pub use waits::{Wait, Waits};
