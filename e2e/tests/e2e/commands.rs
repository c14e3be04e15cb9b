//! `plan`, `run --dry-run`, `orphans`, `release` and `check`, as a user runs them beside a real cluster.

use std::{path::Path, process::Stdio};

use anyhow::{Context, Result, ensure};
use fairlead_e2e::{CommandError, Testbed, User, eventually, programs, traffic};
use fairlead_emulator::{
    ACCESS_KEY_ID,
    Cloud::{self, AlibabaElb, AlibabaSlb, BaiduBlb},
    SECRET_ACCESS_KEY, Settings,
};
use fairlead_sim::{Json, SECRET, Site, VENDOR_CLUSTER_ID};
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, process::Command};

use crate::admission::capabilities;

pub struct Outcome {
    succeeded: bool,
    text: String,
}

impl Outcome {
    #[track_caller]
    pub fn succeeds(&self, parts: &[&str]) {
        assert!(self.succeeded && parts.iter().all(|part| self.text.contains(part)), "{}", self.text);
    }

    #[track_caller]
    fn fails(&self, parts: &[&str]) {
        assert!(!self.succeeded && parts.iter().all(|part| self.text.contains(part)), "{}", self.text);
    }
}

async fn fairlead_as(kubeconfig: &Path, args: &str, input: &str) -> Result<Outcome> {
    let mut command = Command::new(programs::built("fairlead")?);
    command.args(args.split(' ')).env("KUBECONFIG", kubeconfig).env_remove("RUST_LOG").kill_on_drop(true);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    child.stdin.take().expect("the input is piped").write_all(input.as_bytes()).await?;
    let output = child.wait_with_output().await?;
    Ok(Outcome {
        succeeded: output.status.success(),
        text: String::from_utf8([output.stdout, output.stderr].concat())?,
    })
}

/// The objects, if any, are given with `-f`.
pub async fn fairlead(bed: &Testbed, args: &str, objects: &[Value]) -> Result<Outcome> {
    let args = format!("{args} --pools=own{}", if objects.is_empty() { "" } else { " -f -" });
    fairlead_as(bed.plane.kubeconfig(), &args, &objects.iter().map(Value::to_string).collect::<String>())
        .await
}

/// A provider with keys of its own, as on a laptop.
fn own_access(bed: &Testbed, cloud: Cloud) -> [Value; 2] {
    let mut provider = bed.provider(cloud);
    provider["spec"]["credentials"] = json!({"secretRef": {"name": "laptop"}});
    let keys = json!({"accessKeyId": ACCESS_KEY_ID, "secretAccessKey": SECRET_ACCESS_KEY});
    [
        provider,
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "laptop"}, "stringData": keys}),
    ]
}

/// Every object that a careless command could write, with its version.
async fn versions(bed: &Testbed) -> Result<String> {
    let kinds = "services,lbproviders,lbbindings,poolservices,secrets";
    let versions = bed.kubectl(&format!("get {kinds} -A -o jsonpath={{..metadata.resourceVersion}}")).await?;
    Ok(versions
        + &bed
            .kubectl("get events -A --field-selector=reportingComponent=fairlead.dev/operator -o name")
            .await?)
}

/// A Service named after each cloud's provider.
async fn on_all_clouds() -> Result<Testbed> {
    let bed = Testbed::empty(Settings::default()).await?;
    for cloud in Cloud::ALL {
        let name = Site::of(cloud).provider;
        let pool = if cloud == AlibabaElb { fairlead_sim::POOL } else { name };
        bed.add_provider(cloud).await?;
        bed.add_pool(pool, cloud, &[&format!("node-{name}")]).await?;
        bed.apply(Testbed::service(cloud, name).pools(&format!("cloud={name}")).tcp(8080)).await?;
    }
    Ok(bed)
}

#[tokio::test]
async fn plan_and_a_dry_run_show_the_steps_and_write_nothing() -> Result<()> {
    let bed = Testbed::on(AlibabaSlb).await?;
    let web = Testbed::service(AlibabaSlb, "web");
    bed.apply(web.clone().tcp(8080).tcp(8081).vendor("scheduler", "wrr")).await?;
    let before = versions(&bed).await?;
    fairlead(&bed, "plan", &[]).await?.succeeds(&[
        "Service default/web (provider slb)\n  + create a public instance\n",
        "+ create listener 8081/TCP",
        "5 to create",
    ]);
    let mut dry_run = bed.operator(&["--dry-run"]).await?;
    eventually("the dry run logs its steps", async || {
        ensure!(bed.operator_log().contains("create a public instance"));
        Ok(())
    })
    .await?;
    dry_run.terminate().await?;
    assert_eq!((bed.take_writes(), versions(&bed).await?), (vec![], before));
    assert_eq!(bed.kubectl("get leases -n fairlead-system -o name").await?, "");

    let _operator = bed.operator(&[]).await?;
    bed.until_ready("web").await?;
    bed.until_quiet().await?;
    let (_, before) = (bed.take_writes(), versions(&bed).await?);
    fairlead(&bed, "plan", &[])
        .await?
        .succeeds(&["no change", "0 to create, 0 to change, 0 to adopt, 0 to delete"]);

    let new = Testbed::service(AlibabaSlb, "new").tcp(80).portable("exposure", "private");
    let edit = fairlead(&bed, "plan", &[web.clone().tcp(8080).into(), new.into()]).await?;
    edit.succeeds(&[
        "- delete listener 8081/TCP (interrupts traffic)",
        "~ update listener 8080/TCP: scheduler=\"rr\"",
        "Service default/new (provider slb)\n  + create a private instance",
        "3 to create",
        "1 step would interrupt traffic",
    ]);
    let mistake = web.tcp(8080).tcp(8081).vendor("scheduler", "fastest");
    fairlead(&bed, "plan", &[mistake.into()]).await?.fails(&["problem: InvalidAnnotation", "\"fastest\""]);
    assert_eq!((bed.take_writes(), versions(&bed).await?), (vec![], before));

    let tenant = bed.plane.user(User::TenantA);
    fairlead_as(tenant.kubeconfig(), "plan", "").await?.fails(&["cannot read the cluster", "forbidden"]);
    let exported = bed.kubectl("get services,lbproviders -o yaml").await?;
    let checked = fairlead_as(tenant.kubeconfig(), "check --strict -", &exported).await?;
    checked.succeeds(&["Checked 1 Service and 1 provider: 0 errors, 0 warnings."]);
    Ok(())
}

#[tokio::test]
async fn plan_previews_a_migration_before_anything_is_installed() -> Result<()> {
    let bed = Testbed::on(AlibabaSlb).await?;
    let mut web = Value::from(Testbed::service(AlibabaSlb, "web").classless().tcp(8080));
    web["metadata"]["finalizers"] = json!(["service.k8s.alibaba/resources"]);
    bed.apply_all([web.clone()]).await?;
    bed.kubectl("delete crd loadbalancerproviders.fairlead.dev loadbalancerbindings.fairlead.dev").await?;
    bed.kubectl(&format!("delete secret {SECRET} -n fairlead-system")).await?;
    let id = provision_as_the_vendor(&bed, "c0ffee").await?;
    bed.take_writes();
    fairlead(&bed, "plan", &[]).await?.fails(&["give one with -f"]);

    let [mut provider, secret] = own_access(&bed, AlibabaSlb);
    let guess = fairlead(&bed, "plan", &[provider.clone(), secret.clone()]).await?;
    guess.fails(&[
        "create the provider with vendorClusterId: \"c0ffee\"",
        "blocks the take-over: TakeOverBlocked",
    ]);

    provider["spec"]["vendorClusterId"] = "c0ffee".into();
    fairlead(&bed, "plan", &[provider.clone(), secret.clone()]).await?.succeeds(&[
        "name cluster \"c0ffee\", as the provider does",
        &format!("Service default/web (provider slb, instance {id}, take-over)\n  > adopt the instance"),
        "> adopt listener 8080/TCP",
        "0 to create",
    ]);

    web["metadata"]["annotations"][Site::of(AlibabaSlb).key("protocol-port")] = "http:8080".into();
    let blocked = fairlead(&bed, "plan", &[provider, secret, web]).await?;
    blocked.fails(&[
        "blocks the take-over: TakeOverBlocked: adoption would interrupt traffic: delete listener 8080",
    ]);
    assert_eq!(bed.take_writes(), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn plan_finds_the_vendors_cluster_id_even_where_the_instance_is_found_by_it() -> Result<()> {
    let bed = Testbed::on(AlibabaElb).await?;
    bed.add_provider(BaiduBlb).await?;
    bed.add_nodes(BaiduBlb, &["n3"]).await?;
    let services = [(AlibabaElb, "elb"), (BaiduBlb, "blb")];
    let mut operator = bed.operator(&[]).await?;
    let [elb, blb] = services.map(|(cloud, name)| Testbed::service(cloud, name).tcp(8080));
    bed.apply_all([elb, blb.vendor("backend-label", "kubernetes.io/hostname=n3")]).await?;
    bed.until_all_ready(2).await?;
    operator.terminate().await?;
    // A release leaves the owner tags that the vendor's controller would have made.
    fairlead(&bed, "release", &[]).await?.succeeds(&[]);
    bed.kubectl("annotate service blb service.beta.kubernetes.io/cce-load-balancer-id-").await?;
    for (cloud, name) in services {
        let theirs = &capabilities(cloud).predecessor;
        bed.patch(&format!("service {name}"), json!({"metadata": {"finalizers": theirs.finalizers}})).await?;
        let mut provider = bed.provider(cloud);
        provider["spec"]["vendorClusterId"] = "guess".into();
        let warning =
            format!("Provider {name}\n  warning: the vendor's tags name cluster {VENDOR_CLUSTER_ID:?}");
        fairlead(&bed, "plan", &[provider]).await?.fails(&[&warning]);
    }
    fairlead(&bed, "plan", &[]).await?.succeeds(&["as the provider does", "0 to create"]);
    Ok(())
}

/// Makes what Alibaba's controller would have made for `web`, and returns the instance's ID.
async fn provision_as_the_vendor(bed: &Testbed, cluster: &str) -> Result<String> {
    let (web, console) = (bed.object("service", "web").await?, bed.console(AlibabaSlb));
    let call = |action, params: String| console.call(action, &params).expect("the cloud accepts it");
    let name = format!("a{}", &web.uid().replace('-', "")[..31]);
    let tags = format!(
        "Tag.1.Key=kubernetes.do.not.delete Tag.1.Value={name} Tag.2.Key=ack.aliyun.com Tag.2.Value={cluster}"
    );
    let made =
        call("CreateLoadBalancer", format!("LoadBalancerName={name} LoadBalancerSpec=slb.s1.small {tags}"));
    let (id, node_port) = (made["LoadBalancerId"].text(), &web["spec"]["ports"][0]["nodePort"]);
    let group = format!("k8s/{node_port}/web/default/{cluster}");
    let members =
        json!(["i-n1", "i-n2"].map(|id| json!({"ServerId": id, "Port": node_port, "Description": group})));
    let group = call(
        "CreateVServerGroup",
        format!("LoadBalancerId={id} VServerGroupName={group} BackendServers={members}"),
    );
    let (listener, group) =
        (format!("LoadBalancerId={id} ListenerPort=8080"), group["VServerGroupId"].text());
    let settings = format!("Bandwidth=-1 Description=k8s/8080/web/default/{cluster} VServerGroupId={group}");
    call("CreateLoadBalancerTCPListener", format!("{listener} {settings}"));
    call("StartLoadBalancerListener", listener);
    Ok(id.to_owned())
}

#[tokio::test]
async fn orphans_are_listed_and_deleted_one_by_one() -> Result<()> {
    let bed = on_all_clouds().await?;
    bed.apply(Testbed::service(AlibabaSlb, "kept").pools("cloud=slb").portable("share-group", "g").tcp(8080))
        .await?;
    let mut operator = bed.operator(&[]).await?;
    bed.until_all_ready(Cloud::ALL.len() + 1).await?;
    fairlead(&bed, "orphans", &[]).await?.succeeds(&["There are no orphans."]);
    operator.terminate().await?;

    // A provider of another name serves no Service, and still must not take theirs for orphans.
    let mut other = bed.provider(AlibabaSlb);
    other["metadata"]["name"] = "other".into();
    bed.patch("lbprovider slb", json!({"metadata": {"finalizers": null}})).await?;
    bed.kubectl("delete lbprovider slb").await?;
    fairlead(&bed, "orphans", &[other]).await?.succeeds(&["There are no orphans."]);
    bed.add_provider(AlibabaSlb).await?;

    for name in Cloud::ALL.map(|cloud| Site::of(cloud).provider) {
        bed.erase(name).await?;
    }
    let kept = bed
        .kubectl("get lbbindings -o jsonpath={.items[?(@.spec.service.name=='kept')].status.instanceId}")
        .await?;
    bed.take_writes();
    let listed = fairlead(&bed, "orphans", &[]).await?.text;
    fairlead(&bed, &format!("orphans --delete {kept}"), &[]).await?.fails(&["is not among the orphans"]);

    // As after a restore from backup, the old instance may still carry the new Service's traffic.
    bed.apply(Testbed::service(AlibabaSlb, "slb").pools("cloud=slb").tcp(8080)).await?;
    let inherited = fairlead(&bed, "orphans", &[]).await?.text;
    let inherited = inherited.lines().find(|line| line.contains("made for an earlier Service default/slb"));
    let inherited = inherited.and_then(|line| line.split('\t').next()).context("no orphan has an heir")?;
    fairlead(&bed, &format!("orphans --delete {inherited}"), &[]).await?.fails(&["fairlead.dev/take-over"]);
    bed.kubectl("delete service slb").await?;
    assert_eq!((listed.lines().count(), bed.take_writes()), (Cloud::ALL.len(), vec![]), "{listed}");
    for instance in bed.cloud.snapshot().instances.iter().filter(|instance| instance.id != kept) {
        let address = instance.public_address.context("each is public")?;
        assert!(listed.contains(&format!("\t{address}")), "{address} is not in {listed}");
    }
    for id in listed.lines().filter_map(|line| line.split('\t').next()) {
        fairlead(&bed, &format!("orphans --delete {id}"), &[])
            .await?
            .succeeds(&[&format!("delete instance {id}")]);
    }
    let left = bed.until_cloud("only one instance is left", |cloud| cloud.instances.len() == 1).await?;
    assert_eq!((&left.instances[0].id, left.eips), (&kept, vec![]));
    Ok(())
}

#[tokio::test]
async fn a_vanished_sharer_shows_in_the_metric_the_plan_and_the_list_of_orphans() -> Result<()> {
    let bed = Testbed::on(AlibabaSlb).await?;
    let member = |name, port| Testbed::service(AlibabaSlb, name).portable("share-group", "g").tcp(port);
    bed.apply_all([member("web", 8080), member("api", 8081)]).await?;
    let mut operator = bed.operator(&[]).await?;
    bed.until_all_ready(2).await?;
    operator.kill().await?;
    bed.erase("api").await?;

    let operator = bed.operator(&[]).await?;
    let listener = format!("{}/8081/TCP", bed.cloud.snapshot().instances[0].id);
    assert!(bed.until_event("slb", "Orphaned").await?.contains(&listener));
    assert_eq!(operator.metric("fairlead_orphans", &[]).await?.to_string(), "2");
    assert!(
        fairlead(&bed, "plan", &[])
            .await?
            .text
            .contains(&format!("listener {listener} (made for default/api)"))
    );
    fairlead(&bed, "orphans", &[]).await?.succeeds(&[
        &listener,
        "\tlistener\tdefault/api",
        "\tgroup\tdefault/api",
    ]);
    fairlead(&bed, &format!("orphans --delete {listener}"), &[]).await?.succeeds(&["delete listener 8081"]);
    let instance = &bed.cloud.snapshot().instances[0];
    assert_eq!((instance.listeners.len(), instance.groups.len()), (1, 1));
    Ok(())
}

#[tokio::test]
async fn release_frees_every_service_while_its_traffic_goes_on() -> Result<()> {
    let bed = on_all_clouds().await?;
    let mut operator = bed.operator(&["--leader-elect=true"]).await?;
    let mut addresses = Vec::new();
    for name in Cloud::ALL.map(|cloud| Site::of(cloud).provider) {
        let address = bed.until_ready(name).await?;
        traffic::until_answered_by(address, &[&format!("node-{name}/{name}")]).await?;
        addresses.push(address);
    }
    let load = traffic::Load::start(addresses);
    fairlead(&bed, "release", &[]).await?.fails(&["the operator is running"]);
    operator.terminate().await?;

    // Under another cluster ID no owner tag would be found, and every Service would pass for released.
    fairlead(&bed, "release --cluster-id=other", &[]).await?.fails(&[
        "WrongClusterId",
        "pass --cluster-id=",
        "still held",
    ]);

    bed.kubectl(&format!("delete secret {SECRET} -n fairlead-system")).await?;
    fairlead(&bed, "release", &[]).await?.fails(&[
        "Service default/slb in pool slb: ",
        "SecretMissing",
        "still held",
    ]);

    let access = Cloud::ALL.map(|cloud| own_access(&bed, cloud)).concat();
    bed.kubectl("annotate service clb fairlead.dev/paused=true").await?;
    let partly = fairlead(&bed, "release", &access).await?;
    partly.fails(&["released Service default/slb", "Service default/clb in pool clb: Paused"]);
    bed.kubectl("annotate service clb fairlead.dev/paused-").await?;
    fairlead(&bed, "release", &access)
        .await?
        .succeeds(&["released Service default/clb", "released provider slb"]);

    let objects = bed.kubectl("get services,lbproviders,lbbindings,secrets -A -o json").await?;
    for trace in ["fairlead.dev/cleanup", "fairlead.dev/bound", "LoadBalancerBinding", "laptop"] {
        assert!(!objects.contains(trace), "{trace} is in {objects}");
    }
    // Where the owner tag is a tag, an instance or an address keeps the name that it was given.
    let cloud = serde_json::to_string(&bed.cloud.snapshot())?;
    let unnamed = cloud.to_lowercase().replace(r#"name":"fl1-"#, "");
    assert!(!unnamed.contains("fl1-") && !unnamed.contains("fairlead.dev/"), "an owner tag is left: {cloud}");
    fairlead(&bed, "orphans", &access).await?.succeeds(&["There are no orphans."]);
    bed.kubectl(&format!("delete --filename {}", fairlead_e2e::repository("crds").display())).await?;
    load.finish_without_failure(20).await?;
    Ok(())
}

#[tokio::test]
async fn check_asks_for_quotes_exactly_where_kubectl_needs_them() -> Result<()> {
    let bed = Testbed::empty(Settings::default()).await?;
    let words = "on oN Off y True tRUE null 10 010 080 -1 +1 0x1F 0o7 0b1 1_0 1e3 1.5 .5 1. 80:43 2024-01-02 1.2.3 10s";
    for word in words.split(' ') {
        let manifest = format!(
            "apiVersion: v1\nkind: Service\nmetadata:\n  name: web\n  annotations:\n    a: {word}\nspec:\n  ports: [port: 80]\n"
        );
        let applied =
            bed.plane.admin().run_with_input(&["apply", "--dry-run=server", "-f", "-"], &manifest).await;
        let checked = fairlead_as(bed.plane.kubeconfig(), "check -", &manifest).await?;
        let refused = matches!(applied, Err(CommandError::Refused { .. }));
        assert_eq!(checked.text.contains("quote it"), refused, "{word}: {applied:?}");
    }
    Ok(())
}
