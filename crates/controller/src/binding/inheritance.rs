//! A share group's instance stays after its last member if a newcomer asks for it. The newcomer may be refused, and
//! never make a write, so its status must say that it has inherited the instance.

use fairlead_api::MovePhase;
use fairlead_model::{Goal, Ownership};

use super::{admitted::AdmittedBinding, status_writer::StatusWriter};
use crate::Error;

/// `ownership` is that of the instance, after the bindings that leave have been torn down.
pub async fn record_inheritance(
    status: &StatusWriter,
    bindings: &[&AdmittedBinding],
    ownership: &Ownership,
) -> Result<(), Error> {
    let is_leaving = |it: &&&AdmittedBinding| {
        !it.life.goal().stays() && !it.is_read_only() && ownership.is(it.instance_tag)
    };
    let leaving: Vec<_> = bindings.iter().filter(is_leaving).collect();
    let is_a_member = |it: &&AdmittedBinding| {
        it.life.goal().stays() && it.history.has_an_address() && it.object.move_phase() != MovePhase::Arriving
    };
    if leaving.is_empty() || bindings.iter().any(is_a_member) {
        return Ok(());
    }
    let was_shown = leaving.iter().any(|it| !it.was_never_shown());
    for binding in bindings.iter().filter(|binding| binding.life.goal() == Goal::Serve) {
        status.mark_as_bound(binding, was_shown).await?;
    }
    Ok(())
}
