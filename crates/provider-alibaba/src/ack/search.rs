//! Finds instances by their owner tags, and by the traces of Alibaba's controller.

use async_trait::async_trait;
use fairlead_model::{CloudResult, Instance, Owner, OwnerTag, Ownership, SearchDepth};

use super::{
    options::NAME,
    tags::{self, OwnerTags},
};

#[async_trait]
pub trait Search {
    fn owner_tags(&self) -> &OwnerTags;

    async fn summaries_tagged(&self, key: &str, value: &str) -> CloudResult<Vec<Instance>>;

    /// It may give more than those of just this name.
    async fn summaries_named(&self, name: &str) -> CloudResult<Vec<Instance>>;

    async fn tagged_summaries(&self) -> CloudResult<Vec<Instance>> {
        let cluster = self.owner_tags().cluster;
        let mut summaries = self.summaries_tagged(tags::CLUSTER, &cluster.to_string()).await?;
        summaries.retain(|summary| summary.ownership.cluster() == Some(cluster));
        Ok(summaries)
    }

    /// Looks as the vendor's controller does: by tag, and then by the name that instances older
    /// than the tag have. An instance of a share group or a pool has none of the vendor's tags, but its name is ours.
    async fn earlier_summaries(
        &self,
        owner: &Owner,
        instance_tag: OwnerTag,
        depth: SearchDepth,
    ) -> CloudResult<Vec<Instance>> {
        let name = tags::default_name(instance_tag, owner);
        let (mut summaries, ownership) = if owner.is_plain_service(instance_tag) {
            (self.summaries_tagged(tags::VENDOR_OWNER, &name).await?, tags::named_by_vendor(&name))
        } else {
            (Vec::new(), Ownership::Untagged(instance_tag))
        };
        if !summaries.is_empty() || depth == SearchDepth::ByVendorsTag {
            summaries.retain(|summary| summary.ownership == ownership);
            return Ok(summaries);
        }
        let is_untagged =
            |it: &Instance| it.ownership == Ownership::Nobody && it.options.get(NAME) == Some(&name);
        let named = self.summaries_named(&name).await?.into_iter().filter(is_untagged);
        Ok(named.map(|summary| Instance { ownership: ownership.clone(), ..summary }).collect())
    }
}
