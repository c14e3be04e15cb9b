//! Matches a listener to a port of an EndpointSlice. A slice and its Service are separate objects, so one of them
//! shows a renamed port before the other.

use std::sync::Arc;

use fairlead_model::ListenerSpec;

use crate::cluster::Slice;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SlicePort {
    Known(u16),
    /// The slice's endpoints do not have the port.
    Absent,
    /// The slice lacks the port's name, and has one that no listener has. That is how a renamed port looks until
    /// both objects have changed.
    Unknown,
}

impl SlicePort {
    /// `listeners` and `slices` are all those of the Service.
    pub fn of(
        listener: &ListenerSpec,
        slice: &Slice,
        listeners: &[ListenerSpec],
        slices: &[Arc<Slice>],
    ) -> Self {
        let port = if slice.follows_selector {
            // Kubernetes' controller derives a slice's ports from `targetPort`, a moment after the Service is edited.
            // Going by `targetPort` where that is possible gives the same answer, with no such delay.
            let mut twins = listeners.iter().filter(|other| {
                other.target_port == listener.target_port && other.key().transport == listener.key().transport
            });
            let by_name = || by_name(slice, listener).or_else(|| twins.find_map(|twin| by_name(slice, twin)));
            listener.target_port.parse().ok().or_else(by_name)
        } else {
            by_name(slice, listener)
        };
        let is_anothers = |(name, _): &(String, u16)| listeners.iter().any(|other| other.name == *name);
        // A person may write one slice for each port, and some for ports that the listeners do not have.
        let has_its_own_slice =
            || !slice.follows_selector && slices.iter().any(|it| by_name(it, listener).is_some());
        match port {
            Some(port) => Self::Known(port),
            None if slice.ports.iter().all(is_anothers) || has_its_own_slice() => Self::Absent,
            None => Self::Unknown,
        }
    }
}

fn by_name(slice: &Slice, listener: &ListenerSpec) -> Option<u16> {
    slice.ports.iter().find(|(name, _)| *name == listener.name).map(|(_, port)| *port)
}
