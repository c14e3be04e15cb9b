//! Opens, edits and closes the listeners of one binding.

use super::{Planner, acl::SourceFilter};
use crate::{
    BackendMode, Binding, Change, Exposure, GroupId, Listener, ListenerSpec, Options, Ownership, Port,
    Problem, Protocol, Quota, options::Part,
};

impl Planner<'_> {
    pub(super) fn own_listeners(&self, binding: &Binding) -> impl Iterator<Item = &Listener> {
        let owner_tag = binding.owner.owner_tag;
        self.instance().listeners.iter().filter(move |listener| listener.ownership.is(owner_tag))
    }

    pub(super) fn own_listener(&self, binding: &Binding, port: Port) -> Option<&Listener> {
        self.instance().listener(port).filter(|listener| listener.ownership.is(binding.owner.owner_tag))
    }

    pub(super) fn backend_port(&self, binding: &Binding, listener: &ListenerSpec) -> Option<u16> {
        let on_listener = !self.capabilities.layout.backends_have_node_port;
        if on_listener && binding.spec.backends.mode == BackendMode::Nodes {
            listener.node_port
        } else {
            None
        }
    }

    pub(super) fn adopt_listener(&mut self, binding: &Binding, wanted: &ListenerSpec) {
        let Some(listener) = self.instance().listener(wanted.key()).cloned() else { return };
        if listener.ownership.is(binding.owner.owner_tag) || !self.manages(binding, wanted) {
            return;
        }
        if listener.ownership != Ownership::Nobody || self.was_made_for(binding, wanted, &listener) {
            self.note_adoption(binding, &listener.ownership);
            self.adopt_group_of(binding, wanted, &listener);
        }
        self.take(
            binding,
            Change::SetListenerOwner(Listener {
                ownership: Ownership::Fairlead(binding.owner.owner_tag),
                ..listener
            }),
        );
    }

    pub(super) fn ensure_listener(&mut self, binding: &Binding, wanted: &ListenerSpec, group: &GroupId) {
        let existing = self.instance().listener(wanted.key()).cloned();
        if !self.manages(binding, wanted)
            || existing.as_ref().is_some_and(|old| !old.ownership.is(binding.owner.owner_tag))
        {
            return;
        }
        if existing.as_ref().is_none_or(|old| !old.running) && !self.drop_strays(binding, group) {
            return;
        }
        let is_guarded = self.source_filter(binding, wanted) != SourceFilter::Missing;
        let has_target = wanted.redirect_to.is_none_or(|to| {
            let target = self.own_listener(binding, Port::new(to, wanted.protocol));
            target.is_some_and(|it| it.protocol == Protocol::Https)
        });
        let can_be_made = is_guarded && has_target;
        let fresh = self.as_asked(binding, wanted, group);
        match existing {
            None if can_be_made => self.open_port(binding, fresh),
            None => {}
            Some(old) if (old.protocol, old.redirect_to) == (fresh.protocol, fresh.redirect_to) => {
                self.follow(binding, wanted, group);
                if !self.update_options(binding, wanted, |_| true) {
                    self.apply_own_acl(binding, wanted);
                }
            }
            Some(old) => {
                let is_replaced = can_be_made && self.change_kind(binding, old, fresh);
                if !is_replaced {
                    self.follow(binding, wanted, group);
                }
            }
        }
        self.start_listener(binding, wanted);
    }

    /// A new listener for the port, with the Service's options and the defaults of the rest.
    fn as_asked(&self, binding: &Binding, wanted: &ListenerSpec, group: &GroupId) -> Listener {
        let options = self.capabilities.table.with_defaults(Part::Listener(wanted.protocol), &wanted.options);
        self.to_create(Listener {
            group: Some(group.clone()),
            backend_port: self.backend_port(binding, wanted),
            redirect_to: wanted.redirect_to,
            acl: self.source_filter(binding, wanted).acl(),
            options: options.into(),
            last_port: wanted.port_range.map(|range| range.last),
            service_port: binding.service_ports.get(&wanted.port).copied(),
            ..Listener::new(
                wanted.key().number,
                wanted.protocol,
                Ownership::Fairlead(binding.owner.owner_tag),
            )
        })
    }

    /// The listener as a create call leaves it. No option applies to a redirect.
    fn to_create(&self, like: Listener) -> Listener {
        let options = if like.redirect_to.is_some() { Options::new().into() } else { like.options };
        let running = !self.capabilities.listeners_start_stopped;
        Listener { running, handle: None, rule_groups: Vec::new(), options, ..like }
    }

    fn open_port(&mut self, binding: &Binding, fresh: Listener) {
        if self.waits_for_a_security_group(binding) || self.waits_for_anothers_rules(binding, fresh.key()) {
            return;
        }
        let Some(replaced) = self.replaced(binding, &fresh) else {
            if !self.is_overexposed(binding) && !self.lacks_a_guard(binding) && self.may_grow(binding) {
                self.create_listener(binding, fresh);
            }
            return;
        };
        // We deleted this port's listener in order to replace it. If the cloud refuses the new one, recreate
        // the old one so that the port does not stay closed.
        if !self.create_listener(binding, fresh.clone()) {
            let Listener { protocol, redirect_to, options, .. } = replaced;
            self.create_listener(
                binding,
                self.to_create(Listener { protocol, redirect_to, options, ..fresh }),
            );
        }
    }

    /// The listener that the port had before we deleted it. After a restart, only its spec is known.
    fn replaced(&self, binding: &Binding, fresh: &Listener) -> Option<Listener> {
        self.known_failures.replaced(binding.owner.owner_tag, fresh.key()).cloned().or_else(|| {
            let old = binding.undo.replaced_listener(fresh.key())?;
            if !self.owns_anything(binding) {
                return None;
            }
            let options = self.capabilities.table.with_defaults(Part::Listener(old.protocol), &old.options);
            Some(Listener {
                protocol: old.protocol,
                redirect_to: old.redirect_to,
                options: options.into(),
                ..fresh.clone()
            })
        })
    }

    /// Whether the port is closed, and must stay so because the Service asks for a private address on a public
    /// instance. Its backends would only use up quota.
    pub(super) fn stays_closed(&self, binding: &Binding, wanted: &ListenerSpec) -> bool {
        let port = wanted.key();
        let is_being_replaced = self.known_failures.replaced(binding.owner.owner_tag, port).is_some()
            || binding.undo.replaced_listener(port).is_some();
        self.is_overexposed(binding) && !self.is_open(binding, wanted) && !is_being_replaced
    }

    pub(super) fn is_overexposed(&self, binding: &Binding) -> bool {
        binding.spec.exposure == Some(Exposure::Private)
            && self.cloud.exposure(self.capabilities.separate_address) == Exposure::Public
    }

    /// The quota of listeners, if it is used up: as the provider states it, or as the cloud has shown it.
    pub(super) fn full_listener_quota(&self) -> Option<Problem> {
        let count = self.instance().listeners.len();
        if let Some(most) = self.desired.quotas.listeners.filter(|most| count >= *most) {
            let evidence = format!("the provider's limits allow {most}");
            return Some(self.capabilities.over_quota(Quota::ListenersPerInstance, &evidence));
        }
        let learnt = self.known_failures.listener_capacity.as_ref().filter(|(most, _)| count >= *most);
        learnt.map(|(_, problem)| problem.clone())
    }

    pub(super) fn listener_quota_problem(&self, binding: &Binding, wanted: &ListenerSpec) -> Option<Problem> {
        if self.manages(binding, wanted) && self.instance().listener(wanted.key()).is_none() {
            self.full_listener_quota()
        } else {
            None
        }
    }

    fn create_listener(&mut self, binding: &Binding, listener: Listener) -> bool {
        if let Some(problem) = self.full_listener_quota() {
            self.report(binding, problem);
            return false;
        }
        self.take(binding, Change::CreateListener { listener, tags: self.desired.tags.clone() })
    }

    fn start_listener(&mut self, binding: &Binding, wanted: &ListenerSpec) {
        let Some(stopped) = self.own_listener(binding, wanted.key()).filter(|listener| !listener.running)
        else {
            return;
        };
        let is_guarded = match self.source_filter(binding, wanted) {
            SourceFilter::NotNeeded => true,
            SourceFilter::Acl(acl) => stopped.acl == Some(acl),
            SourceFilter::Missing => false,
        };
        if is_guarded {
            self.take(binding, Change::StartListener(stopped.clone()));
        }
    }

    /// Replaces a listener that works by one with another protocol or redirect.
    fn change_kind(&mut self, binding: &Binding, old: Listener, fresh: Listener) -> bool {
        let (owner, port) = (binding.owner.owner_tag, fresh.key());
        let refusal =
            self.known_failures.refusal_of_successor(owner, &fresh).or(binding.refused_successors.get(&port));
        if let Some(refusal) = refusal {
            self.refused_successors.entry(owner).or_default().insert(port, refusal.clone());
            self.report(binding, refusal.clone());
            return false;
        }
        self.replace(binding, old, fresh)
    }

    /// Says whether the old listener went.
    fn replace(&mut self, binding: &Binding, old: Listener, like: Listener) -> bool {
        let fresh = self.to_create(like);
        let is_gone = self.delete_listener(binding, old, Some(fresh.clone()));
        if is_gone && self.create_listener(binding, fresh.clone()) && !fresh.running {
            self.take(binding, Change::StartListener(fresh));
        }
        is_gone
    }

    /// Points the port's listener at its backend group and its ACL, and leaves its protocol and options as
    /// they are. Each takes a step of its own, so that a refusal of one does not hold up the other.
    pub(super) fn follow(&mut self, binding: &Binding, wanted: &ListenerSpec, group: &GroupId) {
        let Some(old) = self.own_listener(binding, wanted.key()).cloned() else { return };
        let source_filter = self.source_filter(binding, wanted);
        let acl = source_filter.acl().or(old.acl.clone());
        let moved = Listener {
            group: Some(group.clone()),
            backend_port: self.backend_port(binding, wanted),
            ..old.clone()
        };
        if old.redirect_to.is_some() || self.capabilities.layout.has_one_list() {
            // A redirect cannot be edited at all, and with one backend list the backend port cannot. Such a listener
            // has to be replaced.
            let leaves_its_group = old.group.is_some() && old.group != moved.group;
            let differs = leaves_its_group || old.backend_port != moved.backend_port || old.acl != acl;
            if differs && source_filter != SourceFilter::Missing {
                self.replace(binding, old, Listener { acl, ..moved });
            }
        } else {
            let update = |listener| Change::UpdateListener { listener, changes: Options::new() };
            if moved != old
                && self.may_switch(binding, &old, &moved)
                && (old.group == moved.group || self.drop_strays(binding, group))
            {
                let gap = old.group.is_some() && !self.capabilities.layout.switches_without_gap;
                self.push(binding, update(moved), gap || self.adopting.contains(&binding.owner.owner_tag));
            }
            if let Some(now) = self.own_listener(binding, old.key()).filter(|now| now.acl != acl) {
                self.push(binding, update(Listener { acl, ..now.clone() }), true);
            }
            // After a restore, only the cloud can tell which of the Service's ports an automatic port is for.
            let service_port = binding.service_ports.get(&old.port).copied();
            let is_unrecorded = |now: &&Listener| service_port.is_some() && now.service_port != service_port;
            if let Some(now) = self.own_listener(binding, old.key()).filter(is_unrecorded) {
                self.take(binding, update(Listener { service_port, ..now.clone() }));
            }
        }
        self.start_listener(binding, wanted);
    }

    /// Attaches the ACL that the Service names, even if its other edits are refused.
    pub(super) fn apply_own_acl(&mut self, binding: &Binding, wanted: &ListenerSpec) {
        let (table, part) = (&self.capabilities.table, Part::Listener(wanted.protocol));
        if table.restricts(part, &wanted.options) {
            self.update_options(binding, wanted, |name| table.row(part, name).is_some_and(|row| row.guards));
        }
    }

    /// Sends those of the listener's changed options that are `chosen`, and says whether none is left. If the port no
    /// longer needs our ACL, that is detached in the same step: a listener takes one ACL, and an option may attach
    /// the user's own.
    fn update_options(
        &mut self,
        binding: &Binding,
        wanted: &ListenerSpec,
        chosen: impl Fn(&str) -> bool,
    ) -> bool {
        let Some(old) = self.own_listener(binding, wanted.key()).cloned() else { return true };
        let lifts_acl =
            self.source_filter(binding, wanted) == SourceFilter::NotNeeded && self.has_managed_acl(&old);
        let mut listener = old.clone();
        listener.acl.take_if(|_| lifts_acl);
        if old.redirect_to.is_some() {
            return !lifts_acl || self.replace(binding, old, listener);
        }
        let part = Part::Listener(old.protocol);
        let reset = binding.undo.options_of(wanted.key());
        let mut changes = self.capabilities.table.changes(part, &wanted.options, &reset, &old.options);
        changes.retain(|name, _| chosen(name));
        if lifts_acl || !changes.is_empty() {
            listener.options_mut().extend(changes.clone());
            // Backends that do not expect PROXY protocol fail every request, as do those that miss it, and
            // an ACL turns clients away.
            let [before, after] =
                [&old, &listener].map(|it| (self.capabilities.listener_traits)(it.protocol, &it.options));
            let is_noticed = before.proxy_protocol != after.proxy_protocol || before.own_acl != after.own_acl;
            let interrupts = is_noticed && self.adopting.contains(&binding.owner.owner_tag);
            return self.push(binding, Change::UpdateListener { listener, changes }, interrupts);
        }
        true
    }

    /// Moving a listener from a backend group with backends to an empty one would cut its traffic. That is
    /// allowed only if the port is meant to have no backends.
    fn may_switch(&self, binding: &Binding, old: &Listener, fresh: &Listener) -> bool {
        let filled = |listener: &Listener| {
            listener
                .group
                .as_ref()
                .and_then(|id| self.instance().group(id))
                .is_some_and(|g| !g.backends.is_empty())
        };
        let wants_none = binding.backends.get(&old.key()).is_none_or(|it| it.is_known_to_be_empty());
        filled(fresh) || !filled(old) || (wants_none && binding.endpoints.is_some())
    }

    /// Deletes the listeners that the vendor's controller, or an earlier owner, left on ports that the
    /// Service does not have.
    pub(super) fn drop_predecessors_listeners(&mut self, binding: &Binding) {
        let is_stale = |planner: &Self, listener: &Listener| {
            planner.may_adopt(binding, &listener.ownership) && binding.spec.listener(listener.key()).is_none()
        };
        if let Some(stale) = self.instance().listeners.iter().find(|listener| is_stale(self, listener)) {
            self.note_adoption(binding, &stale.ownership.clone());
        }
        self.delete_listeners(binding, is_stale);
    }

    /// Deletes the binding's listeners on the ports that it no longer has, but for the targets of redirects
    /// that stay. Those go last, when the redirect has had the chance to move.
    pub(super) fn close_removed_ports(&mut self, binding: &Binding) {
        self.delete_listeners(binding, |planner, listener| {
            is_removed(binding, listener)
                && planner.redirects_to(binding, listener).iter().all(|it| is_removed(binding, it))
        });
    }

    /// Deletes the removed ports that were kept as targets of redirects. A redirect that still points at one
    /// cannot outlive it, so it becomes a plain HTTP listener and its port stays open.
    pub(super) fn close_redirect_targets(&mut self, binding: &Binding) {
        let targets = self.own_listeners(binding).filter(|listener| is_removed(binding, listener));
        let redirects: Vec<_> = targets.flat_map(|target| self.redirects_to(binding, target)).collect();
        for redirect in redirects {
            let Some(group) = self.groups.get(&(binding.owner.owner_tag, redirect.key())).cloned() else {
                continue;
            };
            let options =
                self.capabilities.table.with_defaults(Part::Listener(redirect.protocol), &Options::new());
            let plain = Listener {
                redirect_to: None,
                group: Some(group),
                options: options.into(),
                ..redirect.clone()
            };
            self.replace(binding, redirect, plain);
        }
        self.delete_listeners(binding, |_, listener| is_removed(binding, listener));
    }

    fn redirects_to(&self, binding: &Binding, target: &Listener) -> Vec<Listener> {
        let points_here =
            |other: &&Listener| target.protocol.is_l7() && other.redirect_to == Some(target.port);
        self.own_listeners(binding).filter(points_here).cloned().collect()
    }

    pub(super) fn delete_listeners(&mut self, binding: &Binding, chosen: impl Fn(&Self, &Listener) -> bool) {
        let mut listeners: Vec<_> =
            self.instance().listeners.iter().filter(|listener| chosen(self, listener)).cloned().collect();
        listeners.sort_by_key(|listener| listener.redirect_to.is_none());
        for listener in listeners {
            self.delete_listener(binding, listener, None);
        }
    }

    /// The cloud refuses to delete the target of a redirect, so the redirect goes first.
    fn delete_listener(
        &mut self,
        binding: &Binding,
        listener: Listener,
        successor: Option<Listener>,
    ) -> bool {
        for redirect in self.redirects_to(binding, &listener) {
            self.push(binding, Change::DeleteListener { listener: redirect, successor: None }, true);
        }
        self.instance().listener(listener.key()).is_none()
            || self.push(
                binding,
                Change::DeleteListener { listener, successor: successor.map(Box::new) },
                true,
            )
    }
}

fn is_removed(binding: &Binding, listener: &Listener) -> bool {
    listener.ownership.is(binding.owner.owner_tag)
        && !(binding.goal.stays() && binding.spec.listener(listener.key()).is_some())
}
