//! What the cloud has shown of the room on a share group's instance. It goes into bindings' status, where
//! `placement/` reads it.

use fairlead_api::Room;
use fairlead_model::{Listener, PortRange, Reason};

use super::{
    AdmittedBinding,
    pass::{Pass, Report},
};

impl Pass<'_> {
    /// `None` unless the instance has been read, and its share group places its members.
    pub(super) fn room(&self) -> Option<Room> {
        let instance = self.memory.observation.as_ref()?.observed.instance.as_ref()?;
        if !self.bindings.iter().any(|binding| binding.is_placed) {
            return None;
        }
        // A refusal is forgotten at the next retry, and the status must keep it.
        let recorded = |quota: fn(&Room) -> Option<u16>| {
            self.bindings.iter().filter_map(|binding| quota(&binding.object.known_status().room)).max()
        };
        let narrow = |quota: Option<usize>| quota.map(|quota| quota.try_into().unwrap_or(u16::MAX));
        let shown = self.memory.known_failures.shown_quotas();
        let is_anothers =
            |listener: &&Listener| !self.bindings.iter().any(|it| listener.ownership.is(it.owner.owner_tag));
        let others = instance.listeners.iter().filter(is_anothers).map(Listener::key);
        Some(Room {
            listener_quota: narrow(shown.listeners).or_else(|| recorded(|room| room.listener_quota)),
            backend_quota: narrow(shown.backends).or_else(|| recorded(|room| room.backend_quota)),
            other_listeners: others.map(|port| PortRange { first: port.number, last: port.last }).collect(),
        })
    }

    /// Writing the room to every member would take as many requests as there are members. So the oldest with
    /// an address keeps it, and a newcomer that was refused gets it along with the refusal.
    pub(super) fn report_room(&self, reports: &mut [Report]) {
        let Some(room) = self.room() else { return };
        let staying =
            || self.own_bindings().zip(&*reports).filter(|(binding, _)| binding.life.goal().stays());
        let keeper = staying().find(|(binding, report)| has_an_address(binding, report));
        let keeper = keeper.or_else(|| staying().next()).map(|(binding, _)| binding.owner.owner_tag);
        for (binding, report) in self.own_bindings().zip(reports) {
            let needs_it = keeper == Some(binding.owner.owner_tag)
                || (binding.is_being_placed() && found_no_room(report));
            report.room = Some(if needs_it { room.clone() } else { Room::default() });
        }
    }
}

fn has_an_address(binding: &AdmittedBinding, report: &Report) -> bool {
    binding.history.has_an_address()
        || matches!(&report.result, Some(Ok(planned)) if !planned.outcome.addresses.is_empty())
}

fn found_no_room(report: &Report) -> bool {
    let Some(Ok(planned)) = &report.result else { return false };
    planned.problem.as_ref().map(|problem| problem.reason).is_some_and(Reason::is_lack_of_room)
}
