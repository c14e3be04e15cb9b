//! EndpointSlices, which are derived from a Service and its Pods, and may lag behind both.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::World;
use crate::{Cluster, Json, Key, Kind};

const ENDPOINTS_PER_SLICE: usize = 100;
/// What a named `targetPort` stands for.
pub(crate) const NAMED_PORT: u16 = 8080;

/// Marks the entry of a Pod that is unready only because of its readiness gate. No EndpointSlice has this field.
pub(crate) const IS_GATED: &str = "isGated";

/// A Pod has the label `app`, with the name of its Service.
pub(crate) fn selects_its_pods(service: &Value, name: &str) -> bool {
    service["spec"]["selector"]["app"].as_str().is_none_or(|app| app == name)
}

/// By Service: each of its Pods, as an entry of an EndpointSlice.
pub(crate) type Pods = BTreeMap<Key, Arc<[Value]>>;

/// Writes slices as Kubernetes' controller does or, for a Service with no selector, as a person might.
#[derive(Clone)]
pub(super) struct SliceWriter {
    cluster: Cluster,
    pods: Arc<Mutex<Pods>>,
    lag: Arc<Mutex<Duration>>,
}

impl World {
    /// From now on, Kubernetes' controller follows each change to a Service or its Pods this much later.
    pub fn lag_slices(&self, lag: Duration) {
        *self.slices.lag.lock() = lag;
    }

    pub(crate) fn pods(&self) -> Pods {
        self.slices.pods.lock().clone()
    }
}

impl SliceWriter {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, pods: Arc::default(), lag: Arc::default() }
    }

    /// Returns the Pods that the Service had.
    pub fn set_pods(&self, service: &Key, pods: Arc<[Value]>) -> Arc<[Value]> {
        self.pods.lock().insert(service.clone(), pods).unwrap_or_default()
    }

    /// To be called when the Service or its Pods have changed.
    pub fn follow(&self, service: &Key) {
        let lag = *self.lag.lock();
        if lag.is_zero() || self.cluster.get(service).is_some_and(|it| it["spec"]["selector"].is_null()) {
            return self.write(service);
        }
        let (writer, service) = (self.clone(), service.clone());
        tokio::spawn(async move {
            tokio::time::sleep(lag).await;
            writer.write(&service);
        });
    }

    fn write(&self, key: &Key) {
        let pods = self.pods.lock().get(key).cloned();
        let (Some(service), Some(pods)) = (self.cluster.get(key), pods) else { return };
        let mut pods = if selects_its_pods(&service, &key.name) { pods.to_vec() } else { Vec::new() };
        for pod in &mut pods {
            pod.put(IS_GATED, Value::Null);
        }
        let has_selector = !service["spec"]["selector"].is_null();
        let ports = service["spec"]["ports"].items();
        let mut slices =
            if has_selector { by_selector(ports, &pods) } else { by_hand(ports, &pods) }.into_iter();
        let owner = json!({"apiVersion": "v1", "kind": "Service", "name": key.name, "uid": service.uid()});
        let labels = json!({
            "kubernetes.io/service-name": key.name,
            "endpointslice.kubernetes.io/managed-by": if has_selector { "endpointslice-controller.k8s.io" } else { "staff" },
        });
        for index in 0.. {
            let name = Kind::EndpointSlice.key_in(&key.namespace, &format!("{}-{index}", key.name));
            let Some(mut slice) = slices.next() else {
                match self.cluster.delete(&name) {
                    Ok(_) => continue,
                    Err(_) => return,
                }
            };
            slice["metadata"] = json!({"labels": labels, "ownerReferences": [owner]});
            slice["addressType"] = "IPv4".into();
            if self.cluster.patch(&name, &slice).is_err() {
                // A namespace that is being deleted takes no new slice.
                let _ = self.cluster.create(&name, slice);
            }
        }
    }
}

fn slice_port(port: &Value) -> Value {
    let number = port["targetPort"].port().unwrap_or(NAMED_PORT);
    json!({"name": port["name"].text(), "protocol": port["protocol"], "port": number})
}

fn by_selector(ports: &[Value], pods: &[Value]) -> Vec<Value> {
    let ports: Vec<_> = ports.iter().map(slice_port).collect();
    pods.chunks(ENDPOINTS_PER_SLICE)
        .map(|endpoints| json!({"endpoints": endpoints, "ports": ports}))
        .collect()
}

/// One slice for each port. The Pods are dealt out among the ports, so that no two ports lead to the same Pod.
fn by_hand(ports: &[Value], pods: &[Value]) -> Vec<Value> {
    let slice = |(index, port)| {
        let endpoints: Vec<_> = pods.iter().skip(index).step_by(ports.len()).collect();
        json!({"endpoints": endpoints, "ports": [slice_port(port)]})
    };
    ports.iter().enumerate().map(slice).collect()
}
