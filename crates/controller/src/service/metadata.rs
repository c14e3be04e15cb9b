//! Our finalizer and hint on the Service, and the traces of the vendor's controller.

use std::collections::BTreeMap;

use fairlead_api::{Assignment, Hint, MovePhase, Phase, names};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::projection::{DesiredBinding, Projection, Standing, Surroundings};

/// Finalizers and annotations change in one patch, so that during a take-over the Service never has two
/// controllers, or none. `None`: nothing needs to change.
pub(super) fn patch(service: &Service, around: &Surroundings, projection: &Projection) -> Option<Value> {
    let hint = Hint {
        uid: service.uid().unwrap_or_default(),
        cluster_id: Some(around.cluster_id.clone()),
        selector: projection.bindings.iter().filter_map(|it| it.target.last_selector.clone()).next_back(),
        assignments: projection.bindings.iter().filter_map(DesiredBinding::hinted_assignment).collect(),
        former: former(service, projection),
    };
    let is_ours = !hint.assignments.is_empty();
    let mut finalizers = service.finalizers().to_vec();
    let (mut annotations, mut labels) = (BTreeMap::new(), BTreeMap::new());
    // A restored Service keeps its old hint until it has a binding, so that the warning about that is not lost.
    let is_worth_keeping = is_ours || hint.former.is_some();
    if is_worth_keeping || Hint::of_original(&service.metadata).is_none() {
        annotations.insert(names::HINT, is_worth_keeping.then(|| json!(hint).to_string()));
    }
    // During a move, the binding that the status shows has the last word.
    for binding in projection.bindings.iter().rev() {
        let Some(vendor) = binding.capabilities.map(|capabilities| &capabilities.predecessor) else {
            continue;
        };
        if binding.may_take_over() {
            finalizers.retain(|finalizer| !vendor.finalizers.contains(&finalizer.as_str()));
            annotations.extend(vendor.skip_annotation.map(|key| (key, Some(names::MANAGER.to_owned()))));
        }
        if let Some(key) = vendor.skip_annotation
            && binding.is_finished()
            && !is_ours
            && service.annotations().get(key).is_some_and(|value| value == names::MANAGER)
        {
            annotations.insert(key, None);
        }
        if let Some(key) = vendor.id_label {
            labels.insert(key, labelled_id(binding, service.labels().get(key)));
        }
        if let Some(key) = vendor.id_annotation {
            let noted = service.annotations().get(key);
            let note = if binding.target.standing == Standing::Alone {
                noted_id(binding, noted)
            } else {
                // After the move, the old instance's ID would read as a request to go back to it.
                noted.filter(|id| !around.was_made_for(service, id)).cloned()
            };
            annotations.insert(key, note);
        }
    }
    let has_finalizer = finalizers.iter().any(|finalizer| finalizer == names::FINALIZER);
    if !is_ours {
        finalizers.retain(|finalizer| finalizer != names::FINALIZER);
    } else if !has_finalizer && service.metadata.deletion_timestamp.is_none() {
        finalizers.push(names::FINALIZER.into());
    }
    annotations.retain(|key, value| service.annotations().get(*key) != value.as_ref());
    labels.retain(|key, value| service.labels().get(*key) != value.as_ref());
    let is_unchanged = annotations.is_empty() && labels.is_empty() && finalizers == service.finalizers();
    (!is_unchanged).then(
        || json!({"metadata": {"finalizers": finalizers, "annotations": annotations, "labels": labels}}),
    )
}

/// The assignment of a binding that has ended, for as long as the Service has no other. Only after a move or
/// a placement does it say more than the Service.
fn former(service: &Service, projection: &Projection) -> Option<Assignment> {
    let mut ended = projection
        .bindings
        .iter()
        .filter(|it| it.is_finished() && it.target.moving.phase == MovePhase::Current);
    let Some(binding) = ended.find_map(|it| it.target.binding.as_ref()) else {
        let has_another =
            projection.bindings.iter().any(|it| it.target.assignment.is_some() && !it.target.is_leaving);
        return Hint::of(&service.metadata)?.former.filter(|_| !has_another);
    };
    let mut former = binding.assignment();
    if binding.phase() != Some(Phase::Released) {
        former.instance = fairlead_model::Placement::default();
        former.auto_ports.clear();
    }
    let is_plain = former.move_number.is_none()
        && former.moving.last_number.is_none()
        && former.instance.ordinal.is_first()
        && former.auto_ports.is_empty();
    (!is_plain).then_some(former)
}

/// OpenKruiseGame, for one, finds out which ports of an instance are taken by listing the Services with this
/// label. A Service in pools has several instances, and gets none.
fn labelled_id(desired: &DesiredBinding, labelled: Option<&String>) -> Option<String> {
    const LONGEST_LABEL_VALUE: usize = 63;
    let binding = desired.target.binding.as_ref().filter(|binding| binding.spec.pool.is_none());
    let Some(status) = binding.and_then(|binding| binding.own_status()) else { return labelled.cloned() };
    match (status.phase, &status.instance_id) {
        (_, id) if !desired.target.standing.is_shown() => {
            labelled.filter(|it| id.as_ref().is_none_or(|id| id.as_str() != *it)).cloned()
        }
        (Some(Phase::Deleted), _) => None,
        (Some(Phase::Bound), Some(id)) if id.as_str().len() <= LONGEST_LABEL_VALUE => Some(id.to_string()),
        _ => labelled.cloned(),
    }
}

/// The vendor's controller notes the ID of the instance that it made for a Service, and so do we.
fn noted_id(desired: &DesiredBinding, noted: Option<&String>) -> Option<String> {
    let was_made_for_it = |binding: &&fairlead_api::LoadBalancerBinding| {
        let instance = &binding.spec.load_balancer.instance;
        binding.spec.pool.is_none() && instance.id.is_none() && instance.share_group.is_none()
    };
    let Some(binding) = desired.target.binding.as_deref().filter(was_made_for_it) else {
        // A take-over keeps the note as it found it, until its instance is deleted.
        let is_deleted = |id: &&String| {
            desired.target.binding.as_ref().is_some_and(|binding| {
                binding.own_status().is_some_and(|status| status.instance_deleted)
                    && binding.spec.load_balancer.instance.id.as_ref().is_some_and(|it| it.as_str() == *id)
            })
        };
        return noted.filter(|id| !is_deleted(id)).cloned();
    };
    let made = binding.own_status().and_then(|status| status.instance_id.as_ref()).map(ToString::to_string);
    let has_an_address = binding.own_status().is_some_and(|status| !status.addresses.is_empty());
    match binding.phase() {
        // A Service that changed its type may change back, and get another instance.
        Some(Phase::Deleting | Phase::Deleted) => None,
        // With no address, the instance may have been deleted, so take its ID off the Service. If the binding were
        // lost too, its successor would get a new instance, and report the old ID as the user's edit.
        Some(Phase::Bound) if !has_an_address => noted.filter(|id| Some(*id) != made.as_ref()).cloned(),
        // Do not overwrite a different ID: it is the user's edit, and is reported as such.
        Some(Phase::Bound | Phase::Released)
            if noted.is_none() || binding.spec.load_balancer.recreate_if_lost =>
        {
            made.or(noted.cloned())
        }
        _ => noted.cloned(),
    }
}
