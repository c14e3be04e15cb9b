//! The places where a Service has, or should have, a load balancer: one, one in each pool, or several while it
//! moves.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fairlead_api::{
    Assignment, Hint, LoadBalancerBinding, Move, MoveNumber, MovePhase, PoolService,
    names::{self, yurt},
};
use fairlead_model::{Problem, Reason, options::Role};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::{Choice, Standing, Surroundings, choice::names_a_provider, choose, moves, placing, upgrade};
use crate::{
    PoolMode,
    cluster::{Pool, ServiceView, pool_service_key, serves},
};

/// A Service in one pool, or in none.
#[derive(Default)]
pub struct Target {
    pub pool: Option<String>,
    pub move_number: MoveNumber,
    /// What its binding is to record of a move. The assignment has what is recorded now.
    pub moving: Move,
    pub standing: Standing,
    /// The Service is moving here from a private address, so it gets no public one unless it says so.
    pub stays_private: bool,
    /// For a target with no assignment: that of an earlier binding, whose instance may be retained or released.
    pub former: Option<Assignment>,
    /// When its binding is due to change although nothing happens.
    pub recheck: Option<Duration>,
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
    /// The Service is being deleted, is no LoadBalancer, no longer selects the pool, or has moved away.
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
    if targets.all.iter().all(|target| target.pool.is_none()) {
        targets.all.iter_mut().for_each(|target| placing::leave_if_refused(service, around, target));
        moves::arrange(service, around, &mut targets.all);
    }
    targets.all.sort_by_key(|target| (target.pool.clone(), !target.standing.is_shown()));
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
        let move_number = binding.spec.service.move_number;
        let hinted = hint.assignment(pool.as_deref(), move_number);
        let is_preview =
            projection.is_some_and(|it| it.held_by_vendor) && !binding.is_bound() && hinted.is_none();
        let (assignment, last_selector) = match projection {
            Some(projection) => (unedited_assignment(binding, hinted), projection.pool_selector.clone()),
            None => (upgrade::assignment(binding, hinted, around), hint.selector.clone()),
        };
        let assignment = (!is_preview).then(|| believable(assignment, around));
        let target =
            Target { binding: Some(binding.clone()), assignment, last_selector, ..Target::default() };
        targets.entry((pool.clone(), move_number)).or_insert(Target {
            pool,
            move_number,
            is_hinted: hinted.is_some(),
            ..target
        });
    }
    let mut pools_that_are_gone = 0;
    for hinted in &hint.assignments {
        // A Service has either pooled targets or a single unpooled one. Skip hint entries of the other kind.
        let fits = targets.keys().next().is_none_or(|(pool, _)| pool.is_some() == hinted.pool.is_some());
        let is_possible = if hinted.pool.is_some() {
            hinted.move_number.is_none()
        } else {
            targets.len() < moves::MOST_BINDINGS
        };
        let key = (hinted.pool.clone(), hinted.move_number);
        if !fits || !is_possible || targets.contains_key(&key) {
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
            move_number: hinted.move_number,
            assignment: Some(believable(hinted.clone(), around)),
            last_selector: hint.selector.clone(),
            is_hinted: true,
            ..Target::default()
        };
        targets.insert(key, target);
    }
    for target in targets.values_mut() {
        target.moving = target.assignment.as_ref().map(|it| it.moving.clone()).unwrap_or_default();
    }
    targets.into_values().collect()
}

/// Someone else's edit to a binding must neither end it nor change its ports. The hint has what was there before.
fn unedited_assignment(binding: &LoadBalancerBinding, hinted: Option<&Assignment>) -> Assignment {
    let mut assignment = binding.assignment();
    let could_matter = |it: &Assignment| !(it.moving.is_none() && it.auto_ports.is_empty());
    if (could_matter(&assignment) || hinted.is_some_and(could_matter))
        && binding.intact_projection().is_none()
    {
        assignment.moving = hinted.map(|it| it.moving.clone()).unwrap_or_default();
        assignment.auto_ports = hinted.map_or(assignment.auto_ports, |it| it.auto_ports.clone());
    }
    assignment
}

/// That of the Service's last binding, or of the one that it had when it was backed up.
fn former_assignment(service: &Service) -> Option<Assignment> {
    let restored = || {
        let Hint { assignments, former, .. } = Hint::of_original(&service.metadata)?;
        assignments.into_iter().rfind(|it| it.moving.phase == MovePhase::Current).or(former)
    };
    Hint::of(&service.metadata).and_then(|hint| hint.former).or_else(restored)
}

/// The first target of a Service that has no binding. If it has had one, it goes by the same name in owner
/// tags, and so finds what that one left.
fn first_target(service: &Service, provider: Option<String>) -> Target {
    let former = former_assignment(service);
    let (move_number, last_number) =
        former.as_ref().map(|it| (it.move_number, it.moving.last_number)).unwrap_or_default();
    Target {
        move_number,
        moving: Move { last_number, ..Move::default() },
        former,
        provider,
        ..Target::default()
    }
}

/// Tenants can write the hint. So keep `inherited` only on a cloud whose vendor's controller notes its
/// instance's ID on the Service, where a Service could have asked for the same.
fn believable(mut assignment: Assignment, around: &Surroundings) -> Assignment {
    let capabilities = around.capabilities_of(&assignment.provider);
    if assignment.pool.is_some() {
        assignment.moving = Move::default();
    }
    assignment.instance.inherited &=
        capabilities.is_none_or(|capabilities| capabilities.table.playing(Role::InheritedId).is_some());
    assignment
}

impl Targets {
    fn add_wanted(&mut self, service: &Service, around: &Surroundings) {
        let choice = choose(around.drivers, around.providers.clone(), service);
        let is_assigned = self.all.iter().any(|target| target.assignment.is_some());
        let provider = match &choice {
            Choice::Provider(name) => Some(self.moved_to(service).unwrap_or(name).to_owned()),
            Choice::Unclear(problem) if !is_assigned => return self.problem = Some(problem.clone()),
            Choice::NotOurs(advice) if !is_assigned => return self.advice.clone_from(advice),
            Choice::ByPool | Choice::Unclear(_) | Choice::NotOurs(_) => None,
        };
        let is_by_pool = matches!(choice, Choice::ByPool);
        let needs_pools =
            provider.as_ref().and_then(|name| around.capabilities_of(name)).is_some_and(|it| it.needs_pool);
        let asks_for_pools = service.pool_selector().is_some() || is_by_pool || needs_pools;
        match self.all.first() {
            None if !asks_for_pools => self.all.push(first_target(service, provider)),
            Some(target) if target.pool.is_none() => {
                self.all.iter_mut().for_each(|target| target.provider.clone_from(&provider));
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

    /// The provider that the Service has moved to. Its class still names the first, and the key that allowed
    /// the move may be gone by now.
    fn moved_to<'a>(&self, service: &'a Service) -> Option<&'a str> {
        let named =
            service.annotation(names::PROVIDER).filter(|_| service.class().is_some_and(names_a_provider))?;
        let former = former_assignment(service).filter(|it| !it.move_number.is_none());
        let mut assignments = self.all.iter().filter_map(|target| target.assignment.as_ref()).chain(&former);
        assignments.any(|assignment| assignment.provider == named).then_some(named)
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
                    target.binding.as_ref().and_then(|binding| binding.phase()),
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
