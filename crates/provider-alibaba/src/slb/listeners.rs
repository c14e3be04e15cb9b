//! Reads and writes listeners.

use std::{collections::BTreeMap, sync::Arc};

use fairlead_cloud_client::{
    Action,
    wire::{Params, pages, unreadable},
};
use fairlead_model::{
    Acl, AclId, CloudError, CloudResult, Fault, Instance, InstanceId, Listener, Options, Owner, Ownership,
    Protocol, ServiceName, Tags, options::Part,
};
use futures::future::try_join_all;

use super::{
    Slb, api,
    observe::or_alone,
    options::{
        ACL_ID, ACL_STATUS, ACL_TYPE, BACKEND_ADDRESS, BACKEND_PORT, CERTIFICATE, CHECK_DOMAIN, CHECK_PORT,
        DOMAINS, DRAIN, TABLE,
    },
    owner_tags,
    rules::is,
    wire,
};

impl Slb {
    /// Each with the Service that its description mentions.
    pub(super) async fn listeners(
        &self,
        instance: &InstanceId,
        owners: &[Arc<Owner>],
        needed: impl Future<Output = ()>,
    ) -> CloudResult<Vec<(Listener, Option<ServiceName>)>> {
        let read = |item: wire::Listener| async move {
            let description = item.get("Description").unwrap_or_default();
            let mut listener =
                to_listener(&item, self.owner_tags.ownership(&wire::tags(&item.tags), &description, owners));
            if listener.protocol == Protocol::Https && listener.ownership != Ownership::Nobody {
                let domains = self
                    .domain_option(instance, listener.port)
                    .await
                    .map_err(CloudError::of_a_listed_part)?;
                listener.options_mut().insert(DOMAINS.into(), domains);
            }
            let mentioned = owner_tags::mentioned(&description);
            listener.service_port = Listener::service_port_in(owner_tags::group_label(&description));
            if description.ends_with(&format!("/{}", self.owner_tags.vendor_cluster)) {
                listener.subject_in_name = mentioned.as_ref().map(|service| service.subject(None));
            }
            Ok((listener, mentioned))
        };
        try_join_all(self.listener_items(instance, needed).await?.into_iter().map(read)).await
    }

    async fn listener_items(
        &self,
        instance: &InstanceId,
        needed: impl Future<Output = ()>,
    ) -> CloudResult<Vec<wire::Listener>> {
        let fetch = |ids: Vec<InstanceId>| async move {
            let page = |token: Option<String>| {
                let params = self
                    .params()
                    .list("LoadBalancerId", &ids)
                    .set("MaxResults", 100)
                    .maybe("NextToken", token);
                async move {
                    let page: wire::Listeners = self.api.call(api::DESCRIBE_LISTENERS, &params).await?;
                    if page.items.is_empty() && page.total_count.is_some_and(|total| total > 0) {
                        return Err(unreadable(
                            api::DESCRIBE_LISTENERS,
                            "the list is shorter than its count",
                        ));
                    }
                    Ok((page.items, page.next_token))
                }
            };
            let mut by_instance = BTreeMap::<_, Vec<_>>::new();
            for item in pages(api::DESCRIBE_LISTENERS, page).await? {
                by_instance.entry(item.load_balancer_id.clone()).or_default().push(item);
            }
            Ok(by_instance)
        };
        let shared = self.listener_reads.get_by(needed, instance.clone(), fetch).await;
        Ok(or_alone(shared, instance, fetch).await?.unwrap_or_default())
    }

    pub(super) async fn create_listener(
        &self,
        instance: &InstanceId,
        listener: &Listener,
        tags: &Tags,
        by: &Owner,
    ) -> CloudResult<()> {
        let (protocol, action) = (listener.protocol, actions(listener.protocol).0);
        let mut options = Options::clone(&listener.options);
        options.extend(listener.acl.iter().flat_map(allow_only));
        let fields =
            fields(protocol, &options, &Options::new()).into_iter().map(|(field, value)| match field {
                "HealthCheckInterval" if !protocol.is_l7() => ("healthCheckInterval", value),
                _ => (field, value),
            });
        let mut params = self
            .about_port(instance, listener.port)
            .set("Bandwidth", -1)
            .set("Description", self.owner_tags.description(listener.ports_in_name(), by))
            .maybe("VServerGroupId", listener.group.as_ref())
            .tags("Tag", &owner_tags::with_owner_tags(action, tags, owner_tags::owner_tag(by.owner_tag))?)
            .all(fields);
        if let Some(target) = listener.redirect_to {
            params = params.set("ListenerForward", "on").set("ForwardPort", target);
            params = params.set("HealthCheck", "off").set("StickySession", "off");
        }
        self.api.write(action, &params).await?;
        match options.get(DOMAINS) {
            Some(domains) => self.replace_domains(instance, listener.port, &[], domains).await,
            None => Ok(()),
        }
    }

    pub(super) async fn update_listener(
        &self,
        instance: &Instance,
        managed: &[Acl],
        listener: &Listener,
        changes: &Options,
        by: &Owner,
    ) -> CloudResult<()> {
        let old = instance.listener(listener.key());
        let mut changes = changes.clone();
        let domains = changes.remove(DOMAINS);
        let old_acl = old.and_then(|old| old.acl.as_ref());
        let touches_acl = old_acl != listener.acl.as_ref()
            || changes.contains_key(ACL_STATUS)
            || changes.contains_key(ACL_ID);
        match listener.acl.as_ref() {
            // The reset of a removed acl-status must not lift the source ranges that replace it.
            Some(acl) if touches_acl && managed.iter().any(|known| known.id == *acl) => {
                changes.extend(allow_only(acl));
            }
            None if old_acl.is_some() && !changes.contains_key(ACL_ID) => {
                changes.insert(ACL_STATUS.into(), "off".into());
            }
            _ => {}
        }
        if let Some(certificate) = changes.get(CERTIFICATE) {
            self.check_certificate(certificate).await?;
        }
        if !changes.is_empty()
            || old
                .is_none_or(|old| (&old.group, old.service_port) != (&listener.group, listener.service_port))
        {
            self.set_listener(&instance.id, listener, &changes, by).await?;
        }
        match domains {
            Some(domains) => self.update_domains(&instance.id, listener.port, &domains).await,
            None => Ok(()),
        }
    }

    /// Nothing promises that an omitted field keeps its value, so all are read afresh and sent back.
    async fn set_listener(
        &self,
        instance: &InstanceId,
        listener: &Listener,
        changes: &Options,
        by: &Owner,
    ) -> CloudResult<()> {
        let (protocol, action) = (listener.protocol, actions(listener.protocol).1);
        let items = self.listener_items(instance, std::future::ready(())).await?;
        let Some(now) = items.iter().find(|item| (item.port, item.protocol) == (listener.port, protocol))
        else {
            return Err(action.error(Fault::NotFound, "NotListed", format!("{listener} is not listed")));
        };
        let mut options = reported_options(now);
        let mut changes = changes.clone();
        // A check that is being turned on starts from its defaults, of which the domain needs no saying.
        if now.get("HealthCheckDomain").is_none_or(|domain| domain == BACKEND_ADDRESS) {
            changes.retain(|name, value| name != CHECK_DOMAIN || value != BACKEND_ADDRESS);
        }
        options.extend(changes.clone());
        let options = TABLE.with_defaults(Part::Listener(protocol), &options);
        let kept =
            unannotated_fields(protocol).filter_map(|(request, reply)| Some((request, now.get(reply)?)));
        let params = self
            .about_port(instance, listener.port)
            .all(kept)
            .all(fields(protocol, &options, &changes))
            .maybe(
                "Description",
                listener.service_port.map(|_| self.owner_tags.description(listener.ports_in_name(), by)),
            )
            .maybe("VServerGroup", listener.group.as_ref().map(|_| "on"))
            .maybe("VServerGroupId", listener.group.as_ref());
        self.api.write(action, &params).await
    }

    pub(super) async fn set_listener_owner(
        &self,
        instance: &InstanceId,
        listener: &Listener,
    ) -> CloudResult<()> {
        let id = format!("{instance}_{}_{}", listener.protocol.name().to_lowercase(), listener.port);
        self.set_part_owner(self.resource("listener", id), &listener.ownership).await
    }

    pub(super) async fn start_listener(&self, instance: &InstanceId, listener: &Listener) -> CloudResult<()> {
        self.api.write(api::START_LISTENER, &self.about_listener(instance, listener)).await
    }

    pub(super) async fn delete_listener(
        &self,
        instance: &InstanceId,
        listener: &Listener,
        successor: Option<&Listener>,
    ) -> CloudResult<()> {
        if let Some(certificate) = successor.and_then(|successor| successor.options.get(CERTIFICATE)) {
            self.check_certificate(certificate).await?;
        }
        self.api.write(api::DELETE_LISTENER, &self.about_listener(instance, listener)).await
    }

    pub(super) fn about_port(&self, instance: &InstanceId, port: u16) -> Params {
        self.about(instance).set("ListenerPort", port)
    }

    pub(super) fn about_listener(&self, instance: &InstanceId, listener: &Listener) -> Params {
        self.about_port(instance, listener.port)
            .set("ListenerProtocol", listener.protocol.name().to_lowercase())
    }
}

fn to_listener(item: &wire::Listener, ownership: Ownership) -> Listener {
    let options = reported_options(item);
    let redirects = item.get("ListenerForward").is_some_and(|forward| forward == "on");
    let allow_list = options.get(ACL_ID).filter(|ids| is(&options, ACL_TYPE, "white") && !ids.contains(','));
    Listener {
        running: !matches!(item.get("Status").as_deref(), Some("stopped" | "stopping")),
        group: item.get("VServerGroupId").map(Into::into),
        redirect_to: item.get("ForwardPort").filter(|_| redirects).and_then(|port| port.parse().ok()),
        acl: allow_list.map(|id| id.as_str().into()),
        options: options.into(),
        ..Listener::new(item.port, item.protocol, ownership)
    }
}

/// To create a listener, and to edit one.
fn actions(protocol: Protocol) -> (Action, Action) {
    match protocol {
        Protocol::Tcp => (api::CREATE_TCP_LISTENER, api::SET_TCP_LISTENER),
        Protocol::Udp => (api::CREATE_UDP_LISTENER, api::SET_UDP_LISTENER),
        Protocol::Http => (api::CREATE_HTTP_LISTENER, api::SET_HTTP_LISTENER),
        Protocol::Https | Protocol::Tls => (api::CREATE_HTTPS_LISTENER, api::SET_HTTPS_LISTENER),
    }
}

fn allow_only(acl: &AclId) -> Options {
    let options = [(ACL_STATUS, "on"), (ACL_TYPE, "white"), (ACL_ID, acl.as_str())];
    options.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
}

/// The options that are in force. A field that the reply leaves out has its default.
fn reported_options(item: &wire::Listener) -> Options {
    let part = Part::Listener(item.protocol);
    let reported = TABLE.observe(part, |field| match field {
        "AclId" if !item.acl_ids.is_empty() => Some(item.acl_ids.join(",")),
        "HealthCheckSwitch" => item.get(field).or_else(|| item.get("HealthCheck")),
        "HealthCheckConnectPort" => item.get(field).filter(|port| port != "0"),
        "ProxyProtocolV2Enabled" => {
            item.get(field).map(|on| if on.eq_ignore_ascii_case("true") { "on" } else { "off" }.into())
        }
        _ => item.get(field),
    });
    TABLE.with_defaults(part, &reported)
}

/// The request's fields. The sources disagree on whether the cloud takes three of the defaults, so those are
/// sent only to undo a setting.
fn fields(protocol: Protocol, options: &Options, changes: &Options) -> Vec<(&'static str, String)> {
    let mut sent = options.clone();
    sent.retain(|name, value| {
        let is_doubtful = (name == CHECK_PORT && value == BACKEND_PORT)
            || (name == CHECK_DOMAIN && value == BACKEND_ADDRESS)
            || (name == DRAIN && value == "off" && protocol == Protocol::Udp);
        !is_doubtful || changes.contains_key(name)
    });
    let spell = |(field, value): (&'static str, &str)| match field {
        "ProxyProtocolV2Enabled" => (field, (value == "on").to_string()),
        _ => (field, value.to_owned()),
    };
    TABLE.fields(Part::Listener(protocol), &sent).map(spell).collect()
}

/// What can be edited but has no annotation: its name in a request, and in a reply.
fn unannotated_fields(protocol: Protocol) -> impl Iterator<Item = (&'static str, &'static str)> {
    const HEADERS: &[&str] = &["Gzip", "XForwardedFor", "XForwardedFor_SLBID", "XForwardedFor_SLBIP"];
    const PROBE: &[(&str, &str)] =
        &[("healthCheckReq", "HealthCheckReq"), ("healthCheckExp", "HealthCheckExp")];
    let headers = HEADERS.iter().copied().filter(move |_| protocol.is_l7());
    let client_ca = (protocol == Protocol::Https).then_some("CACertificateId");
    let same_name = ["Bandwidth", "Description"].into_iter().chain(headers).chain(client_ca);
    same_name.map(|name| (name, name)).chain(PROBE.iter().copied().filter(move |_| protocol == Protocol::Udp))
}
