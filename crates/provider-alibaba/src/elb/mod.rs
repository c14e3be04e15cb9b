//! The load balancer of Edge Node Service: a private address at one edge site, with one list of
//! backends, and an EIP in front of it.

mod addresses;
mod api;
mod apply;
mod backends;
mod instance;
mod listeners;
mod marks;
mod observe;
mod options;
mod rules;
mod wire;

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use async_trait::async_trait;
use fairlead_cloud_client::{Batcher, Connection, Driver, SettingsError, wire::Params};
use fairlead_model::{
    AccountId, Address, AddressId, Claimant, CloudResult, Dialect, Digest, Effect, Group, Host, Instance,
    InstanceId, Intent, Layout, Located, Mark, Member, Observed, Predecessor, Provider, Registration, Step,
    Sweep,
};

use crate::gateway::{Api, Gateway};

pub const ELB: Driver = Driver { dialect: &DIALECT, connect };

static DIALECT: Dialect = Dialect {
    name: "alibaba-elb",
    classes: &["alibabacloud.com/elb"],
    table: options::TABLE,
    rules: rules::check,
    layout: Layout::OneList,
    // The reference allows 20, but Alibaba's own clients stop short of it.
    batch: 19,
    settle: Duration::from_secs(30),
    listeners_start_stopped: true,
    separate_address: true,
    needs_pool: true,
    pool_labels: &["alibabacloud.com/nodepool-id"],
    autonomy_annotations: &["node.beta.alibabacloud.com/autonomy"],
    predecessor: Predecessor {
        finalizers: &["service.alibabacloud.com/elb", "service.k8s.alibaba/elb"],
        ..Predecessor::NONE
    },
    ..Dialect::PLAIN
};

struct Elb {
    gateway: Gateway,
    api: Api,
    cluster: Digest,
    marks: marks::Marks,
    instance_polls: Batcher<InstanceId, Instance>,
    eip_reads: Batcher<AddressId, wire::Eip>,
}

fn connect(connection: Connection) -> Result<Arc<dyn Provider>, SettingsError> {
    let gateway = Gateway::connect(&connection)?;
    Ok(Arc::new(Elb {
        api: gateway.api(api::host(&connection.region), "2017-11-10", api::classify)?,
        gateway,
        cluster: connection.cluster,
        marks: marks::Marks { vendor_cluster: connection.vendor_cluster_id },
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
        self.marked_heads().await
    }

    async fn find(&self, id: &InstanceId) -> CloudResult<Option<Instance>> {
        self.describe(id).await
    }

    async fn sweep(&self) -> CloudResult<Sweep> {
        let instances = self.heads(Params::new()).await?;
        Ok(Sweep { instances, addresses: self.all_addresses().await?, acls: Vec::new() })
    }

    async fn predecessors(&self, who: &Claimant, _: Mark, intent: &Intent) -> CloudResult<Vec<Instance>> {
        self.vendor_heads(who, intent).await
    }

    async fn vendor_clusters(&self, who: &Claimant, intent: &Intent) -> CloudResult<Vec<String>> {
        self.clusters_of(who, intent).await
    }

    async fn complete(&self, head: Instance, _: &[Arc<Claimant>]) -> CloudResult<Instance> {
        self.whole(head).await
    }

    async fn members(&self, instance: &Instance, _: &Group) -> CloudResult<BTreeMap<Member, Registration>> {
        let lists = self.describe(&instance.id).await?.into_iter().flat_map(|instance| instance.groups);
        Ok(lists.flat_map(|list| list.members).collect())
    }

    async fn find_address(&self, id: &AddressId) -> CloudResult<Option<Address>> {
        self.address(id).await
    }

    async fn addresses(
        &self,
        home: Mark,
        instance: Option<&Instance>,
        _: Option<IpAddr>,
    ) -> CloudResult<Vec<Address>> {
        self.addresses_of(home, instance).await
    }

    async fn locate(&self, hosts: &[Host]) -> CloudResult<Vec<Located>> {
        Ok(hosts.iter().map(backends::locate).collect())
    }

    async fn apply(&self, step: &Step, observed: &Observed) -> CloudResult<Effect> {
        self.take(step, observed).await
    }
}
