//! What must hold after every change to a Service's status.

use std::net::IpAddr;

use fairlead_emulator::{Emulator, snapshot::Instance};
use serde_json::Value;

use super::{
    Ledger, Verdict,
    claims::{Claim, is_balanced, is_invalid},
    require,
};
use crate::{Json, Kind, READY, Report, cluster::Revision, world::addresses};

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
        if key.kind != Kind::Service || old["status"] == new["status"] {
            return Ok(());
        }
        self.look(emulator)?;
        self.window.shown.extend(shown(new));
        let mixes = self.window.mixes(new.uid());
        let claims: Vec<_> = mixes.iter().flatten().collect();
        let served = &self.window.served;

        let (had, has) = (addresses(old), addresses(new));
        for address in has.iter().filter(|address| !had.contains(address)) {
            let worked = served
                .iter()
                .any(|(mark, at, _)| at == address && claims.iter().any(|claim| claim.mark == *mark));
            require!(
                worked || self.was_tampered_with(*address),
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

        let [was, is] = [old, new].map(|service| Report::condition(service, READY).unwrap_or_default());
        if is.ok && !was.ok {
            let is_whole = |claim: &Claim| {
                let works = |port| served.iter().any(|(mark, _, at)| (mark, *at) == (&claim.mark, port));
                self.was_edited_in_console(claim)
                    || is_invalid(&claim.service)
                    || claim.ports().all(|(port, _)| works(port))
            };

            require!(
                mixes.iter().any(|claims| claims.iter().all(is_whole)),
                HonestStatus,
                "{key} is ready, but not all its ports have had a listener"
            );
        }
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

    fn was_tampered_with(&self, address: IpAddr) -> bool {
        match self.cloud.instance_at(address) {
            Some(instance) => self.window.tampered.contains(&instance.id),
            None => !self.window.tampered.is_empty(),
        }
    }
}
