//! What is known of an instance in the cloud, and when it must be read again.

use std::{collections::BTreeSet, net::IpAddr};

use fairlead_api::names;
use fairlead_cloud_client::urgently;
use fairlead_model::{Digest, InstanceId, Listener, Observed, OwnerTag, SecurityGroupId};
use tokio::time::Instant;

use super::{
    AdmittedBinding,
    converge::Abort,
    failures::Failed,
    meanwhile::catch_up,
    pass::Pass,
    read::{Read, Reader},
};
use crate::conditions;

/// What an observation is still good for. Each level allows all that the earlier ones do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    /// Only for the status. A change of backends has failed, or something known is missing.
    Doubtful,
    /// For urgent changes of backends, while the instance is being read again.
    Outdated,
    /// For finding that nothing is to do, and for routine steps. It is from an earlier pass.
    Cached,
    /// For any step. All of it was read in this pass.
    Fresh,
}

pub struct Observation {
    pub observed: Observed,
    pub scope: Scope,
    /// The read began after everything that we may have created became visible, so what it omits does not
    /// exist.
    pub proves_absence: bool,
    pub trust: Trust,
    /// When the read began.
    pub began: Instant,
}

/// What a read must cover besides the instance.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Scope {
    /// The provider's UID.
    through: Option<String>,
    /// Owner tags, each with the address that it asks for.
    pub addresses: BTreeSet<(OwnerTag, Option<IpAddr>)>,
    pub acls: BTreeSet<OwnerTag>,
    /// The user's security groups that the bindings name.
    pub security_groups: BTreeSet<SecurityGroupId>,
    /// Where the cloud does not show a listener's tags, a read recognises it only by these owners' names.
    owners: BTreeSet<OwnerTag>,
    /// Those of earlier owners of the bindings' names, which a resource on no instance may still bear.
    pub earlier_owners: BTreeSet<OwnerTag>,
    predecessors: bool,
}

impl Scope {
    fn covers(&self, needed: &Self) -> bool {
        self.predecessors == needed.predecessors
            && self.owners.is_superset(&needed.owners)
            && self.earlier_owners.is_superset(&needed.earlier_owners)
            && self.addresses.is_superset(&needed.addresses)
            && self.acls.is_superset(&needed.acls)
            && self.security_groups.is_superset(&needed.security_groups)
    }
}

impl Observation {
    /// The owner tags whose addresses or ACLs were read.
    pub fn owners(&self) -> impl Iterator<Item = OwnerTag> {
        self.scope
            .addresses
            .iter()
            .map(|(instance_tag, _)| *instance_tag)
            .chain(self.scope.acls.iter().copied())
    }

    /// Whether the bindings could have resources that exist apart from the instance: addresses or ACLs.
    pub fn has_parts_apart(&self) -> bool {
        !(self.scope.addresses.is_empty() && self.scope.acls.is_empty())
    }
}

impl Pass<'_> {
    fn scope(&self) -> Scope {
        let bindings = || self.bindings.iter().copied();
        // What only a pausing binding needs is not read, since that may be the very call that fails.
        let is_active =
            |binding: &AdmittedBinding| self.memory.failures.of(binding.owner.owner_tag).is_none();
        let addresses = bindings().filter(|binding| {
            self.client.capabilities.separate_address
                || (binding.publishes_bound_addresses() && is_active(binding))
        });
        // A take-over may find an ACL that we made before a release.
        let has_acls = self.client.capabilities.acl_entries > 0;
        let may_have_acl = |binding: &&AdmittedBinding| {
            let has_had_ranges = !binding.spec.source_ranges.is_empty() || binding.applied.undo.source_ranges;
            // Any member may have made a share group's security group, and may have lost its binding since.
            let leaves_a_share_group = binding.capabilities.filters_by_security_group()
                && binding.spec.instance.share_group.is_some()
                && !binding.life.goal().stays();
            has_acls
                && is_active(binding)
                && (has_had_ranges
                    || binding.spec.take_over
                    || leaves_a_share_group
                    || self.shows_an_acl(binding))
        };
        Scope {
            through: self.provider.metadata.uid.clone(),
            addresses: addresses
                .map(|binding| (binding.instance_tag, binding.spec.requested_address))
                .collect(),
            acls: bindings().filter(may_have_acl).map(|binding| binding.owner.owner_tag).collect(),
            security_groups: bindings()
                .filter(|binding| binding.life.goal().stays() && is_active(binding))
                .flat_map(|binding| binding.capabilities.named_security_groups(&binding.spec.options))
                .collect(),
            owners: bindings().map(|binding| binding.owner.owner_tag).collect(),
            earlier_owners: bindings().flat_map(|binding| self.earlier_owners(binding)).collect(),
            predecessors: bindings().any(|binding| binding.spec.take_over),
        }
    }

    /// A binding that was rolled back to an earlier state has no record of source ranges that were applied since.
    fn shows_an_acl(&self, binding: &AdmittedBinding) -> bool {
        let owner_tag = binding.owner.owner_tag;
        let Some(Observation { observed, .. }) = &self.memory.observation else { return false };
        let is_unexplained = |listener: &Listener| {
            let wanted = binding.spec.listener(listener.key());
            listener.acl.is_some()
                && wanted.is_some_and(|it| binding.capabilities.traits(it).own_acl.is_none())
        };
        let listeners = observed.instance.iter().flat_map(|instance| &instance.listeners);
        observed.acls.iter().any(|acl| acl.ownership.is(owner_tag))
            || listeners.filter(|it| it.ownership.is(owner_tag)).any(is_unexplained)
    }

    fn earlier_owners(&self, binding: &AdmittedBinding) -> Vec<OwnerTag> {
        let own = binding.owner.owner_tag;
        let recorded = binding
            .predecessor()
            .filter(|owner| !binding.object.known_status().taken_over && *owner != Digest::MIN);
        let mut all = Vec::from_iter(recorded.map(|owner| OwnerTag { owner, ..own }));
        // Once read, a regional group counts among its instance's groups.
        let instance = self.memory.observation.iter().flat_map(|it| &it.observed.instance);
        let regional = instance.flat_map(|it| &it.groups).filter(|group| group.regional.is_some());
        all.extend(regional.filter_map(|group| group.ownership.owner_tag()).filter(|tag| own.succeeds(*tag)));
        for tag in BTreeSet::from([own, binding.instance_tag]) {
            let known = self.client.tagged_resources.separate_tags(tag.cluster, tag.subject);
            all.extend(known.into_iter().filter(|earlier| tag.succeeds(*earlier)));
        }
        all
    }

    /// No projection waits for a complete inventory on behalf of a person's binding. So its take-over asks for one,
    /// and has another pass when that is there.
    fn ask_for_a_survey(&self) {
        let clients = &self.controller.clients;
        if self.own_bindings().any(|it| it.is_taking_over() && !it.object.is_projected())
            && let Some(wait) = clients.wait_for_past(self.name(), std::time::Duration::MAX, |_| false)
        {
            clients.hasten(&wait);
        }
    }

    /// Takes up the observation of an earlier pass, as far as it covers what this one needs.
    pub(super) fn recall(&mut self) {
        self.ask_for_a_survey();
        let scope = self.scope();
        self.memory.observation.take_if(|old| old.scope.through != scope.through);
        let Some(old) = &mut self.memory.observation else { return };
        let is_covered = old.scope.covers(&scope);
        if is_covered {
            old.scope = scope;
        }
        self.memory.doubt(if is_covered { Trust::Cached } else { Trust::Outdated });
    }

    /// While a binding waits to retry a failed call, reads skip its addresses and ACLs. Read again when that
    /// wait ends, or the plan would take them for missing and create them a second time.
    pub(super) fn doubt_what_was_not_read(&mut self) {
        if self.memory.observation.as_ref().is_some_and(|old| !old.scope.covers(&self.scope())) {
            self.doubt(Trust::Outdated);
        }
    }

    /// When all that this process or an earlier leader created has become visible.
    pub(super) fn visible_by(&self) -> Option<Instant> {
        self.earlier_leaders_work_visible_by().max(self.memory.creates_visible_by)
    }

    pub(super) fn earlier_leaders_work_visible_by(&self) -> Option<Instant> {
        // A member that has lost its binding since may have made the share group's instance.
        let may_have_a_founder = || {
            let cluster = &self.controller.cluster;
            matches!(self.key, crate::cluster::InstanceKey::Shared { .. })
                && self.memory.known.is_none()
                && cluster.services.all().iter().any(|service| cluster.has_lost_its_bindings(service))
        };
        let is_resumed = self.bindings.iter().any(|binding| binding.is_resumed) || may_have_a_founder();
        let first_listed = self.client.inventory.first_listed().filter(|_| is_resumed);
        first_listed.map(|at| at + self.client.capabilities.settle_time)
    }

    /// Reads the cloud anew. A failure pauses the bindings that needed the read.
    pub(super) async fn observe(&mut self) -> Result<(), Abort> {
        let reader = Reader {
            key: self.key,
            client: self.client.clone(),
            bindings: self.bindings.clone(),
            scope: self.scope(),
            known: self.memory.known.clone(),
            visible_by: self.visible_by(),
            bound_here: self.memory.bound_here.clone(),
        };
        let (read, began, doubts) = (Box::pin(reader.read()), Instant::now(), self.progress.doubts);
        self.progress.taken_meanwhile.clear();
        let result = if self.trust() >= Trust::Outdated {
            self.meanwhile(read).await
        } else if self.memory.moved_at.is_some() {
            urgently(read).await
        } else {
            // No backend can follow before this read is done, so news has it begin again as an urgent one.
            tokio::select! {
                biased;
                result = read => result,
                () = self.news.notified() => return self.update_desired().await,
            }
        };
        match result {
            Ok(read) if self.progress.doubts == doubts => return self.take_in(read, began),
            Ok(_) => {}
            Err(error) => {
                let mut tags: Vec<_> = self.own_bindings().map(|binding| binding.owner.owner_tag).collect();
                tags.retain(|tag| self.memory.failures.of(*tag).is_none());
                for tag in tags {
                    self.fail(tag, Failed::Other, &error);
                }
                self.doubt(Trust::Outdated);
            }
        }
        Ok(())
    }

    fn take_in(
        &mut self,
        Read { mut observation, missing, failures }: Read,
        began: Instant,
    ) -> Result<(), Abort> {
        catch_up(&mut observation.observed, &self.progress.taken_meanwhile);
        for (tag, error) in failures {
            self.fail(tag, Failed::Other, &error);
        }
        if let Some(until) = self.second_look(&observation, &missing, began) {
            self.doubt(Trust::Doubtful);
            return Err(Abort::NotYetVisible(until));
        }
        // A regional group that was just made may not show yet. The plan may then make another, or miss that it is
        // spare, and no later event would lead to it.
        if self.client.capabilities.layout.regional_groups
            && !observation.proves_absence
            && self.may_have_made_a_group(began)
            && let Some(until) = self.visible_by()
        {
            self.memory.look_again(until);
        }
        self.believe(&observation, &missing);
        let read_acls = observation.scope.acls.clone();
        self.memory.observation = Some(observation);
        if !read_acls.is_superset(&self.scope().acls) {
            self.doubt(Trust::Outdated);
        }
        Ok(())
    }

    /// Within the settle time before `read`, in this process or an earlier one.
    fn may_have_made_a_group(&self, read: Instant) -> bool {
        let was_at_work = |binding: &AdmittedBinding| {
            let status = binding.object.known_status();
            let ready = conditions::find(&status.conditions, names::READY).filter(|it| it.status == "True");
            binding.is_resumed
                && ready.is_none_or(|ready| ready.observed_generation != binding.object.metadata.generation)
        };
        self.memory.creates_visible_by.is_some_and(|at| at > read) || self.own_bindings().any(was_at_work)
    }

    pub(super) fn trust(&self) -> Trust {
        self.memory.observation.as_ref().map_or(Trust::Doubtful, |observation| observation.trust)
    }

    pub(super) fn doubt(&mut self, most: Trust) {
        self.progress.doubts += usize::from(most == Trust::Doubtful);
        self.memory.doubt(most);
    }

    fn believe(&mut self, observation: &Observation, missing: &[InstanceId]) {
        self.note_tagged_resources(observation);
        match &observation.observed.instance {
            Some(instance) => self.memory.known = Some(instance.id.clone()),
            None if observation.proves_absence => {
                self.memory.dead = self.memory.known.take().or(self.memory.dead.take());
            }
            None => {}
        }
        for id in missing
            .iter()
            .filter(|id| observation.proves_absence && observation.observed.instance_by_id(id).is_none())
        {
            self.controller.clients.forget_instance(&self.client, id);
        }
    }
}
