//! Reads instances, and turns what the cloud says into the model's terms.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fairlead_cloud_client::wire::{Params, unreadable};
use fairlead_model::{
    Backend, BackendGroup, CloudError, CloudResult, Fault, GroupId, Instance, InstanceId, InstanceState,
    Listener, Options, Owner, Ownership, Registration, Reuse, Server, ServerKind, options::Part,
};
use futures::future::{try_join, try_join_all};

use crate::{
    Clb, api,
    options::{
        ACL_IDS, ACL_STATUS, ACL_TYPE, BY_USAGE, EIP_FIELDS, INSTANCE_ID, PACKAGE, PROTECTION, SPEC,
        SYNC_FIELDS, TABLE,
    },
    owner_tags,
    rules::is,
    wire::{self, Fields},
};

impl Clb {
    pub(crate) async fn summaries(&self, filter: Params) -> CloudResult<Vec<Instance>> {
        let listed = self.gateway.list::<wire::Instances>(api::LIST_INSTANCES, filter).await?;
        Ok(listed.into_iter().map(|instance| self.summary(instance)).collect())
    }

    pub(crate) async fn tagged_summaries(&self) -> CloudResult<Vec<Instance>> {
        let filter = owner_tags::of_cluster(self.cluster);
        let listed = self.gateway.list::<wire::Instances>(api::LIST_INSTANCES, filter).await?;
        if listed.iter().any(|instance| instance.tags.is_empty()) {
            return Err(unreadable(
                api::LIST_INSTANCES.action(),
                "an instance that was found by a tag shows none",
            ));
        }
        Ok(listed.into_iter().map(|instance| self.summary(instance)).collect())
    }

    pub(crate) async fn summary_by_id(&self, id: &InstanceId) -> CloudResult<Option<Instance>> {
        // No instance has such an ID, and it could fail the call for the whole batch.
        if INSTANCE_ID.canonical(id.as_str()).is_none() {
            return Ok(None);
        }
        let fetch = |ids: Vec<InstanceId>| async {
            let summaries = self.summaries(Params::new().list("LoadBalancerIds", ids)).await?;
            Ok(summaries.into_iter().map(|summary| (summary.id.clone(), summary)).collect())
        };
        self.summaries_by_id.get(id.clone(), fetch).await
    }

    pub(crate) async fn detail(&self, id: &InstanceId) -> CloudResult<wire::Instance> {
        self.gateway.call(api::DESCRIBE_INSTANCE, Params::new().set("LoadBalancerId", id)).await
    }

    /// Two calls, one for each backend group, and one for each HTTP or HTTPS listener of the user's.
    pub(crate) async fn whole_instance(
        &self,
        id: &InstanceId,
        owners: &[Arc<Owner>],
    ) -> CloudResult<Instance> {
        let filter = Params::new().set("LoadBalancerId", id);
        let (detail, listed) =
            try_join(self.detail(id), self.gateway.list::<wire::Listeners>(api::LIST_LISTENERS, filter))
                .await?;
        let names = listed.iter().filter_map(|listener| listener.fields.get("ListenerName"));
        let mut mentions: BTreeSet<_> = names.filter_map(|name| owner_tags::mentioned(&name)).collect();
        let listeners = listed.into_iter().filter_map(|listed| listener(listed, owners));
        let listeners = try_join_all(listeners.map(|it| self.with_forwarding_rules(it)))
            .await
            .map_err(CloudError::of_a_listed_part)?;
        let in_use = listeners.iter().filter_map(|listener| listener.group.as_ref());
        let ids: BTreeSet<_> = detail.server_groups.iter().map(|group| &group.id).chain(in_use).collect();
        let described = try_join_all(ids.into_iter().map(|id| self.describe_group(id)))
            .await
            .map_err(CloudError::of_a_listed_part)?;
        mentions.extend(described.iter().filter_map(|group| owner_tags::mentioned(&group.name)));
        let groups = described.into_iter().map(|group| {
            let (ownership, label) =
                owner_tags::read_part(&group.tags, &group.name, &group.description, owners);
            BackendGroup {
                id: group.id,
                backends: backends(group.servers, &ownership),
                label,
                ownership,
                subject_in_name: subject_in_our_name(&group.name),
                ..BackendGroup::default()
            }
        });
        Ok(Instance { listeners, groups: groups.collect(), mentions, ..self.summary(detail) })
    }

    /// Only users make forwarding rules, so a listener that a controller made is not worth the call.
    async fn with_forwarding_rules(&self, mut listener: Listener) -> CloudResult<Listener> {
        if listener.protocol.is_l7() && listener.ownership == Ownership::Nobody {
            let params = Params::new().maybe("ListenerId", listener.handle.as_ref());
            match self.gateway.call::<wire::Rules>(api::LIST_RULES, params).await {
                Ok(reply) => {
                    let groups = reply.rules.into_iter().map(|rule| rule.server_group_id);
                    listener.rule_groups = groups.filter(|id| !id.is_empty()).map(Into::into).collect();
                }
                // Backends must follow their pods even if the account's policy lacks this action.
                Err(error) if error.fault == Fault::Refused => {
                    tracing::warn!(%error, "cannot read forwarding rules");
                }
                Err(error) => return Err(error),
            }
        }
        Ok(listener)
    }

    async fn describe_group(&self, id: &GroupId) -> CloudResult<wire::Group> {
        self.gateway.call(api::DESCRIBE_GROUP, Params::new().set("ServerGroupId", id)).await
    }

    pub(crate) async fn backends_of(
        &self,
        group: &BackendGroup,
    ) -> CloudResult<BTreeMap<Backend, Registration>> {
        Ok(backends(self.describe_group(&group.id).await?.servers, &group.ownership))
    }

    /// The backends in the listener's own backend group that are up.
    pub(crate) async fn backends_up(&self, listener: &Listener, id: &str) -> CloudResult<BTreeSet<Backend>> {
        let mut report =
            self.gateway.list::<wire::Health>(api::LIST_HEALTH, Params::new().set("ListenerId", id)).await?;
        report
            .retain(|entry| entry.status.as_deref() == Some("Up") && entry.server_group_id == listener.group);
        Ok(report.into_iter().map(backend).collect())
    }

    pub(crate) fn summary(&self, instance: wire::Instance) -> Instance {
        let (fields, is_public) = (&instance.fields, instance.kind.eq_ignore_ascii_case("public"));
        let reuse = match fields.get("VpcId") {
            _ if fields.is("ServiceManaged", "true") => {
                Reuse::Refused("another cloud service manages it".into())
            }
            Some(vpc) if vpc != self.vpc => {
                Reuse::Refused(format!("it is in VPC {vpc}, not in {}", self.vpc))
            }
            _ => Reuse::Open,
        };
        let name = fields.get("LoadBalancerName").unwrap_or_default();
        let ownership = match owner_tags::ownership(&instance.tags) {
            // What no Service can use, none can take over either.
            Ownership::Nobody if reuse == Reuse::Open => {
                owner_tags::vendor_tag(&name, &instance.tags).map(Ownership::Vendor).unwrap_or_default()
            }
            ownership => ownership,
        };
        let main = fields.get("EniAddress").and_then(|address| address.parse().ok());
        let others =
            instance.eni_addresses.iter().filter_map(|eni| eni.eni_address).filter(|ip| Some(*ip) != main);
        Instance {
            ownership,
            reuse,
            subject_in_name: owner_tags::subject_in_instance_name(&name),
            state: state(&instance, is_public),
            public: instance.eip_address.filter(|_| is_public).into_iter().collect(),
            private: main.into_iter().chain(others).collect(),
            options: instance_options(fields),
            tags: owner_tags::without_owner_tags(instance.tags),
            id: instance.load_balancer_id,
            ..Instance::default()
        }
    }
}

fn state(instance: &wire::Instance, is_public: bool) -> InstanceState {
    let unusable = |why: &str| InstanceState::Unusable(why.to_owned());
    match instance.status.as_str() {
        "Creating" | "Provisioning" | "Deleting" => InstanceState::Pending,
        "CreateFailed" => unusable("in state CreateFailed"),
        _ if instance.fields.is("BusinessStatus", "FinancialLocked") => unusable("locked for an unpaid bill"),
        // The API has no call that starts one.
        "Inactive" => unusable("stopped"),
        _ if is_public && instance.eip_address.is_none() => unusable("public, but without its EIP"),
        _ => InstanceState::Active,
    }
}

fn instance_options(fields: &Fields) -> Options {
    let in_package = fields.get("Eip.BandwidthPackageId").is_some();
    let mut options = TABLE.observe(Part::Instance, |field| match field.strip_prefix(EIP_FIELDS) {
        // These are the package's while the EIP is in one.
        Some("Bandwidth" | "EipBillingType") if in_package => None,
        Some(field) => fields.get(&format!("Eip.{field}")),
        None if field == "LoadBalancerSpec" && fields.is("LoadBalancerBillingType", BY_USAGE) => None,
        None => fields.get(field),
    });
    options.entry(PROTECTION.to_owned()).or_insert_with(|| "NonProtection".to_owned());
    options.entry(PACKAGE.to_owned()).or_default();
    // The cloud has no such setting, so there is never anything to write.
    options.insert(SYNC_FIELDS.to_owned(), SPEC.to_owned());
    options
}

/// `None` for one that is being deleted.
fn listener(listed: wire::Listener, owners: &[Arc<Owner>]) -> Option<Listener> {
    let fields = &listed.fields;
    let name = fields.get("ListenerName").unwrap_or_default();
    let (ownership, _) =
        owner_tags::read_part(&listed.tags, &name, &fields.get("Description").unwrap_or_default(), owners);
    let options = TABLE.observe(Part::Listener(listed.protocol), |field| match field {
        "HealthCheck.UnhealthyThreshold" => fields.get("HealthCheck.UnHealthyThreshold"),
        "HealthCheck.URI" => fields.get("HealthCheck.Uri"),
        "PersistenceTimeout" if !fields.is("PersistenceType", "source_ip") => Some("0".into()),
        "CertificateId" if fields.is("CertificateSource", "cert_center") => {
            fields.get("CertCenterCertificateId")
        }
        "CertificateSource" => fields.get(field).or(Some("clb".into())),
        "AclStatus" | "CAEnabled" | "ConnectionDrainEnabled" | "ProxyProtocolType" => {
            fields.get(field).or(Some("off".into()))
        }
        _ => fields.get(field),
    });
    let allows = is(&options, ACL_STATUS, "on") && is(&options, ACL_TYPE, "white");
    (!fields.is("Status", "Deleting")).then(|| Listener {
        handle: Some(listed.id),
        service_port: owner_tags::service_port_in(&name),
        subject_in_name: subject_in_our_name(&name),
        running: !fields.is("Enabled", "off"),
        group: fields.get("ServerGroupId").map(Into::into),
        acl: options.get(ACL_IDS).filter(|ids| allows && !ids.contains(',')).map(|id| id.as_str().into()),
        options: options.into(),
        ..Listener::new(listed.port, listed.protocol, ownership)
    })
}

fn backends(listed: Vec<wire::Backend>, group_ownership: &Ownership) -> BTreeMap<Backend, Registration> {
    let register = |listed: wire::Backend| {
        let owner_tag = listed.description.as_deref().and_then(Ownership::parse);
        let registration = Registration {
            weight: listed.weight.unwrap_or_default(),
            ownership: owner_tag.filter(|_| *group_ownership == Ownership::Nobody).map(Box::new),
            handle: Some(listed.server_id.as_str().into()),
        };
        (backend(listed), registration)
    };
    listed.into_iter().map(register).collect()
}

fn backend(listed: wire::Backend) -> Backend {
    let kind = if listed.kind == "ecs" { ServerKind::Node } else { ServerKind::Pod };
    let server = Server { kind, id: listed.instance_id.unwrap_or_default().into(), ip: listed.ip };
    Backend { server, port: listed.port }
}

/// For a listener or a backend group. The vendor's controller gives its own another prefix.
fn subject_in_our_name(name: &str) -> Option<fairlead_model::Digest> {
    owner_tags::mentioned(name).filter(|_| name.starts_with("flb_")).map(|service| service.subject(None))
}
