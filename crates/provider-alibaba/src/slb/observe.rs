//! Finds instances, and reads all that is on them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use fairlead_cloud_client::wire::{Params, numbered_pages, unreadable};
use fairlead_model::{
    Address, CloudResult, Fault, Instance, InstanceId, InstanceState, Options, Owner, Ownership, Reuse,
    options::Part,
};
use futures::{FutureExt, future::try_join};
use serde_json::json;
use tokio::{sync::Notify, time::sleep};

use super::{
    Slb,
    api::{DESCRIBE_GROUPS, DESCRIBE_INSTANCES, VPC_DESCRIBE_EIPS},
    options::TABLE,
    owner_tags, wire,
};
use crate::ack::Search;

/// How long the read before a change waits for company.
pub const BRIEFLY: Duration = Duration::from_millis(30);
/// No traffic waits for a delete, and deletes come in bursts.
pub const PATIENTLY: Duration = Duration::from_millis(500);

#[async_trait]
impl Search for Slb {
    fn owner_tags(&self) -> &owner_tags::OwnerTags {
        &self.owner_tags
    }

    async fn summaries_tagged(&self, key: &str, value: &str) -> CloudResult<Vec<Instance>> {
        let items = self
            .instance_items(self.params().set("Tags", json!([{"TagKey": key, "TagValue": value}])))
            .await?;
        if items.iter().any(|item| item.tags.is_empty()) {
            return Err(unreadable(DESCRIBE_INSTANCES, "an instance that was found by a tag shows none"));
        }
        Ok(items.iter().map(|item| self.to_summary(item)).collect())
    }

    async fn summaries_named(&self, name: &str) -> CloudResult<Vec<Instance>> {
        self.summaries(self.params().set("LoadBalancerName", name)).await
    }
}

impl Slb {
    /// Waits up to `linger` for other reads to share the call with.
    pub(super) async fn summary(&self, id: &InstanceId, linger: Duration) -> CloudResult<Option<Instance>> {
        let fetch = |ids: Vec<InstanceId>| async move {
            let ids: Vec<_> = ids.iter().map(InstanceId::as_str).collect();
            let summaries = self.summaries(self.params().set("LoadBalancerId", ids.join(","))).await?;
            Ok(summaries.into_iter().map(|summary| (summary.id.clone(), summary)).collect())
        };
        or_alone(self.summary_reads.get_by(sleep(linger), id.clone(), fetch).await, id, fetch).await
    }

    pub(super) async fn summaries(&self, filter: Params) -> CloudResult<Vec<Instance>> {
        Ok(self.instance_items(filter).await?.iter().map(|item| self.to_summary(item)).collect())
    }

    async fn instance_items(&self, filter: Params) -> CloudResult<Vec<wire::LoadBalancer>> {
        let page = |number| {
            let params = filter.clone().set("PageNumber", number).set("PageSize", 100);
            async move {
                let page: wire::LoadBalancers = self.api.call(DESCRIBE_INSTANCES, &params).await?;
                Ok((page.load_balancers, page.total_count))
            }
        };
        numbered_pages(DESCRIBE_INSTANCES, page).await
    }

    fn to_summary(&self, item: &wire::LoadBalancer) -> Instance {
        let field = |name: &str| item.fields.get(name);
        let mut options = TABLE.observe(Part::Instance, |name| match name {
            // In a list, the field itself holds a number.
            "InternetChargeType" => field("InternetChargeTypeAlias").or_else(|| field(name)),
            _ => field(name),
        });
        self.pending_billing.anticipate(&item.id, &mut options);
        let mut tags = wire::tags(&item.tags);
        let ownership = owner_tags::instance_ownership(&tags);
        let vendor_cluster = tags.get(owner_tags::VENDOR_CLUSTER).cloned();
        tags.retain(|key, _| !owner_tags::is_owner_tag(key));
        let private = field("AddressType").is_some_and(|kind| kind == "intranet");
        let reuse = match field("VpcId") {
            vpc if !private || vpc.as_ref() == Some(&self.network.vpc_id) => Reuse::Open,
            vpc => Reuse::Refused(format!(
                "it is an intranet instance in {}, and the cluster is in {}",
                vpc.as_deref().unwrap_or("the classic network"),
                self.network.vpc_id
            )),
        };
        let state = match field("LoadBalancerStatus").as_deref() {
            Some("active") => InstanceState::Active,
            Some("inactive") => InstanceState::Stopped,
            Some("locked") => InstanceState::Unusable("locked".into()),
            _ => InstanceState::Pending,
        };
        let subject_in_name = owner_tags::subject_in_name(&options);
        Instance {
            ownership,
            state,
            reuse,
            vendor_cluster,
            options,
            tags,
            subject_in_name,
            ..addressed(item, private)
        }
    }

    /// Backend groups take a call each. Meanwhile, the read of the listeners waits to be shared.
    pub(super) async fn whole(&self, summary: Instance, owners: &[Arc<Owner>]) -> CloudResult<Instance> {
        let groups_read = Notify::new();
        let groups = self.groups(&summary.id, owners).inspect(|_| groups_read.notify_one());
        let (listeners, groups) =
            try_join(self.listeners(&summary.id, owners, groups_read.notified()), groups).await?;
        let (mut listeners, by_listeners): (Vec<_>, Vec<_>) = listeners.into_iter().unzip();
        if groups.have_rules {
            self.read_forwarding_rules(&summary.id, &mut listeners).await?;
        }
        let mentions = by_listeners.into_iter().chain(groups.mentions).flatten().collect();
        let instance = Instance { listeners, groups: groups.all, mentions, ..summary };
        // The list of backend groups has no count, so only the listeners can show that it is not whole.
        let mut used = instance.listeners.iter().filter_map(|listener| listener.group.as_ref());
        match used.find(|id| instance.group(id).is_none()) {
            Some(id) => Err(DESCRIBE_GROUPS.error(
                Fault::Busy,
                "ListChanged",
                format!("{id} is used, but not listed"),
            )),
            None => Ok(instance),
        }
    }

    pub(super) async fn bound_eips(&self, instance: &InstanceId) -> CloudResult<Vec<Address>> {
        let page = |number| async move {
            let params = self.params().set("AssociatedInstanceType", "SlbInstance");
            let params =
                params.set("AssociatedInstanceId", instance).set("PageNumber", number).set("PageSize", 50);
            let page: wire::Eips = self.network.vpc.call(VPC_DESCRIBE_EIPS, &params).await?;
            Ok((page.eip_addresses, page.total_count))
        };
        let bound = |eip: wire::Eip| match eip.status.as_str() {
            "Associating" | "Unassociating" => Err(VPC_DESCRIBE_EIPS.error(
                Fault::Busy,
                &eip.status,
                format!("{} is moving", eip.ip_address),
            )),
            _ => Ok(Address {
                id: eip.allocation_id,
                ownership: Ownership::Nobody,
                ip: eip.ip_address,
                bound_to: Some(instance.clone()),
                unusable: None,
                delete_locked: false,
                options: Options::new(),
            }),
        };
        numbered_pages(VPC_DESCRIBE_EIPS, page).await?.into_iter().map(bound).collect()
    }
}

/// An instance with its ID and its address.
pub fn addressed(item: &wire::LoadBalancer, private: bool) -> Instance {
    let address = Vec::from_iter(item.fields.get("Address").and_then(|ip| ip.parse().ok()));
    let (public, private) = if private { (Vec::new(), address) } else { (address, Vec::new()) };
    Instance { id: item.id.clone(), public, private, ..Instance::default() }
}

/// The refusal of a shared read may be about any one instance, so then each asks alone.
pub async fn or_alone<V, F: Future<Output = CloudResult<BTreeMap<InstanceId, V>>>>(
    shared: CloudResult<Option<V>>,
    id: &InstanceId,
    fetch: impl FnOnce(Vec<InstanceId>) -> F,
) -> CloudResult<Option<V>> {
    match shared {
        Err(error) if error.fault.is_definite() => Ok(fetch(vec![id.clone()]).await?.remove(id)),
        answer => answer,
    }
}
