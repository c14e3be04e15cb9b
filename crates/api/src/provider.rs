//! LoadBalancerProvider. The doc comments become the descriptions in its schema.

#![expect(
    clippy::struct_excessive_bools,
    reason = "each is a field that users set, and a derive copies the struct"
)]

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Not,
};

use fairlead_model::{AccountId, PortRange};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The account, region and network, and the policy for them.
#[derive(CustomResource, KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "fairlead.dev",
    version = "v1alpha1",
    kind = "LoadBalancerProvider",
    doc = "One cloud account, region and network, and the platform team's policy for it.",
    shortname = "lbproviders",
    shortname = "lbprovider",
    shortname = "lbp",
    category = "fairlead",
    status = "ProviderStatus",
    derive = "PartialEq",
    validation = Rule::new("self.metadata.name != 'pools'").message("the class fairlead.dev/pools is reserved"),
    validation = Rule::new("!has(oldSelf.status) || !has(oldSelf.status.account) || (has(self.spec.network) ? has(oldSelf.spec.network) && self.spec.network.vpcId == oldSelf.spec.network.vpcId : !has(oldSelf.spec.network))")
        .message("network.vpcId is immutable once the provider has connected"),
    printcolumn(name = "Type", type_ = "string", json_path = ".spec.type"),
    printcolumn(name = "Region", type_ = "string", json_path = ".spec.region"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].message", priority = 1)
)]
#[x_kube(
    validation = Rule::new("has(self.endpoint) == has(oldSelf.endpoint)").message("endpoint is immutable"),
    validation = Rule::new("has(self.vendorClusterId) == has(oldSelf.vendorClusterId)").message("vendorClusterId is immutable")
)]
#[serde(rename_all = "camelCase")]
pub struct ProviderSpec {
    /// The cloud product. The provider's status lists the known ones if this is none of them.
    #[serde(rename = "type")]
    #[schemars(length(max = 63))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("type is immutable"))]
    pub kind: String,
    /// The cloud's region.
    #[schemars(length(max = 63), regex(pattern = "^[a-z0-9][a-z0-9-]*$"))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("region is immutable"))]
    pub region: String,
    /// Where instances are made. Not needed where each node pool names its own network.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<Network>,
    /// Exactly one source of keys.
    pub credentials: Credentials,
    /// A URL that replaces every host of this vendor.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 300))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("endpoint is immutable"))]
    pub endpoint: Option<String>,
    /// URLs for single hosts, such as `sts` or `metadata`. They win over `endpoint` and `privateEndpoints`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub endpoints: BTreeMap<String, String>,
    /// Call the vendor's hosts inside the VPC, for a cluster with no way to the internet.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub private_endpoints: bool,
    /// The project or resource group for all that Fairlead creates. What exists already is not moved.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 128))]
    pub project: Option<String>,
    /// The vendor's ID for this cluster, used in the vendor's own tags. Default: the operator's cluster ID.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = "^[A-Za-z0-9][A-Za-z0-9_.-]*$"))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("vendorClusterId is immutable"))]
    pub vendor_cluster_id: Option<String>,
    /// Give this provider's class to new LoadBalancer Services that have none, so that the vendor's
    /// controller skips them. It needs the chart's webhook.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub assign_class: bool,
    /// Also serve Services that have no class. Set it only where the vendor's service controller is off.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub classless: bool,
    /// Load balancer classes to serve besides the provider's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub classes: Vec<String>,
    /// The namespaces that may use this provider. Default: all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,
    /// Who may do what on existing instances. With a list, only what it grants is allowed. With none,
    /// a Service may add its own listeners to an instance that no controller holds, and no more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reuse: Option<Vec<Grant>>,
    /// Share groups that span namespaces. Any other share group is local to its namespace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub share_groups: Vec<ShareGroup>,
    /// Annotations that apply where a Service does not set them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub defaults: BTreeMap<String, String>,
    /// Annotations that always apply. A Service that asks otherwise is refused.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub enforce: BTreeMap<String, String>,
    /// Tags for all that Fairlead creates, where the cloud has tags.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<String, String>,
    /// Make no cloud write for any Service.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub paused: bool,
    /// The account's call rates and quotas.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<Limits>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct Network {
    /// The cluster's VPC.
    #[schemars(length(min = 1, max = 128))]
    pub vpc_id: String,
    /// Subnets for instances whose Service names none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subnet_ids: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("[has(self.secretRef), has(self.workloadIdentity), has(self.instanceRole)].exists_one(set, set)")
    .message("set exactly one of secretRef, workloadIdentity and instanceRole"))]
#[serde(rename_all = "camelCase")]
pub struct Credentials {
    /// A Secret in the operator's namespace. Edits to it apply with no restart.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
    /// Trade the operator's ServiceAccount token for temporary keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload_identity: Option<WorkloadIdentity>,
    /// Get temporary keys from the node's metadata service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_role: Option<InstanceRole>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    /// The Secret, with the keys `accessKeyId`, `secretAccessKey` and optionally `sessionToken`.
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadIdentity {
    /// The ARN or TRN of the role to assume.
    pub role: String,
    /// The ARN of the OIDC provider, where the cloud asks for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity_provider: Option<String>,
    /// The name of the projected token's file in the operator's token folder. Default: the provider's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^[A-Za-z0-9][A-Za-z0-9_.-]*$"))]
    pub token: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct InstanceRole {
    /// The role's name. Default: the one that the node has.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^[A-Za-z0-9][A-Za-z0-9_.@-]*$"))]
    pub name: Option<String>,
}

/// Lets Services override listeners, change options, join backend groups and use retained instances.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    /// The namespaces that get the grant. Default: all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,
    /// Instance IDs, or "*" for all.
    pub instance_ids: Vec<String>,
}

/// A share group that spans namespaces.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ShareGroup {
    /// The value of the share-group annotation.
    pub name: String,
    /// The namespaces that may join. Default: all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,
    /// The most instances. Each new member is placed on the first that has room for it. Default: 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub max_instances: Option<u16>,
    /// The ports for members with `fairlead.dev/ports: auto`, such as 20000-29999.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub auto_ports: Option<String>,
}

impl ShareGroup {
    /// Whether the operator chooses its members' instances and ports. Otherwise all ask for one instance.
    pub fn places_members(&self) -> bool {
        self.max_instances.is_some() || self.auto_ports.is_some()
    }

    pub fn most_instances(&self) -> u16 {
        self.max_instances.unwrap_or(1)
    }

    /// The error says what is wrong with `autoPorts`.
    pub fn port_range(&self) -> Result<Option<PortRange>, String> {
        let Some(text) = &self.auto_ports else { return Ok(None) };
        let allowed = "two ports from 1 to 65535, the lower first, such as 20000-29999";
        PortRange::parse(text).map(Some).ok_or_else(|| format!("{text:?} is not allowed; allowed: {allowed}"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Limits {
    /// Replaces the vendor's rate, for each action.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0.1))]
    pub calls_per_second: Option<f64>,
    /// Calls a second for single actions, by the names in the call metrics.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub actions: BTreeMap<String, f64>,
    /// Quotas to check before calling the cloud. The others are learnt from its refusals.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quotas: Option<QuotaLimits>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct QuotaLimits {
    /// The most instances that this cluster may have in the account and region.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instances: Option<u16>,
    /// The most that one namespace may have: its Services' own, those of its share groups and pools, and those
    /// that drain or are retained. A share group that the provider declares counts toward no namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instances_per_namespace: Option<u16>,
    /// The most listeners on one instance, over all its Services.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listeners_per_instance: Option<u16>,
    /// The most backends on one instance, summed over all its backend groups.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backends_per_instance: Option<u16>,
}

impl ProviderSpec {
    /// Whether the share group is one that spans namespaces.
    pub fn declares(&self, group: Option<&str>) -> bool {
        self.share_groups.iter().any(|declared| Some(declared.name.as_str()) == group)
    }

    /// The share group, if it [places its members](ShareGroup::places_members).
    pub fn placing_group(&self, name: &str) -> Option<&ShareGroup> {
        self.share_groups.iter().find(|group| group.name == name && group.places_members())
    }

    pub fn quotas(&self) -> QuotaLimits {
        self.limits.as_ref().and_then(|limits| limits.quotas).unwrap_or_default()
    }
}

impl LoadBalancerProvider {
    pub fn has_connected(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.account.is_some())
    }
}

/// What the operator found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProviderStatus {
    /// Ready: the cloud answers and accepts the credentials.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "crate::conditions")]
    pub conditions: Vec<Condition>,
    /// Whose the credentials are. While Services use the provider, those of another account are refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account: Option<AccountId>,
    /// The cluster ID in the owner tags. While Services use the provider, any other ID is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
    /// The key of every tag that `spec.tags` has had, so that one that was taken out can be removed in the cloud.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub tag_keys: BTreeSet<String>,
    /// Up to 100 instances, listeners, backend groups, EIPs and ACLs tagged for this cluster with no Service.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub orphans: Vec<String>,
    /// The Service that each orphan was made for, where that is known.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub orphan_services: BTreeMap<String, String>,
}
