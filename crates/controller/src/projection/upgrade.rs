//! Bindings of release 0.1.0, which had no finalizer and no `spec.projection`. Each is rewritten once.
//!
//! That release kept part of a binding in an annotation on the Service. A tenant can write that, so it grants nothing.

use fairlead_api::{Assignment, BindingListener, BindingStatus, LoadBalancerBinding, names};
use fairlead_model::{Applied, Port, Undo, options::Role};
use k8s_openapi::api::core::v1::Service;
use serde::Deserialize;

use super::surroundings::Surroundings;
use crate::cluster::ServiceView;

#[derive(Default, Deserialize)]
struct OldHint {
    uid: String,
    selector: Option<String>,
    seats: Vec<OldSeat>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OldSeat {
    pool: Option<String>,
    pool_crd: Option<String>,
    spans_namespaces: bool,
    /// The Service has had source ranges.
    acl: bool,
    /// The PoolService asked to retain the instance.
    retain: bool,
}

fn old_hint(service: &Service) -> OldHint {
    let hint =
        service.annotation(names::OLD_HINT).and_then(|text| serde_json::from_str::<OldHint>(text).ok());
    hint.filter(|hint| service.metadata.uid.as_ref() == Some(&hint.uid)).unwrap_or_default()
}

fn old_seat(binding: &LoadBalancerBinding, service: &Service) -> Option<OldSeat> {
    old_hint(service).seats.into_iter().find(|seat| seat.pool == binding.spec.pool)
}

pub(super) fn is_due(binding: &LoadBalancerBinding) -> bool {
    binding.spec.projection.is_none() && binding.own_status().is_none()
}

pub(super) fn last_selector(service: &Service) -> Option<String> {
    old_hint(service).selector
}

pub(super) fn assignment(
    binding: &LoadBalancerBinding,
    service: &Service,
    around: &Surroundings,
) -> Assignment {
    let (mut known, seat) = (binding.assignment(), old_seat(binding, service));
    let provider = around.provider(&known.provider);
    let is_declared = provider.is_some_and(|it| it.spec.declares(known.instance.share_group.as_deref()));
    // An instance can be inherited only where the vendor's controller notes its ID on the Service.
    known.instance.inherited &= around
        .capabilities_of(&known.provider)
        .is_none_or(|it| it.table.playing(Role::InheritedId).is_some());
    Assignment {
        spans_namespaces: seat.as_ref().map_or(is_declared, |it| it.spans_namespaces),
        retained_by_pool: seat.as_ref().is_some_and(|it| it.retain),
        pool_crd: seat.and_then(|it| it.pool_crd),
        ..known
    }
}

/// The status to carry over: what users were shown, and the pending option resets, which release 0.1.0 kept
/// in the spec.
pub(super) fn carried_over_status(binding: &LoadBalancerBinding, service: &Service) -> BindingStatus {
    let spec = &binding.spec;
    let resets = |listener: &BindingListener| {
        let port = Port::new(listener.port?, listener.protocol?);
        (!listener.reset.is_empty()).then(|| (port.to_string(), listener.reset.clone()))
    };
    let undo = Undo {
        options: spec.reset.clone(),
        tags: spec.dropped_tags.clone(),
        listener_options: spec.load_balancer.listeners.iter().filter_map(resets).collect(),
        source_ranges: old_seat(binding, service).is_none_or(|seat| seat.acl),
        ..Undo::default()
    };
    let applied = Applied { spec: spec.resolved(), undo, ..Applied::default() };
    BindingStatus { applied: Some(applied), ..binding.status.clone().unwrap_or_default().for_successor() }
}
