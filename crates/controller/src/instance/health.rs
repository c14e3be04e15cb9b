//! The last answers of the cloud's health checks.

use std::collections::{BTreeMap, BTreeSet};

use fairlead_model::{Backend, Port};

#[derive(Default)]
pub struct Health {
    /// The backends that failed the check of the listener on each port.
    failing: BTreeMap<Port, BTreeSet<Backend>>,
    is_read_due: bool,
}

impl Health {
    pub fn has_failed(&self, port: Port, backend: &Backend) -> bool {
        self.failing.get(&port).is_some_and(|backends| backends.contains(backend))
    }

    pub fn has_failures(&self) -> bool {
        self.failing.values().any(|backends| !backends.is_empty())
    }

    pub fn request_read(&mut self) {
        self.is_read_due = true;
    }

    pub fn is_read_due(&self) -> bool {
        self.is_read_due
    }

    /// Begins the read that was due, and forgets the ports that it will not cover.
    pub fn begin_read(&mut self, is_covered: impl Fn(&Port) -> bool) {
        self.is_read_due = false;
        self.failing.retain(|port, _| is_covered(port));
    }

    pub fn record(&mut self, port: Port, failing: BTreeSet<Backend>) {
        self.failing.insert(port, failing);
    }
}
