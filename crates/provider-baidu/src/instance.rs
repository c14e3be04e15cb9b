//! The BLB itself.

use std::collections::BTreeSet;

use fairlead_cloud_client::poll;
use fairlead_model::{
    CloudResult, Digest, Effect, Fault, Instance, InstanceId, InstanceState, NewInstance, Observed, Options,
    Owner, Ownership, Reuse, Tags,
};
use serde_json::json;

use crate::{
    calls::{ATTACH_TAG, CREATE_BLB, DELETE_BLB, LIST_LISTENERS, UPDATE_BLB},
    faults::{missing_reference, outdated, unless_gone},
    groups::GroupKind,
    options::{NAME, SUBNET, TABLE},
    owner_tags,
    provider::Baidu,
    tags::Resource,
    wire::{BlbId, Listener, tag_list},
};

impl Baidu {
    pub async fn create_instance(&self, new: &NewInstance, by: &Owner) -> CloudResult<Effect> {
        owner_tags::refuse_reserved(new.tags.keys())?;
        let subnet = new.options.get(SUBNET).or(self.subnet.as_ref()).ok_or_else(|| {
            let message = format!("set the provider's network.subnetIds, or {}", TABLE.key(SUBNET));
            CREATE_BLB.action.error(Fault::Refused, "NoSubnet", message)
        })?;
        let name = new.options.get(NAME).filter(|name| !name.is_empty()).cloned();
        let name = name.unwrap_or_else(|| self.cluster.instance_name(new.owner_tag, by));
        let mut tags = new.tags.clone();
        self.cluster.set_instance_owner(&mut tags, &Ownership::Fairlead(new.owner_tag), by);
        let body = json!({ "vpcId": self.vpc, "subnetId": subnet, "name": name, "tags": tag_list(&tags) });
        // The provider's subnet can be edited, and a token must not come again with another.
        let token = format!("{}{}", new.token, Digest::of(&[subnet]));
        let (body, token) = self.in_resource_group(body, token);
        let created = self.api.call(CREATE_BLB).token(token).body(&body).fetch::<BlbId>();
        let id = created.await.map_err(missing_reference)?.blb_id;
        let summary = poll("the new BLB", || async {
            let summary = self.blb(&id).await?.map(|blb| self.summary(&blb));
            Ok(summary.filter(|summary| summary.state != InstanceState::Pending))
        });
        let summary = summary.await?;
        if matches!(summary.ownership, Ownership::Retained { .. }) {
            let message = format!("the token was answered with instance {id}, which is retained");
            return Err(CREATE_BLB.action.error(Fault::Conflict, "Replayed", message));
        }
        Ok(Effect::Instance(Box::new(summary)))
    }

    /// The name is the only option that can change. A BLB that is not ours has no default name.
    pub async fn rename(&self, instance: &Instance, changes: &Options, by: &Owner) -> CloudResult<()> {
        let default =
            || instance.ownership.owner_tag().map(|owner_tag| self.cluster.instance_name(owner_tag, by));
        let name = changes.get(NAME).filter(|name| !name.is_empty()).cloned().or_else(default);
        let Some(name) = name.filter(|name| instance.options.get(NAME) != Some(name)) else { return Ok(()) };
        self.api.call(UPDATE_BLB).on(instance.id.as_str()).body(&json!({ "name": name })).send().await
    }

    pub async fn tag_instance(
        &self,
        id: &InstanceId,
        set: &Tags,
        remove: &BTreeSet<String>,
    ) -> CloudResult<()> {
        owner_tags::refuse_reserved(set.keys().chain(remove))?;
        let before = self.tags(Resource::Blb(id)).await?;
        let mut after = before.clone();
        after.retain(|key, _| !remove.contains(key));
        after.extend(set.clone());
        self.retag(Resource::Blb(id), &before, &after).await
    }

    pub async fn set_instance_owner(
        &self,
        instance: &Instance,
        ownership: &Ownership,
        by: &Owner,
        observed: &Observed,
    ) -> CloudResult<Effect> {
        let resource = Resource::Blb(&instance.id);
        let edit = |tags: &mut Tags| self.cluster.set_instance_owner(tags, ownership, by);
        let tags = self.hand_over(resource, &instance.ownership, edit, observed).await?;
        let reuse = self.cluster.reuse(&tags);
        Ok(Effect::Instance(Box::new(Instance { ownership: ownership.clone(), reuse, ..instance.clone() })))
    }

    /// No tag call is conditional, so all that keeps two clusters apart is a read just before and after.
    pub async fn flag_reuse(&self, id: &InstanceId, on: bool) -> CloudResult<()> {
        let before = self.tags(Resource::Blb(id)).await?;
        let taken = matches!(self.cluster.ownership(&before), Ownership::Fairlead(_) | Ownership::Vendor(_));
        if taken || !matches!(self.cluster.reuse(&before), Reuse::Unflagged | Reuse::Flagged) {
            return Err(outdated(ATTACH_TAG.action, format!("another has claimed {id}")));
        }
        let mut after = before.clone();
        self.cluster.flag(&mut after, on);
        self.retag(Resource::Blb(id), &before, &after).await
    }

    pub async fn delete_instance(&self, id: &InstanceId, observed: &Observed) -> CloudResult<()> {
        // The pairs that are deleted after it are not in what the core has read.
        let tags = self.tags(Resource::Blb(id)).await?;
        let delete = || self.api.call(DELETE_BLB).on(id.as_str()).send();
        match delete().await {
            // That a BLB can go with its listeners and backend groups is likely, but unconfirmed.
            Err(error)
                if error.fault == Fault::Refused
                    && !crate::faults::ABOUT_THE_ACCOUNT.contains(&error.code.as_str()) =>
            {
                self.strip(id).await?;
                delete().await
            }
            result => result.or_else(unless_gone),
        }?;
        self.forget_tags(Resource::Blb(id), &tags, &Tags::new(), observed).await
    }

    async fn strip(&self, blb: &InstanceId) -> CloudResult<()> {
        for listener in self.api.call(LIST_LISTENERS).on(blb.as_str()).list::<Listener>().await? {
            self.delete_listener(blb, listener.port, listener.kind.as_str()).await?;
        }
        for kind in [GroupKind::Servers, GroupKind::Ips] {
            for group in self.groups(blb, kind).await? {
                self.delete_group(blb, &group.id).await?;
            }
        }
        Ok(())
    }
}
