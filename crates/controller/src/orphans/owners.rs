//! The owner tags that Services and bindings account for.

use std::collections::BTreeSet;

use fairlead_api::{Assignment, Hint, LoadBalancerBinding};
use fairlead_model::{Claimant, Digest, Mark};
use k8s_openapi::api::core::v1::Service;

use crate::cluster::{Cluster, ObjectKey};

#[derive(Default)]
pub struct Owners {
    marks: BTreeSet<Mark>,
    /// The subjects of share groups. A member alone does not tell the rest of its group's tag.
    groups: BTreeSet<Digest>,
}

impl Owners {
    pub fn in_cache(cluster: &Cluster) -> Self {
        let mut owners = Self::default();
        cluster.services.all().iter().for_each(|service| owners.add_service(cluster, service));
        cluster.bindings.all().iter().for_each(|binding| owners.add_binding(cluster, binding));
        owners
    }

    pub fn has(&self, mark: Mark) -> bool {
        self.marks.contains(&mark) || self.groups.contains(&mark.subject)
    }

    /// What a Service has is no orphan while its binding is lost.
    pub fn add_service(&mut self, cluster: &Cluster, service: &Service) {
        let ObjectKey { namespace, name } = ObjectKey::of(&service.metadata);
        let uid = service.metadata.uid.as_deref().unwrap_or_default();
        let hinted = Hint::of(&service.metadata).unwrap_or_default().assignments;
        for assignment in hinted.into_iter().chain([Assignment::default()]) {
            let owner =
                Claimant::new(cluster.identity().digest, &namespace, &name, uid, assignment.pool.as_deref());
            self.add(&owner, &assignment);
        }
    }

    pub fn add_binding(&mut self, cluster: &Cluster, binding: &LoadBalancerBinding) {
        self.add(&cluster.owner_of(binding), &binding.assignment());
    }

    fn add(&mut self, owner: &Claimant, assignment: &Assignment) {
        self.marks.insert(owner.mark);
        self.groups.extend(share_group_subject(owner, assignment));
    }
}

pub fn share_group_subject(owner: &Claimant, assignment: &Assignment) -> Option<Digest> {
    let group = assignment.instance.share_group.as_ref()?;
    let namespace = (!assignment.spans_namespaces).then_some(owner.namespace.as_str());
    Some(
        Mark::of_group(owner.mark.cluster, &assignment.provider, namespace, group, owner.pool.as_deref(), "")
            .subject,
    )
}
