//! What the cloud has refused, so that plans go around it until it is time to try again.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Change, CloudError, Dialect, Fault, Listener, Mark, Member, NewGroup, Observed, Port, Problem, Quota,
    Reason, Step,
};

#[derive(Clone, Debug, Default)]
pub struct Setbacks {
    refused_steps: Vec<(Step, Problem)>,
    /// Members of a refused batch. They are added one by one to find the bad ones.
    pub(super) suspects: BTreeSet<Member>,
    pub(super) refused_members: BTreeMap<Member, Problem>,
    /// How many members the instance had when it was found full.
    pub(super) capacity: Option<(usize, Problem)>,
    replacements: BTreeMap<(Mark, Port), Replacement>,
}

/// A listener that was deleted for a successor, which has not been made.
#[derive(Clone, Debug)]
struct Replacement {
    old: Listener,
    successor: Listener,
    refusal: Option<(Fault, Problem)>,
}

impl Replacement {
    /// The group and the ACL follow the Service in any case, so they do not make it another attempt.
    fn is_by(&self, listener: &Listener) -> bool {
        let successor = &self.successor;
        (successor.protocol, successor.redirect_to, &successor.options)
            == (listener.protocol, listener.redirect_to, &listener.options)
    }
}

impl Setbacks {
    /// Lets later plans try again what was refused. Trying a successor closes its port for a moment, so one
    /// that was refused for what it is waits for an edit.
    pub fn retry(&mut self) {
        let mut replacements = std::mem::take(&mut self.replacements);
        for replacement in replacements.values_mut() {
            replacement.refusal.take_if(|(fault, _)| *fault != Fault::Refused);
        }
        *self = Self { replacements, ..Self::default() };
    }

    /// The owner's Service was edited, so its successors may be tried again.
    pub fn note_edit(&mut self, owner: Mark) {
        for (_, replacement) in self.replacements.iter_mut().filter(|((mark, _), _)| *mark == owner) {
            replacement.refusal = None;
        }
    }

    /// To be called before a step is sent, since it may take effect and yet get no reply.
    pub fn begin(&mut self, step: &Step) {
        let Change::DeleteListener { listener, successor } = &step.change else { return };
        let key = (step.by.mark, listener.key());
        if let Some(successor) = successor.as_deref().cloned() {
            self.replacements.insert(key, Replacement { old: listener.clone(), successor, refusal: None });
        } else {
            self.replacements.remove(&key);
        }
    }

    /// To be called when a step has succeeded.
    pub fn succeed(&mut self, step: &Step) {
        let Change::CreateListener { listener, .. } = &step.change else { return };
        let key = (step.by.mark, listener.key());
        if self.replacements.get(&key).is_some_and(|replacement| replacement.is_by(listener)) {
            self.replacements.remove(&key);
        }
    }

    /// The listener that the port had before we deleted it for a successor.
    pub(super) fn replaced(&self, owner: Mark, port: Port) -> Option<&Listener> {
        self.replacements.get(&(owner, port)).map(|replacement| &replacement.old)
    }

    pub(super) fn refusal_of_successor(&self, owner: Mark, successor: &Listener) -> Option<&Problem> {
        let replacement =
            self.replacements.get(&(owner, successor.key())).filter(|it| it.is_by(successor))?;
        replacement.refusal.as_ref().map(|(_, problem)| problem)
    }

    pub fn is_empty(&self) -> bool {
        self.refused_steps.is_empty() && self.refused_members.is_empty() && self.capacity.is_none()
    }

    /// Notes a definite refusal, and says whether `observed` still holds: a batch may be half done.
    pub fn learn(&mut self, dialect: &Dialect, step: &Step, error: &CloudError, observed: &Observed) -> bool {
        let mut problem = dialect.explain(error);
        match &step.change {
            Change::AddMembers { members, .. } if members.len() == 1 => {
                if error.fault == Fault::Quota(Quota::BackendsPerInstance) {
                    self.capacity =
                        observed.instance.as_ref().map(|instance| (instance.member_count(), problem));
                    return true;
                }
                if problem.reason == Reason::CloudRefused {
                    problem.reason = Reason::BackendsRefused;
                }
                self.refused_members.extend(members.keys().map(|member| (member.clone(), problem.clone())));
                return true;
            }
            Change::AddMembers { members, .. } | Change::CreateGroup(NewGroup { members, .. })
                if !members.is_empty() =>
            {
                self.suspects.extend(members.keys().cloned());
            }
            change => {
                let problem = dialect.explain_refusal(change, error);
                if let Change::CreateListener { listener, .. } = change
                    && let Some(replacement) = self.replacements.get_mut(&(step.by.mark, listener.key()))
                    && replacement.is_by(listener)
                {
                    let message =
                        format!("{}; {} stays until the Service is edited", problem.message, replacement.old);
                    replacement.refusal = Some((error.fault, problem.reason.because(message)));
                }
                self.refused_steps.push((step.clone(), problem));
            }
        }
        false
    }

    pub(super) fn refuses_listener(&self, owner: Mark, port: Port) -> bool {
        self.refused_steps.iter().any(|(step, _)| {
            step.by.mark == owner
                && matches!(&step.change, Change::CreateListener { listener, .. } if listener.key() == port)
        })
    }

    pub(super) fn refusal(&self, step: &Step) -> Option<&Problem> {
        self.refused_steps.iter().find(|(refused, _)| refused == step).map(|(_, problem)| problem)
    }
}
