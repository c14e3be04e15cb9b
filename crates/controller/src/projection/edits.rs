//! Whether a Service still asks for the instance that a binding is on.

use fairlead_api::{Assignment, names};
use fairlead_model::{
    Capabilities, Exposure, InstanceId, Placement, Problem, Reason, ServiceFacts,
    options::{PORTABLE, Role},
};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::{Surroundings, Target, recovery::Holder, upgrade, view::View};
use crate::cluster::ServiceView;

/// How well a binding's instance suits what the Service asks for now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    No,
    /// The Service names no exposure and the instance is private, or its exposure is not known yet.
    Tolerable,
    Exact,
}

impl View<'_> {
    pub(super) fn fit(&self, assignment: &Assignment) -> Fit {
        if !self.asks_for_the_provider_of(assignment) || !self.asks_for_the_instance_of(assignment) {
            return Fit::No;
        }
        // With another exposure and all else the same, only an instance of its own would be another.
        if !assignment.instance.is_own() && !self.was_taken_over_by_its_note(assignment) {
            return Fit::Exact;
        }
        match (self.reading.spec.exposure, self.target.exposure()) {
            (Some(Exposure::Public), Some(Exposure::Private)) if !self.states_its_exposure() => {
                Fit::Tolerable
            }
            (Some(asked), Some(actual)) if asked != actual => Fit::No,
            (_, None) | (None, Some(Exposure::Private)) => Fit::Tolerable,
            (_, Some(_)) => Fit::Exact,
        }
    }

    /// Whether the assignment's ID is one that a controller noted on the Service, and not the user's choice.
    fn was_taken_over_by_its_note(&self, assignment: &Assignment) -> bool {
        assignment.instance.id.is_some()
            && self.reading.spec.take_over
            && self.capabilities.predecessor.id_annotation.is_some()
            && self.reading.named_instance.is_none()
            && self.target.named_instance().is_none()
    }

    /// False if it comes from the provider's `defaults`, which must not put a private Service on the internet.
    fn states_its_exposure(&self) -> bool {
        let mut stated = self.service.annotations().iter().chain(&self.provider.spec.enforce);
        stated.any(|(key, value)| {
            let mut rows = self.capabilities.table.rows_for(key).chain(PORTABLE.rows_for(key));
            !value.trim().is_empty() && rows.any(|row| row.role() == Some(Role::Exposure))
        })
    }

    pub(super) fn ignored_edit(&self, assignment: &Assignment) -> Option<Problem> {
        let assigned = &assignment.instance;
        let kept = if !self.asks_for_the_provider_of(assignment) {
            format!("provider {}", assignment.provider)
        } else if self.asks_for_the_instance_of(assignment) {
            return self.ignored_edit_to_ports(assignment);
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
        Some(match (&self.target.pool, self.service.annotation(names::MOVE)) {
            (Some(_), Some(_)) => {
                Reason::MoveBlocked.because(format!("{ignored}, since a Service in node pools cannot move"))
            }
            (None, _) if crate::policy::forbids_moves(&self.provider.spec) => {
                Reason::MoveBlocked.because(format!("{ignored}, since the provider forbids moves"))
            }
            (None, None) => Reason::ImmutableOption.because(format!("{ignored} without {}", names::MOVE)),
            (Some(_), None) | (None, Some(_)) => Reason::ImmutableOption.because(ignored),
        })
    }

    fn ignored_edit_to_ports(&self, assignment: &Assignment) -> Option<Problem> {
        let is_auto = !assignment.auto_ports.is_empty();
        let message = format!(
            "fairlead.dev/ports: the edit is ignored, since the ports stay {} for as long as the Service is in its share group",
            if is_auto { "auto" } else { "fixed" }
        );
        (self.reading.spec.publish.auto_ports != is_auto).then(|| Reason::ImmutableOption.because(message))
    }

    fn asks_for_the_provider_of(&self, assignment: &Assignment) -> bool {
        self.target.provider.as_ref().is_none_or(|name| *name == assignment.provider)
    }

    fn asks_for_the_instance_of(&self, assignment: &Assignment) -> bool {
        self.reading.spec.instance.share_group == assignment.instance.share_group
            && self.means_the_same_instance(assignment)
    }

    fn means_the_same_instance(&self, assignment: &Assignment) -> bool {
        let spec = &self.reading.spec;
        match (&spec.instance.id, &assignment.instance.id) {
            (Some(asked), Some(assigned)) => asked == assigned,
            (Some(asked), None) => {
                let made = self.target.instance_id();
                // We write the ID annotation ourselves, and it lags while an instance is being created or
                // recreated. A mismatch is then no user's edit.
                let is_a_note = self.capabilities.predecessor.id_annotation.is_some()
                    && self.reading.named_instance.is_none();
                let may_lag = made.is_none() || spec.recreate_if_lost;
                made.as_ref() == Some(asked) || (is_a_note && may_lag)
            }
            // A recreated PoolService has lost its ID annotation. Do not report that as a user's edit.
            // Nor has a replaced Service the ID that a controller noted on it before a take-over.
            (None, Some(_)) => {
                assignment.instance.inherited
                    || self.was_taken_over_by_its_note(assignment)
                    || self.reading.awaits_id
            }
            (None, None) => !self.reading.awaits_id,
        }
    }

    /// A vendor's controller that sets no finalizer, if it serves one of our Services too,
    /// replaces the ID that we noted with that of its
    /// own instance.
    pub(super) fn vendor_noted_another_id(&self, assignment: &Assignment) -> Option<Problem> {
        let key = self.capabilities.predecessor.id_annotation?;
        let is_replaced = self.service.class().is_none()
            && assignment.instance == Placement::default()
            && self.reading.named_instance.is_none()
            && !self.means_the_same_instance(assignment);
        let noted = self.reading.spec.instance.id.as_ref().filter(|_| is_replaced)?;
        Some(Reason::VendorControlled.because(format!(
            "{key} names {noted}, which is not this Service's instance; unless you edited it, the vendor's \
             controller serves the Service too: create it again with a class"
        )))
    }
}

impl Target {
    /// The instance that the user has named, as its binding records. A Service that the cloud has as one of several
    /// on an instance must have named that too.
    pub(super) fn named_instance(&self) -> Option<&InstanceId> {
        let Some(binding) = &self.binding else {
            let is_a_guest = self.trace.as_ref()?.holder >= Holder::Earlier
                && !self.trace.as_ref()?.is_of_a_whole_instance();
            return self.assignment.as_ref()?.instance.id.as_ref().filter(|_| is_a_guest);
        };
        binding.spec.projection.as_ref()?.named_instance.as_ref()
    }

    pub(super) fn instance_id(&self) -> Option<InstanceId> {
        let shown = self
            .binding
            .as_ref()
            .and_then(|it| it.status.as_ref().filter(|_| it.own_status().is_some() || upgrade::is_due(it)));
        shown
            .and_then(|status| status.instance_id.as_ref())
            .or_else(|| self.trace.as_ref()?.instance_id())
            .cloned()
    }

    /// That of the binding's instance, as far as it is known.
    pub(super) fn exposure(&self) -> Option<Exposure> {
        // An instance that is still being built may look private, since its public address comes last.
        let in_the_cloud =
            self.trace.as_ref().and_then(|trace| trace.instance.as_ref()).map(|record| record.exposure);
        let is_built = self.trace.as_ref().is_some_and(|it| it.may_have_clients() && !self.is_arriving());
        if is_built || in_the_cloud == Some(Exposure::Public) {
            return in_the_cloud;
        }
        let binding = self.binding.as_ref()?;
        let status = binding.known_status();
        let is_as_asked =
            self.is_arriving() || !(status.has_had_an_address() || binding.is_being_recovered());
        let asked = binding.spec.load_balancer.exposure.unwrap_or(Exposure::Public);
        status.exposure.or(is_as_asked.then_some(asked))
    }
}

/// Takes out the annotations in which a controller noted the instance that it made. For any other instance,
/// they would read as a request to use that one.
pub(super) fn drop_noted_ids(
    facts: &mut ServiceFacts,
    service: &Service,
    around: &Surroundings,
    capabilities: &Capabilities,
) {
    let table = &capabilities.table;
    for key in table.playing(Role::InheritedId).into_iter().flat_map(|row| table.keys(row)) {
        facts.annotations.remove(&key);
    }
    if let Some(key) = capabilities.predecessor.id_annotation
        && service.annotation(key).is_some_and(|noted| around.was_made_for(service, noted))
    {
        facts.annotations.remove(key);
    }
}

impl Surroundings {
    /// Whether the instance was made for this Service alone, by Fairlead or by the controller that it took over from.
    pub fn was_made_for(&self, service: &Service, instance: &str) -> bool {
        self.bindings.iter().any(|binding| {
            let (spec, projection) = (&binding.spec.load_balancer, binding.spec.projection.as_ref());
            let was_taken_over = spec.take_over
                && spec.instance.id.is_some()
                && projection.is_some_and(|it| it.named_instance.is_none());
            binding.spec.service.uid == service.metadata.uid
                && (spec.instance == Placement::default() || was_taken_over)
                && binding.known_status().instance_id.as_ref().is_some_and(|id| id.as_str() == instance)
        })
    }
}
