//! OpenYurt's NodePool and PoolService, as far as Fairlead uses them.

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1::LoadBalancerStatus, apimachinery::pkg::apis::meta::v1::Condition};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Fairlead reads only a pool's labels and annotations, and keeps whatever is written here.
#[derive(CustomResource, JsonSchema, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[kube(
    group = "apps.openyurt.io",
    version = "v1beta2",
    kind = "NodePool",
    doc = "A set of nodes in one place: those whose label apps.openyurt.io/nodepool names it.",
    shortname = "np",
    printcolumn(
        name = "Provider",
        type_ = "string",
        json_path = ".metadata.annotations.fairlead\\.dev/provider"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct NodePoolSpec {
    /// Edge or Cloud.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
}

/// Copied from the Service.
#[derive(CustomResource, JsonSchema, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[kube(
    group = "network.openyurt.io",
    version = "v1alpha1",
    kind = "PoolService",
    doc = "One Service in one node pool. Its annotations override the Service's for that pool.",
    namespaced,
    shortname = "ps",
    status = "PoolServiceStatus",
    derive = "PartialEq",
    printcolumn(name = "Pool", type_ = "string", json_path = ".metadata.labels.openyurt\\.io/pool-name"),
    printcolumn(name = "Address", type_ = "string", json_path = ".status.loadBalancer.ingress[0].ip"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='fairlead.dev/Ready')].status"
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='fairlead.dev/Ready')].reason"
    ),
    printcolumn(
        name = "Serving",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='fairlead.dev/Serving')].status"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct PoolServiceSpec {
    /// The Service's class.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load_balancer_class: Option<String>,
}

/// The pool's load balancer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolServiceStatus {
    /// Its addresses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load_balancer: Option<LoadBalancerStatus>,
    /// As on the Service, for this pool alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "crate::conditions")]
    pub conditions: Vec<Condition>,
    /// For yurt-manager, which gathers these on the Service.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub aggregate_to_annotations: BTreeMap<String, String>,
    /// For yurt-manager, which gathers these on the Service.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub aggregate_to_labels: BTreeMap<String, String>,
}
