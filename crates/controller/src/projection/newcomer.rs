//! A site where the Service has no seat yet.

use fairlead_api::Seat;
use fairlead_model::{Goal, Problem, Reason};
use kube::ResourceExt;

use super::{
    choice,
    site::{Case, Projected, Projector},
};
use crate::{
    Mode, conditions,
    ledger::{Ask, Report},
};

impl Projector<'_> {
    /// A Service gets a seat only when nothing speaks against it.
    pub(super) fn bind(&self, case: &Case<'_>, out: &mut Projected) -> Result<(), Problem> {
        let mut intent = case.reading.intent.clone();
        if intent.release || self.context.config.mode == Mode::Release {
            return Ok(());
        }
        let seat = Seat {
            pool: case.site.pool.clone(),
            pool_crd: case.site.pool_crd.clone(),
            provider: case.provider.name_any(),
            spans_namespaces: case.provider.spec.declares(intent.instance.share_group.as_deref()),
            placement: intent.instance.clone(),
            acl: !intent.source_ranges.is_empty(),
            retain: out.asks_to_retain(&intent).unwrap_or_default(),
            creation_defaults: Some(case.creation_defaults.clone()),
            epoch: case.published.map_or_else(
                || self.service.resource_version().unwrap_or_default(),
                |slot| slot.ask.seat.epoch.clone(),
            ),
        };
        let writes = self.context.writes();
        if case.vendor_holds && !intent.take_over {
            let problem = Reason::VendorControlled.because(
                "the vendor's controller holds this Service; set fairlead.dev/take-over to adopt it",
            );
            if writes {
                return Err(problem);
            }
            // A dry run is asked what a take-over would do.
            out.warnings.push(problem.message);
            intent.take_over = true;
        }
        self.obstacle(case, &seat, out).map_or(Ok(()), Err)?;
        // A provider with a mistyped region could never tear down, and would hold its Services for good.
        if writes && !case.provider.has_connected() {
            let ready =
                case.provider.status.as_ref().and_then(|status| conditions::ready(&status.conditions));
            let trouble =
                ready.map(|ready| format!("provider {}: {}: {}", seat.provider, ready.reason, ready.message));
            return trouble.map_or(Ok(()), |message| Err(Reason::ProviderNotReady.because(message)));
        }
        let mut ask = self.ask(case, seat, intent, Goal::Serve);
        if case.vendor_holds {
            let preview = Ask { bound: false, held: true, ..ask.clone() };
            let report =
                case.published.filter(|slot| *slot.ask == preview).and_then(|slot| slot.report.as_deref());
            let harmless = |problem: &Problem| problem.reason.lets_take_over();
            out.fences = !ask.held
                && matches!(report, Some(Report::Planned { forecast, .. }) if forecast.as_ref().is_none_or(harmless));
            ask = if out.fences { ask } else { preview };
        }
        out.seat = ask.bound.then(|| ask.seat.clone());
        out.slot = Some(self.slot(case, ask, out));
        Ok(())
    }

    fn obstacle(&self, case: &Case<'_>, seat: &Seat, out: &Projected) -> Option<Problem> {
        let awaits_pool_service = seat.pool.is_some()
            && out.pool_service.is_none()
            && self.context.writes()
            && self.context.cluster.pool_services.is_served();
        let refusal = choice::prohibition(&case.provider.spec, seat, &self.namespace.labels);
        out.problem.clone().or(refusal).or_else(|| case.reading.problem()).or_else(|| {
            Some(if case.provider.metadata.deletion_timestamp.is_some() {
                Reason::NoProvider.because(format!("provider {} is being deleted", seat.provider))
            } else if awaits_pool_service {
                Reason::Provisioning.because("waiting for the PoolService")
            } else if case.reading.awaits_id {
                Reason::AwaitingInstanceId
                    .because("annotate the instance's ID on the PoolService, or set fairlead.dev/instance-id")
            } else {
                return None;
            })
        })
    }
}
