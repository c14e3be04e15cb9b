//! Whether a Service may conclude from the inventory that the cloud has nothing else of it.

use std::time::Duration;

use fairlead_model::{InstanceId, OwnerTag, Problem, Reason};
use tokio::time::Instant;

use super::{ClientEvent, Clients, CloudClient};

/// In a large account the first sweep takes minutes. A new Service waits only this long for other people's
/// instances to be read.
const PATIENCE: Duration = Duration::from_secs(10);

/// A Service must wait for the inventory of one provider.
#[derive(Clone, Debug)]
pub struct Wait {
    provider: String,
    /// The survey that would end the wait.
    survey: Option<Instant>,
    /// Why the cloud cannot be read.
    trouble: Option<Problem>,
}

impl Wait {
    /// `None` if reading is merely not done yet.
    pub fn problem(&self) -> Option<Problem> {
        let (provider, trouble) = (&self.provider, self.trouble.as_ref()?);
        Some(Reason::ProviderNotReady.because(format!("provider {provider}: {trouble}")))
    }

    /// A write that ends sends no event, so a Service that waits also polls.
    pub fn recheck(&self) -> Duration {
        Duration::from_secs(if self.trouble.is_some() { 10 } else { 1 })
    }
}

impl Clients {
    /// For a Service that shows no sign of a past. It may still have been restored from Git, so the instances that
    /// bear our tag must have been read, and the instance that it names.
    pub fn wait_for_new_service(&self, provider: &str, named: Option<&InstanceId>) -> Option<Wait> {
        self.wait(provider, |client| {
            let (coverage, first_listed) = (&client.coverage, client.inventory.first_listed()?);
            let is_unread = |id: &InstanceId| client.tagged_resources.instance(id).is_none();
            if !coverage.has_swept() && (first_listed.elapsed() < PATIENCE || named.is_some_and(is_unread)) {
                return Some(None);
            }
            let mut unread = client.inventory.tagged_or_retained();
            unread.retain(|id| coverage.surveyed().is_none() && is_unread(id));
            for binding in if unread.is_empty() { Vec::new() } else { self.cluster.bindings.all() } {
                if let Some(id) = binding.own_status().and_then(|it| it.instance_id.as_ref())
                    && binding.spec.load_balancer.instance.is_own()
                {
                    unread.remove(id);
                }
            }
            (!unread.is_empty()).then_some(Some(first_listed))
        })
    }

    /// For a Service that may have a past. `age` is for how long that past may have lasted, and `is_lost` tells the
    /// Service's owner tags that no binding accounts for. What this process wrote is in the inventory already,
    /// unless the write got no answer.
    pub fn wait_for_past(
        &self,
        provider: &str,
        age: Duration,
        is_lost: impl Fn(OwnerTag) -> bool,
    ) -> Option<Wait> {
        self.wait(provider, |client| {
            let first_listed = client.inventory.first_listed()?;
            let settle_time =
                self.ignores_settle_time.get().map_or(client.capabilities.settle_time, |()| Duration::ZERO);
            let mut since = (age > first_listed.elapsed()).then_some(first_listed + settle_time);
            for visible_by in client.coverage.unconfirmed(is_lost) {
                if visible_by.is_none() {
                    return Some(None);
                }
                since = since.max(visible_by);
            }
            (client.coverage.surveyed() < since).then_some(since)
        })
    }

    pub fn ignore_settle_time(&self) {
        self.ignores_settle_time.get_or_init(|| ());
    }

    /// `shortfall` gives `None` if the inventory will do, and otherwise the survey to ask for, if one would help.
    fn wait(
        &self,
        provider: &str,
        shortfall: impl FnOnce(&CloudClient) -> Option<Option<Instant>>,
    ) -> Option<Wait> {
        let client = self.last_client(provider);
        let survey = client.as_deref().map_or(Some(None), shortfall)?;
        let trouble = self.get(provider).err().flatten().or_else(|| client?.coverage.problem());
        Some(Wait { provider: provider.to_owned(), survey, trouble })
    }

    /// Asks for the survey that the wait is for.
    pub fn hasten(&self, wait: &Wait) {
        if let Some((client, since)) = self.last_client(&wait.provider).zip(wait.survey)
            && client.coverage.want_survey(since)
        {
            self.events.send(&(wait.provider.clone(), ClientEvent::CheckWanted));
        }
    }
}
