//! The names that say whose a listener, a backend group or an ACL is. Their formats can never change.

use std::sync::Arc;

use fairlead_model::{Digest, Owner, OwnerTag, Ownership, ServiceName, Tags, VendorTag};

pub use crate::ack::tags::*;

/// Of a backend group's name or a backend's description.
const LONGEST_NAME: usize = 80;

impl OwnerTags {
    /// A listener's description.
    pub fn description(&self, port: impl std::fmt::Display, owner: &Owner) -> String {
        format!("k8s/{port}/{}/{}/{}", owner.name, owner.namespace, self.vendor_cluster)
    }

    /// A backend group's name, and the description of its backends. One that must be cut short keeps its
    /// label, and ends in a hash that tells it from another Service's.
    pub fn group_name(&self, label: impl std::fmt::Display, owner: &Owner) -> String {
        let whole = self.description(label, owner);
        if whole.len() <= LONGEST_NAME {
            return whole;
        }
        let end = format!("-{}", Digest::of(&[&whole]));
        whole.chars().take(LONGEST_NAME - end.len()).chain(end.chars()).collect()
    }

    /// The owner of a listener or a backend group, by its tags and its description or name.
    pub fn ownership(&self, tags: &Tags, text: &str, owners: &[Arc<Owner>]) -> Ownership {
        let label = group_label(text);
        let is_named_for = |owner: &&Arc<Owner>| {
            text == self.description(label, owner) || text == self.group_name(label, owner)
        };
        let untagged = || owners.iter().find(is_named_for).map(|owner| Ownership::Untagged(owner.owner_tag));
        ours(tags).or_else(untagged).unwrap_or_else(|| match text.split('/').collect::<Vec<_>>()[..] {
            ["k8s", _, name, namespace, cluster] if cluster == self.vendor_cluster => {
                Ownership::Vendor(VendorTag::Name { namespace: namespace.into(), name: name.into() })
            }
            ["k8s", _, _, _, _] => Ownership::Vendor(VendorTag::Other),
            _ => Ownership::Nobody,
        })
    }

    pub fn backend_ownership(&self, description: &str) -> Ownership {
        Ownership::parse(description).unwrap_or_else(|| self.ownership(&Tags::new(), description, &[]))
    }
}

/// The Service in a listener's description or a backend group's name.
pub fn mentioned(text: &str) -> Option<ServiceName> {
    match text.split('/').collect::<Vec<_>>()[..] {
        ["k8s", _, name, namespace, _] => Some(ServiceName::new(namespace, name)),
        _ => None,
    }
}

/// Names are unique in a region, and a released ACL keeps its own.
pub fn acl_name(owner_tag: OwnerTag) -> String {
    format!("{owner_tag}-{:08x}", fastrand::u32(..))
}

pub fn acl_ownership(tags: &Tags, name: &str) -> Ownership {
    let untagged = || Ownership::parse(name.rsplit_once('-')?.0)?.owner_tag().map(Ownership::Untagged);
    ours(tags).or_else(untagged).unwrap_or_default()
}

pub fn owner_tag(owner_tag: OwnerTag) -> Tags {
    Tags::from([(OWNER.into(), owner_tag.to_string())])
}

pub fn group_label(name: &str) -> &str {
    name.strip_prefix("k8s/").and_then(|rest| rest.split('/').next()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "5e4dbfc9-c2ae-4642-b033-5607860aef6a";
    const OWNER_TAG: &str = "fl1-60fa1c1686ac7eba-7c3743ff1c95013a-29720ff21a12561e";

    fn owner_tags() -> OwnerTags {
        OwnerTags::new(Digest::of(&["prod"]), "c0ffee".into()).unwrap()
    }

    fn service(name: &str) -> Owner {
        Owner::new(owner_tags().cluster, "default", name, UID, None)
    }

    fn tags<const N: usize>(pairs: [(&str, &str); N]) -> Tags {
        pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
    }

    #[test]
    fn the_stored_formats_are_fixed() {
        let (owner_tags, web) = (owner_tags(), service("web"));
        assert_eq!(
            owner_tags.listed(&Ownership::Fairlead(web.owner_tag)),
            tags([("fairlead.dev/owner", OWNER_TAG), ("fairlead.dev/cluster", "60fa1c1686ac7eba")])
        );
        assert_eq!(
            owner_tags.vendor_tags(web.owner_tag, &web),
            tags([
                ("kubernetes.do.not.delete", "a5e4dbfc9c2ae4642b0335607860aef6"),
                ("ack.aliyun.com", "c0ffee")
            ])
        );
        assert_eq!(default_name(web.owner_tag, &web), "a5e4dbfc9c2ae4642b0335607860aef6");
        assert_eq!(owner_tags.description(80, &web), "k8s/80/web/default/c0ffee");
        assert_eq!(owner_tags.group_name(30080, &web), "k8s/30080/web/default/c0ffee");
    }

    #[test]
    fn a_share_groups_instance_has_none_of_the_vendors_tags() {
        let (shared, backend) = (service("web").owner_tag, service("api"));
        assert_eq!(owner_tags().vendor_tags(shared, &backend), Tags::new());
        assert_eq!(default_name(shared, &backend), OWNER_TAG);
    }

    #[test]
    fn a_long_group_name_keeps_its_label() {
        let name = owner_tags().group_name("metrics", &service(&"w".repeat(63)));
        assert_eq!((name.len(), group_label(&name)), (80, "metrics"));
    }

    #[test]
    fn the_vendors_tags_name_a_service_of_this_cluster_only() {
        let names_web =
            |ownership| matches!(ownership, Ownership::Vendor(owner_tag) if owner_tag.names(&service("web")));
        assert!(names_web(instance_ownership(&tags([(VENDOR_OWNER, "a5e4dbfc9c2ae4642b0335607860aef6")]))));
        assert!(names_web(owner_tags().backend_ownership("k8s/80/web/default/c0ffee")));
        let other = Ownership::Vendor(VendorTag::Other);
        assert_eq!(instance_ownership(&tags([(VENDOR_CLUSTER, "c0ffee")])), other);
        assert_eq!(owner_tags().backend_ownership("k8s/80/web/default/decaf"), other);
        assert_eq!(owner_tags().backend_ownership("k8s/80/web"), Ownership::Nobody);
    }
}
