//! The `Serving` condition: whether a request can be answered on every port.

use std::collections::{BTreeMap, BTreeSet};

use fairlead_model::{
    Backend, BackendMode, Capabilities, Instance, InstanceState, Listener, ListenerSpec, Port, Problem,
    Reason, WantedBackends, some_of,
};

use super::{AdmittedBinding, Controller, Life, failures::Failed, pass::Pass};
use crate::{
    Error,
    backends::{BackendSelector, no_eligible_nodes},
    conditions::State,
};

/// The backends that failed the health check of each listener, at the last periodic check.
pub type Unhealthy = BTreeMap<Port, BTreeSet<Backend>>;

/// One port of a binding, as far as it is known.
struct PortView<'a> {
    capabilities: &'a Capabilities,
    binding: &'a AdmittedBinding,
    spec: &'a ListenerSpec,
    wanted: &'a WantedBackends,
    instance: &'a Instance,
}

impl Controller {
    /// What keeps a port from serving, as far as the cluster alone tells.
    pub(super) fn lack_of_pods(&self, binding: &AdmittedBinding) -> Option<Problem> {
        let selector = BackendSelector {
            drivers: self.clients.drivers,
            capabilities: binding.capabilities,
            spec: &binding.spec,
            pool: binding.owner.pool.as_deref(),
            nodes: &self.cluster.nodes.all(),
            slices: &self.cluster.slices_of(&binding.service()),
            gated: &BTreeSet::new(),
        };
        let forwarding = binding.spec.listeners.iter().filter(|listener| listener.redirect_to.is_none());
        gravest(forwarding.filter_map(|listener| Some((listener.key(), selector.lack_of_pods(listener)?))))
    }
}

impl Pass<'_> {
    /// `None` if the cloud has not been read, or the binding is not ours to speak for yet.
    pub(super) fn serving(&self, binding: &AdmittedBinding) -> Option<State> {
        if !matches!(binding.life, Life::Serving | Life::Restricted) {
            return None;
        }
        let Some(instance) = &self.memory.observation.as_ref()?.observed.instance else {
            // The Service's status then remembers the loss, even if the binding is lost too.
            let is_lost =
                !binding.history.is_empty() && binding.named.is_none() && !binding.spec.recreate_if_lost;
            let reason = if is_lost { Reason::InstanceLost } else { Reason::NoListener };
            return Some(reason.because("there is no instance").into());
        };
        let ports = self.port_views(binding, instance)?;
        let closed = ports.iter().filter(|port| port.listeners().next().is_none());
        let problem = gravest(closed.map(|port| (port.spec.key(), port.why_it_is_closed())))
            .or_else(|| self.controller.lack_of_pods(binding))
            .or_else(|| {
                gravest(
                    ports
                        .iter()
                        .filter_map(|it| Some((it.spec.key(), it.lack_of_backends(&self.memory.unhealthy)?))),
                )
            });
        Some(match problem {
            Some(problem) => problem.into(),
            None if ports.is_empty() => Reason::NoListener.because("there is no valid port").into(),
            None => State::yes(Reason::Serving, "every port leads to a ready pod"),
        })
    }

    fn port_views<'s>(
        &'s self,
        binding: &'s AdmittedBinding,
        instance: &'s Instance,
    ) -> Option<Vec<PortView<'s>>> {
        let backends = &self.desired.bindings.iter().find(|it| it.owner == binding.owner)?.backends;
        let capabilities = self.client.capabilities;
        let view = |spec: &'s ListenerSpec| {
            Some(PortView { capabilities, binding, spec, wanted: backends.get(&spec.key())?, instance })
        };
        binding.spec.listeners.iter().map(view).collect()
    }

    /// For a long pass: brings `Serving` up to date on the bindings that had an address when it began.
    pub(super) async fn report_serving(&self) -> Result<(), Error> {
        for binding in self.own_bindings().filter(|binding| binding.history.has_an_address()) {
            if let Some(state) =
                self.serving(binding).filter(|_| !self.progress.announced.contains(&binding.owner.owner_tag))
            {
                self.controller
                    .report(binding, &super::pass::Report { serving: Some(state), ..Default::default() })
                    .await?;
            }
        }
        Ok(())
    }

    /// Asks the cloud about the listeners that should be serving: all if a check is due, and in any case those
    /// that a Service is about to move to. One whose answer fails keeps its last.
    pub(super) async fn read_health(&mut self) {
        let is_due = std::mem::take(&mut self.memory.wants_health);
        let Some(instance) = self.memory.observation.as_ref().and_then(|it| it.observed.instance.clone())
        else {
            return;
        };
        let mut listeners = BTreeMap::new();
        let chosen = self.own_bindings().filter(|binding| is_due || binding.is_arriving());
        for binding in chosen.filter(|binding| self.controller.lack_of_pods(binding).is_none()) {
            for port in self.port_views(binding, &instance).unwrap_or_default() {
                listeners
                    .extend(port.listeners().map(|listener| (listener.key(), (binding, listener.clone()))));
            }
        }
        self.memory.unhealthy.retain(|port, _| !is_due || listeners.contains_key(port));
        let cloud = self.client.cloud.clone();
        for (port, (binding, listener)) in listeners {
            let Some(group) = listener.group.as_ref().and_then(|id| instance.group(id)) else { continue };
            match self.meanwhile(cloud.healthy(&instance, &listener)).await {
                Ok(healthy) => {
                    let fails = |backend: &&Backend| healthy.as_ref().is_some_and(|it| !it.contains(backend));
                    self.memory
                        .unhealthy
                        .insert(port, group.backends.keys().filter(fails).cloned().collect());
                }
                // A move must not go ahead on an instance that may not answer.
                Err(error) if binding.is_arriving() => {
                    self.fail(binding.owner.owner_tag, Failed::Other, &error);
                }
                Err(error) => tracing::warn!(%error, "cannot read the health of backends"),
            }
        }
    }
}

impl PortView<'_> {
    /// The running listeners that take the port's traffic: its own, or the user's that use one of its groups.
    fn listeners(&self) -> impl Iterator<Item = &Listener> {
        let tag = self.binding.owner.owner_tag;
        let own = self.instance.listener(self.spec.key()).filter(|listener| listener.ownership.is(tag));
        let is_users = own.is_none() && !self.capabilities.manages(&self.binding.spec, self.spec);
        let leads_here = move |listener: &&Listener| {
            let Some(group) = listener.group.as_ref().and_then(|id| self.instance.group(id)) else {
                return false;
            };
            match &self.spec.join_group {
                Some(joined) => group.id == *joined,
                None if self.capabilities.layout.has_one_list() => {
                    listener.backend_port == self.spec.node_port
                }
                None => {
                    let is_for_this_port = |backend| self.wanted.backends.contains_key(backend);
                    group.ownership.is(tag)
                        && (self.wanted.backends.is_empty() || group.backends.keys().any(is_for_this_port))
                }
            }
        };
        let users = self.instance.listeners.iter().filter(move |listener| is_users && leads_here(listener));
        let is_active = self.instance.state == InstanceState::Active;
        own.into_iter().chain(users).filter(move |listener| is_active && listener.running)
    }

    fn why_it_is_closed(&self) -> Problem {
        Reason::NoListener.because(if self.capabilities.manages(&self.binding.spec, self.spec) {
            "no listener is running"
        } else {
            "the listeners are yours to make, and none that is running leads to the Service's backends"
        })
    }

    fn lack_of_backends(&self, unhealthy: &Unhealthy) -> Option<Problem> {
        if self.spec.redirect_to.is_some() {
            return None;
        }
        let by_nodes = self.binding.spec.backends.mode == BackendMode::Nodes;
        let mut routes = Vec::new();
        for listener in self.listeners() {
            let group = listener.group.as_ref().and_then(|id| self.instance.group(id));
            let has_the_port = |backend: &Backend| {
                backend.port.is_some() || (by_nodes && listener.backend_port == self.spec.node_port)
            };
            for (backend, registration) in group.iter().flat_map(|group| &group.backends) {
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
        let has_failed = |(port, backend, _): &(Port, &Backend, u8)| {
            unhealthy.get(port).is_some_and(|it| it.contains(backend))
        };
        routes
            .iter()
            .all(has_failed)
            .then(|| Reason::BackendsUnhealthy.because("every backend fails the cloud's health check"))
    }
}

/// One problem for all ports. A mistake outranks what is merely idle, so that it is not hidden from alerts.
fn gravest(problems: impl Iterator<Item = (Port, Problem)>) -> Option<Problem> {
    let problems: Vec<_> = problems.collect();
    let (_, problem) = problems.iter().min_by_key(|(_, problem)| problem.reason.is_idle())?;
    let ports = some_of(problems.iter().filter(|(_, other)| other == problem).map(|(port, _)| port));
    Some(problem.reason.because(format!("port {ports}: {}", problem.message)))
}
