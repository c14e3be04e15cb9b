//! The features that a history can have. A seed switches a random subset on, so that any two meet in some history
//! and the rare ones get their turn.

use super::{
    act::{Act, NodeState, PERSONS},
    spec::{Edit, Placement, Spec},
};
use crate::Site;

macro_rules! features {
    (changes: $($change:ident),+; faults: $($fault:ident),+;) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Feature {
            $($change,)+
            $($fault,)+
        }

        impl Feature {
            /// What users and Kubernetes do.
            pub const CHANGES: &[Self] = &[$(Self::$change),+];
            /// What goes wrong meanwhile.
            pub const FAULTS: &[Self] = &[$(Self::$fault),+];
        }
    };
}

features! {
    changes: ShareGroups, GrowingGroup, ExistingInstance, NoListeners, PersonsBinding, Pools, Selectorless, Moves,
        Exposure, Retain, Release, SourceRanges, SecurityGroups, PodBackends, RenamedPorts, FreedNodePorts,
        NodeChurn, Taints, Invalid, Pause, TypeChange, Replace, Grants, ProviderEdits, HostileTenant, Restores, Gates;
    faults: Crashes, CloudFaults, ApiFaults, LaggingSlices, LostBindings, Console, Quotas;
}

impl Feature {
    pub fn is_possible_on(self, site: &Site) -> bool {
        match self {
            Self::ShareGroups | Self::GrowingGroup | Self::Moves | Self::PodBackends => !site.is_edge(),
            Self::SourceRanges => site.has_acls,
            Self::SecurityGroups | Self::NoListeners => site.has_nlb(),
            _ => true,
        }
    }
}

impl Act {
    pub fn features(&self) -> Vec<Feature> {
        let feature = match self {
            Self::Create(name, spec) => {
                return spec
                    .features()
                    .chain((*name == PERSONS).then_some(Feature::PersonsBinding))
                    .collect();
            }
            Self::Edit(_, edit) => return edit.features(),
            Self::TakeFreedNodePort(_) => Feature::FreedNodePorts,
            Self::SwapNumbers(..) => Feature::RenamedPorts,
            Self::Replace(_) | Self::ResetMetadata(_) => Feature::Replace,
            Self::Restore(_) => Feature::Restores,
            Self::RollOut(..) => Feature::Gates,
            Self::Release(_) => Feature::Release,
            Self::Forge(..) => Feature::HostileTenant,
            Self::MarkNode(_, NodeState::ScalingDown) => Feature::Taints,
            Self::ToggleNode(_) | Self::MarkNode(..) => Feature::NodeChurn,
            Self::Grant { .. } => Feature::Grants,
            Self::EditProvider(_) => Feature::ProviderEdits,
            Self::DeleteProjection(..) | Self::LoseBinding(_) => Feature::LostBindings,
            Self::Tamper(..) => Feature::Console,
            Self::Trap(_) | Self::Stop | Self::CutOffLeader(_) => Feature::Crashes,
            Self::CloudFault { .. } => Feature::CloudFaults,
            Self::ApiFault { .. } | Self::Watch(..) => Feature::ApiFaults,
            Self::LagSlices(_) => Feature::LaggingSlices,
            Self::Quota(..) => Feature::Quotas,
            _ => return Vec::new(),
        };
        vec![feature]
    }
}

impl Spec {
    fn features(&self) -> impl Iterator<Item = Feature> {
        let choices = [
            (self.pools.is_some(), Feature::Pools),
            (self.selectorless, Feature::Selectorless),
            (self.retain, Feature::Retain),
            (!self.source_ranges.is_empty(), Feature::SourceRanges),
            (self.security_group.is_some(), Feature::SecurityGroups),
            (self.pod_backends, Feature::PodBackends),
            (self.invalid, Feature::Invalid),
            (self.paused, Feature::Pause),
        ];
        choices
            .into_iter()
            .filter(|(is_on, _)| *is_on)
            .map(|(_, feature)| feature)
            .chain(self.placement.feature())
    }
}

impl Placement {
    fn feature(self) -> Option<Feature> {
        match self {
            Self::Own => None,
            Self::SecondProvider => Some(Feature::Moves),
            Self::ShareGroup => Some(Feature::ShareGroups),
            Self::GrowingGroup => Some(Feature::GrowingGroup),
            Self::Existing | Self::Inherited => Some(Feature::ExistingInstance),
            Self::BackendsOnly => Some(Feature::NoListeners),
        }
    }
}

impl Edit {
    fn features(&self) -> Vec<Feature> {
        let feature = match self {
            Self::Move { placement, .. } => {
                return placement.feature().into_iter().chain([Feature::Moves]).collect();
            }
            Self::Rename(_) | Self::Renumber(_) => Feature::RenamedPorts,
            Self::TogglePodBackends | Self::ToggleNodePorts => Feature::PodBackends,
            Self::ToggleRetain => Feature::Retain,
            Self::ToggleInvalid => Feature::Invalid,
            Self::ToggleType => Feature::TypeChange,
            Self::TogglePause => Feature::Pause,
            Self::SourceRanges(ranges) if !ranges.is_empty() => Feature::SourceRanges,
            Self::SecurityGroup(Some(_)) => Feature::SecurityGroups,
            Self::Exposure { .. } => Feature::Exposure,
            _ => return Vec::new(),
        };
        vec![feature]
    }
}
