//! What stays in force while a Service is invalid.

use ipnet::IpNet;

use crate::{ListenerSpec, Port, Spec};

impl Spec {
    /// The last valid spec, moved along with the parts of `broken` that are safe to follow.
    pub fn following(&self, broken: &Self) -> Self {
        let listeners = self.listeners.iter().filter_map(|old| {
            let new = broken.listeners.iter().find(|new| new.service_port() == old.service_port())?;
            Some(ListenerSpec {
                name: new.name.clone(),
                node_port: new.node_port.or(old.node_port),
                target_port: new.target_port.clone(),
                // If the redirect's target port was removed, drop the redirect and keep its own port open.
                redirect_to: old
                    .redirect_to
                    .filter(|to| broken.listener(Port::new(*to, old.protocol)).is_some()),
                ..old.clone()
            })
        });
        let mut spec = Self {
            // No listeners at all means that the ports could not be read.
            listeners: if broken.listeners.is_empty() { self.listeners.clone() } else { listeners.collect() },
            source_ranges: narrower(&self.source_ranges, &broken.source_ranges),
            deletion_policy: broken.deletion_policy,
            paused: broken.paused,
            release: broken.release,
            ..self.clone()
        };
        spec.backends.local = broken.backends.local;
        spec
    }
}

/// The clients that both allow, where an empty list allows all. With none in common, the new ones.
fn narrower(old: &[IpNet], new: &[IpNet]) -> Vec<IpNet> {
    let within = |ranges: &[IpNet], range: &IpNet| ranges.iter().any(|outer| outer.contains(range));
    let mut common: Vec<_> =
        old.iter().filter(|range| new.is_empty() || within(new, range)).copied().collect();
    common.extend(new.iter().filter(|range| within(old, range)));
    common.sort();
    common.dedup();
    if common.is_empty() { new.to_vec() } else { common }
}
