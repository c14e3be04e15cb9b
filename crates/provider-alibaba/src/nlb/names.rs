//! The names that Alibaba's controller gives to listeners, backend groups and security groups. Ours get the same,
//! so that it can take them back. Their formats can never change.

use std::sync::Arc;

use fairlead_model::{Digest, Owner, OwnerTag, Ownership, Protocol, ServiceName, Tags, VendorTag};

use super::Nlb;
use crate::ack::tags;

const LONGEST_NAME: usize = 128;
const SECURITY_GROUP_PREFIX: &str = "k8s-nlb-";

/// The API's word for a protocol.
pub fn protocol_name(protocol: Protocol) -> &'static str {
    if protocol == Protocol::Tls { "TCPSSL" } else { protocol.name() }
}

/// The port and the protocol that a name begins with. A range of ports is written `1000_2000`.
pub fn subject(name: &str) -> Option<(&str, Protocol)> {
    let mut parts = name.strip_prefix("k8s.")?.split('.');
    Some((parts.next()?, Protocol::parse(parts.next()?)?))
}

pub fn mentioned(name: &str) -> Option<ServiceName> {
    match name.split('.').collect::<Vec<_>>()[..] {
        ["k8s", _, _, name, namespace, _] => Some(ServiceName::new(namespace, name)),
        // A move and a binding that a person wrote each add a suffix to the name.
        ["k8s", _, _, name, suffix, namespace, _] if suffix == "binding" || suffix.starts_with("move-") => {
            Some(ServiceName::new(namespace, &format!("{name}.{suffix}")))
        }
        _ => None,
    }
}

impl Nlb {
    /// A listener's description, or a backend group's name. One that must be cut short ends in a hash that tells
    /// it from another Service's.
    pub(super) fn name(&self, port: &str, protocol: Protocol, owner: &Owner) -> String {
        let (protocol, cluster) = (protocol_name(protocol), &self.owner_tags.vendor_cluster);
        let whole = format!("k8s.{port}.{protocol}.{}.{}.{cluster}", owner.name, owner.namespace);
        if whole.len() <= LONGEST_NAME {
            return whole;
        }
        let end = format!("-{}", Digest::of(&[&whole]));
        whole.chars().take(LONGEST_NAME - end.len()).chain(end.chars()).collect()
    }

    /// The owner of a listener or a backend group, by its tags and its description or name.
    pub(super) fn ownership(&self, tags: &Tags, name: &str, owners: &[Arc<Owner>]) -> Ownership {
        let untagged = || {
            let (port, protocol) = subject(name)?;
            let owner = owners.iter().find(|owner| name == self.name(port, protocol, owner))?;
            Some(Ownership::Untagged(owner.owner_tag))
        };
        tags::ours(tags).or_else(untagged).unwrap_or_else(|| match mentioned(name) {
            Some(ServiceName { namespace, name: service })
                if name.ends_with(&format!(".{}", self.owner_tags.vendor_cluster)) =>
            {
                Ownership::Vendor(VendorTag::Name { namespace, name: service })
            }
            Some(_) => Ownership::Vendor(VendorTag::Other),
            None => Ownership::Nobody,
        })
    }

    /// Of a security group and of each rule. By this, the vendor's controller knows the rules that it may remove.
    pub(super) fn rule_description(&self, owner: &Owner) -> String {
        format!("k8s.{}.{}.{}", owner.namespace, owner.name, self.owner_tags.vendor_cluster)
    }

    pub(super) fn security_group_ownership(&self, tags: &Tags, name: &str) -> Ownership {
        let released =
            name.strip_prefix(SECURITY_GROUP_PREFIX).and_then(Ownership::parse).and_then(|it| it.owner_tag());
        match (tags::instance_ownership(tags), released) {
            (Ownership::Nobody, Some(owner_tag)) if owner_tag.cluster == self.owner_tags.cluster => {
                Ownership::Untagged(owner_tag)
            }
            // The cluster's own security groups have the vendor's tag for the cluster too.
            (Ownership::Vendor(VendorTag::Other), _) => Ownership::Nobody,
            (ownership, _) => ownership,
        }
    }
}

/// `vendors` is the name of the instance, where the vendor's controller would have made that.
pub fn security_group_name(owner_tag: OwnerTag, vendors: Option<&String>) -> String {
    format!("{SECURITY_GROUP_PREFIX}{}", vendors.cloned().unwrap_or_else(|| owner_tag.to_string()))
}
