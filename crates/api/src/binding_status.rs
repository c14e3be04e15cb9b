//! A binding's status. The doc comments become the descriptions in its schema.

use std::{borrow::Cow, collections::BTreeMap, net::IpAddr};

use fairlead_model::{Annotations, Applied, Exposure, GroupId, History, InstanceId, Spec, Zones, schema};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{LoadBalancerBinding, MovePhase, ServiceError};

/// What is in the cloud.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BindingStatus {
    /// Accepted: the spec is valid and permitted. Ready: the cloud matches it. Serving: a request can be
    /// answered on every port.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "crate::conditions")]
    pub conditions: Vec<Condition>,
    /// The UID of the binding that this status was written for. A copy, as from a backup, is ignored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub binding_uid: Option<String>,
    /// Unset until the cloud has been read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    /// The instance. It stays if the instance vanishes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_id: Option<InstanceId>,
    /// The addresses that reach the Service.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<schema::Address>")]
    pub addresses: Vec<IpAddr>,
    /// The name that leads to those addresses, where the instance has one. Clients should use it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hostname: Option<String>,
    /// The instance's addresses in each of its zones, private ones included.
    #[serde(default, skip_serializing_if = "Zones::is_empty")]
    #[schemars(with = "BTreeMap<String, Vec<schema::Address>>")]
    pub zones: Zones,
    /// Whether the instance is on the internet. Where that cannot be edited: whether it was when the binding first
    /// had an address on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exposure: Option<Exposure>,
    /// The addresses that reached it, while none does.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<schema::Address>")]
    pub former_addresses: Vec<IpAddr>,
    /// The listeners, for display.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub ports: String,
    /// Those of them that are running, such as 80/TCP. The Service's status shows no other port, and no address
    /// while there is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_ports: Option<Vec<String>>,
    /// For a newcomer that its share group's instance has refused: how many listeners it had there at the time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listeners_at_refusal: Option<u16>,
    /// The ports that keep their old listener, because the cloud has refused the one that was to replace it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refused_listeners: Vec<RefusedListener>,
    /// The backend group of each port.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub groups: BTreeMap<String, GroupId>,
    /// The backends of the port that is worst off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backends: Option<BackendCounts>,
    /// The instance's address has been in a status that this one no longer shows: an earlier one of this Service,
    /// or that of a member of its share group that has left.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_shown: bool,
    /// What has been sent to the cloud, so that what is later taken out of the spec can be undone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied: Option<Applied>,
    /// The take-over that the spec asks for is complete.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub taken_over: bool,
    /// The teardown is done, and the instance that was taken over by its ID went with it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub instance_deleted: bool,
    /// In a binding that a person wrote: what the provider said when the instance was chosen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub assignment: Option<PersonsAssignment>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RefusedListener {
    /// Such as 443/TCP.
    pub port: String,
    /// The binding's generation at the refusal. The replacement is tried again under a later one.
    pub generation: i64,
    /// What the cloud answered.
    pub error: ServiceError,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    /// The cloud has nothing of this binding.
    Unbound,
    /// The vendor's controller holds the Service, and a take-over would interrupt no traffic.
    Adoptable,
    /// The cloud may have something of this binding. This is stored before the first write.
    Bound,
    /// The teardown has begun, for a Service that still exists. The addresses are given up.
    Deleting,
    /// The teardown is done.
    Deleted,
    /// The owner tags are removed, and the rest goes on serving.
    Released,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BackendCounts {
    /// How many should be registered.
    #[schemars(range(min = 0, max = i32::MAX))]
    pub wanted: i32,
    /// How many of those are.
    #[schemars(range(min = 0, max = i32::MAX))]
    pub registered: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PersonsAssignment {
    /// The share group is one that the provider declares.
    pub spans_namespaces: bool,
    /// The provider's defaults that the instance was made with, of the options that it cannot change.
    #[serde(default, skip_serializing_if = "Annotations::is_empty")]
    pub creation_defaults: Annotations,
}

impl BindingStatus {
    pub fn history(&self) -> History {
        let addresses = if self.addresses.is_empty() { &self.former_addresses } else { &self.addresses };
        History {
            instance: self.instance_id.clone(),
            addresses: addresses.clone(),
            hostname: self.hostname.clone(),
        }
    }

    fn has_an_address(&self) -> bool {
        !self.addresses.is_empty() || self.hostname.is_some()
    }

    /// Whether clients can be sent anywhere.
    pub fn has_an_open_address(&self) -> bool {
        self.has_an_address() && self.open_ports.as_ref().is_none_or(|it| !it.is_empty())
    }

    /// Whether users have been shown an address, now or earlier.
    pub fn has_had_an_address(&self) -> bool {
        self.has_an_address() || !self.former_addresses.is_empty()
    }

    /// The part that a binding passes on to the one that replaces it.
    pub fn for_successor(&self) -> Self {
        let phase = matches!(self.phase, Some(Phase::Bound | Phase::Deleting)).then_some(Phase::Bound);
        Self { conditions: Vec::new(), binding_uid: None, backends: None, phase, ..self.clone() }
    }
}

impl LoadBalancerBinding {
    /// The status, if it was written for this very object.
    pub fn own_status(&self) -> Option<&BindingStatus> {
        self.status
            .as_ref()
            .filter(|status| status.binding_uid.is_some() && status.binding_uid == self.metadata.uid)
    }

    /// Its own status, or an empty one.
    pub fn known_status(&self) -> Cow<'_, BindingStatus> {
        self.own_status().map(Cow::Borrowed).unwrap_or_default()
    }

    /// The last condition of this type, which may be about an earlier spec.
    pub fn last_condition(&self, kind: &str) -> Option<&Condition> {
        self.own_status()?.conditions.iter().find(|condition| condition.type_ == kind)
    }

    /// The condition of this type, if it is about the present spec.
    pub fn current_condition(&self, kind: &str) -> Option<&Condition> {
        self.last_condition(kind)
            .filter(|condition| condition.observed_generation == self.metadata.generation)
    }

    /// Whether the cloud may have had something of its Service before it was made.
    pub fn is_recovered(&self) -> bool {
        self.spec.projection.as_ref().is_some_and(|projection| projection.recovered)
    }

    /// `None` if nothing is known of a spec that was valid. Edits to an invalid one may have removed all its
    /// ports.
    pub fn last_applied_spec(&self) -> Option<Spec> {
        let spec = self.known_status().applied.as_ref()?.spec.clone();
        ((self.stage().is_bound() && spec != Spec::default()) || !spec.listeners.is_empty()).then_some(spec)
    }

    pub fn has_an_address(&self) -> bool {
        self.known_status().has_an_address() && !self.stage().is_finished()
    }

    /// Whether it is the operator's, and no client has been told of it.
    pub fn may_be_placed_again(&self) -> bool {
        self.is_projected()
            && matches!(self.move_phase(), MovePhase::Current | MovePhase::Arriving)
            && !self.known_status().has_had_an_address()
    }

    pub fn spans_namespaces(&self) -> bool {
        match &self.spec.projection {
            Some(projection) => projection.spans_namespaces,
            None => self.known_status().assignment.as_ref().is_some_and(|it| it.spans_namespaces),
        }
    }
}
