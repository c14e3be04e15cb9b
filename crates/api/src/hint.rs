//! The annotation on a Service that says where its bindings are, so that a lost one can be made again.
//!
//! Tenants can edit it, so it grants nothing: a binding that is made from it is checked like any other.

use std::ops::Not;

use fairlead_model::{Annotations, Placement};
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use crate::{AutoPort, LoadBalancerBinding, Move, MoveNumber, names};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hint {
    /// The Service's, which tells its own hint from a copied one.
    pub uid: String,
    /// The cluster ID in the owner tags, which a restore into a new cluster needs. Release 0.1.0 noted none.
    #[serde(default, rename = "clusterId", skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
    /// The last pool selector that matched a pool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    #[serde(rename = "seats")]
    pub assignments: Vec<Assignment>,
    /// That of a binding that has ended, if a later one could not otherwise find what was retained or released.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub former: Option<Assignment>,
}

/// What a binding records that cannot be read from its Service. Its spec describes the fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Assignment {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool_crd: Option<String>,
    pub provider: String,
    #[serde(flatten)]
    pub instance: Placement,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub spans_namespaces: bool,
    /// Release 0.1.0 noted here that the Service has had source ranges.
    #[serde(default, rename = "acl", skip_serializing)]
    pub had_source_ranges: bool,
    #[serde(default, rename = "retain", skip_serializing_if = "Not::not")]
    pub retained_by_pool: bool,
    /// `None` in a hint of release 0.1.0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub creation_defaults: Option<Annotations>,
    #[serde(default, skip_serializing_if = "MoveNumber::is_none")]
    pub move_number: MoveNumber,
    #[serde(default, rename = "move", skip_serializing_if = "Move::is_none")]
    pub moving: Move,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub auto_ports: Vec<AutoPort>,
    #[serde(skip)]
    pub expected_backends: Option<u32>,
}

impl Hint {
    pub fn of(service: &ObjectMeta) -> Option<Self> {
        Self::read(service).filter(|hint| service.uid.as_ref() == Some(&hint.uid))
    }

    /// The hint of the Service that this one was copied or restored from.
    pub fn of_original(service: &ObjectMeta) -> Option<Self> {
        Self::read(service).filter(|hint| service.uid.as_ref() != Some(&hint.uid))
    }

    fn read(service: &ObjectMeta) -> Option<Self> {
        serde_json::from_str(service.annotations.as_ref()?.get(names::HINT)?).ok()
    }

    pub fn assignment(&self, pool: Option<&str>, move_number: MoveNumber) -> Option<&Assignment> {
        self.assignments.iter().find(|it| it.pool.as_deref() == pool && it.move_number == move_number)
    }
}

impl LoadBalancerBinding {
    pub fn assignment(&self) -> Assignment {
        let projection = self.spec.projection.as_ref();
        Assignment {
            pool: self.spec.pool.clone(),
            pool_crd: projection.and_then(|it| it.pool_crd.clone()),
            provider: self.spec.provider.clone(),
            instance: self.spec.load_balancer.instance.clone(),
            spans_namespaces: self.spans_namespaces(),
            had_source_ranges: false,
            retained_by_pool: projection.is_some_and(|it| it.retained_by_pool),
            creation_defaults: projection.map(|it| it.creation_defaults.clone()),
            move_number: self.spec.service.move_number,
            moving: projection.map(|it| it.moving.clone()).unwrap_or_default(),
            auto_ports: projection.map(|it| it.auto_ports.clone()).unwrap_or_default(),
            expected_backends: projection.and_then(|it| it.expected_backends),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As release 0.1.0 wrote it. Its `epoch` seeded idempotency tokens, as a binding's UID does now.
    const STORED: &str = r#"{"uid":"u1","selector":"a=b","seats":[{"pool":"east","poolCrd":"u2","provider":"p","shareGroup":"g","spansNamespaces":true,"acl":true,"retain":true,"epoch":"7"},{"provider":"q","id":"lb-1","inherited":true,"epoch":"8"}]}"#;

    fn service(uid: &str) -> ObjectMeta {
        let annotations = [(names::HINT.to_owned(), STORED.to_owned())].into();
        ObjectMeta { uid: Some(uid.into()), annotations: Some(annotations), ..ObjectMeta::default() }
    }

    #[test]
    fn the_stored_format_is_read_whole() {
        let hint = Hint::of(&service("u1")).unwrap();
        assert!(hint.assignments[0].had_source_ranges);
        let written = [r#","epoch":"7""#, r#","epoch":"8""#, r#","acl":true"#]
            .into_iter()
            .fold(STORED.to_owned(), |text, dropped| text.replace(dropped, ""));
        assert_eq!(serde_json::to_string(&hint).unwrap(), written);
    }

    #[test]
    fn a_copied_hint_is_not_the_copys() {
        assert_eq!(Hint::of(&service("u3")), None);
    }
}
