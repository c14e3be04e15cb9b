//! Jobs, and idempotency tokens.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Nlb, not_found, refused};
use crate::kit::wire::{array, merge};
use crate::kit::{Action, Context, Deadline, Params, Replay, Reply, Text};
use crate::{JobEnd, Switch};

pub(super) const ACTIONS: &[Action<Nlb>] = &[
    Action::read("GetJobStatus", "JobId", |nlb, params, cx| {
        let job = nlb.jobs.get(params.required("JobId")?).ok_or_else(|| not_found("Job"))?;
        Ok(json!({"Status": job.status(cx)}))
    }),
    Action::read("ListAsynJobs", "JobIds.N", |nlb, params, cx| {
        let entry = |id: &str| Some(json!({"Id": id, "Status": nlb.jobs.get(id)?.status(cx)}));
        let jobs: Vec<_> = params.list("JobIds", 20)?.into_iter().filter_map(entry).collect();
        Ok(json!({"TotalCount": jobs.len().to_string(), "Jobs": array(jobs.into_iter())}))
    }),
];

pub(super) struct Job {
    until: Deadline,
    doom: Option<JobEnd>,
}

impl Job {
    fn status(&self, cx: &Context) -> &'static str {
        match self.doom {
            Some(JobEnd::Never) => "Processing",
            _ if cx.is_before(self.until) => "Processing",
            Some(JobEnd::Fails) => "Failed",
            None => "Succeeded",
        }
    }
}

impl Nlb {
    /// Runs a write as a job. `work` gets the time at which that ends.
    pub(super) fn job(
        &mut self,
        action: &str,
        cx: &mut Context,
        work: impl FnOnce(&mut Self, Deadline, &mut Context) -> Reply,
    ) -> Reply {
        let until =
            cx.after(if action == "DeleteLoadBalancer" { cx.settings.settle } else { cx.settings.busy });
        let doom = cx.settings.doomed_jobs.get(action).copied().filter(|_| !cx.is_console());
        let reply = match (doom, action) {
            (None, _) => work(self, until, cx)?,
            (Some(_), "CreateListener") => json!({"ListenerId": cx.new_id("lsn-")}),
            (Some(_), "CreateServerGroup") => json!({"ServerGroupId": cx.new_id("sgp-")}),
            (Some(_), _) => json!({}),
        };
        let id = cx.new_id("00000000-0000-4000-8000-0000");
        self.jobs.insert(id.clone(), Job { until, doom });
        Ok(merge(reply, json!({"JobId": id})))
    }

    /// A token gives its first reply again, even when what that made is gone.
    pub(super) fn once(
        &mut self,
        params: &Params,
        cx: &mut Context,
        work: impl FnOnce(&mut Self, &mut Context) -> Reply,
    ) -> Reply {
        let token = params.checked("ClientToken", Text::any(1, 64).rule())?;
        let reply: Value = match self.tokens.replay(token, params, cx.now) {
            Replay::Same(reply) => return Ok(reply),
            Replay::Mismatch => {
                return Err(refused("IdempotenceSignatureMismatch", "The token came with other parameters."));
            }
            Replay::Fresh => work(self, cx)?,
        };
        let life = Duration::from_mins(if cx.is_on(Switch::NlbShortLivedTokens) { 1 } else { 24 * 60 });
        self.tokens.remember(token, params, &reply, cx.now + life);
        Ok(reply)
    }
}
