//! Our finalizer and hint on the Service, and the traces of the vendor's controller.

use std::collections::BTreeMap;

use fairlead_api::{Hint, Phase, names};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::projection::{DesiredBinding, Projection, Surroundings};

/// Finalizers and annotations change in one patch, so that during a take-over the Service never has two
/// controllers, or none. `None`: nothing needs to change.
pub(super) fn patch(service: &Service, around: &Surroundings, projection: &Projection) -> Option<Value> {
    let hint = Hint {
        uid: service.uid().unwrap_or_default(),
        cluster_id: Some(around.cluster_id.clone()),
        selector: projection.bindings.iter().filter_map(|it| it.target.last_selector.clone()).next_back(),
        assignments: projection.bindings.iter().filter_map(DesiredBinding::hinted_assignment).collect(),
    };
    let is_ours = !hint.assignments.is_empty();
    let mut finalizers = service.finalizers().to_vec();
    let (mut annotations, mut labels) = (BTreeMap::new(), BTreeMap::new());
    // A restored Service keeps its old hint until it has a binding, so that the warning about that is not lost.
    if is_ours || Hint::of_original(&service.metadata).is_none() {
        annotations.insert(names::HINT, is_ours.then(|| json!(hint).to_string()));
    }
    for binding in &projection.bindings {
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
            annotations.insert(key, noted_id(binding, service.annotations().get(key)));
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

/// OpenKruiseGame, for one, finds out which ports of an instance are taken by listing the Services with this
/// label. A Service in pools has several instances, and gets none.
fn labelled_id(desired: &DesiredBinding, labelled: Option<&String>) -> Option<String> {
    const LONGEST_LABEL_VALUE: usize = 63;
    let binding = desired.target.binding.as_ref().filter(|binding| binding.spec.pool.is_none());
    let Some(status) = binding.and_then(|binding| binding.own_status()) else { return labelled.cloned() };
    match (status.phase, &status.instance_id) {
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
        return noted.cloned();
    };
    let made = binding.own_status().and_then(|status| status.instance_id.as_ref()).map(ToString::to_string);
    match binding.phase() {
        // A Service that changed its type may change back, and get another instance.
        Some(Phase::Deleting | Phase::Deleted) => None,
        // Do not overwrite a different ID: it is the user's edit, and is reported as such.
        Some(Phase::Bound) if noted.is_none() || binding.spec.load_balancer.recreate_if_lost => {
            made.or(noted.cloned())
        }
        _ => noted.cloned(),
    }
}
