//! The status of a Service or a PoolService, from that of its bindings.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use fairlead_api::{
    BindingStatus, LoadBalancerBinding, Phase,
    names::{ACCEPTED, READY, SERVING},
};
use fairlead_model::{IpMode, ListenerSpec, Protocol, Reason, Spec, some_of};
use k8s_openapi::{
    api::core::v1::{LoadBalancerIngress, PortStatus, Service},
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::runtime::events::EventType;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{DesiredBinding, Projection, Target, targets::Unknown};
use crate::{
    Error,
    cluster::{Cluster, ObjectKey, ServiceView, Writable, pool_ingress},
    conditions::{self, State, being_removed, no_load_balancer, qualified},
};

/// A field that is `None` leaves that part of the object's status as it is.
#[derive(Debug, Default, PartialEq)]
pub struct Status {
    pub accepted: Option<State>,
    pub ready: Option<State>,
    pub serving: Option<State>,
    pub ingress: Option<Vec<LoadBalancerIngress>>,
}

impl DesiredBinding {
    /// The binding, if its status is about the spec that the Service calls for now.
    pub(super) fn reported_binding(&self) -> Option<&LoadBalancerBinding> {
        let binding = self.target.binding.as_deref()?;
        let ready = conditions::find(&binding.own_status()?.conditions, READY)?;
        (ready.observed_generation == binding.metadata.generation && self.has_its_spec(binding))
            .then_some(binding)
    }

    pub(super) fn reported(&self, kind: &str) -> Option<State> {
        conditions::find(&self.reported_binding()?.own_status()?.conditions, kind).map(Into::into)
    }

    /// Whether the cloud is being brought into line with a change. Making a lost binding again is no change.
    pub fn is_in_progress(&self) -> bool {
        let is_being_recovered = match &self.target.binding {
            Some(binding) => {
                binding.is_being_recovered()
                    || binding.is_terminating()
                    || binding.intact_projection().is_none()
            }
            None => self.target.assignment.is_some(),
        };
        if self.waits() {
            return self.past.is_new && self.target.binding.is_none();
        }
        match self.reported_readiness() {
            Some(ready) => ready.reason == Reason::Provisioning,
            None => {
                self.spec.is_some() && !self.is_finished() && (self.target.is_leaving || !is_being_recovered)
            }
        }
    }

    /// A binding whose teardown is yet to begin still says that it is ready.
    fn reported_readiness(&self) -> Option<State> {
        self.reported(READY).filter(|ready| !(self.target.is_leaving && ready.is_true))
    }

    /// Work in progress is reported only if `is_overdue`; see [`StatusDelay`].
    pub fn status(&self, is_overdue: bool) -> Status {
        let ingress = self.target.ingress();
        if self.is_finished() {
            return Status { ingress, ..Status::default() };
        }
        if self.target.has_given_up_its_place() && self.target.is_leaving {
            return self.status_after_a_refusal();
        }
        let ready = match (self.reported_readiness(), &self.problem) {
            (None, Some(problem)) => Some(problem.clone().into()),
            _ if self.is_in_progress() && !is_overdue => None,
            (Some(ready), _) => Some(ready),
            (None, None) if !self.is_in_progress() => None,
            (None, None) if self.target.is_leaving => {
                Some(Reason::Deleting.because("what was made for the Service is being removed").into())
            }
            (None, None) => Some(Reason::Provisioning.because("the cloud is being configured").into()),
        };
        let problem = self.problem.as_ref().filter(|problem| problem.reason != Reason::Provisioning);
        let accepted =
            self.reported(ACCEPTED).unwrap_or_else(|| State::accepted(problem, self.warning.as_deref()));
        // `Accepted` turns true only once there is a binding, and then at once: if the binding is lost, the condition
        // shows that the Service had one. Later changes wait for `Ready`, so that both take one patch.
        let is_due = match self.target.assignment {
            Some(_) if self.target.binding.is_some() => {
                ready.is_some() || (accepted.is_true && !self.past.has_had_a_binding)
            }
            _ => {
                ready.is_some()
                    && (!accepted.is_true || self.past.has_had_a_binding || self.is_held_by_vendor)
            }
        };
        let accepted = (is_due && !self.target.is_leaving).then_some(accepted);
        let has_no_binding = (self.target.binding.is_none() && self.target.assignment.is_none())
            || self.target.awaits_another_place();
        let serving = match self.reported(SERVING) {
            None if self.past.has_lost_its_instance || (self.target.wait.is_some() && !self.past.is_new) => {
                None
            }
            None if has_no_binding && ready.is_some() && !self.is_held_by_vendor => Some(no_load_balancer()),
            None if self.target.is_leaving && ready.is_some() => Some(being_removed()),
            // A binding that is yet to confirm its address shows none, and so cannot be said to serve.
            Some(State { is_true: true, .. }) if ingress.is_none() && self.past.is_new => None,
            serving => serving.filter(|_| ready.is_some()),
        };
        Status { accepted, ready, serving, ingress }
    }

    fn status_after_a_refusal(&self) -> Status {
        let is_a_failure = |ready: &State| ready.event_type() == Some(EventType::Warning);
        let refusal = self
            .target
            .refusal()
            .map(|it| it.reason.because(format!("{}; the Service is being placed again", it.message)));
        Status {
            accepted: None,
            ready: self.reported(READY).filter(is_a_failure).or(refusal.map(State::from)),
            serving: Some(being_removed()),
            ingress: Some(Vec::new()),
        }
    }

    /// Whether nothing but a reading of the cloud keeps it from getting a binding.
    fn waits(&self) -> bool {
        let has_none = self.target.binding.is_none() || self.target.awaits_another_place();
        self.target.wait.is_some() && has_none && self.problem.is_none()
    }

    /// This pool's part of the Service's addresses. `None` if its binding was lost or is taking over, and
    /// neither the PoolService nor the Service shows which addresses were the pool's.
    fn part_of(&self, service: &Service) -> Option<Vec<LoadBalancerIngress>> {
        if let Some(ingress) = self.target.ingress() {
            return Some(ingress);
        }
        let target = &self.target;
        let mut shown = target.pool_service.as_deref().map(pool_ingress).unwrap_or_default().to_vec();
        if shown.is_empty() {
            let known = target.first_status(service);
            let is_its = |entry: &&LoadBalancerIngress| {
                known.addresses.iter().any(|ip| entry.ip == Some(ip.to_string()))
                    || (entry.hostname.is_some() && entry.hostname == known.hostname)
            };
            shown = service.ingress().iter().filter(is_its).cloned().collect();
        }
        let was_lost = (target.assignment.is_some() || target.wait.is_some())
            && target.binding.as_ref().is_none_or(|it| it.is_being_recovered());
        let is_taking_over = target.binding.as_ref().is_some_and(|it| it.spec.load_balancer.take_over)
            && self.is_in_progress();
        let is_unknown = shown.is_empty() && (was_lost || is_taking_over);
        (!is_unknown).then_some(shown)
    }
}

impl Target {
    pub(super) fn ingress(&self) -> Option<Vec<LoadBalancerIngress>> {
        let binding = self.binding.as_ref()?;
        let status = binding.own_status()?;
        // A recovered binding's first status is a guess, until a pass has read the cloud.
        if binding.is_being_recovered()
            && conditions::find(&status.conditions, SERVING).is_none_or(|it| it.status != "True")
        {
            return None;
        }
        // A pass that began before the binding was given up may still report an address, which will not be retained.
        let is_never_shown = binding.spec.projection.as_ref().is_some_and(|it| it.never_shown);
        let ready = conditions::find(&status.conditions, READY).and_then(|it| Reason::named(&it.reason));
        let is_refused =
            matches!(ready, Some(Reason::NotPermitted | Reason::PortConflict | Reason::OptionConflict));
        match status.phase? {
            Phase::Deleting | Phase::Deleted => Some(Vec::new()),
            Phase::Bound if is_never_shown => Some(Vec::new()),
            Phase::Bound if status.instance_id.is_some() => {
                Some(entries(status, &status.applied.as_ref()?.spec))
            }
            // A pool whose binding and PoolService were both lost may have left its address in the Service's status.
            Phase::Unbound if self.pool.is_some() && is_refused && !binding.spec.load_balancer.take_over => {
                Some(Vec::new())
            }
            // An address that another controller published is not ours to take away.
            Phase::Unbound | Phase::Adoptable | Phase::Bound | Phase::Released => None,
        }
    }
}

/// An API server without `ipMode` drops the field, so a missing value is no difference.
pub fn is_the_same_ingress(new: &[LoadBalancerIngress], old: &[LoadBalancerIngress]) -> bool {
    let is_same = |(new, old): (&LoadBalancerIngress, &LoadBalancerIngress)| {
        (&new.ip, &new.hostname, &new.ports) == (&old.ip, &old.hostname, &old.ports)
            && (old.ip_mode.is_none() || new.ip_mode == old.ip_mode)
    };
    new.len() == old.len() && new.iter().zip(old).all(is_same)
}

fn entries(status: &BindingStatus, spec: &Spec) -> Vec<LoadBalancerIngress> {
    let publish = &spec.publish;
    let port = |listener: &ListenerSpec| PortStatus {
        port: listener.port.into(),
        protocol: if listener.protocol == Protocol::Udp { "UDP" } else { "TCP" }.into(),
        error: None,
    };
    let is_open = |it: &&ListenerSpec| {
        status.open_ports.as_ref().is_none_or(|open| open.contains(&it.key().to_string()))
    };
    let ports =
        publish.auto_ports.then(|| spec.listeners.iter().filter(is_open).map(port).collect::<Vec<_>>());
    if !status.has_an_open_address() {
        return Vec::new();
    }
    let annotated = publish.hostname.as_ref().filter(|_| !status.addresses.is_empty());
    if let Some(hostname) = annotated.or(status.hostname.as_ref()) {
        return vec![LoadBalancerIngress {
            hostname: Some(hostname.clone()),
            ports,
            ..LoadBalancerIngress::default()
        }];
    }
    let mode = if publish.ip_mode == IpMode::Proxy { "Proxy" } else { "VIP" };
    let entry = |ip: &IpAddr| LoadBalancerIngress {
        ip: Some(ip.to_string()),
        ip_mode: Some(mode.into()),
        ports: ports.clone(),
        ..LoadBalancerIngress::default()
    };
    status.addresses.iter().map(entry).collect()
}

impl Projection {
    /// The bindings that the Service's conditions are about.
    fn concerned(&self) -> impl Iterator<Item = &DesiredBinding> {
        let is_concerned = |it: &&DesiredBinding| {
            !it.is_finished() && (it.spec.is_some() || it.problem.is_some() || it.waits())
        };
        self.bindings.iter().filter(is_concerned)
    }

    /// False if the Service is not ours, or no longer.
    pub fn has_conditions(&self) -> bool {
        self.problem.is_some() || self.unknown.wait().is_some() || self.concerned().next().is_some()
    }

    /// The worst of the bindings' conditions, and all their addresses.
    pub fn status(&self, service: &Service, is_overdue: bool) -> Status {
        if matches!(self.unknown, Unknown::Current(_)) {
            return Status { ready: self.problem.clone().map(State::from), ..Status::default() };
        }
        if let Some(status) = self.status_in_a_move(is_overdue).filter(|_| service.is_live()) {
            return status;
        }
        let mut each: Vec<_> = self.concerned().map(|it| (&it.target, it.status(is_overdue))).collect();
        // A pool that is being removed says nothing of the Service, unless that fails or no other pool is left.
        if each.iter().any(|(target, _)| !target.is_leaving) {
            let fails = |ready: &State| ready.event_type() == Some(EventType::Warning);
            each.retain(|(target, status)| !target.is_leaving || status.ready.as_ref().is_some_and(fails));
        }
        let staying = each.iter().filter(|(target, _)| !target.is_leaving);
        let serving: Vec<_> =
            staying.map(|(target, status)| (target.pool.as_deref(), status.serving.as_ref())).collect();
        let serving = if !serving.is_empty() {
            worst(&serving)
        } else if each.iter().any(|(target, _)| target.assignment.is_some()) {
            Some(being_removed())
        } else {
            (!each.is_empty() || self.problem.is_some()).then(no_load_balancer)
        };
        let each: Vec<_> = each.iter().map(|(target, status)| (target.pool.as_deref(), status)).collect();
        let combined = |part: fn(&Status) -> Option<&State>| {
            let stated = self.problem.clone().map(State::from);
            stated.or_else(|| {
                worst(&each.iter().map(|(pool, status)| (*pool, part(status))).collect::<Vec<_>>())
            })
        };
        Status {
            accepted: combined(|status| status.accepted.as_ref()),
            ready: combined(|status| status.ready.as_ref()),
            serving: serving.filter(|_| service.metadata.deletion_timestamp.is_none()),
            ingress: self.ingress(service),
        }
    }

    fn ingress(&self, service: &Service) -> Option<Vec<LoadBalancerIngress>> {
        let first = self.bindings.first()?;
        if first.target.pool.is_none() {
            return first.target.ingress();
        }
        // Addresses that were released, or that another controller published, stay.
        if self.bindings.iter().all(|binding| binding.target.ingress().is_none()) {
            return None;
        }
        let parts =
            self.bindings.iter().map(|it| it.part_of(service).unwrap_or_else(|| service.ingress().to_vec()));
        let mut seen = BTreeSet::new();
        Some(
            parts.flatten().filter(|entry| seen.insert((entry.ip.clone(), entry.hostname.clone()))).collect(),
        )
    }
}

/// `states` has each pool, with its state if that is known.
fn worst(states: &[(Option<&str>, Option<&State>)]) -> Option<State> {
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    enum Gravity {
        Fine,
        FineWithANote,
        FineWithAWarning,
        Idle,
        NotYet,
        Failed,
    }
    let gravity = |state: &State| match (state.is_true, state.event_type() == Some(EventType::Warning)) {
        (false, _) if state.reason.is_idle() => Gravity::Idle,
        (false, true) => Gravity::Failed,
        (false, false) => Gravity::NotYet,
        (true, true) => Gravity::FineWithAWarning,
        (true, false) if state.reason == Reason::Ready => Gravity::Fine,
        (true, false) => Gravity::FineWithANote,
    };
    let known = states.iter().filter_map(|(pool, state)| Some((*pool, (*state)?)));
    let (pool, state) = known.rev().max_by_key(|(_, state)| gravity(state))?;
    // All is well only when every pool says so.
    if state.is_true && states.iter().any(|(_, state)| state.is_none()) {
        return None;
    }
    let message = match pool {
        Some(_) if state.reason == Reason::Ready => {
            format!("every pool is ready: {}", some_of(states.iter().filter_map(|(pool, _)| *pool)))
        }
        Some(pool) if !matches!(state.reason, Reason::Accepted | Reason::Serving) => {
            format!("pool {pool}: {}", state.message)
        }
        _ => state.message.clone(),
    };
    Some(State { message, ..state.clone() })
}

impl Status {
    /// Patches the object's status if it differs. Returns the patched object, if any, and the conditions that
    /// changed. `metadata` gives what to patch along with the status.
    pub async fn send<K: Writable>(
        &self,
        cluster: &Cluster,
        object: &K,
        old_conditions: &[Condition],
        old_ingress: &[LoadBalancerIngress],
        metadata: impl FnOnce() -> Option<Value>,
    ) -> Result<(Option<K>, Vec<&State>), Error> {
        let (mut conditions, mut events) = (old_conditions.to_vec(), Vec::new());
        for (kind, state) in [(ACCEPTED, &self.accepted), (READY, &self.ready)] {
            let Some(state) = state else { continue };
            if conditions::set(&mut conditions, &qualified(kind), state, object.meta().generation) {
                events.push(state);
            }
        }
        if let Some(serving) = &self.serving
            && conditions::set(&mut conditions, &qualified(SERVING), serving, object.meta().generation)
        {
            let is_ready = self.ready.as_ref().is_some_and(|ready| ready.is_true);
            events.extend(
                conditions::serving_needs_an_event(old_conditions, &qualified(SERVING), serving, is_ready)
                    .then_some(serving),
            );
        }
        events.dedup();
        let ingress = self.ingress.as_ref().filter(|new| !is_the_same_ingress(new, old_ingress));
        if conditions == old_conditions && ingress.is_none() {
            return Ok((None, events));
        }
        let mut patch = json!({"status": {"conditions": conditions}});
        if let Some(ingress) = ingress {
            patch["status"]["loadBalancer"] = json!({"ingress": ingress});
        }
        if let Some(metadata) = metadata() {
            patch["metadata"] = metadata;
        }
        Ok((Some(cluster.patch(object, patch).await?), events))
    }
}

/// Holds back an in-progress status for two seconds, so that quick work costs no extra status write.
#[derive(Default)]
pub struct StatusDelay(Mutex<BTreeMap<ObjectKey, Instant>>);

impl StatusDelay {
    /// How much longer to hold back the object's in-progress status. `None`: no work is in progress.
    pub fn left(&self, key: &ObjectKey, is_in_progress: bool) -> Option<Duration> {
        let mut deadlines = self.0.lock();
        if !is_in_progress {
            deadlines.remove(key);
            return None;
        }
        // An object that is deleted during its work may never clear its entry, so drop old entries here.
        if !deadlines.contains_key(key) {
            deadlines.retain(|_, deadline| deadline.elapsed() < Duration::from_hours(1));
        }
        let deadline =
            deadlines.entry(key.clone()).or_insert_with(|| Instant::now() + Duration::from_secs(2));
        Some(deadline.saturating_duration_since(Instant::now()))
    }
}
