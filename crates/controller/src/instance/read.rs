//! Finds an instance and reads it whole.

use std::collections::BTreeSet;

use fairlead_model::{
    CloudError, CloudResult, DeletionPolicy, Goal, Instance, InstanceId, Observed, Owner, OwnerTag,
    Ownership, SearchDepth,
};
use futures::future::try_join_all;
use tokio::time::Instant;

use super::{
    cache::{Observation, Scope, Trust},
    request::{NameTrust, Request},
};
use crate::{clients::CloudClient, cluster::InstanceKey};

/// All that a read needs, so that the pass can change backends while the read runs.
pub struct Reader<'a> {
    pub key: &'a InstanceKey,
    pub client: &'a CloudClient,
    pub bindings: &'a [&'a Request],
    pub scope: Scope,
    /// The instance that was last seen or made.
    pub known: Option<InstanceId>,
    pub visible_by: Option<Instant>,
    /// The UIDs of the bindings whose first cloud write was made by this process.
    pub bound_here: BTreeSet<String>,
}

pub struct Read {
    pub observation: Observation,
    /// The known instances that were not found, or not with their owner tag.
    pub missing: Vec<InstanceId>,
    /// What failed of the reads that only one binding needs.
    pub failures: Vec<(OwnerTag, CloudError)>,
}

/// The result of searching for the instance.
struct Summaries {
    found: Vec<Instance>,
    /// The known instances that were not found, or not with their owner tag.
    missing: Vec<InstanceId>,
    /// All were read just now, and none comes from the inventory's earlier listing.
    fresh: bool,
}

impl Reader<'_> {
    pub async fn read(self) -> CloudResult<Read> {
        let (cloud, visible_by) = (self.client.cloud.clone(), self.visible_by);
        let began = Instant::now();
        let proves_absence = visible_by.is_none_or(|at| at <= began);
        let mut summaries = self.summaries().await?;
        // The instance was not found, but a listing from before the settle time ended could have missed it.
        // Search again with a newer listing.
        if let Some(since) = visible_by
            && proves_absence
            && !summaries.found.iter().any(|summary| self.is_our_instance(summary))
        {
            self.client.inventory.refresh(&*cloud, self.client.capabilities.settle_time, since).await?;
            summaries = self.summaries().await?;
        }
        if summaries.found.is_empty() {
            summaries.found = self.retained_for_released_members().await?;
        }
        // An instance of the vendor's controller may look unowned. It can be recognised only by searching for
        // what that controller would have made for this Service.
        if summaries.found.iter().all(|summary| summary.ownership == Ownership::Nobody) {
            let predecessors = self.predecessors().await?;
            if !predecessors.is_empty() {
                summaries.found = predecessors;
            }
        }
        let owners: Vec<_> = self.bindings.iter().map(|binding| binding.owner.clone()).collect();
        let mut found =
            try_join_all(summaries.found.into_iter().map(|summary| cloud.complete(summary, &owners))).await?;
        // An instance that was restored and then released has the tag of the earlier UID as its name.
        for instance in found.iter_mut().filter(|instance| instance.ownership == Ownership::Nobody) {
            let is_named_for = |it: &&&Request| {
                it.adoption.is_pending && Some(it.instance_tag.subject) == instance.subject_in_name
            };
            if let Some(binding) =
                self.bindings.iter().find(is_named_for).filter(|it| it.spec.instance.id.is_none())
            {
                instance.ownership = Ownership::Untagged(binding.instance_tag);
            }
        }
        let shown = |id: &InstanceId| {
            self.bindings.iter().any(|binding| binding.history.instance.as_ref() == Some(id))
        };
        found.sort_by_key(|instance| {
            (
                !self.is_our_instance(instance),
                !shown(&instance.id),
                instance.listeners.is_empty(),
                instance.id.clone(),
            )
        });
        let mut found = found.into_iter();
        let mut observed = Observed { instance: found.next(), ..Observed::default() };
        observed.duplicates = found.filter(|other| self.is_our_instance(other)).collect();
        self.read_regional_groups(&mut observed).await?;
        let mut scope = self.scope.clone();
        let mut failures = self.read_separate_resources(&mut observed, &mut scope).await?;
        failures.extend(self.read_named_security_groups(&mut observed, &mut scope).await);
        for binding in self.bindings.iter().filter(|binding| self.owns_what_has_its_name(binding)) {
            observed.trust_names(binding.tag());
            // An instance that loses its owner tag looks like the vendor's, and its ACLs are still ours to delete.
            let was_on_it = binding.history.instance.as_ref() == observed.instance.as_ref().map(|it| &it.id);
            if was_on_it && binding.goal == Goal::Leave {
                observed.trust_names_of_acls(binding.tag());
            }
        }
        let trust = if summaries.fresh { Trust::Fresh } else { Trust::Cached };
        Ok(Read {
            observation: Observation { observed: observed.into(), scope, proves_absence, trust, began },
            missing: summaries.missing,
            failures,
        })
    }

    fn owns_what_has_its_name(&self, binding: &Request) -> bool {
        match binding.name_trust {
            NameTrust::Never => false,
            NameTrust::AfterFirstWrite => self.bound_here.contains(&binding.uid),
            NameTrust::Always => true,
        }
    }

    /// Adds those that no listener leads to: the bindings' own, and those that they ask to join.
    async fn read_regional_groups(&self, observed: &mut Observed) -> CloudResult<()> {
        let cloud = &self.client.cloud;
        if !self.client.capabilities.layout.regional_groups {
            return Ok(());
        }
        for binding in self.bindings {
            // A binding's first group is made after its instance, and after its status says that work has begun.
            if observed.instance.is_some() || binding.past.is_bound || binding.past.is_resumed {
                let groups = cloud.regional_groups(&binding.owner, observed).await?;
                observed.add_regional_groups(groups);
            }
            for earlier in self.earlier_owners(binding.tag()) {
                let groups = cloud.regional_groups(&Owner::known_only_by(earlier), observed).await?;
                observed.add_regional_groups(groups);
            }
            for id in binding.spec.listeners.iter().filter_map(|listener| listener.join_group.as_ref()) {
                if observed.group(id).is_none() {
                    observed.add_regional_groups(cloud.find_unused_group(id).await?);
                }
            }
        }
        Ok(())
    }

    fn earlier_owners(&self, owner_tag: OwnerTag) -> impl Iterator<Item = OwnerTag> {
        self.scope.earlier_owners.iter().copied().filter(move |earlier| owner_tag.succeeds(*earlier))
    }

    /// Reads addresses, ACLs and security groups. What fails for one binding alone is taken out of `scope`.
    async fn read_separate_resources(
        &self,
        observed: &mut Observed,
        scope: &mut Scope,
    ) -> CloudResult<Vec<(OwnerTag, CloudError)>> {
        let (cloud, mut failures) = (&self.client.cloud, Vec::new());
        for &(instance_tag, requested) in &self.scope.addresses {
            match cloud.addresses(instance_tag, observed.instance.as_ref(), requested).await {
                Ok(addresses) => {
                    observed.addresses.retain(|old| addresses.iter().all(|address| address.id != old.id));
                    observed.addresses.extend(addresses);
                }
                // There, every binding needs the address to know the instance's exposure.
                Err(error) if self.client.capabilities.separate_address => return Err(error),
                Err(error) => {
                    scope.addresses.remove(&(instance_tag, requested));
                    let needy = self
                        .bindings
                        .iter()
                        .filter(|it| it.instance_tag == instance_tag && it.publishes_bound_addresses());
                    failures.extend(needy.map(|binding| (binding.tag(), error.clone())));
                }
            }
        }
        // An earlier owner's address is otherwise found through its instance.
        if observed.instance.is_none() && self.client.capabilities.separate_address {
            for earlier in self.bindings.iter().flat_map(|binding| self.earlier_owners(binding.instance_tag))
            {
                let mut addresses = cloud.addresses(earlier, None, None).await?;
                addresses.retain(|new| observed.addresses.iter().all(|old| old.id != new.id));
                observed.addresses.extend(addresses);
            }
        }
        let filtering = self.bindings.iter().filter(|it| self.scope.acls.contains(&it.tag()));
        let instance_tags: Vec<_> = filtering.clone().map(|binding| binding.instance_tag).collect();
        match cloud.security_groups(&instance_tags, observed.instance.as_ref()).await {
            Ok(groups) => observed.security_groups = groups,
            // With no source ranges on the instance, a group that is left over is everyone's to remove.
            Err(error)
                if instance_tags.is_empty()
                    && self.bindings.iter().all(|it| it.spec.source_ranges.is_empty()) =>
            {
                return Err(error);
            }
            Err(error) => {
                scope.acls.clear();
                failures.extend(filtering.map(|binding| (binding.tag(), error.clone())));
                return Ok(failures);
            }
        }
        for owner in filtering.map(|binding| &binding.owner) {
            match cloud.acls(owner).await {
                Ok(mut acls) => {
                    // ACLs are regional, so a namesake's may be another cluster's, unless this instance has a listener
                    // that uses it or a part of the same namesake.
                    acls.retain(|acl| {
                        !acl.ownership.is_named_for_a_namesake()
                            || observed.instance.as_ref().is_some_and(|instance| {
                                instance.listeners.iter().any(|it| {
                                    it.acl.as_ref() == Some(&acl.id) || it.ownership == acl.ownership
                                }) || instance.groups.iter().any(|it| it.ownership == acl.ownership)
                            })
                    });
                    observed.acls.extend(acls);
                }
                Err(error) => {
                    scope.acls.remove(&owner.owner_tag);
                    failures.push((owner.owner_tag, error));
                }
            }
        }
        Ok(failures)
    }

    /// Reads those that the instance is yet to join. A failure is one for the bindings that name them.
    async fn read_named_security_groups(
        &self,
        observed: &mut Observed,
        scope: &mut Scope,
    ) -> Vec<(OwnerTag, CloudError)> {
        let named = |options| self.client.capabilities.named_security_groups(options);
        let missing = &scope.security_groups
            - &observed.instance.as_ref().map(|it| named(&it.options)).unwrap_or_default();
        if missing.is_empty() {
            return Vec::new();
        }
        match self.client.cloud.find_security_groups(&missing).await {
            Ok(groups) => {
                observed.named_security_groups = groups;
                Vec::new()
            }
            Err(error) => {
                scope.security_groups.retain(|id| !missing.contains(id));
                let needy = self.bindings.iter().filter(|it| !named(&it.spec.options).is_disjoint(&missing));
                needy.map(|binding| (binding.tag(), error.clone())).collect()
            }
        }
    }

    fn is_our_instance(&self, instance: &Instance) -> bool {
        matches!(self.key, InstanceKey::Existing(_))
            || self.bindings.iter().any(|binding| instance.ownership.is(binding.instance_tag))
    }

    async fn summaries(&self) -> CloudResult<Summaries> {
        let InstanceKey::Existing(id) = self.key else { return self.tagged_summaries().await };
        if let Some(summary) = self.client.cloud.find(id).await? {
            return Ok(Summaries { found: vec![summary], missing: Vec::new(), fresh: true });
        }
        // The instance with this ID was not found. If it was taken over, we may have created a replacement,
        // which is found by its owner tag.
        let mut summaries = self.tagged_summaries().await?;
        summaries.missing.retain(|missing| missing != id);
        summaries.missing.extend((summaries.found.is_empty() && self.is_missed()).then(|| id.clone()));
        Ok(summaries)
    }

    /// Whether any of the Services has been on an instance.
    fn is_missed(&self) -> bool {
        self.bindings.iter().any(|binding| !binding.history.is_empty() || !binding.goal.stays())
    }

    async fn tagged_summaries(&self) -> CloudResult<Summaries> {
        let (cloud, inventory) = (&self.client.cloud, &self.client.inventory);
        let is_for_us = |owner_tag| {
            self.bindings
                .iter()
                .any(|binding| binding.instance_tag == owner_tag || binding.instance_tag.succeeds(owner_tag))
        };
        let tagged = inventory.candidates(is_for_us);
        let shown = self.bindings.iter().filter_map(|binding| binding.last_instance.clone());
        let retained: Vec<_> =
            self.bindings.iter().filter_map(|binding| binding.retained_instance.clone()).collect();
        let shown = shown.chain(retained.iter().cloned());
        let mut summaries = Summaries { found: Vec::new(), missing: Vec::new(), fresh: true };
        for id in tagged.iter().cloned().chain(shown).chain(self.known.clone()).collect::<BTreeSet<_>>() {
            let listed = inventory.take_summary(&id);
            summaries.fresh &= listed.is_none();
            let summary = match listed {
                Some(summary) => Some(summary),
                None => cloud.find(&id).await?,
            };
            if summary
                .as_ref()
                .is_none_or(|summary| tagged.contains(&id) && summary.ownership.cluster().is_none())
            {
                summaries.missing.push(id);
            }
            summaries.found.extend(summary);
        }
        // Keep an instance that has lost our owner tag, unless the Services ask to recreate a lost instance.
        // Drop it for Services that were never on it: after a restart they would not find it either.
        let replaceable = self.bindings.iter().any(|binding| binding.spec.recreate_if_lost);
        let may_return = |binding: &Request| {
            binding.instance_tag == binding.tag() || binding.spec.deletion_policy == DeletionPolicy::Retain
        };
        summaries.found.retain(|summary| match summary.ownership {
            Ownership::Nobody | Ownership::Untagged(_) => self.is_missed() && !replaceable,
            Ownership::Vendor(_) => self.is_missed(),
            Ownership::Retained { .. } => {
                self.is_missed()
                    || retained.contains(&summary.id)
                    || self.bindings.iter().any(|binding| may_return(binding))
            }
            Ownership::Fairlead(_) => true,
        });
        Ok(summaries)
    }

    /// When the last member leaves a share group whose instance still serves a released Service, the instance is retained.
    /// If that Service comes back, only the address that it shows tells that it is on this instance.
    async fn retained_for_released_members(&self) -> CloudResult<Vec<Instance>> {
        let cloud = &self.client.cloud;
        for Request { history, instance_tag, .. } in
            self.bindings.iter().filter(|it| it.history.knows_only_an_address())
        {
            for id in self.client.inventory.retained_from(*instance_tag) {
                let Some(summary) = cloud.find(&id).await? else { continue };
                let mut addresses = cloud.addresses(*instance_tag, Some(&summary), None).await?.into_iter();
                if history.shows(&summary) || addresses.any(|it| history.addresses.contains(&it.ip)) {
                    return Ok(vec![summary]);
                }
            }
        }
        Ok(Vec::new())
    }

    /// Searches for instances that the vendor's controller made, for a take-over or for a Service that it may
    /// have served: one that already shows an address or, if that controller sets no finalizer, any Service.
    async fn predecessors(&self) -> CloudResult<Vec<Instance>> {
        let leaves_no_trace = self.client.capabilities.predecessor.finalizers.is_empty();
        let seeker =
            self.bindings.iter().filter(|binding| binding.spec.instance.id.is_none()).find(|binding| {
                let served_before = leaves_no_trace || !binding.history.is_empty();
                binding.spec.take_over || (binding.goal.stays() && served_before)
            });
        let Some(binding) = seeker else { return Ok(Vec::new()) };
        let may_be_released = binding.spec.take_over || binding.history.knows_only_an_address();
        let depth = if may_be_released { SearchDepth::AlsoByName } else { SearchDepth::ByVendorsTag };
        self.client.cloud.predecessors(&binding.owner, binding.instance_tag, &binding.spec, depth).await
    }
}
