//! The chart's ValidatingAdmissionPolicy, on the real API server.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use fairlead_e2e::{CommandError, Testbed, eventually, repository};
use fairlead_emulator::{
    Cloud::{self, AlibabaSlb},
    Settings,
};
use fairlead_model::{
    Capabilities, MAX_LIST_ITEMS, Policy, ServiceFacts, ServicePort, Transport,
    options::{Kind, Mutability, PORTABLE, Role, Row, Scope, Table},
    read,
};
use fairlead_sim::{Json, READY, Service, Site};
use serde_json::{Value, json};
use tokio::process::Command;

pub fn capabilities(cloud: Cloud) -> &'static Capabilities {
    let mut all_capabilities = fairlead::DRIVERS.iter().map(|driver| driver.capabilities);
    all_capabilities
        .find(|capabilities| capabilities.name == Site::of(cloud).provider_type)
        .expect("each cloud has a driver")
}

async fn install(bed: &Testbed, action: &str) -> Result<()> {
    let (chart, action) = (repository("config/chart"), format!("--set=admission.action={action}"));
    let template = ["template", &chart.to_string_lossy(), "--show-only=templates/admission.yaml", &action];
    bed.plane.apply(&bed.plane.admin().helm(&template).await?).await?;
    let canary = slb("canary").portable("paused", "maybe");
    eventually("the policy is in force", async || {
        let (accepted, said) = try_out(bed, canary.clone()).await?;
        ensure!(said.contains("fairlead.dev/paused") && accepted == action.ends_with("Warn"), "{said}");
        Ok(())
    })
    .await
}

async fn denying_on_all_clouds() -> Result<Testbed> {
    let bed = Testbed::empty(Settings::default()).await?;
    bed.apply_all(Cloud::ALL.map(|cloud| bed.provider(cloud))).await?;
    install(&bed, "Deny").await?;
    Ok(bed)
}

fn slb(name: &str) -> Service {
    Testbed::service(AlibabaSlb, name).tcp(8080)
}

/// Whether the API server would take the Service, and its warnings or its refusal.
async fn try_out(bed: &Testbed, service: Service) -> Result<(bool, String)> {
    let file = bed.plane.folder().write("trial.json", Value::from(service).to_string())?;
    let mut kubectl = Command::new("kubectl");
    kubectl.args(["apply", "--dry-run=server", "--server-side", "--force-conflicts", "-f"]).arg(file);
    kubectl.env("KUBECONFIG", bed.plane.kubeconfig()).env("KUBECACHEDIR", bed.plane.folder().join("cache"));
    let output = kubectl.env("KUBERC", "off").output().await?;
    Ok((output.status.success(), String::from_utf8(output.stderr)?))
}

/// The names of the Services that the policy denies.
async fn denied(bed: &Testbed, verb: &str, services: Vec<Value>) -> Result<BTreeSet<String>> {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": services}).to_string();
    let args = [verb, "--dry-run=server", "--validate=false", "-f", "-"];
    let refusals = match bed.plane.admin().run_with_input(&args, &list).await {
        Err(CommandError::Refused { stderr, .. }) => stderr,
        accepted => accepted.map(|_| String::new())?,
    };
    let name = |line: &str| {
        let (before, _) = line.split_once("ValidatingAdmissionPolicy 'fairlead'").context(line.to_owned())?;
        Ok(before.rsplit('"').nth(1).context(line.to_owned())?.to_owned())
    };
    refusals.lines().filter(|line| !line.trim().is_empty()).map(name).collect()
}

/// Values in and around a kind, some of them spelt sloppily.
fn samples(kind: &Kind) -> Vec<String> {
    const TEXTS: &[&str] = &[
        "lb-1",
        "clb-1",
        "lb-2",
        "clb-2",
        "web",
        "api",
        "elb.s1",
        "elb.s2",
        "/a",
        "/b",
        "10",
        "20",
        "a b\tc",
        "tls-1",
        "tls-2",
        "负载",
        "zone-a:vsw-1",
        "zone-b:vsw-2",
        "1-2",
        "3-4",
        "90s",
        "1h30m",
    ];
    let good = |kind: &Kind| {
        samples(kind).into_iter().filter(|text| kind.canonical(text).is_some()).collect::<Vec<_>>()
    };
    match *kind {
        Kind::Choice(words) => vec![words[0].into(), words[words.len() - 1].to_uppercase(), "other".into()],
        Kind::Int { min, max, or } => {
            let numbers = [min, max, min - 1, max + 1].into_iter().chain(or).map(|number| number.to_string());
            numbers.chain([format!("+0{max}"), "9".repeat(20)]).collect()
        }
        Kind::Text { .. } => {
            let (good, bad): (Vec<_>, Vec<_>) = TEXTS.iter().partition(|text| kind.canonical(text).is_some());
            let some =
                good.into_iter().take(2).chain(bad.into_iter().take(2)).map(|text: &&str| (*text).to_owned());
            some.chain(["x".repeat(1001)]).collect()
        }
        Kind::Ip => ["10.0.0.1", "10.0.0.2", "fd00::1", "10.0.0.256"].map(Into::into).into(),
        Kind::List { of, max } => {
            let (good, many) = (good(of), (0..=max).map(|n| format!("lb-{n}")).collect::<Vec<_>>());
            vec![
                good[0].clone(),
                good.join(" , ") + ",",
                many.join(","),
                vec![&*good[0]; max + 1].join(","),
                ",".into(),
            ]
        }
        Kind::Pairs { key, separator, value, .. } => {
            let (keys, values) = (good(key), good(value));
            let pair = |key: usize, value: usize| format!("{} {separator} {}", keys[key], values[value]);
            let two = |other| format!("{},{other}", pair(0, 0));
            vec![pair(0, 0), two(pair(1, 1)), two(pair(0, 0)), two(pair(0, 1)), keys[0].clone()]
        }
    }
}

/// Every option that a Service can set: the cloud, its dialect, the option's table and its row.
fn options() -> impl Iterator<Item = (Cloud, &'static Capabilities, &'static Table, &'static Row)> {
    let tables = Cloud::ALL
        .map(|cloud| (cloud, &capabilities(cloud).table))
        .into_iter()
        .chain([(AlibabaSlb, &PORTABLE)]);
    tables.flat_map(move |(cloud, table)| {
        let is_read =
            |row: &&Row| !matches!(row.scope, Scope::Ignored | Scope::Bookkeeping) && !row.from_pool;
        table.rows.iter().filter(is_read).map(move |row| (cloud, capabilities(cloud), table, row))
    })
}

fn operator_refuses(capabilities: &Capabilities, key: &str, value: &str) -> bool {
    let port = ServicePort {
        name: String::new(),
        number: 80,
        transport: Some(Transport::Tcp),
        node_port: Some(30080),
        target_port: "80".into(),
    };
    let annotations = [(key.to_owned(), value.to_owned())].into();
    let facts = ServiceFacts { annotations, ports: vec![port], ..ServiceFacts::default() };
    read(capabilities, &facts, Policy::default()).errors.iter().any(|error| error.key == key)
}

#[tokio::test]
async fn the_policy_agrees_with_the_operator_on_every_option() -> Result<()> {
    let bed = denying_on_all_clouds().await?;
    let (mut cases, mut services) = (Vec::new(), Vec::new());
    for (cloud, capabilities, table, row) in options() {
        let key = table.key(row.name);
        let synonyms = row.synonyms.iter().map(|(accepted, _)| accepted.to_uppercase());
        let values = samples(&row.kind).into_iter().chain(synonyms).map(|value| format!(" {value}\n"));
        let mut outcomes = BTreeSet::new();
        for value in values {
            let is_bad = table.rows_for(&key).all(|row| row.canonical(&value).is_none());
            assert!(!is_bad || operator_refuses(capabilities, &key, &value), "{key}: {value}");
            outcomes.insert(is_bad);
            services.push(
                Testbed::service(cloud, &format!("s{}", cases.len())).tcp(80).annotate(&key, &value).into(),
            );
            cases.push((format!("{}: {key}: {value:.40}", capabilities.name), is_bad));
        }
        assert_eq!(outcomes.len(), 2, "{key} needs a good and a bad sample");
    }
    let denied = denied(&bed, "create", services).await?;
    let wrong =
        cases.iter().enumerate().filter(|(n, (_, is_bad))| denied.contains(&format!("s{n}")) != *is_bad);
    assert_eq!(wrong.map(|(_, case)| case).collect::<Vec<_>>(), Vec::<&(String, bool)>::new());
    Ok(())
}

#[tokio::test]
async fn every_immutable_option_is_fixed_once_the_service_is_ready() -> Result<()> {
    let bed = denying_on_all_clouds().await?;
    let (mut originals, mut edits, mut respellings) = (Vec::new(), Vec::new(), Vec::new());
    let (mut names, mut expected) = (Vec::new(), BTreeSet::new());
    for (n, (cloud, capabilities, table, row)) in options().enumerate() {
        let (key, name) = (table.key(row.name), format!("s{n}"));
        let mut values = samples(&row.kind).into_iter().filter_map(|value| row.canonical(&value));
        let first = values.next().context("no sample")?;
        let second = values.find(|value| *value != first);
        let ours = capabilities.predecessor.id_annotation == Some(&key);
        let Some(second) = second.filter(|_| row.mutability == Mutability::Immutable && !ours) else {
            continue;
        };
        let with = |value: &str| Value::from(Testbed::service(cloud, &name).tcp(80).annotate(&key, value));
        originals.push(with(&first));
        edits.push(with(&second));
        respellings.push(with(&format!(" {first} ")));
        if !(capabilities.exposure_is_editable && row.role() == Some(Role::Exposure)) {
            expected.insert(name.clone());
        }
        names.push(name);
    }
    bed.apply_all(originals).await?;
    assert_eq!(denied(&bed, "replace", edits.clone()).await?, BTreeSet::new());
    let ready = json!({"type": READY, "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let names = names.join(" ");
    bed.patch(&format!("--subresource=status services {names}"), json!({"status": {"conditions": [ready]}}))
        .await?;
    assert_eq!(denied(&bed, "replace", edits).await?, expected);
    assert_eq!(denied(&bed, "replace", respellings).await?, BTreeSet::new());
    Ok(())
}

#[tokio::test]
async fn only_our_services_and_the_keys_that_count_are_judged() -> Result<()> {
    const OLD_SCHEDULER: &str = "service.beta.kubernetes.io/alicloud-loadbalancer-scheduler";
    let bed = denying_on_all_clouds().await?;
    let bad = |name| slb(name).vendor("scheduler", "fastest");
    let slb_only =
        |service: Service| service.vendor("delete-protection", "on").vendor("cert-id", "c").classless();
    let labels =
        |last| (1..MAX_LIST_ITEMS).map(|n| format!("label-{n}=value,")).collect::<Vec<_>>().concat() + last;
    let services = [
        bad("no-classless").classless(),
        bad("no-named").classless().portable("provider", "slb"),
        bad("no-nlb").class("alibabacloud.com/nlb"),
        bad("alb").class("alibabacloud.com/alb").vendor("unheard-of", "1"),
        // Only SLB reads these two keys.
        slb("fenced")
            .vendor("charge-type", "free")
            .classless()
            .annotate("service.beta.kubernetes.io/class", "another"),
        bad("other-provider").class("fairlead.dev/absent"),
        bad("node-port").classless().spec("type", "NodePort"),
        slb_only(slb("not-for-elb")),
        slb("no-unknown").vendor("shceduler", "wrr"),
        slb("no-portable").class("fairlead.dev/pools").portable("paused", "maybe"),
        slb("ignored").vendor("zone-maps", "anything").annotate("example.com/note", "x"),
        slb("empty").vendor("scheduler", " "),
        slb("no-old-prefix").annotate(OLD_SCHEDULER, "fastest"),
        slb("outranked").annotate(OLD_SCHEDULER, "fastest").vendor("scheduler", "wrr"),
        slb("port").annotate("8080.port.fairlead.dev/scheduler", "WRR"),
        slb("no-port-value").annotate("8080.port.fairlead.dev/scheduler", "fastest"),
        slb("no-port-scope").annotate("8080.port.fairlead.dev/name", "web"),
        slb("longest").vendor("backend-label", &labels("last=one")),
        // A policy that ran out of its cost budget would let this pass.
        slb("no-longest").vendor("backend-label", &labels("last")),
    ]
    .map(Value::from);
    let names = services.iter().map(|service| service.name().to_owned());
    let expected: BTreeSet<_> = names.filter(|name| name.starts_with("no-")).collect();
    assert_eq!(denied(&bed, "create", services.into()).await?, expected);
    Ok(())
}

#[tokio::test]
async fn a_warned_service_can_still_be_served_edited_and_deleted_under_deny() -> Result<()> {
    let bed = Testbed::on(AlibabaSlb).await?;
    install(&bed, "Warn").await?;
    let web = slb("web").vendor("shceduler", "wrr").portable("exposure", "public");
    let (accepted, warning) = try_out(&bed, web.clone().portable("backends", "all")).await?;
    assert!(accepted && warning.starts_with("Warning: "), "{warning}");
    for part in [
        "loadbalancer-shceduler: is not a known key",
        "backends: the value is not allowed; allowed: nodes, pods",
    ] {
        assert!(warning.contains(part), "{warning}");
    }
    bed.apply(web.clone()).await?;

    install(&bed, "Deny").await?;
    let _operator = bed.operator(&[]).await?;
    bed.until_ready("web").await?;
    let (accepted, refusal) = try_out(&bed, web.clone().portable("exposure", "private")).await?;
    assert!(!accepted && refusal.contains("fairlead.dev/exposure: is fixed at creation"), "{refusal}");
    assert!(refusal.contains("fairlead.dev/move"), "{refusal}");
    let moving = web.clone().portable("exposure", "private").portable("move", "10m");
    assert!(try_out(&bed, moving.clone()).await?.0);
    // The keys are judged by the provider that the Service moves to.
    bed.add_second_provider(Cloud::AlibabaSlb, "nlb").await?;
    let to_nlb = moving.portable("provider", "nlb").vendor("cross-zone-enabled", "off");
    eventually("the policy knows the provider", async || {
        ensure!(!try_out(&bed, to_nlb.clone().vendor("cps", "many")).await?.0, "a bad value passes");
        Ok(())
    })
    .await?;
    assert!(try_out(&bed, to_nlb).await?.0);
    bed.apply(web.tcp(8081).vendor("scheduler", "wrr")).await?;
    bed.kubectl("delete service web").await?;
    assert!(bed.cloud.snapshot().is_empty());
    Ok(())
}
