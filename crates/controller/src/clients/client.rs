//! A provider's connection to its cloud, with all that is known of its account.

use std::sync::Arc;

use fairlead_api::ProviderSpec;
use fairlead_model::{AccountId, Capabilities, Provider};

use super::{coverage::Coverage, inventory::Inventory, tagged_resources::TaggedResources};
use crate::cluster::Secret;

/// A client whose credentials have been proven to be for the right account.
pub struct CloudClient {
    pub cloud: Arc<dyn Provider>,
    pub capabilities: &'static Capabilities,
    pub inventory: Arc<Inventory>,
    pub tagged_resources: Arc<TaggedResources>,
    pub coverage: Arc<Coverage>,
    pub account: AccountId,
    pub(super) basis: Basis,
}

/// All that a client is built from. While it stays the same, so does the client.
#[derive(PartialEq)]
pub struct Basis {
    pub spec: ProviderSpec,
    pub secret: Option<Arc<Secret>>,
}
