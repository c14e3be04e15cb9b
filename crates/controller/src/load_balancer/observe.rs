//! Finds an instance and reads it whole.

use std::{collections::BTreeSet, net::IpAddr};

use fairlead_model::{
    CloudResult, DeletionPolicy, Goal, Instance, InstanceId, Observed, OwnerTag, Ownership,
    PublishedAddresses,
};
use futures::future::try_join_all;
use tokio::time::Instant;

use super::{AdmittedBinding, pass::Pass};
use crate::cluster::InstanceKey;

#[derive(Clone)]
pub struct Observation {
    pub observed: Observed,
    scope: Scope,
    /// The read began after everything that we may have created became visible, so what it omits does not
    /// exist.
    pub proves_absence: bool,
    /// All of it was read in this pass.
    pub fresh: bool,
    /// Set if the read omits a known resource: when to read again before believing that.
    pub second_look: Option<Instant>,
}

/// The result of searching for the instance.
struct Summaries {
    found: Vec<Instance>,
    /// The known instances that were not found, or not with their owner tag.
    missing: Vec<InstanceId>,
    /// All were read just now, and none comes from the inventory's earlier listing.
    fresh: bool,
}

/// What a read must cover besides the instance.
#[derive(Clone, Default, PartialEq, Eq)]
struct Scope {
    /// The provider's UID.
    through: Option<String>,
    /// Owner tags, each with the address that it asks for.
    addresses: BTreeSet<(OwnerTag, Option<IpAddr>)>,
    acls: BTreeSet<OwnerTag>,
    predecessors: bool,
}

impl Observation {
    /// The owner tags whose addresses or ACLs were read.
    pub fn owners(&self) -> impl Iterator<Item = OwnerTag> {
        self.scope
            .addresses
            .iter()
            .map(|(instance_tag, _)| *instance_tag)
            .chain(self.scope.acls.iter().copied())
    }

    /// Whether the bindings could have resources that exist apart from the instance: addresses or ACLs.
    pub fn has_parts_apart(&self) -> bool {
        !(self.scope.addresses.is_empty() && self.scope.acls.is_empty())
    }
}

impl Pass<'_> {
    fn scope(&self) -> Scope {
        let bindings = || self.bindings.iter().copied();
        let has_address =
            |shown| self.client.capabilities.separate_address || shown == PublishedAddresses::Bound;
        let addresses = bindings().filter(|binding| has_address(binding.spec.publish.addresses));
        // A take-over may find an ACL that we made before a release.
        let has_acls = self.client.capabilities.acl_entries > 0;
        let may_have_acl = |binding: &&AdmittedBinding| {
            let has_had_ranges = !binding.spec.source_ranges.is_empty() || binding.applied.undo.source_ranges;
            has_acls && (has_had_ranges || binding.spec.take_over)
        };
        Scope {
            through: self.provider.metadata.uid.clone(),
            addresses: addresses
                .map(|binding| (binding.instance_tag, binding.spec.requested_address))
                .collect(),
            acls: bindings().filter(may_have_acl).map(|binding| binding.owner.owner_tag).collect(),
            predecessors: bindings().any(|binding| binding.spec.take_over),
        }
    }

    /// The cached observation, if it covers what this pass needs.
    pub(super) fn recall(&mut self) -> Option<Observation> {
        let scope = self.scope();
        let covers = |old: &Scope| {
            (&old.through, old.predecessors) == (&scope.through, scope.predecessors)
                && old.addresses.is_superset(&scope.addresses)
                && old.acls.is_superset(&scope.acls)
        };
        let kept = self.memory.observation.take().filter(|kept| covers(&kept.scope))?;
        Some(Observation { scope, fresh: false, ..kept })
    }

    /// When all that this process or an earlier leader created has become visible.
    pub(super) fn visible_by(&self) -> Option<Instant> {
        let is_resumed = self.bindings.iter().any(|binding| binding.is_resumed);
        let handover = self
            .client
            .inventory
            .first_listed()
            .filter(|_| is_resumed)
            .map(|at| at + self.client.capabilities.settle_time);
        handover.max(self.memory.creates_visible_by)
    }

    pub(super) async fn observe(&mut self) -> CloudResult<Observation> {
        let (cloud, scope) = (self.client.cloud.clone(), self.scope());
        let visible_by = self.visible_by();
        let began = Instant::now();
        let proves_absence = visible_by.is_none_or(|at| at <= began);
        let mut summaries = self.summaries().await?;
        // The instance was not found, but a listing from before the settle time ended could have missed it.
        // Search again with a newer listing.
        if let Some(since) = visible_by.filter(|_| {
            proves_absence && !summaries.found.iter().any(|summary| self.is_our_instance(summary))
        }) {
            self.client.inventory.refresh(&*cloud, self.client.capabilities.settle_time, since).await?;
            summaries = self.summaries().await?;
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
        observed.duplicates = found.filter(|twin| self.is_our_instance(twin)).collect();
        for (instance_tag, requested) in &scope.addresses {
            let addresses = cloud.addresses(*instance_tag, observed.instance.as_ref(), *requested).await?;
            observed.addresses.retain(|old| addresses.iter().all(|address| address.id != old.id));
            observed.addresses.extend(addresses);
        }
        for owner in owners.iter().filter(|owner| scope.acls.contains(&owner.owner_tag)) {
            observed.acls.extend(cloud.acls(owner).await?);
        }
        // Count untagged resources that have our name as the binding's own. A take-over skips this, so that
        // its plan writes the missing tags.
        for binding in self
            .bindings
            .iter()
            .filter(|binding| !(binding.spec.take_over && binding.life.goal() == Goal::Serve))
        {
            observed.trust_names(binding.owner.owner_tag);
        }
        let mut observation =
            Observation { observed, scope, proves_absence, fresh: summaries.fresh, second_look: None };
        observation.second_look = self.second_look(&observation, &summaries.missing, began);
        if observation.second_look.is_none() {
            self.believe(&observation, &summaries.missing);
        }
        Ok(observation)
    }

    fn believe(&mut self, observation: &Observation, missing: &[InstanceId]) {
        self.note_tagged_resources(observation);
        match &observation.observed.instance {
            Some(instance) => self.memory.known = Some(instance.id.clone()),
            None if observation.proves_absence => {
                self.memory.dead = self.memory.known.take().or(self.memory.dead.take());
            }
            None => {}
        }
        for id in missing
            .iter()
            .filter(|id| observation.proves_absence && observation.observed.instance_by_id(id).is_none())
        {
            self.client.tagged_resources.forget_instance(id);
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
        self.bindings.iter().any(|binding| !binding.history.is_empty() || !binding.life.goal().stays())
    }

    async fn tagged_summaries(&self) -> CloudResult<Summaries> {
        let (cloud, inventory) = (&self.client.cloud, &self.client.inventory);
        let is_for_us = |owner_tag| {
            self.bindings
                .iter()
                .any(|binding| binding.instance_tag == owner_tag || binding.instance_tag.succeeds(owner_tag))
        };
        let tagged = inventory.candidates(is_for_us);
        let shown = self.bindings.iter().filter_map(|binding| binding.history.instance.clone());
        let mut summaries = Summaries { found: Vec::new(), missing: Vec::new(), fresh: true };
        for id in
            tagged.iter().cloned().chain(shown).chain(self.memory.known.clone()).collect::<BTreeSet<_>>()
        {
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
        let may_return = |binding: &AdmittedBinding| {
            binding.instance_tag == binding.owner.owner_tag
                || binding.spec.deletion_policy == DeletionPolicy::Retain
        };
        summaries.found.retain(|summary| match summary.ownership {
            Ownership::Nobody | Ownership::Untagged(_) => self.is_missed() && !replaceable,
            Ownership::Vendor(_) => self.is_missed(),
            Ownership::Retained { .. } => {
                self.is_missed() || self.bindings.iter().any(|binding| may_return(binding))
            }
            Ownership::Fairlead(_) => true,
        });
        Ok(summaries)
    }

    /// Searches for instances that the vendor's controller made, for a take-over or for a Service that it may
    /// have served: one that already shows an address or, if that controller sets no finalizer, any Service.
    async fn predecessors(&self) -> CloudResult<Vec<Instance>> {
        let leaves_no_trace = self.client.capabilities.predecessor.finalizers.is_empty();
        let seeker =
            self.bindings.iter().filter(|binding| binding.spec.instance.id.is_none()).find(|binding| {
                let served_before = leaves_no_trace || !binding.history.is_empty();
                binding.spec.take_over || (binding.life.goal().stays() && served_before)
            });
        match seeker {
            Some(binding) => {
                self.client.cloud.predecessors(&binding.owner, binding.instance_tag, &binding.spec).await
            }
            None => Ok(Vec::new()),
        }
    }
}
