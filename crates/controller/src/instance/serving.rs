//! Follows each port of a binding through its listeners to its backends.

use std::{collections::BTreeSet, sync::Arc};

use fairlead_model::{
    Backend, BackendMode, Capabilities, GroupId, Instance, InstanceState, Listener, ListenerSpec, Outcome,
    Plan, Problem, Reason, WantedBackends, Writes,
};

use super::{
    cache::Trust,
    health::Health,
    planning::Planning,
    report::Registration,
    request::{Mode, Request},
};
use crate::{
    backends::{gravest, no_eligible_nodes},
    conditions::State,
};

/// One port of a binding, as far as it is known.
struct PortView<'a> {
    capabilities: &'a Capabilities,
    binding: &'a Request,
    spec: &'a ListenerSpec,
    wanted: &'a WantedBackends,
    instance: &'a Instance,
}

/// Returns the `Serving` condition, or `None` if the cloud has not been read or the binding is not in service.
pub fn serving(planning: &Planning<'_>, request: &Request) -> Option<State> {
    if request.mode == Mode::Observing || !request.goal.stays() {
        return None;
    }
    if planning.memory.cache.observed()?.instance.is_none() {
        // The Service's status then remembers the loss, even if the binding is lost too.
        let is_lost =
            !request.history.is_empty() && request.named.is_none() && !request.spec.recreate_if_lost;
        let reason = if is_lost { Reason::InstanceLost } else { Reason::NoListener };
        return Some(reason.because("there is no instance").into());
    }
    let ports = port_views(planning, request)?;
    let closed = ports.iter().filter(|port| port.listeners().next().is_none());
    let unserved =
        ports.iter().filter_map(|it| Some((it.spec.key(), it.lack_of_backends(&planning.memory.health)?)));
    let problem = gravest(closed.map(|port| (port.spec.key(), port.why_it_is_closed())))
        .or_else(|| planning.cx.requester.lack_of_pods(request.id))
        .or_else(|| gravest(unserved));
    Some(match problem {
        Some(problem) => problem.into(),
        None if ports.is_empty() => Reason::NoListener.because("there is no valid port").into(),
        None => State::yes(Reason::Serving, "every port leads to a ready pod"),
    })
}

/// Returns the running listeners that check the health of the binding's backends.
pub fn listeners_of(planning: &Planning<'_>, request: &Request) -> Vec<Listener> {
    port_views(planning, request).iter().flatten().flat_map(PortView::checking_listeners).cloned().collect()
}

/// Tells the requester which backends are registered, for each binding that has an address and no step left in `plan`.
pub fn publish_registrations(planning: &mut Planning<'_>, plan: &Plan) {
    let (cx, mut shared, mut needs_a_read) = (planning.cx, None, false);
    let Some(instance) = planning.memory.cache.instance() else { return };
    for request in cx.own_requests().filter(|request| cx.requester.awaits_registration(request.id)) {
        if let Some(outcome) = plan.outcomes.get(&request.tag()).filter(|it| !it.addresses.is_empty())
            && planning.binding(request).is_some_and(|binding| binding.writes != Writes::None)
            && plan.steps.iter().all(|step| step.by.owner_tag != request.tag())
            && let Some(ports) = port_views(planning, request)
        {
            // The user may have made a listener since the last read, and a Pod must pass its health check.
            if request.spec.backends.mode == BackendMode::Pods
                && !ports.iter().all(PortView::is_managed)
                && planning.memory.cache.trust() < Trust::Fresh
            {
                needs_a_read = true;
                continue;
            }
            let instance = shared.get_or_insert_with(|| Arc::new(instance.clone())).clone();
            cx.requester.note_registration(request.id, registration(instance, &ports, outcome));
        }
    }
    if needs_a_read {
        planning.memory.schedule.reread_soon();
    }
}

fn registration(instance: Arc<Instance>, ports: &[PortView<'_>], outcome: &Outcome) -> Registration {
    let (mut missing, mut unknown, mut listeners) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
    let wanted =
        ports.iter().flat_map(|port| port.wanted.backends.keys()).map(|it| it.server.clone()).collect();
    // A port that Fairlead has closed sends no traffic. A port whose listeners are the user's may get one at any time.
    let is_open = |port: &&PortView<'_>| outcome.open_ports.contains(&port.spec.key()) || !port.is_managed();
    for port in ports.iter().filter(|port| port.spec.redirect_to.is_none()).filter(is_open) {
        // A listener may be yet to switch to the backend group that was filled for it, if that step has failed.
        let in_use = instance.listener(port.spec.key()).and_then(|listener| listener.group.as_ref());
        let id = if port.is_managed() { in_use } else { outcome.groups.get(&port.spec.key()) };
        let group = id.and_then(|id| instance.group(id));
        let is_registered = |backend: &Backend| group.is_some_and(|it| it.backends.contains_key(backend));
        let (registered, others): (BTreeSet<_>, _) =
            port.wanted.backends.keys().cloned().partition(is_registered);
        missing.extend(others.into_iter().map(|backend| backend.server));
        unknown.extend(port.wanted.unknown.iter().filter_map(|(ip, _)| *ip));
        listeners.extend(port.checking_listeners().map(|listener| (listener.clone(), registered.clone())));
    }
    Registration {
        instance,
        has_an_open_port: ports.iter().any(|port| is_open(&port)),
        wanted,
        missing,
        unknown,
        listeners,
    }
}

/// Returns `None` unless the instance and the backends of every port are known.
fn port_views<'a>(planning: &'a Planning<'_>, binding: &'a Request) -> Option<Vec<PortView<'a>>> {
    let (instance, backends) = (planning.memory.cache.instance()?, &planning.binding(binding)?.backends);
    let capabilities = planning.cx.capabilities();
    let view = |spec: &'a ListenerSpec| {
        Some(PortView { capabilities, binding, spec, wanted: backends.get(&spec.key())?, instance })
    };
    binding.spec.listeners.iter().map(view).collect()
}

impl PortView<'_> {
    /// Whether Fairlead makes the port's listener, and not the user.
    fn is_managed(&self) -> bool {
        self.capabilities.manages(&self.binding.spec, self.spec)
    }

    /// The running listeners that take the port's traffic: its own, or the user's that use one of its groups.
    fn listeners(&self) -> impl Iterator<Item = &Listener> {
        let tag = self.binding.tag();
        let own = self.instance.listener(self.spec.key()).filter(|listener| listener.ownership.is(tag));
        let is_users = own.is_none() && !self.is_managed();
        let leads_here = |listener: &Listener| listener.groups().any(|id| self.leads_here(listener, id));
        let users = self.instance.listeners.iter().filter(move |listener| is_users && leads_here(listener));
        let is_active = self.instance.state == InstanceState::Active;
        own.into_iter().chain(users).filter(move |listener| is_active && listener.running)
    }

    /// Whether this backend group of a listener has the port's backends.
    fn leads_here(&self, listener: &Listener, group: &GroupId) -> bool {
        let Some(group) = self.instance.group(group) else { return false };
        match &self.spec.join_group {
            Some(joined) => group.id == *joined,
            None if self.capabilities.layout.has_one_list() => listener.backend_port == self.spec.node_port,
            None => {
                let is_for_this_port = |backend| self.wanted.backends.contains_key(backend);
                group.ownership.is(self.binding.tag())
                    && (self.wanted.backends.is_empty() || group.backends.keys().any(is_for_this_port))
            }
        }
    }

    /// Those of the port's listeners whose health check tells of its backends. That check covers only a listener's
    /// default group: a forwarding rule may have a check of its own.
    fn checking_listeners(&self) -> impl Iterator<Item = &Listener> {
        self.listeners().filter(|listener| {
            listener.ownership.is(self.binding.tag())
                || listener.group.as_ref().is_some_and(|id| self.leads_here(listener, id))
        })
    }

    fn why_it_is_closed(&self) -> Problem {
        Reason::NoListener.because(if self.is_managed() {
            "no listener is running"
        } else {
            "the listeners are yours to make, and none that is running leads to the Service's backends"
        })
    }

    fn lack_of_backends(&self, health: &Health) -> Option<Problem> {
        if self.spec.redirect_to.is_some() {
            return None;
        }
        let by_nodes = self.binding.spec.backends.mode == BackendMode::Nodes;
        let mut routes = Vec::new();
        for listener in self.listeners() {
            let groups = listener.groups().filter_map(|id| self.instance.group(id));
            let has_the_port = |backend: &Backend| {
                backend.port.is_some() || (by_nodes && listener.backend_port == self.spec.node_port)
            };
            for (backend, registration) in groups.flat_map(|group| &group.backends) {
                if self.wanted.is_served_by(backend) && has_the_port(backend) {
                    routes.push((listener.key(), backend, registration.weight));
                }
            }
        }
        if routes.is_empty() && self.wanted.count() == 0 && !self.wanted.held.is_empty() {
            return Some(no_eligible_nodes());
        } else if routes.is_empty() {
            return Some(Reason::NoBackends.because("no backend that leads to a ready pod is registered"));
        }
        routes.retain(|(.., weight)| *weight > 0);
        if routes.is_empty() {
            return Some(Reason::ZeroWeight.because("every backend has the weight 0"));
        }
        routes
            .iter()
            .all(|(port, backend, _)| health.has_failed(*port, backend))
            .then(|| Reason::BackendsUnhealthy.because("every backend fails the cloud's health check"))
    }
}
