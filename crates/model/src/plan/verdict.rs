//! How a claim stands at the end of a plan.

use std::{collections::BTreeMap, net::IpAddr};

use super::Planner;
use crate::{Claim, GroupId, InstanceId, InstanceState, Port, Problem, Shown};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// `None`: the claim's goal is reached.
    pub problem: Option<Problem>,
    /// The instance, if the claim is on it.
    pub instance: Option<InstanceId>,
    /// The instance, even if the claim is not on it.
    pub found: Option<InstanceId>,
    /// Its [`Instance::vendor_cluster`](crate::Instance::vendor_cluster).
    pub vendor_cluster: Option<String>,
    /// Empty until traffic to them can reach the Service.
    pub addresses: Vec<IpAddr>,
    pub groups: BTreeMap<Port, GroupId>,
    /// Backends, on the port that is worst off.
    pub wanted: usize,
    pub registered: usize,
}

impl Planner<'_> {
    pub(super) fn verdict(&self, claim: &Claim) -> Verdict {
        let mark = claim.who.mark;
        // A pending instance may be on its way out, and a newcomer must not take it for its own, lost one.
        let on_it = self.instance().state != InstanceState::Pending
            && (self.admitted.contains(&mark) || self.holds_anything(claim));
        let own_groups = self.groups.iter().filter(|((owner, _), _)| *owner == mark);
        let groups: BTreeMap<_, _> = own_groups.map(|((_, port), id)| (*port, id.clone())).collect();
        let counts = claim.backends.iter().map(|(port, wanted)| {
            let group = groups.get(port).and_then(|id| self.instance().group(id));
            let is_in = |member: &&_| group.is_some_and(|group| group.members.contains_key(*member));
            (wanted.count(), wanted.members.keys().filter(is_in).count())
        });
        let (wanted, registered) =
            counts.max_by_key(|(wanted, registered)| (wanted - registered, *wanted)).unwrap_or_default();
        Verdict {
            problem: self.problems.get(&mark).cloned(),
            instance: self.cloud.instance.as_ref().filter(|_| on_it).map(|instance| instance.id.clone()),
            addresses: if claim.goal.stays() && self.carries_traffic(claim) {
                self.addresses(claim)
            } else {
                Vec::new()
            },
            found: self.cloud.instance.as_ref().map(|instance| instance.id.clone()),
            vendor_cluster: self.instance().vendor_cluster.clone(),
            groups,
            wanted,
            registered,
        }
    }

    /// The first address waits for every port. Once shown, it stays while any port works.
    fn carries_traffic(&self, claim: &Claim) -> bool {
        let mark = claim.who.mark;
        let mut ports =
            claim.intent.listeners.iter().map(|wanted| match self.instance().listener(wanted.key()) {
                _ if !self.manages(claim, wanted) => self.groups.contains_key(&(mark, wanted.key())),
                Some(listener) => {
                    listener.holder.is(mark)
                        && listener.running
                        && (listener.group.is_some() || listener.redirect_to.is_some())
                }
                None => false,
            });
        if claim.history.addresses.is_empty() {
            let founder = self.instance().holder.is(mark);
            self.admitted.contains(&mark)
                && ports.clone().any(|works| works)
                && (founder || ports.all(|works| works))
        } else {
            self.holds_anything(claim) || ports.any(|works| works)
        }
    }

    fn addresses(&self, claim: &Claim) -> Vec<IpAddr> {
        let (instance, shown) = (self.instance(), claim.intent.publish.addresses);
        let separate = self.dialect.separate_address;
        let bound: Vec<_> = self.cloud.bound_addresses().map(|address| address.ip).collect();
        let public = if !bound.is_empty() && (separate || shown == Shown::Bound) {
            bound
        } else {
            instance.public.clone()
        };
        let staying: Vec<_> =
            self.desired.claims.iter().filter(|other| self.admitted.contains(&other.who.mark)).collect();
        match (public.is_empty(), shown) {
            (true, _) if separate && self.owns_instance(claim) && self.is_to_be_public(claim, &staying) => {
                Vec::new()
            }
            (true, _) => instance.private.clone(),
            (false, Shown::All) => [public, instance.private.clone()].concat(),
            (false, Shown::Main | Shown::Bound) => public,
        }
    }
}
