//! What is remembered of an instance between passes. All of it may be lost with the process.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use fairlead_model::{Access, Digest, Goal, InstanceId, KnownFailures, OwnerTag, ServerId, Spec};
use kube::ResourceExt;
use tokio::time::Instant;

use super::{AdmittedBinding, absence::Missing, gates::Gates, observe::Observation};
use crate::{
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
    /// Servers that are or were this cluster's nodes, and may linger in a shared backend list.
    pub servers: BTreeSet<ServerId>,
    pub gates: Gates,
    /// The UIDs of the bindings whose first cloud write was made by this process.
    pub bound_here: BTreeSet<String>,
    requests: Vec<Request>,
    /// When to retry failures that only a person or the cloud can mend, and the current back-off.
    retry: Option<(Instant, Duration)>,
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
}

/// What a pass leaves open.
#[derive(Clone, Copy, Default)]
pub struct Unfinished {
    /// When to check again on work that is in progress.
    pub until: Option<Instant>,
    /// A problem remains that a person has to mend.
    pub is_stuck: bool,
}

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
        };
        let requests: Vec<_> = bindings.iter().map(request).collect();
        for edited in requests.iter().filter(|request| !self.requests.contains(request)) {
            self.known_failures.note_edit(edited.owner);
        }
        // A recovered binding's predecessor may have created resources since the last listing, so only a
        // newer listing proves that they do not exist.
        if self.requests.is_empty()
            && bindings.iter().any(|it| it.is_resumed && it.object.is_being_recovered())
        {
            self.creates_visible_by = self.creates_visible_by.max(Some(now));
        }
        let is_edited = requests != self.requests;
        self.requests = requests;
        let is_checking = self.resync.is_some_and(|at| at <= now);
        if is_checking || self.retry.is_some_and(|(at, _)| is_edited || at <= now) {
            self.observation = None;
            self.known_failures.retry();
        }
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

    pub fn end(&mut self, unfinished: Unfinished) -> Requeue {
        let now = Instant::now();
        self.retry = (unfinished.is_stuck || !self.known_failures.is_empty()).then(|| match self.retry {
            Some((at, pause)) if at > now => (at, pause),
            Some((_, pause)) => (now + LONGEST_SLOW_RETRY.min(pause * 2), LONGEST_SLOW_RETRY.min(pause * 2)),
            None => (now + FIRST_SLOW_RETRY, FIRST_SLOW_RETRY),
        });
        let slow =
            self.retry.map(|(at, _)| at).into_iter().chain(self.resync).map(|at| (at, Priority::Periodic));
        slow.chain(unfinished.until.map(|at| (at, Priority::Change))).min()
    }

    /// For a pass with no binding. Returns until when the memory is worth keeping.
    pub fn linger(&mut self) -> Option<Instant> {
        self.observation = None;
        self.requests.clear();
        let until = *self.unused_since.get_or_insert_with(Instant::now) + LINGER;
        (until > Instant::now()).then_some(until)
    }
}
