//! All that bears this cluster's owner tags, as it was last read: instances with their parts, and the addresses,
//! ACLs and groups that are on no instance. Passes and sweeps record here what they read and write.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fairlead_model::{Acl, Digest, InstanceId, Observed, OwnerTag, Ownership, Resource, ServiceName};
use parking_lot::Mutex;

use super::instance_record::InstanceRecord;

#[derive(Default)]
pub struct TaggedResources(Mutex<State>);

#[derive(Default)]
struct State {
    instances: BTreeMap<InstanceId, Arc<InstanceRecord>>,
    by_subject: BTreeSet<(Digest, InstanceId)>,
    /// The owner and the subject of each owner tag on an instance.
    by_owner: BTreeSet<(Digest, Digest, InstanceId)>,
    /// The instances that went since the last sweep began. That sweep may still list them.
    gone: BTreeSet<InstanceId>,
    /// What is no part of an instance, such as addresses and ACLs.
    separate: BTreeMap<OwnerTag, BTreeSet<Resource>>,
    /// The owner tags in the names of the ACLs that show no tag. They were released, or else the cloud hides their tags.
    named_acls: BTreeSet<OwnerTag>,
}

impl State {
    fn remove(&mut self, id: &InstanceId) -> Option<Arc<InstanceRecord>> {
        let record = self.instances.remove(id)?;
        for subject in record.subjects() {
            self.by_subject.remove(&(subject, id.clone()));
        }
        for tag in record.owner_tags() {
            self.by_owner.remove(&(tag.owner, tag.subject, id.clone()));
        }
        Some(record)
    }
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

impl TaggedResources {
    /// Returns the owner tags that have appeared on the instance, or have gone from it.
    pub fn note_instance(&self, record: InstanceRecord) -> BTreeSet<OwnerTag> {
        let (mut state, id, tags) = (self.0.lock(), record.id.clone(), record.owner_tags());
        let before = state.remove(&id).map(|old| old.owner_tags()).unwrap_or_default();
        state.by_subject.extend(record.subjects().into_iter().map(|subject| (subject, id.clone())));
        state.by_owner.extend(tags.iter().map(|tag| (tag.owner, tag.subject, id.clone())));
        state.gone.remove(&id);
        state.instances.insert(id, Arc::new(record));
        &tags ^ &before
    }

    /// As `note_instance`, unless a pass has had something to say of the instance since the sweep's read began.
    pub fn note_swept_instance(&self, record: InstanceRecord) {
        let is_outdated = self.0.lock().gone.contains(&record.id)
            || self.instance(&record.id).is_some_and(|known| known.noted_at > record.read_at);
        if !is_outdated {
            self.note_instance(InstanceRecord { noted_at: record.read_at, ..record });
        }
    }

    /// `observed` has all the addresses and ACLs of `owner`, and those of earlier owners of its name. Regional groups
    /// are read by their exact tag, so it has only those of `owner` and of `earlier_owners`.
    pub fn note_separate(&self, owner: OwnerTag, earlier_owners: &BTreeSet<OwnerTag>, observed: &Observed) {
        let is_covered = |owner_tag: &OwnerTag| *owner_tag == owner || owner.succeeds(*owner_tag);
        let State { separate, named_acls, .. } = &mut *self.0.lock();
        named_acls.retain(|owner_tag| !is_covered(owner_tag));
        let after = separate.range(owner..).map(|(owner_tag, _)| *owner_tag).take_while(is_covered);
        let before = separate.range(..owner).rev().map(|(owner_tag, _)| *owner_tag).take_while(is_covered);
        for owner_tag in after.chain(before).collect::<Vec<_>>() {
            let mut unread = separate.remove(&owner_tag).unwrap_or_default();
            unread.retain(|it| matches!(it, Resource::LooseGroup(_)));
            if owner_tag != owner && !earlier_owners.contains(&owner_tag) && !unread.is_empty() {
                separate.insert(owner_tag, unread);
            }
        }
        insert_separate(separate, observed.resources_off_instances(), |owner_tag| is_covered(&owner_tag));
    }

    pub(super) fn forget_instance(&self, id: &InstanceId) {
        let mut state = self.0.lock();
        state.remove(id);
        state.gone.insert(id.clone());
    }

    pub fn begin_sweep(&self) {
        self.0.lock().gone.clear();
    }

    /// For owner tags that no binding accounts for, replaces the known addresses and ACLs with
    /// those that a sweep found.
    pub fn note_sweep(&self, is_unowned: impl Fn(OwnerTag) -> bool, found: &Observed) {
        let State { separate, named_acls, .. } = &mut *self.0.lock();
        let named = |acl: &Acl| if let Ownership::Untagged(tag) = acl.ownership { Some(tag) } else { None };
        *named_acls = found.acls.iter().filter_map(named).filter(|tag| is_unowned(*tag)).collect();
        separate.retain(|owner_tag, _| !is_unowned(*owner_tag));
        insert_separate(separate, found.resources_off_instances(), is_unowned);
    }

    pub fn instance(&self, id: &InstanceId) -> Option<Arc<InstanceRecord>> {
        self.0.lock().instances.get(id).cloned()
    }

    /// The instances that have the subject in a tag or a name, their own or a part's.
    pub fn instances_with(&self, subject: Digest) -> Vec<Arc<InstanceRecord>> {
        let state = self.0.lock();
        let run =
            state.by_subject.range((subject, InstanceId::default())..).take_while(|(it, _)| *it == subject);
        run.filter_map(|(_, id)| state.instances.get(id).cloned()).collect()
    }

    /// The subjects of all owner tags that have this hash of a UID.
    pub fn subjects_of(&self, owner: Digest) -> BTreeSet<Digest> {
        let state = self.0.lock();
        let run = state
            .by_owner
            .range((owner, Digest::MIN, InstanceId::default())..)
            .take_while(|it| it.0 == owner);
        let separate = state.separate.keys().filter(|tag| tag.owner == owner).map(|tag| tag.subject);
        run.map(|(_, subject, _)| *subject).chain(separate).collect()
    }

    /// The owner tags with this subject that something on no instance bears.
    pub fn separate_tags(&self, cluster: Digest, subject: Digest) -> Vec<OwnerTag> {
        let state = self.0.lock();
        let run =
            state.separate.range(OwnerTag { cluster, subject, owner: Digest::MIN }..).map(|(tag, _)| *tag);
        run.take_while(|tag| tag.subject == subject).collect()
    }

    /// The owner tags with this subject that are in the name of an ACL which no binding accounts for.
    pub fn named_acls(&self, subject: Digest) -> Vec<OwnerTag> {
        self.0.lock().named_acls.iter().filter(|tag| tag.subject == subject).copied().collect()
    }

    /// The instance that has joined a security group with this owner tag.
    pub fn instance_guarded_by(&self, owner_tag: OwnerTag) -> Option<Arc<InstanceRecord>> {
        let state = self.0.lock();
        state.separate.get(&owner_tag)?.iter().find_map(|resource| {
            let Resource::SecurityGroup(id) = resource else { return None };
            state.instances.values().find(|record| record.security_groups.contains(id)).cloned()
        })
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
