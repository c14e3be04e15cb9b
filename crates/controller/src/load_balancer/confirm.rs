//! A cache can be behind, so creating an instance and tearing down are first confirmed by a live read of the
//! API server. A mistake in either costs money or an address.

use fairlead_api::{LoadBalancerBinding, PoolService, names};
use fairlead_model::{Change, Digest, OwnerTag, Step};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::{AdmittedBinding, Controller, Life, admission::awaits_an_edit, converge::Abort, pass::Pass};
use crate::{
    Error,
    cluster::{ObjectKey, ServiceView, Witness, pool_service_key, serves, source_hash},
};

impl Pass<'_> {
    pub(super) async fn confirm(&mut self, step: &Step) -> Result<(), Abort> {
        if !step.change.is_about_backends() && self.lacks_a_member() {
            return Err(Abort::Superseded);
        }
        // Every binding on the instance is affected, so all are checked.
        let is_irreversible = step.change.takes_the_address_away();
        let is_leaving =
            |binding: &&AdmittedBinding| binding.owner == step.by && binding.life == Life::Deleting;
        let tears_down = self.bindings.iter().any(is_leaving);
        if !step.change.is_about_backends()
            && self.progress.confirmed.is_empty()
            && self.has_an_unbound_member()
        {
            return Err(Abort::Superseded);
        }
        for binding in self.bindings.iter().filter(|binding| binding.owner == step.by || is_irreversible) {
            if self.controller.queue.is_closed() || !self.controller.still_stands(binding, step) {
                return Err(Abort::Superseded);
            }
            let needs_live_read = tears_down || matches!(step.change, Change::CreateInstance(_));
            if needs_live_read
                && (is_irreversible || !self.progress.confirmed.contains(&binding.owner.owner_tag))
            {
                self.controller.confirm(binding).await?;
                self.progress.confirmed.insert(binding.owner.owner_tag);
            }
        }
        Ok(())
    }

    /// Whether a member's binding was lost when the pass began, and is back. The plan ignored that member's
    /// options, such as its wish that the instance be retained.
    fn lacks_a_member(&self) -> bool {
        let cluster = &self.controller.cluster;
        cluster.bindings_on(self.key).iter().any(|object| {
            object.is_being_recovered()
                && object.spec.provider == self.name()
                && self.bindings.iter().all(|known| known.object.metadata.uid != object.metadata.uid)
        })
    }

    /// Whether the last known members of a share group are leaving, while another has lost its binding and has yet to
    /// get it back. Its listeners would pass for a stranger's where the cloud hides their tags.
    fn has_an_unbound_member(&self) -> bool {
        let cluster = &self.controller.cluster;
        let is_last =
            |it: &&AdmittedBinding| it.life != Life::Serving && it.spec.instance.share_group.is_some();
        let instance = self.memory.observation.as_ref().and_then(|it| it.observed.instance.as_ref());
        let Some(record) = instance.and_then(|it| self.client.tagged_resources.instance(&it.id)) else {
            return false;
        };
        let is_known = |tag: &OwnerTag| self.bindings.iter().any(|it| it.owner.owner_tag == *tag);
        let absent: Vec<_> = record.parts.iter().map(|(tag, _)| *tag).filter(|tag| !is_known(tag)).collect();
        let is_on_it = |service: &Service| {
            let owns = |tag: &OwnerTag| tag.owner == Digest::of(&[&service.uid().unwrap_or_default()]);
            let shows_it = Witness::of(service).shows(&record.addresses, record.hostname.as_ref());
            (shows_it && cluster.has_lost_its_bindings(service))
                || (service.has_finalizer(names::FINALIZER) && absent.iter().any(owns))
        };
        self.bindings.iter().all(is_last)
            && self.bindings.iter().any(|it| !it.life.goal().stays())
            && cluster.services.all().iter().any(|service| is_on_it(service))
    }
}

impl Controller {
    /// Whether the cached binding still allows the step, which was planned from the binding as it was when
    /// the pass began.
    fn still_stands(&self, binding: &AdmittedBinding, step: &Step) -> bool {
        let cached = self.cluster.bindings.get(&ObjectKey::of(&binding.object.metadata));
        let Some(now) = cached.filter(|now| now.metadata.uid == binding.object.metadata.uid) else {
            return false;
        };
        if !step.change.is_about_backends() && awaits_an_edit(&now, binding.capabilities, &self.cluster) {
            return false;
        }
        let is_paused =
            self.cluster.providers.named(binding.provider()).is_none_or(|provider| provider.spec.paused);
        if now.metadata.generation == binding.object.metadata.generation && !is_paused {
            return true;
        }
        let life = Life::of(&now, &self.cluster);
        AdmittedBinding::admit(now, life, &self.cluster, self.clients.drivers)
            .is_ok_and(|now| now.has_the_terms_of(binding))
    }

    async fn confirm(&self, binding: &AdmittedBinding) -> Result<(), Error> {
        let object = &binding.object;
        let is_confirmed = if object.is_projected() {
            let service = self.cluster.reread::<Service>(&binding.service()).await?;
            let own = service.as_ref().filter(|service| service.metadata.uid == object.spec.service.uid);
            match (binding.life, own) {
                (Life::Deleting, Some(_)) if binding.spec.paused => false,
                (Life::Deleting, Some(own)) if !self.is_projected_from(binding, own).await? => false,
                (Life::Deleting, _) => self.life_beside(object, service.as_ref()).await? == Life::Deleting,
                (_, own) => own.is_some_and(ServiceView::is_live),
            }
        } else {
            let live = self.cluster.reread::<LoadBalancerBinding>(&ObjectKey::of(&object.metadata)).await?;
            let is_unedited = live.is_some_and(|live| {
                (live.metadata.uid, live.metadata.generation)
                    == (object.metadata.uid.clone(), object.metadata.generation)
            });
            is_unedited && (binding.life != Life::Deleting || self.live_life(object).await? == Life::Deleting)
        };
        if is_confirmed { Ok(()) } else { Err(Error::Outdated) }
    }

    /// Whether the binding's spec reflects the live Service and PoolService. `retain`, `paused` or `release`
    /// may have been set on either a moment ago, and must stop the teardown.
    async fn is_projected_from(&self, binding: &AdmittedBinding, service: &Service) -> Result<bool, Error> {
        let mut pool_service = None;
        let has_a_name = |pool: &&String| fairlead_model::placeholder_subject(pool).is_none();
        if let Some(pool) = binding.object.spec.pool.as_ref().filter(has_a_name)
            && self.cluster.pool_services.is_served()
        {
            pool_service = self.cluster.reread::<PoolService>(&pool_service_key(service, pool)).await?;
        }
        let hash = source_hash(
            binding.capabilities,
            service,
            pool_service.as_ref().filter(|found| serves(found, service)),
        );
        Ok(binding.object.intact_projection().is_some_and(|projection| projection.source_hash == hash))
    }

    /// As [`Life::of`], by live reads.
    pub(super) async fn live_life(&self, object: &LoadBalancerBinding) -> Result<Life, Error> {
        if object.is_projected() {
            let service = self.cluster.reread(&ObjectKey::service_of(object)).await?;
            self.life_beside(object, service.as_ref()).await
        } else {
            Ok(Life::of_persons(object, self.cluster.read_crd(names::BINDING_CRD).await?.is_some()))
        }
    }

    async fn life_beside(
        &self,
        object: &LoadBalancerBinding,
        service: Option<&Service>,
    ) -> Result<Life, Error> {
        let depends_on_pools = object.spec.pool.is_some()
            && service
                .is_some_and(|service| service.is_live() && service.metadata.uid == object.spec.service.uid);
        let pools = if depends_on_pools { self.cluster.read_pools().await? } else { None };
        Ok(Life::of_projected(object, service, || pools))
    }
}
