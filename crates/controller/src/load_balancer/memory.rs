//! What is remembered of an instance between passes. All of it may be lost with the process.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use fairlead_model::{
    Access, Digest, Goal, InstanceId, KnownFailures, OwnerTag, Problem, Reason, ServerId, Spec,
};
use kube::ResourceExt;
use tokio::time::Instant;

use super::{
    AdmittedBinding,
    absence::Missing,
    failures::Failures,
    gates::Gates,
    observe::{Observation, Trust},
    serving::Unhealthy,
};
use crate::{
    Error,
    cluster::InstanceKey,
    queue::{Priority, Requeue},
};

#[derive(Default)]
pub struct Memory {
    pub observation: Option<Observation>,
    pub known_failures: KnownFailures,
    /// Until then, something that was created may still be invisible.
    pub creates_visible_by: Option<Instant>,
    /// What the last read lacked, of the things that were known to exist.
    pub missing: Option<Missing>,
    /// The instance that was last seen or made.
    pub known: Option<InstanceId>,
    /// The last instance that was deleted, lost or given up. Its ID goes into the next idempotency token,
    /// since with the old token the cloud could return this instance.
    pub dead: Option<InstanceId>,
    /// How many creates ended with an unknown result. The count goes into the idempotency token, since the
    /// old token may belong to a resource that was created and deleted without our seeing it.
    pub unconfirmed_creates: u32,
    /// Goes into the idempotency tokens of regional groups and security groups, and is drawn anew once such a
    /// create has a known result. With an old token, the cloud could answer with a group that is deleted by now.
    pub part_token_seed: Option<u64>,
    /// Servers that are or were this cluster's nodes, and may linger in a shared backend list.
    pub servers: BTreeSet<ServerId>,
    pub gates: Gates,
    pub failures: Failures,
    /// Since when a change of an endpoint or a node has waited to reach the cloud.
    pub moved_at: Option<Instant>,
    pub unhealthy: Unhealthy,
    /// The cloud is to be asked for the health of backends.
    pub wants_health: bool,
    /// A port is being tried again on an instance that had no room for it. That is worth no read.
    pub is_probing_listener_quota: bool,
    /// The UIDs of the bindings whose first cloud write was made by this process.
    pub bound_here: BTreeSet<String>,
    requests: Vec<Request>,
    /// When to retry failures that only a person or the cloud can mend, and the current back-off.
    retry: Option<(Instant, Duration)>,
    /// The last pass left a problem that only a read can show to be mended.
    is_stuck: bool,
    /// When a fresh look is due, as after an edit to annotations.
    look: Option<Instant>,
    last_look: Option<Instant>,
    resync: Option<Instant>,
    /// Since when no binding has been on the instance.
    unused_since: Option<Instant>,
}

/// What a binding asked for in the last pass.
#[derive(PartialEq)]
struct Request {
    owner: OwnerTag,
    spec: Arc<Spec>,
    goal: Goal,
    is_read_only: bool,
    access: Access,
    look: Digest,
}

impl Request {
    fn asks_the_same(&self, other: &Self) -> bool {
        (&self.spec, self.goal, self.is_read_only, self.access)
            == (&other.spec, other.goal, other.is_read_only, other.access)
    }
}

/// What a pass leaves open.
#[derive(Default)]
pub struct Unfinished {
    /// When to check again on work that is in progress.
    pub until: Option<Instant>,
    /// A problem remains that a person has to mend.
    pub is_stuck: bool,
    /// A call that failed in this pass.
    pub failure: Option<Problem>,
}

impl Unfinished {
    pub fn add(&mut self, more: Self) {
        self.until = self.until.into_iter().chain(more.until).min();
        self.is_stuck |= more.is_stuck;
        self.failure = self.failure.take().or(more.failure);
    }
}

/// Edits to annotations that come quicker than this share one fresh look.
const LOOK_PAUSE: Duration = Duration::from_secs(5);
const FIRST_SLOW_RETRY: Duration = Duration::from_secs(15);
const LONGEST_SLOW_RETRY: Duration = Duration::from_mins(5);
/// How long the memory outlives the instance's last binding. A binding that is deleted while its Service
/// exists is replaced within this time.
const LINGER: Duration = Duration::from_mins(1);

impl Memory {
    /// Starts a pass: drops stale state, and returns whether a periodic check is due.
    pub fn begin(
        &mut self,
        key: &InstanceKey,
        bindings: &mut [AdmittedBinding],
        resync: Option<Duration>,
    ) -> bool {
        let now = Instant::now();
        self.unused_since = None;
        self.bound_here
            .retain(|uid| bindings.iter().any(|binding| binding.object.uid().as_ref() == Some(uid)));
        for binding in bindings.iter_mut() {
            binding.is_resumed &= binding.object.uid().is_none_or(|uid| !self.bound_here.contains(&uid));
        }
        let request = |binding: &AdmittedBinding| Request {
            owner: binding.owner.owner_tag,
            spec: binding.spec.clone(),
            goal: binding.life.goal(),
            is_read_only: binding.is_read_only(),
            access: binding.access,
            look: binding.look_request,
        };
        let requests: Vec<_> = bindings.iter().map(request).collect();
        let mut is_edited = requests.len() != self.requests.len();
        for request in requests.iter().filter(|request| !self.requests.contains(request)) {
            let old = self.requests.iter().find(|old| old.owner == request.owner);
            if old.is_some_and(|old| old.look != request.look) {
                self.look = Some(self.last_look.map_or(now, |last| now.max(last + LOOK_PAUSE)));
            }
            if old.is_none_or(|old| !old.asks_the_same(request)) {
                self.known_failures.note_edit(request.owner);
                self.failures.forget(request.owner);
                is_edited = true;
            }
        }
        self.failures.retain(|owner| requests.iter().any(|request| request.owner == owner));
        self.failures.end_pauses_that_are_over(self.moved_at.is_some());
        // After a restart, only the status remembers that the backends were unhealthy, or a quota used up.
        let was_left_with = |reason| self.requests.is_empty() && bindings.iter().any(|it| shows(it, reason));
        self.wants_health |= was_left_with(Reason::BackendsUnhealthy);
        // Another problem may be reported in place of the quota. The status then shows only a group with no open port.
        let lacks_a_port = |it: &AdmittedBinding| {
            let status = it.object.known_status();
            status.groups.keys().any(|port| !status.open_ports.iter().flatten().any(|open| open == port))
        };
        if was_left_with(Reason::QuotaExceeded)
            || (self.requests.is_empty() && bindings.iter().any(lacks_a_port))
        {
            self.known_failures.resume_at_a_quota();
        }
        // A recovered binding's predecessor may have created resources since the last listing, so only a
        // newer listing proves that they do not exist.
        if self.requests.is_empty()
            && bindings.iter().any(|it| it.is_resumed && it.object.is_being_recovered())
        {
            self.creates_visible_by = self.creates_visible_by.max(Some(now));
        }
        self.requests = requests;
        let is_checking = self.resync.is_some_and(|at| at <= now);
        self.forget_what_is_due(is_checking, is_edited);
        if is_edited {
            self.retry = None;
        }
        self.resync = resync.map(|period| match self.resync {
            Some(at) if !is_checking => at,
            Some(_) => now + period,
            None => now + period + period.mul_f64(Digest::of(&[&key.to_string()]).fraction()),
        });
        is_checking
    }

    fn forget_what_is_due(&mut self, is_checking: bool, is_edited: bool) {
        let now = Instant::now();
        let is_looking = self.look.take_if(|at| *at <= now).is_some();
        if is_looking {
            self.last_look = Some(now);
        }
        let is_retrying = (is_edited && self.retry.is_some()) || self.retry.is_some_and(|(at, _)| at <= now);
        let is_thorough = is_checking || is_looking || (is_retrying && (is_edited || self.is_stuck));
        self.is_probing_listener_quota = is_retrying && !is_thorough;
        if is_thorough {
            self.doubt(Trust::Outdated);
            self.wants_health |= is_checking || self.unhealthy.values().any(|backends| !backends.is_empty());
        }
        if is_thorough || is_retrying {
            self.part_token_seed.take_if(|_| !self.known_failures.is_empty());
            self.known_failures.retry();
        }
    }

    pub fn look_again(&mut self, at: Instant) {
        self.look = self.look.max(Some(at));
    }

    pub fn doubt(&mut self, most: Trust) {
        if let Some(observation) = &mut self.observation {
            observation.trust = observation.trust.min(most);
        }
    }

    /// Returns when the next pass is due. If a call has failed, that comes as an error.
    pub fn end(&mut self, unfinished: Unfinished) -> Result<Requeue, Error> {
        let now = Instant::now();
        if let Some(instance) = self.observation.as_mut().and_then(|it| it.observed.instance.as_mut()) {
            instance.shrink_to_fit();
        }
        self.is_stuck = unfinished.is_stuck || !self.known_failures.is_empty();
        self.retry = (self.is_stuck || self.known_failures.is_out_of_listeners()).then(|| match self.retry {
            Some((at, pause)) if at > now => (at, pause),
            Some((_, pause)) => (now + LONGEST_SLOW_RETRY.min(pause * 2), LONGEST_SLOW_RETRY.min(pause * 2)),
            None => (now + FIRST_SLOW_RETRY, FIRST_SLOW_RETRY),
        });
        let slow = [self.retry.map(|(at, _)| at), self.resync]
            .into_iter()
            .flatten()
            .map(|at| (at, Priority::Periodic));
        let soon = [unfinished.until, self.look, self.failures.next_attempt(self.moved_at.is_some())];
        let requeue = slow.chain(soon.into_iter().flatten().map(|at| (at, Priority::Change))).min();
        unfinished.failure.map_or(Ok(requeue), |problem| Err(Error::Pausing { problem, requeue }))
    }

    /// For a pass with no binding. Returns until when the memory is worth keeping.
    pub fn linger(&mut self) -> Option<Instant> {
        self.observation = None;
        self.requests.clear();
        let until = *self.unused_since.get_or_insert_with(Instant::now) + LINGER;
        (until > Instant::now()).then_some(until)
    }
}

fn shows(binding: &AdmittedBinding, reason: Reason) -> bool {
    binding.object.known_status().conditions.iter().any(|it| it.reason == reason.name())
}
