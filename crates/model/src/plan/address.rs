//! The public address, where it is a resource of its own.

use super::Planner;
use crate::{
    Access, Address, Basis, Binding, Change, Exposure, Goal, InstanceState, NewAddress, Ownership, Reason,
    grant_advice, options::Part, some_of,
};

impl Planner<'_> {
    pub(super) fn ensure_address(&mut self, binding: &Binding, serving: &[&Binding]) {
        if self.capabilities.separate_address && self.owns_instance(binding) {
            self.adopt_predecessors_addresses(binding);
            self.take_back_retained_addresses(binding);
            if self.cloud.bound_addresses().next().is_none() && self.is_to_be_public(binding, serving) {
                self.bind_address(binding, serving);
            }
            self.update_address(binding, serving);
        }
        let unusable = self.cloud.bound_addresses().find_map(|it| Some((it.ip, it.unusable.clone()?)));
        if let Some((ip, why)) = unusable {
            self.report(binding, Reason::InstanceUnusable.because(format!("address {ip} is {why}")));
        }
        self.set_exposure(binding, Exposure::Public);
        let actual = self.cloud.exposure(self.capabilities.separate_address);
        if self.is_less_exposed_than_asked(binding) {
            let id = &self.instance().id;
            self.warn(
                binding,
                format!("the exposure: \"public\" has no effect, since instance {id} is private"),
            );
        } else if let Some(wanted) = binding.spec.exposure.filter(|wanted| *wanted != actual) {
            self.report_immutable(binding, super::instance::EXPOSURE, wanted.name(), actual.name());
        }
        let bound = some_of(self.cloud.bound_addresses().map(|address| address.ip));
        if let Some(wanted) =
            binding.spec.requested_address.map(|ip| ip.to_string()).filter(|ip| *ip != bound)
        {
            self.report_immutable(binding, "spec.loadBalancerIP", &wanted, &bound);
        }
    }

    pub(super) fn adopt_predecessors_addresses(&mut self, binding: &Binding) {
        self.adopt_addresses(binding, |address| {
            address.ownership.precedes(binding.instance_tag, &binding.owner)
        });
    }

    /// Retaining tags the address first and the instance last. If the Service is served again in between, the
    /// instance is still its own, and the address needs its owner tag back.
    fn take_back_retained_addresses(&mut self, binding: &Binding) {
        let instance = self.instance().id.clone();
        self.adopt_addresses(binding, |it| {
            it.ownership.was_retained_from(binding.instance_tag) && it.bound_to.as_ref() == Some(&instance)
        });
    }

    fn adopt_addresses(&mut self, binding: &Binding, chosen: impl Fn(&Address) -> bool) {
        for address in self.cloud.addresses.clone().into_iter().filter(chosen) {
            self.take(
                binding,
                Change::SetAddressOwner {
                    id: address.id,
                    ownership: Ownership::Fairlead(binding.instance_tag),
                },
            );
        }
    }

    /// An instance with no public address is either private, or public with its address yet to be bound. It
    /// counts as private if a binding asks for that, or shows only the private addresses in its status.
    pub(super) fn is_to_be_public(&self, binding: &Binding, serving: &[&Binding]) -> bool {
        let private = &self.instance().private;
        let shown_private = |other: &&Binding| {
            let shown = &other.history.addresses;
            !shown.is_empty() && shown.iter().all(|ip| private.contains(ip))
        };
        let asks_private = |other: &&Binding| other.spec.exposure == Some(Exposure::Private);
        // A binding that keeps the cloud's options asks for a private address only so that it buys no public one.
        let mut others = serving
            .iter()
            .filter(|other| other.basis != Basis::Cloud || other.history.has_an_address())
            .chain([&binding]);
        !others.any(|other| shown_private(other) || asks_private(other))
    }

    fn spare_address(&self, binding: &Binding) -> Option<&Address> {
        self.cloud
            .addresses
            .iter()
            .find(|address| address.ownership.is(binding.instance_tag) && address.bound_to.is_none())
    }

    fn bind_address(&mut self, binding: &Binding, serving: &[&Binding]) {
        if !self.may_grow(binding) {
            return;
        }
        let shown: Vec<_> = serving.iter().flat_map(|other| &other.history.addresses).collect();
        let id = if let Some(ip) = binding.spec.requested_address {
            let free = |a: &&Address| a.ip == ip && a.bound_to.is_none() && may_bind(binding, &a.ownership);
            let Some(address) = self.cloud.addresses.iter().find(free) else {
                let mut message = format!(
                    "spec.loadBalancerIP: {ip} is not a free public address that the provider's reuse list allows"
                );
                if binding.access == Access::Denied {
                    message = format!("{message}; {}", grant_advice(&binding.owner.namespace, ip));
                }
                return self.report(binding, Reason::ReuseRefused.because(message));
            };
            address.id.clone()
        } else if let Some(address) = self.spare_address(binding) {
            address.id.clone()
        } else if !shown.is_empty() && !serving.iter().any(|other| other.spec.recreate_if_lost) {
            let message =
                format!("address {} is gone; set fairlead.dev/recreate-if-lost to get a new one", shown[0]);
            return self.report(binding, Reason::InstanceLost.because(message));
        } else {
            let options = self.capabilities.table.with_defaults(Part::Address, &binding.spec.options);
            let tags = self.tags(binding);
            let token =
                self.token(binding, &[self.instance().id.as_str(), &some_of(&shown)], &options, &tags);
            self.take(
                binding,
                Change::CreateAddress(NewAddress { owner_tag: binding.instance_tag, options, tags, token }),
            );
            let Some(address) = self.spare_address(binding) else { return };
            address.id.clone()
        };
        self.take(binding, Change::BindAddress(id));
    }

    fn update_address(&mut self, binding: &Binding, serving: &[&Binding]) {
        let own =
            self.cloud.bound_addresses().find(|address| address.ownership.is(binding.instance_tag)).cloned();
        if let Some(address) = own {
            let changes = self.option_changes(binding, serving, Part::Address, &address.options);
            if !changes.is_empty() {
                self.take(binding, Change::UpdateAddress { id: address.id, changes });
            }
        }
        self.drop_spare_address(binding, serving);
    }

    /// Deletes an address that was bought, and is not needed after all.
    pub(super) fn drop_spare_address(&mut self, binding: &Binding, serving: &[&Binding]) {
        let is_complete =
            self.cloud.bound_addresses().next().is_some() || !self.is_to_be_public(binding, serving);
        let shown =
            |address: &Address| serving.iter().any(|other| other.history.addresses.contains(&address.ip));
        if let Some(spare) = self.spare_address(binding).filter(|spare| is_complete && !shown(spare)) {
            self.take(
                binding,
                Change::DeleteAddress { id: spare.id.clone(), owner_tag: binding.instance_tag },
            );
        }
    }

    /// A Service may ask to retain its instance just after the teardown has unbound its address. Without the address, the
    /// instance would come back as a private one.
    pub(super) fn restore_unbound_address(&mut self, binding: &Binding) {
        let is_active = self.cloud.instance.as_ref().is_some_and(|it| it.state == InstanceState::Active);
        let was_public = is_active
            && binding.goal == Goal::Leave
            && binding.was_shown
            && self.cloud.bound_addresses().next().is_none()
            && self.is_to_be_public(binding, &[]);
        if was_public && let Some(spare) = self.spare_address(binding) {
            self.take(binding, Change::BindAddress(spare.id.clone()));
        }
    }

    /// Unbinds the instance's addresses and deletes ours. One of ours that someone has bound to another
    /// instance is in use there, so it is tagged as retained instead.
    pub(super) fn delete_addresses(&mut self, binding: &Binding) -> bool {
        let instance = self.cloud.instance.as_ref().map(|instance| instance.id.clone());
        self.cloud.addresses.clone().into_iter().all(|Address { id, ownership, bound_to, .. }| {
            let here = bound_to.is_some() && bound_to == instance;
            if here
                && self.capabilities.separate_address
                && !self.push(binding, Change::UnbindAddress(id.clone()), true)
            {
                return false;
            }
            match bound_to {
                _ if !ownership.is(binding.instance_tag) => true,
                Some(_) if !here => self.take(
                    binding,
                    Change::SetAddressOwner { id, ownership: binding.instance_tag.retained(&binding.owner) },
                ),
                _ => self.take(binding, Change::DeleteAddress { id, owner_tag: binding.instance_tag }),
            }
        })
    }

    pub(super) fn set_address_owners(&mut self, binding: &Binding, ownership: &Ownership) -> bool {
        let mut own = self.cloud.addresses.clone();
        own.retain(|address| address.ownership.is(binding.instance_tag));
        own.into_iter().all(|address| {
            self.take(binding, Change::SetAddressOwner { id: address.id, ownership: ownership.clone() })
        })
    }
}

/// An existing address needs the same access as an existing instance.
fn may_bind(binding: &Binding, ownership: &Ownership) -> bool {
    match ownership {
        Ownership::Fairlead(owner_tag) => *owner_tag == binding.instance_tag,
        Ownership::Retained { .. } if !ownership.was_retained_from(binding.instance_tag) => {
            binding.access >= Access::Granted
        }
        Ownership::Retained { .. } | Ownership::Nobody | Ownership::Untagged(_) => {
            binding.access >= Access::Basic
        }
        Ownership::Vendor(_) => false,
    }
}
