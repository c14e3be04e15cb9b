//! The load balancer of Edge Node Service: a private address at one edge site, with one list of
//! backends, and an EIP in front of it.

mod addresses;
mod api;
mod apply;
mod backends;
mod instance;
mod listeners;
mod observe;
mod options;
mod owner_tags;
mod rules;
mod wire;

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use async_trait::async_trait;
use fairlead_cloud_client::{Batcher, Connection, Driver, SettingsError, wire::Params};
use fairlead_model::{
    AccountId, Address, AddressId, Backend, BackendGroup, Capabilities, CloudResult, Digest, Effect,
    GroupPer, Host, Instance, InstanceId, Layout, Located, Observed, Owner, OwnerTag, Predecessor, Provider,
    Registration, SearchDepth, Spec, Step, Sweep,
};

pub(crate) use self::backends::is_edge_node;
use crate::gateway::{Api, Gateway};

pub const ELB: Driver = Driver { capabilities: &CAPABILITIES, hosts: &["ens", "sts", "metadata"], connect };

static CAPABILITIES: Capabilities = Capabilities {
    name: "alibaba-elb",
    classes: &["alibabacloud.com/elb"],
    table: options::TABLE,
    rules: rules::check,
    layout: Layout {
        group_per: GroupPer::Instance,
        backends_have_node_port: false,
        switches_without_gap: false,
        ..Layout::PLAIN
    },
    // The reference allows 20, but Alibaba's own clients stop short of it.
    batch: 19,
    settle_time: Duration::from_secs(30),
    listeners_start_stopped: true,
    separate_address: true,
    needs_pool: true,
    is_own_node: is_edge_node,
    pool_labels: &["alibabacloud.com/nodepool-id"],
    autonomy_annotations: &["node.beta.alibabacloud.com/autonomy"],
    predecessor: Predecessor {
        finalizers: &["service.alibabacloud.com/elb", "service.k8s.alibaba/elb"],
        ..Predecessor::NONE
    },
    ..Capabilities::PLAIN
};

struct Elb {
    gateway: Gateway,
    api: Api,
    cluster: Digest,
    owner_tags: owner_tags::OwnerTags,
    instance_polls: Batcher<InstanceId, Instance>,
    eip_reads: Batcher<AddressId, wire::Eip>,
}

fn connect(connection: Connection) -> Result<Arc<dyn Provider>, SettingsError> {
    if connection.project.is_some() {
        return Err(SettingsError::new(
            "project",
            "is not available for alibaba-elb: an ELB is in no resource group",
        ));
    }
    let gateway = Gateway::connect(&connection)?;
    Ok(Arc::new(Elb {
        api: gateway.api("ens", api::host(&connection)?, "2017-11-10", api::classify)?,
        gateway,
        cluster: connection.cluster,
        owner_tags: owner_tags::OwnerTags { vendor_cluster: connection.vendor_cluster_id },
        instance_polls: Batcher::new(usize::MAX),
        eip_reads: Batcher::new(api::EIPS_PER_READ),
    }))
}

fn about(instance: &InstanceId) -> Params {
    Params::new().set("LoadBalancerId", instance)
}

#[async_trait]
impl Provider for Elb {
    async fn account(&self) -> CloudResult<AccountId> {
        self.gateway.account().await
    }

    async fn list(&self) -> CloudResult<Vec<Instance>> {
        self.tagged_summaries().await
    }

    async fn find(&self, id: &InstanceId) -> CloudResult<Option<Instance>> {
        self.describe(id).await
    }

    async fn sweep(&self) -> CloudResult<Sweep> {
        let instances = self.summaries(Params::new()).await?;
        Ok(Sweep { instances, addresses: self.all_addresses().await?, ..Sweep::default() })
    }

    async fn predecessors(
        &self,
        owner: &Owner,
        _: OwnerTag,
        spec: &Spec,
        _: SearchDepth,
    ) -> CloudResult<Vec<Instance>> {
        self.vendor_summaries(owner, spec).await
    }

    async fn vendor_clusters(&self, owner: &Owner, spec: &Spec) -> CloudResult<Vec<String>> {
        self.clusters_of(owner, spec).await
    }

    async fn complete(&self, summary: Instance, _: &[Arc<Owner>]) -> CloudResult<Instance> {
        self.whole(summary).await
    }

    async fn backends(
        &self,
        instance: &Instance,
        _: &BackendGroup,
    ) -> CloudResult<BTreeMap<Backend, Registration>> {
        let lists = self.describe(&instance.id).await?.into_iter().flat_map(|instance| instance.groups);
        Ok(lists.flat_map(|list| list.backends).collect())
    }

    async fn find_address(&self, id: &AddressId) -> CloudResult<Option<Address>> {
        self.address(id).await
    }

    async fn addresses(
        &self,
        instance_tag: OwnerTag,
        instance: Option<&Instance>,
        _: Option<IpAddr>,
    ) -> CloudResult<Vec<Address>> {
        self.addresses_of(instance_tag, instance).await
    }

    async fn locate(&self, hosts: &[Host]) -> CloudResult<Vec<Located>> {
        Ok(hosts.iter().map(backends::locate).collect())
    }

    async fn apply(&self, step: &Step, observed: &Observed) -> CloudResult<Effect> {
        self.take(step, observed).await
    }
}
