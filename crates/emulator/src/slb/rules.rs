//! Forwarding rules. They are stored and hold on to their groups, but the data plane does not follow them.

use serde_json::{Value, json};

use super::Slb;
use super::state::{ForwardingRule, Instance, no_group};
use crate::kit::wire::{array, merge};
use crate::kit::{Action, Context, Params, Reply};
use crate::snapshot::Protocol;

pub(super) const ACTIONS: &[Action<Slb>] = &[
    Action::write("CreateRules", "LoadBalancerId ListenerPort ListenerProtocol RuleList", create),
    Action::read("DescribeRules", "LoadBalancerId ListenerPort ListenerProtocol", list),
];

pub(super) fn leading_to<'a>(
    instance: &'a Instance,
    group_id: &'a str,
) -> impl Iterator<Item = &'a ForwardingRule> {
    instance
        .listeners
        .iter()
        .flat_map(|listener| &listener.rules)
        .filter(move |rule| rule.group_id == group_id)
}

pub(super) fn heading(rule: &ForwardingRule) -> Value {
    let [domain, url] = [&rule.domain, &rule.url].map(|it| it.as_deref().unwrap_or_default());
    json!({"RuleId": rule.id, "RuleName": rule.name, "Domain": domain, "Url": url})
}

fn create(slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    let entries = params.json_objects("RuleList", 10, &["RuleName", "Domain", "Url", "VServerGroupId"])?;
    let instance = slb.instances.for_write(params, cx)?;
    let position = instance.find_listener(params)?;
    if !matches!(instance.listeners[position].protocol, Protocol::Http | Protocol::Https) {
        return Err(params.invalid("ListenerPort", "the port of an HTTP or HTTPS listener"));
    }
    let mut rules = Vec::new();
    for entry in params.non_empty("RuleList", entries)? {
        let (name, group_id) =
            (entry.required("RuleName")?.to_owned(), entry.required("VServerGroupId")?.to_owned());
        let [domain, url] = ["Domain", "Url"].map(|field| entry.get(field).map(str::to_owned));
        if domain.is_none() && url.is_none() {
            return Err(entry.missing("Domain"));
        } else if !instance.groups.contains_key(&group_id) {
            return Err(no_group());
        }
        rules.push(ForwardingRule { id: cx.new_id("rule-"), name, domain, url, group_id });
    }
    let made = array(rules.iter().map(|rule| json!({"RuleId": rule.id, "RuleName": rule.name})));
    instance.listeners[position].rules.extend(rules);
    instance.reconfigured(cx);
    Ok(json!({"Rules": {"Rule": made}}))
}

fn list(slb: &mut Slb, params: &Params, cx: &mut Context) -> Reply {
    let instance = slb.instances.for_read(params, cx)?;
    let rules = instance.listeners[instance.find_listener(params)?].rules.iter();
    let entries = rules.map(|rule| merge(heading(rule), json!({"VServerGroupId": rule.group_id})));
    Ok(json!({"Rules": {"Rule": array(entries)}}))
}
