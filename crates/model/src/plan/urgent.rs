//! The steps that bring the backends of open ports up to date, and that depend on no other step.
//!
//! They are found by planning again as if every other step had been refused, so each of them is safe to take
//! before the rest of the plan, or while one of its steps is under way.

use std::collections::BTreeMap;

use super::Planner;
use crate::{Binding, Change, Instance, Observed, OwnerTag, Step, Writes};

/// Whether the step changes where a listener sends traffic now.
fn is_urgent(change: &Change, instance: &Instance) -> bool {
    change.backend_group().is_some_and(|group| instance.uses(group))
}

impl Planner<'_> {
    /// For the planner that has made the whole plan from `observed`.
    pub(super) fn urgent_steps(&self, observed: &Observed) -> Vec<Step> {
        let Some(instance) = &observed.instance else { return Vec::new() };
        let bindings = &self.desired.bindings;
        if !self.steps.iter().any(|step| is_urgent(&step.change, instance))
            && bindings.iter().all(|binding| binding.writes != Writes::BackendsOnly)
        {
            return Vec::new();
        }
        let mut planner = Planner::new(self.desired, observed, self.known_failures, self.barred);
        // A take-over happens whole or not at all, so none of its steps may go ahead.
        let tags = bindings
            .iter()
            .filter(|it| it.goal.stays() && it.writes != Writes::None)
            .map(|it| it.owner.owner_tag);
        planner.only_backends_of = Some(tags.filter(|tag| !self.adopting.contains(tag)).collect());
        planner.serve_staying();
        // At a quota, one binding's removal may make room for another's addition, so the order must stay.
        if self.capacity().is_none() {
            shortest_first(&mut planner.steps);
        }
        planner.steps
    }

    pub(super) fn may_write(&self, binding: &Binding, change: &Change) -> bool {
        match &self.only_backends_of {
            Some(owners) => owners.contains(&binding.owner.owner_tag) && is_urgent(change, self.instance()),
            None => !binding.is_read_only(),
        }
    }
}

/// A Service with one port need not wait for one with many.
fn shortest_first(steps: &mut [Step]) {
    let mut counts = BTreeMap::<OwnerTag, usize>::new();
    for step in &*steps {
        *counts.entry(step.by.owner_tag).or_default() += 1;
    }
    steps.sort_by_key(|step| counts[&step.by.owner_tag]);
}
