//! A binding that is refused makes no write, so it stays `Unbound`, and may be replaced with no teardown. That
//! would be a leak if it has come to hold what another binding made. Such a binding is marked `Bound` here.

use fairlead_model::{Goal, Observed};

use super::{AdmittedBinding, Life, pass::Pass};
use crate::Error;

impl AdmittedBinding {
    /// It replaces a binding that recorded no instance. That one may still have made something.
    pub(super) fn may_inherit(&self) -> bool {
        matches!(self.life, Life::Serving | Life::Restricted)
            && self.object.is_being_recovered()
            && self.history.is_empty()
    }
}

impl Pass<'_> {
    pub(super) async fn bind_those_who_inherit(&self) -> Result<(), Error> {
        let Some(observed) = self.memory.observation.as_ref().map(|it| &it.observed) else { return Ok(()) };
        let is_left = self.is_left_to_newcomers(observed);
        for binding in self.own_bindings() {
            if (is_left && binding.life.goal() == Goal::Serve) || self.inherits(binding, observed) {
                self.controller.mark_as_bound(binding).await?;
            }
        }
        Ok(())
    }

    /// A share group's instance stays after its last member if a newcomer asks for it.
    fn is_left_to_newcomers(&self, observed: &Observed) -> bool {
        let Some(instance) = &observed.instance else { return false };
        let is_leaving_it = |it: &AdmittedBinding| {
            !it.life.goal().stays() && !it.is_read_only() && instance.ownership.is(it.instance_tag)
        };
        self.own_bindings().any(is_leaving_it) && !self.has_a_bound_member()
    }

    /// Whether its predecessor made something that no other binding would tear down.
    fn inherits(&self, binding: &AdmittedBinding, observed: &Observed) -> bool {
        let is_unused = observed.instance.as_ref().is_some_and(|instance| {
            instance.ownership.is(binding.instance_tag) && instance.listeners.is_empty()
        });
        let has_parts =
            observed.resources_off_instances().any(|(ownership, _)| ownership.is(binding.owner.owner_tag));
        binding.may_inherit() && (has_parts || (is_unused && !self.has_a_bound_member()))
    }

    fn has_a_bound_member(&self) -> bool {
        self.own_bindings().any(|binding| binding.life.goal().stays() && binding.object.is_bound())
    }
}
