//! Tags on what already exists, which only the separate tag service can change.

use fairlead_cloud_client::poll;
use fairlead_model::{
    AddressId, CloudError, CloudResult, Fault, InstanceId, Observed, Owner, OwnerTag, Ownership, Tags,
};
use serde_json::{Value, json};

use crate::{
    calls::{ATTACH_TAG, Call, DEFINE_TAGS, DELETE_TAGS, DETACH_TAG, FIND_BY_TAG, REPLACE_TAGS},
    faults::{missing_reference, outdated},
    owner_tags,
    provider::Baidu,
    wire::{TagUses, tag_list},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Resource<'a> {
    Blb(&'a InstanceId),
    Eip(&'a AddressId),
}

impl Resource<'_> {
    fn id(&self) -> &str {
        match self {
            Self::Blb(id) => id.as_str(),
            Self::Eip(id) => id.as_str(),
        }
    }

    /// What the tag service may call it. `BLB` is confirmed only for the classic kind.
    fn service_types(self) -> (&'static str, Option<&'static str>) {
        if matches!(self, Self::Blb(_)) { ("BLB", Some("APPBLB")) } else { ("EIP", None) }
    }
}

impl Baidu {
    pub async fn tags(&self, resource: Resource<'_>) -> CloudResult<Tags> {
        let tags = match resource {
            Resource::Blb(id) => self.blb(id).await?.map(|blb| blb.tags),
            Resource::Eip(id) => self.eip(id).await?.map(|eip| eip.tags),
        };
        tags.ok_or_else(|| outdated(REPLACE_TAGS.action, format!("{} is gone", resource.id())))
    }

    /// Edits the owner tags of something that `from` still holds, and returns its tags.
    pub async fn hand_over(
        &self,
        resource: Resource<'_>,
        from: &Ownership,
        edit: impl FnOnce(&mut Tags),
        observed: &Observed,
    ) -> CloudResult<Tags> {
        let before = self.tags(resource).await?;
        let mut after = before.clone();
        edit(&mut after);
        let expected = if matches!(from, Ownership::Untagged(_)) { &Ownership::Nobody } else { from };
        if before != after && self.cluster.ownership(&before) != *expected {
            return Err(outdated(REPLACE_TAGS.action, format!("{} has changed hands", resource.id())));
        }
        self.retag(resource, &before, &after).await?;
        self.forget_tags(resource, &before, &after, observed).await?;
        Ok(after)
    }

    /// Makes the change in one write, so that a crash leaves no half of an owner tag, and waits until it
    /// shows. `before` is a fresh read. A single pair is attached or detached, which cannot undo
    /// someone else's edit of the others.
    pub async fn retag(&self, resource: Resource<'_>, before: &Tags, after: &Tags) -> CloudResult<()> {
        let (added, removed) = (without(after, before), without(before, after));
        match (added.len(), removed.len()) {
            (0, 0) => return Ok(()),
            (1, 0) => {
                self.api.call(DEFINE_TAGS).body(&json!({ "tags": tag_list(&added) })).send().await?;
                self.link(ATTACH_TAG, resource, &added).await?;
            }
            (0, 1) => self.link(DETACH_TAG, resource, &removed).await?,
            _ => return self.replace_tags(resource, before, after).await,
        }
        let shown = self.await_tags(resource, before, after).await?;
        // One of the vendor's documents has attaching remove all other tags.
        let wiped = !added.is_empty() && shown == added && shown != *after;
        if wiped { self.replace_tags(resource, &shown, after).await } else { Ok(()) }
    }

    async fn link(&self, call: &'static Call, resource: Resource<'_>, pairs: &Tags) -> CloudResult<()> {
        for (key, value) in pairs {
            let body = |target: Value| json!({ "tagKey": key, "tagValue": value, "serviceType": target["serviceType"], "resources": [target] });
            self.write_tags(call, resource, body).await?;
        }
        Ok(())
    }

    async fn replace_tags(&self, resource: Resource<'_>, before: &Tags, after: &Tags) -> CloudResult<()> {
        let body = |mut target: Value| {
            target["associationType"] = json!("floating");
            target["tags"] = json!(tag_list(after));
            json!({ "resources": [target] })
        };
        self.write_tags(REPLACE_TAGS, resource, body).await?;
        self.await_tags(resource, before, after).await.map(drop)
    }

    /// `body` gets the resource as the tag service names it.
    async fn write_tags(
        &self,
        call: &'static Call,
        resource: Resource<'_>,
        body: impl Fn(Value) -> Value,
    ) -> CloudResult<()> {
        let send = |kind: &str| {
            let target = json!({ "resourceId": resource.id(), "serviceType": kind, "region": self.region });
            self.api.call(call).body(&body(target)).send()
        };
        let (likely, other) = resource.service_types();
        match (send(likely).await, other) {
            (Err(error), Some(other)) if matches!(error.fault, Fault::NotFound | Fault::Refused) => {
                send(other).await.map_err(|second| if second.fault.is_definite() { error } else { second })
            }
            (result, _) => result,
        }
        .map_err(missing_reference)
    }

    /// The tags, once every key that changes has its new value. A third value is someone else's write.
    async fn await_tags(&self, resource: Resource<'_>, before: &Tags, after: &Tags) -> CloudResult<Tags> {
        let changing = || before.keys().chain(after.keys()).filter(|key| before.get(*key) != after.get(*key));
        poll("the tags to show", || async {
            let shown = self.tags(resource).await?;
            match changing().find(|key| shown.get(*key) != after.get(*key)) {
                None => Ok(Some(shown)),
                Some(key) if shown.get(key) == before.get(key) => Ok(None),
                Some(key) => {
                    Err(outdated(ATTACH_TAG.action, format!("someone else has set the tag {key:?}")))
                }
            }
        })
        .await
    }

    /// A pair is an object of the account, which counts toward a quota even when nothing bears it.
    /// So those of one owner go with its last resource. Deleting one takes it off all that bear it.
    pub async fn forget_tags(
        &self,
        resource: Resource<'_>,
        before: &Tags,
        after: &Tags,
        observed: &Observed,
    ) -> CloudResult<()> {
        let ownership = self.cluster.ownership(before);
        let mut blbs = observed.instance.iter().chain(&observed.duplicates);
        if blbs.any(|blb| blb.ownership == ownership && Resource::Blb(&blb.id) != resource) {
            return Ok(());
        }
        let mut kept = after.clone();
        if observed
            .addresses
            .iter()
            .any(|eip| eip.ownership == ownership && Resource::Eip(&eip.id) != resource)
        {
            owner_tags::owner_tag(&mut kept, &ownership);
        }
        self.delete_pairs(&self.cluster.personal(&without(before, &kept))).await
    }

    /// The same for a BLB that is gone already, so that only the tag service knows what is left.
    pub async fn delete_owner_tag(&self, owner_tag: OwnerTag, by: &Owner) -> CloudResult<()> {
        let (mut tags, mut unused) = (Tags::new(), Tags::new());
        self.cluster.set_instance_owner(&mut tags, &Ownership::Fairlead(owner_tag), by);
        for (key, value) in self.cluster.personal(&tags) {
            let request = self.api.call(FIND_BY_TAG).query("tagKey", &key).query("tagValue", &value);
            let uses = match request.fetch::<TagUses>().await {
                Ok(uses) => uses.tag_resources,
                Err(error) => return pass_over_refusal(error),
            };
            if !uses.is_empty() && uses.iter().all(|tag| tag.resources.is_empty()) {
                unused.insert(key, value);
            }
        }
        self.delete_pairs(&unused).await
    }

    async fn delete_pairs(&self, pairs: &Tags) -> CloudResult<()> {
        if pairs.is_empty() {
            return Ok(());
        }
        let body = json!({ "tags": tag_list(pairs) });
        self.api.call(DELETE_TAGS).body(&body).send().await.or_else(pass_over_refusal)
    }
}

/// Unused tags are no reason to hold up a teardown for good.
fn pass_over_refusal(error: CloudError) -> CloudResult<()> {
    if !error.fault.is_definite() {
        return Err(error);
    }
    tracing::warn!(%error, "cannot delete the tags that nothing bears any more");
    Ok(())
}

fn without(tags: &Tags, others: &Tags) -> Tags {
    let mut rest = tags.clone();
    rest.retain(|key, value| others.get(key) != Some(value));
    rest
}
