//! A newcomer that its share group's instance refuses is placed again.

use fairlead_api::{MovePhase, Refusal, names};
use fairlead_model::{Exposure, Problem, Reason};
use k8s_openapi::api::core::v1::Service;

use super::{
    placing::{PLACEMENT_RETRY, request, terms},
    recovery::{search::Recovery, waiting::wait_for_instances},
    surroundings::Surroundings,
    target::Target,
    view::View,
};
use crate::{conditions::State, placement::Place, policy};

enum Verdict {
    /// The newcomer keeps its place for now, and is judged again later.
    Stay,
    Leave(Refusal, Problem),
}

/// An instance may refuse a newcomer that seemed to fit. No client knows of its place yet, so its binding records the
/// refusal and is torn down, and the Service is then placed again.
pub(super) fn leave_if_refused(
    service: &Service,
    around: &Surroundings,
    recovery: &Recovery<'_>,
    target: &mut Target,
) {
    match (judge_refusal(service, around, target), &mut target.assignment) {
        // An instance that has not been read yet would seem to have room.
        (Some(Verdict::Leave(refusal, problem)), Some(assignment)) => {
            target.wait = wait_for_instances(recovery, &assignment.provider);
            if target.wait.is_none() {
                assignment.refusals.push(refusal);
                target.problem = Some(problem);
            }
        }
        (Some(_), _) => target.recheck = Some(PLACEMENT_RETRY),
        (None, _) => {}
    }
    target.is_leaving |= target.has_given_up_its_place()
        && !target.binding.as_ref().is_some_and(|it| it.stage().is_finished());
}

/// `None` unless the target is a newcomer that its instance has refused. It leaves if another may take it, or if it
/// has listeners that cannot serve it, since those would keep others out.
fn judge_refusal(service: &Service, around: &Surroundings, target: &Target) -> Option<Verdict> {
    let (binding, assignment) = (target.binding.as_ref()?, target.assignment.as_ref()?);
    let State { reason, message, .. } = binding.current_condition(names::READY)?.into();
    // The Service's status shows no address of a binding that is still arriving.
    let is_arriving = binding.move_phase() == MovePhase::Arriving && !binding.is_recovered();
    if !reason.is_about_the_instance()
        || !(binding.may_be_placed_again() || is_arriving)
        || target.is_leaving
        || assignment.is_given_up()
    {
        return None;
    }
    policy::placing_group(&around.provider(&assignment.provider)?.spec, assignment)?;
    let view = View::new(service, around, target, Some(&assignment.provider)).ok()?;
    if view.reading.problem().is_some() || view.reading.spec.paused {
        return None;
    }
    let (placer, ordinal) = (around.placer.as_ref()?, assignment.instance.ordinal);
    let mut request = request(&view, assignment, !assignment.auto_ports.is_empty()).ok()?;
    // After a restart, the refusal is known before the instance has been read.
    let status = binding.known_status();
    let has_no_instance = status.instance_id.is_none();
    let counts = placer.count_listeners(&request, ordinal).or(has_no_instance.then_some((0, 0)));
    // A pass may have opened a port since it wrote the refusal, and its next status will tell more.
    let at_refusal = status.listeners_at_refusal.map_or(status.groups.len(), usize::from);
    let Some((own, others)) = counts.filter(|(own, _)| *own <= at_refusal) else {
        return Some(Verdict::Stay);
    };
    let has_all_its_parts =
        own >= request.need.listeners.len() && status.backends.is_some_and(|it| it.registered >= it.wanted);
    let awaits_an_eip = view.capabilities.separate_address
        && view.reading.spec.exposure != Some(Exposure::Private)
        && placer.lacks_an_address(&request, ordinal);
    let is_the_accounts_quota = reason == Reason::QuotaExceeded
        && (awaits_an_eip || (others == 0 && (has_no_instance || has_all_its_parts)));
    let refusal = Refusal {
        ordinal,
        reason: reason.name().to_owned(),
        listeners: (!is_the_accounts_quota).then(|| others.try_into().unwrap_or(u16::MAX)),
        terms: terms(&view),
    };
    request.need.refusals.push(refusal.clone());
    let verdict =
        |leaves| Some(if leaves { Verdict::Leave(refusal, reason.because(message)) } else { Verdict::Stay });
    if is_the_accounts_quota {
        // The account could not create any other instance either, so only one that serves already is better.
        let is_in_use = |place: Place| {
            place.ordinal != ordinal
                && placer.count_listeners(&request, place.ordinal).is_some_and(|(_, others)| others > 0)
        };
        return verdict(placer.find(&request).is_ok_and(is_in_use));
    }
    let has_no_backend = others > 0 && status.backends.is_some_and(|it| it.registered == 0 && it.wanted > 0);
    let is_in_the_way =
        reason == Reason::QuotaExceeded && own > 0 && (own < request.need.listeners.len() || has_no_backend);
    // If two newcomers that keep each other out both left, both would come back to the room that they had made.
    let awaits_capacity = reason == Reason::QuotaExceeded && placer.is_being_vacated(&request, ordinal);
    // It has added a port since it was placed and there is none to give it, or another member has got its number.
    let lacks_an_auto_port = reason == Reason::ShareGroupFull
        || (reason == Reason::PortConflict && !assignment.auto_ports.is_empty());
    let should_leave = is_in_the_way
        || lacks_an_auto_port
        || placer.find(&request).is_ok_and(|place| place.ordinal != ordinal);
    verdict(should_leave && !awaits_capacity)
}
