//! Creates, edits, marks and deletes instances.

use std::collections::BTreeSet;

use fairlead_cloud_client::wire::Params;
use fairlead_model::{
    Claimant, CloudResult, Digest, Effect, Exposure, Fault, Holder, Instance, InstanceId, NewInstance,
    Options, Tags, options::Part,
};

use super::{
    Slb,
    api::{
        CREATE_INSTANCE, DELETE_INSTANCE, SET_DELETE_PROTECTION, SET_MODIFICATION_PROTECTION, SET_NAME, TAG,
        VSWITCH_FULL,
    },
    apply::with_marks,
    marks,
    observe::addressed,
    options::{CHARGE_TYPE, DELETE_PROTECTION, MODIFICATION_PROTECTION, NAME, NETWORK_TYPE, TABLE, VSWITCH},
    rules::is,
    wire,
};

impl Slb {
    /// The request and the reply tell all there is to know, so nothing is read back.
    pub(super) async fn create_instance(&self, new: &NewInstance, by: &Claimant) -> CloudResult<Effect> {
        let (holder, private) = (Holder::Fairlead(new.mark), new.exposure == Exposure::Private);
        let mut options = new.options.clone();
        if options.get(NAME).is_none_or(String::is_empty) {
            options.insert(NAME.into(), marks::default_name(new.mark, by));
        }
        // The network type follows from the vSwitch.
        let classic = options.remove(NETWORK_TYPE).is_some_and(|network| network == "classic");
        if private {
            options.remove(CHARGE_TYPE);
        }
        let mut own_tags = self.marks.listed(&holder);
        own_tags.extend(self.marks.vendor_tags(new.mark, by));
        let params = self
            .params()
            .all(TABLE.fields(Part::Instance, &options))
            .set("AddressType", if private { "intranet" } else { "internet" })
            .maybe("ModificationProtectionReason", protection_reason(&options))
            .tags("Tag", &with_marks(CREATE_INSTANCE, &new.tags, own_tags)?);
        let created = if private && !classic {
            let named = options.get(VSWITCH).map(std::slice::from_ref);
            self.create_in_vpc(params, named.unwrap_or(&self.vswitches), &new.token).await?
        } else {
            self.api.call(CREATE_INSTANCE, &params.set("ClientToken", &new.token)).await?
        };
        options.extend(TABLE.observe(Part::Instance, |field| created.fields.get(field)));
        let instance = Instance { holder, options, tags: new.tags.clone(), ..addressed(&created, private) };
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
            let params =
                params.clone().set("VpcId", &self.vpc_id).set("VSwitchId", vswitch).set("ClientToken", token);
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
        by: &Claimant,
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
            Some(name) if name.is_empty() => instance.holder.mark().map(|mark| marks::default_name(mark, by)),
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
        let set = with_marks(TAG, set, Tags::new())?;
        let remove: Vec<_> = remove.iter().map(String::as_str).collect();
        self.untag(self.resource("instance", id), &remove).await?;
        self.tag(self.resource("instance", id), &set).await
    }

    pub(super) async fn mark_instance(
        &self,
        instance: &Instance,
        holder: &Holder,
        by: &Claimant,
    ) -> CloudResult<()> {
        let resource = self.resource("instance", &instance.id);
        match (&instance.holder, holder) {
            (_, Holder::Retained { .. }) => {
                self.untag(resource.clone(), &[marks::VENDOR_OWNER, marks::VENDOR_CLUSTER]).await?;
            }
            // The vendor's tags, if any, are those of an earlier Service.
            (Holder::Fairlead(_) | Holder::Retained { .. }, Holder::Fairlead(mark)) => {
                self.tag(resource.clone(), &self.marks.vendor_tags(*mark, by)).await?;
            }
            _ => {}
        }
        self.mark_listed(resource, holder).await
    }

    /// `options` are the Service's, and tell whether a delete protection is ours to lift.
    pub(super) async fn delete_instance(&self, instance: &Instance, options: &Options) -> CloudResult<()> {
        let id = &instance.id;
        if is(&instance.options, DELETE_PROTECTION, "on") {
            if is(options, DELETE_PROTECTION, "off") {
                let what = "has a delete protection that the Service did not ask for; turn it off, or set fairlead.dev/deletion-policy to retain";
                let message = format!("instance {id} {what}");
                return Err(DELETE_INSTANCE.error(Fault::Protected, "DeleteProtectionIsOn", message));
            }
            self.set_delete_protection(id, "off").await?;
        }
        self.api.write(DELETE_INSTANCE, &self.about(id)).await
    }
}

fn protection_reason(options: &Options) -> Option<&'static str> {
    is(options, MODIFICATION_PROTECTION, "ConsoleProtection").then_some(marks::PROTECTION_REASON)
}
