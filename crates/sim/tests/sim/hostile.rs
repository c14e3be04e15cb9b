//! Seeded nonsense for the annotation readers and the reply parsers, and input past the stated limits.

use std::sync::Arc;

use async_trait::async_trait;
use fairlead_cloud_client::{
    CallMetrics, Client, Connection, Credentials, Keys, Rates, Request, Response, Transport, TransportError,
};
use fairlead_emulator::{ACCESS_KEY_ID, Cloud, Emulator, SECRET_ACCESS_KEY};
use fairlead_model::{
    Digest, InstanceId, MAX_PORTS, Policy, Reason, ServiceFacts, ServicePort, Transport::Tcp, options::Kind,
    options::PORTABLE, read, read_spec,
};
use fairlead_sim::{Setup, World, on_clouds};
use fastrand::Rng;
use parking_lot::Mutex;
use serde_json::{Value, json};

on_clouds! { all: no_reply_panics_a_provider_or_reads_as_an_empty_cloud }

const PIECES: &[&str] = &[
    "",
    " ",
    ",",
    ":",
    "=",
    "-1",
    "0",
    "80",
    "443",
    "65536",
    "99999999999999999999",
    "on",
    "TRUE",
    "https",
    "http",
    "eni",
    "lb-1",
    "a",
    "/",
    "\"",
    "\\",
    "\n",
    "\0",
    "&Action=x",
    "{}",
    "%2F",
    "\u{feff}",
    "\u{202e}",
    "é",
    "负载",
];

fn port(number: u16) -> ServicePort {
    ServicePort {
        name: format!("p{number}"),
        number,
        transport: Some(Tcp),
        node_port: Some(30000),
        target_port: "80".into(),
    }
}

#[test]
fn no_annotation_panics_and_what_is_accepted_is_canonical() {
    let mut rng = Rng::with_seed(7);
    for capabilities in fairlead::DRIVERS.iter().map(|driver| driver.capabilities) {
        let tables = [&capabilities.table, &PORTABLE];
        let keys: Vec<_> =
            tables.iter().flat_map(|table| table.rows.iter().flat_map(|row| table.keys(row))).collect();
        for _ in 0..1500 {
            let annotation = |_| {
                let value: String = (0..rng.usize(1..5)).map(|_| PIECES[rng.usize(..PIECES.len())]).collect();
                (keys[rng.usize(..keys.len())].clone(), value)
            };
            let annotations = (0..3).map(annotation).collect();
            let service =
                ServiceFacts { annotations, ports: vec![port(80), port(443)], ..ServiceFacts::default() };
            let reading = read(capabilities, &service, Policy::default());
            for complaint in reading.errors.iter().chain(&reading.warnings) {
                assert!(
                    !complaint.key.is_empty() && !complaint.message.contains(char::is_control),
                    "{complaint:?}"
                );
            }
            let listeners = reading.spec.listeners.iter().flat_map(|listener| &listener.options);
            for (name, value) in listeners.chain(&reading.spec.options) {
                let mut rows = capabilities.table.rows.iter().filter(|row| row.name == name);
                assert!(rows.any(|row| row.canonical(value).as_ref() == Some(value)), "{name}={value:?}");
            }
        }
    }
}

/// Otherwise a binding could get what its Service could not have asked for, or be refused what it could.
#[test]
fn a_binding_reads_as_the_service_that_it_was_projected_from() {
    let mut rng = Rng::with_seed(5);
    let mut valid = 0;
    for capabilities in fairlead::DRIVERS.iter().map(|driver| driver.capabilities) {
        let rows = [&capabilities.table, &PORTABLE]
            .map(|table| table.rows.iter().map(|row| (table.key(row.name), row)));
        let rows: Vec<_> = rows.into_iter().flatten().collect();
        let on_pool = rows.iter().filter(|(_, row)| row.from_pool);
        let pool_annotations = on_pool.map(|(key, _)| (key.clone(), "a-1".to_owned())).collect();
        let policy = Policy { pool_annotations: &pool_annotations, ..Policy::default() };
        for _ in 0..1500 {
            let annotation = |_| {
                let (key, row) = &rows[rng.usize(..rows.len())];
                let value = match row.kind {
                    Kind::Choice(words) => words[rng.usize(..words.len())].to_owned(),
                    Kind::Int { min, max, .. } => rng.i64(min..=max).to_string(),
                    _ => ["lb-1", "a=1", "http:80", "rsp-1:443"][rng.usize(..4)].to_owned(),
                };
                (key.clone(), value)
            };
            let annotations = (0..3).map(annotation).collect();
            let service =
                ServiceFacts { annotations, ports: vec![port(80), port(443)], ..ServiceFacts::default() };
            let projected = read(capabilities, &service, policy);
            if projected.errors.is_empty() {
                valid += 1;
                let again = read_spec(capabilities, &projected.spec, policy);
                assert_eq!((again.errors, again.spec), (vec![], projected.spec), "{:?}", service.annotations);
            }
        }
    }
    assert!(valid > 2000, "{valid}");
}

#[test]
fn oversized_input_is_refused_in_a_short_message() {
    for capabilities in fairlead::DRIVERS.iter().map(|driver| driver.capabilities) {
        let problem = |service: ServiceFacts| read(capabilities, &service, Policy::default()).errors;
        let many =
            ServiceFacts { ports: (1..).take(MAX_PORTS + 1).map(port).collect(), ..ServiceFacts::default() };
        assert!(
            problem(many)
                .iter()
                .any(|error| error.reason == Reason::Unsupported && error.key == "spec.ports")
        );
        let ranges = (0..5000_u32).map(|n| format!("10.{}.{}.0/24", n / 256, n % 256)).collect();
        let wide = ServiceFacts { ports: vec![port(80)], source_ranges: ranges, ..ServiceFacts::default() };
        assert!(problem(wide).iter().any(|error| error.key == "spec.loadBalancerSourceRanges"));
        // Kubernetes allows 256 KiB of annotations.
        let annotations = [("fairlead.dev/share-group".to_owned(), "a,".repeat(128 << 10))].into();
        let errors = problem(ServiceFacts { annotations, ..ServiceFacts::default() });
        assert!(
            errors.iter().any(|error| error.key == "fairlead.dev/share-group" && error.message.len() < 300)
        );
    }
}

/// Passes requests on, and damages the replies.
struct Vandal {
    emulator: Emulator,
    damage: Mutex<Damage>,
    /// The JSON of the values that were replaced.
    spoilt: Mutex<Vec<String>>,
}

enum Damage {
    Body(&'static str),
    OneValue(Rng),
}

#[async_trait]
impl Transport for Vandal {
    async fn send(&self, request: Request) -> Result<Response, TransportError> {
        let reply = self.emulator.handle(request).await.map_err(|lost| TransportError(lost.to_string()))?;
        Ok(reply.map(|body| match &mut *self.damage.lock() {
            Damage::Body(text) => (*text).into(),
            Damage::OneValue(rng) => {
                let mut value = serde_json::from_slice(&body).unwrap_or_default();
                self.spoilt.lock().push(spoil(&mut value, rng).to_string());
                value.to_string().into()
            }
        }))
    }
}

/// Returns the value that it replaced.
fn spoil(value: &mut Value, rng: &mut Rng) -> Value {
    let mut parts: Vec<_> = match value {
        Value::Object(fields) => fields.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    if !parts.is_empty() && rng.u8(..8) > 0 {
        let index = rng.usize(..parts.len());
        return spoil(parts.swap_remove(index), rng);
    }
    let junk = [
        json!(null),
        json!(-1),
        json!(1e99),
        json!(70000),
        json!([]),
        json!({}),
        json!([null]),
        json!("负\0"),
        json!(""),
    ];
    std::mem::replace(value, junk[rng.usize(..junk.len())].clone())
}

async fn no_reply_panics_a_provider_or_reads_as_an_empty_cloud(cloud: Cloud) {
    let mut setup = Setup::new(cloud);
    setup.config.cluster_id = Some("prod".into());
    let world = World::start(setup);
    world.apply(world.service("web").tcp(80).udp(53));
    world.settle().await;
    world.stop();
    let (emulator, damage) = (world.emulator.clone(), Mutex::new(Damage::Body("")));
    let vandal = Arc::new(Vandal { emulator, damage, spoilt: Mutex::default() });
    let metrics = CallMetrics::register(&prometheus::Registry::new()).unwrap();
    let driver =
        fairlead::DRIVERS.iter().find(|driver| driver.capabilities.name == world.site.provider_type).unwrap();
    let provider = (driver.connect)(Connection {
        cluster: Digest::of(&["prod"]),
        vendor_cluster_id: fairlead_sim::VENDOR_CLUSTER_ID.into(),
        region: world.site.provider_spec()["region"].as_str().unwrap().into(),
        vpc_id: Some(world.site.vpc.into()),
        subnet_ids: vec![world.site.subnet.into()],
        project: None,
        endpoints: fairlead_cloud_client::Endpoints::default(),
        credentials: Credentials::Static(Keys {
            id: ACCESS_KEY_ID.into(),
            secret: SECRET_ACCESS_KEY.into(),
            token: None,
        }),
        client: Client::new("test", vandal.clone(), metrics, Rates::default()),
    })
    .unwrap();

    let id: InstanceId = world.instance("web").id.into();
    for body in ["", "{}", "null", "[]", "<html>Bad Gateway</html>", "{\"RequestId\":"] {
        *vandal.damage.lock() = Damage::Body(body);
        assert!(provider.list().await.is_err(), "{body:?} was read as a list");
        assert!(provider.find(&id).await.is_err(), "{body:?} was read as an answer");
    }
    *vandal.damage.lock() = Damage::OneValue(Rng::with_seed(3));
    let mut read_whole = 0;
    for _ in 0..300 {
        let listed = provider.list().await;
        let spoilt = std::mem::take(&mut *vandal.spoilt.lock());
        // An instance whose owner tag alone was replaced is a well-formed instance of somebody else's.
        let is_owner_tag =
            |old: &String| (old.contains("fl1-") || old.contains("fairlead")) && !old.contains(id.as_str());
        // Baidu's lists have no count, so an emptied one is well formed too. Only `find` can tell.
        let is_uncounted_list = |old: &String| cloud == Cloud::BaiduBlb && old.starts_with("[{");
        let is_missed = listed.is_ok_and(|summaries| summaries.iter().all(|summary| summary.id != id));
        let is_excused = spoilt.iter().any(|old| is_owner_tag(old) || is_uncounted_list(old));
        assert!(!is_missed || is_excused, "not listed, after damage to {spoilt:?}");

        match provider.find(&id).await {
            Ok(Some(summary)) => read_whole += usize::from(provider.complete(summary, &[]).await.is_ok()),
            Ok(None) => panic!("read as absent, after damage to {:?}", vandal.spoilt.lock()),
            Err(_) => {}
        }
        vandal.spoilt.lock().clear();
    }
    assert!((1..300).contains(&read_whole), "{read_whole} of 300 damaged reads succeeded");
}
