//! One pass over one instance: all its bindings are planned together, one write at a time.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use fairlead_api::LoadBalancerProvider;
use fairlead_model::{
    CloudError, Desired, Fault, Outcome, OwnerTag, Plan, Problem, Reason, Step, Writes, plan,
};
use tokio::{sync::Notify, time::Instant};

use super::{
    AdmittedBinding, Controller, Life,
    converge::{Abort, Progress},
    failures::Failed,
    memory::{Memory, Unfinished},
    observe::Trust,
};
use crate::{
    Error,
    clients::CloudClient,
    cluster::InstanceKey,
    conditions::State,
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

/// What a pass has to say of one binding. Where a part is `None`, the status stays as it is.
#[derive(Default)]
pub struct Report {
    /// An error: the work for the binding did not finish.
    pub result: Option<Result<Planned, Problem>>,
    pub serving: Option<State>,
}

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
    /// Notified when an endpoint or a node changes during the pass.
    pub news: &'a Notify,
    pub desired: Desired,
    pub progress: Progress,
}

impl Controller {
    /// Returns a report for each of `bindings`.
    pub(super) async fn work(
        &self,
        key: &InstanceKey,
        bindings: &mut [AdmittedBinding],
        news: &Notify,
    ) -> (Vec<Report>, Result<Requeue, Error>) {
        let remembered = self.memories.lock().remove(key);
        if bindings.is_empty() {
            return (Vec::new(), Ok(self.linger(key, remembered)));
        }
        let mut memory = remembered.unwrap_or_default();
        self.take_moves(key, &mut memory);
        let is_checking = memory.begin(key, bindings, self.cluster.config.resync);
        let mut reports: Vec<_> = bindings.iter().map(|_| Report::default()).collect();
        let (mut unfinished, mut error) = (Unfinished::default(), None);
        // Each provider writes for its own bindings, with its own credentials.
        let current = bindings.iter().filter(|binding| binding.life != Life::Outdated || binding.is_paused);
        for name in current.map(AdmittedBinding::provider).collect::<BTreeSet<_>>() {
            let own = bindings.iter().zip(&mut reports).filter(|(binding, _)| binding.provider() == name);
            let (provider, client) = match (self.cluster.providers.named(name), self.clients.get(name)) {
                (Some(provider), Ok(client)) => (provider, client),
                (_, Err(Some(problem))) => {
                    let problem = Reason::ProviderNotReady.because(format!("provider {name}: {problem}"));
                    own.for_each(|(_, report)| report.result = Some(Err(problem.clone())));
                    continue;
                }
                _ => continue,
            };
            // Instances of two cloud products can have the same ID, so leave out other products' bindings.
            let is_of_this_product = |it: &&AdmittedBinding| it.capabilities.name == client.capabilities.name;
            let pass = Pass {
                controller: self,
                key,
                bindings: bindings.iter().filter(is_of_this_product).collect(),
                memory: &mut memory,
                is_checking,
                news,
                desired: Desired::new(client.capabilities, Vec::new()),
                progress: Progress::default(),
                provider,
                client,
            };
            let (told, end) = Box::pin(pass.run()).await;
            own.zip(told).for_each(|((_, report), told)| *report = told);
            match end {
                Ok(more) => unfinished.add(more),
                Err(failure) => error = Some(failure),
            }
        }
        for (binding, report) in bindings.iter().zip(&mut reports) {
            if report.serving.is_none() && binding.life == Life::Serving && binding.object.is_bound() {
                report.serving = self.lack_of_pods(binding).map(Into::into);
            }
        }
        let requeue = error.map_or_else(|| memory.end(unfinished), Err);
        self.memories.lock().insert(key.clone(), memory);
        (reports, requeue)
    }

    /// For an instance that has no binding any more.
    fn linger(&self, key: &InstanceKey, memory: Option<Box<Memory>>) -> Requeue {
        self.sizes.lock().remove(key);
        self.moved_at.lock().remove(key);
        let mut memory = memory?;
        let until = memory.linger()?;
        self.memories.lock().insert(key.clone(), memory);
        Some((until, Priority::Periodic))
    }

    pub(super) fn take_moves(&self, key: &InstanceKey, memory: &mut Memory) {
        let moved_at = self.moved_at.lock().remove(key);
        memory.moved_at = memory.moved_at.or(moved_at);
    }
}

impl<'a> Pass<'a> {
    pub fn name(&self) -> &str {
        self.provider.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn is_own(&self, binding: &AdmittedBinding) -> bool {
        binding.provider() == self.name()
    }

    /// Those that come through the pass's provider.
    pub fn own_bindings(&self) -> impl Iterator<Item = &'a AdmittedBinding> {
        self.bindings.iter().copied().filter(|binding| self.is_own(binding))
    }

    /// Pauses one binding. The pass goes on for the others.
    pub fn fail(&mut self, owner: OwnerTag, failed: Failed, error: &CloudError) {
        if matches!(error.fault, Fault::Auth | Fault::ClockSkew | Fault::Unreachable) {
            self.controller.clients.doubt(self.name());
        }
        let problem = self.client.capabilities.explain(error);
        self.progress.failure = Some(problem.clone());
        self.memory.failures.note(owner, failed, problem);
    }

    /// Returns a report for each of the provider's own bindings.
    async fn run(mut self) -> (Vec<Report>, Result<Unfinished, Error>) {
        let converged = self.converge().await;
        let mut unfinished = Unfinished::default();
        if let Ok(plan) = &converged {
            self.open_gates(plan).await;
            if self.memory.gates.is_waiting() {
                unfinished.until = Some(self.memory.gates.next_look());
            }
        }
        let forecast = converged.as_ref().ok().and_then(|_| self.forecast());
        let mut reports = Vec::new();
        for binding in self.own_bindings().collect::<Vec<_>>() {
            let result = match (self.memory.failures.of(binding.owner.owner_tag), &converged) {
                (Some(failure), _) => Some(Err(failure.problem.clone())),
                (None, Ok(done)) => Some(Ok(self.finish(binding, done, forecast.as_ref(), &mut unfinished))),
                (None, Err(Abort::NotYetVisible(_))) => self.why_it_waits(binding).map(Err),
                (None, Err(_)) => None,
            };
            reports.push(Report { result, serving: self.serving(binding) });
        }
        self.note_size();
        if self.progress.handed_over {
            self.memory.observation = None;
        }
        unfinished.failure = self.progress.failure.take();
        unfinished.is_stuck |= reports
            .iter()
            .any(|it| it.serving.as_ref().is_some_and(|it| it.reason == Reason::BackendsUnhealthy));
        match converged {
            Ok(_) | Err(Abort::Failing) => {}
            Err(Abort::Superseded) => unfinished.until = Some(Instant::now() + SOON),
            Err(Abort::NotYetVisible(until)) => {
                unfinished.until = Some(until);
                unfinished.is_stuck |= self.progress.refusal.is_some();
            }
            Err(Abort::Cluster(error)) => return (reports, Err(error)),
        }
        (reports, Ok(unfinished))
    }

    /// What would be done if no binding were read-only.
    fn forecast(&self) -> Option<Plan> {
        if !self.own_bindings().any(AdmittedBinding::is_read_only) {
            return None;
        }
        let mut unhindered = self.desired.clone();
        unhindered.bindings.iter_mut().for_each(|binding| binding.writes = Writes::All);
        Some(plan(&unhindered, &self.memory.observation.as_ref()?.observed, &self.memory.known_failures))
    }

    /// For a binding that has no step left.
    fn finish(
        &mut self,
        binding: &AdmittedBinding,
        done: &Plan,
        forecast: Option<&Plan>,
        unfinished: &mut Unfinished,
    ) -> Planned {
        let tag = binding.owner.owner_tag;
        self.memory.failures.forget(tag);
        let plan = forecast.filter(|_| binding.is_read_only()).unwrap_or(done);
        let outcome = done.outcomes.get(&tag).cloned().unwrap_or_default();
        let problem = plan.outcomes.get(&tag).and_then(|outcome| outcome.problem.clone());
        match problem.as_ref().map(|problem| problem.reason) {
            None | Some(Reason::ImmutableOption | Reason::OptionConflict | Reason::NotPermitted) => {}
            Some(Reason::QuotaExceeded) if outcome.is_out_of_listeners => {}
            Some(Reason::Provisioning | Reason::Deleting)
                if binding.is_read_only() || binding.life == Life::Restricted => {}
            Some(Reason::Provisioning | Reason::Deleting) => {
                unfinished.until = Some(Instant::now() + SOON);
                self.doubt(Trust::Outdated);
            }
            Some(_) => unfinished.is_stuck = true,
        }
        let withheld = plan.steps.iter().filter(|step| step.by.owner_tag == tag).cloned().collect();
        unfinished.until = unfinished.until.into_iter().chain(binding.awaits_slices_until).min();
        Planned { outcome, withheld, problem: problem.map(|it| self.with_quota_advice(binding, it)) }
    }

    /// A share group places its members by the quotas that it assumes, and will go on overfilling its instances
    /// until the provider states the lower one that the cloud has shown.
    pub(super) fn with_quota_advice(&self, binding: &AdmittedBinding, mut problem: Problem) -> Problem {
        let assumed = crate::policy::assumed_quotas(self.client.capabilities, &self.provider.spec);
        let shown = self.memory.known_failures.quotas_behind(&problem);
        for (field, assumed, shown) in [
            ("listenersPerInstance", assumed.listeners, shown.listeners),
            ("backendsPerInstance", assumed.backends, shown.backends),
        ] {
            if let Some(shown) = shown.filter(|shown| assumed.is_none_or(|assumed| *shown < assumed))
                && binding.is_placed
                && problem.reason == Reason::QuotaExceeded
            {
                let advice = format!("set limits.quotas.{field} to {shown} on provider {}", self.name());
                problem.message =
                    format!("{}; the share group assumes a higher quota, so {advice}", problem.message);
            }
        }
        problem
    }

    /// For a pass that ended to wait for the settle time.
    fn why_it_waits(&self, binding: &AdmittedBinding) -> Option<Problem> {
        match &self.progress.refusal {
            Some((owner, refusal)) if *owner == binding.owner.owner_tag || !binding.object.is_bound() => {
                Some(refusal.clone())
            }
            // An earlier failure must not stay on show, or `fairlead release` would give up.
            _ if binding.life == Life::Releasing => {
                Some(Reason::Deleting.because("waiting until all that was made shows in the cloud"))
            }
            _ => None,
        }
    }

    fn note_size(&self) {
        // A share group that grows fills each instance to its quota, which is no cause for an alert.
        if self.bindings.iter().any(|binding| binding.is_placed) {
            return;
        }
        if let Some(instance) = self.memory.observation.as_ref().and_then(|it| it.observed.instance.as_ref())
        {
            let size = (self.name().to_owned(), instance.listeners.len(), instance.backend_count());
            self.controller.sizes.lock().insert(self.key.clone(), size);
        }
    }
}
