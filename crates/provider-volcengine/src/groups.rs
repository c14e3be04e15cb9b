//! Server groups and their members.
//!
//! A member is edited and removed by an ID that the cloud gave it. The IDs of a batch come in no
//! promised order, so they are read when they are first needed.

use std::collections::BTreeSet;

use fairlead_cloud_client::wire::Params;
use fairlead_model::{
    Claimant, CloudError, CloudResult, Effect, Fault, Group, GroupId, Holder, InstanceId, Member, Members,
    NewGroup, Registration, ServerKind,
};

use crate::{
    Clb, api,
    apply::unseen,
    marks,
    wire::{Added, Created},
};

impl Clb {
    pub(crate) async fn create_group(
        &self,
        by: &Claimant,
        instance: &InstanceId,
        new: &NewGroup,
    ) -> CloudResult<Effect> {
        let params = self
            .marked(by.mark, Some(&new.label), &new.tags)?
            .set("LoadBalancerId", instance)
            .set("ServerGroupName", marks::part_name(by, &new.label))
            .set("Type", "instance")
            .objects("Servers", servers(&new.members, None));
        let created = self.gateway.call::<Created>(api::CREATE_GROUP, params).await;
        Ok(Effect::Named(created.inspect_err(|error| self.doubt(&new.members, error))?.id))
    }

    pub(crate) async fn delete_group(&self, id: &GroupId) -> CloudResult<()> {
        self.gateway.send(api::DELETE_GROUP, Params::new().set("ServerGroupId", id)).await
    }

    pub(crate) async fn add_members(
        &self,
        by: &Claimant,
        group: &Group,
        members: &Members,
    ) -> CloudResult<Effect> {
        let holder = (group.holder == Holder::Nobody).then_some(Holder::Fairlead(by.mark));
        let params = Params::new()
            .set("ServerGroupId", &group.id)
            .objects("Servers", servers(members, holder.as_ref()));
        let added = self.gateway.call::<Added>(api::ADD_MEMBERS, params).await;
        let ids = added.inspect_err(|error| self.doubt(members, error))?.server_ids;
        let ([id], [(member, weight)]) = (&ids[..], &Vec::from_iter(members)[..]) else {
            return Ok(Effect::AsPlanned);
        };
        let mut group = group.clone();
        let registration =
            Registration { weight: **weight, holder: holder.map(Box::new), handle: Some(id.as_str().into()) };
        group.members.insert((*member).clone(), registration);
        Ok(Effect::Group(group))
    }

    /// A refusal may mean that an address has moved to another ENI since it was looked up.
    fn doubt(&self, members: &Members, error: &CloudError) {
        if error.fault == Fault::Refused {
            self.tenancies.forget(|server| members.keys().any(|member| member.server == *server));
        }
    }

    pub(crate) async fn weigh_members(&self, group: &Group, members: &Members) -> CloudResult<Effect> {
        let (mut group, ids) = self.identify(group, &members.keys().collect::<Vec<_>>()).await?;
        let edit = |(id, weight)| Params::new().set("ServerId", id).set("Weight", weight);
        let edits: Vec<_> = ids.iter().zip(members.values()).map(edit).collect();
        self.gateway
            .send(api::MODIFY_GROUP, Params::new().set("ServerGroupId", &group.id).objects("Servers", edits))
            .await?;
        for (member, registration) in &mut group.members {
            registration.weight = members.get(member).copied().unwrap_or(registration.weight);
        }
        Ok(Effect::Group(group))
    }

    pub(crate) async fn remove_members(
        &self,
        group: &Group,
        members: &BTreeSet<Member>,
    ) -> CloudResult<Effect> {
        let (mut group, ids) = self.identify(group, &Vec::from_iter(members)).await?;
        self.gateway
            .send(api::REMOVE_MEMBERS, Params::new().set("ServerGroupId", &group.id).list("ServerIds", ids))
            .await?;
        group.members.retain(|member, _| !members.contains(member));
        Ok(Effect::Group(group))
    }

    /// The IDs of `members`, and the group with any that were read on the way.
    async fn identify(&self, group: &Group, members: &[&Member]) -> CloudResult<(Group, Vec<Box<str>>)> {
        let ids = |group: &Group| -> Option<Vec<_>> {
            members.iter().map(|member| group.members.get(member)?.handle.clone()).collect()
        };
        let mut group = group.clone();
        if ids(&group).is_none() {
            for (member, listed) in self.members_of(&group).await? {
                group.members.entry(member).and_modify(|known| known.handle = listed.handle);
            }
        }
        let ids = ids(&group).ok_or_else(|| unseen("a member"))?;
        Ok((group, ids))
    }
}

fn servers(members: &Members, holder: Option<&Holder>) -> Vec<Params> {
    let server = |(Member { server, port }, weight): (&Member, &u8)| {
        Params::new()
            .set("Type", if server.kind == ServerKind::Node { "ecs" } else { "eni" })
            .set("InstanceId", &server.id)
            .maybe("Ip", server.ip)
            .maybe("Port", *port)
            .set("Weight", weight)
            .maybe("Description", holder.and_then(Holder::text))
    };
    members.iter().map(server).collect()
}
