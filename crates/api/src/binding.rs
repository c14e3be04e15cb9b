//! LoadBalancerBinding and its spec. The doc comments become the descriptions in its schema.

use std::{collections::BTreeSet, ops::Not};

use fairlead_model::{
    Annotations, GroupId, InstanceId, ListenerSpec, Options, Ordinal, PortRange, Problem, Protocol, Reason,
    Spec,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::{
    CustomResource, KubeSchema,
    core::{Message, Rule},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BindingStatus, Move, MoveNumber, MovePhase};

/// What is wanted.
#[derive(CustomResource, KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "fairlead.dev",
    version = "v1alpha1",
    kind = "LoadBalancerBinding",
    doc = "One Service's listeners on one load balancer instance. The operator writes one for each LoadBalancer Service, and a person may write further ones.",
    namespaced,
    shortname = "lbbindings",
    shortname = "lbbinding",
    shortname = "lbb",
    category = "fairlead",
    status = "BindingStatus",
    derive = "PartialEq",
    validation = Rule::new("has(self.spec.service.uid) || size(self.metadata.name) <= 63").message("metadata.name may have at most 63 characters"),
    printcolumn(name = "Service", type_ = "string", json_path = ".spec.service.name"),
    printcolumn(name = "Provider", type_ = "string", json_path = ".spec.provider"),
    printcolumn(name = "Instance", type_ = "string", json_path = ".status.instanceId"),
    printcolumn(name = "Address", type_ = "string", json_path = ".status.addresses[0]"),
    printcolumn(name = "Ports", type_ = "string", json_path = ".status.ports"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].status"
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].reason"
    ),
    printcolumn(
        name = "Serving",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Serving')].status"
    ),
    printcolumn(name = "Group", type_ = "string", json_path = ".spec.instance.shareGroup"),
    printcolumn(name = "Move", type_ = "string", json_path = r".metadata.annotations.fairlead\.dev/move-status"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Backends",
        type_ = "integer",
        json_path = ".status.backends.registered",
        priority = 1
    ),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].message",
        priority = 1
    ),
    printcolumn(
        name = "Traffic",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Serving')].message",
        priority = 1
    )
)]
#[x_kube(
    validation = Rule::new("self.provider == oldSelf.provider").message("provider is immutable"),
    validation = immutable("pool"),
    validation = immutable("instance.id"),
    validation = immutable("instance.shareGroup"),
    validation = immutable("instance.ordinal"),
    validation = immutable("service.uid"),
    validation = Rule::new("!has(self.service.uid) || self.service == oldSelf.service").message("service is immutable in a binding of the operator's"),
    validation = Rule::new("has(self.service.uid) || !(has(self.projection) || has(self.service.__namespace__) || has(self.service.move))").message("projection, service.namespace and service.move are for the operator's bindings")
)]
#[serde(rename_all = "camelCase")]
pub struct BindingSpec {
    /// The Service whose nodes or pods get the traffic.
    pub service: ServiceRef,
    /// The node pool whose nodes get the traffic. Default: the whole cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub pool: Option<String>,
    /// The LoadBalancerProvider.
    #[schemars(length(max = 253))]
    pub provider: String,
    #[serde(flatten)]
    pub load_balancer: Spec<BindingListener>,
    /// What the operator knows of the Service, in a binding that it wrote.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub projection: Option<Projection>,
    /// Written by release 0.1.0. The upgrade moves it to status.applied.undo.options.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub reset: BTreeSet<String>,
    /// Written by release 0.1.0. The upgrade moves it to status.applied.undo.tags.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub dropped_tags: BTreeSet<String>,
}

/// For an optional field: it may not be changed, set or unset.
fn immutable(field: &str) -> Rule {
    let rule = format!(
        "has(self.{field}) ? has(oldSelf.{field}) && self.{field} == oldSelf.{field} : !has(oldSelf.{field})"
    );
    Rule::new(rule).message(Message::Message(format!("{field} is immutable")))
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceRef {
    /// The name of a Service in this namespace.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// Set by the operator in its own bindings. Leave it out in yours.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub uid: Option<String>,
    /// Set by the operator in a binding in its own namespace, which cleans up after a Service whose namespace
    /// is being deleted and takes no new object.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub namespace: Option<String>,
    /// Set by the operator in a binding that it made for a move: which of the Service's moves that was.
    #[serde(default, rename = "move", skip_serializing_if = "MoveNumber::is_none")]
    pub move_number: MoveNumber,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("has(self.servicePort) != has(self.targetPort)").message("set servicePort, and not targetPort"))]
#[serde(rename_all = "camelCase")]
pub struct BindingListener {
    /// The port of the Service that gets the traffic: a number or a name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("minimum" = 1, "maximum" = 65535))]
    pub service_port: Option<IntOrString>,
    /// The port that clients connect to. Default: that of servicePort.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub port: Option<u16>,
    /// Ports that clients connect to in place of port. Each leads to the same port of a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port_range: Option<PortRange>,
    /// What the listener speaks. Default: the protocol of servicePort.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Protocol>,
    /// Answer with a redirect to the HTTPS listener on this port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redirect_to: Option<u16>,
    /// Only keep this existing backend group filled, and make no listener.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub join_group: Option<GroupId>,
    /// The vendor's options for this listener, by their annotation keys without the vendor's prefix.
    #[serde(default, skip_serializing_if = "Options::is_empty")]
    pub options: Options,
    /// Set by the operator in place of servicePort: the name of the Service's port.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// Set by the operator in place of servicePort: the port of node backends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_port: Option<u16>,
    /// Set by the operator in place of servicePort: the port of pod backends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_port: Option<String>,
    /// Written by release 0.1.0. The upgrade moves it to status.applied.undo.listenerOptions.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub reset: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts in a stored format")]
pub struct Projection {
    /// The generation for which the operator wrote the spec. A spec of a later generation was edited by someone
    /// else, and is not acted on. Release 0.2.0 appended a dash and a hash, which are ignored.
    pub checksum: String,
    /// Of the Service and the PoolService that the spec was made from.
    pub source_hash: String,
    /// Why the Service is not accepted. The spec has its last valid options.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<ServiceError>,
    /// What has no effect on the Service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// The vendor's controller holds the Service, so a take-over is planned, but nothing is written.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub held_by_vendor: bool,
    /// The instance that the Service names by its ID, which is therefore never deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub named_instance: Option<InstanceId>,
    /// The share group is one that the provider declares.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "spansNamespaces is immutable"}]))]
    pub spans_namespaces: bool,
    /// The provider's defaults that the instance was made with, of the options that it cannot change.
    #[serde(default, skip_serializing_if = "Annotations::is_empty")]
    pub creation_defaults: Annotations,
    /// The last pool selector that matched the pool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool_selector: Option<String>,
    /// The UID of the CRD under which the pool was last seen. A pool that went with its CRD was not deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool_crd: Option<String>,
    /// The annotations of the pool's PoolService. They stay in force if it is deleted, and are copied to the next one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool_overrides: Option<PoolOverrides>,
    /// The PoolService asked to retain the instance. It may go before the teardown is done.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub retained_by_pool: bool,
    /// The binding's part in a move.
    #[serde(default, rename = "move", skip_serializing_if = "Move::is_none")]
    pub moving: Move,
    /// The ports that the operator picked. Each stays for as long as the Service has its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub auto_ports: Vec<AutoPort>,
    /// How many backends the Service had when it was placed. They count until the status has the true number.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = u32::MAX))]
    pub expected_backends: Option<u32>,
    /// The instances of the share group that have refused the Service. If the binding's own is among them, the
    /// binding is torn down, and then stays as a record until the Service has another place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refusals: Vec<Refusal>,
    /// The cloud may have had something of the Service before this binding was made. The binding is not acted on
    /// until its status says what.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub recovered: bool,
    /// The last valid options were lost with an earlier binding. The cloud keeps the options that it has, and
    /// follows only the backends and the narrowing in this spec.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub keeps_cloud_options: bool,
    /// The hash of the UID of the earlier Service of this name whose load balancers are taken over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub predecessor: Option<String>,
    /// An instance that was retained under the Service's name, to use in place of a new one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retained_instance: Option<InstanceId>,
    /// The binding is being torn down, and no client has been told its address, so its instance is not retained.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub never_shown: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Refusal {
    /// Which of the share group's instances refused the Service.
    pub ordinal: Ordinal,
    /// As in a condition.
    pub reason: String,
    /// How many listeners other Services had on that instance. The instance is tried again when it has fewer. Unset
    /// if the account's quota allowed no further instance or address, so that the instance can be tried at any time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listeners: Option<u16>,
    /// A hash of the Service and the provider's limits. The instance is tried again when either is edited.
    pub terms: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AutoPort {
    /// The number that the Service lists.
    pub service_port: u16,
    /// The number that clients connect to.
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolOverrides {
    /// The PoolService that last had all of them. Removing an annotation from that very object is an edit.
    pub pool_service_uid: String,
    /// As on the PoolService.
    pub annotations: Annotations,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceError {
    /// As in a condition.
    pub reason: String,
    /// As in a condition.
    pub message: String,
}

impl From<Problem> for ServiceError {
    fn from(Problem { reason, message }: Problem) -> Self {
        Self { reason: reason.name().to_owned(), message }
    }
}

impl From<&ServiceError> for Problem {
    fn from(error: &ServiceError) -> Self {
        Reason::named(&error.reason).unwrap_or(Reason::InvalidAnnotation).because(&error.message)
    }
}

impl From<&ListenerSpec> for BindingListener {
    fn from(listener: &ListenerSpec) -> Self {
        let ListenerSpec {
            port,
            port_range,
            protocol,
            name,
            node_port,
            target_port,
            redirect_to,
            join_group,
            options,
        } = listener.clone();
        let (port, protocol, target_port) = (Some(port), Some(protocol), Some(target_port));
        Self {
            port,
            port_range,
            protocol,
            redirect_to,
            join_group,
            options,
            name,
            node_port,
            target_port,
            ..Self::default()
        }
    }
}

impl BindingSpec {
    pub fn new(service: ServiceRef, pool: Option<String>, provider: String, spec: Spec) -> Self {
        let listeners = spec.listeners.iter().map(Into::into).collect();
        let (reset, dropped_tags) = Default::default();
        Self {
            service,
            pool,
            provider,
            load_balancer: spec.with_listeners(listeners),
            projection: None,
            reset,
            dropped_tags,
        }
    }

    /// With the listeners that have their details, as all those of the operator's have.
    pub fn resolved(&self) -> Spec {
        let resolve = |listener: &BindingListener| {
            let BindingListener { name, node_port, redirect_to, join_group, options, .. } = listener.clone();
            let (port, protocol, target_port) =
                (listener.port?, listener.protocol?, listener.target_port.clone()?);
            Some(ListenerSpec {
                port,
                port_range: listener.port_range,
                protocol,
                name,
                node_port,
                target_port,
                redirect_to,
                join_group,
                options,
            })
        };
        self.load_balancer
            .clone()
            .with_listeners(self.load_balancer.listeners.iter().filter_map(resolve).collect())
    }

    /// The spec as the operator writes it, to an object that will then have this generation.
    pub fn sealed(mut self, generation: i64) -> Self {
        self.projection.get_or_insert_default().checksum = generation.to_string();
        self
    }
}

impl LoadBalancerBinding {
    /// A Service's name has no dot, so no two of the operator's bindings share a name.
    pub fn name_for(service: &str, pool: Option<&str>) -> String {
        pool.map_or_else(|| service.to_owned(), |pool| format!("{service}.{}", pool.replace('#', "pool-")))
    }

    /// Whether the operator wrote it for a Service. Otherwise a person did.
    pub fn is_projected(&self) -> bool {
        self.spec.service.uid.is_some()
    }

    /// Whether a person wrote it, and asks for a take-over. No projection has searched the inventory for such a binding,
    /// so the cloud may hold what an earlier binding of its name made.
    pub fn is_a_persons_take_over(&self) -> bool {
        self.spec.load_balancer.take_over && !self.is_projected()
    }

    /// What users know it by: its Service, unless they wrote it themselves.
    pub fn title(&self) -> String {
        let (service, namespace) =
            (&self.spec.service, self.metadata.namespace.as_deref().unwrap_or_default());
        if self.is_projected() {
            Self::title_for(
                service.namespace.as_deref().unwrap_or(namespace),
                &service.move_number.name_of(&service.name),
                self.spec.pool.as_deref(),
            )
        } else {
            format!("LoadBalancerBinding {namespace}/{}", self.metadata.name.as_deref().unwrap_or_default())
        }
    }

    pub fn title_for(namespace: &str, service: &str, pool: Option<&str>) -> String {
        format!(
            "Service {namespace}/{service}{}",
            pool.map(|pool| format!(" in pool {pool}")).unwrap_or_default()
        )
    }

    pub fn move_phase(&self) -> MovePhase {
        self.spec.projection.as_ref().map(|projection| projection.moving.phase).unwrap_or_default()
    }

    /// Whether it is done with its instance although its Service may go on.
    pub fn has_left_its_instance(&self) -> bool {
        self.move_phase() == MovePhase::Leaving || self.assignment().is_given_up()
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// What the operator knows of the Service, unless someone else has edited the spec since.
    pub fn intact_projection(&self) -> Option<&Projection> {
        let projection = self.spec.projection.as_ref()?;
        let sealed_at: i64 = projection.checksum.split('-').next()?.parse().ok()?;
        // Deleting an object raises its generation too.
        let edits = self.metadata.generation?.checked_sub(sealed_at)?;
        let is_latest = edits == 0 || (edits == 1 && self.is_terminating());
        is_latest.then_some(projection)
    }
}
