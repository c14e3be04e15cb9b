//! A Service's instance and ports in a share group that places its members.

use std::{collections::BTreeSet, time::Duration};

use fairlead_api::{Assignment, MovePhase, Refusal, ShareGroup, names};
use fairlead_model::{Digest, IpMode, ListenerSpec, PortRange, Problem, Reason, Spec};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::{Surroundings, Target, recovery::Recovery, view::View};
use crate::{
    backends::BackendSelector,
    cluster::{Cluster, ObjectKey, ShareGroupKey, source_hash},
    conditions::{self, State},
    placement::{Answer, Need, Place, Ports, Request, Rules},
    policy,
};

/// How often a Service that has found no room looks again, besides when a member leaves.
pub const LOOK_FOR_ROOM: Duration = Duration::from_mins(1);

/// Stands for an automatic port that has not been picked yet. It is never a listener's.
pub(super) const UNPICKED: u16 = 0;

impl View<'_> {
    /// Completes the assignment of a new binding.
    pub(super) fn place(&self, assignment: &mut Assignment) -> Result<(), Problem> {
        let spec = &self.reading.spec;
        let group = policy::placing_group(&self.provider.spec, assignment);
        if group.is_none() && !spec.publish.auto_ports {
            return Ok(());
        }
        if let Some(problem) = self.range_over_auto_ports(assignment) {
            return Err(problem);
        }
        if self.target.found.is_some() {
            return self.update_auto_ports(assignment);
        }
        let is_the_same_choice = |earlier: &&Assignment| {
            (&earlier.provider, &earlier.instance.share_group)
                == (&assignment.provider, &spec.instance.share_group)
                && earlier.spans_namespaces == assignment.spans_namespaces
                && earlier.auto_ports.is_empty() != spec.publish.auto_ports
                && policy::forbidden_place(&self.provider.spec, earlier).is_none()
        };
        let earlier = self.target.binding.as_ref().map(|binding| binding.assignment());
        if let Some(earlier) = earlier.filter(|it| is_the_same_choice(&it)) {
            assignment.refusals.clone_from(&earlier.refusals);
            if !earlier.is_given_up() {
                assignment.instance.ordinal = earlier.instance.ordinal;
                assignment.auto_ports = earlier.auto_ports;
                assignment.expected_backends = earlier.expected_backends;
                return self.update_auto_ports(assignment);
            }
        }
        let request = self.request(assignment, spec.publish.auto_ports)?;
        assignment.expected_backends = request.need.backends.try_into().ok();
        self.ask_for(request, assignment).map_err(|problem| match self.target.refusal() {
            Some(refusal) if refusal.reason != problem.reason => {
                problem.reason.because(format!("{}; {}", problem.message, refusal.message))
            }
            _ => problem,
        })
    }

    /// One listener for a range of ports could take every automatic port of an instance. A member keeps a range that
    /// it has already.
    pub(super) fn range_over_auto_ports(&self, assignment: &Assignment) -> Option<Problem> {
        let reserved = policy::placing_group(&self.provider.spec, assignment)?.port_range().ok()??;
        let spec = Some(&self.reading.spec)
            .filter(|spec| !spec.publish.auto_ports && self.target.trace.is_none())?;
        let is_new = |range: &PortRange| {
            self.target
                .last_valid_spec()
                .is_none_or(|old| old.listeners.iter().all(|it| it.port_range != Some(*range)))
        };
        let mut ranges = spec.listeners.iter().filter_map(|listener| listener.port_range);
        let range = ranges.find(|it| it.first <= reserved.last && reserved.first <= it.last && is_new(it))?;
        Some(Reason::NotPermitted.because(format!(
            "the port range {}-{} overlaps the share group's autoPorts, {}-{}",
            range.first, range.last, reserved.first, reserved.last
        )))
    }

    /// Gives a member with automatic ports one for each that its Service has added, and frees those it has removed.
    pub(super) fn update_auto_ports(&self, assignment: &mut Assignment) -> Result<(), Problem> {
        let listed: BTreeSet<_> = self.reading.spec.listeners.iter().map(|listener| listener.port).collect();
        if assignment.auto_ports.is_empty() {
            return Ok(());
        }
        self.follow_renumbered_ports(assignment);
        self.give_up_taken_ports(assignment)?;
        if !listed.iter().all(|number| {
            assignment.auto_ports.iter().any(|it| it.service_port == *number && it.port != UNPICKED)
        }) {
            let mut request = self.request(assignment, true)?;
            request.need.keeps = Some(place_of(assignment));
            self.ask_for(request, assignment)?;
        }
        assignment.auto_ports.retain(|it| listed.contains(&it.service_port));
        Ok(())
    }

    /// A port that was picked while another member had no binding may be that member's. It never had a listener of
    /// this Service, so no client knows of it.
    fn give_up_taken_ports(&self, assignment: &mut Assignment) -> Result<(), Problem> {
        let status = self.target.binding.as_ref().map(|binding| binding.known_status()).unwrap_or_default();
        let ready = conditions::find(&status.conditions, names::READY);
        let Some(placer) = self
            .around
            .placer
            .as_ref()
            .filter(|_| ready.is_some_and(|it| it.reason == Reason::PortConflict.name()))
        else {
            return Ok(());
        };
        let taken = placer.others_ports(&self.request(assignment, true)?, assignment.instance.ordinal);
        let is_open =
            |number: u16| status.open_ports.iter().flatten().any(|it| it.starts_with(&format!("{number}/")));
        for picked in assignment.auto_ports.iter_mut().filter(|it| !is_open(it.port)) {
            if taken.iter().any(|port| (port.number..=port.last).contains(&picked.port)) {
                picked.port = UNPICKED;
            }
        }
        Ok(())
    }

    /// Clients know the picked port, and not the Service's own number, so a renumbered port keeps it.
    fn follow_renumbered_ports(&self, assignment: &mut Assignment) {
        let Some(mut earlier) = self.target.last_valid_spec() else { return };
        for listener in &mut earlier.listeners {
            let picked = assignment.auto_ports.iter().find(|it| it.port == listener.port);
            listener.port = picked.map_or(0, |it| it.service_port);
        }
        let new_number = |number: u16| {
            let olds = earlier.listeners.iter().filter(|old| old.port == number);
            let new_numbers: Vec<_> =
                olds.filter_map(|old| Some(earlier.counterpart(old, &self.reading.spec)?.port)).collect();
            // Of a TCP and a UDP port with one number, the one that keeps the number keeps the picked port.
            new_numbers.first().copied().filter(|_| !new_numbers.contains(&number)).unwrap_or(number)
        };
        let mut followed = assignment.auto_ports.clone();
        for picked in &mut followed {
            picked.service_port = new_number(picked.service_port);
        }
        if followed.iter().map(|it| it.service_port).collect::<BTreeSet<_>>().len() == followed.len() {
            assignment.auto_ports = followed;
        }
    }

    fn ask_for(&self, mut request: Request, assignment: &mut Assignment) -> Result<(), Problem> {
        if let Some(placer) = &self.around.placer {
            // A conflict can end at any time, as when a member changes its options. If no other instance is left, the
            // Service waits on one that has refused it. One that ran out of quota there would keep others out.
            let place = placer.find(&request).or_else(|_| {
                request.need.refusals.retain(|it| it.reason == Reason::QuotaExceeded.name());
                placer.find(&request)
            });
            let found = place.clone().map_err(|refusal| refusal.problem(&request.rules));
            self.answer.get_or_init(|| Answer { request, place });
            let Place { ordinal, auto_ports } = found?;
            assignment.refusals.retain(|refusal| refusal.ordinal != ordinal);
            assignment.instance.ordinal = ordinal;
            assignment.auto_ports = auto_ports;
        }
        Ok(())
    }

    fn request(&self, assignment: &Assignment, is_auto: bool) -> Result<Request, Problem> {
        let (service, spec) = (ObjectKey::of(&self.service.metadata), &self.reading.spec);
        let group = policy::placing_group(&self.provider.spec, assignment);
        let ports = if is_auto { self.auto_ports_of(group)? } else { Ports::Fixed };
        let backends = self.around.placer.as_ref().map(|placer| self.count_backends(&placer.cluster));
        Ok(Request {
            binding: ObjectKey::new(&service.namespace, &self.target.binding_name(&service.name)),
            created: self.service.creation_timestamp().map(|time| time.0),
            rules: Rules {
                group: ShareGroupKey {
                    provider: assignment.provider.clone(),
                    name: assignment.instance.share_group.clone().unwrap_or_default(),
                },
                max_instances: group.map_or(1, ShareGroup::most_instances),
                quotas: policy::assumed_quotas(self.capabilities, &self.provider.spec),
                ports_clash_by_number: self.capabilities.ports_clash_by_number,
            },
            need: Need {
                listeners: spec.listeners.iter().map(ListenerSpec::key).collect(),
                backends: backends.unwrap_or_default(),
                ports,
                keeps: None,
                refusals: assignment.refusals.iter().filter(|it| it.terms == self.terms()).cloned().collect(),
            },
            service,
        })
    }

    /// A hash of all that may make an instance take a Service that it has refused.
    fn terms(&self) -> String {
        let limits = serde_json::json!(self.provider.spec.quotas()).to_string();
        Digest::of(&[&source_hash(self.capabilities, self.service, None), &limits]).to_string()
    }

    fn auto_ports_of(&self, group: Option<&ShareGroup>) -> Result<Ports, Problem> {
        let provider = self.provider.name_any();
        if self.target.pool.is_some() {
            return Err(Reason::Unsupported
                .because("fairlead.dev/ports: a Service in node pools cannot have automatic ports"));
        }
        let name = self.reading.spec.instance.share_group.as_deref().unwrap_or_default();
        match group.map_or(Ok(None), ShareGroup::port_range) {
            Ok(Some(range)) => {
                Ok(Ports::Auto { range, seed: Digest::of(&[&self.service.uid().unwrap_or_default()]) })
            }
            Ok(None) => Err(Reason::NotPermitted.because(format!(
                "fairlead.dev/ports: provider {provider} declares no autoPorts for share group {name}"
            ))),
            Err(flaw) => Err(Reason::InvalidProvider
                .because(format!("provider {provider}: the autoPorts of share group {name}: {flaw}"))),
        }
    }

    /// A Service is often made before its pods, so each port counts for at least one.
    fn count_backends(&self, cluster: &Cluster) -> usize {
        let spec = &self.reading.spec;
        let selector = BackendSelector {
            drivers: self.around.drivers,
            capabilities: self.capabilities,
            spec,
            pool: None,
            nodes: &cluster.nodes.all(),
            slices: &cluster.slices_of(&ObjectKey::of(&self.service.metadata)),
            gated: &BTreeSet::new(),
        };
        let most = spec.backends.max_nodes.map_or(usize::MAX, usize::from);
        spec.listeners.iter().map(|listener| selector.backends(listener).len().min(most).max(1)).sum()
    }
}

fn place_of(assignment: &Assignment) -> Place {
    Place {
        ordinal: assignment.instance.ordinal,
        auto_ports: assignment.auto_ports.iter().copied().filter(|it| it.port != UNPICKED).collect(),
    }
}

/// The spec with the ports that were picked for it. In an invalid Service, a port may have none yet. That one
/// is [`UNPICKED`], and so matches no listener of the last valid spec.
pub(super) fn on_its_ports(asked: &Spec, assignment: &Assignment) -> Spec {
    let mut spec = asked.clone();
    spec.publish.auto_ports = !assignment.auto_ports.is_empty();
    if !spec.publish.auto_ports {
        return spec;
    }
    let picked = |number| {
        assignment.auto_ports.iter().find(|it| it.service_port == number).map_or(UNPICKED, |it| it.port)
    };
    for listener in &mut spec.listeners {
        listener.port = picked(listener.port);
        listener.redirect_to = listener.redirect_to.map(picked);
        listener.port_range = None;
    }
    spec.publish.ip_mode = IpMode::Proxy;
    spec
}

/// An instance may refuse a newcomer that seemed to fit. No client knows of its place yet, so its binding records the
/// refusal and is torn down, and the Service is then placed again.
pub(super) fn leave_if_refused(
    service: &Service,
    around: &Surroundings,
    recovery: &Recovery<'_>,
    target: &mut Target,
) {
    if let Some((refusal, problem, should_leave)) = judge_refusal(service, around, target) {
        match &mut target.assignment {
            // An instance that has not been read yet would seem to have room.
            Some(assignment)
                if should_leave && recovery.wait_for_instances(&assignment.provider).is_none() =>
            {
                assignment.refusals.push(refusal);
                target.problem = Some(problem);
            }
            _ => target.recheck = Some(LOOK_FOR_ROOM),
        }
    }
    target.is_leaving |=
        target.has_given_up_its_place() && !target.binding.as_ref().is_some_and(|it| it.is_finished());
}

/// `None` unless the target is a newcomer that its instance has refused. It leaves if another may take it, or if it
/// has listeners that cannot serve it, since those would keep others out.
fn judge_refusal(
    service: &Service,
    around: &Surroundings,
    target: &Target,
) -> Option<(Refusal, Problem, bool)> {
    let (binding, assignment) = (target.binding.as_ref()?, target.assignment.as_ref()?);
    let ready = conditions::find(&binding.own_status()?.conditions, names::READY)?;
    let State { reason, message, .. } = ready.into();
    let is_refused =
        reason.is_about_the_instance() && ready.observed_generation == binding.metadata.generation;
    // The Service's status shows no address of a binding that is still arriving.
    let is_arriving = binding.move_phase() == MovePhase::Arriving && !binding.is_recovered();
    if !is_refused
        || !(binding.may_be_placed_again() || is_arriving)
        || target.is_leaving
        || assignment.is_given_up()
    {
        return None;
    }
    policy::placing_group(&around.provider(&assignment.provider)?.spec, assignment)?;
    let view = View::new(service, around, target, Some(&assignment.provider)).ok()?;
    if view.reading.problem().is_some() || view.reading.spec.paused {
        return None;
    }
    let (placer, ordinal) = (around.placer.as_ref()?, assignment.instance.ordinal);
    let mut request = view.request(assignment, !assignment.auto_ports.is_empty()).ok()?;
    // After a restart, the refusal is known before the instance has been read.
    let status = binding.known_status();
    let has_no_instance = status.instance_id.is_none();
    let (own, others) = placer.count_listeners(&request, ordinal).or(has_no_instance.then_some((0, 0)))?;
    // A pass has opened a port since it wrote the refusal, and its next status will tell more.
    if own > status.groups.len() {
        return None;
    }
    let has_all_its_parts =
        own >= request.need.listeners.len() && status.backends.is_some_and(|it| it.registered >= it.wanted);
    let is_the_accounts_quota =
        reason == Reason::QuotaExceeded && others == 0 && (has_no_instance || has_all_its_parts);
    let refusal = Refusal {
        ordinal,
        reason: reason.name().to_owned(),
        listeners: (!is_the_accounts_quota).then(|| others.try_into().unwrap_or(u16::MAX)),
        terms: view.terms(),
    };
    request.need.refusals.push(refusal.clone());
    if is_the_accounts_quota {
        // The account could not create any other instance either, so only one that serves already is better.
        let is_in_use = |place: Place| {
            place.ordinal != ordinal
                && placer.count_listeners(&request, place.ordinal).is_some_and(|(_, others)| others > 0)
        };
        return Some((refusal, reason.because(message), placer.find(&request).is_ok_and(is_in_use)));
    }
    let has_no_backend = others > 0 && status.backends.is_some_and(|it| it.registered == 0 && it.wanted > 0);
    let is_in_the_way =
        reason == Reason::QuotaExceeded && own > 0 && (own < request.need.listeners.len() || has_no_backend);
    // If two newcomers that keep each other out both left, both would come back to the room that they had made.
    let awaits_room = reason == Reason::QuotaExceeded && placer.is_being_vacated(&request, ordinal);
    // It has added a port since it was placed and there is none to give it, or another member has got its number.
    let lacks_an_auto_port = reason == Reason::ShareGroupFull
        || (reason == Reason::PortConflict && !assignment.auto_ports.is_empty());
    let should_leave = is_in_the_way || lacks_an_auto_port || placer.find(&request).is_ok();
    Some((refusal, reason.because(message), should_leave && !awaits_room))
}

impl Target {
    pub(super) fn has_given_up_its_place(&self) -> bool {
        self.assignment.as_ref().is_some_and(Assignment::is_given_up)
    }

    /// Whether its binding has been torn down, and stays only as a record of the refusals.
    pub(super) fn awaits_another_place(&self) -> bool {
        self.has_given_up_its_place() && !self.is_leaving
    }

    /// Why it has given up its place.
    pub(super) fn refusal(&self) -> Option<Problem> {
        let recorded = || Some(self.binding.as_ref()?.spec.projection.as_ref()?.error.as_ref()?.into());
        self.problem.clone().or_else(recorded).filter(|_| self.has_given_up_its_place())
    }
}
