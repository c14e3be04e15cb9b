//! Creates, edits, tags and deletes instances.

use std::collections::BTreeSet;

use fairlead_cloud_client::wire::Params;
use fairlead_model::{
    CloudResult, Digest, Effect, Exposure, Fault, Instance, InstanceId, NewInstance, Options, Owner,
    Ownership, Tags, options::Part,
};

use super::{
    Slb,
    api::{
        CREATE_INSTANCE, DELETE_INSTANCE, SET_DELETE_PROTECTION, SET_MODIFICATION_PROTECTION, SET_NAME, TAG,
        VSWITCH_FULL,
    },
    billing::check_charge_type,
    observe::addressed,
    options::{
        CHARGE_TYPE, DELETE_PROTECTION, MODIFICATION_PROTECTION, NAME, NETWORK_TYPE, RESOURCE_GROUP, TABLE,
        VSWITCH,
    },
    owner_tags, wire,
};
use crate::ack::{is, may_lift_protection, protection_reason};

impl Slb {
    /// The request and the reply tell all there is to know, so nothing is read back.
    pub(super) async fn create_instance(&self, new: &NewInstance, by: &Owner) -> CloudResult<Effect> {
        let (ownership, private) = (Ownership::Fairlead(new.owner_tag), new.exposure == Exposure::Private);
        let mut options = new.options.clone();
        if options.get(NAME).is_none_or(String::is_empty) {
            options.insert(NAME.into(), owner_tags::default_name(new.owner_tag, by));
        }
        // The network type follows from the vSwitch.
        let classic = options.remove(NETWORK_TYPE).is_some_and(|network| network == "classic");
        if private {
            options.remove(CHARGE_TYPE);
        }
        let mut token = new.token.clone();
        if let Some(group) = self.resource_group.as_ref().filter(|_| !options.contains_key(RESOURCE_GROUP)) {
            options.insert(RESOURCE_GROUP.into(), group.clone());
            // The provider's project can be edited, and a token must not come again with another.
            token = Digest::of(&[&token, group]).to_string();
        }
        check_charge_type(CREATE_INSTANCE, &options)?;
        let mut own_tags = self.owner_tags.listed(&ownership);
        own_tags.extend(self.owner_tags.vendor_tags(new.owner_tag, by));
        let params = self
            .params()
            .all(TABLE.fields(Part::Instance, &options))
            .set("AddressType", if private { "intranet" } else { "internet" })
            .maybe("ModificationProtectionReason", protection_reason(&options))
            .tags("Tag", &owner_tags::with_owner_tags(CREATE_INSTANCE, &new.tags, own_tags)?);
        let created = if private && !classic {
            let named = options.get(VSWITCH).map(std::slice::from_ref);
            self.create_in_vpc(params, named.unwrap_or(&self.vswitches), &token).await?
        } else {
            self.api.call(CREATE_INSTANCE, &params.set("ClientToken", &token)).await?
        };
        options.extend(TABLE.observe(Part::Instance, |field| created.fields.get(field)));
        let instance =
            Instance { ownership, options, tags: new.tags.clone(), ..addressed(&created, private) };
        Ok(Effect::Instance(Box::new(instance)))
    }

    async fn create_in_vpc(
        &self,
        params: Params,
        vswitches: &[String],
        token: &str,
    ) -> CloudResult<wire::LoadBalancer> {
        let advice =
            format!("an intranet instance needs the provider's network.subnetIds, or {}", TABLE.key(VSWITCH));
        let mut full = CREATE_INSTANCE.error(Fault::Refused, "NoVSwitch", advice);
        for vswitch in vswitches {
            // A token is good for one set of parameters.
            let token = format!("{token}{}", Digest::of(&[vswitch]));
            let params = params
                .clone()
                .set("VpcId", &self.network.vpc_id)
                .set("VSwitchId", vswitch)
                .set("ClientToken", token);
            match self.api.call(CREATE_INSTANCE, &params).await {
                Err(error) if VSWITCH_FULL.contains(&error.code.as_str()) => full = error,
                outcome => return outcome,
            }
        }
        Err(full)
    }

    pub(super) async fn update_instance(
        &self,
        instance: &Instance,
        changes: &Options,
        by: &Owner,
    ) -> CloudResult<()> {
        let id = &instance.id;
        if let Some(protection) = changes.get(DELETE_PROTECTION) {
            self.set_delete_protection(id, protection).await?;
        }
        if let Some(protection) = changes.get(MODIFICATION_PROTECTION) {
            let params = self
                .about(id)
                .set("ModificationProtectionStatus", protection)
                .maybe("ModificationProtectionReason", protection_reason(changes));
            self.api.write(SET_MODIFICATION_PROTECTION, &params).await?;
        }
        let name = match changes.get(NAME) {
            // Only an instance that we made has a name to go back to.
            Some(name) if name.is_empty() => {
                instance.ownership.owner_tag().map(|owner_tag| owner_tags::default_name(owner_tag, by))
            }
            name => name.cloned(),
        };
        if let Some(name) = name {
            self.api.write(SET_NAME, &self.about(id).set("LoadBalancerName", name)).await?;
        }
        self.update_billing(instance, changes).await
    }

    async fn set_delete_protection(&self, id: &InstanceId, protection: &str) -> CloudResult<()> {
        self.api.write(SET_DELETE_PROTECTION, &self.about(id).set("DeleteProtection", protection)).await
    }

    /// Removal comes first, to make room.
    pub(super) async fn tag_instance(
        &self,
        id: &InstanceId,
        set: &Tags,
        remove: &BTreeSet<String>,
    ) -> CloudResult<()> {
        let set = owner_tags::with_owner_tags(TAG, set, Tags::new())?;
        let remove: Vec<_> = remove.iter().map(String::as_str).collect();
        self.untag(self.resource("instance", id), &remove).await?;
        self.tag(self.resource("instance", id), &set).await
    }

    pub(super) async fn set_instance_owner(
        &self,
        instance: &Instance,
        ownership: &Ownership,
        by: &Owner,
    ) -> CloudResult<()> {
        let resource = self.resource("instance", &instance.id);
        match (&instance.ownership, ownership) {
            (_, Ownership::Retained { .. }) => {
                self.untag(resource.clone(), &[owner_tags::VENDOR_OWNER, owner_tags::VENDOR_CLUSTER]).await?;
            }
            // The vendor's tags, if any, are those of an earlier Service.
            (Ownership::Fairlead(_) | Ownership::Retained { .. }, Ownership::Fairlead(owner_tag)) => {
                self.tag(resource.clone(), &self.owner_tags.vendor_tags(*owner_tag, by)).await?;
            }
            _ => {}
        }
        self.set_owner_in_tags(resource, ownership).await
    }

    /// `options` are the Service's, and tell whether a delete protection is ours to lift.
    pub(super) async fn delete_instance(&self, instance: &Instance, options: &Options) -> CloudResult<()> {
        let id = &instance.id;
        if is(&instance.options, DELETE_PROTECTION, "on") {
            may_lift_protection(DELETE_INSTANCE, id, options)?;
            self.set_delete_protection(id, "off").await?;
        }
        self.api.write(DELETE_INSTANCE, &self.about(id)).await
    }
}
