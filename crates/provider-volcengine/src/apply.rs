//! Hands each step to the module that takes it.

use fairlead_cloud_client::wire::Params;
use fairlead_model::{Change, CloudError, CloudResult, Effect, Fault, Observed, Ownership, Step};

use crate::{
    Clb, api,
    listeners::handle,
    owner_tags::{self, Tagged},
};

impl Clb {
    pub(crate) async fn take(&self, step: &Step, observed: &Observed) -> CloudResult<Effect> {
        let by = &*step.by;
        let instance = || observed.instance.as_ref().ok_or_else(|| unseen("the instance"));
        let group = |id| instance()?.group(id).ok_or_else(|| unseen("the group"));
        // Only what has a name of ours is described. What VKE's controller made stays as it is, bar the tags.
        let described = |ownership| Params::new().set("Description", owner_tags::description(ownership, by));
        match &step.change {
            Change::CreateInstance(new) => return self.create_instance(by, new).await,
            Change::UpdateInstance(changes) => return self.update_instance(instance()?, changes).await,
            Change::SetInstanceOwner(ownership) => {
                if *ownership == Ownership::Nobody {
                    self.rename_for_release(instance()?, by).await?;
                }
                self.set_owner(Tagged::Instance(instance()?.id.as_str()), ownership, None).await?;
            }
            Change::TagInstance { set, remove } => {
                owner_tags::check(set)?;
                let instance = Tagged::Instance(instance()?.id.as_str());
                self.untag(instance, &remove.iter().map(String::as_str).collect::<Vec<_>>()).await?;
                self.tag(instance, set).await?;
            }
            Change::DeleteInstance { id, .. } => self.delete_instance(id).await?,

            Change::CreateAcl { tags } => return self.create_acl(by, tags).await,
            Change::AddRanges { acl, ranges } => self.add_ranges(acl, ranges).await?,
            Change::RemoveRanges { acl, ranges } => self.remove_ranges(acl, ranges).await?,
            Change::SetAclOwner { acl, ownership } => {
                self.set_owner(Tagged::Acl(acl.as_str()), ownership, None).await?;
                self.gateway.send(api::MODIFY_ACL, described(ownership).set("AclId", acl)).await?;
            }
            Change::DeleteAcl(acl) => {
                self.gateway.send(api::DELETE_ACL, Params::new().set("AclId", acl)).await?;
            }

            Change::CreateGroup(new) => return self.create_group(by, &instance()?.id, new).await,
            Change::AddBackends { group: id, backends } => {
                return self.add_backends(by, group(id)?, backends).await;
            }
            Change::WeighBackends { group: id, backends } => {
                return self.weigh_backends(by, group(id)?, backends).await;
            }
            Change::RemoveBackends { group: id, backends } => {
                return self.remove_backends(group(id)?, backends).await;
            }
            Change::SetGroupOwner { group: id, ownership, label } => {
                self.set_owner(Tagged::Group(id.as_str()), ownership, Some(label)).await?;
                if observed.group(id).is_some_and(|it| it.subject_in_name.is_some()) {
                    self.gateway
                        .send(api::MODIFY_GROUP, described(ownership).set("ServerGroupId", id))
                        .await?;
                }
            }
            Change::DeleteGroup(id) => self.delete_group(id).await?,

            Change::CreateListener { listener, tags } => {
                return self.create_listener(by, &instance()?.id, listener, tags).await;
            }
            Change::UpdateListener { listener, changes } => {
                let old = instance()?.listener(listener.key()).ok_or_else(|| unseen("the listener"))?;
                self.update_listener(old, listener, changes, &observed.acls, by).await?;
            }
            Change::SetListenerOwner(listener) => {
                self.set_owner(Tagged::Listener(handle(listener)?), &listener.ownership, None).await?;
                if instance()?.listener(listener.key()).is_some_and(|it| it.subject_in_name.is_some()) {
                    self.modify_listener(listener, described(&listener.ownership)).await?;
                }
            }
            Change::StartListener(listener) => {
                self.modify_listener(listener, Params::new().set("Enabled", "on")).await?;
            }
            Change::DeleteListener { listener, .. } => self.delete_listener(listener).await?,

            Change::StartInstance
            | Change::FlagReuse(_)
            | Change::DeleteOwnerTag(_)
            | Change::SetExposure(_)
            | Change::SecurityGroup(_)
            | Change::UpdateGroup { .. }
            | Change::CreateAddress(_)
            | Change::UpdateAddress { .. }
            | Change::SetAddressOwner { .. }
            | Change::BindAddress(_)
            | Change::UnbindAddress(_)
            | Change::DeleteAddress { .. } => {
                let message = format!("CLB has no call to {}", step.change);
                return Err(CloudError::new(Fault::Refused, "apply", "Unsupported", message));
            }
        }
        Ok(Effect::AsPlanned)
    }
}

/// A step names something that the observed state lacks.
pub fn unseen(what: &str) -> CloudError {
    CloudError::new(Fault::Conflict, "apply", "Unseen", format!("{what} was not seen in the cloud"))
}
