//! Applies the provider's policy to a binding, whoever wrote it.

use std::{collections::BTreeSet, sync::Arc};

use fairlead_api::{LoadBalancerBinding, LoadBalancerProvider, Move, MovePhase, PersonsAssignment, names};
use fairlead_cloud_client::Driver;
use fairlead_model::{
    Annotations, Applied, BackendMode, Capabilities, Complaint, DeletionPolicy, InstanceId, ListenerSpec,
    Mobility, Policy, Port, Problem, Reason, ServiceFacts, Spec, Tags, creation_defaults, read_spec,
};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use tokio::time::Instant;

use super::{
    admitted::{AdmittedBinding, instance_tag},
    life::Life,
    persons_spec::read_persons_spec,
};
use crate::{
    clients,
    cluster::{Cluster, Namespace, ObjectKey, ServiceView, service_facts, source_hash, unreadable_fields},
    config::RESTORE_TIME,
    policy,
};

/// What a binding asks for, before the policy on who may use what.
#[derive(Default)]
struct Request {
    spec: Spec,
    named: Option<InstanceId>,
    problem: Option<Problem>,
    warning: Option<String>,
    /// The state that a binding which would otherwise serve is limited to, if the request is flawed.
    life: Option<Life>,
    dead_ports: BTreeSet<Port>,
}

struct Admission<'a> {
    cluster: &'a Cluster,
    object: &'a LoadBalancerBinding,
    provider: &'a LoadBalancerProvider,
    capabilities: &'static Capabilities,
}

pub fn admit(
    object: Arc<LoadBalancerBinding>,
    mut life: Life,
    cluster: &Cluster,
    drivers: &'static [Driver],
) -> Result<AdmittedBinding, Problem> {
    let (provider, capabilities) = provider_of(&object, cluster, drivers)?;
    let admission = Admission { cluster, object: &object, provider: &provider, capabilities };
    let mut request = if object.is_projected() { admission.projected() } else { admission.persons(drivers) };
    // With a placeholder for its pool, the binding chooses its own subject, and could name another Service's.
    request.spec.take_over &=
        object.spec.pool.as_deref().and_then(fairlead_model::placeholder_subject).is_none();
    let namespace = cluster.namespaces.named(&ObjectKey::service_of(&object).namespace);
    // A binding that stays must have a namespace, so the namespace cache is behind: wait for it. A
    // teardown goes on, since the namespace may be gone along with the Service.
    if namespace.is_none() && life.goal().stays() {
        life = Life::Outdated;
    }
    let namespace = namespace.unwrap_or_default();
    let prohibition =
        if life.goal().stays() { admission.prohibition(&request.spec, &namespace) } else { None };
    let refused_release = if life == Life::Releasing { admission.refused_release() } else { None };
    life = match (life, request.life) {
        _ if refused_release.is_some() => Life::Restricted,
        (Life::Serving | Life::Restricted | Life::Preview, Some(limit @ (Life::Outdated | Life::Frozen))) => {
            limit
        }
        (Life::Serving, limit) if limit.is_some() || prohibition.is_some() => Life::Restricted,
        _ => life,
    };
    let owner = cluster.owner_of(&object);
    let known = object.known_status();

    let mut history = known.history();
    // A Service that has no address from its share group's instance is not a member. Ignore the instance
    // ID in its status, or it could inherit or delete an instance that the members want retained.
    if !history.has_an_address() && object.spec.load_balancer.instance.share_group.is_some() {
        history.instance = None;
    }
    if life == Life::Deleting {
        // The teardown may have deleted the EIP already. Forget the addresses, so that its absence does
        // not make the pass wait for a second read.
        history.addresses.clear();
    }
    // A Service that names its own instance by ID retains that instance, unless the provider enforces deletion.
    let may_keep_its_instance = request.spec.instance.id.is_some()
        || policy::enforced_deletion(&capabilities.table, &provider.spec).is_none();
    let named = if may_keep_its_instance { request.named.clone() } else { None };
    Ok(AdmittedBinding {
        instance_tag: instance_tag(&object, &owner, &provider, &namespace),
        owner: Arc::new(owner),
        applied: admission.applied(&request),
        history,
        access: policy::access(&provider.spec, &request.spec, &namespace.labels),
        named,
        is_paused: (request.spec.paused && !has_outlived_its_service(&object, cluster))
            || provider.spec.paused,
        is_placed: policy::placing_group(&provider.spec, &object.assignment()).is_some(),
        mobility: if admission.may_move() { Mobility::Moves } else { Mobility::Stays },
        problem: if life.goal().stays() { refused_release.or(prohibition).or(request.problem) } else { None },
        warning: request.warning,
        reread_trigger: admission.reread_trigger(),
        dead_ports: request.dead_ports,
        awaits_slices_until: admission.awaits_slices_until(),
        spec: Arc::new(request.spec),
        capabilities,
        life,
        object,
    })
}

/// A Service that loses its finalizer can vanish while it is paused. Nobody could end that pause, and the
/// instance would be paid for forever, so it ends with the Service.
fn has_outlived_its_service(object: &LoadBalancerBinding, cluster: &Cluster) -> bool {
    let service = cluster.services.get(&ObjectKey::service_of(object));
    object.is_projected() && service.is_none_or(|service| service.metadata.uid != object.spec.service.uid)
}

/// Whether the Service of a projected binding has been edited since the spec was made from it.
pub(super) fn awaits_an_edit(
    object: &LoadBalancerBinding,
    capabilities: &Capabilities,
    cluster: &Cluster,
) -> bool {
    let service = cluster.services.get(&ObjectKey::service_of(object));
    let own = service.filter(|service| service.metadata.uid == object.spec.service.uid);
    let (Some(service), Some(projection)) = (own, &object.spec.projection) else { return false };
    let pool_service = cluster.pool_service(&service, object.spec.pool.as_deref());
    source_hash(capabilities, &service, pool_service.as_deref()) != projection.source_hash
}

pub fn provider_of(
    object: &LoadBalancerBinding,
    cluster: &Cluster,
    drivers: &'static [Driver],
) -> Result<(Arc<LoadBalancerProvider>, &'static Capabilities), Problem> {
    let name = &object.spec.provider;
    let missing = || Reason::NoProvider.because(format!("there is no LoadBalancerProvider {name:?}"));
    let provider = cluster.providers.named(name).ok_or_else(missing)?;
    let driver = clients::driver(drivers, &provider.spec);
    let driver =
        driver.map_err(|error| Reason::ProviderNotReady.because(format!("provider {name}: {error}")))?;
    Ok((provider, driver.capabilities))
}

/// The provider's settings for a binding that a person wrote. Once the binding has an instance it keeps the
/// recorded settings, so that an edit to the provider does not affect that instance.
pub fn persons_assignment(
    object: &LoadBalancerBinding,
    provider: &LoadBalancerProvider,
    capabilities: &Capabilities,
) -> PersonsAssignment {
    let known = object.known_status();
    match &known.assignment {
        Some(assignment) if !known.history().is_empty() => assignment.clone(),
        earlier => PersonsAssignment {
            spans_namespaces: match earlier {
                Some(earlier) if object.stage().is_bound() => earlier.spans_namespaces,
                _ => provider.spec.declares(object.spec.load_balancer.instance.share_group.as_deref()),
            },
            creation_defaults: creation_defaults(
                &capabilities.table,
                &[],
                &provider.spec.defaults,
                &Annotations::new(),
            ),
        },
    }
}

impl Admission<'_> {
    fn reread_trigger(&self) -> fairlead_model::Digest {
        let service = self.cluster.services.get(&ObjectKey::service_of(self.object));
        let users =
            service.iter().flat_map(|service| crate::cluster::users_annotations(self.capabilities, service));
        let own = (!self.object.is_projected()).then(|| self.object.annotations()).into_iter().flatten();
        let drain_ended = self.object.spec.projection.as_ref().and_then(|it| it.moving.drain_ended.as_ref());
        let drain_ended = drain_ended.map(|time| time.0.to_string());
        let annotations = users.chain(own).flat_map(|(key, value)| [key.as_str(), value]);
        let parts: Vec<_> = annotations.chain(drain_ended.as_deref()).collect();
        fairlead_model::Digest::of(&parts)
    }

    /// Once the Service of a projected binding is gone, nobody could withdraw the request, so it stands.
    fn refused_release(&self) -> Option<Problem> {
        let is_subject_to_policy = self.object.stage().is_bound()
            && !self.cluster.releases_everything()
            && !has_outlived_its_service(self.object, self.cluster);
        if !is_subject_to_policy || !self.object.spec.load_balancer.release {
            return None;
        }
        policy::forbidden_release(&self.capabilities.table, &self.provider.spec)
    }

    fn may_move(&self) -> bool {
        let service = self.cluster.services.get(&ObjectKey::service_of(self.object));
        let allows_a_move = !policy::forbids_moves(&self.provider.spec)
            && service.is_some_and(|it| it.annotation(names::MOVE).is_some_and(|time| time != "never"));
        // Only a Service with an instance of its own moves for the sake of its exposure.
        let would_move = allows_a_move && self.object.spec.load_balancer.instance.is_own();
        self.object.is_projected()
            && self.object.spec.pool.is_none()
            && (would_move || self.object.move_phase() != MovePhase::Current)
            && !policy::enforces_privacy(&self.capabilities.table, &self.provider.spec)
    }

    fn awaits_slices_until(&self) -> Option<Instant> {
        let is_restored = self.object.spec.load_balancer.take_over
            && (self.object.is_recovered() || !self.object.is_projected());
        if !is_restored || !self.cluster.slices_of(&ObjectKey::service_of(self.object)).is_empty() {
            return None;
        }
        let age = self.cluster.config.clock.now().duration_since(self.object.creation_timestamp()?.0);
        let left = std::time::Duration::try_from(RESTORE_TIME - age).ok().filter(|left| !left.is_zero())?;
        Some(Instant::now() + left)
    }

    fn last_applied(&self) -> Option<Spec> {
        self.object.last_applied_spec()
    }

    fn projected(&self) -> Request {
        let object = self.object;
        let mut spec = object.spec.resolved();
        let named = object.spec.projection.as_ref().and_then(|it| it.named_instance.clone());
        let Some(projection) = object.intact_projection() else {
            // Someone else edited the spec. If the Service is gone, no controller will undo that edit, so the
            // teardown uses the last applied spec. A request to retain is honoured from either.
            let retains = spec.deletion_policy == DeletionPolicy::Retain;
            spec = self.last_applied().unwrap_or(spec);
            if retains {
                spec.deletion_policy = DeletionPolicy::Retain;
            }
            return Request { spec, named, ..Request::default() };
        };
        let awaits_an_edit = awaits_an_edit(object, self.capabilities, self.cluster);
        // The name of a share group that the Service has left may be lost, and its placeholder is no valid name.
        let violation = if spec.instance.is_unnamed() { None } else { self.violation(&spec) };
        // A spec that follows an invalid Service, or one that has moved away, can name a nodePort that is gone.
        let follows_in_part = projection.error.is_some() || projection.moving != Move::default();
        let service = self.cluster.services.get(&ObjectKey::service_of(object));
        let is_current = |it: &Arc<Service>| it.metadata.uid == object.spec.service.uid && it.is_live();
        let service = service.filter(|it| is_current(it) && (follows_in_part || !awaits_an_edit));
        let mut pruned = spec.clone();
        let dead_ports =
            service.map(|it| self.dead_ports(&mut pruned, &service_facts(&it))).unwrap_or_default();
        // Until the edit has reached the spec, a dead port cannot be told from one that has a new nodePort. And a
        // binding that is new to us may be a copy from a backup, with the ports of that time.
        let has_dead_ports = !dead_ports.is_empty() || pruned.listeners.len() < spec.listeners.len();
        let is_outdated = awaits_an_edit && (has_dead_ports || object.stage().is_undecided());
        let spec = if is_outdated { spec } else { pruned };
        Request {
            life: if is_outdated {
                Some(Life::Outdated)
            } else {
                violation.as_ref().map(|_| Life::Restricted)
            },
            problem: projection.error.as_ref().map(Into::into).or(violation),
            warning: projection.warning.clone(),
            spec,
            named,
            dead_ports,
        }
    }

    /// The ports that lead to nothing of the Service any more, and so lose their backends. Where all ports share
    /// one backend list, that would cut off the other ports too, so they are taken out of `spec` instead.
    fn dead_ports(&self, spec: &mut Spec, service: &ServiceFacts) -> BTreeSet<Port> {
        let is_dead = |listener: &&ListenerSpec| {
            !service.ports.iter().any(|port| match spec.backends.mode {
                BackendMode::Nodes => port.node_port.is_some() && port.node_port == listener.node_port,
                BackendMode::Pods => port.name == listener.name || port.target_port == listener.target_port,
            })
        };
        let dead: BTreeSet<_> = spec.listeners.iter().filter(is_dead).map(ListenerSpec::key).collect();
        if self.capabilities.layout.has_one_list()
            && (dead.len() < spec.listeners.len() || spec.instance.id.is_some())
        {
            spec.listeners.retain(|listener| !dead.contains(&listener.key()));
            return BTreeSet::new();
        }
        dead
    }

    /// Returns a problem if the spec of a projected binding has something that no Service could have asked for.
    fn violation(&self, spec: &Spec) -> Option<Problem> {
        let mut free = Policy { pool: self.object.spec.pool.as_deref(), ..Policy::default() };
        let node_pool = free.pool.and_then(|name| self.cluster.node_pools.named(name));
        if let Some(node_pool) = &node_pool {
            free.pool_annotations = &node_pool.annotations;
        }
        let mut policy = Policy { enforce: &self.provider.spec.enforce, ..free };
        // Once bound, ignore enforced keys that choose an instance: an edit to the provider must not move a
        // binding to another instance.
        let once_bound = policy.enforce_on_any_instance(self.capabilities);
        if self.object.stage().is_bound() {
            policy.enforce = &once_bound;
        }
        let enforced = read_spec(self.capabilities, spec, policy);
        enforced.problem().or_else(|| {
            let lacks_something =
                !policy.enforce.is_empty() && enforced.spec != read_spec(self.capabilities, spec, free).spec;
            let message = format!("the binding lacks what provider {} enforces", self.provider.name_any());
            lacks_something.then(|| Reason::NotPermitted.because(message))
        })
    }

    fn persons(&self, drivers: &[Driver]) -> Request {
        let (object, spec) = (self.object, &self.object.spec);
        let key = ObjectKey::service_of(object);
        let service = self.cluster.services.get(&key).map(|service| service_facts(&service));
        let pool = spec.pool.as_ref().map(|name| self.cluster.node_pools.named(name));
        let assignment = persons_assignment(object, self.provider, self.capabilities);
        let tables: Vec<_> = drivers.iter().map(|driver| driver.capabilities.table).collect();
        let mut policy = Policy {
            other_vendors: &tables,
            defaults: &self.provider.spec.defaults,
            creation_defaults: Some(&assignment.creation_defaults),
            enforce: &self.provider.spec.enforce,
            pool: spec.pool.as_deref(),
            ..Policy::default()
        };
        let once_bound = policy.enforce_on_any_instance(self.capabilities);
        if object.stage().is_bound() {
            policy.enforce = &once_bound;
        }
        if let Some(Some(pool)) = &pool {
            policy.pool_annotations = &pool.annotations;
        }
        let mut reading = read_persons_spec(
            self.capabilities,
            spec,
            service.as_ref().unwrap_or(&ServiceFacts::default()),
            policy,
        );
        for (key, message) in unreadable_fields(&object.metadata) {
            reading.lacks_a_restriction |= key == "spec.sourceRanges";
            reading.errors.insert(0, Complaint { reason: Reason::InvalidBinding, key, message });
        }
        let asked = &reading.spec;
        let problem =
            if service.is_none() {
                Some(
                    Reason::ServiceNotFound
                        .because(format!("spec.service.name: there is no Service {}", key.name)),
                )
            } else if matches!(pool, Some(None)) {
                Some(Reason::NoPools.because("spec.pool: there is no such NodePool, or --pools is off"))
            } else if !object.stage().is_bound()
                && (&asked.instance.id, &asked.instance.share_group)
                    != (&spec.load_balancer.instance.id, &spec.load_balancer.instance.share_group)
            {
                reading.problem().or_else(|| {
                    Some(Reason::NotPermitted.because(
                        "spec.instance: must name the instance or share group that the provider sets",
                    ))
                })
            } else {
                reading.problem()
            };
        let (mut in_force, life) = match (&problem, self.last_applied()) {
            (None, _) => (asked.clone(), None),
            (Some(_), Some(last_valid)) => {
                let spec =
                    last_valid.following(asked, self.capabilities).narrowed_by(&reading, self.capabilities);
                (spec, Some(Life::Restricted))
            }
            (Some(_), None) => (Spec { listeners: Vec::new(), ..asked.clone() }, Some(Life::Frozen)),
        };
        // A binding that cannot be read asks for no nodePorts, and its open ports must follow the Service's anyway.
        if life.is_some() {
            for listener in &mut in_force.listeners {
                let namesake =
                    service.iter().flat_map(|it| &it.ports).find(|port| port.name == listener.name);
                listener.node_port = namesake.and_then(|port| port.node_port).or(listener.node_port);
            }
        }
        in_force.instance = spec.load_balancer.instance.clone();
        in_force.instance.inherited &= asked.instance.inherited;
        let mut warnings: Vec<_> = reading.warnings.iter().map(ToString::to_string).collect();
        warnings.extend(policy::late_declaration(&self.provider.spec, &object.assignment()));
        let dead_ports = self.dead_ports(&mut in_force, &service.unwrap_or_default());
        Request {
            named: if in_force.instance.inherited { None } else { in_force.instance.id.clone() },
            dead_ports,
            warning: (!warnings.is_empty()).then(|| warnings.join("; ")),
            spec: in_force,
            problem,
            life,
        }
    }

    fn applied(&self, request: &Request) -> Applied {
        let earlier = self.object.known_status().applied.clone();
        // An existing instance gets none of the provider's tags, so a tag of the same name there is the user's.
        if !self.capabilities.tags || request.named.is_some() {
            return earlier.unwrap_or_default().followed_by(&request.spec, &Tags::new());
        }
        let is_the_vendors = request.spec.take_over && earlier.is_none();
        let mut earlier = earlier.unwrap_or_default();
        // A binding that was lost, or that joins a share group, does not know which tags its instance was given.
        // Another provider of the same account may have made that instance.
        let has_no_record = !self.object.stage().is_bound()
            || self.object.stage().is_being_recovered()
            || self.last_applied().is_none();
        if has_no_record && !is_the_vendors {
            let account = |it: &LoadBalancerProvider| it.status.as_ref().and_then(|it| it.account.clone());
            for provider in self.cluster.providers.all() {
                if provider.spec.kind == self.provider.spec.kind
                    && account(&provider) == account(self.provider)
                {
                    earlier
                        .undo
                        .tags
                        .extend(provider.status.iter().flat_map(|status| status.tag_keys.clone()));
                }
            }
        }
        earlier.followed_by(&request.spec, &self.provider.spec.tags)
    }

    fn prohibition(&self, spec: &Spec, namespace: &Namespace) -> Option<Problem> {
        let (provider, labels) = (&self.provider.spec, &namespace.labels);
        let is_turned_away =
            self.provider.metadata.deletion_timestamp.is_some() && !self.object.stage().may_have_resources();
        let name = self.object.metadata.namespace.as_deref().unwrap_or_default();
        let assignment = self.object.assignment();
        // Members stay where they are when the provider narrows their share group.
        let is_new = !self.object.stage().is_bound() && !self.object.known_status().has_had_an_address();
        policy::prohibition(provider, &assignment, labels)
            .or_else(|| if is_new { policy::forbidden_place(provider, &assignment) } else { None })
            .or_else(|| policy::ungranted_address(&self.capabilities.table, provider, spec, name, labels))
            .or_else(|| {
                is_turned_away.then(|| {
                    Reason::NoProvider
                        .because(format!("provider {} is being deleted", self.provider.name_any()))
                })
            })
    }
}
