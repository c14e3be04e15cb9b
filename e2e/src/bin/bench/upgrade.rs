//! An upgrade from an earlier release's real binary, and the fixture that lets the tests repeat it.

use std::{fs, path::Path, process::Command};

use anyhow::{Result, ensure};
use fairlead_e2e::{Process, Testbed, eventually, repository};
use fairlead_emulator::{Cloud, Settings};
use fairlead_sim::{Json, Service, Site};
use serde_json::{Value, json};

const FIXTURES: &str = "crates/sim/fixtures";
const HINT: &str = "fairlead.dev/bound";

/// `checkout` has the release's `crds/`, and its binary as `target/release/fairlead`.
pub async fn run(checkout: &Path, release: &str, record: bool) -> Result<()> {
    let fixtures = repository(FIXTURES).join(release);
    for cloud in Cloud::ALL.into_iter().filter(|it| *it != Cloud::AlibabaNlb || release != "0.1.0") {
        upgrade(checkout, release, cloud, record.then_some(&fixtures)).await?;
    }
    Ok(())
}

async fn upgrade(checkout: &Path, release: &str, cloud: Cloud, fixtures: Option<&Path>) -> Result<()> {
    let bed = Testbed::empty(Settings { data_plane: false, ..Settings::default() }).await?;
    bed.kubectl(&format!("replace --filename {}", checkout.join("crds").display())).await?;
    bed.kubectl("create namespace team").await?;
    let mut services = set_up(&bed, cloud).await?;
    let can_move = release != "0.1.0" && !Site::of(cloud).is_edge();
    if can_move {
        services.extend(movers_and_members(&bed, cloud).await?);
    }
    let count = services.len();
    bed.apply_all(services).await?;

    let mut command = Command::new(checkout.join("target/release/fairlead"));
    command.env("KUBECONFIG", bed.plane.kubeconfig());
    command.args(["run", "--pools=own", "--leader-elect=false", "--listen=127.0.0.1:0"]);
    let mut old = Process::spawn(&command, bed.plane.folder().join("fairlead.log"))?;
    bed.until_all_ready(count).await?;
    if can_move {
        make_moves(&bed).await?;
    }
    forge(&bed, "forged-id", |hint| hint["seats"][0]["inherited"] = true.into()).await?;
    bed.kubectl("annotate service forged-id fairlead.dev/take-over=true").await?;
    bed.kubectl("annotate service invalid fairlead.dev/ip-mode=sideways").await?;
    bed.until_reason("service", "invalid", "InvalidAnnotation").await?;
    bed.until_quiet().await?;
    old.terminate().await?;

    let provider = Site::of(cloud).provider;
    let invented = (0..40).map(|n| json!({"pool": format!("p{n}"), "provider": provider, "epoch": "1"}));
    forge(&bed, "forged-pools", |hint| hint["seats"] = invented.collect()).await?;
    let bindings = bed.kubectl("get lbbindings -o name").await?;
    for binding in bindings.lines().filter(|name| name.contains("unbound")) {
        bed.patch(binding, json!({"metadata": {"finalizers": null}})).await?;
        bed.kubectl(&format!("delete {binding}")).await?;
    }
    let before = addresses(&bed).await?;
    bed.kubectl("delete service half-deleted --wait=false").await?;
    if let Some(folder) = fixtures {
        save(&bed, cloud, folder).await?;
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
    println!("{cloud:?}: every address stayed. The cloud was sent {:?}", bed.take_writes());
    Ok(())
}

/// The provider, its nodes and the user's instances. Returns a Service of each kind.
async fn set_up(bed: &Testbed, cloud: Cloud) -> Result<Vec<Service>> {
    let (site, name) = (Site::of(cloud), Site::of(cloud).provider);
    bed.add_provider(cloud).await?;
    bed.add_pool(fairlead_sim::POOL, cloud, &["n1", "n2"]).await?;
    let existing = [bed.console(cloud).create_instance()?, bed.console(cloud).create_instance()?];
    for id in &existing {
        bed.console(cloud).create_listener(id, 6443)?;
    }
    let policy = json!({"reuse": [{"instanceIds": existing}], "shareGroups": [{"name": "declared"}]});
    bed.patch(&format!("lbprovider {name}"), json!({"spec": policy})).await?;

    let service = |case: &str| Testbed::service(cloud, case).tcp(8080);
    let mut services = vec![
        service("pooled").pools(&format!("cloud={name}")),
        service("reused").reusing(&existing[0]),
        service("retained").portable("deletion-policy", "retain"),
        service("invalid").vendor("scheduler", if cloud == Cloud::BaiduBlb { "Hash" } else { "wrr" }),
        service("half-deleted"),
        service("forged-id").reusing(&existing[1]),
        service("forged-pools"),
        service("unbound"),
    ];
    if !site.is_edge() {
        let guest = Testbed::service(cloud, "team/declared").tcp(8081);
        services.push(service("own").udp(5353));
        services.push(service("shared").portable("share-group", "local"));
        services.extend([service("declared"), guest].map(|it| it.portable("share-group", "declared")));
    }
    if site.has_acls {
        services.push(service("guarded").spec("loadBalancerSourceRanges", ["192.0.2.0/24"]));
    }
    Ok(services)
}

/// The Services that will move, and the members of a share group that grows.
async fn movers_and_members(bed: &Testbed, cloud: Cloud) -> Result<Vec<Service>> {
    let groups =
        json!([{"name": "declared"}, {"name": "games", "maxInstances": 3, "autoPorts": "20000-29999"}]);
    let policy = json!({"shareGroups": groups, "limits": {"quotas": {"listenersPerInstance": 2}}});
    bed.patch(&format!("lbprovider {}", Site::of(cloud).provider), json!({"spec": policy})).await?;
    let service = |case: &str| Testbed::service(cloud, case).tcp(8082);
    let member = |case| service(case).tcp(8083).portable("share-group", "games").portable("ports", "auto");
    let moved = |case| service(case).portable("share-group", case);
    Ok(vec![
        moved("moved"),
        moved("moved-unbound"),
        service("draining"),
        member("placed"),
        member("placed-unbound"),
    ])
}

async fn make_moves(bed: &Testbed) -> Result<()> {
    for (name, edit) in [
        ("moved", "fairlead.dev/move=0s fairlead.dev/share-group-"),
        ("moved-unbound", "fairlead.dev/move=0s fairlead.dev/share-group-"),
        ("draining", "fairlead.dev/move=999h fairlead.dev/share-group=local"),
    ] {
        let old = bed.until_ready(name).await?;
        bed.set_pods(name, &[(name, "n1")]).await?;
        bed.kubectl(&format!("annotate service {name} {edit}")).await?;
        bed.until_moved(name, old).await?;
    }
    eventually("only one old address is left", async || {
        let phases = bed.kubectl("get lbbindings -o jsonpath={..projection.move.phase}").await?;
        ensure!(phases.split(' ').filter(|it| *it != "Current").eq(["Draining"]), "the phases are {phases}");
        Ok(())
    })
    .await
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

async fn save(bed: &Testbed, cloud: Cloud, folder: &Path) -> Result<()> {
    let kinds = "namespaces,nodes,nodepools,lbproviders,services,poolservices,lbbindings";
    let list: Value = bed.plane.admin().get(&[kinds, "--all-namespaces"]).await?;
    let mut objects = list["items"].items().to_vec();
    for annotations in objects.iter_mut().filter_map(|it| it.pointer_mut("/metadata/annotations")) {
        annotations.put("kubectl.kubernetes.io/last-applied-configuration", Value::Null);
    }
    fs::create_dir_all(folder)?;
    let file = folder.join(format!("{}.json", Site::of(cloud).provider));
    Ok(fs::write(file, json!({"objects": objects, "cloud": bed.cloud.dump(cloud)?}).to_string() + "\n")?)
}
