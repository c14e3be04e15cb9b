//! Actions on listeners.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::listener_tables::{DEPENDENCIES, at_creation, changeable};
use super::state::{Instance, Listener, Status, no_group, protocol_filter};
use super::tags::{self, TagFilter};
use super::{Slb, acls, certificates, done, instances, refused};
use crate::kit::wire::{array, merge};
use crate::kit::{Action, ApiError, Attributes, Context, Health, Params, Reply, Result, Rule, Staged};
use crate::snapshot::Protocol::{self, Http, Https, Tcp, Udp};
use crate::{Quota, Switch};

const CREATE: &str = "LoadBalancerId ListenerPort Tag.N.Key Tag.N.Value";
const SET: &str = "LoadBalancerId ListenerPort VServerGroup";
const ONE: &str = "LoadBalancerId ListenerPort ListenerProtocol";

pub(super) const ACTIONS: &[Action<Slb>] = &[
    Action::write("CreateLoadBalancerTCPListener", CREATE, |slb, params, cx| create(Tcp, slb, params, cx))
        .with(at_creation(Tcp))
        .rate(90, 60),
    Action::write("CreateLoadBalancerUDPListener", CREATE, |slb, params, cx| create(Udp, slb, params, cx))
        .with(at_creation(Udp)),
    Action::write("CreateLoadBalancerHTTPListener", CREATE, |slb, params, cx| create(Http, slb, params, cx))
        .with(at_creation(Http)),
    Action::write("CreateLoadBalancerHTTPSListener", CREATE, |slb, params, cx| {
        create(Https, slb, params, cx)
    })
    .with(at_creation(Https)),
    Action::write("SetLoadBalancerTCPListenerAttribute", SET, |slb, params, cx| set(Tcp, slb, params, cx))
        .with(changeable(Tcp)),
    Action::write("SetLoadBalancerUDPListenerAttribute", SET, |slb, params, cx| set(Udp, slb, params, cx))
        .with(changeable(Udp)),
    Action::write("SetLoadBalancerHTTPListenerAttribute", SET, |slb, params, cx| set(Http, slb, params, cx))
        .with(changeable(Http)),
    Action::write("SetLoadBalancerHTTPSListenerAttribute", SET, |slb, params, cx| {
        set(Https, slb, params, cx)
    })
    .with(changeable(Https)),
    Action::write("StartLoadBalancerListener", ONE, |slb, params, cx| {
        pass_through([Status::Stopped, Status::Starting, Status::Running], slb, params, cx)
    }),
    Action::write("StopLoadBalancerListener", ONE, |slb, params, cx| {
        pass_through([Status::Running, Status::Stopping, Status::Stopped], slb, params, cx)
    }),
    Action::write("DeleteLoadBalancerListener", ONE, delete),
    Action::read(
        "DescribeLoadBalancerListeners",
        "LoadBalancerId.N ListenerProtocol ListenerPort Description Tag.N.Key Tag.N.Value MaxResults NextToken",
        list,
    ),
    Action::read("DescribeHealthStatus", ONE, health),
];

fn create(protocol: Protocol, slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    let mut listener = Listener {
        protocol,
        port: params.port("ListenerPort")?,
        status: Staged::settled(Status::Stopped),
        attributes: Attributes::create(params, at_creation(protocol))?,
        tags: tags::of_new_resource(params, cx)?,
        domains: BTreeMap::new(),
        rules: Vec::new(),
    };
    let id = slb.instances.for_write(params, cx)?.id.clone();
    check(&mut listener, &id, slb, params, cx)?;
    let instance = slb.instances.for_write(params, cx)?;
    let may_share = |other: Protocol| matches!((protocol, other), (Tcp, Udp) | (Udp, Tcp));
    if instance.listeners.iter().any(|other| other.port == listener.port && !may_share(other.protocol)) {
        return Err(refused("ListenerAlreadyExists", "The instance already has a listener on this port."));
    }
    if cx.exceeds(Quota::ListenersPerInstance, 50, instance.listeners.len() + 1) {
        return Err(refused("ListenerNumberOverLimit", "The instance has too many listeners."));
    }
    instance.listeners.push(listener);
    instance.reconfigured(cx);
    done()
}

fn set(protocol: Protocol, slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    let instance = slb.instances.for_write(params, cx)?;
    let (id, position) = (instance.id.clone(), instance.find_listener_of(protocol, params)?);
    let mut listener = instance.listeners[position].clone();
    if cx.is_on(Switch::SlbOmittedAttributesReset) && !cx.is_console() {
        reset_optional_attributes(&mut listener);
    }
    listener.attributes = listener.attributes.updated(params, changeable(protocol))?;
    match (params.checked("VServerGroup", Rule::ON_OFF)?, params.get("VServerGroupId")) {
        (Some("off"), _) => listener.attributes.remove("VServerGroupId"),
        (None, Some(_)) => return Err(params.missing("VServerGroup")),
        _ => {}
    }
    check(&mut listener, &id, slb, params, cx)?;
    let instance = slb.instances.for_write(params, cx)?;
    instance.listeners[position] = listener;
    instance.reconfigured(cx);
    done()
}

/// Keeps only what has no default, or cannot be changed.
fn reset_optional_attributes(listener: &mut Listener) {
    const KEPT: [&str; 7] = [
        "VServerGroupId",
        "BackendServerPort",
        "Bandwidth",
        "HealthCheck",
        "ServerCertificateId",
        "ListenerForward",
        "ForwardPort",
    ];
    let old =
        std::mem::replace(&mut listener.attributes, Attributes::defaults(at_creation(listener.protocol)));
    listener.attributes.0.extend(old.0.into_iter().filter(|(field, _)| KEPT.contains(&field.as_str())));
}

/// Applies the rules that span fields or resources to a listener as it is about to become.
fn check(listener: &mut Listener, instance_id: &str, slb: &Slb, params: &Params, cx: &Context) -> Result<()> {
    if listener.attributes.is("AclStatus", "off") {
        listener.attributes.remove("AclId");
        listener.attributes.remove("AclType");
    }
    if listener.attributes.is("StickySession", "off") {
        listener.attributes.remove("StickySessionType");
    }
    if cx.is_on(Switch::SlbRefusesIpAsDomain) && params.get("HealthCheckDomain") == Some("$_ip") {
        return Err(params.invalid("HealthCheckDomain", "a domain name"));
    }
    for (field, value, needed) in DEPENDENCIES {
        if listener.attributes.is(field, value) && listener.attributes.get(needed).is_none() {
            return Err(params.missing(needed));
        }
    }
    let instance = slb.instances.get(instance_id).ok_or_else(|| super::state::no_instance(cx))?;
    match (listener.group_id(), listener.redirects_to()) {
        (Some(id), _) if !instance.groups.contains_key(id) => return Err(no_group()),
        (_, Some(port)) if !instance.listeners.iter().any(|other| other.matches(Some(Https), Some(port))) => {
            return Err(params.invalid("ForwardPort", "the port of an HTTPS listener"));
        }
        (None, None) if listener.attributes.get("BackendServerPort").is_none() => {
            return Err(params.missing("VServerGroupId"));
        }
        _ => {}
    }
    if let Some(id) = params.get("ServerCertificateId") {
        certificates::check_exists(id, cx)?;
    }
    acls::check_binding(slb, instance, listener, cx)
}

fn pass_through(
    [from, meanwhile, to]: [Status; 3],
    slb: &mut Slb,
    params: &Params,
    cx: &mut Context,
) -> Reply {
    let instance = slb.instances.for_write(params, cx)?;
    instances::check_unlocked(instance)?;
    let position = instance.find_listener(params)?;
    let listener = &mut instance.listeners[position];
    if status(listener, cx) != from {
        return Err(wrong_status(listener, cx));
    }
    listener.status = Staged::new(meanwhile, cx.after(cx.settings.busy), to);
    instance.reconfigured(cx);
    done()
}

fn delete(slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    let instance = slb.instances.for_write(params, cx)?;
    let position = instance.find_listener(params)?;
    let listener = &instance.listeners[position];
    if !matches!(status(listener, cx), Status::Stopped | Status::Running) {
        return Err(wrong_status(listener, cx));
    }
    if instance.listeners.iter().any(|other| other.redirects_to() == Some(listener.port)) {
        return Err(refused("Operation.NotAllowed", "An HTTP listener redirects to this listener."));
    }
    instance.listeners.remove(position);
    instance.reconfigured(cx);
    done()
}

fn status(listener: &Listener, cx: &Context) -> Status {
    if cx.is_console() { listener.status.finally() } else { listener.status.at(cx.now) }
}

fn wrong_status(listener: &Listener, cx: &Context) -> ApiError {
    let message =
        format!("The action is not supported while the listener is {}.", status(listener, cx).name());
    refused("OperationFailed.ListenerStatusNotSupport", message)
}

fn list(slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    let ids = params.list("LoadBalancerId", 10)?;
    let (protocol, port) = (protocol_filter(params)?, params.number("ListenerPort", 1..=u16::MAX)?);
    let tag_filter = TagFilter::flattened(params, cx)?;
    let mut instances = slb.instances.visible(params, cx)?;
    instances.retain(|instance| ids.is_empty() || ids.contains(&instance.id.as_str()));
    let all =
        instances.into_iter().flat_map(|instance| instance.listeners.iter().map(move |l| (instance, l)));
    let matching = all.filter(|(_, listener)| {
        listener.matches(protocol, port)
            && params.admits("Description", listener.attributes.text("Description"))
            && tag_filter.admits(&listener.tags)
    });
    let page =
        params.page_from("NextToken", params.number("MaxResults", 1..=100)?.unwrap_or(20), matching)?;
    let entries = page.items.iter().map(|(instance, listener)| entry(instance, listener, cx));
    let reply = json!({"Listeners": array(entries), "MaxResults": page.size, "TotalCount": page.total});
    Ok(merge(reply, page.next.map(|token| json!({"NextToken": token}))))
}

fn entry(instance: &Instance, listener: &Listener, cx: &Context) -> Value {
    let mut config = listener.attributes.to_json(at_creation(listener.protocol));
    let mut entry = json!({
        "LoadBalancerId": instance.id, "ListenerPort": listener.port, "ListenerProtocol": listener.protocol,
        "Status": status(listener, cx).name(), "Tags": tags::to_json(&listener.tags),
        "AclIds": array(listener.acl_ids()),
    });
    config.remove("AclId");
    if let Some(first) = listener.acl_ids().next() {
        entry["AclId"] = first.into();
    }
    for field in [
        "Description",
        "VServerGroupId",
        "BackendServerPort",
        "Bandwidth",
        "Scheduler",
        "AclStatus",
        "AclType",
    ] {
        if let Some(value) = config.remove(field) {
            entry[field] = value;
        }
    }
    if matches!(listener.protocol, Tcp | Udp) {
        // The Python SDK reads `HealthCheck`, and the vendor's controller `HealthCheckSwitch`.
        config.insert("HealthCheck".into(), listener.attributes.text("HealthCheckSwitch").into());
        config.insert(
            "ProxyProtocolV2Enabled".into(),
            listener.attributes.text("ProxyProtocolV2Enabled").into(),
        );
    }
    entry[format!("{}ListenerConfig", listener.protocol.name().to_uppercase())] = config.into();
    entry
}

fn health(slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    let instance = slb.instances.for_read(params, cx)?;
    let (protocol, port) = (protocol_filter(params)?, params.number("ListenerPort", 1..=u16::MAX)?);
    let mut entries = Vec::new();
    for listener in instance.listeners.iter().filter(|listener| listener.matches(protocol, port)) {
        let is_checked = listener.is_running() && listener.health_check().is_some();
        for backend in instance.backends(listener) {
            let status = match cx.health(&instance.id, listener.protocol, listener.port, &backend) {
                Health::Healthy if is_checked => "normal",
                Health::Unhealthy if is_checked => "abnormal",
                _ => "unavailable",
            };
            entries.push(json!({
                "ListenerPort": listener.port, "Protocol": listener.protocol, "ServerId": backend.server_id,
                "ServerIp": backend.ip, "Port": backend.port, "ServerHealthStatus": status,
            }));
        }
    }
    Ok(json!({"BackendServers": {"BackendServer": entries}}))
}
