//! What a Service needs of a share group, and the place that it gets.

use fairlead_api::AutoPort;
use fairlead_model::{Digest, Ordinal, Port, PortRange};

#[derive(Clone)]
pub struct Need {
    /// Those that the Service lists.
    pub listeners: Vec<Port>,
    pub backends: usize,
    pub ports: Ports,
    /// For a member that has added a port: the place that it has.
    pub keeps: Option<Place>,
    /// The instances that have refused it as it is now.
    pub refusals: Vec<fairlead_api::Refusal>,
}

#[derive(Clone, Copy)]
pub enum Ports {
    Fixed,
    /// The search for free ports starts where `seed` says. So even after a restart, when it is no longer known
    /// which ports were just freed, those are unlikely to be given out.
    Auto {
        range: PortRange,
        seed: Digest,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub ordinal: Ordinal,
    pub auto_ports: Vec<AutoPort>,
}

impl Need {
    pub fn ports_at(&self, place: &Place) -> Vec<Port> {
        let public = |port: &Port| match place.auto_ports.iter().find(|it| it.service_port == port.number) {
            Some(picked) => Port { number: picked.port, last: picked.port, ..*port },
            None => *port,
        };
        self.listeners.iter().map(public).collect()
    }
}
