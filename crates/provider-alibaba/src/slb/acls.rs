//! The ACLs that enforce source ranges.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use fairlead_cloud_client::wire::{Params, numbered_pages, pages, unreadable};
use fairlead_model::{
    Acl, AclId, CloudError, CloudResult, Effect, Instance, IpNet, Owner, OwnerTag, Ownership, Tags,
};
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::{
    Slb,
    api::{ADD_ACL_ENTRIES, CREATE_ACL, DESCRIBE_ACL, DESCRIBE_ACLS, REMOVE_ACL_ENTRIES},
    options::IP_VERSION,
    owner_tags, wire,
};

const PAGE_SIZE: usize = 50;

impl Slb {
    /// All of the region's, without their ranges. It holds few, so one list serves all who ask at once.
    pub(super) async fn all_acls(&self) -> CloudResult<Vec<Acl>> {
        let page = |number| async move {
            let params = self.params().set("PageNumber", number).set("PageSize", PAGE_SIZE);
            let page: wire::Acls = self.api.call(DESCRIBE_ACLS, &params).await?;
            let acl = |item: wire::Acl| {
                let ownership = owner_tags::acl_ownership(&wire::tags(&item.tags), &item.name);
                Acl { id: item.id, ownership, ranges: BTreeSet::new() }
            };
            Ok((page.acls.into_iter().map(acl).collect(), page.total_count))
        };
        let fetch = |_| async { Ok(BTreeMap::from([((), numbered_pages(DESCRIBE_ACLS, page).await?)])) };
        Ok(self.acl_reads.get((), fetch).await?.unwrap_or_default())
    }

    pub(super) async fn acls_of(&self, owner: OwnerTag) -> CloudResult<Vec<Acl>> {
        let is_its = |acl: &Acl| match acl.ownership {
            Ownership::Fairlead(owner_tag) | Ownership::Untagged(owner_tag) => {
                owner_tag == owner || owner.succeeds(owner_tag)
            }
            Ownership::Nobody | Ownership::Retained { .. } | Ownership::Vendor(_) => false,
        };
        try_join_all(self.all_acls().await?.into_iter().filter(is_its).map(|acl| self.with_ranges(acl))).await
    }

    async fn with_ranges(&self, acl: Acl) -> CloudResult<Acl> {
        let id = &acl.id;
        let page = |number: Option<String>| async move {
            let number = number.and_then(|number| number.parse().ok()).unwrap_or(1);
            let params = self.params().set("AclId", id).set("Page", number).set("PageSize", PAGE_SIZE);
            let page: wire::AclEntries =
                self.api.call(DESCRIBE_ACL, &params).await.map_err(CloudError::of_a_listed_part)?;
            let next = match page.total_acl_entry {
                Some(total) => number * PAGE_SIZE < total,
                None => page.acl_entrys.len() == PAGE_SIZE,
            };
            if page.acl_entrys.is_empty() && page.total_acl_entry.is_some_and(|total| total > 0) {
                return Err(unreadable(DESCRIBE_ACL, "the list is shorter than its count"));
            }
            Ok((page.acl_entrys, next.then(|| (number + 1).to_string())))
        };
        let range = |entry: &wire::AclEntry| {
            let range =
                entry.range.parse::<IpNet>().or_else(|_| entry.range.parse::<IpAddr>().map(IpNet::from));
            range.map_err(|_| unreadable(DESCRIBE_ACL, format!("{id} has an entry that is not a range")))
        };
        let ranges = pages(DESCRIBE_ACL, page).await?.iter().map(range).collect::<CloudResult<_>>()?;
        Ok(Acl { ranges, ..acl })
    }

    pub(super) async fn create_acl(
        &self,
        instance: &Instance,
        tags: &Tags,
        by: &Owner,
    ) -> CloudResult<Effect> {
        let tags = owner_tags::with_owner_tags(
            CREATE_ACL,
            tags,
            self.owner_tags.listed(&Ownership::Fairlead(by.owner_tag)),
        )?;
        let params = self
            .params()
            .set("AclName", owner_tags::acl_name(by.owner_tag))
            .maybe("AddressIPVersion", instance.options.get(IP_VERSION))
            .maybe("ResourceGroupId", self.resource_group.as_ref())
            .tags("Tag", &tags);
        let created: wire::Acl = self.api.call(CREATE_ACL, &params).await?;
        Ok(Effect::Named(created.id.to_string()))
    }

    pub(super) async fn add_ranges(&self, id: &AclId, ranges: &BTreeSet<IpNet>) -> CloudResult<()> {
        self.api.write(ADD_ACL_ENTRIES, &self.about_ranges(id, ranges)).await
    }

    pub(super) async fn remove_ranges(&self, id: &AclId, ranges: &BTreeSet<IpNet>) -> CloudResult<()> {
        match self.api.write(REMOVE_ACL_ENTRIES, &self.about_ranges(id, ranges)).await {
            // None of them is there any more.
            Err(error) if error.code == "AclEntryEmpty" => Ok(()),
            outcome => outcome,
        }
    }

    fn about_ranges(&self, id: &AclId, ranges: &BTreeSet<IpNet>) -> Params {
        let entries: Value = ranges.iter().map(|range| json!({"entry": range})).collect();
        self.params().set("AclId", id).set("AclEntrys", entries)
    }
}
