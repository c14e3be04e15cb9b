//! The backends in server groups and IP groups.

use std::collections::{BTreeMap, BTreeSet};

use fairlead_cloud_client::wire::unreadable;
use fairlead_model::{
    Backend, BackendGroup, Backends, CloudError, CloudResult, Effect, Fault, GroupId, Host, InstanceId,
    Listener, Located, Registration, Server, ServerId, ServerKind,
};
use serde_json::{Value, json};

use crate::{
    faults::{missing_reference, outdated},
    groups::GroupKind,
    provider::Baidu,
    wire::{BackendEntry, Health},
};

pub fn locate(host: &Host) -> Located {
    match host {
        Host::Node(node) => {
            let provider_id = node.provider_id.as_deref().unwrap_or_default();
            let id =
                provider_id.strip_prefix("cce://").or(provider_id.starts_with("i-").then_some(provider_id));
            let id = id.filter(|id| !id.is_empty());
            let id = id.ok_or("its providerID is neither cce://<instance ID> nor an instance ID")?;
            Ok(Server { kind: ServerKind::Node, id: id.into(), ip: None })
        }
        Host::Pod(pod) if pod.ip.is_ipv4() => {
            Ok(Server { kind: ServerKind::Pod, id: ServerId::default(), ip: Some(pod.ip) })
        }
        Host::Pod(_) => Err("an IP group takes only IPv4 addresses".into()),
    }
}

/// New backends, as requests list them.
pub fn entries(backends: &Backends) -> Value {
    let entry = |(Backend { server, port }, weight): (&Backend, &u8)| match server.kind {
        ServerKind::Node => json!({ "instanceId": server.id, "weight": weight }),
        ServerKind::Pod | ServerKind::Address => json!({ "ip": server.ip, "port": port, "weight": weight }),
    };
    backends.iter().map(entry).collect()
}

impl BackendEntry {
    fn backend(&self, kind: GroupKind) -> Option<Backend> {
        Some(match kind {
            GroupKind::Servers => Backend {
                server: Server { kind: ServerKind::Node, id: self.instance_id.clone()?, ip: None },
                port: None,
            },
            GroupKind::Ips => Backend {
                server: Server { kind: ServerKind::Pod, id: ServerId::default(), ip: Some(self.ip?) },
                port: Some(self.port?),
            },
        })
    }
}

impl Baidu {
    async fn entries(&self, blb: &InstanceId, group: &GroupId) -> CloudResult<Vec<(Backend, BackendEntry)>> {
        let kind = GroupKind::of(group);
        let call = kind.api().list_backends;
        let listed = self.api.call(call).on(blb.as_str()).query(kind.api().id_field, group).list().await?;
        let identify = |entry: BackendEntry| Some((entry.backend(kind)?, entry));
        let entries: Option<_> = listed.into_iter().map(identify).collect();
        entries.ok_or_else(|| unreadable(call.action, "a member has no ID or no address"))
    }

    pub async fn backends_of(
        &self,
        blb: &InstanceId,
        group: &GroupId,
    ) -> CloudResult<BTreeMap<Backend, Registration>> {
        let register = |(backend, BackendEntry { weight, member_id, .. })| {
            (backend, Registration { weight, ownership: None, handle: member_id.map(Into::into) })
        };
        Ok(self.entries(blb, group).await?.into_iter().map(register).collect())
    }

    pub async fn alive(&self, blb: &InstanceId, listener: &Listener) -> CloudResult<BTreeSet<Backend>> {
        let Some(group) = &listener.group else { return Ok(BTreeSet::new()) };
        let passes = |health: &Health| {
            health.status.as_str() == "ALIVE"
                && health.listener_port.is_none_or(|port| port == listener.port)
                && health.port_type.as_ref().is_none_or(|kind| kind.protocol() == listener.protocol)
        };
        let mut entries = self.entries(blb, group).await?;
        entries.retain(|(_, entry)| entry.port_list.iter().any(passes));
        Ok(entries.into_iter().map(|(backend, _)| backend).collect())
    }

    pub async fn add_backends(
        &self,
        blb: &InstanceId,
        group: &GroupId,
        backends: &Backends,
    ) -> CloudResult<()> {
        let api = GroupKind::of(group).api();
        let body = json!({ api.id_field: group, api.backends_field: entries(backends) });
        match self.api.call(api.add_backends).on(blb.as_str()).body(&body).send().await {
            // No code tells a bad backend from one that is in already, or from a backend group that is gone.
            Err(error) if matches!(error.fault, Fault::NotFound | Fault::Refused) => {
                let present = self.backends_of(blb, group).await?;
                if backends.keys().any(|backend| present.contains_key(backend)) {
                    Err(CloudError { fault: Fault::Conflict, ..error })
                } else {
                    Err(missing_reference(error))
                }
            }
            result => result,
        }
    }

    pub async fn weigh_backends(
        &self,
        blb: &InstanceId,
        group: &BackendGroup,
        backends: &Backends,
    ) -> CloudResult<Effect> {
        let (api, mut group) = (GroupKind::of(&group.id).api(), group.clone());
        let ids = self.member_ids(blb, &mut group, &backends.keys().collect::<Vec<_>>()).await?;
        let mut entries = Vec::new();
        for ((backend, weight), id) in backends.iter().zip(ids) {
            entries.push(json!({ api.member_id_field: id, "weight": weight }));
            group.backends.entry(backend.clone()).or_default().weight = *weight;
        }
        let body = json!({ api.id_field: group.id, api.backends_field: entries });
        self.api.call(api.weigh_backends).on(blb.as_str()).body(&body).send().await?;
        Ok(Effect::Group(group))
    }

    pub async fn remove_backends(
        &self,
        blb: &InstanceId,
        group: &BackendGroup,
        backends: &BTreeSet<Backend>,
    ) -> CloudResult<Effect> {
        let (api, mut group) = (GroupKind::of(&group.id).api(), group.clone());
        let ids = self.member_ids(blb, &mut group, &backends.iter().collect::<Vec<_>>()).await?;
        let body = json!({ api.id_field: group.id, api.member_ids_field: ids });
        self.api.call(api.remove_backends).on(blb.as_str()).body(&body).send().await?;
        group.backends.retain(|backend, _| !backends.contains(backend));
        Ok(Effect::Group(group))
    }

    /// A pod's ID is learnt only by listing. The backend group keeps all that one listing shows, for later
    /// steps.
    async fn member_ids(
        &self,
        blb: &InstanceId,
        group: &mut BackendGroup,
        backends: &[&Backend],
    ) -> CloudResult<Vec<String>> {
        let known = |group: &BackendGroup| -> Option<Vec<String>> {
            let id = |backend: &&Backend| match backend.server.kind {
                ServerKind::Node => Some(backend.server.id.to_string()),
                ServerKind::Pod | ServerKind::Address => {
                    group.backends.get(backend)?.handle.as_deref().map(str::to_owned)
                }
            };
            backends.iter().map(id).collect()
        };
        if let Some(ids) = known(group) {
            return Ok(ids);
        }
        for (backend, listed) in self.backends_of(blb, &group.id).await? {
            group.backends.entry(backend).and_modify(|registration| registration.handle = listed.handle);
        }
        let action = GroupKind::Ips.api().list_backends.action;
        known(group).ok_or_else(|| outdated(action, format!("a member is no longer in {}", group.id)))
    }
}
