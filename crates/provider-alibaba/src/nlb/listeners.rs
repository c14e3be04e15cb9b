//! Reads and writes listeners, and their further certificates.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fairlead_cloud_client::{
    poll,
    wire::{Params, unreadable},
};
use fairlead_model::{
    CloudError, CloudResult, Effect, Fault, Instance, InstanceId, Listener, Options, Owner, Ownership,
    Protocol, Tags,
    options::{Part, items},
};

use super::{
    Nlb,
    api::{
        ADD_CERTIFICATES, CREATE_LISTENER, DELETE_LISTENER, LIST_CERTIFICATES, LIST_LISTENERS, PAGE_SIZE,
        REMOVE_CERTIFICATES, START_LISTENER, UPDATE_LISTENER,
    },
    apply::Tagged,
    names::{self, protocol_name},
    options::{MORE_CERTIFICATES, TABLE, with_options},
    wire,
};
use crate::ack::tags::with_owner_tags;

const CERTIFICATES_PER_CALL: usize = 15;

impl Nlb {
    pub(super) async fn listener_items(&self, instance: &InstanceId) -> CloudResult<Vec<wire::Listener>> {
        let fetch = |ids: Vec<InstanceId>| async move {
            let mut by_instance = BTreeMap::<_, Vec<_>>::new();
            for item in self.listeners_with(self.params().list("LoadBalancerIds", ids)).await? {
                by_instance.entry(item.load_balancer_id.clone()).or_default().push(item);
            }
            Ok(by_instance)
        };
        Ok(self.listener_reads.get_or_alone(instance.clone(), fetch).await?.unwrap_or_default())
    }

    async fn listeners_with(&self, filter: Params) -> CloudResult<Vec<wire::Listener>> {
        let page = |token| {
            let params = filter.clone().set("MaxResults", PAGE_SIZE).maybe("NextToken", token);
            async move { self.api.call(LIST_LISTENERS, &params).await }
        };
        let mut items: Vec<wire::Listener> = wire::all(LIST_LISTENERS, page).await?;
        items.retain(|item| !item.status.eq_ignore_ascii_case("Deleted"));
        Ok(items)
    }

    pub(super) async fn to_listener(
        &self,
        item: &wire::Listener,
        owners: &[Arc<Owner>],
    ) -> CloudResult<Listener> {
        let (protocol, id) = (item.protocol, &item.id);
        let (port, last_port) = match (item.port, item.start_port, item.end_port) {
            (0, Some(first), Some(last)) => (first, Some(last)),
            (0, ..) => {
                return Err(unreadable(LIST_LISTENERS, format!("{id} has neither a port nor a range")));
            }
            (port, ..) => (port, None),
        };
        let ownership = self.ownership(&wire::tags(&item.tags), &item.description, owners);
        let mut options = TABLE.observe(Part::Listener(protocol), |field| item.fields.at(field));
        if protocol == Protocol::Tls && ownership != Ownership::Nobody {
            options.insert(MORE_CERTIFICATES.into(), self.more_certificates(id).await?);
        }
        let is_this_clusters = item.description.ends_with(&format!(".{}", self.owner_tags.vendor_cluster));
        let mentioned = if is_this_clusters { names::mentioned(&item.description) } else { None };
        Ok(Listener {
            service_port: names::subject(&item.description)
                .and_then(|(ports, _)| Listener::service_port_in(ports)),
            subject_in_name: mentioned.map(|service| service.subject(None)),
            last_port,
            handle: Some(id.clone()),
            running: is_running(item),
            group: item.fields.get("ServerGroupId").map(Into::into),
            options: options.into(),
            ..Listener::new(port, protocol, ownership)
        })
    }

    async fn more_certificates(&self, listener: &str) -> CloudResult<String> {
        let page = |token| {
            let params = self.params().set("ListenerId", listener).set("CertType", "Server");
            let params = params.set("MaxResults", 50).maybe("NextToken", token);
            async move { self.api.post(LIST_CERTIFICATES, &Params::new(), &params).await }
        };
        let mut all: Vec<wire::Certificate> = wire::all(LIST_CERTIFICATES, page).await?;
        // The API spells the state so.
        all.retain(|it| !it.is_default && !it.status.eq_ignore_ascii_case("Diassociating"));
        let mut ids: Vec<_> = all.into_iter().map(|certificate| certificate.id).collect();
        ids.sort();
        Ok(ids.join(","))
    }

    pub(super) fn about_listener(&self, listener: &Listener) -> Params {
        self.params().maybe("ListenerId", listener.handle.as_ref())
    }

    /// All that can be edited. No source says that an update keeps what it leaves out, so it gets all of it too.
    fn with_settings(&self, params: Params, listener: &Listener, by: &Owner) -> Params {
        let part = Part::Listener(listener.protocol);
        with_options(params, part, &TABLE.with_defaults(part, &listener.options))
            .maybe("ServerGroupId", listener.group.as_ref())
            .set("ListenerDescription", self.name(&listener.ports_in_name(), listener.protocol, by))
    }

    pub(super) async fn create_listener(
        &self,
        instance: &InstanceId,
        listener: &Listener,
        tags: &Tags,
        by: &Owner,
    ) -> CloudResult<Effect> {
        let params = match listener.last_port {
            Some(last) => self
                .about(instance)
                .set("ListenerPort", 0)
                .set("StartPort", listener.port)
                .set("EndPort", last),
            None => self.about(instance).set("ListenerPort", listener.port),
        };
        let params = self
            .with_settings(params, listener, by)
            .set("ListenerProtocol", protocol_name(listener.protocol))
            .tags(
                "Tag",
                &with_owner_tags(CREATE_LISTENER, tags, self.owner_tags.listed(&listener.ownership))?,
            );
        let id = self.create(CREATE_LISTENER, &params, "ListenerId").await?;
        if let Some(wanted) = listener.options.get(MORE_CERTIFICATES) {
            // The listener is made, so a refusal must lead to a fresh read, and from there to an update.
            let result = self.set_certificates(&id, "", wanted).await;
            result.map_err(|error| {
                if error.fault.is_definite() { CloudError { fault: Fault::Conflict, ..error } } else { error }
            })?;
        }
        Ok(Effect::Named(id))
    }

    pub(super) async fn update_listener(
        &self,
        instance: &Instance,
        listener: &Listener,
        changes: &Options,
        by: &Owner,
    ) -> CloudResult<()> {
        if changes.len() != 1 || !changes.contains_key(MORE_CERTIFICATES) {
            self.write(UPDATE_LISTENER, &self.with_settings(self.about_listener(listener), listener, by))
                .await?;
        }
        let Some((id, wanted)) = listener.handle.as_ref().zip(changes.get(MORE_CERTIFICATES)) else {
            return Ok(());
        };
        let actual = instance.listener(listener.key()).and_then(|old| old.options.get(MORE_CERTIFICATES));
        self.set_certificates(id, actual.map_or("", String::as_str), wanted).await
    }

    /// The new ones come first, so that a name that moves to a renewed certificate is never without one.
    async fn set_certificates(&self, listener: &str, actual: &str, wanted: &str) -> CloudResult<()> {
        let [actual, wanted] = [actual, wanted].map(|list| items(list).collect::<BTreeSet<_>>());
        for (action, ids) in [(ADD_CERTIFICATES, &wanted - &actual), (REMOVE_CERTIFICATES, &actual - &wanted)]
        {
            for batch in Vec::from_iter(ids).chunks(CERTIFICATES_PER_CALL) {
                let params =
                    self.params().set("ListenerId", listener).list("AdditionalCertificateIds", batch);
                self.write(action, &params).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn set_listener_owner(&self, listener: &Listener) -> CloudResult<()> {
        let id = listener.handle.as_deref().unwrap_or_default();
        self.set_owner(Tagged::Listener(id), &listener.ownership, Tags::new()).await
    }

    /// A listener that does not run may be in the middle of a job whose ID went with an earlier leader. A new one
    /// starts by itself, so it is started only if it ends up stopped.
    pub(super) async fn start_listener(&self, listener: &Listener) -> CloudResult<()> {
        let look = || async {
            let found = self.listeners_with(self.params().list("ListenerIds", &listener.handle)).await?.pop();
            let item = found.ok_or_else(|| {
                START_LISTENER.error(Fault::NotFound, "NotListed", format!("{listener} is gone"))
            })?;
            let is_stopped = item.status.eq_ignore_ascii_case("Stopped");
            Ok((is_stopped || is_running(&item)).then_some(is_stopped))
        };
        if poll(&listener.to_string(), look).await? {
            self.write(START_LISTENER, &self.about_listener(listener)).await?;
        }
        Ok(())
    }

    pub(super) async fn delete_listener(&self, listener: &Listener) -> CloudResult<()> {
        self.write(DELETE_LISTENER, &self.about_listener(listener)).await
    }
}

fn is_running(item: &wire::Listener) -> bool {
    ["Running", "Configuring"].iter().any(|status| item.status.eq_ignore_ascii_case(status))
}
