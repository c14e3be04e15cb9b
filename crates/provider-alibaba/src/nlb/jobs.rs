//! Most writes only start a job. The change is in force when that has succeeded.

use fairlead_cloud_client::{
    Action, poll_job,
    wire::{Params, unreadable},
};
use fairlead_model::{CloudError, CloudResult, Fault};

use super::{Nlb, api::LIST_JOBS, wire};
use crate::gateway::reply::Fields;

impl Nlb {
    /// Makes a write, and waits for its job if it has one.
    pub(super) async fn write(&self, action: Action, form: &Params) -> CloudResult<()> {
        self.run_job(action, form).await.map(drop)
    }

    /// As `write`. Returns the ID of what was made, which the reply has in `field`.
    pub(super) async fn create(&self, action: Action, form: &Params, field: &str) -> CloudResult<String> {
        let reply = self.run_job(action, form).await?;
        reply.get(field).ok_or_else(|| unreadable(action, format!("the reply has no {field}")))
    }

    async fn run_job(&self, action: Action, form: &Params) -> CloudResult<Fields> {
        let started: wire::Started = self.api.post(action, &Params::new(), form).await?;
        let Some(job) = &started.job_id else { return Ok(started.fields) };
        let look = || async move {
            match self.job_status(job).await?.as_deref() {
                Some("succeeded") => Ok(Some(())),
                Some("failed") => Err(action.error(
                    Fault::Refused,
                    "JobFailed",
                    "its job failed; the cloud gives no reason",
                )),
                _ => Ok(None),
            }
        };
        poll_job(&format!("the job of {}", action.name), look).await?;
        Ok(started.fields)
    }

    /// In lower case. Passes that wait at the same time share a call.
    async fn job_status(&self, job: &str) -> CloudResult<Option<String>> {
        let fetch = |ids: Vec<String>| async move {
            let page: wire::Page<wire::Job> =
                self.api.call(LIST_JOBS, &Params::new().list("JobIds", ids)).await?;
            Ok(page.items.into_iter().map(|job| (job.id, job.status.to_lowercase())).collect())
        };
        let status = self.job_reads.get(job.to_owned(), fetch).await;
        // The write was accepted, so a refused look must not pass for its refusal.
        status.map_err(|error| {
            if error.fault.is_definite() { CloudError { fault: Fault::Uncertain, ..error } } else { error }
        })
    }
}
