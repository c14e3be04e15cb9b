//! A binding of release 0.1.0 does not say which instance it shares, until the projection has rewritten it. A plan for
//! that instance would lack a member, so the instance waits.

use std::{sync::Arc, time::Duration};

use fairlead_api::LoadBalancerBinding;
use fairlead_model::InstanceId;
use tokio::time::Instant;

use super::life::Life;
use crate::cluster::{Cluster, InstanceKey, ObjectKey};

/// A binding that cannot be rewritten delays the other members of its instance for at most this long.
const LONGEST_WAIT: Duration = Duration::from_mins(1);

pub struct Upgrade {
    /// The bindings that were yet to be rewritten when this process began to lead.
    pending: Vec<ObjectKey>,
    deadline: Instant,
}

impl Upgrade {
    pub fn begin(cluster: &Cluster) -> Self {
        let pending = cluster.bindings.all().into_iter().filter(|binding| is_pending(binding, cluster));
        let pending = pending.map(|binding| ObjectKey::of(&binding.metadata)).collect();
        Self { pending, deadline: Instant::now() + LONGEST_WAIT }
    }

    /// Whether a binding that is yet to be rewritten may be on the same instance as `members`.
    pub fn delays(&self, cluster: &Cluster, key: &InstanceKey, members: &[Arc<LoadBalancerBinding>]) -> bool {
        let ids: Vec<_> = match key {
            _ if Instant::now() >= self.deadline => return false,
            InstanceKey::Own { .. } => return false,
            InstanceKey::Existing(id) => vec![id],
            InstanceKey::Shared { .. } => members.iter().filter_map(|it| instance_id(it)).collect(),
        };
        self.pending.iter().filter_map(|key| cluster.bindings.get(key)).any(|binding| {
            is_pending(&binding, cluster)
                && (ids.is_empty() || instance_id(&binding).is_none_or(|id| ids.contains(&id)))
        })
    }
}

fn is_pending(binding: &LoadBalancerBinding, cluster: &Cluster) -> bool {
    binding.spec.projection.is_none() && Life::of(binding, cluster) == Life::Outdated
}

fn instance_id(binding: &LoadBalancerBinding) -> Option<&InstanceId> {
    binding.status.as_ref()?.instance_id.as_ref()
}
