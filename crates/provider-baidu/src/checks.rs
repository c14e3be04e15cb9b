//! A server group's port or an IP group's protocol: what a policy points at, and where health is checked.

use fairlead_cloud_client::wire::scalar;
use fairlead_model::{
    CloudResult, GroupId, InstanceId, Listener, ListenerTraits, Options, Protocol, options::Part,
};
use serde_json::{Value, json};

use crate::{
    faults::outdated,
    groups::GroupKind,
    options::{SCHEDULER, TABLE, UDP_PROBE},
    provider::Baidu,
    wire::{self, Check, typed},
};

/// Among a listener's observed options if someone has turned its check off. No annotation sets it.
const CHECK_IS_OFF: &str = "health-check-is-off";

/// A ping shows only that the machine is up, and not that anything answers on the port.
pub fn listener_traits(protocol: Protocol, options: &Options) -> ListenerTraits {
    let is_ping = protocol == Protocol::Udp && options.get(UDP_PROBE).is_none_or(String::is_empty);
    ListenerTraits {
        health_checked: !is_ping && !options.contains_key(CHECK_IS_OFF),
        proxy_protocol: false,

        ..ListenerTraits::PLAIN
    }
}

pub fn find(group: &wire::Group, protocol: Protocol, port: Option<u16>) -> Option<&Check> {
    let fits = |check: &&Check| check.kind.protocol() == protocol && (port.is_none() || check.port == port);
    group.checks.iter().find(fits)
}

pub fn observe(check: &Check, protocol: Protocol) -> Options {
    let mut options = TABLE.observe(Part::Listener(protocol), |field| scalar(check.fields.get(field)?));
    // The text of an earlier UDP check may still be stored.
    if protocol == Protocol::Udp && check.method.as_str() != "UDP" {
        options.insert(UDP_PROBE.into(), String::new());
    }
    if check.is_enabled == Some(false) {
        options.insert(CHECK_IS_OFF.into(), "true".into());
    }
    options
}

fn settings(protocol: Protocol, options: &Options) -> Value {
    let (part, is_on) = (Part::Listener(protocol), !options.contains_key(CHECK_IS_OFF));
    let mut options = TABLE.with_defaults(part, options);
    options.retain(|name, value| name != SCHEDULER && !value.is_empty());
    let method = match protocol {
        Protocol::Udp if !options.contains_key(UDP_PROBE) => "ICMP",
        _ => protocol.name(),
    };
    let mut body = json!({ "enableHealthCheck": is_on, "healthCheck": method });
    for (row, value) in TABLE.of(part).filter_map(|row| Some((row, options.get(row.name)?))) {
        body[row.field] = typed(row, value);
    }
    body
}

impl Baidu {
    /// Makes sure that the backend group has the listener's port or protocol, with the listener's health
    /// options.
    pub async fn ensure_check(&self, blb: &InstanceId, id: &GroupId, listener: &Listener) -> CloudResult<()> {
        let (kind, protocol) = (GroupKind::of(id), listener.protocol);
        let (api, groups) = (kind.api(), self.groups(blb, kind).await?);
        let group = groups.iter().find(|group| group.id == *id);
        let group = group.ok_or_else(|| outdated(api.create_check.action, format!("{id} is gone")))?;
        let (call, mut body);
        if let Some(check) = find(group, protocol, listener.backend_port) {
            let actual = observe(check, protocol);
            let mut wanted = actual.clone();
            wanted.extend(Options::clone(&listener.options));
            (call, body) = (api.update_check, settings(protocol, &wanted));
            if body == settings(protocol, &actual) {
                return Ok(());
            }
            body[api.check_id_field] = json!(check.id);
        } else {
            (call, body) = (api.create_check, settings(protocol, &listener.options));
            body["type"] = json!(protocol);
            if let Some(port) = listener.backend_port {
                body["port"] = json!(port);
            }
        }
        body[api.id_field] = json!(id);
        self.api.call(call).on(blb.as_str()).body(&body).send().await
    }
}
