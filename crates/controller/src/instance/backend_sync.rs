//! Takes the urgent steps, which change backends. They go ahead of all others, and go on while the pass waits for
//! something slow, such as a rate limit.

use std::{future::pending, pin::pin};

use fairlead_cloud_client::urgently;
use fairlead_model::{Plan, Step};
use futures::{FutureExt, future::maybe_done};
use tokio::time::Instant;

use super::{
    cache::Trust,
    failures::Failed,
    report::Report,
    requester::Abort,
    scope::needed_scope,
    serving::{publish_registrations, serving},
    writer::Writer,
};

/// Newer changes cut into the urgent steps at most this often, so that constant churn cannot starve other work.
const MOST_INTERRUPTIONS: usize = 32;
/// Failed backend changes are retried at most this often in one pass, so that the pass ends even if they all fail.
const MOST_RETRIES: usize = 8;

#[derive(Default)]
pub struct BackendSync {
    /// The steps that were taken since the last slow work began.
    concurrent_steps: Vec<Step>,
    last_change: Option<Instant>,
    interruptions: usize,
    retries: usize,
}

impl BackendSync {
    /// Waits for a read or a step, which must not be cancelled, and changes backends beside it. Returns its output,
    /// and the steps that were taken beside it.
    pub async fn run_beside<T>(
        &mut self,
        writer: &mut Writer<'_>,
        slow: impl Future<Output = T>,
    ) -> (T, Vec<Step>) {
        self.concurrent_steps.clear();
        let (backends_changed, mut slow) = (writer.planning.cx.backends_changed, pin!(maybe_done(slow)));
        loop {
            tokio::select! {
                biased;
                () = &mut slow => {}
                () = backends_changed.notified() => {
                    tokio::select! {
                        biased;
                        // The pass meets an error again when the slow work is done, so it is only logged here.
                        result = Box::pin(self.follow_backends(writer)) => if let Err(Abort::Cluster(error)) = result {
                            tracing::warn!(%error, "will retry");
                        },
                        () = (&mut slow).then(|()| pending()) => {}
                    }
                }
            }
            if let Some(output) = slow.as_mut().take_output() {
                return (output, std::mem::take(&mut self.concurrent_steps));
            }
        }
    }

    async fn follow_backends(&mut self, writer: &mut Writer<'_>) -> Result<(), Abort> {
        let Some(plan) = urgently(Box::pin(self.take_all_steps(writer))).await? else { return Ok(()) };
        self.note_in_sync(writer);
        publish_registrations(&mut writer.planning, &plan);
        // The pass may last for minutes, so update `Serving` now on the bindings that are not being changed.
        let cx = writer.planning.cx;
        for request in cx.own_requests().filter(|it| it.history.has_an_address() && !writer.has_announced(it))
        {
            let report = Report { result: None, serving: serving(&writer.planning, request) };
            cx.requester.report(request.id, report).await?;
        }
        Ok(())
    }

    /// Returns the plan that remains, or `None` if the cloud must be read first.
    async fn take_all_steps(&mut self, writer: &mut Writer<'_>) -> Result<Option<Plan>, Abort> {
        writer.update_desired().await;
        loop {
            match writer.planning.plan(Trust::BackendsOnly) {
                Some(plan) if !plan.urgent_steps.is_empty() => self.take_steps(writer, &plan).await?,
                remaining => return Ok(remaining),
            }
        }
    }

    /// Takes the plan's urgent steps, until one fails or newer ones may have come up.
    pub async fn take_steps(&mut self, writer: &mut Writer<'_>, plan: &Plan) -> Result<(), Abort> {
        let (mut stopped, mut first_abort) = (Vec::new(), None);
        let work = async {
            for step in &plan.urgent_steps {
                if stopped.contains(&&step.by) {
                    continue;
                }
                // A binding that was paused a moment ago must not keep the others from their steps.
                let prepared = writer.prepare(step).await;
                if !matches!(prepared, Ok(true)) {
                    stopped.push(&step.by);
                    first_abort = first_abort.take().or(prepared.err());
                } else if !self.take_step(writer, step).await {
                    return;
                } else if self.is_interrupted(writer) {
                    return writer.update_desired().await;
                }
            }
        };
        urgently(Box::pin(work)).await;
        first_abort.map_or(Ok(()), Err)
    }

    /// Returns whether the step was taken.
    async fn take_step(&mut self, writer: &mut Writer<'_>, step: &Step) -> bool {
        let Some(mut attempt) = writer.begin(step) else { return false };
        let result = attempt.send(&*writer.planning.cx.client.cloud).await;
        let was_taken = writer.conclude(attempt, result, &[]);
        if was_taken {
            self.concurrent_steps.push(step.clone());
            self.last_change = Some(Instant::now());
        }
        was_taken
    }

    /// One binding's many steps must not delay another binding's change.
    fn is_interrupted(&mut self, writer: &Writer<'_>) -> bool {
        let cx = writer.planning.cx;
        let is_interrupted = cx.requests.len() > 1
            && self.interruptions < MOST_INTERRUPTIONS
            && cx.backends_changed.notified().now_or_never().is_some();
        self.interruptions += usize::from(is_interrupted);
        is_interrupted
    }

    /// A neighbour's many steps can make a pass last for minutes, and a failed backend change must not wait that long.
    pub fn retry_what_is_due(&mut self, writer: &mut Writer<'_>) {
        if self.retries >= MOST_RETRIES || !writer.planning.memory.failures.end_backend_pauses_that_are_over()
        {
            return;
        }
        self.retries += 1;
        writer.forget_backend_attempts();
        // Reads have skipped the pausing binding's addresses and ACLs. Read again, or the plan would create them twice.
        let (cx, memory) = (writer.planning.cx, &mut *writer.planning.memory);
        if memory.cache.observation().is_some_and(|old| !old.scope.covers(&needed_scope(cx, memory))) {
            memory.cache.lower_trust(Trust::BackendsOnly);
        }
    }

    /// No urgent step is left.
    pub fn note_in_sync(&mut self, writer: &mut Writer<'_>) {
        let (cx, memory) = (writer.planning.cx, &mut *writer.planning.memory);
        self.interruptions = 0;
        let is_stuck = |tag| {
            memory.cache.doubted().contains(&tag)
                || memory.failures.of(tag).is_some_and(|it| it.failed != Failed::Other)
        };
        if cx.own_requests().any(|request| is_stuck(request.tag())) {
            return;
        }
        if let (Some(event), Some(change)) = (memory.endpoints_changed_at.take(), self.last_change.take()) {
            let histogram = cx.metrics.backend_change.with_label_values(&[cx.provider_name()]);
            histogram.observe(change.saturating_duration_since(event).as_secs_f64());
        }
    }
}
