//! Backends that may lead to another Service: those on a nodePort that the Service has given up, and those at an
//! address that none of its pods has. Kubernetes hands both out again.
//!
//! Other backends that are no longer wanted stay until a successor is registered. These go even if they are the last.

use std::collections::BTreeSet;

use super::Planner;
use crate::{Backend, Binding, GroupId, Listener, ServerKind};

impl Planner<'_> {
    /// For the end of a binding's turn, when every listener that could be switched to another group has been.
    pub(super) fn drop_all_strays(&mut self, binding: &Binding) {
        let in_use: BTreeSet<_> =
            self.instance().listeners.iter().flat_map(Listener::groups).cloned().collect();
        for id in in_use {
            self.drop_strays(binding, &id);
        }
    }

    /// Says whether the backend group is free of the binding's strays.
    pub(super) fn drop_strays(&mut self, binding: &Binding, id: &GroupId) -> bool {
        // The one backend list of an instance has no ports, and its nodes are every sharer's.
        if self.capabilities.layout.has_one_list() {
            return true;
        }
        let Some(group) = self.instance().group(id) else { return true };
        let own = group.backends.iter().filter(|(backend, now)| self.may_edit(binding, group, backend, now));
        let strays: Vec<_> =
            own.map(|(backend, _)| backend).filter(|it| self.is_stray(binding, id, it)).cloned().collect();
        strays.is_empty() || self.remove_backends(binding, id, &strays)
    }

    fn is_stray(&self, binding: &Binding, id: &GroupId, backend: &Backend) -> bool {
        let port_of_listener = || {
            let mut users = self.instance().listeners.iter().filter(|it| it.group.as_ref() == Some(id));
            users.find_map(|listener| listener.backend_port)
        };
        let is_on_a_node_port = || {
            let port = backend.port.or_else(port_of_listener);
            port.is_none() || binding.spec.listeners.iter().any(|listener| listener.node_port == port)
        };
        let is_a_pod = || {
            let is_listed =
                |endpoints: &BTreeSet<_>| backend.server.ip.is_some_and(|ip| endpoints.contains(&ip));
            binding.endpoints.as_ref().is_none_or(is_listed)
        };
        // A pod on the host's network is registered as its machine, with the pod's port.
        let is_wanted = || binding.backends.values().any(|wanted| wanted.is_served_by(backend));
        match backend.server.kind {
            ServerKind::Node => !is_on_a_node_port() && !is_wanted(),
            ServerKind::Pod => !is_a_pod(),
            ServerKind::Address => !is_on_a_node_port() && !is_a_pod(),
        }
    }
}
