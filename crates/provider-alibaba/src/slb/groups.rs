//! Reads and writes VServer groups and their backends.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fairlead_cloud_client::wire::Params;
use fairlead_model::{
    Backend, BackendGroup, Backends, CloudError, CloudResult, Effect, GroupId, GroupLabel, Instance,
    InstanceId, Listener, NewBackendGroup, Owner, Ownership, Registration, Server, ServerKind, ServiceName,
};
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::{
    Slb,
    api::{
        ADD_BACKENDS, CREATE_GROUP, DESCRIBE_GROUP, DESCRIBE_GROUPS, DESCRIBE_HEALTH, REMOVE_BACKENDS,
        SET_GROUP,
    },
    owner_tags, rules, wire,
};

/// The backend groups of one instance.
pub(super) struct Groups {
    pub all: Vec<BackendGroup>,
    /// The Service that each group's name mentions.
    pub mentions: Vec<Option<ServiceName>>,
    /// A forwarding rule leads to at least one of them.
    pub have_rules: bool,
}

impl Slb {
    pub(super) fn about_group(&self, id: &GroupId) -> Params {
        self.params().set("VServerGroupId", id)
    }

    pub(super) async fn groups(&self, instance: &InstanceId, owners: &[Arc<Owner>]) -> CloudResult<Groups> {
        let params = self.about(instance).set("IncludeRule", true);
        let reply: wire::Groups = self.api.call(DESCRIBE_GROUPS, &params).await?;
        let have_rules = reply.groups.iter().any(|group| !group.users.rules.is_empty());
        let read = |item: wire::Group| async move {
            let ownership = self.owner_tags.ownership(&wire::tags(&item.tags), &item.name, owners);
            let label = if ownership == Ownership::Nobody { "" } else { owner_tags::group_label(&item.name) };
            let mentioned = owner_tags::mentioned(&item.name);
            let group = BackendGroup {
                id: item.id,
                ownership,
                label: label.into(),
                subject_in_name: mentioned.as_ref().map(|service| service.subject(None)),
                ..BackendGroup::default()
            };
            Ok((BackendGroup { backends: self.backends_of(&group).await?, ..group }, mentioned))
        };
        let (all, mentions) = try_join_all(reply.groups.into_iter().map(read)).await?.into_iter().unzip();
        Ok(Groups { all, mentions, have_rules })
    }

    pub(super) async fn backends_of(
        &self,
        group: &BackendGroup,
    ) -> CloudResult<BTreeMap<Backend, Registration>> {
        let reply: wire::BackendList = self
            .api
            .call(DESCRIBE_GROUP, &self.about_group(&group.id))
            .await
            .map_err(CloudError::of_a_listed_part)?;
        let backends = reply.backend_servers.into_iter().map(|entry| {
            let added_by = (group.ownership == Ownership::Nobody)
                .then(|| self.owner_tags.backend_ownership(&entry.description));
            let added_by = added_by.filter(|ownership| *ownership != Ownership::Nobody);
            let (kind, ip) = match entry.kind.as_str() {
                "eni" | "eci" => (ServerKind::Pod, entry.server_ip),
                _ => (ServerKind::Node, None),
            };
            let backend =
                Backend { server: Server { kind, id: entry.server_id, ip }, port: Some(entry.port) };
            (
                backend,
                Registration {
                    weight: entry.weight.unwrap_or(100),
                    ownership: added_by.map(Box::new),
                    handle: None,
                },
            )
        });
        Ok(backends.collect())
    }

    pub(super) async fn healthy_backends(
        &self,
        instance: &Instance,
        listener: &Listener,
    ) -> CloudResult<Option<BTreeSet<Backend>>> {
        let checked = listener.redirect_to.is_none()
            && rules::listener_traits(listener.protocol, &listener.options).health_checked;
        let Some(group) = listener.group.as_ref().filter(|_| checked).and_then(|id| instance.group(id))
        else {
            return Ok(None);
        };
        let reply: wire::BackendList =
            self.api.call(DESCRIBE_HEALTH, &self.about_listener(&instance.id, listener)).await?;
        let passes = |backend: &&Backend| {
            reply.backend_servers.iter().any(|entry| {
                (&entry.server_id, Some(entry.port)) == (&backend.server.id, backend.port)
                    && backend.server.ip.is_none_or(|ip| entry.server_ip == Some(ip))
                    && entry.server_health_status == "normal"
            })
        };
        Ok(Some(group.backends.keys().filter(passes).cloned().collect()))
    }

    pub(super) async fn create_group(
        &self,
        instance: &InstanceId,
        new: &NewBackendGroup,
        by: &Owner,
    ) -> CloudResult<Effect> {
        let name = self.owner_tags.group_name(&new.label, by);
        let backends = (!new.backends.is_empty()).then(|| weighted(&new.backends, |_| name.clone()));
        let params =
            self.about(instance).set("VServerGroupName", &name).maybe("BackendServers", backends).tags(
                "Tag",
                &owner_tags::with_owner_tags(CREATE_GROUP, &new.tags, owner_tags::owner_tag(by.owner_tag))?,
            );
        let created = self.api.call::<wire::Group>(CREATE_GROUP, &params).await;
        Ok(Effect::Named(
            created.inspect_err(|error| self.network.doubt(&new.backends, error))?.id.to_string(),
        ))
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
            let params =
                self.about_group(&group.id).set("VServerGroupName", self.owner_tags.group_name(label, by));
            self.api.write(SET_GROUP, &params).await?;
        }
        self.set_part_owner(self.resource("vservergroup", &group.id), ownership).await
    }

    pub(super) async fn add_backends(
        &self,
        group: &BackendGroup,
        backends: &Backends,
        by: &Owner,
    ) -> CloudResult<()> {
        let params = self.with_backends(group, backends, by);
        self.api.write(ADD_BACKENDS, &params).await.inspect_err(|error| self.network.doubt(backends, error))
    }

    pub(super) async fn weigh_backends(
        &self,
        group: &BackendGroup,
        backends: &Backends,
        by: &Owner,
    ) -> CloudResult<()> {
        self.api.write(SET_GROUP, &self.with_backends(group, backends, by)).await
    }

    pub(super) async fn remove_backends(
        &self,
        group: &GroupId,
        backends: &BTreeSet<Backend>,
    ) -> CloudResult<()> {
        let backends: Value = backends.iter().map(identity).collect();
        self.api.write(REMOVE_BACKENDS, &self.about_group(group).set("BackendServers", backends)).await
    }

    /// In the Service's own backend group, backends are described as the vendor's controller would. In one
    /// that it only joined, they bear its owner tag.
    fn with_backends(&self, group: &BackendGroup, backends: &Backends, by: &Owner) -> Params {
        let describe =
            |backend: &Backend| match group.backends.get(backend).and_then(|now| now.ownership.as_deref()) {
                _ if group.ownership != Ownership::Nobody => self.owner_tags.group_name(&group.label, by),
                Some(Ownership::Vendor(_)) => {
                    self.owner_tags.group_name(backend.port.unwrap_or_default(), by)
                }
                _ => by.owner_tag.to_string(),
            };
        self.about_group(&group.id).set("BackendServers", weighted(backends, describe))
    }
}

fn identity(Backend { server, port }: &Backend) -> Value {
    let kind = match server.kind {
        ServerKind::Node => "ecs",
        ServerKind::Pod if server.id.as_str().starts_with("eci-") => "eci",
        ServerKind::Pod | ServerKind::Address => "eni",
    };
    let mut entry =
        json!({"ServerId": server.id, "Type": kind, "Port": port.unwrap_or_default().to_string()});
    if let Some(ip) = server.ip {
        entry["ServerIp"] = ip.to_string().into();
    }
    entry
}

fn weighted(backends: &Backends, describe: impl Fn(&Backend) -> String) -> Value {
    let entry = |(backend, weight): (&Backend, &u8)| {
        let mut entry = identity(backend);
        entry["Weight"] = weight.to_string().into();
        entry["Description"] = describe(backend).into();
        entry
    };
    backends.iter().map(entry).collect()
}
