//! A share group's instance bears no member's tag before its first member has put something on it, nor after its
//! last has left. If that member's binding is lost just then, nothing says whose the instance is to delete.

use std::sync::Arc;

use fairlead_api::{Move, MoveNumber, MovePhase, names};
use fairlead_model::Digest;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::{Holder, Recovery, Trace};
use crate::{
    clients::InstanceRecord,
    cluster::{InstanceKey, ServiceView, Witness},
    projection::{Target, edits::Fit, moves},
};

impl Recovery<'_> {
    /// The instances of the share groups that the Service could be in, each with the providers that see it.
    fn shared_instances(&self) -> impl Iterator<Item = (Arc<InstanceRecord>, Vec<String>)> {
        let providers = self.around.providers.iter().filter_map(|provider| provider.uid());
        let owners = providers.chain([self.around.namespace.uid.clone()]).map(|uid| Digest::of(&[&uid]));
        owners
            .flat_map(|owner| self.inventories.subjects_of(owner))
            .flat_map(|subject| self.inventories.instances_with(subject))
    }

    /// A member's listeners may have been deleted in the console. Its status still tells which instance it is on.
    pub(super) fn locate_by_the_status(&self, trace: &mut Trace) {
        let witness = Witness::of(self.service);
        if let Some((record, providers)) =
            self.shared_instances().find(|(it, _)| witness.shows(&it.addresses, it.hostname.as_ref()))
        {
            (trace.instance, trace.providers) = (Some(record), providers);
        }
    }

    /// A target on such an instance, for a Service that may have lost a binding. Whichever Service of the instance's
    /// namespace or provider finds it first tears it down, unless that Service asks for it.
    pub fn target_on_an_empty_instance(
        &self,
        others: &[Target],
        asked_provider: Option<&String>,
    ) -> Option<Target> {
        let is_pooled = self.service.pool_selector().is_some();
        let pools = if is_pooled { self.other_pools(&Vec::from_iter(others)) } else { Vec::new() };
        let may_have_lost_one = match others {
            _ if is_pooled => !pools.is_empty() || (others.is_empty() && !self.service.is_live()),
            [] => true,
            _ => self.may_have_moved(others),
        };
        if !may_have_lost_one || !self.service.has_finalizer(names::FINALIZER) {
            return None;
        }
        let is_free = |number: &MoveNumber| {
            others.iter().all(|it| it.move_number != *number) && !self.is_in_use(*number)
        };
        let cluster = &self.around.clients.as_ref()?.cluster;
        // The deletion policy of the Service that finds the instance applies, so one that has no binding at all goes first.
        let has_lost_all = |service: &Arc<Service>| cluster.has_lost_its_bindings(service);
        let mut empty = self
            .shared_instances()
            .filter(|(record, _)| record.parts.is_empty() && record.listeners.is_empty());
        empty.find_map(|(record, providers)| {
            let subject = record.ownership.owner_tag()?.subject;
            let has_a_binding = |provider: String| {
                !cluster.bindings_on(&InstanceKey::Shared { provider, subject }).is_empty()
            };
            if self.around.providers.iter().map(|it| it.name_any()).any(has_a_binding) {
                return None;
            }
            if !others.is_empty() && cluster.services.all().iter().any(has_lost_all) {
                return None;
            }
            let move_number = MoveNumber::all().find(is_free)?;
            let trace = Trace {
                subject: self.subject(None, move_number),
                holder: Holder::Own,
                earlier_owner: None,
                providers,
                instance: Some(record),
            };
            // A pool's teardown follows from the pool selector, and takes no phase of a move.
            if let Some(pool) = pools.iter().find(|pool| self.asks_for(pool, &trace)) {
                let trace = Trace { subject: self.subject_of(pool), ..trace };
                return Some(Target {
                    trace: Some(trace),
                    last_pool_crd: self.last_pool_crd(),
                    ..pool.clone()
                });
            } else if is_pooled && (self.service.is_live() || !others.is_empty()) {
                return None;
            }
            let mut target = Target { move_number, provider: asked_provider.cloned(), ..Target::default() };
            target.assignment = Some(self.assignment(&target, &trace, others.is_empty())?);
            target.trace = Some(trace);
            let is_wanted = target.is_in_the_status_of(self.service)
                || moves::fit(self.service, self.around, &target) > Fit::No;
            if !is_wanted {
                target.moving = Move { phase: MovePhase::Leaving, ..Move::default() };
            }
            Some(target)
        })
    }
}
