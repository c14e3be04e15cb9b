//! Ownership marks. They are stored in the cloud, so their text and hashes can never change.

use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// A hash that is written as 16 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest([u8; 8]);

impl Digest {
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

    fn parse(text: &str) -> Option<Self> {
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

/// `fl1-<cluster>-<subject>-<owner>`: 54 characters that every cloud accepts as a name or a tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Mark {
    pub cluster: Digest,
    /// Made of names, so it survives a restore from backup.
    pub subject: Digest,
    /// Made of a UID, so it does not.
    pub owner: Digest,
}

impl Mark {
    /// The mark of a share group's instance. `namespace` is `None` for a group that spans namespaces.
    pub fn of_group(
        cluster: Digest,
        provider: &str,
        namespace: Option<&str>,
        group: &str,
        pool: Option<&str>,
        owner_uid: &str,
    ) -> Self {
        let subject = ["group", provider, namespace.unwrap_or_default(), group, pool.unwrap_or_default()];
        Self { cluster, subject: Digest::of(&subject), owner: Digest::of(&[owner_uid]) }
    }

    /// Whether `other` was made for an earlier object of the same name.
    pub fn succeeds(self, other: Self) -> bool {
        (self.cluster, self.subject) == (other.cluster, other.subject) && self.owner != other.owner
    }

    /// What this mark becomes on something that is left behind on purpose.
    pub fn retained(self) -> Holder {
        Holder::Retained { cluster: self.cluster, subject: self.subject }
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "fl1-{}-{}-{}", self.cluster, self.subject, self.owner)
    }
}

/// Whose a thing in the cloud is, going by its marks. Ours wins where the vendor's is present too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Holder {
    #[default]
    Nobody,
    Fairlead(Mark),
    Retained {
        cluster: Digest,
        subject: Digest,
    },
    Vendor(VendorMark),
    /// It has the name that we give to this owner's things, but shows no mark: it was released, or the
    /// cloud does not show its tags.
    Untagged(Mark),
}

impl Holder {
    /// Reads what [`Holder::text`] wrote. Any other text is not ours.
    pub fn parse(text: &str) -> Option<Self> {
        let (cluster, rest) = text.strip_prefix("fl1-")?.split_once('-')?;
        let (subject, owner) = rest.split_once('-')?;
        let (cluster, subject) = (Digest::parse(cluster)?, Digest::parse(subject)?);
        Some(match owner {
            "retained" => Self::Retained { cluster, subject },
            _ => Self::Fairlead(Mark { cluster, subject, owner: Digest::parse(owner)? }),
        })
    }

    /// The text to store in the cloud, or `None` if our mark is to be removed.
    pub fn text(&self) -> Option<String> {
        match self {
            Self::Fairlead(mark) => Some(mark.to_string()),
            Self::Retained { cluster, subject } => Some(format!("fl1-{cluster}-{subject}-retained")),
            Self::Nobody | Self::Vendor(_) | Self::Untagged(_) => None,
        }
    }

    pub fn mark(&self) -> Option<Mark> {
        match self {
            Self::Fairlead(mark) => Some(*mark),
            _ => None,
        }
    }

    /// The cluster that made it, if it bears one of our marks.
    pub fn cluster(&self) -> Option<Digest> {
        match self {
            Self::Fairlead(Mark { cluster, .. }) | Self::Retained { cluster, .. } => Some(*cluster),
            Self::Nobody | Self::Vendor(_) | Self::Untagged(_) => None,
        }
    }

    /// Whether it was made in the place of `mark`, which is `who`'s own or that of its share group: for an
    /// earlier owner of the name, by the vendor's controller, or before a release.
    pub fn precedes(&self, mark: Mark, who: &Claimant) -> bool {
        match self {
            Self::Fairlead(earlier) => mark.succeeds(*earlier),
            Self::Untagged(named) => mark == *named || mark.succeeds(*named),
            Self::Vendor(vendor) => mark == who.mark && vendor.names(who),
            Self::Nobody | Self::Retained { .. } => false,
        }
    }

    pub fn is(&self, mark: Mark) -> bool {
        self.mark() == Some(mark)
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nobody | Self::Untagged(_) => f.write_str("no controller"),
            Self::Fairlead(mark) => write!(f, "the Fairlead owner {mark}"),
            Self::Retained { .. } => f.write_str("no Service (retained)"),
            Self::Vendor(VendorMark::Name { namespace, name }) => {
                write!(f, "the vendor's controller, for {namespace}/{name}")
            }
            Self::Vendor(_) => f.write_str("the vendor's controller"),
        }
    }
}

/// What a mark of the vendor's own controller says about its Service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum VendorMark {
    /// The Service's UID, with or without dashes, perhaps cut short.
    Uid(String),
    /// A Service of this cluster.
    Name { namespace: String, name: String },
    /// Another cluster's, or not a Service's at all.
    Other,
}

impl VendorMark {
    /// Shorter prefixes of a UID would match by chance.
    const MIN_UID_DIGITS: usize = 24;

    pub fn names(&self, service: &Claimant) -> bool {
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
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ServiceName {
    pub namespace: String,
    pub name: String,
}

impl ServiceName {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), name: name.to_owned() }
    }

    /// The part of a mark that is made of this name.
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
pub struct Claimant {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub pool: Option<String>,
    pub mark: Mark,
}

impl Claimant {
    pub fn new(cluster: Digest, namespace: &str, name: &str, uid: &str, pool: Option<&str>) -> Self {
        let subject = ServiceName::new(namespace, name).subject(pool);
        Self {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            uid: uid.to_owned(),
            pool: pool.map(str::to_owned),
            mark: Mark { cluster, subject, owner: Digest::of(&[uid]) },
        }
    }

    /// A binding that a person wrote owns what is made for it. No Service's name has a dot, so the names of its
    /// listeners and groups are never those of a Service.
    pub fn of_binding(cluster: Digest, namespace: &str, name: &str, uid: &str, pool: Option<&str>) -> Self {
        Self::new(cluster, namespace, &format!("{name}.binding"), uid, pool)
    }

    /// Whether the vendor's controller could have made an instance with this tag. It knows only whole Services.
    pub fn is_plain_service(&self, instance_tag: Mark) -> bool {
        instance_tag == self.mark && self.pool.is_none() && !self.name.contains('.')
    }

    /// For what a Service that is gone has left behind.
    pub fn known_only_by(mark: Mark) -> Self {
        Self { namespace: String::new(), name: String::new(), uid: String::new(), pool: None, mark }
    }
}

impl fmt::Display for Claimant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)?;
        self.pool.as_ref().map_or(Ok(()), |pool| write!(f, " (pool {pool})"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "5e4dbfc9-c2ae-4642-b033-5607860aef6a";

    fn web() -> Claimant {
        Claimant::new(Digest::of(&["prod"]), "default", "web", UID, None)
    }

    /// The expected texts were computed with `printf 'prod\0' | sha256sum` and so on.
    #[test]
    fn the_stored_format_is_fixed() {
        assert_eq!(web().mark.to_string(), "fl1-60fa1c1686ac7eba-7c3743ff1c95013a-29720ff21a12561e");
        let group = Mark::of_group(web().mark.cluster, "east", Some("default"), "edge", None, UID);
        assert_eq!(group.subject.to_string(), "eca6f46756552d48");
    }

    #[test]
    fn marks_are_read_back_and_nothing_else_is() {
        for holder in [Holder::Fairlead(web().mark), web().mark.retained()] {
            let text = holder.text().unwrap();
            assert_eq!(Holder::parse(&text), Some(holder));
            assert_eq!(Holder::parse(&format!("{text}-x")), None);
            assert_eq!(Holder::parse(&text[..text.len() - 1]), None);
        }
    }

    #[test]
    fn a_vendor_mark_needs_most_of_the_uid() {
        assert!(VendorMark::Uid("5e4dbfc9c2ae4642b0335607860aef6".into()).names(&web()));
        assert!(VendorMark::Uid(UID.into()).names(&web()));
        assert!(!VendorMark::Uid("5e4d".into()).names(&web()));
    }
}
