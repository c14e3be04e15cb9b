//! What stays in force while a Service is invalid.

use ipnet::IpNet;

use crate::{BackendMode, Capabilities, Exposure, IpFamily, Options, Port, Reading, Spec, options::Part};

impl Spec {
    /// The last valid spec, moved along with the parts of `broken` that are safe to follow: where its ports lead,
    /// and whatever keeps more clients out.
    pub fn following(&self, broken: &Self, capabilities: &Capabilities) -> Self {
        // If the Service allows none of its former clients, its port stays open to the new ones. The exception is a
        // Service that also turns private, since its new source ranges are not meant for a public address.
        let turns_private = broken.exposure == Some(Exposure::Private) && self.exposure != broken.exposure;
        let new_clients = if turns_private && !capabilities.exposure_is_editable {
            vec![IpFamily::IPv4.nobody()]
        } else {
            broken.source_ranges.clone()
        };
        let mut spec = Self {
            source_ranges: common_ranges(&self.source_ranges, &broken.source_ranges).unwrap_or(new_clients),
            deletion_policy: broken.deletion_policy,
            paused: broken.paused,
            release: broken.release,
            ..self.clone()
        };
        spec.backends.local = broken.backends.local;
        // A client needs the consent of only one security group, so one of the user's may admit more than the ranges.
        if self.source_ranges.is_empty() {
            add_guards(&mut spec.options, &broken.options, Part::Instance, capabilities);
        }
        // No listeners at all means that the ports could not be read.
        if broken.listeners.is_empty() {
            return spec;
        }
        spec.listeners.clear();
        for (old, new) in self.listeners.iter().filter_map(|old| Some((old, self.counterpart(old, broken)?)))
        {
            let mut listener = old.leading_like(new);
            // An ACL of the user's would take the place of the one for the source ranges, and may admit more.
            if spec.source_ranges.is_empty() && listener.redirect_to.is_none() {
                add_guards(&mut listener.options, &new.options, Part::Listener(old.protocol), capabilities);
            }
            // With its nodePorts gone, the Service can be reached at its pods alone.
            if new.node_port.is_none()
                && broken.backends.mode == BackendMode::Pods
                && capabilities.pod_backends
            {
                spec.backends.mode = BackendMode::Pods;
            }
            spec.listeners.push(listener);
        }
        // If a redirect's target port was removed, drop the redirect and keep its own port open.
        let ports: Vec<_> = spec.listeners.iter().map(crate::ListenerSpec::key).collect();
        for listener in &mut spec.listeners {
            listener.redirect_to.take_if(|to| !ports.contains(&Port::new(*to, listener.protocol)));
        }
        spec
    }

    /// The rest of the narrowing that an invalid Service asks for. It does not apply to an instance that the Service
    /// is leaving, since it is meant for the new one.
    pub fn narrowed_by(mut self, broken: &Reading, capabilities: &Capabilities) -> Self {
        if capabilities.exposure_is_editable && broken.spec.exposure == Some(Exposure::Private) {
            self.exposure = broken.spec.exposure;
        }
        if broken.lacks_a_restriction && !self.is_restricted(capabilities) {
            self.source_ranges = vec![IpFamily::IPv4.nobody()];
        }
        self
    }

    /// Turns away the clients that are not in `ranges`, even if that leaves nobody. Empty `ranges` allow all.
    pub fn narrow_to(&mut self, ranges: &[IpNet]) {
        self.source_ranges =
            common_ranges(ranges, &self.source_ranges).unwrap_or_else(|| vec![IpFamily::IPv4.nobody()]);
    }

    /// Narrows the source ranges, so that they admit no client that `ranges` or the instance's `options` deny.
    /// A source range outranks the user's security group, so it would widen an address that has only the group.
    pub fn admit_no_more_than(&mut self, ranges: &[IpNet], options: &Options, capabilities: &Capabilities) {
        if ranges.is_empty() && capabilities.table.restricts(Part::Instance, options) {
            self.source_ranges.clear();
        } else {
            self.narrow_to(ranges);
        }
    }

    /// Whether each of its ports keeps some clients out.
    pub(super) fn is_restricted(&self, capabilities: &Capabilities) -> bool {
        let table = &capabilities.table;
        !self.source_ranges.is_empty()
            || table.restricts(Part::Instance, &self.options)
            || (!self.listeners.is_empty()
                && self.listeners.iter().all(|it| table.restricts(Part::Listener(it.protocol), &it.options)))
    }
}

/// Takes over the options that keep clients out, if there were none. Nothing tells whether other ones are narrower.
fn add_guards(old: &mut Options, new: &Options, part: Part, capabilities: &Capabilities) {
    let table = &capabilities.table;
    if table.restricts(part, new) && !table.restricts(part, old) {
        let names = table.guards(part).map(|row| row.name);
        old.extend(names.filter_map(|name| Some((name.to_owned(), new.get(name)?.clone()))));
    }
}

/// The clients that both lists allow, where an empty list allows all. `None` if there is no such client.
fn common_ranges(old: &[IpNet], new: &[IpNet]) -> Option<Vec<IpNet>> {
    let within = |ranges: &[IpNet], range: &IpNet| {
        ranges.is_empty() || ranges.iter().any(|outer| outer.contains(range))
    };
    let mut common: Vec<_> = old.iter().filter(|range| within(new, range)).copied().collect();
    common.extend(new.iter().filter(|range| within(old, range)));
    common.sort();
    common.dedup();
    (!common.is_empty() || old.is_empty()).then_some(common)
}
