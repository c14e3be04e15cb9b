//! Reads the spec of a binding that a person wrote, whose listeners name ports of a Service.

use std::collections::BTreeSet;

use fairlead_api::{BindingListener, BindingSpec};
use fairlead_model::{
    BackendMode, Capabilities, Complaint, ListenerSpec, Policy, Protocol, Reading, Reason, ServiceFacts,
    ServicePort, Transport, read_spec,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

/// If any listener is invalid, the result has no listeners at all. A partial list would read as a request to
/// remove the missing ones.
pub fn read_persons_spec(
    capabilities: &Capabilities,
    spec: &BindingSpec,
    service: &ServiceFacts,
    policy: Policy<'_>,
) -> Reading {
    let (mut listeners, mut errors, mut ports) = (Vec::new(), Vec::new(), BTreeSet::new());
    let mut refuse =
        |key: String, message| errors.push(Complaint { reason: Reason::InvalidBinding, key, message });
    for (index, listener) in spec.load_balancer.listeners.iter().enumerate() {
        match resolve(listener, service, spec.load_balancer.backends.mode) {
            Ok(listener) if ports.insert(listener.key()) => listeners.push(listener),
            Ok(listener) => {
                refuse(
                    format!("spec.listeners[{index}].port"),
                    format!("{} is listed twice", listener.key()),
                );
            }
            Err((field, message)) => refuse(format!("spec.listeners[{index}].{field}"), message),
        }
    }
    if spec.load_balancer.listeners.is_empty() {
        refuse("spec.listeners".into(), "must have at least one entry".into());
    }
    if capabilities.needs_pool && spec.pool.is_none() {
        refuse(
            "spec.pool".into(),
            format!("must be set, since {} serves node pools only", capabilities.name),
        );
    }
    // A person could otherwise choose a network that no NodePool names.
    for row in capabilities
        .table
        .rows
        .iter()
        .filter(|row| row.from_pool && spec.load_balancer.options.contains_key(row.name))
    {
        refuse(format!("spec.options.{}", row.name), "comes from the NodePool; leave it out".into());
    }
    let mut resolved =
        spec.load_balancer.clone().with_listeners(if errors.is_empty() { listeners } else { Vec::new() });
    resolved.makes_listeners = true;
    resolved.backends.local = service.local;
    let mut reading = read_spec(capabilities, &resolved, policy);
    reading.errors.splice(..0, errors);
    for error in reading.errors.iter_mut().filter(|error| error.reason == Reason::InvalidAnnotation) {
        error.reason = Reason::InvalidBinding;
    }
    reading
}

/// The error is a field of the listener, and what is wrong with it.
fn resolve(
    listener: &BindingListener,
    service: &ServiceFacts,
    mode: BackendMode,
) -> Result<ListenerSpec, (&'static str, String)> {
    // A nodePort of the person's choice could be that of another team's Service.
    if listener.node_port.is_some() || listener.target_port.is_some() || !listener.name.is_empty() {
        return Err(("servicePort", "takes the place of name, nodePort and targetPort; remove those".into()));
    }
    let port = service_port(listener, service).map_err(|message| ("servicePort", message))?;
    let protocol = match (listener.protocol, port.transport) {
        (_, None) => return Err(("servicePort", "is an SCTP port, which no provider serves".into())),
        (None, Some(Transport::Tcp)) => Protocol::Tcp,
        (None, Some(Transport::Udp)) => Protocol::Udp,
        (Some(protocol), Some(transport)) if protocol.transport() == transport => protocol,
        (Some(protocol), Some(_)) => {
            return Err(("protocol", format!("{protocol} cannot reach that port of the Service")));
        }
    };
    if mode == BackendMode::Nodes && port.node_port.is_none() {
        let advice = "set spec.backends.mode to pods, or make the Service a NodePort";
        return Err(("servicePort", format!("has no nodePort; {advice}")));
    }
    Ok(ListenerSpec {
        port: listener.port.unwrap_or(port.number),
        port_range: listener.port_range,
        protocol,
        name: port.name.clone(),
        node_port: port.node_port,
        target_port: port.target_port.clone(),
        redirect_to: listener.redirect_to,
        join_group: listener.join_group.clone(),
        options: listener.options.clone(),
    })
}

fn service_port<'a>(
    listener: &BindingListener,
    service: &'a ServiceFacts,
) -> Result<&'a ServicePort, String> {
    let wanted = listener.service_port.as_ref().ok_or("must be set")?;
    let is_named = |port: &&ServicePort| match wanted {
        IntOrString::Int(number) => i32::from(port.number) == *number,
        IntOrString::String(name) => port.name == *name || name.parse() == Ok(port.number),
    };
    let mut ports: Vec<_> = service.ports.iter().filter(is_named).collect();
    if let Some(protocol) = listener.protocol
        && ports.len() > 1
    {
        ports.retain(|port| port.transport == Some(protocol.transport()));
    }
    match ports[..] {
        [port] => Ok(port),
        [] => Err(format!("the Service has no port {:.80}", serde_json::json!(wanted).to_string())),
        _ => Err("the Service has that number for both TCP and UDP; name the port, or set protocol".into()),
    }
}
