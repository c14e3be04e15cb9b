//! What must hold after every change to a Service's status.

use std::net::IpAddr;

use fairlead_emulator::{Emulator, snapshot::Instance};
use serde_json::Value;

use super::{
    Ledger, Verdict,
    claims::{Claim, HOSTILE_NAMESPACE, is_balanced, is_invalid},
    persons::stand_in,
    require,
};
use crate::{Json, Key, Kind, READY, Report, SERVING, cluster::Revision, world::addresses};

/// Several times what the busiest history makes between two rests.
const MOST_CHANGES: usize = 1500;

/// The addresses that a Service shows, each with its UID.
pub fn shown(service: &Value) -> impl Iterator<Item = (IpAddr, String)> {
    addresses(service).into_iter().map(|address| (address, service.uid().to_owned()))
}

impl Ledger {
    pub(super) fn check_status(&mut self, revision: &Revision, emulator: &Emulator) -> Verdict {
        self.window.changes += 1;
        require!(
            self.window.changes < MOST_CHANGES,
            Converges,
            "the operator writes to the cluster in a loop"
        );
        let (Some(old), new, key) = (&revision.before, &revision.after, &revision.key) else { return Ok(()) };
        if old["status"] == new["status"] || key.namespace == HOSTILE_NAMESPACE {
            return Ok(());
        }
        // A binding's status may reach its Service late, so note what the cloud serves at this moment.
        self.look(emulator)?;
        let services = self.window.views.last().map_or(&[][..], |view| &view.services);
        let as_service = |object: &crate::Object| match key.kind {
            Kind::Service => Some(object.clone()),
            Kind::LoadBalancerBinding => stand_in(object, services, self.site),
            _ => None,
        };
        let (Some(old), Some(new)) = (as_service(old), as_service(new)) else { return Ok(()) };
        self.check_addresses_shown(key, &old, &new)?;
        self.check_conditions(key, &old, &new)
    }

    fn check_addresses_shown(&mut self, key: &Key, old: &Value, new: &Value) -> Verdict {
        self.window.shown.extend(shown(new));
        let mixes = self.window.mixes(new.uid());
        let claims: Vec<_> = mixes.iter().flatten().collect();
        let served = &self.window.served;

        let (had, has) = (addresses(old), addresses(new));
        for address in has.iter().filter(|address| !had.contains(address)) {
            // A Service whose selector matches no pool has no claim now, and keeps the instances that it had.
            let kept =
                self.past_claims.iter().filter(|claim| mixes.is_empty() && claim.service.uid() == new.uid());
            let marks: Vec<_> = claims.iter().copied().chain(kept).map(|claim| &claim.mark).collect();
            let worked = served.iter().any(|(mark, at, _)| at == address && marks.contains(&mark));
            require!(
                worked || self.was_tampered_with(*address) || self.was_kept_at_rest(*address, new),
                HonestStatus,
                "{key} shows {address}, where nothing has served it"
            );
        }
        for address in had.iter().filter(|address| !has.contains(address)) {
            let instance =
                self.cloud.instance_at(*address).filter(|it| !self.window.tampered.contains(&it.id));
            let in_use = |claim: &&&Claim| {
                let versions = self.window.versions(&claim.mark).unwrap_or_default();
                let works = |port| {
                    instance.and_then(|it| claim.listener(it, port)).is_some_and(|listener| listener.running)
                };
                !versions.is_empty()
                    && claim
                        .ports()
                        .any(|(port, _)| works(port) && versions.iter().all(|v| v.port(port).is_some()))
            };
            // A change of type clears the status before the checker hears of it.
            let withdrawn = is_balanced(new) && claims.iter().any(|claim| in_use(&claim));
            require!(
                !withdrawn || claims.iter().any(|claim| self.has_lost(claim)),
                StableAddress,
                "{key} stopped showing {address}, which serves it"
            );
        }

        Ok(())
    }

    fn check_conditions(&self, key: &Key, old: &Value, new: &Value) -> Verdict {
        let (mixes, served) = (self.window.mixes(new.uid()), &self.window.served);
        let says = |service, condition| Report::condition(service, condition).unwrap_or_default();
        let turned_true = [READY, SERVING].into_iter().find(|it| says(new, it).ok && !says(old, it).ok);
        if let Some(condition) = turned_true {
            let is_whole = |claim: &Claim| {
                let works = |port| served.iter().any(|(mark, _, at)| (mark, *at) == (&claim.mark, port));
                self.was_edited_in_console(claim)
                    || is_invalid(&claim.service)
                    || claim.ports().all(|(port, _)| works(port))
            };

            // A Service whose selector matches no pool any more keeps the listeners that it had.
            let mut kept = self.past_claims.iter().filter(|claim| claim.service.uid() == new.uid());
            let keeps_some =
                mixes.is_empty() && kept.any(|claim| served.iter().any(|(mark, ..)| *mark == claim.mark));
            require!(
                (condition == SERVING && keeps_some)
                    || mixes.iter().any(|claims| claims.iter().all(is_whole)),
                HonestStatus,
                "{key} is {condition}, but not all its ports have had a listener"
            );
        }
        let is = says(new, READY);
        let absent = matches!(is.reason.as_str(), "InstanceLost" | "InstanceNotFound");
        let truly =
            self.past_claims.iter().any(|claim| claim.service.uid() == new.uid() && self.has_lost(claim));
        require!(!absent || truly, NoBlindWrites, "{key} reports an absence that nobody caused: {is:?}");
        Ok(())
    }

    fn was_edited_in_console(&self, claim: &Claim) -> bool {
        let is_edited = |instance: &Instance| self.window.tampered.contains(&instance.id);
        self.has_lost(claim) || claim.home.find(&self.cloud).is_some_and(is_edited)
    }

    /// The API server clears the status of a Service that changes its type and back. An address that a lost
    /// instance had left it with is not a new one, although its listener may have been deleted long ago.
    fn was_kept_at_rest(&self, address: IpAddr, service: &Value) -> bool {
        let at_rest = self.window.views.first().map_or(&[][..], |view| &view.services);
        self.cloud.instance_at(address).is_some_and(|instance| self.is_lost(&instance.id))
            && at_rest.iter().any(|it| it.uid() == service.uid() && addresses(it).contains(&address))
    }

    fn was_tampered_with(&self, address: IpAddr) -> bool {
        match self.cloud.instance_at(address) {
            Some(instance) => self.window.tampered.contains(&instance.id),
            None => !self.window.tampered.is_empty(),
        }
    }
}
