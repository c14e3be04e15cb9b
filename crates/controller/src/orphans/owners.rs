//! The marks that live Services account for.

use std::collections::BTreeSet;

use fairlead_api::Bound;
use fairlead_model::{Claimant, Digest, Mark};
use k8s_openapi::api::core::v1::Service;

use crate::{cluster::ObjectKey, operator::Context};

#[derive(Default)]
pub struct Owners {
    marks: BTreeSet<Mark>,
    /// The subjects of share groups. A Service alone does not tell the rest of its group's mark.
    groups: BTreeSet<Digest>,
}

impl Owners {
    pub fn has(&self, mark: Mark) -> bool {
        self.marks.contains(&mark) || self.groups.contains(&mark.subject)
    }

    /// Going by the Service alone, since one whose provider is missing asks for nothing.
    pub fn of(cluster: Digest, service: &Service) -> Self {
        let ObjectKey { namespace, name } = ObjectKey::of(&service.metadata);
        let uid = service.metadata.uid.as_deref().unwrap_or_default();
        let seats = Bound::of(&service.metadata).unwrap_or_default().seats;
        let groups = seats.iter().filter_map(|seat| {
            let (group, pool) = (seat.placement.share_group.as_ref()?, seat.pool.as_deref());
            let namespace = (!seat.spans_namespaces).then_some(namespace.as_str());
            Some(Mark::of_group(cluster, &seat.provider, namespace, group, pool, "").subject)
        });
        let pools = seats.iter().map(|seat| seat.pool.as_deref()).chain([None]);
        let marks = pools.map(|pool| Claimant::new(cluster, &namespace, &name, uid, pool).mark);
        Self { marks: marks.collect(), groups: groups.collect() }
    }
}

impl Context {
    pub(super) fn owners(&self) -> Owners {
        let marks = self.ledger.collect(|ask| Some([ask.who.mark, ask.home])).into_iter().flatten().collect();
        let mut owners = Owners { marks, ..Owners::default() };
        for service in self.cluster.services.all() {
            let Owners { marks, groups } = Owners::of(self.identity().digest, &service);
            owners.marks.extend(marks);
            owners.groups.extend(groups);
        }
        owners
    }
}
