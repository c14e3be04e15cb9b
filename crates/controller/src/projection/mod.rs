//! One pass over one Service: decide what it asks of each site, record that, and show the result.
//!
//! The record and the finalizer are stored before an ask is published, and removed only after its
//! teardown is reported. No cloud is called from here.

mod choice;
mod facts;
mod newcomer;
mod pools;
mod record;
mod seated;
mod site;
mod sites;
mod status;

use std::sync::Arc;

pub use choice::{Choice, choose};
pub use facts::service_facts;
use fairlead_api::{Bound, names};
use fairlead_model::{DeletionPolicy, Goal, Problem, Reason};
use k8s_openapi::api::core::v1::Service;
pub use pools::Pools;
pub use site::Projected;
use site::Projector;
use sites::Sites;
use status::{PATIENCE, Shown};
use tokio::time::Instant;

use crate::{
    Error,
    cluster::{ObjectKey, ServiceView},
    conditions::State,
    ledger::{Ask, Report, Slot},
    operator::Context,
    queue::{Again, Priority},
};

pub async fn reconcile(context: Arc<Context>, key: ObjectKey) -> Result<Again, Error> {
    context.reread_if_bereft(&key).await;
    let result = if let Some(service) = context.cluster.services.get(&key) {
        Box::pin(context.reconcile_service(&key, service)).await
    } else {
        context.notices.lock().remove(&key);
        context.publish(&key, Vec::new());
        Ok(None)
    };
    context.unprojected.send_if_modified(|waiting| waiting.remove(&key));
    result
}

impl Context {
    /// While the cache misses a Service's deletion, the garbage collector would delete what we make
    /// for it as fast as we can make it. If the read fails, the next such deletion asks again.
    async fn reread_if_bereft(&self, key: &ObjectKey) {
        let is_bereft = self.bereft.lock().remove(key) && self.writes();
        if let Some(service) = self.cluster.services.get(key).filter(|service| is_bereft && service.is_live())
            && let Err(error) = self.cluster.reread(&*service).await
        {
            tracing::debug!(%error);
        }
    }

    /// What a Service asks now. It reads only caches.
    pub fn decide(&self, service: &Service) -> Result<(Sites, Vec<Projected>), Error> {
        let key = ObjectKey::of(&service.metadata);
        let namespace = self.cluster.namespaces.named(&key.namespace).ok_or(Error::Outdated)?;
        let slots = self.ledger.slots_of(&key);
        let sites = self.sites(service, &self.recall(service, &slots));
        let projector =
            Projector { context: self, service, facts: service_facts(service), namespace, slots: &slots };
        let projected = sites.all.iter().map(|site| projector.project(site)).collect();
        Ok((sites, projected))
    }

    async fn reconcile_service(&self, key: &ObjectKey, mut service: Arc<Service>) -> Result<Again, Error> {
        let (mut sites, mut projected) = self.decide(&service)?;
        if !self.writes() {
            self.publish(key, projected.into_iter().filter_map(|site| site.slot).collect());
            return Ok(None);
        }
        // Whatever fails from here on, the Service's neighbours on an instance must know of it.
        let mut first_error = None;
        let mut note = |result: Result<(), Error>| first_error = first_error.take().or(result.err());
        if projected.iter().any(|site| site.pool.is_some()) || service.pool_selector().is_some() {
            let wanted: Vec<_> = sites
                .all
                .iter()
                .filter(|site| site.node_pool.is_some())
                .filter_map(|s| s.pool.as_deref())
                .collect();
            let kept: Vec<_> = projected
                .iter()
                .filter(|site| keeps_pool_service(site))
                .filter_map(|s| s.pool.as_deref())
                .collect();
            note(self.sync_pool_services(&service, &wanted, &kept).await);
            (sites, projected) = self.decide(&service)?;
        }
        match self.record(&service, &sites, &projected).await {
            Ok(changed) => service = changed.map_or(service, Arc::new),
            Err(error) => {
                self.publish_recorded(key, &service, projected);
                return Err(error);
            }
        }
        let (done, going_on): (Vec<_>, Vec<_>) = projected.iter().partition(|site| site.is_done());
        for site in &going_on {
            note(self.write_binding(&service, site).await);
        }
        self.publish(key, going_on.iter().filter_map(|site| site.slot.clone()).collect());
        for site in going_on.iter().filter(|site| !site.fences) {
            note(self.write_pool_status(site).await);
        }
        for slot in done.iter().filter_map(|site| site.slot.as_ref()) {
            self.cluster.announce(&*service, &farewell(slot)).await;
        }
        note(self.show_service(key, &service, &sites, &going_on).await);
        let waiting =
            going_on.iter().filter_map(|site| site.slot.as_ref()).filter(|slot| slot.report.is_none());
        let impatient = waiting.map(|slot| slot.since + PATIENCE).filter(|at| *at > Instant::now()).min();
        first_error.map_or(Ok(impatient.map(|at| (at, Priority::Periodic))), Err)
    }

    /// Stores the seats, less those that are done with. Their bindings go first.
    async fn record(
        &self,
        service: &Service,
        sites: &Sites,
        projected: &[Projected],
    ) -> Result<Option<Service>, Error> {
        // A PoolService that is still there would pass its address on to the pool's next seat, as that of a lost instance.
        let left = projected.iter().filter(|site| has_left_its_pool(site));
        for found in left.filter_map(|site| site.pool_service.as_deref()) {
            if !status::pool_ingress(Some(found)).is_empty() {
                self.cluster.patch(found, no_address()).await?;
            }
        }
        for binding in
            projected.iter().filter(|site| site.is_done()).filter_map(|site| site.binding.as_deref())
        {
            // The garbage collector deletes those of a deleted Service.
            if service.metadata.deletion_timestamp.is_none() {
                self.cluster.delete(binding).await?;
            }
        }
        let seats: Vec<_> =
            projected.iter().filter(|site| !site.is_done()).filter_map(|site| site.seat.clone()).collect();
        let selector = sites.selector.clone().filter(|_| seats.iter().any(|seat| seat.pool.is_some()));
        let bound = Bound { uid: service.metadata.uid.clone().unwrap_or_default(), selector, seats };
        let cleared = self.clear_pool_addresses(service, projected).await?;
        self.write_record(cleared.as_ref().unwrap_or(service), &bound, projected).await
    }

    /// The last pool's address goes before its seat, after which nothing tells that it was ours.
    async fn clear_pool_addresses(
        &self,
        service: &Service,
        projected: &[Projected],
    ) -> Result<Option<Service>, Error> {
        let in_no_pool = !projected.is_empty() && projected.iter().all(has_left_its_pool);
        if !(in_no_pool && service.is_live() && self.projects_pools(service)) || service.ingress().is_empty()
        {
            return Ok(None);
        }
        self.cluster.patch(service, no_address()).await.map(Some)
    }

    /// When the record cannot be updated, only the seats in it count, and those that differ are held.
    fn publish_recorded(&self, key: &ObjectKey, service: &Service, projected: Vec<Projected>) {
        let recorded = Bound::of(&service.metadata).unwrap_or_default();
        let published = self.ledger.slots_of(key);
        let slots = projected.into_iter().filter_map(|site| {
            let slot = site.slot?;
            let known = published.iter().find(|old| old.ask.who.mark == slot.ask.who.mark);
            match recorded.seat(site.pool.as_deref()) {
                Some(seat) if *seat == slot.ask.seat && service.has_finalizer(names::FINALIZER) => Some(slot),
                Some(seat) if known.is_none() && seat.placement == slot.ask.seat.placement => Some(Slot {
                    ask: Arc::new(Ask { held: true, ..(*slot.ask).clone() }),
                    report: None,
                    ..slot
                }),
                _ => known.cloned(),
            }
        });
        self.publish(key, slots.collect());
    }

    fn publish(&self, key: &ObjectKey, slots: Vec<Slot>) {
        let news = slots
            .iter()
            .any(|slot| slot.is_news || slot.ask.goal != Goal::Serve || slot.history.addresses.is_empty());
        let (changed, gone) = self.ledger.publish(key, slots);
        let starting = self.unprojected.borrow().contains(key);
        for ask in changed.iter().chain(gone.iter().map(|slot| &slot.ask)) {
            self.instances.add_with(
                ask.key.clone(),
                if starting && !news { Priority::Periodic } else { Priority::Change },
            );
        }
        let unheld = |name: &String| {
            self.cluster
                .providers
                .named(name)
                .is_some_and(|p| p.metadata.finalizers.iter().flatten().all(|f| f != names::FINALIZER))
        };
        let first_uses = changed.iter().map(|ask| &ask.seat.provider).filter(|name| unheld(name));
        // A provider's pass looks at all its instances, so it is spared those that left no orphan.
        let matters = |slot: &&Slot| !slot.is_done() || !self.ledger.uses(&slot.ask.seat.provider);
        for provider in first_uses.chain(gone.iter().filter(matters).map(|slot| &slot.ask.seat.provider)) {
            self.providers.add(provider.clone());
        }
    }

    async fn show_service(
        &self,
        key: &ObjectKey,
        service: &Service,
        sites: &Sites,
        going_on: &[&Projected],
    ) -> Result<(), Error> {
        self.hint_once(key, service, sites.hint.as_ref()).await;
        let concerned: Vec<_> =
            going_on.iter().copied().filter(|site| site.slot.is_some() || site.problem.is_some()).collect();
        if concerned.is_empty() && sites.problem.is_none() {
            return self.clear_status(service).await.map(drop);
        }
        let mut shown = Shown::of_service(service, &concerned, sites.problem.as_ref());
        let pooled = sites.all.iter().any(|site| site.pool.is_some());
        if !service.is_load_balancer() || (pooled && !self.projects_pools(service)) {
            shown.ingress = None;
        }
        self.write_service_status(service, &shown).await
    }

    async fn hint_once(&self, key: &ObjectKey, service: &Service, hint: Option<&Problem>) {
        let Some(hint) = hint else { return };
        if self.notices.lock().insert(key.clone(), hint.message.clone()).as_ref() != Some(&hint.message) {
            self.cluster.announce(service, &hint.clone().into()).await;
        }
    }
}

/// A PoolService goes when its teardown is done. After a release it stays, with its address.
fn keeps_pool_service(site: &Projected) -> bool {
    site.seat.is_some()
        && !(site.is_done() && site.slot.as_ref().is_some_and(|slot| slot.ask.goal == Goal::Leave))
}

fn has_left_its_pool(site: &Projected) -> bool {
    site.pool.is_some() && site.is_done() && !keeps_pool_service(site)
}

fn no_address() -> serde_json::Value {
    serde_json::json!({"status": {"loadBalancer": {"ingress": []}}})
}

fn farewell(slot: &Slot) -> State {
    let ask = &slot.ask;
    let remains = match slot.report.as_deref() {
        Some(Report::Planned { verdict, .. }) => verdict.found.as_ref(),
        _ => None,
    };
    let what = match remains {
        _ if ask.goal == Goal::Release => "released; its load balancer goes on serving".into(),
        Some(id) if ask.intent.deletion_policy == DeletionPolicy::Retain => {
            format!("done with its load balancer; instance {id} is retained")
        }
        _ => "done with its load balancer".into(),
    };
    State::yes(Reason::Deleted, format!("{} is {what}", ask.who))
}
