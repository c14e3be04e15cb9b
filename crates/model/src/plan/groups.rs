//! Which backend group stands behind each port.

use std::collections::BTreeSet;

use super::Planner;
use crate::{
    Access, BackendMode, Change, Claim, Group, GroupId, GroupLabel, Holder, Layout, Listener, ListenerIntent,
    NewGroup, Reason, ServerKind, Transport,
};

/// The port that a listener's backends are on, as the Service states it.
fn target(claim: &Claim, listener: &ListenerIntent) -> String {
    match claim.intent.backends.mode {
        BackendMode::Nodes => listener.node_port.unwrap_or_default().to_string(),
        BackendMode::Pods => listener.target_port.clone(),
    }
}

/// Ports with one target share a group, unless their pods answer on different ports. That happens where a
/// person writes the EndpointSlices, which need not agree with `targetPort`.
fn shared_label(claim: &Claim, listener: &ListenerIntent) -> GroupLabel {
    let pod_ports = |listener: &ListenerIntent| -> BTreeSet<u16> {
        let members =
            claim.backends.get(&listener.key()).into_iter().flat_map(|wanted| wanted.members.keys());
        members
            .filter(|member| member.server.kind == ServerKind::Pod)
            .filter_map(|member| member.port)
            .collect()
    };
    let stated = target(claim, listener);
    let mut sharers = claim
        .intent
        .listeners
        .iter()
        .filter(|other| other.key() != listener.key() && target(claim, other) == stated);
    let disagree = sharers.any(|other| {
        let theirs = pod_ports(other);
        !theirs.is_empty() && theirs != pod_ports(listener)
    });
    if disagree
        && let Some(actual) = pod_ports(listener).first()
        && actual.to_string() != stated
    {
        return format!("{stated}-{actual}").into();
    }
    stated.into()
}

impl Planner<'_> {
    fn label(&self, claim: &Claim, listener: &ListenerIntent) -> GroupLabel {
        if self.dialect.layout == Layout::GroupPerTarget {
            return shared_label(claim, listener);
        }
        let port = listener.key();
        let transport = if port.transport == Transport::Udp { "udp" } else { "tcp" };
        match claim.intent.backends.mode {
            BackendMode::Nodes => {
                format!("{transport}-{}-nodes-{}", port.number, target(claim, listener)).into()
            }
            // Pod members carry their port, so the group outlives a change of it.
            BackendMode::Pods => format!("{transport}-{}-pods", port.number).into(),
        }
    }

    /// The same for those of a claim's ports that share a group.
    pub(super) fn group_key(
        &self,
        claim: &Claim,
        listener: &ListenerIntent,
    ) -> (Option<GroupId>, GroupLabel) {
        (listener.join_group.clone(), self.label(claim, listener))
    }

    /// The group that the port's members are in, or are moving to.
    pub(super) fn current_group(&self, claim: &Claim, listener: &ListenerIntent) -> Option<&Group> {
        let instance = self.instance();
        if let Some(id) = self.groups.get(&(claim.who.mark, listener.key())).or(listener.join_group.as_ref())
        {
            return instance.group(id);
        }
        let label = self.label(claim, listener);
        let labelled =
            instance.groups.iter().find(|group| group.holder.is(claim.who.mark) && group.label == label);
        labelled.or_else(|| instance.group(&self.group_in_use(claim, listener)?))
    }

    /// The group that the port's listener is to use, with its members up to date.
    pub(super) fn ensure_group(&mut self, claim: &Claim, listener: &ListenerIntent) -> Option<GroupId> {
        let id = match (&listener.join_group, self.dialect.layout) {
            (Some(id), _) => self.joined_group(claim, id)?,
            (None, Layout::OneList) => self.instance().groups.first()?.id.clone(),
            (None, _) => self.own_group(claim, listener).or_else(|| self.create_group(claim, listener))?,
        };
        self.fill(claim, listener, &id);
        Some(id)
    }

    fn fill(&mut self, claim: &Claim, listener: &ListenerIntent, id: &GroupId) {
        // A single list is filled for all by the first claim that may take steps.
        let fills_for_all = |mark| {
            self.dialect.layout == Layout::OneList
                && self.desired.claims.iter().any(|other| other.who.mark == mark && !other.held)
        };
        let filled = self
            .groups
            .iter()
            .any(|((mark, _), group)| group == id && (*mark == claim.who.mark || fills_for_all(*mark)));
        self.groups.insert((claim.who.mark, listener.key()), id.clone());
        if let Some(wanted) = claim.backends.get(&listener.key()).filter(|_| !filled) {
            // Of the ports that share a group, the EndpointSlices may not have the newest yet.
            let (mut wanted, key) = (wanted.clone(), self.group_key(claim, listener));
            let shares = |other: &&ListenerIntent| self.group_key(claim, other) == key;
            let sharers = claim.intent.listeners.iter().filter(|other| other.key() != listener.key());
            for other in sharers.filter(shares).filter_map(|other| claim.backends.get(&other.key())) {
                wanted.members.extend(other.members.clone());
            }
            self.sync_members(claim, listener, id, &wanted);
        }
    }

    /// As `ensure_group`, for a claim that is refused: only a port that it already has gets a group.
    pub(super) fn maintain_group(
        &mut self,
        claim: &Claim,
        listener: &ListenerIntent,
        serving: &[&Claim],
    ) -> Option<GroupId> {
        let is_open = self.own_listener(claim, listener.key()).is_some();
        let id = match (&listener.join_group, self.dialect.layout) {
            (Some(id), _) => {
                self.instance().group(id).filter(|group| group.has_members_of(claim.who.mark))?.id.clone()
            }
            // The single list is for the claims that are served, if there are any.
            (None, Layout::OneList) if !serving.is_empty() => {
                return Some(self.instance().groups.first()?.id.clone());
            }
            (None, Layout::OneList) if is_open || self.owns_instance(claim) => {
                self.instance().groups.first()?.id.clone()
            }
            (None, Layout::OneList) => return None,
            (None, _) => match self.own_group(claim, listener).or_else(|| self.group_in_use(claim, listener))
            {
                Some(id) => id,
                None if is_open => self.create_group(claim, listener)?,
                None => return None,
            },
        };
        self.fill(claim, listener, &id);
        Some(id)
    }

    fn joined_group(&mut self, claim: &Claim, id: &GroupId) -> Option<GroupId> {
        let has_joined = self.instance().group(id).is_some_and(|group| group.has_members_of(claim.who.mark));
        let problem = match self.instance().group(id) {
            _ if claim.access < Access::Granted => Reason::NotPermitted
                .because(format!("joining group {id} needs a grant in the provider's reuse list")),
            None => Reason::ReuseRefused.because(format!("the instance has no group {id}")),
            Some(group) if group.holder != Holder::Nobody => {
                Reason::ReuseRefused.because(format!("group {id} cannot be joined: a controller holds it"))
            }
            Some(_) => return Some(id.clone()),
        };
        self.report(claim, problem);
        // Its members there still get traffic, so they must go on following its pods and nodes.
        has_joined.then(|| id.clone())
    }

    fn group_in_use(&self, claim: &Claim, listener: &ListenerIntent) -> Option<GroupId> {
        let group = self.instance().group(self.instance().listener(listener.key())?.group.as_ref()?)?;
        let same_kind = self.dialect.layout == Layout::GroupPerTarget
            || group.label == self.label(claim, listener)
            || self.reaches_node_port(claim, listener);
        (group.holder.is(claim.who.mark) && same_kind).then(|| group.id.clone())
    }

    /// Such a listener can keep any group of nodes, even an adopted one that is labelled for another port.
    fn reaches_node_port(&self, claim: &Claim, wanted: &ListenerIntent) -> bool {
        let actual = self.instance().listener(wanted.key()).and_then(|listener| listener.backend_port);
        actual.is_some() && actual == self.backend_port(claim, wanted)
    }

    fn own_group(&mut self, claim: &Claim, listener: &ListenerIntent) -> Option<GroupId> {
        // We cannot repoint a user's listener, so the group that it uses follows the Service.
        let stays = !self.manages(claim, listener) || self.reaches_node_port(claim, listener);
        if let Some(id) = self.group_in_use(claim, listener).filter(|_| stays) {
            return Some(id);
        }
        let (label, instance) = (self.label(claim, listener), self.instance());
        let ours = |group: &&Group| group.holder.is(claim.who.mark) || self.inherits(claim, &group.holder);
        let candidates = instance.groups.iter().filter(|group| group.label == label).filter(ours);
        let group = candidates.min_by_key(|group| (!instance.uses(&group.id), &group.id))?;
        let (id, holder) = (group.id.clone(), group.holder.clone());
        (holder.is(claim.who.mark) || self.adopt_group(claim, &id, &holder, label)).then_some(id)
    }

    fn adopt_group(&mut self, claim: &Claim, id: &GroupId, from: &Holder, label: GroupLabel) -> bool {
        self.mark_adoption(claim, from);
        self.take(
            claim,
            Change::MarkGroup { group: id.clone(), holder: Holder::Fairlead(claim.who.mark), label },
        )
    }

    /// An unmarked group comes along with its listener, unless other listeners use it too.
    pub(super) fn adopt_group_of(&mut self, claim: &Claim, wanted: &ListenerIntent, listener: &Listener) {
        let instance = self.instance();
        let Some(group) = listener.group.as_ref().and_then(|id| instance.group(id)) else { return };
        let mut users = instance.listeners.iter().filter(|other| other.group == listener.group);
        let alone = users.all(|other| claim.intent.listener(other.key()).is_some());
        if group.holder == Holder::Nobody
            && alone
            && wanted.join_group.is_none()
            && self.dialect.layout != Layout::OneList
        {
            self.adopt_group(claim, &group.id.clone(), &Holder::Nobody, self.label(claim, wanted));
        }
    }

    fn create_group(&mut self, claim: &Claim, listener: &ListenerIntent) -> Option<GroupId> {
        let wanted =
            claim.backends.get(&listener.key()).map(|wanted| self.missing(claim, &Group::default(), wanted));
        let trusted =
            wanted.into_iter().flatten().filter(|(member, _)| !self.setbacks.suspects.contains(member));
        let most = self.dialect.batch.min(self.room()).min(self.rest_of_share(claim, listener));
        let members = trusted.take(most).collect();
        let (label, mode) = (self.label(claim, listener), claim.intent.backends.mode);
        self.take(
            claim,
            Change::CreateGroup(NewGroup { label, mode, members, tags: self.desired.tags.clone() }),
        );
        self.own_group(claim, listener)
    }

    /// Clears the claim out of every group that none of its ports has.
    pub(super) fn drop_groups(&mut self, claim: &Claim) {
        let mark = claim.who.mark;
        let chosen =
            |id: &GroupId| self.groups.iter().any(|((owner, _), group)| *owner == mark && group == id);
        let leftovers: Vec<_> =
            self.instance().groups.iter().map(|group| group.id.clone()).filter(|id| !chosen(id)).collect();
        for id in leftovers {
            let instance = self.instance();
            let Some(group) = instance.group(&id) else { continue };
            let mut users = instance.listeners.iter().filter(|listener| listener.group.as_ref() == Some(&id));
            let inherited = claim.goal.stays() && self.inherits(claim, &group.holder);
            if users.any(|listener| listener.holder.is(mark)) || self.serves_a_refused_port(claim, group) {
                // Its port could not be switched to another group yet.
            } else if (group.holder.is(mark) || inherited) && !instance.uses(&id) {
                self.take(claim, Change::DeleteGroup(id));
            } else if group.holder.is(mark) {
                if self.empty(claim, &id) {
                    self.unmark_group(claim, id);
                }
            } else if group.holder == Holder::Nobody && self.dialect.layout != Layout::OneList {
                self.empty(claim, &id);
            }
        }
    }

    /// Whether a user's listener sends the group the traffic of a port whose new group was refused.
    fn serves_a_refused_port(&self, claim: &Claim, group: &Group) -> bool {
        let mut refused =
            claim.backends.iter().filter(|(port, _)| !self.groups.contains_key(&(claim.who.mark, **port)));
        self.instance().uses(&group.id)
            && refused
                .any(|(_, wanted)| wanted.members.keys().any(|member| group.members.contains_key(member)))
    }

    pub(super) fn unmark_group(&mut self, claim: &Claim, id: GroupId) {
        let label = self.instance().group(&id).map(|group| group.label.clone()).unwrap_or_default();
        self.take(claim, Change::MarkGroup { group: id, holder: Holder::Nobody, label });
    }
}
