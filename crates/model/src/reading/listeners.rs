//! One listener for each port of the Service.

use std::collections::BTreeMap;

use super::{MAX_LISTENER_OPTION_BYTES, MAX_PORTS, Reader, ServicePort, settings::check};
use crate::{
    BackendMode, ListenerSpec, PortRange, Protocol, Reason, Transport,
    options::{Part, Role, pairs},
};

impl Reader<'_> {
    pub(super) fn listeners(&mut self) {
        if self.service.ports.len() > MAX_PORTS {
            return self
                .unsupported("spec.ports", &format!("serve more than {MAX_PORTS} ports of one Service"));
        }
        // Collect the options that have no effect, and warn only of those that no listener uses.
        let mut idle = BTreeMap::new();
        let mut bytes = 0;
        for port in &self.service.ports {
            let Some(transport) = port.transport else {
                self.unsupported("spec.ports", &format!("serve SCTP (port {})", port.number));
                continue;
            };
            if port.node_port.is_none() && self.reading.spec.backends.mode == BackendMode::Nodes {
                self.unsupported(
                    "spec.ports",
                    &format!("reach nodes without a nodePort (port {})", port.number),
                );
            }
            let protocol = self.protocol(port.number, transport);
            let part = Part::Port(protocol);
            bytes += self.settings.bytes_of_options(&self.capabilities.table, part, port);
            let (options, in_vain) = if bytes > MAX_LISTENER_OPTION_BYTES {
                let what = format!(
                    "take more than {} KiB of listener options, over all ports",
                    MAX_LISTENER_OPTION_BYTES >> 10
                );
                self.unsupported("metadata.annotations", &what);
                Default::default()
            } else {
                self.settings.options(&self.capabilities.table, part, Some(port), &mut self.reading)
            };
            idle.extend(in_vain);
            self.reading.spec.listeners.push(ListenerSpec {
                port: port.number,
                port_range: None,
                protocol,
                name: port.name.clone(),
                node_port: port.node_port,
                target_port: port.target_port.clone(),
                redirect_to: None,
                join_group: None,
                options,
            });
        }
        self.unused_protocols();
        self.unused_options(&idle);
        self.redirects();
        self.joined_groups();
        self.port_ranges();
    }

    fn port_ranges(&mut self) {
        let key = self.settings.key(Role::PortRanges);
        for (numbers, port) in pairs(self.settings.value(Role::PortRanges).unwrap_or_default(), ':') {
            let outcome = match PortRange::parse(numbers).filter(|range| range.first < range.last) {
                Some(range) => self.give_range(range, port),
                None => Err("is no range; allowed: two ports from 1 to 65535, the lower first".to_owned()),
            };
            if let Err(flaw) = outcome {
                self.reading.refuse(Reason::InvalidAnnotation, &key, format!("\"{numbers}:{port}\" {flaw}"));
            }
        }
        let listeners = &self.reading.spec.listeners;
        let overlap = listeners.iter().filter(|it| it.port_range.is_some()).find_map(|range| {
            let mut others = listeners.iter().filter(|other| other.service_port() != range.service_port());
            Some((range.key(), others.find(|other| other.key().overlaps(range.key()))?.key()))
        });
        if let Some((range, other)) = overlap {
            self.reading.refuse(Reason::InvalidAnnotation, &key, format!("{range} overlaps {other}"));
        }
    }

    /// The error ends a sentence that begins with the annotation's entry.
    fn give_range(&mut self, range: PortRange, port: &str) -> Result<(), String> {
        let spec = &mut self.reading.spec;
        if spec.backends.mode != BackendMode::Pods {
            return Err("needs pod backends, since a node has one nodePort for it".into());
        }
        let mut listeners = spec.listeners.iter_mut().filter(|it| port.parse() == Ok(it.port)).peekable();
        listeners.peek().ok_or("names a port that the Service does not have")?;
        for listener in listeners {
            if listener.port_range.replace(range).is_some() {
                return Err("gives a port a second range".into());
            }
        }
        Ok(())
    }

    fn named_protocols(&self) -> Vec<(Protocol, u16)> {
        let entries = pairs(self.settings.value(Role::Protocols).unwrap_or_default(), ':');
        entries
            .filter_map(|(protocol, port)| Some((Protocol::parse(protocol)?, port.parse().ok()?)))
            .collect()
    }

    fn protocol(&mut self, number: u16, transport: Transport) -> Protocol {
        let mut named = self.named_protocols();
        // An entry goes to the Service's port of that number and transport. If there is none, some vendors'
        // controllers give it to the port of the other transport.
        let has_port =
            |wanted| self.service.ports.iter().any(|it| it.number == number && it.transport == Some(wanted));
        named.retain(|(_, port)| *port == number);
        let may_override = self.capabilities.overrides_transport
            && named.iter().all(|(protocol, _)| protocol.transport() != transport);
        named.retain(|(protocol, _)| {
            protocol.transport() == transport || (may_override && !has_port(protocol.transport()))
        });
        if let Some((protocol, _)) = named.first().filter(|(protocol, _)| protocol.transport() != transport)
            && self.reading.spec.backends.mode == BackendMode::Nodes
        {
            let port = crate::Port { number, transport, last: number };
            let message =
                format!("the nodePort of {port} takes no {protocol}; change the protocol of that port");
            self.reading.warn(&self.settings.key(Role::Protocols), message);
        }
        if let [(one, _), (other, _), ..] = named[..] {
            let message = format!("makes port {number} both {one} and {other}");
            self.reading.refuse(Reason::InvalidAnnotation, &self.settings.key(Role::Protocols), message);
        }
        let plain = if transport == Transport::Udp { Protocol::Udp } else { Protocol::Tcp };
        named.first().map_or(plain, |(protocol, _)| *protocol)
    }

    fn unused_protocols(&mut self) {
        for (protocol, number) in self.named_protocols() {
            let port = crate::Port::new(number, protocol);
            if self.reading.spec.listener(port).is_none() {
                let message =
                    format!("{protocol}:{number} has no effect, since the Service has no port {port}");
                self.reading.warn(&self.settings.key(Role::Protocols), message);
            }
        }
    }

    fn unused_options(&mut self, idle: &BTreeMap<String, String>) {
        for (typed_port, name, setting) in self.settings.asked() {
            let rows = self.capabilities.table.rows.iter();
            let rows: Vec<_> = rows.filter(|row| row.name == name && row.is_for_ports()).collect();
            let meant = |port: &&ServicePort| typed_port.is_none_or(|typed| port.goes_by(typed));
            let ports: Vec<_> = self.service.ports.iter().filter(meant).map(|port| port.number).collect();
            let mut listeners =
                self.reading.spec.listeners.iter().filter(|listener| ports.contains(&listener.port));
            let Some(first) = rows.first() else { continue };
            if rows.iter().all(|row| row.canonical(&setting.value).is_none()) {
                check(first, setting, &mut self.reading);
            } else if listeners.any(|listener| listener.options.contains_key(name)) {
                // It is in use.
            } else if let Some(why) = idle.get(&setting.key) {
                self.reading.warn(&setting.key, why);
            } else if ports.is_empty() {
                self.reading.warn(&setting.key, "has no effect, since the Service has no such port");
            } else if !self.reading.errors.iter().any(|error| error.key == setting.key) {
                let fits =
                    |protocol: &&Protocol| rows.iter().any(|row| row.belongs_to(Part::Port(**protocol)));
                let protocols: Vec<_> =
                    Protocol::ALL.iter().filter(fits).map(|protocol| protocol.name()).collect();
                self.reading.warn(
                    &setting.key,
                    format!("has no effect: it is for {} listeners", protocols.join(", ")),
                );
            }
        }
    }

    fn redirects(&mut self) {
        for (from, to) in pairs(self.settings.value(Role::Redirects).unwrap_or_default(), ':') {
            if self.service.ports.iter().all(|port| from.parse() != Ok(port.number)) {
                let message = format!("\"{from}:{to}\" has no effect, since the Service has no port {from}");
                self.reading.warn(&self.settings.key(Role::Redirects), message);
                continue;
            }
            let listeners = &mut self.reading.spec.listeners;
            let is =
                |l: &ListenerSpec, protocol, port: &str| l.protocol == protocol && port.parse() == Ok(l.port);
            let target = listeners.iter().find(|l| is(l, Protocol::Https, to)).map(|l| l.port);
            match listeners.iter_mut().find(|l| is(l, Protocol::Http, from)) {
                Some(listener) if target.is_some() => {
                    listener.redirect_to = target;
                    listener.options.clear();
                }
                _ => self.reading.refuse(
                    Reason::InvalidAnnotation,
                    &self.settings.key(Role::Redirects),
                    format!("\"{from}:{to}\" needs an HTTP listener on {from} and an HTTPS listener on {to}"),
                ),
            }
        }
    }

    fn joined_groups(&mut self) {
        let key = self.settings.key(Role::JoinGroups);
        for (group, port) in pairs(self.settings.value(Role::JoinGroups).unwrap_or_default(), ':') {
            let spec = &mut self.reading.spec;
            let flaw = match spec.listeners.iter_mut().find(|listener| port.parse() == Ok(listener.port)) {
                _ if spec.instance.id.is_none() => "needs the ID of an existing instance",
                None => "names a port that the Service does not have",
                Some(listener) if listener.join_group.is_some() => "gives a port a second group",
                Some(listener) => {
                    listener.join_group = Some(group.into());
                    continue;
                }
            };
            self.reading.refuse(Reason::InvalidAnnotation, &key, format!("\"{group}:{port}\" {flaw}"));
        }
    }
}
