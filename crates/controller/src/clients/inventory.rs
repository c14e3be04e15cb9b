//! Which instances of an account bear this cluster's owner tag.
//!
//! Only the leader makes such instances, so one listing, written through, answers every look-up
//! until a create's outcome is unknown.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use fairlead_model::{
    CloudResult, Digest, Instance, InstanceId, InstanceLimit, OwnerTag, Ownership, Provider,
};
use parking_lot::Mutex;
use tokio::time::Instant;

#[derive(Default)]
pub struct Inventory {
    state: Mutex<State>,
    listing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    /// When the last listing began.
    listed: Option<Instant>,
    first_listed: Option<Instant>,
    entries: BTreeMap<InstanceId, Entry>,
    /// Summaries from the first listing. Each saves a call when its instance is first read.
    summaries: BTreeMap<InstanceId, Instance>,
    /// Instances that are being created, each with its namespace if that has a quota.
    reserved: Vec<Option<Digest>>,
}

/// The limits on one more instance.
pub struct InstanceQuota {
    pub cluster: Option<usize>,
    pub namespace: Option<NamespaceQuota>,
}

pub struct NamespaceQuota {
    pub most: usize,
    pub namespace: Digest,
    /// The owner tags of the instances that its Services use.
    pub instance_tags: BTreeSet<OwnerTag>,
}

struct Entry {
    /// `Nobody` for an instance that we have deleted or released.
    ownership: Ownership,
    learnt: Instant,
    /// The last listing omitted the instance. One listing can be wrong, so passes still look for it.
    missed: bool,
}

impl Entry {
    fn new(ownership: &Ownership, learnt: Instant) -> Self {
        Self { ownership: ownership.clone(), learnt, missed: false }
    }

    fn owner_tag(&self) -> Option<OwnerTag> {
        self.ownership.owner_tag()
    }
}

impl State {
    fn count_in(&self, quota: &NamespaceQuota) -> usize {
        let namespace = Some(quota.namespace);
        let counts = |entry: &&Entry| {
            matches!(entry.ownership, Ownership::Retained { namespace: by, .. } if by == namespace)
                || entry.owner_tag().is_some_and(|tag| quota.instance_tags.contains(&tag))
        };
        self.reserved.iter().filter(|it| **it == namespace).count()
            + self.entries.values().filter(|entry| !entry.missed).filter(counts).count()
    }

    fn count(&self) -> usize {
        self.reserved.len()
            + self.entries.values().filter(|entry| entry.owner_tag().is_some() && !entry.missed).count()
    }
}

const SUMMARY_LIFE: Duration = Duration::from_mins(2);

impl Inventory {
    pub fn listed(&self) -> Option<Instant> {
        self.state.lock().listed
    }

    pub fn first_listed(&self) -> Option<Instant> {
        self.state.lock().first_listed
    }

    /// Lists the instances, unless a listing began at `since` or later. Concurrent callers share one listing.
    pub async fn refresh(
        &self,
        provider: &dyn Provider,
        settle_time: Duration,
        since: Instant,
    ) -> CloudResult<()> {
        let is_recent = || self.listed().is_some_and(|listed| listed >= since);
        if is_recent() {
            return Ok(());
        }
        let _turn = self.listing.lock().await;
        if is_recent() {
            return Ok(());
        }
        let start = Instant::now();
        let summaries = provider.list().await?;
        let mut state = self.state.lock();
        // What we did just before or during the listing may not show in it.
        let is_too_new = |entry: &Entry| entry.learnt + settle_time > start;
        state.entries.retain(|_, entry| is_too_new(entry) || (entry.owner_tag().is_some() && !entry.missed));
        for entry in state.entries.values_mut().filter(|entry| !is_too_new(entry)) {
            (entry.missed, entry.learnt) = (true, start);
        }
        let long_ago = start.checked_sub(settle_time).unwrap_or(start);
        for summary in &summaries {
            if state.entries.get(&summary.id).is_none_or(|entry| entry.missed) {
                state.entries.insert(summary.id.clone(), Entry::new(&summary.ownership, long_ago));
            }
        }
        state.first_listed.get_or_insert(start);
        let first = state.listed.replace(start).is_none();
        state.summaries.clear();
        if first {
            state.summaries.extend(summaries.into_iter().map(|summary| (summary.id.clone(), summary)));
        }
        Ok(())
    }

    pub fn note(&self, id: &InstanceId, ownership: &Ownership) {
        self.state.lock().entries.insert(id.clone(), Entry::new(ownership, Instant::now()));
    }

    /// Adds a tagged instance that a sweep found, and that the last listing came too early for.
    pub fn note_swept(&self, id: &InstanceId, ownership: &Ownership, began: Instant) {
        if ownership.cluster().is_some() {
            self.state.lock().entries.entry(id.clone()).or_insert_with(|| Entry::new(ownership, began));
        }
    }

    /// The instances that may bear a wanted owner tag, including those that the last listing omitted.
    pub fn candidates(&self, wanted: impl Fn(OwnerTag) -> bool) -> Vec<InstanceId> {
        let state = self.state.lock();
        state
            .entries
            .iter()
            .filter(|(_, entry)| entry.owner_tag().is_some_and(&wanted))
            .map(|(id, _)| id.clone())
            .collect()
    }

    /// The instances that were retained under the name in `owner_tag`.
    pub fn retained_from(&self, owner_tag: OwnerTag) -> Vec<InstanceId> {
        let state = self.state.lock();
        let retained = state.entries.iter().filter(|(_, entry)| entry.ownership.was_retained_from(owner_tag));
        retained.map(|(id, _)| id.clone()).collect()
    }

    pub fn tagged(&self) -> Vec<(OwnerTag, InstanceId)> {
        let state = self.state.lock();
        let listed = state.entries.iter().filter(|(_, entry)| !entry.missed);
        listed.filter_map(|(id, entry)| Some((entry.owner_tag()?, id.clone()))).collect()
    }

    pub fn tagged_or_retained(&self) -> BTreeSet<InstanceId> {
        let state = self.state.lock();
        let listed =
            state.entries.iter().filter(|(_, entry)| !entry.missed && entry.ownership.cluster().is_some());
        listed.map(|(id, _)| id.clone()).collect()
    }

    pub fn take_summary(&self, id: &InstanceId) -> Option<Instance> {
        let mut state = self.state.lock();
        let summary = state.summaries.remove(id)?;
        (state.listed?.elapsed() < SUMMARY_LIFE).then_some(summary)
    }

    pub fn count(&self) -> usize {
        self.state.lock().count()
    }

    /// Counts an instance from before its create call, so that concurrent creates keep to a quota.
    pub fn reserve(&self, quota: &InstanceQuota) -> Result<Reservation<'_>, InstanceLimit> {
        let mut state = self.state.lock();
        if quota.namespace.as_ref().is_some_and(|it| state.count_in(it) >= it.most) {
            return Err(InstanceLimit::Namespace);
        } else if quota.cluster.is_some_and(|most| state.count() >= most) {
            return Err(InstanceLimit::Cluster);
        }
        let namespace = quota.namespace.as_ref().map(|it| it.namespace);
        state.reserved.push(namespace);
        Ok(Reservation { inventory: self, namespace })
    }
}

pub struct Reservation<'a> {
    inventory: &'a Inventory,
    namespace: Option<Digest>,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        let reserved = &mut self.inventory.state.lock().reserved;
        if let Some(index) = reserved.iter().position(|it| *it == self.namespace) {
            reserved.swap_remove(index);
        }
    }
}
