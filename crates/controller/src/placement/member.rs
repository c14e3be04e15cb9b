//! What one binding takes up on a share group's instance.

use std::sync::Arc;

use fairlead_api::{BindingListener, LoadBalancerBinding, MovePhase, names};
use fairlead_model::{ListenerSpec, Ordinal, Port, Protocol, Reason};

use super::{Need, Place};
use crate::{
    cluster::{Change, ShareGroupKey},
    conditions,
};

pub struct Member {
    pub ordinal: Ordinal,
    /// One for each listener.
    pub ports: Vec<Port>,
    pub backends: usize,
    pub progress: Progress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The cloud has yet to say whether it fits.
    Pending,
    OverQuota,
    /// It has no address for another reason.
    Stalled,
    /// It is giving up a place where it never had an address.
    Leaving,
    /// It has an address, but not all that it asks for.
    Published,
    Ready,
}

impl Member {
    pub fn of(binding: &LoadBalancerBinding) -> Self {
        let status = binding.known_status();
        // A listener that was taken out of the spec holds its port until it is deleted.
        let mut ports: Vec<_> = binding.spec.load_balancer.listeners.iter().filter_map(port_of).collect();
        ports
            .extend(status.applied.iter().flat_map(|applied| &applied.spec.listeners).map(ListenerSpec::key));
        ports.sort_unstable();
        ports.dedup();
        let expected = binding.spec.projection.as_ref().and_then(|it| it.expected_backends?.try_into().ok());
        let wanted = status.backends.and_then(|counts| usize::try_from(counts.wanted).ok());
        let backends =
            wanted.map(|each| each * ports.len()).or(expected).unwrap_or_default().max(ports.len());
        Self {
            ordinal: binding.spec.load_balancer.instance.ordinal,
            ports,
            backends,
            progress: Progress::of(binding),
        }
    }

    pub fn placed(place: &Place, need: &Need) -> Self {
        Self {
            ordinal: place.ordinal,
            ports: need.ports_at(place),
            backends: need.backends,
            progress: Progress::Pending,
        }
    }

    /// What this takes up that `other` does not.
    pub fn beyond(&self, other: &Self) -> Self {
        let ports: Vec<_> = self.ports.iter().copied().filter(|port| !other.ports.contains(port)).collect();
        Self { ordinal: self.ordinal, backends: ports.len(), ports, progress: Progress::Stalled }
    }
}

impl Progress {
    fn of(binding: &LoadBalancerBinding) -> Self {
        let status = binding.known_status();
        let ready =
            conditions::find(&status.conditions, names::READY).and_then(|it| Reason::named(&it.reason));
        match ready {
            Some(Reason::Ready) => Self::Ready,
            _ if status.has_had_an_address() => Self::Published,
            _ if binding.is_terminating() || binding.move_phase() == MovePhase::Leaving => Self::Leaving,
            None | Some(Reason::Provisioning | Reason::CloudUnavailable | Reason::ProviderNotReady) => {
                Self::Pending
            }
            Some(Reason::QuotaExceeded) => Self::OverQuota,
            Some(_) => Self::Stalled,
        }
    }
}

/// `None` where a person has left the port to the Service. The binding's status has it once it is applied.
fn port_of(listener: &BindingListener) -> Option<Port> {
    let protocol = listener.protocol.unwrap_or(Protocol::Tcp);
    match listener.port_range {
        Some(range) => Some(Port::new(range.first, protocol).up_to(range.last)),
        None => Some(Port::new(listener.port?, protocol)),
    }
}

/// The share group in which the change may have made room, or shown how much there is.
pub fn group_with_new_room(change: &Change<LoadBalancerBinding>) -> Option<ShareGroupKey> {
    let Change::Object { old: Some(old), new, .. } = change else { return None };
    let group = ShareGroupKey::of(old)?;
    let outline = |binding: &Arc<LoadBalancerBinding>| {
        let Member { ports, backends, progress, .. } = Member::of(binding);
        (ports, backends, progress, binding.known_status().room.clone())
    };
    (new.as_ref().map(outline) != Some(outline(old))).then_some(group)
}
