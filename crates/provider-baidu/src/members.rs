//! The members of groups.

use std::collections::{BTreeMap, BTreeSet};

use fairlead_cloud_client::wire::unreadable;
use fairlead_model::{
    CloudError, CloudResult, Effect, Fault, Group, GroupId, Host, InstanceId, Listener, Located, Member,
    Members, Registration, Server, ServerId, ServerKind,
};
use serde_json::{Value, json};

use crate::{
    faults::{missing_reference, outdated},
    groups::GroupKind,
    provider::Baidu,
    wire::{Backend, Health},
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

/// New members, as requests list them.
pub fn entries(members: &Members) -> Value {
    let entry = |(Member { server, port }, weight): (&Member, &u8)| match server.kind {
        ServerKind::Node => json!({ "instanceId": server.id, "weight": weight }),
        ServerKind::Pod => json!({ "ip": server.ip, "port": port, "weight": weight }),
    };
    members.iter().map(entry).collect()
}

impl Backend {
    fn member(&self, kind: GroupKind) -> Option<Member> {
        Some(match kind {
            GroupKind::Servers => Member {
                server: Server { kind: ServerKind::Node, id: self.instance_id.clone()?, ip: None },
                port: None,
            },
            GroupKind::Ips => Member {
                server: Server { kind: ServerKind::Pod, id: ServerId::default(), ip: Some(self.ip?) },
                port: Some(self.port?),
            },
        })
    }
}

impl Baidu {
    async fn backends(&self, blb: &InstanceId, group: &GroupId) -> CloudResult<Vec<(Member, Backend)>> {
        let kind = GroupKind::of(group);
        let call = kind.api().list_members;
        let listed = self.api.call(call).on(blb.as_str()).query(kind.api().id_field, group).list().await?;
        let identify = |backend: Backend| Some((backend.member(kind)?, backend));
        let backends: Option<_> = listed.into_iter().map(identify).collect();
        backends.ok_or_else(|| unreadable(call.action, "a member has no ID or no address"))
    }

    pub async fn members_of(
        &self,
        blb: &InstanceId,
        group: &GroupId,
    ) -> CloudResult<BTreeMap<Member, Registration>> {
        let register = |(member, Backend { weight, member_id, .. })| {
            (member, Registration { weight, holder: None, handle: member_id.map(Into::into) })
        };
        Ok(self.backends(blb, group).await?.into_iter().map(register).collect())
    }

    pub async fn alive(&self, blb: &InstanceId, listener: &Listener) -> CloudResult<BTreeSet<Member>> {
        let Some(group) = &listener.group else { return Ok(BTreeSet::new()) };
        let passes = |health: &Health| {
            health.status.as_str() == "ALIVE"
                && health.listener_port.is_none_or(|port| port == listener.port)
                && health.port_type.as_ref().is_none_or(|kind| kind.protocol() == listener.protocol)
        };
        let mut backends = self.backends(blb, group).await?;
        backends.retain(|(_, backend)| backend.port_list.iter().any(passes));
        Ok(backends.into_iter().map(|(member, _)| member).collect())
    }

    pub async fn add_members(&self, blb: &InstanceId, group: &GroupId, members: &Members) -> CloudResult<()> {
        let api = GroupKind::of(group).api();
        let body = json!({ api.id_field: group, api.members_field: entries(members) });
        match self.api.call(api.add_members).on(blb.as_str()).body(&body).send().await {
            // No code tells a bad member from one that is in already, or from a group that is gone.
            Err(error) if matches!(error.fault, Fault::NotFound | Fault::Refused) => {
                let present = self.members_of(blb, group).await?;
                if members.keys().any(|member| present.contains_key(member)) {
                    Err(CloudError { fault: Fault::Conflict, ..error })
                } else {
                    Err(missing_reference(error))
                }
            }
            result => result,
        }
    }

    pub async fn weigh_members(
        &self,
        blb: &InstanceId,
        group: &Group,
        members: &Members,
    ) -> CloudResult<Effect> {
        let (api, mut group) = (GroupKind::of(&group.id).api(), group.clone());
        let ids = self.member_ids(blb, &mut group, &members.keys().collect::<Vec<_>>()).await?;
        let mut entries = Vec::new();
        for ((member, weight), id) in members.iter().zip(ids) {
            entries.push(json!({ api.member_id_field: id, "weight": weight }));
            group.members.entry(member.clone()).or_default().weight = *weight;
        }
        let body = json!({ api.id_field: group.id, api.members_field: entries });
        self.api.call(api.weigh_members).on(blb.as_str()).body(&body).send().await?;
        Ok(Effect::Group(group))
    }

    pub async fn remove_members(
        &self,
        blb: &InstanceId,
        group: &Group,
        members: &BTreeSet<Member>,
    ) -> CloudResult<Effect> {
        let (api, mut group) = (GroupKind::of(&group.id).api(), group.clone());
        let ids = self.member_ids(blb, &mut group, &members.iter().collect::<Vec<_>>()).await?;
        let body = json!({ api.id_field: group.id, api.member_ids_field: ids });
        self.api.call(api.remove_members).on(blb.as_str()).body(&body).send().await?;
        group.members.retain(|member, _| !members.contains(member));
        Ok(Effect::Group(group))
    }

    /// A pod's ID is learnt only by listing. The group keeps all that one listing shows, for later steps.
    async fn member_ids(
        &self,
        blb: &InstanceId,
        group: &mut Group,
        members: &[&Member],
    ) -> CloudResult<Vec<String>> {
        let known = |group: &Group| -> Option<Vec<String>> {
            let id = |member: &&Member| match member.server.kind {
                ServerKind::Node => Some(member.server.id.to_string()),
                ServerKind::Pod => group.members.get(member)?.handle.as_deref().map(str::to_owned),
            };
            members.iter().map(id).collect()
        };
        if let Some(ids) = known(group) {
            return Ok(ids);
        }
        for (member, listed) in self.members_of(blb, &group.id).await? {
            group.members.entry(member).and_modify(|registration| registration.handle = listed.handle);
        }
        let action = GroupKind::Ips.api().list_members.action;
        known(group).ok_or_else(|| outdated(action, format!("a member is no longer in {}", group.id)))
    }
}
