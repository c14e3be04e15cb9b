//! What stays the same for the whole of a pass.

use std::sync::Arc;

use fairlead_api::LoadBalancerProvider;
use fairlead_model::Capabilities;
use tokio::sync::Notify;

use super::{request::Request, requester::Requester};
use crate::{
    clients::{Clients, CloudClient},
    cluster::InstanceKey,
    metrics::Metrics,
};

/// A provider that is connected to its cloud.
pub struct Account {
    pub provider: Arc<LoadBalancerProvider>,
    pub client: Arc<CloudClient>,
}

pub struct Context<'a> {
    pub key: &'a InstanceKey,
    pub provider: &'a LoadBalancerProvider,
    pub client: &'a CloudClient,
    pub clients: &'a Clients,
    pub metrics: &'a Metrics,
    /// The requests of all the instance's bindings. The pass writes only for those of its provider.
    pub requests: Vec<&'a Request>,
    pub requester: &'a dyn Requester,
    /// It is notified when an endpoint or a node changes during the pass.
    pub backends_changed: &'a Notify,
}

impl<'a> Context<'a> {
    pub fn provider_name(&self) -> &'a str {
        self.provider.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn capabilities(&self) -> &'static Capabilities {
        self.client.capabilities
    }

    pub fn is_own(&self, request: &Request) -> bool {
        request.provider == self.provider_name()
    }

    /// Returns the requests that come through the pass's provider.
    pub fn own_requests(&self) -> impl Iterator<Item = &'a Request> {
        self.requests.iter().copied().filter(|request| self.is_own(request))
    }
}
