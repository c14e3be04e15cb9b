//! Whether a Service may conclude from the inventory that the cloud has nothing else of it.

use std::{collections::BTreeSet, time::Duration};

use fairlead_model::{Digest, InstanceId, OwnerTag, Problem, Reason};
use kube::ResourceExt;
use tokio::time::Instant;

use super::{client::CloudClient, instance_record::InstanceRecord, registry::Clients};
use crate::cluster::InstanceKey;

/// In a large account the first sweep takes minutes. A new Service waits only this long for other people's
/// instances to be read.
const PATIENCE: Duration = Duration::from_secs(10);

/// What would make an inventory complete enough.
#[derive(Clone, Copy, Debug)]
enum Awaited {
    /// A sweep, a write or the first connection, which is under way already.
    Progress,
    /// A survey that begins at this time or later.
    Survey(Instant),
}

/// A Service must wait for the inventory of one provider.
#[derive(Clone, Debug)]
pub struct Wait {
    provider: String,
    awaited: Awaited,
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

/// Asks the providers' inventories whether they are complete enough.
#[derive(Clone, Copy)]
pub struct Waits<'a>(&'a Clients);

impl<'a> Waits<'a> {
    pub fn of(clients: &'a Clients) -> Self {
        Self(clients)
    }

    /// For a Service that shows no sign of a past. It may still have been restored from Git, so the instances that
    /// bear our tag must have been read, and the `existing` instances that it may be on.
    pub fn for_new_service(self, provider: &str, existing: &[InstanceId]) -> Option<Wait> {
        self.wait(provider, |client| {
            let (coverage, first_listed) = (&client.coverage, client.inventory.first_listed()?);
            let is_unread = |id: &InstanceId| client.tagged_resources.instance(id).is_none();
            if !coverage.has_swept() && (first_listed.elapsed() < PATIENCE || existing.iter().any(is_unread))
            {
                return Some(Awaited::Progress);
            }
            // A routine sweep leaves an instance that has bindings to their pass, which may not have read it yet.
            let in_use = existing
                .iter()
                .filter(|id| !self.0.cluster.bindings_on(&InstanceKey::Existing((*id).clone())).is_empty());
            if coverage.surveyed().is_some() {
                return None;
            }
            let mut unread = client.inventory.tagged_or_retained();
            unread.extend(in_use.cloned());
            unread.retain(is_unread);
            for binding in if unread.is_empty() { Vec::new() } else { self.0.cluster.bindings.all() } {
                if let Some(id) = binding.own_status().and_then(|it| it.instance_id.as_ref())
                    && binding.spec.load_balancer.instance.is_own()
                {
                    unread.remove(id);
                }
            }
            (!unread.is_empty()).then_some(Awaited::Survey(first_listed))
        })
    }

    /// For a Service that may have a past. `age` is for how long that past may have lasted, and `is_lost` tells the
    /// Service's owner tags that no binding accounts for. What this process wrote is in the inventory already,
    /// unless the write got no answer.
    pub fn for_past(self, provider: &str, age: Duration, is_lost: impl Fn(OwnerTag) -> bool) -> Option<Wait> {
        self.wait(provider, |client| {
            let first_listed = client.inventory.first_listed()?;
            let settle_time = self.0.settle_time_of(client);
            let mut since = (age > first_listed.elapsed()).then_some(first_listed + settle_time);
            for visible_by in client.coverage.unconfirmed(is_lost) {
                if visible_by.is_none() {
                    return Some(Awaited::Progress);
                }
                since = since.max(visible_by);
            }
            since.filter(|since| client.coverage.surveyed() < Some(*since)).map(Awaited::Survey)
        })
    }

    /// Whether a provider that works has yet to find what no binding accounts for.
    pub fn awaits_a_first_sweep(self) -> bool {
        self.0.cluster.providers.all().iter().any(|provider| match self.0.get(&provider.name_any()) {
            Ok(client) => !client.coverage.has_swept() && client.coverage.problem().is_none(),
            Err(problem) => problem.is_none(),
        })
    }

    /// Whether a listener is running for the Service with this hash of a UID, under none of the `bound` subjects.
    pub fn has_unbound_listeners(self, owner: Digest, bound: &BTreeSet<Digest>) -> bool {
        let clients = self.0.last_clients();
        let inventories = || clients.iter().map(|client| &client.tagged_resources);
        let is_newest = |record: &InstanceRecord| {
            inventories().filter_map(|it| it.instance(&record.id)).all(|it| it.noted_at <= record.noted_at)
        };
        inventories().any(|inventory| {
            inventory.subjects_of(owner).difference(bound).any(|subject| {
                let records = inventory.instances_with(*subject);
                let mut listeners = records.iter().filter(|it| is_newest(it)).flat_map(|it| &it.listeners);
                listeners.any(|it| it.is_running && it.subject == Some(*subject))
            })
        })
    }

    /// `shortfall` gives `None` if the inventory is complete enough.
    fn wait(self, provider: &str, shortfall: impl FnOnce(&CloudClient) -> Option<Awaited>) -> Option<Wait> {
        let client = self.0.last_client(provider);
        let awaited = client.as_deref().map_or(Some(Awaited::Progress), shortfall)?;
        let trouble = self.0.get(provider).err().flatten().or_else(|| client?.coverage.problem());
        Some(Wait { provider: provider.to_owned(), awaited, trouble })
    }

    /// Asks for the survey that the wait is for.
    pub fn hasten(self, wait: &Wait) {
        if let (Some(client), Awaited::Survey(since)) = (self.0.last_client(&wait.provider), wait.awaited)
            && client.coverage.want_survey(since)
        {
            self.0.want_check(&wait.provider);
        }
    }
}
