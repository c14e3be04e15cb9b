//! What a Service that has nothing yet makes of what other Services of its name have left.

use fairlead_api::{Assignment, MoveNumber, MovePhase, names};
use fairlead_model::{DeletionPolicy, Digest, Exposure, Ownership, Problem, Reason, some_of};
use kube::ResourceExt;

use super::{Holder, Recovery, Trace};
use crate::{
    clients::InstanceRecord,
    cluster::ServiceView,
    projection::{Target, edits::Fit, view::View},
};

impl Recovery<'_> {
    /// Returns the targets to have in place of `blank`, which has neither a binding nor a trace.
    pub fn meet_namesakes(&self, blank: Target) -> Vec<Target> {
        // A pool that is added to a Service may be one whose binding was lost.
        if blank.pool.is_some()
            && self.service.has_finalizer(names::FINALIZER)
            && let Some(wait) = self.wait_for_own(std::slice::from_ref(&blank))
        {
            return vec![Target { wait: Some(wait), ..blank }];
        }
        let view = View::new(self.service, self.around, &blank, blank.provider.as_deref());
        let Some(view) = view.ok().filter(|view| !view.asks_for_its_release) else { return vec![blank] };
        if let Some(wait) = self.wait_for_namesakes(&view) {
            return vec![Target { wait: Some(wait), ..blank.clone() }];
        }
        let mut found = self.namesakes(&blank);
        // A regional backend group is on no instance. It is for the one that the Service names.
        let named = view.reading.spec.instance.id.as_ref();
        let named = named.and_then(|id| self.inventories.instance(&view.provider.name_any(), id));
        for (_, trace) in found.iter_mut().filter(|(_, trace)| trace.holder == Holder::Earlier) {
            trace.instance = trace.instance.take().or(named.clone());
        }
        self.add_namesakes_by_name(&view, &mut found);
        let of = |holder| found.iter().filter(move |(_, trace)| trace.holder == holder);
        let earlier = of(Holder::Earlier).filter(|(_, trace)| trace.instance.is_some());
        let outcome = match (earlier.clone().next(), view.reading.spec.take_over) {
            (Some(_), false) => Err(previous_owner(earlier.map(|(_, trace)| trace))),
            (Some(_), true) => self.take_over(&blank, earlier),
            (None, true) => self.take_back(&view, of(Holder::Released).chain(of(Holder::Earlier))),
            (None, false) => Ok(Vec::new()),
        };
        let outcome = match outcome {
            Ok(none) if none.is_empty() => {
                self.reclaim(&view, of(Holder::Retained).cloned().collect()).map(|target| vec![target])
            }
            outcome => outcome,
        };
        outcome.unwrap_or_else(|problem| vec![Target { problem: Some(problem), ..blank.clone() }])
    }

    /// Whether an earlier Service of this name has something that `target`, which has nothing, does not cover.
    pub fn has_overlooked_a_namesake(&self, target: &Target) -> bool {
        self.namesakes(target)
            .iter()
            .any(|(_, trace)| trace.holder == Holder::Earlier && trace.instance.is_some())
    }

    /// Whether an earlier Service of this name serves on just the instance that this one asks for.
    pub(super) fn asks_for_a_namesakes(&self, view: &View<'_>) -> bool {
        let mut found = self.namesakes(view.target);
        found.retain(|(_, trace)| trace.holder == Holder::Earlier && trace.may_have_clients());
        found.iter().any(|it| self.claim(&self.candidate(view.target, it, true)).is_exact())
    }

    /// For a Service that goes before its take-over has begun, as when its share group is full. An earlier Service
    /// may have left something that is on no instance, such as a regional backend group.
    pub fn targets_for_namesakes_leftovers(&self, provider: &str) -> Vec<Target> {
        let blank = Target::default();
        if self.service.is_live()
            || !self.service.has_finalizer(names::FINALIZER)
            || !View::new(self.service, self.around, &blank, Some(provider))
                .is_ok_and(|it| it.reading.spec.take_over)
        {
            return Vec::new();
        }
        let mut found = self.namesakes(&blank);
        found.retain(|(_, trace)| trace.holder == Holder::Earlier);
        let traces: Vec<_> = found.into_iter().map(|(_, trace)| trace).collect();
        if traces.iter().any(|trace| trace.instance.is_some()) {
            Vec::new()
        } else {
            self.targets_for(traces)
        }
    }

    fn namesakes(&self, target: &Target) -> Vec<(MoveNumber, Trace)> {
        let numbers = MoveNumber::all().take(if target.pool.is_some() { 1 } else { usize::MAX });
        let traces = |number| {
            self.inventories
                .traces(self.subject(target.pool.as_deref(), number))
                .into_iter()
                .map(move |trace| (number, trace))
        };
        numbers.flat_map(traces).collect()
    }

    fn candidate(
        &self,
        blank: &Target,
        (move_number, trace): &(MoveNumber, Trace),
        is_alone: bool,
    ) -> Target {
        let mut target =
            Target { move_number: *move_number, predecessor: trace.earlier_owner, ..blank.clone() };
        target.assignment = self.assignment(&target, trace, is_alone);
        Target { trace: Some(trace.clone()), ..target }
    }

    /// A take-over covers all that one earlier Service had, and nothing of any other.
    fn take_over<'t>(
        &self,
        blank: &Target,
        earlier: impl Iterator<Item = &'t (MoveNumber, Trace)> + Clone,
    ) -> Result<Vec<Target>, Problem> {
        let is_alone = earlier.clone().count() == 1;
        let mut candidates: Vec<_> = earlier.map(|found| self.candidate(blank, found, is_alone)).collect();
        let Some(best) = self.strongest(&candidates.iter().collect::<Vec<_>>())? else {
            return Ok(Vec::new());
        };
        let mut targets = vec![candidates.swap_remove(best)];
        for other in candidates {
            let is_the_same_owner = [other.predecessor, targets[0].predecessor].contains(&Some(Digest::MIN))
                || other.predecessor == targets[0].predecessor;
            if is_the_same_owner && targets.iter().all(|it| it.move_number != other.move_number) {
                targets.push(other);
            }
        }
        Ok(targets)
    }

    /// What was released bears no owner tag, so the Service gets only what it asks for. The trace says where that
    /// is, and the binding is otherwise like a new one.
    fn take_back<'t>(
        &self,
        view: &View<'_>,
        released: impl Iterator<Item = &'t (MoveNumber, Trace)>,
    ) -> Result<Vec<Target>, Problem> {
        let mut candidates: Vec<_> = released.map(|found| self.candidate(view.target, found, true)).collect();
        candidates.retain(|it| {
            it.trace.as_ref().is_some_and(|trace| trace.instance.is_none())
                || crate::projection::moves::fit(self.service, self.around, it) > Fit::No
        });
        let best = self.strongest(&candidates.iter().collect::<Vec<_>>())?;
        let unassigned = |mut target: Target| {
            // A binding of the provider that the Service asks for would never find what only another provider has.
            let is_out_of_reach =
                |it: &Trace| it.instance.is_none() && !it.providers.contains(&view.provider.name_any());
            if target.trace.as_ref().is_some_and(is_out_of_reach) {
                (target.moving.phase, target.is_leaving) = (MovePhase::Leaving, true);
                return target;
            }
            target.found = target
                .assignment
                .take()
                .filter(|_| target.trace.as_ref().is_some_and(|it| it.instance.is_some()));
            target
        };
        Ok(Vec::from_iter(best.map(|index| unassigned(candidates.swap_remove(index)))))
    }

    /// A Service that retains its instance gets back what its namesake, or its share group, retained.
    fn reclaim(&self, view: &View<'_>, mut retained: Vec<(MoveNumber, Trace)>) -> Result<Target, Problem> {
        let (spec, blank) = (&view.reading.spec, view.target.clone());
        if let Some(id) = &spec.instance.id {
            // Under the name that it was retained with, the instance needs no grant.
            let named = retained.iter().find(|(_, trace)| trace.instance_id() == Some(id));
            return Ok(Target { move_number: named.map(|(number, _)| *number).unwrap_or_default(), ..blank });
        }
        let all = some_of(retained.iter().filter_map(|(_, trace)| trace.instance_id()));
        if spec.instance.share_group.is_some() {
            retained = self.retained_by_share_group(view);
        }
        let (asked, provider) = (spec.exposure.unwrap_or(Exposure::Public), view.provider.name_any());
        let is_suitable = |record: &InstanceRecord| {
            spec.deletion_policy == DeletionPolicy::Retain
                && (record.exposure == asked || asked == Exposure::Public)
                && record.listeners.is_empty()
                && record.parts.is_empty()
                && self.inventories.is_usable(&provider, &record.id)
        };
        let records =
            retained.iter().filter_map(|(number, trace)| Some((*number, trace.instance.as_deref()?)));
        let mut suitable: Vec<_> = records.filter(|(_, record)| is_suitable(record)).collect();
        if suitable.iter().any(|(_, record)| record.exposure == asked) {
            suitable.retain(|(_, record)| record.exposure == asked);
        }
        match suitable[..] {
            [] if all.is_empty() => Ok(blank),
            [] => Ok(Target { advice: Some(left_unused(&all)), ..blank }),
            [(move_number, record)] => {
                let stays_private = record.exposure == Exposure::Private;
                Ok(Target { move_number, retained_instance: Some(record.id.clone()), stays_private, ..blank })
            }
            _ => Err(several_retained(&some_of(suitable.iter().map(|(_, record)| &record.id)))),
        }
    }

    /// Empty if the share group has an instance again, or chooses among several. A group that spans namespaces gives
    /// an address back only to the namespace that retained it.
    fn retained_by_share_group(&self, view: &View<'_>) -> Vec<(MoveNumber, Trace)> {
        let (assignment, namespace): (Assignment, _) =
            (view.asked_assignment(), self.service.namespace().unwrap_or_default());
        let subject = assignment
            .share_group_subject(&namespace)
            .filter(|_| crate::policy::placing_group(&view.provider.spec, &assignment).is_none());
        let traces = subject.map(|subject| self.inventories.traces(subject)).unwrap_or_default();
        if traces.iter().any(|trace| trace.holder >= Holder::Earlier && trace.instance.is_some()) {
            return Vec::new();
        }
        let is_of_this_namespace =
            |trace: &Trace| match trace.instance.as_ref().map(|record| &record.ownership) {
                Some(Ownership::Retained { namespace: by, .. }) => {
                    !assignment.spans_namespaces || *by == Some(Digest::of(&[&namespace]))
                }
                _ => false,
            };
        traces.into_iter().filter(is_of_this_namespace).map(|trace| (MoveNumber::default(), trace)).collect()
    }
}

fn previous_owner<'t>(traces: impl Iterator<Item = &'t Trace>) -> Problem {
    Reason::PreviousOwner.because(format!(
        "an earlier Service of this name is on instance {}; once that Service is gone, set {}",
        some_of(traces.filter_map(Trace::instance_id)),
        names::TAKE_OVER
    ))
}

fn left_unused(retained: &str) -> Problem {
    Reason::Retained.because(format!(
        "an earlier Service of this name retained {retained}, and this one gets another instance"
    ))
}

fn several_retained(instances: &str) -> Problem {
    Reason::AmbiguousInstance.because(format!(
        "earlier Services of this name retained the instances {instances}; \
         name one with fairlead.dev/instance-id, or delete the others"
    ))
}
