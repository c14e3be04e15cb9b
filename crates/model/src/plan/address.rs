//! The public address, where it is a resource of its own.

use super::Planner;
use crate::{Access, Address, Change, Claim, Exposure, Holder, NewAddress, Reason, options::Part, some_of};

impl Planner<'_> {
    pub(super) fn ensure_address(&mut self, claim: &Claim, serving: &[&Claim]) {
        if self.dialect.separate_address && self.owns_instance(claim) {
            self.adopt_inherited_addresses(claim);
            self.take_back_retained_addresses(claim);
            if self.cloud.bound_addresses().next().is_none() && self.is_to_be_public(claim, serving) {
                self.bind_address(claim, serving);
            }
            self.update_address(claim, serving);
        }
        let unusable = self.cloud.bound_addresses().find_map(|it| Some((it.ip, it.unusable.clone()?)));
        if let Some((ip, why)) = unusable {
            self.report(claim, Reason::InstanceUnusable.because(format!("address {ip} is {why}")));
        }
        let actual = self.cloud.exposure(self.dialect.separate_address);
        if let Some(wanted) = claim.intent.exposure.filter(|wanted| *wanted != actual) {
            self.report_immutable(claim, "the exposure", wanted.name(), actual.name());
        }
        let bound = some_of(self.cloud.bound_addresses().map(|address| address.ip));
        if let Some(wanted) =
            claim.intent.requested_address.map(|ip| ip.to_string()).filter(|ip| *ip != bound)
        {
            self.report_immutable(claim, "spec.loadBalancerIP", &wanted, &bound);
        }
    }

    pub(super) fn adopt_inherited_addresses(&mut self, claim: &Claim) {
        self.adopt_addresses(claim, |address| address.holder.precedes(claim.home, &claim.who));
    }

    /// For a Service that came back while its address was being retained.
    fn take_back_retained_addresses(&mut self, claim: &Claim) {
        let instance = self.instance().id.clone();
        self.adopt_addresses(claim, |it| {
            it.holder == claim.home.retained() && it.bound_to.as_ref() == Some(&instance)
        });
    }

    fn adopt_addresses(&mut self, claim: &Claim, chosen: impl Fn(&Address) -> bool) {
        for address in self.cloud.addresses.clone().into_iter().filter(chosen) {
            self.take(claim, Change::MarkAddress { id: address.id, holder: Holder::Fairlead(claim.home) });
        }
    }

    /// An instance with no address is private, or half made. What users were shown tells which.
    pub(super) fn is_to_be_public(&self, claim: &Claim, serving: &[&Claim]) -> bool {
        let private = &self.instance().private;
        let shown_private = |other: &&Claim| {
            let shown = &other.history.addresses;
            !shown.is_empty() && shown.iter().all(|ip| private.contains(ip))
        };
        let asks_private = |other: &&Claim| other.intent.exposure == Some(Exposure::Private);
        !serving.iter().chain([&claim]).any(|other| shown_private(other) || asks_private(other))
    }

    fn spare_address(&self, claim: &Claim) -> Option<&Address> {
        self.cloud
            .addresses
            .iter()
            .find(|address| address.holder.is(claim.home) && address.bound_to.is_none())
    }

    fn bind_address(&mut self, claim: &Claim, serving: &[&Claim]) {
        if !self.may_grow(claim) {
            return;
        }
        let shown: Vec<_> = serving.iter().flat_map(|other| &other.history.addresses).collect();
        let id = if let Some(ip) = claim.intent.requested_address {
            let free = |a: &&Address| a.ip == ip && a.bound_to.is_none() && may_bind(claim, &a.holder);
            let Some(address) = self.cloud.addresses.iter().find(free) else {
                let message = format!(
                    "spec.loadBalancerIP: {ip} is not a free public address that the provider's reuse list allows"
                );
                return self.report(claim, Reason::ReuseRefused.because(message));
            };
            address.id.clone()
        } else if let Some(address) = self.spare_address(claim) {
            address.id.clone()
        } else if !shown.is_empty() && !serving.iter().any(|other| other.intent.recreate_if_lost) {
            let message =
                format!("address {} is gone; set fairlead.dev/recreate-if-lost to get a new one", shown[0]);
            return self.report(claim, Reason::InstanceLost.because(message));
        } else {
            let options = self.dialect.table.with_defaults(Part::Address, &claim.intent.options);
            let tags = self.tags(claim);
            let token = self.token(claim, &[self.instance().id.as_str(), &some_of(&shown)], &options, &tags);
            self.take(claim, Change::CreateAddress(NewAddress { mark: claim.home, options, tags, token }));
            let Some(address) = self.spare_address(claim) else { return };
            address.id.clone()
        };
        self.take(claim, Change::BindAddress(id));
    }

    fn update_address(&mut self, claim: &Claim, serving: &[&Claim]) {
        let own = self.cloud.bound_addresses().find(|address| address.holder.is(claim.home)).cloned();
        if let Some(address) = own {
            let changes = self.option_changes(claim, serving, Part::Address, &address.options);
            if !changes.is_empty() {
                self.take(claim, Change::UpdateAddress { id: address.id, changes });
            }
        }
        let settled = self.cloud.bound_addresses().next().is_some() || !self.is_to_be_public(claim, serving);
        let shown =
            |address: &Address| serving.iter().any(|other| other.history.addresses.contains(&address.ip));
        if let Some(spare) = self.spare_address(claim).filter(|spare| settled && !shown(spare)) {
            self.take(claim, Change::DeleteAddress { id: spare.id.clone(), mark: claim.home });
        }
    }

    /// Frees the instance of its addresses and deletes ours. One that was moved elsewhere is let go.
    pub(super) fn delete_addresses(&mut self, claim: &Claim) -> bool {
        let instance = self.cloud.instance.as_ref().map(|instance| instance.id.clone());
        self.cloud.addresses.clone().into_iter().all(|Address { id, holder, bound_to, .. }| {
            let here = bound_to.is_some() && bound_to == instance;
            if here
                && self.dialect.separate_address
                && !self.push(claim, Change::UnbindAddress(id.clone()), true)
            {
                return false;
            }
            match bound_to {
                _ if !holder.is(claim.home) => true,
                Some(_) if !here => {
                    self.take(claim, Change::MarkAddress { id, holder: claim.home.retained() })
                }
                _ => self.take(claim, Change::DeleteAddress { id, mark: claim.home }),
            }
        })
    }

    pub(super) fn mark_addresses(&mut self, claim: &Claim, holder: &Holder) -> bool {
        let mut own = self.cloud.addresses.clone();
        own.retain(|address| address.holder.is(claim.home));
        own.into_iter()
            .all(|address| self.take(claim, Change::MarkAddress { id: address.id, holder: holder.clone() }))
    }
}

/// An existing address is claimed on the same terms as an existing instance.
fn may_bind(claim: &Claim, holder: &Holder) -> bool {
    match holder {
        Holder::Fairlead(mark) => *mark == claim.home,
        Holder::Retained { .. } if *holder != claim.home.retained() => claim.access >= Access::Granted,
        Holder::Retained { .. } | Holder::Nobody | Holder::Untagged(_) => claim.access >= Access::Basic,
        Holder::Vendor(_) => false,
    }
}
