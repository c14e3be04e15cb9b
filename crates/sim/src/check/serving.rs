//! G9 for `Serving`: at rest, it says whether a request can be answered on every port.

use fairlead_emulator::snapshot::Instance;
use serde_json::Value;

use super::{Ledger, Verdict, backends::targets, claims::Claim, require, view::View};
use crate::{Json, Report, SERVING, world::addresses};

impl Ledger {
    pub(super) fn check_serving(&self, service: &Value, view: &View, is_ready: bool) -> Verdict {
        let serving = Report::condition(service, SERVING).unwrap_or_default();
        let claims: Vec<_> = view.claims_of(service).collect();
        // An instance that lost its owner tag may well serve, but the checker no longer knows whose it is.
        if self.unmarked.iter().any(|(_, mark)| {
            claims.iter().any(|claim| self.past_homes(claim).any(|past| past.may_live_under(mark)))
        }) {
            return Ok(());
        }
        let shown: Vec<_> =
            addresses(service).into_iter().filter_map(|it| self.cloud.instance_at(it)).collect();
        let answers = |claim: &Claim| shown.iter().any(|instance| self.can_answer(claim, instance, view));
        if serving.ok {
            let idle = claims.iter().find(|claim| !answers(claim)).map(ToString::to_string);
            require!(
                idle.is_none(),
                HonestStatus,
                "{idle:?} is said to serve, and cannot answer on every port"
            );
        } else {
            let all_answer = is_ready && claims.iter().all(|claim| answers(claim));
            require!(
                !all_answer,
                HonestStatus,
                "{} answers on every port, and says {serving:?}",
                service.name()
            );
        }
        Ok(())
    }

    /// On an instance that the Service is leaving, a port that it has added since does not count.
    pub(super) fn can_answer(&self, claim: &Claim, instance: &Instance, view: &View) -> bool {
        let has_left = !claim.asks_for(instance);
        let listeners: Vec<_> = claim.listeners_on(instance).collect();
        let leads_to = |listener, port| {
            let entry = claim.port(port).filter(|_| self.meanings(claim, instance, listener).contains(&port));
            let wishes =
                entry.map(|entry| self.wanted_at_rest(claim, entry, has_left, view)).unwrap_or_default();
            wishes.iter().any(|wish| !wish.working.is_disjoint(&targets(listener)))
        };
        let mut ports = claim.ports().map(|(port, _)| port);
        instance.serving
            && !listeners.is_empty()
            && if has_left {
                listeners.iter().all(|listener| ports.clone().any(|port| leads_to(listener, port)))
            } else {
                ports.all(|port| listeners.iter().any(|listener| leads_to(listener, port)))
            }
    }
}
