//! The spec of the binding that a Service calls for at one target.

use fairlead_api::{
    Assignment, BindingSpec, LoadBalancerBinding, MovePhase, Phase, Projection, ServiceRef, names,
};
use fairlead_model::{BackendMode, DeletionPolicy, Exposure, Problem, Reason, Spec, options::Role};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::{
    desired::{DesiredBinding, Evidence, Past},
    edits::{ignored_edit, vendor_noted_another_id},
    placing::{follow_renumbered_ports, on_its_ports, place, range_over_auto_ports, update_auto_ports},
    surroundings::Surroundings,
    target::{Standing, Target},
    view::View,
};
use crate::{
    cluster::source_hash,
    conditions::{self, LONGEST_MESSAGE, shortened},
    config::RESTORE_TIME,
    policy::{self, UNPICKED},
};

pub(super) fn desired_binding(service: &Service, around: &Surroundings, target: Target) -> DesiredBinding {
    let (view, spec) = match work_out(service, around, &target) {
        Ok((view, spec)) => (Some(view), spec),
        Err(problem) => (None, Err(problem)),
    };
    let problem = match &spec {
        Ok(spec) => spec.as_ref().and_then(|spec| spec.projection.as_ref()?.error.as_ref()).map(Into::into),
        Err(problem) => Some(problem.clone()),
    };
    let (capabilities, warning) =
        (view.as_ref().map(|view| view.capabilities), view.as_ref().and_then(View::warning));
    let is_held_by_vendor = view.as_ref().is_some_and(View::is_held_by_vendor);
    let answer = view.and_then(|view| view.answer.into_inner());
    let witness = target.witness(service);
    let has_nothing =
        target.binding.is_none() && target.assignment.is_none() && target.standing == Standing::Alone;
    let past = Past {
        is_new: !witness.was_served_by_us() || target.standing == Standing::Destination,
        evidence_of_a_binding: match (witness.has_reported_on_traffic(), witness.has_had_a_binding()) {
            (true, _) => Evidence::Serving,
            (false, true) => Evidence::Accepted,
            (false, false) => Evidence::None,
        },
        has_lost_its_instance: has_nothing && witness.has_lost_its_instance(),
    };
    let (spec, ingress) = (spec.ok().flatten(), target.ingress(service));
    DesiredBinding { target, spec, capabilities, problem, warning, is_held_by_vendor, ingress, past, answer }
}

/// `Ok(None)`: no binding is wanted, and there is no problem to report.
type Decision = Result<Option<BindingSpec>, Problem>;

fn work_out<'a>(
    service: &'a Service,
    around: &'a Surroundings,
    target: &'a Target,
) -> Result<(View<'a>, Decision), Problem> {
    let as_asked = || {
        let view = View::new(service, around, target, target.provider.as_deref())?;
        let decision = first_spec(&view);
        Ok((view, decision))
    };
    let Some(assignment) = &target.assignment else {
        return as_asked().map_err(|problem| target.problem.clone().unwrap_or(problem));
    };
    if target.awaits_another_place() {
        return as_asked();
    }
    // Until a binding has something in the cloud, its assignment follows the Service, so that a mistake such
    // as a mistyped instance ID can still be corrected.
    let (mut obstacle, mut refusal) = (None, None);
    if target.standing == Standing::Alone && target.is_unused() {
        match as_asked() {
            Ok((view, Ok(Some(spec)))) => return Ok((view, Ok(Some(spec)))),
            Ok((view, Err(problem))) => (obstacle, refusal) = (Some(problem), view.answer.into_inner()),
            Err(problem) => obstacle = Some(problem),
            Ok((_, Ok(None))) => {}
        }
    }
    let view = View::new(service, around, target, Some(&assignment.provider))?;
    let decision = can_be_written(&view).map(|()| Some(later_spec(&view, assignment, obstacle)));
    // The Service waits for a place in the share group that it asks for, and must be woken when there is one.
    if let Some(refusal) = refusal {
        view.answer.get_or_init(|| refusal);
    }
    Ok((view, decision))
}

/// The spec for a target that has no assignment yet. Any problem here means that no binding is created.
fn first_spec(view: &View<'_>) -> Decision {
    let (spec, provider) = (&view.reading.spec, view.provider.name_any());
    if spec.release || view.target.is_leaving {
        return Ok(None);
    }
    let is_the_vendors = view.is_held_by_vendor() || view.shows_the_vendors_work();
    if is_the_vendors && !spec.take_over && view.target.standing == Standing::Alone {
        let message = "the vendor's controller holds this Service; set fairlead.dev/take-over to adopt it";
        return Err(Reason::VendorControlled.because(message));
    }
    let mut assignment = view.target.found.clone().unwrap_or_else(|| view.asked_assignment());
    let prohibition = policy::prohibition(&view.provider.spec, &assignment, &view.around.namespace.labels);
    if let Some(problem) = view.target.problem.clone().or(prohibition).or_else(|| view.reading.problem()) {
        return Err(problem);
    }
    if view.provider.metadata.deletion_timestamp.is_some() {
        return Err(Reason::NoProvider.because(format!("provider {provider} is being deleted")));
    }
    if view.target.pool.is_some() && view.target.pool_service.is_none() && view.around.awaits_pool_services {
        return Err(Reason::Provisioning.because("waiting for the PoolService"));
    }
    if view.reading.awaits_id && view.target.found.is_none() && view.target.wait.is_none() {
        let table = &view.capabilities.table;
        let key = table.playing(Role::InstanceId).map(|row| table.key(row.name));
        let pool = view.target.pool.as_deref().unwrap_or_default();
        let advice = format!(
            "set {} on PoolService {}-{pool}, or fairlead.dev/instance-id to {pool}=<ID> on the Service",
            key.unwrap_or_default(),
            view.service.name_any()
        );
        return Err(Reason::AwaitingInstanceId.because(advice));
    }
    // Wait until the provider has connected once. With a mistyped region, say, it could never run a
    // teardown, and our finalizer would block the Service's deletion for good.
    if !view.provider.has_connected() {
        let ready =
            view.provider.status.as_ref().and_then(|it| conditions::find(&it.conditions, names::READY));
        let trouble = ready.map(|ready| format!("provider {provider}: {}: {}", ready.reason, ready.message));
        return trouble.map_or(Ok(None), |message| Err(Reason::ProviderNotReady.because(message)));
    }
    if let Some(wait) = &view.target.wait {
        return wait.problem().map_or(Ok(None), Err);
    }
    let is_first = view.target.binding.is_none() && view.target.standing == Standing::Alone;
    if is_first
        && view.target.witness(view.service).has_lost_its_instance()
        && !spec.recreate_if_lost
        && assignment.instance.id.is_none()
        && view.target.found.is_none()
    {
        let advice = "set fairlead.dev/recreate-if-lost to get a new one, with a new address";
        return Err(Reason::InstanceLost.because(format!("the Service's instance is gone; {advice}")));
    }
    can_be_written(view)?;
    place(view, &mut assignment)?;
    Ok(Some(binding_spec(view, &assignment, on_its_ports(spec, &assignment), None)))
}

/// A binding keeps its assignment whatever is edited, and its last valid options while the Service is
/// invalid. `obstacle` is what keeps an unused binding from following an edit.
fn later_spec(view: &View<'_>, assignment: &Assignment, obstacle: Option<Problem>) -> BindingSpec {
    let assignment = &mut assignment.clone();
    // With no valid spec to keep, only the assignment ties a picked port to the Service's, so it follows every edit.
    if view.target.last_valid_spec().is_none() {
        follow_renumbered_ports(view, assignment);
    }
    if !view.target.standing.is_wanted() || view.target.has_given_up_its_place() {
        return kept_spec(view, assignment);
    }
    let invalid = view.target.problem.clone().or_else(|| view.reading.problem());
    let invalid = invalid.or_else(|| range_over_auto_ports(view, assignment));
    let invalid = invalid.or_else(|| update_auto_ports(view, assignment).err());
    let asked = &on_its_ports(&view.reading.spec, assignment);
    let spec = match (&invalid, view.target.last_valid_spec()) {
        (None, _) => {
            let has_dropped_the_id = assignment.instance.id.is_some() && asked.instance.id.is_none();
            let makes_listeners = asked.makes_listeners || (has_dropped_the_id && has_made_listeners(view));
            Spec { makes_listeners, ..asked.clone() }
        }
        (Some(_), Some(last_valid)) => {
            last_valid.following(asked, view.capabilities).narrowed_by(&view.reading, view.capabilities)
        }
        (Some(_), None) => {
            spec_for_the_clouds_options(view, asked.clone()).narrowed_by(&view.reading, view.capabilities)
        }
    };
    let keeps_cloud_options = invalid.is_some() && view.target.last_valid_spec().is_none();
    let error = view.vendor_came_back().or(invalid).or_else(|| vendor_noted_another_id(view, assignment));
    let error = error.or_else(|| ignored_edit(view, assignment).map(|ignored| obstacle.unwrap_or(ignored)));
    keeping_cloud_options(
        binding_spec(view, assignment, spec, if stays(view) { error } else { None }),
        keeps_cloud_options,
    )
}

/// For a binding whose last valid spec is unknown. It says where the Service's ports lead, and the planner
/// takes the rest from the cloud.
fn spec_for_the_clouds_options(view: &View<'_>, mut asked: Spec) -> Spec {
    asked.makes_listeners |= has_made_listeners(view);
    // A Service that has given up its nodePorts for pod backends can be reached at its pods alone.
    if asked.backends.mode == BackendMode::Nodes || asked.listeners.iter().all(|it| it.node_port.is_some()) {
        let recorded = view.target.binding.as_ref().map(|it| it.spec.load_balancer.backends.mode);
        let in_the_cloud = || view.target.trace.as_ref()?.backend_mode(&asked);
        asked.backends.mode = recorded.or_else(in_the_cloud).unwrap_or(asked.backends.mode);
    }
    // With no port at all, the binding would be frozen, and the listeners of ports that are gone would stay. It
    // opens no port, so the Service's own numbers can stand in for those that are yet to be picked.
    if asked.listeners.iter().all(|listener| listener.port == UNPICKED) {
        asked.listeners.clone_from(&view.reading.spec.listeners);
    }
    // Asking for a public address could give a private instance one.
    asked.exposure = view.target.exposure().or(Some(Exposure::Private));
    asked
}

/// Whether the listeners on an existing instance have been ours to manage, for a Service that may no longer say so.
fn has_made_listeners(view: &View<'_>) -> bool {
    let target = view.target;
    if let Some(binding) = &target.binding {
        return binding.spec.load_balancer.makes_listeners;
    }
    target.trace.as_ref().is_some_and(|trace| {
        // The instance is still there, so it was the Service's own and has lost its owner tag.
        let was_its_own = target.witness(view.service).has_lost_its_instance();
        !trace.listeners().is_empty()
            || (!trace.is_behind_a_users_listener() && (was_its_own || !target.standing.is_wanted()))
    })
}

/// For a binding that the Service is moving away from. Its options are meant for the new instance now, so
/// this one keeps what it has, and follows the Service as it would an invalid one.
fn kept_spec(view: &View<'_>, assignment: &Assignment) -> BindingSpec {
    let asked = on_its_ports(&view.reading.spec, assignment);
    let actual = view.target.binding.as_ref().and_then(|binding| binding.known_status().exposure);
    // A spec that asked for a private address was never in force on a public instance, and its source ranges may be wider
    // than those that are.
    let was_in_force =
        |spec: &Spec| (spec.exposure, actual) != (Some(Exposure::Private), Some(Exposure::Public));
    let last_valid = view.target.last_valid_spec().filter(was_in_force);
    let mut spec = match &last_valid {
        Some(last_valid) => {
            // New source ranges are meant for the new address.
            let mut spec = last_valid.following(&asked, view.capabilities);
            spec.admit_no_more_than(&last_valid.source_ranges, &last_valid.options, view.capabilities);
            spec
        }
        None => spec_for_the_clouds_options(view, asked),
    };
    spec.exposure = spec.exposure.and(actual).or(spec.exposure);
    if view.capabilities.exposure_is_editable
        && policy::enforces_privacy(&view.capabilities.table, &view.provider.spec)
    {
        spec.exposure = Some(Exposure::Private);
    }
    // With an error, a binding that has nothing in the cloud gets nothing.
    let is_bound = view.target.binding.as_ref().is_some_and(|binding| binding.stage().is_bound());
    let is_recovered = view.target.binding.is_none();
    let moving_away = (!is_bound && !is_recovered)
        .then(|| Reason::Moving.because("the Service is moving away from this binding"));
    let spec = binding_spec(view, assignment, spec, view.target.refusal().or(moving_away));
    keeping_cloud_options(spec, last_valid.is_none())
}

fn binding_spec(
    view: &View<'_>,
    assignment: &Assignment,
    mut spec: Spec,
    error: Option<Problem>,
) -> BindingSpec {
    let (target, pool_service) = (view.target, view.target.pool_service.as_deref());
    let earlier = target.binding.as_ref().and_then(|binding| binding.spec.projection.as_ref());
    spec.instance = assignment.instance.clone();
    let retained_by_pool = pool_service.map_or(assignment.retained_by_pool, |_| {
        target.overrides.is_some() && spec.deletion_policy == DeletionPolicy::Retain
    });
    if retained_by_pool {
        spec.deletion_policy = DeletionPolicy::Retain;
    }
    let never_shown = was_never_shown(target);
    if never_shown {
        spec.deletion_policy = DeletionPolicy::Delete;
    }
    spec.listeners.retain(|listener| listener.port != UNPICKED);
    let may_be_a_note = spec.instance.inherited || view.capabilities.predecessor.id_annotation.is_some();
    let assigned_id = if may_be_a_note { None } else { spec.instance.id.clone() };
    // The Service may no longer show the ID: it is moving away, or its PoolService is gone.
    let has_lost_its_pool_service = target.pool.is_some() && pool_service.is_none();
    let has_dropped_the_id = spec.instance.id.is_some() && view.reading.spec.instance.id.is_none();
    let earlier_id =
        if has_lost_its_pool_service || has_dropped_the_id { target.named_instance().cloned() } else { None };
    let selected_under = if target.node_pool.is_some() { view.around.pools.as_ref().ok() } else { None };
    let short = |problem: Problem| problem.reason.because(shortened(&problem.message, LONGEST_MESSAGE));
    let projection = Projection {
        checksum: String::new(),
        source_hash: source_hash(view.capabilities, view.service, pool_service),
        error: error.map(short).map(Into::into),
        warning: view.warning(),
        held_by_vendor: view.is_held_by_vendor() && stays(view),
        named_instance: assigned_id.or(view.reading.named_instance.clone()).or(earlier_id),
        spans_namespaces: assignment.spans_namespaces,
        creation_defaults: view.creation_defaults.clone(),
        pool_selector: target.last_selector.clone(),
        pool_crd: selected_under.map(|pools| pools.crd_uid.clone()).or(assignment.pool_crd.clone()),
        pool_overrides: target.overrides.clone(),
        retained_by_pool,
        moving: target.moving.clone(),
        auto_ports: assignment.auto_ports.clone(),
        expected_backends: assignment.expected_backends,
        refusals: assignment.refusals.clone(),
        recovered: target.binding.as_ref().is_some_and(|it| {
            (it.is_recovered() && !has_outlived_its_recovery(view, it))
                || earlier.is_none()
                || it.annotations().contains_key(names::OLD_PREVIOUS_STATUS)
        }),
        keeps_cloud_options: false,
        predecessor: target.predecessor.map(|owner| owner.to_string()),
        retained_instance: target.retained_instance.clone(),
        never_shown,
    };
    let namespace = match &target.binding {
        Some(binding) => binding.spec.service.namespace.clone(),
        None => {
            if view.around.namespace.is_terminating {
                view.service.namespace()
            } else {
                None
            }
        }
    };
    let service = ServiceRef {
        name: view.service.name_any(),
        uid: view.service.uid(),
        namespace,
        move_number: target.move_number,
    };
    let written = BindingSpec::new(service, target.pool.clone(), assignment.provider.clone(), spec);
    BindingSpec { projection: Some(projection), ..written }
}

/// Whether the Service has been edited since its recovered binding settled and matched the cloud. The binding's own record
/// is complete by then, so the edit must not be mistaken for one that was made while it was lost.
fn has_outlived_its_recovery(view: &View<'_>, binding: &LoadBalancerBinding) -> bool {
    let age = binding.creation_timestamp().map(|created| view.around.now.duration_since(created.0));
    let ready = binding.current_condition(names::READY);
    let hash = source_hash(view.capabilities, view.service, view.target.pool_service.as_deref());
    view.target.standing == Standing::Alone
        && age >= Some(RESTORE_TIME)
        && binding.intact_projection().is_some_and(|it| !it.keeps_cloud_options && it.source_hash != hash)
        && ready.is_some_and(|it| it.reason == Reason::Ready.name())
}

fn stays(view: &View<'_>) -> bool {
    !view.target.is_leaving && !view.reading.spec.release
}

fn can_be_written(view: &View<'_>) -> Result<(), Problem> {
    if view.target.binding.is_some() {
        return Ok(());
    }
    if !view.around.takes_bindings {
        return Err(Reason::NotInstalled.because("the LoadBalancerBinding CRD is not installed"));
    }
    let name = view.target.binding_name(&view.service.name_any());
    match view.around.bindings.iter().find(|binding| binding.metadata.name.as_ref() == Some(&name)) {
        Some(other) if other.is_projected() => {
            Err(Reason::Provisioning
                .because("waiting for the binding of an earlier Service of this name to go"))
        }
        Some(_) => Err(Reason::BindingNameConflict.because(format!("a person wrote a binding named {name}"))),
        None => Ok(()),
    }
}

fn keeping_cloud_options(mut spec: BindingSpec, keeps: bool) -> BindingSpec {
    spec.projection.get_or_insert_default().keeps_cloud_options = keeps;
    spec
}

/// Whether it is being torn down, and no client can know its address. If that is not certain, it is false, since true lifts
/// the Service's wish to retain the instance.
fn was_never_shown(target: &Target) -> bool {
    let Some((binding, earlier)) = target.binding.as_ref().and_then(|it| Some((it, it.intact_projection()?)))
    else {
        return false;
    };
    let status = binding.known_status();
    if !target.is_leaving || status.was_shown || earlier.recovered || earlier.retained_instance.is_some() {
        return false;
    }
    let has_had_none = !status.has_had_an_address() && !binding.spec.load_balancer.take_over;
    let has_begun = binding.stage().is_finished() || status.phase == Some(Phase::Deleting);
    earlier.never_shown || (!has_begun && (has_had_none || earlier.moving.phase == MovePhase::Arriving))
}
