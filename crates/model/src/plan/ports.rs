//! Who gets which port of an instance.

use std::collections::{BTreeMap, BTreeSet};

use super::Planner;
use crate::{Access, Claim, Holder, Listener, ListenerIntent, Member, Port, Reason, ServerKind};

impl Planner<'_> {
    /// The ports that each claim may have, or `None` for a newcomer that cannot have them all.
    pub(super) fn allot_ports(&mut self, serving: &[&Claim]) -> Vec<Option<BTreeSet<Port>>> {
        let mut by_age = serving.to_vec();
        by_age.sort_by_key(|claim| {
            self.desired.claims.iter().position(|other| other.who.mark == claim.who.mark)
        });
        let mut promised: BTreeMap<Port, &Claim> = BTreeMap::new();
        let mut allotted = BTreeMap::new();
        for claim in by_age {
            let mut ports = BTreeSet::new();
            for listener in &claim.intent.listeners {
                match self.rival(claim, listener, &promised) {
                    Some(rival) => self.report(
                        claim,
                        Reason::PortConflict.because(format!("port {} is {rival}", listener.key())),
                    ),
                    None => drop(ports.insert(listener.key())),
                }
            }
            if ports.len() == claim.intent.listeners.len() || self.holds_anything(claim) {
                let managed = claim.intent.listeners.iter().filter(|listener| self.manages(claim, listener));
                promised.extend(
                    managed
                        .map(ListenerIntent::key)
                        .filter(|port| ports.contains(port))
                        .map(|port| (port, claim)),
                );
                allotted.insert(claim.who.mark, ports);
            }
        }
        serving.iter().map(|claim| allotted.remove(&claim.who.mark)).collect()
    }

    pub(super) fn manages(&self, claim: &Claim, listener: &ListenerIntent) -> bool {
        self.dialect.manages(&claim.intent, listener)
            || (self.owns_instance(claim) && listener.join_group.is_none())
    }

    /// What keeps the claim off a port, as the end of "port 80/TCP is ...".
    fn rival(
        &self,
        claim: &Claim,
        wanted: &ListenerIntent,
        promised: &BTreeMap<Port, &Claim>,
    ) -> Option<String> {
        let (port, mark) = (wanted.key(), claim.who.mark);
        let existing = self.instance().listener(port);
        if !self.manages(claim, wanted) || existing.is_some_and(|listener| listener.holder.is(mark)) {
            return None;
        }
        let clashes = |other: Port| {
            other == port || (self.dialect.ports_clash_by_number && other.number == port.number)
        };
        let mut others = self.instance().listeners.iter().filter(|l| clashes(l.key()) && !l.holder.is(mark));
        if let Some(listener) = others.find(|listener| !self.may_take(claim, listener)) {
            let holder = self.desired.claims.iter().find(|other| listener.holder.is(other.who.mark));
            return Some(match (holder, &listener.holder) {
                (Some(other), _) => format!("held by {}", other.who),
                (None, Holder::Nobody) if claim.intent.force_override => {
                    "held by a listener that no controller made; overriding it needs a grant in the provider's reuse list".into()
                }
                (None, Holder::Nobody) => "held by a listener that no controller made".into(),
                (None, holder) => format!("held by {holder}"),
            });
        }
        promised.iter().find(|(other, _)| clashes(**other)).map(|(_, other)| format!("held by {}", other.who))
    }

    fn may_take(&self, claim: &Claim, listener: &Listener) -> bool {
        let Some(wanted) = claim.intent.listener(listener.key()) else { return false };
        match &listener.holder {
            Holder::Nobody => {
                self.instance().holder.is(claim.who.mark)
                    || (claim.intent.force_override && claim.access >= Access::Granted)
                    || self.was_made_for(claim, wanted, listener)
            }
            holder => self.inherits(claim, holder),
        }
    }

    /// Some controllers mark no listener. One that leads to the Service's own backends is the Service's.
    /// A nodePort proves that, but a tenant can list any pod in an EndpointSlice.
    pub(super) fn was_made_for(&self, claim: &Claim, wanted: &ListenerIntent, listener: &Listener) -> bool {
        let group = listener.group.as_ref().and_then(|id| self.instance().group(id));
        let backends = claim.backends.get(&wanted.key());
        let leads_here = group.zip(backends).is_some_and(|(group, backends)| {
            let proves =
                |member: &&Member| member.server.kind == ServerKind::Node || self.may_configure(claim);
            group.members.keys().filter(proves).any(|member| backends.members.contains_key(member))
        });
        claim.intent.take_over && leads_here && listener.backend_port == self.backend_port(claim, wanted)
    }
}
