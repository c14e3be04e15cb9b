//! Backends follow their pods and nodes while the pass waits for something slow, such as a rate budget.

use std::{future::pending, pin::pin};

use fairlead_cloud_client::urgently;
use fairlead_model::{Observed, Plan, Step};
use futures::{FutureExt, future::maybe_done};
use tokio::time::sleep_until;

use super::{converge::Abort, observe::Trust, pass::Pass};

impl Pass<'_> {
    /// Waits for a read or a step. It must not be cancelled, so it goes on while backends are changed.
    pub(super) async fn meanwhile<T>(&mut self, slow: impl Future<Output = T>) -> T {
        let mut slow = pin!(maybe_done(slow));
        loop {
            tokio::select! {
                biased;
                () = &mut slow => {}
                () = self.news() => {
                    tokio::select! {
                        biased;
                        () = self.follow_backends() => {}
                        () = (&mut slow).then(|()| pending()) => {}
                    }
                }
            }
            if let Some(output) = slow.as_mut().take_output() {
                return output;
            }
        }
    }

    /// Resolves when an endpoint or a node has changed, or it is time to look at a gated pod again.
    pub(super) async fn news(&self) {
        tokio::select! {
            biased;
            () = self.news.notified() => {}
            () = sleep_until(self.memory.gates.next_look()), if self.memory.gates.is_waiting() => {}
        }
    }

    /// An error is only logged. The pass meets it again when the slow work is done.
    async fn follow_backends(&mut self) {
        let work = async {
            let Some(plan) = urgently(Box::pin(self.take_urgent_steps())).await? else { return Ok(()) };
            self.backends_have_followed();
            self.open_gates(&plan).await;
            self.report_serving().await.map_err(Abort::from)
        };
        if let Err(Abort::Cluster(error)) = Box::pin(work).await {
            tracing::warn!(%error, "will retry");
        }
    }

    /// Returns the plan that remains, or `None` if the cloud must be read first.
    async fn take_urgent_steps(&mut self) -> Result<Option<Plan>, Abort> {
        self.update_desired().await?;
        loop {
            match self.plan(Trust::Outdated) {
                Some(plan) if !plan.urgent_steps.is_empty() => self.apply_urgent(&plan).await?,
                remaining => return Ok(remaining),
            }
        }
    }

    /// Takes the plan's urgent steps, until one fails or newer ones may have come up.
    pub(super) async fn apply_urgent(&mut self, plan: &Plan) -> Result<(), Abort> {
        let (mut stopped, mut first_error) = (Vec::new(), None);
        let work = async {
            for step in &plan.urgent_steps {
                if stopped.contains(&&step.by) {
                    continue;
                }
                // A binding that was paused a moment ago must not keep the others from their steps.
                if let Err(error) = self.prepare(step).await {
                    stopped.push(&step.by);
                    first_error.get_or_insert(error);
                } else if !self.apply_now(step).await {
                    return Ok(());
                } else if self.is_interrupted() {
                    return self.update_desired().await;
                }
            }
            Ok(())
        };
        urgently(Box::pin(work)).await?;
        first_error.map_or(Ok(()), Err)
    }

    /// One binding's many steps must not hold up another's change. There is a limit, so that constant churn
    /// cannot keep the pass from its other work, such as opening readiness gates.
    fn is_interrupted(&mut self) -> bool {
        const MOST_INTERRUPTIONS: usize = 32;
        let may_be = self.bindings.len() > 1 && self.progress.interruptions < MOST_INTERRUPTIONS;
        let is_interrupted = may_be && self.news.notified().now_or_never().is_some();
        self.progress.interruptions += usize::from(is_interrupted);
        is_interrupted
    }

    /// To be called when no urgent step is left.
    pub(super) fn backends_have_followed(&mut self) {
        self.progress.interruptions = 0;
        let is_stuck =
            |tag| self.memory.failures.of(tag).is_some_and(|it| it.failed != super::failures::Failed::Other);
        if self.own_bindings().any(|binding| is_stuck(binding.owner.owner_tag)) {
            return;
        }
        let moved_at = self.memory.moved_at.take();
        if let (Some(moved_at), Some(changed_at)) = (moved_at, self.progress.backends_changed_at.take()) {
            let histogram = self.controller.metrics.backend_change.with_label_values(&[self.name()]);
            histogram.observe(changed_at.saturating_duration_since(moved_at).as_secs_f64());
        }
    }
}

/// Slow work began from an older state of the cloud, so its result lacks what was done meanwhile.
pub(super) fn catch_up(observed: &mut Observed, taken_meanwhile: &[Step]) {
    for step in taken_meanwhile {
        observed.record(step, fairlead_model::Effect::AsPlanned);
    }
}
