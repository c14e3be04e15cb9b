//! Looks one Service up in the inventories, by its UID and by its name.

use std::collections::{BTreeMap, BTreeSet};

use fairlead_api::{
    MoveNumber,
    names::{self, yurt},
};
use fairlead_model::{Digest, ServiceName, placeholder_name, placeholder_subject};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::inventories::Inventories;
use crate::{
    cluster::ServiceView,
    projection::{
        surroundings::Surroundings,
        target::Target,
        trace::{Holder, Trace},
    },
};

pub struct Recovery<'a> {
    pub(super) service: &'a Service,
    pub(super) around: &'a Surroundings,
    pub(super) inventories: Inventories,
}

impl<'a> Recovery<'a> {
    pub fn new(service: &'a Service, around: &'a Surroundings) -> Self {
        Self { service, around, inventories: Inventories::new(around, &service.uid().unwrap_or_default()) }
    }

    pub(super) fn subject(&self, pool: Option<&str>, move_number: MoveNumber) -> Digest {
        let (namespace, name) = (self.service.namespace().unwrap_or_default(), self.service.name_any());
        let named = || ServiceName::new(&namespace, &move_number.name_of(&name)).subject(pool);
        pool.and_then(placeholder_subject).unwrap_or_else(named)
    }

    pub(super) fn subject_of(&self, target: &Target) -> Digest {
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
    pub(super) fn last_pool_crd(&self) -> Option<String> {
        let (pools, created) =
            (self.around.pools.as_ref().ok()?, self.service.creation_timestamp().map(|time| time.0));
        (pools.crd_created <= created).then(|| pools.crd_uid.clone())
    }
}
