//! Hands each step to the module that knows its subject, and sets tags for all of them.

use std::fmt::Display;

use fairlead_cloud_client::wire::Params;
use fairlead_model::{Acl, Change, CloudError, CloudResult, Effect, Fault, Observed, Ownership, Step, Tags};

use super::{
    Slb,
    api::{DELETE_ACL, DELETE_GROUP, SET_STATUS, TAG, UNTAG},
    owner_tags,
};

impl Slb {
    pub(super) async fn take(&self, step: &Step, observed: &Observed) -> CloudResult<Effect> {
        let by = &*step.by;
        let unexpected =
            |why| CloudError::new(Fault::Refused, "plan", "Unexpected", format!("{why}: {}", step.change));
        let instance = || observed.instance.as_ref().ok_or_else(|| unexpected("there is no instance"));
        let group = |id| instance()?.group(id).ok_or_else(|| unexpected("there is no such group"));
        match &step.change {
            Change::CreateInstance(new) => return self.create_instance(new, by).await,
            Change::StartInstance => {
                let params = self.about(&instance()?.id).set("LoadBalancerStatus", "active");
                self.api.write(SET_STATUS, &params).await
            }
            Change::UpdateInstance(changes) => self.update_instance(instance()?, changes, by).await,
            Change::TagInstance { set, remove } => self.tag_instance(&instance()?.id, set, remove).await,
            Change::SetInstanceOwner(ownership) => self.set_instance_owner(instance()?, ownership, by).await,
            Change::DeleteInstance { id, options, .. } => {
                let doomed =
                    observed.instance_by_id(id).ok_or_else(|| unexpected("there is no such instance"))?;
                self.delete_instance(doomed, options).await
            }

            Change::CreateAcl { tags } => return self.create_acl(instance()?, tags, by).await,
            Change::AddRanges { acl, ranges } => self.add_ranges(acl, ranges).await,
            Change::RemoveRanges { acl, ranges } => self.remove_ranges(acl, ranges).await,
            Change::SetAclOwner { acl, ownership } => {
                self.set_owner_in_tags(self.resource("acl", acl), ownership).await?;
                // Where no read shows the new tag, the name must tell the new owner.
                let has_an_earlier_name = |it: &Acl| {
                    it.id == *acl
                        && matches!(it.ownership, Ownership::Untagged(named) if by.owner_tag.succeeds(named))
                };
                if observed.acls.iter().any(has_an_earlier_name) {
                    let params = self
                        .params()
                        .set("AclId", acl)
                        .set("AclName", super::owner_tags::acl_name(by.owner_tag));
                    self.api.write(super::api::RENAME_ACL, &params).await?;
                }
                Ok(())
            }
            Change::DeleteAcl(acl) => self.api.write(DELETE_ACL, &self.params().set("AclId", acl)).await,

            Change::CreateGroup(new) => return self.create_group(&instance()?.id, new, by).await,
            Change::SetGroupOwner { group: id, ownership, label } => {
                self.set_group_owner(group(id)?, ownership, label, by).await
            }
            Change::DeleteGroup(id) => self.api.write(DELETE_GROUP, &self.about_group(id)).await,
            Change::AddBackends { group: id, backends } => self.add_backends(group(id)?, backends, by).await,
            Change::WeighBackends { group: id, backends } => {
                self.weigh_backends(group(id)?, backends, by).await
            }
            Change::RemoveBackends { group, backends } => self.remove_backends(group, backends).await,

            Change::CreateListener { listener, tags } => {
                self.create_listener(&instance()?.id, listener, tags, by).await
            }
            Change::UpdateListener { listener, changes } => {
                self.update_listener(instance()?, &observed.acls, listener, changes, by).await
            }
            Change::SetListenerOwner(listener) => self.set_listener_owner(&instance()?.id, listener).await,
            Change::StartListener(listener) => self.start_listener(&instance()?.id, listener).await,
            Change::DeleteListener { listener, successor } => {
                self.delete_listener(&instance()?.id, listener, successor.as_deref()).await
            }

            Change::FlagReuse(_)
            | Change::DeleteOwnerTag(_)
            | Change::SetExposure(_)
            | Change::SecurityGroup(_)
            | Change::UpdateGroup { .. }
            | Change::CreateAddress(_)
            | Change::UpdateAddress { .. }
            | Change::SetAddressOwner { .. }
            | Change::BindAddress(_)
            | Change::UnbindAddress(_)
            | Change::DeleteAddress { .. } => Err(unexpected("SLB has no such step")),
        }?;
        Ok(Effect::AsPlanned)
    }

    /// Names something for the tag actions.
    pub(super) fn resource(&self, kind: &str, id: impl Display) -> Params {
        self.params().set("ResourceType", kind).list("ResourceId", [id])
    }

    pub(super) async fn tag(&self, resource: Params, tags: &Tags) -> CloudResult<()> {
        if tags.is_empty() { Ok(()) } else { self.api.write(TAG, &resource.tags("Tag", tags)).await }
    }

    pub(super) async fn untag(&self, resource: Params, keys: &[&str]) -> CloudResult<()> {
        // With no key, the call would clear every tag.
        if keys.is_empty() { Ok(()) } else { self.api.write(UNTAG, &resource.list("TagKey", keys)).await }
    }

    /// Tags a listener or a backend group.
    pub(super) async fn set_part_owner(&self, resource: Params, ownership: &Ownership) -> CloudResult<()> {
        match ownership.owner_tag() {
            Some(owner_tag) => self.tag(resource, &owner_tags::owner_tag(owner_tag)).await,
            None => self.untag(resource, &[owner_tags::OWNER]).await,
        }
    }

    /// Tags an instance or an ACL.
    pub(super) async fn set_owner_in_tags(&self, resource: Params, ownership: &Ownership) -> CloudResult<()> {
        match self.owner_tags.listed(ownership) {
            tags if tags.is_empty() => self.untag(resource, &[owner_tags::OWNER, owner_tags::CLUSTER]).await,
            tags => self.tag(resource, &tags).await,
        }
    }
}
