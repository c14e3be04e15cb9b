//! What the operator would do, for the commands that look or let go.

use std::{collections::BTreeSet, fmt};

use fairlead_api::names;
use fairlead_model::{Goal, InstanceId, Problem, Reason, Step};
use futures::future::join_all;
use kube::ResourceExt;

use crate::{
    Error, Operator, Orphan,
    cluster::{ObjectKey, ServiceView},
    ledger::Report,
    operator::Context,
    projection::Projected,
};

#[derive(Debug, Default)]
pub struct Survey {
    pub providers: Vec<ProviderSurvey>,
    pub claims: Vec<ClaimSurvey>,
}

#[derive(Debug)]
pub struct ProviderSurvey {
    pub name: String,
    pub problem: Option<Problem>,
    pub orphans: Vec<Orphan>,
    /// The provider's own, or else its default.
    pub vendor_cluster_id: String,
    /// Those that the vendor's marks name, on the instances of the provider's Services.
    pub found_cluster_ids: BTreeSet<String>,
}

/// One Service, or one Service in one pool.
#[derive(Debug, Default)]
pub struct ClaimSurvey {
    pub namespace: String,
    pub service: String,
    pub pool: Option<String>,
    pub provider: Option<String>,
    pub goal: Option<Goal>,
    pub instance: Option<InstanceId>,
    pub vendor_cluster: Option<String>,
    /// The Service bears our finalizer.
    pub is_held: bool,
    /// The Service bears the finalizer of the vendor's controller.
    pub takes_over: bool,
    pub paused: bool,
    /// What waits to be done.
    pub steps: Vec<Step>,
    /// What would still be wrong after that.
    pub problems: Vec<Problem>,
    pub warnings: Vec<String>,
}

impl fmt::Display for ClaimSurvey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Service {}/{}", self.namespace, self.service)?;
        self.pool.as_ref().map_or(Ok(()), |pool| write!(f, " in pool {pool}"))
    }
}

impl Operator {
    /// Asks the clouds for the vendor's cluster ID where a take-over found no instance that tells it, as happens
    /// when the provider has the wrong one.
    pub async fn trace_vendor_clusters(&self, survey: &mut Survey) {
        let untraced =
            survey.claims.iter().filter(|claim| claim.takes_over && claim.vendor_cluster.is_none());
        let services: BTreeSet<_> =
            untraced.map(|claim| ObjectKey::new(&claim.namespace, &claim.service)).collect();
        let asks = services.iter().flat_map(|service| self.0.ledger.slots_of(service)).map(|slot| slot.ask);
        let traces = asks.map(async |ask| {
            let link = self.0.links.ready(&ask.seat.provider).ok()?;
            let found = link.cloud.vendor_clusters(&ask.who, &ask.intent).await;
            Some((ask, found.map_err(|error| link.dialect.explain(&error))))
        });
        for (ask, found) in join_all(traces).await.into_iter().flatten() {
            for provider in survey.providers.iter_mut().filter(|provider| provider.name == ask.seat.provider)
            {
                match found.clone() {
                    Ok(found) => provider.found_cluster_ids.extend(found),
                    Err(problem) => provider.problem = Some(problem),
                }
            }
        }
    }

    /// How things stand. Call it during or after [`Operator::run`].
    pub fn survey(&self) -> Result<Survey, Error> {
        let context = &self.0;
        let mut survey = Survey::default();
        if !self.is_ready() {
            return Ok(survey);
        }
        for service in context.cluster.services.all() {
            let (sites, projected) = context.decide(&service)?;
            let key = ObjectKey::of(&service.metadata);
            let blank = || ClaimSurvey {
                namespace: key.namespace.clone(),
                service: key.name.clone(),
                is_held: service.has_finalizer(names::FINALIZER),
                ..ClaimSurvey::default()
            };
            let whole = sites.problem.filter(|_| projected.iter().all(|site| site.problem.is_none()));
            survey.claims.extend(whole.map(|problem| ClaimSurvey { problems: vec![problem], ..blank() }));
            survey
                .claims
                .extend(sites.hint.map(|hint| ClaimSurvey { warnings: vec![hint.message], ..blank() }));
            survey.claims.extend(projected.into_iter().map(|site| context.describe(site, blank())));
        }
        for provider in context.cluster.providers.all() {
            let name = provider.name_any();
            let state = context.provider_state(&provider, context.links.ready(&name).err().flatten());
            let claims = survey.claims.iter().filter(|claim| claim.provider.as_ref() == Some(&name));
            let failed_sweep = || {
                let Problem { reason, message } =
                    context.links.ready(&name).ok()?.sweeps.lock().problem.clone()?;
                Some(reason.because(format!("cannot look for all orphans: {message}")))
            };
            survey.providers.push(ProviderSurvey {
                problem: (!state.holds).then(|| state.reason.because(state.message)).or_else(failed_sweep),
                orphans: context.orphans(&name),
                vendor_cluster_id: context.identity().vendor_id(&provider.spec),
                found_cluster_ids: claims.filter_map(|claim| claim.vendor_cluster.clone()).collect(),
                name,
            });
        }
        Ok(survey)
    }
}

impl Context {
    fn describe(&self, site: Projected, mut claim: ClaimSurvey) -> ClaimSurvey {
        (claim.pool, claim.takes_over) = (site.pool, site.vendor_holds);
        (claim.warnings, claim.problems) = (site.warnings, Vec::from_iter(site.problem));
        let Some(slot) = site.slot else { return claim };
        let provider = self.cluster.providers.named(&slot.ask.seat.provider);
        claim.paused = slot.ask.intent.paused || provider.is_some_and(|provider| provider.spec.paused);
        (claim.provider, claim.goal) = (Some(slot.ask.seat.provider.clone()), Some(slot.ask.goal));
        claim.instance = slot.history.instance;
        match slot.report.as_deref() {
            Some(Report::Planned { verdict, withheld, forecast, .. }) => {
                claim.instance = verdict.found.clone().or(claim.instance);
                claim.vendor_cluster.clone_from(&verdict.vendor_cluster);
                claim.steps.clone_from(withheld);
                claim.problems.extend(if slot.ask.held { forecast } else { &verdict.problem }.clone());
            }
            Some(Report::Failed(problem)) => claim.problems.push(problem.clone()),
            None => claim.problems.push(Reason::Provisioning.because("the cloud has not been read yet")),
        }
        claim
    }
}
