//! Server groups.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::errors::{check_quota, forbidden, not_found, refused};
use super::instances::Instance;
use super::members::{self, Member};
use super::tags;
use super::{Clb, DESCRIPTION, NAME, Record, check_name_is_free, listing, listing_filter, modified};
use crate::kit::{
    Action, Api, Attribute, Attributes, Context, Params, Reply, Result, Rule, Tables, View, wire,
};
use crate::{Quota, Switch, snapshot};

const MUTABLE: &[Attribute] =
    &[Attribute::new("ServerGroupName", NAME), Attribute::new("Description", DESCRIPTION).or("")];
const FIXED: &[Attribute] = &[
    Attribute::new("Type", Rule::OneOf(&["instance", "ip"])).or("instance"),
    Attribute::new("AddressIpVersion", Rule::OneOf(&["ipv4", "ipv6"])).or("ipv4"),
    Attribute::new("AnyPortEnabled", Rule::OneOf(&["off"])).or("off"),
];
const ALL: Tables = &[MUTABLE, FIXED];

pub(super) const API: Api<Clb> = Api {
    name: "clb",
    common: "",
    actions: &[
        Action::write("CreateServerGroup", "LoadBalancerId Tags.N.Key Tags.N.Value", create).with(&[
            MUTABLE,
            FIXED,
            members::NEW,
        ]),
        Action::read(
            "DescribeServerGroups",
            "LoadBalancerId ServerGroupIds.N ServerGroupName Type TagFilters.N.Key TagFilters.N.Values.N
             PageNumber PageSize",
            list,
        ),
        Action::read("DescribeServerGroupAttributes", "ServerGroupId", describe),
        Action::write(
            "ModifyServerGroupAttributes",
            "ServerGroupId Servers.N.ServerId Servers.N.Weight Servers.N.Port Servers.N.Description",
            modify,
        )
        .with(&[MUTABLE]),
        Action::write("DeleteServerGroup", "ServerGroupId", delete),
    ],
};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Group {
    pub record: Record,
    pub members: Vec<Member>,
}

impl Clb {
    /// The instance that has the group that `ServerGroupId` names, and the group's ID.
    fn group_owner<'p>(&mut self, params: &'p Params, cx: &Context) -> Result<(&mut Instance, &'p str)> {
        let id = params.required("ServerGroupId")?;
        let owner = self.visible_mut(cx).find(|lb| lb.groups.contains_key(id));
        Ok((owner.ok_or_else(|| not_found("ServerGroup", id))?, id))
    }

    /// That instance, if it takes writes, and a copy of the group to edit and [`Instance::store`].
    pub(super) fn group_draft(&mut self, params: &Params, cx: &Context) -> Result<(&mut Instance, Group)> {
        let (lb, id) = self.group_owner(params, cx)?;
        lb.check_writable(cx)?;
        let group = &lb.groups[id];
        let draft =
            Group { record: group.record.clone(), members: group.present(&cx.view()).cloned().collect() };
        Ok((lb, draft))
    }
}

impl Instance {
    pub(super) fn store(&mut self, mut group: Group, cx: &mut Context) {
        group.record.updated = cx.timestamp();
        self.groups.insert(group.record.id.clone(), group);
        self.reconfigure(cx);
    }

    pub(super) fn other_groups<'a>(&'a self, group: &'a Group) -> impl Iterator<Item = &'a Group> {
        self.groups.values().filter(|other| other.record.id != group.record.id)
    }

    fn check_group_name(&self, group: &Group, params: &Params, cx: &Context) -> Result<()> {
        check_name_is_free("ServerGroupName", params, self.other_groups(group).map(|other| &other.record), cx)
    }
}

impl Group {
    /// The members that the cloud has not dropped by itself.
    pub fn present(&self, view: &View) -> impl Iterator<Item = &Member> {
        let drops = view.settings.is_on(Switch::ClbDropsReleasedMembers);
        self.members.iter().filter(move |member| !drops || member.locate(view.inventory).is_ok())
    }

    pub fn snapshot(&self, view: &View) -> snapshot::Group {
        snapshot::Group {
            id: self.record.id.clone(),
            name: self.record.text("ServerGroupName").to_owned(),
            description: self.record.text("Description").to_owned(),
            tags: self.record.tags.clone(),
            attributes: self.record.attributes.0.clone(),
            members: self.present(view).map(Member::snapshot).collect(),
        }
    }
}

fn create(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    let lb = clb.named(params, cx)?;
    lb.check_writable(cx)?;
    let attributes = Attributes::create(params, ALL)?;
    if attributes.is("Type", "ip") && !cx.is_console() && !cx.is_on(Switch::ClbIpGroupsAllowed) {
        return Err(forbidden("The account may not use server groups of type ip."));
    }
    if attributes.is("AddressIpVersion", "ipv6") && lb.placement.ipv6.is_none() {
        return Err(refused("InvalidLoadBalancer.UnSupportAction", "The instance is not dual stack."));
    }
    check_quota(Quota::GroupsPerInstance, lb.groups.len() + 1, cx)?;
    let record = Record::new("rsp-", attributes, tags::read(params, cx)?, cx).named_by_id("ServerGroupName");
    let mut group = Group { record, members: Vec::new() };
    lb.check_group_name(&group, params, cx)?;
    for entry in members::entries(params, cx)? {
        members::admit(lb, &mut group, &entry, cx)?;
    }
    let reply = json!({"ServerGroupId": group.record.id});
    lb.store(group, cx);
    Ok(reply)
}

fn list(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    let is_listed = listing_filter(params, "ServerGroup", 100, cx)?;
    let all = clb.listed(params, cx).into_iter().flat_map(|lb| lb.groups.values()).map(|group| &group.record);
    let found = all.filter(|record| is_listed(record) && params.admits("Type", record.text("Type")));
    listing("ServerGroups", found, |record| record.to_json("ServerGroupId", ALL), params)
}

fn describe(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    let (lb, id) = clb.group_owner(params, cx)?;
    let group = &lb.groups[id];
    let users = lb.live_listeners().filter(|listener| listener.group_id() == id);
    let detail = json!({
        "ServerGroupId": id, "LoadBalancerId": lb.record.id, "Tags": tags::to_json(&group.record.tags),
        "Listeners": users.map(|listener| listener.record.id.as_str()).collect::<Value>(),
        "Servers": group.present(&cx.view()).map(|member| json!(member)).collect::<Value>(),
    });
    Ok(wire::merge(detail, group.record.attributes.to_json(ALL)))
}

fn modify(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    let (lb, mut group) = clb.group_draft(params, cx)?;
    group.record.attributes = modified(&group.record.attributes, params, &[MUTABLE], cx)?;
    lb.check_group_name(&group, params, cx)?;
    for entry in members::entries(params, cx)? {
        members::edit(&mut group, &entry, cx)?;
    }
    lb.store(group, cx);
    Ok(json!({}))
}

fn delete(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    let (lb, id) = clb.group_owner(params, cx)?;
    lb.check_writable(cx)?;
    if lb.live_listeners().any(|listener| listener.group_id() == id) {
        return Err(refused("InvalidServerGroupListener.InUse", "A listener uses the server group."));
    }
    if lb.live_listeners().flat_map(|listener| &listener.rules).any(|rule| rule.group_id == id) {
        return Err(refused("InvalidServerGroupRule.InUse", "A forwarding rule uses the server group."));
    }
    lb.groups.remove(id);
    lb.reconfigure(cx);
    Ok(json!({}))
}
