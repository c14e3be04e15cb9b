//! A port that was only renumbered keeps its old listener until the new one serves. Its new number may be taken,
//! or the cloud may refuse it.

use std::{borrow::Cow, sync::Arc};

use super::Planner;
use crate::{Binding, Desired, Instance, ListenerSpec, Observed};

/// Adds each such listener to its binding's spec, with the backends of its successor.
pub(super) fn keep_old_listeners<'a>(desired: &'a Desired, observed: &Observed) -> Cow<'a, Desired> {
    let mut result = Cow::Borrowed(desired);
    let Some(instance) = &observed.instance else { return result };
    for (index, binding) in desired.bindings.iter().enumerate().filter(|(_, it)| it.goal.stays()) {
        for old in &binding.undo.renumbered_listeners {
            let Some(new) = binding.spec.listeners.iter().find(|new| is_successor(new, old)) else {
                continue;
            };
            let is_in_the_way = binding.spec.listeners.iter().any(|it| it.key().overlaps(old.key()));
            if runs(instance, binding, old) && !runs(instance, binding, new) && !is_in_the_way {
                let kept = &mut result.to_mut().bindings[index];
                Arc::make_mut(&mut kept.spec).listeners.push(old.clone());
                kept.backends.extend(binding.backends.get(&new.key()).map(|it| (old.key(), it.clone())));
            }
        }
    }
    result
}

fn is_successor(new: &ListenerSpec, old: &ListenerSpec) -> bool {
    new.name == old.name && new.key().transport == old.key().transport && new.key() != old.key()
}

fn runs(instance: &Instance, binding: &Binding, wanted: &ListenerSpec) -> bool {
    instance.listener(wanted.key()).is_some_and(|it| it.running && it.ownership.is(binding.owner.owner_tag))
}

impl Planner<'_> {
    /// At the quota of listeners, the new one can only have the place of the old one.
    pub(super) fn make_way_for(&mut self, binding: &Binding, wanted: &ListenerSpec) {
        let old = binding.undo.renumbered_listeners.iter().find(|old| is_successor(wanted, old));
        if let Some(old) = old.filter(|_| self.lack_of_room_for(binding, wanted).is_some()) {
            self.delete_listeners(binding, |_, it| {
                it.key() == old.key() && it.ownership.is(binding.owner.owner_tag)
            });
        }
    }
}
