//! What bears this cluster's mark and has no Service. An orphan is deleted only when a person asks.

mod delete;
mod owners;
mod sweep;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::IpAddr,
};

use fairlead_model::{Digest, Mark, Problem, Resource, ServiceName};
pub use sweep::Sweeps;

use crate::{Operator, operator::Context, providers::Link};

#[derive(Debug)]
pub struct Orphan {
    pub resource: Resource,
    pub mark: Mark,
    /// The Service that it was made for. A mark is only a hash, so this is known only from a name in the cloud.
    pub service: Option<ServiceName>,
    /// A live Service with that name, as after a restore from backup.
    pub heir: Option<ServiceName>,
}

impl Orphan {
    pub fn id(&self) -> String {
        self.resource.to_string()
    }
}

impl fmt::Display for Orphan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.resource.kind(), self.resource)?;
        self.service.as_ref().map_or(Ok(()), |service| write!(f, " (made for {service})"))
    }
}

impl Operator {
    /// The addresses at which clients may still be reaching an orphan.
    pub async fn addresses_of(&self, provider: &str, orphan: &Orphan) -> Result<Vec<IpAddr>, Problem> {
        let Ok(link) = self.0.links.ready(provider) else { return Ok(Vec::new()) };
        let read = async {
            if let Resource::Address(id) = &orphan.resource {
                return Ok(Vec::from_iter(link.cloud.find_address(id).await?.map(|address| address.ip)));
            }
            let Some(id) = orphan.resource.instance() else { return Ok(Vec::new()) };
            let Some(head) = link.cloud.find(id).await? else { return Ok(Vec::new()) };
            let apart = link.cloud.addresses(orphan.mark, Some(&head), None).await?;
            let bound = apart.into_iter().filter(|it| it.bound_to.as_ref() == Some(id)).map(|it| it.ip);
            Ok(bound.chain(head.public.iter().chain(&head.private).copied()).collect())
        };
        read.await.map_err(|error| link.dialect.explain(&error))
    }
}

impl Context {
    /// Those in the provider's account. What goes with an orphaned instance is not listed apart from it.
    pub(crate) fn orphans(&self, provider: &str) -> Vec<Orphan> {
        let Ok(link) = self.links.ready(provider) else { return Vec::new() };
        let owners = self.owners();
        let mut instances = link.inventory.marked();
        instances.retain(|(mark, _)| !owners.has(*mark));
        let mut included: BTreeSet<_> = instances.iter().map(|(mark, _)| *mark).collect();
        included
            .extend(instances.iter().flat_map(|(_, id)| link.holdings.parts_on(id)).map(|(mark, _)| mark));
        let mut orphans: Vec<_> =
            instances.into_iter().map(|(mark, id)| (mark, Resource::Instance(id))).collect();
        orphans.extend(
            link.holdings
                .all()
                .into_iter()
                .filter(|(mark, _)| !owners.has(*mark) && !included.contains(mark)),
        );
        if orphans.is_empty() {
            return Vec::new();
        }
        let names = self.names_by_subject(&link);
        let heirs: BTreeMap<_, _> = self
            .ledger
            .collect(|ask| {
                Some(
                    [ask.who.mark, ask.home]
                        .map(|mark| (mark.subject, ServiceName::new(&ask.who.namespace, &ask.who.name))),
                )
            })
            .into_iter()
            .flatten()
            .collect();
        let describe = |(mark, resource): (Mark, Resource)| {
            let heir = heirs.get(&mark.subject).cloned();
            Orphan { resource, mark, service: names.get(&mark.subject).cloned().or(heir.clone()), heir }
        };
        orphans.into_iter().map(describe).collect()
    }

    /// Hashing a name proves it, so a name in the cloud that someone has edited is never shown.
    fn names_by_subject(&self, link: &Link) -> BTreeMap<Digest, ServiceName> {
        let pools = self.cluster.pools.all();
        let mut names = BTreeMap::new();
        for service in link.holdings.mentions() {
            let pools = pools.iter().map(|pool| Some(pool.name.as_str())).chain([None]);
            names.extend(pools.map(|pool| (service.subject(pool), service.clone())));
        }
        names
    }
}
