//! What backend groups need besides their backends where they belong to the region.

use super::Planner;
use crate::{
    BackendGroup, Binding, Change, Goal, GroupId, GroupKind, ListenerSpec, Ownership, WantedBackends,
    options::Part,
};

impl Planner<'_> {
    /// The kind of backend group that a port needs. `None` where groups are all alike.
    pub(super) fn kind(&self, binding: &Binding, listener: &ListenerSpec) -> Option<GroupKind> {
        let rule = &binding.spec.backends;
        self.capabilities.layout.regional_groups.then(|| GroupKind {
            protocol: listener.protocol,
            by_address: self.capabilities.traits(listener).by_address,
            any_port: listener.port_range.is_some(),
            family: (!rule.dual_stack).then_some(rule.family),
        })
    }

    pub(super) fn is_of_its_kind(
        &self,
        binding: &Binding,
        listener: &ListenerSpec,
        group: &BackendGroup,
    ) -> bool {
        group.regional.map(|regional| regional.kind) == self.kind(binding, listener)
    }

    /// Sends the changed options of the port's own backend group. One that it only joined is the user's to set.
    pub(super) fn update_group(&mut self, binding: &Binding, listener: &ListenerSpec, id: &GroupId) {
        let own = self.instance().group(id).filter(|group| group.ownership.is(binding.owner.owner_tag));
        let Some(group) = own else { return };
        let (part, reset) = (Part::Group(listener.protocol), binding.undo.options_of(listener.key()));
        let changes = self.capabilities.table.changes(part, &listener.options, &reset, &group.options);
        if !changes.is_empty() {
            self.take(binding, Change::UpdateGroup { group: id.clone(), changes });
        }
    }

    /// A group counts toward an instance's backend quota only once a listener uses it, so it is the listener that
    /// the cloud refuses. Such a group keeps no more than its port needs to stay open, and is filled afterwards.
    pub(super) fn trim_if_overfull(
        &self,
        listener: &ListenerSpec,
        id: &GroupId,
        wanted: &mut WantedBackends,
    ) {
        if self.known_failures.overfull_groups.contains(id) && !self.instance().uses(id) {
            let instance = self.instance();
            let old = instance.listener(listener.key()).and_then(|it| instance.group(it.group.as_ref()?));
            let needed = usize::from(old.is_some_and(|group| !group.backends.is_empty()));
            wanted.backends = std::mem::take(&mut wanted.backends).into_iter().take(needed).collect();
        }
    }

    /// Whether no listener on the instance forwards to this backend group, or is about to. A binding that is refused
    /// does not fill such a group: no traffic reaches it, and its backends may have been removed to fit the quota.
    pub(super) fn is_off_the_instance(
        &self,
        binding: &Binding,
        listener: &ListenerSpec,
        id: &GroupId,
    ) -> bool {
        let key = self.group_key(binding, listener);
        let mut ports = binding.spec.listeners.iter().filter(|other| self.group_key(binding, other) == key);
        self.capabilities.layout.regional_groups
            && !self.instance().uses(id)
            && !ports.any(|port| self.is_open(binding, port))
    }

    /// It may have made them before another Service took the port, or set terms that it does not meet.
    pub(super) fn drop_groups_of_a_refused_newcomer(&mut self, binding: &Binding) {
        let owner_tag = binding.owner.owner_tag;
        let disagrees = binding.spec.instance.share_group.is_some()
            && !self.has_served(binding)
            && self.problems.get(&owner_tag).is_some_and(|it| it.reason == crate::Reason::OptionConflict);
        if !disagrees && (self.admitted.contains(&owner_tag) || self.owns_anything(binding)) {
            return;
        }
        let own = self
            .instance()
            .groups
            .iter()
            .filter(|group| group.ownership.is(owner_tag) && !group.is_used_elsewhere());
        for id in own.map(|group| group.id.clone()).collect::<Vec<_>>() {
            self.take(binding, Change::DeleteGroup(id));
        }
    }

    /// For a binding that leaves or is released, and whose instance is gone.
    pub(super) fn drop_loose_groups(&mut self, binding: &Binding) {
        for group in self.cloud.loose_groups.clone() {
            let is_ours = group.ownership.is(binding.owner.owner_tag);
            let is_adoptable = binding.goal == Goal::Leave && self.may_adopt(binding, &group.ownership);
            if (is_ours || is_adoptable) && !group.is_used_elsewhere() {
                self.take(binding, Change::DeleteGroup(group.id));
            } else if is_ours && (binding.goal == Goal::Release || self.empty_loose_group(binding, &group)) {
                let (label, ownership) = (group.label, Ownership::Nobody);
                self.take(binding, Change::SetGroupOwner { group: group.id, ownership, label });
            }
        }
    }

    fn empty_loose_group(&mut self, binding: &Binding, group: &BackendGroup) -> bool {
        self.remove_backends(binding, &group.id, &group.backends.keys().cloned().collect::<Vec<_>>())
    }
}
