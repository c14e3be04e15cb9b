//! The webhooks' `caBundle`, in which each replica lists its own certificates.
//!
//! A line before each certificate says whose it is and when it ends. The API server skips such text.

use std::{collections::BTreeSet, fmt};

use jiff::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Entry {
    pub replica: String,
    pub expires: Timestamp,
    pub pem: String,
}

/// It is sorted, so that all replicas write the same text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Bundle(pub BTreeSet<Entry>);

const HEADING: &str = "# ";

impl Bundle {
    /// Leaves out whatever no replica wrote.
    pub fn parse(text: &str) -> Self {
        let entry = |text: &str| {
            let (heading, pem) = text.split_once('\n')?;
            let (replica, expires) = heading.split_once(" until ")?;
            Some(Entry { replica: replica.to_owned(), expires: expires.parse().ok()?, pem: pem.to_owned() })
        };
        Self(text.split(HEADING).filter_map(entry).collect())
    }
}

impl fmt::Display for Bundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|it| write!(f, "{HEADING}{} until {}\n{}", it.replica, it.expires, it.pem))
    }
}
