//! A site where the Service has a seat. It keeps that whatever is edited, until its teardown or release is done.

use fairlead_api::Seat;
use fairlead_model::{DeletionPolicy, Goal, Intent, Problem, Reason};

use super::{
    choice,
    site::{Case, Projected, Projector},
};
use crate::{
    Mode,
    ledger::{Ask, Report, Slot},
};

const COMEBACK: &str =
    "the vendor's controller has put its finalizer back; stop that controller, then remove the finalizer";

impl Projector<'_> {
    pub(super) fn keep(&self, case: &Case<'_>, mut seat: Seat, out: &mut Projected) {
        let forbidden = choice::prohibition(&case.provider.spec, &seat, &self.namespace.labels);
        let invalid = case.site.problem.clone().or_else(|| case.reading.problem());
        let goal = self.goal(case, forbidden.is_some());
        let mut intent = case.reading.intent.clone();
        if goal.stays() {
            let earlier = case.last_valid_intent(out);
            let blind = invalid.is_some() && earlier.is_none();
            intent = case.intent_after(earlier, invalid.is_some(), &seat);
            out.blind = blind;
        }
        intent.instance = seat.placement.clone();
        seat.creation_defaults = Some(case.creation_defaults.clone());
        seat.acl |= !intent.source_ranges.is_empty();
        seat.pool_crd = case.site.pool_crd.clone().or(seat.pool_crd);
        seat.retain = out.asks_to_retain(&intent).unwrap_or(seat.retain);
        if seat.retain {
            intent.deletion_policy = DeletionPolicy::Retain;
        }
        let contested = case.vendor_holds && goal == Goal::Serve;
        let mut ask = self.ask(case, seat, intent, goal);
        ask.held |= out.blind || contested;
        out.seat = Some(ask.seat.clone());
        let slot = self.slot(case, ask, out);
        let comeback = contested.then(|| Reason::VendorControlled.because(COMEBACK));
        let problem =
            comeback.or(forbidden).or(out.problem.take()).or(invalid).or_else(|| case.ignored_edit(&slot));
        out.problem = problem.filter(|_| goal.stays());
        out.slot = Some(slot);
    }

    /// A Service that is deleted before its release is done has still asked to keep its instance serving.
    fn goal(&self, case: &Case<'_>, forbidden: bool) -> Goal {
        let releases_all = self.context.config.mode == Mode::Release;
        if case.reading.intent.release || (releases_all && !case.site.leaving) {
            Goal::Release
        } else if case.site.leaving {
            Goal::Leave
        } else if forbidden {
            Goal::Maintain
        } else {
            Goal::Serve
        }
    }
}

impl Case<'_> {
    fn last_valid_intent<'a>(&'a self, out: &'a Projected) -> Option<&'a Intent> {
        // The intent of a claim that was leaving, or blind, may never have been valid.
        let was_valid = |ask: &&Ask| ask.goal.stays() && !(ask.held && ask.intent.listeners.is_empty());
        let published = self.published.map(|slot| &*slot.ask).filter(was_valid).map(|ask| &*ask.intent);
        let binding = out.binding.as_ref().filter(|binding| binding.spec.service.uid == self.who.uid);
        published.or(binding.map(|binding| &binding.spec.intent))
    }

    /// What is to be in force now, with what is still to be undone of `earlier`.
    fn intent_after(&self, earlier: Option<&Intent>, invalid: bool, seat: &Seat) -> Intent {
        let read = &self.reading.intent;
        let mut intent = match earlier {
            Some(earlier) if invalid => earlier.following(read),
            // With nothing valid to go by, the claim keeps what it has and no more.
            None if invalid => Intent { listeners: Vec::new(), ..read.clone() },
            _ => read.clone(),
        };
        intent.instance = seat.placement.clone();
        if let Some(earlier) = earlier {
            intent.succeed(earlier);
        }
        let carried_out = |slot: &Slot| {
            !slot.ask.held
                && slot.ask.goal == Goal::Serve
                && slot.report.as_deref().is_some_and(Report::is_success)
        };
        if self.published.is_some_and(|slot| *slot.ask.intent == intent && carried_out(slot)) {
            intent.settle();
        }
        intent
    }

    /// A mistyped or refused ID can be corrected, since nothing was made for it.
    pub(super) fn may_move(&self, seat: &Seat) -> bool {
        let refused = self.published.is_some_and(|slot| {
            let Some(Report::Planned { verdict, .. }) = slot.report.as_deref() else { return false };
            slot.history.is_empty()
                && verdict.problem.as_ref().is_some_and(|problem| problem.reason != Reason::Provisioning)
        });
        let edited = self.reading.intent.instance.id != seat.placement.id
            && self.reading.errors.is_empty()
            && !self.reading.awaits_id;
        let ordinary = !(self.site.leaving
            || self.vendor_holds
            || self.reading.intent.release
            || self.site.problem.is_some());
        seat.placement.id.is_some() && refused && edited && ordinary
    }

    fn ignored_edit(&self, slot: &Slot) -> Option<Problem> {
        let (seat, asked) = (&slot.ask.seat, &self.reading.intent.instance);
        let kept = if self.site.provider.as_ref().is_some_and(|name| *name != seat.provider) {
            format!("provider {}", seat.provider)
        } else if asked.share_group == seat.placement.share_group && self.means_the_same_instance(slot) {
            return None;
        } else if let Some(id) = &seat.placement.id {
            format!("instance {id}")
        } else if let Some(group) = &seat.placement.share_group {
            format!("share group {group}")
        } else {
            "an instance of its own".to_owned()
        };
        let message = format!(
            "the Service is bound to {kept}; an edit to its provider, share group or instance ID is ignored"
        );
        Some(Reason::ImmutableOption.because(message))
    }

    fn means_the_same_instance(&self, slot: &Slot) -> bool {
        let (intent, bound, known) = (&self.reading.intent, &slot.ask.seat.placement, &slot.history.instance);
        match (&intent.instance.id, &bound.id) {
            (Some(asked), Some(bound)) => asked == bound,
            // Our own note of the ID lags behind an instance that is being made.
            (Some(asked), None) => {
                let lags = known.is_none() || intent.recreate_if_lost;
                known.as_ref() == Some(asked) || (lags && self.dialect.predecessor.id_annotation.is_some())
            }
            // A PoolService that came back bare is no edit.
            (None, Some(_)) => bound.inherited || self.reading.awaits_id,
            (None, None) => !self.reading.awaits_id,
        }
    }
}
