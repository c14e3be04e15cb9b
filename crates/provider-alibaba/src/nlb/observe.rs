//! Finds instances, and reads all that is on them.

use std::{collections::BTreeSet, sync::Arc};

use async_trait::async_trait;
use fairlead_cloud_client::wire::{Params, unreadable};
use fairlead_model::{
    BackendGroup, CloudResult, Exposure, Instance, InstanceId, InstanceState, Listener, Owner, Ownership,
    Reuse, options::Part,
};
use futures::future::try_join_all;

use super::{
    Nlb,
    api::{LIST_INSTANCES, PAGE_SIZE},
    names,
    options::{SECURITY_GROUPS, TABLE},
    wire, zones,
};
use crate::ack::{
    Search,
    tags::{self, OwnerTags},
};

#[async_trait]
impl Search for Nlb {
    fn owner_tags(&self) -> &OwnerTags {
        &self.owner_tags
    }

    async fn summaries_tagged(&self, key: &str, value: &str) -> CloudResult<Vec<Instance>> {
        let items =
            self.instance_items(self.params().set("Tag.1.Key", key).set("Tag.1.Value", value)).await?;
        if items.iter().any(|item| item.tags.is_empty()) {
            return Err(unreadable(LIST_INSTANCES, "an instance that was found by a tag shows none"));
        }
        Ok(items.iter().map(|item| self.to_summary(item)).collect())
    }

    async fn summaries_named(&self, name: &str) -> CloudResult<Vec<Instance>> {
        self.summaries(self.params().list("LoadBalancerNames", [name])).await
    }
}

impl Nlb {
    pub(super) async fn summary(&self, id: &InstanceId) -> CloudResult<Option<Instance>> {
        let fetch = |ids: Vec<InstanceId>| async move {
            let summaries = self.summaries(self.params().list("LoadBalancerIds", ids)).await?;
            Ok(summaries.into_iter().map(|summary| (summary.id.clone(), summary)).collect())
        };
        self.summary_reads.get_or_alone(id.clone(), fetch).await
    }

    pub(super) async fn summaries(&self, filter: Params) -> CloudResult<Vec<Instance>> {
        let mut items = self.instance_items(filter).await?;
        items.retain(|item| !is(item, "LoadBalancerStatus", "Deleted"));
        Ok(items.iter().map(|item| self.to_summary(item)).collect())
    }

    async fn instance_items(&self, filter: Params) -> CloudResult<Vec<wire::LoadBalancer>> {
        let page = |token| {
            let params = filter.clone().set("MaxResults", PAGE_SIZE).maybe("NextToken", token);
            async move { self.api.call(LIST_INSTANCES, &params).await }
        };
        wire::all(LIST_INSTANCES, page).await
    }

    fn to_summary(&self, item: &wire::LoadBalancer) -> Instance {
        let mut options = TABLE.observe(Part::Instance, |field| item.fields.at(field));
        options.insert(zones::OPTION.to_owned(), zones::text(&item.zone_mappings));
        let mut tags = wire::tags(&item.tags);
        let ownership = tags::instance_ownership(&tags);
        let vendor_cluster = tags.get(tags::VENDOR_CLUSTER).cloned();
        tags.retain(|key, _| !tags::is_owner_tag(key));
        let ours = &self.network.vpc_id;
        let reuse = match item.fields.get("VpcId").filter(|vpc| vpc != ours) {
            Some(vpc) => Reuse::Refused(format!("it is in {vpc}, and the cluster is in {ours}")),
            None => Reuse::Open,
        };
        let state = match item.fields.get("LoadBalancerStatus").unwrap_or_default().to_lowercase().as_str() {
            "active" | "configuring" => InstanceState::Active,
            "inactive" => InstanceState::Unusable("locked".into()),
            "createfailed" => {
                InstanceState::Unusable("in the state CreateFailed, and can only be deleted".into())
            }
            _ => InstanceState::Pending,
        };
        let security_groups = item.security_group_ids.iter().cloned().collect();
        let subject_in_name = tags::subject_in_name(&options);
        Instance {
            ownership,
            state,
            reuse,
            vendor_cluster,
            options,
            tags,
            security_groups,
            subject_in_name,
            ..addressed(item)
        }
    }

    pub(super) async fn whole(&self, mut instance: Instance, owners: &[Arc<Owner>]) -> CloudResult<Instance> {
        let items = self.listener_items(&instance.id).await?;
        instance.mentions = items.iter().filter_map(|it| names::mentioned(&it.description)).collect();
        instance.listeners = try_join_all(items.iter().map(|item| self.to_listener(item, owners))).await?;
        let used: BTreeSet<_> = instance.listeners.iter().filter_map(|it| it.group.as_ref()).collect();
        let groups =
            try_join_all(used.into_iter().map(|id| self.used_group(id, &instance.id, owners))).await?;
        for listener in &mut instance.listeners {
            inherit_owner(listener, &groups);
        }
        instance.groups = groups;
        let users = self.users_security_groups(&instance).await?;
        instance.options.insert(SECURITY_GROUPS.to_owned(), users);
        Ok(instance)
    }
}

/// The cloud may show no tags on listeners. One that has a Service's name and leads to that Service's backend group has
/// the group's owner.
fn inherit_owner(listener: &mut Listener, groups: &[BackendGroup]) {
    let group = groups.iter().find(|group| listener.group.as_ref() == Some(&group.id));
    if listener.ownership.cluster().is_none()
        && let Some(owner_tag) = group.and_then(|it| it.ownership.owner_tag())
        && listener.subject_in_name == Some(owner_tag.subject)
    {
        listener.ownership = Ownership::Fairlead(owner_tag);
    }
}

fn is(item: &wire::LoadBalancer, field: &str, value: &str) -> bool {
    item.fields.get(field).is_some_and(|actual| actual.eq_ignore_ascii_case(value))
}

/// An instance with its ID and its addresses.
fn addressed(item: &wire::LoadBalancer) -> Instance {
    let is_ipv6_public = is(item, "Ipv6AddressType", "Internet");
    let mut instance =
        Instance { id: item.id.clone(), hostname: item.fields.get("DNSName"), ..Instance::default() };
    for zone in &item.zone_mappings {
        for wire::Addresses { private, public, ipv6, .. } in &zone.addresses {
            instance.public.extend(public.iter().chain(ipv6.iter().filter(|_| is_ipv6_public)));
            instance.private.extend(private.iter().chain(ipv6.iter().filter(|_| !is_ipv6_public)));
            instance
                .zones
                .entry(zone.id.clone())
                .or_default()
                .extend([public, private, ipv6].into_iter().flatten());
        }
    }
    let is_private = is(item, "AddressType", "Intranet") && !is_ipv6_public;
    instance.exposure = Some(if is_private { Exposure::Private } else { Exposure::Public });
    instance
}
