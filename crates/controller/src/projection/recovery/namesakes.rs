//! What a Service that has nothing yet makes of what other Services of its name have left.

use std::time::Duration;

use fairlead_api::{Assignment, MoveNumber, MovePhase, names};
use fairlead_model::{DeletionPolicy, Digest, Exposure, Ownership, Problem, Reason, some_of};
use kube::ResourceExt;

use super::{
    assignment::assignment,
    by_name::add_namesakes_by_name,
    phases::{claim, strongest},
    search::Recovery,
    waiting::{providers_with_an_inventory, wait_for_own},
};
use crate::{
    clients::{InstanceRecord, Wait, Waits},
    cluster::ServiceView,
    policy,
    projection::{
        edits::{Fit, fit_of},
        target::Target,
        trace::{Holder, Trace},
        view::View,
    },
};

/// Returns the targets to have in place of `blank`, which has neither a binding nor a trace.
pub fn meet_namesakes(recovery: &Recovery<'_>, blank: Target) -> Vec<Target> {
    // A pool that is added to a Service may be one whose binding was lost.
    if blank.pool.is_some()
        && recovery.service.has_finalizer(names::FINALIZER)
        && let Some(wait) = wait_for_own(recovery, std::slice::from_ref(&blank))
    {
        return vec![Target { wait: Some(wait), ..blank }];
    }
    let view = View::new(recovery.service, recovery.around, &blank, blank.provider.as_deref());
    let Some(view) = view.ok().filter(|view| !view.asks_for_its_release) else { return vec![blank] };
    if let Some(wait) = wait_for_namesakes(recovery, &view) {
        return vec![Target { wait: Some(wait), ..blank.clone() }];
    }
    let mut found = namesakes(recovery, &blank);
    // A regional backend group is on no instance. It is for the one that the Service names.
    let named = view.reading.spec.instance.id.as_ref();
    let named = named.and_then(|id| recovery.inventories.instance(&view.provider.name_any(), id));
    for (_, trace) in found.iter_mut().filter(|(_, trace)| trace.holder == Holder::Earlier) {
        trace.instance = trace.instance.take().or(named.clone());
    }
    add_namesakes_by_name(recovery, &view, &mut found);
    let of = |holder| found.iter().filter(move |(_, trace)| trace.holder == holder);
    let earlier = of(Holder::Earlier).filter(|(_, trace)| trace.instance.is_some());
    let outcome = match (earlier.clone().next(), view.reading.spec.take_over) {
        (Some(_), false) => Err(previous_owner(earlier.map(|(_, trace)| trace))),
        (Some(_), true) => take_over(recovery, &blank, earlier),
        (None, true) => take_back(recovery, &view, of(Holder::Released).chain(of(Holder::Earlier))),
        // Once the Service has a binding with this number, a take-over could no longer make one for the leftover.
        (None, false) => match of(Holder::Earlier).find(|(_, trace)| is_out_of_reach(&view, trace)) {
            Some((_, trace)) => Err(previous_owner_elsewhere(trace)),
            None => Ok(Vec::new()),
        },
    };
    let outcome = match outcome {
        Ok(none) if none.is_empty() => {
            reclaim(recovery, &view, of(Holder::Retained).cloned().collect()).map(|target| vec![target])
        }
        outcome => outcome,
    };
    outcome.unwrap_or_else(|problem| vec![Target { problem: Some(problem), ..blank.clone() }])
}

/// Whether an earlier Service of this name has something that `target`, which has nothing, does not cover.
pub fn has_overlooked_a_namesake(recovery: &Recovery<'_>, target: &Target) -> bool {
    namesakes(recovery, target)
        .iter()
        .any(|(_, trace)| trace.holder == Holder::Earlier && trace.instance.is_some())
}

/// Whether an earlier Service of this name serves on just the instance that this one asks for.
fn asks_for_a_namesakes(recovery: &Recovery<'_>, view: &View<'_>) -> bool {
    let mut found = namesakes(recovery, view.target);
    found.retain(|(_, trace)| trace.holder == Holder::Earlier && trace.may_have_clients());
    found.iter().any(|it| claim(recovery, &candidate(recovery, view.target, it, true)).is_exact())
}

/// For a Service that goes before its take-over has begun, as when its share group is full. An earlier Service
/// may have left something that is on no instance, such as a regional backend group.
pub fn targets_for_namesakes_leftovers(recovery: &Recovery<'_>, provider: &str) -> Vec<Target> {
    let blank = Target::default();
    if recovery.service.is_live()
        || !recovery.service.has_finalizer(names::FINALIZER)
        || !View::new(recovery.service, recovery.around, &blank, Some(provider))
            .is_ok_and(|it| it.reading.spec.take_over)
    {
        return Vec::new();
    }
    let mut found = namesakes(recovery, &blank);
    found.retain(|(_, trace)| trace.holder == Holder::Earlier);
    let traces: Vec<_> = found.into_iter().map(|(_, trace)| trace).collect();
    if traces.iter().any(|trace| trace.instance.is_some()) {
        Vec::new()
    } else {
        recovery.targets_for(traces)
    }
}

fn namesakes(recovery: &Recovery<'_>, target: &Target) -> Vec<(MoveNumber, Trace)> {
    let numbers = MoveNumber::all().take(if target.pool.is_some() { 1 } else { usize::MAX });
    let traces = |number| {
        let subject = recovery.subject(target.pool.as_deref(), number);
        let mut traces = recovery.inventories.traces(subject);
        // An ACL is made before any listener, so it may be all that there is to take over.
        if traces.is_empty() && recovery.service.annotation(names::TAKE_OVER).is_some() {
            traces.extend(recovery.inventories.named_acl(subject));
        }
        traces.into_iter().map(move |trace| (number, trace))
    };
    numbers.flat_map(traces).collect()
}

fn candidate(
    recovery: &Recovery<'_>,
    blank: &Target,
    (move_number, trace): &(MoveNumber, Trace),
    is_alone: bool,
) -> Target {
    let mut target = Target { move_number: *move_number, predecessor: trace.earlier_owner, ..blank.clone() };
    target.assignment = assignment(recovery, &target, trace, is_alone);
    Target { trace: Some(trace.clone()), ..target }
}

/// A take-over covers all that one earlier Service had, and nothing of any other.
fn take_over<'t>(
    recovery: &Recovery<'_>,
    blank: &Target,
    earlier: impl Iterator<Item = &'t (MoveNumber, Trace)> + Clone,
) -> Result<Vec<Target>, Problem> {
    let is_alone = earlier.clone().count() == 1;
    let mut candidates: Vec<_> = earlier.map(|found| candidate(recovery, blank, found, is_alone)).collect();
    let Some(best) = strongest(recovery, &candidates.iter().collect::<Vec<_>>())? else {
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
    // If one binding is lost before it has retagged its instance, any of the others must lead to that instance.
    let known = targets.iter().find_map(|it| it.predecessor.filter(|owner| *owner != Digest::MIN));
    for target in &mut targets {
        target.predecessor = known.or(target.predecessor);
    }
    Ok(targets)
}

/// What was released bears no owner tag, so the Service gets only what it asks for. The trace says where that
/// is, and the binding is otherwise like a new one.
fn take_back<'t>(
    recovery: &Recovery<'_>,
    view: &View<'_>,
    released: impl Iterator<Item = &'t (MoveNumber, Trace)>,
) -> Result<Vec<Target>, Problem> {
    let mut candidates: Vec<_> =
        released.map(|found| candidate(recovery, view.target, found, true)).collect();
    candidates.retain(|it| {
        it.trace.as_ref().is_some_and(|trace| trace.instance.is_none())
            || fit_of(recovery.service, recovery.around, it) > Fit::No
    });
    let best = strongest(recovery, &candidates.iter().collect::<Vec<_>>())?;
    let unassigned = |mut target: Target| {
        if target.trace.as_ref().is_some_and(|trace| is_out_of_reach(view, trace)) {
            (target.moving.phase, target.is_leaving) = (MovePhase::Leaving, true);
            return target;
        }
        let assignment = target.assignment.take();
        if target.trace.as_ref().is_some_and(|it| it.instance.is_some()) {
            target.found = assignment;
        }
        target
    };
    Ok(Vec::from_iter(best.map(|index| unassigned(candidates.swap_remove(index)))))
}

/// A binding of the provider that the Service asks for would never find what only another provider has.
fn is_out_of_reach(view: &View<'_>, trace: &Trace) -> bool {
    trace.instance.is_none() && !trace.providers.contains(&view.provider.name_any())
}

/// A Service that retains its instance gets back what its namesake, or its share group, retained.
fn reclaim(
    recovery: &Recovery<'_>,
    view: &View<'_>,
    mut retained: Vec<(MoveNumber, Trace)>,
) -> Result<Target, Problem> {
    let (spec, blank) = (&view.reading.spec, view.target.clone());
    if let Some(id) = &spec.instance.id {
        // Under the name that it was retained with, the instance needs no grant.
        let named = retained.iter().find(|(_, trace)| trace.instance_id() == Some(id));
        return Ok(Target { move_number: named.map(|(number, _)| *number).unwrap_or_default(), ..blank });
    }
    let all = some_of(retained.iter().filter_map(|(_, trace)| trace.instance_id()));
    if spec.instance.share_group.is_some() {
        retained = retained_by_share_group(recovery, view);
    }
    let (asked, provider) = (spec.exposure.unwrap_or(Exposure::Public), view.provider.name_any());
    let is_suitable = |record: &InstanceRecord| {
        spec.deletion_policy == DeletionPolicy::Retain
            && (record.exposure == asked || asked == Exposure::Public)
            && record.listeners.is_empty()
            && record.parts.is_empty()
            && recovery.inventories.is_usable(&provider, &record.id)
    };
    let records = retained.iter().filter_map(|(number, trace)| Some((*number, trace.instance.as_deref()?)));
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
fn retained_by_share_group(recovery: &Recovery<'_>, view: &View<'_>) -> Vec<(MoveNumber, Trace)> {
    let (assignment, namespace): (Assignment, _) =
        (view.asked_assignment(), recovery.service.namespace().unwrap_or_default());
    if policy::placing_group(&view.provider.spec, &assignment).is_some() {
        return Vec::new();
    }
    let subject = assignment.share_group_subject(&namespace);
    let traces = subject.map(|subject| recovery.inventories.traces(subject)).unwrap_or_default();
    if traces.iter().any(|trace| trace.holder >= Holder::Earlier && trace.instance.is_some()) {
        return Vec::new();
    }
    let is_of_this_namespace = |trace: &Trace| match trace.instance.as_ref().map(|record| &record.ownership) {
        Some(Ownership::Retained { namespace: by, .. }) => {
            !assignment.spans_namespaces || *by == Some(Digest::of(&[&namespace]))
        }
        _ => false,
    };
    traces.into_iter().filter(is_of_this_namespace).map(|trace| (MoveNumber::default(), trace)).collect()
}

fn previous_owner<'t>(traces: impl Iterator<Item = &'t Trace>) -> Problem {
    Reason::PreviousOwner.because(format!(
        "an earlier Service of this name is on instance {}; once that Service is gone, set {}",
        some_of(traces.filter_map(Trace::instance_id)),
        names::TAKE_OVER
    ))
}

fn previous_owner_elsewhere(trace: &Trace) -> Problem {
    Reason::PreviousOwner.because(format!(
        "an earlier Service of this name has left orphans at provider {}; once that Service is gone, set {}",
        some_of(&trace.providers),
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

/// For what bears its name. `view` is the Service as the provider that it asks for reads it.
fn wait_for_namesakes(recovery: &Recovery<'_>, view: &View<'_>) -> Option<Wait> {
    let (clients, spec, asked) =
        (recovery.around.clients.as_ref()?, &view.reading.spec, view.provider.name_any());
    let is_restored = spec.take_over && !view.is_held_by_vendor();
    let may_have_moved =
        view.target.pool.is_none() && (is_restored || recovery.service.annotation(names::MOVE).is_some());
    let others = providers_with_an_inventory(recovery).filter(|name| may_have_moved && *name != asked);
    [asked.clone()].into_iter().chain(others).find_map(|name| {
        if is_restored {
            let wait = Waits::of(clients).for_past(&name, Duration::MAX, |_| false)?;
            let is_needless =
                name != asked && wait.problem().is_some() && asks_for_a_namesakes(recovery, view);
            (!is_needless).then_some(wait)
        } else {
            let mut existing = Vec::from_iter(spec.instance.id.clone());
            if may_have_moved {
                let bindings =
                    clients.cluster.bindings.all().into_iter().filter(|it| it.spec.provider == name);
                existing.extend(bindings.filter_map(|it| it.spec.load_balancer.instance.id.clone()));
            }
            Waits::of(clients).for_new_service(&name, &existing)
        }
    })
}
