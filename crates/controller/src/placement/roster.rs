//! The members of each share group, kept in step with the cache of bindings. A group can have thousands, and each
//! newcomer needs them all.

use std::collections::BTreeMap;

use fairlead_api::LoadBalancerBinding;

use super::member::Member;
use crate::cluster::{Change, ObjectKey, ShareGroupKey};

/// The members of a group are keyed by their binding.
#[derive(Default)]
pub struct Roster(BTreeMap<ShareGroupKey, BTreeMap<ObjectKey, Member>>);

impl Roster {
    pub fn members_of(&self, group: &ShareGroupKey) -> Option<&BTreeMap<ObjectKey, Member>> {
        self.0.get(group)
    }

    pub fn add(&mut self, binding: &LoadBalancerBinding) {
        if let Some(group) = ShareGroupKey::of(binding)
            && let Some(member) = Member::of(binding)
        {
            self.0.entry(group).or_default().insert(ObjectKey::of(&binding.metadata), member);
        }
    }

    pub fn note(&mut self, change: &Change<LoadBalancerBinding>) {
        let Change::Object { key, old, new } = change else { return };
        if let Some(group) = old.as_deref().and_then(ShareGroupKey::of)
            && let Some(members) = self.0.get_mut(&group)
        {
            members.remove(key);
            if members.is_empty() {
                self.0.remove(&group);
            }
        }
        if let Some(binding) = new {
            self.add(binding);
        }
    }
}
