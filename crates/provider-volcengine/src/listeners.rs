//! Creates, edits and deletes listeners.

use fairlead_cloud_client::wire::Params;
use fairlead_model::{
    Acl, AclId, CloudResult, Effect, InstanceId, Listener, Options, Owner, Protocol, Tags,
    options::{Part, Row, items},
};

use crate::{
    Clb, api,
    apply::unseen,
    options::{ACL_IDS, ACL_STATUS, ACL_TYPE, CERT, CERT_SOURCE, DRAIN, TABLE},
    owner_tags,
    rules::is,
    wire::Created,
};

impl Clb {
    pub(crate) async fn create_listener(
        &self,
        by: &Owner,
        instance: &InstanceId,
        listener: &Listener,
        tags: &Tags,
    ) -> CloudResult<Effect> {
        let mut options = Options::clone(&listener.options);
        options.retain(|_, value| !value.is_empty());
        options.extend(listener.acl.iter().flat_map(allow_only));
        if is(&options, DRAIN, "off") {
            // Off is the API's default, and the reference is unclear on whether it needs a timeout.
            options.remove(DRAIN);
        }
        let params = with_options(self.tagged(by.owner_tag, None, tags)?, listener.protocol, &options)
            .set("LoadBalancerId", instance)
            .set("Protocol", listener.protocol)
            .set("Port", listener.port)
            .set("ListenerName", owner_tags::listener_name(by, listener))
            .set("Description", by.owner_tag)
            .maybe("ServerGroupId", listener.group.as_ref());
        Ok(Effect::Named(self.gateway.call::<Created>(api::CREATE_LISTENER, params).await?.id))
    }

    /// `managed` are the ACLs that enforce source ranges. One of those outranks the ACL options.
    pub(crate) async fn update_listener(
        &self,
        old: &Listener,
        new: &Listener,
        changes: &Options,
        managed: &[Acl],
        by: &Owner,
    ) -> CloudResult<()> {
        let mut options = to_send(old, new, changes);
        if let Some(acl) = new.acl.as_ref().filter(|id| managed.iter().any(|acl| acl.id == **id)) {
            options.retain(|name, _| ![ACL_STATUS, ACL_TYPE, ACL_IDS].contains(&name.as_str()));
            if old.acl != new.acl {
                options.extend(allow_only(acl));
            }
        } else if old.acl.is_some() && new.acl.is_none() {
            options.entry(ACL_STATUS.to_owned()).or_insert_with(|| "off".to_owned());
        }
        let group = new.group.as_ref().filter(|_| old.group != new.group);
        let name = (old.service_port != new.service_port).then(|| owner_tags::listener_name(by, new));
        if options.is_empty() && group.is_none() && name.is_none() {
            return Ok(());
        }
        self.modify_listener(
            old,
            with_options(Params::new(), new.protocol, &options)
                .maybe("ServerGroupId", group)
                .maybe("ListenerName", name),
        )
        .await
    }

    pub(crate) async fn modify_listener(&self, listener: &Listener, params: Params) -> CloudResult<()> {
        self.gateway.send(api::MODIFY_LISTENER, params.set("ListenerId", handle(listener)?)).await
    }

    pub(crate) async fn delete_listener(&self, listener: &Listener) -> CloudResult<()> {
        self.gateway.send(api::DELETE_LISTENER, Params::new().set("ListenerId", handle(listener)?)).await
    }
}

pub fn handle(listener: &Listener) -> CloudResult<&str> {
    listener.handle.as_deref().ok_or_else(|| unseen("the listener's ID"))
}

fn allow_only(acl: &AclId) -> [(String, String); 3] {
    [(ACL_STATUS, "on"), (ACL_TYPE, "white"), (ACL_IDS, acl.as_str())]
        .map(|(name, value)| (name.into(), value.into()))
}

/// The changed options and their kin. The cloud checks a switch together with its settings, and
/// `AclStatus` alone would clear the ACLs.
fn to_send(old: &Listener, new: &Listener, changes: &Options) -> Options {
    let part = Part::Listener(new.protocol);
    let family = |name: &str| {
        let summary = |row: &Row| row.only_when.map_or(row.name, |(switch, _)| switch);
        if name == CERT { Some(CERT_SOURCE) } else { TABLE.row(part, name).map(summary) }
    };
    let mut options = TABLE.with_defaults(part, &new.options);
    options.retain(|name, value| {
        let clears_nothing = value.is_empty() && old.options.get(name).is_none_or(String::is_empty);
        changes.keys().any(|changed| family(changed) == family(name)) && !clears_nothing
    });
    options
}

fn with_options(params: Params, protocol: Protocol, options: &Options) -> Params {
    TABLE.fields(Part::Listener(protocol), options).fold(params, |params, (field, value)| match field {
        "AclIds" => params.list(field, items(value)),
        "PersistenceTimeout" if value == "0" => params.set("PersistenceType", "off"),
        "PersistenceTimeout" => params.set("PersistenceType", "source_ip").set(field, value),
        "CertificateId" if is(options, CERT_SOURCE, "cert_center") => {
            params.set("CertCenterCertificateId", value)
        }
        _ => params.set(field, value),
    })
}
