//! Finds an instance and reads it whole.

use std::{collections::BTreeSet, net::IpAddr};

use fairlead_model::{
    CloudResult, DeletionPolicy, Goal, Holder, Instance, InstanceId, Mark, Observed, Shown,
};
use futures::future::try_join_all;
use tokio::time::Instant;

use super::{Binding, pass::Pass};
use crate::cluster::InstanceKey;

#[derive(Clone)]
pub struct Observation {
    pub observed: Observed,
    scope: Scope,
    /// It was read after everything that we may have created became visible.
    pub settled: bool,
    /// All of it was read in this pass.
    pub fresh: bool,
    /// It lacks something that is known to exist, and must be read again at that time.
    pub second_look: Option<Instant>,
}

/// What a look for the instance found.
struct Heads {
    found: Vec<Instance>,
    /// The known instances that were not found, or not with their mark.
    missing: Vec<InstanceId>,
    /// None of them comes from an earlier listing.
    fresh: bool,
}

/// What a read must cover besides the instance.
#[derive(Clone, Default, PartialEq, Eq)]
struct Scope {
    /// The provider's UID.
    through: Option<String>,
    /// Marks, each with the address that it asks for.
    addresses: BTreeSet<(Mark, Option<IpAddr>)>,
    acls: BTreeSet<Mark>,
    predecessors: bool,
}

impl Observation {
    /// The marks whose addresses or ACLs were read.
    pub fn owners(&self) -> impl Iterator<Item = Mark> {
        self.scope.addresses.iter().map(|(home, _)| *home).chain(self.scope.acls.iter().copied())
    }

    /// Whether things apart from the instance could exist for it.
    pub fn has_parts_apart(&self) -> bool {
        !(self.scope.addresses.is_empty() && self.scope.acls.is_empty())
    }
}

impl Pass<'_> {
    fn scope(&self) -> Scope {
        let bindings = || self.bindings.iter().copied();
        let has_address = |shown| self.client.dialect.separate_address || shown == Shown::Bound;
        let addresses = bindings().filter(|binding| has_address(binding.intent.publish.addresses));
        // A take-over may find an ACL that we made before a release.
        let has_acls = self.client.dialect.acl_entries > 0;
        let may_have_acl = |binding: &&Binding| {
            let has_had_ranges =
                !binding.intent.source_ranges.is_empty() || binding.applied.undo.source_ranges;
            has_acls && (has_had_ranges || binding.intent.take_over)
        };
        Scope {
            through: self.provider.metadata.uid.clone(),
            addresses: addresses.map(|binding| (binding.home, binding.intent.requested_address)).collect(),
            acls: bindings().filter(may_have_acl).map(|binding| binding.who.mark).collect(),
            predecessors: bindings().any(|binding| binding.intent.take_over),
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
    pub(super) fn settles_at(&self) -> Option<Instant> {
        let inherited = self.bindings.iter().any(|binding| binding.is_resumed);
        let handover = self
            .client
            .inventory
            .first_listed()
            .filter(|_| inherited)
            .map(|at| at + self.client.dialect.settle);
        handover.max(self.memory.unsettled_until)
    }

    pub(super) async fn observe(&mut self) -> CloudResult<Observation> {
        let (cloud, scope) = (self.client.cloud.clone(), self.scope());
        let settles_at = self.settles_at();
        let began = Instant::now();
        let settled = settles_at.is_none_or(|at| at <= began);
        let mut heads = self.heads().await?;
        // A listing from before the settle time proves no absence.
        if let Some(since) =
            settles_at.filter(|_| settled && !heads.found.iter().any(|head| self.is_home(head)))
        {
            self.client.inventory.refresh(&*cloud, self.client.dialect.settle, since).await?;
            heads = self.heads().await?;
        }
        // Some marks of a vendor's controller can be told only by looking for the Service.
        if heads.found.iter().all(|head| head.holder == Holder::Nobody) {
            let inherited = self.predecessors().await?;
            if !inherited.is_empty() {
                heads.found = inherited;
            }
        }
        let owners: Vec<_> = self.bindings.iter().map(|binding| binding.who.clone()).collect();
        let mut found =
            try_join_all(heads.found.into_iter().map(|head| cloud.complete(head, &owners))).await?;
        let shown = |id: &InstanceId| {
            self.bindings.iter().any(|binding| binding.history.instance.as_ref() == Some(id))
        };
        found.sort_by_key(|instance| {
            (
                !self.is_home(instance),
                !shown(&instance.id),
                instance.listeners.is_empty(),
                instance.id.clone(),
            )
        });
        let mut found = found.into_iter();
        let mut observed = Observed { instance: found.next(), ..Observed::default() };
        observed.duplicates = found.filter(|twin| self.is_home(twin)).collect();
        for (home, requested) in &scope.addresses {
            let addresses = cloud.addresses(*home, observed.instance.as_ref(), *requested).await?;
            observed.addresses.retain(|old| addresses.iter().all(|address| address.id != old.id));
            observed.addresses.extend(addresses);
        }
        for owner in owners.iter().filter(|owner| scope.acls.contains(&owner.mark)) {
            observed.acls.extend(cloud.acls(owner).await?);
        }
        // A take-over writes the tags that are missing. Otherwise the name must do.
        for binding in self
            .bindings
            .iter()
            .filter(|binding| !(binding.intent.take_over && binding.life.goal() == Goal::Serve))
        {
            observed.trust_names(binding.who.mark);
        }
        let mut observation = Observation { observed, scope, settled, fresh: heads.fresh, second_look: None };
        observation.second_look = self.second_look(&observation, &heads.missing, began);
        if observation.second_look.is_none() {
            self.believe(&observation, &heads.missing);
        }
        Ok(observation)
    }

    fn believe(&mut self, observation: &Observation, missing: &[InstanceId]) {
        self.note_holdings(observation);
        match &observation.observed.instance {
            Some(instance) => self.memory.known = Some(instance.id.clone()),
            None if observation.settled => {
                self.memory.dead = self.memory.known.take().or(self.memory.dead.take());
            }
            None => {}
        }
        for id in missing
            .iter()
            .filter(|id| observation.settled && observation.observed.instance_by_id(id).is_none())
        {
            self.client.holdings.forget_instance(id);
        }
    }

    fn is_home(&self, instance: &Instance) -> bool {
        matches!(self.key, InstanceKey::Existing(_))
            || self.bindings.iter().any(|binding| instance.holder.is(binding.home))
    }

    async fn heads(&self) -> CloudResult<Heads> {
        let InstanceKey::Existing(id) = self.key else { return self.marked_heads().await };
        if let Some(head) = self.client.cloud.find(id).await? {
            return Ok(Heads { found: vec![head], missing: Vec::new(), fresh: true });
        }
        // A new instance may have been made in the place of one that was taken over by its ID.
        let mut heads = self.marked_heads().await?;
        heads.missing.retain(|missing| missing != id);
        heads.missing.extend((heads.found.is_empty() && self.is_missed()).then(|| id.clone()));
        Ok(heads)
    }

    /// Whether any of the Services has been on an instance.
    fn is_missed(&self) -> bool {
        self.bindings.iter().any(|binding| !binding.history.is_empty() || !binding.life.goal().stays())
    }

    async fn marked_heads(&self) -> CloudResult<Heads> {
        let (cloud, inventory) = (&self.client.cloud, &self.client.inventory);
        let is_for_us =
            |mark| self.bindings.iter().any(|binding| binding.home == mark || binding.home.succeeds(mark));
        let marked = inventory.candidates(is_for_us);
        let shown = self.bindings.iter().filter_map(|binding| binding.history.instance.clone());
        let mut heads = Heads { found: Vec::new(), missing: Vec::new(), fresh: true };
        for id in
            marked.iter().cloned().chain(shown).chain(self.memory.known.clone()).collect::<BTreeSet<_>>()
        {
            let listed = inventory.take_head(&id);
            heads.fresh &= listed.is_none();
            let head = match listed {
                Some(head) => Some(head),
                None => cloud.find(&id).await?,
            };
            if head.as_ref().is_none_or(|head| marked.contains(&id) && head.holder.cluster().is_none()) {
                heads.missing.push(id);
            }
            heads.found.extend(head);
        }
        // One that has lost our mark stays in the picture, unless the Services want a new one. Nor does it
        // concern Services that were never on it, which would not even find it after a restart.
        let replaceable = self.bindings.iter().any(|binding| binding.intent.recreate_if_lost);
        let may_return = |binding: &Binding| {
            binding.home == binding.who.mark || binding.intent.deletion_policy == DeletionPolicy::Retain
        };
        heads.found.retain(|head| match head.holder {
            Holder::Nobody | Holder::Untagged(_) => self.is_missed() && !replaceable,
            Holder::Vendor(_) => self.is_missed(),
            Holder::Retained { .. } => {
                self.is_missed() || self.bindings.iter().any(|binding| may_return(binding))
            }
            Holder::Fairlead(_) => true,
        });
        Ok(heads)
    }

    /// A Service that already shows an address got it from someone. Where the vendor's controller
    /// leaves no finalizer, so may any other.
    async fn predecessors(&self) -> CloudResult<Vec<Instance>> {
        let leaves_no_trace = self.client.dialect.predecessor.finalizers.is_empty();
        let seeker =
            self.bindings.iter().filter(|binding| binding.intent.instance.id.is_none()).find(|binding| {
                let served_before = leaves_no_trace || !binding.history.is_empty();
                binding.intent.take_over || (binding.life.goal().stays() && served_before)
            });
        match seeker {
            Some(binding) => {
                self.client.cloud.predecessors(&binding.who, binding.home, &binding.intent).await
            }
            None => Ok(Vec::new()),
        }
    }
}
