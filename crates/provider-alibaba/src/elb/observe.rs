//! Finds instances, and reads all that is on them.

use std::collections::BTreeMap;

use fairlead_cloud_client::{
    Action,
    wire::{Params, numbered_pages, unreadable},
};
use fairlead_model::{
    CloudResult, Fault, Instance, InstanceId, InstanceState, Listener, Owner, Ownership, Spec, options::Part,
};
use futures::future::try_join_all;
use http::Method;
use serde::de::DeserializeOwned;

use super::{
    Elb, about,
    api::{DESCRIBE_INSTANCE, LIST_INSTANCES},
    backends,
    options::{NETWORK, TABLE},
    wire,
};
use crate::gateway::reply::Fields;

/// A read can name only one ELB. For more than this many, listing all is likely to cost fewer calls.
const FEW: usize = 3;

impl Elb {
    pub(super) async fn all<T: DeserializeOwned>(
        &self,
        action: Action,
        filter: Params,
    ) -> CloudResult<Vec<T>> {
        let page = |number| {
            let params = filter.clone().set("PageNumber", number).set("PageSize", 100);
            let method = if action.name == LIST_INSTANCES.name { Method::GET } else { Method::POST };
            async move {
                let page: wire::Page<T> = self.api.send(method, action, &params).await?;
                Ok((page.items, page.total_count))
            }
        };
        numbered_pages(action, page).await
    }

    /// No filter is sure to match the beginning of a name, so the whole account is read.
    pub(super) async fn tagged_summaries(&self) -> CloudResult<Vec<Instance>> {
        let mut summaries = self.summaries(Params::new()).await?;
        summaries.retain(|summary| summary.ownership.cluster() == Some(self.cluster));
        Ok(summaries)
    }

    /// A name that was cut short can be another pool's or cluster's too, so the network must match.
    pub(super) async fn vendor_summaries(&self, owner: &Owner, spec: &Spec) -> CloudResult<Vec<Instance>> {
        let Some(network) = spec.options.get(NETWORK) else { return Ok(Vec::new()) };
        let name = self.owner_tags.name(&Ownership::Nobody, owner);
        let filter = Params::new().set("LoadBalancerName", &name).set("NetworkId", network);
        let mut found: Vec<wire::LoadBalancer> = self.all(LIST_INSTANCES, filter).await?;
        found.retain(|item| item.fields.get("LoadBalancerName").as_ref() == Some(&name));
        if let [one, other, ..] = &found[..] {
            let message =
                format!("{} and {} are both named {name}; rename the one not in use", one.id, other.id);
            return Err(LIST_INSTANCES.error(Fault::Refused, "AmbiguousName", message));
        }
        Ok(found.into_iter().map(|item| self.to_summary(item.id, &item.fields)).collect())
    }

    /// The clusters in the names of the Service's ELBs in its pool's network.
    pub(super) async fn clusters_of(&self, owner: &Owner, spec: &Spec) -> CloudResult<Vec<String>> {
        let Some(network) = spec.options.get(NETWORK) else { return Ok(Vec::new()) };
        let all: Vec<wire::LoadBalancer> =
            self.all(LIST_INSTANCES, Params::new().set("NetworkId", network)).await?;
        let names = all.iter().filter_map(|item| item.fields.get("LoadBalancerName"));
        Ok(names.filter_map(|name| self.owner_tags.cluster_in(&name, owner)).collect())
    }

    /// For those who wait for a change of state, and share their reads.
    pub(super) async fn polled_summary(&self, id: &InstanceId) -> CloudResult<Option<Instance>> {
        let fetch = |ids: Vec<InstanceId>| async move {
            let filters = if ids.len() > FEW { vec![Params::new()] } else { ids.iter().map(about).collect() };
            let summaries = try_join_all(filters.into_iter().map(|filter| self.summaries(filter))).await?;
            Ok(summaries
                .into_iter()
                .flatten()
                .map(|summary| (summary.id.clone(), summary))
                .collect::<BTreeMap<_, _>>())
        };
        self.instance_polls.get(id.clone(), fetch).await
    }

    pub(super) async fn summaries(&self, filter: Params) -> CloudResult<Vec<Instance>> {
        let items: Vec<wire::LoadBalancer> = self.all(LIST_INSTANCES, filter).await?;
        Ok(items.into_iter().map(|item| self.to_summary(item.id, &item.fields)).collect())
    }

    fn to_summary(&self, id: InstanceId, fields: &Fields) -> Instance {
        Instance {
            id,
            ownership: self.owner_tags.named(&fields.get("LoadBalancerName").unwrap_or_default()),
            state: match fields.get("LoadBalancerStatus").unwrap_or_default().to_lowercase().as_str() {
                "active" => InstanceState::Active,
                "inactive" => InstanceState::Stopped,
                _ => InstanceState::Pending,
            },
            private: Vec::from_iter(fields.get("Address").and_then(|ip| ip.parse().ok())),
            options: TABLE.observe(Part::Instance, |name| fields.get(name)),
            ..Instance::default()
        }
    }

    /// The instance with its backends, and the ports of its listeners.
    pub(super) async fn describe(&self, id: &InstanceId) -> CloudResult<Option<Instance>> {
        let reply: wire::Description = match self.api.call(DESCRIBE_INSTANCE, &about(id)).await {
            Err(error) if error.fault == Fault::NotFound => return Ok(None),
            reply => reply?,
        };
        if reply.fields.get("LoadBalancerId").as_deref() != Some(id.as_str()) {
            return self.confirm_absence(id).await.map(|()| None);
        }
        let list = backends::list(id, &reply.backend_servers);
        let listener = |item: &wire::ListenerSummary| Listener {
            group: Some(list.id.clone()),
            ..Listener::new(item.port, item.protocol, self.owner_tags.described(&item.description))
        };
        let listeners = reply.listener_ports_and_protocols.iter().map(listener).collect();
        Ok(Some(Instance { listeners, groups: vec![list], ..self.to_summary(id.clone(), &reply.fields) }))
    }

    /// A missing ELB is described by an empty reply, which is also what a broken one looks like.
    async fn confirm_absence(&self, id: &InstanceId) -> CloudResult<()> {
        match self.polled_summary(id).await? {
            Some(_) => Err(unreadable(DESCRIBE_INSTANCE, format!("{id} is listed, but not described"))),
            None => Ok(()),
        }
    }

    pub(super) async fn whole(&self, summary: Instance) -> CloudResult<Instance> {
        // Only a summary from a list lacks its one backend group.
        let mut instance = if summary.groups.is_empty() {
            let gone =
                || DESCRIBE_INSTANCE.error(Fault::Busy, "Vanished", format!("{} has just gone", summary.id));
            self.describe(&summary.id).await?.ok_or_else(gone)?
        } else {
            summary
        };
        let listed = std::mem::take(&mut instance.listeners).into_iter();
        let listeners = try_join_all(listed.map(|listener| self.detailed(&instance.id, listener))).await?;
        Ok(Instance { listeners: listeners.into_iter().flatten().collect(), ..instance })
    }
}
