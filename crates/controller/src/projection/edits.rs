//! Whether a Service still asks for the instance that a binding is on.

use fairlead_api::{Assignment, names};
use fairlead_model::{
    Exposure, Placement, Problem, Reason,
    options::{PORTABLE, Role},
};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::{surroundings::Surroundings, target::Target, view::View};
use crate::{cluster::ServiceView, policy};

/// How well a binding's instance suits what the Service asks for now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    No,
    /// The Service names no exposure and the instance is private, or its exposure is not known yet.
    Tolerable,
    Exact,
}

pub(super) fn fit(view: &View<'_>, assignment: &Assignment) -> Fit {
    if !asks_for_the_provider_of(view, assignment) || !asks_for_the_instance_of(view, assignment) {
        return Fit::No;
    }
    // With another exposure and all else the same, only an instance of its own would be another.
    if !assignment.instance.is_own() && !was_taken_over_by_its_note(view, assignment) {
        return Fit::Exact;
    }
    match (view.reading.spec.exposure, view.target.exposure()) {
        (Some(Exposure::Public), Some(Exposure::Private)) if !states_its_exposure(view) => Fit::Tolerable,
        (Some(asked), Some(actual)) if asked != actual => Fit::No,
        (_, None) | (None, Some(Exposure::Private)) => Fit::Tolerable,
        (_, Some(_)) => Fit::Exact,
    }
}

/// Whether the assignment's ID is one that a controller noted on the Service, and not the user's choice.
fn was_taken_over_by_its_note(view: &View<'_>, assignment: &Assignment) -> bool {
    assignment.instance.id.is_some()
        && view.reading.spec.take_over
        && view.capabilities.predecessor.id_annotation.is_some()
        && view.reading.named_instance.is_none()
        && view.target.named_instance().is_none()
}

/// False if it comes from the provider's `defaults`, which must not put a private Service on the internet.
fn states_its_exposure(view: &View<'_>) -> bool {
    let mut stated = view.service.annotations().iter().chain(&view.provider.spec.enforce);
    stated.any(|(key, value)| {
        let mut rows = view.capabilities.table.rows_for(key).chain(PORTABLE.rows_for(key));
        !value.trim().is_empty() && rows.any(|row| row.role() == Some(Role::Exposure))
    })
}

pub(super) fn ignored_edit(view: &View<'_>, assignment: &Assignment) -> Option<Problem> {
    let assigned = &assignment.instance;
    let kept = if !asks_for_the_provider_of(view, assignment) {
        format!("provider {}", assignment.provider)
    } else if asks_for_the_instance_of(view, assignment) {
        return ignored_edit_to_ports(view, assignment);
    } else if let Some(id) = &assigned.id {
        format!("instance {id}")
    } else if let Some(group) = &assigned.share_group {
        format!("share group {group}")
    } else {
        "an instance of its own".to_owned()
    };
    let ignored = format!(
        "the Service is bound to {kept}; an edit to its provider, share group or instance ID is ignored"
    );
    Some(match (&view.target.pool, view.service.annotation(names::MOVE)) {
        (Some(_), Some(_)) => {
            Reason::MoveBlocked.because(format!("{ignored}, since a Service in node pools cannot move"))
        }
        (None, _) if policy::forbids_moves(&view.provider.spec) => {
            Reason::MoveBlocked.because(format!("{ignored}, since the provider forbids moves"))
        }
        (None, None) => Reason::ImmutableOption.because(format!("{ignored} without {}", names::MOVE)),
        (Some(_), None) | (None, Some(_)) => Reason::ImmutableOption.because(ignored),
    })
}

fn ignored_edit_to_ports(view: &View<'_>, assignment: &Assignment) -> Option<Problem> {
    let is_auto = !assignment.auto_ports.is_empty();
    let message = format!(
        "fairlead.dev/ports: the edit is ignored, since the ports stay {} for as long as the Service is in its share group",
        if is_auto { "auto" } else { "fixed" }
    );
    (view.reading.spec.publish.auto_ports != is_auto).then(|| Reason::ImmutableOption.because(message))
}

fn asks_for_the_provider_of(view: &View<'_>, assignment: &Assignment) -> bool {
    view.target.provider.as_ref().is_none_or(|name| *name == assignment.provider)
}

fn asks_for_the_instance_of(view: &View<'_>, assignment: &Assignment) -> bool {
    view.reading.spec.instance.share_group == assignment.instance.share_group
        && means_the_same_instance(view, assignment)
}

fn means_the_same_instance(view: &View<'_>, assignment: &Assignment) -> bool {
    let spec = &view.reading.spec;
    match (&spec.instance.id, &assignment.instance.id) {
        (Some(asked), Some(assigned)) => asked == assigned,
        (Some(asked), None) => {
            let made = view.target.instance_id();
            // We write the ID annotation ourselves, and it lags while an instance is being created or
            // recreated. A mismatch is then no user's edit.
            let is_a_note = view.capabilities.predecessor.id_annotation.is_some()
                && view.reading.named_instance.is_none();
            let may_lag = made.is_none() || spec.recreate_if_lost;
            made.as_ref() == Some(asked) || (is_a_note && may_lag)
        }
        // A recreated PoolService has lost its ID annotation. Do not report that as a user's edit.
        // Nor has a replaced Service the ID that a controller noted on it before a take-over.
        (None, Some(_)) => {
            assignment.instance.inherited
                || was_taken_over_by_its_note(view, assignment)
                || view.reading.awaits_id
        }
        (None, None) => !view.reading.awaits_id,
    }
}

/// A vendor's controller that sets no finalizer, if it serves one of our Services too,
/// replaces the ID that we noted with that of its
/// own instance.
pub(super) fn vendor_noted_another_id(view: &View<'_>, assignment: &Assignment) -> Option<Problem> {
    let key = view.capabilities.predecessor.id_annotation?;
    let is_replaced = view.service.class().is_none()
        && assignment.instance == Placement::default()
        && view.reading.named_instance.is_none()
        && !means_the_same_instance(view, assignment);
    if !is_replaced {
        return None;
    }
    let noted = view.reading.spec.instance.id.as_ref()?;
    Some(Reason::VendorControlled.because(format!(
        "{key} names {noted}, which is not this Service's instance; unless you edited it, the vendor's \
         controller serves the Service too: create it again with a class"
    )))
}

pub(super) fn fit_of(service: &Service, around: &Surroundings, target: &Target) -> Fit {
    let Some(assignment) = &target.assignment else { return Fit::No };
    match View::new(service, around, target, Some(&assignment.provider)) {
        Ok(view) => fit(&view, assignment),
        Err(_) if target.provider.as_ref().is_none_or(|name| *name == assignment.provider) => Fit::Tolerable,
        Err(_) => Fit::No,
    }
}
