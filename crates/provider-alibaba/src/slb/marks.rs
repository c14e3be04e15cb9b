//! Ownership marks: ours, and those of Alibaba's controller. Their formats can never change.

use std::sync::Arc;

use fairlead_cloud_client::SettingsError;
use fairlead_model::{Claimant, Digest, Holder, Mark, ServiceName, Tags, VendorMark};

pub const OWNER: &str = "fairlead.dev/owner";
pub const CLUSTER: &str = "fairlead.dev/cluster";
/// Its value is the instance's default name.
pub const VENDOR_OWNER: &str = "kubernetes.do.not.delete";
/// The API server's instance has it too.
pub const VENDOR_CLUSTER: &str = "ack.aliyun.com";
const VENDOR_REUSED: &str = "kubernetes.reused.by.user";
pub const PROTECTION_REASON: &str = "managed.by.ack";

const VENDOR_NAME_LENGTH: usize = 32;
/// Of a group's name or a member's description.
const LONGEST_NAME: usize = 80;

pub struct Marks {
    pub cluster: Digest,
    vendor_cluster: String,
}

impl Marks {
    pub fn new(cluster: Digest, vendor_cluster: String) -> Result<Self, SettingsError> {
        let plain = vendor_cluster.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        if !plain || !(1..=64).contains(&vendor_cluster.len()) || vendor_cluster.starts_with("aliyun") {
            let allowed = "must be 1 to 64 letters, digits and ._-, and not begin with aliyun";
            return Err(SettingsError::new("vendorClusterId", allowed));
        }
        Ok(Self { cluster, vendor_cluster })
    }

    /// Our tags for something that is listed by cluster. None, for a holder that is not us.
    pub fn listed(&self, holder: &Holder) -> Tags {
        let tags =
            holder.text().map(|text| [(OWNER.into(), text), (CLUSTER.into(), self.cluster.to_string())]);
        tags.into_iter().flatten().collect()
    }

    /// The tags by which the vendor's controller would find the instance again.
    pub fn vendor_tags(&self, mark: Mark, who: &Claimant) -> Tags {
        let tags =
            [(VENDOR_OWNER.into(), vendor_name(who)), (VENDOR_CLUSTER.into(), self.vendor_cluster.clone())];
        tags.into_iter().filter(|_| who.is_plain_service(mark)).collect()
    }

    /// A listener's description.
    pub fn description(&self, port: impl std::fmt::Display, who: &Claimant) -> String {
        format!("k8s/{port}/{}/{}/{}", who.name, who.namespace, self.vendor_cluster)
    }

    /// A group's name, and the description of its members. One that must be cut short keeps its label, and
    /// ends in a hash that tells it from another Service's.
    pub fn group_name(&self, label: impl std::fmt::Display, who: &Claimant) -> String {
        let whole = self.description(label, who);
        if whole.len() <= LONGEST_NAME {
            return whole;
        }
        let end = format!("-{}", Digest::of(&[&whole]));
        whole.chars().take(LONGEST_NAME - end.len()).chain(end.chars()).collect()
    }

    /// The holder of a listener or a group, by its tags and its description or name.
    pub fn holder(&self, tags: &Tags, text: &str, owners: &[Arc<Claimant>]) -> Holder {
        let label = group_label(text);
        let is_named_for = |who: &&Arc<Claimant>| {
            text == self.description(label, who) || text == self.group_name(label, who)
        };
        let untagged = || owners.iter().find(is_named_for).map(|who| Holder::Untagged(who.mark));
        ours(tags).or_else(untagged).unwrap_or_else(|| match text.split('/').collect::<Vec<_>>()[..] {
            ["k8s", _, name, namespace, cluster] if cluster == self.vendor_cluster => {
                Holder::Vendor(VendorMark::Name { namespace: namespace.into(), name: name.into() })
            }
            ["k8s", _, _, _, _] => Holder::Vendor(VendorMark::Other),
            _ => Holder::Nobody,
        })
    }

    pub fn member_holder(&self, description: &str) -> Holder {
        Holder::parse(description).unwrap_or_else(|| self.holder(&Tags::new(), description, &[]))
    }
}

pub fn ours(tags: &Tags) -> Option<Holder> {
    Holder::parse(tags.get(OWNER)?)
}

/// The Service in a listener's description or a group's name.
pub fn mentioned(text: &str) -> Option<ServiceName> {
    match text.split('/').collect::<Vec<_>>()[..] {
        ["k8s", _, name, namespace, _] => Some(ServiceName::new(namespace, name)),
        _ => None,
    }
}

/// Names are unique in a region, and a released ACL keeps its own.
pub fn acl_name(mark: Mark) -> String {
    format!("{mark}-{:08x}", fastrand::u32(..))
}

pub fn acl_holder(tags: &Tags, name: &str) -> Holder {
    let untagged = || Holder::parse(name.rsplit_once('-')?.0)?.mark().map(Holder::Untagged);
    ours(tags).or_else(untagged).unwrap_or_default()
}

pub fn owner_tag(mark: Mark) -> Tags {
    Tags::from([(OWNER.into(), mark.to_string())])
}

pub fn instance_holder(tags: &Tags) -> Holder {
    ours(tags).unwrap_or_else(|| match tags.get(VENDOR_OWNER) {
        Some(name) => named_by_vendor(name),
        None if tags.contains_key(VENDOR_CLUSTER) => Holder::Vendor(VendorMark::Other),
        None => Holder::Nobody,
    })
}

pub fn named_by_vendor(name: &str) -> Holder {
    Holder::Vendor(name.strip_prefix('a').map_or(VendorMark::Other, |uid| VendorMark::Uid(uid.into())))
}

pub fn group_label(name: &str) -> &str {
    name.strip_prefix("k8s/").and_then(|rest| rest.split('/').next()).unwrap_or_default()
}

pub fn vendor_name(who: &Claimant) -> String {
    std::iter::once('a').chain(who.uid.chars().filter(|c| *c != '-')).take(VENDOR_NAME_LENGTH).collect()
}

pub fn is_vendor_name(name: &str) -> bool {
    name.len() == VENDOR_NAME_LENGTH && name.starts_with('a') && name.chars().all(|c| c.is_ascii_hexdigit())
}

pub fn default_name(mark: Mark, who: &Claimant) -> String {
    if who.is_plain_service(mark) { vendor_name(who) } else { mark.to_string() }
}

pub fn is_mark(key: &str) -> bool {
    [OWNER, CLUSTER, VENDOR_OWNER, VENDOR_CLUSTER, VENDOR_REUSED]
        .iter()
        .any(|mark| mark.eq_ignore_ascii_case(key))
}

/// Why a user's tag cannot be set.
pub fn tag_flaw(key: &str, value: &str) -> Option<&'static str> {
    let reserved = |text: &str| {
        ["aliyun", "acs:"].iter().any(|start| text.starts_with(start))
            || ["http://", "https://"].iter().any(|url| text.contains(url))
    };
    if is_mark(key) {
        Some("that key is an ownership mark")
    } else {
        (reserved(key) || reserved(value))
            .then_some("a key or value cannot begin with aliyun or acs:, or hold a URL")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "5e4dbfc9-c2ae-4642-b033-5607860aef6a";
    const MARK: &str = "fl1-60fa1c1686ac7eba-7c3743ff1c95013a-29720ff21a12561e";

    fn marks() -> Marks {
        Marks::new(Digest::of(&["prod"]), "c0ffee".into()).unwrap()
    }

    fn service(name: &str) -> Claimant {
        Claimant::new(marks().cluster, "default", name, UID, None)
    }

    fn tags<const N: usize>(pairs: [(&str, &str); N]) -> Tags {
        pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
    }

    #[test]
    fn the_stored_formats_are_fixed() {
        let (marks, web) = (marks(), service("web"));
        assert_eq!(
            marks.listed(&Holder::Fairlead(web.mark)),
            tags([("fairlead.dev/owner", MARK), ("fairlead.dev/cluster", "60fa1c1686ac7eba")])
        );
        assert_eq!(
            marks.vendor_tags(web.mark, &web),
            tags([
                ("kubernetes.do.not.delete", "a5e4dbfc9c2ae4642b0335607860aef6"),
                ("ack.aliyun.com", "c0ffee")
            ])
        );
        assert_eq!(default_name(web.mark, &web), "a5e4dbfc9c2ae4642b0335607860aef6");
        assert_eq!(marks.description(80, &web), "k8s/80/web/default/c0ffee");
        assert_eq!(marks.group_name(30080, &web), "k8s/30080/web/default/c0ffee");
    }

    #[test]
    fn a_share_groups_instance_has_none_of_the_vendors_marks() {
        let (shared, member) = (service("web").mark, service("api"));
        assert_eq!(marks().vendor_tags(shared, &member), Tags::new());
        assert_eq!(default_name(shared, &member), MARK);
    }

    #[test]
    fn a_long_group_name_keeps_its_label() {
        let name = marks().group_name("metrics", &service(&"w".repeat(63)));
        assert_eq!((name.len(), group_label(&name)), (80, "metrics"));
    }

    #[test]
    fn the_vendors_marks_name_a_service_of_this_cluster_only() {
        let names_web = |holder| matches!(holder, Holder::Vendor(mark) if mark.names(&service("web")));
        assert!(names_web(instance_holder(&tags([(VENDOR_OWNER, "a5e4dbfc9c2ae4642b0335607860aef6")]))));
        assert!(names_web(marks().member_holder("k8s/80/web/default/c0ffee")));
        let other = Holder::Vendor(VendorMark::Other);
        assert_eq!(instance_holder(&tags([(VENDOR_CLUSTER, "c0ffee")])), other);
        assert_eq!(marks().member_holder("k8s/80/web/default/decaf"), other);
        assert_eq!(marks().member_holder("k8s/80/web"), Holder::Nobody);
    }
}
