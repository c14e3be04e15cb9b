//! Finds an instance and reads it whole.

use std::{collections::BTreeSet, net::IpAddr};

use fairlead_model::{CloudResult, Holder, Instance, InstanceId, Mark, Observed, Shown};
use futures::future::try_join_all;
use tokio::time::Instant;

use super::Pass;
use crate::ledger::InstanceKey;

pub struct Cache {
    pub observed: Observed,
    scope: Scope,
    /// It was read after everything that we may have created became visible.
    pub settled: bool,
    /// All of it was read in this pass.
    pub fresh: bool,
}

/// A cache between passes. As bytes it takes a tenth of the memory, and it is most of what an instance costs.
pub struct PackedCache {
    observed: Box<[u8]>,
    scope: Scope,
    settled: bool,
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

impl Cache {
    pub fn pack(&self) -> Option<PackedCache> {
        let observed = postcard::to_stdvec(&self.observed).ok()?.into();
        Some(PackedCache { observed, scope: self.scope.clone(), settled: self.settled })
    }

    /// Whether things apart from the instance could exist for it.
    pub fn has_parts_apart(&self) -> bool {
        !(self.scope.addresses.is_empty() && self.scope.acls.is_empty())
    }
}

impl Pass<'_> {
    fn scope(&self) -> Scope {
        let asks = || self.slots.iter().map(|slot| &*slot.ask);
        let has_address = |shown| self.link.dialect.separate_address || shown == Shown::Bound;
        let addresses = asks().filter(|ask| has_address(ask.intent.publish.addresses));
        Scope {
            through: self.provider.metadata.uid.clone(),
            addresses: addresses.map(|ask| (ask.home, ask.intent.requested_address)).collect(),
            acls: asks().filter(|ask| ask.seat.acl).map(|ask| ask.who.mark).collect(),
            predecessors: asks().any(|ask| ask.intent.take_over),
        }
    }

    /// The cached observation, if it covers what this pass needs.
    pub(super) fn recall(&mut self) -> Option<Cache> {
        let scope = self.scope();
        let covers = |old: &Scope| {
            (&old.through, old.predecessors) == (&scope.through, scope.predecessors)
                && old.addresses.is_superset(&scope.addresses)
                && old.acls.is_superset(&scope.acls)
        };
        let PackedCache { observed, settled, .. } =
            self.memory.cache.take().filter(|cache| covers(&cache.scope))?;
        Some(Cache { observed: postcard::from_bytes(&observed).ok()?, scope, settled, fresh: false })
    }

    /// When all that this process or an earlier leader created has become visible.
    pub(super) fn settles_at(&self) -> Option<Instant> {
        let inherited = self.slots.iter().any(|slot| slot.inherited) && self.context.writes();
        let handover =
            self.context.leading_since().filter(|_| inherited).map(|since| since + self.link.dialect.settle);
        handover.max(self.memory.unsettled_until)
    }

    pub(super) async fn observe(&mut self) -> CloudResult<Cache> {
        let (cloud, scope) = (self.link.cloud.clone(), self.scope());
        let settles_at = self.settles_at();
        let settled = settles_at.is_none_or(|at| at <= Instant::now());
        let mut fresh = true;
        let mut heads = self.heads(&mut fresh).await?;
        // A listing from before the settle time proves no absence.
        if let Some(since) = settles_at.filter(|_| settled && !heads.iter().any(|head| self.is_home(head))) {
            self.link.inventory.refresh(&*cloud, self.link.dialect.settle, since).await?;
            heads = self.heads(&mut fresh).await?;
        }
        // Some marks of a vendor's controller can be told only by looking for the Service.
        if heads.iter().all(|head| head.holder == Holder::Nobody) {
            let inherited = self.predecessors().await?;
            if !inherited.is_empty() {
                heads = inherited;
            }
        }
        let mut found = try_join_all(heads.into_iter().map(|head| cloud.complete(head))).await?;
        let shown =
            |id: &InstanceId| self.slots.iter().any(|slot| slot.history.instance.as_ref() == Some(id));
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
        for owner in &scope.acls {
            observed.acls.extend(cloud.acls(*owner).await?);
        }
        match &observed.instance {
            Some(instance) => self.memory.known = Some(instance.id.clone()),
            None if settled => self.memory.dead = self.memory.known.take().or(self.memory.dead.take()),
            None => {}
        }
        Ok(Cache { observed, scope, settled, fresh })
    }

    fn is_home(&self, instance: &Instance) -> bool {
        match self.key {
            InstanceKey::Marked { mark, .. } => instance.holder.is(*mark),
            InstanceKey::Existing { .. } => true,
        }
    }

    async fn heads(&self, fresh: &mut bool) -> CloudResult<Vec<Instance>> {
        let (cloud, inventory) = (&self.link.cloud, &self.link.inventory);
        let home = match self.key {
            InstanceKey::Existing { id, .. } => return Ok(Vec::from_iter(cloud.find(id).await?)),
            InstanceKey::Marked { mark, .. } => *mark,
        };
        let listed =
            inventory.marked(|mark| mark == home || home.succeeds(mark)).into_iter().map(|(id, _)| id);
        let shown = self.slots.iter().filter_map(|slot| slot.history.instance.clone());
        let mut heads = Vec::new();
        for id in listed.chain(shown).chain(self.memory.known.clone()).collect::<BTreeSet<_>>() {
            let listed = inventory.take_head(&id);
            *fresh &= listed.is_none();
            heads.extend(match listed {
                Some(head) => Some(head),
                None => cloud.find(&id).await?,
            });
        }
        // One that has lost our mark stays in the picture, unless the Services want a new one.
        let replaceable = self.slots.iter().any(|slot| slot.ask.intent.recreate_if_lost);
        // Nor does it concern Services that were never on it, which would not even find it after a restart.
        let is_missed = self.slots.iter().any(|slot| !slot.history.is_empty() || !slot.ask.goal.stays());
        heads.retain(|head| match head.holder {
            Holder::Nobody => is_missed && !replaceable,
            Holder::Vendor(_) => is_missed,
            Holder::Fairlead(_) | Holder::Retained { .. } => true,
        });
        Ok(heads)
    }

    /// A Service that already shows an address got it from someone. Where the vendor's controller
    /// leaves no finalizer, so may any other.
    async fn predecessors(&self) -> CloudResult<Vec<Instance>> {
        let alone = self
            .slots
            .first()
            .filter(|slot| slot.ask.home == slot.ask.who.mark && slot.ask.seat.placement.id.is_none());
        let leaves_no_trace = self.link.dialect.predecessor.finalizers.is_empty();
        match alone.filter(|slot| {
            let served_before = leaves_no_trace || !slot.history.is_empty() || !slot.ask.bound;
            slot.ask.intent.take_over || (slot.ask.goal.stays() && served_before)
        }) {
            Some(slot) => self.link.cloud.predecessors(&slot.ask.who, &slot.ask.intent).await,
            None => Ok(Vec::new()),
        }
    }
}
