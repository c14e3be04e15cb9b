//! Owner tags. They are stored in the cloud, so their text and hashes can never change.

use std::fmt;

use sha2::{Digest as _, Sha256};

/// How the owner in [`OwnerTag::of_a_namesake`] begins.
const NAMESAKE_PREFIX: [u8; 5] = [0; 5];

/// A hash that is written as 16 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 8]);

impl Digest {
    /// It sorts before all others.
    pub const MIN: Self = Self([0; 8]);

    /// The first 8 bytes of the SHA-256 of the parts, each followed by a zero byte.
    pub fn of(parts: &[&str]) -> Self {
        let mut hasher = Sha256::new();
        for part in parts {
            hasher.update(part);
            hasher.update([0]);
        }
        let hash = hasher.finalize();
        Self(std::array::from_fn(|i| hash[i]))
    }

    /// Spread evenly from 0 to 1.
    pub fn fraction(self) -> f64 {
        f64::from(u16::from_be_bytes([self.0[0], self.0[1]])) / f64::from(u16::MAX)
    }

    /// Spread from 0 to just below `limit`.
    pub fn below(self, limit: u16) -> u16 {
        u16::from_be_bytes([self.0[0], self.0[1]]).checked_rem(limit).unwrap_or_default()
    }

    pub fn parse(text: &str) -> Option<Self> {
        let mut bytes = [0; 8];
        hex::decode_to_slice(text, &mut bytes).ok()?;
        Some(Self(bytes))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", u64::from_be_bytes(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Stands in for the name of a share group or a node pool of which only the hash in an owner tag is left. No
/// name in Kubernetes, and no value of an annotation, can look like this.
pub fn placeholder_name(subject: Digest) -> String {
    format!("#{subject}")
}

/// The subject in a [`placeholder_name`].
pub fn placeholder_subject(name: &str) -> Option<Digest> {
    Digest::parse(name.strip_prefix('#')?)
}

/// The subject in the owner tag of a share group's instance. `namespace` is `None` for a share group that spans
/// namespaces.
pub fn share_group_subject(
    provider: &str,
    namespace: Option<&str>,
    group: &str,
    pool: Option<&str>,
) -> Digest {
    placeholder_subject(group).unwrap_or_else(|| {
        Digest::of(&["group", provider, namespace.unwrap_or_default(), group, pool.unwrap_or_default()])
    })
}

/// `fl1-<cluster>-<subject>-<owner>`: 54 characters that every cloud accepts as a name or a tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OwnerTag {
    pub cluster: Digest,
    /// Made of names, so it survives a restore from backup.
    pub subject: Digest,
    /// Made of a UID, so it changes when the object is restored or recreated.
    pub owner: Digest,
}

impl OwnerTag {
    /// The owner tag of a share group's instance. `namespace` is `None` for a share group that spans
    /// namespaces.
    pub fn of_share_group(
        cluster: Digest,
        provider: &str,
        namespace: Option<&str>,
        group: &str,
        pool: Option<&str>,
        owner_uid: &str,
    ) -> Self {
        Self {
            cluster,
            subject: share_group_subject(provider, namespace, group, pool),
            owner: Digest::of(&[owner_uid]),
        }
    }

    /// Whether `other` was made for an earlier object of the same name.
    pub fn succeeds(self, other: Self) -> bool {
        (self.cluster, self.subject) == (other.cluster, other.subject) && self.owner != other.owner
    }

    /// Stands for the tag of another object of the same name, where a name in the cloud has only a few `digits` of
    /// its UID. Parts with the same digits get the same stand-in.
    pub fn of_a_namesake(self, digits: &str) -> Self {
        let Digest(mut hash) = Digest::of(&[digits]);
        hash[..NAMESAKE_PREFIX.len()].copy_from_slice(&NAMESAKE_PREFIX);
        Self { owner: Digest(hash), ..self }
    }

    /// What this owner tag becomes on something that is left behind on purpose.
    pub fn retained(self, by: &Owner) -> Ownership {
        let namespace = (!by.namespace.is_empty()).then(|| Digest::of(&[&by.namespace]));
        Ownership::Retained { cluster: self.cluster, subject: self.subject, namespace }
    }
}

impl fmt::Display for OwnerTag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "fl1-{}-{}-{}", self.cluster, self.subject, self.owner)
    }
}

/// Whose a thing in the cloud is, going by its owner tags. Ours wins where the vendor's tag is present too.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Ownership {
    #[default]
    Nobody,
    Fairlead(OwnerTag),
    Retained {
        cluster: Digest,
        subject: Digest,
        /// That of the Service that left it, whose quota it counts toward. Releases before 0.3.0 did not record it.
        namespace: Option<Digest>,
    },
    Vendor(VendorTag),
    /// It has the name that we give to this owner's things, but shows no owner tag: it was released, or the
    /// cloud does not show its tags.
    Untagged(OwnerTag),
}

impl Ownership {
    /// Reads what [`Ownership::text`] wrote. Any other text is not ours.
    pub fn parse(text: &str) -> Option<Self> {
        let (cluster, rest) = text.strip_prefix("fl1-")?.split_once('-')?;
        let (subject, owner) = rest.split_once('-')?;
        let (cluster, subject) = (Digest::parse(cluster)?, Digest::parse(subject)?);
        Some(match owner.strip_prefix("retained") {
            Some("") => Self::Retained { cluster, subject, namespace: None },
            Some(rest) => {
                Self::Retained { cluster, subject, namespace: Some(Digest::parse(rest.strip_prefix('-')?)?) }
            }
            None => Self::Fairlead(OwnerTag { cluster, subject, owner: Digest::parse(owner)? }),
        })
    }

    /// The text to store in the cloud, or `None` if our owner tag is to be removed.
    pub fn text(&self) -> Option<String> {
        match self {
            Self::Fairlead(owner_tag) => Some(owner_tag.to_string()),
            Self::Retained { cluster, subject, namespace } => {
                let namespace = namespace.map(|digest| format!("-{digest}")).unwrap_or_default();
                Some(format!("fl1-{cluster}-{subject}-retained{namespace}"))
            }
            Self::Nobody | Self::Vendor(_) | Self::Untagged(_) => None,
        }
    }

    pub fn owner_tag(&self) -> Option<OwnerTag> {
        match self {
            Self::Fairlead(owner_tag) => Some(*owner_tag),
            _ => None,
        }
    }

    /// The subject of its owner tag, whether that is live or retained.
    pub fn subject(&self) -> Option<Digest> {
        match self {
            Self::Fairlead(OwnerTag { subject, .. }) | Self::Retained { subject, .. } => Some(*subject),
            Self::Nobody | Self::Vendor(_) | Self::Untagged(_) => None,
        }
    }

    /// The cluster that made it, if it bears one of our owner tags.
    pub fn cluster(&self) -> Option<Digest> {
        match self {
            Self::Fairlead(OwnerTag { cluster, .. }) | Self::Retained { cluster, .. } => Some(*cluster),
            Self::Nobody | Self::Vendor(_) | Self::Untagged(_) => None,
        }
    }

    /// Whether the resource was made for the same Service or share group before the present owner had it: for
    /// an earlier object of that name, by the vendor's controller, or before a release. `owner_tag` is
    /// `owner`'s own or that of its share group.
    pub fn precedes(&self, owner_tag: OwnerTag, owner: &Owner) -> bool {
        match self {
            Self::Fairlead(earlier) => owner_tag.succeeds(*earlier),
            Self::Untagged(named) => owner_tag == *named || owner_tag.succeeds(*named),
            Self::Vendor(vendor) => owner_tag == owner.owner_tag && vendor.names(owner),
            Self::Nobody | Self::Retained { .. } => false,
        }
    }

    /// Whether its name is all that is known, and is that of [a namesake](OwnerTag::of_a_namesake).
    pub fn is_named_for_a_namesake(&self) -> bool {
        matches!(self, Self::Untagged(named) if named.owner.0.starts_with(&NAMESAKE_PREFIX))
    }

    /// Whether it was retained by an owner with the name of this one.
    pub fn was_retained_from(&self, owner_tag: OwnerTag) -> bool {
        matches!(self, Self::Retained { cluster, subject, .. } if (*cluster, *subject) == (owner_tag.cluster, owner_tag.subject))
    }

    pub fn is(&self, owner_tag: OwnerTag) -> bool {
        self.owner_tag() == Some(owner_tag)
    }
}

impl fmt::Display for Ownership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nobody | Self::Untagged(_) => f.write_str("no controller"),
            Self::Fairlead(owner_tag) => write!(f, "the Fairlead owner {owner_tag}"),
            Self::Retained { .. } => f.write_str("no Service (retained)"),
            Self::Vendor(VendorTag::Name { namespace, name }) => {
                write!(f, "the vendor's controller, for {namespace}/{name}")
            }
            Self::Vendor(_) => f.write_str("the vendor's controller"),
        }
    }
}

/// What a tag of the vendor's own controller says about its Service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VendorTag {
    /// The Service's UID, with or without dashes, perhaps cut short.
    Uid(String),
    /// A Service of this cluster.
    Name { namespace: String, name: String },
    /// Another cluster's, or not a Service's at all.
    Other,
}

impl VendorTag {
    /// Shorter prefixes of a UID would match by chance.
    const MIN_UID_DIGITS: usize = 24;

    pub fn names(&self, service: &Owner) -> bool {
        match self {
            Self::Uid(uid) => {
                let digits = uid.replace('-', "");
                digits.len() >= Self::MIN_UID_DIGITS && service.uid.replace('-', "").starts_with(&digits)
            }
            Self::Name { namespace, name } => (namespace, name) == (&service.namespace, &service.name),
            Self::Other => false,
        }
    }
}

/// A Service as the name of something in the cloud mentions it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServiceName {
    pub namespace: String,
    pub name: String,
}

impl ServiceName {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), name: name.to_owned() }
    }

    /// The part of an owner tag that is made of this name.
    pub fn subject(&self, pool: Option<&str>) -> Digest {
        Digest::of(&["service", &self.namespace, &self.name, pool.unwrap_or_default()])
    }
}

impl fmt::Display for ServiceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// A Service, or a Service in one node pool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub pool: Option<String>,
    pub owner_tag: OwnerTag,
}

impl Owner {
    pub fn new(cluster: Digest, namespace: &str, name: &str, uid: &str, pool: Option<&str>) -> Self {
        let subject = ServiceName::new(namespace, name).subject(pool);
        Self {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            uid: uid.to_owned(),
            pool: pool.map(str::to_owned),
            owner_tag: OwnerTag { cluster, subject, owner: Digest::of(&[uid]) },
        }
    }

    /// The owner for a binding that a person wrote. Its name gets a `.binding` suffix. No Service's name has
    /// a dot, so the names of its listeners and backend groups cannot clash with a Service's.
    pub fn of_binding(cluster: Digest, namespace: &str, name: &str, uid: &str, pool: Option<&str>) -> Self {
        Self::new(cluster, namespace, &format!("{name}.binding"), uid, pool)
    }

    /// Whether the vendor's controller could have made an instance with this tag. That controller knows
    /// nothing of share groups, node pools or bindings.
    pub fn is_plain_service(&self, instance_tag: OwnerTag) -> bool {
        instance_tag == self.owner_tag && self.pool.is_none() && !self.name.contains('.')
    }

    /// The owner of an orphan. Its Service is gone, so only the owner tag is known.
    pub fn known_only_by(owner_tag: OwnerTag) -> Self {
        Self { namespace: String::new(), name: String::new(), uid: String::new(), pool: None, owner_tag }
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)?;
        self.pool.as_ref().map_or(Ok(()), |pool| write!(f, " (pool {pool})"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "5e4dbfc9-c2ae-4642-b033-5607860aef6a";

    fn web() -> Owner {
        Owner::new(Digest::of(&["prod"]), "default", "web", UID, None)
    }

    /// The expected texts were computed with `printf 'prod\0' | sha256sum` and so on.
    #[test]
    fn the_stored_format_is_fixed() {
        assert_eq!(web().owner_tag.to_string(), "fl1-60fa1c1686ac7eba-7c3743ff1c95013a-29720ff21a12561e");
        let group =
            OwnerTag::of_share_group(web().owner_tag.cluster, "east", Some("default"), "edge", None, UID);
        assert_eq!(group.subject.to_string(), "eca6f46756552d48");
    }

    #[test]
    fn owner_tags_are_read_back_and_nothing_else_is() {
        for ownership in [Ownership::Fairlead(web().owner_tag), web().owner_tag.retained(&web())] {
            let text = ownership.text().unwrap();
            assert_eq!(Ownership::parse(&text), Some(ownership));
            assert_eq!(Ownership::parse(&format!("{text}-x")), None);
            assert_eq!(Ownership::parse(&text[..text.len() - 1]), None);
        }
    }

    #[test]
    fn a_retained_tag_is_read_with_and_without_its_namespace() {
        let (web, earlier) = (web(), "fl1-60fa1c1686ac7eba-7c3743ff1c95013a-retained");
        assert_eq!(web.owner_tag.retained(&web).text().unwrap(), format!("{earlier}-bb9a03f3423c2a64"));
        assert!(Ownership::parse(earlier).unwrap().was_retained_from(web.owner_tag));
    }

    #[test]
    fn a_vendors_tag_needs_most_of_the_uid() {
        assert!(VendorTag::Uid("5e4dbfc9c2ae4642b0335607860aef6".into()).names(&web()));
        assert!(VendorTag::Uid(UID.into()).names(&web()));
        assert!(!VendorTag::Uid("5e4d".into()).names(&web()));
    }
}
