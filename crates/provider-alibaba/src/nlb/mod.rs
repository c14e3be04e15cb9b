//! Network Load Balancer. Its backend groups belong to the region, and most of its writes are jobs.

mod api;
mod apply;
mod backends;
mod groups;
mod instance;
mod jobs;
mod listeners;
mod names;
mod observe;
mod options;
mod rules;
mod security_groups;
mod wire;
mod zones;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use async_trait::async_trait;
use fairlead_cloud_client::{Batcher, Connection, Driver, SettingsError, wire::Params};
use fairlead_model::{
    AccountId, Backend, BackendGroup, Capabilities, CloudResult, Effect, GroupId, Host, Instance, InstanceId,
    Layout, Listener, Located, Observed, Owner, OwnerTag, Predecessor, Provider, Quota, Registration,
    SearchDepth, SecurityGroup, SecurityGroupId, Spec, Step, Sweep,
};

use crate::{
    ack::{self, Search, tags::OwnerTags},
    gateway::{Api, Gateway, regional_host},
    network::Network,
};

pub const NLB: Driver =
    Driver { capabilities: &CAPABILITIES, hosts: &["nlb", "ecs", "vpc", "sts", "metadata"], connect };

static CAPABILITIES: Capabilities = Capabilities {
    name: "alibaba-nlb",
    classes: &["alibabacloud.com/nlb"],
    table: options::TABLE,
    rules: rules::check,
    listener_traits: rules::listener_traits,
    layout: Layout { regional_groups: true, ..Layout::PLAIN },
    batch: 200,
    quota_names: &[
        (Quota::Instances, "nlb_quota_loadbalancers_num"),
        (Quota::ListenersPerInstance, "nlb_quota_loadbalancer_listeners_num"),
        (Quota::BackendsPerInstance, "nlb_quota_loadbalancer_noeci_servers_num"),
    ],
    listeners_per_instance: Some(50),
    backends_per_instance: Some(400),
    // With the two rules that drop everyone else, all ranges can then be swapped before any old one goes.
    acl_entries: 98,
    security_group_rules: 200,
    exposure_is_editable: true,
    predecessor: Predecessor { finalizers: &["service.k8s.alibaba/nlb"], ..ack::CAPABILITIES.predecessor },
    ..ack::CAPABILITIES
};

struct Nlb {
    gateway: Gateway,
    api: Api,
    network: Network,
    vswitches: Vec<String>,
    resource_group: Option<String>,
    owner_tags: OwnerTags,
    /// Those that the provider's vSwitches give, once they have been looked up.
    default_zones: tokio::sync::Mutex<Option<String>>,
    summary_reads: Batcher<InstanceId, Instance>,
    listener_reads: Batcher<InstanceId, Vec<wire::Listener>>,
    group_reads: Batcher<GroupId, wire::Group>,
    job_reads: Batcher<String, String>,
    security_group_reads: Batcher<(), Vec<wire::SecurityGroup>>,
}

fn connect(connection: Connection) -> Result<Arc<dyn Provider>, SettingsError> {
    let gateway = Gateway::connect(&connection)?;
    let host = regional_host(&connection, "nlb", format!("nlb.{}.aliyuncs.com", connection.region));
    Ok(Arc::new(Nlb {
        api: gateway.api("nlb", &host, "2022-04-30", api::classify)?,
        network: Network::connect(&gateway, &connection, api::classify_ecs)?,
        gateway,
        owner_tags: OwnerTags::new(connection.cluster, connection.vendor_cluster_id)?,
        vswitches: connection.subnet_ids,
        resource_group: connection.project,
        default_zones: tokio::sync::Mutex::default(),
        summary_reads: Batcher::new(api::IDS_PER_READ),
        listener_reads: Batcher::new(api::IDS_PER_READ),
        group_reads: Batcher::new(api::IDS_PER_READ),
        job_reads: Batcher::new(api::IDS_PER_READ),
        security_group_reads: Batcher::new(usize::MAX),
    }))
}

impl Nlb {
    /// The start of every request.
    fn params(&self) -> Params {
        self.network.params()
    }

    fn about(&self, instance: &InstanceId) -> Params {
        self.params().set("LoadBalancerId", instance)
    }
}

#[async_trait]
impl Provider for Nlb {
    async fn account(&self) -> CloudResult<AccountId> {
        self.gateway.account().await
    }

    async fn check_network(&self) -> CloudResult<()> {
        self.network.read_vpc().await
    }

    async fn list(&self) -> CloudResult<Vec<Instance>> {
        self.tagged_summaries().await
    }

    async fn sweep(&self) -> CloudResult<Sweep> {
        Ok(Sweep {
            instances: self.summaries(self.params()).await?,
            security_groups: self.all_security_groups().await?,
            loose_groups: self.unused_groups().await?,
            ..Sweep::default()
        })
    }

    async fn find(&self, id: &InstanceId) -> CloudResult<Option<Instance>> {
        self.summary(id).await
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

    async fn regional_groups(&self, owner: &Owner, known: &Observed) -> CloudResult<Vec<BackendGroup>> {
        self.other_groups_of(owner, known).await
    }

    async fn find_unused_group(&self, id: &GroupId) -> CloudResult<Option<BackendGroup>> {
        self.unused_group(id).await
    }

    async fn backends(
        &self,
        _: &Instance,
        group: &BackendGroup,
    ) -> CloudResult<BTreeMap<Backend, Registration>> {
        self.backends_of(group).await
    }

    async fn find_security_groups(&self, ids: &BTreeSet<SecurityGroupId>) -> CloudResult<Vec<SecurityGroup>> {
        self.security_groups_among(ids).await
    }

    async fn security_groups(
        &self,
        instance_tags: &[OwnerTag],
        instance: Option<&Instance>,
    ) -> CloudResult<Vec<SecurityGroup>> {
        self.security_groups_of(instance_tags, instance).await
    }

    async fn locate(&self, hosts: &[Host]) -> CloudResult<Vec<Located>> {
        self.network.servers(hosts).await
    }

    // No source says how soon a new backend shows in the list of those that are not healthy. This allows it one
    // health check interval, at the default.
    fn health_lag(&self) -> std::time::Duration {
        std::time::Duration::from_secs(5)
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
