//! Reads what no pass reads: all addresses and ACLs, and the instances that no binding uses. That finds orphans,
//! and what a Service had before it lost its binding.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
};

use fairlead_api::names;
use fairlead_cloud_client::in_background;
use fairlead_model::{
    Acl, Address, CloudResult, Digest, Instance, Observed, OwnerTag, Ownership, Problem, Reuse,
};
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Duration, Instant, sleep};

use super::owners::Owners;
use crate::{
    clients::{Clients, CloudClient, InstanceRecord},
    cluster::{Cluster, InstanceKey, ServiceView},
};

/// A provider's latest sweep.
struct Sweep {
    /// The client that the sweep used. A new client starts a new sweep, since its credentials may see more.
    client: Weak<CloudClient>,
    began: Instant,
    /// Set for a survey, which also reads again what was read before this time.
    since: Option<Instant>,
    /// The instances that it has yet to read. The last goes first.
    unread: Vec<Instance>,
    addresses: Vec<Address>,
    /// Why it failed, so that orphans may be missing from the report.
    problem: Option<Problem>,
}

/// Instances read in one pass. The provider's other work, such as taking up new credentials, waits for them.
const READS_AT_ONCE: usize = 10;
const RETRY: Duration = Duration::from_mins(1);
/// The same while a Service waits for the inventory.
const URGENT_RETRY: Duration = Duration::from_secs(5);

impl Sweep {
    /// When to begin the next sweep, apart from the periodic ones.
    fn next_due(&self, client: &CloudClient) -> Option<Instant> {
        let survey = client.coverage.wanted();
        if self.problem.is_none() {
            return survey;
        }
        let is_awaited = survey.is_some() || !client.coverage.has_swept();
        Some(self.began + if is_awaited { URGENT_RETRY } else { RETRY })
    }
}

/// A routine sweep leaves the rate limits to all other calls, and so may never end. A survey can begin only after it,
/// so once a Service waits for a survey, the reads start again at the normal priority.
async fn at_its_priority<F: Future>(client: &CloudClient, reads: impl Fn() -> F) -> F::Output {
    let until_awaited = async {
        while client.coverage.wanted().is_none() {
            sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::select! {
        biased;
        () = until_awaited => Box::pin(reads()).await,
        result = Box::pin(in_background(reads())) => result,
    }
}

pub struct Sweeper {
    cluster: Arc<Cluster>,
    clients: Arc<Clients>,
    /// By provider.
    sweeps: Mutex<BTreeMap<String, Sweep>>,
}

impl Sweeper {
    pub fn new(cluster: Arc<Cluster>, clients: Arc<Clients>) -> Self {
        Self { cluster, clients, sweeps: Mutex::default() }
    }

    /// Until a sweep ends, an orphan may be missing, or lack its Service's name.
    pub fn is_sweeping(&self, provider: &str) -> bool {
        self.clients.get(provider).is_ok()
            && self.sweeps.lock().get(provider).is_none_or(|sweep| !sweep.unread.is_empty())
    }

    pub fn sweep_problem(&self, provider: &str) -> Option<Problem> {
        let Problem { reason, message } = self.sweeps.lock().get(provider)?.problem.clone()?;
        Some(reason.because(format!("cannot look for all orphans: {message}")))
    }

    /// Runs the next part of the provider's sweep, or starts a new sweep if one is due. Returns when to call
    /// again.
    pub async fn sweep(&self, provider: &str, client: &Arc<CloudClient>) -> Option<Instant> {
        let last = self.sweeps.lock().remove(provider).filter(|last| !self.is_over(last, client));
        let had_ended = last.as_ref().is_some_and(|last| last.unread.is_empty());
        let mut sweep = match last {
            Some(sweep) => sweep,
            None => self.begin_sweep(client).await,
        };
        let next = sweep.unread.split_off(sweep.unread.len().saturating_sub(READS_AT_ONCE));
        let reads = || join_all(next.iter().map(|summary| self.read_unused(client, &sweep, summary.clone())));
        let reads = at_its_priority(client, reads).await;
        sweep.problem = sweep.problem.or(reads.into_iter().find_map(Result::err));
        if sweep.unread.is_empty() && !had_ended {
            sweep.addresses = Vec::new();
            client.coverage.note_sweep(sweep.since, sweep.problem.clone());
            if sweep.problem.is_none() {
                self.clients.announce_inventory(provider);
            }
        }
        let due = if sweep.unread.is_empty() { sweep.next_due(client) } else { Some(Instant::now()) };
        self.sweeps.lock().insert(provider.to_owned(), sweep);
        due
    }

    fn is_over(&self, sweep: &Sweep, client: &Arc<CloudClient>) -> bool {
        let age = sweep.began.elapsed();
        // A new listing alone starts no sweep: passes ask for listings far more often than sweeps are needed.
        let is_resync = client.inventory.listed() > Some(sweep.began)
            && self.cluster.config.resync.is_some_and(|period| age >= period / 2);
        is_resync
            || (sweep.unread.is_empty() && sweep.next_due(client).is_some_and(|at| at <= Instant::now()))
            || !sweep.client.ptr_eq(&Arc::downgrade(client))
    }

    async fn begin_sweep(&self, client: &Arc<CloudClient>) -> Sweep {
        let began = Instant::now();
        let since = client.coverage.wanted().filter(|since| *since <= began);
        let mut sweep = Sweep {
            client: Arc::downgrade(client),
            began,
            since,
            unread: Vec::new(),
            addresses: Vec::new(),
            problem: None,
        };
        if let Err(error) = Box::pin(self.list_account(client, &mut sweep)).await {
            tracing::warn!(%error, "cannot list the account");
            sweep.problem = Some(client.capabilities.explain(&error));
        }
        sweep
    }

    /// Notes the separate resources, and finds the instances to read whole.
    async fn list_account(&self, client: &CloudClient, sweep: &mut Sweep) -> CloudResult<()> {
        let (cluster, resources) = (self.cluster.identity().digest, &client.tagged_resources);
        // Take the owners both before and after the read. Otherwise what a teardown deletes during the sweep
        // would be reported as an orphan.
        let owners_before = Owners::of_bindings(&self.cluster);
        resources.begin_sweep();
        let found = at_its_priority(client, || client.cloud.sweep()).await?;
        let owners = Owners::of_bindings(&self.cluster);
        let is_unowned =
            |tag: OwnerTag| tag.cluster == cluster && !owners_before.has(tag) && !owners.has(tag);
        let mut separate = Observed {
            addresses: found.addresses,
            acls: found.acls,
            security_groups: found.security_groups,
            loose_groups: found.loose_groups,
            ..Observed::default()
        };
        self.trust_names_of_acls(&mut separate);
        resources.note_sweep(is_unowned, &separate);
        sweep.addresses = separate.addresses;
        let listed: BTreeSet<_> = found.instances.iter().map(|summary| &summary.id).collect();
        let is_gone = |record: &InstanceRecord| {
            record.noted_at + client.capabilities.settle_time < sweep.began
                && record.owner_tags().into_iter().all(is_unowned)
        };
        for id in resources.seen_instances().iter().filter(|id| !listed.contains(id)) {
            if resources.instance(id).is_some_and(|record| is_gone(&record)) {
                self.clients.forget_instance(client, id);
            }
        }
        // Only this cluster's leader writes its owner tags, so an instance that had no orphan needs no second
        // read, unless a write to it may have gone unnoticed.
        let is_worth_a_read = |summary: &Instance| {
            let is_unused = match &summary.ownership {
                Ownership::Fairlead(tag) if tag.cluster != cluster || owners.has_exactly(*tag) => {
                    return false;
                }
                Ownership::Fairlead(tag) => is_unowned(*tag),
                Ownership::Vendor(_) => return false,
                Ownership::Nobody | Ownership::Untagged(_) if matches!(summary.reuse, Reuse::Refused(_)) => {
                    return false;
                }
                _ => self.cluster.bindings_on(&InstanceKey::Existing(summary.id.clone())).is_empty(),
            };
            let Some(record) = resources.instance(&summary.id) else {
                return is_unused || sweep.since.is_some();
            };
            let may_have_changed =
                record.ownership != summary.ownership || record.parts.iter().any(|(tag, _)| is_unowned(*tag));
            (is_unused && may_have_changed) || Some(record.read_at) < sweep.since
        };
        sweep.unread = found.instances.into_iter().filter(is_worth_a_read).collect();
        sweep.unread.sort_by_key(|summary| summary.ownership.cluster().is_some());
        Ok(())
    }

    /// A cloud may show no tags on ACLs. One that has the UID of a Service with our finalizer in its name was not
    /// released, so that Service must find it if its binding is lost.
    fn trust_names_of_acls(&self, found: &mut Observed) {
        let named = |acl: &Acl| if let Ownership::Untagged(tag) = acl.ownership { Some(tag) } else { None };
        let tags: Vec<_> = found.acls.iter().filter_map(named).collect();
        let mut services = if tags.is_empty() { Vec::new() } else { self.cluster.services.all() };
        services.retain(|it| it.has_finalizer(names::FINALIZER) && it.annotation(names::RELEASE).is_none());
        let held: BTreeSet<_> =
            services.iter().filter_map(|it| Some(Digest::of(&[it.metadata.uid.as_ref()?]))).collect();
        for tag in tags.into_iter().filter(|tag| held.contains(&tag.owner)) {
            found.trust_names_of_acls(tag);
        }
    }

    async fn read_unused(
        &self,
        client: &CloudClient,
        sweep: &Sweep,
        summary: Instance,
    ) -> Result<(), Problem> {
        let (id, cluster) = (summary.id.clone(), self.cluster.identity().digest);
        match client.cloud.complete(summary, &[]).await {
            Ok(instance) => {
                let addresses =
                    sweep.addresses.iter().filter(|it| it.bound_to.as_ref() == Some(&id)).cloned().collect();
                let observed = Observed { instance: Some(instance), addresses, ..Observed::default() };
                if let Some(record) =
                    InstanceRecord::new(cluster, &observed, client.capabilities.separate_address, sweep.began)
                {
                    client.inventory.note_swept(&id, &record.ownership, sweep.began);
                    client.tagged_resources.note_swept_instance(record);
                }
            }
            // The credentials may be denied other teams' instances. Then we cannot have put anything on them.
            Err(error) if error.fault.is_definite() => tracing::debug!(%error, instance = %id),
            Err(error) => return Err(client.capabilities.explain(&error)),
        }
        Ok(())
    }
}
