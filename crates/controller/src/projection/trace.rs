//! What the inventory has under one of a Service's names.

use std::sync::Arc;

use fairlead_model::{BackendMode, Digest, InstanceId, Ownership, ServerKind, Spec};

use crate::clients::{InstanceRecord, ListenerRecord};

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
        let mode_for = |target: u16| {
            spec.listeners.iter().find_map(|port| match Some(target) {
                target if target == port.node_port => Some(BackendMode::Nodes),
                target => (target == port.target_port.parse().ok()).then_some(BackendMode::Pods),
            })
        };
        self.listeners().iter().find_map(|listener| match listener.backend_kind {
            Some(ServerKind::Node) => Some(BackendMode::Nodes),
            Some(ServerKind::Pod) => Some(BackendMode::Pods),
            Some(ServerKind::Address) | None => mode_for(listener.target?),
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
