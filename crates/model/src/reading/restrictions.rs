//! Annotations that keep clients out. One that is ignored would leave a port open to everyone, so unlike other
//! keys of another product, it makes the Service invalid.

use super::{Policy, Reader};
use crate::options::{PORT_KEY_INFIX, Table};

impl Reader<'_> {
    /// To be called last, when all complaints about the product's own keys have been made.
    pub(super) fn restrictions(&mut self, policy: Policy<'_>) {
        let own = &self.capabilities.table;
        self.drop_incomplete_guards();
        if self.reading.spec.is_restricted(self.capabilities) {
            return;
        }
        for (key, value) in &self.service.annotations {
            let restricts_on =
                |table: &Table| table.rows_for(&general_key(table, key)).any(|row| row.restricts(value));
            let is_refused = self.reading.errors.iter().any(|error| error.key == *key);
            // A mistake in one of the product's own keys is an invalid edit like any other, and closes no port.
            if !restricts_on(own) && policy.other_vendors.iter().any(restricts_on) {
                self.reading.lacks_a_restriction = true;
                self.reading.warnings.retain(|warning| warning.key != *key);
                if !is_refused {
                    self.unsupported(key, "restrict clients by this key, and the ports would be open to everyone; remove it, or set spec.loadBalancerSourceRanges");
                }
            }
        }
    }

    /// If one of the keys that make up a restriction is wrong, the others must not be applied without it.
    fn drop_incomplete_guards(&mut self) {
        let (table, spec) = (&self.capabilities.table, &mut self.reading.spec);
        let is_a_guard = |key: &str| table.rows_for(&general_key(table, key)).any(|row| row.guards);
        if self.reading.errors.iter().any(|error| is_a_guard(&error.key)) {
            let parts =
                spec.listeners.iter_mut().map(|listener| &mut listener.options).chain([&mut spec.options]);
            parts.for_each(|options| options.retain(|name, _| !is_a_guard(&table.key(name))));
        }
    }
}

/// The key for all ports that a key for one port stands for.
fn general_key(table: &Table, key: &str) -> String {
    key.split_once(PORT_KEY_INFIX).map_or_else(|| key.to_owned(), |(_, name)| table.key(name))
}
