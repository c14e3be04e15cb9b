//! The places where a Service has, or should have, a load balancer: one, or one in each pool.

use std::sync::Arc;

use fairlead_api::{Bound, LoadBalancerBinding, Seat, names};
use fairlead_model::{Problem, Reason};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::{
    choice::{Choice, choose},
    pools::Pools,
};
use crate::{
    cluster::{ObjectKey, Pool, ServiceView},
    ledger::Slot,
    operator::Context,
};

#[derive(Default)]
pub struct Site {
    pub pool: Option<String>,
    /// While the Service selects it.
    pub node_pool: Option<Arc<Pool>>,
    pub pool_crd: Option<String>,
    /// As recorded.
    pub seat: Option<Seat>,
    /// The provider that the Service asks for now, which a seat overrules.
    pub provider: Option<String>,
    pub leaving: bool,
    /// Why the Service cannot be read for this site.
    pub problem: Option<Problem>,
}

#[derive(Default)]
pub struct Sites {
    pub all: Vec<Site>,
    /// The selector to record.
    pub selector: Option<String>,
    /// Concerns the whole Service.
    pub problem: Option<Problem>,
    /// For an Event on a Service that is not ours.
    pub hint: Option<Problem>,
}

impl Context {
    /// The record on the Service. Memory and bindings stand in for it, since `kubectl replace` drops it.
    pub(super) fn recall(&self, service: &Service, slots: &[Slot]) -> Bound {
        let uid = service.uid().unwrap_or_default();
        let mut bound = Bound::of(&service.metadata).unwrap_or_else(|| Bound { uid, ..Bound::default() });
        for ask in slots.iter().map(|slot| &slot.ask).filter(|ask| ask.bound && ask.who.uid == bound.uid) {
            bound.seats.retain(|seat| seat.pool != ask.seat.pool);
            bound.seats.push(ask.seat.clone());
        }
        if bound.seats.is_empty() && service.has_finalizer(names::FINALIZER) {
            let key = ObjectKey::of(&service.metadata);
            let bindings = self.cluster.bindings.starting_with(&key.namespace, &key.name);
            let own = bindings.iter().filter(|binding| binding.spec.service.uid == bound.uid);
            bound.seats = own.map(|binding| self.seat_of(binding)).collect();
        }
        bound.seats.sort_by(|a, b| a.pool.cmp(&b.pool));
        bound.seats.dedup_by(|a, b| a.pool == b.pool);
        bound
    }

    fn seat_of(&self, binding: &LoadBalancerBinding) -> Seat {
        let (spec, placement) = (&binding.spec, &binding.spec.intent.instance);
        let provider = self.cluster.providers.named(&spec.provider);
        Seat {
            pool: spec.pool.clone(),
            pool_crd: None,
            provider: spec.provider.clone(),
            spans_namespaces: provider
                .is_some_and(|provider| provider.spec.declares(placement.share_group.as_deref())),
            placement: placement.clone(),
            acl: !spec.intent.source_ranges.is_empty(),
            retain: false,
            creation_defaults: None,
            epoch: binding.uid().unwrap_or_default(),
        }
    }

    pub(super) fn sites(&self, service: &Service, bound: &Bound) -> Sites {
        let seated =
            |seat: &Seat| Site { pool: seat.pool.clone(), seat: Some(seat.clone()), ..Site::default() };
        let mut sites = Sites {
            all: bound.seats.iter().map(seated).collect(),
            selector: bound.selector.clone(),
            ..Sites::default()
        };
        if !service.is_live() {
            sites.all.iter_mut().for_each(|site| site.leaving = true);
            return sites;
        }
        let choice = choose(self.drivers, self.cluster.providers.all(), service);
        let chosen = match &choice {
            Choice::Provider(name) => Some(name.clone()),
            Choice::Unclear(problem) if sites.all.is_empty() => {
                return Sites { problem: Some(problem.clone()), ..sites };
            }
            Choice::NotOurs(hint) if sites.all.is_empty() => return Sites { hint: hint.clone(), ..sites },
            Choice::ByPool | Choice::Unclear(_) | Choice::NotOurs(_) => None,
        };
        let asks_for_pools = service.pool_selector().is_some()
            || matches!(choice, Choice::ByPool)
            || self.needs_pools(chosen.as_deref());
        match sites.all.first_mut() {
            None if !asks_for_pools => sites.all.push(Site { provider: chosen, ..Site::default() }),
            Some(site) if site.pool.is_none() => {
                site.provider = chosen;
                let message = format!(
                    "{}: is ignored, since the Service was bound without pools",
                    names::yurt::POOL_SELECTOR
                );
                sites.problem = service.pool_selector().map(|_| Reason::ImmutableOption.because(message));
            }
            _ => {
                let provider_for = |pool: &Pool| match choice {
                    Choice::ByPool => {
                        pool.annotations.get(names::PROVIDER).map(|name| name.trim().to_owned())
                    }
                    _ => chosen.clone(),
                };
                sites.add_pools(service, bound, self.pools(), provider_for);
            }
        }
        sites
    }

    fn needs_pools(&self, provider: Option<&str>) -> bool {
        let provider = provider.and_then(|name| self.cluster.providers.named(name));
        provider
            .and_then(|provider| self.driver(&provider.spec.kind))
            .is_some_and(|driver| driver.dialect.needs_pool)
    }
}

impl Sites {
    fn add_pools(
        &mut self,
        service: &Service,
        bound: &Bound,
        pools: Result<Pools, Problem>,
        provider_for: impl Fn(&Pool) -> Option<String>,
    ) {
        let selected = pools.as_ref().map_err(Clone::clone).and_then(|pools| pools.selected_by(service));
        let pools = pools.ok();
        self.problem = match &selected {
            Ok(selected) if selected.is_empty() => {
                Some(Reason::NoPools.because(format!("{} matches no NodePool", names::yurt::POOL_SELECTOR)))
            }
            Ok(_) => None,
            Err(problem) => Some(problem.clone()),
        };
        if self.problem.is_none() {
            self.selector = service.pool_selector().map(Into::into);
        }
        for pool in selected.into_iter().flatten() {
            let known = self.all.iter().position(|site| site.pool.as_ref() == Some(&pool.name));
            let seat = known.and_then(|index| self.all.remove(index).seat);
            let provider = provider_for(&pool);
            let unnamed = || {
                Reason::NoProvider.because(format!(
                    "NodePool {} names no provider in {}",
                    pool.name,
                    names::PROVIDER
                ))
            };
            self.all.push(Site {
                pool: Some(pool.name.clone()),
                pool_crd: pools.as_ref().map(|pools| pools.crd_uid.clone()),
                problem: (provider.is_none() && seat.is_none()).then(unnamed),
                node_pool: Some(pool),
                leaving: false,
                provider,
                seat,
            });
        }
        for site in self.all.iter_mut().filter(|site| site.node_pool.is_none()) {
            site.leaving = pools
                .as_ref()
                .zip(site.seat.as_ref())
                .is_some_and(|(pools, seat)| pools.deselect(service, bound, seat));
            let vanished = || {
                Reason::NoPools
                    .because("the NodePool went with its CRD; create it again, or delete the Service")
            };
            site.problem = (!site.leaving).then(|| self.problem.clone().unwrap_or_else(vanished));
        }
        self.all.sort_by(|a, b| a.pool.cmp(&b.pool));
    }
}
