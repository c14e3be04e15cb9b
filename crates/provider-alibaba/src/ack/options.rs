//! The annotations that mean the same for SLB and NLB.

use fairlead_model::options::{Kind, Role, Row};

pub const PREFIXES: &[&str] = &[
    "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-",
    "service.beta.kubernetes.io/alicloud-loadbalancer-",
];

pub const DELETE_PROTECTION: &str = "delete-protection";
pub const MODIFICATION_PROTECTION: &str = "modification-protection";
pub const NAME: &str = "name";
pub const RESOURCE_GROUP: &str = "resource-group-id";

pub const TLS_POLICIES: Kind = Kind::text(
    "tls_cipher_policy_1_(0|1|2|2_strict|2_strict_with_1_3)|tls-[A-Za-z0-9]{1,64}",
    "tls_cipher_policy_ and 1_0, 1_1, 1_2, 1_2_strict or 1_2_strict_with_1_3, or the ID of a custom policy, tls-...",
);
/// Each stands for itself, so that letter case is forgiven as in any choice of words.
pub const PRESET_TLS_POLICIES: &[(&str, &str)] = &[
    ("tls_cipher_policy_1_0", "tls_cipher_policy_1_0"),
    ("tls_cipher_policy_1_1", "tls_cipher_policy_1_1"),
    ("tls_cipher_policy_1_2", "tls_cipher_policy_1_2"),
    ("tls_cipher_policy_1_2_strict", "tls_cipher_policy_1_2_strict"),
    ("tls_cipher_policy_1_2_strict_with_1_3", "tls_cipher_policy_1_2_strict_with_1_3"),
];

const ON_MEANS_TRUE: &[(&str, &str)] = &[("on", "true"), ("off", "false")];

pub const ROWS: &[Row] = &[
    Row::core("id", Role::InstanceId, Kind::ID, "An existing instance to use. It is never deleted.").immutable(),
    Row::core("address-type", Role::Exposure, Kind::Choice(&["internet", "intranet"]), "Whether the address is on the internet or in the VPC.")
        .meaning(&[("internet", "public"), ("intranet", "private")])
        .default("internet")
        .immutable(),
    Row::instance(RESOURCE_GROUP, Kind::ID, "The resource group that the instance is created in. Unset: the provider's project.")
        .field("ResourceGroupId")
        .immutable(),
    Row::core("preserve-lb-on-delete", Role::DeletionPolicy, Kind::BOOL, "Keep the instance and its address, without the Service's listeners and groups, when the Service goes.")
        .synonyms(&[("on", "true"), ("yes", "true"), ("off", "false"), ("no", "false")])
        .meaning(&[("true", "retain"), ("false", "delete")])
        .default("false"),
    Row::core("force-override-listeners", Role::ForceOverride, Kind::BOOL, "Manage listeners on an existing instance. Otherwise only groups are made, for your own listeners to use.")
        .default("false"),
    Row::core("service.beta.kubernetes.io/backend-type", Role::Backends, Kind::Choice(&["ecs", "eni"]), "With eni, traffic goes straight to pods, which need VPC addresses (Terway).")
        .meaning(&[("ecs", "nodes"), ("eni", "pods")])
        .default("ecs"),
    Row::core("backend-label", Role::NodeLabels, Kind::LABELS, "Use only nodes that have all these labels."),
    Row::core("remove-unscheduled-backend", Role::RemoveCordoned, Kind::SWITCH, "Leave out cordoned nodes.")
        .meaning(ON_MEANS_TRUE)
        .default("off"),
    Row::core("vgroup-port", Role::JoinGroups, Kind::GROUP_PORTS, "Groups of the existing instance to join, as group:port. Their other backends are left alone."),
    Row::core("weight", Role::TotalWeight, Kind::WEIGHT, "A weight to divide among the Service's backends. It needs vgroup-port."),
    Row::core("default-weight", Role::Weight, Kind::WEIGHT, "The weight of each backend. Under Local, a node's weight is its number of pods instead.")
        .default("100"),
    Row::core("ignore-weight-update", Role::FreezeWeights, Kind::SWITCH, "Leave a backend's weight alone once it is registered.")
        .meaning(ON_MEANS_TRUE)
        .default("off"),
];
