//! How many instances the provider's limits allow, and which ones count toward a namespace.

use fairlead_model::{Digest, OwnerTag};

use super::{binding::instance_tag, pass::Pass};
use crate::clients::{InstanceQuota, NamespaceQuota};

impl Pass<'_> {
    /// Returns the limits that apply if this pass creates its instance.
    pub(super) fn instance_quota(&self) -> InstanceQuota {
        let limits = self.provider.spec.quotas();
        let founder = self.own_bindings().find(|binding| !binding.object.spans_namespaces());
        let namespace = limits.instances_per_namespace.zip(founder).map(|(most, founder)| NamespaceQuota {
            most: most.into(),
            namespace: Digest::of(&[&founder.owner.namespace]),
            instance_tags: self.instance_tags_in(&founder.owner.namespace).collect(),
        });
        InstanceQuota { cluster: limits.instances.map(usize::from), namespace }
    }

    /// An owner tag is a hash, so only the namespace's bindings tell which tags are its own.
    fn instance_tags_in(&self, name: &str) -> impl Iterator<Item = OwnerTag> {
        let cluster = &self.controller.cluster;
        let namespace = cluster.namespaces.named(name).unwrap_or_default();
        let bindings =
            cluster.bindings.starting_with(name, "").into_iter().filter(|it| !it.spans_namespaces());
        bindings.map(move |it| instance_tag(&it, &cluster.owner_of(&it), &self.provider, &namespace))
    }
}
