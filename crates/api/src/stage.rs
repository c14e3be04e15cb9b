//! How far a binding has got with the cloud. Its status is parsed here, and nowhere else.

use crate::{LoadBalancerBinding, Phase};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The cloud has not been read for the binding, and has nothing of its Service.
    New,
    /// The binding replaces a lost one. It is not acted on until its first status says what the inventory has.
    AwaitingFirstStatus,
    /// The binding replaces a lost one, and the cloud has not been read for it. The inventory had nothing under its tag.
    Recovering,
    /// The binding replaces a lost one, and the cloud has not been read for it. The inventory had something under its tag.
    RecoveringBound,
    /// The cloud has been read, and has nothing of the binding.
    Unbound,
    /// The vendor's controller holds the Service, and a take-over would interrupt no traffic.
    Adoptable,
    /// The cloud may have something of the binding.
    Bound,
    Deleting,
    Deleted,
    Released,
}

impl Stage {
    /// Whether the binding replaces a lost one, and the cloud has not been read for it.
    pub fn is_being_recovered(self) -> bool {
        matches!(self, Self::AwaitingFirstStatus | Self::Recovering | Self::RecoveringBound)
    }

    /// Whether nothing says yet if the cloud has anything of the binding.
    pub fn is_undecided(self) -> bool {
        matches!(self, Self::New | Self::AwaitingFirstStatus | Self::Recovering)
    }

    /// Whether the cloud may have something of this very object.
    pub fn is_bound(self) -> bool {
        matches!(self, Self::RecoveringBound | Self::Bound | Self::Deleting)
    }

    /// Whether the cloud may have something of this object, or of the lost one that it replaces.
    pub fn may_have_resources(self) -> bool {
        self.is_bound() || self.is_being_recovered()
    }

    /// Whether its teardown or release is done.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Deleted | Self::Released)
    }
}

impl LoadBalancerBinding {
    pub fn stage(&self) -> Stage {
        let Some(status) = self.own_status() else {
            return if self.is_recovered() { Stage::AwaitingFirstStatus } else { Stage::New };
        };
        // Only a pass that has read the cloud writes the counts of backends.
        let is_recovering = self.is_recovered() && status.backends.is_none();
        match status.phase {
            None if is_recovering => Stage::Recovering,
            None => Stage::New,
            Some(Phase::Bound) if is_recovering => Stage::RecoveringBound,
            Some(Phase::Bound) => Stage::Bound,
            Some(Phase::Unbound) => Stage::Unbound,
            Some(Phase::Adoptable) => Stage::Adoptable,
            Some(Phase::Deleting) => Stage::Deleting,
            Some(Phase::Deleted) => Stage::Deleted,
            Some(Phase::Released) => Stage::Released,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{BackendCounts, BindingSpec, BindingStatus, Projection, ServiceRef};

    fn binding(recovered: bool, status: BindingStatus) -> LoadBalancerBinding {
        let spec =
            BindingSpec::new(ServiceRef::default(), None, "slb".into(), fairlead_model::Spec::default());
        let projection = Some(Projection { recovered, ..Projection::default() });
        let mut binding = LoadBalancerBinding::new("web", BindingSpec { projection, ..spec });
        binding.metadata.uid = Some("own".into());
        binding.status = Some(status);
        binding
    }

    fn bound(uid: &str) -> BindingStatus {
        BindingStatus { binding_uid: Some(uid.into()), phase: Some(Phase::Bound), ..BindingStatus::default() }
    }

    #[test]
    fn a_status_from_a_backup_says_nothing() {
        assert_eq!(binding(false, bound("own")).stage(), Stage::Bound);
        assert_eq!(binding(false, bound("another")).stage(), Stage::New);
        assert_eq!(binding(true, bound("another")).stage(), Stage::AwaitingFirstStatus);
    }

    #[test]
    fn a_recovery_ends_when_the_cloud_has_been_read() {
        assert_eq!(binding(true, bound("own")).stage(), Stage::RecoveringBound);
        let backends = Some(BackendCounts { wanted: 0, registered: 0 });
        assert_eq!(binding(true, BindingStatus { backends, ..bound("own") }).stage(), Stage::Bound);
    }
}
