//! The cloud does not record the phases of a move. This chooses which of a Service's instances is current.

use std::time::Duration;

use fairlead_api::{Move, MovePhase, names};
use fairlead_model::{Digest, Problem, Reason, some_of};

use super::search::Recovery;
use crate::{
    cluster::ServiceView,
    projection::{
        drain::next_second,
        edits::{Fit, fit_of},
        target::Target,
        trace::{Holder, Trace},
        view::View,
    },
};

/// For a Service that no longer states a time.
const DRAIN_TIME: Duration = Duration::from_hours(1);

/// How strong a target's claim is to be the current one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Claim {
    is_singled_out: bool,
    may_have_clients: bool,
    fit: Fit,
    /// No owner tag names the provider, so an instance may only seem to be of the one that the Service asks for.
    has_its_providers_tags: bool,
}

impl Claim {
    pub fn is_exact(self) -> bool {
        self.fit == Fit::Exact
    }
}

/// Whether the Service's status shows the instance or, failing that, the Service names it by its ID.
pub(super) fn is_singled_out(recovery: &Recovery<'_>, target: &Target, trace: &Trace) -> bool {
    let Some(record) = &trace.instance else { return false };
    let is_named = || {
        let view =
            View::new(recovery.service, recovery.around, target, trace.providers.first().map(String::as_str));
        view.is_ok_and(|view| view.reading.named_instance.as_ref() == Some(&record.id))
    };
    let witness = target.witness(recovery.service);
    witness.shows(&record.addresses, record.hostname.as_ref())
        || (witness.is_blank() && trace.may_have_clients() && is_named())
}

pub(super) fn claim(recovery: &Recovery<'_>, target: &Target) -> Claim {
    let is_singled_out = match &target.trace {
        Some(trace) => is_singled_out(recovery, target, trace),
        None => target.is_in_the_status_of(recovery.service),
    };
    let provider = target.assignment.as_ref().and_then(|it| recovery.around.provider(&it.provider));
    let record = target.trace.as_ref().and_then(|trace| trace.instance.as_ref());
    Claim {
        has_its_providers_tags: provider.zip(record).is_none_or(|(provider, record)| {
            provider.spec.tags.iter().all(|(key, value)| record.tags.get(key) == Some(value))
        }),
        is_singled_out,
        may_have_clients: target.may_have_clients(),
        fit: fit_of(recovery.service, recovery.around, target),
    }
}

/// The index of the target with the strongest claim. It is an error if another could just as well be the one
/// that clients use, or is that of another earlier Service.
pub(super) fn strongest(recovery: &Recovery<'_>, candidates: &[&Target]) -> Result<Option<usize>, Problem> {
    let claims: Vec<_> = candidates.iter().map(|target| claim(recovery, target)).collect();
    let Some(best) = (0..claims.len()).max_by_key(|index| (claims[*index], candidates[*index].move_number))
    else {
        return Ok(None);
    };
    let earlier_owner = |index: usize| {
        candidates[index]
            .trace
            .as_ref()
            .filter(|it| it.holder == Holder::Earlier)?
            .earlier_owner
            .filter(|owner| *owner != Digest::MIN)
    };
    let is_a_rival = |index: &usize| {
        let is_anothers =
            earlier_owner(*index).zip(earlier_owner(best)).is_some_and(|(one, other)| one != other);
        // If the Service is moving away from both, either may count as current: both serve until it has arrived.
        let is_tied = claims[*index] == claims[best]
            && (claims[best].fit > Fit::No || recovery.service.annotation(names::MOVE).is_none());
        claims[*index].may_have_clients
            && (*index == best || is_tied || (is_anothers && !claims[best].is_singled_out))
    };
    let rivals: Vec<_> = (0..claims.len())
        .filter(is_a_rival)
        .filter_map(|index| candidates[index].trace.as_ref()?.instance_id())
        .collect();
    if rivals.len() < 2 {
        return Ok(Some(best));
    }
    Err(Reason::AmbiguousInstance.because(format!(
        "the instances {} all bear this Service's name; \
         name the right one with fairlead.dev/instance-id, or delete the others",
        some_of(rivals)
    )))
}

/// Gives a phase to each target whose binding is lost or was edited by someone else. One is current, and the
/// others drain.
pub fn choose_phases(recovery: &Recovery<'_>, targets: &mut [Target]) -> Result<(), Problem> {
    let (mut lost, recorded): (Vec<_>, Vec<_>) =
        targets.iter_mut().partition(|target| target.has_lost_its_phase());
    let has_a_current = recorded.iter().any(|target| target.moving.phase == MovePhase::Current);
    let candidates: Vec<_> = lost.iter().map(|target| &**target).collect();
    let current = if has_a_current {
        candidates.iter().position(|target| target.is_in_the_status_of(recovery.service))
    } else if recovery.service.is_live() {
        strongest(recovery, &candidates)?
    } else {
        strongest(recovery, &candidates).unwrap_or_default()
    };
    let recorded_time =
        recorded.iter().map(|target| target.moving.drain_seconds).find(|seconds| *seconds > 0);
    let drain_seconds = recorded_time.unwrap_or(DRAIN_TIME.as_secs().try_into().unwrap_or_default());
    let recorded_current = recorded.iter().find(|target| target.moving.phase == MovePhase::Current);
    let current_number =
        current.map(|index| &lost[index]).or(recorded_current).map(|target| target.move_number);
    for (index, target) in lost.iter_mut().enumerate() {
        // An instance that the Service has left has no listener if its ports were all replaced. Its address
        // must last for the stated time even so, since the move can be undone.
        let is_older = Some(target.move_number) < current_number;
        let was_left = target.trace.as_ref().is_some_and(|trace| {
            trace.is_of_a_whole_instance() && (is_older || trace.holder == Holder::Earlier)
        });
        target.moving = match current {
            Some(current) if current == index => Move::default(),
            _ if target.may_have_clients() || was_left => Move {
                phase: MovePhase::Draining,
                since: next_second(recovery.around.now),
                drain_seconds,
                drain_ended: None,
            },
            _ => Move { phase: MovePhase::Arriving, ..Move::default() },
        };
    }
    Ok(())
}
