//! Creates, edits, tags and deletes instances.

use std::collections::BTreeSet;

use fairlead_cloud_client::{poll, wire::Params};
use fairlead_model::{
    CloudResult, Effect, Exposure, Fault, Instance, InstanceId, InstanceState, NewInstance, Options, Owner,
    Ownership, Tags,
    options::{Part, items},
};

use super::{
    Nlb,
    api::{
        ATTACH_PACKAGE, CREATE_INSTANCE, DELETE_INSTANCE, DETACH_PACKAGE, DISABLE_IPV6_INTERNET,
        ENABLE_IPV6_INTERNET, JOIN_SECURITY_GROUPS, LEAVE_SECURITY_GROUPS, TAG, UPDATE_ADDRESS_TYPE,
        UPDATE_INSTANCE, UPDATE_PROTECTION, UPDATE_ZONES,
    },
    apply::{Tagged, with_token},
    options::{CROSS_ZONE, IPV6_EXPOSURE, PACKAGE, SECURITY_GROUPS, with_options},
    wire, zones,
};
use crate::ack::{
    is, may_lift_protection,
    options::{DELETE_PROTECTION, MODIFICATION_PROTECTION, NAME, RESOURCE_GROUP},
    protection_reason,
    tags::{self, with_owner_tags},
};

impl Nlb {
    /// The options that the create call does not take are left to the next plan.
    pub(super) async fn create_instance(&self, new: &NewInstance, by: &Owner) -> CloudResult<Effect> {
        let ownership = Ownership::Fairlead(new.owner_tag);
        let mut options = new.options.clone();
        options
            .retain(|name, value| !value.is_empty() && ![CROSS_ZONE, IPV6_EXPOSURE].contains(&name.as_str()));
        options.entry(NAME.into()).or_insert_with(|| tags::default_name(new.owner_tag, by));
        if let Some(group) = &self.resource_group {
            options.entry(RESOURCE_GROUP.into()).or_insert_with(|| group.clone());
        }
        let zones = match options.get(zones::OPTION) {
            Some(zones) => zones.clone(),
            None => self.default_zones().await?,
        };

        let mut own_tags = self.owner_tags.listed(&ownership);
        own_tags.extend(self.owner_tags.vendor_tags(new.owner_tag, by));
        let params = zones::with_zones(with_options(self.params(), Part::Instance, &options), &zones)
            .set("AddressType", address_type(new.exposure))
            .set("VpcId", &self.network.vpc_id)
            .maybe("ModificationProtectionConfig.Reason", protection_reason(&options))
            .tags("Tag", &with_owner_tags(CREATE_INSTANCE, &new.tags, own_tags)?);
        let created = self
            .api
            .post::<wire::NewLoadBalancer>(CREATE_INSTANCE, &Params::new(), &with_token(params, &new.token))
            .await;
        if created.as_ref().is_err_and(|error| error.fault == Fault::Refused) {
            // One of the vSwitches may have filled up.
            self.default_zones.lock().await.take();
        }
        let id = created?.id;
        // The ID must not be lost to a failed look, so the core is left to go on waiting.
        let pending =
            || Instance { id: id.clone(), ownership, state: InstanceState::Pending, ..Instance::default() };
        Ok(Effect::Instance(Box::new(self.settled(&id).await.unwrap_or_else(|_| pending()))))
    }

    async fn settled(&self, id: &InstanceId) -> CloudResult<Instance> {
        let look = || async { Ok(self.summary(id).await?.filter(|it| it.state != InstanceState::Pending)) };
        poll(&format!("instance {id}"), look).await
    }

    pub(super) async fn update_instance(
        &self,
        instance: &Instance,
        changes: &Options,
        by: &Owner,
    ) -> CloudResult<Effect> {
        let id = &instance.id;
        // These keep clients out, so a refusal of another option must not hold them up.
        if let Some(wanted) = changes.get(SECURITY_GROUPS) {
            self.set_security_groups(instance, wanted).await?;
        }
        self.update_attributes(instance, changes, by).await?;
        if changes.contains_key(DELETE_PROTECTION) || changes.contains_key(MODIFICATION_PROTECTION) {
            self.update_protection(instance, changes).await?;
        }
        if let Some(package) = changes.get(PACKAGE) {
            let old = instance.options.get(PACKAGE).map(|old| (DETACH_PACKAGE, old));
            for (action, package) in
                old.into_iter().chain([(ATTACH_PACKAGE, package)]).filter(|(_, it)| !it.is_empty())
            {
                self.write(action, &self.about(id).set("BandwidthPackageId", package)).await?;
            }
        }
        if let Some(exposure) = changes.get(IPV6_EXPOSURE) {
            let action = if exposure == "internet" { ENABLE_IPV6_INTERNET } else { DISABLE_IPV6_INTERNET };
            self.write(action, &self.about(id)).await?;
        }
        if let Some(zones) = changes.get(zones::OPTION) {
            self.write(UPDATE_ZONES, &zones::with_zones(self.about(id), zones)).await?;
        }
        if [SECURITY_GROUPS, IPV6_EXPOSURE, zones::OPTION].iter().all(|name| !changes.contains_key(*name)) {
            return Ok(Effect::AsPlanned);
        }
        let mut now = self.with_new_addresses(instance).await?;
        now.options.extend(changes.clone());
        Ok(Effect::Instance(Box::new(now)))
    }

    /// The cloud buys or releases an EIP for each zone, and points the host name at the new addresses.
    pub(super) async fn set_exposure(&self, instance: &Instance, exposure: Exposure) -> CloudResult<Effect> {
        self.write(UPDATE_ADDRESS_TYPE, &self.about(&instance.id).set("AddressType", address_type(exposure)))
            .await?;
        Ok(Effect::Instance(Box::new(self.with_new_addresses(instance).await?)))
    }

    /// Only the cloud knows the addresses and the security groups that the instance has after an edit.
    async fn with_new_addresses(&self, instance: &Instance) -> CloudResult<Instance> {
        let Instance { public, private, exposure, zones, security_groups, .. } =
            self.settled(&instance.id).await?;
        Ok(Instance { public, private, exposure, zones, security_groups, ..instance.clone() })
    }

    async fn update_attributes(&self, instance: &Instance, changes: &Options, by: &Owner) -> CloudResult<()> {
        let mut changes = changes.clone();
        changes.retain(|name, _| [NAME, CROSS_ZONE].contains(&name.as_str()));
        if is(&changes, NAME, "") {
            changes.remove(NAME);
            // Only an instance that we made has a name to go back to.
            changes
                .extend(instance.ownership.owner_tag().map(|tag| (NAME.into(), tags::default_name(tag, by))));
        }
        if changes.is_empty() {
            return Ok(());
        }
        self.write(UPDATE_INSTANCE, &with_options(self.about(&instance.id), Part::Instance, &changes)).await
    }

    /// One call sets both protections, so the one that does not change is sent as it is.
    async fn update_protection(&self, instance: &Instance, changes: &Options) -> CloudResult<()> {
        let mut options = instance.options.clone();
        options.extend(changes.clone());
        let params = self
            .about(&instance.id)
            .set("DeletionProtectionEnabled", is(&options, DELETE_PROTECTION, "on"))
            .maybe("ModificationProtectionStatus", options.get(MODIFICATION_PROTECTION))
            .maybe("ModificationProtectionReason", protection_reason(&options));
        self.write(UPDATE_PROTECTION, &params).await
    }

    /// The new ones come first, so that the instance is never without.
    async fn set_security_groups(&self, instance: &Instance, wanted: &str) -> CloudResult<()> {
        let wanted: BTreeSet<_> = items(wanted).collect();
        let actual = items(instance.options.get(SECURITY_GROUPS).map_or("", String::as_str)).collect();
        for (action, ids) in
            [(JOIN_SECURITY_GROUPS, &wanted - &actual), (LEAVE_SECURITY_GROUPS, &actual - &wanted)]
        {
            if !ids.is_empty() {
                self.write(action, &self.about(&instance.id).list("SecurityGroupIds", ids)).await?;
            }
        }
        Ok(())
    }

    /// Removal comes first, to make room.
    pub(super) async fn tag_instance(
        &self,
        id: &InstanceId,
        set: &Tags,
        remove: &BTreeSet<String>,
    ) -> CloudResult<()> {
        let set = with_owner_tags(TAG, set, Tags::new())?;
        self.untag(Tagged::Instance(id), &remove.iter().map(String::as_str).collect::<Vec<_>>()).await?;
        self.tag(Tagged::Instance(id), &set).await
    }

    pub(super) async fn set_instance_owner(
        &self,
        id: &InstanceId,
        ownership: &Ownership,
        by: &Owner,
    ) -> CloudResult<()> {
        if matches!(ownership, Ownership::Retained { .. }) {
            self.untag(Tagged::Instance(id), &[tags::VENDOR_OWNER, tags::VENDOR_CLUSTER]).await?;
        }
        let vendors = ownership.owner_tag().map(|owner_tag| self.owner_tags.vendor_tags(owner_tag, by));
        self.set_owner(Tagged::Instance(id), ownership, vendors.unwrap_or_default()).await
    }

    /// `options` are the Service's, and tell whether a delete protection is ours to lift.
    pub(super) async fn delete_instance(&self, instance: &Instance, options: &Options) -> CloudResult<()> {
        if is(&instance.options, DELETE_PROTECTION, "on") {
            may_lift_protection(DELETE_INSTANCE, &instance.id, options)?;
            self.update_protection(instance, &[(DELETE_PROTECTION.into(), "off".into())].into()).await?;
        }
        self.write(DELETE_INSTANCE, &self.about(&instance.id)).await
    }
}

fn address_type(exposure: Exposure) -> &'static str {
    if exposure == Exposure::Private { "Intranet" } else { "Internet" }
}
