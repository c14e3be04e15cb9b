//! A binding that a person wrote is judged as the Service that would ask for the same.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{Json, Key, Kind, Object, POOL_SELECTOR, Site};

/// On such a stand-in: the name of the Service whose pods it leads to.
const BACKED_BY: &str = "backed-by";

/// The Service whose pods a Service, or a stand-in, leads to.
pub fn backing_service(service: &Value) -> Key {
    let name = service.annotation(BACKED_BY).unwrap_or(service.name());
    Kind::Service.key_in(service["metadata"]["namespace"].text(), name)
}

/// `None` for a projected binding.
pub fn stand_in(binding: &Value, services: &[Object], site: &Site) -> Option<Object> {
    let (spec, status) = (&binding["spec"], &binding["status"]);
    let is_named = |service: &&Object| {
        service["metadata"]["namespace"] == binding["metadata"]["namespace"]
            && spec["service"]["name"] == service.name()
    };
    let service = services.iter().find(is_named).filter(|_| spec["service"]["uid"].is_null())?;
    let listeners = spec["listeners"].items();
    let is_listed = |port: &&Value| listeners.iter().any(|listener| listener["servicePort"] == port["name"]);
    let ports: Vec<_> = service["spec"]["ports"].items().iter().filter(is_listed).collect();
    let qualified = |condition: &Value| {
        let mut condition = condition.clone();
        condition["type"] = format!("fairlead.dev/{}", condition["type"].text()).into();
        condition
    };
    let mut annotations = json!({BACKED_BY: service.name()});
    // A person's binding always makes its listeners.
    site.reuse_annotations.iter().for_each(|(key, value)| annotations.put(key, (*value).into()));
    for (key, value) in [
        (POOL_SELECTOR, &spec["pool"].as_str().map(|pool| format!("name in ({pool})")).into()),
        (&site.key("scheduler"), &spec["listeners"][0]["options"][site.scheduler_option]),
        ("fairlead.dev/instance-id", &spec["instance"]["id"]),
        ("fairlead.dev/share-group", &spec["instance"]["shareGroup"]),
        ("fairlead.dev/backends", &spec["backends"]["mode"]),
        ("fairlead.dev/exposure", &spec["exposure"]),
        ("fairlead.dev/deletion-policy", &spec["deletionPolicy"]),
        ("fairlead.dev/take-over", &(spec["takeOver"] == true).then_some("true").into()),
    ] {
        annotations.put(key, value.clone());
    }
    let ingress: Vec<_> = match &status["hostname"] {
        _ if status["openPorts"] == json!([]) => Vec::new(),
        Value::Null => status["addresses"].items().iter().map(|ip| json!({"ip": ip})).collect(),
        hostname => vec![json!({"hostname": hostname})],
    };
    let mut metadata = binding["metadata"].clone();
    metadata["name"] = format!("{}.binding", binding.name()).into();
    metadata["annotations"] = annotations;
    Some(Arc::new(json!({
        "metadata": metadata,
        "spec": {
            "type": "LoadBalancer",
            "ports": ports,
            "selector": service["spec"]["selector"],
            "externalTrafficPolicy": service["spec"]["externalTrafficPolicy"],
            "loadBalancerSourceRanges": spec["sourceRanges"],
        },
        "status": {
            "conditions": status["conditions"].items().iter().map(qualified).collect::<Vec<_>>(),
            "loadBalancer": {"ingress": ingress},
        },
    })))
}
