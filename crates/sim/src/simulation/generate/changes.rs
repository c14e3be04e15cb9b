//! What users and Kubernetes do in a random history.

use super::{CONTESTED_PORT, Dice};
use crate::{
    FIRST_AUTO_PORT, Pod,
    simulation::{
        Act, Edit, Feature, Forgery, NodeState, PERSONS, Placement, Port, ProviderEdit, Restore, Spec,
        UsersGroup, act::Name, stage::NODES,
    },
};

pub const SERVICES: [Name; 7] = [PERSONS, "web", "api", "dns", "shop/web", "shop/api", "red/web"];
/// Few, so that Services collide.
const PORTS: [Port; 6] =
    [Port::tcp(80), Port::tcp(81), Port::tcp(443), Port::tcp(CONTESTED_PORT), Port::udp(53), Port::udp(443)];
const POOLS: [&str; 4] = ["east", "east", "east,west", "west"];
/// The checker has a client in each.
const RANGES: [&str; 6] =
    ["192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24", "198.18.1.0/24", "198.18.3.0/24", "198.18.5.0/24"];

impl Dice {
    /// These apply only while all is at rest, so they come first in their round.
    pub(super) fn hand_over(&mut self) -> Option<Act> {
        let name = *self.rng.choice(&self.created)?;
        if self.has(Feature::Retain) && self.rng.bool() {
            return Some(Act::Recreate(name));
        }
        self.has(Feature::Release).then_some(Act::Release(name))
    }

    pub(super) fn change(&mut self) -> Vec<Act> {
        if self.rng.usize(..=self.created.len().pow(2)) == 0 {
            return self.create(None);
        }
        let feature = match self.due.pop() {
            None if self.rng.bool() => self.favour(&self.changes.clone()),
            due => due,
        };
        let mut acts = feature.map(|feature| self.change_by(feature)).unwrap_or_default();
        if acts.is_empty() || self.one_in(3) {
            acts.push(self.plain_change());
        }
        acts
    }

    fn service(&mut self) -> Name {
        let index = if self.rng.bool() { 0 } else { self.rng.usize(..self.created.len()) };
        self.created[index]
    }

    /// What happens in every history.
    fn plain_change(&mut self) -> Act {
        let name = self.service();
        let act = match self.rng.u8(..12) {
            0..7 => Act::Edit(name, self.plain_edit()),
            7..10 => Act::SetPods(name, self.pods()),
            _ if self.one_in(3) => Act::DeleteInForeground(name),
            _ => Act::Delete(name),
        };
        if matches!(act, Act::Delete(_) | Act::DeleteInForeground(_)) {
            self.created.retain(|other| *other != name);
        }
        act
    }

    fn change_by(&mut self, feature: Feature) -> Vec<Act> {
        let name = self.service();
        vec![match feature {
            Feature::Pools if self.one_in(3) => Act::TogglePool,
            Feature::Pools if self.rng.bool() => Act::Edit(name, Edit::Pools(self.pick(&POOLS))),
            Feature::ShareGroups
            | Feature::GrowingGroup
            | Feature::ExistingInstance
            | Feature::NoListeners
            | Feature::PersonsBinding
            | Feature::Pools
            | Feature::Selectorless => return self.create(Some(feature)),
            Feature::FreedNodePorts => {
                let gives_up = Act::Edit(self.service(), Edit::NodePort(self.rng.u16(30_000..31_000)));
                return vec![gives_up, Act::TakeFreedNodePort(name)];
            }
            // An autoscaler drains several nodes at once.
            Feature::Taints => {
                let count = self.rng.usize(1..=3);
                return (0..count)
                    .map(|_| Act::MarkNode(self.pick(&NODES[..3]).0, NodeState::ScalingDown))
                    .collect();
            }
            Feature::NodeChurn if self.rng.bool() => Act::ToggleNode(self.pick(&NODES).0),
            Feature::NodeChurn => {
                use NodeState::{Cordoned, Excluded, Normal, NotReady};
                Act::MarkNode(
                    self.pick(&NODES).0,
                    self.pick(&[Normal, NotReady, NotReady, Cordoned, Excluded]),
                )
            }
            Feature::RenamedPorts if self.one_in(4) => Act::SwapNumbers(name, self.service()),
            Feature::Replace if self.one_in(3) => Act::ResetMetadata(name),
            Feature::Replace => Act::Replace(name),
            Feature::Restores => Act::Restore(Restore {
                only: self.one_in(3).then_some(name),
                from_backup: self.rng.bool(),
                takes_over_at_once: self.rng.bool(),
                order: self.rng.u64(..),
            }),
            // With a grant, a Service may override the user's listener, and the checker expects that to stay.
            Feature::Grants => {
                Act::Grant { names_existing: self.rng.bool() && self.users_port != Some(CONTESTED_PORT) }
            }
            Feature::ProviderEdits => Act::EditProvider(self.provider_edit()),
            Feature::Gates => return self.rollout(name),
            Feature::HostileTenant => Act::Forge(name, self.forgery()),
            _ => return self.edit_by(feature).map(|edit| Act::Edit(name, edit)).into_iter().collect(),
        }]
    }

    fn rollout(&mut self, name: Name) -> Vec<Act> {
        let mut acts = Vec::from_iter(self.one_in(3).then_some(Act::Edit(name, Edit::ToggleLocal)));
        acts.extend(self.pause());
        let count = self.rng.usize(1..=2);
        acts.push(Act::RollOut(name, self.rng.choose_multiple(NODES.map(|(node, _)| node), count)));
        if self.one_in(4) {
            acts.extend(self.pause());
            acts.push(Act::Edit(name, Edit::ToggleSelector));
        }
        acts
    }

    /// A new Service, which has `feature` and perhaps others that are switched on.
    fn create(&mut self, feature: Option<Feature>) -> Vec<Act> {
        let is_persons = feature == Some(Feature::PersonsBinding);
        let mut absent = SERVICES.to_vec();
        absent.retain(|name| !self.created.contains(name) && (*name == PERSONS) == is_persons);
        let Some(name) = self.rng.choice(absent) else { return Vec::new() };
        self.created.push(name);
        let mut spec = self.spec(feature);
        if is_persons {
            if !matches!(spec.placement, Placement::ShareGroup | Placement::Existing) {
                spec.placement = Placement::Own;
            }
            spec = Spec {
                invalid: false,
                no_node_ports: false,
                security_group: None,
                drain_seconds: None,
                ..spec
            };
        }
        vec![Act::Create(name, spec), Act::SetPods(name, self.pods())]
    }

    fn spec(&mut self, feature: Option<Feature>) -> Spec {
        let mut has = |wanted| feature == Some(wanted) || (self.has(wanted) && self.one_in(4));
        let (wants_pools, selectorless) = (has(Feature::Pools), has(Feature::Selectorless));
        let placement = match feature {
            Some(Feature::ShareGroups) => Placement::ShareGroup,
            Some(Feature::GrowingGroup) => Placement::GrowingGroup,
            Some(Feature::ExistingInstance) => Placement::Existing,
            Some(Feature::NoListeners) => Placement::BackendsOnly,
            _ => self.placement(),
        };
        let has_pools = self.site.is_edge() || (wants_pools && placement != Placement::GrowingGroup);
        // A new Service may name the second provider without allowing a move.
        let is_of_the_second = placement == Placement::Own
            && !has_pools
            && self.has(Feature::Moves)
            && self.habit.is_multiple_of(8);
        let placement = if is_of_the_second { Placement::SecondProvider } else { placement };
        let mut spec = Spec {
            placement,
            pools: has_pools.then(|| if placement.is_existing() { "east" } else { self.pick(&POOLS) }),
            ports: vec![self.port()],
            private: self.private && !placement.is_existing(),
            auto_ports: !self.one_in(4),
            selectorless,
            ..Spec::default()
        };
        while !self.one_in(4) {
            let by_feature = self.favour(&self.changes.clone()).and_then(|feature| self.edit_by(feature));
            let edit = by_feature.filter(|edit| !matches!(edit, Edit::Move { .. }));
            spec.edit(edit.unwrap_or_else(|| self.plain_edit()), self.site.has_one_backend_list);
        }
        // Two Services must not name one nodePort.
        spec.ports.iter_mut().for_each(|port| port.node_port = None);
        Spec { cluster_ip: false, ..spec }
    }

    fn placement(&mut self) -> Placement {
        let mut placements = vec![
            (Feature::ShareGroups, Placement::ShareGroup),
            (Feature::GrowingGroup, Placement::GrowingGroup),
            (Feature::GrowingGroup, Placement::GrowingGroup),
            (Feature::ExistingInstance, Placement::Existing),
            (Feature::NoListeners, Placement::Existing),
        ];
        placements.retain(|(feature, _)| self.has(*feature));
        let placements: Vec<_> = placements.into_iter().map(|(_, it)| it).chain([Placement::Own]).collect();
        self.favour(&placements).unwrap_or_default()
    }

    fn port(&mut self) -> Port {
        // A member with fixed ports may ask for a number that was picked for another.
        if self.has(Feature::GrowingGroup) && self.one_in(5) {
            return Port::tcp(FIRST_AUTO_PORT + self.rng.u16(..3));
        }
        self.favour(&PORTS).unwrap_or(PORTS[0])
    }

    fn plain_edit(&mut self) -> Edit {
        match self.rng.u8(..11) {
            0..4 => Edit::TogglePort(self.port()),
            4 => Edit::OnlyPort(self.port()),
            5 => Edit::NodePort(self.rng.u16(30_000..31_000)),
            6 => Edit::TargetPort(self.rng.u16(8080..8083)),
            7 | 8 => Edit::ToggleLocal,
            9 if self.site.has_http => Edit::ToggleHttp,
            _ => Edit::Scheduler(self.pick(&[
                None,
                Some(self.site.schedulers[0]),
                Some(self.site.schedulers[1]),
            ])),
        }
    }

    /// `None` for a feature that is no edit to a Service.
    fn edit_by(&mut self, feature: Feature) -> Option<Edit> {
        Some(match feature {
            Feature::Moves => {
                let placement = if self.one_in(4) { Placement::SecondProvider } else { self.placement() };
                let private = if placement.is_own() { self.rng.bool() } else { self.private };
                // The longest drain outlasts the history, so that rests fall within it.
                Edit::Move {
                    placement,
                    private,
                    drain_seconds: self.pick(&[0, 5, 30, 120, 360_000, 360_000]),
                }
            }
            Feature::Exposure => Edit::Exposure { private: self.rng.bool(), says_public: self.rng.bool() },
            Feature::Retain => Edit::ToggleRetain,
            Feature::SourceRanges => {
                let count = self.pick(&[0, 1, 1, 2, 3, 4, 5]);
                Edit::SourceRanges(self.rng.choose_multiple(RANGES, count))
            }
            Feature::SecurityGroups => {
                Edit::SecurityGroup(self.pick(&[None, Some(UsersGroup::Office), Some(UsersGroup::Everyone)]))
            }
            Feature::PodBackends if self.one_in(3) => Edit::ToggleNodePorts,
            Feature::PodBackends => Edit::TogglePodBackends,
            Feature::RenamedPorts if self.rng.bool() => Edit::Rename(self.rng.u16(1..=3)),
            Feature::RenamedPorts => Edit::Renumber(self.port().number),
            // A gate waits longest where the backends follow the Pods.
            Feature::Gates => Edit::ToggleLocal,
            Feature::Invalid => Edit::ToggleInvalid,
            Feature::Pause => Edit::TogglePause,
            Feature::TypeChange => Edit::ToggleType,
            _ => return None,
        })
    }

    fn provider_edit(&mut self) -> ProviderEdit {
        match self.rng.u32(..4) {
            0 => ProviderEdit::Rate(self.pick(&[2, 20])),
            1 => ProviderEdit::Pause(!self.one_in(3)),
            _ => ProviderEdit::Tag(self.pick(&[None, Some("red"), Some("blue")])),
        }
    }

    fn forgery(&mut self) -> Forgery {
        use Forgery::{
            CopyHint, DropFinalizer, GarbleHint, HintAtGroup, HintAtInstance, NameInstance, PoseAsVendor,
        };
        if self.site.has_nlb() && self.has(Feature::SourceRanges) && self.rng.bool() {
            return Forgery::ListSecurityGroup;
        }
        self.pick(&[
            CopyHint,
            HintAtInstance,
            HintAtGroup,
            GarbleHint,
            NameInstance,
            PoseAsVendor,
            DropFinalizer,
        ])
    }

    fn pods(&mut self) -> Vec<Pod> {
        let count = self.pick(&[0, 1, 1, 2, 2, 3, 3]);
        let pod = |_| {
            // The last two nodes exist only in some histories.
            let nodes = if self.has(Feature::NodeChurn) { &NODES[..] } else { &NODES[..3] };
            match (Pod::on(self.pick(nodes).0), self.rng.u32(..8)) {
                (pod, 0) => pod.unready(),
                (pod, 1) => pod.terminating(),
                (pod, _) => pod,
            }
        };
        (0..count).map(pod).collect()
    }
}
