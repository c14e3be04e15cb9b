//! G9 for `Serving`: at rest, it says whether a request can be answered on every port.

use serde_json::Value;

use super::{
    Ledger, Verdict,
    backends::targets,
    claims::{Claim, View},
    require,
};
use crate::{Json, Report, SERVING};

impl Ledger {
    pub(super) fn check_serving(&self, service: &Value, view: &View, is_ready: bool) -> Verdict {
        let serving = Report::condition(service, SERVING).unwrap_or_default();
        let claims: Vec<_> = view.claims_of(service).collect();
        // An instance that lost its owner tag may well serve, but the checker no longer knows whose it is.
        if self.unmarked.iter().any(|(_, mark)| claims.iter().any(|claim| claim.home.mark() == Some(mark))) {
            return Ok(());
        }
        if serving.ok {
            let idle = claims.iter().find(|claim| !self.can_answer(claim, view)).map(ToString::to_string);
            require!(
                idle.is_none(),
                HonestStatus,
                "{idle:?} is said to serve, and cannot answer on every port"
            );
        } else {
            let all_answer = is_ready && claims.iter().all(|claim| self.can_answer(claim, view));
            require!(
                !all_answer,
                HonestStatus,
                "{} answers on every port, and says {serving:?}",
                service.name()
            );
        }
        Ok(())
    }

    fn can_answer(&self, claim: &Claim, view: &View) -> bool {
        let Some(instance) = claim.home.find(&self.cloud).filter(|instance| instance.serving) else {
            return false;
        };
        let hosts = self.hosts(&view.nodes, &view.slices);
        claim.ports().all(|(port, entry)| {
            let has = claim.listener(instance, port).map(targets).unwrap_or_default();
            claim.modes.iter().any(|mode| !claim.ways_to_a_ready_pod(entry, *mode, hosts).is_disjoint(&has))
        })
    }
}
