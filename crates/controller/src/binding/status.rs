//! Turns the outcome of a pass into a binding's status.

use fairlead_api::{
    BackendCounts, BindingStatus, Phase, RefusedListener,
    names::{ACCEPTED, READY, SERVING},
};
use fairlead_model::{Basis, DeletionPolicy, Exposure, Outcome, Problem, Reason, Undo, some_of};

use super::{admitted::AdmittedBinding, life::Life};
use crate::{
    conditions::{self, Stamp, State},
    instance::Planned,
};

pub fn set_conditions(
    status: &mut BindingStatus,
    binding: &AdmittedBinding,
    ready: &State,
    outcome: Option<&Outcome>,
    stamp: Stamp,
) {
    if binding.life.goal().stays() {
        let warning =
            conditions::joined(binding.warning.iter().chain(outcome.iter().flat_map(|it| &it.warnings)));
        let accepted = State::accepted(binding.problem.as_ref(), warning.as_deref());
        // Only a finished plan has all the warnings. Dropping them meanwhile would make the condition flap.
        let shown = conditions::find(&status.conditions, ACCEPTED);
        let has_warned = shown.is_some_and(|it| {
            it.observed_generation == stamp.generation && it.reason == Reason::Ignored.name()
        });
        if outcome.is_some() || binding.problem.is_some() || !has_warned {
            conditions::set(&mut status.conditions, ACCEPTED, &accepted, stamp);
        }
        let ports = binding
            .spec
            .listeners
            .iter()
            .map(|listener| format!("{}/{}", listener.key().numbers(), listener.protocol));
        status.ports = ports.collect::<Vec<_>>().join(",");
    }
    conditions::set(&mut status.conditions, READY, ready, stamp);
}

/// Sets `Serving` once. A condition that turned true and then false again would get a new transition time in every pass.
pub fn set_serving(status: &mut BindingStatus, serving: Option<&State>, stamp: Stamp) {
    if status.conditions.is_empty() {
        return;
    }
    let served = || conditions::find(&status.conditions, SERVING).is_some_and(|it| it.status == "True");
    if serving.map_or_else(served, |it| it.is_true) && !status.has_an_open_address() {
        let problem = Reason::NoAddress.because("the Service has no address that clients could use");
        conditions::set(&mut status.conditions, SERVING, &problem.into(), stamp);
    } else if let Some(serving) = serving {
        conditions::set(&mut status.conditions, SERVING, serving, stamp);
    }
}

pub fn give_up_addresses(status: &mut BindingStatus, binding: &AdmittedBinding, phase: Phase) {
    status.phase = Some(phase);
    status.was_shown |= status.has_had_an_address() && !binding.was_never_shown();
    status.conditions.retain(|condition| condition.type_ != SERVING);
    status.instance_id = None;
    status.exposure = None;
    status.addresses.clear();
    status.former_addresses.clear();
    status.hostname = None;
    status.open_ports = None;
    status.zones.clear();
}

/// Copies what the pass found in the cloud into the status.
pub fn record(status: &mut BindingStatus, binding: &AdmittedBinding, planned: &Planned) {
    let outcome = &planned.outcome;
    let is_done = !binding.is_read_only() && outcome.problem.is_none();
    match binding.life {
        Life::Deleting if is_done => {
            let was_taken_over_by_id = binding.spec.take_over
                && binding.spec.instance.id.is_some()
                && binding.object.stage().is_bound();
            status.instance_deleted = was_taken_over_by_id && outcome.found.is_none();
            give_up_addresses(status, binding, Phase::Deleted);
        }
        Life::Releasing if is_done => status.phase = Some(Phase::Released),
        Life::Preview => {
            let is_harmless = planned.problem.as_ref().is_none_or(|problem| problem.reason.lets_take_over());
            status.phase =
                Some(if is_harmless && !binding.is_paused { Phase::Adoptable } else { Phase::Unbound });
        }
        Life::Serving | Life::Restricted => {
            record_addresses(status, binding, outcome);
            let is_bound =
                matches!(status.phase, Some(Phase::Bound | Phase::Deleting)) || !status.history().is_empty();
            status.phase = Some(if is_bound { Phase::Bound } else { Phase::Unbound });
            status.taken_over =
                binding.spec.take_over && (status.taken_over || has_taken_over(binding, outcome));
            let mut applied = binding.applied.clone();
            if is_done && binding.life == Life::Serving {
                applied.undo = Undo::default();
            }
            // What a paused binding asks for has not been applied.
            if is_bound && (!binding.is_paused || status.applied.is_none()) {
                status.applied = Some(applied);
            }
            status.refused_listeners = refused_listeners(binding, outcome);
            let is_refused = outcome.problem.as_ref().is_some_and(|it| it.reason.is_about_the_instance());
            status.listeners_at_refusal = (binding.is_placed && is_refused)
                .then(|| outcome.listener_count.try_into().unwrap_or(u16::MAX));
            let count = |count: usize| count.try_into().unwrap_or(i32::MAX);
            status.backends =
                Some(BackendCounts { wanted: count(outcome.wanted), registered: count(outcome.registered) });
            if !binding.is_paused || status.groups.is_empty() {
                status.groups =
                    outcome.groups.iter().map(|(port, id)| (port.to_string(), id.clone())).collect();
            }
        }
        Life::Deleting
        | Life::Releasing
        | Life::Frozen
        | Life::Outdated
        | Life::Finished
        | Life::Abandoned => {}
    }
}

fn refused_listeners(binding: &AdmittedBinding, outcome: &Outcome) -> Vec<RefusedListener> {
    let generation = binding.object.metadata.generation.unwrap_or_default();
    let refusals = outcome.refused_successors.iter();
    refusals
        .map(|(port, problem)| RefusedListener {
            port: port.to_string(),
            generation,
            error: problem.clone().into(),
        })
        .collect()
}

/// Whether the pass has written all the owner tags of a take-over. Where the cloud hides tags, they would otherwise be
/// written again after each read.
fn has_taken_over(binding: &AdmittedBinding, outcome: &Outcome) -> bool {
    let reason = outcome.problem.as_ref().map(|problem| problem.reason);
    if binding.is_read_only() {
        return false;
    }
    if binding.is_restored() {
        // The planner retags a restored Service's resources before it decides whether the instance admits the Service.
        let is_changeable = !matches!(reason, Some(Reason::Provisioning | Reason::InstanceUnusable));
        return outcome.instance.is_some() || (outcome.found.is_some() && is_changeable);
    }
    match reason {
        Some(Reason::TakeOverBlocked | Reason::CloudRefused | Reason::InstanceUnusable) => false,
        Some(reason) if reason.is_about_capacity() => outcome.found.is_some(),
        _ => outcome.instance.is_some(),
    }
}

fn record_addresses(status: &mut BindingStatus, binding: &AdmittedBinding, outcome: &Outcome) {
    if outcome.instance.is_some() && outcome.instance != status.instance_id {
        status.instance_id.clone_from(&outcome.instance);
        status.exposure = None;
    }
    // A binding that replaces a lost one inherits our address, and must withdraw it if it gets none of its ports.
    let is_shut_out = outcome.problem.as_ref().is_some_and(|it| it.reason.keeps_a_newcomer_out());
    let may_be_anothers_address = binding.spec.take_over && !outcome.is_outside_its_share_group;
    if is_shut_out && !may_be_anothers_address && status.has_had_an_address() && status.instance_id.is_none()
    {
        status.instance_id.clone_from(&outcome.found);
    }
    // An instance has its exposure even if no port ever opens on it, unless its public address may be yet to come.
    if !binding.capabilities.separate_address || outcome.exposure == Some(Exposure::Public) {
        status.exposure = status.exposure.or(outcome.exposure);
    }
    if !outcome.addresses.is_empty() {
        // An EIP that someone binds or unbinds later must not look like a reason to move the Service.
        let earlier = if binding.capabilities.exposure_is_editable { None } else { status.exposure };
        status.exposure = earlier.or(outcome.exposure);
        status.open_ports = Some(outcome.open_ports.iter().map(ToString::to_string).collect());
        status.addresses.clone_from(&outcome.addresses);
        status.hostname.clone_from(&outcome.hostname);
        status.zones.clone_from(&outcome.zones);
        status.former_addresses.clear();
    } else if status.instance_id.is_some() && !binding.is_paused {
        // Withdraw addresses only if we know an instance. Otherwise another controller published them, and
        // they are not ours to take away.
        if !status.addresses.is_empty() {
            status.former_addresses = std::mem::take(&mut status.addresses);
        }
        status.hostname = None;
        status.zones.clear();
    }
    // A binding that keeps the cloud's options asks for nothing new, so its share group has not refused it.
    // A placed member keeps its place, since it would otherwise be placed again and get another address.
    let may_be_dismissed = !binding.is_paused && !binding.is_placed && binding.basis() != Basis::Cloud;
    if outcome.is_outside_its_share_group && may_be_dismissed {
        status.former_addresses.clear();
    }
}

pub fn readiness(binding: &AdmittedBinding, planned: &Planned) -> State {
    let Planned { outcome, withheld, problem } = planned;
    let paused = |message: &str| Reason::Paused.because(message).into();
    let rule = &binding.spec.backends;
    match (problem, binding.life) {
        (_, life) if life != Life::Preview && !withheld.is_empty() => {
            paused(&format!("paused; waiting to {}", some_of(withheld)))
        }
        (Some(problem), Life::Preview) if !problem.reason.lets_take_over() => problem.clone().into(),
        (_, Life::Preview) if binding.is_paused => {
            paused("the take-over is possible, and waits for the pause to end")
        }
        (_, Life::Preview) => {
            Reason::Provisioning.because("the take-over is possible, and is about to begin").into()
        }
        (Some(Problem { reason: Reason::BackendsRefused, message }), _)
            if outcome.registered > 0 && !outcome.addresses.is_empty() =>
        {
            State::yes(Reason::BackendsRefused, message)
        }
        (Some(problem), _) => problem.clone().into(),
        (None, Life::Deleting | Life::Releasing) if binding.is_paused => paused("paused; the teardown waits"),
        (None, Life::Deleting | Life::Releasing) => {
            Reason::Deleted.because(last_word(binding, outcome)).into()
        }
        (None, _) if binding.is_paused => State::yes(Reason::Paused, "paused; the cloud matches the Service"),
        (None, _) if outcome.wanted == 0 && rule.chooses_nodes_by_label_alone() => {
            let labels = rule.node_labels.iter().map(|(key, value)| format!("{key}={value}"));
            State::yes(Reason::NoNodesMatch, format!("no eligible node has the labels {}", some_of(labels)))
        }
        (None, _) if outcome.addresses.is_empty() => {
            State::yes(Reason::Ready, format!("instance {} has no open port", some_of(&outcome.instance)))
        }
        (None, _) => State::yes(
            Reason::Ready,
            format!(
                "instance {} has the address {}",
                some_of(&outcome.instance),
                outcome.hostname.clone().unwrap_or_else(|| some_of(&outcome.addresses))
            ),
        ),
    }
}

fn last_word(binding: &AdmittedBinding, outcome: &Outcome) -> String {
    let owner = &binding.owner;
    match &outcome.found {
        _ if binding.life == Life::Releasing => {
            format!("{owner} is released; its load balancer goes on serving")
        }
        Some(id) if binding.object.has_left_its_instance() => {
            format!("the Service has left instance {id}")
        }
        Some(id) if binding.spec.deletion_policy == DeletionPolicy::Retain => {
            format!("{owner} is done with its load balancer; instance {id} is retained")
        }
        _ => format!("{owner} is done with its load balancer"),
    }
}
