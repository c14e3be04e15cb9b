//! All else that bears this cluster's mark and can outlive its Service: addresses, ACLs, and the listeners
//! and groups on an instance that is not the Service's own. Passes write through what they see and do.

use std::collections::{BTreeMap, BTreeSet};

use fairlead_model::{Digest, Instance, InstanceId, Mark, Observed, Resource, ServiceName};
use parking_lot::Mutex;

#[derive(Default)]
pub struct Holdings(Mutex<State>);

#[derive(Default)]
struct State {
    instances: BTreeMap<InstanceId, Contents>,
    /// Addresses and ACLs.
    separate: BTreeMap<Mark, BTreeSet<Resource>>,
}

fn insert_separate(
    into: &mut BTreeMap<Mark, BTreeSet<Resource>>,
    from: &Observed,
    chosen: impl Fn(Mark) -> bool,
) {
    for (holder, resource) in from.separate_resources() {
        if let Some(mark) = holder.mark().filter(|mark| chosen(*mark)) {
            into.entry(mark).or_default().insert(resource);
        }
    }
}

/// What was last seen on an instance.
#[derive(Default)]
struct Contents {
    /// Those with another mark than the instance.
    parts: BTreeSet<(Mark, Resource)>,
    mentions: BTreeSet<ServiceName>,
}

impl Holdings {
    /// Returns the marks whose first part has appeared on the instance, or whose last has gone.
    pub fn note_instance(&self, cluster: Digest, instance: &Instance) -> BTreeSet<Mark> {
        let parts =
            instance.marked_parts().filter(|(mark, _)| mark.cluster == cluster && !instance.holder.is(*mark));
        let contents = Contents { parts: parts.collect(), mentions: instance.mentions.clone() };
        let marks =
            |contents: &Contents| contents.parts.iter().map(|(mark, _)| *mark).collect::<BTreeSet<_>>();
        let now = marks(&contents);
        let before = self.0.lock().instances.insert(instance.id.clone(), contents).unwrap_or_default();
        &now ^ &marks(&before)
    }

    /// `observed` has all the addresses and ACLs of `owner`, and those of earlier owners of its name.
    pub fn note_separate(&self, owner: Mark, observed: &Observed) {
        let is_covered = |mark: &Mark| *mark == owner || owner.succeeds(*mark);
        let separate = &mut self.0.lock().separate;
        let after = separate.range(owner..).map(|(mark, _)| *mark).take_while(is_covered);
        let before = separate.range(..owner).rev().map(|(mark, _)| *mark).take_while(is_covered);
        for mark in after.chain(before).collect::<Vec<_>>() {
            separate.remove(&mark);
        }
        insert_separate(separate, observed, |mark| is_covered(&mark));
    }

    pub fn forget_instance(&self, id: &InstanceId) {
        self.0.lock().instances.remove(id);
    }

    /// Replaces what is known of the marks that no pass works on with what a sweep has found.
    pub fn note_sweep(&self, is_unowned: impl Fn(Mark) -> bool, found: &Observed) {
        let separate = &mut self.0.lock().separate;
        separate.retain(|mark, _| !is_unowned(*mark));
        insert_separate(separate, found, is_unowned);
    }

    pub fn has_seen(&self, id: &InstanceId) -> bool {
        self.0.lock().instances.contains_key(id)
    }

    pub fn seen_instances(&self) -> Vec<InstanceId> {
        self.0.lock().instances.keys().cloned().collect()
    }

    pub fn parts_on(&self, id: &InstanceId) -> Vec<(Mark, Resource)> {
        self.0
            .lock()
            .instances
            .get(id)
            .into_iter()
            .flat_map(|contents| contents.parts.iter().cloned())
            .collect()
    }

    pub fn separate_of(&self, owner: Mark) -> BTreeSet<Resource> {
        self.0.lock().separate.get(&owner).cloned().unwrap_or_default()
    }

    pub fn all(&self) -> Vec<(Mark, Resource)> {
        let state = self.0.lock();
        let parts = state.instances.values().flat_map(|contents| contents.parts.iter().cloned());
        let separate = state.separate.iter().flat_map(|(mark, all)| all.iter().map(|it| (*mark, it.clone())));
        parts.chain(separate).collect()
    }

    pub fn mentions(&self) -> BTreeSet<ServiceName> {
        self.0.lock().instances.values().flat_map(|contents| contents.mentions.iter().cloned()).collect()
    }
}
