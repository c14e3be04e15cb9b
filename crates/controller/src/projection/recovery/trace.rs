//! What the inventory has under one of a Service's names.

use std::{collections::BTreeSet, sync::Arc};

use fairlead_model::{BackendMode, Digest, InstanceId, OwnerTag, Ownership, ServerKind, Spec};
use kube::ResourceExt;

use crate::{
    clients::{CloudClient, InstanceRecord, ListenerRecord},
    projection::Surroundings,
};

/// Whose a trace is, from the weakest claim to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    /// A Service of this name retained it.
    Retained,
    /// It bears no owner tag, and has the Service in its name.
    Released,
    /// An earlier Service of this name has it.
    Earlier,
    Own,
}

/// All that bears one subject on one instance or, if no instance has any, apart from instances.
#[derive(Clone)]
pub struct Trace {
    pub subject: Digest,
    pub holder: Holder,
    /// The hash of an earlier Service's UID. A take-over that was cut short leaves both owners' tags.
    pub earlier_owner: Option<Digest>,
    /// The providers that see it. Several may share an account.
    pub providers: Vec<String>,
    pub instance: Option<Arc<InstanceRecord>>,
}

impl Trace {
    pub fn instance_id(&self) -> Option<&InstanceId> {
        self.instance.as_ref().map(|record| &record.id)
    }

    /// Whether the instance was made for the Service alone.
    pub fn is_of_a_whole_instance(&self) -> bool {
        let subject_of = |record: &InstanceRecord| {
            record.ownership.owner_tag().map(|it| it.subject).or(record.subject_in_name)
        };
        self.instance.as_deref().and_then(subject_of) == Some(self.subject)
    }

    pub fn listeners(&self) -> Vec<ListenerRecord> {
        let all = self.instance.iter().flat_map(|record| &record.listeners);
        let is_whole = self.is_of_a_whole_instance();
        all.filter(|it| it.subject == Some(self.subject) || (is_whole && it.owner_tag.is_none()))
            .copied()
            .collect()
    }

    /// Whether its listeners lead to nodes or to pods, if their backends tell. `spec` has the Service's ports.
    pub fn backend_mode(&self, spec: &Spec) -> Option<BackendMode> {
        let is_a_pods_port = |port| spec.listeners.iter().any(|it| it.target_port.parse().ok() == Some(port));
        self.listeners().iter().find_map(|listener| match listener.backend_kind {
            Some(ServerKind::Node) => Some(BackendMode::Nodes),
            Some(ServerKind::Pod) => Some(BackendMode::Pods),
            Some(ServerKind::Address) | None => is_a_pods_port(listener.target?).then_some(BackendMode::Pods),
        })
    }

    /// Whether it is listeners or backend groups that have the Service in their name and show no tag. They were
    /// released, or else the cloud hides the tags of parts.
    pub fn may_have_hidden_tags(&self) -> bool {
        self.holder == Holder::Released
            && !self.is_of_a_whole_instance()
            && self.instance.as_ref().is_some_and(|it| !matches!(it.ownership, Ownership::Vendor(_)))
    }

    pub fn is_on_a_tagged_instance(&self) -> bool {
        self.instance.as_ref().is_some_and(|record| record.ownership.owner_tag().is_some())
    }

    /// The same trace, as that of an earlier Service whose UID is unknown.
    pub fn into_a_namesakes(self) -> Self {
        Self { holder: Holder::Earlier, earlier_owner: Some(Digest::MIN), ..self }
    }

    pub fn may_have_clients(&self) -> bool {
        !self.listeners().is_empty() || self.is_behind_a_users_listener()
    }

    /// Whether a listener that is no Service's leads to one of the Service's backend groups.
    pub fn is_behind_a_users_listener(&self) -> bool {
        let mut listeners = self.instance.iter().flat_map(|record| &record.listeners);
        listeners.any(|it| it.subject.is_none() && it.group_subject == Some(self.subject))
    }
}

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
        if !tags.is_empty() && traces.iter().all(|trace| trace.holder < apart.holder) {
            // A security group is made before any listener, and is then all that a guest has on its instance.
            let mut inventories = self.clients.iter().map(|(_, client)| &client.tagged_resources);
            let guarded = inventories.find_map(|it| tags.iter().find_map(|tag| it.instance_guarded_by(*tag)));
            let instance = guarded.filter(|record| !record.subjects().contains(&subject));
            traces.push(Trace { instance, ..apart });
        }
        traces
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
