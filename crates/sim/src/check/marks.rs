//! Owner tags, read and computed from their documented format.

use fairlead_emulator::snapshot::{Acl, Eip, Fields, Group, Instance, Listener};
use sha2::{Digest, Sha256};

const RETAINED: &str = "retained";

/// Without its first part, since a simulation has one cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    pub subject: String,
    owner: String,
}

impl Mark {
    pub fn new(subject: &[&str], owner_uid: &str) -> Self {
        Self { subject: digest(subject), owner: digest(&[owner_uid]) }
    }

    pub fn is_retained(&self) -> bool {
        self.owner == RETAINED
    }

    pub fn has_the_owner_of(&self, other: &Self) -> bool {
        self.owner == other.owner
    }

    fn find<'a>(tags: &'a Fields, texts: &[&'a String]) -> Option<Self> {
        tags.values().chain(texts.iter().copied()).find_map(|text| {
            let mut parts = text.split_once("fl1-")?.1.split(|c: char| !c.is_ascii_alphanumeric()).skip(1);
            Some(Self { subject: parts.next()?.to_owned(), owner: parts.next()?.to_owned() })
        })
    }
}

pub fn digest(parts: &[&str]) -> String {
    hex::encode(&Sha256::digest(parts.join("\0") + "\0")[..8])
}

pub trait Marked {
    fn mark(&self) -> Option<Mark>;
}

macro_rules! marked {
    ($($thing:ty),*) => {$(
        impl Marked for $thing {
            fn mark(&self) -> Option<Mark> {
                Mark::find(&self.tags, &[&self.description, &self.name])
            }
        }
    )*};
}

marked!(Instance, Group, Eip, Acl);

impl Marked for Listener {
    fn mark(&self) -> Option<Mark> {
        Mark::find(&self.tags, &[&self.description])
    }
}
