//! How each binding's last pass left the gated Pods of its Service.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use fairlead_api::LoadBalancerBinding;
use fairlead_model::Spec;
use futures::channel::mpsc::UnboundedReceiver;
use kube::ResourceExt;
use parking_lot::Mutex;

use crate::{
    clients::CloudClient,
    cluster::{ObjectKey, PodRef},
    instance::Registration,
    signal::Signal,
};

#[derive(Clone)]
pub struct Route {
    /// The generation of the binding that the pass worked on.
    pub generation: Option<i64>,
    pub client: Arc<CloudClient>,
    pub spec: Arc<Spec>,
    /// The gated Pods that the pass has dealt with. No other Pod gets traffic.
    pub pods: BTreeMap<PodRef, Way>,
    pub registration: Arc<Registration>,
}

/// How a load balancer sends traffic to a Pod.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    /// The Pod is a backend, under this address.
    Direct(IpAddr),
    /// Under `Local`, the Pod's node is a backend.
    ThroughItsNode,
    /// Which nodes are backends does not depend on the Pod.
    ThroughAnyNode,
    /// Under `Local`, the Pod's node is excluded for good, so the Pod gets no traffic.
    None,
}

#[derive(Default)]
pub struct Routes {
    /// By Service, and then by the binding's UID.
    routes: Mutex<BTreeMap<ObjectKey, BTreeMap<String, Arc<Route>>>>,
    changes: Signal<ObjectKey>,
}

impl Routes {
    pub fn publish(&self, binding: &LoadBalancerBinding, route: Route) {
        let (service, uid) = (ObjectKey::service_of(binding), binding.uid().unwrap_or_default());
        self.routes.lock().entry(service.clone()).or_default().insert(uid, Arc::new(route));
        self.changes.send(&service);
    }

    /// Returns `None` if the binding has been edited since its route was published.
    pub fn of(&self, binding: &LoadBalancerBinding) -> Option<Arc<Route>> {
        let routes = self.routes.lock();
        let route = routes.get(&ObjectKey::service_of(binding))?.get(binding.metadata.uid.as_ref()?)?;
        (route.generation == binding.metadata.generation).then(|| route.clone())
    }

    /// A pass is about to remove the Pods that are no longer wanted, and may never publish a new route.
    pub fn retain_pods(&self, binding: &LoadBalancerBinding, is_wanted: impl Fn(&PodRef) -> bool) {
        let mut routes = self.routes.lock();
        let of_service = routes.get_mut(&ObjectKey::service_of(binding));
        if let Some(route) = of_service.and_then(|routes| routes.get_mut(binding.metadata.uid.as_ref()?)) {
            Arc::make_mut(route).pods.retain(|pod, _| is_wanted(pod));
        }
    }

    pub fn forget(&self, service: &ObjectKey) {
        self.routes.lock().remove(service);
    }

    /// Yields each Service for which a route is published.
    pub fn changes(&self) -> UnboundedReceiver<ObjectKey> {
        self.changes.subscribe()
    }
}
