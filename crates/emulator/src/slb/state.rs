//! What an account holds, how a call finds it, and how it looks in the snapshot.

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{Region, Slb, acls, refused};
use crate::kit::{ApiError, Attributes, Context, Deadline, Params, Result, Rule, Staged, View};
use crate::snapshot::{self, Backend, Fields, HealthCheck, Protocol};
use crate::{Cloud, Switch};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Instances {
    by_id: BTreeMap<String, Instance>,
    /// The instance of each group, since most group actions do not name it.
    pub group_owners: BTreeMap<String, String>,
}

impl Instances {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Instance> {
        self.by_id.values()
    }

    pub fn get(&self, id: &str) -> Option<&Instance> {
        self.by_id.get(id)
    }

    pub fn get_mut(&mut self, id: &str) -> Option<&mut Instance> {
        self.by_id.get_mut(id)
    }

    pub fn insert(&mut self, instance: Instance) {
        self.by_id.insert(instance.id.clone(), instance);
    }

    pub fn remove(&mut self, id: &str) {
        for group in self.by_id.remove(id).iter().flat_map(|instance| instance.groups.keys()) {
            self.group_owners.remove(group);
        }
    }

    /// All that a list action shows.
    pub fn visible(&self, params: &Params, cx: &Context) -> Result<Vec<&Instance>> {
        let region = Region::of(params, cx)?;
        Ok(self.iter().filter(|instance| instance.is_visible(region, cx)).collect())
    }

    /// The one that `LoadBalancerId` names.
    pub fn for_read(&self, params: &Params, cx: &Context) -> Result<&Instance> {
        let region = Region::of(params, cx)?;
        let instance = self.get(params.required("LoadBalancerId")?);
        instance.filter(|instance| instance.is_visible(region, cx)).ok_or_else(|| no_instance(cx))
    }

    pub fn for_write(&mut self, params: &Params, cx: &Context) -> Result<&mut Instance> {
        self.writable(params.required("LoadBalancerId")?, Region::of(params, cx)?, cx)
    }

    pub fn writable(&mut self, id: &str, region: Region, cx: &Context) -> Result<&mut Instance> {
        let instance = self.get_mut(id).filter(|instance| region.holds(instance.region()));
        let instance = instance.ok_or_else(|| no_instance(cx))?;
        if cx.is_before(instance.busy_until) {
            return Err(refused("ServiceIsConfiguring", "A previous change is pending. Try again later."));
        }
        Ok(instance)
    }

    /// The one that `VServerGroupId` names, with its instance.
    pub fn group(&self, params: &Params, cx: &Context) -> Result<(&Instance, &Group)> {
        let (id, region) = (params.required("VServerGroupId")?, Region::of(params, cx)?);
        let owner = self.group_owners.get(id).and_then(|owner| self.get(owner));
        let owner = owner.filter(|owner| region.holds(owner.region())).ok_or_else(no_group)?;
        Ok((owner, owner.groups.get(id).ok_or_else(no_group)?))
    }
}

pub(super) fn no_instance(cx: &Context) -> ApiError {
    let status = if cx.is_on(Switch::SlbNotFoundIs400) { 400 } else { 404 };
    ApiError::new(status, "InvalidLoadBalancerId.NotFound", "The specified LoadBalancerId does not exist.")
}

pub(super) fn no_group() -> ApiError {
    ApiError::new(404, "InvalidParameter", "The specified VServerGroupId does not exist.")
}

#[derive(Serialize, Deserialize)]
pub(super) struct Instance {
    pub id: String,
    pub address: IpAddr,
    pub created: Timestamp,
    /// As they were before any of `deferred` came due.
    pub attributes: Attributes,
    /// Changes of billing that wait for midnight, by field.
    pub deferred: BTreeMap<String, (Deadline, String)>,
    pub tags: Fields,
    pub listeners: Vec<Listener>,
    pub groups: BTreeMap<String, Group>,
    pub client_token: Option<String>,
    pub hidden_until: Deadline,
    pub busy_until: Deadline,
}

impl Instance {
    pub fn region(&self) -> &str {
        self.attributes.text("RegionId")
    }

    pub fn is_visible(&self, region: Region, cx: &Context) -> bool {
        region.holds(self.region()) && !cx.is_before(self.hidden_until)
    }

    pub fn attributes_at(&self, now: Instant) -> Attributes {
        let mut attributes = self.attributes.clone();
        for (field, (_, value)) in self.deferred.iter().filter(|(_, (due, _))| due.has_passed(now)) {
            attributes.set(field, value);
        }
        super::billing::as_billed(attributes)
    }

    /// Ends a write to a listener, a group or a member.
    pub fn reconfigured(&mut self, cx: &mut Context) {
        if cx.is_on(Switch::SlbBusyAfterWrite) && !cx.is_console() {
            self.busy_until = cx.after(cx.settings.busy);
        }
        cx.changed(&self.id);
    }

    /// The position of the listener that `ListenerPort` and `ListenerProtocol` name.
    pub fn find_listener(&self, params: &Params) -> Result<usize> {
        let (port, protocol) = (params.port("ListenerPort")?, protocol_filter(params)?);
        let named = |(_, listener): &(usize, &Listener)| listener.matches(protocol, Some(port));
        match self.listeners.iter().enumerate().filter(named).collect::<Vec<_>>()[..] {
            [] => Err(no_listener()),
            [(position, _)] => Ok(position),
            _ => Err(params.missing("ListenerProtocol")),
        }
    }

    /// The position of the listener on `ListenerPort`, for an action that serves one protocol.
    pub fn find_listener_of(&self, protocol: Protocol, params: &Params) -> Result<usize> {
        let port = Some(params.port("ListenerPort")?);
        match self.listeners.iter().position(|listener| listener.matches(Some(protocol), port)) {
            Some(position) => Ok(position),
            None if self.listeners.iter().any(|listener| listener.matches(None, port)) => Err(refused(
                "UnsupportedOperationonfixedprotocalport",
                "The listener on this port has another protocol.",
            )),
            None => Err(no_listener()),
        }
    }

    /// A listener that redirects has none.
    pub fn backends(&self, listener: &Listener) -> Vec<Backend> {
        let group = listener.group_id().filter(|_| listener.redirects_to().is_none());
        let members = group.and_then(|id| self.groups.get(id)).into_iter().flat_map(|group| &group.members);
        members
            .map(|m| Backend { server_id: m.server_id.clone(), ip: m.ip, port: m.port, weight: m.weight })
            .collect()
    }

    pub fn snapshot(&self, slb: &Slb, view: &View) -> snapshot::Instance {
        let attributes = self.attributes_at(view.now);
        let is_public = attributes.is("AddressType", "internet");
        let eip = || slb.eips.values().find(|eip| eip.is_bound_to(&self.id)).map(|eip| eip.address);
        let listener = |listener: &Listener| listener.snapshot(self.backends(listener), slb, view);
        snapshot::Instance {
            cloud: Cloud::AlibabaSlb,
            account: view.account.to_owned(),
            id: self.id.clone(),
            name: attributes.text("LoadBalancerName").to_owned(),
            description: String::new(),
            tags: self.tags.clone(),
            private_address: (!is_public).then_some(self.address),
            more_addresses: Vec::new(),
            public_address: is_public.then_some(self.address).or_else(eip),
            serving: attributes.is("LoadBalancerStatus", "active"),
            attributes: attributes.0,
            listeners: self.listeners.iter().map(listener).collect(),
            groups: self.groups.values().map(Group::snapshot).collect(),
        }
    }
}

pub(super) fn no_listener() -> ApiError {
    ApiError::new(404, "ListenerNotFound", "The specified resource does not exist.")
}

pub(super) fn protocol_filter(params: &Params) -> Result<Option<Protocol>> {
    let name = params.checked("ListenerProtocol", Rule::OneOf(&["tcp", "udp", "http", "https"]))?;
    Ok(name.and_then(Protocol::named))
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Status {
    Stopped,
    Starting,
    Running,
    Stopping,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stopped => "stopped",
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Stopping => "stopping",
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Listener {
    pub protocol: Protocol,
    pub port: u16,
    pub status: Staged<Status>,
    pub attributes: Attributes,
    pub tags: Fields,
    /// SNI domains, by ID.
    pub domains: BTreeMap<String, Domain>,
    #[serde(default)]
    pub rules: Vec<ForwardingRule>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ForwardingRule {
    pub id: String,
    pub name: String,
    pub domain: Option<String>,
    pub url: Option<String>,
    pub group_id: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Domain {
    pub name: String,
    pub certificate_id: String,
}

impl Listener {
    pub fn matches(&self, protocol: Option<Protocol>, port: Option<u16>) -> bool {
        protocol.is_none_or(|protocol| protocol == self.protocol) && port.is_none_or(|port| port == self.port)
    }

    pub fn group_id(&self) -> Option<&str> {
        self.attributes.get("VServerGroupId")
    }

    pub fn acl_ids(&self) -> impl Iterator<Item = &str> {
        self.attributes.text("AclId").split_terminator(',')
    }

    pub fn redirects_to(&self) -> Option<u16> {
        self.attributes.parsed("ForwardPort").filter(|_| self.attributes.is("ListenerForward", "on"))
    }

    /// One that is starting already carries traffic.
    pub fn is_running(&self) -> bool {
        self.status.finally() == Status::Running
    }

    pub fn health_check(&self) -> Option<HealthCheck> {
        let (switch, timeout) = match self.protocol {
            Protocol::Tcp | Protocol::Udp => ("HealthCheckSwitch", "HealthCheckConnectTimeout"),
            Protocol::Http | Protocol::Https => ("HealthCheck", "HealthCheckTimeout"),
        };
        let check = HealthCheck {
            interval_seconds: self.attributes.parsed("HealthCheckInterval")?,
            timeout_seconds: self.attributes.parsed(timeout)?,
            healthy_threshold: self.attributes.parsed("HealthyThreshold")?,
            unhealthy_threshold: self.attributes.parsed("UnhealthyThreshold")?,
            port: self.attributes.parsed("HealthCheckConnectPort"),
        };
        self.attributes.is(switch, "on").then_some(check)
    }

    fn snapshot(&self, backends: Vec<Backend>, slb: &Slb, view: &View) -> snapshot::Listener {
        let mut attributes = self.attributes.clone();
        attributes.set("Status", self.status.at(view.now).name());
        for domain in self.domains.values() {
            attributes.set(&format!("DomainExtension.{}", domain.name), &domain.certificate_id);
        }
        snapshot::Listener {
            protocol: self.protocol,
            port: self.port,
            running: self.is_running(),
            description: self.attributes.text("Description").to_owned(),
            tags: self.tags.clone(),
            attributes: attributes.0,
            group_id: self.group_id().map(str::to_owned),
            backends,
            access: acls::access(&slb.acls, self),
            health_check: self.health_check(),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Group {
    pub id: String,
    pub name: String,
    pub created: Timestamp,
    pub tags: Fields,
    pub members: Vec<Member>,
}

impl Group {
    fn snapshot(&self) -> snapshot::Group {
        let member = |member: &Member| snapshot::Member {
            server_id: member.server_id.clone(),
            ip: member.ip,
            port: Some(member.port),
            weight: member.weight,
            description: member.description.clone(),
        };
        snapshot::Group {
            id: self.id.clone(),
            name: self.name.clone(),
            description: String::new(),
            tags: self.tags.clone(),
            attributes: Fields::new(),
            members: self.members.iter().map(member).collect(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum ServerType {
    Ecs,
    Eni,
    Eci,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Member {
    pub server_type: ServerType,
    pub server_id: String,
    pub ip: IpAddr,
    pub vpc: String,
    pub port: u16,
    pub weight: u32,
    pub description: String,
}
