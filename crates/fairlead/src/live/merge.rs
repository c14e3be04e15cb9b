//! What `kubectl apply` would make of an object, worked out with no write request.

use fairlead_api::names;
use serde_json::{Map, Value, json};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// What an exported manifest may have, and cannot set.
const SERVER_FIELDS: [&str; 5] =
    ["uid", "resourceVersion", "creationTimestamp", "deletionTimestamp", "finalizers"];

pub fn apply(live: Option<Value>, manifest: &Value) -> Value {
    let mut object = live.unwrap_or_else(|| {
        let uid = format!("{:032x}", fastrand::u128(..));
        json!({"metadata": {"uid": uid, "generation": 1, "creationTimestamp": jiff::Timestamp::now()}})
    });
    let last = object["metadata"]["annotations"][LAST_APPLIED].as_str();
    let last = last.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let ports = object["spec"]["ports"].as_array().cloned().unwrap_or_default();
    merge(&mut object, &users_part(last), &users_part(manifest.clone()));
    // The API server hands a nodePort on to the port of the same name.
    for port in object.pointer_mut("/spec/ports").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(old) = ports.iter().find(|old| old["name"] == port["name"] && port["nodePort"].is_null())
        {
            port["nodePort"] = old["nodePort"].clone();
        }
    }
    object
}

fn users_part(mut manifest: Value) -> Value {
    let mut remove = |pointer: &str, key: &str| {
        manifest.pointer_mut(pointer).and_then(Value::as_object_mut).map(|fields| fields.remove(key));
    };
    remove("", "status");
    remove("/metadata/annotations", names::OLD_HINT);
    for field in SERVER_FIELDS {
        remove("/metadata", field);
    }
    // Having none takes away those that were applied, and no others.
    if let Some(metadata) = manifest.get_mut("metadata").filter(|metadata| metadata.is_object())
        && metadata["annotations"].is_null()
    {
        metadata["annotations"] = json!({});
    }
    manifest
}

/// Sets what `new` has, removes what only `last` had, and leaves what others have added.
fn merge(live: &mut Value, last: &Value, new: &Value) {
    let Value::Object(new) = new else { return live.clone_from(new) };
    let mut fields = if let Value::Object(fields) = live.take() { fields } else { Map::new() };
    fields.retain(|key, _| last.get(key).is_none() || new.contains_key(key));
    for (key, value) in new {
        match (fields.entry(key).or_insert(Value::Null), value) {
            (Value::Array(live), Value::Array(new)) if key == "ports" => *live = ports(live, &last[key], new),
            (live, _) => merge(live, &last[key], value),
        }
    }
    fields.retain(|_, value| !value.is_null());
    *live = fields.into();
}

fn ports(live: &[Value], last: &Value, new: &[Value]) -> Vec<Value> {
    fn twin<'a>(port: &Value, among: &'a [Value]) -> Option<&'a Value> {
        let key =
            |port: &Value| (port["port"].as_i64(), port["protocol"].as_str().unwrap_or("TCP").to_owned());
        among.iter().find(|other| key(other) == key(port))
    }
    let last = last.as_array().map_or(&[][..], Vec::as_slice);
    let applied = new.iter().map(|port| {
        let mut merged = twin(port, live).cloned().unwrap_or_default();
        merge(&mut merged, twin(port, last).unwrap_or(&Value::Null), port);
        merged
    });
    let others = live.iter().filter(|port| twin(port, last).or(twin(port, new)).is_none());
    applied.chain(others.cloned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_keeps_what_the_cluster_added() {
        let last = json!({
            "metadata": {"annotations": {"dropped": "1"}},
            "spec": {"externalTrafficPolicy": "Local", "ports": [{"name": "a", "port": 80}, {"name": "b", "port": 81}]},
        });
        let live = json!({
            "metadata": {
                "uid": "u1",
                "finalizers": [names::FINALIZER],
                "annotations": {"dropped": "1", names::OLD_HINT: "record", LAST_APPLIED: last.to_string()},
            },
            "spec": {"externalTrafficPolicy": "Local", "ports": [
                {"name": "a", "port": 80, "protocol": "TCP", "nodePort": 31000},
                {"name": "b", "port": 81, "protocol": "TCP", "nodePort": 31001},
                {"name": "patched", "port": 82, "protocol": "TCP", "nodePort": 31002},
            ]},
            "status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}},
        });
        let manifest = json!({
            "metadata": {"uid": "exported", "finalizers": []},
            "spec": {"ports": [{"name": "a", "port": 8080}]},
            "status": {"loadBalancer": {"ingress": []}},
        });
        let mut expected = live.clone();
        expected["metadata"]["annotations"].as_object_mut().unwrap().remove("dropped");
        expected["spec"] =
            json!({"ports": [{"name": "a", "port": 8080, "nodePort": 31000}, live["spec"]["ports"][2]]});
        assert_eq!(apply(Some(live), &manifest), expected);
    }
}
