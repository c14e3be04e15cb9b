//! What a provider's cross-field rules work with.

use super::{Reading, settings::Settings};
use crate::{
    AclKind, ListenerTraits, Options, Protocol, Reason, Spec,
    options::{Role, Table},
};

pub struct Rules<'a> {
    table: &'a Table,
    settings: &'a Settings,
    reading: &'a mut Reading,
}

impl<'a> Rules<'a> {
    pub(super) fn new(table: &'a Table, settings: &'a Settings, reading: &'a mut Reading) -> Self {
        Self { table, settings, reading }
    }

    /// What has been read. It holds the valid annotated options, and no defaults.
    pub fn spec(&self) -> &Spec {
        &self.reading.spec
    }

    pub fn spec_mut(&mut self) -> &mut Spec {
        &mut self.reading.spec
    }

    /// Says that the options give the instance addresses of both IP families.
    pub fn note_dual_stack(&mut self) {
        self.reading.is_dual_stack = true;
    }

    /// A role's value, and the key that set it.
    pub fn role(&self, role: Role) -> Option<(&'a str, &'a str)> {
        self.settings.role(role).map(|setting| (setting.value.as_str(), setting.key.as_str()))
    }

    /// Makes the Service invalid. `name` is an option's name or a whole key, and `message` follows it.
    pub fn refuse(&mut self, name: &str, message: impl Into<String>) {
        self.reading.refuse(Reason::InvalidAnnotation, &self.key(name), message);
    }

    /// Makes the Service invalid because of one of its fields, such as `spec.ports`.
    pub fn unsupported(&mut self, field: &str, message: impl Into<String>) {
        self.reading.refuse(Reason::Unsupported, field, message);
    }

    pub fn warn(&mut self, name: &str, message: impl Into<String>) {
        self.reading.warn(&self.key(name), message);
    }

    /// A listener takes one ACL. So an allow list of the user's own replaces the source ranges, and a block list
    /// cannot be combined with them. `switch` is the option that turns the user's ACL on.
    pub fn own_acls_beside_source_ranges(
        &mut self,
        switch: &str,
        traits: fn(Protocol, &Options) -> ListenerTraits,
    ) {
        const RANGES: &str = "spec.loadBalancerSourceRanges";
        let mut found = Vec::new();
        for listener in &mut self.reading.spec.listeners {
            let own_acl = traits(listener.protocol, &listener.options).own_acl;
            if own_acl.is_some() || listener.options.remove(switch).is_some() {
                found.push(own_acl);
            }
        }
        for own_acl in found {
            match own_acl {
                None => self.warn(switch, format!("has no effect: an ACL enforces {RANGES}")),
                Some(AclKind::AllowList) => self.warn(switch, format!("this allow list replaces {RANGES}")),
                Some(AclKind::BlockList) => {
                    self.refuse(
                        switch,
                        format!("a block list cannot be combined with {RANGES}; remove one of them"),
                    );
                }
            }
        }
    }

    /// The key as the user spelt it.
    fn key(&self, name: &str) -> String {
        let typed = self.settings.asked().find(|(_, option, _)| *option == name);
        typed.map_or_else(|| self.table.key(name), |(_, _, setting)| setting.key.clone())
    }
}
