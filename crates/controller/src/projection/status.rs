//! What one target's binding means for the status of its Service or PoolService.

use fairlead_api::names::{ACCEPTED, READY, SERVING};
use fairlead_model::Reason;
use k8s_openapi::{api::core::v1::LoadBalancerIngress, apimachinery::pkg::apis::meta::v1::Condition};
use kube::runtime::events::EventType;
use serde_json::{Value, json};

use super::{
    desired::{DesiredBinding, Evidence},
    ingress::is_the_same_ingress,
};
use crate::{
    Error,
    cluster::{Cluster, Writable},
    conditions::{self, Stamp, State, being_removed, no_load_balancer, qualified},
};

/// A field that is `None` leaves that part of the object's status as it is.
#[derive(Debug, Default, PartialEq)]
pub struct Status {
    pub accepted: Option<State>,
    pub ready: Option<State>,
    pub serving: Option<State>,
    pub ingress: Option<Vec<LoadBalancerIngress>>,
}

/// Work in progress is reported only if `is_overdue`; see [`StatusDelay`].
pub fn target_status(desired: &DesiredBinding, is_overdue: bool) -> Status {
    let ingress = desired.ingress.clone();
    if desired.is_finished() {
        return Status { ingress, ..Status::default() };
    }
    if desired.target.has_given_up_its_place() && desired.target.is_leaving {
        return status_after_a_refusal(desired);
    }
    let ready = match (desired.reported_readiness(), &desired.problem) {
        (None, Some(problem)) => Some(problem.clone().into()),
        _ if desired.is_in_progress() && !is_overdue => None,
        (Some(ready), _) => Some(ready),
        (None, None) if !desired.is_in_progress() => None,
        (None, None) if desired.target.is_leaving => {
            Some(Reason::Deleting.because("what was made for the Service is being removed").into())
        }
        (None, None) => Some(Reason::Provisioning.because("the cloud is being configured").into()),
    };
    let problem = desired.problem.as_ref().filter(|problem| problem.reason != Reason::Provisioning);
    let accepted =
        desired.reported(ACCEPTED).unwrap_or_else(|| State::accepted(problem, desired.warning.as_deref()));
    // `Accepted` turns true only once there is a binding, and then at once: if the binding is lost, the condition
    // shows that the Service had one. Later changes wait for `Ready`, so that both take one patch.
    let evidence = desired.past.evidence_of_a_binding;
    let is_due = match desired.target.assignment {
        Some(_) if desired.target.binding.is_some() => {
            ready.is_some() || (accepted.is_true && evidence == Evidence::None)
        }
        _ => {
            ready.is_some() && (!accepted.is_true || evidence != Evidence::None || desired.is_held_by_vendor)
        }
    };
    let accepted = (is_due && !desired.target.is_leaving).then_some(accepted);
    let has_no_binding = (desired.target.binding.is_none() && desired.target.assignment.is_none())
        || desired.target.awaits_another_place();
    let serving = match desired.reported(SERVING) {
        None if desired.past.has_lost_its_instance
            || (desired.target.wait.is_some() && !desired.past.is_new) =>
        {
            None
        }
        None if has_no_binding && ready.is_some() && !desired.is_held_by_vendor => Some(no_load_balancer()),
        None if desired.target.is_leaving && ready.is_some() => Some(being_removed()),
        // `Accepted` is about to turn false, so `Serving` must show from now on that there has been a binding.
        None if evidence == Evidence::Accepted && accepted.as_ref().is_some_and(|it| !it.is_true) => {
            Some(Reason::NoListener.because("no listener is known to be running").into())
        }
        // A binding that is yet to confirm its address shows none, and so cannot be said to serve.
        Some(State { is_true: true, .. }) if ingress.is_none() && desired.past.is_new => None,
        serving => {
            if ready.is_some() {
                serving
            } else {
                None
            }
        }
    };
    Status { accepted, ready, serving, ingress }
}

fn status_after_a_refusal(desired: &DesiredBinding) -> Status {
    let is_a_failure = |ready: &State| ready.event_type() == Some(EventType::Warning);
    let refusal = desired
        .target
        .refusal()
        .map(|it| it.reason.because(format!("{}; the Service is being placed again", it.message)));
    Status {
        accepted: None,
        ready: desired.reported(READY).filter(is_a_failure).or(refusal.map(State::from)),
        serving: Some(being_removed()),
        ingress: Some(Vec::new()),
    }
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
        let stamp = Stamp::now(object.meta(), cluster.config.clock);
        let (mut conditions, mut events) = (old_conditions.to_vec(), Vec::new());
        for (kind, state) in [(ACCEPTED, &self.accepted), (READY, &self.ready)] {
            let Some(state) = state else { continue };
            if conditions::set(&mut conditions, &qualified(kind), state, stamp) {
                events.push(state);
            }
        }
        if let Some(serving) = &self.serving
            && conditions::set(&mut conditions, &qualified(SERVING), serving, stamp)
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
        Ok((Some(cluster.requests().patch(object, patch).await?), events))
    }
}
