//! Projects a Service into the bindings that it calls for, and their status back onto it.
//!
//! ```text
//! Service + Surroundings ─ project() ─▶ a DesiredBinding per Target ─┬ next_write() ─▶ the API server
//!                                                                    └ status() ─────▶ Service, PoolService
//! ```
//!
//! All of that is pure, but for the place in a share group, which the `Placer` gives out. `service/`,
//! `pool_service/` and the dry run share it, and so they always agree.

mod choice;
mod edits;
mod moves;
mod placing;
mod spec;
mod status;
mod status_in_a_move;
mod targets;
#[cfg(test)]
mod tests;
mod triggers;
mod upgrade;
mod write;

use std::sync::Arc;

pub use choice::{Choice, choose, choose_for_new};
use fairlead_api::{
    Assignment, BindingSpec, Hint, LoadBalancerBinding, LoadBalancerProvider, Phase, PoolService, names,
};
use fairlead_cloud_client::Driver;
use fairlead_model::{Capabilities, Problem, Reason};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
pub use moves::Standing;
pub use placing::LOOK_FOR_ROOM;
pub use status::{StatusDelay, is_the_same_ingress};
pub use targets::Target;
pub use triggers::changed_services;

use crate::{
    Error, PoolMode,
    cluster::{Cluster, Namespace, ObjectKey, Pools},
    conditions::shortened,
    placement::Placer,
    terraform,
};

/// All that a Service's bindings depend on, besides the Service.
pub struct Surroundings {
    pub drivers: &'static [Driver],
    pub providers: Vec<Arc<LoadBalancerProvider>>,
    pub namespace: Arc<Namespace>,
    pub operator_namespace: String,
    pub cluster_id: String,
    pub pool_mode: PoolMode,
    pub pools: Result<Pools, Problem>,
    /// The PoolServices whose names the Service could need, whichever Service they belong to.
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
    pub fn of(service: &Service, cluster: &Cluster, drivers: &'static [Driver]) -> Result<Self, Error> {
        let key = ObjectKey::of(&service.metadata);
        let mut bindings = cluster.bindings_of(&key);
        bindings.extend(cluster.bindings.get(&key));
        bindings.extend(cluster.bindings.starting_with(&key.namespace, &format!("{}.", key.name)));
        Ok(Self {
            drivers,
            providers: cluster.providers.all(),
            namespace: cluster.namespaces.named(&key.namespace).ok_or(Error::Outdated)?,
            operator_namespace: cluster.config.namespace.clone(),
            cluster_id: cluster.identity().id.clone(),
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
}

pub fn project(service: &Service, around: &Surroundings) -> Projection {
    let targets::Targets { all, problem, advice } = targets::targets(service, around);
    let bindings: Vec<_> =
        all.into_iter().map(|target| spec::desired_binding(service, around, target)).collect();
    let gets_an_instance =
        |it: &DesiredBinding| it.spec.as_ref().is_some_and(|spec| spec.load_balancer.instance.id.is_none());
    let restored = restored_from_elsewhere(service, around).filter(|_| bindings.iter().any(gets_an_instance));
    Projection { bindings, problem, advice: advice.or(restored).or_else(|| terraform::warning(service)) }
}

/// A backup has the Service's hint, and so tells which cluster ID its old instance is tagged with.
fn restored_from_elsewhere(service: &Service, around: &Surroundings) -> Option<Problem> {
    let cluster = match Hint::of_original(&service.metadata)?.cluster_id {
        Some(id) if id == around.cluster_id => return None,
        Some(id) => format!("{:?}", shortened(&id, 63)),
        None => "that of the old cluster".to_owned(),
    };
    Some(Reason::Restored.because(format!(
        "if this Service was restored from another cluster, it gets a new address, and its old instance stays; \
         to have the old address, delete it, install with clusterId {cluster}, and restore it with {}",
        names::TAKE_OVER
    )))
}

/// As [`project`], for only the chosen target.
pub fn project_one(
    service: &Service,
    around: &Surroundings,
    chosen: impl Fn(&Target) -> bool,
) -> Option<DesiredBinding> {
    let target = targets::targets(service, around).all.into_iter().find(chosen)?;
    Some(spec::desired_binding(service, around, target))
}

impl DesiredBinding {
    pub fn is_finished(&self) -> bool {
        self.target.binding.as_ref().is_some_and(|binding| binding.is_finished())
    }

    /// Whether to take the Service from the vendor's controller now: the take-over was planned for the
    /// current spec, and would interrupt no traffic.
    pub fn may_take_over(&self) -> bool {
        let is_adoptable = |binding: &LoadBalancerBinding| binding.phase() == Some(Phase::Adoptable);
        self.is_held_by_vendor && self.reported_binding().is_some_and(is_adoptable)
    }

    /// The assignment to record for this target in the Service's hint annotation.
    pub fn hinted_assignment(&self) -> Option<Assignment> {
        match (&self.target.assignment, &self.target.binding) {
            _ if self.is_finished() => None,
            (None, Some(preview)) if self.may_take_over() => Some(preview.assignment()),
            (assignment, _) => assignment.clone(),
        }
    }
}
