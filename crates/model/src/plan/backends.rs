//! The backends of one backend group: add, then weigh, then remove.

use super::Planner;
use crate::{
    Access, Backend, BackendGroup, BackendMode, Backends, Binding, Change, GroupId, ListenerSpec, Ownership,
    Port, Reason, Registration, ServerKind, WantedBackends, Writes, some_of,
};

impl Planner<'_> {
    pub(super) fn sync_backends(
        &mut self,
        binding: &Binding,
        listener: &ListenerSpec,
        id: &GroupId,
        wanted: &WantedBackends,
    ) {
        self.add_backends(binding, listener, id, wanted);
        self.report_missing(binding, listener, id, wanted);
        let Some(group) = self.instance().group(id) else { return };
        let outdated = |(backend, weight): &(&Backend, &u8)| {
            !binding.spec.backends.weights.frozen
                && group
                    .backends
                    .get(backend)
                    .is_some_and(|now| now.weight != **weight && self.may_edit(binding, group, backend, now))
        };
        let weights: Vec<_> =
            wanted.backends.iter().filter(outdated).map(|(m, weight)| (m.clone(), *weight)).collect();
        // Remove the old backends only once a wanted one is registered, or none is wanted. Until then they
        // are all that the listener has.
        let replaced = wanted.is_known_to_be_empty()
            || wanted.backends.keys().any(|backend| group.backends.contains_key(backend))
            || (wanted.backends.is_empty() && group.backends.keys().any(|it| wanted.is_served_by(it)));
        let surplus = if replaced { self.surplus(binding, group, wanted) } else { Vec::new() };
        for batch in weights.chunks(self.capabilities.batch) {
            self.take(
                binding,
                Change::WeighBackends { group: id.clone(), backends: batch.iter().cloned().collect() },
            );
        }
        self.remove_backends(binding, id, &surplus);
    }

    fn add_backends(
        &mut self,
        binding: &Binding,
        listener: &ListenerSpec,
        id: &GroupId,
        wanted: &WantedBackends,
    ) {
        let Some(group) = self.instance().group(id) else { return };
        let (suspects, trusted): (Vec<_>, Vec<_>) = self
            .missing(binding, group, wanted)
            .into_iter()
            .take(self.rest_of_share(binding, listener))
            .partition(|(m, _)| self.known_failures.suspects.contains(m));
        for (mut queue, batch) in [(&trusted[..], self.capabilities.batch), (&suspects[..], 1)] {
            while !queue.is_empty() {
                // A binding that cannot add its backends must not take the places of others.
                let may_claim_places = self.is_open(binding, listener) && binding.writes != Writes::None;
                let has_capacity = self.spare_capacity() > 0
                    || self.free_capacity(binding, listener, id, wanted, queue.len())
                    || (may_claim_places
                        && (self.take_back_excess(queue.len()) || self.borrow_a_place(binding, listener)));
                if !has_capacity {
                    return;
                }
                let (backends, rest) = queue.split_at(queue.len().min(batch).min(self.spare_capacity()));
                queue = rest;
                let backends = backends.iter().cloned().collect();
                if !self.take(binding, Change::AddBackends { group: id.clone(), backends }) {
                    return;
                }
            }
        }
    }

    /// The wanted backends that are not in yet and may be tried.
    pub(super) fn missing(
        &self,
        binding: &Binding,
        group: &BackendGroup,
        wanted: &WantedBackends,
    ) -> Backends {
        let present = wanted.backends.keys().filter(|backend| group.backends.contains_key(backend)).count();
        let most = binding.spec.backends.max_nodes.map_or(usize::MAX, usize::from).saturating_sub(present);
        let untried = |backend: &Backend| {
            !group.backends.contains_key(backend)
                && !self.known_failures.refused_backends.contains_key(backend)
        };
        wanted
            .backends
            .iter()
            .filter(|(m, _)| untried(m))
            .take(most)
            .map(|(m, weight)| (m.clone(), *weight))
            .collect()
    }

    /// On a full instance, frees a few places by removing backends that are on their way out anyway.
    fn free_capacity(
        &mut self,
        binding: &Binding,
        listener: &ListenerSpec,
        id: &GroupId,
        wanted: &WantedBackends,
        needed: usize,
    ) -> bool {
        let instance = self.instance();
        let Some(group) = instance.group(id) else { return false };
        let old_groups =
            self.groups_in_use_by_sharers(binding, listener).into_iter().filter(|(_, old)| old.id != *id);
        let largest = old_groups.max_by_key(|(port, old)| (old.backends.len(), *port == listener.key()));
        let port = if group.backends.is_empty() {
            largest.map_or(listener.key(), |(port, _)| port)
        } else {
            listener.key()
        };
        let (from, leaving) = match largest.map(|(_, old)| old) {
            // The listener is moving to a new, empty backend group. Free one place only: with one backend
            // there the listener can switch, and deleting the old backend group frees the rest.
            Some(old) if group.backends.is_empty() => {
                (old.id.clone(), old.backends.keys().take(1).cloned().collect())
            }
            _ => {
                let mut surplus = self.surplus(binding, group, wanted);
                surplus.truncate(needed.min((group.backends.len() / 4).max(1)));
                (id.clone(), surplus)
            }
        };
        let over_quota = self.capacity().is_some_and(|most| instance.backend_count() >= most + leaving.len());
        let cuts_traffic = self.starves_a_listener(&from, &leaving)
            && leaving.iter().any(|backend| self.still_works(binding, port, backend));
        !over_quota
            && !cuts_traffic
            && self.remove_backends(binding, &from, &leaving)
            && self.spare_capacity() > 0
    }

    /// Whether a backend that is on its way out may yet bring traffic to a pod.
    fn still_works(&self, binding: &Binding, port: Port, backend: &Backend) -> bool {
        let rule = &binding.spec.backends;
        let reaches = backend.port.or_else(|| self.instance().listener(port)?.backend_port);
        let is_node_port = binding.spec.listener(port).is_some_and(|wanted| wanted.node_port == reaches);
        let has_a_pod =
            binding.backends.get(&port).is_some_and(|wanted| wanted.last_resort.contains(backend));
        match (backend.server.kind, rule.mode) {
            (ServerKind::Node | ServerKind::Address, BackendMode::Nodes) => {
                is_node_port && (!rule.local || has_a_pod)
            }
            (ServerKind::Node | ServerKind::Address, BackendMode::Pods) => is_node_port,
            (ServerKind::Pod, mode) => mode == BackendMode::Nodes,
        }
    }

    fn report_missing(
        &mut self,
        binding: &Binding,
        listener: &ListenerSpec,
        id: &GroupId,
        wanted: &WantedBackends,
    ) {
        let Some(group) = self.instance().group(id) else { return };
        let absent = wanted.backends.keys().filter(|backend| !group.backends.contains_key(backend));
        let refused: Vec<_> = absent
            .filter_map(|backend| self.known_failures.refused_backends.get_key_value(backend))
            .collect();
        let is_full = self.spare_capacity() == 0 || self.rest_of_share(binding, listener) == 0;
        let problem = if is_full && !self.missing(binding, group, wanted).is_empty() {
            self.full_backend_quota()
        } else if let Some((_, first)) = refused.first() {
            let backends = some_of(refused.iter().map(|(backend, _)| backend));
            first.reason.because(format!("cannot register {backends}: {}", first.message))
        } else if !wanted.unknown.is_empty() {
            Reason::BackendsRefused.because(some_of(wanted.unknown.iter().map(|(_, note)| note)))
        } else {
            return;
        };
        let rule = &binding.spec.backends;
        let advice = match rule.mode {
            _ if problem.reason != Reason::QuotaExceeded => "",
            BackendMode::Pods => "",
            BackendMode::Nodes if rule.local => "; a backend label chooses fewer nodes",
            BackendMode::Nodes => "; externalTrafficPolicy Local, or a backend label, chooses fewer nodes",
        };
        self.report(binding, problem.reason.because(problem.message + advice));
    }

    /// The binding's backends that are no longer wanted. A wanted pod whose look-up in the cloud failed is
    /// not among them, since it may well be serving.
    pub(super) fn surplus(
        &self,
        binding: &Binding,
        group: &BackendGroup,
        wanted: &WantedBackends,
    ) -> Vec<Backend> {
        let unknown = |backend: &Backend| {
            backend.server.kind == ServerKind::Pod
                && wanted.unknown.iter().any(|(ip, _)| *ip == backend.server.ip)
        };
        let unwanted =
            group.backends.iter().filter(|(backend, _)| !wanted.is_served_by(backend) && !unknown(backend));
        unwanted
            .filter(|(backend, now)| self.may_edit(binding, group, backend, now))
            .map(|(m, _)| m.clone())
            .collect()
    }

    pub(super) fn may_edit(
        &self,
        binding: &Binding,
        group: &BackendGroup,
        backend: &Backend,
        now: &Registration,
    ) -> bool {
        let owner_tag = binding.owner.owner_tag;
        if self.capabilities.layout.has_one_list() {
            return self.owns_instance(binding) || self.desired.cluster_servers.contains(&backend.server.id);
        }
        let added_it = |ownership: &Ownership| {
            ownership.is(owner_tag)
                || (binding.spec.take_over && ownership.precedes(owner_tag, &binding.owner))
        };
        group.ownership.is(owner_tag) || now.ownership.as_deref().is_some_and(added_it)
    }

    /// Removes all of the binding's backends from a backend group.
    pub(super) fn empty(&mut self, binding: &Binding, id: &GroupId) -> bool {
        let backends =
            self.instance().group(id).map(|group| self.surplus(binding, group, &WantedBackends::default()));
        self.remove_backends(binding, id, &backends.unwrap_or_default())
    }

    /// Whether these are all the backends of a backend group that is in use.
    fn starves_a_listener(&self, id: &GroupId, leaving: &[Backend]) -> bool {
        let instance = self.instance();
        instance.uses(id) && instance.group(id).is_some_and(|group| group.backends.len() == leaving.len())
    }

    /// In a group that the binding only joined, a backend that another binding wants too passes to that one.
    pub(super) fn remove_backends(&mut self, binding: &Binding, id: &GroupId, backends: &[Backend]) -> bool {
        let mut backends = backends.to_vec();
        let is_handed_over = self.hand_over_backends(binding, id, &mut backends);
        let is_removed = backends.chunks(self.capabilities.batch).all(|batch| {
            let last = self.starves_a_listener(id, batch);
            self.push(
                binding,
                Change::RemoveBackends { group: id.clone(), backends: batch.iter().cloned().collect() },
                last,
            )
        });
        is_handed_over && is_removed
    }

    /// Takes those that pass to another binding out of `backends`.
    fn hand_over_backends(&mut self, binding: &Binding, id: &GroupId, backends: &mut Vec<Backend>) -> bool {
        let mut is_done = true;
        for other in self
            .desired
            .bindings
            .iter()
            .filter(|it| it.owner != binding.owner && it.goal.stays() && it.access >= Access::Granted)
        {
            let joined = other.spec.listeners.iter().filter(|it| it.join_group.as_ref() == Some(id));
            for wanted in joined.filter_map(|it| other.backends.get(&it.key())) {
                let shared: Vec<_> =
                    backends.extract_if(.., |backend| wanted.backends.contains_key(backend)).collect();
                for batch in shared.chunks(self.capabilities.batch) {
                    let backends = batch.iter().map(|it| (it.clone(), wanted.backends[it])).collect();
                    if binding.writes == Writes::None
                        || !self.take(other, Change::WeighBackends { group: id.clone(), backends })
                    {
                        let message = format!(
                            "backends in group {id} wait to pass to {}, which wants them too",
                            other.owner
                        );
                        let reason =
                            if binding.goal.stays() { Reason::Provisioning } else { Reason::Deleting };
                        self.report(binding, reason.because(message));
                        is_done = false;
                    }
                }
            }
        }
        is_done
    }
}
