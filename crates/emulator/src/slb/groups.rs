//! Actions on VServer groups.

use serde_json::{Value, json};

use super::members::{self, Entry};
use super::state::{Group, Instance, Member, ServerType};
use super::tags::{self, TagFilter};
use super::{Region, Slb, done, refused, rules};
use crate::Switch;
use crate::kit::wire::{array, merge};
use crate::kit::{Action, ApiError, Context, Params, Reply, Result};

pub(super) const ACTIONS: &[Action<Slb>] = &[
    Action::write(
        "CreateVServerGroup",
        "LoadBalancerId VServerGroupName BackendServers Tag.N.Key Tag.N.Value",
        create,
    )
    .rate(90, 60),
    Action::read(
        "DescribeVServerGroups",
        "LoadBalancerId IncludeListener IncludeRule Tag.N.Key Tag.N.Value",
        list,
    ),
    Action::read("DescribeVServerGroupAttribute", "VServerGroupId", describe),
    Action::write("AddVServerGroupBackendServers", "VServerGroupId BackendServers", add),
    Action::write("RemoveVServerGroupBackendServers", "VServerGroupId BackendServers", remove),
    Action::write(
        "ModifyVServerGroupBackendServers",
        "VServerGroupId OldBackendServers NewBackendServers",
        swap,
    ),
    Action::write("SetVServerGroupAttribute", "VServerGroupId VServerGroupName BackendServers", set),
    Action::write("DeleteVServerGroup", "VServerGroupId", delete),
];

fn create(slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    let entries = Entry::list("BackendServers", params, cx)?;
    let tags = tags::of_new_resource(params, cx)?;
    let instance = slb.instances.for_write(params, cx)?;
    let (id, instance_id) = (cx.new_id("rsp-"), instance.id.clone());
    let name = new_name(instance, &id, params, cx)?.unwrap_or(&id).to_owned();
    let mut group = Group { id, name, created: cx.timestamp(), tags, members: Vec::new() };
    members::add(&mut group, &entries, &instance_id, slb, cx)?;
    store(group, &instance_id, slb, params, cx)
}

fn add(slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    let entries = params.non_empty("BackendServers", Entry::list("BackendServers", params, cx)?)?;
    let (instance_id, mut group) = draft(slb, params, cx)?;
    let before = group.members.len();
    match members::add(&mut group, &entries, &instance_id, slb, cx) {
        Ok(()) => store(group, &instance_id, slb, params, cx),
        Err(error) if cx.is_on(Switch::SlbPartialBatches) && group.members.len() > before => {
            store(group, &instance_id, slb, params, cx).and(Err(error))
        }
        Err(error) => Err(error),
    }
}

fn remove(slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    let entries = params.non_empty("BackendServers", Entry::list("BackendServers", params, cx)?)?;
    let (instance_id, mut group) = draft(slb, params, cx)?;
    members::remove(&mut group, &entries);
    store(group, &instance_id, slb, params, cx)
}

fn swap(slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    let (old, new) =
        (Entry::list("OldBackendServers", params, cx)?, Entry::list("NewBackendServers", params, cx)?);
    let (instance_id, mut group) = draft(slb, params, cx)?;
    members::remove(&mut group, &old);
    members::add(&mut group, &new, &instance_id, slb, cx)?;
    store(group, &instance_id, slb, params, cx)
}

fn set(slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    let entries = Entry::list("BackendServers", params, cx)?;
    let (instance_id, mut group) = draft(slb, params, cx)?;
    if let Some(name) = new_name(slb.instances.group(params, cx)?.0, &group.id, params, cx)? {
        name.clone_into(&mut group.name);
    }
    members::edit(&mut group, &entries, cx)?;
    let name = json!({"VServerGroupName": group.name});
    Ok(merge(store(group, &instance_id, slb, params, cx)?, name))
}

fn delete(slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    let (instance_id, Group { id, .. }) = draft(slb, params, cx)?;
    let instance = slb.instances.writable(&instance_id, Region::of(params, cx)?, cx)?;
    if instance.listeners.iter().any(|listener| listener.group_id() == Some(&id)) {
        return Err(refused("RspoolVipExist", "A listener still uses the VServer group."));
    }
    if rules::leading_to(instance, &id).next().is_some() {
        return Err(refused("RspoolRuleExist", "A forwarding rule still uses the VServer group."));
    }
    instance.groups.remove(&id);
    instance.reconfigured(cx);
    slb.instances.group_owners.remove(&id);
    done()
}

/// A copy of the group to work on, so that a call that fails half way changes nothing.
fn draft(slb: &Slb, params: &Params, cx: &Context) -> Result<(String, Group)> {
    slb.instances.group(params, cx).map(|(instance, group)| (instance.id.clone(), group.clone()))
}

fn store(group: Group, instance_id: &str, slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    let servers = array(group.members.iter().map(summary));
    let reply = json!({"VServerGroupId": group.id, "BackendServers": {"BackendServer": servers}});
    let instance = slb.instances.writable(instance_id, Region::of(params, cx)?, cx)?;
    let id = group.id.clone();
    instance.groups.insert(id.clone(), group);
    instance.reconfigured(cx);
    slb.instances.group_owners.insert(id, instance_id.to_owned());
    Ok(reply)
}

fn new_name<'a>(instance: &Instance, id: &str, params: &'a Params, cx: &Context) -> Result<Option<&'a str>> {
    let name = params.checked("VServerGroupName", members::label(cx))?;
    let is_taken = instance.groups.values().any(|other| other.id != id && Some(other.name.as_str()) == name);
    if is_taken && cx.is_on(Switch::SlbUniqueGroupNames) {
        return Err(already_exists());
    }
    Ok(name)
}

pub(super) fn already_exists() -> ApiError {
    refused("InvalidParameter", "The specified resource already exists.")
}

fn list(slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    let instance = slb.instances.for_read(params, cx)?;
    let tag_filter = TagFilter::flattened(params, cx)?;
    let with_listeners = params.flag("IncludeListener")?.unwrap_or_default();
    let with_rules = params.flag("IncludeRule")?.unwrap_or_default();
    let entry = |group: &Group| {
        let mut entry = merge(heading(group), json!({"ServerCount": group.members.len()}));
        if with_listeners {
            let users = instance.listeners.iter().filter(|listener| listener.group_id() == Some(&group.id));
            let users = users.map(|listener| json!({"Port": listener.port, "Protocol": listener.protocol}));
            entry["AssociatedObjects"]["Listeners"] = json!({"Listener": array(users)});
        }
        if with_rules {
            entry["AssociatedObjects"]["Rules"] =
                json!({"Rule": array(rules::leading_to(instance, &group.id).map(rules::heading))});
        }
        entry
    };
    let groups = instance.groups.values().filter(|group| tag_filter.admits(&group.tags));
    Ok(json!({"VServerGroups": {"VServerGroup": array(groups.map(entry))}}))
}

fn describe(slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    let (instance, group) = slb.instances.group(params, cx)?;
    let entry = |member: &Member| {
        let mut entry = merge(summary(member), json!({"Description": member.description}));
        if member.server_type != ServerType::Ecs || cx.is_on(Switch::SlbEcsMembersShowIp) {
            entry["ServerIp"] = json!(member.ip);
        }
        entry
    };
    let servers = array(group.members.iter().map(entry));
    Ok(merge(
        heading(group),
        json!({"LoadBalancerId": instance.id, "BackendServers": {"BackendServer": servers}}),
    ))
}

fn heading(group: &Group) -> Value {
    json!({
        "VServerGroupId": group.id, "VServerGroupName": group.name, "CreateTime": group.created,
        "Tags": {"Tag": tags::to_json(&group.tags)},
    })
}

/// What the replies to all writes have in common. None of them has `ServerIp`.
fn summary(member: &Member) -> Value {
    json!({"ServerId": member.server_id, "Port": member.port, "Weight": member.weight, "Type": member.server_type})
}
