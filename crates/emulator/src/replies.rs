//! What a cloud leaves out of its replies. The actions answer in full, and this takes away.

use serde_json::{Value, json};

use crate::{Cloud, Settings, Switch};

#[derive(Clone, Copy, PartialEq, Eq)]
enum EmptyLists {
    LeftOut,
    Null,
}

pub(crate) fn shape(cloud: Cloud, action: &str, reply: &mut Value, settings: &Settings) {
    let is_on = |switch| settings.is_on(switch);
    let is_about_parts =
        ["Listener", "ServerGroup", "AccessControlList", "Acl"].iter().any(|it| action.contains(it));
    match cloud {
        Cloud::AlibabaSlb => {
            // The SDK says so of this one list.
            if action == "DescribeLoadBalancerListeners" && reply["Listeners"] == json!([]) {
                leave_out(reply, "Listeners");
            }
            if is_on(Switch::SlbPartTagsHidden) && is_about_parts {
                leave_out(reply, "Tags");
            }
            if is_on(Switch::SlbSparseReplies) {
                leave_out(reply, "TotalAclEntry");
                thin_out(reply, EmptyLists::LeftOut);
            }
        }
        Cloud::AlibabaNlb => {
            if is_on(Switch::NlbListenerTagsHidden) && action.contains("Listener") {
                leave_out(reply, "Tags");
            }
            if is_on(Switch::NlbLowerCase) {
                for_each_field(reply, &mut lower_choice);
            }
            if is_on(Switch::NlbSparseReplies) {
                thin_out(reply, EmptyLists::LeftOut);
            }
        }
        Cloud::AlibabaElb => {
            if let Some(summaries) = reply.get_mut("ListenerPortsAndProtocols")
                && is_on(Switch::ElbSummariesLackDetails)
            {
                leave_out(summaries, "Description");
                leave_out(summaries, "BackendServerPort");
            }
            if is_on(Switch::ElbSparseReplies) {
                thin_out(reply, EmptyLists::LeftOut);
            }
        }
        Cloud::VolcengineClb => {
            if is_on(Switch::ClbPartTagsHidden) && is_about_parts {
                leave_out(reply, "Tags");
            }
            if is_on(Switch::ClbSparseReplies) {
                thin_out(reply, EmptyLists::LeftOut);
            } else if is_on(Switch::ClbEmptyListsNull) {
                for_each_field(reply, &mut |_, field| null_if_empty(field));
            }
        }
        Cloud::BaiduBlb => {
            if let Some(summaries) = reply.get_mut("listener")
                && is_on(Switch::BlbSummariesLackDescriptions)
            {
                leave_out(summaries, "description");
            }
            if is_on(Switch::BlbAddsSystemTags) {
                add_system_tag(reply);
            }
            if is_on(Switch::BlbSparseReplies) {
                thin_out(reply, EmptyLists::Null);
            }
        }
    }
}

pub(crate) fn empty_lists(reply: &mut Value) {
    for_each_field(reply, &mut |name, field| match field {
        Value::Array(items) => items.clear(),
        Value::Number(_) if name == "TotalCount" => *field = 0.into(),
        _ => {}
    });
}

/// Visits each field at every depth, the innermost first, and drops those for which `keep` says no.
fn retain_fields(value: &mut Value, keep: &mut impl FnMut(&str, &mut Value) -> bool) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| retain_fields(item, keep)),
        Value::Object(fields) => fields.retain(|name, field| {
            retain_fields(field, keep);
            keep(name, field)
        }),
        _ => {}
    }
}

fn for_each_field(value: &mut Value, edit: &mut impl FnMut(&str, &mut Value)) {
    retain_fields(value, &mut |name, field| {
        edit(name, field);
        true
    });
}

fn leave_out(value: &mut Value, unwanted: &str) {
    retain_fields(value, &mut |name, _| name != unwanted);
}

fn null_if_empty(field: &mut Value) {
    if field.as_array().is_some_and(Vec::is_empty) {
        *field = Value::Null;
    }
}

/// Takes out every field that has no value. The SDKs' models call all of them optional.
fn thin_out(reply: &mut Value, lists: EmptyLists) {
    retain_fields(reply, &mut |_, field| match field {
        Value::Array(items) if items.is_empty() => {
            *field = Value::Null;
            lists == EmptyLists::Null
        }
        Value::Object(fields) => !fields.is_empty(),
        Value::String(text) => !text.is_empty(),
        Value::Null => false,
        Value::Array(_) | Value::Bool(_) | Value::Number(_) => true,
    });
}

fn lower_choice(name: &str, field: &mut Value) {
    const CHOICES: [&str; 9] = [
        "AddressType",
        "Ipv6AddressType",
        "Scheduler",
        "HealthCheckType",
        "HttpCheckMethod",
        "ServerGroupType",
        "Status",
        "Policy",
        "IpProtocol",
    ];
    if let Some(text) = field.as_str().filter(|_| CHOICES.contains(&name)) {
        *field = text.to_lowercase().into();
    }
}

fn add_system_tag(reply: &mut Value) {
    for_each_field(reply, &mut |name, field| {
        if let Some(tags) = field.as_array_mut().filter(|tags| name == "tags" && !tags.is_empty()) {
            tags.push(json!({"tagKey": "bce:createdBy", "tagValue": "api"}));
        }
    });
}
