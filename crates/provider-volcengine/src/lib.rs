//! Volcengine's Classic Load Balancer, driven by VKE's annotations.

mod acls;
mod api;
mod apply;
mod credentials;
mod groups;
mod instance;
mod listeners;
mod locate;
mod marks;
mod observe;
mod options;
mod reply;
mod rules;
mod sign;
mod wire;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use async_trait::async_trait;
use fairlead_cloud_client::{Batcher, Connection, Driver, LookupCache, SettingsError, wire::Params};
use fairlead_model::{
    AccountId, Acl, Claimant, CloudResult, Dialect, Digest, Effect, Group, Holder, Host, Instance,
    InstanceId, Intent, Layout, Listener, Located, Mark, Member, Observed, Predecessor, Provider,
    Registration, Reuse, Server, Step, Sweep,
};

pub const CLB: Driver = Driver { dialect: &DIALECT, connect };

static DIALECT: Dialect = Dialect {
    name: "volcengine-clb",
    classes: &["volcengine.com/clb"],
    table: options::TABLE,
    rules: rules::check,
    listener_traits: rules::listener_traits,
    layout: Layout::GroupPerTarget,
    batch: 20,
    quota_names: reply::QUOTA_NAMES,
    protections: &[(options::PROTECTION, "NonProtection")],
    acl_entries: 300,
    tags: true,
    pod_backends: true,
    predecessor: Predecessor {
        finalizers: &["service.kubernetes.io/load-balancer-cleanup"],
        ..Predecessor::NONE
    },
    ..Dialect::PLAIN
};

struct Clb {
    gateway: api::Gateway,
    cluster: Digest,
    vpc: String,
    default_subnet: Option<String>,
    heads_by_id: Batcher<InstanceId, Instance>,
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
        heads_by_id: Batcher::new(IDS_PER_LISTING),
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

    async fn list(&self) -> CloudResult<Vec<Instance>> {
        self.marked_heads().await
    }

    async fn sweep(&self) -> CloudResult<Sweep> {
        let acl =
            |acl: wire::Acl| Acl { holder: marks::holder(&acl.tags), id: acl.id, ranges: BTreeSet::new() };
        let acls = self.all_acls().await?.into_iter().map(acl).collect();
        Ok(Sweep { instances: self.heads(Params::new()).await?, addresses: Vec::new(), acls })
    }

    async fn find(&self, id: &InstanceId) -> CloudResult<Option<Instance>> {
        self.head_by_id(id).await
    }

    async fn predecessors(&self, who: &Claimant, home: Mark, intent: &Intent) -> CloudResult<Vec<Instance>> {
        let name = marks::instance_name(who, home);
        let is_vkes_form = name == marks::vendor_name(who);
        if !is_vkes_form && !intent.take_over {
            return Ok(Vec::new());
        }
        let mut named = self.heads(Params::new().set("LoadBalancerName", &name)).await?;
        for head in named.iter_mut().filter(|head| head.holder == Holder::Nobody && head.reuse == Reuse::Open)
        {
            if head.options.get(options::NAME) == Some(&name) {
                head.holder = Holder::Untagged(home);
            }
        }
        named.retain(|head| head.holder.cluster().is_none() && head.holder.precedes(home, who));
        Ok(named)
    }

    async fn complete(&self, head: Instance, owners: &[Arc<Claimant>]) -> CloudResult<Instance> {
        let mut instance = self.whole_instance(&head.id, owners).await?;
        // Only the look-up by name could tell that it was released.
        if instance.holder == Holder::Nobody && matches!(head.holder, Holder::Untagged(_)) {
            instance.holder = head.holder;
        }
        Ok(instance)
    }

    async fn members(&self, _: &Instance, group: &Group) -> CloudResult<BTreeMap<Member, Registration>> {
        self.members_of(group).await
    }

    async fn acls(&self, owner: &Claimant) -> CloudResult<Vec<Acl>> {
        self.acls_of(owner).await
    }

    async fn locate(&self, hosts: &[Host]) -> CloudResult<Vec<Located>> {
        self.servers(hosts).await
    }

    async fn healthy(&self, _: &Instance, listener: &Listener) -> CloudResult<Option<BTreeSet<Member>>> {
        if !rules::listener_traits(listener.protocol, &listener.options).health_checked {
            return Ok(None);
        }
        self.members_up(listener, listeners::handle(listener)?).await.map(Some)
    }

    async fn apply(&self, step: &Step, observed: &Observed) -> CloudResult<Effect> {
        self.take(step, observed).await
    }
}
