//! One pass over one instance: all its bindings are planned together, one write at a time.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use fairlead_api::LoadBalancerProvider;
use fairlead_model::{Desired, Fault, Observed, Outcome, Plan, Problem, Reason, Step, plan};
use tokio::time::Instant;

use super::{
    AdmittedBinding, Controller, Life,
    converge::Abort,
    memory::{Memory, Unfinished},
};
use crate::{
    Error,
    clients::CloudClient,
    cluster::InstanceKey,
    queue::{Priority, Requeue},
};

/// The delay before checking again on work that is in progress.
const SOON: Duration = Duration::from_secs(2);

/// How a binding stands after a pass.
pub struct Planned {
    pub outcome: Outcome,
    /// For a read-only binding: the steps that would be applied if it were writable.
    pub withheld: Vec<Step>,
    /// What is wrong. For a read-only binding: what would still be wrong after the withheld steps.
    pub problem: Option<Problem>,
}

/// One entry for each binding. `None`: there is nothing to report yet. An error: the pass did not finish.
pub type Results = Vec<Option<Result<Planned, Problem>>>;

pub struct Pass<'a> {
    pub controller: &'a Controller,
    pub key: &'a InstanceKey,
    pub provider: Arc<LoadBalancerProvider>,
    pub client: Arc<CloudClient>,
    /// The instance's bindings, including those of other providers, which this pass does not write for.
    pub bindings: Vec<&'a AdmittedBinding>,
    pub memory: &'a mut Memory,
    /// This pass is a periodic check, so any step that it applies counts as a drift repair.
    pub is_checking: bool,
}

impl Controller {
    pub(super) async fn work(
        &self,
        key: &InstanceKey,
        bindings: &mut [AdmittedBinding],
    ) -> (Results, Result<Requeue, Error>) {
        let remembered = self.memories.lock().remove(key);
        if bindings.is_empty() {
            self.sizes.lock().remove(key);
            let Some(mut memory) = remembered else { return (Vec::new(), Ok(None)) };
            let until = memory.linger();
            self.memories.lock().extend(until.map(|_| (key.clone(), memory)));
            return (Vec::new(), Ok(until.map(|at| (at, Priority::Periodic))));
        }
        let mut memory = remembered.unwrap_or_default();
        let is_checking = memory.begin(key, bindings, self.cluster.config.resync);
        let mut results: Results = bindings.iter().map(|_| None).collect();
        let (mut unfinished, mut failure) = (Unfinished::default(), None);
        // Each provider writes for its own bindings, with its own credentials.
        let current = bindings.iter().filter(|binding| binding.life != Life::Outdated || binding.is_paused);
        for name in current.map(AdmittedBinding::provider).collect::<BTreeSet<_>>() {
            let own = bindings.iter().zip(&mut results).filter(|(binding, _)| binding.provider() == name);
            let (provider, client) = match (self.cluster.providers.named(name), self.clients.get(name)) {
                (Some(provider), Ok(client)) => (provider, client),
                (_, Err(Some(problem))) => {
                    let problem = Reason::ProviderNotReady.because(format!("provider {name}: {problem}"));
                    own.for_each(|(_, result)| *result = Some(Err(problem.clone())));
                    continue;
                }
                _ => continue,
            };
            // Instances of two cloud products can have the same ID, so leave out other products' bindings.
            let bindings = bindings
                .iter()
                .filter(|binding| binding.capabilities.name == client.capabilities.name)
                .collect();
            let pass =
                Pass { controller: self, key, provider, client, bindings, memory: &mut memory, is_checking };
            let (told, end) = Box::pin(pass.run()).await;
            own.zip(told).for_each(|((_, result), told)| *result = Some(told));
            match end {
                Ok(more) => {
                    unfinished.until = unfinished.until.into_iter().chain(more.until).min();
                    unfinished.is_stuck |= more.is_stuck;
                }
                Err(error) => failure = Some(error),
            }
        }
        let requeue = failure.map_or_else(|| Ok(memory.end(unfinished)), Err);
        self.memories.lock().insert(key.clone(), memory);
        (results, requeue)
    }
}

impl Pass<'_> {
    pub fn name(&self) -> &str {
        self.provider.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn is_own(&self, binding: &AdmittedBinding) -> bool {
        binding.provider() == self.name()
    }

    /// Returns a result for each of the provider's own bindings, or none.
    async fn run(mut self) -> (Vec<Result<Planned, Problem>>, Result<Unfinished, Error>) {
        let work = async {
            let mut desired = self.desired().await?;
            let (plan, observed) = self.converge(&mut desired).await?;
            // Open readiness gates before working out the results. Otherwise a failing health read would flip
            // the status on every pass.
            let awaits_pods = self.open_gates(&desired, &plan, &observed).await?;
            let (results, mut unfinished) = self.results(&desired, &plan, &observed);
            if awaits_pods {
                unfinished.until = Some(Instant::now() + self.memory.gates.pause());
            }
            Ok((results.into_iter().map(Ok).collect(), unfinished))
        };
        let (problem, end) = match work.await {
            Ok((results, unfinished)) => return (results, Ok(unfinished)),
            Err(Abort::Superseded) => {
                (None, Ok(Unfinished { until: Some(Instant::now() + SOON), is_stuck: false }))
            }
            Err(Abort::NotYetVisible { until, refusal }) => {
                let is_stuck = refusal.is_some();
                // An earlier failure must not stay on show, or `fairlead release` would give up.
                let are_leaving = self.bindings.iter().all(|binding| binding.life == Life::Releasing);
                let waiting = Reason::Deleting.because("waiting until all that was made shows in the cloud");
                (refusal.or(are_leaving.then_some(waiting)), Ok(Unfinished { until: Some(until), is_stuck }))
            }
            Err(Abort::Cluster(error)) => (None, Err(error)),
            Err(Abort::Cloud(error)) => {
                self.memory.observation = None;
                if matches!(error.fault, Fault::Auth | Fault::Unreachable) {
                    self.controller.clients.doubt(self.name());
                }
                let problem = self.client.capabilities.explain(&error);
                (Some(problem.clone()), Err(problem.into()))
            }
        };
        let own = self.bindings.iter().filter(|binding| self.is_own(binding));
        (own.filter_map(|_| problem.clone().map(Err)).collect(), end)
    }

    fn results(&mut self, desired: &Desired, done: &Plan, observed: &Observed) -> (Vec<Planned>, Unfinished) {
        let own = || self.bindings.iter().filter(|binding| self.is_own(binding));
        let forecast = own().any(|binding| binding.is_read_only()).then(|| {
            let mut unhindered = desired.clone();
            unhindered.bindings.iter_mut().for_each(|binding| binding.is_read_only = false);
            plan(&unhindered, observed, &self.memory.known_failures)
        });
        if let Some(instance) = &observed.instance {
            let size = (self.name().to_owned(), instance.listeners.len(), instance.backend_count());
            self.controller.sizes.lock().insert(self.key.clone(), size);
        }
        let (mut results, mut unfinished) = (Vec::new(), Unfinished::default());
        for binding in own() {
            let owner_tag = binding.owner.owner_tag;
            let plan = forecast.as_ref().filter(|_| binding.is_read_only()).unwrap_or(done);
            let problem = plan.outcomes.get(&owner_tag).and_then(|outcome| outcome.problem.clone());
            match problem.as_ref().map(|problem| problem.reason) {
                None | Some(Reason::ImmutableOption | Reason::OptionConflict | Reason::NotPermitted) => {}
                Some(Reason::Provisioning | Reason::Deleting)
                    if binding.is_read_only() || binding.life == Life::Restricted => {}
                Some(Reason::Provisioning | Reason::Deleting) => {
                    unfinished.until = Some(Instant::now() + SOON);
                }
                Some(_) => unfinished.is_stuck = true,
            }
            let withheld = plan.steps.iter().filter(|step| step.by.owner_tag == owner_tag).cloned().collect();
            results.push(Planned {
                outcome: done.outcomes.get(&owner_tag).cloned().unwrap_or_default(),
                withheld,
                problem,
            });
        }
        if unfinished.until.is_some() {
            self.memory.observation = None;
        }
        (results, unfinished)
    }
}
