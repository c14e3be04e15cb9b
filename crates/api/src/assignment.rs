//! What a binding records that cannot be read from its Service.

use fairlead_model::{Annotations, Digest, Placement, share_group_subject};

use crate::{AutoPort, LoadBalancerBinding, Move, MoveNumber, Refusal};

/// The binding's spec describes the fields.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Assignment {
    pub pool: Option<String>,
    pub pool_crd: Option<String>,
    pub provider: String,
    pub instance: Placement,
    pub spans_namespaces: bool,
    pub retained_by_pool: bool,
    /// `None` if no binding has recorded them.
    pub creation_defaults: Option<Annotations>,
    pub move_number: MoveNumber,
    pub moving: Move,
    pub auto_ports: Vec<AutoPort>,
    pub expected_backends: Option<u32>,
    pub refusals: Vec<Refusal>,
}

impl Assignment {
    /// Whether its instance has refused the Service, which is to be placed again.
    pub fn is_given_up(&self) -> bool {
        self.refusals.iter().any(|refusal| refusal.ordinal == self.instance.ordinal)
    }

    /// The subject in the owner tag of its share group's instance, for a Service in this namespace.
    pub fn share_group_subject(&self, namespace: &str) -> Option<Digest> {
        let (group, namespace) =
            (self.instance.shared_instance()?, (!self.spans_namespaces).then_some(namespace));
        Some(share_group_subject(&self.provider, namespace, &group, self.pool.as_deref()))
    }
}

impl LoadBalancerBinding {
    pub fn assignment(&self) -> Assignment {
        let projection = self.spec.projection.as_ref();
        Assignment {
            pool: self.spec.pool.clone(),
            pool_crd: projection.and_then(|it| it.pool_crd.clone()),
            provider: self.spec.provider.clone(),
            instance: self.spec.load_balancer.instance.clone(),
            spans_namespaces: self.spans_namespaces(),
            retained_by_pool: projection.is_some_and(|it| it.retained_by_pool),
            creation_defaults: projection.map(|it| it.creation_defaults.clone()),
            move_number: self.spec.service.move_number,
            moving: projection.map(|it| it.moving.clone()).unwrap_or_default(),
            auto_ports: projection.map(|it| it.auto_ports.clone()).unwrap_or_default(),
            expected_backends: projection.and_then(|it| it.expected_backends),
            refusals: projection.map(|it| it.refusals.clone()).unwrap_or_default(),
        }
    }
}
