//! Chooses the instance and the ports for a Service that joins a share group.
//!
//! The bindings are the only record of who is where. What is kept here may be lost with the process: the worst
//! that follows is a newcomer on an instance that refuses it, and that one is placed again.

mod freed;
mod group;
mod member;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use fairlead_api::LoadBalancerBinding;
use freed::FreedPorts;
use group::{Group, Refusal};
pub use group::{Need, Place, Ports, Rules};
use jiff::Timestamp;
use member::Member;
use parking_lot::Mutex;

use crate::cluster::{Change, Cluster, Index, ObjectKey, ShareGroupKey};

pub struct Placer {
    pub cluster: Arc<Cluster>,
    /// Held for the whole of each choice, so that two Services never get the same place.
    state: Mutex<State>,
    freed: Arc<Mutex<FreedPorts>>,
}

/// Both are by Service, and last until that Service's next pass.
#[derive(Default)]
struct State {
    /// The places that were given out, and may not be in a cached binding yet.
    promised: BTreeMap<ObjectKey, Promise>,
    waiting: BTreeMap<ObjectKey, Waiter>,
}

struct Promise {
    group: ShareGroupKey,
    binding: ObjectKey,
    member: Member,
}

struct Waiter {
    request: Request,
    refusal: Refusal,
}

#[derive(Clone)]
pub struct Request {
    pub service: ObjectKey,
    pub created: Option<Timestamp>,
    /// The binding that is to get the place. Whatever it has now counts as free.
    pub binding: ObjectKey,
    pub rules: Rules,
    pub need: Need,
}

impl Placer {
    pub fn new(cluster: Arc<Cluster>) -> Arc<Self> {
        Arc::new(Self { cluster, state: Mutex::default(), freed: Arc::default() })
    }

    /// From now on, remembers the ports that bindings give up.
    pub fn note_freed_ports(&self) {
        let freed = self.freed.clone();
        self.cluster.bindings.observe(move |change| freed.lock().note(change));
    }

    /// A Service that is refused waits, and [`Self::woken_by`] tells when to ask again.
    pub fn place(&self, request: Request) -> Result<Place, fairlead_model::Problem> {
        let mut state = self.state.lock();
        match self.group(&state, &request.rules, Some(&request.binding)).find(&request.need) {
            Ok(place) => {
                let member = Member::placed(&place, &request.need);
                let promise = Promise { group: request.rules.group, binding: request.binding, member };
                state.promised.insert(request.service, promise);
                Ok(place)
            }
            Err(refusal) => {
                let problem = refusal.problem(&request.rules);
                state.waiting.insert(request.service.clone(), Waiter { request, refusal });
                Err(problem)
            }
        }
    }

    /// For a newcomer that the cloud refused at `place`: whether it should give that up.
    pub fn should_leave(&self, request: &Request, place: &Place) -> bool {
        let group = self.group(&self.state.lock(), &request.rules, Some(&request.binding));
        group.should_leave(&request.need, place)
    }

    /// To be called before each pass for the Service, and when it is gone. Its last write is in the cache by then.
    pub fn forget(&self, service: &ObjectKey) {
        let mut state = self.state.lock();
        state.promised.remove(service);
        state.waiting.remove(service);
    }

    pub fn is_waiting(&self, service: &ObjectKey) -> bool {
        self.state.lock().waiting.contains_key(service)
    }

    /// The waiting Services that would now get another answer. Waking them all at each change would take a
    /// time that grows with the square of their number.
    pub fn woken_by(&self, change: &Change<LoadBalancerBinding>) -> Vec<ObjectKey> {
        let Some(key) = member::group_with_new_room(change) else { return Vec::new() };
        let mut state = self.state.lock();
        let mut waiters: Vec<_> = state.waiting.values().filter(|it| it.request.rules.group == key).collect();
        waiters.sort_by_key(|waiter| waiter.request.created);
        let Some(first) = waiters.first() else { return Vec::new() };
        let mut group = self.group(&state, &first.request.rules, None);
        let mut woken = Vec::new();
        for Waiter { request, refusal } in waiters {
            match group.find(&request.need) {
                Ok(place) => group.add(&Member::placed(&place, &request.need)),
                Err(Refusal::QuotaUnknown) => break,
                Err(now) if now == *refusal => continue,
                Err(_) => {}
            }
            woken.push(request.service.clone());
        }
        for service in &woken {
            state.waiting.remove(service);
        }
        woken
    }

    fn group<'a>(&self, state: &State, rules: &'a Rules, without: Option<&ObjectKey>) -> Group<'a> {
        let mut group = Group::new(rules, self.freed.lock().of(&rules.group));
        let promises = state.promised.values().filter(|promise| promise.group == rules.group);
        let mut promised: BTreeMap<_, _> =
            promises.map(|promise| (&promise.binding, &promise.member)).collect();
        promised.retain(|binding, _| Some(*binding) != without);
        for binding in self.cluster.bindings.indexed(&Index::ShareGroup(rules.group.clone())) {
            let key = ObjectKey::of(&binding.metadata);
            let member = Member::of(&binding);
            group.learn(member.ordinal, &binding.known_status().room);
            if Some(&key) == without {
                continue;
            }
            group.add(&member);
            // The binding may be there already, and yet lack a port that was promised to it since.
            if let Some(promise) = promised.remove(&key) {
                group.add(&promise.beyond(&member));
            }
        }
        for member in promised.into_values() {
            group.add(member);
        }
        group
    }
}
