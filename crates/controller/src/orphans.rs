//! Instances that bear this cluster's mark and have no Service. One is deleted only when a person asks.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use fairlead_api::Bound;
use fairlead_model::{
    Change, Claimant, CloudResult, Instance, InstanceId, Mark, Observed, Options, Problem, Reason, Step,
    options::Part,
};
use k8s_openapi::api::core::v1::Service;
use kube::Api;

use crate::{
    Error, Operator,
    cluster::{ObjectKey, list},
    operator::Context,
    providers::Link,
};

#[derive(Debug)]
pub struct Orphan {
    pub id: InstanceId,
    pub mark: Mark,
    /// A Service with the name of the one that it was made for, as after a restore from backup.
    pub heir: Option<String>,
}

impl Operator {
    /// The addresses at which clients may still be reaching an orphan.
    pub async fn addresses_of(&self, provider: &str, orphan: &Orphan) -> Result<Vec<IpAddr>, Problem> {
        let Ok(link) = self.0.links.ready(provider) else { return Ok(Vec::new()) };
        let read = async {
            let Some(head) = link.cloud.find(&orphan.id).await? else { return Ok(Vec::new()) };
            let apart = link.cloud.addresses(orphan.mark, Some(&head), None).await?;
            let bound = apart.into_iter().filter(|it| it.bound_to.as_ref() == Some(&head.id)).map(|it| it.ip);
            Ok(bound.chain(head.public.iter().chain(&head.private).copied()).collect())
        };
        read.await.map_err(|error| link.dialect.explain(&error))
    }

    /// Deletes an orphan of the last survey with all that bears its mark, and tells of each step that is done.
    pub async fn delete_orphan(
        &self,
        provider: &str,
        id: &InstanceId,
        mut done: impl FnMut(&Step),
    ) -> Result<(), Error> {
        let context = &self.0;
        let not_one =
            || Reason::InstanceNotFound.because(format!("{id} is not an orphan of provider {provider}"));
        let orphan = context.orphans(provider).into_iter().find(|orphan| orphan.id == *id);
        let Orphan { mark, heir, .. } = orphan.ok_or_else(not_one)?;
        if let Some(heir) = heir {
            let advice = "set fairlead.dev/take-over on it, or delete it first";
            return Err(Reason::PreviousOwner
                .because(format!("{id} may carry the traffic of {heir}; {advice}"))
                .into());
        }
        if context.cluster.providers.named(provider).is_some_and(|provider| provider.spec.paused) {
            return Err(Reason::Paused.because(format!("provider {provider} is paused")).into());
        }
        let link = context.links.ready(provider).map_err(|problem| problem.unwrap_or_else(not_one))?;
        let head = link.cloud.find(id).await.map_err(|error| link.dialect.explain(&error))?;
        let head = head.filter(|head| head.holder.is(mark)).ok_or_else(not_one)?;
        if head.delete_locked {
            return Err(Reason::DeleteProtected.because(format!("{id} has delete protection")).into());
        }
        // A Service gets its record before its instance is made, so a list that begins after the instance was
        // seen shows whether a running operator has just made it.
        let user = |service: Service| is_recorded(&service, mark).then(|| ObjectKey::of(&service.metadata));
        if let Some(user) = list(&Api::all(self.client()), user).await?.first() {
            return Err(Reason::NotPermitted.because(format!("{id} is for Service {user}")).into());
        }
        let (mut observed, changes) =
            demolition(&link, head, mark).await.map_err(|error| link.dialect.explain(&error))?;
        let by = Arc::new(Claimant::known_only_by(mark));
        for change in changes {
            let step = Step { by: by.clone(), change, interrupts: false };
            let effect = link.cloud.apply(&step, &observed).await;
            observed
                .record(&step, effect.map_err(|error| link.dialect.explain_refusal(&step.change, &error))?);
            done(&step);
        }
        Ok(())
    }
}

impl Context {
    /// The instances in the provider's account that bear this cluster's mark and that no Service claims.
    pub(crate) fn orphans(&self, provider: &str) -> Vec<Orphan> {
        let Ok(link) = self.links.ready(provider) else { return Vec::new() };
        let claimed = self.ledger.collect(|ask| Some(ask.home));
        let mut orphans = link.inventory.marked(|mark| !claimed.contains(&mark));
        // A Service whose own provider is missing asks for nothing.
        let services = self.cluster.services.all();
        orphans.retain(|(_, mark)| !services.iter().any(|service| is_recorded(service, *mark)));
        let heir = |mark| {
            let heirs = self.ledger.collect(|ask| ask.home.succeeds(mark).then(|| ask.service()));
            heirs.first().map(|service| format!("Service {service}"))
        };
        orphans.into_iter().map(|(id, mark)| Orphan { id, mark, heir: heir(mark) }).collect()
    }
}

/// Whether an instance with this mark is the Service's, going by the Service alone.
fn is_recorded(service: &Service, mark: Mark) -> bool {
    let ObjectKey { namespace, name } = ObjectKey::of(&service.metadata);
    let uid = service.metadata.uid.as_deref().unwrap_or_default();
    let seats = Bound::of(&service.metadata).unwrap_or_default().seats;
    let in_group = seats.iter().any(|seat| {
        let namespace = Some(namespace.as_str()).filter(|_| !seat.spans_namespaces);
        seat.placement.share_group.as_ref().is_some_and(|group| {
            let home =
                Mark::of_group(mark.cluster, &seat.provider, namespace, group, seat.pool.as_deref(), "");
            home.subject == mark.subject
        })
    });
    let mut pools = seats.iter().map(|seat| seat.pool.as_deref()).chain([None]);
    in_group || pools.any(|pool| Claimant::new(mark.cluster, &namespace, &name, uid, pool).mark == mark)
}

/// All that bears the mark, and the changes that remove it.
async fn demolition(link: &Link, head: Instance, mark: Mark) -> CloudResult<(Observed, Vec<Change>)> {
    let instance = link.cloud.complete(head).await?;
    let id = instance.id.clone();
    let addresses = link.cloud.addresses(mark, Some(&instance), None).await?;
    let mut changes = Vec::new();
    for address in addresses.iter().filter(|_| link.dialect.separate_address) {
        let here = address.bound_to.as_ref() == Some(&id);
        changes.extend(here.then(|| Change::UnbindAddress(address.id.clone())));
        let ours = address.holder.is(mark) && (here || address.bound_to.is_none());
        changes.extend(ours.then(|| Change::DeleteAddress { id: address.id.clone(), mark }));
    }
    let options = link.dialect.table.with_defaults(Part::Instance, &Options::new());
    changes.push(Change::DeleteInstance { id, mark, options });
    let mut acls = Vec::new();
    let owners: BTreeSet<_> =
        instance.listeners.iter().filter_map(|l| l.holder.mark()).chain([mark]).collect();
    for owner in owners {
        acls.extend(link.cloud.acls(owner).await?.into_iter().filter(|acl| acl.holder.is(owner)));
    }
    changes.extend(acls.iter().map(|acl| Change::DeleteAcl(acl.id.clone())));
    Ok((Observed { instance: Some(instance), addresses, acls, ..Observed::default() }, changes))
}
