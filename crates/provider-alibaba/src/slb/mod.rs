//! Server Load Balancer, which Alibaba also calls CLB.

mod acls;
mod api;
mod apply;
mod billing;
mod certificates;
mod forwarding_rules;
mod groups;
mod instance;
mod listeners;

mod observe;
mod options;
mod owner_tags;
mod rules;
mod wire;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use async_trait::async_trait;
use fairlead_cloud_client::{Batcher, Connection, Driver, SettingsError, wire::Params};
use fairlead_model::{
    AccountId, Acl, Address, Backend, BackendGroup, Capabilities, CloudResult, Effect, Host, Instance,
    InstanceId, Listener, Located, Observed, Owner, OwnerTag, Predecessor, Provider, Quota, Registration,
    SearchDepth, Spec, Step, Sweep,
};

use crate::{
    ack::{self, Search},
    gateway::{Api, Gateway, regional_host},
    network::Network,
};

pub const SLB: Driver =
    Driver { capabilities: &CAPABILITIES, hosts: &["slb", "ecs", "vpc", "sts", "metadata"], connect };

static CAPABILITIES: Capabilities = Capabilities {
    name: "alibaba-slb",
    table: options::TABLE,
    rules: rules::check,
    listener_traits: rules::listener_traits,
    batch: 20,
    quota_names: &[
        (Quota::Instances, "slb_quota_instances_num"),
        (Quota::ListenersPerInstance, "slb_quota_listeners_num"),
        (Quota::BackendsPerInstance, "slb_quota_backendservers_num"),
        (Quota::GroupsPerBackend, "slb_quota_backendserver_attached_num"),
    ],

    listeners_per_instance: Some(50),
    backends_per_instance: Some(200),
    listeners_start_stopped: true,

    acl_entries: 300,
    predecessor: Predecessor {
        finalizers: &["service.k8s.alibaba/resources"],
        skip_annotation: Some(options::SKIP_ANNOTATION),
        ..ack::CAPABILITIES.predecessor
    },
    ..ack::CAPABILITIES
};

struct Slb {
    gateway: Gateway,
    api: Api,
    network: Network,
    vswitches: Vec<String>,
    resource_group: Option<String>,
    owner_tags: owner_tags::OwnerTags,
    summary_reads: Batcher<InstanceId, Instance>,
    listener_reads: Batcher<InstanceId, Vec<wire::Listener>>,
    acl_reads: Batcher<(), Vec<Acl>>,

    pending_billing: billing::Pending,
}

fn connect(connection: Connection) -> Result<Arc<dyn Provider>, SettingsError> {
    let gateway = Gateway::connect(&connection)?;
    let host = regional_host(&connection, "slb", api::host(&connection.region));
    Ok(Arc::new(Slb {
        api: gateway.api("slb", &host, "2014-05-15", api::classify)?,
        network: Network::connect(&gateway, &connection, |_| None)?,
        gateway,
        owner_tags: owner_tags::OwnerTags::new(connection.cluster, connection.vendor_cluster_id)?,

        vswitches: connection.subnet_ids,
        resource_group: connection.project,
        summary_reads: Batcher::new(api::IDS_PER_READ),
        listener_reads: Batcher::new(api::IDS_PER_READ),
        acl_reads: Batcher::new(usize::MAX),

        pending_billing: billing::Pending::default(),
    }))
}

impl Slb {
    /// The start of every request.
    fn params(&self) -> Params {
        self.network.params()
    }

    fn about(&self, instance: &InstanceId) -> Params {
        self.params().set("LoadBalancerId", instance)
    }
}

#[async_trait]
impl Provider for Slb {
    async fn account(&self) -> CloudResult<AccountId> {
        self.gateway.account().await
    }

    async fn check_network(&self) -> CloudResult<()> {
        self.network.read_vpc().await
    }

    async fn list(&self) -> CloudResult<Vec<Instance>> {
        self.tagged_summaries().await
    }

    async fn find(&self, id: &InstanceId) -> CloudResult<Option<Instance>> {
        self.summary(id, observe::BRIEFLY).await
    }

    async fn find_before_delete(&self, id: &InstanceId) -> CloudResult<Option<Instance>> {
        self.summary(id, observe::PATIENTLY).await
    }

    async fn sweep(&self) -> CloudResult<Sweep> {
        Ok(Sweep {
            instances: self.summaries(self.params()).await?,
            acls: self.all_acls().await?,
            ..Sweep::default()
        })
    }

    async fn predecessors(
        &self,
        owner: &Owner,
        instance_tag: OwnerTag,
        _: &Spec,
        depth: SearchDepth,
    ) -> CloudResult<Vec<Instance>> {
        self.earlier_summaries(owner, instance_tag, depth).await
    }

    async fn complete(&self, summary: Instance, owners: &[Arc<Owner>]) -> CloudResult<Instance> {
        self.whole(summary, owners).await
    }

    async fn backends(
        &self,
        _: &Instance,
        group: &BackendGroup,
    ) -> CloudResult<BTreeMap<Backend, Registration>> {
        self.backends_of(group).await
    }

    async fn addresses(
        &self,
        _: OwnerTag,
        instance: Option<&Instance>,
        _: Option<IpAddr>,
    ) -> CloudResult<Vec<Address>> {
        // Only an intranet instance can have an EIP.
        match instance.filter(|instance| instance.public.is_empty()) {
            Some(instance) => self.bound_eips(&instance.id).await,
            None => Ok(Vec::new()),
        }
    }

    async fn acls(&self, owner: &Owner) -> CloudResult<Vec<Acl>> {
        self.acls_of(owner.owner_tag).await
    }

    async fn locate(&self, hosts: &[Host]) -> CloudResult<Vec<Located>> {
        self.network.servers(hosts).await
    }

    async fn healthy(
        &self,
        instance: &Instance,
        listener: &Listener,
    ) -> CloudResult<Option<BTreeSet<Backend>>> {
        self.healthy_backends(instance, listener).await
    }

    async fn apply(&self, step: &Step, observed: &Observed) -> CloudResult<Effect> {
        self.take(step, observed).await
    }
}
