//! The Pods of a Service.

use std::{collections::BTreeMap, net::Ipv4Addr, sync::Arc};

use fairlead_emulator::PodEni;
use serde_json::{Value, json};

use super::World;
use crate::{Json, Key, Kind};

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Pod {
    pub node: String,
    pub serving: bool,
    pub terminating: bool,
}

impl Pod {
    /// A ready pod.
    pub fn on(node: &str) -> Self {
        Self { node: node.to_owned(), serving: true, terminating: false }
    }

    pub fn unready(self) -> Self {
        Self { serving: false, ..self }
    }

    /// It still serves, unless it is also unready.
    pub fn terminating(self) -> Self {
        Self { terminating: true, ..self }
    }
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
            let ordinal = counts.entry(pod.node.clone()).and_modify(|count| *count += 1).or_insert(0);
            let key =
                Kind::Pod.key_in(&service.namespace, &format!("{}-{}-{ordinal}", service.name, pod.node));
            endpoints.push(self.run_pod(&key, &pod));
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
    fn run_pod(&self, key: &Key, pod: &Pod) -> Value {
        let name = key.path().trim_start_matches("default/").to_owned();
        let ip = self.address_of(&name, Ipv4Addr::new(10, 128, 0, 0));
        let object = self.cluster.get(key).unwrap_or_else(|| {
            let vpc = self.notes.lock().nodes.get(&pod.node).map(|network| network.vpc.clone());
            let interface = format!("eni-{}", name.replace('/', "-"));
            self.emulator.add_pod_eni(PodEni::new(&interface, ip, vpc.as_deref().unwrap_or(self.site.vpc)));
            let manifest = json!({"spec": {"nodeName": pod.node, "containers": []}, "status": {"podIP": ip}});
            self.create(Kind::Pod, &key.path(), manifest)
        });
        json!({
            "addresses": [ip],
            "nodeName": pod.node,
            "conditions": {"ready": pod.serving && !pod.terminating, "serving": pod.serving, "terminating": pod.terminating},
            "targetRef": {"kind": "Pod", "namespace": key.namespace, "name": key.name, "uid": object.uid()},
        })
    }
}
