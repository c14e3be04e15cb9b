//! Creates, edits and deletes instances.

use fairlead_cloud_client::{poll, wire::Params};
use fairlead_model::{
    CloudResult, Digest, Effect, Exposure, Fault, Instance, InstanceId, InstanceState, NewInstance, Options,
    Owner, Tags, options::Part,
};

use crate::{
    Clb, api,
    options::{BILLING, BY_USAGE, EIP_FIELDS, NAME, PACKAGE, SPEC, SUBNET, TABLE},
    owner_tags,
    rules::is,
    wire::Ordered,
};

impl Clb {
    pub(crate) async fn create_instance(&self, by: &Owner, new: &NewInstance) -> CloudResult<Effect> {
        let action = api::CREATE_INSTANCE.action();
        let subnet = new.options.get(SUBNET).or(self.default_subnet.as_ref()).ok_or_else(|| {
            let message = format!("set {}, or network.subnetIds on the provider", TABLE.key(SUBNET));
            action.error(Fault::Refused, "NoSubnet", message)
        })?;
        let name =
            new.options.get(NAME).cloned().unwrap_or_else(|| owner_tags::instance_name(by, new.owner_tag));
        let applies = |(field, value): &(&str, &str)| {
            !value.is_empty() && (new.exposure == Exposure::Public || !field.starts_with(EIP_FIELDS))
        };
        // The provider's project can be edited, and a token must not come again with another.
        let token = match &self.project {
            Some(project) => Digest::of(&[&new.token, project]).to_string(),
            None => new.token.clone(),
        };
        let params = self
            .tagged(new.owner_tag, None, &new.tags)?
            .all(TABLE.fields(Part::Instance, &new.options).filter(applies))
            .set("RegionId", &self.gateway.region)
            .set("Type", new.exposure.name())
            .set("VpcId", &self.vpc)
            .set("SubnetId", subnet)
            .set("LoadBalancerName", name)
            .maybe("ProjectName", self.project.as_ref())
            .set("ClientToken", token);
        let Some(id) = self.gateway.call::<Ordered>(api::CREATE_INSTANCE, params).await?.id else {
            return Err(action.error(
                Fault::Conflict,
                "Replayed",
                "the token was answered without an instance",
            ));
        };
        let id = id.into();
        let mut instance = self
            .await_summary("the new instance", &id, |summary| summary.state != InstanceState::Pending)
            .await?;
        if !instance.ownership.is(new.owner_tag) {
            let message =
                format!("the token was answered with instance {id}, which no longer bears its owner tag");
            return Err(action.error(Fault::Conflict, "Replayed", message));
        }
        // A listing lacks the EIP's settings, and they are not worth another call.
        let of_eip = TABLE.of(Part::Instance).filter(|row| row.field.starts_with(EIP_FIELDS));
        let sent = of_eip
            .filter_map(|row| new.options.get_key_value(row.name))
            .filter(|_| new.exposure == Exposure::Public);
        instance.options.extend(sent.map(|(name, value)| (name.clone(), value.clone())));
        Ok(Effect::Instance(Box::new(instance)))
    }

    async fn await_summary(
        &self,
        what: &str,
        id: &InstanceId,
        done: impl Fn(&Instance) -> bool,
    ) -> CloudResult<Instance> {
        poll(what, || async { Ok(self.summary_by_id(id).await?.filter(&done)) }).await
    }

    pub(crate) async fn update_instance(
        &self,
        instance: &Instance,
        changes: &Options,
    ) -> CloudResult<Effect> {
        let mut plain = changes.clone();
        let (billing, package) = (plain.remove(BILLING), plain.remove(PACKAGE));
        // Only a conversion from usage takes a spec. After any other, the next plan sees to it.
        let spec = billing.as_ref().and_then(|_| plain.remove(SPEC));
        let spec = spec.filter(|_| is(&instance.options, BILLING, BY_USAGE));
        self.modify_instance(&instance.id, &plain).await?;
        if let Some(package) = package {
            self.move_eip(&instance.id, &package).await?;
        }
        let Some(billing) = billing else { return Ok(Effect::AsPlanned) };
        let params = Params::new()
            .set("LoadBalancerId", &instance.id)
            .set("LoadBalancerBillingType", &billing)
            .maybe("LoadBalancerSpec", spec);
        self.gateway.send(api::CONVERT_BILLING, params).await?;
        // It may show late, and a plan that missed it would order it again.
        self.await_summary("the new billing type", &instance.id, |summary| {
            is(&summary.options, BILLING, &billing)
        })
        .await?;
        let options = self.summary(self.detail(&instance.id).await?).options;
        Ok(Effect::Instance(Box::new(Instance { options, ..instance.clone() })))
    }

    /// A released instance is found by the UID in its name. That is an earlier Service's if this one was restored
    /// or created again.
    pub(crate) async fn rename_for_release(&self, instance: &Instance, by: &Owner) -> CloudResult<()> {
        let name = instance.options.get(NAME).map_or("", String::as_str);
        let is_outdated = owner_tags::vendor_tag(name, &Tags::new()).is_some_and(|tag| !tag.names(by));
        match instance.ownership.owner_tag() {
            Some(owner_tag) if is_outdated => {
                let name = owner_tags::instance_name(by, owner_tag);
                self.modify_instance(&instance.id, &Options::from([(NAME.to_owned(), name)])).await
            }
            _ => Ok(()),
        }
    }

    async fn modify_instance(&self, id: &InstanceId, changes: &Options) -> CloudResult<()> {
        let params = Params::new().all(TABLE.fields(Part::Instance, changes));
        if params == Params::new() {
            return Ok(());
        }
        self.gateway.send(api::MODIFY_INSTANCE, params.set("LoadBalancerId", id)).await
    }

    /// Takes the EIP out of its bandwidth package, and puts it in `package` unless that is empty.
    async fn move_eip(&self, id: &InstanceId, package: &str) -> CloudResult<()> {
        let detail = self.detail(id).await?;
        let eip = detail.fields.get("EipID").filter(|_| detail.eip_address.is_some()).ok_or_else(|| {
            api::JOIN_PACKAGE.action().error(Fault::Refused, "NoEip", format!("instance {id} has no EIP"))
        })?;
        let params =
            |package: &str| Params::new().set("BandwidthPackageId", package).set("AllocationId", &eip);
        let current = detail.fields.get("Eip.BandwidthPackageId");
        if current.as_deref().unwrap_or_default() == package {
            return Ok(());
        }
        let join = || self.gateway.send(api::JOIN_PACKAGE, params(package));
        if !package.is_empty() {
            // Joining comes first, so that a wrong ID can be refused before the old package is left.
            match join().await {
                Err(error) if error.code == "InvalidEip.Conflict" => {}
                done => return done,
            }
        }
        if let Some(current) = current {
            self.gateway.send(api::LEAVE_PACKAGE, params(&current)).await?;
        }
        if package.is_empty() { Ok(()) } else { join().await }
    }

    pub(crate) async fn delete_instance(&self, id: &InstanceId) -> CloudResult<()> {
        let delete = || self.gateway.send(api::DELETE_INSTANCE, Params::new().set("LoadBalancerId", id));
        match delete().await {
            // The guide says that listeners and backend groups go with the instance, yet the call lists these
            // codes.
            Err(error) if matches!(&*error.code, "InvalidListener.InUse" | "InvalidServerGroup.InUse") => {
                self.empty_instance(id).await?;
                delete().await?;
            }
            other => other?,
        }
        poll("the instance to go", || async { Ok(self.summary_by_id(id).await?.is_none().then_some(())) })
            .await
    }

    async fn empty_instance(&self, id: &InstanceId) -> CloudResult<()> {
        let instance = self.whole_instance(id, &[]).await?;
        for listener in &instance.listeners {
            self.delete_listener(listener).await?;
        }
        for group in &instance.groups {
            self.delete_group(&group.id).await?;
        }
        Ok(())
    }
}
