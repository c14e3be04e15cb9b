//! What a Service asks of one site. Nothing here writes.

use std::{net::IpAddr, sync::Arc};

use fairlead_api::{
    LoadBalancerBinding, LoadBalancerProvider, PoolService, Seat,
    names::{self, yurt},
};
use fairlead_model::{
    Annotations, Claimant, DeletionPolicy, Dialect, Goal, History, Intent, Mark, Policy, Problem, Reading,
    Reason, ServiceFacts, creation_defaults, read,
};
use k8s_openapi::api::core::v1::{LoadBalancerIngress, Service};
use kube::ResourceExt;
use tokio::time::Instant;

use super::{choice, sites::Site};
use crate::{
    PoolMode,
    cluster::{Namespace, ObjectKey, ServiceView},
    ledger::{Ask, Slot},
    operator::Context,
};

#[derive(Default)]
pub struct Projected {
    pub pool: Option<String>,
    /// To record on the Service.
    pub seat: Option<Seat>,
    /// To publish, with what is known of it so far.
    pub slot: Option<Slot>,
    pub dialect: Option<&'static Dialect>,
    /// Why the Service is not, or not wholly, accepted.
    pub problem: Option<Problem>,
    pub warnings: Vec<String>,
    pub binding: Option<Arc<LoadBalancerBinding>>,
    pub pool_service: Option<Arc<PoolService>>,
    /// The vendor's controller is to be fenced off as the seat is recorded.
    pub fences: bool,
    /// The Service is invalid, and its last valid intent went with its binding.
    pub blind: bool,
    /// The vendor's controller holds the Service.
    pub vendor_holds: bool,
}

impl Projected {
    /// Whether the PoolService may be why the instance is to be retained; `None` without one.
    pub(super) fn asks_to_retain(&self, intent: &Intent) -> Option<bool> {
        let annotated = !self.pool_service.as_ref()?.annotations().is_empty();
        Some(annotated && intent.deletion_policy == DeletionPolicy::Retain)
    }

    pub fn is_done(&self) -> bool {
        self.slot.as_ref().is_some_and(Slot::is_done)
    }
}

pub struct Projector<'a> {
    pub context: &'a Context,
    pub service: &'a Service,
    pub facts: ServiceFacts,
    pub namespace: Arc<Namespace>,
    /// As last published.
    pub slots: &'a [Slot],
}

/// One site, with its provider and the Service as that reads it.
pub(super) struct Case<'a> {
    pub site: &'a Site,
    pub provider: Arc<LoadBalancerProvider>,
    pub dialect: &'static Dialect,
    pub creation_defaults: Annotations,
    pub reading: Reading,
    pub who: Arc<Claimant>,
    pub published: Option<&'a Slot>,
    /// The vendor's controller has its finalizer on the Service or the PoolService.
    pub vendor_holds: bool,
}

impl Projector<'_> {
    pub fn project(&self, site: &Site) -> Projected {
        let key = ObjectKey::of(&self.service.metadata);
        let name = LoadBalancerBinding::name_for(&key.name, site.pool.as_deref());
        let binding = self.context.cluster.bindings.get(&ObjectKey::new(&key.namespace, &name));
        let mut out =
            Projected { pool: site.pool.clone(), seat: site.seat.clone(), binding, ..Projected::default() };
        out.problem.clone_from(&site.problem);
        if let Some(pool) = &site.pool {
            match self.context.pool_service(self.service, pool) {
                Ok(found) => out.pool_service = found,
                Err(conflict) => out.problem = Some(conflict),
            }
        }
        let outcome = self.case(site, &out).and_then(|case| {
            (out.dialect, out.vendor_holds) = (Some(case.dialect), case.vendor_holds);
            out.warnings = case
                .reading
                .warnings
                .iter()
                .map(ToString::to_string)
                .chain(self.topology_warning(site))
                .collect();
            match site.seat.clone().filter(|seat| !case.may_move(seat)) {
                Some(seat) => {
                    self.keep(&case, seat, &mut out);
                    Ok(())
                }
                None => self.bind(&case, &mut out),
            }
        });
        out.problem = out.problem.take().or(outcome.err());
        out
    }

    fn case<'a>(&'a self, site: &'a Site, out: &Projected) -> Result<Case<'a>, Problem> {
        let name = site
            .seat
            .as_ref()
            .map(|seat| &seat.provider)
            .or(site.provider.as_ref())
            .map_or("", String::as_str);
        let missing = || Reason::NoProvider.because(format!("there is no LoadBalancerProvider {name:?}"));
        let provider = self.context.cluster.providers.named(name).ok_or_else(missing)?;
        let driver = self.context.driver_of(&provider);
        let dialect = driver
            .map_err(|problem| Reason::ProviderNotReady.because(format!("provider {name}: {problem}")))?
            .dialect;
        let (key, uid) = (ObjectKey::of(&self.service.metadata), self.service.uid().unwrap_or_default());
        let who = Claimant::new(
            self.context.identity().digest,
            &key.namespace,
            &key.name,
            &uid,
            site.pool.as_deref(),
        );
        let published = self.slots.iter().find(|slot| slot.ask.who.mark == who.mark);
        let tables: Vec<_> = self.context.drivers.iter().map(|driver| driver.dialect.table).collect();
        let current = |service: &Annotations| {
            creation_defaults(&dialect.table, &tables, &provider.spec.defaults, service)
        };
        let is_yet_to_be_made =
            published.is_some_and(|slot| slot.ask.goal.stays() && slot.history.is_empty());
        let creation_defaults = match &site.seat {
            // A record of release 0.1.0 has none, and its instance was made without regard to other vendors' keys.
            Some(seat) if !is_yet_to_be_made => {
                seat.creation_defaults.clone().unwrap_or_else(|| current(&Annotations::new()))
            }
            _ => current(&self.facts.annotations),
        };
        let none = Policy::default();
        let policy = Policy {
            defaults: &provider.spec.defaults,
            creation_defaults: Some(&creation_defaults),
            other_vendors: &tables,
            spans_clouds: self.service.class() == Some(names::POOLS_CLASS),
            enforce: &provider.spec.enforce,
            pool: site.pool.as_deref(),
            site: site.node_pool.as_ref().map_or(none.site, |pool| &pool.annotations),
            overrides: out.pool_service.as_ref().map_or(none.overrides, |found| found.annotations()),
        };
        let reading = read(dialect, &self.facts, policy);
        let mut finalizers = self
            .service
            .finalizers()
            .iter()
            .chain(out.pool_service.iter().flat_map(|found| found.finalizers()));
        // Where the vendor's controller sets no finalizer, a dry run takes an address for its trace.
        let has_trace = !self.context.writes()
            && dialect.predecessor.finalizers.is_empty()
            && site.seat.is_none()
            && !self.service.ingress().is_empty();
        Ok(Case {
            vendor_holds: has_trace
                || finalizers.any(|finalizer| dialect.predecessor.finalizers.contains(&finalizer.as_str())),
            published,
            creation_defaults,
            who: Arc::new(who),
            site,
            provider,
            dialect,
            reading,
        })
    }

    pub(super) fn ask(&self, case: &Case<'_>, seat: Seat, intent: Intent, goal: Goal) -> Ask {
        let (who, spec) = (&case.who, &case.provider.spec);
        let home = seat.placement.share_group.as_ref().map_or(who.mark, |group| {
            let (namespace, owner) = if seat.spans_namespaces {
                (None, case.provider.metadata.uid.as_deref().unwrap_or_default())
            } else {
                (Some(who.namespace.as_str()), self.namespace.uid.as_str())
            };
            Mark::of_group(who.mark.cluster, &seat.provider, namespace, group, who.pool.as_deref(), owner)
        });
        Ask {
            key: Ask::key_for(case.dialect, &seat, home),
            who: who.clone(),
            home,
            bound: true,
            held: intent.paused || spec.paused || !self.context.writes(),
            access: choice::access(spec, &intent, &self.namespace.labels),
            named: case.reading.named_instance.clone(),
            created: self.service.metadata.creation_timestamp.as_ref().map(|time| time.0),
            intent: Arc::new(intent),
            seat,
            goal,
        }
    }

    pub(super) fn slot(&self, case: &Case<'_>, ask: Ask, out: &Projected) -> Slot {
        let known = case.published.filter(|slot| slot.holds_the_place_of(&ask));
        if let Some(same) = known.filter(|slot| *slot.ask == ask) {
            return same.clone();
        }
        let history =
            ask.history(known.map_or_else(|| self.stored_history(case, out), |slot| slot.history.clone()));
        let inherited = case.site.seat.is_some();
        Slot {
            ask: Arc::new(ask),
            history,
            report: None,
            since: Instant::now(),
            is_news: !inherited,
            inherited,
        }
    }

    fn stored_history(&self, case: &Case<'_>, out: &Projected) -> History {
        let own = out
            .binding
            .as_ref()
            .filter(|binding| binding.spec.service.uid == case.who.uid && case.site.seat.is_some());
        let status = own.and_then(|binding| binding.status.clone()).unwrap_or_default();
        let ingress = match case.site.pool {
            None => self.service.ingress(),
            // A PoolService shows its address until the end of a teardown that the binding already knows of.
            Some(_) if !status.conditions.is_empty() => &[],
            Some(_) => super::status::pool_ingress(out.pool_service.as_deref()),
        };
        let lists = [status.addresses, status.former_addresses, addresses(ingress)];
        History {
            instance: status.instance_id,
            addresses: lists.into_iter().find(|list| !list.is_empty()).unwrap_or_default(),
        }
    }

    fn topology_warning(&self, site: &Site) -> Option<String> {
        let idle = site.pool.is_some() && self.context.config.pools == PoolMode::Own && !self.facts.local;
        let advice = "has an effect only on nodes that run YurtHub; elsewhere externalTrafficPolicy Local keeps traffic in its pool";
        (idle && self.facts.annotations.contains_key(yurt::TOPOLOGY_KEYS))
            .then(|| format!("{}: {advice}", yurt::TOPOLOGY_KEYS))
    }
}

fn addresses(ingress: &[LoadBalancerIngress]) -> Vec<IpAddr> {
    ingress.iter().filter_map(|entry| entry.ip.as_ref()?.parse().ok()).collect()
}
