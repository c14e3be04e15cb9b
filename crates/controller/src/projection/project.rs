//! The bindings that a Service calls for.

use fairlead_api::names;
use fairlead_model::Problem;
use k8s_openapi::api::core::v1::Service;

use super::{
    desired::DesiredBinding,
    spec::desired_binding,
    surroundings::Surroundings,
    target::Target,
    targets::{Targets, Unknown, settled_pool, targets},
};
use crate::{
    clients::Wait,
    cluster::{ObjectKey, ServiceView},
    placement::Placer,
    terraform,
};

#[derive(Default)]
pub struct ServiceProjection {
    /// During a move, the one that the Service's status shows comes first.
    pub bindings: Vec<DesiredBinding>,
    /// A problem with the whole Service rather than with one target.
    pub problem: Option<Problem>,
    /// For an Event that belongs to no condition, as on a Service that is not ours.
    pub advice: Option<Problem>,
    pub(super) unknown: Unknown,
}

pub fn project(service: &Service, around: &Surroundings) -> ServiceProjection {
    let Targets { all, problem, advice, unknown } = targets(service, around, |_| true);
    let bindings = all.into_iter().map(|target| desired_binding(service, around, target)).collect();
    ServiceProjection { bindings, problem, advice: advice.or_else(|| terraform::warning(service)), unknown }
}

/// As [`project`], and keeps for the Service the places that it was offered.
pub fn project_and_reserve(service: &Service, around: &Surroundings, placer: &Placer) -> ServiceProjection {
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

/// As [`project`], for only the chosen target.
pub fn project_one(
    service: &Service,
    around: &Surroundings,
    chosen: impl Fn(&Target) -> bool,
) -> ServiceProjection {
    let Targets { all, unknown, .. } = targets(service, around, &chosen);
    let binding = all.into_iter().find(chosen).map(|target| desired_binding(service, around, target));
    ServiceProjection { bindings: Vec::from_iter(binding), unknown, ..ServiceProjection::default() }
}

/// As [`project_one`], in [`Surroundings::of_settled_pool`]. Its cost does not depend on the number of pools.
pub fn project_settled_pool(service: &Service, around: &Surroundings) -> ServiceProjection {
    let binding = settled_pool(service, around).map(|target| desired_binding(service, around, target));
    ServiceProjection { bindings: Vec::from_iter(binding), ..ServiceProjection::default() }
}

impl ServiceProjection {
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

    /// The bindings that the Service's conditions are about.
    pub fn concerned(&self) -> impl Iterator<Item = &DesiredBinding> {
        let is_concerned = |it: &&DesiredBinding| {
            !it.is_finished() && (it.spec.is_some() || it.problem.is_some() || it.waits())
        };
        self.bindings.iter().filter(is_concerned)
    }

    /// False if the Service is not ours, or no longer.
    pub fn has_conditions(&self) -> bool {
        self.problem.is_some() || self.unknown.wait().is_some() || self.concerned().next().is_some()
    }
}
