//! One pass over one instance: all its claims are planned together, one write at a time.

mod absence;
mod confirm;
mod converge;
mod desired;
mod gates;
mod observe;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use absence::Missing;
use converge::Halt;
use fairlead_api::LoadBalancerProvider;
use fairlead_cloud_client::in_background;
use fairlead_model::{
    Desired, Digest, Fault, Goal, InstanceId, Observed, Plan, Problem, Reason, ServerId, Setbacks, plan,
    some_of,
};
use gates::Gates;
use observe::PackedCache;
use tokio::time::Instant;

use crate::{
    Error,
    ledger::{Ask, InstanceKey, Report, Slot},
    operator::Context,
    providers::Link,
    queue::{Again, Priority},
};

/// What is remembered of an instance between passes.
#[derive(Default)]
pub struct Memory {
    cache: Option<PackedCache>,
    setbacks: Setbacks,
    /// Until then, something that was created may still be invisible.
    unsettled_until: Option<Instant>,
    /// What the last read lacked, of the things that were known to exist.
    missing: Option<Missing>,
    /// The instance that was last seen or made.
    known: Option<InstanceId>,
    /// The last instance that went, whose ID an idempotency token could bring back.
    dead: Option<InstanceId>,
    /// Creates whose result never showed. Their token may stand for something that was deleted unseen.
    hollow_creates: u32,
    /// Nodes that have been the cluster's, and may linger in a shared backend list.
    servers: BTreeSet<ServerId>,
    gates: Gates,
    asks: Vec<Arc<Ask>>,
    /// When to look again at what only a person or the cloud can mend, and the pause before that.
    retry: Option<(Instant, Duration)>,
    resync: Option<Instant>,
}

/// For the cloud to finish something.
const SOON: Duration = Duration::from_secs(2);
const FIRST_SLOW_RETRY: Duration = Duration::from_secs(15);
const LONGEST_SLOW_RETRY: Duration = Duration::from_mins(5);

struct Pass<'a> {
    context: &'a Context,
    key: &'a InstanceKey,
    provider: Arc<LoadBalancerProvider>,
    link: Arc<Link>,
    /// Also those that come through other providers.
    slots: &'a [Slot],
    memory: &'a mut Memory,
    /// A periodic check, so any step repairs drift.
    checking: bool,
}

/// What a pass leaves open.
#[derive(Clone, Copy, Default)]
struct Loose {
    /// Something is in progress.
    until: Option<Instant>,
    /// Something needs a person.
    stuck: bool,
}

pub async fn reconcile(context: Arc<Context>, key: InstanceKey, priority: Priority) -> Result<Again, Error> {
    let slots = context.ledger.slots_on(&key);
    let memory = context.memories.lock().remove(&key);
    if slots.is_empty() {
        return Ok(None);
    }
    let mut memory = memory.unwrap_or_default();
    let checking = memory.begin(&context, &key, &slots);
    let work = work(&context, &key, &slots, &mut memory, checking);
    let loose = if priority == Priority::Periodic { in_background(work).await } else { work.await };
    let again = loose.map(|loose| memory.end(loose));
    context.memories.lock().insert(key, memory);
    again
}

/// Each provider writes for its own claims, with its own credentials.
async fn work(
    context: &Context,
    key: &InstanceKey,
    slots: &[Slot],
    memory: &mut Memory,
    checking: bool,
) -> Result<Loose, Error> {
    let names: BTreeSet<_> = slots.iter().map(|slot| slot.ask.seat.provider.as_str()).collect();
    let (mut loose, mut failure) = (Loose::default(), None);
    for name in names {
        let (provider, link) = match (context.cluster.providers.named(name), context.links.ready(name)) {
            (Some(provider), Ok(link)) => (provider, link),
            (_, Err(Some(problem))) => {
                let problem = Reason::ProviderNotReady.because(format!("provider {name}: {problem}"));
                context.fail(slots, name, &problem);
                continue;
            }
            _ => continue,
        };
        match Box::pin(Pass { context, key, provider, link, slots, memory, checking }.run()).await {
            Ok(more) => loose = Loose { until: loose.until.or(more.until), stuck: loose.stuck || more.stuck },
            Err(error) => failure = Some(error),
        }
    }
    failure.map_or(Ok(loose), Err)
}

impl Memory {
    /// Drops what is too old to go by, and says whether a periodic check is due.
    fn begin(&mut self, context: &Context, key: &InstanceKey, slots: &[Slot]) -> bool {
        let now = Instant::now();
        let edited = !self.asks.iter().eq(slots.iter().map(|slot| &slot.ask));
        for slot in slots.iter().filter(|slot| !self.asks.contains(&slot.ask)) {
            self.setbacks.note_edit(slot.ask.who.mark);
        }
        self.asks = slots.iter().map(|slot| slot.ask.clone()).collect();
        let checking = self.resync.is_some_and(|at| at <= now);
        if checking || self.retry.is_some_and(|(at, _)| edited || at <= now) {
            self.cache = None;
            self.setbacks.retry();
        }
        self.retry.take_if(|_| edited);
        self.resync = context.config.resync.map(|period| match self.resync {
            Some(at) if !checking => at,
            Some(_) => now + period,
            None => now + period + period.mul_f64(Digest::of(&[&key.to_string()]).fraction()),
        });
        checking
    }

    fn end(&mut self, loose: Loose) -> Again {
        let now = Instant::now();
        self.retry = (loose.stuck || !self.setbacks.is_empty()).then(|| match self.retry {
            Some((at, pause)) if at > now => (at, pause),
            Some((_, pause)) => (now + LONGEST_SLOW_RETRY.min(pause * 2), LONGEST_SLOW_RETRY.min(pause * 2)),
            None => (now + FIRST_SLOW_RETRY, FIRST_SLOW_RETRY),
        });
        let slow =
            self.retry.map(|(at, _)| at).into_iter().chain(self.resync).map(|at| (at, Priority::Periodic));
        slow.chain(loose.until.map(|at| (at, Priority::Change))).min()
    }
}

impl Pass<'_> {
    fn name(&self) -> &str {
        self.provider.metadata.name.as_deref().unwrap_or_default()
    }

    fn is_own(&self, ask: &Ask) -> bool {
        ask.seat.provider == self.name()
    }

    async fn run(mut self) -> Result<Loose, Error> {
        let outcome = async {
            let mut desired = self.desired().await?;
            let (plan, observed) = self.converge(&mut desired).await?;
            // Gates come first, or a failing health read would flip the status on every pass.
            let awaits_pods = self.open_gates(&desired, &plan, &observed).await?;
            let mut loose = self.report(&desired, &plan, &observed);
            if awaits_pods {
                loose.until = Some(Instant::now() + self.memory.gates.pause());
            }
            Ok(loose)
        };
        match outcome.await {
            Ok(loose) => Ok(loose),
            Err(Halt::Superseded) => Ok(Loose { until: Some(Instant::now() + SOON), stuck: false }),
            Err(Halt::Unsettled { until, refusal }) => {
                if let Some(problem) = &refusal {
                    self.context.fail(self.slots, self.name(), problem);
                }
                Ok(Loose { until: Some(until), stuck: refusal.is_some() })
            }
            Err(Halt::Cluster(error)) => Err(error),
            Err(Halt::Cloud(error)) => {
                self.memory.cache = None;
                if matches!(error.fault, Fault::Auth | Fault::Unreachable) {
                    self.context.doubt(self.name());
                }
                let problem = self.link.dialect.explain(&error);
                self.context.fail(self.slots, self.name(), &problem);
                Err(problem.into())
            }
        }
    }

    fn report(&mut self, desired: &Desired, plan_at_rest: &Plan, observed: &Observed) -> Loose {
        let forecast = self.slots.iter().any(|slot| slot.ask.held && self.is_own(&slot.ask)).then(|| {
            let mut free = desired.clone();
            free.claims.iter_mut().for_each(|claim| claim.held = false);
            plan(&free, observed, &self.memory.setbacks)
        });
        if let Some(instance) = &observed.instance {
            self.context.ledger.note_size(
                self.key,
                self.name(),
                instance.listeners.len(),
                instance.member_count(),
            );
        }
        let mut loose = Loose::default();
        for ask in self.slots.iter().map(|slot| &slot.ask).filter(|ask| self.is_own(ask)) {
            let mark = ask.who.mark;
            let verdict = plan_at_rest.verdicts.get(&mark).cloned().unwrap_or_default();
            let forecast = forecast.as_ref().filter(|_| ask.held);
            let withheld = forecast
                .iter()
                .flat_map(|plan| &plan.steps)
                .filter(|step| step.by.mark == mark)
                .cloned()
                .collect();
            let forecast = forecast.and_then(|plan| plan.verdicts.get(&mark)?.problem.clone());
            match if ask.held { &forecast } else { &verdict.problem }.as_ref().map(|problem| problem.reason) {
                None | Some(Reason::ImmutableOption | Reason::OptionConflict | Reason::NotPermitted) => {}
                Some(Reason::Provisioning | Reason::Deleting) if ask.held || ask.goal == Goal::Maintain => {}
                Some(Reason::Provisioning | Reason::Deleting) => loose.until = Some(Instant::now() + SOON),
                Some(_) => loose.stuck = true,
            }
            let owns_instance = observed.instance.as_ref().is_some_and(|instance| instance.holder.is(mark));
            self.context.file(ask, Report::Planned { verdict, withheld, forecast, owns_instance });
        }
        if loose.until.is_some() {
            self.memory.cache = None;
        }
        loose
    }
}

impl Context {
    fn fail(&self, slots: &[Slot], provider: &str, problem: &Problem) {
        for slot in slots.iter().filter(|slot| slot.ask.seat.provider == provider) {
            self.file(&slot.ask, Report::Failed(problem.clone()));
        }
    }

    fn file(&self, ask: &Arc<Ask>, report: Report) {
        let reached = report.is_success() && ask.goal == Goal::Serve && !ask.held;
        let pending = match &report {
            Report::Planned { withheld, .. } if !self.writes() => some_of(withheld),
            _ => String::new(),
        };
        let Some(before) = self.ledger.report(ask, report) else { return };
        if !pending.is_empty() {
            tracing::info!(service = %ask.who, steps = pending, "dry run");
        }
        if reached && before.is_news {
            self.metrics
                .time_to_ready
                .with_label_values(&[&ask.seat.provider])
                .observe(before.since.elapsed().as_secs_f64());
        }
        self.services.add(ask.service());
    }
}
