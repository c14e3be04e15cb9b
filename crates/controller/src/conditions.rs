//! Conditions that stay as they are while nothing changes.

use fairlead_api::names::{ACCEPTED, CONDITION_PREFIX, READY};
use fairlead_model::{Digest, Problem, Reason};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta, Time};
use kube::runtime::events::EventType;

use crate::Clock;

/// A condition's content.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    pub is_true: bool,
    pub reason: Reason,
    pub message: String,
}

impl State {
    pub fn yes(reason: Reason, message: impl Into<String>) -> Self {
        Self { is_true: true, reason, message: message.into() }
    }

    /// The `Accepted` condition of a Service or a binding.
    pub fn accepted(problem: Option<&Problem>, warning: Option<&str>) -> Self {
        match (problem, warning) {
            (Some(problem), _) => problem.clone().into(),
            (None, Some(warning)) => Self::yes(Reason::Ignored, warning),
            (None, None) => Self::yes(Reason::Accepted, "the Service is valid"),
        }
    }

    /// `None`: it is not worth an Event.
    pub fn event_type(&self) -> Option<EventType> {
        match self.reason {
            Reason::Provisioning | Reason::Deleting | Reason::Accepted => None,
            Reason::Ready
            | Reason::Serving
            | Reason::ZeroWeight
            | Reason::Moving
            | Reason::Deleted
            | Reason::Paused => Some(EventType::Normal),
            _ => Some(EventType::Warning),
        }
    }
}

impl From<&Condition> for State {
    fn from(condition: &Condition) -> Self {
        let reason = Reason::named(&condition.reason).unwrap_or(Reason::Provisioning);
        Self { is_true: condition.status == "True", reason, message: condition.message.clone() }
    }
}

impl From<Problem> for State {
    fn from(problem: Problem) -> Self {
        Self { is_true: false, reason: problem.reason, message: problem.message }
    }
}

pub const LONGEST_MESSAGE: usize = 4096;

/// Which generation of its object a condition is about, and when it is set.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub generation: Option<i64>,
    time: jiff::Timestamp,
}

impl Stamp {
    /// The API server ignores a write that changes nothing, so the time decides whether a watch event follows. With the
    /// system's clock, a simulation would not replay.
    pub fn now(object: &ObjectMeta, clock: Clock) -> Self {
        Self { generation: object.generation, time: clock.now() }
    }
}

/// Sets a condition, and says whether its content changed.
pub fn set(conditions: &mut Vec<Condition>, kind: &str, state: &State, stamp: Stamp) -> bool {
    let position = conditions.iter().position(|condition| condition.type_ == kind);
    let old = position.map(|position| &conditions[position]);
    let status = if state.is_true { "True" } else { "False" };
    let since = old.filter(|old| old.status == status).map(|old| old.last_transition_time.clone());
    let new = Condition {
        type_: kind.to_owned(),
        status: status.to_owned(),
        reason: state.reason.name().to_owned(),
        message: shortened(&state.message, LONGEST_MESSAGE).to_owned(),
        observed_generation: stamp.generation,
        last_transition_time: since.unwrap_or(Time(stamp.time)),
    };
    let changed = old.is_none_or(|old| {
        (&old.status, &old.reason, &old.message) != (&new.status, &new.reason, &new.message)
    });
    match position {
        Some(position) => conditions[position] = new,
        None => conditions.push(new),
    }
    changed
}

/// Whether a change of `Serving` is worth an Event. While `Ready` is false, its Event has the cause, and a
/// Service that serves from the start needs no second one.
pub fn serving_needs_an_event(before: &[Condition], kind: &str, serving: &State, is_ready: bool) -> bool {
    let was_warned = find(before, kind)
        .is_some_and(|old| old.status == "False" && old.reason != Reason::Provisioning.name());
    if serving.is_true { was_warned } else { is_ready }
}

/// Several warnings as one.
pub fn joined<'a>(warnings: impl IntoIterator<Item = &'a String>) -> Option<String> {
    let all: Vec<_> = warnings.into_iter().map(String::as_str).collect();
    (!all.is_empty()).then(|| all.join("; "))
}

pub fn shortened(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// The type that a condition has on objects that others write to as well.
pub fn qualified(kind: &str) -> String {
    format!("{CONDITION_PREFIX}{kind}")
}

pub fn is_ours(condition: &Condition) -> bool {
    matches!(
        condition.type_.strip_prefix(CONDITION_PREFIX),
        Some(READY | ACCEPTED | fairlead_api::names::SERVING)
    )
}

/// Differs when a reason or a message does.
pub fn digest(conditions: &[Condition]) -> Digest {
    Digest::of(&conditions.iter().flat_map(|it| [it.reason.as_str(), &it.message]).collect::<Vec<_>>())
}

pub fn find<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == kind)
}

/// The `Serving` condition of a Service that has no binding.
pub fn no_load_balancer() -> State {
    Reason::NoListener.because("there is no load balancer").into()
}

/// The `Serving` condition of a Service whose binding is being torn down. It must differ from [`no_load_balancer`],
/// because it shows that the Service has had a binding.
pub fn being_removed() -> State {
    Reason::NoListener.because("the load balancer is being removed").into()
}
