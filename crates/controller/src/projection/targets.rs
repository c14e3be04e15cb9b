//! The places where a Service has, or should have, a load balancer: one, or one in each pool.

use std::{collections::BTreeMap, sync::Arc};

use fairlead_api::{
    Assignment, Hint, LoadBalancerBinding, PoolService,
    names::{self, yurt},
};
use fairlead_model::{Problem, Reason, options::Role};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::{Choice, Surroundings, choose, upgrade};
use crate::{
    PoolMode,
    cluster::{Pool, ServiceView, pool_service_key, serves},
};

/// A Service in one pool, or in none.
#[derive(Default)]
pub struct Target {
    pub pool: Option<String>,
    /// The NodePool, while the Service selects it.
    pub node_pool: Option<Arc<Pool>>,
    pub pool_service: Option<Arc<PoolService>>,
    pub binding: Option<Arc<LoadBalancerBinding>>,
    /// The binding's assignment or, if the binding is lost, the hint's. A take-over preview has none.
    pub assignment: Option<Assignment>,
    /// The last pool selector that matched the pool.
    pub last_selector: Option<String>,
    /// The Service's hint annotation lists this target.
    pub is_hinted: bool,
    /// The provider that the Service asks for now, which an assignment overrules.
    pub provider: Option<String>,
    /// The Service is being deleted, is no LoadBalancer, or no longer selects the pool.
    pub is_leaving: bool,
    /// Why the Service cannot be read for this target.
    pub problem: Option<Problem>,
}

#[derive(Default)]
pub(super) struct Targets {
    pub all: Vec<Target>,
    pub problem: Option<Problem>,
    pub advice: Option<Problem>,
}

/// A tenant can write any number of pools into the hint, and each costs a binding.
const MOST_HINTED_POOLS_THAT_ARE_GONE: usize = 16;

pub(super) fn targets(service: &Service, around: &Surroundings) -> Targets {
    let mut targets = Targets { all: existing(service, around), ..Targets::default() };
    if service.is_live() {
        targets.add_wanted(service, around);
    } else {
        targets.all.iter_mut().for_each(|target| target.is_leaving = true);
    }
    for target in &mut targets.all {
        target.find_pool_service(service, around);
    }
    targets.all.sort_by(|a, b| a.pool.cmp(&b.pool));
    targets
}

/// The targets that have a binding, or whose binding is lost.
fn existing(service: &Service, around: &Surroundings) -> Vec<Target> {
    let hint = Hint::of(&service.metadata).unwrap_or_default();
    let mut targets = BTreeMap::new();
    let own =
        around.bindings.iter().filter(|it| it.is_projected() && it.spec.service.uid == service.metadata.uid);
    for binding in own {
        let (pool, projection) = (binding.spec.pool.clone(), binding.spec.projection.as_ref());
        let hinted = hint.assignment(pool.as_deref());
        let is_preview =
            projection.is_some_and(|it| it.held_by_vendor) && !binding.is_bound() && hinted.is_none();
        let (assignment, last_selector) = match projection {
            Some(projection) => (binding.assignment(), projection.pool_selector.clone()),
            None => (upgrade::assignment(binding, hinted, around), hint.selector.clone()),
        };
        let assignment = (!is_preview).then(|| believable(assignment, around));
        let target =
            Target { binding: Some(binding.clone()), assignment, last_selector, ..Target::default() };
        targets.entry(pool.clone()).or_insert(Target { pool, is_hinted: hinted.is_some(), ..target });
    }
    let mut pools_that_are_gone = 0;
    for hinted in &hint.assignments {
        // A Service has either pooled targets or a single unpooled one. Skip hint entries of the other kind.
        let fits = targets.keys().next().is_none_or(|other| other.is_some() == hinted.pool.is_some());
        if !fits || targets.contains_key(&hinted.pool) {
            continue;
        }
        if let Some(pool) = &hinted.pool {
            let is_gone = !around.pools.as_ref().is_ok_and(|pools| pools.named(pool).is_some());
            // Every pool that was ever served has the UID of its CRD noted, so this one is invented.
            if is_gone && hinted.pool_crd.is_none() {
                continue;
            }
            pools_that_are_gone += usize::from(is_gone);
            if around.pool_mode == PoolMode::Off
                || (is_gone && pools_that_are_gone > MOST_HINTED_POOLS_THAT_ARE_GONE)
            {
                continue;
            }
        }
        let target = Target {
            pool: hinted.pool.clone(),
            assignment: Some(believable(hinted.clone(), around)),
            last_selector: hint.selector.clone(),
            is_hinted: true,
            ..Target::default()
        };
        targets.insert(hinted.pool.clone(), target);
    }
    targets.into_values().collect()
}

/// Tenants can write the hint. So keep `inherited` only on a cloud whose vendor's controller notes its
/// instance's ID on the Service, where a Service could have asked for the same.
fn believable(mut assignment: Assignment, around: &Surroundings) -> Assignment {
    let capabilities = around.capabilities_of(&assignment.provider);
    assignment.instance.inherited &=
        capabilities.is_none_or(|capabilities| capabilities.table.playing(Role::InheritedId).is_some());
    assignment
}

impl Targets {
    fn add_wanted(&mut self, service: &Service, around: &Surroundings) {
        let choice = choose(around.drivers, around.providers.clone(), service);
        let is_assigned = self.all.iter().any(|target| target.assignment.is_some());
        let provider = match &choice {
            Choice::Provider(name) => Some(name.clone()),
            Choice::Unclear(problem) if !is_assigned => return self.problem = Some(problem.clone()),
            Choice::NotOurs(advice) if !is_assigned => return self.advice.clone_from(advice),
            Choice::ByPool | Choice::Unclear(_) | Choice::NotOurs(_) => None,
        };
        let is_by_pool = matches!(choice, Choice::ByPool);
        let needs_pools =
            provider.as_ref().and_then(|name| around.capabilities_of(name)).is_some_and(|it| it.needs_pool);
        let asks_for_pools = service.pool_selector().is_some() || is_by_pool || needs_pools;
        match self.all.first_mut() {
            None if !asks_for_pools => self.all.push(Target { provider, ..Target::default() }),
            Some(target) if target.pool.is_none() => {
                target.provider = provider;
                let message =
                    format!("{}: is ignored, since the Service was bound without pools", yurt::POOL_SELECTOR);
                self.problem = service.pool_selector().map(|_| Reason::ImmutableOption.because(message));
            }
            _ if is_by_pool => {
                self.add_pools(service, around, |pool| {
                    Some(pool.annotations.get(names::PROVIDER)?.trim().to_owned())
                });
            }
            _ => self.add_pools(service, around, |_| provider.clone()),
        }
    }

    fn add_pools(
        &mut self,
        service: &Service,
        around: &Surroundings,
        provider_of: impl Fn(&Pool) -> Option<String>,
    ) {
        let selected =
            around.pools.as_ref().map_err(Clone::clone).and_then(|pools| pools.selected_by(service));
        self.problem = match &selected {
            Ok(none) if none.is_empty() => {
                Some(Reason::NoPools.because(format!("{} matches no NodePool", yurt::POOL_SELECTOR)))
            }
            Ok(_) => None,
            Err(problem) => Some(problem.clone()),
        };
        for pool in selected.into_iter().flatten() {
            let known = self.all.iter().position(|target| target.pool.as_ref() == Some(&pool.name));
            let mut target = known.map(|index| self.all.swap_remove(index)).unwrap_or_default();
            target.pool = Some(pool.name.clone());
            target.provider = provider_of(&pool);
            target.last_selector = service.pool_selector().map(Into::into);
            if target.provider.is_none() && target.assignment.is_none() {
                let message = format!("NodePool {} names no provider in {}", pool.name, names::PROVIDER);
                target.problem = Some(Reason::NoProvider.because(message));
            }
            target.node_pool = Some(pool);
            self.all.push(target);
        }
        for target in self.all.iter_mut().filter(|target| target.node_pool.is_none()) {
            target.is_leaving = match (&target.assignment, &around.pools, &target.pool) {
                (None, ..) => true,
                (Some(assignment), Ok(pools), Some(pool)) => pools.has_left(
                    service,
                    pool,
                    assignment.pool_crd.as_deref(),
                    target.last_selector.as_deref(),
                ),
                (Some(_), ..) => false,
            };
            if !target.is_leaving {
                let vanished = "the NodePool went with its CRD; create it again, or delete the Service";
                target.problem = self.problem.clone().or_else(|| Some(Reason::NoPools.because(vanished)));
            }
        }
    }
}

impl Target {
    fn find_pool_service(&mut self, service: &Service, around: &Surroundings) {
        let Some(name) = self.pool.as_ref().map(|pool| pool_service_key(service, pool).name) else { return };
        let Some(found) = around.pool_services.iter().find(|found| found.name_any() == name) else { return };
        let conflict = match found.labels().get(yurt::SERVICE_NAME) {
            // If it belongs to an earlier Service of this name, it is about to be garbage-collected: no
            // conflict.
            Some(owner) if *owner == service.name_any() => {
                return self.pool_service = serves(found, service).then(|| found.clone());
            }
            Some(owner) => format!("the PoolService name {name} is taken by Service {owner}"),
            None => format!("a PoolService {name} exists, and belongs to no Service"),
        };
        self.problem = Some(Reason::PoolNameConflict.because(conflict));
    }
}
