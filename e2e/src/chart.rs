//! The Helm chart on a control plane with no node. Nothing runs its Pods, so the binary runs beside it, as they
//! would.

use std::path::Path;

use anyhow::{Result, ensure};
use fairlead_emulator::Cloud;
use fairlead_sim::{Json, NAMESPACE, Site};
use serde_json::{Value, json};

use crate::{CommandError, Kubectl, Operator, ReservedPort, Testbed, eventually, repository};

/// Runs a Helm command on the chart, in the operator's namespace.
pub async fn helm(admin: &Kubectl, command: &str, flags: &[&str]) -> Result<String, CommandError> {
    let chart = repository("config/chart").display().to_string();
    admin.in_namespace(NAMESPACE).helm(&[&[command, "fairlead", &chart], flags].concat()).await
}

/// An installed chart.
pub struct Release {
    pub webhook: ReservedPort,
    args: Vec<String>,
    user: Kubectl,
}

impl Release {
    /// Installs a values file, with the testbed's account in the blanks of its provider.
    pub async fn install(bed: &Testbed, cloud: Cloud, values: &Path, flags: &[&str]) -> Result<Self> {
        let (site, admin) = (Site::of(cloud), bed.plane.admin());
        bed.cloud.add_vpc(site.network());
        let mut blanks = bed.provider(cloud)["spec"].take();
        for preset in ["type", "credentials", "classless", "classes"] {
            blanks.put(preset, Value::Null);
        }
        let blanks = bed
            .plane
            .folder()
            .write("values.json", json!({"providers": {site.provider: blanks}}).to_string())?;
        let [values, blanks] = [values, &blanks].map(|file| format!("--values={}", file.display()));
        helm(admin, "install", &[&[&*values, &*blanks], flags].concat()).await?;

        let webhook = ReservedPort::on_loopback()?;
        let at = |name: &str| {
            let client = json!({"service": null, "url": format!("https://{}/{name}", webhook.address())});
            json!({"name": format!("{name}.fairlead.dev"), "clientConfig": client})
        };
        let patch = format!("--patch={}", json!({"webhooks": [at("services"), at("pods")]}));
        admin.run(&["patch", "mutatingwebhookconfiguration", "fairlead", &patch]).await?;

        let deployment: Value = admin.in_namespace(NAMESPACE).get(&["deployment", "fairlead"]).await?;
        let pod = &deployment["spec"]["template"]["spec"];
        let args = pod["containers"][0]["args"].items().iter().skip(1);
        let args =
            args.map(|arg| arg.text().replace("0.0.0.0:9443", &webhook.address().to_string())).collect();
        let user = bed.plane.service_account(NAMESPACE, pod["serviceAccountName"].text()).await?;
        Ok(Self { webhook, args, user })
    }

    /// Runs the Pod's command as the Pod's user, and waits until the API server gets its answers.
    pub async fn start(&self, bed: &Testbed) -> Result<Operator> {
        let args: Vec<_> = self.args.iter().map(String::as_str).chain(["--leader-elect"]).collect();
        let operator = Operator::start(&self.user, &args, &bed.plane.folder().join("fairlead.log")).await?;
        eventually("the API server calls the webhook", async || {
            bed.kubectl("create service loadbalancer probe --tcp=80 --dry-run=server").await?;
            ensure!(operator.metric("fairlead_admissions_total", &[]).await? > 0.0, "it has not");
            Ok(())
        })
        .await?;
        Ok(operator)
    }
}
