//! Which changes call for a pass over which instances.

use std::sync::Arc;

use fairlead_api::{LoadBalancerBinding, LoadBalancerProvider, names};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use tokio::time::Instant;

use super::Controller;
use crate::{
    clients::ClientEvent,
    cluster::{Change, InstanceKey, ObjectKey, ServiceView},
    conditions,
    queue::Priority,
};

impl Controller {
    /// Call it before the caches fill. The future never ends.
    pub fn watch(&self) -> impl Future<Output = ()> {
        let cluster = &self.cluster;
        let sources = [
            cluster.bindings.changes().map(|change| self.binding_changed(&change)).boxed(),
            cluster.services.changes().map(|change| self.service_changed(&change)).boxed(),
            cluster.providers.changes().map(|change| self.provider_changed(&change)).boxed(),
            self.clients.events().map(|(provider, event)| self.client_changed(&provider, event)).boxed(),
            cluster.nodes.changes().map(|_| self.backends_changed(self.cluster.bindings.all())).boxed(),
            cluster.node_pools.changes().map(|_| self.wake(|binding| binding.spec.pool.is_some())).boxed(),
            cluster.binding_crd.changes().map(|_| self.wake(LoadBalancerBinding::is_terminating)).boxed(),
            cluster
                .slices
                .changes()
                .map(|change| {
                    change
                        .objects()
                        .for_each(|it| self.backends_changed(self.cluster.bindings_of(&it.service)));
                })
                .boxed(),
            cluster.namespaces.changes().map(|change| self.namespace_changed(change.key())).boxed(),
        ];
        stream::select_all(sources).collect()
    }

    /// Events before the queue runs are dropped, since `run` starts by queueing every instance.
    fn add(&self, binding: &LoadBalancerBinding) {
        if self.queue.is_running() {
            self.queue.add(InstanceKey::of(binding));
        }
    }

    pub(super) fn wake_all(&self) {
        // A standby has seen every change. The last leader can have missed only the latest.
        self.moved_at.lock().retain(|_, at| at.elapsed() < std::time::Duration::from_mins(1));
        self.cluster.bindings.all().iter().for_each(|binding| self.add_by_urgency(binding));
    }

    /// A binding that already serves and has not changed gets low priority, so that the others go first.
    fn add_by_urgency(&self, binding: &LoadBalancerBinding) {
        let is_news = self.changed_at.lock().contains_key(&ObjectKey::of(&binding.metadata));
        let key = InstanceKey::of(binding);
        let priority = if self.moved_at.lock().contains_key(&key) {
            Priority::Backends
        } else if has_an_address(binding) && !is_news {
            Priority::Periodic
        } else {
            Priority::Change
        };
        self.queue.add_with(key, priority);
    }

    fn wake(&self, chosen: impl Fn(&LoadBalancerBinding) -> bool) {
        if self.queue.is_running() {
            self.cluster
                .bindings
                .all()
                .iter()
                .filter(|binding| chosen(binding))
                .for_each(|binding| self.add(binding));
        }
    }

    fn backends_changed(&self, bindings: Vec<Arc<LoadBalancerBinding>>) {
        if !self.cluster.is_ready() {
            return;
        }
        for binding in bindings {
            if !has_an_address(&binding) {
                self.add(&binding);
                continue;
            }
            let (key, mut moved_at) = (InstanceKey::of(&binding), self.moved_at.lock());
            if self.queue.is_running() {
                moved_at.entry(key.clone()).or_insert_with(Instant::now);
                self.queue.add_with(key, Priority::Backends);
            } else {
                moved_at.insert(key, Instant::now());
            }
        }
    }

    fn binding_changed(&self, change: &Change<LoadBalancerBinding>) {
        let Change::Object { key, old, new } = change else { return };
        let is_news = |binding: &LoadBalancerBinding| {
            let ready =
                binding.own_status().and_then(|status| conditions::find(&status.conditions, names::READY));
            ready.is_none_or(|ready| ready.observed_generation != binding.metadata.generation)
                && !binding.is_being_recovered()
        };
        match new {
            Some(new) if is_news(new) => {
                self.changed_at.lock().entry(key.clone()).or_insert_with(Instant::now);
            }
            Some(_) if self.queue.is_running() => {}
            _ => drop(self.changed_at.lock().remove(key)),
        }
        // Only these fields call for a pass. The rest of the status is this controller's own output.
        let inputs = |binding: &Arc<LoadBalancerBinding>| {
            let finalizers = binding.finalizers().len();
            (
                binding.uid(),
                binding.metadata.generation,
                finalizers,
                binding
                    .own_status()
                    .map(|status| status.phase)
                    .filter(|phase| phase.is_some() || binding.is_recovered()),
                InstanceKey::of(binding),
                (!binding.is_projected()).then(|| binding.annotations().clone()),
            )
        };
        if old.as_ref().map(inputs) != new.as_ref().map(inputs) || self.was_overwritten(key, new.as_deref()) {
            change.objects().for_each(|binding| self.add(binding));
        }
        if new.is_none() {
            self.reported.lock().remove(key);
        }
    }

    /// Whether the binding shows other conditions than this process gave it. A new leader whose watch was behind
    /// learns only now what the last leader wrote, and must correct that.
    fn was_overwritten(&self, key: &ObjectKey, binding: Option<&LoadBalancerBinding>) -> bool {
        let shown =
            binding.and_then(LoadBalancerBinding::own_status).map(|it| conditions::digest(&it.conditions));
        self.reported.lock().get(key).zip(shown).is_some_and(|(reported, shown)| *reported != shown)
    }

    /// Most edits to a Service reach a projected binding through its spec, and need no pass from here.
    fn service_changed(&self, change: &Change<Service>) {
        let Change::Object { key, old, new } = change else { return };
        let existence = |service: &Arc<Service>| {
            (service.uid(), service.is_live(), service.has_finalizer(names::FINALIZER))
        };
        let has_come_or_gone = old.as_ref().map(existence) != new.as_ref().map(existence);
        let is_edited = old.as_ref().map(|it| (&it.spec, it.annotations()))
            != new.as_ref().map(|it| (&it.spec, it.annotations()));
        for binding in self.cluster.bindings_of(key) {
            let is_waiting = binding.is_terminating() || binding.phase().is_none();
            if has_come_or_gone || is_waiting || (is_edited && !binding.is_projected()) {
                self.add(&binding);
            }
        }
    }

    fn namespace_changed(&self, namespace: Option<&ObjectKey>) {
        for binding in namespace.iter().flat_map(|key| self.cluster.bindings.starting_with(&key.name, "")) {
            self.add(&binding);
        }
    }

    fn provider_changed(&self, change: &Change<LoadBalancerProvider>) {
        let Change::Object { key, old, new } = change else { return };
        let version = |provider: &Arc<LoadBalancerProvider>| (provider.uid(), provider.metadata.generation);
        if old.as_ref().map(version) != new.as_ref().map(version) {
            self.wake(|binding| binding.spec.provider == key.name);
        }
    }

    fn client_changed(&self, provider: &str, event: ClientEvent) {
        // No projection waits for the inventory on behalf of a person's binding.
        if event == ClientEvent::InventoryGrew {
            self.wake(|binding| !binding.is_projected() && binding.spec.load_balancer.take_over);
        }
        if event == ClientEvent::HealthChanged && self.queue.is_running() {
            let bindings = self.cluster.bindings.all();
            bindings
                .iter()
                .filter(|binding| binding.spec.provider == provider)
                .for_each(|it| self.add_by_urgency(it));
        }
    }
}

fn has_an_address(binding: &LoadBalancerBinding) -> bool {
    !binding.known_status().addresses.is_empty() && !binding.is_finished()
}
