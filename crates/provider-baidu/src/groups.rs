//! Server groups, which hold nodes, and IP groups, which hold pods.

use fairlead_model::{
    BackendMode, CloudResult, Effect, GroupId, GroupLabel, InstanceId, NewBackendGroup, OwnerTag, Ownership,
};
use serde_json::json;

use crate::{
    backends,
    calls::{self, Call},
    faults::{missing_reference, unless_gone},
    owner_tags,
    provider::Baidu,
    wire::{self, Created},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GroupKind {
    Servers,
    Ips,
}

/// The two kinds work alike, under different names.
pub struct GroupApi {
    list: &'static Call,
    create: &'static Call,
    update: &'static Call,
    delete: &'static Call,
    pub create_check: &'static Call,
    pub update_check: &'static Call,
    pub list_backends: &'static Call,
    pub add_backends: &'static Call,
    pub weigh_backends: &'static Call,
    pub remove_backends: &'static Call,
    pub id_field: &'static str,
    pub policy_field: &'static str,
    pub check_id_field: &'static str,
    pub backends_field: &'static str,
    pub member_id_field: &'static str,
    pub member_ids_field: &'static str,
}

impl GroupKind {
    pub fn of(id: &GroupId) -> Self {
        if id.as_str().starts_with("ip_group-") { Self::Ips } else { Self::Servers }
    }

    pub fn api(self) -> &'static GroupApi {
        match self {
            Self::Servers => &GroupApi {
                list: calls::LIST_SERVER_GROUPS,
                create: calls::CREATE_SERVER_GROUP,
                update: calls::UPDATE_SERVER_GROUP,
                delete: calls::DELETE_SERVER_GROUP,
                create_check: calls::CREATE_PORT,
                update_check: calls::UPDATE_PORT,
                list_backends: calls::LIST_SERVERS,
                add_backends: calls::ADD_SERVERS,
                weigh_backends: calls::WEIGH_SERVERS,
                remove_backends: calls::REMOVE_SERVERS,
                id_field: "sgId",
                policy_field: "appServerGroupId",
                check_id_field: "portId",
                backends_field: "backendServerList",
                member_id_field: "instanceId",
                member_ids_field: "backendServerIdList",
            },
            Self::Ips => &GroupApi {
                list: calls::LIST_IP_GROUPS,
                create: calls::CREATE_IP_GROUP,
                update: calls::UPDATE_IP_GROUP,
                delete: calls::DELETE_IP_GROUP,
                create_check: calls::CREATE_PROTOCOL,
                update_check: calls::UPDATE_PROTOCOL,
                list_backends: calls::LIST_IP_MEMBERS,
                add_backends: calls::ADD_IP_MEMBERS,
                weigh_backends: calls::WEIGH_IP_MEMBERS,
                remove_backends: calls::REMOVE_IP_MEMBERS,
                id_field: "ipGroupId",
                policy_field: "appIpGroupId",
                check_id_field: "id",
                backends_field: "memberList",
                member_id_field: "memberId",
                member_ids_field: "memberIdList",
            },
        }
    }
}

impl Baidu {
    pub async fn groups(&self, blb: &InstanceId, kind: GroupKind) -> CloudResult<Vec<wire::Group>> {
        self.api.call(kind.api().list).on(blb.as_str()).list().await
    }

    pub async fn create_group(
        &self,
        blb: &InstanceId,
        new: &NewBackendGroup,
        owner_tag: OwnerTag,
    ) -> CloudResult<Effect> {
        let api = if new.mode == BackendMode::Pods { GroupKind::Ips } else { GroupKind::Servers }.api();
        let mut body = json!({
            "name": owner_tags::group_name(owner_tag, &new.label),
            "desc": owner_tags::group_description(&Ownership::Fairlead(owner_tag), &new.label),
        });
        if new.mode == BackendMode::Pods {
            // Pods have addresses of the VPC. The kind of target is fixed once the group exists.
            body["groupTargetType"] = json!("sameVpc");
        }
        if !new.backends.is_empty() {
            body[api.backends_field] = backends::entries(&new.backends);
        }
        let created = self.api.call(api.create).on(blb.as_str()).body(&body).fetch::<Created>().await;
        let created = if new.backends.is_empty() { created } else { created.map_err(missing_reference) };
        Ok(Effect::Named(created?.id))
    }

    pub async fn set_group_owner(
        &self,
        blb: &InstanceId,
        id: &GroupId,
        ownership: &Ownership,
        label: &GroupLabel,
    ) -> CloudResult<()> {
        let api = GroupKind::of(id).api();
        let body = json!({ api.id_field: id, "desc": owner_tags::group_description(ownership, label) });
        self.api.call(api.update).on(blb.as_str()).body(&body).send().await
    }

    pub async fn delete_group(&self, blb: &InstanceId, id: &GroupId) -> CloudResult<()> {
        let api = GroupKind::of(id).api();
        let body = json!({ api.id_field: id });
        self.api.call(api.delete).on(blb.as_str()).body(&body).send().await.or_else(unless_gone)
    }
}
