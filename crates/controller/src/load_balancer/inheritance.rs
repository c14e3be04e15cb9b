//! A share group's instance stays after its last member if a newcomer asks for it. The newcomer may be refused, and
//! never make a write, so its status must say that it has inherited the instance.

use fairlead_model::Goal;

use super::{AdmittedBinding, pass::Pass};
use crate::Error;

impl Pass<'_> {
    pub(super) async fn bind_those_who_inherit(&self) -> Result<(), Error> {
        let Some(instance) = self.memory.observation.as_ref().and_then(|it| it.observed.instance.as_ref())
        else {
            return Ok(());
        };
        let is_leaving_it = |it: &&AdmittedBinding| {
            !it.life.goal().stays() && !it.is_read_only() && instance.ownership.is(it.instance_tag)
        };
        let leavers: Vec<_> = self.own_bindings().filter(is_leaving_it).collect();
        let is_a_member = |it: &AdmittedBinding| {
            it.life.goal().stays()
                && it.history.has_an_address()
                && it.object.move_phase() != fairlead_api::MovePhase::Arriving
        };
        if leavers.is_empty() || self.own_bindings().any(is_a_member) {
            return Ok(());
        }
        let was_shown = leavers.iter().any(|it| !it.was_never_shown());
        for binding in self.own_bindings().filter(|binding| binding.life.goal() == Goal::Serve) {
            self.controller.mark_as_bound(binding, was_shown).await?;
        }
        Ok(())
    }
}
