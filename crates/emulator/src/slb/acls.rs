//! Access control lists.

use std::collections::BTreeMap;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::state::{Instance, Listener};
use super::tags::{self, TagFilter};
use super::{Region, Slb, done, refused};
use crate::kit::wire::{array, merge};
use crate::kit::{Action, ApiError, Context, Params, Reply, Result, Rule, Text, View};
use crate::snapshot::{self, Access, Fields};
use crate::{Cloud, Quota};

pub(super) const ACTIONS: &[Action<Slb>] = &[
    Action::write(
        "CreateAccessControlList",
        "AclName AddressIPVersion ResourceGroupId Tag.N.Key Tag.N.Value",
        create,
    ),
    Action::read(
        "DescribeAccessControlLists",
        "AclName AddressIPVersion Tag.N.Key Tag.N.Value PageNumber PageSize",
        list,
    ),
    Action::read("DescribeAccessControlListAttribute", "AclId Page PageSize", describe),
    Action::write("AddAccessControlListEntry", "AclId AclEntrys", add_entries),
    Action::write("RemoveAccessControlListEntry", "AclId AclEntrys", remove_entries),
    Action::write("SetAccessControlListAttribute", "AclId AclName", rename),
    Action::write("DeleteAccessControlList", "AclId", delete),
];

#[derive(Serialize, Deserialize)]
pub(super) struct Acl {
    pub id: String,
    pub region: String,
    pub tags: Fields,
    name: String,
    ip_version: String,
    resource_group: String,
    created: Timestamp,
    /// Comments, by CIDR block.
    entries: Fields,
}

impl Acl {
    pub fn snapshot(&self, view: &View) -> snapshot::Acl {
        snapshot::Acl {
            cloud: Cloud::AlibabaSlb,
            account: view.account.to_owned(),
            id: self.id.clone(),
            name: self.name.clone(),
            description: String::new(),
            tags: self.tags.clone(),
            entries: self.entries.keys().cloned().collect(),
        }
    }

    fn heading(&self) -> Value {
        json!({
            "AclId": self.id, "AclName": self.name, "AddressIPVersion": self.ip_version, "CreateTime": self.created,
            "ResourceGroupId": self.resource_group, "Tags": {"Tag": tags::to_json(&self.tags)},
        })
    }
}

/// An empty whitelist admits everyone.
pub(super) fn access(acls: &BTreeMap<String, Acl>, listener: &Listener) -> Access {
    let bound = listener.acl_ids().filter_map(|id| acls.get(id));
    let blocks: Vec<_> = bound.flat_map(|acl| acl.entries.keys().cloned()).collect();
    match listener.attributes.text("AclType") {
        _ if blocks.is_empty() => Access::Everyone,
        "white" => Access::Only(blocks),
        _ => Access::AllBut(blocks),
    }
}

pub(super) fn check_binding(slb: &Slb, instance: &Instance, listener: &Listener, cx: &Context) -> Result<()> {
    for id in listener.acl_ids() {
        let acl = slb.acls.get(id).filter(|acl| acl.region == instance.region()).ok_or_else(no_acl)?;
        if !instance.attributes.is("AddressIPVersion", &acl.ip_version) {
            return Err(refused("InvalidParameter", "The ACL and the instance have different IP versions."));
        }
        let is_other = |(owner, user): &(&Instance, &Listener)| {
            owner.id != instance.id || !user.matches(Some(listener.protocol), Some(listener.port))
        };
        if cx.exceeds(Quota::ListenersPerAcl, 50, users(slb, id).filter(is_other).count() + 1) {
            return Err(refused("AclListenerNumberOverLimit", "The ACL is bound to too many listeners."));
        }
    }
    Ok(())
}

pub(super) fn no_acl() -> ApiError {
    refused("AclNotExist", "The specified ACL does not exist.")
}

pub(super) fn in_region<'a>(slb: &'a Slb, region: Region<'a>) -> impl Iterator<Item = &'a Acl> {
    slb.acls.values().filter(move |acl| region.holds(&acl.region))
}

fn users<'a>(slb: &'a Slb, id: &'a str) -> impl Iterator<Item = (&'a Instance, &'a Listener)> {
    let all = slb.instances.iter().flat_map(|instance| instance.listeners.iter().map(move |l| (instance, l)));
    all.filter(move |(_, listener)| listener.acl_ids().any(|bound| bound == id))
}

fn find<'a>(slb: &'a mut Slb, params: &Params, cx: &Context) -> Result<&'a mut Acl> {
    let region = Region::of(params, cx)?;
    slb.acls.get_mut(params.required("AclId")?).filter(|acl| region.holds(&acl.region)).ok_or_else(no_acl)
}

fn unused_name<'a>(slb: &Slb, params: &'a Params, region: Region<'_>) -> Result<&'a str> {
    let name = params.required_checked("AclName", Text::of(1, 80, ".-/_").rule())?;
    if in_region(slb, region).any(|other| other.name == name) {
        return Err(refused("AclNameExist", "The region already has an ACL of this name."));
    }
    Ok(name)
}

fn rename(slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    let name = unused_name(slb, params, Region::of(params, cx)?)?;
    find(slb, params, cx)?.name = name.to_owned();
    done()
}

fn create(slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    let region = Region::of(params, cx)?;
    let name = unused_name(slb, params, region)?;
    if cx.exceeds(Quota::Acls, 50, in_region(slb, region).count() + 1) {
        return Err(refused("AclNumberOverLimit", "The region has too many ACLs."));
    }
    let acl = Acl {
        region: region.name(cx),
        tags: tags::of_new_resource(params, cx)?,
        name: name.to_owned(),
        ip_version: params
            .checked("AddressIPVersion", Rule::OneOf(&["ipv4", "ipv6"]))?
            .unwrap_or("ipv4")
            .to_owned(),
        resource_group: params.get("ResourceGroupId").unwrap_or("rg-default").to_owned(),
        created: cx.timestamp(),
        entries: Fields::new(),
        id: cx.new_id("acl-"),
    };
    let reply = json!({"AclId": acl.id});
    slb.acls.insert(acl.id.clone(), acl);
    Ok(reply)
}

/// The name filter matches any part of a name.
fn list(slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    let tag_filter = TagFilter::flattened(params, cx)?;
    let matching = in_region(slb, Region::of(params, cx)?).filter(|acl| {
        acl.name.contains(params.get("AclName").unwrap_or_default())
            && params.admits("AddressIPVersion", &acl.ip_version)
            && tag_filter.admits(&acl.tags)
    });
    let page = params.page(matching, 10, 1..=50)?;
    let entries = array(page.items.iter().map(|acl| acl.heading()));
    Ok(page.around(json!({"Acls": {"Acl": entries}, "Count": page.items.len()})))
}

/// The entries are paged, by `Page` and not `PageNumber`.
fn describe(slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    let page: usize = params.number("Page", 1..=1_000_000)?.unwrap_or(1);
    let size = params.number("PageSize", 1..=50)?.unwrap_or(10);
    let acl = find(slb, params, cx)?;
    let entries = acl.entries.iter().skip((page - 1) * size).take(size);
    let entries = entries.map(|(block, comment)| json!({"AclEntryIP": block, "AclEntryComment": comment}));
    let contents = json!({"AclEntrys": {"AclEntry": array(entries)}, "TotalAclEntry": acl.entries.len()});
    let reply = merge(acl.heading(), contents);
    let listeners = users(slb, params.required("AclId")?).map(|(instance, listener)| {
        json!({
            "LoadBalancerId": instance.id, "ListenerPort": listener.port, "Protocol": listener.protocol,
            "AclType": listener.attributes.text("AclType"),
        })
    });
    Ok(merge(reply, json!({"RelatedListeners": {"RelatedListener": array(listeners)}})))
}

fn entries(acl: &Acl, params: &Params) -> Result<Vec<(String, String)>> {
    let read = |item: &Params| {
        let expected = format!("an {} CIDR block", acl.ip_version);
        let block: IpNet = item.parsed("entry", &expected)?.ok_or_else(|| item.missing("entry"))?;
        if block.addr().is_ipv4() != (acl.ip_version == "ipv4") {
            return Err(item.invalid("entry", expected));
        }
        Ok((block.to_string(), item.get("comment").unwrap_or_default().to_owned()))
    };
    let items = params.json_objects("AclEntrys", 50, &["entry", "comment"])?;
    params.non_empty("AclEntrys", items)?.iter().map(read).collect()
}

/// An entry that is there already stays as it is.
fn add_entries(slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    let acl = find(slb, params, cx)?;
    let all: Fields = entries(acl, params)?.into_iter().chain(acl.entries.clone()).collect();
    if cx.exceeds(Quota::EntriesPerAcl, 300, all.len()) {
        return Err(refused("AclEntryNumberOverLimit", "The ACL has too many entries."));
    }
    acl.entries = all;
    done()
}

fn remove_entries(slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    let acl = find(slb, params, cx)?;
    for (block, _) in entries(acl, params)? {
        acl.entries.remove(&block);
    }
    done()
}

fn delete(slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    let id = find(slb, params, cx)?.id.clone();
    if users(slb, &id).next().is_some() {
        return Err(refused("AclInUsed", "A listener still uses the ACL."));
    }
    slb.acls.remove(&id);
    done()
}
