//! Turns the records of all providers' inventories into traces.

use std::{collections::BTreeSet, sync::Arc};

use fairlead_model::{Digest, InstanceId, OwnerTag, Ownership};
use kube::ResourceExt;

use crate::{
    clients::{CloudClient, InstanceRecord},
    projection::{
        surroundings::Surroundings,
        trace::{Holder, Trace},
    },
};

/// The inventories of all providers, as one Service sees them.
pub struct Inventories {
    cluster: Digest,
    /// The hash of the Service's UID.
    pub owner: Digest,
    clients: Vec<(String, Arc<CloudClient>)>,
}

impl Inventories {
    pub fn new(around: &Surroundings, service_uid: &str) -> Self {
        let client_of = |name: String| Some((name.clone(), around.clients.as_ref()?.last_client(&name)?));
        let clients = around.providers.iter().filter_map(|provider| client_of(provider.name_any())).collect();
        Self { cluster: around.cluster, owner: Digest::of(&[service_uid]), clients }
    }

    /// The subjects in all owner tags of the Service with this hash of a UID.
    pub fn subjects_of(&self, owner: Digest) -> BTreeSet<Digest> {
        self.clients.iter().flat_map(|(_, client)| client.tagged_resources.subjects_of(owner)).collect()
    }

    pub fn traces(&self, subject: Digest) -> Vec<Trace> {
        let mut traces: Vec<_> = self
            .instances_with(subject)
            .into_iter()
            .filter_map(|(record, providers)| {
                let mut trace = self.trace(subject, &record.owner_tags(), providers);
                if trace.holder == Holder::Released
                    && matches!(record.ownership, Ownership::Retained { subject: its, .. } if its == subject)
                {
                    trace.holder = Holder::Retained;
                }
                record.subjects().contains(&subject).then_some(Trace { instance: Some(record), ..trace })
            })
            .collect();
        let (mut tags, mut providers) = (BTreeSet::new(), Vec::new());
        for (name, client) in &self.clients {
            let separate = client.tagged_resources.separate_tags(self.cluster, subject);
            providers.extend((!separate.is_empty()).then(|| name.clone()));
            tags.extend(separate);
        }
        let apart = self.trace(subject, &tags, providers);
        if let [only] = &mut traces[..]
            && (only.holder, apart.holder) == (Holder::Earlier, Holder::Own)
        {
            // A take-over retags the ACLs first, and may have been cut short before it reached the instance.
            only.holder = Holder::Own;
        } else if !tags.is_empty() && traces.iter().all(|trace| trace.holder < apart.holder) {
            // A security group is made before any listener, and is then all that a guest has on its instance.
            let mut inventories = self.clients.iter().map(|(_, client)| &client.tagged_resources);
            let guarded = inventories.find_map(|it| tags.iter().find_map(|tag| it.instance_guarded_by(*tag)));
            let instance = guarded.filter(|record| !record.subjects().contains(&subject));
            traces.push(Trace { instance, ..apart });
        }
        traces
    }

    /// An earlier Service's ACL that only its name leads to.
    pub fn named_acl(&self, subject: Digest) -> Option<Trace> {
        self.clients.iter().find_map(|(name, client)| {
            let tags = client.tagged_resources.named_acls(subject).into_iter().collect();
            Some(self.trace(subject, &tags, vec![name.clone()])).filter(|it| it.holder == Holder::Earlier)
        })
    }

    /// The instances that have the subject anywhere, each with the providers that see it. Of several providers'
    /// records of one instance, the newest counts.
    pub fn instances_with(&self, subject: Digest) -> Vec<(Arc<InstanceRecord>, Vec<String>)> {
        let found = self.clients.iter().flat_map(|(_, client)| {
            let records = client.tagged_resources.instances_with(subject).into_iter();
            records.map(|record| (client.capabilities.name, record.id.clone()))
        });
        let newest = |(product, id): (&str, InstanceId)| {
            let clients = self.clients.iter().filter(|(_, client)| client.capabilities.name == product);
            let records = clients
                .filter_map(|(name, client)| Some((client.tagged_resources.instance(&id)?, name.clone())));
            let (records, providers): (Vec<_>, Vec<_>) = records.unzip();
            Some((records.into_iter().max_by_key(|record| record.noted_at)?, providers))
        };
        found.collect::<BTreeSet<_>>().into_iter().filter_map(newest).collect()
    }

    pub fn instance(&self, provider: &str, id: &InstanceId) -> Option<Arc<InstanceRecord>> {
        let (_, client) = self.clients.iter().find(|(name, _)| name == provider)?;
        client.tagged_resources.instance(id)
    }

    /// Whether the provider could serve a Service on the instance, which is so if it is in the provider's network.
    pub fn is_usable(&self, provider: &str, id: &InstanceId) -> bool {
        self.instance(provider, id).is_some_and(|record| record.is_usable)
    }

    fn trace(&self, subject: Digest, tags: &BTreeSet<OwnerTag>, providers: Vec<String>) -> Trace {
        let mut owners = tags.iter().filter(|tag| tag.subject == subject).map(|tag| tag.owner);
        let earlier_owner = owners.clone().find(|owner| *owner != self.owner);
        let holder = match earlier_owner {
            _ if owners.any(|owner| owner == self.owner) => Holder::Own,
            Some(_) => Holder::Earlier,
            None => Holder::Released,
        };
        Trace { subject, holder, earlier_owner, providers, instance: None }
    }
}
