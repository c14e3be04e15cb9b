//! The record on a Service of where its instances are.
//!
//! It is stored with the finalizer, before the first cloud write, so that teardown needs only the
//! Service and the marks in the cloud. Tenants can edit it, so it grants nothing.

use std::ops::Not;

use fairlead_model::{Annotations, Placement};
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use crate::names;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bound {
    /// The Service's, which tells its own record from a copied one.
    pub uid: String,
    /// The last pool selector that matched a pool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    pub seats: Vec<Seat>,
}

/// One claim of the Service.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Seat {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// The UID of the CRD under which the pool was last seen. A pool that went with its CRD was not deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool_crd: Option<String>,
    pub provider: String,
    #[serde(flatten)]
    pub placement: Placement,
    /// The share group is one that the provider declares.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub spans_namespaces: bool,
    /// The Service has had source ranges, so an ACL may exist.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub acl: bool,
    /// The PoolService asks to retain the instance, and may go before the teardown is done.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub retain: bool,
    /// The defaults that the instance was made with, of the options that it cannot change. `None` in a
    /// record of release 0.1.0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub creation_defaults: Option<Annotations>,
    /// Differs each time that the Service is bound anew, and seeds idempotency tokens.
    pub epoch: String,
}

impl Bound {
    pub fn of(service: &ObjectMeta) -> Option<Self> {
        let bound: Self = serde_json::from_str(service.annotations.as_ref()?.get(names::BOUND)?).ok()?;
        (service.uid.as_ref() == Some(&bound.uid)).then_some(bound)
    }

    pub fn seat(&self, pool: Option<&str>) -> Option<&Seat> {
        self.seats.iter().find(|seat| seat.pool.as_deref() == pool)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = r#"{"uid":"u1","selector":"a=b","seats":[{"pool":"east","poolCrd":"u2","provider":"p","shareGroup":"g","spansNamespaces":true,"acl":true,"retain":true,"epoch":"7"},{"provider":"q","id":"lb-1","inherited":true,"epoch":"8"}]}"#;

    fn service(uid: &str) -> ObjectMeta {
        let annotations = [(names::BOUND.to_owned(), STORED.to_owned())].into();
        ObjectMeta { uid: Some(uid.into()), annotations: Some(annotations), ..ObjectMeta::default() }
    }

    #[test]
    fn the_stored_format_is_read_whole() {
        assert_eq!(serde_json::to_string(&Bound::of(&service("u1")).unwrap()).unwrap(), STORED);
    }

    #[test]
    fn a_copied_record_is_not_the_copys() {
        assert_eq!(Bound::of(&service("u3")), None);
    }
}
