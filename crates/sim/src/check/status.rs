//! What must hold after every change to a Service's status.

use std::net::IpAddr;

use fairlead_emulator::{Emulator, snapshot::Instance};
use serde_json::Value;
use tokio::time::Instant;

use super::{
    Ledger, Verdict,
    claims::{Claim, drain_time, is_balanced},
    persons::stand_in,
    require,
    rest::shown_ports,
    seats::{Promise, port_of},
    view::HOSTILE_NAMESPACE,
};
use crate::{Json, Key, Kind, READY, Report, SERVING, cluster::Revision, world::addresses};

/// Several times what the busiest history makes between two rests.
const MOST_CHANGES: usize = 3000;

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
        let (old, new) = (self.identities.as_first(&old), self.identities.as_first(&new));
        self.window.shown.extend(shown(&new));
        self.ever_shown.extend(shown(&new));
        if [&old, &new]
            .iter()
            .any(|it| Report::condition(it, READY).is_some_and(|it| it.reason == "InstanceLost"))
        {
            self.window.reported_lost.insert(new.uid().to_owned());
        }
        self.check_new_addresses(key, &old, &new)?;
        self.check_withdrawn_addresses(key, &old, &new)?;
        self.note_promises(&old, &new);
        self.check_conditions(key, &old, &new)
    }

    /// An address that a move takes out of the status must serve for the stated time.
    fn note_promises(&mut self, old: &Value, new: &Value) {
        let (had, has) = (addresses(old), addresses(new));
        if has.iter().any(|address| !had.contains(address)) {
            self.fallbacks.retain(|(_, uid)| uid != new.uid());
        }
        let is_affected = |address: IpAddr| had.contains(&address) || has.contains(&address);
        self.promises.retain(|promise| promise.service_uid != new.uid() || !is_affected(promise.address));
        let promise =
            |address: &IpAddr, until| Promise { service_uid: new.uid().to_owned(), address: *address, until };
        self.promises.extend(has.iter().map(|address| promise(address, None)));
        if let Some(time) = drain_time(new).filter(|_| is_balanced(new)) {
            // A Service that was restored may move without having shown its old address again.
            for earlier in
                self.promises.iter_mut().filter(|it| it.service_uid == new.uid() && !has.is_empty())
            {
                earlier.until =
                    earlier.until.or((!has.contains(&earlier.address)).then(|| Instant::now() + time));
            }
            // A Service whose ports were all closed showed no address, and still had it until now.
            if had.is_empty() && !has.is_empty() {
                let closed = self.ever_shown.iter().filter(|(it, uid)| uid == new.uid() && !has.contains(it));
                self.near_promises.extend(closed.map(|(it, _)| promise(it, Some(Instant::now() + time))));
            }
            let withdrawn = had.iter().filter(|address| !has.contains(address));
            self.promises.extend(withdrawn.map(|address| promise(address, Some(Instant::now() + time))));
        }
    }

    fn check_new_addresses(&self, key: &Key, old: &Value, new: &Value) -> Verdict {
        let mixes = self.window.mixes(new.uid());
        // A Service whose selector matches no pool has no claim now, and keeps the instances that it had.
        let kept =
            self.past_claims.iter().filter(|claim| mixes.is_empty() && claim.service.uid() == new.uid());
        let claims: Vec<_> = mixes.iter().flatten().chain(kept).collect();
        let is_its = |mark| claims.iter().any(|claim| claim.has_mark(mark));
        let (had, ports) = (addresses(old), shown_ports(new));
        for address in addresses(new).into_iter().filter(|address| !self.was_tampered_with(*address)) {
            let mut served = self.window.served.iter().filter(|(mark, at, _)| *at == address && is_its(mark));
            let is_new = |port: &&_| !had.contains(&address) || !shown_ports(old).contains(port);
            let stray = ports.iter().filter(is_new).find(|port| !served.clone().any(|(.., at)| at == *port));
            let was_kept = self.was_kept_at_rest(address, new);
            require!(
                stray.is_none() || was_kept,
                HonestStatus,
                "{key} shows the port {stray:?}, which has not served it"
            );
            if had.contains(&address) {
                continue;
            }
            let worked = served.next().is_some() || claims.iter().any(|claim| !claim.makes_listeners());
            require!(worked || was_kept, HonestStatus, "{key} shows {address}, where nothing has served it");
            // Clients are sent back to an address that drains even if the Service has no pods.
            let is_a_move = !had.is_empty() && claims.iter().all(|claim| claim.pool.is_none());
            let was_shown =
                self.promises.iter().any(|it| it.service_uid == new.uid() && it.address == address);
            let has_its_ports = |claim: &&Claim| {
                let serves = |port| {
                    self.window.served.iter().any(|it| is_its(&it.0) && (it.1, it.2) == (address, port))
                };
                claim.has_auto_ports() || claim.is_invalid || claim.ports().all(|(port, _)| serves(port))
            };
            require!(
                !is_a_move || claims.iter().any(|claim| has_its_ports(claim) || self.has_lost(claim)),
                MakeBeforeBreak,
                "{key} has moved to {address}, where not all its ports lead to it"
            );
            let forwarded = self.window.forwarded.iter().any(|(mark, at)| *at == address && is_its(mark));
            require!(
                !is_a_move || was_shown || forwarded || claims.iter().any(|claim| self.has_lost(claim)),
                MakeBeforeBreak,
                "{key} has moved to {address}, which has had no backend"
            );
        }
        Ok(())
    }

    fn check_withdrawn_addresses(&self, key: &Key, old: &Value, new: &Value) -> Verdict {
        let (mixes, has) = (self.window.mixes(new.uid()), addresses(new));
        let claims: Vec<_> = mixes.iter().flatten().collect();
        for address in addresses(old).iter().filter(|address| !has.contains(address)) {
            let Some(instance) =
                self.cloud.instance_at(*address).filter(|it| !self.window.tampered.contains(&it.id))
            else {
                continue;
            };
            let in_use = |claim: &&Claim| {
                let versions = self.window.versions(&claim.mark).unwrap_or_default();
                let has_moved = !has.is_empty() && versions.iter().any(|it| !it.asks_for(instance));
                let is_picked = self.has_picked_ports(claim, instance);
                let mut running = claim.listeners_on(instance).filter(|listener| listener.running);
                let is_lasting = |port| versions.iter().all(|version| version.port(port).is_some());
                // A status is written after its cause, and a port that was closed may have opened again since.
                let may_have_closed =
                    self.window.closed.iter().any(|(mark, at)| claim.has_mark(mark) && at == address);
                !versions.is_empty()
                    && !has_moved
                    && !may_have_closed
                    && running.any(|it| {
                        if is_picked {
                            claim.ports().all(|(port, _)| is_lasting(port))
                        } else {
                            is_lasting(port_of(it))
                        }
                    })
            };
            // A change of type clears the status before the checker hears of it.
            let withdrawn = is_balanced(new) && claims.iter().any(in_use);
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
                let own: Vec<_> =
                    served.iter().filter(|(mark, ..)| claim.has_mark(mark)).map(|(.., at)| *at).collect();
                // During a move, `Serving` is about the old instance, which gets no new port.
                let is_any_enough = claim.has_auto_ports() || (condition == SERVING && self.is_mobile(claim));
                let works = |port| {
                    own.iter().any(|at| {
                        *at == port || (condition == SERVING && self.may_be_renumbered(new, *at, port))
                    })
                };
                self.was_edited_in_console(claim)
                    || claim.is_invalid
                    || (condition == READY && !claim.makes_listeners())
                    || (is_any_enough && !own.is_empty())
                    || claim.ports().all(|(port, _)| works(port))
            };

            // A Service whose selector matches no pool any more keeps the listeners that it had.
            let mut kept = self.past_claims.iter().filter(|claim| claim.service.uid() == new.uid());
            let has_no_pool =
                self.window.views.last().is_some_and(|view| view.claims_of(new).next().is_none());
            let keeps_some =
                (mixes.is_empty() || has_no_pool) && kept.any(|claim| self.window.has_served(claim));
            require!(
                (condition == SERVING && keeps_some)
                    || mixes.iter().any(|claims| claims.iter().all(is_whole)),
                HonestStatus,
                "{key} is {condition}, but not all its ports have had a listener"
            );
        }
        let is_unreachable = says(new, SERVING).ok && !says(old, SERVING).ok && addresses(new).is_empty();
        require!(!is_unreachable, HonestStatus, "{key} is said to serve, and shows no address");
        let is = says(new, READY);
        let absent = matches!(is.reason.as_str(), "InstanceLost" | "InstanceNotFound");
        let truly =
            self.past_claims.iter().any(|claim| claim.service.uid() == new.uid() && self.has_lost(claim));
        require!(!absent || truly, NoBlindWrites, "{key} reports an absence that nobody caused: {is:?}");
        Ok(())
    }

    fn was_edited_in_console(&self, claim: &Claim) -> bool {
        let is_edited = |instance: &Instance| self.window.tampered.contains(&instance.id);
        self.has_lost(claim)
            || self
                .cloud
                .instances
                .iter()
                .any(|it| is_edited(it) && self.past_homes(claim).any(|past| past.asks_for(it)))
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
