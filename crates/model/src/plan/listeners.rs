//! Opens, edits and closes the listeners of one claim.

use super::{Planner, acl::Guard};
use crate::{
    BackendMode, Change, Claim, Exposure, GroupId, Holder, Layout, Listener, ListenerIntent, Options, Port,
    Quota, options::Part,
};

impl Planner<'_> {
    pub(super) fn own_listeners(&self, claim: &Claim) -> impl Iterator<Item = &Listener> {
        let mark = claim.who.mark;
        self.instance().listeners.iter().filter(move |listener| listener.holder.is(mark))
    }

    pub(super) fn own_listener(&self, claim: &Claim, port: Port) -> Option<&Listener> {
        self.instance().listener(port).filter(|listener| listener.holder.is(claim.who.mark))
    }

    pub(super) fn backend_port(&self, claim: &Claim, listener: &ListenerIntent) -> Option<u16> {
        let on_listener = self.dialect.layout != Layout::GroupPerTarget;
        listener.node_port.filter(|_| on_listener && claim.intent.backends.mode == BackendMode::Nodes)
    }

    pub(super) fn adopt_listener(&mut self, claim: &Claim, wanted: &ListenerIntent) {
        let Some(listener) = self.instance().listener(wanted.key()).cloned() else { return };
        if listener.holder.is(claim.who.mark) || !self.manages(claim, wanted) {
            return;
        }
        if listener.holder != Holder::Nobody || self.was_made_for(claim, wanted, &listener) {
            self.mark_adoption(claim, &listener.holder);
            self.adopt_group_of(claim, wanted, &listener);
        }
        self.take(
            claim,
            Change::MarkListener(Listener { holder: Holder::Fairlead(claim.who.mark), ..listener }),
        );
    }

    pub(super) fn ensure_listener(&mut self, claim: &Claim, wanted: &ListenerIntent, group: &GroupId) {
        let existing = self.instance().listener(wanted.key()).cloned();
        if !self.manages(claim, wanted) || existing.as_ref().is_some_and(|old| !old.holder.is(claim.who.mark))
        {
            return;
        }
        let is_guarded = self.guard(claim, wanted) != Guard::Missing;
        let has_target = wanted
            .redirect_to
            .is_none_or(|to| self.own_listener(claim, Port::new(to, wanted.protocol)).is_some());
        let can_be_made = is_guarded && has_target;
        let fresh = self.as_asked(claim, wanted, group);
        match existing {
            None if can_be_made => self.open_port(claim, fresh),
            None => {}
            Some(old) if (old.protocol, old.redirect_to) == (fresh.protocol, fresh.redirect_to) => {
                self.follow(claim, wanted, group);
                self.update_options(claim, wanted);
            }
            Some(old) => {
                let is_replaced = can_be_made && self.change_kind(claim, old, fresh);
                if !is_replaced {
                    self.follow(claim, wanted, group);
                }
            }
        }
        self.start_listener(claim, wanted);
    }

    /// A new listener for the port, with the Service's options and the defaults of the rest.
    fn as_asked(&self, claim: &Claim, wanted: &ListenerIntent, group: &GroupId) -> Listener {
        let options = self.dialect.table.with_defaults(Part::Listener(wanted.protocol), &wanted.options);
        self.to_create(Listener {
            group: Some(group.clone()),
            backend_port: self.backend_port(claim, wanted),
            redirect_to: wanted.redirect_to,
            acl: self.guard(claim, wanted).acl(),
            options,
            ..Listener::new(wanted.port, wanted.protocol, Holder::Fairlead(claim.who.mark))
        })
    }

    /// The listener as a create call leaves it. No option applies to a redirect.
    fn to_create(&self, like: Listener) -> Listener {
        let options = if like.redirect_to.is_some() { Options::new() } else { like.options };
        Listener { running: !self.dialect.listeners_start_stopped, handle: None, options, ..like }
    }

    fn open_port(&mut self, claim: &Claim, fresh: Listener) {
        let Some(replaced) = self.replaced(claim, &fresh) else {
            if !self.is_overexposed(claim) && self.may_grow(claim) {
                self.create_listener(claim, fresh);
            }
            return;
        };
        // We closed this port for a successor. If the cloud refuses that, the old listener comes back.
        if !self.create_listener(claim, fresh.clone()) {
            let Listener { protocol, redirect_to, options, .. } = replaced;
            self.create_listener(claim, self.to_create(Listener { protocol, redirect_to, options, ..fresh }));
        }
    }

    /// The listener that the port had before we deleted it. After a restart, only its spec is known.
    fn replaced(&self, claim: &Claim, fresh: &Listener) -> Option<Listener> {
        self.setbacks.replaced(claim.who.mark, fresh.key()).cloned().or_else(|| {
            let old = claim.undo.replaced_listener(fresh.key()).filter(|_| self.holds_anything(claim))?;
            let options = self.dialect.table.with_defaults(Part::Listener(old.protocol), &old.options);
            Some(Listener { protocol: old.protocol, redirect_to: old.redirect_to, options, ..fresh.clone() })
        })
    }

    fn is_overexposed(&self, claim: &Claim) -> bool {
        claim.intent.exposure == Some(Exposure::Private)
            && self.cloud.exposure(self.dialect.separate_address) == Exposure::Public
    }

    /// The stated quota of listeners, if it is used up.
    pub(super) fn full_listener_quota(&self) -> Option<usize> {
        self.desired.quotas.listeners.filter(|most| self.instance().listeners.len() >= *most)
    }

    fn create_listener(&mut self, claim: &Claim, listener: Listener) -> bool {
        if let Some(most) = self.full_listener_quota() {
            let evidence = format!("the provider's limits allow {most}");
            self.report(claim, self.dialect.over_quota(Quota::ListenersPerInstance, &evidence));
            return false;
        }
        self.take(claim, Change::CreateListener { listener, tags: self.desired.tags.clone() })
    }

    fn start_listener(&mut self, claim: &Claim, wanted: &ListenerIntent) {
        let Some(stopped) = self.own_listener(claim, wanted.key()).filter(|listener| !listener.running)
        else {
            return;
        };
        let is_guarded = match self.guard(claim, wanted) {
            Guard::NotNeeded => true,
            Guard::Acl(acl) => stopped.acl == Some(acl),
            Guard::Missing => false,
        };
        if is_guarded {
            self.take(claim, Change::StartListener(stopped.clone()));
        }
    }

    /// Replaces a listener that works by one with another protocol or redirect.
    fn change_kind(&mut self, claim: &Claim, old: Listener, fresh: Listener) -> bool {
        if let Some(refusal) = self.setbacks.refusal_of_successor(claim.who.mark, &fresh) {
            self.report(claim, refusal.clone());
            return false;
        }
        self.replace(claim, old, fresh)
    }

    /// Says whether the old listener went.
    fn replace(&mut self, claim: &Claim, old: Listener, like: Listener) -> bool {
        let fresh = self.to_create(like);
        let is_gone = self.delete_listener(claim, old, Some(fresh.clone()));
        if is_gone && self.create_listener(claim, fresh.clone()) && !fresh.running {
            self.take(claim, Change::StartListener(fresh));
        }
        is_gone
    }

    /// Points the port's listener at its group and its ACL, and leaves its protocol and options as they are.
    /// Each takes a step of its own, so that a refusal of one does not hold up the other.
    pub(super) fn follow(&mut self, claim: &Claim, wanted: &ListenerIntent, group: &GroupId) {
        let Some(old) = self.own_listener(claim, wanted.key()).cloned() else { return };
        let guard = self.guard(claim, wanted);
        let acl = guard.acl().or(old.acl.clone());
        let moved = Listener {
            group: Some(group.clone()),
            backend_port: self.backend_port(claim, wanted),
            ..old.clone()
        };
        if old.redirect_to.is_some() || self.dialect.layout == Layout::OneList {
            // Nothing on a redirect can be edited, and neither can the backend port beside a single list.
            let leaves_its_group = old.group.is_some() && old.group != moved.group;
            let differs = leaves_its_group || old.backend_port != moved.backend_port || old.acl != acl;
            if differs && guard != Guard::Missing {
                self.replace(claim, old, Listener { acl, ..moved });
            }
        } else {
            let update = |listener| Change::UpdateListener { listener, changes: Options::new() };
            if moved != old && self.may_switch(claim, &old, &moved) {
                let gap = old.group.is_some() && self.dialect.layout == Layout::GroupPerListener;
                self.push(claim, update(moved), gap || self.adopting.contains(&claim.who.mark));
            }
            if let Some(now) = self.own_listener(claim, old.key()).filter(|now| now.acl != acl) {
                self.push(claim, update(Listener { acl, ..now.clone() }), true);
            }
        }
        self.start_listener(claim, wanted);
    }

    /// The ACL of removed source ranges goes in the same step, since an option may put another in its place.
    fn update_options(&mut self, claim: &Claim, wanted: &ListenerIntent) {
        let Some(old) = self.own_listener(claim, wanted.key()).cloned() else { return };
        let lifts_acl = claim.intent.source_ranges.is_empty() && self.has_managed_acl(&old);
        let mut listener = old.clone();
        listener.acl.take_if(|_| lifts_acl);
        if old.redirect_to.is_some() {
            if lifts_acl {
                self.replace(claim, old, listener);
            }
            return;
        }
        let part = Part::Listener(old.protocol);
        let reset = claim.undo.options_of(wanted.key());
        let changes = self.dialect.table.changes(part, &wanted.options, &reset, &old.options);
        if lifts_acl || !changes.is_empty() {
            listener.options.extend(changes.clone());
            self.take(claim, Change::UpdateListener { listener, changes });
        }
    }

    /// A listener leaves a group with members only for one with members, unless it is to have none.
    fn may_switch(&self, claim: &Claim, old: &Listener, fresh: &Listener) -> bool {
        let filled = |listener: &Listener| {
            listener
                .group
                .as_ref()
                .and_then(|id| self.instance().group(id))
                .is_some_and(|g| !g.members.is_empty())
        };
        filled(fresh)
            || !filled(old)
            || claim.backends.get(&old.key()).is_none_or(|wanted| wanted.count() == 0)
    }

    /// Deletes the listeners that the vendor's controller, or an earlier owner, left on ports that the
    /// Service does not have.
    pub(super) fn drop_inherited_listeners(&mut self, claim: &Claim) {
        let is_stale = |planner: &Self, listener: &Listener| {
            planner.inherits(claim, &listener.holder) && claim.intent.listener(listener.key()).is_none()
        };
        if let Some(stale) = self.instance().listeners.iter().find(|listener| is_stale(self, listener)) {
            self.mark_adoption(claim, &stale.holder.clone());
        }
        self.delete_listeners(claim, is_stale);
    }

    /// Deletes the claim's listeners on the ports that it no longer has, but for the targets of redirects
    /// that stay. Those go last, when the redirect has had the chance to move.
    pub(super) fn close_removed_ports(&mut self, claim: &Claim) {
        self.delete_listeners(claim, |planner, listener| {
            is_removed(claim, listener)
                && planner.redirects_to(claim, listener).iter().all(|it| is_removed(claim, it))
        });
    }

    /// A redirect whose target goes, and that has no other yet, serves plain HTTP so that its port stays open.
    pub(super) fn close_redirect_targets(&mut self, claim: &Claim) {
        let targets = self.own_listeners(claim).filter(|listener| is_removed(claim, listener));
        let redirects: Vec<_> = targets.flat_map(|target| self.redirects_to(claim, target)).collect();
        for redirect in redirects {
            let Some(group) = self.groups.get(&(claim.who.mark, redirect.key())).cloned() else { continue };
            let options =
                self.dialect.table.with_defaults(Part::Listener(redirect.protocol), &Options::new());
            let plain = Listener { redirect_to: None, group: Some(group), options, ..redirect.clone() };
            self.replace(claim, redirect, plain);
        }
        self.delete_listeners(claim, |_, listener| is_removed(claim, listener));
    }

    fn redirects_to(&self, claim: &Claim, target: &Listener) -> Vec<Listener> {
        let points_here =
            |other: &&Listener| target.protocol.is_l7() && other.redirect_to == Some(target.port);
        self.own_listeners(claim).filter(points_here).cloned().collect()
    }

    pub(super) fn delete_listeners(&mut self, claim: &Claim, chosen: impl Fn(&Self, &Listener) -> bool) {
        let mut listeners: Vec<_> =
            self.instance().listeners.iter().filter(|listener| chosen(self, listener)).cloned().collect();
        listeners.sort_by_key(|listener| listener.redirect_to.is_none());
        for listener in listeners {
            self.delete_listener(claim, listener, None);
        }
    }

    /// The cloud refuses to delete the target of a redirect, so the redirect goes first.
    fn delete_listener(&mut self, claim: &Claim, listener: Listener, successor: Option<Listener>) -> bool {
        for redirect in self.redirects_to(claim, &listener) {
            self.push(claim, Change::DeleteListener { listener: redirect, successor: None }, true);
        }
        self.instance().listener(listener.key()).is_none()
            || self.push(claim, Change::DeleteListener { listener, successor: successor.map(Box::new) }, true)
    }
}

fn is_removed(claim: &Claim, listener: &Listener) -> bool {
    listener.holder.is(claim.who.mark)
        && !(claim.goal.stays() && claim.intent.listener(listener.key()).is_some())
}
