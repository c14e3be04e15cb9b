//! EIPs. The address is also the ID, and each change takes a while.

use std::net::IpAddr;

use fairlead_cloud_client::poll;
use fairlead_model::{
    Address, AddressId, CloudResult, Digest, Effect, Fault, Instance, InstanceId, NewAddress, Observed,
    Options, Owner, OwnerTag, Ownership, Tags, options::Part,
};
use serde_json::{Value, json};

use crate::{
    calls::{BIND_EIP, CREATE_EIP, LIST_EIPS, RELEASE_EIP, RESIZE_EIP, UNBIND_EIP},
    faults::unless_gone,
    options::{BANDWIDTH, BILLING_METHOD, EIP_NAME, NAME, PAYMENT_TIMING, PREPAID, RESERVATION, TABLE},
    owner_tags,
    provider::Baidu,
    tags::Resource,
    wire::{CreatedEip, Eip, tag_list},
};

impl Eip {
    fn is_changing(&self) -> bool {
        ["creating", "binding", "unbinding", "updating"]
            .iter()
            .any(|word| self.status.eq_ignore_ascii_case(word))
    }

    fn bound_to(&self) -> Option<&InstanceId> {
        let bound = self.status.eq_ignore_ascii_case("binded") || !self.instance_id.as_str().is_empty();
        bound.then_some(&self.instance_id)
    }
}

impl Baidu {
    pub async fn eip(&self, id: &AddressId) -> CloudResult<Option<Eip>> {
        let eips = self.listed(&self.eips, LIST_EIPS, Some(("eip", id.as_str()))).await?;
        let ip = id.as_str().parse().ok();
        Ok(eips.iter().find(|eip| Some(eip.ip) == ip).cloned())
    }

    pub async fn relevant_addresses(
        &self,
        instance_tag: OwnerTag,
        instance: Option<&Instance>,
        requested: Option<IpAddr>,
    ) -> CloudResult<Vec<Address>> {
        let relevant = |eip: &&Eip| {
            let ownership = self.cluster.ownership(&eip.tags);
            ownership.was_retained_from(instance_tag)
                || ownership.owner_tag().is_some_and(|tag| tag == instance_tag || instance_tag.succeeds(tag))
                || instance.is_some_and(|instance| eip.instance_id == instance.id)
                || requested == Some(eip.ip)
        };
        let read = |eip: &Eip| {
            let mut address = self.settled(eip)?;
            // The EIP of a share group or a pool has no tag of CCE's after a release, but its name is ours.
            // After a restore, that name has the UID of an earlier owner.
            let named = eip.name.as_deref().and_then(Ownership::parse).and_then(|it| it.owner_tag());
            if let Some(named) = named.filter(|it| *it == instance_tag || instance_tag.succeeds(*it))
                && address.ownership == Ownership::Nobody
            {
                address.ownership = Ownership::Untagged(named);
            }
            Ok(address)
        };
        self.listed(&self.eips, LIST_EIPS, None).await?.iter().filter(relevant).map(read).collect()
    }

    pub async fn all_addresses(&self) -> CloudResult<Vec<Address>> {
        Ok(self
            .listed(&self.eips, LIST_EIPS, None)
            .await?
            .iter()
            .filter_map(|eip| self.settled(eip).ok())
            .collect())
    }

    pub fn settled(&self, eip: &Eip) -> CloudResult<Address> {
        if eip.is_changing() {
            return Err(LIST_EIPS.action.error(
                Fault::Busy,
                "EipBusy",
                format!("EIP {} is {}", eip.ip, eip.status),
            ));
        }
        Ok(self.address(eip))
    }

    fn address(&self, eip: &Eip) -> Address {
        Address {
            id: eip.ip.to_string().into(),
            ownership: self.cluster.ownership(&eip.tags),
            ip: eip.ip,
            bound_to: eip.bound_to().cloned(),
            unusable: Some(eip.status.to_ascii_lowercase())
                .filter(|status| ["paused", "unavailable"].contains(&&**status)),
            delete_locked: eip.delete_protect,
            options: TABLE.observe(Part::Address, |field| match field {
                "name" => eip.name.clone(),
                "paymentTiming" => eip.payment_timing.clone(),
                "billingMethod" => eip.billing_method.clone(),
                "bandwidthInMbps" => eip.bandwidth_in_mbps.map(|mbps| mbps.to_string()),
                _ => None,
            }),
        }
    }

    async fn await_eip(&self, id: &AddressId, done: impl Fn(&Eip) -> bool) -> CloudResult<Eip> {
        let look = || async { Ok(self.eip(id).await?.filter(|eip| !eip.is_changing() && done(eip))) };
        poll(&format!("EIP {id}"), look).await
    }

    pub async fn create_address(&self, new: &NewAddress, instance: &Instance) -> CloudResult<Effect> {
        owner_tags::refuse_reserved(new.tags.keys())?;
        let mut tags = new.tags.clone();
        owner_tags::owner_tag(&mut tags, &Ownership::Fairlead(new.owner_tag));
        let name = new.options.get(EIP_NAME).or(instance.options.get(NAME).filter(|name| !name.is_empty()));
        let name = name.cloned().unwrap_or_else(|| new.owner_tag.to_string());
        let body = json!({
            "name": name,
            "bandwidthInMbps": number(&new.options, BANDWIDTH),
            "billing": billing(&new.options),
            "tags": tag_list(&tags),
        });
        // The BLB can be renamed, and a token must not come again with another name.
        let token = format!("{}{}", new.token, Digest::of(&[&name]));
        let (body, token) = self.in_resource_group(body, token);
        let created: CreatedEip = self.api.call(CREATE_EIP).token(token).body(&body).fetch().await?;
        let eip = self.await_eip(&created.eip.to_string().into(), |_| true).await?;
        Ok(Effect::Address(self.address(&eip)))
    }

    /// The bandwidth is the only option that can change.
    pub async fn resize_address(&self, id: &AddressId, changes: &Options) -> CloudResult<()> {
        let Some(mbps) = number(changes, BANDWIDTH) else { return Ok(()) };
        self.api.call(RESIZE_EIP).on(id.as_str()).body(&json!({ "newBandwidthInMbps": mbps })).send().await?;
        self.await_eip(id, |eip| eip.bandwidth_in_mbps == Some(mbps)).await.map(drop)
    }

    pub async fn set_address_owner(
        &self,
        id: &AddressId,
        ownership: &Ownership,
        by: &Owner,
        observed: &Observed,
    ) -> CloudResult<()> {
        let from = observed.address(id).map_or(&Ownership::Nobody, |address| &address.ownership);
        let edit = |tags: &mut Tags| self.cluster.set_address_owner(tags, from, ownership, by);
        self.hand_over(Resource::Eip(id), from, edit, observed).await.map(drop)
    }

    pub async fn bind_address(&self, id: &AddressId, blb: &InstanceId) -> CloudResult<()> {
        let body = json!({ "instanceType": "BLB", "instanceId": blb });
        self.api.await_turn(blb.as_str()).await;
        self.api.call(BIND_EIP).on(id.as_str()).body(&body).send().await?;
        self.await_eip(id, |eip| eip.bound_to() == Some(blb)).await.map(drop)
    }

    pub async fn unbind_address(&self, id: &AddressId, instance: &Instance) -> CloudResult<()> {
        self.api.call(UNBIND_EIP).on(id.as_str()).send().await?;
        self.await_eip(id, |eip| eip.bound_to() != Some(&instance.id)).await.map(drop)
    }

    pub async fn delete_address(
        &self,
        id: &AddressId,
        owner_tag: OwnerTag,
        by: &Owner,
        observed: &Observed,
    ) -> CloudResult<()> {
        let timing = observed.address(id).and_then(|address| address.options.get(PAYMENT_TIMING));
        // It cannot be released before it expires, which can be years away.
        if timing.is_some_and(|timing| timing == PREPAID) {
            return self.set_address_owner(id, &owner_tag.retained(by), by, observed).await;
        }
        self.api.call(RELEASE_EIP).on(id.as_str()).send().await.or_else(unless_gone)?;
        let mut tags = Tags::new();
        owner_tags::owner_tag(&mut tags, &Ownership::Fairlead(owner_tag));
        self.forget_tags(Resource::Eip(id), &tags, &Tags::new(), observed).await
    }
}

fn number(options: &Options, name: &str) -> Option<u32> {
    options.get(name)?.parse().ok()
}

fn billing(options: &Options) -> Value {
    let timing = options.get(PAYMENT_TIMING);
    match number(options, RESERVATION) {
        Some(months) => json!({
            "paymentTiming": timing,
            "reservation": { "reservationLength": months, "reservationTimeUnit": "Month" },
        }),
        None => json!({ "paymentTiming": timing, "billingMethod": options.get(BILLING_METHOD) }),
    }
}
