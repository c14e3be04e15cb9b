//! The members of a group: reading a batch, and the rules for joining.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::groups::already_exists;
use super::state::{Group, Instance, Member, ServerType, no_instance};
use super::{Slb, refused};
use crate::kit::{Context, Params, Result, Rule, Text};
use crate::{Quota, Switch};

/// The rule for group names and member descriptions.
pub(super) fn label(cx: &Context) -> Rule {
    Text::of(1, if cx.is_on(Switch::SlbLongNames) { 256 } else { 80 }, "-/._").rule()
}

/// One item of a `BackendServers` parameter.
pub(super) struct Entry {
    server_type: ServerType,
    server_id: String,
    ip: Option<IpAddr>,
    port: u16,
    weight: Option<u32>,
    description: Option<String>,
}

impl Entry {
    /// The vendor's controller writes the keys in lower case, and adds stray ones.
    pub fn list(name: &str, params: &Params, cx: &Context) -> Result<Vec<Self>> {
        let fields = ["ServerId", "ServerIp", "Port", "Weight", "Type", "Description"];
        let items = params.lax_json_objects(name, cx.members_per_call(20), &fields)?;
        items.iter().map(|item| Self::read(item, cx)).collect()
    }

    fn read(item: &Params, cx: &Context) -> Result<Self> {
        Ok(Self {
            server_type: match item.get("Type") {
                None | Some("ecs") => ServerType::Ecs,
                Some("eni") => ServerType::Eni,
                Some("eci") => ServerType::Eci,
                Some(_) => return Err(item.invalid("Type", "one of ecs, eni, eci")),
            },
            server_id: item.required("ServerId")?.to_owned(),
            ip: item.parsed("ServerIp", "an IP address")?,
            port: item.port("Port")?,
            weight: item.number("Weight", 0..=100)?,
            description: item.checked("Description", label(cx))?.map(str::to_owned),
        })
    }

    fn names(&self, member: &Member) -> bool {
        (&self.server_id, self.port) == (&member.server_id, member.port)
            && (member.server_type == ServerType::Ecs || self.ip.is_none_or(|ip| ip == member.ip))
    }

    /// Looks the server up in the inventory.
    fn resolve(&self, instance: &Instance, cx: &Context) -> Result<Member> {
        let unknown =
            || refused("InvalidServerId.NotFound", format!("The server {} does not exist.", self.server_id));
        let no_address =
            || refused("ObtainIpFail", format!("Cannot obtain the address of {}.", self.server_id));
        let (ip, vpc) = if self.server_type == ServerType::Ecs {
            let server = cx.inventory.server(&self.server_id).ok_or_else(unknown)?;
            server.running.then_some((server.ip, &server.vpc)).ok_or_else(no_address)?
        } else {
            let mut addresses =
                cx.inventory.pod_enis.iter().filter(|eni| eni.id == self.server_id).peekable();
            addresses.peek().ok_or_else(unknown)?;
            let eni = addresses.find(|eni| self.ip.is_none_or(|ip| ip == eni.ip)).ok_or_else(no_address)?;
            (eni.ip, &eni.vpc)
        };
        cx.vpc(vpc).filter(|vpc| vpc.region == instance.region()).ok_or_else(unknown)?;
        if instance.attributes.is("NetworkType", "vpc") && !instance.attributes.is("VpcId", vpc) {
            return Err(refused(
                "NetworkConflict",
                format!("The server {} is in another VPC.", self.server_id),
            ));
        }
        Ok(Member {
            server_type: self.server_type,
            server_id: self.server_id.clone(),
            ip,
            vpc: vpc.clone(),
            port: self.port,
            weight: self.weight.unwrap_or(100),
            description: self.description.clone().unwrap_or_default(),
        })
    }
}

/// Adds to a draft of a group. After an error, the draft holds the entries before the bad one.
pub(super) fn add(
    group: &mut Group,
    entries: &[Entry],
    instance_id: &str,
    slb: &Slb,
    cx: &Context,
) -> Result<()> {
    let instance = slb.instances.get(instance_id).ok_or_else(|| no_instance(cx))?;
    let id = group.id.clone();
    for entry in entries {
        let member = entry.resolve(instance, cx)?;
        if group.members.iter().any(|present| entry.names(present) && present.ip == member.ip) {
            if cx.is_on(Switch::SlbReaddingMemberFails) {
                return Err(already_exists());
            }
            continue;
        }
        let in_instance = || members_outside(&id, instance).chain(&group.members).chain([&member]);
        if in_instance().next().is_some_and(|first| first.vpc != member.vpc) {
            return Err(refused("InvalidBackendServers.Inconsistent", "All servers must be in one VPC."));
        }
        let backends = if cx.is_on(Switch::SlbQuotaCountsServers) {
            in_instance().map(|member| (&member.server_id, member.ip)).collect::<BTreeSet<_>>().len()
        } else {
            in_instance().count()
        };
        if cx.exceeds(Quota::BackendsPerInstance, 200, backends) {
            return Err(refused(
                "InstanceBackendServerNumberOverLimit",
                "The instance has too many backends.",
            ));
        }
        if member.server_type == ServerType::Ecs
            && let Some(limit) = cx.settings.quota(Quota::AttachmentsPerServer, Some(50))
        {
            let everywhere =
                slb.instances.iter().flat_map(|any| members_outside(&id, any)).chain(&group.members);
            if everywhere.filter(|other| other.server_id == member.server_id).count() >= limit {
                let message = format!("The server {} is attached too many times.", member.server_id);
                return Err(refused("BackendServerAttachedNumberOverLimit", message));
            }
        }
        group.members.push(member);
    }
    Ok(())
}

fn members_outside<'a>(group_id: &'a str, instance: &'a Instance) -> impl Iterator<Item = &'a Member> {
    instance.groups.values().filter(move |group| group.id != group_id).flat_map(|group| &group.members)
}

/// Entries that are not members are skipped.
pub(super) fn remove(group: &mut Group, entries: &[Entry]) {
    group.members.retain(|member| !entries.iter().any(|entry| entry.names(member)));
}

pub(super) fn edit(group: &mut Group, entries: &[Entry], cx: &Context) -> Result<()> {
    for entry in entries {
        let Some(member) = group.members.iter_mut().find(|member| entry.names(member)) else {
            if cx.is_on(Switch::SlbEditingAbsentMemberFails) {
                return Err(refused(
                    "InvalidServerId.NotFound",
                    format!("{} is not a member.", entry.server_id),
                ));
            }
            continue;
        };
        member.weight = entry.weight.unwrap_or(member.weight);
        if let Some(description) = &entry.description {
            member.description.clone_from(description);
        }
    }
    Ok(())
}
