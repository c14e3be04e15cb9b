//! The objects that a history's users write.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    act::{Forgery, Name, NodeState},
    spec::{Placement, Port, Spec, UsersGroup},
};
use crate::{GROWING_GROUP, Json, Kind, SECOND_PROVIDER, Service, VKE_CREATED_ID, World};

/// Earlier releases believed this annotation.
const HINT: &str = "fairlead.dev/bound";

/// The IDs of what a person made before the history began.
#[derive(Clone, Default)]
pub struct HandMade {
    pub instance: String,
    pub security_groups: BTreeMap<UsersGroup, String>,
}

impl Spec {
    /// What every Service of a history has, whoever serves it.
    fn plain_service(&self, world: &World, name: Name) -> Service {
        let with_port = |service: Service, port: &Port| {
            service.port(json!({
                "name": port.name(),
                "protocol": port.protocol,
                "port": port.number,
                "targetPort": port.target,
                "nodePort": port.node_port.filter(|_| !self.no_node_ports),
            }))
        };
        let service = self.ports.iter().fold(world.service(name), with_port);
        let service = match (self.selectorless, self.selects_others) {
            (true, _) => service.spec("selector", ()),
            (false, true) => service.spec("selector", json!({"app": "other"})),
            (false, false) => service,
        };
        service.spec("externalTrafficPolicy", if self.local { "Local" } else { "Cluster" })
    }

    pub(super) fn service(&self, world: &World, name: Name, hand_made: &HandMade) -> Service {
        let (service, existing) = (self.plain_service(world, name), &hand_made.instance);
        let mut service = match self.placement {
            Placement::Own => service,
            Placement::SecondProvider => service.portable("provider", SECOND_PROVIDER),
            Placement::ShareGroup => service.portable("share-group", "all"),
            Placement::GrowingGroup if self.auto_ports => {
                service.portable("share-group", GROWING_GROUP).portable("ports", "auto")
            }
            Placement::GrowingGroup => service.portable("share-group", GROWING_GROUP),
            Placement::BackendsOnly => service.portable("instance-id", existing),
            Placement::Existing => service.reusing(existing),
            Placement::Inherited => service.annotate(VKE_CREATED_ID, existing).portable("take-over", "true"),
        };
        let has_port_80 = self.ports.iter().any(|port| (port.protocol, port.number) == ("TCP", 80));
        let is_http = self.http && has_port_80 && self.placement != Placement::SecondProvider;
        // A Service that has been private stays so in every move, unless it says otherwise.
        let says_public = self.says_public || self.drain_seconds.is_some();
        let exposure = if self.private { Some("private") } else { says_public.then_some("public") };
        let security_group = self.security_group.map(|group| hand_made.security_groups[&group].clone());
        let annotations = [
            (crate::POOL_SELECTOR, self.pools.map(|pools| format!("name in ({pools})"))),
            (&world.site.key("scheduler"), self.scheduler.map(Into::into)),
            (&world.site.key("protocol-port"), is_http.then(|| "http:80".into())),
            (&world.site.key("security-group-ids"), security_group),
            ("fairlead.dev/exposure", exposure.map(Into::into)),
            (
                "fairlead.dev/move",
                self.drain_seconds.map(|seconds| format!("{}m{}s", seconds / 60, seconds % 60)),
            ),
            ("fairlead.dev/backends", self.pod_backends.then(|| "pods".into())),
            ("fairlead.dev/deletion-policy", self.retain.then(|| "retain".into())),
            ("fairlead.dev/ip-mode", self.invalid.then(|| "sideways".into())),
            ("fairlead.dev/paused", self.paused.then(|| "true".into())),
            ("fairlead.dev/release", self.released.then(|| "true".into())),
            ("fairlead.dev/take-over", self.takes_over.then(|| "true".into())),
        ];
        for (key, value) in annotations.into_iter().filter_map(|(key, value)| Some((key, value?))) {
            service = service.annotate(key, &value);
        }
        service
            .spec("type", if self.cluster_ip { "ClusterIP" } else { "LoadBalancer" })
            .spec("loadBalancerSourceRanges", self.source_ranges.clone())
            .spec("allocateLoadBalancerNodePorts", !self.no_node_ports)
    }

    /// A `NodePort` Service, and the binding that a person writes for it.
    pub(super) fn service_and_binding(&self, world: &World, name: Name, existing: &str) -> [Value; 2] {
        let service = self.plain_service(world, name).classless().spec("type", "NodePort");
        let listener = |port: &Port| {
            let mut options = json!({});
            options.put(world.site.scheduler_option, self.scheduler.into());
            json!({"servicePort": port.name(), "options": options})
        };
        let mut spec = json!({
            "provider": world.site.provider,
            "service": {"name": name},
            "listeners": self.ports.iter().map(listener).collect::<Vec<_>>(),
            "sourceRanges": self.source_ranges,
            "backends": {"mode": if self.pod_backends { "pods" } else { "nodes" }},
            "deletionPolicy": if self.retain { "retain" } else { "delete" },
            "paused": self.paused,
            "takeOver": self.takes_over,
        });
        spec.put("pool", world.site.is_edge().then_some(crate::POOL).into());
        spec.put("exposure", self.private.then_some("private").into());
        if self.placement.is_existing() {
            spec["instance"] = json!({"id": existing});
        } else if self.placement == Placement::ShareGroup {
            spec["instance"] = json!({"shareGroup": "all"});
        }
        [
            service.into(),
            json!({"kind": Kind::LoadBalancerBinding.name(), "metadata": {"name": name}, "spec": spec}),
        ]
    }
}

impl Forgery {
    /// A merge patch of the forger's own Service, with which it reaches for the victim's instance.
    pub(super) fn patch(self, world: &World, own_uid: &str, victim: &Value, instance: &str) -> Value {
        let hint = |mut assignment: Value| {
            assignment["provider"] = world.site.provider.into();
            assignment.put("pool", world.site.is_edge().then_some(crate::POOL).into());
            json!({HINT: json!({"uid": own_uid, "seats": [assignment]}).to_string()})
        };
        let annotations = match self {
            Self::CopyHint => {
                json!({HINT: victim.annotation(HINT).map(|it| it.replace(victim.uid(), own_uid))})
            }
            Self::HintAtInstance => hint(json!({"id": instance, "inherited": true})),
            Self::HintAtGroup => hint(json!({"shareGroup": "all", "spansNamespaces": true})),
            Self::GarbleHint => json!({HINT: "{\"uid\": ["}),
            Self::NameInstance => {
                json!({"fairlead.dev/instance-id": instance, "fairlead.dev/take-over": "true"})
            }
            Self::PoseAsVendor => json!({VKE_CREATED_ID: instance, "fairlead.dev/take-over": "true"}),
            Self::ListSecurityGroup => {
                let mut groups = world.snapshot().acls.into_iter();
                let fairleads = groups.find(|it| it.id.starts_with("sg-") && !it.tags.is_empty());
                json!({world.site.key("security-group-ids"): fairleads.map(|group| group.id)})
            }
            Self::DropFinalizer => return json!({"metadata": {"finalizers": null}}),
        };
        let label = matches!(self, Self::PoseAsVendor).then_some(instance);
        json!({"metadata": {"annotations": annotations, "labels": {"service.k8s.alibaba/loadbalancer-id": label}}})
    }
}

impl NodeState {
    pub(super) fn patch(self) -> Value {
        let taint = json!([{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]);
        let excluded = matches!(self, Self::Excluded).then_some("true");
        let ready = if matches!(self, Self::NotReady) { "False" } else { "True" };
        json!({
            "metadata": {"labels": {"node.kubernetes.io/exclude-from-external-load-balancers": excluded}},
            "spec": {
                "unschedulable": matches!(self, Self::Cordoned).then_some(true),
                "taints": matches!(self, Self::ScalingDown).then_some(taint),
            },
            "status": {"conditions": [{"type": "Ready", "status": ready}]},
        })
    }
}
