//! The automatic ports that were given up last. Clients of the old Service may still be sending to them.

use std::{collections::BTreeMap, sync::Arc};

use fairlead_api::{AutoPort, LoadBalancerBinding};
use fairlead_model::Ordinal;

use crate::cluster::{Change, ShareGroupKey};

const MOST_FOR_A_GROUP: usize = 1024;

/// For each share group, oldest first.
#[derive(Default)]
pub struct FreedPorts(BTreeMap<ShareGroupKey, Arc<Vec<(Ordinal, u16)>>>);

impl FreedPorts {
    pub fn of(&self, group: &ShareGroupKey) -> Arc<Vec<(Ordinal, u16)>> {
        self.0.get(group).cloned().unwrap_or_default()
    }

    pub fn note(&mut self, change: &Change<LoadBalancerBinding>) {
        let Change::Object { old: Some(old), new, .. } = change else { return };
        let kept = new.as_deref().map(auto_ports).unwrap_or_default();
        for gone in auto_ports(old).iter().filter(|port| !kept.contains(port)) {
            let Some(group) = ShareGroupKey::of(old) else { return };
            let freed = Arc::make_mut(self.0.entry(group).or_default());
            let port = (old.spec.load_balancer.instance.ordinal, gone.port);
            freed.retain(|earlier| *earlier != port);
            freed.push(port);
            freed.drain(..freed.len().saturating_sub(MOST_FOR_A_GROUP));
        }
    }
}

fn auto_ports(binding: &LoadBalancerBinding) -> &[AutoPort] {
    binding.spec.projection.as_ref().map_or(&[], |projection| &projection.auto_ports)
}
