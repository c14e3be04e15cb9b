//! What a cloud must do for the core.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use async_trait::async_trait;

use crate::{
    AccountId, Acl, Address, AddressId, Backend, BackendGroup, CloudError, Effect, GroupId, Instance,
    InstanceId, Listener, Observed, Owner, OwnerTag, Registration, SecurityGroup, SecurityGroupId, Server,
    Spec, Step,
};

pub type CloudResult<T> = Result<T, CloudError>;

/// One account and region of one cloud. Many instances are worked on at once, each by one caller.
///
/// A read that fails is an error, never an empty answer. `list`, `find` and `predecessors` give *summaries*:
/// instances that may lack their listeners and backend groups until `complete` has filled them in.
#[async_trait]
pub trait Provider: Send + Sync {
    /// Proves the credentials, and says whose they are.
    async fn account(&self) -> CloudResult<AccountId>;

    /// Proves that the provider's network exists. A provider that has none, or has read it for `account`, needs
    /// no call.
    async fn check_network(&self) -> CloudResult<()> {
        Ok(())
    }

    /// The summaries of all instances that bear an owner tag of this cluster.
    async fn list(&self) -> CloudResult<Vec<Instance>>;

    /// Lists the whole account and region for the orphan search. `list` misses separate addresses, ACLs, and
    /// what we made on other people's instances.
    async fn sweep(&self) -> CloudResult<Sweep>;

    /// A fresh summary. Concurrent calls should share a request where the API allows.
    async fn find(&self, id: &InstanceId) -> CloudResult<Option<Instance>>;

    /// As `find`. No traffic waits for a delete, so this may wait longer to share its request.
    async fn find_before_delete(&self, id: &InstanceId) -> CloudResult<Option<Instance>> {
        self.find(id).await
    }

    /// The summaries of the instances that the vendor's controller tagged as made for this Service. With
    /// [`SearchDepth::AlsoByName`], also those that have our name for `instance_tag` and were released.
    async fn predecessors(
        &self,
        owner: &Owner,
        instance_tag: OwnerTag,
        spec: &Spec,
        depth: SearchDepth,
    ) -> CloudResult<Vec<Instance>>;

    /// The cluster IDs in the vendor's tags for this Service, where `predecessors` needs the right one.
    async fn vendor_clusters(&self, _owner: &Owner, _spec: &Spec) -> CloudResult<Vec<String>> {
        Ok(Vec::new())
    }

    /// Reads the rest of an instance: all listeners, backend groups and backends, whoever owns them. Of regional
    /// groups, those are the ones that its listeners use. One that
    /// shows no owner tag, but has our name for one of `owners`, is [`Untagged`](crate::Ownership::Untagged).
    async fn complete(&self, summary: Instance, owners: &[Arc<Owner>]) -> CloudResult<Instance>;

    /// The regional backend groups that bear the tag of `owner` and are not in `known` yet, with their backends.
    async fn regional_groups(&self, _owner: &Owner, _known: &Observed) -> CloudResult<Vec<BackendGroup>> {
        Ok(Vec::new())
    }

    /// A regional backend group that no listener uses, with its backends.
    async fn find_unused_group(&self, _id: &GroupId) -> CloudResult<Option<BackendGroup>> {
        Ok(None)
    }

    /// A fresh read of the backends in one backend group.
    async fn backends(
        &self,
        instance: &Instance,
        group: &BackendGroup,
    ) -> CloudResult<BTreeMap<Backend, Registration>>;

    /// The separate public addresses that bear an owner tag with the cluster and subject of `instance_tag`,
    /// are bound to `instance`, or are `requested`. One in the middle of a change is `Fault::Busy`.
    async fn addresses(
        &self,
        _instance_tag: OwnerTag,
        _instance: Option<&Instance>,
        _requested: Option<IpAddr>,
    ) -> CloudResult<Vec<Address>> {
        Ok(Vec::new())
    }

    /// A fresh read of one separate public address.
    async fn find_address(&self, _id: &AddressId) -> CloudResult<Option<Address>> {
        Ok(None)
    }

    /// The ACLs that bear an owner tag with the cluster and subject of `owner`, or have our name for it.
    async fn acls(&self, _owner: &Owner) -> CloudResult<Vec<Acl>> {
        Ok(Vec::new())
    }

    /// The security groups that bear an owner tag with the cluster and subject of one of `instance_tags`, and
    /// those of `instance` that a controller of this cluster made.
    async fn security_groups(
        &self,
        _instance_tags: &[OwnerTag],
        _instance: Option<&Instance>,
    ) -> CloudResult<Vec<SecurityGroup>> {
        Ok(Vec::new())
    }

    /// Those of these security groups that exist in the provider's network, whoever made them.
    async fn find_security_groups(
        &self,
        _ids: &BTreeSet<SecurityGroupId>,
    ) -> CloudResult<Vec<SecurityGroup>> {
        Ok(Vec::new())
    }

    /// What the cloud knows each host by, in the order given. It is called on every pass, so an
    /// answer that took a call must be remembered.
    async fn locate(&self, hosts: &[Host]) -> CloudResult<Vec<Located>>;

    /// For this long after a backend is added, [`Self::healthy`] may list it although no check has run.
    fn health_lag(&self) -> std::time::Duration {
        std::time::Duration::ZERO
    }

    /// The backends that pass a listener's health check, or `None` if the cloud cannot tell.
    async fn healthy(
        &self,
        _instance: &Instance,
        _listener: &Listener,
    ) -> CloudResult<Option<BTreeSet<Backend>>> {
        Ok(None)
    }

    /// Takes one step, and returns when the next can follow. `observed` is the state before it. The core has
    /// just checked the ownership of whatever the step deletes.
    async fn apply(&self, step: &Step, observed: &Observed) -> CloudResult<Effect>;
}

/// How far to look for an instance that bears no owner tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SearchDepth {
    ByVendorsTag,
    /// This can cost a further call.
    AlsoByName,
}

/// The rest of an account and region, whoever holds it.
#[derive(Clone, Debug, Default)]
pub struct Sweep {
    /// The summaries of all instances.
    pub instances: Vec<Instance>,
    /// The separate public addresses that are not in the middle of a change.
    pub addresses: Vec<Address>,
    /// Without their ranges.
    pub acls: Vec<Acl>,
    /// Without their rules.
    pub security_groups: Vec<SecurityGroup>,
    /// The regional backend groups that no instance uses, without their backends.
    pub loose_groups: Vec<BackendGroup>,
}

/// A server, or the end of the sentence "<host> cannot be a backend: ...".
pub type Located = Result<Server, String>;

/// Something in the cluster that can receive traffic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Host {
    Node(Arc<NodeHost>),
    Pod(PodHost),
}

impl Host {
    /// For a backend group that takes addresses, which the cloud need not be asked about.
    pub fn by_address(&self) -> Located {
        match self {
            Self::Node(node) => {
                node.ip.map(Server::at).ok_or_else(|| "it has no internal IPv4 address".into())
            }
            Self::Pod(pod) => Ok(Server::at(pod.ip)),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeHost {
    pub name: String,
    pub provider_id: Option<String>,
    /// The first internal IPv4 address.
    pub ip: Option<IpAddr>,
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodHost {
    pub ip: IpAddr,
    /// Addresses move between pods, so look-ups are remembered by address and UID together.
    pub uid: Arc<str>,
}
