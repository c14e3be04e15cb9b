//! Adopting what Alibaba's controller made, with the checks that nothing else happens.
//!
//! The benchmark does it with the real controller, and a test repeats it with what that left.

mod fixture;
mod nlb;
mod scene;
mod slb;

use std::{collections::BTreeMap, net::SocketAddr};

use anyhow::{Context, Result, ensure};
use fairlead_emulator::{Call, Snapshot};
use fairlead_sim::Json;
use serde_json::Value;

use self::scene::{CONTROL_PLANE_ADDRESS, CONTROL_PLANE_SERVER};
pub use self::{
    fixture::Fixture,
    nlb::NLB,
    scene::{Scene, run_pods},
    slb::SLB,
};
use crate::{Testbed, eventually, traffic::Load};

const OURS: &str = "fairlead.dev/";

/// How many there were of each action.
pub type Writes = BTreeMap<String, usize>;

/// The Services and the cloud as the vendor's controller left them.
pub struct Estate<'a> {
    bed: &'a Testbed,
    scene: &'a Scene,
    addresses: BTreeMap<String, SocketAddr>,
    cloud: Snapshot,
}

impl<'a> Estate<'a> {
    pub async fn survey(bed: &'a Testbed, scene: &'a Scene) -> Result<Self> {
        Ok(Self { bed, scene, addresses: addresses(bed).await?, cloud: bed.cloud.snapshot() })
    }

    pub fn names(&self) -> Vec<&str> {
        self.addresses.keys().map(String::as_str).collect()
    }

    pub fn load(&self) -> Load {
        Load::start(self.addresses.values().copied().collect())
    }

    pub async fn adopt(&self, names: &[&str]) -> Result<Writes> {
        for name in names {
            self.bed.until_reason("service", name, "VendorControlled").await?;
        }
        self.bed.kubectl(&format!("annotate services {} {OURS}take-over=true", names.join(" "))).await?;
        for name in names {
            self.bed.until_ready(name).await?;
        }
        let writes = self.only_expected_writes().await?;
        for service in load_balancers(self.bed).await?.iter().filter(|s| names.contains(&s.name())) {
            let is_fenced = self.scene.fence.is_none_or(|fence| service.annotation(fence).is_some());
            ensure!(
                is_fenced && !self.scene.vendor_holds(service),
                "the vendor's controller may still act on {}",
                service.name()
            );
        }
        Ok(writes)
    }

    pub async fn release(&self) -> Result<Writes> {
        self.bed.kubectl(&format!("annotate services {} {OURS}release=true", self.names().join(" "))).await?;
        eventually("every Service is released", async || {
            for service in load_balancers(self.bed).await? {
                let held = service.finalizers().iter().any(|finalizer| finalizer.text().starts_with(OURS));
                let is_fenced = self.scene.fence.is_some_and(|fence| service.annotation(fence).is_some());
                ensure!(!held && !is_fenced, "this one is not: {service}");
            }
            Ok(())
        })
        .await?;
        let writes = self.only_expected_writes().await?;
        ensure!(
            !serde_json::to_string(&self.bed.cloud.snapshot())?.contains(OURS),
            "an owner tag of ours is left"
        );
        Ok(writes)
    }

    /// With not even the differences that a take-over may make.
    pub async fn ensure_as_found(&self) -> Result<()> {
        self.ensure_same_in(|cloud| without_servers(cloud, &[])).await
    }

    async fn only_expected_writes(&self) -> Result<Writes> {
        self.bed.until_quiet().await?;
        let mut writes = Writes::new();
        for call in self.bed.cloud.take_calls().into_iter().filter(|call| call.is_write) {
            ensure!(
                is_about_our_tags(&call) || (self.scene.may_write)(&call),
                "a take-over does not call for {call:#?}"
            );
            *writes.entry(call.action).or_default() += 1;
        }
        let disputed = [CONTROL_PLANE_SERVER, CONTROL_PLANE_ADDRESS];
        self.ensure_same_in(|cloud| without_our_tags(without_servers(cloud, &disputed))).await?;
        Ok(writes)
    }

    async fn ensure_same_in(&self, view: impl Fn(Snapshot) -> Snapshot) -> Result<()> {
        ensure!(addresses(self.bed).await? == self.addresses, "an address has changed");
        let (then, now) = (view(self.cloud.clone()), view(self.bed.cloud.snapshot()));
        for (then, now) in then.instances.iter().zip(&now.instances) {
            ensure!(then == now, "an instance was\n{then:?}\nand is\n{now:?}");
        }
        ensure!(then == now, "the cloud was\n{then:?}\nand is\n{now:?}");
        Ok(())
    }
}

async fn load_balancers(bed: &Testbed) -> Result<Vec<Value>> {
    let list: Value = bed.plane.admin().get(&["services", "--field-selector=spec.type=LoadBalancer"]).await?;
    Ok(list["items"].items().to_vec())
}

/// Of each Service, with its first port.
async fn addresses(bed: &Testbed) -> Result<BTreeMap<String, SocketAddr>> {
    let address = |service: &Value| {
        let ip = fairlead_sim::addresses(service).first().copied();
        let address = ip.zip(service["spec"]["ports"][0]["port"].port()).map(SocketAddr::from);
        Ok((
            service.name().to_owned(),
            address.with_context(|| format!("{} has no address", service.name()))?,
        ))
    };
    load_balancers(bed).await?.iter().map(address).collect()
}

fn is_about_our_tags(call: &Call) -> bool {
    let is_key = |name: &str| name.starts_with("TagKey.") || name.split('.').next_back() == Some("Key");
    let mut keys = call.params.iter().filter(|(name, _)| is_key(name)).map(|(_, key)| key);
    ["TagResources", "UntagResources"].contains(&call.action.as_str())
        && keys.all(|key| key.starts_with(OURS))
}

/// The other members are sorted.
fn without_servers(mut cloud: Snapshot, servers: &[&str]) -> Snapshot {
    for instance in &mut cloud.instances {
        for listener in &mut instance.listeners {
            listener.backends.retain(|backend| !servers.contains(&backend.server_id.as_str()));
            listener.backends.sort();
        }
        for group in &mut instance.groups {
            group.members.retain(|member| !servers.contains(&member.server_id.as_str()));
            group.members.sort_by_key(|member| member.ip);
        }
    }
    cloud
}

fn without_our_tags(mut cloud: Snapshot) -> Snapshot {
    for instance in &mut cloud.instances {
        let listeners = instance.listeners.iter_mut().map(|listener| &mut listener.tags);
        let groups = instance.groups.iter_mut().map(|group| &mut group.tags);
        for tags in listeners.chain(groups).chain([&mut instance.tags]) {
            tags.retain(|key, _| !key.starts_with(OURS));
        }
    }
    for security_group in &mut cloud.acls {
        security_group.tags.retain(|key, _| !key.starts_with(OURS));
    }
    cloud
}
