//! The ECS security group that enforces source ranges. One without a rule that drops admits everyone.

use std::collections::{BTreeMap, BTreeSet};

use fairlead_cloud_client::wire::{Params, pages};
use fairlead_model::{
    ClientFilter, CloudResult, Effect, Fault, Instance, Owner, OwnerTag, Ownership, Port, Protocol,
    RULES_PER_STEP, Reuse, SecurityGroup, SecurityGroupId, SecurityRule, Tags, Transport,
};
use futures::future::try_join_all;

use super::{
    Nlb,
    api::{
        ECS_ADD_RULES, ECS_CREATE_SECURITY_GROUP, ECS_LIST_RULES, ECS_LIST_SECURITY_GROUPS, ECS_REMOVE_RULES,
        PAGE_SIZE,
    },
    apply::with_token,
    names, wire,
};
use crate::ack::tags::{self, with_owner_tags};

const ACCEPT_PRIORITY: u8 = 1;
/// The strongest that leaves the cloud's own rule for the instance's probes, at 1, in force.
const DROP_PRIORITY: u8 = 2;

/// A rule as the cloud has it.
struct Written {
    id: String,
    rule: SecurityRule,
}

impl Nlb {
    /// All of the VPC's. One list serves all who ask at once.
    async fn security_group_items(&self) -> CloudResult<Vec<wire::SecurityGroup>> {
        let page = |token: Option<String>| async move {
            let params = self.params().set("VpcId", &self.network.vpc_id).set("MaxResults", PAGE_SIZE);
            let page: wire::SecurityGroups =
                self.network.ecs.call(ECS_LIST_SECURITY_GROUPS, &params.maybe("NextToken", token)).await?;
            Ok((page.security_groups, page.next_token))
        };
        let fetch = |_| async { Ok(BTreeMap::from([((), pages(ECS_LIST_SECURITY_GROUPS, page).await?)])) };
        Ok(self.security_group_reads.get((), fetch).await?.unwrap_or_default())
    }

    /// Without their rules.
    pub(super) async fn all_security_groups(&self) -> CloudResult<Vec<SecurityGroup>> {
        let group = |item: wire::SecurityGroup| {
            let ownership = self.security_group_ownership(&wire::tags(&item.tags), &item.name);
            SecurityGroup { id: item.id, ownership, ..SecurityGroup::default() }
        };
        Ok(self.security_group_items().await?.into_iter().map(group).collect())
    }

    /// Fails if the list lacks one that the instance has joined: were that ours, its ports would seem unguarded.
    async fn security_groups_beside(
        &self,
        joined: &BTreeSet<SecurityGroupId>,
    ) -> CloudResult<Vec<SecurityGroup>> {
        let all = self.all_security_groups().await?;
        match joined.iter().find(|id| all.iter().all(|group| group.id != **id)) {
            Some(id) => Err(ECS_LIST_SECURITY_GROUPS.error(
                Fault::Busy,
                "ListChanged",
                format!("{id} is used, but not listed"),
            )),
            None => Ok(all),
        }
    }

    /// The IDs of those that the instance has joined and no controller made, as the annotation lists them.
    pub(super) async fn users_security_groups(&self, instance: &Instance) -> CloudResult<String> {
        let joined = &instance.security_groups;
        // Those of another VPC are not in the list, and nothing is done with such an instance.
        if joined.is_empty() || instance.reuse != Reuse::Open {
            return Ok(String::new());
        }
        let all = self.security_groups_beside(joined).await?;
        let is_users =
            |id: &&SecurityGroupId| all.iter().any(|it| it.id == **id && it.ownership == Ownership::Nobody);
        Ok(joined.iter().filter(is_users).map(SecurityGroupId::as_str).collect::<Vec<_>>().join(","))
    }

    pub(super) async fn security_groups_of(
        &self,
        instance_tags: &[OwnerTag],
        instance: Option<&Instance>,
    ) -> CloudResult<Vec<SecurityGroup>> {
        let instance = instance.filter(|instance| instance.reuse == Reuse::Open);
        let joined = instance.map(|instance| instance.security_groups.clone()).unwrap_or_default();
        if joined.is_empty() && instance_tags.is_empty() {
            return Ok(Vec::new());
        }
        let is_asked_for = |group: &SecurityGroup| match &group.ownership {
            Ownership::Fairlead(tag) => {
                let is_its = |wanted: &OwnerTag| wanted == tag || wanted.succeeds(*tag);
                (joined.contains(&group.id) && tag.cluster == self.owner_tags.cluster)
                    || instance_tags.iter().any(is_its)
            }
            Ownership::Vendor(_) | Ownership::Untagged(_) => joined.contains(&group.id),
            Ownership::Nobody | Ownership::Retained { .. } => false,
        };
        let groups = self.security_groups_beside(&joined).await?.into_iter().filter(is_asked_for);
        try_join_all(groups.map(|group| self.with_rules(group))).await
    }

    pub(super) async fn security_groups_among(
        &self,
        ids: &BTreeSet<SecurityGroupId>,
    ) -> CloudResult<Vec<SecurityGroup>> {
        let groups = self.all_security_groups().await?.into_iter().filter(|group| ids.contains(&group.id));
        try_join_all(groups.map(|group| self.with_rules(group))).await
    }

    async fn with_rules(&self, group: SecurityGroup) -> CloudResult<SecurityGroup> {
        let rules = self.rules(&group.id).await?.into_iter().map(|written| written.rule).collect();
        Ok(SecurityGroup { rules, ..group })
    }

    async fn rules(&self, id: &SecurityGroupId) -> CloudResult<Vec<Written>> {
        let page = |token: Option<String>| async move {
            let params = self.about_security_group(id).set("Direction", "ingress").maybe("NextToken", token);
            let page: wire::Rules = self.network.ecs.call(ECS_LIST_RULES, &params).await?;
            Ok((page.permissions, page.next_token))
        };
        Ok(pages(ECS_LIST_RULES, page).await?.into_iter().filter_map(read_rule).collect())
    }

    pub(super) fn about_security_group(&self, id: &SecurityGroupId) -> Params {
        self.params().set("SecurityGroupId", id)
    }

    /// The vendor's controller makes one only for an instance of the Service's own, and finds it by its tags.
    pub(super) fn vendor_tags_of_security_group(
        &self,
        instance: Option<&Instance>,
        owner_tag: OwnerTag,
        by: &Owner,
    ) -> Tags {
        if instance.is_some_and(|it| it.ownership.is(owner_tag)) {
            self.owner_tags.vendor_tags(owner_tag, by)
        } else {
            Tags::new()
        }
    }

    pub(super) async fn create_security_group(
        &self,
        instance: &Instance,
        owner_tag: OwnerTag,
        tags: &Tags,
        token: &str,
        by: &Owner,
    ) -> CloudResult<Effect> {
        // All the security groups of an instance must be of one type.
        let mut kind = None;
        if !instance.security_groups.is_empty() {
            let mut all = self.security_group_items().await?.into_iter();
            kind = all.find(|it| instance.security_groups.contains(&it.id)).and_then(|it| it.kind);
        }
        let mut own_tags = self.vendor_tags_of_security_group(Some(instance), owner_tag, by);
        let name = names::security_group_name(owner_tag, own_tags.get(tags::VENDOR_OWNER));
        own_tags.extend(self.owner_tags.listed(&Ownership::Fairlead(owner_tag)));
        let params = self
            .params()
            .set("VpcId", &self.network.vpc_id)
            .set("SecurityGroupName", name)
            .set("Description", self.rule_description(by))
            .set("SecurityGroupType", kind.as_deref().unwrap_or("enterprise"))
            .maybe("ResourceGroupId", self.resource_group.as_ref())
            .tags("Tag", &with_owner_tags(ECS_CREATE_SECURITY_GROUP, tags, own_tags)?);
        let params = with_token(params, token);
        let created: wire::SecurityGroup = self.network.ecs.call(ECS_CREATE_SECURITY_GROUP, &params).await?;
        Ok(Effect::Named(created.id.to_string()))
    }

    pub(super) async fn add_rules(
        &self,
        id: &SecurityGroupId,
        rules: &[SecurityRule],
        by: &Owner,
    ) -> CloudResult<()> {
        let entries = rules.iter().map(|rule| entry(*rule).set("Description", self.rule_description(by)));
        self.network
            .ecs
            .write(ECS_ADD_RULES, &self.about_security_group(id).objects("Permissions", entries))
            .await
    }

    /// A rule is removed by its ID, which only a read tells.
    pub(super) async fn remove_rules(&self, id: &SecurityGroupId, rules: &[SecurityRule]) -> CloudResult<()> {
        let mut written = self.rules(id).await?;
        written.retain(|it| rules.contains(&it.rule));
        for batch in written.chunks(RULES_PER_STEP) {
            let params =
                self.about_security_group(id).list("SecurityGroupRuleId", batch.iter().map(|it| &it.id));
            self.network.ecs.write(ECS_REMOVE_RULES, &params).await?;
        }
        Ok(())
    }
}

/// `None` for a rule that cannot concern a listener's clients.
fn read_rule(item: wire::Rule) -> Option<Written> {
    let ports = if item.ip_protocol.eq_ignore_ascii_case("ALL") {
        None
    } else {
        let (first, last) = item.port_range.split_once('/')?;
        Some(Port::new(first.parse().ok()?, Protocol::parse(&item.ip_protocol)?).up_to(last.parse().ok()?))
    };
    let filter =
        if item.policy.eq_ignore_ascii_case("drop") { ClientFilter::Drop } else { ClientFilter::Accept };
    Some(Written { rule: SecurityRule { filter: filter(item.source()?), ports }, id: item.id })
}

fn entry(rule: SecurityRule) -> Params {
    let (policy, priority, source) = match rule.filter {
        ClientFilter::Accept(source) => ("accept", ACCEPT_PRIORITY, source),
        ClientFilter::Drop(source) => ("drop", DROP_PRIORITY, source),
    };
    let protocol = |port: Port| if port.transport == Transport::Udp { "UDP" } else { "TCP" };
    Params::new()
        .set("Policy", policy)
        .set("Priority", priority)
        .set("IpProtocol", rule.ports.map_or("ALL", protocol))
        .set(
            "PortRange",
            rule.ports.map_or_else(|| "-1/-1".to_owned(), |it| format!("{}/{}", it.number, it.last)),
        )
        .set(if source.addr().is_ipv4() { "SourceCidrIp" } else { "Ipv6SourceCidrIp" }, source)
}
