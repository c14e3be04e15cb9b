//! Server groups and their backends.
//!
//! A backend is edited and removed by an ID that the cloud gave it. The IDs of a batch come in no promised
//! order, so they are read when they are first needed.

use std::collections::BTreeSet;

use fairlead_cloud_client::wire::Params;
use fairlead_model::{
    Backend, BackendGroup, Backends, CloudError, CloudResult, Effect, Fault, GroupId, InstanceId,
    NewBackendGroup, Owner, Ownership, Registration, ServerKind,
};

use crate::{
    Clb, api,
    apply::unseen,
    owner_tags,
    wire::{Added, Created},
};

impl Clb {
    pub(crate) async fn create_group(
        &self,
        by: &Owner,
        instance: &InstanceId,
        new: &NewBackendGroup,
    ) -> CloudResult<Effect> {
        let params = self
            .tagged(by.owner_tag, Some(&new.label), &new.tags)?
            .set("LoadBalancerId", instance)
            .set("ServerGroupName", owner_tags::part_name(by, &new.label))
            .set("Description", by.owner_tag)
            .set("Type", "instance")
            .objects("Servers", servers(&new.backends, None));
        let created = self.gateway.call::<Created>(api::CREATE_GROUP, params).await;
        Ok(Effect::Named(created.inspect_err(|error| self.doubt(&new.backends, error))?.id))
    }

    pub(crate) async fn delete_group(&self, id: &GroupId) -> CloudResult<()> {
        self.gateway.send(api::DELETE_GROUP, Params::new().set("ServerGroupId", id)).await
    }

    pub(crate) async fn add_backends(
        &self,
        by: &Owner,
        group: &BackendGroup,
        backends: &Backends,
    ) -> CloudResult<Effect> {
        let ownership = (group.ownership == Ownership::Nobody).then_some(Ownership::Fairlead(by.owner_tag));
        let params = Params::new()
            .set("ServerGroupId", &group.id)
            .objects("Servers", servers(backends, ownership.as_ref()));
        let added = self.gateway.call::<Added>(api::ADD_BACKENDS, params).await;
        let ids = added.inspect_err(|error| self.doubt(backends, error))?.server_ids;
        let ([id], [(backend, weight)]) = (&ids[..], &Vec::from_iter(backends)[..]) else {
            return Ok(Effect::AsPlanned);
        };
        let mut group = group.clone();
        let registration = Registration {
            weight: **weight,
            ownership: ownership.map(Box::new),
            handle: Some(id.as_str().into()),
        };
        group.backends.insert((*backend).clone(), registration);
        Ok(Effect::Group(group))
    }

    /// A refusal may mean that an address has moved to another ENI since it was looked up.
    fn doubt(&self, backends: &Backends, error: &CloudError) {
        if error.fault == Fault::Refused {
            self.tenancies.forget(|server| backends.keys().any(|backend| backend.server == *server));
        }
    }

    pub(crate) async fn weigh_backends(
        &self,
        by: &Owner,
        group: &BackendGroup,
        backends: &Backends,
    ) -> CloudResult<Effect> {
        let (mut group, ids) = self.identify(group, &backends.keys().collect::<Vec<_>>()).await?;
        let ownership = (group.ownership == Ownership::Nobody).then_some(Ownership::Fairlead(by.owner_tag));
        let description = ownership.as_ref().and_then(Ownership::text);
        let edit = |(id, weight)| {
            Params::new().set("ServerId", id).set("Weight", weight).maybe("Description", description.as_ref())
        };
        let edits: Vec<_> = ids.iter().zip(backends.values()).map(edit).collect();
        self.gateway
            .send(api::MODIFY_GROUP, Params::new().set("ServerGroupId", &group.id).objects("Servers", edits))
            .await?;
        for (backend, registration) in &mut group.backends {
            if let Some(weight) = backends.get(backend) {
                (registration.weight, registration.ownership) = (*weight, ownership.clone().map(Box::new));
            }
        }
        Ok(Effect::Group(group))
    }

    pub(crate) async fn remove_backends(
        &self,
        group: &BackendGroup,
        backends: &BTreeSet<Backend>,
    ) -> CloudResult<Effect> {
        let (mut group, ids) = self.identify(group, &Vec::from_iter(backends)).await?;
        self.gateway
            .send(api::REMOVE_BACKENDS, Params::new().set("ServerGroupId", &group.id).list("ServerIds", ids))
            .await?;
        group.backends.retain(|backend, _| !backends.contains(backend));
        Ok(Effect::Group(group))
    }

    /// The IDs of `backends`, and the backend group with any that were read on the way.
    async fn identify(
        &self,
        group: &BackendGroup,
        backends: &[&Backend],
    ) -> CloudResult<(BackendGroup, Vec<String>)> {
        let ids = |group: &BackendGroup| -> Option<Vec<_>> {
            backends
                .iter()
                .map(|backend| group.backends.get(backend)?.handle.as_deref().map(str::to_owned))
                .collect()
        };
        let mut group = group.clone();
        if ids(&group).is_none() {
            for (backend, listed) in self.backends_of(&group).await? {
                group.backends.entry(backend).and_modify(|known| known.handle = listed.handle);
            }
        }
        let ids = ids(&group).ok_or_else(|| unseen("a member"))?;
        Ok((group, ids))
    }
}

fn servers(backends: &Backends, ownership: Option<&Ownership>) -> Vec<Params> {
    let server = |(Backend { server, port }, weight): (&Backend, &u8)| {
        Params::new()
            .set("Type", if server.kind == ServerKind::Node { "ecs" } else { "eni" })
            .set("InstanceId", &server.id)
            .maybe("Ip", server.ip)
            .maybe("Port", *port)
            .set("Weight", weight)
            .maybe("Description", ownership.and_then(Ownership::text))
    };
    backends.iter().map(server).collect()
}
