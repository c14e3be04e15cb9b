//! A cloud read can succeed and still omit a resource that exists. So a resource that we know of counts as
//! gone only when a second read, after the settle time, omits it too.

use std::{collections::BTreeSet, net::IpAddr};

use fairlead_model::{InstanceId, Observed, Resource};
use tokio::time::Instant;

use super::{observe::Observation, pass::Pass};
use crate::clients::InstanceRecord;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Known {
    Resource(Resource),
    /// An address that was published in a Service's status.
    PublishedAddresses(IpAddr),
}

pub struct Missing {
    things: BTreeSet<Known>,
    since: Instant,
}

impl Pass<'_> {
    /// When to read again, if this read omits a known resource and it is too early to believe that.
    /// `instances` are the known instances that the read did not find, or found without their owner tag.
    pub(super) fn second_look(
        &mut self,
        observation: &Observation,
        instances: &[InstanceId],
        began: Instant,
    ) -> Option<Instant> {
        let mut things: BTreeSet<_> =
            instances.iter().cloned().map(Resource::Instance).map(Known::Resource).collect();
        things.extend(self.missing_resources(observation).map(Known::Resource));
        things.extend(self.missing_addresses(&observation.observed).map(Known::PublishedAddresses));
        let earlier = self.memory.missing.take().filter(|earlier| things.is_subset(&earlier.things));
        if things.is_empty() {
            return None;
        }
        let since = earlier.map_or_else(Instant::now, |earlier| earlier.since);
        self.memory.missing = Some(Missing { things, since });
        let trusted_from = since + self.client.capabilities.settle_time;
        (began < trusted_from).then_some(trusted_from)
    }

    /// A missing listener or backend group counts only if its binding is leaving, since the teardown would
    /// leave it behind. For a binding that stays, creating it again is harmless and should not wait.
    fn missing_resources(&self, observation: &Observation) -> impl Iterator<Item = Resource> {
        let (tagged_resources, observed) = (&self.client.tagged_resources, &observation.observed);
        let mut known: BTreeSet<_> =
            observation.owners().flat_map(|owner| tagged_resources.separate_of(owner)).collect();
        for (_, seen) in observed.separate_resources() {
            known.remove(&seen);
        }
        known.retain(|it| !matches!(it, Resource::LooseGroup(id) if observed.group(id).is_some()));
        if let Some(instance) = &observed.instance {
            let is_leaving = |owner_tag| {
                self.bindings
                    .iter()
                    .any(|binding| binding.owner.owner_tag == owner_tag && !binding.life.goal().stays())
            };
            let seen: BTreeSet<_> = instance.tagged_parts().collect();
            let lost = tagged_resources
                .parts_on(&instance.id)
                .into_iter()
                .filter(|part| is_leaving(part.0) && !seen.contains(part));
            known.extend(lost.map(|(_, resource)| resource));
        }
        known.into_iter()
    }

    fn missing_addresses(&self, observed: &Observed) -> impl Iterator<Item = IpAddr> {
        let instance = observed.instance.as_ref().filter(|_| self.client.capabilities.separate_address);
        let shown = self.bindings.iter().flat_map(|binding| binding.history.addresses.iter().copied());
        shown.filter(move |ip| {
            instance.is_some_and(|instance| !instance.private.contains(ip))
                && !observed.addresses.iter().any(|address| address.ip == *ip)
        })
    }

    /// Records the tagged resources that were seen, for recovery, for the provider's orphan report and for the next read.
    pub(super) fn note_tagged_resources(&self, observation: &Observation) {
        let tagged_resources = &self.client.tagged_resources;
        // A binding's regional groups are read with every instance.
        let has_regional_groups = self.client.capabilities.layout.regional_groups;
        let of_groups = self.bindings.iter().map(|it| it.owner.owner_tag).filter(|_| has_regional_groups);
        for owner in observation.owners().chain(of_groups) {
            self.controller.clients.note_separate(
                self.name(),
                owner,
                &observation.scope.earlier_owners,
                &observation.observed,
            );
        }
        let (cluster, is_separate) =
            (self.controller.cluster.identity().digest, self.client.capabilities.separate_address);
        let Some(record) =
            InstanceRecord::new(cluster, &observation.observed, is_separate, observation.began)
        else {
            return;
        };
        let changed = tagged_resources.note_instance(record);
        if changed.iter().any(|owner_tag| {
            self.bindings
                .iter()
                .all(|binding| ![binding.owner.owner_tag, binding.instance_tag].contains(owner_tag))
        }) {
            self.controller.clients.want_check(self.name());
            self.controller.clients.announce_inventory(self.name());
        }
    }
}
