//! Finds in the inventory what a Service has in the cloud and no binding records.
//!
//! An owner tag has a hash of the Service's UID and a hash of its binding's name, the *subject*. The first finds the
//! Service's own load balancers. The second finds those of its namesakes, and tells the move or the pool.

mod assignment;
mod by_name;
mod empty_instances;
mod namesakes;
mod phases;
mod trace;
mod waiting;

use std::collections::{BTreeMap, BTreeSet};

use fairlead_api::{
    MoveNumber, MovePhase,
    names::{self, yurt},
};
use fairlead_model::{Digest, ServiceName, placeholder_name, placeholder_subject};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use trace::Inventories;
pub use trace::{Holder, Trace};

use super::{Surroundings, Target, view::View};
use crate::cluster::ServiceView;

pub(super) struct Recovery<'a> {
    service: &'a Service,
    around: &'a Surroundings,
    inventories: Inventories,
}

impl<'a> Recovery<'a> {
    pub fn new(service: &'a Service, around: &'a Surroundings) -> Self {
        Self { service, around, inventories: Inventories::new(around, &service.uid().unwrap_or_default()) }
    }

    fn subject(&self, pool: Option<&str>, move_number: MoveNumber) -> Digest {
        let (namespace, name) = (self.service.namespace().unwrap_or_default(), self.service.name_any());
        let named = || ServiceName::new(&namespace, &move_number.name_of(&name)).subject(pool);
        pool.and_then(placeholder_subject).unwrap_or_else(named)
    }

    fn subject_of(&self, target: &Target) -> Digest {
        self.subject(target.pool.as_deref(), target.move_number)
    }

    /// Whether a binding with this number would come upon something of an earlier binding.
    pub fn is_in_use(&self, move_number: MoveNumber) -> bool {
        !self.inventories.traces(self.subject(None, move_number)).is_empty()
    }

    /// The traces that belong to the Service and have no binding: its own, and those of the earlier Service that its
    /// bindings are taking over from.
    pub fn unbound_traces(&self, bound: &[Target]) -> Vec<Trace> {
        let takes_over = |target: &&Target| {
            target.pool.is_none() && target.binding.as_ref().is_some_and(|it| it.spec.load_balancer.take_over)
        };
        let predecessor = bound.iter().filter(takes_over).find_map(|target| target.predecessor);
        let owners = predecessor.into_iter().chain([self.inventories.owner]);
        let mut subjects: BTreeSet<_> =
            owners.flat_map(|owner| self.inventories.subjects_of(owner)).collect();
        for target in bound {
            subjects.remove(&self.subject_of(target));
        }
        let is_its = |trace: &Trace| {
            trace.holder == Holder::Own || (predecessor.is_some() && trace.earlier_owner == predecessor)
        };
        let best = |subject| {
            self.inventories
                .traces(subject)
                .into_iter()
                .filter(is_its)
                .max_by_key(|it| (it.holder, it.may_have_clients()))
        };
        subjects.into_iter().filter_map(best).collect()
    }

    pub fn may_have_moved(&self, bound: &[Target]) -> bool {
        self.service.annotation(names::MOVE).is_some() || bound.iter().any(|it| !it.move_number.is_none())
    }

    /// Gives each trace a target, with the move or the pool that its subject stands for. The subject of a pool that
    /// is gone cannot be named, so that pool gets a placeholder.
    pub fn targets_for(&self, traces: Vec<Trace>) -> Vec<Target> {
        if traces.is_empty() {
            return Vec::new();
        }
        let pools = self.around.pools.as_ref().ok();
        let of_pool_services =
            self.around.pool_services.iter().filter_map(|it| it.labels().get(yurt::POOL_NAME));
        let pool_names =
            pools.iter().flat_map(|pools| &pools.all).map(|pool| &pool.name).chain(of_pool_services);
        let names = MoveNumber::all()
            .map(|number| (None, number))
            .chain(pool_names.map(|name| (Some(name.clone()), MoveNumber::default())));
        let names: BTreeMap<_, _> =
            names.map(|(pool, number)| (self.subject(pool.as_deref(), number), (pool, number))).collect();
        let target = |trace: Trace| {
            let unnamed = || (Some(placeholder_name(trace.subject)), MoveNumber::default());
            let (pool, move_number) = names.get(&trace.subject).cloned().unwrap_or_else(unnamed);
            let last_pool_crd = pool.as_ref().and_then(|_| self.last_pool_crd());
            Target {
                pool,
                move_number,
                last_pool_crd,
                predecessor: trace.earlier_owner,
                trace: Some(trace),
                ..Target::default()
            }
        };
        traces.into_iter().map(target).collect()
    }

    /// Under a CRD that is older than the Service, a missing pool was deleted, and did not go with its CRD.
    fn last_pool_crd(&self) -> Option<String> {
        let (pools, created) =
            (self.around.pools.as_ref().ok()?, self.service.creation_timestamp().map(|time| time.0));
        (pools.crd_created <= created).then(|| pools.crd_uid.clone())
    }

    /// Finds the trace of each binding that cannot speak for itself: one that is yet to read the cloud, or that
    /// someone else has edited.
    pub fn trace_doubtful(&self, bound: &mut [Target]) {
        for target in bound {
            let Some(binding) =
                target.binding.as_ref().filter(|it| it.is_being_recovered() || target.is_edited())
            else {
                continue;
            };
            let mut traces = self.inventories.traces(self.subject_of(target));
            traces.retain(|trace| {
                trace.providers.contains(&binding.spec.provider) && trace.holder > Holder::Retained
            });
            target.trace = traces
                .into_iter()
                .max_by_key(|it| (it.holder, self.is_singled_out(target, it), it.may_have_clients()));
            target.trace = target.trace.take().map(|trace| self.settle_holder(target, trace));
            let recorded = target
                .trace
                .as_ref()
                .filter(|_| target.is_edited())
                .and_then(|trace| self.assignment(target, trace, true));
            if let Some((assignment, recorded)) = target.assignment.as_mut().zip(recorded) {
                assignment.auto_ports = recorded.auto_ports;
            }
        }
    }

    /// Gives an assignment to each target that has a trace and no binding.
    pub fn assign(&self, targets: &mut [Target]) {
        let is_alone = targets.len() == 1;
        for target in targets.iter_mut().filter(|target| target.binding.is_none()) {
            if let Some(trace) = target.trace.as_mut().filter(|it| is_alone && it.instance.is_none()) {
                self.locate_by_the_status(trace);
            }
            let (Some(trace), is_alone) = (&target.trace, is_alone || target.pool.is_some()) else {
                continue;
            };
            if trace.instance.is_none() && !target.is_leaving {
                // An address or an ACL was made first, or has outlived its instance. The binding that the Service
                // asks for will find it. Any other is of no use.
                let provider =
                    target.provider.as_deref().filter(|name| trace.providers.iter().any(|it| it == name));
                let view = View::new(self.service, self.around, target, provider);
                let was_served = target.witness(self.service).was_served_by_us();
                let gets_a_binding = |view: View<'_>| {
                    !view.asks_for_its_release && (was_served || view.reading.problem().is_none())
                };
                if is_alone && view.is_ok_and(gets_a_binding) {
                    continue;
                }
                target.moving.phase = MovePhase::Leaving;
                target.is_leaving = true;
            }
            target.assignment = self.assignment(target, trace, is_alone);
        }
    }
}
