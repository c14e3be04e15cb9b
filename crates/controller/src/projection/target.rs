//! One place where a Service has, or should have, a load balancer.

use std::{sync::Arc, time::Duration};

use fairlead_api::{
    Assignment, LoadBalancerBinding, Move, MoveNumber, MovePhase, PoolOverrides, PoolService, Stage,
    names::{READY, yurt},
};
use fairlead_model::{Capabilities, Digest, Exposure, InstanceId, Problem, Reason, Spec};
use k8s_openapi::api::core::v1::{LoadBalancerIngress, Service};
use kube::ResourceExt;

use super::{
    ingress::{ingress_of, is_the_same_ingress},
    overrides,
    surroundings::Surroundings,
    trace::{Holder, Trace},
    upgrade,
};
use crate::{
    clients::Wait,
    cluster::{Pool, ServiceView, Witness, pool_service_key, serves},
};

/// A Service in one pool, or in none.
#[derive(Clone, Default)]
pub struct Target {
    pub pool: Option<String>,
    pub move_number: MoveNumber,
    /// What its binding is to record of a move. The assignment has what is recorded now.
    pub moving: Move,
    pub standing: Standing,
    /// The Service has had a private address, so it gets no public one unless it says so.
    pub stays_private: bool,
    /// When its binding is due to change although nothing happens.
    pub recheck: Option<Duration>,
    /// The NodePool, while the Service selects it.
    pub node_pool: Option<Arc<Pool>>,
    pub pool_service: Option<Arc<PoolService>>,
    /// The annotations of its PoolService, or of one that has been deleted.
    pub overrides: Option<PoolOverrides>,
    pub binding: Option<Arc<LoadBalancerBinding>>,
    /// The binding's assignment or, if the binding is lost, the one that its trace shows. A take-over preview has none.
    pub assignment: Option<Assignment>,
    /// What the cloud has of it, if no binding knows.
    pub(super) trace: Option<Trace>,
    /// For a target with no assignment: where the load balancer is that the Service released, and now takes back.
    pub found: Option<Assignment>,
    /// The hash of the UID of the earlier Service that it takes over from.
    pub predecessor: Option<Digest>,
    /// The retained instance that it gets in place of a new one.
    pub retained_instance: Option<InstanceId>,
    /// No binding is made for it until this ends.
    pub wait: Option<Wait>,
    /// The last pool selector that matched the pool, and the UID of the NodePool CRD at that time.
    pub last_selector: Option<String>,
    pub last_pool_crd: Option<String>,
    /// The provider that the Service asks for now, which an assignment overrules.
    pub provider: Option<String>,
    /// The Service is being deleted, is no LoadBalancer, no longer selects the pool, or has left the instance.
    pub is_leaving: bool,
    /// Why the Service cannot be read for this target, or why its instance refused it.
    pub problem: Option<Problem>,
    pub advice: Option<Problem>,
}

/// A target's part in its Service's move.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Standing {
    /// There is no move.
    #[default]
    Alone,
    /// The Service's status shows it, and the Service asks for another.
    Origin,
    /// The Service asks for it, and its status shows another.
    Destination,
    /// The Service asks for it and shows it, and others are yet to go.
    Arrived,
    /// The Service neither asks for it nor shows it.
    Former,
}

impl Standing {
    pub fn is_shown(self) -> bool {
        matches!(self, Self::Alone | Self::Origin | Self::Arrived)
    }

    pub fn is_wanted(self) -> bool {
        matches!(self, Self::Alone | Self::Destination | Self::Arrived)
    }
}

impl Target {
    pub fn binding_name(&self, service: &str) -> String {
        LoadBalancerBinding::name_for(&self.move_number.name_of(service), self.pool.as_deref())
    }

    /// The status that speaks of this target: that of its PoolService, or else that of the Service.
    pub fn witness<'a>(&'a self, service: &'a Service) -> Witness<'a> {
        match (&self.pool, self.pool_service.as_deref()) {
            (None, _) => Witness::of(service),
            (Some(_), None) => Witness::default(),
            (Some(_), Some(found)) => Witness::of_pool(found),
        }
    }

    /// Sets the PoolService, and the annotations that override the Service's.
    pub fn find_pool_service(&mut self, service: &Service, around: &Surroundings) {
        self.look_up_pool_service(service, around);
        let projection = self.binding.as_ref().and_then(|it| it.spec.projection.as_ref());
        let recorded = projection.and_then(|it| it.pool_overrides.as_ref());
        self.overrides = overrides::in_force(self.pool_service.as_deref(), recorded);
    }

    fn look_up_pool_service(&mut self, service: &Service, around: &Surroundings) {
        let Some(name) = self.pool.as_ref().map(|pool| pool_service_key(service, pool).name) else { return };
        let Some(found) = around.pool_service_named(&name) else { return };
        let conflict = match found.labels().get(yurt::SERVICE_NAME) {
            // If it belongs to an earlier Service of this name, it is about to be garbage-collected: no
            // conflict.
            Some(owner) if *owner == service.name_any() => {
                return self.pool_service = serves(found, service).then(|| found.clone());
            }
            Some(owner) => format!("the PoolService name {name} is taken by Service {owner}"),
            None => format!("a PoolService {name} exists, and belongs to no Service"),
        };
        self.problem = Some(Reason::PoolNameConflict.because(conflict));
    }

    /// The instance that the user has named, as its binding records. A Service that the cloud has as one of several
    /// on an instance must have named that too.
    pub fn named_instance(&self) -> Option<&InstanceId> {
        let Some(binding) = &self.binding else {
            let is_a_guest = self.trace.as_ref()?.holder >= Holder::Earlier
                && !self.trace.as_ref()?.is_of_a_whole_instance();
            return if is_a_guest { self.assignment.as_ref()?.instance.id.as_ref() } else { None };
        };
        binding.spec.projection.as_ref()?.named_instance.as_ref()
    }

    pub fn instance_id(&self) -> Option<InstanceId> {
        let shown = self
            .binding
            .as_ref()
            .filter(|it| it.own_status().is_some() || upgrade::is_due(it))
            .and_then(|it| it.status.as_ref());
        shown
            .and_then(|status| status.instance_id.as_ref())
            .or_else(|| self.trace.as_ref()?.instance_id())
            .cloned()
    }

    /// That of the binding's instance, as far as it is known.
    pub fn exposure(&self) -> Option<Exposure> {
        // An instance that is still being built may look private, since its public address comes last.
        let in_the_cloud =
            self.trace.as_ref().and_then(|trace| trace.instance.as_ref()).map(|record| record.exposure);
        let is_built = self.trace.as_ref().is_some_and(|it| it.may_have_clients() && !self.is_arriving());
        if is_built || in_the_cloud == Some(Exposure::Public) {
            return in_the_cloud;
        }
        let binding = self.binding.as_ref()?;
        let status = binding.known_status();
        let is_as_asked =
            self.is_arriving() || !(status.has_had_an_address() || binding.stage().is_being_recovered());
        let asked = binding.spec.load_balancer.exposure.unwrap_or(Exposure::Public);
        status.exposure.or(is_as_asked.then_some(asked))
    }

    /// Whether it has a binding that has nothing in the cloud.
    pub fn is_unused(&self) -> bool {
        self.binding.as_ref().is_some_and(|binding| match binding.stage() {
            Stage::New => binding.spec.projection.is_some(),
            stage => stage == Stage::Unbound,
        })
    }

    pub fn may_have_an_instance(&self) -> bool {
        self.binding.as_ref().is_none_or(|binding| {
            binding.spec.projection.is_none()
                || binding.stage().is_being_recovered()
                || !binding.known_status().history().is_empty()
        })
    }

    pub fn last_valid_spec(&self) -> Option<Spec> {
        let binding = self.binding.as_ref()?;
        let (spec, applied) = (binding.spec.resolved(), binding.last_applied_spec());
        if binding.spec.projection.as_ref().is_some_and(|it| it.keeps_cloud_options) {
            return None;
        }
        let is_ours = binding.intact_projection().is_some() || upgrade::is_due(binding);
        if is_ours && (applied.is_some() || !spec.listeners.is_empty()) { Some(spec) } else { applied }
    }

    pub fn has_a_past(&self) -> bool {
        self.assignment.is_some() || self.trace.is_some()
    }

    /// Whether the cloud has something of it under the Service's own UID, and no binding knows.
    pub fn is_its_own(&self) -> bool {
        self.trace.as_ref().is_some_and(|trace| trace.holder == Holder::Own)
    }

    /// Whether someone else has edited its binding. Once the teardown has begun, there is nothing to protect.
    pub fn is_edited(&self) -> bool {
        self.binding.as_ref().is_some_and(|binding| {
            let has_ended = binding.stage().is_finished() || binding.stage() == Stage::Deleting;
            binding.spec.projection.is_some() && binding.intact_projection().is_none() && !has_ended
        })
    }

    pub fn has_lost_its_phase(&self) -> bool {
        let is_lost = self.binding.is_none() && self.assignment.is_some();
        (is_lost && self.moving.phase != MovePhase::Leaving) || self.is_edited()
    }

    pub fn lacks_a_first_status(&self) -> bool {
        self.binding
            .as_ref()
            .is_some_and(|it| it.stage() == Stage::AwaitingFirstStatus || upgrade::is_due(it))
    }

    pub fn is_held_by_vendor(&self, service: &Service, capabilities: &Capabilities) -> bool {
        let of_pool_service = self.pool_service.iter().flat_map(|found| found.finalizers());
        let mut finalizers = service.finalizers().iter().chain(of_pool_service);
        finalizers.any(|finalizer| capabilities.predecessor.finalizers.contains(&finalizer.as_str()))
    }

    /// Whether clients may know the trace's address. For this very Service's current load balancer, the status tells.
    pub fn is_established(&self, service: &Service, trace: &Trace) -> bool {
        // A PoolService that was made again has a blank status, while the Service still shows the pool's address.
        let is_shown = trace
            .instance
            .as_ref()
            .is_some_and(|it| Witness::of(service).shows(&it.addresses, it.hostname.as_ref()));
        // yurt-manager drops a pool's address from the Service while the pool has no PoolService.
        let is_blank = self.witness(service).is_blank()
            && !is_shown
            && (self.pool.is_none()
                || !service.has_finalizer(yurt::FINALIZER)
                || self.pool_service.as_ref().is_some_and(|it| it.status.is_some())
                || service.ingress().is_empty());
        // An earlier Service's instance has no listener for a moment when all its ports are replaced.
        let is_a_predecessors = trace.holder == Holder::Earlier
            && trace.is_of_a_whole_instance()
            && trace
                .instance
                .as_ref()
                .is_some_and(|it| it.exposure == Exposure::Public && !it.addresses.is_empty());
        // A take-over that was cut short has retagged only some parts, and clients know the earlier Service's address.
        let was_never_shown = trace.holder == Holder::Own
            && trace.earlier_owner.is_none()
            && self.moving.phase == MovePhase::Current
            && is_blank;
        (trace.may_have_clients()
            || is_shown
            || is_a_predecessors
            || self.moving.phase == MovePhase::Draining)
            && !was_never_shown
    }

    pub fn may_have_clients(&self) -> bool {
        match (&self.trace, &self.binding) {
            (Some(trace), _) => trace.may_have_clients(),
            (None, binding) => binding.as_ref().is_some_and(|it| it.known_status().has_had_an_address()),
        }
    }

    pub fn stays(&self) -> bool {
        self.moving.phase != MovePhase::Leaving
            && (self.has_given_up_its_place()
                || !self.binding.as_ref().is_some_and(|binding| binding.stage().is_finished()))
    }

    /// Whether its binding's last `Ready` condition has this reason, even if the spec has been rewritten since.
    pub fn last_reported(&self, reason: Reason) -> bool {
        self.binding
            .as_ref()
            .and_then(|it| it.last_condition(READY))
            .is_some_and(|it| it.reason == reason.name())
    }

    pub fn is_arriving(&self) -> bool {
        self.moving.phase == MovePhase::Arriving
    }

    pub fn is_in_the_status_of(&self, service: &Service) -> bool {
        if let Some(record) = self.trace.as_ref().and_then(|trace| trace.instance.as_ref()) {
            return self.witness(service).shows(&record.addresses, record.hostname.as_ref());
        }
        let shown = self.ingress(service).unwrap_or_default();
        !shown.is_empty() && is_the_same_ingress(&shown, service.ingress())
    }

    pub fn has_given_up_its_place(&self) -> bool {
        self.assignment.as_ref().is_some_and(Assignment::is_given_up)
    }

    /// Whether its binding has been torn down, and stays only as a record of the refusals.
    pub fn awaits_another_place(&self) -> bool {
        self.has_given_up_its_place() && !self.is_leaving
    }

    /// Why it has given up its place.
    pub fn refusal(&self) -> Option<Problem> {
        let recorded = || Some(self.binding.as_ref()?.spec.projection.as_ref()?.error.as_ref()?.into());
        if self.has_given_up_its_place() { self.problem.clone().or_else(recorded) } else { None }
    }

    pub fn ingress(&self, service: &Service) -> Option<Vec<LoadBalancerIngress>> {
        ingress_of(self.binding.as_ref()?, service)
    }
}
