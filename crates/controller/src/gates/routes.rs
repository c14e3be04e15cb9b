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

pub struct Route {
    /// The generation of the binding that the pass worked on.
    pub generation: Option<i64>,
    pub client: Arc<CloudClient>,
    pub spec: Arc<Spec>,
    /// The gated Pods that the pass knew of. The route says nothing about any other.
    pub pods: BTreeMap<PodRef, IpAddr>,
    pub registration: Registration,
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

    pub fn forget(&self, service: &ObjectKey) {
        self.routes.lock().remove(service);
    }

    /// Yields each Service for which a route is published.
    pub fn changes(&self) -> UnboundedReceiver<ObjectKey> {
        self.changes.subscribe()
    }
}
