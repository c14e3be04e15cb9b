//! The status that a new binding starts from: what its predecessor, the Service's status and the cloud tell.

use fairlead_api::{BindingStatus, MovePhase, Phase};
use fairlead_model::{Applied, Exposure, Undo};
use k8s_openapi::api::core::v1::Service;

use super::{
    Target,
    recovery::{Holder, Trace},
    upgrade,
};
use crate::cluster::{ServiceView, Witness};

impl Target {
    /// The status that speaks of this target: that of its PoolService, or else that of the Service.
    pub(super) fn witness<'a>(&'a self, service: &'a Service) -> Witness<'a> {
        match (&self.pool, self.pool_service.as_deref()) {
            (None, _) => Witness::of(service),
            (Some(_), None) => Witness::default(),
            (Some(_), Some(found)) => Witness::of_pool(found),
        }
    }

    /// Whether clients may know the trace's address. For this very Service's current load balancer, the status tells.
    pub(super) fn is_established(&self, service: &Service, trace: &Trace) -> bool {
        // A PoolService that was made again has a blank status, while the Service still shows the pool's address.
        let is_shown = trace
            .instance
            .as_ref()
            .is_some_and(|it| Witness::of(service).shows(&it.addresses, it.hostname.as_ref()));
        let is_blank = self.witness(service).is_blank()
            && !is_shown
            && (self.pool.is_none()
                || self.pool_service.as_ref().is_some_and(|it| it.status.is_some())
                || service.ingress().is_empty());
        // An earlier Service's instance has no listener for a moment when all its ports are replaced.
        let is_a_predecessors = trace.holder == Holder::Earlier
            && trace.is_of_a_whole_instance()
            && trace
                .instance
                .as_ref()
                .is_some_and(|it| it.exposure == Exposure::Public && !it.addresses.is_empty());
        (trace.may_have_clients() || is_a_predecessors || self.moving.phase == MovePhase::Draining)
            && !(trace.holder == Holder::Own && self.moving.phase == MovePhase::Current && is_blank)
    }

    /// The status that a new binding starts from. It lets `load_balancer/` tell an instance that vanished from one
    /// that is yet to be created, and makes it tear down what an earlier binding made.
    pub(super) fn first_status(&self, service: &Service) -> BindingStatus {
        match self.binding.as_deref() {
            Some(old) if upgrade::is_due(old) => upgrade::first_status(old, service),
            Some(old) if old.is_finished() => BindingStatus::default(),
            Some(old) if old.own_status().is_some() => {
                let status = old.known_status();
                if old.is_bound() || !status.history().is_empty() {
                    status.for_successor()
                } else {
                    BindingStatus::default()
                }
            }
            _ => self.status_from_the_cloud(service),
        }
    }

    fn status_from_the_cloud(&self, service: &Service) -> BindingStatus {
        let is_shown = self.moving.phase == MovePhase::Current && self.standing.is_shown();
        let witness = if is_shown { self.witness(service) } else { Witness::default() };
        let mut status = BindingStatus {
            addresses: witness.addresses().collect(),
            hostname: witness.hostname().cloned(),
            ..BindingStatus::default()
        };
        let Some(trace) = &self.trace else { return status };
        let is_established = self.is_established(service, trace);
        if let Some(record) = trace
            .instance
            .as_ref()
            .filter(|_| trace.may_have_clients() || is_established || !witness.is_blank())
        {
            status.instance_id = Some(record.id.clone());
            let listeners = trace.listeners();
            let running = listeners.iter().filter(|it| it.is_running).map(|it| it.port.to_string());
            status.open_ports =
                (!listeners.is_empty() || trace.is_of_a_whole_instance()).then(|| running.collect());
            if is_established && !self.is_arriving() {
                (status.addresses, status.hostname) = (record.addresses.clone(), record.hostname.clone());
                status.exposure = Some(record.exposure).filter(|_| trace.holder > Holder::Released);
            }
        }
        if trace.holder > Holder::Released {
            // The lost binding may have had source ranges. Assume so, so that any leftover is cleaned up.
            status.applied =
                Some(Applied { undo: Undo { source_ranges: true, ..Undo::default() }, ..Applied::default() });
            status.phase = Some(Phase::Bound);
            status.taken_over = trace.holder == Holder::Own && trace.earlier_owner.is_none();
        }
        status
    }
}
