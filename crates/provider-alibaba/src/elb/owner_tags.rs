//! Owner tags. ENS has no tags, so an owner tag is the whole name of an ELB or an EIP, or the whole
//! description of a listener: either ours or that of Alibaba's controller. The formats can never change.

use fairlead_model::{Digest, Listener, Owner, Ownership, VendorTag};

/// Alibaba's controller cuts its names and descriptions off here.
const LONGEST: usize = 80;

pub struct OwnerTags {
    pub vendor_cluster: String,
}

impl OwnerTags {
    /// The name of an ELB or an EIP. One that is not ours is named as Alibaba's controller looks for it.
    pub fn name(&self, ownership: &Ownership, owner: &Owner) -> String {
        let (Owner { name, namespace, .. }, pool) = (owner, owner.pool.as_deref().unwrap_or_default());
        ownership
            .text()
            .unwrap_or_else(|| cut(&format!("k8s/{name}/{namespace}/{pool}/{}", self.vendor_cluster)))
    }

    /// The new name of an ELB or an EIP. One Service can retain several, and names may have to be unique.
    pub fn rename(&self, id: &str, ownership: &Ownership, owner: &Owner) -> String {
        let name = self.name(ownership, owner);
        if matches!(ownership, Ownership::Retained { .. }) {
            format!("{name}/{}", Digest::of(&[id]))
        } else {
            name
        }
    }

    pub fn description(&self, listener: &Listener, owner: &Owner) -> String {
        let (port, protocol) = (listener.port, listener.protocol.name().to_lowercase());
        listener.ownership.text().unwrap_or_else(|| {
            cut(&format!("k8s/{port}/{protocol}/{}/{}/{}", owner.name, owner.namespace, self.vendor_cluster))
        })
    }

    pub fn named(&self, name: &str) -> Ownership {
        let owner_tag = name.split_once('/').map_or(name, |(owner_tag, _)| owner_tag);
        Ownership::parse(owner_tag).unwrap_or_else(|| match name.split('/').collect::<Vec<_>>()[..] {
            ["k8s", service, namespace, _pool, cluster] => self.vendor(name, service, namespace, cluster),
            ["k8s", service, namespace, _pool] if name.len() == LONGEST => {
                self.vendor(name, service, namespace, "")
            }
            ["k8s", ..] if name.len() == LONGEST => Ownership::Vendor(VendorTag::Other),
            _ => Ownership::Nobody,
        })
    }

    /// The cluster in the name that Alibaba's controller gave this Service's ELB.
    pub fn cluster_in(&self, name: &str, owner: &Owner) -> Option<String> {
        if name == self.name(&Ownership::Nobody, owner) {
            return Some(self.vendor_cluster.clone());
        }
        let cluster =
            name.strip_prefix(&format!("k8s/{}/{}/{}/", owner.name, owner.namespace, owner.pool.as_ref()?))?;
        Some(format!("{cluster}{}", if name.len() == LONGEST { "..." } else { "" }))
    }

    /// The controller's first version left the protocol out.
    pub fn described(&self, text: &str) -> Ownership {
        Ownership::parse(text).unwrap_or_else(|| match text.split('/').collect::<Vec<_>>()[..] {
            ["k8s", _, _, service, namespace, cluster] | ["k8s", _, service, namespace, cluster] => {
                self.vendor(text, service, namespace, cluster)
            }
            ["k8s", ..] if text.len() == LONGEST => Ownership::Vendor(VendorTag::Other),
            _ => Ownership::Nobody,
        })
    }

    fn vendor(&self, text: &str, name: &str, namespace: &str, cluster: &str) -> Ownership {
        let cut_short = text.len() == LONGEST && self.vendor_cluster.starts_with(cluster);
        Ownership::Vendor(if cut_short || cluster == self.vendor_cluster {
            VendorTag::Name { namespace: namespace.into(), name: name.into() }
        } else {
            VendorTag::Other
        })
    }
}

fn cut(text: &str) -> String {
    text.chars().take(LONGEST).collect()
}

#[cfg(test)]
mod tests {
    use fairlead_model::Protocol;

    use super::*;

    fn owner_tags() -> OwnerTags {
        OwnerTags { vendor_cluster: "c0ffee".into() }
    }

    fn web_in(pool: &str) -> Owner {
        Owner::new(
            Digest::of(&["prod"]),
            "default",
            "web",
            "5e4dbfc9-c2ae-4642-b033-5607860aef6a",
            Some(pool),
        )
    }

    fn names_web(ownership: Ownership) -> bool {
        matches!(ownership, Ownership::Vendor(owner_tag) if owner_tag.names(&web_in("east")))
    }

    #[test]
    fn the_stored_formats_are_fixed() {
        let (owner_tags, web) = (owner_tags(), web_in("east"));
        let (ours, text) =
            (Ownership::Fairlead(web.owner_tag), "fl1-60fa1c1686ac7eba-777efcedb3101bbd-29720ff21a12561e");
        let listener = |ownership| Listener::new(80, Protocol::Tcp, ownership);
        assert_eq!(owner_tags.name(&ours, &web), text);
        let retained = owner_tags.rename("lb-1", &web.owner_tag.retained(&web), &web);
        assert_eq!(
            retained,
            "fl1-60fa1c1686ac7eba-777efcedb3101bbd-retained-bb9a03f3423c2a64/8cb147d99b26f017"
        );
        let without_a_namespace = "fl1-60fa1c1686ac7eba-777efcedb3101bbd-retained/8cb147d99b26f017";
        assert!(owner_tags.named(without_a_namespace).was_retained_from(web.owner_tag));
        assert_eq!(owner_tags.named(&retained), web.owner_tag.retained(&web));
        assert_eq!(owner_tags.description(&listener(ours), &web), text);
        assert_eq!(owner_tags.name(&Ownership::Nobody, &web), "k8s/web/default/east/c0ffee");
        assert_eq!(
            owner_tags.description(&listener(Ownership::Nobody), &web),
            "k8s/80/tcp/web/default/c0ffee"
        );
    }

    #[test]
    fn the_vendors_tags_name_a_service_of_this_cluster_only() {
        assert!(names_web(owner_tags().named("k8s/web/default/east/c0ffee")));
        assert!(names_web(owner_tags().described("k8s/80/tcp/web/default/c0ffee")));
        assert!(names_web(owner_tags().described("k8s/80/web/default/c0ffee")));
        assert_eq!(owner_tags().named("k8s/web/default/east/c0f"), Ownership::Vendor(VendorTag::Other));
        assert_eq!(owner_tags().named("k8s/mine"), Ownership::Nobody);
    }

    #[test]
    fn a_name_that_was_cut_short_still_names_its_service() {
        for length in 55..70 {
            let name = owner_tags().name(&Ownership::Nobody, &web_in(&"p".repeat(length)));
            assert!(name.len() <= 80 && names_web(owner_tags().named(&name)), "{name}");
        }
    }
}
