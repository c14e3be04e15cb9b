//! The ACLs that enforce source ranges.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use fairlead_cloud_client::{
    poll,
    wire::{Params, unreadable},
};
use fairlead_model::{Acl, AclId, CloudResult, Effect, Fault, IpNet, Owner, Ownership, Tags};
use futures::future::try_join_all;

use crate::{
    Clb, api, owner_tags,
    wire::{self, Created},
};

impl Clb {
    /// All of the region's, without their entries. It holds few, so one list serves all who ask at once.
    pub(crate) async fn all_acls(&self) -> CloudResult<Vec<wire::Acl>> {
        let fetch = |_| async {
            Ok(BTreeMap::from([((), self.gateway.list::<wire::Acls>(api::LIST_ACLS, Params::new()).await?)]))
        };
        Ok(self.acl_reads.get((), fetch).await?.unwrap_or_default())
    }

    pub(crate) async fn acls_of(&self, owner: &Owner) -> CloudResult<Vec<Acl>> {
        let own = self.all_acls().await?.into_iter().filter_map(|acl| {
            let (ownership, _) = owner_tags::read_part(&acl.tags, &acl.name, &acl.description, &[owner]);
            (ownership.is(owner.owner_tag) || ownership.precedes(owner.owner_tag, owner))
                .then(|| self.acl(acl.id, ownership))
        });
        try_join_all(own).await
    }

    async fn acl(&self, id: AclId, ownership: Ownership) -> CloudResult<Acl> {
        let acl = self.describe_acl(&id).await?;
        let range = |wire::AclEntry { entry }: &_| {
            let range = entry.parse().or_else(|_| entry.parse::<IpAddr>().map(IpNet::from));
            range.map_err(|_| unreadable(api::DESCRIBE_ACL.action(), format!("{entry:?} is not a range")))
        };
        let ranges = acl.entries.iter().map(range).collect::<Result<_, _>>()?;
        Ok(Acl { id, ownership, ranges })
    }

    async fn describe_acl(&self, id: &AclId) -> CloudResult<wire::Acl> {
        self.gateway.call(api::DESCRIBE_ACL, Params::new().set("AclId", id)).await
    }

    pub(crate) async fn create_acl(&self, by: &Owner, tags: &Tags) -> CloudResult<Effect> {
        let params = self
            .tagged(by.owner_tag, None, tags)?
            .set("AclName", owner_tags::part_name(by, "sources"))
            .set("Description", by.owner_tag)
            .maybe("ProjectName", self.project.as_ref());
        let Created { id } = self.gateway.call(api::CREATE_ACL, params).await?;
        self.await_acl(&id.as_str().into()).await?;
        Ok(Effect::Named(id))
    }

    pub(crate) async fn add_ranges(&self, id: &AclId, ranges: &BTreeSet<IpNet>) -> CloudResult<()> {
        let entries: Vec<_> = ranges.iter().map(|range| Params::new().set("Entry", range)).collect();
        self.gateway
            .send(api::ADD_RANGES, Params::new().set("AclId", id).objects("AclEntries", entries))
            .await?;
        self.await_acl(id).await
    }

    pub(crate) async fn remove_ranges(&self, id: &AclId, ranges: &BTreeSet<IpNet>) -> CloudResult<()> {
        self.gateway.send(api::REMOVE_RANGES, Params::new().set("AclId", id).list("Entries", ranges)).await?;
        self.await_acl(id).await
    }

    /// No code is documented for a busy ACL, so a retry cannot stand in for this.
    async fn await_acl(&self, id: &AclId) -> CloudResult<()> {
        poll("the ACL", || async {
            match self.describe_acl(id).await {
                Ok(acl) => {
                    Ok((!matches!(acl.status.as_deref(), Some("Creating" | "Configuring"))).then_some(()))
                }
                Err(error) if error.fault == Fault::NotFound => Ok(None),
                Err(error) => Err(error),
            }
        })
        .await
    }
}
