//! The members of one group: add, then weigh, then remove.

use super::Planner;
use crate::{
    BackendMode, Change, Claim, Group, GroupId, Holder, Layout, ListenerIntent, Member, Members, Port, Quota,
    Reason, Registration, ServerKind, Wanted, some_of,
};

impl Planner<'_> {
    pub(super) fn sync_members(
        &mut self,
        claim: &Claim,
        listener: &ListenerIntent,
        id: &GroupId,
        wanted: &Wanted,
    ) {
        self.add_members(claim, listener, id, wanted);
        self.report_missing(claim, listener, id, wanted);
        let Some(group) = self.instance().group(id) else { return };
        let outdated = |(member, weight): &(&Member, &u8)| {
            group
                .members
                .get(member)
                .is_some_and(|now| now.weight != **weight && self.may_edit(claim, group, member, now))
        };
        let weights: Vec<_> =
            wanted.members.iter().filter(outdated).map(|(m, weight)| (m.clone(), *weight)).collect();
        // While none of the wanted backends is in, the old ones are all that the listener has.
        let replaced =
            wanted.count() == 0 || wanted.members.keys().any(|member| group.members.contains_key(member));
        let surplus = if replaced { self.surplus(claim, group, wanted) } else { Vec::new() };
        for batch in weights.chunks(self.dialect.batch).filter(|_| !claim.intent.backends.weights.frozen) {
            self.take(
                claim,
                Change::WeighMembers { group: id.clone(), members: batch.iter().cloned().collect() },
            );
        }
        self.remove_members(claim, id, &surplus);
    }

    fn add_members(&mut self, claim: &Claim, listener: &ListenerIntent, id: &GroupId, wanted: &Wanted) {
        let Some(group) = self.instance().group(id) else { return };
        let (suspects, trusted): (Vec<_>, Vec<_>) = self
            .missing(claim, group, wanted)
            .into_iter()
            .take(self.rest_of_share(claim, listener))
            .partition(|(m, _)| self.setbacks.suspects.contains(m));
        for (mut queue, batch) in [(&trusted[..], self.dialect.batch), (&suspects[..], 1)] {
            while !queue.is_empty() {
                let has_room = self.room() > 0
                    || self.make_room(claim, listener.key(), id, wanted, queue.len())
                    || (self.is_open(claim, listener) && self.take_back_excess(queue.len()));
                if !has_room {
                    return;
                }
                let (members, rest) = queue.split_at(queue.len().min(batch).min(self.room()));
                queue = rest;
                let members = members.iter().cloned().collect();
                if !self.take(claim, Change::AddMembers { group: id.clone(), members }) {
                    return;
                }
            }
        }
    }

    /// The wanted members that are not in yet and may be tried.
    pub(super) fn missing(&self, claim: &Claim, group: &Group, wanted: &Wanted) -> Members {
        let present = wanted.members.keys().filter(|member| group.members.contains_key(member)).count();
        let most = claim.intent.backends.max_nodes.map_or(usize::MAX, usize::from).saturating_sub(present);
        let untried = |member: &Member| {
            !group.members.contains_key(member) && !self.setbacks.refused_members.contains_key(member)
        };
        wanted
            .members
            .iter()
            .filter(|(m, _)| untried(m))
            .take(most)
            .map(|(m, weight)| (m.clone(), *weight))
            .collect()
    }

    /// On a full instance, frees a few places by removing members that are on their way out anyway.
    fn make_room(&mut self, claim: &Claim, port: Port, id: &GroupId, wanted: &Wanted, needed: usize) -> bool {
        let instance = self.instance();
        let Some(group) = instance.group(id) else { return false };
        let serving = instance.listener(port).and_then(|listener| instance.group(listener.group.as_ref()?));
        let (from, leaving) = match serving.filter(|old| old.id != *id && old.holder.is(claim.who.mark)) {
            // One member in the new group is enough to switch, and then the old group frees the rest.
            Some(old) if group.members.is_empty() => {
                (old.id.clone(), old.members.keys().take(1).cloned().collect())
            }
            _ => {
                let mut surplus = self.surplus(claim, group, wanted);
                surplus.truncate(needed.min((group.members.len() / 4).max(1)));
                (id.clone(), surplus)
            }
        };
        let over_quota = self.capacity().is_some_and(|most| instance.member_count() >= most + leaving.len());
        let cuts_traffic = self.starves_a_listener(&from, &leaving)
            && leaving.iter().any(|member| self.still_works(claim, port, member));
        !over_quota && !cuts_traffic && self.remove_members(claim, &from, &leaving) && self.room() > 0
    }

    /// Whether a member that is on its way out may yet bring traffic to a pod.
    fn still_works(&self, claim: &Claim, port: Port, member: &Member) -> bool {
        let rule = &claim.intent.backends;
        let reaches = member.port.or_else(|| self.instance().listener(port)?.backend_port);
        let is_node_port = claim.intent.listener(port).is_some_and(|wanted| wanted.node_port == reaches);
        match (member.server.kind, rule.mode) {
            (ServerKind::Node, BackendMode::Nodes) => is_node_port && !rule.local,
            (ServerKind::Node, BackendMode::Pods) => is_node_port,
            (ServerKind::Pod, mode) => mode == BackendMode::Nodes,
        }
    }

    fn report_missing(&mut self, claim: &Claim, listener: &ListenerIntent, id: &GroupId, wanted: &Wanted) {
        let Some(group) = self.instance().group(id) else { return };
        let absent = wanted.members.keys().filter(|member| !group.members.contains_key(member));
        let refused: Vec<_> =
            absent.filter_map(|member| self.setbacks.refused_members.get_key_value(member)).collect();
        let is_full = self.room() == 0 || self.rest_of_share(claim, listener) == 0;
        let problem = if is_full && !self.missing(claim, group, wanted).is_empty() {
            let stated = || self.dialect.over_quota(Quota::BackendsPerInstance, "the provider's limits");
            self.setbacks.capacity.as_ref().map_or_else(stated, |(_, problem)| problem.clone())
        } else if let Some((_, first)) = refused.first() {
            let members = some_of(refused.iter().map(|(member, _)| member));
            first.reason.because(format!("cannot register {members}: {}", first.message))
        } else if !wanted.unknown.is_empty() {
            Reason::BackendsRefused.because(some_of(wanted.unknown.iter().map(|(_, note)| note)))
        } else {
            return;
        };
        self.report(claim, problem);
    }

    /// The claim's members that are not wanted. A pod that could not be looked up may well be working.
    fn surplus(&self, claim: &Claim, group: &Group, wanted: &Wanted) -> Vec<Member> {
        let unknown = |member: &Member| {
            member.server.kind == ServerKind::Pod
                && wanted.unknown.iter().any(|(ip, _)| *ip == member.server.ip)
        };
        let unwanted = group
            .members
            .iter()
            .filter(|(member, _)| !wanted.members.contains_key(member) && !unknown(member));
        unwanted
            .filter(|(member, now)| self.may_edit(claim, group, member, now))
            .map(|(m, _)| m.clone())
            .collect()
    }

    fn may_edit(&self, claim: &Claim, group: &Group, member: &Member, now: &Registration) -> bool {
        let mark = claim.who.mark;
        if self.dialect.layout == Layout::OneList {
            return self.owns_instance(claim) || self.desired.cluster_servers.contains(&member.server.id);
        }
        let added_it = |holder: &Holder| {
            holder.is(mark) || (claim.intent.take_over && holder.precedes(mark, &claim.who))
        };
        group.holder.is(mark) || now.holder.as_deref().is_some_and(added_it)
    }

    /// Removes all of the claim's members from a group.
    pub(super) fn empty(&mut self, claim: &Claim, id: &GroupId) -> bool {
        let members = self.instance().group(id).map(|group| self.surplus(claim, group, &Wanted::default()));
        self.remove_members(claim, id, &members.unwrap_or_default())
    }

    /// Whether these are all the members of a group that is in use.
    fn starves_a_listener(&self, id: &GroupId, leaving: &[Member]) -> bool {
        let instance = self.instance();
        instance.uses(id) && instance.group(id).is_some_and(|group| group.members.len() == leaving.len())
    }

    pub(super) fn remove_members(&mut self, claim: &Claim, id: &GroupId, members: &[Member]) -> bool {
        members.chunks(self.dialect.batch).all(|batch| {
            let last = self.starves_a_listener(id, batch);
            self.push(
                claim,
                Change::RemoveMembers { group: id.clone(), members: batch.iter().cloned().collect() },
                last,
            )
        })
    }
}
