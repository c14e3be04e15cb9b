//! The last read of an instance, and what that read may still be used for.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use fairlead_model::{Effect, Instance, Observed, OwnerTag, Resource, SecurityGroupId, Step};
use tokio::time::Instant;

/// What an observation may be used for. Each level allows all that the earlier ones do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    /// Only for the status, because a backend change was refused or a known resource is missing.
    StatusOnly,
    /// For urgent backend changes, while the instance is being read again.
    BackendsOnly,
    /// For routine steps, and for finding that there is nothing to do. The observation is from an earlier pass.
    Cached,
    /// For any step. The whole observation was read in this pass.
    Fresh,
}

pub struct Observation {
    /// A step that is under way shares it, so a change meanwhile makes a copy.
    pub observed: Arc<Observed>,
    pub scope: Scope,
    /// The read began after everything that we may have created became visible, so what it omits does not exist.
    pub proves_absence: bool,
    pub trust: Trust,
    pub began: Instant,
}

/// What a read covers besides the instance.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Scope {
    pub provider_uid: Option<String>,
    /// Owner tags, each with the address that it asks for.
    pub addresses: BTreeSet<(OwnerTag, Option<IpAddr>)>,
    pub acls: BTreeSet<OwnerTag>,
    /// The user's security groups that the bindings name.
    pub security_groups: BTreeSet<SecurityGroupId>,
    /// Where the cloud does not show a listener's tags, a read recognises it only by these owners' names.
    pub owners: BTreeSet<OwnerTag>,
    /// The tags of earlier owners of the bindings' names. A resource on no instance may still bear one.
    pub earlier_owners: BTreeSet<OwnerTag>,
    /// The read searches for an instance of the vendor's controller too.
    pub predecessors: bool,
}

impl Scope {
    pub fn covers(&self, needed: &Self) -> bool {
        self.predecessors == needed.predecessors
            && self.owners.is_superset(&needed.owners)
            && self.earlier_owners.is_superset(&needed.earlier_owners)
            && self.addresses.is_superset(&needed.addresses)
            && self.acls.is_superset(&needed.acls)
            && self.security_groups.is_superset(&needed.security_groups)
    }

    /// Returns the owner tags whose addresses or ACLs are read.
    pub fn owners_of_separate_resources(&self) -> impl Iterator<Item = OwnerTag> {
        self.addresses.iter().map(|(instance_tag, _)| *instance_tag).chain(self.acls.iter().copied())
    }
}

/// Something that a read was expected to show.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Expected {
    Resource(Resource),
    /// An address that was published in a Service's status.
    Address(IpAddr),
}

#[derive(Default)]
pub struct Cache {
    observation: Option<Observation>,
    /// What each provider's last read omitted, and since when its reads have omitted all of that. Bindings of two products
    /// can name the same ID, and their reads then take turns.
    omitted: BTreeMap<String, (BTreeSet<Expected>, Instant)>,
    creates_visible_by: Option<Instant>,
    /// Until this time, reads may omit an ACL or a security group that was created.
    source_filters_visible_by: Option<Instant>,
    invalidations: usize,
    /// The owners whose backend change failed after the last read. What their own backend groups hold is unknown.
    doubted: BTreeSet<OwnerTag>,
}

impl Cache {
    pub fn observation(&self) -> Option<&Observation> {
        self.observation.as_ref()
    }

    pub fn observed(&self) -> Option<&Observed> {
        self.observation().map(|observation| &*observation.observed)
    }

    pub fn instance(&self) -> Option<&Instance> {
        self.observed()?.instance.as_ref()
    }

    pub fn trust(&self) -> Trust {
        self.observation().map_or(Trust::StatusOnly, |observation| observation.trust)
    }

    pub fn store(&mut self, observation: Observation) {
        self.observation = Some(observation);
        self.doubted.clear();
    }

    /// Records that a write to one of the owner's backend groups has failed with an unknown result. The other owners'
    /// backends are still known, so they can go on changing even if the instance cannot be read.
    pub fn doubt_backends_of(&mut self, owner: OwnerTag) {
        self.doubted.insert(owner);
        self.invalidations += 1;
        self.lower_trust(Trust::BackendsOnly);
    }

    pub fn doubted(&self) -> &BTreeSet<OwnerTag> {
        &self.doubted
    }

    /// Goes back to the snapshot on which a step was taken.
    pub fn restore(&mut self, observed: Arc<Observed>) {
        if let Some(observation) = &mut self.observation {
            observation.observed = observed;
        }
    }

    pub fn record(&mut self, step: &Step, effect: Effect) {
        if let Some(observation) = &mut self.observation {
            Arc::make_mut(&mut observation.observed).record(step, effect);
        }
    }

    pub fn clear(&mut self) {
        self.observation = None;
    }

    pub fn lower_trust(&mut self, most: Trust) {
        self.invalidations += usize::from(most == Trust::StatusOnly);
        if let Some(observation) = &mut self.observation {
            observation.trust = observation.trust.min(most);
        }
    }

    /// Returns how often the state of the backends has become unknown. A read is void if this grew while it ran.
    pub fn invalidations(&self) -> usize {
        self.invalidations
    }

    /// Keeps the observation of an earlier pass, and trusts it as far as it covers what is needed now.
    pub fn reuse_for(&mut self, needed: Scope) {
        self.observation.take_if(|old| old.scope.provider_uid != needed.provider_uid);
        let Some(old) = &mut self.observation else { return };
        if old.scope.covers(&needed) {
            old.scope = needed;
            self.lower_trust(Trust::Cached);
        } else {
            self.lower_trust(Trust::BackendsOnly);
        }
    }

    /// We have deleted the instance ourselves, so its absence needs no further proof.
    pub fn note_deletion(&mut self) {
        if let Some(observation) = &mut self.observation {
            observation.proves_absence = true;
        }
    }

    /// Until `visible_by`, reads may omit something that was created.
    pub fn note_create(&mut self, visible_by: Instant) {
        self.creates_visible_by = self.creates_visible_by.max(Some(visible_by));
    }

    /// As `note_create`, where what was created may be an ACL or a security group.
    pub fn note_source_filter_create(&mut self, visible_by: Instant) {
        self.note_create(visible_by);
        self.source_filters_visible_by = self.source_filters_visible_by.max(Some(visible_by));
    }

    pub fn source_filters_visible_by(&self) -> Option<Instant> {
        self.source_filters_visible_by
    }

    pub fn creates_visible_by(&self) -> Option<Instant> {
        self.creates_visible_by
    }

    /// A read can succeed and still omit a resource that exists. So an omission counts only when a second read, which
    /// began after the settle time, repeats it. Returns when to read again, if it does not count yet.
    pub fn note_omissions(
        &mut self,
        provider: &str,
        omitted: BTreeSet<Expected>,
        read_began: Instant,
        settle_time: Duration,
    ) -> Option<Instant> {
        let earlier = self.omitted.remove(provider).filter(|(earlier, _)| omitted.is_subset(earlier));
        if omitted.is_empty() {
            return None;
        }
        let since = earlier.map_or_else(Instant::now, |(_, since)| since);
        self.omitted.insert(provider.to_owned(), (omitted, since));
        Some(since + settle_time).filter(|counts_from| read_began < *counts_from)
    }

    pub fn shrink_to_fit(&mut self) {
        if let Some(instance) =
            self.observation.as_mut().and_then(|it| Arc::make_mut(&mut it.observed).instance.as_mut())
        {
            instance.shrink_to_fit();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SETTLE_TIME: Duration = Duration::from_secs(30);

    fn cache_of(scope: Scope) -> Cache {
        let mut cache = Cache::default();
        let (observed, began) = (Observed::default(), Instant::now());
        cache.store(Observation {
            observed: observed.into(),
            scope,
            proves_absence: true,
            trust: Trust::Fresh,
            began,
        });
        cache
    }

    fn addresses(last_bytes: &[u8]) -> BTreeSet<Expected> {
        last_bytes.iter().map(|last| Expected::Address([192, 0, 2, *last].into())).collect()
    }

    #[test]
    fn an_earlier_read_is_trusted_as_far_as_it_covers_the_next_pass() {
        let wider = Scope { predecessors: true, ..Scope::default() };
        let through_another = Scope { provider_uid: Some("another".into()), ..Scope::default() };
        for (needed, trust) in [
            (Scope::default(), Trust::Cached),
            (wider, Trust::BackendsOnly),
            (through_another, Trust::StatusOnly),
        ] {
            let mut cache = cache_of(Scope::default());
            cache.reuse_for(needed);
            assert_eq!(cache.trust(), trust);
        }
    }

    #[test]
    fn only_a_read_raises_the_trust() {
        let mut cache = cache_of(Scope::default());
        cache.lower_trust(Trust::StatusOnly);
        cache.reuse_for(Scope::default());
        assert_eq!((cache.trust(), cache.invalidations()), (Trust::StatusOnly, 1));
    }

    #[tokio::test(start_paused = true)]
    async fn an_omission_counts_when_a_read_after_the_settle_time_repeats_it() {
        let (mut cache, start) = (Cache::default(), Instant::now());
        assert_eq!(
            cache.note_omissions("slb", addresses(&[1]), start, SETTLE_TIME),
            Some(start + SETTLE_TIME)
        );
        tokio::time::sleep(SETTLE_TIME).await;
        assert_eq!(cache.note_omissions("nlb", addresses(&[]), Instant::now(), SETTLE_TIME), None);
        assert_eq!(cache.note_omissions("slb", addresses(&[1]), Instant::now(), SETTLE_TIME), None);
        let later = cache.note_omissions("slb", addresses(&[1, 2]), Instant::now(), SETTLE_TIME);
        assert_eq!(later, Some(Instant::now() + SETTLE_TIME), "a new omission has its own settle time");
    }
}
