//! The backends of a server group, and their health.

use std::collections::{BTreeMap, BTreeSet};

use fairlead_cloud_client::{
    Action,
    wire::{Params, pages, unreadable},
};
use fairlead_model::{
    Backend, BackendGroup, Backends, CloudError, CloudResult, GroupId, Instance, Listener, Owner, Ownership,
    Registration, Server, ServerKind, Tags,
};

use super::{
    Nlb,
    api::{GET_HEALTH, LIST_BACKENDS, PAGE_SIZE, REMOVE_BACKENDS},
    rules, wire,
};

impl Nlb {
    async fn members(&self, group: &BackendGroup) -> CloudResult<Vec<wire::Server>> {
        let page = |token| {
            let form = self.about_group(&group.id).set("MaxResults", PAGE_SIZE).maybe("NextToken", token);
            async move { self.api.post(LIST_BACKENDS, &Params::new(), &form).await }
        };
        wire::all(LIST_BACKENDS, page).await.map_err(CloudError::of_a_listed_part)
    }

    /// A job that is under way counts as done. A write must wait for its end in any case.
    pub(super) async fn backends_of(
        &self,
        group: &BackendGroup,
    ) -> CloudResult<BTreeMap<Backend, Registration>> {
        let mut entries = self.members(group).await?;
        entries.retain(|entry| !entry.status.eq_ignore_ascii_case("Removing"));
        let read = |entry: wire::Server| {
            let server = match entry.kind.to_lowercase().as_str() {
                "ip" => entry.ip.or_else(|| entry.id.as_str().parse().ok()).map(Server::at),
                "eni" | "eci" => Some(Server { kind: ServerKind::Pod, id: entry.id, ip: entry.ip }),
                _ => Some(Server { kind: ServerKind::Node, id: entry.id, ip: None }),
            };
            let server = server.ok_or_else(|| unreadable(LIST_BACKENDS, "a backend has no address"))?;
            let added_by = Ownership::parse(&entry.description)
                .unwrap_or_else(|| self.ownership(&Tags::new(), &entry.description, &[]));
            let is_a_guest = group.ownership == Ownership::Nobody && added_by != Ownership::Nobody;
            let (weight, ownership) = (entry.weight.unwrap_or(100), is_a_guest.then(|| Box::new(added_by)));
            Ok((
                Backend { server, port: entry.port.or(Some(0)) },
                Registration { weight, ownership, handle: None },
            ))
        };
        entries.into_iter().map(read).collect()
    }

    /// The cloud lists only the backends that are not healthy, and leaves out one that it is still adding. So a backend
    /// counts as healthy only if it was in service before that list was read.
    pub(super) async fn healthy_backends(
        &self,
        instance: &Instance,
        listener: &Listener,
    ) -> CloudResult<Option<BTreeSet<Backend>>> {
        let is_checked =
            rules::listener_traits(listener.protocol, &instance.options_of(listener)).health_checked;
        let Some(group) = listener.group.as_ref().filter(|_| is_checked).and_then(|id| instance.group(id))
        else {
            return Ok(None);
        };
        let mut in_service = self.members(group).await?;
        in_service.retain(|it| {
            ["Available", "Configuring"].iter().any(|status| it.status.eq_ignore_ascii_case(status))
        });
        let page = |token| async move {
            let params = self.about_listener(listener).maybe("NextToken", token);
            let reply: wire::Health = self.api.call(GET_HEALTH, &params).await?;
            let groups = reply.listeners.into_iter().flat_map(|it| it.groups);
            Ok((groups.filter(|it| it.server_group_id == group.id).collect(), reply.next_token))
        };
        let pages: Vec<wire::GroupHealth> = pages(GET_HEALTH, page).await?;
        if pages.is_empty() {
            return Err(unreadable(GET_HEALTH, format!("the reply says nothing of {}", group.id)));
        }
        let passes = |backend: &&Backend| {
            in_service.iter().any(|entry| is_entry_of(entry, backend))
                && !pages
                    .iter()
                    .flat_map(|it| &it.non_normal_servers)
                    .any(|entry| is_entry_of(entry, backend))
        };
        Ok(Some(group.backends.keys().filter(passes).cloned().collect()))
    }

    /// Adds or weighs backends. In the Service's own group, they are described as the vendor's controller would.
    /// In one that it only joined, they bear its owner tag.
    pub(super) async fn put_backends(
        &self,
        action: Action,
        group: &BackendGroup,
        backends: &Backends,
        by: &Owner,
    ) -> CloudResult<()> {
        let describe = |backend: &Backend| {
            let added_by = group.backends.get(backend).and_then(|now| now.ownership.as_deref());
            match (group.regional, added_by) {
                (Some(it), _) if group.ownership != Ownership::Nobody => {
                    self.group_name(&group.label, it.kind, by)
                }
                (Some(it), Some(Ownership::Vendor(_))) => {
                    self.name(&backend.port.unwrap_or_default().to_string(), it.kind.protocol, by)
                }
                _ => by.owner_tag.to_string(),
            }
        };
        let entry =
            |(backend, weight)| identity(backend).set("Weight", weight).set("Description", describe(backend));
        let params = self.about_group(&group.id).objects("Servers", backends.iter().map(entry));
        self.write(action, &params).await.inspect_err(|error| self.network.doubt(backends, error))
    }

    pub(super) async fn remove_backends(
        &self,
        group: &GroupId,
        backends: &BTreeSet<Backend>,
    ) -> CloudResult<()> {
        self.write(
            REMOVE_BACKENDS,
            &self.about_group(group).objects("Servers", backends.iter().map(identity)),
        )
        .await
    }
}

fn identity(Backend { server, port }: &Backend) -> Params {
    let kind = match server.kind {
        ServerKind::Node => "Ecs",
        ServerKind::Pod if server.id.as_str().starts_with("eci-") => "Eci",
        ServerKind::Pod => "Eni",
        ServerKind::Address => "Ip",
    };
    Params::new()
        .set("ServerType", kind)
        .set("ServerId", &server.id)
        .maybe("ServerIp", server.ip)
        .maybe("Port", *port)
}

fn is_entry_of(entry: &wire::Server, Backend { server, port }: &Backend) -> bool {
    let has_the_server = || match server.ip {
        Some(ip) => entry.ip.or_else(|| entry.id.as_str().parse().ok()) == Some(ip),
        None => entry.id == server.id,
    };
    (entry.port == *port || *port == Some(0)) && has_the_server()
}
