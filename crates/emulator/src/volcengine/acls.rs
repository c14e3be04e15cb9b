//! Access control lists.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::errors::{check_quota, conflict, not_found, refused};
use super::listeners::Listener;
use super::{Clb, DESCRIPTION, NAME, Record, Status, gateway, listing, listing_filter, modified, tags};
use crate::kit::{Action, Api, Attribute, Attributes, Context, Params, Reply, Result, Rule, Staged, Tables};
use crate::kit::{View, wire};
use crate::{Cloud, Quota, snapshot};

const ENTRIES_PER_CALL: usize = 20;
const MUTABLE: &[Attribute] =
    &[Attribute::new("AclName", NAME), Attribute::new("Description", DESCRIPTION).or("")];
const ATTRIBUTES: Tables = &[MUTABLE, &[Attribute::new("ProjectName", Rule::Any).or("default")]];

pub(super) const API: Api<Clb> = Api {
    name: "clb",
    common: "",
    actions: &[
        Action::write("CreateAcl", "Tags.N.Key Tags.N.Value", create).with(ATTRIBUTES),
        Action::write("AddAclEntries", "AclId AclEntries.N.Entry AclEntries.N.Description", add_entries),
        Action::write("RemoveAclEntries", "AclId Entries.N", remove_entries),
        Action::read(
            "DescribeAcls",
            "AclIds.N AclName ProjectName TagFilters.N.Key TagFilters.N.Values.N PageNumber PageSize",
            list,
        ),
        Action::read("DescribeAclAttributes", "AclId", describe),
        Action::write("ModifyAclAttributes", "AclId", modify).with(&[MUTABLE]),
        Action::write("DeleteAcl", "AclId", delete),
    ],
};

#[derive(Serialize, Deserialize)]
pub(super) struct Acl {
    pub record: Record,
    /// What the console makes is in every region.
    region: Option<String>,
    status: Staged<Status>,
    /// Descriptions by CIDR block.
    entries: BTreeMap<String, String>,
}

impl Acl {
    pub fn blocks(&self) -> impl Iterator<Item = String> {
        self.entries.keys().cloned()
    }

    pub fn snapshot(&self, view: &View) -> snapshot::Acl {
        snapshot::Acl {
            cloud: Cloud::VolcengineClb,
            account: view.account.to_owned(),
            id: self.record.id.clone(),
            name: self.record.text("AclName").to_owned(),
            description: self.record.text("Description").to_owned(),
            tags: self.record.tags.clone(),
            entries: self.blocks().collect(),
        }
    }

    fn is_visible(&self, cx: &Context) -> bool {
        self.region.as_deref().is_none_or(gateway::in_scope(cx))
    }

    fn check_is_idle(&self, cx: &Context) -> Result<()> {
        match self.status.at(cx.now) {
            status if status == Status::Active || cx.is_console() => Ok(()),
            status => {
                Err(refused("InvalidLoadBalancerOrAcl.UnSupportAction", format!("The ACL is {status:?}.")))
            }
        }
    }

    fn to_json(&self, more: Value, cx: &Context) -> Value {
        let state = json!({"Status": self.status.at(cx.now), "ServiceManaged": false});
        wire::merge(wire::merge(self.record.to_json("AclId", ATTRIBUTES), state), more)
    }
}

impl Clb {
    fn acl(&self, id: &str, cx: &Context) -> Result<&Acl> {
        self.acls.get(id).filter(|acl| acl.is_visible(cx)).ok_or_else(|| not_found("Acl", id))
    }

    pub(super) fn acl_mut(&mut self, id: &str, cx: &Context) -> Result<&mut Acl> {
        self.acls.get_mut(id).filter(|acl| acl.is_visible(cx)).ok_or_else(|| not_found("Acl", id))
    }

    fn acl_users(&self, id: &str) -> impl Iterator<Item = &Listener> {
        let listeners = self.instances.values().flat_map(super::Instance::live_listeners);
        listeners.filter(move |listener| listener.acl_ids.iter().any(|bound| bound == id))
    }

    pub(super) fn check_may_bind(&self, id: &str, listener: &Listener, cx: &Context) -> Result<()> {
        self.acl(id, cx)?.check_is_idle(cx)?;
        let others = self.acl_users(id).filter(|other| other.record.id != listener.record.id);
        check_quota(Quota::ListenersPerAcl, others.count() + 1, cx)
    }
}

fn create(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    let (attributes, tags) = (Attributes::create(params, ATTRIBUTES)?, tags::read(params, cx)?);
    check_quota(Quota::Acls, clb.acls.values().filter(|acl| acl.is_visible(cx)).count() + 1, cx)?;
    let acl = Acl {
        record: Record::new("acl-", attributes, tags, cx).named_by_id("AclName"),
        region: gateway::region(cx).map(str::to_owned),
        status: Staged::new(Status::Creating, cx.after(cx.settings.busy), Status::Active),
        entries: BTreeMap::new(),
    };
    let reply = json!({"AclId": acl.record.id});
    clb.acls.insert(acl.record.id.clone(), acl);
    Ok(reply)
}

/// Makes the whole change or none of it.
fn edit_entries(
    clb: &mut Clb,
    params: &Params,
    cx: &Context,
    change: impl FnOnce(&mut BTreeMap<String, String>) -> Result<()>,
) -> Reply {
    let acl = clb.acl_mut(params.required("AclId")?, cx)?;
    acl.check_is_idle(cx)?;
    let mut entries = acl.entries.clone();
    change(&mut entries)?;
    acl.entries = entries;
    acl.record.updated = cx.timestamp();
    acl.status = Staged::new(Status::Configuring, cx.after(cx.settings.busy), Status::Active);
    Ok(json!({}))
}

fn modify(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    let acl = clb.acl_mut(params.required("AclId")?, cx)?;
    acl.check_is_idle(cx)?;
    acl.record.attributes = modified(&acl.record.attributes, params, &[MUTABLE], cx)?;
    acl.record.updated = cx.timestamp();
    Ok(json!({}))
}

fn add_entries(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    edit_entries(clb, params, cx, |entries| {
        for entry in params.non_empty("AclEntries", params.objects("AclEntries", ENTRIES_PER_CALL)?)? {
            let block = entry.required_checked("Entry", Rule::CIDR)?;
            let description = entry.checked("Description", DESCRIPTION)?.unwrap_or_default();
            if entries.insert(block.to_owned(), description.to_owned()).is_some() {
                return Err(conflict("AclEntry", "The ACL has the entry already."));
            }
        }
        check_quota(Quota::EntriesPerAcl, entries.len(), cx)
    })
}

fn remove_entries(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    edit_entries(clb, params, cx, |entries| {
        for block in params.non_empty("Entries", params.list("Entries", ENTRIES_PER_CALL)?)? {
            entries.remove(block).ok_or_else(|| not_found("AclEntry", block))?;
        }
        Ok(())
    })
}

fn list(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    let is_listed = listing_filter(params, "Acl", 100, cx)?;
    let found = clb.acls.values().filter(|acl| {
        is_listed(&acl.record)
            && params.admits("ProjectName", acl.record.text("ProjectName"))
            && acl.is_visible(cx)
    });
    let summary = |acl: &&Acl| {
        let users: Value =
            clb.acl_users(&acl.record.id).map(|listener| listener.record.id.as_str()).collect();
        acl.to_json(json!({"AclEntryCount": acl.entries.len(), "Listeners": users}), cx)
    };
    listing("Acls", found, summary, params)
}

fn describe(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    let acl = clb.acl(params.required("AclId")?, cx)?;
    let entries = acl.entries.iter().map(|(block, text)| json!({"Entry": block, "Description": text}));
    let users = clb.acl_users(&acl.record.id).map(Listener::brief);
    let detail = json!({"AclEntries": entries.collect::<Value>(), "Listeners": users.collect::<Value>()});
    Ok(acl.to_json(detail, cx))
}

fn delete(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    let id = params.required("AclId")?;
    clb.acl(id, cx)?.check_is_idle(cx)?;
    if clb.acl_users(id).next().is_some() {
        return Err(refused("InvalidAcl.InUse", "A listener uses the ACL."));
    }
    clb.acls.remove(id);
    Ok(json!({}))
}
