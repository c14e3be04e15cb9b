//! Which instances of an account bear this cluster's owner tag.
//!
//! Only the leader makes such instances, so one listing, written through, answers every look-up
//! until a create's outcome is in doubt.

use std::{collections::BTreeMap, time::Duration};

use fairlead_model::{CloudResult, Instance, InstanceId, OwnerTag, Provider};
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
    /// Instances that are being created.
    reserved: usize,
}

struct Entry {
    /// `None` for an instance that we have deleted or let go.
    owner_tag: Option<OwnerTag>,
    learnt: Instant,
    /// The last listing omitted the instance. One listing can be wrong, so passes still look for it.
    missed: bool,
}

impl State {
    fn count(&self) -> usize {
        self.reserved
            + self.entries.values().filter(|entry| entry.owner_tag.is_some() && !entry.missed).count()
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
        state.entries.retain(|_, entry| is_too_new(entry) || (entry.owner_tag.is_some() && !entry.missed));
        for entry in state.entries.values_mut().filter(|entry| !is_too_new(entry)) {
            (entry.missed, entry.learnt) = (true, start);
        }
        let long_ago = start.checked_sub(settle_time).unwrap_or(start);
        for summary in &summaries {
            if state.entries.get(&summary.id).is_none_or(|entry| entry.missed) {
                state.entries.insert(
                    summary.id.clone(),
                    Entry { owner_tag: summary.ownership.owner_tag(), learnt: long_ago, missed: false },
                );
            }
        }
        state.first_listed.get_or_insert(start);
        let first = state.listed.replace(start).is_none();
        state.summaries =
            summaries.into_iter().filter(|_| first).map(|summary| (summary.id.clone(), summary)).collect();
        Ok(())
    }

    pub fn note(&self, id: &InstanceId, owner_tag: Option<OwnerTag>) {
        self.state
            .lock()
            .entries
            .insert(id.clone(), Entry { owner_tag, learnt: Instant::now(), missed: false });
    }

    /// The instances that may bear a wanted owner tag, including those that the last listing omitted.
    pub fn candidates(&self, wanted: impl Fn(OwnerTag) -> bool) -> Vec<InstanceId> {
        let state = self.state.lock();
        state
            .entries
            .iter()
            .filter(|(_, entry)| entry.owner_tag.is_some_and(&wanted))
            .map(|(id, _)| id.clone())
            .collect()
    }

    pub fn tagged(&self) -> Vec<(OwnerTag, InstanceId)> {
        let state = self.state.lock();
        let listed = state.entries.iter().filter(|(_, entry)| !entry.missed);
        listed.filter_map(|(id, entry)| Some((entry.owner_tag?, id.clone()))).collect()
    }

    pub fn take_summary(&self, id: &InstanceId) -> Option<Instance> {
        let mut state = self.state.lock();
        state
            .summaries
            .remove(id)
            .filter(|_| state.listed.is_some_and(|listed| listed.elapsed() < SUMMARY_LIFE))
    }

    pub fn count(&self) -> usize {
        self.state.lock().count()
    }

    /// Counts an instance from before its create call, so that concurrent creates keep to a quota.
    pub fn reserve(&self, quota: Option<usize>) -> Option<Reservation<'_>> {
        let mut state = self.state.lock();
        if quota.is_some_and(|quota| state.count() >= quota) {
            return None;
        }
        state.reserved += 1;
        Some(Reservation(self))
    }
}

pub struct Reservation<'a>(&'a Inventory);

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.0.state.lock().reserved -= 1;
    }
}
