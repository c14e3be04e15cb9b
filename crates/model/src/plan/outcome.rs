//! How a binding stands at the end of a plan.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use super::{Planner, renumbered::with_kept_listeners, restrictions::is_its_own_work};
use crate::{
    Binding, Exposure, GroupId, InstanceId, InstanceState, Listener, ListenerSpec, Port, Problem,
    PublishedAddresses, Zones,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// `None`: the binding's goal is reached.
    pub problem: Option<Problem>,
    /// What it asks for in vain, given the instance as it is.
    pub warnings: Vec<String>,
    /// The instance, if the binding is on it.
    pub instance: Option<InstanceId>,
    /// The instance, even if the binding is not on it.
    pub found: Option<InstanceId>,
    /// Its [`Instance::vendor_cluster`](crate::Instance::vendor_cluster).
    pub vendor_cluster: Option<String>,
    /// Empty until traffic to them can reach the Service.
    pub addresses: Vec<IpAddr>,
    /// The ports that have a running listener of its own, or whose listener is the user's to make.
    pub open_ports: Vec<Port>,
    /// How many listeners the binding has, running or not.
    pub listener_count: usize,
    /// Those of the instance, where it has them.
    pub hostname: Option<String>,
    pub zones: Zones,
    pub exposure: Option<Exposure>,
    pub groups: BTreeMap<Port, GroupId>,
    /// With `registered`, the backend counts of the port that lacks the most.
    pub wanted: usize,
    pub registered: usize,
    /// The ports that keep their old listener, because the cloud has refused the one that was to replace it.
    pub refused_successors: BTreeMap<Port, Problem>,
    /// One of its ports has no listener, since the instance has as many as its quota allows.
    pub is_out_of_listeners: bool,
    /// Its share group has an instance, on which it has nothing and may make nothing.
    pub is_outside_its_share_group: bool,
}

impl Planner<'_> {
    pub(super) fn outcome(&self, binding: &Binding) -> Outcome {
        let owner_tag = binding.owner.owner_tag;
        // A pending instance may be one that is being deleted. If a new binding recorded its ID, that binding
        // would later report its instance as lost.
        let is_pending = self.instance().state == InstanceState::Pending;
        // A binding must not record the ID of a released instance either, until it has adopted that instance.
        let on_it = !is_pending
            && !self.was_released_by(binding)
            && (self.admitted.contains(&owner_tag) || self.owns_anything(binding));
        let found = self.cloud.instance.as_ref().map(|instance| instance.id.clone());
        let own_groups = self.groups.iter().filter(|((owner, _), _)| *owner == owner_tag);
        let groups: BTreeMap<_, _> = own_groups.map(|((_, port), id)| (*port, id.clone())).collect();
        let counts = binding.backends.iter().map(|(port, wanted)| {
            let group = groups.get(port).and_then(|id| self.instance().group(id));
            let is_in = |backend: &&_| group.is_some_and(|group| group.backends.contains_key(*backend));
            (wanted.count(), wanted.backends.keys().filter(is_in).count())
        });
        // An address would fix its place for good, on an instance that has no room for it.
        let is_shut_out = binding.must_fit
            && self.problems.get(&owner_tag).is_some_and(|problem| problem.reason.is_about_capacity())
            && counts.clone().any(|(wanted, registered)| wanted > 0 && registered == 0);
        let (wanted, registered) =
            counts.max_by_key(|(wanted, registered)| (wanted - registered, *wanted)).unwrap_or_default();
        // A newcomer that has been turned away is given no backend group, and may still have listeners that use one.
        let in_use = self.own_listeners(binding).filter_map(|it| Some((it.key(), it.group.clone()?)));
        Outcome {
            problem: self.problems.get(&owner_tag).map(|problem| with_kept_listeners(problem, binding)),
            warnings: self.warnings.get(&owner_tag).cloned().unwrap_or_default(),
            instance: if on_it { found.clone() } else { None },
            addresses: if binding.goal.stays() && !is_shut_out && self.carries_traffic(binding) {
                self.addresses(binding)
            } else {
                Vec::new()
            },
            open_ports: self.open_ports(binding),
            listener_count: self.listeners_made_for(binding).count(),
            hostname: self.instance().hostname.clone(),
            zones: self.instance().zones.clone(),
            exposure: on_it.then(|| self.cloud.exposure(self.capabilities.separate_address)),
            found,
            vendor_cluster: self.instance().vendor_cluster.clone(),
            groups: in_use.chain(groups.clone()).collect(),
            wanted,
            registered,
            refused_successors: self.refused_successors.get(&owner_tag).cloned().unwrap_or_default(),
            is_outside_its_share_group: binding.spec.instance.share_group.is_some()
                && self.owns_instance(binding)
                && !is_pending
                && !on_it
                && !self.rejoins_its_share_group(binding),
            is_out_of_listeners: binding
                .spec
                .listeners
                .iter()
                .any(|it| self.listener_quota_problem(binding, it).is_some()),
        }
    }

    /// Where the cloud hides tags, a restored listener looks untagged until the take-over is on record.
    fn listeners_made_for(&self, binding: &Binding) -> impl Iterator<Item = &Listener> {
        self.instance().listeners.iter().filter(|it| is_its_own_work(binding, &it.ownership))
    }

    fn open_ports(&self, binding: &Binding) -> Vec<Port> {
        let users = binding.spec.listeners.iter().filter(|it| !self.manages(binding, it));
        let running = self.listeners_made_for(binding).filter(|it| it.running).map(Listener::key);
        running.chain(users.map(ListenerSpec::key)).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Whether to publish the address. The first time, every port must work, or just one if the instance is
    /// the Service's own. Once published, it stays while any port works or the binding owns anything there.
    fn carries_traffic(&self, binding: &Binding) -> bool {
        let owner_tag = binding.owner.owner_tag;
        let mut ports =
            binding.spec.listeners.iter().map(|wanted| match self.instance().listener(wanted.key()) {
                _ if !self.manages(binding, wanted) => self.groups.contains_key(&(owner_tag, wanted.key())),
                Some(listener) => {
                    listener.ownership.is(owner_tag)
                        && listener.running
                        && (listener.group.is_some() || listener.redirect_to.is_some())
                }
                None => false,
            });
        if binding.history.has_an_address() {
            self.owns_anything(binding) || ports.any(|works| works)
        } else {
            let founder = self.instance().ownership.is(owner_tag);
            self.admitted.contains(&owner_tag)
                && ports.clone().any(|works| works)
                && (founder || ports.all(|works| works))
        }
    }

    fn addresses(&self, binding: &Binding) -> Vec<IpAddr> {
        let (instance, shown) = (self.instance(), binding.spec.publish.addresses);
        let separate = self.capabilities.separate_address;
        let bound: Vec<_> = self.cloud.bound_addresses().map(|address| address.ip).collect();
        let public = if !bound.is_empty() && (separate || shown == PublishedAddresses::Bound) {
            bound
        } else {
            instance.public.clone()
        };
        let staying: Vec<_> = self
            .desired
            .bindings
            .iter()
            .filter(|other| self.admitted.contains(&other.owner.owner_tag))
            .collect();
        // Showing a private address keeps the instance private, and a binding with no valid spec cannot decide that.
        let may_be_public = self.is_to_be_public(binding, &staying)
            || (binding.basis == crate::Basis::Cloud && !binding.history.has_an_address());
        match (public.is_empty(), shown) {
            (true, _) if separate && self.owns_instance(binding) && may_be_public => Vec::new(),
            (true, _) => instance.private.clone(),
            (false, PublishedAddresses::All) => [public, instance.private.clone()].concat(),
            (false, PublishedAddresses::Main | PublishedAddresses::Bound) => public,
        }
    }
}
