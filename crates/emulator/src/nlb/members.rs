//! The members of a server group.

use std::net::IpAddr;

use serde_json::json;

use super::state::{Group, Member, Progress};
use super::{DESCRIPTION, Nlb, choice, not_found, over_quota, page, refused};
use crate::kit::{Action, Context, Deadline, Params, Reply, Result};
use crate::{Quota, Switch};

pub(super) const QUOTA: &str = "nlb_quota_loadbalancer_noeci_servers_num";

const WITH_WEIGHTS: &str = "ServerGroupId Servers.N.ServerType Servers.N.ServerId Servers.N.ServerIp Servers.N.Port Servers.N.Weight Servers.N.Description";

pub(super) const ACTIONS: &[Action<Nlb>] = &[
    Action::write("AddServersToServerGroup", WITH_WEIGHTS, |nlb, params, cx| {
        each(nlb, "AddServersToServerGroup", params, cx, add)
    })
    .rate(200, 60),
    Action::write("UpdateServerGroupServersAttribute", WITH_WEIGHTS, |nlb, params, cx| {
        each(nlb, "UpdateServerGroupServersAttribute", params, cx, edit)
    }),
    Action::write(
        "RemoveServersFromServerGroup",
        "ServerGroupId Servers.N.ServerType Servers.N.ServerId Servers.N.ServerIp Servers.N.Port",
        |nlb, params, cx| each(nlb, "RemoveServersFromServerGroup", params, cx, remove),
    )
    .rate(200, 60),
    Action::read("ListServerGroupServers", "ServerGroupId MaxResults NextToken", list),
];

/// One item of `Servers`.
struct Entry<'a> {
    kind: &'static str,
    server_id: &'a str,
    ip: Option<IpAddr>,
    port: u16,
    weight: Option<u32>,
    description: Option<&'a str>,
    /// When its job ends.
    until: Deadline,
}

impl<'a> Entry<'a> {
    fn read(item: &'a Params, until: Deadline) -> Result<Self> {
        Ok(Self {
            kind: choice(item, "ServerType", &["Ecs", "Eni", "Eci", "Ip"])?
                .ok_or_else(|| item.missing("ServerType"))?,
            server_id: item.required("ServerId")?,
            ip: item.parsed("ServerIp", "an IP address")?,
            port: item.number("Port", 0..=u16::MAX)?.unwrap_or(0),
            weight: item.number("Weight", 0..=100)?,
            description: item.checked("Description", DESCRIPTION)?,
            until,
        })
    }

    fn position(&self, group: &Group) -> Result<usize> {
        let is_it = |it: &Member| {
            (it.kind.as_str(), it.server_id.as_str(), it.port) == (self.kind, self.server_id, self.port)
                && self.ip.is_none_or(|ip| ip == it.ip)
        };
        group.members.iter().position(is_it).ok_or_else(|| not_found("BackendServer"))
    }

    /// Looks the server up in the inventory.
    fn address(&self, group: &Group, cx: &Context) -> Result<IpAddr> {
        let found = match self.kind {
            "Ip" => {
                return self
                    .server_id
                    .parse()
                    .map_err(|_| refused("MissingParam.IP", "The ID must be an address."));
            }
            "Ecs" => cx.inventory.server(self.server_id).map(|server| (server.ip, &server.vpc)),
            _ => {
                let mut addresses = cx.inventory.pod_enis.iter().filter(|eni| eni.id == self.server_id);
                addresses.find(|eni| self.ip.is_none_or(|ip| ip == eni.ip)).map(|eni| (eni.ip, &eni.vpc))
            }
        };
        match found.ok_or_else(|| not_found(self.kind))? {
            (ip, vpc) if group.attributes.is("VpcId", vpc) => Ok(ip),
            _ => Err(refused("Mismatch.VpcId", format!("{} is in another VPC.", self.server_id))),
        }
    }
}

type Edit = fn(&Nlb, &mut Group, &Entry, &Context) -> Result<()>;

fn each(nlb: &mut Nlb, action: &str, params: &Params, cx: &mut Context, edit: Edit) -> Reply {
    let items = params.non_empty("Servers", params.objects("Servers", cx.members_per_call(200))?)?;
    nlb.job(action, cx, |nlb, until, cx| {
        let mut group = nlb.idle_group(params, cx)?;
        let (before, reply) = (group.members.len(), json!({"ServerGroupId": group.id}));
        let outcome = items.iter().try_for_each(|item| edit(nlb, &mut group, &Entry::read(item, until)?, cx));
        if outcome.is_ok() || (cx.is_on(Switch::NlbPartialBatches) && group.members.len() > before) {
            nlb.store_group(group, until, cx);
        }
        outcome.map(|()| reply)
    })
}

fn add(nlb: &Nlb, group: &mut Group, entry: &Entry, cx: &Context) -> Result<()> {
    let is = |field, value| group.attributes.is(field, value);
    if (entry.kind == "Ip") != is("ServerGroupType", "Ip") {
        return Err(refused("Mismatch.ServerType", "The server is of another type than its group."));
    } else if (entry.port == 0) != is("AnyPortEnabled", "true") {
        return Err(refused(
            "IllegalParam.RSPortConflictWithServerGroup",
            "The port does not fit the group.",
        ));
    } else if entry.position(group).is_ok() {
        return Err(refused("DuplicatedParam.Server", format!("{} is a member already.", entry.server_id)));
    }
    let ip = entry.address(group, cx)?;
    if ip.is_ipv6() && !is("AddressIPVersion", "DualStack") {
        return Err(refused("OperationDenied.ServerGroupNotSupportIpv6", "The group takes no IPv6 address."));
    }
    if cx.settings.quota(Quota::BackendsPerInstance, Some(400)).is_some() {
        let elsewhere =
            |id| nlb.groups_of(id).filter(|it| it.id != group.id).map(|it| it.members.len()).sum::<usize>();
        let fullest = nlb.users_of(&group.id).into_iter().map(elsewhere).max().unwrap_or_default();
        if cx.exceeds(Quota::BackendsPerInstance, 400, fullest + group.members.len() + 1) {
            return Err(over_quota(QUOTA));
        }
    }
    group.members.push(Member {
        kind: entry.kind.to_owned(),
        server_id: entry.server_id.to_owned(),
        ip,
        port: entry.port,
        weight: entry.weight.unwrap_or(100),
        description: entry.description.unwrap_or_default().to_owned(),
        progress: Progress::new("Adding", entry.until),
    });
    Ok(())
}

fn edit(_: &Nlb, group: &mut Group, entry: &Entry, _: &Context) -> Result<()> {
    let position = entry.position(group)?;
    let member = &mut group.members[position];
    member.weight = entry.weight.unwrap_or(member.weight);
    if let Some(description) = entry.description {
        description.clone_into(&mut member.description);
    }
    member.progress = Progress::new("Configuring", entry.until);
    Ok(())
}

fn remove(_: &Nlb, group: &mut Group, entry: &Entry, _: &Context) -> Result<()> {
    group.members.remove(entry.position(group)?);
    Ok(())
}

fn list(nlb: &mut Nlb, params: &Params, cx: &mut Context) -> Reply {
    let group = nlb.find_group(params)?;
    page(params, "Servers", 100, &group.members, |member| {
        let shows_ip = member.kind != "Ecs" || cx.is_on(Switch::NlbEcsMembersShowIp);
        json!({
            "ServerGroupId": group.id, "ServerType": member.kind, "ServerId": member.server_id,
            "ServerIp": if shows_ip { member.ip.to_string() } else { String::new() },
            "Port": member.port, "Weight": member.weight, "Description": member.description,
            "Status": member.progress.status("Available", cx),
        })
    })
}
