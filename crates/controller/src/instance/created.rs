//! Lets a pass open many ports from one plan.
//!
//! A plan names a backend group that is yet to be made by a placeholder. Planning again after each create would take
//! a time that grows with the square of the ports, so the steps that open a port get the cloud's IDs here instead.

use std::{borrow::Cow, collections::BTreeMap};

use fairlead_model::{Change, GroupId, Instance, Listener, OwnerTag, Step};

/// What the steps of one plan have created so far.
#[derive(Default)]
pub struct Created {
    /// The binding that the backend groups and listeners were created for.
    owner: Option<OwnerTag>,
    /// The cloud's ID for each placeholder.
    groups: BTreeMap<GroupId, GroupId>,
}

impl Created {
    pub fn is_empty(&self) -> bool {
        self.owner.is_none()
    }

    pub fn has_a_group(&self) -> bool {
        !self.groups.is_empty()
    }

    /// Returns the step as it is to be sent, or `None` if it must be planned again. After a create, only the same
    /// binding's steps that open a port go on.
    pub fn resolve<'s>(&self, step: &'s Step, instance: Option<&Instance>) -> Option<Cow<'s, Step>> {
        let Some(owner) = self.owner else { return Some(Cow::Borrowed(step)) };
        let instance = instance?;
        let change = match &step.change {
            _ if step.by.owner_tag != owner => return None,
            Change::CreateGroup(_) => return Some(Cow::Borrowed(step)),
            Change::AddBackends { group, backends } => {
                // Once a listener uses the backend group, its changes are urgent steps.
                let group = self.groups.get(group).filter(|id| !instance.uses(id))?;
                Change::AddBackends { group: group.clone(), backends: backends.clone() }
            }
            Change::CreateListener { listener, tags } => {
                let group = listener.group.as_ref().map(|id| self.groups.get(id).unwrap_or(id).clone());
                Change::CreateListener {
                    listener: Listener { group, ..listener.clone() },
                    tags: tags.clone(),
                }
            }
            Change::StartListener(listener) => {
                Change::StartListener(instance.listener(listener.key())?.clone())
            }
            _ => return None,
        };
        Some(Cow::Owned(Step { change, by: step.by.clone(), interrupts: step.interrupts }))
    }

    /// To be called when a step has been taken. Returns whether the rest of the plan still holds.
    pub fn note(&mut self, step: &Step, instance: Option<&Instance>) -> bool {
        match &step.change {
            Change::CreateGroup(new) => {
                let Some(made) = instance.and_then(|instance| instance.groups.last()) else { return false };
                self.owner = Some(step.by.owner_tag);
                self.groups.insert(new.placeholder(&step.by), made.id.clone());
                made.label == new.label && made.backends.keys().eq(new.backends.keys())
            }
            Change::CreateListener { .. } => {
                self.owner = Some(step.by.owner_tag);
                true
            }
            change => !change.creates_apart(),
        }
    }
}
