//! The owner tags that Services and bindings account for.

use std::collections::BTreeSet;

use fairlead_api::{Assignment, Hint, LoadBalancerBinding};
use fairlead_model::{Digest, Owner, OwnerTag};
use k8s_openapi::api::core::v1::Service;

use crate::cluster::{Cluster, ObjectKey};

#[derive(Default)]
pub struct Owners {
    owner_tags: BTreeSet<OwnerTag>,
    /// The subjects of share groups' owner tags. The whole tag also depends on the UID of a namespace or a
    /// provider, which a member Service does not tell.
    groups: BTreeSet<Digest>,
}

impl Owners {
    pub fn in_cache(cluster: &Cluster) -> Self {
        let mut owners = Self::default();
        cluster.services.all().iter().for_each(|service| owners.add_service(cluster, service));
        cluster.bindings.all().iter().for_each(|binding| owners.add_binding(cluster, binding));
        owners
    }

    pub fn has(&self, owner_tag: OwnerTag) -> bool {
        self.owner_tags.contains(&owner_tag) || self.groups.contains(&owner_tag.subject)
    }

    /// Services count as owners too, so that their resources are no orphans while a binding is lost.
    pub fn add_service(&mut self, cluster: &Cluster, service: &Service) {
        let ObjectKey { namespace, name } = ObjectKey::of(&service.metadata);
        let uid = service.metadata.uid.as_deref().unwrap_or_default();
        let hinted = Hint::of(&service.metadata).unwrap_or_default().assignments;
        for assignment in hinted.into_iter().chain([Assignment::default()]) {
            let name = assignment.move_number.name_of(&name);
            let owner =
                Owner::new(cluster.identity().digest, &namespace, &name, uid, assignment.pool.as_deref());
            self.add(&owner, &assignment);
        }
    }

    pub fn add_binding(&mut self, cluster: &Cluster, binding: &LoadBalancerBinding) {
        self.add(&cluster.owner_of(binding), &binding.assignment());
    }

    fn add(&mut self, owner: &Owner, assignment: &Assignment) {
        self.owner_tags.insert(owner.owner_tag);
        self.groups.extend(share_group_subject(owner, assignment));
    }
}

pub fn share_group_subject(owner: &Owner, assignment: &Assignment) -> Option<Digest> {
    let group = &assignment.instance.shared_instance()?;
    let namespace = (!assignment.spans_namespaces).then_some(owner.namespace.as_str());
    Some(
        OwnerTag::of_share_group(
            owner.owner_tag.cluster,
            &assignment.provider,
            namespace,
            group,
            owner.pool.as_deref(),
            "",
        )
        .subject,
    )
}
