//! The acts of those who write to the cluster: tenants, the platform team and Kubernetes itself.

use serde_json::{Value, json};

use super::{
    act::{Act, FORGER, Forgery, Name, PERSONS, ProviderEdit},
    spec::{Edit, Placement},
    stage::{NODES, SECOND_POOL, Stage},
};
use crate::{Json, Kind};

impl Stage {
    pub(super) fn edit_cluster(&mut self, act: &Act) {
        let world = &self.world;
        match *act {
            // A Service that loses its finalizer and is made again at once looks like one from a backup.
            Act::Create(name, _) if self.unguarded.contains(name) => {}
            Act::Create(name, ref spec)
                if !self.exists(name) && !self.has_a_released_member(spec.placement) =>
            {
                self.specs.insert(name, spec.clone());
                self.apply(name);
            }
            Act::Delete(name)
            | Act::DeleteInForeground(name)
            | Act::Edit(name, Edit::ToggleType | Edit::Pools(_))
                if self.is_being_restored(name) => {}
            Act::TogglePool if self.restored.iter().any(|name| self.is_being_restored(name)) => {}
            Act::Edit(_, Edit::NodePort(number)) if self.holds(number) => {}
            Act::Edit(_, Edit::Move { placement, .. }) if self.has_a_released_member(placement) => {}
            Act::Edit(name, ref edit) if self.is_served(name) => self.edit(name, edit.clone()),
            Act::TakeFreedNodePort(name) if self.is_served(name) => {
                if let Some(freed) = self.node_ports.iter().rfind(|number| !self.holds(**number)) {
                    self.edit(name, Edit::NodePort(*freed));
                }
            }
            Act::SwapNumbers(one, other) if self.is_served(one) && self.is_served(other) => {
                let [ones, others] = [one, other].map(|name| self.specs[name].ports[0].number);
                self.edit(one, Edit::Renumber(others));
                self.checker.note_edit(&self.world);
                self.edit(other, Edit::Renumber(ones));
            }
            // With neither its finalizer nor a binding, nothing would permit a Service's teardown.
            Act::Replace(name) if self.unbound.contains(&Kind::Service.key(name).path()) => {}
            Act::Replace(name) if self.is_served(name) && name != PERSONS => {
                world.replace(self.specs[name].service(world, name, &self.hand_made));
                self.unguarded.insert(name);
            }
            Act::Release(name) if self.is_ready_to_hand_over(name) => {
                self.specs.entry(name).or_default().released = true;
                self.apply(name);
            }
            Act::Delete(name) if self.is_served(name) => world.remove(kind_of(name), name),
            Act::DeleteInForeground(name) if self.is_served(name) => {
                drop(world.cluster.delete_in_foreground(&kind_of(name).key(name)));
            }
            Act::SetPods(name, _) if self.specs.get(name).is_some_and(|spec| spec.released) => {}
            // A take-over is refused if it would remove every backend, and knows nothing of what changed while it was away.
            Act::ToggleNode(_)
            | Act::MarkNode(..)
            | Act::TogglePool
            | Act::Forge(..)
            | Act::EditProvider(ProviderEdit::Tag(_))
                if self.has_released() => {}
            Act::Forge(victim, forgery) => self.forge(victim, forgery),
            Act::SetPods(name, ref pods) => {
                let has_a_node = |pod: &&crate::Pod| world.get(Kind::Node, &pod.node).is_some();
                self.set_pods(name, pods.iter().filter(has_a_node).cloned().collect());
            }
            Act::RollOut(name, ref nodes) if self.is_served(name) && name != PERSONS => {
                self.roll_out(name, nodes);
            }
            Act::ToggleNode(name) if world.get(Kind::Node, name).is_some() => world.remove(Kind::Node, name),
            Act::ToggleNode(name) => {
                let pools = NODES.iter().filter(|(node, _)| *node == name);
                pools.for_each(|(_, pool)| world.add_pool_node(name, pool));
            }
            Act::MarkNode(name, state) => drop(world.cluster.patch(&Kind::Node.key(name), &state.patch())),

            Act::TogglePool if world.get(Kind::NodePool, SECOND_POOL).is_some() => {
                world.remove(Kind::NodePool, SECOND_POOL);
            }
            Act::TogglePool => world.add_pool(SECOND_POOL, world.site.cloud),
            Act::Grant { names_existing } if !self.has_a_released_member(Placement::Existing) => {
                let id = if names_existing { &self.hand_made.instance } else { "lb-other" };
                world.edit_provider(json!({"reuse": [{"instanceIds": [id]}]}));
            }
            Act::EditProvider(edit) => world.edit_provider(match edit {
                ProviderEdit::Tag(team) => json!({"tags": {"team": team}}),
                ProviderEdit::Rate(calls) => json!({"limits": {"callsPerSecond": calls}}),
                ProviderEdit::Pause(paused) => json!({"paused": paused}),
            }),
            Act::DeleteProjection(kind, index) => self.delete_projection(kind, index, false),
            Act::LoseBinding(index) => self.delete_projection(Kind::LoadBalancerBinding, index, true),
            _ => {}
        }
    }

    /// `is_forced`: its finalizer goes too, so that the operator has no chance to replace it first.
    fn delete_projection(&mut self, kind: Kind, index: usize, is_forced: bool) {
        let mut objects = self.world.cluster.list(kind);
        objects.retain(|object| object.name() != PERSONS);
        let Some(object) = objects.iter().cycle().nth(index) else { return };
        let key = kind.key_in(object["metadata"]["namespace"].text(), object.name());
        if kind == Kind::LoadBalancerBinding {
            let service = Kind::Service.key_in(&key.namespace, object["spec"]["service"]["name"].text());
            let is_guarded = self.world.cluster.get(&service).is_some_and(|it| {
                it.uid() == object["spec"]["service"]["uid"]
                    && it.finalizers().iter().any(|name| name == "fairlead.dev/cleanup")
            });
            if !is_guarded || key.namespace == Kind::Service.key(FORGER).namespace {
                return;
            }
            self.checker.note_lost_binding(object["spec"]["service"]["uid"].text());
            self.unbound.insert(service.path());
        }
        if is_forced {
            self.world.patch(kind, &key.path(), json!({"metadata": {"finalizers": null}}));
        }
        // Losing its finalizer may have been enough.
        let _ = self.world.cluster.delete(&key);
    }

    fn node_ports_in_use(&self) -> Vec<u16> {
        let services = self.world.cluster.list(Kind::Service);
        let ports = services.iter().flat_map(|service| service["spec"]["ports"].items());
        ports.filter_map(|port| port["nodePort"].port()).collect()
    }

    pub(super) fn note_node_ports(&mut self) {
        let in_use = self.node_ports_in_use();
        self.node_ports.retain(|number| !in_use.contains(number));
        self.node_ports.extend(in_use);
    }

    /// Whether a Service has this nodePort, or a manifest that may be applied again names it.
    fn holds(&self, node_port: u16) -> bool {
        let mut named = self.specs.values().flat_map(|spec| &spec.ports);
        self.node_ports_in_use().contains(&node_port) || named.any(|port| port.node_port == Some(node_port))
    }

    /// The first thing at a rest: pauses end, and the forger leaves.
    pub(super) fn end_what_is_temporary(&mut self) {
        let paused: Vec<_> =
            self.specs.iter().filter(|(_, spec)| spec.paused).map(|(name, _)| *name).collect();
        for name in paused {
            self.specs.entry(name).or_default().paused = false;
            if self.exists(name) {
                self.apply(name);
            }
        }
        if self.world.object(Kind::LoadBalancerProvider, self.world.site.provider)["spec"]["paused"] == true {
            self.world.edit_provider(json!({"paused": false}));
        }
        if self.world.exists(FORGER) {
            self.world.delete(FORGER);
        }
        self.checker.note_edit(&self.world);
    }

    /// Each released Service asks for its instance again. Returns whether there was one.
    pub(super) fn take_back_what_was_released(&mut self) -> bool {
        let released: Vec<_> =
            self.specs.iter().filter(|(_, it)| it.released).map(|(name, _)| *name).collect();
        for name in &released {
            let spec = self.specs.entry(name).or_default();
            (spec.released, spec.takes_over) = (false, true);
            self.apply(name);
            self.checker.note_edit(&self.world);
        }
        !released.is_empty()
    }

    pub(super) fn has_released(&self) -> bool {
        self.specs.values().any(|spec| spec.released)
    }

    pub(super) fn exists(&self, name: Name) -> bool {
        self.world.get(kind_of(name), name).is_some()
    }

    /// Fairlead rightly ignores what becomes of a released Service, so a history leaves it alone.
    pub(super) fn is_served(&self, name: Name) -> bool {
        self.exists(name)
            && !self.specs[name].released
            && !self.has_a_released_member(self.specs[name].placement)
    }

    /// A released Service has no rights on a shared instance. If the others took its port or moved on to another
    /// instance, it could not come back, so a history leaves them alone too.
    fn has_a_released_member(&self, placement: Placement) -> bool {
        self.specs.values().any(|spec| spec.released && spec.placement.shares_with(placement))
    }

    /// A take-over finds what the Service asks for, so the cloud must have no more than that when it is released.
    pub(super) fn is_ready_to_hand_over(&self, name: Name) -> bool {
        let is_ready = |name: Name| {
            let conditions = self.world.object(kind_of(name), name)["status"]["conditions"].clone();
            let matters = |condition: &&Value| !condition["type"].text().ends_with("Serving");
            !conditions.items().is_empty()
                && conditions.items().iter().filter(matters).all(|it| it["status"] == "True")
        };
        let shares = |other: Name| {
            other == name || self.specs[other].placement.shares_with(self.specs[name].placement)
        };
        let may_drain_beside = |other: Name| {
            other != name && !self.specs[name].placement.is_own() && self.specs[other].drain_seconds.is_some()
        };
        let mut present = self.specs.keys().filter(|other| self.exists(other));
        self.is_quiet
            && name != PERSONS
            && self.exists(name) && !self.is_rolling_out(name)
// A release would wait for the drain to end.
            && !self.checker.is_draining(self.world.object(Kind::Service, name).uid())
            && present.all(|other| !may_drain_beside(other) && (!shares(other) || is_ready(other)))
    }

    fn edit(&mut self, name: Name, edit: Edit) {
        let is_for_services = matches!(
            edit,
            Edit::ToggleSelector
                | Edit::ToggleInvalid
                | Edit::ToggleType
                | Edit::ToggleHttp
                | Edit::ToggleNodePorts
                | Edit::SecurityGroup(_)
                | Edit::Move { .. }
        );
        if name == PERSONS && is_for_services {
            return;
        }
        let spec = self.specs.entry(name).or_default();
        if matches!(edit, Edit::Rename(_)) {
            spec.ports[0].node_port =
                self.world.object(Kind::Service, name)["spec"]["ports"][0]["nodePort"].port();
        }
        spec.edit(edit, self.world.site.has_one_backend_list);
        self.apply(name);
    }

    pub(super) fn apply(&self, name: Name) {
        let (world, spec) = (&self.world, &self.specs[name]);
        if name == PERSONS {
            spec.service_and_binding(world, name, &self.hand_made.instance)
                .into_iter()
                .for_each(|it| world.apply(it));
        } else {
            world.apply(spec.service(world, name, &self.hand_made));
        }
    }

    fn forge(&self, victim: Name, forgery: Forgery) {
        let world = &self.world;
        let Some(victim) = world.get(Kind::Service, victim) else { return };
        let snapshot = world.snapshot();
        let address = crate::world::addresses(&victim).first().copied();
        let instance = address.and_then(|address| snapshot.instance_at(address));
        // Without a list of grants, anyone may put a listener on the instance that a person made.
        let Some(instance) = instance.filter(|instance| instance.id != self.hand_made.instance) else {
            return;
        };
        if let Some(own) = world.get(Kind::Service, FORGER) {
            return world.edit(FORGER, forgery.patch(world, own.uid(), &victim, &instance.id));
        }
        let own = world.service(FORGER).tcp(80).tcp(9000);
        let own = world.site.reuse_annotations.iter().fold(own, |own, (key, value)| own.annotate(key, value));
        // Both writes come before the operator runs again, so that it never sees an honest form.
        let own = world.create(Kind::Service, FORGER, Value::from(own));
        world.edit(FORGER, forgery.patch(world, own.uid(), &victim, &instance.id));
    }
}

pub(super) fn kind_of(name: Name) -> Kind {
    if name == PERSONS { Kind::LoadBalancerBinding } else { Kind::Service }
}
