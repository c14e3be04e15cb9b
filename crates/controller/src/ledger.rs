//! Where Services and instances meet: what each Service asks, and what came of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use fairlead_api::Seat;
use fairlead_model::{
    Access, Claimant, Dialect, Goal, History, InstanceId, Intent, Mark, Problem, Step, Verdict,
};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::cluster::ObjectKey;

/// All claims with one key are planned together, one write at a time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InstanceKey {
    /// Made by us, and found by its mark.
    Marked { provider: String, mark: Mark },
    /// Named by its ID, through whichever provider.
    Existing { product: &'static str, id: InstanceId },
}

impl crate::queue::Key for InstanceKey {
    fn lane(&self) -> Option<&str> {
        match self {
            Self::Marked { provider, .. } => Some(provider),
            Self::Existing { product, .. } => Some(product),
        }
    }
}

impl fmt::Display for InstanceKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Marked { provider, mark } => write!(f, "{provider}/{mark}"),
            Self::Existing { product, id } => write!(f, "{product}/{id}"),
        }
    }
}

/// A claim, as far as it follows from the Service and the provider's policy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ask {
    pub key: InstanceKey,
    pub who: Arc<Claimant>,
    pub home: Mark,
    pub seat: Seat,
    /// The seat is stored on the Service. If not, this is only a preview.
    pub bound: bool,
    pub intent: Arc<Intent>,
    pub goal: Goal,
    pub held: bool,
    pub access: Access,
    /// The instance that the Service names by its ID.
    pub named: Option<InstanceId>,
    pub created: Option<jiff::Timestamp>,
}

impl Ask {
    pub fn service(&self) -> ObjectKey {
        ObjectKey::new(&self.who.namespace, &self.who.name)
    }

    pub fn key_for(dialect: &Dialect, seat: &Seat, home: Mark) -> InstanceKey {
        match &seat.placement.id {
            Some(id) => InstanceKey::Existing { product: dialect.name, id: id.clone() },
            None => InstanceKey::Marked { provider: seat.provider.clone(), mark: home },
        }
    }

    /// Whether a step that was planned for `earlier` may still be taken.
    pub fn has_the_terms_of(&self, earlier: &Self) -> bool {
        let terms =
            |ask: &Self| (ask.goal, ask.held, ask.access, ask.intent.deletion_policy, ask.named.clone());
        (self.who.mark, &self.key) == (earlier.who.mark, &earlier.key)
            && terms(self) == terms(earlier)
            && self.intent.source_ranges == earlier.intent.source_ranges
    }

    /// A Service that leaves and may yet come back must not then read as having lost its instance.
    pub fn history(&self, known: History) -> History {
        if self.goal == Goal::Leave { History::default() } else { known }
    }
}

/// What a pass made of one ask.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Report {
    Planned {
        verdict: Verdict,
        /// For a held claim: the steps that it would get, and the problem that would remain.
        withheld: Vec<Step>,
        forecast: Option<Problem>,
        /// The instance was made for this Service alone.
        owns_instance: bool,
    },
    /// The cloud could not be seen, so what users were shown stands.
    Failed(Problem),
}

impl Report {
    pub fn is_success(&self) -> bool {
        matches!(self, Self::Planned { verdict, .. } if verdict.problem.is_none())
    }
}

#[derive(Clone, Debug)]
pub struct Slot {
    pub ask: Arc<Ask>,
    pub history: History,
    /// For this very ask.
    pub report: Option<Arc<Report>>,
    /// When the ask changed.
    pub since: Instant,
    /// The ask is a change that has not been carried out yet, and not one read back after a restart.
    pub is_news: bool,
    /// An earlier leader may have been working on it.
    pub inherited: bool,
}

#[derive(Default)]
pub struct Ledger(Mutex<State>);

#[derive(Default)]
struct State {
    slots: BTreeMap<ObjectKey, Vec<Slot>>,
    tenants: BTreeMap<InstanceKey, BTreeSet<ObjectKey>>,
    /// The provider, listeners and backends of each instance.
    sizes: BTreeMap<InstanceKey, (String, usize, usize)>,
}

impl Ledger {
    pub fn slots_of(&self, service: &ObjectKey) -> Vec<Slot> {
        self.0.lock().slots.get(service).cloned().unwrap_or_default()
    }

    /// Oldest first.
    pub fn slots_on(&self, key: &InstanceKey) -> Vec<Slot> {
        let state = self.0.lock();
        let services = state.tenants.get(key).into_iter().flatten();
        let slots = services.filter_map(|service| state.slots.get(service)).flatten();
        let mut slots: Vec<_> = slots.filter(|slot| slot.ask.key == *key).cloned().collect();
        slots.sort_by_key(|slot| slot.ask.created);
        slots
    }

    pub fn instances_of(&self, service: &ObjectKey) -> Vec<InstanceKey> {
        self.0.lock().slots.get(service).into_iter().flatten().map(|slot| slot.ask.key.clone()).collect()
    }

    pub fn instances(&self, wanted: impl Fn(&Ask) -> bool) -> BTreeSet<InstanceKey> {
        self.collect(|ask| wanted(ask).then(|| ask.key.clone()))
    }

    pub fn collect<T: Ord>(&self, part: impl Fn(&Ask) -> Option<T>) -> BTreeSet<T> {
        self.0.lock().slots.values().flatten().filter_map(|slot| part(&slot.ask)).collect()
    }

    pub fn uses(&self, provider: &str) -> bool {
        self.0
            .lock()
            .slots
            .values()
            .flatten()
            .any(|slot| slot.ask.bound && slot.ask.seat.provider == provider)
    }

    /// Replaces a Service's slots. One that is there already keeps its history, and its report if
    /// the ask is the same. Returns the asks that came or changed, and the slots that went.
    pub fn publish(&self, service: &ObjectKey, mut slots: Vec<Slot>) -> (Vec<Arc<Ask>>, Vec<Slot>) {
        let mut state = self.0.lock();
        let old = state.slots.remove(service).unwrap_or_default();
        let mut changed = Vec::new();
        for slot in &mut slots {
            match old.iter().find(|old| old.holds_the_place_of(&slot.ask)) {
                Some(old) if old.ask == slot.ask => *slot = old.clone(),
                known => {
                    if let Some(old) = known {
                        (slot.history, slot.inherited) =
                            (slot.ask.history(old.history.clone()), old.inherited);
                        slot.is_news = true;
                    }
                    changed.push(slot.ask.clone());
                }
            }
        }
        for key in
            old.iter().map(|old| &old.ask.key).filter(|key| slots.iter().all(|slot| slot.ask.key != **key))
        {
            if state.tenants.get_mut(key).is_some_and(|tenants| tenants.remove(service) && tenants.is_empty())
            {
                state.tenants.remove(key);
                state.sizes.remove(key);
            }
        }
        for slot in &slots {
            state.tenants.entry(slot.ask.key.clone()).or_default().insert(service.clone());
        }
        let gone = old.into_iter().filter(|old| !slots.iter().any(|slot| old.holds_the_place_of(&slot.ask)));
        let gone = gone.collect();
        if !slots.is_empty() {
            state.slots.insert(service.clone(), slots);
        }
        (changed, gone)
    }

    /// Files a report, and returns the slot as it was if that is news.
    pub fn report(&self, ask: &Arc<Ask>, report: Report) -> Option<Slot> {
        let mut state = self.0.lock();
        let slot =
            state.slots.get_mut(&ask.service())?.iter_mut().find(|slot| slot.holds_the_place_of(ask))?;
        let before = slot.clone();
        if let Report::Planned { verdict, .. } = &report
            && slot.ask.goal != Goal::Leave
        {
            slot.history.instance = verdict.instance.clone().or(slot.history.instance.take());
            if !verdict.addresses.is_empty() {
                slot.history.addresses.clone_from(&verdict.addresses);
            }
        }
        if slot.ask != *ask || slot.report.as_deref() == Some(&report) {
            return None;
        }
        slot.is_news &= !report.is_success();
        slot.report = Some(Arc::new(report));
        Some(before)
    }

    /// Whether a pass that began with `ask` may still write for it.
    pub fn still_stands(&self, ask: &Ask) -> bool {
        let state = self.0.lock();
        let mut slots = state.slots.get(&ask.service()).into_iter().flatten();
        slots.any(|slot| slot.ask.has_the_terms_of(ask))
    }

    pub fn note_size(&self, key: &InstanceKey, provider: &str, listeners: usize, backends: usize) {
        let mut state = self.0.lock();
        if state.tenants.contains_key(key) {
            state.sizes.insert(key.clone(), (provider.to_owned(), listeners, backends));
        }
    }

    /// The most listeners, and the most backends, on any instance of a provider.
    pub fn fullest(&self, provider: &str) -> (usize, usize) {
        let state = self.0.lock();
        let sizes = state.sizes.values().filter(|(name, ..)| name == provider);
        sizes.fold((0, 0), |most, (_, listeners, backends)| (most.0.max(*listeners), most.1.max(*backends)))
    }
}

impl Slot {
    /// Its teardown or release is complete.
    pub fn is_done(&self) -> bool {
        !self.ask.goal.stays() && !self.ask.held && self.report.as_deref().is_some_and(Report::is_success)
    }

    pub fn holds_the_place_of(&self, ask: &Ask) -> bool {
        self.ask.who.mark == ask.who.mark && self.ask.key == ask.key
    }
}
