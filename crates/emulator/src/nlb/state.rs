//! What an account holds, how a call finds it, and how it looks in the snapshot.

use std::collections::BTreeSet;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::zones::Zone;
use super::{Nlb, not_found, refused};
use crate::kit::{Attributes, Context, Deadline, Params, Result, View};
use crate::snapshot::{self, Backend, Fields, HealthCheck, Protocol};
use crate::{Cloud, Switch};

/// The last write to something, and the state that it shows until that has ended.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    meanwhile: String,
    until: Deadline,
    pub is_deleted: bool,
}

impl Progress {
    pub fn new(meanwhile: &str, until: Deadline) -> Self {
        Self { meanwhile: meanwhile.to_owned(), until, is_deleted: meanwhile == "Deleting" }
    }

    pub fn is_busy(&self, cx: &Context) -> bool {
        cx.is_before(self.until)
    }

    /// Whether it is a member that is being added, or was less than `time` ago.
    pub fn was_added_within(&self, time: std::time::Duration, cx: &Context) -> bool {
        self.meanwhile == "Adding" && cx.is_before(self.until.later_by(time))
    }

    pub fn is_gone(&self, now: Instant) -> bool {
        self.is_deleted && self.until.has_passed(now)
    }

    pub fn status<'a>(&'a self, settled: &'a str, cx: &Context) -> &'a str {
        if self.is_busy(cx) || self.is_deleted { &self.meanwhile } else { settled }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Instance {
    pub id: String,
    pub created: Timestamp,
    pub attributes: Attributes,
    pub zones: Vec<Zone>,
    pub security_groups: Vec<String>,
    pub tags: Fields,
    pub progress: Progress,
    /// A job of one of its listeners runs until then.
    pub locked_until: Deadline,
    pub hidden_until: Deadline,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Listener {
    pub id: String,
    pub instance_id: String,
    /// `TCP`, `UDP` or `TCPSSL`.
    pub protocol: String,
    /// The same twice, unless it is a range.
    pub ports: (u16, u16),
    pub attributes: Attributes,
    pub more_certificates: BTreeSet<String>,
    pub tags: Fields,
    pub is_running: bool,
    pub progress: Progress,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Group {
    pub id: String,
    pub attributes: Attributes,
    pub members: Vec<Member>,
    pub tags: Fields,
    pub progress: Progress,
    /// Until then, only a list that names its ID shows it.
    pub hidden_until: Deadline,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Member {
    /// `Ecs`, `Eni`, `Eci` or `Ip`.
    pub kind: String,
    pub server_id: String,
    pub ip: IpAddr,
    pub port: u16,
    pub weight: u32,
    pub description: String,
    pub progress: Progress,
}

impl Nlb {
    pub(super) fn listeners_of<'a>(&'a self, instance_id: &'a str) -> impl Iterator<Item = &'a Listener> {
        // A listener's ID begins with that of its instance.
        let first = format!("lsn-{}", instance_id.trim_start_matches("nlb-"));
        self.listeners.range(first..).map(|(_, it)| it).take_while(move |it| it.instance_id == instance_id)
    }

    pub(super) fn users_of(&self, group_id: &str) -> BTreeSet<&str> {
        self.listeners
            .values()
            .filter(|it| it.group_id() == group_id)
            .map(|it| it.instance_id.as_str())
            .collect()
    }

    pub(super) fn groups_of<'a>(&'a self, instance_id: &'a str) -> impl Iterator<Item = &'a Group> {
        let live = self.listeners_of(instance_id).filter(|listener| !listener.progress.is_deleted);
        live.map(Listener::group_id).collect::<BTreeSet<_>>().into_iter().filter_map(|id| self.groups.get(id))
    }

    pub(super) fn find_instance(&self, params: &Params) -> Result<&Instance> {
        self.instances.get(params.required("LoadBalancerId")?).ok_or_else(|| not_found("loadBalancer"))
    }

    pub(super) fn find_listener(&self, params: &Params) -> Result<&Listener> {
        self.listeners.get(params.required("ListenerId")?).ok_or_else(|| not_found("listener"))
    }

    pub(super) fn find_group(&self, params: &Params) -> Result<&Group> {
        self.groups.get(params.required("ServerGroupId")?).ok_or_else(|| not_found("serverGroup"))
    }

    /// The instance, if no other write to it is under way.
    pub(super) fn idle_instance(&mut self, id: &str, cx: &Context) -> Result<&mut Instance> {
        let shares_the_lock =
            cx.is_on(Switch::NlbGroupsShareTheLock) && self.groups_of(id).any(|it| it.progress.is_busy(cx));
        let instance = self.instances.get_mut(id).ok_or_else(|| not_found("loadBalancer"))?;
        if instance.progress.is_busy(cx) {
            Err(refused("IncorrectStatus.loadbalancer", format!("The status of {id} is incorrect.")))
        } else if shares_the_lock || cx.is_before(instance.locked_until) {
            Err(refused("Conflict.Lock", format!("The lock of {id} is held.")))
        } else {
            Ok(instance)
        }
    }

    /// A draft of the group that `ServerGroupId` names, if no other write to it is under way.
    pub(super) fn idle_group(&self, params: &Params, cx: &Context) -> Result<Group> {
        let group = self.find_group(params)?;
        let is_locked = |id: &&str| {
            self.instances.get(*id).is_some_and(|it| it.progress.is_busy(cx) || cx.is_before(it.locked_until))
        };
        if group.progress.is_busy(cx) {
            Err(refused("IncorrectStatus.serverGroup", format!("The status of {} is incorrect.", group.id)))
        } else if cx.is_on(Switch::NlbGroupsShareTheLock) && self.users_of(&group.id).iter().any(is_locked) {
            Err(refused("Conflict.Lock", format!("The lock of {} is held.", group.id)))
        } else {
            Ok(group.clone())
        }
    }

    pub(super) fn store_group(&mut self, mut group: Group, until: Deadline, cx: &mut Context) {
        group.progress = Progress::new("Configuring", until);
        // The group's own ID counts the call as a change even if no instance uses it.
        for id in self.users_of(&group.id).into_iter().chain([group.id.as_str()]) {
            cx.changed(id);
        }
        self.groups.insert(group.id.clone(), group);
    }
}

impl Instance {
    pub fn snapshot(&self, nlb: &Nlb, view: &View) -> snapshot::Instance {
        let first = self.zones.first();
        let others = self.zones.iter().skip(1).flat_map(|zone| zone.public.into_iter().chain([zone.private]));
        let live = nlb.listeners_of(&self.id).filter(|listener| !listener.progress.is_deleted);
        snapshot::Instance {
            cloud: Cloud::AlibabaNlb,
            account: view.account.to_owned(),
            id: self.id.clone(),
            name: self.attributes.text("LoadBalancerName").to_owned(),
            description: String::new(),
            tags: self.tags.clone(),
            private_address: first.map(|zone| zone.private),
            public_address: first.and_then(|zone| zone.public),
            more_addresses: others.collect(),
            serving: true,
            attributes: self.attributes.0.clone(),
            listeners: live.map(|listener| listener.snapshot(self, nlb)).collect(),
            groups: nlb.groups_of(&self.id).map(Group::snapshot).collect(),
        }
    }
}

impl Listener {
    pub fn group_id(&self) -> &str {
        self.attributes.text("ServerGroupId")
    }

    pub fn is_range(&self) -> bool {
        self.ports.0 != self.ports.1
    }

    pub fn transport(&self) -> Protocol {
        if self.protocol == "UDP" { Protocol::Udp } else { Protocol::Tcp }
    }

    /// Of a range, the data plane serves the first port.
    pub fn backend(&self, member: &Member) -> Backend {
        let port = if self.is_range() { self.ports.0 } else { member.port };
        Backend { server_id: member.server_id.clone(), ip: member.ip, port, weight: member.weight }
    }

    /// Its attributes there include those of its group.
    fn snapshot(&self, instance: &Instance, nlb: &Nlb) -> snapshot::Listener {
        let group = nlb.groups.get(self.group_id());
        let mut attributes = group.map(|group| group.attributes.clone()).unwrap_or_default();
        attributes.0.retain(|name, _| !["Protocol", "ServerGroupName"].contains(&name.as_str()));
        attributes.0.extend(self.attributes.0.clone());
        attributes.set("ListenerProtocol", &self.protocol);
        attributes.set("EndPort", self.ports.1.to_string());
        attributes.set(
            "AdditionalCertificateIds",
            self.more_certificates.iter().cloned().collect::<Vec<_>>().join(","),
        );
        snapshot::Listener {
            protocol: self.transport(),
            port: self.ports.0,
            running: self.is_running,
            description: self.attributes.text("ListenerDescription").to_owned(),
            tags: self.tags.clone(),
            attributes: attributes.0,
            group_id: group.map(|group| group.id.clone()),
            backends: group
                .iter()
                .flat_map(|group| &group.members)
                .map(|member| self.backend(member))
                .collect(),
            access: nlb.access(instance, self),
            health_check: group.and_then(Group::health_check),
        }
    }
}

impl Group {
    pub fn health_check(&self) -> Option<HealthCheck> {
        let number = |field: &str| self.attributes.parsed::<u32>(&format!("HealthCheck.{field}"));
        let check = HealthCheck {
            interval_seconds: number("HealthCheckInterval")?,
            timeout_seconds: number("HealthCheckConnectTimeout")?,
            healthy_threshold: number("HealthyThreshold")?,
            unhealthy_threshold: number("UnhealthyThreshold")?,
            port: self.attributes.parsed("HealthCheck.HealthCheckConnectPort").filter(|port| *port != 0),
        };
        self.attributes.is("HealthCheck.HealthCheckEnabled", "true").then_some(check)
    }

    pub fn snapshot(&self) -> snapshot::Group {
        let member = |member: &Member| snapshot::Member {
            server_id: member.server_id.clone(),
            ip: member.ip,
            port: Some(member.port),
            weight: member.weight,
            description: member.description.clone(),
        };
        snapshot::Group {
            id: self.id.clone(),
            name: self.attributes.text("ServerGroupName").to_owned(),
            description: String::new(),
            tags: self.tags.clone(),
            attributes: self.attributes.0.clone(),
            members: self.members.iter().map(member).collect(),
        }
    }
}
