//! A Service's instance and ports in a share group that places its members.

use std::{collections::BTreeSet, time::Duration};

use fairlead_api::{Assignment, MovePhase, ShareGroup, names};
use fairlead_model::{Digest, IpMode, ListenerSpec, Problem, Reason, Spec};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::{Surroundings, Target, spec::View};
use crate::{
    backends::BackendSelector,
    cluster::{Cluster, ObjectKey, ShareGroupKey},
    conditions::{self, State},
    placement::{Need, Place, Ports, Request, Rules},
    policy,
};

/// How often a Service that has found no room looks again, besides when a member leaves.
pub const LOOK_FOR_ROOM: Duration = Duration::from_mins(1);

impl View<'_> {
    /// Completes the assignment of a new binding.
    pub(super) fn place(&self, assignment: &mut Assignment) -> Result<(), Problem> {
        let spec = &self.reading.spec;
        let group = policy::placing_group(&self.provider.spec, assignment);
        if group.is_none() && !spec.publish.auto_ports {
            return Ok(());
        }
        let is_the_same_choice = |earlier: &&Assignment| {
            (&earlier.provider, &earlier.instance.share_group)
                == (&assignment.provider, &spec.instance.share_group)
                && earlier.spans_namespaces == assignment.spans_namespaces
                && earlier.auto_ports.is_empty() != spec.publish.auto_ports
                && policy::forbidden_place(&self.provider.spec, earlier).is_none()
        };
        // A take-over must find its listeners where they were left.
        let preview = self.target.binding.as_ref().map(|binding| binding.assignment());
        let former = self.target.former.as_ref().filter(|_| spec.take_over);
        if let Some(earlier) = preview.as_ref().or(former).filter(is_the_same_choice) {
            assignment.instance.ordinal = earlier.instance.ordinal;
            assignment.auto_ports.clone_from(&earlier.auto_ports);
            assignment.expected_backends = earlier.expected_backends;
            return self.update_auto_ports(assignment);
        }
        let request = self.request(assignment, spec.publish.auto_ports)?;
        assignment.expected_backends = request.need.backends.try_into().ok();
        self.ask_for(request, assignment)
    }

    /// Gives a member with automatic ports one for each that its Service has added, and frees those it has removed.
    pub(super) fn update_auto_ports(&self, assignment: &mut Assignment) -> Result<(), Problem> {
        let listed: BTreeSet<_> = self.reading.spec.listeners.iter().map(|listener| listener.port).collect();
        if assignment.auto_ports.is_empty() {
            return Ok(());
        }
        self.follow_renumbered_ports(assignment);
        if !listed.iter().all(|number| assignment.auto_ports.iter().any(|it| it.service_port == *number)) {
            let mut request = self.request(assignment, true)?;
            request.need.keeps = Some(place_of(assignment));
            self.ask_for(request, assignment)?;
        }
        assignment.auto_ports.retain(|it| listed.contains(&it.service_port));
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
            let news: Vec<_> =
                olds.filter_map(|old| Some(earlier.counterpart(old, &self.reading.spec)?.port)).collect();
            // Of a TCP and a UDP port with one number, the one that keeps the number keeps the picked port.
            news.first().copied().filter(|_| !news.contains(&number)).unwrap_or(number)
        };
        let mut followed = assignment.auto_ports.clone();
        for picked in &mut followed {
            picked.service_port = new_number(picked.service_port);
        }
        if followed.iter().map(|it| it.service_port).collect::<BTreeSet<_>>().len() == followed.len() {
            assignment.auto_ports = followed;
        }
    }

    fn ask_for(&self, request: Request, assignment: &mut Assignment) -> Result<(), Problem> {
        if let Some(placer) = &self.around.placer {
            let Place { ordinal, auto_ports } = placer.place(request)?;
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
                stated: self.provider.spec.quotas(),
                ports_clash_by_number: self.capabilities.ports_clash_by_number,
            },
            need: Need {
                listeners: spec.listeners.iter().map(ListenerSpec::key).collect(),
                backends: backends.unwrap_or_default(),
                ports,
                keeps: None,
            },
            service,
        })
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
    Place { ordinal: assignment.instance.ordinal, auto_ports: assignment.auto_ports.clone() }
}

/// The spec with the ports that were picked for it. In an invalid Service, a port may have none yet. That one
/// gets 0, and so matches no listener of the last valid spec.
pub(super) fn on_its_ports(asked: &Spec, assignment: &Assignment) -> Spec {
    let mut spec = asked.clone();
    spec.publish.auto_ports = !assignment.auto_ports.is_empty();
    if !spec.publish.auto_ports {
        return spec;
    }
    let picked =
        |number| assignment.auto_ports.iter().find(|it| it.service_port == number).map_or(0, |it| it.port);
    for listener in &mut spec.listeners {
        listener.port = picked(listener.port);
        listener.redirect_to = listener.redirect_to.map(picked);
        listener.port_range = None;
    }
    spec.publish.ip_mode = IpMode::Proxy;
    spec
}

/// The cloud may refuse a newcomer that seemed to fit, since only a refusal shows a quota. No client knows of its
/// place yet, so its binding is torn down, and the Service is then placed like a new one.
pub(super) fn leave_if_refused(service: &Service, around: &Surroundings, target: &mut Target) {
    let Some(should_leave) = judge_refusal(service, around, target) else { return };
    if should_leave {
        target.moving.phase = MovePhase::Leaving;
    } else {
        target.recheck = Some(LOOK_FOR_ROOM);
    }
}

/// `None` unless the target is a newcomer that found no room.
fn judge_refusal(service: &Service, around: &Surroundings, target: &Target) -> Option<bool> {
    let (binding, assignment) = (target.binding.as_ref()?, target.assignment.as_ref()?);
    let ready = conditions::find(&binding.own_status()?.conditions, names::READY)?;
    let reason = State::from(ready).reason;
    // It has added a port since it was placed, and there is none to give it.
    let lacks_a_port = reason == Reason::ShareGroupFull;
    let is_refused = (reason.is_lack_of_room() || lacks_a_port)
        && ready.observed_generation == binding.metadata.generation;
    if !is_refused || !binding.may_be_placed_again() || target.is_leaving {
        return None;
    }
    policy::placing_group(&around.provider(&assignment.provider)?.spec, assignment)?;
    let view = View::new(service, around, target, Some(&assignment.provider)).ok()?;
    if view.reading.problem().is_some() || view.reading.spec.paused {
        return None;
    }
    let request = view.request(assignment, !assignment.auto_ports.is_empty()).ok()?;
    Some(lacks_a_port || around.placer.as_ref()?.should_leave(&request, &place_of(assignment)))
}
