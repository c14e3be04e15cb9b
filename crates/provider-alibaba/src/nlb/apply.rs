//! Hands each step to the module that knows its subject, and sets tags for all of them.

use fairlead_cloud_client::{Action, wire::Params};
use fairlead_model::{
    Change, CloudError, CloudResult, Digest, Effect, Fault, GroupId, Instance, InstanceId, Observed,
    Ownership, SecurityGroupChange, SecurityGroupId, Step, Tags,
};

use super::{
    Nlb,
    api::{
        ADD_BACKENDS, DELETE_GROUP, ECS_DELETE_SECURITY_GROUP, JOIN_SECURITY_GROUPS, LEAVE_SECURITY_GROUPS,
        TAG, UNTAG, WEIGH_BACKENDS,
    },
};
use crate::ack::tags;

/// Something that the tag actions can name.
#[derive(Clone, Copy)]
pub enum Tagged<'a> {
    Instance(&'a InstanceId),
    Listener(&'a str),
    Group(&'a GroupId),
    SecurityGroup(&'a SecurityGroupId),
}

fn unexpected(step: &Step, why: &str) -> CloudError {
    CloudError::new(Fault::Refused, "plan", "Unexpected", format!("{why}: {}", step.change))
}

fn instance_of<'a>(step: &Step, observed: &'a Observed) -> CloudResult<&'a Instance> {
    observed.instance.as_ref().ok_or_else(|| unexpected(step, "there is no instance"))
}

impl Nlb {
    pub(super) async fn take(&self, step: &Step, observed: &Observed) -> CloudResult<Effect> {
        let (by, instance) = (&*step.by, || instance_of(step, observed));
        let group = |id| observed.group(id).ok_or_else(|| unexpected(step, "there is no such group"));
        match &step.change {
            Change::CreateInstance(new) => return Box::pin(self.create_instance(new, by)).await,
            Change::UpdateInstance(changes) => {
                return Box::pin(self.update_instance(instance()?, changes, by)).await;
            }
            Change::SetExposure(exposure) => {
                return Box::pin(self.set_exposure(instance()?, *exposure)).await;
            }
            Change::TagInstance { set, remove } => self.tag_instance(&instance()?.id, set, remove).await,
            Change::SetInstanceOwner(ownership) => {
                self.set_instance_owner(&instance()?.id, ownership, by).await
            }
            Change::DeleteInstance { id, options, .. } => {
                let doomed = observed
                    .instance_by_id(id)
                    .ok_or_else(|| unexpected(step, "there is no such instance"))?;
                self.delete_instance(doomed, options).await
            }

            Change::SecurityGroup(change) => {
                return Box::pin(self.change_security_group(change, step, observed)).await;
            }

            Change::CreateGroup(new) => {
                let kind = new.kind.ok_or_else(|| unexpected(step, "the group is of no kind"))?;
                return self.create_group(&instance()?.options, new, kind, by).await;
            }
            Change::UpdateGroup { group: id, changes } => {
                self.update_group(group(id)?, &group(id)?.label, changes, by).await
            }
            Change::SetGroupOwner { group: id, ownership, label } => {
                self.set_group_owner(group(id)?, ownership, label, by).await
            }
            Change::DeleteGroup(id) => self.write(DELETE_GROUP, &self.about_group(id)).await,
            Change::AddBackends { group: id, backends } => {
                self.put_backends(ADD_BACKENDS, group(id)?, backends, by).await
            }
            Change::WeighBackends { group: id, backends } => {
                self.put_backends(WEIGH_BACKENDS, group(id)?, backends, by).await
            }
            Change::RemoveBackends { group, backends } => self.remove_backends(group, backends).await,

            Change::CreateListener { listener, tags } => {
                return self.create_listener(&instance()?.id, listener, tags, by).await;
            }
            Change::UpdateListener { listener, changes } => {
                self.update_listener(instance()?, listener, changes, by).await
            }
            Change::SetListenerOwner(listener) => self.set_listener_owner(listener).await,
            Change::StartListener(listener) => self.start_listener(listener).await,
            Change::DeleteListener { listener, .. } => self.delete_listener(listener).await,

            Change::StartInstance
            | Change::FlagReuse(_)
            | Change::DeleteOwnerTag(_)
            | Change::CreateAddress(_)
            | Change::UpdateAddress { .. }
            | Change::SetAddressOwner { .. }
            | Change::BindAddress(_)
            | Change::UnbindAddress(_)
            | Change::DeleteAddress { .. }
            | Change::CreateAcl { .. }
            | Change::AddRanges { .. }
            | Change::RemoveRanges { .. }
            | Change::SetAclOwner { .. }
            | Change::DeleteAcl(_) => Err(unexpected(step, "NLB has no such step")),
        }?;
        Ok(Effect::AsPlanned)
    }

    async fn change_security_group(
        &self,
        change: &SecurityGroupChange,
        step: &Step,
        observed: &Observed,
    ) -> CloudResult<Effect> {
        let (by, instance) = (&*step.by, || instance_of(step, observed));
        let membership =
            |id| instance().map(|instance| self.about(&instance.id).list("SecurityGroupIds", [id]));
        match change {
            SecurityGroupChange::Create { owner_tag, tags, token } => {
                return self.create_security_group(instance()?, *owner_tag, tags, token, by).await;
            }
            SecurityGroupChange::AddRules { id, rules } => self.add_rules(id, rules, by).await,
            SecurityGroupChange::RemoveRules { id, rules } => self.remove_rules(id, rules).await,
            SecurityGroupChange::Join(id) => self.write(JOIN_SECURITY_GROUPS, &membership(id)?).await,
            SecurityGroupChange::Leave(id) => self.write(LEAVE_SECURITY_GROUPS, &membership(id)?).await,
            SecurityGroupChange::SetOwner { id, ownership } => {
                let vendors = ownership
                    .owner_tag()
                    .map(|tag| self.vendor_tags_of_security_group(instance().ok(), tag, by));
                self.set_owner(Tagged::SecurityGroup(id), ownership, vendors.unwrap_or_default()).await
            }
            SecurityGroupChange::Delete(id) => {
                self.network.ecs.write(ECS_DELETE_SECURITY_GROUP, &self.about_security_group(id)).await
            }
        }?;
        Ok(Effect::AsPlanned)
    }

    /// With the tags by which the vendor's controller would find it. A release leaves those in place.
    pub(super) async fn set_owner(
        &self,
        thing: Tagged<'_>,
        ownership: &Ownership,
        mut vendors: Tags,
    ) -> CloudResult<()> {
        let ours = self.owner_tags.listed(ownership);
        if ours.is_empty() {
            return self.untag(thing, &[tags::OWNER, tags::CLUSTER]).await;
        }
        vendors.extend(ours);
        self.tag(thing, &vendors).await
    }

    pub(super) async fn tag(&self, thing: Tagged<'_>, tags: &Tags) -> CloudResult<()> {
        if tags.is_empty() {
            Ok(())
        } else {
            self.edit_tags(TAG, thing, self.params().tags("Tag", tags)).await
        }
    }

    pub(super) async fn untag(&self, thing: Tagged<'_>, keys: &[&str]) -> CloudResult<()> {
        if keys.is_empty() {
            Ok(())
        } else {
            self.edit_tags(UNTAG, thing, self.params().list("TagKey", keys)).await
        }
    }

    async fn edit_tags(&self, action: Action, thing: Tagged<'_>, params: Params) -> CloudResult<()> {
        let about = |kind, id: &str| params.set("ResourceType", kind).list("ResourceId", [id]);
        match thing {
            Tagged::Instance(id) => self.write(action, &about("loadbalancer", id.as_str())).await,
            Tagged::Listener(id) => self.write(action, &about("listener", id)).await,
            Tagged::Group(id) => self.write(action, &about("servergroup", id.as_str())).await,
            Tagged::SecurityGroup(id) => {
                self.network.ecs.write(action, &about("securitygroup", id.as_str())).await
            }
        }
    }
}

/// A token is good for one set of parameters, and some come from the provider's settings, which can be edited.
pub fn with_token(params: Params, token: &str) -> Params {
    let digest = Digest::of(&params.iter().flat_map(|(name, value)| [name, value]).collect::<Vec<_>>());
    params.set("ClientToken", format!("{token}{digest}"))
}
