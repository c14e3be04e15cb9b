//! Which backend group stands behind each port.

use std::sync::Arc;

use super::Planner;
use crate::{
    Access, Backend, BackendGroup, BackendMode, Binding, Change, GroupId, GroupKind, GroupLabel, GroupPer,
    Listener, ListenerSpec, NewBackendGroup, Ownership, Port, Reason, ServerKind, WantedBackends,
    options::Part,
};

impl Planner<'_> {
    /// The same for those of a binding's ports that share a backend group.
    pub(super) fn group_key(
        &self,
        binding: &Binding,
        listener: &ListenerSpec,
    ) -> (Option<GroupId>, GroupLabel, Option<GroupKind>) {
        (listener.join_group.clone(), self.label(binding, listener), self.kind(binding, listener))
    }

    /// The binding's own backend groups that listeners use now, for each port that is to share a group with `listener`.
    pub(super) fn groups_in_use_by_sharers(
        &self,
        binding: &Binding,
        listener: &ListenerSpec,
    ) -> Vec<(Port, &BackendGroup)> {
        let (key, instance) = (self.group_key(binding, listener), self.instance());
        let sharers = binding.spec.listeners.iter().filter(|other| self.group_key(binding, other) == key);
        let in_use = |it: &ListenerSpec| {
            Some((it.key(), instance.group(instance.listener(it.key())?.group.as_ref()?)?))
        };
        sharers.filter_map(in_use).filter(|(_, group)| group.ownership.is(binding.owner.owner_tag)).collect()
    }

    /// The backend group that the port's backends are in, or are moving to.
    pub(super) fn current_group(&self, binding: &Binding, listener: &ListenerSpec) -> Option<&BackendGroup> {
        let instance = self.instance();
        if let Some(id) =
            self.groups.get(&(binding.owner.owner_tag, listener.key())).or(listener.join_group.as_ref())
        {
            return instance.group(id);
        }
        let label = self.label(binding, listener);
        let labelled = instance
            .groups
            .iter()
            .filter(|group| group.ownership.is(binding.owner.owner_tag) && group.label == label)
            .find(|group| self.is_of_its_kind(binding, listener, group));
        labelled.or_else(|| instance.group(&self.group_in_use(binding, listener)?))
    }

    /// The backend group that the port's listener is to use, with its backends up to date.
    pub(super) fn ensure_group(&mut self, binding: &Binding, listener: &ListenerSpec) -> Option<GroupId> {
        let id = match (&listener.join_group, self.capabilities.layout.group_per) {
            (Some(id), _) => self.joined_group(binding, id)?,
            (None, GroupPer::Instance) => self.instance().groups.first()?.id.clone(),
            (None, _) => {
                self.own_group(binding, listener).or_else(|| self.create_group(binding, listener))?
            }
        };
        self.fill(binding, listener, &id);
        Some(id)
    }

    /// The port's own backend group, if it has that and no listener.
    pub(super) fn spare_group(&self, binding: &Binding, listener: &ListenerSpec) -> Option<GroupId> {
        let group = self.current_group(binding, listener)?;
        // Ports with one target share a backend group, and another of them may be open.
        let is_spare = group.ownership.is(binding.owner.owner_tag)
            && self.instance().listener(listener.key()).is_none()
            && !self.instance().uses(&group.id);
        is_spare.then(|| group.id.clone())
    }

    /// A spare group is not filled, but it loses its outdated backends. Its listener may be made at any retry, and
    /// would lead to them.
    pub(super) fn prune_spare_group(&mut self, binding: &Binding, listener: &ListenerSpec, id: &GroupId) {
        if let Some(wanted) = self.wanted_in_group_of(binding, listener)
            && let Some(group) = self.instance().group(id)
        {
            let surplus = self.surplus(binding, group, wanted);
            self.remove_backends(binding, id, &surplus);
        }
    }

    fn fill(&mut self, binding: &Binding, listener: &ListenerSpec, id: &GroupId) {
        // Where all bindings share one backend list, the first that is not read-only fills it.
        let fills_for_all = |owner_tag| {
            self.capabilities.layout.has_one_list()
                && self
                    .desired
                    .bindings
                    .iter()
                    .any(|other| other.owner.owner_tag == owner_tag && !other.is_read_only())
        };
        let filled = self.groups.iter().any(|((owner_tag, _), group)| {
            group == id && (*owner_tag == binding.owner.owner_tag || fills_for_all(*owner_tag))
        });
        self.groups.insert((binding.owner.owner_tag, listener.key()), id.clone());
        if let Some(wanted) = self.wanted_in_group_of(binding, listener)
            && !filled
        {
            // A port that shared the backend group keeps its backends there until it has switched to its own.
            let (mut wanted, instance) = (wanted.clone(), self.instance());
            let sharers = self
                .own_listeners(binding)
                .filter(|it| it.group.as_ref() == Some(id) && it.key() != listener.key());
            for (port, other) in
                sharers.filter_map(|it| binding.spec.listener(it.key()).zip(binding.backends.get(&it.key())))
            {
                if self.group_key(binding, port) != self.group_key(binding, listener) {
                    // Its pods may be registered here under the port that it had before.
                    let pods = other.backends.keys().filter(|it| it.server.kind == ServerKind::Pod);
                    wanted.held_pods.extend(pods.filter_map(|it| it.server.ip));
                }
                let is_in = |backend: &Backend| {
                    instance.group(id).is_some_and(|it| it.backends.contains_key(backend))
                };
                let missing: Vec<_> = other
                    .backends
                    .iter()
                    .filter(|(it, _)| !wanted.backends.contains_key(it) && is_in(it))
                    .collect();
                wanted
                    .backends
                    .extend(missing.into_iter().map(|(backend, weight)| (backend.clone(), *weight)));
                wanted.held_pods.extend(&other.held_pods);
            }
            self.trim_if_overfull(listener, id, &mut wanted);
            self.sync_backends(binding, listener, id, &wanted);
        }
    }

    /// While no EndpointSlice names a port, its backend group follows another port that shares it.
    fn wanted_in_group_of<'b>(
        &self,
        binding: &'b Binding,
        listener: &ListenerSpec,
    ) -> Option<&'b WantedBackends> {
        let own = binding.backends.get(&listener.key())?;
        if own.held_pods.is_empty() {
            return Some(own);
        }
        let key = self.group_key(binding, listener);
        let sharers = binding.spec.listeners.iter().filter(|other| self.group_key(binding, other) == key);
        sharers
            .filter_map(|it| binding.backends.get(&it.key()))
            .find(|it| it.held_pods.is_empty())
            .or(Some(own))
            .map(Arc::as_ref)
    }

    /// As `ensure_group`, for a binding that is refused: only a port that it already has gets a backend
    /// group.
    pub(super) fn maintain_group(
        &mut self,
        binding: &Binding,
        listener: &ListenerSpec,
        serving: &[&Binding],
    ) -> Option<GroupId> {
        let is_open = self.own_listener(binding, listener.key()).is_some();
        let id = match (&listener.join_group, self.capabilities.layout.group_per) {
            (Some(id), _) => self
                .instance()
                .group(id)
                .filter(|group| group.has_backends_of(binding.owner.owner_tag))?
                .id
                .clone(),
            // If any binding is served, that one fills the shared list. A refused one only points at it.
            (None, GroupPer::Instance) if !serving.is_empty() => {
                return Some(self.instance().groups.first()?.id.clone());
            }
            (None, GroupPer::Instance) if is_open || self.owns_instance(binding) => {
                self.instance().groups.first()?.id.clone()
            }
            (None, GroupPer::Instance) => return None,
            (None, _) => {
                let has_a_target =
                    binding.spec.backends.mode == BackendMode::Pods || listener.node_port.is_some();
                // A closed port has no use for backends, so it leaves the group to an open port that still needs it.
                let own = self.own_group(binding, listener);
                let own = own.filter(|id| is_open || !self.serves_another_target(binding, listener, id));
                let in_use = || {
                    self.group_in_use(binding, listener)
                        .filter(|id| !self.serves_another_target(binding, listener, id))
                };
                match own.or_else(in_use) {
                    Some(id) => id,
                    None if is_open && has_a_target => self.create_group(binding, listener)?,
                    None => return None,
                }
            }
        };
        if self.is_off_the_instance(binding, listener, &id) {
            self.groups.insert((binding.owner.owner_tag, listener.key()), id.clone());
        } else {
            self.fill(binding, listener, &id);
        }
        Some(id)
    }

    /// Two ports that shared a backend group may have different targets by now, and one group cannot serve both.
    fn serves_another_target(&self, binding: &Binding, listener: &ListenerSpec, id: &GroupId) -> bool {
        let key = self.group_key(binding, listener);
        let mut others = binding.spec.listeners.iter().filter(|other| self.group_key(binding, other) != key);
        others.any(|other| self.group_in_use(binding, other).as_ref() == Some(id))
    }

    fn joined_group(&mut self, binding: &Binding, id: &GroupId) -> Option<GroupId> {
        let has_joined =
            self.instance().group(id).is_some_and(|group| group.has_backends_of(binding.owner.owner_tag));
        let problem = match self.instance().group(id) {
            _ if binding.access < Access::Granted => Reason::NotPermitted
                .because(format!("joining group {id} needs a grant: {}", self.grant_advice(binding))),
            None => Reason::ReuseRefused.because(format!("the instance has no group {id}")),
            Some(group) if group.ownership != Ownership::Nobody => {
                Reason::ReuseRefused.because(format!("group {id} cannot be joined: a controller holds it"))
            }
            Some(_) => return Some(id.clone()),
        };
        self.report(binding, problem);
        // The binding may no longer join this backend group, but backends that it added earlier still get
        // traffic. Keep them in step with its pods and nodes.
        has_joined.then(|| id.clone()).or_else(|| self.group_joined_earlier(binding))
    }

    /// For a binding whose new `joinGroup` is refused. With several ports, nothing tells which had which group.
    fn group_joined_earlier(&self, binding: &Binding) -> Option<GroupId> {
        let mut groups = self.instance().groups.iter();
        let earlier = groups
            .find(|it| it.ownership == Ownership::Nobody && it.has_backends_of(binding.owner.owner_tag));
        if binding.spec.listeners.len() == 1 { earlier.map(|group| group.id.clone()) } else { None }
    }

    fn group_in_use(&self, binding: &Binding, listener: &ListenerSpec) -> Option<GroupId> {
        let group = self.instance().group(self.instance().listener(listener.key())?.group.as_ref()?)?;
        let can_lead_there = self.capabilities.layout.group_per == GroupPer::Target
            || group.label == self.label(binding, listener)
            || self.reaches_node_port(binding, listener);
        (group.ownership.is(binding.owner.owner_tag)
            && can_lead_there
            && self.is_of_its_kind(binding, listener, group))
        .then(|| group.id.clone())
    }

    /// Whether the listener in the cloud already forwards to the wanted nodePort. It can then keep any
    /// backend group of nodes, even an adopted one that is labelled for another port.
    fn reaches_node_port(&self, binding: &Binding, wanted: &ListenerSpec) -> bool {
        let actual = self.instance().listener(wanted.key()).and_then(|listener| listener.backend_port);
        actual.is_some() && actual == self.backend_port(binding, wanted)
    }

    fn own_group(&mut self, binding: &Binding, listener: &ListenerSpec) -> Option<GroupId> {
        // We may not point a user's listener at another backend group, so keep the one that it uses and
        // update the backends in it.
        let stays = !self.manages(binding, listener) || self.reaches_node_port(binding, listener);
        if let Some(id) = self.group_in_use(binding, listener)
            && stays
        {
            return Some(id);
        }
        let (label, instance) = (self.label(binding, listener), self.instance());
        let ours = |group: &&BackendGroup| {
            group.ownership.is(binding.owner.owner_tag) || self.may_adopt(binding, &group.ownership)
        };
        let fits =
            |group: &&BackendGroup| group.label == label && self.is_of_its_kind(binding, listener, group);
        let candidates = instance.groups.iter().filter(fits).filter(ours);
        let group = candidates.min_by_key(|group| (!instance.uses(&group.id), &group.id))?;
        let (id, ownership) = (group.id.clone(), group.ownership.clone());
        (ownership.is(binding.owner.owner_tag) || self.adopt_group(binding, &id, &ownership, label))
            .then_some(id)
    }

    fn adopt_group(&mut self, binding: &Binding, id: &GroupId, from: &Ownership, label: GroupLabel) -> bool {
        self.note_adoption(binding, from);
        self.take(
            binding,
            Change::SetGroupOwner {
                group: id.clone(),
                ownership: Ownership::Fairlead(binding.owner.owner_tag),
                label,
            },
        )
    }

    /// When a listener is adopted, its untagged backend group is adopted too, unless a listener on a port
    /// that the Service does not have also uses it.
    pub(super) fn adopt_group_of(&mut self, binding: &Binding, wanted: &ListenerSpec, listener: &Listener) {
        let instance = self.instance();
        let Some(group) = listener.group.as_ref().and_then(|id| instance.group(id)) else { return };
        let mut users = instance.listeners.iter().filter(|other| other.group == listener.group);
        let alone = users.all(|other| binding.spec.listener(other.key()).is_some());
        if group.ownership == Ownership::Nobody
            && alone
            && !group.is_used_elsewhere()
            && wanted.join_group.is_none()
            && !self.capabilities.layout.has_one_list()
        {
            self.adopt_group(binding, &group.id.clone(), &Ownership::Nobody, self.label(binding, wanted));
        }
    }

    fn create_group(&mut self, binding: &Binding, listener: &ListenerSpec) -> Option<GroupId> {
        let wanted = binding
            .backends
            .get(&listener.key())
            .map(|wanted| self.missing(binding, &BackendGroup::default(), wanted));
        let trusted = wanted
            .into_iter()
            .flatten()
            .filter(|(backend, _)| !self.known_failures.suspects.contains(backend));
        let most =
            self.capabilities.batch.min(self.spare_capacity()).min(self.rest_of_share(binding, listener));
        let (label, kind) = (self.label(binding, listener), self.kind(binding, listener));
        let options =
            self.capabilities.table.with_defaults(Part::Group(listener.protocol), &listener.options);
        let new = NewBackendGroup {
            mode: binding.spec.backends.mode,
            backends: trusted.take(if kind.is_some() { 0 } else { most }).collect(),
            tags: self.desired.tags.clone(),
            token: self.part_token(binding, &[label.as_str(), listener.protocol.name()], &options),
            label,
            options,
            kind,
        };
        self.take(binding, Change::CreateGroup(new));
        self.own_group(binding, listener)
    }

    /// Clears the binding out of every backend group that none of its ports uses.
    pub(super) fn drop_groups(&mut self, binding: &Binding) {
        let owner_tag = binding.owner.owner_tag;
        let chosen =
            |id: &GroupId| self.groups.iter().any(|((owner, _), group)| *owner == owner_tag && group == id);
        let leftovers: Vec<_> =
            self.instance().groups.iter().map(|group| group.id.clone()).filter(|id| !chosen(id)).collect();
        for id in leftovers {
            let instance = self.instance();
            let Some(group) = instance.group(&id) else { continue };
            let mut users = instance.listeners.iter().filter(|listener| listener.group.as_ref() == Some(&id));
            let is_adoptable = binding.goal.stays() && self.may_adopt(binding, &group.ownership);
            if users.any(|listener| listener.ownership.is(owner_tag))
                || self.serves_a_refused_port(binding, group)
            {
                // Its port could not be switched to another backend group yet.
            } else if (group.ownership.is(owner_tag) || is_adoptable)
                && !instance.uses(&id)
                && !group.is_used_elsewhere()
            {
                self.take(binding, Change::DeleteGroup(id));
            } else if group.ownership.is(owner_tag) {
                if self.empty(binding, &id) {
                    self.release_group(binding, id);
                }
            } else if group.ownership == Ownership::Nobody && !self.capabilities.layout.has_one_list() {
                self.empty(binding, &id);
            }
        }
    }

    /// Whether the backend group still carries the traffic of a port that could not get its new one, as
    /// through a user's listener. Emptying it would cut that traffic.
    fn serves_a_refused_port(&self, binding: &Binding, group: &BackendGroup) -> bool {
        let mut refused = binding
            .backends
            .iter()
            .filter(|(port, _)| !self.groups.contains_key(&(binding.owner.owner_tag, **port)));
        self.instance().uses(&group.id)
            && refused
                .any(|(_, wanted)| wanted.backends.keys().any(|backend| group.backends.contains_key(backend)))
    }

    pub(super) fn release_group(&mut self, binding: &Binding, id: GroupId) {
        let label = self.instance().group(&id).map(|group| group.label.clone()).unwrap_or_default();
        self.take(binding, Change::SetGroupOwner { group: id, ownership: Ownership::Nobody, label });
    }
}
