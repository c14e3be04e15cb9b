//! `fairlead plan` and `--dry-run`: the controllers' own functions, with no write.

mod bindings;
mod report;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use fairlead_model::{Problem, Reason, some_of};
use futures::{StreamExt, future::join3, stream};
use kube::ResourceExt;
pub use report::{BindingReport, ProviderReport, Report};
use tokio::time::sleep;

use crate::{
    Error,
    binding::{self, AdmittedBinding, Life, admit},
    clients::Clients,
    cluster::{Cluster, InstanceKey},
    conditions::joined,
    instance::Planned,
    orphans::Orphans,
    provider,
};

const INSTANCES_AT_ONCE: usize = 32;
/// Between two rounds of `--dry-run`. An instance that was read is not read again before its resync.
const PAUSE: Duration = Duration::from_secs(5);

pub struct DryRun {
    cluster: Arc<Cluster>,
    clients: Arc<Clients>,
    orphans: Arc<Orphans>,
    binding_controller: Arc<binding::Controller>,
    providers: Arc<provider::Controller>,
}

impl DryRun {
    pub(crate) fn new(
        cluster: Arc<Cluster>,
        clients: Arc<Clients>,
        orphans: Arc<Orphans>,
        binding_controller: Arc<binding::Controller>,
        providers: Arc<provider::Controller>,
    ) -> Self {
        clients.ignore_settle_time();
        Self { cluster, clients, orphans, binding_controller, providers }
    }

    /// Reads everything once.
    pub async fn once(&self) -> Result<Report, Error> {
        self.while_connected(async {
            loop {
                let report = self.report().await?;
                // A missing resource is believed only after a second read, so repeat until every binding has
                // a result.
                if !report.bindings.iter().flat_map(|it| &it.problems).any(|problem| *problem == unread()) {
                    return Ok(report);
                }
                sleep(Duration::from_secs(1)).await;
            }
        })
        .await
    }

    /// Logs each plan as it changes. Never returns.
    pub async fn follow(&self) {
        let mut logged = BTreeSet::new();
        self.while_connected(async {
            loop {
                let bindings = self.report().await.map(|report| report.bindings).unwrap_or_default();
                let pending = bindings.iter().filter(|binding| !binding.steps.is_empty());
                let plans: BTreeSet<_> =
                    pending.map(|binding| (binding.title.clone(), some_of(&binding.steps))).collect();
                for (service, steps) in plans.difference(&logged) {
                    tracing::info!(service, steps, "dry run");
                }
                logged = plans;
                sleep(PAUSE).await;
            }
        })
        .await;
    }

    /// Starts `work` when the caches are full and every provider has been checked.
    async fn while_connected<T>(&self, work: impl Future<Output = T>) -> T {
        let checks = async {
            self.cluster.ready().await;
            self.providers.run_unreported().await;
        };
        let background = join3(self.providers.watch(), self.cluster.watches().run(), checks);
        let foreground = async {
            self.cluster
                .providers
                .all()
                .iter()
                .for_each(|provider| self.providers.queue.add(provider.name_any()));
            let is_sweeping = || {
                self.cluster
                    .providers
                    .all()
                    .iter()
                    .any(|it| self.providers.sweeper.is_sweeping(&it.name_any()))
            };
            while !(self.providers.queue.is_running() && self.providers.queue.is_idle()) || is_sweeping() {
                sleep(Duration::from_millis(20)).await;
            }
            work.await
        };
        tokio::select! {
            biased;
            _ = background => std::future::pending().await,
            result = foreground => result,
        }
    }

    async fn report(&self) -> Result<Report, Error> {
        let (mut reports, mut instances) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (index, (mut report, object)) in
            bindings::entries(&self.cluster, &self.clients)?.into_iter().enumerate()
        {
            let object = object.map(|object| (Life::of(&object, &self.cluster), Arc::new(object)));
            if let Some((life, object)) =
                object.filter(|(life, _)| !matches!(life, Life::Finished | Life::Abandoned))
            {
                match admit(object.clone(), life, &self.cluster, self.clients.drivers) {
                    Ok(binding) => {
                        instances.entry(InstanceKey::of(&object)).or_default().push((index, binding));
                    }
                    Err(problem) => report.problems.push(problem),
                }
            }
            reports.push(report);
        }
        let blank = reports.clone();
        let previews = instances.into_iter().map(|(key, bindings)| self.preview(key, bindings, &blank));
        let mut previews = stream::iter(previews).buffer_unordered(INSTANCES_AT_ONCE).flat_map(stream::iter);
        while let Some((index, report)) = previews.next().await {
            reports[index] = report;
        }
        let providers = self.cluster.providers.all();
        let providers = providers.iter().map(|provider| self.report_on(provider, &reports)).collect();
        Ok(Report { providers, bindings: reports })
    }

    /// Each binding comes with the index of its report.
    async fn preview(
        &self,
        key: InstanceKey,
        mut bindings: Vec<(usize, AdmittedBinding)>,
        blank: &[BindingReport],
    ) -> Vec<(usize, BindingReport)> {
        // Oldest first. A binding that does not exist yet would be the youngest.
        bindings.sort_by_cached_key(|(_, binding)| {
            self.cluster.created(&binding.object).unwrap_or(jiff::Timestamp::MAX)
        });
        let describe = |(index, binding): &(usize, AdmittedBinding)| {
            let report = BindingReport {
                provider: Some(binding.provider().to_owned()),
                goal: Some(binding.life.goal()),
                instance: binding.history.instance.clone(),
                is_paused: binding.is_paused,
                problems: Vec::from_iter(binding.problem.clone()),
                warning: blank[*index].warning.clone().or(binding.warning.clone()),
                ..blank[*index].clone()
            };
            (*index, report)
        };
        let mut reports: Vec<_> = bindings.iter().map(describe).collect();
        let mut bindings: Vec<_> = bindings.into_iter().map(|(_, binding)| binding).collect();
        let results = self.binding_controller.preview(&key, &mut bindings).await;
        for (((_, report), binding), result) in reports.iter_mut().zip(&bindings).zip(results) {
            match result.result.unwrap_or_else(|| Err(unread())) {
                Ok(_) if binding.life == Life::Frozen => {}
                Ok(planned) => self.fill_in(report, binding, planned).await,
                Err(problem) => report.problems.push(problem),
            }
        }
        reports
    }

    async fn fill_in(&self, report: &mut BindingReport, binding: &AdmittedBinding, planned: Planned) {
        report.instance = planned.outcome.found.or(report.instance.take());
        report.warning = joined(report.warning.iter().chain(&planned.outcome.warnings));
        report.steps = planned.withheld;
        report.problems.extend(planned.problem);
        report.vendor_clusters.extend(planned.outcome.vendor_cluster);
        // With a wrong vendorClusterId, the take-over finds no instance. Search by Service instead, so that
        // the report can name the right ID.
        if let Ok(client) = self.clients.get(binding.provider())
            && report.takes_over
            && report.vendor_clusters.is_empty()
        {
            match client.cloud.vendor_clusters(&binding.owner, &binding.spec).await {
                Ok(found) => report.vendor_clusters = found,
                Err(error) => report.problems.push(client.capabilities.explain(&error)),
            }
        }
    }

    fn report_on(
        &self,
        provider: &fairlead_api::LoadBalancerProvider,
        bindings: &[BindingReport],
    ) -> ProviderReport {
        let (name, state) = (provider.name_any(), self.providers.state(provider));
        let own = bindings.iter().filter(|binding| binding.provider.as_ref() == Some(&name));
        ProviderReport {
            problem: (!state.is_true)
                .then(|| state.reason.because(state.message))
                .or_else(|| self.providers.sweeper.sweep_problem(&name)),
            orphans: self.orphans.of(&name),
            vendor_cluster_id: self.cluster.identity().vendor_id(&provider.spec),
            found_cluster_ids: own.flat_map(|binding| binding.vendor_clusters.clone()).collect(),
            name,
        }
    }
}

fn unread() -> Problem {
    Reason::Provisioning.because("the cloud has not been read yet")
}
