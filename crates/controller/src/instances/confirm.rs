//! A cache can be behind, so whatever costs money or an address rests on a live read.

use std::{collections::BTreeSet, sync::Arc};

use fairlead_api::{Bound, names::yurt};
use fairlead_model::{Change, Goal, Mark, Step};
use k8s_openapi::api::core::v1::Service;
use kube::Api;

use super::Pass;
use crate::{
    Error,
    cluster::{Cached, Crd, Pool, ServiceView, list, pool_resource, request},
    ledger::Ask,
    projection::Pools,
};

impl Pass<'_> {
    pub(super) async fn confirm(&self, step: &Step, confirmed: &mut BTreeSet<Mark>) -> Result<(), Error> {
        let asks = self.slots.iter().map(|slot| &*slot.ask);
        let Some(by) = asks.clone().find(|ask| ask.who.mark == step.by.mark) else {
            return Err(Error::Outdated);
        };
        if by.goal != Goal::Leave && !matches!(step.change, Change::CreateInstance(_)) {
            return Ok(());
        }
        // What takes a shared instance's address away concerns all who share it.
        let ends_it = matches!(
            step.change,
            Change::DeleteInstance { .. } | Change::UnbindAddress(_) | Change::DeleteAddress { .. }
        );
        for ask in asks.filter(|ask| ask.who.mark == by.who.mark || ends_it) {
            if confirmed.insert(ask.who.mark) || ends_it {
                self.confirm_ask(ask).await?;
            }
        }
        if ends_it && by.seat.placement.share_group.is_some() && self.has_unseen_member(by).await? {
            return Err(Error::Outdated);
        }
        Ok(())
    }

    async fn confirm_ask(&self, ask: &Ask) -> Result<(), Error> {
        let cluster = &self.context.cluster;
        let services: Api<Service> = Api::namespaced(cluster.client.clone(), &ask.who.namespace);
        let service = cluster.read_live("read a Service", &services, &ask.who.name).await?;
        let is_confirmed = match service.filter(|service| service.metadata.uid.as_ref() == Some(&ask.who.uid))
        {
            None => ask.goal == Goal::Leave,
            Some(service) if ask.goal != Goal::Leave => service.is_live(),
            Some(service) => {
                self.has_left(ask, &service).await? && self.has_the_same_terms(ask, &service).await?
            }
        };
        if is_confirmed { Ok(()) } else { Err(Error::Outdated) }
    }

    /// `retain`, `paused` or `release` may have been set a moment ago, on the Service or on its PoolService.
    async fn has_the_same_terms(&self, ask: &Ask, service: &Service) -> Result<bool, Error> {
        let cluster = &self.context.cluster;
        let pool_service =
            ask.seat.pool.as_ref().and_then(|pool| self.context.pool_service(service, pool).ok()?);
        if let Some(pool_service) = pool_service {
            cluster.reread(&*pool_service).await?;
        }
        let (_, sites) = self.context.decide(service)?;
        let is_same =
            sites.iter().filter_map(|site| site.slot.as_ref()).any(|now| now.ask.has_the_terms_of(ask));
        if !is_same {
            self.context.services.add(ask.service());
        }
        Ok(is_same)
    }

    async fn has_left(&self, ask: &Ask, service: &Service) -> Result<bool, Error> {
        let client = || self.context.cluster.client.clone();
        if !service.is_live() {
            return Ok(true);
        }
        if ask.seat.pool.is_none() {
            return Ok(false);
        }
        let crds = Api::all(client());
        let crd = async || {
            Ok::<_, Error>(
                request("read the NodePool CRD", crds.get_opt(yurt::NODE_POOL_CRD))
                    .await?
                    .and_then(Crd::prune),
            )
        };
        let Some(before) = crd().await? else { return Ok(false) };
        let all =
            list(&Api::all_with(client(), &pool_resource(&before)), |pool| Pool::prune(pool).map(Arc::new))
                .await?;
        // Deleting the CRD deletes the pools, and may have begun during the list.
        if crd().await?.as_ref() != Some(&before) {
            return Ok(false);
        }
        let bound = Bound::of(&service.metadata).unwrap_or_default();
        Ok(Pools { all, crd_uid: before.uid }.deselect(service, &bound, &ask.seat))
    }

    async fn has_unseen_member(&self, leaver: &Ask) -> Result<bool, Error> {
        let (client, seat) = (self.context.cluster.client.clone(), &leaver.seat);
        let api = if seat.spans_namespaces {
            Api::all(client)
        } else {
            Api::namespaced(client, &leaver.who.namespace)
        };
        let unseen = list(&api, |service: Service| {
            let bound = Bound::of(&service.metadata).filter(|_| service.is_live())?;
            let other = bound.seat(seat.pool.as_deref())?;
            let same = (&other.provider, &other.placement, other.spans_namespaces)
                == (&seat.provider, &seat.placement, seat.spans_namespaces);
            (same && self.slots.iter().all(|slot| slot.ask.who.uid != bound.uid)).then_some(())
        });
        Ok(!unseen.await?.is_empty())
    }
}
