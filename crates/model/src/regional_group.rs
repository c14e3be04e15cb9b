//! What sets a backend group of the region apart from one that is part of an instance.

use crate::{IpFamily, Protocol};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RegionalGroup {
    pub kind: GroupKind,
    /// A listener of another instance uses it, so it cannot be deleted.
    pub is_used_elsewhere: bool,
}

/// What is fixed when a group is created. A port that needs another kind moves to a new group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupKind {
    /// That of its listeners.
    pub protocol: Protocol,
    /// Its backends are registered by their address alone.
    pub by_address: bool,
    /// It is for a range of ports. Its backends have the port 0, and are reached on the one that the client chose.
    pub any_port: bool,
    /// That of its backends, or `None` for both.
    pub family: Option<IpFamily>,
}
