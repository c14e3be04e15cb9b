//! What is kept of each kind of object.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use fairlead_api::{LoadBalancerBinding, LoadBalancerProvider, PoolService};
use fairlead_model::{Annotations, Capabilities, NodeHost};
use k8s_openapi::{
    api::{
        core::v1::{self as core, Service},
        discovery::v1::EndpointSlice,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Resource, ResourceExt,
    api::{DynamicObject, ObjectMeta},
};

use super::{Cached, Index, InstanceKey, ObjectKey, ShareGroupKey};

pub type Labels = BTreeMap<String, String>;

fn slim<K: Resource>(mut object: K) -> K {
    let meta = object.meta_mut();
    meta.managed_fields = None;
    meta.annotations
        .iter_mut()
        .for_each(|all| drop(all.remove("kubectl.kubernetes.io/last-applied-configuration")));
    object
}

macro_rules! kept_whole {
    ($($kind:ty),*) => {$(
        impl Cached for $kind {
            type Object = Self;

            fn prune(object: Self) -> Option<Self> {
                Some(slim(object))
            }
        }
    )*};
}

kept_whole!(LoadBalancerProvider, PoolService);

impl Cached for Service {
    type Object = Self;

    fn prune(mut service: Self) -> Option<Self> {
        let mut managers = service.metadata.managed_fields.take().into_iter().flatten();
        let mut service = slim(service);
        service.metadata.managed_fields =
            managers.find(crate::terraform::omits_the_class).map(|entry| vec![entry]);
        Some(service)
    }
}

impl Cached for LoadBalancerBinding {
    type Object = Self;

    fn prune(binding: Self) -> Option<Self> {
        Some(slim(binding))
    }

    fn indexes(&self) -> Vec<Index> {
        let mut indexes =
            vec![Index::Service(ObjectKey::service_of(self)), Index::Instance(InstanceKey::of(self))];
        indexes.extend(ShareGroupKey::of(self).map(Index::ShareGroup));
        indexes
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub host: Arc<NodeHost>,
    /// It is Ready, and has its network.
    pub ready: bool,
    pub cordoned: bool,
    /// It is being removed, or the cloud has not set it up yet.
    pub in_transit: bool,
    /// The keys of the annotations that turn on some kind of autonomy.
    pub autonomy: Vec<String>,
}

impl Node {
    pub fn is_in_pool(&self, pool: &str, capabilities: &Capabilities) -> bool {
        let mut keys = capabilities.pool_labels.iter().chain([&fairlead_api::names::yurt::NODE_POOL]);
        keys.any(|key| self.host.labels.get(*key).is_some_and(|name| name == pool))
    }
}

impl Cached for Node {
    type Object = core::Node;

    fn prune(node: core::Node) -> Option<Self> {
        const TRANSIT: [&str; 4] = [
            "ToBeDeletedByClusterAutoscaler",
            "karpenter.sh/disrupted",
            // Karpenter's key before its release 1.0.
            "karpenter.sh/disruption",
            "node.cloudprovider.kubernetes.io/uninitialized",
        ];
        let (meta, spec, status) =
            (node.metadata, node.spec.unwrap_or_default(), node.status.unwrap_or_default());
        let internal = status.addresses.iter().flatten().filter(|address| address.type_ == "InternalIP");
        let ip = internal.filter_map(|address| address.address.parse().ok()).find(IpAddr::is_ipv4);
        let autonomy = meta
            .annotations
            .into_iter()
            .flatten()
            .filter(|(key, value)| key.contains("autonomy") && value != "false");
        let is =
            |kind: &str| status.conditions.iter().flatten().any(|c| c.type_ == kind && c.status == "True");
        Some(Self {
            ready: is("Ready") && !is("NetworkUnavailable"),
            cordoned: spec.unschedulable.unwrap_or_default(),
            in_transit: spec.taints.iter().flatten().any(|taint| TRANSIT.contains(&taint.key.as_str())),
            autonomy: autonomy.map(|(key, _)| key).collect(),
            host: Arc::new(NodeHost {
                name: meta.name?,
                provider_id: spec.provider_id.filter(|id| !id.is_empty()),
                ip,
                labels: meta.labels.unwrap_or_default(),
            }),
        })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Slice {
    pub service: ObjectKey,
    /// Kubernetes' own controller wrote it, from the Service's selector and ports.
    pub follows_selector: bool,
    /// Each port's name and number.
    pub ports: Box<[(String, u16)]>,
    /// Not a `Vec`, which would keep the capacity of the far larger endpoints that it was collected from.
    pub endpoints: Box<[Endpoint]>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub ip: IpAddr,
    pub node: Option<String>,
    pub pod: Option<PodRef>,
    pub phase: PodPhase,
    /// The pod is neither ready nor terminating. Under `publishNotReadyAddresses`, the phase hides that.
    pub pod_is_unready: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodRef {
    pub name: String,
    pub uid: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodPhase {
    Ready,
    NotReady,
    /// Terminating, and still serving.
    Draining,
}

impl Cached for Slice {
    type Object = EndpointSlice;

    fn prune(slice: EndpointSlice) -> Option<Self> {
        let service = ObjectKey::new(
            slice.metadata.namespace.as_ref()?,
            slice.labels().get("kubernetes.io/service-name")?,
        );
        let manager = slice.labels().get("endpointslice.kubernetes.io/managed-by");
        let follows_selector = manager.is_some_and(|name| name == "endpointslice-controller.k8s.io");
        let ports = slice.ports.into_iter().flatten();
        let ports =
            ports.filter_map(|port| Some((port.name.unwrap_or_default(), port.port?.try_into().ok()?)));
        let endpoints = slice.endpoints.into_iter().filter_map(|endpoint| {
            let state = endpoint.conditions.unwrap_or_default();
            // The API says to read an unset `ready` or `serving` as true.
            let phase = match (state.terminating.unwrap_or(false), state.ready.unwrap_or(true)) {
                (false, true) => PodPhase::Ready,
                (false, false) => PodPhase::NotReady,
                (true, _) => state.serving.unwrap_or(true).then_some(PodPhase::Draining)?,
            };
            let pod = endpoint.target_ref.filter(|target| target.kind.as_deref() == Some("Pod"));
            Some(Endpoint {
                ip: endpoint.addresses.first()?.parse().ok()?,
                node: endpoint.node_name,
                pod: pod.and_then(|pod| Some(PodRef { name: pod.name?, uid: pod.uid?.into() })),
                phase,
                pod_is_unready: phase == PodPhase::NotReady || state.serving == Some(false),
            })
        });
        Some(Self { service, follows_selector, ports: ports.collect(), endpoints: endpoints.collect() })
    }

    fn indexes(&self) -> Vec<Index> {
        vec![Index::Service(self.service.clone())]
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Namespace {
    pub uid: String,
    pub labels: Labels,
    pub is_terminating: bool,
}

impl Cached for Namespace {
    type Object = core::Namespace;

    fn prune(namespace: core::Namespace) -> Option<Self> {
        let ObjectMeta { uid, labels, deletion_timestamp, .. } = namespace.metadata;
        Some(Self {
            uid: uid?,
            labels: labels.unwrap_or_default(),
            is_terminating: deletion_timestamp.is_some(),
        })
    }
}

/// The keys in a Secret that a provider can use. It has no `Debug`, so it cannot be logged.
#[derive(PartialEq, Eq)]
pub struct Secret {
    pub id: Option<String>,
    pub key: Option<String>,
    pub token: Option<String>,
}

impl Cached for Secret {
    type Object = core::Secret;

    fn prune(secret: core::Secret) -> Option<Self> {
        let data = secret.data.unwrap_or_default();
        // A key that comes from a file may begin with a byte order mark, and end in a newline.
        let text = |key| data.get(key).map(|bytes| encoding_rs::UTF_8.decode(&bytes.0).0.trim().to_owned());
        let [id, key, token] =
            ["accessKeyId", "secretAccessKey", "sessionToken"].map(|key| text(key).filter(|t| !t.is_empty()));
        Some(Self { id, key, token })
    }
}

/// A NodePool that is not being deleted.
#[derive(Debug, PartialEq, Eq)]
pub struct Pool {
    pub name: String,
    pub labels: Labels,
    pub annotations: Annotations,
}

impl Cached for Pool {
    type Object = DynamicObject;

    fn prune(pool: DynamicObject) -> Option<Self> {
        let ObjectMeta { name, labels, annotations, deletion_timestamp: None, .. } = slim(pool).metadata
        else {
            return None;
        };
        Some(Self {
            name: name?,
            labels: labels.unwrap_or_default(),
            annotations: annotations.unwrap_or_default(),
        })
    }
}

/// A CRD that is not being deleted.
#[derive(Debug, PartialEq, Eq)]
pub struct Crd {
    pub uid: String,
    pub created: Option<jiff::Timestamp>,
    /// Reading the stored version needs no conversion webhook.
    pub stored_version: String,
}

impl Cached for Crd {
    type Object = CustomResourceDefinition;

    fn prune(crd: CustomResourceDefinition) -> Option<Self> {
        let stored_version = crd.spec.versions.into_iter().find(|version| version.storage)?.name;
        crd.metadata.deletion_timestamp.is_none().then_some(Self {
            uid: crd.metadata.uid?,
            created: crd.metadata.creation_timestamp.map(|it| it.0),
            stored_version,
        })
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;

    use super::*;

    #[test]
    fn a_key_reads_the_same_however_its_file_was_saved() {
        let utf16 = "\u{feff}AK\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [b"AK\n".to_vec(), "\u{feff}AK\r\n".into(), utf16] {
            let data = Some([("accessKeyId".to_owned(), ByteString(bytes))].into());
            let secret = Secret::prune(core::Secret { data, ..core::Secret::default() });
            assert_eq!(secret.unwrap().id.as_deref(), Some("AK"));
        }
    }
}
