//! Follows listeners through their policies to backends, for replies and for the snapshot.

use std::net::IpAddr;

use super::balancers::{Balancer, Status};
use super::groups::Group;
use super::listeners::Listener;
use super::members::Member;
use super::policies::Policy;
use super::ports::Port;
use crate::Cloud;
use crate::kit::View;
use crate::snapshot::{self, Access, Backend, Fields};

/// A policy, with what it connects.
pub(super) struct Route<'a> {
    pub listener: &'a Listener,
    pub policy: &'a Policy,
    pub group: &'a Group,
    /// Absent while an IP group lacks the protocol. Nothing is forwarded then.
    pub port: Option<&'a Port>,
}

impl Route<'_> {
    pub fn backend(&self, member: &Member) -> Option<Backend> {
        let port = self.port?.number.or(member.port)?;
        Some(Backend { server_id: member.server_id(), ip: member.ip, port, weight: member.weight })
    }
}

impl Balancer {
    /// In order of priority.
    pub(super) fn routes<'a>(&'a self, listener: &'a Listener) -> impl Iterator<Item = Route<'a>> {
        listener.policies.iter().filter_map(move |policy| {
            let group = self.groups.iter().find(|group| group.id == policy.group_id)?;
            Some(Route { listener, policy, group, port: group.ports.iter().find(|port| port.serves(policy)) })
        })
    }

    pub(super) fn snapshot(&self, public_address: Option<IpAddr>, view: &View) -> snapshot::Instance {
        snapshot::Instance {
            cloud: Cloud::BaiduBlb,
            account: view.account.to_owned(),
            id: self.id.clone(),
            name: self.attributes.text("name").to_owned(),
            description: self.attributes.text("desc").to_owned(),
            tags: self.tags.current().clone(),
            private_address: Some(self.address),
            more_addresses: Vec::new(),
            public_address,
            serving: self.status.at(view.now) != Status::Creating
                && self.status.finally() == Status::Available,
            attributes: self.attributes.0.clone(),
            listeners: self.listeners.iter().map(|listener| self.listener_snapshot(listener)).collect(),
            groups: self.groups.iter().map(group_snapshot).collect(),
        }
    }

    /// The data plane reads no HTTP, so only a policy that matches everything carries traffic. The
    /// attributes include the health fields of the port that it points at.
    fn listener_snapshot(&self, listener: &Listener) -> snapshot::Listener {
        let route = self.routes(listener).find(|route| route.policy.matches_everything());
        let port = route.as_ref().and_then(|route| route.port);
        let mut attributes = listener.attributes.clone();
        attributes.set("listenerType", listener.kind.name());
        attributes.0.extend(port.into_iter().flat_map(|port| port.health.0.clone()));
        let backends =
            route.iter().flat_map(|route| route.group.members.iter().filter_map(|m| route.backend(m)));
        snapshot::Listener {
            protocol: listener.kind.protocol(),
            port: listener.port,
            running: true,
            description: listener.attributes.text("description").to_owned(),
            tags: Fields::new(),
            attributes: attributes.0,
            group_id: route.as_ref().map(|route| route.group.id.clone()),
            backends: backends.collect(),
            access: Access::Everyone,
            health_check: port.and_then(Port::health_check),
        }
    }
}

/// The attribute `ports` reads `TCP:30080,UDP:30053` for a server group, and `TCP` for an IP group.
fn group_snapshot(group: &Group) -> snapshot::Group {
    let label = |port: &Port| match port.number {
        Some(number) => format!("{}:{number}", port.kind.name()),
        None => port.kind.name().to_owned(),
    };
    let mut attributes = group.attributes.clone();
    attributes.set("ports", group.ports.iter().map(label).collect::<Vec<_>>().join(","));
    let member = |member: &Member| snapshot::Member {
        server_id: member.server_id(),
        ip: member.ip,
        port: member.port,
        weight: member.weight,
        description: member.description.clone(),
    };
    snapshot::Group {
        id: group.id.clone(),
        name: group.attributes.text("name").to_owned(),
        description: group.attributes.text("desc").to_owned(),
        tags: Fields::new(),
        attributes: attributes.0,
        members: group.members.iter().map(member).collect(),
    }
}
