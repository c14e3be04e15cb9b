//! An upgrade from an earlier release's real binary, and the fixture that lets the tests repeat it.

use std::{fs, path::Path, process::Command};

use anyhow::{Result, ensure};
use fairlead_e2e::{Process, Testbed, eventually, repository};
use fairlead_emulator::{Cloud, Settings};
use fairlead_sim::{Json, Service, Site};
use serde_json::{Value, json};

const FIXTURE: &str = "crates/sim/fixtures/release-0.1.0.json";
const HINT: &str = "fairlead.dev/bound";

/// `checkout` has the release's `crds/`, and its binary as `target/release/fairlead`.
pub async fn run(checkout: &Path, record: bool) -> Result<()> {
    let bed = Testbed::empty(Settings { data_plane: false, ..Settings::default() }).await?;
    bed.kubectl(&format!("replace --filename {}", checkout.join("crds").display())).await?;
    bed.kubectl("create namespace team").await?;
    let mut services = Vec::new();
    for cloud in Cloud::ALL {
        services.extend(set_up(&bed, cloud).await?);
    }
    let count = services.len();
    bed.apply_all(services).await?;

    let mut command = Command::new(checkout.join("target/release/fairlead"));
    command.env("KUBECONFIG", bed.plane.kubeconfig());
    command.args(["run", "--pools=own", "--leader-elect=false", "--listen=127.0.0.1:0"]);
    let mut old = Process::spawn(&command, bed.plane.folder().join("fairlead.log"))?;
    bed.until_all_ready(count).await?;
    forge(&bed, "slb-forged-id", |hint| hint["seats"][0]["inherited"] = true.into()).await?;
    bed.kubectl("annotate service slb-forged-id fairlead.dev/take-over=true").await?;
    for cloud in Cloud::ALL {
        let name = format!("{}-invalid", Site::of(cloud).provider);
        bed.kubectl(&format!("annotate service {name} fairlead.dev/ip-mode=sideways")).await?;
        bed.until_reason("service", &name, "InvalidAnnotation").await?;
    }
    bed.until_quiet().await?;
    old.terminate().await?;

    let invented = (0..40).map(|n| json!({"pool": format!("p{n}"), "provider": "slb", "epoch": "1"}));
    forge(&bed, "slb-forged-pools", |hint| hint["seats"] = invented.collect()).await?;
    let before = addresses(&bed).await?;
    for cloud in Cloud::ALL {
        bed.kubectl(&format!("delete service {}-half-deleted --wait=false", Site::of(cloud).provider))
            .await?;
    }
    if record {
        save(&bed).await?;
    }

    bed.take_writes();
    bed.kubectl(&format!("apply --server-side --force-conflicts -f {}", repository("crds").display()))
        .await?;
    let _operator = bed.operator(&[]).await?;
    eventually("every binding is migrated, and the half-deleted Services are gone", async || {
        let bindings: Value = bed.plane.admin().get(&["lbbindings", "--all-namespaces"]).await?;
        let is_due = |it: &&Value| it["status"]["phase"] != "Bound" || it.name().contains("half-deleted");
        let due = bindings["items"].items().iter().find(is_due);
        ensure!(due.is_none(), "{due:?} is not");
        Ok(())
    })
    .await?;
    bed.until_quiet().await?;
    ensure!(addresses(&bed).await? == before, "an address has changed");
    println!("Every address stayed. The writes, for the half-deleted Services: {:?}", bed.take_writes());
    Ok(())
}

/// The provider, its nodes and the user's instances. Returns a Service of each kind.
async fn set_up(bed: &Testbed, cloud: Cloud) -> Result<Vec<Service>> {
    let (site, name) = (Site::of(cloud), Site::of(cloud).provider);
    bed.add_provider(cloud).await?;
    let nodes = [format!("{name}-1"), format!("{name}-2")];
    bed.add_pool(if site.is_edge() { fairlead_sim::POOL } else { name }, cloud, &[&nodes[0], &nodes[1]])
        .await?;
    let existing = [bed.console(cloud).create_instance()?].into_iter();
    let more = (cloud == Cloud::AlibabaSlb).then(|| bed.console(cloud).create_instance()).transpose()?;
    let existing: Vec<_> = existing.chain(more).collect();
    let policy = json!({"reuse": [{"instanceIds": existing}], "shareGroups": [{"name": "declared"}]});
    bed.patch(&format!("lbprovider {name}"), json!({"spec": policy})).await?;

    let service = |case: &str| Testbed::service(cloud, &format!("{name}-{case}")).tcp(8080);
    let mut services = vec![
        service("pooled").pools(&format!("cloud={name}")),
        service("reused").reusing(&existing[0]),
        service("retained").portable("deletion-policy", "retain"),
        service("invalid").vendor("scheduler", if cloud == Cloud::BaiduBlb { "Hash" } else { "wrr" }),
        service("half-deleted"),
    ];
    if !site.is_edge() {
        let guest = Testbed::service(cloud, &format!("team/{name}-declared")).tcp(8081);
        services.push(service("own").udp(5353));
        services.push(service("shared").portable("share-group", "local"));
        services.extend([service("declared"), guest].map(|it| it.portable("share-group", "declared")));
    }
    if let Some(id) = existing.get(1) {
        services.push(service("guarded").spec("loadBalancerSourceRanges", ["192.0.2.0/24"]));
        services.extend([service("forged-id").reusing(id), service("forged-pools")]);
    }
    Ok(services)
}

async fn forge(bed: &Testbed, service: &str, edit: impl FnOnce(&mut Value)) -> Result<()> {
    let object = bed.object("service", service).await?;
    let mut hint = serde_json::from_str(object.annotation(HINT).unwrap_or_default())?;
    edit(&mut hint);
    bed.patch(&format!("service {service}"), json!({"metadata": {"annotations": {HINT: hint.to_string()}}}))
        .await
}

async fn addresses(bed: &Testbed) -> Result<Vec<Value>> {
    let services: Value = bed.plane.admin().get(&["services", "--all-namespaces"]).await?;
    let staying = services["items"].items().iter().filter(|it| !it.name().contains("half-deleted"));
    Ok(staying.map(|it| it["status"]["loadBalancer"].clone()).collect())
}

async fn save(bed: &Testbed) -> Result<()> {
    let kinds = "namespaces,nodes,nodepools,lbproviders,services,poolservices,lbbindings";
    let list: Value = bed.plane.admin().get(&[kinds, "--all-namespaces"]).await?;
    let mut objects = list["items"].items().to_vec();
    for annotations in objects.iter_mut().filter_map(|it| it.pointer_mut("/metadata/annotations")) {
        annotations.put("kubectl.kubernetes.io/last-applied-configuration", Value::Null);
    }
    let clouds = Cloud::ALL.map(|cloud| bed.cloud.dump(cloud)).into_iter().collect::<Result<Vec<_>, _>>()?;
    Ok(fs::write(repository(FIXTURE), json!({"objects": objects, "clouds": clouds}).to_string() + "\n")?)
}
