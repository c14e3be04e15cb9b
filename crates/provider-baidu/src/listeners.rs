//! Listeners and their policies.
//!
//! A step takes up to four writes. Whichever is the last before a crash, it leaves no listener, or one
//! with no policy, or one with its old policy, and the next plan goes on from there.

use fairlead_model::{
    CloudError, CloudResult, Fault, GroupId, Instance, InstanceId, Listener, Options, Owner, Protocol,
};
use serde_json::{Value, json};

use crate::{
    api::Draft,
    calls::{
        CREATE_POLICY, CREATE_TCP_LISTENER, CREATE_UDP_LISTENER, DELETE_LISTENERS, DELETE_POLICIES,
        LIST_POLICIES, UPDATE_TCP_LISTENER, UPDATE_UDP_LISTENER,
    },
    faults::unless_gone,
    groups::GroupKind,
    options::{LEAST_CONNECTIONS, SCHEDULER},
    owner_tags,
    provider::Baidu,
    wire::Policy,
};

impl Baidu {
    pub async fn create_listener(
        &self,
        instance: &Instance,
        listener: &Listener,
        by: &Owner,
    ) -> CloudResult<()> {
        let blb = &instance.id;
        if let Some(group) = &listener.group {
            self.ensure_check(blb, group, listener).await?;
        }
        let call = if listener.protocol == Protocol::Udp { CREATE_UDP_LISTENER } else { CREATE_TCP_LISTENER };
        let body = json!({ "listenerPort": listener.port });
        match send_settings(self.api.call(call).on(blb.as_str()), body, listener, by).await {
            Err(error)
                if error.fault == Fault::Conflict
                    && instance.listeners.iter().any(|l| l.port == listener.port) =>
            {
                let message = "TCP and UDP on one port number is not enabled for this account".into();
                return Err(CloudError { fault: Fault::Refused, message, ..error });
            }
            result => result?,
        }
        match &listener.group {
            Some(group) => self.create_policy(blb, group, listener).await,
            None => Ok(()),
        }
    }

    pub async fn update_listener(
        &self,
        instance: &Instance,
        listener: &Listener,
        changes: &Options,
        by: &Owner,
    ) -> CloudResult<()> {
        let (blb, target) = (&instance.id, (listener.group.clone(), listener.backend_port));
        let old = instance.listener(listener.key());
        let switches = old.is_none_or(|old| (old.group.clone(), old.backend_port) != target);
        if let Some(group) = &listener.group {
            if switches || changes.keys().any(|name| name != SCHEDULER) {
                self.ensure_check(blb, group, listener).await?;
            }
            if switches {
                // A policy's target is fixed, and a listener takes one policy: hence the gap in traffic.
                let (port, kind) = (listener.port, listener.protocol.name());
                let policies = self.policies(blb, port, kind).await?;
                if !policies.iter().any(|policy| policy.target() == target) {
                    self.delete_policies(blb, port, kind, &policies).await?;
                    self.create_policy(blb, group, listener).await?;
                }
            }
        }
        let is_renamed = old.is_some_and(|old| old.service_port != listener.service_port);
        if is_renamed || changes.contains_key(SCHEDULER) {
            self.edit_listener(blb, listener, by).await
        } else {
            Ok(())
        }
    }

    /// Sets the owner tag and the scheduler.
    pub async fn edit_listener(&self, blb: &InstanceId, listener: &Listener, by: &Owner) -> CloudResult<()> {
        let call = match listener.protocol {
            Protocol::Tcp => UPDATE_TCP_LISTENER,
            Protocol::Udp => UPDATE_UDP_LISTENER,
            Protocol::Tls | Protocol::Http | Protocol::Https => {
                let message = "only TCP and UDP listeners can be adopted; delete this one in the console";
                return Err(UPDATE_TCP_LISTENER.action.error(Fault::Refused, "ForeignProtocol", message));
            }
        };
        let request = self.api.call(call).on(blb.as_str()).query("listenerPort", &listener.port);
        send_settings(request, json!({}), listener, by).await
    }

    /// That policies go with their listener is unconfirmed, and one left behind would pin its backend group.
    pub async fn delete_listener(&self, blb: &InstanceId, port: u16, kind: &str) -> CloudResult<()> {
        self.delete_policies(blb, port, kind, &self.policies(blb, port, kind).await?).await?;
        let body = json!({ "portTypeList": [{ "port": port, "type": kind }] });
        self.api.call(DELETE_LISTENERS).on(blb.as_str()).body(&body).send().await.or_else(unless_gone)
    }

    pub async fn policies(&self, blb: &InstanceId, port: u16, kind: &str) -> CloudResult<Vec<Policy>> {
        self.api.call(LIST_POLICIES).on(blb.as_str()).query("port", &port).query("type", kind).list().await
    }

    async fn create_policy(&self, blb: &InstanceId, group: &GroupId, listener: &Listener) -> CloudResult<()> {
        let mut policy = json!({
            GroupKind::of(group).api().policy_field: group,
            "priority": 1,
            "ruleList": [{ "key": "*", "value": "*" }],
        });
        if let Some(port) = listener.backend_port {
            policy["backendPort"] = json!(port);
        }
        let body =
            json!({ "listenerPort": listener.port, "type": listener.protocol, "appPolicyVos": [policy] });
        self.api.call(CREATE_POLICY).on(blb.as_str()).body(&body).send().await
    }

    async fn delete_policies(
        &self,
        blb: &InstanceId,
        port: u16,
        kind: &str,
        policies: &[Policy],
    ) -> CloudResult<()> {
        if policies.is_empty() {
            return Ok(());
        }
        let ids: Vec<_> = policies.iter().map(|policy| &policy.id).collect();
        let body = json!({ "port": port, "type": kind, "policyIdList": ids });
        self.api.call(DELETE_POLICIES).on(blb.as_str()).body(&body).send().await
    }
}

async fn send_settings(
    request: Draft<'_>,
    mut body: Value,
    listener: &Listener,
    by: &Owner,
) -> CloudResult<()> {
    let scheduler = listener.options.get(SCHEDULER).map_or("RoundRobin", String::as_str);
    body["description"] = json!(owner_tags::listener_description(listener, by));
    body["scheduler"] = json!(scheduler);
    match request.clone().body(&body).send().await {
        Err(error) if error.fault == Fault::Refused && scheduler == LEAST_CONNECTIONS.1 => {
            body["scheduler"] = json!(LEAST_CONNECTIONS.0);
            request.body(&body).send().await
        }
        result => result,
    }
}
