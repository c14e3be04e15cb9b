//! Where a Service is in the cloud. One that moves, or is placed again, is on several instances at once, and the
//! number of a listener need not be that of its port.

use std::{collections::BTreeSet, net::IpAddr};

use fairlead_emulator::snapshot::{Instance, Listener, resolve};
use serde_json::Value;
use tokio::time::{Duration, Instant};

use super::{
    Ledger,
    backends::Wanted,
    claims::{Backends, Claim, Home, Port, drain_time, ports_of},
    view::View,
};
use crate::{Json, Object, world::addresses};

/// Clients were sent to `address`, so it must go on leading to the Service.
pub struct Promise {
    pub service_uid: String,
    pub address: IpAddr,
    /// The end of the drain. `None` while the status shows the address.
    pub until: Option<Instant>,
}

impl Promise {
    pub fn holds(&self) -> bool {
        self.until.is_none_or(|until| until > Instant::now())
    }
}

/// The address that a status shows for an instance.
pub fn front_address(instance: &Instance) -> Option<IpAddr> {
    resolve(&instance.id).or(instance.public_address).or(instance.private_address)
}

pub fn port_of(listener: &Listener) -> Port {
    (listener.protocol, listener.port)
}

impl Ledger {
    /// Every form that the Service has had.
    pub(super) fn forms_of(&self, service: &Value) -> &[Object] {
        self.past_forms.get(service.uid()).map_or(&[], Vec::as_slice)
    }

    /// One form of the claim for each home that it has asked for.
    pub(super) fn past_homes<'a>(&'a self, claim: &'a Claim) -> impl Iterator<Item = &'a Claim> {
        self.past_claims.iter().filter(|past| past.mark == claim.mark)
    }

    /// Whether it may be on another instance than the one that it ends up on.
    pub(super) fn is_mobile(&self, claim: &Claim) -> bool {
        let may_move = |past: &Claim| past.service.annotation("fairlead.dev/move").is_some();
        self.past_homes(claim).any(|past| may_move(past) || matches!(past.home, Home::GrowingGroup(_)))
    }

    pub(super) fn is_promised(&self, claim: &Claim, instance: &Instance) -> bool {
        let mut own = self.promises.iter().filter(|promise| promise.service_uid == claim.service.uid());
        own.any(|promise| promise.holds() && instance.addresses().any(|address| address == promise.address))
    }

    /// To be called when a user has edited something, before the checker learns what.
    pub(super) fn note_arrivals(&mut self) {
        let Some(view) = self.window.views.last() else { return };
        let arrival = |claim: &Claim| {
            let until = Instant::now() + drain_time(&claim.service)?;
            let instance = self.instance_of(claim).filter(|it| !self.is_promised(claim, it))?;
            let address = front_address(instance).filter(|_| self.can_answer(claim, instance, view))?;
            Some(Promise { service_uid: claim.service.uid().to_owned(), address, until: Some(until) })
        };
        let arrivals: Vec<_> = view.claims.iter().filter_map(arrival).collect();
        self.near_promises.extend(arrivals);
    }

    /// A person has deleted this instance. The operator reads the cloud a few seconds before it ends a drain.
    pub(super) fn note_fallbacks(&mut self, deleted: &Instance) {
        let is_shown = |it: &&Promise| it.until.is_none() && front_address(deleted) == Some(it.address);
        let is_far_from_its_end = |it: &&Promise| it.until > Some(Instant::now() + Duration::from_secs(10));
        for current in self.promises.iter().filter(is_shown) {
            let draining = self.promises.iter().filter(|it| it.service_uid == current.service_uid);
            self.fallbacks
                .extend(draining.filter(is_far_from_its_end).map(|it| (it.address, it.service_uid.clone())));
        }
    }

    pub(super) fn was_nearly_promised(&self, claim: &Claim, instance: &Instance) -> bool {
        let mut own = self.near_promises.iter().filter(|it| it.service_uid == claim.service.uid());
        own.any(|promise| promise.holds() && front_address(instance) == Some(promise.address))
    }

    /// The instance that the claim asks for. In a group that grows, that is the one where it has a listener.
    pub(super) fn instance_of(&self, claim: &Claim) -> Option<&Instance> {
        let (shown, grows) = (addresses(&claim.service), matches!(claim.home, Home::GrowingGroup(_)));
        let is_shown = |instance: &Instance| instance.addresses().any(|address| shown.contains(&address));
        let instances = self.cloud.instances.iter().filter(|instance| claim.asks_for(instance));
        let instances = instances.filter(|it| !grows || claim.has_a_listener_on(it) || is_shown(it));
        // An instance that lost its owner tag may still have that tag as its name, so its successor goes first.
        instances.max_by_key(|it| (!self.is_lost(&it.id), is_shown(it), it.listeners.len()))
    }

    /// The instances that bear the claim's owner tag, or have a listener that does.
    pub(super) fn seats_of<'a>(&'a self, claim: &'a Claim) -> impl Iterator<Item = &'a Instance> {
        let instances = self.cloud.instances.iter().filter(|instance| !self.is_lost(&instance.id));
        instances.filter(|instance| claim.owns(*instance) || claim.has_a_listener_on(instance))
    }

    pub(super) fn has_picked_ports(&self, claim: &Claim, instance: &Instance) -> bool {
        self.past_homes(claim).any(|past| past.has_auto_ports() && past.asks_for(instance))
    }

    /// Whether the Service has ever had the port `old` under the name, or with the nodePort, that it has had for `new`.
    pub(super) fn may_be_renumbered(&self, service: &Value, old: Port, new: Port) -> bool {
        let entries = |port: Port| {
            let all = self.forms_of(service).iter().flat_map(|form| ports_of(form));
            all.filter(move |(key, _)| *key == port).map(|(_, entry)| entry)
        };
        let is_same = |a: &Value, b: &Value| {
            ["name", "nodePort"].iter().any(|key| !a[key].is_null() && a[key] == b[key])
        };
        old.0 == new.0 && entries(old).any(|a| entries(new).any(|b| is_same(a, b)))
    }

    /// The ports of the Service that a listener may stand for.
    pub(super) fn meanings(&self, claim: &Claim, instance: &Instance, listener: &Listener) -> Vec<Port> {
        let (port, is_picked) = (port_of(listener), self.has_picked_ports(claim, instance));
        // A renumbered port keeps its old listener until the new one serves, and may be renumbered again meanwhile.
        let has_a_successor = |port: Port| {
            let mut ever = self.forms_of(&claim.service).iter().flat_map(|form| ports_of(form));
            ever.any(|(other, _)| other != port && self.may_be_renumbered(&claim.service, port, other))
        };
        let was_renumbered = || has_a_successor(port);
        // Where edits do not apply, it also stays with that port if the Service gives its number to another.
        let is_frozen = claim.is_invalid || !claim.asks_for(instance);
        if !is_picked && claim.port(port).is_some() && !(is_frozen && was_renumbered()) {
            return vec![port];
        }
        let others = claim.ports().map(|(other, _)| other).filter(|other| other.0 == port.0);
        // The cloud records no port's name. So once the binding is lost or released, only its target tells a port that was
        // renumbered from one that was replaced. A restore may change the nodePorts, and pods may keep their port.
        let is_indistinguishable = || {
            let (uid, forms) = (claim.service.uid(), self.forms_of(&claim.service));
            let listened_on = claim.listeners_on(instance).map(port_of);
            let unlisted = listened_on.filter(|it| claim.port(*it).is_none() && !has_a_successor(*it));
            let mut earlier = forms.iter().flat_map(|form| ports_of(form)).filter(|(key, _)| *key == port);
            // Once the listener has been paired with a port, it follows that port to another target.
            let listed =
                || forms.iter().flat_map(|form| ports_of(form)).filter(|(key, _)| claim.port(*key).is_some());
            let has_its_target = forms.iter().any(|form| Backends::of(form) == Backends::Pods)
                && earlier.any(|(_, old)| listed().any(|(_, new)| new["targetPort"] == old["targetPort"]));
            ((self.recovered.contains(uid) || claim.service.annotation("fairlead.dev/take-over").is_some())
                && has_its_target)
                || (self.identities.was_restored(uid) && is_frozen && unlisted.count() == 1)
        };
        if is_picked || was_renumbered() || is_indistinguishable() { others.collect() } else { Vec::new() }
    }

    /// The choices of backends that may be in force. An instance that the Service has left keeps an earlier one,
    /// unless that would lead to a nodePort that is gone.
    pub(super) fn modes(&self, claim: &Claim, entry: &Value, has_left: bool) -> BTreeSet<Backends> {
        let asked = Backends::of(&claim.service);
        if entry["nodePort"].is_null() && asked == Backends::Pods {
            [asked].into()
        } else if has_left {
            self.forms_of(&claim.service).iter().map(|form| Backends::of(form)).collect()
        } else if claim.is_invalid {
            // An invalid Service may have had to change to pods, as above.
            let forms = self.forms_of(&claim.service).iter();
            let forced = forms.filter(|form| ports_of(form).any(|(_, it)| it["nodePort"].is_null()));
            // Once the binding is lost, only the target port in its name tells that an empty group was for pods.
            let has_another_target =
                |form: &Object| ports_of(form).all(|(_, it)| it["targetPort"] != entry["targetPort"]);
            let is_unknown = (self.recovered.contains(claim.service.uid())
                || self.identities.was_restored(claim.service.uid()))
                && self.forms_of(&claim.service).iter().any(has_another_target);
            forced
                .map(|form| Backends::of(form))
                .chain(claim.modes.clone())
                .chain(is_unknown.then_some(asked))
                .collect()
        } else {
            claim.modes.clone()
        }
    }

    /// The backends that a port may have at rest: one answer for each of its modes.
    pub(super) fn wanted_at_rest(
        &self,
        claim: &Claim,
        entry: &Value,
        has_left: bool,
        view: &View,
    ) -> Vec<Wanted> {
        let endpoints = view.endpoints_of(&claim.service);
        let wanted = |mode| claim.wanted(entry, mode, self.hosts(&view.nodes, &endpoints));
        self.modes(claim, entry, has_left).into_iter().map(wanted).collect()
    }
}
