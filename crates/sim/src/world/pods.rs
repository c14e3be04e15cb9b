//! The Pods of a Service.

use std::{collections::BTreeMap, net::Ipv4Addr, sync::Arc};

use fairlead_emulator::PodEni;
use serde_json::{Value, json};

use super::{World, slices::IS_GATED};
use crate::{Json, Key, Kind, Report};

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Pod {
    pub node: String,
    pub serving: bool,
    pub terminating: bool,
    /// Pods of a rollout have a number, which is part of their names, and the readiness gate that the webhook adds. Their
    /// containers are ready, and they are not `serving` until the gate opens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
}

impl Pod {
    /// A ready pod.
    pub fn on(node: &str) -> Self {
        Self { node: node.to_owned(), serving: true, terminating: false, revision: None }
    }

    pub fn unready(self) -> Self {
        Self { serving: false, ..self }
    }

    /// The Pod's name, without the ordinal that tells it from others on its node.
    pub(crate) fn stem(&self, service: &str) -> String {
        let revision = self.revision.map(|number| format!("-r{number}")).unwrap_or_default();
        format!("{service}{revision}-{}", self.node)
    }

    /// It still serves, unless it is also unready.
    pub fn terminating(self) -> Self {
        Self { terminating: true, ..self }
    }
}

/// The condition type of a Service's readiness gate.
pub fn gate_of(service: &str) -> String {
    format!("readiness.fairlead.dev/{service}")
}

impl From<&str> for Pod {
    fn from(node: &str) -> Self {
        Self::on(node)
    }
}

impl World {
    /// Replaces a Service's pods. A node's name stands for a ready pod on it. The pods of `web` on
    /// `node-1` are named `web-node-1-0`, `web-node-1-1` and so on, and the cloud knows their interfaces.
    pub fn set_pods(&self, service: &str, pods: impl IntoIterator<Item = impl Into<Pod>>) {
        let service = Kind::Service.key(service);
        let mut counts = BTreeMap::new();
        let mut endpoints = Vec::new();
        for pod in pods.into_iter().map(Into::into) {
            let stem = pod.stem(&service.name);
            let ordinal = counts.entry(stem.clone()).and_modify(|count| *count += 1).or_insert(0);
            let key = Kind::Pod.key_in(&service.namespace, &format!("{stem}-{ordinal}"));
            endpoints.push(self.run_pod(&key, &pod, &service.name));
        }
        let endpoints: Arc<[Value]> = endpoints.into();
        let earlier = self.slices.set_pods(&service, endpoints.clone());
        for old in earlier.iter() {
            if !endpoints.iter().any(|new| new["targetRef"] == old["targetRef"]) {
                // Its namespace may have taken it along.
                let _ = self
                    .cluster
                    .delete(&Kind::Pod.key_in(&service.namespace, old["targetRef"]["name"].text()));
            }
        }
        self.slices.follow(&service);
    }

    /// Returns the pod's entry in an EndpointSlice.
    fn run_pod(&self, key: &Key, pod: &Pod, service: &str) -> Value {
        let name = key.path().trim_start_matches("default/").to_owned();
        let ip = self.address_of(&name, Ipv4Addr::new(10, 128, 0, 0));
        let object = self.cluster.get(key).unwrap_or_else(|| {
            let vpc = self.notes.lock().nodes.get(&pod.node).map(|network| network.vpc.clone());
            let interface = format!("eni-{}", name.replace('/', "-"));
            self.emulator.add_pod_eni(PodEni::new(&interface, ip, vpc.as_deref().unwrap_or(self.site.vpc)));
            let mut manifest =
                json!({"spec": {"nodeName": pod.node, "containers": []}, "status": {"podIP": ip}});
            if pod.revision.is_some() {
                let gate = gate_of(service);
                manifest["metadata"] = json!({
                    "labels": {"app": service, "fairlead.dev/gated": "true"},
                    "annotations": {"fairlead.dev/injected-gates": gate},
                });
                manifest["spec"]["readinessGates"] = json!([{"conditionType": gate}]);
                manifest["status"]["conditions"] = json!([{"type": "ContainersReady", "status": "True"}]);
            }
            self.create(Kind::Pod, &key.path(), manifest)
        });
        if pod.revision.is_some()
            && pod.serving
            && !Report::condition(&object, "Ready").is_some_and(|it| it.ok)
        {
            let mut conditions = object["status"]["conditions"].items().to_vec();
            conditions.push(json!({"type": "Ready", "status": "True"}));
            self.patch(Kind::Pod, &key.path(), json!({"status": {"conditions": conditions}}));
        }
        json!({
            IS_GATED: pod.revision.is_some() && !pod.serving,
            "addresses": [ip],
            "nodeName": pod.node,
            "conditions": {"ready": pod.serving && !pod.terminating, "serving": pod.serving, "terminating": pod.terminating},
            "targetRef": {"kind": "Pod", "namespace": key.namespace, "name": key.name, "uid": object.uid()},
        })
    }
}
