//! What objects and instances are looked up by.

use std::fmt;

use fairlead_api::{LoadBalancerBinding, MoveNumber};
use fairlead_model::{Digest, InstanceId, share_group_subject};
use kube::{ResourceExt, api::ObjectMeta};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectKey {
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    pub name: String,
}

impl ObjectKey {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub fn of(meta: &ObjectMeta) -> Self {
        Self::new(meta.namespace.as_deref().unwrap_or_default(), meta.name.as_deref().unwrap_or_default())
    }

    pub fn service_of(binding: &LoadBalancerBinding) -> Self {
        let service = &binding.spec.service;
        let namespace = service.namespace.as_deref().or(binding.metadata.namespace.as_deref());
        Self::new(namespace.unwrap_or_default(), &service.name)
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// All bindings with one key are on one instance, and are planned together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InstanceKey {
    /// Made for one Service or one person's binding, which has this UID.
    Own { provider: String, uid: String, pool: Option<String>, move_number: MoveNumber },
    /// Made for a share group, whose owner tag has this subject. A recovered member may not know the group's name.
    Shared { provider: String, subject: Digest },
    /// Named by its ID, through whichever provider.
    Existing(InstanceId),
}

impl InstanceKey {
    pub fn of(binding: &LoadBalancerBinding) -> Self {
        let (spec, instance) = (&binding.spec, &binding.spec.load_balancer.instance);
        let (provider, pool) = (spec.provider.clone(), spec.pool.clone());
        if let Some(id) = &instance.id {
            Self::Existing(id.clone())
        } else if let Some(share_group) = instance.shared_instance() {
            let namespace = (!binding.spans_namespaces()).then(|| ObjectKey::service_of(binding).namespace);
            let subject = share_group_subject(&provider, namespace.as_deref(), &share_group, pool.as_deref());
            Self::Shared { provider, subject }
        } else {
            Self::Own {
                provider,
                uid: spec.service.uid.clone().or(binding.uid()).unwrap_or_default(),
                pool,
                move_number: spec.service.move_number,
            }
        }
    }
}

impl fmt::Display for InstanceKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Existing(id) => write!(f, "{id}"),
            Self::Shared { provider, subject } => write!(f, "{provider}/{subject}"),
            Self::Own { provider, uid, pool, move_number } => {
                write!(f, "{provider}/{}", move_number.name_of(uid))?;
                pool.as_ref().map_or(Ok(()), |pool| write!(f, "/{pool}"))
            }
        }
    }
}

/// A share group that its provider declares. Members in node pools are left out, since they are not placed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ShareGroupKey {
    pub provider: String,
    pub name: String,
}

impl ShareGroupKey {
    pub fn of(binding: &LoadBalancerBinding) -> Option<Self> {
        let spec = &binding.spec;
        let name = spec.load_balancer.instance.share_group.clone()?;
        (spec.pool.is_none() && binding.spans_namespaces())
            .then(|| Self { provider: spec.provider.clone(), name })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Index {
    /// A Service's EndpointSlices, its bindings, or the Pods that the webhook gave its readiness gate.
    Service(ObjectKey),
    /// An instance's bindings.
    Instance(InstanceKey),
    /// The bindings on all instances of a share group.
    ShareGroup(ShareGroupKey),
}
