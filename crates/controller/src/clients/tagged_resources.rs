//! The resources besides instances that bear this cluster's owner tag and can outlive their Service:
//! addresses, ACLs, and the listeners and backend groups on an instance that is not the Service's own. Passes
//! record here what they read and write.

use std::collections::{BTreeMap, BTreeSet};

use fairlead_model::{Digest, Instance, InstanceId, Observed, OwnerTag, Ownership, Resource, ServiceName};
use parking_lot::Mutex;

#[derive(Default)]
pub struct TaggedResources(Mutex<State>);

#[derive(Default)]
struct State {
    instances: BTreeMap<InstanceId, Contents>,
    /// What is no part of an instance, such as addresses and ACLs.
    separate: BTreeMap<OwnerTag, BTreeSet<Resource>>,
}

fn insert_separate<'a>(
    into: &mut BTreeMap<OwnerTag, BTreeSet<Resource>>,
    from: impl Iterator<Item = (&'a Ownership, Resource)>,
    chosen: impl Fn(OwnerTag) -> bool,
) {
    for (ownership, resource) in from {
        if let Some(owner_tag) = ownership.owner_tag().filter(|owner_tag| chosen(*owner_tag)) {
            into.entry(owner_tag).or_default().insert(resource);
        }
    }
}

/// What was last seen on an instance.
#[derive(Default)]
struct Contents {
    /// The listeners and backend groups whose owner tag differs from the instance's.
    parts: BTreeSet<(OwnerTag, Resource)>,
    mentions: BTreeSet<ServiceName>,
}

impl TaggedResources {
    /// Returns the owner tags whose first part has appeared on the instance, or whose last has gone.
    pub fn note_instance(&self, cluster: Digest, instance: &Instance) -> BTreeSet<OwnerTag> {
        let parts = instance
            .tagged_parts()
            .filter(|(owner_tag, _)| owner_tag.cluster == cluster && !instance.ownership.is(*owner_tag));
        let contents = Contents { parts: parts.collect(), mentions: instance.mentions.clone() };
        let owner_tags = |contents: &Contents| {
            contents.parts.iter().map(|(owner_tag, _)| *owner_tag).collect::<BTreeSet<_>>()
        };
        let now = owner_tags(&contents);
        let before = self.0.lock().instances.insert(instance.id.clone(), contents).unwrap_or_default();
        &now ^ &owner_tags(&before)
    }

    /// `observed` has all the addresses and ACLs of `owner`, and those of earlier owners of its name.
    pub fn note_separate(&self, owner: OwnerTag, observed: &Observed) {
        let is_covered = |owner_tag: &OwnerTag| *owner_tag == owner || owner.succeeds(*owner_tag);
        let separate = &mut self.0.lock().separate;
        let after = separate.range(owner..).map(|(owner_tag, _)| *owner_tag).take_while(is_covered);
        let before = separate.range(..owner).rev().map(|(owner_tag, _)| *owner_tag).take_while(is_covered);
        for owner_tag in after.chain(before).collect::<Vec<_>>() {
            separate.remove(&owner_tag);
        }
        insert_separate(separate, observed.separate_resources(), |owner_tag| is_covered(&owner_tag));
    }

    pub fn forget_instance(&self, id: &InstanceId) {
        self.0.lock().instances.remove(id);
    }

    /// For owner tags that no Service or binding accounts for, replaces the known addresses and ACLs with
    /// those that a sweep found.
    pub fn note_sweep(&self, is_unowned: impl Fn(OwnerTag) -> bool, found: &Observed) {
        let separate = &mut self.0.lock().separate;
        separate.retain(|owner_tag, _| !is_unowned(*owner_tag));
        insert_separate(separate, found.resources_off_instances(), is_unowned);
    }

    pub fn has_seen(&self, id: &InstanceId) -> bool {
        self.0.lock().instances.contains_key(id)
    }

    pub fn seen_instances(&self) -> Vec<InstanceId> {
        self.0.lock().instances.keys().cloned().collect()
    }

    pub fn parts_on(&self, id: &InstanceId) -> Vec<(OwnerTag, Resource)> {
        self.0
            .lock()
            .instances
            .get(id)
            .into_iter()
            .flat_map(|contents| contents.parts.iter().cloned())
            .collect()
    }

    pub fn separate_of(&self, owner: OwnerTag) -> BTreeSet<Resource> {
        self.0.lock().separate.get(&owner).cloned().unwrap_or_default()
    }

    pub fn all(&self) -> Vec<(OwnerTag, Resource)> {
        let state = self.0.lock();
        let parts = state.instances.values().flat_map(|contents| contents.parts.iter().cloned());
        let separate =
            state.separate.iter().flat_map(|(owner_tag, all)| all.iter().map(|it| (*owner_tag, it.clone())));
        parts.chain(separate).collect()
    }

    pub fn mentions(&self) -> BTreeSet<ServiceName> {
        self.0.lock().instances.values().flat_map(|contents| contents.mentions.iter().cloned()).collect()
    }
}
