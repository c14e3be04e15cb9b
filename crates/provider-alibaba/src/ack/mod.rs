//! What SLB and NLB have in common, since one controller of Alibaba's, that of ACK, serves both.

pub mod options;
mod protection;
mod rules;
mod search;
pub mod tags;

use fairlead_model::{Capabilities, Predecessor};
pub use protection::{may_lift_protection, protection_reason};
pub use rules::{check, is};
pub use search::Search;

pub const CAPABILITIES: Capabilities = Capabilities {
    protections: &[(options::DELETE_PROTECTION, "off"), (options::MODIFICATION_PROTECTION, "NonProtection")],
    overrides_transport: true,
    tags: true,
    pod_backends: true,
    mixed_groups: true,
    weighs_local_nodes: true,
    reuse_needs_override: true,
    is_own_node: crate::network::is_ecs_node,
    exclusion_labels: &["service.alibabacloud.com/exclude-node", "service.beta.kubernetes.io/exclude-node"],
    excluded_provider_ids: &["ack-hybrid://"],
    predecessor: Predecessor {
        id_label: Some("service.k8s.alibaba/loadbalancer-id"),
        readiness_gate: Some("service.readiness.alibabacloud.com/"),
        ..Predecessor::NONE
    },
    ..Capabilities::PLAIN
};
