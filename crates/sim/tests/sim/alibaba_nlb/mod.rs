//! Alibaba NLB. The expected values come from the vendor's pages and SDK, not from our option table.

mod access;
mod backends;
mod groups;
mod instances;
mod jobs;
mod listeners;
mod reuse;
mod rule_quota;
mod switches;

use fairlead_emulator::{BandwidthPackage, Certificate, Cloud, snapshot::Fields};
use fairlead_sim::{Service, Setup, World};

use crate::contract::assert_at_rest;

/// Annotations by their suffix, or API fields by their name.
type Pairs<'a> = &'a [(&'a str, &'a str)];

const PODS: (&str, &str) = ("service.beta.kubernetes.io/backend-type", "eni");
const ZONES: &str = "cn-hangzhou-a:vsw-nlb,cn-hangzhou-b:vsw-nlb-b";
const TLS: (&str, &str) = ("protocol-port", "TCPSSL:80");
const CERT: (&str, &str) = ("cert-id", "cert-1");

fn world() -> World {
    world_with(|_| {})
}

/// With the certificates `cert-1` to `cert-3`, and the bandwidth package `cbwp-1`.
fn world_with(change: impl FnOnce(&mut Setup)) -> World {
    let mut setup = Setup::new(Cloud::AlibabaNlb);
    change(&mut setup);
    let world = World::start(setup);
    for id in ["cert-1", "cert-2", "cert-3"] {
        world.emulator.add_certificate(Certificate::new(id));
    }
    world
        .emulator
        .edit_inventory(|it| it.bandwidth_packages.push(BandwidthPackage::new("cbwp-1", "cn-hangzhou")));
    world
}

/// `web`, with no port yet. A suffix with a slash is a whole key.
fn web(world: &World, annotations: Pairs) -> Service {
    annotations.iter().fold(world.service("web"), |service, (suffix, value)| {
        if suffix.contains('/') { service.annotate(suffix, value) } else { service.vendor(suffix, value) }
    })
}

/// Makes `web` ready on TCP port 80, with just these annotations.
async fn serve(world: &World, annotations: Pairs<'_>) {
    world.apply(web(world, annotations).tcp(80));
    world.settle().await;
    world.assert_ready("web");
}

/// The annotations give the fields on a new Service and on a live one, and a new operator finds nothing to mend.
async fn assert_sets(base: Pairs<'_>, annotations: Pairs<'_>, read: fn(&World) -> Fields, fields: Pairs<'_>) {
    for is_live in [false, true] {
        let world = world();
        if is_live {
            serve(&world, base).await;
        }
        serve(&world, &[base, annotations].concat()).await;
        assert_fields(&read(&world), fields);
        assert_at_rest(&world).await;
    }
}

/// With those of its group.
fn listener_fields(world: &World) -> Fields {
    world.listener("web", 80).attributes
}

#[track_caller]
fn assert_fields(actual: &Fields, expected: Pairs) {
    for (field, value) in expected {
        assert_eq!(actual.get(*field).map(String::as_str), Some(*value), "{field} in {actual:?}");
    }
}

/// The last annotation is the bad one. The condition names its key and `words`, and the cloud gets no write.
async fn assert_refused(annotations: Pairs<'_>, words: &[&str]) {
    let world = world();
    world.apply(web(&world, annotations).tcp(80));
    world.settle().await;
    let (suffix, _) = annotations.last().unwrap();
    world.accepted("web").assert("InvalidAnnotation", &[&[*suffix], words].concat());
    world.assert_cloud_is_empty();
}
