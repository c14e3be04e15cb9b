//! Reads and writes server groups. They belong to the region, so only a tag ties an unused one to its Service.

use std::sync::Arc;

use fairlead_cloud_client::wire::Params;
use fairlead_model::{
    BackendGroup, CloudResult, Effect, Fault, GroupId, GroupKind, GroupLabel, InstanceId, IpFamily,
    NewBackendGroup, Observed, Options, Owner, Ownership, Protocol, RegionalGroup, Tags, options::Part,
};
use futures::future::try_join_all;

use super::{
    Nlb,
    api::{CREATE_GROUP, LIST_GROUPS, PAGE_SIZE, UPDATE_GROUP},
    apply::{Tagged, with_token},
    names,
    options::{CLIENT_IP, GROUP_TYPE, TABLE, with_options},
    wire,
};
use crate::ack::{
    is,
    options::RESOURCE_GROUP,
    tags::{self, with_owner_tags},
};

/// A read shows only ten tags of a group, and the four that say whose it is must be among them.
const MOST_OTHER_TAGS: usize = 6;

impl Nlb {
    pub(super) fn about_group(&self, id: &GroupId) -> Params {
        self.params().set("ServerGroupId", id)
    }

    /// The SDKs send the tags of this action in the query, and the rest as a form.
    async fn group_items(&self, tags: &Tags, filter: Params) -> CloudResult<Vec<wire::Group>> {
        let query = &Params::new().tags("Tag", tags);
        let page = |token| {
            let form = filter.clone().set("MaxResults", PAGE_SIZE).maybe("NextToken", token);
            async move { self.api.post(LIST_GROUPS, query, &form).await }
        };
        wire::all(LIST_GROUPS, page).await
    }

    async fn groups_tagged(&self, key: &str, value: impl ToString) -> CloudResult<Vec<wire::Group>> {
        self.group_items(&[(key.to_owned(), value.to_string())].into(), self.params()).await
    }

    async fn group_item(&self, id: &GroupId) -> CloudResult<Option<wire::Group>> {
        let fetch = |ids: Vec<GroupId>| async move {
            let items = self.group_items(&Tags::new(), self.params().list("ServerGroupIds", ids)).await?;
            Ok(items.into_iter().map(|item| (item.id.clone(), item)).collect())
        };
        self.group_reads.get_or_alone(id.clone(), fetch).await
    }

    /// One that a listener of the instance uses.
    pub(super) async fn used_group(
        &self,
        id: &GroupId,
        instance: &InstanceId,
        owners: &[Arc<Owner>],
    ) -> CloudResult<BackendGroup> {
        let unlisted =
            || LIST_GROUPS.error(Fault::Busy, "ListChanged", format!("{id} is used, but not listed"));
        self.with_backends(&self.group_item(id).await?.ok_or_else(unlisted)?, Some(instance), owners).await
    }

    pub(super) async fn other_groups_of(
        &self,
        owner: &Owner,
        known: &Observed,
    ) -> CloudResult<Vec<BackendGroup>> {
        let mut items = self.groups_tagged(tags::OWNER, owner.owner_tag).await?;
        items.retain(|item| known.group(&item.id).is_none());
        let instance = known.instance.as_ref().map(|instance| &instance.id);
        try_join_all(items.iter().map(|item| self.with_backends(item, instance, &[]))).await
    }

    pub(super) async fn unused_group(&self, id: &GroupId) -> CloudResult<Option<BackendGroup>> {
        match self.group_item(id).await?.filter(|item| item.users.is_empty()) {
            Some(item) => self.with_backends(&item, None, &[]).await.map(Some),
            None => Ok(None),
        }
    }

    /// All of this cluster's that no listener uses, without their backends.
    pub(super) async fn unused_groups(&self) -> CloudResult<Vec<BackendGroup>> {
        let items = self.groups_tagged(tags::CLUSTER, self.owner_tags.cluster).await?;
        Ok(items.iter().filter(|it| it.users.is_empty()).map(|it| self.to_group(it, None, &[])).collect())
    }

    async fn with_backends(
        &self,
        item: &wire::Group,
        instance: Option<&InstanceId>,
        owners: &[Arc<Owner>],
    ) -> CloudResult<BackendGroup> {
        let mut group = self.to_group(item, instance, owners);
        if item.server_count != Some(0) {
            group.backends = self.backends_of(&group).await?;
        }
        Ok(group)
    }

    fn to_group(
        &self,
        item: &wire::Group,
        instance: Option<&InstanceId>,
        owners: &[Arc<Owner>],
    ) -> BackendGroup {
        let ownership = self.ownership(&wire::tags(&item.tags), &item.name, owners);
        let subject = names::subject(&item.name).filter(|_| ownership != Ownership::Nobody);
        let is =
            |field, value| item.fields.get(field).is_some_and(|actual| actual.eq_ignore_ascii_case(value));
        // Only its name tells a group for TLS listeners from one for TCP.
        let plain = if is("Protocol", "UDP") { Protocol::Udp } else { Protocol::Tcp };
        let kind = GroupKind {
            protocol: subject.map_or(plain, |(_, protocol)| protocol),
            by_address: is("ServerGroupType", "Ip"),
            any_port: is("AnyPortEnabled", "true"),
            family: match (is("AddressIPVersion", "DualStack"), is("IpVersionAffinityMode", "Affinity")) {
                (false, _) => Some(IpFamily::IPv4),
                (true, false) => Some(IpFamily::IPv6),
                (true, true) => None,
            },
        };
        // What is sent as `HealthCheckConfig` is read back as `HealthCheck`.
        let field = |field: &str| item.fields.at(&field.replace("HealthCheckConfig.", "HealthCheck."));
        BackendGroup {
            subject_in_name: None,
            id: item.id.clone(),
            ownership,
            label: subject.map(|(port, _)| port.replace('_', "-").into()).unwrap_or_default(),
            options: TABLE.observe(Part::Group(kind.protocol), field),
            regional: Some(RegionalGroup {
                kind,
                is_used_elsewhere: item.users.iter().any(|id| Some(id) != instance),
            }),
            ..BackendGroup::default()
        }
    }

    pub(super) fn group_name(&self, label: &GroupLabel, kind: GroupKind, by: &Owner) -> String {
        let port = if kind.any_port { label.as_str().replace('-', "_") } else { label.to_string() };
        self.name(&port, kind.protocol, by)
    }

    /// All that can be edited. No source says that an update keeps what it leaves out, so it gets all of it too.
    fn with_group_settings(
        &self,
        params: Params,
        label: &GroupLabel,
        kind: GroupKind,
        options: &Options,
        by: &Owner,
    ) -> Params {
        let part = Part::Group(kind.protocol);
        let mut options = TABLE.with_defaults(part, options);
        options.remove(GROUP_TYPE);
        let affinity = if kind.family.is_none() { "Affinity" } else { "NonAffinity" };
        with_options(params, part, &options)
            .set("ServerGroupName", self.group_name(label, kind, by))
            // The sources disagree on its default, so it is sent even where the option does not apply.
            .set("PreserveClientIpEnabled", is(&options, CLIENT_IP, "on"))
            .maybe("IpVersionAffinityMode", (kind.family != Some(IpFamily::IPv4)).then_some(affinity))
    }

    /// `instance` has the options of its instance, whose resource group it shares unless the provider names one.
    pub(super) async fn create_group(
        &self,
        instance: &Options,
        new: &NewBackendGroup,
        kind: GroupKind,
        by: &Owner,
    ) -> CloudResult<Effect> {
        let mut own_tags = self.owner_tags.listed(&Ownership::Fairlead(by.owner_tag));
        own_tags.extend(self.owner_tags.vendor_tags(by.owner_tag, by));
        let other_tags = new.tags.clone().into_iter().take(MOST_OTHER_TAGS).collect();
        let params = self
            .with_group_settings(self.params(), &new.label, kind, &new.options, by)
            .set("VpcId", &self.network.vpc_id)
            .set("ServerGroupType", if kind.by_address { "Ip" } else { "Instance" })
            .set("Protocol", if kind.protocol == Protocol::Udp { "UDP" } else { "TCP" })
            .set("AddressIPVersion", if kind.family == Some(IpFamily::IPv4) { "ipv4" } else { "DualStack" })
            .set("AnyPortEnabled", kind.any_port)
            .maybe("ResourceGroupId", self.resource_group.as_ref().or(instance.get(RESOURCE_GROUP)))
            .tags("Tag", &with_owner_tags(CREATE_GROUP, &other_tags, own_tags)?);
        self.create(CREATE_GROUP, &with_token(params, &new.token), "ServerGroupId").await.map(Effect::Named)
    }

    pub(super) async fn update_group(
        &self,
        group: &BackendGroup,
        label: &GroupLabel,
        changes: &Options,
        by: &Owner,
    ) -> CloudResult<()> {
        let Some(RegionalGroup { kind, .. }) = group.regional else { return Ok(()) };
        let mut options = group.options.clone();
        options.extend(changes.clone());
        self.write(
            UPDATE_GROUP,
            &self.with_group_settings(self.about_group(&group.id), label, kind, &options, by),
        )
        .await
    }

    /// The name carries the label, and so changes first: the tag must never be seen without it.
    pub(super) async fn set_group_owner(
        &self,
        group: &BackendGroup,
        ownership: &Ownership,
        label: &GroupLabel,
        by: &Owner,
    ) -> CloudResult<()> {
        if group.label != *label {
            self.update_group(group, label, &Options::new(), by).await?;
        }
        self.set_owner(Tagged::Group(&group.id), ownership, self.owner_tags.vendor_tags(by.owner_tag, by))
            .await
    }
}
