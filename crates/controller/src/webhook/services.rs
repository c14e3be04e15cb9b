//! Keeps the vendor's controller off our Services.

use fairlead_api::names;
use fairlead_cloud_client::Driver;
use json_patch::PatchOperation;
use k8s_openapi::api::core::v1::Service;
use kube::{Api, ResourceExt, core::admission::AdmissionRequest};
use serde_json::json;

use super::answer::{Answer, add};
use crate::{
    Error,
    cluster::{Cluster, Labels, ServiceView},
    projection::{Choice, choose_for_new},
    terraform,
};

const CLASS: [&str; 2] = ["spec", "loadBalancerClass"];

pub(super) async fn review_service(
    cluster: &Cluster,
    drivers: &[Driver],
    request: &AdmissionRequest<Service>,
) -> Result<Answer, Error> {
    let has_no_class = |service: &&Service| service.is_load_balancer() && service.class().is_none();
    let Some(service) = request.object.as_ref().filter(has_no_class) else {
        return Ok(Answer::UNCHANGED);
    };
    // The API server lets no LoadBalancer change its class, so this is never one of the vendor's.
    if let Some(old) = request.old_object.as_ref().filter(|old| old.is_load_balancer()) {
        let is_our_edit = request.options.as_ref().is_some_and(|it| it.0["fieldManager"] == names::MANAGER);
        return Ok(if is_our_edit {
            Answer::UNCHANGED
        } else {
            Answer::Patch(put_back(drivers, old, service))
        });
    }
    let labels = labels_of(cluster, request.namespace.as_deref().unwrap_or_default()).await?;
    Ok(match choose_for_new(drivers, &cluster.providers.all(), Some(&labels), service) {
        Choice::Provider(name) => {
            let class = format!("{}{name}", names::CLASS_PREFIX);
            terraform::refusal(service, &class)
                .map_or_else(|| Answer::Patch(vec![add(CLASS, class)]), Answer::Refuse)
        }
        // It could not be given a class later.
        Choice::Unclear(problem) => Answer::Refuse(problem.message),
        Choice::ByPool | Choice::NotOurs(_) => Answer::UNCHANGED,
    })
}

/// A namespace that was made along with the Service may not be in the cache yet.
async fn labels_of(cluster: &Cluster, namespace: &str) -> Result<Labels, Error> {
    if let Some(cached) = cluster.namespaces.named(namespace) {
        return Ok(cached.labels.clone());
    }
    let api = Api::<k8s_openapi::api::core::v1::Namespace>::all(cluster.client.clone());
    let live = cluster.requests().read_live("read a namespace", &api, namespace).await?;
    Ok(live.and_then(|it| it.metadata.labels).unwrap_or_default())
}

/// `kubectl replace` and `helm rollback --force` send the manifest as it was written. That lacks the class that
/// we gave the Service, or the annotation that has kept the vendor's controller away since a take-over.
pub(super) fn put_back(drivers: &[Driver], old: &Service, new: &Service) -> Vec<PatchOperation> {
    if let Some(class) = old.class() {
        return Vec::from_iter(class.starts_with(names::CLASS_PREFIX).then(|| add(CLASS, class)));
    }
    let was_dropped = |key: &&str| {
        old.annotations().get(*key).is_some_and(|value| value == names::MANAGER)
            && !new.annotations().contains_key(*key)
    };
    let mut keys = drivers.iter().filter_map(|driver| driver.capabilities.predecessor.skip_annotation);
    let (Some(key), true) = (keys.find(was_dropped), old.has_finalizer(names::FINALIZER)) else {
        return Vec::new();
    };
    vec![if new.annotations().is_empty() {
        add(["metadata", "annotations"], json!({key: names::MANAGER}))
    } else {
        add(["metadata", "annotations", key], names::MANAGER)
    }]
}
