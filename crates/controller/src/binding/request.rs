//! Turns a binding into what it asks of its instance.

use std::collections::BTreeMap;

use fairlead_api::{MovePhase, names};
use fairlead_model::{DeletionPolicy, InstanceId, ListenerSpec, Port, Problem, Reason};
use kube::ResourceExt;

use super::{admitted::AdmittedBinding, life::Life};
use crate::instance::{Adoption, LastPass, Mode, NameTrust, Past, Placement, Request, RequestId};

pub fn request(id: RequestId, binding: &AdmittedBinding) -> Request {
    let (object, status) = (&binding.object, binding.object.known_status());
    let auto_ports = object.spec.projection.iter().flat_map(|projection| &projection.auto_ports);
    let stage = object.stage();
    // A newcomer to a share group has no claim to its instance, but its teardown must find what it has made there.
    let last_instance =
        if binding.life.goal().stays() { &binding.history.instance } else { &status.instance_id };
    // An invalid Service is not placed again, so it takes its share of the instance that it is on.
    let is_invalid = binding.problem.as_ref().is_some_and(|it| !it.reason.is_about_the_instance());
    Request {
        id,
        uid: object.uid().unwrap_or_default(),
        provider: binding.provider().to_owned(),
        capabilities: binding.capabilities,
        owner: binding.owner.clone(),
        instance_tag: binding.instance_tag,
        spec: binding.spec.clone(),
        goal: binding.life.goal(),
        mode: match (binding.life.writes_to_the_cloud(), binding.is_paused) {
            (true, false) => Mode::Writing,
            (true, true) => Mode::Paused,
            (false, _) => Mode::Observing,
        },
        access: binding.access,
        named: binding.named.clone(),
        last_instance: last_instance.clone(),
        retained_instance: retained_instance(binding),
        history: binding.history.clone(),
        undo: binding.applied.undo.clone(),
        basis: binding.basis(),
        mobility: binding.mobility,
        placement: match (binding.is_placed, object.may_be_placed_again() && !is_invalid) {
            (true, true) => Placement::Tentative,
            (true, false) => Placement::Final,
            (false, _) => Placement::Fixed,
        },
        service_ports: auto_ports.map(|it| (it.port, it.service_port)).collect(),
        was_shown: status.was_shown || status.has_had_an_address(),
        is_arriving: binding.life == Life::Serving && object.move_phase() == MovePhase::Arriving,
        past: Past {
            is_bound: stage.is_bound(),
            is_being_recovered: stage.is_being_recovered(),
            is_resumed: stage.may_have_resources() || binding.is_taking_over_unsearched(),
        },
        last_pass: last_pass(binding),
        adoption: Adoption {
            is_pending: binding.is_taking_over(),
            is_a_restore: binding.is_restored(),
            predecessor: if status.taken_over { None } else { binding.predecessor() },
        },
        name_trust: name_trust(binding),
        reread_trigger: binding.reread_trigger,
    }
}

fn retained_instance(binding: &AdmittedBinding) -> Option<InstanceId> {
    let retains = binding.life == Life::Serving && binding.spec.deletion_policy == DeletionPolicy::Retain;
    if !retains || !binding.history.is_empty() {
        return None;
    }
    binding.object.spec.projection.as_ref()?.retained_instance.clone()
}

fn last_pass(binding: &AdmittedBinding) -> LastPass {
    let status = binding.object.known_status();
    let shows = |reason: Reason| status.conditions.iter().any(|it| it.reason == reason.name());
    // Another problem may be reported in place of the quota. The status then shows only a group with no open port.
    let lacks_a_port =
        status.groups.keys().any(|port| !status.open_ports.iter().flatten().any(|it| it == port));
    LastPass {
        was_unfinished: binding.object.current_condition(names::READY).is_none_or(|it| it.status != "True"),
        found_backends_unhealthy: shows(Reason::BackendsUnhealthy),
        reached_a_quota: shows(Reason::QuotaExceeded) || lacks_a_port,
        refused_successors: refused_successors(binding),
    }
}

/// An attempt to replace a listener closes its port for a moment, so a restart must not repeat one that was refused.
fn refused_successors(binding: &AdmittedBinding) -> BTreeMap<Port, Problem> {
    let status = binding.object.known_status();
    let current = status
        .refused_listeners
        .iter()
        .filter(|it| Some(it.generation) == binding.object.metadata.generation);
    let port_named =
        |name: &str| binding.spec.listeners.iter().map(ListenerSpec::key).find(|it| it.to_string() == name);
    current.filter_map(|it| Some((port_named(&it.port)?, Problem::from(&it.error)))).collect()
}

fn name_trust(binding: &AdmittedBinding) -> NameTrust {
    let (status, ports) = (binding.object.known_status(), binding.spec.listeners.len());
    let served = status.groups.len().min(status.open_ports.as_ref().map_or(0, Vec::len));
    // A binding that served before it asked for the take-over has tagged its listeners itself.
    let has_served_without = status.applied.as_ref().is_some_and(|it| !it.spec.take_over);
    let has_tagged_its_parts = served > 0 && (has_served_without || (ports > 0 && served >= ports));
    if binding.is_taking_over() && !has_tagged_its_parts {
        // The plan must see that the tags are missing, so that it writes them.
        NameTrust::Never
    } else if binding.object.is_projected() || binding.object.stage().is_bound() {
        // The projection looks for an earlier owner of the name before it makes a binding.
        NameTrust::Always
    } else {
        NameTrust::AfterFirstWrite
    }
}
