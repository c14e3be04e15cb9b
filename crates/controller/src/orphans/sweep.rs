//! Looks for orphans where no pass looks: among all addresses and ACLs, and on instances that no Service
//! uses.

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
};

use fairlead_cloud_client::in_background;
use fairlead_model::{CloudResult, Instance, Observed, OwnerTag, Ownership, Problem, Reuse};
use futures::future::join_all;
use tokio::time::{Duration, Instant};

use super::{Orphans, Owners};
use crate::{clients::CloudClient, cluster::InstanceKey};

/// A provider's latest sweep.
pub(super) struct Sweep {
    /// The client that the sweep used. A new client starts a new sweep, since its credentials may see more.
    client: Weak<CloudClient>,
    began: Instant,
    /// The instances that it has yet to read.
    unread: Vec<Instance>,
    /// Why it failed, so that orphans may be missing from the report.
    problem: Option<Problem>,
}

/// Instances read in one pass. The provider's other work, such as taking up new credentials, waits for them.
const READS_AT_ONCE: usize = 10;
const RETRY: Duration = Duration::from_mins(1);

impl Orphans {
    /// Until a sweep ends, an orphan may be missing, or lack its Service's name.
    pub(crate) fn is_sweeping(&self, provider: &str) -> bool {
        self.clients.get(provider).is_ok()
            && self.sweeps.lock().get(provider).is_none_or(|sweep| !sweep.unread.is_empty())
    }

    pub(crate) fn sweep_problem(&self, provider: &str) -> Option<Problem> {
        let Problem { reason, message } = self.sweeps.lock().get(provider)?.problem.clone()?;
        Some(reason.because(format!("cannot look for all orphans: {message}")))
    }

    /// Runs the next part of the provider's sweep, or starts a new sweep if one is due. Returns when to call
    /// again.
    pub(crate) async fn sweep(&self, provider: &str, client: &Arc<CloudClient>) -> Option<Instant> {
        let last = self.sweeps.lock().remove(provider).filter(|last| !self.is_over(last, client));
        let mut sweep = if let Some(sweep) = last {
            sweep
        } else {
            let began = Instant::now();
            let found = in_background(self.begin_sweep(client)).await;
            let found = found.inspect_err(|error| tracing::warn!(%error, "cannot look for orphans"));
            let problem = found.as_ref().err().map(|error| client.capabilities.explain(error));
            Sweep { client: Arc::downgrade(client), began, unread: found.unwrap_or_default(), problem }
        };
        let next = sweep.unread.split_off(sweep.unread.len().saturating_sub(READS_AT_ONCE));
        let reads =
            in_background(join_all(next.into_iter().map(|summary| self.read_unused(client, summary)))).await;
        sweep.problem = sweep.problem.or(reads.into_iter().find_map(Result::err));
        let retry = sweep.problem.as_ref().map(|_| sweep.began + RETRY);
        let due = if sweep.unread.is_empty() { retry } else { Some(Instant::now()) };
        self.sweeps.lock().insert(provider.to_owned(), sweep);
        due
    }

    fn is_over(&self, sweep: &Sweep, client: &Arc<CloudClient>) -> bool {
        let age = sweep.began.elapsed();
        // A new listing alone starts no sweep: passes ask for listings far more often than sweeps are needed.
        let is_resync = client.inventory.listed() > Some(sweep.began)
            && self.cluster.config.resync.is_some_and(|period| age >= period / 2);
        is_resync
            || (sweep.problem.is_some() && age >= RETRY)
            || !sweep.client.ptr_eq(&Arc::downgrade(client))
    }

    /// Returns the instances to read whole.
    async fn begin_sweep(&self, client: &CloudClient) -> CloudResult<Vec<Instance>> {
        let cluster = self.cluster.identity().digest;
        // Take the owners both before and after the read. Otherwise what a teardown deletes during the sweep
        // would be reported as an orphan.
        let owners_before = Owners::in_cache(&self.cluster);
        let found = client.cloud.sweep().await?;
        let owners = Owners::in_cache(&self.cluster);
        let is_unowned = |owner_tag: OwnerTag| {
            owner_tag.cluster == cluster && !owners_before.has(owner_tag) && !owners.has(owner_tag)
        };
        let separate = Observed {
            addresses: found.addresses,
            acls: found.acls,
            security_groups: found.security_groups,
            loose_groups: found.loose_groups,
            ..Observed::default()
        };
        client.tagged_resources.note_sweep(is_unowned, &separate);

        let listed: BTreeSet<_> = found.instances.iter().map(|summary| &summary.id).collect();
        for gone in client.tagged_resources.seen_instances().iter().filter(|id| !listed.contains(id)) {
            if client.tagged_resources.parts_on(gone).iter().all(|(owner_tag, _)| is_unowned(*owner_tag)) {
                client.tagged_resources.forget_instance(gone);
            }
        }
        // Only this cluster's leader writes its owner tags, so an instance that had no orphan needs no second
        // read.
        let is_worth_a_read = |summary: &Instance| {
            let has_orphans = client
                .tagged_resources
                .parts_on(&summary.id)
                .iter()
                .any(|(owner_tag, _)| is_unowned(*owner_tag));
            let could_have_ours = match &summary.ownership {
                Ownership::Fairlead(owner_tag) => is_unowned(*owner_tag),
                Ownership::Vendor(_) => false,
                Ownership::Nobody | Ownership::Untagged(_) | Ownership::Retained { .. } => {
                    !matches!(summary.reuse, Reuse::Refused(_))
                }
            };
            could_have_ours && (has_orphans || !client.tagged_resources.has_seen(&summary.id))
        };
        Ok(found.instances.into_iter().filter(is_worth_a_read).collect())
    }

    async fn read_unused(&self, client: &CloudClient, summary: Instance) -> Result<(), Problem> {
        let id = summary.id.clone();
        // An instance that a binding names is read by that binding's pass, whose result may be newer.
        let is_in_use = || !self.cluster.bindings_on(&InstanceKey::Existing(id.clone())).is_empty();
        if is_in_use() {
            return Ok(());
        }
        match client.cloud.complete(summary, &[]).await {
            Ok(_) if is_in_use() => {}
            Ok(instance) => {
                drop(client.tagged_resources.note_instance(self.cluster.identity().digest, &instance));
            }
            // The credentials may be denied other teams' instances. Then we cannot have put anything on them.
            Err(error) if error.fault.is_definite() => tracing::debug!(%error, instance = %id),
            Err(error) => return Err(client.capabilities.explain(&error)),
        }
        Ok(())
    }
}
