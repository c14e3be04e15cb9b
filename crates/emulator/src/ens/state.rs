//! The resources, their states, and how they show in the snapshot. States are named as on the wire.

use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{errors, seen};
use crate::Cloud;
use crate::kit::{Attributes, Context, Deadline, Result, Staged, View};
use crate::snapshot::{self, Access, Fields, HealthCheck, Protocol};

/// Only the names `Active` and `InActive` are documented.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum ElbState {
    Creating,
    Active,
    InActive,
    Configuring,
    Deleting,
    Gone,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Elb {
    pub id: String,
    pub name: String,
    pub address: IpAddr,
    pub attributes: Attributes,
    pub created: Timestamp,
    pub visible_from: Deadline,
    pub state: Staged<ElbState>,
    pub listeners: Vec<Listener>,
    /// The ports of deleted listeners, and when each can be used again.
    pub held_ports: Vec<(Protocol, u16, Deadline)>,
    pub members: Vec<Member>,
}

impl Elb {
    pub fn is_visible(&self, cx: &Context) -> bool {
        !cx.is_before(self.visible_from) && seen(&self.state, cx) != ElbState::Gone
    }

    pub fn require_steady(&self, cx: &Context) -> Result<()> {
        match seen(&self.state, cx) {
            ElbState::Active | ElbState::InActive => Ok(()),
            state => Err(errors::incorrect_status("Instance", state)),
        }
    }

    pub fn snapshot(&self, public_address: Option<IpAddr>, view: &View) -> Option<snapshot::Instance> {
        let state = Some(self.state.at(view.now)).filter(|state| *state != ElbState::Gone)?;
        let mut attributes = self.attributes.clone();
        attributes.set("LoadBalancerStatus", format!("{state:?}"));
        Some(snapshot::Instance {
            cloud: Cloud::AlibabaElb,
            account: view.account.to_owned(),
            id: self.id.clone(),
            name: self.name.clone(),
            description: String::new(),
            tags: Fields::new(),
            private_address: Some(self.address),
            more_addresses: Vec::new(),
            public_address,
            serving: state == ElbState::Active,
            attributes: attributes.0,
            listeners: self
                .listeners
                .iter()
                .filter_map(|listener| listener.snapshot(self, view.now))
                .collect(),
            groups: vec![self.group()],
        })
    }

    fn group(&self) -> snapshot::Group {
        let member = |member: &Member| snapshot::Member {
            server_id: member.server_id.clone(),
            ip: member.ip,
            port: None,
            weight: member.weight,
            description: String::new(),
        };
        snapshot::Group {
            id: self.id.clone(),
            name: String::new(),
            description: String::new(),
            tags: Fields::new(),
            attributes: Fields::new(),
            members: self.members.iter().map(member).collect(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum ListenerState {
    Stopped,
    Starting,
    Running,
    Stopping,
    /// Being made, changed or deleted.
    Configuring,
    Gone,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Listener {
    pub protocol: Protocol,
    pub port: u16,
    pub backend_port: u16,
    pub description: String,
    pub attributes: Attributes,
    pub created: Timestamp,
    pub state: Staged<ListenerState>,
}

impl Listener {
    pub fn exists(&self, cx: &Context) -> bool {
        seen(&self.state, cx) != ListenerState::Gone
    }

    fn snapshot(&self, elb: &Elb, now: Instant) -> Option<snapshot::Listener> {
        let running = match self.state.at(now) {
            ListenerState::Gone => return None,
            ListenerState::Configuring => self.state.finally() == ListenerState::Running,
            state => state == ListenerState::Running,
        };
        let backend = |member: &Member| snapshot::Backend {
            server_id: member.server_id.clone(),
            ip: member.ip,
            port: self.backend_port,
            weight: member.weight,
        };
        let mut attributes = self.attributes.clone();
        attributes.set("BackendServerPort", self.backend_port.to_string());
        Some(snapshot::Listener {
            protocol: self.protocol,
            port: self.port,
            running,
            description: self.description.clone(),
            tags: Fields::new(),
            attributes: attributes.0,
            group_id: Some(elb.id.clone()),
            backends: elb.members.iter().map(backend).collect(),
            access: Access::Everyone,
            health_check: self.health_check(),
        })
    }

    /// Only an HTTP listener can have its checks off.
    fn health_check(&self) -> Option<HealthCheck> {
        let fields = Some(&self.attributes).filter(|fields| !fields.is("HealthCheck", "off"))?;
        let interval_seconds = fields.parsed("HealthCheckInterval")?;
        let timeout: u32 =
            fields.parsed("HealthCheckConnectTimeout").or(fields.parsed("HealthCheckTimeout"))?;
        Some(HealthCheck {
            interval_seconds,
            timeout_seconds: timeout.max(interval_seconds),
            healthy_threshold: fields.parsed("HealthyThreshold")?,
            unhealthy_threshold: fields.parsed("UnhealthyThreshold")?,
            port: fields.parsed("HealthCheckConnectPort"),
        })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Member {
    pub server_id: String,
    /// `ens` or `eni`.
    pub kind: String,
    pub ip: IpAddr,
    /// Kept and shown, but traffic goes to each listener's backend port.
    pub port: u16,
    pub weight: u32,
}

/// The names `Creating` and `Releasing` are not documented.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum EipState {
    Creating,
    Available,
    Associating,
    InUse,
    Unassociating,
    Releasing,
    Gone,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Eip {
    pub id: String,
    pub name: String,
    pub description: String,
    pub tags: Fields,
    pub address: IpAddr,
    pub attributes: Attributes,
    pub created: Timestamp,
    pub visible_from: Deadline,
    pub state: Staged<EipState>,
    /// Whether it still holds depends on the state: see [`Eip::binding_in`].
    pub last_binding: Option<Binding>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Binding {
    pub instance_id: String,
    pub instance_type: String,
    pub standby: bool,
}

impl Eip {
    pub fn binding_in(&self, state: EipState) -> Option<&Binding> {
        let is_bound = matches!(state, EipState::Associating | EipState::InUse | EipState::Unassociating);
        self.last_binding.as_ref().filter(|_| is_bound)
    }

    pub fn binding_to(&self, instance_id: &str, cx: &Context) -> Option<&Binding> {
        self.binding_in(seen(&self.state, cx)).filter(|binding| binding.instance_id == instance_id)
    }

    pub fn is_public_address_of(&self, elb_id: &str, now: Instant) -> bool {
        self.state.at(now) == EipState::InUse
            && self.last_binding.as_ref().is_some_and(|to| to.instance_id == elb_id && !to.standby)
    }

    pub fn require(&self, allowed: &[EipState], cx: &Context) -> Result<()> {
        let state = seen(&self.state, cx);
        if allowed.contains(&state) { Ok(()) } else { Err(errors::incorrect_status("Eip", state)) }
    }

    pub fn snapshot(&self, view: &View) -> Option<snapshot::Eip> {
        let state = Some(self.state.at(view.now)).filter(|state| *state != EipState::Gone)?;
        let mut attributes = self.attributes.clone();
        attributes.set("Status", format!("{state:?}"));
        Some(snapshot::Eip {
            cloud: Cloud::AlibabaElb,
            account: view.account.to_owned(),
            id: self.id.clone(),
            name: self.name.clone(),
            description: self.description.clone(),
            tags: self.tags.clone(),
            address: self.address,
            instance_id: self.binding_in(state).map(|binding| binding.instance_id.clone()),
            attributes: attributes.0,
        })
    }
}
