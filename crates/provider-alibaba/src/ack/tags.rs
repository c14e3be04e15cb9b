//! Our owner tags, and the tags of Alibaba's controller. Their formats can never change.

use fairlead_cloud_client::{Action, SettingsError};
use fairlead_model::{CloudResult, Digest, Fault, Options, Owner, OwnerTag, Ownership, Tags, VendorTag};

pub const OWNER: &str = "fairlead.dev/owner";
pub const CLUSTER: &str = "fairlead.dev/cluster";
/// Its value is the instance's default name.
pub const VENDOR_OWNER: &str = "kubernetes.do.not.delete";
/// The API server's instance has it too.
pub const VENDOR_CLUSTER: &str = "ack.aliyun.com";
const VENDOR_REUSED: &str = "kubernetes.reused.by.user";
pub const PROTECTION_REASON: &str = "managed.by.ack";

const VENDOR_NAME_LENGTH: usize = 32;

pub struct OwnerTags {
    pub cluster: Digest,
    pub vendor_cluster: String,
}

impl OwnerTags {
    pub fn new(cluster: Digest, vendor_cluster: String) -> Result<Self, SettingsError> {
        let plain = vendor_cluster.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        if !plain || !(1..=64).contains(&vendor_cluster.len()) || vendor_cluster.starts_with("aliyun") {
            let allowed = "must be 1 to 64 letters, digits and ._-, and not begin with aliyun";
            return Err(SettingsError::new("vendorClusterId", allowed));
        }
        Ok(Self { cluster, vendor_cluster })
    }

    /// Our tags for something that is listed by cluster. None, for an owner that is not us.
    pub fn listed(&self, ownership: &Ownership) -> Tags {
        let tags =
            ownership.text().map(|text| [(OWNER.into(), text), (CLUSTER.into(), self.cluster.to_string())]);
        tags.into_iter().flatten().collect()
    }

    /// The tags by which the vendor's controller would find the instance again.
    pub fn vendor_tags(&self, owner_tag: OwnerTag, owner: &Owner) -> Tags {
        let tags =
            [(VENDOR_OWNER.into(), vendor_name(owner)), (VENDOR_CLUSTER.into(), self.vendor_cluster.clone())];
        tags.into_iter().filter(|_| owner.is_plain_service(owner_tag)).collect()
    }
}

pub fn ours(tags: &Tags) -> Option<Ownership> {
    Ownership::parse(tags.get(OWNER)?)
}

pub fn instance_ownership(tags: &Tags) -> Ownership {
    ours(tags).unwrap_or_else(|| match tags.get(VENDOR_OWNER) {
        Some(name) => named_by_vendor(name),
        None if tags.contains_key(VENDOR_CLUSTER) => Ownership::Vendor(VendorTag::Other),
        None => Ownership::Nobody,
    })
}

pub fn named_by_vendor(name: &str) -> Ownership {
    Ownership::Vendor(name.strip_prefix('a').map_or(VendorTag::Other, |uid| VendorTag::Uid(uid.into())))
}

pub fn vendor_name(owner: &Owner) -> String {
    std::iter::once('a').chain(owner.uid.chars().filter(|c| *c != '-')).take(VENDOR_NAME_LENGTH).collect()
}

pub fn is_vendor_name(name: &str) -> bool {
    name.len() == VENDOR_NAME_LENGTH && name.starts_with('a') && name.chars().all(|c| c.is_ascii_hexdigit())
}

pub fn default_name(owner_tag: OwnerTag, owner: &Owner) -> String {
    if owner.is_plain_service(owner_tag) { vendor_name(owner) } else { owner_tag.to_string() }
}

/// The subject of the owner tag that [`default_name`] made an instance's name of.
pub fn subject_in_name(options: &Options) -> Option<Digest> {
    Ownership::parse(options.get(super::options::NAME)?)?.subject()
}

pub fn is_owner_tag(key: &str) -> bool {
    [OWNER, CLUSTER, VENDOR_OWNER, VENDOR_CLUSTER, VENDOR_REUSED]
        .iter()
        .any(|owner_tag| owner_tag.eq_ignore_ascii_case(key))
}

/// Why a user's tag cannot be set.
pub fn tag_flaw(key: &str, value: &str) -> Option<&'static str> {
    let reserved = |text: &str| {
        ["aliyun", "acs:"].iter().any(|start| text.starts_with(start))
            || ["http://", "https://"].iter().any(|url| text.contains(url))
    };
    if is_owner_tag(key) {
        Some("that key is an owner tag")
    } else {
        (reserved(key) || reserved(value))
            .then_some("a key or value cannot begin with aliyun or acs:, or hold a URL")
    }
}

/// `owner_tags` together with users' tags. The provider's own tags have passed no other check.
pub fn with_owner_tags(action: Action, tags: &Tags, mut owner_tags: Tags) -> CloudResult<Tags> {
    for (key, value) in tags {
        if let Some(flaw) = tag_flaw(key, value) {
            return Err(action.error(
                Fault::Refused,
                "InvalidTag",
                format!("tag {key:?} is not allowed: {flaw}"),
            ));
        }
        owner_tags.insert(key.clone(), value.clone());
    }
    Ok(owner_tags)
}
