//! Which pools a Service selects, and its PoolServices.

use std::sync::Arc;

use fairlead_api::{
    Bound, PoolService, PoolServiceSpec, Seat,
    names::{self, yurt},
};
use fairlead_model::{Problem, Reason, Selector};
use k8s_openapi::api::core::v1::Service;
use kube::{Resource, ResourceExt};

use crate::{
    Error, PoolMode,
    cluster::{ObjectKey, Pool, ServiceView},
    operator::Context,
};

/// All pools, from a list that succeeded.
pub struct Pools {
    pub all: Vec<Arc<Pool>>,
    pub crd_uid: String,
}

impl Pools {
    pub fn selected_by(&self, service: &Service) -> Result<Vec<Arc<Pool>>, Problem> {
        let key = yurt::POOL_SELECTOR;
        let text = service
            .pool_selector()
            .ok_or_else(|| Reason::InvalidAnnotation.because(format!("{key}: must be set")))?;
        let selector: Selector =
            text.parse().map_err(|error| Reason::InvalidAnnotation.because(format!("{key}: {error}")))?;
        Ok(self.all.iter().filter(|pool| selector.matches(&pool.labels)).cloned().collect())
    }

    /// Whether a seat's pool was deleted or is no longer selected. Any doubt keeps the seat.
    pub fn deselect(&self, service: &Service, bound: &Bound, seat: &Seat) -> bool {
        let is_its = |pool: &Arc<Pool>| Some(&pool.name) == seat.pool.as_ref();
        if !self.all.iter().any(is_its) {
            return seat.pool.is_some() && seat.pool_crd.as_ref() == Some(&self.crd_uid);
        }
        // An edit that matches nothing is taken for a typing mistake.
        let unedited = service.pool_selector() == bound.selector.as_deref();
        self.selected_by(service)
            .is_ok_and(|selected| !selected.iter().any(is_its) && (unedited || !selected.is_empty()))
    }
}

impl Context {
    pub(super) fn pools(&self) -> Result<Pools, Problem> {
        if self.config.pools == PoolMode::Off {
            return Err(Reason::NoPools
                .because("the Service is for node pools, which --pools=off rules out; a command needs the flag that the operator has"));
        }
        let crd = self.cluster.pool_crd.named(yurt::NODE_POOL_CRD).filter(|_| self.cluster.pools.is_served());
        let crd = crd.ok_or_else(|| Reason::NoPools.because("the NodePool CRD is not installed"))?;
        Ok(Pools { all: self.cluster.pools.all(), crd_uid: crd.uid.clone() })
    }

    /// Whether PoolServices and the Service's addresses are ours to write, rather than yurt-manager's.
    pub(super) fn projects_pools(&self, service: &Service) -> bool {
        self.config.pools == PoolMode::Own && !service.has_finalizer(yurt::FINALIZER)
    }

    /// The Service's PoolService in a pool. The error: another has its name.
    pub(crate) fn pool_service(
        &self,
        service: &Service,
        pool: &str,
    ) -> Result<Option<Arc<PoolService>>, Problem> {
        let name = format!("{}-{pool}", service.name_any());
        let key = ObjectKey::new(service.metadata.namespace.as_deref().unwrap_or_default(), &name);
        let Some(found) = self.cluster.pool_services.get(&key) else { return Ok(None) };
        match found.labels().get(yurt::SERVICE_NAME) {
            Some(owner) if *owner == service.name_any() => {
                Ok(Some(found).filter(|found| is_owned_by(found, service)))
            }
            Some(owner) => Err(Reason::PoolNameConflict
                .because(format!("the PoolService name {name} is taken by Service {owner}"))),
            None => Err(Reason::PoolNameConflict
                .because(format!("a PoolService {name} exists, and belongs to no Service"))),
        }
    }

    /// Makes the PoolServices for `wanted`, and deletes those that are in neither list.
    pub(super) async fn sync_pool_services(
        &self,
        service: &Service,
        wanted: &[&str],
        kept: &[&str],
    ) -> Result<(), Error> {
        if !(self.writes() && self.projects_pools(service) && self.cluster.pool_services.is_served()) {
            return Ok(());
        }
        let (name, namespace) = (service.name_any(), service.namespace());
        for old in self
            .cluster
            .pool_services
            .starting_with(namespace.as_deref().unwrap_or_default(), &format!("{name}-"))
        {
            let label = |key| old.labels().get(key).map(String::as_str);
            // Also those that yurt-manager made before it gave the Service up.
            let managed = matches!(label(yurt::MANAGED_BY), Some(names::MANAGER | yurt::MANAGER));
            let ours = managed && label(yurt::SERVICE_NAME) == Some(&name);
            let needed =
                label(yurt::POOL_NAME).is_some_and(|pool| wanted.contains(&pool) || kept.contains(&pool));
            if ours && !(needed && is_owned_by(&old, service)) && old.metadata.deletion_timestamp.is_none() {
                self.cluster.delete(&*old).await?;
                self.offer_name(&ObjectKey::of(&old.metadata));
            }
        }
        for pool in wanted.iter().filter(|pool| matches!(self.pool_service(service, pool), Ok(None))) {
            let spec = PoolServiceSpec { load_balancer_class: service.class().map(Into::into) };
            let mut new = PoolService::new(&format!("{name}-{pool}"), spec);
            let labels = [
                (yurt::SERVICE_NAME, name.as_str()),
                (yurt::POOL_NAME, pool),
                (yurt::MANAGED_BY, names::MANAGER),
            ];
            new.labels_mut().extend(labels.map(|(key, value)| (key.to_owned(), value.to_owned())));
            new.metadata.namespace.clone_from(&namespace);
            new.metadata.owner_references = Some(Vec::from_iter(service.controller_owner_ref(&())));
            self.cluster.create(&new).await?;
        }
        Ok(())
    }

    /// Wakes the Services that could be waiting for a PoolService's name. No watch tells of our own deletes.
    fn offer_name(&self, freed: &ObjectKey) {
        let keys =
            freed.name.match_indices('-').map(|(at, _)| ObjectKey::new(&freed.namespace, &freed.name[..at]));
        keys.filter(|key| self.cluster.services.get(key).is_some()).for_each(|key| self.services.add(key));
    }
}

/// One that an earlier Service of this name left behind is about to be collected.
fn is_owned_by(pool_service: &PoolService, service: &Service) -> bool {
    let mut owners = pool_service.owner_references().iter().filter(|owner| owner.kind == "Service");
    owners.all(|owner| Some(&owner.uid) == service.metadata.uid.as_ref())
}
