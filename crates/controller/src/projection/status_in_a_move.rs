//! The status of a Service that has several bindings, since it is moving.

use fairlead_api::names::SERVING;
use fairlead_model::Reason;
use kube::runtime::events::EventType;

use super::{
    desired::DesiredBinding,
    project::ServiceProjection,
    status::{Status, target_status},
    target::Standing,
};
use crate::conditions::State;

/// The address and `Serving` are those of the binding that clients are sent to. `Accepted` and `Ready` are
/// about what the Service asks for. `None` if it is not moving.
pub(super) fn status_in_a_move(projection: &ServiceProjection, is_overdue: bool) -> Option<Status> {
    let (shown, others) = projection.bindings.split_first()?;
    let mut status = target_status(shown, is_overdue);
    match shown.target.standing {
        Standing::Alone | Standing::Former => return None,
        Standing::Arrived => status.ready = others.iter().find_map(failed_teardown).or(status.ready),
        Standing::Origin | Standing::Destination => {
            let destination =
                target_status(others.iter().find(|it| it.target.standing == Standing::Destination)?, true);
            status.serving = shown.reported(SERVING);
            status.ready = Some(waiting_for(&destination));
            status.accepted = destination.accepted;
        }
    }
    if let Some(problem) = &projection.problem {
        status.accepted = Some(problem.clone().into());
        status.ready.clone_from(&status.accepted);
    }
    Some(status)
}

fn failed_teardown(binding: &DesiredBinding) -> Option<State> {
    if !binding.target.is_leaving {
        return None;
    }
    let ready = target_status(binding, true).ready?;
    let message = format!("on the instance that the Service has left: {}", ready.message);
    (ready.event_type() == Some(EventType::Warning)).then_some(State { message, ..ready })
}

fn waiting_for(destination: &Status) -> State {
    let problem = match (&destination.ready, &destination.serving) {
        (Some(ready), _) if !ready.is_true && ready.reason != Reason::Provisioning => ready
            .reason
            .because(format!("the Service keeps its address, and does not move: {}", ready.message)),
        (Some(ready), Some(serving)) if ready.is_true && !serving.is_true => Reason::Moving
            .because(format!("the move waits until the new instance serves: {}", serving.message)),
        _ => Reason::Moving.because("the new instance is being configured"),
    };
    problem.into()
}
