//! A binding as a pass sees it, once the provider's policy has been applied.

use std::{collections::BTreeSet, sync::Arc};

use fairlead_api::{LoadBalancerBinding, LoadBalancerProvider, MovePhase};
use fairlead_model::{
    Access, Applied, Basis, Capabilities, DeletionPolicy, History, InstanceId, Mobility, Owner, OwnerTag,
    Port, Problem, Spec,
};
use tokio::time::Instant;

use super::life::Life;
use crate::cluster::{Namespace, ObjectKey};

pub struct AdmittedBinding {
    pub object: Arc<LoadBalancerBinding>,
    pub capabilities: &'static Capabilities,
    pub life: Life,
    pub owner: Arc<Owner>,
    /// The owner tag for an instance that is created for this binding: the binding's own, or its share
    /// group's.
    pub instance_tag: OwnerTag,
    /// The spec to apply. While the requested spec is invalid, this is based on the last valid one.
    pub spec: Arc<Spec>,
    /// What to record in `status.applied`, starting before the first write to the cloud.
    pub applied: Applied,
    pub history: History,
    pub access: Access,
    /// The instance that the binding names by ID. Such an instance is never deleted.
    pub named: Option<InstanceId>,
    /// The binding or its provider is paused.
    pub is_paused: bool,
    /// An earlier leader, or a binding that this one replaces, may have created resources that the cloud's
    /// reads do not show yet.
    pub is_resumed: bool,
    /// Its share group chooses an instance for each of its members.
    pub is_placed: bool,
    pub mobility: Mobility,
    /// Why the binding is not accepted.
    pub problem: Option<Problem>,
    pub warning: Option<String>,
    /// A hash of its own and its Service's annotations, and of the end of a drain. When it changes, the cloud is
    /// read again.
    pub look_request: fairlead_model::Digest,
    /// Ports that the Service no longer has. Their nodePort may be another Service's by now.
    pub dead_ports: BTreeSet<Port>,
    /// Set for a restored Service that has no EndpointSlice yet. Until then, that does not mean that it has no pods.
    pub awaits_slices_until: Option<Instant>,
}

impl AdmittedBinding {
    pub fn is_taking_over(&self) -> bool {
        self.spec.take_over
            && self.life.goal() == fairlead_model::Goal::Serve
            && !self.object.known_status().taken_over
    }

    /// Whether a pass has found a running listener and a backend group of its own for each of its ports.
    pub fn has_all_its_ports(&self) -> bool {
        let (status, ports) = (self.object.known_status(), self.spec.listeners.len());
        ports > 0
            && status.groups.len() >= ports
            && status.open_ports.as_ref().is_some_and(|open| open.len() >= ports)
    }

    /// Whether its Service is to move to it, once it serves.
    pub fn is_arriving(&self) -> bool {
        self.life == Life::Serving && self.object.move_phase() == MovePhase::Arriving
    }

    /// Whether it could still go to another instance of its share group, and no client would notice.
    pub fn is_being_placed(&self) -> bool {
        self.is_placed && self.object.may_be_placed_again()
    }

    pub fn basis(&self) -> Basis {
        match &self.object.spec.projection {
            Some(projection) if projection.keeps_cloud_options => Basis::Cloud,
            Some(projection) if projection.recovered => Basis::Recovered,
            None if self.is_restored() => Basis::Recovered,
            _ => Basis::Recorded,
        }
    }

    /// The instance that an earlier Service retained, if the binding is to use that in place of a new one.
    pub fn retained_instance(&self) -> Option<InstanceId> {
        let is_due = self.life == Life::Serving
            && self.spec.deletion_policy == DeletionPolicy::Retain
            && self.history.is_empty();
        self.object.spec.projection.as_ref().filter(|_| is_due)?.retained_instance.clone()
    }

    /// The instance on which the binding was last seen. A newcomer to a share group has no claim to that instance, but
    /// its teardown must still find what it has made there.
    pub fn last_instance(&self) -> Option<InstanceId> {
        if self.life.goal().stays() {
            self.history.instance.clone()
        } else {
            self.object.known_status().instance_id.clone()
        }
    }

    /// The hash of the UID of the earlier Service that the binding takes over from.
    pub fn predecessor(&self) -> Option<fairlead_model::Digest> {
        fairlead_model::Digest::parse(self.object.spec.projection.as_ref()?.predecessor.as_ref()?)
    }

    /// Whether the binding takes over Fairlead's own work. No vendor's controller has served a person's binding.
    pub fn is_restored(&self) -> bool {
        self.predecessor().is_some() || (self.spec.take_over && !self.object.is_projected())
    }

    pub fn was_shown(&self) -> bool {
        let status = self.object.known_status();
        status.was_shown || status.has_had_an_address()
    }

    pub fn was_never_shown(&self) -> bool {
        self.object.spec.projection.as_ref().is_some_and(|projection| projection.never_shown)
    }

    pub fn provider(&self) -> &str {
        &self.object.spec.provider
    }

    pub fn service(&self) -> ObjectKey {
        ObjectKey::service_of(&self.object)
    }

    pub fn publishes_bound_addresses(&self) -> bool {
        self.spec.publish.addresses == fairlead_model::PublishedAddresses::Bound
    }

    pub fn is_read_only(&self) -> bool {
        self.is_paused || !self.life.writes_to_the_cloud()
    }

    /// Whether a step that was planned for `earlier` may still be taken.
    pub fn has_the_terms_of(&self, earlier: &Self) -> bool {
        let (now, then) = (&self.spec, &earlier.spec);
        (self.life.goal(), self.is_read_only(), self.access)
            == (earlier.life.goal(), earlier.is_read_only(), earlier.access)
            && (&self.named, now.deletion_policy) == (&earlier.named, then.deletion_policy)
            && (now.force_override, now.take_over) == (then.force_override, then.take_over)
            && now.source_ranges == then.source_ranges
    }
}

/// The owner tag for an instance that is made for the binding: its own, or its share group's.
pub fn instance_tag(
    object: &LoadBalancerBinding,
    owner: &Owner,
    provider: &LoadBalancerProvider,
    namespace: &Namespace,
) -> OwnerTag {
    let Some(group) = &object.spec.load_balancer.instance.shared_instance() else {
        return owner.owner_tag;
    };
    let (scope, owner_uid) = if object.spans_namespaces() {
        (None, provider.metadata.uid.as_deref().unwrap_or_default())
    } else {
        (Some(owner.namespace.as_str()), namespace.uid.as_str())
    };
    OwnerTag::of_share_group(
        owner.owner_tag.cluster,
        &object.spec.provider,
        scope,
        group,
        owner.pool.as_deref(),
        owner_uid,
    )
}
