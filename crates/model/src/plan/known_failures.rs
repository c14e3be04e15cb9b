//! What the cloud has refused, so that plans go around it until it is time to try again.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Backend, Capabilities, Change, CloudError, Fault, GroupId, Listener, NewBackendGroup, Observed, OwnerTag,
    Port, Problem, Quota, Quotas, Reason, SecurityGroupChange, Step,
};

#[derive(Clone, Debug, Default)]
pub struct KnownFailures {
    refused_steps: Vec<(Step, Problem)>,
    /// Backends of a refused batch. They are added one by one to find the bad ones.
    pub(super) suspects: BTreeSet<Backend>,
    pub(super) refused_backends: BTreeMap<Backend, Problem>,
    /// How many backends the instance had when it was found full.
    pub(super) capacity: Option<(usize, Problem)>,
    /// How many listeners the instance had when it was found to take no more.
    pub(super) listener_capacity: Option<(usize, Problem)>,
    rule_quota: Option<RuleQuota>,
    /// Regional groups that a listener could not use, since they had too many backends for its instance.
    pub(super) overfull_groups: BTreeSet<GroupId>,
    /// That was so before the last retry began.
    pub(super) was_out_of_listeners: bool,
    replacements: BTreeMap<(OwnerTag, Port), Replacement>,
}

/// What refusals have shown of the quota of entries in an ACL, or of rules in a security group.
#[derive(Clone, Debug)]
struct RuleQuota {
    /// It is no higher than this.
    at_most: usize,
    /// How many to add at once. Each refusal halves it, so that few calls find the quota.
    batch: usize,
    evidence: String,
}

/// What a refused step has done to the cloud.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    ChangedNothing,
    /// A step of several calls, or a batch, may be half done.
    MayHaveChangedSomething,
}

/// A listener that was deleted for a successor, which has not been made.
#[derive(Clone, Debug)]
struct Replacement {
    old: Listener,
    successor: Listener,
    refusal: Option<Problem>,
}

impl Replacement {
    /// Whether `listener` is the successor that was tried. Its backend group and ACL are not compared: they
    /// follow the Service in any case, and a change in them is no reason to try again.
    fn is_by(&self, listener: &Listener) -> bool {
        let successor = &self.successor;
        (successor.protocol, successor.redirect_to, &successor.options)
            == (listener.protocol, listener.redirect_to, &listener.options)
    }
}

impl KnownFailures {
    /// Lets later plans try again what was refused. The exception is a listener's successor: each attempt closes
    /// its port for a moment, so it waits until the Service is edited.
    pub fn retry(&mut self) {
        let replacements = std::mem::take(&mut self.replacements);
        *self = Self { replacements, was_out_of_listeners: self.is_out_of_listeners(), ..Self::default() };
    }

    /// An earlier process was refused at a quota. If that was of listeners, this one tries again as that would have.
    pub fn resume_at_a_quota(&mut self) {
        self.was_out_of_listeners = true;
    }

    /// The owner's Service was edited, so its successors may be tried again.
    pub fn note_edit(&mut self, owner: OwnerTag) {
        for (_, replacement) in self.replacements.iter_mut().filter(|((owner_tag, _), _)| *owner_tag == owner)
        {
            replacement.refusal = None;
        }
    }

    /// To be called before a step is sent, since it may take effect and yet get no reply.
    pub fn begin(&mut self, step: &Step) {
        let Change::DeleteListener { listener, successor } = &step.change else { return };
        let key = (step.by.owner_tag, listener.key());
        if let Some(successor) = successor.as_deref().cloned() {
            self.replacements.insert(key, Replacement { old: listener.clone(), successor, refusal: None });
        } else {
            self.replacements.remove(&key);
        }
    }

    /// To be called when a step has succeeded.
    pub fn succeed(&mut self, step: &Step) {
        let Change::CreateListener { listener, .. } = &step.change else { return };
        let key = (step.by.owner_tag, listener.key());
        if self.replacements.get(&key).is_some_and(|replacement| replacement.is_by(listener)) {
            self.replacements.remove(&key);
        }
    }

    /// The listener that the port had before we deleted it for a successor.
    pub(super) fn replaced(&self, owner: OwnerTag, port: Port) -> Option<&Listener> {
        self.replacements.get(&(owner, port)).map(|replacement| &replacement.old)
    }

    pub(super) fn refusal_of_successor(&self, owner: OwnerTag, successor: &Listener) -> Option<&Problem> {
        let replacement =
            self.replacements.get(&(owner, successor.key())).filter(|it| it.is_by(successor))?;
        replacement.refusal.as_ref()
    }

    /// The quota of listeners or of backends that the cloud has shown, if that is the cause of `problem`.
    pub fn quotas_behind(&self, problem: &Problem) -> Quotas {
        let most = |capacity: &Option<(usize, Problem)>| {
            let (most, refusal) = capacity.as_ref()?;
            problem.message.starts_with(&refusal.message).then_some(*most)
        };
        Quotas {
            listeners: most(&self.listener_capacity),
            backends: most(&self.capacity),
            ..Quotas::default()
        }
    }

    /// The most entries or rules there may be, and the most to add in one step, given what is documented.
    pub(super) fn rule_limits(&self, documented: usize, batch: usize) -> (usize, usize) {
        self.rule_quota
            .as_ref()
            .map_or((documented, batch), |it| (documented.min(it.at_most), batch.min(it.batch)))
    }

    pub(super) fn has_met_the_rule_quota(&self) -> bool {
        self.rule_quota.is_some()
    }

    pub(super) fn full_rule_quota(&self, capabilities: &Capabilities) -> Problem {
        let documented = || format!("a security group holds {} rules", capabilities.security_group_rules);
        let evidence = self.rule_quota.as_ref().map_or_else(documented, |it| it.evidence.clone());
        capabilities.over_quota(Quota::SourceRanges, &evidence)
    }

    pub fn is_out_of_listeners(&self) -> bool {
        self.listener_capacity.is_some()
    }

    /// Apart from a used-up quota of listeners.
    pub fn is_empty(&self) -> bool {
        self.refused_steps.is_empty()
            && self.refused_backends.is_empty()
            && self.capacity.is_none()
            && self.rule_quota.is_none()
    }

    /// Notes a definite refusal.
    pub fn learn(
        &mut self,
        capabilities: &Capabilities,
        step: &Step,
        error: &CloudError,
        observed: &Observed,
    ) -> Refusal {
        let mut problem = capabilities.explain(error);
        if let Change::CreateListener { listener, .. } | Change::UpdateListener { listener, .. } =
            &step.change
            && error.fault == Fault::Quota(Quota::BackendsPerInstance)
            && listener.group.clone().is_some_and(|group| self.overfull_groups.insert(group))
        {
            return Refusal::ChangedNothing;
        }
        if let (Fault::Quota(_), Some((present, added))) =
            (error.fault, rules_added_by(&step.change, observed))
        {
            let (at_most, batch) = ((present + added).saturating_sub(1), (added / 2).max(1));
            self.rule_quota = Some(RuleQuota { at_most, batch, evidence: error.to_string() });
            return Refusal::ChangedNothing;
        }
        match &step.change {
            Change::CreateListener { .. } if error.fault == Fault::Quota(Quota::ListenersPerInstance) => {
                let problem = capabilities.explain_refusal(&step.change, error);
                self.listener_capacity = observed.instance.as_ref().map(|it| (it.listeners.len(), problem));
                // Other quotas tend to end at the same port, such as that of groups for one server. With no
                // listener, those backends are not needed.
                self.refused_backends.clear();
                return Refusal::ChangedNothing;
            }
            Change::AddBackends { backends, .. } if backends.len() == 1 => {
                if error.fault == Fault::Quota(Quota::BackendsPerInstance) {
                    self.capacity =
                        observed.instance.as_ref().map(|instance| (instance.backend_count(), problem));
                    return Refusal::ChangedNothing;
                }
                if problem.reason == Reason::CloudRefused {
                    problem.reason = Reason::BackendsRefused;
                }
                self.refused_backends
                    .extend(backends.keys().map(|backend| (backend.clone(), problem.clone())));
                return Refusal::ChangedNothing;
            }
            Change::AddBackends { backends, .. } | Change::CreateGroup(NewBackendGroup { backends, .. })
                if !backends.is_empty() =>
            {
                self.suspects.extend(backends.keys().cloned());
            }
            change => {
                let problem = capabilities.explain_refusal(change, error);
                if let Change::CreateListener { listener, .. } = change
                    && let Some(replacement) = self.replacements.get_mut(&(step.by.owner_tag, listener.key()))
                    && replacement.is_by(listener)
                {
                    let message =
                        format!("{}; {} stays until the Service is edited", problem.message, replacement.old);
                    replacement.refusal = Some(problem.reason.because(message));
                }
                self.refused_steps.push((step.clone(), problem));
                // One read of the whole instance for each refused port would be many calls for nothing.
                if let Change::CreateListener { listener, .. } = change
                    && !self.replacements.contains_key(&(step.by.owner_tag, listener.key()))
                {
                    return Refusal::ChangedNothing;
                }
            }
        }
        Refusal::MayHaveChangedSomething
    }

    pub(super) fn refuses_listener(&self, owner: OwnerTag, port: Port) -> bool {
        self.refused_steps.iter().any(|(step, _)| {
            step.by.owner_tag == owner
                && matches!(&step.change, Change::CreateListener { listener, .. } if listener.key() == port)
        })
    }

    pub(super) fn refusal(&self, step: &Step) -> Option<&Problem> {
        self.refused_steps.iter().find(|(refused, _)| refused == step).map(|(_, problem)| problem)
    }
}

/// For a step that adds to an ACL or a security group: how many entries that has, and how many the step adds.
fn rules_added_by(change: &Change, observed: &Observed) -> Option<(usize, usize)> {
    match change {
        Change::AddRanges { acl, ranges } => {
            Some((observed.acls.iter().find(|it| it.id == *acl)?.ranges.len(), ranges.len()))
        }
        Change::SecurityGroup(SecurityGroupChange::AddRules { id, rules }) => {
            Some((observed.security_group(id)?.rules.len(), rules.len()))
        }
        _ => None,
    }
}
