//! Volcengine's Classic Load Balancer, driven by VKE's annotations.

mod acls;
mod api;
mod apply;
mod credentials;
mod groups;
mod instance;
mod listeners;
mod locate;
mod observe;
mod options;
mod owner_tags;
mod reply;
mod rules;
mod sign;
mod wire;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use async_trait::async_trait;
use fairlead_cloud_client::{
    Batcher, Connection, Driver, LookupCache, SettingsError,
    wire::{Params, no_such_vpc},
};
use fairlead_model::{
    AccountId, Acl, Backend, BackendGroup, Capabilities, CloudResult, Digest, Effect, Host, Instance,
    InstanceId, Listener, Located, Observed, Owner, OwnerTag, Ownership, Predecessor, Provider, Registration,
    Reuse, SearchDepth, Server, Spec, Step, Sweep,
};

pub const CLB: Driver =
    Driver { capabilities: &CAPABILITIES, hosts: &["clb", "vpc", "sts", "metadata"], connect };

static CAPABILITIES: Capabilities = Capabilities {
    name: "volcengine-clb",
    classes: &["volcengine.com/clb"],
    table: options::TABLE,
    rules: rules::check,
    listener_traits: rules::listener_traits,
    batch: 20,
    quota_names: reply::QUOTA_NAMES,
    protections: &[(options::PROTECTION, "NonProtection")],
    listeners_per_instance: Some(50),
    backends_per_instance: Some(200),
    acl_entries: 300,
    tags: true,
    pod_backends: true,
    is_own_node: |node| node.provider_id.as_ref().is_some_and(|id| id.starts_with("volcengine://")),
    predecessor: Predecessor {
        finalizers: &["service.kubernetes.io/load-balancer-cleanup"],
        id_label: Some("service.beta.kubernetes.io/volcengine-loadbalancer-id"),
        ..Predecessor::NONE
    },
    ..Capabilities::PLAIN
};

struct Clb {
    gateway: api::Gateway,
    cluster: Digest,
    vpc: String,
    default_subnet: Option<String>,
    project: Option<String>,
    summaries_by_id: Batcher<InstanceId, Instance>,
    acl_reads: Batcher<(), Vec<wire::Acl>>,
    tenancies: LookupCache<locate::Tenancy, Server>,
}

fn connect(connection: Connection) -> Result<Arc<dyn Provider>, SettingsError> {
    const IDS_PER_LISTING: usize = 20;
    Ok(Arc::new(Clb {
        gateway: api::Gateway::new(&connection)?,
        cluster: connection.cluster,
        vpc: connection.required_vpc()?,
        default_subnet: connection.subnet_ids.into_iter().next(),
        project: connection.project,
        summaries_by_id: Batcher::new(IDS_PER_LISTING),
        acl_reads: Batcher::new(usize::MAX),
        tenancies: LookupCache::default(),
    }))
}

#[async_trait]
impl Provider for Clb {
    async fn account(&self) -> CloudResult<AccountId> {
        let caller: wire::Caller = self.gateway.call(api::CALLER, Params::new()).await?;
        Ok(caller.account_id.into())
    }

    async fn check_network(&self) -> CloudResult<()> {
        match self.gateway.send(api::DESCRIBE_VPC, Params::new().set("VpcId", &self.vpc)).await {
            Err(error) if error.code == "InvalidVpc.NotFound" => {
                Err(no_such_vpc(api::DESCRIBE_VPC.action(), &self.vpc, &self.gateway.region))
            }
            result => result,
        }
    }

    async fn list(&self) -> CloudResult<Vec<Instance>> {
        self.tagged_summaries().await
    }

    async fn sweep(&self) -> CloudResult<Sweep> {
        let acl = |acl: wire::Acl| Acl {
            ownership: owner_tags::recorded_ownership(&acl.tags, &acl.description),
            id: acl.id,
            ranges: BTreeSet::new(),
        };
        let acls = self.all_acls().await?.into_iter().map(acl).collect();
        Ok(Sweep { instances: self.summaries(Params::new()).await?, acls, ..Sweep::default() })
    }

    async fn find(&self, id: &InstanceId) -> CloudResult<Option<Instance>> {
        self.summary_by_id(id).await
    }

    async fn predecessors(
        &self,
        owner: &Owner,
        instance_tag: OwnerTag,
        _: &Spec,
        depth: SearchDepth,
    ) -> CloudResult<Vec<Instance>> {
        let name = owner_tags::instance_name(owner, instance_tag);
        let is_vkes_form = name == owner_tags::vendor_name(owner);
        if !is_vkes_form && depth == SearchDepth::ByVendorsTag {
            return Ok(Vec::new());
        }
        let mut named = self.summaries(Params::new().set("LoadBalancerName", &name)).await?;
        for summary in named
            .iter_mut()
            .filter(|summary| summary.ownership == Ownership::Nobody && summary.reuse == Reuse::Open)
        {
            if summary.options.get(options::NAME) == Some(&name) {
                summary.ownership = Ownership::Untagged(instance_tag);
            }
        }
        named.retain(|summary| {
            summary.ownership.cluster().is_none() && summary.ownership.precedes(instance_tag, owner)
        });
        Ok(named)
    }

    async fn complete(&self, summary: Instance, owners: &[Arc<Owner>]) -> CloudResult<Instance> {
        let mut instance = self.whole_instance(&summary.id, owners).await?;
        // Only the look-up by name could tell that it was released.
        if instance.ownership == Ownership::Nobody && matches!(summary.ownership, Ownership::Untagged(_)) {
            instance.ownership = summary.ownership;
        }
        Ok(instance)
    }

    async fn backends(
        &self,
        _: &Instance,
        group: &BackendGroup,
    ) -> CloudResult<BTreeMap<Backend, Registration>> {
        self.backends_of(group).await
    }

    async fn acls(&self, owner: &Owner) -> CloudResult<Vec<Acl>> {
        self.acls_of(owner).await
    }

    async fn locate(&self, hosts: &[Host]) -> CloudResult<Vec<Located>> {
        self.servers(hosts).await
    }

    async fn healthy(&self, _: &Instance, listener: &Listener) -> CloudResult<Option<BTreeSet<Backend>>> {
        if !rules::listener_traits(listener.protocol, &listener.options).health_checked {
            return Ok(None);
        }
        self.backends_up(listener, listeners::handle(listener)?).await.map(Some)
    }

    async fn apply(&self, step: &Step, observed: &Observed) -> CloudResult<Effect> {
        self.take(step, observed).await
    }
}
