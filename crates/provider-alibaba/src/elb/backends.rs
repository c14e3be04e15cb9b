//! The one list of backends, which all listeners share. It knows a node by its ENS instance.

use std::collections::BTreeSet;

use fairlead_cloud_client::Action;
use fairlead_model::{
    Backend, BackendGroup, Backends, CloudResult, Host, Instance, InstanceId, Located, Registration, Server,
    ServerId, ServerKind,
};
use serde_json::{Map, Value, json};

use super::{
    Elb, about,
    api::{ADD_BACKENDS, REMOVE_BACKENDS, WEIGH_BACKENDS, WRONG_INSTANCE_STATUS},
    wire,
};

const INSTANCE_LABEL: &str = "alibabacloud.com/ens-instance-id";

fn server(id: ServerId) -> Server {
    Server { kind: ServerKind::Node, id, ip: None }
}

pub fn is_edge_node(node: &fairlead_model::NodeHost) -> bool {
    node.labels.contains_key(INSTANCE_LABEL)
}

pub fn locate(host: &Host) -> Located {
    let Host::Node(node) = host else { return Err("an ELB takes only nodes".into()) };
    let id = node.labels.get(INSTANCE_LABEL).filter(|id| !id.is_empty());
    id.map(|id| server(id.as_str().into())).ok_or_else(|| format!("it has no label {INSTANCE_LABEL}"))
}

/// A backend's handle is what its removal should repeat, as JSON.
pub fn list(instance: &InstanceId, entries: &[wire::BackendEntry]) -> BackendGroup {
    let registered = |entry: &wire::BackendEntry| {
        let read = |name: &str| entry.fields.get(name);
        let port = read("Port").and_then(|port| port.parse::<u16>().ok()).filter(|port| *port != 0);
        let handle = json!({"Type": read("Type"), "Ip": read("Ip"), "Port": port}).to_string();
        let backend = Backend { server: server(entry.server_id.clone()), port: None };
        (backend, Registration { weight: entry.weight, ownership: None, handle: Some(handle.into()) })
    };
    BackendGroup {
        id: instance.as_str().into(),
        backends: entries.iter().map(registered).collect(),
        ..BackendGroup::default()
    }
}

fn weighed(backends: &Backends) -> Value {
    let item = |(backend, weight): (&Backend, _)| json!({"ServerId": backend.server.id, "Type": "ens", "Weight": weight});
    backends.iter().map(item).collect()
}

impl Elb {
    async fn edit_backends(&self, action: Action, id: &InstanceId, items: Value) -> CloudResult<()> {
        self.api.write(action, &about(id).set("BackendServers", items)).await
    }

    pub(super) async fn add_backends(&self, id: &InstanceId, backends: &Backends) -> CloudResult<()> {
        let add = || self.edit_backends(ADD_BACKENDS, id, weighed(backends));
        match add().await {
            // If it comes again once the ELB is at rest, it is about a server.
            Err(error) if error.code == WRONG_INSTANCE_STATUS => self.instance_at_rest(id).await?,
            outcome => return outcome,
        };
        add().await
    }

    pub(super) async fn weigh_backends(&self, id: &InstanceId, backends: &Backends) -> CloudResult<()> {
        self.edit_backends(WEIGH_BACKENDS, id, weighed(backends)).await
    }

    pub(super) async fn remove_backends(
        &self,
        instance: &Instance,
        backends: &BTreeSet<Backend>,
    ) -> CloudResult<()> {
        let item = |backend: &Backend| {
            let registration = instance.groups.iter().find_map(|list| list.backends.get(backend));
            let handle = registration.and_then(|known| known.handle.as_deref());
            let mut item: Map<_, _> =
                handle.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
            item.retain(|_, value| !value.is_null());
            item.insert("ServerId".into(), backend.server.id.as_str().into());
            // The reference calls it optional, but all of Alibaba's own clients send it.
            item.insert("Weight".into(), registration.map_or(0, |known| known.weight).into());
            item
        };
        self.edit_backends(REMOVE_BACKENDS, &instance.id, backends.iter().map(item).collect()).await
    }
}
