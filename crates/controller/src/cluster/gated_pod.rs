//! What is kept of a Pod, for the sake of its readiness gates.

use fairlead_api::names;
use k8s_openapi::api::core::v1::Pod;

use super::{
    facts::{Labels, PodRef},
    keys::{Index, ObjectKey},
    store::Cached,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GatedPod {
    pub id: PodRef,
    pub labels: Labels,
    pub node: Option<String>,
    /// The condition types of its readiness gates.
    pub gates: Vec<String>,
    /// The Services whose gate the webhook added.
    pub injected_for: Vec<ObjectKey>,
    true_conditions: Vec<String>,
}

impl GatedPod {
    /// Returns `None` for a Pod that has ended or is being deleted, since it will never become ready.
    pub fn of(pod: Pod) -> Option<Self> {
        let (meta, spec, status) =
            (pod.metadata, pod.spec.unwrap_or_default(), pod.status.unwrap_or_default());
        if meta.deletion_timestamp.is_some()
            || matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"))
        {
            return None;
        }
        let namespace = meta.namespace?;
        let injected = meta.annotations.iter().filter_map(|all| all.get(names::INJECTED_GATES));
        let services =
            injected.flat_map(|list| list.split(',')).filter_map(|it| it.strip_prefix(names::GATE_PREFIX));
        let conditions =
            status.conditions.into_iter().flatten().filter(|condition| condition.status == "True");
        Some(Self {
            id: PodRef { name: meta.name?, uid: meta.uid?.into() },
            labels: meta.labels.unwrap_or_default(),
            node: spec.node_name,
            gates: spec.readiness_gates.into_iter().flatten().map(|gate| gate.condition_type).collect(),
            injected_for: services.map(|name| ObjectKey::new(&namespace, name)).collect(),
            true_conditions: conditions.map(|condition| condition.type_).collect(),
        })
    }

    pub fn has_condition(&self, condition_type: &str) -> bool {
        self.true_conditions.iter().any(|it| it == condition_type)
    }
}

impl Cached for GatedPod {
    type Object = Pod;

    fn prune(pod: Pod) -> Option<Self> {
        Self::of(pod).filter(|pod| !pod.has_condition("Ready"))
    }

    fn indexes(&self) -> Vec<Index> {
        self.injected_for.iter().cloned().map(Index::Service).collect()
    }
}
