//! Listeners.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::state::{Listener, Member, Progress};
use super::{DESCRIPTION, Nlb, choice, kept, listed, nested, not_found, over_quota, page, refused, tags};
use crate::Quota;
use crate::Switch;
use crate::kit::wire::{array, flatten, merge};
use crate::kit::{
    Action, Attribute, Attributes, Context, Deadline, Health, Params, Product, Reply, Result, Rule,
};

const COMMON: &[Attribute] = &[
    Attribute::new("ServerGroupId", Rule::Any).required(),
    Attribute::new("ListenerDescription", DESCRIPTION),
    Attribute::new("IdleTimeout", Rule::Int(10, 900)),
    Attribute::new("Cps", Rule::Int(0, 1_000_000)).or("0"),
    Attribute::new("ProxyProtocolEnabled", Rule::Bool).or("false"),
];
/// Other listeners take these too, and ignore them.
const TLS: &[Attribute] = &[
    Attribute::new("CaEnabled", Rule::Bool).or("false"),
    Attribute::new("SecurityPolicyId", Rule::Any).or("tls_cipher_policy_1_0"),
    Attribute::new("AlpnEnabled", Rule::Bool).or("false"),
    Attribute::new("AlpnPolicy", Rule::OneOf(&["HTTP1Only", "HTTP2Only", "HTTP2Optional", "HTTP2Preferred"])),
];
/// They come as one JSON text.
const PROXY_HEADER: &[Attribute] = &[
    Attribute::new("ProxyProtocolV2Config.Ppv2VpcIdEnabled", Rule::Bool)
        .sent_as("Ppv2VpcIdEnabled")
        .or("false"),
    Attribute::new("ProxyProtocolV2Config.Ppv2PrivateLinkEpIdEnabled", Rule::Bool)
        .sent_as("Ppv2PrivateLinkEpIdEnabled")
        .or("false"),
    Attribute::new("ProxyProtocolV2Config.Ppv2PrivateLinkEpsIdEnabled", Rule::Bool)
        .sent_as("Ppv2PrivateLinkEpsIdEnabled")
        .or("false"),
];

pub(super) const ACTIONS: &[Action<Nlb>] = &[
    Action::write(
        "CreateListener",
        "LoadBalancerId ListenerProtocol ListenerPort StartPort EndPort Tag.N.Key Tag.N.Value CertificateIds.N CaCertificateIds.N ProxyProtocolV2Config",
        create,
    )
    .with(&[COMMON, TLS]),
    Action::write("UpdateListenerAttribute", "ListenerId CertificateIds.N CaCertificateIds.N ProxyProtocolV2Config", update).with(&[COMMON, TLS]),
    Action::write("StartListener", "ListenerId", |nlb, params, cx| set_running(nlb, true, params, cx)),
    Action::write("StopListener", "ListenerId", |nlb, params, cx| set_running(nlb, false, params, cx)),
    Action::write("DeleteListener", "ListenerId", |nlb, params, cx| {
        nlb.edit_listener("DeleteListener", "Deleting", params, cx, |_, _, _| Ok(()))
    }),
    Action::read("ListListeners", "LoadBalancerIds.N ListenerIds.N MaxResults NextToken", list),
    Action::read("GetListenerAttribute", "ListenerId", |nlb, params, cx| {
        let listener = nlb.find_listener(params)?;
        Ok(merge(listener.to_json(cx), json!({"Tags": tags::to_json(&listener.tags, "TagKey", "TagValue")})))
    }),
    Action::read("GetListenerHealthStatus", "ListenerId", health),
];

impl Listener {
    fn to_json(&self, cx: &Context) -> Value {
        let ids = |field| array(self.attributes.text(field).split_terminator(','));
        let mut more = json!({
            "ListenerId": self.id, "LoadBalancerId": self.instance_id, "ListenerProtocol": self.protocol,
            "ListenerPort": if self.is_range() { 0 } else { self.ports.0 },
            "ListenerStatus": self.progress.status(if self.is_running { "Running" } else { "Stopped" }, cx),
            "CertificateIds": ids("CertificateIds"), "CaCertificateIds": ids("CaCertificateIds"),
        });
        if self.is_range() {
            more = merge(
                more,
                json!({"StartPort": self.ports.0.to_string(), "EndPort": self.ports.1.to_string()}),
            );
        }
        merge(nested(&self.attributes, &[COMMON, TLS, PROXY_HEADER]), more)
    }
}

impl Nlb {
    /// A job that edits the listener that `ListenerId` names. It shows the state `meanwhile` until that ends.
    pub(super) fn edit_listener(
        &mut self,
        action: &str,
        meanwhile: &str,
        params: &Params,
        cx: &mut Context,
        edit: impl FnOnce(&Self, &mut Listener, &Context) -> Result<()>,
    ) -> Reply {
        self.job(action, cx, |nlb, until, cx| {
            let mut listener = nlb.find_listener(params)?.clone();
            nlb.idle_instance(&listener.instance_id, cx)?;
            edit(nlb, &mut listener, cx)?;
            nlb.store_listener(listener, meanwhile, until, cx)?;
            Ok(json!({}))
        })
    }

    fn store_listener(
        &mut self,
        mut listener: Listener,
        meanwhile: &str,
        until: Deadline,
        cx: &mut Context,
    ) -> Result<()> {
        self.idle_instance(&listener.instance_id, cx)?.locked_until = until;
        listener.progress = Progress::new(meanwhile, until);
        cx.changed(&listener.instance_id);
        self.listeners.insert(listener.id.clone(), listener);
        Ok(())
    }
}

fn create(nlb: &mut Nlb, params: &Params, cx: &mut Context) -> Reply {
    let protocol = choice(params, "ListenerProtocol", &["TCP", "UDP", "TCPSSL"])?
        .ok_or_else(|| params.missing("ListenerProtocol"))?;
    let port = params.number("ListenerPort", 0..=u16::MAX)?.ok_or_else(|| params.missing("ListenerPort"))?;
    let ports = if port == 0 { (params.port("StartPort")?, params.port("EndPort")?) } else { (port, port) };
    if port == 0 && ports.0 >= ports.1 {
        return Err(params.invalid("EndPort", "above StartPort"));
    }
    nlb.job("CreateListener", cx, |nlb, until, cx| {
        let instance_id = nlb.idle_instance(params.required("LoadBalancerId")?, cx)?.id.clone();
        let mut listener = Listener {
            id: format!("{}@{port}", cx.new_id(&instance_id.replace("nlb-", "lsn-"))),
            instance_id,
            protocol: protocol.to_owned(),
            ports,
            attributes: Attributes::create(params, &[COMMON, PROXY_HEADER])?,
            more_certificates: BTreeSet::new(),
            tags: tags::read(params)?,
            is_running: true,
            progress: Progress::default(),
        };
        let clashes = |other: &Listener| {
            other.transport() == listener.transport() && other.ports.0 <= ports.1 && ports.0 <= other.ports.1
        };
        if nlb.listeners_of(&listener.instance_id).any(clashes) {
            return Err(refused("Conflict.Port", "The port is in use."));
        } else if cx.exceeds(
            Quota::ListenersPerInstance,
            50,
            nlb.listeners_of(&listener.instance_id).count() + 1,
        ) {
            return Err(over_quota("nlb_quota_loadbalancer_listeners_num"));
        }
        if protocol == "TCPSSL" {
            listener.attributes.0.extend(Attributes::defaults(&[TLS]).0);
        }
        configure(nlb, &mut listener, params, cx)?;
        let reply = json!({"ListenerId": listener.id});
        nlb.store_listener(listener, "Provisioning", until, cx)?;
        Ok(reply)
    })
}

fn update(nlb: &mut Nlb, params: &Params, cx: &mut Context) -> Reply {
    nlb.edit_listener("UpdateListenerAttribute", "Configuring", params, cx, |nlb, listener, cx| {
        let is_tls = listener.protocol == "TCPSSL";
        listener.attributes = kept(
            &listener.attributes,
            if is_tls { &[COMMON, PROXY_HEADER, TLS] } else { &[COMMON, PROXY_HEADER] },
            cx,
        );
        configure(nlb, listener, params, cx)
    })
}

fn configure(nlb: &Nlb, listener: &mut Listener, params: &Params, cx: &Context) -> Result<()> {
    let old_group = nlb.listeners.get(&listener.id).map(Listener::group_id);
    let header: Map<String, Value> =
        serde_json::from_str(params.get("ProxyProtocolV2Config").unwrap_or("{}"))
            .map_err(|_| params.invalid("ProxyProtocolV2Config", "a JSON object"))?;
    let header = Params::new(flatten(&header.into()), Nlb::word);
    listener.attributes =
        listener.attributes.updated(params, &[COMMON])?.updated(&header, &[PROXY_HEADER])?;
    let longest_idle = if listener.protocol == "UDP" { 90 } else { 900 };
    match listener.attributes.parsed::<u32>("IdleTimeout") {
        None => listener.attributes.set("IdleTimeout", longest_idle.to_string()),
        Some(seconds) if seconds > longest_idle => return Err(params.invalid("IdleTimeout", "from 10 to 90")),
        Some(_) => {}
    }
    if listener.protocol == "TCPSSL" {
        listener.attributes = listener.attributes.updated(params, &[TLS])?;
        super::certificates::configure(listener, params, cx)?;
    }
    if old_group == Some(listener.group_id()) { Ok(()) } else { check_group(nlb, listener, cx) }
}

fn check_group(nlb: &Nlb, listener: &Listener, cx: &Context) -> Result<()> {
    let group = nlb.groups.get(listener.group_id()).ok_or_else(|| not_found("serverGroup"))?;
    let is = |field, value| group.attributes.is(field, value);
    let instance = nlb.instances.get(&listener.instance_id).ok_or_else(|| not_found("loadBalancer"))?;
    let takes_it = match listener.protocol.as_str() {
        "TCPSSL" => is("Protocol", "TCP") || is("Protocol", "TCPSSL"),
        protocol => is("Protocol", protocol) || is("Protocol", "TCP_UDP"),
    };
    let others = nlb.listeners_of(&instance.id).filter(|it| it.id != listener.id && !it.progress.is_deleted);
    let groups: BTreeSet<_> = others.map(Listener::group_id).chain([listener.group_id()]).collect();
    let members = groups.into_iter().filter_map(|id| nlb.groups.get(id)).map(|it| it.members.len()).sum();
    let code = if cx.is_on(Switch::NlbListenersNeedIdleGroups) && group.progress.is_busy(cx) {
        "IncorrectStatus.serverGroup"
    } else if !is("VpcId", instance.attributes.text("VpcId")) {
        "Mismatch.VpcId"
    } else if !takes_it {
        "Mismatch.Protocol"
    } else if listener.protocol == "TCPSSL" && is("PreserveClientIpEnabled", "true") {
        "IllegalParam.PreserveClientIpSwitch"
    } else if listener.is_range() && !is("AnyPortEnabled", "true") {
        "IllegalParam.AnyPortListenerConflictWithNonAnyPortServerGroup"
    } else if !listener.is_range() && is("AnyPortEnabled", "true") {
        "IllegalParam.NonAnyPortListenerConflictWithAnyPortServerGroup"
    } else if is("AddressIPVersion", "DualStack") && !instance.attributes.is("AddressIpVersion", "DualStack")
    {
        "OperationDenied.ServerGroupNotSupportIpv6"
    } else if !group.members.is_empty() && cx.exceeds(Quota::BackendsPerInstance, 400, members) {
        return Err(over_quota(super::members::QUOTA));
    } else {
        return Ok(());
    };
    Err(refused(code, format!("The listener cannot use {}.", group.id)))
}

fn set_running(nlb: &mut Nlb, running: bool, params: &Params, cx: &mut Context) -> Reply {
    let (action, meanwhile) =
        if running { ("StartListener", "Starting") } else { ("StopListener", "Stopping") };
    nlb.edit_listener(action, meanwhile, params, cx, |_, listener, _| {
        if std::mem::replace(&mut listener.is_running, running) == running {
            return Err(refused("IncorrectStatus.listener", "The status of the listener is incorrect."));
        }
        Ok(())
    })
}

fn list(nlb: &mut Nlb, params: &Params, cx: &mut Context) -> Reply {
    let (instances, ids) = (params.list("LoadBalancerIds", 20)?, params.list("ListenerIds", 20)?);
    let matching =
        nlb.listeners.values().filter(|it| listed(&instances, &it.instance_id) && listed(&ids, &it.id));
    page(params, "Listeners", 100, matching, |it| {
        merge(it.to_json(cx), json!({"Tags": tags::to_json(&it.tags, "Key", "Value")}))
    })
}

/// Lists only the members that are not healthy.
/// No source says how soon a new member is checked. Until then it is left out, as a healthy one is.
const HEALTH_LAG: std::time::Duration = std::time::Duration::from_secs(2);

/// Older SDKs page this call, at 20 entries by default, and newer ones do not mention pages.
fn health(nlb: &mut Nlb, params: &Params, cx: &mut Context) -> Reply {
    let listener = nlb.find_listener(params)?;
    let group = nlb.groups.get(listener.group_id()).ok_or_else(|| not_found("serverGroup"))?;
    let entry = |member: &Member| {
        let status = match cx.health(
            &listener.instance_id,
            listener.transport(),
            listener.ports.0,
            &listener.backend(member),
        ) {
            _ if group.health_check().is_none() => "Unavailable",
            Health::Healthy => return None,
            Health::Unknown => "Initial",
            Health::Unhealthy => "Unhealthy",
        };
        Some(
            json!({"ServerId": member.server_id, "ServerIp": member.ip, "Port": member.port, "Status": status}),
        )
    };
    let checked = group.members.iter().filter(|member| !member.progress.was_added_within(HEALTH_LAG, cx));
    let page = params.page_from("NextToken", 20, checked.filter_map(entry))?;
    Ok(json!({"NextToken": page.next.unwrap_or_default(), "ListenerHealthStatus": [{
        "ListenerId": listener.id, "ListenerPort": listener.ports.0, "ListenerProtocol": listener.protocol,
        "ServerGroupInfos": [{
            "ServerGroupId": group.id, "HeathCheckEnabled": group.health_check().is_some(),
            "NonNormalServers": page.items,
        }],
    }]}))
}
