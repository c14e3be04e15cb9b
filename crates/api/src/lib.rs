//! The custom resources, and what Fairlead writes on other objects. All of it is stored in users'
//! clusters, so fields can be added but never renamed or removed.

#![expect(clippy::duplicated_attributes, reason = "it takes printer columns of one type for duplicates")]

mod assignment;
mod binding;
mod binding_status;
mod moves;
mod pools;
mod provider;
mod stage;

pub use assignment::Assignment;
pub use binding::{
    AutoPort, BindingListener, BindingSpec, LoadBalancerBinding, PoolOverrides, Projection, Refusal,
    ServiceError, ServiceRef,
};
pub use binding_status::{BackendCounts, BindingStatus, PersonsAssignment, Phase, RefusedListener};
pub use moves::{Move, MoveNumber, MovePhase};
pub use pools::{NodePool, NodePoolSpec, PoolService, PoolServiceSpec, PoolServiceStatus};
pub use provider::{
    Credentials, Grant, InstanceRole, Limits, LoadBalancerProvider, Network, ProviderSpec, ProviderStatus,
    QuotaLimits, SecretRef, ShareGroup, WorkloadIdentity,
};
pub use stage::Stage;

/// Names in Kubernetes objects.
pub mod names {
    /// On a binding, on a Service that has one, and on a provider that bindings use.
    pub const FINALIZER: &str = "fairlead.dev/cleanup";
    /// Releases before 0.3.0 wrote this annotation on Services. The upgrade removes it.
    pub const OLD_HINT: &str = "fairlead.dev/bound";
    /// Release 0.2.0 wrote this annotation on a binding that replaced a lost one. The upgrade removes it.
    pub const OLD_PREVIOUS_STATUS: &str = "fairlead.dev/previous-status";
    pub const BINDING_CRD: &str = "loadbalancerbindings.fairlead.dev";
    pub const TAKE_OVER: &str = "fairlead.dev/take-over";
    pub const RELEASE: &str = "fairlead.dev/release";
    /// Lets a Service move to another instance.
    pub const MOVE: &str = "fairlead.dev/move";
    /// The annotation that shows a binding's phase in a move, and the time left, in a printer column.
    pub const MOVE_STATUS: &str = "fairlead.dev/move-status";
    /// Names a provider, on a Service with no class or on a NodePool.
    pub const PROVIDER: &str = "fairlead.dev/provider";
    /// With a provider's name, a load balancer class.
    pub const CLASS_PREFIX: &str = "fairlead.dev/";
    /// The class under which each pool names its own provider.
    pub const POOLS_CLASS: &str = "fairlead.dev/pools";
    /// Before the type of each of our conditions on a Service or a PoolService.
    pub const CONDITION_PREFIX: &str = "fairlead.dev/";
    pub const READY: &str = "Ready";
    pub const SERVING: &str = "Serving";
    pub const ACCEPTED: &str = "Accepted";
    /// With a Service's name, a pod readiness gate.
    pub const GATE_PREFIX: &str = "readiness.fairlead.dev/";
    /// A label on each Pod that the webhook has given a readiness gate.
    pub const GATED: &str = "fairlead.dev/gated";
    /// An annotation on such a Pod: the condition types of the gates that the webhook added, separated by commas.
    pub const INJECTED_GATES: &str = "fairlead.dev/injected-gates";
    /// The chart's MutatingWebhookConfiguration.
    pub const WEBHOOK_CONFIGURATION: &str = "fairlead";
    /// The chart's Service in front of the webhook.
    pub const WEBHOOK_SERVICE: &str = "fairlead-webhook";
    /// Our value wherever an object says who manages it.
    pub const MANAGER: &str = "fairlead";

    /// OpenYurt's.
    pub mod yurt {
        pub const POOL_SELECTOR: &str = "service.openyurt.io/nodepool-labelselector";
        pub const TOPOLOGY_KEYS: &str = "openyurt.io/topologyKeys";
        pub const NODE_POOL: &str = "apps.openyurt.io/nodepool";
        pub const SERVICE_NAME: &str = "openyurt.io/service-name";
        pub const POOL_NAME: &str = "openyurt.io/pool-name";
        pub const MANAGED_BY: &str = "poolservice.openyurt.io/managed-by";
        pub const MANAGER: &str = "load-balancer-set-controller";
        pub const FINALIZER: &str = "poolservice.openyurt.io/resources";
        pub const NODE_POOL_CRD: &str = "nodepools.apps.openyurt.io";
        pub const AUTONOMY: &[&str] =
            &["node.beta.openyurt.io/autonomy", "node.openyurt.io/autonomy-duration"];
    }
}

/// The schema of a list of conditions.
fn conditions(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({
        "type": "array",
        "items": generator.subschema_for::<k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition>(),
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
    })
}
