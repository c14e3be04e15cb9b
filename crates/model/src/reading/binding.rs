//! Reads a binding's spec by the rules for a Service's annotations, so that a binding gets nothing that a
//! Service could not have asked for. Each complaint names a field of the spec.

use super::{
    Annotations, Policy, Reader, Reading, ServiceFacts, ServicePort,
    settings::{Layer, Setting, Settings, check},
};
use crate::{
    BackendMode, Capabilities, DeletionPolicy, IpFamily, IpMode, Protocol, PublishedAddresses, Reason, Spec,
    options::{PORTABLE, Role, Row, Scope, Table},
};

/// A field that has its default value counts as unset, and so yields to the provider's `defaults`.
pub fn read_spec(capabilities: &Capabilities, spec: &Spec, policy: Policy<'_>) -> Reading {
    let mut reading = Reading::default();
    let mut asked = Layer::default();
    add_roles(&mut asked, capabilities, spec, &mut reading);
    add_options(&mut asked, capabilities, spec, &mut reading);
    let settings = Settings::over(asked, &capabilities.table, policy, &mut reading);
    let service = as_service(spec);
    let reader = Reader { capabilities, service: &service, settings: &settings, reading };
    let mut reading = reader.run(policy, spec.makes_listeners);
    reading.lacks_a_restriction |= has_another_products_restriction(capabilities, spec, policy);
    // An annotation that is unset lets the listeners decide on the mode, but in a spec it has been decided.
    if settings.role(Role::IpMode).is_none() {
        reading.spec.publish.ip_mode = spec.publish.ip_mode;
    }
    for listener in &mut reading.spec.listeners {
        let mut originals = spec.listeners.iter().enumerate();
        let original = originals.find(|(index, _)| port_name(*index) == listener.name);
        listener.name = original.map(|(_, original)| original.name.clone()).unwrap_or_default();
    }
    for complaint in reading.errors.iter_mut().chain(&mut reading.warnings) {
        complaint.key = field_for(capabilities, &complaint.key);
    }
    reading
}

/// Whether an option would keep clients out on another product, and is unknown on this one.
fn has_another_products_restriction(capabilities: &Capabilities, spec: &Spec, policy: Policy<'_>) -> bool {
    let mut options = spec.listeners.iter().flat_map(|listener| &listener.options).chain(&spec.options);
    options.any(|(name, value)| {
        let restricts = |table: &Table| table.rows.iter().any(|row| row.name == name && row.restricts(value));
        !restricts(&capabilities.table) && policy.other_vendors.iter().any(restricts)
    })
}

impl Policy<'_> {
    /// The provider's `enforce`, less the keys that choose an instance, or ports on it.
    pub fn enforce_on_any_instance(&self, capabilities: &Capabilities) -> Annotations {
        let chooses =
            |row: &Row| matches!(row.role(), Some(Role::InstanceId | Role::ShareGroup | Role::Ports));
        let mut enforce = self.enforce.clone();
        enforce.retain(|key, _| !capabilities.table.rows_for(key).chain(PORTABLE.rows_for(key)).any(chooses));
        enforce
    }
}

/// A unique stand-in for a listener's port name. Two listeners may lead to the same port of the Service, so
/// the real name does not tell them apart.
fn port_name(index: usize) -> String {
    format!("#{index}")
}

fn as_service(spec: &Spec) -> ServiceFacts {
    let ports = spec.listeners.iter().enumerate().map(|(index, listener)| ServicePort {
        name: port_name(index),
        number: listener.port,
        transport: Some(listener.protocol.transport()),
        node_port: listener.node_port,
        target_port: listener.target_port.clone(),
    });
    ServiceFacts {
        ports: ports.collect(),
        local: spec.backends.local,
        source_ranges: spec.source_ranges.iter().map(ToString::to_string).collect(),
        requested_address: spec.requested_address.map(|ip| ip.to_string()),
        families: vec![spec.backends.family],
        ..ServiceFacts::default()
    }
}

/// The checks are shared with Services, so complaints name a Service's fields and annotations. This gives the
/// binding's field for such a key.
fn field_for(capabilities: &Capabilities, key: &str) -> String {
    match (key, capabilities.table.rows_for(key).next()) {
        ("spec.ports", _) => "spec.listeners".to_owned(),
        ("spec.loadBalancerSourceRanges", _) => "spec.sourceRanges".to_owned(),
        ("spec.loadBalancerIP", _) => "spec.requestedAddress".to_owned(),
        (_, Some(row)) if row.is_for_ports() => {
            format!("spec.listeners[].options.{}", row.name)
        }
        (_, Some(row)) if row.role().is_none() && !row.from_pool => format!("spec.options.{}", row.name),
        _ => key.to_owned(),
    }
}

fn add_options(asked: &mut Layer, capabilities: &Capabilities, spec: &Spec, reading: &mut Reading) {
    let mut find = |name: &str, key: &str, of_listener: bool| {
        let fits = |row: &&Row| match row.scope {
            Scope::Listener(_) | Scope::Group(_) => of_listener,
            Scope::Core(..) | Scope::Bookkeeping | Scope::Ignored => false,
            Scope::Instance | Scope::Address => !of_listener,
        };
        let row = capabilities.table.rows.iter().filter(fits).find(|row| row.name == name);
        if row.is_none() {
            let part = if of_listener { "a listener" } else { "an instance" };
            let message =
                format!("is not an option of {part} on {}; see `fairlead explain`", capabilities.name);
            reading.refuse(Reason::InvalidAnnotation, key, message);
        }
        row
    };
    for (name, value) in &spec.options {
        let setting = Setting { key: format!("spec.options.{name:.80}"), value: value.clone() };
        if let Some(row) = find(name, &setting.key, false) {
            asked.options.insert(row.name, setting);
        }
    }
    for (index, listener) in spec.listeners.iter().enumerate() {
        for (name, value) in &listener.options {
            let key = format!("spec.listeners[{index}].options.{name:.80}");
            if let Some(row) = find(name, &key, true) {
                asked.per_port.insert((row.name, port_name(index)), Setting { key, value: value.clone() });
            }
        }
    }
}

fn add_roles(asked: &mut Layer, capabilities: &Capabilities, spec: &Spec, reading: &mut Reading) {
    for (role, field, value) in roles(capabilities, spec) {
        let Some(value) = value.filter(|value| !value.is_empty()) else { continue };
        let setting = Setting { key: format!("spec.{field}"), value };
        let rows: Vec<_> = capabilities
            .table
            .rows
            .iter()
            .chain(PORTABLE.rows)
            .filter(|row| row.role() == Some(role))
            .collect();
        let Some(first) = rows.first() else {
            reading.refuse(
                Reason::Unsupported,
                &setting.key,
                format!("{} has no such setting", capabilities.name),
            );
            continue;
        };
        let allows = |row: &&Row| match row.scope {
            Scope::Core(_, []) => row.canonical(&setting.value).is_some(),
            // The row has the vendor's words, each with its meaning.
            Scope::Core(_, meanings) => meanings.iter().any(|(_, meaning)| *meaning == setting.value),
            _ => false,
        };
        if rows.iter().any(allows) || check(first, &setting, reading).is_some() {
            asked.roles.insert(role, Some(setting));
        }
    }
}

/// Each role, with the field that plays it and the value that an annotation would have.
#[rustfmt::skip]
fn roles(capabilities: &Capabilities, spec: &Spec) -> Vec<(Role, &'static str, Option<String>)> {
    fn list(items: impl Iterator<Item = String>) -> Option<String> {
        items.reduce(|all, item| format!("{all},{item}"))
    }
    let word = |is_set: bool, word: &str| is_set.then(|| word.to_owned());
    let pair = |(key, value): (&String, &String)| format!("{key}={value}");
    let (instance, backends, publish) = (&spec.instance, &spec.backends, &spec.publish);
    let (id, weights) = (instance.id.as_ref().map(ToString::to_string), &backends.weights);
    let named = spec.listeners.iter().filter(|listener| !Protocol::L4.contains(&listener.protocol));
    let protocols = named.map(|it| format!("{}:{}", it.protocol.name().to_lowercase(), it.port));
    let redirects = spec.listeners.iter().filter_map(|it| Some(format!("{}:{}", it.port, it.redirect_to?)));
    let ranges = spec.listeners.iter().filter(|it| it.port_range.is_some()).map(|it| format!("{}:{}", it.key().numbers(), it.port));
    let groups = spec.listeners.iter().filter_map(|it| Some(format!("{}:{}", it.join_group.as_ref()?, it.port)));
    // Some vendors give the weight of each backend as an entry in the list of nodes.
    let (each, has_weight_role) = (weights.each.map(|it| it.to_string()), capabilities.table.playing(Role::Weight).is_some());
    let (each, base) = if has_weight_role { (each, None) } else { (None, each.map(|weight| format!("base={weight}"))) };
    let by_node = weights.by_node.iter().map(|(node, weight)| format!("{node}={weight}")).chain(base);
    vec![
        (Role::InstanceId, "instance.id", if instance.inherited && spec.take_over { None } else { id.clone() }),
        (Role::InheritedId, "instance.inherited", if instance.inherited { id } else { None }),
        (Role::ShareGroup, "instance.shareGroup", instance.share_group.clone()),
        (Role::Exposure, "exposure", spec.exposure.map(|exposure| exposure.name().to_owned())),
        (Role::Tags, "tags", list(spec.tags.iter().map(pair))),
        (Role::Protocols, "listeners[].protocol", list(protocols)),
        (Role::Redirects, "listeners[].redirectTo", list(redirects)),
        (Role::PortRanges, "listeners[].portRange", list(ranges)),
        (Role::JoinGroups, "listeners[].joinGroup", list(groups)),
        (Role::ForceOverride, "forceOverride", word(spec.force_override, "true")),
        (Role::Backends, "backends.mode", word(backends.mode == BackendMode::Pods, "pods")),
        (Role::BackendFamily, "backends.family", word(backends.family == IpFamily::IPv6, "ipv6")),
        (Role::BackendFamily, "backends.dualStack", word(backends.dual_stack, "dual")),
        (Role::NodeLabels, "backends.nodeLabels", list(backends.node_labels.iter().map(pair))),
        (Role::RemoveCordoned, "backends.removeCordoned", word(backends.remove_cordoned, "true")),
        (Role::MaxNodes, "backends.maxNodes", backends.max_nodes.map(|most| most.to_string())),
        (Role::Weight, "backends.weights.each", each),
        (Role::TotalWeight, "backends.weights.total", weights.total.map(|weight| weight.to_string())),
        (Role::NodeWeights, "backends.weights.byNode", list(by_node)),
        (Role::FreezeWeights, "backends.weights.frozen", word(weights.frozen, "true")),
        (Role::PublishedAddresses, "publish.addresses", word(publish.addresses == PublishedAddresses::All, "all")),
        (Role::PublishedAddresses, "publish.addresses", word(publish.addresses == PublishedAddresses::Bound, "bound")),
        (Role::Hostname, "publish.hostname", publish.hostname.clone()),
        (Role::IpMode, "publish.ipMode", word(publish.ip_mode == IpMode::Proxy, "Proxy")),
        (Role::Ports, "publish.autoPorts", word(publish.auto_ports, "auto")),
        (Role::DeletionPolicy, "deletionPolicy", word(spec.deletion_policy == DeletionPolicy::Retain, "retain")),
        (Role::Paused, "paused", word(spec.paused, "true")),
        (Role::TakeOver, "takeOver", word(spec.take_over, "true")),
        (Role::Release, "release", word(spec.release, "true")),
        (Role::RecreateIfLost, "recreateIfLost", word(spec.recreate_if_lost, "true")),
    ]
}
