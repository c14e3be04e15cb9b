//! One resource that has no Service.

use std::fmt;

use fairlead_model::{OwnerTag, Resource, ServiceName};

#[derive(Debug)]
pub struct Orphan {
    pub resource: Resource,
    pub owner_tag: OwnerTag,
    /// The Service that the resource was made for. An owner tag is only a hash, so this is known only if a
    /// name in the cloud, or a live Service's name, matches the hash.
    pub service: Option<ServiceName>,
    /// A live Service with that name, as after a restore from backup.
    pub namesake: Option<ServiceName>,
}

impl Orphan {
    pub fn id(&self) -> String {
        self.resource.to_string()
    }
}

impl fmt::Display for Orphan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.resource.kind(), self.resource)?;
        self.service.as_ref().map_or(Ok(()), |service| write!(f, " (made for {service})"))
    }
}
