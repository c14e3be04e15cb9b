//! The security groups of ECS, and whom they let through to a listener.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::state::{Instance, Listener};
use super::{Nlb, choice, not_found, over_quota, refused, tags};
use crate::kit::wire::array;
use crate::kit::{Action, Api, ApiError, Context, Params, Reply, Result, Text, View};
use crate::snapshot::{self, Access, Fields};
use crate::{Cloud, Quota, Switch, kit};

const RULES: &str = "SecurityGroupId Permissions.N.Policy Permissions.N.Priority Permissions.N.IpProtocol Permissions.N.PortRange \
    Permissions.N.SourceCidrIp Permissions.N.Ipv6SourceCidrIp Permissions.N.Description Permissions.N.NicType";

pub(super) const ECS: Api<Nlb> = Api {
    name: "2014-05-26",
    common: "RegionId",
    actions: &[
        Action::write(
            "CreateSecurityGroup",
            "VpcId SecurityGroupName Description SecurityGroupType ResourceGroupId Tag.N.Key Tag.N.Value ClientToken",
            |nlb, params, cx| nlb.once(params, cx, |nlb, cx| create(nlb, params, cx)),
        ),
        Action::read("DescribeSecurityGroups", "VpcId Tag.N.Key Tag.N.Value MaxResults NextToken", list),
        Action::read(
            "DescribeSecurityGroupAttribute",
            "SecurityGroupId Direction MaxResults NextToken",
            describe,
        ),
        Action::write(
            "ModifySecurityGroupAttribute",
            "SecurityGroupId SecurityGroupName Description",
            rename,
        ),
        Action::write("AuthorizeSecurityGroup", RULES, authorize),
        Action::write(
            "ModifySecurityGroupRule",
            "SecurityGroupId SecurityGroupRuleId Policy Priority IpProtocol PortRange SourceCidrIp Ipv6SourceCidrIp Description",
            replace_rule,
        ),
        Action::write(
            "RevokeSecurityGroup",
            "SecurityGroupId SecurityGroupRuleId.N Permissions.N.Policy Permissions.N.Priority Permissions.N.IpProtocol \
             Permissions.N.PortRange Permissions.N.SourceCidrIp Permissions.N.Ipv6SourceCidrIp Permissions.N.Description Permissions.N.NicType",
            revoke,
        ),
        Action::write("DeleteSecurityGroup", "SecurityGroupId", delete),
        Action::write("TagResources", tags::SET, tags::set),
        Action::write("UntagResources", tags::UNSET, tags::unset),
    ],
};

#[derive(Serialize, Deserialize)]
pub(super) struct SecurityGroup {
    id: String,
    vpc: String,
    name: String,
    description: String,
    kind: String,
    pub tags: Fields,
    /// Each with its ID and its description.
    rules: Vec<(String, Rule, String)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Rule {
    accepts: bool,
    priority: u8,
    /// `TCP`, `UDP` or `ALL`.
    protocol: String,
    /// `None` with `ALL`.
    ports: Option<(u16, u16)>,
    source: String,
}

impl Rule {
    fn read(item: &Params) -> Result<Self> {
        let protocol =
            choice(item, "IpProtocol", &["TCP", "UDP", "ALL"])?.ok_or_else(|| item.missing("IpProtocol"))?;
        let range = item.required("PortRange")?;
        let ports =
            range.split_once('/').and_then(|(first, last)| Some((first.parse().ok()?, last.parse().ok()?)));
        if (protocol == "ALL") != (range == "-1/-1") || (protocol != "ALL" && ports.is_none()) {
            return Err(item.invalid("PortRange", "first/last, or -1/-1 with ALL"));
        }
        let source = match (
            item.checked("SourceCidrIp", kit::Rule::CIDR)?,
            item.checked("Ipv6SourceCidrIp", kit::Rule::CIDR)?,
        ) {
            (Some(v4), None) if !v4.contains(':') => v4,
            (None, Some(v6)) if v6.contains(':') => v6,
            _ => return Err(item.invalid("SourceCidrIp", "one block, in the field for its IP version")),
        };
        Ok(Self {
            accepts: choice(item, "Policy", &["accept", "drop"])? != Some("drop"),
            priority: item.number("Priority", 1..=100)?.unwrap_or(1),
            protocol: protocol.to_owned(),
            ports,
            source: source.to_owned(),
        })
    }

    fn concerns(&self, listener: &Listener) -> bool {
        self.ports.is_none_or(|(first, last)| {
            self.protocol.eq_ignore_ascii_case(listener.transport().name())
                && (first..=last).contains(&listener.ports.0)
        })
    }
}

impl Nlb {
    /// The cloud's own group admits everyone at priority 100. A lower number wins, and at a tie a drop.
    pub(super) fn access(&self, instance: &Instance, listener: &Listener) -> Access {
        let groups = instance.security_groups.iter().filter_map(|id| self.security_groups.get(id));
        let rules = groups
            .flat_map(|group| &group.rules)
            .map(|(_, rule, _)| rule)
            .filter(|rule| rule.concerns(listener));
        let (accepts, drops): (Vec<_>, Vec<_>) = rules.partition(|rule| rule.accepts);
        match drops.iter().filter(|rule| rule.source == "0.0.0.0/0").map(|rule| rule.priority).min() {
            Some(priority) => Access::Only(
                accepts.iter().filter(|it| it.priority < priority).map(|it| it.source.clone()).collect(),
            ),
            None if drops.is_empty() => Access::Everyone,
            None => Access::AllBut(drops.iter().map(|rule| rule.source.clone()).collect()),
        }
    }
}

impl SecurityGroup {
    pub fn snapshot(&self, view: &View) -> snapshot::Acl {
        snapshot::Acl {
            cloud: Cloud::AlibabaNlb,
            account: view.account.to_owned(),
            id: self.id.clone(),
            name: self.name.clone(),
            description: self.description.clone(),
            tags: self.tags.clone(),
            entries: self
                .rules
                .iter()
                .filter(|(_, it, _)| it.accepts)
                .map(|(_, it, _)| it.source.clone())
                .collect(),
        }
    }
}

pub(super) fn missing() -> ApiError {
    ApiError::new(404, "InvalidSecurityGroupId.NotFound", "The specified SecurityGroupId does not exist.")
}

fn find<'a>(nlb: &'a mut Nlb, params: &Params) -> Result<&'a mut SecurityGroup> {
    nlb.security_groups.get_mut(params.required("SecurityGroupId")?).ok_or_else(missing)
}

fn create(nlb: &mut Nlb, params: &Params, cx: &mut Context) -> Reply {
    let vpc = cx
        .vpc(params.required("VpcId")?)
        .ok_or_else(|| ApiError::new(404, "InvalidVpcId.NotFound", "The VPC does not exist."))?;
    if cx.exceeds(Quota::Acls, None, nlb.security_groups.len() + 1) {
        return Err(ApiError::new(403, "QuotaExceed.SecurityGroup", "There are too many security groups."));
    }
    let group = SecurityGroup {
        vpc: vpc.id.clone(),
        name: params.checked("SecurityGroupName", Text::any(2, 128).rule())?.unwrap_or_default().to_owned(),
        description: params.checked("Description", Text::any(2, 256).rule())?.unwrap_or_default().to_owned(),
        kind: choice(params, "SecurityGroupType", &["normal", "enterprise"])?.unwrap_or("normal").to_owned(),
        tags: tags::read(params)?,
        rules: Vec::new(),
        id: cx.new_id("sg-"),
    };
    let reply = json!({"SecurityGroupId": group.id});
    nlb.security_groups.insert(group.id.clone(), group);
    Ok(reply)
}

fn list(nlb: &mut Nlb, params: &Params, cx: &mut Context) -> Reply {
    let wanted = tags::read(params)?;
    let matching = nlb
        .security_groups
        .values()
        .filter(|it| params.admits("VpcId", &it.vpc) && tags::fit(&wanted, &it.tags, cx));
    let page =
        params.page_from("NextToken", params.number("MaxResults", 1..=100)?.unwrap_or(10), matching)?;
    let entries = page.items.iter().map(|it| json!({
        "SecurityGroupId": it.id, "SecurityGroupName": it.name, "SecurityGroupType": it.kind, "VpcId": it.vpc,
        "Description": it.description, "Tags": {"Tag": tags::to_json(&it.tags, "TagKey", "TagValue")},
    }));
    Ok(
        json!({"SecurityGroups": {"SecurityGroup": array(entries)}, "NextToken": page.next.unwrap_or_default()}),
    )
}

fn describe(nlb: &mut Nlb, params: &Params, _: &mut Context) -> Reply {
    let group = find(nlb, params)?;
    let page = params.page_from(
        "NextToken",
        params.number("MaxResults", 10..=1000)?.unwrap_or(500),
        &group.rules,
    )?;
    let entries = page.items.iter().map(|(id, rule, description)| {
        let source = |is_ipv6| if rule.source.contains(':') == is_ipv6 { rule.source.as_str() } else { "" };
        json!({
            "SecurityGroupRuleId": id, "Direction": "ingress", "Description": description,
            "Policy": if rule.accepts { "Accept" } else { "Drop" }, "Priority": rule.priority.to_string(),
            "IpProtocol": rule.protocol, "SourceCidrIp": source(false), "Ipv6SourceCidrIp": source(true),
            "PortRange": rule.ports.map_or("-1/-1".to_owned(), |(first, last)| format!("{first}/{last}")),
        })
    });
    Ok(json!({
        "SecurityGroupId": group.id, "SecurityGroupName": group.name, "Description": group.description, "VpcId": group.vpc,
        "Permissions": {"Permission": array(entries)}, "NextToken": page.next.unwrap_or_default(),
    }))
}

fn rename(nlb: &mut Nlb, params: &Params, _: &mut Context) -> Reply {
    let group = find(nlb, params)?;
    for (name, field) in [("SecurityGroupName", &mut group.name), ("Description", &mut group.description)] {
        params.get(name).inspect(|text| (*text).clone_into(field));
    }
    Ok(json!({}))
}

fn authorize(nlb: &mut Nlb, params: &Params, cx: &mut Context) -> Reply {
    let group = find(nlb, params)?;
    let mut rules = group.rules.clone();
    for item in params.non_empty("Permissions", params.objects("Permissions", 100)?)? {
        let rule = Rule::read(&item)?;
        if rules.iter().all(|(_, old, _)| *old != rule) {
            rules.push((cx.new_id("sgr-"), rule, item.get("Description").unwrap_or_default().to_owned()));
        } else if cx.is_on(Switch::NlbRepeatedRuleFails) {
            return Err(refused("InvalidPermission.Duplicate", "The rule exists."));
        }
    }
    if cx.exceeds(Quota::EntriesPerAcl, 200, rules.len()) {
        return Err(ApiError::new(403, "AuthorizationLimitExceed", "The group has too many rules."));
    }
    group.rules = rules;
    Ok(json!({}))
}

/// The whole rule must be given, as Alibaba's controller does.
fn replace_rule(nlb: &mut Nlb, params: &Params, _: &mut Context) -> Reply {
    let (wanted, new_rule) = (params.required("SecurityGroupRuleId")?, Rule::read(params)?);
    let found = find(nlb, params)?.rules.iter_mut().find(|(id, ..)| id == wanted);
    let (_, rule, description) =
        found.ok_or_else(|| params.invalid("SecurityGroupRuleId", "a rule of the group"))?;
    *rule = new_rule;
    params.get("Description").inspect(|text| (*text).clone_into(description));
    Ok(json!({}))
}

fn revoke(nlb: &mut Nlb, params: &Params, _: &mut Context) -> Reply {
    let ids = params.list("SecurityGroupRuleId", 100)?;
    let rules = params.objects("Permissions", 100)?.iter().map(Rule::read).collect::<Result<Vec<_>>>()?;
    find(nlb, params)?.rules.retain(|(id, rule, _)| !ids.contains(&id.as_str()) && !rules.contains(rule));
    Ok(json!({}))
}

fn delete(nlb: &mut Nlb, params: &Params, _: &mut Context) -> Reply {
    let id = find(nlb, params)?.id.clone();
    if nlb.instances.values().any(|instance| instance.security_groups.contains(&id)) {
        return Err(ApiError::new(403, "DependencyViolation", "The security group is in use."));
    }
    nlb.security_groups.remove(&id);
    Ok(json!({}))
}

pub(super) fn join(nlb: &mut Nlb, params: &Params, cx: &mut Context) -> Reply {
    let instance = nlb.find_instance(params)?;
    let mut ids = instance.security_groups.clone();
    for id in params.non_empty("SecurityGroupIds", params.list("SecurityGroupIds", 4)?)? {
        let group = nlb.security_groups.get(id).ok_or_else(|| not_found("SecurityGroup"))?;
        let first = ids.first().and_then(|id| nlb.security_groups.get(id));
        if !instance.attributes.is("VpcId", &group.vpc) {
            return Err(refused("Mismatch.VpcId", format!("{id} is in another VPC.")));
        } else if first.is_some_and(|first| first.kind != group.kind) || ids.contains(&group.id) {
            return Err(params.invalid("SecurityGroupIds", "new to the instance, and all of one type"));
        }
        ids.push(group.id.clone());
    }
    if ids.len() > 4 {
        return Err(over_quota("security groups"));
    }
    nlb.configure("LoadBalancerJoinSecurityGroup", params, cx, |instance, _| {
        instance.security_groups = ids;
        Ok(())
    })
}

pub(super) fn leave(nlb: &mut Nlb, params: &Params, cx: &mut Context) -> Reply {
    let ids = params.non_empty("SecurityGroupIds", params.list("SecurityGroupIds", 4)?)?;
    nlb.configure("LoadBalancerLeaveSecurityGroup", params, cx, |instance, _| {
        instance.security_groups.retain(|id| !ids.contains(&id.as_str()));
        Ok(())
    })
}
