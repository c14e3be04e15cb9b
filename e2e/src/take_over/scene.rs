//! A cluster whose Services were written for Alibaba's controller.

use anyhow::{Result, ensure};
use fairlead_emulator::{Call, Certificate, Cloud, Quotas, Settings};
use fairlead_sim::{Json, Service, Site};
use serde_json::{Value, json};

use super::{addresses, load_balancers};
use crate::Testbed;

/// The vendor's controller registers this node, and we do not.
pub const CONTROL_PLANE_SERVER: &str = "i-control";
/// The same node, in a group that takes addresses.
pub const CONTROL_PLANE_ADDRESS: &str = "10.1.0.4";

/// What differs between the two products that the controller serves.
pub struct Scene {
    pub cloud: Cloud,
    /// Also makes what they name in the cloud.
    pub services: fn(&Testbed) -> Result<Vec<Service>>,
    /// An annotation that makes the controller skip a Service.
    pub fence: Option<&'static str>,
    pub(super) finalizer: &'static str,
    /// Whether a take-over calls for a write that is not about our tags.
    pub(super) may_write: fn(&Call) -> bool,
    /// The file that holds what the real controller left.
    pub(super) fixture: &'static str,
}

impl Scene {
    /// With a provider and nodes, and no Service yet.
    pub async fn testbed(&self) -> Result<Testbed> {
        let bed = Testbed::empty(Settings { quotas: Quotas::Off, ..Settings::default() }).await?;
        bed.add_provider(self.cloud).await?;
        for id in ["cert-1", "cert-2", "cert-3"] {
            bed.cloud.add_certificate(Certificate::new(id));
        }
        let site = Site::of(self.cloud);
        let mut nodes =
            ["n1", "n2", "cordoned", "control", "unready"].map(|name| bed.node(site, name, site.vpc, None));
        let [n1, _, cordoned, control, unready] = &mut nodes;
        n1["metadata"]["labels"]["tier"] = "front".into();
        cordoned["spec"]["unschedulable"] = true.into();
        control["metadata"]["labels"]["node-role.kubernetes.io/control-plane"] = "".into();
        unready["status"]["conditions"] = json!([{"type": "Ready", "status": "False"}]);
        bed.apply_all(nodes).await?;
        Ok(bed)
    }

    /// Every Service has an address, and the finalizer of the vendor's controller.
    pub async fn vendor_holds_all(&self, bed: &Testbed) -> Result<()> {
        for service in load_balancers(bed).await? {
            ensure!(self.vendor_holds(&service), "it does not hold {}", service.name());
        }
        addresses(bed).await.map(drop)
    }

    pub(super) fn vendor_holds(&self, service: &Value) -> bool {
        service.finalizers().contains(&self.finalizer.into())
    }
}

/// With one TCP port. The `suffix=value` pairs of the annotations are apart by spaces.
pub(super) fn service(cloud: Cloud, name: &str, port: u16, annotations: &str) -> Service {
    let pairs = annotations.split(' ').filter_map(|pair| pair.split_once('='));
    let service = Testbed::service(cloud, name).for_the_vendor().tcp(port);
    pairs.fold(service, |service, (suffix, value)| service.vendor(suffix, value))
}

/// Gives each Service three pods, and has them and the nodes answer.
pub async fn run_pods(bed: &Testbed) -> Result<()> {
    for service in load_balancers(bed).await? {
        let [a, b, c] = ["a", "b", "c"].map(|pod| format!("{}-{pod}", service.name()));
        bed.set_pods(service.name(), &[(&a, "n1"), (&b, "n1"), (&c, "n2")]).await?;
    }
    bed.play_kube_proxy().await
}
