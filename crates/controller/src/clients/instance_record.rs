//! What is remembered of an instance that has been read whole, so that a Service can be found on it with no call.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use fairlead_model::{
    BackendGroup, Digest, Exposure, InstanceId, Observed, OwnerTag, Ownership, Port, Resource, Reuse,
    SecurityGroupId, ServerKind, ServiceName, Tags,
};
use tokio::time::Instant;

pub struct InstanceRecord {
    pub id: InstanceId,
    pub ownership: Ownership,
    pub subject_in_name: Option<Digest>,
    /// The public addresses or, if there is none, the private ones.
    pub addresses: Vec<IpAddr>,
    pub hostname: Option<String>,
    pub exposure: Exposure,
    pub tags: Tags,
    /// False if it is in another network than the provider's.
    pub is_usable: bool,
    pub listeners: Vec<ListenerRecord>,
    /// The listeners and backend groups whose owner tag differs from the instance's.
    pub parts: BTreeSet<(OwnerTag, Resource)>,
    /// The subjects in the names of the backend groups that show no owner tag.
    pub named_groups: BTreeSet<Digest>,
    pub security_groups: BTreeSet<SecurityGroupId>,
    pub mentions: BTreeSet<ServiceName>,
    /// When the read began.
    pub read_at: Instant,
    /// When a pass or a sweep last confirmed the record.
    pub noted_at: Instant,
}

#[derive(Clone, Copy)]
pub struct ListenerRecord {
    pub port: Port,
    pub is_running: bool,
    pub owner_tag: Option<OwnerTag>,
    /// The subject of its owner tag or, where none shows, the subject in its name.
    pub subject: Option<Digest>,
    /// The same for its backend group. A user's listener may lead to a Service's group.
    pub group_subject: Option<Digest>,
    pub service_port: Option<u16>,
    /// The nodePort or the pods' port that it forwards to.
    pub target: Option<u16>,
    /// `None` if neither its backends nor the label of its backend group tell.
    pub backend_kind: Option<ServerKind>,
}

impl InstanceRecord {
    /// `None` if no instance was observed.
    pub fn new(
        cluster: Digest,
        observed: &Observed,
        has_a_separate_address: bool,
        read_at: Instant,
    ) -> Option<Self> {
        let instance = observed.instance.as_ref()?;
        let mut public = instance.public.clone();
        if has_a_separate_address {
            public.extend(observed.bound_addresses().map(|address| address.ip));
        }
        let groups: BTreeMap<_, _> = instance.groups.iter().map(|group| (&group.id, group)).collect();
        let listeners = instance.listeners.iter().map(|listener| {
            let (owner_tag, group) = (
                listener.ownership.owner_tag(),
                listener.group.as_ref().and_then(|id| groups.get(id).copied()),
            );
            let subject_of = |tag: Option<OwnerTag>, in_name| match tag {
                Some(tag) => (tag.cluster == cluster).then_some(tag.subject),
                None => in_name,
            };
            let group_subject = group.and_then(|it| subject_of(it.ownership.owner_tag(), it.subject_in_name));
            // A name does not tell the pool, and the owner tag of the listener's backend group does.
            let subject =
                subject_of(owner_tag, listener.subject_in_name.map(|named| group_subject.unwrap_or(named)));
            let (service_port, target) = (listener.service_port, listener.target(group));
            let backend_kind = group.and_then(BackendGroup::server_kind);
            ListenerRecord {
                port: listener.key(),
                is_running: listener.running,
                owner_tag,
                subject,
                group_subject,
                service_port,
                target,
                backend_kind,
            }
        });
        let parts =
            instance.tagged_parts().filter(|(tag, _)| tag.cluster == cluster && !instance.ownership.is(*tag));
        let untagged_groups = instance.groups.iter().filter(|group| group.ownership.cluster().is_none());
        let is_ours = instance.ownership.cluster().is_none_or(|it| it == cluster);
        Some(Self {
            id: instance.id.clone(),
            ownership: if is_ours { instance.ownership.clone() } else { Ownership::Nobody },
            subject_in_name: if instance.ownership.cluster().is_none() {
                instance.subject_in_name
            } else {
                None
            },
            addresses: if public.is_empty() { instance.private.clone() } else { public },
            hostname: instance.hostname.clone(),
            exposure: observed.exposure(has_a_separate_address),
            tags: instance.tags.clone(),
            is_usable: !matches!(instance.reuse, Reuse::Refused(_)),
            listeners: listeners.collect(),
            parts: parts.collect(),
            named_groups: untagged_groups.filter_map(|group| group.subject_in_name).collect(),
            security_groups: instance.security_groups.clone(),
            mentions: instance.mentions.clone(),
            read_at,
            noted_at: Instant::now(),
        })
    }

    /// The owner tags on the instance and on its parts.
    pub fn owner_tags(&self) -> BTreeSet<OwnerTag> {
        self.ownership.owner_tag().into_iter().chain(self.parts.iter().map(|(tag, _)| *tag)).collect()
    }

    /// The subjects in those owner tags, in a retained tag, and in the names of what shows no tag.
    pub fn subjects(&self) -> BTreeSet<Digest> {
        let of_listeners = self.listeners.iter().filter_map(|listener| listener.subject);
        let of_parts = self.parts.iter().map(|(tag, _)| tag.subject);
        self.ownership
            .subject()
            .into_iter()
            .chain(self.subject_in_name)
            .chain(of_listeners)
            .chain(of_parts)
            .chain(self.named_groups.iter().copied())
            .collect()
    }
}
