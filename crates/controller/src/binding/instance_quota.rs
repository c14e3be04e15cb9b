//! How many instances the provider's limits allow, and which ones count toward a namespace.

use fairlead_api::LoadBalancerProvider;
use fairlead_model::Digest;

use super::admitted::{AdmittedBinding, instance_tag};
use crate::{
    clients::{InstanceQuota, NamespaceQuota},
    cluster::Cluster,
};

/// Returns the limits that apply if an instance is created for these bindings.
pub fn instance_quota(
    cluster: &Cluster,
    provider: &LoadBalancerProvider,
    bindings: &[&AdmittedBinding],
) -> InstanceQuota {
    let limits = provider.spec.quotas();
    let founder = bindings.iter().find(|binding| !binding.object.spans_namespaces());
    let namespace = limits.instances_per_namespace.zip(founder).map(|(most, founder)| {
        let name = &founder.owner.namespace;
        let namespace = cluster.namespaces.named(name).unwrap_or_default();
        // An owner tag is a hash, so only the namespace's bindings tell which tags are its own.
        let local = cluster.bindings.starting_with(name, "").into_iter().filter(|it| !it.spans_namespaces());
        let tags = local.map(|it| instance_tag(&it, &cluster.owner_of(&it), provider, &namespace));
        NamespaceQuota { most: most.into(), namespace: Digest::of(&[name]), instance_tags: tags.collect() }
    });
    InstanceQuota { cluster: limits.instances.map(usize::from), namespace }
}
