//! Bindings of release 0.1.0, which had no finalizer and no `spec.projection`. Each is rewritten once.
//!
//! That release made them from the annotation on the Service, so they are trusted no more than a hint.

use fairlead_api::{Assignment, BindingListener, BindingStatus, LoadBalancerBinding};
use fairlead_model::{Applied, Port, Undo};

use super::Surroundings;

pub(super) fn is_due(binding: &LoadBalancerBinding) -> bool {
    binding.spec.projection.is_none() && binding.own_status().is_none()
}

/// Release 0.1.0 kept part of the assignment in the binding, and the rest in the Service's annotation.
pub(super) fn assignment(
    binding: &LoadBalancerBinding,
    hinted: Option<&Assignment>,
    around: &Surroundings,
) -> Assignment {
    let known = binding.assignment();
    let provider = around.provider(&known.provider);
    let is_declared = provider.is_some_and(|it| it.spec.declares(known.instance.share_group.as_deref()));
    Assignment {
        pool_crd: hinted.and_then(|it| it.pool_crd.clone()),
        spans_namespaces: hinted.map_or(is_declared, |it| it.spans_namespaces),
        had_source_ranges: hinted.is_none_or(|it| it.had_source_ranges),
        retained_by_pool: hinted.is_some_and(|it| it.retained_by_pool),
        ..known
    }
}

/// The status to carry over: what users were shown, and the pending option resets, which release 0.1.0 kept
/// in the spec.
pub(super) fn previous_status(binding: &LoadBalancerBinding, assignment: &Assignment) -> BindingStatus {
    let spec = &binding.spec;
    let resets = |listener: &BindingListener| {
        let port = Port::new(listener.port?, listener.protocol?);
        (!listener.reset.is_empty()).then(|| (port.to_string(), listener.reset.clone()))
    };
    let undo = Undo {
        options: spec.reset.clone(),
        tags: spec.dropped_tags.clone(),
        listener_options: spec.load_balancer.listeners.iter().filter_map(resets).collect(),
        replaced_listeners: Vec::new(),
        renumbered_listeners: Vec::new(),
        source_ranges: assignment.had_source_ranges,
    };
    let applied = Applied { spec: spec.resolved(), undo, ..Applied::default() };
    BindingStatus { applied: Some(applied), ..binding.status.clone().unwrap_or_default().for_successor() }
}
