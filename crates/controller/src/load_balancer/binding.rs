//! A binding as the provider's policy admits it, whoever wrote it.

use std::{collections::BTreeSet, sync::Arc};

use fairlead_api::{LoadBalancerBinding, LoadBalancerProvider, PersonsAssignment};
use fairlead_cloud_client::Driver;
use fairlead_model::{
    Access, Annotations, Applied, BackendMode, Claimant, DeletionPolicy, Dialect, History, InstanceId,
    Intent, Mark, Policy, Port, Problem, Reason, ServiceFacts, Tags, creation_defaults, read_spec,
};
use kube::ResourceExt;

use super::{life::Life, persons_spec::read_persons_spec};
use crate::{
    clients,
    cluster::{Cluster, Namespace, ObjectKey, service_facts, source_hash},
    policy,
};

pub struct Binding {
    pub object: Arc<LoadBalancerBinding>,
    pub dialect: &'static Dialect,
    pub life: Life,
    pub who: Arc<Claimant>,
    /// The owner tag of an instance that is made for it: its own, or its share group's.
    pub home: Mark,
    /// What is to be in force.
    pub intent: Arc<Intent>,
    /// For its status, from the first write on.
    pub applied: Applied,
    pub history: History,
    pub access: Access,
    /// The instance that it names by its ID, which is therefore never deleted.
    pub named: Option<InstanceId>,
    /// It or its provider is paused.
    pub is_paused: bool,
    /// An earlier leader, or an earlier binding, may have made something for it that does not show yet.
    pub is_resumed: bool,
    /// Why it is not accepted.
    pub problem: Option<Problem>,
    pub warning: Option<String>,
    /// Ports that the Service no longer has. Their nodePort may be another Service's by now.
    pub dead_ports: BTreeSet<Port>,
}

/// What a binding asks for, before the policy on who may use what.
#[derive(Default)]
struct Request {
    intent: Intent,
    named: Option<InstanceId>,
    problem: Option<Problem>,
    warning: Option<String>,
    /// The most that the request allows of a binding that would otherwise serve.
    life: Option<Life>,
    dead_ports: BTreeSet<Port>,
}

struct Admission<'a> {
    cluster: &'a Cluster,
    object: &'a LoadBalancerBinding,
    provider: &'a LoadBalancerProvider,
    dialect: &'static Dialect,
}

impl Binding {
    pub fn admit(
        object: Arc<LoadBalancerBinding>,
        mut life: Life,
        cluster: &Cluster,
        drivers: &'static [Driver],
    ) -> Result<Self, Problem> {
        let (provider, dialect) = provider_of(&object, cluster, drivers)?;
        let admission = Admission { cluster, object: &object, provider: &provider, dialect };
        let request = if object.is_projected() { admission.projected() } else { admission.persons() };
        let namespace = cluster.namespaces.named(&ObjectKey::service_of(&object).namespace);
        // The cache of namespaces is behind, unless the Service is gone and its namespace too.
        if namespace.is_none() && life.goal().stays() {
            life = Life::Outdated;
        }
        let namespace = namespace.unwrap_or_default();
        let prohibition = admission.prohibition(&namespace).filter(|_| life.goal().stays());
        life = match (life, request.life) {
            (
                Life::Serving | Life::Restricted | Life::Preview,
                Some(limit @ (Life::Outdated | Life::Frozen)),
            ) => limit,
            (Life::Serving, limit) if limit.is_some() || prohibition.is_some() => Life::Restricted,
            _ => life,
        };
        let who = cluster.owner_of(&object);
        let known = object.known_status();
        let provider_tags = if dialect.tags { provider.spec.tags.clone() } else { Tags::new() };
        let mut history = known.history();
        if life == Life::Deleting {
            // Its EIP may be deleted already, and must not be waited for.
            history.addresses.clear();
        }
        Ok(Self {
            home: admission.instance_tag(&who, &namespace),
            who: Arc::new(who),
            applied: known.applied.clone().unwrap_or_default().followed_by(&request.intent, &provider_tags),
            history,
            access: policy::access(&provider.spec, &request.intent, &namespace.labels),
            named: request.named,
            is_paused: request.intent.paused || provider.spec.paused,
            is_resumed: object.is_bound() || object.is_being_recovered(),
            problem: prohibition.or(request.problem).filter(|_| life.goal().stays()),
            warning: request.warning,
            dead_ports: request.dead_ports,
            intent: Arc::new(request.intent),
            dialect,
            life,
            object,
        })
    }

    pub fn provider(&self) -> &str {
        &self.object.spec.provider
    }

    pub fn service(&self) -> ObjectKey {
        ObjectKey::service_of(&self.object)
    }

    pub fn is_read_only(&self) -> bool {
        self.is_paused || !self.life.writes_to_the_cloud()
    }

    /// Whether a step that was planned for `earlier` may still be taken.
    pub fn has_the_terms_of(&self, earlier: &Self) -> bool {
        let (now, then) = (&self.intent, &earlier.intent);
        (self.life.goal(), self.is_read_only(), self.access)
            == (earlier.life.goal(), earlier.is_read_only(), earlier.access)
            && (&self.named, now.deletion_policy) == (&earlier.named, then.deletion_policy)
            && (now.force_override, now.take_over) == (then.force_override, then.take_over)
            && now.source_ranges == then.source_ranges
    }
}

/// Whether the Service of a projected binding has been edited since the spec was made from it.
pub(super) fn awaits_an_edit(object: &LoadBalancerBinding, dialect: &Dialect, cluster: &Cluster) -> bool {
    let service = cluster.services.get(&ObjectKey::service_of(object));
    let own = service.filter(|service| service.metadata.uid == object.spec.service.uid);
    let (Some(service), Some(projection)) = (own, &object.spec.projection) else { return false };
    let pool_service = cluster.pool_service(&service, object.spec.pool.as_deref());
    source_hash(dialect, &service, pool_service.as_deref()) != projection.source_hash
}

pub fn provider_of(
    object: &LoadBalancerBinding,
    cluster: &Cluster,
    drivers: &'static [Driver],
) -> Result<(Arc<LoadBalancerProvider>, &'static Dialect), Problem> {
    let name = &object.spec.provider;
    let missing = || Reason::NoProvider.because(format!("there is no LoadBalancerProvider {name:?}"));
    let provider = cluster.providers.named(name).ok_or_else(missing)?;
    let driver = clients::driver(drivers, &provider.spec);
    let driver =
        driver.map_err(|error| Reason::ProviderNotReady.because(format!("provider {name}: {error}")))?;
    Ok((provider, driver.dialect))
}

/// What the provider says now, unless the binding has an instance and so keeps what it said then.
pub fn persons_assignment(
    object: &LoadBalancerBinding,
    provider: &LoadBalancerProvider,
    dialect: &Dialect,
) -> PersonsAssignment {
    let known = object.known_status();
    match &known.assignment {
        Some(assignment) if !known.history().is_empty() => assignment.clone(),
        earlier => PersonsAssignment {
            spans_namespaces: match earlier {
                Some(earlier) if object.is_bound() => earlier.spans_namespaces,
                _ => provider.spec.declares(object.spec.intent.instance.share_group.as_deref()),
            },
            creation_defaults: creation_defaults(
                &dialect.table,
                &[],
                &provider.spec.defaults,
                &Annotations::new(),
            ),
        },
    }
}

impl Admission<'_> {
    fn last_applied(&self) -> Option<Intent> {
        self.object.last_applied_spec()
    }

    fn projected(&self) -> Request {
        let object = self.object;
        let mut intent = object.spec.resolved();
        let named = object.spec.projection.as_ref().and_then(|it| it.named_instance.clone());
        let Some(projection) = object.intact_projection() else {
            // If its Service is gone, nobody will undo the edit, and the teardown goes by what was last applied.
            let retains = intent.deletion_policy == DeletionPolicy::Retain;
            intent = self.last_applied().unwrap_or(intent);
            if retains {
                intent.deletion_policy = DeletionPolicy::Retain;
            }
            return Request { intent, named, ..Request::default() };
        };
        // A binding that is new to us may be a copy from a backup, with the ports of that time.
        let is_outdated = object.phase().is_none() && awaits_an_edit(object, self.dialect, self.cluster);
        let breach = self.breach(&intent);
        Request {
            life: if is_outdated { Some(Life::Outdated) } else { breach.as_ref().map(|_| Life::Restricted) },
            problem: projection.error.as_ref().map(Into::into).or(breach),
            warning: projection.warning.clone(),
            intent,
            named,
            ..Request::default()
        }
    }

    /// What the spec of a projected binding has that no Service could have asked for.
    fn breach(&self, intent: &Intent) -> Option<Problem> {
        let mut free = Policy { pool: self.object.spec.pool.as_deref(), ..Policy::default() };
        let node_pool = free.pool.and_then(|name| self.cluster.node_pools.named(name));
        if let Some(node_pool) = &node_pool {
            free.site = &node_pool.annotations;
        }
        let mut policy = Policy { enforce: &self.provider.spec.enforce, ..free };
        // No edit to the provider moves a binding to another instance.
        let once_bound = policy.enforce_on_any_instance(self.dialect);
        if self.object.is_bound() {
            policy.enforce = &once_bound;
        }
        let enforced = read_spec(self.dialect, intent, policy);
        enforced.problem().or_else(|| {
            let lacks_something =
                !policy.enforce.is_empty() && enforced.intent != read_spec(self.dialect, intent, free).intent;
            let message = format!("the binding lacks what provider {} enforces", self.provider.name_any());
            lacks_something.then(|| Reason::NotPermitted.because(message))
        })
    }

    fn persons(&self) -> Request {
        let (object, spec) = (self.object, &self.object.spec);
        let key = ObjectKey::service_of(object);
        let service = self.cluster.services.get(&key).map(|service| service_facts(&service));
        let pool = spec.pool.as_ref().map(|name| self.cluster.node_pools.named(name));
        let assignment = persons_assignment(object, self.provider, self.dialect);
        let mut policy = Policy {
            defaults: &self.provider.spec.defaults,
            creation_defaults: Some(&assignment.creation_defaults),
            enforce: &self.provider.spec.enforce,
            pool: spec.pool.as_deref(),
            ..Policy::default()
        };
        let once_bound = policy.enforce_on_any_instance(self.dialect);
        if object.is_bound() {
            policy.enforce = &once_bound;
        }
        if let Some(Some(pool)) = &pool {
            policy.site = &pool.annotations;
        }
        let reading = read_persons_spec(
            self.dialect,
            spec,
            service.as_ref().unwrap_or(&ServiceFacts::default()),
            policy,
        );
        let asked = &reading.intent;
        let problem =
            if service.is_none() {
                Some(
                    Reason::ServiceNotFound
                        .because(format!("spec.service.name: there is no Service {}", key.name)),
                )
            } else if matches!(pool, Some(None)) {
                Some(Reason::NoPools.because("spec.pool: there is no such NodePool, or --pools is off"))
            } else if !object.is_bound()
                && (&asked.instance.id, &asked.instance.share_group)
                    != (&spec.intent.instance.id, &spec.intent.instance.share_group)
            {
                reading.problem().or_else(|| {
                    Some(Reason::NotPermitted.because(
                        "spec.instance: must name the instance or share group that the provider sets",
                    ))
                })
            } else {
                reading.problem()
            };
        let (mut intent, life) = match (&problem, self.last_applied()) {
            (None, _) => (asked.clone(), None),
            (Some(_), Some(last_valid)) => (last_valid.following(asked), Some(Life::Restricted)),
            (Some(_), None) => (Intent { listeners: Vec::new(), ..asked.clone() }, Some(Life::Frozen)),
        };
        intent.instance = spec.intent.instance.clone();
        intent.instance.inherited &= asked.instance.inherited;
        let warnings: Vec<_> = reading.warnings.iter().map(ToString::to_string).collect();
        Request {
            named: intent.instance.id.clone().filter(|_| !intent.instance.inherited),
            dead_ports: dead_ports(&intent, &service.unwrap_or_default()),
            warning: (!warnings.is_empty()).then(|| warnings.join("; ")),
            intent,
            problem,
            life,
        }
    }

    fn prohibition(&self, namespace: &Namespace) -> Option<Problem> {
        let is_turned_away = self.provider.metadata.deletion_timestamp.is_some()
            && !(self.object.is_bound() || self.object.is_being_recovered());
        policy::prohibition(&self.provider.spec, &self.object.assignment(), &namespace.labels).or_else(|| {
            is_turned_away.then(|| {
                Reason::NoProvider.because(format!("provider {} is being deleted", self.provider.name_any()))
            })
        })
    }

    fn instance_tag(&self, who: &Claimant, namespace: &Namespace) -> Mark {
        let Some(group) = &self.object.spec.intent.instance.share_group else { return who.mark };
        let (scope, owner_uid) = if self.object.spans_namespaces() {
            (None, self.provider.metadata.uid.as_deref().unwrap_or_default())
        } else {
            (Some(who.namespace.as_str()), namespace.uid.as_str())
        };
        Mark::of_group(
            who.mark.cluster,
            &self.object.spec.provider,
            scope,
            group,
            who.pool.as_deref(),
            owner_uid,
        )
    }
}

fn dead_ports(intent: &Intent, service: &ServiceFacts) -> BTreeSet<Port> {
    let is_alive = |listener: &fairlead_model::ListenerIntent| {
        let mut namesakes = service.ports.iter().filter(|port| port.name == listener.name);
        namesakes
            .any(|port| intent.backends.mode == BackendMode::Pods || port.node_port == listener.node_port)
    };
    intent
        .listeners
        .iter()
        .filter(|listener| !is_alive(listener))
        .map(fairlead_model::ListenerIntent::key)
        .collect()
}
