//! Edge EIPs. An ELB's own reads do not show its EIP.

use std::collections::BTreeSet;

use fairlead_cloud_client::{poll, wire::Params};
use fairlead_model::{
    Address, AddressId, CloudResult, Effect, Fault, Instance, InstanceId, NewAddress, Options, Owner,
    OwnerTag, Ownership, options::Part,
};

use super::{
    Elb,
    api::{BIND_EIP, CREATE_EIP, DELETE_EIP, LIST_EIPS, MODIFY_EIP, UNBIND_EIP},
    apply::unless_gone,
    options::{SITE, TABLE},
    wire,
};

/// What an ELB is to an EIP.
const INSTANCE_TYPE: &str = "SlbInstance";

fn allocation(id: &AddressId) -> Params {
    Params::new().set("AllocationId", id)
}

impl Elb {
    /// A crash can leave an EIP unbound, so ours are looked for by name. The instance's own owner tag is
    /// among those names, since it may be that of an earlier owner.
    pub(super) async fn addresses_of(
        &self,
        instance_tag: OwnerTag,
        instance: Option<&Instance>,
    ) -> CloudResult<Vec<Address>> {
        let owner_tags: BTreeSet<_> =
            instance.and_then(|it| it.ownership.owner_tag()).into_iter().chain([instance_tag]).collect();
        let mut found: Vec<wire::Eip> = Vec::new();
        for owner_tag in owner_tags
            .into_iter()
            .filter(|owner_tag| *owner_tag == instance_tag || instance_tag.succeeds(*owner_tag))
        {
            let named: Vec<wire::Eip> = self.all(LIST_EIPS, Params::new().set("EipName", owner_tag)).await?;
            found.extend(named.into_iter().filter(|eip| self.ownership(eip).is(owner_tag)));
        }
        if let Some(Instance { id, .. }) = instance
            && !found.iter().any(|eip| eip.fields.get("InstanceId").as_deref() == Some(id.as_str()))
        {
            let filter =
                Params::new().set("AssociatedInstanceId", id).set("AssociatedInstanceType", INSTANCE_TYPE);
            found.extend(self.all(LIST_EIPS, filter).await?);
        }
        found.iter().map(|eip| self.settled(eip)).collect()
    }

    pub(super) async fn all_addresses(&self) -> CloudResult<Vec<Address>> {
        let eips: Vec<wire::Eip> = self.all(LIST_EIPS, Params::new()).await?;
        Ok(eips.iter().filter_map(|eip| self.at_rest(eip)).collect())
    }

    pub(super) async fn address(&self, id: &AddressId) -> CloudResult<Option<Address>> {
        self.eip(id).await?.map(|eip| self.settled(&eip)).transpose()
    }

    fn settled(&self, eip: &wire::Eip) -> CloudResult<Address> {
        self.at_rest(eip)
            .ok_or_else(|| LIST_EIPS.error(Fault::Busy, "Changing", format!("{} is changing", eip.id)))
    }

    fn ownership(&self, eip: &wire::Eip) -> Ownership {
        self.owner_tags.named(&eip.fields.get("Name").unwrap_or_default())
    }

    /// `None` in the middle of a change.
    fn at_rest(&self, eip: &wire::Eip) -> Option<Address> {
        let field =
            |name: &str| eip.fields.get(if name == "InstanceChargeType" { "ChargeType" } else { name });
        Some(Address {
            id: eip.id.clone(),
            ownership: self.ownership(eip),
            ip: field("IpAddress")?.parse().ok()?,
            bound_to: match field("Status")?.to_lowercase().as_str() {
                "available" => None,
                "inuse" => Some(field("InstanceId")?.into()),
                _ => return None,
            },
            unusable: None,
            delete_locked: false,
            options: TABLE.observe(Part::Address, field),
        })
    }

    async fn eip(&self, id: &AddressId) -> CloudResult<Option<wire::Eip>> {
        let fetch = |ids: Vec<AddressId>| async move {
            let ids: Vec<_> = ids.iter().map(AddressId::as_str).collect();
            let eips: Vec<wire::Eip> =
                self.all(LIST_EIPS, Params::new().set("AllocationId", ids.join(","))).await?;
            Ok(eips.into_iter().map(|eip| (eip.id.clone(), eip)).collect())
        };
        self.eip_reads.get(id.clone(), fetch).await
    }

    async fn wait_until_bound(&self, id: &AddressId, to: Option<&InstanceId>) -> CloudResult<Address> {
        let look = || async {
            let address = self.eip(id).await?.and_then(|eip| self.at_rest(&eip));
            Ok(address.filter(|address| address.bound_to.as_ref() == to))
        };
        poll(&format!("{id} to be {}", if to.is_some() { "bound" } else { "free" }), look).await
    }

    pub(super) async fn create_eip(&self, instance: &Instance, new: &NewAddress) -> CloudResult<Effect> {
        let params = Params::new()
            .maybe("EnsRegionId", instance.options.get(SITE))
            .all(TABLE.fields(Part::Address, &new.options))
            .set("Name", new.owner_tag)
            .set("ClientToken", &new.token);
        let made: wire::Eip = self.api.call(CREATE_EIP, &params).await?;
        self.wait_until_bound(&made.id, None).await.map(Effect::Address)
    }

    pub(super) async fn update_eip(&self, id: &AddressId, changes: &Options) -> CloudResult<()> {
        self.api.write(MODIFY_EIP, &allocation(id).all(TABLE.fields(Part::Address, changes))).await
    }

    pub(super) async fn set_eip_owner(
        &self,
        id: &AddressId,
        ownership: &Ownership,
        by: &Owner,
    ) -> CloudResult<()> {
        self.api
            .write(
                MODIFY_EIP,
                &allocation(id).set("Name", self.owner_tags.rename(id.as_str(), ownership, by)),
            )
            .await
    }

    pub(super) async fn bind_eip(&self, id: &AddressId, instance: &InstanceId) -> CloudResult<()> {
        let params = allocation(id).set("InstanceId", instance).set("InstanceType", INSTANCE_TYPE);
        self.api.write(BIND_EIP, &params).await?;
        self.wait_until_bound(id, Some(instance)).await.map(drop)
    }

    pub(super) async fn unbind_eip(&self, id: &AddressId) -> CloudResult<()> {
        self.api.write(UNBIND_EIP, &allocation(id)).await?;
        self.wait_until_bound(id, None).await.map(drop)
    }

    pub(super) async fn delete_eip(&self, id: &AddressId) -> CloudResult<()> {
        unless_gone(self.api.write(DELETE_EIP, &Params::new().set("InstanceId", id)).await)?;
        poll(&format!("{id} to go"), || async { Ok(self.eip(id).await?.is_none().then_some(())) }).await
    }
}
