//! Finds instances, and reads all that is on them.

use std::collections::BTreeMap;

use fairlead_cloud_client::{
    Action,
    wire::{Params, numbered_pages, unreadable},
};
use fairlead_model::{
    Claimant, CloudResult, Fault, Holder, Instance, InstanceId, InstanceState, Intent, Listener,
    options::Part,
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
    pub(super) async fn marked_heads(&self) -> CloudResult<Vec<Instance>> {
        let mut heads = self.heads(Params::new()).await?;
        heads.retain(|head| head.holder.cluster() == Some(self.cluster));
        Ok(heads)
    }

    /// A name that was cut short can be another pool's or cluster's too, so the network must match.
    pub(super) async fn vendor_heads(&self, who: &Claimant, intent: &Intent) -> CloudResult<Vec<Instance>> {
        let Some(network) = intent.options.get(NETWORK) else { return Ok(Vec::new()) };
        let name = self.marks.name(&Holder::Nobody, who);
        let filter = Params::new().set("LoadBalancerName", &name).set("NetworkId", network);
        let mut found: Vec<wire::LoadBalancer> = self.all(LIST_INSTANCES, filter).await?;
        found.retain(|item| item.fields.get("LoadBalancerName").as_ref() == Some(&name));
        if let [one, other, ..] = &found[..] {
            let message =
                format!("{} and {} are both named {name}; rename the one not in use", one.id, other.id);
            return Err(LIST_INSTANCES.error(Fault::Refused, "AmbiguousName", message));
        }
        Ok(found.into_iter().map(|item| self.to_head(item.id, &item.fields)).collect())
    }

    /// The clusters in the names of the Service's ELBs in its pool's network.
    pub(super) async fn clusters_of(&self, who: &Claimant, intent: &Intent) -> CloudResult<Vec<String>> {
        let Some(network) = intent.options.get(NETWORK) else { return Ok(Vec::new()) };
        let all: Vec<wire::LoadBalancer> =
            self.all(LIST_INSTANCES, Params::new().set("NetworkId", network)).await?;
        let names = all.iter().filter_map(|item| item.fields.get("LoadBalancerName"));
        Ok(names.filter_map(|name| self.marks.cluster_in(&name, who)).collect())
    }

    /// For those who wait for a change of state, and share their reads.
    pub(super) async fn polled_head(&self, id: &InstanceId) -> CloudResult<Option<Instance>> {
        let fetch = |ids: Vec<InstanceId>| async move {
            let filters = if ids.len() > FEW { vec![Params::new()] } else { ids.iter().map(about).collect() };
            let heads = try_join_all(filters.into_iter().map(|filter| self.heads(filter))).await?;
            Ok(heads.into_iter().flatten().map(|head| (head.id.clone(), head)).collect::<BTreeMap<_, _>>())
        };
        self.instance_polls.get(id.clone(), fetch).await
    }

    pub(super) async fn heads(&self, filter: Params) -> CloudResult<Vec<Instance>> {
        let items: Vec<wire::LoadBalancer> = self.all(LIST_INSTANCES, filter).await?;
        Ok(items.into_iter().map(|item| self.to_head(item.id, &item.fields)).collect())
    }

    fn to_head(&self, id: InstanceId, fields: &Fields) -> Instance {
        Instance {
            id,
            holder: self.marks.named(&fields.get("LoadBalancerName").unwrap_or_default()),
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
            ..Listener::new(item.port, item.protocol, self.marks.described(&item.description))
        };
        let listeners = reply.listener_ports_and_protocols.iter().map(listener).collect();
        Ok(Some(Instance { listeners, groups: vec![list], ..self.to_head(id.clone(), &reply.fields) }))
    }

    /// A missing ELB is described by an empty reply, which is also what a broken one looks like.
    async fn confirm_absence(&self, id: &InstanceId) -> CloudResult<()> {
        match self.polled_head(id).await? {
            Some(_) => Err(unreadable(DESCRIBE_INSTANCE, format!("{id} is listed, but not described"))),
            None => Ok(()),
        }
    }

    pub(super) async fn whole(&self, head: Instance) -> CloudResult<Instance> {
        // Only a head from a list lacks its one group.
        let mut instance = if head.groups.is_empty() {
            let gone =
                || DESCRIBE_INSTANCE.error(Fault::Busy, "Vanished", format!("{} has just gone", head.id));
            self.describe(&head.id).await?.ok_or_else(gone)?
        } else {
            head
        };
        let summaries = std::mem::take(&mut instance.listeners).into_iter();
        let listeners = try_join_all(summaries.map(|summary| self.detailed(&instance.id, summary))).await?;
        Ok(Instance { listeners: listeners.into_iter().flatten().collect(), ..instance })
    }
}
