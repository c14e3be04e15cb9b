//! Listeners, and the health of their backends.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::acls::Acl;
use super::errors::{check_quota, conflict, not_found, refused};
use super::instances::Instance;
use super::members::Member;
use super::rules::ForwardingRule;
use super::tags;
use super::{Clb, Record, Status, check_name_is_free, listener_settings, listing, listing_filter};
use crate::kit::{Action, Api, Context, Health, Params, Reply, Result, Rule, Staged, View, wire};
use crate::snapshot::{self, Access, Protocol};
use crate::{Quota, Switch};

const PROTOCOL: Rule = Rule::OneOf(&["TCP", "UDP", "HTTP", "HTTPS"]);
const ACLS_PER_LISTENER: usize = 5;

pub(super) const API: Api<Clb> = Api {
    name: "clb",
    common: "",
    actions: &[
        Action::write(
            "CreateListener",
            "LoadBalancerId Protocol Port AclIds.N Tags.N.Key Tags.N.Value",
            create,
        )
        .with(listener_settings::ALL),
        Action::write("ModifyListenerAttributes", "ListenerId AclIds.N", modify).with(listener_settings::ALL),
        Action::read(
            "DescribeListeners",
            "LoadBalancerId ListenerIds.N ListenerName Protocol TagFilters.N.Key TagFilters.N.Values.N
             PageNumber PageSize",
            list,
        ),
        Action::read("DescribeListenerAttributes", "ListenerId", describe),
        Action::write("DeleteListener", "ListenerId", delete),
        Action::read("DescribeListenerHealth", "ListenerId OnlyUnHealthy PageNumber PageSize", health),
    ],
};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Listener {
    pub record: Record,
    pub status: Staged<Status>,
    /// Empty while access control is off.
    pub acl_ids: Vec<String>,
    #[serde(default)]
    pub rules: Vec<ForwardingRule>,
    protocol: Protocol,
    port: u16,
}

impl Listener {
    pub fn group_id(&self) -> &str {
        self.record.text("ServerGroupId")
    }

    pub fn is_layer_7(&self) -> bool {
        matches!(self.protocol, Protocol::Http | Protocol::Https)
    }

    pub fn is_shown(&self, cx: &Context) -> bool {
        self.status.at(cx.now) != Status::Gone
    }

    /// As an ACL lists its users.
    pub fn brief(&self) -> Value {
        json!({
            "ListenerId": self.record.id, "ListenerName": self.record.text("ListenerName"), "Port": self.port,
            "Protocol": self.protocol.name().to_uppercase(), "AclType": self.record.text("AclType"),
        })
    }

    fn to_json(&self, lb: &Instance, cx: &Context) -> Value {
        let mut listener = wire::merge(listener_settings::to_json(&self.record, self.protocol), self.brief());
        listener["LoadBalancerId"] = json!(lb.record.id);
        listener["Status"] = json!(self.status.at(cx.now));
        if !self.acl_ids.is_empty() {
            listener["AclIds"] = json!(self.acl_ids);
        }
        listener
    }

    fn resting_status(&self) -> Status {
        if self.record.attributes.is("Enabled", "on") { Status::Active } else { Status::Disabled }
    }

    fn members<'a>(&self, lb: &'a Instance, view: &'a View) -> impl Iterator<Item = &'a Member> {
        lb.groups.get(self.group_id()).into_iter().flat_map(|group| group.present(view))
    }

    pub fn snapshot(&self, lb: &Instance, acls: &BTreeMap<String, Acl>, view: &View) -> snapshot::Listener {
        let blocks = self.acl_ids.iter().filter_map(|id| acls.get(id)).flat_map(Acl::blocks).collect();
        snapshot::Listener {
            protocol: self.protocol,
            port: self.port,
            running: self.resting_status() == Status::Active,
            description: self.record.text("Description").to_owned(),
            tags: self.record.tags.clone(),
            attributes: self.record.attributes.0.clone(),
            group_id: Some(self.group_id().to_owned()),
            backends: self.members(lb, view).map(Member::backend).collect(),
            access: match self.record.text("AclType") {
                "white" => Access::Only(blocks),
                "black" => Access::AllBut(blocks),
                _ => Access::Everyone,
            },
            health_check: listener_settings::health_check(&self.record.attributes),
        }
    }

    /// The status, type and IDs of access control are set together or not at all.
    fn set_acls(&mut self, params: &Params) -> Result<()> {
        let ids = params.list("AclIds", usize::MAX)?;
        match params.get("AclStatus") {
            None if ids.is_empty() && params.raw("AclStatus").or(params.raw("AclType")).is_none() => {}
            None => return Err(params.missing("AclStatus")),
            Some("on") => {
                params.required("AclType")?;
                if ids.len() > ACLS_PER_LISTENER {
                    return Err(refused("LimitExceeded.AclNumbers", "A listener takes at most 5 ACLs."));
                }
                if ids.iter().enumerate().any(|(index, id)| ids[..index].contains(id)) {
                    return Err(conflict("AclId", "An ACL is named twice."));
                }
                self.acl_ids = params.non_empty("AclIds", ids)?.into_iter().map(str::to_owned).collect();
            }
            Some(_) => self.acl_ids.clear(),
        }
        if self.acl_ids.is_empty() {
            self.record.attributes.set("AclType", "");
        }
        Ok(())
    }
}

impl Clb {
    /// The listener that `ListenerId` names, and its instance.
    pub(super) fn listener(&self, params: &Params, cx: &Context) -> Result<(&Instance, &Listener)> {
        let id = params.required("ListenerId")?;
        let found = self.visible(cx).find_map(|lb| Some((lb, lb.listeners.get(id)?)));
        found.filter(|(_, listener)| listener.is_shown(cx)).ok_or_else(|| not_found("Listener", id))
    }

    /// Its instance's ID and a copy of it to edit, if it takes writes.
    pub(super) fn listener_draft(&self, params: &Params, cx: &Context) -> Result<(String, Listener)> {
        let (lb, listener) = self.listener(params, cx)?;
        let status = listener.status.at(cx.now);
        if status != listener.status.finally() && !cx.is_console() && cx.is_on(Switch::ClbListenerBusyCode) {
            return Err(refused("InvalidListener.InvalidStatus", format!("The listener is {status:?}.")));
        }
        lb.check_writable(cx)?;
        if listener.status.finally() == Status::Gone {
            return Err(not_found("Listener", &listener.record.id));
        }
        Ok((lb.record.id.clone(), listener.clone()))
    }

    /// Checks what a new or changed listener refers to, and what it shares with its siblings.
    fn check_listener(&self, lb_id: &str, listener: &Listener, params: &Params, cx: &Context) -> Result<()> {
        let (lb, group_id) = (&self.instances[lb_id], listener.group_id());
        let Some(group) = lb.groups.get(group_id) else {
            return Err(if self.visible(cx).any(|other| other.groups.contains_key(group_id)) {
                refused("InvalidServerGroup.LoadBalancerMismatch", "The group is on another instance.")
            } else {
                not_found("ServerGroup", group_id)
            });
        };
        if listener.is_layer_7() && group.record.attributes.is("AddressIpVersion", "ipv6") {
            return Err(refused("InvalidServerGroup.UnSupportAction", "Layer 7 forwards to IPv4 only."));
        }
        let siblings = || lb.live_listeners().filter(|other| other.record.id != listener.record.id);
        if siblings()
            .any(|other| other.port == listener.port && other.protocol.shares_ports_with(listener.protocol))
        {
            return Err(conflict("Port", "Another listener has the port."));
        }
        check_name_is_free("ListenerName", params, siblings().map(|other| &other.record), cx)?;
        lb.check_bandwidth(&lb.record.attributes, Some(listener))?;
        if params.get("AclStatus").is_some() {
            listener.acl_ids.iter().try_for_each(|id| self.check_may_bind(id, listener, cx))?;
        }
        Ok(())
    }

    pub(super) fn store_listener(&mut self, lb_id: &str, listener: Listener, cx: &mut Context) {
        if let Some(lb) = self.instances.get_mut(lb_id) {
            lb.listeners.insert(listener.record.id.clone(), listener);
            lb.reconfigure(cx);
        }
    }
}

fn create(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    let lb = clb.named(params, cx)?;
    lb.check_writable(cx)?;
    let (name, port) = (params.required_checked("Protocol", PROTOCOL)?, params.port("Port")?);
    let protocol = Protocol::named(name).ok_or_else(|| params.invalid("Protocol", PROTOCOL))?;
    let mut attributes = listener_settings::create(protocol, params, cx)?;
    if params.get("ListenerName").is_none() {
        attributes.set("ListenerName", format!("{name}-{port}"));
    }
    let (lb_id, count) = (lb.record.id.clone(), lb.live_listeners().count());
    let record = Record::new("lsn-", attributes, tags::read(params, cx)?, cx);
    let mut listener = Listener {
        record,
        status: Staged::settled(Status::Creating),
        acl_ids: Vec::new(),
        rules: Vec::new(),
        protocol,
        port,
    };
    listener.set_acls(params)?;
    clb.check_listener(&lb_id, &listener, params, cx)?;
    check_quota(Quota::ListenersPerInstance, count + 1, cx)?;
    listener.status = Staged::new(Status::Creating, cx.after(cx.settings.busy), listener.resting_status());
    let reply = json!({"ListenerId": listener.record.id});
    clb.store_listener(&lb_id, listener, cx);
    Ok(reply)
}

fn modify(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    let (lb_id, mut listener) = clb.listener_draft(params, cx)?;
    let attributes = listener_settings::modified(&listener.record.attributes, listener.protocol, params, cx)?;
    listener.record.replace(attributes, cx);
    listener.set_acls(params)?;
    clb.check_listener(&lb_id, &listener, params, cx)?;
    listener.status = Staged::settled(listener.resting_status());
    clb.store_listener(&lb_id, listener, cx);
    Ok(json!({}))
}

fn delete(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    let (lb_id, mut listener) = clb.listener_draft(params, cx)?;
    if !listener.rules.is_empty() {
        return Err(refused("InvalidListenerRule.InUse", "The listener has forwarding rules."));
    }
    listener.status = Staged::new(Status::Deleting, cx.after(cx.settings.busy), Status::Gone);
    clb.store_listener(&lb_id, listener, cx);
    Ok(json!({}))
}

fn list(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    let is_listed = listing_filter(params, "Listener", 100, cx)?;
    let protocol = params.checked("Protocol", PROTOCOL)?.and_then(Protocol::named);
    let all = clb.listed(params, cx).into_iter().flat_map(|lb| lb.listeners.values().map(move |l| (lb, l)));
    let found = all.filter(|(_, listener)| {
        listener.is_shown(cx)
            && is_listed(&listener.record)
            && protocol.is_none_or(|p| p == listener.protocol)
    });
    listing("Listeners", found, |(lb, listener)| listener.to_json(lb, cx), params)
}

fn describe(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    let (lb, listener) = clb.listener(params, cx)?;
    Ok(listener.to_json(lb, cx))
}

/// A member is `Down` until it has passed a check. With checks off, none is reported.
fn health(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    let (lb, listener) = clb.listener(params, cx)?;
    let only_down = params.flag("OnlyUnHealthy")?.unwrap_or(false);
    let is_checked = listener.resting_status() == Status::Active
        && listener_settings::health_check(&listener.record.attributes).is_some();
    let is_up = |member: &Member| {
        cx.health(&lb.record.id, listener.protocol, listener.port, &member.backend()) == Health::Healthy
    };
    let view = cx.view();
    let members: Vec<_> = listener.members(lb, &view).filter(|_| is_checked).map(|m| (m, is_up(m))).collect();
    let down = members.iter().filter(|(_, is_up)| !is_up).count();
    let status = match (is_checked, members.len(), down) {
        (false, ..) => "Disabled",
        (_, 0, _) => "NoTarget",
        (.., 0) => "Active",
        _ => "Error",
    };
    let shown = members.into_iter().filter(|(_, is_up)| !(only_down && *is_up));
    let page = listing("Results", shown, |(m, is_up)| m.health_report(listener.group_id(), *is_up), params)?;
    Ok(wire::merge(page, json!({"Status": status, "UnHealthyCount": down})))
}
