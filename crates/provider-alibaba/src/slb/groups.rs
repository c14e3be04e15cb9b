//! Reads and writes VServer groups and their members.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fairlead_cloud_client::wire::Params;
use fairlead_model::{
    Claimant, CloudError, CloudResult, Effect, Fault, Group, GroupId, GroupLabel, Holder, Instance,
    InstanceId, Listener, Member, Members, NewGroup, Registration, Server, ServerKind, ServiceName,
};
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::{
    Slb,
    api::{
        ADD_MEMBERS, CREATE_GROUP, DESCRIBE_GROUP, DESCRIBE_GROUPS, DESCRIBE_HEALTH, REMOVE_MEMBERS,
        SET_GROUP,
    },
    apply::with_marks,
    marks,
    observe::vanished,
    rules, wire,
};

impl Slb {
    pub(super) fn about_group(&self, id: &GroupId) -> Params {
        self.params().set("VServerGroupId", id)
    }

    /// Each with the Service that its name mentions.
    pub(super) async fn groups(
        &self,
        instance: &InstanceId,
        owners: &[Arc<Claimant>],
    ) -> CloudResult<Vec<(Group, Option<ServiceName>)>> {
        let reply: wire::Groups = self.api.call(DESCRIBE_GROUPS, &self.about(instance)).await?;
        let read = |item: wire::Group| async move {
            let holder = self.marks.holder(&wire::tags(&item.tags), &item.name, owners);
            let label = if holder == Holder::Nobody { "" } else { marks::group_label(&item.name) };
            let group = Group { id: item.id, holder, label: label.into(), ..Group::default() };
            Ok((Group { members: self.members_of(&group).await?, ..group }, marks::mentioned(&item.name)))
        };
        try_join_all(reply.groups.into_iter().map(read)).await
    }

    pub(super) async fn members_of(&self, group: &Group) -> CloudResult<BTreeMap<Member, Registration>> {
        let reply: wire::Backends =
            self.api.call(DESCRIBE_GROUP, &self.about_group(&group.id)).await.map_err(vanished)?;
        let members = reply.backend_servers.into_iter().map(|backend| {
            let added_by =
                (group.holder == Holder::Nobody).then(|| self.marks.member_holder(&backend.description));
            let added_by = added_by.filter(|holder| *holder != Holder::Nobody).map(Box::new);
            let (kind, ip) = match backend.kind.as_str() {
                "eni" | "eci" => (ServerKind::Pod, backend.server_ip),
                _ => (ServerKind::Node, None),
            };
            let member =
                Member { server: Server { kind, id: backend.server_id, ip }, port: Some(backend.port) };
            (member, Registration { weight: backend.weight.unwrap_or(100), holder: added_by, handle: None })
        });
        Ok(members.collect())
    }

    pub(super) async fn healthy_members(
        &self,
        instance: &Instance,
        listener: &Listener,
    ) -> CloudResult<Option<BTreeSet<Member>>> {
        let checked = listener.redirect_to.is_none()
            && rules::listener_traits(listener.protocol, &listener.options).health_checked;
        let Some(group) = listener.group.as_ref().filter(|_| checked).and_then(|id| instance.group(id))
        else {
            return Ok(None);
        };
        let reply: wire::Backends =
            self.api.call(DESCRIBE_HEALTH, &self.about_listener(&instance.id, listener)).await?;
        let passes = |member: &&Member| {
            reply.backend_servers.iter().any(|backend| {
                (&backend.server_id, Some(backend.port)) == (&member.server.id, member.port)
                    && member.server.ip.is_none_or(|ip| backend.server_ip == Some(ip))
                    && backend.server_health_status == "normal"
            })
        };
        Ok(Some(group.members.keys().filter(passes).cloned().collect()))
    }

    pub(super) async fn create_group(
        &self,
        instance: &InstanceId,
        new: &NewGroup,
        by: &Claimant,
    ) -> CloudResult<Effect> {
        let name = self.marks.group_name(&new.label, by);
        let members = (!new.members.is_empty()).then(|| weighted(&new.members, |_| name.clone()));
        let params = self
            .about(instance)
            .set("VServerGroupName", &name)
            .maybe("BackendServers", members)
            .tags("Tag", &with_marks(CREATE_GROUP, &new.tags, marks::owner_tag(by.mark))?);
        let created = self.api.call::<wire::Group>(CREATE_GROUP, &params).await;
        Ok(Effect::Named(created.inspect_err(|error| self.doubt(&new.members, error))?.id.to_string()))
    }

    /// The name carries the label, and so changes first: the tag must never be seen without it.
    pub(super) async fn mark_group(
        &self,
        group: &Group,
        holder: &Holder,
        label: &GroupLabel,
        by: &Claimant,
    ) -> CloudResult<()> {
        if group.label != *label {
            let params =
                self.about_group(&group.id).set("VServerGroupName", self.marks.group_name(label, by));
            self.api.write(SET_GROUP, &params).await?;
        }
        self.mark_part(self.resource("vservergroup", &group.id), holder).await
    }

    pub(super) async fn add_members(
        &self,
        group: &Group,
        members: &Members,
        by: &Claimant,
    ) -> CloudResult<()> {
        let params = self.with_members(group, members, by);
        self.api.write(ADD_MEMBERS, &params).await.inspect_err(|error| self.doubt(members, error))
    }

    pub(super) async fn weigh_members(
        &self,
        group: &Group,
        members: &Members,
        by: &Claimant,
    ) -> CloudResult<()> {
        self.api.write(SET_GROUP, &self.with_members(group, members, by)).await
    }

    pub(super) async fn remove_members(
        &self,
        group: &GroupId,
        members: &BTreeSet<Member>,
    ) -> CloudResult<()> {
        let members: Value = members.iter().map(identity).collect();
        self.api.write(REMOVE_MEMBERS, &self.about_group(group).set("BackendServers", members)).await
    }

    /// In the Service's own group, members are described as the vendor's controller would. In a group
    /// that it only joined, they bear its mark.
    fn with_members(&self, group: &Group, members: &Members, by: &Claimant) -> Params {
        let describe = |member: &Member| match group.members.get(member).and_then(|now| now.holder.as_deref())
        {
            _ if group.holder != Holder::Nobody => self.marks.group_name(&group.label, by),
            Some(Holder::Vendor(_)) => self.marks.group_name(member.port.unwrap_or_default(), by),
            _ => by.mark.to_string(),
        };
        self.about_group(&group.id).set("BackendServers", weighted(members, describe))
    }

    /// A refused pod may have moved to another interface since it was looked up.
    fn doubt(&self, members: &Members, error: &CloudError) {
        if error.fault == Fault::Refused {
            self.interfaces.forget(|id| members.keys().any(|member| member.server.id == *id));
        }
    }
}

fn identity(Member { server, port }: &Member) -> Value {
    let kind = match server.kind {
        ServerKind::Node => "ecs",
        ServerKind::Pod if server.id.as_str().starts_with("eci-") => "eci",
        ServerKind::Pod => "eni",
    };
    let mut entry =
        json!({"ServerId": server.id, "Type": kind, "Port": port.unwrap_or_default().to_string()});
    if let Some(ip) = server.ip {
        entry["ServerIp"] = ip.to_string().into();
    }
    entry
}

fn weighted(members: &Members, describe: impl Fn(&Member) -> String) -> Value {
    let entry = |(member, weight): (&Member, &u8)| {
        let mut entry = identity(member);
        entry["Weight"] = weight.to_string().into();
        entry["Description"] = describe(member).into();
        entry
    };
    members.iter().map(entry).collect()
}
