//! Projects a Service into the bindings that it calls for, and their status back onto it.
//!
//! ```text
//! Service + Surroundings ─ project() ─▶ a DesiredBinding per Target ─┬ next_write() ─▶ the API server
//!                                                                    └ status() ─────▶ Service, PoolService
//! ```
//!
//! All of that only reads the caches and the inventory. `service/`,
//! `pool_service/` and the dry run share it, and so they always agree.

mod choice;
mod edits;
mod first_status;
mod moves;
mod placing;
mod recovery;
mod spec;
mod status;
mod status_in_a_move;
mod targets;
#[cfg(test)]
mod tests;
mod triggers;
mod upgrade;
mod view;
mod write;

use std::sync::Arc;

pub use choice::{Choice, choose, choose_for_new, is_true};
use fairlead_api::{BindingSpec, LoadBalancerBinding, LoadBalancerProvider, Phase, PoolService, names};
use fairlead_cloud_client::Driver;
use fairlead_model::{Capabilities, Digest, Problem};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
pub use moves::Standing;
pub use placing::LOOK_FOR_ROOM;
pub use status::{StatusDelay, is_the_same_ingress};
pub use targets::Target;
use targets::Unknown;
pub use triggers::{changed_pool_services, changed_services};
pub use write::Write;

use crate::{
    Error, PoolMode,
    clients::{Clients, Wait},
    cluster::{Cluster, Namespace, ObjectKey, Pools, ServiceView},
    placement::{Answer, Placer},
    terraform,
};

/// All that a Service's bindings depend on, besides the Service.
pub struct Surroundings {
    pub drivers: &'static [Driver],
    pub providers: Vec<Arc<LoadBalancerProvider>>,
    pub namespace: Arc<Namespace>,
    pub operator_namespace: String,
    /// As in owner tags.
    pub cluster: Digest,
    /// They have the inventories. With none, the cloud is taken to be empty.
    pub clients: Option<Arc<Clients>>,
    pub pool_mode: PoolMode,
    pub pools: Result<Pools, Problem>,
    /// The PoolServices whose names the Service could need, whichever Service they belong to, sorted by name.
    pub pool_services: Vec<Arc<PoolService>>,
    /// The PoolService CRD exists. A pool's binding then waits for its PoolService, whose annotations may
    /// override the Service's.
    pub awaits_pool_services: bool,
    /// The Service's own bindings, and any other binding whose name it could need.
    pub bindings: Vec<Arc<LoadBalancerBinding>>,
    /// The LoadBalancerBinding CRD exists, and is not being deleted.
    pub takes_bindings: bool,
    /// This process is `fairlead release`, which no policy restricts.
    pub releases_everything: bool,
    pub now: Timestamp,
    /// With none, a Service that joins a share group gets its first instance.
    pub placer: Option<Arc<Placer>>,
}

impl Surroundings {
    pub fn pool_service_named(&self, name: &str) -> Option<&Arc<PoolService>> {
        let index =
            self.pool_services.binary_search_by_key(&Some(name), |found| found.metadata.name.as_deref());
        self.pool_services.get(index.ok()?)
    }

    pub fn of(service: &Service, cluster: &Cluster, clients: &Arc<Clients>) -> Result<Self, Error> {
        let key = ObjectKey::of(&service.metadata);
        let mut bindings = cluster.bindings_of(&key);
        bindings.extend(cluster.bindings.get(&key));
        bindings.extend(cluster.bindings.starting_with(&key.namespace, &format!("{}.", key.name)));
        Ok(Self {
            drivers: clients.drivers,
            providers: cluster.providers.all(),
            namespace: cluster.namespaces.named(&key.namespace).ok_or(Error::Outdated)?,
            operator_namespace: cluster.config.namespace.clone(),
            cluster: cluster.identity().digest,
            clients: Some(clients.clone()),
            pool_mode: cluster.config.pools,
            pools: cluster.pools(),
            pool_services: cluster.pool_services.starting_with(&key.namespace, &format!("{}-", key.name)),
            awaits_pool_services: cluster.pool_services.is_served(),
            bindings,
            takes_bindings: cluster.takes_bindings(),
            releases_everything: cluster.releases_everything(),
            now: cluster.config.clock.now(),
            placer: None,
        })
    }

    pub fn with_placer(self, placer: &Arc<Placer>) -> Self {
        Self { placer: Some(placer.clone()), ..self }
    }

    fn provider(&self, name: &str) -> Option<&LoadBalancerProvider> {
        self.providers.iter().map(AsRef::as_ref).find(|provider| provider.name_any() == name)
    }

    fn capabilities_of(&self, provider: &str) -> Option<&'static Capabilities> {
        let kind = &self.provider(provider)?.spec.kind;
        self.drivers.iter().map(|driver| driver.capabilities).find(|capabilities| capabilities.name == kind)
    }
}

#[derive(Default)]
pub struct Projection {
    /// During a move, the one that the Service's status shows comes first.
    pub bindings: Vec<DesiredBinding>,
    /// A problem with the whole Service rather than with one target.
    pub problem: Option<Problem>,
    /// For an Event that belongs to no condition, as on a Service that is not ours.
    pub advice: Option<Problem>,
    unknown: Unknown,
}

/// What one target calls for.
pub struct DesiredBinding {
    pub target: Target,
    /// `None`: no binding is to be made, or the one that exists cannot be worked out just now.
    pub spec: Option<BindingSpec>,
    pub capabilities: Option<&'static Capabilities>,
    /// Why the Service is not, or not wholly, accepted here.
    pub problem: Option<Problem>,
    pub warning: Option<String>,
    /// The vendor's controller has its finalizer on the Service or the PoolService.
    pub is_held_by_vendor: bool,
    past: Past,
    /// What its share group said, if it asked for a place.
    answer: Option<Answer>,
}

/// What the status of the Service, or of its PoolService, tells of a target.
struct Past {
    /// The status has never reported a load balancer for this target.
    is_new: bool,
    /// The status shows that the target has had a binding.
    has_had_a_binding: bool,
    /// Only the status still tells that there was an instance, and must go on doing so.
    has_lost_its_instance: bool,
}

pub fn project(service: &Service, around: &Surroundings) -> Projection {
    let targets::Targets { all, problem, advice, unknown } = targets::targets(service, around, |_| true);
    let bindings = all.into_iter().map(|target| spec::desired_binding(service, around, target)).collect();
    Projection { bindings, problem, advice: advice.or_else(|| terraform::warning(service)), unknown }
}

/// As [`project`], and keeps for the Service the places that it was offered.
pub fn project_and_reserve(service: &Service, around: &Surroundings, placer: &Placer) -> Projection {
    let _turn = placer.turn();
    placer.forget(&ObjectKey::of(&service.metadata));
    let mut projection = project(service, around);
    projection
        .bindings
        .iter_mut()
        .filter_map(|it| it.answer.take())
        .for_each(|answer| placer.reserve(answer));
    projection
}

impl Projection {
    /// The inventories that the Service waits for.
    pub fn waits(&self) -> impl Iterator<Item = &Wait> {
        self.bindings.iter().filter_map(|it| it.target.wait.as_ref()).chain(self.unknown.wait())
    }

    /// Whether the cloud has something of the Service that would be left behind if it went now. A Service that may
    /// have something keeps the finalizer that it has.
    pub fn needs_finalizer(&self, service: &Service) -> bool {
        let holds_something = |it: &DesiredBinding| {
            // A lost instance may have left an ACL, which a teardown finds by its name.
            it.target.assignment.is_some()
                || it.target.is_its_own()
                || it.target.predecessor.is_some()
                || it.may_take_over()
                || it.past.has_lost_its_instance
        };
        self.bindings.iter().filter(|it| !it.is_finished()).any(holds_something)
            || (!self.knows_all_targets() && service.has_finalizer(names::FINALIZER))
    }

    pub fn knows_all_targets(&self) -> bool {
        matches!(self.unknown, Unknown::Nothing)
    }
}

/// As [`project`], for only the chosen target.
pub fn project_one(service: &Service, around: &Surroundings, chosen: impl Fn(&Target) -> bool) -> Projection {
    let targets::Targets { all, unknown, .. } = targets::targets(service, around, &chosen);
    let binding = all.into_iter().find(chosen).map(|target| spec::desired_binding(service, around, target));
    Projection { bindings: Vec::from_iter(binding), unknown, ..Projection::default() }
}

impl DesiredBinding {
    pub fn is_finished(&self) -> bool {
        let is_still_wanted = self.target.awaits_another_place()
            && (self.spec.is_some() || self.problem.is_some() || self.target.wait.is_some());
        !is_still_wanted && self.target.binding.as_ref().is_some_and(|binding| binding.is_finished())
    }

    /// Whether to take the Service from the vendor's controller now: the take-over was planned for the
    /// current spec, and would interrupt no traffic.
    pub fn may_take_over(&self) -> bool {
        let is_adoptable = |binding: &LoadBalancerBinding| binding.phase() == Some(Phase::Adoptable);
        self.is_held_by_vendor && self.reported_binding().is_some_and(is_adoptable)
    }
}
