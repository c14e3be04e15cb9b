//! The spec of the binding that a Service calls for at one target.

use fairlead_api::{
    Assignment, BindingSpec, LoadBalancerBinding, MovePhase, Phase, Projection, ServiceRef,
    names::{self},
};
use fairlead_model::{BackendMode, DeletionPolicy, Exposure, Problem, Reason, Spec, options::Role};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::{
    DesiredBinding, Past, Standing, Surroundings, Target,
    placing::{UNPICKED, on_its_ports},
    upgrade,
    view::View,
};
use crate::{
    cluster::source_hash,
    conditions::{self, LONGEST_MESSAGE, shortened},
    policy,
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
        has_had_a_binding: witness.has_had_a_binding(),
        has_lost_its_instance: has_nothing && witness.has_lost_its_instance(),
    };
    let spec = spec.ok().flatten();
    DesiredBinding { target, spec, capabilities, problem, warning, is_held_by_vendor, past, answer }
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
        let decision = view.first_spec();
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
    let mut obstacle = None;
    if target.standing == Standing::Alone && target.is_unused() {
        match as_asked() {
            Ok((view, Ok(Some(spec)))) => return Ok((view, Ok(Some(spec)))),
            Ok((_, Err(problem))) | Err(problem) => obstacle = Some(problem),
            Ok((_, Ok(None))) => {}
        }
    }
    let view = View::new(service, around, target, Some(&assignment.provider))?;
    let decision = view.can_be_written().map(|()| Some(view.later_spec(assignment, obstacle)));
    Ok((view, decision))
}

impl View<'_> {
    /// The spec for a target that has no assignment yet. Any problem here means that no binding is created.
    fn first_spec(&self) -> Decision {
        let (spec, provider) = (&self.reading.spec, self.provider.name_any());
        if spec.release || self.target.is_leaving {
            return Ok(None);
        }
        let is_the_vendors = self.is_held_by_vendor() || self.shows_the_vendors_work();
        if is_the_vendors && !spec.take_over && self.target.standing == Standing::Alone {
            let message =
                "the vendor's controller holds this Service; set fairlead.dev/take-over to adopt it";
            return Err(Reason::VendorControlled.because(message));
        }
        let mut assignment = self.target.found.clone().unwrap_or_else(|| self.asked_assignment());
        let prohibition =
            policy::prohibition(&self.provider.spec, &assignment, &self.around.namespace.labels);
        if let Some(problem) = self.target.problem.clone().or(prohibition).or_else(|| self.reading.problem())
        {
            return Err(problem);
        }
        if self.provider.metadata.deletion_timestamp.is_some() {
            return Err(Reason::NoProvider.because(format!("provider {provider} is being deleted")));
        }
        if self.target.pool.is_some()
            && self.target.pool_service.is_none()
            && self.around.awaits_pool_services
        {
            return Err(Reason::Provisioning.because("waiting for the PoolService"));
        }
        if self.reading.awaits_id && self.target.found.is_none() && self.target.wait.is_none() {
            let table = &self.capabilities.table;
            let key = table.playing(Role::InstanceId).map(|row| table.key(row.name));
            let pool = self.target.pool.as_deref().unwrap_or_default();
            let advice = format!(
                "set {} on PoolService {}-{pool}, or fairlead.dev/instance-id to {pool}=<ID> on the Service",
                key.unwrap_or_default(),
                self.service.name_any()
            );
            return Err(Reason::AwaitingInstanceId.because(advice));
        }
        // Wait until the provider has connected once. With a mistyped region, say, it could never run a
        // teardown, and our finalizer would block the Service's deletion for good.
        if !self.provider.has_connected() {
            let ready =
                self.provider.status.as_ref().and_then(|it| conditions::find(&it.conditions, names::READY));
            let trouble =
                ready.map(|ready| format!("provider {provider}: {}: {}", ready.reason, ready.message));
            return trouble.map_or(Ok(None), |message| Err(Reason::ProviderNotReady.because(message)));
        }
        if let Some(wait) = &self.target.wait {
            return wait.problem().map_or(Ok(None), Err);
        }
        let is_first = self.target.binding.is_none() && self.target.standing == Standing::Alone;
        if is_first
            && self.target.witness(self.service).has_lost_its_instance()
            && !spec.recreate_if_lost
            && assignment.instance.id.is_none()
            && self.target.found.is_none()
        {
            let advice = "set fairlead.dev/recreate-if-lost to get a new one, with a new address";
            return Err(Reason::InstanceLost.because(format!("the Service's instance is gone; {advice}")));
        }
        self.can_be_written()?;
        self.place(&mut assignment)?;
        Ok(Some(self.binding_spec(&assignment, on_its_ports(spec, &assignment), None)))
    }

    /// A binding keeps its assignment whatever is edited, and its last valid options while the Service is
    /// invalid. `obstacle` is what keeps an unused binding from following an edit.
    fn later_spec(&self, assignment: &Assignment, obstacle: Option<Problem>) -> BindingSpec {
        if !self.target.standing.is_wanted() || self.target.has_given_up_its_place() {
            return self.kept_spec(assignment);
        }
        let assignment = &mut assignment.clone();
        let invalid = self.target.problem.clone().or_else(|| self.reading.problem());
        let invalid = invalid.or_else(|| self.range_over_auto_ports(assignment));
        let invalid = invalid.or_else(|| self.update_auto_ports(assignment).err());
        let asked = &on_its_ports(&self.reading.spec, assignment);
        let spec = match (&invalid, self.target.last_valid_spec()) {
            (None, _) => asked.clone(),
            (Some(_), Some(last_valid)) => {
                last_valid.following(asked, self.capabilities).narrowed_by(&self.reading, self.capabilities)
            }
            (Some(_), None) => {
                self.spec_for_the_clouds_options(asked.clone()).narrowed_by(&self.reading, self.capabilities)
            }
        };
        let keeps_cloud_options = invalid.is_some() && self.target.last_valid_spec().is_none();
        let error = self.vendor_came_back().or(invalid).or_else(|| self.vendor_noted_another_id(assignment));
        let error =
            error.or_else(|| self.ignored_edit(assignment).map(|ignored| obstacle.unwrap_or(ignored)));
        keeping_cloud_options(
            self.binding_spec(assignment, spec, error.filter(|_| self.stays())),
            keeps_cloud_options,
        )
    }

    /// For a binding whose last valid spec is unknown. It says where the Service's ports lead, and the planner
    /// takes the rest from the cloud.
    fn spec_for_the_clouds_options(&self, mut asked: Spec) -> Spec {
        // The Service may no longer say that the listeners on an existing instance are ours to manage.
        asked.makes_listeners |= match (&self.target.trace, &self.target.binding) {
            (_, Some(binding)) => binding.spec.load_balancer.makes_listeners,
            (trace, None) => trace.as_ref().is_some_and(|trace| {
                !trace.listeners().is_empty()
                    || !(self.target.standing.is_wanted() || trace.is_behind_a_users_listener())
            }),
        };
        // A Service that has given up its nodePorts for pod backends can be reached at its pods alone.
        if asked.backends.mode == BackendMode::Nodes
            || asked.listeners.iter().all(|it| it.node_port.is_some())
        {
            let recorded = self.target.binding.as_ref().map(|it| it.spec.load_balancer.backends.mode);
            let in_the_cloud = || self.target.trace.as_ref()?.backend_mode(&asked);
            asked.backends.mode = recorded.or_else(in_the_cloud).unwrap_or(asked.backends.mode);
        }
        // With no port at all, the binding would be frozen, and the listeners of ports that are gone would stay. It
        // opens no port, so the Service's own numbers can stand in for those that are yet to be picked.
        if asked.listeners.iter().all(|listener| listener.port == UNPICKED) {
            asked.listeners.clone_from(&self.reading.spec.listeners);
        }
        // Asking for a public address could give a private instance one.
        asked.exposure = self.target.exposure().or(Some(Exposure::Private));
        asked
    }

    /// For a binding that the Service is moving away from. Its options are meant for the new instance now, so
    /// this one keeps what it has, and follows the Service as it would an invalid one.
    fn kept_spec(&self, assignment: &Assignment) -> BindingSpec {
        let asked = on_its_ports(&self.reading.spec, assignment);
        let mut spec = match self.target.last_valid_spec() {
            Some(last_valid) => {
                // New source ranges are meant for the new address.
                let mut spec = last_valid.following(&asked, self.capabilities);
                spec.narrow_to(&last_valid.source_ranges);
                spec
            }
            None => self.spec_for_the_clouds_options(asked),
        };
        let actual = self.target.binding.as_ref().and_then(|binding| binding.known_status().exposure);
        spec.exposure = spec.exposure.and(actual).or(spec.exposure);
        if self.capabilities.exposure_is_editable
            && policy::enforces_privacy(&self.capabilities.table, &self.provider.spec)
        {
            spec.exposure = Some(Exposure::Private);
        }
        // With an error, a binding that has nothing in the cloud gets nothing.
        let is_bound = self.target.binding.as_ref().is_some_and(|binding| binding.is_bound());
        let is_recovered = self.target.binding.is_none();
        let moving_away = (!is_bound && !is_recovered)
            .then(|| Reason::Moving.because("the Service is moving away from this binding"));
        let spec = self.binding_spec(assignment, spec, self.target.refusal().or(moving_away));
        keeping_cloud_options(spec, self.target.last_valid_spec().is_none())
    }

    fn binding_spec(&self, assignment: &Assignment, mut spec: Spec, error: Option<Problem>) -> BindingSpec {
        let (target, pool_service) = (self.target, self.target.pool_service.as_deref());
        let earlier = target.binding.as_ref().and_then(|binding| binding.spec.projection.as_ref());
        spec.instance = assignment.instance.clone();
        let retained_by_pool = pool_service.map_or(assignment.retained_by_pool, |found| {
            !found.annotations().is_empty() && spec.deletion_policy == DeletionPolicy::Retain
        });
        if retained_by_pool {
            spec.deletion_policy = DeletionPolicy::Retain;
        }
        let never_shown = target.was_never_shown();
        if never_shown {
            spec.deletion_policy = DeletionPolicy::Delete;
        }
        spec.listeners.retain(|listener| listener.port != UNPICKED);
        let may_be_a_note = spec.instance.inherited || self.capabilities.predecessor.id_annotation.is_some();
        let assigned_id = spec.instance.id.clone().filter(|_| !may_be_a_note);
        // The Service may no longer show the ID: it is moving away, or its PoolService is gone.
        let has_lost_its_pool_service = target.pool.is_some() && pool_service.is_none();
        let has_dropped_the_id = spec.instance.id.is_some() && self.reading.spec.instance.id.is_none();
        let earlier_id =
            target.named_instance().filter(|_| has_lost_its_pool_service || has_dropped_the_id).cloned();
        let selected_under = self.around.pools.as_ref().ok().filter(|_| target.node_pool.is_some());
        let short = |problem: Problem| problem.reason.because(shortened(&problem.message, LONGEST_MESSAGE));
        let projection = Projection {
            checksum: String::new(),
            source_hash: source_hash(self.capabilities, self.service, pool_service),
            error: error.map(short).map(Into::into),
            warning: self.warning(),
            held_by_vendor: self.is_held_by_vendor() && self.stays(),
            named_instance: assigned_id.or(self.reading.named_instance.clone()).or(earlier_id),
            spans_namespaces: assignment.spans_namespaces,
            creation_defaults: self.creation_defaults.clone(),
            pool_selector: target.last_selector.clone(),
            pool_crd: selected_under.map(|pools| pools.crd_uid.clone()).or(assignment.pool_crd.clone()),
            retained_by_pool,
            moving: target.moving.clone(),
            auto_ports: assignment.auto_ports.clone(),
            expected_backends: assignment.expected_backends,
            refusals: assignment.refusals.clone(),
            recovered: target.binding.as_ref().is_some_and(|it| {
                it.is_recovered()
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
            None => self.service.namespace().filter(|_| self.around.namespace.is_terminating),
        };
        let service = ServiceRef {
            name: self.service.name_any(),
            uid: self.service.uid(),
            namespace,
            move_number: target.move_number,
        };
        let written = BindingSpec::new(service, target.pool.clone(), assignment.provider.clone(), spec);
        BindingSpec { projection: Some(projection), ..written }
    }

    fn stays(&self) -> bool {
        !self.target.is_leaving && !self.reading.spec.release
    }

    fn can_be_written(&self) -> Result<(), Problem> {
        if self.target.binding.is_some() {
            return Ok(());
        }
        if !self.around.takes_bindings {
            return Err(Reason::NotInstalled.because("the LoadBalancerBinding CRD is not installed"));
        }
        let name = self.target.binding_name(&self.service.name_any());
        match self.around.bindings.iter().find(|binding| binding.metadata.name.as_ref() == Some(&name)) {
            Some(other) if other.is_projected() => Err(Reason::Provisioning
                .because("waiting for the binding of an earlier Service of this name to go")),
            Some(_) => {
                Err(Reason::BindingNameConflict.because(format!("a person wrote a binding named {name}")))
            }
            None => Ok(()),
        }
    }
}

fn keeping_cloud_options(mut spec: BindingSpec, keeps: bool) -> BindingSpec {
    spec.projection.get_or_insert_default().keeps_cloud_options = keeps;
    spec
}

impl Target {
    /// Whether it is being torn down, and no client can know its address. In doubt it is false, since true lifts
    /// the Service's wish to retain the instance.
    fn was_never_shown(&self) -> bool {
        let Some((binding, earlier)) =
            self.binding.as_ref().and_then(|it| Some((it, it.intact_projection()?)))
        else {
            return false;
        };
        let status = binding.known_status();
        if !self.is_leaving || status.was_shown || earlier.recovered || earlier.retained_instance.is_some() {
            return false;
        }
        let has_had_none = !status.has_had_an_address() && !binding.spec.load_balancer.take_over;
        let has_begun = binding.is_finished() || status.phase == Some(Phase::Deleting);
        earlier.never_shown || (!has_begun && (has_had_none || earlier.moving.phase == MovePhase::Arriving))
    }

    pub fn binding_name(&self, service: &str) -> String {
        LoadBalancerBinding::name_for(&self.move_number.name_of(service), self.pool.as_deref())
    }

    /// Whether it has a binding that has nothing in the cloud.
    pub(super) fn is_unused(&self) -> bool {
        self.binding.as_ref().is_some_and(|binding| match binding.phase() {
            None => binding.spec.projection.is_some() && !binding.is_being_recovered(),
            Some(phase) => phase == Phase::Unbound,
        })
    }

    pub(super) fn may_have_an_instance(&self) -> bool {
        self.binding.as_ref().is_none_or(|binding| {
            binding.spec.projection.is_none()
                || binding.is_being_recovered()
                || !binding.known_status().history().is_empty()
        })
    }

    pub(super) fn last_valid_spec(&self) -> Option<Spec> {
        let binding = self.binding.as_ref()?;
        let (spec, applied) = (binding.spec.resolved(), binding.last_applied_spec());
        if binding.spec.projection.as_ref().is_some_and(|it| it.keeps_cloud_options) {
            return None;
        }
        let is_ours = binding.intact_projection().is_some() || upgrade::is_due(binding);
        if is_ours && (applied.is_some() || !spec.listeners.is_empty()) { Some(spec) } else { applied }
    }
}
