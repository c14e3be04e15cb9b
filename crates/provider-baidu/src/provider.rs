//! One account, region and VPC.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use async_trait::async_trait;
use fairlead_cloud_client::{Batcher, Connection, SettingsError, wire::no_such_vpc};
use fairlead_model::{
    AccountId, Address, AddressId, Backend, BackendGroup, CloudResult, Digest, Effect, Fault, Host, Instance,
    InstanceId, Listener, Located, Observed, Owner, OwnerTag, Ownership, Provider, Registration, SearchDepth,
    Spec, Step, Sweep,
};
use serde_json::Value;

use crate::{
    api::Api,
    backends,
    calls::GET_VPC,
    checks,
    observe::Listing,
    owner_tags::Cluster,
    wire::{Blb, Eip, VpcReply},
};

pub struct Baidu {
    pub api: Api,
    pub cluster: Cluster,
    pub region: String,
    pub vpc: String,
    pub subnet: Option<String>,
    resource_group: Option<String>,
    pub blbs: Listing<Blb>,
    pub eips: Listing<Eip>,
    cluster_digest: Digest,
}

impl Baidu {
    pub fn new(connection: &Connection) -> Result<Self, SettingsError> {
        Ok(Self {
            api: Api::new(connection)?,
            cluster: Cluster::new(&connection.vendor_cluster_id)?,
            region: connection.region.clone(),
            vpc: connection.required_vpc()?,
            subnet: connection.subnet_ids.first().cloned(),
            resource_group: connection.project.clone(),
            blbs: Batcher::new(usize::MAX),
            eips: Batcher::new(usize::MAX),
            cluster_digest: connection.cluster,
        })
    }

    /// Adds the provider's resource group to a create call. That can be edited, and a token must not come again
    /// with another.
    pub fn in_resource_group(&self, mut body: Value, token: String) -> (Value, String) {
        let Some(group) = &self.resource_group else { return (body, token) };
        body["resourceGroupId"] = group.as_str().into();
        (body, Digest::of(&[&token, group]).to_string())
    }
}

#[async_trait]
impl Provider for Baidu {
    /// No call names the caller, but a VPC belongs to one account.
    async fn account(&self) -> CloudResult<AccountId> {
        match self.api.call(GET_VPC).on(&self.vpc).fetch::<VpcReply>().await {
            Ok(reply) => Ok(reply.vpc.vpc_id.into()),
            Err(error) if error.fault == Fault::NotFound => {
                Err(no_such_vpc(GET_VPC.action, &self.vpc, &self.region))
            }
            Err(error) => Err(error),
        }
    }

    async fn list(&self) -> CloudResult<Vec<Instance>> {
        self.summaries(|ownership| ownership.cluster() == Some(self.cluster_digest)).await
    }

    async fn sweep(&self) -> CloudResult<Sweep> {
        Ok(Sweep {
            instances: self.summaries(|_| true).await?,
            addresses: self.all_addresses().await?,
            ..Sweep::default()
        })
    }

    async fn find(&self, id: &InstanceId) -> CloudResult<Option<Instance>> {
        if let Some(blb) = self.blb(id).await? {
            return Ok(Some(self.summary(&blb)));
        }
        match self.classic(id).await? {
            Some(summary) => Ok(Some(summary)),
            None => self.confirm_absence(id).await.map(|()| None),
        }
    }

    async fn predecessors(
        &self,
        owner: &Owner,
        instance_tag: OwnerTag,
        _: &Spec,
        depth: SearchDepth,
    ) -> CloudResult<Vec<Instance>> {
        if !owner.is_plain_service(instance_tag) {
            return match depth {
                SearchDepth::AlsoByName => self.released_summaries(instance_tag).await,
                SearchDepth::ByVendorsTag => Ok(Vec::new()),
            };
        }
        self.summaries(
            |ownership| matches!(ownership, Ownership::Vendor(owner_tag) if owner_tag.names(owner)),
        )
        .await
    }

    async fn vendor_clusters(&self, owner: &Owner, _: &Spec) -> CloudResult<Vec<String>> {
        self.clusters_of(owner).await
    }

    async fn complete(&self, summary: Instance, owners: &[Arc<Owner>]) -> CloudResult<Instance> {
        self.with_parts(summary, owners).await
    }

    async fn backends(
        &self,
        instance: &Instance,
        group: &BackendGroup,
    ) -> CloudResult<BTreeMap<Backend, Registration>> {
        self.backends_of(&instance.id, &group.id).await
    }

    async fn find_address(&self, id: &AddressId) -> CloudResult<Option<Address>> {
        self.eip(id).await?.map(|eip| self.settled(&eip)).transpose()
    }

    async fn addresses(
        &self,
        instance_tag: OwnerTag,
        instance: Option<&Instance>,
        requested: Option<IpAddr>,
    ) -> CloudResult<Vec<Address>> {
        self.relevant_addresses(instance_tag, instance, requested).await
    }

    async fn locate(&self, hosts: &[Host]) -> CloudResult<Vec<Located>> {
        Ok(hosts.iter().map(backends::locate).collect())
    }

    async fn healthy(
        &self,
        instance: &Instance,
        listener: &Listener,
    ) -> CloudResult<Option<BTreeSet<Backend>>> {
        if !checks::listener_traits(listener.protocol, &listener.options).health_checked {
            return Ok(None);
        }
        self.alive(&instance.id, listener).await.map(Some)
    }

    async fn apply(&self, step: &Step, observed: &Observed) -> CloudResult<Effect> {
        self.take(step, observed).await
    }
}
