//! The annotations that override the Service's in one pool.
//!
//! Users write them on the PoolService, which is not theirs: yurt-manager deletes it when a selector has a typo, and makes a
//! blank one when the typo is corrected. The annotations may restrict who can connect, so the binding keeps a copy.

use fairlead_api::{PoolOverrides, PoolService};
use fairlead_model::Annotations;
use kube::ResourceExt;

/// This annotation is a copy of the whole object, and no setting.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The annotations that are in force, given those that the pool's binding has `recorded`.
pub(super) fn in_force(
    pool_service: Option<&PoolService>,
    recorded: Option<&PoolOverrides>,
) -> Option<PoolOverrides> {
    let Some(pool_service) = pool_service else { return recorded.cloned() };
    let mut annotations = pool_service.annotations().clone();
    annotations.remove(LAST_APPLIED);
    let uid = pool_service.metadata.uid.as_deref().unwrap_or_default();
    let awaits_the_copy =
        |it: &&PoolOverrides| it.pool_service_uid != uid && !missing_from(pool_service, it).is_empty();
    if let Some(recorded) = recorded.filter(awaits_the_copy) {
        let mut merged = recorded.clone();
        merged.annotations.extend(annotations);
        return Some(merged);
    }
    (!annotations.is_empty()).then(|| PoolOverrides { pool_service_uid: uid.to_owned(), annotations })
}

/// The annotations to copy to the PoolService. A value that it has already is kept.
pub fn missing_from(pool_service: &PoolService, overrides: &PoolOverrides) -> Annotations {
    let missing =
        overrides.annotations.iter().filter(|(key, _)| !pool_service.annotations().contains_key(*key));
    missing.map(|(key, value)| (key.clone(), value.clone())).collect()
}
