//! What is remembered of an instance between passes. All of it may be lost with the process.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use fairlead_model::{Access, Digest, Goal, KnownFailures, OwnerTag, ServerId, Spec};
use tokio::time::Instant;

use super::{
    cache::{Cache, Trust},
    failures::Failures,
    health::Health,
    lineage::Lineage,
    request::Request,
    schedule::{Due, Obstacle, Schedule},
};
use crate::{cluster::InstanceKey, queue::Requeue};

/// How long the memory outlives the instance's last binding. A binding that is deleted while its Service exists is
/// replaced within this time.
const RETENTION: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Memory {
    pub cache: Cache,
    pub schedule: Schedule,
    pub lineage: Lineage,
    pub health: Health,
    /// Calls that failed with no clear answer.
    pub failures: Failures,
    /// Steps that the cloud has refused.
    pub known_failures: KnownFailures,
    /// The servers that are or were this cluster's nodes. They may still be in a shared backend list.
    pub cluster_servers: BTreeSet<ServerId>,
    /// Since when a change of an endpoint or a node has waited to reach the cloud.
    pub endpoints_changed_at: Option<Instant>,
    /// The UIDs of the bindings whose first cloud write was made by this process.
    pub bound_here: BTreeSet<String>,
    pub due: Due,
    last_requests: Vec<LastRequest>,
    /// Since when no binding has been on the instance.
    unused_since: Option<Instant>,
}

/// What a binding asked for in the last pass.
#[derive(PartialEq)]
struct LastRequest {
    owner: OwnerTag,
    terms: (Arc<Spec>, Goal, bool, Access),
    reread_trigger: Digest,
}

impl LastRequest {
    fn of(request: &Request) -> Self {
        Self {
            owner: request.tag(),
            terms: (request.spec.clone(), request.goal, request.is_read_only(), request.access),
            reread_trigger: request.reread_trigger,
        }
    }
}

impl Memory {
    /// Works out what is due, and drops the state that is stale.
    pub fn begin(&mut self, key: &InstanceKey, requests: &mut [Request], resync: Option<Duration>) {
        self.unused_since = None;
        self.bound_here.retain(|uid| requests.iter().any(|request| request.uid == *uid));
        for request in requests.iter_mut() {
            request.past.is_resumed &= !self.bound_here.contains(&request.uid);
        }
        let is_first = self.last_requests.is_empty();
        let is_edited = self.note_edits(requests);
        self.failures.end_pauses_that_are_over(self.endpoints_changed_at.is_some());
        if is_first {
            self.resume(requests);
        }
        self.due = self.schedule.begin_pass(is_edited, resync, Digest::of(&[&key.to_string()]).fraction());
        if matches!(self.due, Due::Reread | Due::PeriodicCheck) {
            self.cache.lower_trust(Trust::BackendsOnly);
            if self.due == Due::PeriodicCheck || self.health.has_failures() {
                self.health.request_read();
            }
        }
        if self.due != Due::Nothing {
            if !self.known_failures.is_empty() {
                self.lineage.renew_part_seed();
            }
            self.known_failures.retry();
        }
    }

    /// Returns whether any binding asks for something else than in the last pass.
    fn note_edits(&mut self, requests: &[Request]) -> bool {
        let requests: Vec<_> = requests.iter().map(LastRequest::of).collect();
        let mut is_edited = requests.len() != self.last_requests.len();
        for request in requests.iter().filter(|request| !self.last_requests.contains(request)) {
            let last = self.last_requests.iter().find(|last| last.owner == request.owner);
            if last.is_some_and(|last| last.reread_trigger != request.reread_trigger) {
                self.schedule.reread_soon();
            }
            if last.is_none_or(|last| last.terms != request.terms) {
                self.known_failures.note_edit(request.owner);
                self.failures.forget(request.owner);
                is_edited = true;
            }
        }
        self.failures.retain(|owner| requests.iter().any(|request| request.owner == owner));
        self.last_requests = requests;
        is_edited
    }

    /// After a restart, only the bindings' status tells what the last pass left open.
    fn resume(&mut self, requests: &[Request]) {
        if requests.iter().any(|request| request.last_pass.found_backends_unhealthy) {
            self.health.request_read();
        }
        if requests.iter().any(|request| request.last_pass.reached_a_quota) {
            self.known_failures.resume_at_a_quota();
        }
        // A lost binding may have created resources since the last listing, so only a newer listing proves that they
        // do not exist.
        if requests.iter().any(|request| request.past.is_resumed && request.past.is_being_recovered) {
            self.cache.note_source_filter_create(Instant::now());
        }
    }

    /// Returns when the next pass is due. `is_stuck` says that a problem remains which a person has to mend.
    pub fn end(&mut self, is_stuck: bool, resume_at: Option<Instant>) -> Requeue {
        self.cache.shrink_to_fit();
        let obstacle = if is_stuck || !self.known_failures.is_empty() {
            Obstacle::External
        } else if self.known_failures.is_out_of_listeners() {
            Obstacle::ListenerQuota
        } else {
            Obstacle::None
        };
        let next_attempt = self.failures.next_attempt(self.endpoints_changed_at.is_some());
        self.schedule.end_pass(obstacle, resume_at.into_iter().chain(next_attempt).min())
    }

    /// The instance has no binding. Returns until when the memory is worth keeping.
    pub fn note_unused(&mut self) -> Option<Instant> {
        self.cache.clear();
        self.last_requests.clear();
        let until = *self.unused_since.get_or_insert_with(Instant::now) + RETENTION;
        (until > Instant::now()).then_some(until)
    }
}
