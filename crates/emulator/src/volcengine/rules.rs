//! Forwarding rules. They are stored and hold on to their groups, but the data plane does not follow them.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Clb;
use super::errors::not_found;
use crate::kit::{Action, Api, Context, Params, Reply, wire};

const RULES_PER_CALL: usize = 10;

pub(super) const API: Api<Clb> = Api {
    name: "clb",
    common: "",
    actions: &[
        Action::write("CreateRules", "ListenerId Rules.N.Domain Rules.N.Url Rules.N.ServerGroupId", create),
        Action::read("DescribeRules", "ListenerId", list),
        Action::write("DeleteRules", "ListenerId RuleIds.N", delete),
    ],
};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ForwardingRule {
    id: String,
    domain: String,
    url: String,
    pub group_id: String,
}

fn create(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    let (lb_id, mut listener) = clb.listener_draft(params, cx)?;
    if !listener.is_layer_7() {
        return Err(params.invalid("ListenerId", "an HTTP or HTTPS listener"));
    }
    let mut ids = Vec::new();
    for entry in params.non_empty("Rules", params.objects("Rules", RULES_PER_CALL)?)? {
        let group_id = entry.required("ServerGroupId")?.to_owned();
        if !clb.instances[&lb_id].groups.contains_key(&group_id) {
            return Err(not_found("ServerGroup", &group_id));
        }
        let [domain, url] = ["Domain", "Url"].map(|field| entry.get(field).unwrap_or_default().to_owned());
        let id = cx.new_id("rule-");
        ids.push(id.clone());
        listener.rules.push(ForwardingRule { id, domain, url, group_id });
    }
    clb.store_listener(&lb_id, listener, cx);
    Ok(json!({"RuleIds": ids}))
}

fn list(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    let (_, listener) = clb.listener(params, cx)?;
    let entries = listener.rules.iter().map(|rule| {
        json!({
            "RuleId": rule.id, "Domain": rule.domain, "Url": rule.url, "ActionType": "Forward",
            "ServerGroupId": rule.group_id,
        })
    });
    Ok(json!({"Rules": wire::array(entries)}))
}

fn delete(clb: &mut Clb, params: &Params, cx: &mut Context) -> Reply {
    let (lb_id, mut listener) = clb.listener_draft(params, cx)?;
    for id in params.non_empty("RuleIds", params.list("RuleIds", RULES_PER_CALL)?)? {
        let position =
            listener.rules.iter().position(|rule| rule.id == id).ok_or_else(|| not_found("Rule", id))?;
        listener.rules.remove(position);
    }
    clb.store_listener(&lb_id, listener, cx);
    Ok(json!({}))
}
